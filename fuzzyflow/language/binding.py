"""Binding the arguments of one call to an options class, with type and range checks."""

from collections.abc import Callable
from dataclasses import MISSING, Field
from pathlib import Path
from types import NoneType
from typing import Any, Literal, Union, get_args, get_origin

from fuzzyflow.errors import (
    AlreadyReportedError,
    ErrorCollector,
    FuzzyflowError,
    Span,
    escape_control_characters,
    suggest_name,
)
from fuzzyflow.language import syntax
from fuzzyflow.language.formatter import (
    describe_bounds,
    describe_type,
    format_node,
)
from fuzzyflow.options.base import (
    Chain,
    Options,
    Precondition,
    find_unmet_preconditions,
    get_declared_options,
)

# Expands a chain that is an option's value to one `Chain` per sweep combination.
type _ChainExpander = Callable[[syntax.CallChain], list[Chain]]


def bind_call[OptionsT: Options](
    options_class: type[OptionsT], call: syntax.Call, errors: ErrorCollector
) -> OptionsT:
    """Return the instance of `options_class` that the arguments of `call` specify.

    Invalid arguments are recorded in `errors`. If no instance can be built, this also raises.
    """
    options = get_declared_options(options_class)
    nodes = match_arguments(options, call, errors)
    values = {}
    for name, node in nodes.items():
        with errors.capture_errors():
            values[name] = convert_value(options[name], options[name].type, node)
    if len(values) < len(nodes):
        raise AlreadyReportedError
    instance = build_options(options_class, call, nodes, values, errors)
    for name, precondition in find_unmet_preconditions(instance).items():
        if name in nodes:
            report_unused_option(name, precondition, nodes[name].span, errors)
    return instance


def report_unused_option(
    name: str, precondition: Precondition, span: Span, errors: ErrorCollector
) -> None:
    errors.add_error(
        f"`{name}` has no effect: it applies only with {precondition.description}", span
    )


def match_arguments(
    options: dict[str, Field[Any]], call: syntax.Call, errors: ErrorCollector
) -> dict[str, syntax.Value]:
    """Return the value nodes of `call` by option name, skipping unknown and duplicate arguments."""
    positional_names = [name for name, option in options.items() if option.metadata["positional"]]
    nodes: dict[str, syntax.Value] = {}
    for argument in call.arguments:
        span = (argument.name or argument.value).span
        if argument.name is None and not positional_names:
            message = f"this argument of `{call.name}` requires an option name"
            errors.add_error(message, span, _describe_options(options))
            continue
        name = argument.name.value if argument.name else positional_names.pop(0)
        if name not in options:
            help = suggest_name(name, options) or _describe_options(options)
            errors.add_error(f"`{call.name}` has no option `{name}`", span, help)
        elif name in nodes:
            errors.add_error(f"duplicate option `{name}`", span)
        else:
            nodes[name] = argument.value
    return nodes


def _describe_options(options: dict[str, Field[Any]]) -> str:
    return f"its options are {', '.join(options)}" if options else "it has no options"


def build_options[OptionsT: Options](
    options_class: type[OptionsT],
    call: syntax.Call,
    nodes: dict[str, syntax.Value],
    values: dict[str, Any],
    errors: ErrorCollector,
) -> OptionsT:
    """Instantiate `options_class` from `values`, and record its errors at the matching `nodes`."""
    for name, option in get_declared_options(options_class).items():
        if option.default is MISSING and name not in values:
            message = f"`{call.name}` requires `{name}`: {option.metadata['help']}"
            raise FuzzyflowError(message, span=call.span)
    options = options_class(**values)
    for name, message in options.find_option_errors():
        errors.add_error(message, nodes[name].span if name in nodes else call.span)
    return options


