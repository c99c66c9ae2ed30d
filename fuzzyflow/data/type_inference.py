"""Type inference: the kind and the format of each training column, which make up its `Schema`."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fuzzyflow.data.dates import may_be_versions
from fuzzyflow.data.normalization import format_scalar
from fuzzyflow.data.notation import (
    BLANK_MARKERS,
    NUMERIC_MISSING_PATTERN,
    canonicalize_value,
    fold_case,
    is_date,
    list_foreign_signs,
    normalize_text,
    parse_number,
    parse_time,
)
from fuzzyflow.data.parsing import (
    ParsedNumbers,
    RawColumn,
    build_numeric_column,
    flag_matching_numbers,
    infer_decimal_mark,
    match_pattern,
    may_contain_number,
    parse_categories,
    parse_numbers,
    raise_at_first_row,
    remove_unit,
)
from fuzzyflow.data.schema import CaseRule, ColumnSchema, DateOrder, DecimalMark, Schema
from fuzzyflow.data.table import MAX_MAGNITUDE, Column
from fuzzyflow.data.temporal_inference import center_century, infer_temporal_schema
from fuzzyflow.data.units import InferredUnit, infer_unit
from fuzzyflow.errors import FuzzyflowError, pluralize, suggest_name

_SAMPLE_ROWS = 2000
_MAX_CATEGORY_CODES = 12  # a column with more distinct numbers is a measurement
_MAX_PLACEHOLDERS = 3  # distinct texts that may denote a missing measurement, however frequent
_MAX_TYPO_COUNT, _MAX_TYPO_FRACTION = 2, 0.01  # of a category's rows, in another letter case
_MAX_LISTED_COLUMNS, _MAX_LISTED_SPELLINGS = 5, 3  # in one note
_ZERO_PADDED_CODE = re.compile(r"0\d+")  # such as 007
_CODE_LIST = re.compile(r"[1-9]\d?(,[1-9]\d?)*")
_RANGE_PATTERN = (  # such as 10+ years, < 1 year, 2-3 years and 5 years or more
    r"(?i)^([<>≤≥]|(over|under|above|below|up to|at least|(more|less) than) )|\d ?\+"
    r"|\d ?(-|–|to) ?\d| (or|and) (more|less|over|under|above|older)"
)
_OPTION_EXAMPLES = {
    "special": '{"months": [-9, -8]}',
    "missing": '{"income": [0]}',
    "ordinal": '{"grade": ["A", "B", "C"]}',
}


class ColumnOverrides(NamedTuple):
    """The user's options, which take precedence over inference."""

    numeric: frozenset[str] = frozenset()  # column names
    categorical: frozenset[str] = frozenset()
    missing_markers: tuple[str, ...] = ()
    case_rule: CaseRule | None = None
    date_order: DateOrder | None = None
    latest_year: int | None = None
    columns: Mapping[str, ColumnSchema] = MappingProxyType({})  # from `parse_column_options`

    def get_column_schema(self, raw_column: RawColumn) -> ColumnSchema:
        """Return the special codes, markers and category order declared for `raw_column`."""
        return self.columns.get(raw_column.name, ColumnSchema())


class InferredColumns(NamedTuple):
    """Parsed columns, the schema that reproduces them, and notes for the user."""

    columns: tuple[Column, ...]
    schema: Schema
    notes: tuple[str, ...] = ()


class InferredColumn(NamedTuple):
    """One parsed column, its schema, and its contributions to the notes."""

    column: Column
    column_schema: ColumnSchema
    note: str = ""
    missing_marker_summary: str = ""  # the count of values such as `NULL` in a numeric column


class InferredCaseRule(NamedTuple):
    """A column's case rule, with the evidence if it was inferred from conflicting spellings."""

    case_rule: CaseRule
    example: str = ""  # spellings that differ only in case, formatted for a message


