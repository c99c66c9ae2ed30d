"""The unparsed table that every file reader returns, and the naming of its columns."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fuzzyflow.data.array_types import BoolArray, FloatArray, IntArray
from fuzzyflow.data.normalization import ROW_INDEX_NAME
from fuzzyflow.data.notation import fold_column_name
from fuzzyflow.data.parsing import RawColumn
from fuzzyflow.data.schema import DecimalMark
from fuzzyflow.errors import FuzzyflowError, suggest_name

UNNAMED_PREFIX = "(unnamed)"
_PANDAS_INDEX_PATTERN = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__")
_DUPLICATE_SUFFIX_PATTERN = re.compile(r" \(\d+\)$")


@dataclass(frozen=True)
class RawTable:
    """A chunk of unparsed rows, with the metadata that their file declares.

    Each column holds either typed numbers (integers or float64) or trimmed text, and may contain
    nulls. Cells of other types are text in the formats of `data.normalization`.
    """

    file_name: str
    column_names: tuple[str, ...]  # unique
    columns: tuple[pa.ChunkedArray, ...]
    row_numbers: IntArray  # (n_rows,); 1-based among the data rows of the file
    line_numbers: IntArray | None = None  # (n_rows,); None if the format has no lines
    decimal_mark: DecimalMark | None = None
    # For each text column that also contains typed numbers, by column index: those numbers, with
    # NaN in the other rows.
    typed_numbers: Mapping[int, FloatArray] = field(default_factory=dict)
    # The columns as a Parquet file stores them. Empty unless the chunk is streamed and unfiltered.
    stored_columns: tuple[pa.Array, ...] = ()
    sample_weight: FloatArray | None = None  # (n_rows,)
    declared_categorical: frozenset[str] = frozenset()
    declared_order: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # ascending
    declared_inputs: frozenset[str] | None = None  # None if any column may be an input
    declared_target: str | None = None
    is_semicolon_separated: bool = False  # if so, a point may be a thousands separator
    is_headerless: bool = False
    # The verbatim header cell of each column, or "" if its name combines several. Empty if the
    # names are not from the file.
    header_cells: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # what the reader inferred, for the user; equal in every chunk

    @property
    def row_count(self) -> int:
        return len(self.row_numbers)

    @property
    def headers(self) -> dict[str, str]:
        """The value of `Schema.headers` for a model that is trained on this table."""
        cell_counts = Counter(self.header_cells)
        lowercase_counts = Counter(map(str.lower, self.header_cells))
        return {
            name: cell if cell_counts[cell] == 1 and cell.strip() else ""
            for name, cell in zip(self.column_names, self.header_cells, strict=False)
            if cell != name or lowercase_counts[cell.lower()] > 1
        }

    def get_untyped_text(self, column_index: int) -> pa.ChunkedArray:
        """Return the cells of a column that need parsing, with null for each typed number."""
        column = self.columns[column_index]
        if not pa.types.is_string(column.type):
            return pa.chunked_array([pa.nulls(len(column), pa.string())])
        if column_index in self.typed_numbers:
            return pc.if_else(np.isnan(self.typed_numbers[column_index]), column, None)
        return column

    def format_row_location(self, row_index: int) -> str:
        """Format the file name, row number and line number of a row for an error message."""
        line = "" if self.line_numbers is None else f" (line {self.line_numbers[row_index]})"
        return f"`{self.file_name}`, row {self.row_numbers[row_index]}{line}"

    def find_column_index(self, name: str, context: str = "") -> int:
        """Return the index of the column `name`, matching case-insensitively if that is unique.

        Raise FuzzyflowError if there is no such column, with `context` appended to the message.
        """
        names = self.column_names
        if name.strip() in names:
            return names.index(name.strip())
        key = fold_column_name(name)
        indices = [
            index for index, candidate in enumerate(names) if fold_column_name(candidate) == key
        ]
        if len(indices) == 1:
            return indices[0]
        duplicates = [
            candidate
            for candidate in names
            if fold_column_name(_DUPLICATE_SUFFIX_PATTERN.sub("", candidate)) == key
        ]
        if len(duplicates) > 1:
            raise FuzzyflowError(
                f"`{self.file_name}` has {len(duplicates)} columns named `{name}`",
                help=f"they are read as {format_truncated_list(duplicates)}",
            )
        if self.is_headerless:
            help = (
                f"it has no header, so its columns are {format_truncated_list(names)}; "
                "set `names` to rename them"
            )
        else:
            help = suggest_name(name, names) or f"its columns are {format_truncated_list(names)}"
        raise FuzzyflowError(f"`{self.file_name}` has no column `{name}`{context}", help)

    def filter_rows(self, row_mask: BoolArray) -> RawTable:
        """Return the rows where `row_mask`, of shape (n_rows,), is true."""
        return self if row_mask.all() else self.take_rows(np.flatnonzero(row_mask))

    def take_rows(self, rows: IntArray) -> RawTable:
        """Return the rows at the indices `rows`, which may repeat."""
        return replace(
            self,
            columns=tuple(column.take(rows) for column in self.columns),
            row_numbers=self.row_numbers[rows],
            line_numbers=None if self.line_numbers is None else self.line_numbers[rows],
            typed_numbers={i: numbers[rows] for i, numbers in self.typed_numbers.items()},
            sample_weight=None if self.sample_weight is None else self.sample_weight[rows],
        )


def get_raw_column(
    raw_table: RawTable, column_index: int, has_explicit_decimal_mark: bool = False
) -> RawColumn:
    """Return one column of `raw_table` with the metadata that parsing needs.

    `has_explicit_decimal_mark` means that the user set the table's decimal mark.
    """
    name = raw_table.column_names[column_index]
    return RawColumn(
        name,
        raw_table.columns[column_index],
        format_row_location=raw_table.format_row_location,
        typed_numbers=raw_table.typed_numbers.get(column_index),
        is_categorical=name in raw_table.declared_categorical,
        category_order=raw_table.declared_order.get(name, ()),
        decimal_mark=raw_table.decimal_mark,
        has_explicit_decimal_mark=has_explicit_decimal_mark,
        is_semicolon_separated=raw_table.is_semicolon_separated,
    )


def make_unique_column_names(
    header_cells: Sequence[str],
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return a unique name for each column, and a note if duplicate names were numbered.

    Leading unnamed columns and a saved pandas index are named as a row index. Other unnamed
    columns are named by their position.
    """
    names: list[str] = []
    for column_number, cell in enumerate(header_cells, 1):
        name = cell.strip()
        is_leading_unnamed = not name and all(n.startswith(ROW_INDEX_NAME) for n in names)
        if is_leading_unnamed or _PANDAS_INDEX_PATTERN.fullmatch(name):
            name = ROW_INDEX_NAME + (f" {column_number}" if ROW_INDEX_NAME in names else "")
        names.append(name or f"{UNNAMED_PREFIX} {column_number}")
    # The first duplicate is numbered too, so that selecting the ambiguous name is an error.
    name_counts = Counter(names)
    suffix_counters = {name: count(1) for name in name_counts if name_counts[name] > 1}
    renamed = []
    for index, name in enumerate(names):
        if name in suffix_counters:
            candidates = (f"{name} ({suffix})" for suffix in suffix_counters[name])
            names[index] = next(n for n in candidates if n not in name_counts)
            renamed.append(f"`{names[index]}`")
    if not renamed:
        return tuple(names), ()
    note = f"duplicate column names are numbered from the left: {format_truncated_list(renamed)}"
    return tuple(names), (note,)


def format_truncated_list(items: Sequence[str], max_item_count: int = 12) -> str:
    """Join the first `max_item_count` items with commas, adding an ellipsis if more remain."""
    return ", ".join(items[:max_item_count]) + (", ..." if len(items) > max_item_count else "")
