"""Per-row explanations: the rules that fire, and the flags that mark an unreliable prediction."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fuzzyflow.data.array_types import BoolArray, FloatArray
from fuzzyflow.data.table import Column, Table
from fuzzyflow.inspection.shapley import Contributions, compute_contributions
from fuzzyflow.model.inference import (
    InferenceChunk,
    compute_degrees,
    compute_slope_inputs,
    index_conditions,
    iterate_chunks,
)
from fuzzyflow.model.intervals import compute_intervals
from fuzzyflow.model.products import describe_unsupported_model
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.model.rules import Rule

_OUT_OF_RANGE_MARGIN = 0.02  # beyond either end of the training range, as a fraction of its width


@dataclass(frozen=True)
class FiredRule:
    """The activation of one rule at one row."""

    rule: Rule | None  # None for the intercept
    degrees: tuple[float, ...]  # one per condition
    strength: float  # normalized if the aggregation is `average`
    contribution: FloatArray  # to the raw predictions, (n_outputs,)


@dataclass(frozen=True)
class Explanation:
    """The derivation of one row's prediction."""

    input_values: dict[str, float | str | None]  # by column name; None for a missing value
    fired_rules: tuple[FiredRule, ...]  # the largest first; they sum to `raw_predictions`
    raw_predictions: FloatArray  # (n_outputs,)
    predictions: FloatArray  # (n_outputs,)
    interval: FloatArray | None  # (2,): the bounds of the prediction interval, if there is one
    flags: str  # as in `compute_row_flags`
    column_contributions: Contributions | None  # None if the model has no exact Shapley values


def explain_row(model: RuleBase, row: Table) -> Explanation:
    """Return the explanation of the prediction for `row`, a table with one row."""
    chunk = next(iterate_chunks(model, row))
    has_contributions = describe_unsupported_model(model) is None
    predictions = chunk.compute_predictions().T
    intervals = compute_intervals(model.output_spec, predictions, row)
    return Explanation(
        input_values={name: _get_first_value(row.get_column(name)) for name in model.column_names},
        fired_rules=_collect_fired_rules(model, row, chunk),
        raw_predictions=chunk.compute_raw_predictions()[:, 0],
        predictions=predictions[0],
        interval=None if intervals is None else intervals[0],
        flags=compute_row_flags(model, row, chunk.uncovered_mask)[0],
        column_contributions=compute_contributions(model, row) if has_contributions else None,
    )


def _collect_fired_rules(
    model: RuleBase, row: Table, chunk: InferenceChunk
) -> tuple[FiredRule, ...]:
    """Return the rules that fire at `row`, the largest first, then the intercept if it applies."""
    consequents = chunk.constants.copy()
    for variable_index, coefficients in chunk.slopes.items():
        variable = model.get_linguistic_variable(variable_index)
        consequents += coefficients * compute_slope_inputs(variable, row)[0]
    conditions, _ = index_conditions([rule.conditions for rule in model.rules])
    degrees = compute_degrees(model.variables, conditions, row)[:, 0].tolist()
    degree_by_condition = dict(zip(conditions, degrees, strict=True))
    strengths = chunk.strengths[:, 0]
    fired_rules = []
    for rule, strength, consequent in zip(model.rules, strengths, consequents, strict=True):
        if strength > 0:
            rule_degrees = tuple(degree_by_condition[condition] for condition in rule.conditions)
            fired_rules.append(
                FiredRule(rule, rule_degrees, float(strength), strength * consequent)
            )

    def compute_importance(fired_rule: FiredRule) -> float:
        if model.aggregation == "sum":
            return model.output_spec.compute_effect_size(fired_rule.contribution.tolist())
        return fired_rule.strength

    fired_rules.sort(key=compute_importance, reverse=True)
    if model.aggregation == "sum" or not fired_rules:
        fired_rules.append(FiredRule(None, (), 1.0, np.array(model.intercept)))
    return tuple(fired_rules)


def _get_first_value(column: Column) -> float | str | None:
    """Return the number or category in the first row of `column`, or None if it is missing."""
    if _compute_missing_mask(column)[0]:
        return None
    if column.categories:
        return column.categories[int(column.values[0])]
    return float(column.values_with_codes[0])


def compute_row_flags(
    model: RuleBase, table: Table, uncovered_mask: BoolArray
) -> NDArray[np.object_]:
    """Return each row's flags, which docs/deploying.md lists, as one semicolon-separated string.

    `uncovered_mask`, of shape (n_rows,), is True where no rule fires.
    """
    flag_masks: dict[str, BoolArray] = {}
    missing_masks = []
    for name in model.column_names:
        column, profile = table.get_column(name), model.profiles.get(name)
        missing_masks.append(_compute_missing_mask(column))
        if profile and not profile.missing_fraction:
            flag_masks[f"missing:{name}"] = missing_masks[-1]
        if column.categories is not None:
            is_unseen = model.input_schema[name].flag_unseen_categories(column.categories)
            flag_masks[f"unseen:{name}"] = np.array([*is_unseen, False])[column.values]
        elif bounds := _compute_extrapolation_bounds(model, name):
            is_out_of_range = (column.values < bounds[0]) | (column.values > bounds[1])
            flag_masks[f"out_of_range:{name}"] = is_out_of_range
    if missing_masks:
        flag_masks["no_input"] = np.logical_and.reduce(missing_masks)
    flag_masks["no_rule"] = uncovered_mask
    flags = np.full(table.row_count, "", dtype=object)
    for flag, row_mask in flag_masks.items():
        flags[row_mask] = [f"{prefix};{flag}" if prefix else flag for prefix in flags[row_mask]]
    return flags


def _compute_extrapolation_bounds(model: RuleBase, column_name: str) -> tuple[float, float] | None:
    """Return the bounds beyond which a value is flagged, or None if the model records no range."""
    profile = model.profiles.get(column_name)
    bounds = (profile and profile.value_range) or [
        bound
        for variable in model.variables
        if variable.column_name == column_name
        for bound in variable.value_range or ()
    ]
    if not bounds:
        return None
    low, high = min(bounds), max(bounds)
    margin = _OUT_OF_RANGE_MARGIN * (high - low)
    # In a skewed column, such as an income, the margin would admit large negative values.
    return (max(low - margin, 0) if low >= 0 else low - margin), high + margin


def _compute_missing_mask(column: Column) -> BoolArray:
    """Return the mask of missing values in `column`, in which a special code is not missing."""
    if column.special_values is None:
        return column.missing_mask
    return np.isnan(column.values_with_codes)
