"""`jit:planar`: convolutions with few filters in a group, such as an image filter.

The lanes hold neighbouring pixels of a row, each weight is broadcast, and the `Sliding` kernel moves down the image.
Weights are read where they lie.

    for each (image, groups, band of rows, span of columns), in parallel
      stage the inputs as [channel][row][column], padded, and with the columns split by their phase of the stride
      for each filter
        for each group, each tile of rows, and each vector of columns
          for each run of taps, and each channel: slide

A channels-last image with a group for each channel, such as a photo, stays *interleaved*. Its row is staged as one line
of pixels x channels, in which the taps lie a pixel apart and the weights repeat with each pixel:

    inputs     r0 g0 b0 r1 g1 b1 r2 g2 | b2 r3 ...
    weights    wr wg wb wr wg wb wr wg | wb wr ...

The interior of such an image may need no staging; see `regions.py`.

Unless one says otherwise, the numbers were set on Zen 1 (AVX2) by the reasoning given, and no sweep is on record.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from ..._symbolic import maximum, minimum, surely
from ...primitives.problem import Problem
from .. import elementwise
from .. import isa as machine
from ..contraction.factors import subtracting_factors
from ..contraction.output import Output
from ..elementwise.plan import write_elementwise
from ..isa import Isa
from ..matmul import gemm
from ..schedule import Block, Expr, Plan, Schedule, ceil_div, even_step, round_up, scaled, whole
from ..views import View, copy_to, dense_view, with_operand
from ..windows.staging import Staging, gathering
from .geometry import Conv, conv_of, cycles_of, grid_offsets
from .regions import regions
from .sliding import Sliding, SlidingArguments, Tap, longest_run, tile_positions

_Entry = TypeVar("_Entry")

_EFFICIENCY = 0.6
"""Against `jit:direct` when both fill their lanes. This kernel loads more for each multiply-add."""
_MOST_COLUMNS = 4096
"""In a task, so that one long row still makes several."""
_LINE_CHANNELS = 16
"""Of float32, in a cache line."""
_ROWS_FOR_A_SHARED_ONE = 4
"""Neighbouring bands both stage the rows between them, which should add no more than a quarter."""
_MOST_INTERLEAVED = 1024
"""Channels. A task takes them all, and with more its staged box would leave L2."""


def beats_direct(filters: int, width: int, lanes: int) -> bool:
    """Compares the share of the lanes that each algorithm fills. With 8 lanes, this wins for up to 4 filters."""
    return 0 < filters < lanes and width > 0 and _EFFICIENCY * width / round_up(width, lanes) > filters / lanes


def decline(problem: Problem, isa: Isa) -> str | None:
    """Unlike the contraction tile, this kernel also sums in 16-bit integers."""
    in_words = problem.accumulator.kind in "iu" and problem.accumulator.itemsize == 2
    return elementwise.decline(problem, isa) if in_words else gemm.decline(problem, isa)


def _converted(schedule: Schedule, conv: Conv) -> View:
    """The weights in the accumulator's type. They are read an element at a time, so any layout will do."""
    dtype = conv.epilogue.accumulator
    if conv.w.dtype == dtype:
        return conv.w
    shape = [*[axis.kernel for axis in conv.axes], conv.groups, conv.channels, conv.filters]
    with schedule.deriving(conv.constant_w, ("planar", shape, dtype.char), math.prod(shape) * dtype.itemsize) as at:
        converted = dense_view(at, shape, dtype)
        write_elementwise(schedule, shape, conv.w, copy_to(converted))
    return converted


def _period(conv: Conv) -> int:
    """The elements that a pixel has in a row: its channels if they stay interleaved, and else 1."""
    one_to_one = conv.channels == conv.filters == 1 and 1 < conv.groups <= _MOST_INTERLEAVED
    return conv.groups if one_to_one and abs(conv.x.steps[-2]) < abs(conv.x.steps[-3]) else 1


def _repeated(schedule: Schedule, conv: Conv) -> View:
    """The weights less their zero point, as [taps...][pixel][group], for a vector that starts at any group."""
    dtype, taps = conv.epilogue.accumulator, [axis.kernel for axis in conv.axes]
    shape = [*taps, 1 + ceil_div(schedule.isa.lanes(dtype), conv.groups), conv.groups]
    slot = None if conv.w_zero else conv.constant_w
    with schedule.deriving(slot, ("interleaved", shape, dtype.char), math.prod(shape) * dtype.itemsize) as at:
        table = dense_view(at, shape, dtype)
        copy = copy_to(table)
        if conv.w_zero:
            copy = copy.after([with_operand("subtract", dtype)], [conv.w_zero.pick([*[None] * len(taps), None, -2])])
        write_elementwise(schedule, shape, conv.w.pick([*range(len(taps)), None, -3]), copy)
    return table.pick([*range(len(taps)), -1, None, None])


