"""The sentences that state the outcome of a comparison, with its evidence and caveats."""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from fuzzyflow.data.output_spec import ClassificationOutput
from fuzzyflow.data.target import ClassificationTarget, Target
from fuzzyflow.errors import pluralize
from fuzzyflow.experiment.analysis import (
    DEFAULT_SPLIT_COUNT,
    ROW_LEVEL_TESTS,
    ComparisonAnalysis,
    HypothesisFamily,
    select_class_of_interest,
)
from fuzzyflow.experiment.results import FitResult
from fuzzyflow.metrics.predictions import compute_precision_and_recall
from fuzzyflow.metrics.registry import METRICS
from fuzzyflow.options.baselines import MajorityOptions
from fuzzyflow.options.evaluation import CorrectedTOptions
from fuzzyflow.report.formatting import (
    TEST_TITLES,
    capitalize_first,
    format_confidence,
    format_metric,
    join_names,
)


def format_table_verdict(analysis: ComparisonAnalysis, table_name: str) -> str:
    """State the best pipeline on one table, with its size, its margin and the significance."""
    family = analysis.get_primary_family(table_name)
    metric = METRICS[family.metric]
    failure_note = _format_failure_note(analysis, table_name)
    if not family.ranked_pipelines:
        opening = f"On {table_name}, {metric.title} is undefined for every listed pipeline."
        return " ".join(filter(None, [opening, failure_note]))
    best_pipeline, split_table = family.ranked_pipelines[0], analysis.comparison.data[table_name]
    best_mean = analysis.compute_mean(table_name, best_pipeline, family.metric) or 0.0
    superlative = "highest" if metric.higher_is_better else "lowest"
    qualifier = "mean" if len(split_table.splits) > 1 else "test"
    confusion_matrices = [fit.confusion for fit in analysis.fits[table_name, best_pipeline]]
    score = f"{qualifier} {metric.title}"
    has_competitors = len(family.ranked_pipelines) > 1
    claim = f"the {superlative} {score}:" if has_competitors else f"a {score} of"
    sentences = [
        f"On {table_name}, {best_pipeline} has {claim} {format_metric(family.metric, best_mean)}"
        f"{_format_size_clause(analysis, table_name, best_pipeline)}.",
        format_recall_and_precision(
            analysis.test_targets[table_name], confusion_matrices, "Its recall"
        ),
    ]
    if has_competitors:
        sentences.append(_format_runner_up(analysis, family))
    sentences += _format_significance(analysis, family)
    sentences += [format_pretraining_warning(analysis, family), failure_note]
    return " ".join(filter(None, sentences))


def format_overall_verdict(analysis: ComparisonAnalysis, family: HypothesisFamily) -> str:
    """State the best pipeline across all tables, according to the cross-table test `family`."""
    if not family.ranked_pipelines:
        return f"Across tables: {'; '.join(family.notes)}."
    best_pipeline, metric_title = family.ranked_pipelines[0], METRICS[family.metric].title
    if family.mean_ranks:
        criterion = f"average rank in {metric_title}, {family.mean_ranks[best_pipeline]:.2f}"
    else:
        criterion = f"mean {metric_title}"
    results = [
        format_metric(family.metric, analysis.compute_mean(None, pipeline, family.metric))
        + _format_size_clause(analysis, None, pipeline)
        for pipeline in family.ranked_pipelines[:2]
    ]
    opening = f"Across {len(analysis.comparison.tables)} tables, {best_pipeline} has"
    if len(results) == 1:
        opening += f" a {criterion} of {results[0]}."
    else:
        opening += (
            f" the best {criterion}. Its mean is {results[0]}; next is "
            f"{family.ranked_pipelines[1]}, at {results[1]}."
        )
    sentences = [
        opening,
        *_format_significance(analysis, family),
        format_pretraining_warning(analysis, family),
    ]
    return " ".join(filter(None, sentences))


def _format_runner_up(analysis: ComparisonAnalysis, family: HypothesisFamily) -> str:
    """State the second-best pipeline, and its difference from the best with an interval."""
    metric = METRICS[family.metric]
    best_pipeline, runner_up = family.ranked_pipelines[:2]
    best_mean, runner_up_mean = (
        analysis.compute_mean(family.data, pipeline, family.metric) or 0.0
        for pipeline in (best_pipeline, runner_up)
    )
    margin = metric.format_value(abs(best_mean - runner_up_mean))
    if metric.is_percent:
        margin += " percentage points"
    pair = family.get_pair(best_pipeline, runner_up)
    if pair.result.effect_interval:
        # The effect is a − b. Orient it so that a positive value favors the best pipeline.
        sign = 1 if (pair.a == best_pipeline) == metric.higher_is_better else -1
        bounds = sorted(sign * bound for bound in pair.result.effect_interval)
        low, high = map(metric.format_value, bounds)
        margin += f" ({format_confidence(family.confidence)} confidence interval {low} to {high})"
    size_clause = _format_size_clause(analysis, family.data, runner_up)
    return f"Next is {runner_up}{size_clause}, behind by {margin}."


