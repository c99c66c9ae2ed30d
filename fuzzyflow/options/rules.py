"""Options of the stages that learn, refine, combine, load and calibrate rule-based models."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from fuzzyflow import limits
from fuzzyflow.options.base import (
    REQUIRES_CLASSIFICATION,
    Chain,
    Precondition,
    Stage,
    TaskRequirement,
    ValueKind,
    declare_option,
    find_linear_consequent_errors,
    require_nonzero,
    require_value,
)
from fuzzyflow.options.evaluation import TestMetricName

ClassWeight = Literal["none", "balanced"] | dict[str, float]

_CLASS_WEIGHT_HELP = (
    "`balanced`, or a map from class to weight; it multiplies the probabilities in the decision, "
    "and also applies to later stages"
)
_GREEDY = require_value("method", "greedy")
_GRID = require_value("method", "grid")
# A non-empty `monotone={...}` outside a comment, in the text of a model file.
_MONOTONE_OPTION_PATTERN = re.compile(r"^[^#\n]*\bmonotone\s*=\s*\{\s*[^\s}]", re.MULTILINE)
_REQUIRES_CLASS_LABELS = TaskRequirement(
    "classification", "for regression, `decide(coverage=90%)` produces prediction intervals"
)


def declare_class_weight(help: str) -> Any:
    """Return the dataclass field of a `class_weight` option."""
    return declare_option(
        "none",
        help=help,
        low=1e-6,
        high=1e6,
        by="class",
        requires=REQUIRES_CLASSIFICATION,
        affects_seed=False,
    )


@dataclass(frozen=True, kw_only=True)
class ConstrainedOptions(Stage):
    """Options shared by the stages that support monotonic constraints.

    The constraints are saved with the model, and also apply to later stages.
    """

    monotone: dict[str, Literal["increasing", "decreasing"]] | None = declare_option(
        None,
        help="monotonic constraints: by column, the direction in which the positive class's "
        "probability, or the predicted value, changes as the column increases",
    )
    positive: str | float | None = declare_option(
        None,
        help="positive class of a binary target; by default 1, true or yes, and else the minority "
        "class, which `monotone` does not assume",
        requires=REQUIRES_CLASSIFICATION,
        affects_seed=False,
    )

    @property
    def is_monotone(self) -> bool:
        return bool(self.monotone)


def _find_unsupported_constraint_errors(
    stage_text: str, stages: tuple[Stage, ...]
) -> Iterator[tuple[str, str]]:
    """Yield (message, help) if any of `stages` sets `monotone`, which `stage_text` cannot meet."""
    if not any(stage.is_monotone for stage in stages):
        return
    message = f"`{stage_text}` does not support monotonic constraints, but `monotone` is set"
    # Empty if the constraints come from a model file or from a nested chain.
    column_names = dict.fromkeys(
        column_name
        for stage in stages
        if isinstance(stage, ConstrainedOptions)
        for column_name in stage.monotone or ()
    )
    if column_names:
        message += " for " + ", ".join(f"`{column_name}`" for column_name in column_names)
    yield message, "use `sugeno`, `polish`, `evolve` or `average`"


@dataclass(frozen=True)
class SugenoOptions(ConstrainedOptions):
    """Learn zero-order Sugeno rules. The greedy method extends an input model, on any column."""

    name = "sugeno"
    input_kinds = ("variables", "model")
    output_kind = "model"
    entry_point = "fuzzyflow.learn.sugeno:run_sugeno"

    method: Literal["greedy", "grid"] = declare_option(
        "greedy",
        help="search for a few rules, or create one rule per grid cell that contains a row",
    )
    class_weight: ClassWeight = declare_class_weight(_CLASS_WEIGHT_HELP)
    rules: int | None = declare_option(
        None,
        help="maximum number of rules in the model, locked rules included; by default 40 "
        "unlocked rules, or up to 80 for more than 16 classes",
        low=1,
        high=1000,
        applies=_GREEDY,
        size_unit="rules",
    )
    length: int = declare_option(
        3, help="maximum number of conditions in a new rule", low=1, high=10, applies=_GREEDY
    )
    conditions: int | None = declare_option(
        None,
        help="maximum number of conditions in the model",
        low=1,
        high=10_000,
        applies=_GREEDY,
        size_unit="conditions",
    )
    min_rows: int | None = declare_option(
        None,
        help="minimum sum of a new rule's firing strengths over the training rows; by default 10, "
        "or less if the table or a class is too small for that",
        low=1,
        high=1_000_000_000,
        applies=_GREEDY,
    )
    thresholds: bool | None = declare_option(
        None,
        help="whether to learn thresholds and category sets from the data, and enforce the "
        "readability constraints on rules; by default true if the input model has any",
        applies=_GREEDY,
    )
    penalty: float = declare_option(
        1.0,
        help="multiplier of the minimum gain required of a rule",
        low=0.01,
        high=1000,
        applies=_GREEDY,
    )
    tolerance: float = declare_option(
        0.0003,
        help="smallest gain worth a rule, as a fraction of the loss without rules; it scales the "
        "penalties on a large table",
        low=0,
        high=1,
        percent=True,
        applies=_GREEDY,
    )
    sample: float | None = declare_option(
        None,
        help="fraction of rows sampled for the search; by default 5,000 to 50,000 rows",
        low=0.0001,
        high=1,
        percent=True,
        applies=_GREEDY,
    )
    conjunction: Literal["product", "minimum"] = declare_option(
        "product", help="t-norm that combines the conditions of a rule", applies=_GRID
    )
    columns: Literal["all", "forward"] = declare_option(
        "all", help="use all columns, or forward selection by leave-one-out loss", applies=_GRID
    )
    refine: bool = declare_option(
        True,
        help="whether to refine the class proportions by one least-squares step",
        applies=_GRID,
    )

    def find_chain_errors(self, upstream_stages: tuple[Stage, ...]) -> Iterator[tuple[str, str]]:
        if self.method == "grid":
            stages = (*upstream_stages, self)
            return _find_unsupported_constraint_errors("sugeno(method=grid)", stages)
        return find_linear_consequent_errors(self, upstream_stages)


@dataclass(frozen=True)
class PolishOptions(ConstrainedOptions):
    """Fine-tune terms and consequents jointly by gradient descent, preserving the term order."""

    name = "polish"
    input_kinds = ("model",)
    output_kind = "model"
    entry_point = "fuzzyflow.learn.fine_tuning:run_polish"

    pull: float = declare_option(
        40.0,
        help="strength of the penalty on moving terms from their initial positions",
        low=0.001,
        high=1e6,
        applies=require_nonzero("steps"),
    )
    steps: int = declare_option(
        30, help="maximum number of optimizer iterations", low=0, high=10_000
    )
    shrinkage: float = declare_option(
        0.0,
        help="offset the optimism of selected rules: divide a constant consequent of z standard "
        "errors by 1 + shrinkage / z²",
        low=0,
        high=100,
    )
    min_rows: int | None = declare_option(
        None,
        help="minimum sum of a rule's firing strengths to which a learned threshold may move; by "
        "default 10, or less on a small table or class",
        low=1,
        high=1_000_000_000,
    )
    hold_overlap: bool = declare_option(
        False,
        help="whether to preserve overlap, by shifting and scaling each variable as a whole",
        applies=require_nonzero("steps"),
    )


@dataclass(frozen=True)
class NfhbOptions(Stage):
    """Grow a hierarchical neuro-fuzzy tree, from scratch or below the rules of an input model."""

    name = "nfhb"
    input_kinds = ("table", "model")
    output_kind = "model"
    entry_point = "fuzzyflow.learn.nfhb:run_nfhb"

    decomposition: float = declare_option(
        0.01, help="minimum fraction of the training weight required to split a leaf", low=0, high=1
    )
    consequent: Literal["constant", "linear"] = declare_option(
        "constant", help="output function of a leaf"
    )
    cells: int = declare_option(60, help="maximum number of cells (splits)", low=1, high=500)
    penalty: float = declare_option(
        1.0, help="multiplier of the minimum gain required of a cell", low=0.01, high=1000
    )
    class_weight: ClassWeight = declare_class_weight(_CLASS_WEIGHT_HELP)

    @property
    def is_linear(self) -> bool:
        return self.consequent == "linear"

    def find_chain_errors(self, upstream_stages: tuple[Stage, ...]) -> Iterator[tuple[str, str]]:
        return _find_unsupported_constraint_errors(self.name, upstream_stages)


@dataclass(frozen=True)
class ChiOptions(Stage):
    """Learn Chi, Yan and Pham's rules: one per occupied grid cell, with single-winner inference."""

    name = "chi"
    input_kinds = ("table",)
    output_kind = "model"
    entry_point = "fuzzyflow.learn.grid:run_chi"
    task_requirement = TaskRequirement(
        "classification", "for regression, use `sugeno(method=grid)`"
    )

    terms: int = declare_option(
        3, help="number of uniform triangular terms per numeric column", low=2, high=limits.TERMS
    )


