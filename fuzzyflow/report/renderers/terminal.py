"""Rendering of a document as terminal text, 80 columns wide."""

import io
import re
import textwrap

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fuzzyflow.errors import escape_control_characters
from fuzzyflow.report.document import Listing, Paragraph, ReportTable, Section, walk_blocks

_LINE_WIDTH = 80
_MAX_INDENT = 40
_STRING_LITERAL = re.compile(r'"(?:[^"\\]|\\.)*"')
_INTERVAL_START = re.compile(r"( is between \S+) and ")
_PROTECTED_SPACE = "\0"  # cannot occur in a line whose control characters are escaped
_HEADER_RULE_BOX = box.Box("    \n    \n -  \n    \n    \n    \n    \n    \n", ascii=True)


def render_terminal(document: Section, styled: bool = False) -> str:
    """Render `document` without its detail sections and figures, with ANSI styles if `styled`."""
    buffer = io.StringIO()
    console = Console(
        file=buffer,
        width=_LINE_WIDTH,
        force_terminal=styled,
        color_system="standard" if styled else None,
        legacy_windows=False,
    )
    for depth, block in walk_blocks(document, include_details=False):
        match block:
            case Section():
                title = _escape_text(block.title, "bold")
                underline = "-" if depth else "="
                console.print(title)
                console.print(Text(underline * min(_LINE_WIDTH, cell_len(title.plain))))
                continue  # no blank line follows a heading
            case Paragraph():
                console.print(_escape_text(block.text, "dim" if block.role == "note" else ""))
            case Listing():
                console.print(Text("\n".join(map(_wrap_line, block.lines))))
            case ReportTable():
                console.print(_escape_text(block.caption))
                console.print(_build_rich_table(block))
        console.print()
    return "\n".join(line.rstrip() for line in buffer.getvalue().rstrip().split("\n")) + "\n"


def _escape_text(text: str, style: str = "") -> Text:
    """Convert `text` so that neither rich markup nor control characters in it are interpreted."""
    return Text(escape_control_characters(text), style)


def _wrap_line(line: str) -> str:
    """Wrap a listing line between the clauses of a rule, and inside a clause only if necessary."""
    line = escape_control_characters(line)
    indent = " " * min(len(line) - len(line.lstrip()) + 4, _MAX_INDENT)
    # A quoted name may contain the words that separate clauses.
    line = _STRING_LITERAL.sub(lambda match: match[0].replace(" ", _PROTECTED_SPACE), line)
    line = _INTERVAL_START.sub(rf"\1{_PROTECTED_SPACE}and ", line)
    clauses = (
        line.replace(" and ", "\n and ")
        .replace(" then ", "\n then ")
        .replace("  [", "\n  [")
        .replace("), ", "),\n ")
        .split("\n")
    )
    packed_lines = [""]
    for clause in clauses:
        if packed_lines[-1] and len(packed_lines[-1] + clause) > _LINE_WIDTH:
            packed_lines.append(indent + clause.lstrip())
        else:
            packed_lines[-1] += clause
    # A name that is longer than a line is wrapped at its spaces.
    long_word = re.compile(rf"\S{{{_LINE_WIDTH - len(indent) + 1},}}")
    return "\n".join(
        textwrap.fill(
            long_word.sub(lambda match: match[0].replace(_PROTECTED_SPACE, " "), packed_line),
            _LINE_WIDTH,
            subsequent_indent=indent,
            break_on_hyphens=False,
        )
        for packed_line in packed_lines
    ).replace(_PROTECTED_SPACE, " ")


def _build_rich_table(table: ReportTable) -> Table:
    rich_table = Table(box=_HEADER_RULE_BOX, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for column_index, title in enumerate(table.header):
        rich_table.add_column(
            _escape_text(title),
            justify="left" if column_index < table.text_column_count else "right",
            overflow="fold",
        )
    letter_widths = [
        max(len(cell.group_letters) for cell in column) for column in zip(*table.rows, strict=True)
    ]
    for row in table.rows:
        texts = []
        for cell, letter_width in zip(row, letter_widths, strict=True):
            # Group letters precede the value, so that the digits of a column stay aligned.
            prefix = f"{cell.group_letters:<{letter_width}} " if letter_width else ""
            texts.append(_escape_text(prefix + cell.text, "bold" if cell.is_bold else ""))
        rich_table.add_row(*texts)
    return rich_table
