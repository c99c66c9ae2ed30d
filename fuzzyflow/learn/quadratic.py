"""The second-order model of a regularized loss around fitted coefficients.

It estimates the effect of adding or removing a rule without reading any row, and is exact for
squared error. The Hessian is block diagonal: one matrix per raw score. Features are ordered as in
`FeatureAxis`.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.learn.feature_axis import FeatureAxis
from fuzzyflow.threads import run_in_threads

_RELATIVE_JITTER = 1e-5  # added to a Hessian's diagonal; exceeds the rounding error of float32


class QuadraticModel(NamedTuple):
    """L(w) = L(w*) + ½ (w − w*)ᵀ H (w − w*), summed over the raw scores.

    Attributes
    ----------
    coefficients : ndarray of shape (score_count, feature_count)
        The minimizer w*.
    inverse_hessians : ndarray of shape (score_count, feature_count, feature_count)
        H⁻¹, where H includes the L2 regularization. The first axis has length 1 if all raw scores
        share one Hessian.
    """

    coefficients: FloatArray
    inverse_hessians: FloatArray

    @property
    def variances(self) -> FloatArray:
        """The diagonal of H⁻¹, of shape (score_count, feature_count)."""
        return self.inverse_hessians.diagonal(0, 1, 2)

    def compute_removal_costs(self) -> FloatArray:
        """Return the increase in loss from removing each rule and refitting the others.

        The result has shape (rule_count,).
        """
        return 0.5 * (self.coefficients**2 / self.variances).sum(axis=0)[FeatureAxis.RULES]

    def compute_removal_costs_by_score(self) -> FloatArray:
        """Return the increase in loss from fixing each coefficient of each rule at 0.

        The result has shape (score_count, rule_count).
        """
        # A coefficient that `zero_coefficients` has fixed has a variance of 0.
        return (self.coefficients**2 / (2 * self.variances + 1e-12))[:, FeatureAxis.RULES]

    def compute_joint_removal_cost(self, features: slice) -> float:
        """Return the increase in loss from removing all of `features` and refitting the others."""
        removed = self.coefficients[:, features, None]
        covariances = self.inverse_hessians[:, features, features]
        return float(0.5 * (removed * np.linalg.solve(covariances, removed)).sum())

    def compute_removal_shifts(self) -> FloatArray:
        """Return the decrease of every coefficient when one rule is removed and the others refit.

        The result has shape (score_count, rule_count, feature_count).
        """
        features = FeatureAxis.RULES
        multipliers = self.coefficients[:, features] / self.variances[:, features]
        return self.inverse_hessians[:, features] * multipliers[:, :, None]

    def remove_rule(self, rule_index: int) -> QuadraticModel:
        """Return the model without the rule at `rule_index`, with the other rules refitted."""
        feature = FeatureAxis.get_feature_index(rule_index)
        coefficients, inverse_hessians = _eliminate_feature(*self, feature)
        kept = np.flatnonzero(np.arange(coefficients.shape[1]) != feature)
        return QuadraticModel(
            coefficients.take(kept, 1), inverse_hessians.take(kept, 1).take(kept, 2)
        )

    def add_rule(
        self, projections: FloatArray, schur_complements: FloatArray, coefficients: FloatArray
    ) -> QuadraticModel:
        """Return the model with one more rule, which has the given fitted `coefficients`.

        The first two arguments are the results of `project_candidates` for that rule, without their
        last axis. `coefficients` has shape (score_count,).
        """
        direction = np.column_stack([-projections, np.ones(len(projections))])
        scaled_direction = direction / schur_complements[:, None]
        inverse_hessians = direction[:, :, None] * scaled_direction[:, None]
        inverse_hessians[:, :-1, :-1] += self.inverse_hessians
        new_coefficients = direction * coefficients[:, None]
        new_coefficients[:, :-1] += self.coefficients
        return QuadraticModel(new_coefficients, inverse_hessians)

    def zero_coefficients(self, score_indices: IntArray, rule_indices: IntArray) -> None:
        """Fix one rule's coefficient at 0 in each of `score_indices`, and refit the rest in place.

        The two arrays have the same length, and `score_indices` has no duplicates.
        """
        coefficients, inverse_hessians = self
        coefficients[score_indices], inverse_hessians[score_indices] = _eliminate_feature(
            coefficients[score_indices],
            inverse_hessians[score_indices],
            FeatureAxis.get_feature_index(rule_indices),
        )

    def project_candidates(
        self,
        cross_hessians: FloatArray,
        candidate_hessians: FloatArray,
        l2_regularization: FloatArray,
    ) -> tuple[FloatArray, FloatArray]:
        """Regress each candidate rule on the model's features, as the first step of adding it.

        Parameters
        ----------
        cross_hessians : ndarray of shape (score_count, feature_count, candidate_count)
            Second derivatives of the loss by a feature's and a candidate's coefficient.
        candidate_hessians : ndarray of shape (score_count, candidate_count)
            Second derivatives of the loss by each candidate's coefficient.
        l2_regularization : ndarray of shape (candidate_count,)

        Returns
        -------
        projections : ndarray of shape (score_count, feature_count, candidate_count)
            The decrease of each coefficient per unit of the candidate's coefficient.
        schur_complements : ndarray of shape (score_count, candidate_count)
            The regularized second derivative by the candidate's coefficient, given that decrease.
        """
        projections = self.inverse_hessians @ cross_hessians
        residual = np.maximum(candidate_hessians - (cross_hessians * projections).sum(axis=1), 0)
        return projections, residual + l2_regularization + _RELATIVE_JITTER * candidate_hessians


def _eliminate_feature(
    coefficients: FloatArray, inverse_hessians: FloatArray, feature: int | IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return both arrays under the constraint that the coefficient of `feature` is 0.

    `feature` is one feature index, or one per raw score. Shapes are those of `QuadraticModel`.
    """
    matrices = np.arange(len(inverse_hessians))
    pivot_rows = inverse_hessians[matrices, feature]
    ratios = pivot_rows / pivot_rows[matrices, feature, None]
    removed = coefficients[np.arange(len(coefficients)), feature, None]
    update = ratios[:, :, None] * pivot_rows[:, None]
    return coefficients - ratios * removed, np.subtract(inverse_hessians, update, out=update)


