"""Detection of data leakage, which makes test metrics optimistic.

There are three checks:

- Duplicate rows, from a join or oversampling. A model scores well on a duplicate of a training row
  by memorizing it. But in a table of a few low-cardinality columns, new rows also repeat old ones,
  and memorizing them is legitimate. Only duplicates in excess of chance count.
- Group columns, such as a patient's name, which have many values with a few rows each and similar
  targets within a value. A model would memorize the names, which do not generalize. A real
  category, such as a city, has many rows per value or only shifts the odds.
- Columns that predict the target almost perfectly on their own.
"""

import re
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.data.table import Column, Table
from fuzzyflow.data.target import Target

type HashArray = NDArray[np.uint64]

# A stratum contains duplicates if it meets all three of these limits.
_MIN_REPEATED_ROWS = 5  # distinct rows that occur more than once
_MIN_DUPLICATE_FRACTION = 0.02  # of its rows
_MAX_CHANCE_FRACTION = 0.25  # of its repeated rows that chance explains
_MAX_EXPECTED_REPEATS = 5  # a row that chance would repeat this often is never a duplicate
# The number of ways to partition the columns is this budget divided by the number of distinct rows.
_PARTITION_BUDGET, _PARTITION_COUNT_RANGE = 1_000_000, (2, 40)
_HASH_CHUNK_SIZE = 2**15  # small enough to stay in the CPU cache through every mixing step

MIN_GROUP_COUNT = 20  # a column with fewer distinct values is an ordinary categorical
_MAX_GROUP_SIZE = 15  # rows that have the same value as a typical row
_MIN_GROUP_AGREEMENT = 0.9  # at `_MAX_GROUP_SIZE`; smaller categorical groups need less
_MIN_AGREEMENT_GAP = 0.7  # by which equal numbers must agree more than adjacent numbers
_MIN_Z_SCORE = 4.0  # standard errors by which the agreement must exceed chance
# With such a column name, any group size and any agreement above chance are enough.
_PERSON_COLUMN_NAME = re.compile(
    r"(?i)(patient|subject|participant|person|customer|client|user|employee|student|speaker)"
    r"([\W_]?(name|no|nr|number|code))?|e-?mail|(full|last|sur)[\W_]?name"
)

_LEAK_SAMPLE_SIZE = 20_000
# By task, the agreement of a column that alone gets about 99% of binary labels, or of ranks, right.
_MIN_LEAK_AGREEMENT = {"classification": 0.95, "regression": 0.99}
_MAX_LISTED_COLUMNS = 5  # in one note


def describe_leakage(table: Table) -> list[str]:
    """Return notes for the user on duplicate rows and on columns that leak the target."""
    notes, rows = [], np.arange(table.row_count)
    if (duplicate_ids := find_duplicate_rows(table)) is not None:
        rows = np.unique(duplicate_ids)
        notes.append(
            f"{table.row_count - len(rows):,} rows are duplicates of other rows, far more than "
            "chance explains, so splits keep each row together with its duplicates"
        )
    rows = np.random.default_rng(0).permutation(rows)[:_LEAK_SAMPLE_SIZE]
    names = [f"`{column.name}`" for column in table.columns if _is_target_leak(column, table, rows)]
    if names:
        subject = ", ".join(names[:_MAX_LISTED_COLUMNS])
        if len(names) > 1:
            subject = f"each of {subject}"
        if len(names) > _MAX_LISTED_COLUMNS:
            subject += f" and {len(names) - _MAX_LISTED_COLUMNS} more"
        target_noun = table.target.output_spec.target_noun
        notes.append(
            f"{subject} alone predicts the {target_noun} almost perfectly, which may be target "
            f"leakage; list it under `ignore` if it is known only after the {target_noun}, or set "
            "`group` to it if it identifies the subject of a row"
        )
    return notes


# Duplicate rows


