"""The backward passes of pooling."""

from functools import partial

from ...definitions.pooling_backward import AVG_POOL_BACKWARD, MAX_POOL_BACKWARD
from ...graph.expressions.calls import call
from ...graph.expressions.tensors import Tensor
from ...graph.expressions.views import reshape, with_rank
from .network import Ints, adaptive_kernel, per_dim, pool_options
from .registry import Result, require, translates


def _max_pool(
    dims: int, result: Result, grad: Tensor, x: Tensor, kernel_size: Ints, stride: Ints, padding: Ints, dilation: Ints,
    ceil_mode: bool, indices: Tensor | None,
) -> Tensor:  # fmt: skip
    require(indices is None, "its indices may not be those of its x")
    options = pool_options(dims, kernel_size, stride, padding, ceil_mode)
    batched = [with_rank(each, dims + 2) for each in (grad, x)]
    return reshape(call(MAX_POOL_BACKWARD, *batched, dilation=per_dim(dilation, dims), **options), x.shape)


def _avg_pool(
    dims: int, result: Result, grad: Tensor, x: Tensor, kernel_size: Ints, stride: Ints = (), padding: Ints = (0,),
    ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: int | None = None,
) -> Tensor:  # fmt: skip
    require(divisor_override is None, "it has a divisor of its own")
    options = pool_options(dims, kernel_size, stride, padding, ceil_mode)
    batched = [with_rank(each, dims + 2) for each in (grad, x)]
    return reshape(call(AVG_POOL_BACKWARD, *batched, count_include_pad=count_include_pad, **options), x.shape)


def _adaptive_avg_pool(dims: int, result: Result, grad: Tensor, x: Tensor) -> Tensor:
    return _avg_pool(dims, result, grad, x, adaptive_kernel(x, grad.shape[-dims:]))


for _dims in 2, 3:
    translates(f"max_pool{_dims}d_with_indices_backward", unread="indices")(partial(_max_pool, _dims))
    translates(f"avg_pool{_dims}d_backward")(partial(_avg_pool, _dims))
    translates(f"_adaptive_avg_pool{_dims}d_backward")(partial(_adaptive_avg_pool, _dims))
