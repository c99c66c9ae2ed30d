"""Moves on a `RuleSet` against ridge regression, for which its approximation is exact."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import make_table

from fuzzyflow.data.output_spec import RegressionOutput
from fuzzyflow.data.target import RegressionTarget
from fuzzyflow.learn.histogram.candidates import SplitCandidate
from fuzzyflow.learn.histogram.conditions import prepare_linguistic_variables
from fuzzyflow.learn.histogram.statistics import StrengthMatrixCache
from fuzzyflow.learn.histogram.threshold_splitter import ThresholdSplitter
from fuzzyflow.learn.search.condition_table import ConditionTable
from fuzzyflow.learn.search.fitted_rules import FittedRules
from fuzzyflow.learn.search.objective import Objective, SearchLimits
from fuzzyflow.learn.training_set import build_training_set
from fuzzyflow.model.rule_base import make_empty_model

RNG = np.random.default_rng(0)
X = RNG.integers(10, size=(600, 3))
Y = X[:, 0] + X[:, 1] * (X[:, 2] > 4) + RNG.normal(0, 3, 600)
# Each rule lists (column, start, end) of its rising ramps.
RAMPS = {"a": [(0, 0, 9)], "b": [(1, 2, 7)], "bc": [(1, 0, 9), (2, 4, 5)]}


@pytest.fixture
def rule_set_and_ids():
    table = replace(make_table(X, Y > 0), target=RegressionTarget(RegressionOutput("y"), Y))
    variables = prepare_linguistic_variables(make_empty_model(table), table).variables
    training_set = build_training_set(table)
    condition_table = ConditionTable(ThresholdSplitter(variables, training_set))
    ids = {
        name: condition_table.encode_rule(
            SplitCandidate(column, "over", (start, end)) for column, start, end in ramps
        )
        for name, ramps in RAMPS.items()
    }
    objective = Objective(
        condition_table, training_set, SearchLimits(10, 100, 3, 10), 1.0, 0.0, 1.0
    )
    fitted = FittedRules(objective, [ids["a"], ids["b"]], np.zeros((1, 3)), StrengthMatrixCache())
    return fitted.rule_set, ids


def compute_ridge_loss(training_set, names):
    strengths = [
        np.prod(
            [
                ((X[:, column] - start) / (end - start)).clip(0, 1)
                for column, start, end in RAMPS[name]
            ],
            axis=0,
        )
        for name in names
    ]
    x, y = np.array([np.ones(len(X)), *strengths]), training_set.y_true[0]
    l2 = training_set.regularization.compute_l2(RAMPS[name] for name in names)
    coefficients = np.linalg.solve(x @ x.T + np.diag(l2) * training_set.dispersion, x @ y)
    return 0.5 * (
        ((coefficients @ x - y) ** 2).sum() / training_set.dispersion + l2 @ coefficients**2
    )


def test_losses_after_adding_removing_and_replacing_match_a_refit(rule_set_and_ids):
    rule_set, ids = rule_set_and_ids
    training_set = rule_set.objective.training_set
    initial_loss = compute_ridge_loss(training_set, ["a", "b"])
    added, replaced = (
        compute_ridge_loss(training_set, names) - initial_loss
        for names in (["a", "b", "bc"], ["a", "bc"])
    )
    assert rule_set.add_rule(ids["bc"]).loss == pytest.approx(added, abs=0.05)
    assert rule_set.add_rule(ids["bc"]).remove_rules([ids["b"]]).loss == pytest.approx(
        replaced, abs=0.05
    )
    _, gains = rule_set.fit_replacements(rule_set.fit_candidates([ids["bc"]]))
    np.testing.assert_allclose(gains[[0, 2], 0], [-added, -replaced], atol=0.05)
