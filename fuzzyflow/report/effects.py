"""Permutation importance and partial dependence of a model's input columns.

Both score modified copies of a sample of rows, so they apply to any rule base.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.output_spec import OutputSpec, RegressionOutput
from fuzzyflow.data.table import Column, Table
from fuzzyflow.model.conditions import CodeSet
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.report.curves import MIN_ROWS_PER_POINT, compute_axis_limits

_IMPORTANCE_SAMPLE_SIZE = 2000
_DEPENDENCE_SAMPLE_SIZE = 150  # rows averaged at each grid value
_GRID_SIZE = 41
_MAX_BIN_COUNT = 20
_MAX_CATEGORY_COUNT = 12
_MAX_PLOTTED_CLASSES = 4


class ColumnGrid(NamedTuple):
    """The values at which a column's partial dependence is computed, and their frequencies.

    A level is a value outside the numeric order: a category, a special code or "missing".
    """

    values: FloatArray  # (value_count,); empty for a categorical column
    bin_edges: FloatArray  # (bin_count + 1,), of the histogram of the numeric values
    bin_fractions: FloatArray  # (bin_count,), as fractions of all rows
    level_labels: tuple[str, ...]
    level_fractions: FloatArray  # (level_count,), as fractions of all rows


@dataclass(frozen=True)
class PartialDependence:
    """The mean prediction if every row had the same value in one column."""

    grid: ColumnGrid
    value_means: FloatArray  # (value_count, output_count)
    level_means: FloatArray  # (level_count, output_count)

    def select_plotted_outputs(self, output_spec: OutputSpec) -> list[int]:
        """Return the primary output's index or, for multiclass, those that vary the most."""
        means = np.vstack([self.value_means, self.level_means])
        if len(output_spec.output_names) <= 2 or not len(means):
            return [output_spec.primary_output_index]
        return sorted(np.argsort(-np.ptp(means, axis=0))[:_MAX_PLOTTED_CLASSES].tolist())

    def get_plotted_means(self, output_spec: OutputSpec) -> FloatArray:
        """Return the means of the plotted outputs as a flat array."""
        means = np.vstack([self.value_means, self.level_means])
        return means[:, self.select_plotted_outputs(output_spec)].ravel()


def compute_importances(model: RuleBase, table: Table) -> dict[str, float]:
    """Return each column's permutation importance on `table`, in descending order.

    Importance is the mean absolute change in a row's prediction when the column is shuffled. For
    classification, the change is the total variation distance between the class probabilities.
    """
    sample = _sample_rows(model, table, _IMPORTANCE_SAMPLE_SIZE)
    original_predictions = model.predict(sample)
    divisor = 1 if isinstance(model.output_spec, RegressionOutput) else 2
    # The sample is in random order, so rotating a column by one row shuffles it.
    rotated_indices = np.roll(np.arange(sample.row_count), 1)
    importances = {}
    for name in model.column_names:
        shuffled = _replace_column(sample, sample.get_column(name).take_rows(rotated_indices))
        changes = np.abs(model.predict(shuffled) - original_predictions).sum(axis=1)
        importances[name] = float(changes.mean()) / divisor
    return dict(sorted(importances.items(), key=lambda item: -item[1]))


def compute_partial_dependence(
    model: RuleBase, table: Table, column_name: str
) -> PartialDependence:
    """Compute the partial dependence of `model` on `column_name`, over a sample of `table`."""
    column = table.get_column(column_name)
    build_grid = _build_numeric_grid if column.categories is None else _build_categorical_grid
    grid, grid_column = build_grid(model, column)
    sample = _sample_rows(model, table, _DEPENDENCE_SAMPLE_SIZE)
    means = _compute_mean_predictions(model, sample, grid_column)
    return PartialDependence(grid, means[: len(grid.values)], means[len(grid.values) :])


def _build_categorical_grid(model: RuleBase, column: Column) -> tuple[ColumnGrid, Column]:
    """Return the grid of the most frequent categories, and a column with one row per level."""
    assert column.categories is not None
    counts = np.bincount(column.values + 1, minlength=len(column.categories) + 1)  # missing first
    # Only categories that the model file lists are labeled: others may be personal names.
    known_names = model.input_schema[column.name].match_categories(column.categories)
    codes_by_frequency = np.argsort(-counts[1:], kind="stable").tolist()
    codes = [code for code in codes_by_frequency if known_names[code]][:_MAX_CATEGORY_COUNT]
    if column.is_ordered:
        codes.sort()
    if counts[0]:
        codes.append(-1)
    labels = tuple("missing" if code < 0 else str(known_names[code]) for code in codes)
    code_array, empty = np.array(codes, dtype=int), np.zeros(0)
    grid = ColumnGrid(empty, empty, empty, labels, counts[code_array + 1] / len(column.values))
    return grid, replace(column, values=code_array)


