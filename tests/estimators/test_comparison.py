"""`fuzzyflow.compare`, against scikit-learn's cross-validation and against the command."""

import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import ROOT, load_sample_frame
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LinearRegression, LogisticRegression, SGDClassifier
from sklearn.model_selection import (
    GroupKFold,
    PredefinedSplit,
    ShuffleSplit,
    StratifiedKFold,
    TimeSeriesSplit,
    cross_validate,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

import fuzzyflow
from fuzzyflow import FuzzyClassifier
from fuzzyflow.errors import FuzzyflowError

X_HEART, Y_HEART = HEART = load_sample_frame("heart")
X_WINE, Y_WINE = WINE = load_sample_frame("wine")
X_NUMERIC = X_HEART.select_dtypes("number")
NUMERIC_HEART = X_NUMERIC, Y_HEART
SHUFFLED_FOLDS = StratifiedKFold(3, shuffle=True, random_state=1)
THREE_FOLDS = "kfold(folds=3, repeats=1)"
ONE_HOT_PIPELINE = make_pipeline(
    make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["thal"]), (StandardScaler(), ["age"])
    ),
    LogisticRegression(),
)


def compare_serially(*arguments, **options):
    return fuzzyflow.compare(*arguments, n_jobs=1, **options)


@pytest.mark.parametrize(
    ("estimator", "data", "cv", "extra_scoring", "options"),
    [
        (SVC(), NUMERIC_HEART, SHUFFLED_FOLDS, {"roc_auc": "roc_auc"}, {}),
        (ONE_HOT_PIPELINE, HEART, 4, {"roc_auc": "roc_auc", "log_loss": "neg_log_loss"}, {}),
        (GaussianNB(), WINE, SHUFFLED_FOLDS, {"roc_auc": "roc_auc_ovr"}, {}),
        # SGD depends on the row order, which this splitter shuffles.
        (SGDClassifier(random_state=0), NUMERIC_HEART, ShuffleSplit(3, random_state=0), {}, {}),
        (GaussianNB(), NUMERIC_HEART, GroupKFold(3), {}, {"groups": np.arange(270) % 7}),
        (GaussianNB(), NUMERIC_HEART, TimeSeriesSplit(3), {}, {"order": -np.arange(270)}),
        (
            SVC(),
            (X_NUMERIC.to_numpy(), np.where(Y_HEART == "present", 2, 10)),
            3,
            {"roc_auc": "roc_auc"},
            {},
        ),
        (GaussianNB(), (pl.from_pandas(X_WINE), pl.from_pandas(Y_WINE)), SHUFFLED_FOLDS, {}, {}),
    ],
    ids=["svm", "pipeline", "multiclass", "row_order", "groups", "time", "array", "polars"],
)
def test_estimator_metrics_match_cross_validate(estimator, data, cv, extra_scoring, options):
    scoring = {
        "accuracy": "accuracy",
        "balanced_accuracy": "balanced_accuracy",
        "macro_f1": "f1_macro",
    } | extra_scoring
    expected = cross_validate(
        estimator,
        *data,
        cv=cv,
        scoring=scoring,
        groups=options.get("groups"),
        return_train_score=True,
    )
    # The `order` case is reversed, so that its splits contradict the time order.
    with pytest.warns(UserWarning, match="later than") if "order" in options else nullcontext():
        study = compare_serially({"estimator": estimator}, {"t": data}, cv=cv, **options)
    actual = study.results.query("pipeline == 'estimator'")
    assert actual.accuracy.tolist() == expected["test_accuracy"].tolist()
    assert actual.train_accuracy.tolist() == expected["train_accuracy"].tolist()
    for name in scoring:
        assert actual[name].tolist() == pytest.approx(abs(expected[f"test_{name}"]), abs=1e-12)


