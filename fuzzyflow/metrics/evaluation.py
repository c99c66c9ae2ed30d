"""The evaluation of one fit: its predictions, its size, and the goals that it is scored by."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from fuzzyflow.data.output_spec import ClassificationOutput, DecisionRule, OutputSpec
from fuzzyflow.data.table import Table
from fuzzyflow.data.target import ClassificationTarget, Target
from fuzzyflow.metrics.predictions import Predictions, score_model
from fuzzyflow.model.inference import run_inference
from fuzzyflow.options.base import Chain
from fuzzyflow.options.registry import walk_stages
from fuzzyflow.options.rules import DecideOptions
from fuzzyflow.pipeline import FittedChain
from fuzzyflow.traces import GeneticTrace
lazy from fuzzyflow.io.labels import find_class_index

type Evaluation = FoldEvaluation | ExternalEvaluation


def resolve_evaluation_spec(
    target: Target, chains: Iterable[Chain], saved_specs: Sequence[OutputSpec] = ()
) -> OutputSpec:
    """Return `target.output_spec` with one positive class, costs and recall goal for all `chains`.

    Each is the first that a stage sets, or else the first in `saved_specs`, which belong to the
    saved models that the chains load.
    """
    if not isinstance(target, ClassificationTarget):
        return replace(target.output_spec, decision_rule=DecisionRule())
    classes = target.output_spec.classes
    stages = [stage for chain in chains for stage in walk_stages(chain)]

    def match_class(name: object) -> str | None:
        """Return the class that `name` denotes, or None: its own stage reports the error."""
        index = find_class_index(str(name), classes)
        return None if index is None else classes[index]

    positive_names = (getattr(source, "positive", None) for source in (*stages, *saved_specs))
    positive = next((match_class(name) for name in positive_names if name is not None), None)
    decide_stages = [stage for stage in stages if isinstance(stage, DecideOptions)]
    cost_maps: list[Mapping[str, float] | None] = [stage.costs for stage in decide_stages]
    recalls = [stage.recall for stage in decide_stages]
    for spec in saved_specs:
        recalls.append(spec.decision_rule.recall)
        if isinstance(spec, ClassificationOutput):
            cost_maps.append(dict(zip(spec.classes, spec.decision_rule.costs, strict=False)))
    first_cost_map = next(filter(None, cost_maps), {})
    cost_by_class = {match_class(name): cost for name, cost in first_cost_map.items()}
    costs: tuple[float, ...] = ()
    if cost_by_class and None not in cost_by_class:
        costs = tuple(cost_by_class.get(name, 1.0) for name in classes)
    if len(classes) != 2:
        return replace(target.output_spec, positive=None, decision_rule=DecisionRule(costs))
    return replace(
        target.output_spec,
        positive=positive or target.positive_class,
        decision_rule=DecisionRule(costs, recall=next(filter(None, recalls), None)),
    )


@dataclass(frozen=True)
class FoldEvaluation:
    """A fitted chain with its training and test rows, which are scored on demand."""

    fitted_chain: FittedChain
    train_table: Table
    test_table: Table
    fit_seconds: float | None = None

    @property
    def output_spec(self) -> OutputSpec:
        return self.test_table.target.output_spec

    @cached_property
    def test(self) -> Predictions:
        return score_model(self.fitted_chain.model, self.test_table)

    @cached_property
    def train(self) -> Predictions:
        if self.train_table is self.test_table:
            return self.test
        return score_model(self.fitted_chain.model, self.train_table)

    @property
    def rule_count(self) -> int | None:
        rule_base = self.fitted_chain.model.rule_base
        return len(rule_base.rules) if rule_base else None

    @property
    def condition_count(self) -> int | None:
        rule_base = self.fitted_chain.model.rule_base
        return rule_base.condition_count if rule_base else None

    @property
    def uncovered_fraction(self) -> float | None:
        """The fraction of test rows that fire no rule. None for a sum, which has an intercept."""
        rule_base = self.fitted_chain.model.rule_base
        if not rule_base or rule_base.aggregation == "sum":
            return None
        return float(run_inference(rule_base, self.test_table).uncovered_mask.mean())

    @property
    def ga_error(self) -> float | None:
        """The final error of the chain's last genetic algorithm."""
        return self._genetic_traces[-1].error if self._genetic_traces else None

    @property
    def ga_evaluations(self) -> int | None:
        """The number of fitness evaluations in all of the chain's genetic algorithms."""
        traces = self._genetic_traces
        return sum(trace.evaluations for trace in traces) if traces else None

    @property
    def _genetic_traces(self) -> list[GeneticTrace]:
        return [trace for trace in self.fitted_chain.traces if isinstance(trace, GeneticTrace)]


@dataclass(frozen=True)
class ExternalEvaluation:
    """The attributes of `FoldEvaluation`, as far as they are known, for an external method."""

    test: Predictions
    train: Predictions | None = None
    fit_seconds: float | None = None
    rule_count: float | None = None
    condition_count: float | None = None
    uncovered_fraction: None = None
    ga_error: None = None
    ga_evaluations: None = None

    @property
    def output_spec(self) -> OutputSpec:
        return self.test.target.output_spec
