"""A model's rules for a reader: as a list, a tree or a table, with a guide to reading them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from fuzzyflow.data.output_spec import (
    ClassificationOutput,
    ColumnScale,
    OutputSpec,
    RegressionOutput,
)
from fuzzyflow.data.schema import ColumnSchema
from fuzzyflow.errors import pluralize
from fuzzyflow.inspection.stability import (
    CONFIDENCE_LEVEL,
    FOLD_COUNT,
    MIN_CORRELATION,
    RuleStability,
)
from fuzzyflow.language.syntax import format_number_literal
from fuzzyflow.model.conditions import Condition, Threshold
from fuzzyflow.model.membership import Term
from fuzzyflow.model.ordering import get_tested_columns, is_grouped_by_column
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.model.rules import Rule
from fuzzyflow.model.variables import LinguisticVariable
from fuzzyflow.report.document import Cell, ReportTable, Row, build_row
from fuzzyflow.report.formatting import join_names
from fuzzyflow.serialization.writer import (
    format_antecedent,
    format_condition,
    format_consequent,
    format_intercept,
    format_name,
    format_predicate,
    format_rule_statistics,
    format_term,
)

MAX_LISTED_NAMES = 12  # categories of one term or condition; columns or classes of one sentence
_MAX_CONSEQUENT_CLASSES = 4
_MAX_LISTED_RULES = 40
_MAX_TABLE_RULES = 2000
_MAX_TREE_DEPTH = 100
_INTERVAL_TITLE = f"{CONFIDENCE_LEVEL:.0%} interval"
_FIRING_STRENGTH = "firing strength (the degree, from 0 to 1, to which the rule's conditions hold)"

type _NumberedRule = tuple[int, Rule]


def is_nfhb_split(model: RuleBase, condition: Condition) -> bool:
    """Return whether `condition` is one side of an NFHB split of a numeric column."""
    terms = model.variables[condition.variable_index].terms
    return [term.shape for term in terms] == ["sigmoid", "sigmoid"]


def has_nfhb_splits(model: RuleBase) -> bool:
    return any(
        is_nfhb_split(model, condition) for rule in model.rules for condition in rule.conditions
    )


# Rules as lines of text


def format_model_lines(
    model: RuleBase,
    as_tree: bool,
    abbreviate: bool = True,
    total_rule_count: int = 0,
    stabilities: Sequence[RuleStability] = (),
) -> tuple[list[str], list[str]]:
    """Return the lines of the rules, and the lines that define their terms.

    With `as_tree`, rules with a common prefix share a branch. With `abbreviate`, long lists of
    categories and classes are truncated, and so is a list of rules that is not grouped by column.
    `total_rule_count` is the size of the full model, if `model` is an excerpt of it. `stabilities`
    is empty or has one entry per rule.
    """
    suffixes = [_format_stability_suffix(model, stability) for stability in stabilities]
    suffixes = suffixes or [""] * len(model.rules)
    is_grouped = is_grouped_by_column(model, total_rule_count)
    lists_all_rules = as_tree or is_grouped or not abbreviate
    listed_rules = model.rules if lists_all_rules else model.rules[:_MAX_LISTED_RULES]
    numbered_rules = list(enumerate(listed_rules, 1))
    if as_tree:
        lines = list(_format_subtree(model, numbered_rules, suffixes, depth=0))
    else:
        number_width = len(str(len(listed_rules)))
        groups = _split_into_groups(model, numbered_rules) if is_grouped else [numbered_rules]
        lines = []
        for group in groups:
            lines += (
                f"{number:>{number_width}}. {_format_rule_line(model, rule, 0, abbreviate)}"
                + suffixes[number - 1]
                for number, rule in group
            )
            if len(groups) > 1:
                lines.append("")
    if omitted_count := max(total_rule_count, len(model.rules)) - len(listed_rules):
        lines.append(f"... and {pluralize(omitted_count, 'more rule')}; `save` writes all of them")
    return [*lines, format_intercept(model)], _format_term_definitions(model, listed_rules)


def _split_into_groups(model: RuleBase, rules: list[_NumberedRule]) -> list[list[_NumberedRule]]:
    """Split `rules` into the main effects of each column, and the interactions.

    The result is a single group if those are not contiguous, as in a model that is written by hand.
    """

    def get_group_key(numbered_rule: _NumberedRule) -> str | int:
        column_names = get_tested_columns(model, numbered_rule[1])
        return column_names.pop() if len(column_names) == 1 else min(len(column_names), 2)

    groups = [list(group) for _, group in groupby(rules, get_group_key)]
    return groups if len(groups) == len(set(map(get_group_key, rules))) else [rules]


def _format_subtree(
    model: RuleBase, rules: Sequence[_NumberedRule], suffixes: Sequence[str], depth: int
) -> Iterator[str]:
    """Yield the tree lines of `rules`, which share their first `depth` conditions."""
    indent = "    " * depth
    branches: dict[Condition | None, list[_NumberedRule]] = {}
    for number, rule in rules:
        next_condition = rule.conditions[depth] if len(rule.conditions) > depth else None
        branches.setdefault(next_condition, []).append((number, rule))
    for condition, branch_rules in branches.items():
        if condition and len(branch_rules) > 1 and depth < _MAX_TREE_DEPTH:
            keyword = "and" if depth else "if"
            yield f"{indent}{keyword} {format_condition(model, condition, MAX_LISTED_NAMES)}"
            yield from _format_subtree(model, branch_rules, suffixes, depth + 1)
        else:
            for number, rule in branch_rules:
                line = _format_rule_line(model, rule, depth, abbreviate=True)
                yield f"{indent}{line}{suffixes[number - 1]}  (rule {number})"


def _format_rule_line(model: RuleBase, rule: Rule, depth: int, abbreviate: bool) -> str:
    """Format `rule` and its statistics, omitting the first `depth` conditions.

    With `abbreviate`, long lists of categories and classes are truncated.
    """
    max_categories = MAX_LISTED_NAMES if abbreviate else None
    max_classes = _MAX_CONSEQUENT_CLASSES if abbreviate else None
    if antecedent := format_antecedent(model, rule.conditions[depth:], max_categories):
        prefix = f"{'and' if depth else 'if'} {antecedent} then"
    else:
        prefix = "then" if depth else "always"
    if rule.locked:
        prefix = f"locked {prefix}"
    consequent = format_consequent(model, rule, max_classes)
    return f"{prefix} {consequent}{format_rule_statistics(model, rule)}"


def _format_term_definitions(model: RuleBase, rules: Sequence[Rule]) -> list[str]:
    """Return one line per variable, defining the terms and slope center that `rules` use.

    A term that matches only the category of its own name needs no definition.
    """
    used_terms = {
        (condition.variable_index, condition.term_index)
        for rule in rules
        for condition in rule.conditions
        if "missing" not in condition.relation
    }
    slope_variable_indices = {slope.variable_index for rule in rules for slope in rule.slopes}
    lines = []
    for variable_index, variable in enumerate(model.variables):
        if not isinstance(variable, LinguisticVariable):
            continue
        column_schema = model.schema[variable.column_name]
        term_texts = {
            term.name: _format_abbreviated_term(term, column_schema)
            for term_index, term in enumerate(variable.terms)
            if (variable_index, term_index) in used_terms
        }
        definitions = [
            f"{format_name(name)} = {text}" for name, text in term_texts.items() if text != "symbol"
        ]
        if variable_index in slope_variable_indices:
            center = column_schema.format_value(variable.center)
            definitions.append(f"slopes are centered at {center}")
        if definitions:
            label = format_name(variable.name)
            if variable.name != variable.column_name:
                label += f" (column {format_name(variable.column_name)})"
            lines.append(f"{label}: {', '.join(definitions)}")
    return lines


def _format_abbreviated_term(term: Term, column_schema: ColumnSchema) -> str:
    """Format `term`, listing only the `MAX_LISTED_NAMES` categories of highest degree."""
    omitted_count = len(term.pairs) - MAX_LISTED_NAMES
    if omitted_count <= 0 or not isinstance(term.pairs[0][0], str):
        return format_term(term, column_schema)
    top_pairs = sorted(term.pairs, key=lambda pair: -pair[1])[:MAX_LISTED_NAMES]
    text = format_term(replace(term, pairs=tuple(top_pairs)), column_schema)
    return f"{text} and {omitted_count:,} more {'category' if omitted_count == 1 else 'categories'}"


# Rules as a table


def build_rule_table(
    model: RuleBase, total_rule_count: int = 0, stabilities: Sequence[RuleStability] = ()
) -> tuple[ReportTable, list[str]]:
    """Return a table of the rules with their statistics, and the lines that define their terms.

    `total_rule_count` is the size of the full model, if `model` is an excerpt of it. `stabilities`
    is empty or has one entry per rule.
    """
    listed_rules = model.rules[:_MAX_TABLE_RULES]
    total_rule_count = max(total_rule_count, len(model.rules))
    rows = [
        build_row(str(number), *format_rule_clauses(model, rule))
        + _build_statistics_cells(model, rule)
        + (_build_stability_cells(model, stabilities[number - 1]) if stabilities else ())
        for number, rule in enumerate(listed_rules, 1)
    ]
    rows.append(build_row("", "otherwise", format_consequent(model, Rule((), model.intercept))))
    caption = (
        "Rules, with statistics of the training rows. Support is the fraction of rows that a rule "
        "covers, and their number"
    )
    if total_rule_count > len(listed_rules):
        caption += (
            f". Showing {len(listed_rules):,} of {total_rule_count:,} rules; `save` writes all of "
            "them"
        )
    header: tuple[str, ...]
    if isinstance(model.output_spec, RegressionOutput):
        header = ("", "if", "then", "support", "target mean", "overall mean")
    else:
        header = ("", "if", "then", "support", "class rate", "base rate")
    header += (_INTERVAL_TITLE, "recurrence") if stabilities else ()
    table = ReportTable(caption, header, tuple(rows), text_column_count=3)
    return table, _format_term_definitions(model, listed_rules)


def format_rule_clauses(model: RuleBase, rule: Rule) -> tuple[str, str]:
    """Return the abbreviated antecedent and consequent of `rule`, without `if` and `then`."""
    antecedent = format_antecedent(model, rule.conditions, MAX_LISTED_NAMES) or "always"
    if rule.locked:
        antecedent += " (locked)"
    return antecedent, format_consequent(model, rule, _MAX_CONSEQUENT_CLASSES)


def _build_statistics_cells(model: RuleBase, rule: Rule) -> Row:
    """Return three cells: support, the target mean of the covered rows, and that of all rows."""
    if rule.coverage is None:
        return build_row("", "", "")
    support = _format_percentage(rule.coverage)
    if rule.row_count is not None:
        support += f" ({rule.row_count:,.10g})"
    support_cell = Cell(support, bar_fraction=rule.coverage)
    if not rule.target_means:
        accuracy = "" if rule.accuracy is None else f"{rule.accuracy:.0%} accuracy"
        return support_cell, Cell(accuracy), Cell("")
    mean_by_output = dict(zip(model.output_spec.output_names, model.target_means, strict=False))
    overall_means = [
        mean_by_output[name] for name, _ in rule.target_means if name in mean_by_output
    ]
    first_mean = rule.target_means[0][1]
    if isinstance(model.output_spec, RegressionOutput):
        overall_mean = "".join(map(format_number_literal, overall_means))
        return support_cell, Cell(format_number_literal(first_mean)), Cell(overall_mean)
    class_rates = ", ".join(f"{rate:.0%} {name}" for name, rate in rule.target_means)
    base_rates = ", ".join(map(_format_percentage, overall_means))
    return support_cell, Cell(class_rates, bar_fraction=first_mean), Cell(base_rates)


def _format_percentage(fraction: float) -> str:
    """Format `fraction` as a percentage with two significant digits."""
    return f"{format_number_literal(float(f'{100 * fraction:.2g}'))}%"


# Stability


def _build_stability_cells(model: RuleBase, stability: RuleStability) -> Row:
    """Return two cells: the confidence interval, and the recurrence."""
    recurrence_cell = Cell(
        _format_recurrence(stability), not stability.is_stable, bar_fraction=stability.recurrence
    )
    return Cell(_format_confidence_interval(model, stability)), recurrence_cell


def _format_stability_suffix(model: RuleBase, stability: RuleStability) -> str:
    """Return `  [95% interval +1.1 to +2.4; recurrence 88%]`."""
    interval = _format_confidence_interval(model, stability)
    prefix = f"{_INTERVAL_TITLE} {interval}; " if interval else ""
    return f"  [{prefix}recurrence {_format_recurrence(stability)}]"


def _format_recurrence(stability: RuleStability) -> str:
    return f"{stability.recurrence:.0%}{'' if stability.is_stable else ' (unstable)'}"


def _format_confidence_interval(model: RuleBase, stability: RuleStability) -> str:
    """Format the interval to two significant digits of its width; empty if there is none."""
    if not stability.interval:
        return ""
    lower, upper = stability.interval
    decimals = 1 - math.floor(math.log10(upper - lower)) if upper > lower else 0
    number_format = f"+.{max(decimals, 0)}f" if abs(decimals) < 10 else "+.12g"
    text = " to ".join(format(round(end, decimals), number_format) for end in (lower, upper))
    return f"{format_name(stability.output_name)} {text}" if len(model.intercept) > 2 else text


def describe_stability(stabilities: Sequence[RuleStability]) -> str:
    """State which rules are unstable; empty without `stabilities`."""
    if not stabilities:
        return ""
    refit_count, row_fraction = stabilities[0].refit_count, 1 - 1 / FOLD_COUNT
    refits = f"most of {refit_count} refits, each on {row_fraction:.0%} of the rows"
    numbers = [
        str(number) for number, stability in enumerate(stabilities, 1) if not stability.is_stable
    ]
    if not numbers:
        return f"Every rule recurs in {refits}."
    unstable_rules = f"Rule {numbers[0]} is"
    if len(numbers) > MAX_LISTED_NAMES:
        unstable_rules = f"{len(numbers)} of the {len(stabilities)} rules are"
    elif len(numbers) > 1:
        unstable_rules = f"Rules {join_names(numbers)} are"
    return (
        f"{unstable_rules} unstable, so a new sample may give other rules. A rule is stable if "
        f"it recurs in {refits}."
    )


def format_stability_guide(stabilities: Sequence[RuleStability]) -> str:
    """Define the recurrence and any interval, for a non-empty `stabilities`."""
    text = (
        f"Recurrence is the fraction of {stabilities[0].refit_count} refits, each on "
        f"{1 - 1 / FOLD_COUNT:.0%} of the rows, that have a rule on nearly the same rows (a "
        f"correlation of firing strengths of at least {MIN_CORRELATION} in absolute value). An "
        "unstable rule can still stand for a real effect that the refits express with other rules."
    )
    if any(stability.interval for stability in stabilities):
        text += (
            " The confidence interval is for the rule's largest coefficient, given the other "
            "rules. If it includes 0, the rule may be due to chance."
        )
    return text


# The reading guide


def format_reading_guide(model: RuleBase) -> str:
    """Return the paragraph that explains how the rules of `model` produce a prediction."""
    sentences = [
        _describe_aggregation(model),
        describe_decision_rule(model.output_spec),
        _describe_soft_threshold(model),
        _describe_imputation(model),
        _describe_base_rates(model),
    ]
    return " ".join(filter(None, sentences))


def describe_decision_rule(output_spec: OutputSpec) -> str:
    """Describe the cutoff, costs and prediction set or interval; empty if there are none."""
    decision_rule, sentences = output_spec.decision_rule, []
    if isinstance(output_spec, ClassificationOutput):
        if decision_rule.cutoff is not None:
            sentence = (
                f"The predicted class is {format_name(output_spec.positive or '')} if its "
                f"probability is at least {format_number_literal(decision_rule.cutoff)}"
            )
            if decision_rule.recall is not None and "recall" not in decision_rule.stale_goals:
                sentence += f", the cutoff for a recall of {100 * decision_rule.recall:.10g}%"
            sentences.append(f"{sentence}.")
        elif decision_rule.costs:
            cost_texts = [
                f"{format_number_literal(cost)} for true class {format_name(name)}"
                for name, cost in zip(output_spec.classes, decision_rule.costs, strict=True)
                if cost != 1
            ]
            if 1 in decision_rule.costs:
                cost_texts.append("1 for any other")
            sentences.append(
                "The predicted class minimizes the expected cost, where a misclassified row costs "
                f"{', '.join(cost_texts)}."
            )
        elif output_spec.decision_weights:
            weight_texts = [
                f"{format_number_literal(weight)} for {format_name(name)}"
                for name, weight in zip(
                    output_spec.classes, output_spec.decision_weights, strict=True
                )
            ]
            sentences.append(
                "The predicted class has the highest probability times class weight: "
                f"{', '.join(weight_texts)}."
            )
    coverage_clause = ""
    if decision_rule.coverage is not None and "coverage" not in decision_rule.stale_goals:
        coverage_clause = (
            f", calibrated to cover the true value for {100 * decision_rule.coverage:.10g}% of rows"
        )
    if decision_rule.set_cutoff is not None:
        sentences.append(
            "The prediction set contains each class with a probability of at least "
            f"{format_number_literal(decision_rule.set_cutoff)}{coverage_clause}."
        )
    if decision_rule.margin is not None:
        margin_text = _describe_margin(decision_rule.margin, decision_rule.margin_scale)
        sentences.append(f"The prediction interval is {margin_text}{coverage_clause}.")
        if factor_texts := list(map(_describe_column_scale, decision_rule.column_scales)):
            sentences.append(f"Its width is multiplied by {' and by '.join(factor_texts)}.")
    if isinstance(output_spec, RegressionOutput) and (ends := output_spec.bounds.finite_ends):
        limits = (f"a {name} of {format_number_literal(bound)}" for name, bound in ends.items())
        sentences.append(f"Predictions are clipped to {' and '.join(limits)}.")
    sentences += (f"{message}." for message in decision_rule.describe_stale_goals())
    return " ".join(sentences)


def _describe_column_scale(scale: ColumnScale) -> str:
    """Describe the smallest and the largest factor of `scale`."""
    factors = [scale.missing_factor, *(factor for _, factor in scale.knots + scale.categories)]
    if not scale.knots:
        factors.append(1)
    low, high = (format_number_literal(select(factors)) for select in (min, max))
    return f"{low} to {high} depending on {format_name(scale.column_name)}"


def _describe_margin(margin: float, margin_scale: tuple[tuple[float, float], ...]) -> str:
    """Describe a constant `margin`, or the smallest and the largest that `margin_scale` gives."""
    if not margin_scale:
        return f"±{format_number_literal(margin)}"
    narrowest, widest = (
        f"±{format_number_literal(float(f'{margin * factor:.3g}'))} at a prediction of "
        f"{format_number_literal(prediction)}"
        for prediction, factor in (
            select(margin_scale, key=lambda knot: knot[1]) for select in (min, max)
        )
    )
    return f"between {narrowest} and {widest}"


def _describe_aggregation(model: RuleBase) -> str:
    """Describe how the outputs of the rules are combined."""
    output_spec = model.output_spec
    if model.aggregation == "winner":
        return (
            "A single rule determines the prediction: the one with the largest product of its "
            f"coefficient and its {_FIRING_STRENGTH}."
        )
    if model.aggregation == "average":
        is_regression = isinstance(output_spec, RegressionOutput)
        subject = "The prediction" if is_regression else "The score of each class"
        return f"{subject} is the mean of the rules' coefficients, weighted by {_FIRING_STRENGTH}."
    if isinstance(output_spec, RegressionOutput):
        return (
            "The prediction is the intercept (`otherwise`) plus each rule's coefficient, in units "
            f"of {format_name(output_spec.name)}, times its {_FIRING_STRENGTH}."
        )
    sentences = [
        "The score of each class is its intercept (`otherwise`) plus each rule's coefficient times "
        f"its {_FIRING_STRENGTH}.",
        "A score difference of 1 multiplies the odds by 2.7.",
    ]
    assert isinstance(output_spec, ClassificationOutput)
    if not output_spec.cost_multipliers and output_spec.decision_rule.cutoff is None:
        sentences.append("The class with the highest score is predicted.")
    return " ".join(sentences)


def _describe_soft_threshold(model: RuleBase) -> str | None:
    """Explain ramps with the model's first soft threshold; None if it has none."""
    for condition in (condition for rule in model.rules for condition in rule.conditions):
        variable = model.variables[condition.variable_index]
        if condition.relation == "is" and isinstance(variable, Threshold) and variable.spread:
            start, end = map(model.schema[variable.column_name].format_value, variable.ramp_ends)
            ends = f"0 at {start} to 1 at {end} or more"
            if condition.term_index == Threshold.LOWER:
                ends = f"0 at {end} to 1 at {start} or less"
            return (
                f"A condition can hold in part: the degree of "
                f"`{format_predicate(model, condition)}` rises linearly from {ends}."
            )
    return None


