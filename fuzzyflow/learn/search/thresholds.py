"""Final thresholds: round or crisp, and evaluated on the values instead of the bins."""

from collections.abc import Mapping, Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.learn.feature_axis import FeatureAxis
from fuzzyflow.learn.histogram.candidates import ConditionSpec, SplitCandidate
from fuzzyflow.learn.histogram.threshold_splitter import ThresholdSplitter
from fuzzyflow.learn.hyperparameters import PENALTIES, SEARCH
from fuzzyflow.learn.search.condition_table import ConditionTable, remove_condition
from fuzzyflow.learn.search.fitted_rules import FittedRules
from fuzzyflow.model.conditions import (
    Condition,
    Threshold,
    make_code_set,
    make_rounded_thresholds,
    make_threshold,
)
from fuzzyflow.model.rounding import generate_round_numbers, is_exact_in_float32


class _Ramp(NamedTuple):
    """Both sides of a ramp on a numeric column."""

    column_index: int
    bins: tuple[int, ...]


def finalize_thresholds(fitted: FittedRules) -> FittedRules:
    """Return the fit of the same rules as exact conditions on the splitter's variables."""
    thresholds = _round_thresholds(fitted)
    exact = _apply_thresholds(fitted, thresholds)
    crisp_thresholds = _find_crisp_thresholds(fitted, exact, thresholds)
    return _select_crisp_thresholds(fitted, thresholds, crisp_thresholds) or exact


def _get_ramp(table: ConditionTable, condition_id: int) -> _Ramp | None:
    """Return the ramp of a condition, or None unless it is a learned ramp on a numeric column."""
    condition = table.entries[condition_id].condition
    if isinstance(condition, Condition) or not condition.is_ramp:
        return None
    is_numeric = table.columns[condition.column_index].column.categories is None
    return _Ramp(condition.column_index, condition.bins) if is_numeric else None


def _list_main_ramps(fitted: FittedRules, column_index: int) -> list[_Ramp]:
    """Return the ramps of a column's main effects, ascending."""
    table = fitted.objective.condition_table
    ramps = (_get_ramp(table, rule[0]) for rule in fitted.rules if len(rule) == 1)
    return sorted({ramp for ramp in ramps if ramp and ramp.column_index == column_index})


def _find_bounds(
    fitted: FittedRules, ramp: _Ramp, thresholds: Mapping[_Ramp, Threshold]
) -> tuple[float, float]:
    """Return the range within which `ramp` overlaps none of the `thresholds` that it must not.

    Those are the other main effects of its column, and the other bounds of its intervals.
    """
    table = fitted.objective.condition_table
    groups: list[Sequence[_Ramp | None]] = [
        [_get_ramp(table, i) for i in rule] for rule in fitted.rules
    ]
    groups.append(_list_main_ramps(fitted, ramp.column_index))
    neighbors = [
        other
        for group in groups
        if ramp in group
        for other in group
        if other and other in thresholds and other.column_index == ramp.column_index
    ]
    return (
        max((thresholds[other].ramp_ends[1] for other in neighbors if other < ramp), default=-inf),
        min((thresholds[other].ramp_ends[0] for other in neighbors if other > ramp), default=inf),
    )


def _round_thresholds(fitted: FittedRules) -> dict[_Ramp, Threshold]:
    """Return a round threshold for each ramp, such that disjoint ramps remain disjoint."""
    table, thresholds = fitted.objective.condition_table, dict[_Ramp, Threshold]()
    for ramp in (_get_ramp(table, i) for rule in sorted(fitted.rules, key=len) for i in rule):
        if ramp and ramp not in thresholds:
            assert isinstance(table.splitter, ThresholdSplitter)
            binned = table.columns[ramp.column_index]
            main_ramps = _list_main_ramps(fitted, ramp.column_index)
            group = main_ramps if ramp in main_ramps else [ramp]
            rounded = make_rounded_thresholds(
                table.splitter.get_primary_variable(binned),
                [(float(binned.knots[low]), float(binned.knots[high])) for _, (low, high) in group],
                binned.distinct_values,
                _find_bounds(fitted, ramp, thresholds),
            )
            thresholds |= zip(group, rounded, strict=True)
    return thresholds


