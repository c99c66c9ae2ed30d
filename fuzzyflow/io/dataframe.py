"""Conversion of data frames and arrays, such as the X and y of scikit-learn, to a Table."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse
from sklearn.utils import (
    _safe_indexing,
    assert_all_finite,
    check_array,
    check_consistent_length,
    column_or_1d,
)

from fuzzyflow import limits
from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.data.normalization import format_scalar, normalize_array, widen_floats
from fuzzyflow.data.notation import fold_column_name
from fuzzyflow.data.order_keys import parse_order_column
from fuzzyflow.data.output_spec import ClassificationOutput, LabelType, RegressionOutput
from fuzzyflow.data.parsing import (
    DECIMAL_MARK_SAMPLE_ROWS,
    RawColumn,
    infer_decimal_mark,
    parse_column,
    validate_counts,
    validate_weights,
)
from fuzzyflow.data.schema import ColumnSchema, Schema
from fuzzyflow.data.table import Table
from fuzzyflow.data.target import (
    ClassificationTarget,
    RegressionTarget,
    Target,
    drop_uniform_weights,
)
from fuzzyflow.data.target_outliers import screen_target
from fuzzyflow.data.time_series import infer_time_order, may_hold_times
from fuzzyflow.data.type_inference import (
    ColumnOverrides,
    InferredColumns,
    convert_to_list,
    infer_columns,
    parse_column_options,
)
from fuzzyflow.data.weight_screening import describe_frequency_weights, describe_truncated_weights
from fuzzyflow.data.weights import describe_expansion, expand_counts
from fuzzyflow.errors import FuzzyflowError, suggest_name, warn_caller
from fuzzyflow.options.base import Task

# These are converted value by value, like the object dtype.
_OBJECT_LIKE_DTYPES = (pd.CategoricalDtype, pd.PeriodDtype, pd.IntervalDtype)
# Results of `pandas.api.types.infer_dtype`.
_FLOAT_TYPE_NAMES = {"floating", "mixed-integer-float", "decimal", "empty"}
_TEMPORAL_TYPE_NAMES = {"datetime64", "datetime", "date", "timedelta64", "timedelta", "time"}
_REGRESSION_HELP = 'if y is a quantity, use `FuzzyRegressor`, or `task="regression"` in `compare`'
# By numpy dtype kind.
_LABEL_TYPES: dict[str, LabelType] = {"i": "integer", "u": "integer", "f": "float", "b": "boolean"}


@contextmanager
def _convert_value_errors() -> Iterator[None]:
    """Re-raise the ValueError of scikit-learn's input validation as a FuzzyflowError."""
    try:
        yield
    except FuzzyflowError:
        raise
    except ValueError as error:
        raise FuzzyflowError(" ".join(str(error).split())) from error


