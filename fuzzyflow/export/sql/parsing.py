"""SQL that parses raw columns of any type into the inputs x0, x1, ..., as `data.notation` does.

Every value is first cast to text, which all types allow. Text is cast to a number only after it is
validated, because SQLite would return 0 for invalid text and the other databases would fail.

A column is parsed by a list of steps, only those that its notation needs. Each step reads only the
variables of the previous one, and forwards a variable by assigning it to itself. Variable names are
a letter and the column index; the trimmed text is in t.
"""

import unicodedata
from collections.abc import Callable, Iterable

from fuzzyflow.data import notation
from fuzzyflow.data.schema import ColumnSchema, Schema
from fuzzyflow.data.table import MAX_MAGNITUDE
from fuzzyflow.export.expressions import Assignments, Branch, Layer, format_float
from fuzzyflow.export.sql.fragments import (
    DIGITS,
    cast_to_double,
    drop_prefix,
    format_case,
    format_in,
    mask_digits,
    quote_text,
    replace_substrings,
    take_prefix,
)
from fuzzyflow.export.sql.temporal import (
    build_date_steps,
    build_time_steps,
    cast_date_to_text,
    format_is_interval,
)

# The line breaks come first, since an editor may strip the spaces that precede one.
WHITESPACE = "\n\r\v\f\t \u00a0\u2002\u2003\u2007\u2009\u202f\u3000"
_INVALID_VALUE = "1e151"  # a sentinel for a parse error; it exceeds MAX_MAGNITUDE
_MAX_NESTED_CALLS = 12  # SQLite's parser has a small stack
_MAX_DIGIT_GROUPS = 7  # of three digits each, in one number


def build_parsing_layers(schema: Schema, format_column: Callable[[str], str]) -> list[Layer]:
    """Build the layers that parse the columns of `schema`, all columns in parallel.

    `format_column` formats a reference to a source column. The first layer also reads
    `fuzzyflow_space`, which must hold `WHITESPACE`. The last assigns `is_valid`, which is 0 if any
    value in the row could not be parsed.
    """
    column_steps = []
    numeric_names = []
    marker_filters = {}
    for index, name in enumerate(schema.columns):
        column_schema, source = schema[name], format_column(name)
        marker_schema = schema.merge_column_markers(column_schema)
        if column_schema.kind == "symbol":
            column_steps.append(_build_category_steps(index, source, column_schema, marker_schema))
            continue
        column_steps.append(_build_number_steps(index, source, column_schema, marker_schema))
        numeric_names.append(x := f"x{index}")
        if marker_schema.missing_numbers and not column_schema.is_temporal:
            markers = ", ".join(map(format_float, marker_schema.missing_numbers))
            marker_filters[x] = format_case([(f"{x} IN ({markers})", "NULL")], x)
    layers = []
    for depth in range(max(map(len, column_steps), default=0)):
        assignments: Assignments = {}
        finished_names = []
        for index, steps in enumerate(column_steps):
            if depth < len(steps):
                assignments |= steps[depth]
            else:
                finished_names.append(f"x{index}")
        forwarded_names = [name for name, expression in assignments.items() if expression == name]
        computed = {name: value for name, value in assignments.items() if value != name}
        layers.append(Layer(computed, (*finished_names, *forwarded_names)))
    invalid_branches = [(f"abs({x}) > {format_float(MAX_MAGNITUDE)}", "0") for x in numeric_names]
    is_valid = format_case(invalid_branches, "1")
    live_names = tuple(f"x{i}" for i in range(len(column_steps)) if f"x{i}" not in marker_filters)
    return [*layers, Layer(marker_filters | {"is_valid": is_valid}, live_names)]


def _cast_to_trimmed_text(source: str, may_be_date: bool) -> str:
    text = cast_date_to_text(source) if may_be_date else f"CAST({source} AS TEXT)"
    return f"trim({text}, fuzzyflow_space)"


