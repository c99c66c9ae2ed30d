"""Shapley values, verified against enumeration of all coalitions, and reason codes."""

from dataclasses import replace
from itertools import combinations, product
from math import comb, prod

import numpy as np
import pandas as pd
import pytest
from helpers import (
    fit_sample_model,
    load_sample_table,
    make_random_model,
    make_unlabeled_table,
    parse_model_body,
)

from fuzzyflow import FuzzyRegressor
from fuzzyflow.data.table import Column, Table
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.export.python import export_python
from fuzzyflow.inspection.reasons import rank_reasons
from fuzzyflow.inspection.shapley import compute_contributions
from fuzzyflow.language.syntax import SourceText
from fuzzyflow.model.finalization import attach_profiles
from fuzzyflow.model.inference import compute_raw_predictions
from fuzzyflow.serialization.reader import deserialize_model
from fuzzyflow.serialization.writer import serialize_model


def compute_contrast(model, table, class_index):
    """Return the quantity that the Shapley values explain, of shape (n_rows,)."""
    raw_predictions = compute_raw_predictions(model, table)
    output_count = raw_predictions.shape[1]
    if output_count == 1:
        return raw_predictions[:, 0]
    output_index = class_index if output_count > 2 else 1
    other_outputs = np.delete(raw_predictions, output_index, axis=1)
    return raw_predictions[:, output_index] - other_outputs.mean(axis=1)


def enumerate_shapley_values(model, row, background, class_index):
    """Return the Shapley values and the base value of `row`, by enumerating all coalitions.

    The columns outside a coalition take their `background` values independently of each other.
    """
    column_names = model.column_names
    grid = pd.DataFrame(product(*(background[name] for name in column_names)), columns=column_names)
    dtypes = {name: background[name].dtype for name in column_names}

    def evaluate_coalition(coalition):
        frame = grid.astype(object)
        for name in coalition:
            frame[name] = row[name]
        table = make_unlabeled_table(frame.astype(dtypes))
        return compute_contrast(model, table, class_index).mean()

    column_count = len(column_names)
    payoffs = {
        frozenset(coalition): evaluate_coalition(coalition)
        for size in range(column_count + 1)
        for coalition in combinations(column_names, size)
    }
    shapley_values = [
        sum(
            (payoffs[coalition | {name}] - payoffs[coalition])
            / (column_count * comb(column_count - 1, len(coalition)))
            for coalition in payoffs
            if name not in coalition
        )
        for name in column_names
    ]
    return shapley_values, payoffs[frozenset()]


@pytest.mark.parametrize("seed", range(5))
def test_contributions_equal_enumerated_shapley_values(seed):
    model, frame = make_random_model(np.random.default_rng(seed))
    model, frame = replace(model, aggregation="sum", conjunction="product"), frame.dropna()
    categorical_name, *numeric_names = model.column_names
    background = pd.DataFrame({name: [-0.5, 1.0, 1.0, np.nan] for name in numeric_names})
    background[categorical_name] = [*model.variables[0].known_categories[:2], "unseen", None]
    model = attach_profiles(model, make_unlabeled_table(pd.concat([background] * 10)))
    table = make_unlabeled_table(frame)
    shapley_values, base_values = compute_contributions(model, table)
    class_index = model.predict(table)[0].argmax()
    expected_values, expected_base = enumerate_shapley_values(
        model, frame.iloc[0], background, class_index
    )
    np.testing.assert_allclose(shapley_values[0], expected_values, atol=1e-9)
    assert base_values[0] == pytest.approx(expected_base)


def test_contributions_are_exact_for_long_regression_rule_with_interval():
    antecedent = " and ".join(f"{name} is over 1±1" for name in "abcd")
    model = parse_model_body(
        f"model(task=regression, target=y) if {antecedent} and e is between 0.5 and 1.5 then y +8"
    )
    background = pd.DataFrame({name: [1.0, 2.0] for name in "abcde"})
    model = attach_profiles(model, make_unlabeled_table(pd.concat([background] * 5)))
    frame = pd.DataFrame([[0.3, 1.2, 2.0, 1.7, 1.0]], columns=list("abcde"))
    shapley_values, base_values = compute_contributions(model, make_unlabeled_table(frame))
    expected_values, _ = enumerate_shapley_values(model, frame.iloc[0], background, 0)
    np.testing.assert_allclose(shapley_values[0], expected_values)
    assert base_values[0] == pytest.approx(8 * prod([0.75] * 4) * 0.5)


