"""Keeps `interpolate` whole, as an operator of ours with a gradient of its own.

PyTorch spells it out as indexing while it traces, whatever a backend asks for. That is several times slower than its
own kernels, and the gradient, a scattered sum, up to 25 times. Where our rules decline, these operators call those.
"""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._prims_common import suggest_memory_format
from torch.autograd import forward_ad
from torch.nn import functional
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

_KERNELS = {"nearest-exact": "_upsample_nearest_exact"}
"""The start of ATen's name for a mode, where that is not upsample_ and the mode."""
_LAYOUTS = {4: torch.channels_last, 5: torch.channels_last_3d}


def _layout(x: Tensor, channels_last: bool) -> torch.memory_format:
    return _LAYOUTS[x.ndim] if channels_last else torch.contiguous_format


def _by_pytorch(suffix: str, x: Tensor, sizes: Sequence[Any], options: Sequence[Any]) -> Tensor:
    mode, align_corners, scales, channels_last = options
    kernel = getattr(torch.ops.aten, f"{_KERNELS.get(mode, f'upsample_{mode}')}{x.ndim - 2}d{suffix}").default
    corners = [] if mode.startswith("nearest") else [align_corners]
    return kernel(x, *sizes, *corners, *(scales or ())).contiguous(memory_format=_layout(x, channels_last))


@torch.library.custom_op("stridewise::interpolate", mutates_args=())
def _interpolate(
    x: Tensor, size: Sequence[int], mode: str, align_corners: bool, scales: Sequence[float] | None, channels_last: bool
) -> Tensor:
    return _by_pytorch("", x, [size], (mode, align_corners, scales, channels_last))


@torch.library.custom_op("stridewise::interpolate_backward", mutates_args=())
def _interpolate_backward(
    grad: Tensor, size: Sequence[int], mode: str, align_corners: bool, scales: Sequence[float] | None,
    channels_last: bool,
) -> Tensor:  # fmt: skip
    """`size` is that of the forward pass's input."""
    sizes = grad.shape[2:], [*grad.shape[:2], *size]
    return _by_pytorch("_backward", grad, sizes, (mode, align_corners, scales, channels_last))


def _example(x: Tensor, size: Sequence[int], *options: Any) -> Tensor:
    return torch.empty((*x.shape[:2], *size), dtype=x.dtype, device=x.device, memory_format=_layout(x, options[-1]))


def _remember(ctx: Any, inputs: Any, output: Tensor) -> None:
    x, _, *options = inputs
    ctx.arguments = x.shape[2:], *options


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return _interpolate_backward(grad, *ctx.arguments), *[None] * len(ctx.arguments)


_interpolate.register_fake(_example)
_interpolate_backward.register_fake(_example)
_interpolate.register_autograd(_gradients, setup_context=_remember)


def _whole(*arguments: Any, **keywords: Any) -> Tensor:
    """As `functional.interpolate`. That still checks the call and sizes the result, and is then dead code."""
    spelled_out = functional.interpolate(*arguments, **keywords)
    given = inspect.signature(functional.interpolate).bind(*arguments, **keywords).arguments
    x, mode = given["input"], given.get("mode", "nearest")
    scales = None if given.get("recompute_scale_factor") else given.get("scale_factor")
    if scales is not None and not isinstance(scales, Sequence):
        scales = [scales] * (x.ndim - 2)
    is_plain = x.is_cpu and x.is_floating_point() and x.dtype == spelled_out.dtype
    is_transformed = torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
    if not is_plain or is_transformed or is_traceable_wrapper_subclass(x):
        return spelled_out
    if mode == "area" or given.get("antialias") or not all([isinstance(each, int | float) for each in scales or ()]):
        return spelled_out
    channels_last = suggest_memory_format(x) != torch.contiguous_format
    return _interpolate(x, spelled_out.shape[2:], mode, bool(given.get("align_corners")), scales, channels_last)


def keep_interpolations_whole(module: fx.GraphModule) -> None:
    """In one of Dynamo's graphs, and in those within it."""
    for each in module.modules():
        if isinstance(each, fx.GraphModule):
            nodes = each.graph.find_nodes(op="call_function", target=functional.interpolate)
            for node in nodes:
                node.target = _whole
            if nodes:
                each.recompile()
