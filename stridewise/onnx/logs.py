"""ONNX Runtime's logging calls, which govern the logger "stridewise.onnx"."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ..primitives.errors import ArgumentError
from .errors import also

LOGGER = logging.getLogger("stridewise.onnx")
Callback = Callable[[int, str, str, str, str], object]

_severity = 0
_callback: Callback | None = None
_session = ContextVar("the severity and logid of the session being opened", default=(-1, ""))


def _passes(record: logging.LogRecord) -> bool:
    own, logid = _session.get()
    severity = record.levelno // 10 - 1  # DEBUG is 0, and CRITICAL is 4
    if severity < (own if own >= 0 else _severity):
        return False
    if _callback:
        _callback(severity, "onnxruntime", logid, f"{record.filename}:{record.lineno}", record.getMessage())
    return not _callback


LOGGER.addFilter(_passes)


@contextmanager
def for_session(severity: int, logid: str) -> Iterator[None]:
    token = _session.set((severity, logid))
    try:
        yield
    finally:
        _session.reset(token)


def _checked(severity: int) -> int:
    if severity not in range(5):
        raise also(ArgumentError(f"severity must be from 0 (verbose) to 4 (fatal), not {severity!r}"), RuntimeError)
    return severity


def set_default_logger_severity(severity: int, /) -> None:
    global _severity
    _severity = _checked(severity)


def set_default_logger_callback(callback: Callback | None, severity: int = 2) -> None:
    """It gets (severity, category, logid, code location, message) in place of the logger's handlers."""
    global _callback, _severity
    _checked(severity)
    _callback, _severity = callback, severity if callback else _severity


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """Has no effect, as nothing is logged at the verbose severity."""
