"""The `cluster` stage: bin edges between the clusters of each numeric column (the paper, §2)."""

from functools import partial

import numpy as np
from skfuzzy.cluster import cmeans
from sklearn.cluster import KMeans

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.table import Table
from fuzzyflow.data.target import Target
from fuzzyflow.learn.hyperparameters import SAMPLE_SIZES
from fuzzyflow.learn.partitions.discretization import discretize_columns
from fuzzyflow.options.partitions import ClusterOptions
from fuzzyflow.pipeline import BinEdges, StageContext


def run_cluster(
    options: ClusterOptions, table: Table, context: StageContext
) -> tuple[BinEdges, None]:
    """Return bin edges midway between the cluster centers of each numeric column."""
    return discretize_columns(options, table, partial(_find_cluster_cuts, options)), None


def _find_cluster_cuts(
    options: ClusterOptions, sorted_values: FloatArray, target: Target, interval_count: int
) -> FloatArray:
    """Return the midpoints between adjacent centers of k-means or fuzzy c-means."""
    minimum, value_range = sorted_values[0], sorted_values[-1] - sorted_values[0]
    # A sample that is evenly spaced in sorted order preserves the column's distribution.
    sample_size = min(len(sorted_values), SAMPLE_SIZES.clustering_rows)
    sample_indices = np.linspace(0, len(sorted_values) - 1, sample_size).astype(int)
    scaled_sample = (sorted_values[sample_indices] - minimum) / value_range
    distinct_values = np.unique(scaled_sample)
    cluster_count = min(interval_count, len(distinct_values))
    # Initializing at the quantiles is deterministic, and in one dimension as good as any method.
    levels = (np.arange(cluster_count) + 0.5) / cluster_count
    initial_centers = distinct_values[(levels * len(distinct_values)).astype(int)][:, None]
    if options.method == "kmeans":
        kmeans = KMeans(cluster_count, init=initial_centers, n_init=1)
        centers = kmeans.fit(scaled_sample[:, None]).cluster_centers_
    else:
        nearest_center = np.abs(scaled_sample - initial_centers).argmin(axis=0)
        memberships = (nearest_center == np.arange(cluster_count)[:, None]).astype(float)
        centers, *_ = cmeans(
            scaled_sample[None],
            cluster_count,
            options.fuzziness,
            error=1e-3,
            maxiter=100,
            init=memberships,
        )
    centers = np.sort(centers.ravel())
    cuts: FloatArray = minimum + value_range * (centers[:-1] + centers[1:]) / 2
    return cuts
