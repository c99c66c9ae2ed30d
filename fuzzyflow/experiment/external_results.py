"""Reading a `results` file: another tool's predictions for the splits of a comparison."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fuzzyflow.data.array_types import BoolArray, FloatArray, IntArray
from fuzzyflow.data.output_spec import ClassificationOutput
from fuzzyflow.data.parsing import parse_column
from fuzzyflow.data.schema import Schema
from fuzzyflow.data.splitting import SplitIndices, SplitTable
from fuzzyflow.data.target import ClassificationTarget, Target
from fuzzyflow.errors import FuzzyflowError, pluralize, suggest_name
from fuzzyflow.experiment.fitting import PrefittedMethod
from fuzzyflow.experiment.runner import ExternalPipeline
from fuzzyflow.io.labels import find_class_index, format_classes_help
from fuzzyflow.io.raw_table import RawTable, get_raw_column
from fuzzyflow.io.reader import read_raw_table
from fuzzyflow.metrics.evaluation import ExternalEvaluation
from fuzzyflow.metrics.predictions import Predictions
from fuzzyflow.options.sources import LoadOptions

_REQUIRED_COLUMNS = ("split", "row", "prediction")
_PER_SPLIT_COLUMNS = ("fit_seconds", "rules", "conditions")  # optional; one value per split
_PROBABILITY_SUM_TOLERANCE = 0.02  # allows for probabilities that were rounded
_MAX_LISTED_ROWS = 5  # in one error message
_SPLIT_MISMATCH_HELP = (
    "predict the test rows that `splits` writes; they depend on the seed and the table"
)


def read_external_results(
    path: Path, split_tables: Mapping[str, SplitTable], row_numbers: Mapping[str, IntArray]
) -> dict[str, ExternalPipeline]:
    """Read the predictions in the file `path`, and return them as pipelines by name.

    `row_numbers` holds, by table name, the number of each table row in its source file.
    """
    records = read_raw_table(path, LoadOptions(str(path)), list(_REQUIRED_COLUMNS))
    required_columns = (*_REQUIRED_COLUMNS, "data") if len(split_tables) > 1 else _REQUIRED_COLUMNS
    for column_name in required_columns:
        records.find_column_index(column_name, ", which `results` requires")
    pipelines = {}
    for pipeline_name, pipeline_records in _group_records(records, "pipeline", path.stem).items():
        records_by_table = _group_records(pipeline_records, "data", next(iter(split_tables)))
        for table_name, table_records in records_by_table.items():
            if table_name not in split_tables:
                raise FuzzyflowError(
                    f"{table_records.format_row_location(0)}: this comparison has no table "
                    f"`{table_name}`",
                    suggest_name(table_name, split_tables),
                )
        for table_name in split_tables:
            if table_name not in records_by_table:
                raise FuzzyflowError(
                    f"`{path}` has no predictions of the pipeline `{pipeline_name}` for the table "
                    f"`{table_name}`"
                )
        methods = {
            name: _read_method(records_by_table[name], name, split_table, row_numbers[name])
            for name, split_table in split_tables.items()
        }
        pipelines[pipeline_name] = ExternalPipeline(
            f"predictions in {path.name}", methods, is_prefitted=True
        )
    return pipelines


def _read_method(
    records: RawTable, table_name: str, split_table: SplitTable, row_numbers: IntArray
) -> PrefittedMethod:
    """Read the `records` of one pipeline on one table, which must cover every split."""
    split_indices, split_count = _read_numbers(records, "split"), len(split_table.splits)
    if (unknown_mask := ~np.isin(split_indices, np.arange(split_count))).any():
        raise FuzzyflowError(
            f"{_locate_first_record(records, unknown_mask)}: `{table_name}` has no split "
            f"{split_indices[unknown_mask][0]:g}",
            f"its splits are 0 to {split_count - 1}" if split_count > 1 else "its only split is 0",
        )
    evaluations = []
    for split_index, split in enumerate(split_table.splits):
        split_label = f"split {split_index} of `{table_name}`"
        split_mask = split_indices == split_index
        if not split_mask.any():
            raise FuzzyflowError(
                f"`{records.file_name}` has no predictions for {split_label}", _SPLIT_MISMATCH_HELP
            )
        split_records = records.filter_rows(split_mask)
        evaluations.append(
            _read_split(split_records, split_table.table.target, split, row_numbers, split_label)
        )
    return PrefittedMethod(tuple(evaluations))


def _read_split(
    records: RawTable, target: Target, split: SplitIndices, row_numbers: IntArray, split_label: str
) -> ExternalEvaluation:
    """Read the `records` of one split. `target` and `row_numbers` cover the entire table."""
    records_by_role = _group_records(records, "role", "test")
    if invalid_roles := records_by_role.keys() - {"train", "test"}:
        role = min(invalid_roles)
        raise FuzzyflowError(
            f"{records_by_role[role].format_row_location(0)}: `role` must be train or test, "
            f"got `{role}`"
        )
    if "test" not in records_by_role:
        raise FuzzyflowError(
            f"`{records.file_name}` has no test rows for {split_label}", _SPLIT_MISMATCH_HELP
        )
    train_indices, test_indices = split
    test_records = records_by_role["test"]
    test_order = _match_rows(test_records, row_numbers[test_indices], "test row", split_label)
    train_predictions = None
    if "train" in records_by_role:
        train_records = records_by_role["train"]
        train_order = _match_rows(
            train_records, row_numbers[train_indices], "training row", split_label
        )
        if _has_values(train_records, "prediction"):
            train_target = target.take_rows(train_indices)
            train_predictions = _read_predictions(train_records, train_order, train_target)
    fit_seconds, rule_count, condition_count = (
        _read_split_constant(test_records, name, split_label) for name in _PER_SPLIT_COLUMNS
    )
    test_predictions = _read_predictions(test_records, test_order, target.take_rows(test_indices))
    return ExternalEvaluation(
        test_predictions, train_predictions, fit_seconds, rule_count, condition_count
    )


def _match_rows(
    records: RawTable, expected_rows: IntArray, row_noun: str, split_label: str
) -> IntArray:
    """Return the index in `records` of each row number in `expected_rows`.

    Raise unless `records` holds exactly those rows, none more often than `expected_rows` does.
    `row_noun` and `split_label` name the rows in error messages.
    """
    actual_rows = _read_numbers(records, "row")
    if (unexpected_mask := ~np.isin(actual_rows, expected_rows)).any():
        message = (
            f"{_locate_first_record(records, unexpected_mask)}: row "
            f"{actual_rows[unexpected_mask][0]:.15g} is not a {row_noun} of {split_label}"
        )
        if (unexpected_count := unexpected_mask.sum()) > 1:
            message += f", nor are {unexpected_count - 1:,} more"
        is_zero_based = np.array_equal(np.sort(actual_rows) + 1, np.sort(expected_rows))
        raise FuzzyflowError(
            message, "row numbers start at 1" if is_zero_based else _SPLIT_MISMATCH_HELP
        )
    sort_order = np.argsort(actual_rows, kind="stable")
    sorted_rows = actual_rows[sort_order]
    earlier_counts = np.arange(len(sorted_rows)) - sorted_rows.searchsorted(sorted_rows)
    expected_counts = np.bincount(expected_rows)[sorted_rows.astype(np.intp)]
    if (duplicate_indices := sort_order[earlier_counts >= expected_counts]).size:
        index = int(duplicate_indices.min())
        raise FuzzyflowError(
            f"{records.format_row_location(index)}: row {actual_rows[index]:.15g} of {split_label} "
            "is duplicated"
        )
    if (missing_rows := np.setdiff1d(expected_rows, actual_rows)).size:
        listing = ", ".join(map(str, missing_rows[:_MAX_LISTED_ROWS]))
        if len(missing_rows) > _MAX_LISTED_ROWS:
            listing += ", ..."
        raise FuzzyflowError(
            f"`{records.file_name}` is missing {pluralize(len(missing_rows), row_noun)} of "
            f"{split_label}: {listing}",
            "every row requires a prediction, since omitting difficult rows would bias the metrics",
        )
    return sort_order[sorted_rows.searchsorted(expected_rows)]


def _read_predictions(records: RawTable, record_indices: IntArray, target: Target) -> Predictions:
    """Read the predictions for `target`. `record_indices` holds the record of each of its rows."""
    if not isinstance(target, ClassificationTarget):
        predicted_values = _read_numbers(records, "prediction")[record_indices]
        return Predictions(target, predicted_values[:, None], predicted_values)
    probabilities = _read_probabilities(records, target.output_spec)
    if probabilities is not None:
        probabilities = probabilities[record_indices]
    predicted_labels = _read_labels(records, target.output_spec)[record_indices]
    return Predictions(target, probabilities, predicted_labels)


def _read_labels(records: RawTable, output_spec: ClassificationOutput) -> IntArray:
    """Return the column `prediction` as class indices, of shape (record_count,)."""
    labels, label_codes = np.unique(_read_strings(records, "prediction"), return_inverse=True)
    class_indices = [find_class_index(label, output_spec.classes) for label in labels.tolist()]
    if None in class_indices:
        unknown_mask = np.array([index is None for index in class_indices])[label_codes]
        label = labels[label_codes[unknown_mask][0]]
        reason = f"`{label}` is not a class of the target" if label else "`prediction` is empty"
        raise FuzzyflowError(
            f"{_locate_first_record(records, unknown_mask)}: {reason}",
            format_classes_help(output_spec.classes),
        )
    return np.array(class_indices)[label_codes]


def _read_probabilities(records: RawTable, output_spec: ClassificationOutput) -> FloatArray | None:
    """Return the columns `p_CLASS`, of shape (record_count, class_count), or None if absent.

    Empty columns are ignored, since they may belong to the classes of other tables.
    """
    column_name_by_class = {
        class_index: name
        for name in records.column_names
        if name.startswith("p_")
        and (class_index := find_class_index(name[2:], output_spec.classes)) is not None
        and _has_values(records, name)
    }
    if not column_name_by_class:
        return None
    class_count = len(output_spec.output_names)
    probabilities = np.zeros((len(records.row_numbers), class_count))
    for class_index, name in column_name_by_class.items():
        probabilities[:, class_index] = _read_numbers(records, name)
    if class_count == 2 and len(column_name_by_class) == 1:
        (class_index,) = column_name_by_class
        probabilities[:, 1 - class_index] = 1 - probabilities[:, class_index]
    sum_errors = abs(probabilities.sum(axis=1) - 1)
    invalid_mask = (probabilities < 0).any(axis=1) | (sum_errors > _PROBABILITY_SUM_TOLERANCE)
    if invalid_mask.any():
        raise FuzzyflowError(
            f"{_locate_first_record(records, invalid_mask)}: the probabilities must be between 0 "
            "and 1, and sum to 1",
            "provide a column `p_CLASS` for every class, or for none",
        )
    return probabilities


def _read_split_constant(records: RawTable, column_name: str, split_label: str) -> float | None:
    """Return the single value of an optional column in the `records` of one split, or None."""
    if not _has_values(records, column_name):
        return None
    values = _read_numbers(records, column_name)
    if (invalid_mask := (values != values[0]) | (values < 0)).any():
        raise FuzzyflowError(
            f"{_locate_first_record(records, invalid_mask)}: `{column_name}` must be the same "
            f"non-negative number in all rows of {split_label}"
        )
    return float(values[0])


def _group_records(records: RawTable, column_name: str, default_key: str) -> dict[str, RawTable]:
    """Group `records` by an optional column, in order of first appearance.

    Without that column, all records form one group under `default_key`.
    """
    if not _has_column(records, column_name):
        return {default_key: records}
    keys = _read_strings(records, column_name)
    _check_no_missing_values(records, column_name, keys == "")
    return {key: records.filter_rows(keys == key) for key in dict.fromkeys(keys.tolist())}


def _has_column(records: RawTable, column_name: str) -> bool:
    return column_name.lower() in map(str.lower, records.column_names)


def _has_values(records: RawTable, column_name: str) -> bool:
    """Return whether the column exists and is not entirely empty. R writes NA for empty."""
    if not _has_column(records, column_name):
        return False
    return not np.isin(_read_strings(records, column_name), ["", "NA", "NaN"]).all()


def _read_strings(records: RawTable, column_name: str) -> NDArray[np.str_]:
    """Return a column as text, without the apostrophe that escapes formulas in our CSV output."""
    raw_column = get_raw_column(records, records.find_column_index(column_name))
    dictionary, codes = raw_column.dictionary_encoding
    strings = (re.sub(r"^'(?=[=+\-@])", "", text) for text in dictionary.to_pylist())
    return np.array([*strings, ""])[codes]


def _read_numbers(records: RawTable, column_name: str) -> FloatArray:
    """Return a column as numbers. Raise if a value is missing or not numeric."""
    raw_column = get_raw_column(records, records.find_column_index(column_name))
    column = parse_column(raw_column, column_name, Schema())
    _check_no_missing_values(records, column_name, column.missing_mask)
    return column.values


def _check_no_missing_values(records: RawTable, column_name: str, missing_mask: BoolArray) -> None:
    if missing_mask.any():
        location = _locate_first_record(records, missing_mask)
        raise FuzzyflowError(f"{location}: `{column_name}` is empty")


def _locate_first_record(records: RawTable, mask: BoolArray) -> str:
    """Return the file location of the first record that `mask` selects."""
    return records.format_row_location(int(mask.argmax()))
