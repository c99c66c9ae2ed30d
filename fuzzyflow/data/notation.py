"""Parsing of a single text value as a category, number, time, date or missing value.

The Python export embeds the source of this module. It must therefore import only the standard
library, avoid syntax that is new in Python, and keep non-ASCII characters in strings and comments.
"""

import re
import unicodedata
from collections.abc import Iterable
from datetime import date
from fractions import Fraction
from functools import lru_cache

# Categories

BLANK_MARKERS = ("", "?")  # missing in a column of any kind
BOOLEAN_VALUES = {
    **dict.fromkeys(["true", "t", "yes", "y", "1"], 1),
    **dict.fromkeys(["false", "f", "no", "n", "0"], 0),
}
MIDNIGHT_SUFFIX = " 00:00:00"
_NUMERIC_CODE = re.compile(r"-?(\d+\.?\d*|\.\d+)", re.ASCII)


@lru_cache(maxsize=2**15)  # each term of a column looks up all of the column's categories
def normalize_text(text: str) -> str:
    """Return the case-sensitive comparison key of `text`: trimmed, in NFC, and with 7.0 as 7.

    An integer code gains the suffix `.0` when a missing value turns its column into floats.
    """
    text = unicodedata.normalize("NFC", text.strip().replace("\u00a0", " "))
    return text[:-2] if text.endswith(".0") and text[:-2].lstrip("-").isdigit() else text


@lru_cache(maxsize=2**15)
def fold_case(text: str) -> str:
    """Return the case-insensitive comparison key of a category."""
    # Turkish İ and Greek Σ have two lowercase forms each.
    return normalize_text(normalize_text(text).lower().replace("i\u0307", "i").replace("ς", "σ"))


def fold_column_name(name: str) -> str:
    """Return the comparison key of a column name, in which any run of whitespace is one space."""
    return fold_case(" ".join(name.split()))


def strip_zero_padding(key: str) -> str:
    """Remove zeros that programs add or drop: 007 and 7.00 become 7, and a date loses 00:00:00."""
    if not _NUMERIC_CODE.fullmatch(key):
        return key.removesuffix(MIDNIGHT_SUFFIX)
    return (key.rstrip("0").rstrip(".") if "." in key else key).lstrip("0") or "0"


def canonicalize_value(text: str) -> str:
    """Return the key by which `text` is compared with a missing-value marker or an alias."""
    return strip_zero_padding(fold_case(text))


def build_aliases(categories: Iterable[str]) -> dict[str, str]:
    """Map each canonical code or boolean word that matches exactly one category to it."""
    keys = {category: canonicalize_value(category) for category in categories}
    is_boolean = set(keys.values()) <= set(BOOLEAN_VALUES)
    matches_by_alias: dict[str, list[str]] = {}
    for category, key in keys.items():
        if is_boolean:
            for word, boolean_value in BOOLEAN_VALUES.items():
                if boolean_value == BOOLEAN_VALUES[key]:
                    matches_by_alias.setdefault(word, []).append(category)
        elif not any(map(str.isalpha, key)):
            matches_by_alias.setdefault(key, []).append(category)
    return {alias: matches[0] for alias, matches in matches_by_alias.items() if len(matches) == 1}


# Numbers. The patterns must also be valid in RE2, which Arrow uses.

NUMERIC_MISSING_MARKERS = (
    *("na", "nan", "n/a", "null", "none", "nat", "<na>", "\\n"),
    *("#n/a", "#nv", "#n/b", "#n/d"),  # a spreadsheet's #N/A in several languages
)
# Matches those markers, and spreadsheet errors in any language, such as #DIV/0!
NUMERIC_MISSING_PATTERN = (
    "(?i)^(" + "|".join(map(re.escape, NUMERIC_MISSING_MARKERS)) + "|#.*[!?])$"
)
BOOLEAN_LITERALS = ("true", "false", "t", "f")  # how databases write a column of 0 and 1
CURRENCY_SIGNS = "$€£¥₹₩₽₺₪"
CURRENCY_CODES = ("USD", "EUR", "GBP", "CHF", "JPY", "INR", "CAD", "AUD", "Rs.", "Rs", "R$", "US$")
SPACE_CHARACTERS = " \u00a0\u202f"
DIGIT_GROUP_SEPARATORS = SPACE_CHARACTERS + "'’"  # valid with either decimal mark
NUMBER_AFFIXES = CURRENCY_SIGNS + SPACE_CHARACTERS + "()%+-−"  # may precede or follow the digits
NEGATIVE_PATTERN = "^[^0-9]*[-−(]|[-−][^0-9]*$"


