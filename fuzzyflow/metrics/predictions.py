"""The metrics of a model's predictions for labeled rows.

Every metric uses the row weights, and is None where it is undefined. Averages over classes exclude
the classes that have no rows.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.data.output_spec import ClassificationOutput, RegressionOutput
from fuzzyflow.data.table import Table
from fuzzyflow.data.target import ClassificationTarget, Target
from fuzzyflow.model.intervals import compute_intervals
from fuzzyflow.pipeline import Predictor


class Ranking(NamedTuple):
    """The cumulative weight of the positive and negative rows at or above each distinct score.

    Each array has shape (n_thresholds,), in descending order of threshold.
    """

    positive_weights: FloatArray
    negative_weights: FloatArray
    thresholds: FloatArray

    @property
    def true_positive_rates(self) -> FloatArray:
        """The y coordinates of the ROC curve, starting at the origin."""
        return np.append(0, self.positive_weights / self.positive_weights[-1])

    @property
    def false_positive_rates(self) -> FloatArray:
        """The x coordinates of the ROC curve, starting at the origin."""
        return np.append(0, self.negative_weights / self.negative_weights[-1])

    @property
    def roc_auc(self) -> float:
        """The probability that a positive row has a higher score than a negative row."""
        rates = self.true_positive_rates
        return float(np.diff(self.false_positive_rates) @ (rates[1:] + rates[:-1]) / 2)


@dataclass(frozen=True)
class Predictions:
    """A model's output for labeled rows, and the metrics that are computed from it.

    `target.output_spec` specifies the positive class, the costs, and the prediction sets.
    """

    target: Target
    predictions: FloatArray | None  # (n_rows, n_outputs); None if the method gives only decisions
    decisions: np.ndarray  # (n_rows,): class indices or numbers
    decision_scores: FloatArray | None = None  # (n_rows, n_outputs); if set, these rank the rows
    intervals: FloatArray | None = None  # (n_rows, 2): the bounds of the prediction intervals

    def take_rows(self, rows: IntArray) -> Predictions:
        predictions, decision_scores, intervals = (
            None if array is None else array.take(rows, axis=0)
            for array in (self.predictions, self.decision_scores, self.intervals)
        )
        target = self.target.take_rows(rows)
        return Predictions(target, predictions, self.decisions[rows], decision_scores, intervals)

    # Classification: metrics of the predicted labels

    @property
    def classification_target(self) -> ClassificationTarget:
        """`target`, for the metrics that are defined only for classification."""
        assert isinstance(self.target, ClassificationTarget)
        return self.target

    @cached_property
    def positive_index(self) -> int:
        """The index of the positive class of a binary target."""
        target = self.classification_target
        return target.output_spec.classes.index(target.positive_class or "")

    @cached_property
    def confusion_matrix(self) -> np.ndarray:
        """The weighted row counts by true class (axis 0) and predicted class (axis 1)."""
        return self.classification_target.compute_confusion_matrix(self.decisions)

    @property
    def accuracy(self) -> float:
        return float(self.confusion_matrix.trace() / self.confusion_matrix.sum())

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes."""
        return self._average_true_positives(self.confusion_matrix.sum(axis=1))

    @property
    def macro_f1(self) -> float:
        matrix = self.confusion_matrix
        return self._average_true_positives((matrix.sum(axis=0) + matrix.sum(axis=1)) / 2)

    @property
    def kappa(self) -> float | None:
        """Cohen's kappa."""
        fractions = self.confusion_matrix / self.confusion_matrix.sum()
        chance_accuracy = fractions.sum(axis=1) @ fractions.sum(axis=0)
        if chance_accuracy < 1:
            return float((self.accuracy - chance_accuracy) / (1 - chance_accuracy))
        return None

    @property
    def precision(self) -> float | None:
        """The precision of the positive class."""
        precisions, _ = compute_precision_and_recall(self.confusion_matrix)
        return precisions[self.positive_index]

    @property
    def recall(self) -> float | None:
        """The recall of the positive class."""
        _, recalls = compute_precision_and_recall(self.confusion_matrix)
        return recalls[self.positive_index]

    @property
    def cost(self) -> float | None:
        """The mean cost per row, where an error incurs the cost of the row's true class."""
        if not (costs := self.target.output_spec.decision_rule.costs):
            return None
        y_true = self.target.values
        return self._average_rows(np.array(costs)[y_true] * (self.decisions != y_true))

    # Classification: metrics of the probabilities

    def compute_ranking(self, class_index: int) -> Ranking | None:
        """Rank one class against the rest, or return None if either has no rows or no scores."""
        scores = self.predictions if self.decision_scores is None else self.decision_scores
        positive_mask = self.target.values == class_index
        if scores is None or positive_mask.all() or not positive_mask.any():
            return None
        order = np.argsort(-scores[:, class_index])
        sorted_scores, weights = scores[order, class_index], self.target.normalized_weights[order]
        is_positive = positive_mask[order]
        is_last_of_tie = np.append(sorted_scores[1:] != sorted_scores[:-1], True)
        return Ranking(
            np.cumsum(weights * is_positive)[is_last_of_tie],
            np.cumsum(weights * ~is_positive)[is_last_of_tie],
            sorted_scores[is_last_of_tie],
        )

    @cached_property
    def ranking(self) -> Ranking | None:
        """The ranking by the score of the positive class."""
        return self.compute_ranking(self.positive_index)

    @property
    def roc_auc(self) -> float | None:
        """The mean one-versus-rest ROC AUC of the classes."""
        cached_index = self.positive_index if self.classification_target.positive_class else None
        if cached_index is not None and len(self.target.stratum_counts) == 2:  # both are equal
            return self.ranking.roc_auc if self.ranking else None
        rankings = (
            self.ranking if class_index == cached_index else self.compute_ranking(class_index)
            for class_index in np.flatnonzero(self.target.stratum_counts).tolist()
        )
        areas = [ranking.roc_auc for ranking in rankings if ranking]
        return float(np.mean(areas)) if areas else None

    @property
    def average_precision(self) -> float | None:
        """The mean of the precision at the score of each positive row."""
        if not (ranking := self.ranking):
            return None
        total_weights = ranking.positive_weights + ranking.negative_weights
        precisions = ranking.positive_weights / total_weights
        return float(np.diff(ranking.true_positive_rates) @ precisions)

    @property
    def ks(self) -> float | None:
        """The Kolmogorov-Smirnov distance between the score distributions of the two classes."""
        if not (ranking := self.ranking):
            return None
        return float(np.abs(ranking.true_positive_rates - ranking.false_positive_rates).max())

    @property
    def brier(self) -> float | None:
        """The squared error of one probability if binary, else its sum over the classes."""
        if self.predictions is None:
            return None
        squared_errors = ((self.target.to_matrix() - self.predictions.T) ** 2).sum(axis=0)
        return self._average_rows(squared_errors) / (2 if self.predictions.shape[1] == 2 else 1)

    @property
    def set_size(self) -> float | None:
        """The mean number of classes in a prediction set."""
        output_spec = self.classification_target.output_spec
        if self.predictions is None:
            return None
        sets = output_spec.compute_prediction_sets(self.predictions)
        return None if sets is None else self._average_rows(sets.sum(axis=1))

    # Regression

    @property
    def rmse(self) -> float:
        return self._compute_root_mean_square(self.decisions - self.target.values)

    @property
    def mae(self) -> float:
        return self._average_rows(np.abs(self.decisions - self.target.values))

    @property
    def r2(self) -> float | None:
        """The fraction of the variance of these rows' targets that the model explains."""
        shifted = self.target.values - self.target.values[0]  # so a large mean loses no precision
        deviation = self._compute_root_mean_square(shifted - self._average_rows(shifted))
        return 1 - (self.rmse / deviation) ** 2 if deviation else None

    @property
    def interval_width(self) -> float | None:
        """The mean width of the prediction intervals."""
        bounds = self.intervals
        return None if bounds is None else self._average_rows(bounds[:, 1] - bounds[:, 0])

    # Both tasks

    @property
    def loss(self) -> float | None:
        """The log loss, or for regression the squared error relative to the variance."""
        if self.predictions is None:
            return None
        return self._average_rows(self.target.compute_losses(self.predictions))

    @property
    def coverage(self) -> float | None:
        """The fraction of rows whose prediction set or interval contains the true value."""
        y_true = self.target.values
        if (bounds := self.intervals) is not None:
            return self._average_rows((bounds[:, 0] <= y_true) & (y_true <= bounds[:, 1]))
        if self.predictions is None or not isinstance(self.target, ClassificationTarget):
            return None
        sets = self.target.output_spec.compute_prediction_sets(self.predictions)
        return None if sets is None else self._average_rows(sets[np.arange(len(y_true)), y_true])

    def _average_rows(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self.target.normalized_weights))

    def _compute_root_mean_square(self, values: FloatArray) -> float:
        scale = float(np.abs(values).max()) or 1.0  # so that no square underflows
        return scale * float(self._average_rows((values / scale) ** 2) ** 0.5)

    def _average_true_positives(self, denominators: np.ndarray) -> float:
        """Divide each class's true positives by its entry in `denominators`, and take the mean."""
        has_rows = self.confusion_matrix.sum(axis=1) > 0
        return float((self.confusion_matrix.diagonal()[has_rows] / denominators[has_rows]).mean())


