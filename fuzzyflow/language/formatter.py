"""Formatting of syntax nodes and options as `.ff` text, and descriptions of option types."""

from dataclasses import Field
from types import NoneType
from typing import Any, Literal, Union, get_args, get_origin

from fuzzyflow.language import syntax
from fuzzyflow.language.syntax import format_number_literal, quote_string
from fuzzyflow.options.base import Chain, Options, get_declared_options

_TYPE_DESCRIPTIONS = {
    int: "an integer",
    float: "a number",
    bool: "true or false",
    str: "a string",
    Chain: "a chain",
}


def format_node(node: syntax.Value) -> str:
    """Format a syntax node on one line."""
    match node:
        case syntax.Text():
            return quote_string(node.value)
        case syntax.Number():
            return _format_number(node.value, node.is_percent)
        case syntax.List():
            return f"[{', '.join(map(format_node, node.items))}]"
        case syntax.Map():
            entries = (f"{format_node(key)}: {format_node(value)}" for key, value in node.entries)
            return "{" + ", ".join(entries) + "}"
        case syntax.CallChain():
            return " -> ".join(map(_format_call_node, node.calls))


def _format_call_node(call: syntax.Call) -> str:
    arguments = [
        (f"{argument.name.value}=" if argument.name else "") + format_node(argument.value)
        for argument in call.arguments
    ]
    return join_call(call.name, arguments)


def format_chain(chain: Chain) -> str:
    """Format `chain` as text that compiles to an equal chain."""
    return " -> ".join(map(format_call, chain.stages))


def format_call(options: Options) -> str:
    """Format `options` as a call, omitting the options that are at their defaults."""
    return join_call(options.name, format_arguments(options))


def format_arguments(options: Options) -> list[str]:
    """Format each non-default option as `name=value`, or as `value` if it is positional."""
    arguments = []
    for name, option in get_declared_options(type(options)).items():
        if (value := getattr(options, name)) != option.default:
            prefix = "" if option.metadata["positional"] else f"{name}="
            arguments.append(prefix + format_option_value(value, option))
    return arguments


def format_option_value(value: Any, option: Field[Any]) -> str:
    """Format a value of `option`, or an item within such a value."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return _format_number(value, option.metadata["percent"])
    if isinstance(value, str):
        # The members of a `Literal`, at any depth of the type, are bare words.
        return value if "Literal" in str(option.type) else quote_string(value)
    if isinstance(value, dict):
        entries = (
            f"{_format_map_key(key)}: {format_option_value(item, option)}"
            for key, item in value.items()
        )
        return "{" + ", ".join(entries) + "}"
    if isinstance(value, Chain):
        return format_chain(value)
    return "[" + ", ".join(format_option_value(item, option) for item in value) + "]"


def _format_map_key(key: str | float) -> str:
    return quote_string(key) if isinstance(key, str) else format_number_literal(key)


def _format_number(value: float, is_percent: bool) -> str:
    return f"{value * 100:.10g}%" if is_percent else format_number_literal(value)


def join_call(name: str, arguments: list[str]) -> str:
    """Return `name(arguments)`, or `name` alone if there are no arguments."""
    return f"{name}({', '.join(arguments)})" if arguments else name


def describe_type(annotation: Any) -> str:
    """Describe the values that an option's type `annotation` accepts, such as "an integer"."""
    origin, type_arguments = get_origin(annotation), get_args(annotation)
    if origin is Union:
        members = [member for member in type_arguments if member is not NoneType]
        if len(members) == 2 and members[0] in get_args(members[1]):  # `T | Container[T]`
            is_map = get_origin(members[1]) is dict
            container = "a map of them by column" if is_map else "a list of them"
            return f"{describe_type(members[0])}, or {container}"
        return " or ".join(map(describe_type, members))
    if origin is Literal:
        *other_words, last_word = (f"`{word}`" for word in type_arguments)
        return f"{', '.join(other_words)} or {last_word}"
    if origin is tuple:
        return f"a list, each item {describe_type(type_arguments[0])}"
    if origin is dict:
        return f"a map, each value {describe_type(type_arguments[1])}"
    return _TYPE_DESCRIPTIONS[annotation]


def describe_bounds(option: Field[Any]) -> str:
    """Return "from LOW to HIGH", or an empty string if `option` has no bounds."""
    low, high = option.metadata["low"], option.metadata["high"]
    if low is None:
        return ""
    return f"from {format_option_value(low, option)} to {format_option_value(high, option)}"
