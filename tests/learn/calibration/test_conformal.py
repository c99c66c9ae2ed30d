"""`decide` attains `recall` and `coverage` on each table, or rejects the goal."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fuzzyflow import FuzzyClassifier, FuzzyRegressor
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.learn.calibration.out_of_fold import map_quantiles

SIMULATION = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "decisions.py"))
X = np.arange(400.0)[:, None]


@pytest.mark.parametrize("name", SIMULATION["SCENARIOS"])
@pytest.mark.filterwarnings("ignore:fits cap the weight")  # the weights are very unequal
def test_goal_is_attained_within_sampling_error_on_each_table(name, monkeypatch):
    simulate_table = SIMULATION["simulate_table"]
    monkeypatch.setitem(simulate_table.__globals__, "TEST_ROW_COUNT", 10_000)
    scenario = SIMULATION["SCENARIOS"][name]
    if "tied" in name:
        learner = f"tree(depth={3 if 'six' in name else 1})"
    else:
        learner = "linear" if scenario.goal_name == "intervals" else "logistic"
    for seed in range(3):
        outcome = simulate_table(scenario, seed, learner)
        assert outcome.shortfall < 3
        assert outcome.excess < 3


def test_quantile_mapping_moves_ties_to_the_matching_step():
    source, destination = np.repeat([0.1, 0.5], [6, 4]), np.repeat([0.2, 0.4], [6, 4])
    scores = np.array([0.5, 0.1, 0.3, 0.05, 0.9])
    mapped_scores = map_quantiles(scores, source, destination, np.random.default_rng(0))
    np.testing.assert_allclose(mapped_scores, [0.4, 0.2, 0.3, 0.05, 0.9])


@pytest.mark.parametrize(
    ("pipeline", "positive_count", "message"),
    [
        ("logistic -> decide(recall=50%)", 9, "at least 10 calibration rows of the positive class"),
        ("logistic -> decide(recall=95%)", 18, "at least 19 calibration rows .* got 18"),
        ("logistic -> decide(coverage=99.9%)", 100, "at least 999 calibration rows, got 400"),
        ("majority -> decide(recall=50%)", 100, "requires predicting `1` for every row"),
        ("tree -> decide(recall=80%)", 100, "requires predicting `1` for every row"),
        ("tree -> decide(coverage=90%)", 100, "requires every class in every prediction set"),
    ],
)
def test_unattainable_goal_is_rejected(pipeline, positive_count, message):
    y = (np.random.default_rng(0).permutation(len(X)) < positive_count).astype(int)
    with pytest.raises(FuzzyflowError, match=message):
        FuzzyClassifier(pipeline).fit(X, y)


def test_rejected_recall_suggests_an_attainable_level():
    inputs = np.repeat([0.0, 1.0], [340, 60])[:, None]
    y = (X[:, 0] >= 300).astype(int)  # the input separates 60 of the 100 positive rows
    with pytest.raises(FuzzyflowError, match="lower `recall` to about 59%"):
        FuzzyClassifier("tree -> decide(recall=80%)").fit(inputs, y)
    classifier = FuzzyClassifier("tree -> decide(recall=59%)").fit(inputs, y)
    np.testing.assert_array_equal(classifier.predict(inputs), inputs[:, 0])


def test_counts_calibrate_like_repeated_rows():
    inputs, y = np.repeat([0.0, 1.0, 2.0], 2)[:, None], np.tile([0, 1], 3)
    classifier = FuzzyClassifier("logistic -> decide(recall=80%)")
    classifier.fit(inputs, y, counts=[190, 10, 70, 30, 40, 60])
    np.testing.assert_array_equal(classifier.predict(inputs[::2]), [0, 1, 1])


@pytest.mark.filterwarnings("ignore:fits cap the weight")  # the weights are very unequal
def test_coverage_is_rejected_if_a_few_rows_hold_the_weight():
    sample_weight = np.where(X[:, 0] < 4, 100.0, 1.0)
    with pytest.raises(FuzzyflowError, match="equivalent to 7 of the heavy rows"):
        FuzzyRegressor("linear -> decide(coverage=90%)").fit(X, np.sin(X[:, 0]), sample_weight)


@pytest.mark.parametrize(
    "compute_deviation",
    [np.exp, lambda x: np.exp(-x), lambda x: 0.3 + x**2, np.ones_like],
    ids=["increasing", "decreasing", "u-shaped", "constant"],
)
def test_interval_width_follows_the_noise(compute_deviation):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1.5, 1.5, 4000)
    y = 20 * x + rng.normal(0, compute_deviation(x))
    regressor = FuzzyRegressor("linear -> decide(coverage=90%)").fit(x[:, None], y)
    x_test = np.array([-1.2, -0.6, 0, 0.6, 1.2])
    half_widths = np.ptp(regressor.predict_interval(x_test[:, None]), axis=1) / 2
    np.testing.assert_allclose(half_widths, 1.645 * compute_deviation(x_test), rtol=0.25)
    is_constant = not regressor.model_.output_spec.decision_rule.margin_scale
    assert is_constant == (compute_deviation is np.ones_like)


def make_heteroscedastic_table(kind, row_count, seed):
    """Return inputs, a target whose noise depends on an input, and a mask of the noisiest rows."""
    rng = np.random.default_rng(seed)
    inputs = pd.DataFrame(rng.random((row_count, 4))).add_prefix("x")
    inputs["site"] = rng.choice(list("abcde"), row_count)
    means = 10 * inputs.x0
    is_noisy = inputs.site == "b" if kind == "category" else inputs.x1 > 0.9
    if kind == "missing":
        inputs.loc[is_noisy, "x2"] = np.nan
        inputs["x1"] = 0.5
    deviations = 0.2 + 3 * inputs.x1 if kind == "linear" else np.where(is_noisy, 4, 1)
    return inputs, means + rng.normal(0, 1 if kind == "none" else deviations, row_count), is_noisy


@pytest.mark.parametrize(
    ("learner", "kind", "expected_columns"),
    [
        ("readable", "linear", ["x1"]),
        ("linear", "step", ["x1"]),
        ("linear", "category", ["site"]),
        ("linear", "missing", ["x2"]),
        ("linear", "none", []),
    ],
)
def test_coverage_holds_where_an_input_raises_the_noise(learner, kind, expected_columns):
    inputs, y, _ = make_heteroscedastic_table(kind, 3000, seed=0)
    regressor = FuzzyRegressor(f"{learner} -> decide(coverage=90%)").fit(inputs, y)
    scales = regressor.model_.output_spec.decision_rule.column_scales
    assert [scale.column_name for scale in scales] == expected_columns
    inputs, y, is_noisy = make_heteroscedastic_table(kind, 20_000, seed=1)
    is_covered = y.between(*regressor.predict_interval(inputs).T)
    assert is_covered.mean() == pytest.approx(0.9, abs=0.02)
    assert is_covered[is_noisy].mean() == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize(("mean_slope", "noise_slope"), [(5, 0), (0, 3), (0, 0)])
def test_coverage_holds_in_the_period_after_a_trend(mean_slope, noise_slope):
    rng, times = np.random.default_rng(0), np.arange(7000) / 6000
    inputs = rng.random((len(times), 1))
    y = 5 * inputs[:, 0] + mean_slope * times + rng.normal(0, 1 + noise_slope * times)
    regressor = FuzzyRegressor("linear -> decide(coverage=90%)")
    regressor.fit(inputs[:6000], y[:6000], order=times[:6000])
    lower, upper = regressor.predict_interval(inputs[6000:]).T
    assert np.mean((lower <= y[6000:]) & (y[6000:] <= upper)) == pytest.approx(0.9, abs=0.04)


def test_recalibration_does_not_disclose_hashed_categories(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"x": rng.normal(size=1200), "site": [f"site{index % 60}" for index in range(1200)]}
    )
    y = X.x + 5 * (X.site == "site0") + rng.normal(size=1200) / 10
    FuzzyRegressor().fit(X, y).save(path := tmp_path / "m.ff")
    assert "hashes" in path.read_text()
    assert "site58" not in path.read_text()
    X = pd.DataFrame({"x": rng.normal(size=600), "site": ["site58", "site59"] * 300})
    y = X.x + rng.normal(size=600) * np.tile([5, 0.1], 300)
    FuzzyRegressor(f'load_model("{path}") -> decide(coverage=90%)').fit(X, y).save(path)
    assert "site58" not in path.read_text()
