"""Predefined splits, and sources that expand to several tables."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import load_sample_frame
from sklearn.model_selection import StratifiedKFold

from fuzzyflow import FuzzyClassifier
from fuzzyflow.io.loader import load_source
from fuzzyflow.options.sources import LoadOptions

HEART = load_sample_frame("heart")[0].assign(y=load_sample_frame("heart")[1])
WINE = load_sample_frame("wine")[0].assign(y=load_sample_frame("wine")[1])


def write_csv_files(**tables):
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)


def write_keel_folds(name, fold_count, directory="."):
    """Write `WINE` as KEEL's train/test file pairs, and return the test fold of each row."""
    Path(directory).mkdir(exist_ok=True)
    inputs = [f"x{i}" for i in range(13)]
    header = [f"@relation {name}", *(f"@attribute {x} real [0.0, 2000.0]" for x in inputs)]
    header += [f"@attribute y {{{', '.join(map(str, WINE.y.unique()))}}}"]
    header += [f"@inputs {', '.join(inputs)}", "@outputs y", "@data\n"]
    fold_numbers = np.zeros(len(WINE), int)
    for fold_number, split in enumerate(StratifiedKFold(fold_count).split(WINE, WINE.y), 1):
        fold_numbers[split[1]] = fold_number
        for role, rows in zip(("tra", "tst"), split, strict=True):
            text = "\n".join(header) + WINE.iloc[rows].to_csv(header=False, index=False)
            Path(directory, f"{name}-{fold_count}-{fold_number}{role}.dat").write_text(text)
    return fold_numbers


def test_keel_files_and_fold_column_give_equal_splits(program):
    write_csv_files(a=WINE.assign(fold=write_keel_folds("wine", 10)))
    source = 'load("wine-10-*tra.dat", test="wine-10-*tst.dat")'
    from_files = program(f"compare tree on {source}", "--json")
    from_column = program('compare tree on load("a.csv", folds="fold")', "--json")
    assert [r["data"] for r in from_files.results] == ["wine-10"] * 20
    assert [r["confusion"] for r in from_files.results] == [
        r["confusion"] for r in from_column.results
    ]
    assert "duplicate" not in from_files.stderr
    assert (
        "178 rows, 3 classes; means over 10 splits" in program(f"compare tree on {source}").stdout
    )
    model = program(f"train tree on {source}", "--json").json["models"][0]
    assert (model["train_rows"], model["test_rows"], model["test_splits"]) == (178, 178, 10)
    assert model["accuracy"] == pytest.approx(
        np.mean([r["accuracy"] for r in from_files.results[:10]])
    )
    Path("wine-10-7tra.dat").unlink()
    assert "no file `wine-10-7tra.dat`" in program(f"compare tree on {source}").stderr


def test_train_reports_test_metrics_of_saved_model(program):
    write_csv_files(a=HEART[:180], b=HEART[180:].iloc[:, ::-1])
    text = 'train readable on load("a.csv", test="b.csv") { save "m.ff" report "r.md" }'
    model_result = program(text, "--json").json["models"][0]
    expected = FuzzyClassifier.load("m.ff").score(HEART[180:], HEART.y[180:])
    assert (model_result["accuracy"], model_result["train_rows"], model_result["test_rows"]) == (
        expected,
        180,
        90,
    )
    report = Path("r.md").read_text(encoding="utf-8")
    assert f"Accuracy (the fraction of correct predictions) is {expected:.1%}" in report
    assert (
        model_result["model"]
        == program('train readable on load("a.csv")', "--json").json["models"][0]["model"]
    )
    # A saved model may have been trained on the training file, but not on the test file.
    assert program('compare load_model("m.ff") on load("a.csv", test="b.csv")').exit_code == 0
    assert (
        "optimistically biased"
        in program('compare load_model("m.ff") on load("b.csv", target="y", test="a.csv")').stderr
    )


def test_fold_column_accepts_train_and_test_values(program):
    write_csv_files(
        a=HEART[:180],
        b=HEART[180:],
        c=HEART.assign(part=["Train"] * 170 + ["valid"] * 10 + ["Test"] * 90),
    )
    from_files, from_column = (
        program(f"data t = load({options}) compare readable on t", "--json")
        for options in ('"a.csv", test="b.csv"', '"c.csv", folds="part"')
    )
    assert from_files.results == from_column.results
    assert {entry["test"] for entry in from_column.json["tests"]} == {"mcnemar", "bootstrap"}


