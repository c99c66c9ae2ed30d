"""`fuzzyflow new`: generating a starter program for a table."""

import re
import sys
import textwrap
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from fuzzyflow.cli.arguments import DataArgument, SourceFactory, add_load_options
from fuzzyflow.cli.console import console
from fuzzyflow.errors import escape_control_characters, pluralize
from fuzzyflow.options.sources import LoadOptions
lazy from fuzzyflow.data.column_screening import find_likely_special_codes
lazy from fuzzyflow.data.leakage import describe_leakage
lazy from fuzzyflow.data.output_spec import ClassificationOutput
lazy from fuzzyflow.io.loader import LoadResult, load_source
lazy from fuzzyflow.language.formatter import format_arguments
lazy from fuzzyflow.language.syntax import format_number_literal, quote_string

_MAX_LISTED_COLUMNS = 3  # in one note
_COMMENT_WIDTH = 98
_PROGRAM_TEMPLATE = """\
# {summary}
{note_comments}\
# Paths are relative to this file. Move a column to another list to change how it is read.
seed 0

data {table_name} = load(
{load_arguments}
)

train readable on {table_name} {{
    save "out/{table_name}_model.ff"
}}

compare readable, {linear_baseline}, tree on {table_name} {{
    split kfold(folds={fold_count}, repeats=2)
    report "out/{table_name}.html"
}}
"""


class TaskChoice(StrEnum):
    CLASSIFICATION = "classification"
    REGRESSION = "regression"


@add_load_options
def print_starter_program(
    data_path: DataArgument,
    target_column: Annotated[
        str | None,
        Option("--target", metavar="COLUMN", help="The target; the last column by default."),
    ] = None,
    task: Annotated[
        TaskChoice | None, Option("--task", help="The task for a target that holds numbers.")
    ] = None,
    weight_column: Annotated[
        str | None, Option("--weight", metavar="COLUMN", help="The column of row weights.")
    ] = None,
    counts_column: Annotated[
        str | None, Option("--counts", metavar="COLUMN", help="The column of observation counts.")
    ] = None,
    order_column: Annotated[
        str | None,
        Option("--order", metavar="COLUMN", help="A numeric or date column that orders the rows."),
    ] = None,
    group_column: Annotated[
        str | None,
        Option("--group", metavar="COLUMN", help="Group labels; splits keep each group together."),
    ] = None,
    numeric_columns: Annotated[
        list[str] | None,
        Option("--numeric", metavar="COLUMN", help="Read this column as numeric; repeatable."),
    ] = None,
    categorical_columns: Annotated[
        list[str] | None,
        Option("--symbolic", metavar="COLUMN", help="Read this column as categorical; repeatable."),
    ] = None,
    ignored_columns: Annotated[
        list[str] | None,
        Option("--ignore", metavar="COLUMN", help="Exclude this column; repeatable."),
    ] = None,
    *,
    create_source: SourceFactory,
) -> None:
    """Print a starter pipeline for a table."""
    source = create_source(
        data_path,
        target=target_column,
        task=task and task.value,
        weight=weight_column,
        counts=counts_column,
        order=order_column,
        group=group_column,
        numeric=tuple(numeric_columns or ()),
        symbolic=tuple(categorical_columns or ()),
        ignore=tuple(ignored_columns or ()),
    )
    load_result = load_source(source)
    table = load_result.table
    special_codes = {
        column.name: codes
        for column in table.columns
        if (codes := find_likely_special_codes(column))
    }
    notes = [*load_result.parsing_notes, *describe_leakage(table)]
    if special_codes:
        notes.append(_format_special_codes_note(special_codes))
    for note in notes:
        console.print_note(note)  # also on standard error, since the program is often redirected
    argument_lines = _format_load_arguments(source, load_result, special_codes)
    is_classification = isinstance(table.target.output_spec, ClassificationOutput)
    program_text = _PROGRAM_TEMPLATE.format(
        summary=_summarize_table(load_result),
        note_comments="".join(map(_format_note_comment, notes)),
        table_name=_derive_table_name(source.path),
        load_arguments=textwrap.indent("\n".join(argument_lines), "    "),
        linear_baseline="logistic" if is_classification else "linear",
        fold_count=max(2, min(5, table.split_unit_count)),
    )
    sys.stdout.write(program_text)


