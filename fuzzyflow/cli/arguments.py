"""The arguments and options that several commands share."""

from collections.abc import Callable
from enum import StrEnum
from functools import partial, wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.options.sources import MAX_HEADER_ROWS, LoadOptions
lazy from fuzzyflow.files import check_output_path
lazy from fuzzyflow.io.file_formats import check_format_options

# typer inspects these aliases at run time, so they are not `type` statements.
ProgramArgument = Annotated[Path, Argument(metavar="FILE.ff", show_default=False)]
ModelArgument = Annotated[
    Path, Argument(metavar="MODEL", help="A saved model file.", show_default=False)
]
DataArgument = Annotated[str, Argument(metavar="DATA", help="A table file.", show_default=False)]
JsonOption = Annotated[bool, Option("--json", help="Print only a single JSON object.")]
KeepOption = Annotated[
    list[str] | None,
    Option("--keep", metavar="COLUMN", help="Copy this column to the output; repeatable."),
]

# Takes the path of a table, and further options of `load` as keywords.
type SourceFactory = Callable[..., LoadOptions]


class DecimalMark(StrEnum):
    POINT = "point"
    COMMA = "comma"


class DateOrder(StrEnum):
    DAY_FIRST = "day_first"
    MONTH_FIRST = "month_first"


class CaseHandling(StrEnum):
    KEEP = "keep"
    MERGE = "merge"


def add_load_options(command: Callable[..., None]) -> Callable[..., None]:
    """Decorate `command` with the options that control how a table is read.

    typer sees the parameters of `_create_source_factory` in place of the command's keyword
    parameter `create_source`, which receives the factory that is built from them.
    """
    load_parameters = signature(_create_source_factory).parameters
    command_parameters = [
        parameter
        for parameter in signature(command).parameters.values()
        if parameter.name != "create_source"
    ]

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        load_arguments = {name: arguments.pop(name) for name in load_parameters}
        command(create_source=_create_source_factory(**load_arguments), **arguments)

    combined_signature = Signature([*command_parameters, *load_parameters.values()])
    run_command.__signature__ = combined_signature  # type: ignore[attr-defined]
    return run_command


def _create_source_factory(
    missing_markers: Annotated[
        list[str] | None,
        Option("--missing", metavar="VALUE", help="A missing value marker; repeatable."),
    ] = None,
    column_names: Annotated[
        str | None,
        Option("--names", metavar="A,B,...", help="The column names of a file without a header."),
    ] = None,
    header_row_count: Annotated[
        int | None,
        Option("--header", metavar="N", min=0, max=MAX_HEADER_ROWS, help="The header row count."),
    ] = None,
    sheet_name: Annotated[str | None, Option("--sheet", help="The sheet of a workbook.")] = None,
    separator: Annotated[str | None, Option("--separator", help="The field separator.")] = None,
    decimal_mark: Annotated[
        DecimalMark | None, Option("--decimal", help="The decimal mark, if it is ambiguous.")
    ] = None,
    encoding: Annotated[str | None, Option("--encoding", help="The text encoding.")] = None,
    date_order: Annotated[
        DateOrder | None,
        Option("--dates", help="The field order of ambiguous dates, such as 01/02/2024."),
    ] = None,
    latest_year: Annotated[
        int | None,
        Option(
            "--latest-year",
            min=100,
            max=9999,
            help="The latest year that a two-digit year denotes.",
        ),
    ] = None,
    case_handling: Annotated[
        CaseHandling | None,
        Option("--case", help="For `new`: whether to merge categories that differ only in case."),
    ] = None,
) -> SourceFactory:
    """Return a factory of `LoadOptions` with these command-line options applied."""
    return partial(
        _create_validated_source,
        missing=tuple(missing_markers or ()),
        names=tuple(name.strip() for name in column_names.split(",")) if column_names else (),
        header=header_row_count,
        sheet=sheet_name,
        separator=separator,
        decimal=decimal_mark and decimal_mark.value,
        encoding=encoding,
        dates=date_order and date_order.value,
        latest_year=latest_year,
        case=case_handling and case_handling.value,
    )


def _create_validated_source(path: str, **options: Any) -> LoadOptions:
    """Return `LoadOptions(path, **options)`, or raise its first validation error."""
    source = LoadOptions(path, **options)
    for _, message in source.find_option_errors():
        raise FuzzyflowError(message)
    check_format_options(source, [Path(path)])
    return source


def check_output_option(output_path: Path, input_paths: list[Path]) -> None:
    """Raise unless `--output` names a writable file that is no input, model or pipeline."""
    check_output_path(output_path, input_paths)
    if output_path.suffix.lower() == ".ff":
        raise FuzzyflowError(
            f"cannot write `{output_path}`: the extension .ff is for models and pipelines",
            "choose another extension for `--output`",
        )
