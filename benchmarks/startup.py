"""The costs of starting and of meeting new sizes. Each is measured in a new process, with a cache folder of its own."""

import itertools
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .peers import environment

Figures = Iterator[tuple[str, str]]
Python = Callable[[str], list[float]]
"""Runs code in a new process, and returns the numbers that it printed."""

_IMPORT = "import time; start = time.perf_counter(); import stridewise; print(time.perf_counter() - start)"
_FIRST_CONV = """
import time, numpy as np, stridewise as sw
sw.conv(np.ones((1, 64, 56, 56), np.float32), np.ones((64, 64, 3, 3), np.float32), padding=1)
print(time.time())
"""
_PRIMITIVES = ("add", "matmul", "conv")
_HERE = "from benchmarks import startup; startup."


def _new_sizes(op: str) -> Iterator[list[np.ndarray]]:
    """Operands whose sizes never repeat."""
    for index in np.random.default_rng(0).choice(62**3, 2000, replace=False):
        a, b, c = (3 + int(each) for each in np.unravel_index(index, (62, 62, 62)))
        shapes: dict[str, list[tuple[int, ...]]] = {
            "add": [(a, b, c), (c,)],
            "matmul": [(3 * a, 2 * b + 1), (2 * b + 1, 3 * c)],
            "conv": [(1, a, b, b), (c, a, 3, 3)],
        }
        yield [np.ones(shape, np.float32) for shape in shapes[op]]


def _resident_megabytes() -> float:
    status = Path("/proc/self/status")
    return int(status.read_text().split("VmRSS:")[1].split()[0]) / 1024 if status.exists() else math.nan


def _timed(function: Callable[..., Any], *args: Any) -> float:
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def grow() -> None:
    """Prints the seconds that 1,000 sizes of each primitive take, the memory added, and each one's time to plan."""
    import stridewise as sw

    before, operands = _resident_megabytes(), {getattr(sw, op): _new_sizes(op) for op in _PRIMITIVES}
    print(sum(_timed(f, *args) for f, each in operands.items() for args in itertools.islice(each, 1000)))
    print(_resident_megabytes() - before)
    for f, each in operands.items():  # the median leaves out the few that need another kernel
        print(statistics.median(_timed(sw.prepare, f, *args) for args in itertools.islice(each, 200)))


def vary() -> None:
    """Prints the seconds of a plain call on a new number of rows and of NumPy's, then with a new and an old number."""
    import stridewise as sw

    def mean(function: Callable[[Any], Any], arguments: Any) -> float:
        """Of the best quarter. The first makes the plans."""
        parts = [arguments[part::4] for part in range(4)]
        return min(_timed(lambda part=part: [function(each) is None for each in part]) / len(part) for part in parts)

    a, b, random = np.ones((900, 64), np.float32), np.ones((64, 64), np.float32), np.random.default_rng(0)
    views = [a[:rows] for rows in random.permutation(range(100, 900))]
    for op, other in (("add", b[0]), ("matmul", b)):
        for function in (getattr(sw, op), getattr(np, op)):
            print(mean(lambda x, function=function, other=other: function(x, other), views))  # type: ignore[misc]
    small = b[:8, :8].copy()
    for numbers in (random.uniform(2, 3, 4000).tolist(), [2.5] * 4000):
        print(mean(lambda alpha: sw.gemm(small, small, alpha=alpha), numbers))


def churn(start: float) -> None:
    """Prints how many short threaded matmuls end within 1.5 seconds from `start`."""
    import stridewise as sw

    a, count = np.ones((256, 256), np.float32), 0
    sw.matmul(a, a)
    time.sleep(max(0, start - time.time()))
    while time.time() < start + 1.5:
        sw.matmul(a, a)
        count += 1
    print(count)


def _import(python: Python) -> Figures:
    yield "import stridewise, NumPy included", f"{min(python(_IMPORT)[0] for _ in range(3)):.2f} s"


def _first_conv(python: Python) -> Figures:
    def seconds() -> float:
        start = time.time()
        return python(_FIRST_CONV)[0] - start

    yield "process start to first conv, empty cache", f"{seconds():.2f} s"
    yield "process start to first conv, warm cache", f"{min(seconds() for _ in range(3)):.2f} s"


def _growth(python: Python) -> Figures:
    seconds, megabytes, *planning = python(_HERE + "grow()")
    yield "1,000 sizes each of add, matmul and conv, empty cache", f"{seconds:.1f} s"
    yield "resident memory that they add", f"{megabytes:.0f} MB"
    for op, each in zip(_PRIMITIVES, planning):
        yield f"preparing {op} for one new size", f"{each * 1e3:.2f} ms"


def _varying(python: Python) -> Figures:
    times = [f"{each * 1e6:.1f}" for each in python(_HERE + "vary()")]
    yield "add of 100 to 900 new rows of 64: ours, NumPy's", f"{times[0]}, {times[1]} us"
    yield "matmul of those by 64x64: ours, NumPy's", f"{times[2]}, {times[3]} us"
    yield "gemm of 8x8 with a new alpha, and with the same", f"{times[4]}, {times[5]} us"


def _sharing(python: Python) -> Figures:
    def calls(processes: int) -> float:
        with ThreadPoolExecutor(processes) as pool:
            return sum(each[0] for each in pool.map(python, [f"{_HERE}churn({time.time() + 1.5})"] * processes))

    python(_HERE + "churn(0)")  # fills the cache
    alone, together = map(max, zip(*[(calls(1), calls(2)) for _ in range(2)]))
    yield "throughput of two processes together, over one alone", f"{together / alone:.2f}"


PROBES = {"import": _import, "first_conv": _first_conv, "growth": _growth, "varying": _varying, "sharing": _sharing}


def _python(variables: dict[str, str], code: str) -> list[float]:
    done = subprocess.run([sys.executable, "-c", code], env=variables, stdout=subprocess.PIPE, text=True, check=True)
    return list(map(float, done.stdout.split()))


def measure(probe: str, threads: int) -> list[tuple[str, str]]:
    with tempfile.TemporaryDirectory() as cache:
        variables = environment(threads) | {"STRIDEWISE_CACHE_DIR": cache, "STRIDEWISE_VERBOSE": "0"}
        try:
            return list(PROBES[probe](partial(_python, variables)))
        except subprocess.CalledProcessError:
            return [(probe, "failed")]
