"""Firing strengths as a differentiable function of the parameters of a model's terms.

`TermParameters` maps the terms to one unconstrained vector, with two kinds of entry:

point   A position on a variable's axis. Terms that share a point keep sharing it. A variable's
        points are sorted before use, so its terms keep their order and their coverage. So are
        those of a column's disjoint main effects, which therefore remain disjoint.
scale   A number s that multiplies the width of a bell or a sigmoid by 1 + s, just as a stretch
        multiplies the distances between points.

`StrengthNetwork` computes the strengths and their gradients from that vector. A strength is a
product of *factors*: flanks, and the fixed degrees of the conditions that cannot be tuned. A flank
is one side of a term, curve(t) with t = (x − foot) / width. The width is peak − foot for a ramp,
and initial width × (1 + s) for a bell or a sigmoid.
"""

from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from functools import cache
from itertools import chain
from math import copysign
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np

from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.data.table import Column, Table
from fuzzyflow.learn.feature_axis import FeatureAxis
from fuzzyflow.learn.variable_groups import group_variables
from fuzzyflow.model.conditions import Condition, Threshold, make_rounded_thresholds
from fuzzyflow.model.inference import compute_degrees, conjoin_degrees
from fuzzyflow.model.membership import (
    RAMP_SHAPES,
    SIDES,
    STEP_CURVES,
    Curve,
    Flank,
    Term,
    compute_flanks,
    evaluate_curve,
)
from fuzzyflow.model.rounding import round_points, round_to_tolerance
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.model.variables import (
    LinguisticVariable,
    Variable,
    get_variable_column,
    replace_terms,
)

_MIN_RAMP_WIDTH = 1e-3  # in the unit of its variable
_THRESHOLD_UNIT = 2.0  # in ramp widths, because a threshold has no adjacent terms to span
_SCALE_BOUNDS = (-0.98, 20.0)


def is_tunable(variable: Variable) -> bool:
    """Return whether `variable` is numeric and unlocked, with a gradient for each of its terms."""
    return (
        variable.known_categories is None
        and not variable.locked
        and all(
            term.shape not in ("listed", "codes")
            and all(flank.curve not in STEP_CURVES for flank in compute_flanks(term))
            for term in variable.terms
        )
    )


