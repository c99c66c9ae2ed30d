"""Time and peak memory of every command, with `import pandas` as a baseline."""

import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.csv
from common import COMMAND, generate_problem, measure_process

PIPELINES_DIRECTORY = Path(__file__).resolve().parent.parent / "pipelines"
STUDY = """compare discretize -> membership -> tune(scope=all) -> sugeno(method=grid), readable, mlp
on sample("thyroid") { split kfold(repeats=17) }"""
ROW_COUNTS = {"one.csv": 1, "small.csv": 2_000, "million.csv": 10**6, "five_million.csv": 5 * 10**6}
CHUNK_SIZE = 500_000
REPEAT_COUNTS = {
    "--help": 9,
    "check paper.ff": 9,
    "stages": 5,
    "new small.csv": 5,
    "run heart.ff": 5,
    "run million.ff": 1,
    "predict model.ff one.csv": 9,
    "predict model.ff five_million.csv --output out.csv": 1,
    "explain model.ff small.csv --row 1": 5,
    "export model.ff --to sql": 5,
    "run no_report.ff": 1,
    "run paper.ff": 1,
    "run study.ff --jobs 1": 1,
    "run study.ff --jobs 2": 1,
}


def print_measurement(label: str, arguments: list[str], repeat_count: int) -> None:
    """Run the command `arguments`, and print its time, peak memory and any nonzero exit code."""
    seconds, megabytes, exit_code = measure_process(arguments, repeat_count)
    suffix = f"  exit {exit_code}" if exit_code else ""
    print(f"{label:58} {seconds:6.2f} s {megabytes:6.0f} MB{suffix}", flush=True)


def write_table(file_name: str, row_count: int) -> None:
    """Write a synthetic CSV table with 20 input columns, one chunk at a time."""
    rng = np.random.default_rng()
    with open(file_name, "wb") as file:
        for start in range(0, row_count, CHUNK_SIZE):
            x, y = generate_problem("interactions", min(CHUNK_SIZE, row_count - start), 20, rng)
            chunk = pyarrow.Table.from_pandas(x.round(5).assign(y=y))
            pyarrow.csv.write_csv(chunk, file, pyarrow.csv.WriteOptions(include_header=not start))


def main() -> None:
    for file_name, row_count in ROW_COUNTS.items():
        write_table(file_name, row_count)
    paper = Path(shutil.copy(PIPELINES_DIRECTORY / "paper.ff", ".")).read_text(encoding="utf-8")
    programs = {
        "no_report.ff": paper.replace("report", "# report"),
        "heart.ff": 'train readable on sample("heart")',
        "million.ff": 'train readable on load("million.csv") { save "model.ff" }',
        "study.ff": STUDY,
    }
    for file_name, source in programs.items():
        Path(file_name).write_text(source, encoding="utf-8")
    print_measurement('python -c "import pandas"', [sys.executable, "-c", "import pandas"], 9)
    for arguments, repeat_count in REPEAT_COUNTS.items():
        print_measurement(f"fuzzyflow {arguments}", [*COMMAND, *arguments.split()], repeat_count)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        main()