def infer_columns(raw_columns: Sequence[RawColumn], overrides: ColumnOverrides) -> InferredColumns:
    """Infer a schema for the `raw_columns` of a training table, and parse them."""
    # Each copy is freed with its cached texts, so that a wide table never holds all of them.
    results = [_infer_column(replace(column), raw_columns, overrides) for column in raw_columns]
    column_schemas = {result.column.name: result.column_schema for result in results}
    common_mark = _find_common_decimal_mark(raw_columns, column_schemas.values())
    for name, column_schema in column_schemas.items():
        if column_schema.decimal == common_mark:
            column_schemas[name] = replace(column_schema, decimal=None)

    notes = [result.note for result in results if result.note]
    if summaries := list(filter(None, (result.missing_marker_summary for result in results))):
        listing = "; ".join(summaries[:_MAX_LISTED_COLUMNS])
        if (unlisted_count := len(summaries) - _MAX_LISTED_COLUMNS) > 0:
            listing += f"; and others in {pluralize(unlisted_count, 'more column')}"
        notes.append(f"parsed as missing values in numeric columns: {listing}")
    schema = Schema(overrides.missing_markers, common_mark, columns=column_schemas)
    return InferredColumns(tuple(result.column for result in results), schema, tuple(notes))


def _find_common_decimal_mark(
    raw_columns: Sequence[RawColumn], column_schemas: Iterable[ColumnSchema]
) -> DecimalMark | None:
    """Return the only decimal mark in `column_schemas`, to be the table's default, or None."""
    marks = {column_schema.decimal for column_schema in column_schemas if column_schema.decimal}
    # A decimal point is unusual in a semicolon-separated file, so each column records it.
    if len(marks) != 1 or (marks == {"point"} and raw_columns[0].is_semicolon_separated):
        return None
    return marks.pop()


def _infer_column(
    raw_column: RawColumn, all_columns: Sequence[RawColumn], overrides: ColumnOverrides
) -> InferredColumn:
    """Parse `raw_column` as numeric, unless it is mostly words, zero-padded codes or code lists."""
    declared = overrides.get_column_schema(raw_column)
    must_be_numeric = raw_column.name in overrides.numeric or bool(declared.special)
    is_categorical = raw_column.name in overrides.categorical or raw_column.is_categorical
    if declared.order or (is_categorical and not must_be_numeric):
        return infer_categorical_column(raw_column, overrides)
    sample = _sample_distinct_texts(raw_column)
    if not must_be_numeric and _contains_codes(raw_column, sample, all_columns):
        return infer_categorical_column(raw_column, overrides)
    _check_marker_conflicts(raw_column.name, declared, overrides.missing_markers)
    schema = Schema(overrides.missing_markers).merge_column_markers(declared)
    # Dates seldom generalize to later rows, so `load` excludes them. A data frame has only inputs.
    has_many_values = len(sample) > _MAX_CATEGORY_CODES
    date_options = None
    if must_be_numeric or (has_many_values and not raw_column.is_from_file):
        date_options = ColumnSchema(dates=overrides.date_order, latest_year=overrides.latest_year)
    if not must_be_numeric and _contains_versions(raw_column, sample):
        note = _describe_versions(raw_column, sample) if has_many_values else ""
        return infer_categorical_column(raw_column, overrides)._replace(note=note)
    temporal_schema = infer_temporal_schema(raw_column, sample, schema, date_options)
    unit, suffixes = InferredUnit()
    if not temporal_schema and (must_be_numeric or has_many_values):
        unit, suffixes = infer_unit(sample)
    if not (must_be_numeric or temporal_schema or unit):
        if suffixes:
            note = _describe_suffixes(raw_column.name, suffixes)
            return infer_categorical_column(raw_column, overrides)._replace(note=note)
        if _contains_only_words(raw_column, sample, schema):
            return infer_categorical_column(raw_column, overrides)
    if temporal_schema and declared.special:
        raise FuzzyflowError(
            f"`{raw_column.name}` holds {temporal_schema.kind}s, which cannot have `special` codes",
            "list the codes under `missing`",
        )
    column_schema = temporal_schema or ColumnSchema(special=declared.special)
    number_column = remove_unit(raw_column, unit, schema) if unit else raw_column
    numbers = parse_numbers(number_column, column_schema, schema)
    if numbers.ambiguous_mask.any() and are_dollar_amounts(number_column, numbers):
        number_column = replace(number_column, decimal_mark="point")
        numbers = parse_numbers(number_column, column_schema, schema)
    if not (must_be_numeric or unit or _is_mostly_numeric(raw_column, numbers)):
        return infer_categorical_column(raw_column, overrides)
    if unit and not must_be_numeric and (note := _describe_ranges(raw_column, numbers)):
        return infer_categorical_column(raw_column, overrides)._replace(note=note)
    inferred_schema = temporal_schema or _infer_number_format(number_column, numbers)
    if inferred_schema.kind == "money" and not unit:
        unit = number_column.number_texts[0].find_currency_sign()
        if unit:
            foreign_pattern = f"[{list_foreign_signs(unit)}]"
            numbers.invalid_mask[:] |= flag_matching_numbers(raw_column, numbers, foreign_pattern)
    if inferred_schema.kind == "percent":
        max_fraction = _infer_max_fraction(raw_column, numbers, declared.special)
        inferred_schema = replace(inferred_schema, max_fraction=max_fraction)

    if must_be_numeric:
        extra_help = ""
    elif raw_column.is_from_file:
        extra_help = ", or list the column under `symbolic`"
    else:
        extra_help = ", or make it categorical"
    column_schema = replace(
        inferred_schema, unit=unit, special=declared.special, missing=declared.missing
    )
    column = build_numeric_column(raw_column, column_schema, numbers, extra_help)
    was_parsed = temporal_schema or numbers.decimal_comma_mask is not None  # instead of cast
    summary = summarize_missing_markers(number_column, schema) if was_parsed else ""
    column_schema = center_century(column_schema, column.values)
    note = ""
    if declared.special and not len(column.special_codes):
        note = f"no training value of `{column.name}` is among its `special` codes"
    return InferredColumn(column, column_schema, note, summary)


