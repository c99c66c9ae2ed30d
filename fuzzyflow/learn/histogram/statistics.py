"""Per-row gradient statistics, and their sums over the rows that a rule covers.

A rule usually covers few rows, so its firing strengths are stored sparsely.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.learn.histogram.jit import WIDE_VECTOR, allocate_aligned_zeros
from fuzzyflow.learn.histogram.layout import HistogramLayout, get_histogram_layout
from fuzzyflow.learn.histogram.sum_kernels import (
    accumulate_rule_products,
    restrict_coverage,
    scatter_strengths,
)
from fuzzyflow.threads import run_in_threads


class Coverage(NamedTuple):
    """The rows in which a rule fires, and its firing strength in each."""

    row_indices: IntArray
    strengths: FloatArray

    def apply_condition(self, bin_indices: IntArray, bin_degrees: FloatArray) -> Coverage:
        """Return the coverage after adding a condition with degrees `bin_degrees[bin_indices]`.

        `bin_indices` has one entry for every row of the table.
        """
        row_indices, strengths = np.empty_like(self.row_indices), np.empty_like(self.strengths)
        row_count = restrict_coverage(*self, bin_indices, bin_degrees, row_indices, strengths)
        return Coverage(row_indices[:row_count].copy(), strengths[:row_count].copy())


def build_full_coverage(row_count: int) -> Coverage:
    """Return the coverage of the empty rule: every row, with a strength of 1."""
    return Coverage(np.arange(row_count, dtype=np.uint32), np.ones(row_count, np.float32))


class GradientStatistics(NamedTuple):
    """The gradients, hessians and sample weight of each row, packed for summing into histograms."""

    packed: FloatArray  # shape (row_count, layout.width)
    layout: HistogramLayout

    @property
    def gradients(self) -> FloatArray:
        """A view of shape (row_count, score_count)."""
        return self.packed[:, self.layout.gradient]

    @property
    def hessians(self) -> FloatArray:
        """A view of shape (row_count, score_count)."""
        return self.packed[:, self.layout.hessian]

    def take_rows(self, row_indices: IntArray) -> GradientStatistics:
        """Return a copy of the statistics at `row_indices`."""
        return self._replace(packed=self.packed.take(row_indices, axis=0))

    def put_rows(self, row_indices: IntArray, source: GradientStatistics) -> None:
        """Overwrite the statistics at `row_indices` with the rows of `source`."""
        row_dtype = f"V{self.packed.strides[0]}"  # a row is copied ten times as fast as one item
        self.packed.view(row_dtype).put(row_indices, source.packed.view(row_dtype))


def pack_gradient_statistics(
    gradients: FloatArray, hessians: FloatArray, sample_weight: FloatArray
) -> GradientStatistics:
    """Pack `gradients` and `hessians`, of shape (score_count, row_count), with `sample_weight`."""
    layout = get_histogram_layout(len(gradients))
    packed = allocate_aligned_zeros(len(sample_weight), layout.width)
    packed[:, layout.gradient] = gradients.T
    packed[:, layout.hessian] = packed[:, layout.hessian_q2] = hessians.T
    packed[:, layout.weight] = sample_weight
    return GradientStatistics(packed, layout)


def build_strength_matrix(coverages: Sequence[Coverage], row_count: int) -> FloatArray:
    """Return dense strengths of shape (row_count, len(coverages) padded to wide vectors)."""
    column_count = math.ceil(len(coverages) / len(WIDE_VECTOR)) * len(WIDE_VECTOR)
    strength_matrix = allocate_aligned_zeros(row_count, column_count)
    for column, coverage in enumerate(coverages):
        scatter_strengths(*coverage, strength_matrix, column)
    return strength_matrix


class StrengthMatrixCache:
    """The strength matrix of a rule set, updated incrementally as rules are added and removed."""

    def __init__(self) -> None:
        self._matrix: FloatArray = np.zeros((0, 0), np.float32)
        self._entries: dict[Hashable, tuple[int, Coverage]] = {}  # each rule's column and coverage

    def update_rules[Key: Hashable](
        self, rules: Sequence[Key], get_coverage: Callable[[Key], Coverage]
    ) -> tuple[FloatArray, list[int]]:
        """Return the strength matrix of `rules`, and the column index of each rule in it.

        The first of `rules` must cover every row.
        """
        if len(rules) > self._matrix.shape[1]:
            distinct_rules = dict.fromkeys(rules)
            coverages = list(map(get_coverage, distinct_rules))
            self._matrix = build_strength_matrix(coverages, len(coverages[0].row_indices))
            self._entries = dict(zip(distinct_rules, enumerate(coverages), strict=True))
        for removed_rule in self._entries.keys() - rules:
            column, (row_indices, strengths) = self._entries.pop(removed_rule)
            scatter_strengths(row_indices, 0 * strengths, self._matrix, column)
        used_columns = {column for column, _ in self._entries.values()}
        free_columns = (i for i in range(self._matrix.shape[1]) if i not in used_columns)
        for rule in rules:
            if rule not in self._entries:
                column, coverage = self._entries[rule] = next(free_columns), get_coverage(rule)
                scatter_strengths(*coverage, self._matrix, column)
        return self._matrix, [self._entries[rule][0] for rule in rules]


class RuleProducts(NamedTuple):
    """Sums over the rows of some rules, or of one rule in each bin. The last axis indexes those.

    A rule has strengths q, and each column of a strength matrix holds another rule's strengths s.
    """

    cross_hessians: FloatArray  # Σ h·q·s, of shape (score_count, other_count, n)
    gradient_sums: FloatArray  # Σ g·q, of shape (score_count, n)
    hessian_sums: FloatArray  # Σ h·q², of shape (score_count, n)


def compute_rule_products(
    coverages: Sequence[Coverage],
    strength_matrix: FloatArray,
    statistics: GradientStatistics,
    bin_indices: IntArray | None = None,
    bin_count: int = 1,
) -> RuleProducts:
    """Return the products of each of `coverages` with `strength_matrix`.

    With `bin_indices`, of shape (row_count,), there is one entry for each coverage and bin.
    """
    packed, layout = statistics
    score_count = layout.score_count
    product_count = score_count * strength_matrix.shape[1]
    sum_count = product_count + max(layout.width, len(WIDE_VECTOR))
    sums = np.zeros((len(coverages), bin_count, sum_count), np.float32)
    if bin_indices is None:
        bin_indices = np.zeros(len(packed), np.uint32)

    def fill_sums(rule_indices: Iterable[int]) -> None:
        chunk_sums = allocate_aligned_zeros(bin_count, sum_count)
        active_scores = np.arange(score_count)
        for rule_index in rule_indices:
            accumulate_rule_products(
                *coverages[rule_index],
                bin_indices,
                packed,
                layout.q2_mask,
                layout.vector_size,
                strength_matrix,
                active_scores,
                chunk_sums,
                sums[rule_index],
            )

    covered_row_count = sum(len(row_indices) for row_indices, _ in coverages)
    run_in_threads(fill_sums, range(len(coverages)), covered_row_count * product_count)
    transposed = sums.reshape(-1, sum_count).T.astype(float, order="C")
    cross_hessians = transposed[:product_count].reshape(score_count, strength_matrix.shape[1], -1)
    rule_sums = transposed[product_count:]
    return RuleProducts(cross_hessians, rule_sums[layout.gradient], rule_sums[layout.hessian_q2])
