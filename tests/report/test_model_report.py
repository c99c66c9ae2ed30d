"""The report on one model: its metrics, rule table, privacy and what-if panel."""

import io
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from export.test_decisions import MODEL_VARIANTS, make_random_case
from helpers import fit_model, make_table, make_unlabeled_table, parse_model_body

from fuzzyflow.io.loader import load_source
from fuzzyflow.options.sources import LoadOptions
from fuzzyflow.report.document import Section
from fuzzyflow.report.renderers.html import render_html
from fuzzyflow.report.rule_listing import build_rule_table
from fuzzyflow.report.sections.model_report import build_panel
from fuzzyflow.report.writer import render_model_report
from fuzzyflow.serialization.reader import read_model
from fuzzyflow.serialization.writer import serialize_model

MARKUP_NAMES = ["</script><script>alert(1)</script>", '"><img src=x onerror=alert(1)> and ${a}\\']
# Enters each row of a JSON array into the panel, and returns the panel's outputs for each.
SCORE_ROWS_SCRIPT = """rowsJson => JSON.parse(rowsJson).map(row => {
    for (const field of document.querySelectorAll("#inputs [data-index]")) {
        const text = row[field.dataset.index];
        if (!field.options) field.value = text;
        else {
            const index = [...field.options].findIndex(option => option.textContent === text);
            // The last two options are "(missing)" and "(other category)".
            field.selectedIndex = index >= 0 ? index : field.options.length - (text ? 1 : 2);
        }
    }
    document.getElementById("inputs").dispatchEvent(new Event("input"));
    return JSON.parse(document.getElementById("prediction").dataset.outputs);
})"""


def assert_panel_matches_predict(page, command, html, model, frame):
    """Assert that the panel in `html` and `predict` agree on every row of `frame`.

    The page must also log nothing, open no dialog, and request nothing but itself.
    """
    Path("r.html").write_text(html, encoding="utf-8")
    Path("m.ff").write_text(serialize_model(model), encoding="utf-8")
    frame.to_csv("new.csv", index=False)
    events, page_url = [], Path("r.html").resolve().as_uri()
    for event_type in ("console", "pageerror", "dialog"):
        page.on(event_type, lambda event: events.append(str(event)))
    page.on("request", lambda request: events.append(request.url))
    page.goto(page_url)

    stdout = command("predict", "m.ff", "new.csv").stdout
    expected = pd.read_csv(io.StringIO(stdout), keep_default_na=False).drop(columns="flags")
    text_frame = pd.read_csv("new.csv", dtype=str, keep_default_na=False)
    rows = text_frame[list(read_model(Path("m.ff")).column_names)].to_numpy().tolist()
    actual = pd.DataFrame(page.evaluate(SCORE_ROWS_SCRIPT, json.dumps(rows)))
    assert list(actual) == list(expected)
    for name, column in expected.items():
        if column.dtype.kind in "fi":
            np.testing.assert_allclose(actual[name], column, atol=1e-7 * np.ptp(column), rtol=1e-9)
        else:
            assert actual[name].tolist() == column.tolist()
    assert events == [page_url]


def test_rule_table_matches_terminal_listing(program):
    stdout = program('train nfhb(cells=3) on sample("concrete") { show rules save "m.ff" }').stdout
    model = read_model(Path("m.ff"))
    rule_table, _ = build_rule_table(model)
    *rule_rows, _ = ([cell.text for cell in row] for row in rule_table.rows)
    assert len(rule_rows) == len(model.rules) > 1
    for number, antecedent, consequent, support, mean, _ in rule_rows:
        percentage, row_count = support.replace(",", "").strip(")").split(" (")
        statistics = f"[{row_count} rows ({percentage}); mean {mean}]"
        line = f"{number}. if {antecedent} then {consequent} {statistics}"
        assert line in " ".join(stdout.split())


def test_overfitted_model_is_reported_with_held_out_accuracy(program):
    rng = np.random.default_rng(0)
    noise = pd.DataFrame({"x": rng.random(300), "y": rng.choice(["a", "b"], 300)})
    noise.to_csv("t.csv", index=False)
    assert program('train forest on load("t.csv") { report "r.md" }').exit_code == 0
    markdown = Path("r.md").read_text(encoding="utf-8")
    accuracies = re.findall(r"\| accuracy \| ([\d.]+)%", markdown)
    held_out_accuracy, training_accuracy = map(float, accuracies)
    assert held_out_accuracy < 60 < 90 < training_accuracy


