"""The `mlp` and `elman` baselines, trained by backpropagation with momentum.

Section numbers refer to the chapter that docs/paper.md reproduces.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from fuzzyflow.baselines.base import (
    MAX_STANDARD_SCORE,
    Baseline,
    FeatureEncoder,
    apply_class_weights,
    fit_encoder,
    standardize_target,
)
from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.data.output_spec import OutputSpec
from fuzzyflow.data.splitting import split_validation
from fuzzyflow.data.table import Table
from fuzzyflow.data.target import Target
from fuzzyflow.learn.hyperparameters import CATEGORY_LIMITS
from fuzzyflow.model.membership import evaluate_curve
from fuzzyflow.options.baselines import BackpropagationOptions, ElmanOptions, MlpOptions
from fuzzyflow.pipeline import Predictor, StageContext
from fuzzyflow.traces import EpochsTrace

# The input matrix and bias, the recurrent matrix (Elman only), and the output matrix and bias.
type NetworkWeights = list[FloatArray]

_MLP_BATCH_SIZE = 64
_MLP_MAX_VALIDATION_ROWS = 20_000  # they are scored after every epoch
_ELMAN_WINDOWS_PER_BATCH = 16
_ELMAN_MAX_VALIDATION_ROWS = 4_000  # they are scored sequentially after every epoch
_N_EPOCHS_NO_CHANGE = 30  # training stops after this many epochs without improvement
_STEPS_PER_EPOCH_RANGE = (16, 100)  # whatever the number of rows
_MAX_GRADIENT_NORM = 5.0


# Multilayer perceptron (§3.2.1)


@dataclass(frozen=True)
class Perceptron(Baseline):
    """A feedforward network with one sigmoid hidden layer."""

    encoder: FeatureEncoder
    weights: NetworkWeights

    def predict(self, table: Table) -> FloatArray:
        features = self.encoder.encode_table(table, MAX_STANDARD_SCORE)
        activations = compute_mlp_activations(self.weights, features)
        return apply_output_layer(self.weights, activations, self.output_spec)


@apply_class_weights
@standardize_target
def run_mlp(
    options: MlpOptions, table: Table, context: StageContext
) -> tuple[Predictor, EpochsTrace]:
    """Fit a `Perceptron` on random mini-batches, with early stopping."""
    rng = context.rng

    def train_epochs(train_table: Table) -> Iterator[Perceptron]:
        target, row_count = train_table.target, train_table.row_count
        encoder = fit_encoder(train_table, CATEGORY_LIMITS.max_network_inputs)
        features = np.ascontiguousarray(encoder.encode_table(train_table, MAX_STANDARD_SCORE))
        initial_weights = [
            *_initialize_layer(features.shape[1], options.hidden, rng),
            *_initialize_layer(options.hidden, len(target.output_spec.output_names), rng),
        ]

        def sample_gradient(weights: NetworkWeights) -> NetworkWeights:
            batch_rows = rng.integers(row_count, size=_MLP_BATCH_SIZE)
            batch_features = features.take(batch_rows, axis=0)
            return compute_mlp_gradient(weights, batch_features, target, batch_rows)

        for weights in _run_sgd(
            options, initial_weights, sample_gradient, row_count, _MLP_BATCH_SIZE
        ):
            yield Perceptron(target.output_spec, encoder, weights)

    return _fit_with_early_stopping(options, table, context, train_epochs, _MLP_MAX_VALIDATION_ROWS)


def compute_mlp_activations(weights: NetworkWeights, features: FloatArray) -> FloatArray:
    """Compute the hidden activations, of shape (n_rows, n_hidden), as sigmoids minus ½.

    Centering only shifts the output layer's bias, and makes gradient descent converge far faster.
    """
    return evaluate_curve("sigmoid", features @ weights[0] + weights[1]) - 0.5


def compute_mlp_gradient(
    weights: NetworkWeights, features: FloatArray, target: Target, rows: IntArray
) -> NetworkWeights:
    """Compute the gradient of the mean loss of `rows`, whose encoded inputs are `features`."""
    activations = compute_mlp_activations(weights, features)
    output_gradients, hidden_deltas = _backpropagate_output(weights, activations, target, rows)
    hidden_deltas *= 0.25 - activations * activations
    return [features.T @ hidden_deltas, hidden_deltas.sum(axis=0), *output_gradients]


# Elman network (§3.2.2.1)


@dataclass(frozen=True)
class ElmanNetwork(Baseline):
    """A recurrent network in which every hidden unit feeds every hidden unit of the next row.

    Each group of rows is a separate sequence.
    """

    encoder: FeatureEncoder
    weights: NetworkWeights

    def predict(self, table: Table) -> FloatArray:
        row_order, carry_mask = _order_sequences(table)
        features = self.encoder.encode_table(table, MAX_STANDARD_SCORE)[row_order]
        states = compute_elman_states(self.weights, features[:, None], carry_mask[:, None, None])
        predictions = apply_output_layer(self.weights, states[:, 0], self.output_spec)
        return predictions[np.argsort(row_order)]


@apply_class_weights
@standardize_target
def run_elman(
    options: ElmanOptions, table: Table, context: StageContext
) -> tuple[Predictor, EpochsTrace]:
    """Fit an `ElmanNetwork` on random windows of consecutive rows, with early stopping."""
    rng, hidden_count = context.rng, options.hidden

    def train_epochs(train_table: Table) -> Iterator[ElmanNetwork]:
        target, row_count = train_table.target, train_table.row_count
        encoder = fit_encoder(train_table, CATEGORY_LIMITS.max_network_inputs)
        row_order, carry_mask = _order_sequences(train_table)
        features = encoder.encode_table(train_table, MAX_STANDARD_SCORE)[row_order]
        recurrent_matrix, _ = _initialize_layer(hidden_count, hidden_count, rng, gain=0.8)
        initial_weights = [
            *_initialize_layer(features.shape[1], hidden_count, rng, gain=0.5),
            recurrent_matrix,
            *_initialize_layer(hidden_count, len(target.output_spec.output_names), rng),
        ]
        window_length = min(options.window, row_count)

        def sample_gradient(weights: NetworkWeights) -> NetworkWeights:
            starts = rng.integers(row_count - window_length + 1, size=_ELMAN_WINDOWS_PER_BATCH)
            batch = np.arange(window_length)[:, None] + starts
            return compute_elman_gradient(
                weights, features[batch], carry_mask[batch][..., None], target, row_order[batch]
            )

        batch_size = window_length * _ELMAN_WINDOWS_PER_BATCH
        for weights in _run_sgd(options, initial_weights, sample_gradient, row_count, batch_size):
            yield ElmanNetwork(target.output_spec, encoder, weights)

    return _fit_with_early_stopping(
        options, table, context, train_epochs, _ELMAN_MAX_VALIDATION_ROWS
    )


def compute_elman_states(
    weights: NetworkWeights, features: FloatArray, carry_mask: np.ndarray
) -> FloatArray:
    """Compute the hidden states, of shape (n_steps, n_sequences, n_hidden).

    `features` has shape (n_steps, n_sequences, n_features). `carry_mask` has shape
    (n_steps, n_sequences, 1), and is 0 where the state is reset.
    """
    states = features @ weights[0] + weights[1]
    previous_state = np.zeros_like(states[0])
    for state, carry in zip(states, carry_mask, strict=True):
        state += (previous_state * carry) @ weights[2]
        previous_state = np.tanh(state, out=state)
    return states


def compute_elman_gradient(
    weights: NetworkWeights,
    features: FloatArray,
    carry_mask: np.ndarray,
    target: Target,
    rows: IntArray,
) -> NetworkWeights:
    """Compute the gradient of the mean loss of `rows` by backpropagation through time.

    `rows` has shape (n_steps, n_sequences). See `compute_elman_states` for the other arrays.
    """
    states = compute_elman_states(weights, features, carry_mask)
    hidden_count = states.shape[2]
    output_gradients, state_gradients = _backpropagate_output(
        weights, states.reshape(-1, hidden_count), target, rows.ravel()
    )
    deltas, tanh_derivatives = state_gradients.reshape(states.shape), 1 - states * states
    for step in reversed(range(len(states))):
        deltas[step] *= tanh_derivatives[step]
        if step:
            deltas[step - 1] += (deltas[step] @ weights[2].T) * carry_mask[step]
    input_gradient = features.reshape(-1, features.shape[2]).T @ deltas.reshape(-1, hidden_count)
    carried_states = (states[:-1] * carry_mask[1:]).reshape(-1, hidden_count)
    recurrent_gradient = carried_states.T @ deltas[1:].reshape(-1, hidden_count)
    return [input_gradient, deltas.sum(axis=(0, 1)), recurrent_gradient, *output_gradients]


def _order_sequences(table: Table) -> tuple[IntArray, FloatArray]:
    """Return the row indices sorted by group, and a mask that is 0 at the start of each group."""
    groups = np.zeros(table.row_count, dtype=int) if table.groups is None else table.groups
    row_order = np.argsort(groups, kind="stable")
    return row_order, np.append(False, np.diff(groups[row_order]) == 0).astype(np.float32)


# Backpropagation with momentum (§3.2.3)


def _fit_with_early_stopping(
    options: BackpropagationOptions,
    table: Table,
    context: StageContext,
    train_epochs: Callable[[Table], Iterator[Predictor]],
    max_validation_rows: int,
) -> tuple[Predictor, EpochsTrace]:
    """Find the epoch with the lowest validation loss, then train for that long on all rows.

    `train_epochs` yields the network after each epoch of training on a table.
    """
    best_epoch = options.epochs
    validation_fraction = min(options.validation, max_validation_rows / table.row_count)
    if split := split_validation(table, 1 - validation_fraction, context.rng):
        train_table, validation_table = split
        target, best_loss, best_epoch = validation_table.target, np.inf, 1
        for epoch, network in enumerate(islice(train_epochs(train_table), options.epochs), 1):
            context.report_progress(f"{options.name}: epoch {epoch}")
            losses = target.compute_losses(network.predict(validation_table))
            loss = float(losses @ target.fit_weights) / validation_table.row_count
            if loss < best_loss - 1e-4:
                best_loss, best_epoch = loss, epoch
            if epoch > best_epoch + _N_EPOCHS_NO_CHANGE:
                break
    final_network = next(islice(train_epochs(table), best_epoch - 1, None))
    return final_network, EpochsTrace(options.name, best_epoch)


def _run_sgd(
    options: BackpropagationOptions,
    initial_weights: NetworkWeights,
    sample_gradient: Callable[[NetworkWeights], NetworkWeights],
    row_count: int,
    batch_size: int,
) -> Iterator[NetworkWeights]:
    """Run stochastic gradient descent indefinitely, and yield the mean weights of each epoch.

    Each step is Δw = −rate × gradient + momentum × the previous Δw, where `sample_gradient` draws
    a new batch. Averaging over the epoch removes the noise of single batches.
    """
    step_count = int(np.clip(row_count // batch_size, *_STEPS_PER_EPOCH_RANGE))
    # With all weights in one vector, the number of numpy calls per step is independent of depth.
    shapes = [array.shape for array in initial_weights]
    split_indices = np.cumsum([array.size for array in initial_weights])[:-1]

    def unflatten_weights(vector: FloatArray) -> NetworkWeights:
        return list(map(np.reshape, np.split(vector, split_indices), shapes, strict=True))

    flat_weights = np.concatenate(initial_weights, axis=None)
    weight_decay = np.concatenate(
        [
            np.full_like(array, options.decay / row_count if array.ndim > 1 else 0)  # not biases
            for array in initial_weights
        ],
        axis=None,
    )
    weight_views, velocity = unflatten_weights(flat_weights), np.zeros_like(flat_weights)
    while True:
        weight_sum = np.zeros_like(flat_weights)
        for _ in range(step_count):
            gradients = sample_gradient(weight_views)
            norm = sum(float(np.vdot(gradient, gradient)) for gradient in gradients) ** 0.5
            learning_rate = options.rate * min(1.0, _MAX_GRADIENT_NORM / max(norm, 1e-12))
            flat_gradient = np.concatenate(gradients, axis=None) + weight_decay * flat_weights
            velocity *= options.momentum
            velocity -= learning_rate * flat_gradient
            flat_weights += velocity
            weight_sum += flat_weights
        yield unflatten_weights(weight_sum / step_count)


def _initialize_layer(
    input_count: int, output_count: int, rng: np.random.Generator, gain: float = 1.0
) -> NetworkWeights:
    """Return a normal matrix with standard deviation `gain` / √`input_count`, and a zero bias."""
    matrix = rng.normal(0, gain / np.sqrt(input_count), (input_count, output_count))
    return [matrix.astype(np.float32), np.zeros(output_count, np.float32)]


def apply_output_layer(
    weights: NetworkWeights, activations: FloatArray, output_spec: OutputSpec
) -> FloatArray:
    """Map hidden `activations` (n_rows, n_hidden) to predictions of shape (n_rows, n_outputs)."""
    raw_predictions = (activations @ weights[-2] + weights[-1]).T.astype(float, order="C")
    return output_spec.apply_inverse_link(raw_predictions).T


def _backpropagate_output(
    weights: NetworkWeights, activations: FloatArray, target: Target, rows: IntArray
) -> tuple[NetworkWeights, FloatArray]:
    """Differentiate the mean weighted loss of `rows` by the output layer and by `activations`."""
    predictions = apply_output_layer(weights, activations, target.output_spec)
    residuals = predictions - target.to_matrix(rows).T
    deltas = (residuals * target.fit_weights[rows, None] / len(rows)).astype(activations.dtype)
    return [activations.T @ deltas, deltas.sum(axis=0)], deltas @ weights[-2].T
