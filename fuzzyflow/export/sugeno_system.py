"""Conversion of a model to the Takagi-Sugeno system that the FLL and FIS formats can express.

Those formats have only numeric inputs and standard membership functions, with no missing values,
and a FIS rule can test an input only once. So each term that the rules use gets its own input,
which the user derives from a column: categories are encoded as numbers, and a missing value is
replaced by a number at which the term has exactly its missing-value degree.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.language.syntax import format_number_literal
from fuzzyflow.model.conditions import CodeSet, Condition, InlineVariable, Threshold
from fuzzyflow.model.membership import (
    SIDES,
    Flank,
    Side,
    Term,
    compute_breakpoints,
    compute_flanks,
    compute_membership,
)
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.model.variables import LinguisticVariable, Variable
from fuzzyflow.serialization.writer import get_term_keyword

INFINITY = 1e200  # a finite substitute, for the end of a plateau or a range
UNBOUNDED_RANGE = (-INFINITY, INFINITY)
_IDENTITY_TRAPEZOID = (0.0, 1.0, 2.0, 3.0)  # its degree equals its input on [0, 1]
# By curve, the distances in flank widths from a flank's origin to where its degree is about 0,
# and to where it is 1. The default for both is 1.
_WIDTHS_TO_MINIMUM = {"beta": 1e6, "gaussian": 40, "sigmoid": 40}
_WIDTHS_TO_MAXIMUM = {"beta": 0, "gaussian": 0, "step": 0, "sigmoid": 40}


@dataclass(frozen=True)
class SystemInput:
    """An input variable with a single term, and how its value derives from a column."""

    name: str
    column_name: str | None  # None for the constant input, which is always 1
    term_name: str = "holds"
    shape: str = "trapezoid"
    parameters: tuple[float, ...] = _IDENTITY_TRAPEZOID
    missing_substitute: float = 0.0  # replaces a missing value
    special_codes: tuple[float, ...] = ()  # these are replaced like a missing value
    category_values: dict[str, float] = field(default_factory=dict)
    predicate: str | None = None  # such as `over 3`; the input is 1 where it is true
    default_value: float | None = None  # for every other value; None passes the number through
    clip_range: tuple[float, float] = UNBOUNDED_RANGE  # for a number that is passed through


class Proposition(NamedTuple):
    """A test of the term of one input."""

    input_index: int
    is_negated: bool = False


class SystemRule(NamedTuple):
    antecedent: list[Proposition]
    # For each output: a coefficient for each input if the consequent is linear, then a constant.
    consequents: list[list[float]]
    weight: float


class SugenoSystem(NamedTuple):
    inputs: list[SystemInput]
    output_names: list[str]  # the outputs are the raw predictions of the model
    rules: list[SystemRule]


_ALWAYS_TRUE = Proposition(0)  # input 0 is the constant input


def build_sugeno_system(model: RuleBase, use_large_weights: bool) -> SugenoSystem:
    """Convert `model` to a system whose last rule supplies the intercept.

    `use_large_weights` scales up the rule weights of a weighted average, because fuzzylite ignores
    firing strengths below 1e-6.
    """
    if model.aggregation == "winner":
        raise FuzzyflowError(
            "FLL and FIS cannot express `combine=winner`", "export it to `sql` or `python`"
        )
    inputs, antecedents = _convert_antecedents(model)
    slope_input_indices = {}
    for index in sorted({slope.variable_index for rule in model.rules for slope in rule.slopes}):
        slope_input_indices[index] = len(inputs)
        inputs.append(_build_slope_input(model, index, len(inputs)))
    # In a weighted average, the intercept must be negligible unless no other rule fires.
    if model.aggregation == "sum":
        rule_weight, intercept_weight = 1.0, 1.0
    elif use_large_weights:
        rule_weight, intercept_weight = INFINITY, 1.0
    else:
        rule_weight, intercept_weight = 1.0, 1 / INFINITY
    output_names = model.output_spec.output_names
    rules = []
    for rule, antecedent in zip(model.rules, antecedents, strict=True):
        consequents = np.zeros((len(output_names), len(inputs) + 1 if rule.slopes else 1))
        consequents[:, -1] = rule.constants
        for variable_index, coefficients in rule.slopes:
            center = model.get_linguistic_variable(variable_index).center
            consequents[:, slope_input_indices[variable_index]] = coefficients
            consequents[:, -1] -= np.multiply(coefficients, center)
        rules.append(SystemRule(antecedent, consequents.tolist(), rule_weight))
    rules.append(SystemRule([_ALWAYS_TRUE], [[v] for v in model.intercept], intercept_weight))
    identifiers = [_make_identifier(f"score_{name}", k) for k, name in enumerate(output_names, 1)]
    return SugenoSystem(inputs, identifiers, rules)


def _convert_antecedents(model: RuleBase) -> tuple[list[SystemInput], list[list[Proposition]]]:
    """Return the inputs that the conditions of `model` need, and the antecedent of each rule."""
    inputs = [SystemInput("always", None, default_value=1.0)]
    # A term that occurs twice in one rule needs two inputs, so the key includes the occurrence.
    input_indices: dict[tuple[Condition, int], int] = {}
    antecedents = []
    for rule in model.rules:
        positive_conditions = [_remove_negation(condition) for condition in rule.conditions]
        antecedent = []
        for position, condition in enumerate(positive_conditions):
            key = (condition, positive_conditions[:position].count(condition))
            if key not in input_indices:
                input_indices[key] = len(inputs)
                inputs.append(_build_condition_input(model, condition, len(inputs)))
            is_negated = "not" in rule.conditions[position].relation
            antecedent.append(Proposition(input_indices[key], is_negated))
        antecedents.append(antecedent or [_ALWAYS_TRUE])
    return inputs, antecedents


def _remove_negation(condition: Condition) -> Condition:
    if condition.relation.endswith("missing"):
        return Condition(condition.variable_index, "missing")
    return condition._replace(relation=SIDES.get(condition.relation, "is"))


def _build_slope_input(model: RuleBase, variable_index: int, input_index: int) -> SystemInput:
    """Build the input that linear consequents read for a variable."""
    variable = model.get_linguistic_variable(variable_index)
    return SystemInput(
        _make_identifier(variable.column_name, input_index),
        variable.column_name,
        missing_substitute=variable.center,
        special_codes=model.input_schema[variable.column_name].special,
        clip_range=variable.value_range or UNBOUNDED_RANGE,
    )


def _build_condition_input(model: RuleBase, condition: Condition, input_index: int) -> SystemInput:
    """Build the input whose term has the degree of `condition`, which must not be negated."""
    variable = model.variables[condition.variable_index]
    column_name = variable.column_name
    name = _make_identifier(column_name, input_index)
    if condition.relation == "missing":
        term_name = _make_identifier("missing", input_index)
        return SystemInput(name, column_name, term_name, missing_substitute=1.0, default_value=0.0)
    term, side = variable.terms[condition.term_index], SIDES[condition.relation]
    if isinstance(variable, InlineVariable):
        label = get_term_keyword(variable, condition.term_index)
    else:
        label = term.name
    # With the default identity term, the value of this input is the degree itself.
    degree_input = SystemInput(
        name,
        column_name,
        _make_identifier(label if side == "is" else f"{side} {label}", input_index),
        missing_substitute=term.missing_degrees.get_degree(side),
        special_codes=model.input_schema[column_name].special,
    )
    if variable.known_categories is not None:
        return replace(
            degree_input, category_values=dict(term.pairs), default_value=term.default_degree
        )
    # No number has a fractional degree in a crisp term, so none could replace a missing value.
    if isinstance(variable, CodeSet):  # here special codes are ordinary values
        predicate = " ".join([label, *map(format_number_literal, variable.codes)])
        return replace(degree_input, predicate=predicate, default_value=0.0, special_codes=())
    if isinstance(variable, Threshold) and not variable.spread:
        predicate = f"{label} {format_number_literal(variable.center)}"
        return replace(degree_input, predicate=predicate, default_value=0.0)
    return _attach_membership_function(degree_input, variable, term, side)


def _attach_membership_function(
    system_input: SystemInput, variable: Variable, term: Term, side: Side
) -> SystemInput:
    """Make `system_input` pass its number through to a standard shape that equals `term`."""
    if term.shape == "listed":
        breakpoints = compute_breakpoints(term, side)
        shape, parameters = "listed", tuple(value for point in breakpoints for value in point)
        clip_range = breakpoints[0][0], breakpoints[-1][0]
        x_at_minimum = min(breakpoints, key=lambda point: point[1])[0]
        x_at_maximum = max(breakpoints, key=lambda point: point[1])[0]
    elif flanks := compute_flanks(term, side):
        shape, parameters, clip_range = _convert_flanks(flanks)
        # Prefer a sloped flank, since a vertical one attains only the degrees 0 and 1.
        flank = min(flanks, key=lambda flank: flank.curve == "step")
        x_at_minimum = flank.origin - flank.width * _WIDTHS_TO_MINIMUM.get(flank.curve, 1)
        x_at_maximum = flank.origin + flank.width * _WIDTHS_TO_MAXIMUM.get(flank.curve, 1)
        if term.shape == "sigmoids" and len(flanks) == 2:
            x_at_maximum = (flank.origin + flanks[1].origin) / 2
    else:  # the degree is 1 for every number
        return replace(system_input, default_value=1.0)
    substitute = _find_missing_substitute(variable, term, side, x_at_minimum, x_at_maximum)
    return replace(
        system_input,
        shape=shape,
        parameters=parameters,
        missing_substitute=substitute,
        clip_range=clip_range,
    )


def _convert_flanks(flanks: Sequence[Flank]) -> tuple[str, tuple[float, ...], tuple[float, float]]:
    """Return the standard shape for `flanks`, its parameters, and the range to clip its input to.

    Clipping turns a bell curve into a shoulder.
    """
    rising = next((flank for flank in flanks if flank.width > 0), None)
    falling = next((flank for flank in flanks if flank.width < 0), None)
    curve, origin, width = flanks[0].curve, flanks[0].origin, flanks[0].width
    if curve in ("beta", "gaussian"):
        clip_range = (-INFINITY if rising else origin, INFINITY if falling else origin)
        return curve, (origin, abs(width)), clip_range
    if curve == "sigmoid":
        parameters = tuple(value for flank in flanks for value in (flank.origin, 1 / flank.width))
        return "sigmoid" if len(flanks) == 1 else "sigmoids", parameters, UNBOUNDED_RANGE
    if any(flank.curve == "spline" for flank in flanks):
        shape = "pi" if len(flanks) == 2 else "s" if rising else "z"
        parameters = tuple(value for flank in flanks for value in _compute_flank_ends(flank))
        return shape, parameters, UNBOUNDED_RANGE
    left_ends = _compute_flank_ends(rising) if rising else (-2 * INFINITY, -INFINITY)
    right_ends = _compute_flank_ends(falling) if falling else (INFINITY, 2 * INFINITY)
    return "trapezoid", (*left_ends, *right_ends), UNBOUNDED_RANGE


def _compute_flank_ends(flank: Flank) -> tuple[float, float]:
    """Return the inputs at which `flank` has the degrees 0 and 1, in ascending order."""
    width = 0.0 if flank.curve == "step" else flank.width
    foot, shoulder = (float(f"{value:.15g}") for value in (flank.origin, flank.origin + width))
    if foot == shoulder:  # Octave rejects a vertical edge, so the foot moves out slightly
        foot -= math.copysign(max(abs(shoulder) * 1e-14, 1e-300), flank.width)
    return min(foot, shoulder), max(foot, shoulder)


def _find_missing_substitute(
    variable: Variable, term: Term, side: Side, x_at_minimum: float, x_at_maximum: float
) -> float:
    """Find, by bisection, a number at which `term` has its missing-value degree.

    The search runs between the inputs at which the degree is lowest and highest.
    """
    missing_degree = term.missing_degrees.get_degree(side)

    def compute_degree(x: float) -> float:
        return float(compute_membership(term, np.array([x]), side)[0])

    x_below, x_above = x_at_minimum, x_at_maximum
    for _ in range(100):
        midpoint = (x_below + x_above) / 2
        if compute_degree(midpoint) < missing_degree:
            x_below = midpoint
        else:
            x_above = midpoint
    for candidate in (float(f"{x_above:.12g}"), x_above, x_below):
        if abs(compute_degree(candidate) - missing_degree) < 1e-7:
            return candidate
    name = variable.name if isinstance(variable, LinguisticVariable) else variable.column_name
    raise FuzzyflowError(
        f"FLL and FIS cannot express the term `{term.name}` of `{name}`: no value has "
        f"its missing-value degree, {missing_degree}",
        help="export it to `sql` or `python`, or edit the term's `missing`",
    )


def _make_identifier(text: str, suffix: int) -> str:
    """Convert `text` to an identifier. `suffix` distinguishes it from other names and keywords."""
    prefix = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")[:40]
    return f"{prefix if prefix[:1].isalpha() else 'x' + prefix}_{suffix}"
