"""The streaming reader for a Parquet file, or a directory of them as Spark and pandas write it."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
lazy import pandas as pd
lazy import pyarrow.dataset as ds

from fuzzyflow import limits
from fuzzyflow.data.normalization import format_scalar, normalize_array
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.io.raw_table import RawTable, make_unique_column_names

_BATCH_CELL_COUNT = 1_000_000
_INT96_UNIT = "us"  # of Spark's timestamps; nanoseconds overflow after the year 2262


class _Fragment(NamedTuple):
    """One file of a Parquet dataset."""

    path: str
    partition_values: dict[str, str]  # by column, from directory names such as year=2024/


def read_parquet(path: Path, read_all: bool) -> Iterator[RawTable]:
    """Yield the rows of a Parquet file or directory in chunks.

    `read_all` means that the caller keeps every chunk in memory, so `limits.CELLS` applies.
    """
    if path.is_dir():
        fragments, schema = _discover_fragments(path)
    else:
        with _open_file(str(path)) as file:
            fragments, schema = [_Fragment(str(path), {})], file.schema_arrow
    limits.check_limit(limits.COLUMNS, len(schema), f"columns in `{path}`")
    if read_all:
        row_count = sum(pq.read_metadata(fragment.path).num_rows for fragment in fragments)
        limits.check_limit(limits.CELLS, row_count * len(schema), f"cells in `{path}`")
    field_indices = _sort_field_indices(schema)
    field_names = [schema.names[index] for index in field_indices]
    column_names, notes = make_unique_column_names(field_names)
    field_by_column = dict(zip(column_names, field_names, strict=True))
    is_ordered_by_field = _find_categorical_fields(schema)
    categorical_columns = frozenset(
        name for name, field_name in field_by_column.items() if field_name in is_ordered_by_field
    )
    category_orders = {
        name: order
        for name, field_name in field_by_column.items()
        if is_ordered_by_field.get(field_name)
        and (order := _read_category_order(fragments, field_name))
    }
    for batch in _read_batches(fragments, schema):
        arrays = [_format_periods(schema.field(index), batch[index]) for index in field_indices]
        yield RawTable(
            str(path),
            column_names,
            tuple(pa.chunked_array([normalize_array(array)]) for array in arrays),
            row_numbers=np.arange(len(arrays[0])),  # `read_chunks` renumbers the rows
            stored_columns=() if read_all else tuple(arrays),
            declared_categorical=categorical_columns,
            declared_order=category_orders,
            header_cells=tuple(field_names),
            notes=notes,
        )


def _open_file(path: str) -> pq.ParquetFile:
    return pq.ParquetFile(path, coerce_int96_timestamp_unit=_INT96_UNIT)


def _format_periods(field: pa.Field, array: pa.Array) -> pa.Array:
    """Convert pandas periods, which are stored as ordinals, to text. Return others unchanged."""
    # Arrow knows the extension type only after pandas has registered it.
    metadata = field.metadata or {}
    if getattr(field.type, "extension_name", None) == "pandas.period":
        frequency, array = field.type.freq, array.storage
    elif metadata.get(b"ARROW:extension:name") == b"pandas.period":
        frequency = json.loads(metadata[b"ARROW:extension:metadata"])["freq"]
    else:
        return array
    periods = pd.PeriodIndex.from_ordinals(array.fill_null(0).to_numpy(), freq=frequency)
    return pa.array(list(map(str, periods)), pa.string(), mask=np.asarray(array.is_null()))


def _discover_fragments(directory: Path) -> tuple[list[_Fragment], pa.Schema]:
    """Return the files in `directory` and their unified schema, with partition columns first."""
    if (directory / "_delta_log").exists():
        raise FuzzyflowError(
            f"`{directory}` is a Delta table, whose files also contain deleted rows",
            help="export it as Parquet",
        )
    try:
        partitioning = ds.HivePartitioning.discover()
        file_format = ds.ParquetFileFormat(coerce_int96_timestamp_unit=_INT96_UNIT)
        dataset = ds.dataset(directory, format=file_format, partitioning=partitioning)
        file_schemas = [fragment.physical_schema for fragment in dataset.get_fragments()]
    except pa.ArrowInvalid as error:
        message = f"`{directory}` is not a file, nor a directory of only Parquet files"
        raise FuzzyflowError(message, help=str(error)[:200]) from error
    if not file_schemas:
        raise FuzzyflowError(f"`{directory}` is not a file, and contains no Parquet file")
    schema = pa.unify_schemas(file_schemas, promote_options="permissive")
    # Partition values are untyped. Reading them as text keeps the leading zero of zip=02134.
    partition_fields = [(n, pa.string()) for n in dataset.schema.names if n not in schema.names]
    partitioning = ds.HivePartitioning(pa.schema(partition_fields))
    dataset = ds.dataset(directory, format="parquet", partitioning=partitioning)
    fragments = [
        _Fragment(fragment.path, ds.get_partition_keys(fragment.partition_expression))
        for fragment in dataset.get_fragments()
    ]
    return fragments, pa.schema([*partition_fields, *schema], schema.metadata)


def _sort_field_indices(schema: pa.Schema) -> list[int]:
    """Return the field indices in the column order that pandas recorded, with its index first.

    The order matters because the last column is the default target.
    """
    metadata = schema.pandas_metadata or {}
    sort_keys = {c.get("field_name"): i for i, c in enumerate(metadata.get("columns", []))}
    sort_keys |= {name: -1 for name in metadata.get("index_columns", []) if isinstance(name, str)}
    names = schema.names
    if not sort_keys.keys() >= set(names):  # another tool added columns, so the order is stale
        sort_keys = {name: -1 for name in sort_keys if sort_keys[name] < 0}
    return sorted(range(len(names)), key=lambda index: sort_keys.get(names[index], 0))


def _find_categorical_fields(schema: pa.Schema) -> dict[str, bool]:
    """Map the name of each categorical field to whether it is ordered."""
    # Numeric categoricals are marked only in the pandas metadata.
    pandas_categoricals = {
        column.get("field_name"): bool((column.get("metadata") or {}).get("ordered"))
        for column in (schema.pandas_metadata or {}).get("columns", [])
        if column.get("pandas_type") == "categorical"
    }
    return pandas_categoricals | {
        field.name: field.type.ordered for field in schema if pa.types.is_dictionary(field.type)
    }


def _read_category_order(fragments: Sequence[_Fragment], field_name: str) -> tuple[str, ...]:
    """Return the categories of an ordered field, lowest first.

    Parquet stores no order for numeric categories, so those are sorted by value.
    """
    dictionary_values: dict[object, None] = {}
    numbers: set[Any] = set()
    for fragment in fragments:
        with _open_file(fragment.path) as file:
            if field_name not in file.schema_arrow.names:
                continue
            for batch in file.iter_batches(columns=[field_name]):
                array = batch[0]
                if pa.types.is_dictionary(array.type):
                    categories = normalize_array(array.dictionary).to_pylist()
                    dictionary_values |= dict.fromkeys(categories)
                else:
                    numbers.update(normalize_array(array).drop_null().unique().to_pylist())
    return tuple(map(format_scalar, dictionary_values or sorted(numbers)))


def _read_batches(fragments: Sequence[_Fragment], schema: pa.Schema) -> Iterator[list[pa.Array]]:
    """Yield batches of rows, as one array for each field of `schema`.

    Arrow's dataset scanner is not used because its readahead takes too much memory.
    """
    batch_size = 1 + _BATCH_CELL_COUNT // max(len(schema), 1)
    for fragment in fragments:
        with _open_file(fragment.path) as file:
            for batch in file.iter_batches(batch_size):
                if batch.schema == schema:
                    yield batch.columns
                    continue
                stored_arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
                yield [
                    stored_arrays[field.name].cast(field.type)
                    if field.name in stored_arrays
                    else pa.repeat(
                        pa.scalar(fragment.partition_values.get(field.name), field.type), len(batch)
                    )
                    for field in schema
                ]
