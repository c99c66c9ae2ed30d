"""A time series is split forward in time by default, and no other table is."""

import numpy as np
import pandas as pd
import pytest

import fuzzyflow
from fuzzyflow.io.loader import load_source
from fuzzyflow.options.sources import LoadOptions

ROW_COUNT = 240
DATES = pd.date_range("2023-01-01", periods=ROW_COUNT)


def make_walks(seed=0, dates=DATES):
    """Return independent random walks `x` and `y`, with the column `when`."""
    x, y = np.random.default_rng(seed).normal(size=(2, len(dates))).cumsum(axis=1).round(3)
    return pd.DataFrame({"when": dates, "x": x, "y": y})


def make_panel():
    series = (make_walks(seed, DATES[:60]).assign(store=seed) for seed in range(6))
    return pd.concat(series, ignore_index=True)[["when", "store", "x", "y"]]


def make_noise(seed=0):
    return make_walks().assign(y=np.random.default_rng(seed).choice(["no", "yes"], ROW_COUNT))


def load_frame(directory, frame, **options):
    frame.to_csv(directory / "t.csv", index=False)
    return load_source(LoadOptions("t.csv", **options), directory)


def split_dates(frame, **formats):
    """Replace the column `when` with a column for each of the strftime `formats`."""
    fields = {name: frame.when.dt.strftime(pattern) for name, pattern in formats.items()}
    return pd.DataFrame(fields).join(frame.drop(columns="when"))


WALKS = make_walks()
HOURLY_WALKS = make_walks(dates=pd.date_range("2023-12-28", periods=ROW_COUNT, freq="h"))
MONTHLY_WALKS = make_walks(dates=pd.date_range("2001-01-01", periods=ROW_COUNT, freq="MS"))
TIME_SERIES = {
    "iso": WALKS,
    "newest first": WALKS[::-1],
    "shuffled": WALKS.sample(frac=1, random_state=0),
    "day first": WALKS.assign(when=DATES.strftime("%d/%m/%Y")),
    "month first": WALKS.assign(when=DATES.strftime("%m/%d/%Y")),
    "month name": WALKS.assign(when=DATES.strftime("%b %d, %Y")),
    "quarters": WALKS.assign(when=pd.period_range("1960Q1", periods=ROW_COUNT, freq="Q")),
    "integers": WALKS.assign(when=DATES.strftime("%Y%m%d")).rename(columns={"when": "sale_date"}),
    "years": WALKS.assign(when=range(1700, 1940)).rename(columns={"when": "Year"}),
    "missing date": WALKS.assign(when=WALKS.when.mask(WALKS.index == 7)),
    "classes": WALKS.assign(y=np.where(WALKS.y > WALKS.y.median(), "high", "low")),
    "date fields": split_dates(WALKS, day="%d", month="%m", year="%Y")[::-1],
    "date fields with no year": split_dates(WALKS, Month="%B", DayofMonth="%d"),
    "year and month": split_dates(MONTHLY_WALKS, YrSold="%Y", MoSold="%b")[::-1],
    "hour field": split_dates(HOURLY_WALKS, year="%Y", day_of_year="%j", hour="%H")[::-1],
    "shuffled date fields": split_dates(WALKS, year="%Y", month="%m", day="%d").sample(
        frac=1, random_state=0
    ),
    "date and hour": split_dates(HOURLY_WALKS, Date="%d/%m/%Y", Hour="%H")[::-1],
    "date and time": split_dates(HOURLY_WALKS, date="%Y-%m-%d", time="%I:%M %p")[::-1],
    "panel with date fields": split_dates(make_panel(), year="%Y", month="%m", day="%d"),
    "panel by store": make_panel(),
    "panel by date": make_panel().sort_values(["when", "store"]),
}
OTHER_TABLES = {
    "independent labels": make_noise(),
    "sorted by class": make_noise().sort_values(["y", "when"]),
    "sorted by class within a day": make_noise()
    .assign(when=DATES[:20].repeat(12))
    .sort_values(["when", "y"]),
    "duplicated rows": make_noise()
    .assign(x2=WALKS.y)
    .loc[WALKS.index.repeat(2), ["when", "x", "x2", "y"]],
    "birth dates": WALKS.assign(y=np.arange(ROW_COUNT) / 100 + np.sin(WALKS.x * 1000)).sample(
        frac=1, random_state=0
    ),
    "date fields of independent labels": split_dates(make_noise(), year="%Y", month="%m", day="%d"),
    "fields of different dates": split_dates(WALKS, birth_month="%m", payment_day="%d"),
    "three dates": WALKS.assign(when=DATES[:3].repeat(80)),
    "sorted measurement": WALKS.assign(when=np.arange(ROW_COUNT) ** 1.5),
}


