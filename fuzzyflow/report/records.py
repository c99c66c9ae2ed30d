"""Results as machine-readable records, for JSON, CSV and data frames."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fuzzyflow.data.output_spec import ClassificationOutput
from fuzzyflow.data.splitting import SplitTable
from fuzzyflow.data.target import ClassificationTarget, Target
from fuzzyflow.experiment.analysis import ComparisonAnalysis, HypothesisFamily
from fuzzyflow.experiment.results import FitResult, TrainingResult
from fuzzyflow.io.predefined_splits import RowOrigins
from fuzzyflow.metrics.predictions import compute_precision_and_recall
from fuzzyflow.metrics.registry import METRICS, get_default_metric, list_supported_metrics
from fuzzyflow.report.formatting import escape_csv_field
from fuzzyflow.report.sections.verdicts import format_pretraining_warning, format_sample_size_note
from fuzzyflow.serialization.writer import serialize_model

type Record = dict[str, Any]

_NESTED_KEYS = ("confusion", "traces", "precision", "recall")  # their values are not CSV scalars
_TEST_ONLY_KEYS = ("split", "test_rows", "error", "precision", "recall", "confusion")


def render_json(results: Sequence[ComparisonAnalysis | TrainingResult]) -> str:
    """Render `results` as the JSON object that `run --json` prints."""
    payload: Record = {"results": [], "tests": [], "groups": [], "models": []}
    provenances = []
    for result in results:
        if isinstance(result, TrainingResult):
            model_text = result.model and serialize_model(result.model)
            payload["models"].append(_build_training_record(result) | {"model": model_text})
            provenances.append(result.provenance)
        else:
            payload["results"] += build_fit_records(result)
            payload["tests"] += build_test_records(result)
            payload["groups"] += [_build_group_record(result, family) for family in result.families]
            provenances.append(result.comparison.provenance)
    if provenances:
        payload |= {"seed": provenances[0].seed, "versions": provenances[0].versions}
    payload["checksums"] = {
        name: checksum
        for provenance in provenances
        for name, checksum in provenance.checksums.items()
    }
    leakage_warnings = (text for provenance in provenances for text in provenance.leakage_warnings)
    payload["leakage_warnings"] = list(dict.fromkeys(leakage_warnings))
    return json.dumps(payload, allow_nan=False) + "\n"


def render_csv(result: ComparisonAnalysis | TrainingResult) -> str:
    """Render `result` as CSV with one row per fit, and a last column for any leakage warnings."""
    if isinstance(result, TrainingResult):
        records, provenance = [_build_training_record(result)], result.provenance
    else:
        records, provenance = build_fit_records(result), result.comparison.provenance
    if provenance.leakage_warnings:
        for record in records:
            prefix = f"{record['data']}: "
            record["leakage_warnings"] = ". ".join(
                text for text in provenance.leakage_warnings if text.startswith(prefix)
            )
    header = [key for key in records[0] if key not in _NESTED_KEYS]
    rows = [
        ["" if record[key] is None else str(record[key]) for key in header] for record in records
    ]
    return "".join(",".join(map(escape_csv_field, row)) + "\n" for row in [header, *rows])


def render_splits_csv(
    split_tables: Mapping[str, SplitTable], origins: Mapping[str, RowOrigins], base_directory: Path
) -> str:
    """Render CSV with one line per row of each split, giving its source file and row number.

    Both mappings are keyed by table name. Paths under `base_directory` are written relative to it.
    """
    lines = ["data,split,role,row,file\n"]
    for table_name, split_table in split_tables.items():
        row_origins, table_field = origins[table_name], escape_csv_field(table_name)
        path_fields = [_format_path_field(path, base_directory) for path in row_origins.paths]
        for split_index, split in enumerate(split_table.splits):
            for role, row_indices in zip(("train", "test"), split, strict=True):
                row_numbers = row_origins.row_numbers[row_indices].tolist()
                path_indices = row_origins.path_indices[row_indices].tolist()
                lines += [
                    f"{table_field},{split_index},{role},{row_number},{path_fields[path_index]}\n"
                    for row_number, path_index in zip(row_numbers, path_indices, strict=True)
                ]
    return "".join(lines)


def build_fit_records(analysis: ComparisonAnalysis) -> list[Record]:
    """Build one record per fit, with its metrics, confusion matrix and stage traces."""
    tables = analysis.comparison.tables
    return [_build_fit_record(fit, tables[fit.data].target) for fit in analysis.comparison.fits]


def build_test_records(analysis: ComparisonAnalysis) -> list[Record]:
    """Build one record per pairwise test, and one per omnibus test with `a` and `b` None."""
    records = []
    for family in analysis.families:
        family_fields = _get_family_fields(family)
        if family.omnibus:
            records.append(family_fields | {"a": None, "b": None} | asdict(family.omnibus))
        records += [
            family_fields
            | {"a": pair.a, "b": pair.b}
            | asdict(pair.result)
            | {"p_holm": pair.p_holm, "differs": pair.is_significant}
            for pair in family.pairs
        ]
    return records


def _format_path_field(path: Path, base_directory: Path) -> str:
    if path.is_relative_to(base_directory):
        path = path.relative_to(base_directory)
    return escape_csv_field(path.as_posix())


def _get_family_fields(family: HypothesisFamily) -> Record:
    """Return the fields that identify `family` in a record."""
    return {
        "data": family.data,
        "test": family.test,
        "metric": family.metric,
        "confidence": family.confidence,
    }


def _build_group_record(analysis: ComparisonAnalysis, family: HypothesisFamily) -> Record:
    """Build the record of `family`'s group letters, mean ranks and notes."""
    warnings = (
        format_sample_size_note(analysis, family),
        format_pretraining_warning(analysis, family),
    )
    return _get_family_fields(family) | {
        "letters": family.group_letters,
        "ranks": family.mean_ranks,
        "notes": [*family.notes, *filter(None, warnings)],
    }


