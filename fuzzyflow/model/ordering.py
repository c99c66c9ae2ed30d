"""The order of a model's rules: by column if it is short and additive, else by importance."""

from dataclasses import replace

import numpy as np

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.table import Column, Table
from fuzzyflow.model.conditions import Threshold
from fuzzyflow.model.inference import compute_firing_strengths, iterate_chunks
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.model.rules import Rule

_MAX_GROUPED_RULES = 100


def is_grouped_by_column(model: RuleBase, total_rule_count: int = 0) -> bool:
    """Return whether `model` is meant to be read as a whole, column by column.

    Of any other model, only the leading rules are listed, so those must be the most important.
    `total_rule_count` is the size of the full model, if `model` is an excerpt of it.
    """
    rule_count = max(total_rule_count, len(model.rules))
    return model.aggregation == "sum" and rule_count <= _MAX_GROUPED_RULES


def get_tested_columns(model: RuleBase, rule: Rule) -> set[str]:
    """Return the names of the columns in the conditions of `rule`: one for a main effect."""
    return {model.variables[condition.variable_index].column_name for condition in rule.conditions}


def compute_rule_importances(model: RuleBase, table: Table) -> FloatArray:
    """Return the importance of each rule on `table`, of shape (n_rules,)."""
    sample_weight = table.target.normalized_weights / table.row_count
    means, mean_squares = np.zeros((2, len(model.rules)))
    for chunk in iterate_chunks(model, table):
        means += chunk.strengths @ sample_weight[chunk.rows]
        mean_squares += chunk.strengths**2 @ sample_weight[chunk.rows]
    return convert_moments_to_importances(model, means, mean_squares)


def convert_moments_to_importances(
    model: RuleBase, means: FloatArray, mean_squares: FloatArray
) -> FloatArray:
    """Return each rule's importance from the moments of its strength, all of shape (n_rules,).

    It is the standard deviation of the rule's contribution if `model` is additive, else its mean.
    """
    if model.aggregation != "sum":
        return means
    effect_sizes = [model.output_spec.compute_effect_size(rule.constants) for rule in model.rules]
    importances: FloatArray = np.sqrt(np.maximum(mean_squares - means**2, 0)) * effect_sizes
    return importances


def group_rules_by_column(model: RuleBase, table: Table) -> RuleBase:
    """Return `model` with the main effects of each column, then the interactions, then `always`.

    The columns are in descending order of importance on `table`, and the rules of a column are in
    the order of its values. Interactions on the same columns are adjacent. Otherwise, the rules
    keep their order.
    """
    importances = _compute_column_importances(model, table)
    groups: dict[frozenset[str], list[Rule]] = {
        frozenset([name]): [] for name in sorted(importances, key=lambda name: -importances[name])
    }
    for rule in sorted(model.rules, key=lambda rule: not rule.conditions):
        groups.setdefault(frozenset(get_tested_columns(model, rule)), []).append(rule)
    for column_names, rules in groups.items():
        if len(column_names) == 1 and len(rules) > 1:
            groups[column_names] = _sort_by_value(model, rules, table.get_column(*column_names))
    return replace(model, rules=tuple(rule for rules in groups.values() for rule in rules))


def _compute_column_importances(model: RuleBase, table: Table) -> dict[str, float]:
    """Return the variance over `table` of each column's contribution to the scores.

    The contribution of an interaction is divided equally among its columns.
    """
    if not model.rules:
        return {}
    sample_weight = table.target.normalized_weights / table.row_count
    antecedents = [rule.conditions for rule in model.rules]
    strengths = compute_firing_strengths(model.variables, antecedents, table)
    strengths -= (strengths @ sample_weight)[:, None]
    effects = np.array([rule.constants for rule in model.rules]) @ model.output_spec.contrasts.T
    effects /= np.abs(effects).max() or 1  # so that no square overflows or underflows
    covariances = ((strengths * sample_weight) @ strengths.T) * (effects @ effects.T)
    tested_columns = [get_tested_columns(model, rule) for rule in model.rules]
    importances = {}
    for name in model.column_names:
        fractions = np.array([1 / len(names) if name in names else 0 for names in tested_columns])
        importances[name] = float(fractions @ covariances @ fractions)
    return importances


def _sort_by_value(model: RuleBase, rules: list[Rule], column: Column) -> list[Rule]:
    """Sort the main effects of `column` by value, then those on special codes and missing values.

    Unordered categories are sorted by descending effect if the model has a single score.
    """
    probe_column = _build_probe_column(model, column)
    probe_table = Table((probe_column,), len(probe_column.values))
    antecedents = [rule.conditions for rule in rules]
    strengths = compute_firing_strengths(model.variables, antecedents, probe_table)
    contrasts = model.output_spec.contrasts

    def compute_sort_key(rule_index: int) -> tuple[bool, float]:
        # A ramp also has an imputed degree for special codes and missing values.
        ordinary_strengths = strengths[rule_index, ~probe_column.missing_mask]
        if not ordinary_strengths.any():
            return True, int(strengths[rule_index].argmax())
        if column.categories is None or column.is_ordered:
            return False, np.average(np.arange(len(ordinary_strengths)), weights=ordinary_strengths)
        return False, -contrasts[0] @ rules[rule_index].constants if len(contrasts) == 1 else 0

    return [rules[index] for index in sorted(range(len(rules)), key=compute_sort_key)]


def _build_probe_column(model: RuleBase, column: Column) -> Column:
    """Return ascending values that reach every term on `column`, its special codes, and missing."""
    if column.categories is not None:
        return replace(column, values=np.append(np.arange(len(column.categories)), -1))
    special_codes = sorted({*model.schema[column.name].special, *column.special_codes})
    knots = {*(column.value_range or ())}
    for variable in model.variables:
        if variable.column_name == column.name:
            knots.update(variable.value_range or ())
            knots.update(variable.ramp_ends if isinstance(variable, Threshold) else ())
            for term in variable.terms:
                knots.update(term.parameters)
    points = np.array(sorted(knots.difference(special_codes)), float)
    points = np.sort(np.append(points, points[:-1] + np.diff(points) / 2))
    return Column(
        column.name,
        np.append(points, np.full(len(special_codes) + 1, np.nan)),
        special_values=np.concatenate([np.full(len(points), np.nan), special_codes, [np.nan]]),
    )
