"""The order in which a finalized model lists its rules, and the statistics that it prints."""

import numpy as np
import pandas as pd
import pytest
from helpers import parse_model, parse_model_body

from fuzzyflow.io.dataframe import build_training_table
from fuzzyflow.model.finalization import finalize_model
from fuzzyflow.report.rule_listing import format_model_lines
from fuzzyflow.serialization.writer import format_consequent, format_rule, serialize_model

HEADER = """
model(task=regression, target="y", columns={x: number(special=[-9, -8]),
    grade: symbol(order=[C, B, A])})
variable x(typical=[20, 80]) variable grade(symbols=[C, B, A]) variable job(symbols=[a, b, c])
"""
EXPECTED_RULES = [
    "if x is under 20 (fully at 10) then y +10",
    "if x is between 30 and 70 (fully at 40 to 60) then y +50",
    "if x is 75 then y +1",
    "if x is over 80 then y -90",
    "if x is -9 then y +3",
    "if x is -8 then y +70",
    "if x is missing then y +80",
    "if job is one of c then y +4",
    "if job is one of a then y -20",
    "if grade is C or below then y -1",
    "if grade is A or above then y +2",
    "if x is over 50 and job is one of b then y +9",
    "if job is one of a and x is under 5 then y +1",
    "if x is over 50 and grade is A or above then y +3",
    "always y +1",
]


def make_frame(row_count=600):
    rng = np.random.default_rng(0)
    x = rng.choice([*range(100), *[-9, -8, np.nan] * 4], row_count)
    return pd.DataFrame(
        {
            "grade": rng.choice(list("ABC"), row_count),
            "job": rng.choice(list("abc"), row_count),
            "x": x,
        }
    )


def finalize_rules(rule_lines, header=HEADER, sample_weight=None):
    frame = make_frame()
    table, *_ = build_training_table(
        frame,
        pd.Series(np.linspace(0, 1, len(frame)), name="y"),
        None,
        None,
        sample_weight,
        task="regression",
        special={"x": [-9, -8]},
        ordinal={"grade": ["C", "B", "A"]},
    )
    return finalize_model(parse_model_body("\n".join([header, *rule_lines])), table)


@pytest.mark.parametrize("seed", range(3))
def test_rules_are_grouped_by_column_in_value_order_before_interactions(seed):
    model = finalize_rules(np.random.default_rng(seed).permutation(EXPECTED_RULES))
    assert [format_rule(model, rule) for rule in model.rules] == EXPECTED_RULES
    lines, _ = format_model_lines(model, as_tree=False)
    assert [index for index, line in enumerate(lines) if not line] == [7, 10, 13, 17, 19]


def test_named_terms_are_in_value_order():
    header = """model(task=regression, target="y", columns={x: number(special=[-9, -8])})
        variable x { high = rising(60, 90) low = falling(5, 30) medium = gaussian(50, 8) }"""
    rules = ["if x is low then y +1", "if x is medium then y +9", "if x is high then y +5"]
    model = finalize_rules(rules[::-1], header)
    assert [format_rule(model, rule) for rule in model.rules] == rules


@pytest.mark.parametrize(("rule_count", "expected_count"), [(100, 100), (101, 40)])
def test_only_a_model_in_order_of_importance_is_truncated(rule_count, expected_count):
    model = finalize_rules(f"if x is over 50 then y +{index + 1}" for index in range(rule_count))
    lines, _ = format_model_lines(model, as_tree=False)
    assert sum(". if " in line for line in lines) == expected_count
    assert f"y +{rule_count} " in lines[0]


def test_loaded_model_keeps_the_order_of_its_file():
    model = parse_model_body("\n".join([HEADER, *EXPECTED_RULES[::-1]]))
    assert [format_rule(model, rule) for rule in model.rules] == EXPECTED_RULES[::-1]


def test_row_count_is_the_unweighted_sum_of_strengths_and_is_saved():
    x = make_frame().x
    is_covered = x > 80
    model = finalize_rules(
        ["if x is over 80 then y +1"], HEADER.replace("20, 80", "20"), 1.0 + 2 * is_covered
    )
    text = serialize_model(model)
    percentage = 300 * is_covered.sum() / (len(x) + 2 * is_covered.sum())
    assert f"[{is_covered.sum()} rows ({percentage:.0f}%);" in text
    assert parse_model(text).rules[0].row_count == is_covered.sum()


@pytest.mark.parametrize(
    ("consequent", "expected_text"),
    [("a +2, b +1", "b +1, a +2"), ("a -3", "b +0, a -3"), ("b +1, c -2", "b +1, c -2")],
)
def test_multiclass_rule_leads_with_the_class_that_its_rows_favor(consequent, expected_text):
    labels = np.repeat(list("abcabc"), [10, 30, 10, 80, 5, 15])
    table, *_ = build_training_table(pd.DataFrame({"x": np.arange(150.0)}), labels, None, None)
    model = parse_model_body(f"model(classes=[a, b, c]) if x is under 50 then {consequent}")
    finalized_model = finalize_model(model, table)
    for model in (finalized_model, parse_model(serialize_model(finalized_model))):
        assert format_consequent(model, model.rules[0]) == expected_text
        assert model.rules[0].target_means[0] == ("b", pytest.approx(0.6))


@pytest.mark.parametrize(
    ("classes", "rule_text", "expected_text"),
    [
        ("a, b, c", "if x is under 50 then a -3", "b +3, c +3"),
        ("a, b, c", "if x is under 50 then a -0.3, b -0.1", "b +0.2, c +0.3"),
        ("a, b, c", "if x is under 50 then a +2, b +1", "b +1, a +2"),
        ("a, b, c", "locked if x is under 50 then a -3", "b +0, a -3"),
        ("a, b, c, d, e, f", "if x is under 50 then a -3", "b +0, a -3"),
    ],
)
def test_shift_makes_the_leading_constant_positive(classes, rule_text, expected_text):
    labels = np.repeat(list("abcabc"), [10, 30, 10, 80, 5, 15])
    other_classes = classes.split(", ")[3:]
    labels[100 : 100 + len(other_classes)] = other_classes
    table, *_ = build_training_table(pd.DataFrame({"x": np.arange(150.0)}), labels, None, None)
    model = parse_model_body(f"model(classes=[{classes}]) {rule_text}")
    shifted_model = finalize_model(model, table, shifts_consequents=True)
    assert format_consequent(shifted_model, shifted_model.rules[0]) == expected_text
    np.testing.assert_allclose(shifted_model.predict(table), model.predict(table), rtol=1e-12)
    loaded_model = parse_model(serialize_model(shifted_model))
    np.testing.assert_array_equal(loaded_model.predict(table), shifted_model.predict(table))
