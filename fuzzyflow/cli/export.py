"""`fuzzyflow export`: converting a saved model to another format."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from fuzzyflow.cli.arguments import KeepOption, ModelArgument, check_output_option
from fuzzyflow.cli.console import console
from fuzzyflow.cli.model_file import open_model
from fuzzyflow.errors import FuzzyflowError, escape_control_characters
lazy from fuzzyflow.export.fuzzylite import describe_fis_clipping, export_fis, export_fll
lazy from fuzzyflow.export.headers import override_headers
lazy from fuzzyflow.export.python import export_python
lazy from fuzzyflow.export.sql.parsing import WHITESPACE
lazy from fuzzyflow.export.sql.query import export_sql
lazy from fuzzyflow.files import write_output_file


class ExportFormat(StrEnum):
    FLL = "fll"
    FIS = "fis"
    SQL = "sql"
    PYTHON = "python"


def export_model(
    model_path: ModelArgument,
    export_format: Annotated[
        ExportFormat, Option("--to", help="The output format.", case_sensitive=False)
    ],
    table_name: Annotated[
        str | None,
        Option("--table", metavar="NAME", help="sql: the input table; `data` by default."),
    ] = None,
    kept_columns: KeepOption = None,
    column_mappings: Annotated[
        list[str] | None,
        Option(
            "--column",
            metavar="COLUMN=NAME",
            help="sql, python: read the model's COLUMN from the column NAME; repeatable.",
        ),
    ] = None,
    reason_count: Annotated[
        int,
        Option(
            "--reasons", metavar="N", min=0, max=100, help="sql, python: also output N reasons."
        ),
    ] = 0,
    for_fuzzylite: Annotated[
        bool, Option("--fuzzylite", help="fis: target fuzzylite instead of MATLAB or Octave.")
    ] = False,
    quote_names: Annotated[
        bool, Option("--quoted-names", help="sql: preserve the case of the table's column names.")
    ] = False,
    output_path: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write to this file, in UTF-8.")
    ] = None,
) -> None:
    """Export a model for another engine."""
    for flag, value, formats in (
        ("--table", table_name, [ExportFormat.SQL]),
        ("--keep", kept_columns, [ExportFormat.SQL]),
        ("--quoted-names", quote_names, [ExportFormat.SQL]),
        ("--column", column_mappings, [ExportFormat.SQL, ExportFormat.PYTHON]),
        ("--reasons", reason_count, [ExportFormat.SQL, ExportFormat.PYTHON]),
        ("--fuzzylite", for_fuzzylite, [ExportFormat.FIS]),
    ):
        if value and export_format not in formats:
            raise FuzzyflowError(
                f"the format `{export_format}` does not support `{flag}`",
                "export to " + " or ".join(f"`{name}`" for name in formats),
            )
    model = override_headers(open_model(model_path), _parse_column_mappings(column_mappings or []))
    if output_path:
        check_output_option(output_path, [model_path])
    match export_format:
        case ExportFormat.SQL:
            text = export_sql(
                model, table_name or "data", kept_columns or (), quote_names, reason_count
            )
        case ExportFormat.PYTHON:
            text = export_python(model, reason_count)
        case ExportFormat.FLL:
            text = export_fll(model)
        case ExportFormat.FIS:
            text = export_fis(model, for_fuzzylite)
            for note in describe_fis_clipping(model):
                console.print_note(note)
    if output_path:
        if backup_note := write_output_file(output_path, text):
            console.print_note(backup_note)
    elif sys.stdout.isatty():
        _print_to_terminal(text)
    else:
        sys.stdout.write(text)


def _parse_column_mappings(mappings: list[str]) -> dict[str, str]:
    """Split each value of `--column` at its last `=`."""
    headers = {}
    for mapping in mappings:
        column_name, _, header = mapping.rpartition("=")
        if not (column_name and header):
            raise FuzzyflowError(f"`--column` must have the form COLUMN=NAME, got `{mapping}`")
        headers[column_name] = header
    return headers


def _print_to_terminal(text: str) -> None:
    """Print an export with its control characters escaped, since SQL literals hold them raw."""
    # The query's own whitespace literal is harmless, and must survive being copied.
    escaped_text = WHITESPACE.join(
        "\n".join(map(escape_control_characters, part.split("\n")))
        for part in text.split(WHITESPACE)
    )
    sys.stdout.write(escaped_text)
    if escaped_text != text:
        console.print_note("control characters are shown escaped; `--output` writes them exactly")
