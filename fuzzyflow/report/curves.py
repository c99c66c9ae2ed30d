"""Points of the performance curves: ROC, precision-recall, lift, cost, calibration and forecast.

Each point aggregates several rows, so that a report does not disclose an individual row.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.data.output_spec import RegressionOutput
from fuzzyflow.metrics.predictions import Predictions

MIN_ROWS_PER_POINT = 5
_MAX_POINT_COUNT = 150
_MAX_CALIBRATION_BINS = 10


class Curve(NamedTuple):
    x: FloatArray
    y: FloatArray


class AxisSpec(NamedTuple):
    label: str
    is_percent: bool = True  # whether values are fractions, shown as percentages


class OperatingPoint(NamedTuple):
    """The outcome of a binary model's decisions, as weighted fractions of all rows."""

    true_positives: float
    false_positives: float
    base_rate: float  # rows of the positive class

    @property
    def recall(self) -> float:
        return self.true_positives / self.base_rate

    @property
    def false_positive_rate(self) -> float:
        return self.false_positives / (1 - self.base_rate)

    @property
    def precision(self) -> float | None:
        """The precision, or None if no row is predicted positive."""
        predicted_positives = self.true_positives + self.false_positives
        return self.true_positives / predicted_positives if predicted_positives else None


@dataclass(frozen=True)
class CutoffSweep:
    """One-vs-rest outcomes as the cutoff decreases from above every score to the lowest score.

    All arrays have shape (point_count,). Outcomes are weighted fractions of all rows.
    """

    cutoffs: FloatArray
    true_positives: FloatArray
    false_positives: FloatArray

    @property
    def base_rate(self) -> float:
        return float(self.true_positives[-1])

    @property
    def roc_curve(self) -> Curve:
        false_positive_rates = self.false_positives / self.false_positives[-1]
        return Curve(false_positive_rates, self.true_positives / self.base_rate)

    @property
    def precision_recall_curve(self) -> Curve:
        true_positives = self.true_positives[1:]  # precision is undefined at the first cutoff
        precisions = true_positives / (true_positives + self.false_positives[1:])
        return Curve(true_positives / self.base_rate, precisions)

    @property
    def lift_curve(self) -> Curve:
        predicted_positives = (self.true_positives + self.false_positives)[1:]
        return Curve(predicted_positives, self.precision_recall_curve.y / self.base_rate)

    def compute_cost_curve(self, false_negative_cost: float, false_positive_cost: float) -> Curve:
        """Return the mean cost per row at each cutoff."""
        false_negatives = self.base_rate - self.true_positives
        costs = false_negative_cost * false_negatives + false_positive_cost * self.false_positives
        return Curve(self.cutoffs, costs)


def compute_operating_point(predictions: Predictions) -> OperatingPoint:
    """Return the outcome of the decisions in `predictions`, whose target must be binary."""
    target = predictions.target
    weights = target.normalized_weights / len(target.values)
    is_positive = target.values == predictions.positive_index
    is_predicted_positive = predictions.decisions == predictions.positive_index
    return OperatingPoint(
        true_positives=float(weights @ (is_predicted_positive & is_positive)),
        false_positives=float(weights @ (is_predicted_positive & ~is_positive)),
        base_rate=float(weights @ is_positive),
    )


def compute_cutoff_sweep(predictions: Predictions, class_index: int) -> CutoffSweep | None:
    """Sweep the cutoff of `class_index` against the rest; None unless both sides have rows."""
    if not (ranking := predictions.compute_ranking(class_index)):
        return None
    row_count = len(predictions.decisions)
    # Equal steps along the ROC curve give a rare class as many points as the other rows.
    path_lengths = (ranking.true_positive_rates + ranking.false_positive_rates)[1:]
    step_count = min(_MAX_POINT_COUNT, max(row_count // MIN_ROWS_PER_POINT, 2))
    indices = path_lengths.searchsorted(np.linspace(0, path_lengths[-1], step_count + 1)[1:])
    cumulative_weights = ranking.positive_weights + ranking.negative_weights
    min_index = cumulative_weights[:-1].searchsorted(MIN_ROWS_PER_POINT)
    indices = np.unique(indices.clip(min_index))
    return CutoffSweep(
        cutoffs=np.append(1, ranking.thresholds[indices]),
        true_positives=np.append(0, ranking.positive_weights[indices] / row_count),
        false_positives=np.append(0, ranking.negative_weights[indices] / row_count),
    )


def compute_calibration_curve(predictions: Predictions) -> Curve:
    """Return the mean predicted (x) and mean observed (y) value in each decile of the prediction.

    The prediction is the value for regression, the positive class's probability for two classes,
    and the highest probability otherwise. Small tables get fewer than ten bins.
    """
    target, outputs = predictions.target, predictions.predictions
    assert outputs is not None
    if isinstance(target.output_spec, RegressionOutput):
        y_predicted, y_true = outputs[:, 0], target.values
    elif outputs.shape[1] == 2:
        positive_index = predictions.positive_index
        y_predicted, y_true = outputs[:, positive_index], target.values == positive_index
    else:
        y_predicted, y_true = outputs.max(axis=1), target.values == outputs.argmax(axis=1)
    bin_count = min(_MAX_CALIBRATION_BINS, max(len(y_predicted) // (4 * MIN_ROWS_PER_POINT), 2))
    bin_edges = np.quantile(y_predicted, np.arange(1, bin_count) / bin_count)
    bin_indices = bin_edges.searchsorted(y_predicted)
    return Curve(*compute_group_means(bin_indices, target.normalized_weights, y_predicted, y_true))


def compute_forecast_means(predictions: Predictions, order_keys: FloatArray) -> list[FloatArray]:
    """Return the mean position, actual value and prediction of each window of consecutive rows.

    Rows are sorted by `order_keys`, of shape (row_count,). Positions run from 0 to 1.
    """
    assert predictions.predictions is not None
    row_count, target = len(order_keys), predictions.target
    positions = np.argsort(np.argsort(order_keys, kind="stable")) / row_count
    window_count = min(2 * _MAX_POINT_COUNT, max(row_count // MIN_ROWS_PER_POINT, 1))
    return compute_group_means(
        (positions * window_count).astype(int),
        target.normalized_weights,
        positions,
        target.values,
        predictions.predictions[:, 0],
    )


def compute_group_means(
    group_indices: IntArray, sample_weight: FloatArray, *arrays: NDArray[Any]
) -> list[FloatArray]:
    """Return the weighted mean of each array in each non-empty group.

    All arguments have shape (row_count,).
    """
    weight_sums = np.bincount(group_indices, sample_weight)
    is_non_empty = weight_sums > 0
    return [
        np.bincount(group_indices, sample_weight * values)[is_non_empty] / weight_sums[is_non_empty]
        for values in arrays
    ]


def compute_axis_limits(values: FloatArray) -> tuple[float, float]:
    """Return a non-empty (low, high) range of `values` that excludes both tails.

    An outlier would compress the rest of the axis, and its value would be disclosed.
    """
    tail_fraction = min(max(0.005, MIN_ROWS_PER_POINT / 2 / len(values)), 0.25)
    low, high = np.quantile(values, [tail_fraction, 1 - tail_fraction]).tolist()
    if low == high:
        low, high = float(values.min()), float(values.max())
    padding = (abs(low) or 1) / 2 if low == high else 0.0
    return low - padding, high + padding
