"""Compares random calls inside `numba.njit` with plain ones, bit for bit: `python -m scripts.numba_sweep [problems]`.

Run it after changing the order of any sum, or the small kernels in `_numba`.
"""

import sys
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numba
import numpy as np

import stridewise as sw
from stridewise.definitions.eltwise import ELTWISE
from stridewise.definitions.reduce import REDUCE
from stridewise.primitives.operations import UNARY_OPERATIONS

_OPS = REDUCE.attributes[0].type.allowed()["enum"]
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
    (sw.left_shift, "int8", "int8", 2, 2), (sw.logical_xor, "float64", "bool", 1, 1),
    (sw.fmax, "float32", "int8", 1, 0),
]  # fmt: skip
_GEMMS = [
    ("float64", "float64", 2, 2, 2), ("float32", "float32", 2, 2, 1), ("float32", "float32", 2, 1, 1),
    ("float64", "float32", 3, 2, 0), ("int32", "int32", 2, 2, 2),
]  # fmt: skip
_UNARIES = [
    ("clip(x, low, high", "float32", 2), ("clip(x, int(low) * 9, None", "int8", 1), ("leaky_relu(x, low", "float64", 1),
    ("hardsigmoid(x, beta=high", "int16", 3), ("prelu(x, x[0]", "float32", 2), ("softmax(x, axis", "float32", 3),
    ("softmax(x", "float64", 1), ("log_softmax(x, axis", "float64", 2), ("softmax(x, axis", "int32", 2),
    *[(f"{name}(x", "float32", 1) for name in ELTWISE if name not in ("prelu", "invert")],
    *[(f"{name}(x", "int16", 2) for name in ELTWISE if UNARY_OPERATIONS[name].cheap and name != "prelu"],
    *[(f"reduce({op!r}, x", dtype, rank) for op in _OPS for dtype, rank in (("float32", 2), ("uint8", 1))],
    *[(f"reduce({op!r}, x, axis", "float64", 1 + index % 3) for index, op in enumerate(_OPS)],
    ("reduce('sum', x, (axis, axis - 1 if axis > 0 else axis + 1), keepdims=True", "float32", 3),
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


def _factors(a_type: str, b_type: str, ranks: list[Any], swaps: tuple[bool, bool] = (False, False)) -> dict[str, Any]:
    (a_rank, b_rank, c_rank), batch = ranks, [int(_random.integers(1, 5))]
    rows, depth, columns = _random.choice(_SIZES[: _random.choice([14, len(_SIZES)])], 3).tolist()
    a = _array([*_broadcasting(batch, 1), rows, depth][-a_rank:], a_type)
    b = _array([*_broadcasting(batch, 1), depth, columns][-b_rank:] if b_rank > 1 else [depth], b_type)
    shape = [rows, columns] if b_rank > 1 else [rows]
    a, b = [each.mT if swap and each.ndim > 1 else each for each, swap in zip((a, b), swaps)]
    return {"a": a, "b": b, "c": None if c_rank is None else _array(_broadcasting(shape, c_rank), a_type)}


def _shape(rank: int) -> list[int]:
    return _random.choice(_SIZES[: 12 if rank > 2 else None], rank).tolist()


def _problems() -> Iterator[tuple[str, dict[str, Any]]]:
    """Each is the text of a call up to its `out`, and the values that it names."""
    while True:
        for a_type, b_type, *ranks in _PRODUCTS * 3:
            yield "matmul(a, b, c", _factors(a_type, b_type, ranks)
        for a_type, b_type, *ranks in _GEMMS * 3:
            ta, tb = (_random.random(2) < 0.3).tolist()
            alpha, beta = _random.choice([0, 1, -3] if "int" in a_type else [0, -0.0, 1, _random.normal()], 2).tolist()
            values = _factors(a_type, b_type, ranks, (ta, tb)) | {"alpha": alpha, "beta": beta, "ta": ta, "tb": tb}
            yield "gemm(a, b, c, alpha=alpha, beta=beta, trans_a=ta, trans_b=tb", values
        for function, a_type, b_type, a_rank, b_rank in _BINARIES * 3:
            shape = _shape(max(a_rank, b_rank))
            a, b = _array(_broadcasting(shape, a_rank), a_type), _array(_broadcasting(shape, b_rank), b_type)
            yield f"{function.__name__}(a, b", {"a": a, "b": b}
        for text, dtype, rank in _UNARIES:
            (low, high), axis = (_random.standard_normal(2) * 10).tolist(), int(_random.integers(-rank, rank))
            yield text, {"x": _array(_shape(rank), dtype), "low": low, "high": high, "axis": axis}


@cache
def _function(text: str, names: tuple[str, ...], types: tuple[Any, ...] | None = None) -> Callable[..., np.ndarray]:
    """Compiled if it has `types`."""
    function = eval(f"lambda {', '.join(names)}: sw.{text}, out=out)")
    return function if types is None else numba.njit([types])(function)


def _outcome(text: str, values: dict[str, Any], *, compiled: bool) -> Any:
    """The result's layout and bits, or the error's message."""
    types = [numba.typeof(each) for each in values.values()]
    types = [each.copy(layout="A") if isinstance(each, numba.types.Array) else each for each in types]
    function = _function(text, tuple(values), tuple(types) if compiled else None)
    if values["out"] is not None:
        values["out"][...] = 1
    try:
        result = function(*values.values())
    except sw.Error as error:
        return str(error)
    return sw.MemoryDesc.of(result), result.tobytes()


def main(count: int) -> int:
    failures = 0
    for _, (text, values) in zip(range(count), _problems()):
        if "x[0]" in text and not len(values["x"]):
            continue
        expected = _outcome(text, values := values | {"out": None}, compiled=False)
        if _random.random() < 0.5 and not isinstance(expected, str):
            values["out"] = _array(list(expected[0].shape), expected[0].dtype)
            expected = _outcome(text, values, compiled=False)
        for _ in range(2):  # Python may run the first
            if _outcome(text, values, compiled=True) != expected:
                failures += 1
                print(text, *[sw.MemoryDesc.of(x) if isinstance(x, np.ndarray) else x for x in values.values()])
    print(f"{count} problems, {failures} differences")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 20_000))