@_convert_value_errors()
def build_training_table(
    X: Any,
    y: Any,
    groups: Any,
    order: Any,
    sample_weight: Any = None,
    *,
    counts: Any = None,
    task: Task = "classification",
    special: Any = None,
    missing: Any = None,
    ordinal: Any = None,
    outliers: str = "drop",
) -> tuple[Table, np.ndarray | None, IntArray]:
    """Validate the arguments of an estimator's `fit`, and convert them to a Table.

    `X` has shape (n_rows, n_columns). `y`, `groups`, `order`, `sample_weight` and `counts` have
    shape (n_rows,), and the last four may be None. `special`, `missing`, `ordinal` and `outliers`
    are the estimator parameters of those names.

    Return the table; the sorted classes with the type that they have in `y`, or None for
    regression; and the position in `X` of each row of the table.
    """
    if outliers not in ("drop", "keep"):
        raise FuzzyflowError(f'`outliers` must be "drop" or "keep", got {outliers!r}')
    if y is None:
        raise FuzzyflowError("the estimator requires y to be passed, but the target y is None")
    infers_order, order = order is None, None if order is False else order
    row_arguments = {
        "y": y,
        "groups": groups,
        "order": order,
        "sample_weight": sample_weight,
        "counts": counts,
    }
    for name, argument in row_arguments.items():
        if isinstance(argument, str):
            help = f"pass the column itself, as in `{name}=X.pop({argument!r})`"
            raise FuzzyflowError(f"`{name}` must have one value per row, not a column name", help)
    columns, _ = extract_columns(X)
    output_type = ClassificationOutput if task == "classification" else RegressionOutput
    target_name = str(getattr(y, "name", None) or output_type.target_noun)
    y = y if isinstance(y, pd.Series) else column_or_1d(y, warn=True)
    if sample_weight is not None:
        sample_weight = _convert_weights("sample_weight", sample_weight, validate_weights)
    if counts is not None:
        counts = _convert_weights("counts", counts, validate_counts)
    check_consistent_length(range(count_rows(columns)), y, groups, order, sample_weight, counts)
    # Rows are dropped and repeated before type inference, which must see only the observations.
    row_indices, sample_weight = _select_observations(len(y), len(columns), sample_weight, counts)
    if counts is not None or len(row_indices) < len(y):
        columns = {name: column.take(row_indices) for name, column in columns.items()}
        y = y.take(row_indices)
    if task == "classification":
        target, classes = _build_classification_target(target_name, y, row_indices)
    else:
        target, classes = _build_regression_target(target_name, y, row_indices), None
    overrides = _build_column_overrides(columns, special, missing, ordinal)
    inferred = infer_frame_schema(columns, overrides, row_indices)
    for note in inferred.notes:
        warn_caller(note)
    target = replace(target, sample_weight=drop_uniform_weights(sample_weight))
    table = Table(
        inferred.columns,
        len(row_indices),
        target,
        schema=inferred.schema,
        has_counts=counts is not None,
    )
    weight_notes = describe_frequency_weights(table, "sample_weight")
    for note in weight_notes + describe_truncated_weights(table):
        warn_caller(note)
    outlier_values = None
    if task == "regression" and outliers == "drop":
        raw_target = replace(convert_to_raw_column(target_name, y), frame_positions=row_indices)
        table = replace(table, drops_outliers=True)
        code_mask, outlier_values, notes = screen_target(raw_target, target.values, table.columns)
        for note in notes:
            warn_caller(note)
        if code_mask.any():
            table = table.take_rows(np.flatnonzero(~code_mask))
            row_indices = row_indices[~code_mask]
    if groups is not None:
        group_ids = pd.factorize(column_or_1d(groups)[row_indices], use_na_sentinel=False)[0]
        table = replace(table, groups=group_ids)
    order_keys = None if order is None else compute_order_ranks(order, row_indices)
    if infers_order and (
        time_order := infer_time_order(table, _generate_time_columns(X, table, row_indices))
    ):
        warn_caller(time_order.format_note("order=False"))
        order_keys = time_order.order_keys
    if order_keys is not None:
        table = table.sort_rows(order_keys)
        row_indices = row_indices[np.argsort(order_keys, kind="stable")]
    return replace(table, outlier_values=outlier_values), classes, row_indices


def _generate_time_columns(X: Any, table: Table, row_indices: IntArray) -> Iterator[RawColumn]:
    """Yield the index and the columns of `X` that may hold times, at the rows of `table`."""
    index = getattr(X, "index", None)
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if isinstance(index, pd.DatetimeIndex):
        yield convert_to_raw_column(str(index.name or "index"), pd.Series(index[row_indices]))
    for column in table.columns:
        first_categories = (column.categories or ())[:3]
        if table.schema[column.name].kind == "date" or may_hold_times(
            column.name, first_categories
        ):
            columns, _ = extract_columns(X)
            yield convert_to_raw_column(column.name, columns[column.name].take(row_indices))


@_convert_value_errors()
def repeat_by_counts(values: Any, counts: Any) -> Any:
    """Repeat the array-like `values` as `build_training_table` repeats rows for `counts`."""
    counts = _convert_weights("counts", counts, validate_counts)
    check_consistent_length(values, counts)
    row_indices, _ = expand_counts(counts, None, column_count=1)
    return _safe_indexing(values, row_indices)


def _select_observations(
    row_count: int, column_count: int, sample_weight: FloatArray | None, counts: FloatArray | None
) -> tuple[IntArray, FloatArray | None]:
    """Return the row index and the weight of each observation whose weight is not 0."""
    if counts is None:
        if sample_weight is None:
            return np.arange(row_count), None
        return np.flatnonzero(sample_weight), sample_weight[sample_weight > 0]
    if sample_weight is not None:
        counts = np.where(sample_weight > 0, counts, 0)
    if not counts.any():
        raise FuzzyflowError("every row has a count or a weight of zero, so no rows remain")
    row_indices, weights = expand_counts(counts, sample_weight, column_count)
    for note in describe_expansion(float(counts.sum()), len(row_indices)):
        warn_caller(note)
    return row_indices, weights


