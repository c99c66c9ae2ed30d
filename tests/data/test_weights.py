"""Row weights and observation counts, by every route."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from fuzzyflow import FuzzyClassifier, FuzzyRegressor, compare
from fuzzyflow.data.weights import expand_counts, truncate_weights
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.pipeline import run_stages

FREQUENCIES = pd.DataFrame(
    [
        (shift, line, label, count if label == "yes" else 100 - count)
        for (shift, line), count in zip(product("dn", "abc"), (5, 20, 45, 40, 70, 90), strict=True)
        for label in ("yes", "no")
    ],
    columns=["shift", "line", "y", "n"],
)
OBSERVATIONS = FREQUENCIES.loc[FREQUENCIES.index.repeat(FREQUENCIES.n)].drop(columns="n")
INPUTS = ["shift", "line"]


@pytest.mark.parametrize("seed", range(4))
def test_truncated_weights_are_capped_at_root_n_times_their_mean(seed):
    weights = np.random.default_rng(seed).lognormal(0, 4, 400)
    truncated = truncate_weights(weights)
    np.testing.assert_allclose(truncated, np.minimum(weights, 20 * truncated.mean()))


@pytest.mark.parametrize("heavy_weights", [[1e3], [1e12], [1e9, 1e6, 1e6]])
@pytest.mark.parametrize(
    "estimator", [FuzzyClassifier(), FuzzyClassifier("logistic"), FuzzyRegressor()]
)
def test_heavy_rows_do_not_erase_an_exact_rule(estimator, heavy_weights):
    X = np.random.default_rng(0).integers(0, 2, (400, 3))
    y, weights = X[:, 0] & X[:, 1], np.ones(400)
    weights[: len(heavy_weights)] = heavy_weights
    with pytest.warns(UserWarning, match="fits cap") as records:
        estimator.fit(X, y, weights)
    assert records[0].filename == __file__
    assert estimator.score(X, y) > 0.999


def test_undersampled_stratum_keeps_its_weight():
    X, is_undersampled = np.random.default_rng(0).normal(size=(2000, 1)), np.arange(2000) < 25
    y, weights = np.where(is_undersampled, 0, np.arange(2000) % 2), 1 + 499.5 * is_undersampled
    probabilities = FuzzyClassifier("logistic").fit(X, y, weights).predict_proba(X)[:, 1]
    assert weights @ probabilities == pytest.approx(weights @ y, rel=0.05)


@pytest.mark.parametrize("heavy_count", [3, 7, 12, 19])
@pytest.mark.parametrize("pipeline", ["readable", "majority"])
@pytest.mark.filterwarnings("ignore:fits cap the weight")
def test_small_heavy_stratum_keeps_the_weighted_mean(pipeline, heavy_count):
    X, is_heavy = (
        np.random.default_rng(0).integers(2, size=(1000, 1)),
        np.arange(1000) < heavy_count,
    )
    y, weights = np.where(is_heavy, 0, np.arange(1000) % 2), np.where(is_heavy, 300, 1)
    probabilities = FuzzyClassifier(pipeline).fit(X, y, weights).predict_proba(X)[:, 1]
    predictions = FuzzyRegressor(pipeline).fit(X, y, weights).predict(X)
    assert weights @ probabilities == pytest.approx(weights @ y, rel=0.05)
    assert weights @ predictions == pytest.approx(weights @ y, rel=0.05)


def make_heavy_stratum(heavy_count, heavy_weight):
    """Return a constant X, a y that is 0 in the heavy rows and else alternates, and weights."""
    is_heavy = np.arange(1000) < heavy_count
    y = np.where(is_heavy, 0, np.arange(1000) % 2)
    return np.zeros((1000, 1)), y, np.where(is_heavy, heavy_weight, 1)


@pytest.mark.filterwarnings("ignore:fits cap the weight")
def test_large_bias_of_a_mixed_stratum_is_removed_without_significance():
    X, y, weights = make_heavy_stratum(4, 1300)
    y[0] = 1
    predictions = FuzzyRegressor("majority").fit(X, y, weights).predict(X)
    assert predictions[0] == pytest.approx(np.average(y, weights=weights), abs=0.01)


@pytest.mark.parametrize("heavy_count", [1, 2])
@pytest.mark.parametrize("estimator", [FuzzyClassifier(), FuzzyRegressor()])
@pytest.mark.filterwarnings("ignore:fits cap the weight")
def test_dominant_rows_that_differ_from_the_others_are_rejected(estimator, heavy_count):
    with pytest.raises(FuzzyflowError, match="the row with the weight 2600 has"):
        estimator.fit(*make_heavy_stratum(heavy_count, 2600))


def test_train_rejects_a_dominant_row_unless_it_is_a_count(program):
    _, y, weights = make_heavy_stratum(1, 2600)
    pd.DataFrame({"x": np.arange(1000) // 2 % 2, "w": weights, "y": y}).to_csv("t.csv", index=False)
    result = program('train readable on load("t.csv", weight="w") { save "m.ff" }')
    assert "72% of the total weight" in result.stderr
    assert not Path("m.ff").exists()
    program('train readable on load("t.csv", counts="w") { save "m.ff" }')
    assert Path("m.ff").exists()


def test_ensemble_members_do_not_truncate_their_part_of_a_stratum():
    X, y, weights = make_heavy_stratum(21, 300)
    probabilities = FuzzyClassifier("average(of=readable)").fit(X, y, weights).predict_proba(X)
    assert probabilities[0, 1] == pytest.approx(np.average(y, weights=weights), abs=0.015)


@pytest.mark.filterwarnings("ignore:fits cap the weight")
def test_stability_refits_use_the_weights_of_the_fit(monkeypatch):
    X, y, weights = make_heavy_stratum(12, 300)
    X[500:], y[500:] = 1, 1
    estimator = FuzzyRegressor("readable").fit(X, y, weights)
    weight_ratios = []

    def record_weight_ratio(chain, table, seed):
        weight_ratios.append(table.target.fit_weights.max() / table.target.fit_weights.min())
        return run_stages(chain, table, seed)

    monkeypatch.setattr("fuzzyflow.inspection.stability.run_stages", record_weight_ratio)
    estimator.estimate_stability(X, y, weights, n_refits=2)
    assert weight_ratios[-2:] == pytest.approx([300, 300])


@pytest.mark.parametrize("estimator", [FuzzyClassifier(), FuzzyRegressor()])
@pytest.mark.filterwarnings("ignore:fits cap the weight")
def test_heavy_stratum_that_follows_an_exact_rule_keeps_it(estimator):
    X = np.random.default_rng(0).integers(2, size=(1000, 2))
    weights = np.ones(1000)
    weights[np.flatnonzero(X[:, 0])[:10]] = 1e9
    assert estimator.fit(X, X[:, 0], weights).score(X, X[:, 0]) > 0.999


def test_huge_counts_keep_their_proportions():
    counts = np.array([3e11, 0, 1, 7e9])
    rows, weights = expand_counts(counts, np.array([1, 1, 2, 0.5]), column_count=3000)
    assert len(rows) < 11_000
    np.testing.assert_allclose(np.bincount(rows, weights), [3e11, 0, 2, 3.5e9])


def test_counts_give_the_results_of_repeated_rows(program):
    FREQUENCIES.to_csv("counted.csv", index=False)
    OBSERVATIONS.to_csv("repeated.csv", index=False)
    counted, repeated = (
        program(
            f"data t = load({arguments}) compare readable on t {{ split kfold(repeats=1) }}",
            "--json",
        )
        for arguments in ('"counted.csv", counts="n"', '"repeated.csv"')
    )
    assert counted.results == repeated.results
    assert counted.json["tests"] == repeated.json["tests"]


def test_python_counts_give_the_results_of_repeated_rows():
    X, y = FREQUENCIES[INPUTS], FREQUENCIES.y
    expected = FuzzyClassifier().fit(OBSERVATIONS[INPUTS], OBSERVATIONS.y).predict_proba(X)
    actual = FuzzyClassifier().fit(X, y, counts=FREQUENCIES.n).predict_proba(X)
    np.testing.assert_array_equal(actual, expected)
    with pytest.warns(UserWarning, match="use `counts` instead if they are 600 observations"):
        FuzzyClassifier().fit(X, y, FREQUENCIES.n)


@pytest.mark.parametrize(("cv", "expected"), [(2, 300), ([(range(8), range(8, 12))], 200)])
def test_compare_splits_observations(cv, expected):
    data = FREQUENCIES[INPUTS], FREQUENCIES.y
    study = compare(["tree"], data, counts=FREQUENCIES.n, cv=cv, n_jobs=1)
    assert set(study.results.test_rows) == {expected}


def test_compare_infers_the_task_from_the_observations():
    y = np.arange(5)  # as five rows, these would be a quantity
    with pytest.warns(UserWarning, match="regression"):
        study = compare(["tree"], (y[:, None] % 2, y), counts=[20] * 5, cv=2, n_jobs=1)
    assert study.results.accuracy.max() == pytest.approx(2 / 5)


def test_counted_rows_are_neither_duplicates_nor_identified_by_their_key(program):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((60, 4))).add_prefix("x")
    frame.assign(key=[f"k{i}" for i in range(60)], n=7, y=rng.integers(2, size=60)).to_csv(
        "t.csv", index=False
    )
    result = program(
        'compare tree on load("t.csv", counts="n") { split holdout(repeats=1) }', "--json"
    )
    assert "excluded `key`" in result.stderr
    assert "duplicate" not in result.stderr
    assert result.results[0]["accuracy"] > 0.95


@pytest.mark.parametrize("count", ["1.5", "-1", ""])
def test_invalid_count_is_reported_by_row(program, count):
    Path("t.csv").write_text(f"x,n,y\n1,2,a\n2,{count},b\n3,1,a\n")
    message = program('train tree on load("t.csv", counts="n")').stderr
    assert "row 2" in message
    assert "not a valid count" in message


def test_evaluate_uses_the_counts_column_of_training(program, command):
    FREQUENCIES.to_csv("t.csv", index=False)
    program('train readable on load("t.csv", counts="n") { save "m.ff" }')
    result = command("evaluate", "m.ff", "t.csv", "--json").json
    expected = binomtest(round(600 * result["metrics"]["accuracy"]), 600).proportion_ci()
    assert result["rows"] == 600
    assert result["intervals"]["accuracy"] == pytest.approx(expected, abs=0.012)


def test_evaluate_uses_the_weight_and_group_columns_of_training(program, command):
    rng = np.random.default_rng(0)
    x = rng.normal(size=40)
    frame = pd.DataFrame({"x": x, "site": range(40), "w": np.where(x > 0, 3, 1)})
    frame = frame.assign(y=x + rng.normal(size=40) / 2 > 0)
    frame.loc[frame.index.repeat(16)].to_csv("t.csv", index=False)
    frame.to_csv("sites.csv", index=False)
    program('train readable(rules=1) on load("t.csv", weight="w", group="site") { save "m.ff" }')
    actual = command("evaluate", "m.ff", "t.csv", "--json").json
    expected = command(
        "evaluate", "m.ff", "sites.csv", "--json", "--weight", "w", "--group", ""
    ).json
    assert actual["metrics"]["brier"] == pytest.approx(expected["metrics"]["brier"])
    assert actual["intervals"]["brier"] == pytest.approx(expected["intervals"]["brier"], abs=0.02)


def test_drift_compares_weighted_distributions(program, command):
    x = np.random.default_rng(0).normal(size=4000)
    population = pd.DataFrame({"x": x, "y": x > 1})
    sample = population.assign(w=np.where(x > 1, 1, 10))[(x > 1) | (np.arange(4000) % 10 == 0)]
    population[["x"]].to_csv("population.csv", index=False)
    sample.to_csv("sample.csv", index=False)
    sample[["x"]].to_csv("unweighted.csv", index=False)
    program('train readable on load("sample.csv", weight="w") { save "m.ff" }')
    for name, expected in (("population", False), ("sample", False), ("unweighted", True)):
        result = command("evaluate", "m.ff", f"{name}.csv", "--json").json
        assert result["drift"][0]["major"] == expected
        assert ("drifted" in command("predict", "m.ff", f"{name}.csv").stderr) == expected
