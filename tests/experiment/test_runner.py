"""Running a comparison: splits, reproducibility, the result cache, and failures."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import load_sample_frame, load_sample_table

from fuzzyflow.data.splitting import split_holdout, split_kfold
from fuzzyflow.experiment import fitting
from fuzzyflow.pipeline import fit_chain

PROGRAM_TEXT = (
    'seed 3 compare readable, mlp(epochs=5) on sample("iris") { split kfold(folds=3, repeats=1) }'
)
HEART_TABLE = load_sample_table("heart")


def test_splits_are_stratified_and_partition_the_rows():
    rng = np.random.default_rng(0)
    folds = split_kfold(HEART_TABLE, 5, rng)
    assert sorted(np.concatenate([test_indices for _, test_indices in folds])) == list(range(270))
    for train_indices, test_indices in [*folds, split_holdout(HEART_TABLE, 0.8, rng)]:
        assert sorted([*train_indices, *test_indices]) == list(range(270))
        assert np.bincount(HEART_TABLE.target.values[test_indices]).tolist() == [30, 24]


@pytest.mark.parametrize(("is_grouped", "is_ordered"), [(True, False), (False, True), (True, True)])
def test_splits_respect_groups_and_time_order(is_grouped, is_ordered):
    rng = np.random.default_rng(0)
    table = replace(
        HEART_TABLE,
        groups=rng.integers(12, size=270) if is_grouped else None,
        order_keys=np.arange(270) // 7 if is_ordered else None,
    )
    for train_indices, test_indices in [
        *split_kfold(table, 3, rng),
        split_holdout(table, 0.7, rng),
    ]:
        if is_grouped:
            assert set(table.groups[train_indices]).isdisjoint(table.groups[test_indices])
        if is_ordered:
            assert table.order_keys[train_indices].max() < table.order_keys[test_indices].min()


def test_row_subset_excludes_categories_of_other_rows():
    subset = HEART_TABLE.take_rows(np.array([0, 1]))
    assert subset.get_column("thal").categories == ("normal", "reversible")


def test_results_depend_on_seed_but_not_on_names_or_other_fits(program):
    expected = program(PROGRAM_TEXT, "--json").results
    extended_text = PROGRAM_TEXT.replace(
        "compare readable,", "pipeline renamed = readable compare tree, renamed,"
    ).replace("on ", 'on sample("wine"), ')
    actual = [
        record | {"pipeline": "readable"} if record["pipeline"] == "renamed" else record
        for record in program(extended_text, "--json").results
        if record["data"] == "iris" and record["pipeline"] != "tree"
    ]
    assert actual == expected
    assert program(PROGRAM_TEXT.replace("seed 3", "seed 4"), "--json").results != expected


def test_json_output_has_documented_keys(program):
    output = program(PROGRAM_TEXT.replace("}", "test mann_whitney }"), "--json").json
    expected_result_keys = {
        "data",
        "pipeline",
        "split",
        "train_accuracy",
        "accuracy",
        "balanced_accuracy",
        "macro_f1",
        "rules",
        "conditions",
        "fit_seconds",
    }
    assert expected_result_keys <= set(output["results"][0])
    assert {"data", "test", "metric", "a", "b", "statistic", "p_value"} <= set(output["tests"][0])
    assert {(record["test"], record["metric"]) for record in output["tests"]} == {
        (test_name, metric_name)
        for test_name in ("mann_whitney", "corrected_t")
        for metric_name in ("accuracy", "train_accuracy")
    }
    last_record = output["results"][-1]
    assert (last_record["pipeline"], last_record["rules"]) == ("majority", None)


def test_resume_reuses_only_fits_with_unchanged_inputs(program):
    X, y = load_sample_frame("iris")
    X.assign(y=y).to_csv("a.csv", index=False)
    text = PROGRAM_TEXT.replace('sample("iris")', 'load("a.csv")')
    first_run = program(text, "--json")
    assert program(text, "--json", "--resume").stdout == first_run.stdout
    next(Path(".fuzzyflow").glob("*.json")).write_text('{"truncated')
    assert "resumed 8 of 9" in program(text, "--resume").stderr
    assert "resumed 6 of 9" in program(text.replace("epochs=5", "epochs=6"), "--resume").stderr
    assert "resumed 0 of 9" in program(text.replace("seed 3", "seed 4"), "--resume").stderr
    X.replace(5.1, 5.2).assign(y=y).to_csv("a.csv", index=False)
    assert "resumed 0 of 9" in program(text, "--resume").stderr


def test_cache_entry_with_unknown_field_is_a_cache_miss(program):
    expected = program(PROGRAM_TEXT, "--json").results
    cache_path = next(Path(".fuzzyflow").glob("*.json"))
    cache_path.write_text(cache_path.read_text().replace('"model_excerpt"', '"excerpt"'))
    result = program(PROGRAM_TEXT, "--json", "--resume")
    assert "resumed 8 of 9" in result.stderr
    assert result.results == expected


def test_failed_fit_is_reported_and_excluded_from_tests_with_a_note(program, monkeypatch):
    def fit_or_fail(chain, table, seed, *arguments):
        if chain.stages[0].name == "mlp" and seed[1] == 1:
            raise ArithmeticError("injected failure")
        return fit_chain(chain, table, seed, *arguments)

    monkeypatch.setattr(fitting, "fit_chain", fit_or_fail)
    result = program(PROGRAM_TEXT.replace("}", 'test corrected_t report "r.md" }'))
    assert result.exit_code == 1
    assert "mlp(epochs=5) on iris, split 1: ArithmeticError: injected failure" in result.stderr
    assert "is not tested: 1 of its fits failed" in result.stdout
    assert "readable has a mean accuracy of" in result.stdout


def test_class_with_one_row_does_not_abort_the_run(program):
    X, y = load_sample_frame("iris")
    X.assign(y=y.mask(y.index == 0, "rare")).to_csv("a.csv", index=False)
    assert len(program('compare readable, logistic on load("a.csv")', "--json").results) == 30


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ('compare mlp on load("none.csv")', "no file `none.csv`"),
        (
            'compare discretize(terms={agee: 2}) -> membership -> sugeno on sample("heart")',
            "did you mean `age`?",
        ),
        ('train readable on sample("iris") { save "study.ff" }', "also an input"),
        ('train readable on sample("iris") { report "study.ff/r.md" }', "not a directory"),
        ('compare mlp on load("a.csv") { report "a.csv" }', "also an input"),
        ('compare mlp on load("a.csv")', "too few rows"),
    ],
)
def test_invalid_statement_fails_before_any_training(program, statement, message):
    Path("a.csv").write_text("x,y\n1,a\n2,b\n")
    result = program(f'train readable on sample("wine")\n{statement}')
    assert (result.exit_code, result.stdout, result.stderr.count("error:")) == (2, "", 1)
    assert message in result.stderr
    assert "study.ff:2:" in result.stderr


@pytest.mark.parametrize("format_identifier", ["P{}".format, int], ids=["text", "integer"])
def test_repeated_identifier_is_inferred_as_group_column(program, command, format_identifier):
    rng = np.random.default_rng(0)
    patient_indices = np.repeat(np.arange(100), 8)
    columns = {
        "patient_id": map(format_identifier, patient_indices),
        "height": rng.normal(size=100)[patient_indices],
        "sick": rng.random(100)[patient_indices] < 0.5,
    }
    pd.DataFrame(columns).to_csv("a.csv", index=False)

    def run_comparison(load_options):
        """Return the tree's mean accuracy, and the standard error output."""
        result = program(f'compare tree on load("a.csv"{load_options})', "--json")
        return np.mean([record["accuracy"] for record in result.results[:10]]), result.stderr

    grouped_accuracy, notes = run_comparison("")
    assert grouped_accuracy < 0.62
    assert "splits keep its rows together" in notes
    ungrouped_accuracy, _ = run_comparison(', ignore=["patient_id"]')
    assert ungrouped_accuracy > 0.95
    assert 'group="patient_id"' in command("new", "a.csv").stdout
