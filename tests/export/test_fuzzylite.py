"""The FLL and FIS exports, run on inputs that are derived as their header comments describe."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    CHAIN_SAMPLE_PAIRS,
    INJECTION_NAMES,
    UNUSUAL_NAMES,
    fit_model,
    fit_sample_model,
    make_random_model,
    make_table,
    make_unlabeled_table,
    sample_rows_with_missing_values,
)

from fuzzyflow.data.parsing import parse_column
from fuzzyflow.data.table import Table
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.export.fuzzylite import export_fis, export_fll
from fuzzyflow.io.dataframe import convert_to_raw_column
from fuzzyflow.language.syntax import SourceText, unquote_string
from fuzzyflow.model.inference import compute_raw_predictions
from fuzzyflow.serialization.reader import deserialize_model

QUOTED_STRING = r'"(?:[^"\\]|\\.)*"'
VERTICAL_EDGE_MODEL = """format 1
model(classes=["a", "b"])
variable x {
    box = trapezoid(0, 0, 2, 2, missing=0)
    wedge = triangle(1, 1, 4)
    cliff = pi(-3, -1, 1000, 1000)
    step = rising(-2, -2, missing=1)
}
if x is box then a +1
if x is wedge then b +2
if x is cliff then a +4
if x is not step then b +8
"""
EDGE_INPUTS = pd.DataFrame({"x": [-2.01, -2, -0.01, 0, 0.99, 1, 2, 2.01, 1000, 1000.01, np.nan]})
needs_fuzzylite = pytest.mark.skipif(
    not shutil.which("fuzzylite"), reason="fuzzylite is not installed"
)


def derive_input(derivation, frame):
    """Compute an input from a comment such as `from "age": 51 if missing, else its value`."""
    if derivation == "always 1":
        return np.ones(len(frame))
    column, clauses, missing_substitute, default = re.fullmatch(
        rf"from ({QUOTED_STRING}): (.*?)(\S+) if missing, else ([^\"]*)", derivation
    ).groups()
    source_values, special_pattern = frame[unquote_string(column)], r"(\S+) if exactly (\S+), "
    special_codes, clauses = (
        re.findall(special_pattern, clauses),
        re.sub(special_pattern, "", clauses),
    )
    if default.startswith("its value"):
        bounds = dict(re.findall(r"at (least|most) (\S+)", default))
        values = source_values.clip(
            float(bounds.get("least", "-inf")), float(bounds.get("most", "inf"))
        )
    elif predicate := re.fullmatch(r"1 if (over|under|at least|at most|one of) (.*), ", clauses):
        numbers = list(map(float, predicate[2].split()))
        comparisons = {
            "over": source_values.gt,
            "under": source_values.lt,
            "at least": source_values.ge,
            "at most": source_values.le,
        }
        values = (
            source_values.isin(numbers)
            if predicate[1] == "one of"
            else comparisons[predicate[1]](numbers[0])
        )
    else:
        category_values = {
            unquote_string(s): float(n)
            for n, s in re.findall(rf"(\S+) if ({QUOTED_STRING}), ", clauses)
        }
        values = pd.Series([category_values.get(value, float(default)) for value in source_values])
    for value, code in special_codes:
        values = np.where(source_values == float(code), float(value), values)
    return np.where(source_values.isna(), float(missing_substitute), values)


def write_engine_files(text, frame, file_format, directory):
    """Write the exported `text`, and its input values in declaration order."""
    derivations = dict(re.findall(r"^[#%] input (\w+) is (.*)$", text, re.MULTILINE))
    names = re.findall(r"^(?:InputVariable: |\[Input\d+\]\nName=')(\w+)", text, re.MULTILINE)
    (directory / f"m.{file_format}").write_text(text, encoding="utf-8")
    inputs = np.column_stack([derive_input(derivations[name], frame) for name in names])
    np.savetxt(directory / "in.fld", inputs, fmt="%.17g")


def assert_scores_match(model, frame, text, directory):
    classes = re.findall(
        rf"^[#%] output \w+ is the score of ({QUOTED_STRING})$", text, re.MULTILINE
    )
    assert tuple(map(unquote_string, classes)) == model.output_spec.output_names
    actual = np.loadtxt(directory / "out.fld")
    np.testing.assert_allclose(
        actual, compute_raw_predictions(model, make_unlabeled_table(frame)), atol=1e-4
    )


def assert_fuzzylite_agrees(model, frame, file_format, directory):
    text = export_fll(model) if file_format == "fll" else export_fis(model, fuzzylite=True)
    run_fuzzylite(text, frame, file_format, directory)
    assert_scores_match(model, frame, text, directory)


def run_fuzzylite(text, frame, file_format, directory):
    write_engine_files(text, frame, file_format, directory)
    arguments = (
        f"fuzzylite -i m.{file_format} -of fld -o out.fld -d in.fld -dheader false -dinputs false "
        "-decimals 12"
    )
    process = subprocess.run(
        arguments.split(), cwd=directory, capture_output=True, text=True, check=True
    )
    assert not process.stdout + process.stderr  # it exits with 0 on errors


def assert_octave_agrees(model, frame, directory):
    write_engine_files(export_fis(model), frame, "fis", directory)
    script = (
        "pkg load fuzzy-logic-toolkit; y = evalfis(load('in.fld'), readfis('m.fis')); "
        "save -ascii -double out.fld y"
    )
    process = subprocess.run(["octave-cli", "--eval", script], cwd=directory, capture_output=True)
    assert process.returncode == 0, process.stdout + process.stderr
    assert_scores_match(model, frame, export_fis(model), directory)


@needs_fuzzylite
@pytest.mark.parametrize(("chain", "name"), CHAIN_SAMPLE_PAIRS)
def test_fuzzylite_matches_raw_predictions(chain, name, tmp_path):
    for file_format in ("fll", "fis"):
        assert_fuzzylite_agrees(
            fit_sample_model(chain, name),
            sample_rows_with_missing_values(name),
            file_format,
            tmp_path,
        )


@needs_fuzzylite
def test_fuzzylite_matches_random_models_with_injection_names(tmp_path):
    rng, error_messages = np.random.default_rng(1), []
    for _ in range(30):
        model, frame = make_random_model(rng, [*INJECTION_NAMES, *UNUSUAL_NAMES[:8]])
        try:
            export_fll(model)
        except FuzzyflowError as error:
            error_messages.append(str(error))
            continue
        has_listed_term = any(t.shape == "listed" for v in model.variables[1:] for t in v.terms)
        for file_format in ["fll"] if has_listed_term else ["fll", "fis"]:
            assert_fuzzylite_agrees(model, frame, file_format, tmp_path)
    assert len(error_messages) < 10
    assert all("no value has its missing-value degree" in message for message in error_messages)


def test_fis_has_no_vertical_edges():
    """Octave requires a < b <= c < d."""
    terms = re.findall(
        r"'(?:trapmf|pimf)',\[(.*)\]",
        export_fis(deserialize_model(SourceText("m", VERTICAL_EDGE_MODEL))),
    )
    assert len(terms) == 5
    for a, b, c, d in (map(float, term.split()) for term in terms):
        assert a < b <= c < d


@needs_fuzzylite
@pytest.mark.parametrize("file_format", ["fll", "fis"])
def test_fuzzylite_matches_at_vertical_edges(file_format, tmp_path):
    assert_fuzzylite_agrees(
        deserialize_model(SourceText("m", VERTICAL_EDGE_MODEL)), EDGE_INPUTS, file_format, tmp_path
    )


@pytest.mark.skipif(not shutil.which("octave-cli"), reason="Octave is not installed")
def test_octave_matches_at_vertical_edges(tmp_path):
    assert_octave_agrees(
        deserialize_model(SourceText("m", VERTICAL_EDGE_MODEL)), EDGE_INPUTS, tmp_path
    )


def test_fis_rejects_listed_terms():
    x = np.arange(20.0)
    with pytest.raises(FuzzyflowError, match="cannot express the `listed` term"):
        export_fis(
            fit_model(
                "discretize -> membership(shape=listed) -> sugeno", make_table({"x": x}, x > 9)
            )
        )


@pytest.mark.parametrize(
    ("file_format", "expected_text"),
    [("fll", 'from "thal": 1 if "reversible"'), ("fis", "DefuzzMethod='wtsum'"), ("sql", "SELECT")],
)
def test_export_command_writes_stdout_or_file(command, file_format, expected_text):
    model = Path(__file__).parents[1] / "models/format_1_readable.ff"
    stdout = command("export", model, "--to", file_format).stdout
    assert expected_text in stdout
    assert command("export", model, "--to", file_format, "--output", "out/m.txt").stdout == ""
    assert Path("out/m.txt").read_bytes() == stdout.encode()


REGRESSION_MODEL = """format 2
model(task=regression, target=price, margin=12, combine={}, columns={{x: number(special=[-9, -8])}})
variable x(range=[0, 10], typical=[1, 4, 9], center=5)
if x is under 4±2 then price +30 -2 * x
if x is at most 7 then price +11
if x is -9 then price -50
if x is missing then price +7
otherwise price +100
"""


@needs_fuzzylite
@pytest.mark.parametrize("file_format", ["fll", "fis"])
@pytest.mark.parametrize("combine", ["sum", "average"])
def test_fuzzylite_matches_regression_with_special_codes(file_format, combine, tmp_path):
    model = deserialize_model(SourceText("m.ff", REGRESSION_MODEL.format(combine)))
    frame = pd.DataFrame({"x": [-9, -8, -7, 0, 3, 5.5, 7, 8, 12, np.nan]})
    column = parse_column(convert_to_raw_column("x", frame.x), "x", model.input_schema)
    text = export_fll(model) if file_format == "fll" else export_fis(model, fuzzylite=True)
    assert "the output +- 12." in text
    run_fuzzylite(text, frame, file_format, tmp_path)
    expected = model.predict(Table((column,), len(frame)))[:, 0]
    np.testing.assert_allclose(np.loadtxt(tmp_path / "out.fld"), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("header", "expected_text"),
    [
        ("costs={b: 5}", 'times cost multiplier: 1 for "a", 5 for "b"'),
        ("positive=b, cutoff=0.2", 'Predict "b" if its probability is at least 0.2'),
        ("set_cutoff=0.1", "set contains each class whose probability is at least 0.1"),
    ],
)
def test_comments_describe_decision_rule(header, expected_text):
    model = deserialize_model(
        SourceText("m.ff", f"format 2 model(classes=[a, b], {header}) always a")
    )
    assert expected_text in export_fll(model)
    assert expected_text in export_fis(model)


def test_comments_name_case_sensitive_columns():
    text = "format 2 model(classes=[a, b], columns={x: symbol(case=keep)}) if x is one of Aa then b"
    model = deserialize_model(SourceText("m.ff", text))
    for export in (export_fll(model), export_fis(model)):
        assert 'case-sensitive in "x"' in export
        assert "case-insensitively" not in export


def test_winner_aggregation_is_rejected():
    with pytest.raises(FuzzyflowError, match="combine=winner"):
        export_fll(deserialize_model(SourceText("m.ff", REGRESSION_MODEL.format("winner"))))
