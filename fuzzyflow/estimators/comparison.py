"""`fuzzyflow.compare`: the `compare` statement for chains and scikit-learn estimators."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
from joblib import effective_n_jobs
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning

from fuzzyflow.data.splitting import SplitTable
from fuzzyflow.errors import FuzzyflowError, suggest_name, warn_caller
from fuzzyflow.estimators.adapters import (
    adapt_estimator,
    find_weight_parameter,
    infer_estimator_task,
)
from fuzzyflow.estimators.base import resolve_seed
from fuzzyflow.estimators.datasets import (
    Dataset,
    build_dataset,
    collect_table_inputs,
    split_dataset,
)
from fuzzyflow.experiment.analysis import ComparisonAnalysis
from fuzzyflow.experiment.executors import LocalExecutor
from fuzzyflow.experiment.result_cache import compute_table_digest, get_library_versions
from fuzzyflow.experiment.results import Provenance
from fuzzyflow.experiment.runner import (
    ComparisonRunner,
    ExternalPipeline,
    check_chain,
    check_comparison,
    find_load_model_stages,
)
from fuzzyflow.files import check_output_path, write_output_file
from fuzzyflow.io.predefined_splits import collect_leakage_notes
from fuzzyflow.language.compiler import compile_chain, compile_options
from fuzzyflow.language.plan import check_report_suffix
from fuzzyflow.metrics.registry import METRICS
from fuzzyflow.options.base import Chain, Task
from fuzzyflow.options.registry import TESTS
from fuzzyflow.pipeline import describe_unused_arguments
from fuzzyflow.report.records import build_fit_records, build_test_records
from fuzzyflow.report.renderers.terminal import render_terminal
from fuzzyflow.report.sections.comparison import build_comparison_report, build_comparison_summary
from fuzzyflow.report.sections.protocol import format_protocol
from fuzzyflow.report.sections.verdicts import format_fit_failure
from fuzzyflow.report.writer import check_report_path, render_report_files
lazy from fuzzyflow.report.renderers.html import render_html_fragment


class Study:
    """The result of `compare`.

    Printing it gives the output of `fuzzyflow run`. A notebook displays the main table and the
    ranks.

    Attributes
    ----------
    results : pandas.DataFrame
        One row per fit. The columns are the keys of `results` in the command's JSON output.
    tests : pandas.DataFrame
        One row per pair of pipelines in each test, and one per omnibus test. The columns are the
        keys of `tests` in the command's JSON output.
    protocol : str
        A paragraph that states the splits, the tests, the seed and the package versions.
    """

    def __init__(self, analysis: ComparisonAnalysis, input_paths: Sequence[Path]) -> None:
        self._analysis = analysis
        self._input_paths = input_paths
        results = pd.DataFrame(build_fit_records(analysis))
        self.results = results.astype({name: float for name in METRICS if name in results})
        self.tests = pd.DataFrame(build_test_records(analysis))
        self.protocol = format_protocol(analysis)

    def report(self, path: str | PathLike[str]) -> None:
        """Write a report, as `report` does in a `.ff` file.

        Parameters
        ----------
        path : str or path-like
            The output file. Its extension selects the format: `.html`, `.md`, `.tex`, `.csv`,
            `.json`, `.pdf` or `.svg`. If the file exists and has been edited, it is first copied
            to a backup, with a warning.

        Raises
        ------
        FuzzyflowError
            If the extension is unknown, or `path` is an input of the comparison.
        """
        path = Path(path)
        check_report_suffix(path)
        check_report_path(path, self._input_paths)
        for output_path, content in render_report_files(self._analysis, [path]):
            check_output_path(output_path, self._input_paths)
            if backup_note := write_output_file(output_path, content, path.parent):
                warn_caller(backup_note)

    def __repr__(self) -> str:
        document = build_comparison_report(self._analysis, include_details=False)
        return render_terminal(document).rstrip()

    def _repr_html_(self) -> str:
        return render_html_fragment(build_comparison_summary(self._analysis))


def compare(
    pipelines: Mapping[str, Any] | Sequence[Any],
    data: Any,
    *,
    cv: Any = None,
    tests: str | Sequence[str] = (),
    groups: Any = None,
    order: Any = None,
    sample_weight: Any = None,
    counts: Any = None,
    task: Task | None = None,
    outliers: str = "drop",
    random_state: Any = 0,
    n_jobs: int | None = -1,
) -> Study:
    """Fit every pipeline on the same splits of every table, and test the differences.

    The `majority` baseline is added as a reference, and is ranked only if it is listed. Each of
    `cv`, `groups`, `order` and `sample_weight` may also be a dict by table name.

    Parameters
    ----------
    pipelines : dict or list
        Chains such as "readable", and scikit-learn estimators. A dict names them; in a list, each
        is named by its text or its class. An estimator is cloned for each split.
    data : dict
        The tables by name. Each is a pair (X, y), a DataFrame whose last column is the target, a
        sample name such as "iris", or a source such as 'load("tables/*.csv")'. A single table, or
        a list of sample names and sources, is also accepted. A DataFrame's identifiers are excluded
        as in `load`; every column of a pair's X is an input.
    cv : str, int, cross-validation splitter or iterable, default=None
        A split such as "holdout(train=75%)", or any value that `cross_val_score` accepts. The
        default is stratified 5-fold cross-validation, repeated twice. An integer respects `groups`
        and `order`.
    tests : str or sequence of str, default=()
        Statistical tests, such as "wilcoxon(metric=roc_auc)". The default is that of the `compare`
        statement.
    groups : array-like of shape (n_samples,), default=None
        The group label of each row.
    order : array-like of shape (n_samples,) or False, default=None
        Numbers or dates that order the rows in time. The default is the date column or index of a
        time series. False disables that.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each row, in every fit and every metric.
    counts : array-like of shape (n_samples,), default=None
        The number of observations that each row stands for. Splits divide the observations,
        except that index pairs and a `PredefinedSplit` select entire rows.
    task : {"classification", "regression"}, default=None
        The task of the tables that are passed in memory. The default is the task of the
        estimators, or else it is inferred from y as `load` infers it.
    outliers : {"drop", "keep"}, default="drop"
        As in `FuzzyRegressor`, for the tables that are passed in memory. Outliers are dropped from
        the training rows of chains, and never from test rows.
    random_state : int, RandomState instance or None, default=0
        The seed of the chains, and of the splits unless scikit-learn generates them. An estimator
        keeps its own seed.
    n_jobs : int or None, default=-1
        The number of processes; -1 uses all cores.

    Returns
    -------
    study : Study
        Has the DataFrames `results` and `tests`, the text `protocol`, and the method `report`.

    Raises
    ------
    FuzzyflowError
        If an argument is invalid.

    Warns
    -----
    FitFailedWarning
        For the first failed fit of each pipeline on each table. The other fits still run, and
        `study.results.error` holds every message.

    Examples
    --------
    >>> from sklearn.svm import SVC
    >>> import fuzzyflow
    >>> study = fuzzyflow.compare({"rules": "readable", "svm": SVC()}, "wine")
    >>> study.results.pipeline.unique().tolist()
    ['rules', 'svm', 'majority']
    """
    seed = resolve_seed(random_state)
    if n_jobs is not None and not (isinstance(n_jobs, Integral) and n_jobs):
        raise FuzzyflowError(
            f"`n_jobs` must be a number of processes, or -1 for all cores, got {n_jobs!r}"
        )
    test_texts = [tests] if isinstance(tests, str) else tests
    test_options = tuple(compile_options(TESTS, "test", str(text)) for text in test_texts)
    methods = _compile_methods(pipelines)
    chains = [method for method in methods.values() if isinstance(method, Chain)]
    table_inputs = collect_table_inputs(data)
    if isinstance(cv, Iterator):
        cv = list(cv)  # otherwise the first table would exhaust it
    if task not in (None, "classification", "regression"):
        raise FuzzyflowError(f'`task` must be "classification" or "regression", got {task!r}')
    task = task or infer_estimator_task(methods.values())
    cv_by_table = _broadcast_argument("cv", cv, table_inputs)
    groups_by_table = _broadcast_argument("groups", groups, table_inputs)
    order_by_table = _broadcast_argument("order", order, table_inputs)
    weights_by_table = _broadcast_argument("sample_weight", sample_weight, table_inputs)
    counts_by_table = _broadcast_argument("counts", counts, table_inputs)

    datasets, split_tables = {}, {}
    leakage_warnings: list[str] = []
    for name, table_input in table_inputs.items():
        with _prefix_errors(name):
            datasets[name] = build_dataset(
                table_input,
                groups_by_table.get(name),
                order_by_table.get(name),
                weights_by_table.get(name),
                counts_by_table.get(name),
                task,
                outliers,
            )
            split_tables[name] = split_dataset(datasets[name], cv_by_table.get(name), seed)
            for chain in chains:
                check_chain(chain, name, datasets[name].table, split_tables[name])
                for note in describe_unused_arguments(
                    chain, split_tables[name].max_training_row_count
                ):
                    warn_caller(f"{name}: {note}")
        leakage_notes = [
            *collect_leakage_notes(datasets[name].table, split_tables[name].is_predefined),
            *split_tables[name].leakage_notes,
        ]
        leakage_warnings += (f"{name}: {note}" for note in leakage_notes)
        for note in (*_collect_notes(datasets[name], split_tables[name], methods), *leakage_notes):
            warn_caller(f"{name}: {note}")

    all_pipelines = {name: _build_pipeline(method, datasets) for name, method in methods.items()}
    check_comparison(all_pipelines, split_tables, test_options)
    checksums = {
        name: compute_table_digest(split_table.table) for name, split_table in split_tables.items()
    }
    versions = get_library_versions() | _collect_package_versions(methods)
    provenance = Provenance("", seed, checksums, versions, tuple(leakage_warnings))
    with closing(LocalExecutor(effective_n_jobs(n_jobs))) as executor:
        comparison = ComparisonRunner(executor).run_comparison(
            all_pipelines, split_tables, test_options, provenance
        )

    first_failures = {
        (fit.data, fit.pipeline): fit for fit in reversed(comparison.fits) if fit.error
    }
    for fit in first_failures.values():
        warn_caller(format_fit_failure(fit), FitFailedWarning)
    input_paths = [Path(stage.path) for chain in chains for stage in find_load_model_stages(chain)]
    input_paths += [path for dataset in datasets.values() for path in dataset.input_paths]
    return Study(ComparisonAnalysis(comparison), [path.absolute() for path in input_paths])


def _compile_methods(pipelines: Any) -> dict[str, Any]:
    """Normalize the `pipelines` argument to compiled chains and unfitted estimators, by name."""
    if not isinstance(pipelines, Mapping):
        items = pipelines if isinstance(pipelines, list | tuple) else [pipelines]
        pipelines = {item if isinstance(item, str) else type(item).__name__: item for item in items}
        if len(pipelines) < len(items):
            raise FuzzyflowError(
                "two items of `pipelines` have the same name", "pass a dict with distinct names"
            )
    if not pipelines:
        raise FuzzyflowError("`pipelines` contains no pipeline")
    methods = {}
    for name, pipeline in pipelines.items():
        with _prefix_errors(name):
            is_chain = isinstance(pipeline, str)
            methods[str(name)] = compile_chain(pipeline) if is_chain else _clone_estimator(pipeline)
    return methods


def _clone_estimator(estimator: Any) -> Any:
    """Validate `estimator`, and return a copy of it without fitted state."""
    if not (hasattr(estimator, "fit") and hasattr(estimator, "predict")):
        raise FuzzyflowError(
            'a pipeline must be a chain such as "readable", or an estimator that has `fit` and '
            "`predict`"
        )
    try:
        return clone(estimator)
    except (TypeError, RuntimeError, AttributeError) as error:
        raise FuzzyflowError(
            str(error), "pass an instance of a subclass of `sklearn.base.BaseEstimator`"
        ) from error


def _broadcast_argument(
    argument_name: str, value: Any, table_inputs: Mapping[str, Any]
) -> Mapping[str, Any]:
    """Return `value` by table name. A value that is not a mapping applies to every table."""
    if not isinstance(value, Mapping):
        return dict.fromkeys(table_inputs, value)
    value_by_table = {str(name): table_value for name, table_value in value.items()}
    for name in value_by_table:
        if name not in table_inputs:
            raise FuzzyflowError(
                f"`{argument_name}` has the key `{name}`, which is not a table in `data`",
                suggest_name(name, table_inputs),
            )
    return value_by_table


def _collect_notes(dataset: Dataset, split_table: SplitTable, methods: dict[str, Any]) -> list[str]:
    """Return the notes on one table: loading, splits, and `methods` that drop weights."""
    notes = [*dataset.notes, *split_table.notes]
    if dataset.table.target.sample_weight is not None:
        notes += [
            f"{name} does not accept `sample_weight`, so it is fitted without the weights"
            for name, method in methods.items()
            if not isinstance(method, Chain) and not find_weight_parameter(method)
        ]
    return notes


def _build_pipeline(method: Any, datasets: dict[str, Dataset]) -> Chain | ExternalPipeline:
    """Return a chain unchanged, or an estimator with an adapter for each of `datasets`."""
    if isinstance(method, Chain):
        return method
    adapters = {
        name: adapt_estimator(method, dataset.user_data) for name, dataset in datasets.items()
    }
    return ExternalPipeline(" ".join(repr(method).split()), adapters)


def _collect_package_versions(methods: dict[str, Any]) -> dict[str, str]:
    """Return the versions of the packages, other than scikit-learn, that define the estimators."""
    estimators = [method for method in methods.values() if not isinstance(method, Chain)]
    nested_estimators = [
        value
        for estimator in estimators
        for value in estimator.get_params().values()
        if hasattr(value, "fit")
    ]
    package_names = {
        type(estimator).__module__.split(".")[0] for estimator in (*estimators, *nested_estimators)
    }
    return {
        name: str(version)
        for name in sorted(package_names - {"sklearn"})
        if (version := getattr(sys.modules.get(name), "__version__", None))
    }


@contextmanager
def _prefix_errors(name: str) -> Iterator[None]:
    """Prefix any `FuzzyflowError` in the block with `name`, the table or pipeline it concerns."""
    try:
        yield
    except FuzzyflowError as error:
        raise FuzzyflowError(f"{name}: {error.message}", error.help, error.span) from None
