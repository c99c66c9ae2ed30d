"""The analysis of a comparison: which metrics and tests apply, and their results."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations, count
from math import comb

import numpy as np

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.output_spec import OutputSpec
from fuzzyflow.data.table import Table
from fuzzyflow.data.target import ClassificationTarget, Target
from fuzzyflow.errors import pluralize
from fuzzyflow.experiment import statistics
from fuzzyflow.experiment.results import ComparisonResult, FitResult
from fuzzyflow.experiment.statistics import HypothesisTestResult
from fuzzyflow.metrics.registry import DEFAULT_METRICS, METRICS, get_default_metric
from fuzzyflow.options.evaluation import (
    BootstrapOptions,
    CorrectedTOptions,
    FriedmanOptions,
    MannWhitneyOptions,
    McNemarOptions,
    StatisticalTestOptions,
    WilcoxonOptions,
)
lazy from fuzzyflow.experiment.fitting import restore_test_predictions

# With k folds, the minimum difference that the corrected t-test detects is 1.9 standard deviations
# of the difference at k = 5, but 2.4 at k = 4 and 3.9 at k = 3. The default ten splits detect 1.3.
MIN_SPLIT_COUNT, DEFAULT_SPLIT_COUNT = 5, 10
MIN_TABLE_COUNT = 5  # for testing across tables by default
ROW_LEVEL_TESTS = (McNemarOptions.name, BootstrapOptions.name)  # these use a single test set
_IMBALANCE_THRESHOLD = 0.8  # with a larger fraction of rows in one class, any model looks accurate


def is_imbalanced(target: Target) -> bool:
    return isinstance(target, ClassificationTarget) and bool(
        (target.class_fractions > _IMBALANCE_THRESHOLD).any()
    )


def select_primary_metric(target: Target) -> str:
    """Return the name of the most informative metric for models of `target`."""
    if target.output_spec.decision_rule.costs:
        return "cost"
    return "roc_auc" if is_imbalanced(target) else get_default_metric(target.output_spec)


def select_summary_metrics(target: Target) -> list[str]:
    """Return the metrics of a one-sentence summary: the primary one and a conventional one."""
    primary_metric = select_primary_metric(target)
    conventional_metrics = DEFAULT_METRICS[target.output_spec.task].headline
    return [primary_metric, next(name for name in conventional_metrics if name != primary_metric)]


def select_class_of_interest(target: ClassificationTarget) -> int | None:
    """Return the index of the positive class, or else of the costliest or the rarest class.

    Return None if accuracy is sufficient: without costs, a target recall or class imbalance.
    """
    decision_rule = target.output_spec.decision_rule
    if not (decision_rule.costs or decision_rule.recall or is_imbalanced(target)):
        return None
    if target.positive_class:
        return target.output_spec.classes.index(target.positive_class)
    if decision_rule.costs:
        return int(np.argmax(decision_rule.costs))
    class_fractions = target.class_fractions
    return int(np.where(class_fractions > 0, class_fractions, np.inf).argmin())


@dataclass(frozen=True)
class PairwiseTest:
    """The test of the pipeline named `a` against the pipeline named `b`."""

    a: str
    b: str
    result: HypothesisTestResult
    p_holm: float | None  # the p-value after Holm's correction
    is_significant: bool


@dataclass(frozen=True)
class HypothesisFamily:
    """One test of one metric on all pairs of pipelines, with Holm's correction over the pairs.

    The reference baseline has no rank or letter, and its pairs are corrected separately.
    """

    data: str | None  # the table name; None for a test across tables
    test: str
    metric: str
    confidence: float
    sample_size: int  # the number of tables, of splits, or of rows in a single test set
    notes: tuple[str, ...] = ()
    omnibus: HypothesisTestResult | None = None  # Friedman's test
    mean_ranks: dict[str, float] = field(default_factory=dict)
    ranked_pipelines: tuple[str, ...] = ()  # the tested pipelines, best first
    pairs: tuple[PairwiseTest, ...] = ()
    group_letters: dict[str, str] = field(default_factory=dict)
    reference: str | None = None  # the name of the reference baseline, if it is tested

    def get_pair(self, name_a: str, name_b: str) -> PairwiseTest:
        """Return the test of two pipelines, whose names may be in either order."""
        return next(pair for pair in self.pairs if {pair.a, pair.b} == {name_a, name_b})

    @property
    def min_sample_size(self) -> int:
        """The minimum number of splits or tables at which a non-significant result is informative.

        Below it, a rank test is not significant even if one pipeline wins every time.
        """
        if not self.pairs or self.test in ROW_LEVEL_TESTS:
            return 0
        if self.test == CorrectedTOptions.name:
            return MIN_SPLIT_COUNT
        pipeline_count = len(self.ranked_pipelines)
        # Holm's level for the smallest p-value.
        alpha = (1 - self.confidence) / max(comb(pipeline_count, 2), 1)
        return next(
            sample_size
            for sample_size in count(2)
            if _compute_min_p_value(self.test, sample_size, pipeline_count) <= alpha
        )


def _compute_min_p_value(test_name: str, sample_size: int, pipeline_count: int) -> float:
    """Return the smallest pairwise p-value that the rank test `test_name` can produce."""
    if test_name == MannWhitneyOptions.name:
        return 2 / comb(2 * sample_size, sample_size)
    if test_name == WilcoxonOptions.name or pipeline_count == 2:  # Friedman's is then a sign test
        return 2 / (1 << sample_size)
    result = statistics.run_rank_difference_test(
        pipeline_count - 1, sample_size, pipeline_count, 0.95
    )
    return result.p_value or 0.0


def run_pairwise_tests(
    family: HypothesisFamily,
    losses: dict[str, float],
    compare_pair: Callable[[str, str], HypothesisTestResult],
) -> HypothesisFamily:
    """Return `family` completed with its pairs, ranking and group letters.

    `losses` ranks the pipelines, lowest first. `compare_pair` tests two of them by name. If
    `family` has an omnibus test, no pair is significant unless that test is.
    """
    results = {pair: compare_pair(*pair) for pair in combinations(losses, 2)}
    p_values = {
        pair: result.p_value for pair, result in results.items() if result.p_value is not None
    }
    reference = family.reference if family.reference in losses else None
    adjusted_p_values: dict[tuple[str, str], float] = {}
    for has_reference in (False, True):
        subset = {pair: p for pair, p in p_values.items() if (reference in pair) == has_reference}
        corrected = statistics.apply_holm_correction(list(subset.values()))
        adjusted_p_values.update(zip(subset, corrected, strict=True))
    alpha = 1 - family.confidence
    passes_omnibus = not family.omnibus or (family.omnibus.p_value or 0) <= alpha
    pairs = tuple(
        PairwiseTest(
            *pair,
            result,
            p_holm=adjusted_p_values.get(pair),
            is_significant=passes_omnibus and adjusted_p_values.get(pair, 1) <= alpha,
        )
        for pair, result in results.items()
    )
    ranking = tuple(name for name in sorted(losses, key=losses.__getitem__) if name != reference)
    significant_pairs = {frozenset((pair.a, pair.b)) for pair in pairs if pair.is_significant}
    letters = {}
    if p_values and len(ranking) > 1:
        letters = statistics.assign_group_letters(ranking[::-1], significant_pairs)
    return replace(
        family, ranked_pipelines=ranking, pairs=pairs, group_letters=letters, reference=reference
    )


@dataclass(frozen=True)
class ComparisonAnalysis:
    """The summary statistics and hypothesis tests of a comparison, computed on demand.

    Where a method accepts None as `table_name`, it means across all tables.
    """

    comparison: ComparisonResult

    # Summary statistics

    @cached_property
    def fits(self) -> dict[tuple[str, str], list[FitResult]]:
        """The results by table name and pipeline name, in split order."""
        grouped_fits: dict[tuple[str, str], list[FitResult]] = {}
        for fit in self.comparison.fits:
            grouped_fits.setdefault((fit.data, fit.pipeline), []).append(fit)
        return grouped_fits

    @cached_property
    def test_targets(self) -> dict[str, Target]:
        """The target of each table's test rows, whose class fractions the metrics depend on."""
        targets = {}
        for name, split_table in self.comparison.data.items():
            targets[name] = target = split_table.table.target
            if split_table.is_predefined:
                test_rows = np.concatenate([rows for _, rows in split_table.splits])
                targets[name] = target.take_rows(test_rows)
        return targets

    def get_output_spec(self, table_name: str | None) -> OutputSpec:
        """Return a table's output spec. For None, the first table's: all share one task."""
        return self._get_target(table_name or next(iter(self.comparison.data))).output_spec

    def get_primary_metric(self, table_name: str | None) -> str:
        """Return the metric of the tests and verdicts for which the user names none."""
        if table_name is None:
            return DEFAULT_METRICS[self.get_output_spec(None).task].cross_table
        metric_name = select_primary_metric(self.test_targets[table_name])
        if metric_name == "roc_auc" and any(
            self.compute_mean(table_name, pipeline_name, metric_name) is None
            for pipeline_name in self.comparison.pipelines
            if not self.count_failed_fits(table_name, pipeline_name)
        ):
            return "balanced_accuracy"  # some method predicts only labels
        return metric_name

    def get_split_scores(self, table_name: str, pipeline_name: str, metric_name: str) -> FloatArray:
        """Return the metric on each split: NaN where the fit failed or the metric is undefined."""
        fits = self.fits[table_name, pipeline_name]
        return np.array([fit.metrics.get(metric_name) for fit in fits], dtype=float)

    def sum_confusion_matrices(self, table_name: str, pipeline_name: str) -> FloatArray:
        """Return the confusion matrix over all splits. Row weights make its entries fractional."""
        matrices = [fit.confusion for fit in self.fits[table_name, pipeline_name]]
        total: FloatArray = np.sum(matrices, axis=0).round(1)
        return total

    def count_failed_fits(self, table_name: str, pipeline_name: str) -> int:
        return sum(fit.error is not None for fit in self.fits[table_name, pipeline_name])

    def compute_mean(
        self, table_name: str | None, pipeline_name: str, metric_name: str
    ) -> float | None:
        """Return the mean of a metric over a table's splits, or the mean of all tables' means.

        Return None if any fit failed, since the remaining splits may be the easier ones.
        """
        if table_name is None:
            means = self._compute_table_means(pipeline_name, metric_name)
            return None if np.isnan(means).any() else float(means.mean())
        scores = self.get_split_scores(table_name, pipeline_name, metric_name)
        if self.count_failed_fits(table_name, pipeline_name) or np.isnan(scores).all():
            return None
        return float(np.nanmean(scores))

    def compute_standard_deviation(
        self, table_name: str, pipeline_name: str, metric_name: str
    ) -> float | None:
        """Return the sample standard deviation of a metric over a table's splits, if defined."""
        scores = self.get_split_scores(table_name, pipeline_name, metric_name)
        defined_count = np.count_nonzero(~np.isnan(scores))
        if self.count_failed_fits(table_name, pipeline_name) or defined_count < 2:
            return None
        return float(np.nanstd(scores, ddof=1))

    def compute_table_losses(self, metric_name: str) -> dict[str, FloatArray]:
        """Return each pipeline's means, of shape (table_count,), signed so that lower is better.

        A pipeline that has no mean on some table is omitted.
        """
        pipeline_names, _ = self._find_testable_pipelines(list(self.comparison.data), metric_name)
        sign = METRICS[metric_name].cost_sign
        return {
            name: sign * self._compute_table_means(name, metric_name) for name in pipeline_names
        }

    def _compute_table_means(self, pipeline_name: str, metric_name: str) -> FloatArray:
        """Return the mean of a metric on each table, or NaN where there is none."""
        means = [
            self.compute_mean(name, pipeline_name, metric_name) for name in self.comparison.data
        ]
        return np.array(means, dtype=float)

    def _get_target(self, table_name: str) -> Target:
        return self.comparison.data[table_name].table.target

    # Selecting tests

    @cached_property
    def families(self) -> tuple[HypothesisFamily, ...]:
        """The results of the requested tests, or of the default tests, without duplicates."""
        default_tests: list[StatisticalTestOptions] = [CorrectedTOptions()]
        if len(self.comparison.data) >= MIN_TABLE_COUNT and self.comparison.listed_pipelines[1:]:
            default_tests.append(FriedmanOptions())
        planned_tests: list[tuple[str | None, str, str, float]] = []
        for test in self.comparison.tests or default_tests:
            for table_name in [None] if self._is_across_tables(test) else [*self.comparison.data]:
                for metric_name in test.metric_names or self._get_default_metrics(table_name, test):
                    planned_tests += [
                        (table_name, test_name, metric_name, test.confidence)
                        for test_name in self._select_tests(table_name, test.name, metric_name)
                    ]
        return tuple(
            self._test_across_tables(test_name, metric_name, confidence)
            if table_name is None
            else self._test_within_table(table_name, test_name, metric_name, confidence)
            for table_name, test_name, metric_name, confidence in dict.fromkeys(planned_tests)
        )

    def _is_across_tables(self, test: StatisticalTestOptions) -> bool:
        if isinstance(test, WilcoxonOptions):
            return len(self.comparison.data) >= MIN_TABLE_COUNT
        return isinstance(test, FriedmanOptions)

    def _get_default_metrics(
        self, table_name: str | None, test: StatisticalTestOptions
    ) -> tuple[str, ...]:
        default_metric = get_default_metric(self.get_output_spec(table_name))
        if isinstance(test, MannWhitneyOptions):  # as in the paper
            return f"train_{default_metric}", default_metric
        primary_metric = self.get_primary_metric(table_name)
        return (primary_metric, default_metric) if table_name else (primary_metric,)

    def _select_tests(
        self, table_name: str | None, requested_test: str, metric_name: str
    ) -> list[str]:
        """Return the names of the tests that run on a table when `requested_test` is requested."""
        if table_name is None:
            return [requested_test]
        split_table = self.comparison.data[table_name]
        has_many_splits = len(split_table.splits) > 1
        is_row_level = requested_test in ROW_LEVEL_TESTS
        if has_many_splits and is_row_level:
            return [CorrectedTOptions.name]
        if has_many_splits or not (split_table.is_predefined or is_row_level):
            # Splits overlap, so the corrected t-test accompanies tests that assume independence.
            return [requested_test, CorrectedTOptions.name]
        if (
            requested_test == BootstrapOptions.name
            or metric_name != McNemarOptions.metric
            or self._is_weighted(table_name)
        ):
            return [BootstrapOptions.name]
        if requested_test == McNemarOptions.name and self._has_independent_test_rows(table_name):
            return [McNemarOptions.name]
        return [*ROW_LEVEL_TESTS]

    def _describe_skipped_tests(self, table_name: str) -> list[str]:
        """Return a note for each requested test that does not run on a table."""
        split_count = len(self.comparison.data[table_name].splits)
        notes = []
        for test in self.comparison.tests:
            if self._is_across_tables(test):
                continue
            if test.name in self._select_tests(table_name, test.name, McNemarOptions.metric):
                continue
            if split_count > 1:
                reason = f"it requires a single test set, but {table_name} has {split_count} splits"
            elif isinstance(test, McNemarOptions):
                reason = "it counts rows, so it does not support row weights"
            else:
                reason = f"it requires multiple splits, but {table_name} has a single test set"
            notes.append(f"{test.name} is not run: {reason}")
        return notes

    def _is_weighted(self, table_name: str) -> bool:
        return self._get_target(table_name).sample_weight is not None

    def _has_independent_test_rows(self, table_name: str) -> bool:
        return statistics.find_resampling_units(self._take_test_rows(table_name)) is None

    def _take_test_rows(self, table_name: str) -> Table:
        """Return the test rows of a table that has a single split."""
        split_table = self.comparison.data[table_name]
        _, test_indices = split_table.splits[0]
        return split_table.table.take_rows(test_indices)

    # Selecting the test behind a verdict

    def get_primary_family(self, table_name: str) -> HypothesisFamily:
        """Return the test that a table's verdict is based on: one whose assumptions hold there."""
        return self._primary_families[table_name]

    def find_valid_family(self, table_name: str, metric_name: str) -> HypothesisFamily | None:
        """Return a test of `metric_name` whose assumptions hold on a table, if one was run."""
        candidates = [
            family
            for family in (self.get_primary_family(table_name), *self.families)
            if (family.data, family.metric) == (table_name, metric_name)
        ]
        return self._select_valid_family(table_name, candidates)

    @cached_property
    def _primary_families(self) -> dict[str, HypothesisFamily]:
        return {name: self._select_primary_family(name) for name in self.comparison.data}

    def _select_primary_family(self, table_name: str) -> HypothesisFamily:
        """Select a valid test among `families`, or else run one on the primary metric."""
        primary_metric = self.get_primary_metric(table_name)
        candidates = [family for family in self.families if family.data == table_name]
        if any(test.metric_names for test in self.comparison.tests):
            candidates = [family for family in candidates if not family.metric.startswith("train_")]
        else:
            candidates = [family for family in candidates if family.metric == primary_metric]
        if family := self._select_valid_family(table_name, candidates):
            return family
        test_name = self._list_valid_tests(table_name, primary_metric, candidates)[0]
        confidence = CorrectedTOptions.confidence
        return self._test_within_table(table_name, test_name, primary_metric, confidence)

    def _select_valid_family(
        self, table_name: str, candidates: list[HypothesisFamily]
    ) -> HypothesisFamily | None:
        """Return the first of `candidates` that uses the most preferred valid test, if any."""
        for test_name in self._list_valid_tests(table_name, McNemarOptions.metric, candidates):
            for family in candidates:
                if family.test == test_name:
                    return family
        return None

    def _list_valid_tests(
        self, table_name: str, metric_name: str, candidates: list[HypothesisFamily]
    ) -> list[str]:
        """Return the tests whose assumptions hold on a table, in order of preference.

        These are row-level tests if the table requires them, or if one of `candidates` is one.
        """
        test_names = self._select_tests(table_name, CorrectedTOptions.name, metric_name)
        if {*test_names, *(family.test for family in candidates)}.isdisjoint(ROW_LEVEL_TESTS):
            return test_names
        supports_mcnemar = (
            metric_name == McNemarOptions.metric
            and self._has_independent_test_rows(table_name)
            and not self._is_weighted(table_name)
        )
        return [*ROW_LEVEL_TESTS] if supports_mcnemar else [BootstrapOptions.name]

    # Running tests

    def _test_within_table(
        self, table_name: str, test_name: str, metric_name: str, confidence: float
    ) -> HypothesisFamily:
        """Run one test of one metric on the splits, or the test rows, of one table."""
        pipeline_names, notes = self._find_testable_pipelines([table_name], metric_name)
        notes += self._describe_skipped_tests(table_name)
        family = HypothesisFamily(
            table_name,
            test_name,
            metric_name,
            confidence,
            0,
            tuple(notes),
            reference=self.comparison.reference_pipeline,
        )
        sign = METRICS[metric_name].cost_sign
        losses = {
            name: sign * (self.compute_mean(table_name, name, metric_name) or 0.0)
            for name in pipeline_names
        }
        if test_name in ROW_LEVEL_TESTS:
            return self._run_row_level_test(table_name, family, losses)
        return self._run_split_level_test(table_name, family, losses)

    def _run_split_level_test(
        self, table_name: str, family: HypothesisFamily, losses: dict[str, float]
    ) -> HypothesisFamily:
        """Complete `family` from the splits on which every pipeline in `losses` has a score."""
        scores = np.array(
            [self.get_split_scores(table_name, name, family.metric) for name in losses]
        )
        defined_mask = ~np.isnan(scores).any(axis=0)
        notes = family.notes
        if losses and not defined_mask.all():
            undefined_splits = pluralize(int((~defined_mask).sum()), "split")
            notes += (f"{METRICS[family.metric].title} is undefined on {undefined_splits}",)
        splits = self.comparison.data[table_name].splits
        test_train_ratio = float(np.mean([len(test) / len(train) for train, test in splits]))
        scores_by_name = {name: row[defined_mask] for name, row in zip(losses, scores, strict=True)}
        confidence, seed = family.confidence, self.comparison.provenance.seed

        def compare_pair(name_a: str, name_b: str) -> HypothesisTestResult:
            scores_a, scores_b = scores_by_name[name_a], scores_by_name[name_b]
            if family.test == MannWhitneyOptions.name:
                return statistics.run_mann_whitney_test(scores_a, scores_b, confidence, seed)
            if family.test == WilcoxonOptions.name:
                return statistics.run_wilcoxon_test(scores_a, scores_b, confidence)
            return statistics.run_corrected_t_test(scores_a, scores_b, test_train_ratio, confidence)

        family = replace(family, sample_size=int(np.sum(defined_mask)), notes=notes)
        return run_pairwise_tests(family, losses, compare_pair)

    def _run_row_level_test(
        self, table_name: str, family: HypothesisFamily, losses: dict[str, float]
    ) -> HypothesisFamily:
        """Complete `family` from the test predictions of the pipelines in `losses`."""
        test_table = self._take_test_rows(table_name)
        unit_indices = statistics.find_resampling_units(test_table)
        notes = family.notes
        if test_table.order_keys is not None:
            notes += ("time-ordered rows are not independent, so p-values may be too small",)
        if unit_indices is not None and family.test == McNemarOptions.name:
            notes += ("the test rows have groups or duplicates, which only the bootstrap handles",)
        family = replace(family, sample_size=test_table.row_count, notes=notes)
        confidence, seed = family.confidence, self.comparison.provenance.seed
        predictions = {
            name: restore_test_predictions(self.fits[table_name, name][0], test_table.target)
            for name in losses
        }
        if family.test == McNemarOptions.name:
            return run_pairwise_tests(
                family,
                losses,
                lambda a, b: statistics.run_mcnemar_test(
                    predictions[a], predictions[b], confidence
                ),
            )
        distributions = statistics.compute_bootstrap_distributions(
            predictions, METRICS[family.metric], unit_indices, seed
        )
        return run_pairwise_tests(
            family,
            losses,
            lambda a, b: statistics.run_bootstrap_test(
                distributions[a], distributions[b], confidence
            ),
        )

    def _test_across_tables(
        self, test_name: str, metric_name: str, confidence: float
    ) -> HypothesisFamily:
        """Run Wilcoxon's or Friedman's test on the tables' means of one metric."""
        table_count = len(self.comparison.data)
        names, notes = self._find_testable_pipelines(list(self.comparison.data), metric_name)
        reference = self.comparison.reference_pipeline
        if test_name == FriedmanOptions.name:  # each pipeline affects the ranks of the others
            names = [name for name in names if name != reference]
        family = HypothesisFamily(None, test_name, metric_name, confidence, table_count, (*notes,))
        if table_count < 2 or len(names) < 2:
            return replace(family, notes=(*notes, "too few tables or pipelines to test"))
        if test_name == WilcoxonOptions.name:
            sign = METRICS[metric_name].cost_sign
            means = {name: self._compute_table_means(name, metric_name) for name in names}
            return run_pairwise_tests(
                replace(family, reference=reference),
                {name: sign * float(table_means.mean()) for name, table_means in means.items()},
                lambda a, b: statistics.run_wilcoxon_test(means[a], means[b], confidence),
            )
        if table_count < MIN_TABLE_COUNT:
            notes.append(f"with fewer than {MIN_TABLE_COUNT} tables, the p-values are approximate")
        table_losses = self.compute_table_losses(metric_name)
        omnibus, rank_array = statistics.run_friedman_test(
            np.array([table_losses[name] for name in names]).T
        )
        mean_ranks = dict(zip(names, rank_array.tolist(), strict=True))
        return run_pairwise_tests(
            replace(family, notes=tuple(notes), omnibus=omnibus, mean_ranks=mean_ranks),
            mean_ranks,
            lambda a, b: statistics.run_rank_difference_test(
                mean_ranks[a] - mean_ranks[b], table_count, len(names), confidence
            ),
        )

    def _find_testable_pipelines(
        self, table_names: list[str], metric_name: str
    ) -> tuple[list[str], list[str]]:
        """Return the pipelines that have a mean on all `table_names`, and a note for each other."""
        pipeline_names, notes = [], []
        for name in self.comparison.pipelines:
            if failure_count := sum(self.count_failed_fits(table, name) for table in table_names):
                notes.append(f"{name} is not tested: {failure_count} of its fits failed")
            elif any(self.compute_mean(table, name, metric_name) is None for table in table_names):
                notes.append(f"{name} is not tested: it has no {METRICS[metric_name].title}")
            else:
                pipeline_names.append(name)
        return pipeline_names, notes
