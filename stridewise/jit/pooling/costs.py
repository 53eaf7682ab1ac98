"""Chooses between the algorithms, by rough counts of cycles. The numbers fit 600 random pools on Zen 5."""

import math

from ..._symbolic import minimum
from ...definitions.pooling import PoolDetails
from ...primitives.problem import Problem
from ..isa import Isa
from ..schedule import ceil_div
from ..windows.axis import Axis
from .separable import PooledImage, Pyramid, group_of, pooled_image

_WINDOW, _ROW_OF_TAPS, _LATENCY = 8, 1, 1.5
"""For `uni`: starting a window and each of its rows, and what a tap takes beside its vectors."""
_TRANSPOSED_VECTOR, _STRIDED_VECTOR = 4, 16
"""Copying a vector to or from another layout, and gathering one."""
_TASK, _ROW = 500, 40
"""For `separable`: the kernel calls of a task, and starting a row in all of its passes."""
_SLIDE, _LEVEL, _STORE = 7, 6, 3
"""For each vector: a `Slide` by groups, a level of a pyramid, and the end of any other pass."""


def _uni_cycles(problem: Problem, image: PooledImage, lanes: int) -> float:
    images, channels, *outputs = problem.dst.shape
    axes = image.axes[-len(outputs) :]
    *outer, taps = [minimum(axis.kernel, axis.inputs) for axis in axes]
    vectors, pixels = ceil_div(channels, lanes), math.prod([axis.outputs for axis in axes])

    def window(vectors: int) -> float:
        return _WINDOW + vectors * _STORE + math.prod(outer) * (_ROW_OF_TAPS + taps * (vectors + _LATENCY))

    if not image.planar or channels == 1:
        return images * pixels * window(vectors)
    copied = pixels + math.prod([axis.inputs for axis in axes])
    return images * vectors * (pixels * window(1) + copied * _TRANSPOSED_VECTOR)


def _slide_cycles(axis: Axis) -> int:
    if group_of(axis) == 1:
        return minimum(axis.kernel, axis.inputs) + _STORE
    return _SLIDE + axis.stride + minimum(axis.kernel, axis.inputs) // minimum(group_of(axis), axis.outputs)


def _separable_cycles(problem: Problem, image: PooledImage, isa: Isa) -> int:
    (*deep, down, along), planar, pixel, is_dense = image
    lanes, tap_bytes = isa.lanes(problem.accumulator), along.dilation * pixel * problem.accumulator.itemsize
    pyramid = Pyramid.of(problem.details_as(PoolDetails).op, along.kernel, tap_bytes=tap_bytes, isa=isa)
    vectors = ceil_div(((along.outputs - 1) * along.stride + along.reach) * pixel, lanes)
    folding = _slide_cycles(down) + pyramid.levels * _LEVEL + bool(pyramid.slid) * _SLIDE + len(pyramid.pieces) + _STORE
    if along.stride > 1 and not planar:
        storing = along.outputs * ceil_div(pixel, lanes) * _STORE
    else:
        storing = ceil_div(along.outputs * pixel, lanes) * minimum(along.stride * _STORE, _STRIDED_VECTOR)
    plane = _TASK + down.outputs * (_ROW + vectors * folding + storing)
    for axis in deep:
        plane = axis.outputs * (plane + down.inputs * (_ROW + vectors * _slide_cycles(axis)))
    copying = 0 if is_dense else math.prod(problem.inputs[0].shape) // lanes * _STRIDED_VECTOR
    return (
        problem.dst.shape[0] * (problem.dst.shape[1] if planar and len(problem.dst.shape) > 3 else 1) * plane + copying
    )


def defer(problem: Problem, isa: Isa) -> str | None:
    image = pooled_image(problem)
    if 0 in problem.dst.shape or all(size == 1 for size in problem.dst.shape[2:]):
        return "at most one window for each channel"
    if _separable_cycles(problem, image, isa) >= _uni_cycles(problem, image, isa.lanes(problem.accumulator)):
        return "taking each window by itself should be faster"
    return None
