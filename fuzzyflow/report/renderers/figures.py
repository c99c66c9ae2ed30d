"""Rendering of a document's plots as PDF and SVG."""

import io
import re
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

lazy from matplotlib.backends.backend_pdf import PdfPages
lazy from matplotlib.figure import Figure

from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.report.document import (
    LEAKAGE_WARNING_NAME,
    Gallery,
    Paragraph,
    Plot,
    Section,
    walk_blocks,
)
from fuzzyflow.report.plots.style import apply_style

_MAX_NAME_LENGTH = 70
_WARNING_CHARACTERS_PER_INCH, _MAX_WARNING_LINES = 18, 4
_UNREFERENCED_ID = re.compile(r' id="[\w.]+_\d+"')
# Omitting dates and the creator makes the output reproducible.
_PDF_METADATA = {"CreationDate": None}
_SVG_METADATA = dict.fromkeys(("Date", "Creator", "Format", "Type"))


def render_pdf(document: Section, path: Path) -> bytes:
    """Render each plot of `document` on its own page. `path` is used only in error messages."""
    plots, buffer = _require_plots(document, path), io.BytesIO()
    with apply_style(), PdfPages(buffer, metadata=_PDF_METADATA) as pages:
        for plot in plots.values():
            pages.savefig(plot.draw())
    return buffer.getvalue()


def render_svg_files(document: Section, path: Path) -> Iterator[tuple[Path, str]]:
    """Yield (path, SVG) for each plot, in a directory named as `path` without its suffix.

    The first plot is also written to `path` itself.
    """
    for index, (name, plot) in enumerate(_require_plots(document, path).items()):
        svg = render_plot_svg(plot, name)
        yield path.with_suffix("") / f"{name}.svg", svg
        if index == 0:
            yield path, svg


def render_plot_pdf(plot: Plot) -> tuple[bytes, float]:
    """Return `plot` as a one-page PDF, and its width in inches."""
    buffer = io.BytesIO()
    with apply_style():
        figure = plot.draw()
        figure.savefig(buffer, format="pdf", metadata=_PDF_METADATA)
    return buffer.getvalue(), float(figure.get_figwidth())


def render_plot_svg(plot: Plot, name: str) -> str:
    """Return `plot` as an `<svg>` element. `name` salts its ids, so that many can share a page."""
    buffer = io.StringIO()
    with apply_style(svg_id_salt=name):
        plot.draw().savefig(buffer, format="svg", metadata=_SVG_METADATA)
    svg = buffer.getvalue()
    return _UNREFERENCED_ID.sub("", svg[svg.index("<svg") :])


def collect_plots(document: Section) -> dict[str, Plot]:
    """Return the plots of `document` in reading order, keyed by a unique, file-safe name.

    A name consists of the plot's number, its two outermost sections and its caption.
    """
    plots: dict[str, Plot] = {}
    section_names: list[str] = []
    for depth, block in walk_blocks(document):
        if isinstance(block, Section):
            section_names[depth:] = [block.subject or block.title]
        elif isinstance(block, Gallery):
            for plot in block.plots:
                description = " ".join([*section_names[1:3], plot.caption])
                slug = "-".join(re.findall(r"[a-z0-9]+", description.lower()))
                plots[f"{len(plots) + 1:03}-{slug[:_MAX_NAME_LENGTH]}"] = plot
    return plots


def _require_plots(document: Section, path: Path) -> dict[str, Plot]:
    """Return the plots of `document` with any leakage warning, or raise if there are none."""
    if not (plots := collect_plots(document)):
        raise FuzzyflowError(f"cannot write `{path}`: the report has no figures")
    for block in document.blocks:
        if isinstance(block, Paragraph) and block.name == LEAKAGE_WARNING_NAME:
            return {
                name: replace(plot, draw=partial(_draw_with_warning, plot, block.text))
                for name, plot in plots.items()
            }
    return plots


def _draw_with_warning(plot: Plot, text: str) -> Figure:
    figure = plot.draw()
    width = int(figure.get_figwidth() * _WARNING_CHARACTERS_PER_INCH)
    wrapped_text = textwrap.fill(text, width, max_lines=_MAX_WARNING_LINES)
    figure.suptitle(
        f"{wrapped_text}\n{figure.get_suptitle()}".rstrip(), fontsize=6, parse_math=False
    )
    return figure
