"""The `decide` stage: fit the rule that turns a model's predictions into decisions.

costs      Predict the class k with the largest pₖ·cₖ, where cₖ is the cost of missing it.
recall     Predict the positive class from a probability cutoff that achieves that recall.
coverage   Conformal prediction: a set of classes, or an interval, with that coverage.

`recall` and `coverage` are calibrated on out-of-fold predictions, from cross-validating the
preceding stages within the training rows. `OutputSpec` applies the resulting `DecisionRule`.
"""

from dataclasses import replace
from typing import Any, cast

from fuzzyflow.data.fingerprints import match_fingerprints
from fuzzyflow.data.output_spec import ClassificationOutput, DecisionRule, OutputSpec
from fuzzyflow.data.table import Table
from fuzzyflow.data.target import ClassificationTarget
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.io.labels import resolve_class_name
from fuzzyflow.learn.calibration.conformal import (
    calibrate_margin,
    calibrate_recall_cutoff,
    calibrate_set_cutoff,
)
from fuzzyflow.learn.calibration.out_of_fold import predict_out_of_fold
from fuzzyflow.learn.constraints import compute_balanced_weights
from fuzzyflow.model.finalization import has_private_categories
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.model.variables import collect_variable_names, fit_variable, generate_variable_name
from fuzzyflow.options.base import check_task
from fuzzyflow.options.rules import DecideOptions
from fuzzyflow.pipeline import Predictor, StageContext


def run_decide(
    options: DecideOptions, table: Table, context: StageContext, input_model: Predictor
) -> tuple[Predictor, None]:
    """Return `input_model` with the decision rule that `options` specifies.

    The costs and goals of an earlier `decide` remain, unless `options` replaces them.
    """
    output_spec = input_model.output_spec
    check_task(options, output_spec.task, output_spec.name)
    rule = _select_valid_rule(options, output_spec)
    training_target = table.replace_output_spec(output_spec).target
    if isinstance(training_target, ClassificationTarget):
        output_spec = _resolve_classification_output(options, training_target, input_model)
        if options.costs:
            costs = _resolve_class_costs(options, output_spec)
            rule = replace(rule, costs=costs, recall=None, cutoff=None)
    if options.recall:
        rule = replace(rule, costs=(), recall=options.recall, cutoff=None)
    if options.coverage:
        rule = replace(rule, coverage=options.coverage, set_cutoff=None, margin=None)
    recall = rule.recall if rule.cutoff is None else None
    coverage = rule.coverage if rule.set_cutoff is None and rule.margin is None else None
    if recall or coverage:
        _reject_training_rows(input_model, table)
        rows = predict_out_of_fold(input_model, table, options.folds, context)
        if recall:
            cutoff = calibrate_recall_cutoff(rows, output_spec.primary_output_index, recall)
            rule = replace(rule, cutoff=cutoff)
        if coverage and isinstance(output_spec, ClassificationOutput):
            rule = replace(rule, set_cutoff=calibrate_set_cutoff(rows, coverage))
        elif coverage:
            public_table = _drop_private_columns(rows.table, input_model.rule_base)
            rule = calibrate_margin(rows._replace(table=public_table), rule)
    # Every predictor is a dataclass, which the protocol does not declare.
    model = replace(cast(Any, input_model), output_spec=replace(output_spec, decision_rule=rule))
    if isinstance(model, RuleBase) and coverage and rule.column_scales:
        model = _declare_margin_columns(model, table)
    return model, None


def _drop_private_columns(table: Table, model: RuleBase | None) -> Table:
    """Return `table` without the columns whose categories a factor on the margin would disclose."""
    schemas = {column.name: table.schema[column.name] for column in table.columns}
    if model:
        schemas |= {
            table.get_column(name).name: model.input_schema[name] for name in model.column_names
        }
    columns = (c for c in table.columns if not has_private_categories(c, schemas[c.name]))
    return replace(table, columns=tuple(columns))


