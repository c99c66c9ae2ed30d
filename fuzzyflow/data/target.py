"""The target: the true value, the weight and the stratum of each row."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, override

import numpy as np

from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.data.output_spec import ClassificationOutput, OutputSpec, RegressionOutput
from fuzzyflow.data.weights import truncate_weights

# If fewer pairs are expected to disagree, all of them could agree by chance.
_MIN_EXPECTED_DISAGREEMENTS = 10
_MIN_UNEXPLAINED_FRACTION = 0.02  # of a target's variance; smaller residuals are due to shrinkage


@dataclass(frozen=True, eq=False)
class Target(ABC):
    """The target value and the weight of each row."""

    output_spec: OutputSpec
    values: np.ndarray  # (n_rows,)
    sample_weight: FloatArray | None = None  # (n_rows,), positive, on the user's scale
    offset: FloatArray | None = None  # (n_rows, n_outputs): a fixed term of the raw predictions
    truncates_weights: bool = True  # whether `fit_weights` limits the weight of a few heavy rows

    @property
    @abstractmethod
    def strata(self) -> IntArray:
        """The stratum of each row, of shape (n_rows,), for stratified splits and samples."""

    @cached_property
    def stratum_counts(self) -> IntArray:
        """The number of rows in each stratum."""
        return np.bincount(self.strata, minlength=len(self.output_spec.output_names))

    @cached_property
    def normalized_weights(self) -> FloatArray:
        """`sample_weight` scaled to a mean of 1, for metrics and descriptive statistics."""
        if self.sample_weight is None:
            return np.ones(len(self.values))
        relative_weights: FloatArray = self.sample_weight / self.sample_weight.max()
        return relative_weights / relative_weights.mean()

    @cached_property
    def fit_weights(self) -> FloatArray:
        """The weight of each row in a fit: `sample_weight` truncated, and scaled to a mean of 1."""
        if self.sample_weight is None or not self.truncates_weights:
            return self.normalized_weights
        weights = truncate_weights(self.normalized_weights)
        return weights / weights.mean()

    @property
    @abstractmethod
    def mean(self) -> FloatArray:
        """The predictions of a model without inputs, of shape (n_outputs,)."""

    @property
    @abstractmethod
    def center_and_scale(self) -> tuple[float, float]:
        """The center and the scale that standardize the target for numerical stability."""

    def take_rows(self, rows: IntArray | slice) -> Self:
        """Select `rows`. An empty target is returned unchanged."""
        if not len(self.values):
            return self
        return replace(
            self,
            values=self.values[rows],
            sample_weight=None if self.sample_weight is None else self.sample_weight[rows],
            offset=None if self.offset is None else self.offset[rows],
        )

    def resolve_output_spec(self) -> OutputSpec:
        """Return `output_spec`, with the defaults that depend on the rows made explicit."""
        return self.output_spec

    @abstractmethod
    def to_matrix(self, rows: IntArray | slice = slice(None), dtype: type = float) -> FloatArray:
        """Return the predictions of a perfect model for `rows`, of shape (n_outputs, n_rows)."""

    @abstractmethod
    def center_raw_predictions(self, raw_predictions: FloatArray) -> FloatArray:
        """Shift `raw_predictions`, of shape (n_outputs, n_rows), to predict `mean` on average."""

    @abstractmethod
    def compute_losses(self, predictions: FloatArray) -> FloatArray:
        """Compute the loss of each row from `predictions` of shape (n_rows, n_outputs)."""

    @abstractmethod
    def estimate_residual_variances(self, predictions: FloatArray) -> FloatArray:
        """Return the variance of the target around `predictions`, of shape (n_rows, n_outputs)."""

    def tabulate_strata(self, codes: IntArray, code_count: int) -> FloatArray:
        """Sum the row weights by code and stratum, giving shape (code_count, n_strata).

        `codes` has shape (n_rows,). Rows whose code is -1 are ignored.
        """
        stratum_count = len(self.stratum_counts)
        weight_sums = np.bincount(
            (codes + 1) * stratum_count + self.strata,
            self.fit_weights,
            (code_count + 1) * stratum_count,
        )
        return weight_sums[stratum_count:].reshape(code_count, stratum_count).astype(float)

    def compute_correlation_ratio(self, column_values: FloatArray) -> float:
        """Compute η², the fraction of the variance of `column_values` that the strata explain."""
        present_mask = ~np.isnan(column_values)
        present_values, strata = column_values[present_mask], self.strata[present_mask]
        deviations = (present_values - present_values.mean()) / (np.ptp(present_values) or 1)
        stratum_sums, stratum_sizes = np.bincount(strata, deviations), np.bincount(strata)
        between_squares = (stratum_sums**2 / np.maximum(stratum_sizes, 1)).sum()
        return float(between_squares / (deviations @ deviations or 1))

    def compute_pair_agreement(self, first_rows: IntArray, second_rows: IntArray) -> float:
        """Measure how well the targets of `first_rows[i]` and `second_rows[i]` agree.

        The result is 0 at chance level or if there are too few pairs, and 1 if all are equal.
        """
        pair_count = len(first_rows)
        stratum_sizes = np.bincount(self.strata[np.append(first_rows, second_rows)])
        stratum_fractions = stratum_sizes / max(2 * pair_count, 1)
        expected_disagreements = pair_count * float(1 - stratum_fractions @ stratum_fractions)
        if expected_disagreements < _MIN_EXPECTED_DISAGREEMENTS:
            return 0.0
        value_pairs = self.values[np.stack([first_rows, second_rows])]
        return 1 - self._compute_disagreement(value_pairs, expected_disagreements)

    @abstractmethod
    def _compute_disagreement(
        self, value_pairs: np.ndarray, expected_disagreements: float
    ) -> float:
        """Compute the disagreement in `value_pairs`, of shape (2, n_pairs), relative to chance.

        `expected_disagreements` is the number of random pairs whose strata would differ.
        """


@dataclass(frozen=True, eq=False)
class ClassificationTarget(Target):
    """Each row's index into `output_spec.classes`, which is its stratum. A class may be empty."""

    output_spec: ClassificationOutput

    @property
    @override
    def strata(self) -> IntArray:
        return self.values

    @property
    def class_fractions(self) -> FloatArray:
        """The weighted fraction of the rows in each class."""
        class_count = len(self.output_spec.classes)
        weight_sums = np.bincount(self.values, self.normalized_weights, class_count)
        fractions: FloatArray = weight_sums / weight_sums.sum()
        return fractions

    @property
    def positive_class(self) -> str | None:
        """`output_spec.known_positive`, or else the minority class. None unless binary."""
        classes = self.output_spec.classes
        if len(classes) != 2:
            return None
        if known_positive := self.output_spec.known_positive:
            return known_positive
        first_weight, second_weight = np.bincount(self.values, self.normalized_weights, 2)
        return classes[1] if second_weight <= first_weight else classes[0]

    @property
    @override
    def mean(self) -> FloatArray:
        weight_sums = np.bincount(self.values, self.fit_weights, len(self.stratum_counts))
        return weight_sums / len(self.values)

    @property
    @override
    def center_and_scale(self) -> tuple[float, float]:
        return 0.0, 1.0

    @override
    def resolve_output_spec(self) -> ClassificationOutput:
        return replace(self.output_spec, positive=self.positive_class)

    @override
    def to_matrix(self, rows: IntArray | slice = slice(None), dtype: type = float) -> FloatArray:
        """One-hot encode the classes of `rows`, giving shape (n_classes, n_rows)."""
        class_indices = np.arange(len(self.stratum_counts))
        one_hot: FloatArray = (self.values[rows] == class_indices[:, None]).astype(dtype)
        return one_hot

    @override
    def center_raw_predictions(self, raw_predictions: FloatArray) -> FloatArray:
        for _ in range(8):  # iterative scaling
            probabilities = self.output_spec.apply_inverse_link(raw_predictions)
            mean_probabilities = probabilities @ self.fit_weights / len(self.values)
            shifts = np.log((self.mean + 1e-12) / (mean_probabilities + 1e-12))
            raw_predictions = raw_predictions + shifts[:, None]
        return raw_predictions

    @override
    def compute_losses(self, predictions: FloatArray) -> FloatArray:
        """Compute the log loss of each row from `predictions` of shape (n_rows, n_classes)."""
        true_class_probabilities = predictions[np.arange(len(self.values)), self.values]
        losses: FloatArray = -np.log(np.maximum(true_class_probabilities, np.finfo(float).eps))
        return losses

    @override
    def estimate_residual_variances(self, predictions: FloatArray) -> FloatArray:
        return predictions * (1 - predictions)

    def reorder_classes(self, old_indices: Sequence[int]) -> Self:
        """Return the same target with class `old_indices[k]` moved to index `k`."""
        classes = tuple(self.output_spec.classes[index] for index in old_indices)
        output_spec = replace(self.output_spec, classes=classes)
        return replace(self, output_spec=output_spec, values=np.argsort(old_indices)[self.values])

    def compute_confusion_matrix(self, predicted_labels: np.ndarray) -> np.ndarray:
        """Count the rows by true class (axis 0) and by predicted class index (axis 1).

        Row weights are scaled so that the total is the number of rows.
        """
        class_count = len(self.output_spec.classes)
        weights = None if self.sample_weight is None else self.normalized_weights
        flat_indices = self.values.astype(np.intp) * class_count + predicted_labels
        return np.bincount(flat_indices, weights, class_count**2).reshape(class_count, class_count)

    @override
    def _compute_disagreement(
        self, value_pairs: np.ndarray, expected_disagreements: float
    ) -> float:
        return float(np.count_nonzero(value_pairs[0] != value_pairs[1]) / expected_disagreements)


