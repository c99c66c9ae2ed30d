"""The flags that mark inputs unlike those of the training rows."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_unlabeled_table, parse_model, parse_model_body

from fuzzyflow.inspection.explanation import compute_row_flags
from fuzzyflow.model.finalization import attach_profiles
from fuzzyflow.serialization.writer import serialize_model

ROW_COUNT = 30_000  # more than a profile samples
TRAINING_FRAME = pd.DataFrame(
    {
        "km": np.linspace(0, 510, ROW_COUNT),
        "age": [np.nan, *np.linspace(18, 70, ROW_COUNT - 2), 99],
        "job": ["p", "q"] * (ROW_COUNT // 2),
    }
)


@pytest.fixture(scope="module")
def model():
    model = parse_model_body(
        'model(classes=[a, b]) variable km(range=[0, 600]) variable job(symbols=["p", "q"]) '
        "if km is over 9 and age is over 30 and job is p then b"
    )
    return parse_model(
        serialize_model(attach_profiles(model, make_unlabeled_table(TRAINING_FRAME)))
    )


def list_flags(model, frame):
    table = make_unlabeled_table(frame)
    return compute_row_flags(model, table, np.zeros(len(frame), bool)).tolist()


def test_training_rows_are_not_flagged(model):
    assert set(list_flags(model, TRAINING_FRAME)) == {""}


def test_missing_value_is_flagged_only_in_a_column_that_had_none(model):
    frame = pd.DataFrame({"km": [None, 5, 5], "age": [40, None, 40], "job": ["p", "p", None]})
    assert list_flags(model, frame) == ["missing:km", "", "missing:job"]


def test_value_beyond_the_training_range_is_flagged(model):
    frame = pd.DataFrame({"km": [515, 535, -1, 0], "age": [17, 40, 40, 14], "job": "p"})
    assert list_flags(model, frame) == ["", *["out_of_range:km"] * 2, "out_of_range:age"]
