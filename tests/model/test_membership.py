"""Membership functions, verified against scikit-fuzzy, and the terms that stages fit."""

import numpy as np
import pytest
import skfuzzy
from helpers import fit_model, load_sample_table, make_table

from fuzzyflow.language.compiler import compile_chain
from fuzzyflow.model.conditions import Condition
from fuzzyflow.model.inference import compute_degrees
from fuzzyflow.model.membership import Term, compute_membership
from fuzzyflow.pipeline import run_stages

GRID = np.linspace(-3, 12, 301)


@pytest.mark.parametrize(
    ("shape", "parameters", "compute_expected"),
    [
        ("triangle", (1, 4, 9), lambda: skfuzzy.trimf(GRID, [1, 4, 9])),
        ("triangle", (4, 4, 9), lambda: skfuzzy.trimf(GRID, [4, 4, 9])),
        ("trapezoid", (1, 3, 6, 9), lambda: skfuzzy.trapmf(GRID, [1, 3, 6, 9])),
        ("beta", (4, 2), lambda: skfuzzy.gbellmf(GRID, 2, 1, 4)),
        ("gaussian", (4, 2), lambda: skfuzzy.gaussmf(GRID, 4, 2)),
        ("pi", (1, 3, 6, 9), lambda: skfuzzy.pimf(GRID, 1, 3, 6, 9)),
        ("s", (1, 6), lambda: skfuzzy.smf(GRID, 1, 6)),
        ("z", (1, 6), lambda: skfuzzy.zmf(GRID, 1, 6)),
        ("sigmoid", (4, -2), lambda: skfuzzy.sigmf(GRID, 4, -2)),
        ("sigmoids", (2, 3, 7, -1), lambda: skfuzzy.psigmf(GRID, 2, 3, 7, -1)),
        ("rising", (1, 6), lambda: np.interp(GRID, [1, 6], [0, 1])),
        ("falling", (1, 6), lambda: np.interp(GRID, [1, 6], [1, 0])),
    ],
)
def test_shapes_match_scikit_fuzzy(shape, parameters, compute_expected):
    degrees = compute_membership(Term("t", shape, parameters), GRID)
    np.testing.assert_allclose(degrees, compute_expected(), atol=1e-12)


@pytest.mark.parametrize(
    "term", [Term("t", "beta", (4, 2)), Term("t", "listed", pairs=((1, 0), (4, 1), (6, 0.3)))]
)
def test_at_least_and_at_most_saturate_beyond_peak(term):
    degrees = compute_membership(term, GRID)
    at_least, at_most = (compute_membership(term, GRID, side) for side in ("at least", "at most"))
    np.testing.assert_allclose(at_least, np.where(GRID >= 4, 1, degrees))
    np.testing.assert_allclose(at_most, np.where(GRID <= 4, 1, degrees))


@pytest.mark.parametrize(
    "shape", ["beta", "triangle", "trapezoid", "gaussian", "pi", "s", "z", "sigmoid", "listed"]
)
def test_fitted_terms_cover_every_value(shape):
    chain = compile_chain(f"discretize -> membership(shape={shape}) -> sugeno")
    variables = run_stages(chain, load_sample_table("wine"), [0]).stage_results[1].value
    for variable in variables:
        low, high = variable.value_range
        values = np.linspace(2 * low - high, 2 * high - low, 500)
        degrees = [compute_membership(term, values) for term in variable.terms]
        assert np.max(degrees, axis=0).min() > 0.3


def test_shape_and_cuts_options_apply_per_column():
    chain = (
        "discretize(cuts={age: [40, 60]}) -> membership(shape={AGE: triangle}) -> "
        "sugeno(method=grid)"
    )
    model = fit_model(chain, load_sample_table("heart"))
    terms = {variable.name: variable.terms for variable in model.variables}
    assert [term.parameters[1] for term in terms["age"]] == [34.5, 50, 68.5]
    assert (terms["age"][0].shape, terms["oldpeak"][0].shape) == ("triangle", "beta")


def test_missing_value_has_mean_degree_of_condition():
    values = np.append(np.random.default_rng(0).normal(size=200), np.nan)
    table = make_table({"x": values}, values > 0)
    variables = run_stages(compile_chain("quantiles -> sugeno"), table, [0]).stage_results[0].value
    conditions = [Condition(0, relation, 1) for relation in ("is", "is not", "at least", "at most")]
    degrees = compute_degrees(variables, conditions, table)
    np.testing.assert_allclose(degrees[:, -1], degrees[:, :-1].mean(axis=1), atol=1e-3)
