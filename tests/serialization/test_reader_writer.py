"""Round trips, backward compatibility and validation of model files, and `load_model`."""

import json
import random
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    LEARNERS,
    fit_model,
    fit_sample_model,
    load_sample_frame,
    load_sample_table,
    make_random_model,
    make_table,
    make_unlabeled_table,
    measure_accuracy,
    parse_model,
)

from fuzzyflow.data.schema import Schema
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.serialization.reader import read_model
from fuzzyflow.serialization.writer import serialize_model

RELEASED_MODEL_PATHS = sorted((Path(__file__).parents[1] / "models").glob("*.ff"))
MODEL_TEXT = """format 1
model(classes=["present", "absent"])
variable oldpeak { high = rising(1, 3) }
variable thal(symbols=["normal", "fixed", "reversible"])
if thal is not normal then present +2
if oldpeak is high then present
otherwise absent +1.2
"""


def reload_model(model):
    return parse_model(serialize_model(model))


@pytest.mark.parametrize("chain", LEARNERS)
def test_round_trip_preserves_predictions_and_text(chain):
    model, table = fit_sample_model(chain, "heart"), load_sample_table("heart")
    reloaded_model = reload_model(model)
    np.testing.assert_array_equal(reloaded_model.predict(table), model.predict(table))
    assert serialize_model(reloaded_model) == serialize_model(model)


@pytest.mark.parametrize("chain", ["nfhb(cells=2)", "nfhb(consequent=linear, cells=2)"])
def test_round_trip_supports_tiny_input_magnitudes(chain):
    values = np.linspace(-1, 1, 60)
    table = make_table({"x": values * 1e-160}, values > 0)
    assert measure_accuracy(reload_model(fit_model(chain, table)), table) > 0.9


def test_round_trip_preserves_random_models_with_names_that_need_quoting():
    rng = np.random.default_rng(0)
    for _ in range(100):
        model, _ = make_random_model(rng)
        model = replace(
            model,
            output_spec=replace(model.output_spec, name="if\t"),
            schema=Schema(("-999", '"'), column_names=("a", "b")),
        )
        assert reload_model(model) == model


def test_round_trip_preserves_soft_thresholds_in_descending_order():
    """`between` requires ascending bounds, so the writer must keep these conditions separate."""
    model = parse_model(
        "format 2 model(classes=[a, b]) if x is over 5±2 and x is under 4±2 then a +1"
    )
    assert reload_model(model) == model


@pytest.mark.parametrize("path", RELEASED_MODEL_PATHS, ids=lambda path: path.stem)
def test_released_models_reproduce_recorded_probabilities(path):
    """Never regenerate these model files or their probabilities."""
    expected = json.loads(path.with_suffix(".json").read_text())
    table = load_sample_table("heart").take_rows(slice(len(expected)))
    np.testing.assert_allclose(read_model(path).predict(table), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("valid_text", "invalid_text", "expected_message"),
    [
        ("format 1", "format 4 (who knows", "is in format 4"),
        ("format 1", "", "starts with `format 3`"),
        ("is high", "is hihg", "did you mean `high`?"),
        ("if oldpeak", "if oldpek", "did you mean `oldpeak`?"),
        ("then present +2", "then presnt +2", "did you mean `present`?"),
        ("is not normal", "is at least normal", "`at least` requires a numeric variable"),
        ("rising(1, 3)", "rising(3, 1)", "must be in ascending order"),
        ("rising(1, 3)", "triangle(1, 3)", "takes 3 numbers"),
        ("rising(1, 3)", "beta(1, 0)", "above 0"),
        ("rising(1, 3)", "rising(1, 3, missing=2)", "from 0 to 1"),
        ("+1.2", "+1.2 otherwise absent", "one `otherwise`"),
        ("+2", "+2 * thal", "a slope requires a numeric variable"),
    ],
)
def test_invalid_model_is_rejected_by_reader_and_check_command(
    command, valid_text, invalid_text, expected_message
):
    text = MODEL_TEXT.replace(valid_text, invalid_text)
    with pytest.raises(FuzzyflowError, match=re.escape(expected_message)):
        parse_model(text)
    Path("m.ff").write_text(text)
    assert command("check", "m.ff").exit_code == 2


def test_mutated_model_is_rejected_or_predicts_valid_probabilities():
    rng, accepted_count = random.Random(0), 0
    for seed in range(150):
        model, frame = make_random_model(np.random.default_rng(seed))
        text = serialize_model(model)
        offset = rng.randrange(len(text))
        insertion = rng.choice(["", "0", "-", "e99", " is "])
        mutated_text = text[:offset] + insertion + text[offset + rng.randrange(4) :]
        try:
            probabilities = parse_model(mutated_text).predict(make_unlabeled_table(frame))
        except FuzzyflowError:
            continue
        np.testing.assert_allclose(probabilities.sum(axis=1), 1)
        accepted_count += 1
    assert 10 < accepted_count < 140


def test_pipeline_can_start_from_load_model(program):
    Path("m.ff").write_text(MODEL_TEXT)
    text = """pipeline expert = load_model("m.ff")
    compare expert, expert -> polish, expert -> keep_variables -> sugeno, expert -> nfhb
    on sample("heart") { split kfold(repeats=1) }"""
    results = program(text, "--json").results
    X, y = load_sample_frame("heart")
    predicts_present = 2 * (X.thal != "normal") + ((X.oldpeak - 1) / 2).clip(0, 1) > 1.2
    expected_accuracy = (predicts_present == (y == "present")).mean()
    accuracies = [result["accuracy"] for result in results if result["pipeline"] == "expert"]
    assert np.mean(accuracies) == pytest.approx(expected_accuracy)
    assert all(result["accuracy"] > 0.6 for result in results if result["pipeline"] != "majority")


def test_compare_rejects_training_rows_of_loaded_model(program):
    X, y = load_sample_frame("heart")
    frame = X.assign(**{"class": y})
    frame[:200].to_csv("old.csv", index=False)
    frame[:200].sample(frac=1, random_state=0).iloc[:, ::-1].to_csv("shuffled.csv", index=False)
    frame[10:].to_csv("overlapping.csv", index=False)
    frame[200:].to_csv("new.csv", index=False)
    assert program('train readable on load("old.csv") { save "m.ff" }').exit_code == 0
    result = program('compare load_model("m.ff") -> polish on load("shuffled.csv", target="class")')
    assert result.exit_code == 2
    assert "was trained on" in result.stderr
    assert (
        "was trained on" in program('compare load_model("m.ff") on load("overlapping.csv")').stderr
    )
    assert program('compare load_model("m.ff") on load("new.csv")').exit_code == 0
