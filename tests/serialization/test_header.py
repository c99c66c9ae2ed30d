"""The column schemas in a model's header, and their enforcement by `load_model`."""

from pathlib import Path

import pytest
from helpers import fit_sample_model

from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.language.syntax import SourceText
from fuzzyflow.serialization.reader import deserialize_model
from fuzzyflow.serialization.writer import serialize_model

MODEL_TEXT = """format 2
model(classes=[no, yes], columns={start: time, gene: symbol(case=keep), pay: money(decimal=comma)})
variable start(range=["08:00", "18:00"]) { late = rising("14:00", "16:30") }
variable gene(symbols=["aa"])
variable pay { high = rising(1000, 2000) }
variable zip(symbols=["007", "120"])
if start is late and gene is aa and pay is high and zip is "007" then yes +2
otherwise no
"""


def test_schema_round_trips_and_omits_default_columns():
    model = deserialize_model(SourceText("m.ff", MODEL_TEXT))
    assert model.variables[0].terms[0].parameters == (840, 990)
    assert 'rising("14:00", "16:30")' in serialize_model(model)
    assert deserialize_model(SourceText("m.ff", serialize_model(model))) == model
    assert "columns" not in serialize_model(fit_sample_model("readable", "heart"))


@pytest.mark.parametrize(
    ("valid_text", "invalid_text", "expected_message"),
    [
        ("start: time", "start: tiem", "did you mean `time`"),
        ("start: time", "start: 3", "`columns` must map column names to types"),
        ("start: time", "start: symbol", "lists no `symbols`"),
        ("start: time", "zip: date", "lists `symbols`"),
        ('"16:30"', '"half past"', "expected a time such as"),
        ("case=keep", 'hashes="xyz"', "hexadecimal"),
        ("decimal=comma", 'thousands="x"', "`thousands` must be"),
    ],
)
def test_invalid_schema_is_rejected(valid_text, invalid_text, expected_message):
    with pytest.raises(FuzzyflowError, match=expected_message):
        deserialize_model(SourceText("m.ff", MODEL_TEXT.replace(valid_text, invalid_text)))


def run_model_on_table(program, start, load_options):
    """Run `load_model` on a table whose `start` column is constant, and return the result."""
    Path("m.ff").write_text(MODEL_TEXT)
    rows = f"{start},aa,2.500,7,yes\n" * 3 + f"{start},b,2.500,7,no\n{start},aa,2.500,120,no\n" * 3
    Path("t.csv").write_text("start,gene,pay,zip,y\n" + rows)
    source = f'load("t.csv", numeric=[start, pay], symbolic=[zip], {load_options})'
    return program(f'train load_model("m.ff") on {source}')


def test_load_model_accepts_table_with_matching_schema(program):
    result = run_model_on_table(program, "17:00", "decimal=comma, case=keep")
    assert "accuracy is 100" in result.stdout


@pytest.mark.parametrize(
    ("start", "load_options", "expected_message"),
    [
        ("1020", "decimal=comma, case=keep", "parses `start` as a time"),
        ("17:00", "case=keep", "set `decimal`"),
        ("17:00", "decimal=comma", "set `case=keep`"),
    ],
)
def test_load_model_rejects_table_with_different_schema(
    program, start, load_options, expected_message
):
    assert expected_message in run_model_on_table(program, start, load_options).stderr


def test_regression_model_ignores_classification_options():
    template = "format 2 model(task=regression, target=y{}) if x is over 0±1 then y +3"
    expected = deserialize_model(SourceText("m.ff", template.format("")))
    text = template.format(", labels=integer, balanced=true")
    assert deserialize_model(SourceText("m.ff", text)) == expected
