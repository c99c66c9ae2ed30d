"""Options of the genetic algorithm and of the stages that run it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from fuzzyflow.options.base import (
    Precondition,
    Stage,
    declare_option,
    find_linear_consequent_errors,
    override_default,
    require_nonzero,
    require_value,
)
from fuzzyflow.options.partitions import MembershipOptions
from fuzzyflow.options.rules import ConstrainedOptions

Crossover = Literal["one_point", "multi_point", "uniform", "arithmetic", "simulated_binary"]
Mutation = Literal["local", "uniform", "boundary", "polynomial", "bit_flip"]
Selection = Literal["roulette", "tournament", "rank"]
Replacement = Literal["steady_state", "generational", "elitist", "incremental", "pooled"]
Objectives = Literal["dynamic", "fixed", "vector", "nondominated"]

_ISLANDS = require_value("structure", "islands")
_CELLULAR = require_value("structure", "cellular")
_NOT_CELLULAR = Precondition(
    "a `structure` other than `cellular`", lambda options, _: options.structure != "cellular"
)
_HAS_CROSSOVER = require_nonzero("crossover_rate")
_HAS_MUTATION = require_nonzero("mutation_rate") | require_value("rates", "adaptive")


def _require_membership(description: str, option_name: str, excluded_value: str) -> Precondition:
    """Return the precondition that no preceding `membership` sets `excluded_value` throughout."""
    return Precondition(
        f"{description} from `membership`",
        lambda _, upstream_stages: (
            not any(
                isinstance(stage, MembershipOptions)
                and getattr(stage, option_name) == excluded_value
                for stage in upstream_stages
            )
        ),
    )


@dataclass(frozen=True)
class GeneticOptions(Stage):
    """Options of the genetic algorithm. The defaults are those of the paper (docs/paper.md)."""

    population: int = declare_option(
        200, help="number of individuals, summed over all islands", low=4, high=10_000
    )
    representation: Literal["real", "binary"] = declare_option(
        "real", help="gene encoding; binary genes are Gray codes"
    )
    bits: int = declare_option(
        12,
        help="number of bits per binary gene",
        low=2,
        high=30,
        applies=require_value("representation", "binary"),
    )

    selection: Selection = declare_option(
        "roulette", help="parent selection method", applies=_NOT_CELLULAR
    )
    sigma: float = declare_option(
        2.0,
        help="the constant c of sigma scaling",
        low=0,
        high=10,
        applies=require_value("selection", "roulette") & _NOT_CELLULAR,
    )
    entrants: int = declare_option(
        2,
        help="tournament size, also for selection in a cellular neighborhood",
        low=1,
        high=100,
        applies=require_value("selection", "tournament") | _CELLULAR,
    )
    crossover: Crossover = declare_option(
        "one_point", help="crossover operator", applies=_HAS_CROSSOVER
    )
    crossover_rate: float = declare_option(
        0.9, help="crossover probability per pair of parents", low=0, high=1
    )
    points: int = declare_option(
        2,
        help="number of crossover points",
        low=2,
        high=100,
        applies=require_value("crossover", "multi_point") & _HAS_CROSSOVER,
    )
    mutation: Mutation | None = declare_option(
        None,
        help="mutation operator; by default `local`, or `bit_flip` for binary genes",
        applies=_HAS_MUTATION,
        affects_seed=lambda mutation: mutation not in ("local", "bit_flip"),
    )
    mutation_rate: float = declare_option(
        0.03, help="mutation probability per offspring", low=0, high=1
    )
    mutated_genes: int = declare_option(
        1,
        help="number of genes or bits that one mutation changes",
        low=1,
        high=1000,
        applies=_HAS_MUTATION,
    )
    rates: Literal["fixed", "adaptive"] = declare_option(
        "fixed",
        help="`adaptive` transfers half of the crossover rate to mutation over the run",
        applies=_HAS_CROSSOVER,
    )

    replacement: Replacement = declare_option(
        "steady_state",
        help="survivor selection; `pooled` keeps the best of parents and offspring",
        applies=_NOT_CELLULAR,
    )
    gap: float = declare_option(
        0.5,
        help="generation gap, the fraction of the population replaced",
        low=0.01,
        high=1,
        percent=True,
        applies=require_value("replacement", "steady_state") & _NOT_CELLULAR,
    )
    duplicates: bool = declare_option(
        True,
        help="whether an offspring may be identical to another individual",
        applies=_NOT_CELLULAR,
    )

    objectives: Objectives = declare_option(
        "dynamic", help="method of ranking individuals by two objectives"
    )
    period: int = declare_option(
        50,
        help="the period k in w₁ = |sin(2πt/k)|",
        low=3,
        high=100_000,
        applies=require_value("objectives", "dynamic"),
    )
    weight: float = declare_option(
        0.5,
        help="weight of the first objective",
        low=0,
        high=1,
        applies=require_value("objectives", "fixed"),
    )
    archive: int = declare_option(
        100,
        help="maximum number of points in the Pareto archive",
        low=3,
        high=10_000,
        affects_seed=False,
    )

    generations: int = declare_option(
        200, help="maximum number of generations", low=1, high=100_000
    )
    evaluations: int | None = declare_option(
        None, help="stop after this number of objective evaluations", low=1, high=10**9
    )
    target: float = declare_option(
        0.02, help="stop when both objectives are at most this value", low=0, high=1
    )
    target_share: float = declare_option(
        0.0,
        help="fraction of the population that must also reach `target` before stopping",
        low=0,
        high=1,
        percent=True,
        applies=require_nonzero("target"),
    )
    convergence: float = declare_option(
        0.0,
        help="stop when every gene's standard deviation is at most this fraction of its range",
        low=0,
        high=1,
    )
    seconds: float | None = declare_option(
        None, help="time limit in seconds; makes the result nondeterministic", low=0, high=10**6
    )

    structure: Literal["single", "workers", "islands", "cellular"] = declare_option(
        "single",
        help="population model: one population, one evaluated by parallel workers, several "
        "islands, or a toroidal grid",
        affects_seed=lambda structure: structure != "workers",
    )
    islands: int = declare_option(4, help="number of islands", low=2, high=100, applies=_ISLANDS)
    frequency: int = declare_option(
        10,
        help="number of generations between migrations",
        low=1,
        high=100,
        applies=_ISLANDS & require_nonzero("migrants"),
    )
    migrants: int = declare_option(
        2, help="number of individuals sent to each neighbor", low=0, high=1000, applies=_ISLANDS
    )
    topology: Literal["ring", "stepping_stone", "full"] = declare_option(
        "ring",
        help="migrate to the next island, to both adjacent islands, or to all",
        applies=_ISLANDS & require_nonzero("migrants"),
    )
    dimensions: int = declare_option(
        2, help="number of dimensions of the grid", low=1, high=2, applies=_CELLULAR
    )
    neighbours: int = declare_option(
        4, help="neighborhood size, 4 or 8", low=4, high=8, applies=_CELLULAR
    )
    walk: float = declare_option(
        0.0,
        help="fraction of individuals that move in each generation",
        low=0,
        high=1,
        percent=True,
        applies=_CELLULAR,
    )

    def find_option_errors(self) -> Iterator[tuple[str, str]]:
        is_binary = self.representation == "binary"
        if self.mutation and is_binary != (self.mutation == "bit_flip"):
            representation = f"`representation={self.representation}`"
            yield "mutation", f"`mutation={self.mutation}` is incompatible with {representation}"
        if is_binary and self.crossover in ("arithmetic", "simulated_binary"):
            yield "crossover", f"`crossover={self.crossover}` requires `representation=real`"
        if self.neighbours not in (4, 8):
            yield "neighbours", f"`neighbours` must be 4 or 8, got {self.neighbours}"
        island_size, min_island_size = self.population // self.islands, max(4, self.migrants + 1)
        if self.structure == "islands" and island_size < min_island_size:
            message = (
                f"each island requires at least {min_island_size} individuals, but "
                f"`population={self.population}` and `islands={self.islands}` give {island_size}"
            )
            yield "islands", message


@dataclass(frozen=True)
class TuneOptions(GeneticOptions):
    """Optimize term widths with the paper's genetic algorithm, so that adjacent terms overlap."""

    name = "tune"
    input_kinds = ("variables",)
    output_kind = "variables"
    entry_point = "fuzzyflow.learn.partitions.overlap:run_tune"

    overlap: float = declare_option(
        0.25,
        help="target fraction of a term's area that lies under the next term",
        low=0.01,
        high=0.5,
        percent=True,
    )
    scope: Literal["pair", "all"] = declare_option(
        "pair", help="optimize the first two terms and derive the rest, or optimize all terms"
    )
    pick: Literal["balanced", "overlap", "ratio"] = declare_option(
        "balanced",
        help="point of the Pareto front to select: the one that minimizes the larger error, the "
        "overlap error P1, or the width ratio error P2",
        affects_seed=False,
    )
    tail: float = declare_option(
        0.001,
        help="membership degree at which a Beta curve is truncated",
        low=1e-6,
        high=0.1,
        applies=_require_membership("Beta terms", "shape", "triangle"),
    )
    symbols: bool = declare_option(
        False,
        help="whether to also tune graded categorical terms",
        applies=_require_membership("graded categories", "symbols", "crisp"),
    )

    def find_chain_errors(self, upstream_stages: tuple[Stage, ...]) -> Iterator[tuple[str, str]]:
        help = "insert `discretize -> membership` before it, with `shape=beta` or `shape=triangle`"
        term_stage = next(
            stage for stage in reversed(upstream_stages) if not isinstance(stage, TuneOptions)
        )
        if not isinstance(term_stage, MembershipOptions):
            message = f"`tune` requires symmetric terms, which `{term_stage.name}` does not produce"
            yield message, help
            return
        shape_option = term_stage.shape
        shapes = shape_option.values() if isinstance(shape_option, dict) else [shape_option]
        for shape in sorted(set(shapes) - {"beta", "triangle"}):
            yield f"`tune` does not support `shape={shape}`", help


