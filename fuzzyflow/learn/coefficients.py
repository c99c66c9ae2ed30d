"""Fitting the consequent coefficients of an additive model, and converting them to and from rules.

Coefficients have shape (score_count, feature_count), features (feature_count, row_count), and
inverse Hessians (score_count, feature_count, feature_count). With constant consequents the features
are the firing strengths, ordered as in `FeatureAxis`. With linear consequents each strength is
followed by its products with the inputs: see `LinearInputs`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fuzzyflow.data.array_types import BoolArray, FloatArray, IntArray
from fuzzyflow.data.table import Table, compute_standard_deviation
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.learn.feature_axis import FeatureAxis
from fuzzyflow.learn.hyperparameters import L2_REGULARIZATION, PENALTIES, SAMPLE_SIZES
from fuzzyflow.learn.lbfgs import minimize_lbfgs
from fuzzyflow.learn.losses import LogLoss
from fuzzyflow.learn.quadratic import (
    QuadraticModel,
    apply_inverse_hessians,
    compute_inverse_hessians,
)
from fuzzyflow.learn.training_set import TrainingSet, sample_training_set
from fuzzyflow.model.conditions import Antecedent
from fuzzyflow.model.inference import compute_firing_strengths, compute_slope_inputs
from fuzzyflow.model.rounding import round_to_tolerance
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.model.rules import Rule, Slope

_MAX_ITERATIONS = 50
_ZEROING_L2 = 1e6  # regularization that holds a coefficient at 0


class CoefficientFit(NamedTuple):
    """Fitted coefficients, and the loss and its derivatives at them.

    Attributes
    ----------
    coefficients : ndarray of shape (score_count, feature_count)
    loss : float
        Includes the L2 regularization.
    gradients : ndarray of shape (score_count, row_count)
        The gradient of the loss by the raw predictions.
    predictions : ndarray of shape (score_count, row_count)
    coefficient_gradients : ndarray of shape (score_count, feature_count)
        The gradient of `loss` by `coefficients`.
    """

    coefficients: FloatArray
    loss: float
    gradients: FloatArray
    predictions: FloatArray
    coefficient_gradients: FloatArray


def fit_coefficients(
    training_set: TrainingSet,
    features: FloatArray,
    l2_regularization: FloatArray,
    initial_coefficients: FloatArray,
    inverse_hessians: FloatArray | None = None,
    tolerance: float = 0.02,
    signs: IntArray | None = None,
) -> CoefficientFit:
    """Return the fit that minimizes the regularized loss, to within about `tolerance`.

    `l2_regularization` and `signs` have shape (feature_count,). A coefficient that would violate
    its nonzero entry of `signs` is fixed at 0. `inverse_hessians` precondition the optimizer, and
    are by default computed at `initial_coefficients`.
    """
    fit = _fit_unconstrained(
        training_set, features, l2_regularization, initial_coefficients, inverse_hessians, tolerance
    )
    is_active = np.full(len(l2_regularization), True)
    while signs is not None and (violations := find_sign_violations(fit.coefficients, signs)).any():
        # Only the largest violation is fixed, since refitting may resolve the others.
        is_active[np.abs(fit.coefficients[0] * violations).argmax()] = False
        active_fit = _fit_unconstrained(
            training_set,
            features[is_active],
            l2_regularization[is_active],
            fit.coefficients[:, is_active],
            None,
            tolerance,
        )
        fit = active_fit._replace(
            coefficients=np.zeros_like(initial_coefficients),
            coefficient_gradients=np.zeros_like(initial_coefficients),
        )
        fit.coefficients[:, is_active] = active_fit.coefficients
    return fit


def _fit_unconstrained(
    training_set: TrainingSet,
    features: FloatArray,
    l2_regularization: FloatArray,
    initial_coefficients: FloatArray,
    inverse_hessians: FloatArray | None,
    tolerance: float,
) -> CoefficientFit:
    """Return the best fit that L-BFGS evaluates. The arguments are those of `fit_coefficients`."""

    def evaluate_coefficients(flat_coefficients: FloatArray) -> CoefficientFit:
        coefficients = flat_coefficients.reshape(initial_coefficients.shape)
        loss, gradients, predictions = training_set.compute_loss_and_gradient(
            coefficients.astype(features.dtype) @ features
        )
        l2_gradients = l2_regularization * coefficients
        loss += 0.5 * float(np.vdot(l2_gradients, coefficients))
        coefficient_gradients = gradients @ features.T + l2_gradients
        return CoefficientFit(coefficients, loss, gradients, predictions, coefficient_gradients)

    best_fit = evaluate_coefficients(initial_coefficients.ravel())

    def compute_objective(flat_coefficients: FloatArray) -> tuple[float, FloatArray]:
        nonlocal best_fit
        fit = evaluate_coefficients(flat_coefficients)
        if fit.loss < best_fit.loss:
            best_fit = fit
        return fit.loss, fit.coefficient_gradients.ravel()

    if inverse_hessians is None:
        hessians = training_set.compute_hessians(best_fit.predictions)
        inverse_hessians = compute_inverse_hessians(features, hessians, l2_regularization)
    minimize_lbfgs(
        compute_objective,
        initial_coefficients.ravel(),
        lambda vector: apply_inverse_hessians(inverse_hessians, vector),
        _MAX_ITERATIONS,
        tolerance,
        (best_fit.loss, best_fit.coefficient_gradients.ravel()),
    )
    return best_fit


def find_sign_violations(coefficients: FloatArray, signs: IntArray) -> BoolArray:
    """Return a mask of the nonzero `coefficients[0]` whose sign differs from a nonzero `signs`."""
    violations: BoolArray = (
        (signs != 0) & (coefficients[0] != 0) & (np.sign(coefficients[0]) != signs)
    )
    return violations


def compute_shrinkage_l2(coefficients: FloatArray, shrinkage: float) -> FloatArray:
    """Return the L2 regularization that divides each rule's coefficients by 1 + shrinkage / z².

    z is their size in standard errors. A search selects the rules whose effects are overestimated,
    and that bias matters only where z is small. The result has shape (feature_count,).
    """
    l2_regularization: FloatArray = shrinkage / ((coefficients**2).sum(axis=0) + 1e-6)
    l2_regularization[FeatureAxis.INTERCEPT] = 0
    return l2_regularization


def sparsify_coefficients(
    training_set: TrainingSet,
    strengths: FloatArray,
    l2_regularization: FloatArray,
    fit: CoefficientFit,
) -> FloatArray:
    """Return the multiclass coefficients of `fit`, refitted with the negligible ones held at 0.

    Each rule's consequent then names only the classes that it affects.
    """
    coefficients = training_set.loss.decode_scores(fit.coefficients)
    class_indices = np.arange(len(fit.coefficients))
    hessians = training_set.compute_hessians(fit.predictions)
    inverse_hessians = compute_inverse_hessians(strengths, hessians, l2_regularization)
    quadratic = QuadraticModel(coefficients, inverse_hessians)
    zero_mask = np.zeros(coefficients.shape, dtype=bool)
    rule_zero_mask = zero_mask[:, FeatureAxis.RULES]  # a view
    for _ in range(rule_zero_mask.shape[1]):
        costs = quadratic.compute_removal_costs_by_score()
        costs[rule_zero_mask] = np.inf
        cheapest_rules = costs.argmin(axis=1)
        is_negligible = costs[class_indices, cheapest_rules] < PENALTIES.class_coefficient
        if not is_negligible.any():
            break
        zeroed_indices = class_indices[is_negligible], cheapest_rules[is_negligible]
        quadratic.zero_coefficients(*zeroed_indices)
        rule_zero_mask[zeroed_indices] = True
    return fit_coefficients(
        training_set,
        strengths,
        np.where(zero_mask, _ZEROING_L2, l2_regularization),
        quadratic.coefficients * ~zero_mask,
    ).coefficients


def refit_on_all_rows(
    model: RuleBase,
    table: Table,
    sample: TrainingSet,
    sample_strengths: FloatArray,
    sample_fit: CoefficientFit,
    rng: np.random.Generator,
) -> tuple[TrainingSet, FloatArray, CoefficientFit]:
    """Refit `model`'s coefficients on `table`, starting from their fit on a `sample` of its rows.

    Return the new training set, strengths and fit. `table` is itself sampled only if its strengths
    would exceed `SAMPLE_SIZES.max_final_fit_matrix_size`.
    """
    antecedents = [rule.conditions for rule in model.rules]
    training_set = sample_training_set(
        table, table.row_count, len(sample_strengths), rng, SAMPLE_SIZES.max_final_fit_matrix_size
    )
    l2_regularization = training_set.regularization.compute_l2(antecedents)
    row_count_ratio = training_set.table.row_count / sample.table.row_count
    hessians = sample.compute_hessians(sample_fit.predictions) * row_count_ratio
    inverse_hessians = compute_inverse_hessians(sample_strengths, hessians, l2_regularization)
    strengths = compute_feature_strengths(model, training_set.table)
    raw_predictions = sample_fit.coefficients.astype(np.float32) @ strengths
    training_set = training_set.fit_dispersion(training_set.compute_predictions(raw_predictions))
    fit = fit_coefficients(
        training_set,
        strengths,
        l2_regularization,
        sample_fit.coefficients,
        inverse_hessians,
        tolerance=0.5 * len(l2_regularization),
        signs=training_set.constraints.compute_signs(model.variables, antecedents),
    )
    return training_set, strengths, fit


def compute_feature_strengths(model: RuleBase, table: Table) -> FloatArray:
    """Return the strengths of the intercept and the rules, of shape (feature_count, row_count)."""
    antecedents = FeatureAxis.list_antecedents(model.rules)
    return compute_firing_strengths(model.variables, antecedents, table, np.float32)


def extract_coefficients(model: RuleBase, training_set: TrainingSet) -> FloatArray:
    """Return the constants of `model` as coefficients of shape (score_count, feature_count).

    The result is zero unless the model sums its rules, since other constants are not raw scores.
    """
    center, scale = training_set.table.target.center_and_scale
    rule_constants = (rule.constants for rule in model.rules)
    constants = np.array(FeatureAxis.prepend_intercept(model.intercept, rule_constants)).T
    constants[:, FeatureAxis.INTERCEPT] -= center
    coefficients = training_set.loss.encode_outputs(constants / scale)
    return coefficients if model.aggregation == "sum" else np.zeros_like(coefficients)


def decode_coefficients(coefficients: FloatArray, training_set: TrainingSet) -> FloatArray:
    """Convert shape (score_count, n) to (output_count, n) in the target's units, uncentered."""
    _, scale = training_set.table.target.center_and_scale
    return training_set.loss.decode_scores(coefficients) * scale


