"""Sections on one fitted model: rules, terms, genetic searches and changes from a saved model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fuzzyflow.data.table import Table
from fuzzyflow.errors import pluralize
from fuzzyflow.experiment.results import FitResult
from fuzzyflow.inspection.model_diff import compute_model_diff
from fuzzyflow.inspection.rule_diagnostics import find_contradicted_rules
from fuzzyflow.inspection.stability import RuleStability
from fuzzyflow.language.syntax import SourceText
from fuzzyflow.model.conditions import Threshold
from fuzzyflow.model.membership import Term
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.model.rules import Rule
from fuzzyflow.model.variables import LinguisticVariable, select_linguistic_variables
from fuzzyflow.report.document import (
    Block,
    Gallery,
    Listing,
    Paragraph,
    Plot,
    ReportTable,
    RuleListing,
    Section,
    build_row,
    build_section,
)
from fuzzyflow.report.rule_listing import (
    build_rule_table,
    format_model_lines,
    format_reading_guide,
    format_stability_guide,
    has_nfhb_splits,
)
from fuzzyflow.serialization.reader import deserialize_model
from fuzzyflow.serialization.writer import (
    format_antecedent,
    format_interval,
    format_name,
    format_predicate,
    format_rule,
    format_rule_statistics,
    format_term,
    match_interval,
)
from fuzzyflow.traces import EvolveTrace, GeneticTrace
lazy from fuzzyflow.report.plots.model import (
    plot_convergence,
    plot_membership_functions,
    plot_pareto_fronts,
    plot_partition,
)

RULES_TITLE = "Rules"
_MAX_PLOTTED_VARIABLES = 12
_MAX_PLOTTED_RUNS = 6
_PARETO_ROW_COUNT = 15  # evenly spaced points of the front, in addition to the selected one
_MAX_LISTED_CHANGES = 40


def build_rule_blocks(
    model: RuleBase,
    fit: FitResult | None = None,
    display_mode: str | None = None,
    stabilities: Sequence[RuleStability] | str = (),
) -> list[Block]:
    """Build the rules of `model`, the definitions of their terms, and the reading guide.

    `fit` provides the full rule count if `model` is an excerpt. `display_mode` is the argument
    of `show`; by default, only an NFHB model is shown as a tree. `stabilities` is as in
    `TrainingResult`.
    """
    notes = [format_reading_guide(model)]
    if isinstance(stabilities, str):
        notes.append(f"The stability of the rules is not estimated: {stabilities}.")
        stabilities = ()
    elif stabilities:
        notes.append(format_stability_guide(stabilities))
    total_rule_count = int(fit.metrics["rules"] or 0) if fit else 0
    as_tree = has_nfhb_splits(model) if display_mode is None else display_mode == "tree"
    rule_lines, term_lines = format_model_lines(
        model, as_tree, total_rule_count=total_rule_count, stabilities=stabilities
    )
    build_table = partial(build_rule_table, model, total_rule_count, stabilities)
    blocks: list[Block] = [RuleListing(tuple(rule_lines), build_table)]
    if term_lines:
        blocks += [Paragraph("where", "note"), Listing(tuple(term_lines))]
    return [*blocks, *(Paragraph(note, "note") for note in notes)]


# Plots


def build_plot_sections(fit: FitResult, model: RuleBase, table: Table) -> list[Section | None]:
    """Build the sections that plot the terms, the NFHB partition and each genetic search."""
    sections = [_build_membership_section(fit, model, table)]
    if has_nfhb_splits(model):
        plot = Plot(
            "NFHB leaves on the two most frequently split columns. Markers show the target of "
            "nearby rows",
            lambda: plot_partition(model, table),
            name="leaves on the two columns split most marks show the target of the rows near them",
        )
        sections.append(build_section("Partition", Gallery((plot,)), is_detail=True))
    return sections + [_build_search_section(trace) for trace in _select_genetic_traces(fit)]


def _build_membership_section(fit: FitResult, model: RuleBase, table: Table) -> Section | None:
    """Build a membership plot for each numeric variable that the rules test; None if none."""
    if not (variables := _collect_numeric_variables(model)):
        return None
    untuned_variables = {}
    if fit.untuned_model and not model.has_inline_conditions:
        untuned_model = deserialize_model(SourceText("model", fit.untuned_model))
        untuned_variables = {
            variable.name: variable
            for variable in select_linguistic_variables(untuned_model.variables)
        }

    def build_plot(variable: LinguisticVariable) -> Plot:
        return Plot(
            f"Terms of {variable.name}",
            lambda: plot_membership_functions(
                variable,
                untuned_variables.get(variable.name),
                table.get_column(variable.column_name).values,
                model.schema[variable.column_name],
            ),
            name=f"terms of {variable.name}",
        )

    plots = tuple(map(build_plot, variables[:_MAX_PLOTTED_VARIABLES]))
    note = "Gray bars are a histogram of the data. Any dashed lines are the terms before tuning."
    if len(plots) < len(variables):
        note += f" Showing the first {len(plots)} of {len(variables)} variables."
    return build_section(
        "Membership functions", Paragraph(note, "note"), Gallery(plots), is_detail=True
    )


def _collect_numeric_variables(model: RuleBase) -> list[LinguisticVariable]:
    """Return the numeric variables that the rules test, in order of first use.

    The inline thresholds on one column become the terms of one variable, named after the column.
    """
    variables: dict[int | str, LinguisticVariable] = {}  # by variable index, or by column name
    for rule in model.rules:
        for condition in rule.conditions:
            variable = model.variables[condition.variable_index]
            is_numeric = variable.known_categories is None and variable.terms
            if is_numeric and isinstance(variable, LinguisticVariable):
                variables[condition.variable_index] = variable
        for threshold, term in _build_threshold_terms(model, rule):
            name = threshold.column_name
            merged_variable = variables.get(name) or LinguisticVariable(
                name=name, column_name=name, terms=(), value_range=threshold.value_range
            )
            if term not in merged_variable.terms:
                variables[name] = replace(merged_variable, terms=(*merged_variable.terms, term))
    return list(variables.values())


def _build_threshold_terms(model: RuleBase, rule: Rule) -> list[tuple[Threshold, Term]]:
    """Return each threshold or interval of `rule`, with a term that is named by its text."""
    terms: list[tuple[Threshold, Term]] = []
    for previous, condition in zip([None, *rule.conditions], rule.conditions, strict=False):
        variable = model.variables[condition.variable_index]
        if previous and (bounds := match_interval(model, previous, condition)):
            lower, upper = bounds
            name = format_interval(lower, upper, model.schema[lower.column_name])
            terms[-1] = lower, Term(name, "trapezoid", (*lower.ramp_ends, *upper.ramp_ends))
        elif isinstance(variable, Threshold) and condition.relation == "is":
            name = format_predicate(model, condition)
            terms.append((variable, replace(variable.terms[condition.term_index], name=name)))
    return terms


# Genetic searches


def build_search_tables(fit: FitResult) -> list[ReportTable]:
    """Tabulate the Pareto front of each `evolve` stage, and the overlap of each `tune` stage."""
    return [
        _build_pareto_table(trace)
        if isinstance(trace, EvolveTrace)
        else _build_overlap_table(trace)
        for trace in _select_genetic_traces(fit)
    ]


def _select_genetic_traces(fit: FitResult) -> list[GeneticTrace]:
    """Return the traces of the stages that ran the genetic algorithm at least once."""
    return [trace for trace in fit.traces if isinstance(trace, GeneticTrace) and trace.runs]


def _build_pareto_table(trace: EvolveTrace) -> ReportTable:
    selected_index, front = trace.runs[0].picked, trace.menu
    spaced_indices = np.linspace(0, len(front) - 1, _PARETO_ROW_COUNT).astype(int).tolist()
    rows = tuple(
        build_row(
            "selected" if index == selected_index else "",
            str(front[index].conditions),
            f"{front[index].error:.3f}",
        )
        for index in sorted({selected_index, *spaced_indices}, reverse=True)
    )
    caption = "Pareto front of evolve: training loss relative to a model with no rules"
    name = "the menu of evolve training loss as a share of that with no rules"
    return ReportTable(caption, ("", "conditions", "loss"), rows, name=name)


def _build_overlap_table(trace: GeneticTrace) -> ReportTable:
    rows = []
    for run in trace.runs:
        overlaps = ", ".join(f"{100 * overlap:.1f}" for overlap in run.overlap)
        objectives = (f"{objective:.3f}" for objective in run.front[run.picked])
        generation_count = len(run.online) - 1  # the first point is the initial population
        rows.append(build_row(run.label, overlaps, *objectives, str(generation_count)))
    return ReportTable(
        "Overlap of adjacent terms after tune, with its objectives P1 and P2",
        ("variable", "overlap %", "P1", "P2", "generations"),
        tuple(rows),
        text_column_count=2,
        name="the overlap that tune reached",
    )


def _build_search_section(trace: GeneticTrace) -> Section | None:
    """Build the Pareto front and convergence plots of one genetic stage."""
    runs = trace.runs[:_MAX_PLOTTED_RUNS]
    plots = (
        Plot(
            "Pareto fronts. A circle marks the selected solution",
            lambda: plot_pareto_fronts(runs),
            name="pareto fronts a ring marks the chosen point",
        ),
        Plot(
            "Convergence: online (solid) and offline (dashed) error",
            lambda: plot_convergence(runs),
            name="online solid and offline dashed error",
        ),
    )
    note = None
    if len(runs) < len(trace.runs):
        note = Paragraph(f"Showing the first {len(runs)} of {len(trace.runs)} runs.", "note")
    return build_section(f"Genetic search in {trace.stage}", Gallery(plots), note, is_detail=True)


# Changes from a saved model


def build_diff_section(old_model: RuleBase, new_model: RuleBase) -> Section | None:
    """Build the list of rules and terms that differ between `old_model` and `new_model`."""
    diff, lines = compute_model_diff(old_model, new_model), []
    for old_index, new_index in diff.reversed_rules:
        old_rule = format_rule(old_model, old_model.rules[old_index])
        lines.append(f"reversed: rule {new_index + 1} was `{old_rule}`")
    for old_index in diff.dropped_rules:
        lines.append(f"dropped: `{format_rule(old_model, old_model.rules[old_index])}`")
    for old_index, new_index in diff.shifted_rules:
        old_antecedent = format_antecedent(old_model, old_model.rules[old_index].conditions)
        lines.append(f"moved: rule {new_index + 1} tested `{old_antecedent}`")
    for variable, old_term, new_term in diff.changed_terms:
        column_schema = new_model.schema[variable.column_name]
        lines.append(
            f"moved: {format_name(old_term.name)} of {format_name(variable.name)}, from "
            f"{format_term(old_term, column_schema)} to {format_term(new_term, column_schema)}"
        )
    if (omitted_count := len(lines) - _MAX_LISTED_CHANGES) > 0:
        lines[_MAX_LISTED_CHANGES:] = [f"... and {pluralize(omitted_count, 'more change')}"]
    if diff.added_rules:
        rule_numbers = [str(new_index + 1) for new_index in diff.added_rules]
        if len(rule_numbers) > _MAX_LISTED_CHANGES:
            rule_numbers[_MAX_LISTED_CHANGES:] = ["..."]
        noun = "rule" if len(rule_numbers) == 1 else "rules"
        lines.append(f"added: {noun} {', '.join(rule_numbers)}")
    no_changes = Paragraph("No rule was added, dropped or reversed, and no term moved.")
    return build_section(
        "Changes from the saved model", Listing(tuple(lines)) if lines else no_changes
    )


def format_contradiction_notes(model: RuleBase, table: Table) -> list[str]:
    """Return one note for each locked rule of `model` that the rows of `table` contradict."""
    return [
        f"the data contradicts locked rule {rule_index + 1}, which is left unchanged: "
        + format_rule(model, model.rules[rule_index]).removeprefix("locked ")
        + format_rule_statistics(model, model.rules[rule_index])
        for rule_index in find_contradicted_rules(model, table)
    ]