def _build_numeric_grid(model: RuleBase, column: Column) -> tuple[ColumnGrid, Column]:
    """Return the grid of a numeric column, and a column of its values followed by its levels."""
    row_count = len(column.values)
    values: FloatArray = np.zeros(0)
    bin_edges = bin_fractions = values
    if len(observed_values := column.values[~column.missing_mask]):
        values, bin_edges = _compute_grid_and_bin_edges(observed_values)
        values = np.union1d(values, _find_tested_values(model, column.name, values))
        bin_fractions = np.histogram(observed_values, bin_edges)[0] / row_count

    raw_values = column.values_with_codes
    code_counts = [(raw_values == code).sum() for code in column.special_codes]
    level_counts = np.array([*code_counts, np.isnan(raw_values).sum()])
    levels = np.append(column.special_codes, np.nan)[level_counts > 0]
    format_value = model.input_schema[column.name].format_value
    labels = tuple("missing" if np.isnan(level) else format_value(level) for level in levels)
    level_fractions = level_counts[level_counts > 0] / row_count

    grid_column = Column(
        column.name,
        np.append(values, np.full(len(levels), np.nan)),
        special_values=np.append(np.full(len(values), np.nan), levels),
    )
    return ColumnGrid(values, bin_edges, bin_fractions, labels, level_fractions), grid_column


def _compute_grid_and_bin_edges(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the grid values and the histogram bin edges for non-missing `values`.

    For integer data, the grid has only integers, and the edges lie between integers.
    """
    low, high = compute_axis_limits(values)
    bin_count = min(_MAX_BIN_COUNT, max(len(values) // (2 * MIN_ROWS_PER_POINT), 3))
    if (values % 1).any() or high - low > 1e6:
        return np.linspace(low, high, _GRID_SIZE), np.linspace(low, high, bin_count + 1)
    low, high = np.floor(low), np.ceil(high)
    bin_width = np.ceil((high - low + 1) / bin_count)
    grid_values = np.unique(np.linspace(low, high, _GRID_SIZE).round())
    return grid_values, np.arange(low - 0.5, high + bin_width, bin_width)


def _find_tested_values(model: RuleBase, column_name: str, grid_values: FloatArray) -> list[float]:
    """Return the values in the grid's range that a rule tests for equality, with both neighbors.

    A uniform grid would miss the spikes at these values.
    """
    codes = {
        code
        for variable in model.variables
        if isinstance(variable, CodeSet) and variable.column_name == column_name
        for code in variable.codes
    } - set(model.input_schema[column_name].special)
    low, high = grid_values[0], grid_values[-1]
    step = (high - low) / 1000 if (grid_values % 1).any() else 1
    candidates = (code + offset * step for code in codes for offset in (-1, 0, 1))
    return [value for value in candidates if low <= value <= high]


def _compute_mean_predictions(model: RuleBase, sample: Table, grid_column: Column) -> FloatArray:
    """Return the mean prediction over `sample` for each row of `grid_column`.

    The result has shape (grid row count, output_count).
    """
    grid_size, output_count = len(grid_column.values), len(model.output_spec.output_names)
    if not grid_size:
        return np.zeros((0, output_count))
    tiled_sample = sample.take_rows(np.tile(np.arange(sample.row_count), grid_size))
    repeated_grid = grid_column.take_rows(np.arange(grid_size).repeat(sample.row_count))
    predictions = model.predict(_replace_column(tiled_sample, repeated_grid))
    means: FloatArray = predictions.reshape(grid_size, sample.row_count, output_count).mean(axis=1)
    return means


def _sample_rows(model: RuleBase, table: Table, max_row_count: int) -> Table:
    """Return a reproducible sample of `table` in random order, with only the model's columns."""
    row_indices = np.random.default_rng(0).permutation(table.row_count)[:max_row_count]
    columns = tuple(table.get_column(name).take_rows(row_indices) for name in model.column_names)
    return Table(columns, len(row_indices))


def _replace_column(table: Table, new_column: Column) -> Table:
    columns = (new_column if column.name == new_column.name else column for column in table.columns)
    return replace(table, columns=tuple(columns))
