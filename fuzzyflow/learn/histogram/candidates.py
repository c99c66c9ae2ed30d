"""Split candidates: thresholds and sets that are defined by bins.

This module evaluates them, finds the best ramps, and converts a candidate to a condition with
rounded parameters. A *ramp* is a soft threshold whose degree is linear between two knots.
"""

import math
from collections.abc import Iterable
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np

from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.learn.histogram.binning import BinnedColumn, BinnedTable
from fuzzyflow.learn.histogram.gain_kernels import (
    RAMP_SUM_COUNT,
    GainParameters,
    accumulate_ramp_gains,
    select_best_ramps,
)
from fuzzyflow.model.conditions import (
    MEMBERS_PER_CONDITION,
    Relation,
    make_category_set,
    make_code_set,
    make_ordinal_range,
    make_rounded_thresholds,
)
from fuzzyflow.model.variables import Variable, find_category_term

type SplitKind = Literal["under", "over", "in", "not in"]
RAMP_KINDS: tuple[SplitKind, ...] = ("under", "over")
SET_KINDS: tuple[SplitKind, ...] = ("in", "not in")

MIN_PENALTY_SCALE = 1e-30  # an infinite penalty excludes a candidate, but 0 · inf would be NaN


class SplitCandidate(NamedTuple):
    """A condition on the bins of one column, which has no variable in the model yet."""

    column_index: int
    kind: SplitKind
    bins: tuple[int, ...]  # the two knots of a ramp, or the members of a set

    @property
    def is_ramp(self) -> bool:
        return self.kind in RAMP_KINDS

    @property
    def condition_count(self) -> int:
        """The contribution to the model size: a large set counts as several conditions."""
        return 1 if self.is_ramp else math.ceil(len(self.bins) / MEMBERS_PER_CONDITION)


class ConditionSpec(NamedTuple):
    """A condition that holds its variable, instead of an index into a model's variables."""

    variable: Variable
    relation: Relation = "is"
    term_index: int = 0


def compute_bin_degrees(candidate: SplitCandidate, binned: BinnedColumn) -> FloatArray:
    """Return the degree of `candidate` in each bin of its column, of shape (bin_count,)."""
    degrees = np.zeros(binned.bin_count, np.float32)
    if not candidate.is_ramp:
        degrees[list(candidate.bins)] = 1
        return degrees if candidate.kind == "in" else 1 - degrees
    low_bin, high_bin = candidate.bins
    distances = binned.knots[low_bin : high_bin + 1] - binned.knots[low_bin]
    rising_degrees = distances / distances[-1]
    if candidate.kind == "over":
        degrees[low_bin : high_bin + 1] = rising_degrees
        degrees[high_bin : len(binned.knots)] = 1
    else:
        degrees[low_bin : high_bin + 1] = 1 - rising_degrees
        degrees[:low_bin] = 1
    return degrees


def build_condition_spec(
    candidate: SplitCandidate,
    binned: BinnedColumn,
    primary_variable: Variable,
    declared_order: tuple[str, ...],
) -> ConditionSpec:
    """Convert `candidate` to a threshold with rounded parameters, an ordinal range or a set.

    `primary_variable` is the linguistic variable of the column. `declared_order` is the order of
    its categories in the schema, which may include categories that the binned rows lack.
    """
    if not candidate.is_ramp:
        return _build_set_spec(candidate, binned, primary_variable)
    is_upper = candidate.kind == "over"
    if (categories := binned.column.categories) is not None:
        order = declared_order if set(categories) <= set(declared_order) else categories
        bound = categories[candidate.bins[1 if is_upper else 0]]
        return ConditionSpec(make_ordinal_range(primary_variable, order, bound, is_upper))
    low, high = binned.knots[list(candidate.bins)].tolist()
    (threshold,) = make_rounded_thresholds(primary_variable, [(low, high)], binned.distinct_values)
    return ConditionSpec(threshold, "is", int(is_upper))


def _build_set_spec(
    candidate: SplitCandidate, binned: BinnedColumn, primary_variable: Variable
) -> ConditionSpec:
    """Convert a set `candidate` to a code set, a category set or a term of `primary_variable`."""
    relation: Relation = "is" if candidate.kind == "in" else "is not"
    codes = np.sort(binned.knots[list(candidate.bins)]).tolist()
    if binned.column.categories is None:
        return ConditionSpec(make_code_set(primary_variable, codes), relation)
    categories = [binned.column.categories[code] for code in codes]
    if len(categories) == 1:
        term_index = find_category_term(primary_variable, categories[0])
        if term_index is not None:
            return ConditionSpec(primary_variable, relation, term_index)
    return ConditionSpec(make_category_set(primary_variable, categories), relation)