def _build_number_pattern(decimal_mark: str, thousands_separator: str) -> str:
    """Return a regular expression for every supported notation of a number with these marks."""
    padding, digit = f"[{CURRENCY_SIGNS}{SPACE_CHARACTERS}]*", "[0-9]"
    ungrouped = f"({digit}+[{decimal_mark}]?{digit}*|[{decimal_mark}]{digit}+)"
    grouped_integer = (
        f"[1-9]{digit}{{0,2}}"
        f"(([{thousands_separator}]{digit}{{3}})+|([{DIGIT_GROUP_SEPARATORS}]{digit}{{3}})+)"
    )
    magnitude = f"({ungrouped}|{grouped_integer}([{decimal_mark}]{digit}*)?)"
    scientific = f"[-+−]?{ungrouped}[eE][-+]?{digit}+"
    leading_sign = f"{padding}([-+−]{padding})?{magnitude}{padding}%?"
    parenthesized = f"{padding}[(]{padding}{magnitude}{padding}(%?[)]|[)]%){padding}"
    # The fractional part is required, because 2- may be a grade.
    trailing_minus = f"{padding}({digit}+|{grouped_integer})[{decimal_mark}]{digit}+{padding}[-−]"
    return f"^({scientific}|{leading_sign}|{parenthesized}|{trailing_minus})$"


# Keyed by decimal mark.
NUMBER_PATTERNS = {".": _build_number_pattern(".", ","), ",": _build_number_pattern(",", ".")}


def parse_number(
    text: str, decimal_mark: str = ".", thousands_separator: str | None = None
) -> float | None:
    """Parse `text` with either decimal mark, or return None if it is invalid or ambiguous.

    `decimal_mark` and `thousands_separator` only resolve text that is valid with both, as 1,234.
    """
    valid_marks = [mark for mark, pattern in NUMBER_PATTERNS.items() if re.match(pattern, text)]
    if len(valid_marks) == 2 and ("." in text or "," in text):
        is_resolved = decimal_mark in text or (thousands_separator and thousands_separator in text)
        valid_marks = [decimal_mark] if is_resolved else []
    if not valid_marks:
        return None
    separators = DIGIT_GROUP_SEPARATORS + ("," if valid_marks[0] == "." else ".")
    digits = text.strip(NUMBER_AFFIXES).translate(dict.fromkeys(map(ord, separators)))
    digits = digits.replace(",", ".")
    value = float(digits + "e-2" if "%" in text else digits)
    return -value if re.search(NEGATIVE_PATTERN, text) else value


# Letter case distinguishes mW from MW, Gb from GB, and cal from Cal.
_CASE_SENSITIVE_UNIT = re.compile(r"(?i)(.|[mp].{1,2}|[kmgt]b(ps)?|cal)(/.*)?")


def list_unit_spellings(unit: str) -> list[str]:
    """Return `unit` in the singular, the plural and any letter case that keeps its meaning."""
    singular = unit[:-1] if unit.endswith("s") else unit
    has_plural = len(singular) > 1 and singular[-1].isalpha()  # ms is not the plural of m
    forms = [singular + "s", singular] if has_plural else [unit]
    if not _CASE_SENSITIVE_UNIT.fullmatch(unit):
        forms += [convert(form) for convert in (str.lower, str.upper, str.title) for form in forms]
    return list(dict.fromkeys(forms))


@lru_cache
def build_unit_pattern(unit: str) -> str:
    """Return a regular expression for `unit` beside a number, which groups 1 and 2 are part of."""
    spellings = "|".join(map(re.escape, list_unit_spellings(unit))).replace("\\ ", " ")
    padding = f"[{SPACE_CHARACTERS}]"
    suffix = f"(^|[0-9).]|{padding}){padding}*(?:{spellings})$"
    return (
        f"{suffix}|^([-+−]?)(?:{spellings}){padding}*" if unit in CURRENCY_CODES else suffix + "()"
    )


def list_foreign_signs(unit: str) -> str:
    """Return the signs that contradict `unit`: % and those of other currencies."""
    return "".join(sign for sign in CURRENCY_SIGNS + "%" if sign != unit)


