"""`jit:winograd`: 3x3 convolutions in a quarter, or four ninths, of the multiplications.

A task takes a box of tiles from pixels to points, multiplies them by the weights at each point, and takes the products
back to pixels, all within the cache. The transforms mix a whole tile, so a tile whose inputs differ too much in size,
or are not finite, is computed directly instead: see `winograd_guards`.
"""

import math
from typing import NamedTuple

from ..._symbolic import maximum, minimum
from ...primitives.dtypes import FLOAT32
from ...primitives.problem import Problem
from .. import isa as machine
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
from . import winograd_guards as guards
from . import winograd_kernels as kernels
from .geometry import Axis, Conv, conv_of, cycles_of, run_of, run_size, run_sizes
from .staging import Staging, gathering
from .weights import PackedWeights, pack_weights, weights_layout
from .winograd_kernels import TileArguments

TOLERANCE = 1e-6
"""See `Algorithm.window_tolerance`. The worst tiles that a search found to pass the screen reach under 4e-7."""
_SIZE = FLOAT32.itemsize
_DEPTH = {2: 512, 4: 128}
"""Channels in one chain of additions. F(4x4)'s output transform magnifies their error: 512 would reach 7e-6."""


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


def _costs(problem: Problem, isa: Isa) -> dict[int, float]:
    """Estimated times, in vector multiply-adds, by the size of the output tile; 1 is the direct algorithm."""
    (images, filters, height, width), channels = problem.dst.shape, problem.inputs[1].shape[1]
    lanes, caches = isa.lanes(FLOAT32), machine.host_caches()
    inputs, outputs, costs = ceil_div(channels, lanes), ceil_div(filters, lanes), {}
    for m, transform in ((1, 0), (2, 5), (4, 7)):
        points, tiles = 9 if m == 1 else (m + 2) ** 2, images * ceil_div(height, m) * ceil_div(width, m)
        weights = points * channels * outputs
        # Weights that outgrow a cache arrive at a rate that only enough tiles can hide.
        size = weights * isa.vector_bytes
        fetch = 1 if size <= caches.l2 else 5 if size <= caches.l3 // 2 else 10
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
    gains: Expr
    floors: Expr


def _transform_weights(schedule: Schedule, conv: Conv, m: int, panel: int, depth: int) -> _Weights:
    """`depth` is the channels in a block."""
    isa, taps, filters = schedule.isa, weights_layout(conv, panel, conv.channels), round_up(conv.filters, panel)
    point_step = odd_lines(filters * round_up(conv.channels, depth) * _SIZE)
    gains_at = taps.size + (m + 2) ** 2 * point_step
    floors_at = gains_at + round_up(conv.channels * _SIZE, LINE)
    with schedule.deriving(conv.constant_w, ("winograd", m, panel), floors_at + filters * _SIZE) as address:
        taps, norms = taps._replace(address=address), schedule.shared(filters * conv.channels * _SIZE)
        points = View(address + taps.size, (point_step, filters * _SIZE, depth * _SIZE), FLOAT32)
        weights = _Weights(taps, points, address + gains_at, address + floors_at)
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


