"""Validating and running a comparison: every pipeline on the same splits of every table.

The `compare` statement and `fuzzyflow.compare` share this runner.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fuzzyflow import limits
from fuzzyflow.data.fingerprints import match_fingerprints
from fuzzyflow.data.output_spec import ClassificationOutput, OutputSpec
from fuzzyflow.data.splitting import SplitIndices, SplitTable, split_holdout, split_kfold
from fuzzyflow.data.table import Table
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.experiment.executors import TaskExecutor
from fuzzyflow.experiment.fitting import ExternalMethod, FitTask, PrefittedMethod, run_fit_task
from fuzzyflow.experiment.result_cache import ResultCache
from fuzzyflow.experiment.results import ComparisonResult, FitResult, Provenance
from fuzzyflow.language.formatter import format_chain
from fuzzyflow.metrics.evaluation import resolve_evaluation_spec
from fuzzyflow.metrics.registry import check_metric
from fuzzyflow.options.base import Chain, check_task
from fuzzyflow.options.baselines import MajorityOptions
from fuzzyflow.options.evaluation import (
    HoldoutOptions,
    KfoldOptions,
    SplitOptions,
    StatisticalTestOptions,
)
from fuzzyflow.options.registry import walk_stages
from fuzzyflow.options.rules import ChooseOptions, DecideOptions, LoadModelOptions
from fuzzyflow.pipeline import check_column_options, ignore_progress
from fuzzyflow.serialization.stages import align_model_to_table, read_cached_model

_MAJORITY_BASELINE = Chain((MajorityOptions(),))


@dataclass(frozen=True)
class ExternalPipeline:
    """A pipeline that is not a chain: a scikit-learn estimator, or another tool's predictions."""

    description: str
    methods: Mapping[str, ExternalMethod]  # by table name
    is_prefitted: bool = False  # fitted by another tool, whose protocol cannot be verified
    chain: Chain | None = None  # if `methods` wrap a fitted chain, whose costs apply to the metrics


type Pipelines = Mapping[str, Chain | ExternalPipeline]  # by pipeline name


@dataclass(frozen=True)
class ComparisonRunner:
    """Runs the fits of a comparison on an executor, and caches their results."""

    executor: TaskExecutor
    cache: ResultCache | None = None
    resume: bool = False  # whether to reuse the results that are already in `cache`
    report_progress: Callable[[str], None] = ignore_progress
    report_note: Callable[[str], None] = ignore_progress

    def run_comparison(
        self,
        pipelines: Pipelines,
        split_tables: dict[str, SplitTable],
        tests: tuple[StatisticalTestOptions, ...],
        provenance: Provenance,
    ) -> ComparisonResult:
        """Fit every pipeline, and the majority baseline, on every split.

        `tests` are only recorded, for the analysis.
        """
        reference_pipeline = None if _includes_baseline(pipelines) else MajorityOptions.name
        if reference_pipeline:
            pipelines = {**pipelines, reference_pipeline: _MAJORITY_BASELINE}
        tables = {name: split_table.table for name, split_table in split_tables.items()}
        evaluation_specs = {
            name: _resolve_shared_spec(table, pipelines) for name, table in tables.items()
        }
        tasks = [
            FitTask(
                table_name,
                pipeline_name,
                _select_method(pipeline, table_name, evaluation_specs[table_name]),
                split_index,
                split,
                provenance.seed,
                keep_predictions=len(split_table.splits) == 1,  # for the row-level tests
                evaluation_spec=evaluation_specs[table_name],
            )
            for table_name, split_table in split_tables.items()
            for pipeline_name, pipeline in pipelines.items()
            for split_index, split in enumerate(split_table.splits)
        ]
        results = self._run_tasks(tasks, tables)
        evaluation_tables = {
            name: replace(
                split_tables[name], table=table.replace_output_spec(evaluation_specs[name])
            )
            for name, table in tables.items()
        }
        descriptions = {
            name: format_chain(pipeline) if isinstance(pipeline, Chain) else pipeline.description
            for name, pipeline in pipelines.items()
        }
        return ComparisonResult(
            evaluation_tables,
            descriptions,
            tests,
            results,
            provenance,
            pretrained_pipelines=tuple(
                name
                for name, pipeline in pipelines.items()
                if isinstance(pipeline, Chain) and find_load_model_stages(pipeline)
            ),
            external_pipelines=tuple(
                name
                for name, pipeline in pipelines.items()
                if isinstance(pipeline, ExternalPipeline) and pipeline.is_prefitted
            ),
            reference_pipeline=reference_pipeline,
        )

    def _run_tasks(self, tasks: list[FitTask], tables: dict[str, Table]) -> tuple[FitResult, ...]:
        """Return the results of `tasks` in order. Only successful fits of chains are cached."""
        cache = self.cache
        results: dict[int, FitResult] = {}  # by task index
        chain_indices = {i for i, task in enumerate(tasks) if isinstance(task.method, Chain)}
        if cache and self.resume:
            results = {i: result for i in chain_indices if (result := cache.load_result(tasks[i]))}
            self.report_note(f"resumed {len(results)} of {len(chain_indices)} fits")
        for task_index, task in enumerate(tasks):
            if isinstance(task.method, PrefittedMethod):  # no fit to send to a worker
                results[task_index] = run_fit_task(tables, task)
        pending_indices = [i for i in range(len(tasks)) if i not in results]
        completed = self.executor.iter_completed(
            partial(run_fit_task, tables), [tasks[i] for i in pending_indices]
        )
        for position, result in completed:
            task_index = pending_indices[position]
            results[task_index] = result
            self.report_progress(f"{len(results)} of {len(tasks)} fits")
            if cache and task_index in chain_indices and not result.error:
                try:
                    cache.store_result(tasks[task_index], result)
                except FuzzyflowError as error:
                    cache = None
                    self.report_note(f"fits are not cached for `--resume`: {error.message}")
        return tuple(results[i] for i in range(len(tasks)))


