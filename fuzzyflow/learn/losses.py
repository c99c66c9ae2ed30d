"""Loss functions. A loss holds no data: `TrainingSet` binds one to the rows of a table.

`y_true`, `raw_predictions`, `predictions`, gradients and hessians have shape
(score_count, row_count), and `sample_weight` has shape (row_count,). `predictions` are the raw
predictions after the inverse link: probabilities, or the standardized target.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.output_spec import ClassificationOutput, OutputSpec

_MIN_VARIANCE = 1e-4  # of the residuals of a standardized target; float32 resolves no less
_MIN_EXPONENT = -30  # lower exponents lead to subnormal numbers, which are slow to multiply


@dataclass(frozen=True)
class Loss(ABC):
    """A negative log likelihood with a canonical link, at a dispersion of 1.

    Attributes
    ----------
    score_count : int
        The number of raw predictions per row.
    has_dispersion : bool
        Whether the likelihood has a dispersion parameter to estimate from the residuals.
    """

    score_count: int = 1
    has_dispersion: ClassVar[bool] = False

    @property
    def degrees_of_freedom(self) -> int:
        """The number of independent coefficients of one rule."""
        return max(self.score_count - 1, 1)

    @abstractmethod
    def compute_pointwise_loss(
        self, y_true: FloatArray, raw_predictions: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the unweighted loss of each row, of shape (row_count,), and the predictions."""

    def compute_loss_and_gradient(
        self, y_true: FloatArray, raw_predictions: FloatArray, sample_weight: FloatArray
    ) -> tuple[float, FloatArray, FloatArray]:
        """Return the weighted sum of losses, its gradient by `raw_predictions`, and predictions."""
        losses, predictions = self.compute_pointwise_loss(y_true, raw_predictions)
        return float(losses.dot(sample_weight)), (predictions - y_true) * sample_weight, predictions

    @abstractmethod
    def compute_hessians(self, predictions: FloatArray, sample_weight: FloatArray) -> FloatArray:
        """Return the second derivative of the weighted loss by each raw prediction."""

    @abstractmethod
    def is_exact_fit(self, y_true: FloatArray, predictions: FloatArray) -> bool:
        """Return whether `predictions` are correct in every row."""

    def estimate_dispersion(
        self, y_true: FloatArray, predictions: FloatArray, sample_weight: FloatArray
    ) -> float:
        """Return the maximum likelihood dispersion, for a `sample_weight` with a mean of 1."""
        return 1.0

    @abstractmethod
    def encode_outputs(self, outputs: FloatArray) -> FloatArray:
        """Convert a model's outputs, of shape (output_count, n), to raw scores (score_count, n)."""

    @abstractmethod
    def decode_scores(self, raw_scores: FloatArray) -> FloatArray:
        """Invert `encode_outputs`, up to a shift that leaves the predictions unchanged."""


class LogLoss(Loss):
    """Cross-entropy of class probabilities. `y_true` holds class indicators."""

    def compute_hessians(self, predictions: FloatArray, sample_weight: FloatArray) -> FloatArray:
        return predictions * (1 - predictions) * sample_weight

    def is_exact_fit(self, y_true: FloatArray, predictions: FloatArray) -> bool:
        return bool(np.abs(predictions - y_true).max() < 0.5)


class BinomialLoss(LogLoss):
    """Log loss of two classes. The one raw score is the log odds of the second class."""

    def compute_pointwise_loss(
        self, y_true: FloatArray, raw_predictions: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        max_score = np.maximum(raw_predictions[0], 0)
        probabilities = np.exp(np.maximum(raw_predictions - max_score, _MIN_EXPONENT))
        normalizer = probabilities[0] + np.exp(np.maximum(-max_score, _MIN_EXPONENT))
        probabilities /= normalizer
        return np.log(normalizer) + (max_score - raw_predictions[0] * y_true[0]), probabilities

    def encode_outputs(self, outputs: FloatArray) -> FloatArray:
        return np.diff(outputs, axis=0)

    def decode_scores(self, raw_scores: FloatArray) -> FloatArray:
        """Assign the absolute log odds to the favored class, and 0 to the other."""
        return np.concatenate([np.maximum(-raw_scores, 0), np.maximum(raw_scores, 0)])


class MultinomialLoss(LogLoss):
    """Log loss of three or more classes, with one raw score per class and a softmax."""

    def compute_pointwise_loss(
        self, y_true: FloatArray, raw_predictions: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        max_score = raw_predictions.max(axis=0)
        probabilities = np.exp(np.maximum(raw_predictions - max_score, _MIN_EXPONENT))
        normalizer = probabilities.sum(axis=0)
        true_score = np.einsum("kn,kn->n", raw_predictions, y_true)
        probabilities /= normalizer
        return np.log(normalizer) + (max_score - true_score), probabilities

    def encode_outputs(self, outputs: FloatArray) -> FloatArray:
        raw_scores: FloatArray = outputs - outputs.mean(axis=0)
        return raw_scores

    def decode_scores(self, raw_scores: FloatArray) -> FloatArray:
        """Subtract the median over the classes, so that most outputs are near 0."""
        medians: FloatArray = np.sort(raw_scores, axis=0)[(len(raw_scores) - 1) // 2]
        return raw_scores - medians


class SquaredError(Loss):
    """Half the squared error of a standardized target.

    Divided by the dispersion, which is the residual variance, it is a Gaussian negative log
    likelihood. The penalties that were tuned for log loss therefore apply to it too.
    """

    has_dispersion = True

    def compute_pointwise_loss(
        self, y_true: FloatArray, raw_predictions: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        return 0.5 * (raw_predictions[0] - y_true[0]) ** 2, raw_predictions

    def compute_hessians(self, predictions: FloatArray, sample_weight: FloatArray) -> FloatArray:
        return sample_weight[None]

    def is_exact_fit(self, y_true: FloatArray, predictions: FloatArray) -> bool:
        return bool(np.abs(predictions - y_true).max() ** 2 < _MIN_VARIANCE)

    def estimate_dispersion(
        self, y_true: FloatArray, predictions: FloatArray, sample_weight: FloatArray
    ) -> float:
        variance = float((predictions[0] - y_true[0]) ** 2 @ sample_weight) / len(sample_weight)
        return min(max(variance, _MIN_VARIANCE), 1.0)

    def encode_outputs(self, outputs: FloatArray) -> FloatArray:
        return outputs

    def decode_scores(self, raw_scores: FloatArray) -> FloatArray:
        return raw_scores


def select_loss(output_spec: OutputSpec) -> Loss:
    """Return the loss that rule learners minimize for `output_spec`."""
    if not isinstance(output_spec, ClassificationOutput):
        return SquaredError()
    class_count = len(output_spec.classes)
    return MultinomialLoss(class_count) if class_count > 2 else BinomialLoss()