def compute_precision_and_recall(
    confusion_matrix: np.ndarray | list[list[float]],
) -> tuple[list[float | None], list[float | None]]:
    """Return the precision and the recall of each class, with None for a zero denominator."""
    matrix = np.array(confusion_matrix)
    precisions, recalls = (
        [
            float(true_positives / total) if total else None
            for true_positives, total in zip(matrix.diagonal(), totals, strict=True)
        ]
        for totals in (matrix.sum(axis=0), matrix.sum(axis=1))
    )
    return precisions, recalls


def score_model(model: Predictor, table: Table) -> Predictions:
    """Predict the labeled `table`, whose positive class and costs override those of `model`."""
    table_spec, model_spec = table.target.output_spec, model.output_spec
    predictions = model.predict(table)
    costs = table_spec.decision_rule.costs or model_spec.decision_rule.costs
    merged_spec = replace(table_spec, decision_rule=replace(model_spec.decision_rule, costs=costs))
    if isinstance(merged_spec, ClassificationOutput) and isinstance(
        model_spec, ClassificationOutput
    ):
        merged_spec = replace(merged_spec, positive=merged_spec.positive or model_spec.positive)
    if isinstance(merged_spec, RegressionOutput) and isinstance(model_spec, RegressionOutput):
        merged_spec = replace(merged_spec, bounds=model_spec.bounds)
    resolved_spec = table.replace_output_spec(merged_spec).target.resolve_output_spec()
    target = table.replace_output_spec(resolved_spec).target
    decisions = model_spec.apply_decision_rule(predictions)
    return Predictions(
        target, predictions, decisions, intervals=compute_intervals(model_spec, predictions, table)
    )