@_convert_value_errors()
def extract_columns(X: Any) -> tuple[dict[str, Any], list[Any] | None]:
    """Return the columns of `X` by name, and the original column labels of a data frame.

    The columns of an array are named x0, x1, ..., and its labels are None.
    """
    if type(X) is dict:
        raise FuzzyflowError(
            "X must be a DataFrame or an array, not a dict", "pass `pandas.DataFrame(X)`"
        )
    if sparse.issparse(X):
        raise FuzzyflowError("X is sparse, and sparse input is not supported", "pass `X.toarray()`")
    if isinstance(X, pd.DataFrame):  # not through Arrow, which rejects columns of mixed types
        column_labels, columns = list(X.columns), [column for _, column in X.items()]
    elif isinstance(frame := nw.from_native(X, pass_through=True), nw.DataFrame):
        arrow_table = frame.to_arrow()
        column_labels, columns = arrow_table.column_names, arrow_table.columns
    elif isinstance(frame, nw.LazyFrame):
        raise FuzzyflowError("X is a lazy frame", "collect its rows first")
    else:
        # numpy would convert every value of a list that mixes numbers and text to text.
        has_text = isinstance(X, list) and np.asarray(X).dtype.kind == "U"
        array = check_array(
            np.array(X, object) if has_text else X, dtype=None, ensure_all_finite=False
        )
        return {f"x{index}": column for index, column in enumerate(array.T)}, None
    if not columns or not len(columns[0]):
        raise FuzzyflowError(f"X is empty: its shape is {X.shape}")
    names = pd.Index(list(map(_format_column_label, column_labels)))
    if names.has_duplicates:
        raise FuzzyflowError(f"X has two columns named `{names[names.duplicated()][0]}`")
    return dict(zip(names, columns, strict=True)), column_labels


def count_rows(columns: dict[str, Any]) -> int:
    return len(next(iter(columns.values())))


def resolve_column_name(columns: Mapping[str, Any], label: Any) -> str:
    """Return the key of `columns` for `label`, matching case-insensitively if that is unique."""
    name = _format_column_label(label)
    if name in columns:
        return name
    matches = [
        candidate for candidate in columns if fold_column_name(candidate) == fold_column_name(name)
    ]
    if len(matches) != 1:
        raise FuzzyflowError(f"X has no column `{name}`", suggest_name(name, columns))
    return matches[0]


def _format_column_label(label: Any) -> str:
    return f"x{label}" if isinstance(label, int | np.integer) else str(label)


def _build_column_overrides(
    columns: Mapping[str, Any], special: Any, missing: Any, ordinal: Any
) -> ColumnOverrides:
    """Convert the estimator parameters. `missing` holds markers, or mappings of them by column."""
    resolve_name = partial(resolve_column_name, columns)
    entries = (
        [missing or {}]
        if missing is None or isinstance(missing, Mapping)
        else convert_to_list(missing)
    )
    global_markers = []
    column_markers: dict[Any, list[Any]] = {}
    for entry in entries:
        if isinstance(entry, Mapping):
            for name, markers in entry.items():
                column_markers.setdefault(name, []).extend(convert_to_list(markers))
        else:
            global_markers.append(entry)
    return ColumnOverrides(
        missing_markers=tuple(map(format_scalar, global_markers)),
        columns=parse_column_options(resolve_name, special, column_markers, ordinal),
    )


def _convert_weights(
    name: str, values: Any, validate: Callable[[RawColumn, FloatArray], FloatArray]
) -> FloatArray:
    """Convert the array-like argument `name` to validated floats of shape (n_rows,)."""
    if len(shape := np.asarray(values).shape) != 1:
        raise FuzzyflowError(f"`{name}` must have one number per row, got shape {shape}")
    raw_column = convert_to_raw_column(name, column_or_1d(values))
    return validate(raw_column, _parse_as_floats(raw_column))


def _parse_as_floats(raw_column: RawColumn) -> FloatArray:
    """Parse a column as numbers, with 1 for True, 0 for False and NaN for a missing value."""
    schema = Schema(columns={raw_column.name: ColumnSchema(is_binary=True)})
    return parse_column(raw_column, raw_column.name, schema).values


