"""The scikit-learn classifier."""

from collections.abc import Callable
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin

from fuzzyflow.data.array_types import BoolArray, FloatArray
from fuzzyflow.data.output_spec import ClassificationOutput
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.estimators.base import COVERAGE_HELP, FuzzyEstimator

# By the value of `labels` in a model file.
_LABEL_PARSERS: dict[str, Callable[[str], object]] = {
    "text": str,
    "integer": int,
    "float": float,
    "boolean": lambda text: text == "True",
}


class FuzzyClassifier(ClassifierMixin, FuzzyEstimator):  # type: ignore[misc]  # untyped mixin
    """A classifier that learns fuzzy rules, or runs any other fuzzyflow pipeline.

    `X` is an array, or a pandas, polars or Arrow data frame. Text, categorical and boolean columns
    are categorical inputs, and NaN and null are missing values.

    Parameters
    ----------
    pipeline : str, default="readable"
        A chain in the `.ff` language, such as "readable" or "quantiles -> sugeno(rules=5)".
    random_state : int, RandomState instance or None, default=0
        The seed. With the same integer seed and rows, the `train` statement fits the same model.
    special : dict, default=None
        Special codes by column: numbers that are outside the column's order, as in
        `{"months": [-9, -8]}`. Here and below, an array's columns are keyed by position, from 0.
    missing : list or dict, default=None
        Values that denote a missing value: in every column, as in `[-999]`, or by column, as in
        `{"income": [0]}`.
    ordinal : dict, default=None
        Ordered categories by column, lowest first, as in `{"grade": ["A", "B", "C"]}`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels, which `fit` sorts by value.
    rules_ : pandas.DataFrame
        The rules in the order of `describe`, indexed from 1. The columns are `if`, `then`,
        `conditions`, and the rule's `coverage`, `accuracy` and number of `rows` in training. Not
        defined if `pipeline` is a baseline.
    n_rules_ : int or None
        The number of rules, excluding `otherwise`. None for a baseline.
    n_conditions_ : int or None
        The total number of conditions in all rules. None for a baseline.
    n_features_in_ : int
        The number of columns seen during `fit`. Not defined after `load`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names seen during `fit`. Defined only if they are all strings.
    model_ : object
        The fitted model. Its type is internal.

    See Also
    --------
    FuzzyRegressor : The estimator for a numeric target.
    compare : Cross-validate pipelines and estimators, and test their differences.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fuzzyflow import FuzzyClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> classifier = FuzzyClassifier("readable(rules=5)").fit(X, y)
    >>> classifier.predict(X[:2])
    array([0, 0])
    """

    _task = "classification"

    def predict_proba(self, X: Any) -> FloatArray:
        """Predict class probabilities.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The input data. A data frame's columns match by name, and an array's by position.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            The probability of each class, in the order of `classes_`.
        """
        return self._predict_outputs(X)

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict class labels with the model's decision rule.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The input data. A data frame's columns match by name, and an array's by position.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The most probable class of each row, unless the pipeline sets costs or a cutoff.
        """
        probabilities = self._predict_outputs(X)
        class_indices = self.model_.output_spec.apply_decision_rule(probabilities)
        labels: NDArray[Any] = self.classes_[class_indices]
        return labels

    def predict_set(self, X: Any) -> BoolArray:
        """Predict a conformal set of classes for each row.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The input data. A data frame's columns match by name, and an array's by position.

        Returns
        -------
        prediction_sets : ndarray of bool, of shape (n_samples, n_classes)
            Whether each class of `classes_` is in the row's set.

        Raises
        ------
        FuzzyflowError
            If the model was fitted without `decide(coverage=...)`.
        """
        probabilities = self._predict_outputs(X)
        prediction_sets = self._get_output_spec().compute_prediction_sets(probabilities)
        if prediction_sets is None:
            raise FuzzyflowError("this model has no prediction sets", COVERAGE_HELP)
        return prediction_sets

    def _restore_fitted_attributes(self, path: str | PathLike[str]) -> None:
        """Set `classes_`, converting the saved class names back to the type of the labels."""
        output_spec = self._get_output_spec()
        parse_label = _LABEL_PARSERS[output_spec.label_type]
        try:
            self.classes_ = np.array([parse_label(name) for name in output_spec.classes])
        except ValueError as error:
            raise FuzzyflowError(
                f"`{path}` has `labels={output_spec.label_type}`, but {error}"
            ) from error

    def _get_output_spec(self) -> ClassificationOutput:
        assert isinstance(self.model_.output_spec, ClassificationOutput)
        return self.model_.output_spec
