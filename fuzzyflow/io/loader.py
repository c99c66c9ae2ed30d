"""The `load` and `sample` sources: from files to a Table that is ready for training.

If a table consists of several files, the first determines the schema, the others are parsed by
that schema, and all are concatenated.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fuzzyflow import limits
from fuzzyflow.data.array_types import BoolArray, FloatArray, IntArray
from fuzzyflow.data.column_screening import (
    REPEATED_IDENTIFIER,
    find_exclusion_reasons,
    select_group_column,
)
from fuzzyflow.data.normalization import ROW_INDEX_NAME
from fuzzyflow.data.notation import is_date
from fuzzyflow.data.parsing import RawColumn, parse_column
from fuzzyflow.data.splitting import SplitTable
from fuzzyflow.data.table import Column, Table
from fuzzyflow.data.target import RegressionTarget
from fuzzyflow.data.time_series import TimeOrder, infer_time_order
from fuzzyflow.data.weight_screening import describe_frequency_weights, describe_truncated_weights
from fuzzyflow.errors import FuzzyflowError, pluralize
from fuzzyflow.io.columns import (
    apply_counts,
    apply_sample_weight,
    check_no_missing_values,
    concatenate_columns,
    encode_groups,
    get_missing_marker_schema,
    infer_input_columns,
    parse_grouping_column,
    parse_order_keys,
    select_raw_column,
    validate_sample_weight,
)
from fuzzyflow.io.file_patterns import resolve_table_files
from fuzzyflow.io.labels import (
    MAX_CLASSES_IN_NOTE,
    build_target,
    infer_labels,
    infer_target_schema,
    parse_labels_like,
    parse_numeric_labels,
    screen_labels,
)
from fuzzyflow.io.predefined_splits import (
    RowOrigins,
    select_training_rows,
    split_by_file_pairs,
    split_by_fold_column,
)
from fuzzyflow.io.raw_table import UNNAMED_PREFIX, RawTable, format_truncated_list
from fuzzyflow.io.reader import read_raw_table
from fuzzyflow.options.sources import LoadOptions, SampleOptions, SourceOptions

SAMPLES_DIRECTORY = Path(__file__).parents[1] / "data" / "samples"


@dataclass(frozen=True)
class LoadResult:
    """A loaded table, with the decisions that the loader made about it."""

    table: Table  # the rows that `train` fits
    row_origins: RowOrigins  # of the table in `predefined_splits` if set, and else of `table`
    predefined_splits: SplitTable | None  # from `test=` or `folds=`
    excluded_columns: dict[str, str]  # the reason for each automatically excluded column
    unlabeled_row_count: int  # dropped from the first file
    is_headerless: bool
    inferred_group_column: Column | None  # None if there is none, or if `group=` is set
    parsing_notes: tuple[str, ...]

    @property
    def notes(self) -> list[str]:
        """All notes for the user: `parsing_notes`, then one for each decision of the loader."""
        notes = list(self.parsing_notes)
        notes += (
            f"excluded `{name}`, which is {reason}; "
            "list it under `numeric` or `symbolic` to keep it"
            for name, reason in self.excluded_columns.items()
        )
        if group_column := self.inferred_group_column:
            if self.predefined_splits:
                effect = "it is the group column"
            else:
                effect = "splits keep its rows together"
            notes.append(
                f"`{group_column.name}` is {REPEATED_IDENTIFIER}, so {effect}; "
                "list it under `symbolic` to use it as an input, or under `ignore`"
            )
        if self.is_headerless:
            output_spec = self.table.target.output_spec
            notes.append(
                "no header found: the columns are x1, x2, ...; "
                f"the {output_spec.target_noun} is {output_spec.name}"
            )
        if self.unlabeled_row_count:
            notes.append(f"dropped {pluralize(self.unlabeled_row_count, 'row')} with no label")
        return notes


@dataclass(frozen=True, eq=False)
class _ParsedFile:
    """The labeled rows of one file, sorted by `order_keys` if set. Arrays are (n_rows,)."""

    columns: tuple[Column, ...]
    labels: Column
    row_numbers: IntArray  # 1-based among the data rows of the file
    group_column: Column | None
    fold_column: Column | None
    order_keys: FloatArray | None
    sample_weight: FloatArray | None
    time_range: tuple[float, float] | None = None  # on a scale that all files share


def load_source(source: SourceOptions, directory: Path = Path()) -> LoadResult:
    """Load the table of a `load` or `sample` source, whose paths are relative to `directory`."""
    if isinstance(source, SampleOptions):
        source = LoadOptions(str(SAMPLES_DIRECTORY / f"{source.table}.csv"))
    assert isinstance(source, LoadOptions)
    options = source
    paths = tuple(path for pair in resolve_table_files(options, directory) for path in pair)
    role_names = [name for name in (options.target, *_list_auxiliary_columns(options)) if name]
    raw_table = read_raw_table(paths[0], options, [*role_names, *options.explicitly_typed_columns])
    target_index = _find_target_index(raw_table, options)
    role_indices = {target_index, *map(raw_table.find_column_index, role_names)}
    _check_input_options(raw_table, role_indices, options)

    raw_table, weight_notes = apply_sample_weight(raw_table, options)
    raw_table, count_notes = apply_counts(raw_table, options)
    labels, label_notes = infer_labels(raw_table, target_index, options)
    raw_table, labels, unlabeled_count = _drop_unlabeled_rows(raw_table, labels)
    table, excluded_columns, input_notes = _parse_inputs(raw_table, labels, role_indices, options)
    code_mask, outlier_values, screening_notes = screen_labels(
        raw_table, labels, table.columns, options
    )
    label_notes += screening_notes
    if code_mask.any():
        raw_table, labels = _drop_rows(raw_table, labels, code_mask)
        table = table.take_rows(np.flatnonzero(~code_mask))
    inferred_group = _infer_group_column(raw_table, excluded_columns, options)
    if inferred_group:
        del excluded_columns[inferred_group.name]
    group_name = inferred_group.name if inferred_group else options.group
    time_order = None
    if options.order is None and len(paths) <= 2:  # several pairs of files are folds
        time_order = _infer_time_order(raw_table, table, target_index, group_name, options)
    if time_order:
        input_notes = [*input_notes, time_order.format_note('order=""')]
    first_file = _build_parsed_file(
        raw_table,
        table.columns,
        labels,
        group_name,
        options,
        time_order.order_keys if time_order else None,
    )

    other_files, file_notes = _read_other_files(
        paths[1:], raw_table, first_file, table, time_order, options
    )
    files = [first_file, *other_files]
    row_counts = [len(file.row_numbers) for file in files]
    schema = replace(
        table.schema,
        weight_column=options.weight,
        counts_column=options.counts,
        group_column=group_name,
    )
    table = replace(
        _concatenate_files(files, table), schema=schema, has_counts=bool(options.counts)
    )
    if isinstance(table.target, RegressionTarget):
        first_label = select_raw_column(raw_table, target_index, options).get_text(0)
        target = replace(table.target, has_percent_signs=first_label.endswith("%"))
        table = replace(table, target=target, drops_outliers=options.outliers == "drop")
    splits = None
    if first_file.fold_column:
        splits = split_by_fold_column(table, first_file.fold_column)
    elif other_files:
        splits = split_by_file_pairs(table, row_counts, [file.time_range for file in files])

    notes = [*raw_table.notes, *weight_notes, *count_notes, *label_notes, *input_notes, *file_notes]
    training_table = select_training_rows(splits) if splits else table
    if not options.folds and len(files) <= 2:  # the training rows are those that were screened
        training_table = replace(training_table, outlier_values=outlier_values)
    notes += _describe_unused_type_options(raw_table, options)
    notes += _describe_unused_date_options(raw_table, table, time_order, options)
    notes += describe_frequency_weights(training_table, "weight")
    notes += describe_truncated_weights(training_table)
    return LoadResult(
        table=training_table,
        row_origins=RowOrigins(
            paths,
            path_indices=np.repeat(np.arange(len(files)), row_counts),
            row_numbers=np.concatenate([file.row_numbers for file in files]),
        ),
        predefined_splits=splits,
        excluded_columns=excluded_columns,
        unlabeled_row_count=unlabeled_count,
        is_headerless=raw_table.is_headerless,
        inferred_group_column=inferred_group,
        parsing_notes=tuple(dict.fromkeys(notes)),
    )


def _list_auxiliary_columns(options: LoadOptions) -> list[str]:
    """List the columns that `options` make neither an input nor the target."""
    names = (options.group, options.order, options.folds, options.weight, options.counts)
    return [name for name in (*names, *options.ignore) if name]


def _find_target_index(raw_table: RawTable, options: LoadOptions) -> int:
    """Return the index of the target column. The default is the last named column with no role."""
    auxiliary_indices = set(map(raw_table.find_column_index, _list_auxiliary_columns(options)))
    if target_name := options.target or raw_table.declared_target:
        target_index = raw_table.find_column_index(target_name)
    else:
        candidates = (
            index
            for index, name in enumerate(raw_table.column_names)
            if not name.startswith((ROW_INDEX_NAME, UNNAMED_PREFIX))
            and index not in auxiliary_indices
        )
        target_index = max(candidates, default=0)
    if target_index in auxiliary_indices:
        raise FuzzyflowError(
            f"the target `{raw_table.column_names[target_index]}` cannot have another role too"
        )
    return target_index


def _check_input_options(raw_table: RawTable, role_indices: set[int], options: LoadOptions) -> None:
    """Raise if `special` or `ordinal` names a column in `role_indices` that is not ignored."""
    forbidden_indices = role_indices - set(map(raw_table.find_column_index, options.ignore))
    for name in (*(options.special or ()), *(options.ordinal or ())):
        if raw_table.find_column_index(name) in forbidden_indices:
            raise FuzzyflowError(
                f"`special` and `ordinal` apply only to input columns, and `{name}` is not one"
            )


def _describe_unused_type_options(raw_table: RawTable, options: LoadOptions) -> list[str]:
    """Return a note for each type option that names an auxiliary column.

    This is not an error, because a program from `fuzzyflow new` lists the type of every column.
    """
    auxiliary_indices = set(map(raw_table.find_column_index, _list_auxiliary_columns(options)))
    return [
        f"`{option_name}` has no effect on `{name}`, which is ignored or has another role"
        for option_name in ("numeric", "symbolic", "special", "ordinal")
        for name in getattr(options, option_name) or ()
        if raw_table.find_column_index(name) in auxiliary_indices
    ]


def _describe_unused_date_options(
    raw_table: RawTable, table: Table, time_order: TimeOrder | None, options: LoadOptions
) -> list[str]:
    """Return a note for `dates` and `latest_year` if they are set, and no date was parsed.

    This is not an error, because one `load` may match files with and without dates.
    """
    option_names = [name for name in ("dates", "latest_year") if getattr(options, name)]
    if not option_names or any(table.schema[c.name].kind == "date" for c in table.columns):
        return []
    if options.order:
        order_index = raw_table.find_column_index(options.order)
        if is_date(select_raw_column(raw_table, order_index, options).get_text(0)):
            return []
    if time_order and time_order.date_order:
        option_names = [name for name in option_names if name != "dates"]
    return [
        f"`{name}` has no effect, because no input or `order` column is parsed as dates; "
        "a date is an input only if it is listed under `numeric`"
        for name in option_names
    ]


def _drop_unlabeled_rows(raw_table: RawTable, labels: Column) -> tuple[RawTable, Column, int]:
    """Return `raw_table` and `labels` without the unlabeled rows, and the number dropped."""
    return *_drop_rows(raw_table, labels, labels.missing_mask), int(labels.missing_mask.sum())


def _drop_rows(raw_table: RawTable, labels: Column, row_mask: BoolArray) -> tuple[RawTable, Column]:
    return raw_table.filter_rows(~row_mask), labels.take_rows(np.flatnonzero(~row_mask))


def _parse_inputs(
    raw_table: RawTable, labels: Column, role_indices: set[int], options: LoadOptions
) -> tuple[Table, dict[str, str], Sequence[str]]:
    """Return the table of usable inputs, the reason for each excluded column, and parsing notes.

    `role_indices` are the columns that have another role, such as the target.
    """
    names = raw_table.column_names
    undeclared_indices = _find_undeclared_columns(raw_table, options) - role_indices
    input_indices = sorted(set(range(len(names))) - role_indices - undeclared_indices)
    inferred = infer_input_columns(raw_table, input_indices, options)
    target = build_target(labels)
    target_schema = infer_target_schema(raw_table, labels, inferred.schema.decimal, options)
    schema = replace(inferred.schema, target=target_schema)
    table = Table(inferred.columns, raw_table.row_count, target, schema=schema)
    file_rows = table
    if options.counts:  # an identifier is recognizable only before its row is repeated
        file_rows = table.take_rows(np.unique(raw_table.row_numbers, return_index=True)[1])
    excluded_columns = _find_unusable_columns(raw_table, file_rows, options)
    usable_columns = tuple(c for c in table.columns if c.name not in excluded_columns)
    for index in sorted(undeclared_indices):
        excluded_columns[names[index]] = "not among the file's `@inputs`"
    return replace(table, columns=usable_columns), excluded_columns, inferred.notes


def _find_undeclared_columns(raw_table: RawTable, options: LoadOptions) -> set[int]:
    """Return the indices of the columns that are neither declared inputs nor explicitly typed."""
    if raw_table.declared_inputs is None:
        return set()
    explicit_indices = set(map(raw_table.find_column_index, options.explicitly_typed_columns))
    return {
        index
        for index, name in enumerate(raw_table.column_names)
        if name not in raw_table.declared_inputs and index not in explicit_indices
    }


def _find_unusable_columns(
    raw_table: RawTable, table: Table, options: LoadOptions
) -> dict[str, str]:
    """Map each column of `table` that must be excluded to the reason. Raise if none remains."""
    explicit_names = {
        raw_table.column_names[raw_table.find_column_index(name)]
        for name in options.explicitly_typed_columns
    }
    screened_columns = [column for column in table.columns if column.name not in explicit_names]
    reasons = find_exclusion_reasons(table, screened_columns, detects_groups=not options.group)
    if len(reasons) == len(table.columns):
        message = f"`{raw_table.file_name}` has no usable input column"
        if not reasons:
            raise FuzzyflowError(message, "set its `separator`")
        details = "; ".join(f"`{name}` is {reason}" for name, reason in list(reasons.items())[:5])
        raise FuzzyflowError(f"{message}: {details}", "list a column under `numeric` or `symbolic`")
    return reasons


def _infer_group_column(
    raw_table: RawTable, excluded_columns: dict[str, str], options: LoadOptions
) -> Column | None:
    """Select a repeated identifier as the group column, unless `group` or `order` is set."""
    if options.group or options.order:
        return None
    candidates = [
        parse_grouping_column(raw_table, name, options)
        for name, reason in excluded_columns.items()
        if reason == REPEATED_IDENTIFIER
    ]
    return select_group_column(candidates)


def _infer_time_order(
    raw_table: RawTable,
    table: Table,
    target_index: int,
    group_name: str | None,
    options: LoadOptions,
) -> TimeOrder | None:
    """Return the time column if `table` is a time series. An ignored column may be it."""
    groups = None
    if group_name:
        groups = encode_groups(parse_grouping_column(raw_table, group_name, options))
    raw_columns = (
        select_raw_column(raw_table, index, options)
        for index in range(len(raw_table.columns))
        if index != target_index
    )
    table = replace(table, groups=groups, has_counts=bool(options.counts))
    return infer_time_order(table, raw_columns, options.dates)


def _build_parsed_file(
    raw_table: RawTable,
    input_columns: Sequence[Column],
    labels: Column,
    group_name: str | None,
    options: LoadOptions,
    order_keys: FloatArray | None,
) -> _ParsedFile:
    """Parse and validate the group, fold, weight and order columns, and sort the rows by order.

    `order_keys` is the inferred order, which applies if `options` name no order column.
    """
    group_column, fold_column = (
        parse_grouping_column(raw_table, name, options) if name else None
        for name in (group_name, options.folds)
    )
    if group_column and options.group:
        check_no_missing_values(raw_table, group_column, "group")
    if fold_column:
        check_no_missing_values(raw_table, fold_column, "folds")
    sample_weight = validate_sample_weight(raw_table, options)
    row_numbers = raw_table.row_numbers
    time_origin = 0.0
    if options.order:
        order_keys, time_origin = parse_order_keys(raw_table, options.order, options)
    if order_keys is None:
        return _ParsedFile(
            tuple(input_columns),
            labels,
            row_numbers,
            group_column,
            fold_column,
            None,
            sample_weight,
        )
    sort_indices = np.argsort(order_keys, kind="stable")
    return _ParsedFile(
        tuple(column.take_rows(sort_indices) for column in input_columns),
        labels.take_rows(sort_indices),
        row_numbers[sort_indices],
        group_column and group_column.take_rows(sort_indices),
        fold_column and fold_column.take_rows(sort_indices),
        order_keys[sort_indices],
        None if sample_weight is None else sample_weight[sort_indices],
        _compute_time_range(time_origin + order_keys),
    )


def _compute_time_range(times: FloatArray | None) -> tuple[float, float] | None:
    """Return the earliest and the latest of `times`, or None if all are unknown."""
    if times is None or np.isnan(times).all():
        return None
    return float(np.nanmin(times)), float(np.nanmax(times))


def _read_other_files(
    paths: Sequence[Path],
    first_raw_table: RawTable,
    first_file: _ParsedFile,
    first_table: Table,
    time_order: TimeOrder | None,
    options: LoadOptions,
) -> tuple[list[_ParsedFile], list[str]]:
    """Read the files after the first, and return them with notes.

    `paths` starts with the first test file, and continues with (training, test) pairs.
    """
    files, notes = [first_file], []
    for path in paths:
        is_test_file = len(files) % 2 == 1
        file, file_notes = _read_file_like(
            path, first_raw_table, first_file, first_table, time_order, options, is_test_file
        )
        notes += file_notes
        if is_test_file and first_file.labels.categories is not None:
            notes += _check_test_classes(files[-1].labels, file.labels, path)
        files.append(file)
    return files[1:], notes


def _read_file_like(
    path: Path,
    first_raw_table: RawTable,
    first_file: _ParsedFile,
    first_table: Table,
    time_order: TimeOrder | None,
    options: LoadOptions,
    is_test: bool,
) -> tuple[_ParsedFile, list[str]]:
    """Read `path` with the columns and the schema of the first file, and return it with notes."""
    expected_columns = [column.name for column in (*first_file.columns, first_file.labels)]
    read_options = replace(options, header=0) if first_raw_table.is_headerless else options
    raw_table = read_raw_table(path, read_options, expected_columns)
    if raw_table.is_headerless and len(raw_table.column_names) == len(first_raw_table.column_names):
        raw_table = replace(raw_table, column_names=first_raw_table.column_names)
    context = f", which `{first_raw_table.file_name}` has"
    column_indices = {name: raw_table.find_column_index(name, context) for name in expected_columns}
    raw_table, weight_notes = apply_sample_weight(raw_table, options)
    raw_table, count_notes = apply_counts(raw_table, options)
    notes = [*raw_table.notes, *weight_notes, *count_notes]

    target_index = column_indices[first_file.labels.name]
    if first_file.labels.categories is None:
        labels, label_notes = parse_numeric_labels(
            raw_table, target_index, options, first_table.schema
        )
        if labels.missing_mask.all():
            raise FuzzyflowError(f"the target `{labels.name}` of `{path}` has no values")
        notes += label_notes
    else:
        marker_schema = get_missing_marker_schema(raw_table, target_index, options)
        labels = parse_labels_like(raw_table, target_index, first_file.labels, marker_schema)
    raw_table, labels, unlabeled_count = _drop_unlabeled_rows(raw_table, labels)
    if unlabeled_count:
        notes.append(f"dropped {pluralize(unlabeled_count, 'row')} of `{path}` with no label")

    column_schemas = {
        column.name: replace(first_table.schema[column.name], categories=column.categories or ())
        for column in first_file.columns
    }
    schema = replace(first_table.schema, columns=column_schemas)
    input_columns = [
        parse_column(select_raw_column(raw_table, column_indices[name], options), name, schema)
        for name in column_schemas
    ]
    code_mask, _, screening_notes = screen_labels(
        raw_table, labels, input_columns, options, is_test
    )
    notes += screening_notes
    if code_mask.any():
        raw_table, labels = _drop_rows(raw_table, labels, code_mask)
        input_columns = [c.take_rows(np.flatnonzero(~code_mask)) for c in input_columns]
    group_name = first_file.group_column.name if first_file.group_column else None
    # A test file need not have the inferred time column, so it keeps its own row order.
    order_keys = None if first_file.order_keys is None else raw_table.row_numbers.astype(float)
    file = _build_parsed_file(raw_table, input_columns, labels, group_name, options, order_keys)
    if time_order:
        file = replace(file, time_range=_find_inferred_time_range(raw_table, time_order, options))
    return file, notes


def _find_inferred_time_range(
    raw_table: RawTable, time_order: TimeOrder, options: LoadOptions
) -> tuple[float, float] | None:
    """Return the range of a test file's times, or None if it lacks a column of `time_order`."""

    def get_raw_column(name: str) -> RawColumn:
        return select_raw_column(raw_table, raw_table.find_column_index(name), options)

    try:
        return _compute_time_range(time_order.parse_times(get_raw_column))
    except FuzzyflowError:
        return None


