"""Storing the inputs in float32 does not change a predicted class."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import fit_model, make_table, parse_model_body, score_with_sqlite

from fuzzyflow.data.normalization import widen_floats
from fuzzyflow.io.dataframe import convert_to_raw_column
from fuzzyflow.model.rounding import round_ramps


def test_widened_floats_equal_their_shortest_decimals():
    rng = np.random.default_rng(0)
    values = rng.normal(size=4000) * 10.0 ** rng.integers(-9, 15, 4000)
    values = np.array([*values, *values.round(2), 0, np.nan, np.inf, 3e10], np.float32)
    np.testing.assert_array_equal(widen_floats(values), [float(str(value)) for value in values])


@pytest.mark.parametrize(
    "column",
    [
        np.array([0.7], ">f4"),
        np.array([0.7], np.float16),
        pd.Series([0.7], dtype="Float32"),
        pa.chunked_array([[0.7]], pa.float32()),
    ],
    ids=["numpy", "half", "pandas", "arrow"],
)
def test_narrow_float_column_is_read_as_its_decimal(column):
    assert convert_to_raw_column("x", column).values.to_pylist() == [0.7]


@pytest.mark.parametrize(
    ("values", "expected"), [([0.6, 0.7], 0.65), ([1.19, 1.2], 1.195), ([0.4, 0.5], 0.5)]
)
def test_crisp_threshold_equals_a_value_only_if_that_is_exact(values, expected):
    midpoint = np.mean(values)
    assert round_ramps([(midpoint, midpoint)], np.array(values))[0][:2] == (expected, expected)


@pytest.mark.parametrize(("step_count", "cutoff"), [(10, 0.7), (1000, 0.3)])
def test_learned_threshold_separates_rounded_values(step_count, cutoff):
    frame = pd.DataFrame({"x": np.arange(2002) % (step_count + 1) / step_count})
    labels = np.where(frame.x >= cutoff, "high", "low")
    model = fit_model("readable", make_table(frame, labels))
    rows = score_with_sqlite(model, frame.astype("float32"))
    assert [row[0] for row in rows] == labels.tolist()


def test_equality_holds_for_the_rounded_value():
    model = parse_model_body("model(classes=[a, b]) if x is 9.99 then b +2 otherwise a +1")
    rows = score_with_sqlite(model, pd.DataFrame({"x": [9.99, 9.98]}, dtype="float32"))
    assert [row[0] for row in rows] == ["b", "a"]
