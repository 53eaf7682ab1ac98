"""Chooses the blocks of `jit:fft`, and estimates its time beside that of summing directly.

Times are in the unit of `contraction/costs.py`. The numbers were measured on Zen 5, with AVX-512 and with AVX2.
"""

import math
from typing import Any, NamedTuple

from ..._symbolic import maximum, minimum, pinned
from ...primitives.problem import Problem
from .. import isa as machine
from ..contraction import costs
from ..isa import Isa
from ..schedule import ceil_div, even_step, round_up
from ..windows.axis import Axis
from .geometry import axes_of
from .parts import real_problem
from .sliding import longest_run

_SHORTEST = 512
"""Elements. Each half of a block must be a square of the widest vectors."""
_SIZES_TRIED = 7
_PITCH_MULTIPLE = 16
"""A constant's spectrum depends on the length of a block's rows, so similar images should agree on that."""
_ROW_COST = 16
"""Copying one more row of a box takes as long as transforming this many more elements."""
_HALVING_COST, _COPY_COST, _PRODUCT_COST = 1.3, 18, 3
"""For each vector: of one halving in a transform, of the way into or out of a block, and of a product of spectra."""
_TRANSPOSING_COST = 10
"""For each vector of a channels-last image."""
_BLOCK_COST = 300
_BUFFERS = 6
"""As large as a block, in use at once: the inputs before and after staging, two spectra, twiddles and results."""
_SPILL_COST = 8
"""For each vector that is transformed, if those outgrow L2."""
_GUARDED_TRANSFORMS, _MOST_GUARDED_LOSS = 6, 3
"""A channel that fails the screen costs each filter about as much as the first number of transforms. Activations often
fail it, so even that must not take more than the second number times as long as the direct sum."""
_DEPTHWISE_COST = 3
"""For each multiply-add of `jit:depthwise`, on kernels of this size."""
_MULTIPLY_ADD_COST, _UNALIGNED_LOAD_COST = 0.9, {64: 2.7, 32: 1.9}
"""Of a direct kernel: a vector's multiply-add, and by its bytes its load, where each tap needs one."""


class Blocks(NamedTuple):
    """Each of the lists has an entry for each spatial axis."""

    size: int
    """Elements; a power of two."""
    sides: list[int]
    """Of the box of outputs."""
    lengths: list[int]
    """Of the box of inputs, which holds at most `size`."""
    time: Any
    guarded_time: Any
    """If every channel fails the screen."""


def _cut(axes: list[Axis], size: int) -> tuple[list[int], list[int]]:
    """The sides and lengths. A box wastes least if its lengths are in proportion to what each axis wastes."""
    kernel, sides, lengths, room = [axis.kernel for axis in axes], list[int](), list[int](), size
    wasted = [*[taps - 1 for taps in kernel[:-1]], kernel[-1] + _ROW_COST]
    scale = (size / math.prod(filter(None, wasted))) ** (1 / len(list(filter(None, wasted))))
    for index, axis in reversed(list(enumerate(axes))):
        most = room // math.prod(kernel[:index])
        spare = room // math.prod([each.span for each in axes[:index]])  # even if the outer axes are whole
        wanted = maximum(axis.kernel, int(wasted[index] * scale), spare)
        side = even_step(axis.outputs, (minimum(wanted, most) - axis.kernel) // axis.stride + 1)
        length = (side - 1) * axis.stride + axis.kernel
        if 0 < index == len(axes) - 1:
            length = minimum(round_up(length, _PITCH_MULTIPLE), most)
        sides, lengths, room = [side, *sides], [length, *lengths], room // length
    return sides, lengths


def _with_size(problem: Problem, isa: Isa, axes: list[Axis], size: int) -> Blocks:
    assert problem.window is not None
    (sides, lengths), groups, itemsize = _cut(axes, size), problem.window.groups, problem.accumulator.itemsize
    channels, filters = problem.inputs[1].shape[1], problem.inputs[1].shape[0] // groups
    count = problem.dst.shape[0] * math.prod([ceil_div(axis.outputs, side) for axis, side in zip(axes, sides)])
    vectors, spills = size * itemsize // isa.vector_bytes, _BUFFERS * size * itemsize > machine.host_caches().l2
    transform = vectors * (math.log2(size) * _HALVING_COST + _COPY_COST + spills * _SPILL_COST) + _BLOCK_COST
    copy = vectors * _TRANSPOSING_COST * _is_channels_last(problem)
    product = vectors * (_PRODUCT_COST + costs.fetch_time(filters * channels * size * itemsize, isa))
    time = count * ((channels + filters) * (transform + copy) + channels * filters * product)
    if not problem.constants[1]:
        time += channels * filters * transform
    guarded_time = groups * count * channels * filters * _GUARDED_TRANSFORMS * transform
    return Blocks(size=size, sides=sides, lengths=lengths, time=groups * time, guarded_time=guarded_time)


def _is_channels_last(problem: Problem) -> bool:
    x = problem.inputs[0]
    return bool(x.shape[1] > 1 and x.steps[1] == x.dtype.itemsize)


def blocks_of(problem: Problem, isa: Isa) -> Blocks:
    """Larger blocks overlap less, but cost more for each element. They settle the rounding, so threads play no part."""
    axes = [axis._replace(kernel=pinned(axis.kernel)) for axis in axes_of(problem)[1:]]
    smallest = max(_SHORTEST, 1 << math.prod([axis.kernel for axis in axes]).bit_length())
    tried = [_with_size(problem, isa, axes, smallest << power) for power in range(_SIZES_TRIED)]
    least = minimum(*[each.time for each in tried])
    return next(each for each in tried if each.time <= least)


def _direct_time(problem: Problem, isa: Isa) -> Any:
    """By the best of `jit:direct`, `jit:planar` and `jit:depthwise`."""
    assert problem.window is not None
    (images, outputs, *pixels), (_, channels, *kernel) = problem.dst.shape, problem.inputs[1].shape
    lanes, groups = isa.lanes(problem.accumulator), problem.window.groups
    load = _UNALIGNED_LOAD_COST.get(isa.vector_bytes, _MULTIPLY_ADD_COST)
    multiply_add = _MULTIPLY_ADD_COST * (2 if problem.accumulator.kind == "c" else 1)
    rows = images * math.prod(pixels[:-1]) * channels * math.prod(kernel)
    direct = rows * pixels[-1] * groups * ceil_div(outputs // groups, lanes) * multiply_add
    run = kernel[-2] if len(kernel) > 1 and kernel[-2] <= longest_run(isa) else 1
    planar = rows * ceil_div(pixels[-1], lanes) * outputs * maximum(multiply_add, load / run)
    if channels == 1 and groups == outputs and _is_channels_last(problem):
        return minimum(planar, rows * pixels[-1] * ceil_div(outputs, lanes) * _DEPTHWISE_COST)
    return minimum(direct, planar)


def defer(problem: Problem, isa: Isa) -> str | None:
    blocks, direct = blocks_of(real_problem(problem), isa), _direct_time(problem, isa)
    if blocks.time >= costs.MARGIN * direct:
        return "too few taps or outputs to repay the transforms"
    if problem.inputs[1].shape[1] > 1 and blocks.guarded_time > _MOST_GUARDED_LOSS * direct:
        return "too few taps to repay the guards, if the channels have quiet places"
    return None
