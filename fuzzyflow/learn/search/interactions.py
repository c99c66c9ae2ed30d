"""The search for interactions: rules on several columns that gain beside the main effects."""

import heapq
from collections.abc import Collection, Iterable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.learn.feature_axis import FeatureAxis
from fuzzyflow.learn.histogram.candidates import SplitCandidate
from fuzzyflow.learn.histogram.statistics import RuleProducts
from fuzzyflow.learn.hyperparameters import SEARCH
from fuzzyflow.learn.search.column_candidates import CandidateCatalog
from fuzzyflow.learn.search.condition_table import RuleIds, add_condition, remove_condition
from fuzzyflow.learn.search.main_effects import MainEffectSearch
from fuzzyflow.learn.search.readability import (
    MAX_COVERAGE_FRACTION,
    MIN_EXCLUDED_FRACTION,
    SEARCH_MARGIN,
)
from fuzzyflow.learn.search.rule_set import MoveJudge, RuleSet

_MAX_REORIENTED_LENGTH = 3  # the number of combinations doubles with each condition


class _Move(NamedTuple):
    """The addition of `rule`, possibly in place of another rule."""

    net_gain: float
    rule: RuleIds
    replaced_rule: RuleIds | None
    penalty: float


class InteractionSearch:
    """Adds interactions, and adjusts their conditions among the candidates of `catalog`."""

    def __init__(self, catalog: CandidateCatalog) -> None:
        self._catalog, self._table = catalog, catalog.table

    def add_rules(
        self, rule_set: RuleSet, judge_move: MoveJudge, groups: Sequence[Sequence[RuleIds]]
    ) -> RuleSet:
        """Add the best rule of each of `groups` that gains its penalty, the highest gain first.

        Gains rarely increase as rules are added, so only the highest is computed again.
        """
        queue = [(-np.inf, group_index) for group_index in range(len(groups))]
        moves: dict[int, _Move | None] = {}  # those that are based on the current `rule_set`
        min_net_gain, remaining_count = -np.inf, SEARCH.max_additions_per_round
        while queue and remaining_count and -queue[0][0] > min_net_gain:
            _, group_index = heapq.heappop(queue)
            if (move := moves.get(group_index)) is None:
                move = moves[group_index] = self._find_best_move(rule_set, groups[group_index])
                # Refining its thresholds can still make a rule gain its penalty.
                if move and move.net_gain > -SEARCH.gain_slack * move.penalty:
                    heapq.heappush(queue, (-move.net_gain, group_index))
                continue
            trial = rule_set.remove_rules([move.replaced_rule] if move.replaced_rule else [])
            trial = trial.add_rule(self._refine_conditions(trial, move.rule))
            if accepted := judge_move(rule_set, trial):
                rule_set, moves, remaining_count = accepted, {}, remaining_count - 1
                # A much weaker rule waits for the next round, whose candidates may be better.
                min_net_gain = max(
                    min_net_gain, SEARCH.min_relative_gain * move.net_gain - move.penalty
                )
        return rule_set

    def refine_rules(
        self, rule_set: RuleSet, judge_move: MoveJudge, column_indices: Collection[int]
    ) -> RuleSet:
        """Replace each interaction on `column_indices` by its best variant."""
        table = self._table
        for rule in filter(table.is_interaction, rule_set.rules):
            if rule not in rule_set.rules or len(rule) > rule_set.objective.limits.max_length:
                continue
            if table.get_columns(rule).isdisjoint(column_indices):
                continue
            others = rule_set.remove_rules([rule])
            move = self._find_best_move(others, self._list_variants(rule), allows_replacement=False)
            if move and (refined_rule := self._refine_conditions(others, move.rule)) != rule:
                rule_set = judge_move(rule_set, others.add_rule(refined_rule)) or rule_set
        return rule_set

    def reorient_rules(
        self, rule_set: RuleSet, judge_move: MoveJudge, main_effects: MainEffectSearch
    ) -> RuleSet:
        """Try each interaction on the sides of its conditions that explain most by themselves.

        Beside its columns' main effects, all combinations of sides fit about equally well. This one
        needs the fewest main effects to offset it, so those are then searched again.
        """
        table = self._table

        def judge_column(current: RuleSet, trial: RuleSet) -> RuleSet | None:
            return trial if trial.improves_on(current) else None

        for rule in filter(table.is_interaction, rule_set.rules):
            if rule not in rule_set.rules or len(rule) > _MAX_REORIENTED_LENGTH:
                continue
            columns = table.get_columns(rule)
            others = rule_set.remove_rules(
                other
                for other in rule_set.rules
                if other == rule or (len(other) == 1 and table.get_columns(other) <= columns)
            )
            variants = (tuple(sorted(sides)) for sides in product(*map(table.list_sides, rule)))
            move = self._find_best_move(others, variants, allows_replacement=False)
            if move and move.rule != rule:
                trial = others.add_rule(self._refine_conditions(others, move.rule))
                trial = main_effects.update_columns(trial, judge_column, columns)
                rule_set = judge_move(rule_set, trial) or rule_set
        return rule_set

    def _list_variants(self, rule: RuleIds) -> list[RuleIds]:
        """Return `rule`, and the rules that lack or reverse one of its conditions."""
        variants = [rule]
        for condition_id in rule:
            others = remove_condition(rule, condition_id)
            opposites = self._table.list_sides(condition_id)[1:]
            variants += [others, *(add_condition(others, opposite) for opposite in opposites)]
        return variants

    def _find_best_move(
        self, rule_set: RuleSet, candidates: Iterable[RuleIds], allows_replacement: bool = True
    ) -> _Move | None:
        """Return the best way to add one of `candidates`, or None if none is admissible."""
        objective, table = rule_set.objective, self._table
        candidates = [rule for rule in candidates if self._is_candidate(rule_set, rule)]
        if not candidates:
            return None
        fits = rule_set.fit_candidates(candidates)
        # The first move of each candidate adds it. Each other one replaces a rule.
        coefficients, gains = fits.coefficients[:, None], fits.gains[None]
        if allows_replacement:
            coefficients, gains = rule_set.fit_replacements(fits)
            gains[FeatureAxis.RULES] += rule_set.rule_penalties[:, None]
            if rule_set.is_full:
                gains[0] -= max(rule_set.net_gains.min(initial=np.inf), 0)
            else:
                gains[FeatureAxis.RULES][
                    [not table.is_interaction(rule) for rule in rule_set.rules]
                ] = -np.inf
        moves = []
        for index, (rule, feature) in enumerate(
            zip(candidates, gains.argmax(axis=0).tolist(), strict=True)
        ):
            penalty = objective.compute_rule_penalty(rule, coefficients[:, feature, index])
            penalty += objective.compute_selection_penalty(rule, rule_set.used_splits)
            replaced_rule = rule_set.rules[FeatureAxis.get_rule_index(feature)] if feature else None
            base_penalty = objective.compute_size_penalty(2, is_interaction=True)
            moves.append(
                _Move(gains[feature, index] - penalty, rule, replaced_rule, float(base_penalty))
            )
        return max(moves, key=lambda move: move.net_gain)

    def _refine_conditions(self, rule_set: RuleSet, rule: RuleIds) -> RuleIds:
        """Return `rule`, which is to join `rule_set`, with each condition searched again."""
        for condition_id in rule:
            parent = remove_condition(rule, condition_id)
            trial = add_condition(parent, self._find_best_condition(rule_set, parent, condition_id))
            if trial != rule and self._is_candidate(rule_set, trial):
                rule = trial
        return rule

    def _is_candidate(self, rule_set: RuleSet, rule: RuleIds) -> bool:
        """Return whether `rule` is an admissible interaction that `rule_set` lacks."""
        is_new = self._table.is_interaction(rule) and rule not in rule_set.rules
        return is_new and rule_set.objective.is_admissible(rule)

    def _find_best_condition(self, rule_set: RuleSet, parent: RuleIds, condition_id: int) -> int:
        """Return the best alternative to `condition_id`, on its column and side, in `parent`."""
        table, objective = self._table, rule_set.objective
        entry = table.entries[condition_id]
        column_index = entry.column_index
        products = rule_set.linearization.compute_products(
            rule_set.rules, [parent], table.columns[column_index]
        )
        candidates = self._catalog.list_candidates(
            column_index, rule_set.get_residual_gradients(products), products.hessian_sums
        )
        bin_sums = table.sum_by_bin(parent, column_index, includes_target=False)
        row_counts, weight_sums = bin_sums @ candidates.degrees
        mask = row_counts >= objective.limits.min_row_count
        # A candidate that is negatively correlated with the condition would reverse the rule.
        mean_degree = bin_sums[1] @ entry.bin_degrees / bin_sums[1].sum()
        mask &= bin_sums[1] * (entry.bin_degrees - mean_degree) @ candidates.degrees > 0
        if isinstance(entry.condition, SplitCandidate) and entry.condition.is_ramp:
            mask &= candidates.sides == (1 if entry.condition.kind == "over" else -1)
        elif table.splitter.learns_conditions:
            mask &= candidates.sides == 0
        if table.splitter.learns_conditions:
            mask &= weight_sums <= min(
                (1 - MIN_EXCLUDED_FRACTION - SEARCH_MARGIN) * bin_sums[1].sum(),
                (MAX_COVERAGE_FRACTION - SEARCH_MARGIN) * table.get_statistics(()).weight_sum,
            )
        if not mask.any():
            return condition_id
        degrees = candidates.degrees[:, mask]
        candidate_products = RuleProducts(
            products.cross_hessians @ degrees,
            products.gradient_sums @ degrees,
            products.hessian_sums @ degrees**2,
        )
        l2_regularization = objective.compute_l2((*parent, condition_id))
        gains = rule_set.fit_products(candidate_products, np.array(l2_regularization)).gains
        selection_penalties = self._catalog.discount_used_splits(
            candidates, column_index, rule_set.used_splits
        )
        gains -= objective.selection_scale * selection_penalties[mask]
        gains -= objective.compute_size_penalty(candidates.sizes[mask], is_interaction=True)
        temperature = SEARCH.interaction_temperature * objective.selection_scale
        index = _select_medoid(degrees, bin_sums[1], np.exp((gains - gains.max()) / temperature))
        return table.get_id(candidates.get_condition(int(np.flatnonzero(mask)[index])))


def _select_medoid(degrees: FloatArray, bin_weights: FloatArray, likelihoods: FloatArray) -> int:
    """Return the likely candidate that is most similar to the others, weighted by `likelihoods`.

    The best candidate jumps between samples if several are nearly as good. The medoid does not.
    `degrees` has shape (bin_count, candidate_count), and the highest likelihood is 1.
    """
    normalized = degrees / np.sqrt(bin_weights @ degrees**2)
    similarities = (normalized @ likelihoods * bin_weights) @ normalized
    return int(np.where(likelihoods >= SEARCH.min_medoid_likelihood, similarities, -1).argmax())
