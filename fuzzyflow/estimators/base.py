"""The base class of the classifier and the regressor: fitting a chain and inspecting its rules."""

import html
from collections.abc import Iterable
from dataclasses import replace
from itertools import compress
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.parsing import parse_column
from fuzzyflow.data.schema import Schema
from fuzzyflow.data.table import Table
from fuzzyflow.data.target_outliers import drop_outliers
from fuzzyflow.data.task_inference import describe_numeric_classes, is_quantity
from fuzzyflow.errors import FuzzyflowError, warn_caller
from fuzzyflow.files import write_output_file
from fuzzyflow.inspection.explanation import explain_row
from fuzzyflow.inspection.shapley import compute_contributions
from fuzzyflow.inspection.stability import REFIT_COUNT, estimate_stability
from fuzzyflow.io.dataframe import (
    build_training_table,
    convert_to_raw_column,
    count_rows,
    extract_columns,
    resolve_column_name,
)
from fuzzyflow.language.compiler import compile_chain
from fuzzyflow.language.syntax import quote_string
from fuzzyflow.model.inference import collect_rule_strengths
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.options.base import Chain, Task
from fuzzyflow.pipeline import check_row_weights, describe_unused_arguments, fit_chain
from fuzzyflow.report.rule_listing import format_model_lines, format_reading_guide
from fuzzyflow.serialization.reader import read_model
from fuzzyflow.serialization.stages import align_model_to_table
from fuzzyflow.serialization.writer import format_antecedent, format_consequent, serialize_model

COVERAGE_HELP = "end `pipeline` with `-> decide(coverage=90%)`"
_ESTIMATOR_NAME_BY_TASK = {"classification": "FuzzyClassifier", "regression": "FuzzyRegressor"}
_MAX_LISTED_CATEGORIES = 3  # per column, in a warning


