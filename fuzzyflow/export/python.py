"""Export of a model as one Python module that depends only on the standard library."""

import inspect
from collections.abc import Sequence
from typing import NamedTuple

from fuzzyflow.data import notation
from fuzzyflow.data.output_spec import ClassificationOutput
from fuzzyflow.data.schema import ColumnSchema, Schema
from fuzzyflow.data.table import MAX_MAGNITUDE
from fuzzyflow.export.expressions import Branch, Dialect, Layer
from fuzzyflow.export.headers import get_header
from fuzzyflow.export.layers import build_layers, get_output_columns
from fuzzyflow.model.rule_base import RuleBase

# The exported module includes the source of `notation`, and uses its names. A function is named
# through a field such as {notation.parse_time.__name__}, so that a stale name fails the export.
_TEMPLATE = '''\
"""A fuzzyflow model. A row is a mapping from column names to numbers, text or None.

{usage}

Each function raises ValueError if a value cannot be parsed. The model is at the end of this file.
"""

{notation_source}

# The model

CLASSES = {classes}
COLUMNS = {columns}
MISSING = {missing_markers}


{public_functions}


def _get_raw_value(row, column):
    """Return the value of `column` in `row`, or None if it is missing."""
    if column not in row.keys():
        names = {{{notation.fold_column_name.__name__}(str(name)): name for name in row.keys()}}
        column = names[{notation.fold_column_name.__name__}(column)]
    raw = row[column]
    if not isinstance(raw, str):
        return None if str(raw).lower() in ("none", "nan", "nat", "<na>") else raw
    return None if raw.strip() in BLANK_MARKERS else raw.strip()


def _read_category(row, column, get_key, known_keys, aliases, missing=()):
    """Return the category key of `column` in `row`, or None if it is missing."""
    raw = _get_raw_value(row, column)
    if raw is None:
        return None
    canonical = {notation.canonicalize_value.__name__}(str(raw))
    if canonical in map({notation.canonicalize_value.__name__}, [*MISSING, *missing]):
        return None
    key = get_key(str(raw))
    return key if key in known_keys else aliases.get(canonical, key)


def _read_number(
    row, column, kind="number", marks=(), unit=None, dates=None, latest_year=None,
    binary=False, percent=True, max_fraction=None, special=(), missing=(),
):
    """Return the number, time or date of `column` in `row` as a float, or None if it is missing."""
    raw, missing = _get_raw_value(row, column), [*MISSING, *missing]
    if unit and isinstance(raw, str) and raw.lower() not in map(str.lower, missing):
        number_text = {notation.strip_unit.__name__}(raw, unit)
        if number_text is None:
            raise ValueError(f"{{raw!r}} in column {{column!r}} is not in the unit {{unit!r}}")
        raw = None if number_text in BLANK_MARKERS else number_text
    text, missing_numbers = str(raw).lower(), list(map({notation.parse_number.__name__}, missing))
    if raw is None or re.match(NUMERIC_MISSING_PATTERN, text) or text in map(str.lower, missing):
        return None
    if kind in ("time", "date"):
        number = {notation.parse_number.__name__}(text)
        if number is not None and number in missing_numbers:
            return None
        if kind == "date":
            value = {notation.parse_date.__name__}(text, dates, latest_year)
        elif hasattr(raw, "total_seconds"):
            value = raw.total_seconds() / 60
        else:
            value = {notation.parse_time.__name__}(text)
    else:
        if text in BOOLEAN_LITERALS:
            value = BOOLEAN_VALUES[text] if binary else None
        elif getattr(raw, "itemsize", 8) < 8:  # a float32 0.7 is 0.7, not 0.69999999
            value = float(text)
        elif hasattr(raw, "__float__"):  # a typed number is never parsed as text
            value = float(raw)
        else:
            value = {notation.parse_number.__name__}(text, *marks)
        if value is not None and value in missing_numbers:
            return None
        if "%" in text:
            value = value if percent else None
        elif value and max_fraction and abs(value) > max_fraction and value not in special:
            raise ValueError(f"{{raw!r}} in column {{column!r}} is a percentage without %")
    if value is None or abs(value) > {max_magnitude}:
        expected = f"{{kind}} in the unit {{unit!r}}" if unit else kind
        raise ValueError(f"cannot read {{raw!r}} in column {{column!r}} as a {{expected}}")
    return value


def _score_row(row):
    """Return the output columns by name, and the contribution of each input column."""
    from math import exp, log as ln

    # x: inputs   d: membership degrees   r: firing strengths   s: partial sums of the rules
{body}
    return {{{outputs}}}, [{contributions}]
'''


class _PublicFunction(NamedTuple):
    """A function of the exported module, which takes one row."""

    description: str
    return_expression: str