def _list_chains(pipelines: Pipelines) -> list[Chain]:
    optional_chains = (
        pipeline if isinstance(pipeline, Chain) else pipeline.chain
        for pipeline in pipelines.values()
    )
    return [chain for chain in optional_chains if chain]


def _resolve_shared_spec(table: Table, pipelines: Pipelines) -> OutputSpec:
    """Return the output spec, with positive class and costs, that evaluates all `pipelines`."""
    chains = _list_chains(pipelines)
    saved_model_specs = [
        read_cached_model(stage).output_spec
        for chain in chains
        for stage in find_load_model_stages(chain)
    ]
    return resolve_evaluation_spec(table.target, chains, saved_model_specs)


def _select_method(
    pipeline: Chain | ExternalPipeline, table_name: str, evaluation_spec: OutputSpec
) -> Chain | ExternalMethod:
    """Return the method that runs for `pipeline` on the table `table_name`."""
    if isinstance(pipeline, ExternalPipeline):
        return pipeline.methods[table_name]
    if (
        pipeline == _MAJORITY_BASELINE
        and isinstance(evaluation_spec, ClassificationOutput)
        and evaluation_spec.decision_rule.costs
    ):
        # With costs, the baseline is the constant prediction of minimum cost, which may differ
        # from the most frequent class.
        costs = dict(zip(evaluation_spec.classes, evaluation_spec.decision_rule.costs, strict=True))
        return Chain((MajorityOptions(), DecideOptions(costs=costs, upstream_kind="baseline")))
    return pipeline


def generate_splits(table: Table, options: SplitOptions, seed: int) -> SplitTable:
    """Split `table` as `options` specify.

    The splits of a time-ordered table are deterministic, so `options.repeats` is ignored for it.
    """
    splits: list[SplitIndices] = []
    for repeat_index in range(options.repeats if table.order_keys is None else 1):
        rng = np.random.default_rng([seed, repeat_index])
        if isinstance(options, HoldoutOptions):
            splits.append(split_holdout(table, options.train, rng))
        elif isinstance(options, KfoldOptions):
            splits += split_kfold(table, options.folds, rng)
    notes: tuple[str, ...] = ()
    if len(splits) < options.split_count:
        notes = ("the splits follow the time order, so they are not repeated",)
    return SplitTable(table, tuple(splits), options, table.row_count, notes)


def _includes_baseline(pipelines: Pipelines) -> bool:
    return _MAJORITY_BASELINE in _list_chains(pipelines)


def check_comparison(
    pipelines: Pipelines,
    split_tables: Mapping[str, SplitTable],
    tests: tuple[StatisticalTestOptions, ...],
) -> None:
    """Raise if there are too many fits, the tables mix tasks, or a test does not apply."""
    pipeline_count = len(pipelines)
    if not _includes_baseline(pipelines):
        pipeline_count += 1
        if MajorityOptions.name in pipelines:
            raise FuzzyflowError(
                f"the pipeline name `{MajorityOptions.name}` is reserved for the baseline",
                "rename the pipeline",
            )
    split_count = sum(len(split_table.splits) for split_table in split_tables.values())
    limits.check_limit(limits.FITS, pipeline_count * split_count, "fits in this comparison")
    table_name_by_task = {
        split_table.table.target.output_spec.task: name
        for name, split_table in split_tables.items()
    }
    if len(table_name_by_task) > 1:
        raise FuzzyflowError(
            f"a comparison cannot mix tasks: `{table_name_by_task['regression']}` has a "
            f"regression target, but `{table_name_by_task['classification']}` has a "
            "classification target",
            "run a separate comparison for each task, or set `task`",
        )
    for table_name, split_table in split_tables.items():
        evaluation_spec = _resolve_shared_spec(split_table.table, pipelines)
        for test in tests:
            check_task(test, evaluation_spec.task, table_name)
            for metric_name in test.metric_names:
                check_metric(metric_name, evaluation_spec)


def check_chain(
    chain: Chain, table_name: str, table: Table, split_table: SplitTable | None
) -> None:
    """Raise if `chain` cannot be fitted on `table`, or cannot be tested on `split_table`.

    The checks cover the row order, metrics and columns that stages require, and saved models that
    were trained on test rows. `split_table` is None if the chain will not be tested.
    """
    for stage in walk_stages(chain):
        if stage.requires_order and table.order_keys is None:
            raise FuzzyflowError(f"`{stage.name}` requires rows in time order", "set `order`")
        if isinstance(stage, ChooseOptions) and stage.metric:
            check_metric(stage.metric, resolve_evaluation_spec(table.target, stage.among))
    check_column_options(chain, table)
    for stage in find_load_model_stages(chain):
        model = align_model_to_table(read_cached_model(stage), table)
        if not split_table:
            continue
        if len(split_table.splits) == 1 and split_table.is_predefined:
            # The saved model may legitimately have been trained on the training file.
            _, test_indices = split_table.splits[0]
            table = split_table.table.take_rows(test_indices)
        if match_fingerprints(model.training_fingerprints, table, model.column_names):
            raise FuzzyflowError(
                f"`{stage.path}` was trained on rows of `{table_name}`, so its test metrics on "
                "that table would be optimistically biased",
                help="compare it on held-out rows, or compare the pipeline that produced it",
            )


def find_load_model_stages(chain: Chain) -> list[LoadModelOptions]:
    return [stage for stage in walk_stages(chain) if isinstance(stage, LoadModelOptions)]
