"""The `polish` stage and its gradients."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import estimate_gradient, fit_model, load_sample_frame, load_sample_table, make_table

from fuzzyflow.language.compiler import compile_chain
from fuzzyflow.learn.coefficients import build_linear_inputs
from fuzzyflow.learn.fine_tuning import FineTuner
from fuzzyflow.learn.term_parameters import StrengthNetwork
from fuzzyflow.learn.training_set import build_training_set
from fuzzyflow.model.inference import run_inference
from fuzzyflow.model.membership import compute_membership
from fuzzyflow.pipeline import run_stages


def compute_log_loss(model, table):
    probabilities = run_inference(model, table).predictions
    return -np.log(probabilities[np.arange(table.row_count), table.target.values]).sum()


@pytest.mark.parametrize("shape", ["triangle", "trapezoid", "beta", "gaussian", "pi", "sigmoid"])
@pytest.mark.parametrize(("sample_name", "slope_variables"), [("heart", ()), ("iris", (0,))])
def test_gradient_matches_finite_differences(shape, sample_name, slope_variables):
    X, y = load_sample_frame(sample_name)
    rng = np.random.default_rng(0)
    table = make_table(X.mask(rng.random(X.shape) < 0.1), y)
    model = fit_model(
        f"discretize -> membership(shape={shape}) -> sugeno(method=grid, columns=forward)", table
    )
    model = replace(model, rules=model.rules[:8])
    linear_inputs = build_linear_inputs(model, slope_variables, table)
    weighted_target = replace(table.target, sample_weight=1.0 + table.target.values)
    training_set = build_training_set(replace(table, target=weighted_target), float)
    l2_regularization = linear_inputs.expand_l2(np.ones(len(model.rules) + 1))
    input_values = linear_inputs.compute_values(model, table)
    tuner = FineTuner(training_set, input_values, l2_regularization, proximal_penalty=2.0)
    network = StrengthNetwork(model, table, dtype=float)
    initial_vector = network.parameters.initial_vector
    solution = np.append(
        initial_vector + rng.normal(0, 0.01, len(initial_vector)),
        rng.normal(size=training_set.loss.score_count * len(l2_regularization)),
    )

    expected = estimate_gradient(lambda point: tuner.compute_objective(network, point)[0], solution)
    assert np.abs(expected[: len(initial_vector)]).max() > 0.1
    _, gradient = tuner.compute_objective(network, solution)
    np.testing.assert_allclose(gradient, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "term_stages",
    [
        "quantiles(terms=5)",
        "hong",
        "discretize -> membership(shape=triangle)",
        "discretize -> membership",
    ],
)
def test_polish_lowers_loss_and_preserves_term_order_and_coverage(term_stages):
    table = load_sample_table("heart")
    chain = compile_chain(f"{term_stages} -> sugeno -> polish(pull=0.01)")
    *_, initial, polished = run_stages(chain, table, [0]).stage_results
    assert compute_log_loss(polished.value, table) <= compute_log_loss(initial.value, table)
    for variable in polished.value.variables:
        if variable.known_categories is None:
            minimum, maximum = variable.value_range
            values = np.linspace(minimum - 99, maximum + 99, 40_000)
            degrees = [compute_membership(term, values) for term in variable.terms]
            assert np.max(degrees, axis=0).min() > 0
            peaks = [
                term.parameters[0 if term.shape in ("beta", "falling") else 1]
                for term in variable.terms
            ]
            assert peaks == sorted(peaks)
