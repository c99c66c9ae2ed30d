"""Heuristics that screen single columns: useless inputs and special codes."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np

from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.data.dates import may_be_versions
from fuzzyflow.data.leakage import MIN_GROUP_COUNT, find_group_columns
from fuzzyflow.data.normalization import ROW_INDEX_NAME
from fuzzyflow.data.notation import is_date
from fuzzyflow.data.table import Column, Table

REPEATED_IDENTIFIER = "a repeated identifier"  # the exclusion reason of a group column
_ROW_INDEX, _ROW_NUMBER, _IDENTIFIER = (
    "a saved row index",
    "an identifier or a row number",
    "an identifier",
)
IDENTIFIER_REASONS = (_ROW_INDEX, _ROW_NUMBER, _IDENTIFIER, REPEATED_IDENTIFIER)
_MIN_IDENTIFIER_ROWS = 10  # in fewer rows, all values may differ by chance
_CATEGORY_SAMPLE_SIZE = 2000
_ROW_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|idx|row|rownum|no|nr|key|#)\.?$)|[a-z](ID|Id)$")
_GROUP_ID_NAME = re.compile(r"(?i:(^|[\W_])id$|^id[\W_])|[a-z](ID|Id)$")
_DATE_TEXT = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d{4}|\d\d)"
    r"|\d\d?[- ][^\W\d]{3,9}[- ]\d{2,4}|[^\W\d]{3,9} \d\d?, \d{4})([T ].*)?"
)

NINES_CODE = re.compile(r"9+[6-9](\.9+)?")  # 99, 998, 99999, 999.9
_MAX_CODE_COUNT = 4  # at either end of a column's range
_MIN_CODE_ROWS = 3  # a rarer extreme value is an outlier
_MIN_REGULAR_VALUES = 3  # distinct values besides the codes; fewer are categories
_MIN_NEGATIVE_CODE_GAP = 3  # in median steps between the regular values
_MIN_NINES_RATIO = 1.5  # of the smallest code to the largest regular value
_MIN_VALUES_FOR_SPIKE = 20  # distinct regular values, for -1 to be a code


# Inputs to exclude


def find_exclusion_reasons(
    table: Table, columns: Sequence[Column], detects_groups: bool
) -> dict[str, str]:
    """Map each of the `columns` of `table` that must be excluded to the reason.

    With `detects_groups`, repeated identifiers are also detected from their values.
    """
    reasons = {c.name: reason for c in columns if (reason := find_exclusion_reason(c))}
    if detects_groups:
        # If a column is already named like an identifier, numeric columns that are constant within
        # its groups are measurements of those groups, not further identifiers.
        has_identifier = REPEATED_IDENTIFIER in reasons.values()
        candidates = [
            column
            for column in columns
            if column.name not in reasons and (column.categories or not has_identifier)
        ]
        reasons |= dict.fromkeys(find_group_columns(table, candidates), REPEATED_IDENTIFIER)
    return reasons


def select_group_column(identifiers: Iterable[Column]) -> Column | None:
    """Select the repeated identifier with the most groups, preferring one that is mostly present.

    Rows of one patient on both sides of a split would let a model memorize that patient.
    """
    return max(
        identifiers,
        key=lambda c: (c.missing_mask.mean() < 0.5, len(np.unique(c.values[~c.missing_mask]))),
        default=None,
    )


def find_exclusion_reason(column: Column) -> str | None:
    """Return why `column` is useless or misleading as an input, or None if it is usable.

    The reason completes the sentence "the column is ...".
    """
    present_values = column.values[~column.missing_mask]
    if column.name.startswith(ROW_INDEX_NAME):
        return _ROW_INDEX
    if not len(present_values):
        return "empty"
    if len(present_values) == len(column.values) and present_values.min() == present_values.max():
        return "constant"
    if _GROUP_ID_NAME.search(column.name) and _has_repeated_ids(present_values):
        return REPEATED_IDENTIFIER
    if column.categories is None:
        is_identifier = _is_numeric_identifier(column.name, present_values)
        return _ROW_NUMBER if is_identifier else None

    sample = column.categories[:: 1 + len(column.categories) // _CATEGORY_SAMPLE_SIZE]
    if _are_dates(sample) and not may_be_versions(column.categories):
        return "a date"
    if len(present_values) < _MIN_IDENTIFIER_ROWS:
        return None
    distinct_fraction = len(column.categories) / len(present_values)
    if distinct_fraction > 0.5 and sum(len(text.split()) for text in sample) > 3 * len(sample):
        return "free text"
    max_distinct_fraction = 0.5 if _ROW_ID_NAME.search(column.name) else 0.9
    return _IDENTIFIER if distinct_fraction > max_distinct_fraction else None


def _are_dates(texts: Sequence[str]) -> bool:
    """Return whether over 90% of `texts` are dates, or resemble dates in another language."""
    other_texts = (
        text for text in texts if not (_DATE_TEXT.fullmatch(text) or _is_full_date(text))
    )
    max_other_count = (len(texts) - 1) // 10
    return next(islice(other_texts, max_other_count, None), None) is None


def _is_full_date(text: str) -> bool:
    """Return whether `text` is a date with a day. A month such as 2024-12 may be a category."""
    return len(re.findall(r"\d+", text)) + bool(re.search("[a-zA-Z]", text)) > 2 and is_date(text)


def _has_repeated_ids(values: np.ndarray) -> bool:
    """Return whether `values` are many distinct integers, with at least 10% of them repeats."""
    are_integers = bool((values == np.floor(values)).all())
    return are_integers and MIN_GROUP_COUNT <= len(np.unique(values)) <= 0.9 * len(values)


def _is_numeric_identifier(column_name: str, values: np.ndarray) -> bool:
    """Return whether `values` are row numbers, or integers that repeat far less than by chance."""
    row_count = len(values)
    if row_count < _MIN_IDENTIFIER_ROWS or (values != np.floor(values)).any():
        return False
    repeat_count = row_count - len(np.unique(values))
    if _ROW_ID_NAME.search(column_name):
        return repeat_count < row_count / 2
    if repeat_count > 0.03 * row_count:
        return False
    span, steps = np.ptp(values) + 1, np.diff(values)
    expected_repeats = row_count**2 / (2 * span)  # among uniform draws from the span
    is_sorted = abs(np.sign(steps).sum()) >= 0.94 * len(steps)
    # A measurement can be sorted too, but its steps are large and uneven.
    has_regular_steps = span <= 2 * row_count or (
        row_count >= 50 and np.mean(steps == np.median(steps)) > 0.5
    )
    return bool(
        (is_sorted and has_regular_steps)
        or span <= 1.2 * row_count
        or expected_repeats >= 8 * max(repeat_count, 1)
    )


# Special codes


def find_likely_special_codes(column: Column) -> list[float]:
    """Return repeated extreme values that look like codes, such as -9 or 999 for "no record".

    They are only suggested to the user, never applied.
    """
    if column.categories is not None:
        return []
    values, row_counts = np.unique(column.values[~column.missing_mask], return_counts=True)
    return [*_find_negative_codes(values, row_counts), *_find_nines_codes(values, row_counts)]


def _find_negative_codes(sorted_values: FloatArray, row_counts: IntArray) -> list[float]:
    """Return the negative values, if they are a few integers that stand apart from the rest."""
    code_count = int(np.count_nonzero(sorted_values < 0))
    codes, regular_values = sorted_values[:code_count], sorted_values[code_count:]
    if (
        not 0 < code_count <= _MAX_CODE_COUNT
        or len(regular_values) < _MIN_REGULAR_VALUES
        or (codes % 1).any()
        or row_counts[:code_count].max() < _MIN_CODE_ROWS
    ):
        return []
    # -1 is adjacent to 0, so only its frequency can set it apart.
    is_spike = (
        codes.tolist() == [-1]
        and len(regular_values) >= _MIN_VALUES_FOR_SPIKE
        and row_counts[0] > 2 * row_counts[1]
    )
    min_gap = _MIN_NEGATIVE_CODE_GAP * np.median(np.diff(regular_values))
    is_distant = regular_values[0] - codes[-1] >= min_gap and codes[-1] < -1
    return codes.tolist() if is_spike or is_distant else []


def _find_nines_codes(sorted_values: FloatArray, row_counts: IntArray) -> list[float]:
    """Return the largest values, if they resemble 999 and lie far above the rest."""
    for code_count in range(min(_MAX_CODE_COUNT, len(sorted_values) - _MIN_REGULAR_VALUES), 0, -1):
        codes: list[float] = sorted_values[-code_count:].tolist()
        if (
            all(NINES_CODE.fullmatch(f"{code:.15g}") for code in codes)
            and codes[0] >= _MIN_NINES_RATIO * sorted_values[-code_count - 1]
            and row_counts[-code_count:].max() >= _MIN_CODE_ROWS
        ):
            return codes
    return []
