"""Export of a model as one SELECT statement, for SQLite, PostgreSQL and DuckDB."""

import re
from collections.abc import Sequence

from fuzzyflow import limits
from fuzzyflow.data.schema import Schema
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.export.expressions import MAX_BATCH_SIZE, Branch, Dialect, Layer
from fuzzyflow.export.headers import get_header
from fuzzyflow.export.layers import build_layers, get_output_columns
from fuzzyflow.export.sql.fragments import cast_to_double, format_case, format_in, quote_text
from fuzzyflow.export.sql.parsing import WHITESPACE, build_parsing_layers
from fuzzyflow.model.rule_base import RuleBase

_HEADER_COMMENT = """\
-- A fuzzyflow model, for SQLite 3.35, PostgreSQL 12, DuckDB and their later versions.
-- It returns the columns of `fuzzyflow predict`, except `flags`. NULL is a missing value.
-- If a value cannot be parsed, all results for its row are NULL.
-- x: inputs   d: membership degrees   r: firing strengths   s: partial sums of the rules"""
_ENTRY_DESCRIPTION = "intermediate values in one SELECT of the SQL export"
_SIMPLE_IDENTIFIER_PATTERN = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def export_sql(
    model: RuleBase,
    table: str = "data",
    keep: Sequence[str] = (),
    quoted_names: bool = False,
    reasons: int = 0,
) -> str:
    """Return a query that applies `model` to each row of `table`, with `reasons` reason columns.

    `keep` lists columns of `table`, such as its key, to copy to the result. `quoted_names`
    preserves the case of names, for a PostgreSQL table that was created with quoted identifiers.
    """
    max_column_count = limits.SQL_REASON_COLUMNS if reasons else limits.SQL_COLUMNS
    help = "export it to `python`"
    limits.check_limit(max_column_count, len(model.column_names), "columns in SQL", help)
    if not quoted_names:
        _check_case_variants(model)
    dialect = _SqlDialect(quoted_names)
    layers = build_layers(model, dialect, reasons)
    depth = len(layers) + _count_chained_operands(model)
    limits.check_limit(limits.SQL_DEPTH, depth, "nesting depth of the SQL export", help)
    kept_aliases = {f"k{index}": name for index, name in enumerate(keep)}
    # The variables that every layer passes on to the final SELECT.
    passthrough_names = list(kept_aliases)
    passthrough_items = [f"{dialect.format_column(n)} AS {k}" for k, n in kept_aliases.items()]
    source = ".".join(map(dialect.format_identifier, table.split("."))) + " AS t"
    source += f", (SELECT {quote_text(WHITESPACE)} AS fuzzyflow_space) AS constants"
    ctes = []
    for index, layer in enumerate(layers):
        entry_count = len(passthrough_items) + len(layer.live_names) + len(layer.assignments)
        limits.check_limit(limits.SQL_SELECT_ENTRIES, entry_count, _ENTRY_DESCRIPTION, help)
        lines = [
            ", ".join([*passthrough_items, *layer.live_names]),
            *(f"{expression} AS {name}" for name, expression in layer.assignments.items()),
        ]
        select_list = ",\n    ".join(filter(None, lines))
        # MATERIALIZED stops the planner from inlining each expression wherever it is used.
        ctes.append(
            f"fuzzyflow_{index} AS MATERIALIZED (\n  SELECT\n    {select_list}\n  FROM {source}\n)"
        )
        if "is_valid" in layer.assignments:
            passthrough_names.append("is_valid")
        source, passthrough_items = f"fuzzyflow_{index}", list(passthrough_names)
    output_columns = get_output_columns(model, reasons)
    result_items = [
        f"{alias} AS {_quote_identifier(f'kept_{n}' if n in output_columns.values() else n)}"
        for alias, n in kept_aliases.items()
    ]
    result_items += (
        f"CASE WHEN is_valid = 1 THEN {variable_name} END AS {_quote_identifier(column_name)}"
        for variable_name, column_name in output_columns.items()
    )
    limits.check_limit(limits.SQL_SELECT_ENTRIES, len(result_items), _ENTRY_DESCRIPTION, help)
    select_list = ",\n  ".join(result_items)
    return f"{_HEADER_COMMENT}\nWITH {', '.join(ctes)}\nSELECT\n  {select_list}\nFROM {source};\n"


def _count_chained_operands(model: RuleBase) -> int:
    """Return the length of the longest product or sum, in which each operand is a nesting level."""
    addend_count = min(len(model.rules), MAX_BATCH_SIZE)
    lengths = (max(len(rule.conditions), addend_count + len(rule.slopes)) for rule in model.rules)
    return max(lengths, default=0)


def _check_case_variants(model: RuleBase) -> None:
    """Raise if a header differs from another only in case: DuckDB reads the first for both."""
    header_by_key = {
        header.lower(): header
        for name, header in model.schema.headers.items()
        if name not in model.column_names
    }
    for name in model.column_names:
        header = get_header(model.schema, name)
        if (first_header := header_by_key.setdefault(header.lower(), header)) != header:
            raise FuzzyflowError(
                f"the columns `{first_header}` and `{header}` differ only in case, which SQLite "
                "and DuckDB ignore",
                f'set `--column "{name}=NAME"`, or `--quoted-names` for PostgreSQL',
            )


def _quote_identifier(name: str) -> str:
    return quote_text(name, '"')


class _SqlDialect(Dialect):
    def __init__(self, quoted_names: bool) -> None:
        self._preserves_case = quoted_names

    def format_identifier(self, name: str) -> str:
        """Quote the name of an existing table or column.

        PostgreSQL lowercases a name that was created unquoted. The other databases ignore case.
        """
        if not self._preserves_case and _SIMPLE_IDENTIFIER_PATTERN.fullmatch(name):
            name = name.lower()
        return _quote_identifier(name)

    def format_column(self, name: str) -> str:
        """Format a reference to a column of the source table."""
        # It is qualified because SQLite treats an unknown quoted identifier as a string.
        return f"t.{self.format_identifier(name)}"

    def build_input_layers(self, schema: Schema) -> list[Layer]:
        return build_parsing_layers(
            schema, lambda name: self.format_column(get_header(schema, name))
        )

    def format_conditional(self, branches: Sequence[Branch], default: str) -> str:
        return format_case(branches, default)

    def format_string(self, text: str) -> str:
        return quote_text(text)

    def format_is_missing(self, name: str) -> str:
        return f"{name} IS NULL"

    def format_in_set(self, name: str, texts: Sequence[str]) -> str:
        return format_in(name, texts)

    def cast_to_double(self, expression: str) -> str:
        return cast_to_double(expression)

    def concatenate_strings(self, expressions: Sequence[str]) -> str:
        return " || ".join(expressions)
