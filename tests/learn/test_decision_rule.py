"""The `decide` stage."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import fit_model, load_sample_table, make_table, make_unlabeled_table

from fuzzyflow import FuzzyClassifier
from fuzzyflow.data.output_spec import RegressionOutput
from fuzzyflow.data.target import RegressionTarget
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.language.compiler import compile_chain
from fuzzyflow.language.syntax import SourceText
from fuzzyflow.model.intervals import compute_intervals
from fuzzyflow.serialization.reader import deserialize_model
from fuzzyflow.serialization.writer import serialize_model

SMALL_CHAIN = "quantiles -> sugeno(rules=3)"
BAD_INDEX = 0  # of the minority class


def make_classification_table(row_count, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 2))
    return make_table(X, np.where(X[:, 0] + rng.logistic(size=row_count) > 1.5, "bad", "good"))


def make_regression_table(row_count, seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=row_count)
    target = RegressionTarget(RegressionOutput("y"), 3 * values + rng.normal(size=row_count))
    return replace(make_unlabeled_table(pd.DataFrame({"x": values})), target=target)


def test_costs_set_cutoff_where_expected_costs_are_equal():
    model = fit_model('logistic -> decide(costs={"BAD": 4})', make_classification_table(500, 0))
    probabilities = model.predict(make_classification_table(500, 1))
    predicted_labels = model.output_spec.apply_decision_rule(probabilities)
    np.testing.assert_array_equal(
        predicted_labels == BAD_INDEX, probabilities[:, BAD_INDEX] > 1 / 5
    )


def test_class_weights_are_not_counted_twice():
    training_table, test_table = (
        make_classification_table(3000, 0),
        make_classification_table(1000, 1),
    )
    predicted_labels = {}
    for class_weight in ("none", "balanced"):
        chain = f"quantiles -> sugeno(class_weight={class_weight}) -> decide(costs={{bad: 2}})"
        model = fit_model(chain, training_table)
        probabilities = model.predict(test_table)
        predicted_labels[class_weight] = model.output_spec.apply_decision_rule(probabilities)
    assert (predicted_labels["none"] == predicted_labels["balanced"]).mean() > 0.93


@pytest.mark.parametrize("chain", [SMALL_CHAIN, "forest(trees=20)"])
def test_recall_and_coverage_hold_on_test_rows_despite_overfitting(chain):
    model = fit_model(
        f"{chain} -> decide(recall=80%, coverage=90%, folds=3)", make_classification_table(2000, 0)
    )
    test_table = make_classification_table(40_000, 1)
    probabilities, y_true = model.predict(test_table), test_table.target.values
    predicted_labels = model.output_spec.apply_decision_rule(probabilities)
    assert 0.75 < (predicted_labels[y_true == BAD_INDEX] == BAD_INDEX).mean() < 0.88
    prediction_sets = model.output_spec.compute_prediction_sets(probabilities)
    assert 0.87 < prediction_sets[np.arange(len(y_true)), y_true].mean() < 0.94


def test_intervals_achieve_coverage_on_test_rows():
    chain = f"{SMALL_CHAIN} -> decide(coverage=90%, folds=3)"
    model = fit_model(chain, make_regression_table(2000, 0))
    test_table = make_regression_table(4000, 1)
    lower, upper = compute_intervals(model.output_spec, model.predict(test_table), test_table).T
    y_true = test_table.target.values
    assert 0.88 < ((lower <= y_true) & (y_true <= upper)).mean() < 0.92


def test_margin_respects_sample_weights():
    table = make_regression_table(2000, 0)
    sample_weight = np.where(np.abs(table.target.values) < 1, 1000.0, 1)
    table = replace(table, target=replace(table.target, sample_weight=sample_weight))
    model = fit_model("majority -> decide(coverage=90%)", table)
    assert model.output_spec.decision_rule.margin == pytest.approx(0.9, abs=0.06)


@pytest.mark.parametrize(("coverage", "min_row_count"), [("90%", 9), ("97%", 33), ("99%", 99)])
def test_coverage_error_states_exact_minimum_row_count(coverage, min_row_count):
    chain = f"majority -> decide(coverage={coverage})"
    model = fit_model(chain, make_regression_table(min_row_count, 0))
    assert model.output_spec.decision_rule.margin > 0
    message = f"requires at least {min_row_count} calibration rows, got {min_row_count - 1}"
    with pytest.raises(FuzzyflowError, match=message):
        fit_model(chain, make_regression_table(min_row_count - 1, 0))


@pytest.mark.parametrize("options", ["costs={bad: 5}, coverage=90%", "recall=50%"])
def test_decision_rule_survives_serialization(options):
    chain = f"{SMALL_CHAIN} -> decide({options}, folds=2)"
    model = fit_model(chain, make_classification_table(200, 0))
    loaded_model = deserialize_model(SourceText("m.ff", serialize_model(model)))
    assert loaded_model.output_spec == model.output_spec


@pytest.mark.parametrize(
    ("chain", "message"),
    [
        ("readable -> decide", "requires `costs`, `recall` or `coverage`"),
        ("readable -> decide(costs={a: 2}, recall=80%)", "are mutually exclusive"),
        ("readable -> decide(recall=80%) -> polish", "cannot follow `decide`"),
        ("average(tree -> decide(recall=80%))", "fuzzy model"),
    ],
)
def test_checker_rejects_invalid_chain(chain, message):
    with pytest.raises(FuzzyflowError, match=message):
        compile_chain(chain)


@pytest.mark.parametrize(
    ("chain", "table", "message"),
    [
        ("majority -> decide(costs={bda: 2})", make_classification_table(50, 0), "no class `bda`"),
        (
            "majority -> decide(recall=80%)",
            load_sample_table("iris"),
            "requires two classes, got 3",
        ),
        (
            "majority -> decide(recall=80%)",
            make_regression_table(50, 0),
            "requires a classification target",
        ),
        (
            "majority -> decide(coverage=99%)",
            make_regression_table(50, 0),
            "`coverage=99%` requires at least 99 calibration rows, got 50",
        ),
        (
            f"choose({SMALL_CHAIN} -> decide(recall=50%, folds=2)) -> polish",
            make_classification_table(200, 0),
            "no longer",
        ),
    ],
)
def test_fit_rejects_chain_that_is_invalid_for_table(chain, table, message):
    with pytest.raises(FuzzyflowError, match=message):
        fit_model(chain, table)


def test_loaded_decision_rule_is_kept_or_recalibrated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    training_table, new_table = make_classification_table(300, 0), make_classification_table(300, 1)
    saved_model = fit_model(f"{SMALL_CHAIN} -> decide(recall=80%, folds=2)", training_table)
    saved_rule = saved_model.output_spec.decision_rule
    Path("m.ff").write_text(serialize_model(saved_model), encoding="utf-8")
    assert fit_model('load_model("m.ff")', new_table).output_spec.decision_rule == saved_rule
    recalibrated_model = fit_model(
        'load_model("m.ff") -> polish -> decide(recall=50%, folds=2)', new_table
    )
    assert recalibrated_model.output_spec.decision_rule.cutoff > saved_rule.cutoff
    with pytest.raises(FuzzyflowError, match="`polish` changes the model"):
        fit_model('load_model("m.ff") -> polish', new_table)
    with pytest.raises(FuzzyflowError, match="requires held-out calibration rows"):
        fit_model('load_model("m.ff") -> decide(recall=50%)', training_table)


@pytest.mark.parametrize(
    "chain",
    [
        "tree -> decide(costs={CLASS: 5})",
        "tree -> decide(recall=80%, positive=CLASS)",
        "tree(class_weight={CLASS: 5})",
    ],
)
def test_numeric_class_name_needs_no_quotes(chain):
    unquoted, quoted = (compile_chain(chain.replace("CLASS", name)) for name in ("1", '"1"'))
    assert unquoted == quoted


def test_class_weight_of_an_unpruned_tree_is_reported():
    with pytest.warns(UserWarning, match="give `tree` a `depth`"):
        FuzzyClassifier("tree(class_weight=balanced)").fit([[0.0], [1.0], [2.0]], [0, 0, 1])
