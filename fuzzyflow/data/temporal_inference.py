"""Type inference for columns of times and dates."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow.compute as pc

from fuzzyflow.data import dates
from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.notation import canonicalize_value, expand_year, is_date, parse_time
from fuzzyflow.data.parsing import RawColumn
from fuzzyflow.data.schema import ColumnSchema, DateOrder, Schema
from fuzzyflow.errors import FuzzyflowError

_SAMPLE_SIZE = 50  # distinct texts that are tested for times and dates
# Dotted times need one two-digit hour in their column, since 3.12.11 is also a version number.
_TIME_HINT = re.compile(r":|\d\d\.\d\d\.\d\d|\d\.\d\d ?[ap]", re.IGNORECASE)
_DOTTED_CODE = re.compile(r"\d+(\.\d+){3}$|(2[5-9]|[3-9]\d)\.")  # 10.20.30.4 and 47.11.20
_FRAME_HELP = "convert the column with `pandas.to_datetime`"


def infer_temporal_schema(
    raw_column: RawColumn,
    sample: Sequence[str],
    schema: Schema,
    declared: ColumnSchema | None,
) -> ColumnSchema | None:
    """Return the schema of a column of times or dates, or None if `raw_column` is neither.

    `sample` has its first distinct texts. `declared` has the user's `dates` and `latest_year`;
    if it is None, only times are detected.
    """
    if raw_column.has_numeric_type:
        return None
    # The first rows of a sparse column may all be missing.
    texts = sample or raw_column.dictionary_encoding[0].to_pylist()
    has_clock = bool(_TIME_HINT.search("\n".join(texts)))  # without one, 3 days has a unit
    if declared is None and not has_clock:
        return None
    missing_keys = schema.missing_keys
    texts_with_digits = (
        text
        for text in dict.fromkeys(texts)
        if re.search(r"\d", text) and canonicalize_value(text) not in missing_keys
    )
    candidates = list(islice(texts_with_digits, _SAMPLE_SIZE))
    time_count = sum(
        has_clock and parse_time(text) is not None and not _DOTTED_CODE.match(text)
        for text in candidates
    )
    date_count = sum(map(is_date, candidates))
    if 2 * max(time_count, date_count) <= len(candidates):
        return None
    if time_count > date_count:  # 10.11.12 is both
        return ColumnSchema("time")
    return declared and _infer_date_schema(raw_column, declared)


def center_century(column_schema: ColumnSchema, days: FloatArray) -> ColumnSchema:
    """Return `column_schema` with the two-digit years of later input nearest to `days`."""
    if column_schema.kind != "date" or column_schema.latest_year:
        return column_schema
    return replace(column_schema, latest_year=dates.center_latest_year(days))


def _infer_date_schema(raw_column: RawColumn, declared: ColumnSchema) -> ColumnSchema:
    """Infer the order of day and month, and the century, unless they are `declared`."""
    calendar_dates = dates.list_calendar_dates(raw_column.dictionary_encoding[0])
    date_order = declared.dates or _infer_date_order(raw_column, calendar_dates)
    latest_year = declared.latest_year or _infer_latest_year(raw_column, calendar_dates)
    is_inferred = date_order != declared.dates
    return ColumnSchema("date", dates=date_order, latest_year=latest_year, is_inferred=is_inferred)


def _infer_date_order(raw_column: RawColumn, calendar_dates: Sequence[str]) -> DateOrder | None:
    """Return the order of day and month that parses more dates, or raise if it is ambiguous."""
    if dates.may_start_with_year(calendar_dates):
        raise _build_ambiguity_error(
            raw_column,
            calendar_dates[0],
            "the year may come first or last",
            "write four-digit years; or, if the year comes last, set `dates` to `day_first` or "
            "`month_first`",
        )
    day_first, month_first, ambiguous = dates.collect_order_evidence(calendar_dates)
    if len(day_first) != len(month_first):
        return "day_first" if len(day_first) > len(month_first) else "month_first"
    if not (undecided := ambiguous or month_first):
        return None
    if "." in undecided[0]:  # only day-first locales separate by points
        return "day_first"
    raise _build_ambiguity_error(
        raw_column,
        undecided[0],
        "the day or the month may come first",
        "set `dates` to `day_first` or `month_first`",
    )


def _infer_latest_year(raw_column: RawColumn, calendar_dates: Sequence[str]) -> int | None:
    """Return the last of the 100 years around the two-digit years, or None if there are none."""
    if not (date_by_year := dates.collect_short_years(calendar_dates)):
        return None
    if years := dates.expand_short_years(list(date_by_year)):
        return (min(years) + max(years)) // 2 + 50
    short_year = max(date_by_year, key=expand_year)
    year = expand_year(short_year)
    raise _build_ambiguity_error(
        raw_column,
        date_by_year[short_year],
        f"its year may be {year - 100} or {year}",
        f"set `latest_year` to the latest year that the column can hold, such as {year - 100} "
        f"or {year}",
    )


def _build_ambiguity_error(
    raw_column: RawColumn, calendar_date: str, reason: str, file_help: str
) -> FuzzyflowError:
    """Describe the first value of `raw_column` that has `calendar_date`."""
    texts, codes = raw_column.dictionary_encoding
    match_mask = np.append(pc.match_substring(texts, calendar_date, ignore_case=True), False)
    return FuzzyflowError(
        f"{raw_column.describe_value(int(match_mask[codes].argmax()))} is ambiguous: {reason}",
        file_help if raw_column.is_from_file else _FRAME_HELP,
    )
