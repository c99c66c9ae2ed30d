"""The reader for Weka's ARFF format and its KEEL dialect.

liac-arff supports only a subset of the format, so each line is first rewritten into that subset.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import arff
import numpy as np
import pyarrow as pa

from fuzzyflow import limits
from fuzzyflow.data.normalization import format_scalar, normalize_array
from fuzzyflow.data.notation import fold_case
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.io.raw_table import RawTable, make_unique_column_names
from fuzzyflow.io.text_file import describe_encoding_fallback, detect_encoding, read_text
from fuzzyflow.options.sources import LoadOptions

_QUOTED_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE_PATTERN = re.compile(rf"@attribute\s+({_QUOTED_STRING}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_TOKEN_PATTERN = re.compile(
    rf"""{_QUOTED_STRING} | %.* | [{{}}]
    | [^\s,{{}}%]+ (?:%(?=\s*(?:[,}}]|$)))?  # an unquoted value; the % of 10% starts no comment
    | (?:^|(?<=,)) (?=\s*(?:,|$))            # an empty value""",
    re.VERBOSE,
)
_DEFAULT_DATE_FORMAT = "yyyy-MM-dd'T'HH:mm:ss"
# The strptime directive for each field of a Java date format. Longer fields must come first.
_DATE_DIRECTIVES = {
    "yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "M": "%m", "d": "%d", "EEEE": "%A",
    "E": "%a", "H": "%H", "h": "%I", "m": "%M", "s": "%S", "S": "%f", "a": "%p", "Z": "%z",
    "X": "%z",
}  # fmt: skip
_DATE_FIELD_PATTERN = re.compile("'[^']*'|" + "|".join(f"{field}+" for field in _DATE_DIRECTIVES))


class _Attribute(NamedTuple):
    name: str
    arff_type: str  # in the subset of liac-arff: `real`, `string`, or categories in braces
    date_format: str | None = None  # in Java's syntax


def read_arff(path: Path, options: LoadOptions) -> RawTable:
    """Read an ARFF or KEEL file, with its declared types, column roles and row weights."""
    encoding = detect_encoding(path, options.encoding)
    lines = [line.strip() for line in read_text(path, encoding).split("\n")]
    header_end = next((i for i, line in enumerate(lines) if line.lower().startswith("@data")), None)
    if header_end is None:
        raise FuzzyflowError(f"`{path}` has no `@data` line")
    data_line_indices = [
        index for index in range(header_end + 1, len(lines)) if lines[index][:1] not in ("", "%")
    ]
    attributes = {
        index: _parse_attribute(path, index, line)
        for index, line in enumerate(lines[:header_end])
        if _ATTRIBUTE_PATTERN.match(line)
    }
    cell_count = len(attributes) * len(data_line_indices)
    limits.check_limit(limits.COLUMNS, len(attributes), f"columns in `{path}`")
    limits.check_limit(limits.SHEET_CELLS, cell_count, f"cells in `{path}`")
    column_names, name_notes = make_unique_column_names([a.name for a in attributes.values()])
    input_names, target_name = _parse_column_roles(path, lines[:header_end], column_names)
    rows, weights = _decode_rows(path, lines, attributes, data_line_indices)
    line_numbers = np.array(data_line_indices, dtype=int) + 1
    sample_weight = np.array([weights.get(i, 1.0) for i in data_line_indices]) if weights else None
    column_values = zip(*rows, strict=True)  # empty if there are no rows
    return RawTable(
        str(path),
        column_names,
        tuple(map(_convert_column, attributes.values(), column_values, strict=False)),
        row_numbers=line_numbers,  # `read_chunks` renumbers the rows
        line_numbers=line_numbers,
        decimal_mark="point",
        sample_weight=sample_weight,
        declared_categorical=frozenset(
            name
            for name, attribute in zip(column_names, attributes.values(), strict=True)
            if attribute.arff_type != "real" and not attribute.date_format
        ),
        declared_inputs=input_names,
        declared_target=target_name,
        notes=(*describe_encoding_fallback(path, options.encoding, encoding), *name_notes),
    )


def _parse_attribute(path: Path, line_index: int, line: str) -> _Attribute:
    """Parse an `@attribute` declaration."""
    name_token, declared_type = _ATTRIBUTE_PATTERN.findall(line)[0]
    name, lowercase_type = _unquote_token(name_token), declared_type.lower()
    if lowercase_type.startswith(("integer", "real", "numeric")):
        return _Attribute(name, "real")  # liac-arff would truncate a fraction in an `integer`
    if lowercase_type.startswith("{"):
        categories = [t for t in _tokenize_line(declared_type) if t not in ("{", "}", "")]
        return _Attribute(name, "{" + ",".join(categories) + "}")
    if lowercase_type.startswith("date"):
        date_format = _unquote_token(" ".join(_tokenize_line(declared_type)[1:]))
        return _Attribute(name, "string", date_format or _DEFAULT_DATE_FORMAT)
    if lowercase_type.startswith("relational"):
        raise FuzzyflowError(
            f"`{path}`, line {line_index + 1}: `{name}` is relational, so its values are tables",
            help="flatten it to one row per instance",
        )
    return _Attribute(name, "string")


