"""Performance plots and confusion matrices, for one model and for several pipelines."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.output_spec import ClassificationOutput
from fuzzyflow.data.target import ClassificationTarget
from fuzzyflow.metrics.predictions import Predictions, compute_precision_and_recall
from fuzzyflow.metrics.registry import METRICS
from fuzzyflow.report.curves import (
    AxisSpec,
    Curve,
    CutoffSweep,
    compute_calibration_curve,
    compute_cutoff_sweep,
    compute_operating_point,
)
from fuzzyflow.report.document import Cell, Gallery, Plot, ReportTable
lazy from fuzzyflow.report.plots.performance import (
    plot_actual_by_predicted,
    plot_curves,
    plot_forecast,
    plot_residual_histogram,
    plot_residuals,
)

_MAX_MATRIX_CLASSES = 12  # with more, the counts do not fit a page; precision and recall remain
_MAX_COLORED_CLASSES = 6  # with more, only those with the lowest ROC AUC are colored
_LOWEST_AUC_CLASS_COUNT = 3
_UNIT_INTERVAL = np.array([0.0, 1.0])
_DIAGONAL = Curve(_UNIT_INTERVAL, _UNIT_INTERVAL)
_ROC_AXES = (AxisSpec("false positive rate"), AxisSpec("recall (true positive rate)"))
_OPERATING_POINT_NOTE = "The circle marks the model's cutoff"
_OPERATING_POINT_NAME_SUFFIX = " the ring marks the model s answers"  # of `Plot.name`


def build_confusion_table(
    caption: str, classes: tuple[str, ...], confusion_matrix: NDArray[Any], name: str
) -> ReportTable:
    """Tabulate `confusion_matrix` (true class × predicted class), with precision and recall."""
    column_classes = classes if len(classes) <= _MAX_MATRIX_CLASSES else ()
    format_percentage = METRICS["accuracy"].format_value
    precisions, recalls = compute_precision_and_recall(confusion_matrix)
    rows = []
    for true_index, class_name in enumerate(classes):
        counts = confusion_matrix[true_index, : len(column_classes)]
        count_cells = (
            Cell(f"{count:,}", is_bold=predicted_index == true_index)
            for predicted_index, count in enumerate(counts)
        )
        precision_cell = Cell(format_percentage(precisions[true_index]))
        recall_cell = Cell(format_percentage(recalls[true_index]))
        rows.append((Cell(class_name), *count_cells, precision_cell, recall_cell))
    # "as" is short enough for the terminal, where the columns of all classes share one line.
    header = ("true class", *(f"as {label}" for label in column_classes), "precision %", "recall %")
    return ReportTable(caption, header, tuple(rows), name=name)


def build_model_gallery(predictions: Predictions, order_keys: FloatArray | None) -> Gallery:
    """Build the performance plots of one model.

    `order_keys`, of shape (row_count,), gives the time order of the rows, if they have one.
    """
    if isinstance(predictions.target.output_spec, ClassificationOutput):
        plots = _build_classification_plots(predictions)
        plots.insert(2, _build_calibration_plot({"": predictions}))
        return Gallery(tuple(plots))
    plots = [
        Plot(
            "Actual against predicted values. Darker bins contain more rows; dots are decile means",
            lambda: plot_actual_by_predicted(predictions),
            name="predicted against actual darker cells hold more rows the dots are means",
        ),
        Plot(
            "Residuals against predicted values. A trend in the decile means indicates bias",
            lambda: plot_residuals(predictions),
            name="residuals a curve in the means shows a bias",
        ),
        Plot(
            "Distribution of the residuals (prediction errors)",
            lambda: plot_residual_histogram(predictions),
            name="the spread of the errors",
        ),
    ]
    if order_keys is not None:
        forecast_plot = Plot(
            "Forecast over time. Each point is the mean of several consecutive rows",
            lambda: plot_forecast(predictions, order_keys),
            name="the forecast over time as means of a few rows each",
        )
        plots.insert(0, forecast_plot)
    return Gallery(tuple(plots))


def build_comparison_gallery(predictions_by_pipeline: Mapping[str, Predictions]) -> Gallery:
    """Build a calibration plot and, for classification, a ROC plot, with one curve per pipeline."""
    if not predictions_by_pipeline:
        return Gallery(())
    calibration_plot = _build_calibration_plot(predictions_by_pipeline)
    target = next(iter(predictions_by_pipeline.values())).target
    if not isinstance(target, ClassificationTarget):
        return Gallery((calibration_plot,))
    roc_curves = {
        pipeline: curve
        for pipeline, predictions in predictions_by_pipeline.items()
        if (curve := _compute_roc_curve(predictions))
    }
    if len(target.output_spec.classes) == 2:
        caption = f"ROC curves for class {target.positive_class}"
    else:
        caption = "ROC curves, macro-averaged over the classes"
    roc_plot = Plot(caption, lambda: plot_curves(roc_curves, *_ROC_AXES, _DIAGONAL), name="roc")
    return Gallery((roc_plot, calibration_plot))


def _compute_roc_curve(predictions: Predictions) -> Curve | None:
    """Return the positive class's ROC curve, or the macro average; None if it is undefined."""
    class_count = len(predictions.classification_target.output_spec.classes)
    class_indices = [predictions.positive_index] if class_count == 2 else range(class_count)
    sweeps = (compute_cutoff_sweep(predictions, class_index) for class_index in class_indices)
    if not (curves := [sweep.roc_curve for sweep in sweeps if sweep]):
        return None
    if class_count == 2:
        return curves[0]
    false_positive_rates = np.linspace(0, 1, 121) ** 2  # densest where the curves are steepest
    recalls = np.mean([np.interp(false_positive_rates, *curve) for curve in curves], axis=0)
    return Curve(np.append(0, false_positive_rates), np.append(0, recalls))


