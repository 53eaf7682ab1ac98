"""`jit:direct`: any convolution on the contraction tile. Its rows are output pixels and its columns are filters.

Tables give the offset of each pixel and of each tap, so a tile runs on across the ends of the image's rows.
"""

import math

from ...primitives.problem import Problem
from .. import isa as machine
from ..contraction.output import Output
from ..contraction.tile import Tile
from ..contraction.tiling import NO_PREFETCH, Panels, multiply, outer_tiling, panel_width, prefetch_for, tile_height
from ..elementwise.plan import plan_empty_sum
from ..isa import Isa
from ..schedule import DERIVED, LINE, Plan, Schedule, block_sizes, ceil_div, even_step, register, round_up, whole
from ..views import View
from .geometry import Conv, conv_of, grid_offsets, run_of, run_size, run_sizes, run_step
from .staging import Staging, gathering
from .weights import pack_weights

_DEPTH_BYTES = 4608
"""Of one row of a tile in one pass. Neighbouring pixels share most of theirs, so this can be more than matmul's."""


def _split(conv: Conv, schedule: Schedule, panel: int, tile_rows: int) -> tuple[list[int], int, int]:
    """A task's box of pixels, its groups and its filters."""
    itemsize, l2, threads = conv.epilogue.accumulator.itemsize, machine.host_caches().l2, schedule.threads
    groups = even_step(conv.groups, max(1, 4 * LINE // (min(conv.channels, conv.filters) * itemsize)))
    inputs_per_pixel = math.prod([min(axis.stride, axis.kernel) for axis in conv.axes]) * groups * conv.channels
    most = min(max(l2 // (4 * inputs_per_pixel * itemsize), 16 * tile_rows), 64 * tile_rows)
    totals, group_parts = [axis.outputs for axis in conv.axes], ceil_div(conv.groups, groups)
    parts = threads // math.gcd(threads, group_parts)
    # Threads that share out the pixels each read all the weights; those that share out the filters, all the image.
    if conv.pixels * inputs_per_pixel < conv.taps * conv.channels * conv.filters and conv.filters >= parts * panel:
        return run_of(totals, most, 1, tile_rows), groups, round_up(ceil_div(conv.filters, parts), panel)
    return run_of(totals, most, parts, tile_rows), groups, conv.filters


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    conv, dtype, l2 = conv_of(problem), problem.accumulator, machine.host_caches().l2
    if conv.channels == 0:
        return plan_empty_sum(problem, isa, threads)
    schedule, itemsize, panel = (
        Schedule(isa, threads, conv.cycles),
        dtype.itemsize,
        panel_width(isa, dtype, conv.filters),
    )
    channel_block = min(
        conv.channels, even_step(conv.channels, _DEPTH_BYTES // (conv.taps * itemsize), LINE // itemsize)
    )
    weights = pack_weights(schedule, conv, register(DERIVED), panel, channel_block)
    schedule.derive(1, ("direct", conv.groups, panel, channel_block, dtype.char), weights.size, conv.constant_w)

    totals = [axis.outputs for axis in conv.axes]
    sides, group_block, task_filters = _split(conv, schedule, panel, tile_height(isa, dtype, panel, conv.pixels))
    filter_block = min(task_filters, even_step(task_filters, l2 // (3 * weights.filter_step), panel))
    rows = tile_height(isa, dtype, panel, math.prod(sides))
    streamed = weights.size > l2 // 2 and group_block == 1
    prefetch = prefetch_for(panel * itemsize, math.prod(sides) // rows) if streamed else NO_PREFETCH
    vectors = panel // isa.lanes(dtype)
    column_counts = [
        size for each in block_sizes(conv.filters, task_filters) for size in block_sizes(each, filter_block)
    ]
    model = Tile(isa, dtype, rows, vectors, vectors, False, True, True, prefetch.lines, indirect=True)
    tiling = outer_tiling(model, run_sizes(totals, sides), column_counts)

    def flatten(view: View) -> tuple[int, ...] | None:
        step = run_step(view.steps, sides)
        return None if step is None else (view.steps[-2], step, view.steps[-1])

    output = Output(schedule, conv.epilogue, [*sides, group_block, filter_block], flatten)
    x, staging = conv.x, None
    if x.dtype != dtype or x.steps[-1] not in (0, itemsize) or any([axis.padded for axis in conv.axes]):
        staging = Staging(
            schedule, conv.axes, list(map(gathering, conv.axes, sides)), sides, dtype, 1, group_block * conv.channels
        )
        pixel_steps, taps, group_step = staging.pixel_steps, staging.tap_offsets, conv.channels * itemsize
    else:
        pixel_steps, group_step = [axis.stride * step for axis, step in zip(conv.axes, x.steps)], x.steps[-2]
        taps = [[tap * axis.dilation * step for tap in range(axis.kernel)] for axis, step in zip(conv.axes, x.steps)]
    # With few channels, the taps along a row are one longer run of the depth.
    joined = len(taps[-1])
    if channel_block < conv.channels or taps[-1] != [tap * conv.channels * itemsize for tap in range(joined)]:
        joined = 1
    tap_offsets = grid_offsets([*taps[:-1], taps[-1][::joined]])
    row_offsets = grid_offsets([[i * step for i in range(side)] for side, step in zip(sides, pixel_steps)])

    with schedule.tasks((conv.filters, task_filters), *zip(totals, sides), (conv.groups, group_block)) as task:
        all_filters, *box, groups = task
        first_input = x.address + groups.start * x.steps[-2]
        if staging:
            channels = groups._replace(size=groups.size * conv.channels, limit=groups.limit * conv.channels)
            image = View(first_input, (*x.steps[:-2], x.steps[-1]), x.dtype)
            staging.fill(image, [block.start for block in box], channels)
            first_input = staging.address
        else:
            first_input = View(first_input, tuple(pixel_steps), dtype).at(box).address
        with schedule.loop(all_filters, filter_block) as filters:
            filters = filters._replace(start=filters.start + all_filters.start)
            block = [*box, groups, filters]
            with schedule.loop(whole(conv.channels), channel_block) as slab:
                a = View(first_input + slab.start * itemsize, (group_step, 0, itemsize), dtype)
                b = Panels(
                    weights.at(groups, slab, filters),
                    weights.group_step,
                    weights.tap_step * joined,
                    0,
                    weights.filter_step * panel,
                )
                down, across = channel_block * weights.channel_step, filter_block * weights.filter_step
                ahead = b.address + down + slab.last * (across - weights.group_step)
                multiply(
                    schedule, tiling, (groups.size, run_size(box), filters.size, slab.size * joined), a, b,
                    output.words(block, depth=slab),
                    tap_offsets=tap_offsets, row_offsets=row_offsets, prefetch=(ahead, prefetch.step),
                )  # fmt: skip
            output.finish(block)
    return schedule.plan()
