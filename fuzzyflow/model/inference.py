"""Inference: from rows to degrees, firing strengths, raw predictions and predictions.

Training and scoring share this code. Intermediate arrays have the table's rows on their last axis,
where numpy is fastest, and hold one chunk of rows, so memory does not grow with the row count.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from fuzzyflow.data.array_types import BoolArray, FloatArray, IntArray
from fuzzyflow.data.table import Column, Table
from fuzzyflow.model.conditions import Antecedent, Condition
from fuzzyflow.model.membership import (
    SIDES,
    Flank,
    MissingDegrees,
    Side,
    Term,
    compute_category_degrees,
    compute_flanks,
    compute_membership,
    match_codes,
    multiply_flanks,
)
from fuzzyflow.model.rules import InferenceSystem
from fuzzyflow.model.variables import LinguisticVariable, Variable, get_variable_column
from fuzzyflow.threads import run_in_threads

_CHUNK_ELEMENT_COUNT = 600_000  # a chunk's degrees and strengths fit in the CPU cache
_MIN_CHUNK_ROWS = 256  # with fewer rows, numpy's call overhead exceeds the computation
_GATHER_ELEMENT_COUNT = 50_000  # degrees that are copied together to be conjoined in one call
_MIN_GATHER_RULES = 12  # with fewer rules per copy, one call per rule with no copy is faster
_MAX_VECTOR_PRODUCTS = 3  # up to this many outputs, BLAS is faster on one output at a time
_RESCALE_INTERVAL = 8  # factors of a product between two normalizations

# `is missing`, as a term that is 1 for a missing value and 0 for any other value.
_MISSING_TERM = Term("missing", "codes", missing_degrees=MissingDegrees(1.0, 1.0, 1.0))


class InferenceResult(NamedTuple):
    """The output of `run_inference`."""

    predictions: FloatArray  # (n_rows, n_outputs): class probabilities or target values
    uncovered_mask: BoolArray  # (n_rows,): True where no rule fires


@dataclass(frozen=True)
class InferenceChunk:
    """The firing strengths of a model's rules on the slice `rows` of a table."""

    model: InferenceSystem
    table: Table
    rows: slice
    # (n_rules, n_rows). Unless the aggregation is `sum`, they sum to 1 where any rule fires.
    strengths: FloatArray
    constants: FloatArray  # (n_rules, n_outputs)
    slopes: dict[int, FloatArray]  # variable index -> coefficients, (n_rules, n_outputs)

    @cached_property
    def uncovered_mask(self) -> BoolArray:
        """True for the rows at which no rule fires, of shape (n_rows,)."""
        mask: BoolArray = np.ones(len(self.strengths)) @ self.strengths == 0
        return mask

    def compute_raw_predictions(self) -> FloatArray:
        """Return the aggregated consequents, of shape (n_outputs, n_rows)."""
        raw_predictions = compute_weighted_sums(self.constants.T, self.strengths)
        for variable_index, coefficients in self.slopes.items():
            variable = self.model.get_linguistic_variable(variable_index)
            slope_inputs = compute_slope_inputs(variable, self.table, self.rows)
            raw_predictions += compute_weighted_sums(coefficients.T, self.strengths) * slope_inputs
        intercept = np.array(self.model.intercept)[:, None]
        if self.model.aggregation == "sum":
            raw_predictions += intercept
        else:
            raw_predictions += intercept * self.uncovered_mask
        return raw_predictions

    def compute_predictions(self) -> FloatArray:
        """Return the class probabilities or target values, of shape (n_outputs, n_rows)."""
        return self.model.output_spec.apply_inverse_link(
            self.compute_raw_predictions(), self.model.aggregation != "sum"
        )


def run_inference(model: InferenceSystem, table: Table) -> InferenceResult:
    """Return the predictions of `model` for `table`, computing chunks in parallel threads."""
    predictions = np.empty((table.row_count, len(model.output_spec.output_names)))
    uncovered_mask = np.empty(table.row_count, dtype=bool)
    engine = _InferenceEngine(sort_rules_by_length(model), table)

    def predict_slices(row_slices: Iterable[slice]) -> None:
        for chunk in engine.iterate_chunks(row_slices):
            predictions[chunk.rows] = chunk.compute_predictions().T
            uncovered_mask[chunk.rows] = chunk.uncovered_mask

    run_in_threads(predict_slices, engine.row_slices)
    return InferenceResult(predictions, uncovered_mask)


