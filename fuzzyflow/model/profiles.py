"""Profiles: histograms of the training columns, the reference for drift and Shapley values."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.data.schema import ColumnSchema
from fuzzyflow.data.table import Column
from fuzzyflow.data.weights import compute_effective_size
from fuzzyflow.model.rounding import round_outward, round_to_tolerance

PROFILE_BIN_COUNT = 10
_MIN_ROWS_PER_BIN = 5  # of a numeric bin, so that no bin discloses the value of a single row
_FRACTION_DECIMALS = 4
_MIN_RANGE_STEPS = 50  # a range spans at least this many of the steps that it is rounded to


@dataclass(frozen=True)
class Profile:
    """The fraction of the training rows in each bin of a column.

    A number represents all values that are nearer to it than to any other listed number. A category
    or a special code represents itself. Two more bins follow those of `value_fractions`: the
    overflow bin, for unlisted categories and codes, and the bin for missing values.
    """

    value_fractions: tuple[tuple[str | float, float], ...]
    missing_fraction: float
    row_count: int  # the effective sample size of the fractions
    value_range: tuple[float, float] | None = None  # of a numeric column, rounded outward
    unseen_fraction: float = 0.0  # the expected fraction of new rows with an unseen category
    # For each contrast, the training mean of the column's Shapley value relative to the bins.
    offsets: tuple[float, ...] = ()

    @property
    def bin_values(self) -> list[str | float]:
        """The number, category or special code that represents each listed bin."""
        return [value for value, _ in self.value_fractions]

    @property
    def bin_fractions(self) -> FloatArray:
        """The fractions of the listed bins, the overflow bin and the missing bin: (n_bins,)."""
        listed_fractions = [fraction for _, fraction in self.value_fractions]
        overflow_fraction = max(1 - sum(listed_fractions) - self.missing_fraction, 0)
        return np.array([*listed_fractions, overflow_fraction, self.missing_fraction])

    def count_rows(
        self, column: Column, column_schema: ColumnSchema, sample_weight: FloatArray | None = None
    ) -> FloatArray:
        """Return the weighted row count of `column` in each bin, ordered as `bin_fractions`."""
        if column.categories is None:
            row_bins = self._bin_numbers(column.values_with_codes, column_schema.special)
        else:
            row_bins = self._bin_categories(column, column_schema)
        return np.bincount(row_bins, sample_weight, len(self.value_fractions) + 2).astype(float)

    def _bin_categories(self, column: Column, column_schema: ColumnSchema) -> IntArray:
        """Return the bin of each row of the categorical `column`."""
        overflow_bin, missing_bin = len(self.value_fractions), len(self.value_fractions) + 1
        category_key = column_schema.category_key
        bin_by_key = {category_key(str(value)): i for i, value in enumerate(self.bin_values)}
        bin_by_code = [
            bin_by_key.get(category_key(category), overflow_bin) if category else overflow_bin
            for category in column_schema.match_categories(column.categories or ())
        ]
        row_bins: IntArray = np.array([*bin_by_code, missing_bin])[column.values]
        return row_bins

    def _bin_numbers(self, values: FloatArray, special_codes: tuple[float, ...]) -> IntArray:
        """Return the bin of each of `values`, which include any `special_codes`."""
        overflow_bin, missing_bin = len(self.value_fractions), len(self.value_fractions) + 1
        bin_values = np.array(self.bin_values, dtype=float)
        is_code_bin = np.isin(bin_values, special_codes)
        numeric_bins = np.flatnonzero(~is_code_bin)[np.argsort(bin_values[~is_code_bin])]
        centers = bin_values[numeric_bins]
        ranks = np.zeros(len(values), np.min_scalar_type(missing_bin))
        for edge in (centers[1:] + centers[:-1]) / 2:  # faster than a binary search
            ranks += values > edge
        row_bins: IntArray = np.append(numeric_bins, overflow_bin).take(ranks)
        row_bins[np.isnan(values)] = missing_bin
        for code in special_codes:
            match_mask = bin_values == code
            row_bins[values == code] = match_mask.argmax() if match_mask.any() else overflow_bin
        return row_bins

    def make_bin_column(self, column_name: str, column_schema: ColumnSchema) -> Column:
        """Create a column with one representative row per bin, in the order of `bin_fractions`."""
        if column_schema.kind == "symbol":
            # The empty category represents the overflow bin, because no term lists it.
            categories = (*map(str, self.bin_values), "")
            codes = np.append(np.arange(len(categories)), -1)
            return Column(column_name, codes, categories, case=column_schema.case)
        values = np.array([*self.bin_values, np.nan, np.nan], dtype=float)
        is_code = np.isin(values, column_schema.special)
        return Column(
            column_name,
            np.where(is_code, np.nan, values),
            special_values=np.where(is_code, values, np.nan),
        )


def build_profile(
    column: Column,
    column_schema: ColumnSchema,
    sample_weight: FloatArray,
    required_categories: Collection[str] = (),
) -> Profile:
    """Return the profile of `column` under `sample_weight`, of shape (n_rows,), without empty bins.

    Of `column_schema.categories`, it lists the most frequent and those in `required_categories`.
    """
    bin_values: list[str | float]
    if column.categories is None:
        max_bin_count = max(PROFILE_BIN_COUNT - len(column_schema.special), 5)
        is_present = ~column.missing_mask
        centers = _compute_bin_centers(
            column.values[is_present], sample_weight[is_present], max_bin_count
        )
        bin_values = [*centers, *column_schema.special]
    else:
        bin_values = [*column_schema.categories]
    bin_values = list(dict.fromkeys(bin_values))
    sample_size = round(compute_effective_size(sample_weight))
    empty_profile = Profile(tuple((value, 0.0) for value in bin_values), 0, sample_size)
    fractions = empty_profile.count_rows(column, column_schema, sample_weight) / sample_weight.sum()
    *listed_fractions, _, missing_fraction = fractions.round(_FRACTION_DECIMALS).tolist()
    value_fractions = [
        (value, fraction)
        for value, fraction in zip(bin_values, listed_fractions, strict=True)
        if fraction
    ]
    if column.categories is not None:
        value_fractions.sort(key=lambda pair: -pair[1])
        value_fractions = [
            (category, fraction)
            for rank, (category, fraction) in enumerate(value_fractions)
            if rank < PROFILE_BIN_COUNT - 1 or category in required_categories
        ]
    return replace(
        empty_profile, value_fractions=tuple(value_fractions), missing_fraction=missing_fraction
    )


def record_support(profile: Profile, column: Column, sample_weight: FloatArray) -> Profile:
    """Return `profile` with the statistics that a sample would miss, from the whole `column`."""
    if column.categories is None:
        has_missing_values = np.isnan(column.values_with_codes).any()
        if column.value_range:
            value_range = round_outward(*column.value_range, _MIN_RANGE_STEPS)
            profile = replace(profile, value_range=value_range)
    else:
        has_missing_values = column.missing_mask.any()
        # The Good-Turing estimate: a new category is as likely as one that occurred once.
        is_singleton = (np.bincount(column.values + 1) == 1)[column.values + 1]
        singleton_fraction = np.average(is_singleton & ~column.missing_mask, weights=sample_weight)
        unseen_fraction = round(float(singleton_fraction), _FRACTION_DECIMALS)
        profile = replace(profile, unseen_fraction=unseen_fraction)
    if has_missing_values and not profile.missing_fraction:  # 0 means that no value was missing
        profile = replace(profile, missing_fraction=10.0**-_FRACTION_DECIMALS)
    return profile


def _compute_bin_centers(
    values: FloatArray, sample_weight: FloatArray, max_bin_count: int
) -> list[float]:
    """Return the rounded medians of equal-weight bins of `values`, in ascending order.

    A value that is frequent enough to fill a bin gets exactly one, and the other values are divided
    among the remaining bins.
    """
    if not len(values):
        return []
    distinct_values, codes, row_counts = np.unique(values, return_inverse=True, return_counts=True)
    counts = np.bincount(codes, sample_weight / sample_weight.mean())
    bin_count = max(min(max_bin_count, len(values) // _MIN_ROWS_PER_BIN), 1)
    is_frequent = np.zeros(len(distinct_values), dtype=bool)
    remaining_row_count = len(values)
    for assigned_bin_count in range(min(bin_count - 1, len(distinct_values))):
        mode_index = np.where(is_frequent, 0, counts).argmax()
        rows_per_bin = remaining_row_count / (bin_count - assigned_bin_count)
        if counts[mode_index] < rows_per_bin or row_counts[mode_index] < _MIN_ROWS_PER_BIN:
            break
        is_frequent[mode_index] = True
        remaining_row_count -= counts[mode_index]
    center_indices, infrequent_indices = np.flatnonzero(is_frequent), np.flatnonzero(~is_frequent)
    if len(infrequent_indices):
        cumulative_counts = np.cumsum(counts[infrequent_indices])
        total_count, row_count = cumulative_counts[-1], int(row_counts[infrequent_indices].sum())
        quantile_count = max(
            min(bin_count - len(center_indices), row_count // _MIN_ROWS_PER_BIN), 1
        )
        median_ranks = (np.arange(quantile_count) + 0.5) / quantile_count * total_count
        median_indices = infrequent_indices[cumulative_counts.searchsorted(median_ranks)]
        center_indices = np.union1d(center_indices, median_indices)
    centers = distinct_values[center_indices]
    spacings = np.diff(centers) if len(centers) > 1 else np.abs(centers)
    neighbor_distances = np.minimum(
        np.append(spacings[0], spacings), np.append(spacings, spacings[-1])
    )
    # A rule may test for equality with a frequent value, so such a value keeps more digits.
    relative_tolerances = np.where(row_counts[center_indices] >= _MIN_ROWS_PER_BIN, 0.01, 0.5)
    tolerances = neighbor_distances[: len(centers)] * relative_tolerances
    return sorted(set(map(round_to_tolerance, centers.tolist(), tolerances.tolist(), strict=True)))
