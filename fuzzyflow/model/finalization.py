"""Finalization of a learned model: adding its schema and statistics, and removing private data."""

from collections import Counter
from dataclasses import replace
from decimal import Decimal
from functools import cache

import numpy as np

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.fingerprints import compute_fingerprints
from fuzzyflow.data.notation import canonicalize_value
from fuzzyflow.data.output_spec import ClassificationOutput, round_to_scale
from fuzzyflow.data.schema import ColumnSchema, Schema
from fuzzyflow.data.table import Column, Table
from fuzzyflow.model.conditions import CategorySet, Condition, InlineVariable, bind_to_column
from fuzzyflow.model.inference import compute_weighted_sums, iterate_chunks, sort_rules_by_length
from fuzzyflow.model.ordering import (
    convert_moments_to_importances,
    group_rules_by_column,
    is_grouped_by_column,
)
from fuzzyflow.model.products import attach_offsets
from fuzzyflow.model.profiles import build_profile, record_support
from fuzzyflow.model.rounding import round_outward
from fuzzyflow.model.rule_base import RuleBase, drop_unused_variables, get_profiled_column
from fuzzyflow.model.rules import Rule, find_leading_output
from fuzzyflow.model.variables import LinguisticVariable

MAX_PLAINTEXT_CATEGORIES = 50  # a column with more categories may contain names or addresses
_MIN_RANGE_STEPS = 5  # a range spans at least this many of the steps that it is rounded to
_MAX_SHIFTED_CLASSES = 4  # that a consequent may name after a shift, unless it named more before
_MAX_PROFILE_ROWS = 10_000  # the sampling error adds about 0.001 to a PSI


def finalize_model(model: RuleBase, table: Table, shifts_consequents: bool = False) -> RuleBase:
    """Return `model` ready to be saved, given its training `table`.

    The result has a schema, rule statistics, fingerprints and profiles, and its rules are in
    reading order. Its ranges are rounded and its private categories are hashed. With
    `shifts_consequents`, the constants of a rule may be shifted, which changes no probability.
    """
    model = sort_rules_by_length(drop_unused_variables(model))
    model = round_value_ranges(_rebind_inline_variables(_declare_set_members(model)), table)
    model = hash_private_categories(replace(model, schema=_merge_schemas(model, table)), table)
    target = table.target
    center, scale = target.center_and_scale
    weighted_sums = (target.to_matrix() - center) @ target.normalized_weights
    target_means = center + weighted_sums / table.row_count
    fingerprints = model.training_fingerprints + compute_fingerprints(table, model.column_names)
    model = replace(
        model,
        rules=_summarize_rules(model, table, target_means),
        output_spec=table.replace_output_spec(model.output_spec).target.resolve_output_spec(),
        target_means=tuple(round_to_scale(mean, scale / 10) for mean in target_means),
        training_fingerprints=tuple(dict.fromkeys(fingerprints)),
    )
    if shifts_consequents and is_grouped_by_column(model) and len(model.intercept) > 2:
        model = replace(model, rules=tuple(_shift_consequent(model, rule) for rule in model.rules))
    model = attach_profiles(model, table)
    # Evenly spaced rows suffice to rank the columns, and to divide the offsets among them.
    step = 1 + table.row_count // _MAX_PROFILE_ROWS
    sample = table.take_rows(slice(None, None, step)) if step > 1 else table
    if is_grouped_by_column(model):
        model = group_rules_by_column(model, sample)
    return attach_offsets(model, sample)


def _shift_consequent(model: RuleBase, rule: Rule) -> Rule:
    """Return `rule` with a positive constant for its leading class, if that keeps it short.

    Softmax ignores a shift of all constants, so `a +0, b -2` of three classes is `a +2, c +2`.
    """
    leading_constant = rule.constants[find_leading_output(model, rule)]
    counts = Counter(sorted(c for c in rule.constants if c < leading_constant)[::-1])
    if leading_constant > 0 or not counts or rule.locked or rule.slopes:
        return rule
    [(origin, origin_count)] = counts.most_common(1)  # of tied constants, the nearest
    named_count = sum(c != 0 for c in rule.constants) + (leading_constant == 0)
    if len(rule.constants) - origin_count > max(named_count, _MAX_SHIFTED_CLASSES):
        return rule
    # Decimal arithmetic adds no digits to the constants.
    shifted = (float(Decimal(str(c)) - Decimal(str(origin))) for c in rule.constants)
    return replace(rule, constants=tuple(shifted))


