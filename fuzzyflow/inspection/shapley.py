"""Exact Shapley values of the input columns.

A raw prediction is a sum of products, each with one factor per column. For a column outside a
coalition, the factor takes its reference value: its mean in training. For factors g with reference
values r, the Shapley value of factor i is

    (g_i − r_i) · ∫₀¹ Π_{j≠i} (r_j + t·(g_j − r_j)) dt

The integrand is a polynomial, so Gauss-Legendre quadrature with a few nodes is exact. Each
column's offset is then moved from its value to the base value, as `model.products` describes.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.data.table import Table
from fuzzyflow.model.products import expand_products, iterate_factor_values
from fuzzyflow.model.rule_base import RuleBase


class Contributions(NamedTuple):
    """Shapley values, which sum with the base value to a row's score in `OutputSpec.contrasts`."""

    shapley_values: FloatArray  # (n_rows, n_columns), in the order of `RuleBase.column_names`
    # (n_rows,). It depends only on the predicted class, and only with three or more classes.
    base_values: FloatArray


def compute_contributions(
    model: RuleBase, table: Table, decisions: IntArray | None = None
) -> Contributions:
    """Return the Shapley value of each input column at each row of `table`.

    With three or more classes, they explain the predicted class. `decisions`, of shape (n_rows,),
    are the indices of those classes, which are computed if omitted.
    """
    factors, reference_values, products, base_values, offsets = expand_products(model)
    is_multiclass = len(base_values) > 1
    contrast_indices: IntArray
    if not is_multiclass:
        contrast_indices = np.zeros(table.row_count, dtype=np.intp)
    elif decisions is None:
        contrast_indices = model.output_spec.apply_decision_rule(model.predict(table))
    else:
        contrast_indices = decisions
    shapley_values = -offsets.take(contrast_indices, axis=1) + 0.0  # (n_columns, n_rows), no -0.0
    for rows, deviations in iterate_factor_values(model, factors, table):
        deviations -= reference_values[:, None]
        for factor_indices, coefficients, _ in products:
            integrals = _integrate_other_factors(
                [deviations[index] for index in factor_indices],
                reference_values[factor_indices].tolist(),
                coefficients[contrast_indices[rows]] if is_multiclass else coefficients[0],
            )
            for index, integral in zip(factor_indices, integrals, strict=True):
                shapley_values[factors[index].column_index, rows] += integral * deviations[index]
    return Contributions(shapley_values.T, base_values[contrast_indices])


@cache
def compute_quadrature(factor_count: int) -> tuple[tuple[float, float], ...]:
    """Return Gauss-Legendre (node, weight) pairs on [0, 1], exact for `factor_count` factors."""
    nodes, weights = np.polynomial.legendre.leggauss((factor_count + 1) // 2)
    return tuple(zip(((nodes + 1) / 2).tolist(), (weights / 2).tolist(), strict=True))


def _integrate_other_factors(
    deviations: Sequence[FloatArray],
    reference_values: Sequence[float],
    coefficient: FloatArray | float,
) -> list[FloatArray | float]:
    """Return, for each factor i, `coefficient` times ∫₀¹ Π_{j≠i} (r_j + t·(g_j − r_j)) dt.

    `deviations` has g − r for each factor, of shape (n_rows,), and `reference_values` has r.
    """
    if len(deviations) == 1:
        return [coefficient]
    integrals: list[FloatArray | float] = [0.0] * len(deviations)
    for node, weight in compute_quadrature(len(deviations)):
        node_values = [
            reference_value + node * deviation
            for reference_value, deviation in zip(reference_values, deviations, strict=True)
        ]
        # The product of all factors except i is a prefix product times a suffix product.
        prefix_products: list[FloatArray | float] = [coefficient * weight]
        for node_value in node_values[:-1]:
            prefix_products.append(prefix_products[-1] * node_value)
        integrals[-1] += prefix_products[-1]
        suffix_product = node_values[-1]
        for i in reversed(range(len(deviations) - 1)):
            integrals[i] += prefix_products[i] * suffix_product
            if i > 0:
                suffix_product = suffix_product * node_values[i]
    return integrals
