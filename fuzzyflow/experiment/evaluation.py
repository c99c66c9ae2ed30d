"""Evaluating one model: a saved model on a table, or a newly trained one on held-out rows."""

from dataclasses import dataclass
from functools import partial
from statistics import fmean

import numpy as np

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.fingerprints import match_fingerprints
from fuzzyflow.data.splitting import SplitTable
from fuzzyflow.data.table import Table
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.experiment.intervals import compute_confidence_intervals
from fuzzyflow.experiment.results import HeldOutEvaluation
from fuzzyflow.genetic.engine import MapFunction
from fuzzyflow.inspection.drift import Drift, measure_drift
from fuzzyflow.metrics.evaluation import ExternalEvaluation
from fuzzyflow.metrics.predictions import Predictions, score_model
from fuzzyflow.metrics.registry import METRICS
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.options.base import Chain
from fuzzyflow.options.evaluation import KfoldOptions
from fuzzyflow.pipeline import Predictor
lazy from fuzzyflow.experiment.fitting import FitTask, restore_test_predictions, run_fit_task
lazy from fuzzyflow.experiment.runner import check_chain, generate_splits

# Each refit calibrates its own cutoff or margin, so these cannot be computed from pooled rows.
CONFORMAL_METRICS = ("coverage", "set_size", "interval_width")
_FOLD_COUNT = 5


@dataclass(frozen=True)
class ModelEvaluation:
    """The metrics and drift of a saved model on a table."""

    model: RuleBase
    row_count: int
    drifts: list[Drift]  # over all rows, labeled or not
    is_training_data: bool  # whether the model was trained on these rows
    predictions: Predictions | None  # for the labeled rows
    metrics: dict[str, float]  # only the metrics that are defined
    confidence_intervals: dict[str, tuple[float, float]]


def evaluate_model(
    model: RuleBase,
    table: Table,
    labeled_table: Table | None,
    sample_weight: FloatArray | None = None,
) -> ModelEvaluation:
    """Measure drift on `table`, and metrics on `labeled_table`, its rows that have a label.

    `sample_weight` holds the row weights of `table`.
    """
    predictions = score_model(model, labeled_table) if labeled_table else None
    metrics = _compute_defined_metrics(predictions) if predictions else {}
    groups = labeled_table.groups if labeled_table else None
    intervals = compute_confidence_intervals(predictions, metrics, groups) if predictions else {}
    is_training_data = match_fingerprints(
        model.training_fingerprints, labeled_table or table, model.column_names
    )
    drifts = measure_drift(model, table, sample_weight)
    return ModelEvaluation(
        model, table.row_count, drifts, is_training_data, predictions, metrics, intervals
    )


def _compute_defined_metrics(predictions: Predictions) -> dict[str, float]:
    """Return every test-row metric that is defined for `predictions`, by name."""
    evaluation = ExternalEvaluation(predictions)
    return {
        name: value
        for name, metric in METRICS.items()
        if metric.uses_test_rows and (value := metric.compute_value(evaluation)) is not None
    }


def evaluate_held_out(
    chain: Chain,
    model: Predictor,
    table_name: str,
    table: Table,
    predefined_splits: SplitTable | None,
    seed: int,
    parallel_map: MapFunction,
) -> HeldOutEvaluation:
    """Return held-out predictions for `model`, which is `chain` fitted on `table`.

    With a single predefined test set, `model` itself predicts it. Otherwise `chain` is refitted
    on each predefined split, or else on each fold of a cross-validation, through `parallel_map`.
    """
    if predefined_splits and len(predefined_splits.splits) == 1:
        _, test_indices = predefined_splits.splits[0]
        test_table = predefined_splits.table.take_rows(test_indices)
        test_table = test_table.replace_output_spec(model.output_spec)
        return HeldOutEvaluation(
            test_table, score_model(model, test_table), "its held-out test set"
        )
    try:
        split_table = predefined_splits or generate_splits(
            table, KfoldOptions(folds=_FOLD_COUNT, repeats=1), seed
        )
        check_chain(chain, table_name, table, split_table)
    except FuzzyflowError as error:
        return HeldOutEvaluation(table, None, error.message, is_refitted=True)

    tasks = [
        FitTask("", "", chain, split_index, split, seed, keep_predictions=True)
        for split_index, split in enumerate(split_table.splits)
    ]
    results = list(parallel_map(partial(run_fit_task, {"": split_table.table}), tasks))
    if first_error := next((result.error for result in results if result.error), None):
        return HeldOutEvaluation(table, None, f"a fit failed: {first_error}", is_refitted=True)

    test_indices = np.concatenate([indices for _, indices in split_table.splits])
    test_table = split_table.table.take_rows(test_indices).replace_output_spec(model.output_spec)
    folds = [restore_test_predictions(result, test_table.target) for result in results]
    intervals = [fold.intervals for fold in folds if fold.intervals is not None]
    out_of_fold_predictions = Predictions(
        test_table.target,
        np.concatenate([fold.predictions for fold in folds if fold.predictions is not None]),
        np.concatenate([fold.decisions for fold in folds]),
        intervals=np.concatenate(intervals) if intervals else None,
    )
    test_row_counts = [result.test_rows for result in results]
    fold_metrics = {
        name: fmean([result.metrics[name] or 0 for result in results], test_row_counts)
        for name in CONFORMAL_METRICS
        if results[0].metrics[name] is not None
    }
    return HeldOutEvaluation(
        test_table,
        out_of_fold_predictions,
        _describe_splits(split_table),
        is_refitted=True,
        fold_metrics=fold_metrics,
    )


def _describe_splits(split_table: SplitTable) -> str:
    """Return the name of the validation scheme of `evaluate_held_out`, for a report."""
    if isinstance(split_table.source, str):
        return split_table.source
    if split_table.table.order_keys is None:
        return f"{_FOLD_COUNT}-fold cross-validation"
    return f"{_FOLD_COUNT}-fold time series cross-validation"
