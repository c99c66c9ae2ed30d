"""`fuzzyflow predict`: writing a saved model's predictions as CSV."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from fuzzyflow.cli.arguments import (
    DataArgument,
    KeepOption,
    ModelArgument,
    SourceFactory,
    add_load_options,
    check_output_option,
)
from fuzzyflow.cli.console import console
from fuzzyflow.cli.model_file import open_model
from fuzzyflow.errors import FuzzyflowError, escape_control_characters
lazy from fuzzyflow.cli import scoring
lazy from fuzzyflow.files import write_output_file

_NON_CSV_SUFFIXES = (".xlsx", ".xls", ".parquet", ".gz")


@add_load_options
def predict_table(
    model_path: ModelArgument,
    data_path: DataArgument,
    output_path: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write to this file.")
    ] = None,
    kept_columns: KeepOption = None,
    reason_count: Annotated[
        int,
        Option(
            "--reasons",
            metavar="N",
            min=0,
            max=100,
            help="Name the N columns that contribute most to each prediction.",
        ),
    ] = 0,
    *,
    create_source: SourceFactory,
) -> None:
    """Write each row's prediction, probabilities and flags as CSV."""
    if output_path:
        if output_path.suffix.lower() in _NON_CSV_SUFFIXES:
            raise FuzzyflowError(
                f"cannot write `{output_path}`: `predict` writes CSV", "use the extension .csv"
            )
        check_output_option(output_path, [model_path, Path(data_path)])
    source = create_source(data_path)
    csv_chunks = scoring.generate_prediction_csv(
        open_model(model_path), source, kept_columns or (), reason_count
    )
    if output_path:
        if backup_note := write_output_file(output_path, csv_chunks):
            console.print_note(backup_note)
    elif sys.stdout.isatty():
        sys.stdout.writelines(
            "\n".join(map(escape_control_characters, chunk.split("\n"))) for chunk in csv_chunks
        )
    else:
        sys.stdout.writelines(csv_chunks)
