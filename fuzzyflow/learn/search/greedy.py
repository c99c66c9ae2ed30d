"""`sugeno(method=greedy)`: a search for the rules that minimize the loss plus a size penalty."""

from dataclasses import replace
from functools import partial

import numpy as np

from fuzzyflow.data.table import Table
from fuzzyflow.learn.coefficients import (
    compute_feature_strengths,
    extract_coefficients,
    fit_coefficients,
    refit_on_all_rows,
    reject_linear_consequents,
    replace_rules,
)
from fuzzyflow.learn.histogram.conditions import (
    add_special_code_variables,
    prepare_linguistic_variables,
)
from fuzzyflow.learn.histogram.statistics import StrengthMatrixCache
from fuzzyflow.learn.histogram.term_splitter import FixedTermSplitter
from fuzzyflow.learn.histogram.threshold_splitter import ThresholdSplitter
from fuzzyflow.learn.hyperparameters import PENALTIES, SEARCH
from fuzzyflow.learn.losses import LogLoss, select_loss
from fuzzyflow.learn.search.code_columns import holds_unordered_codes
from fuzzyflow.learn.search.condition_table import ConditionTable
from fuzzyflow.learn.search.fitted_rules import FittedRules
from fuzzyflow.learn.search.intervals import close_intervals
from fuzzyflow.learn.search.objective import Objective, SearchLimits
from fuzzyflow.learn.search.readability import (
    compute_default_min_rows,
    find_rare_rules,
    find_unreadable_rules,
)
from fuzzyflow.learn.search.selection import RuleSelection
from fuzzyflow.learn.search.simplification import simplify_rules
from fuzzyflow.learn.training_set import TrainingSet, sample_training_set
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.options.rules import SugenoOptions
from fuzzyflow.pipeline import StageContext
from fuzzyflow.traces import SubsampleTrace

_RARE_CLASS_FRACTION = 0.25


def search_rules(
    options: SugenoOptions, table: Table, context: StageContext, model: RuleBase
) -> tuple[RuleBase, SubsampleTrace]:
    """Search from the rules of `model`. Return the new model and the number of rows searched."""
    reject_linear_consequents(model, "sugeno")
    initial_rules = {frozenset(rule.conditions) for rule in model.rules}
    if options.thresholds:
        model = prepare_linguistic_variables(model, table)
    model = add_special_code_variables(model, table)
    sample = _sample_search_rows(options, table, model, context.rng)
    splitter = _build_splitter(options, model, sample.fit_dispersion_to_model(model))
    default_min_rows = compute_default_min_rows(table)
    min_row_count = options.min_rows or default_min_rows
    # `min_rows` refers to all rows. In a sample it is proportional, down to the default.
    min_sample_rows = max(
        min_row_count * sample.table.row_count / table.row_count,
        min(min_row_count, default_min_rows),
    )

    fitted = _select_rules(options, model, splitter, min_sample_rows, context)
    fitted = simplify_rules(fitted, initial_rules)
    model = replace(model, variables=tuple(splitter.variables))
    is_sampled = sample.table is not table
    if is_sampled and (options.thresholds or min_sample_rows < min_row_count):
        # A borderline rule may be admissible only on the sample.
        antecedents = fitted.list_antecedents()
        find_violations = find_unreadable_rules if options.thresholds else find_rare_rules
        violations = find_violations(model.variables, antecedents, table, min_row_count)
        removed = (
            fitted.rules[i] for i in violations if frozenset(antecedents[i]) not in initial_rules
        )
        fitted = fitted.refit_rules(fitted.rule_set.remove_rules(removed))
    model = _fit_consequents(
        model, fitted, table if is_sampled and context.is_final_fit else None, context.rng
    )
    return close_intervals(model, table), SubsampleTrace(options.name, sample.table.row_count)


