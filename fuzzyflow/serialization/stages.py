"""The stages `load_model` and `keep_variables`, which start a pipeline from a saved model."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from fuzzyflow.data.notation import canonicalize_value, list_unit_spellings
from fuzzyflow.data.output_spec import ClassificationOutput, ColumnScale
from fuzzyflow.data.table import Column, Table
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.io.labels import find_class_index
from fuzzyflow.language.syntax import SourceText
from fuzzyflow.model.conditions import CategoricalInlineVariable
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.model.rules import Rule, Slope
from fuzzyflow.model.variables import Variable, get_variable_column
from fuzzyflow.options.rules import KeepVariablesOptions, LoadModelOptions
from fuzzyflow.pipeline import StageContext
from fuzzyflow.serialization.reader import deserialize_model

_UNKNOWN_CLASS_LOGIT = -30.0  # gives a class that the saved model lacks a negligible probability


def run_load_model(
    options: LoadModelOptions, table: Table, context: StageContext
) -> tuple[RuleBase, None]:
    """Return the saved model, aligned to `table`, and no trace."""
    return align_model_to_table(read_cached_model(options), table), None


def run_keep_variables(
    options: KeepVariablesOptions, table: Table, context: StageContext, input_model: RuleBase
) -> tuple[tuple[Variable, ...], None]:
    """Return the variables of `input_model`, which must have no locked rules, and no trace."""
    if any(rule.locked for rule in input_model.rules):
        raise FuzzyflowError(
            "`keep_variables` would drop locked rules", "use `sugeno` without `keep_variables`"
        )
    return input_model.variables, None


@lru_cache(maxsize=8)
def read_cached_model(options: LoadModelOptions) -> RuleBase:
    """Return the model in `options.text`, parsing it once for all folds."""
    return deserialize_model(SourceText(options.path, options.text))


def align_model_to_table(model: RuleBase, table: Table) -> RuleBase:
    """Return `model` with the category spellings, the classes and the class order of `table`.

    Raise an error if `table` was parsed differently from the model's schema, or has another task.
    """
    for variable in model.variables:
        get_variable_column(variable, table)  # raises if the column is absent or of another type
    for column_name in model.column_names:
        _check_missing_markers(model, column_name, table)
        _check_column_schema(model, column_name, table)
    variables = tuple(
        _add_category_aliases(variable, model, table.get_column(variable.column_name))
        for variable in model.variables
    )
    table_spec = table.target.output_spec
    decision_rule = model.output_spec.decision_rule
    column_scales = tuple(
        _add_scale_aliases(scale, model, table) for scale in decision_rule.column_scales
    )
    decision_rule = replace(decision_rule, column_scales=column_scales)
    model_spec = replace(model.output_spec, name=table_spec.name, decision_rule=decision_rule)
    if model_spec.task != table_spec.task:
        raise FuzzyflowError(
            f"the model predicts {model_spec.target_kind}, "
            f"but the table has a {table_spec.task} target",
            f"set `task={model_spec.task}` in `load`",
        )
    output_indices = _match_outputs(model_spec.output_names, table_spec.output_names)
    if isinstance(model_spec, ClassificationOutput):
        assert isinstance(table_spec, ClassificationOutput)
        model_spec = _align_classes(model_spec, table_spec, output_indices)
    default_intercept = _UNKNOWN_CLASS_LOGIT if model.aggregation == "sum" else 0.0
    column_schemas = {name: model.schema[name] for name in model.column_names}
    return replace(
        model,
        output_spec=model_spec,
        variables=variables,
        rules=tuple(_reorder_consequent(rule, output_indices) for rule in model.rules),
        intercept=_reorder_outputs(model.intercept, output_indices, default_intercept),
        target_means=_reorder_outputs(model.target_means, output_indices),
        schema=replace(model.schema, columns=column_schemas),
    )


def _match_outputs(
    model_outputs: tuple[str, ...], table_outputs: tuple[str, ...]
) -> list[int | None]:
    """Return the index in `model_outputs` of each of `table_outputs`, or None if it is absent."""
    output_indices: list[int | None] = [None] * len(table_outputs)
    for model_index, class_name in enumerate(model_outputs):
        table_index = find_class_index(class_name, table_outputs)
        if table_index is None or output_indices[table_index] is not None:
            raise FuzzyflowError(
                f"the model has a class `{class_name}`, but the table does not",
                f"the table's classes are {', '.join(table_outputs)}",
            )
        output_indices[table_index] = model_index
    return output_indices


def _reorder_outputs(
    values: tuple[float, ...], output_indices: list[int | None], default: float = 0.0
) -> tuple[float, ...]:
    """Return `values` at `output_indices`, with `default` for None. An empty tuple stays empty."""
    if not values:
        return ()
    return tuple(default if index is None else values[index] for index in output_indices)


def _reorder_consequent(rule: Rule, output_indices: list[int | None]) -> Rule:
    """Return `rule` with its constants and slope coefficients in the order of `output_indices`."""
    slopes = tuple(
        Slope(variable_index, _reorder_outputs(coefficients, output_indices))
        for variable_index, coefficients in rule.slopes
    )
    return replace(rule, constants=_reorder_outputs(rule.constants, output_indices), slopes=slopes)


def _align_classes(
    model_spec: ClassificationOutput,
    table_spec: ClassificationOutput,
    output_indices: list[int | None],
) -> ClassificationOutput:
    """Return `model_spec` with the classes of `table_spec`. A new class has weight and cost 1."""
    class_count, decision_rule = len(table_spec.classes), model_spec.decision_rule
    if decision_rule.cutoff is not None and class_count != 2:
        raise FuzzyflowError(
            f"the model's `cutoff` requires two classes, but the table has {class_count}",
            "remove `cutoff` and `recall` from the model",
        )
    positive_class = None
    if class_count == 2 and model_spec.positive in model_spec.classes:
        model_index = model_spec.classes.index(model_spec.positive)
        positive_class = table_spec.classes[output_indices.index(model_index)]
    costs = _reorder_outputs(decision_rule.costs, output_indices, default=1.0)
    return replace(
        model_spec,
        decision_rule=replace(decision_rule, costs=costs),
        classes=table_spec.classes,
        label_type=table_spec.label_type,
        class_weights=_reorder_outputs(model_spec.class_weights, output_indices, default=1.0),
        positive=positive_class,
        decision_weights=_reorder_outputs(model_spec.decision_weights, output_indices, default=1.0),
    )


def _check_missing_markers(model: RuleBase, column_name: str, table: Table) -> None:
    """Raise an error if the column contains, as a value, a missing-value marker of `model`."""
    column = table.get_column(column_name)
    schema = model.schema.merge_column_markers(model.input_schema[column_name])
    if column.categories is None:
        numbers = np.intersect1d(column.values, schema.missing_numbers)
        markers = [f"{number:.15g}" for number in numbers]
    else:
        marker_keys = schema.missing_keys
        markers = [
            category
            for category in column.categories
            if canonicalize_value(category) in marker_keys
        ]
    if markers:
        raise _make_mismatch_error(
            f"treats `{markers[0]}` in `{column_name}` as a missing value",
            "list it under `missing` in `load`",
        )


def _check_column_schema(model: RuleBase, column_name: str, table: Table) -> None:
    """Raise an error if `load`, which ignores the model's schema, parsed the column differently."""
    column = table.get_column(column_name)
    saved, fitted = model.input_schema[column_name], table.schema[column.name]
    if saved.kind != fitted.kind and (saved.is_temporal or fitted.is_temporal):
        raise _make_mismatch_error(
            f"parses `{column_name}` as a {saved.kind}", "use the format of the training table"
        )
    if (
        fitted.is_inferred
        and not fitted.is_temporal
        and saved.decimal not in (None, fitted.decimal or "point")
    ):
        raise _make_mismatch_error(
            f"parses `{column_name}` with a decimal {saved.decimal}",
            "set `decimal` in `load` to the table's decimal mark, `point` or `comma`",
        )
    if fitted.is_inferred and saved.dates and fitted.dates and saved.dates != fitted.dates:
        raise _make_mismatch_error(
            f"parses the dates in `{column_name}` as `{saved.dates}`", "set `dates` in `load`"
        )
    if saved.unit and fitted.unit and fitted.unit not in list_unit_spellings(saved.unit):
        raise _make_mismatch_error(
            f"has `{column_name}` in `{saved.unit}`", f"convert the column from `{fitted.unit}`"
        )
    mismatched_codes = set(saved.special) ^ set(fitted.special)
    if mismatched_codes and np.isin(column.values_with_codes, list(mismatched_codes)).any():
        model_codes = ", ".join(f"{code:.15g}" for code in saved.special) or "none"
        raise FuzzyflowError(
            f"the table's special codes in `{column_name}` differ from the model's ({model_codes})",
            "set `special` in `load` to match",
        )
    if saved.case == "keep" and column.case != "keep":
        raise _make_mismatch_error(
            f"treats the categories of `{column_name}` as case-sensitive",
            "set `case=keep` in `load`",
        )


