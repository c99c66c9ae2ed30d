"""Conversion between the `model(...)` header and a model's output specification and schema."""

from dataclasses import asdict, replace
from typing import Any

from fuzzyflow.data.output_spec import (
    UNBOUNDED,
    Bounds,
    ClassificationOutput,
    ColumnScale,
    DecisionRule,
    OutputSpec,
    RegressionOutput,
)
from fuzzyflow.data.schema import HASH_DIGITS, ColumnSchema, Schema
from fuzzyflow.errors import ErrorCollector, FuzzyflowError, suggest_name
from fuzzyflow.language import syntax
from fuzzyflow.language.binding import bind_call
from fuzzyflow.language.formatter import format_arguments, join_call
from fuzzyflow.language.syntax import quote_string
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.options.base import get_declared_options
from fuzzyflow.serialization.options import COLUMN_OPTIONS, HeaderOptions

_INVALID_COLUMNS_MESSAGE = (
    '`columns` must map column names to types, as in `{income: money(thousands=","), opened: date}`'
)
_MISSING_KEY = "?"  # in `margin_factors`; it is a missing value in every table, so never a category


def format_header(model: RuleBase, checksums: dict[str, str]) -> list[str]:
    """Return the lines of the `model(...)` call that describes `model`."""
    arguments = format_arguments(replace(_build_header_options(model), checksums=checksums or None))
    lines = ["model(", *(f"    {argument}," for argument in arguments)]
    if column_entries := _format_column_schemas(model):
        lines += ["    columns={", *(f"        {entry}," for entry in column_entries), "    },"]
    return [*lines, ")"]


def _build_header_options(model: RuleBase) -> HeaderOptions:
    output_spec, decision_rule = model.output_spec, model.output_spec.decision_rule
    header = HeaderOptions(
        task=output_spec.task,
        target=output_spec.name,
        combine="softmax" if model.aggregation == "sum" else model.aggregation,
        conjunction=model.conjunction,
        recall=decision_rule.recall,
        cutoff=decision_rule.cutoff,
        coverage=decision_rule.coverage,
        set_cutoff=decision_rule.set_cutoff,
        margin=decision_rule.margin,
        margin_scale=dict(decision_rule.margin_scale) or None,
        margin_factors={
            scale.column_name: _format_column_scale(scale, model.schema[scale.column_name])
            for scale in decision_rule.column_scales
        }
        or None,
        monotone={
            column_name: "increasing" if direction > 0 else "decreasing"
            for column_name, direction in output_spec.monotonic_constraints
        }
        or None,
        missing=model.schema.missing_markers,
        decimal=model.schema.decimal,
        names=model.schema.column_names,
        headers=dict(model.schema.headers) or None,
        weight=model.schema.weight_column,
        counts=model.schema.counts_column,
        group=model.schema.group_column,
        trained_on=model.training_fingerprints,
    )
    if isinstance(output_spec, RegressionOutput):
        return replace(
            header,
            mean=model.target_means[0] if model.target_means else None,
            minimum=output_spec.bounds.finite_ends.get("minimum"),
            maximum=output_spec.bounds.finite_ends.get("maximum"),
        )
    assert isinstance(output_spec, ClassificationOutput)
    return replace(
        header,
        classes=output_spec.classes,
        labels=output_spec.label_type,
        balanced=output_spec.is_balanced,
        class_weights=output_spec.class_weights,
        positive=output_spec.positive,
        decision_weights=output_spec.decision_weights,
        costs=dict(zip(output_spec.classes, decision_rule.costs, strict=False)) or None,
        shares=model.target_means,
    )


def _format_column_scale(
    scale: ColumnScale, column_schema: ColumnSchema
) -> dict[str | float, float]:
    """Return the factor of `scale` by value, with times and dates as text."""
    factors: dict[str | float, float] = {
        column_schema.format_value(value) if column_schema.is_temporal else value: factor
        for value, factor in scale.knots
    }
    factors.update(scale.categories)
    if scale.missing_factor != 1:
        factors[_MISSING_KEY] = scale.missing_factor
    return factors


def _read_column_scale(
    column_name: str, factors: dict[str | float, float], column_schema: ColumnSchema
) -> ColumnScale:
    """Invert `_format_column_scale`."""
    knots, categories = {}, []
    for key, factor in factors.items():
        value = key
        if isinstance(key, str) and column_schema.is_temporal:
            value = key if (number := column_schema.parse_value(key)) is None else number
        if not isinstance(value, str):
            knots[value] = factor
        elif value != _MISSING_KEY:
            categories.append((value, factor))
    missing_factor = factors.get(_MISSING_KEY, 1.0)
    return ColumnScale(column_name, tuple(sorted(knots.items())), tuple(categories), missing_factor)


def check_column_scales(model: RuleBase, header: syntax.Call, errors: ErrorCollector) -> None:
    """Add an error for each entry of `margin_factors` that does not fit a column of `model`."""
    for scale in model.output_spec.decision_rule.column_scales:
        name = scale.column_name
        span = next(
            a.value.span for a in header.arguments if a.name and a.name.value == "margin_factors"
        )
        if name not in model.column_names:
            help = suggest_name(name, model.column_names) or "declare it with `variable`"
            errors.add_error(
                f"`margin_factors` names `{name}`, which the model does not read", span, help
            )
            continue
        kind = model.input_schema[name].kind
        if scale.knots if kind == "symbol" else scale.categories:
            expected_keys = {"symbol": "quoted categories", "time": "times", "date": "dates"}.get(
                kind, "numbers"
            )
            errors.add_error(f"`margin_factors` must list {expected_keys} for `{name}`", span)


