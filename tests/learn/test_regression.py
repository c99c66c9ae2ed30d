"""Every rule learner on a numeric target."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import LEARNERS, fit_model, make_table

from fuzzyflow.data.output_spec import RegressionOutput
from fuzzyflow.data.target import RegressionTarget
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.language.syntax import SourceText
from fuzzyflow.learn.partitions.hong_lee import assign_output_groups, build_output_sets, merge_axes
from fuzzyflow.serialization.reader import deserialize_model
from fuzzyflow.serialization.writer import serialize_model

RNG = np.random.default_rng(0)
X = RNG.uniform(-2, 2, (300, 3)).round(1)
Y = 3 * X[:, 0] + 4 * (X[:, 1] > 0) + RNG.normal(0, 0.5, 300)


def make_regression_table(x, y):
    table = make_table(x, np.zeros(len(y)))
    return replace(table, target=RegressionTarget(RegressionOutput("y"), np.asarray(y, float)))


def measure_r2(model, table):
    return 1 - table.target.compute_losses(model.predict(table)).mean()


@pytest.mark.parametrize("chain", [chain for chain in LEARNERS if chain != "chi"])
def test_fit_is_invariant_to_target_scale_and_offset_and_survives_serialization(chain):
    if "tune(" not in chain:
        chain = chain.replace("tune", "tune(generations=5)")
    r2_scores = []
    for y in (Y, Y * 1e-9, Y + 1e9):
        table = make_regression_table(X, y)
        model = fit_model(chain, table)
        r2_scores.append(measure_r2(model, table))
        reloaded_model = deserialize_model(SourceText("m", serialize_model(model)))
        np.testing.assert_array_equal(reloaded_model.predict(table), model.predict(table))
    assert min(r2_scores) > 0.7
    assert np.ptp(r2_scores) < 0.01


def test_step_function_yields_one_rule_in_target_units():
    age = np.random.default_rng(0).integers(1, 60, 500)
    model = fit_model("readable", make_regression_table({"age": age}, 30 + 12.0 * (age >= 40)))
    assert "\nif age is at least 40 then y +12  [" in serialize_model(model)
    assert len(model.rules) == 1
    assert model.rules[0].target_means == (("y", 42),)
    assert model.intercept == (30,)


def test_linear_consequent_fits_a_linear_target_with_one_rule():
    table = make_regression_table(X, X @ [1, -2, 0.5] + 100)
    model = fit_model("nfhb(consequent=linear)", table)
    assert len(model.rules) == 1
    assert measure_r2(model, table) > 0.999


def test_predictions_follow_the_signal_of_a_heavy_tailed_target():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 4))
    y = np.exp(x[:, 0] + 1.5 * rng.normal(size=3000))
    model = fit_model("readable", make_regression_table(x, y))
    test_table = make_regression_table(rng.normal(size=(1000, 4)), np.zeros(1000))
    signal = np.exp(test_table.columns[0].values)
    assert np.corrcoef(model.predict(test_table)[:, 0], signal)[0, 1] > 0.6


def test_heavy_tailed_claims_keep_their_mean():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(3000, 2))
    y = rng.lognormal(7, 1.5, 3000) * (rng.random(3000) < np.where(x[:, 0] > 0, 0.08, 0.02))
    table = make_regression_table(x, y)
    assert fit_model("readable", table).predict(table).mean() == pytest.approx(y.mean(), rel=0.03)


@pytest.mark.parametrize("chain", ["readable", "quantiles -> sugeno(thresholds=true)"])
def test_rare_extremes_that_an_input_explains_are_learned(chain):
    x = np.random.default_rng(0).normal(size=(3000, 2))
    table = make_regression_table(x, 800.0 * (x[:, 0] > np.sort(x[:, 0])[-11]))
    assert measure_r2(fit_model(chain, table), table) > 0.99


def test_hong_lee_reproduces_the_worked_example_with_numeric_outputs():
    fees = np.array([2000, 2100, 2200, 2500, 2600, 2700, 3200, 3300.0])
    expected = [(1517.25, 2100, 2682.75), (2017.25, 2600, 3182.75), (2958.63, 3250, 3541.37)]
    np.testing.assert_allclose(build_output_sets(fees), expected, atol=0.01)
    assert assign_output_groups(fees).tolist() == [0, 0, 0, 1, 1, 1, 2, 2]
    inputs = {"age": [20, 25, 30, 45, 50, 60, 80, 80], "property": [30, 30, 10, 50, 30, 10, 30, 40]}
    table = make_regression_table(inputs, fees)
    terms = merge_axes(table, list(table.columns))
    assert (len(terms["age"]), len(terms["property"])) == (3, 1)


@pytest.mark.parametrize(
    "chain", ["chi", "readable(class_weight=balanced)", 'readable(positive="a")']
)
def test_classification_only_stage_or_option_rejects_a_numeric_target(chain):
    with pytest.raises(FuzzyflowError, match="requires a classification target"):
        fit_model(chain, make_regression_table(X, Y))
