"""Firing strengths, aggregation, and their independence of chunking and threading."""

import numpy as np
import pandas as pd
import pytest
from helpers import fit_sample_model, load_sample_table, make_unlabeled_table
from threadpoolctl import threadpool_limits

from fuzzyflow.data.output_spec import ClassificationOutput
from fuzzyflow.model import inference
from fuzzyflow.model.conditions import Condition
from fuzzyflow.model.inference import (
    compute_degrees,
    compute_firing_strengths,
    compute_raw_predictions,
    run_inference,
)
from fuzzyflow.model.membership import Term, make_crisp_term
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.model.rules import Rule
from fuzzyflow.model.variables import LinguisticVariable

BINARY_OUTPUT = ClassificationOutput("class", ("p", "q"))


@pytest.mark.parametrize("gather_element_count", [1, 1500])
def test_chunked_firing_strengths_equal_products_of_degrees(monkeypatch, gather_element_count):
    model, table = fit_sample_model("readable", "credit"), load_sample_table("credit")
    antecedents = [(), *(rule.conditions for rule in model.rules)]
    expected = np.ones((len(antecedents), table.row_count))
    for product, antecedent in zip(expected, antecedents, strict=True):
        for condition in antecedent:
            product *= compute_degrees(model.variables, [condition], table)[0]
    monkeypatch.setattr(inference, "_CHUNK_ELEMENT_COUNT", 1)
    monkeypatch.setattr(inference, "_MIN_GATHER_RULES", 2)
    monkeypatch.setattr(inference, "_GATHER_ELEMENT_COUNT", gather_element_count)
    strengths = compute_firing_strengths(model.variables, antecedents, table)
    np.testing.assert_array_equal(strengths, expected)


def test_predictions_are_independent_of_thread_count(monkeypatch):
    model = fit_sample_model("readable", "credit")
    table = load_sample_table("credit").take_rows(np.arange(9000) % 1000)
    monkeypatch.setattr(inference, "_CHUNK_ELEMENT_COUNT", 1)
    predictions = []
    for thread_count in (1, 3):
        with threadpool_limits(thread_count):
            predictions.append(run_inference(model, table).predictions)
    np.testing.assert_array_equal(*predictions)


def test_weighted_average_falls_back_to_intercept_where_no_rule_fires():
    terms = Term("a", "triangle", (0, 1, 2)), Term("b", "triangle", (1, 2, 4))
    variable = LinguisticVariable(name="x", column_name="x", terms=terms)
    rules = Rule((Condition(0, "is", 0),), (1, 0)), Rule((Condition(0, "is", 1),), (0.2, 0.8))
    model = RuleBase(BINARY_OUTPUT, (variable,), rules, (0.3, 0.7), "average")
    result = run_inference(model, make_unlabeled_table(pd.DataFrame({"x": [1.25, 9.0]})))
    np.testing.assert_allclose(result.predictions, [[0.8, 0.2], [0.3, 0.7]])
    assert result.uncovered_mask.tolist() == [False, True]


def test_long_product_does_not_underflow():
    terms = (make_crisp_term("a", default_degree=0.01),)
    variables = tuple(
        LinguisticVariable(name=f"x{i}", column_name=f"x{i}", terms=terms, known_categories=("a",))
        for i in range(400)
    )
    rule = Rule(tuple(Condition(i, "is") for i in range(400)), (0.9, 0.1))
    model = RuleBase(BINARY_OUTPUT, variables, (rule,), (0.5, 0.5), "average")
    table = make_unlabeled_table(pd.DataFrame({variable.name: ["b"] for variable in variables}))
    np.testing.assert_allclose(compute_raw_predictions(model, table), [[0.9, 0.1]])
