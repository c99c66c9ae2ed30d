"""The SQL and Python exports reproduce the probabilities of trained and random models."""

import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    CHAIN_SAMPLE_PAIRS,
    INJECTION_NAMES,
    PAPER_CHAIN,
    UNUSUAL_NAMES,
    fit_model,
    fit_sample_model,
    make_random_model,
    make_table,
    make_unlabeled_table,
    sample_rows_with_missing_values,
    score_with_duckdb,
    score_with_python_export,
    score_with_sqlite,
)

from fuzzyflow.model.inference import run_inference


def assert_export_matches_model(model, frame, score_rows):
    expected = run_inference(model, make_unlabeled_table(frame)).predictions
    rows = score_rows(model, frame)
    np.testing.assert_allclose([row[1:] for row in rows], expected, atol=1e-6)
    np.testing.assert_allclose(
        [p[model.output_spec.classes.index(row[0])] for row, p in zip(rows, expected, strict=True)],
        expected.max(axis=1),
    )


@pytest.mark.parametrize(("chain", "name"), CHAIN_SAMPLE_PAIRS)
def test_sqlite_and_python_match_model_probabilities(chain, name):
    for score_rows in (score_with_sqlite, score_with_python_export):
        assert_export_matches_model(
            fit_sample_model(chain, name), sample_rows_with_missing_values(name), score_rows
        )


@pytest.mark.parametrize("chain", ["readable", PAPER_CHAIN, "nfhb(consequent=linear, cells=3)"])
def test_duckdb_matches_model_probabilities(chain):
    assert_export_matches_model(
        fit_sample_model(chain, "heart"),
        sample_rows_with_missing_values("heart"),
        score_with_duckdb,
    )


def test_random_models_with_injection_names_match():
    rng = np.random.default_rng(0)
    for _ in range(40):
        model, frame = make_random_model(rng, [*INJECTION_NAMES, *UNUSUAL_NAMES[:8]])
        assert_export_matches_model(model, frame, score_with_sqlite)
        assert_export_matches_model(model, frame, score_with_python_export)


def test_boolean_column_accepts_zero_and_one():
    frame = pd.DataFrame({"b": np.arange(40) % 2 == 0})
    model = fit_model("readable", make_table(frame, frame.b))
    for score_rows in (score_with_sqlite, score_with_duckdb, score_with_python_export):
        assert_export_matches_model(model, frame, score_rows)
    assert score_with_python_export(model, frame.astype(int)) == score_with_python_export(
        model, frame
    )


def test_padded_uppercase_text_is_parsed_like_typed_values():
    model, frame = fit_sample_model("readable", "heart"), sample_rows_with_missing_values("heart")
    text_frame = frame.astype(object).map(
        lambda value: "" if pd.isna(value) else f" {value} ".upper()
    )
    for score_rows in (score_with_sqlite, score_with_python_export):
        assert score_rows(model, text_frame) == score_rows(model, frame)
    with pytest.raises(sqlite3.OperationalError, match="thal"):
        score_with_sqlite(model, frame.drop(columns="thal"))


def test_export_command_prints_each_format(command):
    model_path = Path(__file__).parents[1] / "models/format_1_readable.ff"
    assert (
        '"crm"."patients" AS t'
        in command("export", model_path, "--to", "sql", "--table", "crm.patients").stdout
    )
    assert 'from "thal": 1 if "reversible"' in command("export", model_path, "--to", "fll").stdout
    assert "DefuzzMethod='wtsum'" in command("export", model_path, "--to", "fis").stdout
    assert "def predict(row)" in command("export", model_path, "--to", "python").stdout
