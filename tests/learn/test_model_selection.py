"""The `choose` stage."""

import numpy as np
import pytest
from helpers import make_table

from fuzzyflow.language.compiler import compile_chain
from fuzzyflow.pipeline import fit_chain


def test_choose_rejects_overfitted_chain():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 5))
    table = make_table(X, X.sum(axis=1) + rng.normal(size=400) > 0)
    fitted_chain = fit_chain(compile_chain("choose(tree, logistic, majority)"), table, [0])
    assert fitted_chain.stage_results[0].trace.chosen == 1


@pytest.mark.parametrize(
    ("metric", "expected_index"),
    [("accuracy", 0), ("log_loss", 1), ("balanced_accuracy", 1), ("kappa", 1)],
)
def test_choose_selects_by_metric(metric, expected_index):
    rng = np.random.default_rng(0)
    y = rng.random(1500) < 0.08
    table = make_table(rng.normal(y * 1.2)[:, None], y)
    chain = compile_chain(f"choose(majority, readable(class_weight=balanced), metric={metric})")
    assert fit_chain(chain, table, [0]).traces[0].chosen == expected_index
