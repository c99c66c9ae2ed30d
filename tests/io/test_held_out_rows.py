"""A test file or a folds column holds rows out, and the summary describes those rows."""

import numpy as np
import pandas as pd
import pytest

from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.io.loader import load_source
from fuzzyflow.options.sources import LoadOptions


def make_frame(seed, positive_count=30, row_count=60):
    is_positive = np.arange(row_count) < positive_count
    noise = np.random.default_rng(seed).normal(size=(2, row_count)).round(4)
    labels = np.where(is_positive, "yes", "no")
    return pd.DataFrame({"a": noise[0] + is_positive, "b": noise[1], "y": labels}).round(4)


def load_folds(directory, column_name, values):
    frame = make_frame(0).assign(**{column_name: np.resize(values, 60)})
    frame.to_csv(directory / "t.csv", index=False)
    result = load_source(LoadOptions("t.csv", folds=column_name), directory)
    splits = result.predefined_splits.splits
    return result.table, [set(frame[column_name][test_rows]) for _, test_rows in splits]


@pytest.mark.parametrize(
    ("column_name", "values"),
    [
        ("fold", ["training", "testing"]),
        ("fold", ["Train", "Validation"]),
        ("fold", ["train_set", "val", "hold-out"]),
        ("fold", ["dev", "TEST"]),
        ("fold", ["1", "2", "test"]),
        ("fold", ["learning", "later"]),
        ("fold", ["in-sample", "out-of-sample"]),
        ("is_test", [False, True]),
        ("isTrain", [1, 0]),
    ],
)
def test_last_value_of_the_folds_column_is_the_only_test_set(tmp_path, column_name, values):
    table, test_values = load_folds(tmp_path, column_name, values)
    assert test_values == [{values[-1]}]
    assert table.row_count == 60 - 60 // len(values)


@pytest.mark.parametrize("values", [[0, 1], ["north", "south"], ["test1", "test2"]])
def test_other_values_are_folds(tmp_path, values):
    assert load_folds(tmp_path, "fold", values)[1] == [{value} for value in values]


def test_training_rows_without_a_clear_test_set_are_rejected(tmp_path):
    with pytest.raises(FuzzyflowError, match="marks the test rows: `a`, `b`"):
        load_folds(tmp_path, "fold", ["train", "a", "b"])


@pytest.mark.parametrize("fraction", [1, 0.5])
def test_rows_of_the_training_file_are_rejected_as_the_test_file(tmp_path, fraction):
    make_frame(0).to_csv(tmp_path / "t.csv", index=False)
    make_frame(0).sample(frac=fraction, random_state=0).to_parquet(tmp_path / "copy.parquet")
    with pytest.raises(FuzzyflowError, match="no row is held out"):
        load_source(LoadOptions("t.csv", test="copy.parquet"), tmp_path)


def test_test_rows_that_repeat_by_chance_are_accepted(tmp_path):
    rng = np.random.default_rng(0)
    for name in ("t.csv", "new.csv"):
        frame = pd.DataFrame(rng.integers(2, size=(200, 3)), columns=["a", "b", "y"])
        frame.to_csv(tmp_path / name, index=False)
    assert load_source(LoadOptions("t.csv", test="new.csv"), tmp_path).predefined_splits


@pytest.mark.parametrize("statement", ["train", "compare"])
def test_summary_states_the_prevalence_in_the_test_rows(program, statement):
    make_frame(0).to_csv("t.csv", index=False)
    make_frame(1, positive_count=3).to_csv("new.csv", index=False)
    result = program(f'{statement} logistic on load("t.csv", test="new.csv")')
    output = " ".join(result.stdout.split())
    assert "recall for class yes (5.0% of the evaluated rows)" in output
    assert "test ROC AUC" in output
