"""Constraints on a rule learner: locked rules, class weights and monotonic directions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, cast

import numpy as np

from fuzzyflow.data.array_types import IntArray
from fuzzyflow.data.notation import fold_case
from fuzzyflow.data.output_spec import ClassificationOutput, OutputSpec
from fuzzyflow.data.table import Table
from fuzzyflow.data.target import ClassificationTarget
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.io.labels import resolve_class_name
from fuzzyflow.learn.feature_axis import FeatureAxis
from fuzzyflow.learn.losses import Loss
from fuzzyflow.model import inference
from fuzzyflow.model.conditions import Antecedent, InlineVariable
from fuzzyflow.model.monotonicity import (
    MonotonicConstraint,
    compute_required_sign,
    find_monotonicity_violations,
)
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.model.rules import remap_variable_indices
from fuzzyflow.model.variables import Variable
from fuzzyflow.options.base import Stage, check_task, get_declared_options
from fuzzyflow.pipeline import StageContext


def apply_constraints[Learner: Callable[..., tuple[RuleBase, Any]]](learner: Learner) -> Learner:
    """Wrap the stage function `learner` to apply its options' constraints and keep locked rules.

    `learner` receives the monotonic directions in the table's output spec. It
    receives locked rules only as an offset to the raw predictions, so it cannot change them.
    """

    @wraps(learner)
    def run_constrained(
        options: Stage, table: Table, context: StageContext, *stage_inputs: Any
    ) -> tuple[RuleBase, Any]:
        table = table.replace_output_spec(build_output_spec(options, table))
        if not stage_inputs or not isinstance(stage_inputs[0], RuleBase):
            return learner(options, table, context, *stage_inputs)
        model = replace(stage_inputs[0], output_spec=table.target.output_spec)
        locked_model = extract_locked_rules(model)
        if not locked_model.rules:
            return learner(options, table, context, model)
        _check_locked_rules(options, table, locked_model)
        offset = inference.compute_raw_predictions(locked_model, table)
        offset_table = replace(table, target=replace(table.target, offset=offset))
        unlocked_rules = tuple(rule for rule in model.rules if not rule.locked)
        unlocked_model = replace(model, variables=locked_model.variables, rules=unlocked_rules)
        learned_model, trace = learner(
            _subtract_locked_size(options, locked_model), offset_table, context, unlocked_model
        )
        return merge_locked_rules(learned_model, model), trace

    return cast(Learner, run_constrained)


def _check_locked_rules(options: Stage, table: Table, locked_model: RuleBase) -> None:
    """Raise an error unless the stage of `options` can keep the rules of `locked_model`."""
    is_additive = (locked_model.aggregation, locked_model.conjunction) == ("sum", "product")
    if not is_additive or getattr(options, "method", "") == "grid":
        raise FuzzyflowError(
            f"`{options.name}` supports locked rules only in an additive model: "
            "a sum of rules with the product conjunction",
            "unlock the rules, or use `method=greedy` and the default `combine`",
        )
    violations = find_monotonicity_violations(replace(locked_model, schema=table.schema))
    for rule_index, column_name in violations:
        raise FuzzyflowError(
            f"locked rule {rule_index + 1} can violate the `monotone` constraint on `{column_name}`"
        )


def _subtract_locked_size(options: Stage, locked_model: RuleBase) -> Stage:
    """Return `options` with its limits on the model's size reduced by that of `locked_model`."""
    locked_sizes = {"rules": len(locked_model.rules), "conditions": locked_model.condition_count}
    remaining_sizes = {}
    for name, option in get_declared_options(type(options)).items():
        if (unit := option.metadata["size_unit"]) and (limit := getattr(options, name)):
            if limit < locked_sizes[unit]:
                raise FuzzyflowError(
                    f"`{name}={limit}` is less than the model's {locked_sizes[unit]} locked {unit}",
                    f"raise `{name}`, or unlock some rules",
                )
            remaining_sizes[name] = limit - locked_sizes[unit]
    return replace(options, **remaining_sizes)


