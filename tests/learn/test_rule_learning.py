"""Rule learning end to end: `readable`, greedy `sugeno`, row sampling and class weights."""

import numpy as np
import pytest
from helpers import (
    fit_model,
    fit_sample_model,
    load_sample_frame,
    load_sample_table,
    make_table,
    measure_accuracy,
)
from sklearn.linear_model import LogisticRegression

from fuzzyflow.language.syntax import SourceText
from fuzzyflow.learn.coefficients import fit_coefficients
from fuzzyflow.learn.hyperparameters import SEARCH
from fuzzyflow.learn.training_set import build_training_set, sample_training_set
from fuzzyflow.model.finalization import finalize_model
from fuzzyflow.model.inference import run_inference
from fuzzyflow.serialization.reader import deserialize_model


def measure_holdout_accuracy(table, training_row_count):
    """Fit `readable` on the first `training_row_count` rows, and score it on the others."""
    model = fit_model("readable", table.take_rows(slice(training_row_count)))
    return measure_accuracy(model, table.take_rows(slice(training_row_count, None)))


def make_imbalanced_tables(minority_fraction):
    """Return a table with one informative column, and the rows of its minority class."""
    rng = np.random.default_rng(0)
    y = rng.random(3000) < minority_fraction
    table = make_table(rng.normal(y * 1.5)[:, None], y)
    return table, table.take_rows(np.flatnonzero(y))


@pytest.mark.parametrize("sample_name", ["heart", "thyroid", "wine"])
def test_readable_rules_are_few_distinct_and_rounded(sample_name):
    model = fit_sample_model("readable", sample_name)
    assert measure_accuracy(model, load_sample_table(sample_name)) > 0.85
    assert len({frozenset(rule.conditions) for rule in model.rules}) == len(model.rules) <= 20
    for rule in model.rules:
        variable_indices = {condition.variable_index for condition in rule.conditions}
        assert len(variable_indices) == len(rule.conditions) <= 4
        assert rule.constants == tuple(round(constant, 1) for constant in rule.constants)


@pytest.mark.parametrize(
    "term_stages",
    ["hong", "discretize -> membership -> tune", "cluster -> membership(shape=triangle) -> tune"],
)
def test_greedy_search_accepts_terms_from_any_stage(term_stages):
    table = load_sample_table("iris")
    assert measure_accuracy(fit_model(f"{term_stages} -> sugeno -> polish", table), table) > 0.94


def test_size_options_bound_model():
    table = load_sample_table("heart")
    model = fit_model("readable(rules=4, length=2, conditions=6)", table)
    assert len(model.rules) <= 4
    assert 4 <= model.condition_count <= 6
    assert max(len(rule.conditions) for rule in model.rules) <= 2
    assert len(fit_model("readable -> sugeno(rules=2)", table).rules) == 2


def test_higher_penalty_reduces_condition_count():
    counts = [
        fit_model(f"readable(penalty={penalty})", load_sample_table("heart")).condition_count
        for penalty in (0.3, 1, 4, 1000)
    ]
    assert counts[0] > counts[1] > counts[2] > counts[3] == 0


def test_missing_values_and_high_cardinality_categories_are_learned():
    rng = np.random.default_rng(0)
    cities = rng.integers(300, size=6000)
    values = np.where(rng.random(6000) < 0.3, np.nan, rng.normal(size=6000))
    y = (cities % 2 == 0) & np.isnan(values)
    table = make_table({"city": cities.astype(str), "x": values}, y)
    assert measure_holdout_accuracy(table, 5000) > 0.98


def test_exclusive_or_is_found_among_noise_columns():
    X = np.random.default_rng(0).normal(size=(1500, 30))
    assert measure_holdout_accuracy(make_table(X, X[:, 7] * X[:, 20] > 0), 1000) > 0.9


def test_predictions_are_nearly_invariant_to_affine_rescaling():
    X, y = load_sample_frame("heart")
    X_rescaled = X.assign(
        cholesterol=X.cholesterol * 1e-9, age=X.age * 1000, oldpeak=X.oldpeak + 1e9
    )
    rescaled_table = make_table(X_rescaled, y)
    expected = run_inference(fit_sample_model("readable", "heart"), load_sample_table("heart"))
    actual = run_inference(fit_model("readable", rescaled_table), rescaled_table)
    np.testing.assert_allclose(actual.predictions, expected.predictions, atol=0.01)


@pytest.mark.parametrize("sample_name", ["heart", "iris"])
def test_coefficients_match_logistic_regression(sample_name):
    table = load_sample_table(sample_name)
    columns = np.array([column.values / column.values.max() for column in table.columns], float)
    training_set = build_training_set(table, float)
    features = np.vstack([np.ones(table.row_count), columns])
    l2_regularization = np.array([1e-9] + [1.0] * len(columns))
    initial_coefficients = np.zeros((training_set.loss.score_count, len(features)))
    fit = fit_coefficients(
        training_set, features, l2_regularization, initial_coefficients, tolerance=1e-10
    )
    reference = LogisticRegression(tol=1e-10, max_iter=1000).fit(columns.T, table.target.values)
    np.testing.assert_allclose(fit.coefficients[:, 1:], reference.coef_, atol=2e-3)


def test_accuracy_of_negative_rule_counts_all_other_classes():
    source = (
        "format 1 model(classes=[a, b, c]) variable x0 { high = rising(0, 1) }\n"
        "if x0 is high then b -2\n"
        "if x0 is high then c +1"
    )
    table = make_table(np.ones((10, 1)), list("abbccccccc"))
    model = finalize_model(deserialize_model(SourceText("m", source)), table)
    accuracies = {rule.constants: rule.accuracy for rule in model.rules}
    assert accuracies == {(0, -2, 0): 0.8, (0, 0, 1): 0.7}


def test_sampling_keeps_minority_rows_and_their_weight_fraction():
    table = make_table(np.zeros((50_000, 1)), np.arange(50_000) < 20)
    training_set = sample_training_set(table, 2000, 1, np.random.default_rng(0))
    assert training_set.y_true.sum() == 20
    minority_fraction = np.average(training_set.y_true[0], weights=training_set.sample_weight)
    assert minority_fraction == pytest.approx(20 / 50_000, rel=1e-3)


def test_table_larger_than_sample_is_learned_with_its_minority_class():
    X = np.random.default_rng(0).normal(size=(3 * SEARCH.row_count_bounds[1], 2))
    y = np.where(X[:, 1] > 2.4, 2, X[:, 0] > 0)
    table = make_table(X, y)
    probabilities = fit_model("readable", table).predict(table)
    assert (probabilities.argmax(axis=1) == y).mean() > 0.97
    np.testing.assert_allclose(probabilities.mean(axis=0), table.target.mean, rtol=0.2)


def test_balanced_class_weights_raise_minority_recall():
    table, minority_table = make_imbalanced_tables(0.04)
    balanced_model = fit_model("readable(class_weight=balanced)", table)
    assert measure_accuracy(fit_model("readable", table), minority_table) < 0.3
    assert measure_accuracy(balanced_model, minority_table) > 0.65


@pytest.mark.parametrize(
    "later_stages", ["sugeno(method=grid)", "keep_variables -> sugeno", "nfhb", "polish"]
)
def test_class_weights_propagate_to_later_stages(later_stages):
    table, minority_table = make_imbalanced_tables(0.05)
    model = fit_model(f"quantiles -> sugeno(class_weight=balanced) -> {later_stages}", table)
    assert model.predict(table).mean(axis=0) == pytest.approx(table.target.mean, abs=0.015)
    assert measure_accuracy(model, minority_table) > 0.6