def test_chain_metrics_match_the_command(program):
    """As text, the classes sort as 10, 2, 9, and the splits depend on that order."""
    X = X_WINE.assign(constant=1)
    y = Y_WINE.map(dict(zip(Y_WINE.unique(), (9, 10, 2), strict=True)))
    X.assign(y=y).to_csv("a.csv", index=False)
    sources = 'load("a.csv"), sample("heart")'
    text = f"seed 3 compare readable, forest(trees=3) on {sources} {{ split {THREE_FOLDS} }}"
    output = program(text, "--json").json
    chains, options = ["readable", "forest(trees=3)"], {"cv": THREE_FOLDS, "random_state": 3}
    frame_study = compare_serially(chains, {"a": (X, y), "heart": HEART}, **options)
    with pytest.warns(UserWarning, match="which is constant"):
        file_study = compare_serially(chains, ['load("a.csv")', "heart"], **options)
    for study in (frame_study, file_study):
        assert list(study.results) == list(output["results"][0])
        assert list(study.tests) == list(output["tests"][0])
        actual = study.results.select_dtypes("number").drop(columns="fit_seconds")
        expected = pd.DataFrame(output["results"])[list(actual)].astype(float)
        assert np.array_equal(actual, expected, equal_nan=True)
        assert study.tests.p_holm.tolist() == [test["p_holm"] for test in output["tests"]]


class ArgminClassifier(BaseEstimator):
    """Predicts the least probable class, so that `predict` contradicts `predict_proba`."""

    def fit(self, X, y):
        self.estimator_ = GaussianNB().fit(X, y)
        self.classes_ = self.estimator_.classes_
        return self

    def predict_proba(self, X):
        return self.estimator_.predict_proba(X)

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmin(axis=1)]


def test_labels_come_from_predict_and_model_size_from_attributes():
    pipelines = {
        "argmin": ArgminClassifier(),
        "svm": SVC(),
        "fuzzy": make_pipeline(FuzzyClassifier()),
    }
    study = compare_serially(pipelines, "wine", cv=THREE_FOLDS, tests="bootstrap(metric=log_loss)")
    means = study.results.groupby("pipeline").mean(numeric_only=True)
    assert means.accuracy["argmin"] < 0.05
    assert means.roc_auc["argmin"] > 0.95
    assert means.loc["svm", ["log_loss", "roc_auc", "rules"]].isna().all()
    assert means.conditions["fuzzy"] >= means.rules["fuzzy"] > 1
    assert "svm is not tested: it has no log loss" in repr(study)


def test_single_predefined_split_uses_row_level_tests():
    cv = PredefinedSplit(np.where(np.arange(270) % 3, -1, 0))
    study = compare_serially([GaussianNB(), "tree"], NUMERIC_HEART, cv=cv)
    assert set(study.tests.test) == {"mcnemar", "bootstrap"}
    assert "McNemar's exact test" in study.protocol


def test_failed_fit_warns_and_other_fits_complete():
    with pytest.warns(FitFailedWarning, match="svm failed on heart, split 0: ValueError"):
        study = compare_serially({"svm": SVC(), "tree": "tree"}, {"heart": HEART}, cv=THREE_FOLDS)
    error_counts = study.results.groupby("pipeline").error.count().to_dict()
    assert error_counts == {"svm": 3, "tree": 0, "majority": 0}
    data = X_NUMERIC, np.arange(270) % 2
    with pytest.warns(FitFailedWarning, match="which is not a class of y"):
        compare_serially(LinearRegression(), data, cv=THREE_FOLDS, task="classification")


def test_notebook_display_escapes_names():
    fragment = compare_serially({"<script>": "tree"}, {"<b>": WINE}, cv=THREE_FOLDS)._repr_html_()
    assert "&lt;script&gt;" in fragment
    assert not any(tag in fragment for tag in ("<script", "<html", "<style>"))


