"""Rendering of results to report files, in the format given by each file's suffix."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fuzzyflow.data.table import Table
from fuzzyflow.experiment.analysis import ComparisonAnalysis
from fuzzyflow.experiment.results import TrainingResult
from fuzzyflow.files import check_output_path
from fuzzyflow.language.plan import FIGURE_SUFFIXES
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.report.document import Block, Section
from fuzzyflow.report.records import render_csv, render_json
lazy from fuzzyflow.report.renderers.figures import render_pdf, render_svg_files
lazy from fuzzyflow.report.renderers.html import render_html
lazy from fuzzyflow.report.renderers.latex import render_latex_files
lazy from fuzzyflow.report.renderers.markdown import render_markdown
lazy from fuzzyflow.report.sections.comparison import build_comparison_report
lazy from fuzzyflow.report.sections.model_report import build_model_report, build_saved_model_report
lazy from fuzzyflow.report.sections.protocol import build_leakage_warning

_RECORD_SUFFIXES = (".json", ".csv")
_DIRECTORY_SUFFIXES = (".svg", ".tex")  # these formats also fill a directory named after the file


def requires_document(paths: Iterable[Path]) -> bool:
    """Return whether any of `paths` has a format other than JSON or CSV."""
    return any(path.suffix.lower() not in _RECORD_SUFFIXES for path in paths)


def check_report_path(path: Path, input_paths: Sequence[Path]) -> None:
    """Raise `FuzzyflowError` unless `path`, and any directory of its format, is a valid output."""
    check_output_path(path, input_paths)
    if path.suffix.lower() in _DIRECTORY_SUFFIXES:
        check_output_path(path.with_suffix("") / f"*{path.suffix}", input_paths)


def render_report_files(
    result: ComparisonAnalysis | TrainingResult, paths: list[Path]
) -> Iterator[tuple[Path, str | bytes]]:
    """Yield (path, content) for every file of the reports of `result` at `paths`."""
    document = None
    # Figure formats go last: they raise if there is no figure, which must not lose other reports.
    for path in sorted(paths, key=lambda path: path.suffix.lower() in FIGURE_SUFFIXES):
        match path.suffix.lower():
            case ".json":
                yield path, render_json([result])
            case ".csv":
                yield path, render_csv(result)
            case _:
                document = document or _build_document(result)
                yield from _render_document(document, path)


def render_model_report(
    model: RuleBase,
    table: Table,
    model_name: str,
    table_name: str,
    metric_blocks: Sequence[Block] = (),
) -> str:
    """Render the HTML report of a saved `model` on `table`; see `build_saved_model_report`."""
    return render_html(
        build_saved_model_report(model, table, model_name, table_name, metric_blocks)
    )


def _build_document(result: ComparisonAnalysis | TrainingResult) -> Section:
    if isinstance(result, TrainingResult):
        document, provenance = build_model_report(result), result.provenance
    else:
        document, provenance = build_comparison_report(result), result.comparison.provenance
    if warning := build_leakage_warning(provenance):
        return replace(document, blocks=(warning, *document.blocks))
    return document


def _render_document(document: Section, path: Path) -> Iterator[tuple[Path, str | bytes]]:
    """Yield (path, content) for each file of `document` in the format of `path`'s suffix."""
    match path.suffix.lower():
        case ".md":
            yield path, render_markdown(document)
        case ".html":
            yield path, render_html(document)
        case ".tex":
            yield from render_latex_files(document, path)
        case ".svg":
            yield from render_svg_files(document, path)
        case _:
            yield path, render_pdf(document, path)
