"""The `sugeno` stage: zero-order Sugeno rules, by greedy search or on a grid."""

from dataclasses import replace

from fuzzyflow.data.table import Table
from fuzzyflow.learn.constraints import apply_constraints, reject_monotonic_constraints
from fuzzyflow.learn.grid import fit_grid_rules
from fuzzyflow.learn.histogram.conditions import add_default_variables
from fuzzyflow.learn.search.greedy import search_rules
from fuzzyflow.model.rule_base import RuleBase, make_empty_model
from fuzzyflow.options.rules import SugenoOptions
from fuzzyflow.pipeline import StageContext, Variables
from fuzzyflow.traces import SubsampleTrace


@apply_constraints
def run_sugeno(
    options: SugenoOptions, table: Table, context: StageContext, stage_input: Variables | RuleBase
) -> tuple[RuleBase, SubsampleTrace | None]:
    """Return a model learned from the variables or model in `stage_input`, and its trace."""
    model = make_empty_model(table, stage_input) if isinstance(stage_input, tuple) else stage_input
    if options.method == "grid":
        reject_monotonic_constraints(table, "`sugeno(method=grid)`")
        return fit_grid_rules(options, table, model), None
    if isinstance(stage_input, RuleBase):
        model = add_default_variables(model, table)
    if options.thresholds is None:
        options = replace(options, thresholds=model.has_inline_conditions)
    return search_rules(options, table, context, model)
