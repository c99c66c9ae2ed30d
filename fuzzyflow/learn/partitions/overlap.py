"""The `tune` stage: a genetic algorithm for the overlap of adjacent terms (the paper, §4).

Peaks are fixed and curves stay symmetric. For adjacent terms f and g, with half-widths u and v and
peaks a distance d apart, it minimizes two objectives:

    P1 = |common area of f and g / area of f − overlap|
    P2 = |area of g / area of f − r| / r

r is the ratio of the areas before tuning. For symmetric curves, that ratio is v / u.

`widths` has shape (individual_count, term_count), and covers consecutive terms of one variable
from `first_term_index`. A result per pair has shape (individual_count, term_count − 1).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fuzzyflow import limits
from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.table import Table
from fuzzyflow.genetic.engine import Problem, minimize_objectives
from fuzzyflow.learn.partitions.membership import build_symmetric_terms
from fuzzyflow.model.membership import Term, compute_category_degrees
from fuzzyflow.model.variables import LinguisticVariable, Variable, fit_variable
from fuzzyflow.options.genetic import TuneOptions
from fuzzyflow.pipeline import StageContext
from fuzzyflow.traces import GeneticRun, GeneticTrace

_OBJECTIVE_NAMES = ("P1, overlap error", "P2, width ratio error")
_LOG_MUTATION_SCALE = 0.1  # a local mutation multiplies a width by exp(N(0, 0.1))
# Selection squares the objectives, which could overflow: in a column of p-values, adjacent widths
# can differ by more than this factor.
_MAX_OBJECTIVE = 1e100
_MIN_TRIANGLE_COVERAGE = 1.05  # the minimum of (u + v) / d, so that every value has a term


def run_tune(
    options: TuneOptions, table: Table, context: StageContext, variables: tuple[Variable, ...]
) -> tuple[tuple[Variable, ...], GeneticTrace]:
    """Return `variables` with their term widths tuned, by one genetic run per tunable variable."""
    tuned_variables: list[Variable] = []
    runs = []
    for variable in variables:
        if isinstance(variable, LinguisticVariable) and (
            problem := _build_variable_problem(options, variable)
        ):
            context.report_progress(f"tune {variable.name}")
            widths, run = optimize_widths(options, problem, context, variable.name)
            terms = _resize_terms(variable, problem.family, widths)
            variable = fit_variable(table.get_column(variable.column_name), terms, variable.name)
            runs.append(run)
        tuned_variables.append(variable)
    mean_error = float(np.mean([max(run.front[run.picked]) for run in runs])) if runs else None
    evaluation_count = sum(run.evaluations for run in runs)
    return tuple(tuned_variables), GeneticTrace(options.name, runs, mean_error, evaluation_count)


def optimize_widths(
    options: TuneOptions, problem: OverlapProblem, context: StageContext, label: str
) -> tuple[FloatArray, GeneticRun]:
    """Return the tuned width of each term, shape (term_count,), and the trace named `label`.

    With `scope=pair`, as in the paper, only the first two widths are genes, and each later width is
    derived from the one before it.
    """
    term_count = len(problem.initial_widths)
    gene_count = 2 if options.scope == "pair" else term_count
    min_width, max_width = problem.family.width_bounds
    mutation_scales = np.full(gene_count, _LOG_MUTATION_SCALE / np.log(max_width / min_width))
    result = minimize_objectives(
        options, Problem(problem.evaluate_genes, mutation_scales), context.rng, context.parallel_map
    )
    selected_index = {
        "balanced": int(result.objectives.max(axis=1).argmin()),
        "overlap": 0,
        "ratio": len(result.genes) - 1,
    }[options.pick]
    widths = problem.decode_widths(result.genes[[selected_index]])[0]
    while len(widths) < term_count:
        widths = np.append(widths, _find_next_width(problem, widths))
    if isinstance(problem.family, TriangleFamily):
        coverages = (widths[:-1] + widths[1:]) / np.diff(problem.family.peaks)
        widths = widths * max(1.0, _MIN_TRIANGLE_COVERAGE / coverages.min())
    overlaps = problem.compute_overlaps(widths[None])[0].round(4).tolist()
    run = result.to_trace(label, _OBJECTIVE_NAMES, selected_index)
    return widths, replace(run, overlap=overlaps)


def _find_next_width(problem: OverlapProblem, widths: FloatArray) -> float:
    """Return the next term's width that minimizes P1 + P2 against the last of `widths`."""
    last_index, initial_widths = len(widths) - 1, problem.initial_widths
    # Dividing first prevents underflow.
    ratio_width = widths[last_index] / initial_widths[last_index] * initial_widths[last_index + 1]
    candidates = ratio_width * np.exp(np.linspace(-3, 3, 1201))
    pairs = np.column_stack([np.full(len(candidates), widths[last_index]), candidates])
    return float(candidates[problem.compute_objectives(pairs, last_index).sum(axis=1).argmin()])


