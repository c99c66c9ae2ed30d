"""The candidate conditions on one column, as arrays: its ramps, its sets and its given terms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from fuzzyflow.data.array_types import BoolArray, FloatArray, IntArray
from fuzzyflow.learn.histogram.candidates import SplitCandidate, SplitKind
from fuzzyflow.learn.histogram.term_splitter import CandidateCondition
from fuzzyflow.learn.histogram.threshold_splitter import ThresholdSplitter
from fuzzyflow.learn.hyperparameters import SEARCH
from fuzzyflow.learn.search.condition_table import ConditionTable
from fuzzyflow.model.conditions import MEMBERS_PER_CONDITION, Condition

# Bounds on the distance between knots, relative to the median. A difference of two hinges would
# otherwise lose all precision beside an outlier.
_RELATIVE_SPACING_BOUNDS = (1e-2, 3e2)
_CUT_TREE_DEPTH = 4
_CANDIDATE_FIELDS = (
    "basis_pairs",
    "scales",
    "intervals",
    "sides",
    "sizes",
    "selection_penalties",
    "signs",
)


@dataclass(frozen=True)
class ColumnCandidates:
    """Candidates whose degrees are scaled differences of basis vectors, as in `PartitionProblem`.

    Attributes
    ----------
    basis : ndarray of shape (basis_size, bin_count)
    basis_pairs, intervals : ndarray of shape (candidate_count, 2)
    scales, sizes, selection_penalties, signs : ndarray of shape (candidate_count,)
    sides : ndarray of shape (candidate_count,)
        1 for a rising ramp, -1 for a falling one, and otherwise 0.
    get_condition : callable
        Returns the condition at a candidate index.
    """

    basis: FloatArray
    basis_pairs: IntArray
    scales: FloatArray
    intervals: IntArray
    sides: IntArray
    sizes: IntArray
    selection_penalties: FloatArray
    signs: FloatArray
    get_condition: Callable[[int], CandidateCondition]

    @cached_property
    def degrees(self) -> FloatArray:
        """The degrees of the candidates, of shape (bin_count, candidate_count)."""
        first, second = self.basis_pairs.T
        degrees: FloatArray = ((self.basis[first] - self.basis[second]) * self.scales[:, None]).T
        return degrees

    def select_candidates(self, mask: BoolArray) -> ColumnCandidates:
        """Return the candidates in `mask`."""
        indices = np.flatnonzero(mask)
        arrays: dict[str, Any] = {name: getattr(self, name)[indices] for name in _CANDIDATE_FIELDS}
        return replace(self, **arrays, get_condition=lambda i: self.get_condition(int(indices[i])))

    def concatenate_candidates(self, other: ColumnCandidates) -> ColumnCandidates:
        """Return these candidates, followed by those of `other`."""
        if not len(other.scales):
            return self
        count, other = (
            len(self.scales),
            replace(other, basis_pairs=other.basis_pairs + len(self.basis)),
        )
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), getattr(other, name)])
            for name in ("basis", *_CANDIDATE_FIELDS)
        }

        def get_condition(index: int) -> CandidateCondition:
            return (
                self.get_condition(index) if index < count else other.get_condition(index - count)
            )

        return ColumnCandidates(**arrays, get_condition=get_condition)


def build_term_candidates(
    table: ConditionTable, column_index: int, conditions: Sequence[Condition]
) -> ColumnCandidates:
    """Return `conditions`, which test the column at `column_index`, as candidates."""
    entries, count = [table.entries[table.get_id(c)] for c in conditions], len(conditions)
    zeros = np.zeros(table.columns[column_index].bin_count)
    return ColumnCandidates(
        basis=np.array([zeros, *(entry.bin_degrees for entry in entries)]),
        basis_pairs=np.column_stack([np.arange(count) + 1, np.zeros(count, int)]),
        scales=np.ones(count),
        intervals=np.zeros((count, 2), int),
        sides=np.zeros(count, int),
        sizes=np.array([entry.size for entry in entries], int),
        selection_penalties=np.zeros(count),
        signs=np.array([table.splitter.compute_sign([c]) for c in conditions], float),
        get_condition=conditions.__getitem__,
    )


def build_ramp_candidates(splitter: ThresholdSplitter, column_index: int) -> ColumnCandidates:
    """Return the falling and the rising ramps between all pairs of knots of a column."""
    binned = splitter.binned_table.columns[column_index]
    knot_count, spacings = len(binned.knots), np.diff(binned.knots.astype(float))
    positions = np.append(
        0, (spacings / np.median(spacings)).clip(*_RELATIVE_SPACING_BOUNDS).cumsum()
    )
    hinges = np.zeros((2, knot_count, binned.bin_count))
    hinges[0, :, :knot_count] = np.maximum(positions[:, None] - positions, 0)
    hinges[1, :, :knot_count] = hinges[0, :, :knot_count].T
    intervals = np.column_stack(np.triu_indices(knot_count, 1))
    intervals = intervals[intervals[:, 1] - intervals[:, 0] <= splitter.max_widths[column_index]]
    basis_pairs = np.concatenate([intervals[:, ::-1], knot_count + intervals])
    sides, intervals = np.repeat([-1, 1], len(intervals)), np.tile(intervals, (2, 1))

    def get_condition(index: int) -> SplitCandidate:
        kind: SplitKind = "over" if sides[index] > 0 else "under"
        return SplitCandidate(column_index, kind, tuple(intervals[index].tolist()))

    return ColumnCandidates(
        basis=splitter.impute_degrees(column_index, hinges.reshape(-1, binned.bin_count)),
        basis_pairs=basis_pairs,
        scales=1 / (positions[intervals[:, 1]] - positions[intervals[:, 0]]),
        intervals=intervals,
        sides=sides,
        sizes=np.ones(len(sides), int),
        selection_penalties=splitter.compute_ramp_penalties(column_index, intervals),
        signs=(sides * splitter.directions[column_index]).astype(float),
        get_condition=get_condition,
    )


def build_set_candidates(
    splitter: ThresholdSplitter, column_index: int, gradients: FloatArray, hessians: FloatArray
) -> ColumnCandidates:
    """Return the sets of categories that are adjacent when sorted by their effect.

    `gradients` and `hessians` have shape (score_count, bin_count).
    """
    binned = splitter.binned_table.columns[column_index]
    order, effects = _sort_categories(
        gradients[:, : len(binned.knots)], hessians[:, : len(binned.knots)]
    )
    cuts = _select_cuts(effects)
    prefixes = np.zeros((len(cuts), binned.bin_count))
    prefixes[:, order] = np.arange(len(order)) < cuts[:, None]
    intervals = np.column_stack(np.triu_indices(len(cuts), 1))
    member_counts = cuts[intervals[:, 1]] - cuts[intervals[:, 0]]
    listed_counts = splitter.count_listed_members(column_index, member_counts)

    def get_condition(index: int) -> SplitCandidate:
        members = order[slice(*cuts[intervals[index]])]
        return SplitCandidate(column_index, "in", tuple(sorted(members.tolist())))

    return ColumnCandidates(
        basis=splitter.impute_degrees(column_index, prefixes),
        basis_pairs=intervals[:, ::-1],
        scales=np.ones(len(intervals)),
        intervals=intervals,
        sides=np.zeros(len(intervals), int),
        sizes=-(-listed_counts // MEMBERS_PER_CONDITION),
        selection_penalties=splitter.compute_set_penalties(column_index, listed_counts),
        signs=np.zeros(len(intervals)),
        get_condition=get_condition,
    )


def _sort_categories(gradients: FloatArray, hessians: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return the bins that have rows in ascending order of their effects, and those effects.

    With many raw scores, an effect is the component along their main direction. An insignificant
    effect is shrunk to the median, so that rare categories stay out of the sets.
    """
    if not len(bins := np.flatnonzero(hessians.sum(axis=0) > 0)):
        return bins, np.zeros(0)
    gradients, hessians = gradients[:, bins], hessians[:, bins]
    if len(gradients) > 1:
        standardized = gradients / np.sqrt(hessians.mean(axis=0) + 1)
        direction = np.linalg.eigh(standardized @ standardized.T)[1][:, -1:].T
        gradients, hessians = direction @ gradients, direction**2 @ hessians
    effects, weights = -gradients[0] / (hessians[0] + 1), hessians[0]
    order = effects.argsort()
    cumulative_weights = weights[order].cumsum()
    effects -= effects[order[cumulative_weights.searchsorted(cumulative_weights[-1] / 2)]]
    gains = 0.5 * effects**2 * weights
    order = np.argsort(effects * gains / (gains + SEARCH.category_shrinkage), kind="stable")
    return bins[order], effects[order]


