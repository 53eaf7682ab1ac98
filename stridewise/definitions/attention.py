"""Scaled dot-product attention on (..., heads, length, dim) tensors."""

import math
from typing import NamedTuple

import numpy as np

from ..primitives import dtypes
from ..primitives.attributes import (
    FLAG,
    Attribute,
    Finite,
    Nullable,
)
from ..primitives.definition import (
    Definition,
    Operand,
    Outline,
    TensorParameter,
    float_types,
)
from ..primitives.dtypes import REAL
from ..primitives.errors import ArgumentError
from ..primitives.layout import broadcast
from ..primitives.memory import with_rank
from ..primitives.primitive import GraphLayout, LogFields, Primitive
from ..primitives.problem import Problem
from ..primitives.tensors import MAX_RANK
from ..verbose.reading.draft import Draft, common_shape
from ..verbose.writing import parts, words


class AttentionDetails(NamedTuple):
    """With `causal`, the last query sees every key, and each earlier one a key fewer."""

    scale: float
    causal: bool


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


def _log(problem: Problem) -> LogFields:
    scale, causal = problem.details_as(AttentionDetails)
    auxiliary = "alg:softmax_accurate_inf_as_zero" + " msk:causal_bottom_right" * causal
    attributes = {"score-scale": [words.number(scale)]}
    return LogFields(parts.described(problem, whole=3), parts.shapes(*problem.inputs[:3]), auxiliary, attributes)


def _read(draft: Draft) -> None:
    if "score-scale" not in draft.attributes:
        raise ArgumentError("oneDNN's sdpa lines are not read")
    q, k, v = shapes = draft.shapes(3)
    if min(map(len, shapes)) < 3:
        raise ArgumentError("the shapes of sdpa must have a rank of at least 3")
    queries = (*common_shape(q[:-3], k[:-3], v[:-3]), *q[-3:-1])
    draft.definition, draft.out = ATTENTION, draft.desc("dst", (*queries, v[-1]))
    draft.tensors = {each.name: draft.desc(each.role, shape) for each, shape in zip(ATTENTION.tensors, shapes)}
    if "msk" in draft.memories:
        draft.tensors["mask"] = draft.memory("msk").broadcast_to((*queries, k[-2]))
    draft.values["causal"] = "msk" in draft.auxiliary
    draft.take_numbers(scale="score-scale")


def _multiply_adds(problem: Problem) -> int:
    (keys, depth), width = problem.inputs[1].shape[-2:], problem.dst.shape[-1]
    return math.prod(problem.dst.shape[:-1]) * keys * (depth + width)


_RANKS = range(2, MAX_RANK + 1)

ATTENTION = Definition(
    "attention",
    Primitive(
        "attention",
        log=_log,
        readers={"sdpa": _read},
        log_attributes=("score-scale",),
        propagates=False,
        graph_layout=GraphLayout.ROWS,
        multiply_adds=_multiply_adds,
    ),
    doc="""`softmax(scale * q @ k.mT + mask) @ v` on (..., heads, length, dim). `k` and `v` may have fewer heads
    than `q`.

    `scale` defaults to `dim ** -0.5`. A boolean mask keeps where true. With `causal`, the last query sees every key.
    A query that sees no key gives zeros.
    """,
    tensors=(
        TensorParameter("q", "query", _RANKS, kinds=REAL),
        TensorParameter("k", "key", _RANKS, kinds=REAL),
        TensorParameter("v", "val", _RANKS, kinds=REAL),
        TensorParameter("mask", "msk", optional=True, kinds=dtypes.MASK),
    ),
    attributes=(Attribute("scale", Nullable(Finite())), Attribute("causal", FLAG, False)),
    rule=_rule,
)
