"""Execution of a chain of stages on a training table.

A stage's entry point is called as `run(options, table, context)`, followed by the previous stage's
value if there is one. It returns its own value, and a trace or None.
"""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pkgutil import resolve_name
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.output_spec import OutputSpec
from fuzzyflow.data.table import Table
from fuzzyflow.data.target import RegressionTarget, Target
from fuzzyflow.data.target_bounds import infer_bounds
from fuzzyflow.data.weight_screening import (
    check_dominant_rows,
    compute_excess_weights,
    is_biased_by_truncation,
)
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.genetic.engine import MapFunction
from fuzzyflow.model.finalization import finalize_model
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.model.variables import Variable
from fuzzyflow.options.base import ORDER_HELP, Chain, Stage, get_declared_options, make_identity_key
from fuzzyflow.options.baselines import TreeOptions
from fuzzyflow.options.registry import walk_stages
from fuzzyflow.options.rules import (
    AverageOptions,
    ChooseOptions,
    DecideOptions,
    LoadModelOptions,
    has_class_weight,
)
from fuzzyflow.threads import limit_blas_threads
from fuzzyflow.traces import Trace


class Predictor(Protocol):
    """The interface of a fitted model: a rule base or a baseline."""

    @property
    def output_spec(self) -> OutputSpec:
        """The model's target, whose `apply_decision_rule` converts predictions to decisions."""

    @property
    def rule_base(self) -> RuleBase | None:
        """The model as a rule base, or None for a baseline."""

    def predict(self, table: Table) -> FloatArray:
        """Return class probabilities or numeric predictions, of shape (n_rows, n_outputs)."""


type BinEdges = dict[str, tuple[float, ...]]  # by column name; ascending, including both ends
type Variables = tuple[Variable, ...]
type StageValue = BinEdges | Variables | Predictor  # the output of a stage and input of the next
type RefitFunction = Callable[[Table, int], Predictor]  # takes a training table and a seed


def ignore_progress(message: str) -> None:
    """Discard a progress message."""


@dataclass(frozen=True)
class StageContext:
    """The services that are available to a running stage."""

    rng: np.random.Generator
    report_progress: Callable[[str], None] = ignore_progress
    parallel_map: MapFunction = map  # preserves order, and may run in other processes
    refit_prefix: RefitFunction | None = None  # fits the preceding stages on another table
    is_final_fit: bool = True  # whether no later stage refits the consequents


class StageResult(NamedTuple):
    """The return value of a stage's entry point."""

    value: StageValue
    trace: Trace | None


class FittedChain(NamedTuple):
    """The model that a chain produced, and the result of each of its stages."""

    model: Predictor
    stage_results: tuple[StageResult, ...]

    @property
    def traces(self) -> tuple[Trace, ...]:
        return tuple(result.trace for result in self.stage_results if result.trace)


def check_column_options(chain: Chain, table: Table) -> None:
    """Raise if an option in `chain` names a column that is absent or of a kind that it ignores."""
    for stage in walk_stages(chain):
        for name, option in get_declared_options(type(stage)).items():
            value, required_kind = getattr(stage, name), option.metadata["column_kind"]
            if not isinstance(value, dict) or option.metadata["by"] != "column":
                continue
            columns = list(map(table.get_column, value))
            for column in columns:
                if sum(other is column for other in columns) > 1:
                    raise FuzzyflowError(f"`{name}` lists the column `{column.name}` twice")
                kind = "numeric" if column.categories is None else "categorical"
                if required_kind not in (None, kind):
                    raise FuzzyflowError(
                        f"`{name}` requires {required_kind} columns, but `{column.name}` is {kind}"
                    )


def describe_unused_arguments(chain: Chain, row_count: int) -> list[str]:
    """Return a note for each argument in `chain` that a fit on `row_count` rows does not use."""
    notes = [
        f"`{name}` has no effect: above `long={stage.long}` rows, "
        f"only `{stage.of[0].stages[0].name}` is fitted"
        for stage in walk_stages(chain)
        if isinstance(stage, AverageOptions) and stage.long and row_count > stage.long
        for name in stage.ensemble_only_arguments
    ]
    choices = (stage.among for stage in walk_stages(chain) if isinstance(stage, ChooseOptions))
    candidates = [chain, *(candidate for among in choices for candidate in among)]
    if any(
        isinstance(stages[-1], DecideOptions) and stages[-1].costs and has_class_weight(stages)
        for stages in (candidate.stages for candidate in candidates)
    ):
        notes.append("`class_weight` has no effect: `costs` replaces it in the decision")
    if any(
        isinstance(stage, TreeOptions) and not stage.depth and has_class_weight((stage,))
        for stage in walk_stages(chain)
    ):
        notes.append("`class_weight` has no effect on a leaf of one class: give `tree` a `depth`")
    return notes