def _apply_thresholds(fitted: FittedRules, thresholds: Mapping[_Ramp, Threshold]) -> FittedRules:
    """Return the fit of the rules with `thresholds` in place of their ramps, in the same order."""
    table, conditions = fitted.objective.condition_table, dict[int, Condition]()
    for condition_id in sorted({i for rule in fitted.rules for i in rule}):
        condition = table.entries[condition_id].condition
        if isinstance(condition, SplitCandidate):
            splitter = table.splitter
            assert isinstance(splitter, ThresholdSplitter)
            if ramp := _get_ramp(table, condition_id):
                spec = _build_threshold_spec(splitter, condition, thresholds[ramp])
            else:
                spec = splitter.get_condition_spec(condition)
            condition = splitter.register_condition(spec)
        conditions[condition_id] = condition
    new_ids = table.add_exact_conditions(conditions)
    return fitted.replace_rules(
        [tuple(sorted({new_ids[i] for i in rule})) for rule in fitted.rules]
    )


def _build_threshold_spec(
    splitter: ThresholdSplitter, candidate: SplitCandidate, threshold: Threshold
) -> ConditionSpec:
    """Return the side of `threshold` that `candidate` tests, or `is 0` if that is equivalent."""
    if candidate.kind == "over":
        return ConditionSpec(threshold, "is", Threshold.UPPER)
    binned = splitter.binned_table.columns[candidate.column_index]
    lowest, second_lowest = binned.distinct_values[:2]
    is_zero = (
        lowest == 0
        and not threshold.spread
        and (
            threshold.center < second_lowest
            or (threshold.center == second_lowest and threshold.upper_includes_center)
        )
    )
    if is_zero and not splitter.directions[candidate.column_index]:
        return ConditionSpec(make_code_set(splitter.get_primary_variable(binned), [0.0]))
    return ConditionSpec(threshold, "is", Threshold.LOWER)


class _CrispThreshold(NamedTuple):
    """A replacement for a ramp, and the decrease in loss at the same coefficients."""

    threshold: Threshold
    gain: float


def _find_crisp_thresholds(
    fitted: FittedRules, exact: FittedRules, thresholds: Mapping[_Ramp, Threshold]
) -> dict[_Ramp, _CrispThreshold]:
    """Return the crisp thresholds that fit better than the narrow ramps among `thresholds`.

    `exact` is the result of `_apply_thresholds`. Only the values, not the bins, show whether and
    where a boundary is crisp.
    """
    table, crisp_thresholds = fitted.objective.condition_table, {}
    for ramp, threshold in thresholds.items():
        binned, (low_bin, high_bin) = table.columns[ramp.column_index], ramp.bins
        if high_bin - low_bin > SEARCH.max_crisp_width:
            continue
        # A bin extends beyond its knot, so the boundary may lie just outside the ramp.
        low, high = binned.knots[[max(low_bin - 1, 0), min(high_bin + 1, len(binned.knots) - 1)]]
        low, high = min(low, threshold.ramp_ends[0]), max(high, threshold.ramp_ends[1])
        lower_bound, upper_bound = _find_bounds(fitted, ramp, thresholds)
        low, high = max(low, lower_bound), min(high, upper_bound)
        rows = np.flatnonzero((binned.column.values >= low) & (binned.column.values <= high))
        values, value_indices = np.unique(binned.column.values[rows], return_inverse=True)
        if len(values) < 2:
            continue
        lower_gains, upper_gains = (
            np.bincount(value_indices, gains)
            for gains in _compute_side_gains(fitted, exact, ramp, threshold, rows)
        )
        gains = (lower_gains - upper_gains).cumsum()[:-1] + upper_gains.sum()
        if gains.max() > 1e-3:
            crisp = make_threshold(threshold, *_select_round_cut(values, gains))
            crisp_thresholds[ramp] = _CrispThreshold(crisp, float(gains.max()))
    return crisp_thresholds


