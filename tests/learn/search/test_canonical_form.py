"""The form of the rules that `readable` learns, their support, and their stability."""

from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np
import pandas as pd
import pytest
from helpers import fit_model, load_sample_table, make_table
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold

from fuzzyflow import FuzzyClassifier, FuzzyRegressor
from fuzzyflow.data.output_spec import RegressionOutput
from fuzzyflow.data.target import RegressionTarget
from fuzzyflow.model.conditions import CodeSet, Threshold
from fuzzyflow.model.inference import compute_firing_strengths
from fuzzyflow.serialization.writer import format_antecedent


def make_regression_table(x, y):
    table = make_table(x, np.zeros(len(y)))
    return replace(table, target=RegressionTarget(RegressionOutput("y"), np.asarray(y, float)))


def compute_strengths(model, table):
    return compute_firing_strengths(
        model.variables, [rule.conditions for rule in model.rules], table
    )


def list_columns(model, rule):
    return {model.variables[condition.variable_index].column_name for condition in rule.conditions}


def draw_labels(rng, log_odds):
    return log_odds + rng.logistic(size=len(log_odds)) > 0


def make_curved_table(seed):
    """Return a regression table with three curves, a grouping and an interaction."""
    rng = np.random.default_rng(seed)
    a, b, group = rng.uniform(0, 10, 1500), rng.lognormal(size=1500), rng.integers(9, size=1500)
    count = rng.integers(24, size=1500)
    y = 2 * np.sin(a) + np.log(b) + group % 3 + 2 * np.cos(count / 3) + (a > 5) * (group == 0) * 3
    columns = {"a": a, "b": b, "count": count, "group": [f"g{code}" for code in group]}
    return make_regression_table(columns, y + rng.normal(0, 0.5, 1500))


@pytest.mark.parametrize(
    ("seed", "chain"),
    [(0, "readable"), (1, "readable -> polish(pull=1)"), (2, "readable -> sugeno")],
)
def test_main_effects_of_a_column_are_disjoint_and_intervals_are_ordered(seed, chain):
    table = make_curved_table(seed)
    model, ramps, category_strengths = fit_model(chain, table), {}, []
    for rule, strengths in zip(model.rules, compute_strengths(model, table), strict=True):
        variable = model.variables[rule.conditions[0].variable_index]
        columns = list_columns(model, rule)
        if len(columns) > 1:
            assert format_antecedent(model, rule.conditions).count(" is ") == len(columns)
        elif isinstance(variable, Threshold):
            ramps.setdefault(variable.column_name, []).append(variable.ramp_ends)
        elif columns == {"group"}:
            category_strengths.append(strengths)
        assert not isinstance(variable, CodeSet) or len(variable.codes) == 1
    assert len(ramps["a"]) >= 3
    for column_ramps in ramps.values():
        assert all(lower[1] <= upper[0] for lower, upper in pairwise(sorted(column_ramps)))
    assert len(category_strengths) >= 2
    assert np.sum(category_strengths, axis=0).max() == 1


def test_curve_with_a_peak_has_no_offsetting_rules():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, 2000)
    model = fit_model(
        "readable", make_regression_table({"x": x}, -np.abs(x - 35) + rng.normal(0, 12, 2000))
    )
    large_effects = [rule.constants[0] for rule in model.rules if abs(rule.constants[0]) > 10]
    assert len(large_effects) >= 2
    assert max(large_effects) < 0


@pytest.mark.parametrize("start", [0.4, 0.53])
def test_narrow_peak_near_the_median_becomes_one_interval(start):
    rng = np.random.default_rng(0)
    x = rng.random(5000)
    is_inside = (x >= start) & (x <= start + 0.02)
    table = make_regression_table({"x": x}, 4 * is_inside + rng.normal(size=5000))
    model = fit_model("readable", table)
    correlations = [np.corrcoef(row, is_inside)[0, 1] for row in compute_strengths(model, table)]
    assert max(correlations, default=0) > 0.95
    assert "between" in format_antecedent(model, model.rules[np.argmax(correlations)].conditions)


