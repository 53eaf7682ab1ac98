"""Trials of the primitives on plain arrays: element-wise work, reductions, picking and matrix products."""

import math
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from .drawing import COMPLEX, FLOATS, INTEGERS, Draw, Trial

_ARITHMETIC = {"add": 4, "subtract": 2, "multiply": 4, "divide": 2}
_ORDERED = {"maximum": 2, "less": 2, "equal": 1, "remainder": 0.5, "floor_divide": 0.5}
_FUNCTIONS = ["exp", "log", "sqrt", "sin", "cos", "tanh", "abs", "negative", "square", "floor", "log1p", "isnan"]
_ACTIVATIONS = ["relu", "gelu", "sigmoid", "silu", "hardswish", "softplus", "elu", "mish", "leaky_relu"]


def _operand(draw: Draw, shape: tuple[int, ...], dtype: str) -> Any:
    """One that broadcasts to `shape`."""
    kind = draw.one_of({"whole": 5, "one dim": 3, "all but one": 2, "number": 1})
    if kind == "number":
        return 3
    dim = draw.random.integers(len(shape))
    kept = [kind == "whole" or (each == dim) == (kind == "one dim") for each in range(len(shape))]
    return draw.array(tuple(size if keep else 1 for size, keep in zip(shape, kept)), dtype)


def binary(draw: Draw) -> Trial:
    dtype, shape = draw.one_of(FLOATS | INTEGERS | COMPLEX), draw.shape(draw.elements())
    reals = {"power": 0.5, "arctan2": 0.5, "hypot": 0.5} if dtype in FLOATS else {"bitwise_and": 1}
    op = draw.one_of(_ARITHMETIC if dtype in COMPLEX else _ARITHMETIC | _ORDERED | reals)
    a, b = draw.array(shape, dtype), _operand(draw, shape, dtype)
    in_torch = getattr(torch, {"power": "pow", "equal": "eq"}.get(op, op))
    if op == "divide" and dtype in INTEGERS:  # PyTorch's result has another type
        in_torch = None
    return Trial(op, [np.abs(a) if op == "power" else a, b], numpy=getattr(np, op), torch=in_torch)


def eltwise(draw: Draw) -> Trial:
    dtype = draw.one_of(FLOATS | COMPLEX)
    op = draw.one_of(["abs", "negative", "square", "exp"] if dtype in COMPLEX else _FUNCTIONS + _ACTIVATIONS)
    x = draw.array(draw.shape(draw.elements()), dtype)
    if op in ("log", "sqrt", "log1p"):
        np.abs(x, out=x)
    return Trial(op, [x], numpy=getattr(np, op, None), torch=getattr(torch, op, None) or getattr(functional, op))


def where(draw: Draw) -> Trial:
    dtype, shape = draw.one_of(FLOATS | INTEGERS), draw.shape(draw.elements())
    tensors = [draw.array(shape, "bool"), draw.array(shape, dtype), _operand(draw, shape, dtype)]
    return Trial("where", tensors, numpy=np.where, torch=torch.where)


def reorder(draw: Draw) -> Trial:
    dtype = draw.one_of(FLOATS | INTEGERS | COMPLEX)
    target = dtype if dtype in COMPLEX or draw.chance(0.6) else draw.one_of(FLOATS)
    x = draw.images(dtype, elements=draw.elements())
    x = x if draw.chance(0.5) else draw.array(draw.shape(draw.elements()), dtype)
    order = draw.random.permutation(x.ndim).tolist()
    back = np.argsort(order).tolist()
    keywords = {"dtype": getattr(torch, target), "memory_format": torch.contiguous_format, "copy": True}
    return Trial(
        "reorder",
        [x],
        {"layout": "".join("abcde"[dim] for dim in order), "dtype": target},
        numpy=lambda x: np.array(x.transpose(order), target, order="C").transpose(back),
        torch=lambda x: x.permute(order).to(**keywords).contiguous().permute(back),
    )


def reduce(draw: Draw) -> Trial:
    dtype = draw.one_of(FLOATS | INTEGERS | {"complex64": 0.5, "bool": 1})
    ops = {"sum": 4, "mean": 3, "max": 3, "min": 1, "argmax": 2, "argmin": 1, "var": 1, "std": 1}
    ops |= {"l2": 1, "logsumexp": 1} if dtype in FLOATS else {}
    op = draw.one_of({"bool": ["any", "all", "sum"], "complex64": ["sum", "mean"]}.get(dtype) or ops)
    x = draw.array(draw.shape(draw.elements()), dtype)
    count = draw.one_of({1: 6, max(1, x.ndim - 1): 1.5, x.ndim: 1.5})
    dims = tuple(sorted(draw.random.permutation(x.ndim)[:count].tolist()))
    axis = None if count == x.ndim else dims[0] if count == 1 or op.startswith("arg") else dims
    in_numpy = np.linalg.vector_norm if op == "l2" else getattr(np, op, None)
    in_torch = getattr(torch, {"max": "amax", "min": "amin"}.get(op, op), torch.linalg.vector_norm)
    keywords = {"dim": dims if axis is None and not op.startswith("arg") else axis}
    keywords |= {"correction": 0} if op in ("var", "std") else {}
    return Trial(
        "reduce",
        [x],
        {"op": op, "axis": axis},
        numpy=(lambda x: in_numpy(x, axis=axis)) if in_numpy and "16" not in dtype else None,  # it sums in 16 bits
        torch=lambda x: in_torch(x, **keywords),
    )


