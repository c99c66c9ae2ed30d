"""`fuzzyflow stages`: printing the stage reference."""

from typing import Annotated

from typer import Argument

lazy from fuzzyflow.language.reference import render_details, render_overview


def list_stages(
    stage_name: Annotated[str | None, Argument(metavar="[NAME]", show_default=False)] = None,
) -> None:
    """List the stages, with their options and defaults."""
    print(render_details(stage_name) if stage_name else render_overview())
