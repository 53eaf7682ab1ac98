"""`jit:direct`: any convolution on the contraction tile. Its rows are output pixels and its columns are filters.

Tables give the offset of each pixel and of each tap, so a tile runs on across the ends of the image's rows.
"""

import math
from typing import NamedTuple

from ..._symbolic import gcd, maximum, minimum
from ...primitives.problem import Problem
from .. import isa as machine
from ..boxes import run_of, run_size, run_sizes, run_step, share_out
from ..codegen.builder import Builder
from ..contraction.factors import factors_of
from ..contraction.output import Output
from ..contraction.tile import Tile
from ..contraction.tiling import NO_PREFETCH, Panels, multiply, outer_tiling, panel_width, prefetch_for, tile_height
from ..elementwise.plan import plan_empty_sum
from ..isa import BASELINE, Isa
from ..schedule import LINE, WORD, Address, Block, Expr, Plan, Schedule, ceil_div, even_step, scaled, whole
from ..views import View
from ..windows.staging import Staging, gathering
from .geometry import Conv, conv_of, cycles_of, grid_offsets
from .weights import PackedWeights, pack_weights, weights_layout

_DEPTH_BYTES = 4608
"""Of one row of a tile in one pass. Neighbouring pixels share most of theirs, so this can be more than matmul's."""


