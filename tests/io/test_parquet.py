from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fuzzyflow.errors import FuzzyflowError

UTC_TIMESTAMP = datetime(2024, 3, 1, 8, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    ("value", "dtype", "expected"),
    [
        (1.234, pa.float32(), 1.234),
        (1.5, pa.float16(), 1.5),
        (Decimal("1.234"), pa.decimal128(9, 3), 1.234),
        (Decimal(10**17 + 1), pa.decimal128(18, 0), 10**17 + 1),
        (True, pa.bool_(), "true"),
        (date(2024, 3, 1), pa.date32(), "2024-03-01"),
        (datetime(2024, 3, 1), pa.timestamp("ns"), "2024-03-01"),
        (UTC_TIMESTAMP, pa.timestamp("us", "Asia/Tokyo"), "2024-03-01 08:30:00"),
        (time(8, 30, 10, 500_000), pa.time64("us"), "08:30:10.5"),
        (timedelta(seconds=-30), pa.duration("ns"), "-00:00:30"),
        (b"old text", pa.binary(), "old text"),
        ([1, 2], pa.list_(pa.int8()), "[1, 2]"),
        (None, pa.null(), None),
    ],
    ids=str,
)
def test_arrow_types_are_normalized(tmp_path, read_table, convert_to_dict, value, dtype, expected):
    values = pa.array([value, None], pa.float32() if dtype == pa.float16() else dtype).cast(dtype)
    pq.write_table(pa.table({"x": values}), tmp_path / "a.parquet")
    assert convert_to_dict(read_table(tmp_path / "a.parquet", decimal="comma")) == {
        "x": [expected, None]
    }


def test_binary_values_preserve_equality(read_table):
    photos = [b"\x89PNG" * 999, b"\xff\xd8", b"\x89PNG" * 999]
    first, second, third = read_table(pd.DataFrame({"photo": photos}).to_parquet()).columns[0]
    assert first == third != second


def test_categoricals_keep_type_and_order(read_table, convert_to_dict, find_numeric_columns):
    frame = pd.DataFrame(
        {
            "size": pd.Categorical(["L", "S", None], ["S", "M", "L"], ordered=True),
            "stars": pd.Categorical([10, 2, 2], ordered=True),
            "gene": pd.Categorical(["Aa", "aa", "AA"]),
            "count": [1, 2, 3],
        }
    )
    raw_table = read_table(frame.to_parquet(row_group_size=1))
    assert convert_to_dict(raw_table)["gene"] == ["Aa", "aa", "AA"]
    assert raw_table.declared_categorical == {"size", "stars", "gene"}
    assert find_numeric_columns(raw_table) == {"count"}
    assert raw_table.declared_order == {"size": ("S", "M", "L"), "stars": ("2", "10")}


def test_partitioned_directory_equals_source_frame(tmp_path, read_table, convert_to_dict):
    values = {"x": [1.5, 2.5, 3.5], "zip": ["02134", "02134", "a/b"], "y": ["p", "q", "p"]}
    pd.DataFrame(values).to_parquet(tmp_path / "parts", partition_cols=["zip"])
    (tmp_path / "parts/_SUCCESS").touch()
    assert list(convert_to_dict(read_table(tmp_path / "parts")).items()) == list(values.items())


def test_files_with_different_schemas_are_unified(tmp_path, read_table, convert_to_dict):
    pq.write_table(pa.table({"x": [1], "y": [None]}), tmp_path / "0.parquet")
    pq.write_table(pa.table({"y": ["a"], "x": [2.5], "z": [7]}), tmp_path / "1.parquet")
    assert convert_to_dict(read_table(tmp_path)) == {
        "x": [1, 2.5],
        "y": [None, "a"],
        "z": [None, 7],
    }


def test_non_parquet_directory_is_rejected(tmp_path, read_table):
    with pytest.raises(FuzzyflowError, match="no Parquet file"):
        read_table(tmp_path)
    (tmp_path / "a.csv").write_text("x,y\n1,a\n2,b\n")
    with pytest.raises(FuzzyflowError, match="nor a directory of only Parquet files"):
        read_table(tmp_path)
