"""Time and peak memory of every stage, on synthetic tables of several shapes.

By default each chain is fitted through the Python API in its own process, and only the fit is
measured. With --command, an entire `fuzzyflow run` is measured.
"""

import argparse
import multiprocessing
import pickle
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
from common import COMMAND, generate_problem, measure_process, time_call

from fuzzyflow import FuzzyClassifier
from fuzzyflow.errors import FuzzyflowError

# Each shape's problem, row count and column count.
SHAPES = {
    "small": ("interactions", 2_000, 20),
    "tenfold": ("interactions", 20_000, 20),
    "long": ("interactions", 1_000_000, 20),
    "wide": ("interactions", 500, 2_000),
    "classes": ("classes", 10_000, 20),
    "categories": ("categories", 20_000, 20),
}
CHAINS = {
    "readable": "readable",
    "accurate": "accurate",
    "evolve": "readable -> evolve",
    "nfhb": "nfhb",
    "linear": "nfhb(consequent=linear)",
    "refine": "readable -> nfhb",
    "discretize": "discretize -> membership -> sugeno",
    "cluster": "cluster -> membership -> sugeno",
    "tune": "discretize -> membership -> tune -> sugeno",
    "grid": "discretize -> membership -> sugeno(method=grid, columns=forward)",
    "hong": "hong -> sugeno",
    "choose": "choose(readable, logistic)",
    **{name: name for name in ("mlp", "rbf", "elman", "logistic", "tree", "forest", "boosting")},
}


def measure_fit(chain: str, shape: tuple[str, int, int], seed: int = 0) -> tuple[float, float]:
    """Return the seconds and the peak megabytes of fitting `chain`, after a warm-up fit."""
    x, y = generate_problem(*shape, np.random.default_rng(seed))
    order = np.arange(len(y)) if chain == "elman" else None
    FuzzyClassifier(chain).fit(x.iloc[:60, :3], np.arange(60) % 2, order=np.arange(60))
    fit_model = partial(FuzzyClassifier(chain).fit, x, y, order=order)
    seconds, model = time_call(fit_model)
    if seconds < 1:  # too short for a single measurement
        seconds, _ = time_call(fit_model, 3)
    # scikit-learn allocates its trees outside the allocator that tracemalloc traces.
    untraced_bytes = len(pickle.dumps(model)) if chain in ("tree", "forest") else 0
    tracemalloc.start()  # tracing slows the fit, so it has a separate run
    fit_model()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return seconds, (peak_bytes + untraced_bytes) / 2**20


def format_measurement(seconds: float, megabytes: float) -> str:
    return f"{seconds:.2f} s {megabytes:.0f} MB"


def benchmark_estimator(chain: str, shape_name: str, timeout: float) -> str:
    """Return the formatted result of `measure_fit` in a new process, within `timeout` seconds."""
    with multiprocessing.Pool(1) as pool:
        result = pool.apply_async(measure_fit, (chain, SHAPES[shape_name]))
        try:
            return format_measurement(*result.get(timeout))
        except FuzzyflowError:
            return "rejected"
        except multiprocessing.TimeoutError:
            return "timeout"


def benchmark_command(chain: str, table_path: Path) -> str:
    """Return the formatted time and memory of a `fuzzyflow run` that trains `chain`."""
    program_path = table_path.with_suffix(".ff")
    time_option = 'order="time"' if chain == "elman" else 'ignore=["time"]'
    source = f'train {chain} on load("{table_path.name}", target="class", {time_option})'
    program_path.write_text(source, encoding="utf-8")
    seconds, megabytes, exit_code = measure_process([*COMMAND, "run", program_path, "--jobs", "1"])
    if exit_code == 0:
        return format_measurement(seconds, megabytes)
    return "rejected" if exit_code == 2 else "failed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--stages", nargs="+", choices=CHAINS, default=list(CHAINS))
    parser.add_argument("--command", action="store_true")
    parser.add_argument(
        "--timeout", type=float, default=120, help="seconds per measurement, without --command"
    )
    options = parser.parse_args()
    print(f"| | {' | '.join(options.shapes)} |")
    with tempfile.TemporaryDirectory() as directory:
        table_paths = {name: Path(directory, f"{name}.parquet") for name in options.shapes}
        if options.command:
            for shape_name, table_path in table_paths.items():
                x, y = generate_problem(*SHAPES[shape_name], np.random.default_rng(0))
                x.assign(time=range(len(y)), **{"class": y}).to_parquet(table_path)
        for stage in options.stages:
            results = [
                benchmark_command(CHAINS[stage], table_paths[shape_name])
                if options.command
                else benchmark_estimator(CHAINS[stage], shape_name, options.timeout)
                for shape_name in options.shapes
            ]
            print(f"| {stage} | {' | '.join(results)} |", flush=True)


if __name__ == "__main__":
    main()
