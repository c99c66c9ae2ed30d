"""The output of `evaluate`: the metrics and the drift of a saved model on a table."""

import json
from collections.abc import Sequence

from fuzzyflow.data.output_spec import ClassificationOutput
from fuzzyflow.data.target import ClassificationTarget
from fuzzyflow.errors import pluralize
from fuzzyflow.experiment.analysis import select_summary_metrics
from fuzzyflow.experiment.evaluation import ModelEvaluation
from fuzzyflow.experiment.intervals import CONFIDENCE_LEVEL
from fuzzyflow.inspection.drift import MAJOR_PSI_THRESHOLD, Drift
from fuzzyflow.metrics.predictions import Predictions
from fuzzyflow.metrics.registry import METRICS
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
from fuzzyflow.report.sections.performance import build_confusion_table
from fuzzyflow.report.sections.verdicts import format_metrics_footnote, format_recall_and_precision

_MIN_DRIFT_ROW_COUNT = 100  # with fewer rows, sampling noise can far exceed the major PSI threshold
_INTERVAL_TITLE = f"{CONFIDENCE_LEVEL:.0%} confidence interval"


def build_evaluation_report(
    evaluation: ModelEvaluation, model_name: str, table_name: str
) -> Section:
    """Build the text report of `evaluation`, titled with `model_name` and `table_name`."""
    blocks: list[Block | None] = []
    confusion_table = None
    if predictions := evaluation.predictions:
        blocks.append(Paragraph(_describe_metrics(evaluation, predictions), "summary"))
        confusion_table = build_prediction_confusion_table(predictions)
    blocks += [
        Paragraph(_format_drift_verdict(evaluation), "summary"),
        build_section("Metrics", *build_metric_blocks(evaluation), confusion_table),
        build_drift_section(evaluation.drifts),
    ]
    return Section(f"{model_name} on {table_name}", tuple(filter(None, blocks)))


def render_evaluation_json(evaluation: ModelEvaluation) -> str:
    """Render `evaluation` as the JSON object that `evaluate --json` prints."""
    predictions, output_spec = evaluation.predictions, evaluation.model.output_spec
    classes: tuple[str, ...] = ()
    positive_class, confusion_matrix = None, []
    if isinstance(output_spec, ClassificationOutput):
        classes, positive_class = output_spec.classes, output_spec.positive
        if predictions:
            positive_class = predictions.classification_target.positive_class
            confusion_matrix = predictions.confusion_matrix.tolist()
    column_drifts = [
        {"column": drift.column_name, "psi": drift.psi, "major": drift.is_major}
        for drift in evaluation.drifts
        if drift.column_name
    ]
    score_drifts = (
        {"psi": drift.psi, "major": drift.is_major}
        for drift in evaluation.drifts
        if not drift.column_name
    )
    record = {
        "rows": evaluation.row_count,
        "labelled_rows": len(predictions.decisions) if predictions else 0,
        "trained_on_these_rows": evaluation.is_training_data,
        "classes": classes,
        "positive": positive_class,
        "metrics": evaluation.metrics,
        "intervals": evaluation.confidence_intervals,
        "confusion": confusion_matrix,
        "drift": column_drifts,
        "score_drift": next(score_drifts, None),
    }
    return json.dumps(record, allow_nan=False) + "\n"


# Metrics


def build_metric_blocks(evaluation: ModelEvaluation) -> list[Block]:
    """Build the table of metrics with confidence intervals, and its footnote; [] if unlabeled."""
    if not (predictions := evaluation.predictions):
        return []
    rows = tuple(
        build_row(
            METRICS[name].title_with_unit,
            METRICS[name].format_value(value),
            _format_interval(evaluation, name),
        )
        for name, value in evaluation.metrics.items()
    )
    caption = f"Metrics on {pluralize(len(predictions.decisions), 'row')}"
    table = ReportTable(caption, ("metric", "value", _INTERVAL_TITLE), rows, name="scores")
    footnote = format_metrics_footnote(predictions.target)
    return [table, Paragraph(footnote, "note")] if footnote else [table]


