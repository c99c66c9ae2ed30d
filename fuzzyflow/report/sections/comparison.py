"""The report of a comparison: the verdict first, then the supporting tables and plots."""

from fuzzyflow.data.table import Table
from fuzzyflow.data.target import ClassificationTarget
from fuzzyflow.errors import pluralize
from fuzzyflow.experiment.analysis import ComparisonAnalysis, HypothesisFamily
from fuzzyflow.experiment.fitting import pool_prediction_samples
from fuzzyflow.experiment.results import FitResult
from fuzzyflow.language.syntax import SourceText
from fuzzyflow.metrics.registry import METRICS
from fuzzyflow.options.baselines import MajorityOptions
from fuzzyflow.options.evaluation import CorrectedTOptions
from fuzzyflow.report.document import Block, Gallery, Paragraph, Plot, Section, build_section
from fuzzyflow.report.formatting import TEST_TITLES, capitalize_first, format_confidence, join_names
from fuzzyflow.report.sections.comparison_tables import (
    build_means_table,
    build_paper_tables,
    build_rank_table,
    build_test_blocks,
    find_companion_family,
    select_main_metrics,
)
from fuzzyflow.report.sections.fitted_model import (
    build_plot_sections,
    build_rule_blocks,
    build_search_tables,
)
from fuzzyflow.report.sections.performance import build_comparison_gallery, build_confusion_table
from fuzzyflow.report.sections.protocol import (
    build_leakage_warning,
    build_reproducibility_section,
    format_protocol,
)
from fuzzyflow.report.sections.verdicts import (
    format_fit_failure,
    format_metrics_footnote,
    format_overall_verdict,
    format_table_verdict,
)
from fuzzyflow.serialization.reader import deserialize_model
lazy from fuzzyflow.report.plots.comparison import (
    plot_critical_difference,
    plot_score_by_size,
    plot_split_scores,
)

_MAX_DETAILED_PIPELINES = 8  # per table, with their rules and performance curves
_MAX_PLOTTED_PIPELINES = 30
_MAX_LISTED_FAILURES = 10
_MAX_TITLE_TABLES = 3
_METRICS_SHOWN_IF_NONZERO = ("uncovered", "coverage", "set_size", "interval_width")


def build_comparison_report(analysis: ComparisonAnalysis, include_details: bool = True) -> Section:
    """Build the full report or, without `include_details`, only what the terminal shows."""
    comparison, verdicts = analysis.comparison, _build_verdicts(analysis)
    blocks: list[Block | None] = [*verdicts]
    if len(comparison.data) > 1:
        blocks.append(_build_cross_table_section(analysis))
    if include_details:
        protocol = Paragraph(format_protocol(analysis), name="protocol")
        paper_tables = build_paper_tables(analysis)
        blocks.append(
            build_section("Protocol and results", protocol, *paper_tables, is_detail=True)
        )
    for table_name in comparison.data:
        verdict = format_table_verdict(analysis, table_name)
        is_stated_above = Paragraph(verdict, "summary") in verdicts
        table_section = build_section(
            table_name,
            None if is_stated_above else Paragraph(verdict),
            *_build_result_blocks(analysis, table_name),
            *(_build_detail_sections(analysis, table_name) if include_details else ()),
            subject=table_name,
        )
        blocks.append(table_section)
    expanded_pipelines = [f"{name} = {chain}" for name, chain in comparison.pipelines.items()]
    blocks.append(build_reproducibility_section(comparison.provenance, expanded_pipelines))
    return Section(_format_title(analysis), tuple(filter(None, blocks)))


def build_comparison_summary(analysis: ComparisonAnalysis) -> Section:
    """Build the view for a notebook: the verdict, the main table and the rank diagrams."""
    main_table = build_paper_tables(analysis)[:1]
    blocks: list[Block | None] = [
        build_leakage_warning(analysis.comparison.provenance),
        *_build_verdicts(analysis),
        *main_table,
        _build_rank_gallery(analysis),
    ]
    return Section(_format_title(analysis), tuple(filter(None, blocks)))


def _format_title(analysis: ComparisonAnalysis) -> str:
    table_names = list(analysis.comparison.data)
    if len(table_names) > _MAX_TITLE_TABLES:
        return f"Comparison on {len(table_names)} tables"
    return f"Comparison on {join_names(table_names)}"


def _build_verdicts(analysis: ComparisonAnalysis) -> list[Paragraph]:
    """Build the opening verdicts, followed by notes on the first failed fits.

    The verdicts are per table, unless a test across tables has ranked the pipelines.
    """
    comparison, families = analysis.comparison, _select_families(analysis, None)
    verdicts = [format_overall_verdict(analysis, family) for family in families]
    if not any(family.ranked_pipelines for family in families):
        verdicts += [format_table_verdict(analysis, table_name) for table_name in comparison.data]
    failed_fits = [fit for fit in comparison.fits if fit.error][:_MAX_LISTED_FAILURES]
    return [
        *(Paragraph(verdict, "summary") for verdict in verdicts),
        *(Paragraph(format_fit_failure(fit), "note") for fit in failed_fits),
    ]


