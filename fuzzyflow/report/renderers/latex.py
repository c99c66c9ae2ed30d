r"""Rendering of a document as LaTeX, with each table and figure also as a file to `\input`."""

import re
from collections.abc import Iterator
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from fuzzyflow.errors import escape_control_characters
from fuzzyflow.report.document import (
    Cell,
    Gallery,
    Listing,
    Paragraph,
    Plot,
    ReportTable,
    Section,
    has_text,
    walk_blocks,
)
lazy from fuzzyflow.report.renderers.figures import render_plot_pdf

_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # else options of a preceding `\\`
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "-": "{-}",
    '"': "''",
    "±": r"$\pm$",
}
_UNSUPPORTED_LATIN_LETTERS = "ĦħĸĿŀŉŦŧſ"  # absent from pdflatex's T1 encoding
_PREAMBLE = r"""\documentclass{article}
\usepackage[margin=2cm]{geometry}
\usepackage[T1]{fontenc}
\usepackage{booktabs,float,graphicx}
\setlength{\parindent}{0pt}
\setlength{\parskip}{1ex}
\begin{document}"""
_MAX_ROWS_PER_FLOAT = 46  # fills a page with its caption; a longer table continues in a new float
# The widest table and figure that fit one column of two (about 3.2 inches) with little scaling.
_MAX_COLUMN_CHARACTERS, _MAX_COLUMN_INCHES = 58, 4.3
_MAX_SLUG_LENGTH = 70


class _Snippet(NamedTuple):
    """A table, plot or named paragraph that is written to its own file."""

    content: ReportTable | Plot | Paragraph
    name: str  # unique relative path of the file, without a suffix
    subjects: tuple[str, ...]  # of the enclosing sections, outermost first
    label: str  # unique across reports, so that one paper can include several


def render_latex_files(document: Section, path: Path) -> Iterator[tuple[Path, str | bytes]]:
    """Yield (path, content) for the full document at `path`, then for each snippet.

    Snippets go in a directory named as `path` without its suffix.
    """
    snippets = list(_collect_snippets(document, label_prefix=_format_slug(path.stem)))
    directory = path.with_suffix("")
    yield path, _render_document(document, snippets)
    for snippet in snippets:
        match snippet.content:
            case Paragraph(text=text):
                latex = f"\\begin{{sloppypar}}\n{_escape_latex(text)}\n\\end{{sloppypar}}"
            case ReportTable() as table:
                latex = _render_table(table, snippet, is_floating=True)
            case Plot() as plot:
                pdf, width_inches = render_plot_pdf(plot)
                yield directory / f"{snippet.name}.pdf", pdf
                latex = _render_figure(plot, snippet, is_wide=width_inches > _MAX_COLUMN_INCHES)
        yield directory / f"{snippet.name}.tex", latex + "\n"


def _collect_snippets(document: Section, label_prefix: str) -> Iterator[_Snippet]:
    """Yield the snippets of `document` in reading order, with one subdirectory per data set."""
    subject_stack: list[str] = []
    used_names: set[str] = set()
    for depth, block in walk_blocks(document):
        if isinstance(block, Section):
            subject_stack[depth:] = [block.subject]
        subjects = tuple(filter(None, subject_stack[: depth + 1]))
        for content in block.plots if isinstance(block, Gallery) else [block]:
            if isinstance(content, ReportTable | Plot):
                title = content.name or content.caption
            elif isinstance(content, Paragraph) and content.name:
                title = content.name
            else:
                continue
            path_segments = [*subjects[:1], " ".join([*subjects[1:], title])]
            base_name = "/".join(map(_format_slug, path_segments))
            candidates = chain([base_name], (f"{base_name}-{number}" for number in count(2)))
            name = next(candidate for candidate in candidates if candidate not in used_names)
            used_names.add(name)
            yield _Snippet(content, name, subjects, f"{label_prefix}-{name}")


def _format_slug(text: str) -> str:
    return "-".join(re.findall("[a-z0-9]+", text.lower()))[:_MAX_SLUG_LENGTH] or "unnamed"


def _render_document(document: Section, snippets: list[_Snippet]) -> str:
    """Render a standalone article. It omits figures, so that it depends on no other file."""
    table_snippets = (snippet for snippet in snippets if isinstance(snippet.content, ReportTable))
    fragments = [_PREAMBLE]
    for depth, block in walk_blocks(document):
        match block:
            case Section() if has_text(block):
                command = "sub" * min(depth, 2) + "section*"
                fragments.append(f"\\{command}{{{_escape_latex(block.title)}}}")
            case Paragraph():
                fragments.append(_escape_latex(block.text))
            case Listing():
                fragments.append(_render_listing(block))
            case ReportTable():
                fragments.append(_render_table(block, next(table_snippets), is_floating=False))
    return "\n\n".join([*fragments, r"\end{document}"]) + "\n"