def find_duplicate_rows(table: Table) -> IntArray | None:
    """Return, for each row, the index of the first row that it duplicates, or its own index.

    Return None if no stratum has more equal rows than chance explains.
    """
    if table.has_counts:
        return None
    row_hashes = np.zeros(table.row_count, np.uint64)
    for value_hashes in _hash_columns(table, slice(None)):
        row_hashes += value_hashes
    sorted_hashes = np.sort(row_hashes)
    if np.count_nonzero(sorted_hashes[1:] == sorted_hashes[:-1]) < _MIN_REPEATED_ROWS:
        return None

    distinct_hashes, first_rows, distinct_indices, multiplicities = np.unique(
        row_hashes, return_index=True, return_inverse=True, return_counts=True
    )
    strata = table.target.strata[first_rows]  # of the distinct rows
    repeated_counts = np.bincount(strata, multiplicities > 1)
    duplicate_counts = np.bincount(strata, multiplicities - 1)
    is_suspect_stratum = (repeated_counts >= _MIN_REPEATED_ROWS) & (
        duplicate_counts >= _MIN_DUPLICATE_FRACTION * np.bincount(table.target.strata)
    )
    if not is_suspect_stratum.any():
        return None

    max_expected_repeats = np.zeros(len(distinct_hashes))
    has_near_duplicate = np.zeros(len(distinct_hashes), bool)
    for subset_hashes, is_single_column in _hash_column_subsets(table, first_rows):
        subset_matches = _count_partial_matches(subset_hashes, multiplicities)
        complement_matches = _count_partial_matches(distinct_hashes - subset_hashes, multiplicities)
        # The expected repeats if the subset were independent of the other columns. Dependence
        # within either side, as between a city and its state, does not bias this.
        mismatches = table.row_count - multiplicities - subset_matches - complement_matches
        expected_repeats = subset_matches * complement_matches / np.maximum(mismatches, 1)
        max_expected_repeats = np.maximum(max_expected_repeats, expected_repeats)
        chance_repeated_counts = np.bincount(strata, -np.expm1(-expected_repeats))
        is_suspect_stratum &= chance_repeated_counts <= _MAX_CHANCE_FRACTION * repeated_counts
        # If rows that differ in one value are as common as equal rows, both occur naturally.
        if is_single_column:
            has_near_duplicate |= complement_matches > 0
        is_suspect_stratum &= np.bincount(strata, has_near_duplicate) < repeated_counts
        if not is_suspect_stratum.any():
            return None
    is_improbable = max_expected_repeats[distinct_indices] < _MAX_EXPECTED_REPEATS
    return np.where(is_improbable, first_rows[distinct_indices], np.arange(table.row_count))


def _hash_columns(table: Table, rows: IntArray | slice) -> Iterator[HashArray]:
    """Yield the hashes of `rows` for each column and then the target. Their sum hashes a row."""
    arrays = [*(column.values_with_codes for column in table.columns), table.target.values]
    for salt, values in enumerate(arrays):
        floats = values[rows].astype(float) + 0.0  # -0.0 becomes 0.0
        floats[np.isnan(floats)] = np.inf  # NaN has many bit patterns
        yield hash_integers(floats.view(np.uint64), salt)


