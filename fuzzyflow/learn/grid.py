"""Grid rule bases: one rule for each cell of the variables' grid that contains a training row.

A row belongs to the cell of its highest-degree term in each variable. The empty cells are never
enumerated. The two methods differ in their consequents:

sugeno(method=grid)   the mean target weighted by firing strength (Wang and Mendel); the model
                      averages its rules. It substitutes for the paper's MLClassif (§5).
chi                   a class and its penalized certainty factor (Chi, Yan and Pham); the rule
                      with the largest certainty factor × firing strength wins.
"""

import math
from dataclasses import replace

import numpy as np

from fuzzyflow import limits
from fuzzyflow.data.array_types import FloatArray, IntArray
from fuzzyflow.data.table import Column, Table
from fuzzyflow.learn.constraints import reject_monotonic_constraints
from fuzzyflow.learn.hyperparameters import L2_REGULARIZATION
from fuzzyflow.learn.partitions.membership import build_strong_partition
from fuzzyflow.model.conditions import Antecedent, Condition, Threshold
from fuzzyflow.model.inference import compute_degrees, iterate_chunks
from fuzzyflow.model.rule_base import RuleBase, make_empty_model
from fuzzyflow.model.rules import Rule
from fuzzyflow.model.variables import (
    LinguisticVariable,
    Variable,
    fit_variable,
    get_variable_column,
    make_category_terms,
)
from fuzzyflow.options.base import check_task
from fuzzyflow.options.rules import ChiOptions, SugenoOptions
from fuzzyflow.pipeline import StageContext

type TermAssignments = dict[int, IntArray]  # by variable index, the term index of each row

_CONSTANT_DECIMALS = 3  # for a target with a scale of 1
_MAX_DEGREES_PER_BATCH = 1_000_000


def fit_grid_rules(options: SugenoOptions, table: Table, input_model: RuleBase) -> RuleBase:
    """Return the zero-order Sugeno model on the grid of the variables of `input_model`."""
    assignments = {
        index: assign_best_terms(variable, table)
        for index, variable in enumerate(input_model.variables)
        if variable.terms and isinstance(variable, LinguisticVariable | Threshold)
    }
    if options.columns == "forward":
        assignments = _select_variables_forward(assignments, table)
    limit_help = "use `columns=forward`, fewer terms, or `method=greedy`"
    antecedents = find_occupied_cells(assignments, table, limit_help)
    _, target_scale = table.target.center_and_scale
    decimals = _CONSTANT_DECIMALS - math.floor(math.log10(target_scale))
    model = replace(
        input_model,
        rules=tuple(Rule(antecedent, input_model.intercept) for antecedent in antecedents),
        intercept=tuple(round(mean, decimals + 1) for mean in table.target.mean.tolist()),
        aggregation="average",
        conjunction=options.conjunction,
    )
    consequents = _fit_grid_constants(model, table, options.refine).tolist()
    rules = (
        Rule(antecedent, tuple(round(constant, decimals) + 0.0 for constant in constants))
        for antecedent, constants in zip(antecedents, consequents, strict=True)
    )
    return replace(model, rules=tuple(rules))


def _select_variables_forward(assignments: TermAssignments, table: Table) -> TermAssignments:
    """Return the entries of `assignments` chosen by forward selection, in the order of selection.

    Each step adds the variable that most lowers the leave-one-out log loss of the cells.
    """
    strata, sample_weight = table.target.strata, table.target.fit_weights
    priors = (np.bincount(strata, sample_weight) / table.row_count)[strata]

    def compute_loss(cell_indices: IntArray) -> float:
        """Return the leave-one-out log loss, with one pseudo-row of the priors in each cell."""
        pair_indices = cell_indices * len(table.target.stratum_counts) + strata
        stratum_weights = np.bincount(pair_indices, sample_weight)[pair_indices]
        cell_weights = np.bincount(cell_indices, sample_weight)[cell_indices]
        likelihoods = (stratum_weights - sample_weight + priors) / (
            cell_weights - sample_weight + 1
        )
        return -float(sample_weight @ np.log(likelihoods))

    selected: TermAssignments = {}
    cell_indices: IntArray = np.zeros(table.row_count, dtype=int)
    while len(selected) < len(assignments):
        best_loss, best_variable = min(
            (compute_loss(_subdivide_cells(cell_indices, term_indices)), variable_index)
            for variable_index, term_indices in assignments.items()
            if variable_index not in selected
        )
        if best_loss >= compute_loss(cell_indices) - 1e-9:
            break
        selected[best_variable] = assignments[best_variable]
        cell_indices = _subdivide_cells(cell_indices, assignments[best_variable])
    return selected


