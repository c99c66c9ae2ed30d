"""Missing-value codes and outliers in a numeric target, and the extremes that are neither."""

import numpy as np
import pandas as pd
import pytest

import fuzzyflow
from fuzzyflow import FuzzyRegressor
from fuzzyflow.data.target_bounds import infer_bounds
from fuzzyflow.data.target_outliers import drop_outliers
from fuzzyflow.estimators.datasets import build_dataset
from fuzzyflow.io.loader import load_source
from fuzzyflow.options.sources import LoadOptions

RNG = np.random.default_rng(3)
X = pd.DataFrame({"size": RNG.normal(size=600), "age": RNG.normal(size=600)})
X["region"] = RNG.choice(["north", "south", "island"], 600, p=[0.5, 0.49, 0.01])
Y = (80 + 8 * X["size"] + RNG.normal(size=600)).round(1).rename("y")


def overwrite_rows(values, y=Y):
    return pd.Series([*values, *y[len(values) :]], name="y")


@pytest.fixture
def load_target(tmp_path):
    def write_and_load(y, **options):
        X.assign(y=y).to_csv(tmp_path / "a.csv", index=False)
        return load_source(LoadOptions("a.csv", **options), tmp_path)

    return write_and_load


@pytest.mark.parametrize(
    "values",
    [[800], [-4000, 900, 70000], [9999] * 90, [-200] * 90, [65535] * 40, [-999] * 5 + [5000]],
)
def test_codes_and_unexplained_outliers_are_dropped_and_located(load_target, values):
    result = load_target(overwrite_rows(values))
    np.testing.assert_array_equal(drop_outliers(result.table).target.values, Y[len(values) :])
    assert all("row " in note and "`outliers=keep`" in note for note in result.notes)
    assert str(max(values, key=abs)) in " ".join(result.notes)
    table = load_target(overwrite_rows(values), outliers="keep").table
    assert drop_outliers(table).row_count == len(Y)


@pytest.mark.parametrize(
    "y",
    [
        Y + 5000 * (X.region == "island"),
        Y + 5000 * (X.age.abs().rank() <= 5),
        Y.mask(X.age > 1, -500),
        Y.mask(X.region == "island", 999),
        RNG.pareto(1.1, 600),
        RNG.lognormal(7, 1.5, 600) * (RNG.random(600) < 0.05),
        overwrite_rows([1000.5] * 3, 0 * Y).where(X.index != 9, 400),
    ],
    ids=["category", "interval", "fixed_loss", "list_price", "pareto", "claims", "rare_claims"],
)
def test_explained_extremes_and_heavy_tails_are_kept(load_target, y):
    assert drop_outliers(load_target(y).table).row_count == len(Y)


@pytest.mark.parametrize(
    "y",
    [
        overwrite_rows([2e5, 3.5e5, 9e5, *RNG.gamma(2, 500, 40)], 0 * Y),
        overwrite_rows([2e7, 3.5e7, 9e7], RNG.lognormal(7, 1.2, 600)),
        overwrite_rows([50_000] * 40, RNG.gamma(2, 500, 600)),
    ],
    ids=["among_rare_claims", "beyond_heavy_tail", "policy_limit"],
)
def test_unexplained_large_losses_are_kept_with_a_note(load_target, y):
    result = load_target(y)
    assert drop_outliers(result.table).row_count == len(Y)
    assert any("it is kept" in note for note in result.notes)


def test_test_file_keeps_its_outlier_with_a_note(load_target, tmp_path):
    X.assign(y=overwrite_rows([9000]))[:100].to_csv(tmp_path / "b.csv", index=False)
    result = load_target(Y, test="b.csv")
    assert result.predefined_splits.table.target.values.max() == 9000
    assert any("`9000.0` in column `y` is an outlier" in note for note in result.notes)


def test_regressor_and_compare_resist_outliers():
    y = overwrite_rows([3000, 9000])
    with pytest.warns(UserWarning, match="position 1, is an outlier.*dropped 2 rows"):
        assert FuzzyRegressor("linear").fit(X, y).score(X, Y) > 0.98
    assert FuzzyRegressor("linear", outliers="keep").fit(X, y).score(X, Y) < 0
    with pytest.warns(UserWarning, match="dropped 2 rows"):
        study = fuzzyflow.compare("linear", (X, y), cv=2, n_jobs=1)
    # The first fold tests both outliers. The second fold drops them from its training rows.
    first_r2, second_r2 = study.results.query("pipeline == 'linear'").r2
    assert first_r2 < 0.1
    assert second_r2 > 0.97


def test_fractional_class_labels_have_the_same_task_in_a_file_and_a_frame(load_target):
    y = (Y > 80) + 0.5
    result = load_target(y)
    dataset = build_dataset((X, y), None, None, None, None, None, "drop")
    for table, notes in ((result.table, result.notes), (dataset.table, dataset.notes)):
        assert table.target.output_spec.classes == ("0.5", "1.5")
        assert any("regression" in note for note in notes)


def test_percent_signs_bound_predictions_at_one(load_target):
    target = load_target([f"{value / 2}%" for value in Y]).table.target
    assert infer_bounds(target) == (0, 1)


def test_rare_price_that_resembles_a_code_is_kept(load_target):
    y = overwrite_rows([999] * 5 + [50, 100, 200] * 10, 0 * Y)
    table = load_target(y, task="regression").table
    np.testing.assert_array_equal(drop_outliers(table).target.values, y)
