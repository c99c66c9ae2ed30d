"""`predict`, the estimators and the exports parse values identically, for any batch size."""

import io
import math
import warnings
from datetime import date, datetime, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    make_random_model,
    make_unlabeled_table,
    parse_model_body,
    score_with_duckdb,
    score_with_postgres,
    score_with_python_export,
    score_with_sqlite,
)

from fuzzyflow import FuzzyClassifier, limits
from fuzzyflow.data.parsing import parse_column
from fuzzyflow.data.table import Table
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.export.sql.query import export_sql
from fuzzyflow.io.dataframe import convert_to_raw_column
from fuzzyflow.serialization.reader import read_model

ROW_COUNT = 240


def score_with_schema(model, frame):
    def score_row(row):
        try:
            input_columns = (
                parse_column(convert_to_raw_column(n, row[n]), n, model.input_schema)
                for n in model.column_names
            )
            return ("", *model.predict(Table(tuple(input_columns), 1))[0])
        except FuzzyflowError:
            return (None, None, None)

    return [score_row(frame[i : i + 1]) for i in range(len(frame))]


@pytest.fixture(params=["schema", "python", "sqlite", "duckdb", "postgres"])
def score_rows(request):
    if request.param == "postgres":
        return partial(score_with_postgres, request.getfixturevalue("postgres"))
    scorers = {
        "schema": score_with_schema,
        "python": score_with_python_export,
        "sqlite": score_with_sqlite,
        "duckdb": score_with_duckdb,
    }
    return scorers[request.param]


def compute_log_odds(rows):
    return [None if row[0] is None else math.log(row[2] / row[1]) for row in rows]


def compute_epoch_days(*datetime_fields):
    return (datetime(*datetime_fields) - datetime(1970, 1, 1)) / timedelta(1)


MISSING_SENTINEL = -77777  # the output of the identity model for a missing value
MISSING_CASES = dict.fromkeys(
    [None, "", " ? ", "NULL", "n/a", "#DIV/0!", "-999.00", "Gone"], MISSING_SENTINEL
)
INVALID_CASES = dict.fromkeys(
    ["lots", "1 2", "1-2", "--1", "1.2.3", "e", "1e", "-", ".", "1e999", "inf"]
)
CASES_BY_COLUMN_TYPE = {
    "number": {"\t1.234 ": 1.234, "-.5": -0.5, "−3": -3, "+2e2": 200, "1e-999": 0, "1,234": None},
    'money(thousands=",")': {
        "$1,234": 1234,
        "-$1,234.50": -1234.5,
        "$-5": -5,
        "($12.00)": -12,
        "$ (12.00)": -12,
        "12.50-": -12.5,
        "1'200": 1200,
        "1.234": 1.234,
        "2,5": 2.5,
        "1e3": 1000,
        "2-": None,
        "(5": None,
        "5$5": None,
        "1,23,4": None,
        "$": None,
    },
    'number(decimal=comma, thousands=".")': {
        "1.234": 1234,
        "1,234": 1.234,
        "-12.345,6 €": -12345.6,
        "1\u00a0234,5": 1234.5,
        "0.125": 0.125,
        "-999,0": MISSING_SENTINEL,
    },
    "percent(decimal=comma)": {"12,5 %": 0.125, "-3%": -0.03, "(4%)": -0.04, "1.234": None},
    "time": {
        "14:30": 870,
        "9:05:30": 545.5,
        "12:15 AM": 15,
        "1:00pm": 780,
        "36:00:00": 2160,
        "-00:00:01.5": -0.025,
        "14:60": None,
        "13:00 pm": None,
        "870": None,
        "10:30+02": None,
        "14.30.30": 870.5,
        "2.30\u202fp.m.": 870,
        "0:00:01,5": 0.025,
        "14.30": None,
        "1:00:00:00": None,
        "10000:00:00": 600_000,
        "1 day 12:00:00": 2160,
        "2 days, 0:30:00": 2910,
        "3 days": 4320,
        "-1 days +23:59:30": -0.5,
        "-1 days -02:00:00": -1560,
        "1 week": None,
    },
    'number(unit="kWh")': {
        "5 kWh": 5,
        "-1.5kWhs": -1.5,
        "7": 7,
        "5 kwh": 5,
        "5 MWh": None,
        "5% kWh": None,
    },
    'number(unit="A", decimal=comma, thousands=".")': {"1.234,5 A": 1234.5, "NA": MISSING_SENTINEL},
    'money(unit="USD", thousands=",")': {"USD 1,200": 1200, "-USD5": -5, "3 USD": 3, "€5": None},
    "percent(max_fraction=1, special=[-9])": {"250%": 2.5, "0.12": 0.12, "12": None, "-2": None},
    'money(unit="$")': {"$5": 5, "(5.50 $)": -5.5, "£5": None},
    "date(latest_year=2030)": {
        **dict.fromkeys(
            [
                *("19 Aug 2024", "19-AUG-24", "19aug2024", "August 19th, 2024", "2024-Aug-19"),
                *("Monday, 19th of August 2024", "Mon Aug 19 2024", "19. 8. 2024.", "8/19/24"),
                *("2024年8月19日", "2024년 8월 19일", "20240819", "20240819.0"),
                *("Mon, 19 Aug 2024 02:00:00 GMT+0200", "Aug. 19, 2024 at 12:00 a.m."),
                *(
                    "Mon Aug 19 00:00:00 2024",
                    "Sun Aug 18 20:00:00 EDT 2024",
                    "Aug 19 2:00 +0200 2024",
                ),
                *("2024-08-19 02:00 CEST", "Aug 18, 2024 5:00 PM PDT", "2024-08-19T10:00AEST"),
                *("20240819T00:00Z", "19.08.2024, 00.00", "2024-08-19\t 00:00 UTC"),
            ],
            compute_epoch_days(2024, 8, 19),
        ),
        **dict.fromkeys(
            ["2024-09", "9/2024", "Sept 2024", "1st Sep 2024"], compute_epoch_days(2024, 9, 1)
        ),
        "5/5/31": compute_epoch_days(1931, 5, 5),
        **dict.fromkeys(["01/02/2024", "31 Feb 2024", "19 Agu 2024", "2024.09", "Aug 19", "2024"]),
        "\\N": MISSING_SENTINEL,
    },
    "date(day_first)": {
        "1970-01-02": 1,
        "2024-02-29 06:00:00": compute_epoch_days(2024, 2, 29, 6),
        "2000-03-01T06:00+01:30": compute_epoch_days(2000, 3, 1, 4, 30),
        "2001/3/1 00:00:00Z": compute_epoch_days(2001, 3, 1),
        "01/02/2024": compute_epoch_days(2024, 2, 1),
        "31.12.69 6:00 PM": compute_epoch_days(1969, 12, 31, 18),
        "2023-02-29": None,
        "12/25/2024": None,
        "2024-01-01 x": None,
        "45292": None,
    },
}


