"""Opening text files, which may be gzipped, and detecting their encoding.

`check` reads programs through this module, so it must not import numpy, pandas or pyarrow.
"""

import codecs
import gzip
import io
from pathlib import Path
from typing import BinaryIO, TextIO, cast

import charset_normalizer

from fuzzyflow import limits
from fuzzyflow.errors import FuzzyflowError

_BLOCK_BYTES = 2**20
# In order of preference. Detection of other encodings is unreliable, and almost any bytes are
# valid cp1252, so that one is only a fallback.
_DETECTABLE_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_STREAM_SAMPLE_BYTES = 2**24


def read_text(path: Path, encoding: str, max_characters: int = -1) -> str:
    """Read a text file without its byte order mark. A `max_characters` of -1 reads all of it."""
    with open_text(path, encoding) as stream:
        return stream.read(max_characters).removeprefix("\ufeff")


def open_text(path: Path, encoding: str) -> TextIO:
    return io.TextIOWrapper(open_bytes(path), encoding=encoding)


def open_bytes(path: Path) -> BinaryIO:
    """Open `path` for binary reading, decompressing it if its suffix is `.gz`."""
    return cast(BinaryIO, gzip.open(path)) if _is_gzipped(path) else path.open("rb")


def check_file_size(path: Path) -> None:
    """Raise if the file, compressed or not, exceeds `limits.FILE_BYTES`, without loading it."""
    limits.check_limit(limits.FILE_BYTES, path.stat().st_size, f"bytes in `{path}`")
    if _is_gzipped(path):
        with open_bytes(path) as stream:
            byte_count = 0
            while block := stream.read(_BLOCK_BYTES):
                byte_count += len(block)
                limits.check_limit(limits.FILE_BYTES, byte_count, f"decompressed bytes in `{path}`")


def detect_encoding(path: Path, declared_encoding: str | None, read_all: bool = True) -> str:
    """Return the validated `declared_encoding`, or else the encoding detected from the file.

    Unless `read_all` is true, only the start of the file is examined. Decoding is strict, so an
    invalid byte later in the file raises an error and never yields a wrong character.
    """
    if declared_encoding:
        try:
            # The wrapper rejects codecs that are not text encodings, such as base64.
            codec_name = codecs.lookup(declared_encoding).name
            return io.TextIOWrapper(io.BytesIO(), encoding=codec_name).encoding
        except LookupError, ValueError:
            raise FuzzyflowError(f"unknown text encoding `{declared_encoding}`") from None
    with open_bytes(path) as stream:
        sample = stream.read(-1 if read_all else _STREAM_SAMPLE_BYTES)
        # Finish the line so as not to split a UTF-8 character. Null bytes indicate UTF-16.
        if b"\0" not in sample:
            sample += stream.readline(limits.LINE_LENGTH)
    # Tables do not resemble prose, so the detector's threshold on noise is disabled.
    matches = charset_normalizer.from_bytes(
        sample, threshold=100, cp_isolation=_DETECTABLE_ENCODINGS
    )
    encodings = [match.encoding for match in matches]
    if not encodings:
        raise FuzzyflowError(
            f"`{path}` is not text in UTF-8, UTF-16 or Windows-1252",
            help="if it is a text file, set its `encoding`",
        )
    return min(encodings, key=_DETECTABLE_ENCODINGS.index)


def describe_encoding_fallback(
    path: Path, declared_encoding: str | None, encoding: str
) -> tuple[str, ...]:
    """Return a note if `encoding` is the Windows-1252 fallback, and otherwise no notes."""
    if declared_encoding or encoding.startswith("utf"):
        return ()
    return (
        f"`{path}` is not Unicode, so it was read as Windows-1252; "
        "if characters are decoded incorrectly, set its `encoding`",
    )


def _is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"