def _make_mismatch_error(model_behavior: str, help_text: str) -> FuzzyflowError:
    return FuzzyflowError(f"the model {model_behavior}, but the table does not", help_text)


def _add_scale_aliases(scale: ColumnScale, model: RuleBase, table: Table) -> ColumnScale:
    """Return `scale` with factors for the spellings in `table` of its categories."""
    aliases = table.get_column(scale.column_name).categories or ()
    matches = model.input_schema[scale.column_name].match_categories(aliases)
    factors = dict(scale.categories)
    factors |= {
        alias: factors[match]
        for alias, match in zip(aliases, matches, strict=True)
        if match in factors
    }
    return replace(scale, categories=tuple(factors.items()))


def _add_category_aliases(variable: Variable, model: RuleBase, column: Column) -> Variable:
    """Return `variable` with the spellings in `column` of its categories added: `7` for `007`."""
    if variable.known_categories is None or not column.categories:
        return variable
    column_schema = model.input_schema[variable.column_name]
    matches = column_schema.match_categories(column.categories)
    aliases_by_key: dict[str, list[str]] = {}
    for alias, model_category in zip(column.categories, matches, strict=True):
        if model_category:
            aliases_by_key.setdefault(column_schema.category_key(model_category), []).append(alias)

    def list_spellings(category: str) -> list[str]:
        aliases = aliases_by_key.get(column_schema.category_key(category), [])
        key = column.category_key(category)
        return [category, *(alias for alias in aliases if column.category_key(alias) != key)]

    def expand_categories(categories: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(spelling for category in categories for spelling in list_spellings(category))

    known_categories = tuple(dict.fromkeys(expand_categories(variable.known_categories)))
    if isinstance(variable, CategoricalInlineVariable):
        categories = expand_categories(variable.categories)
        return replace(variable, categories=categories, known_categories=known_categories)
    terms = []
    for term in variable.terms:
        pairs = tuple(
            (spelling, degree)
            for category, degree in term.pairs
            for spelling in list_spellings(category)
        )
        terms.append(replace(term, pairs=pairs))
    return replace(variable, terms=tuple(terms), known_categories=known_categories)