class FuzzyEstimator(BaseEstimator):  # type: ignore[misc]  # scikit-learn is untyped
    """Base class of `FuzzyClassifier` and `FuzzyRegressor`, which document the parameters."""

    _task: ClassVar[Task]

    def __init__(
        self,
        pipeline: str = "readable",
        random_state: Any = 0,
        *,
        special: Any = None,
        missing: Any = None,
        ordinal: Any = None,
    ) -> None:
        self.pipeline = pipeline
        self.random_state = random_state
        self.special = special
        self.missing = missing
        self.ordinal = ordinal

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        counts: Any = None,
        groups: Any = None,
        order: Any = None,
    ) -> Self:
        """Fit the pipeline.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The training data. Every column is an input. Sparse input is not supported.
        y : array-like of shape (n_samples,)
            The target values.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative row weights. Only their ratios matter, so a weight of 2 is not equivalent
            to a repeated row. Rows with a weight of 0 are dropped, and a weight is capped at
            √n_samples times the mean, or at the 20th largest weight if that is larger, unless the
            cap biases the predictions. If it does so through one or two rows, that is an error.
        counts : array-like of shape (n_samples,), default=None
            The number of observations that each row stands for, as in a frequency table.
        groups : array-like of shape (n_samples,), default=None
            Group labels. Validation splits inside the fit keep each group on one side.
        order : array-like of shape (n_samples,) or False, default=None
            Numbers or dates that order the rows in time. Validation splits inside the fit then
            train on earlier rows and validate on later ones. The default is the date column or
            index of a time series. False disables that.

        Returns
        -------
        self : object
            The fitted estimator.

        Raises
        ------
        FuzzyflowError
            If a parameter or the data is invalid.
        """
        chain = self._compile_pipeline()
        table, classes = self._build_training_table(X, y, sample_weight, counts, groups, order)
        if classes is not None and classes.dtype.kind in "iuf":
            labels = classes[table.target.values].astype(float)
            if is_quantity(labels):
                for note in describe_numeric_classes("y", labels, "use `FuzzyRegressor`"):
                    warn_caller(note)
        for note in describe_unused_arguments(chain, table.row_count):
            warn_caller(note)
        model = fit_chain(chain, table, [resolve_seed(self.random_state)]).model
        check_row_weights(chain, table, model)
        self.model_ = model
        self._row_argument_names = _list_row_arguments(sample_weight, counts, groups, order)
        if classes is not None:
            self.classes_ = classes
        rule_base = self.model_.rule_base
        self._input_schema = rule_base.input_schema if rule_base else _build_baseline_schema(table)
        self._column_names = tuple(column.name for column in table.columns)
        self.n_features_in_ = len(self._column_names)
        _, column_labels = extract_columns(X)
        if _are_string_labels(column_labels):
            self.feature_names_in_ = np.array(self._column_names, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def _compile_pipeline(self) -> Chain:
        if not isinstance(self.pipeline, str):
            raise FuzzyflowError(
                f'`pipeline` must be a string such as "readable", got {self.pipeline!r}'
            )
        return compile_chain(self.pipeline)

    def _build_training_table(
        self, X: Any, y: Any, sample_weight: Any, counts: Any, groups: Any, order: Any
    ) -> tuple[Table, np.ndarray | None]:
        """Return the table for the arguments of `fit`, and its classes, or None for regression."""
        table, classes, _ = build_training_table(
            X,
            y,
            groups,
            order,
            sample_weight,
            counts=counts,
            task=self._task,
            special=self.special,
            missing=self.missing,
            ordinal=self.ordinal,
            outliers=getattr(self, "outliers", "keep"),  # only the regressor has this parameter
        )
        return drop_outliers(table), classes

    @property
    def n_rules_(self) -> int | None:
        """The number of rules, excluding `otherwise`. None for a baseline."""
        return len(rule_base.rules) if (rule_base := self.model_.rule_base) else None

    @property
    def n_conditions_(self) -> int | None:
        """The total number of conditions in all rules. None for a baseline."""
        return rule_base.condition_count if (rule_base := self.model_.rule_base) else None

    @property
    def rules_(self) -> pd.DataFrame:
        """The rules in the order of the printout, with their training-set statistics."""
        check_is_fitted(self)
        if not (rule_base := self.model_.rule_base):
            # An AttributeError, so that `hasattr` works on a baseline.
            raise AttributeError(self._describe_missing_rules())
        records = [
            (
                format_antecedent(rule_base, rule.conditions),
                format_consequent(rule_base, rule),
                rule_base.count_conditions(rule),
                rule.coverage,
                rule.accuracy,
                rule.row_count,
            )
            for rule in rule_base.rules
        ]
        index = pd.RangeIndex(1, len(records) + 1, name="rule")
        columns = ["if", "then", "conditions", "coverage", "accuracy", "rows"]
        return pd.DataFrame(records, index, columns)

    def predict_strengths(self, X: Any) -> FloatArray:
        """Compute the firing strength of each rule at each row.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The input data.

        Returns
        -------
        strengths : ndarray of shape (n_samples, n_rules_)
            Values from 0 to 1, in the order of `rules_`, without `otherwise`. As in `explain`,
            they are normalized if the model averages its rules, and one-hot if one rule wins.

        Raises
        ------
        FuzzyflowError
            If the model is a baseline.
        """
        rule_base = self._get_rule_base()
        return collect_rule_strengths(rule_base, self._parse_columns(self._match_columns(X))).T

    def estimate_stability(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        counts: Any = None,
        groups: Any = None,
        order: Any = None,
        n_refits: int = REFIT_COUNT,
    ) -> pd.DataFrame:
        """Estimate how much each rule depends on the sample, by refitting on 75% of the rows.

        The fitted model does not change.

        Parameters
        ----------
        X, y, sample_weight, counts, groups, order
            The same arguments as in the call of `fit`. A refit omits whole groups, or else a
            block of consecutive times.
        n_refits : int, default=8
            The number of refits.

        Returns
        -------
        stability : pandas.DataFrame
            `rules_` with further columns. `recurrence` is the fraction of the refits that have a
            rule whose firing strength correlates with this rule's at 0.9 or more in absolute
            value, and `stable` is whether that exceeds one half. `coefficient` is the rule's
            number of largest magnitude, and `output` is its class or the target. `lower` and
            `upper` are its 95% confidence interval. They are NaN for a locked rule, and for a
            model that is not additive, has slopes, or has over 200 rules.

        Raises
        ------
        FuzzyflowError
            If the model is a baseline, `pipeline` only loads a model, or an argument that `fit`
            received is omitted.
        """
        rule_base = self._get_rule_base()
        if not isinstance(n_refits, int | np.integer) or n_refits < 2:
            raise FuzzyflowError(f"`n_refits` must be an integer of at least 2, got {n_refits!r}")
        argument_names = _list_row_arguments(sample_weight, counts, groups, order)
        for name in self._row_argument_names:
            if name not in argument_names:
                raise FuzzyflowError(
                    f"the model was fitted with `{name}`, so `estimate_stability` requires it too"
                )
        table, _ = self._build_training_table(X, y, sample_weight, counts, groups, order)
        stabilities = estimate_stability(
            self._compile_pipeline(),
            align_model_to_table(rule_base, table),
            table,
            resolve_seed(self.random_state),
            n_refits,
        )
        records = [
            (
                stability.recurrence,
                stability.is_stable,
                stability.output_name,
                stability.coefficient,
                *(stability.interval or (np.nan, np.nan)),
            )
            for stability in stabilities
        ]
        rules = self.rules_
        columns = ["recurrence", "stable", "output", "coefficient", "lower", "upper"]
        return rules.join(pd.DataFrame(records, rules.index, columns))

    def explain(self, X: Any, row: int | None = None) -> pd.DataFrame:
        """List the rules that fire for one row, with their contributions to the scores.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features) or (n_features,)
            The input data, or a single row.
        row : int, default=None
            The position of the row in `X`, from 0; a negative position counts from the end.
            Required unless `X` is a single row.

        Returns
        -------
        explanation : pandas.DataFrame
            One row per fired rule, with the columns `number` (its index in `rules_`, or 0 for
            `otherwise`), `rule` (its antecedent), `values` and `degrees` (the input value and the
            membership degree of each condition), `strength` (its firing strength), and a column
            `score_NAME` per output, which sums to that output's score.

        Raises
        ------
        FuzzyflowError
            If `row` is not a position in `X`, or the model is a baseline.
        """
        rule_base = self._get_rule_base()
        if isinstance(X, pd.Series):
            X = X.to_frame().T
        elif isinstance(X, list | tuple | np.ndarray):
            X = np.atleast_2d(np.asarray(X, object))
        columns = self._match_columns(X)
        row_index = _resolve_row_index(row, count_rows(columns))
        row_columns = {name: column.take([row_index]) for name, column in columns.items()}
        explanation = explain_row(rule_base, self._parse_columns(row_columns))
        records = []
        for firing in explanation.fired_rules:
            if firing.rule:
                conditions = firing.rule.conditions
                rule_number = rule_base.rules.index(firing.rule) + 1
                antecedent = format_antecedent(rule_base, conditions) or "always"
            else:
                conditions, rule_number, antecedent = (), 0, "otherwise"
            values = tuple(
                explanation.input_values[rule_base.variables[condition.variable_index].column_name]
                for condition in conditions
            )
            records.append(
                (
                    rule_number,
                    antecedent,
                    values,
                    firing.degrees,
                    firing.strength,
                    *firing.contribution,
                )
            )
        score_columns = [f"score_{name}" for name in rule_base.output_spec.output_names]
        return pd.DataFrame(
            records, columns=["number", "rule", "values", "degrees", "strength", *score_columns]
        )

    def contributions(self, X: Any) -> pd.DataFrame:
        """Compute the exact Shapley value of each input column for each row's score.

        The score is the prediction before clipping for regression, and the log odds of the positive
        class for binary classification. With more classes, it is the score of the predicted class.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The input data.

        Returns
        -------
        contributions : pandas.DataFrame of shape (n_samples, n_features)
            A column that no rule uses is 0. Each row sums to its score minus the base value
            `contributions.attrs["base"]`. With more than two classes that attribute is absent,
            since the base value differs by class.

        Raises
        ------
        FuzzyflowError
            If the model is a baseline, or its Shapley values have no exact form.
        """
        rule_base = self._get_rule_base()
        table = self._parse_columns(self._match_columns(X))
        shapley_values, base_values = compute_contributions(rule_base, table)
        if hasattr(self, "n_features_in_"):
            input_columns = dict.fromkeys(self._column_names)
        else:  # a loaded model records only the columns that it uses
            input_columns, _ = extract_columns(X)
        used_names = [resolve_column_name(input_columns, name) for name in rule_base.column_names]
        index = X.index if isinstance(X, pd.DataFrame) else None
        frame = pd.DataFrame(shapley_values, index, used_names)
        frame = frame.reindex(columns=list(input_columns), fill_value=0.0)
        if len(rule_base.output_spec.output_names) <= 2:
            frame.attrs["base"] = float(base_values[0])
        return frame

    def describe(self, tree: bool = False) -> str:
        """Format the rules, the terms that they use, and a guide to reading them.

        Parameters
        ----------
        tree : bool, default=False
            Whether to arrange the rules as a tree instead of a list.

        Returns
        -------
        description : str
            Plain text, with every rule.

        Raises
        ------
        FuzzyflowError
            If the model is a baseline.
        """
        rule_base = self._get_rule_base()
        rule_lines, term_lines = format_model_lines(rule_base, tree, abbreviate=False)
        sections = ["\n".join(rule_lines), "\n".join(term_lines), format_reading_guide(rule_base)]
        return "\n\n".join(filter(None, sections))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to a `.ff` file.

        Parameters
        ----------
        path : str or path-like
            The output file. If it exists and has been edited, it is first copied to a backup,
            with a warning.

        Raises
        ------
        FuzzyflowError
            If the model is a baseline, or the file cannot be written.
        """
        path = Path(path)
        model_text = serialize_model(self._get_rule_base())
        if backup_note := write_output_file(path, model_text, path.parent):
            warn_caller(backup_note)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a saved model as a fitted estimator.

        Parameters
        ----------
        path : str or path-like
            A `.ff` model file, from `save` or from the `train` statement.

        Returns
        -------
        estimator : object
            A fitted estimator. It matches input columns by name; the columns of an array are
            named x0, x1, ...

        Raises
        ------
        FuzzyflowError
            If the file is not a valid model for this estimator's task.
        """
        rule_base = read_model(Path(path))
        task = rule_base.output_spec.task
        if task != cls._task:
            raise FuzzyflowError(
                f"`{path}` is a {task} model", f"use `{_ESTIMATOR_NAME_BY_TASK[task]}.load`"
            )
        for message in rule_base.output_spec.decision_rule.describe_stale_goals():
            warn_caller(message)
        estimator = cls(f"load_model({quote_string(str(path))})")
        estimator.model_ = rule_base
        estimator._input_schema = rule_base.input_schema
        estimator._column_names = rule_base.column_names
        estimator._row_argument_names = []
        estimator._restore_fitted_attributes(path)
        return estimator

    def _restore_fitted_attributes(self, path: str | PathLike[str]) -> None:
        """Set the task-specific attributes from `model_`, which was loaded from `path`."""

    def _predict_outputs(self, X: Any) -> FloatArray:
        """Return the probabilities or predicted values, of shape (row_count, output_count)."""
        check_is_fitted(self)
        return self.model_.predict(self._parse_columns(self._match_columns(X)))

    def _match_columns(self, X: Any) -> dict[str, Any]:
        """Return the columns of `X` by name, with the model's inputs under their training names.

        A data frame matches by name. Columns match by position if `X` is an array, or if the
        names differ and either side has only the default names x0, x1, ...
        """
        columns, column_labels = extract_columns(X)
        match_by_name = column_labels is not None and (
            set(self._column_names) <= set(columns)
            or not (_are_default_names(columns) or _are_default_names(self._column_names))
        )
        if hasattr(self, "n_features_in_") and not match_by_name:
            if len(columns) != self.n_features_in_:
                # scikit-learn's estimator checks require this wording.
                raise FuzzyflowError(
                    f"X has {len(columns)} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input."
                )
            if _are_string_labels(column_labels) and not _are_default_names(columns):
                warn_caller(
                    "X has column names, but the model was fitted without them, so the columns "
                    "match by position"
                )
            return dict(zip(self._column_names, columns.values(), strict=True))
        for name in self._column_names:
            columns[name] = columns[resolve_column_name(columns, name)]
        return columns

    def _parse_columns(self, columns: dict[str, Any]) -> Table:
        """Parse the matched `columns` with the training schema, and warn of unseen categories."""
        schema = self._input_schema
        parsed_columns = tuple(
            parse_column(convert_to_raw_column(name, columns[name]), name, schema)
            for name in schema.columns
        )
        for column in parsed_columns:
            categories = column.categories or ()
            unseen_mask = schema[column.name].flag_unseen_categories(categories)
            if unseen_categories := list(compress(categories, unseen_mask)):
                listing = ", ".join(map(repr, unseen_categories[:_MAX_LISTED_CATEGORIES]))
                if len(unseen_categories) > _MAX_LISTED_CATEGORIES:
                    listing += f" and {len(unseen_categories) - _MAX_LISTED_CATEGORIES:,} more"
                warn_caller(
                    f"column {column.name!r} has categories that were unseen in training and "
                    f"match no known category: {listing}"
                )
        return Table(parsed_columns, count_rows(columns))

    def _get_rule_base(self) -> RuleBase:
        """Return the fitted rule base. Raise if the estimator is unfitted or is a baseline."""
        check_is_fitted(self)
        if not self.model_.rule_base:
            raise FuzzyflowError(self._describe_missing_rules())
        return self.model_.rule_base

    def _describe_missing_rules(self) -> str:
        return f"the pipeline `{self.pipeline}` produced a baseline model, which has no rules"

    def _repr_html_inner(self) -> str:
        """Override scikit-learn's notebook display, to show the rules of a fitted model."""
        if not (hasattr(self, "model_") and (rule_base := self.model_.rule_base)):
            return str(super()._repr_html_inner())
        rule_lines, term_lines = format_model_lines(rule_base, as_tree=False)
        text = html.escape(
            "\n".join([*rule_lines, "", *term_lines, format_reading_guide(rule_base)])
        )
        return f"<b>{html.escape(repr(self))}</b><pre style='white-space: pre-wrap'>{text}</pre>"

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_inner()}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def resolve_seed(random_state: Any) -> int:
    """Convert a scikit-learn `random_state` to an integer seed."""
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**31))
    if not isinstance(random_state, int | np.integer) or random_state < 0:
        raise FuzzyflowError(
            "`random_state` must be a non-negative integer, a RandomState or None, "
            f"got {random_state!r}"
        )
    return int(random_state)


