"""Compression of an additive model into fewer rules with nearly the same raw predictions.

`compress_boosted_rules` serves `boost`, which reaches each effect by many small overlapping steps,
so that most of its rules are redundant. `prune_redundant_rules` serves `average`. Both select rules
by least squares on the model's own raw predictions, with `iterate_forward_selection`.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.table import Table
from fuzzyflow.learn.coefficients import (
    compute_feature_strengths,
    extract_coefficients,
    replace_rules,
)
from fuzzyflow.learn.feature_axis import FeatureAxis
from fuzzyflow.learn.hyperparameters import COMPRESSION
from fuzzyflow.learn.lbfgs import minimize_lbfgs
from fuzzyflow.learn.quadratic import QuadraticModel
from fuzzyflow.learn.training_set import TrainingSet, build_training_set
from fuzzyflow.model.conditions import Antecedent, count_conditions
from fuzzyflow.model.inference import compute_weighted_sums, iterate_firing_strengths
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.model.variables import Variable

# The coefficients of each antecedent, of shape (score_count,). The intercept's antecedent is ().
type RuleCoefficients = dict[Antecedent, FloatArray]

_PRUNING_L2 = 1e-4  # on the change of each coefficient, relative to the mean squared error
_MAX_BACKWARD_RULE_COUNT = 400  # backward elimination alone is slow for more rules
# With more rules, pruning would take longer than learning.
_MAX_PRUNED_RULE_COUNT, _MAX_PRUNED_MONOTONIC_RULE_COUNT = 6000, 1000
_POOL_SIZE = 192  # the best remaining features, from which one batch is selected
_MIN_PRIORITY_RATIO = 0.6  # a batch ends below this fraction of the top priority outside its pool


def compress_boosted_rules(
    variables: Sequence[Variable],
    candidates: RuleCoefficients,
    training_set: TrainingSet,
    raw_predictions: FloatArray,
    condition_penalty: float,
    rng: np.random.Generator,
) -> RuleCoefficients:
    """Return the subset of `candidates` that best reproduces their sum, with new coefficients.

    `raw_predictions` is that sum on `training_set`, of shape (score_count, row_count). A candidate
    with zero coefficients adds nothing to it, but may be selected. Each selected rule must gain
    `condition_penalty` per condition.
    """
    longest_first = sorted(filter(None, candidates), key=len, reverse=True)
    antecedents: list[Antecedent] = FeatureAxis.prepend_intercept((), longest_first)
    coefficients = np.array([candidates[rule] for rule in antecedents], np.float32).T
    min_width, max_width = COMPRESSION.sketch_width_bounds
    nonzero_count = coefficients.any(axis=0).sum()
    sketch_width = min(
        min_width + int(COMPRESSION.sketch_columns_per_rule * nonzero_count),
        max_width,
        training_set.table.row_count,
    )
    # New rows lie closer to the decision boundary than training rows, hence the temperature.
    predictions = training_set.compute_predictions(raw_predictions / COMPRESSION.temperature)
    hessians = training_set.compute_hessians(predictions).mean(axis=0)
    design = _sketch_strengths(
        variables, antecedents, training_set.table, hessians, sketch_width, rng
    )
    target_products = (coefficients @ design) @ design.T
    jitter = 2e-5 * np.einsum("rn,rn->r", design, design)  # exceeds the rounding error of float32
    l2_regularization = COMPRESSION.l2_regularization * hessians.mean() + jitter.astype(float)

    condition_counts = [
        sum(count_conditions(variables, condition) for condition in rule) for rule in antecedents
    ]
    sizes = np.maximum(condition_counts, 1)
    min_gains = condition_penalty * training_set.regularization.penalty_scale * sizes
    selected: list[int] = []
    for feature, gain in iterate_forward_selection(
        design, target_products, l2_regularization, sizes
    ):
        if selected and gain < min_gains[feature]:
            break
        selected.append(feature)
    selected.sort()

    antecedents = [antecedents[feature] for feature in selected]
    initial_coefficients, gram_matrix = _solve_selected(
        design, target_products, l2_regularization, selected
    )
    proximal_penalty = COMPRESSION.proximal_penalty * float(hessians.mean())
    refitted_coefficients = _refit_proximal(
        variables, antecedents, initial_coefficients, training_set, gram_matrix, proximal_penalty
    )
    return dict(zip(antecedents, refitted_coefficients.T, strict=True))


def _sketch_strengths(
    variables: Sequence[Variable],
    antecedents: Sequence[Antecedent],
    table: Table,
    hessians: FloatArray,
    sketch_width: int,
    rng: np.random.Generator,
) -> FloatArray:
    """Return a random sketch of the strengths, of shape (len(antecedents), sketch_width).

    Its Gram matrix approximates that of the strengths weighted by `hessians`, of shape
    (row_count,). Each column sums several rows with random signs, so it represents more of the
    rarely firing rules than a single row would.
    """
    sample_size = COMPRESSION.rows_per_sketch_column * sketch_width
    row_indices = rng.permutation(table.row_count)[:sample_size]
    row_factors = np.sqrt(hessians[row_indices] * table.row_count / len(row_indices))
    row_factors = row_factors * rng.choice([-1, 1], len(row_indices))
    sketch = np.zeros((len(antecedents), sketch_width), np.float32)
    sample = table.take_rows(row_indices)
    for chunk, strengths in iterate_firing_strengths(variables, antecedents, sample):
        strengths *= row_factors[chunk]
        for offset in range(0, strengths.shape[1], sketch_width):
            block = strengths[:, offset : offset + sketch_width]
            start = min((chunk.start + offset) % sketch_width, sketch_width - block.shape[1])
            sketch[:, start : start + block.shape[1]] += block
    return sketch


def _refit_proximal(
    variables: Sequence[Variable],
    antecedents: Sequence[Antecedent],
    initial_coefficients: FloatArray,
    training_set: TrainingSet,
    hessian_matrix: FloatArray,
    proximal_penalty: float,
) -> FloatArray:
    """Return the coefficients after a few L-BFGS iterations on the loss over all rows.

    `proximal_penalty` keeps them near `initial_coefficients`, of shape (score_count,
    len(antecedents)), which carry the shrinkage of boosting. `hessian_matrix` preconditions the
    steps. Strengths are recomputed in chunks, since those of a large table would exceed memory.
    """
    shape = initial_coefficients.shape
    inverse_hessian = np.linalg.inv(hessian_matrix + proximal_penalty * np.eye(len(antecedents)))

    def compute_objective(flat_coefficients: FloatArray) -> tuple[float, FloatArray]:
        coefficients = flat_coefficients.reshape(shape)
        changes = coefficients - initial_coefficients
        loss = 0.5 * proximal_penalty * float((changes**2).sum())
        gradient = proximal_penalty * changes
        table = training_set.table
        for chunk, strengths in iterate_firing_strengths(variables, antecedents, table):
            subset = training_set.take_rows(np.arange(chunk.start, chunk.stop))
            raw_predictions = compute_weighted_sums(coefficients, strengths)
            chunk_loss, row_gradients, _ = subset.compute_loss_and_gradient(raw_predictions)
            loss += chunk_loss
            gradient += compute_weighted_sums(row_gradients, strengths.T)
        return loss, gradient.ravel()

    return minimize_lbfgs(
        compute_objective,
        initial_coefficients.ravel(),
        lambda vector: (vector.reshape(shape) @ inverse_hessian).ravel(),
        COMPRESSION.max_iterations,
        COMPRESSION.tolerance_per_rule * len(antecedents),
    ).reshape(shape)


def can_prune_model(model: RuleBase) -> bool:
    """Return whether `model` is small enough for `prune_redundant_rules`."""
    if model.output_spec.monotonic_constraints:
        return len(model.rules) <= _MAX_PRUNED_MONOTONIC_RULE_COUNT
    return len(model.rules) <= _MAX_PRUNED_RULE_COUNT


def prune_redundant_rules(model: RuleBase, table: Table, tolerance: float) -> RuleBase:
    """Return `model` without the rules that the others can replace, by backward elimination.

    `tolerance` bounds the root mean squared change of the raw predictions on `table`, in units of
    `TrainingSet.noise_scale`.
    """
    design: FloatArray = compute_feature_strengths(model, table).astype(float)
    design /= table.row_count**0.5
    training_set = build_training_set(table).fit_dispersion_to_model(model)
    coefficients = extract_coefficients(model, training_set)
    antecedents = [rule.conditions for rule in model.rules]
    error_budget = (tolerance * training_set.noise_scale) ** 2 * len(coefficients) / 2
    if len(antecedents) > _MAX_BACKWARD_RULE_COUNT and not training_set.constraints.directions:
        selected, coefficients, error = _select_within_budget(
            design, coefficients, error_budget / 2
        )
        rule_indices = map(FeatureAxis.get_rule_index, selected[FeatureAxis.RULES])
        antecedents = [antecedents[index] for index in rule_indices]
        design, error_budget = design[selected], error_budget - error
    inverse_gram = np.linalg.inv(_compute_gram_matrix(design, np.full(len(design), _PRUNING_L2)))
    quadratic = QuadraticModel(coefficients, inverse_gram[None])
    while antecedents:
        costs = quadratic.compute_removal_costs()
        signs = training_set.constraints.compute_signs(model.variables, antecedents)
        if signs is not None:
            # Row r holds the coefficients after removing rule r, none of which may change sign.
            refitted = quadratic.coefficients - quadratic.compute_removal_shifts()[0]
            np.fill_diagonal(refitted[:, FeatureAxis.RULES], 0)
            costs[(refitted * signs < 0).any(axis=1)] = np.inf
        cheapest_index = int(costs.argmin())
        error_budget -= costs[cheapest_index]
        if error_budget < 0:
            break
        quadratic = quadratic.remove_rule(cheapest_index)
        del antecedents[cheapest_index]
    return replace_rules(model, antecedents, quadratic.coefficients, training_set, extra_decimals=1)


def _select_within_budget(
    design: FloatArray, coefficients: FloatArray, error_budget: float
) -> tuple[list[int], FloatArray, float]:
    """Select features until they reproduce `coefficients @ design` to within `error_budget`.

    Return their indices, starting with the intercept's, their coefficients, and the remaining
    error, which is half the regularized sum of squares.
    """
    l2_regularization = np.full(len(design), _PRUNING_L2)
    target_products = (coefficients @ design) @ design.T + l2_regularization * coefficients
    error, selected = 0.5 * float(np.vdot(target_products, coefficients)), []
    for feature, gain in iterate_forward_selection(
        design, target_products, l2_regularization, np.ones(len(design))
    ):
        selected.append(feature)
        error -= gain
        if error <= error_budget:
            break
    new_coefficients, _ = _solve_selected(design, target_products, l2_regularization, selected)
    return selected, new_coefficients, error


def iterate_forward_selection(
    design: FloatArray,
    target_products: FloatArray,
    l2_regularization: FloatArray,
    costs: np.ndarray,
) -> Iterator[tuple[int, float]]:
    """Yield the index and gain of feature 0, then of the others by about descending priority.

    A gain is the decrease in half the squared error of a ridge regression on all features so far,
    and a priority is a gain divided by its cost. This is a pivoted Cholesky factorization that can
    stop early: rows of the Gram matrix are computed only for selected features, a batch at a time.

    `design` has shape (feature_count, row_count), `target_products` is `target @ design.T`, of
    shape (score_count, feature_count), and `l2_regularization` and `costs` are (feature_count,).
    """
    residual_products = target_products.astype(float)
    # The squared norm of each feature's component that is orthogonal to the selected features.
    pivots = np.einsum("rn,rn->r", design, design) + l2_regularization
    factor_buffer = np.empty((len(design), len(design)), design.dtype)  # paged in as it fills
    factor = factor_buffer[:0]
    pool, min_priority = np.zeros(1, int), 0.0
    while len(pool):
        pool_l2 = l2_regularization[pool]
        residual_gram = (
            _compute_gram_matrix(design[pool], pool_l2) - factor[:, pool].T @ factor[:, pool]
        )
        pool_indices, gains, batch_factor = _select_batch(
            residual_gram, residual_products[:, pool], pool_l2, costs[pool], min_priority
        )
        batch, inverse_factor = pool[pool_indices], np.linalg.inv(batch_factor)
        yield from zip(batch.tolist(), gains, strict=True)
        new_rows = inverse_factor.astype(design.dtype) @ (
            design[batch] @ design.T - factor[:, batch].T @ factor
        )
        factor = factor_buffer[: len(factor) + len(new_rows)]
        factor[-len(new_rows) :] = new_rows
        residual_products -= (residual_products[:, batch] @ inverse_factor.T) @ new_rows
        pivots = np.maximum(pivots - np.einsum("kr,kr->r", new_rows, new_rows), l2_regularization)
        pivots[batch] = np.inf
        priorities = _compute_selection_gains(residual_products, pivots) / costs
        ranking = np.argsort(-priorities, kind="stable")
        ranking = ranking[np.isfinite(pivots[ranking])]
        pool = ranking[:_POOL_SIZE]
        min_priority = _MIN_PRIORITY_RATIO * priorities[ranking[_POOL_SIZE:]].max(initial=0)


def _select_batch(
    gram_matrix: FloatArray,
    residual_products: FloatArray,
    l2_regularization: FloatArray,
    costs: np.ndarray,
    min_priority: float,
) -> tuple[list[int], list[float], FloatArray]:
    """Run forward selection within a pool: its best feature, then all that reach `min_priority`.

    Return their indices in the pool, their gains, and the lower Cholesky factor of their block of
    `gram_matrix`.
    """
    pivots, factor = gram_matrix.diagonal().copy(), np.empty_like(gram_matrix)
    selected: list[int] = []
    selected_gains: list[float] = []
    for step in range(len(gram_matrix)):
        pivots = np.maximum(pivots, l2_regularization)  # only rounding errors fall below it
        gains = _compute_selection_gains(residual_products, pivots)
        best = int(np.where(np.isinf(pivots), -1, gains / costs).argmax())
        if selected and gains[best] < min_priority * costs[best]:
            break
        selected.append(best)
        selected_gains.append(float(gains[best]))
        previous_rows, pivot_root = factor[:step], pivots[best] ** 0.5
        factor[step] = (gram_matrix[best] - previous_rows[:, best] @ previous_rows) / pivot_root
        factor[step, best] = pivot_root
        explained_products = residual_products[:, [best]] / pivot_root * factor[step]
        residual_products = residual_products - explained_products
        pivots -= factor[step] ** 2
        pivots[best] = np.inf
    return selected, selected_gains, np.tril(factor[: len(selected), selected].T)


def _compute_selection_gains(residual_products: FloatArray, pivots: FloatArray) -> FloatArray:
    """Return the gain of selecting each feature next, of shape (feature_count,)."""
    gains: FloatArray = 0.5 * np.einsum("kr,kr->r", residual_products, residual_products) / pivots
    return gains


def _solve_selected(
    design: FloatArray,
    target_products: FloatArray,
    l2_regularization: FloatArray,
    selected: list[int],
) -> tuple[FloatArray, FloatArray]:
    """Solve the ridge regression of `iterate_forward_selection` on the `selected` features.

    Return the coefficients, of shape (score_count, len(selected)), and the regularized Gram matrix.
    """
    gram_matrix = _compute_gram_matrix(design[selected], l2_regularization[selected])
    return np.linalg.solve(gram_matrix, target_products[:, selected].T).T, gram_matrix


def _compute_gram_matrix(design: FloatArray, l2_regularization: FloatArray) -> FloatArray:
    """Return `design @ design.T` with `l2_regularization` added to its diagonal."""
    return design @ design.T + np.diag(l2_regularization)
