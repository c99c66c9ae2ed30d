"""The canonical form of the selected rules, without those that it makes needless."""

from collections.abc import Collection
from dataclasses import replace
from itertools import pairwise

import numpy as np

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.learn.feature_axis import FeatureAxis
from fuzzyflow.learn.histogram.candidates import SplitCandidate
from fuzzyflow.learn.search.condition_table import ConditionTable, RuleIds
from fuzzyflow.learn.search.fitted_rules import FittedRules
from fuzzyflow.learn.search.thresholds import finalize_thresholds
from fuzzyflow.model.conditions import Condition, Threshold

_MIN_COMPETING_CLASS_SIZE = 4  # in rows


def simplify_rules(
    fitted: FittedRules, initial_rules: Collection[frozenset[Condition]]
) -> FittedRules:
    """Return the fit of the final rules, as conditions on the splitter's variables."""
    fitted = finalize_thresholds(_orient_main_effects(fitted))
    fitted = _drop_inadmissible_rules(_form_narrow_intervals(fitted), initial_rules).prune_rules()
    return _prune_exact_fit(_prune_l2_splits(_prune_chance_fit(fitted)))


def _prune_chance_fit(fitted: FittedRules) -> FittedRules:
    """Prune with higher penalties if all rules together gain no more than chance in many classes.

    `competing_class_count` discounts the small classes, but a rule gains as much by chance in them.
    """
    objective, training_set = fitted.objective, fitted.objective.training_set
    if training_set.loss.score_count == 1:
        return fitted
    class_sizes = training_set.y_true @ training_set.sample_weight
    class_count = np.count_nonzero(class_sizes >= _MIN_COMPETING_CLASS_SIZE)
    imbalance = float(class_count * np.square(class_sizes / class_sizes.sum()).sum())
    strict = replace(objective, competing_class_count=imbalance * objective.competing_class_count)
    if imbalance <= 1 or fitted.compute_penalized_loss(strict) < objective.initial_loss:
        return fitted
    return fitted.refit_rules(fitted.replace_objective(strict).rule_set.prune_rules(bool))


def _form_narrow_intervals(fitted: FittedRules) -> FittedRules:
    """Replace the weaker of two nearly equal thresholds on a column by the interval between them.

    They are too correlated to remain separate rules, but only their difference fits a narrow peak.
    """
    rule_set, objective = fitted.rule_set, fitted.objective
    if objective.limits.max_length < 2:
        return fitted
    for _, rule in sorted(zip(rule_set.net_gains.tolist(), fitted.rules, strict=True)):
        if len(rule) != 1 or rule not in rule_set.rules:
            continue
        others = [other for other in rule_set.rules if len(other) == 1 and other != rule]
        for other in rule_set.linearization.find_duplicates(others, rule, margin=0):
            interval = _build_interval(objective.condition_table, rule[0], other[0])
            if interval and objective.is_admissible(interval, margin=0):
                rule_set = rule_set.remove_rules([rule]).add_rule(interval)
                break
    return fitted if rule_set is fitted.rule_set else fitted.refit_rules(rule_set)


def _build_interval(table: ConditionTable, *condition_ids: int) -> RuleIds | None:
    """Return the rule that holds between two exact thresholds on one column, or else None."""
    bounds = []
    for condition_id in condition_ids:
        condition = table.entries[condition_id].condition
        side, ends = table.splitter.locate_ramp(condition)
        if not side or not isinstance(condition, Condition):
            return None
        bounds.append((ends, condition_id, condition))
    if table.is_interaction(condition_ids):
        return None
    sides = {
        condition_id: condition._replace(term_index=term_index)
        for (_, condition_id, condition), term_index in zip(
            sorted(bounds), (Threshold.UPPER, Threshold.LOWER), strict=True
        )
    }
    return tuple(sorted(table.add_exact_conditions(sides).values()))


