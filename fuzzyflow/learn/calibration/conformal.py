"""Conformal calibration of a probability cutoff, a prediction set's cutoff and a margin."""

import decimal
import math
from dataclasses import replace

import numpy as np

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.output_spec import DecisionRule
from fuzzyflow.data.target import Target
from fuzzyflow.data.weights import compute_effective_size
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.learn.calibration.margin_scale import do_scales_differ, fit_margin_scales
from fuzzyflow.learn.calibration.out_of_fold import CalibrationRows
from fuzzyflow.model.intervals import compute_margin_factors

_MIN_POSITIVE_ROW_COUNT = 10  # with fewer, a recall has a standard error of over 15 points
_HEAVY_QUANTILE = 0.9  # the fraction of the total weight in rows no heavier than a heavy row
_RANK_TOLERANCE = 1e-6  # keeps a rounding error from raising a conformal rank by 1
_TIE_TOLERANCE = 1e-9  # the relative difference between tied scores, as two exports compute them
_MIN_SIGNIFICANT_DIGITS, _MAX_SIGNIFICANT_DIGITS = 4, 10  # of a saved cutoff or margin
_MAX_ROUNDED_FRACTION = 1e-3  # of the scores, that rounding may move across a bound


def calibrate_recall_cutoff(rows: CalibrationRows, positive_index: int, recall: float) -> float:
    """Return the highest probability cutoff that achieves `recall` for class `positive_index`."""
    class_name = rows.target.output_spec.output_names[positive_index]
    is_positive = rows.target.values == positive_index
    positive_target = rows.target.take_rows(np.flatnonzero(is_positive))
    row_noun = f"calibration rows of the positive class `{class_name}`"
    _check_row_count(positive_target, "recall", recall, row_noun, _MIN_POSITIVE_ROW_COUNT)
    scores = rows.mapped_predictions[:, positive_index]
    bound = _compute_conformal_bound(scores[is_positive], positive_target, recall)

    min_score = rows.in_sample_predictions[:, positive_index].min() * (1 + _TIE_TOLERANCE)
    if bound <= min_score:
        # That predicts one class for every row. The next cutoff may be within a standard error.
        is_recalled = scores[is_positive] > min_score
        positive_weights = positive_target.normalized_weights
        max_recall = np.average(is_recalled, weights=positive_weights)
        variance = recall * (1 - recall) / compute_effective_size(positive_weights)
        if not is_recalled.any() or max_recall < recall - math.sqrt(variance):
            raise FuzzyflowError(
                f"`recall={100 * recall:g}%` requires predicting `{class_name}` for every row, "
                f"because {1 - max_recall:.1%} of its rows have the model's lowest probability",
                _format_tie_help("recall", float(max_recall), positive_target),
            )
        bound = scores[is_positive][is_recalled].min()
    return _round_bound(bound, scores)


def calibrate_set_cutoff(rows: CalibrationRows, coverage: float) -> float:
    """Return the probability that a new row's true class reaches with probability `coverage`."""
    _check_row_count(rows.target, "coverage", coverage)
    scores = rows.mapped_predictions[np.arange(len(rows.target.values)), rows.target.values]
    bound = _compute_conformal_bound(scores, rows.target, coverage)
    if bound <= 0:
        zero_fraction = np.average(scores <= 0, weights=rows.target.normalized_weights)
        raise FuzzyflowError(
            f"`coverage={100 * coverage:g}%` requires every class in every prediction set, "
            f"because the true class has a probability of 0 in {zero_fraction:.1%} of the rows",
            _format_tie_help("coverage", 1 - float(zero_fraction), rows.target),
        )
    return _round_bound(bound, scores)


def calibrate_margin(rows: CalibrationRows, rule: DecisionRule) -> DecisionRule:
    """Return `rule` with the margin, and its factors, of prediction intervals with its coverage."""
    target, coverage = rows.target, rule.coverage
    assert coverage
    _check_row_count(target, "coverage", coverage)
    errors = np.abs(rows.fold_predictions[:, 0] - target.values)
    margin_scale, column_scales, out_of_fold_factors = fit_margin_scales(rows, errors, coverage)
    rule = replace(rule, margin_scale=margin_scale, column_scales=column_scales)
    scores = -errors / out_of_fold_factors
    # The errors on a discrete target are tied, at values that differ between the folds. The fitted
    # model's own errors, which are otherwise smaller, keep the margin from falling just below one.
    predictions = rows.in_sample_predictions[:, 0]
    factors = compute_margin_factors(rule, predictions, rows.table)
    in_sample_scores = -np.abs(predictions - target.values) / factors
    bound = min(
        _compute_conformal_bound(scores, target, coverage),
        _compute_conformal_bound(in_sample_scores, target, coverage),
    )
    if rows.table.order_keys is not None and do_scales_differ(errors, rows.fold_indices):
        bound = min(bound, -_forecast_margin(errors, out_of_fold_factors, rows, coverage))
    return replace(rule, margin=abs(_round_bound(bound, in_sample_scores)))


