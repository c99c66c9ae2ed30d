"""Monotonic constraints, weights, special codes and locked rules hold through every stage."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import fit_model, load_sample_table, make_table, measure_accuracy, parse_model

from fuzzyflow.data.output_spec import RegressionOutput
from fuzzyflow.data.table import Column
from fuzzyflow.data.target import RegressionTarget
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.inspection.model_diff import compute_model_diff
from fuzzyflow.inspection.rule_diagnostics import find_contradicted_rules
from fuzzyflow.language.compiler import compile_chain
from fuzzyflow.serialization.writer import format_rule, format_term, serialize_model

MONOTONE_OPTION = "monotone={x0: increasing, x1: decreasing}"
EXPERT_MODEL = """format 2 model(classes=[absent, present])
locked if max_heart_rate is fast then present +1.25
locked if age is over 59 (fully at 64) and sex is male then present +0.33
if oldpeak is deep then absent +1
if cholesterol is over 500 then present +0.1
variable max_heart_rate { fast = rising(150, 160) }
variable sex(symbols=[female, male])
variable oldpeak(range=[0, 6.2]) { deep = rising(1, 2) }
"""


def make_nonmonotonic_table(rng, is_regression):
    """Return a table whose target violates both directions of `MONOTONE_OPTION` in some regions."""
    x = rng.normal(size=(400, 3))
    y = x[:, 0] + 2 * np.sin(3 * x[:, 0]) * x[:, 2] - x[:, 1] + x[:, 1] ** 2 + rng.normal(size=400)
    table = make_table(np.where(rng.random(x.shape) < 0.08, np.nan, x), y > 1)
    if is_regression:
        return replace(table, target=RegressionTarget(RegressionOutput("y"), y))
    return table


def compute_prediction_changes(model, table, column_name):
    """Return the changes of the last output as one column increases, in shape (steps, rows)."""
    other_columns = [column for column in table.columns if column.name != column_name]
    predictions = []
    for value in np.linspace(-4, 4, 41):
        column = Column(column_name, np.full(table.row_count, value))
        predictions.append(model.predict(replace(table, columns=(column, *other_columns)))[:, -1])
    return np.diff(predictions, axis=0)


@pytest.fixture
def expert_model_file(monkeypatch, tmp_path):
    """Write `EXPERT_MODEL` to expert.ff in a temporary working directory."""
    monkeypatch.chdir(tmp_path)
    Path("expert.ff").write_text(EXPERT_MODEL, encoding="utf-8")


@pytest.mark.parametrize("is_regression", [False, True])
@pytest.mark.parametrize(
    "chain",
    [
        "readable({})",
        "accurate({}, models=2, rounds=40)",
        "readable({}) -> evolve(generations=2, population=8)",
        "discretize -> membership -> sugeno({}) -> polish(pull=0.1) -> sugeno",
        "readable -> polish({})",
        "average(quantiles -> sugeno(penalty=0.3), models=3, tolerance=0.3, {})",
    ],
)
def test_predictions_are_monotonic_in_every_row(chain, is_regression):
    options = MONOTONE_OPTION if is_regression else f'{MONOTONE_OPTION}, positive="True"'
    for seed in range(2):
        table = make_nonmonotonic_table(np.random.default_rng(seed), is_regression)
        model = parse_model(serialize_model(fit_model(chain.format(options), table, seed)))
        increasing_changes = compute_prediction_changes(model, table, "x0")
        decreasing_changes = compute_prediction_changes(model, table, "x1")
        assert increasing_changes.min() >= -1e-12
        assert decreasing_changes.max() <= 1e-12
        assert increasing_changes.max() > 0 or decreasing_changes.min() < 0


def test_direction_refers_to_the_minority_class_unless_positive_is_set():
    x = np.random.default_rng(0).normal(size=(500, 1))
    table = make_table(x, x[:, 0] > 0.7)
    assert measure_accuracy(fit_model("readable(monotone={x0: increasing})", table), table) > 0.98
    assert not fit_model('readable(monotone={x0: increasing}, positive="False")', table).rules


@pytest.mark.parametrize("later_stage", ["nfhb", "sugeno(method=grid)"])
def test_checker_rejects_a_stage_without_monotonic_constraints(later_stage):
    with pytest.raises(FuzzyflowError, match="does not support monotonic constraints"):
        compile_chain(f"readable({MONOTONE_OPTION}) -> {later_stage}")


def test_reader_reports_the_location_of_a_rule_that_violates_monotonicity():
    header = "format 2 model(classes=[good, bad], positive=bad, monotone={debt: increasing})\n"
    assert parse_model(header + "if debt is under 5±1 then good +1").rules
    for rule in (
        "debt is over 5 then good +1",
        "debt is between 1 and 2 then bad",
        "debt is 3 then bad",
    ):
        with pytest.raises(FuzzyflowError, match=r"(?s)declares `debt` as increasing.*m\.ff:2"):
            parse_model(f"{header}if {rule}")


def test_special_code_is_exempt_from_monotonicity_and_usable_in_rules():
    rng = np.random.default_rng(0)
    months, is_special = rng.integers(60, size=2000).astype(float), rng.random(2000) < 0.3
    column = Column(
        "months",
        np.where(is_special, np.nan, months),
        special_values=np.where(is_special, -7.0, np.nan),
    )
    table = replace(make_table({"months": months}, ~is_special & (months < 12)), columns=(column,))
    assert measure_accuracy(fit_model("readable(monotone={months: decreasing})", table), table) == 1

    # The code alone determines the class, and must be distinguished from missing values.
    test_table = replace(table, target=replace(table.target, values=is_special.astype(int)))
    incomplete_column = replace(column, values=np.where(months < 20, np.nan, column.values))
    for chain in ("readable", "quantiles -> sugeno"):
        model = fit_model(chain, replace(test_table, columns=(incomplete_column,)))
        assert measure_accuracy(model, test_table) == 1
        assert "-7" in format_rule(model, model.rules[0])


@pytest.mark.parametrize(
    "chain", ["readable", "discretize -> membership -> sugeno(method=grid)", "nfhb", "chi(terms=4)"]
)
def test_fit_follows_sample_weights_and_ignores_their_scale(chain):
    rng = np.random.default_rng(0)
    x, has_high_weight = rng.normal(size=(600, 1)), rng.random(600) < 0.35
    table = make_table(x, (x[:, 0] > 0) == has_high_weight)

    def fit_with_weight_scale(scale):
        target = replace(table.target, sample_weight=scale * np.where(has_high_weight, 8.0, 1))
        return fit_model(chain, replace(table, target=target))

    model = fit_with_weight_scale(1)
    assert measure_accuracy(model, table.take_rows(np.flatnonzero(has_high_weight))) > 0.8
    assert serialize_model(fit_with_weight_scale(4096)) == serialize_model(model)


@pytest.mark.parametrize(("class_weight", "decision"), [(2.5, 0), (3.5, 1)])
def test_class_weight_multiplies_the_odds_only_in_the_decision(class_weight, decision):
    table = make_table(np.zeros((400, 1)), np.arange(400) < 100)
    model = fit_model(f'readable(class_weight={{"True": {class_weight}}})', table)
    assert model.predict(table)[0, 1] == pytest.approx(1 / 4, abs=0.01)
    assert model.output_spec.apply_decision_rule(model.predict(table))[0] == decision


@pytest.mark.usefixtures("expert_model_file")
@pytest.mark.parametrize(
    "later_stages",
    [
        "sugeno",
        "polish",
        "sugeno -> evolve(generations=2, population=8)",
        "sugeno -> nfhb(cells=3)",
        "sugeno(rules=3) -> polish(pull=0.01)",
    ],
)
def test_locked_rules_are_preserved(later_stages):
    table, expected_rules = load_sample_table("heart"), EXPERT_MODEL.split("\n")[1:3]
    model = fit_model(f'load_model("expert.ff") -> {later_stages}', table)
    locked_indices = {
        format_rule(model, rule): index for index, rule in enumerate(model.rules) if rule.locked
    }
    assert sorted(locked_indices) == sorted(expected_rules)
    fast_term = model.variables[model.primary_variable_indices["max_heart_rate"]].terms[0]
    assert format_term(fast_term, model.schema["max_heart_rate"]) == "rising(150, 160)"
    assert find_contradicted_rules(model, table) == [locked_indices[expected_rules[0]]]
    assert "locked variable" not in serialize_model(model)


@pytest.mark.usefixtures("expert_model_file")
def test_unlocked_rules_are_relearned_and_the_diff_lists_the_changes():
    table, input_model = load_sample_table("heart"), parse_model(EXPERT_MODEL)
    model = fit_model('load_model("expert.ff") -> sugeno -> polish(pull=1)', table)
    assert measure_accuracy(model, table) > 0.83
    assert {"thal", "vessels"} <= set(model.column_names)
    diff = compute_model_diff(input_model, model)
    assert 3 in diff.dropped_rules
    assert len(diff.added_rules) == len(model.rules) - 4 + len(diff.dropped_rules)
    polished_model = fit_model('load_model("expert.ff") -> polish(pull=1)', table)
    diff = compute_model_diff(input_model, polished_model)
    assert [old_index for old_index, _ in diff.reversed_rules if old_index == 2] == [2]
    assert [change.before.name for change in diff.changed_terms] == ["deep"]
