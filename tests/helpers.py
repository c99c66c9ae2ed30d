"""Tables, models and export runners that the tests share."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
lazy import duckdb

from fuzzyflow.data.output_spec import ClassificationOutput
from fuzzyflow.data.table import Table
from fuzzyflow.data.target import ClassificationTarget
from fuzzyflow.export.python import export_python
from fuzzyflow.export.sql.query import export_sql
from fuzzyflow.io.dataframe import infer_frame_schema
from fuzzyflow.io.loader import SAMPLES_DIRECTORY, load_source
from fuzzyflow.language.compiler import compile_chain
from fuzzyflow.language.syntax import SourceText
from fuzzyflow.model.conditions import Condition
from fuzzyflow.model.membership import RAMP_SHAPES, SHAPE_PARAMETERS, MissingDegrees, Term
from fuzzyflow.model.rule_base import RuleBase
from fuzzyflow.model.rules import Rule, Slope
from fuzzyflow.model.variables import LinguisticVariable
from fuzzyflow.options.sources import SampleOptions
from fuzzyflow.pipeline import fit_chain
from fuzzyflow.serialization.options import FORMAT_VERSION
from fuzzyflow.serialization.reader import deserialize_model

ROOT = Path(__file__).parent.parent
PAPER_CHAIN = "discretize -> membership -> tune -> sugeno(method=grid)"
LEARNERS = [
    "readable",
    PAPER_CHAIN,
    "discretize -> membership(shape=triangle) -> tune(symbols=true) -> sugeno(method=grid)",
    "cluster -> membership(shape=gaussian) -> sugeno(method=grid, conjunction=minimum)",
    "cluster(method=kmeans) -> membership(shape=pi, symbols=frequency) -> sugeno -> polish",
    "discretize(method=frequency) -> membership(shape=sigmoid) -> sugeno -> polish",
    "hong -> sugeno(method=grid)",
    "hong -> sugeno -> polish",
    "readable -> evolve(generations=3, population=12)",
    "nfhb(cells=6)",
    "nfhb(consequent=linear, cells=3)",
    "quantiles -> sugeno(rules=2) -> nfhb(cells=4)",
    "accurate(models=3, rounds=40)",
    "boost(rounds=40)",
]
CHAIN_SAMPLE_PAIRS = [
    *((chain, "heart") for chain in LEARNERS),
    *((chain, name) for chain in ("readable", PAPER_CHAIN) for name in ("thyroid", "wine")),
]
BASELINES = [
    "majority",
    "logistic",
    "tree",
    "forest(trees=5)",
    "boosting(rounds=5)",
    "mlp(epochs=8)",
    "rbf",
]
# Names that would run as code if an export did not escape them.
INJECTION_NAMES = ['x"; DROP TABLE t; --', "'); import os #", '*/ """ {0}']
# Names that need quoting or escaping, or that are keywords of the language.
UNUSUAL_NAMES = [
    "a b",
    'say "hi"',
    "it's",
    "é",
    "if",
    "missing",
    "at least",
    "line\nbreak",
    "back\\slash",
    "#",
    "1",
    "\\u{41}",
    "日本",
    "right",
    "over-time",
    "not-so",
    "Self-emp",
    "locked",
    "not",
    "😀\u2028",
]


@cache
def load_sample_table(name):
    return load_source(SampleOptions(name)).table


def load_sample_frame(name):
    """Return the bundled table `name` as (X, y)."""
    frame = pd.read_csv(SAMPLES_DIRECTORY / f"{name}.csv")
    return frame.iloc[:, :-1], frame.iloc[:, -1]


def sample_rows_with_missing_values(name):
    frame = load_sample_frame(name)[0].sample(40, random_state=0).reset_index(drop=True)
    return frame.mask(np.random.default_rng(0).random(frame.shape) < 0.05)


def make_unlabeled_table(frame):
    inferred = infer_frame_schema(dict(frame.items()))
    return Table(inferred.columns, len(frame), schema=inferred.schema)


def make_table(X, y):
    """Build a classification table. Unnamed columns of `X` are named x0, x1 and so on."""
    frame = pd.DataFrame(X).rename(
        columns=lambda name: name if isinstance(name, str) else f"x{name}"
    )
    classes, class_indices = np.unique(y, return_inverse=True)
    output_spec = ClassificationOutput("class", tuple(map(str, classes)))
    target = ClassificationTarget(output_spec, class_indices)
    return replace(make_unlabeled_table(frame), target=target)


def fit_model(chain, table, seed=0):
    """Compile the source text `chain`, fit it on `table`, and return the model."""
    return fit_chain(compile_chain(chain), table, [seed]).model


@cache
def fit_sample_model(chain, name):
    return fit_model(chain, load_sample_table(name))


def measure_accuracy(model, table):
    decisions = model.output_spec.apply_decision_rule(model.predict(table))
    return (decisions == table.target.values).mean()


def estimate_gradient(function, point, step=1e-6):
    """Estimate the gradient of `function` at `point` by central differences."""
    offsets = step * np.eye(len(point))
    return np.array(
        [(function(point + offset) - function(point - offset)) / (2 * step) for offset in offsets]
    )


