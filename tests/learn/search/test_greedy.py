"""The rule search, through `readable`: it recovers simple patterns and finds none in noise."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import (
    fit_model,
    fit_sample_model,
    load_sample_frame,
    load_sample_table,
    make_table,
    measure_accuracy,
)
from threadpoolctl import threadpool_limits

from fuzzyflow.inspection.rule_diagnostics import compute_gain_fractions
from fuzzyflow.model.conditions import Threshold
from fuzzyflow.model.inference import compute_degrees
from fuzzyflow.model.variables import select_linguistic_variables
from fuzzyflow.serialization.writer import format_antecedent


def learn_rules(y, **columns):
    """Return the formatted antecedents that `readable` learns, and its training accuracy."""
    table = make_table(columns, y)
    model = fit_model("readable", table)
    antecedents = [format_antecedent(model, rule.conditions) for rule in model.rules]
    return antecedents, measure_accuracy(model, table)


@pytest.mark.parametrize("seed", range(5))
def test_noiseless_threshold_yields_one_condition(seed):
    rng = np.random.default_rng(seed)
    dose = rng.lognormal(3, 0.5, 800).round(1)
    rules, accuracy = learn_rules(dose > 30, dose=dose, noise=rng.normal(size=800))
    assert accuracy == 1
    assert len(rules) == 1
    assert re.fullmatch(r"dose is (over|at least) 30\S*", rules[0])


def test_interval_yields_two_conditions():
    pulse = np.random.default_rng(0).integers(30, 180, 2000)
    rules, accuracy = learn_rules((pulse >= 60) & (pulse <= 100), pulse=pulse)
    assert accuracy == 1
    assert sorted(rules) in (
        ["pulse is between 60 and 100"],
        ["pulse is over 100", "pulse is under 60"],
    )


def test_conjunction_usually_yields_one_rule_and_xor_two_crisp_rules():
    conjunction_count, xor_rules = 0, []
    for seed in range(9):
        rng = np.random.default_rng(seed)
        a, b = rng.integers(100, size=(2, 2000))
        rules, _ = learn_rules(((a > 30) & (b < 60)) ^ (rng.random(2000) < 0.05), a=a, b=b)
        if any(
            re.fullmatch("a is (over|at least) .* and b is (under|at most) .*", r) for r in rules
        ):
            conjunction_count += 1
        xor_rules.append(learn_rules((a > 50) ^ (b > 50), a=a, b=b)[0])
    assert conjunction_count > 6
    assert np.median(list(map(len, xor_rules))) == 2
    assert "fully at" not in str(xor_rules)


def test_sentinel_value_does_not_mask_a_threshold():
    income = np.random.default_rng(0).normal(40_000, 9_000, 500).round()
    y = income > 45_000
    income[::15], y[::15] = -9_999_999, False
    _, accuracy = learn_rules(y, income=income)
    assert accuracy > 0.98


def test_integer_column_can_yield_a_code_set():
    branch = np.random.default_rng(0).integers(1, 16, 900)
    rules, accuracy = learn_rules(np.isin(branch, [3, 8, 9, 14]), branch=branch)
    assert (rules, accuracy) == (["branch is one of 3, 8, 9, 14"], 1)


def test_binary_column_yields_an_equality_condition():
    smoker = np.random.default_rng(0).random(300) < 0.3
    rules, _ = learn_rules(smoker, smoker=smoker.astype(int))
    assert rules == ["smoker is 1"]


def test_category_set_includes_a_rare_category():
    rng = np.random.default_rng(0)
    shop = rng.integers(70, size=3000)
    shop[:14] = 70
    y = (shop == 70) | np.isin(shop, [5, 9]) | (rng.random(3000) < 0.01)
    rules, _ = learn_rules(y, shop=[f"s{code}" for code in shop])
    assert rules == ["shop is one of s5, s70, s9"]


def test_ordinal_column_yields_a_range():
    level = np.random.default_rng(0).integers(5, size=300)
    size = pd.Categorical.from_codes(level, ["XS", "S", "M", "L", "XL"], ordered=True)
    rules, _ = learn_rules(level >= 3, size=size)
    assert rules in (["size is L or above"], ["size is M or below"])


def test_frequent_missing_values_need_no_compensating_rule():
    rng = np.random.default_rng(0)
    troponin = np.where(rng.random(1000) < 0.8, np.nan, rng.integers(100, size=1000))
    assert learn_rules(troponin >= 50, troponin=troponin) == (["troponin is at least 50"], 1)


def test_noise_rarely_yields_a_rule():
    empty_model_count = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        columns = {f"x{i}": rng.normal(size=400) for i in range(8)}
        y, city = rng.random(400) < 0.4, rng.choice(list("abcdefghijkl"), 400)
        rules, _ = learn_rules(y, city=city, **columns)
        if not rules:
            empty_model_count += 1
    assert empty_model_count >= 17


def test_predictions_are_invariant_to_category_names():
    x, y = load_sample_frame("heart")
    for column_name in x.select_dtypes(exclude="number"):
        x[column_name] = x[column_name].map(lambda category: category[::-1])
    table = make_table(x, y)
    np.testing.assert_array_equal(
        fit_model("readable", table).predict(table),
        fit_sample_model("readable", "heart").predict(load_sample_table("heart")),
    )


@pytest.mark.parametrize("sample_name", ["heart", "thyroid", "wine"])
def test_rules_meet_readability_limits_and_thresholds_stay_in_range(sample_name):
    model, table = fit_sample_model("readable", sample_name), load_sample_table(sample_name)
    for rule in model.rules:
        degrees = compute_degrees(model.variables, rule.conditions, table)
        strengths = degrees.prod(axis=0)
        assert strengths.mean() <= 0.75
        for index in range(len(degrees)):
            assert strengths.sum() <= 0.9 * np.delete(degrees, index, 0).prod(axis=0).sum()
    for variable in model.variables:
        if isinstance(variable, Threshold):
            low, high = table.get_column(variable.column_name).value_range
            center, spread = variable.center, variable.spread
            assert low - 1e-9 <= center - spread <= center + spread <= high + 1e-9


def test_rule_limit_gains_more_than_truncating_the_full_model():
    table = load_sample_table("wine")
    full_model = fit_sample_model("readable", "wine")
    limited_model = fit_model("readable(rules=2)", table)
    (truncated_fraction,) = compute_gain_fractions(full_model, table, [2])
    (limited_fraction,) = compute_gain_fractions(limited_model, table, [2])
    assert 0 < truncated_fraction < limited_fraction == 1

    def measure_gain(model):
        return np.log(3) - table.target.compute_losses(model.predict(table)).mean()

    assert measure_gain(limited_model) > truncated_fraction * measure_gain(full_model)


@pytest.mark.parametrize(
    "later_stages",
    ["polish(pull=1)", "evolve(generations=2, population=8)", "sugeno", "keep_variables -> sugeno"],
)
def test_later_stages_keep_numeric_conditions_inline(later_stages):
    table = load_sample_table("heart")
    model = fit_model(f"readable -> {later_stages}", table)
    tested_variables = {
        model.variables[condition.variable_index]
        for rule in model.rules
        for condition in rule.conditions
    }
    assert measure_accuracy(model, table) > 0.8
    for variable in select_linguistic_variables(tested_variables):
        assert variable.known_categories is not None


def test_higher_tolerance_reduces_rule_count():
    table = load_sample_table("concrete")
    rule_counts = [
        len(fit_model(f"readable(tolerance={tolerance})", table).rules)
        for tolerance in ("20%", "2%", "0%")
    ]
    assert 0 < rule_counts[0] < rule_counts[1] < rule_counts[2]


def test_model_is_independent_of_thread_count(monkeypatch):
    with threadpool_limits(1):
        single_threaded_model = fit_model("readable", load_sample_table("wine"))
    monkeypatch.setattr("fuzzyflow.threads._MIN_PARALLEL_ELEMENT_COUNT", 0)
    with threadpool_limits(3):
        assert fit_model("readable", load_sample_table("wine")) == single_threaded_model


def test_input_model_far_above_the_rule_limit_is_pruned_to_it():
    grid_chain = "quantiles -> sugeno(method=grid)"
    model = fit_sample_model(f"{grid_chain} -> sugeno(rules=5)", "wine")
    assert len(fit_sample_model(grid_chain, "wine").rules) > 100 > 5 >= len(model.rules)
    assert measure_accuracy(model, load_sample_table("wine")) > 0.9
