"""`fuzzyflow evaluate`: measuring a saved model's metrics and drift on a table."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from fuzzyflow.cli.arguments import (
    DataArgument,
    JsonOption,
    ModelArgument,
    SourceFactory,
    add_load_options,
)
from fuzzyflow.cli.console import console
from fuzzyflow.cli.model_file import open_model
from fuzzyflow.errors import FuzzyflowError
lazy from fuzzyflow.cli.evaluation_rows import read_evaluation_rows
lazy from fuzzyflow.experiment.evaluation import evaluate_model
lazy from fuzzyflow.files import check_output_path, write_output_file
lazy from fuzzyflow.report.renderers.markdown import render_markdown
lazy from fuzzyflow.report.renderers.terminal import render_terminal
lazy from fuzzyflow.report.sections.evaluation import (
    build_evaluation_report,
    build_metric_blocks,
    render_evaluation_json,
)
lazy from fuzzyflow.report.writer import render_model_report


@add_load_options
def evaluate_saved_model(
    model_path: ModelArgument,
    data_path: DataArgument,
    as_json: JsonOption = False,
    report_path: Annotated[
        Path | None, Option("--report", metavar="FILE", help="Write a report: .html, .md or .json.")
    ] = None,
    target_column: Annotated[
        str | None,
        Option("--target", metavar="COLUMN", help="The target, if its name differs from training."),
    ] = None,
    weight_column: Annotated[
        str | None,
        Option("--weight", metavar="COLUMN", help="Row weights; training's column by default."),
    ] = None,
    counts_column: Annotated[
        str | None,
        Option("--counts", metavar="COLUMN", help="Row counts; training's column by default."),
    ] = None,
    group_column: Annotated[
        str | None,
        Option("--group", metavar="COLUMN", help="Group labels; training's column by default."),
    ] = None,
    *,
    create_source: SourceFactory,
) -> None:
    """Measure drift on a table, and metrics if the table has labels."""
    if report_path:
        if report_path.suffix.lower() not in (".html", ".md", ".json"):
            raise FuzzyflowError(
                f"cannot write `{report_path}`: unsupported report format",
                "use the extension .html, .md or .json",
            )
        check_output_path(report_path, [model_path, Path(data_path)])
    model = open_model(model_path)
    source = create_source(
        data_path,
        target=target_column,
        weight=weight_column,
        counts=counts_column,
        group=group_column,
    )
    table, sample_weight, labeled_table = read_evaluation_rows(model, source)
    evaluation = evaluate_model(model, table, labeled_table, sample_weight)
    model_name, data_name = model_path.name, Path(data_path).name
    document = build_evaluation_report(evaluation, model_name, data_name)
    console.clear_progress()
    if report_path:
        match report_path.suffix.lower():
            case ".html":
                metric_blocks = build_metric_blocks(evaluation)
                report_text = render_model_report(
                    model, labeled_table or table, model_name, data_name, metric_blocks
                )
            case ".md":
                report_text = render_markdown(document)
            case _:
                report_text = render_evaluation_json(evaluation)
        if backup_note := write_output_file(report_path, report_text, model_path.parent):
            console.print_note(backup_note)
        console.print_note(f"wrote {report_path}")
    if as_json:
        sys.stdout.write(render_evaluation_json(evaluation))
    else:
        sys.stdout.write(render_terminal(document, console.supports_styles))
