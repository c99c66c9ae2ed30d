"""Plots of one model: partial dependence, membership functions, partition and genetic search."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.output_spec import ClassificationOutput, OutputSpec
from fuzzyflow.data.schema import ColumnSchema
from fuzzyflow.data.table import Table
from fuzzyflow.data.target import ClassificationTarget, Target
from fuzzyflow.model.membership import compute_flanks, compute_membership
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.model.rules import Rule
from fuzzyflow.model.variables import LinguisticVariable, sample_non_missing
from fuzzyflow.report.curves import compute_axis_limits, compute_group_means
from fuzzyflow.report.effects import PartialDependence
from fuzzyflow.report.plots.style import (
    HISTOGRAM_COLOR,
    SMALL_WIDTH,
    add_legend,
    create_figure,
    format_column_ticks,
    format_percent_ticks,
    get_color,
    get_marker,
    truncate_label,
)
from fuzzyflow.report.rule_listing import is_nfhb_split
from fuzzyflow.traces import GeneticRun

_MAX_BAR_LENGTH = 0.45  # of a frequency bar, as a fraction of the axes
_MAX_LEGEND_TERMS = 7
_MAX_PLOTTED_TERMS = 60
_MEMBERSHIP_POINT_COUNT = 240
_MEMBERSHIP_BIN_COUNT = 30
_PARTITION_BIN_COUNT = 20  # per axis
_MAX_LEGEND_CLASSES = 30


# Partial dependence


def plot_partial_dependence(
    model: RuleBase,
    column_name: str,
    dependence: PartialDependence,
    prediction_range: tuple[float, float],
) -> Figure:
    """Plot `dependence` over the distribution of the column's values.

    `prediction_range` is the same for all columns of a model, so that their slopes are comparable.
    """
    output_spec, grid = model.output_spec, dependence.grid
    output_indices = dependence.select_plotted_outputs(output_spec)
    figure, axes = create_figure(max(2.3, 0.8 + 0.15 * len(grid.level_labels)), SMALL_WIDTH)
    figure.suptitle(truncate_label(column_name, 34), size=9.5, weight="bold")
    low, high = prediction_range
    margin = 0.06 * (high - low) or 0.01 * abs(low) or 0.01
    if len(grid.values):
        column_schema = model.input_schema[column_name]
        handles = _draw_numeric_dependence(axes, dependence, output_indices, column_schema)
        axes.set_ylim(low - margin, high + margin)
        _label_prediction_axis(axes.yaxis, output_spec)
    else:
        handles = _draw_categorical_dependence(axes, dependence, output_indices)
        axes.set_xlim(low - margin, high + margin)
        _label_prediction_axis(axes.xaxis, output_spec)
    if len(output_indices) > 1:
        add_legend(figure, handles, [output_spec.output_names[index] for index in output_indices])
    return figure


def _draw_numeric_dependence(
    axes: Axes,
    dependence: PartialDependence,
    output_indices: list[int],
    column_schema: ColumnSchema,
) -> list[Line2D]:
    """Draw one curve per output, and return the legend handles.

    Special codes and missing values are drawn as separate points to the right of the curves.
    """
    grid = dependence.grid
    max_fraction = np.append(grid.bin_fractions, grid.level_fractions).max(initial=1e-9)
    bar_scale = _MAX_BAR_LENGTH / max_fraction
    bar_style: dict[str, Any] = {"color": HISTOGRAM_COLOR, "transform": axes.get_xaxis_transform()}
    axes.stairs(grid.bin_fractions * bar_scale, grid.bin_edges, fill=True, **bar_style)
    low, high = grid.bin_edges[[0, -1]]
    span = high - low
    level_positions = high + span * 0.18 * np.arange(1, len(grid.level_labels) + 1)
    axes.bar(level_positions, grid.level_fractions * bar_scale, span * 0.06, **bar_style)

    has_markers = len(output_indices) > 1 or len(grid.values) < 8
    handles = []
    for series_index, output_index in enumerate(output_indices):
        color, marker = get_color(series_index), get_marker(series_index)
        handles += axes.plot(
            grid.values,
            dependence.value_means[:, output_index],
            color=color,
            lw=1.7,
            marker=marker if has_markers else "",
            ms=3,
            markevery=max(len(grid.values) // 5, 1),
        )
        level_means = dependence.level_means[:, output_index]
        axes.plot(level_positions, level_means, marker, color=color, ms=4.5)

    axes.xaxis.set_major_locator(MaxNLocator(4, integer=not (grid.values % 1).any()))
    axes.set_xlim(low, high)
    format_column_ticks(axes.xaxis, column_schema)
    if grid.level_labels:
        ticks = [tick for tick in axes.get_xticks() if low <= tick <= high]
        tick_labels = axes.xaxis.get_major_formatter().format_ticks(ticks)
        axes.set_xticks([*ticks, *level_positions], [*tick_labels, *grid.level_labels])
        axes.set_xlim(low, level_positions[-1] + span * 0.08)
    return handles


def _draw_categorical_dependence(
    axes: Axes, dependence: PartialDependence, output_indices: list[int]
) -> list[Line2D]:
    """Draw a dot plot with one row per level, and return the legend handles."""
    grid = dependence.grid
    positions = np.arange(len(grid.level_labels))
    bar_lengths = grid.level_fractions * _MAX_BAR_LENGTH / grid.level_fractions.max(initial=1e-9)
    axes.barh(
        positions, bar_lengths, 0.7, color=HISTOGRAM_COLOR, transform=axes.get_yaxis_transform()
    )
    axes.set_yticks(positions, [truncate_label(label, 22) for label in grid.level_labels])
    axes.set_ylim(max(len(positions), 1) - 0.5, -0.5)
    handles = []
    for series_index, output_index in enumerate(output_indices):
        color, marker = get_color(series_index), get_marker(series_index)
        level_means = dependence.level_means[:, output_index]
        handles += axes.plot(level_means, positions, marker, color=color, ms=5.5)
    return handles


def _label_prediction_axis(axis: Axis, output_spec: OutputSpec) -> None:
    axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10], min_n_ticks=3))
    if not isinstance(output_spec, ClassificationOutput):
        axis.set_label_text(truncate_label(output_spec.name, 26))
        return
    format_percent_ticks(axis)
    label = "probability"
    if len(output_spec.classes) == 2:
        label += f" of {truncate_label(output_spec.classes[output_spec.positive_index], 12)}"
    axis.set_label_text(label)


# Membership functions


def plot_membership_functions(
    variable: LinguisticVariable,
    untuned_variable: LinguisticVariable | None,
    column_values: FloatArray,
    column_schema: ColumnSchema,
) -> Figure:
    """Plot the terms of `variable` over a histogram of `column_values`, of shape (row_count,).

    The terms of `untuned_variable` are dashed, if they differ.
    """
    figure, axes = create_figure(height=1.9)
    values = sample_non_missing(column_values)
    breakpoints = [
        flank.origin + offset
        for term in variable.terms
        for flank in compute_flanks(term)
        for offset in (0, flank.width)
    ]
    # The axis covers the terms and the data without its outliers, which would compress the terms.
    data_low, data_high = compute_axis_limits(values) if len(values) else (0.0, 1.0)
    low, high = np.clip(
        [min([data_low, *breakpoints]), max([data_high, *breakpoints])],
        *(variable.value_range or (None, np.inf)),
    )
    x = np.linspace(low, high if high > low else low + 1, _MEMBERSHIP_POINT_COUNT)
    bin_edges = np.append(x[:: len(x) // _MEMBERSHIP_BIN_COUNT], x[-1])
    # The last bin includes its right edge.
    search_edges = np.append(bin_edges[:-1], np.nextafter(x[-1], np.inf))
    counts = np.diff(np.searchsorted(np.sort(values), search_edges))
    axes.stairs(counts / max(counts.max(), 1), bin_edges, fill=True, color=HISTOGRAM_COLOR)

    # Evaluating at the breakpoints ensures that no narrow peak is missed.
    x = np.union1d(x, np.clip(breakpoints[: 4 * _MAX_PLOTTED_TERMS], x[0], x[-1]))
    handles = []
    for index, term in enumerate(variable.terms[:_MAX_PLOTTED_TERMS]):
        handles += axes.plot(x, compute_membership(term, x), color=get_color(index), lw=1.6)
    if untuned_variable and untuned_variable.terms != variable.terms:
        for index, term in enumerate(untuned_variable.terms):
            axes.plot(x, compute_membership(term, x), color=get_color(index), lw=0.9, ls="--")
    axes.set(
        xlabel=truncate_label(variable.column_name),
        ylabel="membership",
        ylim=(0, 1.05),
        yticks=[0, 0.5, 1],
    )
    axes.locator_params(axis="x", nbins=5)
    format_column_ticks(axes.xaxis, column_schema)
    if len(variable.terms) <= _MAX_LEGEND_TERMS:
        add_legend(figure, handles, [term.name for term in variable.terms])
    return figure


# NFHB partition


def plot_partition(model: RuleBase, table: Table) -> Figure:
    """Plot the NFHB leaves on the two most frequently split columns, over `table`'s target."""
    split_counts = Counter(
        model.variables[condition.variable_index].column_name
        for rule in model.rules
        for condition in rule.conditions
        if is_nfhb_split(model, condition)
    )
    column_names = [name for name, _ in split_counts.most_common(2)]
    coordinates = [table.get_column(name).values for name in column_names]
    axis_limits = [compute_axis_limits(sample_non_missing(values)) for values in coordinates]
    if len(column_names) == 1:  # draw a strip, with a dummy second axis
        coordinates.append(np.full(table.row_count, 0.5))
        axis_limits.append((0, 1))
    bounds = np.array(axis_limits)

    figure, axes = create_figure(height=3.4)
    for rule in model.rules:
        _draw_leaf(axes, model, rule, column_names, bounds)
    _draw_binned_target(figure, axes, table.target, np.array(coordinates), bounds)
    x_limits, y_limits = bounds + 0.03 * np.ptp(bounds, axis=1, keepdims=True) * [-1, 1]
    axes.set(xlim=x_limits, ylim=y_limits, yticks=[])
    for axis, column_name in zip((axes.xaxis, axes.yaxis), column_names, strict=False):
        axis.set_label_text(truncate_label(column_name))
        axis.set_major_locator(MaxNLocator(5))
        format_column_ticks(axis, model.schema[column_name])
    return figure