class RampGrid:
    """All candidate ramps, arranged so that a few vectorized passes compute their gains.

    The knots of all ordered columns are concatenated into one axis of *positions*, in which each
    column is a *segment*. A *level* has one ramp of a fixed width starting at each position. The
    ramps of the first level connect adjacent knots. A ramp of a later level is a weighted mean of
    two adjacent narrower ramps, and so are its sums. The last level holds the ramps of any width
    between *anchors*, the knots that carry no selection penalty; those are summed directly.

    Parameters
    ----------
    binned_table : BinnedTable
    max_widths : ndarray of shape (column_count,)
        The maximum width of a ramp, in knots. 0 excludes the column.
    anchor_mask : ndarray of shape (bin_count,)
    directions : ndarray of shape (column_count,)
        The monotonic direction of each column, or 0.
    ramp_widths : iterable of (width, stride)
        The width of each level, and the stride between the knots at which its ramps may start.
        Each width but the first is the sum of two earlier ones.
    """

    def __init__(
        self,
        binned_table: BinnedTable,
        max_widths: IntArray,
        anchor_mask: np.ndarray,
        directions: IntArray,
        ramp_widths: Iterable[tuple[int, int]],
    ) -> None:
        # One entry per segment.
        self.column_indices = np.flatnonzero((max_widths > 0) & (binned_table.knot_counts > 1))
        columns = [binned_table.columns[i] for i in self.column_indices.tolist()]
        lengths = binned_table.knot_counts[self.column_indices]
        starts, first_bins = (
            lengths.cumsum() - lengths,
            binned_table.bin_offsets[self.column_indices],
        )
        self._segments = np.column_stack([starts, lengths, first_bins])

        # One entry per position.
        positions = np.arange(lengths.sum())
        position_columns = np.repeat(self.column_indices, lengths)
        knot_indices = positions - np.repeat(starts, lengths)
        self._knots = knots = np.concatenate([np.zeros(0), *(binned.knots for binned in columns)])
        self._directions = directions[position_columns].astype(np.float32)
        is_anchor = anchor_mask[binned_table.bin_offsets[position_columns] + knot_indices]
        is_integer = np.repeat(np.array([binned.is_integer for binned in columns], bool), lengths)

        # One entry per level of fixed width, and position.
        max_width = max_widths.max(initial=1)
        widths, strides = np.array([pair for pair in ramp_widths if pair[0] <= max_width]).T
        self._merges = _plan_level_merges(widths.tolist())
        widths, strides = widths[:, None], strides[:, None]
        is_in_range = (knot_indices + widths < binned_table.knot_counts[position_columns]) & (
            widths <= max_widths[position_columns]
        )
        end_positions = np.where(is_in_range, positions + widths, positions)
        extents = knots[end_positions] - knots
        merge_positions = np.minimum(positions + self._merges[:, 2:], end_positions[1:])
        # The fraction of each merged ramp's extent that its lower ramp spans.
        lower_fractions = (knots[merge_positions] - knots) / np.where(extents == 0, 1, extents)[1:]
        self._lower_fractions = lower_fractions.astype(np.float32)
        # In an integer column, a narrow ramp of odd extent would have a fractional center.
        has_odd_extent = is_integer & (extents > 1) & (extents < 10) & (extents % 2 > 0)

        # One entry per level, including the last, and position.
        shape = len(widths) + 1, len(knots)
        self._anchored_ramps = _list_anchored_ramps(
            self._segments[max_widths[self.column_indices] > 1], is_anchor
        )
        self._penalty_factors = np.full(shape, np.inf, np.float32)
        self._penalty_factors[:-1][
            is_in_range & (knot_indices % strides == 0) & ~has_odd_extent
        ] = 1
        self._penalty_factors[:-1][is_in_range & is_anchor & is_anchor[end_positions]] = 0
        self._penalty_factors[-1, self._anchored_ramps[:, 0]] = 0
        self._ramp_bins = np.zeros((*shape, 2), np.int64)
        self._ramp_bins[:-1, :, 0] = knot_indices
        self._ramp_bins[:-1, :, 1] = knot_indices[end_positions]
        self._ramp_bins[-1, self._anchored_ramps[:, 0]] = knot_indices[self._anchored_ramps[:, 1:]]
        self._gains = np.zeros((2, *shape), np.float32)
        self._ramp_sums = np.zeros(
            (len(widths) + 2, RAMP_SUM_COUNT, len(knots) + widths.max()), np.float32
        )

    def find_best_ramps(
        self, histograms: FloatArray, parameters: GainParameters, penalty: float
    ) -> tuple[FloatArray, IntArray]:
        """Return the best falling and the best rising ramp for each parent and segment.

        The results are their gains, minus `penalty` unless a ramp is anchored, of shape
        (parent_count, segment_count, 2), and their two bins along one more axis.
        """
        shape = len(histograms), len(self.column_indices), 2
        best_gains, best_indices = np.zeros(shape, np.float32), np.zeros(shape, np.int64)
        penalties = self._penalty_factors * np.float32(max(penalty, MIN_PENALTY_SCALE))
        for parent in range(len(histograms)):
            accumulate_ramp_gains(
                histograms[parent],
                self._segments,
                self._directions,
                self._merges,
                self._lower_fractions,
                self._anchored_ramps,
                self._knots,
                parameters,
                parent,
                self._ramp_sums,
                self._gains,
            )
            select_best_ramps(
                self._gains, penalties, self._segments, best_gains[parent], best_indices[parent]
            )
        return best_gains, self._ramp_bins.reshape(-1, 2)[best_indices]


def _plan_level_merges(widths: list[int]) -> IntArray:
    """Return, for each of `widths` but the first, its lower level, upper level and lower width."""
    merges = []
    for width in widths[1:]:
        lower_width = max(other for other in widths if width - other in widths)
        merges.append((widths.index(lower_width), widths.index(width - lower_width), lower_width))
    return np.array(merges, np.int64).reshape(-1, 3)


def _list_anchored_ramps(segments: IntArray, is_anchor: np.ndarray) -> IntArray:
    """Return, for each ramp between two anchors, its position in the last level and its two ends.

    A segment holds at most one such ramp per position. `is_anchor` has shape (position_count,).
    """
    ramps: list[tuple[int, int, int]] = []
    for start, length, _ in segments.tolist():
        anchors = (start + np.flatnonzero(is_anchor[start : start + length])).tolist()
        slots = zip(range(start, start + length), combinations(anchors, 2), strict=False)
        ramps += [(position, low, high) for position, (low, high) in slots]
    return np.array(ramps, np.int64).reshape(-1, 3)
