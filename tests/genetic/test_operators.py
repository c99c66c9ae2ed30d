"""Encoding, selection, crossover and mutation."""

import numpy as np
import pytest

from fuzzyflow.genetic.operators import (
    apply_crossover,
    apply_mutation,
    apply_sigma_scaling,
    compute_costs,
    compute_operator_rates,
    decode_chromosomes,
    encode_genes,
    select_individuals,
    select_parents,
)
from fuzzyflow.options.genetic import GeneticOptions

FITNESS = np.array([1, 8, 9, 10.0])
MUTATION_SCALES = np.full(4, 0.05)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_sigma_scaling_matches_reference_values():
    scaled_fitness = apply_sigma_scaling(FITNESS, 1)
    np.testing.assert_allclose(scaled_fitness, [0, 4.536, 5.536, 6.536], atol=1e-3)


@pytest.mark.parametrize(
    ("options", "expected_weights"),
    [
        (GeneticOptions(sigma=1), np.array([0, 4.536, 5.536, 6.536])),
        (GeneticOptions(selection="rank"), np.array([1, 2, 3, 4])),
        (GeneticOptions(selection="tournament"), np.array([1, 3, 5, 7])),
    ],
    ids=["roulette", "rank", "tournament"],
)
def test_selection_frequencies_match_probabilities(options, expected_weights, rng):
    frequencies = np.bincount(select_individuals(options, -FITNESS, 40_000, rng)) / 40_000
    np.testing.assert_allclose(frequencies, expected_weights / expected_weights.sum(), atol=0.01)


@pytest.mark.parametrize(
    ("options", "generation", "expected_weights"),
    [
        (GeneticOptions(period=12), 7, [0.5, 0.5]),
        (GeneticOptions(period=12), 3, [1, 0]),
        (GeneticOptions(objectives="fixed", weight=0.2), 3, [0.2, 0.8]),
    ],
)
def test_objective_weights_are_sinusoidal_or_fixed(options, generation, expected_weights):
    np.testing.assert_allclose(compute_costs(options, np.eye(2), generation), expected_weights)


def test_vector_evaluation_selects_half_by_each_objective(rng):
    options = GeneticOptions(objectives="vector", selection="tournament", entrants=50)
    objectives = np.array([[0, 9], [5, 5], [9, 0.0]])
    parents = select_parents(options, objectives, np.zeros(3), 100, rng)
    assert np.bincount(parents).tolist() == [50, 0, 50]


@pytest.mark.parametrize(("crossover", "cut_count"), [("one_point", 1), ("multi_point", 3)])
def test_point_crossover_makes_requested_cut_count(crossover, cut_count, rng):
    options = GeneticOptions(crossover=crossover, points=3)
    children = apply_crossover(options, np.zeros((50, 9)), np.ones((50, 9)), 1, rng)
    assert (np.abs(np.diff(children)).sum(axis=1) == cut_count).all()
    assert (children[:50] + children[50:] == 1).all()


def test_uniform_crossover_swaps_genes_independently(rng):
    options = GeneticOptions(crossover="uniform")
    children = apply_crossover(options, np.zeros((4000, 4)), np.ones((4000, 4)), 1, rng)
    np.testing.assert_allclose(np.cov(children[:4000].T), np.eye(4) / 4, atol=0.02)


@pytest.mark.parametrize("crossover", ["arithmetic", "simulated_binary"])
def test_blend_crossover_preserves_parent_mean(crossover, rng):
    parents = np.full((500, 3), 0.48), np.full((500, 3), 0.52)
    children = apply_crossover(GeneticOptions(crossover=crossover), *parents, 1, rng)
    np.testing.assert_allclose(children[:500] + children[500:], 1)
    extrapolates = (np.abs(children - 0.5) > 0.0201).any()
    assert extrapolates == (crossover == "simulated_binary")


def test_operator_rates_set_fraction_of_changed_children(rng):
    zeros, ones = np.zeros((5000, 4)), np.ones((5000, 4))
    first_children = apply_crossover(GeneticOptions(), zeros, ones, 0.3, rng)[:5000]
    assert first_children.any(axis=1).mean() == pytest.approx(0.3, abs=0.03)
    mutated = apply_mutation(GeneticOptions(mutation="uniform"), zeros, 0.2, MUTATION_SCALES, rng)
    assert mutated.any(axis=1).mean() == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize(
    ("mutation", "expected_deviation"),
    [
        ("local", 0.05),
        ("uniform", 12**-0.5),
        ("boundary", 0.5),
        ("polynomial", (2 / 22 / 23) ** 0.5),
    ],
)
def test_mutation_has_expected_gene_count_and_deviation(mutation, expected_deviation, rng):
    options = GeneticOptions(mutation=mutation, mutated_genes=2)
    changes = apply_mutation(options, np.full((4000, 4), 0.5), 1, MUTATION_SCALES, rng) - 0.5
    assert ((changes != 0).sum(axis=1) == 2).all()
    assert changes[changes != 0].std() == pytest.approx(expected_deviation, rel=0.06)


def test_binary_representation_uses_gray_code_and_bit_flips(rng):
    options, genes = GeneticOptions(representation="binary", bits=4), np.linspace(0, 1, 16)[:, None]
    bits = encode_genes(options, genes)
    assert ((bits[1:] ^ bits[:-1]).sum(axis=1) == 1).all()
    np.testing.assert_allclose(decode_chromosomes(options, bits), genes)
    flipped_bits = apply_mutation(options, bits, 1, MUTATION_SCALES, rng) ^ bits
    assert (flipped_bits.sum(axis=1) == 1).all()


def test_adaptive_rates_transfer_crossover_rate_to_mutation():
    adaptive_options = GeneticOptions(rates="adaptive")
    assert compute_operator_rates(GeneticOptions(), 200) == (0.9, 0.03)
    assert compute_operator_rates(adaptive_options, 0) == (0.9, 0.03)
    assert compute_operator_rates(adaptive_options, 200) == pytest.approx((0.45, 0.48))
