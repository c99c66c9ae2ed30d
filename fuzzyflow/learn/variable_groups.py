"""The groups of variables whose points must keep their order when they are tuned."""

from collections.abc import Iterable
from itertools import groupby, pairwise
from math import inf
from typing import NamedTuple

from fuzzyflow.model.conditions import Threshold
from fuzzyflow.model.rule_base import RuleBase


class VariableGroup(NamedTuple):
    """One variable, or the ascending thresholds of adjacent main effects on one column."""

    variable_indices: tuple[int, ...]
    bounds: tuple[float, float] = (-inf, inf)  # the nearest ends of the column's fixed thresholds


def group_variables(model: RuleBase, tuned_indices: Iterable[int]) -> list[VariableGroup]:
    """Partition the variables of `model` at `tuned_indices`.

    Thresholds are grouped only in a column whose main effects are disjoint.
    """
    ungrouped, groups = dict.fromkeys(tuned_indices), []
    ramps_by_column: dict[str, dict[int, tuple[float, float]]] = {}
    for rule in model.rules:
        if len(rule.conditions) == 1 and rule.conditions[0].relation == "is":
            variable_index = rule.conditions[0].variable_index
            if isinstance(variable := model.variables[variable_index], Threshold):
                ramps = ramps_by_column.setdefault(variable.column_name, {})
                ramps[variable_index] = variable.ramp_ends
    for ramps in ramps_by_column.values():
        order = sorted(ramps, key=ramps.__getitem__)
        if any(ramps[lower][1] > ramps[upper][0] for lower, upper in pairwise(order)):
            continue
        ends = [(-inf, -inf), *map(ramps.__getitem__, order), (inf, inf)]
        start = 0
        for is_tuned, run in groupby(order, set(ungrouped).__contains__):
            indices = tuple(run)
            if is_tuned:
                bounds = ends[start][1], ends[start + len(indices) + 1][0]
                groups.append(VariableGroup(indices, bounds))
                ungrouped = {index: None for index in ungrouped if index not in indices}
            start += len(indices)
    return groups + [VariableGroup((index,)) for index in ungrouped]