def _declare_set_members(model: RuleBase) -> RuleBase:
    """Add each set's members to the categories of its column's primary variable.

    Deserialization rejects other members. The primary variable lacks them if it was built from
    other rows, as in an ensemble or a loaded model.
    """
    variables = list(model.variables)
    for variable in model.variables:
        if isinstance(variable, CategorySet):
            index = model.primary_variable_indices[variable.column_name]
            if known_categories := variables[index].known_categories:
                categories = tuple(dict.fromkeys((*known_categories, *variable.categories)))
                variables[index] = replace(variables[index], known_categories=categories)
    return replace(model, variables=tuple(variables))


def _rebind_inline_variables(model: RuleBase) -> RuleBase:
    """Bind each inline variable to its column's primary variable, as deserialization does.

    The members of a merged ensemble have different imputation values, and only one set is saved.
    """
    primary_indices = model.primary_variable_indices
    variables = (
        bind_to_column(variable, model.variables[primary_indices[variable.column_name]])
        if isinstance(variable, InlineVariable)
        else variable
        for variable in model.variables
    )
    return replace(model, variables=tuple(variables))


def _merge_schemas(model: RuleBase, table: Table) -> Schema:
    """Return the schema of `table` for the model's columns, completed from `model.schema`."""
    decimal_mark = table.schema.decimal or model.schema.decimal
    column_schemas = {}
    for column_name in model.column_names:
        column = table.get_column(column_name)
        saved, fitted = model.schema[column_name], table.schema[column.name]
        column_markers = tuple(dict.fromkeys(saved.missing + fitted.missing))
        if column.categories is not None:
            order = fitted.order or (column.categories if column.is_ordered else saved.order)
            column_schemas[column_name] = ColumnSchema(
                "symbol", case=column.case, order=order, missing=column_markers, hashes=saved.hashes
            )
            continue
        column_mark = fitted.decimal or saved.decimal
        saved_thousands = saved.thousands if column_mark == saved.decimal else None
        kind_source = saved if fitted.kind == "number" else fitted
        column_schemas[column_name] = ColumnSchema(
            kind=kind_source.kind,
            max_fraction=kind_source.max_fraction,
            decimal=None if column_mark == decimal_mark or fitted.is_temporal else column_mark,
            thousands=fitted.thousands or saved_thousands,
            dates=fitted.dates or saved.dates,
            latest_year=fitted.latest_year or saved.latest_year,
            unit=fitted.unit or saved.unit,
            special=fitted.special or saved.special,
            missing=column_markers,
        )
    markers = tuple(dict.fromkeys(model.schema.missing_markers + table.schema.missing_markers))
    column_names = table.schema.column_names or model.schema.column_names
    return replace(
        table.schema,
        missing_markers=markers,
        decimal=decimal_mark,
        column_names=column_names,
        columns=column_schemas,
        headers=_select_headers(model, table),
    )


def _select_headers(model: RuleBase, table: Table) -> dict[str, str]:
    """Return `Schema.headers` for the columns of `model` and their case variants in `table`."""
    all_headers = {column.name: column.name for column in table.columns} | {**table.schema.headers}
    table_names = {name: table.get_column(name).name for name in model.column_names}
    used_headers = {all_headers[name] for name in table_names.values()}
    used_keys = set(map(str.lower, used_headers))
    case_variants = {
        name: header
        for name, header in all_headers.items()
        if header not in used_headers and header.lower() in used_keys and name not in table_names
    }
    return case_variants | {
        name: table.schema.headers[table_name]
        for name, table_name in table_names.items()
        if all_headers[table_name] != table_name
    }


