"""Pooling over windows, and the operators that put windows back."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...definitions.pooling import AVG_POOL, MAX_POOL
from ...primitives.dtypes import INT64
from ...primitives.memory import Dims
from ...primitives.window import padding_pairs, reach_of
from ..expressions.calls import binary, call, multiply, unary
from ..expressions.tensors import Tensor, by_numpy, known, of_sizes
from ..expressions.views import Span, filled, pad, reshape, sliced
from ..model import GraphError
from .network import Ints, beyond_three_dims, window, window_counts
from .registry import lowers


def _from_first_window(x: Tensor, geometry: dict[str, Any]) -> Tensor:
    """Where strides skip much, the formula for SAME gives a negative padding, which ONNX Runtime cuts off."""
    auto_pad, kernel = geometry.get("auto_pad", ""), tuple(geometry["kernel_shape"])
    if not auto_pad.startswith("SAME"):
        return x
    reaches = reach_of(kernel, tuple(geometry.get("dilations") or [1] * len(kernel)))
    for dim, (size, stride, reach) in enumerate(zip(x.shape[2:], geometry.get("strides") or (), reaches), 2):
        if stride > reach + 1 and (cut := ((size - 1) % stride + 1 - reach - (auto_pad == "SAME_LOWER")) // 2) > 0:
            x = sliced(x, {dim: Span(cut, size - cut)})
    return x


def _pool_arguments(
    x: Tensor,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> dict[str, Any]:
    rounds_up = bool(ceil_mode) and auto_pad in ("NOTSET", "")  # the others' sizes come out the same either way
    arguments = window(x.shape, kernel_shape, auto_pad, pads, strides, dilations)
    return arguments | {"kernel": kernel_shape, "ceil_mode": rounds_up}


def _windows_of(x: Tensor, arguments: dict[str, Any]) -> tuple[Dims, list[int]]:
    """By dim: their number, and the padding that is missing for even one.

    ONNX Runtime divides towards zero here, so a window that is a little too large for its input still counts.
    """
    reach, counts, missing = reach_of(arguments["kernel"], arguments["dilation"]), [], []
    pairs = padding_pairs(arguments["padding"], x.shape, reach, arguments["stride"])
    for size, pair, extent, stride in zip(x.shape[2:], pairs, reach, arguments["stride"], strict=True):
        room = size + sum(pair) - extent
        if room <= -2 * stride:
            raise GraphError(f"the kernel spans {tuple(reach)}, more than the padded x of shape {x.shape}")
        last = (room + (stride - 1) * arguments["ceil_mode"]) // stride if room >= 0 else -(-room // stride)
        counts.append(last + (last * stride < size + pair[0] if arguments["ceil_mode"] else 1))
        missing.append(0 if room >= 0 or arguments["ceil_mode"] else -room)
    return tuple(counts), missing


def _pool_of(x: Tensor, geometry: dict[str, Any]) -> tuple[Tensor, dict[str, Any], Dims, list[int]]:
    """The part of `x` that is read, the primitive's arguments, and what `_windows_of` gives."""
    x = _from_first_window(x, geometry)
    arguments = _pool_arguments(x, **geometry)
    return x, arguments, *_windows_of(x, arguments)


def _with_more_padding(arguments: dict[str, Any], more: list[int]) -> dict[str, Any]:
    """At the ends."""
    if not any(more):
        return arguments
    return arguments | {
        "padding": [(before, after + each) for (before, after), each in zip(arguments["padding"], more)]
    }


def _where_largest(x: np.ndarray, largest: np.ndarray, windows: tuple[Dims, ...], order: Any) -> np.ndarray:
    """The first position in each window that holds its result. `windows` has size, stride, dilation and lead by dim."""
    image = x.shape[2:]
    positions, found = np.arange(math.prod(image)).reshape(image, order=order), np.zeros(largest.shape, INT64)
    for tap in reversed(list(np.ndindex(*[size for size, *_ in windows]))):
        reached = [
            np.arange(count) * stride + offset * dilation - lead
            for count, offset, (_, stride, dilation, lead) in zip(largest.shape[2:], tap, windows)
        ]
        inside = [np.flatnonzero((at >= 0) & (at < size)) for at, size in zip(reached, image)]
        target: tuple[Any, ...] = ..., *np.ix_(*inside)
        source: tuple[Any, ...] = ..., *np.ix_(*[at[kept] for at, kept in zip(reached, inside)])
        holds = (x[source] == largest[target]) | np.isnan(x[source])
        found[target] = np.where(holds, positions[source], found[target])
    return found + np.arange(math.prod(x.shape[:2])).reshape(x.shape[:2] + (1,) * len(image)) * positions.size


