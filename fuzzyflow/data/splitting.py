"""Stratified train/test splits that respect groups and time order.

Comparisons and the validation inside learners both use these functions. In the splits that they
return, no test row has a duplicate among the training rows.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fuzzyflow.data.array_types import BoolArray, FloatArray, IntArray
from fuzzyflow.data.leakage import find_duplicate_rows
from fuzzyflow.data.table import Table
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.options.evaluation import SplitOptions

# The training rows and the test rows. Both are ascending, unless the split is predefined.
type SplitIndices = tuple[IntArray, IntArray]


@dataclass(frozen=True, eq=False)
class SplitTable:
    """A table with the splits on which every pipeline of a comparison is evaluated."""

    table: Table
    splits: tuple[SplitIndices, ...]
    source: SplitOptions | str  # the options that generated them, or a description if predefined
    row_count: int  # less than the table's, if each split was loaded from separate files
    notes: tuple[str, ...] = ()
    leakage_notes: tuple[str, ...] = ()  # on what the test rows share with their training rows

    @property
    def is_predefined(self) -> bool:
        """Whether the user supplied the splits."""
        return isinstance(self.source, str)

    @property
    def max_training_row_count(self) -> int:
        """The row count of the largest training set."""
        return max(len(train_indices) for train_indices, _ in self.splits)


def split_holdout(table: Table, train_fraction: float, rng: np.random.Generator) -> SplitIndices:
    """Split `table` once, with about `train_fraction` of each stratum in the training set.

    If the table has a time order, the earliest rows are the training set instead.
    """
    duplicate_ids = find_duplicate_rows(table)
    if table.order_keys is not None:
        train_mask, test_mask = _split_by_time(table, table.order_keys, train_fraction, 1.0)
        return _finalize_split(table, duplicate_ids, train_mask, test_mask)
    ranks, unit_count = _shuffle_within_strata(table, duplicate_ids, rng)
    test_count = min(max(round(unit_count * (1 - train_fraction)), 1), unit_count - 1)
    # Systematic sampling along the ranks represents each stratum in proportion to its size.
    test_ranks = (np.arange(test_count) + rng.random()) * unit_count / max(test_count, 1)
    is_test_rank = np.zeros(unit_count, dtype=bool)
    is_test_rank[test_ranks.astype(int)] = True
    test_mask = is_test_rank[ranks]
    return _finalize_split(table, duplicate_ids, ~test_mask, test_mask)


def split_kfold(table: Table, fold_count: int, rng: np.random.Generator) -> list[SplitIndices]:
    """Return `fold_count` stratified splits that test each row once.

    With a time order, each split instead trains on an expanding window and tests the next block.
    """
    duplicate_ids = find_duplicate_rows(table)
    if table.order_keys is not None:
        boundaries = np.arange(1, fold_count + 2) / (fold_count + 1)
        return [
            _finalize_split(table, duplicate_ids, *_split_by_time(table, table.order_keys, *window))
            for window in pairwise(boundaries)
        ]
    ranks, _ = _shuffle_within_strata(table, duplicate_ids, rng)
    row_folds = ranks % fold_count
    return [
        _finalize_split(table, duplicate_ids, row_folds != fold, row_folds == fold)
        for fold in range(fold_count)
    ]


def split_jackknife(table: Table, fold_count: int, rng: np.random.Generator) -> list[IntArray]:
    """Return up to `fold_count` training sets in random order, each without one fold of the rows.

    A fold consists of whole groups or, with only a time order, of consecutive times.
    """
    duplicate_ids = find_duplicate_rows(table)
    if table.order_keys is not None and table.groups is None:
        # The folds start at a random time and wrap around, so that repeated splits differ.
        block_count = fold_count**2
        blocks = assign_time_blocks(table.order_keys, block_count) + rng.integers(block_count)
        row_folds = blocks % block_count // fold_count
    else:
        row_folds = _shuffle_within_strata(table, duplicate_ids, rng)[0] % fold_count
    return [
        _finalize_split(table, duplicate_ids, row_folds != fold, row_folds == fold)[0]
        for fold in rng.permutation(np.unique(row_folds))
    ]


def assign_time_blocks(order_keys: FloatArray, block_count: int) -> IntArray:
    """Divide ascending `order_keys` into blocks of similar size, keeping equal times together."""
    return order_keys.searchsorted(order_keys) * block_count // len(order_keys)


def split_validation(
    table: Table, train_fraction: float, rng: np.random.Generator
) -> tuple[Table, Table] | None:
    """Return a training table and a validation table, or None if `table` is too small to split."""
    try:
        train_rows, validation_rows = split_holdout(table, train_fraction, rng)
    except FuzzyflowError:
        return None
    return table.take_rows(train_rows), table.take_rows(validation_rows)


def _shuffle_within_strata(
    table: Table, duplicate_ids: IntArray | None, rng: np.random.Generator
) -> tuple[IntArray, int]:
    """Rank the split units by stratum, and randomly within each stratum.

    A unit is a group if there are groups, else a set of duplicates, else a row. Return the rank of
    each row's unit, of shape (n_rows,), and the number of units.
    """
    unit_strata, unit_indices = table.target.strata, np.arange(table.row_count)
    unit_ids = duplicate_ids if table.groups is None else table.groups
    if unit_ids is not None:
        _, first_rows, unit_indices = np.unique(unit_ids, return_index=True, return_inverse=True)
        unit_strata = unit_strata[first_rows]
    shuffled_units = rng.permutation(len(unit_strata))
    stratum_order = np.argsort(unit_strata[shuffled_units].astype(np.int16), kind="stable")
    sorted_units = shuffled_units[stratum_order]
    unit_ranks = np.empty_like(sorted_units)
    unit_ranks[sorted_units] = np.arange(len(sorted_units))
    return unit_ranks[unit_indices], len(sorted_units)


def _split_by_time(
    table: Table, order_keys: FloatArray, start_quantile: float, end_quantile: float
) -> tuple[BoolArray, BoolArray]:
    """Return a training mask and a test mask: the rows before and between two time quantiles."""
    train_mask, test_mask = _mask_time_window(order_keys, start_quantile, end_quantile)
    if table.groups is None:
        return train_mask, test_mask
    # Groups are ranked by mean time. A row on the other side from its group is left unused.
    _, group_indices, group_sizes = np.unique(table.groups, return_inverse=True, return_counts=True)
    mean_times = np.bincount(group_indices, order_keys) / group_sizes
    group_ranks = np.argsort(np.argsort(mean_times, kind="stable"))
    in_train_group, in_test_group = _mask_time_window(
        group_ranks[group_indices], start_quantile, end_quantile
    )
    return train_mask & in_train_group, test_mask & in_test_group


def _mask_time_window(
    times: np.ndarray, start_quantile: float, end_quantile: float
) -> tuple[BoolArray, BoolArray]:
    """Return masks of the `times` before the window between two quantiles, and within it."""
    sorted_times = np.append(np.sort(times), np.inf)
    start_time = sorted_times[min(round(start_quantile * len(times)), len(times) - 1)]
    end_time = sorted_times[round(end_quantile * len(times))]
    return times < start_time, (times >= start_time) & (times < end_time)


def _finalize_split(
    table: Table, duplicate_ids: IntArray | None, train_mask: BoolArray, test_mask: BoolArray
) -> SplitIndices:
    """Convert the masks to row indices, dropping training rows that duplicate a test row.

    Raise `FuzzyflowError` if either set is empty.
    """
    if not train_mask.any() or not test_mask.any():
        if table.groups is not None:
            unit_noun = "groups"
        elif table.order_keys is not None:
            unit_noun = "distinct times"
        else:
            unit_noun = "rows" if duplicate_ids is None else "distinct rows"
        raise FuzzyflowError(
            f"too few {unit_noun} to split these {table.row_count} rows: "
            "the training set or the test set would be empty",
            help="use fewer folds, or more data",
        )
    if duplicate_ids is not None:  # duplicates can be in different groups or at different times
        train_mask = train_mask & ~np.isin(duplicate_ids, duplicate_ids[test_mask])
        if not train_mask.any():
            raise FuzzyflowError(
                "every training row of a split is a duplicate of a test row",
                help="remove the duplicates, or split without `group` and `order`",
            )
    return np.flatnonzero(train_mask), np.flatnonzero(test_mask)
