"""The incremental growth of the radial basis function network."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import balanced_accuracy_score

from fuzzyflow import FuzzyClassifier
from fuzzyflow.baselines.rbf import grow_network
from fuzzyflow.options.baselines import RbfOptions


@pytest.mark.parametrize("basis", ["gaussian", "multiquadric"])
def test_incremental_updates_match_direct_ridge_solution(basis):
    X = np.random.default_rng(0).normal(size=(80, 2))
    y_true = np.eye(2)[(np.hypot(*X.T) > 1.6).astype(int)]
    sample_weight = np.random.default_rng(1).uniform(0.8, 1.2, (80,))
    options, radius, l2_regularization = RbfOptions(basis=basis, neurons=10), 1.5, 0.02
    result = grow_network(options, X, y_true, sample_weight, radius, l2_regularization)

    squared_distances = ((X[:, None] - X[result.center_rows]) ** 2).sum(axis=2)
    if basis == "gaussian":
        activations = np.exp(-squared_distances / radius**2)
    else:
        activations = np.sqrt(radius**2 + squared_distances) / radius
    design = np.column_stack([np.ones(80), activations])
    gram = design.T * sample_weight @ design + l2_regularization * np.eye(design.shape[1])
    expected = np.linalg.solve(gram, design.T * sample_weight @ y_true)
    np.testing.assert_allclose(result.weights, expected, atol=1e-6)
    assert y_true[result.center_rows[0], 1] == 1  # the minority class has the largest first error


def test_probabilities_of_a_rare_class_are_calibrated():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(11_000, 2))
    rates = expit(2 * X[:, 0] + X[:, 1] - 5.5)
    y = rng.random(len(X)) < rates
    classifier = FuzzyClassifier("rbf(class_weight=balanced)").fit(X[:1000], y[:1000])
    assert classifier.predict_proba(X)[:, 1].mean() == pytest.approx(y[:1000].mean(), rel=0.15)
    bayes_score = balanced_accuracy_score(y, rates > rates.mean())
    assert balanced_accuracy_score(y, classifier.predict(X)) > bayes_score - 0.03
