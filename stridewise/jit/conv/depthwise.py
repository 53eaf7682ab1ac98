"""`jit:depthwise`: channels-last convolutions whose groups are a vector wide or less, read where they lie."""

import itertools
import math
from operator import mul

from ..._symbolic import choose, minimum
from ...primitives.problem import Problem
from .. import isa as machine
from ..boxes import share_out
from ..contraction.factors import factors_of
from ..contraction.output import Output
from ..elementwise.emit import emit
from ..elementwise.kernel import Stores
from ..isa import Isa
from ..matmul import gemm
from ..schedule import LINE, WORD, Plan, Schedule, ceil_div, even_step, round_up, whole
from ..views import View, copy_to, dense_view
from ..windows.axis import Axis
from .geometry import Conv, conv_of, cycles_of
from .sliding import LONGEST_RUN, LiveTap, Sliding, SlidingArguments, Tap, tile_positions


def decline(problem: Problem, isa: Isa) -> str | None:
    assert problem.window is not None
    (x, w), groups, lanes = problem.inputs[:2], problem.window.groups, isa.lanes(problem.accumulator)
    if groups == 1:
        return "one group"
    if w.shape[0] != x.shape[1]:
        return "input and output channels differ in number"
    if not w.shape[1] or lanes % w.shape[1]:
        return f"groups of {w.shape[1]} channels do not fill a vector evenly"
    if x.steps[1] != x.dtype.itemsize:
        return "src is not channels-last"
    return gemm.decline(problem, isa)


def _pack(schedule: Schedule, conv: Conv) -> View:
    """As [taps...][channel in the group][all the output channels, padded to whole vectors]."""
    dtype, kernel = conv.epilogue.accumulator, [axis.kernel for axis in conv.axes]
    shape = [*kernel, conv.channels, round_up(conv.groups * conv.filters, schedule.isa.lanes(dtype))]
    with schedule.deriving(conv.constant_w, ("depthwise", shape, dtype.char), math.prod(shape) * dtype.itemsize) as at:
        packed, source = dense_view(at, shape, dtype), conv.w.pick([*range(len(kernel)), -2, -1])
        with schedule.tasks():
            blocks = [*map(whole, shape[:-1]), whole(conv.groups * conv.filters)]
            emit(schedule, blocks, source, copy_to(packed), Stores.PADDED)
    return packed


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    schedule = Schedule(isa, threads, cycles_of(problem))
    write_depthwise(schedule, conv_of(problem, factors_of(schedule, problem, centres=True)))
    return schedule.plan()


def write_depthwise(schedule: Schedule, conv: Conv) -> None:
    isa, dtype = schedule.isa, conv.epilogue.accumulator
    lanes, channels = isa.lanes(dtype), conv.groups * conv.filters
    # Everything gets three spatial axes, and one axis for all the channels.
    missing = 4 - len(conv.axes)
    order = [0, *[None] * missing, *range(1, len(conv.axes))]
    w = _pack(schedule, conv).pick([*order, -2, -1])
    x, epilogue = conv.x.pick([*order, -1]), conv.epilogue.map(lambda view: view.pick([*order, -1]))
    axes = [conv.axes[0], *[Axis(1, 1)] * missing, *conv.axes[1:]]
    _, deep, down, along = axes

    run = along.kernel if along.kernel <= LONGEST_RUN else 1
    table: list[int] = []
    for tap in itertools.product(range(deep.kernel), range(down.kernel), range(0, along.kernel, run)):
        shifts = [index * axis.dilation for index, axis in zip(tap, axes[1:])]
        table += Tap(sum(map(mul, shifts, x.steps[1:])), sum(map(mul, tap, w.steps[1:])), *shifts)
    positions = tile_positions(isa, run, along.outputs, shuffled=1 < conv.channels < lanes)
    dilation = along.dilation if run > 1 else 1
    kernel = Sliding(isa, dtype, x.dtype, positions, run, along.stride, dilation, conv.channels, channels % lanes > 0)
    kernel = kernel._replace(centres=conv.x_zero != 0)

    # The rows under the kernel should stay in L2 until the next output row has used them.
    room = machine.host_caches().l2 // (2 * dtype.itemsize)
    channel_block = even_step(channels, 1024, 16)
    width = even_step(along.outputs, room // (channel_block * (down.kernel * along.stride + 1)), positions)
    planes = axes[0].outputs * deep.outputs * ceil_div(along.outputs, width)
    # Bands of rows fetch each other's inputs, and blocks of channels each list the taps that are on the image.
    extra = {"extra_rows": (down.reach - 1) / 2, "extra_filters": 4 * lanes}
    threads, line = ceil_div(schedule.threads, planes), LINE // dtype.itemsize
    threads = choose(3 * threads > down.outputs, threads, 1)  # bands of three rows or more are the better split
    channel_block = minimum(channel_block, share_out(threads, down.outputs, channels, line, **extra)[1])
    others = planes * ceil_div(channels, channel_block)
    bands = ceil_div(down.outputs * width * channel_block, room // 2)
    bands = round_up(bands * others, schedule.threads) // others
    sides = [1, 1, ceil_div(down.outputs, bands), minimum(width, along.outputs), minimum(channels, channel_block)]
    output = Output(schedule, epilogue, sides, lambda view: view.steps[-3:])

    cuts = [(axis.outputs, side) for axis, side in zip(axes, sides)]
    with schedule.tasks(cuts[0], (channels, channel_block), cuts[1], cuts[3], cuts[2]) as task:
        image, lanes_block, z, span, band = task
        block = [image, z, band, span, lanes_block]
        origins = [part.start * axis.stride - axis.before for part, axis in zip(block, axes)]
        start = x.at([part._replace(start=origin) for part, origin in zip(block, origins)] + [lanes_block]).address
        arguments = SlidingArguments(
            band.size, span.size, lanes_block.size,
            start, down.stride * x.steps[2], x.steps[3],
            w.address + lanes_block.start * dtype.itemsize, 0, w.steps[3],
            len(table) // len(Tap._fields), table, 1, 0, w.steps[4],
            origins[1], origins[2], origins[3], down.stride, deep.inputs, down.inputs, along.inputs, conv.x_zero,
            schedule.scratch(len(table) // len(Tap._fields) * len(LiveTap._fields) * WORD),
        )  # fmt: skip
        schedule.call(kernel, arguments, output.words(block))
        output.finish(block)