def _summarize_rules(model: RuleBase, table: Table, target_means: FloatArray) -> tuple[Rule, ...]:
    """Return the rules with their statistics on `table`, in descending order of importance.

    `target_means`, of shape (n_outputs,), is the mean of each output over all rows.
    """
    output_spec, target = model.output_spec, table.target
    center, _ = target.center_and_scale
    sample_weight = target.normalized_weights
    # Weighted sums over the rows of strength, strength², and strength × centered target.
    strength_sums, squared_sums = np.zeros((2, len(model.rules)))
    row_counts = np.zeros(len(model.rules))
    target_sums = np.zeros((len(model.rules), len(model.intercept)))
    for chunk in iterate_chunks(model, table):
        strengths, chunk_weights = chunk.strengths, sample_weight[chunk.rows]
        weighted_targets = (target.to_matrix(chunk.rows) - center) * chunk_weights
        strength_sums += strengths @ chunk_weights
        row_counts += strengths.sum(axis=1)
        target_sums += compute_weighted_sums(weighted_targets, strengths.T).T
        squared_sums += np.square(strengths, out=strengths) @ chunk_weights
    coverage = strength_sums / table.row_count

    def attach_statistics(rule_index: int) -> Rule:
        rule, strength_sum = model.rules[rule_index], strength_sums[rule_index]
        accuracy = None
        rule_means: tuple[tuple[str, float], ...] = ()
        if strength_sum:
            if isinstance(output_spec, ClassificationOutput):
                accuracy = output_spec.compute_rule_accuracy(
                    rule.constants, target_sums[rule_index], model.aggregation == "sum"
                )
            rule_means = output_spec.summarize_rule_outputs(
                rule.constants, center + target_sums[rule_index] / strength_sum, target_means
            )
        row_count = float(row_counts[rule_index])
        return replace(
            rule,
            coverage=float(coverage[rule_index]),
            accuracy=accuracy,
            target_means=rule_means,
            row_count=round(row_count, 0 if row_count >= 1 else 2),
        )

    importances = convert_moments_to_importances(model, coverage, squared_sums / table.row_count)
    return tuple(map(attach_statistics, np.argsort(-importances, kind="stable").tolist()))


def attach_profiles(model: RuleBase, table: Table) -> RuleBase:
    """Return `model` with profiles of `table`, which list only categories that `model` lists."""
    target = table.target
    sample_weight = np.ones(table.row_count) if target.sample_weight is None else target.fit_weights
    full_table, full_weights = table, sample_weight
    if table.row_count > _MAX_PROFILE_ROWS:
        rows = np.random.default_rng(0).choice(table.row_count, _MAX_PROFILE_ROWS, replace=False)
        columns = (table.get_column(name).take_rows(rows) for name in model.column_names)
        table, sample_weight = Table(tuple(columns), _MAX_PROFILE_ROWS), sample_weight[rows]
    rule_categories: dict[str | None, set[str]] = {
        name: set() for name in (*model.column_names, None)
    }
    for condition in _collect_term_conditions(model):
        variable = model.variables[condition.variable_index]
        if variable.known_categories is not None:
            pairs = variable.terms[condition.term_index].pairs
            rule_categories[variable.column_name].update(category for category, _ in pairs)
    predictions = model.predict(table)
    profiles = {
        name: build_profile(
            *get_profiled_column(model, name, table, predictions), sample_weight, categories
        )
        for name, categories in rule_categories.items()
    }
    for name in model.column_names:
        profiles[name] = record_support(profiles[name], full_table.get_column(name), full_weights)
    return replace(model, profiles=profiles)


def _collect_term_conditions(model: RuleBase) -> set[Condition]:
    """Return the distinct conditions of `model`, except `is missing` and `is not missing`."""
    return {
        condition
        for rule in model.rules
        for condition in rule.conditions
        if "missing" not in condition.relation
    }


