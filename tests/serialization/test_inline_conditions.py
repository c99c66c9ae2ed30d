"""The parsing, evaluation and formatting of inline conditions."""

import numpy as np
import pandas as pd
import pytest
from helpers import fit_sample_model, load_sample_table, make_unlabeled_table, parse_model

from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.inspection.explanation import compute_row_flags
from fuzzyflow.model.inference import compute_raw_predictions
from fuzzyflow.serialization.writer import format_rule, serialize_model

MODEL_PREFIX = """format 2
model(classes=[no, yes], columns={grade: symbol(order=[A, B, C]), at: time, share: percent})
variable age(typical=[10, 20, 60, 70])
variable job(symbols=[cook, "night nurse", over, "1"]) { cook = symbol(missing=0.25) }
variable grade(symbols=[A, B, C])
"""
FRAME = pd.DataFrame(
    {
        "age": [40, 45, 50, 60, np.nan],
        "job": ["cook", "night nurse", "over", "1", None],
        "grade": ["A", "B", "C", "A", None],
        "new": [1, 2, 3, 4, np.nan],
        "town": ["x", "y", "z", "x", None],
        "at": [0, 600, 870, 900, np.nan],
        "share": [0, 0.1, 0.2, 0.3, np.nan],
    }
)


def make_single_rule_model(condition):
    return parse_model(f"{MODEL_PREFIX}if {condition} then yes +1")


@pytest.mark.parametrize(
    ("condition", "expected_degrees"),
    [
        ("age is over 40 (fully at 60)", [0, 0.25, 0.5, 1, 0.5]),
        ("age is under 60 (fully at 40)", [1, 0.75, 0.5, 0, 0.5]),
        ("age is over 50", [0, 0, 0, 1, 0.5]),
        ("age is at least 50", [0, 0, 1, 1, 0.5]),
        ("age is under 45", [1, 0, 0, 0, 0.5]),
        ("age is at most 45", [1, 1, 0, 0, 0.5]),
        ("age is between 45 and 50", [0, 1, 1, 0, 0.25]),
        ("age is between 40 and 65 (fully at 50 to 55)", [0, 0.5, 1, 0.5, 0.3125]),
        ("age is between 40 and 70 (fully at 50)", [0, 0.5, 1, 0.5, 0.3125]),
        ("age is between 45 and 70 (fully at 45 to 50)", [0, 1, 1, 0.5, 0.3125]),
        ("age is 60", [0, 0, 0, 1, 0.25]),
        ("age is none of 40, 50", [0, 1, 0, 1, 1]),
        ('job is one of cook, "night nurse"', [1, 1, 0, 0, 0.25]),
        ("job is none of cook, over", [0, 1, 0, 1, 0.75]),
        ("job is over", [0, 0, 1, 0, 0.5]),
        ("grade is B or above", [0, 1, 1, 0, 0]),
        ("grade is B or below", [1, 1, 0, 1, 0]),
        ("new is over 1 (fully at 3)", [0, 0.5, 1, 1, 0]),
        ("new is over 2±0.3333333333333333", [0, 0.5, 1, 1, 0]),  # its ends would be rounded
        ("town is one of x, z", [1, 0, 1, 1, 0]),
        ('"at" is over "14:00" (fully at "15:00")', [0, 0, 0.5, 1, 0]),
        ('"at" is at least "10:00"', [0, 1, 1, 1, 0]),
        ("share is under 30% (fully at 10%)", [1, 1, 0.5, 0, 0]),
    ],
)
def test_condition_has_expected_degrees_and_round_trips(condition, expected_degrees):
    model = make_single_rule_model(condition)
    raw_predictions = compute_raw_predictions(model, make_unlabeled_table(FRAME))
    np.testing.assert_allclose(raw_predictions[:, 1], expected_degrees, atol=1e-3)
    assert format_rule(model, model.rules[0]) == f"if {condition} then yes +1"
    text = serialize_model(model)
    assert serialize_model(parse_model(text)) == text


