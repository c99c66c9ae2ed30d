"""The natural bounds of a numeric target: their inference, and clipping by every route."""

import math

import numpy as np
import pandas as pd
import pytest
from helpers import (
    make_unlabeled_table,
    parse_model,
    parse_model_body,
    score_with_python_export,
    score_with_sqlite,
)

from fuzzyflow import FuzzyRegressor
from fuzzyflow.data.output_spec import RegressionOutput
from fuzzyflow.data.target import RegressionTarget
from fuzzyflow.data.target_bounds import infer_bounds
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.export.fuzzylite import export_fll
from fuzzyflow.inspection.shapley import compute_contributions
from fuzzyflow.model.intervals import compute_intervals
from fuzzyflow.serialization.writer import serialize_model

NORMAL = np.random.default_rng(0).normal(size=500)
BOUNDED_MODEL = """model(task=regression, target=y, minimum=0, maximum=10, margin=2)
if x is over 0±10 then y +20
otherwise y -5"""


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("profit", NORMAL, (-math.inf, math.inf)),
        ("price", np.exp(NORMAL), (0, math.inf)),
        ("age", (50 + 10 * NORMAL).round(), (0, math.inf)),
        ("visits", np.exp(NORMAL / 2).round(), (0, math.inf)),
        ("censored", NORMAL.clip(max=1.7), (-math.inf, 1.7)),
        ("rating", (3 + 1.5 * NORMAL).round().clip(1, 5), (1, 5)),
        ("humidity_pct", 50 + 5 * NORMAL, (0, 100)),
        ("percent_of_plan", 100 + 5 * NORMAL, (0, math.inf)),
        ("occupancy", 100 / (1 + np.exp(-2 * NORMAL)), (0, 100)),
    ],
)
def test_bounds_are_inferred_from_sign_point_masses_and_percentages(name, values, expected):
    assert infer_bounds(RegressionTarget(RegressionOutput(name), values)) == expected


@pytest.mark.parametrize("chain", ["linear", "mlp(epochs=2)", "nfhb(consequent=linear, cells=1)"])
def test_learners_clip_predictions_to_the_training_bounds(chain):
    X = NORMAL[:, None]
    assert FuzzyRegressor(chain).fit(X, NORMAL.clip(0)).predict(X).min() == 0


def test_saved_model_and_exports_clip_predictions_and_intervals():
    model = parse_model(serialize_model(parse_model_body(BOUNDED_MODEL)))
    frame = pd.DataFrame({"x": [-10.0, -4, 0, 10]})
    table = make_unlabeled_table(frame)
    expected = [(0, 0, 2), (1, 0, 3), (5, 3, 7), (10, 8, 10)]
    predictions = model.predict(table)
    outputs = np.hstack([predictions, compute_intervals(model.output_spec, predictions, table)])
    for rows in (outputs, score_with_sqlite(model, frame), score_with_python_export(model, frame)):
        np.testing.assert_allclose(rows, expected)
    assert "  range: 0 10\n  lock-range: true" in export_fll(model)
    shapley_values, base_values = compute_contributions(model, table)
    np.testing.assert_allclose(shapley_values.sum(axis=1) + base_values, [-5, 1, 5, 15])


def test_fis_export_states_the_clipping_that_its_caller_must_apply(command, tmp_path):
    (tmp_path / "m.ff").write_text(serialize_model(parse_model_body(BOUNDED_MODEL)))
    result = command("export", str(tmp_path / "m.ff"), "--to", "fis")
    assert "[Rules]" in result.stdout
    for text in (result.stdout, result.stderr):
        assert "clip it to a minimum of 0 and a maximum of 10" in " ".join(text.split())


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("classes=[a, b], minimum=0", "requires `task=regression`"),
        ("task=regression, minimum=2, maximum=1", "less than `minimum=2`"),
    ],
)
def test_invalid_bounds_are_rejected(header, message):
    with pytest.raises(FuzzyflowError, match=message):
        parse_model_body(f"model({header})")