def _build_calibration_plot(predictions_by_pipeline: Mapping[str, Predictions]) -> Plot:
    """Build a plot of mean observed against mean predicted values, with one curve per pipeline."""
    curves = {
        pipeline: compute_calibration_curve(predictions)
        for pipeline, predictions in predictions_by_pipeline.items()
    }
    target = next(iter(predictions_by_pipeline.values())).target
    caption = "Calibration. On the dashed line, predicted probabilities equal observed frequencies"
    if not isinstance(target, ClassificationTarget):
        caption = "Mean actual value in each decile of the predictions"
        x_axis = AxisSpec("predicted", is_percent=False)
        y_axis = AxisSpec("mean actual", is_percent=False)
    elif len(target.output_spec.classes) == 2:
        x_axis = AxisSpec(f"predicted probability of {target.positive_class}")
        y_axis = AxisSpec("observed frequency")
    else:
        x_axis = AxisSpec("probability of the most likely class")
        y_axis = AxisSpec("observed frequency")
    coordinates = np.concatenate([np.ravel(curve) for curve in curves.values()])
    limits = np.array([coordinates.min(), coordinates.max()])
    diagonal = Curve(limits, limits)
    return Plot(caption, lambda: plot_curves(curves, x_axis, y_axis, diagonal), name="calibration")


