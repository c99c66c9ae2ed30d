"""Deserialization of a RuleBase from `.ff` text, reporting all errors of a phase together."""

import gc
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

from fuzzyflow.data.notation import fold_case, normalize_text
from fuzzyflow.data.output_spec import ClassificationOutput
from fuzzyflow.data.schema import ColumnSchema
from fuzzyflow.data.table import MAX_MAGNITUDE
from fuzzyflow.errors import AlreadyReportedError, ErrorCollector, FuzzyflowError, suggest_name
from fuzzyflow.language import syntax
from fuzzyflow.language.binding import bind_call
from fuzzyflow.language.parser import parse_model
from fuzzyflow.language.syntax import SourceText, read_source
from fuzzyflow.model.conditions import Condition, InlineVariable, Relation
from fuzzyflow.model.membership import Term, make_crisp_term
from fuzzyflow.model.monotonicity import find_monotonicity_violations
from fuzzyflow.model.profiles import Profile
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.model.rules import Rule, Slope
from fuzzyflow.model.variables import LinguisticVariable, Variable
from fuzzyflow.serialization.header import (
    build_empty_model,
    check_column_scales,
    read_column_schemas,
)
from fuzzyflow.serialization.options import (
    FORMAT_VERSION,
    HeaderOptions,
    ProfileOptions,
    VariableOptions,
)
from fuzzyflow.serialization.term_reader import (
    convert_temporal_literals,
    is_categorical_condition,
    read_bounded_number,
    read_inline_conditions,
    read_term,
)
from fuzzyflow.serialization.writer import compute_calibration_checksums, compute_offset_checksum

type _Declaration = syntax.VariableNode | syntax.RuleNode

_UNKNOWN_OUTPUT_MESSAGES = {
    "classification": "the model has no class",
    "regression": "the model has no target",
}
_TERM_RELATIONS: dict[str, Relation] = {  # by the operators that can precede a term name
    "": "is",
    "not": "is not",
    "at least": "at least",
    "at most": "at most",
}
_COLUMN_VALUE_OPTIONS = ("range", "center", "typical")  # of a variable; may hold times or dates