def compute_raw_predictions(model: InferenceSystem, table: Table) -> FloatArray:
    """Return the model's outputs before the inverse link, of shape (n_rows, n_outputs)."""
    chunks = iterate_chunks(sort_rules_by_length(model), table)
    return np.concatenate([chunk.compute_raw_predictions().T for chunk in chunks])


def collect_rule_strengths(model: InferenceSystem, table: Table) -> FloatArray:
    """Return the strengths as `model` aggregates them, of shape (n_rules, n_rows)."""
    strengths = np.empty((len(model.rules), table.row_count))
    for chunk in iterate_chunks(model, table):
        strengths[:, chunk.rows] = chunk.strengths
    return strengths


def iterate_chunks(model: InferenceSystem, table: Table) -> Iterator[InferenceChunk]:
    """Yield consecutive chunks of `table`. Each overwrites the strengths of the previous chunk."""
    engine = _InferenceEngine(model, table)
    return engine.iterate_chunks(engine.row_slices)


def sort_rules_by_length[M: InferenceSystem](model: M) -> M:
    """Return `model` with its longest rules first, the fastest order for `conjoin_degrees`."""
    if model.aggregation == "winner":  # the rule order breaks ties
        return model
    rules = sorted(model.rules, key=lambda rule: -len(rule.conditions))
    return replace(model, rules=tuple(rules))


def compute_degrees(
    variables: Sequence[Variable],
    conditions: Sequence[Condition],
    table: Table,
    dtype: type = float,
) -> FloatArray:
    """Return the degree of each condition at each row, of shape (n_conditions, n_rows)."""
    fuzzifier = Fuzzifier(variables, conditions, table)
    degrees: FloatArray = np.empty((len(conditions), table.row_count), dtype)
    degree_count = len(fuzzifier.degree_indices)
    for rows, (degree_buffer,) in attach_buffers(_split_rows(table, degree_count), degree_count):
        fuzzifier.compute_degrees(rows, degree_buffer)
        degrees[:, rows] = degree_buffer.take(fuzzifier.degree_indices[:-1], axis=0)
    return degrees


def compute_firing_strengths(
    variables: Sequence[Variable],
    antecedents: Sequence[Antecedent],
    table: Table,
    dtype: type = float,
) -> FloatArray:
    """Return the product of each antecedent's degrees, of shape (n_antecedents, n_rows)."""
    strengths: FloatArray = np.empty((len(antecedents), table.row_count), dtype)
    order = sorted(range(len(antecedents)), key=lambda index: -len(antecedents[index]))
    sorted_antecedents = [antecedents[index] for index in order]
    for rows, chunk_strengths in iterate_firing_strengths(variables, sorted_antecedents, table):
        strengths[order, rows] = chunk_strengths
    return strengths


def iterate_firing_strengths(
    variables: Sequence[Variable], antecedents: Sequence[Antecedent], table: Table
) -> Iterator[tuple[slice, FloatArray]]:
    """Yield (row slice, firing strengths of shape (n_antecedents, n_rows)) for each chunk.

    Each chunk overwrites the previous array. It is fastest with the longest antecedents first.
    """
    fuzzifier, degree_indices = build_fuzzifier(variables, antecedents, table)
    buffer_heights = len(fuzzifier.degree_indices), len(antecedents)
    row_slices = _split_rows(table, sum(buffer_heights))
    for rows, (degree_buffer, strength_buffer) in attach_buffers(row_slices, *buffer_heights):
        degrees = fuzzifier.compute_degrees(rows, degree_buffer)
        yield rows, conjoin_degrees(degrees, degree_indices, out=strength_buffer)


def compute_slope_inputs(
    variable: LinguisticVariable, table: Table, rows: slice = slice(None)
) -> FloatArray:
    """Return the variable's values, clipped to its range, minus its center; 0 where missing."""
    values: FloatArray = get_variable_column(variable, table).values[rows]
    if variable.value_range:
        values = values.clip(*variable.value_range)
    slope_inputs: FloatArray = np.nan_to_num(values - variable.center)
    return slope_inputs


