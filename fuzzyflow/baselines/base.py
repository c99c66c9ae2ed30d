"""Components of all baselines: base predictors, stage decorators and the feature encoder."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import wraps
from typing import Literal, cast

import numpy as np

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.output_spec import OutputSpec
from fuzzyflow.data.table import Table, compute_standard_deviation
from fuzzyflow.learn.constraints import build_output_spec
from fuzzyflow.options.baselines import BaselineOptions, MajorityOptions
from fuzzyflow.pipeline import Predictor, StageContext
from fuzzyflow.traces import Trace

type BaselineResult = tuple[Predictor, Trace | None]
type EncodingStyle = Literal["standard", "raw", "codes"]

MAX_STANDARD_SCORE = 6.0  # of a network's input, so that an outlier cannot dominate an update
_FLOAT32_MAX = float(np.finfo(np.float32).max)  # scikit-learn's trees reject larger values


@dataclass(frozen=True)
class Baseline:
    """The base class of predictors that have no rules."""

    output_spec: OutputSpec

    @property
    def rule_base(self) -> None:
        return None


@dataclass(frozen=True)
class ConstantPredictor(Baseline):
    """Predicts `mean`, of shape (n_outputs,), for every row."""

    mean: FloatArray

    def predict(self, table: Table) -> FloatArray:
        return np.tile(self.mean, (table.row_count, 1))


@dataclass(frozen=True)
class RescaledPredictor(Baseline):
    """Converts the predictions of a model of a standardized target to the target's units."""

    standardized_model: Predictor
    center: float
    scale: float

    def predict(self, table: Table) -> FloatArray:
        raw_predictions = self.center + self.scale * self.standardized_model.predict(table)
        return self.output_spec.apply_inverse_link(raw_predictions.T).T


def apply_class_weights[EntryPoint: Callable[..., BaselineResult]](
    run_stage: EntryPoint,
) -> EntryPoint:
    """Decorate a stage so that its output spec has the class weights in its options."""

    @wraps(run_stage)
    def run_weighted(
        options: BaselineOptions, table: Table, context: StageContext
    ) -> BaselineResult:
        weighted_table = table.replace_output_spec(build_output_spec(options, table))
        return run_stage(options, weighted_table, context)

    return cast(EntryPoint, run_weighted)


def standardize_target[EntryPoint: Callable[..., BaselineResult]](
    run_stage: EntryPoint,
) -> EntryPoint:
    """Decorate a stage so that it fits a standardized numeric target, whatever its units."""

    @wraps(run_stage)
    def run_standardized(
        options: BaselineOptions, table: Table, context: StageContext
    ) -> BaselineResult:
        target = table.target
        center, scale = target.center_and_scale
        if (center, scale) == (0, 1):
            return run_stage(options, table, context)
        standardized_target = replace(target, values=(target.values - center) / scale)
        model, trace = run_stage(options, replace(table, target=standardized_target), context)
        return RescaledPredictor(target.output_spec, model, center, scale), trace

    return cast(EntryPoint, run_standardized)


@apply_class_weights
def run_majority(
    options: MajorityOptions, table: Table, context: StageContext
) -> tuple[ConstantPredictor, None]:
    """Fit the `majority` baseline, which predicts the class frequencies or the target's mean."""
    return ConstantPredictor(table.target.output_spec, table.target.mean), None


@dataclass(frozen=True)
class FeatureEncoder:
    """Converts a table to a numeric matrix, in one of three styles.

    - `standard`: standardized numbers and one-hot categories. A missing value or special code is 0,
      and has an indicator feature.
    - `raw`: unscaled numbers, including special codes and NaN, and one-hot categories.
    - `codes`: the same numbers, followed by one feature of category codes per categorical column.
    """

    style: EncodingStyle
    scalers: dict[str, tuple[float, float]]  # each numeric column's mean and standard deviation
    categories: dict[str, tuple[str, ...]]  # each categorical column's encoded categories
    missing_indicators: tuple[str, ...]  # column names
    special_indicators: tuple[tuple[str, float], ...]  # (column name, special code)

    def encode_table(self, table: Table, max_standard_score: float = 1e6) -> FloatArray:
        """Encode `table` as (n_rows, n_features), clipping z-scores at `max_standard_score`."""
        uses_codes = self.style == "codes"
        feature_count = (
            len(self.scalers)
            + len(self.missing_indicators)
            + len(self.special_indicators)
            + sum(1 if uses_codes else len(categories) for categories in self.categories.values())
        )
        dtype = float if uses_codes else np.float32
        matrix = np.zeros((max(feature_count, 1), table.row_count), dtype)
        for index, feature in enumerate(self._generate_features(table, max_standard_score)):
            matrix[index] = feature
        return matrix.T

    def _generate_features(self, table: Table, max_standard_score: float) -> Iterator[np.ndarray]:
        """Yield each feature, of shape (n_rows,): numbers, then indicators, then categories."""
        for name, (mean, deviation) in self.scalers.items():
            column = table.get_column(name)
            if self.style == "standard":
                standard_scores = (column.values - mean) / deviation
                standard_scores = standard_scores.clip(-max_standard_score, max_standard_score)
                standard_scores[np.isnan(standard_scores)] = 0
                yield standard_scores
            elif self.style == "raw":
                yield column.values_with_codes.clip(-_FLOAT32_MAX, _FLOAT32_MAX)
            else:
                yield column.values_with_codes
        for name in self.missing_indicators:
            yield np.isnan(table.get_column(name).values_with_codes)
        for name, special_code in self.special_indicators:
            yield table.get_column(name).values_with_codes == special_code
        for name, categories in self.categories.items():
            column = table.get_column(name)
            code_by_key = {
                key: code for code, key in enumerate(map(column.category_key, categories))
            }
            keys = map(column.category_key, column.categories or ())
            training_codes = np.array([*(code_by_key.get(key, np.nan) for key in keys), np.nan])
            row_codes = training_codes[column.values]
            if self.style == "codes":
                yield row_codes
            else:
                yield from (row_codes == code for code in range(len(categories)))


def fit_encoder(
    table: Table, max_category_count: int, style: EncodingStyle = "standard"
) -> FeatureEncoder:
    """Fit an encoder that keeps each column's `max_category_count` most frequent categories.

    Columns that are entirely missing are omitted.
    """
    scalers, categories = {}, {}
    for column in table.columns:
        present_values = column.values[~column.missing_mask]
        if not len(present_values):
            if len(column.special_codes):
                scalers[column.name] = 0.0, 1.0
        elif column.categories is None:
            deviation = compute_standard_deviation(present_values) or 1.0
            scalers[column.name] = float(present_values.mean()), deviation
        else:
            top_codes = np.argsort(-np.bincount(present_values), kind="stable")[:max_category_count]
            categories[column.name] = tuple(column.categories[code] for code in sorted(top_codes))
    indicator_columns = [table.get_column(name) for name in scalers] if style == "standard" else []
    missing_indicators = tuple(
        column.name for column in indicator_columns if np.isnan(column.values_with_codes).any()
    )
    special_indicators = tuple(
        (column.name, float(code)) for column in indicator_columns for code in column.special_codes
    )
    return FeatureEncoder(style, scalers, categories, missing_indicators, special_indicators)
