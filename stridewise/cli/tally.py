"""Sums up a log as it streams by, in memory that does not grow with its length."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ..primitives.errors import Error
from ..verbose.reading import records
from ..verbose.reading.records import LogRecord

MAX_DISTINCT = 20_000
MAX_KEPT_CHARACTERS = 16 << 20
MAX_NAMES = 1000
_LINES_BETWEEN_REPORTS = 1 << 14
_EXECUTIONS = ("exec", "exec:external")
_OTHERS = "(others)"


@dataclass(slots=True)
class Total:
    first_line: int
    calls: int = 0
    milliseconds: float = 0.0

    def add(self, calls: int, milliseconds: float) -> None:
        self.calls += calls
        self.milliseconds += milliseconds


def problem_of(record: LogRecord) -> LogRecord:
    """The record without what depends on the implementation or on the call."""
    return record._replace(implementation="", attributes=re.sub(r" ?attr-copy:\S*", "", record.attributes).strip())


def refusal_key(record: LogRecord) -> object:
    """Matches a refusal to its execution. It has no layouts for oneDNN, which refuses before it chooses them."""
    return problem_of(record) if record.ours else (record.primitive, record.auxiliary, record.sizes)


class Tally:
    def __init__(self) -> None:
        self.lines = 0
        self.executions: dict[tuple[bool, str], tuple[LogRecord, Total]] = {}
        """By the text of the line."""
        self.untracked: dict[tuple[bool, str, str], Total] = {}
        """Totals of the lines past the limits, keyed only by whether they are ours, primitive and implementation."""
        self.unreadable: dict[str, Total] = {}
        """By the reason."""
        self.refusals: dict[object, dict[str, str]] = {}
        """The reason of each implementation that declined."""
        self.passed_over = 0
        self._kept = self._refusals_kept = 0

    def read(self, lines: Iterable[str], report: Callable[[int], None]) -> None:
        for self.lines, line in enumerate(lines, 1):
            found = records.find(line)
            if found is None:
                self.passed_over += bool(line.strip())
            elif found[1] not in _EXECUTIONS:
                self.passed_over += 1
                if found[1] == "create:dispatch":
                    self._refusal(found[0], found[2].partition(",")[2])
            elif len(line) > records.MAX_LINE:
                self._unreadable(f"the line is longer than the limit of {records.MAX_LINE} characters")
            else:
                self._execution(found[0], found[2])
            if not self.lines % _LINES_BETWEEN_REPORTS:
                report(self.lines)

    def _unreadable(self, reason: str, milliseconds: float = 0) -> None:
        self.unreadable.setdefault(reason, Total(self.lines)).add(1, milliseconds)

    def _execution(self, ours: bool, text: str) -> None:
        fields, _, last = text.rpartition(",")
        try:
            milliseconds = float(last)
        except ValueError:
            milliseconds = math.nan
        if not 0 <= milliseconds < 1e15:
            return self._unreadable("the line does not end in a time; it may be cut short")
        if known := self.executions.get((ours, fields)):
            return known[1].add(1, milliseconds)
        if fields.count(",") > 7:
            return self._unreadable("the line has too many fields; other output may have run into it")
        try:
            record = records.split(ours, fields)
        except Error as error:
            return self._unreadable(str(error), milliseconds)
        total = Total(self.lines)
        if len(self.executions) < MAX_DISTINCT and self._kept < MAX_KEPT_CHARACTERS:
            self.executions[ours, fields] = record, total
            self._kept += len(fields)
        else:
            key = ours, record.primitive[:80], record.implementation[:80]
            key = key if key in self.untracked or len(self.untracked) < MAX_NAMES else (ours, _OTHERS, _OTHERS)
            total = self.untracked.setdefault(key, total)
        total.add(1, milliseconds)

    def _refusal(self, ours: bool, text: str) -> None:
        parts = text.split(",")
        if len(parts) > 8 and self._refusals_kept < MAX_KEPT_CHARACTERS // 2:
            record = records.split(ours, text)
            reasons = self.refusals.setdefault(refusal_key(record), {})
            if record.implementation not in reasons:
                reasons[record.implementation] = parts[8]
                self._refusals_kept += len(text) + 400  # about 400 bytes go to the objects that hold it
