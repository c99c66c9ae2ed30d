"""The format-independent document tree that every renderer consumes.

All strings in the tree are plain text. Each renderer escapes them for its format.

The `name` of a table, plot or paragraph determines its LaTeX file name and label. Users' papers
refer to both, so a name must not change, even if its caption does.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

lazy from matplotlib.figure import Figure

LEAKAGE_WARNING_NAME = "leakage warning"  # of the paragraph that figure formats also show


@dataclass(frozen=True)
class Paragraph:
    text: str
    role: Literal["text", "summary", "note"] = "text"
    name: str = ""  # if set, LaTeX output also writes the paragraph to a file with this name


@dataclass(frozen=True)
class Cell:
    text: str
    is_bold: bool = False
    group_letters: str = ""  # compact letter display of a significance test
    bar_fraction: float | None = None  # from 0 to 1; HTML draws a bar behind the text


type Row = tuple[Cell, ...]


@dataclass(frozen=True)
class ReportTable:
    caption: str
    header: tuple[str, ...]
    rows: tuple[Row, ...]
    text_column_count: int = 1  # leading columns that are left-aligned
    name: str = ""  # LaTeX file name and label; defaults to the caption
    summary_row_count: int = 0  # trailing rows that LaTeX separates with a horizontal rule


@dataclass(frozen=True)
class Listing:
    """Preformatted lines, shown in a monospaced font."""

    lines: tuple[str, ...]


@dataclass(frozen=True)
class RuleListing(Listing):
    """A listing of rules. HTML shows a table instead, since only HTML can wrap long cells."""

    build_table: Callable[[], tuple[ReportTable, list[str]]]  # the table and its term definitions


@dataclass(frozen=True)
class InputField:
    """One input of a `WhatIfPanel`."""

    column_index: int  # into `RuleBase.column_names`
    name: str
    kind: str  # `ColumnSchema.kind`
    initial_value: str
    hint: str = ""
    choices: tuple[tuple[str, str], ...] = ()  # (category, its comparison key)


@dataclass(frozen=True)
class WhatIfPanel:
    """An interactive form that scores one row. Only HTML renders it."""

    fields: tuple[InputField, ...]
    scoring_script: str  # JavaScript that defines `score`, with user text already escaped
    model_metadata: dict[str, Any]  # passed to templates/panel.js as JSON


# `dataclass` evaluates field annotations, which would import matplotlib. An alias stays lazy.
type _DrawFunction = Callable[[], Figure]


@dataclass(frozen=True)
class Plot:
    """A deferred figure. Only renderers that show figures call `draw`."""

    caption: str
    draw: _DrawFunction
    name: str = ""  # LaTeX file name and label; defaults to the caption


@dataclass(frozen=True)
class Gallery:
    plots: tuple[Plot, ...]
    has_titles: bool = False  # each figure draws its own title, so HTML omits the captions


@dataclass(frozen=True)
class Section:
    title: str
    blocks: tuple[Block, ...]
    is_detail: bool = False  # omitted from the terminal, and collapsed on a long HTML page
    subject: str = ""  # the table or pipeline that the section describes, for file names


type Block = Paragraph | ReportTable | Listing | Gallery | WhatIfPanel | Section


def build_section(
    title: str, *blocks: Block | None, is_detail: bool = False, subject: str = ""
) -> Section | None:
    """Build a section from `blocks`, skipping None and empty galleries; None if none remain."""
    non_empty_blocks = tuple(
        block for block in blocks if block and not (isinstance(block, Gallery) and not block.plots)
    )
    return Section(title, non_empty_blocks, is_detail, subject) if non_empty_blocks else None


def build_row(*texts: str) -> Row:
    """Build a table row of unstyled cells."""
    return tuple(map(Cell, texts))


def walk_blocks(
    section: Section, depth: int = 0, include_details: bool = True
) -> Iterator[tuple[int, Block]]:
    """Yield (section depth, block) in reading order, each section before its contents."""
    yield depth, section
    for block in section.blocks:
        if not isinstance(block, Section):
            yield depth, block
        elif include_details or not block.is_detail:
            yield from walk_blocks(block, depth + 1, include_details)


def has_text(section: Section) -> bool:
    """Return whether `section` has any content for a format that omits figures and panels."""
    return any(
        isinstance(block, Paragraph | Listing | ReportTable) for _, block in walk_blocks(section)
    )
