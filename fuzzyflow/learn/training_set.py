"""The rows that a learner fits, bound to a loss and its regularization.

Array shapes are those of `losses`.
"""

from collections.abc import Iterable, Sized
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.data.table import Table
from fuzzyflow.learn.constraints import MonotonicConstraints, build_monotonic_constraints
from fuzzyflow.learn.feature_axis import FeatureAxis
from fuzzyflow.learn.hyperparameters import L2_REGULARIZATION, PENALTIES, SAMPLE_SIZES
from fuzzyflow.learn.losses import BinomialLoss, Loss, MultinomialLoss, SquaredError, select_loss
from fuzzyflow.model import inference
from fuzzyflow.model.rule_base import RuleBase

_MIN_DISPERSION_RATIO = 1.2  # the factor by which the dispersion must fall to justify a new search
_L2_PER_CONDITION: dict[type[Loss], float] = {
    BinomialLoss: L2_REGULARIZATION.binomial_per_condition,
    MultinomialLoss: L2_REGULARIZATION.multinomial_per_condition,
    SquaredError: L2_REGULARIZATION.regression_per_condition,
}


@dataclass(frozen=True)
class Regularization:
    """Regularization strengths for one loss on one table.

    Attributes
    ----------
    l2_per_condition : float
        The L2 regularization of a rule's coefficient, per condition of the rule. A longer rule was
        selected from more candidates, so it is shrunk more.
    penalty_scale : float
        The factor on `PENALTIES`. It grows with the number of rows.
    design_effect : float
        The factor by which unequal row weights increase a gain by chance. 1 for equal weights.
    """

    l2_per_condition: float
    penalty_scale: float
    design_effect: float

    def compute_l2(self, antecedents: Iterable[Sized]) -> FloatArray:
        """Return the L2 regularization of the intercept and each rule, shape (feature_count,)."""
        by_rule = [self.l2_per_condition * max(len(antecedent), 1) for antecedent in antecedents]
        return np.array(FeatureAxis.prepend_intercept(L2_REGULARIZATION.intercept, by_rule))


def build_regularization(table: Table, loss: Loss) -> Regularization:
    """Return the regularization for minimizing `loss` on the rows of `table`."""
    # Unequal row weights reduce the effective sample size by Kish's design effect.
    design_effect = float(np.mean(table.target.fit_weights**2))
    relative_size = table.row_count / design_effect / PENALTIES.reference_row_count
    size_factor = max(1.0, relative_size**PENALTIES.row_count_exponent)
    return Regularization(_L2_PER_CONDITION[type(loss)], design_effect * size_factor, design_effect)