def count_decimals(training_set: TrainingSet) -> int:
    """Return the number of decimal places to which a rule's constants are rounded."""
    if isinstance(training_set.loss, LogLoss):
        return 1
    target = training_set.table.target
    center, scale = target.center_and_scale
    max_step = scale * training_set.noise_scale / 8
    # In a heavy tail the deviation far exceeds the mean, which such a step would distort.
    if center and (target.values.min() >= 0 or target.values.max() <= 0):
        max_step = min(max_step, abs(center) / 50)
    return -math.floor(math.log10(max_step))


def replace_rules(
    model: RuleBase,
    antecedents: Sequence[Antecedent],
    coefficients: FloatArray,
    training_set: TrainingSet,
    extra_decimals: int = 0,
) -> RuleBase:
    """Return `model` as an additive model with `antecedents` and `coefficients` as its rules.

    The constants are rounded to `count_decimals(training_set) + extra_decimals` decimal places.
    """
    center, _ = training_set.table.target.center_and_scale
    constants = decode_coefficients(coefficients, training_set)
    constants[:, FeatureAxis.INTERCEPT] += center
    decimals = count_decimals(training_set) + extra_decimals
    rounded_constants = [
        tuple(round(constant, decimals) + 0.0 for constant in feature_constants)  # no -0.0
        for feature_constants in constants.T.tolist()
    ]
    return replace(
        model,
        rules=tuple(map(Rule, antecedents, rounded_constants[FeatureAxis.RULES], strict=True)),
        intercept=rounded_constants[FeatureAxis.INTERCEPT],
        aggregation="sum",
        conjunction="product",
    )


