"""The operators that are spelled out in those that have rules. Any other keeps PyTorch's own kernel and name."""

import itertools
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._prims_common import compute_elementwise_output_logical_to_physical_perm
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional

from ._rules import RULES

aten = torch.ops.aten

_COMPOSITE = (
    "split stack mish_backward narrow roll repeat slice_backward select_backward _safe_softmax glu "
    "glu_backward mse_loss mse_loss_backward smooth_l1_loss smooth_l1_loss_backward huber_loss huber_loss_backward "
    "binary_cross_entropy_with_logits nll_loss_forward native_dropout_backward softplus softplus_backward elu "
    "elu_backward hardtanh_backward hardswish_backward hardsigmoid_backward leaky_relu_backward silu_backward "
    "threshold threshold_backward _prelu_kernel _prelu_kernel_backward log_sigmoid_forward log_sigmoid_backward "
    "pixel_shuffle pixel_unshuffle nll_loss2d_forward"
)
_MEAN = 1
"""The `reduction` of a loss."""
_PADDING_MASK = 1
"""The `mask_type` of one with a row for each item of the batch."""


def _dropout(x: Tensor, p: float, train: bool | None) -> Any:
    """PyTorch draws the mask as in eager mode, so a seed gives the same one. That needs none of the values of `x`."""
    if train is False or not isinstance(p, float):
        return NotImplemented
    order, dims = list(compute_elementwise_output_logical_to_physical_perm(x)[0]), list(range(x.ndim))
    blank = torch.empty_permuted([x.shape[dim] for dim in order], dims, dtype=torch.bool, device=x.device)
    # Eager mode fills the mask in the order of memory, and this operator always in C order.
    drawn = aten.bernoulli.p(blank, 1 - p)
    kept = drawn.permute([order.index(dim) for dim in dims])
    return x * kept * (1 / (1 - p) if p < 1 else 0), kept


def _training_batch_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, running_mean: Tensor | None, running_var: Tensor | None,
    training: bool, momentum: float, eps: float,
) -> Any:  # fmt: skip
    """All but the statistics is element-wise. So it joins the activation in one pass, and its result need not be saved
    for the backward pass, which computes it from `x` again."""
    if not training or statically_known_true(x.numel() == 0):
        return NotImplemented
    wide, axes = x.to(torch.promote_types(x.dtype, torch.float32)), [0, *range(2, x.ndim)]
    variance, mean = torch.var_mean(wide, axes, correction=0)
    inverse, along = (variance + eps).rsqrt(), [-1, *[1] * (x.ndim - 2)]
    y = (wide - mean.view(along)) * (inverse if weight is None else inverse * weight).view(along)
    parameters = [each for each in (weight, bias, running_mean) if each is not None]
    saved = [each.to(parameters[0].dtype if parameters else x.dtype) for each in (mean, inverse)]
    results = [(y if bias is None else y + bias.view(along)).to(x.dtype), *saved]
    if running_mean is None or running_var is None:
        return tuple(results)
    count = math.prod([x.shape[each] for each in axes])
    pairs = (running_mean, mean), (running_var, variance * count / (count - 1))
    return *results, *[(old.to(new.dtype) * (1 - momentum) + new * momentum).to(old.dtype) for old, new in pairs]


def _untracked_batch_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, *training_momentum_eps: Any) -> Any:
    return _training_batch_norm(x, weight, bias, None, None, *training_momentum_eps)


def _nll_loss_backward(
    grad: Tensor, x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int,
    total_weight: Tensor,
) -> Tensor:  # fmt: skip
    """Compares each class with the label, where PyTorch's own decomposition scatters. The forward pass checked them."""
    dim, counts = min(1, x.ndim - 1), target != ignore_index
    grad = grad / total_weight if reduction == _MEAN else grad
    if weight is not None:
        grad = grad * weight[torch.where(counts, target, 0).long().flatten()].view(target.shape)
    labels, picked = [torch.where(counts, *each) for each in ((target.long(), -1), (-grad, 0))]
    shape = [1 if each == dim else size for each, size in enumerate(x.shape)]
    classes = torch.arange(x.shape[dim]).view(-1, *[1] * (x.ndim - dim - 1))
    return torch.where(classes == labels.reshape(shape), picked.reshape(shape), 0)