@dataclass(frozen=True)
class TrainingSet:
    """The rows of a table, with the target encoded for a loss.

    Attributes
    ----------
    table : Table
    loss : Loss
    y_true : ndarray of shape (score_count, row_count)
        Class indicators, or the standardized target.
    sample_weight : ndarray of shape (row_count,)
        Row weights with a mean of 1.
    offset : ndarray of shape (score_count, row_count) or None
        Raw predictions of the locked rules, which are added to those being fitted.
    dispersion : float
        The divisor of the loss: the residual variance for regression, and 1 for classification.
    """

    table: Table
    loss: Loss
    y_true: FloatArray
    sample_weight: FloatArray
    offset: FloatArray | None = None
    dispersion: float = 1.0

    @cached_property
    def regularization(self) -> Regularization:
        return build_regularization(self.table, self.loss)

    @cached_property
    def constraints(self) -> MonotonicConstraints:
        return build_monotonic_constraints(self.table, self.loss)

    @property
    def noise_scale(self) -> float:
        """The unit of a raw prediction: 1 in log odds, or the residual standard deviation."""
        return float(self.dispersion**0.5)

    @cached_property
    def _scaled_weight(self) -> FloatArray:
        if self.dispersion == 1:
            return self.sample_weight
        return self.sample_weight / self.sample_weight.dtype.type(self.dispersion)

    def compute_loss_and_gradient(
        self, raw_predictions: FloatArray
    ) -> tuple[float, FloatArray, FloatArray]:
        """Return the loss, its gradient and the predictions at `raw_predictions` plus `offset`."""
        if self.offset is not None:
            raw_predictions = raw_predictions + self.offset
        return self.loss.compute_loss_and_gradient(
            self.y_true, raw_predictions, self._scaled_weight
        )

    def compute_row_losses(self, raw_predictions: FloatArray) -> FloatArray:
        """Return each row's term of the loss at `raw_predictions` plus `offset`."""
        if self.offset is not None:
            raw_predictions = raw_predictions + self.offset
        losses, _ = self.loss.compute_pointwise_loss(self.y_true, raw_predictions)
        return losses * self._scaled_weight

    def compute_predictions(self, raw_predictions: FloatArray) -> FloatArray:
        """Apply the inverse link to `raw_predictions` plus `offset`."""
        return self.compute_loss_and_gradient(raw_predictions)[2]

    def compute_hessians(self, predictions: FloatArray) -> FloatArray:
        """Return the second derivative of the loss by each raw prediction."""
        return self.loss.compute_hessians(predictions, self._scaled_weight)

    def is_exact_fit(self, predictions: FloatArray) -> bool:
        """Return whether `predictions` are correct in every row."""
        return self.loss.is_exact_fit(self.y_true, predictions)

    def fit_dispersion(self, predictions: FloatArray) -> TrainingSet:
        """Return a copy with the dispersion of `predictions`, or `self` if that is unchanged."""
        dispersion = self.loss.estimate_dispersion(self.y_true, predictions, self.sample_weight)
        return self if dispersion == self.dispersion else replace(self, dispersion=dispersion)

    def fit_dispersion_to_model(self, model: RuleBase) -> TrainingSet:
        """Apply `fit_dispersion` to the predictions of `model`."""
        if not self.loss.has_dispersion or (not model.rules and self.offset is None):
            return self
        center, scale = self.table.target.center_and_scale
        outputs = (inference.compute_raw_predictions(model, self.table).T - center) / scale
        return self.fit_dispersion(self.compute_predictions(self.loss.encode_outputs(outputs)))

    def reduce_dispersion(self, predictions: FloatArray) -> TrainingSet | None:
        """Return `fit_dispersion(predictions)`, or None if the dispersion falls too little."""
        refitted = self.fit_dispersion(predictions)
        min_hessian_sum = _MIN_DISPERSION_RATIO * self.compute_hessians(predictions).sum()
        return refitted if refitted.compute_hessians(predictions).sum() > min_hessian_sum else None

    def take_rows(self, row_indices: IntArray) -> TrainingSet:
        """Return a subset for evaluating the loss. For speed, its `table` keeps all rows."""
        return TrainingSet(
            self.table,
            self.loss,
            self.y_true.take(row_indices, axis=1),
            self.sample_weight.take(row_indices),
            None if self.offset is None else self.offset.take(row_indices, axis=1),
            self.dispersion,
        )


def build_training_set(table: Table, dtype: type = np.float32) -> TrainingSet:
    """Return the training set of all rows of `table`, with arrays of `dtype`."""
    target, (center, scale) = table.target, table.target.center_and_scale
    loss = select_loss(target.output_spec)
    y_true: FloatArray = ((target.to_matrix()[-loss.score_count :] - center) / scale).astype(dtype)
    offset: FloatArray | None = None
    if target.offset is not None:
        offset = np.ascontiguousarray(loss.encode_outputs(target.offset.T / scale), dtype)
    return TrainingSet(table, loss, y_true, target.fit_weights.astype(dtype), offset)


def sample_training_set(
    table: Table,
    max_row_count: int,
    values_per_row: int,
    rng: np.random.Generator,
    max_matrix_size: int = SAMPLE_SIZES.max_matrix_size,
) -> TrainingSet:
    """Return the training set of a stratified sample of at most about `max_row_count` rows.

    The sample is smaller if a matrix with `values_per_row` values for each row would exceed
    `max_matrix_size`. A rare stratum is oversampled, and its rows are weighted down to compensate.
    """
    row_count = min(
        max_row_count, max(SAMPLE_SIZES.min_row_count, max_matrix_size // max(values_per_row, 1))
    )
    if table.row_count <= row_count:
        return build_training_set(table)
    target, stratum_sizes = table.target, table.target.stratum_counts
    sampling_rates = np.maximum(
        row_count / table.row_count,
        row_count / (4 * len(stratum_sizes)) / np.maximum(stratum_sizes, 1),
    )
    row_indices = np.flatnonzero(rng.random(table.row_count) < sampling_rates[target.strata])
    if not len(row_indices):  # probable only if `row_count` is tiny
        row_indices = np.sort(rng.choice(table.row_count, row_count, replace=False))
    strata = target.strata[row_indices]
    weights = target.fit_weights[row_indices] * stratum_sizes[strata] / np.bincount(strata)[strata]
    return replace(
        build_training_set(table.take_rows(row_indices)),
        sample_weight=(weights / weights.mean()).astype(np.float32),
    )
