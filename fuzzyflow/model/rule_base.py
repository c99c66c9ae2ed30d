"""The RuleBase: the fitted model that every fuzzy learner returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.schema import ColumnSchema, Schema
from fuzzyflow.data.table import Column, Table
from fuzzyflow.model.conditions import CodeSet, InlineVariable, count_conditions
from fuzzyflow.model.inference import run_inference
from fuzzyflow.model.profiles import Profile
from fuzzyflow.model.rules import InferenceSystem, Rule, remap_variable_indices
from fuzzyflow.model.variables import (
    Variable,
    find_primary_variables,
    get_variable_column,
    select_linguistic_variables,
)


@dataclass(frozen=True)
class RuleBase(InferenceSystem):
    """An inference system, with its input schema and the statistics of its training rows."""

    schema: Schema = field(default_factory=Schema)
    training_fingerprints: tuple[str, ...] = ()
    # The training mean of each output: the class fractions, or the mean of a numeric target.
    target_means: tuple[float, ...] = ()
    # The training distribution of each column, and of the prediction under the key None.
    profiles: Mapping[str | None, Profile] = field(default_factory=dict, hash=False)

    @property
    def column_names(self) -> tuple[str, ...]:
        """The names of the input columns, in the order of their first variables."""
        return tuple(dict.fromkeys(variable.column_name for variable in self.variables))

    @cached_property
    def primary_variable_indices(self) -> dict[str, int]:
        """The index of each column's first linguistic variable, to which inline conditions bind."""
        return find_primary_variables(self.variables)

    @cached_property
    def input_schema(self) -> Schema:
        """The schema for parsing input rows, with a complete entry for each input column."""
        variables_by_column: dict[str, list[Variable]] = {}
        for variable in self.variables:
            variables_by_column.setdefault(variable.column_name, []).append(variable)
        column_schemas = {
            column_name: _complete_column_schema(self.schema[column_name], variables)
            for column_name, variables in variables_by_column.items()
        }
        return replace(self.schema, columns=column_schemas)

    @property
    def has_inline_conditions(self) -> bool:
        """Whether it has inline conditions other than single codes, which any model may have."""
        return any(
            len(variable.codes) > 1
            if isinstance(variable, CodeSet)
            else isinstance(variable, InlineVariable)
            for variable in self.variables
        )

    @property
    def condition_count(self) -> int:
        return sum(map(self.count_conditions, self.rules))

    @property
    def rule_base(self) -> RuleBase:
        """The model itself, as the `Predictor` protocol requires."""
        return self

    def count_conditions(self, rule: Rule) -> int:
        """Return the size of `rule`, in which a set counts once per four members, rounded up."""
        return sum(count_conditions(self.variables, condition) for condition in rule.conditions)

    def predict(self, table: Table) -> FloatArray:
        """Return the class probabilities or target values, of shape (n_rows, n_outputs)."""
        return run_inference(self, table).predictions


def make_empty_model(table: Table, variables: tuple[Variable, ...] = ()) -> RuleBase:
    """Create a model for the target of `table` with `variables` and no rules."""
    output_spec = table.target.output_spec
    target_center, _ = table.target.center_and_scale
    return RuleBase(output_spec, variables, (), (target_center,) * len(output_spec.output_names))


def drop_unused_variables(model: RuleBase) -> RuleBase:
    """Return `model` without the variables that are unlocked and that no rule refers to.

    An inline condition, and a factor on the margin, refer to the primary variable of their column.
    """
    used_indices = {
        condition.variable_index for rule in model.rules for condition in rule.conditions
    }
    used_indices |= {
        model.primary_variable_indices[model.variables[index].column_name]
        for index in used_indices
        if isinstance(model.variables[index], InlineVariable)
    }
    used_indices |= {index for index, variable in enumerate(model.variables) if variable.locked}
    margin_columns = {scale.column_name for scale in model.output_spec.decision_rule.column_scales}
    used_indices |= {
        index for name, index in model.primary_variable_indices.items() if name in margin_columns
    }
    used_indices |= {slope.variable_index for rule in model.rules for slope in rule.slopes}
    if len(used_indices) == len(model.variables):
        return model
    index_map = {old_index: new_index for new_index, old_index in enumerate(sorted(used_indices))}
    return replace(
        model,
        variables=tuple(model.variables[old_index] for old_index in index_map),
        rules=tuple(remap_variable_indices(rule, index_map) for rule in model.rules),
    )


def get_profiled_column(
    model: RuleBase, column_name: str | None, table: Table, predictions: FloatArray
) -> tuple[Column, ColumnSchema]:
    """Return the column that `model.profiles[column_name]` describes, with its schema.

    If `column_name` is None, the column derives from `predictions`, of shape (n_rows, n_outputs):
    it is the primary output or, with more than two classes, the most probable class.
    """
    if column_name is not None:
        variable = next(
            variable for variable in model.variables if variable.column_name == column_name
        )
        return get_variable_column(variable, table), model.input_schema[column_name]
    output_names = model.output_spec.output_names
    if len(output_names) <= 2:
        primary_output = predictions[:, model.output_spec.primary_output_index]
        return Column("score", primary_output), ColumnSchema()
    column_schema = ColumnSchema("symbol", case="keep", categories=output_names)
    return Column("score", predictions.argmax(axis=1), output_names), column_schema


def _complete_column_schema(column_schema: ColumnSchema, variables: list[Variable]) -> ColumnSchema:
    """Return `column_schema` with the fields that derive from the column's `variables`."""
    value_ranges = [
        variable.value_range
        for variable in variables
        if variable.known_categories is None and variable.value_range
    ]
    is_fraction = all(low >= -1 and high <= 1 for low, high in value_ranges)
    column_schema = replace(
        column_schema,
        is_binary=all(low >= 0 and high <= 1 for low, high in value_ranges),
        rejects_percent=column_schema.kind == "number" and not is_fraction,
    )
    categorical = [variable for variable in variables if variable.known_categories is not None]
    for categories in dict.fromkeys(variable.known_categories or () for variable in categorical):
        category_by_key = {
            column_schema.category_key(category): category
            for category in (*categories, *column_schema.categories)
        }
        column_schema = replace(
            column_schema, kind="symbol", categories=tuple(category_by_key.values())
        )
    if linguistic_variables := select_linguistic_variables(categorical):
        lists_categories = linguistic_variables[-1].known_categories or column_schema.hashes
        column_schema = replace(column_schema, accepts_any_category=not lists_categories)
    return column_schema
