"""`FuzzyClassifier`, and the behavior that it shares with `FuzzyRegressor`."""

import doctest
import pickle
import warnings
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import load_sample_frame, make_unlabeled_table
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from fuzzyflow import FuzzyClassifier, FuzzyRegressor
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.estimators import classifier, comparison, regressor

X, Y = load_sample_frame("heart")
EXPECTED_FAILED_CHECKS = {
    "check_sample_weight_equivalence_on_dense_data": "weights are relative, not repetition counts"
}


@pytest.mark.filterwarnings("ignore:fits cap the weight")  # the weights are very unequal
@parametrize_with_checks(
    [FuzzyClassifier(), FuzzyRegressor()],
    expected_failed_checks=lambda _: EXPECTED_FAILED_CHECKS,
    xfail_strict=False,  # the check passes if neither of its two fits yields a rule
)
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("module", [classifier, regressor, comparison])
def test_docstring_examples_run(module):
    result = doctest.testmod(module)
    assert result.attempted > 0
    assert result.failed == 0


def test_model_matches_train_statement(program):
    output = program('seed 3 train accurate(models=2, rounds=40) on sample("heart")', "--json").json
    FuzzyClassifier("accurate(models=2, rounds=40)", random_state=3).fit(X, Y).save("m.ff")
    assert Path("m.ff").read_text() == output["models"][0]["model"]


def test_columns_match_by_name():
    model = FuzzyClassifier().fit(X, Y)
    X_reordered = X.iloc[:, ::-1].assign(extra=1)
    np.testing.assert_array_equal(model.predict_proba(X_reordered), model.predict_proba(X))
    with pytest.raises(ValueError, match="no column `age`"):
        model.predict(X.drop(columns="age"))
    with pytest.raises(ValueError, match="`high` in column `oldpeak`"):
        model.predict(X.assign(oldpeak="high"))


def test_non_string_column_labels_match_by_name():
    frame = X.rename(columns={"thal": 2020, "age": ("a", 1)})
    model = FuzzyClassifier().fit(frame, Y)
    np.testing.assert_array_equal(
        model.predict_proba(frame.iloc[:, ::-1]), model.predict_proba(frame)
    )


@pytest.mark.parametrize(
    "convert_value",
    [str, lambda value: Decimal(str(value)), lambda value: "?" if value == 6.2 else value],
    ids=["string", "decimal", "missing_marker"],
)
def test_object_column_of_measurements_is_numeric(convert_value):
    model = FuzzyClassifier().fit(X[["oldpeak"]].map(convert_value), Y)
    assert model.model_.variables[0].value_range[0] == 0


def test_pandas_dtypes_give_identical_predictions():
    missing_mask = np.random.default_rng(0).random(X.shape) < 0.05
    frame = X.assign(exercise_angina=X.exercise_angina == "yes").mask(missing_mask)
    expected = FuzzyClassifier().fit(frame, Y).predict_proba(frame)
    for converted in (
        frame.convert_dtypes(),
        frame.astype(object),
        frame.astype({"thal": "category"}),
        frame.to_numpy(),
    ):
        actual = FuzzyClassifier().fit(converted, Y).predict_proba(converted)
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    "labels",
    [
        Y,
        Y == "present",
        (Y == "present") * 10 + 2,
        Y.astype("category"),
        (Y == "present").astype("Int64"),
    ],
    ids=["string", "boolean", "integer", "categorical", "nullable_integer"],
)
def test_label_type_is_preserved_by_predict_pickle_and_load(labels, tmp_path):
    model = FuzzyClassifier().fit(X, labels)
    model.save(tmp_path / "m.ff")
    for copy in (model, pickle.loads(pickle.dumps(model)), FuzzyClassifier.load(tmp_path / "m.ff")):
        assert set(map(repr, copy.predict(X).tolist())) == set(map(repr, labels.tolist()))
        assert copy.score(X, labels) > 0.85
        np.testing.assert_array_equal(copy.predict_proba(X), model.predict_proba(X))


def test_grid_search_selects_among_pipelines():
    parameter_grid = {"fuzzyclassifier__pipeline": ["majority", "readable"]}
    pipeline = make_pipeline(StandardScaler(), clone(FuzzyClassifier()))
    search = GridSearchCV(pipeline, parameter_grid, cv=3).fit(*load_sample_frame("wine"))
    assert search.best_params_ == {"fuzzyclassifier__pipeline": "readable"}


