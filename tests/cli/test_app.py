"""The command-line interface as a whole: its names, and what it imports at startup."""

import re
import subprocess
import sys

import pytest

LOAD_FLAGS = "missing names header sheet separator decimal encoding dates latest-year case"
FLAGS_BY_COMMAND = {
    "run": "json jobs cluster resume",
    "check": "",
    "new": f"target task weight counts order group numeric symbolic ignore {LOAD_FLAGS}",
    "stages": "",
    "predict": f"output keep reasons {LOAD_FLAGS}",
    "explain": f"row {LOAD_FLAGS}",
    "evaluate": f"json report target weight counts group {LOAD_FLAGS}",
    "export": "to table keep column reasons fuzzylite quoted-names output",
}


@pytest.mark.parametrize("command_name", FLAGS_BY_COMMAND)
def test_command_has_documented_flags(command, command_name):
    """typer would derive a flag from the parameter name if the explicit one were omitted."""
    result = command(command_name, "--help")
    assert result.exit_code == 0
    flags = re.findall(r"^  (?:-\w, )?--([\w-]+)", result.stdout, re.MULTILINE)
    assert flags == [*FLAGS_BY_COMMAND[command_name].split(), "help"]


def test_help_imports_no_numeric_library():
    arguments = [sys.executable, "-X", "importtime", "-m", "fuzzyflow", "evaluate", "--help"]
    import_log = subprocess.run(arguments, capture_output=True, text=True, check=True).stderr
    assert "typer" in import_log
    assert not re.search("numpy|pandas|pyarrow", import_log)