def _build_category_steps(
    column_index: int, source: str, column_schema: ColumnSchema, marker_schema: Schema
) -> list[Assignments]:
    """Build the steps that convert the column `source` to a category key, or NULL if missing."""
    text, lowercase, unpadded = (f"{letter}{column_index}" for letter in "tlu")
    keys = list(map(column_schema.category_key, column_schema.categories))
    markers = sorted(marker_schema.missing_keys)
    has_spaces = any(" " in key for key in keys + markers)
    space_replacements = [("\u00a0", " ")] if has_spaces else []
    has_dates = any(map(notation.is_date, keys))
    trimmed_text = _cast_to_trimmed_text(source, has_dates)
    if has_dates and not any("t" in key.lower() for key in keys + markers):
        space_replacements.append(("T", " "))  # as in the JSON of a timestamp
    steps = [{text: replace_substrings(trimmed_text, space_replacements)}]

    keeps_case = column_schema.case == "keep"
    forwarded = {text: text} if keeps_case else {}
    # The databases differ in which non-ASCII letters `lower` converts, so those are replaced first.
    replacements = _list_lowercase_replacements(markers if keeps_case else keys + markers)
    operand = text
    while len(replacements) > _MAX_NESTED_CALLS:
        batch, replacements = replacements[:_MAX_NESTED_CALLS], replacements[_MAX_NESTED_CALLS:]
        steps.append(forwarded | {lowercase: replace_substrings(operand, batch)})
        operand = lowercase
    steps.append(forwarded | {lowercase: f"lower({replace_substrings(operand, replacements)})"})

    input_key = text if keeps_case else lowercase
    branches = [(format_in(lowercase, notation.BLANK_MARKERS), "NULL")]
    if markers:
        branches.append((_format_canonical_match(lowercase, markers), "NULL"))
    for key in keys:
        if (decomposed_key := _decompose_accents(key)) != key:
            branches.append((format_in(input_key, [decomposed_key]), quote_text(key)))
    aliases_by_key: dict[str, list[str]] = {}
    for alias, category in notation.build_aliases(column_schema.categories).items():
        aliases_by_key.setdefault(column_schema.category_key(category), []).append(alias)
    for key in keys:
        if key.isdigit() and key not in aliases_by_key:  # such as 7, if 007 is a category too
            branches.append((format_in(input_key, [f"{key}.0"]), quote_text(key)))
    if aliases_by_key:
        steps.append(forwarded | {lowercase: lowercase, unpadded: _strip_zero_padding(lowercase)})
        branches.append((format_in(input_key, keys), input_key))
        for key, aliases in aliases_by_key.items():
            branches.append((_format_unpadded_match(unpadded, aliases), quote_text(key)))
    return [*steps, {f"x{column_index}": format_case(branches, input_key)}]


def _list_lowercase_replacements(keys: Iterable[str]) -> list[tuple[str, str]]:
    """List (variant, letter) pairs for the non-ASCII case variants of the letters in `keys`."""
    text = "".join(keys)
    extra_variants = {"i": ["İ", "I\u0307", "i\u0307"], "σ": ["ς"]}
    return [
        (variant, letter)
        for letter in sorted(set(text + _decompose_accents(text)))
        for variant in (letter.upper(), *extra_variants.get(letter, ()))
        if variant != letter and notation.fold_case(variant) == letter and not variant.isascii()
    ]


def _decompose_accents(text: str) -> str:
    return unicodedata.normalize("NFD", text)


def _strip_zero_padding(text: str) -> str:
    """Apply `notation.strip_zero_padding` to the variable `text`, except that 0 becomes empty."""
    is_code = f"trim({text}, '-.{DIGITS}') = '' AND {text} NOT LIKE '%.%.%' AND {text} <> '.'"
    trimmed = format_case([(f"{text} LIKE '%.%'", f"rtrim(rtrim({text}, '0'), '.')")], text)
    without_midnight = replace_substrings(text, [(notation.MIDNIGHT_SUFFIX, "")])
    return format_case([(is_code, drop_prefix(trimmed, "0"))], without_midnight)


def _format_unpadded_match(unpadded: str, keys: Iterable[str]) -> str:
    """Test whether `unpadded`, a result of `_strip_zero_padding`, is among the canonical `keys`."""
    return format_in(unpadded, ("" if key == "0" else key for key in keys))


