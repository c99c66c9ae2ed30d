"""A compiled local search for the best disjoint conditions on one column.

Each candidate condition is the scaled difference of two *basis* vectors over the column's bins: two
hinges make a ramp, and two prefixes of the sorted categories make a set. The Hessian of any
selection of candidates is then a few lookups in the Gram matrix of the basis, and its exact gain
requires only a small Cholesky factorization.
"""

from typing import NamedTuple

import numpy as np

from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.learn.histogram.jit import compile_kernel

_MAX_MOVE_COUNT = 60
_RELATIVE_JITTER = 1e-5  # added to the diagonal; exceeds the rounding error of float32 sums


class PartitionProblem(NamedTuple):
    """The candidates on one column, and the loss as a quadratic in their coefficients.

    Attributes
    ----------
    gram : ndarray of shape (basis_size, basis_size, score_count)
        The Hessian by the basis vectors, with all other rules refitted. The raw scores are the last
        axis, so that a lookup for many classes reads contiguous memory.
    gradients : ndarray of shape (score_count, basis_size)
    basis_pairs : ndarray of shape (candidate_count, 2)
        A candidate's degrees are the first basis vector minus the second, times its scale.
    scales, penalties : ndarray of shape (candidate_count,)
    intervals : ndarray of shape (candidate_count, 2)
        Candidates are disjoint if these are, except for an endpoint. (0, 0) overlaps nothing.
    interval_candidates : ndarray of shape (position_count, position_count)
        A candidate with each interval, or -1.
    correlation_factors : ndarray of shape (candidate_count, 2)
        Two disjoint candidates are too correlated if the first factor of the lower one times the
        second factor of the upper one exceeds 1.
    signs : ndarray of shape (candidate_count,)
        The required sign of the coefficient, or 0.
    target_sums : ndarray of shape (candidate_count, score_count)
        Coefficients that oppose these incur `conflict_penalty`.
    temperature : float
        An endpoint's position has a probability proportional to exp(-objective / temperature).
    """

    gram: FloatArray
    gradients: FloatArray
    basis_pairs: IntArray
    scales: FloatArray
    penalties: FloatArray
    intervals: IntArray
    interval_candidates: IntArray
    correlation_factors: FloatArray
    signs: FloatArray
    target_sums: FloatArray
    conflict_penalty: float
    l2_regularization: float
    temperature: float


class _Workspace(NamedTuple):
    """The arrays of a search, each with room for the maximum number of selected candidates."""

    selected: IntArray  # in ascending order of their intervals
    trial: IntArray
    best: IntArray
    factors: FloatArray  # the Cholesky factor of the Hessian of `trial`, for each raw score
    solutions: FloatArray  # the negative gradient of `trial`, solved with `factors`
    coefficients: FloatArray
    objectives: FloatArray  # of each prefix of `trial`, from the empty one
    position_objectives: FloatArray  # with one endpoint at each position


def select_partition(problem: PartitionProblem, max_count: int) -> tuple[list[int], float]:
    """Return up to `max_count` disjoint candidates, and their gain minus their penalties."""
    score_count, size = len(problem.gradients), max_count + 2
    workspace = _Workspace(
        selected=np.zeros(size, np.int64),
        trial=np.zeros(size, np.int64),
        best=np.zeros(size, np.int64),
        factors=np.zeros((score_count, size, size)),
        solutions=np.zeros((score_count, size)),
        coefficients=np.zeros((score_count, size)),
        objectives=np.zeros(size + 1),
        position_objectives=np.zeros(len(problem.interval_candidates)),
    )
    count, objective = _search_partition(problem, max_count, workspace)
    if problem.temperature:
        objective = _center_endpoints(problem, count, objective, workspace)
    return workspace.selected[:count].tolist(), -objective


@compile_kernel
def _search_partition(
    problem: PartitionProblem, max_count: int, workspace: _Workspace
) -> tuple[int, float]:
    """Apply the best move until none improves. Return the number selected and their objective.

    A move removes up to two adjacent candidates. It then adds none, any one, or two that divide the
    removed interval. That covers adding, dropping, shifting, merging, splitting and moving a shared
    endpoint.
    """
    selected, trial, best = workspace.selected, workspace.trial, workspace.best
    intervals, candidate_count = problem.intervals, len(problem.scales)
    count, objective = 0, 0.0
    for _ in range(_MAX_MOVE_COUNT):
        best_count, best_objective = -1, objective - 1e-6
        for removal in range(max(2 * count, 1)):
            start, stop = (removal - 1) // 2, removal // 2 + 1
            if removal == 0:
                start = stop = 0
            kept_count = 0
            for i in range(count):
                if not start <= i < stop:
                    trial[kept_count] = selected[i]
                    _append_candidate(problem, workspace, kept_count)
                    kept_count += 1
            low = intervals[selected[start], 0] if removal else 0
            high = intervals[selected[stop - 1], 1] if removal else 0
            for addition in range(-1, candidate_count + max(high - low - 1, 0)):
                first, second, added_count = addition, -1, 1 if addition >= 0 else 0
                if addition >= candidate_count:
                    middle = low + 1 + addition - candidate_count
                    first = problem.interval_candidates[low, middle]
                    second, added_count = problem.interval_candidates[middle, high], 2
                trial_count = kept_count
                for i in range(added_count):
                    trial[trial_count] = second if i else first
                    if trial_count >= max_count or not _is_compatible(problem, trial, trial_count):
                        break
                    _append_candidate(problem, workspace, trial_count)
                    trial_count += 1
                value = workspace.objectives[trial_count]
                if trial_count == kept_count + added_count and value < best_objective:
                    value += _compute_sign_penalty(problem, workspace, trial_count)
                    if value < best_objective:
                        best_count, best_objective = trial_count, value
                        for i in range(trial_count):
                            best[i] = trial[i]
        if best_count < 0:
            break
        count, objective = best_count, best_objective
        for i in range(count):  # insertion sort
            j = i
            while j and intervals[selected[j - 1], 1] > intervals[best[i], 1]:
                selected[j] = selected[j - 1]
                j -= 1
            selected[j] = best[i]
    return count, objective