def _fit_grid_constants(model: RuleBase, table: Table, refine: bool) -> FloatArray:
    """Return each rule's mean target weighted by strength, shape (rule_count, output_count).

    With `refine`, one step of ridge regression on the normalized strengths corrects those means.
    """
    target, rule_count = table.target, len(model.rules)
    center, scale = target.center_and_scale
    target_sums = np.zeros((rule_count, len(model.intercept)))
    weight_sums = np.zeros((rule_count, 1))
    gram_matrix = np.zeros((rule_count, rule_count) if refine else 0)
    for chunk in iterate_chunks(model, table):
        root_weights = np.sqrt(target.fit_weights[chunk.rows])
        weighted_strengths = chunk.strengths * root_weights
        weighted_target = (target.to_matrix(chunk.rows) - center) / scale * root_weights
        target_sums += weighted_strengths @ weighted_target.T
        weight_sums[:, 0] += weighted_strengths @ root_weights
        if refine:  # BLAS halves the work for the product of a matrix and its own transpose
            gram_matrix += weighted_strengths @ weighted_strengths.T
    has_weight = weight_sums > 0
    means = target_sums / np.where(has_weight, weight_sums, 1)
    means = np.where(has_weight, means, (target.mean - center) / scale)
    if refine:
        residual_sums = target_sums - gram_matrix @ means
        gram_matrix[np.diag_indices(rule_count)] += L2_REGULARIZATION.grid
        means += np.linalg.solve(gram_matrix, residual_sums)
    return model.output_spec.apply_inverse_link(center + scale * means.T, averaged=True).T


def run_chi(options: ChiOptions, table: Table, context: StageContext) -> tuple[RuleBase, None]:
    """Return Chi, Yan and Pham's classifier on uniform partitions of `options.terms` terms.

    With Sₖ the sum of a rule's strength over the rows of class k, its class is the k with the
    largest Sₖ, and its certainty factor is (Sₖ − Σⱼ≠ₖ Sⱼ) / Σⱼ Sⱼ. It is dropped unless that is
    positive.
    """
    target = table.target
    check_task(options, target.output_spec.task, target.output_spec.name)
    reject_monotonic_constraints(table, "`chi`")
    candidates = (_build_uniform_variable(column, options.terms) for column in table.columns)
    variables = tuple(variable for variable in candidates if variable.terms)
    assignments = {
        index: assign_best_terms(variable, table) for index, variable in enumerate(variables)
    }
    model = make_empty_model(table, variables)
    antecedents = find_occupied_cells(assignments, table, "use fewer rows or columns")
    model = replace(
        model, rules=tuple(Rule(antecedent, model.intercept) for antecedent in antecedents)
    )
    class_count = len(model.intercept)
    strength_sums = np.zeros((len(antecedents), class_count))
    for chunk in iterate_chunks(model, table):
        weighted_indicators = target.to_matrix(chunk.rows) * target.fit_weights[chunk.rows]
        strength_sums += chunk.strengths @ weighted_indicators.T
    totals = np.maximum(strength_sums.sum(axis=1), 1e-300)
    certainty_factors = (2 * strength_sums.max(axis=1) / totals - 1).round(4)
    consequents = np.eye(class_count)[strength_sums.argmax(axis=1)] * certainty_factors[:, None]
    rules = (
        Rule(antecedent, tuple(constants.tolist()))
        for antecedent, constants in zip(antecedents, consequents, strict=True)
        if constants.max() > 0
    )
    priors = tuple(target.mean.round(4).tolist())
    return replace(model, rules=tuple(rules), intercept=priors, aggregation="winner"), None