def strip_unit(text: str, unit: str) -> str | None:
    """Return `text` without `unit`, which is optional, or None if it has a foreign sign."""
    text = re.sub(build_unit_pattern(unit), r"\1\2", text).strip()
    return None if set(text) & set(list_foreign_signs(unit)) else text


# Times and dates

MINUTES_PER_DAY = 1440
_SECONDS_PER_DAY = 60 * MINUTES_PER_DAY
EPOCH = date(1970, 1, 1)
MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
DATE_ORDERS = ("day_first", "month_first")
MAX_DURATION_DIGITS = 7  # of a count of hours or days
DEFAULT_LATEST_YEAR = 2068  # the POSIX convention for two-digit years
# Groups: hour, minute, second, am or pm without the m.
_CLOCK_PATTERN = (
    rf"(\d{{1,{MAX_DURATION_DIGITS}}})[:.]([0-5]\d)(?:[:.]([0-5]\d(?:[.,]\d{{1,30}})?))?"
    r"\s?(?:([ap])\.?m\.?)?"
)
# Precedes the clock of a duration in pandas, Python and the databases: -1 days +23:59:30.
_DAY_COUNT = re.compile(rf"(-?\d{{1,{MAX_DURATION_DIGITS}}}) days?(?:,? \+?|$)", re.ASCII)
# With points, a time needs seconds, am or pm, because 14.30 is a number.
_SIGNED_TIME = re.compile(rf"(-?)(?=\d+:|\d\d?\.\d\d(?:\.\d\d|\s?[ap])){_CLOCK_PATTERN}", re.ASCII)
# The UTC offset in hours of the zones of RFC 5322, and of others whose abbreviation is unique.
ZONE_OFFSETS = {
    "est": -5,
    "edt": -4,
    "cst": -6,
    "cdt": -5,
    "mst": -7,
    "mdt": -6,
    "pst": -8,
    "pdt": -7,
    "akst": -9,
    "akdt": -8,
    "hst": -10,
    "wet": 0,
    "west": 1,
    "bst": 1,
    "cet": 1,
    "cest": 2,
    "eet": 2,
    "eest": 3,
    "msk": 3,
    "sast": 2,
    "hkt": 8,
    "jst": 9,
    "kst": 9,
    "awst": 8,
    "aest": 10,
    "aedt": 11,
    "nzst": 12,
    "nzdt": 13,
}
# Groups: date, the four of the clock, the zone, and the hours and minutes of the UTC offset.
_DATETIME = re.compile(
    rf"(.{{6,40}}?)(?:(?:t|,? (?:at )?){_CLOCK_PATTERN} ?"
    rf"(?:({'|'.join(ZONE_OFFSETS)})|(?:z|utc|gmt)?(?:([-+]\d\d):?(\d\d)?)?))?",
    re.ASCII,
)
# C's `ctime` and Unix's `date` write the year last. Groups: month and day, time, year.
_TRAILING_YEAR = re.compile(r"([a-z][a-z., ]* \d\d?)( \d+:.*)( \d{4})", re.ASCII)
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_DATE_FIELDS = {
    "yyyy": r"(?P<year>\d{4})",
    "year": r"(?P<year>\d{4}|\d\d)",
    "month": r"(?P<month>\d\d?)",
    "name": r"(?P<month>[a-z]{3,9})",
    "day": r"(?P<day>\d\d?)(?:st|nd|rd|th)?",
    "mark": r"(?:[-/]|\. ?)",
    "gap": r"[-/., ]{1,2}",
}
# In `first` and `second`, the order of day and month is unknown.
_DATE_LAYOUTS = [
    re.compile(layout.format(**_DATE_FIELDS), re.ASCII)
    for layout in (
        r"{yyyy}{mark}{month}{mark}{day}\.?",
        r"(?P<first>\d\d?){mark}(?P<second>\d\d?){mark}{year}\.?",
        r"{day}(?: of)?(?:{gap})?{name}(?:{gap})?{year}",
        r"{name}{gap}{day}{gap}{year}",
        r"{yyyy}{gap}{name}{gap}{day}",
        r"{yyyy}[年년] ?{month}[月월] ?{day}[日일]",
        r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)(?:\.0)?",
        r"{yyyy}[-/](?P<month>\d\d)",
        r"{month}[-/]{yyyy}",
        r"{name}{gap}{yyyy}",
    )
]