class TermParameters:
    """The layout of the parameter vector for the variables `variable_indices` of `model`.

    Points are bounded by the training range. With `hold_overlap` they are unbounded, because
    clipping one point would change the overlap of its variable's terms.

    Attributes
    ----------
    ramp_model : RuleBase
        `model` with each soft threshold expressed as two ramps.
    normalizations : dict
        By variable index, an origin (its first point) and a unit (the span of its points). The
        vector holds (point − origin) / unit.
    point_indices, scale_indices : dict
        Vector indices, by (variable index, point) and by (variable index, center, width).
    initial_vector, lower_bounds, upper_bounds : ndarray of shape (parameter_count,)
    """

    def __init__(
        self, model: RuleBase, variable_indices: Iterable[int], hold_overlap: bool = False
    ) -> None:
        self._input_model, self._hold_overlap = model, hold_overlap
        self.ramp_model = replace(model, variables=tuple(map(_convert_to_ramps, model.variables)))
        self.normalizations: dict[int, tuple[float, float]] = {}
        self.point_indices: dict[tuple[int, float], int] = {}
        self.scale_indices: dict[tuple[int, float, float], int] = {}
        entries: list[tuple[float, float, float, int]] = []  # value, bounds and sort group
        self._groups = group_variables(model, variable_indices)
        for group in self._groups:
            variables = [self.ramp_model.variables[index] for index in group.variable_indices]
            points = sorted({point for variable in variables for point in _list_points(variable)})
            scaled_curves = sorted(
                {curve for term in variables[0].terms for curve in _list_centers_and_widths(term)}
            )
            # A variable with a single point spans 4 widths of its bell or sigmoid.
            origin, unit = points[0], points[-1] - points[0] or 4 * scaled_curves[0][1]
            if isinstance(model.variables[group.variable_indices[0]], Threshold):
                widths = (np.ptp(_list_points(variable)) for variable in variables)
                unit = _THRESHOLD_UNIT * geometric_mean(widths)
                origin = points[0] / 2 + points[-1] / 2 - unit / 2
            lower_bound, upper_bound = group.bounds
            if not hold_overlap:
                domain = (*(variables[0].value_range or ()), *points)
                lower_bound, upper_bound = (
                    max(lower_bound, min(domain)),
                    min(upper_bound, max(domain)),
                )
            bounds = (lower_bound - origin) / unit, (upper_bound - origin) / unit
            sort_group = len(entries)
            entries += (((point - origin) / unit, *bounds, sort_group) for point in points)
            for variable_index, variable in zip(group.variable_indices, variables, strict=True):
                self.normalizations[variable_index] = origin, unit
                for point in _list_points(variable):
                    self.point_indices[variable_index, point] = sort_group + points.index(point)
            for center, width in scaled_curves:
                self.scale_indices[group.variable_indices[0], center, width] = len(entries)
                entries.append((0, *_SCALE_BOUNDS, len(entries)))
        self.initial_vector: FloatArray
        self.lower_bounds: FloatArray
        self.upper_bounds: FloatArray
        self.initial_vector, self.lower_bounds, self.upper_bounds, self._sort_groups = (
            np.array(entries).reshape(-1, 4).T.copy()
        )

    def project_vector(self, vector: FloatArray) -> tuple[FloatArray, IntArray]:
        """Return `vector` with each variable's points sorted and clipped, and the sort order."""
        order = np.lexsort((vector, self._sort_groups))
        return np.minimum(np.maximum(vector[order], self.lower_bounds), self.upper_bounds), order

    def build_affine_basis(self) -> FloatArray:
        """Return the directions that preserve overlap: a shift and a stretch for each group.

        The shape is (parameter_count, 2 * group_count).
        """
        parameter_count, group_count = len(self.initial_vector), len(self._groups)
        basis = np.zeros((parameter_count, group_count, 2))
        positions = {
            index: position
            for position, group in enumerate(self._groups)
            for index in group.variable_indices
        }
        for (variable_index, _), index in self.point_indices.items():
            basis[index, positions[variable_index]] = 1, self.initial_vector[index] - 0.5
        for (variable_index, _, _), index in self.scale_indices.items():
            basis[index, positions[variable_index], 1] = 1
        return basis.reshape(parameter_count, 2 * group_count)

    def build_model(self, vector: FloatArray, table: Table) -> RuleBase:
        """Return the model with its terms at `vector`, rounded to a fraction of their widths.

        `table` provides the values between which thresholds are rounded, and the missing degrees.
        """
        tolerance = 0.02 if self._hold_overlap else 0.1
        values = self.project_vector(vector)[0].tolist()
        variables = list(self._input_model.variables)

        @cache
        def list_distinct_values(column: Column) -> FloatArray:
            return np.unique(column.values[~column.missing_mask])

        def list_tuned_points(variable_index: int) -> list[float]:
            old_points = _list_points(self.ramp_model.variables[variable_index])
            return [values[self.point_indices[variable_index, point]] for point in old_points]

        for variable_indices, bounds in self._groups:
            variable_index = variable_indices[0]
            origin, unit = self.normalizations[variable_index]
            column = get_variable_column(variables[variable_index], table)
            if isinstance(first := variables[variable_index], Threshold):
                if len(distinct_values := list_distinct_values(column)) > 1:
                    ends = map(list_tuned_points, variable_indices)
                    ramps = [(origin + unit * start, origin + unit * end) for start, end in ends]
                    thresholds = make_rounded_thresholds(first, ramps, distinct_values, bounds)
                    for index, threshold in zip(variable_indices, thresholds, strict=True):
                        variables[index] = threshold
                continue
            old_points = _list_points(self.ramp_model.variables[variable_index])
            points = list_tuned_points(variable_index)
            for index in range(1, len(points)):
                points[index] = max(points[index], points[index - 1] + _MIN_RAMP_WIDTH)
            points = round_points([origin + unit * point for point in points], tolerance)
            point_map = dict(zip(old_points, points, strict=True))
            variable = self._input_model.get_linguistic_variable(variable_index)
            terms = [
                self._update_term(variable_index, term, point_map, values, tolerance)
                for term in variable.terms
            ]
            variables[variable_index] = replace_terms(variable, terms, column)
        return replace(self.ramp_model, variables=tuple(variables))

    def _update_term(
        self,
        variable_index: int,
        term: Term,
        point_map: dict[float, float],
        values: list[float],
        tolerance: float,
    ) -> Term:
        """Return `term` with its points replaced by `point_map`, and its scales from `values`.

        `values` is the projected vector, and `tolerance` is the relative rounding tolerance.
        """
        if term.shape in RAMP_SHAPES:
            return replace(term, parameters=tuple(point_map[point] for point in term.parameters))
        parameters = []
        for (center, width), old_parameter in zip(
            _list_centers_and_widths(term), term.parameters[1::2], strict=True
        ):
            width *= 1 + values[self.scale_indices[variable_index, center, width]]
            # The second parameter is the signed slope of a sigmoid, or the width of a bell.
            parameter = copysign(1 / width, old_parameter) if "sigmoid" in term.shape else width
            center = point_map[center]
            if len(point_map) == 1:  # `round_points` has no neighbor to derive a tolerance from
                center = round_to_tolerance(center, tolerance * width)
            parameters += [center, round_to_tolerance(parameter, tolerance * abs(parameter))]
        return replace(term, parameters=tuple(parameters))


