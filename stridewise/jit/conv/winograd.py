"""`jit:winograd`: 3x3 convolutions as F(4x4, 3x3) or F(2x2, 3x3), in a quarter or four ninths of the multiplications.

Here a *tile* is m x m outputs. Its (m + 2) x (m + 2) inputs are transformed to as many *points*. At each point there is
then one matrix product, in which M is the tiles, N the filters and K the channels.

    transform the weights to [point][block of KC channels][panel][channel][NR filters]
    for each (filters, box of tiles), in parallel
      stage the box's inputs, screen them, and transform them to [point][tile][channel]
      for each NC filters
        for each KC channels, for each point: multiply, into [point][tile][filter]
        transform the products to pixels, repair the flagged tiles, and run the epilogue

So the points never leave the cache. With many threads and few tiles, the two transforms and the products are three
stages instead. So they are for large weights that are not constant, as in training: the task of a panel then transforms
KC channels of it at a time, just before their products. `winograd_guards` explains the screen and the repairs.

Unless one says otherwise, the numbers were set on Zen 1 (AVX2) by the reasoning given, and no sweep is on record.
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
from ..contraction import costs
from ..contraction.factors import factors_of
from ..contraction.output import Output
from ..contraction.rounding import round_rows, rounded_pitch, step_for_blocks
from ..contraction.tiling import (
    NO_PREFETCH,
    Panels,
    multiply,
    outer_tiling,
    panel_tile,
    prefetch_for,
    tile_height,
)
from ..elementwise.emit import emit
from ..elementwise.kernel import Stores
from ..isa import Isa
from ..matmul import gemm
from ..schedule import (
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
from ..windows.staging import Staging, gathering
from . import choosing
from . import winograd_guards as guards
from . import winograd_kernels as kernels
from .geometry import Conv, conv_of, cycles_of
from .winograd_tiles import count_tiles, pixels_in, transform_arguments, without_groups
from .winograd_weights import TransformedWeights, room_for_a_block, rows_of_points, transform_weights, write_gains

TOLERANCE = 1e-6
"""See `Algorithm.window_tolerance`. The worst tiles that a search found to pass the screen reach under 4e-7."""
_SIZE = FLOAT32.itemsize
_FILTERS_AT_ONCE = 32
"""NC, unless a panel is wider. It is small so that the products, at 36 points, leave L2 to the inputs."""
_MOST_TILES, _TILE_MULTIPLE = 96, 6
"""In a box. The latter is MR on x86."""
_FEWEST_TILES_IN_A_BOX = 12, 28, 56
"""If the weights fit in L2, in eight times L2, or not even in that. Each box reads all of them, so the further they
come from, the more tiles must share that cost, even if the box then outgrows L2."""
_FETCHING_SHARE = 0.6
"""The part of the time to fetch the weights that counts as a task's overhead. Set on Ice Lake."""
_INPUT_TRANSFORM_FILTERS = 10
"""On Zen 3 a tile's input transform takes as long as its products with this many filters."""
_FEWEST_TILES_FOR_A_THREAD = 12
"""For each thread beyond two. With fewer, boxes would repeat too much of each other's work. Set on Zen 3, with a model
of many cores."""


def decline(problem: Problem, isa: Isa) -> str | None:
    return choosing.unfit_for_winograd(problem) or gemm.decline(problem, isa)


def decline_rounded(problem: Problem, isa: Isa, rounds_to: str) -> str | None:
    return decline(problem, isa) or gemm.decline_rounded(problem, isa, rounds_to)


def _task_size(schedule: Schedule, conv: Conv, weights: TransformedWeights) -> tuple[list[int], int, int]:
    """A task's box of tiles, its filters, and NC."""
    m, panel, l2 = weights.m, weights.taps.panel, machine.host_caches().l2
    points, tiles, at_once = (m + 2) ** 2, count_tiles(conv, m), maximum(panel, _FILTERS_AT_ONCE)
    # A box's points and pixels, in and out, take three quarters of L2. Pixels count 1.5 times, for the overlap.
    # With 512 KiB, F(4x4) and 64 channels, a tile takes 60 * 96 * 4 bytes, so 17 fit.
    tile_bytes = (points + 1.5 * m * m) * (conv.channels + minimum(at_once, conv.filters)) * _SIZE
    weight_bytes = points * conv.channels * conv.filters * weights.arithmetic.b.itemsize
    fetch = costs.fetch_time(weight_bytes, schedule.isa)
    distance = 0 if weight_bytes <= l2 else 1 if weight_bytes <= 8 * l2 else 2
    fewest = maximum(_FEWEST_TILES_IN_A_BOX[distance], 2 * fetch)  # twice what hides the fetch; set on Ice Lake
    most = math.floor(maximum(minimum(0.75 * l2 / tile_bytes, _MOST_TILES), fewest))
    parts, filters = share_out(
        schedule.threads, math.prod(tiles), conv.filters, panel,
        extra_rows=_FETCHING_SHARE * fetch, extra_filters=_INPUT_TRANSFORM_FILTERS,
    )  # fmt: skip
    return run_of(tiles, most, parts=parts, multiple=_TILE_MULTIPLE), filters, even_step(filters, at_once, panel)


