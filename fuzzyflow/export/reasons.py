"""The assignments that rank a row's contributions into reasons, as `inspection.reasons` does."""

from collections.abc import Iterator

from fuzzyflow.data.output_spec import ClassificationOutput
from fuzzyflow.export.expressions import Assignments, ExpressionBuilder, format_float
from fuzzyflow.inspection.reasons import compute_cutoff_reference, compute_reason_tolerance


def generate_reason_layers(builder: ExpressionBuilder, reason_count: int) -> Iterator[Assignments]:
    """Generate the layers that rank the contributions into `reason1` to `reason{reason_count}`."""
    dialect, column_names = builder.dialect, builder.model.column_names
    column_indices = range(len(column_names))
    tolerance = format_float(compute_reason_tolerance(builder.model))

    def format_rank(j: int) -> str:
        """Rank column `j` from 1, or as 0 if it is no reason. The earlier column wins a tie."""
        tests = (
            f"support{j} - support{i} <= {tolerance} and support{i} > {tolerance}"
            if i < j
            else f"support{i} - support{j} > {tolerance}"
            for i in column_indices
            if i != j
        )
        rank = " + ".join(["1", *(dialect.format_conditional([(t, "1")], "0") for t in tests)])
        return dialect.format_conditional([(f"support{j} > {tolerance}", rank)], "0")

    def format_reason(rank: int) -> str:
        branches = [
            (f"rank{j} >= {rank} and rank{j} <= {rank}", dialect.format_string(name))
            for j, name in enumerate(column_names)
        ]
        return dialect.format_conditional(branches, dialect.format_string(""))

    yield {"direction": _format_support_sign(builder, tolerance)}
    yield from _generate_support_layers(builder, tolerance)
    yield {f"rank{j}": format_rank(j) for j in column_indices}
    yield {f"reason{rank}": format_reason(rank) for rank in range(1, reason_count + 1)}


def _generate_support_layers(builder: ExpressionBuilder, tolerance: str) -> Iterator[Assignments]:
    """Generate `support0`, `support1`, ...: the signed contributions, plus any cutoff offsets."""
    supports = [f"direction * c{j}" for j in range(len(builder.input_names))]
    reference = compute_cutoff_reference(builder.model)
    if reference and reference.offsets.any():
        is_favored = [str(int(flag)) for flag in reference.is_favored]
        default = builder.select_by_index("class_index", is_favored)
        has_no_support = " and ".join(f"{support} <= {tolerance}" for support in supports)
        yield {"uses_cutoff": builder.dialect.format_conditional([(has_no_support, "1")], default)}
        for j, offsets in enumerate(reference.offsets.T):
            offset = builder.select_by_index("class_index", list(map(format_float, offsets)))
            supports[j] += f" + uses_cutoff * {offset}"
    yield {f"support{j}": support for j, support in enumerate(supports)}


def _format_support_sign(builder: ExpressionBuilder, tolerance: str) -> str:
    """Format the sign of a contribution that supports the decision, as `OutputSpec` defines it."""
    output_spec = builder.model.output_spec
    if not isinstance(output_spec, ClassificationOutput):
        total = " + ".join([tolerance, *(f"c{j}" for j in range(len(builder.input_names)))])
        return builder.dialect.format_conditional([(f"{total} >= 0", "1")], "-1")
    if len(output_spec.classes) > 2:
        return "1"
    signs = ["1" if k == output_spec.positive_index else "-1" for k in (0, 1)]
    return builder.select_by_index("class_index", signs)
