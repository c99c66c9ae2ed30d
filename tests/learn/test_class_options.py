"""The positive class, and class weights as a decision rule."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import fit_model, make_table, parse_model

from fuzzyflow import FuzzyClassifier
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.serialization.writer import serialize_model

X = np.linspace(0, 1, 200)[:, None]
IS_HIGH = X[:, 0] > 0.25  # the majority
MONOTONE = "monotone={x0: increasing}"


@pytest.mark.parametrize(
    ("negative", "positive"),
    [(0, 1), (0.0, 1.0), (-1, 1), (False, True), ("FALSE", "TRUE"), ("no", "Yes"), ("N", "Y")],
)
def test_monotone_refers_to_conventional_positive_class_in_majority(negative, positive):
    y = np.where(IS_HIGH, positive, negative)
    assert FuzzyClassifier(f"readable({MONOTONE})").fit(X, y).score(X, y) > 0.98


@pytest.mark.parametrize(
    "chain",
    [
        f"readable({MONOTONE})",
        f"readable -> polish({MONOTONE})",
        f"average(readable({MONOTONE}), models=2)",
    ],
)
def test_monotone_requires_positive_for_other_labels(chain):
    y = np.where(IS_HIGH, "bad", "good")
    with pytest.raises(FuzzyflowError, match="`monotone` requires `positive`"):
        FuzzyClassifier(chain).fit(X, y)
    explicit_chain = chain.replace("monotone", "positive=bad, monotone")
    assert FuzzyClassifier(explicit_chain).fit(X, y).score(X, y) > 0.95


@pytest.mark.parametrize(("labels", "expected"), [(("yes", "no"), "yes"), (("a", "b"), "b")])
def test_every_run_names_the_positive_class(program, command, labels, expected):
    pd.DataFrame({"x": X[:, 0], "y": np.where(IS_HIGH, *labels)}).to_csv("t.csv", index=False)
    statements = (
        'train readable on load("t.csv") { save "m.ff" }',
        'compare tree on load("t.csv")',
    )
    for statement, key in zip(statements, ("models", "results"), strict=True):
        assert f"positive class is {expected}" in " ".join(program(statement).stdout.split())
        assert program(statement, "--json").json[key][0]["positive"] == expected
    summary = " ".join(command("evaluate", "m.ff", "t.csv").stdout.split())
    assert f"positive class is {expected}" in summary


def test_balanced_weights_are_saved_and_divide_by_the_class_fractions():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 1))
    table = make_table(x, np.digitize(x[:, 0] + rng.normal(size=600), [0.8, 2]))
    model = parse_model(serialize_model(fit_model("readable(class_weight=balanced)", table)))
    probabilities, fractions = model.predict(table), np.bincount(table.target.values) / 600
    assert probabilities.mean(axis=0) == pytest.approx(fractions, abs=0.01)
    decisions = model.output_spec.apply_decision_rule(probabilities)
    assert (decisions == (probabilities / fractions).argmax(axis=1)).all()


@pytest.fixture
def weighted_format_2_rows(tmp_path, monkeypatch):
    """Save a format 2 model of rows with a positive rate of 10%, and return such rows."""
    monkeypatch.chdir(tmp_path)
    Path("m.ff").write_text(
        'format 2\nmodel(classes=["no", "yes"], balanced=true, shares=[0.9, 0.1])\n'
        "otherwise yes +0.1\n"
    )
    return X, np.where(np.arange(200) % 10, "no", "yes")


@pytest.mark.parametrize("stage", ["polish", "sugeno"])
def test_refit_of_weighted_format_2_model_is_calibrated(weighted_format_2_rows, stage):
    model = FuzzyClassifier(f'load_model("m.ff") -> {stage}').fit(*weighted_format_2_rows)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(0.1, abs=0.01)
    assert model.model_.output_spec.decision_weights == (1, 9)


@pytest.mark.usefixtures("weighted_format_2_rows")
@pytest.mark.parametrize(("cost", "expected"), [(7, "no"), (10, "yes")])
def test_costs_divide_out_the_training_weights_of_format_2_model(cost, expected):
    model = FuzzyClassifier(f'load_model("m.ff") -> decide(costs={{"yes": {cost}}})')
    assert set(model.fit(X, np.where(IS_HIGH, "no", "yes")).predict(X)) == {expected}
