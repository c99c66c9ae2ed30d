"""A model's raw prediction as a sum of products, each with one factor per column.

A factor's reference value is its mean over the profile of its column. Profiles are coarse and omit
correlations, so the sum at the reference values only approximates the mean raw prediction. Each
column's offset, which is measured on the training rows, is its part of the difference.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.table import Table
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.model.conditions import Antecedent
from fuzzyflow.model.inference import (
    attach_buffers,
    build_fuzzifier,
    compute_degrees,
    compute_slope_inputs,
    conjoin_degrees,
    index_conditions,
)
from fuzzyflow.model.profiles import Profile
from fuzzyflow.model.rule_base import RuleBase

_CHUNK_ELEMENT_COUNT = 1_000_000  # factor values in one chunk of rows
_MIN_CHUNK_ROWS, _MAX_CHUNK_ROWS = 2048, 16384
_OFFSET_DIGITS = 5  # counted from the first digit of the largest coefficient


class Factor(NamedTuple):
    """The factor of a product that depends on one column."""

    column_index: int  # into `RuleBase.column_names`
    conditions: Antecedent
    slope_variable_index: int | None = None  # its slope input multiplies the conditions' degrees


class Product(NamedTuple):
    """One addend of a raw prediction: a coefficient times a product of factors."""

    factor_indices: list[int]
    coefficients: FloatArray  # (n_contrasts,)
    training_mean: float | None  # of the product of the factors, if the rule's coverage gives it


class ProductExpansion(NamedTuple):
    """The raw prediction of a model as a sum of products."""

    factors: list[Factor]
    reference_values: FloatArray  # (n_factors,)
    products: list[Product]
    base_values: FloatArray  # (n_contrasts,): the sum at the reference values, plus `offsets`
    offsets: FloatArray  # (n_columns, n_contrasts), subtracted from the Shapley values


def describe_unsupported_model(model: RuleBase) -> str | None:
    """Return the reason that `model` has no exact Shapley values, or None if it has them."""
    if model.aggregation != "sum":
        return (
            "contributions require an additive model (`combine=sum` or `softmax`), "
            f"but this model has `combine={model.aggregation}`"
        )
    if model.conjunction != "product":
        return (
            "contributions require `conjunction=product`, but this model has `conjunction=minimum`"
        )
    return None


def expand_products(model: RuleBase) -> ProductExpansion:
    """Return `model` as a sum of products: one for each rule's constants, and one per slope."""
    if message := describe_unsupported_model(model):
        raise FuzzyflowError(message, "`readable`, `accurate` and `sugeno` fit supported models")
    column_indices = {name: index for index, name in enumerate(model.column_names)}
    contrasts = model.output_spec.contrasts
    index_by_factor: dict[Factor, int] = {}
    products = []
    for rule in model.rules:
        rule_factors: dict[int, Factor] = {}  # by column index
        for condition in rule.conditions:
            column_index = column_indices[model.variables[condition.variable_index].column_name]
            conditions = rule_factors.get(column_index, Factor(column_index, ())).conditions
            rule_factors[column_index] = Factor(column_index, (*conditions, condition))
        for slope_index, coefficients in [(None, rule.constants), *rule.slopes]:
            factors = rule_factors.copy()
            if slope_index is not None:
                column_index = column_indices[model.variables[slope_index].column_name]
                factor = factors.get(column_index, Factor(column_index, ()))
                factors[column_index] = factor._replace(slope_variable_index=slope_index)
            factor_indices = [
                index_by_factor.setdefault(factor, len(index_by_factor))
                for factor in factors.values()
            ]
            training_mean = rule.coverage if slope_index is None else None
            products.append(Product(factor_indices, contrasts @ coefficients, training_mean))
    reference_values = np.zeros(len(index_by_factor))
    for column_name, column_index in column_indices.items():
        if column_factors := [
            factor for factor in index_by_factor if factor.column_index == column_index
        ]:
            factor_indices = [index_by_factor[factor] for factor in column_factors]
            reference_values[factor_indices] = _compute_reference_values(
                model, column_name, column_factors
            )
    offsets = np.zeros((len(column_indices), len(contrasts)))
    for column_name, column_index in column_indices.items():
        if (profile := model.profiles.get(column_name)) and profile.offsets:
            offsets[column_index] = profile.offsets
    base_values = sum(
        (coefficients * reference_values[indices].prod() for indices, coefficients, _ in products),
        contrasts @ model.intercept + offsets.sum(axis=0),
    )
    nonconstant_products = [product for product in products if product.factor_indices]
    return ProductExpansion(
        list(index_by_factor), reference_values, nonconstant_products, base_values, offsets
    )


