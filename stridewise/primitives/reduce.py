"""Reduce: a sum, mean, extreme, product or norm over any axes."""

import numpy as np

from . import dtypes
from .attributes import FLAG, Attribute, Axes, Nullable, OneOf
from .definition import Definition, Operand, Outline, TensorParameter, check_kind, dim_of
from .dtypes import DType
from .errors import ArgumentError
from .layout import memory_order
from .memory import Dims
from .problem import ReduceDetails

OPS = ("sum", "mean", "max", "min", "prod", "l1", "l2")


def _result(op: str, dtype: DType) -> DType:
    """That of NumPy's function of the same name, or of `numpy.linalg.norm`."""
    if op in ("max", "min") or dtypes.kind(dtype) in "fc":
        return dtype
    if op in ("sum", "prod"):
        return np.dtype("uint64") if dtype.kind == "u" else dtypes.INT64
    return dtypes.FLOAT64


def _rule(x: Operand, op: str, axis: Dims | None, keepdims: bool) -> Outline:
    if op not in ("sum", "mean", "prod"):
        check_kind("x", x, dtypes.REAL)
    sizes = x.desc.shape
    axes = tuple(range(len(sizes)) if axis is None else sorted([dim_of(each, sizes) for each in axis]))
    if len(set(axes)) != len(axes):
        raise ArgumentError(f"axis {axis} names a dim of x of shape {sizes} twice")
    hidden = () if keepdims else axes
    shown = [dim for dim in range(len(sizes)) if dim not in hidden]
    shape = tuple([1 if dim in axes else sizes[dim] for dim in shown])
    order = tuple([shown.index(dim) for dim in memory_order(x.desc) if dim in shown])
    result = _result(op, x.desc.dtype)
    return Outline([x.desc], shape, order, result, dtypes.widened(result), [], hidden, details=ReduceDetails(op, axes))


REDUCE = Definition(
    "reduce",
    primitive="reduce",
    tensors=(TensorParameter("x", "src"),),
    attributes=(Attribute("op", OneOf(OPS)), Attribute("axis", Nullable(Axes())), Attribute("keepdims", FLAG, False)),
    rule=_rule,
)
