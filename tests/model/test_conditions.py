"""The terms and sizes that inline variables derive from their fields."""

from dataclasses import replace

import numpy as np
import pytest

from fuzzyflow.model.conditions import (
    Condition,
    count_conditions,
    make_category_set,
    make_code_set,
    make_ordinal_range,
    make_threshold,
)
from fuzzyflow.model.membership import compute_membership
from fuzzyflow.model.variables import LinguisticVariable

AGE = LinguisticVariable(
    name="age", column_name="age", terms=(), imputation_values=(40.0, 50.0, 60.0, 70.0)
)
GRADE = LinguisticVariable(
    name="grade", column_name="grade", terms=(), known_categories=tuple("ABCDEF")
)


@pytest.mark.parametrize(
    ("spread", "upper_includes_center", "expected"),
    [(0, False, [0, 0, 1]), (0, True, [0, 1, 1]), (4, True, [0.25, 0.5, 0.75])],
)
def test_threshold_terms_are_complementary(spread, upper_includes_center, expected):
    threshold = make_threshold(AGE, 50, spread, upper_includes_center)
    lower, upper = (
        compute_membership(term, np.array([48.0, 50.0, 52.0])) for term in threshold.terms
    )
    np.testing.assert_array_equal(upper, expected)
    np.testing.assert_array_equal(lower, 1 - upper)


def test_soft_threshold_ignores_upper_includes_center():
    assert make_threshold(AGE, 50, 5, True) == make_threshold(AGE, 50, 5, False)


def test_replacing_a_field_rebuilds_the_terms():
    code_set = replace(make_code_set(AGE, [40]), codes=(50.0,))
    np.testing.assert_array_equal(
        compute_membership(code_set.terms[0], np.array([40.0, 50.0])), [0, 1]
    )


def test_sets_count_by_members_and_ordinal_ranges_count_once():
    variables = [
        make_category_set(GRADE, list("BCDEF")),
        make_code_set(AGE, [1, 2, 3, 4, 5]),
        make_ordinal_range(GRADE, list("ABCDEF"), "B", is_upward=True),
    ]
    sizes = [count_conditions(variables, Condition(index, "is")) for index in range(3)]
    assert sizes == [2, 2, 1]
