"""What a column of dates implies about each one: the order of day and month, and the century."""

import re
from collections.abc import Iterable, Sequence
from datetime import date
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.notation import (
    DATE_ORDERS,
    DEFAULT_LATEST_YEAR,
    EPOCH,
    expand_year,
    is_date,
    parse_date,
    parse_time,
    split_date,
    split_datetime,
)
from fuzzyflow.data.schema import DateOrder

_DAYS_PER_YEAR = 365.2425
_MAX_INCONCLUSIVE_YEARS = 4  # so few distinct last fields do not resemble days of a month
_REFERENCE_YEAR = 2027  # a constant, so that training does not depend on the system clock
_MAX_YEARS_AHEAD = 10  # a later two-digit year may be a birth year of the previous century
_VERSION = re.compile(r"[1-9]?\d\.[1-9]?\d\.[1-9]?\d")  # no field is zero-padded
_MAX_MAJOR_VERSIONS = 12  # more distinct first fields are days or hours


class DateOrderEvidence(NamedTuple):
    """The dates of a column that have a numeric day and month before the year."""

    day_first: list[str]  # valid only if the day comes first
    month_first: list[str]
    ambiguous: list[str]  # valid in both orders, with different results

    @property
    def unanimous_order(self) -> DateOrder | None:
        """The order that some dates require, unless others require the other order."""
        if bool(self.day_first) == bool(self.month_first):
            return None
        return "day_first" if self.day_first else "month_first"


def may_be_versions(texts: Iterable[str]) -> bool:
    """Return whether the distinct `texts` resemble version numbers, such as 2.11.11.

    Dotted dates and times differ by a zero-padded field, a four-digit year or many first fields.
    """
    major_versions = set()
    for text in texts:
        if _VERSION.fullmatch(text):
            major_versions.add(text.partition(".")[0])
        elif is_date(text) or parse_time(text) is not None:
            return False
    return 0 < len(major_versions) <= _MAX_MAJOR_VERSIONS


def list_calendar_dates(texts: pa.Array) -> list[str]:
    """Return the distinct dates in `texts`, without times, except those that start with a year."""
    candidates = texts.filter(pc.invert(pc.match_substring_regex(texts, r"^\d{4}")))
    matches = map(split_datetime, candidates.to_pylist())
    return list(filter(split_date, dict.fromkeys(match[1] for match in matches if match)))


def collect_order_evidence(calendar_dates: Sequence[str]) -> DateOrderEvidence:
    """Group `calendar_dates` by the orders of day and month in which they are valid."""
    evidence = DateOrderEvidence([], [], [])
    for text in calendar_dates:
        day_first, month_first = (parse_date(text, order) for order in DATE_ORDERS)
        if day_first == month_first:
            continue
        if month_first is None:
            evidence.day_first.append(text)
        else:
            (evidence.month_first if day_first is None else evidence.ambiguous).append(text)
    return evidence


def may_start_with_year(calendar_dates: Sequence[str]) -> bool:
    """Return whether dates such as 24-01-31 are all valid year first, and then span fewer years."""
    years_if_first, years_if_last = set(), set()
    for text in calendar_dates:
        fields = split_date(text) or {}
        first, month = fields.get("first") or fields.get("day", ""), fields.get("second")
        if not text.startswith(first) or len(first + fields["year"]) != 4 or not first:
            return False
        if parse_date(f"20{first}-{month or fields['month']}-{fields['year']}") is None:
            return False
        years_if_first.add(int(first))
        years_if_last.add(int(fields["year"]))
    return len(years_if_last) > max(len(years_if_first), _MAX_INCONCLUSIVE_YEARS)


def collect_short_years(calendar_dates: Sequence[str]) -> dict[int, str]:
    """Map each two-digit year in `calendar_dates` to one date that has it."""
    return {
        int(fields["year"]): text
        for text in calendar_dates
        if (fields := split_date(text)) and len(fields["year"]) == 2
    }


def expand_short_years(short_years: Sequence[int]) -> list[int] | None:
    """Return the years that two-digit `short_years` denote, or None if the century is ambiguous."""

    def expand_years(latest_year: int) -> list[int]:
        return [expand_year(year, latest_year) for year in short_years]

    default_years = expand_years(DEFAULT_LATEST_YEAR)
    if max(default_years) <= _REFERENCE_YEAR + _MAX_YEARS_AHEAD:
        return default_years
    # The years from 40 to 99 are consecutive only if all are in the past.
    past_years = min(map(expand_years, range(_REFERENCE_YEAR, 1998, -1)), key=_measure_span)
    is_past = min(default_years) < 2000 and (
        _measure_span(past_years) <= _measure_span(default_years)
    )
    return past_years if is_past else None


def _measure_span(years: Sequence[int]) -> int:
    return max(years) - min(years)


def center_latest_year(days: FloatArray) -> int | None:
    """Return the last of the 100 years around the median of `days` since 1970, if there is one."""
    if not len(present_days := days[~np.isnan(days)]):
        return None
    median_year = EPOCH.year + int(np.median(present_days) // _DAYS_PER_YEAR)
    return min(max(median_year + 50, 100), date.max.year)
