"""Behavior that all baselines share: accuracy, weights, target scaling and special codes."""

import numpy as np
import pandas as pd
import pytest
from helpers import fit_model, load_sample_table, measure_accuracy

from fuzzyflow import FuzzyClassifier, FuzzyRegressor
from fuzzyflow.data.splitting import split_holdout

# The baselines that use their inputs and support both classification and regression.
DUAL_TASK_CHAINS = [
    "tree",
    "forest(trees=20)",
    "boosting(rounds=30)",
    "mlp(epochs=8)",
    "elman(epochs=4, window=4)",
    "rbf(neurons=20)",
]


@pytest.mark.parametrize("chain", ["mlp", "rbf", "rbf(basis=multiquadric)", "logistic", "forest"])
def test_baseline_is_accurate_on_wine(chain):
    wine = load_sample_table("wine")
    train_table, test_table = map(
        wine.take_rows, split_holdout(wine, 0.7, np.random.default_rng(0))
    )
    assert measure_accuracy(fit_model(chain, train_table), test_table) > 0.94


def test_majority_predicts_weighted_mean(concrete):
    X, y = concrete
    predictions = FuzzyRegressor("majority").fit(X, y, X.age).predict(X)
    np.testing.assert_allclose(predictions, np.average(y, weights=X.age))


@pytest.mark.parametrize("chain", [*DUAL_TASK_CHAINS, "linear"])
def test_r2_is_invariant_to_target_scale_and_offset(concrete, chain):
    X, y = concrete
    r2_scores = [
        FuzzyRegressor(chain).fit(X, transformed_y, order=X.index).score(X, transformed_y)
        for transformed_y in (y, y * 1e-9, y * 1e9, y + 1e9)
    ]
    assert min(r2_scores) > 0.3
    assert np.ptp(r2_scores) < 0.01


@pytest.mark.parametrize("chain", ["majority", *DUAL_TASK_CHAINS, "logistic"])
@pytest.mark.filterwarnings("ignore:.*give `tree` a `depth`")  # its leaves here have both classes
def test_row_weights_set_probability_and_class_weights_only_the_decision(chain):
    X, y = np.zeros((200, 1)), np.arange(200) % 2
    X[100:] = 1
    order = np.random.default_rng(0).permutation(200)
    model = FuzzyClassifier(chain).fit(X, y, 1000 + 3000 * y, order=order)
    assert model.predict_proba(X[order])[:, 1].mean() == pytest.approx(0.8, abs=0.07)
    stage_name, _, options = chain.rstrip(")").partition("(")
    model = FuzzyClassifier(f"{stage_name}(class_weight={{1: 4}}, {options})")
    assert model.fit(X, y, order=order).predict(X[order]).all()
    assert model.predict_proba(X[order])[:, 1].mean() == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize("chain", ["linear", "mlp(epochs=20)", "rbf(neurons=30)"])
def test_each_special_code_has_independent_effect(chain):
    months = pd.Series(np.r_[np.linspace(0, 10, 90), [-9, -8, np.nan] * 30])
    y = months.replace({-9: 20, -8: 2}).fillna(12)
    model = FuzzyRegressor(chain, special={"x0": [-9, -8]}).fit(months.to_frame(), y)
    np.testing.assert_allclose(model.predict([[-9], [-8], [np.nan]]), [20, 2, 12], atol=1)


def test_class_weight_does_not_change_the_probabilities_of_a_randomized_learner():
    X = np.random.default_rng(0).normal(size=(200, 3))
    y = X[:, 0] + X[:, 1] > 1
    unweighted, weighted = (
        FuzzyClassifier(f"forest(trees=5{option})", random_state=0).fit(X, y).predict_proba(X)
        for option in ("", ", class_weight=balanced")
    )
    np.testing.assert_array_equal(weighted, unweighted)
