"""Binning of columns, and the histograms of gradient statistics over those bins."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fuzzyflow.data.array_types import BoolArray, FloatArray, IntArray
from fuzzyflow.data.table import Column, Table
from fuzzyflow.data.target import RegressionTarget, Target
from fuzzyflow.learn.histogram.jit import allocate_aligned_zeros
from fuzzyflow.learn.histogram.statistics import Coverage, GradientStatistics
from fuzzyflow.learn.histogram.sum_kernels import accumulate_histogram, assign_bins
from fuzzyflow.learn.hyperparameters import SEARCH
from fuzzyflow.threads import run_in_threads

_EXTREME_Z_SCORE = 6


@dataclass(frozen=True)
class BinnedColumn:
    """A column with each row assigned to a bin.

    There is one bin per knot, then one per special code, and last one for missing values. A number
    is in the bin of its nearest knot, and each category is a knot.

    Attributes
    ----------
    column : Column
    knots : ndarray of shape (knot_count,)
        The number or the category code that represents each bin.
    bin_indices : ndarray of shape (row_count,)
    distinct_values, value_counts : ndarray of shape (distinct_count,)
        The distinct numbers in ascending order, and their row counts. Empty for categories.
    """

    column: Column
    knots: np.ndarray
    bin_indices: IntArray
    distinct_values: FloatArray
    value_counts: IntArray

    @property
    def bin_count(self) -> int:
        return len(self.knots) + len(self.column.special_codes) + 1

    @cached_property
    def bin_table(self) -> Table:
        """A table with one row per bin, on which to evaluate conditions."""
        values = np.full(self.bin_count, np.nan if self.column.categories is None else -1)
        values[: len(self.knots)] = self.knots
        special_values = None
        if len(codes := self.column.special_codes):
            special_values = np.concatenate([np.full(len(self.knots), np.nan), codes, [np.nan]])
        column = replace(self.column, values=values, special_values=special_values)
        return Table((column,), self.bin_count)

    @cached_property
    def row_counts(self) -> IntArray:
        """The number of rows in each bin."""
        return np.bincount(self.bin_indices, minlength=self.bin_count)

    @cached_property
    def is_integer(self) -> bool:
        """Whether all values are integers. True for a categorical column."""
        return bool((self.distinct_values == np.floor(self.distinct_values)).all())


def bin_column(
    column: Column, knot_count: int, required_values: Sequence[float] = ()
) -> BinnedColumn:
    """Bin `column`. Numbers get about `knot_count` knots, plus one at each of `required_values`."""
    if column.categories is not None:
        return _bin_categories(column)
    distinct_values, value_counts = np.unique(
        column.values[~column.missing_mask], return_counts=True
    )
    knots = distinct_values
    if len(distinct_values) > max(knot_count, SEARCH.max_code_count):
        knots = _select_knots(distinct_values, value_counts, knot_count, required_values)
    edges = np.full(2 ** len(knots).bit_length() - 1, np.inf)
    edges[: len(knots[1:])] = knots[:-1] / 2 + knots[1:] / 2
    bin_indices = np.empty(len(column.values), np.uint32)
    assign_bins(np.array(column.values, float), edges, bin_indices)
    np.minimum(bin_indices, len(knots), out=bin_indices)
    if column.special_values is not None:
        missing_mask = column.missing_mask
        code_indices = column.special_codes.searchsorted(column.special_values[missing_mask])
        bin_indices[missing_mask] = len(knots) + code_indices
    return BinnedColumn(column, knots, bin_indices, distinct_values, value_counts)


def _select_knots(
    distinct_values: FloatArray,
    value_counts: IntArray,
    knot_count: int,
    required_values: Sequence[float],
) -> FloatArray:
    """Return the `distinct_values` at `knot_count` quantiles, and next to `required_values`."""
    cumulative_counts, last_index = value_counts.cumsum(), len(distinct_values) - 1
    indices = cumulative_counts.searchsorted(np.linspace(0, 1, knot_count) * cumulative_counts[-1])
    # A spike at a value such as 0 or 99999 absorbs many quantiles. Quantiles of the distinct
    # values replace those, so that the remaining range is still resolved.
    if duplicate_count := knot_count - len(np.unique(indices)):
        indices = np.append(indices, np.linspace(0, last_index, duplicate_count + 2).astype(int))
    required_indices = distinct_values.searchsorted(required_values).clip(0, last_index)
    knots: FloatArray = distinct_values[np.union1d(indices, required_indices)]
    return knots


def find_extreme_rows(target: Target) -> BoolArray:
    """Return the mask of the numeric target values that are too rare for quantiles to isolate."""
    if not isinstance(target, RegressionTarget):
        return np.zeros(len(target.values), dtype=bool)
    center, scale = target.center_and_scale
    is_extreme: BoolArray = np.abs(target.values - center) > _EXTREME_Z_SCORE * scale
    return is_extreme


def find_cluster_edges(column: Column, row_mask: BoolArray) -> list[float]:
    """Return the values on both sides of each end of the interval that the rows of `row_mask` span.

    The result is empty unless those are at least three rows, and most of the rows in the interval.
    """
    if column.categories is not None or row_mask.sum() < 3:
        return []
    values = column.values
    low, high = values[row_mask].min(), values[row_mask].max()
    if not 0 < np.count_nonzero((low <= values) & (values <= high)) < 2 * row_mask.sum():
        return []
    below, above = values[values < low], values[values > high]
    return [below.max() if len(below) else low, low, high, above.min() if len(above) else high]


def _bin_categories(column: Column) -> BinnedColumn:
    """Return one bin per category of `column`.

    Unordered categories are binned by first occurrence, so that their names never break a tie.
    """
    category_count = len(column.categories or ())
    knots = np.arange(category_count)
    if not column.is_ordered:
        first_rows = np.full(category_count + 1, len(column.values))
        first_rows[column.values[::-1]] = np.arange(len(column.values))[::-1]
        knots = np.argsort(first_rows[:-1], kind="stable")
    bin_indices = np.append(np.argsort(knots), category_count).astype(np.uint32)[column.values]
    return BinnedColumn(column, knots, bin_indices, np.zeros(0), np.zeros(0, int))


class BinnedTable:
    """Binned columns, with their bins numbered consecutively.

    Attributes
    ----------
    columns : sequence of BinnedColumn
    column_indices : dict
        The index of each column, by name.
    bin_offsets : ndarray of shape (column_count + 1,)
        The first bin of each column, then the total number of bins.
    knot_counts : ndarray of shape (column_count,)
    bin_indices : ndarray of shape (row_count, column_count)
    """

    def __init__(self, columns: Sequence[BinnedColumn], row_count: int) -> None:
        self.columns = columns
        self.column_indices = {binned.column.name: i for i, binned in enumerate(columns)}
        self.bin_offsets = np.cumsum([0, *(binned.bin_count for binned in columns)])
        self.knot_counts = np.array([len(binned.knots) for binned in columns], np.int64)
        self.bin_indices = np.empty((row_count, len(columns)), np.uint32)
        for i, binned in enumerate(columns):
            self.bin_indices[:, i] = binned.bin_indices + self.bin_offsets[i]

    def get_column(self, column_name: str) -> BinnedColumn:
        return self.columns[self.column_indices[column_name]]

    def build_histograms(
        self, coverages: Sequence[Coverage], statistics: Sequence[GradientStatistics]
    ) -> FloatArray:
        """Return one histogram per parent rule, in shape (parent_count, bin_count, width).

        `coverages` and `statistics` each have one entry per parent.
        """
        layout = statistics[0].layout
        histograms = allocate_aligned_zeros(len(coverages), int(self.bin_offsets[-1]), layout.width)

        def fill_histograms(parent_indices: Iterable[int]) -> None:
            chunk_sums = allocate_aligned_zeros(*histograms.shape[1:])
            for parent in parent_indices:
                accumulate_histogram(
                    *coverages[parent],
                    self.bin_indices,
                    statistics[parent].packed,
                    layout.q2_mask,
                    layout.vector_size,
                    chunk_sums,
                    histograms[parent],
                )

        covered_row_count = sum(len(row_indices) for row_indices, _ in coverages)
        work_size = covered_row_count * len(self.columns) * layout.width
        run_in_threads(fill_histograms, range(len(coverages)), work_size)
        return histograms

    def compute_totals(self, histograms: FloatArray) -> FloatArray:
        """Return the sums over all rows of each of `histograms`, of shape (parent_count, width)."""
        totals: FloatArray = histograms[:, : self.bin_offsets[1]].sum(axis=1)
        return totals
