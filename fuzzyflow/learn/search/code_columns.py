"""Detection of integer columns that hold codes, such as a branch number, and not a measurement."""

import numpy as np

from fuzzyflow.learn.histogram.binning import BinnedColumn
from fuzzyflow.learn.histogram.threshold_splitter import may_hold_codes
from fuzzyflow.learn.training_set import TrainingSet

_MIN_CODE_COUNT = 4.5  # the effective number of values; a count has most rows on a few
_MIN_CODE_F_STATISTIC = 5.0
_MIN_CODE_ROUGHNESS = 0.75  # von Neumann's ratio over 2, which is 1 for values in random order


def holds_unordered_codes(training_set: TrainingSet, binned: BinnedColumn) -> bool:
    """Return whether a column of few integers holds codes, rather than a measurement.

    It does if the target clearly depends on it, and adjacent values are no more alike than others.
    """
    knot_count = len(binned.knots)
    if binned.column.categories or knot_count < _MIN_CODE_COUNT or not may_hold_codes(binned):
        return False
    weights, y_true = training_set.sample_weight, training_set.y_true
    weight_sums = np.bincount(binned.bin_indices, weights)[:knot_count]
    if weight_sums.sum() ** 2 < _MIN_CODE_COUNT * weight_sums @ weight_sums:
        return False
    deviations = y_true - np.average(y_true, axis=1, weights=weights, keepdims=True)
    means = (
        np.array([np.bincount(binned.bin_indices, weights * y)[:knot_count] for y in deviations])
        / weight_sums
    )
    variance = float(np.average((deviations**2).sum(axis=0), weights=weights))
    # Both are mean squares in units of the variance, so each is about 1 for an irrelevant column.
    between = weight_sums @ (means**2).sum(axis=0) / (knot_count - 1) / (variance or 1)
    pair_weights = 1 / (1 / weight_sums[1:] + 1 / weight_sums[:-1])
    adjacent = pair_weights @ (np.diff(means) ** 2).sum(axis=0) / (knot_count - 1) / (variance or 1)
    return bool(between > _MIN_CODE_F_STATISTIC and adjacent > _MIN_CODE_ROUGHNESS * between)
