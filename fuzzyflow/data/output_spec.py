"""A model's description of its target, and the mapping from its raw output to decisions.

A model computes one *raw prediction* per output. The inverse link converts raw predictions to
*predictions*: class probabilities, or a number. The decision rule converts predictions to
*decisions*: a class index, or that same number.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import ClassVar, Literal, NamedTuple, override

import numpy as np

from fuzzyflow.data.array_types import BoolArray, FloatArray
from fuzzyflow.data.notation import canonicalize_value
from fuzzyflow.options.base import Task

# Not a `type` statement, because option annotations are inspected at run time.
LabelType = Literal["text", "integer", "float", "boolean"]
# The negative/positive pairs of labels whose meaning does not depend on the table.
_CONVENTIONAL_LABELS = ("0/1", "-1/1", "false/true", "f/t", "no/yes", "n/y")
# Probabilities whose ratio is between this and 1 are tied. Their last digits depend on the order of
# summation, which differs between inference and the exports.
TIE_RATIO = 1 - 1e-12
_MIN_EXCESS = 0.005  # a smaller difference of class fractions is invisible in whole percentages


@dataclass(frozen=True)
class ColumnScale:
    """A factor on the margin of a prediction interval, as a function of one input column."""

    column_name: str
    knots: tuple[tuple[float, float], ...] = ()  # (value, factor) if numeric, as in `margin_scale`
    categories: tuple[tuple[str, float], ...] = ()  # (category, factor); any other has 1
    missing_factor: float = 1.0


@dataclass(frozen=True)
class DecisionRule:
    """The parameters that convert predictions to decisions, prediction sets and intervals.

    `recall` and `coverage` record the goals for which the other fields were calibrated.
    """

    costs: tuple[float, ...] = ()  # of misclassifying a row of each class
    recall: float | None = None
    cutoff: float | None = None  # the minimum probability at which the positive class is chosen
    coverage: float | None = None
    set_cutoff: float | None = None  # the minimum probability of a class in a prediction set
    margin: float | None = None  # the half-width of a prediction interval, before its factors
    # (prediction, factor on `margin`), ascending: the knots of a piecewise-linear function.
    margin_scale: tuple[tuple[float, float], ...] = ()
    column_scales: tuple[ColumnScale, ...] = ()  # further factors on `margin`
    # The goals, of "recall" and "coverage", whose calibration an edit of the model invalidated.
    stale_goals: tuple[str, ...] = ()

    @property
    def is_calibrated(self) -> bool:
        """Whether it was calibrated on one model's predictions, and is invalid for any other."""
        return (self.cutoff, self.set_cutoff, self.margin) != (None, None, None)

    def describe_stale_goals(self) -> list[str]:
        """Return a message for each of `stale_goals`."""
        coverage_option = "set_cutoff" if self.margin is None else "margin"
        return [
            f"`{'cutoff' if goal == 'recall' else coverage_option}` is not calibrated for "
            f"`{goal}`, because the model was edited after `decide`; "
            f"run `load_model(...) -> decide({goal}=...)` on new rows, or delete `{goal}`"
            for goal in self.stale_goals
        ]