def _hash_column_subsets(table: Table, rows: IntArray) -> Iterator[tuple[HashArray, bool]]:
    """Yield the hashes of `rows` on subsets of the columns, and whether each is a single column.

    The subsets are evenly spaced single columns, and the prefixes that end at them.
    """
    partition_count = int(np.clip(_PARTITION_BUDGET // len(rows), *_PARTITION_COUNT_RANGE))
    cut_indices = set(np.linspace(0, len(table.columns), partition_count + 1).astype(int).tolist())
    prefix_hashes = np.zeros(len(rows), np.uint64)
    for column_index, value_hashes in enumerate(_hash_columns(table, rows)):
        prefix_hashes = prefix_hashes + value_hashes
        if column_index in cut_indices:
            yield value_hashes, True
            if 0 < column_index < len(table.columns) - 1:
                yield prefix_hashes, False


def _count_partial_matches(subset_hashes: HashArray, multiplicities: IntArray) -> FloatArray:
    """Count, for each distinct row, the rows that equal it on a column subset but not elsewhere.

    Both arguments have shape (n_distinct_rows,).
    """
    _, subset_ids = np.unique(subset_hashes, return_inverse=True)
    match_counts: np.ndarray = np.bincount(subset_ids, multiplicities)[subset_ids] - multiplicities
    return match_counts


def hash_integers(integers: np.ndarray, salt: int = 0) -> HashArray:
    """Hash each of `integers` with SplitMix64. Each `salt` selects a different hash function.

    The fingerprints in saved models depend on the result, so it must never change.
    """
    hashes = integers.astype(np.uint64)
    for start in range(0, len(hashes), _HASH_CHUNK_SIZE):
        chunk = hashes[start : start + _HASH_CHUNK_SIZE]
        chunk += np.uint64((salt + 1) * 0x9E3779B97F4A7C15 % 2**64)
        for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            chunk ^= chunk >> np.uint64(shift)
            chunk *= np.uint64(multiplier)
        chunk ^= chunk >> np.uint64(31)
    return hashes


# Group columns and target leaks


def find_group_columns(table: Table, candidates: Iterable[Column]) -> list[str]:
    """Return the names of the `candidates` whose values identify the subject of a row."""
    rows = np.arange(table.row_count)
    matches = [column for column in candidates if _is_group_column(column, table.target, rows)]
    # Duplicate rows make every high-cardinality column match, so test again without them.
    if matches and (duplicate_ids := find_duplicate_rows(table)) is not None:
        rows = np.unique(duplicate_ids)
        matches = [column for column in matches if _is_group_column(column, table.target, rows)]
    # A numeric column, such as a patient's income, is reported only if no categorical one matches.
    categorical_matches = [column for column in matches if column.categories is not None]
    return [column.name for column in categorical_matches or matches[:1]]


def _is_group_column(column: Column, target: Target, rows: IntArray) -> bool:
    """Return whether `column` divides `rows` into many small groups with similar targets."""
    rows = rows[~column.missing_mask[rows]]
    values = column.values[rows]
    if (values != np.floor(values)).any():
        return False
    _, group_sizes = np.unique(values, return_counts=True)
    if not MIN_GROUP_COUNT <= len(group_sizes) <= 0.9 * len(rows):
        return False
    typical_group_size = group_sizes @ group_sizes / len(rows)
    has_person_name = _PERSON_COLUMN_NAME.fullmatch(column.name)
    if typical_group_size > _MAX_GROUP_SIZE and not has_person_name:
        return False

    first_rows, second_rows = _pair_adjacent_rows(
        column, np.random.default_rng(0).permutation(rows)
    )
    is_equal = column.values[first_rows] == column.values[second_rows]
    agreement = target.compute_pair_agreement(first_rows[is_equal], second_rows[is_equal])
    if column.categories is None:
        # Adjacent values of a measurement also have similar targets. Adjacent IDs do not.
        adjacent_agreement = target.compute_pair_agreement(
            first_rows[~is_equal], second_rows[~is_equal]
        )
        min_gap = max(_MIN_AGREEMENT_GAP, _MIN_Z_SCORE / np.sqrt(len(group_sizes)))
        return bool(agreement >= _MIN_GROUP_AGREEMENT and agreement - adjacent_agreement >= min_gap)
    min_agreement = (
        0 if has_person_name else _MIN_GROUP_AGREEMENT * typical_group_size / _MAX_GROUP_SIZE
    )
    return bool(agreement >= max(min_agreement, _MIN_Z_SCORE / np.sqrt(is_equal.sum())))


def _is_target_leak(column: Column, table: Table, shuffled_rows: IntArray) -> bool:
    """Return whether rows with similar values in `column` almost always have similar targets."""
    target = table.target
    first_rows, second_rows = _pair_adjacent_rows(column, shuffled_rows)
    strata, pair_mask = target.strata, np.ones(len(first_rows), bool)
    values_differ = column.values[first_rows] != column.values[second_rows]
    if column.categories is not None:
        pair_mask &= ~values_differ
    else:  # even a perfect predictor crosses each boundary between strata once
        crossings = np.flatnonzero(values_differ & (strata[first_rows] != strata[second_rows]))
        pair_mask[crossings[: np.count_nonzero(target.stratum_counts) - 1]] = False
    if table.groups is not None:  # splits keep a group together, so it cannot leak to itself
        pair_mask &= table.groups[first_rows] != table.groups[second_rows]
    if pair_mask.sum() < len(shuffled_rows) / 2:
        return False
    agreement = target.compute_pair_agreement(first_rows[pair_mask], second_rows[pair_mask])
    return agreement >= _MIN_LEAK_AGREEMENT[target.output_spec.task]


def _pair_adjacent_rows(column: Column, rows: IntArray) -> tuple[IntArray, IntArray]:
    """Sort `rows` stably by `column`, and return the first and second row of each adjacent pair."""
    sorted_rows = rows[np.argsort(column.values[rows], kind="stable")]
    return sorted_rows[:-1], sorted_rows[1:]
