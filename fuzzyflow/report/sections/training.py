"""The output of a `train` statement: a summary, the rules, and the training and test metrics."""

from dataclasses import replace

import numpy as np

from fuzzyflow.data.target import ClassificationTarget
from fuzzyflow.errors import pluralize
from fuzzyflow.experiment.analysis import (
    ComparisonAnalysis,
    select_primary_metric,
    select_summary_metrics,
)
from fuzzyflow.experiment.results import FitResult, TrainingResult
from fuzzyflow.inspection.rule_diagnostics import compute_gain_fractions
from fuzzyflow.metrics.registry import METRICS
from fuzzyflow.model.ordering import compute_rule_importances, is_grouped_by_column
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.report.document import (
    Block,
    Cell,
    Paragraph,
    ReportTable,
    Section,
    build_row,
    build_section,
)
from fuzzyflow.report.formatting import format_metric, join_names
from fuzzyflow.report.sections.comparison_tables import build_score_cells
from fuzzyflow.report.sections.fitted_model import (
    RULES_TITLE,
    build_diff_section,
    build_plot_sections,
    build_rule_blocks,
    build_search_tables,
)
from fuzzyflow.report.sections.performance import build_confusion_table
from fuzzyflow.report.sections.protocol import build_reproducibility_section
from fuzzyflow.report.sections.verdicts import format_fit_failure, format_recall_and_precision
from fuzzyflow.traces import SubsampleTrace

_GAIN_RULE_COUNTS = (3, 6, 12)  # the cumulative gain is reported after this many rules


def build_training_report(
    training: TrainingResult, display_mode: str | None = None, include_details: bool = True
) -> Section:
    """Build the output of `train`.

    `display_mode` is the argument of `show`. Without `include_details`, plots are omitted.
    """
    fit, model = training.fit, training.model
    analysis = ComparisonAnalysis(training.test_comparison) if training.test_comparison else None
    sentences = [_describe_fit(training), _describe_training_metrics(training)]
    if analysis:
        sentences.append(_describe_test_metrics(analysis, fit))
    else:
        sentences.append("Training metrics are optimistic: use `compare` to test on held-out rows.")
    blocks: list[Block | None] = [Paragraph(" ".join(sentences), "summary")]
    if analysis:
        blocks.append(_build_test_section(analysis, fit))
    if model:
        notes = (_build_gain_note(training, model), _build_subsample_note(training))
        rule_blocks = build_rule_blocks(model, fit, display_mode, training.stabilities)
        blocks.append(build_section(RULES_TITLE, *rule_blocks, *notes))
    if model and training.initial_model:
        blocks.append(build_diff_section(training.initial_model, model))
    blocks.append(build_section("Genetic search", *build_search_tables(fit)))
    blocks.append(_build_training_section(training))
    if model and include_details:
        blocks += build_plot_sections(fit, model, training.table)
    blocks.append(build_reproducibility_section(training.provenance, [training.chain_text]))
    return Section(f"{fit.pipeline} on {fit.data}", tuple(filter(None, blocks)))


def _describe_fit(training: TrainingResult) -> str:
    """State the size of the model, its training data and its target."""
    fit, table, model = training.fit, training.table, training.model
    model_size = "a model with no rules"
    if model:
        rule_count = pluralize(len(model.rules), "rule")
        model_size = f"{rule_count} and {pluralize(model.condition_count, 'condition')}"
    sentence = (
        f"{fit.pipeline} learned {model_size} from {pluralize(table.row_count, 'row')} of "
        f"{fit.data}, to predict {table.target.output_spec.name}."
    )
    target = table.replace_output_spec(training.output_spec).target
    if isinstance(target, ClassificationTarget) and target.positive_class:
        sentence += f" The positive class is {target.positive_class}."
    return sentence


def _describe_training_metrics(training: TrainingResult) -> str:
    """State the main metrics on the training rows."""
    fit, target = training.fit, replace(training.table.target, output_spec=training.output_spec)
    if not isinstance(target, ClassificationTarget):
        rmse, mae, r2 = (format_metric(name, fit.metrics[name]) for name in ("rmse", "mae", "r2"))
        return f"Training RMSE is {rmse}, MAE {mae} and R² {r2}."
    sentences: list[str | None] = []
    if (metric_name := select_primary_metric(target)) != "accuracy":
        value = format_metric(metric_name, fit.metrics[metric_name])
        sentences.append(f"Training {METRICS[metric_name].title} is {value}.")
    accuracy = format_metric("accuracy", fit.metrics["accuracy"])
    baseline_accuracy = format_metric("accuracy", float(target.class_fractions.max()))
    sentences += [
        format_recall_and_precision(target, [fit.confusion], "Training recall"),
        f"Training accuracy is {accuracy} (majority-class baseline: {baseline_accuracy}).",
    ]
    return " ".join(filter(None, sentences))


