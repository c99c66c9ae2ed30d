"""The entry point: it registers the commands, and converts errors to exit codes."""

import atexit
import gc
import os
import signal
import sys
from typing import Annotated, NoReturn

import typer

from fuzzyflow.cli.check import check_file
from fuzzyflow.cli.console import console
from fuzzyflow.cli.evaluate import evaluate_saved_model
from fuzzyflow.cli.explain import explain_prediction
from fuzzyflow.cli.export import export_model
from fuzzyflow.cli.new import print_starter_program
from fuzzyflow.cli.predict import predict_table
from fuzzyflow.cli.run import run_program
from fuzzyflow.cli.stages import list_stages
from fuzzyflow.errors import FuzzyflowError, escape_control_characters
from fuzzyflow.version import __version__

app = typer.Typer(
    help="Learn readable fuzzy rules from a table, and compare them with other methods.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("run")(run_program)
app.command("check")(check_file)
app.command("new")(print_starter_program)
app.command("stages")(list_stages)
app.command("predict")(predict_table)
app.command("explain")(explain_prediction)
app.command("evaluate")(evaluate_saved_model)
app.command("export")(export_model)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"fuzzyflow {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    show_version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command in `sys.argv`. Invalid input and system errors exit with status 2."""
    gc.set_threshold(200_000, 20, 20)  # imports allocate many objects, but little garbage
    atexit.register(gc.freeze)  # skips the final garbage collection over all those objects
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    # Unwind the stack as Ctrl-C does, which removes temporary files and stops workers.
    signal.signal(signal.SIGTERM, lambda signal_number, frame: sys.exit(128 + signal_number))
    try:
        app()
    except FuzzyflowError as error:
        _exit_with_error(str(error))
    except MemoryError:
        _exit_with_error("out of memory")
    except OSError as error:
        _exit_with_error(escape_control_characters(str(error)))
    finally:
        console.clear_progress()
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except OSError:  # a closed pipe, which Python would report again at exit
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _exit_with_error(message: str) -> NoReturn:
    console.print_line(f"error: {message}")
    sys.exit(2)
