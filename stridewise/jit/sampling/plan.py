"""Plans `grid_sample` and `resize`. The numbers here are estimates, not tuned for one CPU."""

import math
from contextlib import ExitStack

from ..._symbolic import maximum, minimum, pinned, same
from ...definitions.grid_sample import TAPS, SamplingDetails, place_dtype
from ...definitions.resize import LISTED, spacing
from ...primitives.dtypes import FLOAT64
from ...primitives.problem import Problem
from .. import isa as machine
from ..elementwise.plan import plan_steps
from ..isa import Isa
from ..schedule import LINE, NOTHING, Block, Plan, Schedule, ceil_div, even_step, register, whole
from ..views import View, epilogue_of, input_view, merge_axes
from .reading import TapTable, read_taps
from .table import CopyTaps, CopyTapsArguments, FindTaps, FindTapsArguments, LookUp, LookUpArguments, TableFormat

_MOST_CHANNELS = 512
"""In a task. This bounds the scratch memory."""
_MOST_COLOURS = 4
"""Up to so many interleaved channels, `resize` runs its lanes along the elements of a row, across the pixels."""
_SIGNALS_IN_A_TASK = 16
"""With one spatial dim, filling a task's table takes as long as following it for several signals, so they share it."""
_L2_SHARE = 8
"""What one pass of `resize` leaves for the next may take this part of L2."""
_CYCLES_PER_GATHERED_TAP, _CYCLES_PER_RESIZED_OUTPUT = 1, 0.5
_CHANNELS_OF_OVERHEAD = 2
"""For the cost model: filling a table costs about as much as following it for this many channels."""


def plan_grid_sample(problem: Problem, isa: Isa, threads: int) -> Plan:
    """For each image and run of points: fills a table that fits in L1, and follows it for every channel."""
    if 0 in problem.dst.shape:
        return NOTHING
    details, image, (images, channels, *outputs) = problem.details, problem.inputs[0].shape[2:], problem.dst.shape
    x, grid, epilogue, dims = input_view(problem, 0), input_view(problem, 1), epilogue_of(problem), len(image)
    pixel_steps, coordinate_step = x.steps[2:], grid.steps[-1]
    grid = grid.pick([0, None, *range(1, dims + 1)])
    shape = list(map(whole, problem.dst.shape))
    spans, axes = merge_axes(shape, [grid, *epilogue.views], range(2, 2 + dims), equal=same)
    spans, axes = spans or [whole(1)], [0, 1, *(axes or [2])]
    x, grid, epilogue = x.pick([0, 1, *[None] * len(spans)]), grid.pick(axes), epilogue.map(lambda v: v.pick(axes))

    form, taps = TableFormat.of(isa, problem.accumulator, weighted=True), TAPS[details.mode]
    work = images * (channels + _CHANNELS_OF_OVERHEAD) * math.prod(outputs) * taps**dims
    schedule = Schedule(isa, threads, work * _CYCLES_PER_GATHERED_TAP)
    most_points = machine.host_caches().l1 // (2 * form.size(1, taps**dims)) * form.lanes
    *outer, points = [each.limit for each in spans]
    cuts = [(images, 1), (channels, even_step(channels, _MOST_CHANNELS)), *[(each, 1) for each in outer]]
    apart = dims if same(grid.steps[-1], dims * grid.dtype.itemsize) else 0
    find = FindTaps(isa, form, details, values=grid.dtype, meaning="grid", dtype=place_dtype(problem), spacing=apart)
    with schedule.tasks(*cuts, (points, even_step(points, most_points, form.lanes))) as task:
        table = TapTable(form, schedule.scratch(form.size(task[-1].limit, taps**dims)), taps**dims)
        for coordinate in range(dims):
            arguments = FindTapsArguments(
                points=task[-1].size,
                table=table.address,
                taps=table.taps,
                earlier=taps**coordinate if coordinate else 0,
                size=image[-1 - coordinate],
                pixel_step=pixel_steps[-1 - coordinate],
                values=grid.at(task).address + coordinate * coordinate_step,
                value_step=grid.steps[-1],
            )
            schedule.call(find, arguments)
        read_taps(schedule, table, task, source=x.at(task), axis=len(task) - 1, epilogue=epilogue.at(task))
    return schedule.plan()


def _fill(schedule: Schedule, problem: Problem, table: TapTable, *, dim: int, outputs: Block, colours: int = 1) -> None:
    """With the taps of those outputs along one dim of `resize`, counted in elements, of which a pixel has `colours`."""
    size, values = problem.inputs[0].shape[dim], None
    arguments = FindTapsArguments(
        outputs.size, table.address, taps=table.taps, earlier=0, size=size, pixel_step=colours
    )
    if problem.own_inputs > 1:
        address, (step,), values = input_view(problem, dim - 1).at([outputs])
        arguments = arguments._replace(values=address, value_step=step)
    else:
        step, origin, divisor = spacing(problem, dim)
        arguments = arguments._replace(value_step=step, origin=outputs.start * step + origin, divisor=divisor)
    details = problem.details_as(SamplingDetails)._replace(align_corners=False)  # the places have it already
    find = FindTaps(
        schedule.isa, table.format, details, values=values, meaning="places", dtype=FLOAT64, colours=colours
    )
    schedule.call(find, arguments)


