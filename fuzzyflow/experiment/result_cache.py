"""The on-disk cache of completed fits, which lets an interrupted comparison resume."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Set
from dataclasses import asdict, dataclass, fields, is_dataclass, replace
from functools import cache
from importlib import metadata
from pathlib import Path
from platform import python_version

import numpy as np

from fuzzyflow.data.table import Table
from fuzzyflow.experiment.fitting import FitTask
from fuzzyflow.experiment.results import FitResult
from fuzzyflow.files import STATE_DIRECTORY_NAME, ensure_state_directory, write_text_atomically
from fuzzyflow.traces import decode_trace
from fuzzyflow.version import __version__


@dataclass(frozen=True)
class ResultCache:
    """One JSON file per fit of a chain, named by a hash of all inputs of the fit."""

    directory: Path  # the parent of the state directory
    table_digests: dict[str, str]  # by table name

    def load_result(self, task: FitTask) -> FitResult | None:
        """Return the cached result of `task`, or None on a cache miss.

        A corrupt file, or one whose keys are not the fields of `FitResult`, is a cache miss.
        """
        path = self.directory / STATE_DIRECTORY_NAME / self._make_file_name(task)
        try:
            record = json.loads(path.read_bytes())
            result = FitResult(**record | {"traces": tuple(map(decode_trace, record["traces"]))})
        except OSError, ValueError, TypeError, KeyError:
            return None
        # Names are not part of the cache key, so they may have changed since the fit.
        return replace(result, data=task.table_name, pipeline=task.pipeline_name)

    def store_result(self, task: FitTask, result: FitResult) -> None:
        path = ensure_state_directory(self.directory) / self._make_file_name(task)
        write_text_atomically(path, json.dumps(asdict(result)))

    def _make_file_name(self, task: FitTask) -> str:
        cache_key = compute_digest(
            self.table_digests[task.table_name],
            replace(task, table_name="", pipeline_name=""),
            get_library_versions(),
        )
        return f"{cache_key[:32]}.json"


def compute_table_digest(table: Table) -> str:
    """Return a SHA-256 hex digest of every field of `table`."""
    return compute_digest(table)


def compute_digest(*values: object) -> str:
    """Return a SHA-256 hex digest of `values`."""
    hasher = hashlib.sha256()
    for content in _serialize_value(values):
        hasher.update(hashlib.sha256(content).digest())
    return hasher.hexdigest()


def _serialize_value(value: object) -> Iterator[bytes | memoryview]:
    """Yield the content of `value`. Dataclasses are traversed, so that no field can be missed."""
    if isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}".encode()
        yield np.ascontiguousarray(value).data
    elif is_dataclass(value):
        yield type(value).__name__.encode()
        yield from _serialize_value([getattr(value, field.name) for field in fields(value)])
    elif isinstance(value, Mapping | Set):
        entries = value.items() if isinstance(value, Mapping) else value
        yield from _serialize_value(sorted(map(compute_digest, entries)))
    elif isinstance(value, tuple | list) and not all(isinstance(item, str) for item in value):
        yield f"[{len(value)}]".encode()
        for item in value:
            yield from _serialize_value(item)
    else:
        yield ascii(value).encode()


@cache
def get_library_versions() -> dict[str, str]:
    """Return the versions of fuzzyflow, Python and the libraries that results depend on."""
    libraries = ("numpy", "scipy", "scikit-learn", "scikit-fuzzy")
    library_versions = {name: metadata.version(name) for name in libraries}
    return {"fuzzyflow": __version__, "python": python_version()} | library_versions
