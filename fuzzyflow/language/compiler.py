"""Compilation of a program to a `Plan`, reporting all of its errors in one pass."""

import os
from collections.abc import Mapping, Sized
from dataclasses import dataclass, field, replace
from pathlib import Path

from fuzzyflow import limits
from fuzzyflow.errors import (
    AlreadyReportedError,
    ErrorCollector,
    FuzzyflowError,
    Span,
    suggest_name,
)
from fuzzyflow.io.file_formats import check_format_options
from fuzzyflow.io.file_patterns import expand_tables, is_pattern, list_source_files, matches_source
from fuzzyflow.language import syntax
from fuzzyflow.language.binding import bind_call, parse_portable_path
from fuzzyflow.language.checker import ChainChecker
from fuzzyflow.language.formatter import format_node
from fuzzyflow.language.parser import parse_chain, parse_program
from fuzzyflow.language.plan import (
    CompareAction,
    FileReference,
    NamedPipeline,
    NamedTable,
    Plan,
    TrainAction,
    check_report_suffix,
)
from fuzzyflow.language.presets import load_presets
from fuzzyflow.language.syntax import SourceText
from fuzzyflow.options.base import ORDER_HELP, Chain, Options
from fuzzyflow.options.evaluation import KfoldOptions, SplitOptions, StatisticalTestOptions
from fuzzyflow.options.registry import SOURCES, SPLITS, TESTS, walk_stages
from fuzzyflow.options.sources import LoadOptions, SampleOptions, SourceOptions

_CLAUSES_BY_ACTION = {
    "compare": ("split", "test", "report", "splits", "results"),
    "train": ("save", "show", "report"),
}
_REPEATABLE_CLAUSES = ("test", "report", "results")
_REQUIRED_SUFFIXES = {"splits": ".csv", "save": ".ff"}


def compile_program(source: SourceText) -> Plan:
    """Compile a program without reading its tables. Relative paths start at its directory."""
    program_path = Path(source.file_name)
    statements = parse_program(source)
    compiler = _ProgramCompiler(program_path.parent)
    errors, chain_checker = compiler.errors, compiler.chain_checker
    for statement in statements:
        if isinstance(statement, syntax.Definition):
            compiler.add_definition(statement)
    for name, chain_node in chain_checker.pipeline_nodes.items():  # checks unused pipelines too
        with errors.capture_errors():
            chain_checker.expand_pipeline(name, chain_node.span)
    actions = []
    for statement in statements:
        if isinstance(statement, syntax.Action):
            with errors.capture_errors(statement.keyword.span):
                actions.append(compiler.compile_action(statement))
    seed = _compile_seed(statements, errors)
    compiler.table_resolver.check_pattern_conflicts(compiler.clause_files)
    errors.raise_errors()
    input_paths = (
        program_path,
        *compiler.table_resolver.input_paths,
        *compiler.result_paths,
        *chain_checker.model_sources,
    )
    model_sources = tuple(chain_checker.model_sources.values())
    return Plan(program_path, source.text, seed, tuple(actions), input_paths, model_sources)


def compile_chain(text: str) -> Chain:
    """Compile the `pipeline` argument of the Python API: one chain to a model or a baseline."""
    node, errors = parse_chain(SourceText("pipeline", text)), ErrorCollector()
    with errors.capture_errors(node.span):
        variants = ChainChecker(Path(), errors).expand_predictive_chain(node)
        _check_single_pipeline(variants, node.span)
    errors.raise_errors()
    return Chain(variants[0].stages)


def compile_options[OptionsT: Options](
    registry: Mapping[str, type[OptionsT]], description: str, text: str
) -> OptionsT:
    """Compile one call to a name in `registry`, which the Python API receives as `text`.

    `description` names the kind of call in error messages, such as "split" or "test".
    """
    node, errors = parse_chain(SourceText(description, text)), ErrorCollector()
    with errors.capture_errors(node.span):
        if len(node.calls) > 1:
            raise FuzzyflowError(f"a {description} must be one call, not a chain")
        options = _bind_registered_call(registry, description, node.calls[0], errors)
    errors.raise_errors()
    return options


def _bind_registered_call[OptionsT: Options](
    registry: Mapping[str, type[OptionsT]],
    description: str,
    call: syntax.Call,
    errors: ErrorCollector,
) -> OptionsT:
    """Look up the options class of `call` in `registry`, and return its instance."""
    if call.name not in registry:
        valid_names = " or ".join(f"`{name}`" for name in registry)
        help = suggest_name(call.name, registry) or f"use {valid_names}"
        raise FuzzyflowError(f"unknown {description} `{call.name}`", help, call.span)
    return bind_call(registry[call.name], call, errors)


