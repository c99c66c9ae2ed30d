"""Adapters that run a user's scikit-learn estimator as a method of a comparison."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing  # public, despite its name
from sklearn.utils.validation import has_fit_parameter

from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.data.splitting import SplitIndices
from fuzzyflow.data.table import Table
from fuzzyflow.data.target import Target
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.metrics.evaluation import ExternalEvaluation
from fuzzyflow.metrics.predictions import Predictions
from fuzzyflow.options.base import Task


@dataclass(frozen=True, eq=False)
class UserData:
    """The user's unconverted `X` and `y`. Estimators receive these, as in `cross_val_score`."""

    X: Any
    y: Any
    classes: NDArray[Any] | None  # the labels of y in the table's class order; None for regression
    # The position in X of each table row. The table omits rows of weight 0, and may be sorted.
    positions: IntArray


@dataclass(frozen=True, eq=False)
class EstimatorAdapter(ABC):
    """A user's estimator, with the data on which to fit and evaluate it."""

    estimator: Any
    user_data: UserData

    def evaluate_split(
        self, table: Table, split_index: int, split: SplitIndices
    ) -> ExternalEvaluation:
        """Fit a clone of the estimator on the training rows of `split`, and predict both sides."""
        train_indices, test_indices = split
        train_positions = self.user_data.positions[train_indices]
        X_train = _safe_indexing(self.user_data.X, train_positions)
        X_test = _safe_indexing(self.user_data.X, self.user_data.positions[test_indices])
        model = clone(self.estimator)
        start_time = time.perf_counter()
        fit_parameters = {}
        sample_weight, weight_parameter = table.target.sample_weight, find_weight_parameter(model)
        if weight_parameter and sample_weight is not None:
            fit_parameters[weight_parameter] = sample_weight[train_indices]
        model.fit(X_train, _safe_indexing(self.user_data.y, train_positions), **fit_parameters)
        fit_seconds = time.perf_counter() - start_time
        test_target = table.target.take_rows(test_indices)
        test_predictions = self._predict_test_rows(model, X_test, test_target)
        train_decisions = self._predict_decisions(model, X_train, len(train_indices))
        return ExternalEvaluation(
            test_predictions,
            Predictions(table.target.take_rows(train_indices), None, train_decisions),
            fit_seconds,
            _get_model_size(model, "n_rules_"),
            _get_model_size(model, "n_conditions_"),
        )

    def _predict_decisions(self, model: Any, X: Any, row_count: int) -> NDArray[Any]:
        """Return the encoded result of `model.predict`, of shape (row_count,)."""
        decisions = self._encode_predictions(model.predict(X))
        if len(decisions) != row_count:
            raise FuzzyflowError(f"`predict` returned {len(decisions)} values for {row_count} rows")
        return decisions

    @abstractmethod
    def _predict_test_rows(self, model: Any, X: Any, target: Target) -> Predictions:
        """Collect every output of the fitted `model` for `X`, whose true values are `target`."""

    @abstractmethod
    def _encode_predictions(self, predictions: Any) -> NDArray[Any]:
        """Validate the result of `predict`, and encode it like `Target.values`."""


class RegressorAdapter(EstimatorAdapter):
    """A regressor, which provides point predictions only."""

    def _predict_test_rows(self, model: Any, X: Any, target: Target) -> Predictions:
        return Predictions(target, None, self._predict_decisions(model, X, len(target.values)))

    def _encode_predictions(self, predictions: Any) -> FloatArray:
        predicted_values = np.ravel(predictions).astype(float)
        if not np.isfinite(predicted_values).all():
            raise FuzzyflowError("`predict` returned NaN or infinity")
        return predicted_values


@dataclass(frozen=True, eq=False)
class ClassifierAdapter(EstimatorAdapter):
    """A classifier, which may also provide probabilities and decision function values."""

    classes: NDArray[Any]  # the labels of y, in the table's class order

    def _predict_test_rows(self, model: Any, X: Any, target: Target) -> Predictions:
        predicted_labels = self._predict_decisions(model, X, len(target.values))
        probabilities = self._predict_probabilities(model, X)
        decision_scores = self._compute_decision_scores(model, X, probabilities)
        return Predictions(target, probabilities, predicted_labels, decision_scores)

    def _predict_probabilities(self, model: Any, X: Any) -> FloatArray | None:
        """Return probabilities of shape (row_count, class_count), or None if `model` has none.

        A class that is absent from the training rows gets probability 0.
        """
        if not (hasattr(model, "predict_proba") and hasattr(model, "classes_")):
            return None
        model_probabilities = np.asarray(model.predict_proba(X), dtype=float)
        if not np.isfinite(model_probabilities).all():
            raise FuzzyflowError("`predict_proba` returned NaN or infinity")
        probabilities = np.zeros((len(model_probabilities), len(self.classes)))
        probabilities[:, self._encode_predictions(model.classes_)] = model_probabilities
        return probabilities

    def _compute_decision_scores(
        self, model: Any, X: Any, probabilities: FloatArray | None
    ) -> FloatArray | None:
        """Return the scores, of shape (row_count, 2), by which scikit-learn's `roc_auc` ranks rows.

        Return None unless the task is binary and `model` provides scores.
        """
        if len(self.classes) != 2 or len(getattr(model, "classes_", ())) != 2:
            return None
        positive_index = self._encode_predictions(model.classes_)[1]
        if hasattr(model, "decision_function"):
            positive_scores = np.ravel(model.decision_function(X))
        elif probabilities is not None:
            positive_scores = probabilities[:, positive_index]
        else:
            return None
        return np.outer(positive_scores, [-1, 1] if positive_index == 1 else [1, -1])

    def _encode_predictions(self, predictions: Any) -> IntArray:
        labels = np.ravel(predictions)
        class_indices: IntArray = pd.Index(self.classes).get_indexer(labels)
        if (class_indices < 0).any():
            unknown_label = labels[class_indices.argmin()]
            raise FuzzyflowError(
                f"the estimator predicted `{unknown_label}`, which is not a class of y"
            )
        return class_indices


def adapt_estimator(estimator: Any, user_data: UserData) -> EstimatorAdapter:
    """Wrap `estimator` in the adapter for the task of `user_data`."""
    if user_data.classes is None:
        return RegressorAdapter(estimator, user_data)
    return ClassifierAdapter(estimator, user_data, user_data.classes)


def infer_estimator_task(methods: Iterable[Any]) -> Task | None:
    """Return the task that the tags of the estimators among `methods` declare, if any."""
    estimators = [method for method in methods if hasattr(method, "__sklearn_tags__")]
    if any(map(is_classifier, estimators)):
        return "classification"
    return "regression" if any(map(is_regressor, estimators)) else None


def find_weight_parameter(estimator: Any) -> str | None:
    """Return the keyword under which `estimator.fit` accepts row weights, or None."""
    if isinstance(estimator, Pipeline):
        step_name, final_estimator = estimator.steps[-1]
        parameter = find_weight_parameter(final_estimator)
        return f"{step_name}__{parameter}" if parameter else None
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None


def _get_model_size(model: Any, attribute_name: str) -> float | None:
    """Return a size attribute of `model`, or of a pipeline's final step. None if it is absent."""
    size = getattr(model[-1] if isinstance(model, Pipeline) else model, attribute_name, None)
    return None if size is None else float(size)
