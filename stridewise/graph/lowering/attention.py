"""Attention in its common forms. The others are expanded into the operators that define them."""

import numpy as np

from ...definitions.attention import ATTENTION
from ...primitives.dtypes import BOOL
from ..expressions.calls import add, call, cast, triangle, where
from ..expressions.tensors import Tensor, known
from ..expressions.views import concat, pad, reshape, transpose, unexpanded
from ..model import Node
from .registry import lowers, unless_among

_PLAIN = unless_among(softcap=[0], softmax_precision=[1])


def _uncommon(node: Node) -> object:
    if any(node.inputs[6:]) or any(node.outputs[3:]):
        return "it takes the lengths of a cache or gives its scores"
    return _PLAIN(node)


def additive(mask: Tensor, like: Tensor) -> Tensor:
    if mask.dtype != BOOL:
        return cast(mask, like.dtype)
    return where(mask, known(0, like.dtype), known(-np.inf, like.dtype))


def _by_head(x: Tensor, heads: int) -> Tensor:
    return x if x.rank == 4 else transpose(reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3))


@lowers("Attention", unless=_uncommon)
def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0,
    softmax_precision: int = 1,
    qk_matmul_output_mode: int = 0,
) -> list[Tensor]:
    q, k, v = _by_head(query, q_num_heads), _by_head(key, kv_num_heads), _by_head(value, kv_num_heads)
    past = past_key.shape[2] if past_key else 0
    if past_key and past_value:
        k, v = concat([past_key, k], 2), concat([past_value, v], 2)
    length, keys = q.shape[2], k.shape[2]
    if mask and mask.shape[-1] < keys:
        widths = [(0, 0)] * (mask.rank - 1) + [(0, keys - mask.shape[-1])]
        mask = pad(additive(mask, q), widths, known(-np.inf, q.dtype))
    causal = bool(is_causal and past + length == keys)  # the primitive's last query sees every key
    if is_causal and not causal:
        seen = triangle(length, keys, past)
        mask = add(additive(mask, q), additive(seen, q)) if mask else seen
    mask = mask and unexpanded(mask if mask.dtype == BOOL else cast(mask, q.dtype))
    result = cast(call(ATTENTION, q, k, v, mask, scale=scale, causal=causal), q.dtype)
    if query.rank == 3:
        result = reshape(transpose(result, (0, 2, 1, 3)), (*query.shape[:2], q.shape[1] * v.shape[3]))
    return [result, k, v]
