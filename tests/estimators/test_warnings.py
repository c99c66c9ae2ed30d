"""The source location of the estimators' warnings."""

import pytest
from helpers import load_sample_frame

from fuzzyflow import FuzzyClassifier


def test_warning_points_to_the_caller_of_every_method():
    X, y = load_sample_frame("heart")
    estimator = FuzzyClassifier("quantiles -> sugeno(rules=4)").fit(X[["thal"]], y)
    row = X[["thal"]].head(1).assign(thal="unheard-of")
    for method in (estimator.predict, estimator.explain, estimator.contributions):
        with pytest.warns(UserWarning, match="unseen") as records:
            method(row)
        assert {record.filename for record in records} == {__file__}
