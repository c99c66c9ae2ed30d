"""`readable` against gradient boosting on large synthetic tables. Needs `pip install lightgbm`."""

from functools import partial

import numpy as np
import pandas as pd
from common import generate_problem, time_call
from lightgbm import LGBMClassifier
from sklearn.ensemble import HistGradientBoostingClassifier

from fuzzyflow import FuzzyClassifier

TRAINING_ROW_COUNT, TEST_ROW_COUNT, COLUMN_COUNT = 1_000_000, 100_000, 20
# Each problem, with the dtype of its categorical columns if it has any.
PROBLEMS = [
    ("interactions", ""),
    ("additive", ""),
    ("boxes", ""),
    ("mixed", "category"),
    ("mixed", "string"),
]


def convert_inputs(frame: pd.DataFrame, categorical_dtype: str) -> pd.DataFrame | np.ndarray:
    """Return `frame` with its text columns as `categorical_dtype`, or an array if that is empty."""
    if not categorical_dtype:
        return np.ascontiguousarray(frame)
    return frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), categorical_dtype))


def main() -> None:
    rng = np.random.default_rng()
    print(f"{TRAINING_ROW_COUNT:,} × {COLUMN_COUNT}  learner         fit s  accuracy %  scoring s")
    for problem, categorical_dtype in PROBLEMS:
        x_train, y_train = generate_problem(problem, TRAINING_ROW_COUNT, COLUMN_COUNT, rng)
        x_test, y_test = generate_problem(problem, TEST_ROW_COUNT, COLUMN_COUNT, rng)
        for learner_name, model in {
            "readable": FuzzyClassifier(),
            "LightGBM": LGBMClassifier(verbose=-1),
            "scikit-learn": HistGradientBoostingClassifier(early_stopping=False),
        }.items():
            dtype = categorical_dtype
            if dtype and learner_name != "readable":
                dtype = "category"  # the boosters reject strings; the conversion is not timed
            inputs = convert_inputs(x_train, dtype)
            model.fit(inputs[:2000], y_train[:2000])  # warm up
            fit_seconds, _ = time_call(partial(model.fit, inputs, y_train))
            score_seconds, _ = time_call(partial(model.predict_proba, inputs), 2)
            accuracy = 100 * model.score(convert_inputs(x_test, dtype), y_test)
            label = f"{problem} {categorical_dtype}"
            print(
                f"{label:15} {learner_name:13} {fit_seconds:7.2f} {accuracy:11.1f} "
                f"{score_seconds:10.3f}"
            )


if __name__ == "__main__":
    main()
