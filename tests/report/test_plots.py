"""The data behind the plots, and the formatting of their axes."""

import numpy as np
import pandas as pd
import pytest
from helpers import fit_model, fit_sample_model, load_sample_table, make_table
from sklearn.metrics import precision_recall_curve, roc_curve

from fuzzyflow.data.schema import ColumnSchema
from fuzzyflow.metrics.predictions import score_model
from fuzzyflow.report.curves import compute_cutoff_sweep
from fuzzyflow.report.effects import compute_importances, compute_partial_dependence
from fuzzyflow.report.plots.style import create_figure, format_column_ticks


def test_curve_points_match_scikit_learn():
    predictions = score_model(fit_sample_model("logistic", "heart"), load_sample_table("heart"))
    y_true, probabilities = predictions.target.values, predictions.predictions[:, 1]
    sweep = compute_cutoff_sweep(predictions, class_index=1)
    precision, recall, _ = precision_recall_curve(y_true, probabilities)
    for curve, expected_curve in (
        (sweep.roc_curve, roc_curve(y_true, probabilities, drop_intermediate=False)[:2]),
        (sweep.precision_recall_curve, (recall, precision)),
    ):
        distances = np.abs(np.transpose(curve)[:, None] - np.transpose(expected_curve)).sum(axis=2)
        assert len(distances) > 30
        assert distances.min(axis=1).max() < 1e-12

    cutoffs, costs = sweep.compute_cost_curve(false_negative_cost=5, false_positive_cost=1)
    is_predicted_positive, is_positive = probabilities >= cutoffs[20], y_true == 1
    false_negatives = is_positive & ~is_predicted_positive
    false_positives = is_predicted_positive & ~is_positive
    assert costs[20] == pytest.approx(np.mean(5 * false_negatives + false_positives))
    assert sweep.lift_curve.y[-1] == pytest.approx(1)


def test_importance_and_partial_dependence_recover_true_coefficients():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 2)), columns=["weak", "strong"])
    table = make_table(X, 3 * X.strong - X.weak > 0)
    model = fit_model("quantiles -> sugeno", table)
    assert list(compute_importances(model, table)) == ["strong", "weak"]
    strong_means, weak_means = (
        compute_partial_dependence(model, table, column_name).value_means[:, 1]
        for column_name in ("strong", "weak")
    )
    assert strong_means[-1] - strong_means[0] > 0.9
    assert -0.8 < weak_means[-1] - weak_means[0] < -0.1


@pytest.mark.parametrize(
    ("column_kind", "limits", "expected_label"),
    [("time", (480, 1020), "12:00"), ("date", (19000, 20400), "2024")],
)
def test_temporal_axes_have_time_and_date_labels(column_kind, limits, expected_label):
    _, axes = create_figure()
    axes.set_xlim(limits)
    format_column_ticks(axes.xaxis, ColumnSchema(column_kind))
    assert expected_label in [label.get_text() for label in axes.get_xticklabels()]
