"""`jit:winograd`: the gradient of 3x3 weights as F(3x3, 4x4), which is the forward pass's F(4x4, 3x3) transposed.

The inputs have the forward transform. A tile's 4x4 gradients go to the points by the transpose of the forward
transform of outputs, and the products come back by that of the filters. At each point there is one matrix product, in
which M is the channels, N the filters and K the tiles.

    for each box of tiles, which is KC
      stage its gradients, and transform them to [panel][point][tile][NR filters]
      for each strip of channels
        stage the box's inputs, and transform them to [point][tile][channel]
        for each panel
          for each point: multiply, into [point][channel][NR filters]
          transform the products to taps, check them, and add them to the sums

So a chain of sums at a point is no longer than a box, and an outlier costs only its own box a repair.
`winograd_kernels` explains the check. The numbers were set on Zen 5.
"""

import math
import operator
from collections.abc import Sequence

from ...._symbolic import pinned
from ....primitives.dtypes import FLOAT32
from ....primitives.problem import Problem
from ...boxes import run_size
from ...contraction import costs
from ...contraction.arithmetic import plain
from ...contraction.output import Output
from ...contraction.rounding import step_for_blocks
from ...contraction.tiling import Panels, multiply, outer_tiling, panel_tile, prefetch_for, tile_height, usual_panel
from ...elementwise.kernel import Stores
from ...isa import Isa
from ...matmul import gemm
from ...schedule import Block, Plan, Schedule, block_sizes, ceil_div, even_step, odd_lines, round_up, whole
from ...views import View, copy_to
from ...windows.axis import Axis
from ...windows.staging import Staging, gathering
from ..choosing import unfit_window
from ..winograd_kernels import InputTransform
from ..winograd_tiles import pixels_in, transform_arguments, without_groups
from .gradient import gradient_of
from .sums import Sums, cut_pixels, share_weights
from .winograd_kernels import M, PeakArguments, Peaks, TapArguments, TapTransform

_SIZE, _POINTS, _SCALES = FLOAT32.itemsize, (M + 2) ** 2, (1, M, M)
_MOST_TILES = 64
"""KC. With half as many, transforming the products makes some layers a quarter slower."""
_STRIP_CHANNELS = 16
"""A strip's points and products then stay in L2 while the gradients' stream past. With 32 it is a seventh slower."""
_MOST_FILTERS = 256
"""In a task. The points of their gradients take 2.4 MB."""
_TRANSFORM_COST, _TAPS_COST = 10, 10
"""At each point: for a vector of a tile's inputs or gradients, and for a vector of a box's products."""


def decline(problem: Problem, isa: Isa) -> str | None:
    if reason := unfit_window(problem._replace(inputs=(problem.dst, problem.dst))):
        return reason
    return gemm.decline(problem, isa) if problem.accumulator == FLOAT32 else "the accumulator is not float32"


def _count_tiles(axes: Sequence[Axis]) -> list[int]:
    return [ceil_div(axis.outputs, scale) for axis, scale in zip(axes, _SCALES)]


def defer(problem: Problem, isa: Isa) -> str | None:
    gradient, lanes = gradient_of(problem), isa.lanes(FLOAT32)
    tiles, vectors = math.prod(_count_tiles(gradient.axes)), ceil_div(gradient.filters, lanes)
    products = gradient.channels * vectors * (tiles + ceil_div(tiles, _MOST_TILES) * _TAPS_COST)
    time = _POINTS * (products + tiles * (ceil_div(gradient.channels, lanes) + vectors) * _TRANSFORM_COST)
    if time < costs.MARGIN * 9 * gradient.channels * vectors * math.prod(gradient.outputs):
        return None
    return "too few channels or pixels to repay the transforms"


