"""Estimates the time of a transposed convolution by each algorithm, so that the slower ones defer.

Times are in the unit of `contraction/costs.py`, and the numbers were measured on Zen 5. The result is taken to be laid
out like the input, since its real layout must not change the bits.
"""

import math

from ..._symbolic import maximum, minimum
from ...primitives.problem import Problem
from ...primitives.window import mirrored
from ..contraction import costs
from ..isa import Isa
from ..schedule import ceil_div
from . import choosing, overlap_add, transposed, winograd
from .geometry import Conv, transposed_conv_of
from .planar import beats_direct

_STORING, _ADDING, _TRANSPOSING = 4, 4, 8
"""For a vector: storing or copying it, adding it to sums in memory, and moving it from one layout to the other."""
_SCATTERING = 6
"""For an element that is stored alone."""
_PICKING = 3
"""How much longer it takes to pack a weight for a phase, which has only every few of them, than for all at once."""
_PATCH, _WAITING = 10, 40
"""Starting on a patch, and loading sums that overlap a part of the vector that was just stored."""
_TAP = 3
"""For each row of a tile, when its loop over the channels starts anew."""
_NARROW_TILE = 1.3
"""A tile of one vector loads an input for each multiply-add, and so takes at least this long for one."""
_BY_ROWS = 2.5
"""A multiply-add of `jit:planar`, which loads more than a tile does."""
_STAGE, _TASK = 3000, 600
"""Each phase is a stage or two of its own, with tasks for the groups."""


def _is_planar(conv: Conv) -> bool:
    return conv.x.steps[-1] != conv.x.dtype.itemsize


def _phases_time(conv: Conv, lanes: int) -> float:
    phases = math.prod([minimum(axis.stride, axis.outputs) for axis in conv.axes])
    taps, along = conv.taps / math.prod([axis.stride for axis in conv.axes]), conv.axes[-1]
    width, vectors = ceil_div(along.outputs, along.stride), ceil_div(conv.filters, lanes)
    if by_rows := beats_direct(conv.filters, width, lanes):
        pixel = conv.filters * (taps * conv.channels * _BY_ROWS + _STORING) * ceil_div(width, lanes) / width
    else:
        pixel = taps * (conv.channels * maximum(vectors, _NARROW_TILE) + _TAP) + (vectors + 1) * _STORING
    if (by_rows or _is_planar(conv)) and along.stride > 1:
        pixel += conv.filters * _SCATTERING
    elif by_rows != _is_planar(conv):
        pixel += vectors * _TRANSPOSING
    channels = conv.groups * conv.channels
    staged = math.prod([axis.inputs for axis in conv.axes]) * (
        channels / lanes if by_rows else ceil_div(channels, lanes)
    )
    staging = staged * (_STORING if by_rows == _is_planar(conv) else _TRANSPOSING)
    time = conv.pixels * conv.groups * pixel + minimum(phases, conv.taps) * (staging + _STAGE + conv.groups * _TASK)
    if conv.constant_w is None and along.stride > 1 and not by_rows:
        time += channels * conv.filters * conv.taps * _PICKING
    return time


def _overlap_add_time(conv: Conv, lanes: int) -> float:
    filters, run = overlap_add.filter_block(conv), overlap_add.taps_in_a_run(conv)
    vectors, blocks = ceil_div(conv.taps * filters, lanes), conv.groups * ceil_div(conv.filters, filters)
    adding = conv.taps // run * (ceil_div(run * filters, lanes) + 1) * _ADDING
    patch = conv.channels * maximum(vectors, _NARROW_TILE) + vectors * _STORING
    along = conv.axes[-1]
    waits = along.kernel // run if along.stride * filters % lanes else 0
    patch += _PATCH + maximum(adding, waits * _WAITING)
    output = filters / lanes * 2 * _STORING
    if _is_planar(conv):
        patch += ceil_div(conv.channels, lanes) * _TRANSPOSING
        output += filters / lanes * _TRANSPOSING
    elif blocks > 1 and filters % lanes:
        output += _STORING
    return blocks * (math.prod([axis.inputs for axis in conv.axes]) * patch + conv.pixels * output)


def defer_overlap_add(problem: Problem, isa: Isa) -> str | None:
    conv, lanes = transposed_conv_of(problem), isa.lanes(problem.accumulator)
    if transposed.decline(problem, isa) or 0 in (*problem.dst.shape, conv.channels):
        return None
    if transposed.is_product(conv):
        return "the patches are single pixels that do not overlap"
    if transposed.is_depthwise(conv) or _phases_time(conv, lanes) <= _overlap_add_time(conv, lanes):
        return "too few channels to repay adding up the patches"
    return None


def defer_winograd(problem: Problem, isa: Isa) -> str | None:
    ordinary, conv, lanes = mirrored(problem), transposed_conv_of(problem), isa.lanes(problem.accumulator)
    if (reason := choosing.defer_winograd(ordinary, isa)) or conv.filters >= lanes:
        return reason
    time = choosing.winograd_time(ordinary, isa, winograd.tile_side(ordinary, isa), None)
    is_faster = time < costs.MARGIN * minimum(_phases_time(conv, lanes), _overlap_add_time(conv, lanes))
    return None if is_faster else "too few filters to fill a vector"