def _build_fit_record(fit: FitResult, target: Target) -> Record:
    """Build the record of `fit`. Its keys depend on the task, but not on the class count."""
    output_spec = target.output_spec
    classes = output_spec.classes if isinstance(output_spec, ClassificationOutput) else ()
    supported_metrics = list_supported_metrics(output_spec)
    metric_names = [
        name
        for name, metric in METRICS.items()
        if name in supported_metrics or (classes and metric.required_target == "two classes")
    ]
    precision, recall = compute_precision_and_recall(fit.confusion) if fit.confusion else ([], [])
    return {
        "data": fit.data,
        "pipeline": fit.pipeline,
        "split": fit.split,
        **{name: fit.metrics.get(name) for name in metric_names},
        "train_rows": fit.train_rows,
        "test_rows": fit.test_rows,
        "error": fit.error,
        **({"positive": target.positive_class} if isinstance(target, ClassificationTarget) else {}),
        "precision": dict(zip(classes, precision, strict=False)),
        "recall": dict(zip(classes, recall, strict=False)),
        "confusion": fit.confusion,
        "traces": list(map(asdict, fit.traces)),
    }


def _build_training_record(training: TrainingResult) -> Record:
    """Build the record of a `train` statement.

    Metrics of the training rows have the prefix `train_`. Unprefixed metrics are means over the
    test splits, and are present only if the table has predefined splits.
    """
    fit, output_spec = training.fit, training.table.target.output_spec
    fit_record = _build_fit_record(fit, training.table.target)
    if isinstance(
        target := training.table.replace_output_spec(training.output_spec).target,
        ClassificationTarget,
    ):
        fit_record["positive"] = target.positive_class
    test_metrics = [
        name for name, metric in METRICS.items() if metric.uses_test_rows and name in fit_record
    ]
    # The record already has the default metric under its `train_` name.
    excluded_keys = (*_TEST_ONLY_KEYS, get_default_metric(output_spec))
    record = {
        f"train_{key}" if key in test_metrics else key: value
        for key, value in fit_record.items()
        if key not in excluded_keys
    }
    if not training.test_comparison:
        return record
    analysis = ComparisonAnalysis(training.test_comparison)
    test_fits = analysis.fits[fit.data, fit.pipeline]
    return record | {
        **{name: analysis.compute_mean(fit.data, fit.pipeline, name) for name in test_metrics},
        "test_rows": sum(test_fit.test_rows for test_fit in test_fits),
        "test_splits": len(test_fits),
    }
