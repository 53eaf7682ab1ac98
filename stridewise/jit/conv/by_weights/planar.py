"""`jit:planar`: the gradient of the weights where a group has few filters, with the lanes along a row of pixels.

    for each box of pixels
      stage its inputs and its gradients as planes
      for each channel, each filter, and up to nine taps at a time, whose sums stay in registers
        for each vector of pixels: load its gradients, and multiply them by the inputs under each tap
        add up each sum's lanes

The numbers were set on Zen 3.
"""

import math
import operator
from typing import NamedTuple

from ...._symbolic import minimum
from ....primitives.dtypes import DType
from ....primitives.problem import Problem
from ...boxes import run_size
from ...codegen import access
from ...codegen.builder import Builder
from ...codegen.values import Value
from ...isa import Isa
from ...schedule import WORD, Address, Block, Expr, Plan, ceil_div, even_step, whole
from ...views import View
from ...windows.axis import Axis
from ...windows.staging import Staging, gathering
from ..direct import write_grid
from ..geometry import grid_offsets
from . import depthwise
from .gradient import Gradient, gradient_of, with_merged_pixels
from .sums import Sums, cut_pixels

_MOST_PIXELS, _MOST_CHANNELS = 2048, 8
"""In a box. One channel's inputs and one filter's gradients then fit in L1, and all of them in L2."""

_SLIDING_PRODUCT, _PRODUCT, _PACKED_PIXEL = 1.3, 0.6, 20
"""In cycles: a multiply-add whose load is not aligned, one of the other algorithms', and `direct`'s copy of a pixel."""
_COPIED_VECTOR, _TRANSPOSED_VECTOR, _COPIED_ROW, _SUMMED_ROW = 3, 12, 40, 10
"""Staging a vector in its own layout and in the other, and starting a row in that copy and in the kernel."""


class RowSumArguments(NamedTuple):
    lines: Expr
    length: Expr
    """The pixels in each line. Whole vectors of them are read."""
    x: Address
    x_lines: Address
    grad: Address
    grad_lines: Address
    """Each tensor has a table of its lines' offsets."""
    tap_offsets: Address
    sums: Address
    tap_step: int


class RowSums(NamedTuple):
    """Adds a box's terms to the sums of some taps, for one channel and one filter."""

    isa: Isa
    dtype: DType
    taps: int

    def generate(self) -> str:
        k = Builder(self.isa)
        args, dtype, lanes = k.arguments(RowSumArguments).loaded(), self.dtype, self.isa.lanes(self.dtype)
        offsets = [k.load(args.tap_offsets + tap * WORD) for tap in range(self.taps)]
        sums, covered = [k.variable(k.constant(0, dtype, lanes)) for _ in offsets], args.length & -lanes

        def add(line: Value, pixel: Value, kept: Value | None = None) -> None:
            x = args.x + k.load(args.x_lines + line) + pixel * dtype.itemsize
            factor = k.load(args.grad + k.load(args.grad_lines + line) + pixel * dtype.itemsize, dtype, lanes)
            for total, offset in zip(sums, offsets):
                added = factor.times_plus(k.load(x + offset, dtype, lanes), total.value)
                total.value = added if kept is None else kept.choose(added, total.value)

        with k.loop(0, args.lines * WORD, WORD) as line:
            with k.loop(0, covered, lanes) as pixel:
                add(line, pixel)
            with k.when(covered < args.length):
                add(line, covered, access.first_lanes(k, args.length - covered, lanes))
        for tap, total in enumerate(sums):
            address = args.sums + args.tap_step * tap
            k.store(address, k.load(address, dtype) + total.value.fold(operator.add))
        return k.finish()


def _gradient(problem: Problem) -> Gradient:
    gradient = gradient_of(problem)
    return with_merged_pixels(gradient) if gradient.is_pointwise else gradient


