"""Rule selection: main effects first, and then rounds that add interactions and update all rules.

Each step works on a second-order approximation of the loss. Its result is then refitted, and kept
only if it lowers the true penalized loss.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from fuzzyflow.learn.hyperparameters import PENALTIES, SEARCH
from fuzzyflow.learn.search.column_candidates import CandidateCatalog
from fuzzyflow.learn.search.condition_table import RuleIds
from fuzzyflow.learn.search.fitted_rules import FittedRules
from fuzzyflow.learn.search.interactions import InteractionSearch
from fuzzyflow.learn.search.main_effects import MainEffectSearch
from fuzzyflow.learn.search.objective import SearchLimits
from fuzzyflow.learn.search.rule_set import MoveJudge, RuleSet
from fuzzyflow.learn.search.screening import Screening


class RuleSelection:
    """The state of a search. `fitted` holds the initial rules, and then the best ones so far."""

    def __init__(self, fitted: FittedRules, report_progress: Callable[[str], None]) -> None:
        self.fitted, self._report_progress = fitted, report_progress
        self._table = fitted.objective.condition_table
        catalog = CandidateCatalog(self._table)
        self._main_effects = MainEffectSearch(catalog, fitted.objective.limits.min_row_count)
        self._interactions, self._screening = InteractionSearch(catalog), Screening(self._table)

    def select_rules(self) -> None:
        """Search for main effects, then for pairs of conditions, and then for longer rules."""
        self.fitted, limits = self.fitted.prune_rules(), self.fitted.objective.limits
        if not self.fitted.rules:
            columns = self._list_columns(SEARCH.max_new_columns)
            self._run_step(partial(self._main_effects.add_trends, column_indices=columns), bool)
        for round_index in range(SEARCH.max_main_effect_rounds):
            new_count = SEARCH.later_new_columns if round_index else SEARCH.max_new_columns
            if self._is_negligible(self._update_main_effects(self._list_columns(new_count))):
                break
        for max_length in sorted({min(2, limits.max_length), limits.max_length} - {1}):
            self._set_limits(limits._replace(max_length=max_length))
            self._search_interactions()

    def improve_at_rule_limit(self) -> None:
        """Exceed the maximum rule count and prune back in steps, if that gives a better model.

        The first rules that a search finds are rarely the best subset. Conditions cost less,
        because only longer rules can now improve the model.
        """
        objective = replace(self.fitted.objective, interaction_factor=PENALTIES.rule_limit_factor)
        initial = self.fitted = self.fitted.replace_objective(objective)
        limits = objective.limits
        for factor in (*SEARCH.excess_rule_factors, 0):
            excess_count = round(factor * min(limits.max_rule_count + 2, SEARCH.max_excess_rules))
            self._set_limits(limits._replace(max_rule_count=limits.max_rule_count + excess_count))
            self.fitted = self.fitted.prune_rules()
            self._update_rules(self._list_columns(SEARCH.later_new_columns))
            if limits.max_length > 1:
                self._search_interactions()
        if self.fitted.compute_gain(initial) < 0:
            self.fitted = initial

    def _search_interactions(self) -> None:
        """Add interactions and update the rules on their columns, until a round gains little."""
        initial_rules = self.fitted.rules
        for round_index in range(SEARCH.max_interaction_rounds):
            previous = self.fitted
            groups = self._screening.propose_interactions(
                previous.objective, previous.statistics, previous.rules, not round_index
            )
            add_rules = partial(self._interactions.add_rules, groups=groups)
            if self._is_negligible(self._run_step(add_rules, self._table.is_interaction)):
                break
            new_rules = set(self.fitted.rules) - set(previous.rules)
            self._update_rules(frozenset[int]().union(*map(self._table.get_columns, new_rules)))
        if self.fitted.rules != initial_rules:
            step = partial(self._interactions.reorient_rules, main_effects=self._main_effects)
            self._run_step(step, bool)
            self._update_rules(self._list_columns(SEARCH.later_new_columns))

    def _update_rules(self, column_indices: Collection[int]) -> None:
        """Search again for the main effects and the interactions that test `column_indices`."""
        self._update_main_effects(column_indices)
        step = partial(self._interactions.refine_rules, column_indices=column_indices)
        self._run_step(step, self._table.is_interaction)

    def _update_main_effects(self, column_indices: Collection[int]) -> float:
        step = partial(self._main_effects.update_columns, column_indices=column_indices)
        return self._run_step(step, bool)

    def _list_columns(self, max_new_count: int) -> list[int]:
        """Return the columns that the rules test, and the `max_new_count` most promising others."""
        used_columns = self.fitted.rule_set.used_columns
        ranked = self._screening.rank_columns(self.fitted.objective, self.fitted.statistics)
        new_columns = [index for index in ranked if index not in used_columns]
        return [*sorted(used_columns), *new_columns[:max_new_count]]

    def _set_limits(self, limits: SearchLimits) -> None:
        if limits != self.fitted.objective.limits:
            self.fitted = self.fitted.replace_objective(
                replace(self.fitted.objective, limits=limits)
            )

    def _is_negligible(self, gain: float) -> bool:
        return gain <= SEARCH.negligible_gain * self.fitted.objective.size_scale

    def _run_step(
        self,
        step: Callable[[RuleSet, MoveJudge], RuleSet],
        is_removable: Callable[[RuleIds], bool],
    ) -> float:
        """Apply the moves of `step`, and return the decrease of the true penalized loss.

        The moves are judged by the approximation and refitted together. If that gains far less than
        predicted, as where classes separate, the step is repeated with a refit after each move.
        """
        initial = best = self.fitted

        def judge_by_approximation(current: RuleSet, trial: RuleSet) -> RuleSet | None:
            trial = trial.prune_rules(is_removable)
            return trial if trial.improves_on(current) else None

        def judge_by_refit(current: RuleSet, trial: RuleSet) -> RuleSet | None:
            nonlocal best
            if not judge_by_approximation(current, trial):
                return None
            refitted = best.refit_rules(trial.prune_rules()).prune_rules(is_removable)
            if refitted.compute_gain(best) <= best.objective.min_gain:
                return None
            best = refitted
            return best.rule_set

        rule_set = step(initial.rule_set, judge_by_approximation)
        if rule_set is initial.rule_set:
            return 0.0
        trial = initial.refit_rules(rule_set)
        predicted_gain = initial.rule_set.penalized_loss - rule_set.penalized_loss
        shortfall = SEARCH.min_realized_fraction * predicted_gain - trial.compute_gain(initial)
        if shortfall > SEARCH.max_shortfall * initial.objective.size_scale:
            step(initial.rule_set, judge_by_refit)
        self.fitted = trial if trial.compute_gain(best) > 0 else best
        self._report_progress(f"sugeno: {len(self.fitted.rules)} rules")
        return self.fitted.compute_gain(initial)
