"""The `hong` stage: Hong and Lee's (1996) terms, by merging the slices of a decision table.

This is a reconstruction, as docs/methods.md explains. Its steps are:

1. Cluster a numeric target into output sets. Class labels are used as they are.
2. Give each numeric column a triangle at every multiple of its smallest unit.
3. Fill the decision table: each row occupies one cell, whose label is decided by majority.
4. Merge the slices along one axis at a time, starting with the least relevant column.

Only occupied cells are stored. The hash of a cell is the sum of one random key per axis, so
subtracting the key of one axis gives the hash of its position on all the other axes.
"""

from dataclasses import dataclass
from itertools import pairwise, product
from operator import eq
from typing import NamedTuple

import numpy as np

from fuzzyflow import limits
from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.data.table import Column, Table, compute_standard_deviation
from fuzzyflow.data.target import ClassificationTarget
from fuzzyflow.learn.partitions.membership import get_shoulder
from fuzzyflow.model.membership import Term
from fuzzyflow.model.rounding import round_to_tolerance
from fuzzyflow.model.variables import (
    Variable,
    fit_variable,
    generate_term_names,
    make_category_terms,
)
from fuzzyflow.options.partitions import HongOptions
from fuzzyflow.pipeline import StageContext

_SIMILARITY_SCALE = 4.0  # their C: outputs this many standard deviations apart have similarity 0
_MIN_SIMILARITY = 0.8  # their α: a group ends where adjacent outputs are less similar
_MIN_UNIT_FRACTION = 1e-9  # of a column's range


class _Axis(NamedTuple):
    """A numeric column, quantized as `origin + unit * unit_indices`."""

    unit_indices: IntArray  # shape (row_count,); -1 for a missing value
    origin: float
    unit: float


@dataclass
class _Slice:
    """The cells of the decision table within a range of units on one axis."""

    first_unit: int
    last_unit: int
    peaks: list[float]  # of the initial triangles that were merged into it, in units
    labels: dict[int, int]  # of its occupied cells, by the hash of their position on the other axes


def run_hong(
    options: HongOptions, table: Table, context: StageContext
) -> tuple[tuple[Variable, ...], None]:
    """Return a variable for each column that has at least two terms after merging."""
    limits.check_limit(
        limits.HONG_CELLS,
        table.row_count * len(table.columns),
        "values (rows × columns) for `hong`",
        "train on fewer rows or columns",
    )
    numeric_columns = [
        column
        for column in table.columns
        if column.categories is None and not column.missing_mask.all()
    ]
    # The first axes tend to collapse to a single term, so the least relevant columns go first.
    numeric_columns.sort(key=lambda column: table.target.compute_correlation_ratio(column.values))
    terms = merge_axes(table, numeric_columns)
    for column in table.columns:
        if column.categories:
            terms[column.name] = list(make_category_terms(column))
    variables = tuple(
        fit_variable(column, terms[column.name])
        for column in table.columns
        if len(terms.get(column.name, ())) > 1
    )
    return variables, None


def merge_axes(table: Table, numeric_columns: list[Column]) -> dict[str, list[Term]]:
    """Merge along each of `numeric_columns` in order, and return their triangles by column name."""
    target = table.target
    is_classification = isinstance(target, ClassificationTarget)
    labels = target.values if is_classification else assign_output_groups(target.values)
    axes = {column.name: _quantize_column(column) for column in numeric_columns}
    rng = np.random.default_rng(0)
    axis_keys = {
        column.name: _assign_random_keys(
            axes[column.name].unit_indices if column.name in axes else column.values, rng
        )
        for column in table.columns
    }
    cell_hashes = np.add.reduce(list(axis_keys.values()))
    terms = {}
    for column_name, axis in axes.items():
        position_hashes = cell_hashes - axis_keys[column_name]
        cell_labels = _find_majority_labels(cell_hashes, labels, target.fit_weights)
        slices = _merge_slices(_build_slices(axis, position_hashes, cell_labels))
        terms[column_name] = _build_triangles(slices, axis)
        cell_hashes = position_hashes
        if len(slices) > 1:
            first_units = [axis_slice.first_unit for axis_slice in slices]
            slice_indices = np.searchsorted(first_units, axis.unit_indices, side="right")
            cell_hashes = position_hashes + _assign_random_keys(slice_indices, rng)
    return terms