def _split(conv: Conv, m: int, tiles: list[int], panel: int, threads: int) -> tuple[list[int], int, int]:
    """A task's box of tiles, its filters, and how many of those it takes at a time."""
    points, l2 = (m + 2) ** 2, machine.host_caches().l2
    at_once = maximum(panel, 32)
    per_tile = (points + 1.5 * m * m) * (conv.channels + minimum(at_once, conv.filters)) * _SIZE
    weights = points * conv.channels * conv.filters * _SIZE
    # Each box reads all the weights, so if those come from far away a box must be large even if it spills.
    most = math.floor(
        maximum(minimum(0.75 * l2 / per_tile, 96), 12 if weights <= l2 else 28 if weights <= 8 * l2 else 56)
    )
    if math.prod(tiles) < threads * minimum(most, 24) and conv.filters >= threads * panel and weights > l2:
        task_filters = round_up(ceil_div(conv.filters, threads), panel)
        return run_of(tiles, most, 1), task_filters, even_step(task_filters, at_once, panel)
    return run_of(tiles, most, threads, 6), conv.filters, even_step(conv.filters, at_once, panel)


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    schedule, costs = Schedule(isa, threads, cycles_of(problem) / 2), _costs(problem, isa)
    conv, m = conv_of(problem, factors_of(schedule, problem)), 4 if costs[4] <= costs[2] else 2
    points, lanes, panel = (m + 2) ** 2, isa.lanes(FLOAT32), panel_width(isa, FLOAT32, conv.filters)
    depth_step = even_step(conv.channels, _DEPTH[m])
    taps, weights, gains, floors = _transform_weights(schedule, conv, m, panel, depth_step)

    scales = (1, m, m)
    tiles = [ceil_div(axis.outputs, scale) for axis, scale in zip(conv.axes, scales)]
    sides, task_filters, filter_block = _split(conv, m, tiles, panel, schedule.threads)
    box_tiles, box_pixels = math.prod(sides), [side * scale for side, scale in zip(sides, scales)]
    channels, padded_filters = round_up(conv.channels, lanes), round_up(filter_block, lanes)
    gatherings = list(map(gathering, conv.axes, box_pixels))
    staging = Staging(schedule, conv.axes, gatherings, box_pixels, FLOAT32, 1, channels)

    def at_points(width: int) -> View:
        point_step = odd_lines(box_tiles * width * _SIZE)
        return View(schedule.scratch(points * point_step), (point_step, width * _SIZE, _SIZE), FLOAT32)

    inputs, products, flags = at_points(channels), at_points(padded_filters), schedule.scratch(box_tiles * WORD)
    result_shape = [*box_pixels, padded_filters]
    results = dense_view(schedule.scratch(math.prod(result_shape) * _SIZE), result_shape, FLOAT32)

    rows, vectors = tile_height(isa, conv.arithmetic, panel, box_tiles), panel // lanes
    # Weights from beyond L2 are asked for a point ahead. There are too few tiles to hide waiting for them.
    far = points * weights.steps[0] > machine.host_caches().l2
    prefetch = prefetch_for(panel * _SIZE, ceil_div(box_tiles, rows), fewest_strips=1) if far else NO_PREFETCH
    model = Tile(isa, conv.arithmetic, rows, vectors, vectors, False, True, True, prefetch.lines)
    tiling = outer_tiling(model, run_sizes(tiles, sides), conv.filters)
    output = Output(schedule, copy_to(products), [points, box_tiles, padded_filters], lambda view: view.steps)

    with schedule.tasks((conv.filters, task_filters), *zip(tiles, sides)) as (some_filters, *box):
        starts, sizes = [part.start * scale for part, scale in zip(box, scales)], [part.size for part in box]
        staging.fill(conv.x.pick((0, 1, 2, 4)), starts, whole(conv.channels), Stores.PADDED)
        staged = staging.address, *staging.place_steps
        remaining = [axis.outputs - start for axis, start in zip(conv.axes, starts)][1:]
        from_pixels = TileArguments._make((*sizes, channels, *staged, inputs.address, *inputs.steps[:2], flags))
        schedule.call(guards.Screen(isa, m), from_pixels, guards.ScreenArguments._make((*remaining, gains)))
        schedule.call(kernels.InputTransform(isa, m), from_pixels)
        with schedule.loop(some_filters, filter_block) as filters:
            start = some_filters.start + filters.start
            with schedule.loop(whole(conv.channels), depth_step) as slab:
                first = weights.address + slab.start * weights.steps[1] + start * weights.steps[2]
                b = Panels(first, weights.steps[0], 0, panel * _SIZE, panel * weights.steps[2])
                a = inputs._replace(address=inputs.address + slab.start * _SIZE)
                extents = points, run_size(box), filters.size, slab.size
                ahead = first + weights.steps[0], prefetch.step
                multiply(schedule, tiling, extents, a, b, output.words((), depth=slab), prefetch=ahead)
            places = results.address, *results.steps[:3], products.address, *products.steps[:2], flags
            to_pixels = TileArguments._make((*sizes, filters.size, *places))
            schedule.call(kernels.OutputTransform(isa, m), to_pixels)
            packed = taps.address + start * taps.filter_step, panel
            repair = guards.RepairArguments._make((*remaining, *staged, conv.channels, *packed, floors + start * _SIZE))
            schedule.call(guards.Repair(isa, m), to_pixels, repair)
            block = list(map(_pixels, box, scales, conv.axes)) + [filters._replace(start=start)]
            emit(schedule, block, results, conv.epilogue.map(lambda view: view.pick((0, 1, 2, 4)).at(block)))
    return schedule.plan()


def _pixels(tiles: Block, scale: int, axis: Axis) -> Block:
    """The outputs in a block of tiles, of which the image's last may be partly outside it."""
    block = scaled(tiles, scale)
    return block._replace(size=block.size - tiles.last * (-axis.outputs % scale))
