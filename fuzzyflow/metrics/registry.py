"""The metrics by name: when each applies, which direction is better, and how it is formatted."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from fuzzyflow.data.output_spec import ClassificationOutput, OutputSpec
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.metrics.evaluation import Evaluation

type TargetRequirement = Literal["any target", "classes", "two classes", "a number"]


@dataclass(frozen=True)
class Metric:
    """The definition of a metric: how to compute it, when it applies, and how to display it."""

    title: str
    function: Callable[[Evaluation], float | None]
    higher_is_better: bool = True
    # "decimal" has 3 decimals and "fine" has 4. "amount" is in the units of the target or costs.
    style: Literal["percent", "count", "decimal", "fine", "amount"] = "decimal"
    short_title: str = ""  # for a narrow column
    is_main: bool = False  # whether the first table of a comparison shows it
    uses_test_rows: bool = True  # false if it describes the fit
    is_class_averaged: bool = False  # whether a class with few rows counts as much as any other
    required_target: TargetRequirement = "classes"

    @property
    def is_percent(self) -> bool:
        return self.style == "percent"

    @property
    def cost_sign(self) -> int:
        """The factor that converts a value to one for which lower is better."""
        return -1 if self.higher_is_better else 1

    @property
    def title_with_unit(self) -> str:
        """The title for an axis or a caption."""
        return f"{self.title} %" if self.is_percent else self.title

    def supports_output(self, output_spec: OutputSpec) -> bool:
        """Return whether the metric applies to the target that `output_spec` describes."""
        if self.required_target == "two classes":
            return isinstance(output_spec, ClassificationOutput) and len(output_spec.classes) == 2
        return self.required_target in ("any target", output_spec.target_kind)

    def compute_value(self, evaluation: Evaluation) -> float | None:
        """Compute the metric for `evaluation`, or return None if it is undefined."""
        return self.function(evaluation) if self.supports_output(evaluation.output_spec) else None

    def format_value(self, value: float | None) -> str:
        """Format `value` without a percent sign, or as "-" if it is None."""
        if value is None:
            return "-"
        match self.style:
            case "amount":  # of any magnitude
                return f"{value:,.0f}" if 999.95 <= abs(value) < 1e12 else f"{value:#.4g}"
            case "count":
                omits_decimals = value >= 100 or float(value).is_integer()
                return f"{value:,.0f}" if omits_decimals else f"{value:.1f}"
            case "percent":
                return f"{100 * value:z.1f}"
            case "decimal":
                return f"{value:z.3f}"
            case "fine":
                return f"{value:z.4f}"


_define_binary_metric = partial(Metric, is_class_averaged=True, required_target="two classes")
_define_regression_error = partial(
    Metric, higher_is_better=False, style="amount", required_target="a number"
)
_define_fit_metric = partial(
    Metric, higher_is_better=False, uses_test_rows=False, required_target="any target"
)

METRICS = {
    "accuracy": Metric("accuracy", lambda fold: fold.test.accuracy, style="percent", is_main=True),
    "train_accuracy": Metric(
        "training accuracy",
        lambda fold: fold.train.accuracy if fold.train else None,
        style="percent",
        short_title="training",
        uses_test_rows=False,
    ),
    "balanced_accuracy": Metric(
        "balanced accuracy",
        lambda fold: fold.test.balanced_accuracy,
        style="percent",
        short_title="balanced",
        is_main=True,
        is_class_averaged=True,
    ),
    "macro_f1": Metric(
        "macro F1",
        lambda fold: fold.test.macro_f1,
        style="percent",
        short_title="F1",
        is_main=True,
        is_class_averaged=True,
    ),
    "kappa": Metric("kappa", lambda fold: fold.test.kappa),
    "roc_auc": Metric(
        "ROC AUC", lambda fold: fold.test.roc_auc, short_title="AUC", is_class_averaged=True
    ),
    "log_loss": Metric("log loss", lambda fold: fold.test.loss, higher_is_better=False),
    "brier": Metric(
        "Brier score", lambda fold: fold.test.brier, higher_is_better=False, short_title="Brier"
    ),
    "average_precision": _define_binary_metric(
        "average precision", lambda fold: fold.test.average_precision, short_title="AP"
    ),
    "ks": _define_binary_metric("KS", lambda fold: fold.test.ks),
    "positive_precision": _define_binary_metric(
        "precision", lambda fold: fold.test.precision, style="percent"
    ),
    "positive_recall": _define_binary_metric(
        "recall", lambda fold: fold.test.recall, style="percent"
    ),
    "cost": Metric(
        "cost per row",
        lambda fold: fold.test.cost,
        higher_is_better=False,
        style="amount",
        short_title="cost",
    ),
    "rmse": _define_regression_error("RMSE", lambda fold: fold.test.rmse, is_main=True),
    "train_rmse": _define_regression_error(
        "training RMSE", lambda fold: fold.train.rmse if fold.train else None, uses_test_rows=False
    ),
    "mae": _define_regression_error("MAE", lambda fold: fold.test.mae, is_main=True),
    "r2": Metric("R²", lambda fold: fold.test.r2, is_main=True, required_target="a number"),
    "coverage": Metric(
        "coverage", lambda fold: fold.test.coverage, style="percent", required_target="any target"
    ),
    "set_size": Metric("set size", lambda fold: fold.test.set_size, higher_is_better=False),
    "interval_width": _define_regression_error(
        "interval width", lambda fold: fold.test.interval_width
    ),
    "rules": _define_fit_metric("rules", lambda fold: fold.rule_count, style="count", is_main=True),
    "conditions": _define_fit_metric(
        "conditions", lambda fold: fold.condition_count, style="count", is_main=True
    ),
    "uncovered": Metric(
        "uncovered rows",
        lambda fold: fold.uncovered_fraction,
        higher_is_better=False,
        style="percent",
        short_title="uncovered",
        required_target="any target",
    ),
    "fit_seconds": _define_fit_metric(
        "fit seconds", lambda fold: fold.fit_seconds, short_title="seconds", is_main=True
    ),
    "ga_error": _define_fit_metric("GA error", lambda fold: fold.ga_error, style="fine"),
    "ga_evaluations": _define_fit_metric(
        "GA evaluations", lambda fold: fold.ga_evaluations, style="count"
    ),
}


class DefaultMetrics(NamedTuple):
    """The names of the metrics that are used for a task unless the user selects others."""

    headline: tuple[str, str]  # shown in reports; the first ranks models on one table
    cross_table: str  # ranks models across tables, whose errors may have different units
    model_selection: tuple[str, ...]  # recorded by `choose`; the last breaks ties


DEFAULT_METRICS = {
    "classification": DefaultMetrics(
        ("accuracy", "roc_auc"), "accuracy", ("accuracy", "balanced_accuracy", "log_loss")
    ),
    "regression": DefaultMetrics(("rmse", "r2"), "r2", ("r2", "mae", "rmse")),
}


def compute_metrics(
    evaluation: Evaluation, names: Iterable[str] = METRICS
) -> dict[str, float | None]:
    """Compute the metrics in `names` for `evaluation`, with None for an undefined one."""
    return {name: METRICS[name].compute_value(evaluation) for name in names}


def get_default_metric(output_spec: OutputSpec) -> str:
    """Return the name of the metric that ranks models on one table by default."""
    return DEFAULT_METRICS[output_spec.task].headline[0]


def list_supported_metrics(output_spec: OutputSpec) -> list[str]:
    return [name for name, metric in METRICS.items() if metric.supports_output(output_spec)]


def check_metric(name: str, output_spec: OutputSpec) -> None:
    """Raise `FuzzyflowError` if the metric `name` is undefined for `output_spec`."""
    metric = METRICS[name]
    if not metric.supports_output(output_spec):
        alternatives = [
            other
            for other in list_supported_metrics(output_spec)
            if METRICS[other].required_target != "any target" and METRICS[other].uses_test_rows
        ]
        raise FuzzyflowError(
            f"the metric `{name}` requires {metric.required_target}, "
            f"but `{output_spec.name}` {output_spec.description}",
            f"use one of {', '.join(alternatives)}",
        )
    if name == "cost" and not output_spec.decision_rule.costs:
        raise FuzzyflowError(
            "the metric `cost` requires costs", 'end a chain with `decide(costs={"CLASS": 5})`'
        )
