"""Parsing the target column of a RawTable, and matching text to the classes of a model."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from fuzzyflow import limits
from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.notation import NUMERIC_MISSING_PATTERN, canonicalize_value, normalize_text
from fuzzyflow.data.output_spec import ClassificationOutput, OutputSpec, RegressionOutput
from fuzzyflow.data.parsing import (
    ParsedNumbers,
    RawColumn,
    build_numeric_column,
    parse_categories,
    parse_numbers,
)
from fuzzyflow.data.schema import ColumnSchema, DecimalMark, Schema
from fuzzyflow.data.table import Column, build_categorical_column
from fuzzyflow.data.target import (
    ClassificationTarget,
    RegressionTarget,
    Target,
    drop_uniform_weights,
)
from fuzzyflow.data.target_outliers import TargetScreening, screen_target
from fuzzyflow.data.task_inference import describe_numeric_classes, is_quantity
from fuzzyflow.data.type_inference import (
    ColumnOverrides,
    InferredColumns,
    are_dollar_amounts,
    infer_case_rule,
    infer_categorical_column,
    infer_column_unit,
    infer_columns,
    summarize_missing_markers,
)
from fuzzyflow.errors import FuzzyflowError, pluralize, suggest_name
from fuzzyflow.io.columns import get_missing_marker_schema, select_raw_column
from fuzzyflow.io.raw_table import RawTable, format_truncated_list, get_raw_column
from fuzzyflow.options.sources import LoadOptions

MAX_CLASSES_IN_NOTE = 5
_MAX_RARE_CLASS_ROWS = 2  # such a class is often a typo, and no split can test it
_TOTAL_PATTERN = re.compile(r"(grand )?totals?:?|sum|mean|average", re.IGNORECASE)


def infer_labels(
    raw_table: RawTable, column_index: int, options: LoadOptions
) -> tuple[Column, tuple[str, ...]]:
    """Infer the task, and return the target column and notes on it.

    The column is categorical for classification and numeric for regression. Unlabeled rows have a
    missing value.
    """
    raw_column = select_raw_column(raw_table, column_index, options)
    marker_schema = get_missing_marker_schema(raw_table, column_index, options)
    unit = infer_column_unit(raw_column)
    numbers = parse_numbers(raw_column, ColumnSchema(unit=unit), marker_schema)
    is_categorical = column_index in map(raw_table.find_column_index, options.symbolic)
    if is_categorical and options.task == "regression":
        raise FuzzyflowError(f"the regression target `{raw_column.name}` cannot be `symbolic`")
    is_inferred = not (options.task or is_categorical) and numbers.invalid_mask.mean() < 0.5
    if is_inferred:
        is_regression = is_quantity(numbers.values, raw_column.is_categorical)
    else:
        is_regression = options.task == "regression"
    if not is_regression:
        labels, notes = _infer_class_labels(raw_table, raw_column, numbers, marker_schema, options)
        if is_inferred and not raw_column.is_categorical:
            remedy = "set `task=regression` in `load`"
            notes = (*describe_numeric_classes(raw_column.name, numbers.values, remedy), *notes)
        return labels, notes
    labels, notes = parse_numeric_labels(raw_table, column_index, options, None)
    value_range = labels.value_range
    if not value_range or value_range[0] == value_range[1]:
        contents = f"only one value, {value_range[0]:.15g}" if value_range else "no values"
        raise FuzzyflowError(
            f"the target `{raw_column.name}` of `{raw_table.file_name}` has {contents}"
        )
    return labels, notes


def _find_distinct_values(numbers: ParsedNumbers) -> FloatArray:
    return np.unique(numbers.values[~np.isnan(numbers.values)])


def parse_numeric_labels(
    raw_table: RawTable, column_index: int, options: LoadOptions, schema: Schema | None
) -> tuple[Column, tuple[str, ...]]:
    """Parse a regression target in any numeric notation. Return the column and notes on it.

    `schema` is that of the training table, or None if `raw_table` is the training table.
    """
    data_mask = np.ones(raw_table.row_count, dtype=bool)
    if raw_table.row_count > 1 and _has_total_row(raw_table):
        data_mask[-1] = False
    data_table = raw_table.filter_rows(data_mask)
    if schema:
        column, notes = _parse_saved_notation(data_table, column_index, options, schema)
    else:
        (column,), _, notes = _infer_notation(data_table, column_index, options)
    values = np.full(raw_table.row_count, np.nan)
    values[data_mask] = column.values
    return Column(column.name, values), notes


def infer_target_schema(
    raw_table: RawTable, labels: Column, table_mark: DecimalMark | None, options: LoadOptions
) -> ColumnSchema:
    """Return the notation of numeric `labels`, without a decimal mark that is the default."""
    if labels.categories is not None:
        return ColumnSchema()
    schema = _infer_notation(raw_table, raw_table.find_column_index(labels.name), options).schema
    column_schema = schema[labels.name]
    is_default_mark = column_schema.decimal == (table_mark or "point")
    return replace(
        column_schema,
        decimal=None if is_default_mark else column_schema.decimal,
        missing=tuple(m for m in schema.missing_markers if m not in options.missing_markers),
    )


def _infer_notation(
    raw_table: RawTable, column_index: int, options: LoadOptions
) -> InferredColumns:
    """Infer the notation of a regression target, and parse it."""
    raw_column = select_raw_column(raw_table, column_index, options)
    overrides = ColumnOverrides(
        numeric=frozenset([raw_column.name]),
        missing_markers=get_missing_marker_schema(raw_table, column_index, options).missing_markers,
        date_order=options.dates,
    )
    inferred = infer_columns([raw_column], overrides)
    if (column_schema := inferred.schema[raw_column.name]).is_temporal:
        raise FuzzyflowError(
            f"the target `{raw_column.name}` contains {column_schema.kind}s",
            "convert them to numbers",
        )
    return inferred


def _parse_saved_notation(
    raw_table: RawTable, column_index: int, options: LoadOptions, schema: Schema
) -> tuple[Column, tuple[str, ...]]:
    """Parse a regression target with the marks and the unit of `schema.target`."""
    raw_column = select_raw_column(raw_table, column_index, options)
    markers = get_missing_marker_schema(raw_table, column_index, options).missing_markers
    schema = replace(schema, missing_markers=markers, columns={raw_column.name: schema.target})
    column_schema = schema[raw_column.name]
    numbers = parse_numbers(raw_column, column_schema, schema)
    if numbers.ambiguous_mask.any() and are_dollar_amounts(raw_column, numbers):
        numbers = parse_numbers(replace(raw_column, decimal_mark="point"), column_schema, schema)
    column = build_numeric_column(raw_column, column_schema, numbers)
    if numbers.decimal_comma_mask is None:
        return column, ()
    summary = summarize_missing_markers(raw_column, schema)
    return column, (f"parsed as missing values in numeric columns: {summary}",) if summary else ()


def screen_labels(
    raw_table: RawTable,
    labels: Column,
    input_columns: Sequence[Column],
    options: LoadOptions,
    is_test: bool = False,
) -> TargetScreening:
    """Apply `screen_target` to numeric `labels`, unless `options` keep their outliers."""
    if labels.categories is not None or options.outliers == "keep":
        return TargetScreening(np.zeros(raw_table.row_count, dtype=bool), (), ())
    raw_column = get_raw_column(raw_table, raw_table.find_column_index(labels.name))
    return screen_target(raw_column, labels.values, input_columns, is_test)


def _infer_class_labels(
    raw_table: RawTable,
    raw_column: RawColumn,
    numbers: ParsedNumbers,
    marker_schema: Schema,
    options: LoadOptions,
) -> tuple[Column, tuple[str, ...]]:
    """Parse `raw_column` as class labels, and return notes. `numbers` is its numeric parse."""
    name = raw_column.name
    case_rule, case_variants = infer_case_rule(raw_column, options.case)
    if case_variants and case_rule == "keep":
        raise FuzzyflowError(
            f"the classes {case_variants} in `{name}` differ only in case",
            help="set `case=merge` if they are one class, or `case=keep` if they are not",
        )
    overrides = ColumnOverrides(
        missing_markers=marker_schema.missing_markers, case_rule=options.case
    )
    inferred = infer_categorical_column(raw_column, overrides)
    labels = inferred.column
    missing_mask = labels.missing_mask
    has_numeric_classes = len(_find_distinct_values(numbers)) > 1 and not numbers.invalid_mask.any()
    if has_numeric_classes and not raw_column.is_categorical:
        # Among numeric classes NA is a missing label, but None may be a class beside 1 and 2.
        is_none = np.array([*(c.lower() == "none" for c in labels.categories or ()), False])
        missing_mask = np.isnan(numbers.values) & ~numbers.ambiguous_mask & ~is_none[labels.values]
    is_last_label_unique = (labels.values == labels.values[-1]).sum() == 1
    if is_last_label_unique and _has_total_row(raw_table):
        missing_mask[-1] = True
    # Taking all rows drops the categories that no longer occur.
    labels = replace(labels, values=np.where(missing_mask, -1, labels.values))
    labels = labels.take_rows(slice(None))
    classes = labels.categories or ()
    help = "check that `target` names the correct column"
    limits.check_limit(limits.CLASSES, len(classes), f"classes in `{name}`", help)
    if len(classes) < 2:
        contents = f"only one class, `{classes[0]}`" if classes else "no labels"
        raise FuzzyflowError(f"the target `{name}` of `{raw_table.file_name}` has {contents}")
    return labels, tuple(filter(None, (inferred.note, _describe_rare_classes(labels))))


def _describe_rare_classes(labels: Column) -> str:
    """Return a note on the classes with too few rows, or an empty string if there are none."""
    row_counts = np.bincount(labels.values[~labels.missing_mask]).tolist()
    descriptions = [
        f"`{name[:40]}` has {pluralize(row_count, 'row')}"
        for name, row_count in zip(labels.categories or (), row_counts, strict=True)
        if row_count <= _MAX_RARE_CLASS_ROWS
    ]
    if not descriptions:
        return ""
    summary = ", ".join(descriptions[:MAX_CLASSES_IN_NOTE])
    if (omitted_count := len(descriptions) - MAX_CLASSES_IN_NOTE) > 0:
        summary += f", and {omitted_count} more have at most {_MAX_RARE_CLASS_ROWS} rows"
    return (
        f"among the classes of `{labels.name}`, {summary}: too few to learn from; correct any "
        "label that is a typo, or list it under `missing`"
    )


def _has_total_row(raw_table: RawTable) -> bool:
    """Return whether the last row has a value such as `Total` that is unique in its column."""

    def has_total_in_last_row(column: pa.ChunkedArray) -> bool:
        last_value = column[-1].as_py()
        is_total = bool(_TOTAL_PATTERN.fullmatch(str(last_value)))
        return is_total and last_value not in column[:-1].unique().to_pylist()

    return any(map(has_total_in_last_row, raw_table.columns))


def build_target(labels: Column, sample_weight: FloatArray | None = None) -> Target:
    """Build a classification target from categorical `labels`, or else a regression target."""
    sample_weight = drop_uniform_weights(sample_weight)
    if labels.categories is None:
        return RegressionTarget(RegressionOutput(labels.name), labels.values, sample_weight)
    output_spec = ClassificationOutput(labels.name, labels.categories)
    return ClassificationTarget(output_spec, labels.values, sample_weight)


def parse_labels_like(
    raw_table: RawTable, column_index: int, training_labels: Column, marker_schema: Schema
) -> Column:
    """Parse class labels, matching them to the classes of `training_labels` where possible.

    A marker such as NA is a missing label unless it is one of those classes.
    """
    classes, case_rule = training_labels.categories or (), training_labels.case
    column_schema = ColumnSchema("symbol", case=case_rule, categories=classes)
    labels = parse_categories(get_raw_column(raw_table, column_index), column_schema, marker_schema)
    categories = [
        "" if name not in classes and re.match(NUMERIC_MISSING_PATTERN, name) else name
        for name in labels.categories or ()
    ]
    return build_categorical_column(training_labels.name, labels.values, categories, case_rule)


def parse_target_values(
    output_spec: OutputSpec,
    schema: Schema,
    raw_table: RawTable,
    column_index: int,
    input_columns: Sequence[Column],
    options: LoadOptions,
) -> tuple[FloatArray, tuple[str, ...]]:
    """Parse a column as the target of a trained model, and return its values and notes.

    The values have shape (n_rows,): numbers or class indices, with NaN for unlabeled rows.
    """
    if isinstance(output_spec, ClassificationOutput):
        return _parse_class_indices(output_spec, raw_table, column_index, options), ()
    labels, notes = parse_numeric_labels(raw_table, column_index, options, schema)
    screening = screen_labels(raw_table, labels, input_columns, options, is_test=True)
    return labels.values, notes + screening.notes


def _parse_class_indices(
    output_spec: ClassificationOutput, raw_table: RawTable, column_index: int, options: LoadOptions
) -> FloatArray:
    """Return each row's class index, or NaN if it is unlabeled. Raise for an unknown class."""
    classes = output_spec.classes
    training_labels = Column(output_spec.name, np.zeros(0), classes, case="keep")
    marker_schema = get_missing_marker_schema(raw_table, column_index, options)
    # A missing-value marker of the inputs may also be the name of a class.
    markers = [m for m in marker_schema.missing_markers if find_class_index(m, classes) is None]
    marker_schema = replace(marker_schema, missing_markers=tuple(markers))
    labels = parse_labels_like(raw_table, column_index, training_labels, marker_schema)
    categories = labels.categories or ()
    # The last item is for the code -1, which marks a missing label.
    index_by_code = np.array([*(find_class_index(c, classes) for c in categories), None], float)
    class_indices: FloatArray = index_by_code[labels.values]
    if (unknown_mask := np.isnan(class_indices) & ~labels.missing_mask).any():
        row_index = int(unknown_mask.argmax())
        raise FuzzyflowError(
            f"{raw_table.format_row_location(row_index)}: `{categories[labels.values[row_index]]}` "
            f"in `{raw_table.column_names[column_index]}` is not a class of the model",
            f"{format_classes_help(classes)}; pass it to `--missing` to treat such rows as "
            "unlabeled",
        )
    return class_indices


def find_class_index(text: str, classes: Sequence[str]) -> int | None:
    """Return the index of `text` in `classes`, or None if it is not a class.

    If there is no exact match, 1.0 matches 1, and then case is ignored.
    """
    for normalize in (str, normalize_text, canonicalize_value):
        if normalize(text) in (keys := list(map(normalize, classes))):
            return keys.index(normalize(text))
    return None


def resolve_class_name(option_value: str | float, classes: Sequence[str]) -> str:
    """Return the class that `option_value` refers to, raising if it matches none of `classes`."""
    text = option_value if isinstance(option_value, str) else f"{option_value:.15g}"
    if (index := find_class_index(text, classes)) is None:
        help = suggest_name(text, classes) or format_classes_help(classes)
        raise FuzzyflowError(f"there is no class `{text}`", help)
    return classes[index]


def format_classes_help(classes: Sequence[str]) -> str:
    return f"the classes are {format_truncated_list(classes)}"
