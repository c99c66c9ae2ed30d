"""The factors of columns on a margin give the same intervals by every route."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    parse_model,
    parse_model_body,
    score_with_duckdb,
    score_with_python_export,
    score_with_sqlite,
)

from fuzzyflow import FuzzyRegressor
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.serialization.writer import serialize_model

MODEL_BODY = """
model(
    task=regression, target=t, margin=2,
    margin_factors={
        x: {0: 0.5, 10: 1.5, "?": 3},
        site: {north: 2, "?": 5},
        day: {"2024-01-01": 1, "2024-01-11": 2},
    },
    columns={x: number(special=[-9]), day: date},
)
if z is over 0 then t +10
variable x
variable site(symbols=["north", "south"])
variable day
"""
FRAME = pd.DataFrame(
    [
        (1, -1, "south", "2023-06-01", 2 * 0.5),
        (0, 2.5, "North", "2024-01-06", 2 * 0.75 * 2 * 1.5),
        (1, 20, None, "2025-01-01", 2 * 1.5 * 5 * 2),
        (0, None, "south", None, 2 * 3),
        (1, -9, "north", "2024-01-01", 2 * 3 * 2),
    ],
    columns=["z", "x", "site", "day", "half_width"],
)


def test_factors_multiply_the_margin_by_every_route(command):
    text = serialize_model(model := parse_model_body(MODEL_BODY))
    assert parse_model(text).output_spec == model.output_spec
    assert '"2024-01-11": 2' in text
    Path("m.ff").write_text(text, encoding="utf-8")
    FRAME.to_csv("new.csv", index=False)
    expected = 10 * FRAME[["z"]].to_numpy() + np.outer(FRAME.half_width, [-1, 1])
    output = pd.read_csv(io.StringIO(command("predict", "m.ff", "new.csv").stdout))
    np.testing.assert_allclose(output[["lower", "upper"]], expected)
    np.testing.assert_allclose(FuzzyRegressor.load("m.ff").predict_interval(FRAME), expected)
    for score_with_export in (score_with_python_export, score_with_sqlite, score_with_duckdb):
        rows = pd.DataFrame(score_with_export(model, FRAME), columns=output.columns[:3])
        np.testing.assert_allclose(rows[["lower", "upper"]], expected)
    assert "interval: -4.50 to 4.50" in command("explain", "m.ff", "new.csv", "--row", 2).stdout
    assert '2 for "north"' in command("export", "m.ff", "--to", "fll").stdout


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("margin=2,", "", "requires `margin`"),
        ("site: {north", "sit: {north", "which the model does not read"),
        ("{north: 2", "{7: 2", "must list quoted categories for `site`"),
        ("{0: 0.5", "{low: 0.5", "must list numbers for `x`"),
        ("2024-01-11", "2024-13-11", "must list dates for `day`"),
    ],
)
def test_invalid_factors_are_rejected(old, new, message):
    with pytest.raises(FuzzyflowError, match=message):
        parse_model_body(MODEL_BODY.replace(old, new))


def test_saved_model_reads_a_column_that_only_scales_its_margin(program, command):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.integers(2, size=600), "site": rng.choice(["a", "b"], 600)})
    frame["y"] = 50 * frame.x + rng.normal(0, np.where(frame.site == "a", 1, 5))
    frame.to_csv("t.csv", index=False)
    program('train readable(rules=1) -> decide(coverage=90%) on load("t.csv") { save "m.ff" }')
    lower, upper = FuzzyRegressor.load("m.ff").predict_interval(frame).T
    half_widths = pd.Series(upper - lower).groupby(frame.site).mean() / 2
    np.testing.assert_allclose(half_widths, [1.645, 5 * 1.645], rtol=0.15)
    coverage = command("evaluate", "m.ff", "t.csv", "--json").json["metrics"]["coverage"]
    assert coverage == pytest.approx(frame.y.between(lower, upper).mean())
    text = Path("m.ff").read_text(encoding="utf-8")
    edited_text = text.replace('{"site": {', '{"site": {"?": 2, ')
    Path("m.ff").write_text(edited_text, encoding="utf-8")
    with pytest.warns(UserWarning, match="not calibrated"):
        FuzzyRegressor.load("m.ff")