# Numeric or categorical


def _get_leading_texts(raw_column: RawColumn) -> pa.ChunkedArray:
    """Return the first `_SAMPLE_ROWS` values, except those that are stored as numbers."""
    texts = raw_column.values[: 0 if raw_column.has_numeric_type else _SAMPLE_ROWS]
    texts = texts.cast(pa.string())
    if raw_column.typed_numbers is None:
        return texts
    return texts.filter(np.isnan(raw_column.typed_numbers[: len(texts)]))


def _sample_distinct_texts(raw_column: RawColumn) -> list[str]:
    """Return the distinct non-missing texts of the first rows, in order of appearance."""
    if raw_column.has_numeric_type:
        return []
    texts = _get_leading_texts(raw_column).unique().drop_null()
    texts = texts.filter(~match_pattern(texts, NUMERIC_MISSING_PATTERN))
    return [text for text in texts.to_pylist() if text not in BLANK_MARKERS]


def _contains_only_words(raw_column: RawColumn, sample: list[str], schema: Schema) -> bool:
    """Return whether a cheap check shows that no value is a number, so parsing can be skipped."""
    return (
        bool(sample)
        and raw_column.typed_numbers is None
        and canonicalize_value(sample[0]) not in schema.missing_keys
        and parse_number(sample[0]) is None
        and not may_contain_number(raw_column.dictionary_encoding[0])
    )


def _contains_codes(
    raw_column: RawColumn, sample: list[str], all_columns: Sequence[RawColumn]
) -> bool:
    """Return whether `sample` holds codes that resemble numbers, such as 007 or the list 1,3."""
    if any(map(_ZERO_PADDED_CODE.fullmatch, sample)):
        return all(map(str.isalnum, sample))
    if not _are_code_lists(sample):
        return False
    if any(text.count(",") > 1 for text in sample):
        return True
    # A single comma is a decimal mark, unless the other columns have decimal points.
    other_columns = [column for column in all_columns if column.name != raw_column.name]
    return infer_decimal_mark(list(map(_pad_leading_texts, other_columns))) == "point"


def _contains_versions(raw_column: RawColumn, sample: list[str]) -> bool:
    """Return whether most values, and not only those in `sample`, resemble version numbers."""
    return (
        2 * sum(text.count(".") == 2 for text in sample) > len(sample)
        and may_be_versions(sample)
        and may_be_versions(raw_column.dictionary_encoding[0].to_pylist())
    )


