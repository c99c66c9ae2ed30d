"""The majority baseline is a reference, unless the user lists it."""

import numpy as np
import pytest
from scipy import stats

import fuzzyflow
from fuzzyflow import limits
from fuzzyflow.errors import FuzzyflowError

STUMPS = ["tree(depth=1)", "tree(depth=2)"]


def make_dataset(seed):
    X = np.random.default_rng(seed).normal(size=(60, 2))
    return X, X.sum(axis=1) > 0


def run_study(pipelines, table_count=1, **options):
    datasets = {f"t{seed}": make_dataset(seed) for seed in range(table_count)}
    return fuzzyflow.compare(pipelines, datasets, n_jobs=1, **{"cv": "kfold(repeats=1)"} | options)


def test_added_baseline_is_excluded_from_the_correction_of_other_pairs():
    tests = run_study(["logistic", "tree(depth=1)"]).tests.set_index(["a", "b"])
    pair = tests.loc["logistic", "tree(depth=1)"]
    assert pair.p_holm == pair.p_value
    baseline_pairs = tests.xs("majority", level="b")
    assert baseline_pairs.p_holm.min() == pytest.approx(2 * baseline_pairs.p_value.min())


def test_listed_baseline_is_corrected_with_the_other_pairs():
    tests = run_study(["logistic", "tree(depth=1)", "majority"]).tests
    assert tests.p_holm.min() == pytest.approx(3 * tests.p_value.min())


@pytest.mark.parametrize("last_pipeline", ["logistic", "majority"])
def test_friedman_test_ranks_only_listed_pipelines(last_pipeline):
    pipelines = [*STUMPS, last_pipeline]
    study = run_study(pipelines, 5, cv="holdout(repeats=1)", tests="friedman")
    means = study.results.pivot(index="data", columns="pipeline", values="accuracy")[pipelines]
    expected = stats.friedmanchisquare(*means.to_numpy().T).pvalue
    assert study.tests.p_value[0] == pytest.approx(expected)
    assert len(study.tests) == 4


@pytest.mark.parametrize("test_name", ["friedman", "wilcoxon"])
def test_single_pipeline_on_many_tables_is_not_ranked(test_name):
    text = repr(run_study(["logistic"], 5, cv="holdout(repeats=1)", tests=test_name))
    assert "average rank" not in text
    assert "best" not in text


def test_verdict_states_that_the_baseline_is_better():
    rng = np.random.default_rng(0)
    study = fuzzyflow.compare(["tree"], (rng.random((200, 2)), rng.random(200) < 0.25), n_jobs=1)
    text = " ".join(repr(study).split())
    assert "majority baseline scores better than every listed pipeline" in text
    assert "significantly better" not in text


def test_fit_limit_counts_the_baseline(monkeypatch):
    monkeypatch.setattr(limits, "FITS", 9)
    with pytest.raises(FuzzyflowError, match="fits in this comparison"):
        run_study(["logistic"])
