"""Baselines that wrap scikit-learn: `logistic`, `linear`, `tree`, `forest` and `boosting`."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from threadpoolctl import ThreadpoolController

from fuzzyflow.baselines.base import (
    Baseline,
    ConstantPredictor,
    FeatureEncoder,
    RescaledPredictor,
    apply_class_weights,
    fit_encoder,
)
from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.output_spec import ClassificationOutput
from fuzzyflow.data.table import Column, Table
from fuzzyflow.data.target import ClassificationTarget
from fuzzyflow.learn.hyperparameters import CATEGORY_LIMITS
from fuzzyflow.options.baselines import (
    BoostingOptions,
    ForestOptions,
    LinearOptions,
    LogisticOptions,
    TreeOptions,
)
from fuzzyflow.pipeline import Predictor, StageContext
from fuzzyflow.threads import limit_thread_pools

_THREAD_POOLS = ThreadpoolController()
_TINY_MAGNITUDE = 1e-6  # scikit-learn's trees treat values within a tenth of this as equal
# A tree treats a variance below 2e-16 as zero, and computes it as a difference of mean squares. A
# target is therefore standardized if its standard deviation, or |mean| / that, is out of range.
_SAFE_SCALE_RANGE, _MAX_CENTER_TO_SCALE = (1e-4, 1e15), 1e4


@dataclass(frozen=True)
class SklearnPredictor(Baseline):
    """A fitted scikit-learn estimator with its preprocessing."""

    encoder: FeatureEncoder
    estimator: Any
    rank_references: dict[str, FloatArray]  # the sorted training values of rank-encoded columns

    def predict(self, table: Table) -> FloatArray:
        features = self.encoder.encode_table(_replace_with_ranks(table, self.rank_references))
        if not isinstance(self.output_spec, ClassificationOutput):
            raw_predictions = self.estimator.predict(features).astype(float)
            return self.output_spec.apply_inverse_link(raw_predictions[None]).T
        probabilities = np.zeros((len(features), len(self.output_spec.classes)))
        probabilities[:, self.estimator.classes_] = self.estimator.predict_proba(features)
        return probabilities / probabilities.sum(axis=1, keepdims=True)


@apply_class_weights
def run_logistic(
    options: LogisticOptions, table: Table, context: StageContext
) -> tuple[Predictor, None]:
    """Fit an L2-regularized logistic regression on standardized features."""
    estimator = LogisticRegression(alpha=1 / options.c, max_iter=1000)
    with limit_thread_pools(_THREAD_POOLS):  # the thread pools of numpy and scipy would contend
        encoder = fit_encoder(table, CATEGORY_LIMITS.max_sklearn_categories)
        return _fit_estimator(estimator, encoder, table, context.rng), None


@apply_class_weights
def run_linear(
    options: LinearOptions, table: Table, context: StageContext
) -> tuple[Predictor, None]:
    """Fit a ridge regression on standardized features."""
    with limit_thread_pools(_THREAD_POOLS):
        encoder = fit_encoder(table, CATEGORY_LIMITS.max_sklearn_categories)
        return _fit_estimator(Ridge(options.ridge), encoder, table, context.rng), None


@apply_class_weights
def run_tree(options: TreeOptions, table: Table, context: StageContext) -> tuple[Predictor, None]:
    """Fit a decision tree on unscaled numbers and one-hot categories."""
    encoder = fit_encoder(table, CATEGORY_LIMITS.max_sklearn_categories, "raw")
    is_classification = isinstance(table.target, ClassificationTarget)
    tree_class = DecisionTreeClassifier if is_classification else DecisionTreeRegressor
    return _fit_estimator(tree_class(max_depth=options.depth), encoder, table, context.rng), None


@apply_class_weights
def run_forest(
    options: ForestOptions, table: Table, context: StageContext
) -> tuple[Predictor, None]:
    """Fit a random forest on unscaled numbers and one-hot categories."""
    encoder = fit_encoder(table, CATEGORY_LIMITS.max_sklearn_categories, "raw")
    is_classification = isinstance(table.target, ClassificationTarget)
    forest_class = RandomForestClassifier if is_classification else RandomForestRegressor
    return _fit_estimator(forest_class(options.trees), encoder, table, context.rng), None


@apply_class_weights
def run_boosting(
    options: BoostingOptions, table: Table, context: StageContext
) -> tuple[Predictor, None]:
    """Fit histogram gradient boosting, with its native support for categorical features."""
    encoder = fit_encoder(table, CATEGORY_LIMITS.max_sklearn_categories, "codes")
    is_classification = isinstance(table.target, ClassificationTarget)
    booster_class = (
        HistGradientBoostingClassifier if is_classification else HistGradientBoostingRegressor
    )
    numeric_count = len(encoder.scalers)
    categorical_indices = list(range(numeric_count, numeric_count + len(encoder.categories)))
    estimator = booster_class(
        learning_rate=options.rate,
        max_iter=options.rounds,
        early_stopping=False,
        categorical_features=categorical_indices or None,
    )
    return _fit_estimator(estimator, encoder, table, context.rng), None


def _fit_estimator(
    estimator: Any, encoder: FeatureEncoder, table: Table, rng: np.random.Generator
) -> Predictor:
    """Fit the scikit-learn `estimator` on `table`, and wrap it as a predictor."""
    target = table.target
    if np.ptp(target.values) == 0:  # some estimators reject a constant target
        return ConstantPredictor(target.output_spec, target.mean)
    estimator.set_params(random_state=int(rng.integers(2**32)))
    rank_references = _find_tiny_columns(table) if encoder.style == "raw" else {}
    features = encoder.encode_table(_replace_with_ranks(table, rank_references))
    if isinstance(estimator, Ridge):  # it solves in the precision of its input
        features = features.astype(float)
    sample_weight = None
    if np.ptp(target.fit_weights):
        # The last digits depend on the scale of the user's weights, and could break a tree's ties.
        sample_weight = target.fit_weights.astype(np.float32).astype(float)
    center, scale = target.center_and_scale
    min_scale, max_scale = _SAFE_SCALE_RANGE
    is_well_scaled = min_scale <= scale <= max_scale and abs(center) <= _MAX_CENTER_TO_SCALE * scale
    y_true = target.values if is_well_scaled else (target.values - center) / scale
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        estimator.fit(features, y_true, sample_weight=sample_weight)
    model = SklearnPredictor(target.output_spec, encoder, estimator, rank_references)
    return model if is_well_scaled else RescaledPredictor(target.output_spec, model, center, scale)


def _find_tiny_columns(table: Table) -> dict[str, FloatArray]:
    """Return the sorted distinct values of each column that is too small in scale for a tree.

    In such a column, of p-values for example, over 1% of the rows are tiny but not zero.
    """
    distinct_values = {}
    for column in table.columns:
        tiny_mask = (column.values != 0) & (np.abs(column.values) < _TINY_MAGNITUDE)
        if np.count_nonzero(tiny_mask) > 0.01 * table.row_count:
            values = column.values_with_codes
            distinct_values[column.name] = np.unique(values[~np.isnan(values)])
    return distinct_values


def _replace_with_ranks(table: Table, rank_references: dict[str, FloatArray]) -> Table:
    """Replace each column in `rank_references` by its ranks there. A tree uses only the order."""
    columns = {column.name: column for column in table.columns}
    for name, training_values in rank_references.items():
        column = table.get_column(name)
        values = column.values_with_codes
        ranks = np.where(np.isnan(values), np.nan, np.searchsorted(training_values, values))
        columns[column.name] = Column(column.name, ranks)
    return replace(table, columns=tuple(columns.values()))