def parse_time(text: str) -> float | None:
    """Parse a time of day or a duration into minutes, or return None if `text` is invalid."""
    text, day_count = " ".join(text.lower().split()), 0
    if match := _DAY_COUNT.match(text):
        text, day_count = text[match.end() :] or "0:00", int(match[1])
    match = _SIGNED_TIME.fullmatch(text)
    if not match or (seconds := _parse_clock(*match.group(2, 3, 4, 5))) is None:
        return None
    return float((day_count * _SECONDS_PER_DAY + (-seconds if match[1] else seconds)) / 60)


def split_datetime(text: str) -> re.Match[str] | None:
    """Match `text` in lowercase. Group 1 is what precedes any time."""
    text = " ".join(text.lower().split())
    if match := _TRAILING_YEAR.fullmatch(text):
        text = match[1] + match[3] + match[2]
    return _DATETIME.fullmatch(text)


def split_date(text: str) -> dict[str, str] | None:
    """Return the fields of a lowercase date without a time, or None if it has no known layout."""
    text = _WEEKDAY.sub("", text)
    matches = (layout.fullmatch(text) for layout in _DATE_LAYOUTS)
    return next((match.groupdict() for match in matches if match), None)


def expand_year(short_year: int, latest_year: int = DEFAULT_LATEST_YEAR) -> int:
    """Return the last year up to `latest_year` that ends in the two digits `short_year`."""
    return latest_year - (latest_year - short_year) % 100


def is_date(text: str) -> bool:
    """Return whether `text` is a date in either order of day and month, and not a number."""
    is_valid = any(parse_date(text, order) is not None for order in DATE_ORDERS)
    return is_valid and parse_number(text) is None


def parse_date(
    text: str, date_order: str | None = None, latest_year: int | None = None
) -> float | None:
    """Parse a date with an optional time into days since 1970, or return None if it is invalid.

    `date_order` is `day_first` or `month_first`. Without it, 19/12/2024 is valid and 01/02/2024 is
    not. A two-digit year is one of the 100 years up to `latest_year`.
    """
    match = split_datetime(text)
    if not match or (days := _parse_calendar_date(match[1], date_order, latest_year)) is None:
        return None
    seconds = _parse_clock(*match.group(2, 3, 4, 5)) if match[2] else 0
    if seconds is None:
        return None
    if zone := match[6]:
        seconds -= ZONE_OFFSETS[zone] * 3600
    elif offset_hours := match[7]:
        offset_minutes = offset_hours[0] + (match[8] or "0")  # with the sign of the hours
        seconds -= int(offset_hours) * 3600 + int(offset_minutes) * 60
    return float((days * _SECONDS_PER_DAY + seconds) / _SECONDS_PER_DAY)


def _parse_clock(
    hour: str, minute: str, second: str | None, meridiem: str | None
) -> Fraction | int | None:
    """Convert clock fields to seconds, or return None if `hour` is invalid with am or pm.

    The arithmetic is exact, so that a time in a model file parses back to the same float.
    """
    hours = int(hour)
    if meridiem:
        if not 1 <= hours <= 12:
            return None
        hours = hours % 12 + (12 if meridiem == "p" else 0)
    second = (second or "0").replace(",", ".")
    seconds = Fraction(second) if "." in second else int(second)
    return 3600 * hours + 60 * int(minute) + seconds


@lru_cache(maxsize=2**15)  # many timestamps have the same date
def _parse_calendar_date(text: str, date_order: str | None, latest_year: int | None) -> int | None:
    """Parse a lowercase date without a time into days since 1970, or return None."""
    if not (fields := split_date(text)):
        return None
    year = int(fields["year"])
    if len(fields["year"]) == 2:
        year = expand_year(year, latest_year or DEFAULT_LATEST_YEAR)
    if "first" not in fields:
        return _count_epoch_days(year, fields["month"], fields.get("day", "1"))
    day_first = _count_epoch_days(year, fields["second"], fields["first"])
    month_first = _count_epoch_days(year, fields["first"], fields["second"])
    if date_order:
        return day_first if date_order == "day_first" else month_first
    readings = {day_first, month_first} - {None}
    return readings.pop() if len(readings) == 1 else None


def _count_epoch_days(year: int, month: str, day: str) -> int | None:
    """Return the days since 1970, or None if there is no such date. `month` may be a name."""
    if month.isalpha():
        month_numbers = (i for i, name in enumerate(MONTH_NAMES, 1) if name.startswith(month))
        month = str(next(month_numbers, 0))
    try:
        return (date(year, int(month), int(day)) - EPOCH).days
    except ValueError:
        return None
