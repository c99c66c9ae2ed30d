"""The options of each call in a model file, declared so that the language's checker validates them.

The class attribute `name` and the field names are keywords of the file format.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from fuzzyflow import limits
from fuzzyflow.data.schema import HASH_DIGITS, CaseRule, DateOrder, DecimalMark
from fuzzyflow.data.table import MAX_MAGNITUDE
from fuzzyflow.options.base import Options, Task, declare_option

FORMAT_VERSION = 3  # the latest format; each format is a superset of the previous one
MAX_TERM_MAGNITUDE = 10 * MAX_MAGNITUDE  # terms and bins may extend beyond a column's values
_MAX_MARGIN_COLUMNS = 20  # the product of their factors must be finite
_MAX_FRACTION_SUM = 1.05  # the fractions of a profile are rounded


@dataclass(frozen=True)
class HeaderOptions(Options):
    """The options of `model(...)`, except `columns`, whose values are `ColumnOptions` calls."""

    name = "model"

    classes: tuple[str, ...] = declare_option((), help="the class labels, in output order")
    task: Task = declare_option("classification", help="the type of prediction task")
    target: str = declare_option("class", help="the name of the target column")
    combine: Literal["softmax", "sum", "average", "winner"] = declare_option(
        "softmax", help="the aggregation of the rules; `softmax` is a synonym of `sum`"
    )
    conjunction: Literal["product", "minimum"] = declare_option(
        "product", help="the operator that combines the conditions of a rule"
    )
    balanced: bool = declare_option(False, help="whether training weighted the classes equally")
    class_weights: tuple[float, ...] = declare_option(
        (), help="the training weight of each class", low=1e-6, high=1e6
    )
    positive: str | None = declare_option(
        None, help="the positive class of a binary model", by="class"
    )
    decision_weights: tuple[float, ...] = declare_option(
        (), help="the factor on each class's probability in the decision", low=1e-6, high=1e6
    )
    costs: dict[str, float] | None = declare_option(
        None, help="the cost of misclassifying a row of each class", low=1e-6, high=1e6, by="class"
    )
    recall: float | None = declare_option(
        None, help="the recall that `cutoff` is calibrated for", low=0, high=1, percent=True
    )
    cutoff: float | None = declare_option(
        None, help="the decision threshold on the positive class's probability", low=0, high=1
    )
    coverage: float | None = declare_option(
        None,
        help="the coverage that `set_cutoff` or `margin` is calibrated for",
        low=0,
        high=1,
        percent=True,
    )
    set_cutoff: float | None = declare_option(
        None, help="the minimum probability of a class in a prediction set", low=0, high=1
    )
    margin: float | None = declare_option(
        None, help="the half-width of a prediction interval", low=0, high=1e160
    )
    margin_scale: dict[str | float, float] | None = declare_option(
        None, help="the factor on `margin` at each listed prediction", low=0, high=1e6
    )
    margin_factors: dict[str, dict[str | float, float]] | None = declare_option(
        None, help="the factor on `margin` at each listed value of a column", low=0, high=1e6
    )
    checksums: dict[str, str] | None = declare_option(
        None, help="the checksum of the model as calibrated for `recall` and for `coverage`"
    )
    monotone: dict[str, Literal["increasing", "decreasing"]] | None = declare_option(
        None, help="the monotonic constraint on each column"
    )
    labels: Literal["text", "integer", "float", "boolean"] = declare_option(
        "text", help="the Python type of the class labels"
    )
    missing: tuple[str, ...] = declare_option((), help="additional missing-value markers")
    decimal: DecimalMark | None = declare_option(None, help="the decimal mark of the training file")
    names: tuple[str, ...] = declare_option((), help="the column names of a file with no header")
    headers: dict[str, str] | None = declare_option(
        None, help="the header of each column in the training file, if that is not its name"
    )
    weight: str | None = declare_option(None, help="the weight column of the training file")
    counts: str | None = declare_option(None, help="the counts column of the training file")
    group: str | None = declare_option(None, help="the group column of the training file")
    shares: tuple[float, ...] = declare_option(
        (), help="the fraction of the training rows in each class", low=0, high=1
    )
    mean: float | None = declare_option(None, help="the training mean of a numeric target")
    minimum: float | None = declare_option(None, help="the lower bound of a numeric prediction")
    maximum: float | None = declare_option(None, help="the upper bound of a numeric prediction")
    trained_on: tuple[str, ...] = declare_option((), help="fingerprints of the training columns")

    def find_option_errors(self) -> Iterator[tuple[str, str]]:
        class_count = len(self.classes)
        if self.task == "regression":
            if self.classes:
                yield "classes", "a model with `task=regression` does not take `classes`"
        elif not 2 <= len(set(self.classes)) == class_count <= limits.CLASSES:
            yield "classes", f"`classes` must list 2 to {limits.CLASSES} distinct classes"
        for option_name in ("shares", "class_weights", "decision_weights"):
            if len(values := getattr(self, option_name)) not in (0, class_count):
                yield (
                    option_name,
                    f"`{option_name}` must be omitted or have one number per class: "
                    f"expected {class_count}, got {len(values)}",
                )
        if self.positive is not None and (class_count != 2 or self.positive not in self.classes):
            yield "positive", "`positive` must name one of exactly two `classes`"
        if self.monotone and self.classes and self.positive is None:
            yield "monotone", "`monotone` requires two classes, and `positive` to name one of them"
        yield from self._find_bound_errors()
        yield from self._find_decision_errors()

    def _find_bound_errors(self) -> Iterator[tuple[str, str]]:
        for option_name in ("minimum", "maximum"):
            if self.task != "regression" and getattr(self, option_name) is not None:
                yield option_name, f"`{option_name}` requires `task=regression`"
        if self.minimum is not None and self.maximum is not None and self.minimum > self.maximum:
            yield "maximum", f"`maximum={self.maximum:g}` is less than `minimum={self.minimum:g}`"

    def _find_decision_errors(self) -> Iterator[tuple[str, str]]:
        """Yield (option name, message) for each inconsistency in the decision rule."""
        for class_name in self.costs or ():
            if class_name not in self.classes:
                yield "costs", f"the model has no class `{class_name}`"
        if self.cutoff is not None and self.positive is None:
            yield "cutoff", "`cutoff` requires two classes, and `positive` to name one of them"
        if self.cutoff is not None and self.costs:
            yield "cutoff", "`costs` and `cutoff` are mutually exclusive: remove one of them"
        if self.recall is not None and self.cutoff is None:
            yield "recall", "`recall` requires `cutoff`: it only records the calibration target"
        for option_name in ("margin_scale", "margin_factors"):
            if getattr(self, option_name) and self.margin is None:
                yield option_name, f"`{option_name}` requires `margin`"
        margin_factors = self.margin_factors or {}
        if len(margin_factors) > _MAX_MARGIN_COLUMNS:
            yield (
                "margin_factors",
                f"`margin_factors` can list at most {_MAX_MARGIN_COLUMNS} columns",
            )
        values = (value for factors in margin_factors.values() for value in factors)
        if any(not isinstance(value, str) and abs(value) > MAX_TERM_MAGNITUDE for value in values):
            yield (
                "margin_factors",
                f"each number in `margin_factors` must be within ±{MAX_TERM_MAGNITUDE:g}",
            )
        if any(
            isinstance(knot, str) or abs(knot) > MAX_TERM_MAGNITUDE
            for knot in self.margin_scale or ()
        ):
            yield (
                "margin_scale",
                f"each key of `margin_scale` must be a number within ±{MAX_TERM_MAGNITUDE:g}",
            )
        supported_option, unsupported_option = (
            ("set_cutoff", "margin") if self.classes else ("margin", "set_cutoff")
        )
        if getattr(self, unsupported_option) is not None:
            yield (
                unsupported_option,
                f"a {self.task} model takes `{supported_option}`, not `{unsupported_option}`",
            )
        elif self.coverage is not None and getattr(self, supported_option) is None:
            yield (
                "coverage",
                f"`coverage` requires `{supported_option}`: it only records the calibration target",
            )


@dataclass(frozen=True)
class ColumnOptions(Options):
    """Base class of the entries in `columns`. Each field is also a field of `ColumnSchema`."""

    missing: tuple[str, ...] = declare_option((), help="missing-value markers for this column only")


@dataclass(frozen=True)
class NumberOptions(ColumnOptions):
    name = "number"

    decimal: DecimalMark | None = declare_option(
        None, help="the column's decimal mark, if it differs from the model's"
    )
    thousands: str | None = declare_option(None, help="the thousands separator")
    unit: str | None = declare_option(None, help="the only unit or currency that a value may have")
    special: tuple[float, ...] = declare_option(
        (), help="special codes, which are outside the column's numeric order"
    )

    def find_option_errors(self) -> Iterator[tuple[str, str]]:
        if self.thousands not in (None, ",", ".", " "):
            yield "thousands", f'`thousands` must be ",", "." or " ", got "{self.thousands}"'
        if (self.decimal, self.thousands) in (("point", "."), ("comma", ",")):
            yield "thousands", "`decimal` and `thousands` must be different characters"


@dataclass(frozen=True)
class PercentOptions(NumberOptions):
    name = "percent"

    max_fraction: float | None = declare_option(
        None, help="the largest magnitude of a value without `%`", low=0
    )


@dataclass(frozen=True)
class TimeOptions(ColumnOptions):
    name = "time"


@dataclass(frozen=True)
class DateOptions(ColumnOptions):
    name = "date"

    dates: DateOrder | None = declare_option(
        None, help="the order of day and month in a date such as 01/02/2024", positional=True
    )
    latest_year: int | None = declare_option(
        None, help="the latest year that a two-digit year denotes", low=100, high=9999
    )


@dataclass(frozen=True)
class CategoricalOptions(ColumnOptions):
    name = "symbol"

    case: CaseRule = declare_option("merge", help="whether categories are case-sensitive")
    order: tuple[str, ...] = declare_option(
        (), help="the categories of an ordinal column, in ascending order"
    )
    hashes: str = declare_option("", help="the hashes of the unlisted training categories")

    def find_option_errors(self) -> Iterator[tuple[str, str]]:
        if not re.fullmatch("[0-9a-f]*", self.hashes) or len(self.hashes) % HASH_DIGITS:
            yield (
                "hashes",
                f"`hashes` must have {HASH_DIGITS} hexadecimal digits per hash; "
                "the option can be deleted",
            )


COLUMN_OPTIONS: dict[str, type[Options]] = {  # by `ColumnSchema.kind`
    "number": NumberOptions,
    "percent": PercentOptions,
    "money": NumberOptions,
    "time": TimeOptions,
    "date": DateOptions,
    "symbol": CategoricalOptions,
}


@dataclass(frozen=True)
class VariableOptions(Options):
    """The options of a `variable` declaration."""

    name = "variable"

    column: str | None = declare_option(
        None, help="the column name, if it differs from the variable name"
    )
    symbols: tuple[str, ...] | None = declare_option(
        None, help="the known categories of a categorical column"
    )
    range: tuple[float, ...] | None = declare_option(None, help="the range of the training values")
    center: float = declare_option(0.0, help="the value at which a slope contributes 0")
    typical: tuple[float, ...] = declare_option((), help="the imputation values")

    def find_option_errors(self) -> Iterator[tuple[str, str]]:
        yield from _find_range_errors(self.range)


def _find_range_errors(bounds: tuple[float, ...] | None) -> Iterator[tuple[str, str]]:
    if bounds is not None and (len(bounds) != 2 or bounds[0] > bounds[1]):
        yield "range", "`range` must be `[minimum, maximum]`"


@dataclass(frozen=True)
class TermOptions(Options):
    """The options of a term definition, which follow the numeric parameters of its shape."""

    name = "term"

    pairs: dict[str | float, float] | None = declare_option(
        None, help="the degree of each listed value", low=0, high=1, positional=True
    )
    other: float = declare_option(0.0, help="the degree of an unlisted category", low=0, high=1)
    shoulder: Literal["none", "left", "right", "both"] = declare_option(
        "none", help="the side of the peak on which the degree stays at 1"
    )
    missing: float | tuple[float, ...] = declare_option(
        0.5, help="the degree of a missing value", low=0, high=1
    )

    def find_option_errors(self) -> Iterator[tuple[str, str]]:
        if isinstance(self.missing, tuple) and len(self.missing) != 3:
            yield (
                "missing",
                "`missing` must be one degree, or a list of three for `is`, `at least` and "
                f"`at most`, got a list of {len(self.missing)}",
            )


@dataclass(frozen=True)
class ProfileOptions(Options):
    """The options of a profile: `profile("age", shares={25: 0.4, 50: 0.6}, rows=800)`."""

    name = "profile"

    column: str | None = declare_option(
        None, help="the column name; omitted for the prediction", positional=True
    )
    shares: dict[str | float, float] | None = declare_option(
        None, help="the fraction of the training rows for each value", low=0, high=1
    )
    missing: float = declare_option(0.0, help="the fraction of missing values", low=0, high=1)
    offset: tuple[float, ...] = declare_option(
        (), help="the corrections that center the column's contributions on the training rows"
    )
    checksum: str = declare_option("", help="of the rules for which `offset` was measured")
    rows: int = declare_option(1000, help="the sample size of the fractions", low=1, high=1e15)
    range: tuple[float, ...] | None = declare_option(None, help="the range of the training values")
    unseen: float = declare_option(
        0.0, help="the expected fraction of new rows with an unseen category", low=0, high=1
    )

    def find_option_errors(self) -> Iterator[tuple[str, str]]:
        yield from _find_range_errors(self.range)
        fractions = self.shares or {}
        if (fraction_sum := sum(fractions.values()) + self.missing) > _MAX_FRACTION_SUM:
            yield "shares", f"`shares` and `missing` sum to {fraction_sum:g}, which is more than 1"
        if any(
            not isinstance(value, str) and abs(value) > MAX_TERM_MAGNITUDE for value in fractions
        ):
            yield (
                "shares",
                f"a key of `shares` is too large: the maximum magnitude is {MAX_TERM_MAGNITUDE:g}",
            )
