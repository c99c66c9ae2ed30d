"""The task of a numeric target is the same for a file and for a data frame."""

import numpy as np
import pandas as pd
import pytest

from fuzzyflow import FuzzyClassifier
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.estimators.datasets import build_dataset
from fuzzyflow.options.sources import LoadOptions

RNG = np.random.default_rng(0)
X = pd.DataFrame({"x": RNG.normal(size=800)})


@pytest.mark.parametrize(
    ("y", "expected_task", "offers_regression"),
    [
        (RNG.geometric(0.3, 800), "regression", False),
        (RNG.binomial(20, 0.6, 800), "regression", False),
        (RNG.integers(200, size=800), "regression", False),
        (RNG.integers(2, 11, 800) / 2, "regression", False),
        (RNG.integers(1, 6, 800), "classification", True),
        (RNG.integers(26, size=800), "classification", True),
        (RNG.integers(3, size=800), "classification", False),
    ],
    ids=["count", "score", "duration", "half_stars", "rating", "letter_codes", "three_codes"],
)
def test_file_and_frame_have_the_same_task(tmp_path, y, expected_task, offers_regression):
    X.assign(y=y).to_csv(tmp_path / "a.csv", index=False)
    for table_input in (LoadOptions(str(tmp_path / "a.csv")), (X, y)):
        dataset = build_dataset(table_input, None, None, None, None, None, "drop")
        assert dataset.table.target.output_spec.task == expected_task
        assert any("regression" in note for note in dataset.notes) == offers_regression


def test_classifier_offers_the_regressor_for_a_quantity():
    with pytest.warns(UserWarning, match="use `FuzzyRegressor`"):
        FuzzyClassifier("majority").fit(X, RNG.binomial(20, 0.6, 800))
    with pytest.raises(FuzzyflowError, match="continuous") as error_info:
        FuzzyClassifier("majority").fit(X, X.x)
    assert "FuzzyRegressor" in error_info.value.help