def _declare_margin_columns(model: RuleBase, table: Table) -> RuleBase:
    """Return `model` with a variable for each column that scales its margin, so that it is read."""
    # A saved model may spell a column's name in another letter case than `table`.
    model_names = {table.get_column(name).name: name for name in model.column_names}
    rule, variables = model.output_spec.decision_rule, list(model.variables)
    for scale in rule.column_scales:
        if scale.column_name not in model_names:
            name = generate_variable_name(scale.column_name, collect_variable_names(variables))
            variables.append(fit_variable(table.get_column(scale.column_name), (), name))
    column_scales = tuple(
        replace(scale, column_name=model_names.get(scale.column_name, scale.column_name))
        for scale in rule.column_scales
    )
    output_spec = replace(
        model.output_spec, decision_rule=replace(rule, column_scales=column_scales)
    )
    return replace(model, output_spec=output_spec, variables=tuple(variables))


def _select_valid_rule(options: DecideOptions, output_spec: OutputSpec) -> DecisionRule:
    """Return the input model's decision rule with its goals, but no outdated cutoff or margin."""
    rule = output_spec.decision_rule
    stale_goals = {*rule.stale_goals} if options.follows_saved_model else {"recall", "coverage"}
    if (
        isinstance(output_spec, ClassificationOutput)
        and options.positive
        and resolve_class_name(options.positive, output_spec.classes) != output_spec.positive
    ):
        stale_goals.add("recall")
    if "recall" in stale_goals:
        rule = replace(rule, cutoff=None)
    if "coverage" in stale_goals:
        rule = replace(rule, set_cutoff=None, margin=None, margin_scale=(), column_scales=())
    return replace(rule, stale_goals=())


def _resolve_classification_output(
    options: DecideOptions, target: ClassificationTarget, input_model: Predictor
) -> ClassificationOutput:
    """Return the output specification of `target` with an explicit positive class.

    For a model of format 1 or 2, it also holds the class weights that `balanced` implied.
    """
    output_spec = target.output_spec
    class_count = len(output_spec.classes)
    if (options.recall or options.positive) and class_count != 2:
        option_name = "recall" if options.recall else "positive"
        raise FuzzyflowError(
            f"`{option_name}` requires two classes, got {class_count}",
            "use `costs` to favor a class",
        )
    positive_class = target.positive_class
    if options.positive:
        positive_class = resolve_class_name(options.positive, output_spec.classes)
    if output_spec.monotonic_constraints and positive_class != target.positive_class:
        raise FuzzyflowError(
            f"`positive` must be `{target.positive_class}`, the class that `monotone` refers to, "
            f"got `{positive_class}`"
        )
    keeps_costs = output_spec.decision_rule.costs and not options.costs
    if output_spec.is_balanced and not (output_spec.class_weights or keeps_costs):
        training_fractions = input_model.rule_base and input_model.rule_base.target_means
        weights = compute_balanced_weights(training_fractions or target.class_fractions.tolist())
        output_spec = replace(output_spec, class_weights=weights)
    return replace(output_spec, positive=positive_class)


def _resolve_class_costs(
    options: DecideOptions, output_spec: ClassificationOutput
) -> tuple[float, ...]:
    """Return `options.costs` in class order with a default of 1."""
    assert options.costs
    cost_by_class = {
        resolve_class_name(name, output_spec.classes): cost for name, cost in options.costs.items()
    }
    return tuple(cost_by_class.get(name, 1.0) for name in output_spec.classes)


def _reject_training_rows(input_model: Predictor, table: Table) -> None:
    """Raise if `input_model` is a saved model trained on `table`, which no fold can hold out."""
    model = input_model.rule_base
    if (
        model
        and model.training_fingerprints
        and match_fingerprints(model.training_fingerprints, table, model.column_names)
    ):
        raise FuzzyflowError(
            "`decide` requires held-out calibration rows, but the saved model was trained on these",
            "use other rows, or add `decide` to the pipeline that trains the model",
        )