def make_identity_model(column_type):
    """Return a model whose log odds are x / 10,000, so that they reveal the parsed value."""
    return parse_model_body(
        f'model(classes=[a, b], missing=["-999", "gone"], columns={{x: {column_type}}}) variable x '
        f"always b +1e-4 * x if x is missing then b {MISSING_SENTINEL / 10_000}"
    )


def recover_inputs(rows):
    return [odds and round(odds * 10_000, 6) for odds in compute_log_odds(rows)]


@pytest.mark.parametrize("column_type", CASES_BY_COLUMN_TYPE)
def test_values_are_parsed_or_rejected_identically(score_rows, column_type):
    expected_by_text = CASES_BY_COLUMN_TYPE[column_type] | MISSING_CASES | INVALID_CASES
    actual = recover_inputs(
        score_rows(make_identity_model(column_type), pd.DataFrame({"x": list(expected_by_text)}))
    )
    assert dict(zip(expected_by_text, actual, strict=True)) == {
        c: v and round(v, 6) for c, v in expected_by_text.items()
    }


def test_typed_numbers_are_never_parsed(score_rows):
    frame = pd.DataFrame({"x": [1.234, -2.345, -999, np.nan]})
    model = make_identity_model('number(decimal=comma, thousands=".")')
    assert recover_inputs(score_rows(model, frame)) == [
        1.234,
        -2.345,
        MISSING_SENTINEL,
        MISSING_SENTINEL,
    ]


