"""One contender in a process of its own. It reads a request per line, and answers with a time and an error."""

import contextlib
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from . import contenders, problems
from .cases import SUITES

ROUND_SECONDS = 0.08


def median_seconds(run: Callable[[], Any], budget: float) -> float:
    samples: list[float] = []
    repeats, end = 1, time.perf_counter() + budget
    while len(samples) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        for _ in range(repeats):
            run()
        samples.append((time.perf_counter() - start) / repeats)
        repeats = max(1, int(1e-3 / samples[-1]))
    return statistics.median(samples)


def wait_for_idle_threads() -> None:
    """Each library's threads spin for a while after its last call, and would take a core from the next library.

    Only Linux tells which threads are running. The process's CPU time does not, as it lags by up to a timer tick.
    """
    for _ in range(600):
        with contextlib.suppress(OSError):  # a thread has just ended
            states = [each.read_bytes().rpartition(b")")[2][1:2] for each in Path("/proc/self/task").glob("*/stat")]
            if states.count(b"R") <= 1:
                return
        time.sleep(0.0005)


def answer(name: str, request: dict[str, Any], held: dict[str, Any]) -> dict[str, Any]:
    """An empty answer means that the library has no such operation. `held` keeps a job between rounds."""
    case = SUITES[request["suite"]][request["index"]]
    if name == "truth":
        from . import limits

        np.save(request["truth"], truth := problems.truth(case))
        return limits.limits(case, truth.shape)
    if held.get("case") is not case:
        held.clear()
        truth = np.load(request["truth"])
        args = problems.inputs(case)
        job = getattr(contenders, name)(case, args, problems.output(case, truth.shape))
        if job is None:
            return {}
        result = job.run()
        got = np.asarray(result if job.out is None else job.out).astype(np.float64)
        error = np.abs(got - truth).max() / np.abs(truth).max() if got.shape == truth.shape else np.inf
        if not error <= case.tolerance:
            return {"failure": f"wrong result, error {error:.1e}"}
        held.update(case=case, job=job, args=args)
    return {"seconds": median_seconds(held["job"].run, ROUND_SECONDS), "impl": held["job"].impl}


def serve(name: str) -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a library prints stays out of the replies
    held: dict[str, Any] = {}
    for line in sys.stdin:
        try:
            reply = answer(name, json.loads(line), held)
        except Exception as error:
            reply = {"failure": f"{type(error).__name__}: {error}".splitlines()[0]}
        print(json.dumps(reply), file=replies)


if __name__ == "__main__":
    serve(sys.argv[1])
