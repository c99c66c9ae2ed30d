"""SQL that parses times, durations and dates, as `data.notation` does.

The steps follow the conventions of `export.sql.parsing`, and read the lowercase text in t.
"""

import string

from fuzzyflow.data import notation
from fuzzyflow.data.schema import ColumnSchema, DateOrder
from fuzzyflow.export.expressions import Assignments, Branch
from fuzzyflow.export.sql.fragments import (
    DIGITS,
    cast_to_double,
    drop_prefix,
    format_case,
    format_in,
    mask_digits,
    replace_substrings,
    take_prefix,
)

_CLOCK_CHARACTERS = f":.,{DIGITS}"
_DATE_SEPARATORS = "-/., 年月년월"
_SPACE_REPLACEMENTS = [(space, " ") for space in ("\t", "\u00a0", "\u202f", "  ", "  ")]
_ORDINAL_REMOVALS = [("1st", "1"), ("2nd", "2"), ("3rd", "3"), ("th", ""), (" of", "")]
# The databases compare intervals by these lengths, and DuckDB writes 50 days as 1 month 20 days.
_FIELD_MINUTES = {"year": 360 * 1440, "month": 30 * 1440, "day": 1440, "hour": 60, "minute": 1}
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_MONTH_LENGTHS = (31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_EPOCH_ORDINAL = 719_163  # of 1970-01-01, where 0001-01-01 is day 1


def _hide_from_sqlite(sql: str) -> str:
    """Make one line of `sql` a comment in SQLite, which unlike the others nests no comments."""
    return f"/* /* */ -- */ {sql}\n      "


def format_is_interval(source: str) -> str:
    """Test whether the column `source` has the type `interval`."""
    return f"CAST({_hide_from_sqlite('pg_typeof')}({source}) AS TEXT) = 'interval'"


def cast_date_to_text(source: str) -> str:
    """Cast the column `source` to text, in ISO 8601 if it has a date or timestamp type.

    In PostgreSQL, a plain cast follows the session's `DateStyle`, and JSON does not.
    """
    json_text = f"CAST({_hide_from_sqlite('to_json')}({source}) AS TEXT)"
    has_no_escapes = f"{json_text} = replace({json_text}, '\\', '')"
    return format_case([(has_no_escapes, f"trim({json_text}, '\"')")], f"CAST({source} AS TEXT)")


def build_time_steps(column_index: int) -> tuple[list[Assignments], list[Branch]]:
    """Return the steps that parse a time or duration, and the branches that give its minutes.

    They also read the variable i, the result of `format_is_interval`.
    """
    offset, signed_clock, suffix, minutes = (f"{letter}{column_index}" for letter in "gnzv")
    is_negative = f"{signed_clock} LIKE '-%'"
    unsigned_clock = format_case([(is_negative, f"substr({signed_clock}, 2)")], signed_clock)
    forwarded = {offset: offset, signed_clock: signed_clock}
    steps = [forwarded | step for step in _build_clock_steps(column_index, unsigned_clock)]
    # With points, a time needs seconds, am or pm, because 14.30 is a number.
    is_no_number = " OR ".join(f"{signed_clock} LIKE '%{part}%'" for part in (":", ".%.", "m"))
    is_valid = f"{minutes} IS NOT NULL AND {suffix} = '' AND ({is_no_number})"
    signed_minutes = format_case([(is_negative, f"-{minutes}")], minutes)
    return [*_build_day_steps(column_index), *steps], [(is_valid, f"{offset} + {signed_minutes}")]


def _build_day_steps(column_index: int) -> list[Assignments]:
    """Build the steps that split a duration into an offset in minutes, g, and a clock time, n."""
    text, offset, remainder, is_interval = (f"{letter}{column_index}" for letter in "tgni")
    count = take_prefix(remainder, f"-{DIGITS}")
    after_count = drop_prefix(remainder, f"-{DIGITS}")
    after_unit = drop_prefix(
        drop_prefix(f"substr({after_count}, 2)", string.ascii_lowercase), ", +"
    )
    has_count = (
        f"{count} NOT LIKE '_%-%' "
        f"AND length({drop_prefix(count, '-')}) BETWEEN 1 AND {notation.MAX_DURATION_DIGITS}"
    )
    has_days = f"{after_count} LIKE ' day%' AND {has_count}"
    day_minutes = f"{notation.MINUTES_PER_DAY} * {cast_to_double(count)}"
    # The text of an interval follows PostgreSQL's `IntervalStyle`, so the database parses it.
    is_interval += f" AND NOT {format_in(text, ['interval', 'infinity', '-infinity'])}"

    def extract_field(field: str) -> str:
        return cast_to_double(f"date_part('{field}', CAST(upper({text}) AS INTERVAL))")

    terms = [f"{factor} * {extract_field(field)}" for field, factor in _FIELD_MINUTES.items()]
    terms.append(f"{extract_field('microseconds')} / 6e7")
    interval_minutes = _hide_from_sqlite(f"{format_case([(is_interval, ' + '.join(terms))])},")
    return [
        {
            offset: f"coalesce({interval_minutes}NULL, {cast_to_double('0')})",
            remainder: format_case(
                [(is_interval, "'0:00'")], replace_substrings(text, _SPACE_REPLACEMENTS)
            ),
        },
        {
            offset: format_case([(has_days, day_minutes)], offset),
            remainder: format_case(
                [(has_days, f"coalesce(nullif({after_unit}, ''), '0:00')")], remainder
            ),
        },
    ]


def build_date_steps(
    column_index: int, column_schema: ColumnSchema
) -> tuple[list[Assignments], list[Branch]]:
    """Return the steps that parse a date, and the branches that give its days since 1970.

    The date may have a time and a UTC offset.
    """
    remainder, year, month, day = (f"{letter}{column_index}" for letter in "nyod")
    after_date = drop_prefix(remainder, ".日일")
    after_space = drop_prefix(replace_substrings(after_date, [(" at ", " ")]), ", ")
    time_text = format_case(
        [
            (f"{after_date} = ''", "''"),
            (f"{after_date} LIKE 't_%'", f"substr({after_date}, 2)"),
            (f"{after_date} LIKE ' _%' OR {after_date} LIKE ', _%'", after_space),
        ]
    )
    # The fields are ordered and converted in the same three steps as the time.
    steps = _build_clock_steps(column_index, time_text)
    layouts = _list_date_layouts(column_index, column_schema.dates)
    for position, name in enumerate((year, month, day)):
        steps[0][name] = format_case([(test, fields[position]) for test, fields in layouts])
        steps[2][name] = name
    steps[1] |= {
        year: _convert_year(year, column_schema.latest_year or notation.DEFAULT_LATEST_YEAR),
        month: _convert_month(month),
        day: _convert_digits(day, 1, 2),
    }

    leap_day = format_case(
        [(f"{year} % 4 = 0 AND ({year} % 100 <> 0 OR {year} % 400 = 0)", "1")], "0"
    )
    month_length = _select_by_month(
        month, [f"{n} + {leap_day}" if n == 28 else str(n) for n in _MONTH_LENGTHS]
    )
    days_before_month = _select_by_month(month, [str(sum(_MONTH_LENGTHS[:k])) for k in range(12)])
    # Only some databases truncate integer division, so the remainder is subtracted first.
    by_4, by_100, by_400 = (f"({year} - 1 - ({year} - 1) % {n}) / {n}" for n in (4, 100, 400))
    epoch_days = (
        f"365 * ({year} - 1) + {by_4} - {by_100} + {by_400} + {days_before_month} + "
        f"{format_case([(f'{month} > 2', leap_day)], '0')} + {day} - {_EPOCH_ORDINAL}"
    )
    utc_minutes = cast_to_double(_format_utc_minutes(column_index))
    is_valid = f"{year} > 0 AND {day} BETWEEN 1 AND {month_length}"
    value = f"{epoch_days} + {utc_minutes} / {notation.MINUTES_PER_DAY}"
    steps.append({day: format_case([(is_valid, value)])})
    return [*_build_field_steps(column_index), *steps], [(f"{day} IS NOT NULL", day)]


def _build_field_steps(column_index: int) -> list[Assignments]:
    """Build the steps that split a date into the fields a, b and f, and the remaining text, n.

    A field is a run of digits or of letters, and is empty after the end of the text.
    """
    text, remainder, *fields = (f"{letter}{column_index}" for letter in "tnabf")
    after_weekday = drop_prefix(drop_prefix(text, string.ascii_lowercase), "., ")
    has_weekday = format_in(f"substr({text}, 1, 3)", _WEEKDAYS)
    without_weekday = format_case([(has_weekday, after_weekday)], text)
    is_compact = (
        f"length({take_prefix(remainder)}) = 8 AND substr({remainder}, 1, 2) IN ('19', '20')"
    )
    hyphenated = (
        f"substr({remainder}, 1, 4) || '-' || substr({remainder}, 5, 2) || '-' || "
        f"substr({remainder}, 7, 2) || coalesce(nullif(substr({remainder}, 9), '.0'), '')"
    )
    without_ordinals = replace_substrings(remainder, _ORDINAL_REMOVALS)
    steps = [
        {remainder: replace_substrings(without_weekday, _SPACE_REPLACEMENTS)},
        {
            remainder: format_case(
                [_move_trailing_year(remainder), (is_compact, hyphenated)], without_ordinals
            )
        },
    ]
    after_field = format_case(
        [(f"{drop_prefix(remainder)} <> {remainder}", drop_prefix(remainder))],
        drop_prefix(remainder, string.ascii_lowercase),
    )
    field_text = f"substr({remainder}, 1, length({remainder}) - length({after_field}))"
    for index, field in enumerate(fields):
        is_last = field == fields[-1]
        next_text = after_field if is_last else drop_prefix(after_field, _DATE_SEPARATORS)
        steps.append(
            {name: name for name in fields[:index]} | {field: field_text, remainder: next_text}
        )
    return steps


def _move_trailing_year(text: str) -> Branch:
    """Return the branch that rewrites `jan 1 00:00:00 2020` in `text` as `jan 1 2020 00:00:00`."""
    after_month = drop_prefix(text, f"{string.ascii_lowercase}., ")
    after_day = drop_prefix(after_month)
    year = f"substr({text}, length({text}) - 4)"
    has_trailing_year = (
        f"{after_month} <> {text} AND {after_day} LIKE ' %:% ____' "
        f"AND {drop_prefix(f'substr({after_day}, 2)')} LIKE ':%'"
    )
    month_and_day = f"substr({text}, 1, length({text}) - length({after_day}))"
    time_text = f"substr({after_day}, 1, length({after_day}) - 5)"
    return has_trailing_year, f"{month_and_day} || {year} || {time_text}"


def _list_date_layouts(
    column_index: int, date_order: DateOrder | None
) -> list[tuple[str, tuple[str, str, str]]]:
    """List a test and the (year, month, day) texts for each layout, in order of precedence."""
    text, first, second, third = (f"{letter}{column_index}" for letter in "tabf")
    starts_with_name, has_second_name = (f"{drop_prefix(field)} <> ''" for field in (first, second))
    has_no_day = f"{third} = '' AND ({starts_with_name} OR {text} NOT LIKE '%.%')"
    starts_with_year = _format_has_digits(first, 4, 4)
    day_first, month_first = (third, second, first), (third, first, second)
    layouts = [
        (f"{has_no_day} AND {starts_with_year} AND length({second}) = 2", (first, second, "'1'")),
        (f"{has_no_day} AND length({second}) = 4", (second, first, "'1'")),
        (starts_with_year, (first, second, third)),
        (starts_with_name, month_first),
        (has_second_name, day_first),
    ]
    if date_order:
        return [
            *layouts,
            (f"{third} <> ''", day_first if date_order == "day_first" else month_first),
        ]
    first_number, second_number = (_convert_digits(field, 1, 2) for field in (first, second))
    return [
        *layouts,
        (f"{first_number} > 12 OR {first_number} = {second_number}", day_first),
        (f"{second_number} > 12", month_first),
    ]


def _format_has_digits(text: str, min_count: int, max_count: int) -> str:
    """Test whether `text` consists of from `min_count` to `max_count` digits."""
    return f"{drop_prefix(text)} = '' AND length({text}) BETWEEN {min_count} AND {max_count}"


def _convert_digits(text: str, min_count: int, max_count: int) -> str:
    """Convert `text` to an integer, or to NULL unless it has `min_count` to `max_count` digits."""
    return format_case(
        [(_format_has_digits(text, min_count, max_count), f"CAST({text} AS INTEGER)")]
    )


def _convert_year(text: str, latest_year: int) -> str:
    """Convert `text` to a year. Two digits denote one of the 100 years up to `latest_year`."""
    expanded_year = f"{latest_year} - ({latest_year} - {_convert_digits(text, 2, 2)}) % 100"
    return f"coalesce({_convert_digits(text, 4, 4)}, {expanded_year})"


def _convert_month(text: str) -> str:
    """Convert `text`, a number or at least three letters of a month's name, to its number."""
    branches = [
        (format_in(text, (name[:length] for length in range(3, len(name) + 1))), str(number))
        for number, name in enumerate(notation.MONTH_NAMES, 1)
    ]
    return format_case(branches, _convert_digits(text, 1, 2))


def _select_by_month(month: str, values: list[str]) -> str:
    """Select from twelve `values` by the variable `month`, or NULL if it is not from 1 to 12."""
    clauses = " ".join(f"WHEN {number} THEN {value}" for number, value in enumerate(values, 1))
    return f"CASE {month} {clauses} END"


def _format_utc_minutes(column_index: int) -> str:
    """Format the parsed time of day minus its UTC offset, in minutes, or 0 if there is no time."""
    clock, suffix, minutes = (f"{letter}{column_index}" for letter in "czv")
    zone = drop_prefix(suffix, "zutcgm")  # z, utc or gmt may precede the offset
    zone_digits = f"replace({zone}, ':', '')"
    offset_masks = (sign + mask for sign in "+-" for mask in ("99", "9999", "99:99"))
    offset_hours = cast_to_double(f"substr({zone_digits}, 2, 2)")
    offset_minutes = cast_to_double(f"'0' || substr({zone_digits}, 4)")
    offset_sign = format_case([(f"{zone} LIKE '-%'", "-1")], "1")
    signed_offset = f"{offset_sign} * (60 * {offset_hours} + {offset_minutes})"
    zones_by_hours = {0: ["", "z", "utc", "gmt"]}
    for zone_name, hours in notation.ZONE_OFFSETS.items():
        zones_by_hours.setdefault(hours, []).append(zone_name)
    offset = format_case(
        [
            *(
                (format_in(suffix, names), str(60 * hours))
                for hours, names in zones_by_hours.items()
            ),
            (format_in(mask_digits(zone), offset_masks), signed_offset),
        ]
    )
    return format_case([(f"{clock} = '' AND {suffix} = ''", "0")], f"{minutes} - {offset}")


def _build_clock_steps(column_index: int, time_text: str) -> list[Assignments]:
    """Build the three steps that parse the expression `time_text` as a clock time.

    The last step has the variables c (the digits and their separators), z (the text after those and
    any `am` or `pm`) and v (the time in minutes, or NULL if it is invalid).
    """
    text, clock, suffix, meridiem, pattern, minutes = (f"{c}{column_index}" for c in "wczhsv")
    after_clock = f"ltrim({drop_prefix(text, _CLOCK_CHARACTERS)})"
    has_meridiem = f"substr({after_clock}, 1, 2) IN ('am', 'pm')"
    after_hour = drop_prefix(clock)  # such as :30:15.5; `pattern` is its digit mask
    fraction_mask = f"substr({pattern}, 7)"
    has_valid_seconds = (
        f"replace(substr({pattern}, 1, 6), '.', ':') = ':99:99' "
        f"AND substr({after_hour}, 5, 1) < '6' AND ({fraction_mask} = '' "
        f"OR ({fraction_mask} LIKE '%9' AND rtrim({fraction_mask}, '9') IN ('.', ',')))"
    )
    is_valid = (
        f"length({take_prefix(clock)}) BETWEEN 1 AND {notation.MAX_DURATION_DIGITS} "
        f"AND substr({after_hour}, 2, 1) < '6' "
        f"AND ({pattern} IN (':99', '.99') OR ({has_valid_seconds}))"
    )
    hour = f"CAST({take_prefix(clock)} AS INTEGER)"
    converted_hour = f"{hour} % 12 + {format_case([(format_in(meridiem, ['pm']), '12')], '0')}"
    hours = format_case([(f"{meridiem} = ''", hour), (f"{hour} BETWEEN 1 AND 12", converted_hour)])
    minute = cast_to_double(f"substr({after_hour}, 2, 2)")
    second = cast_to_double(f"'0' || replace(substr({after_hour}, 5), ',', '.')")
    return [
        {text: replace_substrings(time_text, [(".m", "m"), ("m.", "m")])},
        {
            clock: take_prefix(text, _CLOCK_CHARACTERS),
            pattern: mask_digits(drop_prefix(take_prefix(text, _CLOCK_CHARACTERS))),
            meridiem: format_case([(has_meridiem, f"substr({after_clock}, 1, 2)")], "''"),
            suffix: format_case([(has_meridiem, f"ltrim(substr({after_clock}, 3))")], after_clock),
        },
        {
            clock: clock,
            suffix: suffix,
            minutes: format_case([(is_valid, f"60 * {hours} + {minute} + {second} / 60")]),
        },
    ]