def _compile_seed(statements: syntax.Program, errors: ErrorCollector) -> int:
    """Return the value of the `seed` statement, or 0 if there is none."""
    seeds = [statement for statement in statements if isinstance(statement, syntax.Seed)]
    if not seeds:
        return 0
    first_seed, *duplicates = seeds
    for duplicate in duplicates:
        help = f"the first is on line {first_seed.span.line}"
        errors.add_error("duplicate `seed` statement", duplicate.span, help)
    number = first_seed.value
    if not (number.value.is_integer() and 0 <= number.value < 2**53):
        message = f"`seed` must be an integer from 0 to 2^53 - 1, got {format_node(number)}"
        errors.add_error(message, number.span)
    return int(number.value)


def _check_single_pipeline(pipelines: Sized, span: Span) -> None:
    if len(pipelines) > 1:
        message = f"expected one pipeline, but this expands to {len(pipelines)}"
        raise FuzzyflowError(message, "wrap them in `choose(...)` to train the best one", span)


# Statements


@dataclass
class _Clauses:
    """The compiled clauses of one action's block."""

    split: SplitOptions | None = None
    tests: list[StatisticalTestOptions] = field(default_factory=list)
    display_mode: str | None = None
    files_by_keyword: dict[str, list[FileReference]] = field(default_factory=dict)

    def get_files(self, keyword: str) -> tuple[FileReference, ...]:
        return tuple(self.files_by_keyword.get(keyword, ()))

    def get_file(self, keyword: str) -> FileReference | None:
        return next(iter(self.get_files(keyword)), None)


