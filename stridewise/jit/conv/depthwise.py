"""`jit:depthwise`: channels-last convolutions whose groups are a vector wide or less, read where they lie.

The lanes hold channels, and the `Sliding` kernel moves along a row of the image. It skips the padding, so nothing is
staged. Images of one or two dimensions are given three: z, y and x.

    pack the weights as [tap][input channel within the group][all the output channels]
    for each (image, block of channels, z, span of x, band of y), in parallel
      for each y, each tile of positions along x, and each vector of channels
        for each run of taps that is on the image: slide

Unless one says otherwise, the numbers were set on Zen 1 (AVX2) by the reasoning given, and no sweep is on record.
"""

import itertools
import math
from operator import mul

from ..._symbolic import choose, minimum
from ...primitives import memory
from ...primitives.problem import Problem
from .. import isa as machine
from ..boxes import share_out
from ..contraction.factors import subtracting_factors
from ..contraction.output import Output
from ..elementwise.emit import emit
from ..elementwise.kernel import Stores
from ..isa import Isa
from ..matmul import gemm
from ..schedule import LINE, WORD, Expr, Plan, Schedule, ceil_div, even_step, round_up, whole
from ..views import View, copy_to, dense_view
from ..windows.axis import Axis
from .geometry import Conv, conv_of, cycles_of, unless_zero_padded
from .sliding import LONGEST_RUN, LiveTap, Sliding, SlidingArguments, Tap, tile_positions

_MOST_CHANNELS, _CHANNEL_MULTIPLE = 1024, 16
"""In a task. A 3x3 kernel's weights for that many are 36 KiB, about the size of L1. Sixteen fill a cache line."""
_LISTING_VECTORS = 4
"""Each block of channels lists the live taps anew, which is taken to cost as much as this many more vectors of them.
Set on Zen 3, with a model of many cores."""
_LOWEST_BAND = 3
"""While each thread can have this many rows, threads share out the rows and not the channels. Set on Ice Lake."""
_ALIASING_STEP, _WIDE_POSITIONS, _LONGEST_WIDE_RUN = 1024, 4, 3
"""Windows that are a multiple of that many bytes apart share four sets of L1 or fewer. On Zen 5 a wide tile then takes
as little as half the time, unless its run of taps is longer."""
_LEAST_FILL = 0.75
"""With this share of the lanes in use, or less, `jit:planar` is faster. Set on Zen 4."""
_L3_SHARE = 4
"""An input that takes more than one part in this many of L3 is taken to come from memory."""


def decline(problem: Problem, isa: Isa) -> str | None:
    assert problem.window is not None
    x, w = problem.inputs[:2]
    groups, lanes = problem.window.groups, isa.lanes(problem.accumulator)
    if groups == 1:
        return "one group"
    if w.shape[0] != x.shape[1]:
        return "input and output channels differ in number"
    if not w.shape[1] or lanes % w.shape[1]:
        return f"groups of {w.shape[1]} channels do not fill a vector evenly"
    if x.steps[1] != x.dtype.itemsize:
        return "src is not channels-last"
    return unless_zero_padded(problem) or gemm.decline(problem, isa)


def defer(problem: Problem, isa: Isa) -> str | None:
    """A stride along the row makes `jit:planar` stage a pixel at a time, which is slower than idle lanes are."""
    assert problem.window is not None
    x, w = problem.inputs[:2]
    channels, lanes = w.shape[0], isa.lanes(problem.accumulator)
    if w.shape[1] > 1 or not channels % lanes or problem.dst.shape[-1] < lanes:
        return None
    # Beyond the caches, vectors that straddle lines are slow too.
    is_large = memory.nbytes(x) > machine.host_caches().l3 // _L3_SHARE
    is_sparse = problem.window.stride[-1] == 1 and is_large + (channels <= _LEAST_FILL * round_up(channels, lanes))
    loads_tail_by_lanes = x.dtype.itemsize < isa.masked_load_bytes
    return f"a whole row fills the lanes better than {channels} channels" if is_sparse or loads_tail_by_lanes else None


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


def _zero_points(schedule: Schedule, conv: Conv) -> Expr:
    """The address of the weights' zero point for each output channel, with room for whole vectors. Null if it is 0."""
    if conv.w_zero is None:
        return 0
    dtype, channels = conv.epilogue.accumulator, conv.groups * conv.filters
    spread = dense_view(
        schedule.shared(round_up(channels, schedule.isa.lanes(dtype)) * dtype.itemsize), [channels], dtype
    )
    with schedule.tasks():
        emit(schedule, [whole(channels)], conv.w_zero.pick([-1]), copy_to(spread), Stores.PADDED)
    return spread.address


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    schedule = Schedule(isa, threads, cycles_of(problem))
    write_depthwise(schedule, conv_of(problem, subtracting_factors(schedule, problem)))
    return schedule.plan()