def compute_order_ranks(order: Any, row_indices: IntArray) -> FloatArray:
    """Rank the values of `order` at `row_indices`. Equal values get the same rank."""
    values = column_or_1d(order)[row_indices]
    if pd.api.types.infer_dtype(values) == "string":  # numbers and dates do not sort as text
        raw_column = replace(convert_to_raw_column("order", values), frame_positions=row_indices)
        keys = parse_order_column(raw_column, Schema(), ColumnSchema())
        values = values if keys is None else keys.offsets
    try:
        ranks: FloatArray = pd.Series(values).rank(method="min").to_numpy()
    except TypeError as error:
        raise FuzzyflowError(f"`order` has values of incomparable types: {error}") from error
    if np.isnan(ranks).any():
        position = row_indices[np.isnan(ranks).argmax()]
        raise FuzzyflowError(f"`order` has a missing value at position {position}")
    return ranks


def _build_regression_target(name: str, y: Any, frame_positions: IntArray) -> Target:
    """Validate a numeric `y`. `frame_positions` are its original row positions, for messages."""
    raw_column = replace(convert_to_raw_column(name, y), frame_positions=frame_positions)
    values = _parse_as_floats(raw_column)
    if (missing_mask := np.isnan(values)).any():
        position = frame_positions[missing_mask.argmax()]
        raise FuzzyflowError(f"y contains NaN at position {position}: every row needs a target")
    if len(frame_positions) < 2:
        raise FuzzyflowError("y has only 1 sample, but at least 2 are required")
    has_percent_signs = raw_column.get_text(0).endswith("%")
    return RegressionTarget(RegressionOutput(name), values, has_percent_signs=has_percent_signs)


def _build_classification_target(
    name: str, y: Any, frame_positions: IntArray
) -> tuple[Target, np.ndarray]:
    """Encode `y`, and return the target and its classes, sorted as scikit-learn's metrics expect.

    `frame_positions` are the original row positions of `y`, for messages.
    """
    codes, unsorted_classes = pd.factorize(y)
    # Sort Python objects, since a categorical would sort in the order of its categories.
    sorted_codes, classes = pd.factorize(np.array(unsorted_classes.tolist(), object), sort=True)
    codes = np.append(sorted_codes, -1)[codes]
    classes = pd.Series(classes.tolist(), dtype=object).infer_objects().to_numpy()
    if (codes < 0).any():
        position = frame_positions[(codes < 0).argmax()]
        raise FuzzyflowError(f"y contains NaN at position {position}: every row needs a label")
    if classes.dtype.kind == "f":
        assert_all_finite(classes, input_name="y")
        if (classes % 1).any():  # scikit-learn's estimator checks require this wording
            raise FuzzyflowError("Unknown label type: continuous", _REGRESSION_HELP)
    limits.check_limit(limits.CLASSES, len(classes), "classes in y", _REGRESSION_HELP)
    if len(classes) < 2:
        raise FuzzyflowError("y has only one class")
    label_type = _LABEL_TYPES.get(classes.dtype.kind, "text")
    output_spec = ClassificationOutput(name, tuple(map(str, classes.tolist())), label_type)
    return ClassificationTarget(output_spec, codes), classes


def infer_frame_schema(
    columns: Mapping[str, Any],
    overrides: ColumnOverrides | None = None,
    frame_positions: IntArray | None = None,
) -> InferredColumns:
    """Infer the types of the training `columns`, and parse them.

    Every column is an input, so typed dates and times are numeric. `frame_positions` are the
    original row positions, for messages.
    """
    raw_columns = [convert_to_raw_column(name, column) for name, column in columns.items()]
    text_samples = [
        column.values[:DECIMAL_MARK_SAMPLE_ROWS].cast(pa.string())
        for column in raw_columns
        if not (column.has_numeric_type or column.is_categorical) and column.typed_numbers is None
    ]
    decimal_mark = infer_decimal_mark(text_samples)
    temporal_names = frozenset(name for name, column in columns.items() if _is_temporal(column))
    raw_columns = [
        replace(column, decimal_mark=decimal_mark, frame_positions=frame_positions)
        for column in raw_columns
    ]
    overrides = (overrides or ColumnOverrides())._replace(numeric=temporal_names)
    return infer_columns(raw_columns, overrides)