def _unbind(x: Tensor, dim: int = 0) -> list[Tensor]:
    return [x.select(dim, index) for index in range(x.shape[dim])]


def _split_with_sizes(x: Tensor, sizes: list[int], dim: int = 0) -> list[Tensor]:
    """PyTorch's own decomposition goes by `as_strided`, which would fix the layout of `x`."""
    if sum(sizes) != x.shape[dim]:
        return NotImplemented
    return [aten.slice.Tensor(x, dim, stop - size, stop) for size, stop in zip(sizes, itertools.accumulate(sizes))]


def _multi_head_attention(
    query: Tensor, key: Tensor, value: Tensor, width: int, heads: int, in_weight: Tensor, in_bias: Tensor,
    out_weight: Tensor, out_bias: Tensor, mask: Tensor | None = None, need_weights: bool = True,
    average_weights: bool = True, mask_type: int | None = None,
) -> Any:  # fmt: skip
    """What `nn.MultiheadAttention` calls for inference. Its mask is true, or not zero, where it hides a key."""
    if need_weights or query.is_nested:
        return NotImplemented
    if query is key is value:
        parts = functional.linear(query, in_weight, in_bias).chunk(3, -1)
    else:
        parts = tuple(map(functional.linear, (query, key, value), in_weight.chunk(3), in_bias.chunk(3)))
    q, k, v = [each.unflatten(-1, (heads, -1)).transpose(1, 2) for each in parts]
    if mask is not None:
        hidden = (mask[:, None, None] if mask_type == _PADDING_MASK else mask) != 0
        mask = torch.where(hidden, -math.inf, 0).to(q.dtype)
    mixed = aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, attn_mask=mask)[0]
    if mask is not None:  # for a query that sees no key, this operator gives NaN
        mixed = torch.where(hidden.all(-1, keepdim=True), math.nan, mixed)
    return functional.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias), None


def _encoder_layer(
    x: Tensor, width: int, heads: int, in_weight: Tensor, in_bias: Tensor, out_weight: Tensor, out_bias: Tensor,
    use_gelu: bool, norm_first: bool, eps: float, scale_1: Tensor, bias_1: Tensor, scale_2: Tensor, bias_2: Tensor,
    up_weight: Tensor, up_bias: Tensor, down_weight: Tensor, down_bias: Tensor, mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Any:  # fmt: skip
    """What `nn.TransformerEncoderLayer` calls for inference."""
    if x.is_nested:
        return NotImplemented

    def attended(y: Tensor) -> Tensor:
        weights = in_weight, in_bias, out_weight, out_bias
        return _multi_head_attention(y, y, y, width, heads, *weights, mask, need_weights=False, mask_type=mask_type)[0]

    def fed_forward(y: Tensor) -> Tensor:
        activation: Any = functional.gelu if use_gelu else functional.relu
        return functional.linear(activation(functional.linear(y, up_weight, up_bias)), down_weight, down_bias)

    for block, scale, bias in (attended, scale_1, bias_1), (fed_forward, scale_2, bias_2):
        norm = partial(functional.layer_norm, normalized_shape=(width,), weight=scale, bias=bias, eps=eps)
        x = block(norm(x)) + x if norm_first else norm(block(x) + x)
    return x


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table = {op: each for op, each in core_aten_decompositions().items() if torch.Tag.pointwise in op.tags}
    table |= get_decompositions([getattr(aten, name) for name in _COMPOSITE.split()])
    table |= {
        aten.native_dropout.default: _dropout,
        aten._native_batch_norm_legit_functional.default: _training_batch_norm,
        aten._native_batch_norm_legit.no_stats: _untracked_batch_norm,
        aten.nll_loss_backward.default: _nll_loss_backward,
        aten.nll_loss2d_backward.default: _nll_loss_backward,
        aten.unbind.int: _unbind,
        aten.split_with_sizes.default: _split_with_sizes,
        aten._native_multi_head_attention.default: _multi_head_attention,
        aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    }
    return {op: each for op, each in table.items() if op not in RULES and op.overloadpacket not in RULES}
