"""Rounding of model parameters to few digits, so that the printed model is the evaluated model."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from fuzzyflow.data.array_types import FloatArray

_SATURATION_MARGIN = 0.05  # a degree within this distance of 0 or 1 counts as crisp
_MAX_RELATIVE_SHIFT = 0.06  # of either end of a ramp by rounding, as a fraction of its width
_MIN_EXPONENT = -320  # of a power of ten that float64 can represent


def round_to_tolerance(value: float, tolerance: float) -> float:
    """Round `value` to a multiple of the largest power of ten that is at most `tolerance`."""
    if not tolerance > 0:
        return float(value)
    return round(float(value), -math.floor(math.log10(tolerance))) + 0.0  # adding 0 removes -0.0


def round_points(points: Sequence[float], relative_tolerance: float = 0.1) -> list[float]:
    """Round ascending `points`, each to `relative_tolerance` of its nearest-neighbor distance."""
    if len(points) < 2:
        return list(points)
    spacings = [upper - lower for lower, upper in pairwise(points)]
    neighbor_distances = map(min, [spacings[0], *spacings], [*spacings, spacings[-1]], strict=True)
    return [
        round_to_tolerance(point, relative_tolerance * distance)
        for point, distance in zip(points, neighbor_distances, strict=True)
    ]


def round_outward(
    low: float, high: float, min_step_count: int, unit: int = 1
) -> tuple[float, float]:
    """Round `low` down and `high` up, to a step of 1, 2 or 5 times a power of ten times `unit`.

    The step is the largest that fits `min_step_count` times between them.
    """
    exact_low, exact_high = Fraction(repr(float(low))), Fraction(repr(float(high)))
    width = exact_high - exact_low or abs(exact_high)
    if not width:
        return low, high
    exponent = math.floor(math.log10(width) - math.log10(unit * min_step_count))
    base_step = unit * Fraction(10) ** exponent
    steps = (factor * base_step for factor in (2, 5, 10))
    step = max((step for step in steps if step * min_step_count <= width), default=base_step)
    return float(math.floor(exact_low / step) * step), float(math.ceil(exact_high / step) * step)


def generate_round_numbers(value: float, step_size: float) -> Iterator[float]:
    """Yield round numbers near `value`, the roundest first.

    Each of 12 decreasing steps, the first at most `10 * step_size`, gives its two multiples on
    either side of `value`, the nearer first.
    """
    for step in islice(_generate_steps(10 * step_size, is_integer=False), 12):
        multiple = math.floor(value / step)
        neighbors = _trim_float_error(multiple * step), _trim_float_error((multiple + 1) * step)
        yield from sorted(neighbors, key=lambda neighbor: abs(neighbor - value))


def is_exact_in_float32(value: float) -> bool:
    """Return whether `value` is unchanged by storage in single precision, as 3 is and 0.7 is not.

    A crisp threshold may equal a training value only if this holds. Otherwise rounding would move
    the rows with that value to the other side.
    """
    return round_to_float32(value) == value


def round_to_float32(value: float) -> float:
    """Return the nearest float32, which is infinite if `value` is out of its range."""
    with np.errstate(over="ignore"):
        return float(np.float32(value))


class RoundedRamp(NamedTuple):
    """The ends of a rising ramp. They are equal for a crisp threshold."""

    start: float
    end: float
    upper_includes_center: bool = False  # only a crisp threshold can


def round_ramps(
    ramps: Sequence[tuple[float, float]],
    distinct_values: FloatArray,
    bounds: tuple[float, float] = (-math.inf, math.inf),
) -> list[RoundedRamp]:
    """Round the ends of ascending, disjoint `ramps`, so that they remain disjoint.

    `distinct_values`, of shape (n_values,), are the column's values in ascending order. The ends
    lie within their range and `bounds`. A ramp with no value on its slope becomes crisp, and ramps
    that nearly touch get a common end.
    """
    low, high = max(bounds[0], distinct_values[0]), min(bounds[1], distinct_values[-1])
    ramps = [(min(max(start, low), high), min(max(end, low), high)) for start, end in ramps]
    is_integer = bool((distinct_values == np.floor(distinct_values)).all())
    crisp_ramps = [
        None
        if _has_value_on_slope(*ramp, distinct_values)
        else _make_crisp(*ramp, distinct_values, is_integer)
        for ramp in ramps
    ]
    tolerances = [_MAX_RELATIVE_SHIFT * (end - start) for start, end in ramps]
    rounded_ramps: list[RoundedRamp] = []
    is_touching = False
    for index, ((start, end), rounded) in enumerate(zip(ramps, crisp_ramps, strict=True)):
        if rounded is None:
            limit = min(high, next((ramp.start for ramp in crisp_ramps[index:] if ramp), high))
            start_tolerance = end_tolerance = tolerances[index]
            rounded_start = (
                low
                if is_touching
                else _round_point(start, start_tolerance, (low, limit), is_integer)
            )
            if is_touching := index + 1 < len(ramps) and crisp_ramps[index + 1] is None:
                gap, end_tolerance = ramps[index + 1][0] - end, min(tolerances[index : index + 2])
                is_touching = gap <= end_tolerance
                end_tolerance = min(tolerances[index], max(end_tolerance, gap))
            rounded = RoundedRamp(
                rounded_start, _round_point(end, end_tolerance, (rounded_start, limit), is_integer)
            )
            if not _has_value_on_slope(rounded.start, rounded.end, distinct_values):
                rounded, is_touching = (
                    _make_crisp(rounded.start, rounded.end, distinct_values, is_integer),
                    False,
                )
        rounded_ramps.append(rounded)
        low = max(low, rounded.end)
    return rounded_ramps


def _has_value_on_slope(start: float, end: float, distinct_values: FloatArray) -> bool:
    """Return whether any of `distinct_values` has a degree that is not crisp."""
    margin = _SATURATION_MARGIN * (end - start)
    first_index = distinct_values.searchsorted(start + margin, "right")
    return bool(first_index < distinct_values.searchsorted(end - margin))


def _make_crisp(
    start: float, end: float, distinct_values: FloatArray, is_integer: bool
) -> RoundedRamp:
    """Return a round crisp threshold between the two values that enclose the ramp's midpoint."""
    midpoint_index = distinct_values.searchsorted(start / 2 + end / 2, "right")
    upper_index = int(np.clip(midpoint_index, 1, len(distinct_values) - 1))
    lower_value, upper_value = distinct_values[upper_index - 1 : upper_index + 1].tolist()
    center = _round_crisp_threshold(lower_value, upper_value, is_integer)
    return RoundedRamp(center, center, center == upper_value)


