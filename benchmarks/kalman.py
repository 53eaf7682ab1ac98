"""Times a step of a Kalman filter inside `numba.njit`: `python -m benchmarks.kalman [sizes]`. Numba's `@` needs SciPy.

The step is written once with new results and once with `out=`, and each is compiled on several sets of matrix
functions. Half the state is measured, and all sets invert in the same way.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import threadpoolctl

import stridewise as sw

_ROUNDS, _STEPS = 400, 200
Function = Callable[..., Any]
_inlined: Any = numba.njit(forceinline=True, error_model="numpy")


@_inlined
def _loops_matmul(a: Any, b: Any, out: Any = None) -> Any:
    result = np.empty((a.shape[0], b.shape[1])) if out is None else out
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            total = 0.0
            for k in range(a.shape[1]):
                total += a[i, k] * b[k, j]
            result[i, j] = total
    return result


@_inlined
def _loops_matvec(a: Any, b: Any, out: Any = None) -> Any:
    result = np.empty(len(a)) if out is None else out
    for i in range(a.shape[0]):
        total = 0.0
        for k in range(a.shape[1]):
            total += a[i, k] * b[k]
        result[i] = total
    return result


def _loops_of(operation: Function) -> Function:
    @_inlined
    def loops(a: Any, b: Any, out: Any = None) -> Any:
        result = np.empty(a.shape) if out is None else out
        for i in range(a.size):
            result.flat[i] = operation(a.flat[i], b.flat[i])
        return result

    return loops


def _with_keyword(function: Function) -> Function:
    """Numba's own functions take `out` only by position."""

    @_inlined
    def call(a: Any, b: Any, out: Any = None) -> Any:
        return function(a, b) if out is None else function(a, b, out)

    return call


_OURS = sw.matmul, sw.matmul, sw.add, sw.subtract
_LOOPS = _loops_matmul, _loops_matvec, _loops_of(np.add), _loops_of(np.subtract)
_NUMBA = _with_keyword(np.dot), _with_keyword(np.dot), _with_keyword(np.add), _with_keyword(np.subtract)


@_inlined
def _invert(s: Any) -> None:
    """In place, by Gauss and Jordan. A covariance needs no pivoting."""
    for k in range(len(s)):
        factor, s[k, k] = 1 / s[k, k], 1
        for j in range(len(s)):
            s[k, j] *= factor
        for i in range(len(s)):
            if i != k:
                factor, s[i, k] = s[i, k], 0
                for j in range(len(s)):
                    s[i, j] -= factor * s[k, j]


@_inlined
def _copy(array: Any, shape: Any) -> Any:
    """Its shape is a constant to the compiler if `shape` is."""
    result = np.empty(shape)
    for i in range(result.size):
        result.flat[i] = array.flat[i]
    return result


def _filter(functions: tuple[Function, ...], *, allocates: bool, size: int = 0) -> Function:
    """It learns the size at run time, unless that is given here."""
    matmul, matvec, add, subtract = functions

    @numba.njit(error_model="numpy")
    def run(model: Any, measurements: Any) -> Any:
        n = size or len(model[0])
        m = n // 2
        x, p = np.zeros(n), np.eye(n)
        f, q, h, r = _copy(model[0], (n, n)), _copy(model[1], (n, n)), _copy(model[2], (m, n)), _copy(model[3], (m, m))
        predicted, z, y, square = np.empty(n), np.empty(m), np.empty(m), np.empty((n, n))
        ph, gain, hp, s = np.empty((n, m)), np.empty((n, m)), np.empty((m, n)), np.empty((m, m))
        for step in range(len(measurements)):
            for i in range(m):
                z[i] = measurements[step, i]
            if allocates:
                x = matvec(f, x)
                p = add(matmul(matmul(f, p), f.T), q)
                ph = matmul(p, h.T)
                s = add(matmul(h, ph), r)
                _invert(s)
                gain = matmul(ph, s)
                x = add(x, matvec(gain, subtract(z, matvec(h, x))))
                p = subtract(p, matmul(gain, matmul(h, p)))
            else:
                matvec(f, x, out=predicted)
                add(matmul(matmul(f, p, out=square), f.T, out=p), q, out=p)
                matmul(p, h.T, out=ph)
                add(matmul(h, ph, out=s), r, out=s)
                _invert(s)
                matmul(ph, s, out=gain)
                add(predicted, matvec(gain, subtract(z, matvec(h, predicted, out=y), out=y), out=x), out=x)
                subtract(p, matmul(gain, matmul(h, p, out=hp), out=square), out=p)
        return x

    return run


def _nanoseconds(filters: list[Function], size: int) -> list[float]:
    """The best time of a step in each filter. They take turns, so that all meet the same noise."""
    random, measured = np.random.default_rng(0), size // 2
    f, h = 0.9 * np.linalg.qr(random.standard_normal((size, size)))[0], random.standard_normal((measured, size))
    arguments = (f, 0.1 * np.eye(size), h, np.eye(measured)), random.standard_normal((_STEPS, measured))

    def seconds(run: Function) -> float:
        start = time.perf_counter()
        run(*arguments)
        return time.perf_counter() - start

    for run in filters[1:]:
        np.testing.assert_allclose(run(*arguments), filters[0](*arguments), rtol=1e-6, atol=1e-9)
    return list(1e9 / _STEPS * np.min([list(map(seconds, filters)) for _ in range(_ROUNDS)], axis=0))


def main(sizes: list[int]) -> None:
    _NUMBA[0](np.eye(2), np.eye(2))  # loads SciPy's BLAS, so that it can be limited
    print("| Results | State | stridewise | Loops | Loops for that size | Numba's `@` |\n|---|---|---|---|---|---|")
    with threadpoolctl.threadpool_limits(1):
        for name, allocates in (("New", True), ("`out=`", False)):
            ours, loops, theirs = [_filter(each, allocates=allocates) for each in (_OURS, _LOOPS, _NUMBA)]
            for size in sizes:
                times = _nanoseconds([ours, loops, _filter(_LOOPS, allocates=allocates, size=size), theirs], size)
                print(f"| {name} | {size} |", *[f"{each:,.0f} |" for each in times], flush=True)


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])) or [2, 4, 6, 9, 12])
