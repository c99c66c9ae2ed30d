"""Split finding among the terms of existing variables, and the interface of all splitters."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.learn.histogram.binning import BinnedColumn, BinnedTable, bin_column
from fuzzyflow.learn.histogram.candidates import SplitCandidate
from fuzzyflow.learn.histogram.conditions import (
    ConditionPair,
    ConditionPool,
    list_condition_pairs,
    map_complements,
)
from fuzzyflow.learn.histogram.gain_kernels import GainParameters, accumulate_condition_gains
from fuzzyflow.learn.histogram.statistics import build_full_coverage
from fuzzyflow.learn.hyperparameters import SEARCH
from fuzzyflow.learn.training_set import TrainingSet
from fuzzyflow.model.conditions import Antecedent, Condition, Threshold
from fuzzyflow.model.monotonicity import combine_signs, compute_required_sign
from fuzzyflow.model.variables import Variable, get_variable_column

type CandidateCondition = Condition | SplitCandidate
type CandidateRule = tuple[CandidateCondition, ...]
# A gain net of the selection penalty, and the condition to append to a parent rule for it.
type Extension = tuple[float, CandidateCondition]


class FixedTermSplitter:
    """Finds the best conditions to append to a rule, among the terms of `variables`.

    Attributes
    ----------
    learns_conditions : bool
        Whether the splitter creates conditions from the data. If so, the search also requires
        rules to be readable.
    variables : list of Variable
        The variables that conditions index. A subclass may append to it.
    directions : ndarray of shape (column_count,)
        The monotonic direction of each binned column, or 0.
    complements : dict
        The complement of each condition of `condition_pool` that has one.
    upper_conditions : set
        The first condition of each complementary pair.
    """

    learns_conditions = False

    def __init__(self, variables: Sequence[Variable], training_set: TrainingSet) -> None:
        self.variables = list(variables)
        self.training_set, self.table = training_set, training_set.table
        self.binned_table = BinnedTable(list(self._bin_columns()), self.table.row_count)
        constraints = (
            training_set.constraints.get_direction(binned.column.name)
            for binned in self.binned_table.columns
        )
        self.directions = np.array(
            [constraint.direction if constraint else 0 for constraint in constraints], np.int64
        )
        self.full_coverage = build_full_coverage(self.table.row_count)
        pairs = self._list_pool_pairs()
        conditions = [condition for pair in pairs for condition in pair if condition]
        self.condition_pool = ConditionPool(self.binned_table, self.variables, conditions)
        self.complements = map_complements(pairs)
        self.upper_conditions = {upper for upper, complement in pairs if complement}
        pooled = self.condition_pool.conditions
        self._pool_signs = np.array([self.compute_sign([c]) for c in pooled], np.float32)
        self._pool_keys = np.array(list(map(self._get_conflict_key, pooled)), np.int64).reshape(
            -1, 2
        )

    def find_extensions(
        self,
        parents: Sequence[CandidateRule],
        histograms: FloatArray,
        parameters: GainParameters,
        penalty_scale: float,
        max_count: int,
    ) -> list[list[Extension]]:
        """Return up to `max_count` extensions with a positive gain for each parent, best first.

        `histograms` has shape (parent_count, bin_count, width). `penalty_scale` multiplies the
        penalties for selecting a threshold or a set.
        """
        gains = self._compute_pool_gains(histograms, parameters)
        self._zero_conflicting_gains(parents, gains, self._pool_keys)
        conditions = self.condition_pool.conditions
        return [
            [(gain, conditions[index]) for gain, index in top_gains]
            for top_gains in select_top_gains(gains, max_count)
        ]

    def get_column_index(self, condition: CandidateCondition) -> int:
        """Return the index in `binned_table` of the column that `condition` tests."""
        if isinstance(condition, SplitCandidate):
            return condition.column_index
        column_name = self.variables[condition.variable_index].column_name
        return self.binned_table.column_indices[column_name]

    def compute_sign(self, rule: Sequence[CandidateCondition]) -> int:
        """Return the coefficient sign that monotonic constraints require of `rule`.

        The result is -1, 1, 0 if either sign is allowed, or `CONFLICTING_SIGN` if neither is.
        """
        constraints = self.training_set.constraints
        if not constraints.directions:
            return 0
        conditions = tuple(condition for condition in rule if isinstance(condition, Condition))
        candidate_signs = (
            self.directions[candidate.column_index] * (1 if candidate.kind == "over" else -1)
            for candidate in rule
            if isinstance(candidate, SplitCandidate)
        )
        sign = compute_required_sign(self.variables, conditions, constraints.get_direction)
        return combine_signs([sign, *candidate_signs])

    def sort_conditions(self, conditions: Iterable[Condition]) -> Antecedent:
        """Return `conditions` in the order in which a rule lists them."""
        return tuple(sorted(conditions))

    def canonicalize_condition(self, condition: CandidateCondition) -> CandidateCondition:
        """Return the simplest condition that is equivalent to `condition`."""
        return condition

    def find_opposite(self, condition: CandidateCondition) -> CandidateCondition | None:
        """Return the other side of `condition`, or None if the rule language cannot express it."""
        return self.complements.get(condition) if isinstance(condition, Condition) else None

    def locate_ramp(self, condition: CandidateCondition) -> tuple[str, tuple[float, ...]]:
        """Return `over` or `under` and the two ends for a numeric ramp, and else empty values."""
        if isinstance(condition, SplitCandidate):
            binned = self.binned_table.columns[condition.column_index]
            if condition.is_ramp and binned.column.categories is None:
                return condition.kind, tuple(binned.knots[list(condition.bins)].tolist())
        elif condition.relation == "is" and isinstance(
            threshold := self.variables[condition.variable_index], Threshold
        ):
            is_upper = condition.term_index == Threshold.UPPER
            return "over" if is_upper else "under", threshold.ramp_ends
        return "", ()

    def get_selection_penalty(self, condition: CandidateCondition) -> float:
        """Return the penalty for selecting `condition` from many, which applies once per model."""
        return 0.0

    def has_complementary_sides(self, column_index: int) -> bool:
        """Return whether the degrees of a split's two sides sum to 1 in every row of a column."""
        return False

    def impute_degrees(self, column_index: int, degrees: FloatArray) -> FloatArray:
        """Return `degrees`, of shape (..., bin_count), with those of missing values filled in."""
        return degrees

    def list_coarse_splits(self, column_index: int) -> Sequence[CandidateCondition]:
        """Return a few broad conditions on a column, with which to screen for interactions."""
        conditions = (
            condition
            for condition in self.condition_pool.list_conditions(column_index)
            if condition in self.upper_conditions or condition not in self.complements
        )
        return list(conditions)[: SEARCH.coarse_split_count]

    def _bin_columns(self) -> Iterator[BinnedColumn]:
        """Yield each column that `variables` refer to, binned and named as they name it."""
        for variable in {variable.column_name: variable for variable in self.variables}.values():
            column = replace(get_variable_column(variable, self.table), name=variable.column_name)
            yield bin_column(column, SEARCH.fixed_term_knot_count)

    def _list_pool_pairs(self) -> list[ConditionPair]:
        """Return the conditions of `condition_pool`."""
        return list_condition_pairs(self.variables, self.table)

    def _compute_pool_gains(self, histograms: FloatArray, parameters: GainParameters) -> FloatArray:
        """Return the gain of each pooled condition, of shape (parent_count, condition_count)."""
        gains = np.zeros((len(histograms), len(self._pool_signs)), np.float32)
        sums, squared_sums = self.condition_pool.compute_sums(histograms)
        accumulate_condition_gains(sums, squared_sums, self._pool_signs, parameters, gains)
        return gains

    def _get_conflict_key(self, condition: CandidateCondition) -> tuple[int, int]:
        """Return an identifier of what `condition` tests, and its side: -1, 1, or 0 for none.

        A rule may repeat an identifier only with opposite sides, which form an interval.
        """
        assert isinstance(condition, Condition)
        return condition.variable_index, 0

    def _zero_conflicting_gains(
        self, parents: Sequence[CandidateRule], gains: FloatArray, candidate_keys: IntArray
    ) -> None:
        """Set `gains[parent, candidate]` to 0 where the candidate conflicts with the parent.

        `candidate_keys` holds the conflict keys, with shape (candidate_count, 2).
        """
        parent_keys = [
            (parent_index, *self._get_conflict_key(condition))
            for parent_index, parent in enumerate(parents)
            for condition in parent
        ]
        if parent_keys:
            parent_indices, identifiers, sides = np.array(parent_keys).T
            key_indices, candidates = np.nonzero(identifiers[:, None] == candidate_keys[:, 0])
            is_conflict = sides[key_indices] * candidate_keys[candidates, 1] >= 0
            gains[parent_indices[key_indices[is_conflict]], candidates[is_conflict]] = 0


def select_top_gains(gains: FloatArray, max_count: int) -> list[list[tuple[float, int]]]:
    """Return up to `max_count` positive (gain, index) pairs for each row of `gains`, best first."""
    if max_count == 1 and gains.size:
        top_indices = gains.argmax(axis=1, keepdims=True)
    else:
        top_indices = np.argsort(-gains, kind="stable")[:, :max_count]
    top_gains = gains[np.arange(len(gains))[:, None], top_indices]
    return [
        [(gain, index) for gain, index in zip(*row, strict=True) if gain > 0]
        for row in zip(top_gains.tolist(), top_indices.tolist(), strict=True)
    ]
