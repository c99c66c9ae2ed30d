"""Plots of predictions against true values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.figure import Figure

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.metrics.predictions import Predictions
from fuzzyflow.report.curves import (
    AxisSpec,
    Curve,
    compute_axis_limits,
    compute_calibration_curve,
    compute_forecast_means,
)
from fuzzyflow.report.plots.style import (
    SMALL_HEIGHT,
    SMALL_WIDTH,
    add_legend,
    create_figure,
    format_percent_ticks,
    get_color,
    get_marker,
    truncate_label,
)

_DENSITY_BIN_COUNT = 24  # per axis
_MAX_FULLY_MARKED_POINTS = 10  # a curve with more points gets about six markers
_REFERENCE_STYLE: dict[str, Any] = {"color": "#777777", "lw": 0.9, "ls": "--"}
_BIN_MEAN_STYLE: dict[str, Any] = {"marker": "o", "color": get_color(1), "ms": 3.5, "lw": 1.2}
_RESIDUAL_LABEL = "residual (actual − predicted)"


def plot_curves(
    curves: Mapping[str, Curve],
    x_axis: AxisSpec,
    y_axis: AxisSpec,
    reference: Curve | None = None,
    background_curves: Sequence[Curve] = (),
    marked_point: tuple[float, float] | None = None,
) -> Figure:
    """Plot `curves` in color, with a legend of their keys if there are several.

    `reference` is dashed, `background_curves` are gray and unlabeled, and `marked_point` is
    circled.
    """
    figure, axes = create_figure(SMALL_HEIGHT, SMALL_WIDTH)
    for curve in background_curves:
        axes.plot(*curve, color="#c4c4c4", lw=0.7)
    if reference:
        axes.plot(*reference, **_REFERENCE_STYLE)
    handles = []
    for index, curve in enumerate(curves.values()):
        is_sparse = len(curve.x) <= _MAX_FULLY_MARKED_POINTS
        handles += axes.plot(
            *curve,
            color=get_color(index),
            lw=1.5,
            marker=get_marker(index) if is_sparse or len(curves) > 1 else "",
            ms=3.5,
            markevery=1 if is_sparse else len(curve.x) // 6,
        )
    if marked_point:
        axes.plot(*marked_point, "o", mfc="none", mec="black", ms=9, mew=1.3)
    axes.locator_params(nbins=5)
    for axis, axis_spec in ((axes.xaxis, x_axis), (axes.yaxis, y_axis)):
        axis.set_label_text(truncate_label(axis_spec.label, 40))
        if axis_spec.is_percent:
            format_percent_ticks(axis)
    if y_axis.is_percent:
        axes.set_ylim(0, None)
    if len(curves) > 1:
        add_legend(figure, handles, list(curves))
    return figure


def plot_actual_by_predicted(predictions: Predictions) -> Figure:
    """Plot the density of actual against predicted values, with the mean of each decile."""
    y_predicted, y_true = _get_predicted_values(predictions), predictions.target.values
    limits = compute_axis_limits(np.append(y_predicted, y_true))
    figure, axes = create_figure(SMALL_HEIGHT, SMALL_WIDTH)
    _draw_density(axes, y_predicted, y_true, limits, limits)
    axes.plot(limits, limits, **_REFERENCE_STYLE)
    axes.plot(*compute_calibration_curve(predictions), **_BIN_MEAN_STYLE)
    axes.set(xlabel="predicted", ylabel="actual")
    return figure


def plot_residuals(predictions: Predictions) -> Figure:
    """Plot the density of residuals against predicted values, with the mean of each decile."""
    y_predicted = _get_predicted_values(predictions)
    residuals = predictions.target.values - y_predicted
    figure, axes = create_figure(SMALL_HEIGHT, SMALL_WIDTH)
    x_limits, y_limits = compute_axis_limits(y_predicted), _compute_symmetric_limits(residuals)
    _draw_density(axes, y_predicted, residuals, x_limits, y_limits)
    axes.axhline(0, **_REFERENCE_STYLE)
    mean_predicted, mean_actual = compute_calibration_curve(predictions)
    axes.plot(mean_predicted, mean_actual - mean_predicted, **_BIN_MEAN_STYLE)
    axes.set(xlabel="predicted", ylabel=_RESIDUAL_LABEL)
    return figure


def plot_residual_histogram(predictions: Predictions) -> Figure:
    """Plot the distribution of the residuals. An odd bin count centers one bin on zero."""
    residuals = predictions.target.values - _get_predicted_values(predictions)
    limits = _compute_symmetric_limits(residuals)
    counts, bin_edges = np.histogram(residuals, _DENSITY_BIN_COUNT + 1, limits)
    figure, axes = create_figure(SMALL_HEIGHT, SMALL_WIDTH)
    axes.stairs(counts, bin_edges, fill=True, color=get_color(0))
    axes.set(xlabel=_RESIDUAL_LABEL, ylabel="rows")
    axes.locator_params(nbins=5)
    return figure


def plot_forecast(predictions: Predictions, order_keys: FloatArray) -> Figure:
    """Plot actual and predicted values in the order of `order_keys`, of shape (row_count,)."""
    positions, mean_actual, mean_predicted = compute_forecast_means(predictions, order_keys)
    row_positions = positions * len(order_keys)
    figure, axes = create_figure(2.4, 3 * SMALL_WIDTH)
    handles = axes.plot(row_positions, mean_actual, color="#555555", lw=1)
    handles += axes.plot(row_positions, mean_predicted, color=get_color(1), lw=1.2)
    target_name = truncate_label(predictions.target.output_spec.name, 28)
    axes.set(xlabel="rows in time order", ylabel=target_name)
    add_legend(figure, handles, ["actual", "predicted"])
    return figure


def _get_predicted_values(predictions: Predictions) -> FloatArray:
    """Return a regression model's predictions, of shape (row_count,)."""
    assert predictions.predictions is not None
    return predictions.predictions[:, 0]


def _compute_symmetric_limits(residuals: FloatArray) -> tuple[float, float]:
    half_width = max(map(abs, compute_axis_limits(residuals)))
    return -half_width, half_width


def _draw_density(
    axes: Axes,
    x: FloatArray,
    y: FloatArray,
    x_limits: tuple[float, float],
    y_limits: tuple[float, float],
) -> None:
    """Draw a coarse 2-D histogram, because a scatter plot would disclose individual rows."""
    counts, x_edges, y_edges = np.histogram2d(x, y, _DENSITY_BIN_COUNT, (x_limits, y_limits))
    colormap = LinearSegmentedColormap.from_list("", ["white", get_color(0)])
    axes.pcolormesh(
        x_edges, y_edges, counts.T, cmap=colormap, norm=PowerNorm(0.45), rasterized=True
    )
    axes.locator_params(nbins=5)
