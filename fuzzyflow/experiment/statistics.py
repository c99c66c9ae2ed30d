"""Hypothesis tests that compare pipelines over splits, over tables, or over test rows.

A row-level test compares fitted models on a single test set. It accounts for the sampling variance
of the test rows, but not for that of the training rows, of which there is only one sample.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
lazy from scipy import stats

from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.data.leakage import find_duplicate_rows
from fuzzyflow.data.table import Table
from fuzzyflow.metrics.evaluation import ExternalEvaluation
from fuzzyflow.metrics.predictions import Predictions
from fuzzyflow.metrics.registry import Metric

BOOTSTRAP_RESAMPLE_COUNT = 1000  # determines the standard error to about 2%
_PERMUTATION_COUNT = 20_000
_MAX_EXACT_RANK_COUNT = 200  # with more ranks, the null distribution is approximated as normal
_TIE_DECIMALS = 12  # scores that agree to this many decimals are ties, despite rounding errors
_MAX_LEADING_ZEROS = 280  # `np.round` overflows beyond 308 decimals


@dataclass(frozen=True)
class HypothesisTestResult:
    """The result of testing a against b. The field names are keys of the JSON output."""

    statistic: float | None = None
    p_value: float | None = None
    effect: float | None = None  # a − b
    effect_interval: tuple[float, float] | None = None
    p_interval: tuple[float, float] | None = None  # only for a Monte Carlo p-value
    note: str | None = None


_TOO_FEW_SPLITS = HypothesisTestResult(note="too few splits to test")
_ALL_SCORES_EQUAL = HypothesisTestResult(p_value=1.0, effect=0.0, note="all scores are equal")


def round_for_ties(values: FloatArray, *reference_scores: FloatArray) -> FloatArray:
    """Round `values` to the precision at which scores count as ties.

    `values` are scores, or differences between `reference_scores`. The precision is 12 decimals,
    plus the leading zeros of the largest score if all scores are small.
    """
    max_magnitude = max(
        float(np.fmax.reduce(np.abs(scores), axis=None, initial=0))
        for scores in reference_scores or [values]
    )
    leading_zeros = -int(np.log10(max_magnitude)) if 0 < max_magnitude < 1 else 0
    return np.round(values, _TIE_DECIMALS + min(leading_zeros, _MAX_LEADING_ZEROS))


# Tests of two score arrays, each of shape (split_count,) or (table_count,)


def run_corrected_t_test(
    scores_a: FloatArray, scores_b: FloatArray, test_train_ratio: float, confidence: float
) -> HypothesisTestResult:
    """Run Nadeau and Bengio's corrected t-test. `test_train_ratio` is test rows / training rows."""
    differences = round_for_ties(scores_a - scores_b, scores_a, scores_b)
    split_count = len(differences)
    if split_count < 3:
        return _TOO_FEW_SPLITS
    if not differences.any():
        return _ALL_SCORES_EQUAL
    effect = float(differences.mean())
    if not np.ptp(differences):
        note = "the difference is the same on every split"
        return HypothesisTestResult(None, 0.0, effect, (effect, effect), note=note)
    variance = (1 / split_count + test_train_ratio) * differences.var(ddof=1)
    return _run_t_test(effect, float(np.sqrt(variance)), split_count - 1, confidence)


def _run_t_test(
    effect: float, standard_error: float, degrees_of_freedom: float, confidence: float
) -> HypothesisTestResult:
    """Run a two-sided t-test of `effect` against 0."""
    margin = standard_error * float(stats.t.isf((1 - confidence) / 2, degrees_of_freedom))
    p_value = float(2 * stats.t.sf(abs(effect) / standard_error, degrees_of_freedom))
    interval = effect - margin, effect + margin
    return HypothesisTestResult(effect / standard_error, p_value, effect, interval)


