"""The `rbf` baseline: a radial basis function network (§3.2.4.2 of the chapter in docs/paper.md).

Each new neuron is centered on the row with the largest error. The output layer is a ridge
regression, updated for each neuron by one Gram-Schmidt step. The same step updates the
leave-one-out error, which selects the radius and the number of neurons. For classification, Platt
scaling on the leave-one-out outputs converts the outputs to log odds.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from fuzzyflow import limits
from fuzzyflow.baselines.base import (
    MAX_STANDARD_SCORE,
    Baseline,
    FeatureEncoder,
    apply_class_weights,
    fit_encoder,
    standardize_target,
)
from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.table import Table
from fuzzyflow.data.target import ClassificationTarget
from fuzzyflow.learn.hyperparameters import CATEGORY_LIMITS
from fuzzyflow.options.baselines import RbfOptions
from fuzzyflow.pipeline import StageContext
from fuzzyflow.traces import RbfTrace

_RELATIVE_RADII = (0.7, 1.4, 2.8)  # multiples of the root mean square distance between rows
# A numeric target is less noisy than a class. Its value was tuned on the regression benchmarks.
_L2_REGULARIZATION = {"classification": 0.02, "regression": 0.002}
_OUTPUT_SCALE_BOUNDS = 1, 30  # of the inverse temperature of the softmax
_BIAS_L2_REGULARIZATION = 0.3  # keeps the biases of separable or empty classes near 0
_N_NEURONS_NO_CHANGE = 60  # growth stops after this many neurons without improvement
_CHUNK_ROWS = 10_000


@dataclass(frozen=True)
class RbfNetwork(Baseline):
    """A layer of radial basis functions with one radius, followed by a linear layer."""

    encoder: FeatureEncoder
    basis: str
    radius: float
    centers: FloatArray  # (n_neurons, n_features)
    weights: FloatArray  # (1 + n_neurons, n_outputs), with the bias first

    def predict(self, table: Table) -> FloatArray:
        features = self.encoder.encode_table(table, MAX_STANDARD_SCORE).astype(float)
        chunk_outputs = [
            _compute_activations(self.basis, chunk, self.centers, self.radius) @ self.weights[1:]
            for chunk in np.array_split(features, 1 + len(features) // _CHUNK_ROWS)
        ]
        outputs = np.concatenate(chunk_outputs) + self.weights[0]
        return self.output_spec.apply_inverse_link(outputs.T).T


class GrowthResult(NamedTuple):
    """The network with the lowest leave-one-out error for one radius."""

    loo_error: float
    radius: float
    center_rows: list[int]
    weights: FloatArray  # as in `RbfNetwork`
    loo_outputs: FloatArray  # (n_rows, n_outputs): each row's outputs from a fit without it


@apply_class_weights
@standardize_target
def run_rbf(
    options: RbfOptions, table: Table, context: StageContext
) -> tuple[RbfNetwork, RbfTrace]:
    """Grow a network for each candidate radius, and keep the lowest leave-one-out error."""
    matrix_size = table.row_count * min(options.neurons, table.row_count)
    limits.check_limit(limits.RBF_CELLS, matrix_size, "rows × neurons for `rbf`", "lower `neurons`")
    encoder = fit_encoder(table, CATEGORY_LIMITS.max_network_inputs)
    features = encoder.encode_table(table, MAX_STANDARD_SCORE).astype(float)
    target, output_spec = table.target, table.target.output_spec
    y_true = np.ascontiguousarray(target.to_matrix().T)

    rms_distance = float(np.sqrt(2 * features.var(axis=0).sum())) or 1.0
    radii = [options.radius] if options.radius else [rms_distance * r for r in _RELATIVE_RADII]
    l2_regularization = _L2_REGULARIZATION[output_spec.task]
    candidates = (
        grow_network(options, features, y_true, target.fit_weights, radius, l2_regularization)
        for radius in radii
    )
    best = min(candidates, key=lambda candidate: candidate.loo_error)
    weights = best.weights
    if isinstance(target, ClassificationTarget):
        output_scale, biases = _fit_platt_scaling(best.loo_outputs, target)
        weights = output_scale * weights
        weights[0] += biases
    centers = features[best.center_rows]
    network = RbfNetwork(output_spec, encoder, options.basis, best.radius, centers, weights)
    return network, RbfTrace(options.name, len(centers), best.radius)


def _fit_platt_scaling(
    outputs: FloatArray, target: ClassificationTarget
) -> tuple[float, FloatArray]:
    """Return the scale and the class biases that minimize the log loss of `outputs` under softmax.

    `outputs` has shape (n_rows, n_classes).
    """
    class_count = outputs.shape[1]
    y_true, sample_weight = target.to_matrix().T, target.fit_weights[:, None]

    def compute_loss_and_gradient(parameters: FloatArray) -> tuple[float, FloatArray]:
        output_scale, biases = parameters[0], parameters[1:]
        log_probabilities = log_softmax(output_scale * outputs + biases, axis=1)
        loss = -(sample_weight * y_true * log_probabilities).sum()
        residuals = sample_weight * (np.exp(log_probabilities) - y_true)
        penalty_gradient = _BIAS_L2_REGULARIZATION * biases
        gradient = np.append((residuals * outputs).sum(), residuals.sum(axis=0) + penalty_gradient)
        return float(loss + penalty_gradient @ biases / 2), gradient

    bounds = [_OUTPUT_SCALE_BOUNDS, *[(None, None)] * class_count]
    initial_parameters = np.append(_OUTPUT_SCALE_BOUNDS[0], np.zeros(class_count))
    parameters = minimize(compute_loss_and_gradient, initial_parameters, jac=True, bounds=bounds).x
    return float(parameters[0]), parameters[1:]


def grow_network(
    options: RbfOptions,
    features: FloatArray,
    y_true: FloatArray,
    sample_weight: FloatArray,
    radius: float,
    l2_regularization: float,
) -> GrowthResult:
    """Add neurons one at a time, and return the prefix with the lowest leave-one-out error.

    `features` has shape (n_rows, n_features), `y_true` (n_rows, n_outputs), and `sample_weight`
    (n_rows,).
    """
    row_count = len(features)
    root_weights = np.sqrt(sample_weight)  # scaling the rows gives weighted least squares
    scaled_y = y_true * root_weights[:, None]
    max_column_count = min(options.neurons, row_count) + 1
    # The incremental QR factorization of the regularized design matrix, with Q transposed.
    q_factor = np.empty((max_column_count, row_count))
    r_factor = np.zeros((max_column_count, max_column_count))
    residuals, leverages = scaled_y.copy(), np.zeros(row_count)
    center_rows: list[int] = []
    design_column = root_weights  # the bias comes first
    best_error, best_count, best_loo_outputs = np.inf, 0, scaled_y
    for count in range(max_column_count):  # the number of neurons, and the new column's index
        r_factor[:count, count] = projections = q_factor[:count] @ design_column
        squared_norm = max(float(design_column @ design_column - projections @ projections), 0)
        r_factor[count, count] = np.sqrt(squared_norm + l2_regularization)
        q_factor[count] = (design_column - projections @ q_factor[:count]) / r_factor[count, count]
        residuals -= np.outer(q_factor[count], q_factor[count] @ scaled_y)
        leverages += q_factor[count] ** 2

        squared_errors = np.vecdot(residuals, residuals)
        loo_divisors = np.maximum(1 - leverages, 1e-6)
        if (loo_error := float((squared_errors / loo_divisors**2).mean())) < best_error:
            best_error, best_count = loo_error, count
            best_loo_outputs = scaled_y - residuals / loo_divisors[:, None]
        has_reached_goal = squared_errors.mean() / scaled_y.shape[1] <= options.goal
        if has_reached_goal or count > best_count + _N_NEURONS_NO_CHANGE:
            break

        squared_errors[center_rows] = -1  # no row is a center twice
        center_rows.append(int(squared_errors.argmax()))
        activations = _compute_activations(
            options.basis, features, features[center_rows[-1:]], radius
        )
        design_column = root_weights * activations[:, 0]
    selected = slice(best_count + 1)
    weights = np.linalg.solve(r_factor[selected, selected], q_factor[selected] @ scaled_y)
    loo_outputs = best_loo_outputs / root_weights[:, None]
    return GrowthResult(best_error, radius, center_rows[:best_count], weights, loo_outputs)


def _compute_activations(
    basis: str, features: FloatArray, centers: FloatArray, radius: float
) -> FloatArray:
    """Evaluate each neuron on each row, giving shape (n_rows, n_neurons).

    The Gaussian `basis` is exp(−‖x−c‖²/r²), and the multiquadric is √(r² + ‖x−c‖²)/r.
    """
    squared_distances = (
        np.vecdot(features, features)[:, None]
        - 2 * (features @ centers.T)
        + np.vecdot(centers, centers)
    )
    squared_distances = np.maximum(squared_distances, 0) / radius**2
    activations: FloatArray = (
        np.exp(-squared_distances) if basis == "gaussian" else np.sqrt(1 + squared_distances)
    )
    return activations
