"""Compiled kernels that sum gradient statistics over rows and over bins.

A candidate rule is a parent rule with firing strength q, and one more condition with degree m.
With gradient g, hessian h and sample weight w, its gain requires these sums:

    Σ g·q·m    Σ h·q·m    Σ h·q²·m    Σ w·q·m    and the squared sum Σ h·q²·m²

A histogram holds the sums for m = 1 in each bin, so evaluating a candidate takes time proportional
to the number of bins, not of rows. `layout` defines the order of the fields and their padded
`width`. Each kernel writes its result to its last arguments.
"""

from typing import Any

import numpy as np

from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.learn.histogram.jit import (
    WIDE_VECTOR,
    VectorSize,
    add_vector,
    compile_kernel,
    load_vector,
    multiply_add,
)
from fuzzyflow.learn.histogram.layout import locate_fields

_MIN_STRENGTH = 1e-3  # a row with no higher firing strength is left out of a rule's coverage
_MIN_SCORE_COUNT_TO_SKIP = 8  # from this many raw scores, it is faster to skip zero hessians
_CHUNK_SIZE = 2048  # rows are summed in chunks, to limit the rounding error of float32
_ZERO, _WIDE_LANE_COUNT = np.float32(0), len(WIDE_VECTOR)


@compile_kernel
def assign_bins(values: FloatArray, edges: FloatArray, bin_indices: IntArray) -> None:
    """Write the number of `edges` below each of `values` to `bin_indices`, by binary search.

    `edges` is ascending and has length 2ⁿ − 1. NaN is above all edges.
    """
    for row in range(len(values)):
        bin_indices[row] = 0
    step = (len(edges) + 1) // 2
    while step:  # rows are the inner loop, so that consecutive iterations are independent
        for row in range(len(values)):
            edge = edges[np.uintp(bin_indices[row] + step - 1)]
            bin_indices[row] += step * (not values[row] <= edge)  # branchless
        step //= 2


@compile_kernel
def restrict_coverage(
    row_indices: IntArray,
    strengths: FloatArray,
    bin_indices: IntArray,
    bin_degrees: FloatArray,
    kept_row_indices: IntArray,
    kept_strengths: FloatArray,
) -> np.intp:
    """Write the rows and strengths that remain after one more condition, and return their count.

    The condition's degree in a row is `bin_degrees[bin_indices[row]]`.
    """
    kept_count = np.uintp(0)
    for index in range(len(row_indices)):
        strength = strengths[index] * bin_degrees[bin_indices[row_indices[index]]]
        kept_row_indices[kept_count], kept_strengths[kept_count] = row_indices[index], strength
        kept_count += np.uintp(strength > np.float32(_MIN_STRENGTH))  # no branch to mispredict
    return np.intp(kept_count)


@compile_kernel
def accumulate_histogram(
    row_indices: IntArray,
    strengths: FloatArray,
    bin_indices: IntArray,
    statistics: FloatArray,
    q2_mask: FloatArray,
    vector_size: VectorSize,
    chunk_sums: FloatArray,
    histogram: FloatArray,
) -> None:
    """Add the statistics of a rule's rows to `histogram`, of shape (bin_count, width).

    `bin_indices` has shape (row_count, column_count) and `statistics` (row_count, width), for all
    rows of the table. `chunk_sums` is a zeroed buffer with the shape of `histogram`.
    """
    width, chunk_size = statistics.shape[1], max(_CHUNK_SIZE, len(histogram))
    for start in range(0, len(row_indices), chunk_size):
        for index in range(start, min(start + chunk_size, len(row_indices))):
            row, strength = row_indices[np.uintp(index)], strengths[np.uintp(index)]
            for lane in range(0, width, len(vector_size)):
                terms = _weight_statistics(statistics, q2_mask, vector_size, row, lane, strength)
                for column in range(bin_indices.shape[1]):
                    add_vector(chunk_sums, bin_indices[row, column] * width + lane, terms)
        _flush_chunk(chunk_sums, histogram, vector_size)


@compile_kernel
def scatter_strengths(
    row_indices: IntArray, strengths: FloatArray, strength_matrix: FloatArray, column: int
) -> None:
    """Set `strength_matrix[row_indices, column] = strengths`."""
    for index in range(len(row_indices)):
        strength_matrix[row_indices[index], column] = strengths[index]


