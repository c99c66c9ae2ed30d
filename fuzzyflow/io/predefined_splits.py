"""Train/test splits that the user supplies. They are used unchanged, with notes on any leakage."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np
lazy import pandas as pd

from fuzzyflow import limits
from fuzzyflow.data.array_types import IntArray
from fuzzyflow.data.leakage import describe_leakage, find_duplicate_rows
from fuzzyflow.data.notation import BOOLEAN_VALUES
from fuzzyflow.data.splitting import SplitIndices, SplitTable
from fuzzyflow.data.table import Column, Table
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.io.file_patterns import get_natural_sort_key
from fuzzyflow.io.raw_table import format_truncated_list

# Words that give the role of a row, as a value of the folds column or in its name.
_TRAIN_WORD = re.compile(
    r"(?<![a-z])(train(ing)?|trn?|tra|learn(ing)?|fit|in[\W_]?sample)(_?(set|data))?(?![a-z])"
)
_TEST_WORD = re.compile(
    r"(?<![a-z])(test(ing)?|tst|te|h[oe]ld[\W_]?out|oot|out[\W_]?of[\W_]?(sample|time))"
    r"(_?(set|data))?(?![a-z])"
)
_VALIDATION_WORD = re.compile(r"(?<![a-z])(val(id(ate|ation)?)?|dev|eval(uation)?)(?![a-z])")
_TIME_LEAKAGE = "some training rows are later than test rows"


class RowOrigins(NamedTuple):
    """The source file and row number of each row of a table."""

    paths: tuple[Path, ...]
    path_indices: IntArray  # (n_rows,); indices into `paths`
    row_numbers: IntArray  # (n_rows,); 1-based among the data rows of that file


def split_by_file_pairs(
    table: Table, file_row_counts: Sequence[int], time_ranges: Sequence[tuple[float, float] | None]
) -> SplitTable:
    """Split a `table` that concatenates training and test files alternately, training first.

    `time_ranges` has the first and the last time of each file, or None where they are unknown.
    """
    file_rows = np.split(np.arange(table.row_count), np.cumsum(file_row_counts)[:-1])
    splits = list(zip(file_rows[::2], file_rows[1::2], strict=True))
    _check_test_files(table, splits)
    quantifier = f"{len(splits)} pairs of" if len(splits) > 1 else "own"
    split_table = build_predefined_splits(
        table, splits, f"its {quantifier} training and test files", sum(file_row_counts[:2])
    )
    if any(
        train_range and test_range and train_range[1] > test_range[0]
        for train_range, test_range in batched(time_ranges, 2, strict=True)
    ):
        leakage_notes = (*split_table.leakage_notes, _format_finding(_TIME_LEAKAGE))
        split_table = replace(split_table, leakage_notes=leakage_notes)
    if len({len(train) + len(test) for train, test in splits}) == 1:
        return split_table
    note = f"the {len(splits)} file pairs are treated as splits of one table, but differ in size"
    return replace(split_table, notes=(note,))


def _check_test_files(table: Table, splits: Sequence[SplitIndices]) -> None:
    """Raise if a test file is its training file, a copy of it, or a subset of its rows."""
    row_hashes = _hash_rows(table)
    for train, test in splits:
        train_hashes, test_hashes = np.sort(row_hashes[train]), np.sort(row_hashes[test])
        # In a table of low-cardinality columns, every new row may equal a training row by chance.
        if np.array_equal(train_hashes, test_hashes) or (
            np.isin(test_hashes, train_hashes).all()
            and find_duplicate_rows(table.take_rows(np.append(train, test))) is not None
        ):
            raise FuzzyflowError(
                f"all {len(test):,} rows of the `test` file are in its training file, so no row "
                "is held out",
                "set `test` to a file of other rows, or omit it to cross-validate",
            )


def split_by_fold_column(table: Table, fold_column: Column) -> SplitTable:
    """Make a test fold of each value of `fold_column` except -1, like sklearn's PredefinedSplit.

    If the values are roles, such as `training` and `testing`, there is one split.
    """
    fold_names = [category.lower() for category in fold_column.categories or ()]
    if held_out_names := _find_held_out_names(fold_column.name, fold_names):
        test_folds = [held_out_names]
    else:
        test_folds = [[name] for name in sorted(set(fold_names) - {"-1"}, key=get_natural_sort_key)]
    help = "check that `folds` names the correct column"
    limits.check_limit(limits.FOLDS, len(test_folds), f"folds in `{fold_column.name}`", help)
    test_masks = [np.isin(fold_names, fold)[fold_column.values] for fold in test_folds]
    if not test_masks or test_masks[0].all():
        raise FuzzyflowError(
            f"the folds column `{fold_column.name}` has only one value, `{fold_names[0]}`"
        )
    splits = [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in test_masks]
    prefix = f"the {len(splits)} folds in its" if len(splits) > 1 else "the"
    description = f"{prefix} column {fold_column.name}"
    return build_predefined_splits(table, splits, description, table.row_count)


def _find_held_out_names(column_name: str, fold_names: list[str]) -> list[str]:
    """Return the values of a folds column that mark its test set, or [] if they number folds.

    Raise if some rows are marked for training, and it is unclear which of the others are tested.
    """
    flags = [BOOLEAN_VALUES.get(name) for name in fold_names]
    if set(flags) == {0, 1}:  # a column such as `is_test`
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column_name).lower()
        marks_training = bool(_TRAIN_WORD.search(words))
        if marks_training != bool(_TEST_WORD.search(words) or _VALIDATION_WORD.search(words)):
            return [
                name for name, flag in zip(fold_names, flags, strict=True) if flag != marks_training
            ]
    other_names = [name for name in fold_names if not _TRAIN_WORD.search(name)]
    has_training_rows = len(other_names) < len(fold_names)
    for pattern in (_TEST_WORD, _VALIDATION_WORD):
        names = list(filter(pattern.search, other_names))
        if len(names) == 1 or (names and has_training_rows):  # `test1`, `test2`, ... are folds
            return names
    if not has_training_rows or not other_names:
        return []
    if len(other_names) > 1:
        listing = format_truncated_list([f"`{name}`" for name in other_names])
        raise FuzzyflowError(
            f"the folds column `{column_name}` marks training rows, but none of its other values "
            f"marks the test rows: {listing}",
            "name the test rows `test`, or number the folds and use -1 for the training rows",
        )
    return other_names


def build_predefined_splits(
    table: Table, splits: Sequence[SplitIndices], description: str, row_count: int
) -> SplitTable:
    """Combine `table` and `splits`, with notes on leakage through duplicates, groups or time.

    `description` completes the phrase "split by ..." in reports. `row_count` is the size of the
    data set, which is less than that of `table` if several file pairs repeat its rows.
    """
    row_hashes = _hash_rows(table)
    test_row_count = sum(len(test) for _, test in splits)
    findings = []
    if not table.has_counts and (duplicate_count := _count_overlapping_rows(row_hashes, splits)):
        may_be_chance = find_duplicate_rows(table.take_rows(np.concatenate(splits[0]))) is None
        effect = "may be chance, but can inflate" if may_be_chance else "inflates"
        findings.append(
            f"{duplicate_count:,} of {test_row_count:,} test rows have a duplicate among the "
            f"training rows of their split, which {effect} the scores of a model that memorizes "
            "rows"
        )
    if table.groups is not None and (
        overlap_count := _count_overlapping_rows(table.groups, splits)
    ):
        findings.append(
            f"{overlap_count:,} of {test_row_count:,} test rows are in the same group as a "
            "training row of their split"
        )
    if (order_keys := table.order_keys) is not None and any(
        order_keys[train].max() > order_keys[test].min() for train, test in splits
    ):
        findings.append(_TIME_LEAKAGE)
    notes = tuple(map(_format_finding, findings))
    return SplitTable(table, tuple(splits), description, row_count, leakage_notes=notes)


def _format_finding(finding: str) -> str:
    return f"{finding}; the predefined splits are used unchanged"


def select_training_rows(split_table: SplitTable) -> Table:
    """Return the rows that `train` fits: all of the data set, except for a single test set."""
    train, test = split_table.splits[0]
    has_single_test_set = len(split_table.splits) == 1
    return split_table.table.take_rows(train if has_single_test_set else np.union1d(train, test))


def collect_leakage_notes(table: Table, has_predefined_splits: bool) -> list[str]:
    """Return notes on signs of leakage in `table`.

    With `has_predefined_splits`, duplicate rows are ignored: the notes of the splits report them.
    """
    duplicate_ids = find_duplicate_rows(table) if has_predefined_splits else None
    if duplicate_ids is not None:
        table = table.take_rows(np.unique(duplicate_ids))
    return describe_leakage(table)


def _hash_rows(table: Table) -> np.ndarray:
    arrays = [*(column.values for column in table.columns), table.target.values]
    frame = pd.DataFrame(dict(enumerate(arrays)))
    row_hashes: np.ndarray = pd.util.hash_pandas_object(frame, index=False).to_numpy()
    return row_hashes


def _count_overlapping_rows(row_keys: np.ndarray, splits: Sequence[SplitIndices]) -> int:
    """Count the test rows, over all `splits`, whose key also occurs in a training row."""
    return sum(int(np.isin(row_keys[test], row_keys[train]).sum()) for train, test in splits)
