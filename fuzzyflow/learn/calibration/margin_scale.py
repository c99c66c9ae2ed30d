"""The scale of prediction intervals: a factor for the prediction, and for each of a few columns.

A numeric factor is piecewise linear. Its knots are a quantile of the scaled absolute error in
equal-frequency bins. A frequent category, and a missing value, has that quantile as its factor.

Features are added by forward selection, if the scaled errors depend on them significantly, and all
factors are then backfitted. Cross-validation selects the number of bins, or drops the factor.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc
from scipy.stats import rankdata

from fuzzyflow.data.array_types import BoolArray, FloatArray, IntArray
from fuzzyflow.data.output_spec import ColumnScale, round_to_scale
from fuzzyflow.data.table import Column
from fuzzyflow.data.weights import compute_effective_size
from fuzzyflow.learn.calibration.out_of_fold import CalibrationRows
from fuzzyflow.model.intervals import compute_column_factors
from fuzzyflow.model.variables import generate_golden_ratio_sequence

type _Knot = tuple[float, float]  # a value, and the factor on the margin there
# For each feature index, its scale without each fold in turn, and last its scale on all rows.
type _FoldScales = dict[int, list[ColumnScale]]

_PREDICTION_INDEX = 0  # among the features, which continue with the input columns
_BIN_COUNTS = (1, 2, 3, 5, 8, 12)
_MIN_ROWS_PER_BIN = 40
_MIN_ROWS_PER_CATEGORY = 20  # also of the missing values
_MAX_SAMPLE_SIZE = 20_000
_MAX_TRIAL_COUNT = 6  # of the features that are cross-validated
_SCREENING_BIN_COUNT = 6
_SCREENING_P_VALUE = 0.01  # for all features together
_PREDICTION_PREFERENCE = 1.25  # so that a column that merely tracks the prediction loses to it
_MIN_QUANTILE, _MAX_QUANTILE = 0.5, 0.9  # a bin has too few rows for a more extreme one
_MIN_FACTOR, _MAX_FACTOR = 1e-3, 1e4
_MIN_EXTRAPOLATED_RATIO = 0.75  # of the factor at either end to that of the nearest bin
_OUTER_KNOT_QUANTILE = 0.005  # not the extreme value, which would disclose one row


class MarginScales(NamedTuple):
    """The fitted factors on the margin."""

    prediction_knots: tuple[_Knot, ...]
    column_scales: tuple[ColumnScale, ...]
    # (n_rows,): fitted on the other folds, so an error divided by one is like that of a new row.
    out_of_fold_factors: FloatArray


class _Sample(NamedTuple):
    """The rows on which the scales are fitted. Each array has the rows on its last axis."""

    features: list[Column]
    errors: FloatArray  # absolute, relative to their `quantile`
    sample_weight: FloatArray
    fold_indices: IntArray
    training_masks: BoolArray  # (n_folds + 1, n_rows), in the order of `_FoldScales`
    quantile: float


def fit_margin_scales(rows: CalibrationRows, errors: FloatArray, coverage: float) -> MarginScales:
    """Fit the factors to the absolute out-of-fold `errors` of `rows`, of shape (n_rows,)."""
    quantile = min(max(coverage, _MIN_QUANTILE), _MAX_QUANTILE)
    sample_weight = rows.target.normalized_weights
    unit = _compute_quantile(errors, quantile, sample_weight)
    if not unit or compute_effective_size(sample_weight) < 2 * _MIN_ROWS_PER_BIN:
        return MarginScales((), (), np.ones(len(errors)))
    features = [Column("", rows.mapped_predictions[:, 0]), *rows.table.columns]
    indices = np.arange(len(errors))
    if len(errors) > _MAX_SAMPLE_SIZE:
        indices = (generate_golden_ratio_sequence(_MAX_SAMPLE_SIZE) * len(errors)).astype(int)
    fold_indices = rows.fold_indices[indices]
    sample = _Sample(
        [feature.take_rows(indices) for feature in features],
        errors[indices] / unit,
        sample_weight[indices],
        fold_indices,
        np.arange(rows.fold_indices.max() + 2)[:, None] != fold_indices,
        quantile,
    )
    scales = _select_scales(sample)
    factors = _multiply_factors(scales, features, len(sample.training_masks))
    final_scales = {index: fold_scales[-1] for index, fold_scales in scales.items()}
    prediction_scale = final_scales.pop(_PREDICTION_INDEX, None)
    return MarginScales(
        prediction_scale.knots if prediction_scale else (),
        tuple(final_scales.values()),
        _select_out_of_fold(factors, rows.fold_indices),
    )


def _select_scales(sample: _Sample) -> _FoldScales:
    """Add features by forward selection, and backfit them together with the prediction."""
    scales: _FoldScales = {}
    bins_by_index = {
        index: _assign_screening_bins(feature, sample.sample_weight)
        for index, feature in enumerate(sample.features)
    }
    max_p_value = _SCREENING_P_VALUE / len(bins_by_index)
    for _ in range(min(_MAX_TRIAL_COUNT, len(bins_by_index))):
        factors = _multiply_factors(scales, sample.features, len(sample.training_masks))
        scores = _compute_savage_scores(
            sample.errors / _select_out_of_fold(factors, sample.fold_indices)
        )
        priorities = {}
        for index, bin_indices in bins_by_index.items():
            statistic, degrees_of_freedom = _compute_chi_square(scores, bin_indices)
            if chdtrc(degrees_of_freedom, statistic) <= max_p_value:
                preference = _PREDICTION_PREFERENCE if index == _PREDICTION_INDEX else 1
                priorities[index] = preference * (statistic - degrees_of_freedom)
        if not priorities:
            break
        best_index = max(priorities, key=priorities.__getitem__)
        del bins_by_index[best_index]
        scales = _refit_scale(sample, scales, best_index)
    if scales.keys() != {_PREDICTION_INDEX}:
        for index in dict.fromkeys([_PREDICTION_INDEX, *scales]):
            scales = _refit_scale(sample, scales, index)
    return scales


def _refit_scale(sample: _Sample, scales: _FoldScales, feature_index: int) -> _FoldScales:
    """Return `scales` with that of one feature fitted given the others, or dropped if useless."""
    other_scales = {index: scale for index, scale in scales.items() if index != feature_index}
    set_count, feature = len(sample.training_masks), sample.features[feature_index]
    other_factors = _multiply_factors(other_scales, sample.features, set_count)
    training_sets = [
        (
            feature.take_rows(np.flatnonzero(mask)),
            (sample.errors / factors)[mask],
            sample.sample_weight[mask],
        )
        for mask, factors in zip(sample.training_masks, other_factors, strict=True)
    ]

    def compute_pinball_losses(factors: FloatArray) -> FloatArray:
        margins = _select_out_of_fold(other_factors * factors, sample.fold_indices)
        residuals = sample.errors - margins
        losses: FloatArray = sample.sample_weight * residuals * (sample.quantile - (residuals < 0))
        return losses

    levels = [
        _compute_quantile(errors, sample.quantile, weights) for _, errors, weights in training_sets
    ]
    candidates, losses = [other_scales], [compute_pinball_losses(np.array(levels)[:, None])]
    for bin_count in _list_bin_counts(feature, sample.sample_weight):
        scale = {
            feature_index: [_fit_scale(*rows, bin_count, sample.quantile) for rows in training_sets]
        }
        candidates.append(other_scales | scale)
        losses.append(compute_pinball_losses(_multiply_factors(scale, sample.features, set_count)))
    best_losses = min(losses, key=np.mean)
    return next(  # the simplest within one standard error of the best
        candidate
        for candidate, candidate_losses in zip(candidates, losses, strict=True)
        if (excess := candidate_losses - best_losses).mean() <= excess.std() / len(excess) ** 0.5
    )


def _multiply_factors(
    scales: _FoldScales, features: Sequence[Column], set_count: int
) -> FloatArray:
    """Return the product of `scales` for each training set, of shape (set_count, n_rows)."""
    factors = np.ones((set_count, len(features[_PREDICTION_INDEX].values)))
    for index, fold_scales in scales.items():
        factors *= [compute_column_factors(scale, features[index]) for scale in fold_scales]
    return factors


def _select_out_of_fold(factors: FloatArray, fold_indices: IntArray) -> FloatArray:
    """Select, for each row, the item of `factors` (n_folds + 1, n_rows) without its fold."""
    selected: FloatArray = factors[fold_indices, np.arange(len(fold_indices))]
    return selected


# Screening


def do_scales_differ(errors: FloatArray, bin_indices: IntArray) -> bool:
    """Return whether the scale of the absolute `errors` differs significantly between bins."""
    statistic, degrees_of_freedom = _compute_chi_square(_compute_savage_scores(errors), bin_indices)
    return bool(chdtrc(degrees_of_freedom, statistic) <= _SCREENING_P_VALUE)


def _assign_screening_bins(column: Column, sample_weight: FloatArray) -> IntArray:
    """Return the bin of each row: 0 if it is missing or has a rare category."""
    is_present = ~column.missing_mask
    bin_indices = np.zeros(len(is_present), int)
    values = column.values[is_present]
    if column.categories is None and len(values):
        values = _assign_bins(values, sample_weight[is_present], _SCREENING_BIN_COUNT)
    bin_indices[is_present] = values + 1
    return np.where(np.bincount(bin_indices)[bin_indices] < _MIN_ROWS_PER_CATEGORY, 0, bin_indices)


def _compute_savage_scores(errors: FloatArray) -> FloatArray:
    """Return standardized rank scores that best detect a difference in the scale of `errors`."""
    scores = -np.log1p(-rankdata(errors) / (len(errors) + 1))
    standard_scores: FloatArray = (scores - scores.mean()) / (scores.std() or 1)
    return standard_scores


def _compute_chi_square(scores: FloatArray, bin_indices: IntArray) -> tuple[float, int]:
    """Return the statistic and the degrees of freedom of a test for equal mean `scores` by bin."""
    row_counts = np.bincount(bin_indices)
    statistic = (np.bincount(bin_indices, scores) ** 2 / row_counts.clip(1)).sum()
    return float(statistic), max(int(np.count_nonzero(row_counts)) - 1, 1)


# One scale


def _list_bin_counts(column: Column, sample_weight: FloatArray) -> list[int]:
    """List the bin counts to try. With 1, only categories and missing values have a factor."""
    is_present = ~column.missing_mask
    if column.categories is not None or not is_present.any():
        return [1]
    max_bin_count = compute_effective_size(sample_weight[is_present]) / _MIN_ROWS_PER_BIN
    return [
        count
        for count in _BIN_COUNTS
        if (count <= max_bin_count if count > 1 else not is_present.all())
    ]


def _fit_scale(
    column: Column, errors: FloatArray, sample_weight: FloatArray, bin_count: int, quantile: float
) -> ColumnScale:
    """Fit the factors of `column` to `errors`. A value with too few rows has a factor of 1."""

    def fit_factor(row_mask: BoolArray) -> float:
        weights = sample_weight[row_mask]
        if not len(weights) or compute_effective_size(weights) < _MIN_ROWS_PER_CATEGORY:
            return 1.0
        return _round_factor(_compute_quantile(errors[row_mask], quantile, weights))

    scale = ColumnScale(column.name, missing_factor=fit_factor(column.missing_mask))
    if column.categories is not None:
        pairs = ((name, fit_factor(column.values == k)) for k, name in enumerate(column.categories))
        return replace(scale, categories=tuple(pair for pair in pairs if pair[1] != 1))
    if not (is_present := ~column.missing_mask).any():
        return scale
    arrays = (array[is_present] for array in (column.values, errors, sample_weight))
    return replace(scale, knots=_fit_knots(np.stack(list(arrays)), bin_count, quantile))


def _assign_bins(values: FloatArray, sample_weight: FloatArray, bin_count: int) -> IntArray:
    """Return the index of the equal-frequency bin of each of `values`."""
    _, value_indices = np.unique(values, return_inverse=True)
    value_fractions = np.bincount(value_indices, sample_weight) / sample_weight.sum()
    midranks = np.cumsum(value_fractions) - value_fractions / 2  # so that ties share a bin
    bin_indices: IntArray = np.minimum(midranks * bin_count, bin_count - 1).astype(int)
    return bin_indices[value_indices]


def _fit_knots(arrays: FloatArray, bin_count: int, quantile: float) -> tuple[_Knot, ...]:
    """Return the rounded knots for `arrays`: the values, the errors and the weights."""
    values, errors, sample_weight = arrays
    bin_indices = _assign_bins(values, sample_weight, bin_count)
    knots = [
        (
            _compute_quantile(values[in_bin], 0.5, sample_weight[in_bin]),
            _compute_quantile(errors[in_bin], quantile, sample_weight[in_bin]),
        )
        for in_bin in np.unique(bin_indices)[:, None] == bin_indices
    ]
    if len(knots) == 1:
        return ((0.0, _round_factor(knots[0][1])),)
    low, high = np.quantile(values, [_OUTER_KNOT_QUANTILE, 1 - _OUTER_KNOT_QUANTILE])
    if low < knots[0][0]:
        knots.insert(0, _extrapolate_knot(knots[1], knots[0], low))
    if high > knots[-1][0]:
        knots.append(_extrapolate_knot(knots[-2], knots[-1], high))
    positions, factors = np.transpose(knots)
    gaps = np.diff([-np.inf, *positions, np.inf])
    return tuple(
        (round_to_scale(position, 10 * gap), _round_factor(factor))
        for position, gap, factor in zip(
            positions, np.minimum(gaps[:-1], gaps[1:]), factors, strict=True
        )
    )


def _round_factor(factor: float) -> float:
    return float(f"{min(max(factor, _MIN_FACTOR), _MAX_FACTOR):.3g}")


def _extrapolate_knot(inner_knot: _Knot, outer_knot: _Knot, position: float) -> _Knot:
    """Return the knot at `position` on the line from `inner_knot` through `outer_knot`."""
    (inner_position, inner_factor), (outer_position, outer_factor) = inner_knot, outer_knot
    distance = (position - outer_position) / (outer_position - inner_position)
    factor = outer_factor + distance * (outer_factor - inner_factor)
    return position, max(factor, _MIN_EXTRAPOLATED_RATIO * outer_factor)


def _compute_quantile(values: FloatArray, quantile: float, sample_weight: FloatArray) -> float:
    return float(np.quantile(values, quantile, weights=sample_weight, method="inverted_cdf"))
