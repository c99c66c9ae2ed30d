"""Diagnostics that stages record for reports. Field names are keys of the JSON output."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Trace:
    """Base class of the diagnostics of one stage. Every field must be JSON-serializable."""

    stage: str


@dataclass(frozen=True)
class GeneticRun:
    """One run of the genetic algorithm."""

    label: str
    axes: list[str]  # the names of the two objectives
    front: list[list[float]]  # the Pareto front, shape (point_count, 2)
    picked: int  # the index in `front` of the selected solution
    evaluations: int
    stop: str  # the stopping criterion that ended the run
    # Convergence curves, with one value per generation.
    online: list[float]
    offline: list[float]
    hypervolume: list[float]
    overlap: list[float] = field(default_factory=list)  # achieved by `tune`, per pair of terms


@dataclass(frozen=True)
class GeneticTrace(Trace):
    """The runs of the genetic algorithm in `tune` or `evolve`."""

    runs: list[GeneticRun]
    error: float | None
    evaluations: int


@dataclass(frozen=True)
class ParetoPoint:
    """The condition count and the error of one model on the Pareto front of `evolve`."""

    conditions: int
    error: float


@dataclass(frozen=True)
class EvolveTrace(GeneticTrace):
    """The run of `evolve`, with one `menu` entry per point of its Pareto front."""

    menu: list[ParetoPoint]


@dataclass(frozen=True)
class SubsampleTrace(Trace):
    """The number of rows that the rule search of `sugeno` sampled."""

    rows_searched: int


@dataclass(frozen=True)
class NfhbTrace(Trace):
    """The number of cells (internal nodes) of an NFHB tree."""

    cells: int


@dataclass(frozen=True)
class AverageTrace(Trace):
    """The total rule count of the models that `average` merged."""

    rules_before_merging: int


@dataclass(frozen=True)
class ChooseTrace(Trace):
    """The cross-validation results of `choose`."""

    chosen: int  # the index of the selected chain
    validation: list[dict[str, float | None]]  # per chain, the metrics by name


@dataclass(frozen=True)
class EpochsTrace(Trace):
    """The number of training epochs of a neural network."""

    epochs: int


@dataclass(frozen=True)
class RbfTrace(Trace):
    """The neuron count and the radius of a radial basis function network."""

    neurons: int
    radius: float


_TRACE_TYPES_BY_STAGE: dict[str, type[Trace]] = {
    "tune": GeneticTrace,
    "evolve": EvolveTrace,
    "sugeno": SubsampleTrace,
    "nfhb": NfhbTrace,
    "average": AverageTrace,
    "choose": ChooseTrace,
    "mlp": EpochsTrace,
    "elman": EpochsTrace,
    "rbf": RbfTrace,
}
_ITEM_TYPES_BY_FIELD = {"runs": GeneticRun, "menu": ParetoPoint}


def decode_trace(record: dict[str, Any]) -> Trace:
    """Reconstruct a trace from `record`, the output of `dataclasses.asdict`."""
    nested_fields: dict[str, Any] = {
        field_name: [item_type(**item) for item in record[field_name]]
        for field_name, item_type in _ITEM_TYPES_BY_FIELD.items()
        if field_name in record
    }
    return _TRACE_TYPES_BY_STAGE[record["stage"]](**record | nested_fields)
