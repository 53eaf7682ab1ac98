"""`jit:depthwise`: the gradient of the weights where each group has very few, with the lanes along the groups.

Each pair of a channel and a filter within the group is a problem of its own.

    for each box of pixels
      stage its inputs, and its gradients unless they can be read in place
      for each vector of groups, and up to nine taps at a time, whose sums stay in registers
        for each pixel: load its gradients, and multiply them by the inputs under each tap

The numbers were set on Zen 5.
"""

import math
from typing import NamedTuple

from ...._symbolic import maximum, minimum, pinned
from ....primitives.dtypes import DType
from ....primitives.problem import Problem
from ...boxes import run_size
from ...codegen.builder import Builder
from ...elementwise.kernel import Stores
from ...isa import Isa
from ...matmul import gemm
from ...schedule import LINE, WORD, Address, Block, Expr, Plan, ceil_div, even_step, odd_lines, round_up, whole
from ...views import View
from ...windows.axis import Axis
from ...windows.staging import Staging, gathering
from ..direct import write_grid
from ..geometry import grid_offsets
from .gradient import gradient_of
from .sums import Sums, cut_pixels

_MOST_PAIRS = 4
"""Of a channel and a filter. Each reads the tensors again."""
MOST_TAPS = 9
"""At a time. Each takes an integer register for its offset."""
_MOST_GROUP_BYTES = 1024
"""Of a pixel, in a task."""
_MOST_PREFETCHES = 4
"""Cache lines for each vector of gradients, as two strides of 2 need."""
_BOX_BYTES = 192 << 10
"""About what a box's inputs take."""


class TapSumArguments(NamedTuple):
    lines: Expr
    length: Expr
    """The pixels in each line."""
    groups: Expr
    """Whole vectors of them are read and written."""
    x: Address
    x_lines: Address
    x_step: int
    grad: Address
    grad_lines: Address
    grad_step: int
    """Each tensor has a table of its lines' offsets, and a step from pixel to pixel."""
    tap_offsets: Address
    sums: Address
    tap_step: int
    x_ahead: Address
    x_ahead_step: int
    grad_ahead: Address
    grad_ahead_step: int
    """The next box of each tensor, and the bytes of it to fetch for each vector of gradients."""


class TapSums(NamedTuple):
    """Adds a box's terms to the sums of some taps."""

    isa: Isa
    dtype: DType
    taps: int
    x_prefetches: int
    """Cache lines for each vector of gradients."""

    def generate(self) -> str:
        k = Builder(self.isa)
        args, dtype, lanes = k.arguments(TapSumArguments).loaded(), self.dtype, self.isa.lanes(self.dtype)
        offsets = [k.load(args.tap_offsets + tap * WORD) for tap in range(self.taps)]
        x_ahead, grad_ahead = k.variable(args.x_ahead), k.variable(args.grad_ahead)
        with k.loop(0, args.groups * dtype.itemsize, self.isa.vector_bytes) as at:
            sums = [k.variable(k.constant(0, dtype, lanes)) for _ in offsets]
            with k.loop(0, args.lines * WORD, WORD) as line:
                x = k.variable(args.x + at + k.load(args.x_lines + line))
                grad = k.variable(args.grad + at + k.load(args.grad_lines + line))
                with k.loop(0, args.length):
                    for address in [grad_ahead.value, *[x_ahead.value + i * LINE for i in range(self.x_prefetches)]]:
                        k.prefetch(address, level=2)
                    x_ahead.value += args.x_ahead_step
                    grad_ahead.value += args.grad_ahead_step
                    factor = k.load(grad.value, dtype, lanes)
                    for total, offset in zip(sums, offsets):
                        total.value = factor.times_plus(k.load(x.value + offset, dtype, lanes), total.value)
                    x.value, grad.value = x.value + args.x_step, grad.value + args.grad_step
            for tap, total in enumerate(sums):
                address = args.sums + at + args.tap_step * tap
                k.store(address, k.load(address, dtype, lanes) + total.value)
        return k.finish()


