"""Detection of duplicate rows, group columns and target leakage."""

import numpy as np
import pandas as pd
import pytest
from helpers import load_sample_table, make_table

from fuzzyflow.data.leakage import describe_leakage, find_duplicate_rows
from fuzzyflow.io.loader import load_source
from fuzzyflow.options.sources import LoadOptions


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def load_columns(tmp_path):
    """Return a function that writes columns to a CSV file and loads it."""

    def write_and_load(columns, **options):
        pd.DataFrame(columns).to_csv(tmp_path / "t.csv", index=False)
        return load_source(LoadOptions("t.csv", **options), tmp_path)

    return write_and_load


def draw_labels(rng, count):
    return rng.random(count) < 0.5


@pytest.mark.parametrize("row_count", [60, 300, 5000])
def test_rows_equal_by_chance_are_not_duplicates(rng, row_count):
    a, b, c = rng.integers(6, size=(3, row_count))
    city, sparse_flags = rng.zipf(1.5, row_count) % 50, rng.random((row_count, 20)) < 0.03
    for X in (
        {"a": a, "b": b, "c": c},
        {"a": rng.random(row_count).round(2)},
        {"city": city, "state": city // 5, "zip": city + 100, "adult": a > 2},
        pd.get_dummies(pd.DataFrame({"a": a, "b": b, "c": c}).astype(str)),
        sparse_flags,
    ):
        first_column = pd.DataFrame(X).iloc[:, 0]
        for y in (draw_labels(rng, row_count), first_column > first_column.mean()):
            assert find_duplicate_rows(make_table(X, y)) is None


@pytest.mark.parametrize(
    ("column_name", "format_id", "person_count", "visit_count"),
    [
        ("who", "Ann{0} Lee{0}".format, 150, 3),
        ("who", "u{}@example.org".format, 50, 10),
        ("who", lambda index: 7000 + 3 * index, 100, 5),
        ("who", lambda index: f"S{index}" if index % 10 else None, 100, 4),
        ("subject", "S{}".format, 25, 40),
    ],
    ids=["full_name", "email", "integer", "partly_missing", "named_subject"],
)
def test_repeated_identifier_becomes_group_column(
    rng, load_columns, column_name, format_id, person_count, visit_count
):
    person_ids = rng.permutation(np.arange(person_count * visit_count) % person_count)
    columns = {column_name: list(map(format_id, person_ids)), "x": rng.random(len(person_ids))}
    columns["y"] = draw_labels(rng, person_count)[person_ids]
    result = load_columns(columns)
    assert result.inferred_group_column.name == column_name
    assert [column.name for column in result.table.columns] == ["x"]
    missing_mask = result.inferred_group_column.missing_mask
    assert len(set(result.table.groups)) == len(set(person_ids[~missing_mask])) + missing_mask.sum()
    assert load_columns(columns, symbolic=(column_name,)).inferred_group_column is None


def test_high_cardinality_categories_and_measurements_remain_inputs(rng, load_columns):
    city, shop = rng.integers(40, size=1500), rng.zipf(1.3, 1500) % 400
    branch, score = rng.integers(150, size=1500), rng.integers(300, size=1500)
    codes_by_name = {"city": city, "shop": shop, "branch": branch}
    columns = {name: [f"{name} {code}" for code in codes] for name, codes in codes_by_name.items()}
    probabilities = rng.uniform(0.1, 0.9, 150)[branch]
    for y in (city % 2, shop % 2, rng.random(1500) < probabilities, score > 100, score // 30 % 2):
        result = load_columns(columns | {"score": score, "y": y})
        assert (result.inferred_group_column, result.excluded_columns) == (None, {})


def test_measurement_in_duplicated_rows_is_not_group_column(rng, load_columns):
    frame = pd.DataFrame(rng.integers(10**4, size=(100, 3)), columns=["a", "b", "c"])
    result = load_columns(pd.concat([frame.assign(y=draw_labels(rng, 100))] * 4))
    assert (result.inferred_group_column, result.excluded_columns) == (None, {})
    (note,) = describe_leakage(result.table)
    assert note.startswith("300 rows are duplicates")


def test_sorted_measurement_is_not_row_number(rng, load_columns):
    pay = np.sort(rng.integers(1000, 90_000, 120))
    columns = {"n": np.arange(120) * 10, "up": pay, "down": pay[::-1], "y": draw_labels(rng, 120)}
    assert list(load_columns(columns).excluded_columns) == ["n"]


def test_note_names_only_columns_that_leak_target(rng):
    y = rng.random(400) < 0.2
    leaking_columns = {
        "refund": np.where(y, rng.random(400), 0),
        "closed": np.where(y, rng.random(400), np.nan),
        "status": np.where(y ^ (np.arange(400) == 0), "lost", rng.choice(["new", "paid"], 400)),
    }
    valid_columns = {
        "risk": y + rng.normal(0, 0.4, 400),
        "code": np.arange(400).astype(str).astype(object) + "x",
    }
    (note,) = describe_leakage(make_table(valid_columns | leaking_columns, y))
    assert note.startswith("each of `refund`, `closed`, `status` alone predicts the class")
    assert not any(describe_leakage(load_sample_table(name)) for name in ("heart", "iris", "wine"))


def test_new_and_run_commands_report_target_leakage(rng, command, program):
    y = draw_labels(rng, 100)
    pd.DataFrame({"x": rng.random(100), "paid": y, "y": y}).to_csv("t.csv", index=False)
    result = command("new", "t.csv")
    assert "# Note: `paid` alone predicts the class almost perfectly" in result.stdout
    assert "`paid` alone" in result.stderr
    assert "`paid` alone" in program('train tree on load("t.csv")').stderr
