"""The results of `train` and `compare`, as the analysis and the reports receive them."""

from dataclasses import dataclass, field
from typing import Any

from fuzzyflow.data.output_spec import OutputSpec
from fuzzyflow.data.splitting import SplitTable
from fuzzyflow.data.table import Table
from fuzzyflow.inspection.stability import RuleStability
from fuzzyflow.metrics.predictions import Predictions
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.options.evaluation import StatisticalTestOptions
from fuzzyflow.traces import Trace


@dataclass(frozen=True)
class FitResult:
    """The result of one pipeline on one split of one table.

    The result cache stores it as JSON by field name, so every field must be JSON-serializable.
    """

    data: str  # the table name
    pipeline: str  # the pipeline name
    split: int  # the split index
    train_rows: int  # the training row count
    test_rows: int  # the test row count
    metrics: dict[str, float | None] = field(default_factory=dict)  # None where undefined
    confusion: list[list[float]] = field(default_factory=list)  # true class × predicted class
    traces: tuple[Trace, ...] = ()
    # `.ff` text, set only for the first split of a fuzzy pipeline: the model truncated to its
    # leading rules, and a model without rules that holds the variables from before any tuning.
    model_excerpt: str | None = None
    untuned_model: str | None = None
    error: str | None = None  # the message of a failed fit, which has no metrics
    # The arrays of `Predictions` for all test rows, if `FitTask.keep_predictions` was set.
    test_predictions: dict[str, list[Any] | None] | None = None
    # A sample of the test rows, from which reports plot curves. Only the first splits have one.
    prediction_sample: dict[str, list[Any]] | None = None


@dataclass(frozen=True)
class Provenance:
    """The information required to reproduce a run, and the warnings about its data."""

    program_text: str  # empty for a call from Python
    seed: int
    checksums: dict[str, str]  # SHA-256 of each input file, or of a data frame's values
    versions: dict[str, str]  # by package name
    leakage_warnings: tuple[str, ...] = ()  # each starts with the name of its table


@dataclass(frozen=True)
class ComparisonResult:
    """The fits of every pipeline on every split of every table."""

    # By table name. Each output spec holds the positive class and the costs used by the metrics.
    data: dict[str, SplitTable]
    pipelines: dict[str, str]  # descriptions by pipeline name; always includes `majority`
    tests: tuple[StatisticalTestOptions, ...]  # empty if the default tests apply
    fits: tuple[FitResult, ...]
    provenance: Provenance
    pretrained_pipelines: tuple[str, ...] = ()  # pipelines that start from a saved model
    external_pipelines: tuple[str, ...] = ()  # pipelines fitted by another tool
    reference_pipeline: str | None = None  # the majority baseline, unless the user listed it

    @property
    def listed_pipelines(self) -> list[str]:
        """The pipelines that the user listed, which are the ones that are ranked."""
        return [name for name in self.pipelines if name != self.reference_pipeline]

    @property
    def tables(self) -> dict[str, Table]:
        return {name: split_table.table for name, split_table in self.data.items()}


@dataclass(frozen=True)
class HeldOutEvaluation:
    """The held-out rows and predictions on which a model's report is based."""

    table: Table
    predictions: Predictions | None
    source: str  # describes the origin of the rows, or why `predictions` is None
    is_refitted: bool = False  # whether per-split refits made the predictions, not the model
    # Metrics that cannot be recomputed from `predictions`, averaged over the refits.
    fold_metrics: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class TrainingResult:
    """One pipeline fitted on all rows of a table."""

    table: Table
    chain_text: str
    model: RuleBase | None  # None for a baseline
    output_spec: OutputSpec  # includes the decision rule, which a baseline can have too
    fit: FitResult  # its metrics are computed on the training rows
    provenance: Provenance
    # With predefined splits: the model on the single test set, or else a refit for each split.
    test_comparison: ComparisonResult | None = None
    initial_model: RuleBase | None = None  # the saved model that the chain started from
    held_out: HeldOutEvaluation | None = None  # computed only if a report was requested
    # Likewise: one entry per rule, or the reason that there are none.
    stabilities: tuple[RuleStability, ...] | str = ()