class _TransformedFactor:
    """A box's inputs or gradients for up to `width` channels: staged, with their peaks, and at the points.

    The points of each `block` channels are together, as [point][tile][channel].
    """

    def __init__(self, schedule: Schedule, axes: Sequence[Axis], *, sides: list[int], width: int, block: int) -> None:
        self._schedule, self._block, self._of_outputs = schedule, block, axes[-1].kernel == 1
        pixels = list(map(operator.mul, sides, _SCALES))
        gatherings, pitch = list(map(gathering, axes, pixels)), odd_lines(width * _SIZE) // _SIZE
        self._staging = Staging(schedule, axes, gatherings, sides=pixels, dtype=FLOAT32, outer=1, inner=pitch)
        self._staged_pixels = math.prod([each.length for each in gatherings])
        self.staged = View(self._staging.address, tuple(self._staging.place_steps), FLOAT32)
        self.peaks = schedule.scratch(pitch * _SIZE)
        point_step = odd_lines(math.prod(sides) * block * _SIZE)
        self._channel_step = step_for_blocks(_POINTS * point_step, block)
        address = schedule.scratch(round_up(width, block) * self._channel_step)
        self._points = View(address, (point_step, block * _SIZE, _SIZE), FLOAT32)

    def points(self, block: Block) -> View:
        """`block` counts from the first of the channels."""
        return self._points._replace(address=self._points.address + block.start * self._channel_step)

    def transform(self, image: View, box: Sequence[Block], channels: Block) -> None:
        schedule, staged = self._schedule, self.staged
        source = without_groups(image.at([*[whole(1)] * 4, channels]))
        self._staging.fill(source, [side.start * scale for side, scale in zip(box, _SCALES)], channels, Stores.PADDED)
        peaks = PeakArguments(self._staged_pixels, channels.size, staged.address, staged.steps[2], self.peaks)
        schedule.call(Peaks(schedule.isa), peaks)
        with schedule.loop(channels, self._block) as block:
            pixels = staged._replace(address=staged.address + block.start * _SIZE)
            arguments = transform_arguments(box, channels=block.size, pixels=pixels, points=self.points(block))
            schedule.call(InputTransform(schedule.isa, M, of_outputs=self._of_outputs), arguments)


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    gradient, lanes, arithmetic = gradient_of(problem), isa.lanes(FLOAT32), plain(FLOAT32)
    schedule, shape = gradient.schedule(isa, threads), (1, gradient.channels, gradient.filters)
    panel = pinned(even_step(gradient.filters, usual_panel(isa, FLOAT32), lanes))
    tiles = cut_pixels(
        _count_tiles(gradient.axes), most_in_a_box=_MOST_TILES, weight_bytes=math.prod(shape) * 9 * _SIZE,
        pixels_in_each=M * M,
    )  # fmt: skip
    task_channels, task_filters = share_weights(schedule, gradient, tiles, panel=panel, copying_cost=_TRANSFORM_COST)
    task = 1, task_channels, even_step(task_filters, _MOST_FILTERS, panel)
    strip = even_step(task[1], _STRIP_CHANNELS, lanes)
    sums = Sums(schedule, gradient.epilogue, tiles, shape=shape, kernel=gradient.kernel, task=task, strip_rows=strip)
    inputs = _TransformedFactor(schedule, gradient.axes, sides=tiles.box_sides, width=strip, block=strip)
    grads = _TransformedFactor(schedule, gradient.grad_axes, sides=tiles.box_sides, width=task[2], block=panel)
    point_step = odd_lines(strip * panel * _SIZE)
    products = View(schedule.scratch(_POINTS * point_step), (point_step, panel * _SIZE, _SIZE), FLOAT32)
    output = Output(schedule, copy_to(products), shape=[_POINTS, strip, panel])

    row_counts = block_sizes(gradient.channels, task[1], strip)
    height = tile_height(isa, arithmetic, panel=panel, rows=row_counts[0])
    prefetch = prefetch_for(panel * _SIZE, ceil_div(strip, height), fewest_passes=1)
    model = panel_tile(isa, arithmetic, rows=height, panel=panel)._replace(a_dense=False, prefetches=prefetch.lines)
    tiling = outer_tiling(model, row_counts, gradient.filters, lower_tiles=True)

    with sums.boxes() as ((_, _, filters), box):
        grads.transform(gradient.grad, box, filters)
        with sums.strips() as (channels, totals):
            inputs.transform(gradient.x, box, channels)
            with schedule.loop(filters, panel) as some:
                b, offset = grads.points(some), some.start * _SIZE
                multiply(
                    schedule, tiling, a=inputs.points(whole(1)).pick([0, 2, 1]),
                    b=Panels(b.address, panel_step=0, depth_step=b.steps[1], batch_step=b.steps[0]),
                    destination=output.words(()), batches=_POINTS, rows=channels.size, columns=some.size,
                    depth=run_size(box), prefetch=b.address + b.steps[0], prefetch_step=prefetch.step,
                )  # fmt: skip
                images, rows, columns = map(pixels_in, box, _SCALES, gradient.axes)
                x, grad = inputs.staged, grads.staged
                arguments = TapArguments(
                    channels=channels.size, filters=some.size,
                    points=products.address, point_step=point_step, channel_step=products.steps[1],
                    sums=totals.address + offset, tap_step=totals.steps[-2],
                    x_peaks=inputs.peaks, grad_peaks=grads.peaks + offset, boxes=tiles.boxes_in_a_part,
                    images=images.size, rows=rows.size, columns=columns.size,
                    x=x.address, x_image_step=x.steps[0], x_row_step=x.steps[1], x_pixel_step=x.steps[2],
                    grad=grad.address + offset, grad_image_step=grad.steps[0], grad_row_step=grad.steps[1],
                    grad_pixel_step=grad.steps[2],
                )  # fmt: skip
                schedule.call(TapTransform(isa), arguments)
    return schedule.plan()