@pytest.mark.parametrize("sample_name", ["heart", "wine"])
def test_contributions_sum_to_log_odds_and_are_unchanged_by_serialization(sample_name):
    fitted_model, table = fit_sample_model("readable", sample_name), load_sample_table(sample_name)
    model = deserialize_model(SourceText("m.ff", serialize_model(fitted_model)))
    shapley_values, base_values = compute_contributions(model, table)
    log_probabilities = np.log(model.predict(table))
    if sample_name == "wine":
        explained_class = log_probabilities.max(axis=1)
    else:
        explained_class = log_probabilities[:, model.output_spec.positive_index]
    other_class_count = log_probabilities.shape[1] - 1
    other_class_mean = (log_probabilities.sum(axis=1) - explained_class) / other_class_count
    np.testing.assert_allclose(
        shapley_values.sum(axis=1) + base_values, explained_class - other_class_mean, atol=1e-9
    )
    expected_values = compute_contributions(fitted_model, table).shapley_values
    np.testing.assert_array_equal(shapley_values, expected_values)


@pytest.mark.parametrize("chain", ["readable", "nfhb(consequent=linear, cells=3)"])
def test_base_is_the_weighted_mean_prediction_despite_tails_and_correlation(chain):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.exponential(size=800)})
    X["b"] = X.a + rng.normal(size=800) / 2
    y = 90.0 * (X.a > 4) + 20 * (X.a > 1) * (X.b > 1) + rng.normal(size=800)
    sample_weight = rng.uniform(1, 3, 800)
    regressor = FuzzyRegressor(chain).fit(X, y, sample_weight)
    text, table = serialize_model(regressor.model_), make_unlabeled_table(X)
    model = deserialize_model(SourceText("m.ff", text))
    shapley_values, base_values = compute_contributions(model, table)
    predictions = model.predict(table)[:, 0]
    assert base_values[0] == pytest.approx(np.average(predictions, weights=sample_weight), abs=0.02)
    np.testing.assert_allclose(shapley_values.sum(axis=1) + base_values, predictions, atol=1e-9)
    for row, values in zip(X[:3].to_dict("records"), shapley_values, strict=False):
        namespace = {}
        exec(export_python(model, 1), namespace)
        np.testing.assert_allclose(list(namespace["contributions"](row).values()), values)
    edited_text = text.replace("\notherwise", "\nif a is over 9 then target +1\notherwise")
    edited_model = deserialize_model(SourceText("m.ff", edited_text))
    assert not any(profile.offsets for profile in edited_model.profiles.values())


def test_reference_value_follows_edited_threshold():
    table = make_unlabeled_table(pd.DataFrame({"x": np.arange(1000.0)}))
    model = attach_profiles(
        parse_model_body("model(classes=[a, b]) if x is over 500±100 then b"), table
    )
    edited_text = serialize_model(model).replace("400 (fully at 600)", "700 (fully at 900)")
    edited_model = deserialize_model(SourceText("m.ff", edited_text))
    assert compute_contributions(edited_model, table).base_values[0] == pytest.approx(0.2, abs=0.02)


def test_special_code_has_separate_profile_bin():
    model = parse_model_body(
        "model(classes=[a, b], columns={x: number(special=[-9])}) "
        "if x is -9 then b +1 if x is under 5 then b +10"
    )
    values = np.repeat([np.nan, 1, 9], [25, 25, 50])
    column = Column("x", values, special_values=np.where(np.isnan(values), -9, np.nan))
    table = Table((column,), 100)
    contributions = compute_contributions(attach_profiles(model, table), table)
    assert contributions.base_values[0] == pytest.approx(2.75)


def test_reasons_are_ranked_by_support_for_predicted_class():
    model = parse_model_body(
        "model(classes=[a, b]) "
        "variable x { high = rising(0, 1) } variable y { high = rising(0, 1) } "
        "if x is high then b +1 if y is high then b +3 otherwise a +2"
    )
    table = make_unlabeled_table(pd.DataFrame({"x": [1.0, 0, 1, 0], "y": [1.0, 0, 0, 1]}))
    decisions = model.output_spec.apply_decision_rule(model.predict(table))
    expected = [[1, 0, -1], [1, 0, -1], [1, -1, -1], [1, -1, -1]]
    assert rank_reasons(model, table, decisions, 3).tolist() == expected


@pytest.mark.parametrize("option", ["combine=average", "combine=winner", "conjunction=minimum"])
def test_model_without_exact_shapley_values_is_rejected(option):
    model = parse_model_body(f"model(classes=[a, b], {option}) if x is over 1 then b")
    with pytest.raises(FuzzyflowError, match=option):
        compute_contributions(model, make_unlabeled_table(pd.DataFrame({"x": [1.0]})))
