"""How results were produced: the experimental protocol, and the information to reproduce them."""

from fuzzyflow.data.splitting import SplitTable
from fuzzyflow.data.target import RegressionTarget
from fuzzyflow.errors import pluralize
from fuzzyflow.experiment.analysis import ROW_LEVEL_TESTS, ComparisonAnalysis
from fuzzyflow.experiment.results import Provenance
from fuzzyflow.experiment.statistics import BOOTSTRAP_RESAMPLE_COUNT
from fuzzyflow.metrics.registry import METRICS
from fuzzyflow.options.evaluation import HoldoutOptions, KfoldOptions
from fuzzyflow.report.document import (
    LEAKAGE_WARNING_NAME,
    Listing,
    Paragraph,
    Section,
    build_section,
)
from fuzzyflow.report.formatting import join_names
from fuzzyflow.report.sections.verdicts import format_pretraining_warning, list_weighting_notes

_TEST_DESCRIPTIONS = {
    "corrected_t": "Nadeau and Bengio's corrected resampled t-test",
    "mann_whitney": "the Mann-Whitney U test with a Monte Carlo p-value",
    "wilcoxon": "the Wilcoxon signed-rank test",
    "friedman": "the Friedman test with post-hoc z tests of average ranks",
    "mcnemar": "McNemar's exact test",
    "bootstrap": f"a paired bootstrap of the test rows with {BOOTSTRAP_RESAMPLE_COUNT:,} resamples",
}
_MAX_LISTED_NAMES = 12  # pipelines, tables or metrics in one sentence


def format_protocol(analysis: ComparisonAnalysis) -> str:
    """Return a paragraph for a paper that states the data, splits, tests, seed and versions."""
    comparison = analysis.comparison
    pipeline_names = join_names(list(comparison.pipelines), max_count=_MAX_LISTED_NAMES)
    row_counts = [split_table.row_count for split_table in comparison.data.values()]
    row_range = " to ".join(f"{count:,}" for count in sorted({min(row_counts), max(row_counts)}))
    sentences = [
        f"We compared {pipeline_names} on {pluralize(len(row_counts), 'data set')} of {row_range} "
        "rows.",
        *_describe_splits(comparison.data),
        "All methods used the same splits, and were fitted on the training rows of each.",
    ]
    if comparison.external_pipelines:
        external_names = join_names(comparison.external_pipelines, max_count=_MAX_LISTED_NAMES)
        sentences.append(
            f"The predictions of {external_names} were made by an external tool, and were checked "
            "to cover exactly the test rows."
        )
    first_family = analysis.get_primary_family(next(iter(comparison.data)))
    if warning := format_pretraining_warning(analysis, first_family):
        sentences.append(warning)
    sentences += _describe_tests(analysis)
    if failure_count := sum(fit.error is not None for fit in comparison.fits):
        sentences.append(
            f"Of {len(comparison.fits):,} fits, {failure_count:,} failed; no mean is reported for "
            "a method on a data set where any of its fits failed."
        )
    for table_name, split_table in comparison.data.items():
        notes = [
            *list_weighting_notes(split_table.table.target),
            *split_table.leakage_notes,
            *split_table.notes,
        ]
        sentences += [f"On {table_name}, {note}." for note in notes]
    provenance = comparison.provenance
    sentences.append(
        f"The seed was {provenance.seed}, and the software was {_format_versions(provenance)}."
    )
    return " ".join(sentences)


def build_leakage_warning(provenance: Provenance) -> Paragraph | None:
    """State the signs of leakage in the tables of a run; None if there are none."""
    if not provenance.leakage_warnings:
        return None
    text = " ".join(f"On {warning}." for warning in provenance.leakage_warnings)
    return Paragraph(f"Leakage warning. {text}", "summary", LEAKAGE_WARNING_NAME)


