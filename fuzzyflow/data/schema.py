"""The schema: how the raw values of each column are parsed.

A `Schema` is inferred once, from the training table, and saved with the model. Scoring and the
exports apply it and infer nothing, so a row gets the same prediction from each, in any batch.
"""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from decimal import Decimal
from typing import Literal, Self

from fuzzyflow.data.notation import (
    EPOCH,
    MINUTES_PER_DAY,
    build_aliases,
    canonicalize_value,
    fold_case,
    normalize_text,
    parse_date,
    parse_number,
    parse_time,
    strip_zero_padding,
)

type ColumnKind = Literal["number", "percent", "money", "time", "date", "symbol"]
# Not `type` statements, because option annotations are inspected at run time.
DecimalMark = Literal["point", "comma"]
CaseRule = Literal["keep", "merge"]
DateOrder = Literal["day_first", "month_first"]

HASH_DIGITS = 6  # hexadecimal digits in the hash of a category
CASE_NORMALIZERS: dict[CaseRule, Callable[[str], str]] = {
    "merge": fold_case,
    "keep": normalize_text,
}
_DECIMAL_MARK_BY_THOUSANDS_SEPARATOR: dict[str | None, DecimalMark] = {",": "point", ".": "comma"}
_VALID_DAYS = range((date.min - EPOCH).days, (date.max - EPOCH).days)


@dataclass(frozen=True)
class ColumnSchema:
    """How one column is parsed. A time is stored in minutes, and a date in days since 1970.

    The fields from `decimal` to `hashes` are saved in the model file under these names.
    """

    kind: ColumnKind = "number"  # "symbol" is a categorical column
    decimal: DecimalMark | None = None  # None if no training value had a decimal mark
    thousands: str | None = None  # the thousands separator of the training values
    dates: DateOrder | None = None  # resolves a date such as 01/02/2024
    latest_year: int | None = None  # the last of the 100 years that a two-digit year may denote
    unit: str | None = None  # such as kg or $; a value may omit it, but cannot have another
    max_fraction: float | None = None  # in a percent column, the largest magnitude without %
    case: CaseRule = "merge"
    order: tuple[str, ...] = ()  # the categories of an ordinal column, lowest first
    special: tuple[float, ...] = ()  # special codes: numbers that have no position on the scale
    missing: tuple[str, ...] = ()  # missing-value markers for this column only
    hashes: frozenset[str] = frozenset()  # of training categories that the model does not list
    # Whether `decimal` or `dates` was inferred from text instead of set by the user. Not saved.
    is_inferred: bool = field(default=False, compare=False)
    # The remaining fields are derived from a model's variables.
    categories: tuple[str, ...] = ()  # known categories; an input may be an alias of one
    is_binary: bool = False  # whether `true` and `false` parse as 1 and 0
    rejects_percent: bool = False  # if training values exceed 1, 12% may mean 12 or 0.12
    accepts_any_category: bool = False  # true if the model does not record the known categories

    @property
    def category_key(self) -> Callable[[str], str]:
        """The function that maps a category to its comparison key under `case`."""
        return CASE_NORMALIZERS[self.case]

    @property
    def is_temporal(self) -> bool:
        return self.kind in ("time", "date")

    @property
    def decimal_character(self) -> str:
        return "," if self.decimal == "comma" else "."

    def match_categories(self, texts: Sequence[str]) -> list[str | None]:
        """Return the known category that each text matches, directly or as an alias, or None."""
        category_by_key = {self.category_key(category): category for category in self.categories}
        aliases = build_aliases(self.categories)
        return [
            category_by_key.get(self.category_key(text)) or aliases.get(canonicalize_value(text))
            for text in texts
        ]

    def flag_unseen_categories(self, categories: Sequence[str]) -> list[bool]:
        """Return, for each of `categories`, whether it matches no category seen in training."""
        if self.accepts_any_category:
            return [False] * len(categories)
        return [
            not (match or (self.hashes and self.hash_category(category) in self.hashes))
            for category, match in zip(categories, self.match_categories(categories), strict=True)
        ]

    def hash_category(self, category: str) -> str:
        """Return the hash that represents `category` in `hashes`."""
        checksum = zlib.crc32(ascii(strip_zero_padding(self.category_key(category))).encode())
        return f"{checksum % 16**HASH_DIGITS:0{HASH_DIGITS}x}"

    def format_value(self, value: float) -> str:
        """Format `value` as 14:30, 2024-12-31 or 0.5, such that `parse_value` restores it."""
        value = float(value) + 0.0  # -0.0 becomes 0.0
        if self.is_temporal:
            for second_decimals in (0, 3, 6, 15):
                text = self._format_temporal(value, second_decimals)
                if text and self.parse_value(text) == value:
                    return text
        return repr(value).removesuffix(".0")

    def parse_value(self, text: str) -> float | None:
        """Invert `format_value`, or return None. A number is valid in a column of any kind."""
        parse = {"time": parse_time, "date": parse_date}.get(self.kind, parse_number)
        value = parse(text.strip())
        return parse_number(text.strip()) if value is None else value

    def _format_temporal(self, value: float, second_decimals: int) -> str | None:
        """Format `value` as a time or date, or return None if it is out of range."""
        decimal_value = Decimal(repr(value))
        if not abs(value) < _VALID_DAYS.stop:
            return None
        if self.kind == "time":
            clock = _format_clock(round(abs(decimal_value) * 60, second_decimals))
            return f"-{clock}" if value < 0 else clock
        if (day := math.floor(value)) not in _VALID_DAYS:
            return None
        clock = _format_clock(round((decimal_value - day) * MINUTES_PER_DAY * 60, second_decimals))
        return f"{EPOCH + timedelta(day)} {clock}".removesuffix(" 00:00")


