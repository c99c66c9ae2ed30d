"""Fingerprints by which a saved model recognizes its training rows, in any order.

One checksum per column recognizes the whole table, and a sketch recognizes a subset of its rows.
In the sketch, each distinct row casts two binary votes in buckets that its hash selects, and only
the majority of each bucket is stored. Training rows agree with the majorities more than half of
the time, and other rows half of the time. A set of many rows can therefore be recognized, but a
single row cannot.
"""

import base64
import re
import zlib
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from fuzzyflow.data.array_types import BoolArray, IntArray
from fuzzyflow.data.leakage import HashArray, find_duplicate_rows, hash_integers
from fuzzyflow.data.notation import fold_case
from fuzzyflow.data.table import Column, Table

type ValueHashes = NDArray[np.uint32]

_BUCKET_COUNT, _VOTES_PER_ROW = 1536, 2  # enough to recognize a 3% sample of a long table
_MIN_Z_SCORE = 4.0  # a false positive rate of 3 in 100,000 tables
_MAX_SKETCH_COLUMNS, _MAX_SCANNED_VALUES = 24, 5_000_000
# Columns are added to the sketch until this fraction of the rows are distinct. Each must multiply
# the number of distinct rows by more than the gain.
_SUFFICIENT_DISTINCT_FRACTION, _MIN_DISTINCT_GAIN = 0.99, 1.01
# Groups: the column name hashes, the agreement in ‰ that new rows can reach, and the majorities.
_SKETCH_PATTERN = re.compile(
    rf"s((?:[0-9a-f]{{6}})+):([0-9]{{1,4}}):([A-Za-z0-9+/]{{{_BUCKET_COUNT // 6}}})"
)
_LEGACY_ROW_HASH_COUNT = 7  # models of release 0.2 store these instead of a sketch


def compute_fingerprints(table: Table, column_names: Sequence[str]) -> tuple[str, ...]:
    """Return a checksum for each of `column_names`, followed by a sketch of the rows."""
    if not table.columns:
        return ()
    columns, label_hashes = [table.get_column(name) for name in column_names], _hash_labels(table)
    sketch_columns = columns[:_MAX_SKETCH_COLUMNS] or [table.columns[0]]
    checksums, row_hashes = [], np.zeros(table.row_count, np.uint64)
    for column in columns or sketch_columns:
        value_hashes = _hash_labeled_values(column, label_hashes)
        checksums.append(_compute_checksum(value_hashes))
        if column in sketch_columns:
            row_hashes += _salt_with_column_name(column, value_hashes)
    sketch = _build_sketch(table, sketch_columns, row_hashes, label_hashes)
    return (*checksums[: len(columns)], sketch)


def match_fingerprints(
    fingerprints: Sequence[str], table: Table, column_names: Sequence[str]
) -> bool:
    """Return whether `table` contains the training data that `fingerprints` were computed from.

    It does if most checksums of `column_names` match, or more rows than chance explains.
    """
    if not len(table.target.values):  # every hash depends on the labels
        return False
    matching_column_count, label_hashes = 0, _hash_labels(table)
    legacy_row_hashes = np.zeros(table.row_count, dtype=np.uint32)
    for index, name in enumerate(column_names):
        value_hashes = _hash_labeled_values(table.get_column(name), label_hashes)
        if _compute_checksum(value_hashes) in fingerprints:
            matching_column_count += 1
        legacy_row_hashes += value_hashes * np.uint32(2 * index + 3)
    smallest_hashes = np.sort(legacy_row_hashes)[:100_000].tolist()
    legacy_matches = set(fingerprints) & {f"r{row_hash:08x}" for row_hash in smallest_hashes}
    sketches = filter(None, map(_SKETCH_PATTERN.fullmatch, fingerprints))
    return (
        2 * matching_column_count > len(column_names)
        or 2 * len(legacy_matches) > _LEGACY_ROW_HASH_COUNT
        or any(_match_sketch(table, label_hashes, sketch) for sketch in sketches)
    )


def find_sketch_columns(fingerprints: Sequence[str], column_names: Iterable[str]) -> list[str]:
    """Return those of `column_names` that a sketch covers. The model may not use all of them."""
    sketches = filter(None, map(_SKETCH_PATTERN.fullmatch, fingerprints))
    name_hashes = {name_hash for sketch in sketches for name_hash in re.findall(".{6}", sketch[1])}
    return [name for name in column_names if _hash_column_name(name) in name_hashes]


