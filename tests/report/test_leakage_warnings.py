"""Every report format repeats the warnings about leakage."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fuzzyflow
from fuzzyflow.report import writer
from fuzzyflow.report.document import Gallery, Plot, Section
from fuzzyflow.report.plots.style import create_figure

WARNING_TEXT = "alone predicts the class"
AMOUNTS = np.random.default_rng(0).normal(size=60).round(3)
FRAME = pd.DataFrame({"refund": AMOUNTS, "y": np.where(AMOUNTS > 0, "yes", "no")})


@pytest.mark.parametrize("statement", ["train", "compare"])
def test_reports_of_a_program_include_the_warning(program, monkeypatch, statement):
    document = Section("title", (Gallery((Plot("empty", lambda: create_figure()[0]),)),))
    for name in ("build_model_report", "build_comparison_report"):  # drawing real plots is slow
        monkeypatch.setattr(writer, name, lambda _: document)
    FRAME.to_csv("t.csv", index=False)
    paths = [Path(f"r.{suffix}") for suffix in ("html", "md", "tex", "svg", "csv", "json")]
    clauses = " ".join(f'report "{path}"' for path in paths)
    assert program(f'{statement} majority on load("t.csv") {{ {clauses} }}').exit_code == 0
    assert [path for path in paths if WARNING_TEXT not in path.read_text()] == []


def test_reports_of_a_study_include_the_warning(tmp_path):
    with pytest.warns(UserWarning, match=WARNING_TEXT):
        study = fuzzyflow.compare(["majority"], FRAME, cv=2, n_jobs=1)
    study.report(tmp_path / "r.md")
    assert WARNING_TEXT in (tmp_path / "r.md").read_text()
    assert WARNING_TEXT in study._repr_html_()
