"""The generational loop of the genetic algorithm (the chapter, §3.4; the paper, §3).

The population is single, evaluated by workers (§3.4.7.1.1), divided into islands (§3.4.7.1.2) or
cellular (§3.4.7.1.3). A bounded archive keeps the non-dominated individuals of all generations,
and is the result. The *error* of an individual is the larger of its two objectives.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.genetic import operators, pareto
from fuzzyflow.options.genetic import GeneticOptions
from fuzzyflow.traces import GeneticRun

type MapFunction = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
type ObjectiveFunction = Callable[[FloatArray], FloatArray]

_BATCH_COUNT = 4  # constant, so that the result does not depend on the number of workers
# Row and column offsets on the torus: the von Neumann neighborhood, then the diagonals.
_NEIGHBOR_OFFSETS = [(-1, 0), (1, 0), (0, -1), (0, 1), (-1, -1), (-1, 1), (1, -1), (1, 1)]


@dataclass(frozen=True)
class Problem:
    """Two objectives to minimize over genes in [0, 1].

    Attributes
    ----------
    evaluate_genes : callable
        Maps genes of shape (individual_count, gene_count) to objectives of shape
        (individual_count, 2).
    mutation_scales : ndarray of shape (gene_count,)
        The standard deviation of a local mutation.
    reference_point : tuple of float
        The upper bound of the hypervolume.
    sample_initial_genes : callable or None
        Maps a population size and a generator to the initial genes. None samples them uniformly.
    """

    evaluate_genes: ObjectiveFunction
    mutation_scales: FloatArray
    reference_point: tuple[float, float] = (1.0, 1.0)
    sample_initial_genes: Callable[[int, np.random.Generator], FloatArray] | None = None


@dataclass(frozen=True)
class Population:
    """Evaluated individuals. Indexing with an array of indices returns a subpopulation."""

    chromosomes: np.ndarray  # shape (individual_count, chromosome_length)
    objectives: FloatArray  # shape (individual_count, 2)

    def __len__(self) -> int:
        return len(self.chromosomes)

    def __getitem__(self, indices: IntArray) -> Population:
        return Population(self.chromosomes.take(indices, 0), self.objectives.take(indices, 0))

    @property
    def errors(self) -> FloatArray:
        """The larger objective of each individual."""
        return np.maximum(self.objectives[:, 0], self.objectives[:, 1])


class Generation(NamedTuple):
    """The state after one generation."""

    population: Population
    children: Population  # the individuals evaluated in it, whether or not they survived


@dataclass(frozen=True)
class OptimizationResult:
    """The archive, sorted by the first objective, and one value per generation of each curve."""

    genes: FloatArray  # shape (archive_size, gene_count)
    objectives: FloatArray  # shape (archive_size, 2)
    evaluation_count: int
    stop_reason: str  # the name of the option whose criterion was met
    online_performance: list[float]  # the mean error of all evaluations so far (§3.4.6)
    offline_performance: list[float]  # the running mean of each generation's lowest error
    hypervolumes: list[float]

    def to_trace(
        self, label: str, objective_names: tuple[str, str], selected_index: int
    ) -> GeneticRun:
        """Return the record for reports, with the archive's point `selected_index` marked."""
        curves = (self.online_performance, self.offline_performance, self.hypervolumes)
        return GeneticRun(
            label,
            list(objective_names),
            self.objectives.round(6).tolist(),
            selected_index,
            self.evaluation_count,
            self.stop_reason,
            *(np.round(curve, 6).tolist() for curve in curves),
        )


