"""Detection of the header among the leading rows of a delimited file or a worksheet."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import chain, islice, takewhile
from typing import Literal, NamedTuple

from fuzzyflow import limits
from fuzzyflow.data.notation import fold_case, fold_column_name
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.io.raw_table import UNNAMED_PREFIX, make_unique_column_names
from fuzzyflow.options.sources import LoadOptions

HEADER_SEARCH_ROWS = 200
_NUMBER_PATTERN = re.compile(r"[+-]?[\d.,]*\d[\d.,]*([eE][+-]?\d+)?")
# Digits without words: a number in any notation, a date or a time.
_QUANTITY_PATTERN = re.compile(r"[\W\d]*\d(?:[\W\d]|[eET](?=[-+\d]))*Z?")
_MISSING_PATTERN = re.compile(r"[-–—?.*]*|n/?a|nan|null|none|#.*[!?]|#n/a", re.IGNORECASE)
_MIN_REFERENCE_ROWS = 5  # needed below a row to classify it
_MAX_COMPARED_COLUMNS = 100  # more would only be slower
# The other cells of a numeric column may be further header rows or invalid values.
_MIN_NUMERIC_FRACTION = 0.8
# A new category is evidence of a header row if its estimated probability is below this.
_MAX_NEW_CATEGORY_PROBABILITY = 0.1
_MAX_INFERRED_EXTRA_ROWS = 3  # header rows below the names; Qualtrics writes two

type _Row = Sequence[str]
type _Rows = Sequence[_Row]
type _RowKind = Literal["header", "data", "ambiguous"]
type _CellKind = Literal[
    "consistent", "text_in_numeric", "new_category", "missing_in_numeric", "empty", "unknown"
]


class Header(NamedTuple):
    column_names: tuple[str, ...]
    first_data_row_index: int
    row_indices: Sequence[int] = ()  # of the header rows, ascending
    is_absent: bool = False  # the column names are generated: x1, x2, ...
    notes: tuple[str, ...] = ()
    cells: tuple[str, ...] = ()  # as in `RawTable.header_cells`

    @property
    def named_column_count(self) -> int:
        """The number of columns, without the unnamed ones that trailing separators add."""
        return _measure_width([not name.startswith(UNNAMED_PREFIX) for name in self.column_names])


def find_header(
    file_name: str, rows: _Rows, options: LoadOptions, expected_columns: Collection[str]
) -> Header:
    """Locate the header in the leading `rows` of a file, below any title.

    A row that contains names from `expected_columns` is preferred.
    """
    explicit_names = options.names
    expected_keys = {fold_column_name(name) for name in (*expected_columns, *explicit_names)}
    column_count, first_wide_index, start_index = _locate_table(file_name, rows, expected_keys)
    filled_count = _count_filled_columns(rows[start_index:], column_count)
    if explicit_names and not filled_count <= len(explicit_names) <= column_count:
        raise FuzzyflowError(
            f"`names` has {len(explicit_names)} names, but `{file_name}` has {filled_count} columns"
        )
    if explicit_names:
        explicit_names += ("",) * (column_count - len(explicit_names))
    first_row = rows[start_index]
    data_rows = [r for r in rows[start_index + 1 :] if len(r) == column_count and r != first_row]
    match_count = _count_expected_names(first_row, expected_keys)
    if options.header is not None:
        has_header = options.header > 0
    elif explicit_names:
        has_header = match_count * 2 > filled_count or _is_header_like(first_row, data_rows)
    else:
        has_header = match_count > 0 or not _is_data_like(first_row[:filled_count], data_rows)
    if not has_header:
        default_names = [f"x{index + 1}" for index in range(column_count)]
        if expected_keys.isdisjoint(default_names[filled_count:]):
            default_names[filled_count:] = [""] * (column_count - filled_count)
        names, notes = make_unique_column_names(explicit_names or default_names)
        full_row_index = first_wide_index if explicit_names else start_index
        data_start = _find_headerless_start(rows, full_row_index, data_rows)
        return Header(names, data_start, is_absent=not explicit_names, notes=notes)
    header_indices = _find_header_row_indices(file_name, rows, start_index, column_count, options)
    header_rows = [_align_header_row(rows[i], column_count, data_rows) for i in header_indices]
    collapsed_rows = [[" ".join(cell.split()) for cell in row] for row in header_rows]
    merged_names = _merge_header_rows(collapsed_rows, expected_keys)
    names, notes = make_unique_column_names(explicit_names or merged_names)
    cells = tuple(
        next((cell for cell in column if cell.split() == name.split()), "")
        for name, *column in zip(merged_names, *header_rows, strict=False)
        if not explicit_names
    )
    if options.header is None and len(header_indices) > 1:
        notes += (
            f"read `{_format_row_excerpt(rows[header_indices[1]])}` in `{file_name}` as part of a "
            f"header of {len(header_indices)} rows; if it is data, set `header=1`",
        )
    return Header(names, header_indices[-1] + 1, header_indices, notes=notes, cells=cells)


def _locate_table(file_name: str, rows: _Rows, expected_keys: set[str]) -> tuple[int, int, int]:
    """Return the column count, and the indices of the first wide row and the table's first row.

    A wide row has about as many values as the fullest row. It may still be a title.
    """
    value_counts = [sum(bool(cell.strip()) for cell in row) for row in rows]
    nonempty_indices = [index for index, count in enumerate(value_counts) if count]
    if not nonempty_indices:
        raise FuzzyflowError(f"`{file_name}` is empty")
    width_counts = Counter(len(rows[index]) for index in nonempty_indices)
    last_width = len(rows[nonempty_indices[-1]])
    # Rows of a single cell are often titles or notes, so they get half the weight.
    column_count = max(width_counts, key=lambda w: (width_counts[w] * min(w, 2), w == last_width))
    limits.check_limit(limits.COLUMNS, column_count, f"columns in `{file_name}`")
    max_value_count = max(value_counts[i] for i in nonempty_indices if len(rows[i]) == column_count)
    min_width = min(column_count - 1, _count_filled_columns(rows, column_count))
    wide_indices = [
        index
        for index, row in enumerate(rows)
        if 2 * value_counts[index] > max_value_count and len(row) >= min_width
    ]
    match_counts = {i: _count_expected_names(rows[i], expected_keys) for i in wide_indices}
    start_index = max(wide_indices, key=match_counts.__getitem__)
    # A title of several cells is followed by a row of text over numbers that is fuller than the
    # title or separated from it.
    for index in wide_indices[wide_indices.index(start_index) + 1 :][:5]:
        is_adjacent = index == start_index + 1
        if is_adjacent and value_counts[index] <= value_counts[start_index]:
            break
        if any(map(_is_number, rows[index])) or match_counts[index] < match_counts[start_index]:
            break
        data_rows = [row for row in rows[index + 1 :] if len(row) == column_count]
        if not _is_header_like(rows[index], data_rows):
            break
        start_index = index
    return column_count, wide_indices[0], start_index


def _count_filled_columns(rows: _Rows, column_count: int) -> int:
    """Return `column_count` without the trailing columns that are empty in all full `rows`."""
    full_rows = (row for row in rows if len(row) == column_count)
    return _measure_width([any(map(str.strip, column)) for column in zip(*full_rows, strict=True)])


def _measure_width(is_filled: Sequence[bool]) -> int:
    return max((number for number, flag in enumerate(is_filled, 1) if flag), default=len(is_filled))


def _count_expected_names(row: _Row, expected_keys: set[str]) -> int:
    return len(expected_keys.intersection(map(fold_column_name, row))) if expected_keys else 0


def _is_header_like(row: _Row, data_rows: _Rows) -> bool:
    """Return whether `row` has text above a column that is numeric in all `data_rows`."""
    return bool(data_rows) and any(
        cell.strip().lower() not in ("", "?", "na", "nan")
        and not _is_number(cell)
        and all(map(_is_number, column))
        for cell, *column in zip(row, *data_rows, strict=False)
    )


def _is_data_like(row: _Row, data_rows: _Rows) -> bool:
    """Return whether most cells of `row` are numbers, or categories that recur in `data_rows`."""
    values = [cell.strip() for cell in row if cell.strip()]
    if values == [str(index) for index in range(len(values))]:
        return False  # the default column names of pandas
    is_data = [_is_data_cell(cell, column) for cell, *column in zip(row, *data_rows, strict=False)]
    numbers = [float(value) for value in values if re.fullmatch(r"\d+(\.\d+)?", value)]
    if not all(is_data) and len(numbers) > 1 and numbers == sorted(set(numbers)):
        return False  # ascending years or wavelengths, and the name of the target
    return sum(is_data) >= 0.6 * len(row) and not _is_header_like(row, data_rows)


def _is_data_cell(cell: str, column: Sequence[str]) -> bool:
    return _is_number(cell) or cell.strip() == "?" or (bool(cell.strip()) and cell in column)


def _find_headerless_start(rows: _Rows, full_row_index: int, data_rows: _Rows) -> int:
    """Return the index of the first data row, which may be a sparse row before `full_row_index`."""
    earlier_data_indices = (
        index
        for index, row in enumerate(rows[:full_row_index])
        if len(row) == len(rows[full_row_index]) and not _is_header_like(row, data_rows)
        if any(_is_data_cell(cell, column) for cell, *column in zip(row, *data_rows, strict=False))
    )
    return next(earlier_data_indices, full_row_index)


def _find_header_row_indices(
    file_name: str, rows: _Rows, names_index: int, column_count: int, options: LoadOptions
) -> list[int]:
    """Return `names_index` and the indices of adjacent header rows, such as a row of units."""
    nonempty_indices = [i for i, row in enumerate(rows) if any(cell.strip() for cell in row)]
    later_indices = [index for index in nonempty_indices if index > names_index]
    names_row = rows[names_index]
    body_indices = [
        index
        for index in later_indices
        if len(rows[index]) == column_count and rows[index] != names_row
    ]
    missing_markers = set(map(fold_case, options.missing_markers))
    max_extra_rows = _MAX_INFERRED_EXTRA_ROWS if options.header is None else options.header - 1
    header_indices = [names_index]
    for index in later_indices[:max_extra_rows]:
        row, offset = rows[index], index - names_index
        # A duplicate shows that the row is data, unless it belongs to a repeat of the header.
        has_duplicate = any(rows[i] == row and rows[i - offset] != names_row for i in body_indices)
        if has_duplicate or index not in body_indices:
            break
        data_rows = [rows[i] for i in body_indices if i > index and rows[i] != row]
        row_kind = _classify_row(row, data_rows, missing_markers)
        if row_kind == "data":
            break
        if row_kind == "ambiguous" and options.header is None:
            raise FuzzyflowError(
                f"`{file_name}`, line {index + 1}: `{_format_row_excerpt(row)}` differs from the "
                "rows below it, so it may be part of the header",
                help=f"set `header={len(header_indices) + 1}` if it is, or "
                f"`header={len(header_indices)}` if it is data",
            )
        header_indices.append(index)
    if options.header == header_indices[-1] + 1:  # the user counted the title lines too
        return [index for index in nonempty_indices if index <= header_indices[-1]]
    # If `header` requires more rows, those directly above the names are likelier than those below.
    preceding_indices = takewhile(nonempty_indices.__contains__, reversed(range(names_index)))
    candidates = [*preceding_indices, *later_indices[len(header_indices) - 1 :]]
    remaining_count = (options.header or len(header_indices)) - len(header_indices)
    return sorted(header_indices + candidates[:remaining_count])


def _classify_row(row: _Row, data_rows: _Rows, missing_markers: set[str]) -> _RowKind:
    """Classify a row below the column names by comparing its cells with those of `data_rows`."""
    if len(data_rows) < _MIN_REFERENCE_ROWS:
        return "data"
    dashes = {cell.strip() for cell in row} - {""}
    # Dashes underline the names or denote no unit, unless they are missing values elsewhere.
    if not "".join(dashes).strip("-–—") and dashes.isdisjoint(chain(missing_markers, *data_rows)):
        return "header"
    columns = islice(zip(row, *data_rows, strict=True), _MAX_COMPARED_COLUMNS)
    counts = Counter(_classify_cell(cell, column, missing_markers) for cell, *column in columns)
    text_count = counts["text_in_numeric"]
    anomaly_count = text_count + counts["new_category"]
    if counts["consistent"]:
        return "ambiguous" if text_count > counts["consistent"] else "data"
    is_only_value_anomalous = len(row) > 1 and anomaly_count == 1 and not counts["unknown"]
    if anomaly_count > 1 or is_only_value_anomalous:
        is_header = text_count or (anomaly_count > 1 and counts["missing_in_numeric"])
        return "header" if is_header else "ambiguous"
    return "ambiguous" if text_count else "data"


def _classify_cell(cell: str, column: Sequence[str], missing_markers: set[str]) -> _CellKind:
    """Classify `cell` by how it compares with the cells below it, in `column`."""

    def has_value(text: str) -> bool:
        is_missing = _MISSING_PATTERN.fullmatch(text.strip()) or fold_case(text) in missing_markers
        return not is_missing

    values = [text.strip() for text in column if has_value(text)]
    is_numeric = sum(map(_is_quantity, values)) > _MIN_NUMERIC_FRACTION * len(values)
    category_counts = Counter(map(fold_case, column))
    if cell.strip().strip("-") and fold_case(cell) in category_counts:
        return "consistent"
    if not has_value(cell):
        return "missing_in_numeric" if is_numeric and len(values) == len(column) else "empty"
    if is_numeric:
        return "consistent" if _is_quantity(cell.strip()) else "text_in_numeric"
    # Good-Turing estimate: the fraction of singletons is the probability of a new category.
    singleton_count = sum(count == 1 for count in category_counts.values())
    probability = (1 + singleton_count) / (1 + len(values))
    return "new_category" if probability < _MAX_NEW_CATEGORY_PROBABILITY else "unknown"


def _align_header_row(row: _Row, column_count: int, data_rows: _Rows) -> list[str]:
    """Pad or trim a header row so that each cell is above its column."""
    cells = list(row)
    if len(cells) == column_count - 1 and any(data_row[-1].strip() for data_row in data_rows):
        cells.insert(0, "")  # R omits the header cell of its row names
    while len(cells) > column_count and not cells[-1].strip():
        cells.pop()
    return cells + [""] * (column_count - len(cells))


def _merge_header_rows(header_rows: _Rows, expected_keys: set[str]) -> list[str]:
    """Return the column names of a header of one or more rows.

    They come from the row with the most expected names, then the most distinct ones. The other
    rows only complete empty or duplicate names: a row of units changes nothing, and `Dose` above
    `am` and `pm` gives `Dose am` and `Dose pm`.
    """
    primary_row = max(
        header_rows,
        key=lambda row: (_count_expected_names(row, expected_keys), len(set(row) - {""})),
    )
    names = list(primary_row)
    lower_rows = header_rows[header_rows.index(primary_row) + 1 :]
    for index in range(1, len(names)):
        # In CSV, a name that spans several columns appears only above the first of them.
        if not names[index] and any(all(row[index - 1 : index + 1]) for row in lower_rows):
            names[index] = names[index - 1]
    name_counts = Counter(names)
    for index, name in enumerate(names):
        if not name or name_counts[name] > 1:
            components = [
                name if row is primary_row else "".join(row[index : index + 1])
                for row in header_rows
            ]
            names[index] = " ".join(dict.fromkeys(filter(None, components)))
    return names


def _is_number(cell: str) -> bool:
    return len(cell) < 60 and bool(_NUMBER_PATTERN.fullmatch(cell.strip()))


def _is_quantity(cell: str) -> bool:
    return len(cell) < 60 and bool(_QUANTITY_PATTERN.fullmatch(cell))


def _format_row_excerpt(row: _Row) -> str:
    text = ", ".join(" ".join(cell.split()) for cell in row if cell.strip())
    return text if len(text) <= 60 else text[:57] + "..."
