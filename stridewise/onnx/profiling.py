"""Records a session's runs as a Chrome trace, with the event names that readers of ONNX Runtime's profiles expect."""

import json
import os
import threading
import time
import weakref
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from ..graph.report import Partition
from .environment import PROVIDER

MOST_EVENTS = 1_000_000
"""Later ones are dropped, so that a forgotten option cannot fill the memory."""


def _new_file(prefix: str) -> str:
    """Is made at once, so that a bad prefix fails early and two sessions never share a name."""
    moment = datetime.now()
    while True:
        name = f"{prefix}_{moment:%Y-%m-%d_%H-%M-%S}_{moment.microsecond // 1000:03}.json"
        try:
            Path(name).touch(exist_ok=False)
            return name
        except FileExistsError:
            moment += timedelta(milliseconds=1)


def _write(path: Path, events: list[dict[str, Any]], process: int) -> None:
    """The file is not a forked child's, which would replace the trace with its outdated copy."""
    if process == os.getpid():
        path.write_text("[\n" + ",\n".join(map(json.dumps, events)) + "\n]\n", encoding="utf-8")


class Profiler:
    """The file is written by `end`, or else when the profiler is collected or the process exits."""

    def __init__(self, prefix: str, opened: float) -> None:
        """`opened` is when the session began to open, by `time.perf_counter`."""
        self._opened, self._name = opened, _new_file(prefix)
        self._prefix, self._process = prefix, os.getpid()
        self.start_time_ns = time.time_ns() - round((time.perf_counter() - opened) * 1e9)
        self._events: list[dict[str, Any]] = []
        self._finish = weakref.finalize(self, _write, Path(self._name).absolute(), self._events, self._process)
        self._add("Session", "session_initialization", start=opened, seconds=time.perf_counter() - opened)

    @property
    def active(self) -> bool:
        return self._finish.alive and len(self._events) < MOST_EVENTS

    def _add(self, category: str, name: str, *, start: float, seconds: float, **details: Any) -> None:
        times = {"ts": round((start - self._opened) * 1e6), "dur": round(seconds * 1e6)}
        place = {"pid": os.getpid(), "tid": threading.get_native_id()}
        self._events.append({"cat": category, "name": name, "ph": "X", **place, **times, "args": details})

    def add_run(self, start: float, partitions: Sequence[Partition]) -> None:
        """Of a run that has just ended. Only the durations of steps are measured, so they are laid end to end."""
        seconds, clock = time.perf_counter() - start, start
        for partition in partitions:
            if partition.planning:
                self._add("Session", "planning", start=clock, seconds=partition.planning)
                clock += partition.planning
            for step in partition.steps:
                name = f"{step.nodes[0] if step.nodes else step.op}_kernel_time"
                details = {"op_name": step.op, "provider": PROVIDER, "implementation": step.impl, "nodes": step.nodes}
                self._add("Node", name, start=clock, seconds=step.seconds or 0, **details)
                clock += step.seconds or 0
        self._add("Session", "model_run", start=start, seconds=seconds)

    def end(self) -> str:
        """The file's name, the first time. A forked child that asks gets a file of its own."""
        name = self._name if self._finish.alive else ""
        if name and self._process != os.getpid():
            name = _new_file(self._prefix)
            _write(Path(name), self._events, os.getpid())
        self._finish()
        return name
