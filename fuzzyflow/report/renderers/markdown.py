"""Rendering of a document as Markdown, without figures."""

import re

from fuzzyflow.errors import escape_control_characters
from fuzzyflow.report.document import (
    Cell,
    Listing,
    Paragraph,
    ReportTable,
    Section,
    has_text,
    walk_blocks,
)

# A colon is markup only in a URL (":/"), and an underscore only at the boundary of a word.
_MARKUP_CHARACTER = re.compile(r"[\\`*\[\]|#$~@]|:(?=/)|(?<![^\W_])_|_(?![^\W_])")


def render_markdown(document: Section) -> str:
    """Render the text, listings and tables of `document`."""
    fragments = []
    for depth, block in walk_blocks(document):
        match block:
            case Section() if has_text(block):
                fragments.append(f"{'#' * (depth + 1)} {_escape_markdown(block.title)}")
            case Paragraph():
                fragments.append(_escape_markdown(block.text))
            case Listing():
                fragments.append(_render_listing(block))
            case ReportTable():
                fragments += [_escape_markdown(block.caption), _render_table(block)]
    return "\n\n".join(fragments) + "\n"


def _render_listing(listing: Listing) -> str:
    """Render a code block whose fence is longer than any run of backticks inside it."""
    text = "\n".join(map(escape_control_characters, listing.lines))
    fence = "`" * max([3, *(len(backticks) + 1 for backticks in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def _render_table(table: ReportTable) -> str:
    alignments = [
        "---" if column_index < table.text_column_count else "--:"
        for column_index in range(len(table.header))
    ]
    rows = [
        map(_escape_markdown, table.header),
        alignments,
        *(map(_render_cell, row) for row in table.rows),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _render_cell(cell: Cell) -> str:
    text = _escape_markdown(cell.text)
    if cell.is_bold:
        text = f"**{text}**"
    return f"{text} <sup>{cell.group_letters}</sup>" if cell.group_letters else text


def _escape_markdown(text: str) -> str:
    """Escape Markdown syntax, HTML and control characters in `text`."""
    text = _MARKUP_CHARACTER.sub(r"\\\g<0>", escape_control_characters(text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