@contextmanager
def _suspend_garbage_collection() -> Iterator[None]:
    """Disable the cycle collector, which doubles the time to read a model and frees nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def read_model(path: Path) -> RuleBase:
    """Return the model in the file at `path`."""
    return deserialize_model(read_source(path))


@_suspend_garbage_collection()
def deserialize_model(source: SourceText) -> RuleBase:
    """Return the model that `source` defines, or raise a `FuzzyflowError` that lists its errors."""
    _check_format_version(source)
    node, errors = parse_model(source), ErrorCollector()
    format_version = node.format_version
    if format_version.value not in range(1, FORMAT_VERSION + 1):
        errors.add_error(
            f"`format` must be from 1 to {FORMAT_VERSION}, got {format_version.value:g}",
            format_version.span,
        )
    if node.header.name != "model":
        errors.add_error("expected `model(classes=[...])` after `format`", node.header.span)
    column_schemas, header_call = read_column_schemas(node.header, errors)
    with errors.capture_errors():
        header = bind_call(HeaderOptions, header_call, errors)
    errors.raise_errors()
    reader = _DeclarationReader(header, column_schemas, format_version.value, errors)
    model = reader.build_model(node.declarations)
    errors.raise_errors()
    model = replace(model, profiles=_read_profiles(node.profiles, model, errors))
    check_column_scales(model, node.header, errors)
    _check_monotonicity(model, header, node.declarations, errors)
    errors.raise_errors()
    return _mark_stale_goals(model, header.checksums) if header.checksums else model


def _mark_stale_goals(model: RuleBase, saved_checksums: dict[str, str]) -> RuleBase:
    """Return `model` with each goal marked as stale whose checksum differs from the saved one."""
    stale_goals = tuple(
        goal
        for goal, checksum in compute_calibration_checksums(model).items()
        if saved_checksums.get(goal) != checksum
    )
    decision_rule = replace(model.output_spec.decision_rule, stale_goals=stale_goals)
    return replace(model, output_spec=replace(model.output_spec, decision_rule=decision_rule))


def _check_format_version(source: SourceText) -> None:
    """Raise an error if `source` is not a model, or has a newer format than the parser supports."""
    if not source.is_model:
        raise FuzzyflowError(
            f"`{source.file_name}` is not a model: a model starts with `format {FORMAT_VERSION}`",
            help='`save "model.ff"` in a `train` block writes a model file',
        )
    if (format_version := source.format_version or 0) > FORMAT_VERSION:
        raise FuzzyflowError(
            f"`{source.file_name}` is in format {format_version}, "
            f"but this version of fuzzyflow supports formats up to {FORMAT_VERSION}",
            help="upgrade fuzzyflow",
        )


def _read_profiles(
    calls: Iterable[syntax.Call], model: RuleBase, errors: ErrorCollector
) -> dict[str | None, Profile]:
    """Return the profiles by column name, ignoring any for a column that `model` does not use."""
    profiles: dict[str | None, Profile] = {}
    get_checksum = cache(lambda: compute_offset_checksum(model))
    for call in calls:
        with errors.capture_errors(call.span):
            options = bind_call(ProfileOptions, call, errors)
            column_name, fractions = options.column, options.shares or {}
            if column_name is None:
                subject, is_categorical = "the prediction", len(model.output_spec.output_names) > 2
            elif column_name in model.column_names:
                subject = f"`{column_name}`"
                is_categorical = model.input_schema[column_name].kind == "symbol"
            else:  # an edit removed the column from the model
                continue
            if column_name in profiles:
                raise FuzzyflowError(f"the profile of {subject} is defined twice")
            if any(isinstance(value, str) != is_categorical for value in fractions):
                expected_keys = "quoted categories" if is_categorical else "numbers"
                raise FuzzyflowError(
                    f"the profile of {subject} must list {expected_keys} in `shares`",
                    help="a profile is optional and can be deleted",
                )
            # An edit of the rules invalidates the offsets.
            has_valid_offsets = (
                len(options.offset) == len(model.output_spec.contrasts)
                and options.checksum == get_checksum()
            )
            profiles[column_name] = Profile(
                tuple(fractions.items()),
                options.missing,
                options.rows,
                value_range=(options.range[0], options.range[-1]) if options.range else None,
                unseen_fraction=options.unseen,
                offsets=options.offset if has_valid_offsets else (),
            )
    return profiles


def _check_monotonicity(
    model: RuleBase,
    header: HeaderOptions,
    declarations: Sequence[_Declaration],
    errors: ErrorCollector,
) -> None:
    """Add an error at each rule in `declarations` that can violate the header's `monotone`."""
    rule_nodes = [
        node
        for node in declarations
        if isinstance(node, syntax.RuleNode) and not node.otherwise_span
    ]
    for rule_index, column_name in find_monotonicity_violations(model):
        node, direction = rule_nodes[rule_index], (header.monotone or {})[column_name]
        first_name = node.conditions[0].variable if node.conditions else node.consequents[0].label
        errors.add_error(
            f"this rule can violate `monotone`, which declares `{column_name}` as {direction}",
            first_name.span,
            f"change the rule, or remove `{column_name}` from `monotone`",
        )