@pytest.mark.parametrize(
    ("categories", "expected_by_text"),
    [
        (["007", "1.5", "20", "0"], {"7": 1, "7.00": 1, "1.50": 2, "020": 3, "0.0": 4, "2": 0}),
        (["007", "7", "1.1", "1.10"], {"7.0": 2, "07": 0, "1.10": 4, "1.100": 0, "-999.0": None}),
        (["t", "f"], {"TRUE": 1, "1": 1, "0.0": 2, " no\t": 2, "x": 0, "NA": 0, "?": None}),
        (["F", "M"], {"f": 1, "false": 0, "0": 0}),
        (["İzmir", "ΑΝΔΡΑΣ", "é a"], {"İZMİR": 1, "izmir": 1, "ανδρας": 2, "E\u0301\u00a0A": 3}),
        (["Съешь же ещё этих мягких булок"], {"СЪЕШЬ ЖЕ ещё ЭТИХ МЯГКИХ БУЛОК": 1, "Gone": None}),
        (["AA", "Aa", "é"], {"AA": 1, " Aa": 2, "aa": 0, "e\u0301": 3, "É": 0, "GONE": None}),
    ],
    ids=lambda value: ascii(next(iter(value))),
)
def test_categories_are_matched_identically(score_rows, categories, expected_by_text):
    rules = " ".join(f'if x is "{name}" then b +{i}' for i, name in enumerate(categories, 1))
    terms = " ".join(f'"{name}" = symbol(missing=0)' for name in categories)
    model = parse_model_body(
        f'model(classes=[a, b], missing=["-999", "gone"]) variable x(symbols={categories}) '
        f"{{ {terms} }} {rules} if x is missing then b -1"
    )
    actual = compute_log_odds(score_rows(model, pd.DataFrame({"x": list(expected_by_text)})))
    assert actual == pytest.approx(
        [
            -1 if category_number is None else category_number
            for category_number in expected_by_text.values()
        ]
    )


def test_booleans_are_parsed_as_zero_and_one(score_rows):
    model = parse_model_body("model(classes=[a, b]) variable x(range=[0, 1]) always b +1 * x")
    for values in ([True, False], ["t", "FALSE"]):
        assert compute_log_odds(score_rows(model, pd.DataFrame({"x": values}))) == pytest.approx(
            [1, 0]
        )


def test_extreme_inputs_do_not_underflow_or_overflow(score_rows):
    shapes = ["gaussian(0, 1)", "s(0, 1e9)", "beta(0, 1e-200)", "sigmoid(0, 1e-30)", "rising(0, 1)"]
    terms = " ".join(f"t{i} = {shape}" for i, shape in enumerate(shapes))
    rules = " ".join(f"if {' and '.join([f'x is t{i}'] * 40)} then b" for i in range(len(shapes)))
    frame = pd.DataFrame({"x": [1e-300, -1e-300, 1e-30, 6.9, 1e149, 0]})
    for aggregation in ("softmax", "average"):
        model = parse_model_body(
            f"model(classes=[a, b], combine={aggregation}) variable x(range=[-9, 9]) {{ {terms} }} "
            f"{rules} always a +1 +1e-30 * x"
        )
        expected = model.predict(make_unlabeled_table(frame))
        np.testing.assert_allclose(
            [row[1:] for row in score_rows(model, frame)], expected, atol=1e-9
        )


def test_postgres_native_types_are_parsed(postgres):
    codes = parse_model_body(
        'model(classes=[a, b]) variable x(symbols=["2", "2.5"]) if x is "2.5" then b'
    )
    actual = score_with_postgres(
        postgres, codes, pd.DataFrame({"x": [2, 2.5]}), {"x": "NUMERIC(5,2)"}
    )
    assert compute_log_odds(actual) == pytest.approx([0, 1])
    for sql_type, column_type, text, value in [
        ("timestamptz", "date", "1970-01-02 06:00+00", 1.25),
        ("date", "date", "1970-01-03", 2),
        ("time", "time", "10:30", 630),
        ("money", 'money(thousands=",")', "-1234.5", -1234.5),
        ("numeric", 'number(decimal=comma, thousands=".")', "1.234", 1.234),
    ]:
        rows = score_with_postgres(
            postgres, make_identity_model(column_type), pd.DataFrame({"x": [text]}), {"x": sql_type}
        )
        assert recover_inputs(rows) == [value], sql_type


