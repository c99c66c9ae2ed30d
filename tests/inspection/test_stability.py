"""The recurrence of rules over refits, and the confidence intervals of their coefficients."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import parse_model_body
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from fuzzyflow import FuzzyClassifier, FuzzyRegressor
from fuzzyflow.data.splitting import split_jackknife
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.inspection import stability
from fuzzyflow.io.dataframe import build_training_table
from fuzzyflow.language.compiler import compile_chain
from fuzzyflow.pipeline import FittedChain

RULES = """model(task=regression, target="y")
if a is over -1 (fully at 1) then y +2 if b is over 0.5 then y -1 otherwise y +0"""


@pytest.fixture
def estimate(monkeypatch):
    """Return a function that estimates stability with `refit` as the result of every refit."""

    def estimate_with_fixed_refit(model, table, refit=None):
        monkeypatch.setattr(stability, "run_stages", lambda *_: FittedChain(refit or model, ()))
        return stability.estimate_stability(compile_chain("readable"), model, table, 0, 2)

    return estimate_with_fixed_refit


def make_rows(rng, row_count=400):
    """Return columns `a` and `b`, and the features of `RULES` with an intercept."""
    X = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["a", "b"])
    return X, np.column_stack([np.ones(row_count), ((X.a + 1) / 2).clip(0, 1), X.b > 0.5])


def make_regression_table(X, y, groups=None, order=None, sample_weight=None, counts=None):
    arguments = X, pd.Series(y, name="y"), groups, order, sample_weight
    return build_training_table(*arguments, counts=counts, task="regression", outliers="keep")[0]


def replace_coefficients(model, coefficients):
    intercept, *constants = ((value,) for value in coefficients)
    rules = map(
        lambda rule, values: replace(rule, constants=values), model.rules, constants, strict=True
    )
    return replace(model, rules=tuple(rules), intercept=intercept)


def test_rule_recurs_as_its_complement_but_not_at_a_distant_threshold(estimate):
    X, features = make_rows(np.random.default_rng(0))
    refit = parse_model_body(
        RULES.replace("over -1 (fully at 1)", "under 1.1 (fully at -0.9)").replace("0.5", "1")
    )
    table = make_regression_table(X, features @ [0, 2, -1])
    results = estimate(parse_model_body(RULES), table, refit)
    assert [(result.recurrence, result.is_stable) for result in results] == [(1, True), (0, False)]


def test_interval_includes_zero_for_a_rule_that_the_refits_omit(estimate):
    rng = np.random.default_rng(0)
    X, features = make_rows(rng)
    table = make_regression_table(X, features @ [0, 2, -1] + rng.normal(size=len(X)))
    model = parse_model_body(RULES)
    assert estimate(model, table)[1].interval[1] < 0
    kept, omitted = estimate(model, table, replace(model, rules=model.rules[:1]))
    assert kept.interval[0] > 0
    assert omitted.interval[0] < 0 < omitted.interval[1]


def test_interval_matches_least_squares_at_any_chunk_size(estimate, monkeypatch):
    rng = np.random.default_rng(0)
    X, features = make_rows(rng, 3000)
    y = 1e6 * (features @ [0, 2, -1] + rng.normal(size=len(X)))
    coefficients, (squared_error,), *_ = np.linalg.lstsq(features, y)
    variances = np.diag(np.linalg.inv(features.T @ features)) * squared_error / (len(y) - 3)
    expected = np.outer(stats.t.ppf(0.975, len(y) - 3) * np.sqrt(variances[1:]), [-1, 1])
    model = replace_coefficients(parse_model_body(RULES), coefficients)
    monkeypatch.setattr(stability, "_CHUNK_ELEMENT_COUNT", 5000)
    intervals = [result.interval for result in estimate(model, make_regression_table(X, y))]
    np.testing.assert_allclose(intervals - coefficients[1:, None], expected, rtol=0.05)


def test_interval_matches_logistic_regression_for_either_class(estimate):
    rng = np.random.default_rng(0)
    X, features = make_rows(rng, 3000)
    y = np.where(rng.random(len(X)) < expit(features @ [-1, 2, -1]), "yes", "no")
    oracle = LogisticRegression(alpha=1e-9, fit_intercept=False).fit(features, y)
    intercept, a, b = oracle.coef_[0]
    hessian = features.T * oracle.predict_proba(features).prod(axis=1) @ features
    expected = np.outer(1.96 * np.sqrt(np.diag(np.linalg.inv(hessian))[1:]), [-1, 1])
    model = parse_model_body(
        f"model(classes=[no, yes]) if a is over -1 (fully at 1) then yes {a:+} "
        f"if b is over 0.5 then no {-b:+} otherwise yes {intercept:+}"
    )
    results = estimate(model, build_training_table(X, y, None, None)[0])
    assert [result.output_name for result in results] == ["yes", "no"]
    offsets = [np.subtract(result.interval, result.coefficient) for result in results]
    np.testing.assert_allclose(offsets, expected, rtol=0.05)


def test_multiclass_interval_is_for_the_largest_coefficient(estimate):
    rng = np.random.default_rng(0)
    X, features = make_rows(rng, 2000)
    y = (np.outer(features[:, 2], [-2, 0, 0]) + rng.gumbel(size=(len(X), 3))).argmax(axis=1)
    model = parse_model_body("model(classes=[p, q, r]) if b is over 0.5 then q +0, p -2")
    (result,) = estimate(model, build_training_table(X, np.array(list("pqr"))[y], None, None)[0])
    assert result.output_name == "p"
    assert -3 < result.interval[0] < -2 < result.interval[1] < -1


@pytest.mark.parametrize("dependence", ["groups", "order", "duplicates", "sample_weight"])
def test_intervals_cover_the_true_coefficients_of_dependent_rows(estimate, dependence):
    rng, model, is_covered = np.random.default_rng(0), parse_model_body(RULES), []
    units = np.repeat(np.arange(80), 5)
    for _ in range(60):
        X, features = make_rows(rng, 80)
        y = features @ [0, 2, -1] + rng.normal(size=80)
        X, features, y, weights = X.iloc[units].copy(), features[units], y[units], np.ones(400)
        arguments = {"groups": {"groups": units}, "order": {"order": np.arange(400)}}
        if dependence != "duplicates":
            X["noise"] = rng.normal(size=400)
        if dependence == "sample_weight":
            y, weights = features @ [0, 2, -1] + rng.normal(size=400), rng.uniform(0.1, 2, 400) ** 3
        table = make_regression_table(X, y, sample_weight=weights, **arguments.get(dependence, {}))
        coefficients = np.linalg.solve(features.T * weights @ features, features.T * weights @ y)
        results = estimate(replace_coefficients(model, coefficients), table)
        for result, true_value in zip(results, [2, -1], strict=True):
            is_covered.append(result.interval[0] < true_value < result.interval[1])
    assert 0.88 < np.mean(is_covered) < 1


def test_counts_narrow_the_interval_like_further_rows(estimate):
    rng = np.random.default_rng(0)
    X, features = make_rows(rng)
    y = features @ [0, 2, -1] + rng.normal(size=len(X))
    model = replace_coefficients(parse_model_body(RULES), np.linalg.lstsq(features, y)[0])
    widths = [
        np.ptp(estimate(model, make_regression_table(X, y, counts=counts))[0].interval)
        for counts in (None, np.full(len(X), 4))
    ]
    assert widths[0] / widths[1] == pytest.approx(2, rel=0.03)


def test_refits_omit_whole_groups_or_consecutive_times():
    rng = np.random.default_rng(0)
    X, _ = make_rows(rng)
    groups = rng.permutation(400) // 10
    row_sets = split_jackknife(make_regression_table(X, X.a, groups), 4, rng)
    assert np.bincount(np.concatenate(row_sets)).tolist() == [3] * 400
    assert all(set(np.bincount(groups[rows])) == {0, 10} for rows in row_sets)
    for rows in split_jackknife(make_regression_table(X, X.a, order=np.arange(400)), 4, rng):
        is_kept = np.isin(np.arange(400), rows)
        assert (len(rows), np.count_nonzero(is_kept != np.roll(is_kept, 1))) == (300, 2)


@pytest.fixture(scope="module")
def planted_rows():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"kind": rng.choice(["p", "q"], 300), "noise": rng.normal(size=300)})
    return X, pd.Series(3.0 * (X.kind == "q") + rng.normal(size=300), name="y")


def test_estimator_reports_a_planted_rule_as_stable(planted_rows):
    X, y = planted_rows
    model = FuzzyRegressor().fit(X, y)
    predictions, result = model.predict(X), model.estimate_stability(X, y, n_refits=4)
    pd.testing.assert_frame_equal(result[model.rules_.columns], model.rules_)
    rule = result.loc[1]
    assert (rule["if"][:7], rule.recurrence, rule.stable, rule.output) == ("kind is", 1, True, "y")
    assert rule.lower < 3 * np.sign(rule.coefficient) < rule.upper < rule.lower + 1
    np.testing.assert_array_equal(model.predict(X), predictions)
    strengths = model.predict_strengths(X)
    assert np.ptp(predictions - strengths @ result.coefficient) < 1e-9
    np.testing.assert_allclose(strengths.sum(axis=0), result.rows, atol=0.5)


def test_averaged_model_has_recurrences_but_no_intervals(planted_rows):
    X, y = planted_rows
    model = FuzzyClassifier("quantiles -> sugeno(method=grid)").fit(X, y > 1.5)
    result = model.estimate_stability(X, y > 1.5, n_refits=2)
    assert result.stable.any()
    assert result.lower.isna().all()
    np.testing.assert_allclose(model.predict_strengths(X).sum(axis=1), 1)


def test_estimator_rejects_refits_that_would_mislead(planted_rows, tmp_path):
    X, y = planted_rows
    model = FuzzyRegressor().fit(X, y, groups=np.arange(len(X)) // 3)
    with pytest.raises(FuzzyflowError, match="fitted with `groups`"):
        model.estimate_stability(X, y)
    with pytest.raises(FuzzyflowError, match="`n_refits` must be"):
        model.estimate_stability(X, y, n_refits=0)
    model.save(tmp_path / "m.ff")
    loaded_model = FuzzyRegressor.load(tmp_path / "m.ff")
    with pytest.raises(FuzzyflowError, match="only loads a saved model"):
        loaded_model.estimate_stability(X, y)
    loaded_model.set_params(pipeline="readable")
    assert loaded_model.estimate_stability(X, y, n_refits=2).stable[1]


def test_report_marks_unstable_rules(planted_rows, program, monkeypatch):
    X, y = planted_rows
    X.assign(y=y + 1.5 * (X.noise > 1)).to_csv("t.csv", index=False)
    header = 'model(task=regression, target="y") if kind is one of q then y +3 '
    Path("m.ff").write_text(f"format 3 {header} if noise is over 1 then y +1.5")
    refit = parse_model_body(header)
    monkeypatch.setattr(stability, "run_stages", lambda *_: FittedChain(refit, ()))
    text = 'train load_model("m.ff") -> polish on load("t.csv") { report "r.md" report "r.html" }'
    assert program(text).exit_code == 0
    for report in (Path("r.md").read_text(), Path("r.html").read_text()):
        assert "Rule 2 is unstable" in report
        assert report.count("0% (unstable)") == 1
        assert "95% interval" in report
