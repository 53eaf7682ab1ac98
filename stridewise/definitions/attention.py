"""Scaled dot-product attention on (..., heads, length, dim) tensors."""

import math
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..primitives import dtypes
from ..primitives.attributes import (
    FLAG,
    Attribute,
    Finite,
    Nullable,
)
from ..primitives.definition import (
    ALL_DIMS,
    BATCH_DIMS,
    Definition,
    Operand,
    Outline,
    TensorParameter,
    float_types,
)
from ..primitives.dtypes import REAL
from ..primitives.errors import ArgumentError
from ..primitives.layout import broadcast
from ..primitives.memory import transposed, with_rank
from ..primitives.primitive import BenchdnnDriver, GraphLayout, LogFields, Primitive
from ..primitives.problem import Problem
from ..primitives.tensors import MAX_RANK
from ..verbose.reading import spelling
from ..verbose.reading.draft import Draft, common_shape
from ..verbose.writing import parts, words

if TYPE_CHECKING:
    from ..verbose.reading.benchdnn.case import BenchdnnCase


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
    return Outline(
        inputs,
        shape,
        order=None,
        dtype=result,
        accumulator=accumulator,
        steps=[],
        hidden_dims=(0,) * (rank - given_rank),
        details=details,
    )


def log_attention(problem: Problem, first: int = 0) -> LogFields:
    """`first` is the slot of `q`."""
    scale, causal = problem.details_as(AttentionDetails)
    auxiliary = "alg:softmax_accurate_inf_as_zero" + " msk:causal_bottom_right" * causal
    attributes = {"score-scale": [words.number(scale)]}
    sizes = parts.shapes(*problem.inputs[first : first + 3])
    return LogFields(parts.described(problem, whole=first + 3), sizes, auxiliary=auxiliary, attributes=attributes)


def read_attention(draft: Draft) -> None:
    """Our lines have the keys as (length, dim), and state the scale. oneDNN's have them as (dim, length)."""
    q, k, v = shapes = draft.shapes(3)
    if min(map(len, shapes)) < 3:
        raise ArgumentError("the shapes of sdpa must have a rank of at least 3")
    queries = (*common_shape(q[:-3], k[:-3], v[:-3]), *q[-3:-1])
    draft.definition, draft.out = ATTENTION, draft.desc("dst", (*queries, v[-1]))
    draft.tensors = {each.name: draft.desc(each.role, shape) for each, shape in zip(ATTENTION.tensors, shapes)}
    if "score-scale" not in draft.attributes:
        draft.tensors["k"] = transposed(draft.tensors["k"])
        draft.values["scale"] = None if "scl" in draft.auxiliary else 1.0
    draft.take_numbers(scale="score-scale")
    scores, kind = (*queries, draft.tensors["k"].shape[-2]), draft.auxiliary.get("msk", "").lower()
    if mask := draft.memories.get("msk"):
        if mask.mask is None:  # oneDNN says only whether it has one row
            mask = mask._replace(mask=_mask_bits(1 if kind.endswith("1d") else 2, len(scores)))
        draft.tensors["mask"] = mask.broadcast_to(scores)
    draft.values["causal"] = kind.startswith("causal")
    if kind.endswith("top_left") and scores[-2] != scores[-1]:
        raise ArgumentError("stridewise has no causal_top_left mask, unless there are as many queries as keys")


def _mask_bits(dims: int, rank: int) -> int:
    """For a tensor that varies along its last `dims` dims."""
    return (1 << rank) - (1 << max(0, rank - dims))


_MASK_DIMS = {"none": 0, "causal_top_left": 0, "causal_bottom_right": 0, "buffer_1d": 1, "buffer_2d": 2}
_MASK_DIMS["buffer"] = MAX_RANK
"""By benchdnn's --mask: along how many of the scores' last dims its tensor varies."""


def _complete(case: "BenchdnnCase", keys_transposed: bool = False) -> None:
    q, k, v = case.fit_shapes(3)
    # Keys whose shape fits only as (length, dim) are read so under either driver.
    if not keys_transposed or (k[-2:] == v[-2:-1] + q[-1:] and k[-2:] != q[-1:] + v[-2:-1]):
        case.attributes["score-scale"] = max(1, q[-1]) ** -0.5
    spelling.lookup("scale", case.options["scale"], dict.fromkeys(["library", "mul", "div"]))  # all give one result
    case.auxiliary = {"msk": case.options["mask"], "scl": "mul"}
    if dims := spelling.lookup("mask", case.options["mask"], _MASK_DIMS):
        case.add_tensor("msk", case.options["mdt"], _mask_bits(dims, len(q)))
    case.options.setdefault("dtag", case.options.get("tag", case.options.get("stag", "abx")).partition(":")[0])


def _driver(name: str, keys_transposed: bool) -> BenchdnnDriver:
    options = {"mask": "none", "mdt": "f32", "scale": "library", "qtag": "", "ktag": "", "vtag": ""}
    complete = partial(_complete, keys_transposed=keys_transposed)
    return BenchdnnDriver(name, "sdpa", inputs="query key val", options=options, complete=complete)


def _multiply_adds(problem: Problem) -> int:
    (keys, depth), width = problem.inputs[1].shape[-2:], problem.dst.shape[-1]
    return math.prod(problem.dst.shape[:-1]) * keys * (depth + width)


_RANKS = range(2, MAX_RANK + 1)

ATTENTION = Definition(
    "attention",
    Primitive(
        "attention",
        log=log_attention,
        readers={"sdpa": read_attention},
        benchdnn=(_driver("attention", keys_transposed=False), _driver("sdpa", keys_transposed=True)),
        log_attributes=("score-scale",),
        propagation="undef",
        graph_layout=GraphLayout.ROWS,
        multiply_adds=_multiply_adds,
    ),
    doc="""`softmax(scale * q @ k.mT + mask) @ v` on (..., heads, length, dim). `k` and `v` may have fewer heads
    than `q`.

    `scale` defaults to `dim ** -0.5`. A boolean mask keeps where true. With `causal`, the last query sees every key.
    A query that sees no key gives zeros.
    """,
    tensors=(
        TensorParameter("q", "query", _RANKS, kinds=REAL, broadcast=BATCH_DIMS),
        TensorParameter("k", "key", _RANKS, kinds=REAL, broadcast=BATCH_DIMS),
        TensorParameter("v", "val", _RANKS, kinds=REAL, broadcast=BATCH_DIMS),
        TensorParameter("mask", "msk", optional=True, kinds=dtypes.MASK, broadcast=ALL_DIMS),
    ),
    attributes=(Attribute("scale", Nullable(Finite())), Attribute("causal", FLAG, False)),
    rule=_rule,
)
