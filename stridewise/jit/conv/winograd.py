"""`jit:winograd`: 3x3 convolutions in a quarter, or four ninths, of the multiplications.

A task takes a box of tiles from pixels to points, multiplies them by the weights at each point, and takes the products
back to pixels, all within the cache. Many threads with few tiles share out each of those steps instead.

The transforms mix a whole tile, so one whose inputs differ too much in size, or are not finite, is computed directly:
see `winograd_guards`.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..._symbolic import gcd, maximum, minimum
from ...primitives.dtypes import FLOAT32
from ...primitives.problem import Problem
from .. import isa as machine
from ..boxes import run_of, run_size, run_sizes, share_out
from ..contraction.factors import factors_of
from ..contraction.output import Output
from ..contraction.tile import Tile
from ..contraction.tiling import NO_PREFETCH, Panels, multiply, outer_tiling, panel_width, prefetch_for, tile_height
from ..elementwise.emit import emit
from ..elementwise.kernel import Stores
from ..isa import Isa
from ..matmul import gemm
from ..schedule import (
    LINE,
    WORD,
    Block,
    Expr,
    Plan,
    Schedule,
    ceil_div,
    even_step,
    odd_lines,
    round_up,
    scaled,
    whole,
)
from ..views import View, copy_to, dense_view
from ..windows.axis import Axis
from ..windows.staging import Staging, gathering
from . import winograd_guards as guards
from . import winograd_kernels as kernels
from .geometry import Conv, conv_of, cycles_of
from .weights import PackedWeights, pack_weights, weights_layout
from .winograd_kernels import TransformArguments

TOLERANCE = 1e-6
"""See `Algorithm.window_tolerance`. The worst tiles that a search found to pass the screen reach under 4e-7."""
_SIZE = FLOAT32.itemsize
_DEPTH = {2: 512, 4: 128}
"""Channels in one chain of additions. F(4x4)'s output transform magnifies their error: 512 would reach 7e-6."""
_FEWEST_TILES = 12
"""For each thread beyond two. With fewer, boxes would repeat too much of each other's work."""


def decline(problem: Problem, isa: Isa) -> str | None:
    window, w = problem.window, problem.inputs[1]
    assert window is not None
    if w.shape[2:] != (3, 3):
        return "the kernel is not 3x3"
    if window.stride != (1, 1) or window.dilation != (1, 1) or window.groups != 1:
        return "stride or dilation or groups is not 1"
    if problem.accumulator != FLOAT32:
        return "the accumulator is not float32"
    return gemm.decline(problem, isa) if w.shape[1] else "no input channels"