def _format_column_schemas(model: RuleBase) -> list[str]:
    """Return a `"name": type(options)` entry for each column with a non-default schema."""
    column_schemas = {
        name: model.schema.columns.get(name, ColumnSchema()) for name in model.column_names
    }
    column_schemas.setdefault(model.output_spec.name, model.schema.target)
    entries = []
    for column_name, column_schema in column_schemas.items():
        field_values = vars(column_schema) | {"hashes": "".join(sorted(column_schema.hashes))}
        options_type = COLUMN_OPTIONS[column_schema.kind]
        option_values = {name: field_values[name] for name in get_declared_options(options_type)}
        call_text = join_call(column_schema.kind, format_arguments(options_type(**option_values)))
        if call_text not in ("number", "symbol"):  # the variables imply these two
            entries.append(f"{quote_string(column_name)}: {call_text}")
    return entries


def read_column_schemas(
    header: syntax.Call, errors: ErrorCollector
) -> tuple[dict[str, ColumnSchema], syntax.Call]:
    """Return the schemas in the header's `columns` by column name, and `header` without them."""
    column_schemas: dict[str, ColumnSchema] = {}
    other_arguments = []
    for argument in header.arguments:
        if not argument.name or argument.name.value != "columns":
            other_arguments.append(argument)
            continue
        if not isinstance(argument.value, syntax.Map):
            errors.add_error(_INVALID_COLUMNS_MESSAGE, argument.value.span)
            continue
        for key, node in argument.value.entries:
            with errors.capture_errors(node.span):
                if not isinstance(key, syntax.Text):
                    raise FuzzyflowError("a numeric column name must be quoted", span=key.span)
                if key.value in column_schemas:
                    raise FuzzyflowError(f"`columns` lists `{key.value}` twice", span=key.span)
                column_schemas[key.value] = _read_column_schema(node, errors)
    return column_schemas, replace(header, arguments=tuple(other_arguments))


def _read_column_schema(node: syntax.Value, errors: ErrorCollector) -> ColumnSchema:
    """Return the schema that one value of `columns`, such as `money(thousands=",")`, specifies."""
    if not isinstance(node, syntax.CallChain) or len(node.calls) > 1:
        raise FuzzyflowError(_INVALID_COLUMNS_MESSAGE)
    call = node.calls[0]
    if call.name not in COLUMN_OPTIONS:
        raise FuzzyflowError(
            f"unknown column type `{call.name}`",
            suggest_name(call.name, COLUMN_OPTIONS) or f"the types are {', '.join(COLUMN_OPTIONS)}",
        )
    field_values: dict[str, Any] = asdict(bind_call(COLUMN_OPTIONS[call.name], call, errors))
    digits = field_values.pop("hashes", "")
    hashes = frozenset(digits[i : i + HASH_DIGITS] for i in range(0, len(digits), HASH_DIGITS))
    field_values["kind"] = call.name
    return ColumnSchema(**field_values, hashes=hashes)


def build_empty_model(header: HeaderOptions, column_schemas: dict[str, ColumnSchema]) -> RuleBase:
    """Return the model that `header` describes, with no variables, no rules and a 0 intercept."""
    output_spec = _build_output_spec(header, column_schemas)
    return RuleBase(
        output_spec,
        variables=(),
        rules=(),
        intercept=(0.0,) * len(output_spec.output_names),
        aggregation="sum" if header.combine == "softmax" else header.combine,
        conjunction=header.conjunction,
        schema=Schema(
            header.missing,
            header.decimal,
            header.names,
            column_schemas,
            header.headers or {},
            target=column_schemas.get(header.target, ColumnSchema()),
            weight_column=header.weight,
            counts_column=header.counts,
            group_column=header.group,
        ),
        training_fingerprints=header.trained_on,
        target_means=header.shares if header.mean is None else (header.mean,),
    )


def _build_output_spec(
    header: HeaderOptions, column_schemas: dict[str, ColumnSchema]
) -> OutputSpec:
    constraints = tuple(
        (column_name, 1 if direction == "increasing" else -1)
        for column_name, direction in (header.monotone or {}).items()
    )
    costs = tuple(header.costs.get(name, 1.0) for name in header.classes) if header.costs else ()
    margin_scale = header.margin_scale or {}
    decision_rule = DecisionRule(
        costs,
        header.recall,
        header.cutoff,
        header.coverage,
        header.set_cutoff,
        header.margin,
        tuple(sorted((float(knot), factor) for knot, factor in margin_scale.items())),
        tuple(
            _read_column_scale(name, factors, column_schemas.get(name, ColumnSchema()))
            for name, factors in (header.margin_factors or {}).items()
        ),
    )
    if header.task == "regression":
        bounds = Bounds(
            UNBOUNDED.minimum if header.minimum is None else header.minimum,
            UNBOUNDED.maximum if header.maximum is None else header.maximum,
        )
        return RegressionOutput(
            header.target, bounds, monotonic_constraints=constraints, decision_rule=decision_rule
        )
    return ClassificationOutput(
        header.target,
        header.classes,
        header.labels,
        header.balanced,
        header.class_weights,
        header.positive,
        header.decision_weights,
        monotonic_constraints=constraints,
        decision_rule=decision_rule,
    )