def iterate_factor_values(
    model: RuleBase, factors: Sequence[Factor], table: Table
) -> Iterator[tuple[slice, FloatArray]]:
    """Yield (row slice, values of shape (n_factors, n_rows)). Each overwrites the last array."""
    antecedents = [factor.conditions for factor in factors]
    fuzzifier, degree_indices = build_fuzzifier(model.variables, antecedents, table)
    chunk_size = _CHUNK_ELEMENT_COUNT // max(len(factors), 1)
    chunk_size = min(max(chunk_size, _MIN_CHUNK_ROWS), _MAX_CHUNK_ROWS)
    row_slices = (
        slice(start, min(start + chunk_size, table.row_count))
        for start in range(0, table.row_count, chunk_size)
    )
    buffer_heights = len(fuzzifier.degree_indices), len(factors)
    for rows, (degree_buffer, factor_values) in attach_buffers(row_slices, *buffer_heights):
        degrees = fuzzifier.compute_degrees(rows, degree_buffer)
        conjoin_degrees(degrees, degree_indices, out=factor_values)
        _multiply_slope_inputs(model, factors, factor_values, table, rows)
        yield rows, factor_values


def _multiply_slope_inputs(
    model: RuleBase, factors: Sequence[Factor], factor_values: FloatArray, table: Table, rows: slice
) -> None:
    """Multiply `factor_values`, of shape (n_factors, n_rows), in place by any slope inputs."""
    for values, factor in zip(factor_values, factors, strict=True):
        if factor.slope_variable_index is not None:
            variable = model.get_linguistic_variable(factor.slope_variable_index)
            values *= compute_slope_inputs(variable, table, rows)


def _compute_reference_values(
    model: RuleBase, column_name: str, factors: Sequence[Factor]
) -> FloatArray:
    """Return the mean of each of `factors` over the profile of their column: (n_factors,).

    The means are not stored, so they are correct for an edited rule too. Without a profile, each
    term's missing degree is used, which learners set to the training mean.
    """
    profile = model.profiles.get(column_name, Profile((), missing_fraction=1.0, row_count=1))
    bin_fractions = profile.bin_fractions
    bin_column = profile.make_bin_column(column_name, model.input_schema[column_name])
    bin_table = Table((bin_column,), len(bin_fractions))
    conditions, condition_indices = index_conditions([factor.conditions for factor in factors])
    degrees = compute_degrees(model.variables, conditions, bin_table)
    if column_name not in model.profiles:  # assume that no training value was missing
        for condition_degrees, condition in zip(degrees, conditions, strict=True):
            if "missing" in condition.relation:
                condition_degrees[:] = condition.relation == "not missing"
    padded_degrees = np.vstack([degrees, np.ones(bin_table.row_count)])
    factor_values = conjoin_degrees(padded_degrees, condition_indices)
    _multiply_slope_inputs(model, factors, factor_values, bin_table, slice(None))
    reference_values: FloatArray = factor_values @ bin_fractions / bin_fractions.sum()
    return reference_values


def attach_offsets(model: RuleBase, table: Table) -> RuleBase:
    """Return `model` with offsets in its profiles, which must have none.

    Each rule's `coverage` must be current, and `table` is a sample of the training rows.
    """
    if describe_unsupported_model(model):
        return model
    factors, reference_values, products, _, offsets = expand_products(model)
    if not (magnitude := max((abs(p.coefficients).max() for p in products), default=0)):
        return model
    row_fractions = table.target.normalized_weights / table.row_count
    factor_means = np.zeros(len(factors))
    product_means = np.array([product.training_mean or 0.0 for product in products])
    unmeasured_indices = [i for i, product in enumerate(products) if product.training_mean is None]
    for rows, factor_values in iterate_factor_values(model, factors, table):
        factor_means += factor_values @ row_fractions[rows]
        for i in unmeasured_indices:
            product_means[i] += (
                factor_values[products[i].factor_indices].prod(0) @ row_fractions[rows]
            )
    means, references = factor_means.tolist(), reference_values.tolist()
    for (indices, coefficients, _), product_mean in zip(products, product_means, strict=True):
        # A factor is assigned the effect of its own error, and an equal part of the remainder.
        effects = [
            (means[i] - references[i])
            * math.prod((means[j] + references[j]) / 2 for j in indices if j != i)
            for i in indices
        ]
        remainder = product_mean - math.prod(references[i] for i in indices) - sum(effects)
        for i, effect in zip(indices, effects, strict=True):
            offsets[factors[i].column_index] += coefficients * (effect + remainder / len(indices))
    decimals = _OFFSET_DIGITS - 1 - math.floor(math.log10(magnitude))
    profiles = dict(model.profiles)
    for name, column_offsets in zip(model.column_names, offsets.tolist(), strict=True):
        rounded = tuple(round(offset, decimals) + 0.0 for offset in column_offsets)  # never -0.0
        profiles[name] = replace(profiles[name], offsets=rounded if any(rounded) else ())
    return replace(model, profiles=profiles)
