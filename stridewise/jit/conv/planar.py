"""`jit:planar`: convolutions with few filters in a group, such as an image filter.

The lanes hold neighbouring pixels of a row, each weight is broadcast, and the `Sliding` kernel moves down the image.
Weights are read where they lie.

    for each (image, groups, band of rows, span of columns), in parallel
      stage the inputs as [channel][row][column], padded, and with the columns split by their phase of the stride
      for each filter
        for each group, each tile of rows, and each vector of columns
          for each run of taps, and each channel: slide

Unless one says otherwise, the numbers were set on Zen 1 (AVX2) by the reasoning given, and no sweep is on record.
"""

import math

from ..._symbolic import maximum, minimum
from ...primitives.problem import Problem
from .. import isa as machine
from ..contraction.factors import subtracting_factors, sums_bytes
from ..contraction.output import Output
from ..elementwise.plan import write_elementwise
from ..isa import Isa
from ..schedule import Plan, Schedule, ceil_div, even_step, round_up, scaled, whole
from ..views import View, copy_to, dense_view
from ..windows.staging import Staging, gathering
from .geometry import Conv, conv_of, cycles_of, grid_offsets
from .sliding import LONGEST_RUN, Sliding, SlidingArguments, Tap, tile_positions

_EFFICIENCY = 0.6
"""Against `jit:direct` when both fill their lanes. This kernel loads more for each multiply-add."""
_BYTES_IN_A_LANE = 4
"""Channels that `jit:direct` multiplies at once, by a dot instruction."""
_MOST_COLUMNS = 4096
"""In a task, so that one long row still makes several."""
_LINE_CHANNELS = 16
"""Of float32, in a cache line."""


def beats_direct(filters: int, width: int, lanes: int) -> bool:
    """Compares the share of the lanes that each algorithm fills. With 8 lanes, this wins for up to 4 filters."""
    return 0 < filters < lanes and width > 0 and _EFFICIENCY * width / round_up(width, lanes) > filters / lanes


def defer(problem: Problem, isa: Isa) -> str | None:
    assert problem.window is not None
    filters, width = problem.dst.shape[1] // problem.window.groups, problem.dst.shape[-1]
    at_once = minimum(problem.inputs[1].shape[1], _BYTES_IN_A_LANE) if sums_bytes(problem) else 1
    if beats_direct(filters * maximum(at_once, 1), width, isa.lanes(problem.accumulator)):
        return None
    return f"{filters} filters in a group fill the lanes better than a row of {width} pixels"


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


