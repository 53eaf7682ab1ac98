"""`jit:direct`: any convolution as a matrix product whose A is never built.

M is the output pixels, N the filters, and K the taps times the channels. An element of A lies at the offset of its
pixel plus that of its tap, each from a table. So a tile runs on across the ends of the image's rows.

    pack the weights as [group][block of channels][panel][tap][channel][NR filters]
    for each (filters, box of pixels, groups), in parallel
      stage the box's inputs, unless they can be read in place, as the interior of a stem is (see `regions.py`)
      for each NC filters
        for each block of channels, which with all its taps is KC
          for each MR pixels, for each NR filters: a tile
        run what is left of the epilogue

Unless one says otherwise, the numbers were set on Zen 1 (AVX2) by the reasoning given, and no sweep is on record.
"""

import math
from typing import NamedTuple

from ..._symbolic import gcd, maximum, minimum
from ...primitives import dtypes
from ...primitives.dtypes import FLOAT32
from ...primitives.problem import Problem
from .. import isa as machine
from ..boxes import run_of, run_size, run_sizes, run_step, share_out
from ..codegen.builder import Builder
from ..contraction.output import Output
from ..contraction.rounding import round_rows, rounded_pitch, step_for_blocks
from ..contraction.tiling import (
    LEAST_WORK,
    NO_PREFETCH,
    Panels,
    multiply,
    outer_tiling,
    panel_tile,
    panel_width,
    prefetch_for,
    tile_height,
)
from ..isa import BASELINE, Isa
from ..matmul import gemm
from ..schedule import LINE, WORD, Address, Block, Expr, Plan, Schedule, ceil_div, even_step, round_up, scaled, whole
from ..views import View
from ..windows.staging import Staging, gathering
from .geometry import Conv, conv_of, cycles_of, grid_offsets, without_idle_taps
from .regions import stem_regions
from .weights import PackedWeights, pack_weights, round_weights, weights_layout
from .zero_points import corrected

_DEPTH_BYTES = 4608
"""The limit on KC, in bytes: 128 float32 channels of a 3x3 kernel. That is over twice matmul's, and six separate rows
would take 27 KiB of L1. But neighbouring pixels share inputs: six in a row read 3 x 8 x 128 floats, which is 12 KiB."""
_GROUP_BYTES = 4 * LINE
"""A task takes enough narrow groups to use this much of each pixel, so that tasks seldom share a cache line."""
_FEWEST_TILES, _MOST_TILES = 16, 64
"""The limits on MC, in tiles. Fewer would not repay fetching the weights, and more would make threads end unevenly."""
_MOST_FIXED_STEPS = 12
"""Up to this depth, as in a 3x3 kernel on four channels, joined taps get a tile without a loop over K."""
_WEIGHTS_COST = 4
"""Fetching a task's weights costs about this many more pixels. Set on Zen 3, with a model of many cores."""


class _TaskSize(NamedTuple):
    sides: list[int]
    """Of its box of pixels."""
    groups: int
    filters: int


