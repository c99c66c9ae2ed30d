"""Tiny magnitudes yield a serializable model, or an error that names the column."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import BASELINES, LEARNERS, fit_model, make_table, measure_accuracy

from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.language.syntax import SourceText
from fuzzyflow.serialization.reader import deserialize_model
from fuzzyflow.serialization.writer import serialize_model

RNG = np.random.default_rng(0)
X, EXPONENT = RNG.normal(size=100), RNG.uniform(-300, 0, 100)
TABLES = {
    "1e-300": make_table({"x": X * 1e-300}, X > 0),
    "1e-160": make_table({"x": X * 1e-160}, X > 0),
    "p-values": make_table({"x": 10**EXPONENT}, EXPONENT < -100),
}
CHAINS = [*LEARNERS, *BASELINES, "elman(epochs=5)"]


@pytest.mark.parametrize("table_name", TABLES)
@pytest.mark.parametrize("chain", CHAINS)
def test_fit_returns_a_valid_model_or_an_error_that_names_the_column(chain, table_name):
    table = replace(TABLES[table_name], order_keys=np.arange(100.0) if "elman" in chain else None)
    try:
        model, error_message = fit_model(chain, table), None
    except FuzzyflowError as error:
        model, error_message = None, str(error)
    if model is None:
        assert "`x`" in error_message
        return
    probabilities = model.predict(table)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    if model.rule_base:
        reloaded_model = deserialize_model(SourceText("m", serialize_model(model)))
        np.testing.assert_array_equal(reloaded_model.predict(table), probabilities)
    if table_name != "p-values" and chain != "majority":
        assert measure_accuracy(model, table) > 0.85


@pytest.mark.parametrize("chain", ["tree", "forest(trees=5)"])
def test_trees_distinguish_tiny_p_values(chain):
    table = TABLES["p-values"]
    model = fit_model(chain, table.take_rows(slice(70)))
    assert measure_accuracy(model, table.take_rows(slice(70, None))) > 0.9