def convert_value(
    option: Field[Any],
    annotation: Any,
    node: syntax.Value,
    expand_chain: _ChainExpander | None = None,
) -> Any:
    """Return the Python value of `node`, as the first member of `annotation` that accepts it.

    `annotation` is the type of `option`, or for an item of a list or a map, the item type.
    """
    is_union = get_origin(annotation) is Union
    text = node.value if isinstance(node, syntax.Text) else getattr(node, "bare_name", None)
    allowed_words: list[str] = []
    for member in get_args(annotation) if is_union else (annotation,):
        if member is NoneType:
            continue
        origin, type_arguments = get_origin(member), get_args(member)
        if origin is Literal or member is bool:
            allowed_words += type_arguments or ("true", "false")
            if text is not None and text.lower() in allowed_words:
                return text.lower() == "true" if member is bool else text.lower()
        elif member is str and text is not None:
            return text
        elif member is str and isinstance(node, syntax.Number) and option.metadata["by"] == "class":
            return f"{node.value:.15g}"  # class labels such as 0 and 1 need no quotes
        elif member in (int, float) and isinstance(node, syntax.Number):
            return _convert_number(option, member, node)
        elif origin is dict and isinstance(node, syntax.Map):
            key_type, value_type = type_arguments
            return _convert_map(option, key_type, value_type, node)
        elif origin is tuple and (isinstance(node, syntax.List) or not is_union):
            return _convert_list(option, type_arguments[0], node, expand_chain)
    help = suggest_name(text, allowed_words) if text else None
    if isinstance(node, syntax.CallChain) and node.calls[0].name == "sweep":
        help = "`sweep` is only allowed as the entire value of a stage's option"
    raise FuzzyflowError(f"`{option.name}` must be {describe_type(annotation)}", help, node.span)


def _convert_number(
    option: Field[Any], number_type: type[int] | type[float], node: syntax.Number
) -> float:
    """Return the value of `node` as `number_type`, after checking the bounds of `option`."""
    low, high, value = option.metadata["low"], option.metadata["high"], node.value
    if node.is_percent:
        value = float(f"{value:.15g}")  # 99.9 / 100 exceeds 0.999
    if number_type is int and (node.is_percent or not value.is_integer()):
        message = f"`{option.name}` must be an integer, got {format_node(node)}"
        raise FuzzyflowError(message, span=node.span)
    if (low is not None and value < low) or (high is not None and value > high):
        help = None
        if option.metadata["percent"] and not node.is_percent and low <= value / 100 <= high:
            help = f"did you mean `{value:g}%`?"
        message = f"`{option.name}` must be {describe_bounds(option)}, got {format_node(node)}"
        raise FuzzyflowError(message, help, node.span)
    return number_type(value)


def _convert_list(
    option: Field[Any], item_type: Any, node: syntax.Value, expand_chain: _ChainExpander | None
) -> tuple[Any, ...]:
    """Return the converted items of a list. Any other `node` counts as a list of one item."""
    items = node.items if isinstance(node, syntax.List) else (node,)
    if item_type is Chain and expand_chain:
        chain_nodes = [item for item in items if isinstance(item, syntax.CallChain)]
        if len(chain_nodes) == len(items):
            return tuple(chain for item in chain_nodes for chain in expand_chain(item))
    return tuple(convert_value(option, item_type, item, expand_chain) for item in items)


def _convert_map(
    option: Field[Any], key_type: Any, value_type: Any, node: syntax.Map
) -> dict[Any, Any]:
    """Return the converted entries of a map, whose keys must be distinct."""
    entries = {}
    for key_node, value_node in node.entries:
        key = key_node.value
        if isinstance(key_node, syntax.Number) and key_type is str:
            key = convert_value(option, key_type, key_node)
        if key in entries:
            raise FuzzyflowError(f"duplicate key `{key}` in `{option.name}`", span=key_node.span)
        entries[key] = convert_value(option, value_type, value_node)
    return entries


def parse_portable_path(path: str) -> Path:
    """Return `path` as a `Path`, accepting both `/` and backslash as separators."""
    if path != escape_control_characters(path):
        raise FuzzyflowError("a path must not contain control characters")
    return Path(path.replace("\\", "/"))
