"""Compilation of a model to layers of assignments, for the Python, SQL and JavaScript exports.

Each variable is assigned once. These names are stable; rules, outputs and columns count from 0.

    x{j}                      the value of the model's column j
    r{i}                      rule i's firing strength; in a weighted average, divide by `weight`
    winner                    with `combine=winner`, the index of the winning rule, or -1
    score{k}, p{k}            output k's raw prediction, and its probability or predicted value
    decision                  the result of the decision rule: a class label or a number
    prediction_set            if the decision rule has sets: the class labels, joined by |
    lower_bound, upper_bound  if it has prediction intervals
    c{j}, base                with reasons: column j's contribution, and the base value
    reason{n}                 with reasons, from 1: a column name, or an empty string

Expressions call `exp`, `ln` and `abs`, and join tests with `and`.
"""

import re
from collections.abc import Iterable

from fuzzyflow.data.output_spec import ClassificationOutput
from fuzzyflow.export.expressions import Assignments, Dialect, ExpressionBuilder, Layer
from fuzzyflow.export.reasons import generate_reason_layers
from fuzzyflow.export.scores import (
    generate_contribution_layers,
    generate_decision_layers,
    generate_score_layers,
)
from fuzzyflow.model.rule_base import RuleBase


def build_layers(model: RuleBase, dialect: Dialect, reason_count: int = 0) -> list[Layer]:
    """Build the layers from a raw row to its outputs, with `reason_count` reasons.

    Every variable of `get_output_columns` is assigned in the last layer or live through it.
    """
    builder = ExpressionBuilder(model, dialect)
    steps = [*generate_score_layers(builder), *generate_decision_layers(builder)]
    if reason_count:
        steps += generate_contribution_layers(builder)
        steps += generate_reason_layers(builder, reason_count)
    output_names = get_output_columns(model, reason_count)
    model_layers = _attach_live_names(steps, builder.input_names.values(), output_names)
    return [*dialect.build_input_layers(model.input_schema), *model_layers]


def get_output_columns(model: RuleBase, reason_count: int = 0) -> dict[str, str]:
    """Map each output variable to its column name, which `predict` and the exports share."""
    output_spec = model.output_spec
    columns = {"decision": "prediction"}
    if isinstance(output_spec, ClassificationOutput):
        columns |= {f"p{k}": f"p_{label}" for k, label in enumerate(output_spec.classes)}
    if output_spec.decision_rule.set_cutoff is not None:
        columns["prediction_set"] = "set"
    if output_spec.decision_rule.margin is not None:
        columns |= {"lower_bound": "lower", "upper_bound": "upper"}
    return columns | {f"reason{n}": f"reason_{n}" for n in range(1, reason_count + 1)}


def _attach_live_names(
    steps: list[Assignments], input_names: Iterable[str], output_names: Iterable[str]
) -> list[Layer]:
    """Convert `steps` to layers by liveness analysis, since SQL limits the columns of a query.

    A string literal that contains a variable name only keeps that variable live for longer.
    """
    steps = [step for step in steps if step]
    all_names = [*input_names, *(name for step in steps for name in step)]
    positions = {name: position for position, name in enumerate(all_names)}
    live_names = set(output_names)
    layers = []
    for step in reversed(steps):
        step_start = positions[next(iter(step))]
        live_names = {name for name in live_names if positions.get(name, step_start) < step_start}
        layers.append(Layer(step, tuple(sorted(live_names, key=positions.__getitem__))))
        live_names.update(re.findall(r"\b[a-z]\w*", " ".join(step.values())))
    return layers[::-1]
