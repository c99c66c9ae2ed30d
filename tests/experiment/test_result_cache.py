"""The keys of cached fits depend on every input of a fit."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fuzzyflow.experiment.result_cache import compute_digest
from fuzzyflow.options.rules import DecideOptions


@pytest.mark.parametrize(
    ("options", "resumed_count"),
    [
        ("", 2),
        (', ordinal={grade: ["A", "B", "C"]}', 0),
        (", case=keep", 0),
        (', missing=["n.a."]', 0),  # the saved excerpt of the model lists the markers
    ],
)
def test_resume_reuses_fits_only_if_the_table_is_parsed_identically(
    program, options, resumed_count
):
    rng = np.random.default_rng(0)
    columns = {"grade": rng.choice(list("ABC"), 40), "y": rng.choice(["no", "yes"], 40)}
    pd.DataFrame(columns).to_csv("t.csv", index=False)
    source_text = 'compare majority on load("t.csv"%s) { split kfold(folds=2, repeats=1) }'
    program(source_text % "")
    assert f"resumed {resumed_count} of 2" in program(source_text % options, "--resume").stderr


def test_digest_covers_fields_that_do_not_affect_the_seed():
    options = DecideOptions()
    assert compute_digest(options) != compute_digest(replace(options, upstream_kind="baseline"))
    assert compute_digest({"a": 1, "b": 2}) == compute_digest({"b": 2, "a": 1})