def _describe_versions(raw_column: RawColumn, sample: list[str]) -> str:
    """Return a note if every version number in `sample` is also a valid date or time."""
    has_two_digit_hour = any(text.find(".") == 2 for text in sample)
    if not all(is_date(text) or (has_two_digit_hour and parse_time(text)) for text in sample):
        return ""
    remedy = "list it under `numeric`" if raw_column.is_from_file else "use `pandas.to_datetime`"
    return (
        f"`{raw_column.name}` is parsed as categorical, because values such as `{sample[0]}` may "
        f"be version numbers; if they are dates or times, {remedy}"
    )


def _pad_leading_texts(raw_column: RawColumn) -> pa.ChunkedArray:
    """Return the non-missing texts of the first rows, padded with nulls to `_SAMPLE_ROWS`."""
    texts = _get_leading_texts(raw_column)
    texts = texts.filter(pc.is_in(texts, pa.array(_sample_distinct_texts(raw_column), pa.string())))
    return pa.chunked_array([*texts.chunks, pa.nulls(_SAMPLE_ROWS - len(texts), pa.string())])


def _are_code_lists(sample: list[str]) -> bool:
    """Return whether `sample` holds multiple-choice responses such as `1,3`.

    Their codes always ascend, whereas the two parts of a decimal number do not.
    """
    if not all(map(_CODE_LIST.fullmatch, sample)):
        return False
    code_lists = [[int(code) for code in text.split(",")] for text in sample if "," in text]
    return bool(code_lists) and all(codes == sorted(set(codes)) for codes in code_lists)


def _is_mostly_numeric(raw_column: RawColumn, numbers: ParsedNumbers) -> bool:
    """Return whether `raw_column` is numeric, in which case its invalid values are errors."""
    if raw_column.has_numeric_type:
        return True
    is_frame_text = not raw_column.is_from_file and raw_column.typed_numbers is None
    if is_frame_text and _is_intentional_text(raw_column, numbers):
        return False
    valid_values = numbers.values[~np.isnan(numbers.values)]
    number_count = len(valid_values) + int(numbers.ambiguous_mask.sum())
    invalid_count = int(numbers.invalid_mask.sum())
    if invalid_count == 0 or (number_count > 1 and invalid_count <= max(1, 0.1 * number_count)):
        return True
    # Categories such as 2, 3, 4 and `more` have few distinct numbers. Measurements have many.
    if len(np.unique(valid_values)) <= _MAX_CATEGORY_CODES:
        return False
    return (
        number_count > 0.2 * invalid_count
        or _count_distinct_invalid_texts(raw_column, numbers) <= _MAX_PLACEHOLDERS
    )


def _is_intentional_text(raw_column: RawColumn, numbers: ParsedNumbers) -> bool:
    """Return whether a text column of a data frame holds categories rather than measurements.

    A data frame can store numbers, so text is categorical by default. The exceptions have
    fractions or units, seldom repeat, or became text because of a marker such as `?`.
    """
    texts, codes = raw_column.dictionary_encoding
    if (
        len(texts) <= _MAX_CATEGORY_CODES
        or _count_distinct_invalid_texts(raw_column, numbers) > _MAX_PLACEHOLDERS
    ):
        return len(texts) > 0
    integer_mask = np.append(match_pattern(texts, r"^-?\d+$"), True)[codes]
    return bool((integer_mask | numbers.invalid_mask).all()) and 2 * len(texts) <= len(codes)


def _count_distinct_invalid_texts(raw_column: RawColumn, numbers: ParsedNumbers) -> int:
    _, codes = raw_column.dictionary_encoding
    return int(np.count_nonzero(np.bincount(codes[numbers.invalid_mask])))


# Number formats


def _describe_suffixes(column_name: str, suffixes: Sequence[str]) -> str:
    listing = ", ".join(f"`{suffix}`" for suffix in suffixes[:_MAX_LISTED_SPELLINGS])
    return (
        f"`{column_name}` is parsed as categorical, because its numbers end in {listing}; if they "
        "are quantities, write each as one number, in one unit and without a multiplier"
    )


def _describe_ranges(raw_column: RawColumn, numbers: ParsedNumbers) -> str:
    """Return a note if an invalid value is a range, such as `10+ years`, and so a category."""
    if not numbers.invalid_mask.any():
        return ""
    texts, codes = raw_column.dictionary_encoding
    range_mask = (
        np.append(match_pattern(texts, _RANGE_PATTERN), False)[codes] & numbers.invalid_mask
    )
    if not range_mask.any():
        return ""
    return (
        f"`{raw_column.name}` is parsed as categorical, because "
        f"`{raw_column.get_text(int(range_mask.argmax()))}` is a range; to use the column as a "
        "quantity, replace each range with one number"
    )