def _render_listing(listing: Listing) -> str:
    """Render monospaced lines that keep their indentation and wrap with a hanging indent."""
    lines = [r"{\ttfamily\footnotesize\raggedright\parskip=0pt"]
    for line in listing.lines:
        text = line.lstrip()
        indent_em = (len(line) - len(text)) / 2
        lines.append(rf"\hangindent=3em\hspace*{{{indent_em}em}}{_escape_latex(text)}\par")
    return "\n".join([*lines, "}"])


def _render_table(table: ReportTable, snippet: _Snippet, is_floating: bool) -> str:
    """Render `table` as one float per page. If `is_floating`, a wide table spans both columns."""
    rows = [" & ".join(map(_render_cell, row)) + r" \\" for row in table.rows]
    if table.summary_row_count:
        rows[-table.summary_row_count] = f"\\midrule\n{rows[-table.summary_row_count]}"
    is_wide = is_floating and _measure_table_width(table) > _MAX_COLUMN_CHARACTERS
    environment = "table*" if is_wide else "table"
    numeric_column_count = len(table.header) - table.text_column_count
    alignments = "l" * table.text_column_count + "r" * numeric_column_count
    lines = []
    for start in range(0, len(rows) or 1, _MAX_ROWS_PER_FLOAT):
        lines += [rf"\begin{{{environment}}}[{'tp' if is_floating else 'H'}]", r"\centering"]
        if start == 0:
            lines += [_render_caption(table.caption, snippet), rf"\label{{tab:{snippet.label}}}"]
        else:
            lines.append(_render_caption(f"{table.caption} (continued)", snippet))
        lines += [
            r"\medskip\footnotesize\setlength{\tabcolsep}{4pt}",
            _fit_to_line_width(
                rf"\begin{{tabular}}{{{alignments}}}",
                r"\toprule",
                " & ".join(map(_escape_latex, table.header)) + r" \\",
                r"\midrule",
                *rows[start : start + _MAX_ROWS_PER_FLOAT],
                r"\bottomrule",
                r"\end{tabular}",
            ),
            rf"\end{{{environment}}}",
        ]
    return "\n".join(lines)


def _measure_table_width(table: ReportTable) -> int:
    """Return the width of `table` in characters, including two of padding per column."""
    row_texts = ([cell.text + cell.group_letters for cell in row] for row in table.rows)
    return sum(max(map(len, column)) + 2 for column in zip(table.header, *row_texts, strict=True))


def _render_cell(cell: Cell) -> str:
    text = _escape_latex(cell.text)
    if cell.is_bold:
        text = rf"\textbf{{{text}}}"
    return rf"{text}\textsuperscript{{{cell.group_letters}}}" if cell.group_letters else text


def _render_figure(plot: Plot, snippet: _Snippet, is_wide: bool) -> str:
    """Render a float that includes the snippet's PDF, spanning both columns if `is_wide`."""
    environment = "figure*" if is_wide else "figure"
    pdf_name = f"{Path(snippet.name).name}.pdf"
    return "\n".join(
        [
            rf"\begin{{{environment}}}[tp]",
            r"\centering",
            # LaTeX resolves graphics from the main file's directory, not from the snippet's.
            r"\edef\snippetdirectory{\ifx\CurrentFilePath\empty\else\CurrentFilePath/\fi}",
            _fit_to_line_width(rf"\includegraphics{{\snippetdirectory {pdf_name}}}"),
            _render_caption(plot.caption, snippet),
            rf"\label{{fig:{snippet.label}}}",
            rf"\end{{{environment}}}",
        ]
    )


def _render_caption(caption: str, snippet: _Snippet) -> str:
    """Render `caption`, prefixed by the snippet's subjects, since it appears out of context."""
    prefixes = [subject for subject in snippet.subjects if not caption.startswith(f"{subject}:")]
    return rf"\caption{{{_escape_latex(': '.join([*prefixes, caption]))}.}}"


def _fit_to_line_width(*lines: str) -> str:
    """Wrap `lines` in a box that scales down to the line width if it is wider."""
    body = "\n".join(lines)
    return r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%" + f"\n{body}}}"


def _escape_latex(text: str) -> str:
    """Escape `text`, replacing each character that pdflatex cannot typeset by its code point."""
    return "".join(
        _ESCAPES.get(character, character)
        if character < "\u0180" and character not in _UNSUPPORTED_LATIN_LETTERS
        else f"(U+{ord(character):04X})"
        for character in escape_control_characters(text)
    )
