"""The exports read a table that has the headers of the training file, or refuse at export."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import parse_model_body, score_with_duckdb, score_with_python_export, score_with_sqlite

from fuzzyflow import FuzzyClassifier
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.export.sql.query import export_sql
from fuzzyflow.serialization.reader import read_model

VALUES = np.linspace(-1, 1, 40)
LABELS = np.where(VALUES > 0, "up", "down").tolist()


@pytest.mark.parametrize("file_name", ["t.csv", "t.parquet"])
@pytest.mark.parametrize("header", ["Net\npay", " Net  pay\t", "Net\u00a0pay"], ids=ascii)
def test_header_with_whitespace_is_found_by_every_route(program, command, header, file_name):
    frame = pd.DataFrame({header: VALUES, "y": LABELS})
    frame.to_csv("t.csv", index=False)
    frame.to_parquet("t.parquet")
    program(f'train readable on load("{file_name}") {{ save "m.ff" }}')
    for score_rows in (score_with_sqlite, score_with_duckdb, score_with_python_export):
        assert [row[0] for row in score_rows(read_model(Path("m.ff")), frame)] == LABELS
    assert FuzzyClassifier.load("m.ff").predict(frame).tolist() == LABELS
    assert (
        command("predict", "m.ff", "t.csv").stdout == command("predict", "m.ff", "t.parquet").stdout
    )


@pytest.mark.parametrize(
    ("header", "column_name"),
    [("x,x,y", "x (2)"), ("z,,y", "(unnamed) 2"), ("dose,dose,y\nam,pm,", "dose pm")],
)
@pytest.mark.parametrize("export_format", ["sql", "python"])
def test_column_without_a_unique_header_must_be_named(
    program, command, header, column_name, export_format
):
    rows = (
        f"{i % 2},{value},{label}"
        for i, (value, label) in enumerate(zip(VALUES, LABELS, strict=True))
    )
    Path("t.csv").write_text("\n".join([header, *rows]))
    program('train readable on load("t.csv") { save "m.ff" }')
    arguments = ("export", "m.ff", "--to", export_format)
    assert f'--column "{column_name}=NAME"' in command(*arguments).stderr
    assert "late_dose" in command(*arguments, "--column", f"{column_name}=late_dose").stdout


def test_sql_refuses_columns_that_differ_only_in_case():
    model = parse_model_body("model(classes=[a, b]) if r is over 0 and R is over 0 then b")
    with pytest.raises(FuzzyflowError, match="differ only in case"):
        export_sql(model)
    assert 't."R"' in export_sql(model, quoted_names=True)


@pytest.mark.parametrize("options", ["", ', ignore=["R"]'])
def test_sql_refuses_a_column_with_an_unused_case_variant(program, command, options):
    frame = pd.DataFrame({"R": np.arange(40) % 2, "r": VALUES, "y": LABELS})
    frame.to_csv("t.csv", index=False)
    program(f'train readable on load("t.csv"{options}) {{ save "m.ff" }}')
    model = read_model(Path("m.ff"))
    assert list(model.column_names) == ["r"]
    assert [row[0] for row in score_with_python_export(model, frame)] == LABELS
    assert "differ only in case" in command("export", "m.ff", "--to", "sql").stderr
    assert command("export", "m.ff", "--to", "sql", "--column", "r=r").exit_code == 0


def test_sql_refuses_a_select_list_beyond_the_limit_of_postgres():
    names = [f"day{index}" for index in range(300)]
    columns = ", ".join(f"{name}: date" for name in names)
    variables = " ".join(f"variable {name}" for name in names)
    model = parse_model_body(f"model(classes=[a, b], columns={{{columns}}}) {variables} always a")
    with pytest.raises(FuzzyflowError, match="limit of 1,664"):
        export_sql(model)


def test_sql_is_refused_only_beyond_the_expression_depth_of_the_databases():
    def make_long_rule(condition_count):
        conditions = " and ".join(f"x is over {-index}" for index in range(condition_count))
        return parse_model_body(f"model(classes=[a, b]) if {conditions} then b")

    assert score_with_duckdb(make_long_rule(720), pd.DataFrame({"x": [1]}))[0][0] == "b"
    with pytest.raises(FuzzyflowError, match="nesting depth"):
        export_sql(make_long_rule(1000))