@dataclass(frozen=True, eq=False)
class RegressionTarget(Target):
    """Each row's numeric value. The strata are the deciles."""

    output_spec: RegressionOutput
    has_percent_signs: bool = False  # whether the source wrote the values as percentages

    @cached_property
    @override
    def strata(self) -> IntArray:
        return np.unique(np.quantile(self.values, np.arange(1, 10) / 10)).searchsorted(self.values)

    @property
    @override
    def mean(self) -> FloatArray:
        origin = self.values[0]  # subtracted so that a large mean loses no precision
        return np.array([origin + (self.values - origin) @ self.fit_weights / len(self.values)])

    @cached_property
    @override
    def center_and_scale(self) -> tuple[float, float]:
        center, span = float(self.mean[0]), float(np.ptp(self.values)) or 1.0
        variance = ((self.values - center) / span) ** 2 @ self.fit_weights / len(self.values)
        return center, span * float(np.sqrt(variance)) or 1.0

    @override
    def to_matrix(self, rows: IntArray | slice = slice(None), dtype: type = float) -> FloatArray:
        return self.values[None, rows].astype(dtype)

    @override
    def center_raw_predictions(self, raw_predictions: FloatArray) -> FloatArray:
        return raw_predictions + (self.mean - raw_predictions @ self.fit_weights / len(self.values))

    @override
    def compute_losses(self, predictions: FloatArray) -> FloatArray:
        """Compute the squared error of each row, as a fraction of the target's variance."""
        _, scale = self.center_and_scale
        losses: FloatArray = ((predictions[:, 0] - self.values) / scale) ** 2
        return losses

    @override
    def estimate_residual_variances(self, predictions: FloatArray) -> FloatArray:
        _, scale = self.center_and_scale
        unexplained_fraction = float(self.compute_losses(predictions) @ self.fit_weights) / len(
            self.values
        )
        variance = scale**2 * max(unexplained_fraction, _MIN_UNEXPLAINED_FRACTION)
        return np.full_like(predictions, variance)

    @override
    def _compute_disagreement(
        self, value_pairs: np.ndarray, expected_disagreements: float
    ) -> float:
        """Compare the ranks within `value_pairs`, so that a heavy tail does not dominate."""
        ascending = np.sort(value_pairs, axis=None)
        ranks = ascending.searchsorted(value_pairs) + ascending.searchsorted(value_pairs, "right")
        return float(np.mean((ranks[0] - ranks[1]) ** 2) / (2 * ranks.var()))


# The target of unlabeled rows.
EMPTY_TARGET = ClassificationTarget(ClassificationOutput("class", ()), np.zeros(0, dtype=np.intp))


def create_target(
    output_spec: OutputSpec, values: np.ndarray, sample_weight: FloatArray | None = None
) -> Target:
    """Create the target for the task of `output_spec`. `values` are class indices or numbers."""
    if isinstance(output_spec, ClassificationOutput):
        return ClassificationTarget(output_spec, values.astype(np.intp, copy=False), sample_weight)
    assert isinstance(output_spec, RegressionOutput)
    return RegressionTarget(output_spec, values.astype(float, copy=False), sample_weight)


def drop_uniform_weights(sample_weight: FloatArray | None) -> FloatArray | None:
    """Return `sample_weight`, or None if all weights are equal."""
    return None if sample_weight is None or not np.ptp(sample_weight) else sample_weight