def _format_canonical_match(text: str, keys: list[str]) -> str:
    """Test whether the lowercase variable `text` is among `keys`, ignoring zero padding."""
    if all(any(map(str.isalpha, key)) for key in keys):
        return format_in(text, keys)
    return _format_unpadded_match(_strip_zero_padding(text), keys)


def _build_number_steps(
    column_index: int, source: str, column_schema: ColumnSchema, marker_schema: Schema
) -> list[Assignments]:
    """Build the steps that convert the column `source` to a number, or NULL if it is missing.

    A value that cannot be parsed becomes `_INVALID_VALUE`.
    """
    text = f"t{column_index}"
    markers = [marker.lower() for marker in marker_schema.missing_markers]
    replacements = _list_lowercase_replacements(markers)[:_MAX_NESTED_CALLS]
    trimmed_text = _cast_to_trimmed_text(source, column_schema.kind == "date")
    unit_steps: list[Assignments] = []
    if column_schema.unit:
        unit_steps = [{text: trimmed_text}, *_build_unit_steps(text, column_schema.unit, markers)]
        trimmed_text = text
    first_step = {text: f"lower({replace_substrings(trimmed_text, replacements)})"}
    forwarded = {text: text}
    has_decimal_comma = column_schema.decimal == "comma"
    if column_schema.is_temporal:
        if column_schema.kind == "time":
            is_interval = f"i{column_index}"
            first_step[is_interval] = format_is_interval(source)
            steps, branches = build_time_steps(column_index)
        else:
            steps, branches = build_date_steps(column_index, column_schema)
        numeric_markers = [m for m in markers if notation.parse_number(m) is not None]
        if marker_keys := list(map(notation.canonicalize_value, numeric_markers)):
            branches.append((_format_canonical_match(text, marker_keys), "NULL"))
    elif column_schema.kind == "number" and not has_decimal_comma and not column_schema.thousands:
        steps, branches = _build_float_literal_steps(column_index, text)
        first_step[text] = replace_substrings(first_step[text], [("−", "-")])
        # The mantissa and the exponent replace the text, since databases limit the column count.
        text, forwarded = f"m{column_index} || e{column_index}", {}
    else:
        if has_decimal_comma:
            is_typed = f"n{column_index}"
            for step in (*unit_steps, first_step):
                step[is_typed] = is_typed
            source_step = unit_steps[0] if unit_steps else first_step
            source_step[is_typed] = format_case([(_format_is_typed(source), "1")], "0")
        steps, branches = _build_float_literal_steps(column_index, f"p{column_index}")
        steps = _build_formatted_number_steps(column_index, column_schema) + steps
    if column_schema.is_binary and not column_schema.is_temporal:
        for value in (1, 0):
            literals = (s for s in notation.BOOLEAN_LITERALS if notation.BOOLEAN_VALUES[s] == value)
            branches.append((format_in(text, literals), f"{value}e0"))
    all_markers = [*notation.BLANK_MARKERS, *notation.NUMERIC_MISSING_MARKERS, *markers]
    is_spreadsheet_error = f"{text} LIKE '#%!' OR {text} LIKE '#%?'"
    is_missing = f"{text} IS NULL OR {format_in(text, all_markers)} OR {is_spreadsheet_error}"
    number = cast_to_double(format_case([(is_missing, "NULL"), *branches], _INVALID_VALUE))
    steps = [forwarded | step for step in steps]
    if max_fraction := column_schema.max_fraction:
        parsed = f"v{column_index}"
        steps.append(forwarded | {parsed: number})
        codes = map(format_float, (0.0, *column_schema.special, *marker_schema.missing_numbers))
        lacks_percent_sign = (
            f"abs({parsed}) > {format_float(max_fraction)} "
            f"AND {parsed} NOT IN ({', '.join(codes)}) "
            f"AND {text} = replace({text}, '%', '')"
        )
        number = format_case([(lacks_percent_sign, cast_to_double(_INVALID_VALUE))], parsed)
    return [*unit_steps, first_step, *steps, {f"x{column_index}": number}]


