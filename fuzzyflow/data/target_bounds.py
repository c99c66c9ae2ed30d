"""Inference of the natural bounds of a numeric target, to which predictions are clipped."""

import math
import re

import numpy as np

from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.data.output_spec import Bounds
from fuzzyflow.data.target import RegressionTarget

# An extreme value is a point mass if it has enough rows, and is either common or a spike.
_MIN_POINT_MASS_ROWS, _MIN_POINT_MASS_FRACTION = 5, 0.005
_COMMON_VALUE_FRACTION = 0.1
_MIN_SPIKE_RATIO = 3  # of its row count to the mean row count of the next three values
_PERCENTAGE_NAME = re.compile(r"%|percent(?!ile)|(?<![a-z])pct(?![a-z])", re.IGNORECASE)
_EDGE_ROW_COUNT, _EDGE_WIDTH = 10, 0.05  # this many values are this close to a full scale


def infer_bounds(target: RegressionTarget) -> Bounds:
    """Return the bounds that the values of `target` imply.

    A point mass at either extreme is a bound, as in a censored measurement or a rating. Otherwise
    the minimum is 0 if no value is negative, and a percentage has its full scale as the maximum.
    """
    distinct_values, row_counts = np.unique(target.values, return_counts=True)
    lowest, highest = distinct_values[[0, -1]].tolist()
    minimum = 0.0 if lowest >= 0 else -math.inf
    if lowest == highest:
        return Bounds(minimum)
    if _starts_with_point_mass(row_counts):
        minimum = lowest + 0.0  # never -0.0
    if _starts_with_point_mass(row_counts[::-1]):
        return Bounds(minimum, highest + 0.0)
    return Bounds(minimum, _find_full_scale(target, highest) if lowest >= 0 else math.inf)


def _starts_with_point_mass(row_counts: IntArray) -> bool:
    """Return whether values pile up at the first of `row_counts`, of shape (n_distinct,)."""
    row_count, fraction = row_counts[0], row_counts[0] / row_counts.sum()
    is_spike = row_count >= _MIN_SPIKE_RATIO * row_counts[1:4].mean()
    return bool(
        row_count >= _MIN_POINT_MASS_ROWS
        and fraction >= (_MIN_POINT_MASS_FRACTION if is_spike else _COMMON_VALUE_FRACTION)
    )


def _find_full_scale(target: RegressionTarget, highest: float) -> float:
    """Return 1 or 100 if the non-negative `target` is a percentage, and otherwise infinity."""
    if target.has_percent_signs:  # 12% is parsed as 0.12
        return 1.0 if highest <= 1 else math.inf
    for full_scale in (1.0, 100.0):
        if highest <= full_scale and _ends_abruptly_at(target.values, full_scale):
            return full_scale
    is_named_percentage = _PERCENTAGE_NAME.search(target.output_spec.name)
    return 100.0 if is_named_percentage and highest <= 100 else math.inf


def _ends_abruptly_at(values: FloatArray, limit: float) -> bool:
    """Return whether `values` are so dense below `limit` that some would otherwise exceed it."""
    edge_values = values[values >= (1 - _EDGE_WIDTH) * limit]
    if len(edge_values) < _EDGE_ROW_COUNT:
        return False
    largest_values = np.sort(edge_values)[-_EDGE_ROW_COUNT:]
    return bool(limit - largest_values[-1] <= np.ptp(largest_values))
