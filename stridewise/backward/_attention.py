"""`sw.backward.attention`: the primitive's result, cut into its three gradients."""

import numpy as np

from .._typing import TensorLike
from ..definitions.attention_backward import joined_gradients
from ..dispatch.arguments import call_within
from ._generated import attention_joined
from ._shapes import shape_of


def attention(
    grad: TensorLike, q: TensorLike, k: TensorLike, v: TensorLike, mask: TensorLike | None = None, *,
    scale: float | None = None, causal: bool = False,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:  # fmt: skip
    """The gradients of `q`, `k` and `v` in `attention`, in memory linear in the length.

    They are views of one array. Each lies as (..., length, heads, dim), so merging its heads needs no copy.
    """
    joined = call_within(attention_joined, grad, q, k, v, mask, scale=scale, causal=causal)
    shapes = [shape_of(each, name, in_a_graph="backward.attention_joined") for each, name in zip((q, k, v), "qkv")]
    grad_q, grad_k, grad_v = [
        joined[each.start : each.stop].reshape(each.stored_shape).transpose(each.order)
        for each in joined_gradients(*shapes)
    ]
    return grad_q, grad_k, grad_v
