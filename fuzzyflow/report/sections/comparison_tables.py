"""The tables of a comparison: mean scores, significance tests, and results for a paper.

A `table_name` of None selects the mean over all data sets.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.target import ClassificationTarget
from fuzzyflow.experiment.analysis import (
    ROW_LEVEL_TESTS,
    ComparisonAnalysis,
    HypothesisFamily,
    PairwiseTest,
    select_class_of_interest,
)
from fuzzyflow.experiment.statistics import (
    count_wins_ties_losses,
    rank_within_tables,
    round_for_ties,
)
from fuzzyflow.metrics.registry import METRICS, list_supported_metrics
from fuzzyflow.options.evaluation import CorrectedTOptions, MannWhitneyOptions
from fuzzyflow.report.document import Block, Cell, Paragraph, ReportTable, Row, build_row
from fuzzyflow.report.formatting import (
    TEST_TITLES,
    capitalize_first,
    format_confidence,
    format_p_value,
    join_names,
)
from fuzzyflow.report.sections.verdicts import format_sample_size_note

_MAX_LISTED_PAIRS = 45
# If any pipeline name is longer than these, numbers replace all names.
_MAX_PAIR_LABEL_LENGTH = 16
_MAX_HEADER_LABEL_LENGTH = 24


def _build_pipeline_labels(analysis: ComparisonAnalysis, max_length: int) -> dict[str, str]:
    """Map each pipeline to its name, or to "(1)", "(2)", ... if any exceeds `max_length`."""
    pipelines = analysis.comparison.pipelines
    if max(map(len, pipelines)) <= max_length:
        return {pipeline: pipeline for pipeline in pipelines}
    return {pipeline: f"({number})" for number, pipeline in enumerate(pipelines, 1)}


# Mean scores


def select_main_metrics(analysis: ComparisonAnalysis, table_name: str | None) -> list[str]:
    """Return the names of the metrics in the first table of means, in column order."""
    supported_metrics = list_supported_metrics(analysis.get_output_spec(table_name))
    main_metrics = [name for name in supported_metrics if METRICS[name].is_main]
    if table_name is None:  # errors in different units cannot be averaged
        return [name for name in main_metrics if METRICS[name].style != "amount"]
    target = analysis.test_targets[table_name]
    if not isinstance(target, ClassificationTarget) or select_class_of_interest(target) is None:
        return main_metrics
    class_metrics: list[str] = [
        name for name in ("positive_recall", "positive_precision") if name in supported_metrics
    ] or ["balanced_accuracy"]
    size_metrics = [name for name in main_metrics if METRICS[name].style == "count"]
    primary_metric = analysis.get_primary_metric(table_name)
    return list(dict.fromkeys([primary_metric, *class_metrics, "accuracy", *size_metrics]))


def build_means_table(
    analysis: ComparisonAnalysis,
    table_name: str | None,
    metric_names: Sequence[str],
    *,
    caption: str,
    name: str,
    family_by_metric: Mapping[str, HypothesisFamily] | None = None,
    include_deviations: bool = False,
) -> ReportTable:
    """Tabulate mean scores, with one row per pipeline and one column per metric.

    `family_by_metric` gives the tests whose group letters are shown beside the means.
    """
    pipelines = list(analysis.comparison.pipelines)
    header, columns = ["pipeline"], [_build_pipeline_cells(analysis, table_name)]
    for metric_name in metric_names:
        metric = METRICS[metric_name]
        title = metric.short_title or metric.title
        header.append(f"{title} %" if metric.is_percent else title)
        cells = build_score_cells(analysis, table_name, pipelines, metric_name, include_deviations)
        if family_by_metric and (family := family_by_metric.get(metric_name)):
            cells = [
                replace(cell, group_letters=family.group_letters.get(pipeline, ""))
                for pipeline, cell in zip(pipelines, cells, strict=True)
            ]
        columns.append(cells)
    return ReportTable(caption, tuple(header), tuple(zip(*columns, strict=True)), name=name)


def _build_pipeline_cells(analysis: ComparisonAnalysis, table_name: str | None) -> list[Cell]:
    """Build each pipeline's row heading: its number if any, its name, and its failure count."""
    table_names = [table_name] if table_name else analysis.comparison.tables
    cells = []
    for pipeline, label in _build_pipeline_labels(analysis, _MAX_PAIR_LABEL_LENGTH).items():
        text = pipeline if label == pipeline else f"{label} {pipeline}"
        if failure_count := sum(analysis.count_failed_fits(name, pipeline) for name in table_names):
            text += f" ({failure_count} failed)"
        cells.append(Cell(text))
    return cells