def _with_axis(draw: Draw, dtypes: dict[str, Any]) -> tuple[np.ndarray, int]:
    x = draw.array(draw.shape(draw.elements()), draw.one_of(dtypes))
    return x, x.ndim - 1 if draw.chance(0.5) else int(draw.random.integers(x.ndim))


def softmax(draw: Draw) -> Trial:
    (x, axis), name = _with_axis(draw, FLOATS), draw.one_of(["softmax", "log_softmax"])
    return Trial(name, [x], {"axis": axis}, torch=lambda x: getattr(torch, name)(x, axis))


def cumsum(draw: Draw) -> Trial:
    x, axis = _with_axis(draw, {"float32": 6, "float64": 4} | INTEGERS)
    return Trial("cumsum", [x], {"axis": axis}, numpy=lambda x: x.cumsum(axis), torch=lambda x: x.cumsum(axis))


def take(draw: Draw) -> Trial:
    x, axis = _with_axis(draw, FLOATS | INTEGERS)
    indices = draw.random.integers(x.shape[axis], size=draw.size(max(1, x.shape[axis] / 16), x.shape[axis]))
    return Trial(
        "take",
        [x, indices],
        {"axis": axis},
        numpy=lambda x, indices: x.take(indices, axis),
        torch=lambda x, indices: x.index_select(axis, indices),
    )


def top_k(draw: Draw) -> Trial:
    x, axis = _with_axis(draw, FLOATS | {"int32": 1, "int64": 1})
    k = draw.size(1, min(x.shape[axis] - 1, draw.one_of({10: 3, 300: 2, 10_000: 1})))
    return Trial("top_k", [x], {"k": k, "axis": axis}, torch=lambda x: x.topk(k, axis))


def _product_sizes(draw: Draw, work: int) -> list[int]:
    """Rows, depth and columns, of which none is favoured. No operand has over 16 million elements."""
    while True:
        first, second = draw.size(1, 4096), draw.size(2, 4096)
        sizes = draw.random.permutation([first, second, max(1, work // (first * second))]).tolist()
        if math.prod(sizes) // min(sizes) <= 1.6e7:
            return sizes
        work = work * 3 // 4


def matmul(draw: Draw) -> Trial:
    dtype = draw.one_of(FLOATS | COMPLEX | {"int32": 0.5})
    batch = () if draw.chance(0.7) else (draw.size(2, 20_000),)
    work = draw.multiply_adds() // (1 if dtype in ("float32", "float64", "bfloat16") else 8)
    if batch:
        side = (work / batch[0] / 8) ** (1 / 3)
        rows, depth, columns = (draw.size(max(1, side / 4), side * 2) for _ in range(3))
    else:
        rows, depth, columns = _product_sizes(draw, work)
    a, b = draw.array((*batch, rows, depth), dtype), draw.array((*batch * draw.chance(0.7), depth, columns), dtype)
    return Trial("matmul", [a, b], numpy=np.matmul if "16" not in dtype else None, torch=torch.matmul)


def linear(draw: Draw) -> Trial:
    """A network's layer, with weights as PyTorch stores them."""
    dtype, inputs, outputs = draw.one_of(FLOATS | {"int8": 3}), draw.size(32, 4096), draw.size(8, 4096)
    rows = 1 if draw.chance(0.15) else max(1, draw.multiply_adds() // (inputs * outputs))
    x, w = draw.dense((min(rows, 20_000), inputs), dtype), draw.dense((inputs, outputs), dtype, (1, 0))
    if dtype == "int8":
        return Trial("matmul", [x, w], torch=torch._int_mm, constants=(1,))
    bias = draw.dense((outputs,), dtype)
    return Trial("matmul", [x, w, bias], torch=lambda x, w, bias: torch.addmm(bias, x, w), constants=(1,))


FAMILIES = {
    binary: 10,
    eltwise: 6,
    where: 2,
    reorder: 4,
    reduce: 10,
    softmax: 4,
    cumsum: 2,
    take: 2,
    top_k: 2,
    matmul: 10,
    linear: 5,
}
