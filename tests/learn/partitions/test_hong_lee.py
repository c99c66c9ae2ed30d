"""The `hong` stage."""

import numpy as np
from helpers import fit_model, load_sample_table, make_table, measure_accuracy

from fuzzyflow.data.splitting import split_holdout
from fuzzyflow.learn.partitions.hong_lee import merge_axes

HONG_CHAIN = "hong -> sugeno(method=grid)"


def test_worked_example_merges_to_three_rules_on_age():
    table = make_table(
        {"age": [20, 25, 30, 45, 50, 60, 80, 80], "property": [30, 30, 10, 50, 30, 10, 30, 40]},
        [0, 0, 0, 1, 1, 1, 2, 2],
    )
    terms = merge_axes(table, list(table.columns))
    expected_triangles = [(15, 25, 45), (30, 51.67, 80), (60, 80, 85)]
    assert [term.parameters for term in terms["age"]] == expected_triangles
    assert len(terms["property"]) == 1
    model = fit_model(HONG_CHAIN, table)
    assert len(model.rules) == 3
    assert model.column_names == ("age",)
    assert measure_accuracy(model, table) == 1


def test_holdout_accuracy_on_iris():
    iris, rng = load_sample_table("iris"), np.random.default_rng(0)
    accuracies = []
    for _ in range(40):
        training_table, test_table = map(iris.take_rows, split_holdout(iris, 0.75, rng))
        accuracies.append(measure_accuracy(fit_model(HONG_CHAIN, training_table), test_table))
    assert np.mean(accuracies) >= 0.92
