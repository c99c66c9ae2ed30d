"""The `membership` and `quantiles` stages: linguistic terms for each column (the paper, §2).

`membership` centers a symmetric term on each interval of the preceding stage. `quantiles` builds
a strong partition, whose degrees sum to 1, with its peaks at quantiles.
"""

import numpy as np

from fuzzyflow import limits
from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.table import Column, Table
from fuzzyflow.data.target import ClassificationTarget
from fuzzyflow.learn.hyperparameters import CATEGORY_LIMITS
from fuzzyflow.model.membership import CLASS_GROUP_PREFIX, Shoulder, Term, make_crisp_term
from fuzzyflow.model.rounding import round_points, round_to_tolerance
from fuzzyflow.model.variables import (
    LinguisticVariable,
    Variable,
    fit_variable,
    generate_term_names,
    make_category_terms,
    sample_non_missing,
)
from fuzzyflow.options.base import get_column_option
from fuzzyflow.options.partitions import MembershipOptions, QuantilesOptions
from fuzzyflow.pipeline import BinEdges, StageContext

LARGE_TABLE_ROW_COUNT = 2000  # a table with more rows supports finer terms

# A shape with bounded support is this much wider than its interval, so that neighbors cross at ½.
_BOUNDED_SHAPE_WIDTH_FACTOR = 2.0
_GAUSSIAN_HALF_WIDTH = 1.1774  # at half maximum, in standard deviations: √(2 ln 2)
_ROUNDING_TOLERANCE = 1e-3  # as a fraction of a term's half-width
_TAIL_FRACTION = 0.03  # of the values, beyond each outer peak of `quantiles`
_MIN_GROUP_CHI_SQUARE = 2  # the mean per category, which is 1 if the class is independent


def run_membership(
    options: MembershipOptions, table: Table, context: StageContext, bin_edges: BinEdges
) -> tuple[tuple[Variable, ...], None]:
    """Return variables with one term per interval of `bin_edges`, or one per category."""
    variables = []
    for column in table.columns:
        if column.name in bin_edges:
            edges = np.array(bin_edges[column.name])
            peaks, half_widths = (edges[:-1] + edges[1:]) / 2, np.diff(edges) / 2
            shape = get_column_option(options, "shape", column.name)
            if shape not in ("beta", "gaussian", "sigmoid"):
                half_widths = half_widths * _BOUNDED_SHAPE_WIDTH_FACTOR
            variables.append(fit_variable(column, build_symmetric_terms(shape, peaks, half_widths)))
        elif len(column.categories or ()) > 1:
            term_kind = get_column_option(options, "symbols", column.name)
            if term_kind == "frequency":
                terms = _build_frequency_terms(column, table)
            else:
                terms = make_category_terms(column, options.grade if term_kind == "graded" else 0.0)
            variables.append(fit_variable(column, terms))
    return tuple(variables), None


def build_symmetric_terms(shape: str, peaks: FloatArray, half_widths: FloatArray) -> list[Term]:
    """Return one term of `shape` per peak. The outer terms stay at 1 beyond their peaks."""
    names = generate_term_names(len(peaks))
    return [
        _build_symmetric_term(name, shape, peak, half_width, get_shoulder(index, len(names)))
        for index, (name, peak, half_width) in enumerate(
            zip(names, peaks, half_widths, strict=True)
        )
    ]


def get_shoulder(term_index: int, term_count: int) -> Shoulder:
    """Return the side on which term `term_index` of a partition stays at 1 beyond its peak."""
    if term_count == 1:
        return "both"
    if term_index == 0:
        return "left"
    return "right" if term_index == term_count - 1 else "none"


def _build_symmetric_term(
    name: str, shape: str, peak: float, half_width: float, shoulder: Shoulder
) -> Term:
    """Return a term of `shape` around `peak`, with its parameters rounded relative to its width."""
    half_width = max(half_width, 4 * float(np.spacing(abs(peak))))
    peak = round_to_tolerance(peak, half_width * _ROUNDING_TOLERANCE)
    half_width = round_to_tolerance(half_width, half_width * _ROUNDING_TOLERANCE)
    tolerance = half_width * _ROUNDING_TOLERANCE

    def compute_points(*offsets: float) -> tuple[float, ...]:
        """Return the rounded points at `offsets` from the peak, measured in half-widths."""
        return tuple(
            round_to_tolerance(peak + offset * half_width, tolerance / 100) for offset in offsets
        )

    if shape in ("beta", "gaussian"):
        scale = half_width if shape == "beta" else half_width / _GAUSSIAN_HALF_WIDTH
        return Term(name, shape, (peak, round_to_tolerance(scale, tolerance)), shoulder)
    if shape == "triangle":
        return Term(name, shape, compute_points(-1, 0, 1), shoulder)
    if shape == "trapezoid":
        return Term(name, shape, compute_points(-0.75, -0.25, 0.25, 0.75), shoulder)
    if shape == "listed":
        pairs = zip(compute_points(-1, 0, 1), (0.0, 1.0, 0.0), strict=True)
        return Term(name, shape, shoulder=shoulder, pairs=tuple(pairs))
    if shape == "sigmoid":
        left, right = compute_points(-1, 1)
        slope = round_to_tolerance(4 / half_width, _ROUNDING_TOLERANCE / half_width)
        if shoulder == "none":
            return Term(name, "sigmoids", (left, slope, right, -slope))
        return Term(name, shape, (right, -slope) if shoulder == "left" else (left, slope))
    if shoulder == "left" or (shape == "z" and shoulder == "none"):
        return Term(name, "z", compute_points(0, 1))
    if shoulder == "right" or shape == "s":
        return Term(name, "s", compute_points(-1, 0))
    return Term(name, "pi", compute_points(-1, 0, 0, 1))


