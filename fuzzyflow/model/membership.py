"""Terms and their membership functions.

A numeric membership function is the product of a rising flank and a falling flank. `at least T` is
the rising flank of T alone, `at most T` is the falling flank alone, and a shoulder omits one flank.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from fuzzyflow.data.array_types import BoolArray, FloatArray

type Curve = Literal["linear", "spline", "beta", "gaussian", "sigmoid", "step", "jump"]
type Side = Literal["is", "at least", "at most"]
type Shoulder = Literal["none", "left", "right", "both"]

# The parameter names of each shape. Those from a to d are breakpoints, in ascending order.
SHAPE_PARAMETERS: dict[str, tuple[str, ...]] = {
    "triangle": ("a", "b", "c"),
    "trapezoid": ("a", "b", "c", "d"),
    "rising": ("a", "b"),
    "falling": ("a", "b"),
    "pi": ("a", "b", "c", "d"),
    "s": ("a", "b"),
    "z": ("a", "b"),
    "beta": ("center", "width"),
    "gaussian": ("center", "width"),
    "sigmoid": ("center", "slope"),
    "sigmoids": ("center", "slope", "center", "slope"),  # a rising times a falling sigmoid
    "listed": (),
}
# Inline conditions use three more shapes: these two, with the parameters (center, spread), and
# `codes`, which is 1 at each of its parameters and 0 elsewhere.
THRESHOLD_SHAPES = ("under", "over")
RAMP_SHAPES = frozenset(shape for shape, names in SHAPE_PARAMETERS.items() if "a" in names)
STEP_CURVES = ("step", "jump")
SIDES: dict[str, Side] = {"is": "is", "at least": "at least", "at most": "at most"}
CLASS_GROUP_PREFIX = "often_"  # marks a term with `is_class_group` in a model file


class MissingDegrees(NamedTuple):
    """The degrees of `is T`, `at least T` and `at most T` for a missing value."""

    exactly: float = 0.5
    at_least: float = 0.5
    at_most: float = 0.5

    def get_degree(self, side: Side) -> float:
        return self[list(SIDES).index(side)]


@dataclass(frozen=True)
class Term:
    """A named fuzzy set.

    A `listed` term has (element, degree) `pairs` instead of `parameters`. Numeric elements ascend
    and are interpolated linearly. A category that is not listed has `default_degree`.
    """

    name: str
    shape: str
    parameters: tuple[float, ...] = ()
    shoulder: Shoulder = "none"  # the side of the peak on which the degree stays at 1
    pairs: tuple[tuple[Any, float], ...] = ()
    default_degree: float = 0.0
    missing_degrees: MissingDegrees = field(default_factory=MissingDegrees)
    # Whether a learner derived it from the labels, as the categories associated with one class.
    is_class_group: bool = field(default=False, compare=False)


class Flank(NamedTuple):
    """One side of a term: `curve((x − origin) / width)`. A falling flank has a negative width."""

    curve: Curve
    origin: float
    width: float


def make_crisp_term(category: str, default_degree: float = 0.0) -> Term:
    """Create the term that is 1 for `category` and `default_degree` for any other category."""
    return Term(category, "listed", pairs=((category, 1.0),), default_degree=default_degree)


def is_category_term(term: Term) -> bool:
    """Return whether `term` is 1 for the category that it is named after, and 0 for all others."""
    return term.pairs == ((term.name, 1.0),) and not term.default_degree


def compute_membership(term: Term, values: FloatArray, side: Side = "is") -> FloatArray:
    """Return the degree of each of `values` in a numeric term. It is undefined for NaN."""
    if term.shape == "listed":
        degrees: FloatArray = np.interp(values, *np.array(compute_breakpoints(term, side)).T)
        return degrees
    if term.shape == "codes":
        return match_codes(term.parameters, values).astype(float)
    values_copy = np.array(values, np.result_type(values, 1.0))
    return multiply_flanks(compute_flanks(term, side), values_copy)


def compute_category_degrees(
    terms: Sequence[Term], categories: Sequence[str], category_key: Callable[[str], str] = str
) -> FloatArray:
    """Return the degree of each category in each term, of shape (n_terms, n_categories + 1).

    The last column is the degree of a missing value, so a column's codes index the result. Two
    categories match if `category_key` maps them to the same string.
    """
    codes_by_key: dict[str, list[int]] = {}
    for code, category in enumerate(categories):
        codes_by_key.setdefault(category_key(category), []).append(code)
    listed_categories = {category for term in terms for category, _ in term.pairs}
    matching_codes = {
        category: codes_by_key.get(category_key(category), ()) for category in listed_categories
    }
    degrees = np.empty((len(terms), len(categories) + 1))
    for term_degrees, term in zip(degrees, terms, strict=True):
        term_degrees[:-1], term_degrees[-1] = term.default_degree, term.missing_degrees.exactly
        for category, degree in term.pairs:
            for code in matching_codes[category]:
                term_degrees[code] = degree
    return degrees


def compute_breakpoints(term: Term, side: Side = "is") -> tuple[tuple[float, float], ...]:
    """Return the (value, degree) breakpoints of a numeric `listed` term on `side`.

    The degree is constant beyond the first and the last breakpoint.
    """
    has_rising, has_falling = _select_flanks(term, side)
    max_degree = max(degree for _, degree in term.pairs)
    peaks = [value for value, degree in term.pairs if degree == max_degree]

    def is_saturated(value: float) -> bool:
        return (not has_falling and value >= peaks[0]) or (not has_rising and value <= peaks[-1])

    return tuple((value, 1.0 if is_saturated(value) else degree) for value, degree in term.pairs)


def match_codes(codes: Iterable[Any], values: FloatArray) -> BoolArray:
    """Return a mask of the `values` that equal any of `codes`.

    Each code is a number, or an array that broadcasts against `values`.
    """
    match_mask = np.zeros(values.shape, bool)
    for code in codes:
        match_mask |= values == code
    return match_mask


def compute_flanks(term: Term, side: Side = "is") -> tuple[Flank, ...]:
    """Return the flanks whose product is `term` on `side`; none for `listed` and `codes`."""
    if side == "is" and term.shoulder == "none":
        return _compute_all_flanks(term)
    has_rising, has_falling = _select_flanks(term, side)
    return tuple(
        flank
        for flank in _compute_all_flanks(term)
        if (has_rising if flank.width > 0 else has_falling)
    )


def multiply_flanks(flanks: Sequence[Flank], values: FloatArray) -> FloatArray:
    """Return the product of `flanks` at each of `values`, which may be overwritten.

    The origin and width of a flank may be arrays that broadcast against `values`.
    """
    if not flanks:
        return np.ones_like(values)
    curve, origin, width = flanks[0]
    remaining_product = multiply_flanks(flanks[1:], values.copy()) if len(flanks) > 1 else None
    with np.errstate(over="ignore"):
        values -= origin
        values /= width
        degrees = evaluate_curve(curve, values)
    if remaining_product is not None:
        degrees *= remaining_product
    return degrees


def evaluate_curve(curve: Curve, t: FloatArray) -> FloatArray:
    """Return the rising `curve` at `t = (x − origin) / width`, which may be overwritten.

    linear    t, clipped to [0, 1]        beta      1 / (1 + t²) below 0, then 1
    spline    2t² to ½, 1 − 2(1−t)² to 1  gaussian  exp(−t²/2) below 0, then 1
    sigmoid   1 / (1 + exp(−t))           step      0 below 0, then 1
                                          jump      0 up to and including 0, then 1
    """
    if curve == "linear":
        return t.clip(0, 1, out=t)
    if curve == "spline":
        t = t.clip(0, 1, out=t)
        return np.where(t < 0.5, 2 * t * t, 1 - 2 * (1 - t) ** 2)
    if curve == "sigmoid":
        return 0.5 + 0.5 * np.tanh(0.5 * t)
    if curve in STEP_CURVES:
        return (t >= 0 if curve == "step" else t > 0).astype(t.dtype)
    t = t.clip(-1e15, 0, out=t)  # the lower bound keeps the square finite
    return 1 / (1 + t * t) if curve == "beta" else np.exp(-0.5 * t * t)


def _select_flanks(term: Term, side: Side) -> tuple[bool, bool]:
    """Return whether `term` on `side` includes its rising flank, and whether its falling flank."""
    return (
        side != "at most" and term.shoulder not in ("left", "both"),
        side != "at least" and term.shoulder not in ("right", "both"),
    )


def _compute_all_flanks(term: Term) -> tuple[Flank, ...]:
    """Return the flanks that the shape and parameters of `term` define, ignoring its shoulder."""
    shape, parameters = term.shape, term.parameters
    if shape in ("beta", "gaussian"):
        bell_curve: Curve = "beta" if shape == "beta" else "gaussian"
        center, width = parameters
        return Flank(bell_curve, center, width), Flank(bell_curve, center, -width)
    if shape in ("sigmoid", "sigmoids"):
        return tuple(
            Flank("sigmoid", center, 1 / slope)
            for center, slope in zip(parameters[::2], parameters[1::2], strict=True)
        )
    if shape in ("listed", "codes"):
        return ()
    if shape in THRESHOLD_SHAPES:
        center, spread = parameters
        sign = 1.0 if shape == "over" else -1.0
        if spread:
            return (Flank("linear", center - sign * spread, 2 * sign * spread),)
        return (Flank("jump", center, sign),)
    ramp_curve: Curve = "spline" if shape in ("pi", "s", "z") else "linear"
    a, b, c, d = parameters[0], parameters[1], parameters[-2], parameters[-1]
    rising_flank = Flank(ramp_curve, a, b - a) if a < b else Flank("step", b, 1.0)
    falling_flank = Flank(ramp_curve, d, c - d) if c < d else Flank("step", c, -1.0)
    if shape in ("rising", "s"):
        return (rising_flank,)
    if shape in ("falling", "z"):
        return (falling_flank,)
    return rising_flank, falling_flank