def index_conditions(antecedents: Sequence[Antecedent]) -> tuple[list[Condition], IntArray]:
    """Return the distinct conditions, and their indices of shape (n_antecedents, max_length).

    Shorter antecedents are padded with -1, so an array of degrees must end with a row of ones.
    """
    index_by_condition: dict[Condition, int] = {}
    lengths = np.fromiter(map(len, antecedents), int, len(antecedents))
    condition_indices = np.full((len(antecedents), lengths.max(initial=1)), -1)
    condition_indices[np.arange(condition_indices.shape[1]) < lengths[:, None]] = [
        index_by_condition.setdefault(condition, len(index_by_condition))
        for antecedent in antecedents
        for condition in antecedent
    ]
    return list(index_by_condition), condition_indices


def build_fuzzifier(
    variables: Sequence[Variable], antecedents: Sequence[Antecedent], table: Table
) -> tuple[Fuzzifier, IntArray]:
    """Return a fuzzifier for `antecedents`, and the `degree_indices` for `conjoin_degrees`."""
    conditions, condition_indices = index_conditions(antecedents)
    fuzzifier = Fuzzifier(variables, conditions, table)
    return fuzzifier, fuzzifier.degree_indices[condition_indices]


def conjoin_degrees(
    degrees: FloatArray,
    degree_indices: IntArray,
    conjunction: str = "product",
    normalize: bool = False,
    out: FloatArray | None = None,
) -> FloatArray:
    """Return the firing strength of each rule, of shape (n_rules, n_rows).

    `degrees`, of shape (n_conditions + 1, n_rows), ends with a row of ones. `degree_indices`, of
    shape (n_rules, max_length), selects each rule's degrees and is padded with -1. With
    `normalize`, the strengths sum to 1 where any rule fires.
    """
    t_norm = np.multiply if conjunction == "product" else np.minimum
    strengths: FloatArray = degrees.take(degree_indices[:, 0], axis=0, out=out, mode="wrap")
    gather_size = _GATHER_ELEMENT_COUNT // max(degrees.shape[1], 1)
    for position in range(1, degree_indices.shape[1]):
        indices = degree_indices[:, position]
        rule_indices = (indices >= 0).nonzero()[0]
        if gather_size < _MIN_GATHER_RULES:
            for rule_index, degree_index in zip(
                rule_indices.tolist(), indices[rule_indices].tolist(), strict=True
            ):
                t_norm(strengths[rule_index], degrees[degree_index], out=strengths[rule_index])
        elif len(rule_indices):
            stop = rule_indices[-1] + 1
            for start in range(0, stop, gather_size):
                batch = slice(start, min(start + gather_size, stop))
                t_norm(strengths[batch], degrees.take(indices[batch], axis=0), out=strengths[batch])
        # A long product would underflow, and a common factor does not change normalized strengths.
        if normalize and t_norm is np.multiply and position % _RESCALE_INTERVAL == 0:
            _normalize_strengths(strengths)
    if normalize:
        _normalize_strengths(strengths)
    return strengths


def compute_weighted_sums(weights: FloatArray, matrix: FloatArray) -> FloatArray:
    """Return `weights @ matrix`, for shapes (n_outputs, n) and (n, m), by the faster BLAS call."""
    if len(weights) > _MAX_VECTOR_PRODUCTS:
        return weights @ matrix
    return np.array([output_weights @ matrix for output_weights in np.ascontiguousarray(weights)])


def attach_buffers(
    row_slices: Iterable[slice], *heights: int
) -> Iterator[tuple[slice, list[FloatArray]]]:
    """Yield each slice with one uninitialized buffer per height, of shape (height, slice length).

    Consecutive slices of equal length reuse the buffers, because allocation is slow.
    """
    buffers: list[FloatArray] = []
    for rows in row_slices:
        row_count = rows.stop - rows.start
        if not buffers or buffers[0].shape[1] != row_count:
            buffers = [np.empty((height, row_count)) for height in heights]
        yield rows, buffers


