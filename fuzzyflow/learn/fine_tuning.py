"""The `polish` stage: fine-tune the terms and the consequents together by gradient descent.

With θ the term parameters, θ₀ their initial values and w the coefficients, it minimizes

    loss(θ, w) + ½·Σ λ·w² + ½·pull·‖θ − θ₀‖²

by preconditioned L-BFGS. It then rounds the terms, and refits w to the rounded terms.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.table import Table
from fuzzyflow.learn.coefficients import (
    CoefficientFit,
    build_linear_inputs,
    compute_feature_strengths,
    compute_shrinkage_l2,
    contract_feature_gradients,
    expand_features,
    extract_coefficients,
    find_slope_variables,
    fit_coefficients,
    pad_with_zero_slopes,
    refit_on_all_rows,
    replace_linear_rules,
    sparsify_coefficients,
)
from fuzzyflow.learn.constraints import apply_constraints, reject_monotonic_constraints
from fuzzyflow.learn.hyperparameters import SAMPLE_SIZES
from fuzzyflow.learn.lbfgs import minimize_lbfgs
from fuzzyflow.learn.quadratic import apply_inverse_hessians, compute_inverse_hessians
from fuzzyflow.learn.search.intervals import close_intervals
from fuzzyflow.learn.search.readability import compute_default_min_rows, find_unreadable_rules
from fuzzyflow.learn.term_parameters import ForwardPass, StrengthNetwork, is_tunable
from fuzzyflow.learn.training_set import TrainingSet, sample_training_set
from fuzzyflow.learn.variable_groups import group_variables
from fuzzyflow.model.conditions import Antecedent
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.model.variables import Variable
from fuzzyflow.options.rules import PolishOptions
from fuzzyflow.pipeline import StageContext

type ViolationFinder = Callable[[Sequence[Variable], Sequence[Antecedent]], list[int]]


@apply_constraints
def run_polish(
    options: PolishOptions, table: Table, context: StageContext, input_model: RuleBase
) -> tuple[RuleBase, None]:
    """Return `input_model` with its terms and consequents fine-tuned on a sample of `table`."""
    slope_variables = find_slope_variables(input_model)
    if slope_variables:
        reject_monotonic_constraints(table, "a model with linear consequents")
    linear_inputs = build_linear_inputs(input_model, slope_variables, table)
    model = replace(input_model, rules=tuple(rule for rule in input_model.rules if rule.conditions))
    antecedents = [rule.conditions for rule in model.rules]

    condition_count = len({condition for antecedent in antecedents for condition in antecedent})
    values_per_row = linear_inputs.coefficients_per_rule * len(antecedents) + condition_count
    max_row_count = int(np.clip(table.row_count / 5, *SAMPLE_SIZES.polish_row_bounds))
    training_set = sample_training_set(table, max_row_count, values_per_row, context.rng)
    training_set = training_set.fit_dispersion_to_model(input_model)

    l2_regularization = linear_inputs.expand_l2(training_set.regularization.compute_l2(antecedents))
    find_violations = partial(
        find_unreadable_rules,
        table=table,
        min_row_count=options.min_rows or compute_default_min_rows(table),
    )
    tuner = FineTuner(
        training_set,
        linear_inputs.compute_values(model, training_set.table),
        l2_regularization,
        proximal_penalty=options.pull,
        hold_overlap=options.hold_overlap,
        find_violations=find_violations if model.has_inline_conditions else None,
    )
    coefficients = pad_with_zero_slopes(extract_coefficients(model, training_set), linear_inputs)
    model, strengths, fit = tuner.tune_model(model, coefficients, options.steps)

    is_additive = input_model.aggregation == "sum"
    is_final_constant_fit = context.is_final_fit and not slope_variables
    if is_final_constant_fit and training_set.table is not table:
        training_set, strengths, fit = refit_on_all_rows(
            model, table, training_set, strengths, fit, context.rng
        )
    if options.shrinkage and not slope_variables:
        l2_regularization = l2_regularization + compute_shrinkage_l2(
            fit.coefficients, options.shrinkage
        )
        signs = training_set.constraints.compute_signs(model.variables, antecedents)
        fit = fit_coefficients(
            training_set, strengths, l2_regularization, fit.coefficients, signs=signs
        )
    coefficients = fit.coefficients
    if is_final_constant_fit and is_additive and len(coefficients) > 1:
        coefficients = sparsify_coefficients(training_set, strengths, l2_regularization, fit)
    model = replace_linear_rules(model, antecedents, coefficients, training_set, linear_inputs)
    if is_additive:  # a rule whose consequent was rounded to 0 has no effect
        rules = tuple(rule for rule in model.rules if any(rule.constants) or rule.slopes)
        model = replace(model, rules=rules)
    return close_intervals(model, table), None


class FineTuningResult(NamedTuple):
    """A model with tuned terms. Its consequents are stale: the current ones are in `fit`."""

    model: RuleBase
    strengths: FloatArray  # shape (feature_count, row_count)
    fit: CoefficientFit


@dataclass(frozen=True)
class FineTuner:
    """The objective of the module docstring, and its minimization.

    Attributes
    ----------
    training_set : TrainingSet
    input_values : ndarray of shape (coefficients_per_rule, row_count)
        A row of ones, then the inputs of any linear consequents.
    l2_regularization : ndarray of shape (coefficient_count,)
        λ, where coefficient_count = feature_count * coefficients_per_rule.
    proximal_penalty : float
        The weight of the squared distance of the term parameters from their initial values.
    hold_overlap : bool
        Whether each variable's terms are only shifted and stretched together.
    find_violations : callable or None
        Returns the indices of the unreadable rules. A readable model must remain so.
    """

    training_set: TrainingSet
    input_values: FloatArray
    l2_regularization: FloatArray
    proximal_penalty: float
    hold_overlap: bool = False
    find_violations: ViolationFinder | None = None

    def tune_model(
        self, model: RuleBase, initial_coefficients: FloatArray, max_steps: int
    ) -> FineTuningResult:
        """Run up to `max_steps` L-BFGS steps, round the terms, and refit the coefficients.

        `initial_coefficients` has shape (score_count, coefficient_count).
        """
        training_set, l2_regularization = self.training_set, self.l2_regularization
        network = StrengthNetwork(model, training_set.table, self.hold_overlap)
        initial_vector = network.parameters.initial_vector
        parameter_count = len(initial_vector)
        forward_pass = network.forward(initial_vector)
        features = expand_features(forward_pass.strengths, self.input_values)
        antecedents = [rule.conditions for rule in model.rules]
        signs = training_set.constraints.compute_signs(model.variables, antecedents)
        fit = fit_coefficients(
            training_set, features, l2_regularization, initial_coefficients, signs=signs
        )

        hessians = training_set.compute_hessians(fit.predictions)
        inverse_hessians = compute_inverse_hessians(features, hessians, l2_regularization)
        term_preconditioner = self._build_term_preconditioner(network, forward_pass, fit, hessians)

        def apply_preconditioner(gradient: FloatArray) -> FloatArray:
            term_step = term_preconditioner @ gradient[:parameter_count]
            coefficient_step = apply_inverse_hessians(inverse_hessians, gradient[parameter_count:])
            return np.concatenate([term_step, coefficient_step])

        solution = minimize_lbfgs(
            partial(self.compute_objective, network),
            np.concatenate([initial_vector, fit.coefficients.ravel()]),
            apply_preconditioner,
            max_steps,
            tolerance=0.03 + 3e-5 * fit.loss,
        )

        tuned_model = network.parameters.build_model(solution[:parameter_count], training_set.table)
        if self.find_violations:
            tuned_model = _restore_readability(model, tuned_model, self.find_violations)
        strengths = compute_feature_strengths(tuned_model, training_set.table)
        features = expand_features(strengths, self.input_values)
        coefficients = solution[parameter_count:].reshape(initial_coefficients.shape)
        fit = fit_coefficients(
            training_set, features, l2_regularization, coefficients, inverse_hessians, signs=signs
        )
        return FineTuningResult(tuned_model, strengths, fit)

    def _build_term_preconditioner(
        self,
        network: StrengthNetwork,
        forward_pass: ForwardPass,
        fit: CoefficientFit,
        hessians: FloatArray,
    ) -> FloatArray:
        """Return an approximate inverse Hessian, shape (parameter_count, parameter_count).

        With `hold_overlap`, its range is the span of the affine basis. Every L-BFGS step is formed
        by the preconditioner, so no step can leave that subspace.
        """
        constants = fit.coefficients[:, :: len(self.input_values)]
        diagonal = network.estimate_hessian_diagonal(forward_pass, constants, hessians)
        diagonal = diagonal + self.proximal_penalty
        if not self.hold_overlap:
            return np.diag(1 / diagonal)
        basis = network.parameters.build_affine_basis()
        return basis @ np.linalg.pinv(basis.T * diagonal @ basis) @ basis.T

    def compute_objective(
        self, network: StrengthNetwork, solution: FloatArray
    ) -> tuple[float, FloatArray]:
        """Return the objective and its gradient at `solution`: θ, followed by the flattened w."""
        initial_vector = network.parameters.initial_vector
        forward_pass = network.forward(solution[: len(initial_vector)])
        features = expand_features(forward_pass.strengths, self.input_values)
        coefficients = solution[len(initial_vector) :].reshape(-1, len(self.l2_regularization))
        cast_coefficients = coefficients.astype(forward_pass.strengths.dtype)
        loss, prediction_gradients, _ = self.training_set.compute_loss_and_gradient(
            cast_coefficients @ features
        )
        displacement = forward_pass.vector - initial_vector
        l2_gradients = self.l2_regularization * coefficients
        penalty = 0.5 * float(
            np.vdot(l2_gradients, coefficients)
            + self.proximal_penalty * displacement.dot(displacement)
        )
        coefficient_gradients = prediction_gradients @ features.T + l2_gradients
        feature_gradients = np.dot(cast_coefficients.T, prediction_gradients)
        strength_gradients = contract_feature_gradients(feature_gradients, self.input_values)
        term_gradient = network.backward(forward_pass, strength_gradients)
        term_gradient = term_gradient + self.proximal_penalty * displacement
        return loss + penalty, np.concatenate([term_gradient, coefficient_gradients.ravel()])


def _restore_readability(
    input_model: RuleBase, tuned_model: RuleBase, find_violations: ViolationFinder
) -> RuleBase:
    """Revert variables of `tuned_model` until every rule is readable, if those of the input are."""
    antecedents = [rule.conditions for rule in tuned_model.rules]
    variables = list(tuned_model.variables)
    changed_indices = {
        index
        for index, variable in enumerate(variables)
        if variable != input_model.variables[index]
    }
    unreadable = find_violations(variables, antecedents) if changed_indices else []
    if unreadable and find_violations(input_model.variables, antecedents):
        return tuned_model
    # The thresholds of a group are disjoint only if all or none of them are reverted.
    groups = group_variables(
        input_model, filter(lambda i: is_tunable(input_model.variables[i]), range(len(variables)))
    )
    while changed_indices and unreadable:
        tested_indices = {
            condition.variable_index
            for rule_index in unreadable
            for condition in antecedents[rule_index]
        }
        reverted_indices = changed_indices & tested_indices
        if not reverted_indices:  # these rules are unchanged, so another rule now duplicates one
            column_names = {variables[index].column_name for index in tested_indices}
            reverted_indices = {
                index for index in changed_indices if variables[index].column_name in column_names
            } or set(changed_indices)
        for group_indices, _ in groups:
            if not reverted_indices.isdisjoint(group_indices):
                reverted_indices.update(group_indices)
        for index in reverted_indices:
            variables[index] = input_model.variables[index]
        changed_indices -= reverted_indices
        unreadable = find_violations(variables, antecedents)
    return replace(tuned_model, variables=tuple(variables))
