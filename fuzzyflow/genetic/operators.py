"""Genetic operators on whole populations: encoding, selection, crossover and mutation.

A gene is a number in [0, 1]; `genes` has shape (individual_count, gene_count). A chromosome holds
either the genes or the bits of their Gray codes; `chromosomes` has shape (individual_count,
chromosome_length). `objectives` has shape (individual_count, 2), and `costs`, of which lower is
better, has shape (individual_count,). See the chapter, §3.4.1 to §3.4.4, and the paper, §3.
"""

import numpy as np

from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.genetic.pareto import compute_crowding_distances, compute_ranks
from fuzzyflow.options.genetic import GeneticOptions

# The customary distribution indices of Deb's simulated binary crossover and polynomial mutation.
_CROSSOVER_DISTRIBUTION_INDEX = 15
_MUTATION_DISTRIBUTION_INDEX = 20


def encode_genes(options: GeneticOptions, genes: FloatArray) -> np.ndarray:
    """Return the chromosomes of `genes` in `options.representation`."""
    if options.representation == "real":
        return genes
    levels = np.rint(genes * (2**options.bits - 1)).astype(np.int64)
    gray_codes = levels ^ (levels >> 1)
    bits: IntArray = (gray_codes[..., None] >> np.arange(options.bits)[::-1]) & 1
    return bits.reshape(len(genes), -1).astype(bool)


def decode_chromosomes(options: GeneticOptions, chromosomes: np.ndarray) -> FloatArray:
    """Return the genes of `chromosomes`: the inverse of `encode_genes`."""
    if options.representation == "real":
        return chromosomes
    gray_bits = chromosomes.reshape(len(chromosomes), -1, options.bits)
    levels = np.logical_xor.accumulate(gray_bits, axis=2) @ (1 << np.arange(options.bits)[::-1])
    genes: FloatArray = levels / (2**options.bits - 1)
    return genes


def compute_costs(options: GeneticOptions, objectives: FloatArray, generation: int) -> FloatArray:
    """Reduce each individual's two objectives to one cost, by the method `options.objectives`.

    nondominated   the Pareto rank, with ties broken by crowding distance
    vector         the better of its two ranks by a single objective
    fixed          w·f₁ + (1 − w)·f₂, with w = `options.weight`
    dynamic        the same, with w = |sin(2π·`generation` / `options.period`)|
    """
    if options.objectives == "nondominated":
        ranks = compute_ranks(objectives)
        return ranks + 1 / (2 + compute_crowding_distances(objectives, ranks))
    if options.objectives == "vector":
        return objectives.argsort(axis=0, kind="stable").argsort(axis=0).min(axis=1).astype(float)
    weight = options.weight
    if options.objectives == "dynamic":
        weight = abs(np.sin(2 * np.pi * generation / options.period))
    return weight * objectives[:, 0] + (1 - weight) * objectives[:, 1]


