"""The losses and `TrainingSet`, against scikit-learn's metrics and finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import estimate_gradient, load_sample_table
from scipy.special import softmax
from sklearn.metrics import log_loss, mean_squared_error

from fuzzyflow.learn.losses import BinomialLoss, MultinomialLoss, SquaredError
from fuzzyflow.learn.training_set import TrainingSet, build_training_set

ROW_COUNT = 12
LOSSES = [BinomialLoss(), MultinomialLoss(4), SquaredError()]


def generate_rows(loss):
    """Return random `y_true`, `raw_predictions` and `sample_weight` for `loss`."""
    rng = np.random.default_rng(0)
    raw_predictions = rng.normal(size=(loss.score_count, ROW_COUNT))
    if isinstance(loss, SquaredError):
        y_true = raw_predictions + rng.normal(scale=0.5, size=ROW_COUNT)
    else:
        class_count = max(loss.score_count, 2)
        y_true = np.eye(class_count)[-loss.score_count :, np.arange(ROW_COUNT) % class_count]
    sample_weight = rng.uniform(0.5, 2, ROW_COUNT)
    return y_true, raw_predictions, sample_weight / sample_weight.mean()


@pytest.mark.parametrize("loss", LOSSES[:2], ids=repr)
def test_log_loss_matches_scikit_learn(loss):
    y_true, raw_predictions, sample_weight = generate_rows(loss)
    value, _, predictions = loss.compute_loss_and_gradient(y_true, raw_predictions, sample_weight)
    probabilities = softmax(loss.decode_scores(raw_predictions), axis=0)
    labels = np.arange(ROW_COUNT) % len(probabilities)
    expected = log_loss(labels, probabilities.T, sample_weight=sample_weight, normalize=False)
    assert value == pytest.approx(expected)
    np.testing.assert_allclose(predictions, probabilities[-loss.score_count :])


def test_squared_error_and_dispersion_match_scikit_learn():
    loss = SquaredError()
    y_true, raw_predictions, sample_weight = rows = generate_rows(loss)
    expected = mean_squared_error(y_true[0], raw_predictions[0], sample_weight=sample_weight)
    assert loss.compute_loss_and_gradient(*rows)[0] == pytest.approx(0.5 * ROW_COUNT * expected)
    assert loss.estimate_dispersion(*rows) == pytest.approx(expected)


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_derivatives_with_offset_and_dispersion_match_finite_differences(loss):
    y_true, raw_predictions, sample_weight = generate_rows(loss)
    training_set = TrainingSet(None, loss, y_true, sample_weight, raw_predictions[:, ::-1], 0.3)

    def evaluate_loss(flat):
        return training_set.compute_loss_and_gradient(flat.reshape(y_true.shape))

    point = raw_predictions.ravel()
    _, gradient, predictions = evaluate_loss(point)
    expected_gradient = estimate_gradient(lambda flat: evaluate_loss(flat)[0], point)
    np.testing.assert_allclose(gradient.ravel(), expected_gradient, atol=1e-5)
    expected_hessians = [
        (evaluate_loss(point + step)[1] - evaluate_loss(point - step)[1]).flat[index] / 2e-5
        for index, step in enumerate(1e-5 * np.eye(len(point)))
    ]
    hessians = training_set.compute_hessians(predictions)
    np.testing.assert_allclose(hessians.ravel(), expected_hessians, atol=1e-5)


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_encoding_inverts_decoding(loss):
    raw_scores = loss.encode_outputs(loss.decode_scores(generate_rows(loss)[1]))
    np.testing.assert_allclose(loss.encode_outputs(loss.decode_scores(raw_scores)), raw_scores)


@pytest.mark.parametrize("name", ["heart", "iris"])
def test_training_loss_matches_the_reported_log_loss(name):
    table = load_sample_table(name)
    training_set = build_training_set(table, float)
    outputs = np.random.default_rng(0).normal(
        size=(len(table.target.stratum_counts), table.row_count)
    )
    raw_predictions = training_set.loss.encode_outputs(outputs)
    losses, _ = training_set.loss.compute_pointwise_loss(training_set.y_true, raw_predictions)
    np.testing.assert_allclose(losses, table.target.compute_losses(softmax(outputs, axis=0).T))


def test_row_subset_has_the_gradient_of_those_rows():
    training_set = build_training_set(load_sample_table("iris"), float)
    raw_predictions, offset = np.random.default_rng(0).normal(size=(2, *training_set.y_true.shape))
    training_set, rows = replace(training_set, offset=offset, dispersion=0.5), np.array([3, 70, 99])
    gradient = training_set.take_rows(rows).compute_loss_and_gradient(raw_predictions[:, rows])[1]
    expected = training_set.compute_loss_and_gradient(raw_predictions)[1][:, rows]
    np.testing.assert_allclose(gradient, expected)
