"""Every learner on degenerate tables: constant, empty and extreme columns, and very few rows."""

import numpy as np
import pandas as pd
import pytest
from helpers import BASELINES, LEARNERS, fit_model, make_table, measure_accuracy

from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.language.syntax import SourceText
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.serialization.reader import deserialize_model
from fuzzyflow.serialization.writer import serialize_model


def generate_degenerate_tables(rng):
    """Yield one table per degenerate column, then tables with degenerate targets and shapes."""
    row_count = 60
    y = rng.integers(2, size=row_count)
    signal = y + rng.normal(0, 0.4, row_count)
    columns = {
        "constant": np.ones(row_count),
        "empty": np.full(row_count, np.nan),
        "ties": signal.round(),
        "zeros": np.where(np.arange(row_count) == 3, 5.0, 0),
        "tiny": signal * 1e-12,
        "huge": signal * 1e12,
        "mixed_scale": np.where(rng.random(row_count) < 0.5, 1e12, 1e-12) * signal,
        "time": 1.7e9 + (signal * 4).round(),
        "last_digit": 1.7e9 + y * 2.0**-22,
        "mostly_missing": np.where(rng.random(row_count) < 0.9, np.nan, signal),
        "one_category": np.full(row_count, "a"),
        "many_categories": (np.arange(row_count) % 45).astype(str),
        "category_or_missing": pd.Series(np.where(y, "a", None)),
    }
    for column_name, values in columns.items():
        yield make_table({column_name: values}, y)
    yield make_table(columns, y)
    yield make_table(columns, np.where(np.arange(row_count) == 0, 2, y))
    yield make_table(rng.normal(size=(6, 25)), [0, 1, 2, 0, 1, 2])
    yield make_table(columns, y).take_rows(np.flatnonzero(y))  # one class is absent
    yield make_table([[0.0], [1.0]], [0, 1])


@pytest.mark.parametrize("chain", [*LEARNERS, *BASELINES, "choose(readable, tree)"])
def test_probabilities_are_finite_and_sum_to_one(chain):
    for table in generate_degenerate_tables(np.random.default_rng(0)):
        model = fit_model(chain.replace("tune(", "tune(generations=5, "), table)
        probabilities = model.predict(table)
        assert probabilities.min() >= 0
        np.testing.assert_allclose(probabilities.sum(axis=1), 1)
        if isinstance(model, RuleBase):
            reloaded_model = deserialize_model(SourceText("m", serialize_model(model)))
            np.testing.assert_array_equal(reloaded_model.predict(table), probabilities)


@pytest.mark.parametrize("column_name", ["tiny", "huge", "time"])
def test_signal_is_learned_at_extreme_scale_or_offset(column_name):
    tables = generate_degenerate_tables(np.random.default_rng(0))
    table = next(table for table in tables if table.columns[0].name == column_name)
    for chain in ("readable", "nfhb", LEARNERS[1], "boosting"):
        assert measure_accuracy(fit_model(chain, table), table) > 0.8


def test_infinite_value_raises_an_error_with_its_location():
    with pytest.raises(FuzzyflowError, match="`x0`, position 1, is infinite"):
        make_table([[1.0], [np.inf]], [0, 1])
