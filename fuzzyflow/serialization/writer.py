"""Serialization of a RuleBase, or of its rules and terms, to deterministic `.ff` text."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import replace

from fuzzyflow.data.output_spec import ClassificationOutput, RegressionOutput
from fuzzyflow.data.schema import ColumnSchema
from fuzzyflow.language.formatter import format_arguments, format_call, join_call
from fuzzyflow.language.syntax import format_number_literal, quote_string
from fuzzyflow.model.conditions import (
    CategoricalInlineVariable,
    CodeSet,
    Condition,
    InlineVariable,
    OrdinalRange,
    Threshold,
    compute_center_and_spread,
)
from fuzzyflow.model.membership import SHAPE_PARAMETERS, Term
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.model.rules import Rule, find_leading_output
from fuzzyflow.model.variables import (
    LinguisticVariable,
    find_category_term,
    select_linguistic_variables,
)
from fuzzyflow.serialization.header import format_header
from fuzzyflow.serialization.options import (
    FORMAT_VERSION,
    MAX_TERM_MAGNITUDE,
    ProfileOptions,
    TermOptions,
    VariableOptions,
)

_IDENTIFIER_PATTERN = re.compile(r"[^\W\d]\w*(-[^\W\d]\w*)*")
_KEYWORDS = frozenset(
    ["if", "is", "and", "then", "not", "at", "missing", "otherwise", "always", "variable"]
)
# A hyphen after one of these keywords could be parsed as a minus sign.
_THRESHOLD_KEYWORDS = frozenset(["over", "under", "between"])
_SPREAD_UNITS = {"time": "minutes", "date": "days"}
# Rewording this changes results: seeds after `load_model` derive from the whole text of the file.
_PROFILE_COMMENT = (
    "# How the training rows were spread, for drift and reasons. The last is the score."
)


def serialize_model(model: RuleBase) -> str:
    """Return the text of the model file for `model`."""
    stale_checksums = dict.fromkeys(model.output_spec.decision_rule.stale_goals, "stale")
    checksums = compute_calibration_checksums(model) | stale_checksums
    lines = [f"format {FORMAT_VERSION}", *format_header(model, checksums), ""]
    lines += [
        format_rule(model, rule) + format_rule_statistics(model, rule) for rule in model.rules
    ]
    lines.append(format_intercept(model))
    for variable in select_linguistic_variables(model.variables):
        lines += ["", *_format_variable(variable, model.schema[variable.column_name])]
    if profile_lines := _format_profiles(model):
        lines += ["", _PROFILE_COMMENT, *profile_lines]
    return "\n".join(lines) + "\n"


def compute_calibration_checksums(model: RuleBase) -> dict[str, str]:
    """Return, for `recall` and `coverage` if set, a checksum of all that determines its attainment.

    The order of the rules, their statistics and their locks have no effect on it. Saved models hold
    these checksums, so the hashed text must stay the same in later releases.
    """
    output_spec, decision_rule = model.output_spec, model.output_spec.decision_rule
    parameters_by_goal: dict[str, list[object]] = {}
    if decision_rule.recall is not None:
        positive_class = output_spec.output_names[output_spec.primary_output_index]
        parameters_by_goal["recall"] = [decision_rule.recall, decision_rule.cutoff, positive_class]
    if decision_rule.coverage is not None:
        parameters_by_goal["coverage"] = [
            decision_rule.coverage,
            decision_rule.set_cutoff,
            decision_rule.margin,
            *(number for knot in decision_rule.margin_scale for number in knot),
            *(
                item
                for scale in decision_rule.column_scales
                for pair in (
                    (scale.column_name, scale.missing_factor),
                    *scale.knots,
                    *scale.categories,
                )
                for item in pair
            ),
        ]
    if not parameters_by_goal:
        return {}
    lines = [model.aggregation, model.conjunction, format_intercept(model)]
    if isinstance(output_spec, RegressionOutput):
        lines += map(format_number_literal, output_spec.bounds.finite_ends.values())
    lines += _format_canonical_rules(model)
    model_checksum = zlib.crc32("\n".join(lines).encode())
    checksums = {}
    for goal, parameters in parameters_by_goal.items():
        texts = (f"{p:.10g}" if isinstance(p, int | float) else str(p) for p in parameters)
        checksums[goal] = f"{zlib.crc32(' '.join(texts).encode(), model_checksum):08x}"
    return checksums


def compute_offset_checksum(model: RuleBase) -> str:
    """Return a checksum of all that the offsets of the profiles depend on, besides the rows."""
    output_spec = model.output_spec
    lines = [*output_spec.output_names, str(output_spec.primary_output_index)]
    return f"{zlib.crc32('\n'.join(lines + _format_canonical_rules(model)).encode()):08x}"


def _format_canonical_rules(model: RuleBase) -> list[str]:
    """Return the lines of the rules, sorted, and of the variables, without statistics or locks."""
    lines = sorted(
        format_rule(model, replace(rule, locked=False, target_means=())) for rule in model.rules
    )
    for variable in select_linguistic_variables(model.variables):
        column_schema = model.schema[variable.column_name]
        lines += _format_variable(replace(variable, locked=False), column_schema)
    return lines


def format_rule(model: RuleBase, rule: Rule) -> str:
    """Return `rule` without its statistics: `if age is high then present +1.8`."""
    prefix = f"if {format_antecedent(model, rule.conditions)} then" if rule.conditions else "always"
    text = f"{prefix} {format_consequent(model, rule)}"
    return f"locked {text}" if rule.locked else text


def format_intercept(model: RuleBase) -> str:
    """Return the intercept as a rule: `otherwise absent +0.4`."""
    return f"otherwise {format_consequent(model, Rule((), model.intercept))}"


def format_consequent(model: RuleBase, rule: Rule, max_class_count: int | None = None) -> str:
    """Return the nonzero outputs of `rule`: `a +1.8, b -0.4 +0.05 * age`.

    The leading output comes first, even if it is 0, then any other of `rule.target_means`, and then
    the rest in descending order of their constants. With more than `max_class_count` outputs, the
    rest is replaced by its count.
    """
    output_names, main_outputs = model.output_spec.output_names, dict(rule.target_means)
    leading_index = find_leading_output(model, rule)
    output_indices = sorted(
        range(len(output_names)),
        key=lambda index: (
            index != leading_index,
            output_names[index] not in main_outputs,
            -rule.constants[index],
        ),
    )
    shows_leading_zero = len(output_names) > 2 and bool(main_outputs)
    output_texts = []
    for output_index in output_indices:
        constant = rule.constants[output_index]
        slope_texts = [
            f"{_format_signed_number(coefficients[output_index])} * "
            f"{_format_variable_name(model, variable_index)}"
            for variable_index, coefficients in sorted(rule.slopes)
            if coefficients[output_index]
        ]
        if constant or slope_texts or (shows_leading_zero and output_index == leading_index):
            addends = " ".join([_format_signed_number(constant), *slope_texts])
            output_texts.append(f"{format_name(output_names[output_index])} {addends}")
    if max_class_count and main_outputs and len(output_texts) > max_class_count:
        omitted_count = len(output_texts) - len(main_outputs)
        return f"{', '.join(output_texts[: len(main_outputs)])} (and {omitted_count} other classes)"
    return ", ".join(output_texts) or f"{format_name(output_names[0])} +0"


def format_rule_statistics(model: RuleBase, rule: Rule) -> str:
    """Return the suffix of a rule, `  [110 rows (41%); 77% are absent]`; "" without statistics."""
    if rule.coverage is None:
        return ""
    percentage = format_number_literal(float(f"{100 * rule.coverage:.2g}")) + "%"
    text = f"{percentage} of rows"
    if rule.row_count is not None:
        noun = "row" if rule.row_count == 1 else "rows"
        text = f"{format_number_literal(rule.row_count)} {noun} ({percentage})"
    if isinstance(model.output_spec, ClassificationOutput):
        mean_texts = [f"{mean:.0%} are {format_name(name)}" for name, mean in rule.target_means]
    else:
        mean_texts = [f"mean {format_number_literal(mean)}" for _, mean in rule.target_means]
    if mean_texts:
        text += f"; {', '.join(mean_texts)}"
    elif rule.accuracy is not None:
        text += f", {rule.accuracy:.0%} right"
    return f"  [{text}]"


def format_antecedent(
    model: RuleBase, conditions: Sequence[Condition], max_member_count: int | None = None
) -> str:
    """Return `conditions` joined by `and`, with adjacent bounds of an interval as one `between`.

    A set lists at most `max_member_count` members.
    """
    texts: list[str] = []
    for previous, condition in zip([None, *conditions], conditions, strict=False):
        if previous and (bounds := match_interval(model, previous, condition)):
            name = _format_variable_name(model, condition.variable_index)
            texts[-1] = f"{name} is {format_interval(*bounds, model.schema[bounds[0].column_name])}"
        else:
            texts.append(format_condition(model, condition, max_member_count))
    return " and ".join(texts)


def format_condition(
    model: RuleBase, condition: Condition, max_member_count: int | None = None
) -> str:
    """Return `condition`: `age is over 50`. A set lists at most `max_member_count` members."""
    name = _format_variable_name(model, condition.variable_index)
    return f"{name} is {format_predicate(model, condition, max_member_count)}"


def format_predicate(
    model: RuleBase, condition: Condition, max_member_count: int | None = None
) -> str:
    """Return the text of `condition` after `is`: `high`, `over 45 (fully at 55)`, `one of a, b`.

    A set lists at most `max_member_count` members, followed by the count of the others.
    """
    variable_index, relation, term_index = condition
    if relation.endswith("missing"):
        return relation
    variable, is_negated = model.variables[variable_index], relation == "is not"
    column_schema = model.schema[variable.column_name]
    match variable:
        case Threshold():
            term_index = 1 - term_index if is_negated else term_index
            return _format_threshold(variable, term_index, column_schema)
        case OrdinalRange() if not is_negated:
            return f"{format_name(variable.bound)} {get_term_keyword(variable, term_index)}"
        case CategoricalInlineVariable():
            members = [format_name(category) for category in variable.categories]
            # Without `one of`, a category denotes the primary variable's term, which may be fuzzy.
            parent = model.variables[model.primary_variable_indices[variable.column_name]]
            is_equality = (
                len(members) == 1 and find_category_term(parent, variable.categories[0]) is not None
            )
        case CodeSet():
            members = [_format_operand(code, column_schema) for code in variable.codes]
            is_equality = len(members) == 1
        case _:
            term_name = format_name(variable.terms[term_index].name)
            return f"{relation} {term_name}".removeprefix("is ")
    if is_equality:
        return f"not {members[0]}" if is_negated else members[0]
    text = f"{'none' if is_negated else 'one'} of {', '.join(members[:max_member_count])}"
    if max_member_count and len(members) > max_member_count:
        text += f" ({len(members) - max_member_count:,} more)"
    return text


def get_term_keyword(variable: InlineVariable, term_index: int) -> str:
    """Return the language keyword for the term of `variable` at `term_index`, such as `over`."""
    match variable:
        case Threshold() if term_index == Threshold.UPPER:
            return "at least" if variable.includes_center(term_index) else "over"
        case Threshold():
            return "at most" if variable.includes_center(term_index) else "under"
        case OrdinalRange():
            return "or above" if variable.is_upward else "or below"
    return "one of"


def match_interval(
    model: RuleBase, first: Condition, second: Condition
) -> tuple[Threshold, Threshold] | None:
    """Return the lower and the upper threshold if `between` can express the two conditions."""
    lower, upper = model.variables[first.variable_index], model.variables[second.variable_index]
    if (
        isinstance(lower, Threshold)
        and isinstance(upper, Threshold)
        and lower.column_name == upper.column_name
        and lower.ramp_ends[1] <= upper.ramp_ends[0]
        and (first.relation, first.term_index) == ("is", Threshold.UPPER)
        and (second.relation, second.term_index) == ("is", Threshold.LOWER)
        # A crisp bound of `between` is inclusive, as it is in SQL.
        and (lower.spread or lower.includes_center(first.term_index))
        and (upper.spread or upper.includes_center(second.term_index))
    ):
        return lower, upper
    return None


def _format_variable_name(model: RuleBase, variable_index: int) -> str:
    """Return the name of a variable. An inline variable uses that of its primary variable."""
    if isinstance(variable := model.variables[variable_index], InlineVariable):
        variable_index = model.primary_variable_indices[variable.column_name]
    return format_name(model.get_linguistic_variable(variable_index).name)


def _format_threshold(threshold: Threshold, term_index: int, column_schema: ColumnSchema) -> str:
    """Return a term of `threshold`: `at least 3`, or `under 55 (fully at 45)`."""
    keyword = get_term_keyword(threshold, term_index)
    if not (threshold.spread and _has_exact_ends(threshold)):
        return f"{keyword} {_format_center_and_spread(threshold, column_schema)}"
    start, end = (_format_operand(value, column_schema) for value in threshold.ramp_ends)
    zero_end, full_end = (start, end) if term_index == Threshold.UPPER else (end, start)
    return f"{keyword} {zero_end} (fully at {full_end})"


def format_interval(lower: Threshold, upper: Threshold, column_schema: ColumnSchema) -> str:
    """Return the result of `match_interval` as text: `between 25 and 65 (fully at 35 to 55)`."""
    bounds = lower, upper
    if not ((lower.spread or upper.spread) and all(map(_has_exact_ends, bounds))):
        low, high = (_format_center_and_spread(bound, column_schema) for bound in bounds)
        return f"between {low} and {high}"
    low, *plateau, high = (
        _format_operand(value, column_schema) for bound in bounds for value in bound.ramp_ends
    )
    return f"between {low} and {high} (fully at {' to '.join(dict.fromkeys(plateau))})"


def _has_exact_ends(threshold: Threshold) -> bool:
    """Return whether the ends of `threshold` restore it, as they do if they have few digits."""
    return (
        compute_center_and_spread(*threshold.ramp_ends) == (threshold.center, threshold.spread)
        and max(map(abs, threshold.ramp_ends)) <= MAX_TERM_MAGNITUDE
    )


def _format_center_and_spread(threshold: Threshold, column_schema: ColumnSchema) -> str:
    """Return the center in the column's notation, followed by any spread: `50±5`."""
    center = _format_operand(threshold.center, column_schema)
    if not threshold.spread:
        return center
    if column_schema.is_temporal:
        unit = _SPREAD_UNITS[column_schema.kind]
        return f"{center}±{format_number_literal(threshold.spread)} {unit}"
    return f"{center}±{_format_operand(threshold.spread, column_schema)}"


