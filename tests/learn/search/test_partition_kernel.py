"""The partition search against ridge regression on explicit ramps."""

from itertools import combinations, pairwise

import numpy as np
import pytest

from fuzzyflow.learn.search.partition_kernel import PartitionProblem, select_partition

KNOTS = np.arange(7.0)
INTERVALS = np.array(list(combinations(range(len(KNOTS)), 2)))
RAMPS = np.array([((KNOTS - low) / (high - low)).clip(0, 1) for low, high in INTERVALS])
PENALTY, L2 = 0.5, 0.01


def build_problem(y, weights, sign=0.0, temperature=0.0):
    """Return least squares with an intercept on `y`, of shape (score_count, knot_count)."""
    hinges = np.maximum(KNOTS - KNOTS[:, None], 0)
    hinges -= np.average(hinges, axis=1, weights=weights, keepdims=True)
    interval_candidates = np.full((len(KNOTS), len(KNOTS)), -1)
    interval_candidates[*INTERVALS.T] = np.arange(len(INTERVALS))
    return PartitionProblem(
        gram=np.dstack([hinges * weights @ hinges.T] * len(y)),
        gradients=-(y * weights) @ hinges.T,
        basis_pairs=INTERVALS,
        scales=1 / np.diff(INTERVALS)[:, 0],
        penalties=np.full(len(INTERVALS), PENALTY),
        intervals=INTERVALS,
        interval_candidates=interval_candidates,
        correlation_factors=np.zeros((len(INTERVALS), 2)),
        signs=np.full(len(INTERVALS), sign),
        target_sums=np.zeros((len(INTERVALS), len(y))),
        conflict_penalty=0.0,
        l2_regularization=L2,
        temperature=temperature,
    )


def solve_ridge(y, weights, selected):
    """Return the coefficients of the ramps `selected`, and their gain minus their penalties."""
    x = RAMPS[selected] - np.average(RAMPS[selected], axis=1, weights=weights, keepdims=True)
    moments = x * weights @ y.T
    coefficients = np.linalg.solve(x * weights @ x.T + L2 * np.eye(len(x)), moments)
    return coefficients, 0.5 * (coefficients * moments).sum() - PENALTY * len(x)


def is_disjoint(selected):
    return all(
        lower[1] <= upper[0] for lower, upper in pairwise(sorted(INTERVALS[selected].tolist()))
    )


@pytest.mark.parametrize("temperature", [0.0, 1.0])
@pytest.mark.parametrize("score_count", [1, 3])
def test_selection_is_disjoint_with_an_exact_and_nearly_optimal_gain(score_count, temperature):
    rng = np.random.default_rng(0)
    subsets = [
        list(subset) for size in (1, 2, 3) for subset in combinations(range(len(RAMPS)), size)
    ]
    subsets, gain_ratios = list(filter(is_disjoint, subsets)), []
    for _ in range(8):
        y, weights = (
            rng.normal(size=(score_count, len(KNOTS))).cumsum(axis=1),
            rng.uniform(5, 20, len(KNOTS)),
        )
        selected, gain = select_partition(build_problem(y, weights, temperature=temperature), 3)
        assert is_disjoint(selected)
        assert gain == pytest.approx(solve_ridge(y, weights, selected)[1], rel=1e-3)
        gain_ratios.append(gain / max(solve_ridge(y, weights, subset)[1] for subset in subsets))
    assert np.median(gain_ratios) > 0.99
    assert min(gain_ratios) > 0.85


def test_required_sign_excludes_the_falling_part_of_a_curve():
    y, weights = np.array([[0.0, 2, 4, 6, 5, 4, 3]]), np.full(len(KNOTS), 10.0)
    free, _ = select_partition(build_problem(y, weights), 3)
    constrained, _ = select_partition(build_problem(y, weights, sign=1.0), 3)
    assert INTERVALS[free].tolist() == [[0, 3], [3, 6]]
    assert (solve_ridge(y, weights, constrained)[0] > 0).all()
