"""Detection of the unit in a column of numbers such as `60 bhp`, `21.5°C` or `USD 12`."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fuzzyflow.data.notation import (
    CURRENCY_CODES,
    CURRENCY_SIGNS,
    NUMBER_PATTERNS,
    list_unit_spellings,
)

_UNIT = (
    rf"(?:[^\W\d_]|[°℃℉‰\"″′]|[{CURRENCY_SIGNS}]/)[\w°/.·]{{0,11}}(?: [^\W\d_][\w.]{{0,9}}){{0,2}}"
)
_QUANTITY = re.compile(
    rf"(?P<prefix>{'|'.join(map(re.escape, CURRENCY_CODES))})\s*(?P<amount>.*\d.*)"
    rf"|(?P<number>[^a-zA-Z]*\d\)?)(?P<space>\s*)(?P<suffix>{_UNIT})"
)
_SAMPLE_SIZE = 200  # distinct texts
# Times of day, ordinal numbers, exponents and street names.
_NOT_A_UNIT = re.compile(r"(?i:[ap]\.?m\.?|st|nd|rd|th|e\d+)|[A-Z][a-z]+ [A-Z].*")
_SIGN = re.compile(f"[{CURRENCY_SIGNS}]")
# Such as 4h 20m or $5/month.
_COMPOUND_QUANTITY = re.compile(rf"[{CURRENCY_SIGNS}]?\d(?:.*\d)?(?P<suffix>\D*[a-zA-Z]\D*)")
_MIN_COMPOUND_COUNT = 30  # distinct texts; fewer are usable as categories
# Beside 1.2k, the bare number 950 is not in thousands. After a space, K is kelvin.
_MULTIPLIER = re.compile(r"[kKMB]| [kMB]| ?(?i:bn|mn|mio|thousand|[mb]illion|lakh|crore|cr)s?\.?")
_MAX_UNIT_COUNT = 4  # more suffixes are part of a code or an address
_MIN_DOMINANT_FRACTION = 0.9


class InferredUnit(NamedTuple):
    """The unit of a column. Without `unit`, `suffixes` may be units or parts of codes."""

    unit: str | None = None
    suffixes: tuple[str, ...] = ()


def infer_unit(sample: Sequence[str]) -> InferredUnit:
    """Return the most frequent unit, if most of the distinct texts in `sample` are quantities."""
    texts = sample[:: 1 + len(sample) // _SAMPLE_SIZE]
    unit_counts: Counter[str] = Counter()
    has_multiplier, are_separate_words = False, True
    for match in filter(None, map(_QUANTITY.fullmatch, texts)):
        unit, number = match["prefix"] or match["suffix"], match["amount"] or match["number"]
        if (
            _NOT_A_UNIT.fullmatch(unit)
            or _SIGN.search(number)
            or not any(re.match(pattern, number) for pattern in NUMBER_PATTERNS.values())
        ):
            continue
        unit_counts[next((s for s in list_unit_spellings(unit) if s in unit_counts), unit)] += 1
        has_multiplier |= bool(_MULTIPLIER.fullmatch(f"{' ' if match['space'] else ''}{unit}"))
        are_separate_words &= match["space"] != ""
    if 2 * unit_counts.total() <= len(texts):
        return InferredUnit(suffixes=_find_compound_suffix(texts))
    suffixes = tuple(unit for unit, _ in unit_counts.most_common())
    is_dominant = unit_counts[suffixes[0]] >= _MIN_DOMINANT_FRACTION * unit_counts.total()
    if not is_dominant and len(suffixes) > _MAX_UNIT_COUNT:
        return InferredUnit()
    is_unit = not has_multiplier and (is_dominant or are_separate_words)
    return InferredUnit(suffixes[0] if is_unit else None, suffixes)


def _find_compound_suffix(texts: Sequence[str]) -> tuple[str, ...]:
    """Return the suffix that nearly all `texts` have after their numbers, if there is one."""
    matches = filter(None, map(_COMPOUND_QUANTITY.fullmatch, texts))
    min_count = max(_MIN_COMPOUND_COUNT, _MIN_DOMINANT_FRACTION * len(texts))
    suffix_counts = Counter(match["suffix"].strip() for match in matches)
    return tuple(suffix for suffix, count in suffix_counts.items() if count >= min_count)