def _describe_imputation(model: RuleBase) -> str | None:
    """Describe how inline conditions treat missing values; None if the model has none."""
    if not model.has_inline_conditions:
        return None
    variable_indices = sorted(model.primary_variable_indices.values())
    unimputed_names = [
        format_name(variable.name)
        for variable in map(model.get_linguistic_variable, variable_indices)
        if not _has_imputation(variable)
    ]
    sentence = "Missing values are imputed from typical training values"
    if not unimputed_names:
        return f"{sentence}."
    if len(unimputed_names) > MAX_LISTED_NAMES:
        unimputed_names[MAX_LISTED_NAMES:] = ["..."]
    return (
        f"{sentence}, except in {', '.join(unimputed_names)}, where they satisfy only `missing`, "
        "`not` and `none of`."
    )


def _has_imputation(variable: LinguisticVariable) -> bool:
    if variable.imputation_values:
        return True
    return bool(variable.known_categories) and any(
        term.missing_degrees.exactly for term in variable.terms
    )


def _describe_base_rates(model: RuleBase) -> str | None:
    """Describe the class rates or target mean in training; None if the model stores none."""
    if not model.target_means:
        return None
    if not isinstance(model.output_spec, ClassificationOutput):
        return f"The target mean in training is {format_number_literal(model.target_means[0])}."
    base_rates = sorted(
        zip(model.target_means, model.output_spec.classes, strict=False), key=lambda pair: -pair[0]
    )
    rate_texts = [
        f"{rate:.{1 if rate < 0.01 else 0}%} {format_name(name)}"
        for rate, name in base_rates[:MAX_LISTED_NAMES]
    ]
    if len(base_rates) > MAX_LISTED_NAMES:
        rate_texts.append(f"and at most {base_rates[MAX_LISTED_NAMES][0]:.0%} for each other class")
    return f"Base rates in training: {', '.join(rate_texts)}."
