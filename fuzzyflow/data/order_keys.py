"""Parsing of the column that orders rows in time."""

from typing import NamedTuple

import numpy as np
lazy import pandas as pd

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.data.notation import MINUTES_PER_DAY
from fuzzyflow.data.parsing import RawColumn, build_numeric_column, parse_numbers
from fuzzyflow.data.schema import ColumnSchema, Schema
from fuzzyflow.data.temporal_inference import infer_temporal_schema


class OrderKeys(NamedTuple):
    """The time of each row, as its offset from `origin`, which keeps its precision."""

    offsets: FloatArray  # (n_rows,), with NaN if missing
    origin: float = 0.0


def parse_order_column(
    raw_column: RawColumn, marker_schema: Schema, date_options: ColumnSchema
) -> OrderKeys | None:
    """Parse numbers, or dates or times as seconds.

    Return None if the column holds other text. `date_options` has `dates` and `latest_year`.
    """
    numbers = parse_numbers(raw_column, ColumnSchema(), marker_schema)
    if numbers.invalid_mask.sum() <= np.isfinite(numbers.values).sum():
        return OrderKeys(build_numeric_column(raw_column, ColumnSchema(), numbers).values)
    # Unlike days as floats, pandas keeps the nanoseconds of ISO timestamps.
    texts = raw_column.values.cast("string").to_pandas()
    timestamps = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
    if timestamps.notna().all():
        origin = timestamps.min()
        return OrderKeys((timestamps - origin).dt.total_seconds().to_numpy(), origin.timestamp())
    column_schema = infer_temporal_schema(raw_column, (), marker_schema, date_options)
    if not column_schema:
        return None
    numbers = parse_numbers(raw_column, column_schema, marker_schema)
    values = build_numeric_column(raw_column, column_schema, numbers).values
    seconds_per_unit = 60 * (MINUTES_PER_DAY if column_schema.kind == "date" else 1)
    origin = np.nanmin(values)
    return OrderKeys((values - origin) * seconds_per_unit, origin * seconds_per_unit)
