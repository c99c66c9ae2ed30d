"""The experiment of the paper (§5), and a check that its learners cannot see test labels."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import PAPER_CHAIN, ROOT, fit_model, load_sample_table, measure_accuracy

from fuzzyflow.data.splitting import split_holdout


def test_genetic_pipeline_reaches_documented_accuracy(program):
    source = (ROOT / "pipelines/paper.ff").read_text(encoding="utf-8")
    source = source.replace("genetic, triangles,", "genetic,")
    results = program(source.replace('report "out/paper.html"', ""), "--json").results
    genetic_results = [result for result in results if result["pipeline"] == "genetic"]

    def average_metric(data_name, metric):
        return np.mean(
            [result[metric] for result in genetic_results if result["data"] == data_name]
        )

    assert average_metric("heart", "accuracy") >= 0.79
    assert average_metric("thyroid", "accuracy") >= 0.98
    assert average_metric("thyroid", "balanced_accuracy") >= 0.84


@pytest.mark.parametrize(
    "chain", [PAPER_CHAIN, "hong -> sugeno(method=grid)", "readable", "nfhb(cells=8)"]
)
def test_shuffled_labels_give_chance_level_recall(chain):
    heart, rng, recalls = load_sample_table("heart"), np.random.default_rng(0), []
    for _ in range(20):
        shuffled_target = replace(heart.target, values=rng.permutation(heart.target.values))
        table = replace(heart, target=shuffled_target)
        training_table, test_table = map(table.take_rows, split_holdout(table, 0.75, rng))
        model = fit_model(chain, training_table)
        for class_index in (0, 1):
            class_rows = np.flatnonzero(test_table.target.values == class_index)
            recalls.append(measure_accuracy(model, test_table.take_rows(class_rows)))
    assert np.mean(recalls) == pytest.approx(0.5, abs=0.05)
