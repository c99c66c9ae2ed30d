"""Errors in user input, with their source locations, and helpers for composing their messages."""

import contextlib
import difflib
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

_CONTROL_CHARACTER_PATTERN = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)
# A context manager that decorates a function adds a frame in contextlib.
_INTERNAL_PREFIXES = (os.path.dirname(__file__) + os.sep, os.path.splitext(contextlib.__file__)[0])
_EXCERPT_WIDTH = 100
_EXCERPT_TRAILING_WIDTH = 20  # the minimum number of characters shown from the start of the span
_MAX_ERROR_COUNT = 50
_MAX_COMPARED_NAME_LENGTH = 200  # bounds the time that difflib takes


@dataclass(frozen=True)
class Span:
    """A range of characters within one line of `.ff` text. `line` and `column` are 1-based."""

    file_name: str
    line: int
    column: int
    length: int
    line_text: str


class FuzzyflowError(ValueError):
    """An error in user input. The command line prints it and exits with status 2.

    Parameters
    ----------
    message : str
        What is invalid.
    help : str, optional
        How to correct it.
    span : Span, optional
        Where it is in a `.ff` file.
    """

    def __init__(self, message: str, help: str | None = None, span: Span | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.help = help
        self.span = span

    def __str__(self) -> str:
        lines = [escape_control_characters(self.message)]
        margin = " " * (len(str(self.span.line)) + 1 if self.span else 1)
        if self.span:
            lines += _render_excerpt(self.span, margin)
        if self.help:
            lines.append(f"{margin} = help: {escape_control_characters(self.help)}")
        return "\n".join(lines)


def _render_excerpt(span: Span, margin: str) -> list[str]:
    """Return the lines that show the location and source line of `span`, underlined by carets."""
    span_start = span.column - 1
    excerpt_start = max(0, span_start - _EXCERPT_WIDTH + _EXCERPT_TRAILING_WIDTH)
    line_text = span.line_text.replace("\t", " ")[: excerpt_start + _EXCERPT_WIDTH]
    prefix = escape_control_characters(line_text[excerpt_start:span_start])
    span_text = escape_control_characters(line_text[span_start : span_start + span.length])
    return [
        f"{margin}--> {escape_control_characters(span.file_name)}:{span.line}:{span.column}",
        f"{margin} |",
        f" {span.line} | {escape_control_characters(line_text[excerpt_start:])}",
        f"{margin} | {' ' * len(prefix)}{'^' * max(1, len(span_text))}",
    ]


class MultipleErrors(FuzzyflowError):  # noqa: N818 - it is a collection, like ExceptionGroup
    """All errors from one pass over a file. `message`, `help` and `span` are those of the first."""

    def __init__(self, errors: Sequence[FuzzyflowError]) -> None:
        super().__init__(errors[0].message, errors[0].help, errors[0].span)
        self.args = (errors,)  # pickle passes `args` to the constructor
        self.errors = tuple(errors)

    def __str__(self) -> str:
        return "\n\nerror: ".join(map(str, self.errors))


class AlreadyReportedError(Exception):
    """Aborts the construction of a value whose error is already in an `ErrorCollector`."""


@dataclass
class ErrorCollector:
    """Accumulates errors, so that one pass over a file reports all of them."""

    errors: list[FuzzyflowError] = field(default_factory=list)

    def add_error(self, message: str, span: Span | None, help: str | None = None) -> None:
        """Record an error unless it is a duplicate. Raise all errors at `_MAX_ERROR_COUNT`."""
        if not any((error.message, error.span) == (message, span) for error in self.errors):
            self.errors.append(FuzzyflowError(message, help, span))
        if len(self.errors) >= _MAX_ERROR_COUNT:
            self.raise_errors()

    @contextmanager
    def capture_errors(self, span: Span | None = None) -> Iterator[None]:
        """Record and suppress an error raised in the block. `span` is its default location."""
        try:
            yield
        except AlreadyReportedError:
            pass
        except MultipleErrors:
            raise
        except FuzzyflowError as error:
            self.add_error(error.message, error.span or span, error.help)

    def raise_errors(self) -> None:
        """Raise the recorded errors, if any, as `MultipleErrors` in source order."""
        if self.errors:
            raise MultipleErrors(sorted(self.errors, key=_get_source_position))


def _get_source_position(error: FuzzyflowError) -> tuple[int, int]:
    return (error.span.line, error.span.column) if error.span else (0, 0)


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points to the nearest stack frame outside this package."""
    warnings.warn(message, category, skip_file_prefixes=_INTERNAL_PREFIXES)


def escape_control_characters(text: str) -> str:
    """Replace control characters with escape sequences, so that `text` is safe for a terminal."""
    return _CONTROL_CHARACTER_PATTERN.sub(lambda match: ascii(match.group())[1:-1], text)


def pluralize(count: int, noun: str) -> str:
    """Format `count` with a regular `noun`: "1 row", "2,000 rows"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def suggest_name(name: str, candidates: Iterable[str]) -> str | None:
    """Return a "did you mean" hint for the candidate closest to `name`, or None if none is close.

    The comparison is case-insensitive.
    """
    by_folded_name = {candidate.casefold(): candidate for candidate in candidates}
    folded_name = name.casefold()[:_MAX_COMPARED_NAME_LENGTH]
    matches = difflib.get_close_matches(folded_name, by_folded_name, n=1)
    return f"did you mean `{by_folded_name[matches[0]]}`?" if matches else None
