"""`sw.backward.attention`: the primitive's result, cut into its three gradients."""

from functools import partial
from typing import Any

import numpy as np

from .._typing import TensorLike
from ..definitions.attention_backward import joined_gradients
from ..dispatch.arguments import Symbol
from ..primitives.errors import ArgumentError
from ..primitives.memory import Dims
from ..primitives.tensors import Constant, view_of
from ._generated import attention_joined


def _shape(tensor: Any, argument: str) -> Dims:
    if not isinstance(tensor, np.ndarray | Constant | Symbol):
        return view_of(tensor, argument).shape
    if (shape := getattr(tensor, "shape", None)) is None:
        raise ArgumentError(f"the shape of {argument} is not known yet; in a graph, use backward.attention_joined")
    return tuple(shape)


def attention(
    grad: TensorLike, q: TensorLike, k: TensorLike, v: TensorLike, mask: TensorLike | None = None, *,
    scale: float | None = None, causal: bool = False,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:  # fmt: skip
    """The gradients of `q`, `k` and `v` in `attention`, in memory linear in the length.

    They are views of one array. Each lies as (..., length, heads, dim), so merging its heads needs no copy.
    """
    primitive: Any = partial(grad._call, attention_joined) if isinstance(grad, Symbol) else attention_joined
    joined = primitive(grad, q, k, v, mask, scale=scale, causal=causal)
    grad_q, grad_k, grad_v = [
        joined[each.start : each.stop].reshape(each.stored_shape).transpose(each.order)
        for each in joined_gradients(_shape(q, "q"), _shape(k, "k"), _shape(v, "v"))
    ]
    return grad_q, grad_k, grad_v