def _format_operand(value: float, column_schema: ColumnSchema) -> str:
    """Return a number of a condition: as a percentage in a `percent` column, if that is exact."""
    percentage = float(f"{100 * value:.12g}")
    if column_schema.kind == "percent" and percentage / 100 == value:
        return f"{format_number_literal(percentage)}%"
    return format_value(value, column_schema)


def _format_variable(variable: LinguisticVariable, column_schema: ColumnSchema) -> list[str]:
    """Return the lines of the declaration of `variable`, with its terms."""

    def format_value_list(values: Sequence[float]) -> str:
        return f"[{', '.join(format_value(value, column_schema) for value in values)}]"

    column_name = None if variable.column_name == variable.name else variable.column_name
    arguments = format_arguments(VariableOptions(column_name, variable.known_categories))
    if variable.value_range:
        arguments.append(f"range={format_value_list(variable.value_range)}")
    if variable.center:
        arguments.append(f"center={format_value(variable.center, column_schema)}")
    if variable.imputation_values:
        arguments.append(f"typical={format_value_list(variable.imputation_values)}")
    declaration = f"variable {join_call(format_name(variable.name), arguments)}"
    if variable.locked:
        declaration = f"locked {declaration}"
    term_lines = [
        f"    {format_name(term.name)} = {format_term(term, column_schema, include_missing=True)}"
        for term in variable.terms
    ]
    return [declaration + " {", *term_lines, "}"] if term_lines else [declaration]


