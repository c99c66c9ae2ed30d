"""The output of an NFHB hierarchy, and the conditions under which it grows."""

import numpy as np
import pandas as pd
import pytest
from helpers import (
    fit_model,
    fit_sample_model,
    load_sample_table,
    make_table,
    make_unlabeled_table,
    measure_accuracy,
)
from scipy.special import expit

from fuzzyflow.language.syntax import SourceText
from fuzzyflow.model.inference import compute_raw_predictions
from fuzzyflow.report.rule_listing import format_model_lines
from fuzzyflow.serialization.reader import deserialize_model

FIGURE_11_MODEL = """format 1 model(classes=[no, y])
variable c0(column=x1) { low = sigmoid(0.5, -8) high = sigmoid(0.5, 8) }
variable c1(column=x2) { low = sigmoid(0.4, -5) high = sigmoid(0.4, 5) }
variable c12(column=x1) { low = sigmoid(0.2, -9) high = sigmoid(0.2, 9) }
variable c2(column=x2) { low = sigmoid(0.7, -3) high = sigmoid(0.7, 3) }
if c0 is low and c1 is low then y +1
if c0 is low and c1 is high and c12 is low then y +2
if c0 is low and c1 is high and c12 is high then y +3 +0.5 * c1
if c0 is high and c2 is low then y +4
if c0 is high and c2 is high then y +5
"""


def make_checkerboard(row_count):
    X = np.random.default_rng(0).random((row_count, 2))
    return make_table(X, (X * 4 // 1).sum(axis=1) % 2)


def test_hierarchy_output_matches_equation_18():
    x1, x2 = np.random.default_rng(0).random((2, 30))
    c0_high, c1_high = expit(8 * (x1 - 0.5)), expit(5 * (x2 - 0.4))
    c12_high, c2_high = expit(9 * (x1 - 0.2)), expit(3 * (x2 - 0.7))
    c12_output = (1 - c12_high) * 2 + c12_high * (3 + 0.5 * x2)
    c1_output = (1 - c1_high) * 1 + c1_high * c12_output
    c2_output = (1 - c2_high) * 4 + c2_high * 5
    expected = (1 - c0_high) * c1_output + c0_high * c2_output
    model = deserialize_model(SourceText("figure", FIGURE_11_MODEL))
    table = make_unlabeled_table(pd.DataFrame({"x1": x1, "x2": x2}))
    np.testing.assert_allclose(compute_raw_predictions(model, table)[:, 1], expected)


def test_hierarchy_is_formatted_as_tree():
    model = deserialize_model(SourceText("figure", FIGURE_11_MODEL))
    assert format_model_lines(model, as_tree=True)[0][:4] == [
        "if c0 is low",
        "    and c1 is low then y +1  (rule 1)",
        "    and c1 is high",
        "        and c12 is low then y +2  (rule 2)",
    ]


def test_nfhb_learns_checkerboard():
    table = make_checkerboard(4000)
    model = fit_model("nfhb", table.take_rows(slice(3000)))
    assert measure_accuracy(model, table.take_rows(slice(3000, None))) >= 0.95


def test_leaf_coverages_sum_to_one():
    model = fit_sample_model("nfhb", "thyroid")
    assert sum(rule.coverage for rule in model.rules) == pytest.approx(1, abs=0.01)
    assert measure_accuracy(model, load_sample_table("thyroid")) > 0.98


def test_high_decomposition_rate_stops_growth():
    assert len(fit_model("nfhb(decomposition=0.95)", load_sample_table("heart")).rules) == 2
    assert len(fit_sample_model("nfhb", "heart").rules) > 2


def test_linear_consequents_fit_hyperplane_with_few_rules():
    X = np.random.default_rng(0).normal(size=(600, 5)) * [1, 10, 100, 1e-3, 1] + 50
    table = make_table(X, (X - 50) @ [1, 0.1, 0.01, 1e3, -1] > 0)
    model = fit_model("nfhb(consequent=linear) -> polish", table)
    assert len(model.rules) <= 3
    assert measure_accuracy(model, table) > 0.97


def test_refinement_grows_only_if_validation_loss_improves():
    checkerboard = make_checkerboard(2000)
    refined_model = fit_model("readable(rules=3) -> nfhb", checkerboard)
    assert measure_accuracy(refined_model, checkerboard) > 0.9
    assert measure_accuracy(fit_model("readable(rules=3)", checkerboard), checkerboard) < 0.8
    X = np.random.default_rng(0).normal(size=(500, 3))
    noisy_table = make_table(X[:, :2], X[:, 0] + X[:, 2] > 0)
    assert fit_model("readable -> nfhb", noisy_table) == fit_model("readable", noisy_table)
