"""The report of a comparison: its tables and protocol for a paper, and its verdicts."""

import re
import shutil
import subprocess

import numpy as np
import pytest

import fuzzyflow
from fuzzyflow.experiment.analysis import HypothesisFamily, run_pairwise_tests
from fuzzyflow.experiment.statistics import (
    run_friedman_test,
    run_mann_whitney_test,
    run_rank_difference_test,
    run_wilcoxon_test,
)

TABLE_NAMES = ["a_b & 50%", r"\input{x}", "[1]", "$x^2$ #1", "日本"]
ARTICLE_TEMPLATE = r"""\documentclass[twocolumn]{article}
\usepackage{booktabs,graphicx}
\begin{document}
%s
\end{document}"""


def make_dataset(seed):
    """Return (X, y) with 60 rows, where `y` also depends on a column that `X` omits."""
    X = np.random.default_rng(seed).normal(size=(60, 3))
    return X[:, :2], X.sum(axis=1) > 0


@pytest.fixture(scope="module")
def study():
    methods = {"mine_1 & co": "logistic", "tree": "tree", "stump": "tree(depth=1)"}
    datasets = {name: make_dataset(seed) for seed, name in enumerate(TABLE_NAMES)}
    return fuzzyflow.compare(methods, datasets, cv="kfold(repeats=1)", n_jobs=1)


@pytest.fixture(scope="module")
def paper_directory(study, tmp_path_factory):
    directory = tmp_path_factory.mktemp("paper")
    study.report(directory / "out/my paper.tex")
    return directory


def test_metric_table_has_means_deviations_ranks_and_wins(study, paper_directory):
    latex = (paper_directory / "out/my paper/accuracy.tex").read_text(encoding="utf-8")
    _, *dataset_rows, _, rank_row, mean_wins_row, test_wins_row = (
        line.removesuffix(r" \\").split(" & ")[-4:]
        for line in latex.split("\n")
        if line.endswith(r"\\")
    )
    accuracies = study.results.groupby(["data", "pipeline"], sort=False).accuracy
    means = (100 * accuracies.mean().unstack(sort=False)).round(9)
    deviations = 100 * accuracies.std().unstack(sort=False)
    for row, (table_name, table_means) in zip(dataset_rows, means.iterrows(), strict=True):
        expected_row = []
        for mean, deviation in zip(table_means, deviations.loc[table_name], strict=True):
            text = rf"{mean:.1f} $\pm$ {deviation:.1f}"
            expected_row.append(rf"\textbf{{{text}}}" if mean == table_means.max() else text)
        assert row == expected_row

    ranks = [float(re.search(r"[\d.]+", cell)[0]) for cell in rank_row[:-1]]
    expected_ranks = means.drop(columns="majority").rank(axis=1, ascending=False).mean()
    assert ranks == pytest.approx(expected_ranks.tolist(), abs=0.005)
    assert rank_row[-1] == "{-}"
    margins = means.rsub(means.iloc[:, 0], axis=0).iloc[:, 1:]
    assert mean_wins_row[1:] == [
        f"{sum(margin > 0)}/{sum(margin == 0)}/{sum(margin < 0)}" for _, margin in margins.items()
    ]
    tests = study.tests.query("test == 'corrected_t' and a == 'mine_1 & co' and b == 'majority'")
    win_count = tests.differs.sum()
    assert test_wins_row[-1] == f"{win_count}/{5 - win_count}/0"


def test_protocol_states_splits_tests_and_versions(study):
    for expected_text in (
        "5 data sets of 60 rows",
        "stratified 5-fold",
        "Friedman",
        "Holm",
        f"numpy {np.__version__}",
    ):
        assert expected_text in study.protocol


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_every_latex_snippet_fits_two_column_article(paper_directory):
    snippet_paths = list(paper_directory.glob("out/*/**/*.tex"))
    labels = {
        label
        for path in snippet_paths
        for label in re.findall(r"\\label\{.*", path.read_text(encoding="utf-8"))
    }
    assert len(labels) == len(snippet_paths) - 1 > 40  # the protocol has no label
    body = "\n".join(
        rf"\input{{{path.relative_to(paper_directory).as_posix()}}}\clearpage"
        for path in snippet_paths
    )
    (paper_directory / "a.tex").write_text(ARTICLE_TEMPLATE % body, encoding="utf-8")
    log = subprocess.check_output(
        ["pdflatex", "-halt-on-error", "a.tex"], cwd=paper_directory, errors="replace"
    )
    assert not re.search("Overfull|too large", log)


def test_verdict_on_identical_scores_does_not_claim_equality(program):
    result = program('compare logistic, logistic(c=1.001) on sample("iris") { test corrected_t }')
    stdout = " ".join(result.stdout.split())
    assert "No significant difference was found between logistic and logistic(c=1.001)" in stdout
    assert "all scores are equal" in stdout
    assert "nan" not in stdout.lower().split()


def test_verdict_on_one_split_reports_too_few_splits(program):
    result = program('compare tree on sample("iris") { split holdout(repeats=1) }')
    assert "too few splits" in " ".join(result.stdout.split())


def test_too_few_splits_are_not_reported_as_no_difference(program):
    source = 'compare logistic, tree on sample("heart") { split kfold(folds=3, repeats=1) }'
    stdout = " ".join(program(source).stdout.split())
    assert "No significant difference was found" not in stdout
    assert "too few splits to test whether logistic is better than tree" in stdout
    assert "Set the split to `kfold(folds=5, repeats=2)`" in stdout
    first_note = program(source, "--json").json["groups"][0]["notes"][0]
    assert "too few splits: the corrected t-test of 2 pipelines requires at least 5, got 3" in (
        first_note
    )


def run_test_on_separated_losses(test_name, pipeline_count, sample_size):
    """Return the tested family for pipelines whose ranking is the same in every sample."""
    noise = np.random.default_rng(0).random((sample_size, pipeline_count))
    losses = np.arange(pipeline_count) * 100 + noise
    omnibus, mean_ranks = run_friedman_test(losses)
    pair_tests = {
        "wilcoxon": lambda a, b: run_wilcoxon_test(losses[:, a], losses[:, b], 0.95),
        "mann_whitney": lambda a, b: run_mann_whitney_test(losses[:, a], losses[:, b], 0.95, 0),
        "friedman": lambda a, b: run_rank_difference_test(
            mean_ranks[a] - mean_ranks[b], sample_size, pipeline_count, 0.95
        ),
    }
    if test_name != "friedman":
        omnibus = None
    family = HypothesisFamily(None, test_name, "accuracy", 0.95, sample_size, omnibus=omnibus)
    return run_pairwise_tests(family, dict(enumerate(losses.mean(axis=0))), pair_tests[test_name])


@pytest.mark.parametrize("pipeline_count", [2, 3, 6])
@pytest.mark.parametrize("test_name", ["wilcoxon", "mann_whitney", "friedman"])
def test_min_sample_size_is_smallest_that_detects_separated_losses(test_name, pipeline_count):
    def has_significant_pair(sample_size):
        family = run_test_on_separated_losses(test_name, pipeline_count, sample_size)
        return any(pair.is_significant for pair in family.pairs)

    min_sample_size = run_test_on_separated_losses(test_name, pipeline_count, 3).min_sample_size
    assert has_significant_pair(min_sample_size)
    assert not has_significant_pair(min_sample_size - 1)