def test_report_protects_inputs_and_backs_up_existing_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X_WINE.assign(y=Y_WINE).to_csv("a.csv", index=False)
    study = compare_serially("tree", 'load("a.csv")', cv=THREE_FOLDS)
    with pytest.raises(FuzzyflowError, match="also an input"):
        study.report("a.csv")
    with pytest.raises(FuzzyflowError, match="must end in"):
        study.report("a.docx")
    Path("r.md").write_text("original")
    with pytest.warns(UserWarning, match="saved a backup"):
        study.report("r.md")
    assert Path("r.kept-1.md").read_text() == "original"
    assert "stratified 3-fold cross-validation" in Path("r.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("pipelines", "data", "options", "message"),
    [
        ({"a": "redable"}, "iris", {}, "did you mean `readable`"),
        ({"a": SVC}, "iris", {}, "a: Cannot clone"),
        ({"a": 3}, "iris", {}, "has `fit` and `predict`"),
        ([SVC(), SVC(C=2)], "iris", {}, "pass a dict"),
        ({"majority": SVC()}, "iris", {}, "reserved for the baseline"),
        ({}, "iris", {}, "no pipeline"),
        ("tree", "irsi", {}, "did you mean `iris`"),
        ("tree", "a.csv", {}, 'load\\("a.csv"\\)'),
        ("tree", {"t": 3}, {}, "t: a table must be a pair"),
        ("tree", {"t": (X_WINE, Y_WINE[::2])}, {}, "t: .*inconsistent"),
        ("tree", "iris", {"cv": "kfold(folds=1)"}, "from 2 to 100"),
        ("tree", "iris", {"cv": GroupKFold()}, "iris: `cv` cannot split the table"),
        ("tree", "iris", {"cv": [([0, 1], [999])]}, "`cv` cannot split the table"),
        ("tree", "iris", {"cv": {"irs": 3}}, "did you mean `iris`"),
        ("tree", "iris", {"tests": "wilcox"}, "did you mean `wilcoxon`"),
        ("tree", "iris", {"n_jobs": 0}, "`n_jobs`"),
        ("elman", "iris", {}, "requires rows in time order"),
    ],
)
def test_invalid_arguments_are_rejected(pipelines, data, options, message):
    with pytest.raises(FuzzyflowError, match=message):
        fuzzyflow.compare(pipelines, data, **options)


UNGUARDED_SCRIPT = """
import os, pathlib, time
from sklearn.naive_bayes import GaussianNB
import fuzzyflow

class BlockingClassifier(GaussianNB):
    def fit(self, X, y):
        pathlib.Path(f"{os.getpid()}.pid").touch()
        while len(list(pathlib.Path().glob("*.pid"))) < 2:  # until a worker is fitting too
            time.sleep(0.05)
        return super().fit(X, y)

print(fuzzyflow.compare(BlockingClassifier(), "iris", n_jobs=2).results.error.count())
"""


def test_workers_run_estimator_defined_in_script_without_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    arguments = [sys.executable, "script.py"]
    assert subprocess.check_output(arguments, cwd=tmp_path, text=True, timeout=120) == "0\n"


def test_example_notebook_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    notebook, namespace = nbformat.read(ROOT / "examples/study/your_method.ipynb", 4), {}
    nbformat.validate(notebook)
    # For speed, use two splits and render no PDF. The report tests cover PDF rendering.
    monkeypatch.setattr("fuzzyflow.report.renderers.latex.render_plot_pdf", lambda plot: (b"", 3.0))
    code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    with pytest.warns(UserWarning, match="iris: .* duplicate among the training rows"):
        exec(code.replace("(methods, data)", "(methods, data, cv=2, n_jobs=1)"), namespace)
    study = namespace["study"]
    assert study.results.error.isna().all()
    assert all(text in study._repr_html_() for text in ("<svg", "average rank", "±"))
    assert {"accuracy.tex", "rank-diagram-accuracy.tex"} <= set(os.listdir("out/paper"))


@pytest.mark.parametrize("identifiers", [np.arange(200), [f"row{i}" for i in range(200)]])
def test_identifier_of_a_frame_is_no_input(identifiers):
    noise = np.random.default_rng(0).normal(size=200)
    frame = pd.DataFrame({"key": identifiers, "x": noise, "y": np.arange(200) < 100})
    with pytest.warns(UserWarning, match="excluded `key`"):
        study = fuzzyflow.compare(
            ["tree", LogisticRegression()],
            frame,
            cv=ShuffleSplit(2, random_state=0, test_size=0.5),
            n_jobs=1,
        )
    assert study.results.accuracy.max() < 0.7


def test_repeated_identifier_of_a_frame_groups_its_rows():
    rng = np.random.default_rng(0)
    patients = pd.DataFrame({"patient_id": rng.permutation(100), "x": rng.normal(size=100)})
    frame = patients.assign(y=rng.integers(2, size=100)).loc[patients.index.repeat(5)]
    frame["x"] += rng.normal(0, 1e-6, len(frame))
    with pytest.warns(UserWarning, match="`patient_id`"):
        study = fuzzyflow.compare(["tree"], frame, n_jobs=1)
    assert study.results.query("pipeline == 'tree'").accuracy.mean() < 0.7