def compute_hessian_matrices(features: FloatArray, hessians: FloatArray) -> FloatArray:
    """Return the Hessian of the loss by the coefficients of each raw score.

    `features` has shape (feature_count, row_count), `hessians` (score_count, row_count), and the
    result (score_count, feature_count, feature_count).
    """
    matrices = np.empty((len(hessians), len(features), len(features)))

    def fill_matrices(score_indices: Iterable[int]) -> None:
        scaled = None
        for score_index in score_indices:
            scaled = np.multiply(features, np.sqrt(hessians[score_index]), out=scaled)
            matrices[score_index] = scaled @ scaled.T

    run_in_threads(fill_matrices, range(len(matrices)), len(matrices) * features.size)
    return matrices


def add_l2_regularization(
    hessian_matrices: FloatArray, l2_regularization: FloatArray
) -> FloatArray:
    """Return a copy of `hessian_matrices` with `l2_regularization` added to each diagonal.

    `l2_regularization` has shape (feature_count,) or (score_count, feature_count).
    """
    regularized = hessian_matrices.copy()
    diagonals = np.einsum("kii->ki", regularized)
    diagonals += l2_regularization + _RELATIVE_JITTER * diagonals
    return regularized


def compute_inverse_hessians(
    features: FloatArray, hessians: FloatArray, l2_regularization: FloatArray
) -> FloatArray:
    """Return the inverse of each matrix of `compute_hessian_matrices`, after regularization."""
    matrices = compute_hessian_matrices(features, hessians)
    return np.linalg.inv(add_l2_regularization(matrices, l2_regularization))


def apply_inverse_hessians(inverse_hessians: FloatArray, vector: FloatArray) -> FloatArray:
    """Return H⁻¹ times `vector`, both flat arrays of shape (score_count * feature_count,)."""
    return (inverse_hessians @ vector.reshape(len(inverse_hessians), -1, 1)).ravel()
