"""The report on one model, for a reader who must approve it.

It opens with a summary that defines each metric it uses. Sections on performance, feature
importance, rules, drift and what-if analysis follow.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fuzzyflow.data.fingerprints import match_fingerprints
from fuzzyflow.data.output_spec import ClassificationOutput, OutputSpec, RegressionOutput
from fuzzyflow.data.table import Table
from fuzzyflow.data.target import ClassificationTarget
from fuzzyflow.errors import escape_control_characters, pluralize
from fuzzyflow.experiment.evaluation import CONFORMAL_METRICS
from fuzzyflow.experiment.results import HeldOutEvaluation, TrainingResult
from fuzzyflow.export.javascript import export_javascript
from fuzzyflow.inspection.drift import measure_drift
from fuzzyflow.inspection.stability import RuleStability
from fuzzyflow.metrics.evaluation import ExternalEvaluation
from fuzzyflow.metrics.predictions import Predictions, score_model
from fuzzyflow.metrics.registry import METRICS
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.report.curves import MIN_ROWS_PER_POINT, compute_operating_point
from fuzzyflow.report.document import (
    Block,
    Cell,
    Gallery,
    InputField,
    Paragraph,
    Plot,
    ReportTable,
    Section,
    WhatIfPanel,
    build_row,
    build_section,
)
from fuzzyflow.report.effects import compute_importances, compute_partial_dependence
from fuzzyflow.report.formatting import format_metric, join_names
from fuzzyflow.report.rule_listing import (
    describe_decision_rule,
    describe_stability,
    format_rule_clauses,
)
from fuzzyflow.report.sections.evaluation import (
    build_drift_section,
    build_prediction_confusion_table,
    describe_drift,
)
from fuzzyflow.report.sections.fitted_model import RULES_TITLE, build_rule_blocks
from fuzzyflow.report.sections.performance import build_model_gallery
from fuzzyflow.report.sections.training import build_training_report
lazy from fuzzyflow.report.plots.model import plot_partial_dependence

_MAX_SUMMARY_CLASSES = 5
_MAX_SUMMARY_COLUMNS = 3
_MAX_PLOTTED_COLUMNS = 24
_MAX_PANEL_RULES = 5000  # browsers limit the number of variables in one function


def build_model_report(training: TrainingResult) -> Section:
    """Build the report of a `train` statement, with its terminal output as detail sections."""
    assert training.held_out
    redacted_model = training.model and _redact_small_rules(training.model)
    training_report = build_training_report(replace(training, model=redacted_model))
    sections = {
        block.title: block for block in training_report.blocks if isinstance(block, Section)
    }
    rules_section = sections.pop(RULES_TITLE, None)
    blocks = _build_main_blocks(
        training.model,
        training.output_spec,
        training.held_out,
        training.table,
        rules_section,
        stabilities=() if isinstance(training.stabilities, str) else training.stabilities,
    )
    detail_sections = (replace(section, is_detail=True) for section in sections.values())
    blocks.append(build_section("Details", *detail_sections))
    return Section(training_report.title, tuple(filter(None, blocks)))


def build_saved_model_report(
    model: RuleBase,
    table: Table,
    model_name: str,
    table_name: str,
    metric_blocks: Sequence[Block] = (),
) -> Section:
    """Build the report of a saved `model` on `table`, titled with `model_name` and `table_name`.

    The target of `table` must index the model's classes, or be empty if the rows are unlabeled.
    If given, `metric_blocks` replace the default table of metrics.
    """
    held_out = HeldOutEvaluation(table, None, f"the rows of {table_name} have no labels")
    is_training_data = False
    if len(table.target.values):
        held_out = HeldOutEvaluation(table, score_model(model, table), table_name)
        is_training_data = match_fingerprints(
            model.training_fingerprints, table, model.column_names
        )
    rules_section = build_section(RULES_TITLE, *build_rule_blocks(_redact_small_rules(model)))
    blocks = _build_main_blocks(
        model, model.output_spec, held_out, table, rules_section, metric_blocks, is_training_data
    )
    return Section(f"{model_name} on {table_name}", tuple(filter(None, blocks)))


def _build_main_blocks(
    model: RuleBase | None,
    output_spec: OutputSpec,
    held_out: HeldOutEvaluation,
    background_table: Table,
    rules_section: Section | None,
    metric_blocks: Sequence[Block] = (),
    is_training_data: bool = False,
    stabilities: Sequence[RuleStability] = (),
) -> list[Block | None]:
    """Build the summary and the main sections. For a baseline, `model` is None.

    Importance and partial dependence are averaged over `background_table`. `is_training_data`
    states that the model was trained on rows of `held_out`.
    """
    importances = compute_importances(model, background_table) if model else {}
    drifts = (
        measure_drift(model, held_out.table, held_out.table.target.sample_weight)
        if model and not held_out.is_refitted
        else []
    )
    summaries = [
        _describe_model(model, output_spec),
        _describe_performance(held_out, is_training_data),
        _describe_importances(importances),
        describe_stability(stabilities),
        describe_drift(drifts),
    ]
    blocks: list[Block | None] = [Paragraph(text, "summary") for text in summaries if text]
    blocks.append(_build_performance_section(held_out, metric_blocks))
    if not model:
        return blocks
    blocks += [_build_importance_section(model, background_table, importances), rules_section]
    if any(drift.is_major for drift in drifts):
        blocks.append(build_drift_section(drifts))
    if importances and len(model.rules) <= _MAX_PANEL_RULES:
        blocks.append(build_section("What-if analysis", build_panel(model, list(importances))))
    return blocks


def _redact_small_rules(model: RuleBase) -> RuleBase:
    """Remove the target statistics of rules that cover so few rows that they could disclose one."""
    score_profile = model.profiles.get(None)
    min_coverage = MIN_ROWS_PER_POINT / score_profile.row_count if score_profile else 0
    rules = (
        replace(rule, accuracy=None, target_means=())
        if (rule.coverage or 0) < min_coverage
        else rule
        for rule in model.rules
    )
    return replace(model, rules=tuple(rules))


# Summary


def _describe_model(model: RuleBase | None, output_spec: OutputSpec) -> str:
    """State the target, the size of `model`, and its decision rule."""
    if not isinstance(output_spec, ClassificationOutput):
        target_type = "a number"
    elif len(output_spec.classes) > _MAX_SUMMARY_CLASSES:
        target_type = f"one of {len(output_spec.classes)} classes"
    else:
        target_type = join_names(output_spec.classes, "or")
    sentence = f"This model predicts {output_spec.name} ({target_type})"
    if model:
        column_count = pluralize(len(model.column_names), "column")
        sentence += f", using {pluralize(len(model.rules), 'rule')} on {column_count}"
    return f"{sentence}. {describe_decision_rule(output_spec)}".strip()


def _describe_performance(held_out: HeldOutEvaluation, is_training_data: bool) -> str:
    """State the rows on which performance was measured, then the main metrics."""
    if not (predictions := held_out.predictions):
        return f"Performance on new rows is not measured: {held_out.source}."
    row_count = len(predictions.decisions)
    if held_out.is_refitted:
        opening = (
            f"Performance was measured on {pluralize(row_count, 'held-out row')} "
            f"({held_out.source}), each predicted by a refit that excluded it."
        )
    else:
        opening = f"Performance was measured on {pluralize(row_count, 'row')} of {held_out.source}."
    if is_training_data:
        opening += " The model was trained on rows of that table, so these metrics are optimistic."
    if isinstance(predictions.target, ClassificationTarget):
        return " ".join([opening, *_describe_classification_metrics(predictions)])
    return f"{opening} {_describe_regression_metrics(predictions)}"


def _describe_regression_metrics(predictions: Predictions) -> str:
    """State the MAE against a constant baseline, and R²."""
    sentence = f"The mean absolute error (MAE) is {_compute_metric_text('mae', predictions)}"
    if predictions.r2 is None:  # the target is constant
        return f"{sentence}."
    baseline_mae = _compute_metric_text("mae", _predict_constant_baseline(predictions))
    return (
        f"{sentence}, against {baseline_mae} for always predicting the mean. R² (the fraction of "
        f"variance explained) is {_compute_metric_text('r2', predictions)}."
    )


def _describe_classification_metrics(predictions: Predictions) -> list[str]:
    """Return sentences on accuracy and, for two classes, recall, precision, cost and ROC AUC."""
    target, baseline = predictions.classification_target, _predict_constant_baseline(predictions)
    decision_rule = target.output_spec.decision_rule
    accuracy = _compute_metric_text("accuracy", predictions)
    accuracy_sentence = f"Accuracy (the fraction of correct predictions) is {accuracy}"
    # Costs, class weights or a cutoff do not maximize accuracy, so that baseline would mislead.
    if not target.output_spec.cost_multipliers and decision_rule.cutoff is None:
        baseline_accuracy = _compute_metric_text("accuracy", baseline)
        accuracy_sentence += (
            f", against {baseline_accuracy} for always predicting the majority class"
        )
    if len(target.output_spec.classes) != 2 or predictions.roc_auc is None:
        return [f"{accuracy_sentence}."]

    point, positive_class = compute_operating_point(predictions), target.positive_class
    sentences = [
        f"Recall for class {positive_class} (the fraction of its rows that the model detects) is "
        f"{point.recall:.0%}."
    ]
    if point.precision is not None:
        sentences.append(
            f"Precision (the fraction of rows predicted as {positive_class} that are truly "
            f"{positive_class}) is {point.precision:.0%}, against a base rate of "
            f"{point.base_rate:.0%} in all rows."
        )
    if decision_rule.costs:
        sentences.append(
            f"The mean cost per row is {_compute_metric_text('cost', predictions)}, against "
            f"{_compute_metric_text('cost', baseline)} for the best constant prediction."
        )
    sentences.append(
        "ROC AUC (how well the model ranks the rows, where 0.5 is chance and 1 is perfect) is "
        f"{_compute_metric_text('roc_auc', predictions)}."
    )
    return [*sentences, f"{accuracy_sentence}."]


def _describe_importances(importances: Mapping[str, float]) -> str:
    """Name the most important columns; empty if no column affects the prediction."""
    column_names = [name for name, importance in importances.items() if importance]
    if not column_names:
        return ""
    subject = "column is" if len(column_names) == 1 else "columns are"
    return f"The most important {subject} {join_names(column_names[:_MAX_SUMMARY_COLUMNS])}."


def _compute_metric_text(metric_name: str, predictions: Predictions) -> str:
    """Compute a metric of `predictions`, and format it with its unit."""
    value = METRICS[metric_name].compute_value(ExternalEvaluation(predictions))
    return format_metric(metric_name, value)


def _predict_constant_baseline(predictions: Predictions) -> Predictions:
    """Predict the target mean, or the class rates, for every row of `predictions`.

    The model's costs or cutoff are applied to them, but not its class weights.
    """
    target, output_spec = predictions.target, predictions.target.output_spec
    if isinstance(output_spec, ClassificationOutput):
        output_spec = replace(output_spec, class_weights=(), decision_weights=())
    mean = target.to_matrix() @ target.normalized_weights / len(target.values)
    means = np.tile(mean, (len(target.values), 1))
    return Predictions(target, means, output_spec.apply_decision_rule(means))


# Performance and feature importance


def _build_performance_section(
    held_out: HeldOutEvaluation, metric_blocks: Sequence[Block]
) -> Section | None:
    """Build the performance plots, the metrics and any confusion matrix."""
    if not (predictions := held_out.predictions):
        return build_section("Metrics", *metric_blocks)
    return build_section(
        "Performance",
        build_model_gallery(predictions, held_out.table.order_keys),
        *(metric_blocks or [_build_metric_table(predictions, held_out.fold_metrics)]),
        build_prediction_confusion_table(predictions),
    )


def _build_metric_table(predictions: Predictions, fold_metrics: Mapping[str, float]) -> ReportTable:
    """Tabulate each metric of `predictions` beside that of a constant baseline.

    `fold_metrics` override the metrics that cannot be computed from pooled predictions.
    """
    evaluation = ExternalEvaluation(predictions)
    baseline = ExternalEvaluation(_predict_constant_baseline(predictions))
    rows = []
    for name, metric in METRICS.items():
        if not metric.uses_test_rows or (value := metric.compute_value(evaluation)) is None:
            continue
        baseline_value = None if name in CONFORMAL_METRICS else metric.compute_value(baseline)
        if baseline_value is None:
            baseline_text = "-"
        else:
            # An error in the target's units may be tiny; in other metrics that is rounding noise.
            is_noise = abs(baseline_value) <= 1e-12 and metric.style != "amount"
            baseline_text = format_metric(name, 0 if is_noise else baseline_value)
        model_text = format_metric(name, fold_metrics.get(name, value))
        rows.append(build_row(metric.title, model_text, baseline_text))
    return ReportTable(
        "Metrics, beside a baseline that makes the same prediction for every row",
        ("metric", "this model", "baseline"),
        tuple(rows),
        name="test scores",
    )


def _build_importance_section(
    model: RuleBase, table: Table, importances: dict[str, float]
) -> Section | None:
    """Build the table of `importances`, and the partial dependence plots of the top columns."""
    if not importances:
        return None
    dependences = {
        column_name: compute_partial_dependence(model, table, column_name)
        for column_name in list(importances)[:_MAX_PLOTTED_COLUMNS]
    }
    means = np.concatenate(
        [dependence.get_plotted_means(model.output_spec) for dependence in dependences.values()]
    )
    prediction_range = (float(means.min()), float(means.max())) if len(means) else (0.0, 1.0)

    def build_plot(column_name: str) -> Plot:
        dependence = dependences[column_name]
        return Plot(
            f"Partial dependence on {column_name}",
            lambda: plot_partial_dependence(model, column_name, dependence, prediction_range),
            name=f"effect of {column_name}",
        )

    note = (
        "Partial dependence: each plot shows the mean prediction if every row had the given value "
        "in that column. Gray bars show the distribution of the values."
    )
    if len(dependences) < len(importances):
        note += f" Showing the first {len(dependences)} of {len(importances)} columns."
    return build_section(
        "Feature importance",
        _build_importance_table(model.output_spec, importances),
        Paragraph(note, "note"),
        Gallery(tuple(map(build_plot, dependences)), has_titles=True),
    )


def _build_importance_table(output_spec: OutputSpec, importances: dict[str, float]) -> ReportTable:
    is_regression = isinstance(output_spec, RegressionOutput)
    max_importance = max(importances.values()) or 1
    rows = []
    for column_name, importance in importances.items():
        text = format_metric("mae", importance) if is_regression else f"{100 * importance:.1f}"
        rows.append((Cell(column_name), Cell(text, bar_fraction=importance / max_importance)))
    unit = f"units of {output_spec.name}" if is_regression else "percentage points of probability"
    caption = (
        f"Permutation importance: the mean change in a row's prediction, in {unit}, when the "
        "column is shuffled"
    )
    return ReportTable(caption, ("column", "importance"), tuple(rows), name="importance")


# What-if analysis


def build_panel(model: RuleBase, column_names: list[str]) -> WhatIfPanel:
    """Build the what-if form. `column_names` lists all of the model's columns in display order."""
    output_spec = model.output_spec
    classes = output_spec.classes if isinstance(output_spec, ClassificationOutput) else ()
    model_metadata = {
        "target": escape_control_characters(output_spec.name),
        "classes": list(map(escape_control_characters, classes)),
        "rules": [
            list(map(escape_control_characters, format_rule_clauses(model, rule)))
            for rule in model.rules
        ],
        # The panel sorts the fired rules by firing strength × effect size.
        "effectSizes": [
            output_spec.compute_effect_size(rule.constants) if model.aggregation == "sum" else 1
            for rule in model.rules
        ],
    }
    fields = tuple(_build_input_field(model, column_name) for column_name in column_names)
    return WhatIfPanel(fields, export_javascript(model), model_metadata)


