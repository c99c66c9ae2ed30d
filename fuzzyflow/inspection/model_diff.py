"""The differences in rules and terms between two versions of a model."""

from dataclasses import dataclass
from typing import NamedTuple

from fuzzyflow.inspection.rule_diagnostics import normalize_constants
from fuzzyflow.model.conditions import CategorySet, CodeSet, Condition, OrdinalRange, Threshold
from fuzzyflow.model.membership import Term
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.model.rules import Rule
from fuzzyflow.model.variables import LinguisticVariable, select_linguistic_variables


class TermChange(NamedTuple):
    """A linguistic term whose parameters differ. `variable` belongs to the new model."""

    variable: LinguisticVariable
    before: Term
    after: Term


@dataclass(frozen=True)
class ModelDiff:
    """The differences from an old to a new model. A pair is (old rule index, new rule index)."""

    dropped_rules: list[int]  # indices into the old model
    added_rules: list[int]  # indices into the new model
    reversed_rules: list[tuple[int, int]]  # whose consequents point in opposite directions
    shifted_rules: list[tuple[int, int]]  # whose thresholds differ
    changed_terms: list[TermChange]


def compute_model_diff(old_model: RuleBase, new_model: RuleBase) -> ModelDiff:
    """Return the differences between two models, whose rules are matched by antecedent."""
    index_map = _match_rules(old_model, new_model)
    reversed_rules, shifted_rules = [], []
    for old_index, new_index in sorted(index_map.items()):
        old_rule, new_rule = old_model.rules[old_index], new_model.rules[new_index]
        if normalize_constants(old_rule) @ normalize_constants(new_rule) < 0:
            reversed_rules.append((old_index, new_index))
        old_key = _compute_rule_key(old_model, old_rule, include_thresholds=True)
        if old_key != _compute_rule_key(new_model, new_rule, include_thresholds=True):
            shifted_rules.append((old_index, new_index))
    return ModelDiff(
        dropped_rules=sorted(set(range(len(old_model.rules))) - set(index_map)),
        added_rules=sorted(set(range(len(new_model.rules))) - set(index_map.values())),
        reversed_rules=reversed_rules,
        shifted_rules=shifted_rules,
        changed_terms=_find_changed_terms(old_model, new_model),
    )


def _match_rules(old_model: RuleBase, new_model: RuleBase) -> dict[int, int]:
    """Map old to new rule indices, one to one: equal antecedents, then equal but for thresholds."""
    unmatched_rules = dict(enumerate(new_model.rules))
    index_map: dict[int, int] = {}
    for include_thresholds in (True, False):
        for old_index, old_rule in enumerate(old_model.rules):
            if old_index in index_map:
                continue
            old_key = _compute_rule_key(old_model, old_rule, include_thresholds)
            for new_index, new_rule in unmatched_rules.items():
                if _compute_rule_key(new_model, new_rule, include_thresholds) == old_key:
                    index_map[old_index] = new_index
                    del unmatched_rules[new_index]
                    break
    return index_map


def _compute_rule_key(model: RuleBase, rule: Rule, include_thresholds: bool) -> frozenset[object]:
    """Return a key for the antecedent of `rule` that is comparable across models."""
    return frozenset(
        _compute_condition_key(model, condition, include_thresholds)
        for condition in rule.conditions
    )


def _compute_condition_key(
    model: RuleBase, condition: Condition, include_thresholds: bool
) -> object:
    """Return a key for `condition` that does not depend on the variable indices of `model`.

    Without `include_thresholds`, the key omits the center and the spread of a threshold.
    """
    variable_index, relation, term_index = condition
    variable = model.variables[variable_index]
    if "missing" in relation:
        return variable.column_name, relation
    base_key = type(variable), variable.column_name, relation
    match variable:
        case LinguisticVariable():
            return variable.name, relation, variable.terms[term_index].name
        case Threshold() if include_thresholds:
            position = variable.center, variable.spread, variable.upper_includes_center
            return base_key, term_index, position
        case CodeSet():
            return base_key, variable.codes
        case CategorySet():
            return base_key, variable.categories
        case OrdinalRange():
            return base_key, variable.categories, variable.is_upward
    return base_key, term_index  # one side of a threshold, at any position


def _find_changed_terms(old_model: RuleBase, new_model: RuleBase) -> list[TermChange]:
    """Return the terms that both models define under the same names, with different parameters."""
    old_terms = {
        (variable.name, term.name): term
        for variable in select_linguistic_variables(old_model.variables)
        for term in variable.terms
    }
    return [
        TermChange(variable, old_term, new_term)
        for variable in select_linguistic_variables(new_model.variables)
        for new_term in variable.terms
        if (old_term := old_terms.get((variable.name, new_term.name)))
        and old_term.parameters != new_term.parameters
    ]
