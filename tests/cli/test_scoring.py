"""`fuzzyflow predict` and `fuzzyflow explain`."""

import io
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import LEARNERS, fit_sample_model, load_sample_frame, load_sample_table

from fuzzyflow import limits
from fuzzyflow.inspection.explanation import explain_row
from fuzzyflow.model.inference import compute_raw_predictions, run_inference
from fuzzyflow.report.formatting import escape_csv_field
from fuzzyflow.serialization.reader import read_model

MODEL_PATH = Path(__file__).parents[1] / "models/format_1_readable.ff"
AGE_MODEL_TEXT = (
    "format 1 model(classes=[a, b]) variable age { old = rising(60, 70) } if age is old then b"
)
X, Y = load_sample_frame("heart")


@pytest.fixture
def predict_frame(command):
    """Return a function that runs `predict` on a frame, and returns the output as a frame."""

    def run_command(frame, *options, model_path=MODEL_PATH):
        frame.to_csv("new.csv", index=False)
        result = command("predict", model_path, "new.csv", *options)
        assert result.exit_code == 0, result.stderr
        return pd.read_csv(io.StringIO(result.stdout), keep_default_na=False)

    return run_command


def test_columns_match_by_name_across_chunks(predict_frame, monkeypatch):
    monkeypatch.setattr(limits, "LINE_LENGTH", 4096)  # also determines the chunk size
    frame = X.iloc[:, ::-1].rename(columns=str.upper).assign(id=range(270))
    output = predict_frame(frame, "--keep", "id")
    assert list(output) == ["id", "prediction", "p_absent", "p_present", "flags"]
    assert output.id.tolist() == list(range(270))
    expected = run_inference(read_model(MODEL_PATH), load_sample_table("heart")).predictions
    np.testing.assert_allclose(output.iloc[:, 2:4], expected)


def test_unseen_out_of_range_and_uncovered_rows_are_flagged(predict_frame):
    frame = X[:3].assign(thal=["normal", "odd", "odd"], cholesterol=[200, 200, 9000])
    assert [set(flags.split(";")) for flags in predict_frame(frame)["flags"]] == [
        {""},
        {"unseen:thal"},
        {"unseen:thal", "out_of_range:cholesterol"},
    ]
    Path("m.ff").write_text(AGE_MODEL_TEXT)
    assert predict_frame(X[:3], model_path="m.ff")["flags"].tolist() == ["", "", "no_rule"]


def test_saved_model_applies_its_missing_markers(program, predict_frame):
    X.assign(oldpeak=X.oldpeak.mask(X.age > 65, -999), y=Y).to_csv("a.csv", index=False)
    program('train readable on load("a.csv", missing=[-999]) { save "m.ff" }')
    pd.testing.assert_frame_equal(
        predict_frame(X.assign(oldpeak=-999), model_path="m.ff"),
        predict_frame(X.assign(oldpeak=np.nan), model_path="m.ff"),
    )
    result = program('train load_model("m.ff") on load("a.csv")')
    assert "treats `-999` in `oldpeak` as a missing value" in result.stderr


@pytest.mark.parametrize("csv_text", ['age\n61.5\n""\n70\n', "age\n61,5\n?\n70\n"])
def test_single_column_file_keeps_missing_values_and_decimal_commas(command, csv_text):
    Path("m.ff").write_text(AGE_MODEL_TEXT)
    Path("a.csv").write_text(csv_text)
    probabilities = pd.read_csv(io.StringIO(command("predict", "m.ff", "a.csv").stdout)).p_b
    np.testing.assert_allclose(np.log(probabilities / (1 - probabilities)), [0.15, 0.5, 1])


def test_failure_leaves_output_file_unchanged(command):
    X.assign(oldpeak=["?"] * 199 + ["high"] * 71).to_csv("invalid.csv", index=False)
    X.drop(columns="thal").to_csv("incomplete.csv", index=False)
    Path("out.csv").write_text("original")
    for file_name, message in {
        "invalid.csv": "row 200 (line 201): `high`",
        "incomplete.csv": "no column `thal`",
        "out.csv": "also an input",
    }.items():
        result = command("predict", MODEL_PATH, file_name, "--output", "out.csv")
        assert result.exit_code == 2
        assert message in result.stderr
    assert Path("out.csv").read_text() == "original"
    assert len(list(Path().iterdir())) == 3


