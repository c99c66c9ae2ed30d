"""The multilayer perceptron and the Elman network."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import estimate_gradient, fit_model, make_table, measure_accuracy

from fuzzyflow.baselines.neural import (
    apply_output_layer,
    compute_elman_gradient,
    compute_elman_states,
    compute_mlp_activations,
    compute_mlp_gradient,
)
from fuzzyflow.data.output_spec import ClassificationOutput
from fuzzyflow.data.target import ClassificationTarget


def test_elman_learns_lag_of_three_rows_and_mlp_does_not():
    X = np.random.default_rng(0).normal(size=(2000, 2))
    table = replace(make_table(X, np.roll(X[:, 0], 3) > 0), order_keys=np.arange(2000.0))
    train_table, test_table = table.take_rows(slice(1500)), table.take_rows(slice(1500, None))
    assert measure_accuracy(fit_model("elman", train_table), test_table) >= 0.95
    mlp_accuracy = measure_accuracy(fit_model("mlp", train_table), test_table)
    assert mlp_accuracy == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize("is_recurrent", [False, True])
def test_backpropagation_matches_finite_differences(is_recurrent):
    rng = np.random.default_rng(0)
    shapes = [(3, 4), (4,), (4, 2), (2,)]
    if is_recurrent:
        shapes.insert(2, (4, 4))
    sizes = [int(np.prod(shape)) for shape in shapes]
    features, labels = rng.normal(size=(5, 2, 3)), rng.integers(2, size=(5, 2))
    carry_mask = rng.random((5, 2, 1)) < 0.8
    output_spec = ClassificationOutput("class", ("a", "b"))
    target = ClassificationTarget(output_spec, labels.ravel(), rng.uniform(1, 5, 10))

    def unflatten_weights(flat_weights):
        chunks = np.split(flat_weights, np.cumsum(sizes)[:-1])
        return [chunk.reshape(shape) for chunk, shape in zip(chunks, shapes, strict=True)]

    def compute_loss(flat_weights):
        weights = unflatten_weights(flat_weights)
        if is_recurrent:
            activations = compute_elman_states(weights, features, carry_mask)
        else:
            activations = compute_mlp_activations(weights, features)
        probabilities = apply_output_layer(weights, activations.reshape(-1, 4), output_spec)
        return target.compute_losses(probabilities) @ target.fit_weights / 10

    point = rng.normal(size=sum(sizes))
    weights, rows = unflatten_weights(point), np.arange(10)
    if is_recurrent:
        gradients = compute_elman_gradient(
            weights, features, carry_mask, target, rows.reshape(5, 2)
        )
    else:
        gradients = compute_mlp_gradient(weights, features.reshape(-1, 3), target, rows)
    expected = estimate_gradient(compute_loss, point)
    np.testing.assert_allclose(np.concatenate(gradients, axis=None), expected, atol=1e-7)
