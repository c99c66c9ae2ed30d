"""Inference of the task from the values of a numeric target, for files and data frames alike."""

import numpy as np

from fuzzyflow.data.array_types import FloatArray, IntArray

_MAX_INTEGER_CLASSES = 30
_MAX_UNIMODAL_CLASSES = 10  # more integers, with the histogram of a quantity, are not classes
_MIN_AMBIGUOUS_CLASSES = 4
# The square root of a row count has a standard deviation of 0.5, so this rise is significant.
_MAX_ROOT_COUNT_RISE = 2
_MAX_TAIL_RATIO = 0.1  # of the row count of an extreme value to that of the mode


def is_quantity(values: FloatArray, is_categorical: bool = False) -> bool:
    """Return whether `values`, of shape (n_rows,) with NaN for missing, are not class labels.

    `is_categorical` is whether their source declares them categorical.
    """
    if is_categorical:
        return False
    distinct_values, row_counts = np.unique(values[np.isfinite(values)], return_counts=True)
    value_count = len(distinct_values)
    if (distinct_values % 1).any():
        return value_count > 2
    if value_count > min(_MAX_INTEGER_CLASSES, max(len(values) / 2, 4)):
        return True
    return value_count > _MAX_UNIMODAL_CLASSES and _is_unimodal_with_tail(row_counts)


def _is_unimodal_with_tail(row_counts: IntArray) -> bool:
    """Return whether a histogram falls on both sides of its mode, to a thin tail on at least one.

    Counts, scores and durations have this shape. Class codes, whose order is arbitrary, seldom do.
    """
    root_counts, mode_index = np.sqrt(row_counts), row_counts.argmax()
    is_unimodal = all(
        (side - np.minimum.accumulate(side)).max() <= _MAX_ROOT_COUNT_RISE
        for side in (root_counts[mode_index:], root_counts[mode_index::-1])
    )
    return is_unimodal and bool(row_counts[[0, -1]].min() <= _MAX_TAIL_RATIO * row_counts.max())


def describe_numeric_classes(name: str, values: FloatArray, remedy: str) -> list[str]:
    """Return a note if `values`, which are used as class labels, may be a quantity.

    `remedy` says how to select regression.
    """
    distinct_values = np.unique(values[np.isfinite(values)])
    if len(distinct_values) < _MIN_AMBIGUOUS_CLASSES and not (distinct_values % 1).any():
        return []
    return [
        f"the target `{name}` is read as {len(distinct_values)} classes, from "
        f"{distinct_values[0]:.15g} to {distinct_values[-1]:.15g}; "
        f"if it is a count, a score or a duration, {remedy}"
    ]
