"""Rounding of the ends of ramps."""

from itertools import pairwise

import numpy as np
import pytest

from fuzzyflow.model.rounding import round_ramps


@pytest.mark.parametrize("decimals", [0, 3])
def test_rounded_ramps_are_disjoint_in_range_and_near_their_inputs(decimals):
    rng = np.random.default_rng(0)
    for _ in range(300):
        values = np.unique((rng.lognormal(size=60) * 10 ** rng.uniform(0.5, 4)).round(decimals))
        points = np.sort(
            rng.uniform(values[0], values[-1], 6) if rng.random() < 0.5 else rng.choice(values, 6)
        )
        ramps = [ramp for ramp in pairwise(points.tolist()) if rng.random() < 0.7]
        rounded = round_ramps(ramps, values)
        soft_ends = [end for ramp in rounded if ramp.start < ramp.end for end in ramp[:2]]
        assert soft_ends == sorted(soft_ends)
        assert all(values[0] <= end <= values[-1] for end in soft_ends)
        assert decimals or all(end.is_integer() for end in soft_ends)
        for (start, end), ramp in zip(ramps, rounded, strict=True):
            if ramp.start < ramp.end:
                assert ramp.start < (start + end) / 2 + 0.5
                assert ramp.end > (start + end) / 2 - 0.5
            else:
                assert not any(other.start < ramp.start < other.end for other in rounded)


def test_touching_ramps_share_a_round_end():
    rounded = round_ramps([(10.3, 49.2), (49.6, 101.0)], np.arange(0, 120, 0.1))
    assert [ramp[:2] for ramp in rounded] == [(10, 50), (50, 100)]


def test_ends_stay_within_the_bounds():
    ((start, end, _),) = round_ramps([(10.3, 99.0)], np.arange(0, 120, 0.1), bounds=(10.2, 98.5))
    assert 10.2 <= start < 16
    assert 93 < end <= 98.5
