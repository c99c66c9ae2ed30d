"""Exporting splits with `splits`, and importing another tool's predictions with `results`."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import load_sample_frame
from sklearn.naive_bayes import GaussianNB

import fuzzyflow

WINE = load_sample_frame("wine")[0].assign(y=load_sample_frame("wine")[1])
THREE_FOLDS = "kfold(folds=3, repeats=1)"


def simulate_external_tool(splits_path):
    """Return GaussianNB's predictions, computed only from a splits file and the files it names."""
    split_predictions = []
    for _, split_records in pd.read_csv(splits_path).groupby(["data", "split"]):
        rows = pd.concat(
            [
                pd.read_csv(file_name).iloc[file_records.row - 1].set_axis(file_records.index)
                for file_name, file_records in split_records.groupby("file")
            ]
        ).loc[split_records.index]
        X, train_mask = (
            rows.drop(columns=["y", "t"], errors="ignore"),
            split_records.role == "train",
        )
        model = GaussianNB().fit(X[train_mask], rows.y[train_mask])
        probabilities = pd.DataFrame(model.predict_proba(X), split_records.index, model.classes_)
        split_predictions.append(
            split_records.assign(prediction=model.predict(X)).join(probabilities.add_prefix("p_"))
        )
    return pd.concat(split_predictions)


@pytest.mark.parametrize(
    ("sources", "split", "expected_warning"),
    [
        (['load("a.csv", order="t")', 'load("b.csv")'], THREE_FOLDS, "no label"),
        (['load("b.csv", test="c.csv")'], None, None),
    ],
    ids=["generated_splits", "test_file"],
)
def test_imported_predictions_match_a_direct_run(program, sources, split, expected_warning):
    timestamps = np.random.default_rng(0).permutation(178)
    WINE.assign(t=timestamps, y=WINE.y.mask(WINE.index % 20 == 0)).to_csv("a.csv", index=False)
    WINE[::2].to_csv("b.csv", index=False)
    WINE[1::2].to_csv("c.csv", index=False)
    split_line = f"split {split}" if split else ""
    block = f'{{ {split_line} splits "s.csv" results "bayes.csv" }}'
    text = f"compare tree on {', '.join(sources)} {block}"
    assert "no file `bayes.csv`" in program(text).stderr  # the splits file is written regardless
    simulate_external_tool("s.csv").sample(frac=1, random_state=0).to_csv("bayes.csv", index=False)
    output = program(text, "--json").json
    with pytest.warns(UserWarning, match=expected_warning) if expected_warning else nullcontext():
        study = fuzzyflow.compare(
            {"tree": "tree", "bayes": GaussianNB()}, sources, cv=split, n_jobs=1
        )
    expected = study.results.select_dtypes("number").drop(columns="fit_seconds")
    actual = pd.DataFrame(output["results"])[list(expected)].astype(float)
    np.testing.assert_allclose(actual, expected, rtol=1e-12)
    assert [test["p_holm"] for test in output["tests"]] == study.tests.p_holm.tolist()


@pytest.fixture
def import_results(program):
    """Return a function that imports the true test labels as predictions, after `transform`."""
    WINE.to_csv("a.csv", index=False)
    program(f'compare majority on load("a.csv") {{ split {THREE_FOLDS} splits "s.csv" }}')
    records = pd.read_csv("s.csv").query("role == 'test'")[["split", "row"]].reset_index(drop=True)
    records["prediction"] = WINE.y.to_numpy()[records.row - 1]

    def run_comparison(transform, seed=0):
        transform(records).to_csv("r.csv", index=False)
        block = f'{{ split {THREE_FOLDS} results "r.csv" }}'
        return program(f'seed {seed} compare majority on load("a.csv") {block}', "--json")

    return run_comparison


def test_results_file_can_hold_several_pipelines_and_rule_counts(import_results):
    result = import_results(
        lambda df: pd.concat([df.assign(pipeline="A", rules=df.split + 4), df.assign(pipeline="B")])
    )
    actual = [
        (record["pipeline"], record["accuracy"], record["rules"], record["log_loss"])
        for record in result.results[3:]
    ]
    expected_a = [("A", 1, rule_count, None) for rule_count in (4, 5, 6)]
    assert actual == expected_a + [("B", 1, None, None)] * 3
    assert "r.csv" in result.json["checksums"]


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda df: df[df.row != 17], "is missing 1 test row of split"),
        (lambda df: df[df.split != 1], "no predictions for split 1 of `a`"),
        (lambda df: pd.concat([df, df[:1]]), "row 179 (line 180): row"),
        (
            lambda df: pd.concat([df, df[:1].assign(row=999)]),
            "row 999 is not a test row of split 0",
        ),
        (lambda df: df.assign(row=df.row - 1), "row numbers start at 1"),
        (lambda df: df.assign(split=df.split + 1), "`a` has no split 3"),
        (lambda df: df.assign(data="b"), "has no table `b`"),
        (lambda df: df.assign(prediction="red"), "row 1 (line 2): `red` is not a class"),
        (
            lambda df: df.assign(prediction=df.prediction.mask(df.index == 4)),
            "row 5 (line 6): `prediction` is empty",
        ),
        (lambda df: df.drop(columns="row"), "no column `row`, which `results` requires"),
        (lambda df: df.assign(**{f"p_{WINE.y[0]}": 0.5}), "sum to 1"),
        (lambda df: df.assign(rules=df.row), "`rules` must be the same non-negative number"),
        (lambda df: df.assign(pipeline="majority"), "a pipeline named `majority` already exists"),
        (
            lambda df: pd.concat([df.assign(role="test"), df.assign(role="train")]),
            "not a training row",
        ),
    ],
)
def test_invalid_results_file_is_rejected_with_location(import_results, transform, message):
    result = import_results(transform)
    assert (result.exit_code, result.stdout, result.stderr.count("error:")) == (2, "", 1)
    assert message in result.stderr
    assert "study.ff:1:" in result.stderr


def test_predictions_for_another_seed_are_rejected(import_results):
    result = import_results(lambda df: df, seed=1)
    assert "is not a test row of split 0 of `a`, nor are" in result.stderr


def test_results_file_is_never_overwritten(program):
    Path("r.csv").write_text("original")
    result = program('compare tree on sample("iris") { splits "r.csv" results "r.csv" }')
    assert "also an input" in result.stderr
    assert Path("r.csv").read_text() == "original"