def _round_point(
    value: float, tolerance: float, bounds: tuple[float, float], is_integer: bool
) -> float:
    """Return the roundest number within `tolerance` of `value` and within `bounds`."""
    low, high = bounds
    value, tolerance = min(max(value, low), high), max(tolerance, 0.5 if is_integer else 0)
    for candidate in generate_round_numbers(value, 10 * tolerance):
        if abs(candidate - value) <= tolerance and low <= candidate <= high:
            return candidate
    return float(value)


def _round_crisp_threshold(lower_value: float, upper_value: float, is_integer: bool) -> float:
    """Return the roundest cut point between two adjacent values of a column.

    It is 0 if they enclose 0. It may equal one of them if they differ by 1 in the last digit, and
    that one is exact in float32.
    """
    if lower_value <= 0 <= upper_value:
        return 0.0
    width = upper_value - lower_value
    for step in islice(_generate_steps(100 * width, is_integer), 8):
        is_last_digit = (
            width < 1.001 * step and abs(math.log10(width) - round(math.log10(width))) < 1e-6
        )
        cut_point = _trim_float_error(round((lower_value + width / 2) / step) * step)
        is_central = abs(cut_point - lower_value - width / 2) <= width / 4
        is_at_value = is_last_digit and cut_point in (lower_value, upper_value)
        if is_central or (is_at_value and is_exact_in_float32(cut_point)):
            return cut_point
    return lower_value


def _generate_steps(max_step: float, is_integer: bool) -> Iterator[float]:
    """Yield 5 and 1 times the powers of ten, descending from `max_step`.

    With `is_integer`, the last step is 1, even if that exceeds `max_step`.
    """
    min_exponent = _MIN_EXPONENT
    max_exponent = math.floor(math.log10(max_step))
    if is_integer:
        min_exponent, max_step = 0, max(max_step, 1)
    for exponent in range(max(max_exponent, min_exponent), min_exponent - 1, -1):
        yield from (step for step in (5 * 10.0**exponent, 10.0**exponent) if step <= max_step)


def _trim_float_error(value: float) -> float:
    """Round `value` to 15 significant digits, which removes the rounding error of a product."""
    return float(f"{value:.15g}") + 0.0