def _fit_consequents(
    model: RuleBase, fitted: FittedRules, full_table: Table | None, rng: np.random.Generator
) -> RuleBase:
    """Return `model` with the rules of `fitted`, fitted on its rows or else on `full_table`."""
    antecedents, training_set = fitted.list_antecedents(), fitted.objective.training_set
    model = replace_rules(model, antecedents, fitted.fit.coefficients, training_set)
    strengths = compute_feature_strengths(model, training_set.table)
    fit = fit_coefficients(
        training_set,
        strengths,
        fitted.l2_regularization,
        fitted.fit.coefficients,
        signs=training_set.constraints.compute_signs(model.variables, antecedents),
    )
    if full_table:
        training_set, _, fit = refit_on_all_rows(
            model, full_table, training_set, strengths, fit, rng
        )
    return replace_rules(model, antecedents, fit.coefficients, training_set)


def _sample_search_rows(
    options: SugenoOptions, table: Table, model: RuleBase, rng: np.random.Generator
) -> TrainingSet:
    """Return the training set of the search: all rows of `table`, or a sample of a large one."""
    if options.sample:
        return sample_training_set(table, max(1, round(options.sample * table.row_count)), 0, rng)
    column_count = max(len(model.column_names), 1)
    row_count = min(
        SEARCH.max_sample_values / column_count,
        SEARCH.max_sample_scores / select_loss(table.target.output_spec).score_count,
    )
    max_row_count = int(np.clip(row_count, *SEARCH.row_count_bounds))
    return sample_training_set(table, max_row_count, column_count + len(model.rules), rng)


def _build_splitter(
    options: SugenoOptions, model: RuleBase, training_set: TrainingSet
) -> FixedTermSplitter:
    """Return the splitter that `options.thresholds` selects, on the variables of `model`."""
    if not options.thresholds:
        return FixedTermSplitter(model.variables, training_set)
    penalty = PENALTIES.search_threshold
    if isinstance(training_set.loss, LogLoss):
        penalty_scale = training_set.regularization.penalty_scale
        if training_set.loss.score_count == 1:  # a rare class has the evidence of a smaller table
            relative_size = min(
                float(training_set.table.target.mean.min()) / _RARE_CLASS_FRACTION, 1
            )
            penalty_scale = max(penalty_scale * relative_size**PENALTIES.row_count_exponent, 1)
        penalty = max(penalty, PENALTIES.classification_threshold / penalty_scale**2)
    # The time for a column grows with the number of raw scores times the square of its knots.
    knot_count = SEARCH.max_knot_scores // training_set.loss.score_count
    return ThresholdSplitter(
        model.variables,
        training_set,
        min(max(knot_count, SEARCH.min_knot_count), SEARCH.max_knot_count),
        threshold_penalty=penalty,
        holds_codes=partial(holds_unordered_codes, training_set),
    )


def _select_rules(
    options: SugenoOptions,
    model: RuleBase,
    splitter: FixedTermSplitter,
    min_row_count: float,
    context: StageContext,
) -> FittedRules:
    """Run the search from the rules of `model`."""
    training_set, condition_table = splitter.training_set, ConditionTable(splitter)
    default_rule_count = np.clip(
        SEARCH.rules_per_score * training_set.loss.score_count, *SEARCH.default_rule_count_bounds
    )
    limits = SearchLimits(
        int(default_rule_count) if options.rules is None else options.rules,
        np.inf if options.conditions is None else options.conditions,
        options.length,
        min_row_count,
    )
    initial_fit = fit_coefficients(
        training_set,
        np.ones((1, training_set.table.row_count), np.float32),
        training_set.regularization.compute_l2([]),
        np.zeros((training_set.loss.score_count, 1)),
    )
    objective = Objective(
        condition_table,
        training_set,
        limits,
        options.penalty,
        options.tolerance,
        initial_fit.loss * training_set.dispersion,
    )
    rules = [condition_table.encode_rule(rule.conditions) for rule in model.rules]
    coefficients = extract_coefficients(model, training_set) if rules else initial_fit.coefficients
    fitted = FittedRules(objective, rules, coefficients, StrengthMatrixCache())
    selection = RuleSelection(fitted, context.report_progress)
    selection.select_rules()
    if options.rules and len(selection.fitted.rules) >= options.rules:
        selection.improve_at_rule_limit()
    return selection.fitted
