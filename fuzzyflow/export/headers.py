"""The headers by which the SQL and Python exports find their input columns."""

from collections.abc import Mapping
from dataclasses import replace

from fuzzyflow.data.schema import Schema
from fuzzyflow.errors import FuzzyflowError, suggest_name
from fuzzyflow.model.rule_base import RuleBase


def get_header(schema: Schema, column_name: str) -> str:
    """Return the header of `column_name` in the training table, or raise if it had none."""
    if header := schema.headers.get(column_name, column_name):
        return header
    raise FuzzyflowError(
        f"cannot export the column `{column_name}`: in the training table its header is empty, "
        "repeated or spread over several rows",
        f'set `--column "{column_name}=NAME"` to its name in the table that the export reads',
    )


def override_headers(model: RuleBase, headers: Mapping[str, str]) -> RuleBase:
    """Return `model` with `headers`, by column name, in place of those of its training table."""
    for name in headers:
        if name not in model.column_names:
            raise FuzzyflowError(
                f"`--column` names `{name}`, which the model does not use",
                suggest_name(name, model.column_names),
            )
    # An override describes another table, so the training table's case variants no longer apply.
    overridden_keys = {model.schema.headers.get(name, name).lower() for name in headers}
    kept_headers = {
        name: header
        for name, header in model.schema.headers.items()
        if name in model.column_names or header.lower() not in overridden_keys
    }
    return replace(model, schema=replace(model.schema, headers={**kept_headers, **headers}))
