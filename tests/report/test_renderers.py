"""Each output format, on tables whose names contain markup and control characters."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

COLUMN_NAMES = ["<script>", "a_b & 50%", "$x$"]
CLASS_NAMES = ["a|b", "[red]", "=1+1", "\x1b[31m 日本"]


def write_table(path, seed=0):
    """Write a CSV file of 90 rows with `COLUMN_NAMES` and `CLASS_NAMES`."""
    X = np.random.default_rng(seed).normal(size=(90, 3))
    labels = np.array(CLASS_NAMES)[(X[:, 0] > 0) + 2 * (X[:, 1] + X[:, 2] > 0)]
    pd.DataFrame(X, columns=COLUMN_NAMES).assign(y=labels).to_csv(path, index=False)


def write_reports(program, *suffixes):
    """Run a comparison that writes out/r.SUFFIX for each of `suffixes`, and return its stdout."""
    write_table("=a_b.csv")
    statements = " ".join(f'report "out/r.{suffix}"' for suffix in suffixes)
    chains = "discretize -> membership -> tune -> sugeno, nfhb(cells=3), tree"
    result = program(
        f'compare {chains} on load("=a_b.csv") '
        f"{{ split kfold(repeats=1) test mann_whitney {statements} }}"
    )
    assert result.exit_code == 0, result.stderr
    return result.stdout


def test_names_are_escaped_in_every_format(program):
    stdout = write_reports(program, "html", "md", "csv", "json", "pdf")
    assert max(map(len, stdout.splitlines())) <= 80
    assert "\x1b" not in stdout

    html = Path("out/r.html").read_text(encoding="utf-8")
    assert "<script" not in html
    assert not re.search(r'(src|href)="(?!#|data:)', html)
    plot_labels = {
        text.strip()
        for svg in re.findall("<svg.*?</svg>", html, re.DOTALL)
        for text in ElementTree.fromstring(svg).itertext()
    }
    assert {*COLUMN_NAMES, *CLASS_NAMES[:3]} <= plot_labels

    markdown = Path("out/r.md").read_text(encoding="utf-8")
    prose = re.sub("```text.*?```", "", markdown, flags=re.DOTALL)
    for escaped_name in (r"a\|b", r"\[red\]", "&lt;script&gt;", r"\$x\$"):
        assert escaped_name in prose

    csv_fits = pd.read_csv("out/r.csv")
    json_fits = json.loads(Path("out/r.json").read_text(encoding="utf-8"))["results"]
    assert (len(csv_fits), set(csv_fits.data)) == (20, {"'=a_b"})
    assert csv_fits.accuracy.tolist() == pytest.approx([fit["accuracy"] for fit in json_fits])
    assert Path("out/r.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_document_compiles(program):
    write_reports(program, "tex")
    latex = Path("out/r.tex").read_text(encoding="utf-8")
    assert re.search(r"\\textbf\{[\d.]+\}\\textsuperscript\{[a-z]+\}", latex)
    subprocess.run(
        ["pdflatex", "-halt-on-error", "r.tex"], cwd="out", check=True, capture_output=True
    )


@pytest.mark.parametrize(
    ("statement", "expected_names"),
    [
        (
            'compare tree on sample("iris") { split holdout(repeats=1) report "r.tex" }',
            {
                "protocol",
                "results",
                "iris/means",
                "iris/splits",
                "iris/majority-test-rows-of-all-splits",
            },
        ),
        (
            'train readable -> evolve(generations=2) on sample("heart") { report "r.tex" }',
            {
                "answers-by-class",
                "online-solid-and-offline-dashed-error",
                "roc-curve-of-present-the-ring-marks-the-model-s-answers",
                "scores-on-the-training-rows",
                "the-menu-of-evolve-training-loss-as-a-share-of-that-with-no-rules",
            },
        ),
    ],
    ids=["compare", "train"],
)
def test_latex_file_names_and_labels_are_stable(program, monkeypatch, statement, expected_names):
    """Papers that were written with an earlier release refer to these names."""
    monkeypatch.setattr("fuzzyflow.report.renderers.latex.render_plot_pdf", lambda plot: (b"", 3.0))
    assert program(statement).exit_code == 0
    for name in expected_names:
        latex = Path(f"r/{name}.tex").read_text(encoding="utf-8")
        assert name == "protocol" or re.search(rf"\\label\{{(tab|fig):r-{name}\}}", latex)


def test_html_page_fits_viewport_and_loads_no_resources(page, program):
    write_reports(program, "html")
    events, page_url = [], Path("out/r.html").resolve().as_uri()
    page.on("console", lambda message: events.append(message.text))
    page.on("request", lambda request: events.append(request.url))
    page.goto(page_url)
    for width in (375, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("svg").count() >= 6
    assert events == [page_url]


def test_svg_report_of_many_tables_starts_with_rank_diagram(program):
    for seed in range(6):
        write_table(f"t{seed}.csv", seed)
    tables = ", ".join(f'load("t{seed}.csv")' for seed in range(6))
    result = program(
        f'compare logistic, tree on {tables} {{ split kfold(folds=3, repeats=1) report "r.svg" }}'
    )
    assert "Across 6 tables, logistic has the best average rank" in result.stdout
    assert "critical difference" in Path("r.svg").read_text(encoding="utf-8")
    # The rank diagram, then each table's split scores, ROC curves and calibration.
    assert len(list(Path("r").glob("*.svg"))) == 1 + 6 * 3


def test_terminal_and_markdown_output_do_not_import_matplotlib(tmp_path):
    program_path = tmp_path / "study.ff"
    program_path.write_text(
        'train nfhb(cells=3) on sample("iris") { report "model.md" }\n'
        'compare nfhb(cells=3), tree on sample("iris") { split kfold(repeats=1) report "r.md" }\n',
        encoding="utf-8",
    )
    arguments = ["-X", "importtime", "-m", "fuzzyflow", "run", program_path, "--jobs", "1"]
    result = subprocess.run(
        [sys.executable, *arguments], check=True, capture_output=True, encoding="utf-8"
    )
    assert "fuzzyflow.report.sections.performance" in result.stderr
    assert "matplotlib" not in result.stderr
