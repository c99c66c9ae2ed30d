"""`sugeno(method=grid)` and `chi`."""

import numpy as np
from helpers import fit_model, load_sample_frame, load_sample_table, make_table

from fuzzyflow.language.syntax import SourceText
from fuzzyflow.serialization.reader import deserialize_model
from fuzzyflow.serialization.writer import serialize_model


def test_unrefined_constants_are_class_frequencies():
    table = make_table({"category": list("aaaabb")}, [0, 0, 0, 1, 1, 1])
    model = fit_model("quantiles -> sugeno(method=grid, refine=false)", table)
    assert [rule.constants for rule in model.rules] == [(0.75, 0.25), (0, 1)]


def test_forward_selection_excludes_noise_columns():
    X = np.random.default_rng(0).normal(size=(400, 6))
    chain = "discretize -> membership -> sugeno(method=grid, columns=forward)"
    assert fit_model(chain, make_table(X, X[:, 2] > 0)).column_names == ("x2",)


def test_chi_matches_reference_implementation():
    table, X = load_sample_table("iris"), load_sample_frame("iris")[0].to_numpy()
    y_true = table.target.values
    model = fit_model("chi", table)

    X_scaled = 2 * (X - X.min(axis=0)) / np.ptp(X, axis=0)  # the peaks are at 0, 1 and 2
    degrees = np.maximum(1 - np.abs(X_scaled[:, :, None] - np.arange(3)), 0)
    cells = [[condition.term_index for condition in rule.conditions] for rule in model.rules]
    strengths = np.array([degrees[:, np.arange(4), cell].prod(axis=1) for cell in cells])
    class_sums = strengths @ np.eye(3)[y_true]
    totals = class_sums.sum(axis=1)
    certainty_factors = (2 * class_sums.max(axis=1) - totals) / totals
    winning_rules = (strengths * certainty_factors[:, None]).argmax(axis=0)
    expected_labels = class_sums.argmax(axis=1)[winning_rules]

    rule_weights = [max(rule.constants) for rule in model.rules]
    np.testing.assert_allclose(rule_weights, certainty_factors, atol=1e-4)
    loaded_model = deserialize_model(SourceText("m", serialize_model(model)))
    assert loaded_model.predict(table).argmax(axis=1).tolist() == expected_labels.tolist()
    assert (expected_labels == y_true).mean() > 0.92