def _build_uniform_variable(column: Column, term_count: int) -> Variable:
    """Return `term_count` evenly spaced terms on a numeric `column`, or one per category."""
    if column.categories is not None:
        return fit_variable(column, make_category_terms(column))
    peaks = []
    if column.value_range:
        peaks = np.unique(np.linspace(*column.value_range, term_count)).tolist()
    return fit_variable(column, build_strong_partition(peaks))


# The cells of the grid


def assign_best_terms(variable: Variable, table: Table) -> IntArray:
    """Return the index of each row's highest-degree term. A tie goes to the narrowest term."""
    column = get_variable_column(variable, table)
    if column.categories is not None:
        # Evaluate each category once. The code of a missing value, -1, indexes the last entry.
        column = replace(column, values=np.append(np.arange(len(column.categories)), -1))
    value_table = Table((column,), len(column.values))
    best_terms: IntArray = np.zeros(value_table.row_count, dtype=int)
    best_degrees = np.full(value_table.row_count, -1.0)
    conditions = [Condition(0, "is", term_index) for term_index in range(len(variable.terms))]
    # The degree for a missing value is the term's mean training degree, which measures its width.
    tie_breakers = np.array([[1 - 1e-9 * term.missing_degrees.exactly] for term in variable.terms])
    batch_size = max(_MAX_DEGREES_PER_BATCH // value_table.row_count, 1)
    for first_term in range(0, len(conditions), batch_size):
        batch = slice(first_term, first_term + batch_size)
        degrees = compute_degrees([variable], conditions[batch], value_table) * tie_breakers[batch]
        for term_index, term_degrees in enumerate(degrees, first_term):
            best_terms[term_degrees > best_degrees] = term_index
            np.maximum(best_degrees, term_degrees, out=best_degrees)
    if column.categories is None:
        return best_terms
    category_codes: IntArray = table.get_column(column.name).values
    return best_terms[category_codes]


def find_occupied_cells(
    assignments: TermAssignments, table: Table, limit_help: str
) -> list[Antecedent]:
    """Return the antecedent of each cell that contains a row of `table`.

    `limit_help` is the help text of the error that is raised if the grid is too large.
    """
    cell_indices: IntArray = np.zeros(table.row_count, dtype=int)
    for term_indices in assignments.values():
        cell_indices = _subdivide_cells(cell_indices, term_indices)
        cell_count = int(cell_indices.max()) + 1
        condition_count = cell_count * len(assignments)
        limits.check_limit(limits.GRID_RULES, cell_count, "rules in the grid", limit_help)
        limits.check_limit(
            limits.GRID_CONDITIONS, condition_count, "conditions in the grid", limit_help
        )
    first_rows = np.unique(cell_indices, return_index=True)[1]
    conditions_by_variable = []
    for variable_index in sorted(assignments):
        cell_terms = assignments[variable_index][first_rows].tolist()
        # Rules share one object per condition, which saves memory in a large grid.
        conditions = {term: Condition(variable_index, "is", term) for term in set(cell_terms)}
        conditions_by_variable.append(map(conditions.__getitem__, cell_terms))
    return list(zip(*conditions_by_variable, strict=True))


def _subdivide_cells(cell_indices: IntArray, term_indices: IntArray) -> IntArray:
    """Return each row's cell, numbered from 0, after subdividing by one more variable's terms."""
    keys = cell_indices * (term_indices.max() + 1) + term_indices
    # With `return_index`, numpy sorts stably, which takes linear time for small integer types.
    keys = keys.astype(np.min_scalar_type(keys.max()))
    return np.unique(keys, return_index=True, return_inverse=True)[2]
