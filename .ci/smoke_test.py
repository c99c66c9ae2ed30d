"""Smoke-test an installed fuzzyflow, writing files to the working directory.

Only the required dependencies may be imported, so that an undeclared one fails here.
"""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
from sklearn.datasets import load_iris
from sklearn.model_selection import cross_val_score

from fuzzyflow import FuzzyClassifier

FORMATS = ("csv", "xlsx", "parquet", "arff")
STUDY = """
data csv = load("iris.csv")
data xlsx = load("iris.xlsx")
data parquet = load("iris.parquet")
data arff = load("iris.arff")
pipeline clustered = cluster -> membership -> sugeno

train readable on csv { save "model.ff" }

compare readable, clustered, tree, boosting on csv, xlsx, parquet, arff {
    split kfold(folds=3, repeats=1)
    test friedman
    test wilcoxon
    report "report.html"
}
"""


def run_fuzzyflow(*arguments: str, expected_status: int = 0) -> str:
    command = Path(sys.executable).with_name("fuzzyflow")
    process = subprocess.run([command, *arguments], capture_output=True, text=True)
    assert process.returncode == expected_status, process.stderr
    assert "Traceback" not in process.stderr, process.stderr
    return process.stdout


def write_tables(table: pd.DataFrame) -> None:
    table.to_csv("iris.csv", index=False)
    table.to_parquet("iris.parquet")
    write_workbook(table, "iris.xlsx")
    header = [
        "@relation iris",
        *(f"@attribute '{name}' numeric" for name in table.columns[:-1]),
        f"@attribute class {{{','.join(table['class'].unique())}}}",
        "@data",
    ]
    Path("iris.arff").write_text("\n".join([*header, table.to_csv(index=False, header=False)]))


def write_workbook(table: pd.DataFrame, path: str) -> None:
    """Write the XML directly, since a writer library could mask a missing reader dependency."""

    def format_cell(value: object) -> str:
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        return f"<c><v>{value}</v></c>"

    rows = "".join(
        f"<row>{''.join(map(format_cell, row))}</row>" for row in [table, *table.to_numpy()]
    )
    schemas = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"

    def format_relationship(relationship_type: str, target: str) -> str:
        attributes = f'Id="a" Type="{schemas}/{relationship_type}" Target="{target}"'
        return f"<Relationships><Relationship {attributes}/></Relationships>"

    sheets = '<sheets><sheet name="iris" sheetId="1" r:id="a"/></sheets>'
    members = {
        "_rels/.rels": format_relationship("officeDocument", "xl/workbook.xml"),
        "xl/workbook.xml": f'<workbook xmlns:r="{schemas}">{sheets}</workbook>',
        "xl/_rels/workbook.xml.rels": format_relationship("worksheet", "worksheets/sheet1.xml"),
        "xl/worksheets/sheet1.xml": f"<worksheet><sheetData>{rows}</sheetData></worksheet>",
    }
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)


def check_usage() -> None:
    assert run_fuzzyflow("--version").startswith("fuzzyflow ")
    assert "--jobs" in run_fuzzyflow("run", "--help")
    run_fuzzyflow("run", expected_status=2)


def check_study() -> None:
    Path("study.ff").write_text(STUDY)
    results = pd.DataFrame(json.loads(run_fuzzyflow("run", "study.ff", "--json"))["results"])
    accuracy = results.pivot_table("accuracy", "pipeline", "data")
    assert accuracy.shape == (5, len(FORMATS)), accuracy
    assert (accuracy.nunique(axis=1) == 1).all(), accuracy
    assert (accuracy.drop("majority") > 0.85).all(axis=None), accuracy
    assert "critical difference" in Path("report.html").read_text(encoding="utf-8")


def check_saved_model(table: pd.DataFrame) -> None:
    predictions = {run_fuzzyflow("predict", "model.ff", f"iris.{suffix}") for suffix in FORMATS}
    assert len(predictions) == 1
    assert len(predictions.pop().splitlines()) == len(table) + 1
    for target in ("sql", "python", "fll", "fis"):
        assert "setosa" in run_fuzzyflow("export", "model.ff", "--to", target), target


def check_estimator(table: pd.DataFrame) -> None:
    X, y = table.drop(columns="class"), table["class"]
    X["group"] = pd.Series(["a", "b", None] * 50, dtype=object)
    assert cross_val_score(FuzzyClassifier(), X, y, cv=3).mean() > 0.85
    assert len(FuzzyClassifier().fit(X, y).rules_) > 0


if __name__ == "__main__":
    iris = load_iris(as_frame=True)
    table = iris.data.assign(**{"class": iris.target_names[iris.target]})
    write_tables(table)
    check_usage()
    check_study()
    check_saved_model(table)
    check_estimator(table)
