"""Inference of a schema from the values in a file."""

import numpy as np
import pandas as pd
import pytest

from fuzzyflow.data.schema import ColumnSchema
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.io.loader import load_source
from fuzzyflow.options.sources import LoadOptions


@pytest.fixture
def load_values(tmp_path):
    """Return a function that loads a file with the input `x` and cyclically repeated `labels`."""

    def write_and_load(values, labels="ab", file_name="t.csv", **options):
        frame = pd.DataFrame({"x": values, "y": np.resize(list(labels), len(values))})
        write_frame = frame.to_csv if file_name.endswith("csv") else frame.to_parquet
        write_frame(tmp_path / file_name, index=False)
        return load_source(LoadOptions(file_name, header=1, **options), tmp_path)

    return write_and_load


@pytest.mark.parametrize(
    ("texts", "expected_values", "expected_schema"),
    [
        (
            ["-$1,200.50", "(3.00)", "$7"],
            [-1200.5, -3, 7],
            ("money", "point", ",", None, None, "$"),
        ),
        (["$1,200", "($2,000)"], [1200, -2000], ("money", "point", ",", None, None, "$")),
        (["1.200", "2,5", "3"], [1200, 2.5, 3], ("number", "comma", ".")),
        (["5%", "-1 000%"], [0.05, -10], ("percent", "point", " ", None, None, None, 10)),
        (["9:30", "11:15:30 PM", "NULL"], [570, 1395.5, np.nan], ("time",)),
        (
            ["1970-01-02", "3 Jan 1970", "January 4, 1970"],
            [1, 2, 3],
            ("date", None, None, None, 2020),
        ),
        (["01/02/1970", "01/13/70"], [1, 12], ("date", None, None, "month_first", 2020)),
        (["01.02.1970", "02.01.1970"], [31, 1], ("date", None, None, "day_first", 2020)),
    ],
)
def test_schema_records_number_format(load_values, texts, expected_values, expected_schema):
    table = load_values(texts, numeric=("x",)).table
    np.testing.assert_array_equal(table.get_column("x").values, expected_values)
    assert table.schema["x"] == ColumnSchema(*expected_schema)


def test_ambiguous_date_requires_date_order(load_values):
    texts = ["01/01/1970", "01/02/1970"]
    with pytest.raises(FuzzyflowError, match=r"`01/02/1970` .* is ambiguous(.|\n)*set `dates`"):
        load_values(texts, numeric=("x",))
    table = load_values(texts, numeric=("x",), dates="day_first").table
    assert table.get_column("x").values[1] == 31


def test_numeric_missing_markers_are_counted_at_any_frequency(load_values):
    result = load_values(["NULL"] * 3000 + ["#DIV/0!", "n/a", "NA", "1.5", "2.5"])
    assert np.nansum(result.table.get_column("x").values) == 4
    assert "3,002 values of `x` (`#DIV/0!`, `NULL`, `n/a`)" in result.notes[0]


def test_numeric_missing_markers_are_categories_in_categorical_column(load_values):
    table = load_values(["NULL", "red", "n/a"] * 3).table
    assert table.get_column("x").categories == ("n/a", "NULL", "red")


def test_unknown_text_in_numeric_column_raises_at_any_frequency(load_values):
    with pytest.raises(FuzzyflowError, match="`not done` in column `x` is not a number"):
        load_values(["not done"] * 500 + [index / 8 for index in range(20)])


@pytest.mark.parametrize(
    ("texts", "category_count", "expected_note"),
    [
        (["Yes", "yes", "YES", "No", "no"] * 9, 2, "one category"),
        (["M", "F"] * 30 + ["m"], 2, "one category"),
        (["AA", "Aa", "aa", "B"] * 9, 4, "different categories"),
        (["AaBbCc", "AABbcc", "x"] * 9, 3, "different categories"),
        (["mW", "MW", "kW"] * 9, 3, "different categories"),
    ],
)
def test_case_rule_is_reported_unless_explicit(load_values, texts, category_count, expected_note):
    result = load_values(texts)
    assert len(result.table.get_column("x").categories) == category_count
    assert expected_note in result.notes[0]
    for case_rule, keys in {"keep": texts, "merge": map(str.lower, texts)}.items():
        result = load_values(texts, case=case_rule)
        assert len(result.table.get_column("x").categories) == len(set(keys))
        assert result.notes == []


def test_declared_categories_keep_case_kind_and_order(load_values):
    order = ["yes", "Yes", "3", "10"]
    values = pd.Categorical(order[::-1] * 3, order, ordered=True)
    result = load_values(values, file_name="t.parquet")
    column = result.table.get_column("x")
    assert (column.categories, column.is_ordered, result.notes) == (tuple(order), True, [])
    result = load_values(pd.Categorical([1.0, 2.5] * 3), file_name="t.parquet")
    assert result.table.get_column("x").categories == ("1", "2.5")


def test_classes_differing_only_in_case_require_case_rule(load_values):
    with pytest.raises(FuzzyflowError, match=r"`A` and `a`(.|\n)*`case=keep`"):
        load_values([1, 2] * 9, "Aab")
    table = load_values([1, 2] * 9, "Aab", case="keep").table
    assert table.target.output_spec.classes == ("A", "a", "b")


def test_rare_class_is_reported(load_values):
    assert "`c` has 1 row: too few" in load_values([1, 2] * 4, "aaaabbbc").notes[0]


def test_none_is_a_class_among_numeric_labels(load_values):
    table = load_values([1, 2] * 6, ["None", "1", "2", "NULL"]).table
    assert table.target.output_spec.classes == ("1", "2", "None")


@pytest.mark.parametrize("code", [-9, -8])
def test_special_codes_that_match_no_value_are_reported(load_values, code):
    result = load_values([1.5, 2.5, -9, 4.5], special={"x": (code,)})
    assert any("among its `special` codes" in note for note in result.notes) == (code == -8)
