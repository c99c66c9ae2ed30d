"""Row weights and observation counts."""

import numpy as np

from fuzzyflow.data.array_types import FloatArray, IntArray

_MAX_EXPANDED_ROWS, _MAX_EXPANDED_VALUES = 1_000_000, 30_000_000
_MIN_STRATUM_SIZE = 20  # a weight that this many rows reach belongs to the sampling design


def truncate_weights(weights: FloatArray) -> FloatArray:
    """Cap `weights`, of shape (n_rows,), at √n times the mean of the result.

    A few rows then cannot outweigh the evidence of all others. The cap is at least the weight of
    rank `_MIN_STRATUM_SIZE`, because capping an undersampled stratum would bias every prediction.
    """
    root_count = len(weights) ** 0.5
    if weights.max() * root_count <= weights.sum():
        return weights
    # With the k largest weights capped, cap = (k·cap + sum of the others) / √n.
    ascending = np.sort(weights)
    capped_counts = np.arange(int(np.ceil(root_count)))
    caps = ascending.cumsum()[::-1][capped_counts] / (root_count - capped_counts)
    return weights.clip(max=max(caps.min(), ascending[-_MIN_STRATUM_SIZE:][0]))


def expand_counts(
    counts: FloatArray, sample_weight: FloatArray | None, column_count: int
) -> tuple[IntArray, FloatArray | None]:
    """Return the row index and the weight of each observation, given the `counts` of the rows.

    If there are too many observations for memory, each row is repeated proportionally fewer times,
    and weighted to compensate.
    """
    max_row_count = min(_MAX_EXPANDED_ROWS, _MAX_EXPANDED_VALUES // max(column_count, 1))
    max_row_count = max(max_row_count, 2 * len(counts))
    repeats = np.ceil(counts / max(float(counts.sum()) / max_row_count, 1)).astype(np.intp)
    row_indices = np.repeat(np.arange(len(counts)), repeats)
    if (repeats != counts).any():
        factors = counts / np.maximum(repeats, 1)
        sample_weight = factors if sample_weight is None else factors * sample_weight
    return row_indices, None if sample_weight is None else sample_weight[row_indices]


def describe_expansion(observation_count: float, row_count: int) -> list[str]:
    """Return a note if `expand_counts` gave fewer rows than there are observations."""
    if row_count >= observation_count:
        return []
    return [
        f"{observation_count:,.0f} observations are represented by {row_count:,} weighted rows: "
        "proportions are exact, and confidence intervals are conservative"
    ]


def compute_effective_size(weights: FloatArray) -> float:
    """Compute Kish's effective sample size, (Σw)² / Σw²."""
    return float(weights.sum() ** 2 / (weights @ weights))
