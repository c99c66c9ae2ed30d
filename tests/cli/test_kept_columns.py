"""`predict --keep` copies the values of a Parquet file without loss."""

import csv
import io
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

KEY = "f81d4fae-7dec-11d0-a765-00a0c91e6bf6"
CASES = [
    (UUID(KEY).bytes, pa.uuid(), KEY),
    (Decimal(10**37 + 1), pa.decimal128(38, 0), f"1{1:037}"),
    (Decimal("12345678901234567.80"), pa.decimal256(40, 2), "12345678901234567.80"),
    (Decimal("1e-10"), pa.decimal128(20, 10), "0.0000000001"),
    (2**64 - 1, pa.uint64(), "18446744073709551615"),
    (0.7, pa.float32(), "0.7"),
    (float("-inf"), pa.float64(), "-inf"),
    (" padded ", pa.large_string(), " padded "),
    ("a,b", pa.dictionary(pa.int8(), pa.string()), "a,b"),
    (b"\x00\xff", pa.binary(2), "0x00ff"),
    (b"legacy text", pa.binary(), "legacy text"),
    (b"0xff", pa.binary(), "0x30786666"),
    (True, pa.bool_(), "true"),
    (1, pa.timestamp("ns"), "1970-01-01 00:00:00.000000001"),
    (datetime(2024, 3, 1, tzinfo=UTC), pa.timestamp("us", "+09:00"), "2024-03-01 09:00:00+0900"),
    (-90_000_000_000_001, pa.duration("ns"), "-25:00:00.000000001"),
    ({"id": [b"\xff"]}, pa.struct([("id", pa.list_(pa.binary()))]), '{"id": ["0xff"]}'),
]


@pytest.fixture
def copy_columns(command):
    """Return a function that runs `predict` on a path, and returns the rows of the kept columns."""
    Path("m.ff").write_text("format 2 model(classes=[a, b]) if x is over 0 then b")

    def run_command(path, names):
        result = command("predict", "m.ff", path, *(f"--keep={name}" for name in names))
        assert result.exit_code == 0, result.stderr
        return [row[: len(names)] for row in csv.reader(io.StringIO(result.stdout))][1:]

    return run_command


def test_each_arrow_type_is_copied_exactly(copy_columns):
    columns = {f"k{i}": pa.array([value, None], dtype) for i, (value, dtype, _) in enumerate(CASES)}
    pq.write_table(pa.table({"x": [1, 2], **columns}), "a.parquet")
    assert copy_columns("a.parquet", columns) == [[text for *_, text in CASES], [""] * len(CASES)]


def test_pandas_periods_are_copied_as_text(copy_columns):
    months = pd.PeriodIndex(["2024-03", None], freq="M")
    pd.DataFrame({"x": [1, 2], "month": months}).to_parquet("a.parquet")
    assert copy_columns("a.parquet", ["month"]) == [["2024-03"], [""]]


@pytest.mark.parametrize("path", ["parts", "parts/0.parquet"])
def test_int96_timestamps_cover_all_years(copy_columns, path):
    Path("parts").mkdir()
    table = pa.table({"x": [1, 2], "end": [datetime(9999, 12, 31), datetime(1, 1, 1, 6)]})
    pq.write_table(table, "parts/0.parquet", use_deprecated_int96_timestamps=True)
    assert copy_columns(path, ["end"]) == [["9999-12-31"], ["0001-01-01 06:00:00"]]