def _resize_terms(
    variable: LinguisticVariable, family: TermFamily, widths: FloatArray
) -> list[Term]:
    """Return the terms of `variable` with `widths`, shape (term_count,)."""
    if not isinstance(family, GradedCategoryFamily):
        return build_symmetric_terms(variable.terms[0].shape, family.peaks, widths)
    return [
        replace(
            term,
            pairs=tuple((category, round(degree**exponent, 4)) for category, degree in term.pairs),
            default_degree=round(term.default_degree**exponent, 4),
        )
        for term, exponent in zip(variable.terms, (1 / widths).tolist(), strict=True)
    ]


# The objectives


@dataclass(frozen=True)
class OverlapProblem:
    """The objectives for one variable. A gene is the logarithm of a width, scaled to [0, 1]."""

    family: TermFamily
    initial_widths: FloatArray  # shape (term_count,): before tuning
    width_units: FloatArray  # shape (term_count,): the unit of `family.width_bounds`
    target_overlap: float

    def evaluate_genes(self, genes: FloatArray) -> FloatArray:
        """Return P1 and P2 for `genes`, shape (individual_count, 2)."""
        return self.compute_objectives(self.decode_widths(genes))

    def decode_widths(self, genes: FloatArray) -> FloatArray:
        """Return the widths of the first terms, in the shape of `genes`."""
        min_width, max_width = self.family.width_bounds
        return self.width_units[: genes.shape[1]] * min_width * (max_width / min_width) ** genes

    def compute_objectives(self, widths: FloatArray, first_term_index: int = 0) -> FloatArray:
        """Return P1 and P2, each averaged over the pairs, shape (individual_count, 2)."""
        initial_widths = self.initial_widths[
            None, first_term_index : first_term_index + widths.shape[1]
        ]
        areas = self.family.compute_areas(widths, first_term_index)
        area_factors = areas / self.family.compute_areas(initial_widths, first_term_index)
        overlaps = self.family.compute_common_areas(widths, first_term_index) / areas[:, :-1]
        overlap_errors = np.abs(overlaps - self.target_overlap)
        ratio_errors = np.abs(area_factors[:, 1:] / area_factors[:, :-1] - 1)
        error_sums: FloatArray = np.array([overlap_errors, ratio_errors]).sum(axis=2).T
        pair_count: int = overlaps.shape[1]
        return np.minimum(error_sums / pair_count, _MAX_OBJECTIVE)

    def compute_overlaps(self, widths: FloatArray) -> FloatArray:
        """Return each pair's common area as a fraction of the area of its left term."""
        common_areas = self.family.compute_common_areas(widths, 0)
        return common_areas / self.family.compute_areas(widths, 0)[:, :-1]


def _build_variable_problem(
    options: TuneOptions, variable: LinguisticVariable
) -> OverlapProblem | None:
    """Return the problem for `variable`, or None if it has no overlap to tune."""
    terms = variable.terms
    if variable.known_categories is not None:
        is_graded = options.symbols and (terms[0].default_degree or len(terms[0].pairs) > 1)
        return _build_category_problem(variable, options.overlap) if is_graded else None
    leading_parameters = np.array([term.parameters[:2] for term in terms]).T
    family: TriangleFamily | BetaFamily
    if terms[0].shape == "beta":
        peaks, half_widths = leading_parameters
        family = BetaFamily(peaks, options.tail)
    else:
        left_feet, peaks = leading_parameters
        family, half_widths = TriangleFamily(peaks), peaks - left_feet
    if len(terms) < 2 or not (np.diff(peaks) > 0).all():
        return None
    return build_curve_problem(family, half_widths, options.overlap)


def build_curve_problem(
    family: TriangleFamily | BetaFamily, initial_widths: FloatArray, target_overlap: float
) -> OverlapProblem:
    """Return the problem for the terms of a numeric variable.

    A term's width unit is 2·d·v / (u + v) against its left neighbor, which is d for equal widths.
    The first term uses its right neighbor.
    """
    distance_ratios = np.diff(family.peaks) / (initial_widths[:-1] + initial_widths[1:])
    width_units = 2 * initial_widths * np.append(distance_ratios[0], distance_ratios)
    return OverlapProblem(family, initial_widths, width_units, target_overlap)


