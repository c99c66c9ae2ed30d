"""Rules, and the inference system that aggregates them."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from fuzzyflow.data.output_spec import OutputSpec
from fuzzyflow.model.conditions import Antecedent, Condition
from fuzzyflow.model.variables import LinguisticVariable, Variable


class Slope(NamedTuple):
    """A linear term of a consequent: for each output, a coefficient times (x − center).

    The variable is linguistic, and gives the center. x is clipped to its range, and a missing x
    contributes 0.
    """

    variable_index: int
    coefficients: tuple[float, ...]


@dataclass(frozen=True)
class Rule:
    """A conjunction of conditions, and a consequent: one constant per output, plus any slopes."""

    conditions: Antecedent
    constants: tuple[float, ...]
    slopes: tuple[Slope, ...] = ()
    coverage: float | None = None  # the mean firing strength over the training rows
    accuracy: float | None = None  # the fraction of that strength in the favored class
    # (output name, mean weighted by firing strength), for a numeric target or for the one or two
    # classes that characterize the rule, the leading one first.
    target_means: tuple[tuple[str, float], ...] = ()
    locked: bool = False  # no stage may modify or drop a locked rule
    row_count: float | None = None  # the unweighted sum of firing strengths over the training rows

    @property
    def favored_output_index(self) -> int:
        """The index of the largest constant."""
        return self.constants.index(max(self.constants))


@dataclass(frozen=True)
class InferenceSystem:
    """Variables, rules, and the `aggregation` that yields one raw prediction per output.

    sum      `intercept`, plus each rule's firing strength times its consequent
    average  the mean of the consequents, weighted by firing strength
    winner   the consequent of the rule that maximizes firing strength times largest constant

    `average` and `winner` yield `intercept` where no rule fires. `output_spec` converts raw
    predictions to predictions.
    """

    output_spec: OutputSpec
    variables: tuple[Variable, ...]
    rules: tuple[Rule, ...]
    intercept: tuple[float, ...]  # `otherwise` in a model file
    aggregation: Literal["sum", "average", "winner"] = "sum"  # `combine` in a model file
    conjunction: Literal["product", "minimum"] = "product"

    def get_linguistic_variable(self, variable_index: int) -> LinguisticVariable:
        """Return the variable at `variable_index`, which must be linguistic, as a slope's is."""
        variable = self.variables[variable_index]
        assert isinstance(variable, LinguisticVariable)
        return variable


def find_leading_output(model: InferenceSystem, rule: Rule) -> int:
    """Return the index of the output that `rule` is about.

    In an additive model of three or more classes, it is the first class of `rule.target_means`.
    Otherwise it is the output with the largest constant.
    """
    output_names = model.output_spec.output_names
    if model.aggregation == "sum" and len(output_names) > 2:
        for name, _ in rule.target_means:
            if name in output_names:
                return output_names.index(name)
    return rule.favored_output_index


def remap_variable_indices(rule: Rule, index_map: dict[int, int]) -> Rule:
    """Return `rule` with each variable index replaced by its value in `index_map`."""
    conditions = (
        Condition(index_map[variable_index], relation, term_index)
        for variable_index, relation, term_index in rule.conditions
    )
    slopes = (
        Slope(index_map[variable_index], coefficients)
        for variable_index, coefficients in rule.slopes
    )
    return replace(rule, conditions=tuple(conditions), slopes=tuple(slopes))
