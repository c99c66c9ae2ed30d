"""Mutation fuzzing of the parsers: `python tests/fuzz.py program|model|table SECONDS [SEED]`.

A failure is any exception other than FuzzyflowError, or an input that takes over five seconds.
The seed fixes the sequence of inputs; the duration only determines how many of them run.
"""

import argparse
import random
import re
import signal
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from pathlib import Path

import numpy as np
from helpers import ROOT, load_sample_table, make_random_model

from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.export.fuzzylite import export_fll
from fuzzyflow.export.sql.query import export_sql
from fuzzyflow.io.loader import load_source
from fuzzyflow.language.compiler import compile_program
from fuzzyflow.language.syntax import SourceText
from fuzzyflow.model.inference import run_inference
from fuzzyflow.options.sources import LoadOptions
from fuzzyflow.serialization.reader import deserialize_model
from fuzzyflow.serialization.writer import serialize_model

TIMEOUT_SECONDS = 5
DEFAULT_SEED = 0
SPECIAL_TOKENS = [
    *"\"'\\,;\t|\n\r\0()[]{}=:%#?@ .-0é",
    "",
    "1e999",
    "1e-320",
    "9" * 30,
    "sweep(",
    "->",
    "NA",
    "inf",
    "1,234",
    "\\u{d800}",
    "\ufeff",
]
TABLE_CORPUS = [
    "a,b,c,y\n1,x,2.5,p\n2,z,,q\n3,x,1e3,p\n",
    'Title\n\n"a";"b";"y"\n"1";1,5;"2024-01-02";p\n"2";2.000,5;"2024-01-03";q\n',
    "1\t5%\tp\n2\t$3\tq\n",
    "@relation r\n@attribute a integer [1,9]\n@attribute 'b c' {x, z}\n"
    "@attribute y {p,q}\n@outputs y\n@data\n1,x,p\n{0 2, 2 q}\n?,z,q\n",
]
TABLE_ENCODINGS = ["utf-8", "utf-8", "utf-16", "cp1252"]  # repetition weights the random choice
LOAD_ARGUMENTS = [
    {},
    {},
    {"target": "y"},
    {"order": "b"},
    {"group": "a"},
    {"missing": ("1",)},
    {"names": ("a", "b", "y")},
]


def load_corpus(parser_name):
    """Return the valid inputs from which the mutated inputs are derived."""
    if parser_name == "table":
        return TABLE_CORPUS
    pattern = "pipelines/*.ff" if parser_name == "program" else "tests/models/*.ff"
    corpus = [path.read_text(encoding="utf-8") for path in sorted(ROOT.glob(pattern))]
    if parser_name == "model":
        for model_seed in range(5):
            model = make_random_model(np.random.default_rng(model_seed))[0]
            corpus.append(serialize_model(model))
    return corpus


def split_tokens(text):
    return re.findall(r"\w+|\W", text)


def generate_mutated_text(corpus, rng):
    """Return a random text of `corpus` with one to four ranges of tokens replaced."""
    tokens = split_tokens(rng.choice(corpus))
    for _ in range(rng.randint(1, 4)):
        donor_tokens = split_tokens(rng.choice(corpus))
        start, donor_start = rng.randrange(len(tokens) + 1), rng.randrange(len(donor_tokens))
        donor_slice = donor_tokens[donor_start : donor_start + rng.choice([1, 1, 9])]
        replacement = rng.choice([[rng.choice(SPECIAL_TOKENS)], donor_slice])
        tokens[start : start + rng.choice([0, 1, 1, 5])] = replacement
    return "".join(tokens)


def run_parser(parser_name, text, directory, rng):
    """Parse `text`. If it is a valid model, also serialize, export and evaluate it."""
    if parser_name == "program":
        compile_program(SourceText(str(directory / "a.ff"), text))
    elif parser_name == "model":
        model = deserialize_model(SourceText("a.ff", text))
        serialize_model(model)
        export_sql(model)
        export_fll(model)
        assert np.isfinite(run_inference(model, load_sample_table("heart")).predictions).all()
    else:
        (directory / "a.txt").write_bytes(text.encode(rng.choice(TABLE_ENCODINGS), "replace"))
        load_source(LoadOptions("a.txt", **rng.choice(LOAD_ARGUMENTS)), directory)


def raise_timeout(signal_number, frame):
    # Not TimeoutError: that is an OSError, which the readers convert to FuzzyflowError.
    raise RuntimeError(f"timed out after {TIMEOUT_SECONDS} seconds")


def get_error_location(error):
    """Return `file:line` of the innermost frame outside third-party packages."""
    frames = traceback.extract_tb(error.__traceback__)
    frame = next(frame for frame in reversed(frames) if "site-packages" not in frame.filename)
    return f"{frame.filename}:{frame.lineno}"


def fuzz_parser(parser_name, duration_seconds, seed):
    """Print the first failing input per source location, and return the number of locations."""
    signal.signal(signal.SIGALRM, raise_timeout)
    rng, corpus = random.Random(seed), load_corpus(parser_name)
    failure_locations, input_count = set(), 0
    deadline = time.monotonic() + duration_seconds
    with tempfile.TemporaryDirectory() as directory:
        while time.monotonic() < deadline:
            text = generate_mutated_text(corpus, rng)
            input_count += 1
            signal.alarm(TIMEOUT_SECONDS)
            try:
                with suppress(FuzzyflowError):
                    run_parser(parser_name, text, Path(directory), rng)
            except Exception as error:
                if (location := get_error_location(error)) not in failure_locations:
                    failure_locations.add(location)
                    print(f"{location}: {error!r}\n    {text[:400]!r}", flush=True)
    signal.alarm(0)
    print(f"{parser_name}, seed {seed}: {input_count:,} inputs, {len(failure_locations)} failures")
    return len(failure_locations)


def main():
    argument_parser = argparse.ArgumentParser(description="Fuzz one of fuzzyflow's parsers.")
    argument_parser.add_argument("parser", choices=["program", "model", "table"])
    argument_parser.add_argument("seconds", type=float)
    argument_parser.add_argument("seed", type=int, nargs="?", default=DEFAULT_SEED)
    arguments = argument_parser.parse_args()
    return 1 if fuzz_parser(arguments.parser, arguments.seconds, arguments.seed) else 0


if __name__ == "__main__":
    sys.exit(main())