class _Points(NamedTuple):
    """Consecutive tiles between the two transforms. The views have steps for (point, tile, channel or filter).

    For inputs in blocks the last holds only for the start of a block of KC.
    """

    inputs: View
    products: View
    flags: Expr

    def from_tile(self, tile: Expr) -> "_Points":
        def moved(view: View) -> View:
            return view._replace(address=view.address + tile * view.steps[1])

        return _Points(moved(self.inputs), moved(self.products), self.flags + tile * WORD)


class _BoxWriter:
    """Writes the work on boxes of tiles with the given `sides`, for up to `filters` at a time."""

    def __init__(
        self, schedule: Schedule, conv: Conv, weights: TransformedWeights, *, sides: list[int], filters: int
    ) -> None:
        m, lanes = weights.m, schedule.isa.lanes(FLOAT32)
        self._schedule, self._conv, self._weights, self._m = schedule, conv, weights, m
        self._scales, self._sides = (1, m, m), sides
        self._channels, self._filters = round_up(conv.channels, lanes), round_up(filters, lanes)
        pixels = list(map(operator.mul, sides, self._scales))
        gatherings = list(map(gathering, conv.axes, pixels))
        self._staging = Staging(
            schedule, conv.axes, gatherings, sides=pixels, dtype=FLOAT32, outer=1, inner=self._channels
        )
        self._staged = View(self._staging.address, tuple(self._staging.place_steps), FLOAT32)
        shape = [*pixels, self._filters]
        self._results = dense_view(schedule.scratch(math.prod(shape) * _SIZE), shape, FLOAT32)
        self._screen_room = schedule.scratch(math.prod(sides) * (m + 2) ** 2 * _SIZE)

    def points_in(self, allocate: Callable[[int], Expr], tiles: int) -> _Points:
        def view(width: int) -> View:
            point_step = odd_lines(tiles * width * _SIZE)
            return View(allocate((self._m + 2) ** 2 * point_step), (point_step, width * _SIZE, _SIZE), FLOAT32)

        def blocked() -> View:
            """[point][block of KC channels][tile][channels and any scales]"""
            block = self._weights.channel_block
            pitch = rounded_pitch(arithmetic, block) if arithmetic.segment else block * _SIZE
            channel_step = step_for_blocks(tiles * pitch, block)
            point_step = odd_lines(round_up(self._conv.channels, block) * channel_step)
            return View(allocate((self._m + 2) ** 2 * point_step), (point_step, pitch, channel_step), arithmetic.a)

        arithmetic = self._weights.arithmetic
        inputs = blocked() if arithmetic.segment or self._weights.by_blocks else view(self._channels)
        return _Points(inputs, view(self._filters), allocate(tiles * WORD))

    def _remaining(self, box: Sequence[Block]) -> list[Expr]:
        """The rows and the columns of outputs from the box's corner to the image's ends."""
        return [axis.outputs - part.start * self._m for axis, part in zip(self._conv.axes[1:], box[1:])]

    def copy_inputs(self, box: Sequence[Block]) -> None:
        """To where the transform and the repairs read them."""
        starts = [part.start * scale for part, scale in zip(box, self._scales)]
        self._staging.fill(without_groups(self._conv.x), starts, whole(self._conv.channels), Stores.PADDED)

    def screen(self, box: Sequence[Block], points: _Points) -> None:
        room = points.inputs._replace(address=self._screen_room)
        tiles = transform_arguments(box, channels=self._channels, pixels=self._staged, points=room, flags=points.flags)
        rows, columns = self._remaining(box)
        screen = guards.ScreenArguments(rows, columns, self._weights.gains)
        self._schedule.call(guards.Screen(self._schedule.isa, self._m), tiles, screen)

    def to_points(self, box: Sequence[Block], points: _Points) -> None:
        schedule, weights, staged = self._schedule, self._weights, self._staged
        if weights.arithmetic.segment:
            return self._to_rounded_points(box, points.inputs)
        with schedule.loop(
            whole(self._channels), weights.channel_block if weights.by_blocks else self._channels
        ) as some:
            pixels, target = staged._replace(address=staged.address + some.start * _SIZE), points.inputs
            target = target.at([whole(1), whole(1), some])
            tiles = transform_arguments(box, channels=some.size, pixels=pixels, points=target)
            schedule.call(kernels.InputTransform(schedule.isa, self._m), tiles)

    def _to_rounded_points(self, box: Sequence[Block], inputs: View) -> None:
        """A tile and a block of channels at a time, so that their floats never leave L1."""
        schedule, weights, points, staged = self._schedule, self._weights, whole((self._m + 2) ** 2), self._staged
        pitch = odd_lines(round_up(weights.channel_block, schedule.isa.lanes(FLOAT32)) * _SIZE)
        floats = View(schedule.scratch(points.limit * pitch), (pitch, _SIZE), FLOAT32)
        cuts = *[(side, 1) for side in box], (whole(self._conv.channels), weights.channel_block)
        with schedule.loops(*cuts) as (image, row, column, channels):
            corner = staged.at(list(map(scaled, (image, row, column), self._scales))).address + channels.start * _SIZE
            arguments = transform_arguments(
                [whole(1)] * 3, channels=channels.size, pixels=staged._replace(address=corner), points=floats, flags=0
            )
            schedule.call(kernels.InputTransform(schedule.isa, self._m), arguments)
            number = (image.start * self._sides[1] + row.start) * self._sides[2] + column.start
            target = inputs.at([whole(1), whole(1)._replace(start=number), channels])
            gains = weights.gains + channels.start * _SIZE
            round_rows(schedule, weights.arithmetic, floats, rows=points, depth=channels, gains=gains, target=target)

    def multiply(self, points: _Points, *, at: Block, tiles: Expr, tile_counts: list[int], filters: Block) -> None:
        """`at` is a block of the points. `tiles` is one of `tile_counts`, of which the first is the largest."""
        schedule, conv, weights, panel = self._schedule, self._conv, self._weights.points, self._weights.taps.panel
        point_step, row_bytes, arithmetic = weights.steps[0], panel * _SIZE, self._weights.arithmetic
        rows = tile_height(schedule.isa, arithmetic, panel=panel, rows=tile_counts[0])
        # Weights from beyond L2 are prefetched a point ahead, and in full: there are too few tiles to hide a wait.
        far = not self._weights.by_blocks and (self._m + 2) ** 2 * point_step > machine.host_caches().l2
        prefetch = prefetch_for(row_bytes, ceil_div(tile_counts[0], rows), fewest_passes=1) if far else NO_PREFETCH
        model = panel_tile(schedule.isa, arithmetic, rows=rows, panel=panel)._replace(prefetches=prefetch.lines)
        tiling = outer_tiling(model, tile_counts, conv.filters)
        by_blocks = self._weights.by_blocks
        with schedule.loop(whole(conv.channels), self._weights.channel_block) as channels:
            for some in rows_of_points(schedule, conv, self._weights, (channels, filters)) if by_blocks else [at]:
                first = weights.address if by_blocks else weights.at([some, channels, filters]).address
                b = Panels(first, panel_step=panel * weights.steps[2], depth_step=row_bytes, batch_step=point_step)
                products = copy_to(points.products.at([some]))
                output = Output(schedule, products, shape=[some.limit, tile_counts[0], self._filters])
                multiply(
                    schedule, tiling, a=points.inputs.at([some, whole(1), channels]), b=b,
                    destination=output.words((), depth=channels),
                    batches=some.size, rows=tiles, columns=filters.size, depth=channels.size,
                    prefetch=first + point_step, prefetch_step=prefetch.step,
                )  # fmt: skip

    def to_pixels(self, box: Sequence[Block], points: _Points, filters: Block) -> None:
        schedule, conv, staged, taps = self._schedule, self._conv, self._staged, self._weights.taps
        tiles = transform_arguments(
            box, channels=filters.size, pixels=self._results, points=points.products, flags=points.flags
        )
        schedule.call(kernels.OutputTransform(schedule.isa, self._m), tiles)
        rows, columns = self._remaining(box)
        repair = guards.RepairArguments(
            rows=rows, columns=columns, channels=conv.channels,
            inputs=staged.address, image_step=staged.steps[0], row_step=staged.steps[1], pixel_step=staged.steps[2],
            weights=taps.address + filters.start * taps.filter_step, panel=taps.panel,
            floors=self._weights.floors + filters.start * _SIZE,
        )  # fmt: skip
        schedule.call(guards.Repair(schedule.isa, self._m), tiles, repair)
        block = [*map(pixels_in, box, self._scales, conv.axes), filters]
        emit(schedule, block, self._results, conv.epilogue.map(without_groups).at(block))