def test_category_set_takes_its_shorter_positive_form():
    rng = np.random.default_rng(0)
    color, x = rng.choice(list("rgb"), 2000, p=[0.2, 0.2, 0.6]), rng.normal(size=2000)
    model = fit_model(
        "readable",
        make_table({"color": color, "x": x}, draw_labels(rng, 4 * (color == "b") * (x > 0) - 2)),
    )
    texts = [format_antecedent(model, rule.conditions) for rule in model.rules]
    assert any(text.startswith("color is b and x is over") for text in texts)
    assert not any("none of" in text for text in texts)


@pytest.mark.parametrize(
    ("chain", "min_row_count"), [("readable", 10), ("readable(min_rows=150)", 150)]
)
def test_every_rule_covers_min_rows(chain, min_row_count):
    table = load_sample_table("concrete")
    assert compute_strengths(fit_model(chain, table), table).sum(axis=1).min() >= min_row_count


@pytest.mark.parametrize("thresholds", ["true", "false"])
def test_min_rows_refers_to_all_rows_when_the_search_uses_a_sample(thresholds):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 2))
    table = make_table(x, draw_labels(rng, 3 * (x[:, 0] > 0.5) + x[:, 1]))
    chain = f"quantiles -> sugeno(thresholds={thresholds}, sample=0.1, min_rows=500)"
    model = fit_model(chain, table)
    assert model.rules
    assert compute_strengths(model, table).sum(axis=1).min() >= 500


def test_sample_of_one_row_is_never_empty():
    table = make_table({"x": np.arange(40.0)}, np.arange(40) % 2)
    for seed in range(8):
        model = fit_model("quantiles -> sugeno(sample=0.025)", table, seed)
        assert np.isfinite(model.predict(table)).all()


def test_set_with_a_category_that_the_loaded_model_lacks_can_be_reloaded(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "model.ff"
    x = pd.DataFrame({"group": rng.choice(list("abcdefg"), 700)})
    y = 3 * x["group"].isin(["a", "b", "g"]) + rng.normal(size=700)
    FuzzyRegressor().fit(x[x["group"] != "g"], y[x["group"] != "g"]).save(path)
    regressor = FuzzyRegressor(f'load_model("{path.as_posix()}") -> sugeno').fit(x, y)
    assert regressor.rules_["if"].tolist() == ["group is one of a, b, g"]
    regressor.save(path)
    assert (FuzzyRegressor.load(path).predict(x) == regressor.predict(x)).all()


def test_default_min_rows_allows_a_rule_for_a_small_class():
    x = np.arange(200.0)
    table = make_table({"x": x}, x >= 194)
    assert (fit_model("readable", table).predict(table).argmax(axis=1) == (x >= 194)).all()


def test_additive_data_yields_no_interactions_and_few_rules_on_noise_columns():
    interaction_count = noise_rule_count = 0
    for seed in range(3):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(3000, 20))
        log_odds = x[:, 0] + 0.8 * x[:, 1] - 0.6 * np.abs(x[:, 2]) + 0.7 * (x[:, 3] > 0.5)
        model = fit_model("readable", make_table(x, draw_labels(rng, log_odds)))
        columns = [list_columns(model, rule) for rule in model.rules]
        assert set().union(*columns) >= {"x0", "x1", "x2", "x3"}
        interaction_count += sum(len(names) > 1 for names in columns)
        noise_rule_count += sum(not names <= {"x0", "x1", "x2", "x3"} for names in columns)
    assert interaction_count <= 1
    assert noise_rule_count <= 5  # of 48 noise columns