def defer(problem: Problem, isa: Isa) -> str | None:
    """Compares the cycles for one pixel of one group."""
    gradient, lanes = _gradient(problem), isa.lanes(problem.accumulator)
    groups, channels, filters, taps = gradient.groups, gradient.channels, gradient.filters, gradient.taps
    reason = "lanes along a row should be slower than lanes for the filters or the groups"
    if 2 * filters > lanes or 0 in gradient.outputs:
        return reason
    width, pairs, x = gradient.outputs[-1], channels * filters, gradient.x
    is_planar = groups * channels == 1 or abs(x.steps[-3]) <= abs(x.steps[-1 if channels > 1 else -2])
    to_planes, to_pixels = (_COPIED_VECTOR, _TRANSPOSED_VECTOR)[:: 1 if is_planar else -1]
    for_a_vector = pairs * taps * _SLIDING_PRODUCT + (channels * gradient.axes[-1].stride + filters) * to_planes
    for_a_row = pairs * ceil_div(taps, depthwise.MOST_TAPS) * _SUMMED_ROW + (channels + filters) * _COPIED_ROW
    if depthwise.decline(problem, isa):
        vectors = filters * ceil_div(channels, lanes) if gradient.is_pointwise else channels * taps
        others = vectors * _PRODUCT + _PACKED_PIXEL
    else:
        others = pairs * (taps * _PRODUCT + 2 * to_pixels) * ceil_div(groups, lanes) / groups
    return reason if ceil_div(width, lanes) * for_a_vector + for_a_row >= width * others else None


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    gradient, dtype = _gradient(problem), problem.accumulator
    schedule, lanes, rank = gradient.schedule(isa, threads), isa.lanes(dtype), len(gradient.axes)
    shape = gradient.groups, gradient.channels, gradient.filters
    weight_bytes = math.prod(shape) * gradient.taps * dtype.itemsize
    pixels = cut_pixels(gradient.outputs, most_in_a_box=_MOST_PIXELS, weight_bytes=weight_bytes)
    # A task's filters are whole vectors, since `Sums` clears its memory in those.
    sides, task = pixels.box_sides, (1, even_step(gradient.channels, _MOST_CHANNELS), minimum(gradient.filters, lanes))
    sums = Sums(schedule, gradient.epilogue, pixels, shape=shape, kernel=gradient.kernel, task=task, strip_rows=task[1])

    def staging_for(axes: list[Axis], planes: int) -> tuple[Staging, Expr]:
        gatherings = [*map(gathering, axes[:-1], sides), gathering(axes[-1], sides[-1], unit_pitch=True)]
        staging = Staging(schedule, axes, gatherings, sides=sides, dtype=dtype, outer=planes, inner=1)
        return staging, write_grid(schedule, sides[:-1], staging.pixel_steps[:-1])

    def of_group(image: View, group: Block, members: Block) -> View:
        return image.at([*[whole(1)] * rank, group, members]).pick([*range(rank), -1])

    (x, x_lines), (grad, grad_lines) = staging_for(gradient.axes, task[1]), staging_for(gradient.grad_axes, task[2])
    offsets = grid_offsets(x.tap_offsets)
    at_once = even_step(len(offsets), depthwise.MOST_TAPS)
    with sums.boxes() as ((group, _, filters), box), sums.strips() as (channels, totals):
        starts, tap_step = [side.start for side in box], totals.steps[-2]
        x.fill(of_group(gradient.x, group, channels), starts, channels)
        grad.fill(of_group(gradient.grad, group, filters), starts, filters)
        with schedule.loops((channels, 1), (filters, 1)) as (channel, filter_):
            for first in range(0, len(offsets), at_once):
                some = offsets[first : first + at_once]
                arguments = RowSumArguments(
                    lines=run_size(box[:-1]), length=box[-1].size,
                    x=x.address + channel.start * x.outer_step, x_lines=x_lines,
                    grad=grad.address + filter_.start * grad.outer_step, grad_lines=grad_lines,
                    tap_offsets=some, tap_step=tap_step,
                    sums=totals.pick([1, -1]).at([channel, filter_]).address + first * tap_step,
                )  # fmt: skip
                schedule.call(RowSums(isa, dtype, taps=len(some)), arguments)
    return schedule.plan()
