"""Deserialization of fuzzy sets: named term definitions, and inline conditions."""

from dataclasses import replace
from itertools import batched, pairwise

from fuzzyflow.data.schema import ColumnSchema
from fuzzyflow.errors import ErrorCollector, FuzzyflowError, suggest_name
from fuzzyflow.language import syntax
from fuzzyflow.language.binding import bind_call
from fuzzyflow.language.syntax import format_number_literal
from fuzzyflow.model.conditions import (
    InlineVariable,
    Relation,
    Threshold,
    compute_center_and_spread,
    make_category_set,
    make_code_set,
    make_ordinal_range,
    make_threshold,
)
from fuzzyflow.model.membership import (
    CLASS_GROUP_PREFIX,
    RAMP_SHAPES,
    SHAPE_PARAMETERS,
    MissingDegrees,
    Term,
)
from fuzzyflow.model.variables import LinguisticVariable
from fuzzyflow.serialization.options import MAX_TERM_MAGNITUDE, TermOptions

type InlineCondition = tuple[InlineVariable, Relation, int]  # the int is a term index

_SET_OPERATORS = ("", "not", "one of", "none of")
_ORDINAL_OPERATORS = ("or above", "or below")
_MIN_SLOPE_MAGNITUDE = 1e-300  # the reciprocal of a sigmoid's slope must be finite


def read_term(
    name: str,
    call: syntax.Call,
    known_categories: tuple[str, ...] | None,
    column_schema: ColumnSchema,
    errors: ErrorCollector,
) -> Term:
    """Return the term that `name = call` defines. `known_categories` is None if it is numeric."""
    shape, is_categorical = call.name, known_categories is not None
    if shape not in (*SHAPE_PARAMETERS, "symbol"):
        raise FuzzyflowError(f"unknown term shape `{shape}`", suggest_name(shape, SHAPE_PARAMETERS))
    if is_categorical and shape not in ("listed", "symbol"):
        raise FuzzyflowError(
            f"a categorical variable supports only `symbol` and `listed` terms, got `{shape}`"
        )
    parameters, option_arguments = [], []
    for argument in call.arguments:
        if argument.name:
            option_arguments.append(argument)
            continue
        value = convert_temporal_literals(argument.value, column_schema)
        if isinstance(value, syntax.Number):
            parameters.append(value.value)
        else:
            option_arguments.append(replace(argument, value=value))
    options = bind_call(TermOptions, replace(call, arguments=tuple(option_arguments)), errors)
    _check_parameters(shape, parameters)
    if (shape == "listed") != bool(options.pairs):
        raise FuzzyflowError(
            "`listed`, and no other shape, takes a map of values to degrees, "
            "as in `listed({1: 0, 2: 0.5, 4: 1})`"
        )
    pairs = tuple(({name: 1.0} if shape == "symbol" else options.pairs or {}).items())
    if any(isinstance(element, str) != is_categorical for element, _ in pairs):
        raise FuzzyflowError(
            "a term must list quoted categories if its variable has `symbols=[...]`, "
            "and numbers otherwise"
        )
    if known_categories is None:
        pairs = tuple(sorted(pairs))
    else:
        listed_keys = {column_schema.category_key(str(category)) for category, _ in pairs}
        if unknown_keys := listed_keys - set(map(column_schema.category_key, known_categories)):
            raise FuzzyflowError(f"`{min(unknown_keys)}` is not in the variable's `symbols`")
    degrees = options.missing if isinstance(options.missing, tuple) else (options.missing,) * 3
    return Term(
        name,
        "listed" if pairs else shape,
        tuple(parameters),
        options.shoulder,
        pairs,
        default_degree=options.other,
        missing_degrees=MissingDegrees(*degrees[:3]),
        is_class_group=name.startswith(CLASS_GROUP_PREFIX),
    )