class _ProgramCompiler:
    """Compiles the definitions and actions of one program, recording errors in `errors`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.errors = ErrorCollector()
        self.chain_checker = ChainChecker(directory, self.errors)
        self.table_resolver = _TableResolver(directory, self.errors)
        self.clause_files: list[FileReference] = []  # all outputs and result files
        self.result_paths: list[Path] = []
        self._first_spans: dict[tuple[str, str], Span] = {}  # by (namespace, name)

    def add_definition(self, definition: syntax.Definition) -> None:
        """Register a `data` or `pipeline` definition."""
        name, span, value = definition.name.value, definition.name.span, definition.value
        duplicate_message = f"`{name}` is defined twice"
        if isinstance(value, syntax.Call):
            if self._register_name("data", name, span, duplicate_message):
                self.table_resolver.add_definition(name, value)
        elif name in (*load_presets(), "sweep", "majority"):
            self.errors.add_error(f"`{name}` is a reserved stage name", span, "choose another name")
        elif self._register_name("pipeline", name, span, duplicate_message):
            self.chain_checker.pipeline_nodes[name] = value

    def compile_action(self, node: syntax.Action) -> CompareAction | TrainAction:
        """Compile a `compare` or `train` statement. All definitions must have been added."""
        initial_error_count = len(self.errors.errors)
        pipelines: list[NamedPipeline] = []
        tables: list[NamedTable] = []
        for chain_node in node.chains:
            with self.errors.capture_errors(chain_node.span):
                pipelines += self._compile_pipelines(chain_node)
        for call in node.tables:
            with self.errors.capture_errors(call.span):
                tables += self.table_resolver.resolve_tables(call)
        span = node.keyword.span
        for kind, items in (("pipeline", pipelines), ("table", tables)):
            namespace = f"{kind} {span.line}:{span.column}"  # local to this action
            for item in items:
                message = f"`{item.name}` is listed twice"
                self._register_name(namespace, item.name, item.span, message)
        clauses = self._compile_clauses(node)
        self._check_time_order(pipelines, tables)

        if node.keyword.value == "compare":
            return _build_compare_action(node, pipelines, tables, clauses)
        if len(node.tables) > 1 or len(tables) > 1:
            # The second call, or the only one if it expands to several tables.
            table_span = node.tables[:2][-1].span
            help = "write one `train` statement per table"
            raise FuzzyflowError("`train` accepts only one table", help, table_span)
        if not pipelines or not tables or len(self.errors.errors) > initial_error_count:
            raise AlreadyReportedError
        _check_single_pipeline(pipelines, node.chains[-1].span)
        return _build_train_action(node, pipelines[0], tables[0], clauses)

    def _register_name(self, namespace: str, name: str, span: Span, duplicate_message: str) -> bool:
        """Return whether `name` is new in `namespace`, and record an error if it is not."""
        if first_span := self._first_spans.get((namespace, name)):
            help = f"the first is on line {first_span.line}"
            self.errors.add_error(duplicate_message, span, help)
            return False
        self._first_spans[namespace, name] = span
        return True

    def _compile_pipelines(self, node: syntax.CallChain) -> list[NamedPipeline]:
        """Return one pipeline per sweep combination of `node`, named as reports display it."""
        pipelines = []
        for variant in self.chain_checker.expand_predictive_chain(node):
            name = " -> ".join(call.name for call in node.calls)
            if variant.sweep_labels:
                name += f"[{', '.join(variant.sweep_labels)}]"
            elif any(call.arguments for call in node.calls):
                name = format_node(node)
            pipelines.append(NamedPipeline(name, Chain(variant.stages), node.span))
        return pipelines

    def _compile_clauses(self, node: syntax.Action) -> _Clauses:
        """Return the valid clauses of `node`, and record an error for each other clause."""
        action_name, clauses = node.keyword.value, _Clauses()
        allowed_keywords = _CLAUSES_BY_ACTION[action_name]
        compiled_keywords = set()
        for clause in node.clauses:
            keyword, keyword_span = clause.keyword.value, clause.keyword.span
            with self.errors.capture_errors(clause.value.span):
                if keyword not in allowed_keywords:
                    help = "its clauses are " + ", ".join(f"`{name}`" for name in allowed_keywords)
                    message = f"`{action_name}` has no `{keyword}` clause"
                    raise FuzzyflowError(message, help, keyword_span)
                if keyword in compiled_keywords and keyword not in _REPEATABLE_CLAUSES:
                    raise FuzzyflowError(f"duplicate `{keyword}` clause", span=keyword_span)
                self._add_clause(clauses, keyword, clause.value)
                compiled_keywords.add(keyword)
        return clauses

    def _add_clause(
        self, clauses: _Clauses, keyword: str, value: syntax.Call | syntax.Text
    ) -> None:
        """Compile the clause `keyword value` and store it in `clauses`."""
        if isinstance(value, syntax.Text):
            file = self._compile_file_reference(keyword, value)
            clauses.files_by_keyword.setdefault(keyword, []).append(file)
        elif keyword == "split":
            clauses.split = _bind_registered_call(SPLITS, "split", value, self.errors)
        elif keyword == "test":
            clauses.tests.append(_bind_registered_call(TESTS, "test", value, self.errors))
        elif value.name in ("rules", "tree") and not value.arguments:
            clauses.display_mode = value.name
        else:
            raise FuzzyflowError("`show` must be followed by `rules` or `tree`")

    def _compile_file_reference(self, keyword: str, path_node: syntax.Text) -> FileReference:
        """Return the file of a `keyword` clause, checking an output's extension and uniqueness."""
        path = self.directory / parse_portable_path(path_node.value)
        file = FileReference(path, path_node.span)
        self.clause_files.append(file)
        if keyword == "results":
            self.result_paths.append(path)
            return file
        if keyword == "report":
            check_report_suffix(path)
        elif path.suffix.lower() != (suffix := _REQUIRED_SUFFIXES[keyword]):
            message = f"the file name of `{keyword}` must end in {suffix}, got `{path.name}`"
            raise FuzzyflowError(message)
        message = f"`{path_node.value}` is written twice"
        self._register_name("output", os.path.realpath(path), path_node.span, message)
        return file

    def _check_time_order(self, pipelines: list[NamedPipeline], tables: list[NamedTable]) -> None:
        """Record an error for each stage that requires `order=` if any of `tables` lacks it."""
        unordered_names = [
            table.name
            for table in tables
            if not (isinstance(table.source, LoadOptions) and table.source.order)
        ]
        if not unordered_names:
            return
        for pipeline in pipelines:
            for stage in walk_stages(pipeline.chain):
                if stage.requires_order:
                    message = (
                        f"`{stage.name}` requires rows in time order, but `{unordered_names[0]}` "
                        "has no `order` column"
                    )
                    self.errors.add_error(message, pipeline.span, ORDER_HELP)


def _build_compare_action(
    node: syntax.Action, pipelines: list[NamedPipeline], tables: list[NamedTable], clauses: _Clauses
) -> CompareAction:
    """Return the action, after checking the number of fits and that a `split` clause applies."""
    split = clauses.split or KfoldOptions()
    fit_count = len(pipelines) * len(tables) * split.split_count
    limits.check_limit(limits.FITS, fit_count, "fits in this comparison")
    if clauses.split and tables and all(table.source.has_predefined_splits for table in tables):
        split_clause = next(clause for clause in node.clauses if clause.keyword.value == "split")
        message = f"`split` has no effect, because `{tables[0].name}` has predefined splits"
        raise FuzzyflowError(message, "remove this clause", split_clause.keyword.span)
    return CompareAction(
        pipelines=tuple(pipelines),
        tables=tuple(tables),
        split=split,
        tests=tuple(clauses.tests),
        report_files=clauses.get_files("report"),
        splits_file=clauses.get_file("splits"),
        result_files=clauses.get_files("results"),
        span=node.keyword.span,
    )