def minimize_objectives(
    options: GeneticOptions,
    problem: Problem,
    rng: np.random.Generator,
    parallel_map: MapFunction = map,
) -> OptimizationResult:
    """Evolve a population for `problem` until a stopping criterion of `options` is met.

    `parallel_map` distributes batches of evaluations or islands, and must preserve order.
    """
    start_time = time.monotonic()
    archive: Population | None = None
    evaluation_count, error_sum = 0, 0.0
    online_performance, min_errors, hypervolumes = [], [], []
    generations = _iterate_generations(options, problem, rng, parallel_map)
    for generation, (population, children) in enumerate(generations):
        candidates = concatenate_populations([archive, children]) if archive else children
        archive = candidates[pareto.find_bounded_front(candidates.objectives, options.archive)]
        evaluation_count += len(children)
        error_sum += float(children.errors.sum())
        online_performance.append(error_sum / evaluation_count)
        min_errors.append(population.errors.min())
        hypervolumes.append(pareto.compute_hypervolume(archive.objectives, problem.reference_point))
        stop_reason = _find_stop_reason(
            options, population, archive, generation, evaluation_count, start_time
        )
        if stop_reason:
            break
    assert archive
    assert stop_reason
    offline_performance = np.cumsum(min_errors) / np.arange(1, len(min_errors) + 1)
    return OptimizationResult(
        operators.decode_chromosomes(options, archive.chromosomes),
        archive.objectives,
        evaluation_count,
        stop_reason,
        online_performance,
        offline_performance.tolist(),
        hypervolumes,
    )


def _find_stop_reason(
    options: GeneticOptions,
    population: Population,
    archive: Population,
    generation: int,
    evaluation_count: int,
    start_time: float,
) -> str | None:
    """Return the name of the first option whose stopping criterion is met, or None."""
    if (
        archive.errors.min() <= options.target
        and (population.errors <= options.target).mean() >= options.target_share
    ):
        return "target"
    if options.convergence:
        genes = operators.decode_chromosomes(options, population.chromosomes)
        if genes.std(axis=0).max() <= options.convergence:
            return "convergence"
    if options.evaluations and evaluation_count >= options.evaluations:
        return "evaluations"
    if options.seconds is not None and time.monotonic() - start_time >= options.seconds:
        return "seconds"
    return "generations" if generation >= options.generations else None


def _iterate_generations(
    options: GeneticOptions, problem: Problem, rng: np.random.Generator, parallel_map: MapFunction
) -> Iterator[Generation]:
    """Yield the initial population and then each later generation, indefinitely."""
    if options.structure == "workers":
        evaluate_genes = partial(_evaluate_in_batches, problem.evaluate_genes, parallel_map)
        problem = replace(problem, evaluate_genes=evaluate_genes)
    if problem.sample_initial_genes:
        genes = problem.sample_initial_genes(options.population, rng)
    else:
        genes = rng.random((options.population, len(problem.mutation_scales)))
    population = evaluate_chromosomes(options, problem, operators.encode_genes(options, genes))
    yield Generation(population, population)
    if options.structure == "islands":
        yield from _iterate_island_generations(options, problem, population, rng, parallel_map)
    else:
        for generation in count(1):
            population, children = advance_generation(options, problem, population, generation, rng)
            yield Generation(population, children)


def _evaluate_in_batches(
    evaluate_genes: ObjectiveFunction, parallel_map: MapFunction, genes: FloatArray
) -> FloatArray:
    """Return `evaluate_genes(genes)`, computed in batches through `parallel_map`."""
    batches = np.array_split(genes, min(_BATCH_COUNT, len(genes)))
    return np.concatenate(list(parallel_map(evaluate_genes, batches)))


# One generation


def advance_generation(
    options: GeneticOptions,
    problem: Problem,
    population: Population,
    generation: int,
    rng: np.random.Generator,
) -> Generation:
    """Apply selection, crossover, mutation and replacement to `population` once."""
    if options.structure == "cellular":
        return _advance_cellular_generation(options, problem, population, generation, rng)
    # Costs are recomputed in each generation, because dynamic weights change.
    costs = operators.compute_costs(options, population.objectives, generation)
    child_count = _count_children(options, len(population))
    parent_count = child_count + child_count % 2
    parents = operators.select_parents(options, population.objectives, costs, parent_count, rng)
    chromosomes = _create_children(
        options, problem, population, parents.reshape(2, -1), child_count, generation, rng
    )
    if not options.duplicates:
        chromosomes = _drop_duplicates(chromosomes, population.chromosomes)
    children = evaluate_chromosomes(options, problem, chromosomes)
    if options.replacement == "pooled":
        candidates = concatenate_populations([population, children])
        return Generation(
            _select_best_individuals(options, candidates, len(population), generation), children
        )
    survivors = population[np.argsort(costs, kind="stable")[: len(population) - len(children)]]
    return Generation(concatenate_populations([survivors, children]), children)


