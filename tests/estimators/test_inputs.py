"""The estimators with row weights, numeric targets and column options."""

import numpy as np
import pandas as pd
import pytest
from helpers import load_sample_frame

from fuzzyflow import FuzzyClassifier, FuzzyRegressor
from fuzzyflow.errors import FuzzyflowError

X_HEART, Y_HEART = load_sample_frame("heart")
X_CONCRETE, Y_CONCRETE = (
    values.iloc[::4].reset_index(drop=True) for values in load_sample_frame("concrete")
)
parametrize_tasks = pytest.mark.parametrize(
    ("estimator_class", "X", "y"),
    [(FuzzyClassifier, X_HEART, Y_HEART), (FuzzyRegressor, X_CONCRETE, Y_CONCRETE)],
    ids=["classification", "regression"],
)


def predict_outputs(model, X):
    """Return a classifier's probabilities, or a regressor's predictions."""
    return getattr(model, "predict_proba", model.predict)(X)


@pytest.mark.parametrize("chain", ["readable", "tree"])
@parametrize_tasks
def test_zero_weight_drops_row_and_weight_scale_is_irrelevant(estimator_class, X, y, chain):
    weights = np.random.default_rng(0).integers(4, size=len(y))
    nonzero_mask = weights > 0
    model = estimator_class(chain).fit(X[nonzero_mask], y[nonzero_mask], weights[nonzero_mask])
    expected = predict_outputs(model, X)
    X_corrupted = X.assign(age=X.age.astype(object).where(nonzero_mask, "not a number"))
    model = estimator_class(chain).fit(X_corrupted, y.where(nonzero_mask), weights)
    np.testing.assert_array_equal(predict_outputs(model, X), expected)
    model = estimator_class(chain).fit(X, y, weights * 3701.3)
    np.testing.assert_allclose(predict_outputs(model, X), expected)


@pytest.mark.parametrize("weight", [-1, np.nan, np.inf, None])
def test_invalid_weight_is_rejected_with_its_position(weight):
    weights = [1, 1, weight] + [1] * (len(Y_CONCRETE) - 3)
    with pytest.raises(FuzzyflowError, match="`sample_weight`, position 2,"):
        FuzzyRegressor().fit(X_CONCRETE, Y_CONCRETE, weights)


def test_error_position_counts_rows_of_zero_weight():
    y = Y_CONCRETE.mask(Y_CONCRETE.index == 9)
    with pytest.raises(FuzzyflowError, match="position 9"):
        FuzzyRegressor().fit(X_CONCRETE, y, y.index > 4)


def test_target_outlier_warns_but_heavy_tail_does_not(recwarn):
    heavy_tailed_target = np.random.default_rng(0).lognormal(0, 2, len(Y_CONCRETE))
    FuzzyRegressor("majority").fit(X_CONCRETE, heavy_tailed_target)
    assert not recwarn
    with pytest.warns(UserWarning, match="`9999.0` in column `strength`, position 7,"):
        FuzzyRegressor("majority").fit(X_CONCRETE, Y_CONCRETE.mask(Y_CONCRETE.index == 7, 9999))


def test_saved_regressor_round_trips_and_is_rejected_by_classifier(tmp_path):
    model, path = FuzzyRegressor().fit(X_CONCRETE, Y_CONCRETE), tmp_path / "m.ff"
    model.save(path)
    assert model.score(X_CONCRETE, Y_CONCRETE) > 0.75
    np.testing.assert_array_equal(
        FuzzyRegressor.load(path).predict(X_CONCRETE), model.predict(X_CONCRETE)
    )
    with pytest.raises(FuzzyflowError, match=r"FuzzyRegressor\.load"):
        FuzzyClassifier.load(path)


def test_special_codes_and_ordinal_order_are_used_and_saved(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "months": rng.choice([-9, *range(8)], 600),
            "income": rng.choice([0, 10, 20, 30], 600),
            "grade": rng.choice(["low", "mid", "high"], 600),
        }
    )
    y = X.months.replace(-9, 12) + X.income / 5 + 4 * (X.grade != "low")
    model = FuzzyRegressor(
        "readable(monotone={months: increasing, income: increasing, grade: increasing})",
        special={"months": [-9]},
        ordinal={"grade": ["low", "mid", "high"]},
    ).fit(X, y + rng.normal(0, 0.3, 600))
    model.save(tmp_path / "m.ff")
    loaded_model = FuzzyRegressor.load(tmp_path / "m.ff")
    assert loaded_model.score(X, y) > 0.97
    np.testing.assert_array_equal(loaded_model.predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("column_options", "message"),
    [
        ({"special": [-9]}, "a list for each column"),
        ({"special": {"agee": [-9]}}, "did you mean `age`"),
        ({"special": {"age": ["x"]}}, "'x' of `age` is not a number"),
        ({"special": {"age": [-9]}, "missing": [-9]}, "both `missing` and `special`"),
        ({"ordinal": {"sex": ["male", "male"]}}, "all different"),
        ({"ordinal": {"sex": ["male", "other"]}}, "`female` in column `sex`, position 1,"),
    ],
)
def test_invalid_column_options_are_rejected(column_options, message):
    with pytest.raises(FuzzyflowError, match=message):
        FuzzyClassifier(**column_options).fit(X_HEART, Y_HEART)


@parametrize_tasks
def test_contributions_and_base_value_sum_to_score(estimator_class, X, y):
    X = X.assign(unused=1).set_index(X.index + 100)
    model = estimator_class().fit(X, y)
    contributions, outputs = model.contributions(X), predict_outputs(model, X)
    expected = outputs if outputs.ndim == 1 else np.log(outputs[:, 1] / outputs[:, 0])
    actual = contributions.sum(axis=1) + contributions.attrs["base"]
    if outputs.ndim == 1:  # the prediction of a target that is never negative is clipped
        actual = actual.clip(0)
    np.testing.assert_allclose(actual, expected, atol=1e-6)
    assert contributions.columns.equals(X.columns)
    assert contributions.index.equals(X.index)
    assert not contributions.unused.any()


def test_sets_and_intervals_reach_requested_coverage():
    chain = "readable(rules=4) -> decide(coverage=90%)"
    lower, upper = FuzzyRegressor(chain).fit(X_CONCRETE, Y_CONCRETE).predict_interval(X_CONCRETE).T
    assert 0.85 < Y_CONCRETE.between(lower, upper).mean() < 0.99
    model = FuzzyClassifier(chain).fit(X_HEART, Y_HEART)
    true_class_mask = Y_HEART.to_numpy()[:, None] == model.classes_
    assert 0.85 < model.predict_set(X_HEART)[true_class_mask].mean() < 0.99
    uncalibrated_model = FuzzyRegressor("majority").fit(X_CONCRETE, Y_CONCRETE)
    with pytest.raises(FuzzyflowError, match="coverage=90%"):
        uncalibrated_model.predict_interval(X_CONCRETE)


@pytest.mark.parametrize("chain", ["readable", "logistic"])
def test_per_column_missing_marker_is_equivalent_to_nan(chain):
    X_markers = X_HEART.assign(thal=X_HEART.thal.mask(X_HEART.index < 30, "-"))
    X_nan = X_markers.replace({"oldpeak": 0, "thal": "-"}, np.nan)
    model = FuzzyClassifier(chain, missing={"oldpeak": [0], "thal": ["-"]}).fit(X_markers, Y_HEART)
    expected = FuzzyClassifier(chain).fit(X_nan, Y_HEART).predict_proba(X_nan)
    np.testing.assert_allclose(model.predict_proba(X_markers), expected)
