"""Replacement, population models, stopping criteria and performance curves."""

import numpy as np
import pytest

from fuzzyflow.genetic.engine import (
    Population,
    Problem,
    advance_generation,
    build_neighborhoods,
    evaluate_chromosomes,
    migrate_individuals,
    minimize_objectives,
)
from fuzzyflow.options.genetic import GeneticOptions

CONVEX_PROBLEM = Problem(lambda genes: np.abs(genes[:, :2] - 0.3) + 0.05, np.full(4, 0.05))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("replacement", "child_count"),
    [("generational", 20), ("elitist", 19), ("steady_state", 5), ("incremental", 2)],
)
def test_replacement_keeps_best_parents(replacement, child_count, rng):
    options = GeneticOptions(replacement=replacement, gap=0.25, objectives="fixed")
    parents = evaluate_chromosomes(options, CONVEX_PROBLEM, rng.random((20, 4)))
    population, children = advance_generation(options, CONVEX_PROBLEM, parents, 1, rng)
    assert (len(population), len(children)) == (20, child_count)
    survivor_count = 20 - child_count
    np.testing.assert_array_equal(
        population.objectives[:survivor_count].sum(axis=1),
        np.sort(parents.objectives.sum(axis=1))[:survivor_count],
    )


def test_pooled_replacement_keeps_best_overall_without_duplicates(rng):
    options = GeneticOptions(
        replacement="pooled", objectives="fixed", duplicates=False, crossover_rate=0.5
    )
    parents = evaluate_chromosomes(options, CONVEX_PROBLEM, rng.random((20, 4)))
    population, children = advance_generation(options, CONVEX_PROBLEM, parents, 1, rng)
    pooled_costs = np.concatenate([parents.objectives, children.objectives]).sum(axis=1)
    np.testing.assert_array_equal(population.objectives.sum(axis=1), np.sort(pooled_costs)[:20])
    assert len(np.unique(population.chromosomes, axis=0)) == 20


@pytest.mark.parametrize(
    ("topology", "source_islands"),
    [("ring", [3]), ("stepping_stone", [1, 3]), ("full", [1, 2, 3])],
)
def test_best_individuals_migrate_along_topology(topology, source_islands):
    # A chromosome is (island, rank), and both objectives equal the rank.
    objectives = np.tile(np.arange(6.0), (2, 1)).T
    islands = [
        Population(np.column_stack([np.full(6, island), np.arange(6)]), objectives)
        for island in range(4)
    ]
    first_island, *_ = migrate_individuals(
        GeneticOptions(topology=topology, migrants=1), islands, 1
    )
    survivors = [[0, rank] for rank in range(6 - len(source_islands))]
    immigrants = [[island, 0] for island in source_islands]
    assert sorted(first_island.chromosomes.tolist()) == survivors + immigrants


@pytest.mark.parametrize(
    ("options", "expected_neighbors"),
    [
        (GeneticOptions(), {1, 3, 4, 12}),
        (GeneticOptions(neighbours=8), {1, 3, 4, 5, 7, 12, 13, 15}),
        (GeneticOptions(dimensions=1), {14, 15, 1, 2}),
    ],
)
def test_neighborhoods_wrap_around_torus(options, expected_neighbors):
    assert set(build_neighborhoods(options, 16)[0]) == expected_neighbors


def test_cellular_individuals_mate_locally_and_move_only_by_random_walk(rng):
    constant_problem = Problem(lambda genes: np.ones((len(genes), 2)), np.zeros(2))
    genes = np.tile(np.arange(36.0), (2, 1)).T / 36  # both genes encode the index of the cell
    options = GeneticOptions(structure="cellular", crossover_rate=1, mutation_rate=0)
    parents = evaluate_chromosomes(options, constant_problem, genes)
    population, _ = advance_generation(options, constant_problem, parents, 1, rng)
    parent_cells, mate_cells = np.rint(36 * population.chromosomes).T
    assert parent_cells.tolist() == list(range(36))
    assert (build_neighborhoods(options, 36) == mate_cells[:, None]).any(axis=1).all()

    walk_options = GeneticOptions(structure="cellular", walk=0.5, mutation_rate=0)
    population, _ = advance_generation(walk_options, constant_problem, parents, 1, rng)
    first_genes = population.chromosomes[:, 0]
    assert sorted(first_genes) == list(genes[:, 0]) != list(first_genes)


@pytest.mark.parametrize(
    ("option_name", "value"),
    [
        ("generations", 3),
        ("evaluations", 450),
        ("target", 0.08),
        ("convergence", 0.1),
        ("seconds", 0),
    ],
)
def test_stop_reason_names_criterion(option_name, value, rng):
    result = minimize_objectives(GeneticOptions(**{option_name: value}), CONVEX_PROBLEM, rng)
    assert result.stop_reason == option_name
    assert result.evaluation_count == 100 + 100 * len(result.online_performance)
    if option_name in ("generations", "evaluations"):
        assert result.evaluation_count == 500


def test_higher_target_share_requires_more_evaluations():
    any_individual, most_individuals = (
        minimize_objectives(
            GeneticOptions(target=0.1, target_share=fraction),
            CONVEX_PROBLEM,
            np.random.default_rng(0),
        )
        for fraction in (0, 0.8)
    )
    assert (any_individual.stop_reason, most_individuals.stop_reason) == ("target", "target")
    assert most_individuals.evaluation_count > any_individual.evaluation_count


def test_performance_curves_are_running_means(rng):
    errors_by_generation = []

    def record_errors(genes):
        objectives = CONVEX_PROBLEM.evaluate_genes(genes)
        errors_by_generation.append(objectives.max(axis=1))
        return objectives

    options = GeneticOptions(generations=5, replacement="generational")
    result = minimize_objectives(
        options, Problem(record_errors, CONVEX_PROBLEM.mutation_scales), rng
    )
    min_errors = np.min(errors_by_generation, axis=1)
    assert result.online_performance[-1] == pytest.approx(np.mean(errors_by_generation))
    assert result.offline_performance[-1] == pytest.approx(min_errors.mean())
    assert (np.diff(result.hypervolumes) >= 0).all()
