"""Checks for row weights that do not act as the user may expect."""

from collections.abc import Callable

import numpy as np

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.table import Table
from fuzzyflow.data.weights import compute_effective_size, truncate_weights
from fuzzyflow.errors import FuzzyflowError, pluralize

type _PredictFunction = Callable[[Table], FloatArray]

_MIN_EXPECTED_DUPLICATES = 2  # pairs of equal rows in a table that is not aggregated
_MIN_SQUARED_BIAS_RATIO = 2  # of the squared estimate of a bias to its variance
_MAX_RELATIVE_BIAS = 0.2  # in standard deviations of the target
_MIN_HEAVY_STRATUM_SIZE = 2.5  # Kish's effective size; one or two heavy rows may be errors


def compute_excess_weights(table: Table) -> FloatArray:
    """Return the part of each row's weight that truncation removes, as a fraction of the total."""
    weights = table.target.normalized_weights
    return (weights - truncate_weights(weights)) / table.row_count


def is_biased_by_truncation(table: Table, predict: _PredictFunction) -> bool:
    """Return whether truncating a stratum of `table` biased the model that has `predict`.

    The bias is the sum of the residuals times the truncated part of their weights. It counts if it
    is large, or if its square exceeds twice its variance, which raises the mean squared error.
    """
    excess_weights = compute_excess_weights(table)
    if not excess_weights.any() or not _is_stratum(excess_weights):
        return False
    predictions = predict(table)
    residuals = table.target.to_matrix().T - predictions
    variances = np.maximum(table.target.estimate_residual_variances(predictions), residuals**2)
    biases = excess_weights @ residuals
    is_significant = biases**2 > _MIN_SQUARED_BIAS_RATIO * (excess_weights**2 @ variances)
    return bool(is_significant.any()) or _is_large_bias(biases, table)


def check_dominant_rows(table: Table, predict: _PredictFunction) -> None:
    """Raise if the model that has `predict` depends on whether one or two weights are truncated.

    So few rows cannot show whether they are a stratum of the sample, or errors.
    """
    excess_weights, target = compute_excess_weights(table), table.target
    if not excess_weights.any() or _is_stratum(excess_weights):
        return
    if _is_large_bias(excess_weights @ (target.to_matrix().T - predict(table)), table):
        assert target.sample_weight is not None
        cap = truncate_weights(target.sample_weight).max()
        raise FuzzyflowError(
            f"the row with the weight {target.sample_weight.max():.10g} has "
            f"{target.normalized_weights.max() / table.row_count:.0%} of the total weight, and its "
            "target differs from what the other rows predict, so it would determine the model",
            f"correct the weights, or cap them at {cap:.3g}; if they are numbers of observations, "
            "use `counts` instead",
        )


def _is_stratum(excess_weights: FloatArray) -> bool:
    return compute_effective_size(excess_weights) >= _MIN_HEAVY_STRATUM_SIZE


def _is_large_bias(biases: FloatArray, table: Table) -> bool:
    """Compare `biases`, of shape (n_outputs,), with the target's larger standard deviation.

    That is with the full or the truncated weights: a dominant row shrinks the first, and a rare
    class the second.
    """
    target = table.target
    center, scale = target.center_and_scale
    outputs = (target.to_matrix() - center) / scale
    variance = max(
        np.trace(np.atleast_2d(np.cov(outputs, aweights=weights, ddof=0)))
        for weights in (target.normalized_weights, target.fit_weights)
    )
    return bool(0 < _MAX_RELATIVE_BIAS**2 * variance < ((biases / scale) ** 2).sum())


def describe_truncated_weights(table: Table) -> list[str]:
    """Return a note if a fit on `table` truncates any row weight."""
    if (weights := table.target.sample_weight) is None:
        return []
    cap = truncate_weights(weights).max()
    if not (capped_count := int((weights > cap).sum())):
        return []
    return [
        f"fits cap the weight of {pluralize(capped_count, 'row')} at about {cap:.3g}, so that no "
        "row dominates, unless that biases the predictions; metrics use the full weights"
    ]


def describe_frequency_weights(table: Table, option_name: str) -> list[str]:
    """Return a note if the weights, set by `option_name`, look like those of a frequency table.

    They do if they are integers, and no two rows are equal although chance would make some so.
    """
    weights, row_count = table.target.sample_weight, table.row_count
    if weights is None or table.has_counts or (weights % 1).any():
        return []
    arrays = [table.target.values, *(column.values for column in table.columns)]
    pair_count = expected_duplicates = row_count * (row_count - 1) / 2
    codes = []
    for values in arrays:
        _, value_codes, counts = np.unique(values, return_inverse=True, return_counts=True)
        expected_duplicates *= float(counts @ (counts - 1)) / 2 / pair_count
        if expected_duplicates < _MIN_EXPECTED_DUPLICATES:
            return []
        codes.append(value_codes)
    if len(np.unique(np.column_stack(codes), axis=0)) < row_count:
        return []
    return [
        f"the weights look like frequencies, but `{option_name}` is relative, so the sample size "
        f"is {row_count:,} rows; use `counts` instead if they are {weights.sum():,.0f} observations"
    ]
