"""Notes and progress messages on standard error."""

import os
import sys
import time
from contextlib import suppress

from fuzzyflow.errors import escape_control_characters

_PROGRESS_DELAY_SECONDS = 1.0  # shorter work shows no progress
_TERMINAL_INTERVAL_SECONDS, _LOG_INTERVAL_SECONDS = 0.2, 5.0
_MAX_PROGRESS_WIDTH = 78
_ERASE_LINE = "\r\x1b[K"


class Console:
    """Writes to standard error. Progress overwrites one line in a terminal; in a log it appends."""

    def __init__(self) -> None:
        self._next_progress_time = time.monotonic() + _PROGRESS_DELAY_SECONDS
        self._is_terminal = sys.stderr.isatty()
        self._is_progress_visible = False

    @property
    def supports_styles(self) -> bool:
        """Whether standard output may use bold and dim text."""
        return sys.stdout.isatty() and not os.environ.get("NO_COLOR")

    def show_progress(self, message: str) -> None:
        """Show `message`, unless the previous progress message is too recent."""
        if (now := time.monotonic()) < self._next_progress_time:
            return
        interval = _TERMINAL_INTERVAL_SECONDS if self._is_terminal else _LOG_INTERVAL_SECONDS
        self._next_progress_time = now + interval
        self.clear_progress()
        text = escape_control_characters(message)[:_MAX_PROGRESS_WIDTH]
        _write_stderr(text if self._is_terminal else f"{text}\n")
        self._is_progress_visible = self._is_terminal

    def clear_progress(self) -> None:
        if self._is_progress_visible:
            _write_stderr(_ERASE_LINE)
            self._is_progress_visible = False

    def print_note(self, message: str) -> None:
        self.print_line(f"note: {escape_control_characters(message)}")

    def print_line(self, text: str) -> None:
        """Print `text` verbatim. The caller must escape any control characters in it."""
        self.clear_progress()
        _write_stderr(f"{text}\n")


def _write_stderr(text: str) -> None:
    with suppress(OSError):  # a closed pipe must not prevent the output files from being written
        print(text, end="", file=sys.stderr, flush=True)


console = Console()