def format_term(term: Term, column_schema: ColumnSchema, include_missing: bool = False) -> str:
    """Return the definition of `term`, `rising(1, 3)`, optionally with its missing degrees."""
    is_single_category = term.pairs == ((term.name, 1.0),)
    arguments = [
        format_number_literal(value)
        if parameter_name in ("width", "slope")
        else format_value(value, column_schema)
        for parameter_name, value in zip(SHAPE_PARAMETERS[term.shape], term.parameters, strict=True)
    ]
    if term.pairs and not is_single_category:
        entries = (
            f"{format_value(element, column_schema)}: {format_number_literal(degree)}"
            for element, degree in term.pairs
        )
        arguments.append("{" + ", ".join(entries) + "}")
    missing_degrees: float | tuple[float, ...]
    if not include_missing:
        missing_degrees = TermOptions.missing
    elif len(set(term.missing_degrees)) == 1:
        missing_degrees = term.missing_degrees.exactly
    else:
        missing_degrees = tuple(term.missing_degrees)
    options = TermOptions(None, term.default_degree, term.shoulder, missing_degrees)
    shape = "symbol" if is_single_category else term.shape
    return join_call(shape, arguments + format_arguments(options))


def _format_profiles(model: RuleBase) -> list[str]:
    """Return one `profile(...)` line per profiled column, then that of the prediction."""
    lines = []
    has_offsets = any(profile.offsets for profile in model.profiles.values())
    checksum = compute_offset_checksum(model) if has_offsets else ""
    for column_name in (*model.column_names, None):
        if profile := model.profiles.get(column_name):
            options = ProfileOptions(
                column=column_name,
                shares=dict(profile.value_fractions) or None,
                missing=profile.missing_fraction,
                rows=profile.row_count,
                range=profile.value_range,
                unseen=profile.unseen_fraction,
                offset=profile.offsets,
                checksum=checksum if profile.offsets else "",
            )
            lines.append(format_call(options))
    return lines


def format_name(name: str) -> str:
    """Return `name`, quoted unless it is an identifier that cannot be parsed as a keyword."""
    first_word, hyphen, _ = name.partition("-")
    is_keyword = first_word in _KEYWORDS or (hyphen and first_word in _THRESHOLD_KEYWORDS)
    return name if _IDENTIFIER_PATTERN.fullmatch(name) and not is_keyword else quote_string(name)


def format_value(value: float | str, column_schema: ColumnSchema) -> str:
    """Return the literal for a value of a column. Categories, times and dates are quoted."""
    if isinstance(value, str):
        return quote_string(value)
    text = column_schema.format_value(value)
    return text if text == format_number_literal(value) else quote_string(text)


def _format_signed_number(value: float) -> str:
    text = format_number_literal(value)
    return f"+{text}" if value >= 0 else text