@pytest.mark.parametrize(
    ("text", "expected_field"),
    [
        ("=1+1", "'=1+1"),
        ("@SUM(A1)", "'@SUM(A1)"),
        ("-2+3", "'-2+3"),
        ("-1.5e3", "-1.5e3"),
        ("+", "+"),
        ("-", "-"),
        ('a,"b"', '"a,""b"""'),
    ],
)
def test_spreadsheet_formulas_are_escaped(predict_frame, text, expected_field):
    assert escape_csv_field(text) == expected_field
    output = predict_frame(X[:2].assign(note=[text, "x"]), "--keep", "note")
    assert output.note[0] == (f"'{text}" if expected_field.startswith("'") else text)


@pytest.mark.parametrize("chain", LEARNERS)
def test_rule_contributions_sum_to_raw_prediction(chain):
    model = fit_sample_model(chain, "heart")
    row_table = load_sample_table("heart").take_rows(slice(4, 5))
    np.testing.assert_allclose(
        sum(firing.contribution for firing in explain_row(model, row_table).fired_rules),
        compute_raw_predictions(model, row_table)[0],
        atol=1e-12,
    )


def test_explain_shows_the_selected_row(command, predict_frame):
    probability = predict_frame(X).p_present[0]
    explanation = command("explain", MODEL_PATH, "new.csv", "--row", 1).stdout
    assert f"Row 1: present, with probability {probability:.3f}" in explanation
    assert re.search(r"thal is .* normal +1\.000", explanation)
    assert "1 to 270" in command("explain", MODEL_PATH, "new.csv", "--row", 271).stderr


def test_closed_pipe_prints_no_error(tmp_path):
    pd.concat([X] * 40).to_csv(tmp_path / "a.csv")
    arguments = [sys.executable, "-m", "fuzzyflow", "predict", MODEL_PATH, tmp_path / "a.csv"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert b"error" not in process.stderr.read().lower()


def test_decimal_mark_of_training_resolves_ambiguous_numbers(program, command):
    lines = [
        f'"{f"{amount:,}".replace(",", ".")}",{amount > 1500}\n' for amount in range(300, 3000, 37)
    ]
    Path("de.csv").write_text("amount,y\n" + "".join(lines))
    program('train readable on load("de.csv", decimal=comma, numeric=[amount]) { save "m.ff" }')

    def predict_first_row(rows, *options):
        """Return the standard error output, or else the prediction for the first row."""
        Path("new.csv").write_text(f"amount,age\n{rows}\n")
        result = command("predict", "m.ff", "new.csv", *options)
        return result.stderr or result.stdout.splitlines()[1].split(",")[0]

    assert predict_first_row("2.500,3") == "True"
    assert predict_first_row("2500.5,3") == "True"
    assert predict_first_row('"2,500",3') == "False"
    assert predict_first_row("2.500,3", "--decimal", "point") == "False"
    assert "`2.500` in column `amount` is ambiguous" in predict_first_row("2.500,3\n0.25,3")


@pytest.mark.parametrize(
    ("row", "expected_text"),
    [
        ("1,234;0,5", "\na,"),
        ("1,234;0.5", "\nb,"),
        ("1,234;5", "ambiguous"),
        ("1.234;5", "ambiguous"),
        ("1.234;0,5", "ambiguous"),
    ],
)
def test_separator_unseen_in_training_is_inferred_or_rejected(command, row, expected_text):
    Path("m.ff").write_text(
        "format 2 model(classes=[a, b], decimal=point) variable x { big = rising(10, 20) } "
        "if x is big then b +2 otherwise a"
    )
    Path("new.csv").write_text(f"x;other\n{row}\n")
    result = command("predict", "m.ff", "new.csv")
    assert expected_text in result.stdout + result.stderr


def test_row_with_all_inputs_missing_is_flagged(predict_frame):
    frame = X[:2].astype(object).assign(key=["a", "b"])
    frame.loc[1, X.columns] = None
    assert predict_frame(frame)["flags"].tolist() == ["", "no_input"]


def test_kept_column_is_renamed_if_it_collides_with_an_output(predict_frame):
    output = predict_frame(X.assign(prediction="old"), "--keep", "prediction")
    assert list(output)[:2] == ["kept_prediction", "prediction"]


def test_output_with_non_csv_extension_is_rejected(command):
    X.to_csv("new.csv", index=False)
    assert "writes CSV" in command("predict", MODEL_PATH, "new.csv", "-o", "out.XLSX").stderr
    assert not Path("out.XLSX").exists()
