"""Hypothesis tests over splits and tables, against reference implementations."""

from functools import partial
from itertools import product

import numpy as np
import pytest
import scikit_posthocs
from scipy import stats
from sklearn import metrics

from fuzzyflow.data.output_spec import ClassificationOutput
from fuzzyflow.data.target import ClassificationTarget
from fuzzyflow.experiment.statistics import (
    apply_holm_correction,
    assign_group_letters,
    compute_critical_difference,
    run_corrected_t_test,
    run_friedman_test,
    run_mann_whitney_test,
    run_rank_difference_test,
    run_wilcoxon_test,
)
from fuzzyflow.metrics.predictions import Predictions, compute_precision_and_recall

SCORES_A, SCORES_B = np.random.default_rng(0).normal(0.8, 0.03, (2, 10)) + np.array([[0.025], [0]])


@pytest.mark.parametrize("decimals", [2, 9])
def test_mann_whitney_matches_scipy(decimals):
    scores_a, scores_b = SCORES_A[:8].round(decimals), SCORES_B[:8].round(decimals)
    actual = run_mann_whitney_test(scores_a, scores_b, 0.99, 0)
    exact_method = stats.PermutationMethod(n_resamples=np.inf)
    expected = stats.mannwhitneyu(scores_a, scores_b, method=exact_method)
    assert actual.statistic == expected.statistic
    assert actual.p_interval[0] <= expected.pvalue <= actual.p_interval[1]
    assert actual.p_value == pytest.approx(expected.pvalue, abs=0.01)
    assert actual.effect_interval[0] < actual.effect < actual.effect_interval[1]


def test_corrected_t_is_paired_t_with_inflated_variance():
    expected = stats.ttest_rel(SCORES_A, SCORES_B)
    uncorrected = run_corrected_t_test(SCORES_A, SCORES_B, 0, 0.95)
    assert (uncorrected.statistic, uncorrected.p_value, *uncorrected.effect_interval) == (
        pytest.approx((expected.statistic, expected.pvalue, *expected.confidence_interval()))
    )
    corrected = run_corrected_t_test(SCORES_A, SCORES_B, 0.25, 0.95)
    assert corrected.statistic == pytest.approx(expected.statistic / np.sqrt(1 + 10 * 0.25))


def test_wilcoxon_matches_scipy():
    actual = run_wilcoxon_test(SCORES_A, SCORES_B, 0.95)
    expected = stats.wilcoxon(SCORES_A, SCORES_B)
    assert (actual.statistic, actual.p_value) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("win_count", "loss_count", "tie_count"),
    [(5, 0, 9), (1, 0, 20), (11, 3, 0), (4, 4, 1), (30, 45, 25)],
)
def test_differences_of_equal_magnitude_reduce_to_sign_test(win_count, loss_count, tie_count):
    # Distinct base scores give the differences distinct rounding errors.
    scores_b = np.linspace(0.5, 0.9, win_count + loss_count + tie_count)
    scores_a = scores_b + np.repeat([0.01, -0.01, 0], [win_count, loss_count, tie_count])
    expected = pytest.approx(stats.binomtest(win_count, win_count + loss_count).pvalue)
    assert run_wilcoxon_test(scores_a, scores_b, 0.95).p_value == expected
    assert run_friedman_test(np.column_stack([scores_a, scores_b]))[0].p_value == expected


@pytest.mark.parametrize("seed", range(5))
def test_wilcoxon_with_ties_and_zeros_matches_exhaustive_enumeration(seed):
    differences = np.random.default_rng(seed).integers(-2, 5, 16)
    nonzero_differences = differences[differences != 0]
    signed_ranks = stats.rankdata(abs(nonzero_differences)) * np.sign(nonzero_differences)
    null_sums = np.array(list(product([-1, 1], repeat=len(signed_ranks)))) @ signed_ranks
    actual = run_wilcoxon_test(differences / 100, np.zeros(16), 0.95)
    assert actual.p_value == pytest.approx(np.mean(abs(null_sums) >= abs(signed_ranks.sum())))


def test_wilcoxon_uses_normal_approximation_for_many_pairs():
    scores_a, scores_b = np.random.default_rng(0).integers(20, size=(2, 400)).astype(float)
    expected = stats.wilcoxon(scores_a, scores_b, method="asymptotic").pvalue
    assert run_wilcoxon_test(scores_a, scores_b, 0.95).p_value == pytest.approx(expected, rel=0.001)


def test_wilcoxon_interval_includes_zero_for_five_wins_and_nine_ties():
    actual = run_wilcoxon_test(np.array([1.0, 2, 3, 4, 5] + [0] * 9), np.zeros(14), 0.95)
    # Of the 105 Walsh averages, 45 are 0, and the next 9 are 0.5.
    assert (actual.p_value, actual.effect, actual.effect_interval[0]) == (0.0625, 0.5, 0)