@dataclass(frozen=True)
class OutputSpec(ABC):
    """The target without its rows, and the task-specific interpretation of a model's outputs."""

    name: str
    _: KW_ONLY
    # (column name, direction): the positive class's probability, or the predicted number, may
    # only increase (1) or decrease (-1) with the column.
    monotonic_constraints: tuple[tuple[str, int], ...] = ()
    decision_rule: DecisionRule = field(default_factory=DecisionRule)

    task: ClassVar[Task]
    target_kind: ClassVar[str]  # for messages such as "the model predicts classes"
    target_noun: ClassVar[str]  # for messages such as "the class is x4"
    # The input of a slope is clipped at this many standard deviations from its mean.
    slope_clip_deviations: ClassVar[float]

    @property
    @abstractmethod
    def description(self) -> str:
        """The text that follows `name` in a message, such as "has 3 classes"."""

    @property
    @abstractmethod
    def categories(self) -> tuple[str, ...] | None:
        """The `categories` of a `Column` that holds the target's values."""

    @property
    @abstractmethod
    def output_names(self) -> tuple[str, ...]:
        """The name of each raw prediction that a model computes for a row."""

    @property
    @abstractmethod
    def primary_output_index(self) -> int:
        """The index of the output that summarizes a prediction with one or two outputs."""

    @property
    @abstractmethod
    def contrasts(self) -> FloatArray:
        """The linear map from raw predictions to the quantities that explanations decompose.

        Its shape is (n_contrasts, n_outputs).
        """

    @abstractmethod
    def apply_inverse_link(self, raw_predictions: FloatArray, averaged: bool = False) -> FloatArray:
        """Convert `raw_predictions` to predictions, both of shape (n_outputs, n_rows).

        `averaged` is true if they are a weighted average of consequents instead of a sum.
        """

    @abstractmethod
    def apply_decision_rule(self, predictions: FloatArray) -> np.ndarray:
        """Convert `predictions` of shape (n_rows, n_outputs) to decisions of shape (n_rows,)."""

    @abstractmethod
    def compute_signed_effect(self, constants: Sequence[float]) -> float:
        """Compute the effect of a consequent's `constants` on the quantity that is monotonic."""

    @abstractmethod
    def compute_effect_size(self, constants: Sequence[float]) -> float:
        """Compute the magnitude of the effect of a consequent's `constants` on the prediction."""

    @abstractmethod
    def summarize_rule_outputs(
        self, constants: Sequence[float], rule_means: FloatArray, overall_means: FloatArray
    ) -> tuple[tuple[str, float], ...]:
        """Return (output name, mean over the rule's rows) for the outputs that describe a rule.

        `constants` is its consequent. `rule_means` and `overall_means`, of shape (n_outputs,), are
        the target's means over the rule's rows and over all rows.
        """

    @abstractmethod
    def compute_support_signs(
        self, decisions: np.ndarray, contribution_sums: FloatArray
    ) -> FloatArray:
        """Return, for each row, 1 if a higher contrast supports its decision, and otherwise -1.

        `decisions` and `contribution_sums` have shape (n_rows,).
        """


