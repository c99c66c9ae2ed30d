"""Options of the data sources: `load` and `sample`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from fuzzyflow.options.base import Options, Task, declare_option

MAX_HEADER_ROWS = 50
OutlierPolicy = Literal["drop", "keep"]
ValuesByColumn = dict[str, tuple[str | float, ...]]

_RESERVED_CHARACTERS = '"\r\n\0'  # cannot be a delimiter


@dataclass(frozen=True)
class SourceOptions(Options):
    """Base class of the data sources."""

    @property
    def has_predefined_splits(self) -> bool:
        """Whether the source specifies its own train/test splits."""
        return False


@dataclass(frozen=True)
class LoadOptions(SourceOptions):
    """Read one table from a file, or several from a directory or a file pattern with `*`."""

    name = "load"

    path: str = declare_option(help="file path, relative to the `.ff` file", positional=True)
    target: str | None = declare_option(None, help="column to predict; by default the last column")
    task: Task | None = declare_option(
        None,
        help="whether numeric target values are class labels or a quantity; by default inferred "
        "from their distribution",
    )
    outliers: OutlierPolicy = declare_option(
        "drop", help="whether to drop rows whose numeric target is a code or an unexplained outlier"
    )
    symbolic: tuple[str, ...] = declare_option((), help="columns to read as categorical")
    numeric: tuple[str, ...] = declare_option((), help="columns to read as numeric")
    ignore: tuple[str, ...] = declare_option((), help="columns to exclude")
    missing: tuple[str | float | ValuesByColumn, ...] = declare_option(
        (), help="additional missing-value markers, for all columns or by column"
    )
    special: dict[str, tuple[float, ...]] | None = declare_option(
        None, help="special codes by column: distinct values that are outside its numeric order"
    )
    ordinal: ValuesByColumn | None = declare_option(
        None, help="categories of each ordinal column, in ascending order"
    )
    weight: str | None = declare_option(
        None, help="column of sample weights; rows with weight 0 are excluded"
    )
    counts: str | None = declare_option(
        None, help="column of frequencies; each row stands for that many observations"
    )
    names: tuple[str, ...] = declare_option(
        (), help="column names, for a file without a header", file_formats=("CSV", "workbook")
    )
    header: int | None = declare_option(
        None,
        help="number of header rows, or 0 for none; by default detected",
        low=0,
        high=MAX_HEADER_ROWS,
        file_formats=("CSV", "workbook"),
    )
    sheet: str | None = declare_option(
        None, help="name of the worksheet in a workbook", file_formats=("workbook",)
    )
    separator: str | None = declare_option(
        None, help="field delimiter, a single character", file_formats=("CSV",)
    )
    decimal: Literal["point", "comma"] | None = declare_option(
        None, help="decimal separator; by default detected"
    )
    encoding: str | None = declare_option(None, help="text encoding", file_formats=("CSV", "ARFF"))
    case: Literal["keep", "merge"] | None = declare_option(
        None, help="whether categories that differ only in letter case stay distinct or are merged"
    )
    dates: Literal["day_first", "month_first"] | None = declare_option(
        None, help="field order of ambiguous dates such as 01/02/2024"
    )
    latest_year: int | None = declare_option(
        None,
        help="latest year that a two-digit year denotes; by default inferred from the column",
        low=100,
        high=9999,
    )
    group: str | None = declare_option(
        None, help="group column; all rows of a group are on the same side of every split"
    )
    order: str | None = declare_option(
        None,
        help="column of numbers or dates; splits are chronological by its values. By default "
        'detected; `""` disables that',
    )
    test: str | None = declare_option(
        None, help="file of test rows; with `*`, one for each file that `path` matches"
    )
    folds: str | None = declare_option(
        None, help="column that holds each row's test fold, or the values `train` and `test`"
    )

    def __hash__(self) -> int:
        return hash(self.path)  # the generated hash would fail on the dict-valued options

    @property
    def has_predefined_splits(self) -> bool:
        return bool(self.test or self.folds)

    @property
    def delimiter(self) -> str | None:
        """The character that `separator` denotes, with the aliases of the tab resolved."""
        return "\t" if self.separator in ("\\t", "tab") else self.separator

    @property
    def missing_markers(self) -> tuple[str, ...]:
        """The markers in `missing` that apply to every column, as text."""
        return tuple(
            marker.strip() if isinstance(marker, str) else f"{marker:.15g}"
            for marker in self.missing
            if not isinstance(marker, dict)
        )

    @property
    def column_missing_markers(self) -> ValuesByColumn:
        """The markers in `missing` that apply to single columns, by column name."""
        markers_by_column: ValuesByColumn = {}
        for entry in self.missing:
            if isinstance(entry, dict):
                for column_name, markers in entry.items():
                    previous_markers = markers_by_column.get(column_name, ())
                    markers_by_column[column_name] = previous_markers + markers
        return markers_by_column

    @property
    def explicitly_typed_columns(self) -> tuple[str, ...]:
        """The names of the columns whose type an option sets, overriding type inference."""
        return (*self.numeric, *self.symbolic, *(self.special or ()), *(self.ordinal or ()))

    def find_option_errors(self) -> Iterator[tuple[str, str]]:
        delimiter = self.delimiter
        if delimiter is not None and (
            len(delimiter) != 1 or not delimiter.isascii() or delimiter in _RESERVED_CHARACTERS
        ):
            yield "separator", '`separator` must be one character, such as ";" or "\\t"'
        if self.counts and self.counts == self.weight:
            yield "counts", f"`counts` and `weight` both name `{self.counts}`: set only one"
        if self.test and self.folds:
            yield "folds", "`test` and `folds` both define the splits: set only one"
        if self.test and self.test.count("*") != self.path.count("*"):
            yield "test", "`test` must contain as many `*` as `path`, so that the files pair up"
        for name in sorted(set(self.special or ()) & set(self.symbolic)):
            yield "special", f"`{name}` is listed in `symbolic`, so it cannot have special codes"
        for name in sorted(set(self.ordinal or ()) & set(self.numeric)):
            yield "ordinal", f"`{name}` is listed in `numeric`, but `ordinal` orders categories"
        for name in sorted(set(self.symbolic) & set(self.numeric)):
            yield "numeric", f"`{name}` cannot be listed in both `numeric` and `symbolic`"


@dataclass(frozen=True)
class SampleOptions(SourceOptions):
    """Use a sample dataset that is bundled with fuzzyflow."""

    name = "sample"

    table: Literal["heart", "thyroid", "iris", "wine", "credit", "concrete"] = declare_option(
        help="name of the dataset", positional=True
    )
