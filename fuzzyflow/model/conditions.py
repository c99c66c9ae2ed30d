"""Conditions, and the variables of inline conditions: `age is over 50`, `job is one of a, b`.

An inline condition refers to a term of an `InlineVariable`. Its terms derive from its fields, so
inference evaluates it like any other variable. It takes its range, its categories and its degree
for a missing value from a `parent`: the primary (first linguistic) variable of its column.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from math import ceil, inf
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.model.membership import (
    THRESHOLD_SHAPES,
    MissingDegrees,
    Term,
    compute_membership,
    is_category_term,
)
from fuzzyflow.model.rounding import round_ramps, round_to_float32
from fuzzyflow.model.variables import Variable

type Relation = Literal["is", "is not", "at least", "at most", "missing", "not missing"]
type Antecedent = tuple[Condition, ...]

MEMBERS_PER_CONDITION = 4  # members of a set that count as one condition in the size of a rule


class Condition(NamedTuple):
    """A fuzzy predicate on one variable. `missing` and `not missing` ignore `term_index`.

    `is not T` is 1 minus `is T`. `at least` and `at most` apply only to numeric variables.
    """

    variable_index: int
    relation: Relation
    term_index: int = 0


@dataclass(frozen=True, kw_only=True)
class InlineVariable(Variable, ABC):
    """Base class of the variables that a rule defines inline, with no declaration."""

    terms: tuple[Term, ...] = field(init=False, compare=False, repr=False)
    missing_degrees: tuple[float, ...] = ()  # one for each term; `bind_to_column` computes them

    def __post_init__(self) -> None:
        terms = self._build_terms()
        if self.missing_degrees:
            terms = tuple(
                replace(term, missing_degrees=MissingDegrees(degree, degree, degree))
                for term, degree in zip(terms, self.missing_degrees, strict=True)
            )
        object.__setattr__(self, "terms", terms)

    @abstractmethod
    def _build_terms(self) -> tuple[Term, ...]:
        """Build the membership functions that the fields define, each named after its shape."""


@dataclass(frozen=True, kw_only=True)
class Threshold(InlineVariable):
    """Two complementary terms, below and above `center`: `age is over 45 (fully at 55)`.

    The upper term rises linearly from `center - spread` to `center + spread`. With a `spread` of
    0 the threshold is crisp, and `upper_includes_center` selects the term that holds at `center`.
    """

    LOWER: ClassVar[int] = 0  # indices into `terms`
    UPPER: ClassVar[int] = 1

    center: float
    spread: float
    upper_includes_center: bool = False  # always False if `spread` is above 0

    @property
    def ramp_ends(self) -> tuple[float, float]:
        """`center - spread` and `center + spread`, in decimal arithmetic."""
        center, spread = _convert_to_decimal(self.center), _convert_to_decimal(self.spread)
        return float(center - spread), float(center + spread)

    def includes_center(self, term_index: int) -> bool:
        """Return whether the term at `term_index` has degree 1 at `center`."""
        return not self.spread and self.upper_includes_center == (term_index == self.UPPER)

    def _build_terms(self) -> tuple[Term, ...]:
        return tuple(
            Term(closed_shape, closed_shape, (self.center, self.center))
            if self.includes_center(term_index)
            else Term(open_shape, open_shape, (self.center, self.spread))
            for term_index, (open_shape, closed_shape) in enumerate(
                zip(THRESHOLD_SHAPES, ("falling", "rising"), strict=True)
            )
        )


@dataclass(frozen=True, kw_only=True)
class CodeSet(InlineVariable):
    """One crisp term that holds at the listed numbers: `branch is one of 3, 8`."""

    codes: tuple[float, ...]

    def _build_terms(self) -> tuple[Term, ...]:
        # Stored in single precision, 9.99 is 9.98999977. A rounded integer would be another code.
        rounded_codes = (round_to_float32(code) for code in self.codes if code % 1)
        return (Term("codes", "codes", tuple(dict.fromkeys((*self.codes, *rounded_codes)))),)


@dataclass(frozen=True, kw_only=True)
class CategoricalInlineVariable(InlineVariable):
    """Base class: one crisp term that holds at the listed categories."""

    categories: tuple[str, ...]

    def _build_terms(self) -> tuple[Term, ...]:
        pairs = tuple((category, 1.0) for category in self.categories)
        return (Term("listed", "listed", pairs=pairs),)


@dataclass(frozen=True, kw_only=True)
class CategorySet(CategoricalInlineVariable):
    """An arbitrary set of categories: `job is one of cook, nurse`."""


@dataclass(frozen=True, kw_only=True)
class OrdinalRange(CategoricalInlineVariable):
    """The ascending `categories` on one side of an inclusive bound: `grade is C or above`."""

    is_upward: bool

    @property
    def bound(self) -> str:
        """The category at which the range starts, if it is upward, or else ends."""
        return self.categories[0 if self.is_upward else -1]


def make_threshold(
    parent: Variable, center: float, spread: float, upper_includes_center: bool = False
) -> Threshold:
    """Create a threshold on the column of `parent`."""
    threshold = Threshold(
        column_name=parent.column_name,
        center=center,
        spread=spread,
        upper_includes_center=bool(upper_includes_center) and not spread,
    )
    return bind_to_column(threshold, parent)


def compute_center_and_spread(ramp_start: float, ramp_end: float) -> tuple[float, float]:
    """Invert `Threshold.ramp_ends`. Decimal arithmetic gives round results for round ends."""
    start, end = _convert_to_decimal(ramp_start), _convert_to_decimal(ramp_end)
    return float((start + end) / 2), float((end - start) / 2)


def _convert_to_decimal(value: float) -> Decimal:
    return Decimal(repr(float(value)))


def make_rounded_thresholds(
    parent: Variable,
    ramps: Sequence[tuple[float, float]],
    distinct_values: FloatArray,
    bounds: tuple[float, float] = (-inf, inf),
) -> list[Threshold]:
    """Create thresholds on the column of `parent` from the results of `round_ramps`."""
    return [
        make_threshold(parent, *compute_center_and_spread(start, end), upper_includes_center)
        for start, end, upper_includes_center in round_ramps(ramps, distinct_values, bounds)
    ]


def make_code_set(parent: Variable, codes: Sequence[float]) -> CodeSet:
    """Create a set of numeric codes on the column of `parent`."""
    return bind_to_column(CodeSet(column_name=parent.column_name, codes=tuple(codes)), parent)


def make_category_set(parent: Variable, categories: Sequence[str]) -> CategorySet:
    """Create a set of categories on the column of `parent`."""
    return bind_to_column(
        CategorySet(column_name=parent.column_name, categories=tuple(categories)), parent
    )


def make_ordinal_range(
    parent: Variable, order: Sequence[str], bound: str, is_upward: bool
) -> OrdinalRange:
    """Create the range from `bound` to one end of `order`, which lists categories ascending."""
    bound_index = order.index(bound)
    categories = tuple(order[bound_index:] if is_upward else order[: bound_index + 1])
    ordinal_range = OrdinalRange(
        column_name=parent.column_name, categories=categories, is_upward=is_upward
    )
    return bind_to_column(ordinal_range, parent)


def bind_to_column[V: InlineVariable](variable: V, parent: Variable) -> V:
    """Return an unlocked copy of `variable` with the column statistics of `parent`.

    The degree of a numeric term for a missing value is its mean over `parent.imputation_values`,
    or 0 if there are none. For categories, it is the sum of the missing degrees of their crisp
    terms in `parent`.
    """
    known_categories = parent.known_categories
    if isinstance(variable, CategoricalInlineVariable):
        members = set(variable.categories)
        member_terms = (
            term for term in parent.terms if term.name in members and is_category_term(term)
        )
        mean_degrees = [sum(term.missing_degrees.exactly for term in member_terms)]
        known_categories = tuple(
            dict.fromkeys((*(parent.known_categories or ()), *variable.categories))
        )
    else:
        imputation_values = np.array(parent.imputation_values)
        mean_degrees = [
            float(compute_membership(term, imputation_values).sum())
            / max(len(imputation_values), 1)
            for term in variable.terms
        ]
    return replace(
        variable,
        known_categories=known_categories,
        value_range=parent.value_range,
        imputation_values=parent.imputation_values,
        locked=False,
        missing_degrees=tuple(min(round(float(degree), 3), 1.0) for degree in mean_degrees),
    )


def count_conditions(variables: Sequence[Variable], condition: Condition) -> int:
    """Return the size of `condition`: 1, or for a set, 1 per `MEMBERS_PER_CONDITION` members."""
    variable = variables[condition.variable_index]
    if not isinstance(variable, (CategorySet, CodeSet)) or "missing" in condition.relation:
        return 1
    members = variable.codes if isinstance(variable, CodeSet) else variable.categories
    return ceil(len(members) / MEMBERS_PER_CONDITION)