def run_mann_whitney_test(
    scores_a: FloatArray, scores_b: FloatArray, confidence: float, seed: int
) -> HypothesisTestResult:
    """Return U, a Monte Carlo p-value with its interval, and the Hodges-Lehmann shift."""
    size_a, size_b = len(scores_a), len(scores_b)
    if min(size_a, size_b) < 3:
        return _TOO_FEW_SPLITS
    ranks = stats.rankdata(round_for_ties(np.concatenate([scores_a, scores_b])))
    u_statistic = float(ranks[:size_a].sum() - size_a * (size_a + 1) / 2)
    if not np.ptp(ranks):
        return HypothesisTestResult(u_statistic, 1.0, 0.0, note=_ALL_SCORES_EQUAL.note)
    centered_ranks = (ranks - ranks.mean()).astype(np.float32)
    permuted_rank_sums = _draw_permutations(size_a, size_b, seed) @ centered_ranks
    extreme_count = int((np.abs(permuted_rank_sums) >= abs(centered_ranks[:size_a].sum())).sum())
    # Counting the observed assignment as one of the permutations keeps the p-value above 0.
    p_value = (extreme_count + 1) / (_PERMUTATION_COUNT + 1)
    p_lower, p_upper = stats.binomtest(extreme_count, _PERMUTATION_COUNT).proportion_ci(confidence)
    shifts = round_for_ties(np.subtract.outer(scores_a, scores_b).ravel(), scores_a, scores_b)
    effect, interval = _estimate_hodges_lehmann(shifts, _compute_u_cdf(size_a, size_b), confidence)
    return HypothesisTestResult(
        u_statistic, p_value, effect, interval, (float(p_lower), float(p_upper))
    )


def run_wilcoxon_test(
    scores_a: FloatArray, scores_b: FloatArray, confidence: float
) -> HypothesisTestResult:
    """Run the signed-rank test. The effect is the pseudo-median of `scores_a - scores_b`.

    A zero difference has no sign, so the test drops it. The effect includes it: otherwise five
    wins among a hundred ties would have the same effect size as five wins out of five.
    """
    differences = round_for_ties(scores_a - scores_b, scores_a, scores_b)
    pair_count = len(differences)
    if pair_count < 3:
        return _TOO_FEW_SPLITS
    if not differences.any():
        return _ALL_SCORES_EQUAL
    nonzero_differences = differences[differences != 0]
    ranks = stats.rankdata(np.abs(nonzero_differences))
    rank_sums = ranks[nonzero_differences > 0].sum(), ranks[nonzero_differences < 0].sum()
    statistic = float(min(rank_sums))
    # With tied ranks, scipy approximates the p-value from 14 pairs on: 0.033 for 11 wins and
    # 3 losses of equal magnitude, where the exact p-value is 0.057.
    p_value = min(1.0, 2 * float(_compute_signed_rank_cdf(ranks)[round(2 * statistic)]))
    walsh_averages = np.add.outer(differences, differences)[np.triu_indices(pair_count)] / 2
    untied_cdf = _compute_signed_rank_cdf(np.arange(1.0, pair_count + 1))[::2]
    effect, interval = _estimate_hodges_lehmann(walsh_averages, untied_cdf, confidence)
    return HypothesisTestResult(statistic, p_value, effect, interval)


@lru_cache(maxsize=1)
def _draw_permutations(size_a: int, size_b: int, seed: int) -> FloatArray:
    """Return random indicators of sample a, of shape (permutation_count, size_a + size_b)."""
    indicators = np.tile(np.arange(size_a + size_b) < size_a, (_PERMUTATION_COUNT, 1))
    return np.random.default_rng(seed).permuted(indicators, axis=1).astype(np.float32)


def _compute_signed_rank_cdf(ranks: FloatArray) -> FloatArray:
    """Return P(W ≤ w) for w = 0, ½, 1, ..., where W includes each rank with probability ½."""
    doubled_ranks = (2 * ranks).round().astype(int)  # a tied rank may be a half-integer
    if len(ranks) > _MAX_EXACT_RANK_COUNT:
        return _compute_normal_cdf(doubled_ranks.sum(), np.sqrt((ranks**2).sum()))
    probabilities = np.zeros(doubled_ranks.sum() + 1)
    probabilities[0] = 1
    for doubled_rank in doubled_ranks:
        probabilities[doubled_rank:] += probabilities[:-doubled_rank].copy()
        probabilities /= 2
    return probabilities.cumsum()