def _drop_inadmissible_rules(
    fitted: FittedRules, initial_rules: Collection[frozenset[Condition]]
) -> FittedRules:
    """Remove repeated rules, and the new rules that their final thresholds made inadmissible."""
    rule_set, objective = fitted.rule_set, fitted.objective
    for _, rule in sorted(zip(rule_set.net_gains.tolist(), fitted.rules, strict=True)):
        others = [other for other in rule_set.rules if other != rule]
        is_allowed = frozenset(objective.condition_table.decode_rule(rule)) in initial_rules or (
            objective.is_admissible(rule, margin=0)
            and not rule_set.linearization.find_duplicates(others, rule, margin=0)
        )
        if not is_allowed or rule_set.rules.count(rule) > 1:
            rule_set = rule_set.remove_rules([rule])
    return fitted if rule_set is fitted.rule_set else fitted.refit_rules(rule_set)


def _orient_main_effects(fitted: FittedRules) -> FittedRules:
    """Return an equivalent fit in which few of a column's rules offset each other.

    The ramps below a reference range fall, and the others rise. On either side, a rule's rows lie
    within those of the next, so it offsets that rule if their coefficients are opposed. The
    reference is therefore at the peak or the trough of the curve, and otherwise near the median.
    """
    table, rule_set = fitted.objective.condition_table, fitted.rule_set
    slopes: dict[int, dict[SplitCandidate, FloatArray]] = {}  # by column, the effect of `over`
    for rule, coefficients in zip(
        fitted.rules, fitted.fit.coefficients[:, FeatureAxis.RULES].T, strict=True
    ):
        ramp, *other_conditions = table.decode_rule(rule)
        if isinstance(ramp, SplitCandidate) and ramp.is_ramp and not other_conditions:
            slope = coefficients if ramp.kind == "over" else -coefficients
            slopes.setdefault(ramp.column_index, {})[ramp] = slope
    for column_index, column_slopes in slopes.items():
        if not table.splitter.has_complementary_sides(column_index):
            continue
        ramps = sorted(column_slopes, key=lambda ramp: ramp.bins)
        is_opposed = [
            column_slopes[lower] @ column_slopes[upper] < 0 for lower, upper in pairwise(ramps)
        ]
        costs = {}
        for reference in range(len(ramps) + 1):
            rules = tuple(
                table.encode_rule([ramp._replace(kind="under" if index < reference else "over")])
                for index, ramp in enumerate(ramps)
            )
            if all(map(fitted.objective.is_admissible, rules)):
                offset_count = sum(is_opposed) - (
                    0 < reference < len(ramps) and is_opposed[reference - 1]
                )
                costs[rules] = (
                    offset_count,
                    sum(table.get_statistics(rule).weight_sum for rule in rules),
                )
        for ramp, rule in zip(ramps, min(costs, key=costs.__getitem__, default=()), strict=False):
            if (
                rule != (current_rule := table.encode_rule([ramp]))
                and current_rule in rule_set.rules
            ):
                rule_set = rule_set.remove_rules([current_rule]).add_rule(rule)
    return fitted if rule_set is fitted.rule_set else fitted.refit_rules(rule_set)


def _prune_l2_splits(fitted: FittedRules) -> FittedRules:
    """Remove the rules that gain their penalties only by sharing another rule's large coefficient.

    That lowers the L2 regularization, but not the loss.
    """
    while fitted.rules:
        rule_set, coefficients = fitted.rule_set, fitted.rule_set.quadratic.coefficients[:, None]
        shifted = coefficients - rule_set.quadratic.compute_removal_shifts()
        l2_increases = 0.5 * (shifted**2 - coefficients**2).sum(axis=0) @ fitted.l2_regularization
        net_gains = rule_set.net_gains - np.maximum(l2_increases, 0)
        if net_gains.min() >= 0:
            break
        trial = fitted.refit_rules(rule_set.remove_rules([fitted.rules[net_gains.argmin()]]))
        if trial.compute_gain(fitted) + trial.l2_loss - fitted.l2_loss <= 0:
            break
        fitted = trial
    return fitted


def _prune_exact_fit(fitted: FittedRules) -> FittedRules:
    """Remove the rules that an exact fit does not need. They only lower its L2 regularization."""
    is_exact_fit = fitted.objective.training_set.is_exact_fit
    if not (is_exact_fit(fitted.fit.predictions) and fitted.is_overdetermined):
        return fitted
    for _, rule in sorted(zip(fitted.rule_set.net_gains.tolist(), fitted.rules, strict=True)):
        trial = fitted.refit_rules(fitted.rule_set.remove_rules([rule]))
        if is_exact_fit(trial.fit.predictions):
            fitted = trial
    return fitted
