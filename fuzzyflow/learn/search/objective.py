"""What the search minimizes besides the loss: penalties on the rules, within hard limits."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, combinations
from typing import NamedTuple

import numpy as np

from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.learn.hyperparameters import PENALTIES
from fuzzyflow.learn.losses import BinomialLoss
from fuzzyflow.learn.search.condition_table import ConditionTable, RuleIds, remove_condition
from fuzzyflow.learn.search.readability import SEARCH_MARGIN, is_readable_rule
from fuzzyflow.learn.training_set import TrainingSet
from fuzzyflow.model.monotonicity import CONFLICTING_SIGN

_MAX_PROFILED_LENGTH = 4  # the conditions of a longer rule, such as a grid cell, are not checked
_VIOLATION_PENALTY = 1e9  # finite, so that penalties can be subtracted


class SearchLimits(NamedTuple):
    """Hard limits on the rules of a search."""

    max_rule_count: int
    max_condition_count: float
    max_length: int
    min_row_count: float


class _RuleProfile(NamedTuple):
    """The properties of a rule that determine its penalty."""

    size: int
    is_interaction: bool
    # Shape (direction_count, score_count). Each is a direction that the coefficients should have.
    directions: FloatArray
    conflict_penalties: list[float]  # one for each direction


@dataclass(frozen=True)
class Objective:
    """The penalties on a rule set, in units of the loss of `training_set`.

    Attributes
    ----------
    penalty : float
        The user's multiplier of all penalties.
    tolerance : float
        A fraction of `initial_loss`, below which the penalties do not fall on a large table.
    initial_loss : float
        The loss of the model without rules, at a dispersion of 1.
    interaction_factor : float
        Multiplies the penalties of an interaction for its size and its sign.
    competing_class_count : float
        The effective number of probable classes in a row. A rule gains by chance in each of them.
    """

    condition_table: ConditionTable
    training_set: TrainingSet
    limits: SearchLimits
    penalty: float
    tolerance: float
    initial_loss: float
    interaction_factor: float = 1.0
    competing_class_count: float = 1.0
    _profiles: dict[RuleIds, _RuleProfile] = field(default_factory=dict)

    @cached_property
    def size_scale(self) -> float:
        """The factor on the penalties for rules and conditions."""
        degrees_of_freedom = self.training_set.loss.degrees_of_freedom
        scale = self.training_set.regularization.penalty_scale
        scale *= degrees_of_freedom**PENALTIES.class_count_exponent
        min_gain = self.tolerance * self.initial_loss / self.training_set.dispersion
        return float(self.penalty * max(scale, min_gain / PENALTIES.tolerance_unit))

    @cached_property
    def selection_scale(self) -> float:
        """The factor on the penalties for thresholds and sets. Gains by chance grow more slowly."""
        return float((self.penalty * self.size_scale) ** 0.5)

    @property
    def main_effect_conflict(self) -> float:
        """The unscaled penalty on a main effect that opposes the target mean of its rows."""
        is_binary = isinstance(self.training_set.loss, BinomialLoss)
        return (
            PENALTIES.binary_main_effect_conflict if is_binary else PENALTIES.main_effect_conflict
        )

    @property
    def min_gain(self) -> float:
        """Minimum decrease of the objective required to accept a move."""
        return PENALTIES.move * self.size_scale

    def compute_size_penalty(
        self, size: IntArray | int, is_interaction: bool
    ) -> FloatArray | float:
        """Return the penalty of a rule that counts as `size` conditions."""
        if is_interaction:
            penalty = PENALTIES.pair + PENALTIES.additional_condition * (size - 2)
            penalty = penalty * self.interaction_factor
        else:
            penalty = PENALTIES.main_effect + PENALTIES.main_effect_condition * (size - 1)
        chance_gain = PENALTIES.competing_class * max(self.competing_class_count - 2, 0)
        chance_gain *= self.training_set.regularization.design_effect
        return self.size_scale * penalty + self.penalty * chance_gain

    def compute_l2(self, rule: RuleIds) -> float:
        """Return the L2 regularization of the coefficients of `rule`."""
        return self.training_set.regularization.l2_per_condition * len(rule)

    def compute_rule_penalty(self, rule: RuleIds, coefficients: FloatArray) -> float:
        """Return the penalty of `rule` for its size, and for the signs of its `coefficients`."""
        size, is_interaction, directions, conflict_penalties = self._get_profile(rule)
        penalty = float(self.compute_size_penalty(size, is_interaction))
        for agreement, conflict_penalty in zip(
            (directions @ coefficients).tolist(), conflict_penalties, strict=True
        ):
            if agreement < 0:
                penalty += (
                    self.size_scale
                    * conflict_penalty
                    * (self.interaction_factor if is_interaction else 1)
                )
        return penalty

    def compute_penalties(
        self, rules: Sequence[RuleIds], coefficients: FloatArray
    ) -> tuple[float, FloatArray]:
        """Return the total penalty of `rules`, and its decrease if one of them is removed.

        `coefficients` has shape (score_count, rule_count). Rules that share a threshold or a set
        pay its selection penalty once.
        """
        penalties = list(map(self.compute_rule_penalty, rules, coefficients.T, strict=True))
        total, users = sum(penalties), dict[tuple[int, ...], list[tuple[int, float]]]()
        for rule_index, rule in enumerate(rules):
            for entry in map(self.condition_table.entries.__getitem__, rule):
                penalty = self.selection_scale * entry.selection_penalty
                users.setdefault(entry.split_key, []).append((rule_index, penalty))
        for (rule_index, penalty), *other_users in users.values():
            total += penalty
            if not other_users:
                penalties[rule_index] += penalty
        column_users = Counter(chain.from_iterable(map(self.condition_table.get_columns, rules)))
        column_penalty = self.compute_column_penalty(len(column_users))
        for rule_index, rule in enumerate(rules):
            columns = self.condition_table.get_columns(rule)
            if exclusive_count := sum(column_users[column] == 1 for column in columns):
                remaining_penalty = self.compute_column_penalty(len(column_users) - exclusive_count)
                penalties[rule_index] += column_penalty - remaining_penalty
        return total + column_penalty, np.array(penalties)

    def compute_column_penalty(self, used_count: int) -> float:
        """Return the penalty for selecting `used_count` of the columns.

        It grows with the logarithm of the number of such selections, so a further column must gain
        more if few of the columns are relevant. Otherwise some noise columns would get rules.
        """
        if not used_count:
            return 0.0
        column_count = len(self.condition_table.columns)
        selection_count = math.comb(column_count, min(used_count, column_count // 2))
        first_penalty = (
            PENALTIES.first_rule if self.condition_table.splitter.learns_conditions else 0
        )
        return self.selection_scale * (first_penalty + PENALTIES.column * math.log(selection_count))

    def compute_selection_penalty(self, rule: RuleIds, used_splits: set[tuple[int, ...]]) -> float:
        """Return the penalty for the thresholds and sets of `rule` outside `used_splits`."""
        entries = map(self.condition_table.entries.__getitem__, rule)
        return self.selection_scale * sum(
            entry.selection_penalty for entry in entries if entry.split_key not in used_splits
        )

    def is_admissible(self, rule: RuleIds, margin: float = SEARCH_MARGIN) -> bool:
        """Return whether the search may add `rule`, whatever the other rules are."""
        table = self.condition_table
        statistics, splitter = table.get_statistics(rule), table.splitter
        if statistics.row_count < self.limits.min_row_count:
            return False
        if splitter.compute_sign(table.decode_rule(rule)) == CONFLICTING_SIGN:
            return False
        if not splitter.learns_conditions:
            return True
        return self._has_plain_intervals(rule) and is_readable_rule(
            statistics.weight_sum,
            [table.get_statistics(remove_condition(rule, i)).weight_sum for i in rule],
            table.get_statistics(()).weight_sum,
            statistics.max_strength,
            margin,
        )

    def _has_plain_intervals(self, rule: RuleIds) -> bool:
        """Return whether the conditions on one column, if there are two, read as one `between`."""
        table = self.condition_table
        for first, second in combinations(map(table.entries.__getitem__, rule), 2):
            if first.column_index == second.column_index:
                ends = dict(map(table.splitter.locate_ramp, (first.condition, second.condition)))
                if ends.keys() != {"over", "under"} or ends["over"][1] > ends["under"][0]:
                    return False
        return True

    def _get_profile(self, rule: RuleIds) -> _RuleProfile:
        if (profile := self._profiles.get(rule)) is None:
            profile = self._profiles[rule] = self._build_profile(rule)
        return profile

    def _build_profile(self, rule: RuleIds) -> _RuleProfile:
        """Return the profile of `rule`.

        Its coefficients should agree with the target mean of its rows, relative to all rows and to
        the rows that each condition excludes. Otherwise it only offsets other rules.
        """
        table = self.condition_table
        statistics = table.get_statistics(rule)
        directions, penalties = (
            [statistics.target_sums],
            [
                PENALTIES.interaction_conflict
                if table.is_interaction(rule)
                else self.main_effect_conflict
            ],
        )
        if 1 < len(rule) <= _MAX_PROFILED_LENGTH:
            for condition_id in rule:
                others = table.get_statistics(remove_condition(rule, condition_id))
                fraction = statistics.weight_sum / max(others.weight_sum, 1e-9)
                directions.append(statistics.target_sums - fraction * others.target_sums)
                penalties.append(PENALTIES.condition_conflict)
        if required_sign := table.splitter.compute_sign(table.decode_rule(rule)):
            signs = (-1, 1) if required_sign == CONFLICTING_SIGN else (required_sign,)
            directions += [np.array([sign], float) for sign in signs]
            penalties += [_VIOLATION_PENALTY] * len(signs)
        return _RuleProfile(
            table.measure_size(rule), table.is_interaction(rule), np.array(directions), penalties
        )