@lru_cache(maxsize=1)
def _compute_u_cdf(size_a: int, size_b: int) -> FloatArray:
    """Return P(U ≤ u) for u = 0, 1, ..., for samples of these sizes without ties."""
    max_u = size_a * size_b
    if size_a + size_b > _MAX_EXACT_RANK_COUNT:
        return _compute_normal_cdf(max_u, np.sqrt(max_u * (size_a + size_b + 1) / 12))
    # The counts are the coefficients of the product of (1 − q^(size_b + i)) / (1 − q^i), for i
    # from 1 to size_a. They are Python integers, since floats would suffer cancellation.
    counts = np.array([1] + [0] * max_u, dtype=object)
    for i in range(1, size_a + 1):
        counts[size_b + i :] -= counts[: -size_b - i].copy()
        for start in range(i):
            counts[start::i] = counts[start::i].cumsum()
    cdf: FloatArray = (counts.cumsum() / counts.sum()).astype(float)
    return cdf


def _compute_normal_cdf(max_value: int, standard_deviation: float) -> FloatArray:
    """Approximate the CDF of a symmetric statistic that takes the values 0 to `max_value`."""
    values = np.arange(max_value + 1) + 0.5  # with continuity correction
    cdf: FloatArray = stats.norm.cdf(values, max_value / 2, standard_deviation)
    return cdf


def _estimate_hodges_lehmann(
    shifts: FloatArray, null_cdf: FloatArray, confidence: float
) -> tuple[float, tuple[float, float] | None]:
    """Return the median of `shifts`, and its interval unless the sample is too small for one.

    `null_cdf` is the CDF of the rank statistic without ties. Ties make the interval conservative.
    """
    shifts = np.sort(shifts)
    tail_count = int((null_cdf <= (1 - confidence) / 2 + 10**-_TIE_DECIMALS).sum())
    interval = (float(shifts[tail_count - 1]), float(shifts[-tail_count])) if tail_count else None
    return float(np.median(shifts)), interval


# Ranks across tables. Lower losses are better.


def rank_within_tables(losses: FloatArray) -> FloatArray:
    """Rank each row of `losses`, of shape (table_count, pipeline_count), from 1 for the lowest.

    Ties get their mean rank.
    """
    ranks: FloatArray = stats.rankdata([round_for_ties(row) for row in losses], axis=1)
    return ranks


def count_wins_ties_losses(losses_a: FloatArray, losses_b: FloatArray) -> tuple[int, int, int]:
    """Count the tables on which `losses_a` is below, equal to and above `losses_b`."""
    pairs = np.stack([losses_a, losses_b], axis=1)
    differences = np.array([np.subtract(*round_for_ties(pair)) for pair in pairs])
    return int((differences < 0).sum()), int((differences == 0).sum()), int((differences > 0).sum())


def run_friedman_test(losses: FloatArray) -> tuple[HypothesisTestResult, FloatArray]:
    """Return Friedman's test with tie correction, and the mean rank of each pipeline.

    `losses` has shape (table_count, pipeline_count).
    """
    table_count, pipeline_count = losses.shape
    ranks = rank_within_tables(losses)
    mean_ranks, expected_rank = ranks.mean(axis=0), (pipeline_count + 1) / 2
    total_squares = ((ranks - expected_rank) ** 2).sum()
    if not total_squares:
        return _ALL_SCORES_EQUAL, mean_ranks
    between_squares = ((mean_ranks - expected_rank) ** 2).sum()
    statistic = float((pipeline_count - 1) * table_count**2 * between_squares / total_squares)
    if pipeline_count == 2:
        # Use the exact sign test: for five wins, χ² gives 0.025 instead of 0.0625.
        win_count, loss_count = (ranks == 1).sum(axis=0).tolist()
        p_value = stats.binomtest(win_count, win_count + loss_count).pvalue
    else:
        p_value = stats.chi2.sf(statistic, pipeline_count - 1)
    return HypothesisTestResult(statistic, float(p_value)), mean_ranks


