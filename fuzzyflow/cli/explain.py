"""`fuzzyflow explain`: explaining a saved model's prediction for one row."""

import sys
from typing import Annotated

from typer import Option

from fuzzyflow.cli.arguments import DataArgument, ModelArgument, SourceFactory, add_load_options
from fuzzyflow.cli.console import console
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.options.sources import LoadOptions
lazy from fuzzyflow.cli.scoring import parse_model_inputs, read_input_chunks
lazy from fuzzyflow.data.table import Table
lazy from fuzzyflow.inspection.explanation import explain_row
lazy from fuzzyflow.model.rule_base import RuleBase
lazy from fuzzyflow.report.renderers.terminal import render_terminal
lazy from fuzzyflow.report.sections.explanation import build_explanation_report
lazy from fuzzyflow.serialization.reader import read_model


@add_load_options
def explain_prediction(
    model_path: ModelArgument,
    data_path: DataArgument,
    row_number: Annotated[
        int, Option("--row", metavar="N", help="The row number, starting at 1 below the header.")
    ],
    *,
    create_source: SourceFactory,
) -> None:
    """Show the rules and columns that determine one row's prediction."""
    model = read_model(model_path)
    row_table = _read_row(model, create_source(data_path), row_number)
    document = build_explanation_report(model, explain_row(model, row_table), row_number)
    sys.stdout.write(render_terminal(document, console.supports_styles))


def _read_row(model: RuleBase, source: LoadOptions, row_number: int) -> Table:
    """Read the inputs of `model` from one row. Rows count from 1, as in the output of `predict`."""
    last_row_number = 0
    for chunk in read_input_chunks(model, source, ()):
        last_row_number = chunk.row_numbers[-1]
        if 1 <= row_number <= last_row_number:
            raw_row = chunk.filter_rows(chunk.row_numbers == row_number)
            return parse_model_inputs(model, raw_row, source)
    raise FuzzyflowError(
        f"`{source.path}` has no row {row_number}", f"its rows are 1 to {last_row_number:,}"
    )
