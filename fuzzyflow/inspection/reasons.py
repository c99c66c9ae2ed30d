"""Reason codes: the columns that most support a row's decision.

A column's support is its Shapley value in the direction of the decision, which compares the row
with an average training row. If the average row gets the same class, that comparison cannot explain
the decision, and the reference is a row at the cutoff instead.
"""

from typing import NamedTuple

import numpy as np

from fuzzyflow.data.array_types import BoolArray, FloatArray, IntArray
from fuzzyflow.data.output_spec import ClassificationOutput
from fuzzyflow.data.table import Table
from fuzzyflow.inspection.shapley import compute_contributions
from fuzzyflow.model.products import Factor, ProductExpansion, expand_products
from fuzzyflow.model.rule_base import RuleBase

_RELATIVE_TOLERANCE = 1e-9  # of the largest constant; a smaller difference is rounding error
_MIN_PROBABILITY = 1e-15  # keeps the log odds of a cutoff of 0 or 1 finite


class CutoffReference(NamedTuple):
    """For each predicted class, the support of an average row relative to a row at the cutoff."""

    offsets: FloatArray  # (n_classes, n_columns); 0 if the average row does not reach the cutoff
    # (n_classes,): whether the decision rule favors the class, so that `offsets` always applies.
    # Otherwise it applies only to a row that no column supports.
    is_favored: BoolArray


def rank_reasons(
    model: RuleBase, table: Table, decisions: np.ndarray, reason_count: int
) -> IntArray:
    """Return the indices of the columns that most support each of `decisions`, the strongest first.

    The earlier column wins a tie. The result has the shape (n_rows, reason_count), and is padded
    with -1 where fewer columns support the decision.
    """
    tolerance = compute_reason_tolerance(model)
    shapley_values = compute_contributions(model, table, decisions).shapley_values
    signs = model.output_spec.compute_support_signs(
        decisions, shapley_values.sum(axis=1) + tolerance
    )
    support = shapley_values * signs[:, None]
    if reference := compute_cutoff_reference(model):
        uses_cutoff = reference.is_favored[decisions] | (support <= tolerance).all(axis=1)
        support[uses_cutoff] += reference.offsets[decisions[uses_cutoff]]
    support[support <= tolerance] = -np.inf
    reasons = np.full((table.row_count, reason_count), -1, dtype=np.intp)
    row_indices = np.arange(table.row_count)
    for rank in range(min(reason_count, len(model.column_names))):
        max_support = support.max(axis=1)
        best_indices = (support >= max_support[:, None] - tolerance).argmax(axis=1)
        reasons[:, rank] = np.where(max_support > 0, best_indices, -1)
        support[row_indices, best_indices] = -np.inf
    return reasons


def compute_reason_tolerance(model: RuleBase) -> float:
    """Return the difference within which two supports are tied, or a support is 0."""
    magnitudes = (abs(constant) for rule in model.rules for constant in rule.constants)
    return _RELATIVE_TOLERANCE * max(magnitudes, default=0)


def compute_cutoff_reference(model: RuleBase) -> CutoffReference | None:
    """Return the reference at the cutoff of each class, or None for regression.

    The distance from the base value to the cutoff is divided among the columns in proportion to how
    far each can lower the score. A row's supports then sum to its own distance from the cutoff.
    """
    output_spec = model.output_spec
    if not isinstance(output_spec, ClassificationOutput):
        return None
    expansion, class_count = expand_products(model), len(output_spec.classes)
    # The score of each class as a combination of the contrasts: (n_classes, n_contrasts).
    class_contrasts = output_spec.contrasts.T if class_count == 2 else np.eye(class_count)
    cutoff_scores = _compute_cutoff_scores(output_spec)
    distances = np.maximum(class_contrasts @ expansion.base_values - cutoff_scores, 0)
    max_decreases = _compute_max_decreases(model, expansion, class_contrasts)
    totals = max_decreases.sum(axis=1)
    fractions = np.divide(distances, totals, out=np.zeros(class_count), where=totals > 0)
    return CutoffReference(fractions[:, None] * max_decreases, cutoff_scores < 0)


def _compute_cutoff_scores(output_spec: ClassificationOutput) -> FloatArray:
    """Return the lowest mean log odds against the other classes at which each class is chosen."""
    class_count = len(output_spec.classes)
    scores: FloatArray
    if (cutoff := output_spec.decision_rule.cutoff) is not None:
        odds = max(cutoff, _MIN_PROBABILITY) / max(1 - cutoff, _MIN_PROBABILITY)
        scores = np.log(odds) * output_spec.contrasts[0]
    else:
        log_multipliers = np.log(output_spec.cost_multipliers or np.ones(class_count))
        scores = (log_multipliers - log_multipliers[:, None]).sum(axis=1) / (class_count - 1)
    return scores


def _compute_max_decreases(
    model: RuleBase, expansion: ProductExpansion, class_contrasts: FloatArray
) -> FloatArray:
    """Bound how far each column alone can lower each class's score: (n_classes, n_columns)."""
    max_decreases = np.zeros((len(class_contrasts), len(model.column_names)))
    for factor_indices, coefficients, _ in expansion.products:
        reference_values = expansion.reference_values[factor_indices]
        for position, factor_index in enumerate(factor_indices):
            factor = expansion.factors[factor_index]
            slopes = class_contrasts @ coefficients * np.delete(reference_values, position).prod()
            deviations = reference_values[position] - _get_factor_extremes(model, factor)
            max_decreases[:, factor.column_index] += np.outer(slopes, deviations).max(axis=1)
    return max_decreases


def _get_factor_extremes(model: RuleBase, factor: Factor) -> FloatArray:
    """Return values whose range contains `factor`: a degree, times any slope input."""
    if factor.slope_variable_index is None:
        return np.array([0.0, 1.0])
    variable = model.get_linguistic_variable(factor.slope_variable_index)
    value_range = variable.value_range or (variable.center - 1, variable.center + 1)
    return np.array([0.0, *(bound - variable.center for bound in value_range)])
