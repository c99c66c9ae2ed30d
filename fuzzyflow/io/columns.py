"""Parsing the columns of a RawTable by their role: input, weight, group or order."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.data.order_keys import OrderKeys, parse_order_column
from fuzzyflow.data.parsing import (
    RawColumn,
    parse_categories,
    validate_counts,
    validate_weights,
)
from fuzzyflow.data.schema import ColumnSchema, Schema
from fuzzyflow.data.table import Column, build_categorical_column
from fuzzyflow.data.type_inference import (
    ColumnOverrides,
    InferredColumns,
    infer_columns,
    parse_column_options,
)
from fuzzyflow.data.weights import describe_expansion, expand_counts
from fuzzyflow.errors import FuzzyflowError, pluralize
from fuzzyflow.io.raw_table import RawTable, get_raw_column
from fuzzyflow.options.sources import LoadOptions


def select_raw_column(raw_table: RawTable, column_index: int, options: LoadOptions) -> RawColumn:
    """Return a column of `raw_table`, recording whether `options` set its decimal mark."""
    return get_raw_column(
        raw_table, column_index, has_explicit_decimal_mark=options.decimal is not None
    )


def infer_input_columns(
    raw_table: RawTable, column_indices: Sequence[int], options: LoadOptions
) -> InferredColumns:
    """Infer the types of the columns at `column_indices`, and parse them."""
    overrides = _build_column_overrides(raw_table, options)
    raw_columns = [select_raw_column(raw_table, index, options) for index in column_indices]
    inferred = infer_columns(raw_columns, overrides)
    schema = replace(inferred.schema, column_names=options.names, headers=raw_table.headers)
    return inferred._replace(schema=schema)


def get_missing_marker_schema(
    raw_table: RawTable, column_index: int, options: LoadOptions
) -> Schema:
    """Return a schema with the global missing-value markers and those of one column.

    This is for columns that are not inputs, and so have no ColumnSchema to store their markers.
    """
    column_schemas = _build_column_overrides(raw_table, options).columns
    column_schema = column_schemas.get(raw_table.column_names[column_index], ColumnSchema())
    return Schema(options.missing_markers).merge_column_markers(column_schema)


def _build_column_overrides(raw_table: RawTable, options: LoadOptions) -> ColumnOverrides:
    """Collect the type options of `load`, with their column names resolved in `raw_table`."""

    def resolve_name(name: str) -> str:
        return raw_table.column_names[raw_table.find_column_index(name)]

    return ColumnOverrides(
        numeric=frozenset(map(resolve_name, options.numeric)),
        categorical=frozenset(map(resolve_name, options.symbolic)),
        missing_markers=options.missing_markers,
        case_rule=options.case,
        date_order=options.dates,
        latest_year=options.latest_year,
        columns=parse_column_options(
            resolve_name, options.special, options.column_missing_markers, options.ordinal
        ),
    )


def apply_sample_weight(raw_table: RawTable, options: LoadOptions) -> tuple[RawTable, list[str]]:
    """Return `raw_table` with its weights set and its zero-weight rows dropped, and any note.

    Call this before type inference, so that the dropped rows do not affect it.
    """
    if (sample_weight := _parse_sample_weight(raw_table, options)) is None:
        return raw_table, []
    zero_count = int((sample_weight == 0).sum())
    if zero_count == len(sample_weight):
        raise FuzzyflowError(f"every row of `{raw_table.file_name}` has a weight of zero")
    note = f"dropped {pluralize(zero_count, 'row')} of `{raw_table.file_name}` with a weight of 0"
    weighted_table = replace(raw_table, sample_weight=sample_weight).filter_rows(sample_weight != 0)
    return weighted_table, [note] if zero_count else []


def _parse_sample_weight(raw_table: RawTable, options: LoadOptions) -> FloatArray | None:
    """Return the `weight` column, with NaN for missing values, or else the file's row weights."""
    if not options.weight:
        return raw_table.sample_weight
    return parse_weight_column(raw_table, options.weight, options)


def parse_weight_column(raw_table: RawTable, name: str, options: LoadOptions) -> FloatArray:
    """Parse the column `name`, of weights or counts, with NaN for missing values."""
    column_index = raw_table.find_column_index(name)
    raw_column = select_raw_column(raw_table, column_index, options)
    overrides = ColumnOverrides(
        numeric=frozenset([raw_column.name]),
        missing_markers=get_missing_marker_schema(raw_table, column_index, options).missing_markers,
    )
    return infer_columns([raw_column], overrides).columns[0].values