@dataclass(frozen=True)
class BoostOptions(ConstrainedOptions):
    """Learn many short rules by gradient boosting, with early stopping on validation loss."""

    name = "boost"
    input_kinds = ("table",)
    output_kind = "model"
    entry_point = "fuzzyflow.learn.boosting:run_boost"

    rounds: int | None = declare_option(
        None,
        help="maximum number of rules; by default 1,800, or 5,000 for regression",
        low=1,
        high=20_000,
    )
    rate: float | None = declare_option(
        None,
        help="learning rate, as a fraction of a rule's full step; the default increases with the "
        "row count",
        low=0.001,
        high=1,
    )
    length: int = declare_option(6, help="maximum number of conditions in a rule", low=1, high=10)
    penalty: float = declare_option(
        1.0,
        help="multiplier of the minimum gain required to keep a condition; 0 keeps every rule",
        low=0,
        high=1000,
        affects_seed=False,
    )
    class_weight: ClassWeight = declare_class_weight(_CLASS_WEIGHT_HELP)


def _is_prunable(chain: Chain) -> bool:
    """Return whether `chain` produces an additive model with constant consequents."""
    last_stage = chain.stages[-1]
    is_grid = isinstance(last_stage, ChiOptions) or getattr(last_stage, "method", None) == "grid"
    return not is_grid and not any(stage.is_linear for stage in chain.stages)


