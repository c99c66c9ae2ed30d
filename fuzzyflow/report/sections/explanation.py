"""The output of `explain`: the contributions of rules and columns to one row's prediction."""

import math
from itertools import compress

import numpy as np

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.output_spec import ClassificationOutput, OutputSpec, RegressionOutput
from fuzzyflow.errors import pluralize
from fuzzyflow.inspection.explanation import Explanation
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.report.document import Paragraph, ReportTable, Row, Section, build_row
from fuzzyflow.report.rule_listing import MAX_LISTED_NAMES, describe_decision_rule
from fuzzyflow.serialization.writer import format_condition

_MAX_CLASS_COUNT = 3  # the predicted class, then the most probable others
_MAX_RULE_COUNT = 25
_MAX_COLUMN_COUNT = 25


def build_explanation_report(model: RuleBase, explanation: Explanation, row_number: int) -> Section:
    """Build the report of `explanation`, titled with `row_number` and the prediction."""
    output_spec, predictions = model.output_spec, explanation.predictions
    predicted_index = 0
    if isinstance(output_spec, ClassificationOutput):
        predicted_index = int(output_spec.apply_decision_rule(predictions[None])[0])
    output_indices = sorted(
        range(len(predictions)), key=lambda index: (index != predicted_index, -predictions[index])
    )[:_MAX_CLASS_COUNT]
    decimals = _choose_decimal_count(model)
    notes = [describe_decision_rule(output_spec)]
    if explanation.flags:
        notes.append(f"Flags: {explanation.flags}")
    tables = [
        _build_rule_contribution_table(model, explanation, output_indices, decimals),
        _build_column_contribution_table(model, explanation, predicted_index, decimals),
    ]
    prediction_text = _format_prediction(output_spec, explanation, predicted_index, decimals)
    return Section(
        f"Row {row_number}: {prediction_text}",
        (*map(Paragraph, filter(None, notes)), *filter(None, tables)),
    )


def _choose_decimal_count(model: RuleBase) -> int:
    """Return 3 for log odds; for regression, enough to show the coefficients' range to 4 digits."""
    if isinstance(model.output_spec, ClassificationOutput):
        return 3
    coefficients = [rule.constants[0] for rule in model.rules]
    reference = 0 if model.aggregation == "sum" else model.intercept[0]
    magnitude = np.ptp([*coefficients, reference]) or abs(model.intercept[0])
    return max(3 - math.floor(math.log10(magnitude)), 0) if magnitude else 3


def _format_prediction(
    output_spec: OutputSpec, explanation: Explanation, predicted_index: int, decimals: int
) -> str:
    """Format the prediction in `explanation`, with any set or interval."""
    predictions = explanation.predictions
    name = output_spec.output_names[predicted_index]
    value = f"{predictions[predicted_index]:.{decimals}f}"
    if isinstance(output_spec, ClassificationOutput):
        text = f"{name}, with probability {value}"
        if (set_masks := output_spec.compute_prediction_sets(predictions[None])) is not None:
            members = "|".join(compress(output_spec.classes, set_masks[0]))
            text += f"; prediction set: {members or 'empty'}"
        return text
    assert isinstance(output_spec, RegressionOutput)
    text = f"{name} {value}"
    if explanation.interval is not None:
        lower, upper = explanation.interval
        text += f"; prediction interval: {lower:.{decimals}f} to {upper:.{decimals}f}"
    return text


def _is_clipped(explanation: Explanation) -> bool:
    """Return whether a bound of a regression model changed the prediction."""
    return bool(explanation.predictions[0] != explanation.raw_predictions[0])


def _format_input_value(model: RuleBase, explanation: Explanation, column_name: str) -> str:
    value, column_schema = explanation.input_values[column_name], model.schema[column_name]
    if value is None or isinstance(value, str):
        return value or "missing"
    return column_schema.format_value(
        value if column_schema.is_temporal else float(f"{value:.12g}")
    )