def _build_input_field(model: RuleBase, column_name: str) -> InputField:
    """Build a field initialized to the column's mode or median, so that it discloses no row."""
    column_schema = model.input_schema[column_name]
    column_index = model.column_names.index(column_name)
    profile = model.profiles.get(column_name)
    value_fractions = dict(profile.value_fractions) if profile else {}
    if column_schema.kind == "symbol":
        categories = dict.fromkeys([*column_schema.order, *column_schema.categories])
        choices = tuple((category, column_schema.category_key(category)) for category in categories)
        mode = max(categories, key=lambda category: value_fractions.get(category, 0), default="")
        return InputField(column_index, column_name, column_schema.kind, mode, choices=choices)

    value_ranges = (
        variable.value_range for variable in model.variables if variable.column_name == column_name
    )
    value_range = next(filter(None, value_ranges), None)
    ordinary_values = sorted(
        (float(value), fraction)
        for value, fraction in value_fractions.items()
        if value not in column_schema.special
    )
    median = sum(value_range) / 2 if value_range else None  # the fallback without a profile
    if ordinary_values:
        cumulative_fractions = np.cumsum([fraction for _, fraction in ordinary_values])
        median, _ = ordinary_values[cumulative_fractions.searchsorted(cumulative_fractions[-1] / 2)]
    initial_value = ""
    if median is not None:
        initial_value = column_schema.format_value(
            round(median) if column_schema.is_temporal else median
        )
    hints = []
    if value_range:
        hints.append(" to ".join(map(column_schema.format_value, value_range)))
    if column_schema.special:
        codes = ", ".join(map(column_schema.format_value, column_schema.special))
        hints.append(f"special codes {codes}")
    return InputField(
        column_index, column_name, column_schema.kind, initial_value, "; ".join(hints)
    )