_PUBLIC_FUNCTIONS = {
    "predict": _PublicFunction("the predicted class or value", '_score_row(row)[0]["prediction"]'),
    "predict_proba": _PublicFunction(
        "the probability of each class", "dict(zip(CLASSES, list(_score_row(row)[0].values())[1:]))"
    ),
    "outputs": _PublicFunction(
        "the columns of `fuzzyflow predict`, except `flags`", "_score_row(row)[0]"
    ),
    "contributions": _PublicFunction(
        "the contribution of each column to the score", "dict(zip(COLUMNS, _score_row(row)[1]))"
    ),
}


def export_python(model: RuleBase, reasons: int = 0) -> str:
    """Return the ASCII source of a module that reproduces `model`.

    If `reasons` is positive, the outputs include that many reasons, and the module also has a
    `contributions` function.
    """
    functions = dict(_PUBLIC_FUNCTIONS)
    classes: Sequence[str] = ()
    if isinstance(model.output_spec, ClassificationOutput):
        classes = model.output_spec.classes
    else:
        del functions["predict_proba"]
    if not reasons:
        del functions["contributions"]
    statements = (
        f"    {name} = {expression}"
        for layer in build_layers(model, _PythonDialect(), reasons)
        for name, expression in layer.assignments.items()
    )
    return _TEMPLATE.format(
        usage="\n".join(
            f"    {name + '(row)':22}{function.description}" for name, function in functions.items()
        ),
        notation=notation,
        notation_source=_get_notation_source(),
        classes=ascii(list(classes)),
        columns=ascii(list(model.column_names)),
        missing_markers=ascii(list(model.schema.missing_markers)),
        public_functions="\n\n\n".join(
            f"def {name}(row):\n    return {function.return_expression}"
            for name, function in functions.items()
        ),
        max_magnitude=MAX_MAGNITUDE,
        body="\n".join(statements),
        outputs=", ".join(
            f"{column_name!a}: {variable_name}"
            for variable_name, column_name in get_output_columns(model, reasons).items()
        ),
        contributions=", ".join(f"c{j}" for j in range(len(model.column_names))) if reasons else "",
    )


def _get_notation_source() -> str:
    """Return the source of `notation` as ASCII, without its module docstring."""
    source = inspect.getsource(notation).split('"""', 2)[2].strip()
    # Its non-ASCII characters are all in strings and comments, where escapes are equivalent.
    return source.encode("ascii", "backslashreplace").decode()


def _format_category_reader(column_name: str, column_schema: ColumnSchema) -> str:
    """Format the call of `_read_category` that parses a categorical column."""
    get_key, categories = column_schema.category_key, column_schema.categories
    aliases = {alias: get_key(name) for alias, name in notation.build_aliases(categories).items()}
    known_keys = tuple(map(get_key, categories)) if aliases else ()
    arguments = [ascii(column_name), get_key.__name__, ascii(known_keys), ascii(aliases)]
    if column_schema.missing:
        arguments.append(ascii(column_schema.missing))
    return f"_read_category(row, {', '.join(arguments)})"


def _format_number_reader(column_name: str, column_schema: ColumnSchema) -> str:
    """Format the call of `_read_number` that parses a column, omitting default arguments."""
    marks = (column_schema.decimal_character, column_schema.thousands)
    keywords = {
        "kind": column_schema.kind if column_schema.is_temporal else None,
        "marks": marks if marks != (".", None) else None,
        "unit": column_schema.unit,
        "dates": column_schema.dates,
        "latest_year": column_schema.latest_year,
        "binary": column_schema.is_binary,
        "max_fraction": column_schema.max_fraction,
        "special": column_schema.max_fraction and column_schema.special,
        "missing": column_schema.missing,
    }
    arguments = "".join(f", {keyword}={value!a}" for keyword, value in keywords.items() if value)
    if column_schema.rejects_percent:
        arguments += ", percent=False"
    return f"_read_number(row, {column_name!a}{arguments})"


class _PythonDialect(Dialect):
    def build_input_layers(self, schema: Schema) -> list[Layer]:
        assignments = {}
        for index, name in enumerate(schema.columns):
            is_categorical = schema[name].kind == "symbol"
            format_reader = _format_category_reader if is_categorical else _format_number_reader
            assignments[f"x{index}"] = format_reader(get_header(schema, name), schema[name])
        return [Layer(assignments)]

    def format_conditional(self, branches: Sequence[Branch], default: str) -> str:
        return f"({''.join(f'{value} if {test} else ' for test, value in branches)}{default})"

    def format_string(self, text: str) -> str:
        return ascii(text)

    def format_is_missing(self, name: str) -> str:
        return f"{name} is None"

    def format_in_set(self, name: str, texts: Sequence[str]) -> str:
        return f"{name} in {{{', '.join(map(ascii, texts))}}}"