def _task_sides(schedule: Schedule, conv: Conv, kernel: Sliding) -> tuple[int, int, int]:
    """A task's groups, rows and columns."""
    *outer, down, along = conv.axes
    positions, period = kernel.positions, _period(conv)
    dtype, caches, threads = conv.epilogue.accumulator, machine.host_caches(), schedule.threads
    # `room` counts output pixels. Their staged inputs get an L1 for each plane, and up to a quarter of L2 in all. With
    # 32 KiB and one float32 channel that is 8,192 pixels, and with 512 KiB of L2 and 8 channels it is 4,096.
    planes = period * conv.channels * math.prod([axis.kernel for axis in outer]) * down.stride * along.stride
    staged_bytes, fewest_rows = maximum(caches.l1, minimum(caches.l2 // 4, planes * caches.l1)), 2 * positions
    if period > 1:  # on Zen 4, long rows that the prefetcher can follow gain more than L1 does
        staged_bytes, fewest_rows = 2 * caches.l2 // 3, maximum(fewest_rows, _ROWS_FOR_A_SHARED_ONE * (down.reach - 1))
    room = maximum(1, staged_bytes // (planes * dtype.itemsize))
    most_columns = minimum(room // minimum(down.outputs, fewest_rows), _MOST_COLUMNS)
    unit = schedule.isa.lanes(dtype) * (1 if kernel.ragged else positions)
    columns = minimum(even_step(along.outputs, most_columns, unit), along.outputs)
    rows = minimum(down.outputs, even_step(down.outputs, room // columns, positions))
    others = math.prod([axis.outputs for axis in outer]) * ceil_div(along.outputs, columns)
    if others * (conv.groups // period) * ceil_div(down.outputs, rows) < threads:
        rows = minimum(down.outputs, round_up(ceil_div(down.outputs, threads), positions))
    if period > 1:
        return conv.groups, rows, columns
    groups = minimum(room // (rows * columns), ceil_div(others * conv.groups, threads))
    if abs(conv.x.steps[-1]) < abs(conv.x.steps[-3]):  # channels-last: take whole cache lines
        groups = maximum(groups, _LINE_CHANNELS // conv.channels)
    return even_step(conv.groups, maximum(groups, 1)), rows, columns


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    schedule = Schedule(isa, threads, cycles_of(problem))
    write_planar(schedule, conv_of(problem, subtracting_factors(schedule, problem)))
    return schedule.plan()


def _kernel(isa: Isa, conv: Conv) -> Sliding:
    """It settles the order of the sums. If not `ragged`, a tile's positions are consecutive vectors of one row."""
    dtype, period, (down, along) = conv.epilogue.accumulator, _period(conv), conv.axes[-2:]
    kernel = Sliding(
        isa, dtype, source=dtype, positions=0, ragged=down.outputs != 1, periodic=period > 1,
        zero_points=(False, conv.w_zero is not None and period == 1),
    )  # fmt: skip
    run = even_step(down.kernel, longest_run(isa))
    extent = down.outputs if kernel.ragged else ceil_div(along.outputs, isa.lanes(dtype))
    kernel = kernel._replace(positions=tile_positions(isa, run=run, outputs=extent))
    tile = gathering(down, kernel.positions)
    if kernel.ragged and tile.runs == tile.step == 1 and run > 1:
        # The staged rows are consecutive, so each column of the window is one run, or a few.
        height = down.kernel if down.kernel > run else 0
        return kernel._replace(run=run, height=height, stride=tile.pitch, dilation=down.dilation)
    return kernel


class _TaskInputs(NamedTuple):
    """Where a task's kernel finds them."""

    fetch: Callable[[list[Block], Block], Expr]
    """Takes the task's pixels and groups, stages their inputs if it must, and gives the first one's address."""
    tap_offsets: list[list[int]]
    channel_step: int
    row_step: int
    """As `x_step` in `SlidingArguments`."""


def _staged(schedule: Schedule, conv: Conv, kernel: Sliding, *, sides: list[int], groups: int) -> _TaskInputs:
    x, period, lanes = conv.x, _period(conv), schedule.isa.lanes(kernel.dtype)
    *ones, rows, columns = sides
    # The kernel reads whole tiles, so the staged box is rounded up to those.
    box = (
        [round_up(rows, kernel.positions), columns]
        if kernel.ragged
        else [1, round_up(columns, lanes * kernel.positions)]
    )
    gatherings = [*map(gathering, conv.axes[:-1], [*ones, box[0]]), gathering(conv.axes[-1], box[1], unit_pitch=True)]
    planes = 1 if kernel.periodic else groups * conv.channels
    staging = Staging(schedule, conv.axes, gatherings, sides=sides, dtype=kernel.dtype, outer=planes, inner=period)

    def fetch(pixels: list[Block], groups: Block) -> Expr:
        image = View(x.address + groups.start * x.steps[-2], (*x.steps[:-2], x.steps[-1]), x.dtype)
        staging.fill(image, [part.start for part in pixels], scaled(groups, conv.channels), zero=conv.x_zero)
        return staging.address

    if kernel.ragged:
        row_step = (staging.place_steps if kernel.run > 1 else staging.pixel_steps)[-2]
    else:
        row_step = schedule.isa.vector_bytes * period
    return _TaskInputs(fetch, staging.tap_offsets, channel_step=staging.outer_step, row_step=row_step)


def _in_place(conv: Conv) -> _TaskInputs:
    x, moves = conv.x, list(zip(conv.axes, conv.x.steps))
    corner = x.address - sum([axis.before * step for axis, step in moves])
    windows = View(corner, (*[axis.stride * step for axis, step in moves], x.steps[-2]), x.dtype)
    taps = [[tap * axis.dilation * step for tap in range(axis.kernel)] for axis, step in moves]
    return _TaskInputs(
        lambda pixels, groups: windows.at([*pixels, groups]).address,
        taps,
        channel_step=x.steps[-1],
        row_step=moves[-2][1],
    )


def write_planar(schedule: Schedule, conv: Conv) -> None:
    kernel = _kernel(schedule.isa, conv)
    w = (_repeated if kernel.periodic else _converted)(schedule, conv)
    for part, in_place in regions(conv, kernel):
        _write_region(schedule, part._replace(w=w), kernel, in_place=in_place)
        schedule.reuse_scratch()


def _write_region(schedule: Schedule, conv: Conv, kernel: Sliding, *, in_place: bool) -> None:
    axes, w, lanes = conv.axes, conv.w, schedule.isa.lanes(kernel.dtype)
    outer_axes = axes[:-2]  # in one dimension, the batch takes the place of the rows
    period, interleaved, one_row = _period(conv), kernel.periodic, not kernel.ragged
    group_block, rows, columns = _task_sides(schedule, conv, kernel)
    ones = [1] * len(outer_axes)
    sides = [*ones, rows, columns]
    inputs = _in_place(conv) if in_place else _staged(schedule, conv, kernel, sides=sides, groups=group_block)

    x_taps = list(inputs.tap_offsets)
    w_taps = [[tap * step for tap in range(axis.kernel)] for axis, step in zip(axes, w.steps)]
    if kernel.run > 1:  # the table lists only the first tap of each
        x_taps[-2] = w_taps[-2] = [0]
    taps = list(map(Tap, grid_offsets(x_taps), grid_offsets(w_taps)))
    w_zero = conv.w_zero.pick([-2, -1]) if conv.w_zero else View(0, (0, 0), kernel.dtype)

    def arranged(group: _Entry, row: _Entry, column: _Entry) -> list[_Entry]:
        return [row, column, group] if interleaved else [group, row, column]

    def flatten(view: View) -> tuple[int, ...] | None:
        """To (group, position, lane)."""
        group, row, column = view.pick([-1, -3, -2]).steps if interleaved else view.steps[-3:]
        position = column * lanes if one_row else row
        if interleaved:
            return (0, position, group) if column == group * period else None
        return group, position, column

    # The result's axes become the filter, the outer pixel axes, and the group, row and column in the staged order.
    order = [-1, *range(len(outer_axes)), *arranged(-2, len(axes) - 2, len(axes) - 1)]
    epilogue, stored = conv.epilogue.map(lambda view: view.pick(order)), conv.epilogue.dst.dtype
    written = round_up(columns, lanes * kernel.positions) if one_row else columns
    output = Output(
        schedule, epilogue, shape=[1, *ones, *arranged(group_block, rows, written)], flatten=flatten,
        overruns=one_row, may_finish=stored.kind in "iu" and stored.itemsize <= 2, joined_columns=interleaved,
    )  # fmt: skip
    is_large = surely(conv.pixels * conv.groups * conv.filters * stored.itemsize > 2 * machine.host_caches().l2)
    prefetches = in_place, is_large and not one_row and stored == kernel.dtype and not output.finishing
    kernel = kernel._replace(finishing=output.finishing, prefetches=prefetches)
    w_group_step, w_channel_step, w_filter_step = w.steps[-3:]
    cuts = [(axis.outputs, side) for axis, side in zip(axes, sides)]
    with schedule.tasks(*cuts[:-2], (conv.groups, group_block), *cuts[-2:]) as task:
        *outer, groups, band, span = task
        x = inputs.fetch([*outer, band, span], groups)
        with schedule.loop(whole(conv.filters), 1) as which:
            height, width = (ceil_div(columns, lanes), lanes) if one_row else (band.size, span.size)
            arguments = SlidingArguments(
                batches=1 if interleaved else groups.size, positions=height, columns=width * period, period=period,
                x=x, x_batch_step=inputs.channel_step * conv.channels, x_step=inputs.row_step,
                w=w.address + groups.start * w_group_step + which.start * w_filter_step,
                w_batch_step=w_group_step, w_step=w.steps[len(outer_axes)],
                taps=len(taps), tap_table=[word for tap in taps for word in tap],
                depth=conv.channels, x_depth_step=inputs.channel_step, w_depth_step=w_channel_step,
                w_zero=w_zero.at([groups, which]).address, w_zero_batch_step=w_zero.steps[0],
            )  # fmt: skip
            block = [which, *outer, *arranged(groups, band, span)]
            schedule.call(kernel, arguments, output.words(block))
            output.finish(block)
