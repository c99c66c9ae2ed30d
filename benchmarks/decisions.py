"""The recall and coverage that `decide` attains on new rows, for each of many synthetic tables.

A table's deviation from its goal is measured in standard errors of its calibration rows. Its
excess counts only if a stricter cutoff or margin would still reach the goal, which ties prevent.

    python benchmarks/decisions.py [TABLE_COUNT [FIRST_SEED]]
"""

import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed
from scipy.special import expit

from fuzzyflow import FuzzyClassifier, FuzzyRegressor
from fuzzyflow.errors import FuzzyflowError

TABLE_COUNT, TEST_ROW_COUNT = 40, 50_000

# Takes a generator and uniform inputs of shape (n_rows, 3). Returns the target and the weights.
# Not a `type` statement, which joblib cannot send to a worker.
TargetGenerator = Callable[[np.random.Generator, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Scenario(NamedTuple):
    generate_target: TargetGenerator
    row_count: int
    goal_name: str
    goal: float


class Outcome(NamedTuple):
    """The result on one table's test rows."""

    attained: float
    shortfall: float  # in standard errors; negative above the goal
    excess: float  # in standard errors: of the next stricter cutoff or margin, over the goal


def draw_labels(rng: np.random.Generator, rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (rng.random(len(rates)) < rates).astype(int), np.ones(len(rates))


def generate_two_steps(rng: np.random.Generator, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return draw_labels(rng, np.where(X[:, 0] > 0.75, 0.3, 0.015))


def generate_six_steps(rng: np.random.Generator, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return draw_labels(rng, expit(1.5 * np.floor(3 * X[:, 0]) + 1.0 * (X[:, 1] > 0.5) - 3.5))


def generate_rare_class(rng: np.random.Generator, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return draw_labels(rng, expit(6 * X[:, 0] + 3 * X[:, 1] - 9.9))


def generate_weighted_classes(
    rng: np.random.Generator, X: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give a weight of 10 to a tenth of the rows, whose labels depend less on the inputs."""
    is_heavy = rng.random(len(X)) < 0.1
    labels, _ = draw_labels(rng, expit(np.where(is_heavy, 3, 8) * (X[:, 0] - 0.6)))
    return labels, np.where(is_heavy, 10.0, 1.0)


def generate_weighted_numbers(
    rng: np.random.Generator, X: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Draw log-normal weights, and noise that grows with them."""
    weights = rng.lognormal(0, 1, len(X))
    return 5 * X[:, 0] + rng.normal(0, weights**0.5), weights


def generate_ratings(rng: np.random.Generator, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return 2.0 + 3 * (X[:, 0] > 0.5) + rng.binomial(4, 0.4, len(X)), np.ones(len(X))


def generate_prices(rng: np.random.Generator, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return 1000 * np.exp(2 * X[:, 0] + X[:, 1]) * rng.lognormal(0, 0.25, len(X)), np.ones(len(X))


SCENARIOS = {
    "two tied probabilities, recall": Scenario(generate_two_steps, 2000, "recall", 0.6),
    "two tied probabilities, sets": Scenario(generate_two_steps, 2000, "sets", 0.85),
    "six tied probabilities, recall": Scenario(generate_six_steps, 2000, "recall", 0.8),
    "six tied probabilities, sets": Scenario(generate_six_steps, 2000, "sets", 0.9),
    "tied errors, intervals": Scenario(generate_ratings, 1000, "intervals", 0.8),
    "2% positive rows, recall": Scenario(generate_rare_class, 4000, "recall", 0.8),
    "weights of 1 and 10, recall": Scenario(generate_weighted_classes, 2000, "recall", 0.7),
    "weights of 1 and 10, sets": Scenario(generate_weighted_classes, 2000, "sets", 0.9),
    "log-normal weights, intervals": Scenario(generate_weighted_numbers, 1000, "intervals", 0.9),
    "multiplicative noise, intervals": Scenario(generate_prices, 1000, "intervals", 0.9),
}


def simulate_table(scenario: Scenario, seed: int, learner: str = "readable") -> Outcome:
    """Fit `learner` and `decide` on one table of `scenario`, and test them on new rows."""
    generate_target, row_count, goal_name, goal = scenario
    rng = np.random.default_rng(seed)
    # A grid of 12 values puts the steps between inputs, where every fit finds them exactly.
    X, X_test = ((rng.integers(12, size=(n, 3)) + 0.5) / 12 for n in (row_count, TEST_ROW_COUNT))
    (y, weights), (y_test, test_weights) = generate_target(rng, X), generate_target(rng, X_test)
    pipeline = f"{learner} -> decide({'recall' if goal_name == 'recall' else 'coverage'}={goal})"
    if goal_name == "intervals":
        regressor = FuzzyRegressor(pipeline).fit(X, y, sample_weight=weights)
        lower, upper = regressor.predict_interval(X_test).T
        is_attained = (lower <= y_test) & (y_test <= upper)
        errors = y_test - (predictions := regressor.predict(X_test))
        half_widths = np.maximum(upper - predictions, predictions - lower)
        scores = -np.abs(errors) / half_widths
    else:
        classifier = FuzzyClassifier(pipeline).fit(X, y, sample_weight=weights)
        true_class = np.arange(TEST_ROW_COUNT), y_test
        scores = classifier.predict_proba(X_test)[true_class]
        if goal_name == "sets":
            is_attained = classifier.predict_set(X_test)[true_class]
        else:
            is_attained = classifier.predict(X_test) == 1
            weights, test_weights = weights * y, test_weights * y_test
    is_attained &= test_weights > 0
    is_above_last_tie = is_attained & (scores > scores[is_attained].min() + 1e-9)
    attained = np.average(is_attained, weights=test_weights)
    stricter_attained = np.average(is_above_last_tie, weights=test_weights)
    inverse_size = sum((w @ w) / w.sum() ** 2 for w in (weights, test_weights))
    standard_error = np.sqrt(goal * (1 - goal) * inverse_size)
    return Outcome(
        attained, (goal - attained) / standard_error, (stricter_attained - goal) / standard_error
    )


def try_simulate_table(scenario_name: str, seed: int) -> Outcome | None:
    """Return None if `decide` rejects the table."""
    try:
        return simulate_table(SCENARIOS[scenario_name], seed)
    except FuzzyflowError:
        return None


def main() -> None:
    table_count = int(sys.argv[1]) if sys.argv[1:] else TABLE_COUNT
    first_seed = int(sys.argv[2]) if sys.argv[2:] else 0
    print("| Tables | Goal | Mean | Lowest | Largest shortfall | Largest excess | Rejected |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, scenario in SCENARIOS.items():
        seeds = range(first_seed, first_seed + table_count)
        outcomes = Parallel(-1)(delayed(try_simulate_table)(name, seed) for seed in seeds)
        attained, shortfalls, excesses = np.transpose(list(filter(None, outcomes)))
        print(
            f"| {name} | {scenario.goal:.0%} | {attained.mean():.1%} | {attained.min():.1%} "
            f"| {max(shortfalls.max(), 0):.1f} | {max(excesses.max(), 0):.1f} "
            f"| {outcomes.count(None)} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
