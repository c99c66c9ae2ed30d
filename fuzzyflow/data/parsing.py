"""Vectorized parsing of raw columns by a `Schema`, for files and data frames.

Parsing converts a `RawColumn` to a `Column`. `notation` defines the accepted formats.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fuzzyflow.data import dates, notation
from fuzzyflow.data.array_types import BoolArray, FloatArray, IntArray
from fuzzyflow.data.schema import ColumnKind, ColumnSchema, DecimalMark, Schema
from fuzzyflow.data.table import MAX_MAGNITUDE, Column, build_categorical_column
from fuzzyflow.errors import FuzzyflowError

# For "." and ",", the decimal mark to assume in a text such as 1,234, which contains that character
# and is valid with both marks. A text whose character has no entry is ambiguous.
type MarkResolution = Mapping[str, DecimalMark]

_TRIAL_CAST_ROWS = 50  # a failing cast is slow, so it is tried on this many rows first
DECIMAL_MARK_SAMPLE_ROWS = 1000
# Matches the start of every number. Arrow compiles a pattern on each call, which is slow for the
# full patterns.
_NUMBER_PREFIX_PATTERN = "^([^a-zA-Z]*[0-9]|[-+]?(?i:inf))"
_EXPECTED_FORMATS = {"time": "a time such as 14:30", "date": "a date such as 2024-12-31"}


@dataclass(frozen=True, eq=False)
class RawColumn:
    """One column of a file or data frame, before a schema is applied."""

    name: str
    values: pa.ChunkedArray  # integers, floats, or trimmed text that may be dictionary-encoded
    format_row_location: Callable[[int], str] | None = None  # for messages; None in a data frame
    typed_numbers: FloatArray | None = None  # of a text column: values stored as numbers, else NaN
    is_categorical: bool = False  # whether the source declares it categorical
    category_order: tuple[str, ...] = ()  # as the source declares it, lowest first
    decimal_mark: DecimalMark | None = None  # set by the user, or inferred from the whole table
    has_explicit_decimal_mark: bool = False  # whether the user set it
    is_semicolon_separated: bool = False  # if so, a point may be a thousands separator
    frame_positions: IntArray | None = None  # of the rows in the data frame, if some were dropped

    @property
    def has_numeric_type(self) -> bool:
        arrow_type = self.values.type
        return bool(pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type))

    @property
    def is_from_file(self) -> bool:
        """Whether messages can suggest options of `load`, which a data frame does not have."""
        return self.format_row_location is not None

    @cached_property
    def dictionary_encoding(self) -> tuple[pa.Array, IntArray]:
        """The distinct values as text, and each row's index into them, with -1 for a null."""
        values = self.values
        encoded = values if pa.types.is_dictionary(values.type) else values.dictionary_encode()
        encoded = encoded.combine_chunks()
        texts = encoded.dictionary
        if self.has_numeric_type:
            texts = pa.array(map(_format_typed_number, texts.to_pylist()), pa.string())
        codes = encoded.indices.cast(pa.int64(), safe=False)
        codes = codes.fill_null(-1) if codes.null_count else codes
        return texts.fill_null(""), codes.to_numpy()

    @cached_property
    def number_texts(self) -> tuple[NumberTexts, IntArray]:
        """`dictionary_encoding` with -1 for the rows in `typed_numbers`, which are never parsed."""
        texts, codes = self.dictionary_encoding
        if self.typed_numbers is not None:
            text_codes = np.where(np.isnan(self.typed_numbers), codes, -1)
            used_codes, codes = np.unique(text_codes, return_inverse=True)
            texts = texts.take(used_codes[used_codes >= 0])
            if used_codes[0] < 0:
                codes = codes - 1
        return NumberTexts(texts), codes

    def get_text(self, row: int) -> str:
        """Return the value in `row` as text, truncated for a message."""
        return str(self.values[row].as_py())[:60]

    def describe_value(self, row: int) -> str:
        """Describe the value in `row` and its location, as the subject of a message."""
        text = self.get_text(row) if self.values[row].is_valid else ""
        value_description = f"`{text}`" if text else "the empty cell"
        subject = f"{value_description} in column `{self.name}`"
        if self.format_row_location:
            return f"{self.format_row_location(row)}: {subject}"
        position = row if self.frame_positions is None else self.frame_positions[row]
        return f"{subject}, position {position},"


