"""`jit:direct`: the gradient of any convolution's weights as a matrix product.

M is the channels times the taps, N the filters, and K the pixels. As in the forward pass, A is never built: an element
lies at the offset of its channel and tap plus that of its pixel. What the tile calls taps are here the rows of a box.

    for each box of pixels, which is KC
      pack its gradients as [group][panel][pixel][NR filters]
      for each strip of channels
        stage the box's inputs
        for each MR channels and taps, for each NR filters: a tile

The numbers were set on Zen 5.
"""

import math

from ...._symbolic import choose, maximum, minimum, pinned, same, surely
from ....primitives.problem import Problem
from ... import isa as machine
from ...boxes import run_size
from ...contraction.arithmetic import plain
from ...contraction.output import Output
from ...contraction.packing import pack
from ...contraction.tile import UNROLL
from ...contraction.tiling import Panels, multiply, outer_tiling, panel_tile, tile_height, usual_panel
from ...isa import Isa
from ...schedule import (
    LINE,
    Block,
    Plan,
    Schedule,
    block_sizes,
    ceil_div,
    even_step,
    odd_lines,
    round_up,
    scaled,
    single,
    whole,
)
from ...views import View, copy_to, dense_view
from ...windows.staging import Staging, gathering
from ..direct import write_grid
from .gradient import Gradient, gradient_of, with_merged_pixels
from .sums import Pixels, Sums, cut_pixels, share_weights

_MOST_PIXELS = 256
"""KC."""
_STRIP_CHANNELS = 96
"""Enough that staging reads long runs of each pixel, and few enough that it leaves most of L2 to the gradients."""
_MOST_ROWS_IN_PLACE = 32
"""More rows repay packing even a dense panel, whose vectors may straddle cache lines."""
_MOST_PREFETCHES = 8
"""Cache lines for each turn of a tile's inner loop, which is more than memory delivers in that time."""
_TRANSPOSED_RATE = 0.95
"""What transposing the result is taken to leave of the speed."""
_COPYING_COST = 8
"""Packing a task's gradients costs about this many more channels, and staging its inputs this many more filters."""


def _fill(size: int, lanes: int) -> float:
    """The share of the peak rate that a product with so many columns reaches. Narrow tiles wait on their loads."""
    return size / (round_up(size, lanes) + lanes / 4)


def _better_way_round(gradient: Gradient, lanes: int) -> Gradient:
    """In a pointwise one the channels can take the place of the filters, which also spares transposing the result."""
    if _fill(gradient.channels, lanes) < _TRANSPOSED_RATE * _fill(gradient.filters, lanes):
        return gradient
    order = [0, -1, *range(2, 2 + len(gradient.axes)), 1]
    return gradient._replace(
        channels=gradient.filters, filters=gradient.channels, x=gradient.grad, grad=gradient.x,
        epilogue=gradient.epilogue.map(lambda view: view.pick(order)),
    )  # fmt: skip


