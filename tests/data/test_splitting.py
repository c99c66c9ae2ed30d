"""Splits keep duplicate rows on one side."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import load_sample_table, make_table

from fuzzyflow.data.splitting import split_holdout, split_kfold, split_validation
from fuzzyflow.errors import FuzzyflowError

HEART = load_sample_table("heart")


@pytest.mark.parametrize("row_attribute", [None, "groups", "order_keys"])
@pytest.mark.parametrize(
    "source_rows",
    [
        np.tile(np.arange(270), 2),
        np.random.default_rng(0).integers(270, size=300),
        np.arange(300) % 270,
    ],
    ids=["doubled", "resampled", "tenth_duplicated"],
)
def test_no_test_row_has_duplicate_in_training_set(source_rows, row_attribute):
    rng = np.random.default_rng(0)
    source_rows = rng.permutation(source_rows)
    table = HEART.take_rows(source_rows)
    if row_attribute:
        table = replace(table, **{row_attribute: np.arange(len(source_rows)) // 4})
    for train_rows, test_rows in [*split_kfold(table, 3, rng), split_holdout(table, 0.7, rng)]:
        assert not set(source_rows[train_rows]) & set(source_rows[test_rows])
        assert row_attribute or len(train_rows) + len(test_rows) == len(source_rows)


def test_validation_split_keeps_duplicates_of_rare_class_together():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 3))
    rows = np.append(np.arange(5000), np.tile(np.arange(10), 4))
    train_table, validation_table = split_validation(make_table(X[rows], rows < 10), 0.7, rng)
    assert not set(train_table.columns[0].values) & set(validation_table.columns[0].values)


def test_time_split_raises_if_every_training_row_is_duplicate():
    table = replace(HEART.take_rows(np.tile(np.arange(270), 2)), order_keys=np.arange(540.0))
    with pytest.raises(FuzzyflowError, match="is a duplicate of a test row"):
        split_holdout(table, 0.5, np.random.default_rng(0))
