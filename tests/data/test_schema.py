"""Formatting and parsing of single values by a column's schema."""

import pytest

from fuzzyflow.data.schema import ColumnSchema


@pytest.mark.parametrize(
    ("kind", "value", "text"),
    [
        ("time", 870, "14:30"),
        ("time", -0.25, "-00:00:15"),
        ("time", 545 + 1 / 60, "09:05:01"),
        ("date", 19782, "2024-02-29"),
        ("date", -0.3, "1969-12-31 16:48"),
        ("date", 1e9, "1000000000"),
        ("money", 1234.5, "1234.5"),
    ],
)
def test_format_value_and_parse_value_round_trip(kind, value, text):
    assert ColumnSchema(kind).format_value(value) == text
    assert ColumnSchema(kind).parse_value(text) == value
