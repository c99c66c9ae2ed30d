"""The fraction of a model's gain that its first rules account for."""

import numpy as np
import pandas as pd
import pytest
from helpers import parse_model_body
from sklearn.linear_model import LinearRegression

from fuzzyflow.inspection.rule_diagnostics import compute_gain_fractions
from fuzzyflow.io.dataframe import build_training_table
from fuzzyflow.model.inference import compute_firing_strengths

OFFSETTING_RULES = """
model(task=regression, target="y")
if a is over 0.5 then y +10
if a is over 0.55 then y -10
if b is over 0.5 then y +8
if b is over 0.55 then y -8
otherwise y +3
"""


def test_gain_fractions_of_offsetting_rules_match_least_squares():
    model = parse_model_body(OFFSETTING_RULES)
    X = pd.DataFrame(np.random.default_rng(0).random((500, 2)), columns=["a", "b"])
    y = 3 + 10 * X.a.between(0.5, 0.55) + 8 * X.b.between(0.5, 0.55)
    table, *_ = build_training_table(X, y, None, None, task="regression")
    antecedents = [rule.conditions for rule in model.rules]
    strengths = compute_firing_strengths(model.variables, antecedents, table).T
    expected = [
        LinearRegression().fit(strengths[:, :count], y).score(strengths[:, :count], y)
        for count in (1, 2, 3)
    ]
    assert compute_gain_fractions(model, table, [1, 2, 3]) == pytest.approx(expected, abs=0.005)
