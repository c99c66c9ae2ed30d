"""Names from a table are printed safely and legibly in a terminal."""

import sys
from pathlib import Path

import pytest

from fuzzyflow.report.document import Listing, Section
from fuzzyflow.report.renderers.terminal import render_terminal


@pytest.mark.parametrize("export_format", ["sql", "python", "fll", "fis"])
def test_export_escapes_control_characters_in_a_terminal(command, monkeypatch, export_format):
    Path("m.ff").write_text('format 2 model(classes=[a, "\\u{1b}[2J"]) if x is over 0 then a')
    piped_text = command("export", "m.ff", "--to", export_format).stdout
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    result = command("export", "m.ff", "--to", export_format)
    assert result.stdout == piped_text.replace("\x1b", "\\x1b")
    assert ("--output" in result.stderr) == (export_format == "sql")


def test_line_wrap_keeps_quoted_names_whole():
    names = [f'"Trinidad and Tobago (zone {index}), then  [x]"' for index in range(6)]
    rule = f'if land is one of {", ".join(names)} and note is "{"long " * 30}" then a +1'
    lines = render_terminal(Section("Rules", (Listing((rule,)),))).splitlines()[2:]
    assert all(any(name in line for line in lines) for name in names)
    assert max(map(len, lines)) <= 80
    assert " ".join(lines).split() == rule.split()