def build_score_cells(
    analysis: ComparisonAnalysis,
    table_name: str | None,
    pipelines: Sequence[str],
    metric_name: str,
    include_deviations: bool,
) -> list[Cell]:
    """Build one cell per pipeline with its mean score. The best is bold, unless all are tied."""
    metric = METRICS[metric_name]
    means = {name: analysis.compute_mean(table_name, name, metric_name) for name in pipelines}
    losses = {name: metric.cost_sign * mean for name, mean in means.items() if mean is not None}
    rounded_losses = round_for_ties(np.array(list(losses.values()))).tolist()
    best_pipelines = set()
    if len(set(rounded_losses)) > 1 and metric_name != "fit_seconds":
        best_loss = min(rounded_losses)
        best_pipelines = {
            name for name, loss in zip(losses, rounded_losses, strict=True) if loss == best_loss
        }
    cells = []
    for pipeline, mean in means.items():
        text = metric.format_value(mean)
        if table_name and include_deviations:
            deviation = analysis.compute_standard_deviation(table_name, pipeline, metric_name)
            if deviation is not None:
                text += f" ± {metric.format_value(deviation)}"
        cells.append(Cell(text, is_bold=pipeline in best_pipelines))
    return cells


# Significance tests


def find_companion_family(
    family: HypothesisFamily, families: Sequence[HypothesisFamily]
) -> HypothesisFamily | None:
    """Return the member of `families` that shares a table of tests with `family`, or None.

    The corrected t-test is shown as an extra column of another test of the splits that has the
    same metric and confidence. Given either of the two, this returns the other.
    """
    is_corrected_t = family.test == CorrectedTOptions.name
    for candidate in families:
        if (
            (candidate.metric, candidate.confidence) == (family.metric, family.confidence)
            and candidate.test not in ROW_LEVEL_TESTS
            and (candidate.test == CorrectedTOptions.name) != is_corrected_t
        ):
            return candidate
    return None


def build_test_blocks(
    analysis: ComparisonAnalysis,
    family: HypothesisFamily,
    families: Sequence[HypothesisFamily] = (),
) -> list[Block]:
    """Build the table of `family`'s pairwise tests, followed by its notes.

    If `families` has a matching corrected t-test, its p-values form an extra column.
    """
    pairs, notes = family.pairs, list(family.notes)
    if sample_size_note := format_sample_size_note(analysis, family):
        notes.append(sample_size_note)
        if all(pair.p_holm is None for pair in pairs):  # the note already covers every pair
            pairs = ()
    notes += [
        f"{pair.a} against {pair.b}: {pair.result.note}"
        for pair in pairs[:_MAX_LISTED_PAIRS]
        if pair.result.note
    ]
    if len(pairs) > _MAX_LISTED_PAIRS:
        pairs = tuple(pair for pair in pairs if family.ranked_pipelines[0] in (pair.a, pair.b))
        notes.append("only pairs with the best pipeline are shown; a `.json` report has all pairs")
    if pairs and family.reference and len(family.ranked_pipelines) > 1:
        notes.append(f"the pairs with the {family.reference} baseline are corrected separately")
    corrected_family = None
    if family.test not in ROW_LEVEL_TESTS:
        corrected_family = find_companion_family(family, families)
    if corrected_family:
        notes.append(
            "splits share rows, which only the corrected t-test accounts for; its p-value includes "
            "Holm's correction"
        )
    tables = [_build_test_table(analysis, family, pairs, corrected_family)] if pairs else []
    return [*tables, *(Paragraph(f"Note: {note}.", "note") for note in notes)]


def _build_test_table(
    analysis: ComparisonAnalysis,
    family: HypothesisFamily,
    pairs: Sequence[PairwiseTest],
    corrected_family: HypothesisFamily | None,
) -> ReportTable:
    """Tabulate `pairs` of `family`, with a column for `corrected_family` if it is given."""
    if family.test == MannWhitneyOptions.name:  # its Monte Carlo p-value has an interval
        header = ["pair", "difference (interval)", "U", "p (interval)", "p Holm"]
    else:
        header = ["pair", "difference (interval)", "statistic", "p", "p Holm"]
    if corrected_family:
        header.append("corrected t")
    labels = _build_pipeline_labels(analysis, _MAX_PAIR_LABEL_LENGTH)
    rows = []
    for pair in pairs:
        row = build_row(f"{labels[pair.a]} - {labels[pair.b]}", *_format_test_result(family, pair))
        row += (_build_adjusted_p_cell(pair),)
        if corrected_family:
            row += (_build_adjusted_p_cell(corrected_family.get_pair(pair.a, pair.b)),)
        rows.append(row)
    test_title = "post-hoc test of ranks" if family.mean_ranks else TEST_TITLES[family.test]
    caption = (
        f"{capitalize_first(test_title)} on {METRICS[family.metric].title}, at "
        f"{format_confidence(family.confidence)} confidence"
    )
    return ReportTable(caption, tuple(header), tuple(rows), name=f"{family.test} {family.metric}")


