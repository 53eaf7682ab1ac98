"""Compares random calls inside `numba.njit` with plain ones, bit for bit: `python -m scripts.numba_sweep [problems]`.

Run it after changing the order of a product's sums, which `jit.matmul.order` states for the small kernels.
"""

import sys
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numba
import numpy as np

import stridewise as sw

_SIZES = 0, 1, 1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 65, 128, 129, 500
_PRODUCTS = [
    ("float32", "float32", 2, 2, None), ("float64", "float64", 2, 2, 1), ("float32", "float32", 3, 2, 2),
    ("float64", "float32", 2, 1, None), ("float32", "float32", 1, 3, None), ("int8", "uint8", 2, 2, 1),
    ("int64", "int64", 3, 3, None), ("float32", "float32", 2, 1, 1), ("float64", "float64", 1, 1, None),
    ("float64", "float64", 2, 1, None),
]  # fmt: skip
_BINARIES = [
    (sw.add, "float32", "float32", 2, 2), (sw.power, "float32", "float64", 4, 1), (sw.less, "int8", "int32", 1, 3),
    (sw.maximum, "float64", "float64", 0, 2), (sw.multiply, "bool", "uint16", 1, 1),
]  # fmt: skip
_random = np.random.default_rng(0)


def _array(shape: list[int], dtype: Any) -> np.ndarray:
    """Half of them in C order, and the rest with any order, gaps and directions."""
    plain = _random.random() < 0.5
    order = np.arange(len(shape)) if plain else _random.permutation(len(shape))
    steps = [1 if plain else _random.choice([1, 1, 1, -1, 2]) for _ in shape]
    room = [shape[dim] * abs(step) for dim, step in zip(order, steps)]
    if room and not plain:
        room[-1] += _random.choice([0, 0, 1, 300])
    values = np.asarray(_random.standard_normal(room) * 20)
    stored: Any = (values if np.dtype(dtype).kind == "f" else values.astype(int)).astype(dtype)
    spaced: Any = stored[(*[slice(None, None, step) for step in steps], ...)]
    return spaced[(*[slice(shape[dim]) for dim in order], ...)].transpose(np.argsort(order))


def _broadcasting(shape: list[int], rank: int) -> list[int]:
    return [size if _random.random() < 0.8 else 1 for size in shape[len(shape) - rank :]]


def _problems() -> Iterator[tuple[Callable[..., np.ndarray], list[Any]]]:
    while True:
        for a_type, b_type, a_rank, b_rank, bias_rank in _PRODUCTS:
            batch, (rows, depth, columns) = [int(_random.integers(1, 5))], _random.choice(_SIZES, 3).tolist()
            a = _array([*_broadcasting(batch, 1), rows, depth][-a_rank:], a_type)
            b = _array([*_broadcasting(batch, 1), depth, columns][-b_rank:] if b_rank > 1 else [depth], b_type)
            shape = [rows, columns] if b_rank > 1 else [rows]
            yield sw.matmul, [a, b, _array(_broadcasting(shape, bias_rank), a_type)] if bias_rank else [a, b]
        for function, a_type, b_type, *ranks in _BINARIES:
            shape = _random.choice(_SIZES[: 12 if max(ranks) > 2 else None], max(ranks)).tolist()
            yield function, [_array(_broadcasting(shape, rank), dtype) for rank, dtype in zip(ranks, (a_type, b_type))]


@cache
def _compiled(function: Any, types: tuple[Any, ...]) -> Any:
    if function is sw.matmul:
        return numba.njit([types])(lambda out, a, b, bias: function(a, b, bias, out=out))
    return numba.njit([types])(lambda out, a, b, _: function(a, b, out=out))


def _inside(function: Any, inputs: list[Any], out: np.ndarray | None) -> np.ndarray:
    arguments = [out, *inputs, None][:4]
    types = [numba.none if each is None else numba.typeof(each).copy(layout="A") for each in arguments]
    return _compiled(function, tuple(types))(*arguments)


def main(count: int) -> int:
    failures = 0
    for _, (function, inputs) in zip(range(count), _problems()):
        expected, out = function(*inputs), None
        if _random.random() < 0.5:
            out = _array(list(expected.shape), expected.dtype)
            expected = function(*inputs, out=out).copy()
        for _ in range(2):  # Python may run the first
            if out is not None:
                out[...] = 1
            got = _inside(function, inputs, out)
            laid_out = out is not None or sw.MemoryDesc.of(got) == sw.MemoryDesc.of(expected)
            if not (laid_out and got.tobytes() == expected.tobytes()):
                failures += 1
                print(function.__name__, *[sw.MemoryDesc.of(each) for each in (*inputs, got)])
    print(f"{count} problems, {failures} differences")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 20_000))