def round_value_ranges(model: RuleBase, table: Table) -> RuleBase:
    """Return `model` with its ranges rounded outward, as each exact bound discloses one row."""

    @cache  # a column has one variable per inline condition, all with the same range
    def round_column_range(
        column_name: str, value_range: tuple[float, float] | None
    ) -> tuple[float, float] | None:
        if not value_range:
            return value_range
        column = table.get_column(column_name)
        # A loaded model keeps its ranges, because the inputs of its slopes are clipped to them.
        if column_name in model.schema.columns and value_range != column.value_range:
            return value_range
        is_time = table.schema[column.name].kind == "time"
        return round_outward(*value_range, _MIN_RANGE_STEPS, unit=60 if is_time else 1)

    variables = (
        replace(
            variable, value_range=round_column_range(variable.column_name, variable.value_range)
        )
        for variable in model.variables
    )
    return replace(model, variables=tuple(variables))


def hash_private_categories(model: RuleBase, table: Table) -> RuleBase:
    """Return `model` with hashes for the private categories that no rule uses."""
    for column_name in model.column_names:
        column_schema, column = model.input_schema[column_name], table.get_column(column_name)
        if has_private_categories(column, column_schema):
            categories = {*column_schema.categories, *(column.categories or ())}
            model = _drop_unused_terms(model, column_name)
            model = _hash_unlisted_categories(model, column_name, categories)
    return model


def has_private_categories(column: Column, column_schema: ColumnSchema) -> bool:
    """Return whether a model with `column_schema` hashes the categories of `column`.

    It does if it already has hashes, or if both together exceed `MAX_PLAINTEXT_CATEGORIES`.
    """
    categories = (*column_schema.categories, *(column.categories or ()))
    distinct_keys = set(map(column_schema.category_key, categories))
    category_count = max(len(distinct_keys), len(column_schema.order))
    return bool(column_schema.hashes) or category_count > MAX_PLAINTEXT_CATEGORIES


def _drop_unused_terms(model: RuleBase, column_name: str) -> RuleBase:
    """Return `model` without the linguistic terms on `column_name` that no condition refers to."""
    term_conditions = _collect_term_conditions(model)
    used_term_indices = {
        variable_index: sorted(
            {
                condition.term_index
                for condition in term_conditions
                if condition.variable_index == variable_index
            }
        )
        for variable_index, variable in enumerate(model.variables)
        if variable.column_name == column_name and isinstance(variable, LinguisticVariable)
    }

    def remap_term_index(condition: Condition) -> Condition:
        if condition.variable_index not in used_term_indices or condition not in term_conditions:
            return condition
        term_indices = used_term_indices[condition.variable_index]
        return condition._replace(term_index=term_indices.index(condition.term_index))

    variables = list(model.variables)
    for variable_index, term_indices in used_term_indices.items():
        variable = variables[variable_index]
        terms = tuple(variable.terms[term_index] for term_index in term_indices)
        variables[variable_index] = replace(variable, terms=terms)
    rules = (
        replace(rule, conditions=tuple(map(remap_term_index, rule.conditions)))
        for rule in model.rules
    )
    return replace(model, variables=tuple(variables), rules=tuple(rules))


def _hash_unlisted_categories(
    model: RuleBase, column_name: str, training_categories: set[str]
) -> RuleBase:
    """Return `model` with hashes instead of the `training_categories` that no term lists."""
    # Canonical forms are compared: if `7` were hashed and `007` listed, `7` would match `007`.
    listed_keys = {
        canonicalize_value(category)
        for variable in model.variables
        if variable.column_name == column_name
        for term in variable.terms
        for category, _ in term.pairs
    }

    def is_listed(category: str) -> bool:
        return canonicalize_value(category) in listed_keys

    def select_listed(categories: tuple[str, ...] | None) -> tuple[str, ...]:
        return tuple(filter(is_listed, categories or ()))

    column_schema = model.schema.columns[column_name]
    hashes = column_schema.hashes | {
        column_schema.hash_category(category)
        for category in training_categories
        if not is_listed(category)
    }
    column_schema = replace(column_schema, order=select_listed(column_schema.order), hashes=hashes)
    variables = (
        replace(variable, known_categories=select_listed(variable.known_categories))
        if variable.column_name == column_name
        else variable
        for variable in model.variables
    )
    schema = replace(model.schema, columns={**model.schema.columns, column_name: column_schema})
    return replace(model, variables=tuple(variables), schema=schema)
