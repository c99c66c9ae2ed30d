"""Variables, which hold the terms of a column, and their fitting to a training column."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.data.table import Column, Table
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.model.membership import (
    SIDES,
    MissingDegrees,
    Term,
    compute_flanks,
    compute_membership,
    is_category_term,
    make_crisp_term,
    multiply_flanks,
)
from fuzzyflow.model.rounding import round_points

_TERM_NAMES = {
    1: ("any",),
    2: ("low", "high"),
    3: ("low", "medium", "high"),
    4: ("very_low", "low", "high", "very_high"),
    5: ("very_low", "low", "medium", "high", "very_high"),
    6: ("very_low", "low", "rather_low", "rather_high", "high", "very_high"),
    7: ("very_low", "low", "rather_low", "medium", "rather_high", "high", "very_high"),
}
_SAMPLE_SIZE = 8000  # enough rows to estimate a quantile or a mean degree


@dataclass(frozen=True, kw_only=True)
class Variable:
    """Base class: fuzzy sets over one column. A column may have several variables.

    A variable is either a `LinguisticVariable` or a `conditions.InlineVariable`.
    """

    column_name: str
    terms: tuple[Term, ...]
    # The training categories, except hashed ones. None for a numeric column.
    known_categories: tuple[str, ...] | None = None
    value_range: tuple[float, float] | None = None  # of the training values
    # For a missing value, an inline condition has its mean degree over these values.
    imputation_values: tuple[float, ...] = ()
    locked: bool = False  # no stage may modify a locked variable


@dataclass(frozen=True, kw_only=True)
class LinguisticVariable(Variable):
    """A declared variable, whose named terms are ordered from low to high: `age is high`."""

    name: str
    center: float = 0.0  # the value at which a slope on this variable contributes 0


def select_linguistic_variables(variables: Iterable[Variable]) -> list[LinguisticVariable]:
    """Return the linguistic variables, in their original order."""
    return [variable for variable in variables if isinstance(variable, LinguisticVariable)]


def collect_variable_names(variables: Iterable[Variable]) -> set[str]:
    """Return the names of the linguistic variables."""
    return {variable.name for variable in select_linguistic_variables(variables)}


def find_primary_variables(variables: Sequence[Variable]) -> dict[str, int]:
    """Map each column name to the index of its primary variable: its first linguistic variable."""
    return {
        variable.column_name: variable_index
        for variable_index, variable in reversed(list(enumerate(variables)))
        if isinstance(variable, LinguisticVariable)
    }


def find_category_term(variable: Variable, category: str) -> int | None:
    """Return the index of the crisp term for `category` in `variable`, or None if it has none."""
    for term_index, term in enumerate(variable.terms):
        if term.name == category and is_category_term(term):
            return term_index
    return None


def get_variable_column(variable: Variable, table: Table) -> Column:
    """Return the column of `table` that `variable` reads, or raise an error if its type differs."""
    column = table.get_column(variable.column_name)
    if (column.categories is None) == (variable.known_categories is None):
        return column
    if column.categories is None:
        model_type, table_type, option_name = "categorical", "numeric", "symbolic"
    else:
        model_type, table_type, option_name = "numeric", "categorical", "numeric"
    raise FuzzyflowError(
        f"column `{column.name}` is {model_type} in the model, but {table_type} in the table",
        help=f"list it in `{option_name}=[...]`",
    )


def generate_term_names(term_count: int) -> tuple[str, ...]:
    """Return `term_count` names in ascending order, such as `low`, `medium`, `high`."""
    return _TERM_NAMES.get(term_count) or tuple(f"level_{i + 1}" for i in range(term_count))


def generate_variable_name(column_name: str, existing_names: Collection[str]) -> str:
    """Return `column_name`, with a numeric suffix if needed to differ from `existing_names`."""
    if column_name not in existing_names:
        return column_name
    candidates = (f"{column_name}_{suffix}" for suffix in count(2))
    return next(name for name in candidates if name not in existing_names)


def make_category_terms(column: Column, default_degree: float = 0.0) -> tuple[Term, ...]:
    """Create one term per category of `column`, with `default_degree` for the other categories."""
    return tuple(make_crisp_term(category, default_degree) for category in column.categories or ())


def fit_variable(
    column: Column, terms: Sequence[Term], name: str | None = None
) -> LinguisticVariable:
    """Create a variable with `terms`, and with the range or the categories of `column`.

    `name` defaults to the column name. The missing degrees are set as in `replace_terms`.
    """
    variable = LinguisticVariable(
        name=name or column.name,
        column_name=column.name,
        terms=tuple(terms),
        known_categories=column.categories,
        value_range=column.value_range,
    )
    return replace_terms(variable, terms, column)


def replace_terms(
    variable: LinguisticVariable, terms: Sequence[Term], column: Column
) -> LinguisticVariable:
    """Return `variable` with `terms`, whose missing degrees become their means over `column`."""
    if column.categories is None:
        sample = sample_non_missing(column.values)
        mean_degrees = [_compute_numeric_means(term, sample) for term in terms]
    else:
        codes = column.values[~column.missing_mask]
        mean_degrees = _compute_categorical_means(terms, column.categories, codes)
    fitted_terms = (
        replace(term, missing_degrees=degrees)
        for term, degrees in zip(terms, mean_degrees, strict=True)
    )
    return replace(variable, terms=tuple(fitted_terms))


def _compute_numeric_means(term: Term, values: FloatArray) -> MissingDegrees:
    """Return the mean degree of `values` on each side of `term`, to three decimals."""
    if not len(values):
        return term.missing_degrees

    def average_degrees(degrees: FloatArray) -> float:
        return round(float(degrees.sum()) / len(values), 3)

    if term.shape in ("listed", "codes"):
        return MissingDegrees(
            *(average_degrees(compute_membership(term, values, side)) for side in SIDES.values())
        )
    # `at least` is the rising flank alone, `at most` the falling flank, and `is` their product.
    degrees_by_flank = {
        flank.width > 0: multiply_flanks([flank], values.copy()) for flank in compute_flanks(term)
    }
    rising, falling = degrees_by_flank.get(True), degrees_by_flank.get(False)
    at_least = 1.0 if rising is None else average_degrees(rising)
    at_most = 1.0 if falling is None else average_degrees(falling)
    if rising is None or falling is None:
        return MissingDegrees(min(at_least, at_most), at_least, at_most)
    return MissingDegrees(average_degrees(rising * falling), at_least, at_most)


def _compute_categorical_means(
    terms: Sequence[Term], categories: Sequence[str], codes: IntArray
) -> list[MissingDegrees]:
    """Return the mean degree of each term over `codes`, which index `categories`."""
    code_fractions = (np.bincount(codes) / max(len(codes), 1)).tolist()
    category_fractions = dict(zip(categories, code_fractions, strict=False))
    mean_degrees = []
    for term in terms:
        excess_degree = sum(
            category_fractions.get(category, 0) * (degree - term.default_degree)
            for category, degree in term.pairs
        )
        mean_degree = round(term.default_degree + excess_degree, 3)
        mean_degrees.append(MissingDegrees(mean_degree, mean_degree, mean_degree))
    return mean_degrees


def compute_imputation_values(column: Column) -> tuple[float, ...]:
    """Return the 5%, 15%, ..., 95% quantiles of `column`, rounded so as to disclose no row."""
    sample = np.sort(sample_non_missing(column.values))
    if not len(sample):
        return ()
    quantiles = sample[(np.arange(0.05, 1, 0.1) * len(sample)).astype(int)].tolist()
    distinct_quantiles = sorted(set(quantiles))
    rounded = dict(zip(distinct_quantiles, round_points(distinct_quantiles, 0.5), strict=True))
    return tuple(rounded[quantile] for quantile in quantiles)


def generate_golden_ratio_sequence(length: int) -> FloatArray:
    """Return the first `length` multiples of the golden ratio modulo 1, sorted.

    As relative row positions, they give a sample that periodic data cannot bias.
    """
    return np.sort(np.arange(length) * (5**0.5 - 1) / 2 % 1)


_SAMPLE_POSITIONS = generate_golden_ratio_sequence(_SAMPLE_SIZE)


def sample_non_missing(values: FloatArray) -> FloatArray:
    """Return the non-missing `values`, or a deterministic sample of at most `_SAMPLE_SIZE`."""
    sample = _subsample_values(values)
    sample = sample[~np.isnan(sample)]
    if len(sample) < _SAMPLE_SIZE / 4 and len(values) > _SAMPLE_SIZE:  # mostly missing
        return _subsample_values(values[~np.isnan(values)])
    return sample


def _subsample_values(values: FloatArray) -> FloatArray:
    if len(values) <= _SAMPLE_SIZE:
        return values
    sample_indices: IntArray = (_SAMPLE_POSITIONS * len(values)).astype(int)
    return values[sample_indices]
