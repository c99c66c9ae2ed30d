"""Verification that rules satisfy monotonic constraints.

Rules are summed, and no degree is negative. It is therefore sufficient that each condition on a
constrained column is monotonic in the required direction, given the sign of its rule's consequent.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fuzzyflow.data.notation import fold_case
from fuzzyflow.data.schema import ColumnSchema
from fuzzyflow.model.conditions import Antecedent, CodeSet, Condition
from fuzzyflow.model.membership import (
    SIDES,
    compute_breakpoints,
    compute_category_degrees,
    compute_flanks,
)
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.model.rules import Rule
from fuzzyflow.model.variables import Variable

CONFLICTING_SIGN = 2  # a sentinel sign: only a coefficient of 0 satisfies the constraints


class MonotonicConstraint(NamedTuple):
    """The direction in which the prediction must change as one column increases."""

    direction: int  # 1 for increasing, -1 for decreasing
    column_schema: ColumnSchema


def find_monotonicity_violations(model: RuleBase) -> list[tuple[int, str]]:
    """Return (rule index, constrained column name) for each constraint that a rule can violate."""
    violations = []
    for constrained_name, direction in model.output_spec.monotonic_constraints:
        column_names = [name for name in model.column_names if name == constrained_name] or [
            name for name in model.column_names if fold_case(name) == fold_case(constrained_name)
        ]
        constraints = {
            name: MonotonicConstraint(direction, model.schema[name]) for name in column_names
        }
        violations += [
            (rule_index, constrained_name)
            for rule_index, rule in enumerate(model.rules)
            if _can_violate_constraints(model, rule, constraints)
        ]
    return violations


def _can_violate_constraints(
    model: RuleBase, rule: Rule, constraints: Mapping[str, MonotonicConstraint]
) -> bool:
    """Return whether `rule` can violate any of `constraints`, which are keyed by column name."""
    if required_sign := compute_required_sign(model.variables, rule.conditions, constraints.get):
        # The sign of a rule's effect is fixed only for a constant consequent in a sum.
        if model.aggregation != "sum" or rule.slopes:
            return True
        effect = model.output_spec.compute_signed_effect(rule.constants)
        if effect and np.sign(effect) != required_sign:
            return True
    return any(
        constraint.direction * model.output_spec.compute_signed_effect(coefficients) < 0
        for variable_index, coefficients in rule.slopes
        if (constraint := constraints.get(model.variables[variable_index].column_name))
    )


def compute_required_sign(
    variables: Sequence[Variable],
    antecedent: Antecedent,
    get_constraint: Callable[[str], MonotonicConstraint | None],
) -> int:
    """Return the sign that a rule's effect on the positive class or numeric target must have.

    `get_constraint` takes a column name. The result is 0 if `antecedent` allows either sign, and
    `CONFLICTING_SIGN` if it allows neither.
    """
    return combine_signs(
        constraint.direction
        * compute_condition_direction(
            variables[condition.variable_index], condition, constraint.column_schema
        )
        for condition in antecedent
        if (constraint := get_constraint(variables[condition.variable_index].column_name))
    )


def compute_condition_direction(
    variable: Variable, condition: Condition, column_schema: ColumnSchema
) -> int:
    """Return the direction of the degree of `condition` as its column increases.

    It is 1 if non-decreasing, -1 if non-increasing, 0 if constant, and else `CONFLICTING_SIGN`.
    """
    if "missing" in condition.relation:
        return 0
    term, side = variable.terms[condition.term_index], SIDES.get(condition.relation, "is")
    if variable.known_categories is not None:
        degrees = compute_category_degrees([term], column_schema.order, column_schema.category_key)
        increments = np.diff(degrees[0, :-1]).tolist()
    elif term.shape == "listed":
        increments = np.diff([degree for _, degree in compute_breakpoints(term, side)]).tolist()
    elif isinstance(variable, CodeSet):  # special codes are outside the column's order
        increments = [1, -1] if set(variable.codes) - set(column_schema.special) else []
    else:
        increments = [flank.width for flank in compute_flanks(term, side)]
    polarity = -1 if condition.relation == "is not" else 1
    return combine_signs(int(np.sign(increment)) * polarity for increment in increments)


def combine_signs(signs: Iterable[int]) -> int:
    """Return the common nonzero sign: 0 if all are 0, and `CONFLICTING_SIGN` if they conflict."""
    nonzero_signs = set(signs) - {0}
    if len(nonzero_signs) > 1 or nonzero_signs & {CONFLICTING_SIGN, -CONFLICTING_SIGN}:
        return CONFLICTING_SIGN
    return sum(nonzero_signs)