def build_prediction_confusion_table(predictions: Predictions) -> ReportTable | None:
    """Tabulate the confusion matrix of `predictions`; None for regression."""
    if not isinstance(predictions.target, ClassificationTarget):
        return None
    return build_confusion_table(
        "Confusion matrix: rows of each true class, by predicted class",
        predictions.target.output_spec.classes,
        predictions.confusion_matrix.round(1),
        name="answers by class",
    )


def _format_interval(evaluation: ModelEvaluation, metric_name: str) -> str:
    """Format the metric's confidence interval as "low to high", or "-" if it has none."""
    bounds = evaluation.confidence_intervals.get(metric_name, ())
    return " to ".join(map(METRICS[metric_name].format_value, bounds)) or "-"


def _describe_metrics(evaluation: ModelEvaluation, predictions: Predictions) -> str:
    """State the main metrics with their intervals, and whether the rows were used in training."""
    target, clauses = predictions.target, []
    for name in select_summary_metrics(target):
        if name in evaluation.metrics:
            clause = f"{METRICS[name].title} is {format_metric(name, evaluation.metrics[name])}"
            if name in evaluation.confidence_intervals:
                clause += f" ({_INTERVAL_TITLE} {_format_interval(evaluation, name)})"
            clauses.append(clause)
    sentences: list[str | None] = [
        f"On {pluralize(len(predictions.decisions), 'row')}, {join_names(clauses)}."
    ]
    if isinstance(target, ClassificationTarget):
        confusion_matrix = predictions.confusion_matrix.tolist()
        sentences.append(format_recall_and_precision(target, [confusion_matrix], "Recall"))
    if evaluation.is_training_data:
        sentences.append(
            "The model was trained on rows of this table, so these metrics are optimistic."
        )
    return " ".join(filter(None, sentences))


# Drift


def build_drift_section(drifts: Sequence[Drift]) -> Section | None:
    """Build the table of population stability indices, largest first; None if there are none."""
    if not drifts:
        return None
    rows = tuple(
        (
            Cell(_get_drift_label(drift), is_bold=drift.is_major),
            Cell("major" if drift.is_major else ""),
            Cell(f"{drift.psi:.3f}"),
        )
        for drift in sorted(drifts, key=lambda drift: -drift.psi)
    )
    caption = (
        "Population stability index (PSI) against the training rows. Drift is major if the PSI "
        f"exceeds {MAJOR_PSI_THRESHOLD} by more than sampling noise"
    )
    header = ("column", "drift", "PSI")
    return build_section(
        "Drift", ReportTable(caption, header, rows, text_column_count=2, name="drift")
    )


def describe_drift(drifts: Sequence[Drift]) -> str:
    """Name the columns with major drift, largest first; empty if `drifts` is empty."""
    if not drifts:
        return ""
    major_drifts = sorted(
        (drift for drift in drifts if drift.is_major), key=lambda drift: -drift.psi
    )
    if not major_drifts:
        return "These rows show no major drift (change in distribution) from the training rows."
    labels = join_names([_get_drift_label(drift) for drift in major_drifts])
    return (
        f"These rows show major drift (change in distribution) from the training rows in {labels}."
    )


def _format_drift_verdict(evaluation: ModelEvaluation) -> str:
    """Describe the drift, with a caveat if it is unmeasured or the table is too small."""
    if not evaluation.drifts:
        return "Drift is not measured: the model has no profile of its training rows."
    verdict = describe_drift(evaluation.drifts)
    has_major_drift = any(drift.is_major for drift in evaluation.drifts)
    if evaluation.row_count < _MIN_DRIFT_ROW_COUNT and not has_major_drift:
        row_count = pluralize(evaluation.row_count, "row")
        verdict += f" With {row_count}, only very large drift is detectable."
    return verdict


def _get_drift_label(drift: Drift) -> str:
    return "the score" if drift.column_name is None else drift.column_name
