"""Confidence intervals for the metrics of one model on one table.

Proportions get Wilson's interval. Other metrics get a Bayesian bootstrap, which reweights the rows
instead of redrawing them, so no replicate loses a rare class.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from statistics import NormalDist

import numpy as np

from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.data.target import ClassificationTarget
from fuzzyflow.data.weights import compute_effective_size
from fuzzyflow.metrics.evaluation import ExternalEvaluation
from fuzzyflow.metrics.predictions import Predictions
from fuzzyflow.metrics.registry import METRICS

CONFIDENCE_LEVEL = 0.95
RESAMPLE_COUNT = 400  # determines each bound of an interval to about 3% of the interval's width
_MAX_RESAMPLED_VALUES = 40_000  # rows × outputs in one replicate
_MIN_RESAMPLED_ROWS, _MIN_RESAMPLED_UNITS = 2000, 20
_PRIOR_ROW_COUNT = 10  # per class; together they weigh as much as one row, or less
_ERROR_QUANTILES = (0.5, 0.9, 0.99, 0.999)  # divide the rows of a regression into strata
_Z_SCORE = NormalDist().inv_cdf((1 + CONFIDENCE_LEVEL) / 2)


def compute_confidence_intervals(
    predictions: Predictions, metrics: Mapping[str, float], groups: IntArray | None = None
) -> dict[str, tuple[float, float]]:
    """Return an interval for each of the observed `metrics`, except those that never vary.

    `groups`, of shape (n_rows,), identifies rows that are not independent of each other.
    """
    replicates = [
        {name: METRICS[name].compute_value(ExternalEvaluation(replicate)) for name in metrics}
        for replicate in _generate_replicates(predictions, groups)
    ]
    intervals = {}
    for name, observed in metrics.items():
        center, *values = (np.nan if (v := record[name]) is None else v for record in replicates)
        deviations = np.array(values) - center
        deviations = deviations[np.isfinite(deviations)]
        if (weights := _select_denominator_weights(predictions, name)) is not None:
            sample_size = compute_effective_size(weights)
            if groups is not None and 0 < observed < 1 and deviations.any():
                sample_size = min(sample_size, observed * (1 - observed) / deviations.var())
            intervals[name] = _compute_wilson_interval(observed, sample_size)
        elif len(deviations) and np.ptp(deviations) > 1e-9 * abs(observed):
            tail = (1 - CONFIDENCE_LEVEL) / 2
            low, median, high = np.quantile(deviations, [tail, 0.5, 1 - tail])
            # A shifted median is due to the prior or to a biased metric, so both cases are covered.
            low, high = observed + min(low, low - median), observed + max(high, high - median)
            if center + deviations.min() >= 0:
                low = max(low, 0)
            if METRICS[name].higher_is_better:  # every such metric is at most 1
                high = min(high, 1)
            intervals[name] = float(low), float(high)
    if "average_precision" in intervals:
        intervals["average_precision"] = _widen_average_precision_interval(
            intervals["average_precision"], metrics["average_precision"], predictions
        )
    return intervals


def _widen_average_precision_interval(
    bounds: tuple[float, float], observed: float, predictions: Predictions
) -> tuple[float, float]:
    """Extend `bounds` to Wilson's interval for a mean of one precision per positive row.

    Average precision depends on the few highest scores, whose order no reweighting changes. Each
    positive row also counts toward its own precision, so the lower bound discounts one row.
    """
    target = predictions.target
    weights = target.normalized_weights[target.values == predictions.positive_index]
    sample_size = compute_effective_size(weights)
    low, _ = _compute_wilson_interval(max(observed - 1 / sample_size, 0), sample_size)
    _, high = _compute_wilson_interval(observed, sample_size)
    return min(bounds[0], low), max(bounds[1], high)


def _select_denominator_weights(predictions: Predictions, metric_name: str) -> FloatArray | None:
    """Return the weights of the rows that a metric is a proportion of; None for other metrics."""
    target = predictions.target
    match metric_name:
        case "accuracy" | "coverage":
            return target.normalized_weights
        case "positive_recall":
            class_indices = target.values
        case "positive_precision":
            class_indices = predictions.decisions
        case _:
            return None
    weights: FloatArray = target.normalized_weights[class_indices == predictions.positive_index]
    return weights


def _compute_wilson_interval(proportion: float, sample_size: float) -> tuple[float, float]:
    ratio = _Z_SCORE**2 / sample_size
    margin = (ratio * proportion * (1 - proportion) + ratio**2 / 4) ** 0.5
    low, high = ((proportion + ratio / 2 + sign * margin) / (1 + ratio) for sign in (-1, 1))
    return float(np.clip(low, 0, proportion)), float(np.clip(high, proportion, 1))


def _generate_replicates(
    predictions: Predictions, groups: IntArray | None
) -> Iterator[Predictions]:
    """Yield a weighted sample of `predictions`, and then `RESAMPLE_COUNT` reweightings of it.

    A unit is a group, or else a row. One that stands for k units gets the sum of k exponential
    weights, which is gamma-distributed.
    """
    rng = np.random.default_rng(0)
    unit_ids = np.arange(len(predictions.decisions)) if groups is None else groups
    _, unit_ids = np.unique(unit_ids, return_inverse=True)
    unit_multiplicities = _sample_units(predictions, unit_ids, rng)
    rows = np.flatnonzero(unit_multiplicities[unit_ids])
    sampled_units, unit_ids = np.unique(unit_ids[rows], return_inverse=True)
    unit_multiplicities = unit_multiplicities[sampled_units]
    multiplicities = unit_multiplicities[unit_ids]
    weights = predictions.target.normalized_weights[rows]
    sample = predictions.take_rows(rows)
    yield _replace_weights(sample, weights * multiplicities)

    extended_sample = sample
    prior_weights: FloatArray = np.zeros(0)
    if isinstance(sample.target, ClassificationTarget):
        extended_sample, prior_weights = _append_prior_rows(sample, weights, multiplicities)
    prior_shape = 2 / _PRIOR_ROW_COUNT / max(len(sample.target.output_spec.output_names), 2)
    for _ in range(RESAMPLE_COUNT):
        factors = rng.gamma(unit_multiplicities)[unit_ids]
        prior_factors = rng.gamma(prior_shape, size=len(prior_weights)).clip(1e-12)
        new_weights = np.append(weights * factors, prior_weights * prior_factors)
        yield _replace_weights(extended_sample, new_weights)


def _sample_units(
    predictions: Predictions, unit_ids: IntArray, rng: np.random.Generator
) -> FloatArray:
    """Draw a stratified sample, and return the number of units that each stands for, or 0.

    The strata are the confusion matrix cells, or ranges of the error. Small ones are kept whole.
    """
    target = predictions.target
    output_count = len(target.output_spec.output_names)
    if isinstance(target, ClassificationTarget):
        strata = target.values.astype(np.intp) * output_count + predictions.decisions
    else:
        errors = np.abs(predictions.decisions - target.values)
        strata = np.quantile(errors, _ERROR_QUANTILES).searchsorted(errors)
    rarest_first = np.argsort(np.bincount(strata)[strata], kind="stable")
    _, first_indices = np.unique(unit_ids[rarest_first], return_index=True)
    unit_strata = strata[rarest_first[first_indices]]  # that of the unit's rarest row
    _, unit_strata, sizes = np.unique(unit_strata, return_inverse=True, return_counts=True)
    max_row_count = max(_MAX_RESAMPLED_VALUES // output_count, _MIN_RESAMPLED_ROWS)
    max_unit_count = max(max_row_count * len(unit_strata) // len(strata), _MIN_RESAMPLED_UNITS)
    # The largest limit on the size of a stratum that keeps the total within `max_unit_count`.
    ascending = np.sort(sizes)
    limits = (max_unit_count - ascending.cumsum() + ascending) // np.arange(len(sizes), 0, -1)
    sample_sizes = np.minimum(sizes, max(limits.max(), 1))
    units = np.lexsort((rng.random(len(unit_strata)), unit_strata))
    ranks = np.argsort(units) - (sizes.cumsum() - sizes)[unit_strata]
    return np.where(ranks < sample_sizes[unit_strata], (sizes / sample_sizes)[unit_strata], 0.0)


def _append_prior_rows(
    sample: Predictions, weights: FloatArray, multiplicities: FloatArray
) -> tuple[Predictions, FloatArray]:
    """Return `sample` with Jeffreys' prior as extra rows, and the weights of those rows.

    The extra rows of a class span the ranks of its score, and half of them are misclassified.
    Without them, a class of five rows that are all detected would show no uncertainty.
    """
    assert sample.predictions is not None
    target, levels = sample.target, (np.arange(_PRIOR_ROW_COUNT) + 0.5) / _PRIOR_ROW_COUNT
    class_count = sample.predictions.shape[1]
    rows, labels, decisions = [np.arange(len(weights))], [target.values], [sample.decisions]
    prior_weights = []
    for class_index in np.flatnonzero(target.stratum_counts):
        order = np.argsort(sample.predictions[:, class_index])
        cumulative_counts = multiplicities[order].cumsum()
        rows.append(order[cumulative_counts.searchsorted(levels * cumulative_counts[-1])])
        labels.append(np.full(_PRIOR_ROW_COUNT, class_index))
        decisions.append((class_index + (levels < 0.5)) % class_count)
        prior_weights += [weights[target.values == class_index].mean()] * _PRIOR_ROW_COUNT
    extended = sample.take_rows(np.concatenate(rows))
    extended_target = replace(extended.target, values=np.concatenate(labels))
    extended = replace(extended, target=extended_target, decisions=np.concatenate(decisions))
    return extended, np.array(prior_weights)


def _replace_weights(predictions: Predictions, sample_weight: FloatArray) -> Predictions:
    return replace(predictions, target=replace(predictions.target, sample_weight=sample_weight))