def _build_unit_steps(text: str, unit: str, markers: list[str]) -> list[Assignments]:
    """Build the steps that apply `notation.strip_unit` to the variable `text`.

    A value among the lowercase `markers` becomes empty, and one with a foreign sign invalid.
    """
    branches = [(format_in(f"lower({text})", markers), "''")] if markers else []
    for spelling in notation.list_unit_spellings(unit):
        literal, number_length = quote_text(spelling), f"length({text}) - {len(spelling)}"
        preceding_character = f"substr({text}, {number_length}, 1)"
        follows_number = drop_prefix(preceding_character, f"{DIGITS}).{notation.SPACE_CHARACTERS}")
        has_suffix = f"substr({text}, {number_length} + 1) = {literal} AND {follows_number} = ''"
        branches.append((has_suffix, f"substr({text}, 1, {number_length})"))
        for sign in ("", *"-+−") if unit in notation.CURRENCY_CODES else ():
            prefix_length = len(sign + spelling)
            has_prefix = format_in(f"substr({text}, 1, {prefix_length})", [sign + spelling])
            amount = drop_prefix(f"substr({text}, {prefix_length + 1})", notation.SPACE_CHARACTERS)
            branches.append((has_prefix, f"{quote_text(sign)} || {amount}"))
    without_signs = replace_substrings(text, ((s, "") for s in notation.list_foreign_signs(unit)))
    trimmed_text = f"trim({text}, {quote_text(notation.SPACE_CHARACTERS)})"
    return [
        {text: format_case(branches, text)},
        {text: format_case([(f"{without_signs} <> {text}", "'invalid'")], trimmed_text)},
    ]


def _format_is_typed(source: str) -> str:
    """Test whether the column `source` holds a typed number rather than text.

    A typed number is cast to text with a decimal point, so 1.234 must not be parsed as 1234.
    """
    # PostgreSQL and DuckDB coerce a literal to the column's type. SQLite sorts numbers before text.
    is_coerced = f"CAST(coalesce(nullif({source}, {source}), '01') AS TEXT) <> '01'"
    return f"{is_coerced} OR (1 < '0' AND coalesce({source}, {source}) < '+0')"


def _build_float_literal_steps(
    column_index: int, text: str
) -> tuple[list[Assignments], list[Branch]]:
    """Parse the variable `text`, such as -1.5e3, by splitting it into a mantissa and an exponent.

    Return the steps, and the branches that compute the number from the last step.
    """
    mantissa, exponent = f"m{column_index}", f"e{column_index}"
    is_valid_mantissa = (
        f"trim(substr({mantissa}, 2), '.{DIGITS}') = '' AND {mantissa} NOT LIKE '%.%.%' "
        f"AND trim({mantissa}, '+-.') <> '' AND length({mantissa}) < 150"
    )
    is_valid_exponent = (
        f"rtrim({exponent}, '{DIGITS}') IN ('e', 'e+', 'e-') AND trim({exponent}, 'e+-') <> '' "
        f"AND length({exponent}) < 7"
    )
    power = f"CAST(substr({exponent}, 2) AS INTEGER)"
    scaled_value = format_case(
        [(f"{power} < -307", "0e0"), (f"{power} > 150", _INVALID_VALUE)],
        cast_to_double(f"{mantissa} || {exponent}"),
    )
    characters = f"+-.{DIGITS}"
    step = {mantissa: take_prefix(text, characters), exponent: drop_prefix(text, characters)}
    return [step], [
        (f"{is_valid_mantissa} AND {exponent} = ''", cast_to_double(mantissa)),
        (f"{is_valid_mantissa} AND {is_valid_exponent}", scaled_value),
    ]


