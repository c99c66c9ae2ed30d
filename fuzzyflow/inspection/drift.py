"""Drift: the shift of a batch's columns and predictions from their training distributions.

The measure is the population stability index, PSI = Σ (p − q)·ln(p/q) over the bins of a profile,
where p is the batch fraction and q is the training fraction.
"""

import math
from dataclasses import dataclass

import numpy as np

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.table import Table
from fuzzyflow.model.profiles import PROFILE_BIN_COUNT, Profile
from fuzzyflow.model.rule_base import RuleBase, get_profiled_column

MAJOR_PSI_THRESHOLD = 0.25  # the conventional threshold for a major shift
_SIGNIFICANCE_Z_SCORE = 3.7  # a false positive rate of 1 in 10,000


@dataclass(frozen=True)
class Drift:
    """The population stability index of one column, or of the prediction."""

    column_name: str | None  # None for the prediction
    psi: float
    is_major: bool  # whether `psi` exceeds `MAJOR_PSI_THRESHOLD` by more than sampling error


def measure_drift(
    model: RuleBase, table: Table, sample_weight: FloatArray | None = None
) -> list[Drift]:
    """Return the drift of each profiled column, in the model's order, then of the prediction."""
    counter = DriftCounter(model)
    counter.add_batch(table, model.predict(table), sample_weight)
    return counter.compute_drifts()


class DriftCounter:
    """Accumulates the weighted row count of each profile bin over any number of batches."""

    def __init__(self, model: RuleBase) -> None:
        self.model, self.row_count = model, 0
        self._weight_sum = self._weight_norm = 0.0
        self._bin_counts = {
            column_name: np.zeros(len(model.profiles[column_name].bin_fractions))
            for column_name in (*model.column_names, None)
            if column_name in model.profiles
        }
        self._unseen_counts = dict.fromkeys(self._bin_counts, 0.0)  # part of the overflow bin

    def add_batch(
        self,
        table: Table,
        predictions: FloatArray,
        sample_weight: FloatArray | None = None,
        counts: FloatArray | None = None,
    ) -> None:
        """Count the rows of `table` and their `predictions`, of shape (n_rows, n_outputs).

        Each row stands for `counts` observations of weight `sample_weight`. Both default to 1.
        """
        row_weights = None
        weight_sum, weight_norm = float(table.row_count), math.sqrt(table.row_count)
        if sample_weight is not None or counts is not None:
            weights = np.ones(table.row_count) if sample_weight is None else sample_weight
            counts = np.ones(table.row_count) if counts is None else counts
            row_weights = weights * counts
            weight_sum, weight_norm = row_weights.sum(), np.hypot.reduce(weights * np.sqrt(counts))
        self.row_count += table.row_count if counts is None else int(counts.sum())
        self._weight_sum += weight_sum
        self._weight_norm = math.hypot(self._weight_norm, weight_norm)
        for column_name, bin_counts in self._bin_counts.items():
            column, column_schema = get_profiled_column(self.model, column_name, table, predictions)
            bin_counts += self.model.profiles[column_name].count_rows(
                column, column_schema, row_weights
            )
            if column.categories is not None:
                is_unseen = [*column_schema.flag_unseen_categories(column.categories), False]
                unseen_mask = np.array(is_unseen)[column.values]
                self._unseen_counts[column_name] += np.bincount(unseen_mask, row_weights, 2)[1]

    def compute_drifts(self) -> list[Drift]:
        """Return the drift of all rows added so far, as `measure_drift` does; empty if none."""
        if not self._weight_sum:
            return []
        effective_size = round((self._weight_sum / self._weight_norm) ** 2)  # by Kish's formula
        return [
            _compute_drift(
                name,
                self.model.profiles[name],
                bin_counts,
                self._unseen_counts[name],
                effective_size,
            )
            for name, bin_counts in self._bin_counts.items()
        ]


def _compute_drift(
    column_name: str | None,
    profile: Profile,
    bin_counts: FloatArray,
    unseen_count: float,
    row_count: int,
) -> Drift:
    """Return the drift from the training `profile` to the `bin_counts`, of shape (n_bins,).

    `row_count` is the effective sample size of `bin_counts`.
    """
    weight_sum = float(bin_counts.sum())
    fractions = np.stack([profile.bin_fractions, bin_counts / weight_sum])  # (2, n_bins)
    if len(profile.value_fractions) > PROFILE_BIN_COUNT:  # merge the rarest into the overflow bin
        rare_bins = np.argsort(-fractions[0, :-2], kind="stable")[PROFILE_BIN_COUNT - 1 :]
        fractions[:, -2] += fractions[:, rare_bins].sum(axis=1)
        fractions = np.delete(fractions, rare_bins, axis=1)
    # Unseen categories form a bin of their own, except for as many as chance explains: in a column
    # with many rare categories, every new sample has some.
    unseen_variance = profile.unseen_fraction * (1 / row_count + 2 / profile.row_count)
    max_unseen_fraction = profile.unseen_fraction + _SIGNIFICANCE_Z_SCORE * unseen_variance**0.5
    excess_fraction = max(unseen_count / weight_sum - max_unseen_fraction, 0)
    fractions[1, -2] -= excess_fraction
    fractions = np.column_stack([fractions, [0, excess_fraction]])
    # An empty bin counts as half a row of the smaller sample, to keep its logarithm finite.
    min_fraction = 0.5 / min(row_count, profile.row_count)
    q, p = np.maximum(fractions[:, fractions.any(axis=0)], min_fraction)
    psi = float((p - q) @ np.log(p / q))
    # Without drift, PSI is `scale` times a chi-squared variable. The critical value uses the
    # Wilson-Hilferty approximation of its quantile.
    scale, degrees_of_freedom = 1 / row_count + 1 / profile.row_count, max(len(p) - 1, 1)
    null_mean, variance = scale * degrees_of_freedom, 2 / (9 * degrees_of_freedom)
    critical_value = null_mean * (1 - variance + _SIGNIFICANCE_Z_SCORE * variance**0.5) ** 3
    return Drift(column_name, psi, psi > max(MAJOR_PSI_THRESHOLD + null_mean, critical_value))
