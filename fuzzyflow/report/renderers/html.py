"""Rendering of a document as one self-contained HTML page."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from fuzzyflow.errors import escape_control_characters
from fuzzyflow.report.document import Section, WhatIfPanel, walk_blocks
lazy from fuzzyflow.report.renderers.figures import collect_plots, render_plot_svg

_MAX_EXPANDED_SECTIONS = 5  # a page with more top-level sections collapses its details


def render_html(document: Section) -> str:
    """Render `document` as a complete page with inline styles, figures and script."""
    return str(_evaluate_template(document)).lstrip()


def render_html_fragment(document: Section) -> str:
    """Render `document` without a head or styles, for a notebook."""
    return str(_evaluate_template(document).render_block(document, 2, "comparison"))


def _evaluate_template(document: Section) -> Any:
    """Return the page as a Jinja template module, whose attributes are the template's macros."""
    environment = Environment(
        loader=PackageLoader("fuzzyflow.report"),
        autoescape=True,
        trim_blocks=True,
        finalize=lambda value: escape_control_characters(value) if type(value) is str else value,
    )
    # matplotlib has already escaped all text in its SVG output.
    svg_by_plot = {
        plot: Markup(render_plot_svg(plot, name)) for name, plot in collect_plots(document).items()
    }
    panels = [block for _, block in walk_blocks(document) if isinstance(block, WhatIfPanel)]
    section_count = sum(isinstance(block, Section) for block in document.blocks)
    script = _build_panel_script(panels[0]) if panels else ""
    # The Content Security Policy allows only the script with this hash.
    script_hash = b64encode(sha256(script.encode()).digest()).decode()
    return environment.get_template("report.html").make_module(
        {
            "document": document,
            "svg_by_plot": svg_by_plot,
            "collapse_details": bool(panels) or section_count > _MAX_EXPANDED_SECTIONS,
            "script": Markup(script),
            "script_hash": Markup(script_hash),
        }
    )


def _build_panel_script(panel: WhatIfPanel) -> str:
    """Concatenate the model's metadata, its scoring function and the form's event handlers."""
    form_script = files("fuzzyflow.report").joinpath("templates/panel.js").read_text("utf-8")
    metadata = htmlsafe_json_dumps(panel.model_metadata)
    return f'"use strict";\nconst modelMetadata = {metadata};\n{panel.scoring_script}{form_script}'
