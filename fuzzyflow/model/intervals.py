"""Prediction intervals: the prediction ± the margin, times a factor for it and for some columns."""

import numpy as np

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.output_spec import ColumnScale, DecisionRule, OutputSpec, RegressionOutput
from fuzzyflow.data.table import Column, Table


def compute_intervals(
    output_spec: OutputSpec, predictions: FloatArray, table: Table
) -> FloatArray | None:
    """Return the bounds, of shape (n_rows, 2), or None if `output_spec` has no `margin`.

    `predictions`, of shape (n_rows, 1), are those for the rows of `table`.
    """
    decision_rule = output_spec.decision_rule
    if decision_rule.margin is None:
        return None
    assert isinstance(output_spec, RegressionOutput)
    margins = decision_rule.margin * compute_margin_factors(decision_rule, predictions[:, 0], table)
    intervals: FloatArray = predictions + np.column_stack([-margins, margins])
    return intervals.clip(*output_spec.bounds)


def compute_margin_factors(
    decision_rule: DecisionRule, predictions: FloatArray, table: Table
) -> FloatArray:
    """Return the factor on the margin of each row of `table`, given `predictions` (n_rows,)."""
    factors = _interpolate_factors(decision_rule.margin_scale, predictions)
    for scale in decision_rule.column_scales:
        factors *= compute_column_factors(scale, table.get_column(scale.column_name))
    return factors


def compute_column_factors(scale: ColumnScale, column: Column) -> FloatArray:
    """Return the factor of `scale` at each value of `column`. A special code counts as missing."""
    if column.categories is None:
        factors = _interpolate_factors(scale.knots, column.values)
    else:
        factor_by_key = {column.category_key(name): factor for name, factor in scale.categories}
        keys = map(column.category_key, column.categories)
        factors = np.array([*(factor_by_key.get(key, 1.0) for key in keys), 1.0])[column.values]
    return np.where(column.missing_mask, scale.missing_factor, factors)


def _interpolate_factors(knots: tuple[tuple[float, float], ...], values: FloatArray) -> FloatArray:
    positions, factors = zip(*knots or [(0.0, 1.0)], strict=True)
    interpolated: FloatArray = np.interp(values, positions, factors)
    return interpolated