def _select_families(
    analysis: ComparisonAnalysis, table_name: str | None
) -> list[HypothesisFamily]:
    """Return the tests on `table_name`, or the tests across tables if it is None."""
    return [family for family in analysis.families if family.data == table_name]


# Results across tables


def _build_cross_table_section(analysis: ComparisonAnalysis) -> Section | None:
    caption = f"Means over {len(analysis.comparison.data)} tables"
    metric_names = select_main_metrics(analysis, None)
    blocks: list[Block | None] = [
        build_means_table(analysis, None, metric_names, caption=caption, name="means"),
        _build_rank_gallery(analysis),
    ]
    for family in _select_families(analysis, None):
        blocks += [build_rank_table(family), *build_test_blocks(analysis, family)]
    return build_section("Across tables", *blocks)


def _build_rank_gallery(analysis: ComparisonAnalysis) -> Gallery:
    """Build a critical difference diagram for each Friedman test."""
    plots = (
        _build_rank_plot(family)
        for family in analysis.families
        if family.omnibus and len(family.ranked_pipelines) <= _MAX_PLOTTED_PIPELINES
    )
    return Gallery(tuple(plots))


def _build_rank_plot(family: HypothesisFamily) -> Plot:
    return Plot(
        f"Critical difference diagram of {METRICS[family.metric].title} on {family.sample_size} "
        "data sets. A bar joins pipelines with no significant difference, at "
        f"{format_confidence(family.confidence)} confidence with Holm's correction",
        lambda: plot_critical_difference(family),
        name=f"rank diagram {family.metric}",
    )


# Results on one table


def _build_result_blocks(analysis: ComparisonAnalysis, table_name: str) -> list[Block]:
    """Build the tables of means with their footnotes, and the tests that the user requested."""
    comparison, families = analysis.comparison, _select_families(analysis, table_name)
    # If a metric has several tests, the first one provides the group letters.
    family_by_metric = {family.metric: family for family in reversed(families)}
    main_metrics = select_main_metrics(analysis, table_name)
    nonzero_metrics = [
        name
        for name in _METRICS_SHOWN_IF_NONZERO
        if any(
            analysis.compute_mean(table_name, pipeline, name) for pipeline in comparison.pipelines
        )
    ]
    extra_metrics = [
        name
        for name in METRICS
        if name not in main_metrics and (name in family_by_metric or name in nonzero_metrics)
    ]

    def build_table(metric_names: list[str], caption: str, name: str) -> Block:
        return build_means_table(
            analysis,
            table_name,
            metric_names,
            caption=f"{table_name}: {caption}",
            name=name,
            family_by_metric=family_by_metric,
        )

    blocks = [build_table(main_metrics, _describe_table(analysis, table_name), "means")]
    if extra_metrics:
        blocks.append(build_table(extra_metrics, "means of additional metrics", "more"))
    target = comparison.tables[table_name].target
    if footnote := format_metrics_footnote(target):
        blocks.append(Paragraph(footnote, "note"))
    test_titles = dict.fromkeys(
        TEST_TITLES[family.test] for family in family_by_metric.values() if family.group_letters
    )
    if test_titles:
        subjects = "pipelines" if comparison.data[table_name].splits[1:] else "fitted models"
        letters_note = (
            f"Letters are significance groups from the {' and '.join(test_titles)}: {subjects} "
            "with no letter in common differ significantly, and later letters are better."
        )
        blocks.append(Paragraph(letters_note, "note"))
    if comparison.tests:
        for family in families:
            # A corrected t-test with a companion is a column of the companion's table.
            if family.test != CorrectedTOptions.name or not find_companion_family(family, families):
                blocks += build_test_blocks(analysis, family, families)
    return list(dict.fromkeys(blocks))  # several tests can have the same note


def _describe_table(analysis: ComparisonAnalysis, table_name: str) -> str:
    """Return a caption with the row count, the target and the splits of `table_name`."""
    split_table = analysis.comparison.data[table_name]
    target, splits = split_table.table.target, split_table.splits
    if isinstance(target, ClassificationTarget):
        target_text = f"{len(target.output_spec.classes)} classes"
    else:
        target_text = f"predicting {target.output_spec.name}"
    if len(splits) > 1:
        split_text = f"means over {len(splits)} splits"
    else:
        _, test_indices = splits[0]
        split_text = f"one split, with {pluralize(len(test_indices), 'test row')}"
    return f"{pluralize(split_table.row_count, 'row')}, {target_text}; {split_text}"


