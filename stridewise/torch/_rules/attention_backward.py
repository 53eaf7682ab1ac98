"""The backward pass of attention."""

from ...definitions.attention_backward import ATTENTION_BACKWARD, joined_gradients
from ...graph.expressions.calls import call
from ...graph.expressions.tensors import Tensor
from ...graph.expressions.views import Span, reshape, sliced, transpose
from .network import attention_options
from .registry import Result, require, translates


@translates("_scaled_dot_product_flash_attention_for_cpu_backward", unread="out logsumexp")
def _attention(
    result: Result, grad: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor | None, logsumexp: Tensor | None,
    dropout_p: float, is_causal: bool, *, attn_mask: Tensor | None = None, scale: float | None = None,
) -> list[Tensor]:  # fmt: skip
    require(logsumexp is None, "its logsumexp may not be that of its q and k")
    require(not dropout_p, "it has dropout")
    mask, causal = attention_options(q, k, attn_mask, is_causal)
    joined = call(ATTENTION_BACKWARD, grad, q, k, v, mask, scale=scale, causal=causal)
    return [
        transpose(reshape(sliced(joined, {0: Span(each.start, x.size)}), each.stored_shape), each.order)
        for x, each in zip((q, k, v), joined_gradients(q.shape, k.shape, v.shape))
    ]
