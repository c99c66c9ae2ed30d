"""Expansion of a directory, or a path with `*` wildcards, into tables and train/test file pairs.

`check` uses this module, so it reads only file names and imports no third-party library.
"""

import glob
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.options.sources import LoadOptions

_TABLE_FILE_PATTERN = re.compile(
    r"(?!readme|licen[cs]e)[^._~].*\.(csv|tsv|txt|data?|arff|xls[xmb]?|ods|parquet)(\.gz)?",
    re.IGNORECASE,
)

type _Captures = tuple[str, ...]  # the text that each `*` of a pattern matches in one path


def expand_tables(source: LoadOptions, directory: Path) -> dict[str | None, LoadOptions]:
    """Return the options of each table of `source` by name. A single table has the key None.

    Paths are relative to `directory`. If `test` is set and the last `*` matches only numbers, it
    enumerates the splits of one table and stays unexpanded.
    """
    if (path := directory / source.path).is_dir() and not source.test:
        file_names = [file.name for file in sorted(path.iterdir()) if _is_table_file(file)]
        if all(name.lower().endswith(".parquet") for name in file_names):  # one Parquet dataset
            return {None: source}
        return _index_by_stem(source, [str(Path(source.path, name)) for name in file_names])
    matches = _match_pattern(source.path, directory)
    if matches and source.test and all(captures[-1].isdecimal() for captures in matches):
        matches = list(dict.fromkeys(captures[:-1] for captures in matches))
    if not any(matches):  # `resolve_table_files` reports a pattern without matches
        return {None: source}
    if not source.test:
        paths = [_substitute_wildcards(source.path, captures) for captures in matches]
        return _index_by_stem(source, paths)
    return {
        "-".join(dict.fromkeys(captures)): replace(
            source,
            path=_substitute_wildcards(source.path, captures),
            test=_substitute_wildcards(source.test, captures),
        )
        for captures in matches
    }


def resolve_table_files(source: LoadOptions, directory: Path) -> list[tuple[Path, ...]]:
    """Return `[(path,)]` for one table's file, or a `(train, test)` pair for each of its splits."""
    patterns = [source.path, *filter(None, [source.test])]
    if not is_pattern(source.path, directory):
        return [tuple(directory / pattern for pattern in patterns)]
    matches_by_pattern = [_match_pattern(pattern, directory) for pattern in patterns]
    if not matches_by_pattern[0]:
        raise FuzzyflowError(f"no file matches `{directory / source.path}`")
    # The union keeps an incomplete pair, so that reading its absent file raises an error.
    all_matches = {captures for matches in matches_by_pattern for captures in matches}
    return [
        tuple(directory / _substitute_wildcards(pattern, captures) for pattern in patterns)
        for captures in _sort_matches(all_matches)
    ]


def list_source_files(source: LoadOptions, directory: Path) -> list[Path]:
    """List every path that the `source` of one table refers to, even if it is unreadable."""
    return [
        directory / _substitute_wildcards(pattern, captures)
        for pattern in filter(None, [source.path, source.test])
        for captures in _match_pattern(pattern, directory) or [()]
    ]


def matches_source(source: LoadOptions, directory: Path, output_path: Path) -> bool:
    """Return whether the next run would load a file at `output_path` as a table of `source`."""
    source_path, output_path = (directory / source.path).resolve(), output_path.resolve()
    if source_path.is_dir():
        is_table_name = bool(_TABLE_FILE_PATTERN.fullmatch(output_path.name))
        return output_path.parent == source_path and is_table_name
    return is_pattern(source.path, directory) and bool(
        _compile_pattern(str(source_path)).fullmatch(output_path.as_posix())
    )


def is_pattern(path: str, directory: Path) -> bool:
    """Return whether `path` contains a `*` and is not the literal name of an existing file."""
    return "*" in path and not (directory / path).exists()


def get_natural_sort_key(*texts: str) -> list[str | int]:
    """Return a sort key that compares digit sequences by value, so `fold10` follows `fold9`."""
    segments = re.split(r"(\d{1,18})", "/".join(texts))
    return [int(segment) if index % 2 else segment for index, segment in enumerate(segments)]


def _is_table_file(path: Path) -> bool:
    return path.is_file() and bool(_TABLE_FILE_PATTERN.fullmatch(path.name))


def _match_pattern(pattern: str, directory: Path) -> list[_Captures]:
    """Return the wildcard captures of each path that matches `pattern`, in natural order."""
    if not is_pattern(pattern, directory):
        return []
    paths = glob.glob("*".join(map(glob.escape, pattern.split("*"))), root_dir=directory)
    matches = (_compile_pattern(pattern).fullmatch(Path(path).as_posix()) for path in paths)
    return _sort_matches(match.groups() for match in matches if match)


def _sort_matches(matches: Iterable[_Captures]) -> list[_Captures]:
    return sorted(matches, key=lambda captures: get_natural_sort_key(*captures))


def _compile_pattern(pattern: str) -> re.Pattern[str]:
    """Compile a path pattern to a regular expression with one group for each `*`."""
    return re.compile("([^/]*)".join(map(re.escape, Path(pattern).as_posix().split("*"))))


def _substitute_wildcards(pattern: str, captures: _Captures) -> str:
    """Replace the leading wildcards of `pattern` with `captures`, keeping any others."""
    literals = pattern.split("*", len(captures))
    return "".join(literal + text for literal, text in zip(literals, (*captures, ""), strict=True))


def _index_by_stem(source: LoadOptions, paths: list[str]) -> dict[str | None, LoadOptions]:
    """Return a copy of `source` for each path, keyed by its stem if unique, else by the path."""
    stems = [Path(path.removesuffix(".gz")).stem for path in paths]
    stem_counts = Counter(stems)
    return {
        stem if stem_counts[stem] == 1 else Path(path).as_posix(): replace(source, path=path)
        for stem, path in zip(stems, paths, strict=True)
    }