def infer_column_unit(raw_column: RawColumn) -> str | None:
    """Return the unit of `raw_column`, unless it has none or too few values for a measurement."""
    sample = _sample_distinct_texts(raw_column)
    return infer_unit(sample).unit if len(sample) > _MAX_CATEGORY_CODES else None


def _infer_max_fraction(
    raw_column: RawColumn, numbers: ParsedNumbers, special_codes: Sequence[float]
) -> float:
    """Return `ColumnSchema.max_fraction`, or raise at a number such as 12 among percentages."""
    percent_mask = flag_matching_numbers(raw_column, numbers, "%")
    magnitudes = np.where(np.isin(numbers.values, special_codes), 0, np.abs(numbers.values))
    raise_at_first_row(
        raw_column,
        magnitudes > magnitudes[percent_mask].max(initial=1),
        "has no `%`, unlike other values of the column",
        "write all of its values with `%` or all without; or list it under `missing`",
    )
    largest = min(float(np.nanmax(magnitudes, initial=0)), MAX_MAGNITUDE) or 1.0
    # Among percentages below 1%, even 0.5 is a percentage without its sign.
    return float(min(math.ceil(largest), 10 ** (math.ceil(math.log10(largest)) + 1)))


def are_dollar_amounts(raw_column: RawColumn, numbers: ParsedNumbers) -> bool:
    """Return whether every ambiguous value is in dollars or pounds, which use a decimal point."""
    texts, codes = raw_column.dictionary_encoding
    currency_mask = match_pattern(texts, r"^[-+( ]*[$£][-+( ]*\d+,")
    return bool(currency_mask[codes[numbers.ambiguous_mask]].all())


def _infer_number_format(raw_column: RawColumn, numbers: ParsedNumbers) -> ColumnSchema:
    """Return a schema with the kind, decimal mark and thousands separator of a numeric column."""
    # The first chunk usually contains a fraction if any row does, which saves scanning the rest.
    has_fractions = not pa.types.is_integer(raw_column.values.type) and any(
        (chunk > np.floor(chunk)).any() for chunk in np.split(numbers.values, [_SAMPLE_ROWS])
    )
    fraction_mark: DecimalMark | None = "point" if has_fractions else None
    is_inferred = not (raw_column.has_numeric_type or raw_column.has_explicit_decimal_mark)
    if numbers.decimal_comma_mask is None:
        table_mark = None if raw_column.has_numeric_type else raw_column.decimal_mark
        return ColumnSchema(decimal=fraction_mark or table_mark, is_inferred=is_inferred)
    number_texts, _ = raw_column.number_texts
    kind, thousands_separator = number_texts.infer_format(numbers.decimal_comma_mask)
    decimal_mark = number_texts.evident_mark or raw_column.decimal_mark or fraction_mark
    if thousands_separator in (".", ","):
        decimal_mark = "comma" if thousands_separator == "." else "point"
    return ColumnSchema(kind, decimal_mark, thousands_separator, is_inferred=is_inferred)


def summarize_missing_markers(raw_column: RawColumn, schema: Schema) -> str:
    """Describe the values, such as `NULL`, that were parsed as missing. Return "" if none were.

    `NA`, `NaN` and the user's markers in `schema` are expected, and are not reported.
    """
    number_texts, codes = raw_column.number_texts
    expected_markers = {"na", "nan", *map(str.lower, schema.missing_markers)}
    marker_by_code = {
        code: marker
        for code in np.flatnonzero(match_pattern(number_texts.texts, NUMERIC_MISSING_PATTERN))
        if (marker := number_texts.texts[code].as_py()).lower() not in expected_markers
    }
    if not marker_by_code:
        return ""
    row_count = int(np.isin(codes, list(marker_by_code)).sum())
    markers = sorted(marker_by_code.values())[:_MAX_LISTED_SPELLINGS]
    listing = ", ".join(f"`{marker}`" for marker in markers)
    return f"{pluralize(row_count, 'value')} of `{raw_column.name}` ({listing})"


