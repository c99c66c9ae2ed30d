"""Drift detection, and the training profiles that it compares batches with."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_unlabeled_table, parse_model, parse_model_body

from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.inspection.drift import DriftCounter, measure_drift
from fuzzyflow.language.syntax import SourceText
from fuzzyflow.model.finalization import attach_profiles
from fuzzyflow.serialization.reader import deserialize_model
from fuzzyflow.serialization.writer import serialize_model

MODEL_TEXT = """format 2
model(classes=[a, b])
variable job(symbols=["p", "q", "r"])
if x is over 0±2 then b +3
if gain is over 100 and job is p then b +1
"""


def generate_frame(row_count, seed):
    rng = np.random.default_rng(seed)
    gain = np.where(rng.random(row_count) < 0.9, 0, rng.lognormal(6, 1, row_count))
    job = rng.choice(["p", "q", "r"], row_count, p=[0.7, 0.29, 0.01])
    return pd.DataFrame({"x": rng.normal(size=row_count), "gain": gain, "job": job})


def build_profiled_model(frame):
    """Return `MODEL_TEXT` with profiles of `frame`, after a serialization round trip."""
    model = deserialize_model(SourceText("m.ff", MODEL_TEXT))
    model = attach_profiles(model, make_unlabeled_table(frame))
    return deserialize_model(SourceText("m.ff", serialize_model(model)))


def find_drifted_columns(model, frame):
    drifts = measure_drift(model, make_unlabeled_table(frame))
    return {drift.column_name for drift in drifts if drift.is_major}


@pytest.fixture(scope="module")
def model():
    return build_profiled_model(generate_frame(12_000, 0))


@pytest.mark.parametrize(
    ("shift_frame", "expected_columns"),
    [
        (lambda frame: frame.assign(x=frame.x - 1), {"x", None}),
        (lambda frame: frame.assign(gain=frame.gain.mask(frame.index % 2 == 0)), {"gain"}),
        (lambda frame: frame.assign(job=frame.job.replace("q", "new")), {"job"}),
    ],
    ids=["shifted_mean", "missing_values", "unseen_category"],
)
def test_major_drift_is_reported_for_shifted_columns_only(model, shift_frame, expected_columns):
    assert find_drifted_columns(model, shift_frame(generate_frame(500, 1))) == expected_columns


@pytest.mark.parametrize("row_count", [1, 5, 30, 100, 1000])
def test_samples_of_training_distribution_have_no_major_drift(model, row_count):
    for seed in range(1, 21):
        assert find_drifted_columns(model, generate_frame(row_count, seed)) == set()


def test_psi_matches_closed_form():
    frame = generate_frame(1000, 0)
    model = build_profiled_model(frame.assign(job=np.repeat(["p", "q"], 500)))
    batch = make_unlabeled_table(frame.assign(job=np.repeat(["p", "q"], [800, 200])))
    drift = measure_drift(model, batch)[0]
    assert (drift.column_name, drift.psi) == ("job", pytest.approx(0.3 * np.log(1.6 / 0.4)))


def test_drift_is_independent_of_batching(model):
    frame, counter = generate_frame(300, 1), DriftCounter(model)
    for batch in map(make_unlabeled_table, (frame[:7], frame[7:])):
        counter.add_batch(batch, model.predict(batch))
    assert counter.compute_drifts() == measure_drift(model, make_unlabeled_table(frame))


def test_profile_excludes_exact_row_values_and_unlisted_categories():
    frame = generate_frame(60, 0).assign(job=["p", "Ann Smith"] * 30)
    profiles = build_profiled_model(frame).profiles
    assert profiles["job"].bin_values == ["p"]
    assert len(profiles["x"].bin_values) == 10
    assert not set(profiles["x"].bin_values) & set(frame.x)


@pytest.mark.parametrize(
    ("profile_text", "expected_message"),
    [
        ('profile("x", shares={"p": 1})', "must list numbers"),
        ('profile("job", shares={1: 1})', "must list quoted categories"),
        ('profile("x", shares={1: 0.9, 2: 0.9})', "more than 1"),
        ('profile("x") profile("x")', "twice"),
    ],
)
def test_invalid_profile_is_rejected(profile_text, expected_message):
    with pytest.raises(FuzzyflowError, match=expected_message):
        deserialize_model(SourceText("m.ff", MODEL_TEXT + profile_text))


def test_unseen_categories_are_drift_beyond_their_expected_fraction():
    def generate_shops(row_count, seed, new_fraction=0):
        rng = np.random.default_rng(seed)
        prefixes = np.where(rng.random(row_count) < new_fraction, "new", "shop")
        return pd.DataFrame({"shop": prefixes + rng.integers(1000, size=row_count).astype(str)})

    # A fifth of the later rows have a shop that this sample lacks.
    frame = generate_shops(1600, 0)
    model = parse_model_body(
        f"model(classes=[a, b]) variable shop(symbols={[*frame.shop.unique()]})"
    )
    model = parse_model(serialize_model(attach_profiles(model, make_unlabeled_table(frame))))
    assert model.profiles["shop"].unseen_fraction == pytest.approx(np.exp(-1.6), abs=0.03)
    for batch in (frame, *(generate_shops(size, size) for size in (5, 50, 500, 5000))):
        assert find_drifted_columns(model, batch) == set()
    for new_fraction in (0.3, 1):
        assert find_drifted_columns(model, generate_shops(500, 1, new_fraction)) == {"shop"}