def _select_cuts(effects: FloatArray) -> IntArray:
    """Return the positions at which a set may start or end among categories with sorted `effects`.

    Of many categories, they are near both ends, and where a regression tree would split.
    """
    if (count := len(effects)) <= SEARCH.max_set_cut_count:
        return np.arange(count + 1)
    cuts = [0, count]
    for _ in range(_CUT_TREE_DEPTH):
        for start, stop in pairwise(sorted(cuts)):
            if len(positions := np.arange(1, stop - start)):
                sums = (effects[start:stop] - effects[start:stop].mean()).cumsum()[:-1]
                cuts.append(start + 1 + int((sums**2 / (positions * positions[::-1])).argmax()))
    lower = np.geomspace(1, count / 2, SEARCH.max_set_cut_count // 4).round().astype(int)
    return np.unique(np.concatenate([cuts, lower, count - lower]))


class CandidateCatalog:
    """The candidates on each column, with those that do not depend on the gradients cached."""

    def __init__(self, table: ConditionTable) -> None:
        self.table = table
        self._fixed_candidates: dict[int, ColumnCandidates] = {}

    def has_sets(self, column_index: int) -> bool:
        """Return whether the search groups the column's values, and so disregards their order."""
        splitter = self.table.splitter
        return isinstance(splitter, ThresholdSplitter) and splitter.allows_sets(column_index)

    def list_candidates(
        self, column_index: int, gradients: FloatArray, hessians: FloatArray
    ) -> ColumnCandidates:
        """Return the candidates on a column, given sums of shape (score_count, bin_count)."""
        if column_index not in self._fixed_candidates:
            self._fixed_candidates[column_index] = self._build_fixed_candidates(column_index)
        candidates, splitter = self._fixed_candidates[column_index], self.table.splitter
        if not self.has_sets(column_index):
            return candidates
        assert isinstance(splitter, ThresholdSplitter)
        sets = build_set_candidates(splitter, column_index, gradients, hessians)
        return sets.concatenate_candidates(candidates)

    def discount_used_splits(
        self, candidates: ColumnCandidates, column_index: int, used_splits: set[tuple[int, ...]]
    ) -> FloatArray:
        """Return the selection penalties of `candidates`, with 0 for the ramps in `used_splits`."""
        penalties = candidates.selection_penalties.copy()
        for key in used_splits:
            if key[:2] == (column_index, True):
                penalties[(candidates.intervals == key[2:]).all(axis=1)] = 0
        return penalties

    def _build_fixed_candidates(self, column_index: int) -> ColumnCandidates:
        table, splitter = self.table, self.table.splitter
        conditions = splitter.condition_pool.list_conditions(column_index)
        if not isinstance(splitter, ThresholdSplitter):
            return build_term_candidates(table, column_index, conditions)
        # Only tests of missing values and special codes cannot overlap a ramp or a set.
        knot_count = len(table.columns[column_index].knots)
        conditions = [
            condition
            for condition in conditions
            if np.ptp(
                table.entries[table.get_id(condition)].bin_degrees[:knot_count] if knot_count else 0
            )
            == 0
        ]
        candidates = build_term_candidates(table, column_index, conditions)
        if self.has_sets(column_index) or knot_count < 2:
            return candidates
        return build_ramp_candidates(splitter, column_index).concatenate_candidates(candidates)