def _format_size_clause(analysis: ComparisonAnalysis, table_name: str | None, pipeline: str) -> str:
    """Return ", with N rules and M conditions", or "" for a pipeline without rules.

    The counts are means on `table_name`, or over all tables if it is None.
    """
    counts = []
    for metric_name, noun in (("rules", "rule"), ("conditions", "condition")):
        mean = analysis.compute_mean(table_name, pipeline, metric_name)
        if mean is None:
            return ""
        counts.append(f"1 {noun}" if mean == 1 else f"{format_metric(metric_name, mean)} {noun}s")
    return f", with {' and '.join(counts)}"


def _format_significance(analysis: ComparisonAnalysis, family: HypothesisFamily) -> list[str]:
    """Return sentences on which pipelines the best one significantly outperforms."""
    best_pipeline, *competitors = family.ranked_pipelines
    trails_reference = _trails_reference(analysis, family)
    if family.reference and not trails_reference:
        competitors.append(family.reference)
    pairs = {pipeline: family.get_pair(best_pipeline, pipeline) for pipeline in competitors}
    outperformed = [pipeline for pipeline, pair in pairs.items() if pair.is_significant]
    inconclusive = [pipeline for pipeline, pair in pairs.items() if not pair.is_significant]
    is_row_level = family.test in ROW_LEVEL_TESTS

    def name_subjects(pipelines: list[str], conjunction: str = "and") -> str:
        """Name `pipelines`, or their fitted models if the test covers only one fit of each."""
        names = join_names(pipelines, conjunction)
        if not is_row_level:
            return names
        return f"the fitted {'model' if len(pipelines) == 1 else 'models'} of {names}"

    test_title = TEST_TITLES[family.test]
    test_clause = f" ({test_title}, {format_confidence(family.confidence)} confidence)"
    sentences = []
    if outperformed:
        opening = "On this test set, " if is_row_level else ""
        sentences.append(
            f"{opening}{name_subjects([best_pipeline])} is significantly better than "
            f"{name_subjects(outperformed)}{test_clause}."
        )
        test_clause = ""  # name the test only once
    if inconclusive and family.sample_size < family.min_sample_size:
        sentences.append(
            f"There are too few {'splits' if family.data else 'tables'} to test whether "
            f"{best_pipeline} is better than {join_names(inconclusive, 'or')}: the {test_title} "
            f"requires at least {family.min_sample_size}, got {family.sample_size}. "
            f"{capitalize_first(_suggest_larger_sample(analysis, family))}."
        )
    elif inconclusive and all(pairs[pipeline].p_holm is None for pipeline in inconclusive):
        sentences.append(f"The difference is not tested: {pairs[inconclusive[0]].result.note}.")
    elif inconclusive:
        sentences.append(
            f"No significant difference was found between {name_subjects([best_pipeline])} and "
            f"{name_subjects(inconclusive, 'or')}{test_clause}; a difference may still exist."
        )
        if family.test == CorrectedTOptions.name and family.sample_size < DEFAULT_SPLIT_COUNT:
            sentences.append(
                f"With {family.sample_size} splits, the test detects only large differences: "
                f"{_suggest_larger_sample(analysis, family)}."
            )
    if trails_reference:
        mean = analysis.compute_mean(family.data, family.reference or "", family.metric)
        sentences.append(
            f"The {family.reference} baseline scores better than every listed pipeline: "
            f"{format_metric(family.metric, mean)}."
        )
    if is_row_level and pairs:
        sentences.append(
            f"The test compares these fitted models on {pluralize(family.sample_size, 'test row')}"
            ", not the methods: other training rows could give a different result."
        )
        fit = analysis.fits[family.data or "", best_pipeline][0]
        if fit.test_rows > fit.train_rows:
            sentences.append(
                f"With only {pluralize(fit.train_rows, 'training row')}, variance between fits can "
                "be mistaken for a difference between methods."
            )
    return sentences


def _trails_reference(analysis: ComparisonAnalysis, family: HypothesisFamily) -> bool:
    """Return whether the reference baseline has a better mean than the best ranked pipeline."""
    if not family.reference:
        return False
    best_mean, reference_mean = (
        analysis.compute_mean(family.data, pipeline, family.metric) or 0.0
        for pipeline in (family.ranked_pipelines[0], family.reference)
    )
    is_tied = math.isclose(best_mean, reference_mean)
    return not is_tied and (reference_mean > best_mean) == METRICS[family.metric].higher_is_better


# Caveats


def format_sample_size_note(analysis: ComparisonAnalysis, family: HypothesisFamily) -> str | None:
    """State that `family` has too few splits or tables, and the fix; None if it has enough."""
    if family.sample_size >= family.min_sample_size:
        return None
    return (
        f"too few {'splits' if family.data else 'tables'}: the {TEST_TITLES[family.test]} of "
        f"{max(len(family.ranked_pipelines), 2)} pipelines requires at least "
        f"{family.min_sample_size}, got {family.sample_size}; "
        f"{_suggest_larger_sample(analysis, family)}"
    )