def tile_side(problem: Problem, isa: Isa, rounds_to: str | None = None) -> int:
    """The faster m."""
    small, large = [choosing.winograd_time(problem, isa, m, rounds_to) for m in (2, 4)]
    return 4 if large <= small else 2


def plan(problem: Problem, isa: Isa, threads: int, rounds_to: str | None = None) -> Plan:
    schedule = Schedule(isa, threads, cycles_of(problem) / 2)
    conv = conv_of(problem, factors_of(schedule, problem))
    write_winograd(schedule, conv, tile_side(problem, isa, rounds_to), rounds_to=rounds_to)
    return schedule.plan()


def write_winograd(schedule: Schedule, conv: Conv, m: int, *, rounds_to: str | None = None) -> None:
    tiles, is_constant = math.prod(count_tiles(conv, m)), conv.constant_w is not None
    if not (is_constant or rounds_to) and choosing.transforms_by_blocks(m, tiles, conv.channels * conv.filters):
        return _write_by_points(schedule, conv, room_for_a_block(schedule, conv, m))
    weights = transform_weights(schedule, conv, m, choosing.winograd_arithmetic(m, schedule.isa, rounds_to))
    if tiles < _FEWEST_TILES_FOR_A_THREAD * (schedule.threads - 2):
        _write_by_points(schedule, conv, weights)
    else:
        _write_by_boxes(schedule, conv, weights)