def _task_sides(schedule: Schedule, conv: Conv, positions: int) -> tuple[int, int, int]:
    """A task's groups, rows and columns."""
    *outer, down, along = conv.axes
    dtype, caches, threads = conv.epilogue.accumulator, machine.host_caches(), schedule.threads
    # `room` counts output pixels. Their staged inputs get an L1 for each plane, and up to a quarter of L2 in all. With
    # 32 KiB and one float32 channel that is 8,192 pixels, and with 512 KiB of L2 and 8 channels it is 4,096.
    planes = conv.channels * math.prod([axis.kernel for axis in outer]) * down.stride * along.stride
    room = maximum(caches.l1, minimum(caches.l2 // 4, planes * caches.l1)) // (planes * dtype.itemsize)
    most_columns = minimum(room // minimum(down.outputs, 2 * positions), _MOST_COLUMNS)  # leaves two tiles of rows
    unit = schedule.isa.lanes(dtype) * (positions if down.outputs == 1 else 1)
    columns = minimum(even_step(along.outputs, most_columns, unit), along.outputs)
    rows = minimum(down.outputs, even_step(down.outputs, room // columns, positions))
    others = math.prod([axis.outputs for axis in outer]) * ceil_div(along.outputs, columns)
    if others * conv.groups * ceil_div(down.outputs, rows) < threads:
        rows = minimum(down.outputs, round_up(ceil_div(down.outputs, threads), positions))
    groups = minimum(room // (rows * columns), ceil_div(others * conv.groups, threads))
    if abs(conv.x.steps[-1]) < abs(conv.x.steps[-3]):  # channels-last: take whole cache lines
        groups = maximum(groups, _LINE_CHANNELS // conv.channels)
    return even_step(conv.groups, maximum(groups, 1)), rows, columns


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    schedule = Schedule(isa, threads, cycles_of(problem))
    write_planar(schedule, conv_of(problem, subtracting_factors(schedule, problem)))
    return schedule.plan()


def write_planar(schedule: Schedule, conv: Conv) -> None:
    isa, dtype, axes, x = schedule.isa, conv.epilogue.accumulator, conv.axes, conv.x
    lanes, w = isa.lanes(dtype), _converted(schedule, conv)
    *outer_axes, down, along = axes  # in one dimension, the batch takes the place of the rows
    one_row = down.outputs == 1  # a tile's positions are then consecutive vectors of that row
    extent = ceil_div(along.outputs, lanes) if one_row else down.outputs
    positions = tile_positions(isa, run=minimum(down.kernel, LONGEST_RUN), outputs=extent)
    group_block, rows, columns = _task_sides(schedule, conv, positions)
    ones = [1] * len(outer_axes)
    sides = [*ones, rows, columns]

    # The kernel reads whole tiles, so the staged box is rounded up to those.
    staged = (
        [*ones, 1, round_up(columns, lanes * positions)] if one_row else [*ones, round_up(rows, positions), columns]
    )
    gatherings = [*map(gathering, axes[:-1], staged), gathering(along, staged[-1], unit_pitch=True)]
    staging = Staging(schedule, axes, gatherings, sides=sides, dtype=dtype, outer=group_block * conv.channels, inner=1)
    x_taps = staging.tap_offsets
    w_taps = [[tap * step for tap in range(axis.kernel)] for axis, step in zip(axes, w.steps)]
    kernel = Sliding(
        isa, dtype, source=dtype, positions=positions, ragged=not one_row, zero_points=(False, conv.w_zero is not None)
    )
    w_zero = conv.w_zero.pick([-2, -1]) if conv.w_zero else View(0, (0, 0), dtype)
    if one_row:
        x_step = isa.vector_bytes
    elif gatherings[-2].runs == gatherings[-2].step == 1 and 1 < down.kernel <= LONGEST_RUN:
        # The staged rows are consecutive, so each column of the window is one run, and the table lists only its top.
        kernel = kernel._replace(run=down.kernel, stride=gatherings[-2].pitch, dilation=down.dilation)
        x_step = staging.place_steps[-2]
        x_taps[-2] = w_taps[-2] = [0]
    else:
        x_step = staging.pixel_steps[-2]
    taps = list(map(Tap, grid_offsets(x_taps), grid_offsets(w_taps)))

    def flatten(view: View) -> tuple[int, ...]:
        """To (group, position, lane)."""
        return (view.steps[-3], view.steps[-1] * lanes, view.steps[-1]) if one_row else view.steps[-3:]

    # The result's axes become (filter, the outer pixel axes, group, row, column).
    order = [-1, *range(len(outer_axes)), -2, len(axes) - 2, len(axes) - 1]
    epilogue = conv.epilogue.map(lambda view: view.pick(order))
    shape = [1, *ones, group_block, rows, staged[-1]]
    output = Output(schedule, epilogue, shape=shape, flatten=flatten, overruns=one_row)
    w_group_step, w_channel_step, w_filter_step = w.steps[-3:]
    cuts = [(axis.outputs, side) for axis, side in zip(axes, sides)]
    with schedule.tasks(*cuts[:-2], (conv.groups, group_block), *cuts[-2:]) as task:
        *outer, groups, band, span = task
        image = View(x.address + groups.start * x.steps[-2], (*x.steps[:-2], x.steps[-1]), x.dtype)
        staging.fill(
            image, [part.start for part in (*outer, band, span)], scaled(groups, conv.channels), zero=conv.x_zero
        )
        with schedule.loop(whole(conv.filters), 1) as which:
            height, width = (ceil_div(columns, lanes), lanes) if one_row else (band.size, span.size)
            arguments = SlidingArguments(
                batches=groups.size, positions=height, columns=width,
                x=staging.address, x_batch_step=staging.outer_step * conv.channels, x_step=x_step,
                w=w.address + groups.start * w_group_step + which.start * w_filter_step,
                w_batch_step=w_group_step, w_step=w.steps[len(outer_axes)],
                taps=len(taps), tap_table=[word for tap in taps for word in tap],
                depth=conv.channels, x_depth_step=staging.outer_step, w_depth_step=w_channel_step,
                w_zero=w_zero.at([groups, which]).address, w_zero_batch_step=w_zero.steps[0],
            )  # fmt: skip
            schedule.call(kernel, arguments, output.words([which, *task]))
            output.finish([which, *task])