def test_rules_explanation_and_display_are_consistent_with_the_model():
    frame = X.rename(columns={"thal": "<b>"})
    model = FuzzyClassifier().fit(frame, Y)
    assert len(model.rules_) == model.n_rules_
    assert model.rules_.conditions.sum() == model.n_conditions_
    explanation = model.explain(frame, 5)
    log_odds = explanation.score_present.sum() - explanation.score_absent.sum()
    assert 1 / (1 + np.exp(-log_odds)) == pytest.approx(model.predict_proba(frame)[5, 1])
    pd.testing.assert_frame_equal(model.explain(frame.iloc[5]), explanation)
    assert "&lt;b&gt;" in model._repr_html_()
    assert "otherwise" in model.describe(tree=True)


def test_elman_requires_order():
    with pytest.raises(ValueError, match="order"):
        FuzzyClassifier("elman").fit(X, Y)
    assert FuzzyClassifier("elman(epochs=10)").fit(X, Y, order=np.arange(270)).score(X, Y) > 0.75


@pytest.mark.parametrize("random_state", [-1, 0.5, "one"])
def test_invalid_random_state_is_rejected(random_state):
    with pytest.raises(FuzzyflowError, match="`random_state` must be a non-negative integer"):
        FuzzyClassifier(random_state=random_state).fit(X, Y)


def test_explain_accepts_only_valid_positions():
    model = FuzzyClassifier().fit(X, Y)
    assert model.explain(X, -1).equals(model.explain(X.to_numpy(), 269))
    for row in (270, -271, "first"):
        with pytest.raises(FuzzyflowError, match="its positions are 0 to 269"):
            model.explain(X, row)


def test_saved_missing_marker_matches_numbers_and_strings(program):
    X.assign(y=Y).to_csv("a.csv", index=False)
    program('train readable on load("a.csv", missing=[-999, "n/a"]) { save "m.ff" }')
    model = FuzzyClassifier.load("m.ff")
    expected = model.predict_proba(X.assign(vessels=np.nan))
    assert (expected != model.predict_proba(X)).any()
    for marker in (-999, -999.0, "N/A", "-999.00"):
        assert (model.predict_proba(X.assign(vessels=marker)) == expected).all()


def test_integer_strings_are_categorical_only_if_they_resemble_codes():
    def is_categorical(values):
        return make_unlabeled_table(pd.DataFrame({"x": values})).columns[0].categories is not None

    codes = [str(100 + i % 30) for i in range(200)]
    assert is_categorical(codes)
    assert is_categorical([f"{i:05}" for i in range(200)])
    assert not is_categorical([*codes, "?"])
    assert not is_categorical([str(37 * i) for i in range(200)])
    with pytest.raises(FuzzyflowError, match="`lots` in column `x`, position 200"):
        is_categorical([*(str(i / 8) for i in range(200)), "lots"])


def test_codes_match_without_their_leading_zeros():
    frame = pd.DataFrame({"zip": ["01067", "10115", "80331"] * 20})
    model = FuzzyClassifier().fit(frame, frame.zip == "01067")
    assert model.predict(frame[:3].astype(int)).tolist() == [True, False, False]


def test_column_names_warn_if_model_was_fitted_on_an_array():
    X_numeric = X.select_dtypes("number")
    model = FuzzyClassifier().fit(X_numeric.to_numpy(), Y)
    with pytest.warns(UserWarning, match="match by position"):
        model.predict(X_numeric)


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: FuzzyClassifier(["readable"]).fit(X, Y), "`pipeline` must be a string"),
        (lambda: FuzzyClassifier().fit(X, Y, groups="age"), "not a column name"),
        (lambda: FuzzyClassifier().fit(X, "class"), "not a column name"),
        (
            lambda: FuzzyClassifier().fit(X, Y, order=pd.Series([1, "a"] * 135)),
            "incomparable types",
        ),
        (lambda: FuzzyClassifier().fit(sparse.eye(270).tocsr(), Y), "X is sparse"),
        (lambda: FuzzyClassifier().fit(pl.from_pandas(X).lazy(), Y), "lazy"),
        (lambda: FuzzyClassifier().fit(X, Y).explain(X), "set `row`"),
        (lambda: FuzzyClassifier().fit(X, Y[1:]), "inconsistent numbers"),
        (lambda: FuzzyClassifier().fit(X, X.oldpeak), "continuous"),
        (lambda: FuzzyClassifier().fit(dict(X), Y), "DataFrame or an array"),
        (lambda: FuzzyClassifier().fit(X, Y).predict([[1, 2], [1]]), "inhomogeneous"),
    ],
    ids=[
        "pipeline_list",
        "groups_name",
        "target_name",
        "mixed_order",
        "sparse",
        "lazy_frame",
        "explain_without_row",
        "length_mismatch",
        "continuous_target",
        "dict",
        "ragged_rows",
    ],
)
def test_invalid_input_raises_fuzzyflow_error(invalid_call, message):
    with pytest.raises(FuzzyflowError, match=message):
        invalid_call()