def _write_by_boxes(schedule: Schedule, conv: Conv, weights: TransformedWeights) -> None:
    tiles, all_points = count_tiles(conv, weights.m), whole((weights.m + 2) ** 2)
    sides, filters_in_a_task, filter_block = _task_size(schedule, conv, weights)
    writer = _BoxWriter(schedule, conv, weights, sides=sides, filters=filter_block)
    points = writer.points_in(schedule.scratch, math.prod(sides))
    with schedule.tasks((conv.filters, filters_in_a_task), *zip(tiles, sides)) as (task_filters, *box):
        writer.copy_inputs(box)
        writer.screen(box, points)
        writer.to_points(box, points)
        with schedule.loop(task_filters, filter_block) as filters:
            filters = filters._replace(start=task_filters.start + filters.start)
            writer.multiply(
                points, at=all_points, tiles=run_size(box), tile_counts=run_sizes(tiles, sides), filters=filters
            )
            writer.to_pixels(box, points, filters)


def _write_by_points(schedule: Schedule, conv: Conv, weights: TransformedWeights) -> None:
    """Three stages, so that the products can be shared out by point or by panel. No transform is then repeated."""
    tiles, point_count, threads = count_tiles(conv, weights.m), (weights.m + 2) ** 2, schedule.threads
    count = math.prod(tiles)
    sides = run_of(tiles, _FEWEST_TILES_IN_A_BOX[0], parts=threads)
    writer = _BoxWriter(schedule, conv, weights, sides=sides, filters=conv.filters)
    points = writer.points_in(schedule.shared, count)

    def in_box(box: list[Block]) -> _Points:
        return points.from_tile((box[0].start * tiles[1] + box[1].start) * tiles[2] + box[2].start)

    with schedule.tasks(*zip(tiles, sides)) as box:
        writer.copy_inputs(box)
        writer.to_points(box, in_box(box))
    # The filters are cut too, until the tasks are a multiple of the threads.
    filter_block = round_up(ceil_div(conv.filters, threads // gcd(threads, point_count)), weights.taps.panel)
    steps = (weights.taps.panel, point_count) if weights.by_blocks else (filter_block, 1)
    with schedule.tasks(*zip((conv.filters, point_count), steps)) as (filters, point):
        moved = points._replace(products=points.products.at([whole(1), whole(1), filters]))
        writer.multiply(moved, at=point, tiles=count, tile_counts=[count], filters=filters)
    if weights.by_blocks:
        with schedule.tasks():
            write_gains(schedule, conv, weights)
    with schedule.tasks(*zip(tiles, sides)) as box:
        writer.copy_inputs(box)  # again, for the guards
        writer.screen(box, in_box(box))
        writer.to_pixels(box, in_box(box), whole(conv.filters))
