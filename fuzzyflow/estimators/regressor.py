"""The scikit-learn regressor."""

from typing import Any

from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.estimators.base import COVERAGE_HELP, FuzzyEstimator
from fuzzyflow.model.intervals import compute_intervals


class FuzzyRegressor(RegressorMixin, FuzzyEstimator):  # type: ignore[misc]  # untyped mixin
    """A regressor that learns fuzzy rules, or runs any other fuzzyflow pipeline.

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
    outliers : {"drop", "keep"}, default="drop"
        Whether `fit` drops, with a warning, the rows whose target is a missing-value code, or one
        of a few values that are far from all others and that the inputs do not explain.
        Large values among rare claims or in a heavy tail are kept.

    Attributes
    ----------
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
    FuzzyClassifier : The estimator for a categorical target.
    compare : Cross-validate pipelines and estimators, and test their differences.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from fuzzyflow import FuzzyRegressor
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> regressor = FuzzyRegressor("readable -> decide(coverage=90%)").fit(X, y)
    >>> regressor.predict_interval(X).shape
    (442, 2)
    """

    _task = "regression"

    def __init__(
        self,
        pipeline: str = "readable",
        random_state: Any = 0,
        *,
        special: Any = None,
        missing: Any = None,
        ordinal: Any = None,
        outliers: str = "drop",
    ) -> None:
        super().__init__(pipeline, random_state, special=special, missing=missing, ordinal=ordinal)
        self.outliers = outliers

    def predict(self, X: Any) -> FloatArray:
        """Predict the target.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The input data. A data frame's columns match by name, and an array's by position.

        Returns
        -------
        predictions : ndarray of shape (n_samples,)
            The predicted values.
        """
        predictions = self._predict_outputs(X)
        return self.model_.output_spec.apply_decision_rule(predictions)

    def predict_interval(self, X: Any) -> FloatArray:
        """Predict a conformal interval for each row.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The input data. A data frame's columns match by name, and an array's by position.

        Returns
        -------
        intervals : ndarray of shape (n_samples, 2)
            The lower and the upper bound of each interval.

        Raises
        ------
        FuzzyflowError
            If the model was fitted without `decide(coverage=...)`.
        """
        check_is_fitted(self)
        table = self._parse_columns(self._match_columns(X))
        intervals = compute_intervals(self.model_.output_spec, self.model_.predict(table), table)
        if intervals is None:
            raise FuzzyflowError("this model has no prediction intervals", COVERAGE_HELP)
        return intervals
