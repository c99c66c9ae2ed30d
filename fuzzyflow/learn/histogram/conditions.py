"""Conditions on existing variables: the variables to start from, and the pool of their conditions.

`candidates` has the conditions whose parameters are learned from the data.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.table import Column, Table
from fuzzyflow.learn.histogram.binning import BinnedTable
from fuzzyflow.learn.histogram.jit import select_vector_size
from fuzzyflow.learn.histogram.sum_kernels import accumulate_condition_sums
from fuzzyflow.learn.hyperparameters import CATEGORY_LIMITS, SEARCH
from fuzzyflow.learn.partitions.membership import build_quantile_variable
from fuzzyflow.model.conditions import Condition, InlineVariable, Threshold, make_code_set
from fuzzyflow.model.finalization import MAX_PLAINTEXT_CATEGORIES
from fuzzyflow.model.inference import compute_degrees
from fuzzyflow.model.membership import MissingDegrees, Term
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.model.variables import (
    LinguisticVariable,
    Variable,
    collect_variable_names,
    compute_imputation_values,
    generate_variable_name,
    get_variable_column,
    make_category_terms,
    replace_terms,
    select_linguistic_variables,
)

# A condition, and its complement if the rule language can express that.
type ConditionPair = tuple[Condition, Condition | None]

_DEFAULT_TERM_COUNT = 3


def add_default_variables(model: RuleBase, table: Table) -> RuleBase:
    """Return `model` with a quantile-based linguistic variable for each column that lacks one."""
    covered_columns = {
        table.get_column(variable.column_name)
        for variable in select_linguistic_variables(model.variables)
    }
    used_names = collect_variable_names(model.variables)
    new_variables = (
        build_quantile_variable(
            column, table, _DEFAULT_TERM_COUNT, generate_variable_name(column.name, used_names)
        )
        for column in table.columns
        if column not in covered_columns
    )
    return replace(model, variables=(*model.variables, *filter(None, new_variables)))


def prepare_linguistic_variables(model: RuleBase, table: Table) -> RuleBase:
    """Return `model` with a linguistic variable per column, which defines missing-value handling.

    If a column has many missing values, rules can learn their effect with `is missing`, so other
    conditions have degree 0 in those rows. Otherwise missing values are imputed.
    """
    variables = list(add_default_variables(model, table).variables)
    tested_columns = {
        model.variables[condition.variable_index].column_name
        for rule in model.rules
        for condition in rule.conditions
    }
    inline_columns = {
        variable.column_name for variable in model.variables if isinstance(variable, InlineVariable)
    }
    min_missing_count = max(SEARCH.min_missing_count, table.row_count / 50)
    for index, variable in enumerate(variables):
        column = get_variable_column(variable, table)
        if (
            variable.locked
            or not isinstance(variable, LinguisticVariable)
            or variable.column_name in (tested_columns if column.categories else inline_columns)
        ):
            continue  # existing conditions must keep their meaning
        is_often_missing = bool(column.missing_mask.sum() >= min_missing_count)
        variables[index] = _configure_missing_values(variable, column, is_often_missing)
    return replace(model, variables=tuple(variables))


def _configure_missing_values(
    variable: LinguisticVariable, column: Column, is_often_missing: bool
) -> LinguisticVariable:
    """Return `variable` set to impute missing values, or to degree 0 if `is_often_missing`.

    A categorical variable also gets one term per category, unless it has graded or custom terms.
    """
    if column.categories is None:
        imputation_values = () if is_often_missing else compute_imputation_values(column)
        return replace(variable, imputation_values=imputation_values)
    if any(
        term.default_degree or (len(term.pairs) > 1 and not term.is_class_group)
        for term in variable.terms
    ):
        return variable
    variable = replace_terms(variable, make_category_terms(column), column)
    # A model file does not store the frequencies of a high-cardinality column's categories.
    if is_often_missing or len(column.categories) > MAX_PLAINTEXT_CATEGORIES:
        terms = (replace(term, missing_degrees=MissingDegrees(0, 0, 0)) for term in variable.terms)
        return replace(variable, terms=tuple(terms))
    return variable


def add_special_code_variables(model: RuleBase, table: Table) -> RuleBase:
    """Return `model` with an inline variable for each special code of its columns in `table`."""
    code_sets = (
        make_code_set(primary_variable, [code])
        for primary_variable in (
            model.variables[index] for index in model.primary_variable_indices.values()
        )
        for code in table.get_column(primary_variable.column_name).special_codes.tolist()
    )
    new_variables = (code_set for code_set in code_sets if code_set not in model.variables)
    return replace(model, variables=(*model.variables, *new_variables))


def list_condition_pairs(variables: Sequence[Variable], table: Table) -> list[ConditionPair]:
    """Return all conditions that a rule may test on `variables`, paired with their complements."""
    pairs = list(iterate_missing_pairs(variables, table))
    for variable_index, variable in enumerate(variables):
        pairs += list_term_pairs(variable_index, variable)
    return pairs


def iterate_missing_pairs(variables: Sequence[Variable], table: Table) -> Iterator[ConditionPair]:
    """Yield `is missing` and `is not missing` for each column that has missing values."""
    first_indices: dict[str, int] = {}
    for index, variable in enumerate(variables):
        first_indices.setdefault(variable.column_name, index)
    for index in first_indices.values():
        if get_variable_column(variables[index], table).missing_mask.any():
            yield Condition(index, "missing"), Condition(index, "not missing")


def list_term_pairs(variable_index: int, variable: Variable) -> list[ConditionPair]:
    """Return the conditions on the terms of `variable`, paired with their complements."""
    if isinstance(variable, LinguisticVariable):
        if variable.known_categories is None:
            return _list_numeric_pairs(variable_index, variable)
        return _list_category_pairs(variable_index, variable)
    if isinstance(variable, Threshold):
        upper = Condition(variable_index, "is", Threshold.UPPER)
        return [(upper, Condition(variable_index, "is", Threshold.LOWER))]
    return [(Condition(variable_index, "is"), Condition(variable_index, "is not"))]


def map_complements(pairs: list[ConditionPair]) -> dict[Condition, Condition]:
    """Return the complement of each condition in `pairs` that has one, in both directions.

    Given an intercept, a single-condition rule is equivalent to the rule of its complement.
    """
    complements = {}
    for condition, complement in pairs:
        if complement:
            complements[condition], complements[complement] = complement, condition
    return complements


def _list_category_pairs(variable_index: int, variable: Variable) -> list[ConditionPair]:
    """Return `is` and `is not` for the most frequent terms, or just `is` for two categories."""
    terms = variable.terms
    if len(terms) == len(variable.known_categories or ()) == 2:
        first, second = Condition(variable_index, "is", 0), Condition(variable_index, "is", 1)
        is_crisp = not terms[0].default_degree and len(terms[0].pairs) == 1
        return [(first, second)] if is_crisp else [(first, None), (second, None)]
    by_frequency = sorted(range(len(terms)), key=lambda i: -terms[i].missing_degrees.exactly)
    return [
        (Condition(variable_index, "is", i), Condition(variable_index, "is not", i))
        for i in by_frequency[: CATEGORY_LIMITS.max_candidate_terms]
    ]


def _list_numeric_pairs(variable_index: int, variable: Variable) -> list[ConditionPair]:
    """Return `at least` and `at most` for each term, which simplify to `is` for an outer term."""
    terms = variable.terms
    pairs: list[ConditionPair] = []
    for i in range(len(terms) - 1):
        upper = Condition(variable_index, "is" if i + 2 == len(terms) else "at least", i + 1)
        lower = Condition(variable_index, "is" if i == 0 else "at most", i)
        if _are_complementary(terms[i], terms[i + 1]):
            pairs.append((upper, lower))
        else:
            pairs += [(upper, None), (lower, None)]
    return pairs


def _are_complementary(lower: Term, upper: Term) -> bool:
    """Return whether the membership of `upper` rises exactly as that of `lower` falls."""
    if lower.shape == upper.shape == "sigmoid":
        return lower.parameters == (upper.parameters[0], -upper.parameters[1])
    return (
        lower.shape in ("triangle", "trapezoid", "falling")
        and upper.shape in ("triangle", "trapezoid", "rising")
        and lower.parameters[-2:] == upper.parameters[:2]
    )


class ConditionPool:
    """Conditions on `variables`, grouped by column, each with its degree in every bin."""

    def __init__(
        self,
        binned_table: BinnedTable,
        variables: Sequence[Variable],
        conditions: Sequence[Condition],
    ) -> None:
        self.binned_table = binned_table
        self.conditions: list[Condition] = []
        by_column: dict[int, list[Condition]] = {}
        for condition in conditions:
            column_name = variables[condition.variable_index].column_name
            column_index = self.binned_table.column_indices[column_name]
            by_column.setdefault(column_index, []).append(condition)
        bin_degrees, column_indices = [np.zeros(0, np.float32)], []
        for column_index, column_conditions in by_column.items():
            bin_table = self.binned_table.columns[column_index].bin_table
            degrees = compute_degrees(variables, column_conditions, bin_table, np.float32)
            bin_degrees.append(degrees.ravel())
            column_indices += [column_index] * len(column_conditions)
            self.conditions += column_conditions
        self._bin_degrees = np.concatenate(bin_degrees)
        self._column_indices = np.array(column_indices, np.int64)  # one per condition
        bin_counts = np.diff(self.binned_table.bin_offsets)[self._column_indices]
        self._degree_offsets = np.append(0, bin_counts.cumsum())  # into `_bin_degrees`

    def list_conditions(self, column_index: int) -> list[Condition]:
        """Return the conditions on the column at `column_index`."""
        indices = np.flatnonzero(self._column_indices == column_index)
        return [self.conditions[index] for index in indices.tolist()]

    def compute_sums(self, histograms: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the sums of the bins weighted by each condition's degree, and by its square.

        `histograms` has shape (parent_count, bin_count, width), and both results (parent_count,
        condition_count, width).
        """
        parent_count, _, width = histograms.shape
        first_bins = self.binned_table.bin_offsets[self._column_indices]
        sums, squared_sums = np.zeros((2, parent_count, len(first_bins), width), np.float32)
        accumulate_condition_sums(
            histograms,
            first_bins,
            self._degree_offsets,
            self._bin_degrees,
            select_vector_size(width),
            sums,
            squared_sums,
        )
        return sums, squared_sums
