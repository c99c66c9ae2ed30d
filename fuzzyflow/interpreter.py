"""Execution of a plan: load and validate its tables, then train, compare and write reports."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, cast

from fuzzyflow.data.splitting import SplitTable
from fuzzyflow.data.table import Table
from fuzzyflow.data.target_outliers import drop_outliers
from fuzzyflow.errors import FuzzyflowError, Span, pluralize
from fuzzyflow.experiment.analysis import ComparisonAnalysis
from fuzzyflow.experiment.evaluation import evaluate_held_out
from fuzzyflow.experiment.executors import ClusterExecutor, LocalExecutor, TaskExecutor
from fuzzyflow.experiment.external_results import read_external_results
from fuzzyflow.experiment.fitting import PrefittedMethod, fit_and_evaluate
from fuzzyflow.experiment.result_cache import (
    ResultCache,
    compute_table_digest,
    get_library_versions,
)
from fuzzyflow.experiment.results import ComparisonResult, FitResult, Provenance, TrainingResult
from fuzzyflow.experiment.runner import (
    ComparisonRunner,
    ExternalPipeline,
    Pipelines,
    check_chain,
    check_comparison,
    generate_splits,
)
from fuzzyflow.files import check_output_path, compute_checksum, write_output_file
from fuzzyflow.inspection.stability import FOLD_COUNT, REFIT_COUNT, estimate_stability
from fuzzyflow.io.loader import LoadResult, load_source
from fuzzyflow.io.predefined_splits import collect_leakage_notes
from fuzzyflow.language.formatter import format_chain
from fuzzyflow.language.plan import CompareAction, NamedTable, Plan, TrainAction
from fuzzyflow.metrics.evaluation import FoldEvaluation
from fuzzyflow.model.ordering import is_grouped_by_column
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.options.base import Chain
from fuzzyflow.options.evaluation import StatisticalTestOptions
from fuzzyflow.options.rules import LoadModelOptions
from fuzzyflow.options.sources import SampleOptions
from fuzzyflow.pipeline import (
    FittedChain,
    check_row_weights,
    describe_unused_arguments,
    ignore_progress,
)
from fuzzyflow.report.records import render_splits_csv
from fuzzyflow.report.sections.fitted_model import format_contradiction_notes
from fuzzyflow.report.writer import check_report_path, render_report_files, requires_document
from fuzzyflow.serialization.writer import serialize_model
from fuzzyflow.threads import limit_blas_threads

type ActionResult = ComparisonAnalysis | TrainingResult

_MAX_ROWS_FOR_ALL_REFITS = 20_000  # the report on a larger table omits each fold only once


class _Study(NamedTuple):
    """The validated inputs of an action.

    For `train`, `split_tables` is empty unless the table has predefined splits.
    """

    pipelines: Pipelines
    split_tables: dict[str, SplitTable]
    provenance: Provenance


@dataclass
class Interpreter:
    """Runs the actions of a `Plan`."""

    plan: Plan
    job_count: int | None = None  # local worker processes
    cluster: str | None = None  # if set, fits run on this Dask cluster
    resume: bool = False  # reuse the cached fits of earlier runs
    report_progress: Callable[[str], None] = ignore_progress
    report_note: Callable[[str], None] = ignore_progress
    _load_results: dict[NamedTable, LoadResult] = field(default_factory=dict)
    _checksums: dict[NamedTable, dict[str, str]] = field(default_factory=dict)
    _leakage_warnings: dict[NamedTable, list[str]] = field(default_factory=dict)

    def run_actions(self) -> Iterator[tuple[CompareAction | TrainAction, ActionResult]]:
        """Yield each action with its result, and write its reports when iteration resumes.

        All actions are validated before the first fit.
        """
        for action in self.plan.actions:
            self._check_output_paths(action)
        studies = [self._prepare_study(action) for action in self.plan.actions]
        executor = ClusterExecutor(self.cluster) if self.cluster else LocalExecutor(self.job_count)
        with closing(executor):
            for action, study in zip(self.plan.actions, studies, strict=True):
                result = (
                    ComparisonAnalysis(self._run_comparison(study, action.tests, executor))
                    if isinstance(action, CompareAction)
                    else self._train_model(action, study, executor)
                )
                yield action, result
                self._write_reports(result, [file.path for file in action.report_files])

    def _check_output_paths(self, action: CompareAction | TrainAction) -> None:
        """Raise an error if an output of `action` is unwritable or would overwrite an input."""
        other_file = action.model_file if isinstance(action, TrainAction) else action.splits_file
        for output_file in filter(None, (*action.report_files, other_file)):
            with attach_span(output_file.span):
                check_report_path(output_file.path, self.plan.input_paths)

    def _prepare_study(self, action: CompareAction | TrainAction) -> _Study:
        """Load and split the tables of `action`, and validate its pipelines and tests on them."""
        if isinstance(action, CompareAction):
            named_tables, named_pipelines, tests = action.tables, action.pipelines, action.tests
        else:
            named_tables, named_pipelines, tests = (action.table,), (action.pipeline,), ()
        split_tables: dict[str, SplitTable] = {}
        checksums: dict[str, str] = {}
        leakage_warnings: list[str] = []
        for named_table in named_tables:
            load_result = self._load_table(named_table)
            table, split_table = load_result.table, load_result.predefined_splits
            checksums |= self._checksums[named_table]
            leakage_warnings += self._leakage_warnings[named_table]
            if isinstance(action, CompareAction) and not split_table:
                with attach_span(named_table.span):
                    split_table = generate_splits(table, action.split, self.plan.seed)
            for pipeline in named_pipelines:
                with attach_span(pipeline.span):
                    check_chain(pipeline.chain, named_table.name, table, split_table)
                row_count = split_table.max_training_row_count if split_table else table.row_count
                for note in describe_unused_arguments(pipeline.chain, row_count):
                    self.report_note(f"{named_table.name}: {note}")
            if split_table:
                split_tables[named_table.name] = split_table
                leakage_warnings += (
                    f"{named_table.name}: {note}" for note in split_table.leakage_notes
                )
                for note in (*split_table.leakage_notes, *split_table.notes):
                    self.report_note(f"{named_table.name}: {note}")
        pipelines: dict[str, Chain | ExternalPipeline] = {
            pipeline.name: pipeline.chain for pipeline in named_pipelines
        }
        if isinstance(action, CompareAction):
            # The splits come first: an external tool needs them to produce the result files.
            self._write_splits(action, split_tables)
            self._add_external_results(action, split_tables, pipelines)
            for result_file in action.result_files:
                checksums[result_file.path.name] = compute_checksum(result_file.path)
        provenance = Provenance(
            self.plan.text,
            self.plan.seed,
            checksums,
            get_library_versions(),
            tuple(leakage_warnings),
        )
        with attach_span(action.span):
            check_comparison(pipelines, split_tables, tests)
        return _Study(pipelines, split_tables, provenance)

    def _load_table(self, named_table: NamedTable) -> LoadResult:
        """Load a table, record its checksums and report its notes, on the first call only."""
        if named_table in self._load_results:
            return self._load_results[named_table]
        table_name = named_table.name
        self.report_progress(f"reading {table_name}")
        with attach_span(named_table.span):
            load_result = load_source(named_table.source, self.plan.path.parent)
        self._load_results[named_table] = load_result
        paths = load_result.row_origins.paths
        # Computed at load time, because a file may change during the run.
        self._checksums[named_table] = {
            f"{table_name}: {path.name}" if len(paths) > 1 else table_name: compute_checksum(path)
            for path in paths
        }
        leakage_notes = collect_leakage_notes(
            load_result.table, has_predefined_splits=bool(load_result.predefined_splits)
        )
        self._leakage_warnings[named_table] = [f"{table_name}: {note}" for note in leakage_notes]
        for note in (*load_result.notes, *leakage_notes):
            self.report_note(f"{table_name}: {note}")
        return load_result

    def _write_splits(self, action: CompareAction, split_tables: dict[str, SplitTable]) -> None:
        """Write the CSV file of the `splits` clause, if `action` has one."""
        if not action.splits_file:
            return
        row_origins = {table.name: self._load_results[table].row_origins for table in action.tables}
        csv_text = render_splits_csv(split_tables, row_origins, self.plan.path.parent)
        self._write_output(action.splits_file.path, csv_text)
        self.report_note(f"wrote {action.splits_file.path}")

    def _add_external_results(
        self,
        action: CompareAction,
        split_tables: dict[str, SplitTable],
        pipelines: dict[str, Chain | ExternalPipeline],
    ) -> None:
        """Read the files of the `results` clauses, and add their pipelines to `pipelines`."""
        row_numbers = {
            table.name: self._load_results[table].row_origins.row_numbers for table in action.tables
        }
        for result_file in action.result_files:
            with attach_span(result_file.span):
                file_pipelines = read_external_results(result_file.path, split_tables, row_numbers)
                for name, pipeline in file_pipelines.items():
                    if name in pipelines:
                        help = "rename the file, or add a `pipeline` column to it"
                        raise FuzzyflowError(f"a pipeline named `{name}` already exists", help)
                    pipelines[name] = pipeline

    def _run_comparison(
        self, study: _Study, tests: tuple[StatisticalTestOptions, ...], executor: TaskExecutor
    ) -> ComparisonResult:
        """Fit and evaluate every pipeline of `study` on every split."""
        table_digests = {
            name: compute_table_digest(split_table.table)
            for name, split_table in study.split_tables.items()
        }
        cache = ResultCache(self.plan.path.parent, table_digests)
        runner = ComparisonRunner(
            executor, cache, self.resume, self.report_progress, self.report_note
        )
        return runner.run_comparison(study.pipelines, study.split_tables, tests, study.provenance)

    def _train_model(
        self, action: TrainAction, study: _Study, executor: TaskExecutor
    ) -> TrainingResult:
        """Fit the pipeline on the training table, save the model, and evaluate it."""
        table_name, loaded_table = action.table.name, self._load_results[action.table].table
        table = drop_outliers(loaded_table)
        if outlier_count := loaded_table.row_count - table.row_count:
            self.report_note(
                f"{table_name}: training without {pluralize(outlier_count, 'outlier')}"
            )
        chain, seed = action.pipeline.chain, self.plan.seed
        empty_result = FitResult(
            table_name, action.pipeline.name, 0, table.row_count, table.row_count
        )
        # Entered here first, the limit records the full thread count for `run_in_threads`.
        with attach_span(action.pipeline.span), limit_blas_threads():
            fit_result, fitted_chain = fit_and_evaluate(
                empty_result, chain, table, table, (seed,), self.report_progress, executor.map_tasks
            )
            check_row_weights(chain, table, fitted_chain.model)
        predictor = fitted_chain.model
        model, initial_model = predictor.rule_base, None
        if model and isinstance(chain.stages[0], LoadModelOptions):
            if len(chain.stages) > 1:
                initial_model = cast(RuleBase, fitted_chain.stage_results[0].value)
            for note in format_contradiction_notes(model, table):
                self.report_note(note)
        if model and action.model_file:
            self._write_output(action.model_file.path, serialize_model(model))
            self.report_note(f"saved {action.model_file.path}")
        result = TrainingResult(
            table,
            format_chain(chain),
            model,
            predictor.output_spec,
            fit_result,
            study.provenance,
            self._evaluate_on_predefined_splits(action, study, fitted_chain, table, executor),
            initial_model,
        )
        if not requires_document(file.path for file in action.report_files):
            return result
        self.report_progress("evaluating the model for its report")
        split_table = study.split_tables.get(table_name)
        held_out = evaluate_held_out(
            chain, predictor, table_name, loaded_table, split_table, seed, executor.map_tasks
        )
        result = replace(result, held_out=held_out)
        if not (model and is_grouped_by_column(model)):
            return result
        self.report_progress("refitting the model to estimate its stability")
        refit_count = REFIT_COUNT if table.row_count <= _MAX_ROWS_FOR_ALL_REFITS else FOLD_COUNT
        try:
            stabilities = estimate_stability(
                chain, model, table, seed, refit_count, executor.map_tasks
            )
        except FuzzyflowError as error:
            return replace(result, stabilities=error.message)
        return replace(result, stabilities=stabilities)

    def _evaluate_on_predefined_splits(
        self,
        action: TrainAction,
        study: _Study,
        fitted_chain: FittedChain,
        train_table: Table,
        executor: TaskExecutor,
    ) -> ComparisonResult | None:
        """Return test metrics on the table's predefined splits, or None if it has none.

        A single test set evaluates `fitted_chain` itself, so that the metrics describe the saved
        model. Multiple splits refit the chain on each.
        """
        split_table = study.split_tables.get(action.table.name)
        if not split_table:
            return None
        if len(split_table.splits) == 1:
            _, test_rows = split_table.splits[0]
            test_table = split_table.table.take_rows(test_rows)
            method = PrefittedMethod((FoldEvaluation(fitted_chain, train_table, test_table),))
            chain = action.pipeline.chain
            pipeline = ExternalPipeline(
                format_chain(chain), {action.table.name: method}, chain=chain
            )
            study = study._replace(pipelines={**study.pipelines, action.pipeline.name: pipeline})
        return self._run_comparison(study, (), executor)

    def _write_reports(self, result: ActionResult, report_paths: list[Path]) -> None:
        for path, content in render_report_files(result, report_paths):
            self._write_output(path, content)
        for path in report_paths:
            self.report_note(f"wrote {path}")

    def _write_output(self, path: Path, content: str | bytes) -> None:
        """Write one output file, and report the backup if it replaces an edited file."""
        # Checked again: figure names and sample paths are unknown at `_check_output_paths`.
        sample_paths = (
            load_result.row_origins.paths[0]
            for named_table, load_result in self._load_results.items()
            if isinstance(named_table.source, SampleOptions)
        )
        check_output_path(path, [*self.plan.input_paths, *sample_paths])
        if backup_note := write_output_file(path, content, self.plan.path.parent):
            self.report_note(backup_note)


@contextmanager
def attach_span(span: Span) -> Iterator[None]:
    """Set `span` as the source location of a `FuzzyflowError` that is raised without one."""
    try:
        yield
    except FuzzyflowError as error:
        error.span = error.span or span
        raise