def _format_typed_number(number: float) -> str:
    """Format `number` as a category: NaN as "", -0.0 as 0 and 7.0 as 7."""
    return "" if number != number else repr(number + 0).removesuffix(".0")


class ParsedNumbers(NamedTuple):
    """The result of parsing a column as numbers. The first three arrays have shape (n_rows,)."""

    values: FloatArray  # NaN where a value is missing, invalid or ambiguous
    invalid_mask: BoolArray
    ambiguous_mask: BoolArray  # values such as 1,234, if the decimal mark is unknown
    # Which of `RawColumn.number_texts` have a decimal comma. None if they were not parsed.
    decimal_comma_mask: BoolArray | None = None


# Columns


def parse_column(raw_column: RawColumn, name: str, schema: Schema) -> Column:
    """Parse `raw_column` as the column `name` of `schema`, or raise at the first invalid value."""
    column_schema = schema[name]
    if column_schema.kind == "symbol":
        column = parse_categories(raw_column, column_schema, schema)
    else:
        numbers = parse_numbers(raw_column, column_schema, schema)
        column = build_numeric_column(raw_column, column_schema, numbers)
        if column_schema.rejects_percent and numbers.decimal_comma_mask is not None:
            raise_at_first_row(
                raw_column,
                flag_matching_numbers(raw_column, numbers, "%"),
                "is a percentage, but the training values were not",
                "write it without `%`, on the scale of the training values",
            )
    return replace(column, name=name)


def parse_categories(raw_column: RawColumn, column_schema: ColumnSchema, schema: Schema) -> Column:
    """Parse `raw_column` as categorical. A value that matches a known category takes its name."""
    distinct_texts, codes = raw_column.dictionary_encoding
    texts = distinct_texts.to_pylist()
    if missing_keys := schema.merge_column_markers(column_schema).missing_keys:
        texts = [
            "" if notation.canonicalize_value(text) in missing_keys else text for text in texts
        ]
    if column_schema.categories:
        matches = column_schema.match_categories(texts)
        texts = [match or text for text, match in zip(texts, matches, strict=True)]
    return build_categorical_column(
        raw_column.name, codes, texts, column_schema.case, column_schema.order
    )


def parse_numbers(
    raw_column: RawColumn, column_schema: ColumnSchema, schema: Schema
) -> ParsedNumbers:
    """Parse `raw_column` as numbers, times or dates. Invalid values are flagged, not raised."""
    schema = schema.merge_column_markers(column_schema)
    if column_schema.is_temporal:
        return _parse_distinct_texts(raw_column, column_schema, schema)
    if column_schema.unit:
        raw_column = remove_unit(raw_column, column_schema.unit, schema)
    if (values := _cast_to_floats(raw_column, column_schema, schema)) is None:
        numbers = _parse_distinct_texts(raw_column, column_schema, schema)
    else:
        numbers = ParsedNumbers(values, *np.zeros((2, len(values)), dtype=bool))
    if missing_numbers := schema.missing_numbers:
        missing_mask = np.isin(numbers.values, missing_numbers)
        numbers = numbers._replace(values=np.where(missing_mask, np.nan, numbers.values))
    if max_fraction := column_schema.max_fraction:
        excess_mask = np.abs(numbers.values) > max_fraction
        excess_mask &= ~np.isin(numbers.values, column_schema.special)
        if excess_mask.any():
            numbers.invalid_mask[excess_mask & ~flag_matching_numbers(raw_column, numbers, "%")] = (
                True
            )
    return numbers


def flag_matching_numbers(raw_column: RawColumn, numbers: ParsedNumbers, pattern: str) -> BoolArray:
    """Return a mask of the rows that have a value in `numbers`, and `pattern` in their text."""
    texts, codes = raw_column.dictionary_encoding
    row_mask: BoolArray = np.append(match_pattern(texts, pattern), False)[codes]
    return row_mask & ~np.isnan(numbers.values)


def raise_at_first_row(
    raw_column: RawColumn, error_mask: BoolArray, problem: str, help_text: str
) -> None:
    """Raise an error that the first value in `error_mask` has `problem`, if there is one."""
    if error_mask.any():
        subject = raw_column.describe_value(int(error_mask.argmax()))
        raise FuzzyflowError(f"{subject} {problem}", help_text)


