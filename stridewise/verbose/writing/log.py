"""Which lines are written, and where."""

import re
import sys
import threading
import time
from typing import NamedTuple

from ..._version import VERSION
from ...primitives.errors import ConfigError, unknown
from .appending import append
from .lines import logged_name

MARKER = "stridewise_verbose,v1"
_TEMPLATE = (
    "operation,engine,primitive,implementation,prop_kind,memory_descriptors,attributes,auxiliary,problem_desc,exec_time"
)
_KINDS = ("error", "check", "dispatch", "profile_create", "profile_exec")
_WORDS = {
    "0": (),
    "1": ("error", "profile_exec"),
    "2": ("error", "profile_exec", "profile_create"),
    "none": (),
    **{kind: (kind,) for kind in _KINDS},
    "profile": ("profile_create", "profile_exec"),
    "all": _KINDS,
}

_introduced: dict[tuple[str | None, bool], int] = {}
"""The destinations that have had their header."""


class Verbosity(NamedTuple):
    kinds: frozenset[str] = frozenset()
    primitives: re.Pattern[str] | None = None


def parse_verbosity(text: str, source: str, strict: bool = True) -> Verbosity:
    """Unless `strict`, words that mean nothing to us are passed over."""
    kinds: set[str] = set()
    primitives = None
    for word in filter(None, map(str.strip, text.split(","))):
        key, _, pattern = word.partition("=")
        if word.lower() in _WORDS:
            kinds = kinds.union(_WORDS[word.lower()]) if _WORDS[word.lower()] else set()
        elif key.strip().lower() == "filter" and pattern:
            try:
                primitives = re.compile(pattern.strip(), re.IGNORECASE)
            except re.error as error:
                if strict:
                    raise ConfigError(f"{source}: filter {pattern!r} is not a regular expression: {error}") from None
        elif strict:
            raise ConfigError(f"{source}: {unknown('word', word, [*_WORDS, 'filter=REGEX'])}")
    return Verbosity(frozenset(kinds), primitives)


class Log(NamedTuple):
    verbosity: Verbosity
    timestamp: bool
    file: str | None
    threads: int
    isa: str

    def wants(self, kind: str, primitive: str) -> bool:
        kinds, pattern = self.verbosity
        return kind in kinds and (pattern is None or any(map(pattern.search, (primitive, logged_name(primitive)))))

    def line(self, operation: str, fields: str, last: str | float, started: float | None = None) -> str:
        """`last` is a message or a time in seconds; `started` is from `time.time`."""
        stamp = f"{(started or time.time()) * 1e3:.3f}," if self.timestamp else ""
        ending = " ".join(last.replace(",", ";").split()) if isinstance(last, str) else f"{last * 1e3:.6g}"
        return f"{MARKER},{stamp}primitive,{operation},{fields},{ending}"

    def write(self, operation: str, fields: str, last: str | float, started: float | None = None) -> None:
        text = self.line(operation, fields, last, started) + "\n"
        destination, thread = (self.file, self.timestamp), threading.get_ident()
        if destination not in _introduced and _introduced.setdefault(destination, thread) == thread:
            text = self._header() + text
        # One write for each line keeps those of other threads and processes whole.
        if self.file is None:
            print(text, end="", file=sys.stdout, flush=True)
        else:
            append(self.file, text)

    def _header(self) -> str:
        lines = [
            f"info,stridewise v{VERSION}",
            f"info,cpu,runtime:threadpool,nthr:{self.threads}",
            f"info,cpu,isa:{self.isa}",
            f"primitive,info,template:{'timestamp,' * self.timestamp}{_TEMPLATE}",
        ]
        return "".join(f"{MARKER},{line}\n" for line in lines)
