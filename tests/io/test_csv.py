"""Quoted cells and sparse rows in delimited files."""

import pytest

from fuzzyflow import limits
from fuzzyflow.errors import FuzzyflowError

VALID_ROWS = "".join(f"{i % 7},{'ab'[i % 2]},ok\n" for i in range(30))


@pytest.mark.parametrize(
    "trailing_text",
    [
        '1,a,"urgent\n' + VALID_ROWS,
        '1,a,"urgent\n' + VALID_ROWS * 2000,
        '1,a,"urgent\n',
        '1,a,"urgent\n' + VALID_ROWS + '2,b,5"\n' + VALID_ROWS,
        '1,"a,ok\n' + VALID_ROWS + '2,b",ok\n' + VALID_ROWS,
        '1,"a,ok\n' + VALID_ROWS,
    ],
    ids=["open", "open and long", "last", "closed later", "closed later inside", "open inside"],
)
def test_unclosed_quote_error_reports_line_number(load_content, trailing_text):
    with pytest.raises(FuzzyflowError, match=r"line 32: (.|\n)*close the quote"):
        load_content("x,y,note\n" + VALID_ROWS + trailing_text, target="y")


def test_multiline_address_is_not_an_unclosed_quote(load_content):
    text = "x,y,note\n" + VALID_ROWS + '1,a,"1 Main St\nSpringfield, IL, US"\n2,b,5" nail\n'
    assert load_content(text, target="y").table.row_count == 32


@pytest.mark.parametrize("names", [(), ("x", "y", "p", "q", "r")])
def test_mostly_empty_first_row_is_not_a_title(load_content, names):
    text = "Survey,,,,\n9,a,,,\n" + VALID_ROWS.replace("\n", ",u,v\n")
    assert load_content(text, names=names, target="y" if names else "x2").table.row_count == 31


def test_quoted_line_breaks_may_span_block_boundaries(load_content, monkeypatch):
    monkeypatch.setattr(limits, "LINE_LENGTH", 101)
    table = load_content("x,y\n" + '1,"a\nb\nc"\n2,d\n' * 99).table
    assert table.target.stratum_counts.tolist() == [99, 99]


@pytest.mark.parametrize(
    ("row", "expected_help"),
    [
        (f'"{"long text " * 20}",a', "add an empty cell"),
        ('"two\nlines",a', "add an empty cell"),
        (f'"{"long text " * 20}",a,ok,ok', "quote any cell"),
    ],
)
def test_ragged_row_error_reports_its_line_and_cause(read_table, row, expected_help):
    with pytest.raises(FuzzyflowError, match=rf"line 34: expected 3 cells(.|\n)*{expected_help}"):
        read_table(f'x,y,note\n1,a,"two\nlines"\n{VALID_ROWS}{row}\n')


@pytest.mark.parametrize("separator", [";", "\t"])
@pytest.mark.parametrize(
    ("header_padding", "row_paddings"),
    [(0, [1]), (0, [2]), (0, [9]), (3, [0]), (3, [3]), (0, [0, 0, 2]), (1, [2, 2, 0, 1])],
)
def test_trailing_separators_are_ignored(load_content, separator, header_padding, row_paddings):
    rows = [f"{i % 7},5;{i},25" + ";" * row_paddings[i % len(row_paddings)] for i in range(30)]
    text = "\n".join(["x;y" + ";" * header_padding, *rows]).replace(";", separator)
    table = load_content(text).table
    assert table.get_column("x").values.tolist() == [i % 7 + 0.5 for i in range(30)]
    assert table.target.values.tolist() == [i + 0.25 for i in range(30)]


@pytest.mark.parametrize(("names", "expected_target"), [((), "x2"), (("x", "y"), "y")])
def test_trailing_separators_without_header_are_ignored(load_content, names, expected_target):
    table = load_content(VALID_ROWS.replace("ok", ",,"), names=names).table
    assert (table.row_count, table.target.output_spec.name) == (30, expected_target)


def test_extra_empty_cell_is_an_error_if_the_last_column_has_missing_values(read_table):
    with pytest.raises(FuzzyflowError, match="line 33: expected 3 cells, got 4"):
        read_table(f"x,y,note\n{VALID_ROWS}1,a,\n2,Smith, John,\n")


@pytest.mark.parametrize("row", ["-,,", "---,---,---"])
def test_row_of_dashes_is_part_of_the_header(read_table, row):
    assert read_table(f"x,y,note\n{row}\n{VALID_ROWS}").row_count == 30