def remove_unit(raw_column: RawColumn, unit: str, schema: Schema) -> RawColumn:
    """Return `raw_column` without `unit`. A value with a foreign sign is made invalid."""
    if raw_column.has_numeric_type:
        return raw_column
    texts, codes = raw_column.dictionary_encoding
    numbers = pc.replace_substring_regex(texts, notation.build_unit_pattern(unit), r"\1\2")
    has_foreign_sign = match_pattern(numbers, f"[{notation.list_foreign_signs(unit)}]")
    numbers = pc.if_else(has_foreign_sign, "invalid", pc.utf8_trim_whitespace(numbers))
    markers = pa.array(map(str.lower, schema.missing_markers), pa.string())
    numbers = pc.if_else(pc.is_in(pc.utf8_lower(texts), markers), "", numbers)
    values = pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), numbers, safe=False)
    return replace(raw_column, values=pa.chunked_array([values]))


def build_numeric_column(
    raw_column: RawColumn, column_schema: ColumnSchema, numbers: ParsedNumbers, extra_help: str = ""
) -> Column:
    """Build a column from `numbers`, or raise at the first invalid, too large or ambiguous value.

    `extra_help` is appended to the help text for an invalid value.
    """
    if column_schema.special:
        special_mask = np.isin(numbers.values, column_schema.special)
        column = Column(
            raw_column.name,
            np.where(special_mask, np.nan, numbers.values),
            special_values=np.where(special_mask, numbers.values, np.nan),
        )
    else:
        column = Column(raw_column.name, numbers.values)
    magnitude = max(map(abs, column.value_range or (0,)))
    if magnitude > MAX_MAGNITUDE or numbers.invalid_mask.any() or numbers.ambiguous_mask.any():
        raise _build_parse_error(raw_column, column_schema, numbers, extra_help)
    return column


def _build_parse_error(
    raw_column: RawColumn, column_schema: ColumnSchema, numbers: ParsedNumbers, extra_help: str
) -> FuzzyflowError:
    """Describe the first invalid value, else the first too large, else the first ambiguous."""
    if raw_column.is_from_file:
        correction_help = "correct it, or list it under `missing`"
        ambiguity_help = "set `decimal` to the file's decimal mark, `point` or `comma`"
    else:
        correction_help = "replace it, with NaN if it is missing"
        ambiguity_help = "convert the column to numbers"

    if (error_mask := numbers.invalid_mask).any():
        problem = f"is not {_EXPECTED_FORMATS.get(column_schema.kind, 'a number')}"
        help_text = correction_help + extra_help
        if column_schema.unit:
            problem += f" in the column's unit, `{column_schema.unit}`"
            help_text = f"convert it to that unit; or {help_text}"
        elif column_schema.max_fraction and np.isfinite(numbers.values[error_mask.argmax()]):
            problem = "has no `%`, unlike the training values, and is too large for a fraction"
            help_text = "write 12% as `12%` or `0.12`"
        elif column_schema.kind == "date" and notation.is_date(
            raw_column.get_text(int(error_mask.argmax()))
        ):
            problem = "is ambiguous: the order of its day, month and year is unknown"
            if column_schema.dates:
                problem = f"contradicts the column's date order, `{column_schema.dates}`"
            help_text = "convert the column with `pandas.to_datetime`"
            if raw_column.is_from_file:
                help_text = "set `dates` to the file's order, `day_first` or `month_first`"
    elif (error_mask := np.abs(numbers.values) > MAX_MAGNITUDE).any():
        problem, help_text = "is infinite or too large", correction_help
    else:
        error_mask, help_text = numbers.ambiguous_mask, ambiguity_help
        problem = "is ambiguous: it may contain a decimal mark or a thousands separator"
    subject = raw_column.describe_value(int(error_mask.argmax()))
    return FuzzyflowError(f"{subject} {problem}", help_text)


def validate_weights(raw_column: RawColumn, weights: FloatArray) -> FloatArray:
    """Return the `weights` parsed from `raw_column` if they are finite, ≥ 0 and not all zero."""
    if (invalid_mask := ~(weights >= 0) | np.isinf(weights)).any():
        raise FuzzyflowError(
            f"{raw_column.describe_value(int(invalid_mask.argmax()))} is not a valid weight",
            "every row requires a finite weight of 0 or more; a row with weight 0 is dropped",
        )
    if not weights.any():
        raise FuzzyflowError(f"every weight in `{raw_column.name}` is zero, so no rows remain")
    return weights