def _fetch_time(size: int, isa: Isa) -> float:
    """For each vector of weights that take `size` bytes in all, in multiply-adds, of which a core does two a cycle."""
    caches, bandwidth = machine.host_caches(), machine.host_bandwidth()
    if size <= caches.l2:
        return 1
    return 2 * max(isa.vector_bytes, 32) / (bandwidth.l3 if size <= caches.l3 // 2 else bandwidth.memory)


def _costs(problem: Problem, isa: Isa) -> dict[int, float]:
    """Estimated times, in vector multiply-adds, by the size of the output tile; 1 is the direct algorithm."""
    (images, filters, height, width), channels = problem.dst.shape, problem.inputs[1].shape[1]
    lanes = isa.lanes(FLOAT32)
    inputs, outputs, costs = ceil_div(channels, lanes), ceil_div(filters, lanes), {}
    for m, transform in ((1, 0), (2, 5), (4, 7)):
        points, tiles = 9 if m == 1 else (m + 2) ** 2, images * ceil_div(height, m) * ceil_div(width, m)
        weights = points * channels * outputs
        # Weights that outgrow a cache arrive at a rate that only enough tiles can hide.
        fetch = _fetch_time(weights * isa.vector_bytes, isa)
        costs[m] = weights * maximum(tiles + fetch / 3, fetch) * (1 + 6 / channels if m > 1 else 1)
        costs[m] += tiles * points * (inputs + outputs) * transform
        if not problem.constants[1]:
            costs[m] += weights * (fetch + 3)
    return costs


def defer(problem: Problem, isa: Isa) -> str | None:
    costs = _costs(problem, isa)
    if minimum(costs[2], costs[4]) < 0.9 * costs[1]:
        return None
    return "too few channels or pixels to repay the transforms"


class _Weights(NamedTuple):
    taps: PackedWeights
    """For repairs."""
    points: View
    """[point][block of channels][panel][channel][filter]. It has steps for points, and for the starts of blocks and of
    panels."""
    depth_step: int
    """The channels in a block."""
    gains: Expr
    floors: Expr


def _transform_weights(schedule: Schedule, conv: Conv, m: int, panel: int, depth: int) -> _Weights:
    isa, taps, filters = schedule.isa, weights_layout(conv, panel, conv.channels), round_up(conv.filters, panel)
    point_step = odd_lines(filters * round_up(conv.channels, depth) * _SIZE)
    gains_at = taps.size + (m + 2) ** 2 * point_step
    floors_at = gains_at + round_up(conv.channels * _SIZE, LINE)
    with schedule.deriving(conv.constant_w, ("winograd", m, panel), floors_at + filters * _SIZE) as address:
        taps, norms = taps._replace(address=address), schedule.shared(filters * conv.channels * _SIZE)
        points = View(address + taps.size, (point_step, filters * _SIZE, depth * _SIZE), FLOAT32)
        weights = _Weights(taps, points, depth, address + gains_at, address + floors_at)
        pack_weights(schedule, conv, taps)
        with schedule.tasks((conv.channels, depth), (conv.filters, panel)) as (slab, some):
            arguments = kernels.FilterArguments(
                vectors=slab.size * (panel // isa.lanes(FLOAT32)),
                taps=taps.address + some.start * taps.filter_step + slab.start * (panel * _SIZE),
                tap_step=taps.tap_step,
                points=points.pick((1, 2)).at([slab, some]).address,
                point_step=point_step,
                norms=norms + (some.start * conv.channels + slab.start * panel) * _SIZE,
            )
            schedule.call(kernels.FilterTransform(isa, m), arguments)
        with schedule.tasks():
            sizes = conv.channels, conv.filters, panel
            schedule.call(guards.Gains(isa), guards.GainArguments(*sizes, norms, weights.gains, weights.floors))
    return weights


def _split(conv: Conv, m: int, tiles: list[int], panel: int, schedule: Schedule) -> tuple[list[int], int, int]:
    """A task's box of tiles, its filters, and how many of those it takes at a time."""
    points, l2 = (m + 2) ** 2, machine.host_caches().l2
    at_once = maximum(panel, 32)
    per_tile = (points + 1.5 * m * m) * (conv.channels + minimum(at_once, conv.filters)) * _SIZE
    weights = points * conv.channels * conv.filters * _SIZE
    fetch = _fetch_time(weights, schedule.isa)
    # Each box reads all the weights, so if those come from far away a box must be large even if it spills.
    fewest = maximum(12 if weights <= l2 else 28 if weights <= 8 * l2 else 56, 2 * fetch)
    most = math.floor(maximum(minimum(0.75 * l2 / per_tile, 96), fewest))
    # On Zen 3 a tile's input transform takes as long as its products with 10 filters.
    extras = {"extra_rows": 0.6 * fetch, "extra_filters": 10}
    parts, filters = share_out(schedule.threads, math.prod(tiles), conv.filters, panel, **extras)
    return run_of(tiles, most, parts, 6), filters, even_step(filters, at_once, panel)


class _Points(NamedTuple):
    """A run of tiles between the two transforms. The views are [point][tile][channel]."""

    inputs: View
    products: View
    flags: Expr

    @classmethod
    def within(cls, memory: Callable[[int], Expr], m: int, tiles: int, channels: int, filters: int) -> "_Points":
        def view(width: int) -> View:
            point_step = odd_lines(tiles * width * _SIZE)
            return View(memory((m + 2) ** 2 * point_step), (point_step, width * _SIZE, _SIZE), FLOAT32)

        return cls(view(channels), view(filters), memory(tiles * WORD))

    def from_tile(self, tile: Expr) -> "_Points":
        inputs, products = [view._replace(address=view.address + tile * view.steps[1]) for view in self[:2]]
        return _Points(inputs, products, self.flags + tile * WORD)


class _Steps:
    """Writes the three steps, for boxes of tiles with the given `sides` and for up to `filters` at a time."""

    def __init__(
        self, schedule: Schedule, conv: Conv, m: int, weights: _Weights, sides: list[int], filters: int
    ) -> None:
        self._schedule, self._conv, self._m, self._weights, self._scales = schedule, conv, m, weights, (1, m, m)
        lanes, pixels = schedule.isa.lanes(FLOAT32), list(map(operator.mul, sides, self._scales))
        self.channels, self.filters = round_up(conv.channels, lanes), round_up(filters, lanes)
        gatherings, shape = list(map(gathering, conv.axes, pixels)), [*pixels, self.filters]
        self._staging = Staging(schedule, conv.axes, gatherings, pixels, FLOAT32, 1, self.channels)
        self._staged = self._staging.address, *self._staging.place_steps
        self._results = dense_view(schedule.scratch(math.prod(shape) * _SIZE), shape, FLOAT32)
        self._screen_room = schedule.scratch(math.prod(sides) * (m + 2) ** 2 * _SIZE)

    def _remaining(self, box: Sequence[Block]) -> list[Expr]:
        return [axis.outputs - part.start * self._m for axis, part in zip(self._conv.axes[1:], box[1:])]

    def stage(self, box: Sequence[Block]) -> None:
        """Copies the box's inputs to where the transform and the repairs read them."""
        starts = [part.start * scale for part, scale in zip(box, self._scales)]
        self._staging.fill(self._conv.x.pick((0, 1, 2, 4)), starts, whole(self._conv.channels), Stores.PADDED)

    def to_points(self, box: Sequence[Block], points: _Points) -> None:
        schedule, places = self._schedule, (points.inputs.address, *points.inputs.steps[:2], points.flags)
        tiles = TransformArguments._make((*[part.size for part in box], self.channels, *self._staged, *places))
        screen = guards.ScreenArguments._make((*self._remaining(box), self._weights.gains))
        schedule.call(guards.Screen(schedule.isa, self._m), tiles._replace(points=self._screen_room), screen)
        schedule.call(kernels.InputTransform(schedule.isa, self._m), tiles)

    def multiply(self, points: _Points, some: Block, tiles: Expr, tile_counts: list[int], filters: Block) -> None:
        """At `some` of the points. `tiles` is one of `tile_counts`, and the first is the largest."""
        schedule, conv, (taps, weights, depth_step, *_) = self._schedule, self._conv, self._weights
        isa, panel, vectors = schedule.isa, taps.panel, taps.panel // schedule.isa.lanes(FLOAT32)
        rows = tile_height(isa, conv.arithmetic, panel, tile_counts[0])
        # Weights from beyond L2 are asked for a point ahead. There are too few tiles to hide waiting for them.
        far = (self._m + 2) ** 2 * weights.steps[0] > machine.host_caches().l2
        prefetch = prefetch_for(panel * _SIZE, ceil_div(tile_counts[0], rows), fewest_strips=1) if far else NO_PREFETCH
        model = Tile(isa, conv.arithmetic, rows, vectors, vectors, False, True, True, prefetch.lines)
        shape = [some.limit, tile_counts[0], self.filters]
        output = Output(schedule, copy_to(points.products.at([some])), shape, lambda view: view.steps)
        with schedule.loop(whole(conv.channels), depth_step) as slab:
            first = weights.at([some, slab, filters]).address
            b = Panels(first, weights.steps[0], 0, panel * _SIZE, panel * weights.steps[2])
            multiply(
                schedule, outer_tiling(model, tile_counts, conv.filters), (some.size, tiles, filters.size, slab.size),
                points.inputs.at([some, whole(1), slab]), b, output.words((), depth=slab),
                prefetch=(first + weights.steps[0], prefetch.step),
            )  # fmt: skip

    def to_pixels(self, box: Sequence[Block], points: _Points, filters: Block) -> None:
        schedule, conv, results, taps = self._schedule, self._conv, self._results, self._weights.taps
        places = results.address, *results.steps[:3], points.products.address, *points.products.steps[:2], points.flags
        tiles = TransformArguments._make((*[part.size for part in box], filters.size, *places))
        schedule.call(kernels.OutputTransform(schedule.isa, self._m), tiles)
        weights = (
            taps.address + filters.start * taps.filter_step,
            taps.panel,
            self._weights.floors + filters.start * _SIZE,
        )
        repair = guards.RepairArguments._make((*self._remaining(box), *self._staged, conv.channels, *weights))
        schedule.call(guards.Repair(schedule.isa, self._m), tiles, repair)
        block = [*map(_pixels, box, self._scales, conv.axes), filters]
        emit(schedule, block, results, conv.epilogue.map(lambda view: view.pick((0, 1, 2, 4)).at(block)))


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    schedule, costs = Schedule(isa, threads, cycles_of(problem) / 2), _costs(problem, isa)
    conv, m = conv_of(problem, factors_of(schedule, problem)), 4 if costs[4] <= costs[2] else 2
    panel, depth_step = panel_width(isa, FLOAT32, conv.filters), even_step(conv.channels, _DEPTH[m])
    weights = _transform_weights(schedule, conv, m, panel, depth_step)
    tiles = [ceil_div(axis.outputs, scale) for axis, scale in zip(conv.axes, (1, m, m))]
    by_points = threads > 2 and math.prod(tiles) < _FEWEST_TILES * (schedule.threads - 2)
    (_write_by_points if by_points else _write_by_boxes)(schedule, conv, m, weights, tiles)
    return schedule.plan()


def _write_by_boxes(schedule: Schedule, conv: Conv, m: int, weights: _Weights, tiles: list[int]) -> None:
    sides, task_filters, filter_block = _split(conv, m, tiles, weights.taps.panel, schedule)
    steps = _Steps(schedule, conv, m, weights, sides, filter_block)
    points = _Points.within(schedule.scratch, m, math.prod(sides), steps.channels, steps.filters)
    with schedule.tasks((conv.filters, task_filters), *zip(tiles, sides)) as (some_filters, *box):
        steps.stage(box)
        steps.to_points(box, points)
        with schedule.loop(some_filters, filter_block) as filters:
            filters = filters._replace(start=some_filters.start + filters.start)
            steps.multiply(points, whole((m + 2) ** 2), run_size(box), run_sizes(tiles, sides), filters)
            steps.to_pixels(box, points, filters)


def _write_by_points(schedule: Schedule, conv: Conv, m: int, weights: _Weights, tiles: list[int]) -> None:
    """Each step is a stage, so that the products can be shared out by point. No work and no weight is then repeated."""
    count, threads, point_count = math.prod(tiles), schedule.threads, (m + 2) ** 2
    sides = run_of(tiles, count, threads)
    steps = _Steps(schedule, conv, m, weights, sides, conv.filters)
    points = _Points.within(schedule.shared, m, count, steps.channels, steps.filters)

    def in_box(box: list[Block]) -> _Points:
        return points.from_tile((box[0].start * tiles[1] + box[1].start) * tiles[2] + box[2].start)

    with schedule.tasks(*zip(tiles, sides)) as box:
        steps.stage(box)
        steps.to_points(box, in_box(box))
    filter_block = round_up(ceil_div(conv.filters, threads // gcd(threads, point_count)), weights.taps.panel)
    with schedule.tasks((conv.filters, filter_block), (point_count, 1)) as (filters, point):
        products = points.products.at([whole(1), whole(1), filters])
        steps.multiply(points._replace(products=products), point, count, [count], filters)
    with schedule.tasks(*zip(tiles, sides)) as box:
        steps.stage(box)
        steps.to_pixels(box, in_box(box), whole(conv.filters))


def _pixels(tiles: Block, scale: int, axis: Axis) -> Block:
    """The outputs in a block of tiles, of which the image's last may be partly outside it."""
    block = scaled(tiles, scale)
    return block._replace(size=block.size - tiles.last * (-axis.outputs % scale))
