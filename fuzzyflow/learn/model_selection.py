"""The `choose` stage: select a chain by inner cross-validation (the chapter, §3.2.3.2)."""

from functools import partial
from itertools import batched
from statistics import fmean

import numpy as np

from fuzzyflow.data.output_spec import OutputSpec
from fuzzyflow.data.splitting import SplitIndices, split_kfold
from fuzzyflow.data.table import Table
from fuzzyflow.metrics.evaluation import FoldEvaluation, resolve_evaluation_spec
from fuzzyflow.metrics.registry import (
    DEFAULT_METRICS,
    METRICS,
    check_metric,
    compute_metrics,
    get_default_metric,
)
from fuzzyflow.options.base import Chain
from fuzzyflow.options.rules import ChooseOptions
from fuzzyflow.pipeline import Predictor, StageContext, run_stages
from fuzzyflow.traces import ChooseTrace

type MetricValues = dict[str, float | None]  # by metric name; None where a metric is undefined


def run_choose(
    options: ChooseOptions, table: Table, context: StageContext
) -> tuple[Predictor, ChooseTrace]:
    """Cross-validate each chain of `options.among`, and fit the best one on all of `table`."""
    output_spec = resolve_evaluation_spec(table.target, options.among)
    selection_metric = options.metric or get_default_metric(output_spec)
    check_metric(selection_metric, output_spec)
    recorded_metrics = DEFAULT_METRICS[output_spec.task].model_selection
    splits = split_kfold(table, min(options.folds, table.split_unit_count), context.rng)
    seed = int(context.rng.integers(2**32))

    metric_names = [*recorded_metrics, selection_metric]
    evaluate_fold = partial(_evaluate_fold, table, output_spec, seed, metric_names)
    tasks = [(chain, split) for chain in options.among for split in splits]
    fold_metrics = context.parallel_map(evaluate_fold, tasks)
    chain_metrics = list(map(_average_metrics, batched(fold_metrics, len(splits), strict=True)))

    tie_break_metric = recorded_metrics[-1]
    costs = [
        [_compute_metric_cost(values, name) for name in (selection_metric, tie_break_metric)]
        for values in chain_metrics
    ]
    best_index = costs.index(min(costs))
    fitted_chain = run_stages(
        options.among[best_index], table, [seed], context.report_progress, context.parallel_map
    )
    return fitted_chain.model, ChooseTrace(options.name, best_index, chain_metrics)


def _evaluate_fold(
    table: Table,
    output_spec: OutputSpec,
    seed: int,
    metric_names: list[str],
    task: tuple[Chain, SplitIndices],
) -> MetricValues:
    """Fit the chain of `task` on its training rows, and return the metrics on its test rows."""
    chain, split = task
    training_table, validation_table = map(table.take_rows, split)
    evaluation = FoldEvaluation(
        run_stages(chain, training_table, [seed]),
        training_table,
        validation_table.replace_output_spec(output_spec),
    )
    return compute_metrics(evaluation, metric_names)


def _average_metrics(fold_metrics: tuple[MetricValues, ...]) -> MetricValues:
    """Return the mean of each metric over the folds in which it is defined.

    The means are rounded to 12 digits, so that floating-point error cannot break a tie.
    """
    means: MetricValues = {}
    for name in fold_metrics[0]:
        values = [value for metrics in fold_metrics if (value := metrics[name]) is not None]
        means[name] = float(f"{fmean(values):.12g}") if values else None
    return means


def _compute_metric_cost(metric_values: MetricValues, metric_name: str) -> float:
    """Return the value of `metric_name` signed so that lower is better; infinity if undefined."""
    value = metric_values[metric_name]
    return np.inf if value is None else METRICS[metric_name].cost_sign * value