def validate_counts(raw_column: RawColumn, counts: FloatArray) -> FloatArray:
    """Return the `counts` parsed from `raw_column` if they are integers ≥ 0."""
    is_valid = np.isfinite(counts) & (counts >= 0) & (counts == np.floor(counts))
    if not is_valid.all():
        raise FuzzyflowError(
            f"{raw_column.describe_value(int(is_valid.argmin()))} is not a valid count",
            "`counts` requires an integer of 0 or more in every row; use weights for fractions",
        )
    return counts


def _cast_to_floats(
    raw_column: RawColumn, column_schema: ColumnSchema, schema: Schema
) -> FloatArray | None:
    """Convert `raw_column` by an Arrow cast, the fast path, or return None if it needs parsing."""
    values = raw_column.values
    if raw_column.has_numeric_type:
        return _to_float_array(values)
    if not pa.types.is_string(values.type) or raw_column.typed_numbers is not None:
        return None
    if _resolve_marks(raw_column, None, column_schema, schema).get(".") != "point":
        return None
    missing_markers = pa.array([*notation.BLANK_MARKERS, "NA", *schema.missing_markers])
    missing_mask = pc.is_in(values, missing_markers)
    if pc.any(missing_mask).as_py():
        values = pc.if_else(missing_mask, None, values)
    with suppress(pa.ArrowInvalid):
        values[:_TRIAL_CAST_ROWS].cast(pa.float64())
        return _to_float_array(values)
    return None


def _to_float_array(values: pa.Array | pa.ChunkedArray) -> FloatArray:
    """Cast numbers or text to float64, with NaN for a null. Integers above 2**53 are rounded."""
    floats: FloatArray = values.cast(pa.float64(), safe=False).to_numpy()
    return floats


def _parse_distinct_texts(
    raw_column: RawColumn, column_schema: ColumnSchema, schema: Schema
) -> ParsedNumbers:
    """Parse each distinct text of `raw_column` once, and expand the results to the rows."""
    number_texts, codes = raw_column.number_texts
    texts, decimal_comma_mask = number_texts.texts, None
    if column_schema.is_temporal:
        values = _parse_temporal_texts(texts, column_schema)
        ambiguous_mask = np.zeros(len(texts), dtype=bool)
    else:
        resolution = _resolve_marks(raw_column, number_texts.evident_mark, column_schema, schema)
        values, decimal_comma_mask, ambiguous_mask = number_texts.parse_values(resolution)
        values[match_pattern(texts, "(?i)^[-+]?inf(inity)?$")] = np.inf
        if column_schema.is_binary:
            for literal in notation.BOOLEAN_LITERALS:
                values[match_pattern(texts, f"(?i)^{literal}$")] = notation.BOOLEAN_VALUES[literal]

    missing_markers = [*notation.BLANK_MARKERS, *map(str.lower, schema.missing_markers)]
    missing_mask = np.array(pc.is_in(pc.utf8_lower(texts), pa.array(missing_markers)), dtype=bool)
    missing_mask |= match_pattern(texts, notation.NUMERIC_MISSING_PATTERN)
    if column_schema.is_temporal and schema.missing_numbers:
        missing_mask |= np.isin(number_texts.parse_values({})[0], schema.missing_numbers)
    invalid_mask = np.isnan(values) & ~ambiguous_mask & ~missing_mask
    values[missing_mask] = np.nan
    numbers = ParsedNumbers(  # the code -1 selects the appended element
        np.append(values, np.nan)[codes],
        np.append(invalid_mask, False)[codes],
        np.append(ambiguous_mask & ~missing_mask, False)[codes],
        decimal_comma_mask,
    )

    typed_numbers = raw_column.typed_numbers
    if raw_column.has_numeric_type:
        typed_numbers = _to_float_array(raw_column.values)
    if typed_numbers is not None:
        typed_mask = ~np.isnan(typed_numbers)
        if column_schema.is_temporal:  # except for 20241231, a number is not a time or date
            is_marker = np.isin(typed_numbers[typed_mask], schema.missing_numbers)
            numbers.invalid_mask[typed_mask] = ~is_marker & np.isnan(numbers.values[typed_mask])
        else:
            numbers.values[typed_mask] = typed_numbers[typed_mask]
    return numbers