def _format_test_result(family: HypothesisFamily, pair: PairwiseTest) -> tuple[str, str, str]:
    """Format the difference, test statistic and unadjusted p-value of `pair`, with intervals."""

    def format_effect(value: float | None) -> str:
        return f"{value:.2f}" if family.mean_ranks else METRICS[family.metric].format_value(value)

    result = pair.result
    difference, p_value = format_effect(result.effect), format_p_value(result.p_value)
    if result.effect_interval:
        low, high = map(format_effect, result.effect_interval)
        difference += f" ({low}, {high})"
    if result.p_interval:
        p_value += f" ({result.p_interval[0]:.4f}, {result.p_interval[1]:.4f})"
    statistic = "-" if result.statistic is None else f"{result.statistic:.4g}"
    return difference, statistic, p_value


def _build_adjusted_p_cell(pair: PairwiseTest) -> Cell:
    return Cell(format_p_value(pair.p_holm), is_bold=pair.is_significant)


def build_rank_table(family: HypothesisFamily) -> ReportTable | None:
    """Tabulate the average ranks of a Friedman test; None if `family` is another test."""
    if not (omnibus := family.omnibus):
        return None
    rows = []
    for position, pipeline in enumerate(family.ranked_pipelines):
        rank_cell = Cell(
            f"{family.mean_ranks[pipeline]:.2f}",
            is_bold=position == 0,
            group_letters=family.group_letters.get(pipeline, ""),
        )
        rows.append((Cell(pipeline), rank_cell))
    omnibus_result = (
        omnibus.note or f"chi-square {omnibus.statistic:.2f}, p {format_p_value(omnibus.p_value)}"
    )
    caption = f"Average ranks in {METRICS[family.metric].title} (Friedman: {omnibus_result})"
    return ReportTable(caption, ("pipeline", "rank"), tuple(rows), name=f"ranks {family.metric}")


# Results for a paper


def build_paper_tables(analysis: ComparisonAnalysis) -> list[ReportTable]:
    """Build one table of data sets by pipelines per metric, the primary metric first.

    For a single data set, build one table of pipelines by the main metrics instead.
    """
    table_names = list(analysis.comparison.data)
    if len(table_names) > 1:
        primary_metric = analysis.get_primary_metric(None)
        return [
            _build_metric_table(analysis, metric_name, pipelines)
            for metric_name in sorted(METRICS, key=lambda name: name != primary_metric)
            if (pipelines := _list_reported_pipelines(analysis, metric_name))
        ]
    table_name = table_names[0]
    metric_names = [
        metric_name
        for metric_name in select_main_metrics(analysis, table_name)
        if _list_reported_pipelines(analysis, metric_name)
    ]
    table = build_means_table(
        analysis, table_name, metric_names, caption="", name="results", include_deviations=True
    )
    caption = f"Results on {table_name}{_describe_cell_format(analysis, table.rows)}"
    return [replace(table, caption=caption)]


def _list_reported_pipelines(analysis: ComparisonAnalysis, metric_name: str) -> list[str]:
    """Return the pipelines that have the metric on any split, plus those with failed fits.

    The list is empty if no pipeline has the metric, unless it is the primary metric.
    """
    fits = analysis.comparison.fits
    reported = {fit.pipeline for fit in fits if fit.metrics.get(metric_name) is not None}
    if reported or metric_name == analysis.get_primary_metric(None):
        reported |= {fit.pipeline for fit in fits if fit.error}
    return [pipeline for pipeline in analysis.comparison.pipelines if pipeline in reported]


def _describe_cell_format(analysis: ComparisonAnalysis, rows: Sequence[Row]) -> str:
    """Return the caption suffix that explains the ± and the bold type in `rows`, if any."""
    suffix = ""
    if any(len(split_table.splits) > 1 for split_table in analysis.comparison.data.values()):
        suffix += ": mean ± standard deviation over the splits"
    if any(cell.is_bold for row in rows for cell in row):
        suffix += ", with the best in bold"
    return suffix