def reject_linear_consequents(model: RuleBase, stage_name: str) -> None:
    """Raise an error for the stage `stage_name` if any rule of `model` has slopes."""
    if any(rule.slopes for rule in model.rules):
        raise FuzzyflowError(
            f"`{stage_name}` requires constant consequents, "
            "but its input model has linear consequents",
            help=f"put `{stage_name}` before `nfhb(consequent=linear)`",
        )


@dataclass(frozen=True)
class LinearInputs:
    """The variables that the slopes of linear consequents multiply; none for constant ones."""

    variable_indices: tuple[int, ...] = ()
    standard_deviations: tuple[float, ...] = ()

    @property
    def coefficients_per_rule(self) -> int:
        """A constant, and one slope per variable."""
        return 1 + len(self.variable_indices)

    def compute_values(self, model: RuleBase, table: Table) -> FloatArray:
        """Return ones, then each scaled input, in shape (coefficients_per_rule, row_count)."""
        inputs = [
            compute_slope_inputs(model.get_linguistic_variable(index), table) / deviation
            for index, deviation in zip(
                self.variable_indices, self.standard_deviations, strict=True
            )
        ]
        return np.array([np.ones(table.row_count), *inputs], dtype=np.float32)

    def expand_l2(self, constant_l2: FloatArray) -> FloatArray:
        """Return the L2 regularization of the expanded features, from that of the constants.

        The slopes of a rule are regularized more than those of the intercept.
        """
        slope_l2 = L2_REGULARIZATION.slope * self.coefficients_per_rule**0.5
        l2_regularization = np.full((len(constant_l2), self.coefficients_per_rule), slope_l2)
        l2_regularization[FeatureAxis.INTERCEPT] = L2_REGULARIZATION.slope
        l2_regularization[:, 0] = constant_l2
        return l2_regularization.ravel()