def _parse_temporal_texts(texts: pa.Array, column_schema: ColumnSchema) -> FloatArray:
    """Parse `texts` as times or as dates, with NaN for an invalid one.

    If training established no order of day and month, 01/02/2024 follows the other `texts`.
    """
    if column_schema.kind == "time":
        return np.array([notation.parse_time(text) for text in texts.to_pylist()], dtype=float)
    date_order, latest_year = column_schema.dates, column_schema.latest_year
    if not date_order:
        calendar_dates = dates.list_calendar_dates(texts)
        if dates.may_start_with_year(calendar_dates):
            return np.full(len(texts), np.nan)
        date_order = dates.collect_order_evidence(calendar_dates).unanimous_order
    days = [notation.parse_date(text, date_order, latest_year) for text in texts.to_pylist()]
    return np.array(days, dtype=float)


def _resolve_marks(
    raw_column: RawColumn,
    evident_mark: DecimalMark | None,
    column_schema: ColumnSchema,
    schema: Schema,
) -> MarkResolution:
    """Decide how to parse 1.234 and 1,234. `evident_mark` is what the column's other texts imply.

    A separator that occurred in training keeps its meaning in every batch, and is ambiguous if the
    current table contradicts that. Any other separator follows the current table.
    """
    training_mark = None if raw_column.has_explicit_decimal_mark else column_schema.decimal
    # False if the column's mark differed from that of the other columns in training.
    follows_table = training_mark in (None, schema.decimal)
    current_mark = evident_mark or (raw_column.decimal_mark if follows_table else None)
    resolution: dict[str, DecimalMark] = {}
    if current_mark:
        resolution = dict.fromkeys(".,", current_mark)
    elif training_mark != "comma" and not (raw_column.is_semicolon_separated and follows_table):
        resolution["."] = "point"
    if not training_mark:
        return resolution
    for separator in filter(None, (column_schema.decimal_character, column_schema.thousands)):
        if current_mark not in (None, training_mark):
            resolution.pop(separator, None)
        elif training_mark == "comma" or "." in resolution:
            resolution[separator] = training_mark
    return resolution


# Number formats


@dataclass(frozen=True)
class NumberTexts:
    """Texts to be parsed as numbers, with cached masks of those valid with each decimal mark."""

    texts: pa.Array

    @cached_property
    def valid_with_point(self) -> BoolArray:
        return match_pattern(self.texts, notation.NUMBER_PATTERNS["."])

    @cached_property
    def valid_with_comma(self) -> BoolArray:
        return match_pattern(self.texts, notation.NUMBER_PATTERNS[","])

    @property
    def evident_mark(self) -> DecimalMark | None:
        """The decimal mark that some texts require, unless others require the other mark."""
        return _find_evident_mark(self.valid_with_point, self.valid_with_comma)

    def parse_values(self, resolution: MarkResolution) -> tuple[FloatArray, BoolArray, BoolArray]:
        """Return the values, a mask of decimal commas, and a mask of ambiguous texts.

        Each has shape (n_texts,). The value of an invalid or ambiguous text is NaN.
        """
        valid_with_both = self.valid_with_point & self.valid_with_comma
        comma_mask = self.valid_with_comma & ~valid_with_both
        ambiguous_mask = np.zeros_like(valid_with_both)
        if valid_with_both.any():
            for separator in ".,":
                has_separator = valid_with_both & match_pattern(self.texts, f"[{separator}]")
                if separator not in resolution:
                    ambiguous_mask |= has_separator
                elif resolution[separator] == "comma":
                    comma_mask |= has_separator
        values = np.full(len(valid_with_both), np.nan)
        point_mask = self.valid_with_point & ~comma_mask
        for format_mask, marks in ((point_mask, (".", ",")), (comma_mask, (",", "."))):
            if (parse_mask := format_mask & ~ambiguous_mask).any():
                values[parse_mask] = _parse_valid_texts(self.texts.filter(parse_mask), *marks)
        return values, comma_mask, ambiguous_mask

    def find_currency_sign(self) -> str | None:
        """Return the currency sign of the most texts, or None if no text has one."""
        counts = {
            sign: int(match_pattern(self.texts, f"[{sign}]").sum())
            for sign in notation.CURRENCY_SIGNS
        }
        return max(counts, key=counts.__getitem__) if any(counts.values()) else None

    def infer_format(self, comma_mask: BoolArray) -> tuple[ColumnKind, str | None]:
        """Return the column kind and the thousands separator, given `parse_values`' comma mask."""
        valid_mask = self.valid_with_point | self.valid_with_comma

        def has_match(pattern: str, text_mask: BoolArray = valid_mask) -> bool:
            return bool(match_pattern(self.texts.filter(text_mask), pattern).any())

        kind: ColumnKind = "number"
        if has_match(f"[{notation.CURRENCY_SIGNS}(]|[-−]$"):
            kind = "money"
        elif has_match("%"):
            kind = "percent"
        if has_match(",", valid_mask & ~comma_mask):
            return kind, ","
        if has_match("[.]", comma_mask):
            return kind, "."
        return kind, " " if has_match(f"[{notation.DIGIT_GROUP_SEPARATORS}]\\d{{3}}") else None


