"""Fitting one method on one split, and recording the outcome as a `FitResult`."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any, Protocol

import numpy as np

from fuzzyflow.data.output_spec import ClassificationOutput, DecisionRule, OutputSpec
from fuzzyflow.data.splitting import SplitIndices
from fuzzyflow.data.table import Table
from fuzzyflow.data.target import Target
from fuzzyflow.data.target_outliers import drop_outliers
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.experiment.results import FitResult
from fuzzyflow.genetic.engine import MapFunction
from fuzzyflow.metrics.evaluation import ExternalEvaluation, FoldEvaluation
from fuzzyflow.metrics.predictions import Predictions
from fuzzyflow.metrics.registry import compute_metrics
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.model.variables import collect_variable_names, select_linguistic_variables
from fuzzyflow.options.base import Chain
from fuzzyflow.options.registry import walk_stages
from fuzzyflow.pipeline import FittedChain, fit_chain, ignore_progress
from fuzzyflow.serialization.writer import serialize_model
from fuzzyflow.threads import limit_thread_pools

SAMPLED_SPLIT_COUNT = 5  # with the default splits, the first five test every row once
_MAX_SAMPLED_VALUES = 10_000  # rows × outputs in the prediction sample of one fit
_MIN_SAMPLED_ROWS = 200
_MAX_EXCERPT_CONDITIONS = 2000  # no report shows more conditions of a model


class ExternalMethod(Protocol):
    """A method that is not a chain, bound to one table."""

    def evaluate_split(
        self, table: Table, split_index: int, split: SplitIndices
    ) -> FoldEvaluation | ExternalEvaluation:
        """Return the method's predictions for one split of `table`, fitting it if necessary."""


@dataclass(frozen=True)
class PrefittedMethod:
    """A method that is already fitted, so that only its metrics remain to be computed."""

    evaluations: tuple[FoldEvaluation | ExternalEvaluation, ...]  # one per split

    def evaluate_split(
        self, table: Table, split_index: int, split: SplitIndices
    ) -> FoldEvaluation | ExternalEvaluation:
        """Return the stored evaluation with the output spec of `table`.

        The comparison's positive class and costs were not yet known when the method was fitted.
        """
        evaluation = self.evaluations[split_index]
        if isinstance(evaluation, FoldEvaluation):
            test_table = evaluation.test_table.replace_output_spec(table.target.output_spec)
            return replace(evaluation, test_table=test_table)
        _, test_indices = split
        test_target = table.target.take_rows(test_indices)
        return replace(evaluation, test=replace(evaluation.test, target=test_target))


@dataclass(frozen=True)
class FitTask:
    """The unit of work of a comparison: one method on one split of one table."""

    table_name: str
    pipeline_name: str
    method: Chain | ExternalMethod
    split_index: int
    split: SplitIndices
    seed: int
    keep_predictions: bool = False  # whether to record the prediction for every test row
    evaluation_spec: OutputSpec | None = None  # the positive class and costs used by the metrics


def run_fit_task(tables: dict[str, Table], task: FitTask) -> FitResult:
    """Run `task` on its table, which `tables` holds by name.

    An exception is returned in `FitResult.error`, so that the other tasks can finish.
    """
    table = tables[task.table_name]
    evaluation_table = table.replace_output_spec(task.evaluation_spec or table.target.output_spec)
    train_indices, test_indices = task.split
    empty_result = FitResult(
        task.table_name, task.pipeline_name, task.split_index, len(train_indices), len(test_indices)
    )
    try:
        if not isinstance(task.method, Chain):
            with limit_thread_pools():
                evaluation = task.method.evaluate_split(
                    evaluation_table, task.split_index, task.split
                )
                return record_evaluation(empty_result, evaluation, task.keep_predictions)
        result, _ = fit_and_evaluate(
            empty_result,
            task.method,
            drop_outliers(table.take_rows(train_indices)),
            evaluation_table.take_rows(test_indices),
            (task.seed, task.split_index),
            keep_predictions=task.keep_predictions,
        )
    except FuzzyflowError as error:
        return replace(empty_result, error="; ".join(filter(None, [error.message, error.help])))
    except Exception as error:
        return replace(empty_result, error=f"{type(error).__name__}: {error}")
    return result


def fit_and_evaluate(
    empty_result: FitResult,
    chain: Chain,
    train_table: Table,
    test_table: Table,
    seed: tuple[int, ...],
    report_progress: Callable[[str], None] = ignore_progress,
    parallel_map: MapFunction = map,
    keep_predictions: bool = False,
) -> tuple[FitResult, FittedChain]:
    """Fit `chain` on `train_table`, and evaluate it on `test_table`.

    Return `empty_result` completed with the metrics and traces, and the fitted chain. Stages
    distribute their parallel work through `parallel_map`.
    """
    # Import the stages first: import time is not fit time, and the limit below applies only to
    # thread pools that are already loaded.
    for stage in walk_stages(chain):
        resolve_name(stage.entry_point)
    # Floating-point sums depend on the thread count, and results must not.
    with limit_thread_pools():
        start_time = time.perf_counter()
        fitted_chain = fit_chain(chain, train_table, seed, report_progress, parallel_map)
        fit_seconds = time.perf_counter() - start_time
        evaluation = FoldEvaluation(fitted_chain, train_table, test_table, fit_seconds)
        result = record_evaluation(empty_result, evaluation, keep_predictions)
        result = replace(result, traces=fitted_chain.traces)
    rule_base = fitted_chain.model.rule_base
    if rule_base and result.split == 0:
        result = replace(
            result,
            model_excerpt=_serialize_excerpt(rule_base),
            untuned_model=_serialize_untuned_variables(fitted_chain, rule_base),
        )
    return result, fitted_chain