def _task_sides(schedule: Schedule, axes: list[Axis], *, kernel: Sliding, channels: int) -> tuple[int, int, int]:
    """A task's rows, columns and channels."""
    batch, deep, down, along = axes
    itemsize, lanes = kernel.dtype.itemsize, kernel.vectors * schedule.isa.lanes(kernel.dtype)
    # The input rows under the kernel, and an output row, stay in half of L2 until the next output row has used them.
    # With 512 KiB, 128 float32 channels and a 3x3 kernel, a span is 65,536 / (128 * 4) = 128 pixels.
    room = machine.host_caches().l2 // (2 * itemsize)
    channel_block = even_step(channels, _MOST_CHANNELS, max(_CHANNEL_MULTIPLE, lanes))
    width = even_step(along.outputs, room // (channel_block * (down.kernel * along.stride + 1)), kernel.positions)
    planes = batch.outputs * deep.outputs * ceil_div(along.outputs, width)

    threads = ceil_div(schedule.threads, planes)
    threads = choose(_LOWEST_BAND * threads > down.outputs, threads, 1)
    _, shared_channels = share_out(
        threads, down.outputs, channels, max(LINE // itemsize, lanes),
        extra_rows=(down.reach - 1) / 2,  # neighbouring bands both read the rows between them
        extra_filters=_LISTING_VECTORS * lanes // kernel.vectors,
    )  # fmt: skip
    channel_block = minimum(channel_block, shared_channels)

    # A band's results take up to a quarter of L2, for the epilogue. Each thread gets equally many tasks.
    others = planes * ceil_div(channels, channel_block)
    bands = ceil_div(down.outputs * width * channel_block, room // 2)
    bands = round_up(bands * others, schedule.threads) // others
    return ceil_div(down.outputs, bands), minimum(width, along.outputs), channel_block


def _against_aliasing(kernel: Sliding, *, channels: int, pixel_step: int) -> Sliding:
    """A tile of more channels at fewer positions, if its inputs would crowd into a few of the cache's sets.

    The registers hold its sums, its weights and one input: 4 x (4 + 3 + 1), or 2 x (4 + 3 + 1).
    """
    vectors = kernel.isa.registers // (_WIDE_POSITIONS + _LONGEST_WIDE_RUN + 1)
    is_plain = kernel.group == 1 and kernel.source == kernel.dtype and kernel.run <= _LONGEST_WIDE_RUN
    if not is_plain or pixel_step * kernel.stride % _ALIASING_STEP + channels % (
        vectors * kernel.isa.lanes(kernel.dtype)
    ):
        return kernel
    return kernel._replace(vectors=vectors, positions=_WIDE_POSITIONS)


def write_depthwise(schedule: Schedule, conv: Conv) -> None:
    isa, dtype = schedule.isa, conv.epilogue.accumulator
    lanes, channels = isa.lanes(dtype), conv.groups * conv.filters
    # The images get the axes (batch, z, y, x, channel). The weights get a further one, for the channel in the group.
    missing = 4 - len(conv.axes)
    order = [0, *[None] * missing, *range(1, len(conv.axes))]
    w = _pack(schedule, conv).pick([*order, -2, -1])
    x = conv.x.pick([*order, -1])
    epilogue = conv.epilogue.map(lambda view: view.pick([*order, -1]))
    axes = [conv.axes[0], *[Axis(1, 1)] * missing, *conv.axes[1:]]
    batch, deep, down, along = axes

    run = along.kernel if along.kernel <= LONGEST_RUN else 1
    taps = []
    for tap in itertools.product(range(deep.kernel), range(down.kernel), range(0, along.kernel, run)):
        shifts = [index * axis.dilation for index, axis in zip(tap, (deep, down, along))]
        taps.append(Tap(sum(map(mul, shifts, x.steps[1:])), sum(map(mul, tap, w.steps[1:])), *shifts))
    kernel = Sliding(
        isa=isa,
        dtype=dtype,
        source=x.dtype,
        positions=tile_positions(isa, run=run, outputs=along.outputs, shuffled=1 < conv.channels < lanes),
        run=run,
        stride=along.stride,
        dilation=along.dilation if run > 1 else 1,
        group=conv.channels,
        ragged=channels % lanes > 0,
        zero_points=(conv.x_zero != 0, conv.w_zero is not None),
    )
    kernel = _against_aliasing(kernel, channels=channels, pixel_step=x.steps[3])
    rows, columns, channel_block = _task_sides(schedule, axes, kernel=kernel, channels=channels)
    shape = [1, 1, rows, columns, minimum(channels, channel_block)]
    output = Output(schedule, epilogue, shape=shape, may_finish=x.dtype.itemsize == 1)
    kernel, w_zero = kernel._replace(finishing=output.finishing), _zero_points(schedule, conv)

    cuts = (
        (batch.outputs, 1),
        (channels, channel_block),
        (deep.outputs, 1),
        (along.outputs, columns),
        (down.outputs, rows),
    )
    with schedule.tasks(*cuts) as (image, some_channels, plane, span, band):
        block = [image, plane, band, span, some_channels]
        origins = [part.start * axis.stride - axis.before for part, axis in zip(block, axes)]
        corner = [part._replace(start=origin) for part, origin in zip(block, origins)]
        arguments = SlidingArguments(
            batches=band.size, positions=span.size, columns=some_channels.size,
            x=x.at([*corner, some_channels]).address, x_batch_step=down.stride * x.steps[2], x_step=x.steps[3],
            w=w.address + some_channels.start * dtype.itemsize, w_batch_step=0, w_step=w.steps[3],
            taps=len(taps), tap_table=[word for tap in taps for word in tap],
            depth=1, x_depth_step=0, w_depth_step=w.steps[4],
            origin_z=origins[1], origin_y=origins[2], origin_x=origins[3], batch_stride=down.stride,
            size_z=deep.inputs, size_y=down.inputs, size_x=along.inputs,
            x_zero=conv.x_zero, w_zero=w_zero + some_channels.start * dtype.itemsize,
            live_taps=schedule.scratch(len(taps) * len(LiveTap._fields) * WORD),
        )  # fmt: skip
        schedule.call(kernel, arguments, output.words(block))
        output.finish(block)