@dataclass(frozen=True)
class ClassificationOutput(OutputSpec):
    """One output per class. Predictions are probabilities, and decisions are class indices."""

    classes: tuple[str, ...]
    label_type: LabelType = "text"  # the Python type of the training labels
    # A model of format 1 or 2 was fitted with class weights, which its probabilities include:
    is_balanced: bool = False  # whether every class had the same total weight
    class_weights: tuple[float, ...] = ()  # the factor on the row weights of each class
    positive: str | None = None  # the positive class of a binary target
    decision_weights: tuple[float, ...] = ()  # `class_weight`, which affects only the decision

    task = "classification"
    target_kind = "classes"
    target_noun = "class"
    slope_clip_deviations = math.inf  # softmax already bounds a probability

    @property
    @override
    def description(self) -> str:
        return f"has {len(self.classes)} classes"

    @property
    @override
    def categories(self) -> tuple[str, ...]:
        return self.classes

    @property
    @override
    def output_names(self) -> tuple[str, ...]:
        return self.classes

    @property
    @override
    def primary_output_index(self) -> int:
        return self.positive_index

    @property
    def known_positive(self) -> str | None:
        """`positive`, or else the class that is positive by convention, such as 1 or yes."""
        if self.positive or len(self.classes) != 2:
            return self.positive
        class_by_key = {canonicalize_value(name): name for name in self.classes}
        for labels in _CONVENTIONAL_LABELS:
            negative_key, positive_key = labels.split("/")
            if class_by_key.keys() == {negative_key, positive_key}:
                return class_by_key[positive_key]
        return None

    @property
    def positive_index(self) -> int:
        """The index of the positive class, or of the last class if `positive` is None."""
        return self.classes.index(self.positive) if self.positive else len(self.classes) - 1

    @property
    @override
    def contrasts(self) -> FloatArray:
        """Each class's mean log odds against the others; if binary, only the positive class's."""
        class_count = len(self.classes)
        contrasts = (class_count * np.eye(class_count) - 1) / (class_count - 1)
        return contrasts[[self.positive_index]] if class_count == 2 else contrasts

    @property
    def cost_multipliers(self) -> tuple[float, ...]:
        """The factor on each class's probability before the argmax, or () if there is none.

        Costs replace `decision_weights`, and are divided by any `class_weights` that have already
        shifted the probabilities.
        """
        if not (costs := self.decision_rule.costs):
            return self.decision_weights
        class_weights = self.class_weights or (1.0,) * len(self.classes)
        return tuple(cost / weight for cost, weight in zip(costs, class_weights, strict=False))

    @property
    def argmax_multipliers(self) -> FloatArray:
        """`cost_multipliers` or ones, adjusted so that the earlier class wins a tie."""
        tie_breakers: FloatArray = TIE_RATIO ** np.arange(len(self.classes))
        return tie_breakers * (self.cost_multipliers or 1.0)

    @override
    def apply_inverse_link(self, raw_predictions: FloatArray, averaged: bool = False) -> FloatArray:
        """Convert `raw_predictions` to probabilities, both of shape (n_classes, n_rows).

        A sum of consequents is in log odds, and takes a softmax. If `averaged`, they already
        approximate probabilities, and are only clipped at zero and normalized.
        """
        probabilities: FloatArray
        if averaged:
            clipped = np.maximum(raw_predictions, 0)
            clipped[:, ~clipped.any(axis=0)] = 1
            probabilities = clipped / clipped.sum(axis=0)
        else:
            probabilities = np.exp(raw_predictions - raw_predictions.max(axis=0))
            probabilities /= probabilities.sum(axis=0)
        return probabilities

    @override
    def apply_decision_rule(self, predictions: FloatArray) -> np.ndarray:
        """Choose each row's class index by the cutoff, or else by cost-weighted probability."""
        if (cutoff := self.decision_rule.cutoff) is not None:
            positive = self.positive_index
            return np.where(predictions[:, positive] >= cutoff * TIE_RATIO, positive, 1 - positive)
        return (predictions * self.argmax_multipliers).argmax(axis=1)

    def compute_prediction_sets(self, probabilities: FloatArray) -> BoolArray | None:
        """Return whether each class is in each row's set, or None without a `set_cutoff`.

        `probabilities` and the result have shape (n_rows, n_classes).
        """
        cutoff = self.decision_rule.set_cutoff
        return None if cutoff is None else probabilities >= cutoff * TIE_RATIO

    @override
    def compute_signed_effect(self, constants: Sequence[float]) -> float:
        """Subtract the negative class's constant from the positive class's. Binary only."""
        positive_index = self.classes.index(self.positive or "")
        return constants[positive_index] - constants[1 - positive_index]

    @override
    def compute_effect_size(self, constants: Sequence[float]) -> float:
        return max(constants) - min(constants)

    def compute_rule_accuracy(
        self, constants: Sequence[float], weight_by_class: FloatArray, is_additive: bool
    ) -> float:
        """Compute the fraction of a rule's rows that are in the class that its `constants` favor.

        `weight_by_class`, of shape (n_classes,), is the weight of the rule's rows in each class.
        If the model `is_additive`, a rule that only penalizes some classes favors all the others.
        """
        if is_additive and max(constants) == 0 > min(constants):
            return float(weight_by_class[np.equal(constants, 0)].sum() / weight_by_class.sum())
        return float(weight_by_class[constants.index(max(constants))] / weight_by_class.sum())

    @override
    def summarize_rule_outputs(
        self, constants: Sequence[float], rule_means: FloatArray, overall_means: FloatArray
    ) -> tuple[tuple[str, float], ...]:
        """Return the one or two classes that describe a rule, with their fractions of its rows.

        Of two classes, it is the one that `constants` favor. Of more, the first is the one that the
        rows favor: `rule_means` exceeds `overall_means` most. The second is the other class whose
        constant agrees most with that difference, unless the first explains the rule far better.
        """
        excesses = rule_means - overall_means
        leading_index = constants.index(max(constants))
        if len(self.classes) > 2 and excesses[leading_index] < excesses.max() - _MIN_EXCESS:
            leading_index = int(excesses.argmax())
        indices = [leading_index]
        if len(self.classes) > 2:
            relevances = constants * excesses * np.where(excesses > 0, 1, 0.5)
            min_relevance, relevances[leading_index] = max(relevances[leading_index] / 2, 0), 0
            if relevances.max() > min_relevance:
                indices.append(int(relevances.argmax()))
        return tuple((self.classes[index], float(rule_means[index])) for index in indices)

    @override
    def compute_support_signs(
        self, decisions: np.ndarray, contribution_sums: FloatArray
    ) -> FloatArray:
        return np.where((decisions == self.positive_index) | (len(self.classes) > 2), 1.0, -1.0)


