"""Synthetic tables and timing functions for the benchmarks."""

import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

COMMAND = [sys.executable, "-m", "fuzzyflow"]

# A child's peak memory starts at its parent's size, so this small process launches the command.
_LAUNCHER_SOURCE = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
exit_code = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
peak_megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
print(time.perf_counter() - start_time, peak_megabytes, exit_code)
"""


def generate_problem(
    problem: str, row_count: int, column_count: int, rng: np.random.Generator
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return standard normal columns, and the class labels of `problem` with 5% label noise."""
    x = rng.standard_normal((column_count, row_count))
    frame = pd.DataFrame(x.T, columns=[f"x{i}" for i in range(column_count)], copy=False)
    match problem:
        case "interactions":
            y = x[0] * (x[1] > 0) + np.tanh(2 * x[2]) * x[3] - 0.7 * np.abs(x[4]) + 0.5 > 0
        case "additive":
            y = np.sin(2 * x[0]) + 0.5 * x[1] ** 2 + x[2:10].sum(axis=0) / 3 > 0.5
        case "boxes":
            y = ((x[0] > 0.5) & (x[1] < 0)) | ((np.abs(x[2]) < 0.4) & (x[3] > -0.5)) | (x[4] > 1.5)
        case "mixed":  # the last five columns are categorical
            codes = [rng.integers(count, size=row_count) for count in (2, 4, 8, 16, 40)]
            categories = np.array([f"kind {code}" for code in range(40)], object)
            for column_name, column_codes in zip(frame.columns[-5:], codes, strict=True):
                frame[column_name] = categories[column_codes]
            effects = (codes[2] % 3 == 0) - (codes[3] < 5) * (codes[0] + 0.5) + (codes[4] % 7 == 0)
            y = x[0] + x[1] * (codes[1] == 0) + 0.5 * x[2] + effects > 0
        case "classes":
            y = (np.random.default_rng(0).normal(size=(26, 6)) @ x[:6]).argmax(axis=0)
        case "categories":  # one additional column has 1,000 categories
            category_codes = rng.integers(1000, size=row_count)
            frame["category"] = [f"s{code}" for code in category_codes]
            y = x[0] + category_codes % 3 > 1
        case _:
            raise ValueError(f"unknown problem {problem!r}")
    is_mislabeled = rng.random(row_count) < 0.05
    return frame, np.where(is_mislabeled, (y + 1) % (y.max() + 1), y)


def time_call[Result](
    function: Callable[[], Result], repeat_count: int = 1
) -> tuple[float, Result]:
    """Return the median seconds of `repeat_count` calls of `function`, and its last result."""
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start_time)
    return float(np.median(durations)), result


def measure_process(arguments: list[Any], repeat_count: int = 1) -> tuple[float, float, int]:
    """Return the median seconds, peak megabytes and exit code of the command `arguments`."""
    launcher_arguments = [sys.executable, "-c", _LAUNCHER_SOURCE, *map(str, arguments)]
    outputs = [subprocess.check_output(launcher_arguments).split() for _ in range(repeat_count)]
    seconds, megabytes, exit_code = np.median(np.array(outputs, dtype=float), axis=0)
    return seconds, megabytes, int(exit_code)
