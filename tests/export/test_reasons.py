"""Reasons, ties and scaled intervals have the expected values in `predict` and the exports."""

import io
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import parse_model_body, score_with_python_export, score_with_sqlite

from fuzzyflow.serialization.writer import serialize_model

PROFILES = "".join(f'profile("{name}", shares={{0: 0.5, 1: 0.5}})' for name in "xyz")
FRAME = pd.DataFrame(product([0.0, 0.4, 1.0], repeat=3), columns=list("xyz"))


@pytest.fixture
def score_by_every_route(command):
    """Return a function that returns the output of `predict`, which the exports must match."""

    def score_rows(model_body):
        model = parse_model_body(model_body + PROFILES)
        Path("m.ff").write_text(serialize_model(model), encoding="utf-8")
        FRAME.to_csv("new.csv", index=False)
        stdout = command("predict", "m.ff", "new.csv", "--reasons", 3).stdout
        output = pd.read_csv(io.StringIO(stdout), keep_default_na=False).drop(columns="flags")
        for score_with_export in (score_with_python_export, score_with_sqlite):
            rows = score_with_export(model, FRAME, reasons=3)
            actual = pd.DataFrame(rows, columns=output.columns)
            pd.testing.assert_frame_equal(actual, output, check_dtype=False, rtol=1e-12)
        return output.set_index(pd.MultiIndex.from_frame(FRAME))

    return score_rows


@pytest.mark.parametrize(
    ("options", "intercept"),
    [
        ("classes=[bad, good], positive=bad, cutoff=0.05", "good +3"),
        ("classes=[bad, good], positive=good, cutoff=0.95", "good +3"),
        ("classes=[bad, good], costs={bad: 19}", "good +3"),
        ("classes=[bad, good]", "good +0.05"),
        ("classes=[bad, fair, good], costs={bad: 19}", "good +3, fair +3"),
    ],
)
def test_declined_row_that_is_better_than_average_has_reasons(
    score_by_every_route, options, intercept
):
    output = score_by_every_route(
        f"model({options}) if x is over 0.5±0.5 then bad +1 if y is over 0.5±0.5 then bad +2 "
        f"if z is over 0.5±0.5 then bad +0.5 otherwise {intercept}"
    )
    assert (output.prediction == "bad").sum() == len(FRAME) - 1
    assert output.reason_1[output.prediction == "bad"].ne("").all()
    assert output.loc[(0.4, 0.4, 0.0)].tolist()[-3:] == ["y", "x", ""]


@pytest.mark.parametrize("options", ["", ", positive=b, cutoff=0.5, set_cutoff=0.5"])
def test_ties_ignore_rounding_errors(score_by_every_route, options):
    output = score_by_every_route(
        f"model(classes=[a, b]{options}) if x is over 0.5 then b +0.3 "
        "if y is over 0.5 then b +0.1 if y is over 0.6 then b +0.2 "
        "if z is over 0.5 then b +0.3 otherwise a +0.6"
    )
    assert output.loc[(1.0, 1.0, 1.0)].tolist()[-3:] == ["x", "y", "z"]
    tied_rows = output.loc[[(1.0, 1.0, 0.0), (1.0, 0.0, 1.0), (0.0, 1.0, 1.0)]]
    assert set(tied_rows.prediction) == {"b" if options else "a"}


def test_margin_scale_is_interpolated_at_the_prediction(score_by_every_route):
    output = score_by_every_route(
        "model(task=regression, target=t, margin=2, margin_scale={-5: 1, 5: 3, 0: 0.5}) "
        "if x is over 0.5±0.5 then t +10 if y is over 0.5±0.5 then t -10 if z is 1 then t +1"
    )
    half_widths = (output.upper - output.lower).groupby(output.prediction.round(6)).first() / 2
    np.testing.assert_allclose(half_widths[[-10, -4, 0, 1, 4, 11]], [2, 1.8, 1, 2, 5, 6])
