"""Dates and times in any unambiguous format, checked against `strftime`."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from helpers import parse_model_body, score_with_python_export

from fuzzyflow.data.notation import parse_date, parse_time
from fuzzyflow.data.parsing import parse_column
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.io.dataframe import compute_order_ranks, convert_to_raw_column, infer_frame_schema
from fuzzyflow.io.loader import load_source
from fuzzyflow.options.sources import LoadOptions

DATES = pd.date_range("2023-01-02", periods=40, freq="17D")
DATE_FORMATS = [
    *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d. %m. %Y", "%d/%m/%y", "%m-%d-%y", "%Y/%m/%d"),
    *("%d %B %Y", "%d-%b-%y", "%d%b%Y", "%b. %d, %Y", "%Y-%b-%d", "%A, %B %dth, %Y"),
    *("%Y年%m月%d日", "%a, %d %b %Y %H:%M:%S GMT", "%d/%m/%Y %H.%M.%S", "%m/%d/%Y, %I:%M %p"),
    *("%a %b %d %H:%M:%S %Y", "%a %b %e %H:%M:%S UTC %Y", "%a %b %d %H:%M:%S +0000 %Y"),
]


def count_epoch_days(timestamps):
    return ((timestamps - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()


def parse_like(table, texts):
    return parse_column(convert_to_raw_column("x", pd.Series(texts)), "x", table.schema).values


@pytest.fixture
def load_texts(tmp_path):
    """Return a function that loads `texts` as `x`, beside their positions `z`."""

    def write_and_load(texts, **options):
        positions = np.arange(len(texts))
        frame = pd.DataFrame({"x": texts, "z": positions + 0.5, "y": positions % 2})
        frame.to_csv(tmp_path / "t.csv", index=False)
        return load_source(LoadOptions("t.csv", header=1, **options), tmp_path)

    return write_and_load


@pytest.mark.parametrize("date_format", DATE_FORMATS)
def test_date_format_is_parsed_in_training_scoring_and_order(load_texts, date_format):
    shuffled = DATES[np.random.default_rng(0).permutation(len(DATES))]
    texts, expected = shuffled.strftime(date_format), count_epoch_days(shuffled)
    assert load_texts(texts).excluded_columns == {"x": "a date"}
    assert (load_texts(texts, numeric=("x",)).table.get_column("x").values == expected).all()
    assert (infer_frame_schema({"x": pd.Series(texts)}).columns[0].values == expected).all()
    iso_table = load_texts(DATES.strftime("%F"), numeric=("x",)).table
    assert (parse_like(iso_table, texts) == expected).all()
    positions = load_texts(texts, order="x").table.get_column("z").values.astype(int)
    assert (positions == expected.argsort()).all()
    assert (compute_order_ranks(texts, np.arange(len(texts))).argsort() == positions).all()


@pytest.mark.parametrize("text", ["20241201", "2024-12", "12/2024", "Dec 2024", "1st of Dec 2024"])
def test_compact_dates_and_months_are_parsed(text):
    assert parse_date(text) == (date(2024, 12, 1) - date(1970, 1, 1)).days


@pytest.mark.parametrize(
    ("training_format", "texts", "expected_message"),
    [
        ("%F", ["01/02/2024"], "`01/02/2024` .* is ambiguous"),
        ("%F", ["13/02/2024", "02/13/2024", "01/02/2024"], "`01/02/2024` .* is ambiguous"),
        ("%F", DATES.strftime("%y-%m-%d"), "is ambiguous"),
        ("%d/%m/%Y", ["01/02/2024", "12/19/2024"], "`12/19/2024` .* contradicts"),
    ],
)
def test_ambiguous_dates_are_rejected_in_scoring(
    load_texts, training_format, texts, expected_message
):
    table = load_texts(DATES.strftime(training_format), numeric=("x",)).table
    with pytest.raises(FuzzyflowError, match=expected_message):
        parse_like(table, texts)


@pytest.mark.parametrize("date_format", ["%y/%m/%d", "%y-%b-%d"])
def test_leading_two_digit_year_is_not_parsed_as_a_day(load_texts, date_format):
    with pytest.raises(FuzzyflowError, match="the year may come first or last"):
        load_texts(DATES.strftime(date_format), numeric=("x",))


@pytest.mark.parametrize(
    ("first_year", "last_year", "options"),
    [
        (1940, 1999, {}),
        (1921, 1990, {}),
        (1932, 2020, {}),
        (1995, 2030, {}),
        (1930, 1965, {"latest_year": 2000}),
        (2030, 2065, {"latest_year": 2100}),
    ],
)
def test_century_of_two_digit_years_follows_the_column(load_texts, first_year, last_year, options):
    dates = pd.date_range(f"{first_year}-01-20", f"{last_year}-12-20", periods=150).normalize()
    texts, expected = dates.strftime("%d/%m/%y"), count_epoch_days(dates)
    table = load_texts(texts, numeric=("x",), **options).table
    assert (table.get_column("x").values == expected).all()
    iso_table = load_texts(dates.strftime("%F"), numeric=("x",)).table
    for training_table in (table, iso_table):
        assert parse_like(training_table, texts[:1]) == expected[0]


def test_ambiguous_century_requires_latest_year(load_texts):
    with pytest.raises(FuzzyflowError, match=r"1967 or 2067(.|\n)*set `latest_year`"):
        load_texts([f"20/03/{year}" for year in range(50, 68)], numeric=("x",))


def test_python_export_applies_the_saved_century():
    model = parse_model_body(
        "model(classes=[a, b], columns={x: date(latest_year=2020)}) "
        'variable x { late = rising("1975-01-01", "1976-01-01") } if x is late then b +2 '
        "otherwise a +1"
    )
    rows = score_with_python_export(model, pd.DataFrame({"x": ["19/12/55", "12/19/05", "1/2/05"]}))
    assert [row[0] for row in rows] == ["a", "b", None]


@pytest.mark.parametrize("time_format", ["%H.%M.%S", "%I.%M %p"])
def test_times_with_points_are_times(load_texts, time_format):
    minutes = np.arange(0, 1440, 37)
    table = load_texts(pd.to_datetime(minutes, unit="m").strftime(time_format)).table
    assert table.schema["x"].kind == "time"
    assert (table.get_column("x").values == minutes).all()
    assert parse_time("14.30") is None


def test_dates_that_are_also_valid_times_are_dates(load_texts):
    texts = [f"{day:02}.03.24" for day in range(1, 24)]
    assert load_texts(texts).excluded_columns == {"x": "a date"}


@pytest.mark.parametrize("date_format", ["%F %T %Z", "%a %b %d %H:%M:%S %Z %Y", "%m/%d/%Y %r %Z"])
@pytest.mark.parametrize("zone", ["America/New_York", "Europe/Berlin", "Australia/Sydney"])
def test_zone_abbreviation_gives_the_utc_time(load_texts, date_format, zone):
    texts = DATES.tz_localize("UTC").tz_convert(zone).strftime(date_format)[::-1]
    values = load_texts(texts, numeric=("x",)).table.get_column("x").values
    assert (values[::-1] == count_epoch_days(DATES)).all()
    assert (np.diff(load_texts(texts, order="x").table.get_column("z").values) == -1).all()


@pytest.mark.parametrize("major_versions", [(1, 2, 3), (10, 11, 12), (16, 18, 20)])
def test_version_numbers_that_are_valid_dates_stay_categorical(load_texts, major_versions):
    versions = [f"{a}.{b}.{c}" for a in major_versions for b in (10, 11) for c in (10, 11, 12)] * 3
    inferred = infer_frame_schema({"x": pd.Series(versions)})
    assert set(inferred.columns[0].categories) == set(versions)
    assert "pandas.to_datetime" in inferred.notes[0]
    assert set(load_texts(versions).table.get_column("x").categories) == set(versions)
    assert load_texts(versions, numeric=("x",)).table.schema["x"].is_temporal


def test_dotted_dates_without_padding_are_not_versions():
    texts = pd.Series([f"{day.day}.{day.month}.{day:%y}" for day in DATES])
    assert (infer_frame_schema({"x": texts}).columns[0].values == count_epoch_days(DATES)).all()


@pytest.mark.parametrize("option", [{"dates": "day_first"}, {"latest_year": 2030}])
@pytest.mark.parametrize("role", [{}, {"numeric": ("x",)}, {"order": "x"}])
def test_date_option_without_a_parsed_date_is_reported(load_texts, option, role):
    notes = load_texts(DATES.strftime("%d/%m/%y"), **option, **role).notes
    assert any(note.startswith(f"`{min(option)}` has no effect") for note in notes) == (not role)