def _convert_to_ramps(variable: Variable) -> Variable:
    """Return a soft threshold as two ramps with shared points; any other variable unchanged."""
    if not isinstance(variable, Threshold) or not is_tunable(variable):
        return variable
    ramps = (
        replace(term, shape=shape, parameters=variable.ramp_ends)
        for term, shape in zip(variable.terms, ("falling", "rising"), strict=True)
    )
    return LinguisticVariable(
        name=variable.column_name,
        column_name=variable.column_name,
        terms=tuple(ramps),
        value_range=variable.value_range,
    )


def _list_points(variable: Variable) -> list[float]:
    """Return the distinct vertices of the ramps and centers of the other terms, ascending."""
    points: set[float] = set()
    for term in variable.terms:
        points.update(term.parameters if term.shape in RAMP_SHAPES else term.parameters[::2])
    return sorted(points)


def _list_centers_and_widths(term: Term) -> list[tuple[float, float]]:
    """Return the center and the width of each bell or sigmoid in `term`."""
    if term.shape in RAMP_SHAPES:
        return []
    pairs = zip(term.parameters[::2], term.parameters[1::2], strict=True)
    if "sigmoid" in term.shape:
        return [(center, abs(1 / slope)) for center, slope in pairs]
    return list(pairs)


class ForwardPass(NamedTuple):
    """The result of `StrengthNetwork.forward`. It is valid only until the next call."""

    vector: FloatArray  # shape (parameter_count,)
    strengths: FloatArray  # shape (feature_count, row_count), along `FeatureAxis`
    sort_order: IntArray  # shape (parameter_count,), from `TermParameters.project_vector`
    widths: FloatArray  # shape (flank_count,)


class _TunableFlank(NamedTuple):
    """A flank, with the condition and the term that it is a factor of."""

    flank: Flank
    condition: Condition
    term: Term
    missing_degree: float