@compile_kernel
def _center_endpoints(
    problem: PartitionProblem, count: int, objective: float, workspace: _Workspace
) -> float:
    """Move each endpoint of `selected` to its median position, and return the new objective.

    The best position jumps between samples if several are nearly as good. The median does not.
    """
    selected, values = workspace.selected, workspace.position_objectives
    for index in range(2 * count):
        endpoint = problem.intervals[selected[index // 2], index % 2]
        min_value, total = objective, 0.0
        for position in range(len(values)):
            values[position] = _move_endpoint(problem, workspace, count, endpoint, position)
            min_value = min(min_value, values[position])
        if values[endpoint] == np.inf:
            continue
        for position in range(len(values)):
            total += np.exp((min_value - values[position]) / problem.temperature)
        median, cumulative = -1, 0.0
        while cumulative < total / 2:
            median += 1
            cumulative += np.exp((min_value - values[median]) / problem.temperature)
        objective = _move_endpoint(problem, workspace, count, endpoint, median)
        for i in range(count):
            selected[i] = workspace.trial[i]
    return objective


@compile_kernel
def _move_endpoint(
    problem: PartitionProblem, workspace: _Workspace, count: int, endpoint: int, position: int
) -> float:
    """Set `trial` to `selected` with `endpoint` at `position`. Return its objective, or inf."""
    for i in range(count):
        candidate = workspace.selected[i]
        low, high = problem.intervals[candidate, 0], problem.intervals[candidate, 1]
        if low < high and endpoint in (low, high):
            if problem.interval_candidates[low, high] != candidate:
                return np.inf  # moving it would also reverse it
            low, high = (position, high) if low == endpoint else (low, position)
            candidate = problem.interval_candidates[low, high] if low < high else -1
        workspace.trial[i] = candidate
        if not _is_compatible(problem, workspace.trial, i):
            return np.inf
        _append_candidate(problem, workspace, i)
    objective: float = workspace.objectives[count] + _compute_sign_penalty(
        problem, workspace, count
    )
    return objective


@compile_kernel
def _is_compatible(problem: PartitionProblem, trial: IntArray, index: int) -> bool:
    """Return whether `trial[index]` is a candidate that can join the earlier ones."""
    candidate, intervals, factors = trial[index], problem.intervals, problem.correlation_factors
    if candidate < 0:
        return False
    for i in range(index):
        other = trial[i]
        is_above = intervals[candidate, 0] >= intervals[other, 1]
        if other == candidate or not (is_above or intervals[other, 0] >= intervals[candidate, 1]):
            return False
        lower, upper = (other, candidate) if is_above else (candidate, other)
        if factors[lower, 0] * factors[upper, 1] > 1:
            return False
    return True


@compile_kernel
def _append_candidate(problem: PartitionProblem, workspace: _Workspace, index: int) -> None:
    """Extend the factorization and the objective of `trial[:index]` by `trial[index]`."""
    gram, factors, solutions = problem.gram, workspace.factors, workspace.solutions
    candidate = workspace.trial[index]
    a, b = problem.basis_pairs[candidate, 0], problem.basis_pairs[candidate, 1]
    scale, gain = problem.scales[candidate], 0.0
    for score in range(len(factors)):
        residual = (problem.gradients[score, b] - problem.gradients[score, a]) * scale
        diagonal = (gram[a, a, score] - 2 * gram[a, b, score] + gram[b, b, score]) * scale**2
        variance = diagonal
        for i in range(index):
            other = workspace.trial[i]
            c, d = problem.basis_pairs[other, 0], problem.basis_pairs[other, 1]
            entry = gram[c, a, score] - gram[c, b, score] - gram[d, a, score] + gram[d, b, score]
            entry *= scale * problem.scales[other]
            for j in range(i):
                entry -= factors[score, index, j] * factors[score, i, j]
            entry *= factors[score, i, i]
            factors[score, index, i] = entry
            variance -= entry * entry
            residual -= entry * solutions[score, i]
        variance = max(variance, 0.0) + problem.l2_regularization + _RELATIVE_JITTER * abs(diagonal)
        factors[score, index, index] = 1 / np.sqrt(variance)  # the diagonal is stored inverted
        solutions[score, index] = residual * factors[score, index, index]
        gain += 0.5 * residual * residual / variance
    objectives = workspace.objectives
    objectives[index + 1] = objectives[index] + problem.penalties[candidate] - gain


@compile_kernel
def _compute_sign_penalty(problem: PartitionProblem, workspace: _Workspace, count: int) -> float:
    """Return the penalty for the signs of the coefficients of `trial[:count]`."""
    factors, coefficients, penalty = workspace.factors, workspace.coefficients, 0.0
    for i in range(count - 1, -1, -1):
        candidate, agreement = workspace.trial[i], 0.0
        for score in range(len(factors)):
            value = workspace.solutions[score, i]
            for j in range(i + 1, count):
                value -= factors[score, j, i] * coefficients[score, j]
            coefficients[score, i] = value * factors[score, i, i]
            agreement += coefficients[score, i] * problem.target_sums[candidate, score]
        if coefficients[0, i] * problem.signs[candidate] < 0:
            return np.inf
        if agreement < 0:
            penalty += problem.conflict_penalty
    return penalty
