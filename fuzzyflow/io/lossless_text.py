"""Lossless text for Arrow values, to copy a column from a typed file to CSV.

`data.normalization` prepares values for a model instead: it trims, rounds and hashes them.
"""

import json

import pyarrow as pa
import pyarrow.compute as pc

from fuzzyflow.data.normalization import normalize_array

_FRACTION_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
_HEX_PREFIX = "0x"


def format_losslessly(array: pa.Array) -> pa.Array:
    """Convert `array`, of any type, to strings from which its values can be restored."""
    dtype = array.type
    if pa.types.is_dictionary(dtype):
        return format_losslessly(array.dictionary).take(array.indices)
    if isinstance(dtype, pa.BaseExtensionType) and not isinstance(dtype, pa.UuidType):
        return format_losslessly(array.storage)
    if pa.types.is_timestamp(dtype) and dtype.tz:
        return pc.replace_substring_regex(
            array.cast(pa.string()), r"(?:\.0*|(\.\d*[1-9])0*)(Z|[-+]\d+)$", r"\1\2"
        )
    if pa.types.is_timestamp(dtype) or pa.types.is_time(dtype) or isinstance(dtype, pa.UuidType):
        return normalize_array(array)
    if pa.types.is_duration(dtype):
        tick_counts = array.cast(pa.int64()).to_pylist()
        texts = (n if n is None else _format_duration(n, dtype.unit) for n in tick_counts)
    elif pa.types.is_decimal(dtype):  # Arrow writes some in scientific notation
        texts = (value if value is None else f"{value:f}" for value in array.to_pylist())
    elif pa.types.is_nested(dtype):
        texts = (value if value is None else _format_json(value) for value in array.to_pylist())
    elif "binary" in str(dtype):
        texts = (value if value is None else _format_bytes(value) for value in array.to_pylist())
    else:
        return array.cast(pa.string())
    return pa.array(texts, pa.string())


def _format_duration(tick_count: int, unit: str) -> str:
    """Format `tick_count` times `unit` as 36:00:00.5. A `timedelta` would drop nanoseconds."""
    digit_count = _FRACTION_DIGITS[unit]
    seconds, fraction = divmod(abs(tick_count), 10**digit_count)
    sign = "-" if tick_count < 0 else ""
    clock = f"{sign}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{clock}.{fraction:0{digit_count}}".rstrip("0") if fraction else clock


def _format_bytes(value: bytes) -> str:
    """Return printable UTF-8 as text, as older writers store strings, and other bytes as hex."""
    text = value.decode(errors="surrogateescape")
    is_text = text.isprintable() and not text.startswith(_HEX_PREFIX)
    return text if is_text else _HEX_PREFIX + value.hex()


def _format_json(value: object) -> str:
    """Format a list, struct or map as JSON, with strings for the types that JSON lacks."""

    def format_item(item: object) -> str:
        return _format_bytes(item) if isinstance(item, bytes) else str(item)

    return json.dumps(value, ensure_ascii=False, default=format_item)
