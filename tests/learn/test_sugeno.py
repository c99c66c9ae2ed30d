"""The final coefficient fit of the `sugeno` stage."""

import numpy as np
from helpers import fit_model, make_table

from fuzzyflow.learn.coefficients import (
    compute_feature_strengths,
    extract_coefficients,
    fit_coefficients,
)
from fuzzyflow.learn.training_set import build_training_set


def test_coefficients_are_refitted_on_all_rows_after_a_sampled_search():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(8000, 2))
    table = make_table(x, 2 * x[:, 0] + rng.logistic(size=8000) > 0)
    model = fit_model("quantiles -> sugeno(sample=2%)", table)
    training_set = build_training_set(table)
    coefficients = extract_coefficients(model, training_set)
    expected_fit = fit_coefficients(
        training_set,
        compute_feature_strengths(model, table),
        training_set.regularization.compute_l2([rule.conditions for rule in model.rules]),
        np.zeros_like(coefficients),
    )
    np.testing.assert_allclose(coefficients, expected_fit.coefficients, atol=0.1)