class _DeclarationReader:
    """Builds the variables and rules of a model from their syntax nodes, resolving their names."""

    def __init__(
        self,
        header: HeaderOptions,
        column_schemas: dict[str, ColumnSchema],
        format_version: float,
        errors: ErrorCollector,
    ) -> None:
        self.format_version, self.errors = format_version, errors
        self.column_schemas = column_schemas  # aliased by `empty_model.schema`, which sees updates
        self.empty_model = build_empty_model(header, column_schemas)
        self.output_spec = self.empty_model.output_spec
        self.output_indices = {name: i for i, name in enumerate(self.output_spec.output_names)}
        self.variables: list[Variable | None] = []  # None for an invalid declaration
        self.term_indices: list[dict[str, int]] = []  # for each variable, by term name
        self.variable_indices: dict[str, int] = {}  # by variable name
        self.inline_indices: dict[InlineVariable, int] = {}
        # By column name, as declared: without the category terms that conditions add.
        self.primary_variables: dict[str, LinguisticVariable] = {}

    def build_model(self, declarations: Sequence[_Declaration]) -> RuleBase:
        """Return the model of `declarations`. It is valid only if `errors` stays empty."""
        for node in declarations:
            if isinstance(node, syntax.VariableNode):
                with self.errors.capture_errors(node.name.span):
                    self._declare_variable(node)
        rules: list[Rule] = []
        intercept: tuple[float, ...] | None = None
        for node in declarations:
            if isinstance(node, syntax.RuleNode):
                with self.errors.capture_errors(node.otherwise_span):
                    rule = self._read_rule(node)
                    if not node.otherwise_span:
                        rules.append(rule)
                    elif intercept is not None or rule.slopes:
                        raise FuzzyflowError(
                            "a model can have only one `otherwise`, and it cannot have slopes"
                        )
                    else:
                        intercept = rule.constants
        return replace(
            self.empty_model,
            variables=tuple(filter(None, self.variables)),
            rules=tuple(rules),
            intercept=intercept or self.empty_model.intercept,
        )

    def _declare_variable(self, node: syntax.VariableNode) -> None:
        """Register the linguistic variable that `node` declares."""
        name = node.name.value
        if name in self.variable_indices:
            raise FuzzyflowError(f"variable `{name}` is defined twice")
        # The name is registered first, so that references to an invalid variable add no errors.
        variable_index = self.variable_indices[name] = self._append_variable(None)
        column_name, options, column_schema = self._read_variable_options(node)
        terms = self._read_terms(node, options.symbols, column_schema)
        if any(
            (other.known_categories is None) != (options.symbols is None)
            for other in filter(None, self.variables)
            if other.column_name == column_name
        ):
            raise FuzzyflowError(
                f"column `{column_name}` cannot have both numeric and categorical variables"
            )
        variable = LinguisticVariable(
            name=name,
            column_name=column_name,
            terms=terms,
            known_categories=options.symbols,
            value_range=(options.range[0], options.range[-1]) if options.range else None,
            center=options.center,
            imputation_values=options.typical,
            locked=node.is_locked,
        )
        self.variables[variable_index] = variable
        self.term_indices[variable_index] = {term.name: i for i, term in enumerate(terms)}
        self.primary_variables.setdefault(column_name, variable)

    def _read_variable_options(
        self, node: syntax.VariableNode
    ) -> tuple[str, VariableOptions, ColumnSchema]:
        """Return the column name, the options and the column schema of a variable declaration.

        The options are bound twice, because `_COLUMN_VALUE_OPTIONS` are parsed by the schema that
        the other options select.
        """
        value_arguments = [
            argument
            for argument in node.arguments
            if argument.name and argument.name.value in _COLUMN_VALUE_OPTIONS
        ]
        other_arguments = tuple(
            argument for argument in node.arguments if argument not in value_arguments
        )
        call = syntax.Call("variable", other_arguments, node.name.span)
        options = bind_call(VariableOptions, call, self.errors)
        column_name = node.name.value if options.column is None else options.column
        column_schema = self._resolve_column_schema(column_name, options.symbols)
        if value_arguments:
            numeric_arguments = tuple(
                replace(argument, value=convert_temporal_literals(argument.value, column_schema))
                for argument in value_arguments
            )
            call = replace(call, arguments=other_arguments + numeric_arguments)
            options = bind_call(VariableOptions, call, self.errors)
        return column_name, options, column_schema

    def _resolve_column_schema(
        self, column_name: str, categories: tuple[str, ...] | None
    ) -> ColumnSchema:
        """Return the column schema for a variable whose `categories` are None if it is numeric.

        Categories that differ only in case, such as AA and Aa, make the column case-sensitive,
        except in format 1, which merges them.
        """
        default_schema = ColumnSchema("number" if categories is None else "symbol")
        column_schema = self.column_schemas.get(column_name, default_schema)
        if (column_schema.kind == "symbol") != (categories is not None):
            raise FuzzyflowError(
                f"`columns` declares `{column_name}` as `{column_schema.kind}`, "
                f"but this variable lists {'no `symbols`' if categories is None else '`symbols`'}"
            )
        if (
            categories
            and self.format_version > 1
            and len(set(map(normalize_text, categories))) > len(set(map(fold_case, categories)))
        ):
            column_schema = self.column_schemas[column_name] = replace(column_schema, case="keep")
        return column_schema

    def _read_terms(
        self,
        node: syntax.VariableNode,
        categories: tuple[str, ...] | None,
        column_schema: ColumnSchema,
    ) -> tuple[Term, ...]:
        """Return the terms of `node`, or raise `AlreadyReportedError` if any is invalid."""
        terms: dict[str, Term] = {}
        for name_node, call in node.terms:
            name = name_node.value
            with self.errors.capture_errors(call.span):
                if name in terms:
                    raise FuzzyflowError(f"term `{name}` is defined twice", span=name_node.span)
                terms[name] = read_term(name, call, categories, column_schema, self.errors)
        if len(terms) < len(node.terms):
            raise AlreadyReportedError
        return tuple(terms.values())

    def _read_rule(self, node: syntax.RuleNode) -> Rule:
        conditions = []
        for condition_node in node.conditions:
            with self.errors.capture_errors(condition_node.variable.span):
                conditions += self._read_conditions(condition_node)
        constants, slopes = self._read_consequents(node.consequents)
        target_means = tuple(
            (class_label[0].value if class_label else self.output_spec.name, mean.value)
            for mean, *class_label in node.target_statistics
        )
        accuracy = node.accuracy
        if isinstance(self.output_spec, ClassificationOutput):
            favored_class = self.output_spec.classes[constants.index(max(constants))]
            accuracy = dict(target_means).get(favored_class, accuracy)
        return Rule(
            tuple(conditions),
            constants,
            slopes,
            node.coverage,
            accuracy,
            target_means,
            node.is_locked,
            node.row_count,
        )

    def _read_consequents(
        self, nodes: Sequence[syntax.Consequent]
    ) -> tuple[tuple[float, ...], tuple[Slope, ...]]:
        """Return a rule's constant for each output, and its slopes in order of variable index."""
        output_count = len(self.output_indices)
        constants = [0.0] * output_count
        slope_coefficients: dict[int, list[float]] = {}  # by variable index
        for node in nodes:
            output_index = _look_up_index(
                self.output_indices, node.label, _UNKNOWN_OUTPUT_MESSAGES[self.output_spec.task]
            )
            if not node.addends:  # a class with no number means +1
                constants[output_index] += 1
            for number, variable_name in node.addends:
                if variable_name is None:
                    constants[output_index] += read_bounded_number(number, MAX_MAGNITUDE)
                    continue
                variable_index, variable = self._resolve_variable(variable_name)
                if variable.known_categories is not None:
                    raise FuzzyflowError(
                        "a slope requires a numeric variable, "
                        f"but `{variable.name}` is categorical",
                        span=variable_name.span,
                    )
                coefficient = read_bounded_number(number, _compute_max_coefficient(variable))
                coefficients = slope_coefficients.setdefault(variable_index, [0.0] * output_count)
                coefficients[output_index] += coefficient
        slopes = (
            Slope(variable_index, tuple(coefficients))
            for variable_index, coefficients in sorted(slope_coefficients.items())
        )
        return tuple(constants), tuple(slopes)

    def _read_conditions(self, node: syntax.ConditionNode) -> list[Condition]:
        """Return the conditions that `node` denotes: two for `between`, and otherwise one."""
        name, operand = node.variable.value, node.values[0] if node.values else None
        accepts_term = node.operator in _TERM_RELATIONS
        column_schema = self.column_schemas.get(name, ColumnSchema())
        if operand and name not in self.variable_indices:
            if not accepts_term or not is_categorical_condition(node, column_schema):
                self._declare_implicit_variable(node, column_schema)
                return self._read_inline_conditions(node, name)
            if not suggest_name(name, self.variable_indices):
                raise FuzzyflowError(
                    f"the model has no variable `{name}`",
                    "declare it with its terms or `symbols`; or, for a category, write `is one of`",
                    node.variable.span,
                )
        variable_index, variable = self._resolve_variable(node.variable)
        if operand is None:
            if node.operator.startswith("at"):
                raise FuzzyflowError(f"`{node.operator}` requires a number or a term")
            return [Condition(variable_index, "not missing" if node.operator else "missing")]
        if not accepts_term or not isinstance(operand, syntax.Text):
            return self._read_inline_conditions(node, variable.column_name)
        is_temporal_literal = (
            self.column_schemas.get(variable.column_name, column_schema).is_temporal
            and operand.value[:1].isdigit()
            and operand.value not in self.term_indices[variable_index]
        )
        if is_temporal_literal:
            return self._read_inline_conditions(node, variable.column_name)
        if node.operator.startswith("at") and variable.known_categories is not None:
            raise FuzzyflowError(
                f"`{node.operator}` requires a numeric variable, but `{name}` is categorical"
            )
        term_index = self._resolve_term(variable_index, variable, operand)
        return [Condition(variable_index, _TERM_RELATIONS[node.operator], term_index)]

    def _read_inline_conditions(
        self, node: syntax.ConditionNode, column_name: str
    ) -> list[Condition]:
        """Return the conditions of an inline `node`, registering each distinct variable once."""
        column_schema = self.column_schemas.get(column_name, ColumnSchema())
        parent = self.primary_variables[column_name]
        conditions = []
        for variable, relation, term_index in read_inline_conditions(node, parent, column_schema):
            if variable not in self.inline_indices:
                self.inline_indices[variable] = self._append_variable(variable)
            conditions.append(Condition(self.inline_indices[variable], relation, term_index))
        return conditions

    def _declare_implicit_variable(
        self, node: syntax.ConditionNode, column_schema: ColumnSchema
    ) -> None:
        """Register a primary variable with no terms for the column of `node`, if it has none."""
        column_name = node.variable.value
        if column_name in self.primary_variables:
            return
        categories = () if is_categorical_condition(node, column_schema) else None
        variable = LinguisticVariable(
            name=column_name, column_name=column_name, terms=(), known_categories=categories
        )
        self.primary_variables[column_name] = variable
        self.variable_indices[column_name] = self._append_variable(variable)

    def _resolve_variable(self, name: syntax.Text) -> tuple[int, LinguisticVariable]:
        """Return the index of the variable that `name` refers to, and that variable."""
        variable_index = _look_up_index(self.variable_indices, name, "the model has no variable")
        if (variable := self.variables[variable_index]) is None:
            raise AlreadyReportedError
        assert isinstance(variable, LinguisticVariable)  # no other variable has a name
        return variable_index, variable

    def _resolve_term(
        self, variable_index: int, variable: LinguisticVariable, name: syntax.Text
    ) -> int:
        """Return the index of the term `name`. A known category gets a crisp term on first use."""
        term_indices = self.term_indices[variable_index]
        categories = variable.known_categories or ()
        if name.value not in term_indices and name.value in categories:
            term_indices[name.value] = len(term_indices)
            terms = (*variable.terms, make_crisp_term(name.value))
            self.variables[variable_index] = replace(variable, terms=terms)
        return _look_up_index(term_indices, name, f"`{variable.name}` has no term", categories)

    def _append_variable(self, variable: Variable | None) -> int:
        """Append `variable` to `variables`, and return its index."""
        self.variables.append(variable)
        self.term_indices.append({})
        return len(self.variables) - 1


def _compute_max_coefficient(variable: LinguisticVariable) -> float:
    """Return the maximum magnitude of a slope on `variable`, which is larger for a narrow range."""
    max_input = max(
        (abs(bound - variable.center) for bound in variable.value_range or ()), default=1
    )
    return MAX_MAGNITUDE / min(max_input, 1) if max_input else math.inf


def _look_up_index(
    indices: dict[str, int],
    name: syntax.Text,
    error_prefix: str,
    extra_suggestions: Sequence[str] = (),
) -> int:
    """Return the index of `name`, or raise an error that suggests the most similar valid name."""
    if name.value not in indices:
        suggestion = suggest_name(name.value, [*indices, *extra_suggestions])
        raise FuzzyflowError(f"{error_prefix} `{name.value}`", suggestion, name.span)
    return indices[name.value]
