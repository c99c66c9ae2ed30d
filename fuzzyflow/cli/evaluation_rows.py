"""Reading the table of `fuzzyflow evaluate`, with its labels, weights, counts and groups."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fuzzyflow.cli.console import console
from fuzzyflow.cli.scoring import find_training_column, parse_model_inputs, read_input_chunks
from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.fingerprints import find_sketch_columns
from fuzzyflow.data.notation import fold_case
from fuzzyflow.data.parsing import RawColumn
from fuzzyflow.data.table import Column, Table
from fuzzyflow.data.target import create_target, drop_uniform_weights
from fuzzyflow.data.type_inference import ColumnOverrides, infer_columns
from fuzzyflow.data.weights import describe_expansion, expand_counts
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.io.columns import (
    apply_sample_weight,
    concatenate_columns,
    encode_groups,
    parse_counts,
    parse_grouping_column,
    validate_sample_weight,
)
from fuzzyflow.io.labels import parse_target_values
from fuzzyflow.io.raw_table import RawTable, get_raw_column
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.options.sources import LoadOptions


class EvaluationRows(NamedTuple):
    """The observations on which a saved model is evaluated."""

    table: Table  # all rows, without a target
    sample_weight: FloatArray | None  # of `table`
    labeled_table: Table | None  # None if no row has a label


def read_evaluation_rows(model: RuleBase, source: LoadOptions) -> EvaluationRows:
    """Read all of `source` with the schema of `model`."""
    options = replace(source, missing=(*model.schema.missing_markers, *source.missing_markers))
    role_names = (source.target, source.weight, source.counts, source.group)
    input_chunks, label_chunks, weight_chunks, count_chunks, group_chunks = [], [], [], [], []
    sketch_chunks = []
    chunks = read_input_chunks(model, source, [name for name in role_names if name])
    for chunk_index, unfiltered_chunk in enumerate(chunks):
        if chunk_index == 0:
            options = _inherit_training_columns(model, unfiltered_chunk, options)
        chunk, notes = apply_sample_weight(unfiltered_chunk, options)
        input_chunks.append(parse_model_inputs(model, chunk, source))
        sketch_chunks.append(_select_sketch_columns(model, chunk))
        weights = validate_sample_weight(chunk, options)
        weight_chunks.append(np.ones(chunk.row_count) if weights is None else weights)
        if options.counts:
            count_chunks.append(parse_counts(chunk, options.counts, options))
        if options.group:
            group_chunks.append(parse_grouping_column(chunk, options.group, options))
        if options.target:
            target_index = chunk.find_column_index(options.target)
            labels, label_notes = parse_target_values(
                model.output_spec,
                model.schema,
                chunk,
                target_index,
                input_chunks[-1].columns,
                options,
            )
            label_chunks.append(labels)
            notes += label_notes
        for note in notes:
            console.print_note(note)
        console.show_progress(f"{unfiltered_chunk.row_numbers[-1]:,} rows")

    chunks_by_column = zip(*(inputs.columns for inputs in input_chunks), strict=True)
    table = Table(
        (
            *map(concatenate_columns, chunks_by_column),
            *_parse_sketch_columns(sketch_chunks, options),
        ),
        sum(inputs.row_count for inputs in input_chunks),
        groups=encode_groups(concatenate_columns(group_chunks)) if group_chunks else None,
        has_counts=bool(count_chunks),
    )
    sample_weight = drop_uniform_weights(np.concatenate(weight_chunks))
    y_true = np.concatenate(label_chunks) if label_chunks else None
    if count_chunks:
        counts = np.concatenate(count_chunks)
        if not counts.any():
            raise FuzzyflowError(f"every row of `{source.path}` has a count of zero")
        rows, sample_weight = expand_counts(counts, sample_weight, len(table.columns))
        table, y_true = table.take_rows(rows), None if y_true is None else y_true[rows]
        for note in describe_expansion(float(counts.sum()), len(rows)):
            console.print_note(note)
    if y_true is None:
        console.print_note(
            f"`{source.path}` has no column `{model.output_spec.name}`, so only drift is "
            "measured; use `--target` to select another column"
        )
        return EvaluationRows(table, sample_weight, None)
    labeled_table = _select_labeled_rows(model, table, y_true, sample_weight)
    return EvaluationRows(table, sample_weight, labeled_table)


def _select_sketch_columns(model: RuleBase, chunk: RawTable) -> list[RawColumn]:
    """Return the columns that `model` does not test, but needs to recognize its training rows."""
    input_keys = set(map(fold_case, model.column_names))
    other_names = [name for name in chunk.column_names if fold_case(name) not in input_keys]
    return [
        get_raw_column(chunk, chunk.column_names.index(name))
        for name in find_sketch_columns(model.training_fingerprints, other_names)
    ]


def _parse_sketch_columns(chunks: list[list[RawColumn]], options: LoadOptions) -> list[Column]:
    """Parse the chunks from `_select_sketch_columns` by inference, as the model has no schema."""
    overrides = ColumnOverrides(missing_markers=options.missing_markers)
    columns: list[Column] = []
    for column_chunks in zip(*chunks, strict=True):
        values = pa.chunked_array(
            [array for chunk in column_chunks for array in chunk.values.chunks]
        )
        raw_column = replace(column_chunks[0], values=values, format_row_location=str)
        with suppress(FuzzyflowError):  # an invalid value in an unused column is no error
            columns += infer_columns([raw_column], overrides).columns
    return columns


def _inherit_training_columns(
    model: RuleBase, chunk: RawTable, options: LoadOptions
) -> LoadOptions:
    """Give each unset role of `options` to the column that had it in training, if `chunk` has it.

    An empty name disables a role, and so does giving its column another role.
    """
    explicit_names = (options.target, options.weight, options.counts, options.group)

    def select_column(role: str, training_name: str | None) -> str | None:
        explicit_name: str | None = getattr(options, role)
        if explicit_name is not None or not training_name or training_name in explicit_names:
            return explicit_name
        if name := find_training_column(chunk, training_name):
            console.print_note(
                f'using `--{role} {name}`, as in training; `--{role} ""` disables it'
            )
        return name

    return replace(
        options,
        target=options.target or find_training_column(chunk, model.output_spec.name),
        weight=select_column("weight", model.schema.weight_column),
        counts=select_column("counts", model.schema.counts_column),
        group=select_column("group", model.schema.group_column),
    )


def _select_labeled_rows(
    model: RuleBase, table: Table, y_true: FloatArray, sample_weight: FloatArray | None
) -> Table | None:
    """Return the rows of `table` whose `y_true` is not NaN, with their target, or None."""
    rows = np.flatnonzero(~np.isnan(y_true))
    if unlabeled_count := table.row_count - len(rows):
        console.print_note(
            f"{unlabeled_count:,} of {table.row_count:,} rows have no label, and are used only "
            "for drift"
        )
    if not len(rows):
        return None
    weights = None if sample_weight is None else drop_uniform_weights(sample_weight[rows])
    target = create_target(model.output_spec, y_true[rows], weights)
    return replace(table.take_rows(rows), target=target)
