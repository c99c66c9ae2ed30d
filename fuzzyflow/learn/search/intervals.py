"""Pairs of thresholds on one column in one rule, which read as one `between`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from fuzzyflow.data.table import Table
from fuzzyflow.model.conditions import Antecedent, Threshold, make_threshold
from fuzzyflow.model.rounding import is_exact_in_float32
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.model.variables import Variable, get_variable_column


def _find_intervals(
    variables: Sequence[Variable], antecedent: Antecedent
) -> Iterator[tuple[int, Threshold, Threshold]]:
    """Yield the index of each interval's first condition, and its lower and upper threshold."""
    for index, (first, second) in enumerate(pairwise(antecedent)):
        lower, upper = variables[first.variable_index], variables[second.variable_index]
        if (
            isinstance(lower, Threshold)
            and isinstance(upper, Threshold)
            and lower.column_name == upper.column_name
            and (first[1:], second[1:]) == (("is", Threshold.UPPER), ("is", Threshold.LOWER))
        ):
            yield index, lower, upper


def has_overlapping_bounds(variables: Sequence[Variable], antecedent: Antecedent) -> bool:
    """Return whether the two ramps of an interval overlap, so that it never holds fully."""
    intervals = _find_intervals(variables, antecedent)
    return any(lower.ramp_ends[1] > upper.ramp_ends[0] for _, lower, upper in intervals)


def close_intervals(model: RuleBase, table: Table) -> RuleBase:
    """Return `model` with each crisp bound of an interval made inclusive, as `between` requires.

    The firing strengths on `table` are unchanged.
    """
    variables, rules = list(model.variables), []
    for rule in model.rules:
        conditions = list(rule.conditions)
        for first_index, *bounds in _find_intervals(model.variables, rule.conditions):
            for index, bound in enumerate(bounds, first_index):
                term_index = conditions[index].term_index
                if bound.spread or bound.locked or bound.includes_center(term_index):
                    continue
                closed = _close_bound(bound, term_index == Threshold.UPPER, table)
                if closed not in variables:
                    variables.append(closed)
                conditions[index] = conditions[index]._replace(
                    variable_index=variables.index(closed)
                )
        rules.append(replace(rule, conditions=tuple(conditions)))
    return replace(model, variables=tuple(variables), rules=tuple(rules))


def _close_bound(bound: Threshold, is_lower: bool, table: Table) -> Threshold:
    """Return an inclusive bound that selects the same values as the exclusive `bound`."""
    values, center = get_variable_column(bound, table).values, bound.center
    inner_values = values[values > center if is_lower else values < center]
    if len(inner_values) and (values == center).any():
        nearest = float(inner_values[np.abs(inner_values - center).argmin()])
        center = (
            nearest if is_exact_in_float32(nearest) else float(f"{center / 2 + nearest / 2:.15g}")
        )
    return make_threshold(bound, center, 0.0, upper_includes_center=is_lower)