# Step 1: output sets


def assign_output_groups(y_true: FloatArray) -> IntArray:
    """Return the index of each value's output set.

    Of the two sets whose peaks enclose the value, it is the one with the higher membership degree.
    """
    left_feet, peaks, right_feet = build_output_sets(y_true).T
    upper: IntArray = np.minimum(peaks.searchsorted(y_true), len(peaks) - 1)
    lower: IntArray = np.maximum(upper - 1, 0)
    with np.errstate(divide="ignore", invalid="ignore"):  # a set of one value has zero width
        upper_degrees = (y_true - left_feet[upper]) / (peaks - left_feet)[upper]
        lower_degrees = (right_feet[lower] - y_true) / (right_feet - peaks)[lower]
    prefers_upper = np.nan_to_num(upper_degrees, nan=1.0) >= np.nan_to_num(lower_degrees, nan=1.0)
    return np.where((y_true >= peaks[upper]) | prefers_upper, upper, lower)


def build_output_sets(y_true: FloatArray) -> FloatArray:
    """Return a triangle (a, b, c) for each group of similar outputs, shape (group_count, 3).

    Adjacent sorted outputs that differ by dᵢ have the similarity sᵢ = max(0, 1 − dᵢ / (C·σ)), where
    σ is the standard deviation of the differences. A group ends where sᵢ < α.
    """
    sorted_values = np.sort(y_true)
    differences = np.diff(sorted_values)
    scale = _SIMILARITY_SCALE * compute_standard_deviation(differences) if len(differences) else 0.0
    if scale:
        similarities = np.maximum(0, 1 - differences / scale)
    else:
        similarities = (differences == 0).astype(float)
    group_ends = np.flatnonzero(similarities < _MIN_SIMILARITY) + 1
    value_groups = np.split(sorted_values, group_ends)
    # The last similarity of each group is the one that separates it from the next group.
    similarity_groups = [group[:-1] for group in np.split(np.append(similarities, 0), group_ends)]
    return np.array(list(map(_fit_output_triangle, value_groups, similarity_groups, strict=True)))


def _fit_output_triangle(
    sorted_values: FloatArray, similarities: FloatArray
) -> tuple[float, float, float]:
    """Return the triangle (a, b, c) of one group, given the `similarities` of adjacent values.

    b is the mean weighted by similarity. With m the lowest similarity, the first and last values
    have the degree m: a = b − (b − first) / (1 − m) and c = b + (last − b) / (1 − m).
    """
    first, last = float(sorted_values[0]), float(sorted_values[-1])
    if first == last:
        return first, first, first
    left_similarities = np.append(similarities[0], similarities)
    weights = (left_similarities + np.append(similarities, similarities[-1])) / 2
    peak = first + float((sorted_values - first) @ weights / weights.sum())
    degree_drop = 1 - float(similarities.min())
    return peak - (peak - first) / degree_drop, peak, peak + (last - peak) / degree_drop


# Steps 2 and 3: the decision table


def _quantize_column(column: Column) -> _Axis:
    """Return `column` in multiples of the smallest difference between its distinct values."""
    distinct_values = np.unique(column.values[~column.missing_mask])
    origin, unit = distinct_values[0], 1.0
    if len(distinct_values) > 1:
        unit = max(np.diff(distinct_values).min(), _MIN_UNIT_FRACTION * np.ptp(distinct_values))
    unit_indices = np.nan_to_num(np.rint((column.values - origin) / unit), nan=-1)
    return _Axis(unit_indices.astype(np.int64), float(origin), float(unit))


