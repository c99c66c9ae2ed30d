"""Non-dominated sorting and the measures of a Pareto front."""

import numpy as np
import pytest

from fuzzyflow.genetic import pareto

FRONT = np.array([[0, 1], [0.1, 0.3], [0.15, 0.28], [0.2, 0.26], [1, 0]])


def test_ranks_and_front_match_definition_of_dominance():
    objectives = np.random.default_rng(0).random((80, 2))
    is_dominated_by = (objectives[:, None] > objectives).all(axis=2)
    ranks = pareto.compute_ranks(objectives)
    for rank, dominator_mask in zip(ranks, is_dominated_by, strict=True):
        assert rank == 1 + max(ranks[dominator_mask], default=-1)
    assert set(pareto.find_front(objectives)) == set(np.flatnonzero(ranks == 0))


def test_crowding_distance_is_infinite_at_extremes():
    distances = pareto.compute_crowding_distances(FRONT, np.zeros(5, int))
    np.testing.assert_allclose(distances, [np.inf, 0.87, 0.14, 1.13, np.inf])


def test_hypervolume_is_dominated_area():
    expected = 0.05 * 0.7 + 0.05 * 0.72 + 0.8 * 0.74
    assert pareto.compute_hypervolume(FRONT, (1, 1)) == pytest.approx(expected)


def test_knee_is_farthest_below_line_between_extremes():
    assert pareto.find_knee(FRONT) == 1


def test_bounded_front_drops_most_crowded_point():
    assert pareto.find_bounded_front(FRONT, 4).tolist() == [0, 1, 3, 4]