@compile_kernel
def accumulate_rule_products(
    row_indices: IntArray,
    strengths: FloatArray,
    bin_indices: IntArray,
    statistics: FloatArray,
    q2_mask: FloatArray,
    vector_size: VectorSize,
    strength_matrix: FloatArray,
    active_scores: IntArray,
    chunk_sums: FloatArray,
    sums: FloatArray,
) -> None:
    """Add one rule's Σ h·q·s, for the strengths s of each other rule, and its own sums to `sums`.

    `strength_matrix` holds s, with shape (row_count, other_count). `sums` has one row for each
    value of `bin_indices`: the products, of shape (score_count, other_count), then the fields of
    `layout`. `active_scores` is a buffer that starts as `arange(score_count)`, and `chunk_sums` a
    zeroed buffer with the shape of `sums`.
    """
    (bin_count, sum_count), score_count = sums.shape, len(active_scores)
    width, other_count = statistics.shape[1], strength_matrix.shape[1]
    hessian_field, chunk_size = locate_fields(score_count).hessian, max(_CHUNK_SIZE, 4 * bin_count)
    for start in range(0, len(row_indices), chunk_size):
        for index in range(start, min(start + chunk_size, len(row_indices))):
            row, strength = row_indices[np.uintp(index)], strengths[np.uintp(index)]
            bin_offset, active_count = bin_indices[row] * sum_count, 0
            for lane in range(0, width, len(vector_size)):
                terms = _weight_statistics(statistics, q2_mask, vector_size, row, lane, strength)
                add_vector(chunk_sums, bin_offset + score_count * other_count + lane, terms)
            if len(vector_size) < _WIDE_LANE_COUNT or score_count < _MIN_SCORE_COUNT_TO_SKIP:
                active_count = 1 if len(vector_size) < _WIDE_LANE_COUNT else score_count
            else:  # with many classes, most of a row's hessians are negligible
                for score in range(score_count):
                    active_scores[np.uintp(active_count)] = score
                    active_count += statistics[row, np.uintp(hessian_field + score)] > _ZERO
            for i in range(active_count):
                hessian = strength * statistics[row, np.uintp(hessian_field + active_scores[i])]
                offset = bin_offset + active_scores[i] * other_count
                for lane in range(0, other_count, _WIDE_LANE_COUNT):
                    others = load_vector(strength_matrix, row * other_count + lane, WIDE_VECTOR)
                    add_vector(chunk_sums, offset + lane, multiply_add(others, hessian, _ZERO))
        _flush_chunk(chunk_sums, sums, vector_size)


@compile_kernel
def accumulate_condition_sums(
    histograms: FloatArray,
    first_bins: IntArray,
    degree_offsets: IntArray,
    bin_degrees: FloatArray,
    vector_size: VectorSize,
    sums: FloatArray,
    squared_sums: FloatArray,
) -> None:
    """Add the bins weighted by each condition's degree m to `sums`, and by m² to `squared_sums`.

    `histograms` has shape (parent_count, bin_count, width), and both outputs (parent_count,
    condition_count, width). The column of condition c starts at bin `first_bins[c]`, and its
    degrees in that column's bins are `bin_degrees[degree_offsets[c] : degree_offsets[c + 1]]`.
    """
    parent_count, bin_count, width = histograms.shape
    for parent in range(parent_count):
        for condition in range(len(first_bins)):
            for lane in range(0, width, len(vector_size)):
                base_bin = parent * bin_count + first_bins[condition] - degree_offsets[condition]
                input_offset = base_bin * width + lane
                output_offset = (parent * len(first_bins) + condition) * width + lane
                total = multiply_add(load_vector(sums, output_offset, vector_size), _ZERO, _ZERO)
                squared_total = total
                for i in range(degree_offsets[condition], degree_offsets[condition + 1]):
                    degree = bin_degrees[np.uintp(i)]
                    bin_sums = load_vector(histograms, input_offset + i * width, vector_size)
                    total = multiply_add(bin_sums, degree, total)
                    squared_total = multiply_add(bin_sums, degree * degree, squared_total)
                add_vector(sums, output_offset, total)
                add_vector(squared_sums, output_offset, squared_total)


@compile_kernel
def _weight_statistics(
    statistics: FloatArray,
    q2_mask: FloatArray,
    vector_size: VectorSize,
    row: int,
    lane: int,
    strength: np.float32,
) -> Any:
    """Return the vector at `statistics[row, lane]` times `strength`, or its square by `q2_mask`."""
    mask = load_vector(q2_mask, lane, vector_size)
    factors = multiply_add(mask, strength * strength - strength, strength)
    row_statistics = load_vector(statistics, row * statistics.shape[1] + lane, vector_size)
    return multiply_add(row_statistics, factors, _ZERO)


@compile_kernel
def _flush_chunk(chunk_sums: FloatArray, sums: FloatArray, vector_size: VectorSize) -> None:
    """Add `chunk_sums` to `sums`, and reset `chunk_sums` to zero."""
    for offset in range(0, chunk_sums.size, len(vector_size)):
        vector = load_vector(chunk_sums, offset, vector_size)
        add_vector(sums, offset, vector)
        add_vector(chunk_sums, offset, multiply_add(vector, -1, _ZERO))