def _derive_table_name(data_path: str) -> str:
    """Return an identifier based on the file name, or "table" if that gives no valid one."""
    stem = re.sub(r"\W+", "_", Path(data_path).name.split(".")[0]).strip("_")
    is_valid = stem.isidentifier() and stem.isascii() and stem not in ("load", "sample")
    return stem if is_valid else "table"


def _summarize_table(load_result: LoadResult) -> str:
    """Return the text of the program's first comment: the size and the target of the table."""
    table = load_result.table
    output_spec = table.target.output_spec
    if isinstance(output_spec, ClassificationOutput):
        target_description = f"{len(output_spec.classes)} classes"
    else:
        target_description = "a numeric target"
    input_description = pluralize(len(table.columns), "input")
    summary = f"{table.row_count:,} rows, {input_description} and {target_description}."
    if load_result.is_headerless:
        summary += " No header was found; `names=[...]` sets the column names."
    if load_result.unlabeled_row_count:
        summary += f" Unlabeled rows dropped: {load_result.unlabeled_row_count:,}."
    return summary


def _format_load_arguments(
    source: LoadOptions, load_result: LoadResult, special_codes: dict[str, list[float]]
) -> list[str]:
    """Return the argument lines of `load`: the options of `source`, and all that was inferred."""
    table = load_result.table
    output_spec = table.target.output_spec
    group_name, inferred_group = source.group, load_result.inferred_group_column
    if inferred_group and not inferred_group.missing_mask.any():  # `group=` rejects missing values
        group_name = inferred_group.name
    explicit_source = replace(
        source,
        target=output_spec.name,
        task=output_spec.task,
        group=group_name,
        numeric=(),
        symbolic=(),
        ignore=(),
    )
    lines = [f"{argument}," for argument in format_arguments(explicit_source)]

    numeric_names = [column.name for column in table.columns if column.categories is None]
    categorical_names = [column.name for column in table.columns if column.categories is not None]
    if output_spec.name in source.symbolic:
        categorical_names.append(output_spec.name)
    exclusion_reasons = dict.fromkeys(source.ignore, "as requested") | load_result.excluded_columns
    lines += _format_list_option("numeric", [f"{quote_string(name)}," for name in numeric_names])
    lines += _format_list_option(
        "symbolic", [f"{quote_string(name)}," for name in categorical_names]
    )
    lines += _format_list_option(
        "ignore",
        [f"{quote_string(name)},  # {reason}" for name, reason in exclusion_reasons.items()],
    )

    if special_codes:  # commented out, since only the user knows whether these values are codes
        entries = [
            f"#     {quote_string(name)}: [{_format_codes(codes)}],"
            for name, codes in special_codes.items()
        ]
        lines += ["# special={", *entries, "# },"]
    return lines


def _format_list_option(option_name: str, item_lines: list[str]) -> list[str]:
    """Return the lines of a list-valued option, or no lines if the list is empty."""
    if not item_lines:
        return []
    return [f"{option_name}=[", *(f"    {line}" for line in item_lines), "],"]


def _format_special_codes_note(special_codes: dict[str, list[float]]) -> str:
    """Return the note on `special_codes`, the suspected codes by column name."""
    entries = [f"`{name}` ({_format_codes(codes)})" for name, codes in special_codes.items()]
    listing = ", ".join(entries[:_MAX_LISTED_COLUMNS])
    if len(entries) > _MAX_LISTED_COLUMNS:
        listing += f" and {len(entries) - _MAX_LISTED_COLUMNS:,} more"
    return (
        f"outlying values repeat in {listing}; if they are special codes rather than quantities, "
        "uncomment `special` in `load`"
    )


def _format_codes(codes: list[float]) -> str:
    return ", ".join(map(format_number_literal, codes))


def _format_note_comment(note: str) -> str:
    """Return `note` as wrapped comment lines, each with its newline."""
    lines = textwrap.wrap(f"Note: {escape_control_characters(note)}.", _COMMENT_WIDTH)
    return "".join(f"# {line}\n" for line in lines)