def test_classes_are_sorted_by_value_regardless_of_category_order():
    labels = pd.Series(pd.Categorical(Y, categories=["present", "never", "absent"]))
    model = FuzzyClassifier().fit(X, labels)
    assert model.classes_.tolist() == ["absent", "present"]
    assert get_scorer("roc_auc")(model, X, labels) > 0.9


@pytest.mark.parametrize(
    "convert_frame", [pl.from_pandas, pa.Table.from_pandas], ids=["polars", "arrow"]
)
def test_polars_and_arrow_columns_match_by_name(convert_frame):
    frame = X.astype({"thal": "category"}).assign(sex=X.sex == "male")
    pandas_model = FuzzyClassifier().fit(frame, Y)
    model = FuzzyClassifier().fit(convert_frame(frame), convert_frame(Y.to_frame())["class"])
    assert model.feature_names_in_.tolist() == list(X)
    assert model.describe() == pandas_model.describe()
    X_reordered = convert_frame(frame.iloc[:, ::-1])
    np.testing.assert_array_equal(
        model.predict_proba(X_reordered), pandas_model.predict_proba(frame)
    )
    pd.testing.assert_frame_equal(model.explain(X_reordered, 3), pandas_model.explain(frame, 3))


def test_dtypes_without_arrow_equivalent_are_converted():
    periods = pd.PeriodIndex(["2020-01", "2020-02"], freq="M")
    frame = pd.DataFrame({"month": periods, "long": np.ones(2, np.longdouble)})
    period_column, long_double_column = make_unlabeled_table(frame).columns
    assert period_column.categories == ("2020-01", "2020-02")
    assert long_double_column.values.tolist() == [1, 1]


def test_groups_and_order_are_keyword_only():
    with pytest.raises(TypeError, match="positional"):
        FuzzyClassifier().fit(X, Y, None, np.ones(270))


@pytest.mark.parametrize("chain", ["readable", "logistic"])
def test_unseen_category_warns(chain):
    model = FuzzyClassifier(chain).fit(X, Y)
    with warnings.catch_warnings(action="error"):
        model.predict(X.assign(thal=X.thal.str.upper()))
    with pytest.warns(UserWarning, match="'thal' has categories that were unseen.*'odd'"):
        model.predict(X.assign(thal="odd"))


@pytest.mark.parametrize("chain", ["readable", "logistic"])
def test_categories_that_differ_in_case_are_kept_with_a_warning(chain):
    frame = pd.DataFrame({"gene": ["AA", "Aa", "aa"] * 30})
    labels = frame.gene == "aa"
    with pytest.warns(UserWarning, match="are parsed as different categories"):
        assert FuzzyClassifier(chain).fit(frame, labels).score(frame, labels) == 1
    with warnings.catch_warnings(action="error"):
        model = FuzzyClassifier(chain).fit(frame.astype("category"), labels)
        assert model.score(frame, labels) == 1


def test_datetime_and_timedelta_columns_are_numeric():
    offsets, labels = pd.to_timedelta(np.arange(100), "D"), np.arange(100) > 50
    for values, expected_text in (
        (pd.Timestamp("2020-01-01") + offsets, '"2020-0'),
        (offsets / 100, ":"),
    ):
        frame = pd.DataFrame({"when": values})
        model = FuzzyClassifier().fit(frame, labels)
        assert model.score(frame, labels) > 0.95
        assert expected_text in model.describe().splitlines()[0]


def test_ordered_categorical_keeps_its_order(tmp_path):
    grades = ["low", "fair", "good", "best"]
    frame = pd.DataFrame({"grade": pd.Categorical(["best", "low", "good"] * 20, grades, True)})
    for X_input in (frame, pa.Table.from_pandas(frame)):
        FuzzyClassifier().fit(X_input, frame.grade == "low").save(tmp_path / "m.ff")
        assert FuzzyClassifier.load(tmp_path / "m.ff").model_.schema["grade"].order == tuple(grades)
    column = make_unlabeled_table(frame).take_rows(np.array([0, 1])).get_column("grade")
    assert column.categories == ("low", "best")
    assert column.values.tolist() == [1, 0]
    assert column.is_ordered is True
