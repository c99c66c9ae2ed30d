"""Forward selection, against ridge regression solved directly."""

import numpy as np
from sklearn.linear_model import Ridge

from fuzzyflow.learn.compression import (
    _PRUNING_L2,
    _select_within_budget,
    iterate_forward_selection,
)


def test_forward_selection_gains_match_ridge_regression():
    rng = np.random.default_rng(0)
    design, target = rng.normal(size=(300, 500)), rng.normal(size=(2, 500))
    selections = iterate_forward_selection(
        design, target @ design.T, np.full(300, 3.0), np.ones(300)
    )
    features, gains = zip(*selections, strict=True)
    assert features[0] == 0
    assert sorted(features) == list(range(300))
    for feature_count in (1, 40, 250):
        x = design[list(features[:feature_count])].T
        predictions = Ridge(3.0, fit_intercept=False).fit(x, target.T).predict(x).T
        assert np.isclose(sum(gains[:feature_count]), 0.5 * np.vdot(predictions, target))


def test_selection_within_budget_reports_its_remaining_error():
    rng = np.random.default_rng(0)
    strengths = rng.random((60, 8)) @ rng.random((8, 300)) + 0.05 * rng.random((60, 300))
    coefficients = rng.normal(size=(3, 60))
    selected, new_coefficients, error = _select_within_budget(
        strengths / 300**0.5, coefficients, 0.02
    )
    assert selected[0] == 0
    assert len(selected) < 30
    residuals = new_coefficients @ strengths[selected] - coefficients @ strengths
    changes = coefficients.copy()
    changes[:, selected] -= new_coefficients
    assert np.isclose(2 * error, (residuals**2).sum() / 300 + _PRUNING_L2 * (changes**2).sum())
    assert error <= 0.02
