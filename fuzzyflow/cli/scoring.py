"""Applying a saved model to a table file, one chunk of rows at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fuzzyflow.cli.console import console
from fuzzyflow.data.array_types import BoolArray, FloatArray, IntArray
from fuzzyflow.data.notation import fold_case
from fuzzyflow.data.output_spec import ClassificationOutput, RegressionOutput
from fuzzyflow.data.parsing import parse_column
from fuzzyflow.data.table import Table
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.export.layers import get_output_columns
from fuzzyflow.inspection.drift import Drift, DriftCounter
from fuzzyflow.inspection.explanation import compute_row_flags
from fuzzyflow.inspection.reasons import rank_reasons
from fuzzyflow.io.columns import parse_weight_column
from fuzzyflow.io.lossless_text import format_losslessly
from fuzzyflow.io.raw_table import RawTable, get_raw_column
from fuzzyflow.io.reader import read_chunks
from fuzzyflow.model.inference import run_inference
from fuzzyflow.model.intervals import compute_intervals
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.options.sources import LoadOptions
from fuzzyflow.report.formatting import escape_csv_field

_MIN_DRIFT_ROW_COUNT = 200  # a smaller file is often a selection of rows, so drift is expected
_MAX_LISTED_DRIFTS = 8


def read_input_chunks(
    model: RuleBase, source: LoadOptions, extra_columns: Sequence[str]
) -> Iterator[RawTable]:
    """Yield the unparsed chunks of `source`, with the inputs of `model` and `extra_columns`.

    A file without a header gets the column names of the training file, with or without the target.
    """
    if source.case:
        raise FuzzyflowError(
            "`--case` does not apply to a saved model, which stores how letter case is handled",
            "set `case` in `load` when training the model",
        )
    training_names = model.schema.column_names
    names_without_target = tuple(name for name in training_names if name != model.output_spec.name)
    # With the model's missing markers, a first row of them is not mistaken for a header row.
    source = replace(source, missing=(*model.schema.missing_markers, *source.missing))
    for chunk in read_chunks(Path(source.path), source, [*model.column_names, *extra_columns]):
        if chunk.row_numbers[0] == 1:
            for note in chunk.notes:
                console.print_note(note)
        if chunk.is_headerless and len(chunk.column_names) == len(training_names):
            yield replace(chunk, column_names=training_names)
        elif chunk.is_headerless and len(chunk.column_names) == len(names_without_target):
            yield replace(chunk, column_names=names_without_target)
        else:
            yield chunk


def parse_model_inputs(model: RuleBase, chunk: RawTable, source: LoadOptions) -> Table:
    """Parse the inputs of `model` from `chunk` with the model's schema.

    `source` adds missing markers to that schema, and overrides its date options and decimal mark.
    """
    column_schemas = {
        name: replace(
            column_schema,
            dates=source.dates or column_schema.dates,
            latest_year=source.latest_year or column_schema.latest_year,
        )
        for name, column_schema in model.input_schema.columns.items()
    }
    schema = replace(
        model.input_schema,
        missing_markers=model.schema.missing_markers + source.missing_markers,
        columns=column_schemas,
    )
    columns = []
    for name in model.column_names:
        column_index = chunk.find_column_index(name, ", which the model requires")
        raw_column = get_raw_column(
            chunk, column_index, has_explicit_decimal_mark=source.decimal is not None
        )
        columns.append(parse_column(raw_column, name, schema))
    return Table(tuple(columns), len(chunk.row_numbers))


def generate_prediction_csv(
    model: RuleBase, source: LoadOptions, kept_columns: Sequence[str], reason_count: int = 0
) -> Iterator[str]:
    """Yield the CSV text of the predictions in chunks, with one row per input row, in order.

    `kept_columns` are copied from the input. Empty rows and major drift are reported as notes.
    """
    drift_counter = DriftCounter(model)
    has_reported_empty_rows = False
    for chunk in read_input_chunks(model, source, kept_columns):
        table = parse_model_inputs(model, chunk, source)
        predictions, uncovered_mask = run_inference(model, table)
        weights = (
            _read_drift_weights(chunk, name, source)
            for name in (model.schema.weight_column, model.schema.counts_column)
        )
        drift_counter.add_batch(table, predictions, *weights)
        kept_indices = [chunk.find_column_index(name) for name in kept_columns]
        csv_columns = [
            *(_format_kept_column(chunk, index) for index in kept_indices),
            *_format_output_columns(model, table, predictions, reason_count),
            _escape_column(pa.array(compute_row_flags(model, table, uncovered_mask), pa.string())),
        ]
        if chunk.row_numbers[0] == 1:
            kept_names = [chunk.column_names[index] for index in kept_indices]
            yield _format_header(model, kept_names, reason_count)
        yield "\n".join(pc.binary_join_element_wise(*csv_columns, ",").to_pylist()) + "\n"
        console.show_progress(f"{chunk.row_numbers[-1]:,} rows")
        if not has_reported_empty_rows and _has_skipped_lines(chunk):
            console.print_note("empty rows get no prediction; use `--keep` to copy a key column")
            has_reported_empty_rows = True
    major_drifts = [drift for drift in drift_counter.compute_drifts() if drift.is_major]
    if major_drifts and drift_counter.row_count >= _MIN_DRIFT_ROW_COUNT:
        console.print_note(_format_drift_note(major_drifts))


def find_training_column(chunk: RawTable, name: str | None) -> str | None:
    """Return `name`, a column of the training file, if `chunk` has it too."""
    return name if name and fold_case(name) in map(fold_case, chunk.column_names) else None


def _read_drift_weights(
    chunk: RawTable, name: str | None, source: LoadOptions
) -> FloatArray | None:
    """Return the weights or counts in the column `name`, or None if it is absent or invalid.

    They affect no prediction, so an invalid one is no error.
    """
    if not (name := find_training_column(chunk, name)):
        return None
    try:
        weights = parse_weight_column(chunk, name, source)
    except FuzzyflowError:
        return None
    is_valid = np.isfinite(weights) & (weights > 0)
    return np.where(is_valid, weights, 0) if is_valid.any() else None


def _format_kept_column(chunk: RawTable, column_index: int) -> pa.Array:
    """Return the CSV fields that copy one column of `chunk`."""
    if not chunk.stored_columns:
        return _escape_column(chunk.columns[column_index].combine_chunks())
    values = chunk.stored_columns[column_index]
    texts = format_losslessly(values)
    # Values such as -inf and -00:00:30 would be escaped as formulas.
    is_signed = pa.types.is_floating(values.type) or pa.types.is_duration(values.type)
    return texts.fill_null("") if is_signed else _escape_column(texts)


def _has_skipped_lines(chunk: RawTable) -> bool:
    line_numbers = chunk.line_numbers
    return line_numbers is not None and bool(np.ptp(line_numbers) >= len(line_numbers))


def _format_header(model: RuleBase, kept_names: Sequence[str], reason_count: int) -> str:
    """Return the header line. A kept name that collides with an output gets the prefix `kept_`."""
    output_names = [*get_output_columns(model, reason_count).values(), "flags"]
    distinct_names = [f"kept_{name}" if name in output_names else name for name in kept_names]
    return ",".join(map(escape_csv_field, [*distinct_names, *output_names])) + "\n"


def _format_output_columns(
    model: RuleBase, table: Table, predictions: FloatArray, reason_count: int
) -> Iterator[pa.Array]:
    """Yield the CSV fields of each column that `get_output_columns` lists, in its order.

    `predictions` has shape (row_count, output_count).
    """
    output_spec = model.output_spec
    decisions = output_spec.apply_decision_rule(predictions)
    if isinstance(output_spec, ClassificationOutput):
        yield _escape_dictionary_column(output_spec.classes, decisions)
        yield from _format_numeric_columns(predictions)
        if (prediction_sets := output_spec.compute_prediction_sets(predictions)) is not None:
            yield _format_prediction_sets(output_spec.classes, prediction_sets)
    elif isinstance(output_spec, RegressionOutput):
        yield pa.array(decisions).cast(pa.string())
        if (intervals := compute_intervals(output_spec, predictions, table)) is not None:
            yield from _format_numeric_columns(intervals)
    if reason_count:
        for column_indices in rank_reasons(model, table, decisions, reason_count).T:
            # The index -1 means that there is no further reason.
            yield _escape_dictionary_column(["", *model.column_names], column_indices + 1)


def _format_prediction_sets(classes: Sequence[str], prediction_sets: BoolArray) -> pa.Array:
    """Format each row of `prediction_sets`, of shape (row_count, class_count), as `a|b`."""
    packed_sets = np.ascontiguousarray(np.packbits(prediction_sets, axis=1))
    set_keys = packed_sets.view(f"V{packed_sets.shape[1]}")[:, 0]  # these sort far faster than rows
    _, first_indices, set_codes = np.unique(set_keys, return_index=True, return_inverse=True)
    set_labels = ["|".join(compress(classes, mask)) for mask in prediction_sets[first_indices]]
    return _escape_dictionary_column(set_labels, set_codes)


def _format_numeric_columns(values: FloatArray) -> Iterator[pa.Array]:
    """Yield each column of `values`, of shape (row_count, column_count), as strings."""
    return (pa.array(column).cast(pa.string()) for column in np.ascontiguousarray(values.T))


def _escape_column(values: pa.Array) -> pa.Array:
    """Return `values` as CSV fields, with nulls empty. Each distinct value is escaped once."""
    encoded = values.cast(pa.string()).fill_null("").dictionary_encode()
    return _escape_dictionary_column(encoded.dictionary.to_pylist(), encoded.indices)


def _escape_dictionary_column(dictionary: Sequence[str], indices: IntArray) -> pa.Array:
    """Return `dictionary[index]` as a CSV field, for each of `indices`."""
    return pa.array(list(map(escape_csv_field, dictionary)), pa.string()).take(indices)


def _format_drift_note(drifts: Sequence[Drift]) -> str:
    """Return a note that lists the `drifts` with the highest population stability index."""
    entries = []
    for drift in sorted(drifts, key=lambda drift: -drift.psi)[:_MAX_LISTED_DRIFTS]:
        subject = "the score" if drift.column_name is None else f"`{drift.column_name}`"
        entries.append(f"{subject} (PSI {drift.psi:.2f})")
    listing = ", ".join(entries)
    if len(drifts) > _MAX_LISTED_DRIFTS:
        listing += f" and {len(drifts) - _MAX_LISTED_DRIFTS} more"
    return (
        f"these rows have drifted from the training rows in {listing}; "
        "`fuzzyflow evaluate` reports every column"
    )
