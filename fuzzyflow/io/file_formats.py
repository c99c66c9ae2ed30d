"""Detecting the format of a table file, and rejecting the options that it does not use.

`check` calls this module, so it must not import numpy, pandas or pyarrow.
"""

import re
import zlib
from collections.abc import Iterable
from pathlib import Path

from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.io.text_file import open_bytes
from fuzzyflow.options.base import FileFormat, get_declared_options
from fuzzyflow.options.sources import LoadOptions

_FORMAT_SAMPLE_BYTES = 2**16
_PARQUET_SIGNATURE = b"PAR1"
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # ZIP and OLE2
_ARFF_ATTRIBUTE_PATTERN = re.compile(rb"[\r\n]\s{0,80}@attribute\s", re.IGNORECASE)


def detect_file_format(path: Path) -> FileFormat:
    """Return the format of a regular file or a directory, from its first bytes and its name."""
    if path.is_dir():
        return "Parquet"
    with open_bytes(path) as stream:
        prefix = stream.read(_FORMAT_SAMPLE_BYTES)
    if prefix.startswith(_PARQUET_SIGNATURE):
        return "Parquet"
    if prefix.startswith(_WORKBOOK_SIGNATURES):
        return "workbook"
    ascii_prefix = b"\n" + prefix.replace(b"\0", b"")  # UTF-16 has a null byte in each character
    is_arff = ".arff" in path.name.lower() or _ARFF_ATTRIBUTE_PATTERN.search(ascii_prefix)
    return "ARFF" if is_arff else "CSV"


def check_format_options(source: LoadOptions, paths: Iterable[Path]) -> None:
    """Raise if `source` sets an option that applies to the format of none of `paths`."""
    formats_by_option = {
        name: option.metadata["file_formats"]
        for name, option in get_declared_options(LoadOptions).items()
        if option.metadata["file_formats"] and getattr(source, name) != option.default
    }
    if not formats_by_option:
        return
    try:
        actual_formats = {
            detect_file_format(path) for path in paths if path.is_file() or path.is_dir()
        }
    except OSError, EOFError, zlib.error:
        return  # the reader reports an unreadable file
    for name, file_formats in formats_by_option.items():
        if actual_formats and actual_formats.isdisjoint(file_formats):
            raise FuzzyflowError(
                f"`{name}` has no effect: it applies only to {' and '.join(file_formats)} files, "
                f"but the format of `{source.path}` is {' and '.join(sorted(actual_formats))}"
            )
