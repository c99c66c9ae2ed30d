"""The style, colors, legends and axis formatting that all plots share."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MultipleLocator, PercentFormatter

from fuzzyflow.data.schema import ColumnSchema
from fuzzyflow.errors import escape_control_characters

SMALL_HEIGHT, SMALL_WIDTH = 2.6, 3.3  # inches; three such plots fit side by side on a page
HISTOGRAM_COLOR = "#dddddd"
# The colorblind-safe palette of Okabe and Ito. Series also differ by marker.
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "osD^vP*X<>h"
_RC_PARAMS: Any = {
    "font.size": 9,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-4, 6),
    "legend.frameon": False,
    "legend.fontsize": 8,
}
_LEGEND_CHARACTERS_PER_INCH = 13.4
_LEGEND_HANDLE_CHARACTERS = 7  # the width of an entry's handle and spacing
_LEGEND_ROW_INCHES = 0.18
_TICK_INTERVAL_MINUTES = (1, 2, 5, 10, 15, 30, 60, 120, 180, 240, 360, 480)
_MIN_DATE_DAYS, _MAX_DATE_DAYS = -700_000, 2_900_000  # days since 1970, within years 1 to 9999


@contextmanager
def apply_style(svg_id_salt: str = "") -> Iterator[None]:
    """Apply the report style to the figures that are drawn and saved inside the context."""
    with (
        matplotlib.rc_context(_RC_PARAMS | {"svg.hashsalt": svg_id_salt}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def create_figure(height: float = 2.8, width: float = 4.2) -> tuple[Figure, Axes]:
    """Create a figure with one axes. `height` and `width` are in inches."""
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, figure.add_subplot()


def get_color(series_index: int) -> str:
    return _COLORS[series_index % len(_COLORS)]


def get_marker(series_index: int) -> str:
    return _MARKERS[series_index % len(_MARKERS)]


def truncate_label(text: str, max_length: int = 36) -> str:
    """Escape `text`, and shorten it to `max_length` characters.

    The middle is removed, because the pipeline names of a parameter sweep differ at their ends.
    """
    text = escape_control_characters(text)
    if len(text) <= max_length:
        return text
    prefix_length = max_length // 3
    suffix_length = max_length - prefix_length - 1
    return f"{text[:prefix_length]}…{text[-suffix_length:]}"


def add_legend(figure: Figure, handles: Sequence[Artist], names: Sequence[str]) -> None:
    """Add a legend below the axes, and increase the height of `figure` to fit it."""
    # The leading space stops matplotlib from hiding a label that starts with an underscore.
    labels = [" " + truncate_label(name, 50) for name in names]
    line_length = int(_LEGEND_CHARACTERS_PER_INCH * figure.get_figwidth())
    entry_length = max(map(len, labels)) + _LEGEND_HANDLE_CHARACTERS
    column_count = max(1, min(len(labels), line_length // entry_length))
    row_count = math.ceil(len(labels) / column_count)
    figure.set_figheight(figure.get_figheight() + _LEGEND_ROW_INCHES * row_count)
    figure.legend(handles, labels, loc="outside lower center", ncols=column_count, handlelength=1.6)


def format_percent_ticks(axis: Axis) -> None:
    """Label the fractions on `axis` as percentages, without trailing zeros."""
    axis.set_major_formatter(lambda fraction, _: f"{100 * fraction:.6g}%")


def format_column_ticks(axis: Axis, column_schema: ColumnSchema) -> None:
    """Label `axis` with times, dates or percentages, if the column has that kind.

    The limits of `axis` must already be set.
    """
    low, high = axis.get_view_interval()
    if column_schema.kind == "percent":
        axis.set_major_formatter(PercentFormatter(1))
    elif column_schema.kind == "time":
        # Use the shortest interval that divides the axis into at most four parts.
        intervals = (interval for interval in _TICK_INTERVAL_MINUTES if high - low <= 4 * interval)
        axis.set_major_locator(MultipleLocator(next(intervals, 60 * ((high - low) // 240 + 1))))
        axis.set_major_formatter(lambda minutes, _: column_schema.format_value(minutes))
    elif column_schema.kind == "date" and _MIN_DATE_DAYS < low < high < _MAX_DATE_DAYS:
        # matplotlib also represents a date as days since 1970.
        locator = AutoDateLocator(minticks=2, maxticks=5)  # type: ignore[no-untyped-call]
        axis.set_major_locator(locator)
        axis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
