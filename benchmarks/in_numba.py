"""Times calls inside `numba.njit` against Numba's own: `python -m benchmarks.in_numba`. Its `np.dot` needs SciPy."""

import time
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import threadpoolctl

import stridewise as sw

_ROUNDS, _SECONDS_PER_ROUND = 30, 0.003
Loop = Callable[..., Any]
_CONTESTS = [
    ("np.dot(a, b)", "sw.matmul(a, b)", (4, 8, 16, 32, 64, 256)),
    ("np.dot(a, b, c)", "sw.matmul(a, b, out=c)", (4, 8, 64)),
    ("0.5 * np.dot(a, b.T) + c", "sw.gemm(a, b, c, alpha=0.5, trans_b=True)", (8, 64)),
    ("np.dot(a[0], b[0])", "sw.matmul(a[0], b[0])", (100,)),
    ("np.add(a, b)", "sw.add(a, b)", (8, 64)),
    ("np.exp(a)", "sw.exp(a)", (2, 8, 64)),
    ("softmax(a[0])", "sw.softmax(a[0])", (8, 100)),
    ("a.sum()", "sw.reduce('sum', a)", (4, 8, 64)),
    ("a.sum(1)", "sw.reduce('sum', a, 1)", (4, 8, 64)),
    ("a.var()", "sw.reduce('var', a)", (8, 64)),
]
"""Numba's expression, ours, and the sides of the matrices."""


@numba.njit
def _softmax(x: Any) -> Any:
    weights = np.exp(x - x.max())
    weights /= weights.sum()
    return weights


def _loop(expression: str, arrays: list[np.ndarray]) -> Loop:
    """It stores an element of each result where it could be an input, so that no call is hoisted or dropped."""
    scope: dict[str, Any] = {"np": np, "sw": sw, "softmax": _softmax}
    is_array = isinstance(eval(expression, scope | dict(zip("abc", arrays))), np.ndarray)
    element = f"({expression}){'.flat[0]' * is_array}"
    exec(f"def loop(calls, a, b, c, sink):\n    for _ in range(calls): sink[0] = {element}", scope)
    return numba.njit(scope["loop"])


def _arrays(size: int) -> list[np.ndarray]:
    return [*np.random.default_rng(0).standard_normal((3, size, size), np.float32), np.zeros(1, np.float32)]


def _nanoseconds(loops: list[Loop], size: int) -> list[float]:
    """The best time of a call in each loop. They take turns, so that both meet the same noise."""
    arrays = _arrays(size)

    def seconds(loop: Loop, calls: int) -> float:
        start = time.perf_counter()
        loop(calls, *arrays)
        return (time.perf_counter() - start) / calls

    for loop in loops:
        loop(2, *arrays)
    calls = int(_SECONDS_PER_ROUND / max([seconds(loop, 20) for loop in loops])) + 1
    return list(1e9 * np.min([[seconds(loop, calls) for loop in loops] for _ in range(_ROUNDS)], axis=0))


def main() -> None:
    product = _loop("np.dot(a, b)", _arrays(2))
    product(1, *_arrays(2))  # loads SciPy's BLAS, so that it can be limited
    sw.set_config(num_threads=1)
    print("| Call | Size | Numba, ns | stridewise, ns | Speed-up |\n|---|---|---|---|---|")
    with threadpoolctl.threadpool_limits(1):
        product(1, *_arrays(1024))  # OpenBLAS is far slower until it has done a large product
        for rival, call, sizes in _CONTESTS:
            loops = [_loop(each, _arrays(2)) for each in (rival, call)]
            for size in sizes:
                theirs, ours = _nanoseconds(loops, size)
                print(f"| `{call}` | {size} | {theirs:,.0f} | {ours:,.0f} | {theirs / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main()
