"""The conditions of a search, numbered consecutively, and the rows that their rules cover.

In the search, a condition is an integer id, and its degree depends only on a row's bin.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.learn.histogram.binning import BinnedColumn
from fuzzyflow.learn.histogram.candidates import SplitCandidate, compute_bin_degrees
from fuzzyflow.learn.histogram.statistics import Coverage
from fuzzyflow.learn.histogram.term_splitter import (
    CandidateCondition,
    CandidateRule,
    FixedTermSplitter,
)
from fuzzyflow.learn.hyperparameters import SEARCH
from fuzzyflow.model.conditions import Condition, count_conditions
from fuzzyflow.model.inference import compute_degrees

type RuleIds = tuple[int, ...]  # the ascending ids of a rule's conditions; empty for the intercept


class ConditionEntry(NamedTuple):
    """A condition, and the properties that the search reads."""

    condition: CandidateCondition
    column_index: int
    bin_indices: IntArray  # shape (row_count,)
    bin_degrees: FloatArray  # shape (bin_count,)
    size: int  # the number of conditions that it counts as
    split_key: tuple[int, ...]  # equal for the two sides of a threshold or a set
    selection_penalty: float


class RuleStatistics(NamedTuple):
    """Sums over the rows of a rule's firing strength q, with sample weight w and target y."""

    row_count: float  # Σ q
    weight_sum: float  # Σ w·q
    squared_weight_sum: float  # Σ w·q²
    target_sums: FloatArray  # Σ w·q·(y − mean y), of shape (score_count,)
    max_strength: float