class _InferenceEngine:
    """A model bound to a table, with the read-only arrays that all chunks and threads use."""

    def __init__(self, model: InferenceSystem, table: Table) -> None:
        self.model, self.table = model, table
        antecedents = [rule.conditions for rule in model.rules]
        self.fuzzifier, self.degree_indices = build_fuzzifier(model.variables, antecedents, table)
        shape = len(model.rules), len(model.output_spec.output_names)
        self.constants = np.array([rule.constants for rule in model.rules]).reshape(shape)
        self.slopes: dict[int, FloatArray] = {}
        for rule_index, rule in enumerate(model.rules):
            for variable_index, coefficients in rule.slopes:
                self.slopes.setdefault(variable_index, np.zeros(shape))[rule_index] += coefficients
        self.row_slices = _split_rows(table, len(self.fuzzifier.degree_indices) + sum(shape))

    def iterate_chunks(self, row_slices: Iterable[slice]) -> Iterator[InferenceChunk]:
        """Yield the chunk for each of `row_slices`. Each call has buffers of its own."""
        model, normalize = self.model, self.model.aggregation == "average"
        buffer_heights = len(self.fuzzifier.degree_indices), len(model.rules)
        for rows, (degree_buffer, strengths) in attach_buffers(row_slices, *buffer_heights):
            degrees = self.fuzzifier.compute_degrees(rows, degree_buffer)
            conjoin_degrees(degrees, self.degree_indices, model.conjunction, normalize, strengths)
            if model.aggregation == "winner":
                strengths = _select_winners(strengths, self.constants.max(axis=1, initial=0))
            yield InferenceChunk(model, self.table, rows, strengths, self.constants, self.slopes)