def _is_temporal(column: Any) -> bool:
    """Return whether `column` holds typed dates, times or durations."""
    if isinstance(column, pa.ChunkedArray):
        return bool(pa.types.is_temporal(column.type))
    if column.dtype.kind in "iufb":
        return False
    if column.dtype == object and isinstance(np.asarray(column)[0], str):  # avoids a full scan
        return False
    return pd.api.types.infer_dtype(column) in _TEMPORAL_TYPE_NAMES


def convert_to_raw_column(name: str, column: pd.Series | np.ndarray | pa.ChunkedArray) -> RawColumn:
    """Convert a pandas, numpy or Arrow column to typed numbers or normalized text."""
    if not isinstance(column, pa.ChunkedArray):
        if column.dtype.kind == "c":
            raise FuzzyflowError(
                f"column `{name}` contains complex numbers",
                "drop it, or split it into real and imaginary parts",
            )
        if isinstance(column.dtype, pd.SparseDtype):
            column = np.asarray(column)
        if column.dtype == object or isinstance(column.dtype, _OBJECT_LIKE_DTYPES):
            return _convert_object_column(name, column)
        # Arrow supports neither long double nor a non-native byte order.
        if isinstance(column.dtype, np.dtype):
            column = np.asarray(column, column.dtype.newbyteorder("="))
            column = widen_floats(column) if column.dtype.kind == "f" else column
        column = _to_chunked_array(pa.array(column, from_pandas=column.dtype.kind != "f"))
    return _convert_arrow_column(name, column)


def _convert_arrow_column(name: str, column: pa.ChunkedArray) -> RawColumn:
    """Convert an Arrow column. A dictionary type declares it categorical."""
    dtype = column.type
    if pa.types.is_integer(dtype) or pa.types.is_float64(dtype):
        return RawColumn(name, column)
    if pa.types.is_floating(dtype) or pa.types.is_decimal(dtype) or pa.types.is_null(dtype):
        numbers = normalize_array(column.combine_chunks()).cast(pa.float64(), safe=False)
        return RawColumn(name, _to_chunked_array(numbers))
    if pa.types.is_nested(dtype) or isinstance(dtype, pa.BaseExtensionType):
        return RawColumn(name, _to_chunked_array(normalize_array(column.combine_chunks())))
    is_categorical = pa.types.is_dictionary(dtype)
    # Dictionary encoding comes first, so that each distinct value is normalized only once.
    encoded = (column if is_categorical else column.dictionary_encode()).combine_chunks()
    texts = normalize_array(encoded.dictionary).cast(pa.string())
    return RawColumn(
        name,
        _to_chunked_array(pa.DictionaryArray.from_arrays(encoded.indices, texts, safe=False)),
        is_categorical=is_categorical,
        category_order=tuple(texts.to_pylist()) if is_categorical and dtype.ordered else (),
    )


def _convert_object_column(name: str, column: Any) -> RawColumn:
    """Convert a Series or an array of Python objects, whose mixed types Arrow would reject."""
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    if is_categorical:
        codes, uniques = column.cat.codes.to_numpy(), column.cat.categories
    elif all(
        pd.api.types.infer_dtype(values) in _FLOAT_TYPE_NAMES
        for values in (np.asarray(column)[:100], column)  # the sample rejects text columns early
    ):
        floats = np.where(pd.isna(column), np.nan, column).astype(float)
        return RawColumn(name, _to_chunked_array(pa.array(floats)))
    else:
        try:
            codes, uniques = pd.factorize(column)
        except TypeError:  # unhashable values, such as lists
            codes, uniques = pd.factorize(column.astype(str))
    distinct_values = uniques.tolist()
    texts = list(map(format_scalar, distinct_values))
    encoded = pa.DictionaryArray.from_arrays(
        pa.array(codes, mask=codes < 0), pa.array(texts, pa.string()), safe=False
    )
    # The last item is for the code -1, which marks a missing value.
    numbers = np.array([*(float(v) if _is_number(v) else np.nan for v in distinct_values), np.nan])
    return RawColumn(
        name,
        _to_chunked_array(encoded),
        typed_numbers=None if np.isnan(numbers).all() else numbers[codes],
        is_categorical=is_categorical,
        category_order=tuple(texts) if is_categorical and column.dtype.ordered else (),
    )


def _to_chunked_array(array: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def _is_number(value: object) -> bool:
    return not isinstance(value, str | bool) and isinstance(value, Real | Decimal)
