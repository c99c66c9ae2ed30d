"""The rejection rate of each significance test at the 5% level, on synthetic tables.

Two pipelines are fitted on separate sets of three columns. If those are equally informative, the
pipelines are equally good and a rejection is a false positive. Otherwise one pipeline is about 10
percentage points more accurate.

    python benchmarks/error_rates.py [splits] [test-file]
"""

import sys

import numpy as np
from joblib import Parallel, delayed

from fuzzyflow.data.output_spec import ClassificationOutput
from fuzzyflow.data.splitting import SplitIndices
from fuzzyflow.data.table import Column, Table
from fuzzyflow.data.target import ClassificationTarget
from fuzzyflow.experiment.runner import generate_splits
from fuzzyflow.experiment.statistics import (
    compute_bootstrap_distributions,
    run_bootstrap_test,
    run_corrected_t_test,
    run_mann_whitney_test,
    run_mcnemar_test,
)
from fuzzyflow.language.compiler import compile_chain
from fuzzyflow.metrics.predictions import Predictions, score_model
from fuzzyflow.metrics.registry import METRICS
from fuzzyflow.options.evaluation import KfoldOptions
from fuzzyflow.pipeline import fit_chain

ROW_COUNT, TABLE_COUNT, TEST_FILE_TABLE_COUNT = 500, 500, 1000
CHAIN = compile_chain("quantiles -> sugeno")
# The distance between the class means in the columns of each pipeline.
CLASS_SEPARATIONS = {"equally good": (0.8, 0.8), "one better": (1.21, 0.8)}
# Training and test row counts. With few training rows and many test rows, more of a difference
# comes from the variance of the fit, which no test on a single test file can estimate.
TEST_FILE_SIZES = {
    "equally good": ((375, 125), (1000, 500), (200, 2000)),
    "one better": ((375, 125),),
}


def generate_tables(seed: int, row_count: int, separations: tuple[float, float]) -> list[Table]:
    """Return one table per pipeline, with the same labels and independent columns."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=row_count)
    target = ClassificationTarget(ClassificationOutput("class", ("a", "b")), labels)
    tables = []
    for separation in separations:
        columns = tuple(Column(f"x{i}", rng.normal(separation * labels)) for i in range(3))
        tables.append(Table(columns, row_count, target))
    return tables


def predict_test_rows(table: Table, split: SplitIndices, seed: int) -> Predictions:
    """Fit `CHAIN` on the training rows of `split`, and return its predictions for the test rows."""
    training_rows, test_rows = split
    model = fit_chain(CHAIN, table.take_rows(training_rows), [seed]).model
    return score_model(model, table.take_rows(test_rows))


def compare_on_splits(seed: int, separations: tuple[float, float]) -> tuple[bool, bool, float]:
    """Return whether the corrected t-test and Mann-Whitney reject, and the accuracy difference."""
    accuracies = []
    for table in generate_tables(seed, ROW_COUNT, separations):
        splits = generate_splits(table, KfoldOptions(), seed).splits
        accuracies.append([predict_test_rows(table, split, seed).accuracy for split in splits])
    first, second = np.array(accuracies)
    t_test = run_corrected_t_test(first, second, 1 / 4, 0.95)
    mann_whitney = run_mann_whitney_test(first, second, 0.95, 0)
    return t_test.p_value <= 0.05, mann_whitney.p_value <= 0.05, (first - second).mean()


def compare_on_test_file(
    seed: int, separations: tuple[float, float], training_row_count: int, test_row_count: int
) -> tuple[bool, bool, float]:
    """Return whether McNemar's test and the bootstrap reject, and the accuracy difference."""
    row_count = training_row_count + test_row_count
    split = np.arange(training_row_count), np.arange(training_row_count, row_count)
    tables = generate_tables(seed, row_count, separations)
    first, second = (predict_test_rows(table, split, seed) for table in tables)
    distributions = compute_bootstrap_distributions(
        {"a": first, "b": second}, METRICS["accuracy"], None, seed
    )
    mcnemar = run_mcnemar_test(first, second, 0.95)
    bootstrap = run_bootstrap_test(distributions["a"], distributions["b"], 0.95)
    return mcnemar.p_value <= 0.05, bootstrap.p_value <= 0.05, first.accuracy - second.accuracy


def main() -> None:
    modes = sys.argv[1:] or ["splits", "test-file"]
    for scenario, separations in CLASS_SEPARATIONS.items():
        if "splits" in modes:
            tasks = (delayed(compare_on_splits)(seed, separations) for seed in range(TABLE_COUNT))
            t_test_rate, mann_whitney_rate, difference = np.mean(Parallel(-1)(tasks), axis=0)
            print(
                f"{scenario} (difference {100 * difference:.1f} points): "
                f"corrected t {t_test_rate:.1%}, Mann-Whitney {mann_whitney_rate:.1%}"
            )
        if "test-file" not in modes:
            continue
        for training_row_count, test_row_count in TEST_FILE_SIZES[scenario]:
            tasks = (
                delayed(compare_on_test_file)(seed, separations, training_row_count, test_row_count)
                for seed in range(TEST_FILE_TABLE_COUNT)
            )
            mcnemar_rate, bootstrap_rate, difference = np.mean(Parallel(-1)(tasks), axis=0)
            print(
                f"{scenario}, {training_row_count} training and {test_row_count} test rows "
                f"(difference {100 * difference:.1f} points): "
                f"McNemar {mcnemar_rate:.1%}, bootstrap {bootstrap_rate:.1%}"
            )


if __name__ == "__main__":
    main()
