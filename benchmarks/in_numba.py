"""Times calls inside `numba.njit` against Numba's own: `python -m benchmarks.in_numba`. Its `np.dot` needs SciPy."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
import threadpoolctl

import stridewise as sw

_ROUNDS, _SECONDS_PER_ROUND = 15, 0.01
Loop = Callable[..., Any]


def _allocating(function: Any) -> Loop:
    @numba.njit
    def loop(calls: int, a: Any, b: Any, out: Any) -> None:
        for _ in range(calls):
            out[0, 0] = function(a, b)[0, 0]

    return loop


@numba.njit
def _dot_into(calls: int, a: Any, b: Any, out: Any) -> None:
    for _ in range(calls):
        np.dot(a, b, out)


@numba.njit
def _matmul_into(calls: int, a: Any, b: Any, out: Any) -> None:
    for _ in range(calls):
        sw.matmul(a, b, out=out)


def _nanoseconds(loops: tuple[Loop, Loop], size: int) -> list[float]:
    """The best time of a call in each loop. They take turns, so that both meet the same noise."""
    arrays = list(np.random.default_rng(0).standard_normal((3, size, size), np.float32))

    def seconds(loop: Loop, calls: int) -> float:
        start = time.perf_counter()
        loop(calls, *arrays)
        return (time.perf_counter() - start) / calls

    for loop in loops:
        loop(2, *arrays)
    calls = int(_SECONDS_PER_ROUND / seconds(loops[0], 20)) + 1
    return list(1e9 * np.min([[seconds(loop, calls) for loop in loops] for _ in range(_ROUNDS)], axis=0))


def _rows() -> Iterator[tuple[str, int, list[float]]]:
    contests = {
        "matmul": ((_allocating(np.dot), _allocating(sw.matmul)), (4, 8, 16, 32, 64, 128, 256)),
        "matmul, out=": ((_dot_into, _matmul_into), (8, 64)),
        "add": ((_allocating(np.add), _allocating(sw.add)), (8, 64)),
    }
    for name, (loops, sizes) in contests.items():
        for size in sizes:
            yield name, size, _nanoseconds(loops, size)


def main() -> None:
    _dot_into(1, *np.ones((3, 2, 2), np.float32))  # loads SciPy's BLAS, so that it can be limited
    print("| float32, one thread | Size | Numba, ns | stridewise, ns | Speed-up |\n|---|---|---|---|---|")
    with threadpoolctl.threadpool_limits(1):
        _dot_into(1, *np.ones((3, 1024, 1024), np.float32))  # OpenBLAS is far slower until it has done a large product
        for name, size, (theirs, ours) in _rows():
            print(f"| {name} | {size}x{size} | {theirs:,.0f} | {ours:,.0f} | {theirs / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main()