def select_parents(
    options: GeneticOptions,
    objectives: FloatArray,
    costs: FloatArray,
    parent_count: int,
    rng: np.random.Generator,
) -> IntArray:
    """Return the indices of `parent_count` parents, which must be an even number.

    Selection uses `costs`, except that vector evaluation selects half by each objective.
    """
    if options.objectives != "vector":
        return select_individuals(options, costs, parent_count, rng)
    parents_by_objective = [
        select_individuals(options, objective, parent_count // 2, rng) for objective in objectives.T
    ]
    return rng.permutation(np.concatenate(parents_by_objective))


def select_individuals(
    options: GeneticOptions, costs: FloatArray, sample_size: int, rng: np.random.Generator
) -> IntArray:
    """Sample `sample_size` indices with replacement, by tournament, rank or roulette selection."""
    if options.selection == "tournament":
        entrants = rng.integers(len(costs), size=(sample_size, options.entrants))
        return entrants[np.arange(sample_size), costs[entrants].argmin(axis=1)]
    if options.selection == "rank":
        fitness = len(costs) - costs.argsort(kind="stable").argsort().astype(float)
    else:
        fitness = apply_sigma_scaling(-costs, options.sigma)
    cumulative_fitness = (fitness if fitness.any() else np.ones(len(costs))).cumsum()
    draws: FloatArray = rng.random(sample_size) * cumulative_fitness[-1]
    return np.searchsorted(cumulative_fitness, draws, side="right")


def apply_sigma_scaling(fitness: FloatArray, sigma_factor: float) -> FloatArray:
    """Return max(0, f − mean + c·σ) for each f in `fitness`, where c is `sigma_factor`."""
    centered = fitness - fitness.sum() / len(fitness)
    standard_deviation: float = np.sqrt((centered * centered).sum() / len(fitness))
    return np.maximum(0, centered + sigma_factor * standard_deviation)


def compute_operator_rates(options: GeneticOptions, generation: int) -> tuple[float, float]:
    """Return the crossover rate and the mutation rate in `generation`.

    Adaptive rates transfer half of the crossover rate to mutation, linearly over the run.
    """
    transferred_rate = 0.0
    if options.rates == "adaptive":
        transferred_rate = options.crossover_rate / 2 * generation / options.generations
    return (
        options.crossover_rate - transferred_rate,
        min(1.0, options.mutation_rate + transferred_rate),
    )


def apply_crossover(
    options: GeneticOptions,
    first_parents: np.ndarray,
    second_parents: np.ndarray,
    crossover_rate: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return two child chromosomes per pair of parents: all first children, then all second.

    A pair is crossed with probability `crossover_rate`; otherwise its children are copies.
    """
    pair_count, chromosome_length = shape = first_parents.shape
    is_crossed = rng.random((pair_count, 1)) < crossover_rate
    if options.crossover in ("arithmetic", "simulated_binary"):
        blend_factors: FloatArray
        if options.crossover == "arithmetic":
            blend_factors = rng.random((pair_count, 1))
        else:
            blend_factors = _sample_simulated_binary_factors(shape, rng)
        offsets = blend_factors * is_crossed * (second_parents - first_parents)
        return np.concatenate([first_parents + offsets, second_parents - offsets]).clip(0, 1)
    if options.crossover == "uniform":
        swap_mask = rng.random(shape) < 0.5
    else:
        cut_count = 1 if options.crossover == "one_point" else options.points
        cut_indices = _sample_distinct_indices(pair_count, chromosome_length - 1, cut_count, rng)
        swap_mask = np.logical_xor.reduce(cut_indices.T[..., None] < np.arange(chromosome_length))
    swap_mask &= is_crossed
    first_children = np.where(swap_mask, second_parents, first_parents)
    second_children = np.where(swap_mask, first_parents, second_parents)
    return np.concatenate([first_children, second_children])


def apply_mutation(
    options: GeneticOptions,
    chromosomes: np.ndarray,
    mutation_rate: float,
    mutation_scales: FloatArray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return a copy of `chromosomes`, each mutated with probability `mutation_rate`.

    `mutation_scales` is the standard deviation of a local mutation, shape (gene_count,).
    """
    individuals = np.flatnonzero(rng.random(len(chromosomes)) < mutation_rate)[:, None]
    loci = _sample_distinct_indices(
        len(individuals), chromosomes.shape[1], options.mutated_genes, rng
    )
    old_values, mutated = chromosomes[individuals, loci], chromosomes.copy()
    if options.representation == "binary":
        mutated[individuals, loci] = ~old_values
        return mutated
    if options.mutation == "uniform":
        new_values = rng.random(old_values.shape)
    elif options.mutation == "boundary":
        new_values = rng.random(old_values.shape).round()
    elif options.mutation == "polynomial":
        draws = rng.uniform(-1, 1, old_values.shape)
        exponent = 1 / (_MUTATION_DISTRIBUTION_INDEX + 1)
        new_values = old_values + np.sign(draws) * (1 - np.abs(draws) ** exponent)
    else:
        new_values = old_values + mutation_scales[loci] * rng.standard_normal(old_values.shape)
    mutated[individuals, loci] = new_values.clip(0, 1)
    return mutated


def _sample_distinct_indices(
    row_count: int, length: int, index_count: int, rng: np.random.Generator
) -> IntArray:
    """Sample distinct indices below `length`, shape (row_count, min(index_count, length))."""
    if index_count == 1 and length:
        return rng.integers(length, size=(row_count, 1))
    return rng.random((row_count, length)).argsort(axis=1)[:, :index_count]


def _sample_simulated_binary_factors(
    shape: tuple[int, ...], rng: np.random.Generator
) -> FloatArray:
    """Sample the fraction by which each gene moves toward the other parent's; half are 0."""
    draws = rng.random(shape)
    exponent = 1 / (_CROSSOVER_DISTRIBUTION_INDEX + 1)
    spread_factors = np.where(draws <= 0.5, 2 * draws, 0.5 / (1 - draws)) ** exponent
    return (1 + rng.choice([-1, 1], shape) * spread_factors) / 2 * (rng.random(shape) < 0.5)