def _build_sketch(
    table: Table, columns: list[Column], row_hashes: HashArray, label_hashes: ValueHashes
) -> str:
    """Encode a sketch of the rows of `table`. `row_hashes` are their hashes on `columns`.

    Other columns are added until almost all rows are distinct.
    """
    distinct_hashes, repeated_row_count = _deduplicate_hashes(row_hashes)
    other_columns = [column for column in table.columns if column not in columns]
    for column in other_columns[: _MAX_SCANNED_VALUES // table.row_count]:
        is_sufficient = len(distinct_hashes) >= _SUFFICIENT_DISTINCT_FRACTION * table.row_count
        if is_sufficient or len(columns) == _MAX_SKETCH_COLUMNS:
            break
        value_hashes = _hash_labeled_values(column, label_hashes)
        new_row_hashes = row_hashes + _salt_with_column_name(column, value_hashes)
        new_distinct_hashes, new_repeated_count = _deduplicate_hashes(new_row_hashes)
        if len(new_distinct_hashes) > _MIN_DISTINCT_GAIN * len(distinct_hashes):
            columns, row_hashes = [*columns, column], new_row_hashes
            distinct_hashes, repeated_row_count = new_distinct_hashes, new_repeated_count

    vote_counts = _count_votes(distinct_hashes)
    # Ties are broken at random, because an empty bucket would reveal which rows are absent.
    tie_breakers = np.random.default_rng(int(row_hashes.sum())).choice([-0.5, 0.5], _BUCKET_COUNT)
    majorities = vote_counts[:, 1] - vote_counts[:, 0] + tie_breakers > 0
    match_probability = _estimate_match_probability(table, repeated_row_count)
    chance_agreement = _compute_agreement(majorities, vote_counts) * match_probability
    chance_permille = int(np.ceil(1000 * max(chance_agreement, 0)))
    encoded_majorities = base64.b64encode(np.packbits(majorities).tobytes()).decode()
    name_hashes = "".join(_hash_column_name(column.name) for column in columns)
    return f"s{name_hashes}:{chance_permille}:{encoded_majorities}"


def _match_sketch(table: Table, label_hashes: ValueHashes, sketch: re.Match[str]) -> bool:
    """Return whether the rows of `table` agree with `sketch` significantly more than new rows."""
    name_hashes, chance_permille, encoded_majorities = sketch.groups()
    column_by_name_hash = {_hash_column_name(column.name): column for column in table.columns}
    row_hashes = np.zeros(table.row_count, np.uint64)
    for name_hash in re.findall(".{6}", name_hashes):
        if (column := column_by_name_hash.get(name_hash)) is None:
            return False
        row_hashes += _salt_with_column_name(column, _hash_labeled_values(column, label_hashes))
    distinct_hashes, _ = _deduplicate_hashes(row_hashes)
    vote_counts = _count_votes(distinct_hashes)
    majorities = np.unpackbits(np.frombuffer(base64.b64decode(encoded_majorities), np.uint8)) > 0
    threshold: float = int(chance_permille) / 1000 + _MIN_Z_SCORE / int(vote_counts.sum()) ** 0.5
    return _compute_agreement(majorities, vote_counts) > threshold


def _deduplicate_hashes(row_hashes: HashArray) -> tuple[HashArray, int]:
    """Return the distinct hashes, and the number of rows whose hash is not unique."""
    sorted_hashes, is_boundary = np.sort(row_hashes), np.ones(len(row_hashes) + 1, dtype=bool)
    is_boundary[1:-1] = sorted_hashes[1:] != sorted_hashes[:-1]
    unique_count = int(np.count_nonzero(is_boundary[:-1] & is_boundary[1:]))
    return sorted_hashes[is_boundary[:-1]], len(row_hashes) - unique_count


def _estimate_match_probability(table: Table, repeated_row_count: int) -> float:
    """Return an upper bound on the probability that a new row equals a training row.

    It is estimated from `repeated_row_count`, the number of training rows that equal another.
    """
    probability = (
        1.25 * repeated_row_count + 3 * np.sqrt(repeated_row_count + 1)
    ) / table.row_count
    # Duplicated training rows say little about how often new rows repeat.
    if probability > 0.5 and find_duplicate_rows(table) is not None:
        return 0.5
    return float(probability)


def _count_votes(distinct_hashes: HashArray) -> IntArray:
    """Count the votes for 0 and for 1 in each bucket, giving shape (n_buckets, 2)."""
    slot_count = 2 * _BUCKET_COUNT  # the lowest bit of a slot is the vote
    vote_counts = np.zeros(slot_count, dtype=np.intp)
    for salt in range(_VOTES_PER_ROW):
        slots = hash_integers(distinct_hashes, salt)
        slots -= slots // slot_count * slot_count  # with a constant, far faster than numpy's `%`
        vote_counts += np.bincount(slots.view(np.int64), minlength=slot_count)
    return vote_counts.reshape(_BUCKET_COUNT, 2)


def _compute_agreement(majorities: BoolArray, vote_counts: IntArray) -> float:
    """Compute the fraction of votes that agree with `majorities`, minus the fraction that don't."""
    margins = vote_counts[:, 1] - vote_counts[:, 0]
    return float(np.where(majorities, margins, -margins).sum() / vote_counts.sum())


def _compute_checksum(value_hashes: ValueHashes) -> str:
    """Combine `value_hashes` into 8 hexadecimal digits that do not depend on the row order."""
    return f"{value_hashes.sum(dtype=np.uint32):08x}"


def _hash_column_name(name: str) -> str:
    return f"{_hash_texts([name])[0]:08x}"[:6]


def _salt_with_column_name(column: Column, value_hashes: ValueHashes) -> HashArray:
    """Return the term that `column` adds to the hash of each row."""
    return hash_integers(value_hashes, int(_hash_column_name(column.name), 16))


def _hash_labels(table: Table) -> ValueHashes:
    return _hash_values(Column("", table.target.values, table.target.output_spec.categories))


def _hash_labeled_values(column: Column, label_hashes: ValueHashes) -> ValueHashes:
    """Hash each value of `column` together with the label of its row."""
    hashes = _hash_values(column)
    hashes ^= label_hashes
    hashes *= np.uint32(0x9E3779B1)
    hashes ^= hashes >> np.uint32(15)
    return hashes


def _hash_values(column: Column) -> ValueHashes:
    """Return, for each row, the CRC-32 of its category or the float32 bits of its number."""
    if column.categories is not None:
        return _hash_texts((*column.categories, "")).take(column.values)
    # Single precision discards the last digits, in which number parsers differ.
    with np.errstate(over="ignore"):
        values = column.values_with_codes.astype(np.float32)
    values[np.isnan(values)] = np.inf
    return values.view(np.uint32)


def _hash_texts(texts: Iterable[str]) -> ValueHashes:
    """Return the case-insensitive CRC-32 of each text."""
    checksums = [zlib.crc32(ascii(fold_case(text)).encode()) for text in texts]
    return np.array(checksums, dtype=np.uint32)