def build_reproducibility_section(
    provenance: Provenance, expanded_pipelines: list[str]
) -> Section | None:
    """Build the last section of a report: program, pipelines, seed, versions and checksums.

    `expanded_pipelines` has one line per pipeline, with its full chain of stages.
    """
    program_text = provenance.program_text.rstrip().expandtabs(4)
    hashed_input = "input file" if program_text else "table"
    return build_section(
        "Reproducibility",
        Listing(tuple(program_text.split("\n"))) if program_text else None,
        Paragraph("Expanded pipeline:" if len(expanded_pipelines) == 1 else "Expanded pipelines:"),
        Listing(tuple(expanded_pipelines)),
        Paragraph(
            f"Seed {provenance.seed}. Versions: {_format_versions(provenance)}. SHA-256 of each "
            f"{hashed_input}:"
        ),
        Listing(tuple(f"{checksum}  {name}" for name, checksum in provenance.checksums.items())),
        is_detail=True,
    )


def _format_versions(provenance: Provenance) -> str:
    return ", ".join(f"{name} {version}" for name, version in provenance.versions.items())


def _describe_splits(split_tables: dict[str, SplitTable]) -> list[str]:
    """Return one sentence per distinct splitting scheme, naming the tables if schemes differ."""
    names_by_scheme: dict[str, list[str]] = {}
    for table_name, split_table in split_tables.items():
        names_by_scheme.setdefault(_describe_split_scheme(split_table), []).append(table_name)
    if len(names_by_scheme) == 1:
        subject = "Each data set" if len(split_tables) > 1 else "The data set"
        return [f"{subject} was split by {next(iter(names_by_scheme))}."]
    sentences = []
    for scheme, table_names in names_by_scheme.items():
        noun, verb = ("data sets", "were") if len(table_names) > 1 else ("data set", "was")
        joined_names = join_names(table_names, max_count=_MAX_LISTED_NAMES)
        sentences.append(f"The {noun} {joined_names} {verb} split by {scheme}.")
    return sentences


def _describe_split_scheme(split_table: SplitTable) -> str:
    """Return a noun phrase such as "stratified 5-fold cross-validation, repeated twice"."""
    options, table = split_table.source, split_table.table
    if isinstance(options, str):  # predefined splits carry their own description
        return options
    is_time_ordered = table.order_keys is not None
    if isinstance(options, HoldoutOptions):
        scheme = f"holdout with {100 * options.train:g}% of the rows for training"
    else:
        assert isinstance(options, KfoldOptions)
        scheme = f"{options.folds}-fold {'validation' if is_time_ordered else 'cross-validation'}"
    if is_time_ordered:
        scheme = f"forward {scheme}, in which test rows follow training rows in time"
    else:
        if options.repeats > 1:
            repetitions = "twice" if options.repeats == 2 else f"{options.repeats} times"
            scheme += f", repeated {repetitions}"
        if isinstance(table.target, RegressionTarget):
            scheme += ", stratified by deciles of the target"
        else:
            scheme = f"stratified {scheme}"
    if table.groups is not None:
        scheme += ", with no group in both the training and the test rows"
    return scheme


def _describe_tests(analysis: ComparisonAnalysis) -> list[str]:
    """Return one sentence per combination of scope, test and level that produced a p-value."""
    metric_titles: dict[tuple[str, str, float], list[str]] = {}
    for family in analysis.families:
        if any(pair.p_holm is not None for pair in family.pairs):
            scope = "Across data sets" if family.data is None else "Within a data set"
            titles = metric_titles.setdefault((scope, family.test, family.confidence), [])
            if (title := METRICS[family.metric].title) not in titles:
                titles.append(title)
    sentences = [
        f"{scope}, differences in {join_names(titles, max_count=_MAX_LISTED_NAMES)} were tested by "
        f"{_TEST_DESCRIPTIONS[test]}, at the {100 * (1 - confidence):.4g}% significance level."
        for (scope, test, confidence), titles in metric_titles.items()
    ]
    if sentences:
        sentences.append("Holm's correction was applied over all pairs of each test.")
        if reference := analysis.comparison.reference_pipeline:
            sentences.append(
                f"The {reference} baseline served as a reference: it was not ranked, and its pairs "
                "were corrected separately."
            )
    if any(test in ROW_LEVEL_TESTS for _, test, _ in metric_titles):
        sentences.append("Tests on a single test set compare fitted models, not methods.")
    return sentences
