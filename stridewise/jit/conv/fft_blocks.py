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
from . import depthwise
from .geometry import axes_of, is_channels_last
from .parts import real_problem
from .sliding import LONGEST_RUN, longest_run

_SHORTEST = 512
"""Elements. Each half of a block must be a square of the widest vectors."""
_SIZES_TRIED = 7
_FEWEST_TAPS_FOR_AN_INPUT = 20
"""With fewer, as in a network's strided first layer, the estimates need not even be worked out."""
_CONSTANT_LENGTHS = 4
"""A constant keeps a spectrum for each length of a block's rows, so images of all sizes choose among this many."""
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
_DEPTHWISE_COST = 4
"""For each multiply-add of `jit:depthwise`, if a row of taps is more than one run."""
_RESTAGING_COST = 0.6
"""For each row of taps of `jit:planar`, whose bands overlap by that many."""
_MULTIPLY_ADD_COST, _UNALIGNED_LOAD_COST = 1, {64: 2.7, 32: 1.9}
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


def _best_lengths(kernel: list[int], size: int) -> list[int]:
    """A box wastes least if its lengths are in proportion to what each axis wastes."""
    if len(kernel) == 1:
        return [size]
    wasted = [*[taps - 1 for taps in kernel[:-1]], kernel[-1] + _ROW_COST]
    scale = (size / math.prod(filter(None, wasted))) ** (1 / len(list(filter(None, wasted))))
    return [max(taps, int(each * scale)) for taps, each in zip(kernel, wasted)]


def _cut(axes: list[Axis], size: int, constant: bool) -> tuple[list[int], list[int]]:
    """The sides and lengths, for weights that are `constant` or not."""
    kernel, sides, lengths, room = [axis.kernel for axis in axes], list[int](), list[int](), size
    for index, (axis, best) in reversed(list(enumerate(zip(axes, _best_lengths(kernel, size))))):
        most = room // math.prod(kernel[:index])
        spare = room // math.prod([each.span for each in axes[:index]])  # even if the outer axes are whole
        side = even_step(axis.outputs, (minimum(maximum(best, spare), most) - axis.kernel) // axis.stride + 1)
        length = (side - 1) * axis.stride + axis.kernel
        if index and constant:
            length = minimum(round_up(length, ceil_div(best, _CONSTANT_LENGTHS)), most)
        sides, lengths, room = [side, *sides], [length, *lengths], room // length
    return sides, lengths


def _with_size(problem: Problem, isa: Isa, axes: list[Axis], size: int) -> Blocks:
    assert problem.window is not None
    sides, lengths = _cut(axes, size, problem.constants[1])
    groups, itemsize = problem.window.groups, problem.accumulator.itemsize
    channels, filters = problem.inputs[1].shape[1], problem.inputs[1].shape[0] // groups
    count = problem.dst.shape[0] * math.prod([ceil_div(axis.outputs, side) for axis, side in zip(axes, sides)])
    vectors, spills = size * itemsize // isa.vector_bytes, _BUFFERS * size * itemsize > machine.host_caches().l2
    transform = vectors * (math.log2(size) * _HALVING_COST + _COPY_COST + spills * _SPILL_COST) + _BLOCK_COST
    copy = vectors * _TRANSPOSING_COST * is_channels_last(problem)
    product = vectors * (_PRODUCT_COST + costs.fetch_time(filters * channels * size * itemsize, isa))
    time = count * ((channels + filters) * (transform + copy) + channels * filters * product)
    if not problem.constants[1]:
        time += channels * filters * transform
    guarded_time = groups * count * channels * filters * _GUARDED_TRANSFORMS * transform
    return Blocks(size=size, sides=sides, lengths=lengths, time=groups * time, guarded_time=guarded_time)


def _candidates(problem: Problem, isa: Isa) -> list[Blocks]:
    """Larger blocks overlap less, but cost more for each element."""
    axes, smallest = axes_of(problem)[1:], _SHORTEST
    if len(axes) > 1:
        axes = [axis._replace(kernel=pinned(axis.kernel)) for axis in axes]
    while smallest <= math.prod([axis.kernel for axis in axes]):
        smallest *= 2
    return [_with_size(problem, isa, axes, smallest << power) for power in range(_SIZES_TRIED)]


def blocks_of(problem: Problem, isa: Isa) -> Blocks:
    """They settle the rounding, so the threads have no say."""
    tried = _candidates(problem, isa)
    least = minimum(*[each.time for each in tried])
    return next(each for each in tried if each.time <= least)


def _direct_time(problem: Problem, isa: Isa) -> Any:
    """By `jit:depthwise` if it takes the problem, and else by the better of `jit:direct` and `jit:planar`."""
    assert problem.window is not None
    (images, outputs, *pixels), (_, channels, *kernel) = problem.dst.shape, problem.inputs[1].shape
    lanes, groups = isa.lanes(problem.accumulator), problem.window.groups
    load = _UNALIGNED_LOAD_COST.get(isa.vector_bytes, _MULTIPLY_ADD_COST)
    multiply_add = _MULTIPLY_ADD_COST * (2 if problem.accumulator.kind == "c" else 1)
    rows = images * math.prod(pixels[:-1]) * channels * math.prod(kernel)
    direct = rows * pixels[-1] * groups * ceil_div(outputs // groups, lanes) * multiply_add
    run = even_step(kernel[-2], longest_run(isa)) if len(kernel) > 1 else 1
    restaging = _RESTAGING_COST / kernel[-1] * (len(kernel) > 1)
    planar = rows * ceil_div(pixels[-1], lanes) * outputs * (maximum(multiply_add, load / run) + restaging)
    if not depthwise.decline(problem, isa) and not depthwise.defer(problem, isa):
        cost = _DEPTHWISE_COST if kernel[-1] > LONGEST_RUN else multiply_add
        return rows * pixels[-1] * ceil_div(outputs, lanes) * cost
    return minimum(direct, planar)


def defer(problem: Problem, isa: Isa) -> str | None:
    """It chooses no blocks, which would leave guards in the template of another algorithm."""
    assert problem.window is not None
    (_, channels, *kernel), too_few = problem.inputs[1].shape, "too few taps or outputs to repay the transforms"
    if math.prod(kernel) < _FEWEST_TAPS_FOR_AN_INPUT * math.prod(problem.window.stride):
        return too_few
    tried, direct = _candidates(real_problem(problem), isa), _direct_time(problem, isa)
    if channels > 1 and minimum(*[each.guarded_time for each in tried]) > _MOST_GUARDED_LOSS * direct:
        return "too few taps to repay the guards, if the channels have quiet places"
    return too_few if minimum(*[each.time for each in tried]) >= costs.MARGIN * direct else None
