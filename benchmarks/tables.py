"""Accuracy, model size and time on a directory of CSV tables, against LightGBM.

Each table's target is the column `class`, or the numeric column `target`. Folds are shuffled, and
stratified for classification. All learners run in this process, in sequence on each fold, after a
warm-up fit and with the same thread count. Needs `pip install lightgbm`.
"""

import argparse
import warnings
from itertools import combinations, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import time_call
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import KFold, StratifiedKFold

from fuzzyflow import FuzzyClassifier, FuzzyRegressor
from fuzzyflow.model.inference import compute_degrees

BASELINE_NAME = "(lightgbm)"
MAX_STABILITY_ROWS = 20_000
TIME_COLUMNS, RATIO_COLUMNS = ["fit_s", "score_s"], ["fit_ratio", "score_ratio"]


def audit_rules(estimator: Any, x: pd.DataFrame, y: np.ndarray) -> dict[str, float]:
    """Count the rules that are too broad, have a redundant condition or have a sign conflict.

    A sign conflict is a coefficient that opposes the target mean of the rule's rows. It is reported
    as a percentage, for binary classification only.
    """
    model, table = estimator.model_.rule_base, estimator._parse_columns(estimator._match_columns(x))
    broad_count = redundant_count = conflict_count = 0
    for rule in model.rules:
        degrees = compute_degrees(model.variables, rule.conditions, table)
        strengths = degrees.prod(axis=0)
        leave_one_out_sums = [
            np.delete(degrees, index, axis=0).prod(axis=0).sum() for index in range(len(degrees))
        ]
        if strengths.mean() > 0.75:
            broad_count += 1
        if len(degrees) > 1 and strengths.sum() > 0.9 * min(leave_one_out_sums):
            redundant_count += 1
        if (strengths @ (y - y.mean())) * (rule.constants[-1] - rule.constants[0]) < 0:
            conflict_count += 1
    is_binary = len(model.intercept) == 2
    conflict_percent = 100 * conflict_count / max(len(model.rules), 1) if is_binary else np.nan
    return {"broad": broad_count, "redundant": redundant_count, "sign_conflict_%": conflict_percent}


def evaluate_learner(
    learner_name: str,
    x: pd.DataFrame,
    y: np.ndarray,
    training_rows: np.ndarray,
    test_rows: np.ndarray,
) -> dict[str, float]:
    """Return the times, test metrics and model size of one fit of a chain or of the baseline."""
    is_regression = y.dtype.kind == "f"
    if learner_name == BASELINE_NAME:  # its encoding of the inputs is not timed
        model: Any = (LGBMRegressor if is_regression else LGBMClassifier)(verbose=-1)
        x = x.apply(
            lambda column: column if column.dtype.kind in "if" else column.astype("category")
        )
        x = x.set_axis([f"x{i}" for i in range(x.shape[1])], axis=1)
    else:
        model = (FuzzyRegressor if is_regression else FuzzyClassifier)(learner_name)
    x_train, y_train = x.iloc[training_rows], y[training_rows]
    x_test, y_true = x.iloc[test_rows], y[test_rows]
    fit_seconds, _ = time_call(lambda: model.fit(x_train, y_train))
    predict = model.predict if is_regression else model.predict_proba
    score_seconds, predictions = time_call(lambda: predict(x_test))
    results = {"fit_s": fit_seconds, "score_s": score_seconds}
    if is_regression:
        results["r2"] = 100 * (1 - np.mean((predictions - y_true) ** 2) / y_true.var())
    else:
        classes = model.classes_
        is_known_label, is_present_class = np.isin(y_true, classes), np.isin(classes, y_true)
        results["accuracy"] = 100 * np.mean(classes[predictions.argmax(axis=1)] == y_true)
        results["auc"] = 100 * roc_auc_score(
            y_true[:, None] == classes[is_present_class], predictions[:, is_present_class]
        )
        results["log_loss"] = log_loss(
            y_true[is_known_label], predictions[is_known_label], labels=classes
        )
    if learner_name != BASELINE_NAME and model.n_rules_ is not None:
        results |= {"rules": model.n_rules_, "conditions": model.n_conditions_}
    if learner_name.startswith("readable"):
        results |= audit_rules(model, x_train, y_train)
    return results


