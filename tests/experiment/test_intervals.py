"""Confidence intervals of the metrics of one model."""

import numpy as np
import pytest
from scipy import stats

from fuzzyflow.data.output_spec import ClassificationOutput
from fuzzyflow.data.target import ClassificationTarget
from fuzzyflow.experiment import intervals
from fuzzyflow.metrics.predictions import Predictions


@pytest.fixture(autouse=True)
def limit_resampling(monkeypatch):
    monkeypatch.setattr(intervals, "_MAX_RESAMPLED_VALUES", 1)
    monkeypatch.setattr(intervals, "_MIN_RESAMPLED_ROWS", 300)


def make_predictions(detected_count, missed_count, negative_count=20_000):
    """Return predictions with no false positive, and with missed rows ranked like negative ones."""
    counts = [detected_count, missed_count, negative_count]
    y_true, decisions = np.repeat([1, 1, 0], counts), np.repeat([1, 0, 0], counts)
    scores = (decisions + np.random.default_rng(0).uniform(0.01, 0.99, len(y_true))) / 2
    output_spec = ClassificationOutput("y", ("no", "yes"), positive="yes")
    target = ClassificationTarget(output_spec, y_true)
    return Predictions(target, np.column_stack([1 - scores, scores]), decisions)


@pytest.mark.parametrize(("detected_count", "missed_count"), [(0, 12), (5, 7), (12, 0)])
def test_intervals_reflect_the_size_of_a_rare_class(detected_count, missed_count):
    predictions = make_predictions(detected_count, missed_count)
    metrics = {
        "positive_recall": predictions.recall,
        "balanced_accuracy": predictions.balanced_accuracy,
        "roc_auc": predictions.roc_auc,
    }
    bounds = intervals.compute_confidence_intervals(predictions, metrics)
    expected = stats.binomtest(detected_count, 12).proportion_ci(method="wilson")
    assert bounds["positive_recall"] == pytest.approx(tuple(expected))
    jeffreys_bounds = stats.beta.interval(0.95, detected_count + 0.5, missed_count + 0.5)
    expected_balanced = (1 + np.array(jeffreys_bounds)) / 2
    assert bounds["balanced_accuracy"] == pytest.approx(expected_balanced, abs=0.04)
    low, high = bounds["roc_auc"]
    assert low < metrics["roc_auc"] <= high <= 1
    assert high - low > 0.05


def test_copies_within_a_group_do_not_narrow_the_intervals():
    predictions = make_predictions(300, 200, 500)
    metrics = {"accuracy": predictions.accuracy, "brier": predictions.brier}
    expected = intervals.compute_confidence_intervals(predictions, metrics)
    rows = np.arange(1000).repeat(4)
    bounds = intervals.compute_confidence_intervals(predictions.take_rows(rows), metrics, rows)
    for name in metrics:
        assert np.ptp(bounds[name]) == pytest.approx(np.ptp(expected[name]), rel=0.25)


def test_average_precision_interval_covers_the_true_value_of_a_rare_class(monkeypatch):
    monkeypatch.setattr(intervals, "RESAMPLE_COUNT", 10)
    rng, output_spec = np.random.default_rng(0), make_predictions(1, 1).target.output_spec
    y_true, shift = np.repeat([1, 0], [10, 990]), 1.5
    positive_scores = stats.norm.ppf(np.linspace(0.0005, 0.9995, 1000), shift)
    true_positives = 10 * stats.norm.sf(positive_scores, shift)
    expected = np.mean(true_positives / (true_positives + 990 * stats.norm.sf(positive_scores)))
    covered_count = 0
    for _ in range(80):
        scores = stats.norm.cdf(rng.normal(shift * y_true) - 2)
        target, probabilities = ClassificationTarget(output_spec, y_true), np.c_[1 - scores, scores]
        predictions = Predictions(target, probabilities, probabilities.argmax(axis=1))
        metrics = {"average_precision": predictions.average_precision}
        [(low, high)] = intervals.compute_confidence_intervals(predictions, metrics).values()
        covered_count += low <= expected <= high
    assert covered_count >= 75