@dataclass(frozen=True)
class Schema:
    """How a table is parsed.

    A column that is not in `columns` has the default notation. Its variables in the model
    determine whether it is numeric or categorical.
    """

    missing_markers: tuple[str, ...] = ()  # for every column, in addition to the built-in markers
    decimal: DecimalMark | None = None  # the default for columns that specify none
    column_names: tuple[str, ...] = ()  # of the training file, if it had no header
    columns: Mapping[str, ColumnSchema] = field(default_factory=dict, hash=False)
    # The header cell in the training file, by column name, where the two differ. It is empty if no
    # cell identifies the column. Case variants of a header are listed too, for the SQL export.
    headers: Mapping[str, str] = field(default_factory=dict, hash=False)
    # The columns that `weight`, `counts` and `group` of `load` selected in the training file.
    weight_column: str | None = None
    counts_column: str | None = None
    group_column: str | None = None
    target: ColumnSchema = field(default_factory=ColumnSchema)  # of a numeric target

    def __getitem__(self, name: str) -> ColumnSchema:
        """Return the schema of the column `name`, with any implied decimal mark filled in."""
        column_schema = self.columns.get(name, ColumnSchema())
        implied_mark = _DECIMAL_MARK_BY_THOUSANDS_SEPARATOR.get(
            column_schema.thousands, self.decimal
        )
        if column_schema.decimal or not implied_mark:
            return column_schema
        return replace(column_schema, decimal=implied_mark)

    def merge_column_markers(self, column_schema: ColumnSchema) -> Self:
        """Return this schema with the markers of `column_schema` added to `missing_markers`."""
        if not column_schema.missing:
            return self
        return replace(self, missing_markers=(*self.missing_markers, *column_schema.missing))

    @property
    def missing_keys(self) -> set[str]:
        """The missing-value markers, for comparison with `canonicalize_value(text)`."""
        return set(map(canonicalize_value, self.missing_markers))

    @property
    def missing_numbers(self) -> list[float]:
        """The values of the numeric missing-value markers, so that -999 also matches -999.00."""
        return [value for value in map(parse_number, self.missing_markers) if value is not None]


def _format_clock(total_seconds: Decimal) -> str:
    """Format a non-negative duration as HH:MM, followed by the seconds unless they are zero."""
    minutes, seconds = divmod(total_seconds, 60)
    clock = f"{int(minutes) // 60:02}:{int(minutes) % 60:02}"
    if not seconds:
        return clock
    padding = "0" if seconds < 10 else ""
    return f"{clock}:{padding}{seconds.normalize():f}"