class ConditionTable:
    """Assigns ids to the conditions that `splitter` proposes, and caches what derives from them."""

    def __init__(self, splitter: FixedTermSplitter) -> None:
        self.splitter = splitter
        self.entries: list[ConditionEntry] = []
        self._ids: dict[CandidateCondition, int] = {}
        self._coverages: dict[RuleIds, Coverage] = {}
        self._cached_row_count = 0
        self._rule_columns: dict[RuleIds, frozenset[int]] = {}
        self._statistics: dict[RuleIds, RuleStatistics] = {}
        training_set = self.splitter.training_set
        y_true, sample_weight = training_set.y_true, training_set.sample_weight
        target_means = y_true @ sample_weight[:, None] / sample_weight.sum()
        # Shape (1 + score_count, row_count): the weight, then the weighted centered target.
        self._row_statistics = np.vstack([sample_weight, (y_true - target_means) * sample_weight])
        self._packed_statistics = self._row_statistics.T.copy()

    @property
    def columns(self) -> Sequence[BinnedColumn]:
        return self.splitter.binned_table.columns

    def get_id(self, condition: CandidateCondition) -> int:
        """Return the id of `condition`, which equivalent forms of a set share."""
        if (condition_id := self._ids.get(condition)) is None:
            canonical = self.splitter.canonicalize_condition(condition)
            if (condition_id := self._ids.get(canonical)) is None:
                condition_id = self._ids[canonical] = len(self.entries)
                self.entries.append(self._build_entry(canonical))
            self._ids[condition] = condition_id
        return condition_id

    def add_exact_conditions(self, conditions: Mapping[int, Condition]) -> dict[int, int]:
        """Return a new id for each of `conditions`, which are the final forms of their keys.

        These are evaluated on the values instead of the bins: each row is a bin of its own.
        """
        splitter, new_ids = self.splitter, dict[Condition, int]()
        degrees = compute_degrees(
            splitter.variables, list(conditions.values()), splitter.table, np.float32
        )
        for (condition_id, condition), row_degrees in zip(conditions.items(), degrees, strict=True):
            if condition not in new_ids:
                new_ids[condition] = len(self.entries)
                self.entries.append(
                    self.entries[condition_id]._replace(
                        condition=condition,
                        bin_indices=splitter.full_coverage.row_indices,
                        bin_degrees=row_degrees,
                    )
                )
        return {condition_id: new_ids[condition] for condition_id, condition in conditions.items()}

    def encode_rule(self, conditions: Iterable[CandidateCondition]) -> RuleIds:
        """Return the rule of `conditions`."""
        return tuple(sorted(set(map(self.get_id, conditions))))

    def decode_rule(self, rule: RuleIds) -> CandidateRule:
        """Return the conditions of `rule`."""
        return tuple(self.entries[condition_id].condition for condition_id in rule)

    def get_columns(self, rule: RuleIds) -> frozenset[int]:
        """Return the indices of the columns that `rule` tests."""
        if (columns := self._rule_columns.get(rule)) is None:
            columns = self._rule_columns[rule] = frozenset(
                self.entries[i].column_index for i in rule
            )
        return columns

    def is_interaction(self, rule: RuleIds) -> bool:
        """Return whether `rule` tests several columns. Any other rule is a main effect."""
        return len(self.get_columns(rule)) > 1

    def measure_size(self, rule: RuleIds) -> int:
        """Return the number of conditions that `rule` counts as."""
        return sum(self.entries[condition_id].size for condition_id in rule)

    def list_sides(self, condition_id: int) -> tuple[int, ...]:
        """Return `condition_id`, then the id of the opposite condition if there is one."""
        opposite = self.splitter.find_opposite(self.entries[condition_id].condition)
        return (condition_id,) if opposite is None else (condition_id, self.get_id(opposite))

    def get_coverage(self, rule: RuleIds) -> Coverage:
        """Return the rows in which `rule` fires."""
        if not rule:
            return self.splitter.full_coverage
        if (coverage := self._coverages.get(rule)) is None:
            entry = self.entries[rule[-1]]
            coverage = self.get_coverage(rule[:-1]).apply_condition(
                entry.bin_indices, entry.bin_degrees
            )
            self._cached_row_count += len(coverage.row_indices)
            if self._cached_row_count > SEARCH.max_cached_strengths:
                self._coverages, self._cached_row_count = {}, 0
            self._coverages[rule] = coverage
        return coverage

    def get_statistics(self, rule: RuleIds) -> RuleStatistics:
        """Return the sums of `rule` that do not depend on the other rules."""
        if (statistics := self._statistics.get(rule)) is None:
            row_indices, strengths = self.get_coverage(rule)
            rows = self._packed_statistics.take(row_indices, axis=0)
            sums = (strengths @ rows).astype(float)
            statistics = self._statistics[rule] = RuleStatistics(
                float(strengths.sum()),
                float(sums[0]),
                float(strengths**2 @ rows[:, 0]),
                sums[1:],
                float(strengths.max(initial=0)),
            )
        return statistics

    def sum_by_bin(
        self, rule: RuleIds, column_index: int, includes_target: bool = True
    ) -> FloatArray:
        """Return Σ q, Σ w·q and the target sums of `RuleStatistics` in each bin of a column."""
        binned, (row_indices, strengths) = self.columns[column_index], self.get_coverage(rule)
        bin_indices = binned.bin_indices.take(row_indices).astype(np.intp)
        fields = self._row_statistics[: None if includes_target else 1]
        terms = strengths, *(strengths * field.take(row_indices) for field in fields)
        return np.array([np.bincount(bin_indices, term, binned.bin_count) for term in terms])

    def compute_strengths(self, rules: Sequence[RuleIds]) -> FloatArray:
        """Return the firing strengths of `rules`, of shape (len(rules), row_count)."""
        strengths = np.zeros((len(rules), self.splitter.table.row_count), np.float32)
        for rule, rule_strengths in zip(rules, strengths, strict=True):
            rule_strengths.put(*self.get_coverage(rule))
        return strengths

    def _build_entry(self, condition: CandidateCondition) -> ConditionEntry:
        splitter = self.splitter
        column_index = splitter.get_column_index(condition)
        binned = self.columns[column_index]
        if isinstance(condition, SplitCandidate):
            degrees = splitter.impute_degrees(column_index, compute_bin_degrees(condition, binned))
            size = condition.condition_count
            split_key = column_index, int(condition.is_ramp), *condition.bins
        else:
            degrees = compute_degrees(
                splitter.variables, [condition], binned.bin_table, np.float32
            )[0]
            size, split_key = count_conditions(splitter.variables, condition), ()
        penalty = splitter.get_selection_penalty(condition)
        return ConditionEntry(
            condition, column_index, binned.bin_indices, degrees, size, split_key, penalty
        )


def remove_condition(rule: RuleIds, condition_id: int) -> RuleIds:
    """Return `rule` without `condition_id`."""
    return tuple(other for other in rule if other != condition_id)


def add_condition(rule: RuleIds, condition_id: int) -> RuleIds:
    """Return `rule` with `condition_id`."""
    return tuple(sorted({*rule, condition_id}))
