"""Options of the baseline stages: neural networks and scikit-learn models."""

from dataclasses import dataclass
from typing import Literal

from fuzzyflow.options.base import Stage, TaskRequirement, declare_option
from fuzzyflow.options.rules import ClassWeight, declare_class_weight


@dataclass(frozen=True)
class BaselineOptions(Stage):
    """Options shared by the learners that produce no rules."""

    input_kinds = ("table",)
    output_kind = "baseline"

    class_weight: ClassWeight = declare_class_weight(
        "`balanced`, or a map from class to weight; it multiplies the probabilities in the decision"
    )


@dataclass(frozen=True)
class BackpropagationOptions(BaselineOptions):
    """Options shared by the networks trained by backpropagation with momentum."""

    hidden: int = declare_option(32, help="number of hidden units", low=1, high=1000)
    rate: float = declare_option(0.1, help="learning rate", low=1e-6, high=10)
    momentum: float = declare_option(
        0.9, help="fraction of the previous update that is added to the next", low=0, high=0.999
    )
    epochs: int = declare_option(
        400,
        help="maximum number of epochs; an epoch is as many random batches as cover the rows, "
        "clipped to 16 to 100 batches, which for `mlp` is 1,024 to 6,400 rows",
        low=1,
        high=100_000,
    )
    decay: float = declare_option(0.1, help="weight decay (L2 regularization)", low=0, high=1000)
    validation: float = declare_option(
        0.2, help="fraction of rows held out for early stopping", low=0.05, high=0.5, percent=True
    )


@dataclass(frozen=True)
class MlpOptions(BackpropagationOptions):
    """A multilayer perceptron: one sigmoid hidden layer, early stopping on validation loss."""

    name = "mlp"
    entry_point = "fuzzyflow.baselines.neural:run_mlp"


@dataclass(frozen=True)
class ElmanOptions(BackpropagationOptions):
    """A recurrent network that carries its hidden state from row to row. Requires `order=`."""

    name = "elman"
    entry_point = "fuzzyflow.baselines.neural:run_elman"
    requires_order = True

    window: int = declare_option(
        24, help="number of rows in truncated backpropagation through time", low=2, high=500
    )


@dataclass(frozen=True)
class RbfOptions(BaselineOptions):
    """A radial basis function network that adds each neuron at the row with the largest error."""

    name = "rbf"
    entry_point = "fuzzyflow.baselines.rbf:run_rbf"

    basis: Literal["gaussian", "multiquadric"] = declare_option(
        "gaussian", help="radial basis function"
    )
    neurons: int = declare_option(300, help="maximum number of neurons", low=1, high=2000)
    goal: float = declare_option(
        0.001,
        help="mean squared error at which training stops; for regression, as a fraction of the "
        "target's variance",
        low=0,
        high=1,
    )
    radius: float | None = declare_option(
        None,
        help="radius of the basis function, in standard deviations; by default selected by "
        "leave-one-out error",
        low=0.001,
        high=1000,
    )


@dataclass(frozen=True)
class MajorityOptions(BaselineOptions):
    """A constant prediction: the most frequent class, or for regression the target's mean."""

    name = "majority"
    entry_point = "fuzzyflow.baselines.base:run_majority"


@dataclass(frozen=True)
class LogisticOptions(BaselineOptions):
    """scikit-learn's logistic regression, on standardized inputs."""

    name = "logistic"
    entry_point = "fuzzyflow.baselines.sklearn_models:run_logistic"
    task_requirement = TaskRequirement("classification", "use `linear`")

    c: float = declare_option(
        1.0, help="inverse of the L2 regularization strength", low=1e-6, high=1e6
    )


@dataclass(frozen=True)
class LinearOptions(BaselineOptions):
    """scikit-learn's ridge regression for a numeric target, on standardized inputs."""

    name = "linear"
    entry_point = "fuzzyflow.baselines.sklearn_models:run_linear"
    task_requirement = TaskRequirement(
        "regression",
        "use `logistic`, or set `task=regression` in `load` if the target is numeric",
        "requires a regression target, but `{}` has classes",
    )

    ridge: float = declare_option(1.0, help="L2 regularization strength", low=1e-6, high=1e6)


@dataclass(frozen=True)
class TreeOptions(BaselineOptions):
    """scikit-learn's decision tree."""

    name = "tree"
    entry_point = "fuzzyflow.baselines.sklearn_models:run_tree"

    depth: int | None = declare_option(None, help="maximum depth", low=1, high=1000)


@dataclass(frozen=True)
class ForestOptions(BaselineOptions):
    """scikit-learn's random forest."""

    name = "forest"
    entry_point = "fuzzyflow.baselines.sklearn_models:run_forest"

    trees: int = declare_option(100, help="number of trees", low=1, high=5000)


@dataclass(frozen=True)
class BoostingOptions(BaselineOptions):
    """scikit-learn's histogram gradient boosting, without early stopping."""

    name = "boosting"
    entry_point = "fuzzyflow.baselines.sklearn_models:run_boosting"

    rounds: int = declare_option(100, help="number of boosting iterations", low=1, high=10_000)
    rate: float = declare_option(0.1, help="learning rate", low=1e-4, high=1)