def extract_locked_rules(model: RuleBase) -> RuleBase:
    """Return `model` with only its locked rules, a zero intercept, and their variables locked."""
    rules = tuple(rule for rule in model.rules if rule.locked)
    used_indices = {condition.variable_index for rule in rules for condition in rule.conditions}
    used_indices |= {slope.variable_index for rule in rules for slope in rule.slopes}
    used_indices |= {  # an inline variable depends on the primary variable of its column
        model.primary_variable_indices[model.variables[index].column_name]
        for index in used_indices
        if isinstance(model.variables[index], InlineVariable)
    }
    variables = tuple(
        replace(variable, locked=True) if index in used_indices else variable
        for index, variable in enumerate(model.variables)
    )
    return replace(model, variables=variables, rules=rules, intercept=(0.0,) * len(model.intercept))


def merge_locked_rules(learned_model: RuleBase, input_model: RuleBase) -> RuleBase:
    """Return `learned_model` with `input_model`'s locked rules and their original variables."""
    locked_model, variables = extract_locked_rules(input_model), list(learned_model.variables)
    new_indices = {}
    for old_index, variable in enumerate(locked_model.variables):
        if variable.locked:
            if variable not in variables:
                variables.append(variable)
            new_indices[old_index] = variables.index(variable)
            variables[new_indices[old_index]] = input_model.variables[old_index]
    locked_rules = (remap_variable_indices(rule, new_indices) for rule in locked_model.rules)
    rules = (*locked_rules, *learned_model.rules)
    return replace(learned_model, variables=tuple(variables), rules=rules)


def build_output_spec(options: Stage, table: Table) -> OutputSpec:
    """Return the output spec of `table`, updated by `class_weight`, `positive` and `monotone`.

    Any of those that `options` does not set keeps its value from earlier stages.
    """
    output_spec, monotone = table.target.output_spec, getattr(options, "monotone", None)
    check_task(options, output_spec.task, output_spec.name)
    if isinstance(table.target, ClassificationTarget):
        output_spec = _apply_positive_class(options, _apply_class_weight(options, table.target))
    if not monotone:
        return output_spec
    directions = dict(output_spec.monotonic_constraints)
    for column_name, direction in monotone.items():
        sign = 1 if direction == "increasing" else -1
        if unsampled_name := table.find_unsampled_name(column_name):
            directions[unsampled_name] = sign  # so that all members of an ensemble agree
            continue
        column = table.get_column(column_name)
        if column.categories is not None and not column.is_ordered:
            raise FuzzyflowError(
                f"`monotone` requires an ordered column, but the categories of `{column_name}` "
                "have no order",
                "declare their order with `ordinal` in `load`, or use an ordered categorical",
            )
        directions[column.name] = sign
    return replace(output_spec, monotonic_constraints=tuple(directions.items()))


def _apply_class_weight(options: Stage, target: ClassificationTarget) -> ClassificationOutput:
    """Return the output spec of `target` with `options.class_weight` as its decision weights.

    No fit uses class weights, so those of a loaded model become decision weights too.
    """
    output_spec, class_weight = target.output_spec, getattr(options, "class_weight", "none")
    weights = output_spec.decision_weights or output_spec.class_weights
    if isinstance(class_weight, dict):
        weight_by_class = {
            resolve_class_name(label, output_spec.classes): weight
            for label, weight in class_weight.items()
        }
        weights = tuple(weight_by_class.get(name, 1.0) for name in output_spec.classes)
    elif class_weight == "balanced" or output_spec.is_balanced:
        weights = compute_balanced_weights(target.mean.tolist())
    return replace(output_spec, is_balanced=False, class_weights=(), decision_weights=weights)