def _build_formatted_number_steps(
    column_index: int, column_schema: ColumnSchema
) -> list[Assignments]:
    """Build the steps that convert currency, a percentage or grouped digits to a float literal, p.

    The text is split into a body of digits and separators, and its affixes, in which # replaces the
    body. The digit pattern of the body then determines the decimal mark.
    """
    text, body, affixes, pattern, mark, is_typed = (f"{c}{column_index}" for c in "tbfsdn")
    fits_point, fits_comma = f"{mark}_point", f"{mark}_comma"
    has_decimal_comma = column_schema.decimal == "comma"
    forwarded = {is_typed: is_typed} if has_decimal_comma else {}
    trimmed_text = f"trim({text}, {quote_text(notation.NUMBER_AFFIXES)})"
    group_replacements = ((c, " ") for c in notation.DIGIT_GROUP_SEPARATORS[1:])
    padding_removals = ((c, "") for c in notation.CURRENCY_SIGNS + notation.SPACE_CHARACTERS)

    def format_notation_flag(decimal: str, thousands: str) -> str:
        """Format a flag that is 1 if the body is valid with `decimal` and `thousands`, else 0."""
        without_fraction = f"rtrim(rtrim({pattern}, '9'), '{decimal}')"
        integer_part = format_case([(f"{pattern} LIKE '%{decimal}%'", without_fraction)], pattern)
        is_grouped = " OR ".join(
            f"substr('{separator.join(['999'] * _MAX_DIGIT_GROUPS)}', "
            f"{4 * _MAX_DIGIT_GROUPS} - length({integer_part})) = {integer_part}"
            for separator in (thousands, " ")
        )
        is_valid = (
            f"({pattern} NOT LIKE '%{decimal}%{decimal}%' AND (trim({integer_part}, '9') = '' OR "
            f"(substr({body}, 1, 1) BETWEEN '1' AND '9' AND ({is_grouped}))))"
        )
        return format_case([(is_valid, "1")], "0")

    # A value that fits both notations uses the column's decimal mark. It is invalid if it contains
    # the other mark, unless training established that as the thousands separator.
    other_mark = "." if has_decimal_comma else ","
    resolved_mark = quote_text(column_schema.decimal_character)
    if column_schema.thousands != other_mark:
        resolved_mark = format_case([(f"{pattern} LIKE '%{other_mark}%'", "NULL")], resolved_mark)
    mark_branches = [
        (f"{fits_point} = 1 AND {fits_comma} = 1", resolved_mark),
        (f"{fits_point} = 1", "'.'"),
        (f"{fits_comma} = 1", "','"),
    ]
    if has_decimal_comma:
        mark_branches.insert(0, (f"{is_typed} = 1 AND {fits_point} = 1", "'.'"))
    digits = format_case(
        [
            (f"{mark} = '.'", replace_substrings(body, [(",", "")])),
            (f"{mark} = ','", replace_substrings(body, [(".", ""), (",", ".")])),
        ]
    )
    has_trailing_minus = f"{affixes} = '#-' AND {body} LIKE '%' || {mark} || '_%'"
    has_negative_affixes = format_in(affixes, ["-#", "-#%", "(#)", "(#%)", "(#)%"])
    sign = format_case(
        [
            (format_in(affixes, ["#", "+#", "#%", "+#%"]), "''"),
            (f"{has_negative_affixes} OR ({has_trailing_minus})", "'-'"),
        ]
    )
    has_percent = f"{affixes} <> replace({affixes}, '%', '')"
    exponent = "NULL" if column_schema.rejects_percent else "'e-2'"
    percent_exponent = format_case([(has_percent, exponent)], "''")
    literal = f"{sign} || replace({digits}, ' ', '') || {percent_exponent}"
    scientific_literal = f"replace(replace({text}, '−', '-'), ',', '.')"
    return [
        {
            **forwarded,
            body: replace_substrings(trimmed_text, group_replacements),
            affixes: f"replace(replace({text}, {trimmed_text}, '#'), '−', '-')",
        },
        {
            **forwarded,
            body: body,
            affixes: replace_substrings(affixes, padding_removals),
            pattern: mask_digits(body),
        },
        {
            **forwarded,
            body: body,
            affixes: affixes,
            pattern: pattern,
            fits_point: format_notation_flag(".", ","),
            fits_comma: format_notation_flag(",", "."),
        },
        {body: body, affixes: affixes, mark: format_case(mark_branches)},
        {f"p{column_index}": format_case([(f"{text} LIKE '%e%'", scientific_literal)], literal)},
    ]