def test_test_file_is_parsed_with_training_schema(tmp_path):
    rows = [f"{i},5;{['007', '012', 'A1'][i % 3]};{1 + i % 2}" for i in range(30)]
    (tmp_path / "a.csv").write_text("\n".join(["x;code;y", *rows]))
    (tmp_path / "b.csv").write_text("code;x;y\n7;1,250;01\n12;2,500;3\n99;3,750;NA\n99;4,125;2\n")
    result = load_source(LoadOptions("a.csv", test="b.csv"), tmp_path)
    test_table = result.predefined_splits.table.take_rows(result.predefined_splits.splits[0][1])
    assert test_table.get_column("x").values.tolist() == [1.25, 2.5, 4.125]
    assert test_table.get_column("code").categories == ("007", "012", "99")
    assert [
        test_table.target.output_spec.output_names[class_index]
        for class_index in test_table.target.values
    ] == ["1", "3", "2"]
    assert "99" not in result.table.get_column("code").categories
    assert all(text in " ".join(result.notes) for text in ("lacks: `3`", "dropped 1 row of"))


def test_duplicates_and_groups_across_split_are_reported_and_kept(program):
    table = HEART.assign(patient=np.arange(270) // 2)
    write_csv_files(a=table[:181], b=table[178:])
    run = program('compare tree on load("a.csv", test="b.csv", group="patient")', "--json")
    assert (run.results[0]["train_rows"], run.results[0]["test_rows"]) == (181, 92)
    assert "3 of 92 test rows have a duplicate among the training rows" in run.stderr
    assert "4 of 92 test rows are in the same group" in run.stderr


def test_patterns_and_directories_expand_to_multiple_tables(program):
    Path("suite").mkdir()
    write_csv_files(
        **{"suite/wine": WINE, "suite/heart": HEART, "w_train": WINE[::2], "w_test": WINE[1::2]}
    )
    write_csv_files(h_train=HEART[::2], h_test=HEART[1::2])
    Path("suite/README.txt").write_text("Two tables.")
    for name in ("one", "two"):
        write_keel_folds(name, 3, name)

    def count_splits(source):
        results = program(f"data d = load({source}) compare majority on d", "--json").results
        return pd.Series([r["data"] for r in results]).value_counts().to_dict()

    assert count_splits('"suite"') == count_splits('"suite/*.csv"') == {"heart": 10, "wine": 10}
    assert count_splits('"*_train.csv", test="*_test.csv"') == {"h": 1, "w": 1}
    assert count_splits('"*/*-3-*tra.dat", test="*/*-3-*tst.dat"') == {"one": 3, "two": 3}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('compare tree on load("none*.csv")', "no file matches `none*.csv`"),
        ('train tree on load("*.csv")', "`train` accepts only one table"),
        ('compare tree on load("*.csv") { report "new.csv" }', "would be loaded as a table"),
        ('compare tree on load("a.csv", test="b.csv") { report "b.csv" }', "also an input"),
        ('compare tree on load("a.csv", test="b.csv") { split kfold }', "has predefined splits"),
        ('compare tree on load("a.csv", test="b*.csv")', "as many `*`"),
        ('compare tree on load("a.csv", test="b.csv", folds="sex")', "set only one"),
        ('compare tree on load("a.csv", test="narrow.csv")', "no column `age`, which `a.csv` has"),
        ('compare tree on load("a.csv", test="word.csv")', "`word.csv`, row 1 (line 2): `old`"),
        ('compare tree on load("a.csv", test="dotted.csv")', "none of the classes"),
        ('compare tree on load("a.csv", folds="fold")', "no column `fold`"),
        ('compare tree on load("word.csv", folds="age")', "only one value"),
        ('compare tree on load("a.csv", target="y", folds="y")', "another role"),
    ],
)
def test_invalid_source_error_reports_location(program, text, message):
    test_rows = HEART[180:]
    write_csv_files(
        a=HEART[:180],
        b=test_rows,
        narrow=test_rows.drop(columns="age"),
        word=test_rows.assign(age="old"),
    )
    write_csv_files(dotted=test_rows.assign(y=test_rows.y + "."))
    run = program(text)
    assert (run.exit_code, run.stdout, run.stderr.count("error:")) == (2, "", 1)
    assert message in run.stderr
    assert "study.ff:1:" in run.stderr