def _build_train_action(
    node: syntax.Action, pipeline: NamedPipeline, table: NamedTable, clauses: _Clauses
) -> TrainAction:
    """Return the action, after checking that a `save` clause has a model to save."""
    model_file = clauses.get_file("save")
    if model_file and pipeline.chain.stages[-1].resolve_output_kind() != "model":
        message = f"`{pipeline.name}` can produce a baseline, which has no rules to save"
        raise FuzzyflowError(message, span=model_file.span)
    if clauses.display_mode and pipeline.chain.stages[0].output_kind == "baseline":
        message = f"`show` has no effect, because `{pipeline.name}` has no rules"
        raise FuzzyflowError(message, "remove this clause", pipeline.span)
    return TrainAction(
        pipeline=pipeline,
        table=table,
        model_file=model_file,
        display_mode=clauses.display_mode,
        report_files=clauses.get_files("report"),
        span=node.keyword.span,
    )


# Data sources


@dataclass
class _TableResolver:
    """Resolves the data sources of one program to tables, expanding patterns and directories."""

    directory: Path
    errors: ErrorCollector
    input_paths: list[Path] = field(default_factory=list)  # every file of every table
    _file_sources: list[LoadOptions] = field(default_factory=list)  # before expansion
    # None marks a definition that has an error.
    _tables_by_name: dict[str, list[NamedTable] | None] = field(default_factory=dict)

    def add_definition(self, name: str, call: syntax.Call) -> None:
        """Register the tables of `data name = call`."""
        self._tables_by_name[name] = None
        with self.errors.capture_errors(call.span):
            self._tables_by_name[name] = self._compile_source(name, call)

    def resolve_tables(self, call: syntax.Call) -> list[NamedTable]:
        """Return the tables of `call`, which is an inline data source or a defined name."""
        if call.name in SOURCES and call.arguments:
            return self._compile_source(None, call)
        if call.name not in self._tables_by_name or call.arguments:
            definition_help = f'define it: data {call.name} = load("...")'
            help = suggest_name(call.name, self._tables_by_name) or definition_help
            raise FuzzyflowError(f"unknown table `{call.name}`", help)
        if (tables := self._tables_by_name[call.name]) is None:
            raise AlreadyReportedError
        return tables

    def check_pattern_conflicts(self, files: list[FileReference]) -> None:
        """Record an error for each of `files` that a pattern or directory would load as a table."""
        for file in files:
            for source in self._file_sources:
                if matches_source(source, self.directory, file.path):
                    message = f"this file matches `{source.path}` and would be loaded as a table"
                    self.errors.add_error(message, file.span, "use another directory for it")

    def _compile_source(self, name: str | None, call: syntax.Call) -> list[NamedTable]:
        """Return the tables of a `load` or `sample` call, and record their files."""
        source = _bind_registered_call(SOURCES, "data source", call, self.errors)
        table_sources = expand_source(name, source, self.directory)
        if isinstance(source, LoadOptions):
            self._file_sources.append(_normalize_paths(source))
            for table_source in table_sources.values():
                assert isinstance(table_source, LoadOptions)
                self.input_paths += list_source_files(table_source, self.directory)
        return [
            NamedTable(table_name, table_source, call.span)
            for table_name, table_source in table_sources.items()
        ]


def expand_source(
    name: str | None, source: SourceOptions, directory: Path
) -> dict[str, SourceOptions]:
    """Return a single-table source for each table of `source`, by table name.

    A single table is called `name`. Without `name`, or if there are several, file names are used.
    """
    if isinstance(source, SampleOptions):
        return {name or source.table: source}
    assert isinstance(source, LoadOptions)
    source = _normalize_paths(source)
    try:
        table_sources = expand_tables(source, directory)
    except OSError as error:
        raise FuzzyflowError(f"cannot read `{source.path}`: {error.strerror}") from error
    limits.check_limit(limits.TABLES, len(table_sources), f"tables in `{source.path}`")
    paths = (
        path
        for table_source in table_sources.values()
        for path in list_source_files(table_source, directory)
    )
    check_format_options(source, paths)
    file_stem = Path(source.path).stem
    if is_pattern(source.path, directory):
        file_stem = file_stem.split("*")[0].rstrip("-_. ") or file_stem
    return {
        table_name or name or file_stem: table_source
        for table_name, table_source in table_sources.items()
    }


def _normalize_paths(source: LoadOptions) -> LoadOptions:
    """Return `source` with the separators of this platform in `path` and `test`."""
    test_path = source.test and str(parse_portable_path(source.test))
    return replace(source, path=str(parse_portable_path(source.path)), test=test_path)