@pytest.mark.parametrize("date_style", ["SQL, DMY", "SQL, YMD", "German", "Postgres, MDY"])
def test_postgres_dates_do_not_depend_on_the_date_style(postgres, date_style):
    categorical_model = parse_model_body(
        'model(classes=[a, b]) if x is one of "2024-02-01", "2024-02-03" then b'
    )
    with postgres.transaction(force_rollback=True):
        postgres.execute(f"SET DateStyle = '{date_style}'; SET TimeZone = 'Asia/Kolkata'")
        for sql_type, text, hour in [
            ("date", "2024-02-01", 0),
            ("timestamp", "2024-02-01 00:00", 0),
            ("timestamptz", "2024-02-01 06:00+00", 6),
            ("text", "02/01/2024", 0),
        ]:
            frame, types = pd.DataFrame({"x": [text]}), {"x": sql_type}
            rows = score_with_postgres(
                postgres, make_identity_model("date(month_first)"), frame, types
            )
            assert recover_inputs(rows) == [compute_epoch_days(2024, 2, 1, hour)]
            if sql_type in ("date", "timestamp"):
                rows = score_with_postgres(postgres, categorical_model, frame, types)
                assert compute_log_odds(rows) == pytest.approx([1])


@pytest.mark.parametrize("style", ["postgres", "postgres_verbose", "sql_standard", "iso_8601"])
def test_postgres_durations_do_not_depend_on_the_interval_style(postgres, style):
    minutes_by_text = {
        "1 day 02:00:30": 1560.5,
        "-1 days -02:00:00": -1560,
        "-1 days +02:00:00": -1320,
        "1 mon 100:00:00": 49_200,
        None: MISSING_SENTINEL,
    }
    frame = pd.DataFrame({"x": list(minutes_by_text)}, dtype=object)
    with postgres.transaction(force_rollback=True):
        postgres.execute(f"SET IntervalStyle = '{style}'")
        rows = score_with_postgres(postgres, make_identity_model("time"), frame, {"x": "interval"})
    assert recover_inputs(rows) == list(minutes_by_text.values())


def test_duckdb_native_dates_and_durations_are_parsed():
    times = pd.to_datetime(["1970-01-02 06:00", None])
    for column_type, values, expected in [
        ("date", times, 1.25),
        ("date", times.tz_localize("UTC"), 1.25),
        ("date", times.date, 1),
        ("time", pd.to_timedelta(["400 days 00:30:00", None]), 576_030),
    ]:
        rows = score_with_duckdb(make_identity_model(column_type), pd.DataFrame({"x": values}))
        assert recover_inputs(rows) == [expected, MISSING_SENTINEL]


def test_postgres_resolves_unquoted_identifiers(postgres):
    model = parse_model_body(
        'model(classes=[a, b]) variable Age variable "Net Pay" always b +1 * Age'
    )
    with postgres.transaction(force_rollback=True):
        postgres.execute('CREATE TABLE People AS SELECT 7 AS ID, 2 AS Age, 3 AS "Net Pay"')
        assert postgres.execute(export_sql(model, "People", ["ID"])).fetchone()[:2] == (7, "b")


def test_model_at_column_limit_runs_in_postgres(postgres):
    names = [f"c{i}" for i in range(limits.SQL_COLUMNS)]
    variables = " ".join(f"variable {name}" for name in names)
    model = parse_model_body(f"model(classes=[a, b]) {variables} always b +1 * c0")
    frame = pd.DataFrame([[2.0] * len(names)], columns=names)
    assert score_with_postgres(postgres, model, frame)[0][0] == "b"


def test_postgres_matches_random_models(postgres):
    rng = np.random.default_rng(0)
    for _ in range(15):
        model, frame = make_random_model(rng)
        actual = [row[1:] for row in score_with_postgres(postgres, model, frame)]
        np.testing.assert_allclose(actual, model.predict(make_unlabeled_table(frame)), atol=1e-6)