def test_training_metrics_are_labeled_as_training(program):
    stdout = program(
        'train readable -> evolve(generations=2) on sample("iris") { report "r.md" report "r.csv" }'
    ).stdout
    assert "Training accuracy" in stdout
    assert "Pareto front of evolve" in stdout
    assert "Metrics on the training rows" in Path("r.md").read_text(encoding="utf-8")
    assert "accuracy" not in pd.read_csv("r.csv")


@pytest.mark.parametrize("seed", range(0, len(MODEL_VARIANTS), 2))
def test_panel_outputs_match_predict(page, command, seed):
    model, frame = make_random_case(seed, *MODEL_VARIANTS[seed])
    html = render_html(Section("", (build_panel(model, list(model.column_names)),)))
    assert_panel_matches_predict(page, command, html, model, frame.assign(id=1))


@pytest.mark.parametrize(
    "model_body",
    [
        "model(task=regression, target=t, margin=2, margin_scale={-5: 1, 0: 0.5, 5: 3}, "
        'margin_factors={y: {0: 2, 1: 0.5, "?": 3}}, '
        "minimum=-7, maximum=11) if x is over 0.5±0.5 then t +10 if y is over 0.5±0.5 then t -10",
        "model(classes=[a, b]) if x is over 0.5 then b +0.1 if y is over 0.5 then b +0.2 "
        "otherwise a +0.3",
    ],
    ids=["scaled margin and bounds", "tied classes"],
)
def test_panel_applies_the_decision_rule(page, command, model_body):
    model = parse_model_body(model_body)
    frame = pd.DataFrame({"x": [0, 0, 0.4, 1, 1], "y": [1, 0.4, 0, 0, 1]})
    html = render_html(Section("", (build_panel(model, list(model.column_names)),)))
    assert_panel_matches_predict(page, command, html, model, frame)


def test_page_escapes_names_and_omits_unlisted_categories(page, command):
    rng = np.random.default_rng(0)
    days, hours, categories, person_ids = (
        rng.integers(high, size=600) for high in (900, 24, 2, 90)
    )
    person_ids[:150] = 0
    noise = rng.normal(size=600) / 3
    scores = days / 200 + hours / 5 + 2 * categories + 2 * (person_ids == 0) + noise
    frame = pd.DataFrame(
        {
            MARKUP_NAMES[0]: np.array(MARKUP_NAMES)[categories],
            MARKUP_NAMES[1]: [f"{hour:02}:30" for hour in hours],
            "day": np.datetime64("2021-01-01") + days,
            "person": [f"person_{person_id}" for person_id in person_ids],
            "y": np.array(MARKUP_NAMES)[(scores > 6).astype(int)],
        }
    )
    frame.to_csv("t.csv", index=False)
    table = load_source(LoadOptions("t.csv", numeric=("day",), symbolic=("person",))).table
    model = fit_model("readable", table)
    assert len(model.column_names) == 4

    html = render_model_report(model, table, *MARKUP_NAMES)
    assert "so these metrics are optimistic" in html
    listed_people = model.input_schema["person"].categories
    assert set(re.findall(r"person_\d+", html)) == set(listed_people)
    assert len(listed_people) < 20

    assert_panel_matches_predict(page, command, html, model, frame[::10])
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
    assert set(MARKUP_NAMES) <= set(page.locator("#probabilities td").all_text_contents())
    for width in (375, 1200):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.fill("[data-name=day]", "2021-02-30")
    assert page.inner_text("#prediction") == "Invalid value for day."


def test_unlabeled_table_report_shows_drift_and_redacts_small_rules():
    X = pd.DataFrame({"x": np.random.default_rng(0).normal(size=400)})
    model = fit_model("quantiles -> sugeno", make_table(X, X.x > 0))
    small_rule = replace(model.rules[0], coverage=1 / 400, target_means=(("True", 0.37),))
    large_rule = replace(small_rule, coverage=0.1, target_means=(("True", 0.73),))
    model = replace(model, rules=(small_rule, large_rule, *model.rules))
    html = render_model_report(model, make_unlabeled_table(X + 2), "m", "new")
    assert "37% True" not in html
    assert "73% True" in html
    assert re.search(
        r"show major drift \(change in distribution\) from the training rows in (the score and )?x",
        html,
    )
    assert "the rows of new have no labels" in html
    assert "<h2>Drift" in html
