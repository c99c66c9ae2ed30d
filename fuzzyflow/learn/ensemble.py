"""The `average` stage: fit chains on random subsamples, and merge their models into one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fuzzyflow.data.splitting import split_holdout
from fuzzyflow.data.table import Table
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.learn.coefficients import count_decimals, find_slope_variables
from fuzzyflow.learn.compression import can_prune_model, prune_redundant_rules
from fuzzyflow.learn.constraints import apply_constraints, merge_locked_rules
from fuzzyflow.learn.hyperparameters import BOOSTING, SAMPLE_SIZES
from fuzzyflow.learn.training_set import build_training_set
from fuzzyflow.model.conditions import Condition, InlineVariable
from fuzzyflow.model.membership import MissingDegrees
from fuzzyflow.model.rule_base import RuleBase, drop_unused_variables
from fuzzyflow.model.rules import Rule, Slope, remap_variable_indices
from fuzzyflow.model.variables import (
    LinguisticVariable,
    Variable,
    collect_variable_names,
    generate_variable_name,
)
from fuzzyflow.options.base import Chain
from fuzzyflow.options.rules import AverageOptions
from fuzzyflow.pipeline import StageContext, ignore_progress, run_stages
from fuzzyflow.traces import AverageTrace

type Weighted[Value] = list[tuple[Value, float]]  # each value with the weight of its model


@apply_constraints
def run_average(
    options: AverageOptions, table: Table, context: StageContext
) -> tuple[RuleBase, AverageTrace]:
    """Return the weighted mean of the ensemble's members, as one pruned model.

    A table with more than `options.long` rows gets a single model, fitted on all of them.
    """
    if options.long and table.row_count > options.long:
        seed = int(context.rng.integers(2**32))
        model = _fit_rule_base(options.of[0], table, seed, context.report_progress)
        return model, AverageTrace(options.name, len(model.rules))
    members, member_weights = _fit_members(options, table, context)
    _check_members(members)
    # Locked rules are identical in every member that has them, so they are not averaged.
    unlocked_members = [
        replace(member, rules=tuple(rule for rule in member.rules if not rule.locked))
        for member in members
    ]
    model = merge_models(unlocked_members, member_weights)
    if model.aggregation == "sum" and not find_slope_variables(model) and can_prune_model(model):
        sample_size = min(table.row_count, SAMPLE_SIZES.pruning_rows)
        row_indices = np.sort(context.rng.choice(table.row_count, sample_size, replace=False))
        model = prune_redundant_rules(model, table.take_rows(row_indices), options.tolerance)
    else:
        model = _round_consequents(model, count_decimals(build_training_set(table)) + 2)
    for member in members:
        if any(rule.locked for rule in member.rules):
            model = merge_locked_rules(model, member)
            break
    return model, AverageTrace(options.name, sum(len(member.rules) for member in members))


def _fit_members(
    options: AverageOptions, table: Table, context: StageContext
) -> tuple[list[RuleBase], list[float]]:
    """Return the ensemble's models and their weights.

    With `options.long`, the last member is fitted on the full table. Its weight grows in proportion
    to the row count, as that approaches `options.long`.
    """
    seeds = context.rng.integers(2**32, size=options.models).tolist()
    member_weights = [1.0] * options.models
    if options.long:
        seeds.append(int(context.rng.integers(2**32)))
        member_weights.append(
            options.models * BOOSTING.full_table_model_weight * table.row_count / options.long
        )
    members = context.parallel_map(partial(_fit_member, options, table), list(enumerate(seeds)))
    return list(members), member_weights


def _fit_member(options: AverageOptions, table: Table, task: tuple[int, int]) -> RuleBase:
    """Fit one member on a sample of the rows and columns. `task` is its index and its seed."""
    member_index, seed = task
    if member_index == options.models:  # the additional member, on the full table
        return _fit_rule_base(options.of[0], table, seed)
    rng = np.random.default_rng(seed)
    column_count = max(1, round(options.inputs * len(table.columns)))
    column_indices = sorted(rng.permutation(len(table.columns))[:column_count])
    table = table.take_columns(column_indices)
    # The held-out rows are unused, so the sample is stratified and ignores groups and time order.
    row_indices, _ = split_holdout(replace(table, groups=None, order_keys=None), options.rows, rng)
    chain = options.of[member_index % len(options.of)]
    return _fit_rule_base(chain, table.take_rows(row_indices), seed)


def _fit_rule_base(
    chain: Chain, table: Table, seed: int, report_progress: Callable[[str], None] = ignore_progress
) -> RuleBase:
    """Fit `chain` on `table`, and return its rule base without unused variables."""
    model = run_stages(chain, table, [seed], report_progress).model.rule_base
    assert model  # the checker rejects baselines inside `average`
    return drop_unused_variables(model)


def _check_members(members: Sequence[RuleBase]) -> None:
    """Raise unless `members` share their inference method and their monotonic constraints."""
    if len({(member.aggregation, member.conjunction) for member in members}) > 1:
        raise FuzzyflowError(
            "`average` cannot merge grid models with models that aggregate or conjoin differently"
        )
    constraints = {
        spec.monotonic_constraints and (spec.primary_output_index, spec.monotonic_constraints)
        for spec in (member.output_spec for member in members)
    }
    if len(constraints) > 1:
        raise FuzzyflowError(
            "the chains of `average` have different monotonic constraints",
            "set `monotone` on `average` itself",
        )


def merge_models(models: Sequence[RuleBase], model_weights: Sequence[float] = ()) -> RuleBase:
    """Return one model with the rules of all `models`, in which equal antecedents are merged.

    For additive models, its raw predictions are the mean of theirs, weighted by `model_weights`
    (equal by default). Models that average their rules have their rules pooled.
    """
    model_weights = model_weights or [1.0] * len(models)
    variables, index_maps = _merge_variables(models)
    rules_by_antecedent: dict[frozenset[Condition], Weighted[Rule]] = {}
    for model, index_map, weight in zip(models, index_maps, model_weights, strict=True):
        for rule in model.rules:
            rule = remap_variable_indices(rule, index_map)
            rules_by_antecedent.setdefault(frozenset(rule.conditions), []).append((rule, weight))
    weight_sum, is_additive = sum(model_weights), models[0].aggregation == "sum"
    # In an additive model, a rule that is absent counts as having a consequent of 0.
    rules = tuple(
        _average_rules(group, weight_sum if is_additive else sum(weight for _, weight in group))
        for group in rules_by_antecedent.values()
    )
    intercepts = list(zip((model.intercept for model in models), model_weights, strict=True))
    intercept = _average_vectors(intercepts, weight_sum)
    return replace(models[0], variables=tuple(variables), rules=rules, intercept=intercept)


def _merge_variables(models: Sequence[RuleBase]) -> tuple[list[Variable], list[dict[int, int]]]:
    """Return the distinct variables of `models`, and for each model its old-to-new index map."""
    variables: list[Variable] = []
    index_by_key: dict[Variable, int] = {}
    index_maps = []
    for model in models:
        index_map = {}
        for old_index, variable in enumerate(model.variables):
            key = _strip_sample_statistics(variable)
            if key not in index_by_key:
                index_by_key[key] = len(variables)
                if isinstance(variable, LinguisticVariable):
                    used_names = collect_variable_names(variables)
                    name = generate_variable_name(variable.column_name, used_names)
                    variable = replace(variable, name=name)
                variables.append(variable)
            index_map[old_index] = new_index = index_by_key[key]
            variables[new_index] = _extend_domain(variables[new_index], variable)
        index_maps.append(index_map)
    return variables, index_maps


def _strip_sample_statistics(variable: Variable) -> Variable:
    """Return `variable` without the fields that vary by chance between subsamples."""
    variable = replace(
        variable,
        imputation_values=(),
        known_categories=None,
        value_range=None if variable.terms else variable.value_range,
    )
    if isinstance(variable, InlineVariable):
        return replace(variable, missing_degrees=())
    assert isinstance(variable, LinguisticVariable)
    terms = tuple(replace(term, missing_degrees=MissingDegrees()) for term in variable.terms)
    return replace(variable, name=variable.column_name, terms=terms)


def _extend_domain(variable: Variable, other: Variable) -> Variable:
    """Return `variable` with its value range or its categories extended by those of `other`."""
    if variable.value_range and other.value_range:
        bounds = (*variable.value_range, *other.value_range)
        return replace(variable, value_range=(min(bounds), max(bounds)))
    if variable.known_categories and other.known_categories:
        categories = dict.fromkeys(variable.known_categories + other.known_categories)
        return replace(variable, known_categories=tuple(categories))
    return variable


def _average_rules(rules: Weighted[Rule], weight_sum: float) -> Rule:
    """Merge `rules` with equal antecedents: their weighted consequents over `weight_sum`."""
    slopes_by_variable: dict[int, Weighted[tuple[float, ...]]] = {}
    for rule, weight in rules:
        for variable_index, coefficients in rule.slopes:
            slopes_by_variable.setdefault(variable_index, []).append((coefficients, weight))
    slopes = tuple(
        Slope(variable_index, _average_vectors(vectors, weight_sum))
        for variable_index, vectors in sorted(slopes_by_variable.items())
    )
    constants = _average_vectors([(rule.constants, weight) for rule, weight in rules], weight_sum)
    first_rule, _ = rules[0]
    return Rule(first_rule.conditions, constants, slopes)


def _average_vectors(
    weighted_vectors: Weighted[tuple[float, ...]], weight_sum: float
) -> tuple[float, ...]:
    """Return the weighted sum of `weighted_vectors`, divided by `weight_sum`."""
    vectors, weights = zip(*weighted_vectors, strict=True)
    return tuple((np.dot(weights, vectors) / weight_sum).tolist())


def _round_consequents(model: RuleBase, decimals: int) -> RuleBase:
    """Round the constants of `model` to `decimals`, and its slopes to 3 significant digits."""

    def round_constants(constants: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(round(constant, decimals) + 0.0 for constant in constants)  # never -0.0

    def round_slope(slope: Slope) -> Slope:
        variable_index, coefficients = slope
        return Slope(variable_index, tuple(float(f"{value:.3g}") for value in coefficients))

    rules = tuple(
        Rule(rule.conditions, round_constants(rule.constants), tuple(map(round_slope, rule.slopes)))
        for rule in model.rules
    )
    return replace(model, rules=rules, intercept=round_constants(model.intercept))