def _describe_test_metrics(analysis: ComparisonAnalysis, fit: FitResult) -> str:
    """State the main metrics of `fit`'s pipeline on the predefined test splits in `analysis`."""
    split_table = analysis.comparison.data[fit.data]
    test_fits, target = analysis.fits[fit.data, fit.pipeline], analysis.test_targets[fit.data]
    if failed_fit := next((test_fit for test_fit in test_fits if test_fit.error), None):
        return f"No test metrics are available: {format_fit_failure(failed_fit)}."
    clauses = []
    for name in select_summary_metrics(target):
        mean = analysis.compute_mean(fit.data, fit.pipeline, name)
        clauses.append(f"{METRICS[name].title} is {format_metric(name, mean)}")
    if len(test_fits) == 1:
        opening = f"On {pluralize(test_fits[0].test_rows, 'held-out row')}, test"
    else:
        opening = f"Refitted for each of {split_table.source}, its mean test"
    confusion_matrices = [test_fit.confusion for test_fit in test_fits]
    sentences = [
        f"{opening} {join_names(clauses)}.",
        format_recall_and_precision(target, confusion_matrices, "Test recall"),
    ]
    return " ".join(filter(None, sentences))


def _build_gain_note(training: TrainingResult, model: RuleBase) -> Paragraph | None:
    """State the fraction of the loss reduction that the most important rules account for.

    Return None unless the model is additive, since only then is each rule's gain separable.
    """
    rule_counts = [count for count in _GAIN_RULE_COUNTS if count < len(model.rules)]
    if model.aggregation != "sum" or not rule_counts:
        return None
    ranking = list(range(len(model.rules)))
    if is_grouped_by_column(model):
        importances = compute_rule_importances(model, training.table)
        ranking.sort(key=lambda index: -importances[index])
    ranked_model = replace(model, rules=tuple(model.rules[index] for index in ranking))
    if not (fractions := compute_gain_fractions(ranked_model, training.table, rule_counts)):
        return None
    numbers = join_names([str(index + 1) for index in sorted(ranking[: rule_counts[0]])])
    clauses = [
        f"the {rule_counts[0]} most important rules ({numbers}) account for {fractions[0]:.0%}"
    ]
    clauses += [
        f"the top {count} for {fraction:.0%}"
        for count, fraction in zip(rule_counts[1:], fractions[1:], strict=True)
    ]
    return Paragraph(
        f"Of the model's reduction in training loss, {join_names(clauses)}, when refitted without "
        "the others."
    )


def _build_subsample_note(training: TrainingResult) -> Paragraph | None:
    """State the sample size of the last rule search; None if it used all rows."""
    traces = [trace for trace in training.fit.traces if isinstance(trace, SubsampleTrace)]
    row_count = training.table.row_count
    if not traces or traces[-1].rows_searched == row_count:
        return None
    return Paragraph(
        f"The rule search used a sample of {traces[-1].rows_searched:,} of the {row_count:,} rows. "
        "Set `sample=100%` to use all rows."
    )


def _build_training_section(training: TrainingResult) -> Section | None:
    """Build the metrics and the confusion matrix of the training rows."""
    fit, target = training.fit, training.table.target
    rows = tuple(
        build_row(metric.title, format_metric(name, fit.metrics[name]))
        for name, metric in METRICS.items()
        # All of these metrics are on the training rows, so the `train_` variants are duplicates.
        if fit.metrics[name] is not None and not name.startswith("train_")
    )
    header = ("metric", "training value")
    caption = "Metrics on the training rows"
    tables = [ReportTable(caption, header, rows, name="scores on the training rows")]
    if isinstance(target, ClassificationTarget):
        confusion_table = build_confusion_table(
            "Confusion matrix of the training rows",
            target.output_spec.classes,
            np.round(fit.confusion, 1),
            name="confusion on the training rows",
        )
        tables.append(confusion_table)
    return build_section("Training metrics", *tables, is_detail=True)


def _build_test_section(analysis: ComparisonAnalysis, fit: FitResult) -> Section | None:
    """Build the test metrics of `fit`'s pipeline beside the baseline; None if a fit failed."""
    table_name, pipeline = fit.data, fit.pipeline
    if analysis.count_failed_fits(table_name, pipeline):
        return None
    pipelines = list(analysis.comparison.pipelines)  # includes the majority baseline
    rows = tuple(
        (
            Cell(metric.title_with_unit),
            *build_score_cells(analysis, table_name, pipelines, name, include_deviations=True),
        )
        for name, metric in METRICS.items()
        if metric.uses_test_rows and analysis.compute_mean(table_name, pipeline, name) is not None
    )
    caption = "Metrics on the test rows"
    if len(analysis.fits[table_name, pipeline]) > 1:
        caption += ": mean ± standard deviation"
    target, confusion_table = analysis.comparison.tables[table_name].target, None
    if isinstance(target, ClassificationTarget):
        confusion_table = build_confusion_table(
            "Confusion matrix of the test rows",
            target.output_spec.classes,
            analysis.sum_confusion_matrices(table_name, pipeline),
            name="confusion on the test rows",
        )
    return build_section(
        "Test metrics",
        ReportTable(caption, ("metric", *pipelines), rows, name="test scores"),
        build_section("By class", confusion_table, is_detail=True),
    )