def _suggest_larger_sample(analysis: ComparisonAnalysis, family: HypothesisFamily) -> str:
    """Return the instruction that would give `family` enough splits or tables."""
    if not family.data:
        return "add tables, or compare fewer pipelines"
    split_table = analysis.comparison.data[family.data]
    split_count = max(family.min_sample_size, DEFAULT_SPLIT_COUNT)
    if split_table.is_predefined:
        return f"provide at least {split_count} splits"
    if split_table.table.order_keys is not None:  # time-ordered splits are never repeated
        return f"set the split to `kfold(folds={split_count})`"
    return f"set the split to `kfold(folds=5, repeats={math.ceil(split_count / 5)})`"


def format_pretraining_warning(
    analysis: ComparisonAnalysis, family: HypothesisFamily
) -> str | None:
    """Warn if `family` compares a saved model with pipelines trained from scratch; else None."""
    comparison, pipelines = analysis.comparison, family.ranked_pipelines
    pretrained = [name for name in pipelines if name in comparison.pretrained_pipelines]
    from_scratch = [name for name in pipelines if name not in (*pretrained, MajorityOptions.name)]
    if not pretrained or not from_scratch:
        return None
    table_names = [family.data] if family.data else comparison.tables
    mean_row_count = fmean(
        fit.train_rows
        for table_name in table_names
        for fit in analysis.fits[table_name, from_scratch[0]]
    )
    return (
        f"The training data differs: {join_names(pretrained)} started from a saved model, "
        f"pretrained outside this comparison, while {join_names(from_scratch)} used only the "
        f"training rows of each split (about {mean_row_count:,.0f}). A better score may reflect "
        "more training data and not a better method."
    )


def format_fit_failure(fit: FitResult) -> str:
    return f"{fit.pipeline} failed on {fit.data}, split {fit.split}: {fit.error}"


def _format_failure_note(analysis: ComparisonAnalysis, table_name: str) -> str | None:
    """Name the pipelines that have a failed fit on `table_name`; None if there are none."""
    failed_pipelines = [
        pipeline
        for pipeline in analysis.comparison.pipelines
        if analysis.count_failed_fits(table_name, pipeline)
    ]
    if not failed_pipelines:
        return None
    verb = "is" if len(failed_pipelines) == 1 else "are"
    return f"{join_names(failed_pipelines)} {verb} excluded because of failed fits."


# Sentences on metrics, shared with the reports of one model


def format_recall_and_precision(
    target: Target, confusion_matrices: Sequence[list[list[float]]], subject: str
) -> str | None:
    """State the recall and precision of the class of interest, averaged over the matrices.

    `subject` opens the sentence, as in "Training recall". Return None if `target` has no class of
    interest (a rare class, or the subject of a decision rule), or no row has that class.
    """
    if not isinstance(target, ClassificationTarget):
        return None
    if (class_index := select_class_of_interest(target)) is None:
        return None
    precisions, recalls = [], []
    for class_precisions, class_recalls in map(compute_precision_and_recall, confusion_matrices):
        if (precision := class_precisions[class_index]) is not None:
            precisions.append(precision)
        if (recall := class_recalls[class_index]) is not None:
            recalls.append(recall)
    if not recalls:
        return None
    # `target` may have other rows than those that the matrices count, such as training rows.
    class_weights = np.sum(confusion_matrices, axis=(0, 2))
    opening = (
        f"{subject} for class {target.output_spec.classes[class_index]} "
        f"({class_weights[class_index] / class_weights.sum():.1%} of the evaluated rows)"
    )
    if not precisions:
        return f"{opening} is 0%: the class is never predicted."
    return f"{opening} is {fmean(recalls):.1%}, with a precision of {fmean(precisions):.1%}."


def list_weighting_notes(target: Target) -> list[str]:
    """Return clauses that state the row weights and misclassification costs behind the metrics."""
    output_spec, notes = target.output_spec, []
    if target.sample_weight is not None:
        notes.append("all metrics use the row weights")
    if isinstance(output_spec, ClassificationOutput) and (costs := output_spec.decision_rule.costs):
        cost_texts = [
            f"{cost:g} for true class {class_name}"
            for class_name, cost in zip(output_spec.classes, costs, strict=True)
            if cost != 1
        ]
        if 1 in costs:
            cost_texts.append("1 for any other")
        notes.append(f"a misclassified row costs {join_names(cost_texts)}")
    return notes


def format_metrics_footnote(target: Target) -> str | None:
    """Return the footnote for a table of metrics on `target`; None if it needs none."""
    notes = list_weighting_notes(target)
    if isinstance(target, ClassificationTarget) and target.positive_class:
        notes.insert(0, f"the positive class is {target.positive_class}")
    return f"{capitalize_first('; '.join(notes))}." if notes else None