class Bounds(NamedTuple):
    """The range that a numeric target cannot leave. An infinite end is unbounded."""

    minimum: float = -math.inf
    maximum: float = math.inf

    @property
    def finite_ends(self) -> dict[str, float]:
        """The finite ones of `minimum` and `maximum`, by name."""
        return {name: value for name, value in self._asdict().items() if math.isfinite(value)}


UNBOUNDED = Bounds()


@dataclass(frozen=True)
class RegressionOutput(OutputSpec):
    """One numeric output. Its prediction and its decision are its raw prediction, clipped."""

    bounds: Bounds = UNBOUNDED  # of predictions and prediction intervals

    task = "regression"
    target_kind = "a number"
    target_noun = "target"
    slope_clip_deviations = 3.0  # the output is linear in it, so an outlier would dominate

    @property
    @override
    def description(self) -> str:
        return "is a number"

    @property
    @override
    def categories(self) -> None:
        return None

    @property
    @override
    def output_names(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    @override
    def primary_output_index(self) -> int:
        return 0

    @property
    @override
    def contrasts(self) -> FloatArray:
        return np.ones((1, 1))

    @override
    def apply_inverse_link(self, raw_predictions: FloatArray, averaged: bool = False) -> FloatArray:
        return raw_predictions.clip(*self.bounds)

    @override
    def apply_decision_rule(self, predictions: FloatArray) -> np.ndarray:
        return predictions[:, 0]

    @override
    def compute_signed_effect(self, constants: Sequence[float]) -> float:
        return constants[0]

    @override
    def compute_effect_size(self, constants: Sequence[float]) -> float:
        return abs(constants[0])

    @override
    def summarize_rule_outputs(
        self, constants: Sequence[float], rule_means: FloatArray, overall_means: FloatArray
    ) -> tuple[tuple[str, float], ...]:
        """Return the target's mean over a rule's rows, rounded to the scale of its effect."""
        effect_size = abs(constants[0]) or abs(rule_means[0] - overall_means[0])
        return ((self.name, round_to_scale(rule_means[0], effect_size)),)

    @override
    def compute_support_signs(
        self, decisions: np.ndarray, contribution_sums: FloatArray
    ) -> FloatArray:
        """Return 1 for each row that is predicted at or above the base value, and otherwise -1."""
        return np.where(contribution_sums >= 0, 1.0, -1.0)


def round_to_scale(value: float, scale: float) -> float:
    """Round `value` at the third significant digit of `scale`, unless `scale` is zero."""
    if not scale:
        return float(value)
    return round(float(value), 2 - math.floor(math.log10(scale))) + 0.0  # -0.0 becomes 0.0
