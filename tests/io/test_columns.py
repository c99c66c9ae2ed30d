"""Numeric targets, row weights, and the per-column options of `load`."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import load_sample_frame

from fuzzyflow.data.column_screening import find_likely_special_codes
from fuzzyflow.data.leakage import describe_leakage
from fuzzyflow.data.table import Column
from fuzzyflow.data.target import RegressionTarget
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.io.loader import load_source
from fuzzyflow.options.sources import LoadOptions, SampleOptions

FRAME = pd.DataFrame(
    {
        "months": [-9, 0, 3, 5] * 10,
        "grade": ["B", "a", "C", "A", "B"] * 8,
        "w": [1, 2] * 20,
        "y": np.arange(40) + 0.5,
    }
)


@pytest.fixture
def load_frame(tmp_path):
    def write_and_load(frame=FRAME, **options):
        frame.to_csv(tmp_path / "t.csv", index=False)
        return load_source(LoadOptions("t.csv", **options), tmp_path)

    return write_and_load


def replace_value(column, value, row_index=6):
    return FRAME.assign(
        **{column: FRAME[column].astype(object).mask(FRAME.index == row_index, value)}
    )


@pytest.mark.parametrize(
    ("options", "is_regression"),
    [
        ({}, True),
        ({"task": "classification"}, False),
        ({"symbolic": ("y",)}, False),
        ({"target": "months"}, False),
        ({"target": "months", "numeric": ("months",)}, False),
        ({"target": "months", "task": "regression"}, True),
    ],
)
def test_task_is_inferred_or_overridden(load_frame, options, is_regression):
    assert isinstance(load_frame(**options).table.target, RegressionTarget) == is_regression


def test_numeric_target_accepts_currency_and_drops_total_row(load_frame):
    frame = FRAME.astype(object).assign(y=[f"${1000 * y:,.2f}" for y in FRAME.y])
    frame.loc[0, "y"], frame.loc[1, "y"], frame.loc[40] = (
        "n/a",
        "-1",
        ["", "Total", "", "$800,000.00"],
    )
    result = load_frame(frame, missing=({"y": (-1,)},))
    assert result.table.target.values.tolist() == (1000 * FRAME.y[2:]).tolist()
    assert result.unlabeled_row_count == 3


def test_target_outlier_note_reports_location(load_frame):
    assert re.search(
        r"row 7 .*`99999` in column `y`", load_frame(replace_value("y", 99999)).notes[0]
    )


def test_weights_stay_aligned_after_filtering_and_sorting(load_frame):
    table = load_frame(
        replace_value("w", 0)[::-1], weight="w", order="y", target="grade", case="merge"
    ).table
    assert table.target.sample_weight.tolist() == FRAME.w.drop(6).tolist()
    assert [column.name for column in table.columns] == ["months"]


def test_test_file_uses_training_codes_weights_and_task(load_frame, tmp_path):
    FRAME[:3].to_csv(tmp_path / "test.csv", index=False)
    split_table = load_frame(
        test="test.csv", weight="w", special={"months": (-9,)}
    ).predefined_splits
    test = split_table.table.take_rows(split_table.splits[0][1])
    np.testing.assert_array_equal(test.get_column("months").special_values, [-9, np.nan, np.nan])
    assert test.target.values.tolist() == [0.5, 1.5, 2.5]
    assert test.target.sample_weight.tolist() == [1, 2, 1]


def test_ordinal_and_missing_options_apply_per_column(load_frame):
    table = load_frame(ordinal={"Grade": ("C", "B", "A")}, missing=({"months": (0,)}, 2)).table
    assert table.get_column("grade").categories == ("C", "B", "A")
    assert table.get_column("grade").is_ordered
    assert table.get_column("months").missing_mask.sum() == 10
    assert table.get_column("w").missing_mask.sum() == 20


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (
            replace_value("w", -1),
            {"weight": "w"},
            "row 7 .*`-1` in column `w` is not a valid weight",
        ),
        (replace_value("w", None), {"weight": "w"}, "row 7 .*empty cell in column `w`"),
        (replace_value("y", "oops"), {}, "row 7 .*`oops` in column `y` is not a number"),
        (FRAME.assign(w=0), {"weight": "w"}, "weight of zero"),
        (FRAME.assign(y=1), {"task": "regression"}, "only one value"),
        (FRAME, {"weight": "y", "target": "y"}, "another role"),
        (FRAME, {"special": {"y": (1,)}}, "only to input columns"),
        (FRAME, {"special": {"month": (1,)}}, "did you mean `months`"),
        (FRAME, {"ordinal": {"grade": ("A", "B")}}, "row 3 .*`C` in column `grade`"),
    ],
)
def test_invalid_column_or_option_is_rejected(load_frame, frame, options, message):
    with pytest.raises(FuzzyflowError, match=message):
        load_frame(frame, **options)


@pytest.mark.parametrize(
    ("values", "expected_codes"),
    [
        ([*range(30), *[-9, -8, -7] * 3], [-9, -8, -7]),
        ([*range(30), *[998, 999] * 3], [998, 999]),
        ([*range(30), *[-1] * 9], [-1]),
        ([*range(30), 999], []),
        ([*range(-3, 30)] * 3, []),
        ([*range(100)] * 3, []),
        ([-20, -10, 0, 10, 20, 30] * 3, []),
    ],
)
def test_repeated_extreme_values_are_likely_special_codes(values, expected_codes):
    assert find_likely_special_codes(Column("x", np.array(values, float))) == expected_codes


def test_new_generates_regression_program_and_suggests_special_codes(command):
    FRAME.assign(months=["NULL", -9, 0, 1, 2] * 8).to_csv("t.csv", index=False)
    run = command("new", "t.csv", "--weight", "w")
    assert "task=regression" in run.stdout
    assert "readable, linear, tree" in run.stdout
    assert "`NULL`" in run.stderr
    assert "`months` (-9)" in run.stderr
    Path("t.ff").write_text(re.sub(r"(?m)^    # ", "    ", run.stdout), encoding="utf-8")
    assert '"months": [-9],' in run.stdout
    assert command("check", "t.ff").stderr == ""


def test_leakage_is_detected_for_numeric_target(load_frame):
    x, y = load_sample_frame("concrete")
    rng = np.random.default_rng(0)
    [note] = describe_leakage(
        load_frame(x.assign(retest=y + rng.normal(0, 0.8, len(y)), y=y).drop_duplicates("y")).table
    )
    assert note.startswith("`retest` alone predicts the target almost perfectly")
    group_ids = rng.integers(150, size=600)
    frame = pd.DataFrame({"who": [f"p{i}" for i in group_ids], "x": rng.normal(size=600)})
    assert (
        load_frame(
            frame.assign(y=rng.normal(size=150)[group_ids] + 0.7 * frame.x)
        ).inferred_group_column.name
        == "who"
    )
    assert load_frame(frame.assign(y=rng.normal(size=600))).inferred_group_column is None


@pytest.mark.parametrize(("name", "input_count"), [("concrete", 8), ("credit", 20)])
def test_samples_have_no_excluded_columns(name, input_count):
    assert len(load_source(SampleOptions(name)).table.columns) == input_count


@pytest.mark.parametrize("role", [{"ignore": ("w",)}, {"group": "w"}, {"weight": "w"}])
def test_type_option_on_an_auxiliary_column_is_reported(load_frame, role):
    notes = load_frame(symbolic=("w", "grade"), **role).notes
    assert [note for note in notes if "no effect" in note] == [
        "`symbolic` has no effect on `w`, which is ignored or has another role"
    ]
