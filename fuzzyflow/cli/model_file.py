"""Reading the model file that a command applies."""

from pathlib import Path

from fuzzyflow.cli.console import console
lazy from fuzzyflow.model.rule_base import RuleBase
lazy from fuzzyflow.serialization.reader import read_model


def open_model(path: Path) -> RuleBase:
    """Return the model at `path`, and print a note for each calibration that an edit voided."""
    model = read_model(path)
    for message in model.output_spec.decision_rule.describe_stale_goals():
        console.print_note(message)
    return model
