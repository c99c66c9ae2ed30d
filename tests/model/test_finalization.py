"""The information about its training table that a finalized model retains or omits."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import fit_model, make_table

from fuzzyflow.report.rule_listing import format_model_lines
from fuzzyflow.serialization.reader import read_model


@pytest.mark.parametrize("chain", ["readable", "accurate(models=2, rounds=40)", "nfhb(cells=2)"])
def test_high_cardinality_column_discloses_only_categories_in_rules(program, command, chain):
    rng = np.random.default_rng(0)
    addresses = [*(f"p{i}@mail.org" for i in rng.integers(80, size=200)), *["boss@mail.org"] * 60]
    frame = pd.DataFrame({"mail": addresses + [None] * 60, "y": ["no"] * 200 + ["yes"] * 120})
    frame.to_csv("t.csv", index=False)
    source = 'load("t.csv", symbolic=[mail])'
    result = program(f'train {chain} on {source} {{ save "m.ff" report "r.md" }}')
    model = read_model(Path("m.ff"))
    rule_categories = {
        category
        for rule in model.rules
        for variable_index, relation, term_index in rule.conditions
        if "missing" not in relation
        for category, _ in model.variables[variable_index].terms[term_index].pairs
    }
    output_text = Path("m.ff").read_text() + Path("r.md").read_text() + result.stdout
    assert set(re.findall(r"\w+@mail\.org", output_text)) == rule_categories
    Path("new.csv").write_text(f"mail\n{addresses[0].upper()}\nboss@mail.org\nnew@mail.org\n")
    predictions = pd.read_csv(io.StringIO(command("predict", "m.ff", "new.csv").stdout))
    assert predictions["flags"].str.contains("unseen", na=False).tolist() == [False, False, True]


def test_rule_listing_truncates_long_category_lists():
    codes = np.arange(2000) % 100
    table = make_table({"x": [f"c{code}" for code in codes]}, codes % 2)
    inline_model = fit_model("readable", table)
    assert "(38 more)" in format_model_lines(inline_model, as_tree=False)[0][0]
    linguistic_model = fit_model("quantiles -> sugeno", table)
    assert "and 38 more categories" in format_model_lines(linguistic_model, as_tree=False)[1][0]


@pytest.mark.parametrize(
    ("low", "high", "expected_range"),
    [(18_437, 912_345, (0, 1e6)), (29, 77, (25, 80)), (-0.013, 0.3, (-0.05, 0.3)), (0, 1, (0, 1))],
)
def test_value_ranges_are_rounded_outward(low, high, expected_range):
    values = np.linspace(low, high, 60)
    model = fit_model("readable", make_table({"x": values}, values > values.mean()))
    assert model.variables[0].value_range == expected_range
