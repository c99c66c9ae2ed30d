"""Normalization of typed scalars, so that every file format and data frame yields the same values.

Numbers stay numbers. Every other type becomes text:

    boolean        true, false
    date           2024-12-31
    date and time  2024-12-31 23:59:00, in UTC if it had a time zone; at midnight, only the date
    time           23:59:00
    duration       36:00:00, -00:00:30

Fractional seconds are written only if they are nonzero, and without trailing zeros.
"""

import hashlib
from datetime import UTC, datetime, time, timedelta
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

ROW_INDEX_NAME = "(row names)"  # the name that the readers give to a saved row index
MAX_EXACT_INTEGER = 2**53  # float64 represents every integer up to this magnitude
_INT64_DIGIT_COUNT = 18
# For each biased exponent of a float32, the most decimals whose step exceeds its spacing.
_FLOAT32_DECIMALS = np.ceil((150 - np.arange(256)) * np.log10(2)) - 1


def format_scalar(value: object) -> str:
    """Format a Python value as normalized text."""
    match value:
        case str():
            return value.strip()
        case bool():
            return str(value).lower()
        case float() if value.is_integer() and abs(value) <= MAX_EXACT_INTEGER:
            return str(int(value))
        case datetime():
            timestamp = value.astimezone(UTC) if value.tzinfo else value
            return f"{timestamp.date()} {format_scalar(timestamp.time())}".removesuffix(" 00:00:00")
        case time():
            return value.isoformat("microseconds").rstrip("0").removesuffix(".")
        case timedelta():
            sign = "-" if value < timedelta(0) else ""
            hours, remainder = divmod(abs(value), timedelta(hours=1))
            minutes_and_seconds = format_scalar((datetime.min + remainder).time()).removeprefix(
                "00"
            )
            return f"{sign}{hours:02}{minutes_and_seconds}"
        case bytes():
            try:
                return value.decode().strip()
            except UnicodeDecodeError:  # for binary data, such as an image, only equality matters
                return hashlib.sha256(value).hexdigest()[:16]
    return str(value)


def normalize_array(array: pa.Array) -> pa.Array:
    """Convert an Arrow array of any type to integers, float64 or normalized text."""
    dtype = array.type
    if pa.types.is_dictionary(dtype):
        return normalize_array(array.dictionary).take(array.indices)
    if isinstance(dtype, pa.UuidType):
        return pa.array([key and str(UUID(bytes=key)) for key in array.storage.to_pylist()], "utf8")
    if isinstance(dtype, pa.BaseExtensionType):
        return normalize_array(array.storage)
    if pa.types.is_integer(dtype) or pa.types.is_float64(dtype):
        return array
    if pa.types.is_decimal(dtype) and dtype.scale == 0:  # often a key, which float64 would round
        return array.cast(pa.int64() if dtype.precision <= _INT64_DIGIT_COUNT else pa.string())
    if pa.types.is_floating(dtype):
        values = widen_floats(array.to_numpy(zero_copy_only=False))
        return pa.array(values, mask=np.asarray(array.is_null()) if array.null_count else None)
    if pa.types.is_decimal(dtype):  # a direct cast is not correctly rounded
        return array.cast(pa.string()).cast(pa.float64())
    if pa.types.is_timestamp(dtype) or pa.types.is_time(dtype):
        naive = array.cast(pa.timestamp(dtype.unit)) if pa.types.is_timestamp(dtype) else array
        text = pc.replace_substring_regex(naive.cast(pa.string()), r"\.0*$|(\.\d*[1-9])0*$", r"\1")
        return pc.replace_substring_regex(text, " 00:00:00$", "")
    if pa.types.is_duration(dtype):
        return _format_each_value(array.cast(pa.duration("us"), safe=False))
    if pa.types.is_nested(dtype) or "binary" in str(dtype):
        return _format_each_value(array)
    return pc.utf8_trim_whitespace(array.cast(pa.string()))


def widen_floats(values: np.ndarray) -> np.ndarray:
    """Convert to float64 by the shortest decimals: a float32 0.7 is 0.7, not 0.69999999."""
    if values.dtype == np.float16:
        distinct_values, indices = np.unique(values, return_inverse=True)
        return distinct_values.astype(str).astype(float)[indices]
    widened = values.astype(float)
    if values.dtype != np.float32:
        return widened
    # Formatting each value would be ten times slower. At most one number with `_FLOAT32_DECIMALS`
    # rounds to a given float32, and if none does, the nearest with one more decimal does.
    exponents = (values.view(np.uint32) >> 23).astype(np.uint8)

    def round_values(decimals: np.ndarray) -> np.ndarray:
        # Negative powers of ten are inexact, so those become divisors.
        factor, divisor = (
            (10.0 ** np.maximum(d, 0)).take(exponents) for d in (decimals, -decimals)
        )
        rounded: np.ndarray = np.rint(widened * factor / divisor) * divisor / factor
        return rounded

    shorter = round_values(_FLOAT32_DECIMALS)
    with np.errstate(over="ignore"):
        is_restored = shorter.astype(np.float32) == values
    return np.where(is_restored, shorter, round_values(_FLOAT32_DECIMALS + 1))


def _format_each_value(array: pa.Array) -> pa.Array:
    texts = [None if value is None else format_scalar(value) for value in array.to_pylist()]
    return pa.array(texts, pa.string())