def make_random_table(rng, uses_decimal_comma):
    """Return a table as text in random notations, the same table typed, and class labels."""

    def localize_marks(text):
        return text.translate(str.maketrans(".,", ",.")) if uses_decimal_comma else text

    def choose_option(*choices):
        return choices[rng.integers(len(choices))]

    cents, minute = rng.integers(-500_000, 500_000, ROW_COUNT), rng.integers(0, 1440, ROW_COUNT)
    permille, day = rng.integers(0, 1000, ROW_COUNT), rng.integers(0, 900, ROW_COUNT)
    income, level = (
        rng.integers(20, 900, ROW_COUNT) * 1000 + 500,
        rng.integers(1001, 9999, ROW_COUNT) / 1000,
    )
    code, flag = rng.choice([7, 120, 45], ROW_COUNT), rng.random(ROW_COUNT) < 0.5
    city = rng.choice(["İzmir", "ΑΘΗΝΑΣ", "São Paulo"], ROW_COUNT)
    negative_format, boolean_words = (
        choose_option("-${}", "({})", "−{} €"),
        choose_option(("f", "t"), ("False", "True")),
    )
    date_format, time_format = (
        choose_option("%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y"),
        choose_option("%H:%M", "%I:%M:%S %p"),
    )
    dates = [date(2020, 1, 1) + timedelta(int(n)) for n in day]
    times = [(datetime.min + timedelta(minutes=int(n))).time() for n in minute]
    columns = {
        "balance": (
            cents / 100,
            [
                (negative_format if c < 0 else "{}").format(localize_marks(f"{abs(c) / 100:,.2f}"))
                for c in cents
            ],
        ),
        "share": (permille / 1000, [localize_marks(f"{n / 10}%") for n in permille]),
        "income": (income, [localize_marks(f"{n:,}") for n in income]),
        "level": (level, [localize_marks(f"{x:.3f}") for x in level]),
        "opened": (dates, [d.strftime(date_format) for d in dates]),
        "time": (times, [t.strftime(time_format) for t in times]),
        "code": (code, [f"{n:04}" for n in code]),
        "flag": (flag, [boolean_words[int(b)] for b in flag]),
        "city": (city, [choose_option(" {}", "{} ", "{}").format(name) for name in city]),
    }
    typed, text = (
        pd.DataFrame({n: variants[i] for n, variants in columns.items()}) for i in (0, 1)
    )
    for name in ("balance", "level", "time"):
        missing_mask = rng.random(ROW_COUNT) < 0.1
        text.loc[missing_mask, name] = choose_option(
            "", "NULL", "#N/A", localize_marks("" if name == "time" else "-999.00")
        )
        typed[name] = typed[name].mask(missing_mask)
    above_median = [x > np.median(x) for x in (cents, permille, income, level, day, minute)]
    votes = np.sum([*above_median, code == 7, flag, city == "İzmir"], axis=0)
    return text, typed, np.where(votes > 4, "yes", "no")


@pytest.mark.parametrize("seed", range(6))
def test_predictions_agree_for_random_notations_and_csv_dialects(seed, program, command):
    rng = np.random.default_rng(seed)
    text, typed, labels = make_random_table(rng, uses_decimal_comma=seed % 2)
    dialect = {"sep": ",;\t"[seed % 3], "encoding": str(rng.choice(["utf-8", "utf-16"]))}
    text.assign(y=labels).to_csv("t.csv", index=False, **dialect)
    source = 'load("t.csv", missing=[-999], numeric=[opened, income])'
    chain = "quantiles -> sugeno(penalty=0.5)"  # so that the rules read most columns
    assert program(f'train {chain} on {source} {{ save "m.ff" }}').exit_code == 0
    model, estimator = read_model(Path("m.ff")), FuzzyClassifier.load("m.ff")
    assert len(model.column_names) > 7

    def score_with_command(frame):
        frame.to_csv("new.csv", index=False, **dialect)
        run = command("predict", "m.ff", "new.csv")
        assert run.exit_code == 0, run.stderr
        return pd.read_csv(io.StringIO(run.stdout))[["p_no", "p_yes"]].to_numpy()

    expected = score_with_command(text)
    assert ((expected[:, 1] > 0.5) == (labels == "yes")).mean() > 0.85
    assert_close = partial(np.testing.assert_allclose, atol=1e-9)
    with warnings.catch_warnings(action="error"):
        for frame in (text, typed):
            assert_close(estimator.predict_proba(frame), expected)
            for score_with_export in (score_with_python_export, score_with_sqlite):
                export_input = (
                    frame.astype({"opened": str})
                    if score_with_export is score_with_sqlite
                    else frame
                )
                assert_close([row[1:] for row in score_with_export(model, export_input)], expected)
    for row in rng.choice(ROW_COUNT, 5):
        assert_close(score_with_command(text[row : row + 1])[0], expected[row])
        assert_close(estimator.predict_proba(text[row : row + 1])[0], expected[row])


@pytest.mark.parametrize("kind", ["number", "symbol"])
def test_column_missing_marker_does_not_affect_other_columns(score_rows, kind):
    options = '(symbols=["1"])' if kind == "symbol" else ""
    model = parse_model_body(
        f'model(classes=[a, b], columns={{x: {kind}(missing=["0", "gone"])}}) variable x{options} '
        "variable z if x is missing then b +1 if z is missing then b +2"
    )
    frame = pd.DataFrame({"x": ["0.0", "Gone", "1"], "z": ["0", "0", "0"]})
    assert compute_log_odds(score_rows(model, frame)) == pytest.approx([1, 1, 0])
