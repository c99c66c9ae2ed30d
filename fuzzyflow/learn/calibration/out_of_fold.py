"""Out-of-fold predictions, which estimate how a fitted model predicts new rows.

Each fold has its own model, so a group of tied rows has a slightly different prediction in every
fold. A cutoff between two such values could fall on either side of the fitted model's value. The
predictions are therefore also converted to the fitted model's scale, by quantile mapping.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.data.splitting import SplitIndices, split_kfold
from fuzzyflow.data.table import Table
from fuzzyflow.data.target import Target
from fuzzyflow.pipeline import Predictor, RefitFunction, StageContext

_MAX_REFERENCE_ROW_COUNT = 100_000  # of a fold's training rows, from which quantiles are taken


class CalibrationRows(NamedTuple):
    """The test rows of all folds. Each array of predictions has shape (n_rows, n_outputs)."""

    table: Table
    fold_indices: IntArray  # (n_rows,)
    fold_predictions: FloatArray  # by the model of the row's fold, which was not trained on it
    mapped_predictions: FloatArray  # the same, on the scale of the fitted model
    in_sample_predictions: FloatArray  # by the fitted model

    @property
    def target(self) -> Target:
        return self.table.target


def predict_out_of_fold(
    model: Predictor, table: Table, fold_count: int, context: StageContext
) -> CalibrationRows:
    """Cross-validate the stages that fitted `model` on `table`."""
    assert context.refit_prefix  # a chain cannot start with `decide`
    splits = split_kfold(table, max(min(fold_count, table.split_unit_count), 2), context.rng)
    seed = int(context.rng.integers(2**32))
    in_sample_predictions = model.predict(table)
    predict_fold = partial(_predict_fold, context.refit_prefix, table, in_sample_predictions, seed)
    fold_predictions, mapped_predictions = np.hstack(
        list(context.parallel_map(predict_fold, splits))
    )
    test_indices = np.concatenate([test_rows for _, test_rows in splits])
    return CalibrationRows(
        table.take_rows(test_indices),
        np.repeat(np.arange(len(splits)), [len(test_rows) for _, test_rows in splits]),
        fold_predictions,
        mapped_predictions,
        in_sample_predictions[test_indices],
    )


def _predict_fold(
    refit: RefitFunction,
    table: Table,
    in_sample_predictions: FloatArray,
    seed: int,
    split: SplitIndices,
) -> FloatArray:
    """Fit on the training rows of `split`, and predict its test rows.

    Return the predictions and their mapped values, of shape (2, n_test_rows, n_outputs).
    """
    training_rows, test_rows = split
    fold_model = refit(table.take_rows(training_rows), seed)
    predictions = fold_model.predict(table.take_rows(test_rows))
    rng = np.random.default_rng([seed, test_rows[0]])
    # Both models were trained on the reference rows, so overfitting distorts both scales alike.
    reference_rows = np.sort(rng.permutation(training_rows)[:_MAX_REFERENCE_ROW_COUNT])
    source_scores = fold_model.predict(table.take_rows(reference_rows))
    mapped_columns = [
        map_quantiles(scores, source_scores[:, k], in_sample_predictions[reference_rows, k], rng)
        for k, scores in enumerate(predictions.T)
    ]
    return np.stack([predictions, np.column_stack(mapped_columns)])


def map_quantiles(
    scores: FloatArray, source: FloatArray, destination: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Return the values that rank in `destination` as `scores` rank in `source`, of equal length.

    A score that is tied with several values of `source` takes one of their ranks at random.
    """
    source, destination = np.sort(source), np.sort(destination)
    first_ranks, stop_ranks = source.searchsorted(scores), source.searchsorted(scores, "right")
    is_tied = stop_ranks > first_ranks
    mapped_scores = np.interp(scores, source, destination)
    mapped_scores[is_tied] = destination[rng.integers(first_ranks[is_tied], stop_ranks[is_tied])]
    # A score beyond all of `source` has no rank, so it only has to stay beyond `destination`.
    is_below, is_above = scores < source[0], scores > source[-1]
    mapped_scores[is_below] = np.minimum(scores[is_below], destination[0])
    mapped_scores[is_above] = np.maximum(scores[is_above], destination[-1])
    return mapped_scores
