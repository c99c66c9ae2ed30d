"""The syntax of `.ff` files: source text, literals, and the nodes of the syntax tree.

Every node that an error can refer to has a span.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fuzzyflow import limits
from fuzzyflow.errors import FuzzyflowError, Span
from fuzzyflow.io.text_file import detect_encoding, read_text

# The `format N` that starts a model file, after any whitespace and comments.
_FORMAT_PATTERN = re.compile(r"(?:\s|#[^\n]*+)*+format\b\s*(\d{1,9})?")
_ESCAPE_PATTERN = re.compile(r"""\\(["'\\])|\\u\{(10[0-9a-fA-F]{4}|[0-9a-fA-F]{1,5})\}""")


@dataclass(frozen=True)
class SourceText:
    """The text of a program or a model, with the file name that errors display."""

    file_name: str
    text: str

    @cached_property
    def _lines(self) -> list[str]:
        return self.text.split("\n")

    @property
    def is_model(self) -> bool:
        """Whether the text is a model file rather than a program."""
        return bool(_FORMAT_PATTERN.match(self.text))

    @property
    def format_version(self) -> int | None:
        """The format version of a model file, read without parsing, or None if there is none."""
        match = _FORMAT_PATTERN.match(self.text)
        return int(match[1]) if match and match[1] else None

    def make_span(self, line: int, column: int, length: int) -> Span:
        """Return the span of `length` characters that starts at the 1-based `line` and `column`."""
        return Span(self.file_name, line, column, length, self._lines[line - 1])


def read_source(path: Path) -> SourceText:
    """Read a program or a model file, detecting its encoding."""
    try:
        limits.check_limit(limits.MODEL_BYTES, path.stat().st_size, f"bytes in `{path}`")
        if not path.is_file():
            raise FuzzyflowError(f"`{path}` is not a file")
        text = read_text(path, detect_encoding(path, None), limits.MODEL_BYTES)
    except FileNotFoundError:
        raise FuzzyflowError(f"file `{path}` does not exist") from None
    except (OSError, EOFError, UnicodeError) as error:
        reason = getattr(error, "strerror", error)
        raise FuzzyflowError(f"cannot read `{path}`: {reason}") from error
    return SourceText(str(path), text)


# Literals


def quote_string(text: str) -> str:
    """Return the string literal for `text`, with non-printable characters escaped."""
    escaped_text = text.replace("\\", "\\\\").replace('"', '\\"')
    characters = (
        character if character.isprintable() else f"\\u{{{ord(character):x}}}"
        for character in escaped_text
    )
    return f'"{"".join(characters)}"'


def unquote_string(literal: str) -> str:
    """Return the value of a string literal, keeping unknown escapes, as in a Windows path."""
    return _ESCAPE_PATTERN.sub(lambda match: match[1] or chr(int(match[2], 16)), literal[1:-1])


def format_number_literal(value: float) -> str:
    """Return the shortest literal that parses back to `value`."""
    return repr(float(value) + 0.0).removesuffix(".0")  # adding 0.0 turns -0.0 into 0.0


# Values

type Value = Text | Number | List | Map | CallChain


@dataclass(frozen=True)
class Text:
    """An identifier or a string literal."""

    value: str
    span: Span


@dataclass(frozen=True)
class Number:
    """A numeric literal. For `25%`, `value` is 0.25."""

    value: float
    span: Span
    is_percent: bool = False


@dataclass(frozen=True)
class List:
    """`[item, ...]`."""

    items: tuple[Value, ...]
    span: Span


@dataclass(frozen=True)
class Map:
    """`{key: value, ...}`."""

    entries: tuple[tuple[Text | Number, Value], ...]
    span: Span


@dataclass(frozen=True)
class Argument:
    """`name=value`, or a positional argument if `name` is None."""

    name: Text | None
    value: Value


@dataclass(frozen=True)
class Call:
    """`name(argument, ...)`. `span` covers the name."""

    name: str
    arguments: tuple[Argument, ...]
    span: Span


@dataclass(frozen=True)
class CallChain:
    """`a -> b(c=1)`. A bare word parses as a chain of one call without arguments."""

    calls: tuple[Call, ...]

    @property
    def span(self) -> Span:
        return self.calls[0].span

    @property
    def bare_name(self) -> str | None:
        """The word itself if the chain is a bare word, else None."""
        return self.calls[0].name if len(self.calls) == 1 and not self.calls[0].arguments else None


# Programs

type Program = tuple[Seed | Definition | Action, ...]


@dataclass(frozen=True)
class Seed:
    """`seed N`."""

    value: Number
    span: Span


@dataclass(frozen=True)
class Definition:
    """`data name = call` or `pipeline name = chain`."""

    name: Text
    value: Call | CallChain


@dataclass(frozen=True)
class Clause:
    """One entry in the block of an action, such as `split kfold` or `report "a.html"`."""

    keyword: Text
    value: Call | Text


@dataclass(frozen=True)
class Action:
    """`compare` or `train`: `keyword chains on tables { clauses }`."""

    keyword: Text
    chains: tuple[CallChain, ...]
    tables: tuple[Call, ...]
    clauses: tuple[Clause, ...]


# Model files


@dataclass(frozen=True)
class VariableNode:
    """`variable name(arguments) { term = shape(...), ... }`."""

    name: Text
    arguments: tuple[Argument, ...]
    terms: tuple[tuple[Text, Call], ...]
    is_locked: bool = False


@dataclass(frozen=True)
class ConditionNode:
    """`variable is operator values`."""

    variable: Text
    operator: str  # "", "not", "at least", "over", "between", "one of", "or above" and so on
    # A term, one or two thresholds, or categories; empty for `missing`.
    values: tuple[Text | Number, ...]
    spreads: tuple[Number | None, ...] = ()  # the number after `±`, per threshold
    full_values: tuple[Text | Number, ...] = ()  # the one or two values after `fully at`


@dataclass(frozen=True)
class Consequent:
    """The contribution of a rule to one output, such as `present +1.8`."""

    label: Text
    addends: tuple[tuple[Number, Text | None], ...]  # (constant, None) or (slope, variable name)


@dataclass(frozen=True)
class RuleNode:
    """`if conditions then consequents [statistics]`, or an `always` or `otherwise` rule."""

    conditions: tuple[ConditionNode, ...]
    consequents: tuple[Consequent, ...]
    coverage: float | None = None
    accuracy: float | None = None
    # Over the rows that the rule covers: (fraction, class label) pairs, or the target's (mean,).
    target_statistics: tuple[tuple[Number, Text] | tuple[Number], ...] = ()
    is_locked: bool = False
    row_count: float | None = None
    otherwise_span: Span | None = None  # set only for the `otherwise` rule


@dataclass(frozen=True)
class ModelNode:
    """A complete model file."""

    format_version: Number
    header: Call
    declarations: tuple[VariableNode | RuleNode, ...]
    profiles: tuple[Call, ...] = ()
