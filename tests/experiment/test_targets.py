"""`compare` and `train` with numeric targets, row weights, class imbalance and decision rules."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsRegressor

from fuzzyflow import compare
from fuzzyflow.report.document import Listing, Section
from fuzzyflow.report.renderers.terminal import render_terminal

ROW_COUNT = 200
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(ROW_COUNT, 2)).round(3), columns=["a", "b"])
Y = 3 * X.a + RNG.normal(size=ROW_COUNT).round(3)
WEIGHTS = RNG.integers(0, 5, ROW_COUNT)
IMBALANCED_LABELS = np.where(Y.quantile(0.9) < Y, "ill", "well")
FIVE_FOLDS = "split kfold(folds=5, repeats=1)"
COST_SENSITIVE_PIPELINE = 'pipeline weighted = logistic -> decide(costs={"ill": 20})'


@pytest.fixture(autouse=True)
def _write_tables(command):
    X.assign(y=Y).to_csv("numeric.csv", index=False)
    X.assign(y=IMBALANCED_LABELS).to_csv("imbalanced.csv", index=False)
    X.assign(y=np.where(Y > 0, "up", "down")).to_csv("balanced.csv", index=False)


def get_unwrapped_output(result):
    """Assert that the command succeeded, and return its output with whitespace collapsed."""
    assert result.exit_code == 0, result.stderr
    return " ".join(result.stdout.split())


@pytest.mark.parametrize("scale", [1, 1e-15])
def test_lowest_error_ranks_first_at_any_target_scale(program, scale):
    X.assign(y=Y * scale).to_csv("numeric.csv", index=False)
    report_lines = " ".join(f'report "r.{suffix}"\n' for suffix in ("md", "tex", "csv", "json"))
    output = get_unwrapped_output(
        program(
            f'compare linear, majority on load("numeric.csv") {{ {FIVE_FOLDS}\n {report_lines} }}'
        )
    )
    assert "linear has the lowest mean RMSE" in output
    assert "linear is significantly better than majority" in output
    assert '"letters": {"majority": "a", "linear": "b"}' in Path("r.json").read_text()
    for suffix in ("md", "tex", "csv"):
        report_text = Path(f"r.{suffix}").read_text().lower()
        assert "rmse" in report_text
        assert "accuracy" not in report_text


def test_regression_tables_are_ranked_by_r2(program):
    for exponent in range(5):
        X.assign(y=Y * 10**exponent).to_csv(f"t{exponent}.csv", index=False)
    result = program('compare linear, majority on load("t*.csv") { split holdout(repeats=3) }')
    assert "linear has the best average rank in R², 1.00" in get_unwrapped_output(result)


@pytest.mark.parametrize(
    ("comparison", "message"),
    [
        (
            'linear on load("numeric.csv") { test wilcoxon(metric=kappa) }',
            "`kappa` requires classes",
        ),
        (
            'linear on load("numeric.csv") { test mcnemar }',
            "`mcnemar` requires a classification target",
        ),
        (
            'choose(tree, linear, metric=accuracy) on load("numeric.csv")',
            "`accuracy` requires classes",
        ),
        ('tree on load("balanced.csv") { test wilcoxon(metric=r2) }', "`r2` requires a number"),
        ('tree on load("balanced.csv") { test wilcoxon(metric=cost) }', "`cost` requires costs"),
        ('tree on sample("iris") { test wilcoxon(metric=ks) }', "`ks` requires two classes"),
        ('tree on load("balanced.csv"), load("numeric.csv")', "`numeric` has a regression target"),
    ],
)
def test_task_mismatch_is_rejected_with_location(program, comparison, message):
    result = program(f"compare {comparison}")
    assert result.exit_code == 2
    assert message in result.stderr
    assert "study.ff:1:" in result.stderr


def test_classification_option_fails_on_numeric_target(program):
    result = program('compare linear -> decide(recall=80%) on load("numeric.csv")')
    assert result.exit_code == 1
    assert "`recall` requires a classification target" in result.stderr


def test_choose_minimizes_error_and_cost(program):
    cost_sensitive_chain = 'majority -> decide(costs={"ill": 50})'
    output = program(
        f"pipeline cheapest = choose(majority, {cost_sensitive_chain}, metric=cost)\n"
        'train choose(majority, linear) on load("numeric.csv")\n'
        'train cheapest on load("imbalanced.csv")',
        "--json",
    ).json
    regression_record, classification_record = output["models"]
    assert regression_record["train_r2"] > 0.8
    assert classification_record["train_positive_recall"] == 1
    assert classification_record["train_cost"] == pytest.approx(0.9)


def test_external_regression_predictions_are_scored(program):
    block = f'{{ {FIVE_FOLDS}\n splits "s.csv"\n results "biased.csv" }}'
    text = f'compare linear on load("numeric.csv") {block}'
    assert program(text).exit_code == 2
    test_records = pd.read_csv("s.csv").query("role == 'test'")
    biased_predictions = Y[test_records.row - 1].to_numpy() + 2
    test_records.assign(prediction=biased_predictions).to_csv("biased.csv", index=False)
    records = program(text, "--json").results
    errors = [record["rmse"] for record in records if record["pipeline"] == "biased"]
    assert errors == pytest.approx([2] * 5)


def test_regressor_is_fitted_and_scored_with_sample_weight():
    pipelines = {"ols": LinearRegression(), "knn": KNeighborsRegressor(), "chain": "linear"}
    with pytest.warns(UserWarning, match="knn does not accept `sample_weight`"):
        study = compare(pipelines, (X, Y), cv=KFold(3), sample_weight=WEIGHTS, n_jobs=1)
    expected = [
        r2_score(
            Y[test],
            LinearRegression().fit(X.loc[train], Y[train], WEIGHTS[train]).predict(X.loc[test]),
            sample_weight=WEIGHTS[test],
        )
        for train, test in KFold(3).split(X)
    ]
    assert study.results.query("pipeline == 'ols'").r2.tolist() == pytest.approx(expected)
    assert study.results.error.isna().all()


def test_weighted_test_set_uses_only_the_bootstrap(program):
    roles = ["train", "test"] * (ROW_COUNT // 2)
    frame = pd.read_csv("balanced.csv").assign(w=WEIGHTS + 1, role=roles)
    frame.to_csv("w.csv", index=False)
    output = program('compare logistic on load("w.csv", weight="w", folds="role")', "--json").json
    assert [test["test"] for test in output["tests"]] == ["bootstrap"]
    train_weights, test_weights = (
        frame[frame.role == role].groupby("y").w.sum() for role in ("train", "test")
    )
    expected_baseline_accuracy = test_weights[train_weights.idxmax()] / test_weights.sum()
    assert output["results"][1]["accuracy"] == pytest.approx(expected_baseline_accuracy)


def test_imbalance_makes_auc_primary_unless_a_metric_is_named(program):
    statement = 'compare logistic, majority on load("imbalanced.csv")'
    output = get_unwrapped_output(program(f"{statement} {{ {FIVE_FOLDS} }}"))
    assert "logistic has the highest mean ROC AUC" in output
    assert "recall for class ill (10.0% of the evaluated rows)" in output
    output = get_unwrapped_output(program(f"{statement} {{ test corrected_t(metric=accuracy) }}"))
    assert "highest mean accuracy" in output


def test_costs_of_one_pipeline_apply_to_all(program):
    text = f"""{COST_SENSITIVE_PIPELINE}
        compare logistic, weighted on load("imbalanced.csv") {{ {FIVE_FOLDS} }}"""
    for record in program(text, "--json").results:
        (_, false_negatives), (false_positives, _) = record["confusion"]
        expected_cost = (20 * false_negatives + false_positives) / record["test_rows"]
        assert record["cost"] == pytest.approx(expected_cost)
    assert "weighted has the lowest mean cost per row" in get_unwrapped_output(program(text))


@pytest.mark.parametrize(
    "pipelines",
    ["weighted", "weighted, majority", "choose(weighted, tree, metric=cost)", 'load_model("m.ff")'],
)
def test_baseline_predicts_minimum_cost_class(program, pipelines):
    Path("m.ff").write_text(
        'format 2 model(classes=["ill", "well"], costs={"ill": 20})\nif a is over 1 then ill +3'
    )
    text = f"""{COST_SENSITIVE_PIPELINE}
        compare {pipelines} on load("imbalanced.csv") {{ {FIVE_FOLDS} }}"""
    records = program(text, "--json").results
    costs = [record["cost"] for record in records if record["pipeline"] == "majority"]
    assert costs == pytest.approx([0.9] * 5)  # always predicting "well" would cost 2


def test_regression_training_reports_errors_and_importance_of_leading_rules(program):
    X.assign(y=10 * np.sin(3 * X.a) + 5 * abs(X.b)).to_csv("numeric.csv", index=False)
    output = get_unwrapped_output(program('train readable on load("numeric.csv")'))
    assert "Training RMSE is" in output
    assert "accuracy" not in output
    assert "the 3 most important rules (" in output


def test_class_weight_keys_are_not_checked_as_columns(program):
    assert (
        program('train readable(class_weight={"ill": 3}) on load("imbalanced.csv")').exit_code == 0
    )


def test_retraining_a_saved_model_reports_changes(program):
    program('train readable on load("balanced.csv") { save "m.ff" }')
    Path("m.ff").write_text(Path("m.ff").read_text().replace("\nif ", "\nlocked if ", 1))
    X.assign(y=np.where(Y > 0, "down", "up")).to_csv("flipped.csv", index=False)
    result = program('train load_model("m.ff") -> sugeno on load("flipped.csv")')
    assert "Changes from the saved model" in get_unwrapped_output(result)
    assert "the data contradicts locked rule" in result.stderr


def test_long_listing_line_is_not_wrapped_at_a_hyphen():
    line = "x" * 70 + " self-employed-abroad"
    assert "self-employed-abroad" in render_terminal(Section("", (Listing((line,)),)))


@pytest.mark.parametrize("chain", ["tree", "tree -> decide(recall=80%)"])
def test_baseline_report_has_figures(program, chain):
    assert program(f'train {chain} on load("balanced.csv") {{ report "r.svg" }}').exit_code == 0
    assert "<svg" in Path("r.svg").read_text()


@pytest.mark.parametrize("learner", ["logistic", "readable"])
def test_training_metrics_use_the_decision_rule_of_the_chain(program, learner):
    X.assign(y=IMBALANCED_LABELS)[:150].to_csv("fit.csv", index=False)
    X.assign(y=IMBALANCED_LABELS)[150:].to_csv("test.csv", index=False)
    chain = f'{learner} -> decide(costs={{"ill": 1000}}, positive="well")'
    output = get_unwrapped_output(program(f'train {chain} on load("fit.csv", test="test.csv")'))
    assert "Training cost per row is" in output
    assert "test cost per row is" in output
    assert "recall for class ill" not in output.lower()
    baseline_cost = np.mean(IMBALANCED_LABELS[150:] == "well")
    assert re.search(rf"cost\D* [\d.]+ {baseline_cost:.4f}", output)


def test_single_split_gets_one_note_and_no_pairwise_table(program):
    text = 'compare linear, tree on load("numeric.csv") { split holdout(repeats=1) report "r.md" }'
    assert program(text).exit_code == 0
    report_text = Path("r.md").read_text(encoding="utf-8")
    assert len(re.findall(r"Note: too few splits: .*, got 1;", report_text)) == 1
    assert "p Holm" not in report_text
    assert "-0.000" not in report_text
