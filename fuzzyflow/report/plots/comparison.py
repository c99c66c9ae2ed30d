"""Plots that compare pipelines: score by size, score by split, and average ranks."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter
lazy import pandas as pd
lazy from scikit_posthocs import critical_difference_diagram  # takes over a second to import

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.experiment.analysis import HypothesisFamily
from fuzzyflow.experiment.statistics import compute_critical_difference
from fuzzyflow.metrics.registry import METRICS
from fuzzyflow.report.plots.style import (
    add_legend,
    create_figure,
    get_color,
    get_marker,
    truncate_label,
)

_LINE_STYLES = ("--", ":", "-.")
_LOG_SCALE_RATIO = 30  # largest size / smallest size above which the size axis is logarithmic


def plot_score_by_size(
    points: Mapping[str, tuple[float | None, float]], metric_name: str
) -> Figure:
    """Plot each pipeline's mean score against its mean condition count.

    `points` maps a pipeline to (condition count, score). A baseline has the count None, and is
    drawn as a horizontal line. At least one pipeline must have a count.
    """
    metric = METRICS[metric_name]
    scale = 100 if metric.is_percent else 1
    figure, axes = create_figure()
    handles = []
    for index, (size, score) in enumerate(points.values()):
        color = get_color(index)
        if size is None:
            line_style = _LINE_STYLES[index % len(_LINE_STYLES)]
            handles.append(axes.axhline(scale * score, color=color, ls=line_style, lw=1.2))
        else:
            handles += axes.plot(size, scale * score, get_marker(index), color=color, ms=7)
    sizes = [size for size, _ in points.values() if size is not None]
    if max(sizes) > _LOG_SCALE_RATIO * min(sizes) > 0:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.set_xlim(0, 1.1 * max(sizes) + 1)
    axes.margins(y=0.1)
    axes.set(xlabel="conditions", ylabel=metric.title_with_unit)
    add_legend(figure, handles, list(points))
    return figure


def plot_split_scores(split_scores: Mapping[str, FloatArray], metric_name: str) -> Figure:
    """Draw a strip plot of each pipeline's scores, of shape (split_count,), and their mean."""
    metric = METRICS[metric_name]
    figure, axes = create_figure(height=0.9 + 0.36 * len(split_scores))
    for index, scores in enumerate(split_scores.values()):
        if metric.is_percent:
            scores = 100 * scores
        jitter = np.linspace(-0.22, 0.22, len(scores)) if len(scores) > 1 else np.zeros(1)
        axes.plot(scores, index + jitter, "o", color=get_color(0), ms=3.5, alpha=0.6, mew=0)
        axes.plot([np.nanmean(scores)] * 2, [index - 0.35, index + 0.35], color="black", lw=1.5)
    axes.set_yticks(range(len(split_scores)), [truncate_label(name, 28) for name in split_scores])
    axes.set(xlabel=metric.title_with_unit, ylim=(len(split_scores) - 0.5, -0.5))
    axes.locator_params(axis="x", nbins=5)
    return figure


def plot_critical_difference(family: HypothesisFamily) -> Figure:
    """Draw the critical difference diagram of a Friedman test's `family`."""
    pipelines = family.ranked_pipelines
    labels = [truncate_label(pipeline, 24) for pipeline in pipelines]
    mean_ranks = [family.mean_ranks[pipeline] for pipeline in pipelines]
    # Passed as p-values of 0 or 1, so that the bars follow the Holm-corrected tests.
    is_tied = [
        [
            first == second or not family.get_pair(first, second).is_significant
            for second in pipelines
        ]
        for first in pipelines
    ]
    # With short names, this fits one column of a paper at nearly full size.
    width = 2.4 + 0.13 * max(map(len, labels)) + 0.05 * len(pipelines)
    figure, axes = create_figure(1.1 + 0.11 * len(pipelines), width)
    # Truncated labels need not be unique, so the diagram is drawn with indices and relabeled.
    critical_difference_diagram(
        pd.Series(mean_ranks),
        pd.DataFrame(is_tied, dtype=float),
        ax=axes,
        label_fmt_left="{label}",
        label_fmt_right="{label}",
        text_h_margin=0.02 * len(pipelines),
        color_palette=dict.fromkeys(range(len(pipelines)), get_color(0)),
        elbow_props={"linewidth": 1},
        crossbar_props={"color": "black", "linewidth": 3, "marker": "|"},
    )
    for text in axes.texts:
        index = int(text.get_text())
        # No-break spaces separate the label from its line; browsers strip ordinary ones.
        text.set_text(f"\u00a0{labels[index]} ({mean_ranks[index]:.2f})\u00a0")
    axes.spines["top"].set_visible(True)
    difference = compute_critical_difference(family.sample_size, len(pipelines), family.confidence)
    axes.set_title(f"average rank (Nemenyi's critical difference: {difference:.2f})", size=9, pad=8)
    return figure
