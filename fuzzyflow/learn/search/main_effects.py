"""The search for main effects: each column's rules are chosen together, given all other rules."""

import heapq
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.learn.hyperparameters import SEARCH
from fuzzyflow.learn.search.column_candidates import CandidateCatalog, ColumnCandidates
from fuzzyflow.learn.search.condition_table import RuleIds
from fuzzyflow.learn.search.partition_kernel import PartitionProblem, select_partition
from fuzzyflow.learn.search.readability import (
    MAX_CORRELATION,
    MAX_COVERAGE_FRACTION,
    SEARCH_MARGIN,
)
from fuzzyflow.learn.search.rule_set import MoveJudge, RuleSet
from fuzzyflow.model.monotonicity import CONFLICTING_SIGN

_COVERAGE_PENALTY = 0.01  # of two equivalent conditions, selects the one that covers fewer rows


class _Proposal(NamedTuple):
    """New main effects for one column."""

    gain: float  # over the column's current rules, net of penalties
    other_rules: RuleSet  # the rule set without the column's current rules
    rules: list[RuleIds]


class _AdmissibleCandidates(NamedTuple):
    """The candidates for main effects on a column, and the fields of their `PartitionProblem`."""

    candidates: ColumnCandidates
    coverage_fractions: FloatArray
    interval_candidates: IntArray
    correlation_factors: FloatArray
    target_sums: FloatArray