def _assign_random_keys(values: np.ndarray, rng: np.random.Generator) -> IntArray:
    """Return a random 64-bit key for each of `values`; equal values get equal keys."""
    distinct_values, value_indices = np.unique(values, return_inverse=True)
    return rng.integers(2**64, size=len(distinct_values), dtype=np.uint64)[value_indices]


def _find_majority_labels(
    cell_hashes: IntArray, labels: IntArray, sample_weight: FloatArray
) -> IntArray:
    """Return, for each row, the label with the largest total weight in its cell."""
    _, first_rows, cell_indices = np.unique(cell_hashes, return_index=True, return_inverse=True)
    if (labels == labels[first_rows][cell_indices]).all():  # usually no cell has two labels
        return labels
    label_count = int(labels.max()) + 1
    # A pair encodes a cell and a label that occurs in it.
    pairs, pair_indices = np.unique(cell_indices * label_count + labels, return_inverse=True)
    pair_weights = np.bincount(pair_indices, sample_weight)
    sorted_pairs: IntArray = pairs[np.lexsort((-pair_weights, pairs // label_count))]
    majority_indices = np.unique(sorted_pairs // label_count, return_index=True)[1]
    return (sorted_pairs[majority_indices] % label_count)[cell_indices]


def _build_slices(axis: _Axis, position_hashes: IntArray, labels: IntArray) -> list[_Slice]:
    """Return one slice per occupied unit of `axis`, ascending. The arrays have a value per row."""
    labels_by_unit: dict[int, dict[int, int]] = {}
    for unit_index, position_hash, label in zip(
        axis.unit_indices.tolist(), position_hashes.tolist(), labels.tolist(), strict=True
    ):
        labels_by_unit.setdefault(unit_index, {})[position_hash] = label
    return [
        _Slice(unit_index, unit_index, [unit_index], labels_by_unit[unit_index])
        for unit_index in sorted(labels_by_unit)
        if unit_index >= 0
    ]


# Step 4: the merge operations


def _merge_slices(slices: list[_Slice]) -> list[_Slice]:
    """Apply merge operations 1 to 4 to `slices`, which are modified, and return the result.

    Operations 1 and 2 merge adjacent slices that are identical or compatible. Operations 3 and 4
    do the same across empty slices.
    """
    for across_empty, can_merge in product((False, True), (eq, _are_compatible)):
        merged_slices = slices[:1]
        for right in slices[1:]:
            left = merged_slices[-1]
            is_adjacent = across_empty or right.first_unit == left.last_unit + 1
            if is_adjacent and can_merge(left.labels, right.labels):
                left.last_unit = right.last_unit
                left.peaks += right.peaks
                left.labels |= right.labels
            else:
                merged_slices.append(right)
        slices = merged_slices
    return slices


def _are_compatible(left_labels: dict[int, int], right_labels: dict[int, int]) -> bool:
    """Return whether two slices have the same label at every position that both occupy."""
    return left_labels.keys().isdisjoint(right_labels) or all(
        left_labels.get(position, label) == label for position, label in right_labels.items()
    )


def _build_triangles(slices: list[_Slice], axis: _Axis) -> list[Term]:
    """Return one triangle per slice, in the units of the column.

    This applies merge operation 5: two slices both extend over the empty slices between them.
    """
    vertices: FloatArray = np.array(
        [
            (axis_slice.first_unit - 1, np.mean(axis_slice.peaks), axis_slice.last_unit + 1)
            for axis_slice in slices
        ]
    )
    for index, (left, right) in enumerate(pairwise(slices)):
        vertices[index, 2], vertices[index + 1, 0] = right.first_unit, left.last_unit
    terms = []
    for index, name in enumerate(generate_term_names(len(slices))):
        parameters = tuple(
            round_to_tolerance(axis.origin + axis.unit * vertex, axis.unit / 200)
            for vertex in vertices[index]
        )
        terms.append(Term(name, "triangle", parameters, get_shoulder(index, len(slices))))
    return terms
