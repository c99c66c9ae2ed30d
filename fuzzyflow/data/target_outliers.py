"""Detection of the missing-value codes and the outliers of a numeric target.

One such value can dominate the squared error, but so can a correct one. A value is an outlier only
if all of these hold:

1. A gap separates it from the other values, and is too wide for the tail that those values have.
2. Few rows lie beyond the gap.
3. The inputs do not explain those rows: no condition on them selects the rows beyond chance.
4. The other values are not so skewed that a few rows determine their mean, as in insurance claims.

A code is a missing label, so its rows are dropped from the table. An outlier may be correct, so it
is dropped only from the training rows of each fit, and test metrics include its error.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.special import rel_entr

from fuzzyflow.data.array_types import BoolArray, FloatArray, IntArray
from fuzzyflow.data.column_screening import NINES_CODE, find_likely_special_codes
from fuzzyflow.data.parsing import RawColumn
from fuzzyflow.data.table import Column, Table, compute_standard_deviation
from fuzzyflow.errors import pluralize

_MIN_ROW_COUNT = 20  # in fewer rows, it is normal for one value to dominate
_MIN_DISTINCT_VALUES = 10  # fewer say little about the shape of a tail
# A gap is the ratio of two consecutive distances from the median.
_MIN_GAP, _MIN_DISCRETE_GAP = 3, 10
_GAP_P_VALUE = 5e-4
_TAIL_SIZE_BOUNDS = 5, 50  # of the number of values that estimate the tail index
_MIN_TAIL_INDEX = 0.15  # about that of the largest values of a normal sample
_MAX_GAP_FRACTION = 0.05  # of the rows beyond a gap; more are a second mode
# More rows than this beyond a gap are a subpopulation, whose mean can be estimated.
_OUTLIER_FRACTION, _OUTLIER_COUNT_BOUNDS = 0.02, (5, 30)
# Coefficients of variation: 80% of zeros reach the first, and an exponential distribution has 1.
_MIN_SKEWED_VARIATION, _MIN_SKEWED_NONZERO_VARIATION = 2, 1.2
_EXPLANATION_P_VALUE = 1e-3
_MAX_CONDITION_COUNT = 3
_MAX_CUT_POINTS = 20
_MIN_CODE_ROWS = 3
_MAX_CODE_FRACTION = 0.5
_ROUND_AMOUNT_STEP = 100  # a positive multiple is a price or a policy limit, and not a code
_MAX_LISTED_VALUES = 5


class TargetScreening(NamedTuple):
    """The rows whose target is a missing-value code, the outliers, and notes on both."""

    code_mask: BoolArray  # (n_rows,)
    outlier_values: tuple[float, ...]
    notes: tuple[str, ...]


def screen_target(
    raw_column: RawColumn, values: FloatArray, columns: Sequence[Column], is_test: bool = False
) -> TargetScreening:
    """Find the codes and the outliers among `values`, which are parsed from `raw_column`.

    `values` has shape (n_rows,), with NaN for an unlabeled row, and `columns` are the inputs. If
    `is_test`, no row is selected, since dropping large errors would inflate the metrics.
    """
    code_mask = np.zeros(len(values), dtype=bool)
    if np.count_nonzero(~np.isnan(values)) < _MIN_ROW_COUNT:
        return TargetScreening(code_mask, (), ())
    option = "`outliers=keep` in `load`" if raw_column.is_from_file else '`outliers="keep"`'
    remedy = "list it under `missing`" if raw_column.is_from_file else "drop its row"
    notes = []

    def report_rows(row_mask: BoolArray, finding: str, effect: str | None) -> None:
        treatment = f"it is kept: if it is a typo or a code, correct it or {remedy}"
        if effect is not None:
            row_count_text = pluralize(int(row_mask.sum()), "row")
            treatment = f"dropped {row_count_text}{effect}: if they are correct, set {option}"
        notes.append(f"{_describe_rows(raw_column, values, row_mask, finding)}; {treatment}")

    codes = _find_codes(values, columns)
    for code, is_certain in codes.items():
        is_dropped = is_certain and not is_test
        report_rows(values == code, "looks like a missing-value code", "" if is_dropped else None)
        code_mask[values == code] = is_dropped
    outlier_values: tuple[float, ...] = ()
    for far_mask, is_outlier in _iterate_unexplained_rows(values, columns, list(codes)):
        effect = None
        if is_outlier and not is_test:
            outlier_values = tuple(values[far_mask].tolist())
            old_mean, new_mean = (np.nanmean(values[~m]) for m in (code_mask, code_mask | far_mask))
            effect = (
                f" from training but not from testing, which changes the mean from {old_mean:.6g} "
                f"to {new_mean:.6g}"
            )
        report_rows(far_mask, "is an outlier that the inputs do not explain", effect)
    return TargetScreening(code_mask, outlier_values, tuple(notes))


def drop_outliers(table: Table) -> Table:
    """Return the training rows `table` without outliers, if its `drops_outliers` is set."""
    if not table.drops_outliers or table.row_count < _MIN_ROW_COUNT:
        return table
    values, columns = table.target.values, table.columns
    if (outlier_values := table.outlier_values) is None:
        row_sets = _iterate_unexplained_rows(values, columns, list(_find_codes(values, columns)))
        outlier_values = next(
            (tuple(values[mask]) for mask, is_outlier in row_sets if is_outlier), ()
        )
    if not outlier_values:
        return table
    return table.take_rows(np.flatnonzero(~np.isin(values, outlier_values)))


def _iterate_unexplained_rows(
    values: FloatArray, columns: Sequence[Column], codes: Sequence[float]
) -> Iterator[tuple[BoolArray, bool]]:
    """Yield the mask of each set of far and unexplained rows, and whether they are outliers.

    Only the last set can be outliers. Rows whose value is in `codes` are ignored.
    """
    regular_mask = ~np.isnan(values) & ~np.isin(values, codes)
    for far_mask in _iterate_far_rows(values, regular_mask):
        if not _is_explained(far_mask, regular_mask, columns):
            is_few = _has_few_rows(far_mask)
            yield far_mask, is_few and not _is_skewed(values[regular_mask & ~far_mask])
            if is_few:
                return


def _has_few_rows(row_mask: BoolArray) -> bool:
    max_row_count = np.clip(_OUTLIER_FRACTION * len(row_mask), *_OUTLIER_COUNT_BOUNDS)
    return bool(row_mask.sum() <= max_row_count)


def _is_skewed(values: FloatArray) -> bool:
    """Return whether `values` have one sign, and are mostly zeros or have a heavy tail."""
    if values.min() < 0 < values.max():
        return False
    return any(
        compute_standard_deviation(sample) >= min_variation * abs(sample.mean())
        for sample, min_variation in (
            (values, _MIN_SKEWED_VARIATION),
            (values[values != 0], _MIN_SKEWED_NONZERO_VARIATION),
        )
    )


def _describe_rows(
    raw_column: RawColumn, values: FloatArray, row_mask: BoolArray, finding: str
) -> str:
    """Return a note that locates the most extreme row of `row_mask`, and lists the other values."""
    rows = np.flatnonzero(row_mask)
    rows = rows[np.argsort(-np.abs(values[rows] - np.nanmedian(values)), kind="stable")]
    note = f"{raw_column.describe_value(int(rows[0]))} {finding}"
    if len(rows) > 1:
        texts = list(dict.fromkeys(f"{value:.15g}" for value in values[rows[1:]]))
        if len(texts) > _MAX_LISTED_VALUES:
            texts[_MAX_LISTED_VALUES:] = ["..."]
        listing = ", ".join(texts)
        note += f", as in {pluralize(len(rows) - 1, 'more row')} ({listing})"
    return note


# Missing-value codes


def _find_codes(values: FloatArray, columns: Sequence[Column]) -> dict[float, bool]:
    """Map each repeated extreme value that may be a code to whether it almost certainly is one."""
    labeled_mask = ~np.isnan(values)
    distinct_values, row_counts = np.unique(values[labeled_mask], return_counts=True)
    likely_codes = find_likely_special_codes(Column("", values))
    extremes = (float(distinct_values[i]) for i in (0, -1) if row_counts[i] >= _MIN_CODE_ROWS)
    candidates = list(dict.fromkeys([*likely_codes, *filter(None, extremes)]))  # 0 is no code
    regular_values = values[labeled_mask & ~np.isin(values, candidates)]
    regular_value_count = len(np.unique(regular_values))
    if not candidates or regular_value_count < _MIN_CODE_ROWS:
        return {}
    median = np.median(regular_values)
    max_distance = np.abs(regular_values - median).max()
    codes = {}
    for code in candidates:
        is_far = abs(code - median) >= _MIN_GAP * max_distance
        is_conventional = code in likely_codes or (is_far and _is_nines_code(code))
        # Beside a few other values, or among zeros, a far value is an ordinary outcome.
        is_spike = regular_value_count >= _MIN_DISTINCT_VALUES and median != 0
        if is_conventional and code < 0 and _is_nines_code(code):
            codes[code] = True
        elif is_far and (is_conventional or is_spike):
            code_mask = values == code
            if _is_explained(code_mask, labeled_mask, columns):
                if is_conventional or code < 0:
                    codes[code] = False
            elif is_conventional or code < 0 or not _may_be_amount(code, regular_values):
                # A skewed target may well reach a value like 999 that is only moderately far.
                is_plausible = 0 < code < _MIN_DISCRETE_GAP * max_distance and _is_skewed(
                    regular_values
                )
                codes[code] = bool(code_mask.mean() < _MAX_CODE_FRACTION and not is_plausible)
            elif not _has_few_rows(code_mask):  # fewer are screened as outliers
                codes[code] = False
        elif is_conventional:
            codes[code] = False
    return codes


def _may_be_amount(value: float, regular_values: FloatArray) -> bool:
    return value % _ROUND_AMOUNT_STEP == 0 or _is_skewed(regular_values)


def _is_nines_code(value: float) -> bool:
    return bool(NINES_CODE.fullmatch(f"{abs(value):.15g}"))


# Gaps


def _iterate_far_rows(values: FloatArray, row_mask: BoolArray) -> Iterator[BoolArray]:
    """Yield the rows of `row_mask` that lie beyond each significant gap, the innermost first.

    In a tail with index ξ, k·ln(dₖ / dₖ₊₁) is exponential with mean ξ, where dₖ is the kth largest
    distance from the median (Rényi's representation). Hill's estimator of ξ is the mean of those
    spacings further in, so their ratio has an F distribution.
    """
    distances = np.where(row_mask, np.abs(values - np.median(values[row_mask])), 0)
    descending = np.sort(distances[distances > 0])[::-1]
    tail_size = int(np.clip(len(descending) // 5, *_TAIL_SIZE_BOUNDS))
    max_rank = max(_MAX_GAP_FRACTION * len(values), min(_OUTLIER_COUNT_BOUNDS[0], len(values) / 10))
    max_rank = min(int(max_rank), len(descending) - tail_size - 1)
    if max_rank < 1:
        return
    log_gaps = -np.diff(np.log(descending[: max_rank + tail_size + 1]))
    spacings = log_gaps * np.arange(1, len(log_gaps) + 1)
    critical_ratio = tail_size * (_GAP_P_VALUE ** (-1 / tail_size) - 1)
    for index in np.flatnonzero(log_gaps[:max_rank] >= math.log(_MIN_GAP))[::-1]:
        is_discrete = len(np.unique(descending[index + 1 :])) < _MIN_DISTINCT_VALUES
        if is_discrete and log_gaps[index] < math.log(_MIN_DISCRETE_GAP):
            continue
        tail_index = max(spacings[index + 1 :][:tail_size].mean(), _MIN_TAIL_INDEX)
        if spacings[index] > critical_ratio * tail_index:
            spacings[index] = 0  # it is not part of the tail that the next gap is compared with
            yield distances >= descending[index]


# Explanation by the inputs


def _is_explained(far_mask: BoolArray, row_mask: BoolArray, columns: Sequence[Column]) -> bool:
    """Return whether the inputs set the rows of `far_mask` apart from the others of `row_mask`.

    They do if an input is extreme in the same rows, or if a conjunction of conditions, selected
    greedily, concentrates the far rows significantly.
    """
    if any(_is_extreme_input(column, far_mask) for column in columns):
        return True
    rows, log_p_value = np.flatnonzero(row_mask), 0.0
    for _ in range(_MAX_CONDITION_COUNT if columns else 0):
        conditions = (_find_best_condition(column, rows, far_mask[rows]) for column in columns)
        condition_log_p, selected_mask = min(conditions, key=lambda condition: condition[0])
        log_p_value += condition_log_p + math.log(len(columns))
        if log_p_value < math.log(_EXPLANATION_P_VALUE):
            return True
        rows = rows[selected_mask]
        if not far_mask[rows].any():
            break
    return False


def _is_extreme_input(column: Column, far_mask: BoolArray) -> bool:
    """Return whether `column` is also far from its other values in every row of `far_mask`."""
    other_values = column.values[~far_mask & ~column.missing_mask]
    if column.categories is not None or not len(other_values):
        return False
    median = np.median(other_values)
    max_distance = np.abs(other_values - median).max()
    return bool((np.abs(column.values[far_mask] - median) > _MIN_GAP * max_distance).all())


def _find_best_condition(
    column: Column, rows: IntArray, far_mask: BoolArray
) -> tuple[float, BoolArray]:
    """Return the log p-value and the mask of the condition that best selects the far rows.

    `far_mask` and the returned mask have the shape of `rows`. A condition is one category, or an
    interval. A missing number is larger than all others.
    """
    values = np.nan_to_num(column.values_with_codes[rows].astype(float), nan=np.finfo(float).max)
    far_values = np.sort(values[far_mask])
    if column.categories is None:
        cut_points = np.unique(
            np.quantile(far_values, np.linspace(0, 1, _MAX_CUT_POINTS), method="nearest")
        )
        lows, highs = map(
            np.ravel, np.meshgrid(np.append(cut_points, -np.inf), np.append(cut_points, np.inf))
        )
        # One far row positions an interval with two ends, so that row is no evidence.
        anchor_counts = (np.isfinite(lows) & np.isfinite(highs)).astype(int)
        test_count = 2 * len(cut_points)
    else:
        lows = highs = np.unique(far_values)
        anchor_counts, test_count = np.zeros(len(lows), int), len(column.categories) + 1
    row_counts, far_counts = (
        (ascending.searchsorted(highs, "right") - ascending.searchsorted(lows)).clip(0)
        for ascending in (np.sort(values), far_values)
    )
    trial_counts = len(far_values) - anchor_counts
    expected = row_counts / len(values)
    observed = np.maximum((far_counts - anchor_counts) / trial_counts.clip(1), expected)
    # Chernoff's bound on the tail of the binomial distribution.
    log_p_values = -trial_counts * (
        rel_entr(observed, expected) + rel_entr(1 - observed, 1 - expected)
    )
    best = log_p_values.argmin()
    selected_mask = (lows[best] <= values) & (values <= highs[best])
    return float(log_p_values[best]) + math.log(test_count), selected_mask
