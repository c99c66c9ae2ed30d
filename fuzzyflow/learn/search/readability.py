"""The readability criteria of a rule: it selects a subset of rows, and needs every condition."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from fuzzyflow.data.array_types import BoolArray, FloatArray
from fuzzyflow.data.table import Table
from fuzzyflow.data.target import ClassificationTarget
from fuzzyflow.learn.search.intervals import has_overlapping_bounds
from fuzzyflow.model.conditions import Antecedent
from fuzzyflow.model.inference import compute_degrees, compute_firing_strengths, index_conditions
from fuzzyflow.model.variables import Variable, generate_golden_ratio_sequence, get_variable_column

MAX_COVERAGE_FRACTION = 0.75  # of all rows
MIN_EXCLUDED_FRACTION = 0.1  # by each condition, of the rows that the other conditions cover
MAX_CORRELATION = 0.94  # of two rules' strengths; above it, one serves to cancel the other
SEARCH_MARGIN = 0.005  # tightens those three limits in a search, which may see only a sample
_DEFAULT_MIN_ROWS = 10
_CLASS_FRACTION = 0.7  # a rule with soft thresholds covers less than all rows of its class
_MIN_CLASS_SIZE = 4  # a smaller class cannot support a rule, so it does not lower `min_rows`
_MIN_PEAK_STRENGTH = 0.5  # in some row; the product of a threshold's two sides stays below it
_MAX_ROW_COUNT = 250_000  # for checking rules; more would change a fraction by less than the margin

# On `_SCREENING_ROW_COUNT` rows, the fractions of a rule whose strengths sum to at least
# `_MIN_SCREENING_STRENGTH_SUM` are within `_SCREENING_MARGIN` of their true values.
_SCREENING_ROW_COUNT, _MIN_SCREENING_STRENGTH_SUM, _SCREENING_MARGIN = 8_000, 100, 0.1


def compute_default_min_rows(table: Table) -> int:
    """Return the default of `min_rows`, at which a rule can still describe the smallest class."""
    sizes = [table.row_count / 2]
    if isinstance(table.target, ClassificationTarget):
        sizes += [size for size in table.target.stratum_counts.tolist() if size >= _MIN_CLASS_SIZE]
    return int(np.clip(_CLASS_FRACTION * min(sizes), 1, _DEFAULT_MIN_ROWS))


def is_readable_rule(
    weight_sum: float,
    leave_one_out_sums: Sequence[float],
    total_weight: float,
    max_strength: float,
    margin: float = SEARCH_MARGIN,
) -> bool:
    """Return whether a rule meets the limits by `margin`.

    `weight_sum` is the weighted sum of its strengths, and `leave_one_out_sums` has that sum without
    each of its conditions.
    """
    return (
        weight_sum <= (MAX_COVERAGE_FRACTION - margin) * total_weight
        and max_strength >= _MIN_PEAK_STRENGTH
        and weight_sum <= (1 - MIN_EXCLUDED_FRACTION - margin) * min(leave_one_out_sums)
    )


def find_rare_rules(
    variables: Sequence[Variable], rules: Sequence[Antecedent], table: Table, min_row_count: float
) -> list[int]:
    """Return the indices of the `rules` that cover under `min_row_count` rows of `table`."""
    return [
        index
        for index, rule in enumerate(rules)
        if compute_firing_strengths(variables, [rule], table).sum() < min_row_count
    ]


def find_unreadable_rules(
    variables: Sequence[Variable], rules: Sequence[Antecedent], table: Table, min_row_count: float
) -> list[int]:
    """Return the indices of the `rules` that are unreadable on `table`.

    That includes a rule that covers under `min_row_count` rows, and one that is highly correlated,
    with either sign, with an earlier rule.
    """
    rule_indices = np.arange(len(rules))
    if table.row_count > 3 * _SCREENING_ROW_COUNT:  # only borderline rules then need all rows
        is_unreadable, is_correlated, strength_sums = _check_rules(
            variables, rules, table, _SCREENING_ROW_COUNT, _SCREENING_MARGIN
        )
        rule_indices = np.flatnonzero(
            is_unreadable
            | (is_correlated | is_correlated.T).any(axis=1)
            | (strength_sums < _MIN_SCREENING_STRENGTH_SUM)
            | (strength_sums * table.row_count < 2 * min_row_count * _SCREENING_ROW_COUNT)
        )
    checked_rules = [rules[index] for index in rule_indices.tolist()]
    is_unreadable, is_correlated, strength_sums = _check_rules(
        variables, checked_rules, table, _MAX_ROW_COUNT, 0.0
    )
    is_unreadable |= strength_sums * max(table.row_count / _MAX_ROW_COUNT, 1) < min_row_count
    unreadable_indices: list[int] = rule_indices[is_unreadable | is_correlated.any(axis=1)].tolist()
    return unreadable_indices


def _check_rules(
    variables: Sequence[Variable],
    rules: Sequence[Antecedent],
    table: Table,
    max_row_count: int,
    margin: float,
) -> tuple[BoolArray, BoolArray, FloatArray]:
    """Check `rules` on at most `max_row_count` rows of `table`, with limits tightened by `margin`.

    Return whether each rule is unreadable, whether it is correlated with each earlier rule, in
    shape (rule_count, rule_count), and the sum of its strengths.
    """
    tested_columns = dict.fromkeys(
        get_variable_column(variables[condition.variable_index], table)
        for rule in rules
        for condition in rule
    )
    table = replace(table, columns=tuple(tested_columns))
    if table.row_count > max_row_count:
        positions = generate_golden_ratio_sequence(max_row_count)
        table = table.take_rows((positions * table.row_count).astype(int))
    conditions, condition_indices = index_conditions(rules)
    degrees = compute_degrees(variables, conditions, table, np.float32)
    sample_weight = table.target.fit_weights.astype(np.float32)
    strengths = np.zeros((len(rules), table.row_count), np.float32)
    is_unreadable = np.array([has_overlapping_bounds(variables, rule) for rule in rules], bool)
    for rule_index, padded_indices in enumerate(condition_indices.tolist()):
        if rule_degrees := [degrees[index] for index in padded_indices if index >= 0]:
            rule_strengths = strengths[rule_index] = reduce(np.multiply, rule_degrees)
            leave_one_out_sums = [
                float(
                    reduce(
                        np.multiply, rule_degrees[:i] + rule_degrees[i + 1 :], sample_weight
                    ).sum()
                )
                for i in range(len(rule_degrees))
            ]
            is_unreadable[rule_index] |= not is_readable_rule(
                rule_strengths @ sample_weight,
                leave_one_out_sums,
                float(sample_weight.sum()),
                rule_strengths.max(),
                margin,
            )
    strength_sums = strengths.sum(axis=1)
    strengths -= strength_sums[:, None] / table.row_count
    covariances = strengths @ strengths.T
    norms = np.sqrt(covariances.diagonal())
    max_covariances = (MAX_CORRELATION - margin) * np.outer(norms, norms)
    return is_unreadable, np.abs(np.tril(covariances, -1)) > max_covariances, strength_sums
