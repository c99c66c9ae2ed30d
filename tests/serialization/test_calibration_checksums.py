"""An edit after `decide` is reported, and a later `decide` keeps what is still valid."""

import re
from pathlib import Path

import numpy as np
import pytest
from helpers import fit_model, make_table, parse_model, parse_model_body

from fuzzyflow import FuzzyClassifier
from fuzzyflow.serialization.writer import serialize_model

RULE_LINES = (
    "if x0 is over -1 (fully at 1) then bad +2\n",
    "if x1 is over -2 (fully at 2) then bad +1\n",
)
RULES = "".join(RULE_LINES)
GOALS = "recall=80%, cutoff=0.3, coverage=90%, set_cutoff=0.2"


def make_model_text(decision_options=GOALS):
    header = f"model(classes=[bad, good], positive=bad, {decision_options})"
    return serialize_model(parse_model_body(f"{header} {RULES} otherwise good +2"))


def run_later_stages(model_text, stages):
    """Return the decision rule of `stages`, fitted after loading `model_text`."""
    Path("m.ff").write_text(model_text, encoding="utf-8")
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    table = make_table(X, np.where(2 * X[:, 0] + rng.logistic(size=200) > 1, "bad", "good"))
    return fit_model(f'load_model("m.ff") -> {stages}', table).output_spec.decision_rule


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected"),
    [
        (RULES, "# a comment\nlocked " + "".join(reversed(RULE_LINES)), ()),
        ("recall=80%,\n    cutoff=0.3", "cutoff=0.4", ()),
        (RULE_LINES[1], "", ("recall", "coverage")),
        ("fully at 1", "fully at 1.5", ("recall", "coverage")),
        ("good +2", "good +3", ("recall", "coverage")),
        ("recall=80%", "recall=95%", ("recall",)),
        ("cutoff=0.3", "cutoff=0.4", ("recall",)),
        ('positive="bad"', 'positive="good"', ("recall",)),
        ("coverage=90%", "coverage=99%", ("coverage",)),
    ],
)
def test_edit_marks_the_affected_goals_as_stale(old_text, new_text, expected):
    model_text = make_model_text()
    assert old_text in model_text
    model = parse_model(model_text.replace(old_text, new_text))
    assert model.output_spec.decision_rule.stale_goals == expected
    assert parse_model(serialize_model(model)).output_spec.decision_rule.stale_goals == expected


def test_stale_goal_is_reported_by_every_route(command):
    model_text = make_model_text().replace("coverage=90%", "coverage=99%")
    Path("m.ff").write_text(model_text, encoding="utf-8")
    Path("new.csv").write_text("x0,x1\n1,1\n")
    message = "`set_cutoff` is not calibrated for `coverage`"
    for name, *arguments in (["check"], ["predict", "new.csv"], ["export", "--to", "sql"]):
        result = command(name, "m.ff", *arguments)
        assert (result.exit_code, message in result.stderr) == (0, True)
    explanation = re.sub(r"\s+", " ", command("explain", "m.ff", "new.csv", "--row", 1).stdout)
    assert message in explanation
    assert "recall of 80%" in explanation
    assert "99%" not in explanation
    with pytest.warns(UserWarning, match=message):
        FuzzyClassifier.load("m.ff")


def test_later_decide_keeps_the_options_that_it_does_not_replace():
    rule = run_later_stages(make_model_text("costs={bad: 5}"), "decide(coverage=80%)")
    assert (rule.costs, rule.coverage) == ((5, 1), 0.8)
    rule = run_later_stages(make_model_text(), "decide(coverage=80%)")
    assert (rule.recall, rule.cutoff, rule.coverage) == (0.8, 0.3, 0.8)
    rule = run_later_stages(make_model_text(), "decide(costs={bad: 2})")
    assert (rule.costs, rule.recall, rule.cutoff, rule.set_cutoff) == ((2, 1), None, None, 0.2)


@pytest.mark.parametrize(
    ("intercept", "stages"),
    [("good +4", "decide(coverage=80%)"), ("good +2", "polish -> decide(coverage=80%, folds=2)")],
)
def test_later_decide_recalibrates_an_outdated_cutoff(intercept, stages):
    rule = run_later_stages(make_model_text().replace("good +2", intercept), stages)
    assert (rule.recall, rule.stale_goals) == (0.8, ())
    assert rule.cutoff not in (None, 0.3)