@pytest.mark.parametrize("name", TIME_SERIES)
def test_time_series_is_sorted_by_time(tmp_path, name):
    frame = TIME_SERIES[name]
    result = load_frame(tmp_path, frame)
    assert any("is the time order" in note for note in result.notes)
    steps = frame.index[result.row_origins.row_numbers - 1] % (60 if "panel" in name else ROW_COUNT)
    assert steps.is_monotonic_increasing


@pytest.mark.parametrize("name", OTHER_TABLES)
def test_other_table_has_no_time_order(tmp_path, name):
    assert load_frame(tmp_path, OTHER_TABLES[name]).table.order_keys is None


def test_only_an_empty_order_disables_the_inference(tmp_path):
    for options in ({"ignore": ("when",)}, {"numeric": ("when",)}):
        assert load_frame(tmp_path, WALKS, **options).table.order_keys is not None
    assert load_frame(tmp_path, WALKS, order="").table.order_keys is None


def test_starter_program_keeps_the_time_order(command, program):
    WALKS.to_csv("t.csv", index=False)
    starter = command("new", "t.csv").stdout
    assert "time order" in starter
    source_text = starter[: starter.index("train readable")] + "compare majority on t"
    train_row_counts = [record["train_rows"] for record in program(source_text, "--json").results]
    assert train_row_counts == [40, 80, 120, 160, 200]


@pytest.mark.parametrize("frame", [WALKS[::-1], WALKS.set_index("when")], ids=["column", "index"])
def test_data_frame_is_split_forward_unless_order_is_false(frame):
    with pytest.warns(UserWarning, match="`when` have similar targets"):
        study = fuzzyflow.compare(["majority"], frame, cv=3, n_jobs=1)
    assert study.results.train_rows.tolist() == [60, 120, 180]
    assert study.results.rmse[0] == pytest.approx(
        np.sqrt(np.mean((WALKS.y[60:120] - WALKS.y[:60].mean()) ** 2))
    )
    frame = frame.drop(columns="when", errors="ignore")
    study = fuzzyflow.compare(["majority"], frame, cv=3, order=False, n_jobs=1)
    assert study.results.train_rows.tolist() == [160] * 3


def test_data_frame_with_date_fields_is_split_forward():
    frame = split_dates(HOURLY_WALKS, year="%Y", month="%m", day="%d", hour="%H").astype(float)
    with pytest.warns(UserWarning, match="`year`, `month`, `day`, `hour` have similar targets"):
        study = fuzzyflow.compare(["majority"], frame, cv=3, n_jobs=1)
    assert study.results.train_rows.tolist() == [60, 120, 180]


def test_integer_cv_keeps_groups_together():
    groups = np.tile(np.arange(4), [10])
    X, y = np.random.default_rng(0).random((40, 2)), groups + 0.5
    results = fuzzyflow.compare(["majority"], (X, y), groups=groups, cv=4, n_jobs=1).results
    assert sorted(results.mae) == pytest.approx([2 / 3, 2 / 3, 2, 2])


@pytest.mark.parametrize("name", ["iso", "day first", "month first", "fields", "explicit"])
@pytest.mark.parametrize("is_test_earlier", [True, False])
def test_test_file_before_its_training_file_is_reported(tmp_path, name, is_test_earlier):
    frame = split_dates(WALKS, year="%Y", month="%m", day="%d")
    frame = {"fields": frame, "explicit": TIME_SERIES["day first"]}.get(name, TIME_SERIES.get(name))
    test_rows = frame.index[:14] if is_test_earlier else frame.index[-14:]
    frame.loc[test_rows].to_csv(tmp_path / "test.csv", index=False)
    order = "when" if name == "explicit" else None
    result = load_frame(tmp_path, frame.drop(test_rows), test="test.csv", order=order)
    notes = result.predefined_splits.leakage_notes
    assert sum("later than test rows" in note for note in notes) == is_test_earlier
