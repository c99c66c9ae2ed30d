"""McNemar's test and the paired bootstrap, which compare models on a single test set."""

import numpy as np
import pandas as pd
import pytest
from helpers import load_sample_frame
from scipy import stats
from sklearn.metrics import roc_auc_score
from statsmodels.stats.contingency_tables import mcnemar

from fuzzyflow.data.output_spec import ClassificationOutput
from fuzzyflow.data.target import ClassificationTarget
from fuzzyflow.experiment.statistics import (
    compute_bootstrap_distributions,
    run_bootstrap_test,
    run_mcnemar_test,
)
from fuzzyflow.metrics.predictions import Predictions
from fuzzyflow.metrics.registry import METRICS


def make_binary_target(y_true):
    return ClassificationTarget(ClassificationOutput("y", ("a", "b")), y_true)


def make_predictions(correct_mask, y_true=None):
    """Return binary predictions that are correct exactly where `correct_mask` is true."""
    y_true = np.zeros(len(correct_mask), int) if y_true is None else y_true
    return Predictions(make_binary_target(y_true), None, np.where(correct_mask, y_true, 1 - y_true))


def compare_by_bootstrap(predictions_a, predictions_b, metric_name="accuracy", unit_indices=None):
    distributions = compute_bootstrap_distributions(
        {"a": predictions_a, "b": predictions_b}, METRICS[metric_name], unit_indices, 0
    )
    return run_bootstrap_test(distributions["a"], distributions["b"], 0.95)


@pytest.mark.parametrize(("win_count", "loss_count"), [(0, 0), (0, 5), (3, 3), (12, 4), (480, 560)])
def test_mcnemar_matches_statsmodels(win_count, loss_count):
    contingency_counts = [50, win_count, loss_count, 7]
    predictions_a = make_predictions(np.repeat([1, 1, 0, 0], contingency_counts))
    predictions_b = make_predictions(np.repeat([1, 0, 1, 0], contingency_counts))
    actual = run_mcnemar_test(predictions_a, predictions_b, 0.95)
    expected = mcnemar(np.reshape(contingency_counts, (2, 2)))
    assert (actual.statistic, actual.p_value) == pytest.approx(
        (expected.statistic, expected.pvalue)
    )
    assert actual.effect == pytest.approx(predictions_a.accuracy - predictions_b.accuracy)
    assert actual.effect_interval[0] < actual.effect < actual.effect_interval[1]


def test_accuracy_bootstrap_approximates_paired_t_test_of_rows_or_groups():
    correct_masks = np.random.default_rng(0).random((2, 200)) < [[0.85], [0.75]]
    expected = stats.ttest_rel(*correct_masks.astype(float))
    tripled_masks = np.repeat(correct_masks, 3, axis=1)
    for actual in (
        compare_by_bootstrap(*map(make_predictions, correct_masks)),
        compare_by_bootstrap(
            *map(make_predictions, tripled_masks), unit_indices=np.arange(600) // 3
        ),
    ):
        assert actual.statistic == pytest.approx(expected.statistic, rel=0.06)
        assert actual.effect_interval == pytest.approx(expected.confidence_interval(), abs=0.005)


def test_auc_bootstrap_matches_scipy():
    rng = np.random.default_rng(0)
    y_true = rng.integers(2, size=120)
    scores_a, scores_b = rng.normal([[1.5], [0.7]] * y_true)
    predictions_a, predictions_b = (
        Predictions(make_binary_target(y_true), None, y_true, np.outer(scores, [-1, 1]))
        for scores in (scores_a, scores_b)
    )

    def compute_auc_difference(labels, resampled_a, resampled_b):
        rank_differences = stats.rankdata(resampled_a) - stats.rankdata(resampled_b)
        return rank_differences[labels == 1].sum() / labels.sum() / (1 - labels).sum()

    expected = stats.bootstrap(
        (y_true, scores_a, scores_b), compute_auc_difference, paired=True, n_resamples=1000, rng=1
    )
    actual = compare_by_bootstrap(predictions_a, predictions_b, "roc_auc")
    assert actual.effect == pytest.approx(
        roc_auc_score(y_true, scores_a) - roc_auc_score(y_true, scores_b)
    )
    assert actual.effect / actual.statistic == pytest.approx(expected.standard_error, rel=0.1)


def test_difference_on_few_rows_of_a_rare_class_is_not_significant():
    """The two models differ only on three of the four rows of the rare class."""
    y_true = np.repeat([1, 0], [4, 196])
    predictions_a, predictions_b = (
        make_predictions(np.arange(200) >= error_count, y_true) for error_count in (0, 3)
    )
    assert compare_by_bootstrap(predictions_a, predictions_b, "balanced_accuracy").p_value > 0.05


def test_tests_are_selected_by_the_splits_of_each_table(program):
    X, y = load_sample_frame("heart")
    heart = X.assign(g=np.arange(270) // 3, y=y)
    heart[:180].to_csv("a.csv", index=False)
    heart[180:].to_csv("b.csv", index=False)
    definitions = 'data one = load("a.csv", test="b.csv", ignore=["g"]) data many = sample("iris")'

    def run_test_line(test_line):
        """Return the (table, test, metric) triples that were run, and their notes."""
        output = program(
            f"{definitions} compare tree on one, many {{ {test_line} }}", "--json"
        ).json
        groups = pd.DataFrame(output["groups"])
        families = set(zip(groups.data, groups.test, groups.metric, strict=True))
        return families, set(groups.notes.explode())

    families, notes = run_test_line("test wilcoxon(metric=macro_f1)")
    assert families == {
        ("one", "bootstrap", "macro_f1"),
        ("many", "wilcoxon", "macro_f1"),
        ("many", "corrected_t", "macro_f1"),
    }
    assert (
        "wilcoxon is not run: it requires multiple splits, but one has a single test set" in notes
    )
    families, _ = run_test_line("test mcnemar")
    assert families == {("one", "mcnemar", "accuracy"), ("many", "corrected_t", "accuracy")}

    grouped_text = 'compare logistic on load("a.csv", test="b.csv", group="g")'
    output_text = " ".join(program(grouped_text).stdout.split())
    assert "better than the fitted model of majority (paired bootstrap" in output_text
    assert "not the methods: other training rows could give a different result" in output_text
    assert (
        program(grouped_text, "--json").stdout == program(grouped_text, "--json", "--resume").stdout
    )
