"""Options of the stages that discretize columns and build their membership functions."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from fuzzyflow import limits
from fuzzyflow.options.base import Precondition, Stage, declare_option, require_value

Shape = Literal["beta", "triangle", "trapezoid", "gaussian", "pi", "s", "z", "sigmoid", "listed"]
CategoryMembership = Literal["graded", "crisp", "frequency"]


@dataclass(frozen=True)
class PartitionOptions(Stage):
    """Options shared by the stages that start a chain by partitioning each numeric column."""

    input_kinds = ("table",)

    terms: int | dict[str, int] = declare_option(
        3,
        help="maximum number of terms per numeric column",
        low=2,
        high=limits.TERMS,
        column_kind="numeric",
    )


@dataclass(frozen=True)
class DiscretizeOptions(PartitionOptions):
    """Divide each numeric column into intervals."""

    name = "discretize"
    output_kind = "intervals"
    entry_point = "fuzzyflow.learn.partitions.discretization:run_discretize"

    method: Literal["entropy", "width", "frequency"] = declare_option(
        "entropy", help="binning method: minimum class entropy, equal width, or equal frequency"
    )
    cuts: dict[str, tuple[float, ...]] | None = declare_option(
        None, help="explicit cut points, by column", low=-1e150, high=1e150, column_kind="numeric"
    )

    def find_option_errors(self) -> Iterator[tuple[str, str]]:
        max_cut_count = limits.TERMS - 1
        for column_name, cut_points in (self.cuts or {}).items():
            is_ascending = all(lower < upper for lower, upper in pairwise(cut_points))
            if not (1 <= len(cut_points) <= max_cut_count and is_ascending):
                message = (
                    f"`cuts` for `{column_name}` must be 1 to {max_cut_count} numbers in ascending "
                    "order"
                )
                yield "cuts", message
        if isinstance(self.terms, dict):
            cut_columns = set(map(str.casefold, self.cuts or ()))
            for column_name in self.terms:
                if column_name.casefold() in cut_columns:
                    yield "terms", f"`terms` has no effect on `{column_name}`, which has `cuts`"


@dataclass(frozen=True)
class ClusterOptions(PartitionOptions):
    """Divide each numeric column at the midpoints between its cluster centers."""

    name = "cluster"
    output_kind = "intervals"
    entry_point = "fuzzyflow.learn.partitions.clustering:run_cluster"

    method: Literal["cmeans", "kmeans"] = declare_option(
        "cmeans", help="clustering algorithm: fuzzy c-means or k-means"
    )
    fuzziness: float = declare_option(
        2.0,
        help="fuzzifier exponent of fuzzy c-means",
        low=1.1,
        high=5,
        applies=require_value("method", "cmeans"),
    )


@dataclass(frozen=True)
class MembershipOptions(Stage):
    """Build a term (a membership function) for each interval and each category."""

    name = "membership"
    input_kinds = ("intervals",)
    output_kind = "variables"
    entry_point = "fuzzyflow.learn.partitions.membership:run_membership"

    shape: Shape | dict[str, Shape] = declare_option(
        "beta", help="membership function of numeric terms", column_kind="numeric"
    )
    symbols: CategoryMembership | dict[str, CategoryMembership] = declare_option(
        "graded",
        help="membership degree of the other categories in a category's term: `grade`, 0, or the "
        "similarity of their class distributions",
        column_kind="categorical",
    )
    grade: float = declare_option(
        0.3,
        help="membership degree of the other categories in a graded term",
        low=0.01,
        high=0.99,
        applies=Precondition(
            "`symbols=graded` for some column",
            lambda options, _: options.symbols not in ("crisp", "frequency"),
        ),
    )


@dataclass(frozen=True)
class QuantilesOptions(PartitionOptions):
    """Build terms that peak at quantiles and sum to 1, and a crisp term for each category."""

    name = "quantiles"
    output_kind = "variables"
    entry_point = "fuzzyflow.learn.partitions.membership:run_quantiles"

    # Widens the inherited type, because the default depends on the row count.
    terms: int | dict[str, int] | None = declare_option(  # type: ignore[assignment]
        None,
        help="number of terms per column; by default 3, or 4 for more than 2,000 rows",
        low=2,
        high=limits.TERMS,
        column_kind="numeric",
    )


@dataclass(frozen=True)
class HongOptions(Stage):
    """Build Hong and Lee's terms: a triangle per smallest unit, merged where the classes agree."""

    name = "hong"
    input_kinds = ("table",)
    output_kind = "variables"
    entry_point = "fuzzyflow.learn.partitions.hong_lee:run_hong"