def measure_stability(chain: str, x: pd.DataFrame, y: np.ndarray) -> float:
    """Return the mean fraction of the rules that recur, over all pairs of four fits of `chain`.

    Each fit has its own seed, and 90% of the rows. A rule recurs if the other model has one whose
    firing strength correlates with its own at 0.9 or more, in absolute value.
    """
    estimator_type = FuzzyRegressor if y.dtype.kind == "f" else FuzzyClassifier
    sample = x.sample(min(len(x), MAX_STABILITY_ROWS), random_state=0)
    folds = islice(KFold(10, shuffle=True, random_state=0).split(x), 4)
    unit_strengths = []  # centered, and scaled to a norm of 1
    for seed, (rows, _) in enumerate(folds):
        model = estimator_type(chain, random_state=seed).fit(x.iloc[rows], y[rows])
        if model.n_rules_ is None:
            return np.nan
        strengths = model.predict_strengths(sample)
        strengths -= strengths.mean(axis=0)
        unit_strengths.append(strengths / np.maximum(np.linalg.norm(strengths, axis=0), 1e-9))
    dice_indices = []
    for first, second in combinations(unit_strengths, 2):
        matches = np.abs(first.T @ second) >= 0.9
        recurring_count = matches.any(axis=0).sum() + matches.any(axis=1).sum()
        dice_indices.append(recurring_count / sum(matches.shape) if any(matches.shape) else 1.0)
    return float(np.mean(dice_indices))


def print_summary(records: list[dict[str, Any]]) -> None:
    """Print the means of `records` by learner and table, and then by learner."""
    means = pd.DataFrame(records).groupby(["learner", "table"], sort=False).mean()
    baseline_times = means[TIME_COLUMNS].loc[BASELINE_NAME].reindex(means.index, level="table")
    means[RATIO_COLUMNS] = means[TIME_COLUMNS] / baseline_times
    print(means.sort_index(level="table", sort_remaining=False).round(3).to_string())
    overall = means.groupby("learner", sort=False).mean()
    geometric_columns = TIME_COLUMNS + RATIO_COLUMNS
    overall[geometric_columns] = np.exp(np.log(means[geometric_columns]).groupby("learner").mean())
    print(f"\nMeans over the tables; geometric for times\n{overall.round(3).to_string()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("chains", nargs="*", default=["readable"])
    parser.add_argument("--folds", type=int, default=3)
    parser.add_argument("--first", action="store_true", help="run the first fold only")
    parser.add_argument("--seeds", type=int, default=1, help="the number of seeds, counting from 0")
    parser.add_argument("--stability", action="store_true", help="also measure rule stability")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", category=UserWarning)
    learner_names, records = [*options.chains, BASELINE_NAME], []
    for path in sorted(options.directory.glob("*.csv*")):
        x, table_name = pd.read_csv(path), path.name.split(".")[0]
        if "class" in x:
            y, splitter = pd.factorize(x.pop("class").astype(str), sort=True)[0], StratifiedKFold
        else:
            y, splitter = x.pop("target").to_numpy(float), KFold
        for seed in range(options.seeds):
            folds = list(splitter(options.folds, shuffle=True, random_state=seed).split(x, y))
            for fold in folds[:1] if options.first else folds:
                if not records:  # warm up
                    for learner_name in learner_names:
                        evaluate_learner(learner_name, x, y, *fold)
                for learner_name in learner_names:
                    results = evaluate_learner(learner_name, x, y, *fold)
                    records.append({"learner": learner_name, "table": table_name} | results)
        for chain in options.chains if options.stability else ():
            stability = measure_stability(chain, x, y)
            records.append({"learner": chain, "table": table_name, "stability": stability})
    print_summary(records)


if __name__ == "__main__":
    main()
