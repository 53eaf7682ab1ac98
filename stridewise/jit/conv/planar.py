"""`jit:planar`: convolutions with few filters in a group, with the lanes along the image's rows."""

import math

from ..._symbolic import maximum, minimum
from ...primitives.problem import Problem
from .. import isa as machine
from ..contraction.factors import factors_of
from ..contraction.output import Output
from ..elementwise.plan import plan_empty_sum, write_elementwise
from ..isa import Isa
from ..schedule import Plan, Schedule, ceil_div, even_step, round_up, scaled, whole
from ..views import View, copy_to, dense_view
from ..windows.axis import Axis
from ..windows.staging import Staging, gathering
from .geometry import Conv, conv_of, cycles_of, grid_offsets
from .sliding import LONGEST_RUN, Sliding, SlidingArguments, Tap, tile_positions


def beats_direct(filters: int, width: int, lanes: int) -> bool:
    """Compares the share of the lanes that each algorithm fills. This one loads more for each multiply-add."""
    return 0 < filters < lanes and width > 0 and 0.6 * width / round_up(width, lanes) > filters / lanes


def defer(problem: Problem, isa: Isa) -> str | None:
    assert problem.window is not None
    filters, width = problem.dst.shape[1] // problem.window.groups, problem.dst.shape[-1]
    if beats_direct(filters, width, isa.lanes(problem.accumulator)):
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


def _block(conv: Conv, axes: list[Axis], threads: int, lanes: int, positions: int) -> tuple[int, int, int]:
    """The groups, rows and columns of a task, whose staged inputs should stay in the cache."""
    (down, along), caches = axes[-2:], machine.host_caches()
    planes = conv.channels * math.prod([axis.kernel for axis in axes[:-2]]) * down.stride * along.stride
    room = maximum(caches.l1, minimum(caches.l2 // 4, planes * caches.l1)) // (
        planes * conv.epilogue.accumulator.itemsize
    )
    columns = even_step(
        along.outputs,
        minimum(room // minimum(down.outputs, 2 * positions), 4096),
        lanes * (positions if down.outputs == 1 else 1),
    )
    columns = minimum(columns, along.outputs)
    rows = minimum(down.outputs, even_step(down.outputs, room // columns, positions))
    others = math.prod([axis.outputs for axis in axes[:-2]]) * ceil_div(along.outputs, columns)
    if others * conv.groups * ceil_div(down.outputs, rows) < threads:
        rows = minimum(down.outputs, round_up(ceil_div(down.outputs, threads), positions))
    groups = minimum(room // (rows * columns), ceil_div(others * conv.groups, threads))
    if abs(conv.x.steps[-1]) < abs(conv.x.steps[-3]):  # channels-last: take whole cache lines
        groups = maximum(groups, 16 // conv.channels)
    return even_step(conv.groups, maximum(groups, 1)), rows, columns


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    if problem.inputs[1].shape[1] == 0:
        return plan_empty_sum(problem, isa, threads)
    schedule = Schedule(isa, threads, cycles_of(problem))
    write_planar(schedule, conv_of(problem, factors_of(schedule, problem)))
    return schedule.plan()


def write_planar(schedule: Schedule, conv: Conv) -> None:
    isa, dtype = schedule.isa, conv.epilogue.accumulator
    lanes = isa.lanes(dtype)
    axes, x, w, epilogue = conv.axes, conv.x, _converted(schedule, conv), conv.epilogue
    down, along = axes[-2:]  # in one dimension, the batch takes the place of the rows
    one_row = down.outputs == 1
    extent = ceil_div(along.outputs, lanes) if one_row else down.outputs
    positions = tile_positions(isa, minimum(down.kernel, LONGEST_RUN), extent)
    group_block, rows, columns = _block(conv, axes, schedule.threads, lanes, positions)
    sides = [*[1] * (len(axes) - 2), rows, columns]

    # Room for whole tiles. In a single row, a tile's positions are consecutive vectors.
    room = [1, round_up(columns, lanes * positions)] if one_row else [round_up(rows, positions), columns]
    staged = [*sides[:-2], *room]
    gatherings = [*map(gathering, axes[:-1], staged), gathering(along, staged[-1], unit_pitch=True)]
    staging = Staging(schedule, axes, gatherings, sides, dtype, group_block * conv.channels, 1)
    x_taps = staging.tap_offsets
    w_taps = [[tap * step for tap in range(axis.kernel)] for axis, step in zip(axes, w.steps)]
    if one_row:
        kernel, x_step = Sliding(isa, dtype, dtype, positions, 1, 1, 1, 0, False), isa.vector_bytes
    elif gatherings[-2].runs == gatherings[-2].step == 1 and 1 < down.kernel <= LONGEST_RUN:
        kernel = Sliding(isa, dtype, dtype, positions, down.kernel, gatherings[-2].pitch, down.dilation, 0, True)
        x_step, x_taps[-2], w_taps[-2] = staging.place_steps[-2], [0], [0]
    else:
        kernel, x_step = Sliding(isa, dtype, dtype, positions, 1, 1, 1, 0, True), staging.pixel_steps[-2]
    table = [word for offsets in zip(grid_offsets(x_taps), grid_offsets(w_taps)) for word in Tap(*offsets)]

    # The output's axes become (filter, the outer pixel axes, group, row, column).
    order = [-1, *range(len(axes) - 2), -2, len(axes) - 2, len(axes) - 1]
    shape = [1, *sides[:-2], group_block, rows, staged[-1]]

    def flatten(view: View) -> tuple[int, ...]:
        return (view.steps[-3], view.steps[-1] * lanes, view.steps[-1]) if one_row else view.steps[-3:]

    output = Output(schedule, epilogue.map(lambda view: view.pick(order)), shape, flatten, overruns=one_row)
    cuts = [(axis.outputs, side) for axis, side in zip(axes, sides)]
    with schedule.tasks(*cuts[:-2], (conv.groups, group_block), *cuts[-2:]) as task:
        *outer, groups, band, span = task
        image = View(x.address + groups.start * x.steps[-2], (*x.steps[:-2], x.steps[-1]), x.dtype)
        staging.fill(image, [part.start for part in (*outer, band, span)], scaled(groups, conv.channels))
        with schedule.loop(whole(conv.filters), 1) as which:
            height, width = (ceil_div(columns, lanes), lanes) if one_row else (band.size, span.size)
            arguments = SlidingArguments(
                groups.size, height, width,
                staging.address, staging.outer_step * conv.channels, x_step,
                w.address + groups.start * w.steps[-3] + which.start * w.steps[-1], w.steps[-3], w.steps[-5],
                len(table) // len(Tap._fields), table, conv.channels, staging.outer_step, w.steps[-2],
            )  # fmt: skip
            schedule.call(kernel, arguments, output.words([which, *task]))
            output.finish([which, *task])
