"""What a command shows: text and tables, or else one JSON document, and its progress meanwhile."""

import json
import math
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from typing import Any

PASSED, FAILED, BAD_INPUT = 0, 1, 2
_LONGEST_MESSAGE = 1500
PROGRESS_SECONDS = {"terminal": 0.5, "file": 2.0}
"""Between reports, which on a terminal overwrite each other. Elsewhere the pauses grow with the time taken."""


def printable(text: str) -> str:
    """Text from a user's file must not steer the terminal."""
    return text if text.isprintable() else "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def shortened(message: str) -> str:
    half = _LONGEST_MESSAGE // 2
    message = message if len(message) <= _LONGEST_MESSAGE else f"{message[:half]} ... {message[-half:]}"
    return "\n".join(map(printable, message.split("\n")))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else printable(str(value))


def _for_json(value: Any) -> Any:
    """JSON has no complex or non-finite numbers. They become the strings that run files take."""
    if isinstance(value, dict):
        return {key: _for_json(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_for_json, value)]
    if isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value)):
        return str(value).strip("()")
    return value


class Console:
    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self.progress = ""
        """What the command is busy with. It is shown on stderr only once the work has proved long."""
        self._stream, self._errors = sys.stdout, sys.stderr
        self._lock, self._finished, self._shown = threading.Lock(), threading.Event(), 0
        self._reporter = threading.Thread(target=self._report_progress, daemon=True)

    def __enter__(self) -> "Console":
        self._reporter.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._finished.set()
        self._reporter.join()
        self._print("")

    def _report_progress(self) -> None:
        started, terminal = time.monotonic(), self._errors.isatty()
        pause = PROGRESS_SECONDS["terminal" if terminal else "file"]
        while not self._finished.wait(pause if terminal else max(pause, (time.monotonic() - started) / 4)):
            if self.progress:
                text = printable(f"[{time.monotonic() - started:.0f} s] {self.progress}")[:79]
                with self._lock:
                    self._errors.write(f"\r{text:{self._shown}}" if terminal else f"{text}\n")
                    self._errors.flush()
                    self._shown = len(text) * terminal

    def _print(self, text: str) -> None:
        with self._lock:
            if self._shown:
                print(f"\r{'':{self._shown}}\r", end="", file=self._errors, flush=True)
            self._shown = 0
            print(text, end="", file=self._stream, flush=True)

    def say(self, *lines: str) -> None:
        if not self.as_json:
            self._print("".join(f"{printable(line)}\n" for line in lines))

    def table(self, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        """Numbers go to the right, and a column with nothing in it is left out."""
        columns = []
        for title, *values in zip(header, *rows):
            cells = [*map(_cell, values)]
            if any(cells):
                width = max(map(len, [title, *cells]))
                align = str.rjust if any(isinstance(value, int | float) for value in values) else str.ljust
                columns.append([align(cell, width) for cell in (title, *cells)])
        self.say(*["  " + "  ".join(row).rstrip() for row in zip(*columns)])

    def document(self, content: dict[str, Any]) -> None:
        if self.as_json:
            self._print(json.dumps(_for_json(content), indent=2) + "\n")
