"""Pareto dominance for two objectives, both minimized.

`objectives` has shape (point_count, 2). A `front` has the same shape, holds only non-dominated
points, and is sorted by the first objective.
"""

from bisect import bisect_right

import numpy as np

from fuzzyflow.data.array_types import FloatArray, IntArray


def find_front(objectives: FloatArray) -> IntArray:
    """Return the indices of the non-dominated points, sorted by the first objective.

    Of equal points, only the one with the lowest index is returned.
    """
    order = np.lexsort(objectives.T[::-1])
    second_objective = objectives[:, 1].take(order)
    is_nondominated = np.ones(len(order), dtype=bool)
    is_nondominated[1:] = second_objective[1:] < np.minimum.accumulate(second_objective)[:-1]
    return order[is_nondominated]


def find_bounded_front(objectives: FloatArray, max_size: int) -> IntArray:
    """Return at most `max_size` of the indices of `find_front`, in the same order.

    The two extreme points and the point that minimizes the larger objective are always kept. The
    others are selected by descending crowding distance.
    """
    front_indices = find_front(objectives)
    if len(front_indices) <= max_size:
        return front_indices
    front = objectives[front_indices]
    distances = compute_crowding_distances(front, np.zeros(len(front), dtype=int))
    distances[front.max(axis=1).argmin()] = np.inf
    return front_indices[np.sort(np.argsort(-distances, kind="stable")[:max_size])]


def compute_ranks(objectives: FloatArray) -> IntArray:
    """Return each point's rank in non-dominated sorting, shape (point_count,).

    The Pareto front has rank 0, the front of the remaining points has rank 1, and so on. A
    duplicate ranks behind its original, so that duplicates cannot fill a front.
    """
    order = np.lexsort(objectives.T[::-1])
    front_minima: list[float] = []  # each front's lowest second objective so far; ascending
    sorted_ranks = []
    for second_objective in objectives[order, 1].tolist():
        rank = bisect_right(front_minima, second_objective)
        front_minima[rank : rank + 1] = [second_objective]
        sorted_ranks.append(rank)
    ranks = np.empty_like(order)
    ranks[order] = sorted_ranks
    return ranks


def compute_crowding_distances(objectives: FloatArray, ranks: IntArray) -> FloatArray:
    """Return each point's crowding distance among the points of equal rank, as in NSGA-II.

    It is the sum over the objectives of the difference between the point's two neighbors, divided
    by the range of its front. It is infinite for the two extreme points of a front.
    """
    order = np.lexsort((objectives[:, 0], ranks))
    points, sorted_ranks = objectives[order], ranks[order]
    front_starts = np.searchsorted(sorted_ranks, sorted_ranks)
    front_ends = np.searchsorted(sorted_ranks, sorted_ranks, side="right") - 1
    interior = np.flatnonzero(sorted_ranks[:-2] == sorted_ranks[2:]) + 1
    ranges = points[front_ends[interior]] - points[front_starts[interior]]
    distances = np.full(len(order), np.inf)
    distances[order[interior]] = ((points[interior + 1] - points[interior - 1]) / ranges).sum(1)
    return distances


def compute_hypervolume(front: FloatArray, reference_point: tuple[float, float]) -> float:
    """Return the area that `front` dominates, bounded by `reference_point`."""
    first_objective, second_objective = np.minimum(front, reference_point).T
    widths = np.concatenate([first_objective[1:], reference_point[:1]]) - first_objective
    return float(widths @ (reference_point[1] - second_objective))


def find_knee(front: FloatArray) -> int:
    """Return the index of the point farthest below the line between the extremes of `front`."""
    ranges = np.ptp(front, axis=0)
    normalized_front = (front - front.min(axis=0)) / np.where(ranges > 0, ranges, 1)
    return int(normalized_front.sum(axis=1).argmin())
