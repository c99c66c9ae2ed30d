"""The `average` stage."""

import numpy as np
from helpers import fit_model, load_sample_table, make_table, measure_accuracy

from fuzzyflow.learn.ensemble import merge_models
from fuzzyflow.model.inference import compute_raw_predictions


def test_merged_model_predicts_weighted_mean_of_raw_predictions():
    table = load_sample_table("wine")
    chains = ("readable", "readable", "quantiles -> sugeno", "nfhb(consequent=linear)")
    models, model_weights = [fit_model(chain, table) for chain in chains], [1, 1, 3, 0.5]
    merged_model = merge_models(models, model_weights)
    assert len(merged_model.rules) <= sum(len(model.rules) for model in models[1:])
    raw_predictions = [compute_raw_predictions(model, table) for model in models]
    expected = np.average(raw_predictions, axis=0, weights=model_weights)
    np.testing.assert_allclose(compute_raw_predictions(merged_model, table), expected, atol=0.05)


def test_tolerance_prunes_redundant_rules():
    table = load_sample_table("heart")
    unpruned_model, pruned_model = (
        fit_model(f"average(quantiles -> sugeno, tolerance={tolerance})", table)
        for tolerance in (0, 0.2)
    )
    assert len(pruned_model.rules) < 0.7 * len(unpruned_model.rules)
    assert measure_accuracy(pruned_model, table) > 0.85


def test_inputs_limits_fraction_of_columns_per_member():
    X = np.random.default_rng(0).normal(size=(400, 8))
    table = make_table(X, X.sum(axis=1) > 0)
    subsampled_model, full_model = (
        fit_model(f"average(quantiles -> sugeno, models=2, inputs={fraction})", table)
        for fraction in ("25%", "100%")
    )
    assert len(subsampled_model.column_names) <= 4
    assert len(full_model.column_names) == 8
