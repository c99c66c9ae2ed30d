"""Numbers with a unit or a currency sign."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import parse_model_body, score_with_python_export, score_with_sqlite

from fuzzyflow.data.parsing import parse_column
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.io.dataframe import convert_to_raw_column, infer_frame_schema

VALUES = np.arange(-5, 25) * 1.5


def infer_texts(texts):
    return infer_frame_schema({"x": pd.Series(texts)})


@pytest.mark.parametrize(
    "template",
    ["{} bhp", "{}kg", "{}°C", "{}\u00a0km/h", "{} m²", "{} sq ft", "{} A", "{} €/m²", "USD {}"],
)
@pytest.mark.parametrize("decimal_mark", ".,")
def test_unit_is_removed(template, decimal_mark):
    texts = [template.format(str(value).replace(".", decimal_mark)) for value in VALUES]
    inferred = infer_texts([*texts, "N/A", "", "7"])
    np.testing.assert_array_equal(inferred.columns[0].values, [*VALUES, np.nan, np.nan, 7])
    assert inferred.schema["x"].unit == template.format("").strip()


@pytest.mark.parametrize(
    ("unit", "valid_texts", "invalid_texts"),
    [
        ("m", ["5 m", "5m", "5", 5], ["5 km", "5 ms", "5 M", "5 m m", "5%", "$5"]),
        ("kg", ["5 KG", "5 Kgs"], ["5 g"]),
        ("GB", ["5GB"], ["5Gb"]),
        ("mW", ["5.0 mW"], ["5 MW", "5 W"]),
        ("years", ["5 years", "5 year"], ["5 months"]),
        ("$", ["$5", "5 $", "5"], ["€5", "5 ¥", "5%", "5 EUR"]),
        ("USD", ["USD 5", "5 USD"], ["EUR 5", "USD £5"]),
    ],
)
def test_other_unit_is_rejected_in_scoring(unit, valid_texts, invalid_texts):
    model = parse_model_body(
        f'model(classes=[a, b], columns={{x: number(unit="{unit}")}}) variable x always b +1 * x'
    )
    frame = pd.DataFrame({"x": [*valid_texts, *invalid_texts]})
    assert [row[2] for row in score_with_python_export(model, frame)] == pytest.approx(
        [1 / (1 + np.exp(-5))] * len(valid_texts) + [None] * len(invalid_texts)
    )
    raw_column = convert_to_raw_column("x", pd.Series(valid_texts))
    assert (parse_column(raw_column, "x", model.input_schema).values == 5).all()
    for text in invalid_texts:
        with pytest.raises(FuzzyflowError, match="is not a number in the column's unit"):
            parse_column(convert_to_raw_column("x", pd.Series([text])), "x", model.input_schema)


@pytest.mark.parametrize(
    ("template", "other_template", "other_count"),
    [("{}kg", "{}lb", 1), ("{} kg", "{} lb", 20), ("${}", "€{}", 20)],
)
def test_mixed_units_are_rejected_in_training(template, other_template, other_count):
    texts = [*map(template.format, VALUES), *map(other_template.format, VALUES[:other_count])]
    with pytest.raises(FuzzyflowError, match="position 30, is not a number in the column's unit"):
        infer_texts(texts)


@pytest.mark.parametrize(
    ("texts", "has_note"),
    [
        (["36 months", "60 months"] * 9, False),
        ([f"{row}{seat}" for row in range(1, 9) for seat in "ACDEFG"], False),
        ([f"{number}th" for number in range(4, 20)], False),
        ([f"{number} {street} St" for number in range(20) for street in ("Elm", "Oak")], False),
        ([f"{major}.{minor}.11" for major in (2, 3) for minor in range(40, 50)], False),
        ([f"10.20.30.{number}" for number in range(20)], False),
        ([f"${number}/month" for number in range(40)], True),
        ([*(f"{number}k" for number in range(1, 20)), "950"], True),
    ],
)
def test_codes_and_multipliers_are_categories(texts, has_note):
    inferred = infer_texts(texts)
    assert (inferred.schema["x"].kind, bool(inferred.notes)) == ("symbol", has_note)


def test_percentage_is_rejected_if_training_values_were_not_fractions():
    frame = pd.DataFrame({"x": ["12%"]})
    fraction_model, rate_model = (
        parse_model_body(
            f"model(classes=[a, b], decimal=comma) variable x(range=[0, {high}]) always b +1 * x"
        )
        for high in (1, 20)
    )
    raw_column = convert_to_raw_column("x", frame.x)
    assert parse_column(raw_column, "x", fraction_model.input_schema).values == 0.12
    for score_rows in (score_with_python_export, score_with_sqlite):
        assert score_rows(fraction_model, frame)[0][0] == "b"
        assert score_rows(rate_model, frame)[0][0] is None
    with pytest.raises(FuzzyflowError, match="is a percentage"):
        parse_column(raw_column, "x", rate_model.input_schema)


def test_omitted_percent_sign_is_rejected_in_training():
    with pytest.raises(FuzzyflowError, match=r"`12` .* has no `%`"):
        infer_texts([*map("{}%".format, VALUES), "0", "0.12", "12"])


def test_evaluate_parses_the_target_as_training_did(program, command):
    def write_table(file_name, template):
        rows = (f"{i % 20}\t{template.format(i % 20 + 1)}" for i in range(60))
        Path(file_name).write_text("\n".join(["x\ty", *rows]))

    write_table("t.csv", "{}.125 kg")
    write_table("plain.csv", "{}125")
    write_table("other.csv", "{}.125 lb")
    source = 'load("t.csv", decimal=comma, task=regression)'
    assert program(f'train quantiles -> sugeno on {source} {{ save "m.ff" }}').exit_code == 0
    training, plain = (
        command("evaluate", "m.ff", f, "--json").json for f in ("t.csv", "plain.csv")
    )
    assert training["metrics"] == plain["metrics"]
    assert "unit, `kg`" in command("evaluate", "m.ff", "other.csv").stderr


@pytest.mark.parametrize(("step", "bare_text"), [(2, "12"), (0.02, "0.5"), (10, "12")])
def test_omitted_percent_sign_is_rejected_in_scoring(program, command, step, bare_text):
    rows = (f"{step * i:g}%,{'ab'[i > 20]}" for i in range(40))
    Path("t.csv").write_text("\n".join(["x,y", *rows]))
    program('train readable on load("t.csv") { save "m.ff" }')
    Path("fraction.csv").write_text(f"x\n{step * 0.39:g}\n900%\n")
    Path("bare.csv").write_text(f"x\n{bare_text}\n")
    assert command("predict", "m.ff", "fraction.csv").exit_code == 0
    assert "has no `%`" in command("predict", "m.ff", "bare.csv").stderr


@pytest.mark.parametrize("text", ["10+ years", "< 1 year", "2-3 years", "over 60 years"])
def test_range_among_quantities_makes_the_column_categorical(text):
    inferred = infer_texts([*(f"{count} years" for count in range(1, 61)), text])
    assert len(inferred.columns[0].categories) == 61
    assert f"`{text}` is a range" in inferred.notes[0]