def _forecast_margin(
    errors: FloatArray, factors: FloatArray, rows: CalibrationRows, coverage: float
) -> float:
    """Return the margin for the period after the folds of `rows`, which are in time order.

    It is the last fold's margin, times any growth of the absolute `errors` that their linear trend
    over the folds predicts. The `factors` lack that growth: they are constant beyond their knots.
    """

    def compute_margin(values: FloatArray, fold_index: int) -> float:
        indices = np.flatnonzero(rows.fold_indices == fold_index)
        return -_compute_conformal_bound(-values[indices], rows.target.take_rows(indices), coverage)

    fold_count = int(rows.fold_indices.max()) + 1
    margins = [compute_margin(errors, fold_index) for fold_index in range(fold_count)]
    slope, intercept = np.polyfit(np.arange(fold_count), margins, 1)
    forecast = max(margins[-1] + max(slope, 0), intercept + slope * fold_count)
    growth = forecast / margins[-1] if margins[-1] else 1
    return float(growth * compute_margin(errors / factors, fold_count - 1))


def _format_tie_help(option_name: str, untied_fraction: float, target: Target) -> str:
    """Suggest the highest level that `untied_fraction` of `target` attains, or another model."""
    row_count = _count_equivalent_rows(target)
    max_percent = math.floor(100 * untied_fraction * row_count / (row_count + 1))
    model_help = "use a model with more distinct probabilities, such as `logistic` or `boosting`"
    if not max_percent:
        return model_help
    return f"lower `{option_name}` to about {max_percent}%, or {model_help}"


def _count_equivalent_rows(target: Target) -> float:
    """Return the total weight in units of a heavy row: the row count if all weights are equal.

    A conformal bound reserves the weight of a new row. The heavy rows dominate a weighted recall or
    coverage, so reserving the mean weight would undercover.
    """
    if not len(target.values):
        return 0.0
    weights = target.normalized_weights
    heavy_weight = np.quantile(weights, _HEAVY_QUANTILE, weights=weights, method="inverted_cdf")
    return float(weights.sum() / heavy_weight)


def _check_row_count(
    target: Target,
    option_name: str,
    level: float,
    row_noun: str = "calibration rows",
    min_row_count: int = 1,
) -> None:
    """Raise an error if `target` has too few rows for a finite conformal bound at `level`."""
    min_equivalent_count = math.ceil((level - _RANK_TOLERANCE) / (1 - level))
    min_row_count = max(min_row_count, min_equivalent_count)
    equivalent_count = math.floor(_count_equivalent_rows(target) + _RANK_TOLERANCE)
    if len(target.values) >= min_row_count and equivalent_count >= min_equivalent_count:
        return
    message = (
        f"`{option_name}={100 * level:g}%` requires at least {min_row_count:,} {row_noun}, "
        f"got {len(target.values):,}"
    )
    if len(target.values) >= min_row_count:
        message += f" with unequal weights, equivalent to {equivalent_count:,} of the heavy rows"
    raise FuzzyflowError(message, f"lower `{option_name}`, or use more rows")


def _compute_conformal_bound(scores: FloatArray, target: Target, level: float) -> float:
    """Return the highest of `scores` that a new row's score reaches with probability `level`.

    A new row is equally likely to take any rank among n rows, so this is the ⌈level·(n + 1)⌉th
    largest score. With weights, ranks and n are in units of a heavy row.
    """
    descending_order = np.argsort(-scores, kind="stable")
    cumulative_weights = np.cumsum(target.normalized_weights[descending_order])
    row_count = _count_equivalent_rows(target)
    ranks = cumulative_weights * (row_count / cumulative_weights[-1])
    index = ranks[:-1].searchsorted(level * (row_count + 1) - _RANK_TOLERANCE)
    return float(scores[descending_order[index]])


def _round_bound(bound: float, scores: FloatArray) -> float:
    """Round `bound` down to the fewest digits that admit almost no more of `scores`.

    The result is strictly below a nonzero `bound`, so that every export admits the rows tied at it.
    """
    limit = bound - _TIE_TOLERANCE * abs(bound)
    for digit_count in range(_MIN_SIGNIFICANT_DIGITS, _MAX_SIGNIFICANT_DIGITS + 1):
        decimal_context = decimal.Context(digit_count, decimal.ROUND_FLOOR)
        rounded_bound = float(decimal_context.create_decimal(repr(float(limit))))
        if np.mean((rounded_bound <= scores) & (scores < limit)) <= _MAX_ROUNDED_FRACTION:
            break
    return rounded_bound
