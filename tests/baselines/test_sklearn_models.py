"""The scikit-learn baselines equal the same estimators fitted directly on the values."""

import numpy as np
import pandas as pd
import pytest
from helpers import fit_model, make_table, measure_accuracy
from sklearn.base import clone
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from fuzzyflow import FuzzyClassifier, FuzzyRegressor
from fuzzyflow.errors import FuzzyflowError


def make_noisy_frame(row_count):
    """Return (X, y) with missing values, a categorical column and 10% label noise."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(50, 10, (row_count, 3)), columns=list("abc"))
    X = X.mask(rng.random(X.shape) < 0.05)
    X = X.assign(kind=pd.Categorical(rng.choice(list("pqrst"), row_count)))
    return X, ((X.a > 50) ^ X.kind.isin(["p", "s"]) ^ (rng.random(row_count) < 0.1)).to_numpy()


@pytest.mark.parametrize(
    ("chain", "estimator"),
    [
        ("tree", DecisionTreeClassifier()),
        ("forest(trees=3)", RandomForestClassifier(3)),
        ("boosting(rounds=5)", HistGradientBoostingClassifier(max_iter=5, early_stopping=False)),
    ],
)
def test_classifier_matches_sklearn_on_long_table(chain, estimator):
    X, y = make_noisy_frame(13_000)
    table = make_table(X, y)
    model = fit_model(chain, table.take_rows(slice(12_000)))
    features = X if "boosting" in chain else pd.get_dummies(X)
    reference = clone(estimator).set_params(random_state=model.estimator.random_state)
    expected = reference.fit(features[:12_000], y[:12_000]).predict_proba(features[12_000:])
    np.testing.assert_allclose(model.predict(table.take_rows(slice(12_000, None))), expected)


@pytest.mark.parametrize(
    ("chain", "estimator"),
    [
        ("tree", DecisionTreeRegressor()),
        ("forest(trees=3)", RandomForestRegressor(3)),
        ("boosting(rounds=5)", HistGradientBoostingRegressor(max_iter=5)),
    ],
)
def test_regressor_matches_sklearn_with_special_codes_as_numbers(concrete, chain, estimator):
    X, y = concrete
    model = FuzzyRegressor(chain, special={"age": [28], "fly_ash": [0]}).fit(X, y)
    reference = clone(estimator).set_params(random_state=model.model_.estimator.random_state)
    np.testing.assert_allclose(model.predict(X + 1), reference.fit(X, y).predict(X + 1))


def test_linear_matches_ridge_on_standardized_features(concrete):
    X, y = concrete
    expected = make_pipeline(StandardScaler(), Ridge()).fit(X, y).predict(X)
    np.testing.assert_allclose(FuzzyRegressor("linear").fit(X, y).predict(X), expected, 1e-5)


def test_logistic_and_linear_suggest_each_other_for_wrong_task(concrete):
    X, y = concrete
    with pytest.raises(
        FuzzyflowError, match=r"(?s)`logistic` requires a classification.*use `linear`"
    ):
        FuzzyRegressor("logistic").fit(X, y)
    with pytest.raises(FuzzyflowError, match=r"(?s)`linear` requires a regression.*use `logistic`"):
        FuzzyClassifier("linear").fit(X, y > 30)


@pytest.mark.parametrize("chain", ["tree", "forest(trees=10)", "boosting(rounds=10)"])
@pytest.mark.parametrize("outlier", [999_999_999, 1e100])
def test_trees_find_threshold_despite_extreme_outlier(chain, outlier):
    X = np.random.default_rng(0).normal(50, 10, (400, 1))
    y = X[:, 0] > 50
    X[3] = outlier
    table = make_table(X, y)
    model = fit_model(chain, table.take_rows(slice(300)))
    assert measure_accuracy(model, table.take_rows(slice(300, None))) > 0.95
