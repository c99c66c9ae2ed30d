"""Building the arithmetic expressions of a model, as source text in a target language.

PostgreSQL raises an error when a result overflows or underflows to 0. So the branches of a
membership function test the input itself and do arithmetic only where neither can occur, and
negligible factors are flushed to 0.

User text enters an expression only through the `format_string`, `format_in_set` and
`build_input_layers` methods of a Dialect, which escape it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched, count, pairwise
from typing import Literal, NamedTuple

from fuzzyflow.data.schema import ColumnSchema, Schema
from fuzzyflow.model.conditions import Condition
from fuzzyflow.model.membership import SIDES, Flank, compute_breakpoints, compute_flanks
from fuzzyflow.model.rule_base import RuleBase

type Branch = tuple[str, str]  # a Boolean expression, and the value if it is true
type Assignments = dict[str, str]  # expressions by variable name

# Databases limit the number of columns in a query and the depth of an expression.
MAX_BATCH_SIZE = 300
_MAX_BATCH_OPERANDS = 500
_MAX_FACTOR_COUNT = 16  # the product of this many degrees of 1e-16 or more cannot underflow
_EPSILON = 1e-100  # relative to the width of a flank; its square is still far from underflow
_MAX_LITERAL = 1e300  # larger than any input value, but finite


class Layer(NamedTuple):
    """Assignments that depend only on earlier layers."""

    assignments: Assignments
    live_names: tuple[str, ...] = ()  # the variables of earlier layers that later layers read


class Dialect(ABC):
    """The syntax of one target language."""

    @abstractmethod
    def build_input_layers(self, schema: Schema) -> list[Layer]:
        """Build the layers that parse a raw row into x0, x1, ..., one per column of `schema`.

        Each variable holds a number, the key of a category, or null for a missing value.
        """

    @abstractmethod
    def format_conditional(self, branches: Sequence[Branch], default: str) -> str:
        """Select the value of the first true branch, or else `default`. `branches` may be empty."""

    @abstractmethod
    def format_string(self, text: str) -> str:
        """Format `text` as an escaped string literal."""

    @abstractmethod
    def format_is_missing(self, name: str) -> str:
        """Format a test of whether the variable `name` is null."""

    @abstractmethod
    def format_in_set(self, name: str, texts: Sequence[str]) -> str:
        """Format a test of whether the variable `name` equals one of `texts`."""

    def cast_to_double(self, expression: str) -> str:
        """Force `expression` to double precision, in a language that has other numeric types."""
        return expression

    def concatenate_strings(self, expressions: Sequence[str]) -> str:
        return " + ".join(expressions)


class ExpressionBuilder:
    """Builds the expressions of `model` in `dialect`, and allocates their variable names."""

    def __init__(self, model: RuleBase, dialect: Dialect) -> None:
        self.model = model
        self.dialect = dialect
        self.input_names = {name: f"x{index}" for index, name in enumerate(model.column_names)}
        constants = (*model.intercept, *(c for rule in model.rules for c in rule.constants))
        self.score_scale = max(map(abs, constants)) or 1.0  # the magnitude of the scores
        self._name_counters: dict[str, Iterator[int]] = {}

    def allocate_name(self, prefix: str) -> str:
        """Return the next unused variable name with `prefix`, such as d0, then d1."""
        return f"{prefix}{next(self._name_counters.setdefault(prefix, count()))}"

    def assign_names(self, prefix: str, expressions: Iterable[str]) -> Assignments:
        """Assign each of `expressions` to a new variable whose name starts with `prefix`."""
        return {self.allocate_name(prefix): expression for expression in expressions}

    def assign_degrees(
        self, conditions: Iterable[Condition]
    ) -> tuple[dict[Condition, str], Assignments]:
        """Return a variable name for each distinct condition, and the assignments of them."""
        names = {condition: self.allocate_name("d") for condition in dict.fromkeys(conditions)}
        return names, {
            name: self.dialect.cast_to_double(self._format_degree(condition))
            for condition, name in names.items()
        }

    def format_slope_input(self, variable_index: int, coefficient: float) -> str:
        """Format the input of a linear consequent: its clipped value minus the variable's center.

        The result is 0 for a missing value, a special code, or a value whose product with
        `coefficient` is negligible.
        """
        variable = self.model.get_linguistic_variable(variable_index)
        x, center = self.input_names[variable.column_name], format_float(variable.center)
        column_schema = self.model.input_schema[variable.column_name]
        branches = [(test, center) for test in self._format_missing_tests(x, column_schema)]
        for operator, bound in zip("<>", variable.value_range or (), strict=False):
            branches.append((f"{x} {operator} {format_float(bound)}", format_float(bound)))
        negligible_value = 1e-20 * min(self.score_scale, 1) / abs(coefficient)
        if abs(variable.center) < negligible_value:
            threshold = format_float(min(negligible_value, _MAX_LITERAL))
            branches.append((f"abs({x}) < {threshold}", center))
        return f"({self.dialect.format_conditional(branches, x)} - {center})"

    def format_margin_factors(self, prediction_name: str) -> Iterator[str]:
        """Format each factor on the margin: that of the prediction, then those of the columns."""
        decision_rule, dialect = self.model.output_spec.decision_rule, self.dialect
        if knots := decision_rule.margin_scale:
            branches = _build_interpolation_branches(prediction_name, knots)
            yield dialect.cast_to_double(
                dialect.format_conditional(branches, format_float(knots[-1][1]))
            )
        for scale in decision_rule.column_scales:
            x, column_schema = (
                self.input_names[scale.column_name],
                self.model.input_schema[scale.column_name],
            )
            missing_factor = format_float(scale.missing_factor)
            branches = [
                (test, missing_factor) for test in self._format_missing_tests(x, column_schema)
            ]
            branches += self._build_category_branches(x, scale.categories, column_schema)
            branches += _build_interpolation_branches(x, scale.knots)
            default = format_float(scale.knots[-1][1] if scale.knots else 1)
            yield dialect.cast_to_double(dialect.format_conditional(branches, default))

    def select_by_extremum(
        self, keys: Sequence[str], operator: Literal[">=", "<="], values: Sequence[str]
    ) -> str:
        """Select the item of `values` at the first maximum (`>=`) or minimum (`<=`) of `keys`."""
        tests = [
            " and ".join(f"{key} {operator} {later_key}" for later_key in keys[index + 1 :])
            for index, key in enumerate(keys[:-1])
        ]
        return self.dialect.format_conditional(list(zip(tests, values, strict=False)), values[-1])

    def select_by_index(self, index_name: str, values: Sequence[str], first_index: int = 0) -> str:
        """Select the item of `values` at the variable `index_name`, counting from `first_index`."""
        # The dialects have no equality operator in common.
        branches = [(f"{index_name} <= {i}", v) for i, v in enumerate(values[:-1], first_index)]
        return self.dialect.format_conditional(branches, values[-1])

    def _format_degree(self, condition: Condition) -> str:
        """Format the membership degree of `condition`."""
        if condition.relation.endswith("missing"):
            x = self.input_names[self.model.variables[condition.variable_index].column_name]
            is_missing = self.dialect.format_is_missing(x)
            degree = self.dialect.format_conditional([(is_missing, "1e0")], "0e0")
        else:
            degree = self._format_term_degree(condition)
        return f"1 - {degree}" if "not" in condition.relation else degree

    def _format_term_degree(self, condition: Condition) -> str:
        """Format the membership degree of the term in `condition`, ignoring any negation."""
        variable = self.model.variables[condition.variable_index]
        term, side = variable.terms[condition.term_index], SIDES.get(condition.relation, "is")
        x = self.input_names[variable.column_name]
        column_schema = self.model.input_schema[variable.column_name]
        if term.shape == "codes":  # only this shape distinguishes special codes from missing values
            missing_tests = [self.dialect.format_is_missing(x)]
        else:
            missing_tests = self._format_missing_tests(x, column_schema)
        missing_degree = format_float(term.missing_degrees.get_degree(side))
        branches = [(test, missing_degree) for test in missing_tests]
        if variable.known_categories is not None:
            branches += self._build_category_branches(x, term.pairs, column_schema)
            default = format_float(term.default_degree)
        elif term.shape == "codes":
            branches += [(_format_equality(x, code), "1e0") for code in term.parameters]
            default = "0e0"
        elif term.shape == "listed":
            breakpoints = compute_breakpoints(term, side)
            branches += _build_interpolation_branches(x, breakpoints)
            default = format_float(breakpoints[-1][1])
        else:
            # A sum can truncate a tail early. Otherwise a tail may be a row's only nonzero degree.
            tail_cutoff = 7 if self.model.aggregation == "sum" else 37
            factors = (
                self.dialect.format_conditional(*_build_flank_branches(x, flank, tail_cutoff))
                for flank in compute_flanks(term, side)
            )
            default = " * ".join(factors) or "1e0"
        return self.dialect.format_conditional(branches, default)

    def _format_missing_tests(self, x: str, column_schema: ColumnSchema) -> list[str]:
        """Format tests of the input variable `x` for a missing value and for each special code."""
        code_tests = (_format_equality(x, code) for code in column_schema.special)
        return [self.dialect.format_is_missing(x), *code_tests]

    def _build_category_branches(
        self, x: str, pairs: Iterable[tuple[str, float]], column_schema: ColumnSchema
    ) -> list[Branch]:
        """Build one branch on `x` per distinct degree in the (category, degree) `pairs`."""
        degree_by_key = {column_schema.category_key(name): degree for name, degree in pairs}
        keys_by_degree: dict[float, list[str]] = {}
        for key, degree in degree_by_key.items():
            keys_by_degree.setdefault(degree, []).append(key)
        return [
            (self.dialect.format_in_set(x, keys), format_float(degree))
            for degree, keys in keys_by_degree.items()
        ]


def _format_equality(x: str, value: float) -> str:
    """Format `x == value` with inequalities, since the dialects share no equality operator."""
    return f"{x} >= {format_float(value)} and {x} <= {format_float(value)}"


def _build_interpolation_branches(
    x: str, breakpoints: Sequence[tuple[float, float]]
) -> list[Branch]:
    """Interpolate the variable `x` linearly between (value, degree) `breakpoints`."""
    branches: list[Branch] = []
    for (x0, y0), (x1, y1) in pairwise(breakpoints):
        if (segment_start := x0 + _EPSILON * (x1 - x0)) != x0 or not branches:
            branches.append((f"{x} <= {format_float(segment_start)}", format_float(y0)))
        slope = format_float((y1 - y0) / (x1 - x0))
        line = f"{format_float(y0)} + ({x} - {format_float(x0)}) * {slope}"
        branches.append((f"{x} < {format_float(x1)}", line))
    return branches


def _build_flank_branches(x: str, flank: Flank, tail_cutoff: int) -> tuple[list[Branch], str]:
    """Return the branches and the default that evaluate `flank` at the variable `x`.

    `tail_cutoff` is the distance, in flank widths, beyond which a Gaussian tail is 0.
    """
    t = f"(({x} - {format_float(flank.origin)}) / {format_float(flank.width)})"
    below, above = ("<", ">") if flank.width > 0 else (">", "<")

    def format_x(t_value: float) -> str:
        """Format the value of `x` at which `t` equals `t_value`."""
        value = flank.origin + t_value * flank.width
        return format_float(max(-_MAX_LITERAL, min(value, _MAX_LITERAL)))

    clamps = [(f"{x} {below}= {format_x(_EPSILON)}", "0e0"), (f"{x} {above}= {format_x(1)}", "1e0")]
    plateau = (f"{x} {above}= {format_x(-_EPSILON)}", "1e0")
    sigmoid_branches = [
        (f"{x} {below} {format_x(-tail_cutoff - 14)}", "0e0"),
        (f"{x} {above} {format_x(40)}", "1e0"),
    ]
    if format_x(_EPSILON) != format_x(0):
        is_at_origin = f"{x} {above}= {format_x(-_EPSILON)} and {x} {below}= {format_x(_EPSILON)}"
        sigmoid_branches.append((is_at_origin, "5e-1"))
    return {
        "linear": (clamps, t),
        "spline": ([*clamps, (f"{t} < 0.5", f"2 * {t} * {t}")], f"1 - 2 * (1 - {t}) * (1 - {t})"),
        "step": ([(f"{x} {above}= {format_x(0)}", "1e0")], "0e0"),
        "jump": ([(f"{x} {above} {format_x(0)}", "1e0")], "0e0"),
        "beta": ([plateau, (f"{x} {below} {format_x(-1e15)}", "1e-30")], f"1 / (1 + {t} * {t})"),
        "gaussian": (
            [plateau, (f"{x} {below} {format_x(-tail_cutoff)}", "0e0")],
            f"exp(-0.5 * {t} * {t})",
        ),
        "sigmoid": (sigmoid_branches, f"1 / (1 + exp(-{t}))"),
    }[flank.curve]


def format_float(value: float) -> str:
    """Format `value` exactly, with an exponent so that every dialect reads it as a float."""
    text = repr(float(value))
    text = text if "e" in text else f"{text}e0"
    return f"({text})" if text.startswith("-") else text


def flush_to_zero(degree: str) -> str:
    """Wrap `degree` so that a value below 1e-16 becomes 0: adding 1 rounds it away."""
    return f"(({degree} + 1e0) - 1e0)"


def multiply_degrees(degrees: Sequence[str]) -> str:
    """Multiply `degrees`, which must have passed through `flush_to_zero`, without underflow."""
    while len(degrees) > _MAX_FACTOR_COUNT:  # a tree, since databases limit the nesting depth
        batches = batched(degrees, _MAX_FACTOR_COUNT, strict=False)
        degrees = [flush_to_zero(" * ".join(batch)) for batch in batches]
    return " * ".join(degrees) or "1e0"


def split_into_batches[T](
    items: Iterable[T], get_operands: Callable[[T], Iterable[object]]
) -> Iterator[list[T]]:
    """Group consecutive `items`, such as rules, into batches that fit in one layer.

    `get_operands` returns what an item needs variables for, such as the conditions of a rule.
    """
    batch: list[T] = []
    operands: set[object] = set()
    for item in items:
        operands.update(get_operands(item))
        if batch and (len(batch) >= MAX_BATCH_SIZE or len(operands) > _MAX_BATCH_OPERANDS):
            yield batch
            batch, operands = [], set(get_operands(item))
        batch.append(item)
    if batch:
        yield batch