def _split_rows(table: Table, elements_per_row: int) -> list[slice]:
    """Return the row slices of cache-sized chunks. An empty table has one empty slice."""
    chunk_size = max(_MIN_CHUNK_ROWS, _CHUNK_ELEMENT_COUNT // (elements_per_row + 1))
    starts = range(0, max(table.row_count, 1), chunk_size)
    return [slice(start, min(start + chunk_size, table.row_count)) for start in starts]


def _select_winners(strengths: FloatArray, certainty_factors: FloatArray) -> FloatArray:
    """Return a one-hot array, of shape (n_rules, n_rows), of the winning rule at each row.

    The winner is the first rule that maximizes strength times certainty factor, if that exceeds 0.
    """
    winners, products = np.zeros_like(strengths), strengths * certainty_factors[:, None]
    if len(products):
        winners[products.argmax(axis=0), np.arange(winners.shape[1])] = products.max(axis=0) > 0
    return winners


def _normalize_strengths(strengths: FloatArray) -> None:
    """Scale `strengths`, of shape (n_rules, n_rows), in place to sum to 1 where any rule fires."""
    totals = strengths.sum(axis=0)
    strengths /= np.where(totals > 0, totals, 1)


class Fuzzifier:
    """Conditions bound to the columns of a table, and grouped into batches.

    Conditions with the same functional form, such as all linear ramps, are evaluated as one batch,
    so the number of array operations depends little on the number of conditions.

    The degrees of condition i are at index `degree_indices[i]` of the output. The last element of
    `degree_indices` is -1, the index of a row of ones that pads short antecedents.
    """

    def __init__(
        self, variables: Sequence[Variable], conditions: Sequence[Condition], table: Table
    ) -> None:
        groups: dict[Hashable, list[_BoundCondition]] = {}
        for condition_index, (variable_index, relation, term_index) in enumerate(conditions):
            variable, side = variables[variable_index], SIDES.get(relation, "is")
            column = get_variable_column(variable, table)
            term = _MISSING_TERM if relation.endswith("missing") else variable.terms[term_index]
            is_negated = relation in ("is not", "not missing")
            bound_condition = _BoundCondition(
                condition_index, column, term, side, is_negated, compute_flanks(term, side)
            )
            groups.setdefault(_compute_batch_key(bound_condition), []).append(bound_condition)
        self._batches: list[tuple[slice, _CategoricalBatch | _NumericBatch]] = []
        self.degree_indices = np.full(len(conditions) + 1, -1)
        start = 0
        for group in groups.values():
            group.sort(key=lambda condition: condition.column.name)
            is_numeric = group[0].column.categories is None
            batch = _NumericBatch(group) if is_numeric else _CategoricalBatch(group)
            stop = start + len(group)
            self._batches.append((slice(start, stop), batch))
            condition_indices = [condition.condition_index for condition in group]
            self.degree_indices[condition_indices] = np.arange(start, stop)
            start = stop

    def compute_degrees(self, rows: slice, out: FloatArray) -> FloatArray:
        """Write the degrees at `rows` to `out`, of shape (n_conditions + 1, n_rows); return it."""
        out[-1] = 1
        with np.errstate():  # restores the ufunc buffer size on exit
            np.setbufsize(16)  # with a larger buffer, numpy copies the broadcast flank parameters
            for batch_slice, batch in self._batches:
                batch.write_degrees(rows, out[batch_slice])
        return out


class _BoundCondition(NamedTuple):
    """A condition with its column and its term resolved."""

    condition_index: int
    column: Column
    term: Term
    side: Side
    is_negated: bool
    flanks: tuple[Flank, ...]


def _compute_batch_key(condition: _BoundCondition) -> Hashable:
    """Return a key that is equal for the conditions that one batch can evaluate."""
    if condition.column.categories is not None:
        return condition.column
    if condition.term.shape == "listed":
        return condition.condition_index
    if condition.term.shape == "codes":  # sets of similar size, because smaller sets are padded
        return len(condition.term.parameters).bit_length(), condition.is_negated
    return tuple([flank.curve for flank in condition.flanks]), condition.is_negated


class _CategoricalBatch:
    """The conditions on one categorical column, as a lookup table indexed by category code."""

    def __init__(self, conditions: Sequence[_BoundCondition]) -> None:
        column = conditions[0].column
        terms = [condition.term for condition in conditions]
        degrees = compute_category_degrees(terms, column.categories or (), column.category_key)
        negated_mask = [[condition.is_negated] for condition in conditions]
        self.codes = column.values
        self.degrees_by_code = np.where(negated_mask, 1 - degrees, degrees)

    def write_degrees(self, rows: slice, out: FloatArray) -> None:
        """Write the degrees at `rows` to `out`, of shape (n_conditions, n_rows)."""
        # Only the default `mode` writes to a temporary array before `out`.
        self.degrees_by_code.take(self.codes[rows], axis=1, out=out, mode="wrap")


class _NumericBatch:
    """Numeric conditions that have the same batch key, sorted by column."""

    def __init__(self, conditions: Sequence[_BoundCondition]) -> None:
        self.first_condition = conditions[0]
        self.codes: FloatArray | None = None  # (max_code_count, n_conditions, 1)
        if self.first_condition.term.shape == "codes":
            code_sets = [condition.term.parameters for condition in conditions]
            max_code_count = max(map(len, code_sets))
            padded_sets = [(codes * max_code_count)[:max_code_count] for codes in code_sets]
            self.codes = np.array(padded_sets).T[:, :, None]
        self.flanks = [  # each origin and width has the shape (n_conditions, 1)
            Flank(flanks[0].curve, *np.array([flank[1:] for flank in flanks]).T[:, :, None])
            for flanks in zip(*(condition.flanks for condition in conditions), strict=True)
        ]
        # For each column: the slice of its conditions, and its values.
        self.inputs: list[tuple[slice, FloatArray]] = []
        # For each column with missing values: that slice, the missing mask, the missing degrees.
        self.missing_inputs: list[tuple[slice, BoolArray, FloatArray]] = []
        start = 0
        for column, group in groupby(conditions, lambda condition: condition.column):
            column_conditions = list(group)
            condition_slice = slice(start, start + len(column_conditions))
            start = condition_slice.stop
            # A special code is a missing value, except to a set of codes.
            values = column.values if self.codes is None else column.values_with_codes
            self.inputs.append((condition_slice, values))
            if (missing_mask := np.isnan(values)).any():
                degrees = [
                    condition.term.missing_degrees.get_degree(
                        condition.side if self.codes is None else "is"
                    )
                    for condition in column_conditions
                ]
                missing_degrees = np.array(degrees, float)[:, None]
                self.missing_inputs.append((condition_slice, missing_mask, missing_degrees))

    def write_degrees(self, rows: slice, out: FloatArray) -> None:
        """Write the degrees at `rows` to `out`, of shape (n_conditions, n_rows)."""
        for condition_slice, values in self.inputs:
            out[condition_slice] = values[rows]
        degrees: FloatArray | BoolArray
        if self.codes is not None:
            degrees = match_codes(self.codes, out)
        elif self.first_condition.term.shape == "listed":
            degrees = compute_membership(self.first_condition.term, out, self.first_condition.side)
        else:
            degrees = multiply_flanks(self.flanks, out)
        if degrees is not out:
            out[:] = degrees
        for condition_slice, missing_mask, missing_degrees in self.missing_inputs:
            out[condition_slice, missing_mask[rows].nonzero()[0]] = missing_degrees
        if self.first_condition.is_negated:
            np.subtract(1, out, out=out)