# Categories


def infer_categorical_column(raw_column: RawColumn, overrides: ColumnOverrides) -> InferredColumn:
    """Parse `raw_column` as categorical, with a note if its case rule had to be inferred."""
    declared = overrides.get_column_schema(raw_column)
    if declared.order:
        return _parse_ordinal_column(raw_column, declared, overrides)
    case_rule, example = infer_case_rule(raw_column, overrides.case_rule)
    column_schema = ColumnSchema(
        "symbol", case=case_rule, order=raw_column.category_order, missing=declared.missing
    )
    column = parse_categories(raw_column, column_schema, Schema(overrides.missing_markers))
    if not example:
        return InferredColumn(column, column_schema)
    if case_rule == "merge":
        remedy = "`case=keep`" if raw_column.is_from_file else "a categorical column"
        outcome = f"one category; {remedy} distinguishes them"
    else:
        remedy = "`case=merge`" if raw_column.is_from_file else "`.str.lower()`"
        outcome = f"different categories; {remedy} merges them"
    note = f"{example} in `{raw_column.name}` are parsed as {outcome}"
    return InferredColumn(column, column_schema, note)


def _parse_ordinal_column(
    raw_column: RawColumn, declared: ColumnSchema, overrides: ColumnOverrides
) -> InferredColumn:
    """Parse `raw_column` as ordinal, or raise at a value that is not in `declared.order`."""
    column_schema = replace(declared, case="keep") if overrides.case_rule == "keep" else declared
    schema = Schema(overrides.missing_markers)
    column = parse_categories(raw_column, replace(column_schema, categories=declared.order), schema)
    for code, category in enumerate(column.categories or ()):
        if category not in declared.order:
            row = int((column.values == code).argmax())
            raise FuzzyflowError(
                f"{raw_column.describe_value(row)} is not in its `ordinal` list",
                suggest_name(category, declared.order)
                or "insert it into that list, or list it under `missing`",
            )
    return InferredColumn(column, column_schema)


def infer_case_rule(raw_column: RawColumn, explicit_rule: CaseRule | None) -> InferredCaseRule:
    """Decide whether values that differ only in case are one category (Yes, yes) or two (AA, Aa).

    `explicit_rule` takes precedence. Merging loses information, so it requires evidence of
    inconsistent typing, and is never inferred for categories that the source declares.
    """
    if explicit_rule or raw_column.has_numeric_type:
        return InferredCaseRule(explicit_rule or "merge")
    distinct_texts, codes = raw_column.dictionary_encoding
    texts = distinct_texts.to_pylist()
    if len(set(map(fold_case, texts))) == len(texts):  # avoids counting the rows
        return InferredCaseRule("merge")
    row_counts = np.bincount(codes + 1, minlength=len(texts) + 1)[1:].tolist()
    spellings_by_key: dict[str, Counter[str]] = defaultdict(Counter)
    for text, row_count in zip(texts, row_counts, strict=True):
        if row_count:
            spellings_by_key[fold_case(text)][normalize_text(text)] += row_count
    conflicts = [spellings for spellings in spellings_by_key.values() if len(spellings) > 1]
    if not conflicts:
        return InferredCaseRule("merge")
    if raw_column.is_categorical:
        return InferredCaseRule("keep")
    frequent_conflicts = [spellings for spellings in conflicts if not _are_typos(spellings)]
    # If Yes and yes both occur, then Y and y are inconsistent typing too.
    should_merge = not frequent_conflicts or (
        all(map(_has_regular_capitalization, frequent_conflicts))
        and any(map(_is_ordinary_word, conflicts))
    )
    largest_conflict = max(frequent_conflicts or conflicts, key=Counter.total)
    *others, last = (
        f"`{text[:40]}`" for text, _ in largest_conflict.most_common(_MAX_LISTED_SPELLINGS)
    )
    return InferredCaseRule("merge" if should_merge else "keep", f"{', '.join(others)} and {last}")


def _are_typos(spelling_counts: Counter[str]) -> bool:
    """Return whether all spellings except the most frequent are rare enough to be typos."""
    row_count = spelling_counts.total()
    variant_count = row_count - max(spelling_counts.values())
    return variant_count <= max(_MAX_TYPO_COUNT, _MAX_TYPO_FRACTION * row_count)


