"""Every metric of `Predictions` against scikit-learn or scipy, with and without weights."""

from typing import get_args

import numpy as np
import pytest
from scipy.stats import ks_2samp
from sklearn import metrics as sklearn_metrics

from fuzzyflow.data.output_spec import ClassificationOutput, DecisionRule, RegressionOutput
from fuzzyflow.data.target import ClassificationTarget, RegressionTarget
from fuzzyflow.metrics.evaluation import ExternalEvaluation
from fuzzyflow.metrics.predictions import Predictions
from fuzzyflow.metrics.registry import METRICS, compute_metrics
from fuzzyflow.options import evaluation as evaluation_options

ROW_COUNT = 200
parametrize_weights = pytest.mark.parametrize(
    "weights",
    [None, np.random.default_rng(1).integers(1, 9, ROW_COUNT) * 1000.0],
    ids=["unweighted", "weighted"],
)


def compute_defined_metrics(predictions):
    values = compute_metrics(ExternalEvaluation(predictions))
    return {name: value for name, value in values.items() if value is not None}


def make_class_predictions(output_spec, weights):
    """Return random predictions whose probabilities have many ties."""
    rng, class_count = np.random.default_rng(0), len(output_spec.classes)
    y_true = rng.integers(class_count, size=ROW_COUNT)
    votes = rng.integers(1, 5, (ROW_COUNT, class_count)) + np.eye(class_count)[y_true]
    probabilities = votes / votes.sum(axis=1, keepdims=True)
    target = ClassificationTarget(output_spec, y_true, weights)
    return Predictions(target, probabilities, probabilities.argmax(axis=1))


@parametrize_weights
@pytest.mark.parametrize("positive_index", [0, 1])
def test_binary_metrics_match_reference(weights, positive_index):
    output_spec = ClassificationOutput(
        "y", ("a", "b"), positive="ab"[positive_index], decision_rule=DecisionRule((5.0, 1.0))
    )
    result = make_class_predictions(output_spec, weights)
    y_true, probabilities, y_pred = result.target.values, result.predictions, result.decisions
    is_positive, is_predicted_positive = y_true == positive_index, y_pred == positive_index
    scores = probabilities[:, positive_index]
    # ks_2samp takes no weights, so each row is repeated instead.
    repeats = 1 if weights is None else (weights / 1000).astype(int)
    scores_by_class = (
        np.repeat(scores, repeats)[np.repeat(mask, repeats)] for mask in (is_positive, ~is_positive)
    )

    def compute_reference(function_name, *arguments, **options):
        return getattr(sklearn_metrics, function_name)(*arguments, sample_weight=weights, **options)

    fractions = compute_reference("confusion_matrix", y_true, y_pred, normalize="all")
    assert compute_defined_metrics(result) == pytest.approx(
        {
            "accuracy": compute_reference("accuracy_score", y_true, y_pred),
            "balanced_accuracy": compute_reference("balanced_accuracy_score", y_true, y_pred),
            "macro_f1": compute_reference("f1_score", y_true, y_pred, average="macro"),
            "kappa": compute_reference("cohen_kappa_score", y_true, y_pred),
            "roc_auc": compute_reference("roc_auc_score", is_positive, scores),
            "log_loss": compute_reference("log_loss", y_true, probabilities),
            "brier": compute_reference("brier_score_loss", is_positive, scores),
            "average_precision": compute_reference("average_precision_score", is_positive, scores),
            "ks": ks_2samp(*scores_by_class).statistic,
            "positive_precision": compute_reference(
                "precision_score", is_positive, is_predicted_positive
            ),
            "positive_recall": compute_reference(
                "recall_score", is_positive, is_predicted_positive
            ),
            "cost": 5 * fractions[0, 1] + fractions[1, 0],
        }
    )


@parametrize_weights
def test_multiclass_and_prediction_set_metrics_match_reference(weights):
    decision_rule = DecisionRule(set_cutoff=0.3)
    output_spec = ClassificationOutput("y", ("a", "b", "c"), decision_rule=decision_rule)
    result = make_class_predictions(output_spec, weights)
    y_true, probabilities = result.target.values, result.predictions
    sets = probabilities >= 0.3
    expected = {
        "roc_auc": sklearn_metrics.roc_auc_score(
            y_true, probabilities, multi_class="ovr", sample_weight=weights
        ),
        "brier": sklearn_metrics.brier_score_loss(y_true, probabilities, sample_weight=weights),
        "coverage": np.average(sets[range(ROW_COUNT), y_true], weights=weights),
        "set_size": np.average(sets.sum(axis=1), weights=weights),
    }
    values = compute_defined_metrics(result)
    assert {name: values[name] for name in expected} == pytest.approx(expected)
    assert not values.keys() & {"ks", "average_precision", "positive_recall", "cost", "rmse"}


@parametrize_weights
@pytest.mark.parametrize("scale", [1, 1e-200, 1e9])
def test_regression_metrics_match_reference_at_any_scale(weights, scale):
    y_true, noise = np.random.default_rng(0).normal(size=(2, ROW_COUNT))
    y_pred, options = y_true + noise / 2, {"sample_weight": weights}
    intervals = np.add.outer(y_pred, [-0.6, 0.6]) * scale
    target = RegressionTarget(RegressionOutput("y"), y_true * scale, weights)
    result = Predictions(target, y_pred[:, None] * scale, y_pred * scale, intervals=intervals)
    assert compute_defined_metrics(result) == pytest.approx(
        {
            "rmse": sklearn_metrics.root_mean_squared_error(y_true, y_pred, **options) * scale,
            "mae": sklearn_metrics.mean_absolute_error(y_true, y_pred, **options) * scale,
            "r2": sklearn_metrics.r2_score(y_true, y_pred, **options),
            "coverage": np.average(abs(noise) <= 1.2, weights=weights),
            "interval_width": 1.2 * scale,
        },
        rel=1e-9,
        abs=0,
    )


def test_option_metric_names_match_metric_table():
    assert get_args(evaluation_options.MetricName) == tuple(METRICS)
    expected = tuple(name for name, metric in METRICS.items() if metric.uses_test_rows)
    assert get_args(evaluation_options.TestMetricName) == expected
