"""The stage reference, generated from the options classes, for the terminal and for the manual."""

import textwrap
from collections.abc import Mapping
from dataclasses import MISSING, Field
from inspect import getdoc
from typing import Any

from fuzzyflow.errors import FuzzyflowError, suggest_name
from fuzzyflow.language.formatter import describe_bounds, describe_type, format_option_value
from fuzzyflow.language.presets import load_presets
from fuzzyflow.options.base import Options, Stage, get_declared_options
from fuzzyflow.options.registry import SOURCES, SPLITS, STAGES, TESTS

_REGISTRIES_BY_TITLE: dict[str, Mapping[str, type[Options]]] = {
    "Stages": STAGES,
    "Sources of data": SOURCES,
    "Splits": SPLITS,
    "Tests": TESTS,
}
_TERMINAL_WIDTH = 80
_FORWARDING_NOTE = "An option of a preset is forwarded to each of its stages that declares it."
_MARKDOWN_INTRODUCTION = """\
# Stage reference

Look up the options of a stage, data source, split or statistical test. Set them by name:

```ff
train quantiles(terms=5) -> sugeno(rules=8) on sample("wine")
```

Each stage's heading shows its [input and output kinds](language.md#chains), and
[Methods](methods.md) describes the algorithms and cites "the paper". `fuzzyflow stages NAME` prints
one entry. Setting an option where it [does not apply](language.md#options-without-effect) is an
error. `make docs` generates this page from the options classes."""


def render_overview() -> str:
    """Return the output of `fuzzyflow stages`: every name, with its summary and its defaults."""
    lines = ["Presets"]
    for name, preset in load_presets().items():
        lines += [f"  {name}", _wrap_text(preset.description, 6)]
    for title, registry in _REGISTRIES_BY_TITLE.items():
        lines += ["", title]
        for name, options_class in registry.items():
            lines.append(f"  {name}{_format_signature(options_class)}")
            lines.append(_wrap_text(getdoc(options_class) or "", 6))
            if options := get_declared_options(options_class).values():
                lines.append(_wrap_text(" ".join(map(_format_default, options)), 6))
    return "\n".join([*lines, "", "`fuzzyflow stages NAME` describes each option."])


def render_details(name: str) -> str:
    """Return the output of `fuzzyflow stages NAME`: a preset's definition, or each option."""
    presets = load_presets()
    if preset := presets.get(name):
        return f"# {preset.description}\n{preset.text}\n\n# {_FORWARDING_NOTE}"
    options_classes: dict[str, type[Options]] = {}
    for registry in _REGISTRIES_BY_TITLE.values():
        options_classes |= registry
    if name not in options_classes:
        help = suggest_name(name, [*options_classes, *presets])
        raise FuzzyflowError(f"unknown stage `{name}`", help)
    options_class = options_classes[name]
    lines = [name + _format_signature(options_class), _wrap_text(getdoc(options_class) or "", 2)]
    for option in get_declared_options(options_class).values():
        lines += [
            "",
            f"  {_format_default(option)}",
            _wrap_text(_describe_option(option), 6),
            _wrap_text(_describe_allowed_values(option), 6),
        ]
    return "\n".join(lines)


def render_markdown() -> str:
    """Return the content of docs/stages.md."""
    lines = [_MARKDOWN_INTRODUCTION, "", "## Presets", "", _FORWARDING_NOTE]
    for name, preset in load_presets().items():
        lines += ["", f"### `{name}`", "", preset.description, "", "```text", preset.text, "```"]
    for title, registry in _REGISTRIES_BY_TITLE.items():
        lines += ["", f"## {title}"]
        for name, options_class in registry.items():
            heading = f"### `{name}`{_format_signature(options_class)}"
            lines += ["", heading, "", getdoc(options_class) or ""]
            if options := get_declared_options(options_class).values():
                lines += ["", "| Option and default | Description | Values |", "|---|---|---|"]
                lines += map(_render_table_row, options)
    return "\n".join(lines)


def _render_table_row(option: Field[Any]) -> str:
    """Return the Markdown table row of `option`."""
    cells = (
        f"`{_format_default(option)}`",
        _describe_option(option),
        _describe_allowed_values(option),
    )
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _format_signature(options_class: type[Options]) -> str:
    """Return " (input kinds -> output kind)" for a stage, or else an empty string."""
    if not issubclass(options_class, Stage):
        return ""
    return f" ({' or '.join(options_class.input_kinds)} -> {options_class.output_kind})"


def _format_default(option: Field[Any]) -> str:
    """Return `name=default`, or only the name if `option` has no default value."""
    if option.default is MISSING or option.default is None:
        return option.name
    return f"{option.name}={format_option_value(option.default, option)}"


def _describe_option(option: Field[Any]) -> str:
    """Return the help text of `option`, followed by when it applies."""
    metadata = option.metadata
    clauses = [metadata["help"]]
    if precondition := metadata["applies"]:
        clauses.append(f"only with {precondition.description}")
    if requirement := metadata["requires"]:
        clauses.append(f"only for {requirement.task}")
    if file_formats := metadata["file_formats"]:
        clauses.append(f"only for {' and '.join(file_formats)} files")
    return "; ".join(clauses)


def _describe_allowed_values(option: Field[Any]) -> str:
    """Describe the type and bounds of `option`, and whether it is required."""
    requirement = "required" if option.default is MISSING else ""
    descriptions = [describe_type(option.type), describe_bounds(option), requirement]
    return "; ".join(filter(None, descriptions))


def _wrap_text(text: str, indent_width: int) -> str:
    indent = " " * indent_width
    return textwrap.fill(text, _TERMINAL_WIDTH, initial_indent=indent, subsequent_indent=indent)