def _has_regular_capitalization(spellings: Iterable[str]) -> bool:
    """Return whether every word is lowercase, capitalized or uppercase, unlike AaBb."""
    words = (
        word for text in spellings for word in text.replace("-", " ").replace("_", " ").split()
    )
    return all(word.isupper() or not any(map(str.isupper, word[1:])) for word in words)


def _is_ordinary_word(spellings: Iterable[str]) -> bool:
    """Return whether `spellings` are of a word, rather than of a case-sensitive code.

    Such codes are short, like Co and CO, or repeat a letter, like Aaa.
    """
    letters = "".join(filter(str.isalpha, fold_case(next(iter(spellings)))))
    return len(set(letters)) > 2 or letters == "no"


# Per-column options


def parse_column_options(
    resolve_name: Callable[[str], str], special: object, missing: object, ordinal: object
) -> dict[str, ColumnSchema]:
    """Validate the options `special`, `missing` and `ordinal`, and merge them by column name.

    Each is None or maps column names to lists. `resolve_name` returns a name as the table has it.
    """
    column_schemas: dict[str, ColumnSchema] = {}
    for name, codes in _iterate_column_option("special", special, resolve_name):
        for code in codes:
            is_number = isinstance(code, Real) and not isinstance(code, bool)
            if not (is_number and abs(code) <= MAX_MAGNITUDE):
                raise FuzzyflowError(f"the special code {code!r} of `{name}` is not a number")
        distinct_codes = {float(code) + 0.0 for code in codes}  # -0.0 becomes 0.0
        column_schemas[name] = ColumnSchema(special=tuple(sorted(distinct_codes)))
    for name, categories in _iterate_column_option("ordinal", ordinal, resolve_name):
        if name in column_schemas:
            raise FuzzyflowError(
                f"`{name}` cannot have both `special` codes, which are numbers, and `ordinal` "
                "categories"
            )
        order = tuple(map(format_scalar, categories))
        if len(order) < 2 or len(set(map(normalize_text, order))) < len(order):
            raise FuzzyflowError(
                f"`ordinal` requires two or more categories for `{name}`, all different"
            )
        is_case_sensitive = len(set(map(fold_case, order))) < len(order)  # the ratings AA and Aa
        case_rule: CaseRule = "keep" if is_case_sensitive else "merge"
        column_schemas[name] = ColumnSchema("symbol", case=case_rule, order=order)
    for name, markers in _iterate_column_option("missing", missing, resolve_name):
        column_schema = column_schemas.get(name, ColumnSchema())
        column_schemas[name] = replace(column_schema, missing=tuple(map(format_scalar, markers)))
    return column_schemas


def _iterate_column_option(
    option_name: str, option_value: object, resolve_name: Callable[[str], str]
) -> Iterator[tuple[str, list[Any]]]:
    """Yield (column name, non-empty list) for each entry of an option that maps names to lists."""
    if option_value is None:
        return
    example = _OPTION_EXAMPLES[option_name]
    message = f"`{option_name}` requires a list for each column, as in `{example}`"
    if not isinstance(option_value, Mapping):
        raise FuzzyflowError(message)
    seen_names = set()
    for key, items in option_value.items():
        if option_name == "ordinal" and isinstance(items, set | frozenset):
            raise FuzzyflowError(message, "a set has no order")
        if (name := resolve_name(key)) in seen_names:
            raise FuzzyflowError(f"`{option_name}` names `{name}` twice")
        seen_names.add(name)
        if item_list := convert_to_list(items):
            yield name, item_list


def _check_marker_conflicts(name: str, declared: ColumnSchema, markers: Iterable[str]) -> None:
    """Raise if a special code of the column `name` is in `markers` or in `declared.missing`."""
    for marker in (*markers, *declared.missing):
        if parse_number(marker) in declared.special:
            raise FuzzyflowError(
                f"`{marker}` in `{name}` is listed under both `missing` and `special`",
                "remove it from one of them; `missing` can be set per column",
            )


def convert_to_list(items: object) -> list[Any]:
    """Convert an iterable to a list, and wrap a string or scalar in one, as the language does."""
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]
