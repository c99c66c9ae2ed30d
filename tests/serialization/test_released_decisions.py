"""Released models keep their decisions, sets and intervals. Never regenerate their files."""

import io
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, load_sample_frame

from fuzzyflow.serialization.reader import read_model
from fuzzyflow.serialization.writer import serialize_model

MODEL_PATHS = sorted(ROOT.glob("tests/models/decisions/*.ff"))


@pytest.mark.parametrize("model_path", MODEL_PATHS, ids=lambda path: path.stem)
def test_released_model_reproduces_recorded_outputs_before_and_after_resaving(model_path, command):
    expected = pd.read_csv(model_path.with_suffix(".csv")).drop(columns="flags")
    model = read_model(model_path)
    X, _ = load_sample_frame("concrete" if model.output_spec.task == "regression" else "heart")
    X.head(len(expected)).to_csv("rows.csv", index=False)
    Path("resaved.ff").write_text(serialize_model(model), encoding="utf-8")
    for path in (model_path, "resaved.ff"):
        actual = pd.read_csv(io.StringIO(command("predict", path, "rows.csv").stdout))
        pd.testing.assert_frame_equal(actual.drop(columns="flags"), expected)