def _check_test_classes(train_labels: Column, test_labels: Column, test_path: Path) -> list[str]:
    """Return a note on the classes that only the test file has.

    Raise if it has no class in common with its training file, as its labels are then misspelled.
    """
    train_classes, test_classes = train_labels.categories or (), test_labels.categories or ()
    unseen_classes = [f"`{name}`" for name in test_classes if name not in train_classes]
    unseen_text = format_truncated_list(unseen_classes, MAX_CLASSES_IN_NOTE)
    if len(unseen_classes) == len(test_classes):
        expected_text = ", ".join(f"`{name}`" for name in train_classes[:MAX_CLASSES_IN_NOTE])
        raise FuzzyflowError(
            f"`{test_path}` has none of the classes of its training file: it has "
            f"{unseen_text or 'no labels'}",
            f"expected labels such as {expected_text}",
        )
    if not unseen_classes:
        return []
    return [f"`{test_path}` has classes that its training file lacks: {unseen_text}"]


def _concatenate_files(files: Sequence[_ParsedFile], first_table: Table) -> Table:
    """Concatenate the rows of `files` into one table with the schema of `first_table`."""
    columns = tuple(
        concatenate_columns(chunks, first_table.schema[chunks[0].name].order)
        for chunks in zip(*(file.columns for file in files), strict=True)
    )
    labels = concatenate_columns([file.labels for file in files])
    limits.check_limit(limits.CLASSES, len(labels.categories or ()), f"classes in `{labels.name}`")
    weights = [
        np.ones(len(file.row_numbers)) if file.sample_weight is None else file.sample_weight
        for file in files
    ]
    target = build_target(labels, np.concatenate(weights))
    table = replace(first_table, columns=columns, row_count=len(labels.values), target=target)
    if group_columns := [file.group_column for file in files if file.group_column]:
        table = replace(table, groups=encode_groups(concatenate_columns(group_columns)))
    if order_keys := [file.order_keys for file in files if file.order_keys is not None]:
        # Each file measures time from its own origin, so it is shifted to follow the previous one.
        for i in range(1, len(order_keys)):
            order_keys[i] = order_keys[i] - order_keys[i][0] + order_keys[i - 1][-1] + 1
        table = replace(table, order_keys=np.concatenate(order_keys))
    return table