class StrengthNetwork:
    """The firing strengths of `model` on the rows of `table`, as a function of `parameters`.

    It reuses its working arrays, of `dtype`, so each thread needs its own `copy_network()`.
    """

    def __init__(
        self, model: RuleBase, table: Table, hold_overlap: bool = False, dtype: type = np.float32
    ) -> None:
        antecedents = FeatureAxis.list_antecedents(model.rules)
        conditions = list(dict.fromkeys(chain.from_iterable(antecedents)))
        variable_indices = _find_tunable_variables(model, conditions)
        self.parameters = TermParameters(model, sorted(variable_indices), hold_overlap)
        tunable_conditions = [
            condition
            for condition in conditions
            if condition.variable_index in variable_indices and condition.relation in SIDES
        ]
        flanks = _list_tunable_flanks(self.parameters.ramp_model, tunable_conditions)
        self._initialize_flanks(flanks, table, dtype)

        # The factors are the flanks, the fixed conditions, and a row of ones that pads short rules.
        condition_factors: dict[Condition, list[int]] = {}
        for flank_index, entry in enumerate(flanks):
            condition_factors.setdefault(entry.condition, []).append(flank_index)
        fixed = [condition for condition in conditions if condition not in condition_factors]
        for factor_index, condition in enumerate(fixed, len(flanks)):
            condition_factors[condition] = [factor_index]
        factor_count = len(flanks) + len(fixed) + 1
        self._degrees: FloatArray = np.ones((factor_count, table.row_count), dtype)
        self._degrees[len(flanks) : -1] = compute_degrees(model.variables, fixed, table)

        feature_factors = [
            [factor for condition in antecedent for factor in condition_factors[condition]]
            for antecedent in antecedents
        ]
        self._factor_indices = np.full((len(antecedents), max([1, *map(len, feature_factors)])), -1)
        for indices, factors in zip(self._factor_indices, feature_factors, strict=True):
            indices[: len(factors)] = factors
        incidence: FloatArray = np.zeros((factor_count, len(antecedents)), dtype)
        np.add.at(incidence, (self._factor_indices, np.arange(len(antecedents))[:, None]), 1)
        self._flank_incidence = incidence[: len(flanks)]  # shape (flank_count, feature_count)

    def _initialize_flanks(self, flanks: list[_TunableFlank], table: Table, dtype: type) -> None:
        """Store the input values and the parameter indices of `flanks`, sorted by curve."""
        parameters = self.parameters
        # x, normalized like the points, and t; both have shape (flank_count, row_count).
        self._inputs: FloatArray = np.empty((len(flanks), table.row_count), dtype)
        self._curve_inputs = np.empty_like(self._inputs)
        self._curve_slices: dict[Curve, slice] = {}
        parameter_indices, width_constants = [], []
        for flank_index, (flank, condition, term, _) in enumerate(flanks):
            variable_index = condition.variable_index
            origin, unit = parameters.normalizations[variable_index]
            column = get_variable_column(parameters.ramp_model.variables[variable_index], table)
            offsets = (column.values - origin).clip(-1e6 * unit, 1e6 * unit)
            self._inputs[flank_index] = offsets / unit
            first_index = self._curve_slices.get(flank.curve, slice(flank_index, None)).start
            self._curve_slices[flank.curve] = slice(first_index, flank_index + 1)
            # One width formula serves both kinds: an unused index repeats the foot's, and cancels.
            foot_index = parameters.point_indices[variable_index, flank.origin]
            if term.shape in RAMP_SHAPES:
                peak = term.parameters[1 if flank.width > 0 else -2]
                peak_index = parameters.point_indices[variable_index, peak]
                parameter_indices.append((foot_index, peak_index, foot_index))
                min_width = _MIN_RAMP_WIDTH if flank.width > 0 else -_MIN_RAMP_WIDTH
                width_constants.append((0.0, min_width))
            else:
                scale_key = variable_index, flank.origin, abs(flank.width)
                scale_index = parameters.scale_indices[scale_key]
                parameter_indices.append((foot_index, foot_index, scale_index))
                width_constants.append((flank.width / unit, 0.0))
        # Shape (3, flank_count): the indices of the feet, the peaks and the scales in the vector.
        self._parameter_indices = np.array(parameter_indices, dtype=int).reshape(-1, 3).T
        self._initial_widths, self._min_widths = np.array(width_constants).reshape(-1, 2).T
        self._missing_indices = np.flatnonzero(np.isnan(self._inputs))  # into the flattened arrays
        missing_degrees = np.array([entry.missing_degree for entry in flanks])
        self._missing_degrees = missing_degrees[self._missing_indices // table.row_count]
        self._inputs.ravel()[self._missing_indices] = 0

    def copy_network(self) -> StrengthNetwork:
        """Return a copy with its own working arrays, for use on another thread."""
        network = copy(self)
        network._curve_inputs, network._degrees = self._curve_inputs.copy(), self._degrees.copy()
        return network

    def forward(self, vector: FloatArray) -> ForwardPass:
        """Compute the firing strengths with the terms at the parameter vector `vector`."""
        projected_vector, sort_order = self.parameters.project_vector(vector)
        feet, peaks, scales = projected_vector[self._parameter_indices]
        widths = peaks - feet + self._initial_widths * (1 + scales) + self._min_widths
        dtype = self._inputs.dtype
        np.subtract(self._inputs, feet.astype(dtype)[:, None], out=self._curve_inputs)
        self._curve_inputs *= (1 / widths).clip(-1e12, 1e12).astype(dtype)[:, None]
        for curve, flanks in self._curve_slices.items():
            self._degrees[flanks] = evaluate_curve(curve, self._curve_inputs[flanks])
        self._degrees.ravel()[self._missing_indices] = self._missing_degrees
        strengths = conjoin_degrees(self._degrees, self._factor_indices)
        return ForwardPass(vector, strengths, sort_order, widths)

    def backward(self, forward_pass: ForwardPass, strength_gradients: FloatArray) -> FloatArray:
        """Return the gradient of a loss by the parameter vector, shape (parameter_count,).

        `strength_gradients` is its gradient by `forward_pass.strengths`, and is overwritten.
        """
        vector, strengths, sort_order, widths = forward_pass
        strength_gradients *= strengths
        input_gradients = self._multiply_log_derivatives(self._flank_incidence @ strength_gradients)
        foot_gradients = -input_gradients.sum(axis=1) / widths
        width_gradients = -np.vecdot(input_gradients, self._curve_inputs) / widths
        contributions = np.concatenate(
            [
                foot_gradients - width_gradients,
                width_gradients,
                width_gradients * self._initial_widths,
            ]
        )
        gradient = np.bincount(
            sort_order[self._parameter_indices.ravel()], contributions, len(vector)
        )
        lower_bounds, upper_bounds = self.parameters.lower_bounds, self.parameters.upper_bounds
        return np.where((vector >= lower_bounds) & (vector <= upper_bounds), gradient, 0.0)

    def estimate_hessian_diagonal(
        self, forward_pass: ForwardPass, coefficients: FloatArray, hessians: FloatArray
    ) -> FloatArray:
        """Return the Gauss-Newton Hessian diagonal by the parameters, ignoring pairs of flanks.

        `coefficients` has shape (score_count, feature_count). `hessians` holds the second
        derivatives of the loss by the raw predictions, shape (score_count, row_count).
        """
        curve_inputs = self._curve_inputs
        input_hessians = np.zeros_like(curve_inputs)  # the second derivative of the loss by t
        for score_coefficients, score_hessians in zip(
            coefficients.astype(curve_inputs.dtype), hessians, strict=True
        ):
            contributions = (self._flank_incidence * score_coefficients) @ forward_pass.strengths
            input_hessians += self._multiply_log_derivatives(contributions) ** 2 * score_hessians
        zeroth_moments = input_hessians.sum(axis=1)
        first_moments = np.vecdot(input_hessians, curve_inputs)
        second_moments = np.vecdot(input_hessians, curve_inputs**2)
        # dt/dfoot = (t − 1) / width for a ramp, and −1 / width otherwise; dt/dwidth = −t / width.
        is_ramp = self._initial_widths == 0
        foot_terms = zeroth_moments + np.where(is_ramp, second_moments - 2 * first_moments, 0)
        peak_terms = np.where(is_ramp, second_moments, 0)
        scale_terms = second_moments * self._initial_widths**2
        flank_hessians = np.array([foot_terms, peak_terms, scale_terms]) / forward_pass.widths**2
        diagonal = np.bincount(
            self._parameter_indices.ravel(), flank_hessians.ravel(), len(forward_pass.vector)
        )
        return np.abs(diagonal)

    def _multiply_log_derivatives(self, values: FloatArray) -> FloatArray:
        """Multiply `values`, shape (flank_count, row_count), by d log(curve) / dt, in place.

        This relies on `evaluate_curve` having clipped t to the range in which the curve varies.
        """
        for curve, flanks in self._curve_slices.items():
            curve_inputs, degrees = self._curve_inputs[flanks], self._degrees[flanks]
            if curve == "linear":
                values[flanks] *= (curve_inputs > 0) & (curve_inputs < 1)
                values[flanks] /= curve_inputs + 1e-12
            elif curve == "spline":
                values[flanks] *= 4 * np.minimum(curve_inputs, 1 - curve_inputs) / (degrees + 1e-12)
            elif curve == "sigmoid":
                values[flanks] *= 1 - degrees
            elif curve == "beta":
                values[flanks] *= -2 * curve_inputs * degrees
            else:  # gaussian
                values[flanks] *= -curve_inputs
        values.ravel()[self._missing_indices] = 0
        return values


def _find_tunable_variables(model: RuleBase, conditions: list[Condition]) -> set[int]:
    """Return the indices of the tunable variables whose terms `conditions` test."""
    tested = {condition.variable_index for condition in conditions if condition.relation in SIDES}
    # `is not` is not a product of flanks, so its variable stays fixed.
    negated = {
        condition.variable_index for condition in conditions if condition.relation == "is not"
    }
    return {index for index in tested - negated if is_tunable(model.variables[index])}


def _list_tunable_flanks(model: RuleBase, conditions: list[Condition]) -> list[_TunableFlank]:
    """Return the flanks of `conditions`, sorted by curve so that each curve is one slice."""
    flanks = []
    for condition in conditions:
        term = model.variables[condition.variable_index].terms[condition.term_index]
        side = SIDES[condition.relation]
        for index, flank in enumerate(compute_flanks(term, side)):
            # The flanks are multiplied, so only the first carries the degree of a missing value.
            missing_degree = 1.0 if index else term.missing_degrees.get_degree(side)
            flanks.append(_TunableFlank(flank, condition, term, missing_degree))
    return sorted(flanks, key=lambda entry: entry.flank.curve)