def _build_classification_plots(predictions: Predictions) -> list[Plot]:
    """Build ROC, precision-recall and lift plots, and for two classes a cost plot.

    The list is empty if the rows have only one class.
    """
    classes = predictions.classification_target.output_spec.classes
    sweeps = {
        class_name: sweep
        for class_index, class_name in enumerate(classes)
        if (sweep := compute_cutoff_sweep(predictions, class_index))
    }
    if not sweeps:
        return []
    colored_classes, subject, note = list(sweeps), "each class", ""
    name_subject, name_suffix = "each class", ""
    roc_point = precision_point = base_rate_line = None
    cost_plots = []
    if len(classes) == 2:
        positive_class = classes[predictions.positive_index]
        colored_classes, sweeps = [positive_class], {positive_class: sweeps[positive_class]}
        subject, note = f"class {positive_class}", f". {_OPERATING_POINT_NOTE}"
        name_subject, name_suffix = positive_class, _OPERATING_POINT_NAME_SUFFIX
        point = compute_operating_point(predictions)
        roc_point = (point.false_positive_rate, point.recall)
        precision_point = None if point.precision is None else (point.recall, point.precision)
        base_rate_line = Curve(_UNIT_INTERVAL, np.full(2, point.base_rate))
        cost_plots.append(_build_cost_plot(predictions, sweeps[positive_class]))
    elif len(sweeps) > _MAX_COLORED_CLASSES:
        colored_classes.sort(key=lambda name: _estimate_area(sweeps[name].roc_curve))
        colored_classes = colored_classes[:_LOWEST_AUC_CLASS_COUNT]
        subject = f"each class (in color, the {_LOWEST_AUC_CLASS_COUNT} with the lowest ROC AUC)"
        name_subject = f"each class with the {_LOWEST_AUC_CLASS_COUNT} hardest in color"

    def build_plot(
        name: str,
        caption: str,
        get_curve: Callable[[CutoffSweep], Curve],
        axes: tuple[AxisSpec, AxisSpec],
        reference: Curve | None,
        marked_point: tuple[float, float] | None = None,
    ) -> Plot:
        curves = {class_name: get_curve(sweep) for class_name, sweep in sweeps.items()}
        colored_curves = {class_name: curves.pop(class_name) for class_name in colored_classes}
        gray_curves = list(curves.values())
        return Plot(
            caption,
            lambda: plot_curves(colored_curves, *axes, reference, gray_curves, marked_point),
            name,
        )

    return [
        build_plot(
            f"roc curve of {name_subject}{name_suffix}",
            f"ROC curve for {subject}{note}",
            lambda sweep: sweep.roc_curve,
            _ROC_AXES,
            _DIAGONAL,
            roc_point,
        ),
        build_plot(
            f"precision and recall of {name_subject}{name_suffix}",
            f"Precision-recall curve for {subject}{note}",
            lambda sweep: sweep.precision_recall_curve,
            (AxisSpec("recall"), AxisSpec("precision")),
            base_rate_line,
            precision_point,
        ),
        build_plot(
            f"lift of {name_subject} how many times as common it is among the likeliest rows",
            f"Lift for {subject}: its rate among the top-ranked rows, divided by its base rate",
            lambda sweep: sweep.lift_curve,
            (AxisSpec("rows selected, highest probability first"), AxisSpec("lift", False)),
            Curve(_UNIT_INTERVAL, np.ones(2)),
        ),
        *cost_plots,
    ]


def _estimate_area(curve: Curve) -> float:
    """Return the area under `curve`, as a right Riemann sum."""
    return float(np.diff(curve.x) @ curve.y[1:])


def _build_cost_plot(predictions: Predictions, sweep: CutoffSweep) -> Plot:
    """Build a plot of a binary model's mean cost by cutoff, from the positive class's `sweep`."""
    output_spec = predictions.classification_target.output_spec
    positive_index = predictions.positive_index
    costs = output_spec.decision_rule.costs or (1.0, 1.0)
    false_negative_cost, false_positive_cost = costs[positive_index], costs[1 - positive_index]
    point = compute_operating_point(predictions)
    mean_cost = (
        false_negative_cost * (point.base_rate - point.true_positives)
        + false_positive_cost * point.false_positives
    )
    return Plot(
        f"Cost by cutoff, where a false negative costs {false_negative_cost:g} and a false "
        f"positive costs {false_positive_cost:g}. {_OPERATING_POINT_NOTE}",
        lambda: plot_curves(
            {"": sweep.compute_cost_curve(false_negative_cost, false_positive_cost)},
            AxisSpec(f"probability cutoff for {output_spec.classes[positive_index]}"),
            AxisSpec("mean cost per row", is_percent=False),
            marked_point=(_compute_effective_cutoff(output_spec, positive_index), mean_cost),
        ),
        name=(
            f"cost against the cut off if a missed {output_spec.classes[positive_index]} costs "
            f"{false_negative_cost:g} and a false alarm {false_positive_cost:g}"
            f"{_OPERATING_POINT_NAME_SUFFIX}"
        ),
    )


def _compute_effective_cutoff(output_spec: ClassificationOutput, positive_index: int) -> float:
    """Return the probability from which a binary model predicts the positive class."""
    if output_spec.decision_rule.cutoff is not None:
        return output_spec.decision_rule.cutoff
    multipliers = output_spec.cost_multipliers or (1.0, 1.0)
    return multipliers[1 - positive_index] / sum(multipliers)