def _parse_column_roles(
    path: Path, header_lines: Sequence[str], column_names: Sequence[str]
) -> tuple[frozenset[str] | None, str | None]:
    """Return the input names and the target name from KEEL's `@inputs` and `@outputs`.

    Either declaration implies the other. If both are absent, return `(None, None)`.
    """
    names_by_key = {fold_case(n): n for n in column_names} | {n: n for n in column_names}
    names_by_role: dict[str, list[str]] = {"input": [], "output": []}
    for line_number, line in enumerate(header_lines, 1):
        if match := re.match(r"@(input|output)s?\s+(.*)", line, re.IGNORECASE):
            for key in filter(None, map(_unquote_token, _tokenize_line(match[2]))):
                if not (name := names_by_key.get(key) or names_by_key.get(fold_case(key))):
                    raise FuzzyflowError(f"`{path}`, line {line_number}: no attribute `{key}`")
                names_by_role[match[1].lower()].append(name)
    if not any(names_by_role.values()):
        return None, None
    inputs = frozenset(names_by_role["input"] or set(column_names) - set(names_by_role["output"]))
    outputs = names_by_role["output"] or [name for name in column_names if name not in inputs]
    return inputs, outputs[-1] if outputs else None


def _decode_rows(
    path: Path,
    lines: Sequence[str],
    attributes: Mapping[int, _Attribute],
    data_line_indices: Sequence[int],
) -> tuple[list[list[Any]], dict[int, float]]:
    """Return the values of each data row, and the weights of the rows that declare one.

    `attributes` and the weights are keyed by index into `lines`.
    """
    # Each rewritten line is paired with the index of its source line, for error messages.
    rewritten_lines = [
        (0, "@relation table"),
        *((i, f"@attribute a{i} {attribute.arff_type}") for i, attribute in attributes.items()),
        (0, "@data"),
    ]
    weights = {}
    for line_index in data_line_indices:
        tokens = _tokenize_line(lines[line_index])
        if len(tokens) > 3 and tokens[-3] == "{" and tokens[-1] == "}":
            weights[line_index] = _parse_weight(path, line_index, tokens[-2])
            tokens = tokens[:-3]
        rewritten_lines.append((line_index, _format_row(tokens, len(attributes))))
    current_index = 0

    def iterate_lines() -> Iterator[str]:
        nonlocal current_index
        for source_index, line in rewritten_lines:
            current_index = source_index
            yield line

    try:
        return arff.load(iterate_lines())["data"], weights
    except (arff.ArffException, ValueError, IndexError) as error:
        error_type = type(error).__name__ if isinstance(error, arff.ArffException) else "BadValue"
        reason = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", error_type).lower()
        message = f"`{path}`, line {current_index + 1}: {reason}: {lines[current_index][:60]}"
        raise FuzzyflowError(message) from error


def _tokenize_line(line: str) -> list[str]:
    """Split `line` at commas and whitespace into values and braces, dropping any comment."""
    tokens = _TOKEN_PATTERN.findall(line)
    return tokens[:-1] if tokens and tokens[-1].startswith("%") else tokens


def _unquote_token(token: str) -> str:
    return re.sub(r"\\(.)", r"\1", token[1:-1]) if re.fullmatch(_QUOTED_STRING, token) else token


def _format_row(tokens: Sequence[str], column_count: int) -> str:
    """Join the `tokens` of a dense or sparse row in the syntax that liac-arff accepts."""
    values = ["?" if token in ("", "<null>") else token for token in tokens]
    is_sparse = len(values) % 2 == 0 and values[:1] == ["{"] and values[-1] == "}"
    if is_sparse:
        index_value_pairs = zip(values[1:-1:2], values[2:-1:2], strict=True)
        return "{" + ",".join(map(" ".join, index_value_pairs)) + "}"
    has_trailing_comma = len(tokens) == column_count + 1 and not tokens[-1]
    return ",".join(values[:column_count] if has_trailing_comma else values)


def _parse_weight(path: Path, line_index: int, text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise FuzzyflowError(
        f"`{path}`, line {line_index + 1}: the row weight `{text[:60]}` is not a finite, "
        "non-negative number"
    )


def _convert_column(attribute: _Attribute, values: Sequence[Any]) -> pa.ChunkedArray:
    """Convert the decoded `values` of `attribute` to float64 or normalized text."""
    if attribute.date_format:
        strptime_format = _DATE_FIELD_PATTERN.sub(_translate_date_field, attribute.date_format)
        iso_dates = {text: _normalize_date(text, strptime_format) for text in set(values) - {None}}
        values = [iso_dates.get(text) for text in values]
    dtype = pa.float64() if attribute.arff_type == "real" else pa.string()
    return pa.chunked_array([normalize_array(pa.array(values, dtype))])


def _translate_date_field(match: re.Match[str]) -> str:
    """Translate a field or a quoted literal of a Java date format to strptime syntax."""
    directives = (code for field, code in _DATE_DIRECTIVES.items() if match[0].startswith(field))
    return next(directives, match[0].strip("'"))


def _normalize_date(text: str, strptime_format: str) -> str:
    """Convert `text` to an ISO date or time.

    Text that does not match the format is returned unchanged, since the column may be unused.
    """
    try:
        timestamp = datetime.strptime(text, strptime_format)
    except ValueError, re.error:
        return text
    return format_scalar(timestamp if re.search("%[Yyd]", strptime_format) else timestamp.time())
