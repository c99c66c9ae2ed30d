import io
from datetime import date, datetime, time, timedelta

import numpy as np
import openpyxl
from openpyxl.chart import BarChart

from fuzzyflow.data.parsing import parse_column
from fuzzyflow.data.schema import Schema
from fuzzyflow.io.raw_table import get_raw_column


def build_workbook(rows, merged_ranges=()):
    """Return the bytes of an xlsx file with a worksheet of `rows` and a chart sheet."""
    workbook, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        workbook.active.append(row)
    for cell_range in merged_ranges:
        workbook.active.merge_cells(cell_range)
    workbook.create_chartsheet().add_chart(BarChart())
    workbook.save(buffer)
    return buffer.getvalue()


def test_typed_numbers_ignore_decimal_mark_of_text_cells(read_table, find_numeric_columns):
    rows = [["typed", "mixed"], [1.234, 2.345], [None, "1,5"], [3, "n/a"], ["#DIV/0!", "2,125"]]
    raw_table = read_table(build_workbook(rows))
    assert (raw_table.decimal_mark, find_numeric_columns(raw_table)) == ("comma", {"typed"})
    assert raw_table.get_untyped_text(1).to_pylist() == [None, "1,5", "n/a", "2,125"]
    np.testing.assert_array_equal(raw_table.typed_numbers[1], [2.345, np.nan, np.nan, np.nan])
    filtered = raw_table.filter_rows(raw_table.row_numbers != 3)
    typed_values, mixed_values = (
        parse_column(get_raw_column(filtered, i), "x", Schema()).values for i in (0, 1)
    )
    np.testing.assert_array_equal(typed_values, [1.234, np.nan, np.nan])
    np.testing.assert_array_equal(mixed_values, [2.345, 1.5, 2.125])


def test_typed_cells_are_normalized(read_table):
    expected_texts = {
        True: "true",
        date(2024, 3, 1): "2024-03-01",
        datetime(2024, 3, 1, 8, 30): "2024-03-01 08:30:00",
        time(8, 30, 10, 500_000): "08:30:10.5",
        timedelta(hours=36, seconds=20): "36:00:20",
        123456789012: "123456789012",
    }
    raw_table = read_table(build_workbook([list("abcdef"), list(expected_texts)]))
    assert [column.cast("string")[0].as_py() for column in raw_table.columns] == list(
        expected_texts.values()
    )


def test_merged_cells_are_filled_except_captions(read_table, convert_to_dict):
    rows = [["Trial"], ["site", "am", "pm"], ["north", 1, 2], [None, 3], [], ["south", 4, 5]]
    raw_table = read_table(build_workbook([*rows, ["Draft"]], ["A1:C1", "A3:A4", "B4:C4", "A7:C7"]))
    assert convert_to_dict(raw_table) == {
        "site": ["north", "north", "south", "Draft"],
        "am": [1, 3, 4, None],
        "pm": [2, 3, 5, None],
    }
    assert raw_table.line_numbers.tolist() == [3, 4, 6, 7]


def test_two_row_header_with_merged_cells(read_table, find_numeric_columns):
    rows = [["site", "Dose", None], [None, "am", "pm"], *(["ns"[i % 2], i, 1] for i in range(30))]
    raw_table = read_table(build_workbook(rows, ["A1:A2", "B1:C1"]), ["site"])
    assert (raw_table.column_names, len(raw_table.row_numbers)) == (("site", "am", "pm"), 30)
    assert find_numeric_columns(raw_table) == {"am", "pm"}