def _find_last_value(chain: Chain, option_name: str) -> object:
    """Return the last non-default value of `option_name` in the stages of `chain`, or None."""
    for stage in reversed(chain.stages):
        if (value := getattr(stage, option_name, None)) != getattr(type(stage), option_name, None):
            return value
    return None


@dataclass(frozen=True)
class AverageOptions(ConstrainedOptions):
    """Fit chains on random subsamples, and merge the models into one by averaging."""

    name = "average"
    input_kinds = ("table",)
    output_kind = "model"
    entry_point = "fuzzyflow.learn.ensemble:run_average"

    of: tuple[Chain, ...] = declare_option(
        help="chain to fit, or several that are used in rotation", positional=True
    )
    models: int = declare_option(9, help="number of models to merge", low=2, high=200)
    rows: float = declare_option(
        0.75, help="fraction of rows sampled per model", low=0.05, high=0.99, percent=True
    )
    inputs: float = declare_option(
        1.0, help="fraction of columns sampled per model", low=0.01, high=1, percent=True
    )
    long: int | None = declare_option(
        None,
        help="row count above which only the first chain is fitted, on all rows; on a smaller "
        "table, that model is averaged with the others",
        low=1,
        high=10**9,
    )
    tolerance: float = declare_option(
        0.04,
        help="maximum root mean square change of the raw predictions by pruning: in log odds, or "
        "for regression as a fraction of the prediction error",
        low=0,
        high=10,
        affects_seed=False,
        applies=Precondition(
            "additive models that have constant consequents",
            lambda options, _: all(map(_is_prunable, options.of)),
        ),
    )
    # The arguments of a preset that a table with more than `long` rows leaves unused.
    ensemble_only_arguments: tuple[str, ...] = field(default=(), compare=False)

    @property
    def is_monotone(self) -> bool:
        return bool(self.monotone) or _has_monotone_stage(self.of)

    def find_option_errors(self) -> Iterator[tuple[str, str]]:
        if self.is_monotone and any(
            isinstance(stage, NfhbOptions | ChiOptions)
            or (isinstance(stage, SugenoOptions) and stage.method == "grid")
            for chain in self.of
            for stage in chain.stages
        ):
            yield "of", "`nfhb`, `chi` and `sugeno(method=grid)` do not support `monotone`"
        output_kinds = {chain.stages[-1].resolve_output_kind() for chain in self.of}
        if output_kinds != {"model"}:
            yield "of", "`average` requires chains that each produce a fuzzy model"
        for name in ("class_weight", "positive", "costs"):  # the merged model keeps the first's
            values = [_find_last_value(chain, name) for chain in self.of]
            if any(value not in (None, values[0]) for value in values):
                yield "of", f"`{name}` must be the same in every chain, since `average` merges them"
        if self.inputs < 1 and any(
            isinstance(chain.stages[0], LoadModelOptions) for chain in self.of
        ):
            yield "inputs", "`inputs` must be 100%, since a saved model requires all of its columns"


@dataclass(frozen=True)
class ChooseOptions(Stage):
    """Select the best chain by cross-validation on the training rows."""

    name = "choose"
    input_kinds = ("table",)
    output_kind = "model"
    entry_point = "fuzzyflow.learn.model_selection:run_choose"

    among: tuple[Chain, ...] = declare_option(help="candidate chains", positional=True)
    folds: int = declare_option(3, help="number of cross-validation folds", low=2, high=20)
    metric: TestMetricName | None = declare_option(
        None,
        help="selection metric; by default accuracy, or RMSE for regression",
        affects_seed=False,
    )

    @property
    def is_monotone(self) -> bool:
        return _has_monotone_stage(self.among)

    def resolve_output_kind(self) -> ValueKind:
        output_kinds = {chain.stages[-1].resolve_output_kind() for chain in self.among}
        return "baseline" if "baseline" in output_kinds else "model"

    def find_option_errors(self) -> Iterator[tuple[str, str]]:
        if not self.among:
            yield "among", "`choose` requires at least one chain"
        if self.metric in ("coverage", "set_size", "interval_width") and not any(
            isinstance(stage, LoadModelOptions | ChooseOptions) or getattr(stage, "coverage", None)
            for chain in self.among
            for stage in chain.stages
        ):
            yield "metric", f"`metric={self.metric}` requires a chain with `decide(coverage=...)`"