def _build_category_problem(variable: LinguisticVariable, target_overlap: float) -> OverlapProblem:
    """Return the problem for the graded terms of a categorical variable."""
    term_count = len(variable.terms)
    limits.check_limit(
        limits.GRADED_SYMBOLS,
        term_count,
        f"categories of `{variable.name}` for `tune(symbols=true)`",
        "use `symbols=crisp` for this column in `membership`",
    )
    degrees = compute_category_degrees(variable.terms, variable.known_categories or ())[:, :-1]
    # A width of one unit maps a term's mean degree over the other categories to 1/e.
    mean_other_degrees = (degrees.sum(axis=1) - 1) / (term_count - 1)
    width_units = -np.log(mean_other_degrees)
    return OverlapProblem(
        GradedCategoryFamily(degrees), np.ones(term_count), width_units, target_overlap
    )


# Areas as functions of the widths. They ignore the shoulders of the outer terms.


@dataclass(frozen=True)
class TriangleFamily:
    """Symmetric triangles. A width is half of the support."""

    peaks: FloatArray  # shape (term_count,)
    width_bounds = (0.2, 3.0)  # in distances between peaks

    def compute_areas(self, widths: FloatArray, first_term_index: int) -> FloatArray:
        """Return each term's area, shape (individual_count, term_count): its half-width."""
        return widths

    def compute_common_areas(self, widths: FloatArray, first_term_index: int) -> FloatArray:
        """Return the area under min(f, g) for each pair.

        This is the paper's ½·f(cut)·(c_f − a_g), minus its part outside the narrower triangle.
        """
        left_widths, right_widths, distances = _get_adjacent_pairs(
            self.peaks, widths, first_term_index
        )

        def compute_wedge_area(extents: FloatArray) -> FloatArray:
            """Return max(e − d, 0)² / 2e for each extent e."""
            excess: FloatArray = np.maximum(extents - distances, 0)
            divisors: FloatArray = 2 * np.maximum(extents, distances)
            return excess * (excess / divisors)  # squaring first could underflow

        outside_areas = compute_wedge_area(np.abs(left_widths - right_widths))
        return compute_wedge_area(left_widths + right_widths) - outside_areas


@dataclass(frozen=True)
class BetaFamily:
    """Beta curves 1 / (1 + ((x − peak) / width)²), truncated at the degree `tail_degree`."""

    peaks: FloatArray  # shape (term_count,)
    tail_degree: float
    width_bounds = (0.02, 1.0)  # in distances between peaks

    @cached_property
    def tail_angle(self) -> float:
        """A = atan √(1 / tail_degree − 1), the area of one flank of width 1."""
        return float(np.arctan(np.sqrt(1 / self.tail_degree - 1)))

    def compute_areas(self, widths: FloatArray, first_term_index: int) -> FloatArray:
        """Return each term's area, 2·u·A."""
        return 2 * self.tail_angle * widths

    def compute_common_areas(self, widths: FloatArray, first_term_index: int) -> FloatArray:
        """Return (u + v)·(A − atan(d / (u + v))): g's area left of the cut plus f's right of it."""
        left_widths, right_widths, distances = _get_adjacent_pairs(
            self.peaks, widths, first_term_index
        )
        width_sums = left_widths + right_widths
        return width_sums * np.maximum(self.tail_angle - np.arctan(distances / width_sums), 0)


@dataclass(frozen=True)
class GradedCategoryFamily:
    """Graded terms of a categorical variable, with sums over the categories in place of areas.

    A width w raises each degree to the power 1/w, so a degree of 1 stays 1.
    """

    degrees: FloatArray  # shape (term_count, category_count)
    width_bounds = (0.02, 2.0)

    def compute_areas(self, widths: FloatArray, first_term_index: int) -> FloatArray:
        """Return the sum of each term's degrees."""
        return self._compute_degrees(widths, first_term_index).sum(axis=2)

    def compute_common_areas(self, widths: FloatArray, first_term_index: int) -> FloatArray:
        """Return the sum of min(f, g) over the categories, for each pair."""
        degrees = self._compute_degrees(widths, first_term_index)
        return np.minimum(degrees[:, :-1], degrees[:, 1:]).sum(axis=2)

    def _compute_degrees(self, widths: FloatArray, first_term_index: int) -> FloatArray:
        """Return the degrees at `widths`, shape (individual_count, term_count, category_count)."""
        return self.degrees[first_term_index : first_term_index + widths.shape[1]] ** (
            1 / widths[..., None]
        )


type TermFamily = TriangleFamily | BetaFamily | GradedCategoryFamily


def _get_adjacent_pairs(
    peaks: FloatArray, widths: FloatArray, first_term_index: int
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return u, v and d: each pair's left width, right width and distance between peaks."""
    term_peaks = peaks[first_term_index : first_term_index + widths.shape[1]]
    return widths[:, :-1], widths[:, 1:], term_peaks[1:] - term_peaks[:-1]