def _draw_leaf(
    axes: Axes, model: RuleBase, rule: Rule, column_names: list[str], bounds: FloatArray
) -> None:
    """Draw the rectangle that `rule`'s splits on `column_names` cut from `bounds`, if it has any.

    `bounds` has shape (2, 2): (low, high) for each axis.
    """
    leaf_bounds, split_count = bounds.copy(), 0
    for condition in rule.conditions:
        variable = model.variables[condition.variable_index]
        if is_nfhb_split(model, condition) and variable.column_name in column_names:
            center, slope = variable.terms[condition.term_index].parameters
            interval = leaf_bounds[column_names.index(variable.column_name)]
            interval[:] = interval.clip(center, None) if slope > 0 else interval.clip(None, center)
            split_count += 1
    if not split_count:
        return
    # Leaves that also test other columns overlap in this projection, so their colors would mix.
    is_classification = isinstance(model.output_spec, ClassificationOutput)
    opacity = 0.16 if is_classification and split_count == len(rule.conditions) else 0.0
    fill = (get_color(rule.favored_output_index), opacity)
    (left, right), (bottom, top) = leaf_bounds
    axes.add_patch(
        Rectangle((left, bottom), right - left, top - bottom, fc=fill, ec="#555555", lw=0.6)
    )


def _draw_binned_target(
    figure: Figure, axes: Axes, target: Target, coordinates: FloatArray, bounds: FloatArray
) -> None:
    """Draw the target's mean or majority class in each non-empty bin of a coarse grid.

    A marker per row would disclose individual rows. `coordinates` has shape (2, row_count), and
    `bounds` has shape (2, 2): (low, high) for each axis.
    """
    origin, spans = bounds[:, :1], np.ptp(bounds, axis=1, keepdims=True)
    row_bins = np.round((coordinates - origin) / spans * _PARTITION_BIN_COUNT)
    is_in_bounds = ((row_bins >= 0) & (row_bins <= _PARTITION_BIN_COUNT)).all(axis=0)
    if not is_in_bounds.any():
        return
    target = target.take_rows(np.flatnonzero(is_in_bounds))
    bins, bin_indices = np.unique(row_bins[:, is_in_bounds], axis=1, return_inverse=True)
    x, y = origin + bins / _PARTITION_BIN_COUNT * spans
    bin_means = np.array(  # (output_count, bin_count)
        compute_group_means(bin_indices.ravel(), target.normalized_weights, *target.to_matrix())
    )
    if not isinstance(target, ClassificationTarget):
        markers = axes.scatter(x, y, c=bin_means[0], s=22, marker="s", linewidths=0)
        figure.colorbar(markers, label=truncate_label(target.output_spec.name))
        return
    majority_classes, handles = bin_means.argmax(axis=0), []
    for class_index in range(len(bin_means)):
        color, marker = get_color(class_index), get_marker(class_index)
        class_mask = majority_classes == class_index
        handles += axes.plot(x[class_mask], y[class_mask], marker, color=color, ms=4, mew=0)
    class_names = target.output_spec.classes
    add_legend(figure, handles[:_MAX_LEGEND_CLASSES], class_names[:_MAX_LEGEND_CLASSES])