def _count_children(options: GeneticOptions, population_size: int) -> int:
    """Return the number of children per generation under `options.replacement`."""
    match options.replacement:
        case "steady_state":
            return max(1, round(options.gap * population_size))
        case "elitist":
            return population_size - 1
        case "incremental":
            return 2
        case _:
            return population_size


def _create_children(
    options: GeneticOptions,
    problem: Problem,
    population: Population,
    parent_indices: Iterable[IntArray],
    child_count: int,
    generation: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return `child_count` chromosomes, by crossover and mutation.

    `parent_indices` holds two arrays of indices into `population`, which are paired elementwise.
    """
    crossover_rate, mutation_rate = operators.compute_operator_rates(options, generation)
    first_parents, second_parents = (
        population.chromosomes.take(indices, 0) for indices in parent_indices
    )
    children = operators.apply_crossover(
        options, first_parents, second_parents, crossover_rate, rng
    )
    return operators.apply_mutation(
        options, children[:child_count], mutation_rate, problem.mutation_scales, rng
    )


def _drop_duplicates(chromosomes: np.ndarray, existing_chromosomes: np.ndarray) -> np.ndarray:
    """Return the distinct rows of `chromosomes` that are not in `existing_chromosomes`."""
    existing_keys = {chromosome.tobytes() for chromosome in existing_chromosomes}
    index_by_key = {
        key: index
        for index, chromosome in enumerate(chromosomes)
        if (key := chromosome.tobytes()) not in existing_keys
    }
    return chromosomes[list(index_by_key.values())]


def evaluate_chromosomes(
    options: GeneticOptions, problem: Problem, chromosomes: np.ndarray
) -> Population:
    """Return the population of `chromosomes`, with their objectives under `problem`."""
    if not len(chromosomes):
        return Population(chromosomes, np.empty((0, 2)))
    genes = operators.decode_chromosomes(options, chromosomes)
    return Population(chromosomes, problem.evaluate_genes(genes))


def _select_best_individuals(
    options: GeneticOptions, population: Population, individual_count: int, generation: int
) -> Population:
    """Return the `individual_count` individuals with the lowest cost in `generation`."""
    costs = operators.compute_costs(options, population.objectives, generation)
    return population[np.argsort(costs, kind="stable")[:individual_count]]


def concatenate_populations(populations: Sequence[Population]) -> Population:
    return Population(
        np.concatenate([population.chromosomes for population in populations]),
        np.concatenate([population.objectives for population in populations]),
    )


# The island model


def _iterate_island_generations(
    options: GeneticOptions,
    problem: Problem,
    population: Population,
    rng: np.random.Generator,
    parallel_map: MapFunction,
) -> Iterator[Generation]:
    """Divide `population` into islands, and yield their union in each generation, indefinitely."""
    islands = [
        population[np.arange(index, options.population, options.islands)]
        for index in range(options.islands)
    ]
    for first_generation in count(1, options.frequency):
        seeds = rng.integers(2**63, size=len(islands))
        run_epoch = partial(_run_epoch, options, problem, first_generation)
        epochs = list(parallel_map(run_epoch, list(zip(islands, seeds, strict=True))))
        for states in zip(*epochs, strict=True):
            yield Generation(
                concatenate_populations([state.population for state in states]),
                concatenate_populations([state.children for state in states]),
            )
        islands = [epoch[-1].population for epoch in epochs]
        islands = migrate_individuals(options, islands, first_generation + options.frequency)


def _run_epoch(
    options: GeneticOptions, problem: Problem, first_generation: int, task: tuple[Population, int]
) -> list[Generation]:
    """Return one island's generations between two migrations. `task` is the island and a seed."""
    island, seed = task
    rng, epoch = np.random.default_rng(seed), []
    for generation in range(first_generation, first_generation + options.frequency):
        epoch.append(advance_generation(options, problem, island, generation, rng))
        island = epoch[-1].population
    return epoch


def migrate_individuals(
    options: GeneticOptions, islands: Sequence[Population], generation: int
) -> list[Population]:
    """Return `islands` with their worst individuals replaced by their neighbors' best."""
    island_count = len(islands)
    source_offsets = {
        "ring": [1],
        "stepping_stone": sorted({1, island_count - 1}),
        "full": range(1, island_count),
    }[options.topology]
    emigrants = [
        _select_best_individuals(options, island, options.migrants, generation)
        for island in islands
    ]
    new_islands = []
    for index, island in enumerate(islands):
        immigrants = concatenate_populations(
            [emigrants[index - offset] for offset in source_offsets]
        )
        immigrants = immigrants[np.arange(min(len(immigrants), len(island) - 1))]
        survivors = _select_best_individuals(
            options, island, len(island) - len(immigrants), generation
        )
        new_islands.append(concatenate_populations([survivors, immigrants]))
    return new_islands


# The cellular model


def _advance_cellular_generation(
    options: GeneticOptions,
    problem: Problem,
    population: Population,
    generation: int,
    rng: np.random.Generator,
) -> Generation:
    """Mate each individual with a neighbor, and replace it with its child unless that is worse."""
    size = len(population)
    indices, neighborhoods = np.arange(size), build_neighborhoods(options, size)
    costs = operators.compute_costs(options, population.objectives, generation)
    mates = _select_local_mates(costs, neighborhoods, options.entrants, rng)
    chromosomes = _create_children(
        options, problem, population, (indices, mates), size, generation, rng
    )
    children = evaluate_chromosomes(options, problem, chromosomes)
    candidates = concatenate_populations([population, children])
    costs = operators.compute_costs(options, candidates.objectives, generation)
    survivors = candidates[np.where(costs[size:] <= costs[:size], indices + size, indices)]
    return Generation(survivors[_sample_random_walk(neighborhoods, options.walk, rng)], children)


def build_neighborhoods(options: GeneticOptions, population_size: int) -> IntArray:
    """Return the indices of each cell's neighbors, shape (population_size, options.neighbours).

    The cells form a ring, or the torus closest to a square that they fill exactly.
    """
    cells: IntArray = np.arange(population_size)[:, None]
    row_count = max(
        divisor
        for divisor in range(1, isqrt(population_size) + 1)
        if population_size % divisor == 0
    )
    offsets: IntArray
    if options.dimensions == 1 or row_count == 1:
        offsets = np.arange(1, options.neighbours // 2 + 1)
        offsets = np.concatenate([-offsets, offsets])
        return (cells + offsets) % population_size
    offsets = np.array(_NEIGHBOR_OFFSETS[: options.neighbours])
    column_count = population_size // row_count
    neighbor_rows: IntArray = (cells // column_count + offsets[:, 0]) % row_count
    neighbor_columns: IntArray = (cells + offsets[:, 1]) % column_count
    neighbors: IntArray = neighbor_rows * column_count + neighbor_columns
    return neighbors


def _select_local_mates(
    costs: FloatArray, neighborhoods: IntArray, entrant_count: int, rng: np.random.Generator
) -> IntArray:
    """Return a mate for each cell, by roulette selection among `entrant_count` random neighbors."""
    entrants = rng.permuted(neighborhoods, axis=1)[:, :entrant_count]
    cumulative_fitness = np.cumsum(costs.max() - costs[entrants] + 1e-12, axis=1)
    draws = rng.random((len(costs), 1)) * cumulative_fitness[:, -1:]
    return entrants[np.arange(len(costs)), (cumulative_fitness >= draws).argmax(axis=1)]


def _sample_random_walk(
    neighborhoods: IntArray, swap_probability: float, rng: np.random.Generator
) -> IntArray:
    """Return a permutation in which each cell swaps with a neighbor with `swap_probability`."""
    cell_count, neighbor_count = neighborhoods.shape
    permutation = np.arange(cell_count)
    for cell in np.flatnonzero(rng.random(cell_count) < swap_probability):
        neighbor = neighborhoods[cell, rng.integers(neighbor_count)]
        permutation[cell], permutation[neighbor] = permutation[neighbor], permutation[cell]
    return permutation