def compute_balanced_weights(class_fractions: Sequence[float]) -> tuple[float, ...]:
    """Return weights that equalize `class_fractions`. The largest or an empty class gets 1."""
    max_fraction = max(class_fractions)
    weights = (min(max_fraction / (fraction or max_fraction), 1e6) for fraction in class_fractions)
    return tuple(float(f"{weight:.4g}") for weight in weights)


def _apply_positive_class(
    options: Stage, output_spec: ClassificationOutput
) -> ClassificationOutput:
    """Return `output_spec` with the class that `options.positive` and `monotone` refer to."""
    positive, monotone = getattr(options, "positive", None), getattr(options, "monotone", None)
    classes = output_spec.classes
    if (positive is not None or monotone) and len(classes) > 2:
        option_name = "monotone" if monotone else "positive"
        raise FuzzyflowError(
            f"`{option_name}` requires two classes, but `{output_spec.name}` has {len(classes)}"
        )
    if positive is None:
        if not monotone:
            return output_spec
        if (positive := output_spec.known_positive) is None:
            raise FuzzyflowError(
                "`monotone` requires `positive`, because its directions could refer to the "
                f"probability of `{classes[0]}` or of `{classes[-1]}`",
                f'add `positive="{classes[0]}"` or `positive="{classes[-1]}"` beside `monotone`',
            )
    if (positive_class := resolve_class_name(positive, classes)) == output_spec.positive:
        return output_spec
    # Earlier directions refer to the other class, so they are reversed.
    constraints = tuple((name, -direction) for name, direction in output_spec.monotonic_constraints)
    return replace(output_spec, positive=positive_class, monotonic_constraints=constraints)


def reject_monotonic_constraints(table: Table, learner_description: str) -> None:
    """Raise an error that starts with `learner_description` if `table` has `monotone` set."""
    if constraints := table.target.output_spec.monotonic_constraints:
        column_names = ", ".join(f"`{column_name}`" for column_name, _ in constraints)
        raise FuzzyflowError(
            f"{learner_description} does not support monotonic constraints, "
            f"but `monotone` is set for {column_names}"
        )


@dataclass(frozen=True)
class MonotonicConstraints:
    """The direction in which the raw score must move with each constrained column of `table`."""

    table: Table
    directions: Mapping[str, MonotonicConstraint]  # by column name; empty unless `monotone` is set

    def get_direction(self, column_name: str) -> MonotonicConstraint | None:
        """Return the direction for `column_name`, or None if that column is unconstrained."""
        return self.directions.get(self.table.get_column(column_name).name)

    def compute_signs(
        self, variables: Sequence[Variable], antecedents: Sequence[Antecedent]
    ) -> IntArray | None:
        """Return the required sign of each coefficient, or None if there are no constraints.

        The result has shape (feature_count,), with 0 where either sign is allowed.
        """
        if not self.directions:
            return None
        signs = (compute_required_sign(variables, rule, self.get_direction) for rule in antecedents)
        return np.array(FeatureAxis.prepend_intercept(0, signs))


def build_monotonic_constraints(table: Table, loss: Loss) -> MonotonicConstraints:
    """Translate the output spec's constraints on the columns of `table` to `loss`'s raw score."""
    output_spec, directions = table.target.output_spec, {}
    for column_name, direction in output_spec.monotonic_constraints:
        if fold_case(column_name) in {fold_case(column.name) for column in table.columns}:
            # `monotone` refers to the positive class, and the raw score to the second class.
            unit_outputs = loss.decode_scores(np.ones((1, 1)))[:, 0].tolist()
            score_sign = int(np.sign(output_spec.compute_signed_effect(unit_outputs)))
            column = table.get_column(column_name)
            schema = table.schema[column.name]
            schema = replace(
                schema,
                order=schema.order or column.categories or (),
                special=(*schema.special, *column.special_codes.tolist()),
            )
            directions[column.name] = MonotonicConstraint(score_sign * direction, schema)
    return MonotonicConstraints(table, directions)
