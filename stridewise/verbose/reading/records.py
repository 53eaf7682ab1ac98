"""Finds the verbose lines in a text and splits them into fields: ours, and those of oneDNN since 1.0."""

import re
from typing import NamedTuple

from ...primitives.errors import ArgumentError

MAX_LINE = 1 << 16
"""Characters. A line with 32 post-ops on tensors of rank 32 is far shorter."""

_MARKER_END = re.compile("_verbose,", re.IGNORECASE)
_START = re.compile(
    r"(stridewise|onednn|dnnl|mkldnn)_verbose,(?:v\d+,)?(?:\d[\d.]*,)?(?:primitive,)?([^,]*),?", re.IGNORECASE
)


class LogRecord(NamedTuple):
    """The fields that say what was run, as text."""

    ours: bool
    engine: str
    primitive: str
    implementation: str
    propagation: str
    descriptors: str
    attributes: str
    auxiliary: str
    sizes: str

    @property
    def text(self) -> str:
        """The fields as a line has them."""
        _, *fields = self
        return ",".join(fields)

    @property
    def fpmath(self) -> str | None:
        """The mode that one of our lines was logged in, unless that was strict. oneDNN's modes are not ours."""
        found = re.search(r"attr-fpmath:(\S*)", self.attributes, re.IGNORECASE)
        return found[1] if found and self.ours else None


def find(line: str) -> tuple[bool, str, str] | None:
    """Whether the line is ours, its operation, and all after that. Other output may come before the marker."""
    near = _MARKER_END.search(line)  # far quicker than searching for the whole start
    found = near and _START.search(line, max(0, near.start() - len("stridewise")))
    return (found[1].lower() == "stridewise", found[2].lower(), line[found.end() :].strip()) if found else None


def split(ours: bool, fields: str) -> LogRecord:
    """From the engine to the problem descriptor; any later fields are ignored."""
    parts = [part.strip() for part in fields.split(",")]
    if len(parts) == 7 and not ours and parts[6]:  # the first releases had no field for attributes
        parts.insert(5, "")
    if len(parts) < 8:
        raise ArgumentError("the line is cut short, or in the format of a oneDNN before 1.0")
    engine, primitive, implementation, propagation, *rest = parts[:8]
    return LogRecord(ours, engine.lower(), primitive.lower(), implementation, propagation.lower(), *rest)


def record_of(line: str) -> LogRecord:
    """From a line for an execution, a creation or a refusal, with or without its last field."""
    if len(line) > MAX_LINE:
        raise ArgumentError(f"the line is longer than the limit of {MAX_LINE} characters")
    ours, operation, fields = find(line) or (False, "", "")
    if operation == "create:dispatch":
        fields = fields.partition(",")[2]
    elif not operation.startswith(("exec", "create")) or operation.endswith(":check"):
        raise ArgumentError("this is not a verbose line that describes a problem")
    head, _, last = fields.rpartition(",")
    return split(ours, head if fields.count(",") == 7 and re.fullmatch(r"[0-9]*\.[0-9]+", last) else fields)