def _check_parameters(shape: str, parameters: list[float]) -> None:
    """Raise an error unless `parameters` define a valid membership function of `shape`."""
    parameter_names = SHAPE_PARAMETERS.get(shape, ())
    if len(parameters) != len(parameter_names):
        signature = f" ({', '.join(parameter_names)})" if parameter_names else ""
        raise FuzzyflowError(
            f"`{shape}` takes {len(parameter_names)} numbers{signature}, got {len(parameters)}"
        )
    for parameter_name, value in zip(parameter_names, parameters, strict=True):
        # Slopes are unbounded, because a column of tiny values requires steep slopes.
        if parameter_name != "slope" and abs(value) > MAX_TERM_MAGNITUDE:
            raise FuzzyflowError(
                f"parameter `{parameter_name}` of `{shape}` is too large: "
                f"the maximum magnitude is {MAX_TERM_MAGNITUDE:g}"
            )
    if shape in RAMP_SHAPES and any(left > right for left, right in pairwise(parameters)):
        raise FuzzyflowError(f"the parameters of `{shape}` must be in ascending order")
    if shape in ("beta", "gaussian") and parameters[1] <= 0:
        raise FuzzyflowError(f"the width of `{shape}` must be above 0, got {parameters[1]:g}")
    if "sigmoid" in shape and min(map(abs, parameters[1::2])) < _MIN_SLOPE_MAGNITUDE:
        raise FuzzyflowError(f"a slope of `{shape}` cannot be 0")
    if shape == "sigmoids" and not parameters[1] > 0 > parameters[3]:
        raise FuzzyflowError(
            "the first slope of `sigmoids` must be positive, and the second negative"
        )


def is_categorical_condition(node: syntax.ConditionNode, column_schema: ColumnSchema) -> bool:
    """Return whether `node` implies that its column, which has no variable, is categorical."""
    if column_schema.is_temporal:
        return False
    has_text = any(isinstance(value, syntax.Text) for value in node.values)
    return column_schema.kind == "symbol" or has_text


def read_inline_conditions(
    node: syntax.ConditionNode, parent: LinguisticVariable, column_schema: ColumnSchema
) -> list[InlineCondition]:
    """Return the conditions that `node` denotes: two for `between`, and otherwise one.

    `parent` is the primary variable of the column.
    """
    operator = node.operator
    relation: Relation = "is not" if operator in ("not", "none of") else "is"
    if parent.known_categories is not None:
        if operator not in (*_SET_OPERATORS, *_ORDINAL_OPERATORS):
            raise FuzzyflowError(
                f"`{operator}` requires a numeric variable, but `{parent.name}` is categorical"
            )
        return [(_read_categorical_variable(node, parent, column_schema), relation, 0)]
    operands = [read_bounded_number(_read_number(value, column_schema)) for value in node.values]
    if operator in _SET_OPERATORS:
        return [(make_code_set(parent, operands), relation, 0)]
    if operator == "between" and operands[0] > operands[1]:
        raise FuzzyflowError("the bounds of `between` must be in ascending order")
    ramps = _read_ramps(node, operands, column_schema)
    if operator == "between":
        lower = make_threshold(parent, *ramps[0], upper_includes_center=True)
        upper = make_threshold(parent, *ramps[1])
        return [(lower, "is", Threshold.UPPER), (upper, "is", Threshold.LOWER)]
    upper_includes_center = operator in ("at least", "or above", "under")
    threshold = make_threshold(parent, *ramps[0], upper_includes_center)
    is_upper = operator in ("at least", "or above", "over")
    return [(threshold, "is", Threshold.UPPER if is_upper else Threshold.LOWER)]