def decline(problem: Problem, isa: Isa) -> str | None:
    gradient = gradient_of(problem)
    if gradient.groups == 1:
        return "one group"
    if gradient.channels * gradient.filters > _MOST_PAIRS:
        return f"a group has more than {_MOST_PAIRS} pairs of a channel and a filter"
    return gemm.decline(problem, isa)


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    gradient, dtype = gradient_of(problem), problem.accumulator
    schedule, axes, itemsize = gradient.schedule(isa, threads), gradient.axes, dtype.itemsize
    shape, rank = (gradient.channels, gradient.filters, gradient.groups), len(axes)
    most_groups = even_step(gradient.groups, _MOST_GROUP_BYTES // itemsize, LINE // itemsize)
    inputs_per_pixel = math.prod([minimum(axis.stride, axis.kernel) for axis in axes]) * most_groups
    pixels = cut_pixels(
        gradient.outputs, most_in_a_box=maximum(1, _BOX_BYTES // (inputs_per_pixel * itemsize)),
        weight_bytes=math.prod(shape) * gradient.taps * itemsize,
    )  # fmt: skip
    blocks = round_up(ceil_div(gradient.groups, most_groups), pixels.threads_for_a_part(schedule.threads))
    sides, task_groups = pixels.box_sides, round_up(ceil_div(gradient.groups, blocks), LINE // itemsize)
    epilogue = gradient.epilogue.map(lambda view: view.pick([1, -1, *range(2, 2 + rank), 0]))
    sums = Sums(schedule, epilogue, pixels, shape=shape, kernel=gradient.kernel, task=(1, 1, task_groups), strip_rows=1)

    def staging_for(axes: list[Axis]) -> Staging:
        gatherings, pitch = list(map(gathering, axes, sides)), odd_lines(task_groups * itemsize) // itemsize
        return Staging(schedule, axes, gatherings, sides=sides, dtype=dtype, outer=1, inner=pitch)

    def of_groups(image: View, groups: Block, member: Block) -> View:
        return image.at([*[whole(1)] * rank, groups, member]).pick(range(rank + 1))

    grad, x_staging = gradient.grad, staging_for(axes)
    in_place = grad.dtype == dtype and grad.steps[-2] == itemsize and not gradient.groups % isa.lanes(dtype)
    grad_staging = None if in_place else staging_for(gradient.grad_axes)
    x_steps, grad_steps = x_staging.pixel_steps, grad_staging.pixel_steps if grad_staging else list(grad.steps[:rank])
    x_lines, grad_lines = [write_grid(schedule, sides[:-1], steps[:-1]) for steps in (x_steps, grad_steps)]
    offsets = grid_offsets(x_staging.tap_offsets)
    at_once = even_step(len(offsets), MOST_TAPS)
    runs, vectors = gradient.box_runs(sides, task_groups, task_groups), ceil_div(task_groups, isa.lanes(dtype))
    x_rate, grad_rate = [minimum(run.size // (math.prod(sides) * vectors), _MOST_PREFETCHES * LINE) for run in runs]
    kernel = TapSums(isa, dtype, at_once, x_prefetches=pinned(ceil_div(x_rate, LINE)))

    with sums.boxes() as ((channel, _, groups), box), sums.strips() as (filter_, totals):
        starts, grads = [side.start for side in box], of_groups(grad, groups, filter_)
        x_staging.fill(of_groups(gradient.x, groups, channel), starts, groups, Stores.PADDED)
        if grad_staging:
            grad_staging.fill(grads, starts, groups, Stores.PADDED)
        x_ahead, grad_ahead = [run.view.at(box).address + run.size for run in runs]
        for first in range(0, len(offsets), at_once):
            some = offsets[first : first + at_once]
            arguments = TapSumArguments(
                lines=run_size(box[:-1]), length=box[-1].size, groups=groups.size,
                x=x_staging.address, x_lines=x_lines, x_step=x_steps[-1],
                grad=grad_staging.address if grad_staging else grads.at(box).address, grad_lines=grad_lines,
                grad_step=grad_steps[-1],
                tap_offsets=some, sums=totals.address + first * totals.steps[-2], tap_step=totals.steps[-2],
                x_ahead=x_ahead, x_ahead_step=x_rate, grad_ahead=grad_ahead, grad_ahead_step=grad_rate,
            )  # fmt: skip
            schedule.call(kernel._replace(taps=len(some)), arguments)
    return schedule.plan()
