"""Export of a model as one JavaScript function, for the interactive panel of its report."""

import re
from collections.abc import Sequence

from fuzzyflow.data.schema import Schema
from fuzzyflow.export.expressions import Branch, Dialect, Layer, format_float
from fuzzyflow.export.layers import build_layers, get_output_columns
from fuzzyflow.model.rule_base import RuleBase

_TEMPLATE = """\
function score(inputs) {{
const {{ exp, abs, log: ln }} = Math;
{body}
return {{ outputs: {{ {outputs} }}, predictions: [{predictions}], strengths: [{strengths}] }};
}}
"""


def export_javascript(model: RuleBase) -> str:
    """Return the source of `score(inputs)`, which predicts one row.

    `inputs` has a number, a category key or null for each column of `model`. The result has
    `outputs` (the columns of `predict`), `predictions` (each probability, or the value) and
    `strengths` (the effective firing strength of each rule).
    """
    dialect = _JavaScriptDialect()
    statements = (
        f"const {name} = {expression};"
        for layer in build_layers(model, dialect)
        for name, expression in layer.assignments.items()
    )
    return _TEMPLATE.format(
        body="\n".join(statements),
        outputs=", ".join(
            f"{dialect.format_string(column_name)}: {variable_name}"
            for variable_name, column_name in get_output_columns(model).items()
        ),
        predictions=", ".join(f"p{k}" for k in range(len(model.output_spec.output_names))),
        strengths=", ".join(_format_effective_strength(model, i) for i in range(len(model.rules))),
    )


def _format_effective_strength(model: RuleBase, rule_index: int) -> str:
    """Format the weight that the consequent of a rule has in the raw prediction."""
    return {
        "sum": f"r{rule_index}",
        "average": f"r{rule_index} / (weight || 1)",
        "winner": f"+(winner === {rule_index})",
    }[model.aggregation]


class _JavaScriptDialect(Dialect):
    def build_input_layers(self, schema: Schema) -> list[Layer]:
        assignments = {}
        for index, column_schema in enumerate(schema.columns.values()):
            input_value = f"inputs[{index}]"
            marker_schema = schema.merge_column_markers(column_schema)
            markers = [] if column_schema.is_temporal else marker_schema.missing_numbers
            branches = [(f"{input_value} === {format_float(marker)}", "null") for marker in markers]
            assignments[f"x{index}"] = self.format_conditional(branches, input_value)
        return [Layer(assignments)]

    def format_conditional(self, branches: Sequence[Branch], default: str) -> str:
        # String literals have their spaces escaped, so " and " is always the operator.
        clauses = (f"{test.replace(' and ', ' && ')} ? {value} : " for test, value in branches)
        return f"({''.join(clauses)}{default})"

    def format_string(self, text: str) -> str:
        # Escaping all but ASCII word characters keeps `text` from closing the script element.
        escaped = re.sub(r"\W", lambda match: f"\\u{{{ord(match[0]):x}}}", text, flags=re.ASCII)
        return f'"{escaped}"'

    def format_is_missing(self, name: str) -> str:
        return f"{name} === null"

    def format_in_set(self, name: str, texts: Sequence[str]) -> str:
        return f"[{', '.join(map(self.format_string, texts))}].includes({name})"
