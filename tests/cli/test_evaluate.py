"""`fuzzyflow evaluate`."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_absolute_error, roc_auc_score

from fuzzyflow.experiment import intervals


def generate_frame(seed, row_count=400):
    """Return the inputs a, b and c, the weights w, a numeric target n and a binary target y."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, 3)).round(2), columns=["a", "b", "c"])
    score = frame.sum(axis=1) + rng.normal(size=row_count)
    return frame.assign(
        w=rng.integers(1, 4, row_count), n=score.round(2), y=(score > 0).astype(int)
    )


@pytest.fixture
def evaluate_frame(program, command, monkeypatch):
    """Return a function that evaluates a frame, with a model trained on `generate_frame(0)`."""
    monkeypatch.setattr(intervals, "RESAMPLE_COUNT", 200)

    def run_command(frame, *options, target_name="y"):
        if not Path("m.ff").exists():
            generate_frame(0)[["a", "b", "c", target_name]].to_csv("old.csv", index=False)
            program('train readable on load("old.csv") { save "m.ff" }')
        frame.to_csv("new.csv", index=False)
        return command("evaluate", "m.ff", "new.csv", *options)

    return run_command


def predict_evaluated_file(command):
    return pd.read_csv(io.StringIO(command("predict", "m.ff", "new.csv").stdout))


def test_metrics_match_output_of_predict(evaluate_frame, command):
    frame = generate_frame(1)
    output = evaluate_frame(frame.astype({"y": float}), "--json", "--weight", "w").json
    expected = roc_auc_score(frame.y, predict_evaluated_file(command).p_1, sample_weight=frame.w)
    assert output["metrics"]["roc_auc"] == pytest.approx(expected)
    assert not output["trained_on_these_rows"]
    assert not any(drift["major"] for drift in (*output["drift"], output["score_drift"]))


def test_regression_metrics_use_only_labeled_rows(evaluate_frame, command):
    frame = generate_frame(1).rename(columns={"n": "y_true"})
    frame.loc[:99, "y_true"] = np.nan
    result = evaluate_frame(frame, "--json", "--target", "y_true", target_name="n")
    predictions = predict_evaluated_file(command).prediction
    expected = mean_absolute_error(frame.y_true[100:], predictions[100:])
    assert result.json["metrics"]["mae"] == pytest.approx(expected)
    assert "100 of 400 rows have no label" in result.stderr


@pytest.mark.parametrize("max_resampled_values", [40_000, 400])
def test_accuracy_interval_matches_binomial_interval(
    evaluate_frame, monkeypatch, max_resampled_values
):
    monkeypatch.setattr(intervals, "_MAX_RESAMPLED_VALUES", max_resampled_values)
    monkeypatch.setattr(intervals, "_MIN_RESAMPLED_ROWS", 1)
    output = evaluate_frame(generate_frame(1, 1000), "--json").json
    accuracy = output["metrics"]["accuracy"]
    margin = 1.96 * np.sqrt(accuracy * (1 - accuracy) / 1000)
    expected = [accuracy - margin, accuracy + margin]
    assert output["intervals"]["accuracy"] == pytest.approx(expected, abs=margin / 4)


def test_drift_is_measured_without_labels(evaluate_frame):
    frame = generate_frame(1).drop(columns="y").assign(a=lambda df: df.a - 2, b=np.nan)
    output = evaluate_frame(frame, "--json").json
    assert output["metrics"] == {}
    assert {drift["column"] for drift in output["drift"] if drift["major"]} == {"a", "b"}
    assert output["score_drift"]["major"]
    result = evaluate_frame(frame, "--report", "r.html")
    assert "show major drift (change in distribution) from the training rows" in result.stdout
    assert "only drift is measured" in result.stderr


def test_small_table_gets_a_caveat_on_drift_detection(evaluate_frame):
    output_text = " ".join(evaluate_frame(generate_frame(1, 5)).stdout.split())
    assert "only very large drift is detectable" in output_text


def test_training_rows_are_detected_and_reports_are_written(evaluate_frame):
    result = evaluate_frame(generate_frame(0), "--report", "r.json")
    assert "these metrics are optimistic" in " ".join(result.stdout.split())
    assert json.loads(Path("r.json").read_text())["trained_on_these_rows"]
    assert evaluate_frame(generate_frame(1), "--report", "r.html").exit_code == 0
    assert "95% confidence interval" in Path("r.html").read_text()


@pytest.mark.parametrize(
    ("column_overrides", "options", "message"),
    [
        ({"y": ["1", "maybe"] * 200}, [], "(line 3): `maybe` in `y` is not a class"),
        ({}, ["--target", "yy"], "has no column `yy`"),
        ({"w": -1}, ["--weight", "w"], "is not a valid weight"),
        ({}, ["--report", "r.docx"], "use the extension .html"),
    ],
)
def test_invalid_input_is_rejected(evaluate_frame, column_overrides, options, message):
    result = evaluate_frame(generate_frame(1).assign(**column_overrides), *options)
    assert result.exit_code == 2
    assert message in result.stderr
