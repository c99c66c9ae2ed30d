"""Converting the `data` and `cv` arguments of `compare` to tables and splits."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.model_selection import PredefinedSplit, check_cv
from sklearn.utils import Bunch, _safe_indexing

from fuzzyflow.data.array_types import IntArray
from fuzzyflow.data.column_screening import (
    IDENTIFIER_REASONS,
    REPEATED_IDENTIFIER,
    find_exclusion_reason,
    find_exclusion_reasons,
    select_group_column,
)
from fuzzyflow.data.normalization import format_scalar
from fuzzyflow.data.notation import fold_case
from fuzzyflow.data.output_spec import ClassificationOutput
from fuzzyflow.data.splitting import SplitIndices, SplitTable
from fuzzyflow.data.table import Column, Table
from fuzzyflow.data.target import ClassificationTarget
from fuzzyflow.data.task_inference import describe_numeric_classes, is_quantity
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.estimators.adapters import UserData
from fuzzyflow.experiment.runner import generate_splits
from fuzzyflow.io.columns import encode_groups
from fuzzyflow.io.dataframe import build_training_table, repeat_by_counts
from fuzzyflow.io.loader import load_source
from fuzzyflow.io.predefined_splits import build_predefined_splits
from fuzzyflow.language.compiler import compile_options, expand_source
from fuzzyflow.language.syntax import quote_string
from fuzzyflow.options.base import Task
from fuzzyflow.options.evaluation import KfoldOptions
from fuzzyflow.options.registry import SOURCES, SPLITS
from fuzzyflow.options.sources import SourceOptions

_TABLE_TYPES_MESSAGE = (
    "a table must be a pair (X, y), a DataFrame whose last column is the target, a sample name "
    'such as "iris", or a source such as \'load("a.csv")\''
)
_MAX_SPLITTER_REPR_LENGTH = 120


@dataclass(frozen=True)
class Dataset:
    """One table of a comparison, in the forms that chains and estimators require."""

    table: Table  # for chains
    user_data: UserData  # for estimators and splitters
    groups: Any = None  # in the row order of `user_data.X`
    predefined_splits: SplitTable | None = None  # defined by the source files
    input_paths: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()


def collect_table_inputs(data: Any) -> dict[str, Any]:
    """Normalize the `data` argument to a dict by table name.

    A string is compiled and expanded to the sources that it names. Other values are unchanged.
    """
    if isinstance(data, Bunch | pd.DataFrame) or _is_xy_pair(data):
        return {"data": data}
    entries: list[tuple[str | None, Any]]
    if isinstance(data, str):
        entries = [(None, data)]
    elif isinstance(data, list | tuple) and all(isinstance(item, str) for item in data):
        entries = [(None, source_text) for source_text in data]
    elif isinstance(data, Mapping):
        entries = [(str(name), value) for name, value in data.items()]
    else:
        raise FuzzyflowError("`data` must be a dict of tables by name", _TABLE_TYPES_MESSAGE)
    table_inputs: dict[str, Any] = {}
    for name, value in entries:
        if isinstance(value, str):
            new_inputs = expand_source(name, _compile_source(value), Path())
        else:
            new_inputs = {str(name): value}
        if duplicate_names := new_inputs.keys() & table_inputs.keys():
            raise FuzzyflowError(f"the table `{min(duplicate_names)}` is listed twice in `data`")
        table_inputs |= new_inputs
    if not table_inputs:
        raise FuzzyflowError("`data` contains no table")
    return table_inputs


def _is_xy_pair(value: Any) -> bool:
    return (
        isinstance(value, tuple | list)
        and len(value) == 2
        and not any(isinstance(item, str | tuple) for item in value)
    )


def _compile_source(source_text: str) -> SourceOptions:
    """Compile a source such as `load("a.csv")`. A bare identifier is the name of a sample."""
    if "(" not in source_text:
        if not source_text.isidentifier():
            raise FuzzyflowError(
                f"`{source_text}` is not a sample name",
                f"to read files, pass 'load({quote_string(source_text)})'",
            )
        source_text = f"sample({quote_string(source_text)})"
    return compile_options(SOURCES, "data source", source_text)


def build_dataset(
    table_input: Any,
    groups: Any,
    order: Any,
    sample_weight: Any,
    counts: Any,
    task: Task | None,
    outliers: str,
) -> Dataset:
    """Load or convert one value of `collect_table_inputs`. Other arguments are as in `compare`."""
    if isinstance(table_input, SourceOptions):
        if any(argument is not None for argument in (groups, order, sample_weight, counts)):
            raise FuzzyflowError(
                "`groups`, `order`, `sample_weight` and `counts` do not apply to a file",
                "set `group=`, `order=`, `weight=` and `counts=` in `load`",
            )
        if outliers != "drop":
            raise FuzzyflowError("`outliers` does not apply to a file", "set `outliers=` in `load`")
        return _load_dataset(table_input)
    is_frame = isinstance(table_input, pd.DataFrame)
    if isinstance(table_input, Bunch):
        if not task and len(table_input.get("target_names", ())) > 1:  # the names of its classes
            task = "classification"
        table_input = table_input.data, table_input.target
    elif is_frame and table_input.shape[1] > 1:
        table_input = table_input.iloc[:, :-1], table_input.iloc[:, -1]
    if not _is_xy_pair(table_input):
        raise FuzzyflowError(_TABLE_TYPES_MESSAGE)
    X, y = table_input
    notes: list[str] = []
    if not task:
        task, notes = _infer_target_task(y if counts is None else repeat_by_counts(y, counts))
        if task == "classification":
            y = _format_fractional_labels(y)
    table, classes, positions = build_training_table(
        X, y, groups, order, sample_weight, counts=counts, task=task, outliers=outliers
    )
    dataset = Dataset(table, UserData(X, y, classes, positions), groups, notes=tuple(notes))
    if is_frame:
        dataset = _exclude_identifiers(
            dataset, has_explicit_order=order is not None and order is not False
        )
    table, classes = _apply_loader_conventions(dataset.table, classes)
    return replace(dataset, table=table, user_data=replace(dataset.user_data, classes=classes))


def _exclude_identifiers(dataset: Dataset, has_explicit_order: bool) -> Dataset:
    """Drop the identifiers of a DataFrame, and group its rows by a repeated one, as `load` does."""
    table, user_data, groups = dataset.table, dataset.user_data, dataset.groups
    reasons = _find_identifiers(table, user_data.positions, detects_groups=groups is None)
    notes = [
        f"excluded `{name}`, which is {reason}; pass the table as a pair (X, y) to keep it"
        for name, reason in reasons.items()
    ]
    group_column = select_group_column(
        table.get_column(name) for name in reasons if reasons[name] == REPEATED_IDENTIFIER
    )
    if group_column and groups is None and not has_explicit_order:
        notes.append(f"`{group_column.name}` is the group column; pass `groups` to replace it")
        table = replace(table, groups=encode_groups(group_column))
        groups = np.full(len(user_data.X), -1)  # a row with a weight of 0 has no table row
        groups[user_data.positions] = table.groups
    is_input = [column.name not in reasons for column in table.columns]
    return Dataset(
        replace(table, columns=tuple(compress(table.columns, is_input))),
        replace(user_data, X=user_data.X.loc[:, is_input]),
        groups,
        notes=(*dataset.notes, *notes),
    )


def _find_identifiers(table: Table, positions: IntArray, detects_groups: bool) -> dict[str, str]:
    """Map each column that `load` would exclude as an identifier to the reason.

    `positions` has the position in the user's data of each row of `table`.
    """
    # An identifier is recognizable only in the original order, and before its row is repeated.
    source_rows = table.take_rows(np.unique(positions, return_index=True)[1])
    columns = [c for c in source_rows.columns if not table.schema[c.name].is_temporal]
    reasons = find_exclusion_reasons(source_rows, columns, detects_groups)
    identifiers = {name: reason for name, reason in reasons.items() if reason in IDENTIFIER_REASONS}
    if len(identifiers) == len(table.columns):
        name, reason = next(iter(identifiers.items()))
        raise FuzzyflowError(
            f"the table has no usable input column: `{name}` is {reason}",
            "pass the table as a pair (X, y) to use every column of X",
        )
    return identifiers


def _load_dataset(source: SourceOptions) -> Dataset:
    load_result = load_source(source)
    predefined_splits = load_result.predefined_splits
    full_table = predefined_splits.table if predefined_splits else load_result.table
    return Dataset(
        load_result.table,
        _convert_to_user_data(full_table),
        full_table.groups,
        predefined_splits,
        load_result.row_origins.paths,
        tuple(load_result.notes),
    )


def _convert_to_user_data(table: Table) -> UserData:
    """Convert `table` to a DataFrame `X` and an array `y`, for scikit-learn estimators."""
    output_spec = table.target.output_spec
    X = pd.DataFrame({column.name: _convert_to_pandas(column) for column in table.columns})
    target_column = Column(output_spec.name, table.target.values, output_spec.categories)
    classes = None
    if isinstance(output_spec, ClassificationOutput):
        classes = np.array(output_spec.classes, dtype=object)
    y = np.asarray(_convert_to_pandas(target_column))
    return UserData(X, y, classes, np.arange(table.row_count))


def _convert_to_pandas(column: Column) -> Any:
    """Return `column` as a float array or a pandas Categorical, with NaN for missing values."""
    if column.categories is None:
        return column.values_with_codes
    return pd.Categorical.from_codes(column.values, column.categories, column.is_ordered)


def _infer_target_task(y: Any) -> tuple[Task, list[str]]:
    """Infer the task of `y` as `load` does, and return it with a note if it is ambiguous."""
    values = np.asarray(y)
    if values.dtype == object:
        values = np.array(values.tolist())
    if values.dtype.kind not in "iuf":
        return "classification", []
    values = values.astype(float).ravel()
    is_categorical = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
    if is_quantity(values, is_categorical):
        return "regression", []
    notes = describe_numeric_classes("y", values, 'pass `task="regression"`')
    return "classification", [] if is_categorical else notes


def _format_fractional_labels(y: Any) -> Any:
    """Convert class labels to text if one is fractional, since scikit-learn rejects those."""
    labels = pd.Series(np.ravel(y), name=getattr(y, "name", None)).infer_objects()
    if labels.dtype.kind != "f" or not (labels % 1).any():
        return y
    return labels.map(format_scalar, na_action="ignore")


def _apply_loader_conventions(
    table: Table, classes: NDArray[Any] | None
) -> tuple[Table, NDArray[Any] | None]:
    """Sort the classes as text and drop the constant and empty columns, as `load` does.

    Both steps affect random draws, so a chain needs them to reproduce the command's results.
    Return the new table, and the labels `classes` in its class order.
    """
    target = table.target
    if isinstance(target, ClassificationTarget) and classes is not None:
        class_names = target.output_spec.classes
        class_order = sorted(range(len(class_names)), key=lambda i: fold_case(class_names[i]))
        target, classes = target.reorder_classes(class_order), classes[class_order]
    varying_columns = tuple(
        column
        for column in table.columns
        if find_exclusion_reason(column) not in ("constant", "empty")
    )
    return replace(table, columns=varying_columns or table.columns, target=target), classes


def split_dataset(dataset: Dataset, cv: Any, seed: int) -> SplitTable:
    """Return the predefined splits of `dataset`, or else those that `cv` specifies."""
    if dataset.predefined_splits:
        if cv is not None:
            raise FuzzyflowError(
                "the table has predefined splits, so `cv` cannot apply to it",
                "omit `cv`, or pass it as a dict by table name that omits this table",
            )
        return dataset.predefined_splits
    if cv is None or isinstance(cv, str):
        split_options = KfoldOptions() if cv is None else compile_options(SPLITS, "split", cv)
        return generate_splits(dataset.table, split_options, seed)
    table = dataset.table
    has_structure = table.has_counts or table.groups is not None or table.order_keys is not None
    if isinstance(cv, int | np.integer) and has_structure:
        # For an integer, scikit-learn selects a splitter that ignores groups, time and row order.
        split_options = compile_options(SPLITS, "split", f"kfold(folds={cv}, repeats=1)")
        return generate_splits(table, split_options, seed)
    return _apply_splitter(dataset, cv)


def _apply_splitter(dataset: Dataset, cv: Any) -> SplitTable:
    """Split `dataset` with a scikit-learn `cv`: a fold count, a splitter, or index pairs."""
    table, user_data = dataset.table, dataset.user_data
    try:
        is_classification = isinstance(table.target, ClassificationTarget)
        splitter = check_cv(cv, user_data.y, classifier=is_classification)
        X, y, groups, positions = user_data.X, user_data.y, dataset.groups, user_data.positions
        if table.has_counts and hasattr(cv, "split") and not isinstance(cv, PredefinedSplit):
            X, y = _safe_indexing(X, positions), _safe_indexing(y, positions)
            groups, positions = table.groups, np.arange(table.row_count)
        # A position has no table row if its weight is 0, and several if its count exceeds 1.
        rows_by_position = sparse.csr_array(
            (np.ones(table.row_count), (positions, np.arange(table.row_count))),
            shape=(len(y), table.row_count),
        )
        splits: list[SplitIndices] = [
            (_select_rows(rows_by_position, train), _select_rows(rows_by_position, test))
            for train, test in splitter.split(X, y, groups)
        ]
    except (ValueError, TypeError, IndexError) as error:
        raise FuzzyflowError(f"`cv` cannot split the table: {error}") from error
    if not splits or not all(len(indices) for split in splits for indices in split):
        raise FuzzyflowError("`cv` must yield at least one split, each with training and test rows")
    if table.order_keys is not None:  # stages assume that a time-ordered table is sorted
        splits = [(np.sort(train), np.sort(test)) for train, test in splits]
    return build_predefined_splits(table, splits, _describe_splitter(cv, splitter), table.row_count)


def _select_rows(rows_by_position: Any, positions: Any) -> IntArray:
    """Return the table rows at `positions`, which are indices into the user's data or a mask."""
    if np.ndim(positions) != 1 or not len(positions):
        return np.zeros(0, np.intp)
    rows: IntArray = rows_by_position[np.asarray(positions)].indices.astype(np.intp)
    return rows


def _describe_splitter(cv: Any, splitter: Any) -> str:
    """Describe `cv` for reports. `splitter` is the result of `check_cv`."""
    if not (hasattr(cv, "split") or isinstance(cv, int | np.integer)):
        return "the user-supplied indices"
    description = " ".join(repr(splitter).split())
    if len(description) >= _MAX_SPLITTER_REPR_LENGTH or " at 0x" in description:
        return type(splitter).__name__
    return description