def record_evaluation(
    empty_result: FitResult, evaluation: FoldEvaluation | ExternalEvaluation, keep_predictions: bool
) -> FitResult:
    """Return `empty_result` completed with the metrics and predictions of `evaluation`."""
    result = replace(empty_result, metrics=compute_metrics(evaluation))
    if isinstance(evaluation.output_spec, ClassificationOutput):
        result = replace(result, confusion=evaluation.test.confusion_matrix.tolist())
    if result.split < SAMPLED_SPLIT_COUNT:
        result = replace(result, prediction_sample=sample_predictions(evaluation.test))
    if keep_predictions:
        result = replace(result, test_predictions=_serialize_predictions(evaluation.test))
    return result


def _serialize_excerpt(rule_base: RuleBase) -> str:
    """Serialize `rule_base` with only the leading rules that a report can show, at least one."""
    cumulative_condition_counts = np.cumsum([len(rule.conditions) for rule in rule_base.rules])
    rule_count = max(1, int((cumulative_condition_counts <= _MAX_EXCERPT_CONDITIONS).sum()))
    return serialize_model(replace(rule_base, rules=rule_base.rules[:rule_count]))


def _serialize_untuned_variables(fitted_chain: FittedChain, rule_base: RuleBase) -> str | None:
    """Serialize the variables of `rule_base` as the earliest stage produced them, without rules.

    Return None if no stage before the last one produced variables.
    """
    variable_names = collect_variable_names(rule_base.variables)
    for stage_result in fitted_chain.stage_results[:-1]:
        # A stage outputs a rule base, a tuple of variables, or a value without variables.
        variables = getattr(stage_result.value, "variables", stage_result.value)
        if isinstance(variables, tuple):
            untuned_variables = tuple(
                variable
                for variable in select_linguistic_variables(variables)
                if variable.name in variable_names
            )
            # The decision rule may refer to a column that these variables lack.
            output_spec = replace(rule_base.output_spec, decision_rule=DecisionRule())
            return serialize_model(
                replace(rule_base, output_spec=output_spec, rules=(), variables=untuned_variables)
            )
    return None


def _serialize_predictions(predictions: Predictions) -> dict[str, list[Any] | None]:
    """Convert the arrays of `predictions` to lists, for `restore_test_predictions`."""
    arrays = {
        "predictions": predictions.predictions,
        "decisions": predictions.decisions,
        "decision_scores": predictions.decision_scores,
        "intervals": predictions.intervals,
    }
    return {name: None if array is None else array.tolist() for name, array in arrays.items()}


def restore_test_predictions(result: FitResult, target: Target) -> Predictions:
    """Rebuild the test predictions of a `result` that was recorded with `keep_predictions`."""
    assert result.test_predictions
    arrays: dict[str, Any] = {
        name: None if values is None else np.array(values)
        for name, values in result.test_predictions.items()
    }
    return Predictions(target, **arrays)


def sample_predictions(test_predictions: Predictions) -> dict[str, list[Any]] | None:
    """Return a JSON-serializable sample of the rows, or None if there are only decisions.

    The seed is fixed, so that the samples of all pipelines hold the same rows.
    """
    if test_predictions.predictions is None:
        return None
    target = test_predictions.target
    row_count, output_count = test_predictions.predictions.shape
    sample_size = max(_MAX_SAMPLED_VALUES // output_count, _MIN_SAMPLED_ROWS)
    row_indices = np.random.default_rng(0).permutation(row_count)[:sample_size]
    sample_weight = np.ones(row_count) if target.sample_weight is None else target.sample_weight
    return {
        "y_true": target.values[row_indices].tolist(),
        "sample_weight": sample_weight[row_indices].tolist(),
        "predictions": test_predictions.predictions[row_indices].tolist(),
    }


def pool_prediction_samples(samples: Sequence[dict[str, list[Any]]], target: Target) -> Predictions:
    """Concatenate the outputs of `sample_predictions`. `target` is the target of their table."""
    y_true, sample_weight, predictions = (
        np.concatenate([sample[name] for sample in samples])
        for name in ("y_true", "sample_weight", "predictions")
    )
    pooled_target = type(target)(target.output_spec, y_true, sample_weight)
    decisions = target.output_spec.apply_decision_rule(predictions)
    return Predictions(pooled_target, predictions, decisions)