def fit_chain(
    chain: Chain,
    table: Table,
    seed: Sequence[int],
    report_progress: Callable[[str], None] = ignore_progress,
    parallel_map: MapFunction = map,
) -> FittedChain:
    """Fit `chain` on `table` with limited BLAS threads, and finalize a resulting rule base."""
    check_column_options(chain, table)
    fit_model = partial(
        run_stages, chain, seed=seed, report_progress=report_progress, parallel_map=parallel_map
    )
    with limit_blas_threads():
        table, fitted_chain = resolve_weight_truncation(table, fit_model)
        model, stage_results = fitted_chain or fit_model(table)
        if model.rule_base:
            is_new = not any(isinstance(stage, LoadModelOptions) for stage in walk_stages(chain))
            model = finalize_model(model.rule_base, table, shifts_consequents=is_new)
        return FittedChain(model, stage_results)


def resolve_weight_truncation(
    table: Table, fit_model: Callable[[Table], FittedChain]
) -> tuple[Table, FittedChain | None]:
    """Return `table` with truncation disabled unless it is needed and unbiased, and any fit on it.

    The folds and samples of the result inherit the setting. Otherwise they would truncate a stratum
    of which they have fewer rows than `table`.
    """
    if table.target.sample_weight is None:
        return table, None
    if compute_excess_weights(table).any():
        fitted_chain = fit_model(table)
        if not is_biased_by_truncation(table, fitted_chain.model.predict):
            return table, fitted_chain
    return replace(table, target=replace(table.target, truncates_weights=False)), None


def check_row_weights(chain: Chain, table: Table, model: Predictor) -> None:
    """Raise if one or two row weights of `table` make `model`, which `chain` fitted, ambiguous.

    This is for a final model. A fold may have only one or two rows of a larger stratum.
    """
    if any(map(_is_learner, walk_stages(chain))):
        check_dominant_rows(table, model.predict)


def run_stages(
    chain: Chain,
    table: Table,
    seed: Sequence[int],
    report_progress: Callable[[str], None] = ignore_progress,
    parallel_map: MapFunction = map,
) -> FittedChain:
    """Fit `chain` on `table` without finalizing the model.

    Raise `FuzzyflowError` if the model keeps a decision rule that was calibrated on an earlier one.
    """
    fitted_chain = _execute_stages(chain, table, seed, report_progress, parallel_map)
    last_stage = chain.stages[-1]
    if _is_learner(last_stage) and fitted_chain.model.output_spec.decision_rule.is_calibrated:
        raise FuzzyflowError(
            f"`{last_stage.name}` changes the model, so its cutoff or margin is no longer valid",
            "end the chain with `decide` to recalibrate it",
        )
    return fitted_chain


def _is_learner(stage: Stage) -> bool:
    """Return whether `stage` itself fits or changes the predictions of a model."""
    return stage.output_kind in ("model", "baseline") and not isinstance(
        stage, DecideOptions | LoadModelOptions | ChooseOptions
    )


def _attach_bounds(model: Predictor, target: Target) -> Predictor:
    """Return `model` with the natural bounds of `target`, if that is numeric."""
    if not isinstance(target, RegressionTarget):
        return model
    # Every predictor is a dataclass, which the protocol does not declare.
    output_spec = replace(cast(Any, model.output_spec), bounds=infer_bounds(target))
    return cast(Predictor, replace(cast(Any, model), output_spec=output_spec))


def _execute_stages(
    chain: Chain,
    table: Table,
    seed: Sequence[int],
    report_progress: Callable[[str], None],
    parallel_map: MapFunction,
) -> FittedChain:
    """Run each stage on the value of the previous one. The checker has verified their kinds.

    A stage's random generator derives from `seed` and the stages up to it, so chains with a common
    prefix have the same results on that prefix.
    """
    results: list[StageResult] = []
    prefix_hash, initial_spec = 0, table.target.output_spec
    for index, stage in enumerate(chain.stages):
        if stage.requires_order and table.order_keys is None:
            raise FuzzyflowError(f"`{stage.name}` requires rows in time order", ORDER_HELP)
        report_progress(stage.name)
        prefix_hash = zlib.crc32(make_identity_key(stage, for_seed=True).encode(), prefix_hash)
        earlier_stages, later_stages = chain.stages[:index], chain.stages[index + 1 :]
        context = StageContext(
            np.random.default_rng([*seed, prefix_hash]),
            report_progress,
            parallel_map,
            partial(_refit_chain, Chain(earlier_stages), initial_spec) if earlier_stages else None,
            is_final_fit=all(isinstance(later, DecideOptions) for later in later_stages),
        )
        inputs = (results[-1].value,) if results else ()
        run_stage = resolve_name(stage.entry_point)
        value, trace = run_stage(stage, table, context, *inputs)
        if _is_learner(stage):
            value = _attach_bounds(value, table.target)
        results.append(StageResult(value, trace))
        if stage.output_kind == "model":  # later stages inherit its class weights
            table = table.replace_output_spec(cast(Predictor, results[-1].value).output_spec)
    return FittedChain(cast(Predictor, results[-1].value), tuple(results))


def _refit_chain(chain: Chain, output_spec: OutputSpec, table: Table, seed: int) -> Predictor:
    """Fit `chain` serially on `table`, starting from `output_spec`, and return the model."""
    table = table.replace_output_spec(output_spec)
    return _execute_stages(chain, table, [seed], ignore_progress, map).model
