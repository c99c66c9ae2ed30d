"""The `boost` stage, and the large-table shortcut of `accurate`."""

import numpy as np
from helpers import fit_model, make_table, measure_accuracy


def make_disc_table(rng, row_count):
    """Return a table whose positive class is a disc in the first two of four columns."""
    x = rng.normal(size=(row_count, 4))
    return make_table(x, x[:, 0] ** 2 + x[:, 1] ** 2 < 1.4)


def test_boosting_fits_a_curved_decision_boundary():
    rng = np.random.default_rng(0)
    model = fit_model("boost(rounds=300)", make_disc_table(rng, 2000))
    assert measure_accuracy(model, make_disc_table(rng, 2000)) > 0.96


def test_early_stopping_limits_rule_count_on_noise():
    rng = np.random.default_rng(0)
    table = make_table(rng.normal(size=(1500, 5)), rng.random(1500) < 0.5)
    assert len(fit_model("boost", table).rules) < 40


def test_compression_reduces_condition_count_and_keeps_accuracy():
    rng = np.random.default_rng(0)
    training_table, test_table = make_disc_table(rng, 3000), make_disc_table(rng, 3000)
    uncompressed = fit_model("boost(rounds=250, penalty=0)", training_table)
    compressed = fit_model("boost(rounds=250, penalty=1)", training_table)
    assert compressed.condition_count < 0.7 * uncompressed.condition_count
    baseline_accuracy = measure_accuracy(uncompressed, test_table)
    assert measure_accuracy(compressed, test_table) > baseline_accuracy - 0.01


def test_average_fits_only_the_first_chain_if_row_count_exceeds_long():
    table = make_disc_table(np.random.default_rng(0), 400)
    chains = "[quantiles -> sugeno(rules=1), quantiles -> sugeno], models=2"
    assert len(fit_model(f"average({chains}, long=399)", table).rules) == 1
    assert len(fit_model(f"average({chains}, long=400)", table).rules) > 2
