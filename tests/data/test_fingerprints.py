"""A saved model recognizes its training rows, and no other rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, load_sample_frame, load_sample_table, make_table

from fuzzyflow.data.fingerprints import compute_fingerprints, match_fingerprints
from fuzzyflow.serialization.reader import read_model

HEART = load_sample_table("heart")


def make_random_table(rng, row_count, cardinality):
    X = rng.integers(cardinality, size=(row_count, 4)).astype(float)
    return make_table(X, X[:, 0] >= cardinality / 2)


@pytest.mark.parametrize(("row_count", "fraction"), [(100, 0.25), (400, 0.1), (20_000, 0.05)])
@pytest.mark.parametrize("cardinality", [40, 10**6])
def test_subset_of_training_rows_matches(row_count, fraction, cardinality):
    rng = np.random.default_rng(0)
    table = make_random_table(rng, 2 * row_count, cardinality)
    fingerprints = compute_fingerprints(table.take_rows(slice(row_count)), ["x0"])
    assert len("".join(fingerprints)) < 350

    def match_rows(rows, column_names=("x0",)):
        return match_fingerprints(fingerprints, table.take_rows(rows), column_names)

    assert match_rows(rng.permutation(row_count)[: int(fraction * row_count)])
    assert match_rows(slice(row_count // 2, 3 * row_count // 2))
    assert match_rows(slice(row_count // 2), column_names=[])  # after an edit of the model
    assert not match_rows(slice(row_count, None))


@pytest.mark.parametrize("cardinality", [2, 3, 5, 8, 15, 100])
def test_new_rows_do_not_match_even_if_equal_by_chance(cardinality):
    rng, column_names = np.random.default_rng(0), ["x0", "x1"]
    for train_row_count in (30, 200, 3000):
        train_table = make_random_table(rng, train_row_count, cardinality)
        fingerprints = compute_fingerprints(train_table, column_names)
        for new_row_count in (20, 200, 3000):
            new_table = make_random_table(rng, new_row_count, cardinality)
            assert not match_fingerprints(fingerprints, new_table, column_names)


def test_single_training_row_does_not_match():
    fingerprints = compute_fingerprints(HEART, ["age", "oldpeak"])
    for row in range(50):
        assert not match_fingerprints(fingerprints, HEART.take_rows(np.array([row])), ["age"])


def test_fingerprints_of_earlier_releases_match():
    model = read_model(ROOT / "tests/models/format_1_readable.ff")
    assert match_fingerprints(model.training_fingerprints, HEART, model.column_names)
    row_hashes = ["r01524ca7", "r025da280", "r0289d514", "r02f70ecf", "r0352cd84", "r040cc0d2"]
    column_names = ["age", "sex", "chest_pain", "blood_pressure", "cholesterol"]
    assert match_fingerprints(row_hashes, HEART.take_rows(slice(10, None)), column_names)
    assert not match_fingerprints(row_hashes, HEART.take_rows(slice(10)), column_names)


def test_comparison_notes_that_saved_model_had_other_training_data(program):
    X, y = load_sample_frame("heart")
    X.assign(y=y)[:200].to_csv("old.csv", index=False)
    X.assign(y=y)[200:].to_csv("new.csv", index=False)
    program('train readable on load("old.csv") { save "m.ff" }')
    source_text = 'pipeline saved = load_model("m.ff") compare saved, tree on load("new.csv")'
    output = " ".join(program(source_text).stdout.split())
    assert "saved started from a saved model" in output
    assert "tree used only the training rows of each split (about 56)" in output
    assert "more training data" in program(source_text, "--json").json["groups"][0]["notes"][0]
    assert "more training data" not in program(source_text.replace(", tree", ""), "--json").stdout


def test_evaluate_recognizes_training_rows_by_columns_that_the_model_omits(program, command):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"flag": rng.integers(2, size=400), "noise": rng.random(400).round(4)})
    frame = frame.assign(y=np.where(frame.flag, "yes", "no"))
    frame[:200].to_csv("old.csv", index=False)
    program('train readable on load("old.csv") { save "m.ff" }')
    assert read_model(Path("m.ff")).column_names == ("flag",)
    for rows, expected in ((slice(100), True), (slice(200, None), False)):
        frame[rows].to_csv("new.csv", index=False)
        output = command("evaluate", "m.ff", "new.csv", "--json").json
        assert output["trained_on_these_rows"] == expected
