"""The `discretize` stage: bin edges for numeric columns (the paper, §2 and §4).

Each method is a `CutFinder`. It takes a column's sorted non-missing values, the target of those
rows in the same order, and an interval count, and returns the interior cut points.
"""

from collections.abc import Callable, Sequence

import numpy as np

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.table import Table
from fuzzyflow.data.target import Target
from fuzzyflow.options.base import get_column_option
from fuzzyflow.options.partitions import DiscretizeOptions, PartitionOptions
from fuzzyflow.pipeline import BinEdges, StageContext

type CutFinder = Callable[[FloatArray, Target, int], FloatArray]

_MAX_ENTROPY_CANDIDATES = 1000


def run_discretize(
    options: DiscretizeOptions, table: Table, context: StageContext
) -> tuple[BinEdges, None]:
    """Return the bin edges by `options.method`, or by `options.cuts` for the columns it names."""
    find_cuts = {
        "entropy": find_entropy_cuts,
        "width": _find_equal_width_cuts,
        "frequency": _find_equal_frequency_cuts,
    }[options.method]
    bin_edges = discretize_columns(options, table, find_cuts)
    for column_name, cuts in (options.cuts or {}).items():
        if table.find_unsampled_name(column_name):
            continue
        column = table.get_column(column_name)
        bin_edges[column.name] = _add_outer_edges(cuts, bin_edges.get(column.name, cuts))
    return bin_edges, None


def discretize_columns(options: PartitionOptions, table: Table, find_cuts: CutFinder) -> BinEdges:
    """Return the minimum, the cuts and the maximum of each non-constant numeric column."""
    bin_edges = {}
    for column in table.columns:
        row_indices = np.flatnonzero(~column.missing_mask)
        if column.categories is not None or not len(row_indices):
            continue
        row_indices = row_indices[np.argsort(column.values[row_indices])]
        sorted_values = column.values[row_indices]
        minimum, maximum = sorted_values[0], sorted_values[-1]
        if minimum < maximum:
            interval_count = get_column_option(options, "terms", column.name)
            target = table.target.take_rows(row_indices)
            cuts = np.unique(find_cuts(sorted_values, target, interval_count))
            cuts = cuts[(cuts > minimum) & (cuts < maximum)]
            if not len(cuts):  # tied values put every cut at the minimum or the maximum
                cuts = np.array([(minimum + maximum) / 2])
            bin_edges[column.name] = (float(minimum), *cuts.tolist(), float(maximum))
    return bin_edges


def _add_outer_edges(cuts: Sequence[float], data_edges: Sequence[float]) -> tuple[float, ...]:
    """Return the user's `cuts` between the first and the last of `data_edges`.

    An outer interval that contains no training row is kept, with the mean interval width.
    """
    mean_width = (max(*data_edges, *cuts) - min(*data_edges, *cuts)) / (len(cuts) + 1) or 1.0
    lower_edge = data_edges[0] if data_edges[0] < cuts[0] else cuts[0] - mean_width
    upper_edge = data_edges[-1] if data_edges[-1] > cuts[-1] else cuts[-1] + mean_width
    return (lower_edge, *cuts, upper_edge)


def find_entropy_cuts(sorted_values: FloatArray, target: Target, interval_count: int) -> FloatArray:
    """Return cuts selected greedily, each for the largest decrease in weighted class entropy."""
    # A boundary is an index into `sorted_values` at which an interval may start or end.
    boundaries = np.flatnonzero(np.diff(sorted_values)) + 1
    stride = 1 + len(boundaries) // _MAX_ENTROPY_CANDIDATES
    boundaries = np.concatenate([[0], boundaries[::stride], [len(sorted_values)]])
    next_boundary = np.repeat(np.arange(1, len(boundaries)), np.diff(boundaries))
    class_count = int(target.strata.max()) + 1
    class_weights = np.bincount(
        next_boundary * class_count + target.strata,
        target.fit_weights,
        minlength=len(boundaries) * class_count,
    )
    cumulative_weights = class_weights.reshape(-1, class_count).cumsum(axis=0)
    selected = np.array([0, len(boundaries) - 1])
    for _ in range(min(interval_count - 1, len(boundaries) - 2)):
        candidates = np.setdiff1d(np.arange(len(boundaries)), selected)
        next_selected = np.searchsorted(selected, candidates)
        below_start = cumulative_weights[selected[next_selected - 1]]
        below_cut = cumulative_weights[candidates]
        below_end = cumulative_weights[selected[next_selected]]
        gains = (
            _compute_weighted_entropy(below_end - below_start)
            - _compute_weighted_entropy(below_cut - below_start)
            - _compute_weighted_entropy(below_end - below_cut)
        )
        selected = np.sort(np.append(selected, candidates[gains.argmax()]))
    cut_indices = boundaries[selected[1:-1]]
    cuts: FloatArray = (sorted_values[cut_indices - 1] + sorted_values[cut_indices]) / 2
    return cuts


def _compute_weighted_entropy(class_weights: FloatArray) -> FloatArray:
    """Return −Σₖ wₖ·ln(wₖ / Σw) per row of `class_weights`, shape (interval_count, class_count)."""
    fractions = class_weights / class_weights.sum(axis=1, keepdims=True)
    log_fractions: FloatArray = np.log(np.where(class_weights > 1e-9, fractions, 1))
    return -(class_weights * log_fractions).sum(axis=1)


def _find_equal_width_cuts(
    sorted_values: FloatArray, target: Target, interval_count: int
) -> FloatArray:
    return np.linspace(sorted_values[0], sorted_values[-1], interval_count + 1)[1:-1]


def _find_equal_frequency_cuts(
    sorted_values: FloatArray, target: Target, interval_count: int
) -> FloatArray:
    return np.quantile(sorted_values, np.arange(1, interval_count) / interval_count)