def run_rank_difference_test(
    rank_difference: float, table_count: int, pipeline_count: int, confidence: float
) -> HypothesisTestResult:
    """Run the post-hoc z-test of the difference between two mean ranks."""
    standard_error = np.sqrt(pipeline_count * (pipeline_count + 1) / (6 * table_count))
    margin = float(standard_error * stats.norm.isf((1 - confidence) / 2))
    z_score = float(rank_difference / standard_error)
    p_value = float(2 * stats.norm.sf(abs(z_score)))
    interval = rank_difference - margin, rank_difference + margin
    return HypothesisTestResult(z_score, p_value, rank_difference, interval)


def compute_critical_difference(table_count: int, pipeline_count: int, confidence: float) -> float:
    """Return Nemenyi's critical difference: the minimum significant difference of mean ranks."""
    range_quantile = stats.studentized_range.ppf(confidence, pipeline_count, np.inf)
    scale = np.sqrt(pipeline_count * (pipeline_count + 1) / (12 * table_count))
    return float(range_quantile * scale)


# Row-level tests on a single test set


class BootstrapDistribution(NamedTuple):
    """One model's metric on the test rows and on each resample. NaN where it is undefined."""

    observed: float
    replicates: FloatArray  # shape (BOOTSTRAP_RESAMPLE_COUNT,)
    # The number of resampling units, or less if the metric depends on a few rows of rare classes.
    effective_sample_size: float


def run_mcnemar_test(
    predictions_a: Predictions, predictions_b: Predictions, confidence: float
) -> HypothesisTestResult:
    """Run McNemar's exact test. The accuracy difference gets Bonett and Price's interval."""
    is_correct_a = predictions_a.decisions == predictions_a.target.values
    is_correct_b = predictions_b.decisions == predictions_b.target.values
    row_count = len(is_correct_a)
    win_count = int((is_correct_a & ~is_correct_b).sum())
    loss_count = int((is_correct_b & ~is_correct_a).sum())
    discordant_count = win_count + loss_count
    p_value = (
        float(stats.binomtest(win_count, discordant_count).pvalue) if discordant_count else 1.0
    )
    win_rate, loss_rate = (win_count + 1) / (row_count + 2), (loss_count + 1) / (row_count + 2)
    center = win_rate - loss_rate
    standard_error = np.sqrt((win_rate + loss_rate - center**2) / (row_count + 2))
    margin = float(standard_error * stats.norm.isf((1 - confidence) / 2))
    interval = max(center - margin, -1.0), min(center + margin, 1.0)
    effect = (win_count - loss_count) / row_count
    return HypothesisTestResult(min(win_count, loss_count), p_value, effect, interval)


def find_resampling_units(table: Table) -> IntArray | None:
    """Return the index of each row's group, or else of its set of duplicate rows.

    Return None if every row is a unit of its own.
    """
    unit_keys = find_duplicate_rows(table) if table.groups is None else table.groups
    if unit_keys is None:
        return None
    distinct_keys, unit_indices = np.unique(unit_keys, return_inverse=True)
    return unit_indices if len(distinct_keys) < table.row_count else None


def compute_bootstrap_distributions(
    predictions_by_name: dict[str, Predictions],
    metric: Metric,
    unit_indices: IntArray | None,
    seed: int,
) -> dict[str, BootstrapDistribution]:
    """Return the bootstrap distribution of `metric` for each model, on identical resamples.

    Resamples draw entire units if `unit_indices`, of shape (row_count,), is set, and else rows.
    """
    distributions = {}
    for name, predictions in predictions_by_name.items():
        all_rows = np.arange(len(predictions.decisions))
        row_units = all_rows if unit_indices is None else unit_indices
        unit_count = int(row_units.max()) + 1
        rng = np.random.default_rng(seed)
        metric_values = [metric.compute_value(ExternalEvaluation(predictions))]
        for _ in range(BOOTSTRAP_RESAMPLE_COUNT):
            drawn_units = rng.integers(unit_count, size=unit_count)
            draw_counts = np.bincount(drawn_units, minlength=unit_count)
            resample = predictions.take_rows(np.repeat(all_rows, draw_counts[row_units]))
            metric_values.append(metric.compute_value(ExternalEvaluation(resample)))
        values = np.array(metric_values, dtype=float)  # converts None to NaN
        sample_size: float = unit_count
        if metric.is_class_averaged:
            class_counts = predictions.target.stratum_counts
            sample_size = min(unit_count, _compute_effective_sample_size(class_counts))
        distributions[name] = BootstrapDistribution(float(values[0]), values[1:], sample_size)
    return distributions