def test_heavy_tailed_noise_and_many_random_classes_rarely_yield_rules():
    rng, heavy_tail_counts, class_counts = np.random.default_rng(0), [], []
    for _ in range(8):
        x, y = rng.normal(size=(500, 8)), rng.lognormal(1, 1.8, 500) * (rng.random(500) < 0.55)
        heavy_tail_counts.append(len(fit_model("readable", make_regression_table(x, y)).rules))
        class_counts.append(
            len(fit_model("readable", make_table(x, rng.integers(8, size=500))).rules)
        )
    assert heavy_tail_counts.count(0) >= 7
    assert class_counts.count(0) >= 7


def test_random_classes_of_unequal_size_rarely_yield_rules():
    rng, fractions = np.random.default_rng(0), [0.5, *[0.05] * 10]
    tables = [
        make_table(rng.normal(size=(600, 4)), rng.choice(11, 600, p=fractions)) for _ in range(5)
    ]
    assert sum(bool(fit_model("readable", table).rules) for table in tables) <= 1


def test_random_classes_with_row_weights_yield_few_rules():
    rng, rule_counts = np.random.default_rng(0), []
    for _ in range(5):
        x, y = rng.normal(size=(600, 4)), rng.choice(list("abcdefghij"), 600)
        rule_counts.append(FuzzyClassifier().fit(x, y, rng.lognormal(size=600)).n_rules_)
    assert np.mean(rule_counts) <= 2


def test_probabilities_are_calibrated_on_small_noisy_tables():
    rng, slopes = np.random.default_rng(0), []
    for _ in range(5):
        x = rng.normal(size=(5500, 15))
        y = draw_labels(rng, x @ np.linspace(0.6, -0.1, 15))
        table = make_table(x, y)
        probabilities = fit_model("readable", table.take_rows(slice(500))).predict(table)[500:]
        log_odds = np.log(probabilities[:, 1:] / probabilities[:, :1])
        slopes.append(LogisticRegression().fit(log_odds, y[500:]).coef_[0, 0])
    assert 0.8 <= np.mean(slopes) <= 1.2


@pytest.mark.parametrize("sample_name", ["heart", "concrete"])
def test_most_rules_recur_on_another_sample(sample_name):
    table = load_sample_table(sample_name)
    folds = list(KFold(10, shuffle=True, random_state=0).split(range(table.row_count)))[:3]
    strengths = [
        compute_strengths(fit_model("readable", table.take_rows(rows)), table) for rows, _ in folds
    ]
    recurrences = []
    for first, second in combinations(strengths, 2):
        is_match = np.abs(np.corrcoef(first, second)[: len(first), len(first) :]) >= 0.9
        recurrences += [*is_match.any(axis=0), *is_match.any(axis=1)]
    assert np.mean(recurrences) > 0.5


def test_linear_effect_on_a_rare_class_yields_few_rules():
    rule_counts = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        y = rng.random(3000) < 0.04
        table = make_table(rng.normal(y * 1.5)[:, None], y)
        rule_counts.append(len(fit_model("readable", table).rules))
    assert 1 <= np.median(rule_counts) <= 2


def test_three_groups_among_many_categories_are_found():
    rng = np.random.default_rng(0)
    codes, x = rng.integers(400, size=10_000), rng.normal(size=10_000)
    y = (x + codes % 3 > 1) ^ (rng.random(10_000) < 0.05)
    table = make_table({"x": x, "shop": [f"s{code}" for code in codes]}, y)
    predictions = fit_model("readable", table.take_rows(slice(8000))).predict(table)
    assert (predictions.argmax(axis=1) == y)[8000:].mean() > 0.9


@pytest.mark.parametrize("row_count", [1000, 8000])
def test_many_random_categories_yield_no_large_set(row_count):
    rng = np.random.default_rng(0)
    shops = [f"s{code}" for code in rng.integers(400, size=row_count)]
    model = fit_model("readable", make_table({"shop": shops}, rng.random(row_count) < 0.5))
    assert model.condition_count <= 1
