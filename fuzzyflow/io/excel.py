"""The reader for Excel and OpenDocument workbooks."""

import re
import zipfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, MergedCellsNotSupported

from fuzzyflow import limits
from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.normalization import MAX_EXACT_INTEGER, format_scalar
from fuzzyflow.data.notation import fold_case
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.io.header import HEADER_SEARCH_ROWS, Header, find_header
from fuzzyflow.io.raw_table import RawTable
from fuzzyflow.options.sources import LoadOptions

# Cells are numbers, text, booleans, dates or times. An empty cell or an error cell is "".
type _SheetRows = list[list[Any]]

_DIMENSION_PATTERN = re.compile(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,7})"')


def read_excel(path: Path, options: LoadOptions, expected_columns: Collection[str]) -> RawTable:
    """Read one worksheet. `expected_columns` helps to select it and to find its header."""
    try:
        if zipfile.is_zipfile(path):
            _check_workbook_size(path)
        with path.open("rb") as file:  # calamine would infer the format of a path from its suffix
            workbook = CalamineWorkbook.from_filelike(file)
            rows = _select_sheet(path, workbook, options.sheet, expected_columns)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise FuzzyflowError(f"cannot read `{path}` as a workbook: {error}") from error
    header = find_header(str(path), _format_leading_rows(rows), options, expected_columns)
    row_indices = _find_data_row_indices(rows, header)
    data_rows = (rows[index] for index in row_indices)
    converted = [_convert_column(cells) for cells in zip(*data_rows, strict=True)]
    line_numbers = np.array(row_indices, dtype=int) + 1
    return RawTable(
        str(path),
        header.column_names,
        tuple(column for column, _ in converted),
        row_numbers=line_numbers,  # `read_chunks` renumbers the rows
        line_numbers=line_numbers,
        typed_numbers={
            index: numbers for index, (_, numbers) in enumerate(converted) if numbers is not None
        },
        is_headerless=header.is_absent,
        header_cells=header.cells,
        notes=header.notes,
    )


def _check_workbook_size(path: Path) -> None:
    """Raise if the decompressed size or the declared dimensions of a sheet exceed the limits."""
    with zipfile.ZipFile(path) as archive:
        byte_count = sum(member.file_size for member in archive.infolist())
        limits.check_limit(limits.FILE_BYTES, byte_count, f"decompressed bytes in `{path}`")
        for member_name in archive.namelist():
            with archive.open(member_name) as stream:
                if match := _DIMENSION_PATTERN.search(stream.read(4096)):
                    cell_count = _parse_column_letters(match[1]) * int(match[2])
                    help = "check for a nonempty cell far outside the table"
                    limits.check_limit(limits.SHEET_CELLS, cell_count, f"cells in `{path}`", help)


def _parse_column_letters(letters: bytes) -> int:
    """Convert spreadsheet column letters to a column number: A is 1, and AA is 27."""
    column_number = 0
    for letter in letters:
        column_number = column_number * 26 + letter - ord("A") + 1
    return column_number


def _select_sheet(
    path: Path,
    workbook: CalamineWorkbook,
    sheet_name: str | None,
    expected_columns: Collection[str],
) -> _SheetRows:
    """Return the rows of `sheet_name`, or else of the only sheet that can contain the table."""
    sheets = {
        name: _read_sheet(path, workbook, name)
        for name in workbook.sheet_names
        if sheet_name is None or fold_case(name) == fold_case(sheet_name)
    }
    if not sheets:
        raise FuzzyflowError(
            f"`{path}` has no sheet `{sheet_name}`",
            f"its sheets are {', '.join(workbook.sheet_names)}",
        )
    expected_keys = set(map(fold_case, expected_columns))
    tabular_names = [name for name, rows in sheets.items() if len(rows) > 1 and len(rows[0]) > 1]
    matching_names = [
        name
        for name in tabular_names
        if any(
            expected_keys.intersection(map(fold_case, row))
            for row in _format_leading_rows(sheets[name])
        )
    ]
    candidates = matching_names or tabular_names
    if len(candidates) > 1:
        raise FuzzyflowError(
            f"`{path}` has several sheets that could contain the table: {', '.join(candidates)}",
            help="select one with `sheet`",
        )
    return sheets[(candidates or list(sheets))[0]]


def _read_sheet(path: Path, workbook: CalamineWorkbook, sheet_name: str) -> _SheetRows:
    """Return the rows of a sheet, with the value of each merged range copied to all its cells."""
    try:
        sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=True)
    except MergedCellsNotSupported:  # OpenDocument
        sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=False)
        return sheet.to_python(skip_empty_area=False)
    rows: _SheetRows = sheet.to_python(skip_empty_area=False)
    value_counts = [len(row) - row.count("") for row in rows]
    merged_cell_count = 0
    for (top, left), (bottom, right) in sorted(sheet.merged_cell_ranges or ()):
        # The only value in its rows is a title or a footnote, which belongs to no column.
        if sum(value_counts[top : bottom + 1]) > 1 and left < len(rows[top]):
            width = len(rows[top][left : right + 1])
            for row_index in range(top, min(bottom + 1, len(rows))):
                rows[row_index][left : right + 1] = [rows[top][left]] * width
                value_counts[row_index] += 1
                merged_cell_count += width
            limits.check_limit(limits.SHEET_CELLS, merged_cell_count, f"merged cells in `{path}`")
    return rows


def _format_leading_rows(rows: _SheetRows) -> list[list[str]]:
    """Return the rows that may contain the header as text, without trimming it."""
    return [
        [cell if isinstance(cell, str) else format_scalar(cell) for cell in row]
        for row in rows[:HEADER_SEARCH_ROWS]
    ]


def _find_data_row_indices(rows: _SheetRows, header: Header) -> list[int]:
    """Return the indices of the rows below `header` that are neither empty nor a repeat of it."""
    header_rows = [rows[index] for index in header.row_indices]
    row_indices: list[int] = []
    pending_header_rows: _SheetRows = []  # the rest of the header, after its first row repeats
    start = header.first_data_row_index
    for index, row in enumerate(rows[start:], start):
        if header_rows and row == header_rows[0]:
            pending_header_rows = header_rows[1:]
        elif pending_header_rows and row == pending_header_rows[0]:
            pending_header_rows = pending_header_rows[1:]
        elif any(map(format_scalar, row)):
            row_indices.append(index)
            pending_header_rows = []
    return row_indices


def _convert_column(cells: Sequence[object]) -> tuple[pa.ChunkedArray, FloatArray | None]:
    """Convert `cells` to a numeric or text array.

    If they mix numbers and text, also return the numbers, with NaN for the other cells.
    """
    numbers = np.array([cell if type(cell) in (int, float) else np.nan for cell in cells], float)
    non_numeric_mask = np.isnan(numbers)
    has_no_numbers = non_numeric_mask.all()
    if has_no_numbers or any(
        format_scalar(cells[index]) for index in np.flatnonzero(non_numeric_mask).tolist()
    ):
        texts = pa.chunked_array([list(map(format_scalar, cells))], pa.string())
        return texts, None if has_no_numbers else numbers
    # Workbooks store only floats, but a long integer code must not be formatted with an exponent.
    values = numbers[~non_numeric_mask]
    is_integral = ((values == np.floor(values)) & (np.abs(values) <= MAX_EXACT_INTEGER)).all()
    array = pa.array(numbers, mask=non_numeric_mask)
    return pa.chunked_array([array.cast(pa.int64()) if is_integral else array]), None
