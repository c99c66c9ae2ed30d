"""The table: parsed input columns with their target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fuzzyflow.data.array_types import BoolArray, FloatArray, IntArray
from fuzzyflow.data.notation import BLANK_MARKERS, fold_column_name
from fuzzyflow.data.output_spec import OutputSpec
from fuzzyflow.data.schema import CASE_NORMALIZERS, CaseRule, Schema
from fuzzyflow.data.target import EMPTY_TARGET, Target
from fuzzyflow.errors import FuzzyflowError, suggest_name

MAX_MAGNITUDE = 1e150  # of a value in a numeric column, so that its square is finite


@dataclass(frozen=True, eq=False)
class Column:
    """A numeric or categorical column. `values` has shape (n_rows,).

    A numeric column has finite float64 values, with NaN for missing. A categorical column has
    indices into `categories`, with -1 for missing. The categories are in their declared order,
    lowest first, if `is_ordered`, and otherwise sorted.
    """

    name: str
    values: np.ndarray
    categories: tuple[str, ...] | None = None  # None for a numeric column
    is_ordered: bool = False
    case: CaseRule = "merge"
    # The special code of each row, or NaN if it has none. Special codes have no position on the
    # column's scale, so `values` is NaN in their rows.
    special_values: FloatArray | None = None

    @property
    def category_key(self) -> Callable[[str], str]:
        """The function that maps a category to its comparison key under `case`."""
        return CASE_NORMALIZERS[self.case]

    @property
    def missing_mask(self) -> BoolArray:
        """True for each row that is missing or has a special code."""
        return np.isnan(self.values) if self.categories is None else self.values < 0

    @property
    def values_with_codes(self) -> FloatArray:
        """`values` with the special codes restored."""
        if self.special_values is None:
            return self.values
        values: FloatArray = np.fmax(self.values, self.special_values)  # fmax ignores NaN
        return values

    @cached_property
    def special_codes(self) -> FloatArray:
        """The distinct special codes that occur, in ascending order."""
        if self.special_values is None:
            return np.zeros(0)
        return np.unique(self.special_values[~np.isnan(self.special_values)])

    @cached_property
    def value_range(self) -> tuple[float, float] | None:
        """The minimum and maximum, or None if the column is categorical or entirely missing."""
        if self.categories is not None or np.isnan(minimum := np.fmin.reduce(self.values)):
            return None
        return float(minimum), float(np.fmax.reduce(self.values))

    def take_rows(self, rows: IntArray | slice) -> Column:
        """Select `rows`. Categories that occur only in other rows are dropped, so none can leak."""
        values = self.values[rows]
        if self.categories is None:
            special_values = None if self.special_values is None else self.special_values[rows]
            return Column(self.name, values, special_values=special_values)
        used_codes = np.flatnonzero(np.bincount(values + 1, minlength=1)[1:])
        new_codes = np.full(len(self.categories) + 1, -1, dtype=np.int32)
        new_codes[used_codes] = np.arange(len(used_codes))
        categories = tuple(self.categories[code] for code in used_codes)
        return replace(self, values=new_codes[values], categories=categories)


@dataclass(frozen=True, eq=False)
class Table:
    """Input columns, the target, and the row attributes that constrain splits."""

    columns: tuple[Column, ...]
    row_count: int
    target: Target = EMPTY_TARGET
    groups: IntArray | None = None  # the group ID of each row
    order_keys: FloatArray | None = None  # the time of each row; the rows are sorted by it
    schema: Schema = field(default_factory=Schema)
    unsampled_names: tuple[str, ...] = ()  # of the columns that `take_columns` left out
    has_counts: bool = False  # if so, equal rows are separate observations, and not duplicates
    drops_outliers: bool = False  # whether each fit screens the target of its own training rows
    outlier_values: tuple[float, ...] | None = None  # of the target, if these rows were screened

    @cached_property
    def _columns_by_name(self) -> dict[str, Column]:
        by_folded_name = {fold_column_name(column.name): column for column in self.columns}
        return by_folded_name | {column.name: column for column in self.columns}

    @property
    def split_unit_count(self) -> int:
        """The number of units that a split distributes: groups if there are any, else rows."""
        return self.row_count if self.groups is None else len(np.unique(self.groups))

    def get_column(self, name: str) -> Column:
        """Return the input column `name`, ignoring case if there is no exact match."""
        column = self._columns_by_name.get(name) or self._columns_by_name.get(
            fold_column_name(name)
        )
        if column is None:
            raise FuzzyflowError(
                f"the table has no input column `{name}`",
                help=suggest_name(name, (candidate.name for candidate in self.columns)),
            )
        return column

    def find_unsampled_name(self, name: str) -> str | None:
        """Return the exact name of the column `name` if `take_columns` left it out, else None."""
        if name in self.unsampled_names:
            return name
        if any(column.name == name for column in self.columns):
            return None
        matches = (
            other
            for other in self.unsampled_names
            if fold_column_name(other) == fold_column_name(name)
        )
        return next(matches, None)

    def take_columns(self, indices: Sequence[int]) -> Table:
        """Select the input columns at `indices`. Options may still name the others."""
        columns = tuple(self.columns[index] for index in indices)
        selected_names = {column.name for column in columns}
        other_names = (column.name for column in self.columns if column.name not in selected_names)
        return replace(self, columns=columns, unsampled_names=(*self.unsampled_names, *other_names))

    def take_rows(self, rows: IntArray | slice) -> Table:
        """Select `rows` from every column, the target, the groups and the order keys."""
        return replace(
            self,
            columns=tuple(column.take_rows(rows) for column in self.columns),
            row_count=len(range(self.row_count)[rows] if isinstance(rows, slice) else rows),
            target=self.target.take_rows(rows),
            groups=None if self.groups is None else self.groups[rows],
            order_keys=None if self.order_keys is None else self.order_keys[rows],
            outlier_values=None,
        )

    def sort_rows(self, order_keys: FloatArray) -> Table:
        """Attach `order_keys`, of shape (n_rows,), and sort the rows stably by them."""
        return replace(self, order_keys=order_keys).take_rows(np.argsort(order_keys, kind="stable"))

    def replace_output_spec(self, output_spec: OutputSpec) -> Table:
        """Return the same rows with `output_spec`, for example to change the class weights."""
        if output_spec == self.target.output_spec:
            return self
        return replace(self, target=replace(self.target, output_spec=output_spec))


def build_categorical_column(
    name: str,
    codes: IntArray,
    texts: Sequence[str],
    case_rule: CaseRule = "merge",
    category_order: Sequence[str] = (),
) -> Column:
    """Build a column from `codes`, which are indices into `texts` with -1 for missing.

    Texts that are equal under `case_rule` become one category, with the most frequent spelling.
    Categories that are not in `category_order` follow those that are.
    """
    category_key = CASE_NORMALIZERS[case_rule]
    row_counts = np.bincount(codes + 1, minlength=len(texts) + 1)[1:].tolist()
    keys = list(map(category_key, texts))
    rank_by_key = {key: rank for rank, key in enumerate(map(category_key, category_order))}
    last_rank = len(category_order)
    sorted_indices = sorted(
        range(len(texts)),
        key=lambda i: (rank_by_key.get(keys[i], last_rank), keys[i], -row_counts[i], texts[i]),
    )
    category_by_key: dict[str, str] = {}
    for index in sorted_indices:
        if row_counts[index] and keys[index] not in BLANK_MARKERS:
            category_by_key.setdefault(keys[index], texts[index].strip())
    code_by_key = {key: code for code, key in enumerate(category_by_key)}
    new_codes = np.array([*(code_by_key.get(key, -1) for key in keys), -1], dtype=np.int32)
    categories = tuple(category_by_key.values())
    return Column(name, new_codes.take(codes), categories, bool(category_order), case_rule)


def compute_standard_deviation(values: FloatArray) -> float:
    """Compute the standard deviation, after rescaling so that no square underflows."""
    scale = float(np.ptp(values)) or 1.0
    return scale * float((values / scale).std())