def validate_sample_weight(raw_table: RawTable, options: LoadOptions) -> FloatArray | None:
    """Return the weights that `apply_sample_weight` set, raising if one is missing or negative."""
    if options.weight and raw_table.sample_weight is not None and raw_table.row_count:
        column_index = raw_table.find_column_index(options.weight)
        raw_column = select_raw_column(raw_table, column_index, options)
        validate_weights(raw_column, raw_table.sample_weight)
    return raw_table.sample_weight


def parse_counts(raw_table: RawTable, name: str, options: LoadOptions) -> FloatArray:
    """Parse the column `name` as observation counts, raising if one is invalid."""
    raw_column = select_raw_column(raw_table, raw_table.find_column_index(name), options)
    return validate_counts(raw_column, parse_weight_column(raw_table, name, options))


def apply_counts(raw_table: RawTable, options: LoadOptions) -> tuple[RawTable, list[str]]:
    """Return `raw_table` with one row per observation in `options.counts`, and any note."""
    if not options.counts:
        return raw_table, []
    counts = parse_counts(raw_table, options.counts, options)
    if not counts.any():
        raise FuzzyflowError(f"every row of `{raw_table.file_name}` has a count of zero")
    rows, sample_weight = expand_counts(counts, raw_table.sample_weight, len(raw_table.columns))
    expanded_table = replace(raw_table.take_rows(rows), sample_weight=sample_weight)
    return expanded_table, describe_expansion(float(counts.sum()), len(rows))


def encode_groups(column: Column) -> IntArray:
    """Return the group ID of each row. A row with a missing value forms a group of its own."""
    codes = column.values if column.categories else np.unique(column.values, return_inverse=True)[1]
    singleton_ids = codes.max(initial=-1) + 1 + np.cumsum(column.missing_mask)
    return np.where(column.missing_mask, singleton_ids, codes)


def parse_grouping_column(raw_table: RawTable, name: str, options: LoadOptions) -> Column:
    """Parse the column `name`, which identifies groups or folds, as categorical."""
    column_index = raw_table.find_column_index(name)
    return parse_categories(
        select_raw_column(raw_table, column_index, options),
        ColumnSchema("symbol", case=options.case or "merge"),
        get_missing_marker_schema(raw_table, column_index, options),
    )


def parse_order_keys(raw_table: RawTable, name: str, options: LoadOptions) -> OrderKeys:
    """Parse the order column `name` as numbers, or as dates in seconds."""
    column_index = raw_table.find_column_index(name)
    raw_column = select_raw_column(raw_table, column_index, options)
    marker_schema = get_missing_marker_schema(raw_table, column_index, options)
    date_options = ColumnSchema(dates=options.dates, latest_year=options.latest_year)
    if (keys := parse_order_column(raw_column, marker_schema, date_options)) is None:
        raise FuzzyflowError(
            f"{raw_column.describe_value(0)} is not a number or a date, which `order` requires",
            help="write dates as 2024-12-31 or 2024-12-31 23:59:00",
        )
    check_no_missing_values(raw_table, Column(raw_column.name, keys.offsets), "order")
    return keys


def check_no_missing_values(raw_table: RawTable, column: Column, role: str) -> None:
    """Raise at the first missing value in `column`. `role` is the option that selected it."""
    if column.missing_mask.any():
        location = raw_table.format_row_location(int(column.missing_mask.argmax()))
        raise FuzzyflowError(f"{location}: the {role} column `{column.name}` has a missing value")


def concatenate_columns(columns: Sequence[Column], category_order: tuple[str, ...] = ()) -> Column:
    """Concatenate the chunks of one column, merging their categories.

    `category_order` defaults to the categories of the first chunk, if that is ordered.
    """
    first = columns[0]
    if len(columns) == 1:
        return first
    if first.categories is None:
        special_values = [c.special_values for c in columns if c.special_values is not None]
        return replace(
            first,
            values=np.concatenate([column.values for column in columns]),
            special_values=np.concatenate(special_values) if special_values else None,
        )
    categories: list[str] = []
    codes = []
    for column in columns:
        codes.append(np.where(column.missing_mask, -1, column.values + len(categories)))
        categories += column.categories or ()
    if not category_order and first.is_ordered:
        category_order = first.categories
    return build_categorical_column(
        first.name, np.concatenate(codes), categories, first.case, category_order
    )