def _build_metric_table(
    analysis: ComparisonAnalysis, metric_name: str, pipelines: list[str]
) -> ReportTable:
    """Tabulate one metric by data set and pipeline, with means, ranks and wins/ties/losses."""
    metric = METRICS[metric_name]
    labels = _build_pipeline_labels(analysis, _MAX_HEADER_LABEL_LENGTH)

    def build_score_row(title: str, table_name: str | None) -> Row:
        cells = build_score_cells(
            analysis, table_name, pipelines, metric_name, include_deviations=True
        )
        return Cell(title), *cells

    rows = [build_score_row(table_name, table_name) for table_name in analysis.comparison.data]
    summary_rows = []
    if metric.style != "amount":  # errors in different units cannot be averaged
        summary_rows.append(build_score_row("mean", None))
    title = capitalize_first(f"{metric.title} (%)" if metric.is_percent else metric.title)
    sentences = [title + _describe_cell_format(analysis, rows)]

    losses = analysis.compute_table_losses(metric_name)
    if len(losses) > 1:
        reference, *competitors = losses
        mean_counts = {
            name: count_wins_ties_losses(losses[reference], losses[name]) for name in competitors
        }
        listed_pipelines = analysis.comparison.listed_pipelines
        ranked_losses = {name: losses[name] for name in listed_pipelines if name in losses}
        if len(ranked_losses) > 1:
            summary_rows.append(_build_rank_row(ranked_losses, pipelines))
        summary_rows.append(_build_win_count_row("W/T/L", mean_counts, pipelines))
        sentences.append(
            f"W/T/L counts the data sets on which {labels[reference]} wins, ties and loses against "
            "that column, by mean score"
        )
        if families := _find_test_per_table(analysis, metric_name):
            test_counts = {
                name: _count_significant_wins(families, losses, reference, name)
                for name in competitors
            }
            summary_rows.append(_build_win_count_row("W/T/L by test", test_counts, pipelines))
            test_titles = list(dict.fromkeys(TEST_TITLES[family.test] for family in families))
            sentences.append(
                f"W/T/L by test counts a tie unless the {join_names(test_titles, 'or')} finds a "
                f"significant difference at {format_confidence(families[0].confidence)} confidence"
            )
    if legend := [f"{labels[name]} {name}" for name in pipelines if labels[name] != name]:
        sentences.append(f"The columns are {'; '.join(legend)}")
    return ReportTable(
        caption=". ".join(sentences),
        header=("data set", *(labels[pipeline] for pipeline in pipelines)),
        rows=(*rows, *summary_rows),
        name=metric_name,
        summary_row_count=len(summary_rows),
    )


def _find_test_per_table(analysis: ComparisonAnalysis, metric_name: str) -> list[HypothesisFamily]:
    """Return a valid test of the metric, with enough splits, for every data set; else []."""
    families = []
    for table_name in analysis.comparison.data:
        family = analysis.find_valid_family(table_name, metric_name)
        if not family or family.sample_size < family.min_sample_size:
            return []
        families.append(family)
    return families


def _count_significant_wins(
    families: list[HypothesisFamily], losses: dict[str, FloatArray], reference: str, competitor: str
) -> tuple[int, int, int]:
    """Return (wins, ties, losses) of `reference`, where a non-significant result is a tie.

    `families` and each array of `losses` have one entry per data set.
    """
    is_win = [
        bool(losses[reference][table_index] < losses[competitor][table_index])
        for table_index, family in enumerate(families)
        if family.get_pair(reference, competitor).is_significant
    ]
    return sum(is_win), len(families) - len(is_win), len(is_win) - sum(is_win)


def _build_rank_row(losses: dict[str, FloatArray], pipelines: list[str]) -> Row:
    """Build the row of average ranks from each pipeline's `losses`, of shape (table_count,)."""
    mean_ranks = rank_within_tables(np.array(list(losses.values())).T).mean(axis=0)
    cells = {
        pipeline: Cell(f"{rank:.2f}", is_bold=bool(rank == mean_ranks.min() < mean_ranks.max()))
        for pipeline, rank in zip(losses, mean_ranks, strict=True)
    }
    return Cell("average rank"), *(cells.get(pipeline, Cell("-")) for pipeline in pipelines)


def _build_win_count_row(
    title: str, counts: dict[str, tuple[int, int, int]], pipelines: list[str]
) -> Row:
    """Build a row of "wins/ties/losses", with "-" for the pipelines absent from `counts`."""
    texts = ("/".join(map(str, counts[name])) if name in counts else "-" for name in pipelines)
    return build_row(title, *texts)
