"""`fuzzyflow run`: running a pipeline file, and printing each result as it completes."""

import sys
from contextlib import suppress
from typing import Annotated

from typer import Exit, Option

from fuzzyflow.cli.arguments import JsonOption, ProgramArgument
from fuzzyflow.cli.console import console
from fuzzyflow.errors import FuzzyflowError, escape_control_characters
lazy from fuzzyflow.experiment.analysis import ComparisonAnalysis
lazy from fuzzyflow.experiment.results import FitResult
lazy from fuzzyflow.interpreter import ActionResult, Interpreter
lazy from fuzzyflow.language.compiler import compile_program
lazy from fuzzyflow.language.plan import CompareAction, TrainAction
lazy from fuzzyflow.language.syntax import read_source
lazy from fuzzyflow.report.records import render_json
lazy from fuzzyflow.report.renderers.terminal import render_terminal
lazy from fuzzyflow.report.sections.comparison import build_comparison_report
lazy from fuzzyflow.report.sections.training import build_training_report


def run_program(
    program_path: ProgramArgument,
    as_json: JsonOption = False,
    job_count: Annotated[
        int | None,
        Option("--jobs", min=1, max=1024, metavar="N", help="Process count; all cores by default."),
    ] = None,
    cluster_address: Annotated[
        str | None, Option("--cluster", metavar="ADDRESS", help="Run on this Dask scheduler.")
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Reuse the cached fits of an earlier run.")
    ] = False,
) -> None:
    """Run a pipeline file."""
    if job_count and cluster_address:
        console.print_note("`--jobs` has no effect with `--cluster`, whose workers run the fits")
    source = read_source(program_path)
    if source.is_model:
        raise FuzzyflowError(
            f"`{program_path}` is a model, not a pipeline file",
            f"score rows with `fuzzyflow predict {program_path} DATA`",
        )
    plan = compile_program(source)
    if not plan.actions:
        console.print_note("there is nothing to run: add a `train` or a `compare` statement")
    if resume and not any(
        isinstance(action, CompareAction) or action.table.source.has_predefined_splits
        for action in plan.actions
    ):
        console.print_note("`--resume` has no effect: only the fits of a comparison are cached")
    interpreter = Interpreter(
        plan, job_count, cluster_address, resume, console.show_progress, console.print_note
    )
    results: list[ActionResult] = []
    for action, result in interpreter.run_actions():
        if not as_json:
            _print_result(action, result, is_first=not results)
        results.append(result)
    console.clear_progress()
    failed_fits = _collect_failed_fits(results)
    for fit in failed_fits:
        message = f"failed: {fit.pipeline} on {fit.data}, split {fit.split}: {fit.error}"
        console.print_line(escape_control_characters(message))
    if as_json:
        sys.stdout.write(render_json(results))
    raise Exit(1 if failed_fits else 0)


def _print_result(
    action: CompareAction | TrainAction, result: ActionResult, is_first: bool
) -> None:
    """Print the summary of one action, after a blank line unless it is the first."""
    if isinstance(result, ComparisonAnalysis):
        document = build_comparison_report(result, include_details=False)
    else:
        assert isinstance(action, TrainAction)
        document = build_training_report(result, action.display_mode, include_details=False)
    text = render_terminal(document, console.supports_styles)
    console.clear_progress()
    with suppress(BrokenPipeError):  # the output files must still be written
        print(text if is_first else f"\n{text}", end="", flush=True)


def _collect_failed_fits(results: list[ActionResult]) -> list[FitResult]:
    """Return the failed fits of all comparisons, including those that test a trained model."""
    comparisons = [
        result.comparison if isinstance(result, ComparisonAnalysis) else result.test_comparison
        for result in results
    ]
    return [fit for comparison in filter(None, comparisons) for fit in comparison.fits if fit.error]
