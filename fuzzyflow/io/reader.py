"""Reading a table file of any supported format, for both training and prediction."""

import csv
import zlib
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from fuzzyflow.data.parsing import infer_decimal_mark
from fuzzyflow.data.schema import DecimalMark
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.io.file_formats import detect_file_format
from fuzzyflow.io.raw_table import RawTable
from fuzzyflow.io.text_file import check_file_size
from fuzzyflow.options.sources import LoadOptions

# Each format's library is loaded only when a file of that format is read.
lazy from fuzzyflow.io.arff import read_arff
lazy from fuzzyflow.io.csv import read_csv
lazy from fuzzyflow.io.excel import read_excel
lazy from fuzzyflow.io.parquet import read_parquet


def read_raw_table(path: Path, options: LoadOptions, expected_columns: Collection[str]) -> RawTable:
    """Read all rows of a file into one table. See `read_chunks` for the parameters."""
    chunks = list(read_chunks(path, options, expected_columns, read_all=True))
    # Only workbooks and ARFF files have `typed_numbers` or `sample_weight`, and they are one chunk.
    if len(chunks) == 1:
        return chunks[0]
    columns = tuple(
        pa.chunked_array([array for column in chunk_columns for array in column.chunks])
        for chunk_columns in zip(*(chunk.columns for chunk in chunks), strict=True)
    )
    line_numbers = [chunk.line_numbers for chunk in chunks if chunk.line_numbers is not None]
    return replace(
        chunks[-1],
        columns=columns,
        row_numbers=np.concatenate([chunk.row_numbers for chunk in chunks]),
        line_numbers=np.concatenate(line_numbers) if line_numbers else None,
    )


def read_chunks(
    path: Path, options: LoadOptions, expected_columns: Collection[str], read_all: bool = False
) -> Iterator[RawTable]:
    """Yield the nonempty rows of a file in chunks, with their row numbers and decimal mark.

    `expected_columns` helps to identify the header and the worksheet. `read_all` means that the
    caller keeps every chunk in memory, so the size limits apply.
    """
    row_count = 0
    decimal_mark: DecimalMark | None = options.decimal
    try:
        if not (path.is_file() or path.is_dir()):
            raise FuzzyflowError(
                f"`{path}` is not a file" if path.exists() else f"no file `{path}`"
            )
        for chunk in _read_detected_format(path, options, expected_columns, read_all):
            if chunk.row_count:
                decimal_mark = decimal_mark or chunk.decimal_mark or _detect_decimal_mark(chunk)
                row_numbers = row_count + 1 + np.arange(chunk.row_count)
                yield replace(chunk, row_numbers=row_numbers, decimal_mark=decimal_mark)
                row_count += chunk.row_count
    except UnicodeDecodeError as error:
        raise FuzzyflowError(
            f"cannot read `{path}`: the text at `{_format_undecodable_text(error)}` is not valid "
            f"{error.encoding}",
            help='set its `encoding`, such as "cp1252"',
        ) from error
    except UnicodeError as error:
        raise FuzzyflowError(f"cannot read `{path}`: {error}", "set its `encoding`") from error
    except (OSError, EOFError, zlib.error, csv.Error, pa.ArrowException) as error:
        reason = getattr(error, "strerror", None) or str(error)[:200]
        raise FuzzyflowError(f"cannot read `{path}`: {reason}") from error
    if not row_count:
        raise FuzzyflowError(f"`{path}` has a header but no rows")


def _read_detected_format(
    path: Path, options: LoadOptions, expected_columns: Collection[str], read_all: bool
) -> Iterator[RawTable]:
    """Detect the file format from the first bytes, and yield the chunks of its reader."""
    file_format = detect_file_format(path)
    if file_format == "Parquet":
        yield from read_parquet(path, read_all)
    elif file_format == "workbook":
        check_file_size(path)
        yield read_excel(path, options, expected_columns)
    elif file_format == "ARFF":
        check_file_size(path)
        yield read_arff(path, options)
    else:
        if read_all:
            check_file_size(path)
        yield from read_csv(path, options, expected_columns, read_all)


def _detect_decimal_mark(chunk: RawTable) -> DecimalMark | None:
    text_indices = [i for i, column in enumerate(chunk.columns) if pa.types.is_string(column.type)]
    return infer_decimal_mark([chunk.get_untyped_text(index) for index in text_indices])


def _format_undecodable_text(error: UnicodeDecodeError) -> str:
    """Return an excerpt of the line that contains the invalid bytes."""
    excerpt = error.object[max(error.start - 30, 0) : error.end + 10].decode("ascii", "replace")
    return next((line for line in excerpt.splitlines() if "\ufffd" in line), excerpt)
