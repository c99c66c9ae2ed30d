"""Formatting of numbers, lists of names and CSV fields."""

import re
from collections.abc import Sequence

lazy from fuzzyflow.metrics.registry import METRICS

TEST_TITLES = {
    "corrected_t": "corrected t-test",
    "mann_whitney": "Mann-Whitney U test",
    "wilcoxon": "Wilcoxon signed-rank test",
    "friedman": "Friedman test",
    "mcnemar": "McNemar test",
    "bootstrap": "paired bootstrap",
}
_FORMULA_PREFIX = re.compile(r"\s*[=+\-@]|[\t\r]")
_SIGN_OR_NUMBER = re.compile(r"[+-]|[+-](\d+([.,]\d*)?|\.\d+)([eE][+-]?\d+)?%?")
_CSV_SPECIAL_CHARACTER = re.compile(r'[",;\t\r\n]')


def format_metric(metric_name: str, value: float | None) -> str:
    """Format `value` in the metric's style, with a percent sign if the metric is a percentage."""
    metric = METRICS[metric_name]
    text = metric.format_value(value)
    return f"{text}%" if metric.is_percent else text


def format_p_value(p_value: float | None) -> str:
    """Format `p_value` to three decimals, or as "-" if it is None."""
    if p_value is None:
        return "-"
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def format_confidence(confidence: float) -> str:
    """Format a confidence level such as 0.95 as "95%"."""
    return f"{100 * confidence:g}%"


def capitalize_first(text: str) -> str:
    """Uppercase the first character only, so that "macro F1" keeps its capital."""
    return text[:1].upper() + text[1:]


def join_names(names: Sequence[str], conjunction: str = "and", max_count: int = 4) -> str:
    """Join non-empty `names` as "a, b and c".

    If two or more names follow the first `max_count`, they are replaced by their count.
    """
    if len(names) > max_count + 1:
        names = [*names[:max_count], f"{len(names) - max_count} more"]
    return f" {conjunction} ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def escape_csv_field(text: str) -> str:
    """Quote `text` as a CSV field, and prevent formula injection in spreadsheets.

    Text that a spreadsheet would evaluate gets a leading apostrophe. Signed numbers and a lone
    sign are left unchanged.
    """
    if _FORMULA_PREFIX.match(text) and not _SIGN_OR_NUMBER.fullmatch(text):
        text = f"'{text}"
    if _CSV_SPECIAL_CHARACTER.search(text):
        return '"' + text.replace('"', '""') + '"'
    return text
