"""A case's arrays, its work, and its definition in NumPy, which is both the truth (in float64) and a contender."""

import math
from collections.abc import Callable
from typing import Any

import ml_dtypes  # noqa: F401  (registers bfloat16 with NumPy)
import numpy as np

from .cases import Case, Dims

Array = np.ndarray


def empty(shape: Dims, dtype: str, order: Dims | None, offset: int) -> Array:
    order, size = order or tuple(range(len(shape))), math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    stored = raw[(offset - raw.ctypes.data) % 64 :][:size].view(dtype).reshape([shape[dim] for dim in order])
    return stored.transpose(np.argsort(order))


def inputs(case: Case) -> list[Array]:
    """The same in every process."""
    random, arrays = np.random.default_rng(0), []
    if case.op == "int4":
        row, (depth, columns) = case.shapes
        scales = random.random((depth // case.options["group_size"], columns), np.float32) + 0.5
        return [random.standard_normal(row, np.float32), random.integers(-8, 8, (depth, columns), np.int8), scales]
    for index, (shape, order) in enumerate(zip(case.shapes, case.orders + (None,) * 3)):
        array = empty(shape, (index and case.b_dtype) or case.dtype, order, case.offset)
        low = 0 if array.dtype.kind == "u" else -128
        whole = array.dtype.kind in "iu"
        array[...] = random.integers(low, low + 256, shape) if whole else random.standard_normal(shape, np.float32)
        arrays.append(array)
    return arrays


def output(case: Case, shape: Dims) -> Array:
    """Laid out like the first input, except where the operation says otherwise."""
    order = case.orders[0] if case.orders and case.op != "matmul" else None
    if case.op == "reorder":
        order = _order(case.options["layout"])
    return empty(shape, case.out_dtype or case.dtype, order, case.offset)


def work(case: Case, result: Dims) -> tuple[int, int]:
    """The multiply-adds of the definition, and the bytes of the operands and the result."""
    sizes, outputs = list(map(math.prod, case.shapes)), math.prod(result)
    if case.op == "int4":
        return sizes[1], sizes[1] // 2 + sizes[1] // case.options["group_size"] * 4
    depth = 0
    if case.op == "matmul":
        depth = case.shapes[0][-1]
    elif case.op == "conv":
        depth = math.prod(case.shapes[1][1:])
    elif case.op == "attention":
        depth = result[-2] * (1 if case.options.get("causal") else 2)
    read = sum(sizes) * np.dtype(case.dtype).itemsize
    return outputs * depth, read + outputs * np.dtype(case.out_dtype or case.dtype).itemsize


def truth(case: Case) -> Array:
    arrays = [x if case.op == "int4" and x.dtype.kind == "i" else x.astype(np.float64) for x in inputs(case)]
    return IN_NUMPY[case.op](*arrays, **case.options)


def _order(layout: str) -> Dims:
    return tuple(map("abcd".index, layout))


def _windows(x: Array, kernel: int, stride: int, padding: int = 0, fill: float = 0) -> Array:
    padded = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * 2, constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(padded, (kernel, kernel), (2, 3))[:, :, ::stride, ::stride]


def _pool(x: Array, fold: Any, kernel: int, **options: Any) -> Array:
    windows = _windows(x, kernel, **options)
    return fold(np.ascontiguousarray(np.moveaxis(windows, (4, 5), (0, 1))), axis=(0, 1))


def _conv(x: Array, w: Array, bias: Array, stride: int, padding: int, groups: int) -> Array:
    windows = _windows(x, w.shape[-1], stride, padding).transpose(0, 1, 4, 5, 2, 3)
    y = w.reshape(groups, -1, w[0].size) @ windows.reshape(len(x), groups, w[0].size, -1)
    return np.maximum(y.reshape(len(x), -1, *windows.shape[-2:]) + bias[:, None, None], 0)


def _gelu(x: Array, approximate: str = "none") -> Array:
    if approximate == "tanh":
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))


def _softmax(x: Array) -> Array:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def _layer_norm(x: Array, scale: Array, bias: Array) -> Array:
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * scale + bias


def _attention(q: Array, k: Array, v: Array, causal: bool = False) -> Array:
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    return _softmax(np.where(np.tri(q.shape[-2], dtype=bool), scores, -np.inf) if causal else scores) @ v


def _int4(row: Array, values: Array, scales: Array, group_size: int) -> Array:
    groups = zip(row.reshape(-1, 1, group_size), values.reshape(len(scales), group_size, -1), scales)
    return np.sum([part @ block.astype(row.dtype) * scale for part, block, scale in groups], axis=0)


IN_NUMPY: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "multiply": np.multiply,
    "matmul": np.matmul,
    "conv": _conv,
    "gelu": _gelu,
    "softmax": _softmax,
    "layer_norm": _layer_norm,
    "max_pool": lambda x, **options: _pool(x, np.max, fill=-np.inf, **options),
    "avg_pool": lambda x, **options: _pool(x, np.mean, **options),
    "reduce": np.mean,
    "reorder": lambda x, layout: np.ascontiguousarray(x.transpose(_order(layout))).transpose(
        np.argsort(_order(layout))
    ),
    "attention": _attention,
    "int4": _int4,
}