def _build_rule_contribution_table(
    model: RuleBase, explanation: Explanation, output_indices: list[int], decimals: int
) -> ReportTable:
    """Tabulate the fired rules and their conditions, with one column per listed output."""

    def build_output_row(label: str, degree: str, values: FloatArray, sign: str = "+") -> Row:
        # Adding 0.0 converts a negative zero.
        texts = (f"{values[index] + 0.0:{sign}.{decimals}f}" for index in output_indices)
        return build_row(label, "", degree, *texts)

    rows, empty_outputs = [], [""] * len(output_indices)
    fired_rules = [fired_rule for fired_rule in explanation.fired_rules if fired_rule.rule]
    for fired_rule in fired_rules[:_MAX_RULE_COUNT]:
        assert fired_rule.rule
        label = f"rule {model.rules.index(fired_rule.rule) + 1}"
        rows.append(build_output_row(label, f"{fired_rule.strength:.3f}", fired_rule.contribution))
        for condition, degree in zip(fired_rule.rule.conditions, fired_rule.degrees, strict=True):
            column_name = model.variables[condition.variable_index].column_name
            value = _format_input_value(model, explanation, column_name)
            label = f"  {format_condition(model, condition, MAX_LISTED_NAMES)}"
            rows.append(build_row(label, value, f"{degree:.3f}", *empty_outputs))
    if omitted_rules := fired_rules[_MAX_RULE_COUNT:]:
        total = np.sum([fired_rule.contribution for fired_rule in omitted_rules], axis=0)
        rows.append(build_output_row(pluralize(len(omitted_rules), "other rule"), "", total))
    rows += [
        build_output_row("otherwise", "", fired_rule.contribution)
        for fired_rule in explanation.fired_rules
        if not fired_rule.rule
    ]
    if isinstance(model.output_spec, RegressionOutput):
        if _is_clipped(explanation):
            rows.append(build_output_row("unclipped", "", explanation.raw_predictions, sign=""))
        rows.append(build_output_row("prediction", "", explanation.predictions, sign=""))
    else:
        rows.append(build_output_row("score", "", explanation.raw_predictions))
        rows.append(build_output_row("probability", "", explanation.predictions, sign=""))
    output_names = (model.output_spec.output_names[index] for index in output_indices)
    header = ("", "value", "degree", *output_names)
    return ReportTable("Contributions of the fired rules", header, tuple(rows))


def _build_column_contribution_table(
    model: RuleBase, explanation: Explanation, predicted_index: int, decimals: int
) -> ReportTable | None:
    """Tabulate the Shapley value of each column, largest first; None if they are unavailable."""
    if explanation.column_contributions is None:
        return None
    shapley_values, base_value = (array[0] for array in explanation.column_contributions)
    column_indices = np.argsort(-np.abs(shapley_values), kind="stable")

    def build_contribution_row(label: str, value: str, contribution: float) -> Row:
        return build_row(label, value, f"{contribution + 0.0:+.{decimals}f}")

    rows = []
    for column_index in column_indices[:_MAX_COLUMN_COUNT]:
        column_name = model.column_names[column_index]
        value = _format_input_value(model, explanation, column_name)
        rows.append(build_contribution_row(column_name, value, shapley_values[column_index]))
    if len(omitted_indices := column_indices[_MAX_COLUMN_COUNT:]):
        label = pluralize(len(omitted_indices), "other column")
        rows.append(build_contribution_row(label, "", shapley_values[omitted_indices].sum()))
    rows.append(build_contribution_row("base", "", base_value))
    rows.append(build_contribution_row("total", "", base_value + shapley_values.sum()))

    output_spec = model.output_spec
    if not isinstance(output_spec, ClassificationOutput):
        quantity = "the unclipped prediction" if _is_clipped(explanation) else "the prediction"
    elif len(output_spec.classes) == 2:
        quantity = f"the log odds of {output_spec.classes[output_spec.positive_index]}"
    else:
        predicted_class = output_spec.classes[predicted_index]
        quantity = f"the mean log odds of {predicted_class} against each other class"
    caption = f"Shapley values: each column's contribution to {quantity}, relative to training data"
    header = ("column", "value", "contribution")
    return ReportTable(caption, header, tuple(rows), text_column_count=2)
