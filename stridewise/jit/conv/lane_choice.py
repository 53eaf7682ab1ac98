"""Chooses whether the lanes hold a group's filters or a row's pixels.

    `direct`, `winograd`    filters, so a planar image is transposed on the way in and out
    `planar`                pixels, so a channels-last one is
    `pointwise`             whichever lie side by side

With few filters, idle lanes and those copies take most of the time. Times are in the unit of `contraction/costs.py`.
The numbers were fitted to 900 random convolutions on Zen 5, with AVX-512 and with AVX2.
"""

import math
from typing import NamedTuple

from ..._symbolic import minimum
from ...primitives.problem import Problem
from ..contraction.factors import sums_bytes
from ..isa import Isa
from ..matmul import gemm
from ..schedule import ceil_div, round_up
from .choosing import winograd_gain
from .geometry import is_channels_last

_MOST_FILTER_VECTORS = 3
"""With more filters in a group, the lanes hold them."""
_BYTES_IN_A_LANE = 4
"""Channels that a dot instruction multiplies at once."""
_INNER_SHARE = 4
"""Filters that fill at most this part of a vector, over channels that fill this many, are better as inner products."""
_LOWEST_TILE = 4
"""Of `planar`, in rows."""

_SLIDING_PRODUCT, _SLIDING_LOAD, _SLIDING_STORE = 1.8, 2.6, 2
"""For each vector of `planar`: a multiply-add, the load that a column of taps shares, and a result."""
_TO_PLANES, _FROM_PLANES, _PICKING, _STAGED_ROW = 20, 48, 10, 60
"""Its copies: a vector from channels-last, one to it, one of a strided row, and starting each row."""
_BROADCAST, _TILE_STORE, _PARTIAL_STORE = 0.8, 4, 14
"""For `direct`: an input element, a vector of results, and a pixel whose last vector is partly filled."""
_TO_PIXELS, _FROM_PIXELS, _GATHERING = 4, 19, 16
"""Its copies: a pixel's vector from planes, a vector to them, and one from strided rows."""
_PANEL_VECTOR, _STRIDED_PANEL_VECTOR, _STRIDED_ROW = 3.5, 32, 250
"""For `pointwise` on planes: a vector in or out. With a stride, also a vector in, and each row, which is a product."""


class _ConvSizes(NamedTuple):
    lanes: int
    groups: int
    channels: int
    filters: int
    """These two are of one group."""
    rows: int
    """Of all the result's images together."""
    width: int
    taps: int
    inputs: int
    """How many pixels are read for each that is written."""
    strided: bool
    """Along the rows."""
    channels_last: bool

    @classmethod
    def of(cls, problem: Problem, isa: Isa) -> "_ConvSizes":
        (filters, channels, *kernel), window = problem.inputs[1].shape, problem.window
        assert window is not None
        images, _, *outer, width = problem.dst.shape
        return cls(
            lanes=isa.lanes(problem.accumulator),
            groups=window.groups,
            channels=channels,
            filters=filters // window.groups,
            rows=math.prod([images, *outer]),
            width=width,
            taps=math.prod(kernel),
            inputs=math.prod(map(minimum, kernel, window.stride)),
            strided=window.stride[-1] > 1,
            channels_last=is_channels_last(problem),
        )


def _planar_time(problem: Problem, sizes: _ConvSizes) -> float:
    lanes, groups, channels, filters, rows, width, taps, inputs, strided, channels_last = sizes
    window, kernel = problem.window, problem.inputs[1].shape[2:]
    assert window is not None
    run = kernel[-2] / minimum(kernel[-2], window.stride[-2]) if len(kernel) > 1 and window.dilation[-2] == 1 else 1
    if len(kernel) == 1 and rows > 1:  # the batch takes the place of a tile's rows
        rows = round_up(rows, _LOWEST_TILE)
    interleaved = channels_last and channels == filters == 1
    vectors = rows * (ceil_div(width * groups, lanes) if interleaved else groups * ceil_div(width, lanes))
    for_a_filter = channels * taps * (_SLIDING_PRODUCT + _SLIDING_LOAD / run) + _SLIDING_STORE
    time = vectors * (filters * for_a_filter + channels * inputs * _PICKING * strided)
    if not channels_last:
        return time + rows * groups * channels * inputs * _STAGED_ROW
    if interleaved:
        return time
    return time + vectors * (channels * inputs * _TO_PLANES + (filters * _FROM_PLANES if groups * filters > 1 else 0))


def _direct_time(problem: Problem, isa: Isa, sizes: _ConvSizes) -> float:
    """Or Winograd's, if that is less."""
    lanes, groups, channels, filters, rows, width, taps, inputs, strided, channels_last = sizes
    vectors, terms = ceil_div(filters, lanes), taps * ceil_div(channels, _BYTES_IN_A_LANE if sums_bytes(problem) else 1)
    products = terms * (vectors + _BROADCAST) / winograd_gain(problem, isa)
    time = groups * (products + vectors * _TILE_STORE + _PARTIAL_STORE * (filters % lanes > 0))
    if not channels_last:
        time += inputs * ceil_div(groups * channels, lanes) * _TO_PIXELS * (groups * channels > 1)
        time += groups * (inputs * channels * _GATHERING * strided + filters * _FROM_PIXELS) / lanes
    return rows * width * time


def _strided_pointwise_time(sizes: _ConvSizes) -> float:
    """On planes."""
    channels, filters = sizes.channels, sizes.filters
    for_a_vector = channels * (filters + _STRIDED_PANEL_VECTOR) + (channels + filters) * _PANEL_VECTOR
    return sizes.rows * sizes.groups * (ceil_div(sizes.width, sizes.lanes) * for_a_vector + _STRIDED_ROW)


def _is_pointwise(problem: Problem) -> bool:
    assert problem.window is not None
    return max(problem.inputs[1].shape[2:]) == 1 and not any(problem.window.before + problem.window.after)


def defer_pointwise(problem: Problem, isa: Isa) -> str | None:
    assert problem.window is not None
    has_stride = max(problem.window.stride) > 1
    if not has_stride and problem.window.groups == 1:
        return None
    sizes = _ConvSizes.of(problem, isa)
    if sizes.channels_last and not has_stride:
        return "a task of `direct` takes several groups, and so whole cache lines"
    if sizes.channels_last and sizes.filters * _INNER_SHARE <= sizes.lanes <= sizes.channels / _INNER_SHARE:
        return None  # inner products fill the lanes with channels
    if has_stride and (sizes.channels_last or _strided_pointwise_time(sizes) > _direct_time(problem, isa, sizes)):
        return "with a stride the pixels are no single matrix"
    return None


def defer_planar(problem: Problem, isa: Isa) -> str | None:
    if gemm.decline(problem, isa):  # the rival cannot run it
        return None
    sizes = _ConvSizes.of(problem, isa)
    reason = f"lanes for a group's {sizes.filters} filters should be faster than lanes along a row"
    if sizes.filters > _MOST_FILTER_VECTORS * sizes.lanes or 0 in problem.dst.shape:
        return reason
    is_product = _is_pointwise(problem) and not defer_pointwise(problem, isa)
    if is_product and (not sizes.strided or _strided_pointwise_time(sizes) < _planar_time(problem, sizes)):
        return "a matrix product should be faster"
    return None if _planar_time(problem, sizes) < _direct_time(problem, isa, sizes) else reason