@pytest.mark.parametrize(
    ("sample_size", "confidence"), [(8, 0.99), (10, 0.95), (12, 0.9), (210, 0.95)]
)
def test_effect_interval_contains_exactly_the_unrejected_shifts(sample_size, confidence):
    scores_a, scores_b = np.random.default_rng(sample_size).normal(size=(2, sample_size))
    method = "exact" if sample_size < 50 else "asymptotic"
    for actual, reference_test in [
        (
            run_wilcoxon_test(scores_a, scores_b, confidence),
            partial(stats.wilcoxon, correction=True),
        ),
        (run_mann_whitney_test(scores_a, scores_b, confidence, 0), stats.mannwhitneyu),
    ]:
        lower, upper = actual.effect_interval
        is_rejected = [
            reference_test(scores_a - shift, scores_b, method=method).pvalue <= 1 - confidence
            for shift in (lower - 1e-9, lower + 1e-9, upper - 1e-9, upper + 1e-9)
        ]
        assert is_rejected == [True, False, False, True]


def test_sample_too_small_to_reject_has_no_interval():
    assert run_wilcoxon_test(SCORES_A[:5], SCORES_B[:5], 0.95).effect_interval is None
    assert run_mann_whitney_test(SCORES_A[:3], SCORES_B[:3], 0.95, 0).effect_interval is None


def test_friedman_and_post_hoc_test_match_references():
    losses = (np.random.default_rng(0).normal(size=(12, 4)) + np.arange(4) / 2).round(1)
    omnibus, mean_ranks = run_friedman_test(losses)
    assert (omnibus.statistic, omnibus.p_value) == pytest.approx(
        tuple(stats.friedmanchisquare(*losses.T))
    )
    pair_indices = np.triu_indices(4, 1)
    p_values = [
        run_rank_difference_test(mean_ranks[i] - mean_ranks[j], 12, 4, 0.95).p_value
        for i, j in zip(*pair_indices, strict=True)
    ]
    expected = scikit_posthocs.posthoc_siegel_friedman(losses, p_adjust="holm").to_numpy()
    np.testing.assert_allclose(apply_holm_correction(p_values), expected[pair_indices])


def test_critical_difference_matches_demsar_example():
    assert compute_critical_difference(14, 4, 0.95) == pytest.approx(1.25, abs=0.01)


def test_degenerate_samples_get_a_note():
    result = run_corrected_t_test(SCORES_A[:2], SCORES_B[:2], 0.25, 0.95)
    assert result.note == "too few splits to test"
    assert run_wilcoxon_test(SCORES_A, SCORES_A, 0.95).note == "all scores are equal"
    assert run_mann_whitney_test(np.zeros(10), np.zeros(10), 0.95, 0).note == "all scores are equal"


def test_names_share_a_letter_exactly_when_their_pair_is_not_significant():
    assert assign_group_letters("xyz", {frozenset("xz")}) == {"x": "a", "y": "ab", "z": "b"}
    rng, names = np.random.default_rng(0), "pqrstu"
    for _ in range(50):
        significant_pairs = {
            frozenset((a, b)) for a, b in product(names, names) if a < b and rng.random() < 0.5
        }
        letters = assign_group_letters(names, significant_pairs)
        for a, b in product(names, names):
            assert set(letters[a]).isdisjoint(letters[b]) == (
                frozenset((a, b)) in significant_pairs
            )


def test_metrics_match_scikit_learn_when_a_class_is_absent():
    rng = np.random.default_rng(0)
    y_true = rng.integers(3, size=200)
    probabilities = rng.dirichlet(np.ones(4), 20)[rng.integers(20, size=200)]
    y_pred, present_classes = probabilities.argmax(axis=1), [0, 1, 2]
    target = ClassificationTarget(ClassificationOutput("class", tuple("abcd")), y_true)
    predictions = Predictions(target, probabilities, y_pred)
    macro_options = {"labels": present_classes, "average": "macro"}
    expected = {
        "accuracy": metrics.accuracy_score(y_true, y_pred),
        "balanced_accuracy": metrics.recall_score(y_true, y_pred, **macro_options),
        "macro_f1": metrics.f1_score(y_true, y_pred, **macro_options),
        "kappa": metrics.cohen_kappa_score(y_true, y_pred),
        "roc_auc": np.mean(
            [metrics.roc_auc_score(y_true == k, probabilities[:, k]) for k in present_classes]
        ),
        "loss": metrics.log_loss(y_true, probabilities, labels=range(4)),
    }
    assert {name: getattr(predictions, name) for name in expected} == pytest.approx(expected)
    precision, recall = compute_precision_and_recall(predictions.confusion_matrix)
    assert precision == pytest.approx(metrics.precision_score(y_true, y_pred, average=None))
    assert recall[3] is None
