"""Dates that are spread over several columns, such as `year`, `month` and `day`."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.notation import MONTH_NAMES, parse_date
from fuzzyflow.data.parsing import RawColumn


class _DateField(NamedTuple):
    name_pattern: str
    max_value: int
    finer_fields: tuple[str, ...] = ()  # those that may follow it, in order of preference


_FIELDS = {
    "year": _DateField("year|yr|yyyy|yy", 9999, ("month", "week", "day", "quarter")),
    "quarter": _DateField("quarter|qtr", 4),
    "month": _DateField("month|mnth|mth|mon|mo|mm", 12, ("day",)),
    "week": _DateField("week(?: ?of ?year)?|wk", 53, ("day",)),
    "day": _DateField("day(?: ?of ?(?:month|year))?|dd|dy|doy", 366, ("hour",)),
    "hour": _DateField("hour(?: ?of ?day)?|hr|hh", 24, ("minute",)),
    "minute": _DateField("minute|min", 59, ("second",)),
    "second": _DateField("second|sec", 60),
}
_FIRST_FIELDS = ("year", "month", "day")
_FIELD_WORD = re.compile(
    "|".join(rf"\b(?P<{name}>{field.name_pattern})\b" for name, field in _FIELDS.items())
)
_FIELD_VALUE = re.compile(r"[qwm]?(\d{1,4})(\.0*)?")
_MONTH_NUMBERS = {
    name[:length]: number for number, name in enumerate(MONTH_NAMES, 1) for length in (3, 4, None)
}


def parse_field_name(column_name: str) -> tuple[str, str] | None:
    """Return the date field that `column_name` names, and its other words: `YrSold` has `sold`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", column_name).lower()
    if not (match := _FIELD_WORD.search(words)):
        return None
    other_words = f"{words[: match.start()]} {words[match.end() :]}".split()
    return str(match.lastgroup), " ".join(w for w in other_words if w not in ("num", "number"))


def generate_field_combinations(raw_columns: Sequence[RawColumn]) -> Iterator[dict[str, RawColumn]]:
    """Yield each sequence of two or more consecutive fields of one date, by field name.

    Shorter sequences are included, because a column named `day` may hold the day of the week.
    """
    columns_by_date: dict[str, dict[str, RawColumn]] = {}
    for raw_column in raw_columns:
        if parsed_name := parse_field_name(raw_column.name):
            field_name, date_name = parsed_name
            columns_by_date.setdefault(date_name, {}).setdefault(field_name, raw_column)
    for columns in columns_by_date.values():
        combination: dict[str, RawColumn] = {}
        next_fields: tuple[str, ...] = _FIRST_FIELDS
        while next_field := next((name for name in next_fields if name in columns), None):
            combination = {**combination, next_field: columns[next_field]}
            next_fields = _FIELDS[next_field].finer_fields
            if len(combination) > 1:
                yield combination


def combine_fields(columns: dict[str, RawColumn]) -> FloatArray:
    """Return chronological sort keys of shape (n_rows,), with NaN where a field is invalid."""
    keys: FloatArray = np.zeros(1)
    for field_name, raw_column in columns.items():
        texts, codes = raw_column.dictionary_encoding
        values = [_parse_field_value(text.lower(), field_name) for text in texts.to_pylist()]
        keys = keys * (_FIELDS[field_name].max_value + 1) + np.array([*values, np.nan])[codes]
    return keys


def is_clock_column(column_name: str) -> bool:
    """Return whether a column with this name may hold the time of day of a date column."""
    return column_name.lower() == "time" or parse_field_name(column_name) == ("hour", "")


def parse_clock_times(raw_column: RawColumn) -> FloatArray:
    """Parse hours, or times such as 14:30, into fractions of a day. An invalid value is NaN."""
    texts, codes = raw_column.dictionary_encoding
    clock_texts = (text if ":" in text else f"{text}:00" for text in texts.to_pylist())
    fractions = [parse_date(f"1970-01-01 {text}") for text in clock_texts]
    times: FloatArray = np.array([*fractions, None], float)[codes]
    return times


def _parse_field_value(text: str, field_name: str) -> float:
    if match := _FIELD_VALUE.fullmatch(text):
        return int(match[1]) if int(match[1]) <= _FIELDS[field_name].max_value else np.nan
    return _MONTH_NUMBERS.get(text.rstrip("."), np.nan) if field_name == "month" else np.nan
