"""Rules that are fitted to the true loss, and the approximation of the loss at that fit."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.learn.coefficients import CoefficientFit, fit_coefficients
from fuzzyflow.learn.feature_axis import FeatureAxis
from fuzzyflow.learn.histogram.statistics import (
    GradientStatistics,
    StrengthMatrixCache,
    pack_gradient_statistics,
)
from fuzzyflow.learn.hyperparameters import SEARCH
from fuzzyflow.learn.quadratic import QuadraticModel, add_l2_regularization
from fuzzyflow.learn.search.condition_table import RuleIds
from fuzzyflow.learn.search.objective import Objective
from fuzzyflow.learn.search.rule_set import Linearization, RuleSet
from fuzzyflow.model.conditions import Antecedent

_MIN_HESSIAN = 3e-4  # of a class in a row, relative to the row's weight; a lower one counts as 0


class FittedRules:
    """Rules whose coefficients minimize the true loss, starting from `coefficients`.

    `objective` is updated to the fit: in regression, its loss is divided by the residual variance.
    """

    def __init__(
        self,
        objective: Objective,
        rules: Sequence[RuleIds],
        coefficients: FloatArray,
        matrix_cache: StrengthMatrixCache,
        inverse_hessians: FloatArray | None = None,
    ) -> None:
        self.rules, self._matrix_cache = tuple(rules), matrix_cache
        self._features = FeatureAxis.prepend_intercept((), rules)
        strengths = objective.condition_table.compute_strengths(self._features)
        self.l2_regularization = objective.training_set.regularization.compute_l2(rules)
        self.fit: CoefficientFit = fit_coefficients(
            objective.training_set,
            strengths,
            self.l2_regularization,
            coefficients,
            inverse_hessians,
            SEARCH.refit_tolerance * objective.size_scale,
        )
        self.raw_predictions = self.fit.coefficients.astype(np.float32) @ strengths
        self.l2_loss = 0.5 * float((self.l2_regularization * self.fit.coefficients**2).sum())
        self._unit_loss = (self.fit.loss - self.l2_loss) * objective.training_set.dispersion
        # In regression, a lower residual variance makes smaller effects significant.
        training_set = objective.training_set.fit_dispersion(self.fit.predictions)
        class_count = 1.0
        if training_set.loss.score_count > 1:
            class_count = float(np.mean(1 / np.square(self.fit.predictions).sum(axis=0)))
        self.objective = replace(
            objective, training_set=training_set, competing_class_count=class_count
        )

    def compute_penalized_loss(self, objective: Objective) -> float:
        """Return the true loss plus the penalties, in the units of `objective`."""
        loss = self._unit_loss / objective.training_set.dispersion
        coefficients = self.fit.coefficients
        loss += self.l2_loss
        return loss + objective.compute_penalties(self.rules, coefficients[:, FeatureAxis.RULES])[0]

    @property
    def is_overdetermined(self) -> bool:
        """Whether there are too many rows for the rules to fit all of them by chance."""
        condition_count = sum(map(self.objective.condition_table.measure_size, self.rules))
        row_count = self.objective.training_set.table.row_count
        return row_count >= SEARCH.rows_per_exact_condition * condition_count

    @cached_property
    def statistics(self) -> GradientStatistics:
        """The gradients and hessians of the rows."""
        training_set = self.objective.training_set
        _, gradients, predictions = training_set.compute_loss_and_gradient(self.raw_predictions)
        hessians, loss = training_set.compute_hessians(predictions), training_set.loss
        if loss.has_dispersion:  # as in Huber's loss, so that a few extreme rows buy no rule
            limits = SEARCH.max_residual * training_set.noise_scale * hessians
            gradients = gradients.clip(-limits, limits)
        if loss.score_count > 1:  # the raw scores of a softmax have one redundant dimension
            hessians *= loss.score_count / loss.degrees_of_freedom
            hessians *= hessians > _MIN_HESSIAN * training_set.sample_weight
        return pack_gradient_statistics(gradients, hessians, training_set.sample_weight)

    @cached_property
    def rule_set(self) -> RuleSet:
        """The rules under the second-order approximation of the loss at their fit."""
        hessians = self.statistics.hessians.T
        statistics = pack_gradient_statistics(
            self.statistics.gradients.T - hessians * self.raw_predictions,
            hessians,
            self.objective.training_set.sample_weight,
        )
        linearization = Linearization(self.objective, statistics, self._matrix_cache)
        products = linearization.compute_products(self.rules, self._features)
        hessian_matrices = (products.cross_hessians + products.cross_hessians.mT) / 2
        inverse_hessians = np.linalg.inv(
            add_l2_regularization(hessian_matrices, self.l2_regularization)
        )
        coefficients = -np.matvec(inverse_hessians, products.gradient_sums)
        return RuleSet(
            linearization, self.rules, QuadraticModel(coefficients, inverse_hessians), 0.0
        )

    def refit_rules(self, rule_set: RuleSet) -> FittedRules:
        """Return the fit of `rule_set`, which derives from `self.rule_set`."""
        coefficients, inverse_hessians = rule_set.quadratic
        return FittedRules(
            self.objective, rule_set.rules, coefficients, self._matrix_cache, inverse_hessians
        )

    def list_antecedents(self) -> list[Antecedent]:
        """Return the rules as conditions on the splitter's variables. None may be a candidate."""
        table = self.objective.condition_table
        rules = cast(list[Antecedent], list(map(table.decode_rule, self.rules)))
        return list(map(table.splitter.sort_conditions, rules))

    def replace_objective(self, objective: Objective) -> FittedRules:
        """Return the same fit under `objective`, which has other limits or penalties."""
        fitted = copy(self)
        fitted.objective = objective
        fitted.rule_set = replace(
            self.rule_set, linearization=self.rule_set.linearization._replace(objective=objective)
        )
        return fitted

    def replace_rules(self, rules: Sequence[RuleIds]) -> FittedRules:
        """Return the fit of `rules`, each of which approximates the rule at its index."""
        return FittedRules(self.objective, rules, self.fit.coefficients, self._matrix_cache)

    def compute_gain(self, other: FittedRules) -> float:
        """Return the amount by which the true penalized loss is below that of `other`."""
        objective = other.objective
        return other.compute_penalized_loss(objective) - self.compute_penalized_loss(objective)

    def prune_rules(self, is_removable: Callable[[RuleIds], bool] = bool) -> FittedRules:
        """Remove rules until the others are within the limits and gain their penalties.

        Each removal is verified, since the approximation underrates a rule that separates classes.
        """
        fitted = self
        if (rule_set := fitted.rule_set.prune_rules()).rules != fitted.rules:
            fitted = fitted.refit_rules(rule_set)
        untested = set(filter(is_removable, fitted.rules))
        while untested:
            net_gains = dict(zip(fitted.rules, fitted.rule_set.net_gains.tolist(), strict=True))
            rule = min(untested, key=lambda rule: (net_gains[rule], rule))
            if net_gains[rule] >= 0:
                break
            untested.remove(rule)
            trial = fitted.refit_rules(fitted.rule_set.remove_rules([rule]))
            if trial.compute_gain(fitted) > 0:
                fitted = trial
        return fitted