def make_random_model(rng, names=UNUSUAL_NAMES):
    """Return a random rule base that can have any shape and relation, and 40 input rows for it.

    The first variable is categorical, and the other three are numeric.
    """
    classes, variables, columns = _draw_names(rng, names, rng.integers(2, 5)), [], {}
    for index, name in enumerate(_draw_names(rng, names, 4)):
        categories = _draw_names(rng, names, 3) if index == 0 else None
        term_names = _draw_names(rng, names, 2)
        variables.append(
            LinguisticVariable(
                name=name,
                column_name=name,
                terms=tuple(_draw_term(rng, term_name, categories) for term_name in term_names),
                known_categories=categories,
                value_range=None if categories else (-1.5, 1.5),
                center=0.0 if categories else 0.25,
            )
        )
        values = rng.choice([*categories, "unseen"], 40) if categories else rng.normal(size=40)
        columns[name] = pd.Series(values).mask(rng.random(40) < 0.15)
    aggregation = str(rng.choice(["sum", "average"]))
    rules = tuple(_draw_rule(rng, len(classes)) for _ in range(6))
    conjunction = str(rng.choice(["product", "minimum"]))
    intercept = _draw_numbers(rng, len(classes))
    output_spec = ClassificationOutput("class", classes)
    model = RuleBase(output_spec, tuple(variables), rules, intercept, aggregation, conjunction)
    return model, pd.DataFrame(columns)


def _draw_names(rng, names, count):
    return tuple(names[index] for index in rng.permutation(len(names))[:count])


def _draw_numbers(rng, count):
    return tuple(rng.normal(size=count).tolist())


def _draw_term(rng, name, categories):
    """Draw a term over `categories`, or a numeric term of any shape if that is None."""
    missing_degrees = MissingDegrees(*rng.uniform(0.1, 0.9, 3).tolist())
    if categories:
        pairs = tuple((category, float(rng.random())) for category in categories[:2])
        return Term(
            name, "listed", pairs=pairs, default_degree=0.2, missing_degrees=missing_degrees
        )
    shape, points = str(rng.choice(list(SHAPE_PARAMETERS))), sorted(_draw_numbers(rng, 4))
    shoulder = str(rng.choice(["none", "none", "left", "right"]))
    if shape == "listed":
        pairs = tuple(zip(points, (0.0, 1.0, 0.4, 0.0), strict=True))
        return Term(name, shape, (), shoulder, pairs, missing_degrees=missing_degrees)
    parameters = points if shape in RAMP_SHAPES else [points[0] - 1, 4.5, points[3] + 1, -3.5]
    parameters = tuple(parameters[: len(SHAPE_PARAMETERS[shape])])
    return Term(name, shape, parameters, shoulder, missing_degrees=missing_degrees)


def _draw_rule(rng, class_count):
    """Draw a rule with up to three conditions, and sometimes a slope."""
    conditions = []
    for variable_index in rng.integers(4, size=rng.integers(4)).tolist():
        relations = ["is", "is not", "missing", "not missing"]
        if variable_index > 0:
            relations += ["at least", "at most"]
        relation = str(rng.choice(relations))
        term_index = 0 if "missing" in relation else int(rng.integers(2))
        conditions.append(Condition(variable_index, relation, term_index))
    slopes = ()
    if rng.random() < 0.3:
        slopes = (Slope(int(rng.integers(1, 4)), _draw_numbers(rng, class_count)),)
    return Rule(tuple(conditions), _draw_numbers(rng, class_count), slopes)


# Each of these scores `frame` with an export of `model`. It returns one tuple per row, with the
# columns of `fuzzyflow predict` except the flags.


def score_with_sqlite(model, frame, reasons=0):
    with closing(sqlite3.connect(":memory:")) as database:
        frame.to_sql("data", database)
        return database.execute(export_sql(model, reasons=reasons)).fetchall()


def score_with_duckdb(model, frame, reasons=0):
    with duckdb.connect(config={"threads": 1}) as database:
        database.register("data", frame)
        return database.execute(export_sql(model, reasons=reasons)).fetchall()


def score_with_postgres(connection, model, frame, types=(), reasons=0):
    """Score `frame` in PostgreSQL. `types` maps column names to SQL types that override dtypes."""
    type_by_dtype_kind = {"f": "float8", "i": "bigint", "b": "boolean"}
    sql_types = {name: type_by_dtype_kind.get(frame[name].dtype.kind, "text") for name in frame}
    definitions = (
        '"' + name.replace('"', '""') + f'" {sql_type}'
        for name, sql_type in (sql_types | dict(types)).items()
    )
    with connection.transaction(force_rollback=True), connection.cursor() as cursor:
        cursor.execute(f"CREATE TABLE data ({', '.join(definitions)})")
        with cursor.copy("COPY data FROM STDIN") as copy:
            for row in frame.astype(object).where(frame.notna(), None).to_numpy().tolist():
                copy.write_row(row)
        return cursor.execute(export_sql(model, quoted_names=True, reasons=reasons)).fetchall()


def score_with_python_export(model, frame, reasons=0):
    """Score `frame` with the Python export. A row that it rejects gives None, as in SQL."""
    namespace = {}
    exec(export_python(model, reasons), namespace)

    def score_row(row):
        try:
            return tuple(namespace["outputs"](row).values())
        except ValueError:
            return (None,) * (1 + len(namespace["CLASSES"]))

    return list(map(score_row, frame.to_dict("records")))


def parse_model(text):
    return deserialize_model(SourceText("m.ff", text))


def parse_model_body(text):
    """Deserialize a model whose `format` line is omitted."""
    return parse_model(f"format {FORMAT_VERSION} {text}")