class MainEffectSearch:
    """Selects the main effects among the candidates of `catalog`."""

    def __init__(self, catalog: CandidateCatalog, min_row_count: float) -> None:
        self._catalog, self._table, self._min_row_count = catalog, catalog.table, min_row_count
        self._bin_sums: dict[int, FloatArray] = {}
        self._admissible: dict[int, _AdmissibleCandidates] = {}

    def add_trends(
        self, rule_set: RuleSet, judge_move: MoveJudge, column_indices: Iterable[int]
    ) -> RuleSet:
        """Add the widest condition of each numeric column at once.

        No column's curve then has to stand in for the trend of another, so the order of the columns
        matters little. This also finds correlated columns whose effects mask each other.
        """
        table, trial = self._table, rule_set
        for column_index in column_indices:
            if table.columns[column_index].column.categories is not None:
                continue
            for split in table.splitter.list_coarse_splits(column_index)[:1]:
                rules = zip(table.list_sides(table.get_id(split)))
                rule = min(rules, key=lambda rule: table.get_statistics(rule).weight_sum)
                if rule_set.objective.is_admissible(rule):
                    trial = trial.add_rule(rule)
        return judge_move(rule_set, trial) or rule_set

    def update_columns(
        self, rule_set: RuleSet, judge_move: MoveJudge, column_indices: Iterable[int]
    ) -> RuleSet:
        """Replace the main effects of each column once, starting where that gains most.

        Gains rarely increase as other columns improve, so only the highest is computed again.
        """
        queue = [(-np.inf, column_index) for column_index in sorted(column_indices)]
        proposals: dict[int, _Proposal] = {}  # those that are based on the current `rule_set`
        while queue:
            _, column_index = heapq.heappop(queue)
            if (proposal := proposals.get(column_index)) is None:
                proposal = proposals[column_index] = self._propose_rules(rule_set, column_index)
                if proposal.gain > rule_set.objective.min_gain:
                    heapq.heappush(queue, (-proposal.gain, column_index))
                continue
            trial = proposal.other_rules
            for rule in filter(rule_set.objective.is_admissible, proposal.rules):
                trial = trial.add_rule(rule)
            if accepted := judge_move(rule_set, trial):
                rule_set, proposals = accepted, {}
        return rule_set

    def _propose_rules(self, rule_set: RuleSet, column_index: int) -> _Proposal:
        """Return the best main effects on a column, searched from none."""
        table, objective, columns = self._table, rule_set.objective, {column_index}
        current_rules = [rule for rule in rule_set.rules if table.get_columns(rule) == columns]
        others = rule_set.remove_rules(current_rules)
        products = others.linearization.compute_products(
            others.rules, [()], table.columns[column_index]
        )
        gradients, hessians = others.get_residual_gradients(products), products.hessian_sums
        admissible = self._list_admissible(column_index, gradients, hessians)
        candidates, basis = admissible.candidates, admissible.candidates.basis
        cross_hessians = products.cross_hessians @ basis.T
        explained = cross_hessians.mT @ (others.quadratic.inverse_hessians @ cross_hessians)
        gram = (basis * hessians[:, None]) @ basis.T - explained
        # In a full model, a new rule must also gain more than the rule that it would displace.
        price = 0.0
        if rule_set.is_full and others.rules:
            is_other = [rule not in current_rules for rule in rule_set.rules]
            price = max(float(rule_set.net_gains[is_other].min()), 0.0)
        selection_penalties = self._catalog.discount_used_splits(
            candidates, column_index, others.used_splits
        )
        problem = PartitionProblem(
            gram=np.ascontiguousarray(np.moveaxis(gram, 0, -1)),
            gradients=gradients @ basis.T,
            basis_pairs=candidates.basis_pairs,
            scales=candidates.scales,
            penalties=objective.compute_size_penalty(candidates.sizes, is_interaction=False)
            + objective.selection_scale * selection_penalties
            + _COVERAGE_PENALTY * objective.size_scale * admissible.coverage_fractions
            + price,
            intervals=candidates.intervals,
            interval_candidates=admissible.interval_candidates,
            correlation_factors=admissible.correlation_factors,
            signs=candidates.signs,
            target_sums=admissible.target_sums,
            conflict_penalty=objective.main_effect_conflict * objective.size_scale,
            l2_regularization=objective.training_set.regularization.l2_per_condition,
            temperature=SEARCH.main_effect_temperature * objective.selection_scale,
        )
        max_count = min(SEARCH.max_rules_per_column, objective.limits.max_rule_count)
        selected, gain = select_partition(problem, max_count)
        used_count = len(others.used_columns)
        gain -= objective.compute_column_penalty(
            len(others.used_columns | columns)
        ) - objective.compute_column_penalty(used_count)
        if gain < 0:
            selected, gain = [], 0.0
        rules = [table.encode_rule([candidates.get_condition(index)]) for index in selected]
        if set(rules) == set(current_rules):
            return _Proposal(0.0, others, rules)
        current_gain = others.penalized_loss - rule_set.penalized_loss - price * len(current_rules)
        return _Proposal(gain - current_gain, others, rules)

    def _list_admissible(
        self, column_index: int, gradients: FloatArray, hessians: FloatArray
    ) -> _AdmissibleCandidates:
        """Return the candidates on a column that cover neither too few nor too many rows."""
        if column_index in self._admissible:
            return self._admissible[column_index]
        table = self._table
        candidates = self._catalog.list_candidates(column_index, gradients, hessians)
        if column_index not in self._bin_sums:
            self._bin_sums[column_index] = table.sum_by_bin((), column_index)
        bin_sums = self._bin_sums[column_index]
        sums, bin_fractions = bin_sums @ candidates.degrees, bin_sums[1] / bin_sums[1].sum()
        fractions = bin_fractions @ candidates.degrees
        mask = (sums[0] >= self._min_row_count) & (np.abs(candidates.signs) < CONFLICTING_SIGN)
        if table.splitter.learns_conditions:
            mask &= fractions <= MAX_COVERAGE_FRACTION - SEARCH_MARGIN
        if table.splitter.has_complementary_sides(column_index):
            mask &= fractions <= 0.5 + 1e-6  # the other side is equivalent
        candidates, fractions = candidates.select_candidates(mask), fractions[mask]

        position_count = candidates.intervals.max(initial=0) + 1
        interval_candidates = np.full((position_count, position_count), -1)
        order = np.argsort(
            -fractions
        )  # of two sides, the one that covers fewer rows is written last
        interval_candidates[*candidates.intervals[order].T] = order
        # The product of two disjoint rising ramps is the upper one, which gives their covariance.
        deviations = np.sqrt(
            np.maximum(bin_fractions @ candidates.degrees**2 - fractions**2, 1e-12)
        )
        upper_fractions = np.where(candidates.sides > 0, fractions, 1 - fractions)
        scales = np.abs(candidates.sides) / deviations / (MAX_CORRELATION - SEARCH_MARGIN) ** 0.5
        admissible = _AdmissibleCandidates(
            candidates,
            fractions,
            interval_candidates,
            np.column_stack([(1 - upper_fractions) * scales, upper_fractions * scales]),
            np.ascontiguousarray(sums[2:, mask].T),
        )
        if not self._catalog.has_sets(column_index):
            self._admissible[column_index] = admissible
        return admissible
