"""Detection of time series, for which a shuffled split leaks each test row's neighbors.

A table is a time series if it has a time column, and rows that are adjacent in time have more
similar targets than random rows. In a panel, such as daily sales by store, that is tested within
each series. Unsorted rows need much stronger evidence, since a date of birth also affects a target.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fuzzyflow.data import dates
from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.data.date_fields import (
    combine_fields,
    generate_field_combinations,
    is_clock_column,
    parse_clock_times,
    parse_field_name,
)
from fuzzyflow.data.leakage import find_duplicate_rows
from fuzzyflow.data.notation import is_date, parse_date
from fuzzyflow.data.parsing import RawColumn, parse_numbers
from fuzzyflow.data.schema import ColumnSchema, DateOrder, Schema
from fuzzyflow.data.table import Table

type _DateParser = Callable[[RawColumn], FloatArray]

# A column of numbers holds times only if it has such a name and is entirely sorted.
_TIME_COLUMN_NAME = re.compile(
    r"(?i)(.*[\W_])?(date|datetime|timestamp)([\W_].*)?|time|ts|day|week|month|year|period"
)
_PERIOD_TEXT = re.compile(r"(?i)(\d{4})[- ]?[qwm](\d\d?)")  # 2024Q1, 2024-W07
_DATE_ORDERS: tuple[DateOrder, ...] = ("day_first", "month_first")
_MICROSECONDS_PER_DAY = 86_400e6
_SAMPLE_SIZE = 10  # values that show whether a column holds dates

_MIN_ROW_COUNT = 30
_MAX_MISSING_FRACTION = 0.05
_MAX_TIED_FRACTION = 0.1  # of the rows at one time; with more, a fold could be empty
_MIN_SORTED_FRACTION = 0.9  # of the steps between different times, in one direction
_MIN_AUTOCORRELATION, _MIN_UNSORTED_AUTOCORRELATION = 0.1, 0.7
_MIN_Z_SCORE = 4.0
_PERMUTATION_COUNT = 4
_WINDOW_COUNT, _WINDOW_SIZE = 5, 2000  # a longer table is tested on windows of consecutive rows
_MAX_SERIES_COLUMNS, _MIN_SERIES_LENGTH = 8, 10


class TimeOrder(NamedTuple):
    """The time column of a time series, or the columns that hold the fields of its date."""

    column_names: dict[str, str]  # by role: `time`; `date` and `clock`; or the date fields
    date_order: DateOrder | None
    order_keys: FloatArray  # (n_rows,), with no missing value

    def parse_times(self, get_raw_column: Callable[[str], RawColumn]) -> FloatArray | None:
        """Return the times of another table on the scale of `order_keys`, or None if unknown."""
        if self.column_names.keys().isdisjoint(("time", "date", "year")):
            return None  # a month and a day may be in any year
        columns = {role: get_raw_column(name) for role, name in self.column_names.items()}
        return _parse_times(columns, partial(_parse_dates, date_order=self.date_order))

    def format_note(self, opt_out: str) -> str:
        """Describe the inference to the user. `opt_out` is the argument that disables it."""
        names = ", ".join(f"`{name}`" for name in self.column_names.values())
        return (
            f"rows that are adjacent in {names} have similar targets, so that is the "
            "time order, and splits test on later rows unless they are predefined; "
            f"set `{opt_out}` to shuffle the rows"
        )


class _Candidate(NamedTuple):
    """Columns that may hold the time, by role, and their times at the sampled rows."""

    columns: dict[str, RawColumn]
    sample_times: FloatArray


def infer_time_order(
    table: Table, raw_columns: Iterable[RawColumn], date_order: DateOrder | None = None
) -> TimeOrder | None:
    """Return the time in `raw_columns` that makes `table` a time series, if there is one.

    `date_order` is the user's order of day and month.
    """
    if table.row_count < _MIN_ROW_COUNT or table.has_counts:
        return None
    rows = np.arange(table.row_count)
    if len(rows) > _WINDOW_COUNT * _WINDOW_SIZE:
        starts = np.linspace(0, len(rows) - _WINDOW_SIZE, _WINDOW_COUNT).astype(int)
        rows = np.add.outer(starts, np.arange(_WINDOW_SIZE)).ravel()
    time_columns = [
        raw_column
        for raw_column in raw_columns
        if may_hold_times(
            raw_column.name, [] if raw_column.has_numeric_type else _list_first_texts(raw_column)
        )
    ]
    column_sets = [{"time": raw_column} for raw_column in time_columns]
    column_sets += generate_field_combinations(time_columns)
    column_sets += (
        {"date": date_column, "clock": clock_column}
        for clock_column in time_columns
        if is_clock_column(clock_column.name)
        for date_column in time_columns
        if _holds_dates(date_column)
    )
    parsed_dates = {c.name: c.values for c in table.columns if table.schema[c.name].kind == "date"}
    samples = {column.name: _take_rows(column, rows) for column in time_columns}

    @cache
    def get_date_order(column_name: str) -> DateOrder:
        return date_order or _infer_date_order(samples[column_name])

    @cache  # a date column is in several candidates
    def parse_sample_dates(sample: RawColumn) -> FloatArray:
        if sample.name in parsed_dates:
            days: FloatArray = parsed_dates[sample.name][rows]
            return days
        return _parse_dates(sample, get_date_order(sample.name))

    def parse_all_dates(raw_column: RawColumn) -> FloatArray:
        if raw_column.name in parsed_dates:
            return parsed_dates[raw_column.name]
        return _parse_dates(raw_column, get_date_order(raw_column.name))

    candidates = []
    for columns in column_sets:
        sample_columns = {role: samples[column.name] for role, column in columns.items()}
        if (times := _parse_valid_times(sample_columns, parse_sample_dates)) is not None:
            candidates.append(_Candidate(columns, times))
    # The most sorted time is preferred, and then the most precise. All unsorted ones are tied.
    candidates.sort(
        key=lambda candidate: (
            -max(_measure_sortedness(candidate.sample_times), _MIN_SORTED_FRACTION),
            -len(np.unique(candidate.sample_times)),
        )
    )
    for columns, sample_times in candidates:
        if not _is_time_series(table.take_rows(rows), sample_times):
            continue
        is_complete = len(rows) == table.row_count
        times = sample_times if is_complete else _parse_valid_times(columns, parse_all_dates)
        if times is not None:
            _, time_counts = np.unique(times, return_counts=True)
            if time_counts.max() <= _MAX_TIED_FRACTION * table.row_count:
                names = {role: column.name for role, column in columns.items()}
                first_column, *_ = columns.values()
                has_dates = _holds_dates(first_column)
                return TimeOrder(
                    names, get_date_order(first_column.name) if has_dates else None, times
                )
    return None


def may_hold_times(column_name: str, texts: Iterable[str]) -> bool:
    """Return whether the name of a column, or some of its values as `texts`, suggest times."""
    return bool(_TIME_COLUMN_NAME.fullmatch(column_name) or parse_field_name(column_name)) or any(
        is_date(text) or _PERIOD_TEXT.fullmatch(text) for text in texts
    )


def _list_first_texts(raw_column: RawColumn) -> list[str]:
    values = raw_column.values[: 10 * _SAMPLE_SIZE].drop_null().to_pylist()
    return list(filter(None, map(str, values)))[:_SAMPLE_SIZE]


def _holds_dates(raw_column: RawColumn) -> bool:
    texts = _list_first_texts(raw_column)
    return 2 * sum(is_date(text) or parse_date(text) is not None for text in texts) > len(texts)


def _holds_periods(raw_column: RawColumn) -> bool:
    texts = _list_first_texts(raw_column)
    return bool(texts) and all(map(_PERIOD_TEXT.fullmatch, texts))


def _take_rows(raw_column: RawColumn, rows: IntArray) -> RawColumn:
    typed_numbers = None if raw_column.typed_numbers is None else raw_column.typed_numbers[rows]
    return replace(raw_column, values=raw_column.values.take(rows), typed_numbers=typed_numbers)


def _parse_times(columns: dict[str, RawColumn], parse_dates: _DateParser) -> FloatArray | None:
    """Return the times in `columns`, by role, with NaN if missing; or None if they hold none."""
    raw_column, *other_columns = columns.values()
    if "clock" in columns:
        return parse_dates(raw_column) + parse_clock_times(columns["clock"])
    if other_columns:
        return combine_fields(columns)
    if _holds_dates(raw_column):
        return parse_dates(raw_column)
    if _holds_periods(raw_column):
        distinct_texts, codes = raw_column.dictionary_encoding
        matches = map(_PERIOD_TEXT.fullmatch, distinct_texts.to_pylist())
        periods = [100 * int(match[1]) + int(match[2]) if match else np.nan for match in matches]
        times: FloatArray = np.array([*periods, np.nan])[codes]
        return times
    if _TIME_COLUMN_NAME.fullmatch(raw_column.name):
        return parse_numbers(raw_column, ColumnSchema(), Schema()).values
    return None


def _parse_valid_times(
    columns: dict[str, RawColumn], parse_dates: _DateParser
) -> FloatArray | None:
    """Return `_parse_times` if they can order the rows, or None. A missing time repeats the last.

    Numbers, and date fields without a year, can only if they are sorted.
    """
    if (times := _parse_times(columns, parse_dates)) is None:
        return None
    is_present = np.isfinite(times)
    if is_present.mean() < 1 - _MAX_MISSING_FRACTION:
        return None
    last_present = np.maximum.accumulate(np.where(is_present, np.arange(len(times)), 0))
    times = times[np.maximum(last_present, is_present.argmax())]
    if time_column := columns.get("time"):
        may_be_unsorted = _holds_dates(time_column) or _holds_periods(time_column)
    else:
        may_be_unsorted = "date" in columns or "year" in columns
    return times if may_be_unsorted or _measure_sortedness(times) == 1 else None


def _parse_dates(raw_column: RawColumn, date_order: DateOrder | None) -> FloatArray:
    """Parse dates into days since 1970, with NaN for an invalid one."""
    if pa.types.is_string(raw_column.values.type):
        with suppress(pa.ArrowInvalid):  # Arrow parses ISO 8601 a hundred times as fast
            ticks = raw_column.values.cast(pa.timestamp("us")).cast(pa.int64())
            times: FloatArray = ticks.to_numpy() / _MICROSECONDS_PER_DAY
            return times
    return parse_numbers(raw_column, ColumnSchema("date", dates=date_order), Schema()).values


def _infer_date_order(raw_column: RawColumn) -> DateOrder:
    """Return the order of day and month that has fewer errors, or else sorts the dates better."""
    calendar_dates = dates.list_calendar_dates(raw_column.dictionary_encoding[0])
    day_first, month_first, ambiguous = dates.collect_order_evidence(calendar_dates)
    if len(day_first) != len(month_first) or not ambiguous:
        return "day_first" if len(day_first) >= len(month_first) else "month_first"
    return max(_DATE_ORDERS, key=lambda order: _measure_sortedness(_parse_dates(raw_column, order)))


def _measure_sortedness(times: FloatArray) -> float:
    """Return the fraction of the nonzero steps of `times` that have the prevailing direction."""
    steps = np.diff(times)
    forward_count, backward_count = int((steps > 0).sum()), int((steps < 0).sum())
    return max(forward_count, backward_count) / max(forward_count + backward_count, 1)


def _is_time_series(table: Table, times: FloatArray) -> bool:
    """Return whether the target of `table` is autocorrelated in the order of `times`."""
    duplicate_ids = find_duplicate_rows(table)
    rows = np.arange(table.row_count) if duplicate_ids is None else np.unique(duplicate_ids)
    # If each class was collected in a period of its own, no forward split could test a model.
    if table.target.output_spec.task == "classification":
        labels = table.target.values[np.argsort(times, kind="stable")]
        if np.count_nonzero(np.diff(labels)) < len(np.unique(labels)):
            return False
    # Ties are shuffled, since a file may be sorted by the target within each day.
    rng = np.random.default_rng(0)
    rows = rows[np.lexsort((rng.random(len(rows)), times[rows]))]
    is_sorted = _measure_sortedness(times) >= _MIN_SORTED_FRACTION
    threshold = _MIN_AUTOCORRELATION if is_sorted else _MIN_UNSORTED_AUTOCORRELATION
    return any(
        _is_autocorrelated(table, rows, series_ids, threshold, rng)
        for series_ids in _generate_series_ids(table, times)
    )


def _generate_series_ids(table: Table, times: FloatArray) -> Iterator[IntArray]:
    """Yield ways to divide the rows into series, each as IDs of shape (n_rows,)."""
    yield np.zeros(table.row_count, np.intp)
    steps = np.diff(times, prepend=times[0])
    if (steps > 0).any() and (steps < 0).any():  # one series after another
        yield np.cumsum(steps * np.sign(np.sign(steps).sum()) < 0)
    elif (steps[1:] == 0).any():  # all series at each time, in a fixed order
        row_indices = np.arange(table.row_count)
        yield row_indices - np.maximum.accumulate(np.where(steps != 0, row_indices, 0))
    categorical_columns = [column for column in table.columns if column.categories]
    for column in categorical_columns[:_MAX_SERIES_COLUMNS]:
        yield column.values


def _is_autocorrelated(
    table: Table, rows: IntArray, series_ids: IntArray, threshold: float, rng: np.random.Generator
) -> bool:
    """Return whether consecutive `rows` of a series agree more than its random rows do."""
    if len(np.unique(series_ids[rows])) * _MIN_SERIES_LENGTH > len(rows):
        return False

    def measure_disagreement(ordered_rows: IntArray) -> tuple[float, int]:
        """Return the disagreement of consecutive rows relative to chance, and the pair count."""
        ordered_rows = ordered_rows[np.argsort(series_ids[ordered_rows], kind="stable")]
        first_rows, second_rows = ordered_rows[:-1], ordered_rows[1:]
        pair_mask = series_ids[first_rows] == series_ids[second_rows]
        if table.groups is not None:  # splits keep a group together, so it cannot leak to itself
            pair_mask &= table.groups[first_rows] != table.groups[second_rows]
        agreement = table.target.compute_pair_agreement(
            first_rows[pair_mask], second_rows[pair_mask]
        )
        return 1 - agreement, int(pair_mask.sum())

    observed, pair_count = measure_disagreement(rows)
    if observed > 1 - threshold:
        return False
    expected = np.mean(
        [measure_disagreement(rng.permutation(rows))[0] for _ in range(_PERMUTATION_COUNT)]
    )
    min_difference = max(threshold * expected, _MIN_Z_SCORE * np.sqrt(expected / pair_count))
    return bool(expected - observed > min_difference)