# Genetic search


def plot_pareto_fronts(runs: Sequence[GeneticRun]) -> Figure:
    """Plot the Pareto front of each run, and circle its selected solution."""
    figure, axes = create_figure()
    handles = []
    for index, run in enumerate(runs):
        front, color = np.array(run.front), get_color(index)
        handles += axes.plot(*front.T, marker=get_marker(index), color=color, ms=3.5, lw=0.7)
        axes.plot(*front[run.picked], "o", mfc="none", mec=color, ms=11)
    axes.set(xlabel=runs[0].axes[0], ylabel=runs[0].axes[1])
    axes.locator_params(nbins=5)
    add_legend(figure, handles, [run.label for run in runs])
    return figure


def plot_convergence(runs: Sequence[GeneticRun]) -> Figure:
    """Plot the online (solid) and offline (dashed) error of each run by generation."""
    figure, axes = create_figure()
    handles = []
    for index, run in enumerate(runs):
        line_style: dict[str, Any] = {
            "color": get_color(index),
            "lw": 1.2,
            "marker": get_marker(index),
            "markevery": [-1],
            "ms": 4,
        }
        handles += axes.plot(run.online, **line_style)
        axes.plot(run.offline, ls="--", **line_style)
    axes.set(xlabel="generation", ylabel="error", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    add_legend(figure, handles, [run.label for run in runs])
    return figure