@dataclass(frozen=True)
class EvolveOptions(GeneticOptions, ConstrainedOptions):
    """Evolve terms and rules jointly, minimizing error and condition count at constant overlap."""

    name = "evolve"
    input_kinds = ("model",)
    output_kind = "model"
    entry_point = "fuzzyflow.learn.evolution:run_evolve"

    conditions: int | None = declare_option(
        None,
        help="select the best model with at most this many conditions; by default the knee point "
        "of the Pareto front",
        low=1,
        high=10_000,
        size_unit="conditions",
    )
    population: int = override_default(GeneticOptions, "population", 40)
    generations: int = override_default(GeneticOptions, "generations", 30)
    selection: Selection = override_default(GeneticOptions, "selection", "tournament")
    crossover: Crossover = override_default(GeneticOptions, "crossover", "uniform")
    mutation_rate: float = override_default(GeneticOptions, "mutation_rate", 1.0)
    mutated_genes: int = override_default(GeneticOptions, "mutated_genes", 2)
    replacement: Replacement = override_default(GeneticOptions, "replacement", "pooled")
    objectives: Objectives = override_default(GeneticOptions, "objectives", "nondominated")
    target: float = override_default(GeneticOptions, "target", 0.0)

    def find_chain_errors(self, upstream_stages: tuple[Stage, ...]) -> Iterator[tuple[str, str]]:
        return find_linear_consequent_errors(self, upstream_stages)
