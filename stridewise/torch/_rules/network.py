"""The forward passes of products, convolutions, pooling, normalisations, attention and sampling."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ..._symbolic import same
from ...definitions.attention import ATTENTION
from ...definitions.conv import CONV, CONV_TRANSPOSE
from ...definitions.grid_sample import GRID_SAMPLE
from ...definitions.matmul import GEMM, MATMUL
from ...definitions.normalization import BATCH_NORM, GROUP_NORM, LAYER_NORM
from ...definitions.pooling import AVG_POOL, MAX_POOL
from ...graph.expressions.calls import call, triangle, widened
from ...graph.expressions.tensors import Tensor, known
from ...graph.expressions.views import expand, reshape, with_rank
from ...graph.lowering.network import spread_of
from ...primitives import dtypes
from .registry import Result, require, translates

Ints = Sequence[int]


def _require_floats(x: Tensor) -> None:
    require(dtypes.kind(x.dtype) == "f", "it is on integers")


@translates("mm.default bmm.default mv dot")
def _matmul(result: Result, a: Tensor, b: Tensor) -> Tensor:
    return call(MATMUL, a, b)


@translates("addmm.default baddbmm.default")
def _add_product(result: Result, c: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    if alpha == beta == 1:
        return call(MATMUL, a, b, c)
    return call(GEMM, a, b, c if beta else None, alpha=alpha, beta=beta)


def per_dim(values: Ints, count: int) -> tuple[int, ...]:
    """ATen lets one number stand for all the spatial dims."""
    return tuple(values) * (count // len(values))


def conv_options(rank: int, stride: Ints, padding: Ints, dilation: Ints, groups: int) -> dict[str, Any]:
    pairs = [(each, each) for each in per_dim(padding, rank - 2)]
    return {
        "stride": per_dim(stride, rank - 2),
        "padding": pairs,
        "dilation": per_dim(dilation, rank - 2),
        "groups": groups,
    }


@translates("convolution")
def _convolution(
    result: Result, x: Tensor, w: Tensor, bias: Tensor | None, stride: Ints, padding: Ints, dilation: Ints,
    transposed: bool, output_padding: Ints, groups: int,
) -> Tensor:  # fmt: skip
    _require_floats(x)
    options = conv_options(x.rank, stride, padding, dilation, groups)
    if transposed:
        return call(CONV_TRANSPOSE, x, w, bias, output_padding=per_dim(output_padding, x.rank - 2), **options)
    return call(CONV, x, w, bias, **options)


def pool_options(dims: int, kernel: Ints, stride: Ints, padding: Ints, ceil_mode: bool) -> dict[str, Any]:
    pairs = [(each, each) for each in per_dim(padding, dims)]
    return {
        "kernel": per_dim(kernel, dims),
        "stride": per_dim(stride or kernel, dims),
        "padding": pairs,
        "ceil_mode": ceil_mode,
    }


def _max_pool(
    dims: int, result: Result, x: Tensor, kernel_size: Ints, stride: Ints = (), padding: Ints = (0,),
    dilation: Ints = (1,), ceil_mode: bool = False,
) -> list[Tensor | None]:  # fmt: skip
    options = pool_options(dims, kernel_size, stride, padding, ceil_mode)
    largest = call(MAX_POOL, with_rank(x, dims + 2), dilation=per_dim(dilation, dims), **options)
    return [reshape(largest, largest.shape[-x.rank :]), None]


def _avg_pool(
    dims: int, result: Result, x: Tensor, kernel_size: Ints, stride: Ints = (), padding: Ints = (0,),
    ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: int | None = None,
) -> Tensor:  # fmt: skip
    _require_floats(x)
    require(divisor_override is None, "it has a divisor of its own")
    options = pool_options(dims, kernel_size, stride, padding, ceil_mode)
    means = call(AVG_POOL, with_rank(x, dims + 2), count_include_pad=count_include_pad, **options)
    return reshape(means, means.shape[-x.rank :])


def adaptive_kernel(x: Tensor, output_size: Ints) -> Ints:
    pairs = list(zip(x.shape[-len(output_size) :], output_size))
    require(all([same(size % count, 0) for size, count in pairs]), "its windows differ in size")
    return [size // count for size, count in pairs]


def _adaptive_avg_pool(dims: int, result: Result, x: Tensor, output_size: Ints) -> Tensor:
    return _avg_pool(dims, result, x, adaptive_kernel(x, output_size))


for _dims in 2, 3:
    translates(f"max_pool{_dims}d_with_indices")(partial(_max_pool, _dims))
    translates(f"avg_pool{_dims}d")(partial(_avg_pool, _dims))
    translates(f"_adaptive_avg_pool{_dims}d")(partial(_adaptive_avg_pool, _dims))


def _statistics(x: Tensor, axes: Sequence[int], eps: float) -> list[Tensor]:
    """The mean and the inverse deviation, which a plan computes only if something reads them."""
    spread = spread_of(widened(x), axes)
    return [spread.mean, spread.inverse(eps)]


@translates("native_layer_norm")
def _layer_norm(
    result: Result, x: Tensor, normalized_shape: Ints, weight: Tensor | None, bias: Tensor | None, eps: float
) -> list[Tensor]:
    axis = x.rank - len(normalized_shape)
    return [call(LAYER_NORM, x, weight, bias, axis=axis, eps=eps), *_statistics(x, range(axis, x.rank), eps)]


@translates("native_group_norm")
def _group_norm(
    result: Result, x: Tensor, weight: Tensor | None, bias: Tensor | None, *sizes_groups_eps: Any
) -> list[Tensor]:
    *_, groups, eps = sizes_groups_eps
    grouped = reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    statistics = [reshape(each, grouped.shape[:2]) for each in _statistics(grouped, range(2, grouped.rank), eps)]
    return [call(GROUP_NORM, x, weight, bias, groups=groups, eps=eps), *statistics]


@translates("_native_batch_norm_legit_no_training")
def _batch_norm(
    result: Result, x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, variance: Tensor,
    momentum: float, eps: float,
) -> list[Tensor]:  # fmt: skip
    nothing = expand(known(0, x.dtype), (0,))
    return [call(BATCH_NORM, x, mean, variance, weight, bias, eps=eps), nothing, nothing]


def attention_options(q: Tensor, k: Tensor, mask: Tensor | None, is_causal: bool) -> tuple[Tensor | None, bool]:
    """Our `mask` and `causal`. PyTorch's causal mask is aligned at the first query, and ours at the last."""
    if is_causal and not same(q.shape[-2], k.shape[-2]):
        require(mask is None, "it is causal, has a mask, and has other queries than keys")
        return triangle(q.shape[-2], k.shape[-2], 0), False
    return mask, is_causal


@translates("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    result: Result, q: Tensor, k: Tensor, v: Tensor, dropout_p: float = 0, is_causal: bool = False, *,
    attn_mask: Tensor | None = None, scale: float | None = None,
) -> list[Tensor | None]:  # fmt: skip
    require(not dropout_p, "it has dropout")
    mask, causal = attention_options(q, k, attn_mask, is_causal)
    return [call(ATTENTION, q, k, v, mask, scale=scale, causal=causal), None]


@translates("grid_sampler_2d grid_sampler_3d")
def _grid_sample(result: Result, x: Tensor, grid: Tensor, mode: int, padding_mode: int, align_corners: bool) -> Tensor:
    modes = ["linear", "nearest", "cubic"][mode], ["zeros", "border", "reflection"][padding_mode]
    require(modes != ("nearest", "reflection"), "PyTorch reflects before it rounds")
    return call(GRID_SAMPLE, x, grid, mode=modes[0], padding_mode=modes[1], align_corners=align_corners)
