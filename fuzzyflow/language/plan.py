"""The output of the compiler: a validated program that the interpreter can run."""

from dataclasses import dataclass
from pathlib import Path

from fuzzyflow.errors import FuzzyflowError, Span
from fuzzyflow.language.syntax import SourceText
from fuzzyflow.options.base import Chain
from fuzzyflow.options.evaluation import SplitOptions, StatisticalTestOptions
from fuzzyflow.options.sources import SourceOptions

FIGURE_SUFFIXES = (".pdf", ".svg")
REPORT_SUFFIXES = (".html", ".md", ".tex", ".csv", ".json", *FIGURE_SUFFIXES)


@dataclass(frozen=True)
class NamedTable:
    """The source of one table. A file pattern or a directory expands to one per table."""

    name: str
    source: SourceOptions
    span: Span


@dataclass(frozen=True)
class NamedPipeline:
    """A chain that ends in a model or a baseline. A sweep expands to one per combination."""

    name: str
    chain: Chain
    span: Span


@dataclass(frozen=True)
class FileReference:
    """A file that a clause names."""

    path: Path  # already joined to the directory of the `.ff` file
    span: Span


@dataclass(frozen=True)
class CompareAction:
    """A `compare` statement."""

    pipelines: tuple[NamedPipeline, ...]
    tables: tuple[NamedTable, ...]
    split: SplitOptions  # for the tables without predefined splits
    tests: tuple[StatisticalTestOptions, ...]  # empty if the default tests apply
    report_files: tuple[FileReference, ...]
    splits_file: FileReference | None  # output: the splits, for an external tool
    result_files: tuple[FileReference, ...]  # inputs: the predictions of external tools
    span: Span


@dataclass(frozen=True)
class TrainAction:
    """A `train` statement."""

    pipeline: NamedPipeline
    table: NamedTable
    model_file: FileReference | None
    display_mode: str | None  # "rules" or "tree"; None shows a tree if the model has NFHB cells
    report_files: tuple[FileReference, ...]
    span: Span


@dataclass(frozen=True)
class Plan:
    """A compiled program, with the `path` and `text` of its `.ff` file."""

    path: Path
    text: str
    seed: int
    actions: tuple[CompareAction | TrainAction, ...]
    input_paths: tuple[Path, ...]  # `path` and every file that it reads; none may be overwritten
    model_sources: tuple[SourceText, ...]  # the files of its `load_model` stages


def check_report_suffix(path: Path) -> None:
    """Raise `FuzzyflowError` unless the extension of `path` is that of a report format."""
    if path.suffix.lower() not in REPORT_SUFFIXES:
        raise FuzzyflowError(
            f"a report's file name must end in one of {', '.join(REPORT_SUFFIXES)}, "
            f"got `{path.name}`"
        )
