"""Flags, clauses and source options that would have no effect."""

from pathlib import Path

import pytest
from helpers import load_sample_frame


@pytest.fixture(autouse=True)
def input_files(command):
    X, y = load_sample_frame("iris")
    X.assign(y=y).to_csv("t.csv", index=False)
    X.assign(y=y).to_parquet("t.parquet")
    Path("m.ff").write_text('format 2 model(classes=["a", "b"]) otherwise a +1')


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("export m.ff --to python --table rows", "does not support `--table`"),
        ("export m.ff --to python --keep id", "does not support `--keep`"),
        ("export m.ff --to fll --quoted-names", "does not support `--quoted-names`"),
        ("export m.ff --to sql --fuzzylite", "does not support `--fuzzylite`"),
        ("predict m.ff t.csv --sheet first", "only to workbook files"),
        ("new t.parquet --header 0", "the format of `t.parquet` is Parquet"),
    ],
)
def test_flag_without_effect_is_an_error(command, arguments, expected_message):
    result = command(*arguments.split())
    assert result.exit_code == 2
    assert expected_message in result.stderr


@pytest.mark.parametrize(
    ("statement", "expected_exit_code"),
    [
        ('train tree on load("t.parquet", separator=",")', 2),
        ('train tree on load("t.parquet", test="t.csv", separator=",")', 0),
        ('train tree on load("t.csv") { show rules }', 2),
    ],
)
def test_check_rejects_what_applies_to_no_file_or_model(command, statement, expected_exit_code):
    Path("p.ff").write_text(statement)
    assert command("check", "p.ff").exit_code == expected_exit_code
