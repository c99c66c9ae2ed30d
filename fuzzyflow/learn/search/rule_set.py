"""A rule set under a second-order approximation of the loss, in which moves need no refit."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.learn.feature_axis import FeatureAxis
from fuzzyflow.learn.histogram.binning import BinnedColumn
from fuzzyflow.learn.histogram.statistics import (
    GradientStatistics,
    RuleProducts,
    StrengthMatrixCache,
    compute_rule_products,
)
from fuzzyflow.learn.quadratic import QuadraticModel
from fuzzyflow.learn.search.condition_table import RuleIds
from fuzzyflow.learn.search.objective import Objective
from fuzzyflow.learn.search.readability import MAX_CORRELATION, SEARCH_MARGIN

# Takes the current rules and a proposed change. Returns the new rules, or None to reject it.
type MoveJudge = Callable[[RuleSet, RuleSet], RuleSet | None]


class Linearization(NamedTuple):
    """A weighted least-squares problem that approximates the loss near some raw predictions.

    `statistics` holds its hessians, and its gradients at raw predictions of 0.
    """

    objective: Objective
    statistics: GradientStatistics
    matrix_cache: StrengthMatrixCache

    def get_strength_matrix(self, rules: Sequence[RuleIds]) -> tuple[FloatArray, list[int]]:
        """Return the strength matrix of the intercept and `rules`, and their columns in it."""
        get_coverage = self.objective.condition_table.get_coverage
        return self.matrix_cache.update_rules(
            FeatureAxis.prepend_intercept((), rules), get_coverage
        )

    def compute_products(
        self,
        rules: Sequence[RuleIds],
        candidates: Sequence[RuleIds],
        binned: BinnedColumn | None = None,
    ) -> RuleProducts:
        """Return the products of `candidates` with the intercept and `rules`, or by bin."""
        matrix, matrix_columns = self.get_strength_matrix(rules)
        coverages = list(map(self.objective.condition_table.get_coverage, candidates))
        bins = () if binned is None else (binned.bin_indices, binned.bin_count)
        products = compute_rule_products(coverages, matrix, self.statistics, *bins)
        return products._replace(cross_hessians=products.cross_hessians.take(matrix_columns, 1))

    def find_duplicates(
        self, rules: Sequence[RuleIds], rule: RuleIds, margin: float = SEARCH_MARGIN
    ) -> list[RuleIds]:
        """Return those of `rules` that equal `rule`, or are too correlated with it."""
        table = self.objective.condition_table
        if not table.splitter.learns_conditions or not rules:
            return [rule] if rule in rules else []
        matrix, matrix_columns = self.get_strength_matrix(rules)
        row_indices, strengths = table.get_coverage(rule)
        weights = strengths * table.splitter.training_set.sample_weight.take(row_indices)
        products = (weights @ matrix.take(row_indices, axis=0))[matrix_columns][FeatureAxis.RULES]
        moments = np.array([table.get_statistics(other)[1:3] for other in (*rules, rule)])
        means, mean_squares = moments.T / (weight_sum := table.get_statistics(()).weight_sum)
        variances = np.maximum(mean_squares - means**2, 0)
        covariances = products / weight_sum - means[:-1] * means[-1]
        limits = (MAX_CORRELATION - margin) ** 2 * variances[:-1] * variances[-1]
        return [rules[index] for index in np.flatnonzero(covariances**2 > limits).tolist()]


class CandidateFits(NamedTuple):
    """The effect of adding each of some candidate rules. The last axis indexes those."""

    projections: FloatArray  # as in `QuadraticModel.project_candidates`
    schur_complements: FloatArray
    coefficients: FloatArray  # shape (score_count, candidate_count)

    @property
    def gains(self) -> FloatArray:
        """The decrease in loss, of shape (candidate_count,)."""
        gains: FloatArray = 0.5 * (self.coefficients**2 * self.schur_complements).sum(axis=0)
        return gains


@dataclass(frozen=True)
class RuleSet:
    """Rules with their optimal coefficients in `linearization`, and the `loss` at those."""

    linearization: Linearization
    rules: tuple[RuleIds, ...]
    quadratic: QuadraticModel
    loss: float

    @property
    def objective(self) -> Objective:
        return self.linearization.objective

    @cached_property
    def _penalties(self) -> tuple[float, FloatArray]:
        coefficients = self.quadratic.coefficients[:, FeatureAxis.RULES]
        return self.objective.compute_penalties(self.rules, coefficients)

    @property
    def penalized_loss(self) -> float:
        return self.loss + self._penalties[0]

    @property
    def rule_penalties(self) -> FloatArray:
        """The decrease of the penalty if one rule is removed, of shape (rule_count,)."""
        return self._penalties[1]

    @cached_property
    def net_gains(self) -> FloatArray:
        """The increase of the penalized loss if one rule is removed, of shape (rule_count,)."""
        return self.quadratic.compute_removal_costs() - self.rule_penalties

    @cached_property
    def sizes(self) -> IntArray:
        """The number of conditions that each rule counts as."""
        return np.array(list(map(self.objective.condition_table.measure_size, self.rules)), int)

    @cached_property
    def used_splits(self) -> set[tuple[int, ...]]:
        """The keys of the thresholds and sets that the rules test."""
        entries = self.objective.condition_table.entries
        return {entries[condition_id].split_key for rule in self.rules for condition_id in rule}

    @cached_property
    def used_columns(self) -> frozenset[int]:
        """The indices of the columns that the rules test."""
        return frozenset[int]().union(*map(self.objective.condition_table.get_columns, self.rules))

    @property
    def is_full(self) -> bool:
        """Whether a new interaction would exceed a limit on the size of the model."""
        limits = self.objective.limits
        return bool(
            len(self.rules) >= limits.max_rule_count
            or self.sizes.sum() + 2 > limits.max_condition_count
        )

    def get_residual_gradients(self, products: RuleProducts) -> FloatArray:
        """Return the gradients of the candidates in `products`, given the rules' coefficients."""
        explained = (self.quadratic.coefficients[:, None] @ products.cross_hessians)[:, 0]
        gradients: FloatArray = products.gradient_sums + explained
        return gradients

    def fit_products(self, products: RuleProducts, l2_regularization: FloatArray) -> CandidateFits:
        """Return the effect of adding each of the candidates in `products`."""
        projections, schur_complements = self.quadratic.project_candidates(
            products.cross_hessians, products.hessian_sums, l2_regularization
        )
        coefficients = -self.get_residual_gradients(products) / schur_complements
        return CandidateFits(projections, schur_complements, coefficients)

    def fit_candidates(self, candidates: Sequence[RuleIds]) -> CandidateFits:
        """Return the effect of adding each of `candidates`."""
        products = self.linearization.compute_products(self.rules, candidates)
        return self.fit_products(
            products, np.array(list(map(self.objective.compute_l2, candidates)))
        )

    def fit_replacements(self, fits: CandidateFits) -> tuple[FloatArray, FloatArray]:
        """Return the coefficients and the gain of each candidate of `fits` in place of each rule.

        The shapes are (score_count, feature_count, candidate_count) and (feature_count,
        candidate_count). At the index of the intercept, the candidate replaces no rule.
        """
        precisions = 1 / self.quadratic.variances[:, :, None]
        precisions[:, FeatureAxis.INTERCEPT] = 0
        removed = self.quadratic.coefficients[:, :, None]
        gradients = (fits.coefficients * fits.schur_complements)[:, None]
        gradients = gradients + fits.projections * removed * precisions
        coefficients = gradients / (
            fits.schur_complements[:, None] + fits.projections**2 * precisions
        )
        return coefficients, 0.5 * (coefficients * gradients - removed**2 * precisions).sum(axis=0)

    def add_rule(self, rule: RuleIds) -> RuleSet:
        """Return the set with `rule` in place of any rules that it nearly duplicates."""
        rule_set = self.remove_rules(self.linearization.find_duplicates(self.rules, rule))
        fits = rule_set.fit_candidates([rule])
        quadratic = rule_set.quadratic.add_rule(*(array[..., 0] for array in fits))
        loss = rule_set.loss - float(fits.gains[0])
        return RuleSet(self.linearization, (*rule_set.rules, rule), quadratic, loss)

    def remove_rules(self, removed_rules: Iterable[RuleIds]) -> RuleSet:
        """Return the set without `removed_rules`."""
        rules, quadratic, loss = list(self.rules), self.quadratic, self.loss
        for rule in removed_rules:
            rule_index = rules.index(rule)
            loss += float(quadratic.compute_removal_costs()[rule_index])
            quadratic = quadratic.remove_rule(rule_index)
            del rules[rule_index]
        if len(rules) == len(self.rules):
            return self
        return RuleSet(self.linearization, tuple(rules), quadratic, loss)

    def prune_rules(self, is_removable: Callable[[RuleIds], bool] | None = None) -> RuleSet:
        """Remove the weakest rules until the set is within its limits.

        Then remove each rule that `is_removable`, if given, and gains less than its penalty.
        """
        rule_set, limits = self, self.objective.limits
        while rule_set.rules:
            net_gains = rule_set.net_gains
            if rule_set.sizes.sum() > limits.max_condition_count:
                net_gains = net_gains / rule_set.sizes
            elif len(net_gains) <= limits.max_rule_count:
                if is_removable is None:
                    break
                net_gains = np.where(list(map(is_removable, rule_set.rules)), net_gains, 0)
                if net_gains.min() >= 0:
                    break
            rule_set = rule_set.remove_rules([rule_set.rules[net_gains.argmin()]])
        return rule_set

    def improves_on(self, other: RuleSet) -> bool:
        """Return whether this set lowers the penalized loss of `other` by enough to replace it."""
        return self.penalized_loss < other.penalized_loss - self.objective.min_gain