def _read_ramps(
    node: syntax.ConditionNode, operands: list[float], column_schema: ColumnSchema
) -> list[tuple[float, float]]:
    """Return the center and the spread of each threshold of `node`, whose values are `operands`."""
    if not node.full_values:
        spreads = [read_bounded_number(spread) if spread else 0.0 for spread in node.spreads]
        if min(spreads, default=0) < 0:
            raise FuzzyflowError(f"the spread after ± cannot be negative, got {min(spreads):g}")
        return list(zip(operands, spreads or [0.0], strict=True))
    span = node.full_values[0].span
    if any(node.spreads):
        raise FuzzyflowError("a condition cannot have both ± and `fully at`", span=span)
    values = [read_bounded_number(_read_number(value, column_schema)) for value in node.full_values]
    match node.operator:
        case "over":
            points, requirement = [*operands, *values], "at least the threshold of `over`"
        case "under":
            points, requirement = [*values, *operands], "at most the threshold of `under`"
        case _:
            points = [operands[0], values[0], values[-1], operands[1]]
            requirement = "in ascending order, within the bounds of `between`"
    if points != sorted(points):
        raise FuzzyflowError(f"`fully at` must be {requirement}", span=span)
    return [compute_center_and_spread(*ends) for ends in batched(points, 2, strict=True)]


def _read_categorical_variable(
    node: syntax.ConditionNode, parent: LinguisticVariable, column_schema: ColumnSchema
) -> InlineVariable:
    """Return the category set or ordinal range of `node`, in the model's spelling of categories."""
    category_key = column_schema.category_key
    category_by_key = {
        category_key(category): category
        for category in (*column_schema.order, *(parent.known_categories or ()))
    }
    lists_all_categories = bool(parent.known_categories) and not column_schema.hashes
    categories = []
    for value in node.values:
        text = value.value if isinstance(value, syntax.Text) else format_number_literal(value.value)
        if lists_all_categories and category_key(text) not in category_by_key:
            raise FuzzyflowError(
                f"`{parent.name}` has no category `{text}`",
                suggest_name(text, category_by_key.values()),
                value.span,
            )
        categories.append(category_by_key.get(category_key(text), text))
    if node.operator not in _ORDINAL_OPERATORS:
        return make_category_set(parent, categories)
    order = [category_by_key[category_key(category)] for category in column_schema.order]
    if categories[0] not in order:
        example = f'columns={{{parent.column_name}: symbol(order=["A", "B", "C"])}}'
        raise FuzzyflowError(
            f"`{node.operator}` requires `{categories[0]}` to be in the column's `order`",
            f"set `order` in `model(...)`, as in `{example}`",
        )
    return make_ordinal_range(parent, order, categories[0], node.operator == "or above")


def convert_temporal_literals(node: syntax.Value, column_schema: ColumnSchema) -> syntax.Value:
    """Return `node` with its times or dates as numbers, including list items and map keys."""
    if not column_schema.is_temporal:
        return node
    match node:
        case syntax.List():
            items = (convert_temporal_literals(item, column_schema) for item in node.items)
            return replace(node, items=tuple(items))
        case syntax.Map():
            entries = ((_read_number(key, column_schema), value) for key, value in node.entries)
            return replace(node, entries=tuple(entries))
        case syntax.Text():
            return _read_number(node, column_schema)
    return node


def _read_number(node: syntax.Text | syntax.Number, column_schema: ColumnSchema) -> syntax.Number:
    """Return `node` as a number. Text is valid only as a time or date of a temporal column."""
    if isinstance(node, syntax.Number):
        return node
    if not column_schema.is_temporal:
        raise FuzzyflowError(f"expected a number, got `{node.value}`", span=node.span)
    if (value := column_schema.parse_value(node.value)) is None:
        example = "14:30" if column_schema.kind == "time" else "2024-12-31"
        raise FuzzyflowError(
            f'expected a {column_schema.kind} such as "{example}", got `{node.value}`',
            span=node.span,
        )
    return syntax.Number(value, node.span)


def read_bounded_number(node: syntax.Number, max_magnitude: float = MAX_TERM_MAGNITUDE) -> float:
    """Return the value of `node`, or raise an error if it exceeds `max_magnitude`."""
    if abs(node.value) > max_magnitude:
        raise FuzzyflowError(
            f"this number is too large: the maximum magnitude is {max_magnitude:g}", span=node.span
        )
    return node.value
