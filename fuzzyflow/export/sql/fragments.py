"""SQL expressions that SQLite, PostgreSQL and DuckDB evaluate identically."""

from collections.abc import Iterable, Sequence

from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.export.expressions import Branch

DIGITS = "0123456789"


def quote_text(text: str, quote: str = "'") -> str:
    """Quote `text` as a string literal, or as an identifier if `quote` is a double quote."""
    if "\0" in text:
        raise FuzzyflowError(f"SQL cannot represent `{text}`, which contains a null character")
    return quote + text.replace(quote, quote * 2) + quote


def format_case(branches: Sequence[Branch], default: str = "NULL") -> str:
    """Format a CASE expression, or only `default` if there are no `branches`."""
    clauses = " ".join(f"WHEN {test} THEN {value}" for test, value in branches)
    return f"CASE {clauses} ELSE {default} END" if branches else default


def format_in(expression: str, texts: Iterable[str]) -> str:
    """Format a test of whether `expression` equals one of the strings `texts`."""
    return f"{expression} IN ({', '.join(map(quote_text, dict.fromkeys(texts)))})"


def cast_to_double(expression: str) -> str:
    return f"CAST({expression} AS DOUBLE PRECISION)"


def replace_substrings(expression: str, replacements: Iterable[tuple[str, str]]) -> str:
    """Wrap `expression` in one `replace` call for each (old, new) pair, in order."""
    for old, new in replacements:
        expression = f"replace({expression}, {quote_text(old)}, {quote_text(new)})"
    return expression


def drop_prefix(expression: str, characters: str = DIGITS) -> str:
    """Remove the longest prefix of `expression` that consists of `characters`."""
    return f"ltrim({expression}, {quote_text(characters)})"


def take_prefix(expression: str, characters: str = DIGITS) -> str:
    """Extract the longest prefix of `expression` that consists of `characters`."""
    remainder = drop_prefix(expression, characters)
    return f"substr({expression}, 1, length({expression}) - length({remainder}))"


def mask_digits(expression: str) -> str:
    """Replace every digit with 9, to match patterns without regular expressions (for SQLite)."""
    return replace_substrings(expression, ((digit, "9") for digit in DIGITS[:-1]))