def build_linear_inputs(
    model: RuleBase, variable_indices: tuple[int, ...], table: Table
) -> LinearInputs:
    """Return the inputs at `variable_indices` of `model`, with their deviations in `table`."""
    columns = (
        compute_slope_inputs(model.get_linguistic_variable(index), table)
        for index in variable_indices
    )
    deviations = tuple(compute_standard_deviation(values) or 1.0 for values in columns)
    return LinearInputs(variable_indices, deviations)


def find_slope_variables(model: RuleBase) -> tuple[int, ...]:
    """Return the sorted indices of the variables that have a slope in any rule of `model`."""
    return tuple(sorted({slope.variable_index for rule in model.rules for slope in rule.slopes}))


def expand_features(strengths: FloatArray, input_values: FloatArray) -> FloatArray:
    """Return each row of `strengths` times each row of `LinearInputs.compute_values`.

    The result has shape (len(strengths) * coefficients_per_rule, row_count).
    """
    if len(input_values) == 1:
        return strengths
    return (strengths[:, None] * input_values).reshape(-1, strengths.shape[1])


def contract_feature_gradients(
    feature_gradients: FloatArray, input_values: FloatArray
) -> FloatArray:
    """Return the gradient by the strengths, from that by the result of `expand_features`."""
    if len(input_values) == 1:
        return feature_gradients
    gradients_by_rule = feature_gradients.reshape(-1, *input_values.shape)
    strength_gradients: FloatArray = np.einsum("rjn,jn->rn", gradients_by_rule, input_values)
    return strength_gradients


def pad_with_zero_slopes(coefficients: FloatArray, inputs: LinearInputs) -> FloatArray:
    """Return constant `coefficients`, each followed by a slope of 0 for each of `inputs`."""
    return np.kron(coefficients, np.eye(1, inputs.coefficients_per_rule))


def replace_linear_rules(
    model: RuleBase,
    antecedents: list[Antecedent],
    coefficients: FloatArray,
    training_set: TrainingSet,
    inputs: LinearInputs,
) -> RuleBase:
    """Apply `replace_rules` for the `coefficients` of expanded features.

    The slopes of the intercept become a rule with no conditions.
    """
    coefficients = coefficients.reshape(len(coefficients), -1, inputs.coefficients_per_rule)
    model = replace_rules(model, antecedents, coefficients[:, :, 0], training_set)
    if not inputs.variable_indices:
        return model
    tolerance = 0.5 * 10.0 ** -count_decimals(training_set)
    intercept_rule = Rule((), (0.0,) * len(model.intercept))
    rules = []
    for feature, rule in enumerate(FeatureAxis.prepend_intercept(intercept_rule, model.rules)):
        standardized_slopes = decode_coefficients(coefficients[:, feature, 1:], training_set).T
        slopes = []
        for variable_index, deviation, output_slopes in zip(
            inputs.variable_indices, inputs.standard_deviations, standardized_slopes, strict=True
        ):
            rounded_slopes = tuple(
                round_to_tolerance(slope / deviation, tolerance / deviation)
                for slope in output_slopes
            )
            if any(rounded_slopes):
                slopes.append(Slope(variable_index, rounded_slopes))
        if rule.conditions or slopes:
            rules.append(replace(rule, slopes=tuple(slopes)))
    return replace(model, rules=tuple(rules))
