"""The exports match `predict` for every aggregation and decision rule, including reasons."""

import io
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    INJECTION_NAMES,
    fit_sample_model,
    load_sample_frame,
    make_random_model,
    make_unlabeled_table,
    score_with_duckdb,
    score_with_postgres,
    score_with_python_export,
    score_with_sqlite,
)

from fuzzyflow.data.output_spec import ClassificationOutput, DecisionRule, RegressionOutput
from fuzzyflow.data.schema import ColumnSchema, Schema
from fuzzyflow.export import expressions
from fuzzyflow.export.python import export_python
from fuzzyflow.inspection.shapley import compute_contributions
from fuzzyflow.model.conditions import Condition, make_code_set
from fuzzyflow.model.finalization import attach_profiles
from fuzzyflow.model.products import describe_unsupported_model
from fuzzyflow.model.rules import Rule, Slope
from fuzzyflow.serialization.writer import serialize_model

# `d0` and `score0` are also the names of generated variables.
MODEL_NAMES = [*INJECTION_NAMES, "d0", "score0", "é", "it's"]
MODEL_VARIANTS = [
    (aggregation, decision_type)
    for aggregation in ("sum", "average", "winner")
    for decision_type in ("costs", "cutoff", "number")
]


def make_random_case(seed, aggregation, decision_type):
    """Return a random model with a special code, and a DataFrame of inputs for it."""
    rng = np.random.default_rng(seed)
    model, frame = make_random_model(rng, MODEL_NAMES)
    output_spec, output_count = model.output_spec, {"cutoff": 2, "number": 1}.get(decision_type)
    scale = 10.0 ** rng.choice([-60, 0, 9, 60]) if decision_type == "number" else 1
    if decision_type == "number":
        output_spec = RegressionOutput("y", decision_rule=DecisionRule(margin=scale))
    elif decision_type == "cutoff":
        classes = output_spec.classes[:2]
        decision_rule = DecisionRule(cutoff=0.3)
        output_spec = replace(
            output_spec, classes=classes, positive=classes[seed % 2], decision_rule=decision_rule
        )
    else:
        costs = tuple(rng.uniform(1, 5, len(output_spec.classes)).tolist())
        output_spec = replace(output_spec, decision_rule=DecisionRule(costs, set_cutoff=0.3))

    def resize_coefficients(coefficients):
        return tuple(float(scale * n) for n in coefficients[:output_count])

    coded_variable, numeric_names = model.variables[1], list(model.column_names[1:])
    frame[numeric_names] = frame[numeric_names].mask(rng.random((len(frame), 3)) < 0.2, -9)
    rules = [*model.rules, Rule((Condition(4, "is"),), model.rules[0].constants[::-1])]
    return replace(
        model,
        output_spec=output_spec,
        variables=(*model.variables, make_code_set(coded_variable, [-9])),
        rules=tuple(
            Rule(
                r.conditions,
                resize_coefficients(r.constants),
                tuple(Slope(v, resize_coefficients(w)) for v, w in r.slopes),
            )
            for r in rules
        ),
        intercept=resize_coefficients(model.intercept),
        aggregation=aggregation,
        conjunction="product" if aggregation == "sum" else model.conjunction,
        schema=Schema(columns=dict.fromkeys(numeric_names, ColumnSchema(special=(-9.0,)))),
    ), frame


@pytest.fixture(params=["python", "sqlite", "duckdb", "postgres"])
def score_rows(request):
    if request.param == "postgres":
        return partial(score_with_postgres, request.getfixturevalue("postgres"))
    return {
        "python": score_with_python_export,
        "sqlite": score_with_sqlite,
        "duckdb": score_with_duckdb,
    }[request.param]


@pytest.mark.parametrize("seed", range(len(MODEL_VARIANTS)), ids=map("-".join, MODEL_VARIANTS))
def test_export_matches_predict_columns(score_rows, command, monkeypatch, seed):
    monkeypatch.setattr(expressions, "MAX_BATCH_SIZE", 4)
    model, frame = make_random_case(seed, *MODEL_VARIANTS[seed])
    model = attach_profiles(model, make_unlabeled_table(frame))
    reasons = 0 if describe_unsupported_model(model) else 3
    Path("m.ff").write_text(serialize_model(model), encoding="utf-8")
    frame.assign(id=1).to_csv("new.csv", index=False)
    stdout = command("predict", "m.ff", "new.csv", "--reasons", reasons).stdout
    expected = pd.read_csv(io.StringIO(stdout), keep_default_na=False).drop(columns="flags")
    actual = pd.DataFrame(score_rows(model, frame, reasons=reasons), columns=expected.columns)
    for name, column in expected.items():
        if column.dtype.kind in "fi":
            np.testing.assert_allclose(actual[name], column, atol=1e-7 * np.ptp(column), rtol=1e-12)
        else:
            assert actual[name].tolist() == column.tolist()


def test_export_matches_trained_winner_model():
    model, frame = fit_sample_model("chi", "wine"), load_sample_frame("wine")[0][::6]
    for score_with_export in (score_with_python_export, score_with_sqlite):
        actual = [row[1:] for row in score_with_export(model, frame)]
        np.testing.assert_allclose(actual, model.predict(make_unlabeled_table(frame)), atol=1e-9)


@pytest.mark.parametrize("decision_type", ["costs", "cutoff", "number"])
def test_python_export_returns_contributions_and_predictions(decision_type):
    model, frame = make_random_case(1, "sum", decision_type)
    model, module = replace(model, schema=Schema()), {}
    exec(export_python(model, reasons=1), module)
    rows, table = frame.to_dict("records"), make_unlabeled_table(frame)
    contributions = compute_contributions(model, table).shapley_values
    actual = [list(module["contributions"](row).values()) for row in rows]
    np.testing.assert_allclose(actual, contributions, atol=1e-9 * np.ptp(contributions))
    assert module["predict"](rows[0]) == module["outputs"](rows[0])["prediction"]
    if isinstance(model.output_spec, ClassificationOutput):
        actual = [list(module["predict_proba"](row).values()) for row in rows]
        np.testing.assert_allclose(actual, model.predict(table), atol=1e-9)
