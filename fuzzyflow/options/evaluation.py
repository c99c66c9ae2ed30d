"""Options of a comparison: splits, statistical tests, and the metric names that they accept."""

from dataclasses import dataclass, field
from typing import Literal

from fuzzyflow.options.base import Options, TaskRequirement, declare_option

# The keys of `metrics.registry.METRICS`, in order. Repeated so that the checker imports no numpy.
MetricName = Literal[
    "accuracy",
    "train_accuracy",
    "balanced_accuracy",
    "macro_f1",
    "kappa",
    "roc_auc",
    "log_loss",
    "brier",
    "average_precision",
    "ks",
    "positive_precision",
    "positive_recall",
    "cost",
    "rmse",
    "train_rmse",
    "mae",
    "r2",
    "coverage",
    "set_size",
    "interval_width",
    "rules",
    "conditions",
    "uncovered",
    "fit_seconds",
    "ga_error",
    "ga_evaluations",
]
# The subset that is computed on test rows.
TestMetricName = Literal[
    "accuracy",
    "balanced_accuracy",
    "macro_f1",
    "kappa",
    "roc_auc",
    "log_loss",
    "brier",
    "average_precision",
    "ks",
    "positive_precision",
    "positive_recall",
    "cost",
    "rmse",
    "mae",
    "r2",
    "coverage",
    "set_size",
    "interval_width",
    "uncovered",
]


@dataclass(frozen=True)
class SplitOptions(Options):
    """Base class of the methods that split a table into training and test rows."""

    repeats: int = declare_option(1, help="number of repetitions", low=1, high=1000)

    @property
    def split_count(self) -> int:
        """The total number of train/test splits."""
        return self.repeats


@dataclass(frozen=True)
class HoldoutOptions(SplitOptions):
    """Train on a stratified random fraction of the rows and test on the rest."""

    name = "holdout"

    train: float = declare_option(
        0.75, help="fraction of rows used for training", low=0.05, high=0.99, percent=True
    )
    repeats: int = declare_option(10, help="number of random splits", low=1, high=1000)


@dataclass(frozen=True)
class KfoldOptions(SplitOptions):
    """Stratified k-fold cross-validation: each row is tested once per repetition."""

    name = "kfold"

    folds: int = declare_option(5, help="number of folds", low=2, high=100)
    repeats: int = declare_option(
        2, help="number of repetitions, each with a new shuffle", low=1, high=100
    )

    @property
    def split_count(self) -> int:
        return self.repeats * self.folds


@dataclass(frozen=True)
class StatisticalTestOptions(Options):
    """Base class of the statistical tests between pipelines."""

    metric: MetricName | tuple[MetricName, ...] | None = declare_option(
        None, help="metrics to compare; the default depends on the target"
    )
    confidence: float = declare_option(
        0.95, help="confidence level", low=0.5, high=0.9999, percent=True
    )

    @property
    def metric_names(self) -> tuple[str, ...]:
        """The value of `metric` as a tuple, which is empty if the option is omitted."""
        return (self.metric,) if isinstance(self.metric, str) else self.metric or ()


@dataclass(frozen=True)
class MannWhitneyOptions(StatisticalTestOptions):
    """The paper's Mann-Whitney U test per table, with a Monte Carlo p-value and its interval."""

    name = "mann_whitney"


@dataclass(frozen=True)
class CorrectedTOptions(StatisticalTestOptions):
    """Nadeau and Bengio's t-test per table, which corrects for the overlap between splits."""

    name = "corrected_t"


@dataclass(frozen=True)
class WilcoxonOptions(StatisticalTestOptions):
    """The Wilcoxon signed-rank test."""

    name = "wilcoxon"


@dataclass(frozen=True)
class FriedmanOptions(StatisticalTestOptions):
    """The Friedman rank test across tables, with average ranks and a post-hoc test."""

    name = "friedman"


@dataclass(frozen=True)
class McNemarOptions(StatisticalTestOptions):
    """McNemar's exact test of accuracy on one test set, computed from the discordant rows."""

    name = "mcnemar"
    task_requirement = TaskRequirement(
        "classification",
        "use `bootstrap`",
        "requires a classification target, but the target of `{}` is numeric",
    )

    metric: MetricName = field(default="accuracy")  # not an option: it counts correct predictions


@dataclass(frozen=True)
class BootstrapOptions(StatisticalTestOptions):
    """The paired bootstrap over the rows of one test set, or over its groups."""

    name = "bootstrap"