def _task_size(conv: Conv, schedule: Schedule, panel: int) -> _TaskSize:
    itemsize, threads = conv.arithmetic.a.itemsize, schedule.threads
    tile_rows = tile_height(schedule.isa, conv.arithmetic, panel=panel, rows=conv.pixels)
    groups = even_step(conv.groups, maximum(1, _GROUP_BYTES // (minimum(conv.channels, conv.filters) * itemsize)))
    inputs_per_pixel = math.prod([minimum(axis.stride, axis.kernel) for axis in conv.axes]) * groups * conv.channels
    # A box's inputs take a quarter of L2, beside the weights. With 512 KiB and 128 float32 channels it has 256 pixels.
    fitting = machine.host_caches().l2 // (4 * inputs_per_pixel * itemsize)
    most_pixels = minimum(maximum(fitting, _FEWEST_TILES * tile_rows), _MOST_TILES * tile_rows)
    # With few channels that is too little work, so the box grows while its inputs and outputs fit.
    vectors = groups * ceil_div(conv.filters, schedule.isa.lanes(conv.arithmetic.sums))
    multiply_adds = vectors * conv.taps * ceil_div(conv.channels, conv.arithmetic.per_lane)
    with_outputs = machine.host_caches().l2 // (4 * (inputs_per_pixel * itemsize + vectors * schedule.isa.vector_bytes))
    most_pixels = maximum(most_pixels, minimum(LEAST_WORK // multiply_adds, with_outputs))
    threads_for_a_group = threads // gcd(threads, ceil_div(conv.groups, groups))
    inputs_cost = _WEIGHTS_COST * inputs_per_pixel / (conv.taps * conv.channels)  # the same for each byte that is read
    pixel_parts, filters = share_out(
        threads_for_a_group, conv.pixels, conv.filters, panel, extra_rows=_WEIGHTS_COST, extra_filters=inputs_cost
    )
    sides = run_of(
        [axis.outputs for axis in conv.axes], most_pixels, parts=pixel_parts, multiple=tile_rows, overhead=_WEIGHTS_COST
    )
    return _TaskSize(sides, groups, filters)


def layout_for(conv: Conv, isa: Isa) -> PackedWeights:
    itemsize = conv.arithmetic.a.itemsize
    multiple = conv.arithmetic.segment or LINE // itemsize
    channel_block = even_step(conv.channels, _DEPTH_BYTES // (conv.taps * itemsize), multiple)
    panel = panel_width(isa, conv.arithmetic.sums, conv.filters)
    return weights_layout(conv, panel, minimum(conv.channels, channel_block))


def _with_narrow_weights(conv: Conv, isa: Isa) -> Conv:
    """Constant 16-bit weights stay so, and the tiles widen them, unless they are too few for their memory to matter."""
    widens = not conv.arithmetic.dot and dtypes.widened(conv.w.dtype) == conv.arithmetic.b != conv.w.dtype
    if conv.constant_w is None or not widens or layout_for(conv, isa).size <= machine.host_caches().l2 // 2:
        return conv
    return conv._replace(arithmetic=conv.arithmetic._replace(b=conv.w.dtype))


def plan(problem: Problem, isa: Isa, threads: int, rounds_to: str | None = None) -> Plan:
    schedule = Schedule(isa, threads, cycles_of(problem))
    conv = corrected(schedule, conv_of(problem, gemm.factors_for(schedule, problem, rounds_to)))
    counts_every_tap = rounds_to or conv.arithmetic.sums.kind == "i"  # in its bounds, or its zero points' corrections
    conv, taps = (conv, []) if counts_every_tap else without_idle_taps(conv)
    conv = _with_narrow_weights(conv, isa)
    weights = layout_for(conv, isa)
    layout = "direct", conv.groups, weights.panel, weights.channel_block, conv.arithmetic.dot, conv.arithmetic.b.char
    gain_bytes = conv.groups * conv.channels * FLOAT32.itemsize if conv.arithmetic.segment else 0
    with schedule.deriving(conv.constant_w, (*layout, repr(taps)), weights.size + gain_bytes) as address:
        weights = weights._replace(address=address)
        if conv.arithmetic.segment:
            round_weights(schedule, conv, weights)
        else:
            pack_weights(schedule, conv, weights)
    for part, is_interior in stem_regions(conv, isa):
        write_direct(schedule, part, weights, by_rows=is_interior)
    return schedule.plan()


class GridArguments(NamedTuple):
    """Followed by the size and the step of each axis, innermost first."""

    table: Address
    axes: int


class Grid(NamedTuple):
    """Writes the table of the offset of each pixel in a box, in C order.

    A table that was stored with the plan would tie the plan to one image size.
    """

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


def write_grid(schedule: Schedule, sides: list[int], steps: list[int]) -> Expr:
    table = schedule.shared(math.prod(sides) * WORD)
    with schedule.tasks():
        grid = [word for axis in zip(sides[::-1], steps[::-1]) for word in axis]
        schedule.call(Grid(), GridArguments(table, len(sides)), grid)
    return table


class _Image:
    """The inputs of a box of outputs, staged if they are padded or are not yet as the tile reads them."""

    def __init__(self, schedule: Schedule, conv: Conv, size: _TaskSize, *, weights: PackedWeights) -> None:
        x, axes, dtype, sides = conv.x, conv.axes, conv.arithmetic.a, size.sides
        self._conv, self._staging, self.channel_step = conv, None, dtype.itemsize
        whole_lanes = conv.channels % conv.arithmetic.per_lane == 0
        readable = x.dtype == dtype and x.steps[-1] in (0, dtype.itemsize) and whole_lanes
        # With one group, a staged pixel is padded to whole lanes, as the weights are, so that taps can be joined.
        channels = round_up(conv.channels, conv.arithmetic.per_lane) if conv.groups == 1 else conv.channels
        if readable and not any([axis.padded for axis in axes]):
            self.steps = [axis.stride * step for axis, step in zip(axes, x.steps)]
            self.group_step = x.steps[-2]
            taps = [[(t * a.dilation - a.before) * step for t in range(a.kernel)] for a, step in zip(axes, x.steps)]
        else:
            self._staging = Staging(
                schedule, axes, list(map(gathering, axes, sides)),
                sides=sides, dtype=dtype, outer=1, inner=size.groups * channels, filler=conv.x_zero,
            )  # fmt: skip
            self.steps, self.group_step = self._staging.pixel_steps, conv.channels * dtype.itemsize
            taps = self._staging.tap_offsets
        adjacent = [taps[-1][0] + tap * channels * dtype.itemsize for tap in range(len(taps[-1]))]
        self.joined = len(adjacent) if taps[-1] == adjacent and weights.channel_block == channels else 1
        """How many taps count as one. If those along a row follow each other in memory, they make one longer loop over
        K: for a 7x7 kernel on 3 channels, 7 loops of 21 in place of 49 loops of 3."""
        self.further_depth = (self.joined - 1) * channels
        """What joining adds to the length of that loop."""
        self.tap_offsets = grid_offsets([*taps[:-1], taps[-1][:: self.joined]])
        self.row_offsets = write_grid(schedule, sides, self.steps)

    def fetch(self, box: list[Block], groups: Block) -> Expr:
        """Stages a box if that is needed. Returns the address that the tables' offsets count from."""
        if not self._staging:
            x = self._conv.x
            start = x.address + groups.start * x.steps[-2]
            return View(start, tuple(self.steps), x.dtype).at(box).address
        _stage(self._staging, self._conv, box, groups)
        return self._staging.address


def _stage(staging: Staging, conv: Conv, box: list[Block], groups: Block) -> None:
    x = conv.x
    image = View(x.address + groups.start * x.steps[-2], (*x.steps[:-2], x.steps[-1]), x.dtype)
    staging.fill(image, [part.start for part in box], scaled(groups, conv.channels))


class _RoundedImage:
    """As `_Image`, for scaled integers. Each pixel has its own scales, so an outlier reaches only its windows.

    The staged floats are rounded to [group][block of channels][staged pixel][channels and their scales].
    """

    joined, further_depth = 1, 0

    def __init__(self, schedule: Schedule, conv: Conv, size: _TaskSize, *, weights: PackedWeights) -> None:
        self._schedule, self._conv, self._weights = schedule, conv, weights
        gatherings, inner = list(map(gathering, conv.axes, size.sides)), size.groups * conv.channels
        self._staging = Staging(schedule, conv.axes, gatherings, sides=size.sides, dtype=FLOAT32, outer=1, inner=inner)
        self._pixels, self._float_pitch = math.prod([x.runs * x.length for x in gatherings]), inner * FLOAT32.itemsize
        self._pitch = rounded_pitch(conv.arithmetic, weights.channel_block)
        self.channel_step = step_for_blocks(self._pixels * self._pitch, weights.channel_block)
        self.group_step = round_up(round_up(conv.channels, weights.channel_block) * self.channel_step, LINE)
        self._address = schedule.scratch(size.groups * self.group_step)

        def moved(offsets: list[int]) -> list[int]:
            return [offset // self._float_pitch * self._pitch for offset in offsets]

        self.tap_offsets = moved(grid_offsets(self._staging.tap_offsets))
        self.steps = moved(self._staging.pixel_steps)
        self.row_offsets = write_grid(schedule, size.sides, self.steps)

    def fetch(self, box: list[Block], groups: Block) -> Expr:
        schedule, conv, size = self._schedule, self._conv, FLOAT32.itemsize
        _stage(self._staging, conv, box, groups)
        floats = View(self._staging.address, (conv.channels * size, size, self._float_pitch), FLOAT32)
        gains = View(self._weights.gains + groups.start * floats.steps[0], floats.steps[:2], FLOAT32)
        integers = View(self._address, (self.group_step, self.channel_step, self._pitch), conv.arithmetic.a)
        with schedule.loops((groups, 1), (whole(conv.channels), self._weights.channel_block)) as block:
            round_rows(
                schedule, conv.arithmetic, floats.at(block).pick((2, 1)), rows=whole(self._pixels), depth=block[1],
                gains=gains.at(block).address, target=integers.at(block).pick((2, 1)),
            )  # fmt: skip
        return self._address


def write_direct(schedule: Schedule, conv: Conv, weights: PackedWeights, *, by_rows: bool = False) -> None:
    """`by_rows` is for one group of images, whose outputs have gaps between their rows.

    The tiles' batch is then the rows of a box in place of the groups, so that they can store to those outputs.
    """
    isa, arithmetic, panel, l2 = schedule.isa, conv.arithmetic, weights.panel, machine.host_caches().l2
    size = _task_size(conv, schedule, panel)
    totals, sides = [axis.outputs for axis in conv.axes], size.sides
    if by_rows:
        sides, size = [1, *sides[1:]], size._replace(sides=[1, *sides[1:]])
    row_sides = [1, 1, sides[2]] if by_rows else sides
    # KC x NC of the weights takes a third of L2, as in matmul.
    filter_block = minimum(size.filters, even_step(size.filters, l2 // (3 * weights.filter_step), panel))
    tile_rows = tile_height(isa, arithmetic, panel=panel, rows=math.prod(row_sides))
    row_bytes, itemsize = panel * arithmetic.per_lane * arithmetic.b.itemsize, arithmetic.a.itemsize
    streamed = weights.size > l2 // 2 and size.groups == 1
    prefetch = prefetch_for(row_bytes, math.prod(sides) // tile_rows) if streamed else NO_PREFETCH

    def flatten(view: View) -> tuple[int, ...] | None:
        """To (batch, pixel, filter)."""
        if by_rows:
            return view.pick([1, 2, -1]).steps
        step = run_step(view.steps, sides)
        return None if step is None else (view.steps[-2], step, view.steps[-1])

    output = Output(
        schedule, conv.epilogue, shape=[*sides, size.groups, filter_block], flatten=flatten,
        may_finish=itemsize == 1 and weights.channel_block >= conv.channels,
    )  # fmt: skip
    model = panel_tile(isa, arithmetic, rows=tile_rows, panel=panel)._replace(
        prefetches=prefetch.lines, indirect=True, finishing=output.finishing
    )
    image = (_RoundedImage if arithmetic.segment else _Image)(schedule, conv, size, weights=weights)
    steps = ceil_div(conv.channels + image.further_depth, arithmetic.per_lane)
    if image.joined > 1 and steps <= _MOST_FIXED_STEPS:
        model = model._replace(fixed_steps=steps)
    tiling = outer_tiling(model, run_sizes(totals, row_sides), conv.filters, lower_tiles=by_rows)
    a_batch_step = image.steps[1] if by_rows else image.group_step
    next_channels, next_filters = weights.channel_block * weights.channel_step, filter_block * weights.filter_step

    with schedule.tasks((conv.filters, size.filters), *zip(totals, sides), (conv.groups, size.groups)) as task:
        task_filters, *box, groups = task
        batches, rows = (box[1], box[2].size) if by_rows else (groups, run_size(box))
        first_input = image.fetch(box, groups)
        with schedule.loop(task_filters, filter_block) as filters:
            filters = filters._replace(start=filters.start + task_filters.start)
            block = [*box, groups, filters]
            with schedule.loop(whole(conv.channels), weights.channel_block) as channels:
                a = View(first_input + channels.start * image.channel_step, (a_batch_step, 0, itemsize), arithmetic.a)
                b = Panels(
                    address=weights.at(groups, channels, filters),
                    panel_step=weights.filter_step * panel,
                    depth_step=row_bytes,
                    batch_step=0 if by_rows else weights.group_step,
                    tap_step=weights.tap_step * image.joined,
                )
                # The next block of channels or, after the last, the first block of the next filters.
                ahead = b.address + next_channels + channels.last * (next_filters - weights.group_step)
                multiply(
                    schedule, tiling, a=a, b=b, destination=output.words(block, depth=channels),
                    batches=batches.size, rows=rows, columns=filters.size, depth=channels.size + image.further_depth,
                    batches_at_once=batches.limit if by_rows else 1,
                    taps=len(image.tap_offsets), tap_offsets=image.tap_offsets, row_offsets=image.row_offsets,
                    prefetch=ahead, prefetch_step=prefetch.step, b_range=conv.w_range,
                )  # fmt: skip
            output.finish(block)
