"""The streaming reader for CSV and other delimited text files."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
lazy from clevercsv import Detector  # importing it takes as long as scoring a small file

from fuzzyflow import limits
from fuzzyflow.data.array_types import BoolArray
from fuzzyflow.data.notation import fold_case
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.io.header import HEADER_SEARCH_ROWS, Header, find_header
from fuzzyflow.io.raw_table import RawTable
from fuzzyflow.io.text_file import describe_encoding_fallback, detect_encoding, open_text
from fuzzyflow.options.sources import LoadOptions

_SEPARATORS = ",;\t|"
_SNIFF_LINE_COUNT = 40
_SNIFF_LINE_LENGTH = 400
# A quoted cell with fewer separators could match the column count by chance.
_MIN_ENCLOSED_SEPARATORS = 4
_QUOTE_HELP = 'close the quote or remove it; inside a quoted cell, escape a quote as ""'
_PADDING_PATTERN = re.compile(r'("[^"\n]*")|^ +| (?= |$)', re.MULTILINE)
_RAGGED_ROW_ERROR_PATTERN = re.compile(r"Row #(\d+): Expected (\d+) columns, got (\d+)")


def read_csv(
    path: Path, options: LoadOptions, expected_columns: Collection[str], read_all: bool
) -> Iterator[RawTable]:
    """Yield the nonempty rows of a delimited file in chunks of text columns.

    `expected_columns` helps to detect the separator and the header. With `read_all`, the encoding
    is detected from the entire file.
    """
    encoding = detect_encoding(path, options.encoding, read_all)
    with open_text(path, encoding) as stream:
        blocks = _read_blocks(path, stream)
        first_block = next(blocks, "").removeprefix("\ufeff")
        separator = options.delimiter or _detect_separator(first_block, expected_columns)
        if separator == " ":
            first_block, blocks = _collapse_padding(first_block), map(_collapse_padding, blocks)
        leading_rows, line_offsets = _parse_leading_rows(first_block, separator)
        header = find_header(str(path), leading_rows, options, expected_columns)
        column_count = len(header.column_names)
        line_offset = line_offsets[header.first_data_row_index]
        *leading_lines, first_data_block = first_block.split("\n", line_offset)
        header_lines = [
            "\n".join(leading_lines[line_offsets[index] : line_offsets[index + 1]])
            for index in header.row_indices
        ]
        header_cells = _restore_leading_spaces(header.cells, header_lines, separator)
        notes = (*describe_encoding_fallback(path, options.encoding, encoding), *header.notes)
        for block in chain([first_data_block], blocks):
            text = _clean_block(block, separator, header_lines, column_count)
            if text.strip():
                columns = _parse_padded_block(
                    path, text, separator, header_lines, header, line_offset
                )
                line_numbers = line_offset + 1 + np.arange(len(columns[0]))
                chunk = RawTable(
                    str(path),
                    header.column_names,
                    columns,
                    row_numbers=line_numbers,  # `read_chunks` renumbers the rows
                    line_numbers=line_numbers,
                    is_semicolon_separated=separator == ";",
                    is_headerless=header.is_absent,
                    header_cells=header_cells,
                    notes=notes,
                )
                yield chunk.filter_rows(_find_nonempty_rows(columns))
            line_offset += block.count("\n")


def _read_blocks(path: Path, stream: TextIO) -> Iterator[str]:
    """Yield blocks of text that end at a line break outside any quoted cell.

    Arrow's streaming reader is not used because it calls Python from its threads, which can abort
    the process at exit.
    """
    while block := stream.read(limits.LINE_LENGTH):
        line_remainder = stream.readline(limits.LINE_LENGTH)
        if "\0" in block:
            help = "save it as CSV, xlsx or Parquet, or set its `encoding`"
            raise FuzzyflowError(f"`{path}` is not a text file", help)
        if len(line_remainder) == limits.LINE_LENGTH or (line_remainder and "\n" not in block):
            raise FuzzyflowError(
                f"`{path}` has a line that exceeds the limit of {limits.LINE_LENGTH:,} characters"
            )
        segments = [block, line_remainder]
        quote_count = block.count('"') + line_remainder.count('"')
        remaining_length = limits.LINE_LENGTH
        while quote_count % 2 and (line := stream.readline(remaining_length)):
            segments.append(line)
            quote_count += line.count('"')
            remaining_length -= len(line)
        yield "".join(segments).removesuffix("\n") + "\n"


def _detect_separator(first_block: str, expected_columns: Collection[str]) -> str:
    """Infer the separator from the leading lines of the file. The default is a comma."""
    leading_lines = first_block.split("\n", HEADER_SEARCH_ROWS)[:HEADER_SEARCH_ROWS]
    lines = [line for line in leading_lines if line.strip()]
    is_single_column = lines and set(map(fold_case, expected_columns)) == {fold_case(lines[0])}
    if (
        is_single_column
        and all(re.fullmatch(r"[-+\d.]+,\d+|[^,;\t|]*", line.strip()) for line in lines)
        and "," in first_block
    ):
        return ";"  # the commas are decimal marks
    # The separator must occur in at least half of the lines.
    candidates = [c for c in _SEPARATORS if 2 * sum(c in line for line in lines) >= len(lines)]
    if len(candidates) > 1:
        sample = "\n".join(line[:_SNIFF_LINE_LENGTH] for line in lines[:_SNIFF_LINE_COUNT])
        dialect = Detector().detect(sample, delimiters=candidates) if sample else None
        return dialect.delimiter if dialect and dialect.delimiter else candidates[0]
    if not candidates and all(" " in line.strip() for line in lines):
        return " "
    return candidates[0] if candidates else ","


def _collapse_padding(block: str) -> str:
    """Reduce the spaces that align columns to a single space between cells."""
    return _PADDING_PATTERN.sub(r"\1", block)


def _parse_leading_rows(first_block: str, separator: str) -> tuple[list[list[str]], list[int]]:
    """Return the rows that may contain the header, and the number of lines before each row.

    The second list has one more item: the number of lines up to the end of the last row.
    """
    csv.field_size_limit(max(csv.field_size_limit(), len(first_block)))
    reader = csv.reader(
        io.StringIO(first_block), delimiter=separator, skipinitialspace=separator != " "
    )
    rows, line_offsets = [], [0]
    for row in islice(reader, HEADER_SEARCH_ROWS):
        rows.append(row)
        line_offsets.append(reader.line_num)
    return rows, line_offsets


def _restore_leading_spaces(
    cells: Sequence[str], header_lines: Sequence[str], separator: str
) -> tuple[str, ...]:
    """Return the header `cells` with the leading spaces that `_parse_leading_rows` skips."""
    rows = csv.reader(header_lines, delimiter=separator)
    verbatim_cells = {cell.lstrip(" "): cell for row in rows for cell in row}
    return tuple(verbatim_cells.get(cell, cell) for cell in cells)


def _clean_block(block: str, separator: str, header_lines: Sequence[str], column_count: int) -> str:
    """Blank out repeated headers and lines without values, preserving the line count."""
    separator_pattern, text = re.escape(separator), "\n" + block
    if column_count == 1:  # pandas writes a missing value in a single column as ""
        text = re.sub(r'\n""(?=\n)', "\n?", text)
    if header_lines and column_count > 1:
        # A later header line could also be a data row, so it matches only after the first one.
        later_lines = "".join(f"(?:\n{re.escape(line)})?" for line in header_lines[1:])
        header_pattern = f"\n{re.escape(header_lines[0])}{later_lines}(?=\n)"
        text = re.sub(header_pattern, lambda match: "\n" * match[0].count("\n"), text)
    text = re.sub(rf"\n[ \t\x1a{separator_pattern}]++(?=\n)", "\n", text)
    if separator != " " and f'{separator} "' in text:  # Arrow ignores a quote that follows a space
        padded_quote = rf'({separator_pattern}) +("[^"\n]*")(?= *[{separator_pattern}\n])'
        text = re.sub(padded_quote, r"\1\2", text)
    return text[1:]


def _parse_padded_block(
    path: Path,
    text: str,
    separator: str,
    header_lines: Sequence[str],
    header: Header,
    line_offset: int,
) -> tuple[pa.ChunkedArray, ...]:
    """Apply `_parse_block` to rows that may end in different numbers of separators.

    Those are ignored only if every row has a value in the last named column. Otherwise, a row with
    an unquoted separator and an empty last cell would be shifted.
    """
    column_count, named_count = len(header.column_names), header.named_column_count
    try:
        return _parse_block(path, text, separator, header_lines, column_count, line_offset)
    except FuzzyflowError as error:
        padding = f"[ {re.escape(separator)}]"
        padding_pattern = f'("[^"]*")|(?<!{padding}){padding}++$'
        trimmed_text = re.sub(padding_pattern, r"\1", text, flags=re.MULTILINE)
        try:
            columns = _parse_block(
                path, trimmed_text, separator, header_lines, named_count, line_offset
            )
        except FuzzyflowError:
            raise error from None
    empty_column = pa.chunked_array([pa.repeat("", len(columns[0]))])
    return columns + (empty_column,) * (column_count - named_count)


def _parse_block(
    path: Path,
    text: str,
    separator: str,
    header_lines: Sequence[str],
    column_count: int,
    line_offset: int,
) -> tuple[pa.ChunkedArray, ...]:
    """Split `text` into columns of trimmed strings. `line_offset` lines precede it in the file."""
    column_keys = [str(index) for index in range(column_count)]
    buffer = pa.BufferOutputStream()
    buffer.write(text.encode())
    buffer.write(b"\n")  # a sentinel: it parses as an empty row unless a quote is unclosed
    # R quotes all strings, so in its files an unquoted NA is missing even in a categorical column.
    is_r_style = bool(header_lines) and all(
        cell[:1] == cell[-1:] == '"' for cell in header_lines[0].split(separator)
    )
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(buffer.getvalue()),
            # With threads, the error for a ragged row has no row number.
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=4 * len(text), column_names=column_keys
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(column_keys, pa.string()),
                null_values=["NA"],
                strings_can_be_null=is_r_style,
                quoted_strings_can_be_null=False,
            ),
        )
    except pa.ArrowInvalid as error:
        if not (match := _RAGGED_ROW_ERROR_PATTERN.search(str(error))):
            raise
        row_number, expected_count, actual_count = map(int, match.groups())
        line_index, row_text = _locate_row(text, separator, row_number)
        if _has_unclosed_quote(row_text, separator):
            help = _QUOTE_HELP
        elif actual_count < expected_count:
            help = "add an empty cell for each missing value, and remove notes below the table"
        else:
            help = f"quote any cell that contains {separator!r}, and remove notes below the table"
        raise FuzzyflowError(
            f"`{path}`, line {line_offset + line_index + 1}: expected {expected_count} cells, "
            f"got {actual_count}: {row_text.partition('\n')[0][:60]}",
            help,
        ) from error
    if len(table) <= text.count("\n"):  # some cell spans several lines
        _check_unclosed_quotes(path, table, separator, line_offset)
    return tuple(map(pc.utf8_trim_whitespace, table[:-1].columns))


def _locate_row(text: str, separator: str, row_number: int) -> tuple[int, str]:
    """Return the index of a row's first line, and its text, which Arrow's message truncates."""
    lines = io.StringIO(text).readlines()
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(lines, delimiter=separator)
    *_, start, end = 0, *(reader.line_num for _ in islice(reader, row_number))
    return start, "".join(lines[start:end])


def _has_unclosed_quote(row_text: str, separator: str) -> bool:
    """Return whether a quoted cell of `row_text` does not end at a separator or a line end."""
    try:
        list(csv.reader(io.StringIO(row_text), delimiter=separator, strict=True))
    except csv.Error:
        return True
    return False


def _check_unclosed_quotes(path: Path, table: pa.Table, separator: str, line_offset: int) -> None:
    """Raise if a quote is never closed, or if a later quote closes it so that it encloses rows."""
    newline_counts, separator_counts = (  # each (n_columns, n_rows)
        np.array([pc.count_substring(column, text).fill_null(0) for column in table.columns])
        for text in ("\n", separator)
    )
    encloses_rows = (separator_counts == newline_counts * (table.num_columns - 1)) & (
        separator_counts >= _MIN_ENCLOSED_SEPARATORS
    )
    invalid_mask = encloses_rows.any(axis=0) & (separator != " ")
    invalid_mask[-1] |= newline_counts[:, -1].any()  # the sentinel line is inside a cell
    if invalid_mask.any():
        row_index = int(invalid_mask.argmax())
        line_number = line_offset + 1 + row_index + newline_counts[:, :row_index].sum()
        raise FuzzyflowError(
            f"`{path}`, line {line_number}: an unclosed quote makes the following lines part of "
            "one cell",
            _QUOTE_HELP,
        )


def _find_nonempty_rows(columns: Sequence[pa.ChunkedArray]) -> BoolArray:
    """Return a mask of the rows that have at least one nonempty cell."""
    nonempty_mask = np.zeros(len(columns[0]), dtype=bool)
    for column in columns:
        nonempty_mask |= pc.binary_length(column).to_numpy() != 0
        if nonempty_mask.all():
            break
    return nonempty_mask
