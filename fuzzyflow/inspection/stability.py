"""The stability of each rule: its recurrence over refits, and an interval for its coefficient.

Each refit omits a quarter of the rows. A rule *recurs* if the refit has a rule whose firing
strength correlates with its own.

The variance of a coefficient has two parts. The first is its sampling variance given the model's
rules, by the sandwich estimator. The second is due to the selection of the rules: each refit's
predictions are projected onto the model's rules, and the squared changes of the coefficients are
averaged. It is large for a rule that the refits do without.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
lazy from scipy.special import logit, stdtrit

from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.data.leakage import find_duplicate_rows
from fuzzyflow.data.output_spec import ClassificationOutput
from fuzzyflow.data.splitting import assign_time_blocks, split_jackknife
from fuzzyflow.data.table import Table
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.genetic.engine import MapFunction
from fuzzyflow.model.inference import collect_rule_strengths, compute_raw_predictions
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.options.base import Chain
from fuzzyflow.options.rules import DecideOptions, LoadModelOptions
from fuzzyflow.pipeline import Predictor, resolve_weight_truncation, run_stages
from fuzzyflow.threads import limit_thread_pools

CONFIDENCE_LEVEL = 0.95
MIN_CORRELATION = 0.9  # in absolute value, of the strengths of a rule and of its recurrence
REFIT_COUNT = 8
# Refits that omit fewer rows repeat the model's chance rules, and the intervals then undercover.
FOLD_COUNT = 4
_MIN_TIME_BLOCKS = 10
_MIN_STABLE_RECURRENCE = 0.5
_MAX_INTERVAL_RULES = 200  # the rules of a larger model are too collinear to be told apart
_PRIOR_PRECISION = 0.01  # of a coefficient in log odds or target deviations; bounds collinear ones
_MIN_PROBABILITY = 1e-12
_MAX_CLUSTERS = 10_000  # more are merged, which keeps them independent
_CHUNK_ELEMENT_COUNT = 4_000_000


@dataclass(frozen=True)
class RuleStability:
    """The stability of one rule, and of its coefficient of largest magnitude."""

    recurrence: float  # the fraction of the refits in which the rule recurs
    refit_count: int
    output_name: str
    coefficient: float
    interval: tuple[float, float] | None  # None for a locked rule, or if the model has no intervals

    @property
    def is_stable(self) -> bool:
        """Whether the rule recurs in more than half of the refits."""
        return self.recurrence > _MIN_STABLE_RECURRENCE


class _RefitComparison(NamedTuple):
    """The differences between a model and one refit."""

    max_correlations: FloatArray  # (n_rules,): the largest absolute one with a rule of the refit
    # (n_outputs, n_rules + 1): the weighted sum of each feature times `_linearize_changes`.
    change_sums: FloatArray


def estimate_stability(
    chain: Chain,
    model: RuleBase,
    table: Table,
    seed: int,
    refit_count: int = REFIT_COUNT,
    parallel_map: MapFunction = map,
) -> tuple[RuleStability, ...]:
    """Return the stability of each rule of `model`, which `chain` learned from `table`.

    Raise `FuzzyflowError` if `chain` learns nothing, or `table` is too small to be refitted.
    """
    stages = tuple(stage for stage in chain.stages if not isinstance(stage, DecideOptions))
    if all(isinstance(stage, LoadModelOptions) for stage in stages):
        raise FuzzyflowError(
            "the pipeline only loads a saved model, so its rules cannot be learned again",
            'set the pipeline that learned them, as in `set_params(pipeline="readable")`',
        )
    if not model.rules:
        return ()
    with limit_thread_pools():  # the refits and the intervals use the weights of the model's fit
        table, _ = resolve_weight_truncation(table, partial(run_stages, Chain(stages), seed=[seed]))
    rng = np.random.default_rng(seed)
    row_sets: list[IntArray] = []
    while len(row_sets) < refit_count:
        row_sets += split_jackknife(table, FOLD_COUNT, rng)
    tasks = [((seed, index + 1), rows) for index, rows in enumerate(row_sets[:refit_count])]
    comparisons = list(
        parallel_map(partial(_refit_and_compare, Chain(stages), model, table), tasks)
    )
    max_correlations, change_sums = map(np.array, zip(*comparisons, strict=True))
    recurrences = (max_correlations >= MIN_CORRELATION).mean(axis=0)
    output_indices = np.abs([rule.constants for rule in model.rules]).argmax(axis=1)
    offsets = None
    if _supports_intervals(model):
        with limit_thread_pools():
            offsets = _compute_interval_offsets(model, table, output_indices, change_sums).tolist()
    stabilities = []
    for index, (rule, output_index) in enumerate(zip(model.rules, output_indices, strict=True)):
        coefficient, interval = rule.constants[output_index], None
        if offsets and not rule.locked:
            interval = coefficient + offsets[index][0], coefficient + offsets[index][1]
        output_name = model.output_spec.output_names[output_index]
        stabilities.append(
            RuleStability(
                float(recurrences[index]), refit_count, output_name, coefficient, interval
            )
        )
    return tuple(stabilities)


def _supports_intervals(model: RuleBase) -> bool:
    """Return whether the scores of `model` are linear in the constants of a few rules alone."""
    return (
        model.aggregation == "sum"
        and len(model.rules) <= _MAX_INTERVAL_RULES
        and not any(rule.slopes for rule in model.rules)
    )


def _refit_and_compare(
    chain: Chain, model: RuleBase, table: Table, task: tuple[tuple[int, int], IntArray]
) -> _RefitComparison:
    """Fit `chain` with the seed and the rows in `task`, and compare it on all of `table`."""
    seed, rows = task
    with limit_thread_pools():
        refit = run_stages(chain, table.take_rows(rows), seed).model
        refit_rule_count = len(refit.rule_base.rules) if refit.rule_base else 0
        # Index 0 is a constant feature, which gives the sums of the strengths.
        products = np.zeros((len(model.rules) + 1, refit_rule_count + 1))
        squares, refit_squares = np.zeros(len(products)), np.zeros(refit_rule_count + 1)
        change_sums = np.zeros((len(model.intercept), len(products)))
        for _, chunk, weights in _iterate_row_chunks(table, sum(products.shape)):
            features, refit_features = _build_features(model, chunk), _build_features(refit, chunk)
            weighted_features = features * weights
            products += weighted_features @ refit_features.T
            squares += features**2 @ weights
            refit_squares += refit_features**2 @ weights
            change_sums += _linearize_changes(model, refit, chunk) @ weighted_features.T
    products, squares, refit_squares = (
        sums / products[0, 0] for sums in (products, squares, refit_squares)
    )
    means, refit_means = products[:, 0], products[0]
    covariances = products - np.outer(means, refit_means)
    # The small variance makes a constant strength uncorrelated with any other.
    variances = np.outer(squares - means**2 + 1e-12, refit_squares - refit_means**2 + 1e-12)
    correlations = np.abs(covariances) / np.sqrt(variances)
    is_constant = [not rule.conditions for rule in model.rules]
    return _RefitComparison(np.maximum(correlations[1:].max(axis=1), is_constant), change_sums)


def _compute_interval_offsets(
    model: RuleBase, table: Table, output_indices: IntArray, change_sums: FloatArray
) -> FloatArray:
    """Return the ends of each interval minus its coefficient, of shape (n_rules, 2).

    `output_indices`, of shape (n_rules,), selects each rule's coefficient. A class is set against
    all others. `change_sums`, of shape (n_refits, n_outputs, n_rules + 1), is from the refits.
    """
    _, scale = table.target.center_and_scale
    inverse_hessians, residual_variance = _invert_hessians(model, table, output_indices)
    clusterings = _assign_clusters(table)
    cluster_sums = [np.zeros((ids.max() + 1, len(model.rules))) for ids in clusterings]
    model_variances = np.zeros(len(model.rules))
    for rows, chunk, weights in _iterate_row_chunks(table, 4 * len(model.rules)):
        means = _predict_means(model, chunk)
        residuals = (chunk.target.to_matrix() - means) / scale
        # The derivative of each coefficient by each row's target: (n_rules, n_rows).
        influences = inverse_hessians @ _build_features(model, chunk) * weights
        variances = residual_variance * _compute_variance_function(model, means)
        model_variances += (influences**2 * variances[output_indices]).sum(axis=1)
        for sums, cluster_ids in zip(cluster_sums, clusterings, strict=True):
            np.add.at(sums, cluster_ids[rows], (influences * residuals[output_indices]).T)
    changes = np.einsum("rf,nrf->nr", inverse_hessians, change_sums[:, output_indices]) / scale
    # The sandwich is too small for a rule on few rows, where the model's own variance is not.
    half_widths = np.zeros(len(model.rules))
    for sums in cluster_sums:
        sampling_variances = np.maximum(len(sums) * sums.var(axis=0, ddof=1), model_variances)
        quantile = stdtrit(len(sums) - 1, (1 + CONFIDENCE_LEVEL) / 2)
        deviations = np.sqrt(sampling_variances + np.mean(changes**2, axis=0))
        half_widths = np.maximum(half_widths, quantile * deviations)
    # One Newton step undoes the learner's shrinkage. The interval covers both estimates.
    steps = cluster_sums[0].sum(axis=0)
    offsets = np.minimum(steps, 0) - half_widths, np.maximum(steps, 0) + half_widths
    return scale * np.column_stack(offsets)


def _invert_hessians(
    model: RuleBase, table: Table, output_indices: IntArray
) -> tuple[FloatArray, float]:
    """Return each rule's row of its output's inverse Hessian, and the dispersion of the target.

    The first has shape (n_rules, n_rules + 1). Locked rules are fixed, so their entries are 0.
    """
    feature_count, (_, scale) = len(model.rules) + 1, table.target.center_and_scale
    hessians = {index: np.zeros((feature_count, feature_count)) for index in set(output_indices)}
    squared_error = 0.0
    for _, chunk, weights in _iterate_row_chunks(table, 2 * feature_count):
        features, means = _build_features(model, chunk), _predict_means(model, chunk)
        variances = _compute_variance_function(model, means)
        for output_index, hessian in hessians.items():
            hessian += (features * (weights * variances[output_index])) @ features.T
        squared_error += ((chunk.target.to_matrix()[0] - means[0]) / scale) ** 2 @ weights
    dispersion = 1.0
    if not isinstance(model.output_spec, ClassificationOutput):
        dispersion = squared_error / max(table.row_count - feature_count, 1)
    is_free = np.array([True, *(not rule.locked for rule in model.rules)])
    free_mask, prior = np.outer(is_free, is_free), _PRIOR_PRECISION * np.eye(feature_count)
    inverses = {
        output_index: np.linalg.inv(hessian * free_mask + prior) * free_mask
        for output_index, hessian in hessians.items()
    }
    rows = [inverses[output_index][index] for index, output_index in enumerate(output_indices, 1)]
    return np.array(rows), dispersion


def _assign_clusters(table: Table) -> list[IntArray]:
    """Return the cluster of each row, from 0, for each kind of dependence among the rows.

    Clusters are the groups, the sets of duplicates, or blocks of consecutive times. With none of
    these, the rows are independent.
    """
    keys = [ids for ids in (table.groups, find_duplicate_rows(table)) if ids is not None]
    if table.order_keys is not None:
        block_count = max(_MIN_TIME_BLOCKS, math.isqrt(table.row_count) // 2)
        keys.append(assign_time_blocks(table.order_keys, block_count))
    clusterings = [np.unique(key, return_inverse=True)[1] for key in keys]
    clusterings = [ids for ids in clusterings if ids.any()] or [np.arange(table.row_count)]
    return [ids % _MAX_CLUSTERS for ids in clusterings]


def _iterate_row_chunks(
    table: Table, elements_per_row: int
) -> Iterator[tuple[slice, Table, FloatArray]]:
    """Yield consecutive slices of `table`, each with its rows and their weights in a fit."""
    chunk_size = _CHUNK_ELEMENT_COUNT // elements_per_row + 1
    for start in range(0, table.row_count, chunk_size):
        rows = slice(start, start + chunk_size)
        yield rows, table.take_rows(rows), table.target.fit_weights[rows]


def _build_features(model: Predictor, table: Table) -> FloatArray:
    """Return a row of ones, then the strengths of any rules: (n_rules + 1, n_rows)."""
    ones = np.ones((1, table.row_count))
    if not model.rule_base:
        return ones
    return np.vstack([ones, collect_rule_strengths(model.rule_base, table)])


def _predict_means(model: Predictor, table: Table) -> FloatArray:
    """Return the class probabilities, or the unclipped number: (n_outputs, n_rows)."""
    if model.rule_base and not isinstance(model.output_spec, ClassificationOutput):
        return compute_raw_predictions(model.rule_base, table).T
    return model.predict(table).T


def _linearize_changes(model: RuleBase, refit: Predictor, table: Table) -> FloatArray:
    """Return the change in score from `model` to `refit`, times the Hessian: (n_outputs, n_rows).

    The change in probability is equal to first order, but is far larger if classes are separable.
    """
    means, refit_means = _predict_means(model, table), _predict_means(refit, table)
    if not isinstance(model.output_spec, ClassificationOutput):
        return refit_means - means
    log_odds = logit(np.clip([means, refit_means], _MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
    changes: FloatArray = (log_odds[1] - log_odds[0]) * _compute_variance_function(model, means)
    return changes


def _compute_variance_function(model: RuleBase, means: FloatArray) -> FloatArray:
    """Return the variance of the target at `means`, for a dispersion of 1."""
    is_classification = isinstance(model.output_spec, ClassificationOutput)
    return means * (1 - means) if is_classification else np.ones_like(means)