def _has_monotone_stage(chains: tuple[Chain, ...]) -> bool:
    return any(stage.is_monotone for chain in chains for stage in chain.stages)


def has_class_weight(stages: tuple[Stage, ...]) -> bool:
    """Return whether any of `stages`, or of the chains that they average, sets `class_weight`."""
    return any(
        any(has_class_weight(chain.stages) for chain in stage.of)
        if isinstance(stage, AverageOptions)
        else getattr(stage, "class_weight", "none") != "none"
        for stage in stages
    )


@dataclass(frozen=True)
class LoadModelOptions(Stage):
    """Start from a model file, either saved by `train` or written by hand."""

    name = "load_model"
    input_kinds = ("table",)
    output_kind = "model"
    entry_point = "fuzzyflow.serialization.stages:run_load_model"

    path: str = declare_option(
        help="path of the model file, relative to the `.ff` file", positional=True, compare=False
    )
    text: str = field(default="")  # the file's content, read by the checker so workers need no file

    @property
    def is_monotone(self) -> bool:
        return bool(_MONOTONE_OPTION_PATTERN.search(self.text))


@dataclass(frozen=True)
class KeepVariablesOptions(Stage):
    """Discard a model's rules and keep its variables, so that new rules can be learned on them."""

    name = "keep_variables"
    input_kinds = ("model",)
    output_kind = "variables"
    entry_point = "fuzzyflow.serialization.stages:run_keep_variables"


@dataclass(frozen=True)
class DecideOptions(Stage):
    """End a chain with a decision rule: class costs, a threshold, prediction sets or intervals."""

    name = "decide"
    input_kinds = ("model", "baseline")
    output_kind = "model"
    entry_point = "fuzzyflow.learn.decision_rule:run_decide"

    costs: dict[str, float] | None = declare_option(
        None,
        help="cost of misclassifying a row, by its true class; unlisted classes cost 1",
        low=1e-6,
        high=1e6,
        by="class",
        requires=_REQUIRES_CLASS_LABELS,
        affects_seed=False,
    )
    recall: float | None = declare_option(
        None,
        help="target recall of the positive class",
        low=0.01,
        high=0.999,
        percent=True,
        requires=_REQUIRES_CLASS_LABELS,
        affects_seed=False,
    )
    coverage: float | None = declare_option(
        None,
        help="target fraction of rows whose prediction set or interval contains the true value",
        low=0.01,
        high=0.999,
        percent=True,
        affects_seed=False,
    )
    positive: str | None = declare_option(
        None,
        help="positive class of a binary target",
        by="class",
        requires=_REQUIRES_CLASS_LABELS,
        affects_seed=False,
    )
    folds: int = declare_option(
        5,
        help="number of cross-validation folds that calibrate `recall` and `coverage`",
        low=2,
        high=20,
        applies=Precondition(
            "`recall` or `coverage`", lambda options, _: bool(options.recall or options.coverage)
        ),
    )
    # The checker sets these two.
    upstream_kind: ValueKind = field(default="model", compare=False)
    follows_saved_model: bool = field(default=False, compare=False)

    def resolve_output_kind(self) -> ValueKind:
        return self.upstream_kind

    def bind_upstream_stages(self, upstream_stages: tuple[Stage, ...]) -> Stage:
        if not upstream_stages:
            return self
        return replace(
            self,
            upstream_kind=upstream_stages[-1].resolve_output_kind(),
            follows_saved_model=isinstance(upstream_stages[-1], LoadModelOptions),
        )

    def find_chain_errors(self, upstream_stages: tuple[Stage, ...]) -> Iterator[tuple[str, str]]:
        if self.recall and has_class_weight(upstream_stages):
            yield (
                "`class_weight` has no effect: `recall` replaces it in the decision",
                "remove `class_weight`",
            )

    def find_option_errors(self) -> Iterator[tuple[str, str]]:
        if self.costs and self.recall:
            yield "recall", "`costs` and `recall` are mutually exclusive: set only one"
        if not (self.costs or self.recall or self.coverage):
            yield "costs", "`decide` requires `costs`, `recall` or `coverage`"