def _compute_effective_sample_size(class_counts: IntArray) -> float:
    """Return 1 + Satterthwaite's degrees of freedom for an unweighted mean of per-class means."""
    class_counts = class_counts[class_counts > 0]
    variances = 1 / class_counts
    return 1 + float(variances.sum() ** 2 / (variances**2 / np.maximum(class_counts - 1, 1)).sum())


def run_bootstrap_test(
    distribution_a: BootstrapDistribution, distribution_b: BootstrapDistribution, confidence: float
) -> HypothesisTestResult:
    """Run a t-test of the observed difference, with the paired bootstrap's standard error.

    Counting the replicates beyond 0 could not give a p-value under 0.002, which Holm's correction
    requires.
    """
    replicates_a, replicates_b = distribution_a.replicates, distribution_b.replicates
    observed_difference = np.array(distribution_a.observed - distribution_b.observed)
    effect = float(round_for_ties(observed_difference, replicates_a, replicates_b))
    differences = round_for_ties(replicates_a - replicates_b, replicates_a, replicates_b)
    if np.isnan(effect):
        note = "this metric has one value per split, so it cannot be tested on a single split"
        return HypothesisTestResult(note=note)
    differences = differences[~np.isnan(differences)]
    sample_size = distribution_a.effective_sample_size
    if sample_size < 2:
        return HypothesisTestResult(note="too few test rows or groups to test")
    if not np.ptp(differences):
        if not effect:
            return _ALL_SCORES_EQUAL
        note = "the difference is the same in every resample"
        return HypothesisTestResult(None, 0.0, effect, (effect, effect), note=note)
    # The bootstrap underestimates the variance by the factor (n − 1) / n.
    standard_error = float(differences.std(ddof=1) * np.sqrt(sample_size / (sample_size - 1)))
    return _run_t_test(effect, standard_error, sample_size - 1, confidence)


# Multiple comparisons


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Return the Holm-adjusted `p_values`, in their original order."""
    sort_order = np.argsort(p_values)
    multipliers = np.arange(len(sort_order), 0, -1)
    adjusted_p_values = np.empty(len(sort_order))
    adjusted_p_values[sort_order] = np.maximum.accumulate(np.sort(p_values) * multipliers)
    return [float(p_value) for p_value in np.minimum(adjusted_p_values, 1)]


def assign_group_letters(
    names_worst_first: Sequence[str], significant_pairs: Collection[frozenset[str]]
) -> dict[str, str]:
    """Return the compact letter display: two names share a letter unless their pair is significant.

    As in the paper, a later letter is better.
    """
    groups: list[list[str]] = []  # maximal sets of names without a significant pair
    singletons = ((name, name) for name in names_worst_first)
    for pair in [*combinations(names_worst_first, 2), *singletons]:
        is_covered = any(pair[0] in group and pair[1] in group for group in groups)
        if is_covered or frozenset(pair) in significant_pairs:
            continue
        new_group = list(pair)
        for name in names_worst_first:
            if all(frozenset((name, member)) not in significant_pairs for member in new_group):
                new_group.append(name)
        groups.append(new_group)
    groups.sort(key=lambda group: sorted(map(names_worst_first.index, set(group))))
    letters = [chr(ord("a") + i % 26) + str(i // 26 or "") for i in range(len(groups))]
    return {
        name: "".join(
            letter for letter, group in zip(letters, groups, strict=True) if name in group
        )
        for name in names_worst_first
    }