@pytest.mark.parametrize(
    ("condition", "canonical_condition"),
    [
        ("age is over 50 +- 10", "age is over 40 (fully at 60)"),
        ("age is under 0.3±0.1", "age is under 0.4 (fully at 0.2)"),
        ("age is between 45±5 and 60±5", "age is between 40 and 65 (fully at 50 to 55)"),
        (
            "age is between 45±10 and 50±10",
            "age is over 35 (fully at 55) and age is under 60 (fully at 40)",
        ),
        ('"at" is over "14:30"±30 minutes', '"at" is over "14:00" (fully at "15:00")'),
        ("share is under 20%±10%", "share is under 30% (fully at 10%)"),
        ("job is 1", 'job is one of "1"'),
        ("age is 50 or above", "age is at least 50"),
    ],
)
def test_alternative_syntax_serializes_to_canonical_form(condition, canonical_condition):
    expected = serialize_model(make_single_rule_model(canonical_condition))
    assert serialize_model(make_single_rule_model(condition)) == expected


@pytest.mark.parametrize(
    ("condition", "expected_message"),
    [
        ("job is over 3", "`over` requires a numeric variable, but `job` is categorical"),
        ("job is one of cok, over", "did you mean `cook`"),
        ("job is cook or above", "requires `cook` to be in the column's `order`"),
        ("age is one of a, b", "expected a number"),
        ("age is between 60 and 50", "must be in ascending order"),
        ("age is over 5±-1", "cannot be negative"),
        ("age is over 50 (fully at 40)", "must be at least the threshold"),
        ("age is under 50 (fully at 60)", "must be at most the threshold"),
        ("age is between 1 and 9 (fully at 6 to 4)", "within the bounds of `between`"),
        ("age is between 1 and 9 (fully at 10)", "within the bounds of `between`"),
        ("age is over 50±5 (fully at 60)", "cannot have both"),
        ("age is over 50 (fully at 60 to 70)", "but found `to`"),
        ("agee is high", "did you mean `age`"),
    ],
)
def test_invalid_condition_is_rejected(condition, expected_message):
    with pytest.raises(FuzzyflowError, match=expected_message):
        make_single_rule_model(condition)


@pytest.mark.parametrize(
    ("condition", "expected_count"),
    [
        ("new is one of 1, 2, 3, 4", 1),
        ("new is one of 1, 2, 3, 4, 5", 2),
        ("age is between 1 and 2", 2),
    ],
)
def test_set_counts_once_per_four_members_and_interval_twice(condition, expected_count):
    assert make_single_rule_model(condition).condition_count == expected_count


def test_any_ramp_is_saved_exactly():
    rng = np.random.default_rng(0)
    for digit_count in (1, 2, 3, 8, 15, 16, 17):
        for center, spread in rng.lognormal(0, 3, (10, 2)):
            threshold = f"{center:.{digit_count}g}±{spread:.{digit_count}g}"
            model = make_single_rule_model(f"age is over {threshold}")
            text = serialize_model(model)
            assert parse_model(text).variables == model.variables
            assert digit_count > 8 or "±" not in text


def test_rules_added_to_saved_model_resolve_low_medium_and_high():
    model, table = fit_sample_model("readable", "heart"), load_sample_table("heart")
    added_rules = "".join(
        f"if {variable_name} is {term_name} then present +0.1\n"
        for variable_name in ("oldpeak", "vessels")
        for term_name in ("low", "medium", "high")
    )
    edited_model = parse_model(serialize_model(model) + added_rules)
    increase = compute_raw_predictions(edited_model, table) - compute_raw_predictions(model, table)
    np.testing.assert_allclose(increase[:, 1], 0.2)


def test_category_of_undeclared_column_suggests_one_of():
    with pytest.raises(FuzzyflowError, match="write `is one of`"):
        parse_model(MODEL_PREFIX + "if smoker is yes then yes")


@pytest.mark.parametrize(
    ("declaration", "expected_count"), [("", 0), ("variable job(symbols=[cook])", 3)]
)
def test_unseen_flag_requires_declared_categories(declaration, expected_count):
    original_model = parse_model(
        f"format 2 model(classes=[no, yes])\nif job is one of cook then yes\n{declaration}"
    )
    for model in (original_model, parse_model(serialize_model(original_model))):
        flags = compute_row_flags(model, make_unlabeled_table(FRAME), np.zeros(len(FRAME), bool))
        assert list(flags).count("unseen:job") == expected_count