def _plan_listed(problem: Problem, isa: Isa, threads: int) -> Plan:
    """One table in shared memory serves all the lines."""
    (images, channels, points), taps = problem.dst.shape, problem.inputs[1].shape[1]
    x, listed, form = input_view(problem, 0), input_view(problem, 1), TableFormat.of(isa, problem.accumulator, True)
    schedule = Schedule(isa, threads, images * channels * points * taps * _CYCLES_PER_GATHERED_TAP)
    table = TapTable(form, schedule.shared(form.size(points, taps)), taps, unit=x.steps[2])
    with schedule.tasks((1, 1)):
        arguments = CopyTapsArguments(
            points=points,
            table=table.address,
            taps=taps,
            size=problem.inputs[0].shape[2],
            listed=listed.address,
            weights_step=listed.steps[0],
            tap_step=listed.steps[1],
            point_step=listed.steps[2],
        )
        schedule.call(CopyTaps(isa, form), arguments)
    room = machine.host_caches().l2 // (_L2_SHARE * problem.accumulator.itemsize)
    room = minimum(room, ceil_div(images * channels * points, schedule.threads))
    channel_block = even_step(channels, _MOST_CHANNELS)
    band = even_step(points, room // channel_block, form.lanes)
    cuts = (images, even_step(images, room // (channel_block * band))), (channels, channel_block), (points, band)
    with schedule.tasks(*cuts) as task:
        table = table._replace(address=table.address + task[2].start * (form.size(1, taps) // form.lanes))
        read_taps(schedule, table, task, source=x.at(task[:2]), axis=2, epilogue=epilogue_of(problem).at(task))
    return schedule.plan()


def _colours(problem: Problem, views: list[View]) -> int:
    """The channels, if they are few and every view interleaves them along its rows without gaps. Otherwise 1."""
    channels, x = problem.dst.shape[1], views[0]
    if len(x.steps) < 4 or x.steps[1] != x.dtype.itemsize or channels > _MOST_COLOURS:
        return 1
    return pinned(channels) if all([view.steps[-1] == channels * view.steps[1] for view in views]) else 1


def _as_one_channel(view: View) -> View:
    """With rows of elements in place of rows of pixels."""
    return view.pick([0, None, *range(2, len(view.steps) - 1), 1])


def plan_resize(problem: Problem, isa: Isa, threads: int) -> Plan:
    """For each image, block of channels and band of outputs: one pass along each spatial dim, the outermost first.

    That pass reads whole rows, and leaves the gathering to passes whose source is in scratch memory. Wide pixels that
    are only copied need just the last pass, on one input row at a time.
    """
    if 0 in problem.dst.shape:
        return NOTHING
    if problem.details.mode == LISTED:
        return _plan_listed(problem, isa, threads)
    if problem.own_inputs == 1 and problem.dst.shape == problem.inputs[0].shape:  # each pixel stays as it is
        return plan_steps(problem, isa, threads)
    (images, channels, height, *widths), old = problem.dst.shape, problem.inputs[0].shape
    x, dtype, taps = input_view(problem, 0), problem.accumulator, TAPS[problem.details_as(SamplingDetails).mode]
    form, epilogue = TableFormat.of(isa, dtype, weighted=taps > 1), epilogue_of(problem)
    if (colours := _colours(problem, [x, *epilogue.views])) > 1:
        x, epilogue, channels = _as_one_channel(x), epilogue.map(_as_one_channel), 1
        widths, old = [*widths[:-1], widths[-1] * colours], (*old[:-1], old[-1] * colours)
    row = math.prod(map(maximum, widths, old[3:]))
    schedule = Schedule(isa, threads, images * channels * height * row * _CYCLES_PER_RESIZED_OUTPUT)

    tables = [TapTable(form, schedule.shared(form.size(width, taps)), taps) for width in widths]
    if tables:
        with schedule.tasks((1, 1)):
            for dim, (table, width) in enumerate(zip(tables, widths), 3):
                _fill(
                    schedule,
                    problem,
                    table,
                    dim=dim,
                    outputs=whole(width),
                    colours=colours if dim == len(old) - 1 else 1,
                )
    room = machine.host_caches().l2 // (_L2_SHARE * dtype.itemsize)
    room = maximum(1, minimum(room, ceil_div(images * channels * height * row, schedule.threads)) // row)  # in rows
    sharing = 1 if widths else _SIGNALS_IN_A_TASK
    most_channels = _MOST_CHANNELS if x.steps[1] == x.dtype.itemsize else maximum(sharing, room // height)
    channel_block = even_step(channels, most_channels)
    image_block = 1 if widths else even_step(images, sharing // channel_block)
    band = even_step(height, room // (image_block * channel_block))
    copies_pixels = taps == 1 and x.steps[1] == x.dtype.itemsize and channels * x.dtype.itemsize >= LINE
    cuts = (images, image_block), (channels, channel_block), (height, band)
    with schedule.tasks(*cuts) as task, ExitStack() as loops:
        *leading, rows = task
        tables.insert(0, TapTable(form, schedule.scratch(form.size(band, taps)), taps))
        _fill(schedule, problem, tables[0], dim=2, outputs=rows)
        blocks, source = [*leading, *map(whole, old[2:])], x.at(leading)
        for dim, (table, outputs) in enumerate(zip(tables, [rows, *map(whole, widths)]), 2):
            if copies_pixels and dim < len(old) - 1:
                one, at = loops.enter_context(schedule.loop(outputs, 1)), schedule.locals(1)
                schedule.call(LookUp(isa, form), LookUpArguments(table.address, one.start, at))
                source = source._replace(address=source.address + register(at) * source.steps[dim])
                blocks[dim] = one._replace(start=outputs.start + one.start)
                continue
            blocks[dim] = outputs
            last = epilogue.at(blocks) if dim == len(old) - 1 else None
            table = table._replace(unit=source.steps[dim])
            source = read_taps(schedule, table, blocks, source=source, axis=dim, epilogue=last, padded=dim > 2)
    return schedule.plan()
