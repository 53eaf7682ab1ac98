"""Scaled dot-product attention on (..., heads, length, dim) tensors."""

import math

import numpy as np

from . import dtypes
from .attributes import FLAG, Attribute, Finite, Nullable
from .definition import Definition, Operand, Outline, TensorParameter, float_types
from .errors import ArgumentError
from .layout import broadcast
from .memory import MAX_RANK, with_rank
from .problem import AttentionDetails


def _rule(q: Operand, k: Operand, v: Operand, mask: Operand | None, scale: float | None, causal: bool) -> Outline:
    def mismatch(cause: str) -> ArgumentError:
        return ArgumentError(
            f"q of shape {q.desc.shape}, k of shape {k.desc.shape} and v of shape {v.desc.shape} do not fit: {cause}"
        )

    given_rank = max(len(each.desc.shape) for each in (q, k, v))
    rank = max(3, given_rank)
    inputs = [with_rank(each.desc, rank) for each in (q, k, v)]
    queries, keys, values = (desc.shape for desc in inputs)
    heads, length, depth = queries[-3:]
    if keys[-1] != depth:
        raise mismatch("the last dims of q and k differ")
    if keys[-2] != values[-2]:
        raise mismatch("the lengths of k and v differ")
    if any(count != heads and (not count or heads % count) for count in (keys[-3], values[-3])):
        raise mismatch(f"the heads of k and v must divide the {heads} of q")
    batch = broadcast(queries[:-3], keys[:-3])
    if batch is None or (batch := broadcast(batch, values[:-3])) is None:
        raise mismatch("their batch dims do not broadcast")
    common = dtypes.resolve(np.multiply, q.desc.dtype, k.desc.dtype)[-1]
    result, accumulator = float_types(dtypes.resolve(np.multiply, common, v.desc.dtype)[-1])
    if mask is not None:
        scores = (*batch, heads, length, keys[-2])[-given_rank:]
        if broadcast(mask.desc.shape, scores) != scores:
            raise ArgumentError(f"mask of shape {mask.desc.shape} does not broadcast to the scores' shape {scores}")
        inputs.append(with_rank(mask.used_as(accumulator), rank))
    shape = (*batch, heads, length, values[-1])[-given_rank:]
    details = AttentionDetails(1 / math.sqrt(depth or 1) if scale is None else scale, causal)
    return Outline(inputs, shape, None, result, accumulator, [], (0,) * (rank - given_rank), details=details)


_RANKS = range(2, MAX_RANK + 1)

ATTENTION = Definition(
    "attention",
    primitive="attention",
    tensors=(
        TensorParameter("q", "query", _RANKS, kinds=dtypes.REAL),
        TensorParameter("k", "key", _RANKS, kinds=dtypes.REAL),
        TensorParameter("v", "val", _RANKS, kinds=dtypes.REAL),
        TensorParameter("mask", "msk", optional=True, kinds=dtypes.MASK),
    ),
    attributes=(Attribute("scale", Nullable(Finite())), Attribute("causal", FLAG, False)),
    rule=_rule,
)