def _list_row_arguments(sample_weight: Any, counts: Any, groups: Any, order: Any) -> list[str]:
    """Return the names of the arguments that are not None."""
    arguments = {"sample_weight": sample_weight, "counts": counts, "groups": groups, "order": order}
    return [name for name, value in arguments.items() if value is not None]


def _resolve_row_index(row: int | None, row_count: int) -> int:
    """Validate the `row` argument of `explain`, and return it as a non-negative index."""
    if row is None:
        if row_count > 1:
            raise FuzzyflowError(
                f"`explain` takes a single row, but X has {row_count:,} rows",
                "set `row` to a position, starting at 0",
            )
        row = 0
    if not isinstance(row, int | np.integer) or not -row_count <= row < row_count:
        raise FuzzyflowError(f"X has no row {row!r}", f"its positions are 0 to {row_count - 1:,}")
    return row % row_count


def _build_baseline_schema(table: Table) -> Schema:
    """Return the input schema of a baseline, which uses every column and category of `table`."""
    column_schemas = {
        column.name: replace(table.schema[column.name], categories=column.categories or ())
        for column in table.columns
    }
    return replace(table.schema, columns=column_schemas)


def _are_default_names(column_names: Iterable[str]) -> bool:
    """Return whether `column_names` are x0, x1, ..., as the columns of an array are named."""
    return all(name == f"x{index}" for index, name in enumerate(column_names))


def _are_string_labels(column_labels: list[Any] | None) -> bool:
    return column_labels is not None and all(isinstance(label, str) for label in column_labels)