@lowers("MaxPool", unless=beyond_three_dims, passes_on=_pool_arguments)
def _max_pool(x: Tensor, *, storage_order: int = 0, outputs: int, **geometry: Any) -> list[Tensor]:
    whole = x
    x, arguments, counts, missing = _pool_of(whole, geometry)
    if 0 in counts:
        return [filled(x.shape[:2] + counts, 0, like) for like in (x, known(0))]
    largest = call(MAX_POOL, x, **_with_more_padding(arguments, missing))
    if outputs == 1:
        return [largest]
    reach = reach_of(arguments["kernel"], arguments["dilation"])
    leads = [before for before, _ in padding_pairs(arguments["padding"], x.shape, reach, arguments["stride"])]
    leads = [lead - (size - kept) for lead, size, kept in zip(leads, whole.shape[2:], x.shape[2:])]
    windows = tuple(zip(arguments["kernel"], arguments["stride"], arguments["dilation"], leads))
    return [
        largest,
        by_numpy(_where_largest, (whole, largest), largest.shape, INT64, windows, "F" if storage_order else "C"),
    ]


@lowers("AveragePool", unless=beyond_three_dims, passes_on=_pool_arguments)
def _average_pool(x: Tensor, *, count_include_pad: int = 0, opset: int = 11, **geometry: Any) -> Tensor:
    x, arguments, counts, missing = _pool_of(x, geometry)
    if 0 in counts:
        return filled(x.shape[:2] + counts, 0, x)
    if any(missing) and count_include_pad and opset >= 19:  # where ONNX Runtime stopped counting what is missing
        x, count_include_pad = pad(x, [(0, 0), (0, 0), *arguments["padding"]], known(0, x.dtype)), 0
        arguments["padding"] = [(0, 0)] * len(missing)
    return call(AVG_POOL, x, count_include_pad=bool(count_include_pad), **_with_more_padding(arguments, missing))


@lowers("LpPool", unless=beyond_three_dims, passes_on=_pool_arguments)
def _lp_pool(x: Tensor, *, p: float = 2, **geometry: Any) -> Tensor:
    x, arguments, counts, missing = _pool_of(x, geometry)
    if 0 in counts:
        return filled(x.shape[:2] + counts, 0, x)
    if arguments["ceil_mode"]:  # with padding under all of the last window, every mean has the same divisor
        dims = zip(counts, arguments["stride"], reach_of(arguments["kernel"], arguments["dilation"]))
        ends = [size + sum(pair) for size, pair in zip(x.shape[2:], arguments["padding"])]
        missing = [max((count - 1) * stride + reach - end, 0) for (count, stride, reach), end in zip(dims, ends)]
    arguments = _with_more_padding(arguments, missing) | {"ceil_mode": False, "count_include_pad": True}
    means = call(AVG_POOL, binary("power", unary("abs", x), p), **arguments)
    roots = binary("power", multiply(means, math.prod(arguments["kernel"])), 1 / p)
    return sliced(roots, {dim: Span(0, count) for dim, count in enumerate(counts, 2)})


def _unpooled(x: np.ndarray, indices: np.ndarray, shape: np.ndarray) -> np.ndarray:
    result = np.zeros(shape, x.dtype)
    if (indices < 0).any():
        raise GraphError(f"the index {indices.min()} is negative")
    result.put(indices, x)
    return result


@lowers("MaxUnpool", static=["shape"])
def _max_unpool(
    x: Tensor, indices: Tensor, shape: Ints = None, *, kernel_shape: list[int], pads: Ints = None, strides: Ints = None
) -> Tensor:
    form = window(x.shape, kernel_shape, "NOTSET", pads, strides, None)
    dims = zip(x.shape[2:], form["stride"], kernel_shape, form["padding"], strict=True)
    shape = shape or [*x.shape[:2], *[(size - 1) * stride + kernel - sum(pair) for size, stride, kernel, pair in dims]]
    if indices.shape != x.shape or len(shape) != x.rank or any(size < 0 for size in shape):
        raise GraphError(f"values of shape {x.shape} and indices of shape {indices.shape} do not unpool to {shape}")
    return by_numpy(_unpooled, (x, indices, of_sizes(shape)), shape, x.dtype)


def _overlaid(blocks: np.ndarray, sizes: np.ndarray, stride: Dims, dilation: Dims) -> np.ndarray:
    """`blocks` is (batch, channels, taps..., windows...)."""
    image, count = np.zeros((*blocks.shape[:2], *sizes), blocks.dtype), len(sizes)
    for tap in np.ndindex(blocks.shape[2:-count]):
        spans = map(Span, np.multiply(tap, dilation), blocks.shape[-count:], stride)
        target: tuple[Any, ...] = ..., *map(Span.as_slice, spans)
        image[target] += blocks[(slice(None), slice(None), *tap)]
    return image


@lowers("Col2Im", static=["image", "block"])
def _col_to_im(
    x: Tensor, image: list[int], block: list[int], *, dilations: Ints = None, pads: Ints = None, strides: Ints = None
) -> Tensor:
    form = window(x.shape, block, "NOTSET", pads, strides, dilations)
    stride, dilation, pairs = form["stride"], form["dilation"], form["padding"]
    padded = [size + sum(pair) for size, pair in zip(image, pairs, strict=True)]
    counts = window_counts(image, block, form)
    blocks = reshape(x, (x.shape[0], x.shape[1] // math.prod(block), *block, *counts))
    whole = by_numpy(_overlaid, (blocks, of_sizes(padded)), (*blocks.shape[:2], *padded), x.dtype, stride, dilation)
    return sliced(whole, {dim: Span(before, size) for dim, ((before, _), size) in enumerate(zip(pairs, image), 2)})
