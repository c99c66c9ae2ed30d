"""`predict` and `explain` with decision rules, reasons, regression and drift."""

import re
from pathlib import Path

import pandas as pd
import pytest
from helpers import fit_sample_model, load_sample_frame

from fuzzyflow import limits
from fuzzyflow.serialization.writer import serialize_model

MODEL_BODY_TEMPLATE = """
variable x(range=[0, 9])
if x is over 5 then {output_name} +2
if y is over 5 then {output_name} +1
otherwise {output_name} -3.5
profile("x", shares={{0: 0.75, 9: 0.25}})
profile("y", shares={{0: 0.5, 9: 0.5}})
"""


@pytest.fixture
def run_with_model(command):
    """Return a function that runs a command on two rows, with a model that has `header`."""

    def run_command(header, output_name, command_name, *options):
        model_body = MODEL_BODY_TEMPLATE.format(output_name=output_name)
        Path("m.ff").write_text(f"format 2 model({header}){model_body}")
        Path("new.csv").write_text("x,y\n9,9\n0,9\n")
        return command(command_name, "m.ff", "new.csv", *options)

    return run_command


def test_cutoff_determines_prediction_and_its_reasons(run_with_model):
    header = "classes=[good, bad], positive=bad, cutoff=0.3, set_cutoff=0.1"
    lines = run_with_model(header, "bad", "predict", "--reasons", 2).stdout.splitlines()
    assert lines[0] == "prediction,p_good,p_bad,set,reason_1,reason_2,flags"
    assert re.fullmatch(r"bad,0.62\d+,0.37\d+,good\|bad,x,y,", lines[1])
    assert re.fullmatch(r"good,0.92\d+,0.07\d+,good,x,,", lines[2])
    explanation = run_with_model(header, "bad", "explain", "--row", 1).stdout
    assert "Row 1: bad, with probability 0.378; prediction set: good|bad" in explanation
    assert re.search(
        r"x +9 +\+1.500\n *y +9 +\+0.500\n *base +-2.500\n *total +-0.500", explanation
    )


def test_regression_prediction_includes_interval(run_with_model):
    header = "task=regression, target=price, margin=2"
    lines = run_with_model(header, "price", "predict", "--reasons", 1).stdout.splitlines()
    assert lines[:2] == ["prediction,lower,upper,reason_1,flags", "-0.5,-2.5,1.5,x,"]
    explanation = run_with_model(header, "price", "explain", "--row", 1).stdout
    assert "Row 1: price -0.500; prediction interval: -2.500 to 1.500" in explanation


def test_reasons_without_exact_form_are_rejected_before_any_output(run_with_model):
    header = "classes=[a, b], combine=average"
    result = run_with_model(header, "b", "predict", "--reasons", 1)
    assert result.stdout == ""
    assert "combine=average" in result.stderr
    assert run_with_model(header, "b", "explain", "--row", 1).exit_code == 0


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("classes=[a, b], costs={c: 2}", "no class `c`"),
        ("classes=[a, b], cutoff=0.2", "`positive`"),
        ("classes=[a, b], positive=b, recall=80%", "`recall` requires `cutoff`"),
        ("classes=[a, b], positive=b, cutoff=0.2, costs={b: 2}", "remove one of them"),
        ("classes=[a, b], margin=2", "takes `set_cutoff`"),
    ],
)
def test_invalid_decision_rule_is_rejected(run_with_model, header, message):
    assert message in run_with_model(header, "b", "predict").stderr


def test_drift_is_reported_once_regardless_of_chunk_count(command, monkeypatch):
    monkeypatch.setattr(limits, "LINE_LENGTH", 4096)  # also determines the chunk size
    model_text = serialize_model(fit_sample_model("readable", "heart"))
    Path("m.ff").write_text(model_text, encoding="utf-8")
    X, _ = load_sample_frame("heart")
    X_drifted = X.assign(thal=None)
    for frame, note_count in ((X, 0), (X_drifted[:50], 0), (pd.concat([X_drifted] * 2), 1)):
        frame.to_csv("new.csv", index=False)
        stderr = command("predict", "m.ff", "new.csv").stderr
        assert (stderr.count("drifted"), stderr.count("`thal`")) == (note_count, note_count)