def _task_sides(schedule: Schedule, gradient: Gradient, pixels: Pixels, panel: int) -> list[int]:
    """A task's groups, channels and filters. Of several groups, it has all the channels in one strip."""
    groups, channels, filters = gradient.groups, gradient.channels, gradient.filters
    if groups > 1 and 2 * channels <= _STRIP_CHANNELS:
        return [even_step(groups, _STRIP_CHANNELS // channels), channels, filters]
    itemsize = gradient.epilogue.accumulator.itemsize
    channels, filters = share_weights(schedule, gradient, pixels, panel=panel, copying_cost=_COPYING_COST)
    # The packed gradients take a quarter of L2.
    most = machine.host_caches().l2 // (4 * _MOST_PIXELS * itemsize)
    return [1, channels, minimum(filters, even_step(filters, most, panel))]


def _panels(
    schedule: Schedule, gradient: Gradient, box: list[Block], *, groups: Block, filters: Block, panel: int
) -> Panels:
    """A box's gradients, packed unless they are one dense panel already and few tiles read them."""
    grad, dtype, sides = gradient.grad, gradient.epilogue.accumulator, [side.limit for side in box]
    row_bytes, pixel_axes = panel * dtype.itemsize, range(len(box))
    in_box = dense_view(0, [*sides, panel], dtype).steps
    line_step, panel_step = sides[-1] * row_bytes, math.prod(sides) * row_bytes
    is_panel = same((gradient.groups, gradient.filters), (1, panel)) and grad.dtype == dtype
    is_panel = is_panel and surely(gradient.channels * gradient.taps <= _MOST_ROWS_IN_PLACE)
    steps = zip((*sides, panel), grad.pick([*pixel_axes, -1]).steps, in_box)
    if is_panel and all([same(side, 1) or same(step, wanted) for side, step, wanted in steps]):
        return Panels(grad.at(box).address, panel_step, row_bytes, tap_step=line_step)
    group_step = ceil_div(filters.limit, panel) * panel_step
    address = schedule.scratch(groups.limit * group_step)
    with schedule.loop(groups, 1) as group:
        source = grad.at([*box, single(groups.start + group.start), filters]).pick([*pixel_axes, -1])
        target = View(address + group.start * group_step, (*in_box[:-1], panel_step // panel), dtype)
        pack(schedule, source, target, depth=box, columns=filters, panel=panel)
    return Panels(address, panel_step, row_bytes, batch_step=group_step, tap_step=line_step)


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    gradient, dtype = gradient_of(problem), problem.accumulator
    schedule, lanes, itemsize = gradient.schedule(isa, threads), isa.lanes(dtype), dtype.itemsize
    if gradient.is_pointwise:
        gradient = _better_way_round(with_merged_pixels(gradient), lanes)
    axes, x, shape = gradient.axes, gradient.x, (gradient.groups, gradient.channels, gradient.filters)
    panel = pinned(even_step(gradient.filters, usual_panel(isa, dtype), lanes))
    pixels = cut_pixels(
        gradient.outputs, most_in_a_box=_MOST_PIXELS, weight_bytes=math.prod(shape) * gradient.taps * itemsize
    )
    sides, task = pixels.box_sides, _task_sides(schedule, gradient, pixels, panel)
    strip = minimum(task[1], even_step(task[1], _STRIP_CHANNELS, LINE // itemsize))
    sums = Sums(schedule, gradient.epilogue, pixels, shape=shape, kernel=gradient.kernel, task=task, strip_rows=strip)

    # The inputs keep their layout. Channels-last ones get a pitch that spreads them over the cache's sets.
    width, is_planar = task[0] * strip, abs(x.steps[-1]) > itemsize and abs(x.steps[-3]) < abs(x.steps[-1])
    pitch = choose(width * itemsize > 2 * LINE, odd_lines(width * itemsize) // itemsize, width)
    outer, inner = (width, 1) if is_planar else (1, pitch)
    staging = Staging(
        schedule, axes, list(map(gathering, axes, sides)), sides=sides, dtype=dtype, outer=outer, inner=inner
    )
    channel_step, pixel_steps = staging.outer_step if is_planar else itemsize, staging.pixel_steps
    tap_steps = [offsets[1] if offsets[1:] else 0 for offsets in staging.tap_offsets]
    row_offsets = write_grid(schedule, [strip, *gradient.kernel], [channel_step, *tap_steps])
    line_offsets = write_grid(schedule, sides[:-1], pixel_steps[:-1])

    row_counts = [count * gradient.taps for count in block_sizes(gradient.channels, task[1], strip)]
    rows = tile_height(isa, plain(dtype), panel=panel, rows=maximum(*row_counts))
    # The tiles fetch the next box of the larger tensor, so that copying it does not wait for memory.
    ahead, size = max(gradient.box_runs(sides, task[0] * task[1], task[0] * task[2]), key=lambda run: run.size)
    turns = ceil_div(task[1] * gradient.taps, rows) * ceil_div(task[2], panel) * ceil_div(math.prod(sides), UNROLL)
    prefetch_step = minimum(ceil_div(size, turns), _MOST_PREFETCHES * LINE)
    model = panel_tile(isa, plain(dtype), rows=rows, panel=panel)._replace(
        a_dense=False, indirect=True, prefetches=ceil_div(prefetch_step, LINE)
    )
    tiling = outer_tiling(model, row_counts, gradient.filters, lower_tiles=True)

    with sums.boxes() as ((groups, _, filters), box):
        b = _panels(schedule, gradient, box, groups=groups, filters=filters, panel=panel)
        with sums.strips() as (channels, totals):
            image = x.at([*[whole(1)] * len(box), groups, channels]).pick([*range(len(box)), -1])
            staged = channels if same(task[0], 1) else scaled(groups, strip)
            staging.fill(image, [side.start for side in box], staged)
            matrix = copy_to(totals.pick([0, -2, -1]))
            output = Output(schedule, matrix, shape=[task[0], strip * gradient.taps, task[2]])
            multiply(
                schedule, tiling, a=View(staging.address, (strip * channel_step, 0, pixel_steps[-1]), dtype), b=b,
                destination=output.words((), depth=whole(1)._replace(first=0)),
                batches=groups.size, rows=channels.size * gradient.taps, columns=filters.size, depth=box[-1].size,
                taps=run_size(box[:-1]), tap_offsets=line_offsets, row_offsets=row_offsets,
                prefetch=ahead.at(box).address + size + channels.start * (size // task[1]), prefetch_step=prefetch_step,
            )  # fmt: skip
    return schedule.plan()