def _compute_side_gains(
    fitted: FittedRules, exact: FittedRules, ramp: _Ramp, threshold: Threshold, rows: np.ndarray
) -> list[FloatArray]:
    """Return the decrease in the loss of each of `rows` if it were below `ramp`, then above."""
    table, training_set = (
        fitted.objective.condition_table,
        exact.objective.training_set.take_rows(rows),
    )
    values, (start, end) = table.columns[ramp.column_index].column.values[rows], threshold.ramp_ends
    upper_degrees = (values >= start if threshold.upper_includes_center else values > start).astype(
        float
    )
    if start < end:
        upper_degrees = ((values - start) / (end - start)).clip(0, 1)
    # The derivative of the raw predictions by the degree of the upper side.
    derivatives = np.zeros(training_set.y_true.shape)
    coefficients = exact.fit.coefficients[:, FeatureAxis.RULES].T
    for rule, rule_coefficients in zip(fitted.rules, coefficients, strict=True):
        for condition_id in (i for i in rule if _get_ramp(table, i) == ramp):
            condition = table.entries[condition_id].condition
            sign = 1 if isinstance(condition, SplitCandidate) and condition.kind == "over" else -1
            other_strengths = table.compute_strengths([remove_condition(rule, condition_id)])[
                0, rows
            ]
            derivatives += sign * np.outer(rule_coefficients, other_strengths)
    raw_predictions = exact.raw_predictions[:, rows]
    losses = training_set.compute_row_losses(raw_predictions)
    return [
        losses
        - training_set.compute_row_losses(raw_predictions + (degree - upper_degrees) * derivatives)
        for degree in (0, 1)
    ]


def _select_round_cut(values: FloatArray, gains: FloatArray) -> tuple[float, float, bool]:
    """Return the center, a spread of 0 and `upper_includes_center` of the roundest near-best cut.

    `gains[i]` is that of a cut between `values[i]` and `values[i + 1]`.
    """
    best_index = int(gains.argmax())
    min_gain = max(gains[best_index] - PENALTIES.crisp_threshold / 2, 0)
    midpoint = float(values[best_index] / 2 + values[best_index + 1] / 2)
    for center in generate_round_numbers(midpoint, values[-1] - values[0]):
        if center in values and not is_exact_in_float32(center):
            continue
        for upper_includes_center in (False, True):
            lower_count = int(
                values.searchsorted(center, "left" if upper_includes_center else "right")
            )
            if 0 < lower_count < len(values) and gains[lower_count - 1] > min_gain:
                return center, 0.0, upper_includes_center
    return midpoint, 0.0, False


def _select_crisp_thresholds(
    fitted: FittedRules,
    thresholds: Mapping[_Ramp, Threshold],
    crisp_thresholds: Mapping[_Ramp, _CrispThreshold],
) -> FittedRules | None:
    """Return the fit with the significant `crisp_thresholds`, or None if there are none.

    All of them are used if that fits every row of a table that is too large to do so by chance.
    """
    training_set = fitted.objective.training_set
    min_gain = PENALTIES.crisp_threshold * fitted.objective.selection_scale
    significant = {
        ramp: crisp for ramp, (crisp, gain) in crisp_thresholds.items() if gain > min_gain
    }
    if len(significant) < len(crisp_thresholds) and fitted.is_overdetermined:
        all_crisp = {ramp: crisp for ramp, (crisp, _) in crisp_thresholds.items()}
        exact = _apply_thresholds(fitted, {**thresholds, **all_crisp})
        if training_set.is_exact_fit(exact.fit.predictions):
            return exact
    return _apply_thresholds(fitted, {**thresholds, **significant}) if significant else None