def _build_frequency_terms(column: Column, table: Table) -> tuple[Term, ...]:
    """Return one term per category, from the paper's "converted frequencies".

    Category j belongs to the term of category i to the degree Σₖ min(P(k | i), P(k | j)), the
    intersection of their distributions over the classes k.
    """
    categories = column.categories or ()
    limits.check_limit(
        limits.GRADED_SYMBOLS,
        len(categories),
        f"categories of `{column.name}` with `symbols=frequency`",
        "use `symbols=graded` for this column",
    )
    counts = table.target.tabulate_strata(column.values, len(categories))
    distributions = counts / counts.sum(axis=1, keepdims=True)
    intersections = np.minimum(distributions[:, None], distributions).sum(axis=2)
    # Clipped below 1, so that each category has its highest degree in its own term.
    degrees = intersections.round(3).clip(0.001, 0.99)
    np.fill_diagonal(degrees, 1)
    return tuple(
        Term(category, "listed", pairs=tuple(zip(categories, term_degrees.tolist(), strict=True)))
        for category, term_degrees in zip(categories, degrees, strict=True)
    )


def run_quantiles(
    options: QuantilesOptions, table: Table, context: StageContext
) -> tuple[tuple[Variable, ...], None]:
    """Return the result of `build_quantile_variable` for each non-constant column."""
    default_term_count = 4 if table.row_count > LARGE_TABLE_ROW_COUNT else 3
    variables = []
    for column in table.columns:
        term_count = get_column_option(options, "terms", column.name) or default_term_count
        if variable := build_quantile_variable(column, table, term_count):
            variables.append(variable)
    return tuple(variables), None


def build_quantile_variable(
    column: Column, table: Table, term_count: int, name: str | None = None
) -> LinguisticVariable | None:
    """Return a variable with up to `term_count` terms at quantiles, or with category terms.

    The result is None if `column` is constant, counting a missing value as a value.
    """
    if column.categories is None:
        levels = np.linspace(_TAIL_FRACTION, 1 - _TAIL_FRACTION, term_count)
        terms = build_strong_partition(compute_quantile_points(column, levels))
    else:
        terms = build_category_terms(column, table)
    if len(terms) > 1 or (column.missing_mask.any() and not column.missing_mask.all()):
        return fit_variable(column, terms, name)
    return None


def compute_quantile_points(column: Column, levels: FloatArray) -> list[float]:
    """Return distinct, rounded, ascending quantiles: one for each of `levels`, if ties allow."""
    sorted_values = np.sort(sample_non_missing(column.values))
    if not len(sorted_values):
        return []
    points = _get_distinct_quantiles(sorted_values, levels)
    if len(points) < len(levels):
        # Keep the mode as one point, and take the others from the remaining values.
        distinct_values, counts = np.unique(sorted_values, return_counts=True)
        mode = float(distinct_values[counts.argmax()])
        if len(remaining_values := sorted_values[sorted_values != mode]):
            points = sorted([mode, *_get_distinct_quantiles(remaining_values, levels)])
        if len(points) > len(levels):
            del points[points.index(mode) + (1 if mode < points[-1] else -1)]
    return round_points(points)


def _get_distinct_quantiles(sorted_values: FloatArray, levels: FloatArray) -> list[float]:
    """Return the distinct nearest-rank quantiles of `sorted_values` at `levels`, ascending."""
    ranks = (levels * (len(sorted_values) - 1) + 0.5).astype(int)
    return sorted(set(sorted_values[ranks].tolist()))


def build_strong_partition(peaks: list[float]) -> list[Term]:
    """Return piecewise-linear terms with `peaks` whose degrees sum to 1; none for a single peak."""
    if len(peaks) < 2:
        return []
    first_name, *interior_names, last_name = generate_term_names(len(peaks))
    return [
        Term(first_name, "falling", tuple(peaks[:2])),
        *(
            Term(name, "triangle", tuple(peaks[index : index + 3]))
            for index, name in enumerate(interior_names)
        ),
        Term(last_name, "rising", tuple(peaks[-2:])),
    ]


def build_category_terms(column: Column, table: Table) -> list[Term]:
    """Return one crisp term per category of `column`, for up to `CATEGORY_LIMITS.max_terms`.

    A column with more categories gets terms for the most frequent ones and, for classification,
    one term per class that groups the categories in which the class is overrepresented.
    """
    categories = column.categories or ()
    if len(categories) <= CATEGORY_LIMITS.max_terms:
        return list(make_category_terms(column))
    observed = table.target.tabulate_strata(column.values, len(categories))
    category_counts = observed.sum(axis=1)
    most_frequent = np.argsort(-category_counts, kind="stable")[: CATEGORY_LIMITS.max_terms]
    terms = [
        make_crisp_term(categories[index]) for index in most_frequent if category_counts[index] > 1
    ]
    if not isinstance(table.target, ClassificationTarget):
        return terms
    expected = category_counts[:, None] * observed.sum(axis=0) / category_counts.sum()
    variances = expected * (1 - expected / np.maximum(category_counts, 1)[:, None])
    chi_squares = ((observed - expected) ** 2 / np.maximum(variances, 1e-9)).mean(axis=0)
    # A group is derived from the labels, so it would overfit unless the signal exceeds the noise.
    for class_index, class_name in enumerate(table.target.output_spec.classes):
        name = CLASS_GROUP_PREFIX + class_name
        if chi_squares[class_index] > _MIN_GROUP_CHI_SQUARE and name not in categories:
            members = np.flatnonzero(observed[:, class_index] > expected[:, class_index])
            pairs = tuple((categories[index], 1.0) for index in members)
            terms.append(Term(name, "listed", pairs=pairs, is_class_group=True))
    return terms
