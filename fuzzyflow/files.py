"""Safe file output: writes are atomic, never overwrite an input, and back up edited files."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile

from fuzzyflow.errors import FuzzyflowError

STATE_DIRECTORY_NAME = ".fuzzyflow"  # holds the state that persists between runs
_CHECKSUM_LOG_NAME = "written.sha256"  # in the state directory: one line per output ever written


def check_output_path(path: Path, input_paths: Iterable[Path] = ()) -> None:
    """Raise `FuzzyflowError` if `path` is unwritable, is an input, or is in an input directory."""
    resolved_path = _resolve_path(path)
    with _translate_write_errors(path):
        if resolved_path.is_dir():
            raise FuzzyflowError(f"cannot write `{path}`: it is a directory")
        for input_path in filter(os.path.exists, input_paths):
            if resolved_path.exists() and any(map(resolved_path.samefile, _list_files(input_path))):
                raise FuzzyflowError(
                    f"cannot write `{path}`: it is also an input", help="choose another output path"
                )
            existing_ancestors = filter(Path.exists, resolved_path.parents)
            if input_path.is_dir() and any(map(input_path.samefile, existing_ancestors)):
                raise FuzzyflowError(
                    f"cannot write `{path}`: the directory `{input_path}` is also an input",
                    help="choose an output path outside that directory",
                )
        if _is_special_file(path):
            return
        nearest_ancestor = next(filter(Path.exists, resolved_path.parents))
    if not nearest_ancestor.is_dir():
        raise FuzzyflowError(f"cannot write `{path}`: `{nearest_ancestor}` is not a directory")
    if not os.access(nearest_ancestor, os.W_OK) or (
        resolved_path.exists() and not os.access(resolved_path, os.W_OK)
    ):
        raise FuzzyflowError(f"cannot write `{path}`: permission denied")


def write_output_file(
    path: Path, content: str | bytes | Iterable[str], project_directory: Path | None = None
) -> str | None:
    """Write an output, first backing up an existing file that is not an unedited output.

    Outputs are recognized by their checksums, which are logged in the state directory of
    `project_directory`, by default the directory of `path`. Return a note that names the backup, or
    None if there is no backup.
    """
    parts = [content] if isinstance(content, str | bytes) else content
    chunks = (part.encode() if isinstance(part, str) else part for part in parts)
    resolved_path, backup_path = _resolve_path(path), None
    if _is_special_file(path):  # a device or a pipe cannot be replaced
        with path.open("wb") as device:
            device.writelines(chunks)
        return None
    project_directory = project_directory or resolved_path.parent
    with _translate_write_errors(path):
        resolved_path.parent.mkdir(parents=True, exist_ok=True)
        # This file has no name, so a process that is killed while it computes leaves nothing.
        with TemporaryFile(dir=resolved_path.parent) as buffer:
            buffer.writelines(chunks)
            buffer.seek(0)
            new_checksum = hashlib.file_digest(buffer, "sha256").hexdigest()
            if resolved_path.is_file() and resolved_path.stat().st_size:
                output_checksums = (new_checksum, *_read_checksum_log(project_directory))
                if compute_checksum(resolved_path) not in output_checksums:
                    backup_path = _create_backup(resolved_path)
            _append_to_checksum_log(project_directory, new_checksum)
            buffer.seek(0)
            _remove_temporary_files(resolved_path)
            with _replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                shutil.copyfileobj(buffer, file)
    if not backup_path:
        return None
    if backup_path.parent == _resolve_path(path.parent):
        backup_path = path.with_name(backup_path.name)  # relative, if `path` is
    return f"`{path}` was edited or is not a recorded output: saved a backup as `{backup_path}`"


def write_text_atomically(path: Path, text: str) -> None:
    """Write `text` as UTF-8, without newline translation."""
    with _replace_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="")


@contextmanager
def _replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` only if the block succeeds."""
    resolved_path = _resolve_path(path)
    temporary_name = f"{_make_temporary_prefix(resolved_path)}{uuid.uuid4().hex}.tmp"
    temporary_path = resolved_path.with_name(temporary_name)
    with _translate_write_errors(path):
        resolved_path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary_path
            # A concurrent write to `path` removes the temporary file, and supersedes this write.
            with suppress(FileNotFoundError):
                if resolved_path.exists():
                    shutil.copymode(resolved_path, temporary_path)
                temporary_path.replace(resolved_path)
        finally:
            temporary_path.unlink(missing_ok=True)


def _remove_temporary_files(path: Path) -> None:
    """Delete the temporary files of `path` that a killed process left behind."""
    for temporary_path in path.parent.glob(f"{_make_temporary_prefix(path)}*.tmp"):
        with suppress(OSError):  # it may belong to another user
            temporary_path.unlink()


def _make_temporary_prefix(path: Path) -> str:
    """Return the start of the temporary names of `path`. A hash keeps them within length limits."""
    return f".fuzzyflow-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]}-"


def compute_checksum(path: Path) -> str:
    """Return the SHA-256 of a file, or of a directory's listing of file checksums and paths."""
    if path.is_dir():
        listing = "".join(
            f"{compute_checksum(file_path)}  {file_path.relative_to(path).as_posix()}\n"
            for file_path in _list_files(path)
        )
        return hashlib.sha256(os.fsencode(listing)).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def ensure_state_directory(project_directory: Path) -> Path:
    """Return the state directory, creating it with a `.gitignore` if it does not exist."""
    state_directory = project_directory / STATE_DIRECTORY_NAME
    if not state_directory.exists():
        write_text_atomically(state_directory / ".gitignore", "*\n")
    return state_directory


def _read_checksum_log(project_directory: Path) -> list[str]:
    """Return the checksums of earlier outputs, or none if the log is unreadable."""
    log_path = project_directory / STATE_DIRECTORY_NAME / _CHECKSUM_LOG_NAME
    try:
        return log_path.read_text(errors="replace").split()
    except OSError:
        return []


def _append_to_checksum_log(project_directory: Path, checksum: str) -> None:
    # A failure is harmless: the next run only creates an unnecessary backup.
    with suppress(OSError, FuzzyflowError):
        log_path = ensure_state_directory(project_directory) / _CHECKSUM_LOG_NAME
        with log_path.open("a") as log_file:
            log_file.write(f"{checksum}\n")


def _create_backup(path: Path) -> Path:
    """Copy `path` to the first `.kept-N` name that is unused or has equal content; return it."""
    checksum = compute_checksum(path)
    candidates = (path.with_stem(f"{path.stem}.kept-{number}") for number in count(1))
    backup_path = next(
        candidate
        for candidate in candidates
        if not os.path.lexists(candidate)
        or (candidate.is_file() and compute_checksum(candidate) == checksum)
    )
    with _replace_atomically(backup_path) as temporary_path:
        shutil.copy2(path, temporary_path)
    return backup_path


def _resolve_path(path: Path) -> Path:
    """Resolve symbolic links, and `new/..` even if the directory `new` does not exist yet."""
    return Path(os.path.realpath(path))


def _list_files(path: Path) -> list[Path]:
    """Return the sorted files under a directory, recursively, or `[path]` for any other path."""
    return sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]


def _is_special_file(path: Path) -> bool:
    """Return whether `path` is neither a regular file nor a directory: a device or a pipe."""
    return path.exists() and not path.is_file() and not path.is_dir()


@contextmanager
def _translate_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` in the block to a `FuzzyflowError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise FuzzyflowError(f"cannot write `{path}`: {error.strerror}") from error
