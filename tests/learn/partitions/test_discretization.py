"""The `discretize` stage."""

from dataclasses import replace

import numpy as np

from fuzzyflow.data.output_spec import ClassificationOutput
from fuzzyflow.data.target import ClassificationTarget
from fuzzyflow.learn.partitions.discretization import find_entropy_cuts


def test_entropy_cuts_separate_classes_by_weight():
    values, labels = np.arange(9.0), np.array([0, 0, 1, 1, 1, 1, 2, 2, 2])
    target = ClassificationTarget(ClassificationOutput("y", tuple("abc")), labels)
    assert find_entropy_cuts(values, target, 3).tolist() == [1.5, 5.5]
    assert find_entropy_cuts(values, target, 2).tolist() == [5.5]
    weighted_target = replace(target, sample_weight=np.array([5.0, 5, 1, 1, 1, 1, 1, 1, 1]))
    assert find_entropy_cuts(values, weighted_target, 2).tolist() == [1.5]