def _parse_valid_texts(texts: pa.Array, decimal_mark: str, thousands_separator: str) -> FloatArray:
    """Parse `texts`, all of which must be valid numbers with these marks."""
    digits = pc.utf8_trim(texts, notation.NUMBER_AFFIXES)
    digits = pc.replace_substring(digits, thousands_separator, "")
    separator_pattern = f"[{notation.DIGIT_GROUP_SEPARATORS}]"
    if match_pattern(digits, separator_pattern).any():
        digits = pc.replace_substring_regex(digits, separator_pattern, "")
    if decimal_mark != ".":
        digits = pc.replace_substring(digits, decimal_mark, ".")
    if (percent_mask := match_pattern(texts, "%")).any():  # dividing by 100 would round twice
        digits = pc.if_else(percent_mask, pc.binary_join_element_wise(digits, "e-2", ""), digits)
    signs = np.where(match_pattern(texts, notation.NEGATIVE_PATTERN), -1, 1)
    values: FloatArray = _to_float_array(digits) * signs
    return values


def infer_decimal_mark(columns: Sequence[pa.ChunkedArray]) -> DecimalMark | None:
    """Return the decimal mark that the mostly numeric text `columns` agree on, or None.

    The columns must have equal lengths.
    """
    samples = [
        column[:DECIMAL_MARK_SAMPLE_ROWS] for column in columns if pa.types.is_string(column.type)
    ]
    texts = pa.chunked_array([chunk for sample in samples for chunk in sample.chunks], pa.string())
    if not samples or not may_contain_number(distinct_texts := texts.unique()):
        return None
    number_texts = NumberTexts(distinct_texts)
    codes = np.asarray(pc.index_in(texts, distinct_texts)).reshape(len(samples), -1)
    valid_with_point = number_texts.valid_with_point[codes]
    valid_with_comma = number_texts.valid_with_comma[codes]
    present_counts = np.array([len(sample) - sample.null_count for sample in samples])
    is_numeric = (valid_with_point | valid_with_comma).sum(axis=1) > present_counts / 2
    return _find_evident_mark(valid_with_point[is_numeric], valid_with_comma[is_numeric])


def _find_evident_mark(
    valid_with_point: BoolArray, valid_with_comma: BoolArray
) -> DecimalMark | None:
    """Return the decimal mark that some texts require, or None if neither or both are required."""
    requires_point = (valid_with_point & ~valid_with_comma).any()
    requires_comma = (valid_with_comma & ~valid_with_point).any()
    if requires_point == requires_comma:
        return None
    return "point" if requires_point else "comma"


def may_contain_number(texts: pa.Array) -> bool:
    """Return False if a cheap check shows that none of `texts` is a number."""
    return bool(match_pattern(texts, _NUMBER_PREFIX_PATTERN).any())


def match_pattern(texts: pa.Array, pattern: str) -> BoolArray:
    """Return whether the regular expression `pattern` occurs in each text; False for a null."""
    return np.array(pc.match_substring_regex(texts, pattern).fill_null(False), dtype=bool)