def _split(conv: Conv, schedule: Schedule, panel: int, tile_rows: int) -> tuple[list[int], int, int]:
    """A task's box of pixels, its groups and its filters."""
    itemsize, l2, threads = conv.arithmetic.a.itemsize, machine.host_caches().l2, schedule.threads
    groups = even_step(conv.groups, maximum(1, 4 * LINE // (minimum(conv.channels, conv.filters) * itemsize)))
    inputs_per_pixel = math.prod([minimum(axis.stride, axis.kernel) for axis in conv.axes]) * groups * conv.channels
    most = minimum(maximum(l2 // (4 * inputs_per_pixel * itemsize), 16 * tile_rows), 64 * tile_rows)
    totals, group_parts = [axis.outputs for axis in conv.axes], ceil_div(conv.groups, groups)
    parts = threads // gcd(threads, group_parts)
    extra = {"extra_rows": 4, "extra_filters": 4 * inputs_per_pixel / (conv.taps * conv.channels)}  # by bytes read
    parts, filters = share_out(parts, conv.pixels, conv.filters, panel, **extra)
    return run_of(totals, most, parts, tile_rows), groups, filters


def layout_for(conv: Conv, isa: Isa) -> PackedWeights:
    itemsize = conv.arithmetic.a.itemsize
    channel_block = even_step(conv.channels, _DEPTH_BYTES // (conv.taps * itemsize), LINE // itemsize)
    return weights_layout(
        conv, panel_width(isa, conv.arithmetic.sums, conv.filters), minimum(conv.channels, channel_block)
    )


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    if problem.inputs[1].shape[1] == 0:
        return plan_empty_sum(problem, isa, threads)
    schedule = Schedule(isa, threads, cycles_of(problem))
    conv = conv_of(problem, factors_of(schedule, problem, dot_products=True))
    weights = layout_for(conv, isa)
    layout = "direct", conv.groups, weights.panel, weights.channel_block, conv.arithmetic.b.char
    with schedule.deriving(conv.constant_w, layout, weights.size) as address:
        weights = weights._replace(address=address)
        pack_weights(schedule, conv, weights)
    write_direct(schedule, conv, weights)
    return schedule.plan()


class GridArguments(NamedTuple):
    """Followed by the size and the step of each axis, innermost first."""

    table: Address
    axes: int


class Grid(NamedTuple):
    """Lists the offset of each position in a box, in C order. In the plan the list would tie it to one image size."""

    isa: Isa = BASELINE

    def generate(self) -> str:
        k = Builder(self.isa)
        args = k.arguments(GridArguments)
        table, filled = args.table, k.variable(WORD)
        k.store(table, k.integer(0))
        with k.loop(0, args.axes * (2 * WORD), 2 * WORD) as axis:
            size, step, inner = k.load(args.tail + axis), k.load(args.tail + axis + WORD), filled.value
            with k.loop(1, size) as position, k.loop(0, inner, WORD) as at:
                k.store(table + position * inner + at, k.load(table + at) + position * step)
            filled.value = inner * size
        return k.finish()


class _Image:
    """The inputs of a box of outputs, staged if they are padded or are not yet as the tile reads them."""

    def __init__(self, schedule: Schedule, conv: Conv, sides: list[int], group_block: int, channel_block: int) -> None:
        x, axes, dtype, self._conv, self._staging = conv.x, conv.axes, conv.arithmetic.a, conv, None
        whole_lanes = conv.channels % conv.arithmetic.per_lane == 0
        if (
            x.dtype != dtype
            or x.steps[-1] not in (0, dtype.itemsize)
            or not whole_lanes
            or any([a.padded for a in axes])
        ):
            gatherings, channels = list(map(gathering, axes, sides)), group_block * conv.channels
            self._staging = staging = Staging(schedule, axes, gatherings, sides, dtype, 1, channels, conv.x_zero)
            self._steps, taps, self.group_step = (
                staging.pixel_steps,
                staging.tap_offsets,
                conv.channels * dtype.itemsize,
            )
        else:
            self._steps, self.group_step = [axis.stride * step for axis, step in zip(axes, x.steps)], x.steps[-2]
            taps = [[(t * a.dilation - a.before) * step for t in range(a.kernel)] for a, step in zip(axes, x.steps)]
        run = [taps[-1][0] + tap * conv.channels * dtype.itemsize for tap in range(len(taps[-1]))]
        self.joined = len(run) if taps[-1] == run and channel_block == conv.channels else 1
        """With few channels, the taps along a row are one longer run of the depth."""
        self.tap_offsets = grid_offsets([*taps[:-1], taps[-1][:: self.joined]])
        self.row_offsets = schedule.shared(math.prod(sides) * WORD)
        with schedule.tasks():
            grid = [word for axis in zip(sides[::-1], self._steps[::-1]) for word in axis]
            schedule.call(Grid(), GridArguments(self.row_offsets, len(sides)), grid)

    def fetch(self, box: list[Block], groups: Block) -> Expr:
        """The address that the offsets count from."""
        x, channels = self._conv.x, self._conv.channels
        start = x.address + groups.start * x.steps[-2]
        if not self._staging:
            return View(start, tuple(self._steps), x.dtype).at(box).address
        image = View(start, (*x.steps[:-2], x.steps[-1]), x.dtype)
        self._staging.fill(image, [part.start for part in box], scaled(groups, channels))
        return self._staging.address


def write_direct(schedule: Schedule, conv: Conv, weights: PackedWeights) -> None:
    isa, arithmetic, panel, l2 = schedule.isa, conv.arithmetic, weights.panel, machine.host_caches().l2
    totals, itemsize = [axis.outputs for axis in conv.axes], arithmetic.a.itemsize
    sides, group_block, task_filters = _split(conv, schedule, panel, tile_height(isa, arithmetic, panel, conv.pixels))
    filter_block = minimum(task_filters, even_step(task_filters, l2 // (3 * weights.filter_step), panel))
    rows, vectors = tile_height(isa, arithmetic, panel, math.prod(sides)), panel // isa.lanes(arithmetic.sums)
    streamed = weights.size > l2 // 2 and group_block == 1
    prefetch = prefetch_for(vectors * isa.vector_bytes, math.prod(sides) // rows) if streamed else NO_PREFETCH
    model = Tile(isa, arithmetic, rows, vectors, vectors, False, True, True, prefetch.lines, indirect=True)
    tiling = outer_tiling(model, run_sizes(totals, sides), conv.filters)

    def flatten(view: View) -> tuple[int, ...] | None:
        step = run_step(view.steps, sides)
        return None if step is None else (view.steps[-2], step, view.steps[-1])

    output = Output(schedule, conv.epilogue, [*sides, group_block, filter_block], flatten)
    image = _Image(schedule, conv, sides, group_block, weights.channel_block)
    steps = weights.group_step, weights.tap_step * image.joined, vectors * isa.vector_bytes, weights.filter_step * panel
    down, across = weights.channel_block * weights.channel_step, filter_block * weights.filter_step

    with schedule.tasks((conv.filters, task_filters), *zip(totals, sides), (conv.groups, group_block)) as task:
        some_filters, *box, groups = task
        first_input = image.fetch(box, groups)
        with schedule.loop(some_filters, filter_block) as filters:
            block = [*box, groups, filters._replace(start=filters.start + some_filters.start)]
            with schedule.loop(whole(conv.channels), weights.channel_block) as slab:
                a = View(first_input + slab.start * itemsize, (image.group_step, 0, itemsize), arithmetic.a)
                b = Panels(weights.at(groups, slab, block[-1]), *steps)
                ahead = b.address + down + slab.last * (across - weights.group_step)
                multiply(
                    schedule, tiling, (groups.size, run_size(box), filters.size, slab.size * image.joined), a, b,
                    output.words(block, depth=slab),
                    tap_offsets=image.tap_offsets, row_offsets=image.row_offsets, prefetch=(ahead, prefetch.step),
                )  # fmt: skip
            output.finish(block)