def _build_detail_sections(analysis: ComparisonAnalysis, table_name: str) -> list[Section | None]:
    """Build the detail sections of one table, for the pipelines with no failed fit."""
    table = analysis.comparison.tables[table_name]
    pipelines = [
        pipeline
        for pipeline in analysis.comparison.pipelines
        if not analysis.count_failed_fits(table_name, pipeline)
    ]
    plotted_pipelines = pipelines[:_MAX_PLOTTED_PIPELINES]
    confusion_tables = [
        build_confusion_table(
            f"{pipeline}: confusion matrix, summed over the test rows of all splits",
            table.target.output_spec.classes,
            analysis.sum_confusion_matrices(table_name, pipeline),
            name=f"{pipeline} test rows of all splits",
        )
        for pipeline in plotted_pipelines
        if isinstance(table.target, ClassificationTarget)
    ]
    first_fits = (analysis.fits[table_name, pipeline][0] for pipeline in pipelines)
    rule_fits = [fit for fit in first_fits if fit.model_excerpt][:_MAX_DETAILED_PIPELINES]
    return [
        _build_score_section(analysis, table_name, plotted_pipelines),
        _build_other_metrics_section(analysis, table_name, pipelines),
        _build_curve_section(analysis, table_name, plotted_pipelines),
        build_section("Confusion matrices", *confusion_tables, is_detail=True),
        *(_build_model_section(fit, table) for fit in rule_fits),
    ]


def _build_score_section(
    analysis: ComparisonAnalysis, table_name: str, pipelines: list[str]
) -> Section | None:
    """Build the plots of the primary metric against model size, and on each split."""
    family = analysis.get_primary_family(table_name)
    metric_name, metric_title = family.metric, capitalize_first(METRICS[family.metric].title)
    tested_pipelines = (*family.ranked_pipelines, family.reference)
    pipelines = [pipeline for pipeline in pipelines if pipeline in tested_pipelines]
    points = {
        pipeline: (
            analysis.compute_mean(table_name, pipeline, "conditions"),
            analysis.compute_mean(table_name, pipeline, metric_name) or 0.0,
        )
        for pipeline in pipelines
    }
    split_scores = {
        pipeline: analysis.get_split_scores(table_name, pipeline, metric_name)
        for pipeline in pipelines
    }
    plots = []
    if any(size is not None for size, _ in points.values()):
        caption = f"{metric_title} by model size. Horizontal lines are baselines without rules"
        plots.append(Plot(caption, lambda: plot_score_by_size(points, metric_name), "size"))
    if split_scores:
        caption = f"{metric_title} on each split. The vertical line marks the mean"
        plots.append(Plot(caption, lambda: plot_split_scores(split_scores, metric_name), "splits"))
    title = f"{metric_title} by model size and split"
    return build_section(title, Gallery(tuple(plots)), is_detail=True)


def _build_other_metrics_section(
    analysis: ComparisonAnalysis, table_name: str, pipelines: list[str]
) -> Section | None:
    """Build the means of the metrics that the main table omits, and any default tests."""
    main_metrics = select_main_metrics(analysis, table_name)
    other_metrics = [
        name
        for name in METRICS
        if name not in main_metrics
        and any(
            analysis.compute_mean(table_name, pipeline, name) is not None for pipeline in pipelines
        )
    ]
    blocks: list[Block] = []
    if other_metrics:
        caption = f"{table_name}: means of other metrics"
        blocks.append(
            build_means_table(analysis, table_name, other_metrics, caption=caption, name="other")
        )
    if not analysis.comparison.tests:  # requested tests are shown with the main table
        for family in _select_families(analysis, table_name):
            blocks += build_test_blocks(analysis, family)
    return build_section("Other metrics", *dict.fromkeys(blocks), is_detail=True)


def _build_curve_section(
    analysis: ComparisonAnalysis, table_name: str, pipelines: list[str]
) -> Section | None:
    """Build the ROC and calibration plots from the sampled test predictions of `pipelines`."""
    target = analysis.comparison.tables[table_name].target
    samples_by_pipeline = {}
    for pipeline in pipelines:
        fits = analysis.fits[table_name, pipeline]
        samples = [fit.prediction_sample for fit in fits if fit.prediction_sample]
        # The majority baseline is omitted, since its curves are the dashed reference lines.
        if samples and pipeline != MajorityOptions.name:
            samples_by_pipeline[pipeline] = samples
    pooled_predictions = {
        pipeline: pool_prediction_samples(samples, target)
        for pipeline, samples in list(samples_by_pipeline.items())[:_MAX_DETAILED_PIPELINES]
    }
    gallery = build_comparison_gallery(pooled_predictions)
    return build_section("Performance curves on the test rows", gallery, is_detail=True)


def _build_model_section(fit: FitResult, table: Table) -> Section | None:
    """Build the section on the rules, terms and searches of `fit`, which has a model excerpt."""
    model = deserialize_model(SourceText("model", fit.model_excerpt or ""))
    return build_section(
        f"Model of {fit.pipeline} on the first split",
        *build_rule_blocks(model, fit),
        *build_search_tables(fit),
        *build_plot_sections(fit, model, table),
        is_detail=True,
        subject=fit.pipeline,
    )
