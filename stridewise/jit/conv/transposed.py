"""`jit:phases`: a transposed convolution as one ordinary convolution for each phase of the stride.

The outputs at one position modulo the stride all use the same few taps, in reverse, so no zeros are multiplied.
"""

import collections
import itertools
import math
from typing import NamedTuple

from ..._symbolic import minimum, pinned
from ...primitives.problem import Problem
from ..contraction.factors import plain_factors
from ..elementwise.plan import plan_empty_sum, write_elementwise
from ..isa import Isa
from ..matmul import gemm
from ..schedule import Plan, Schedule, ceil_div
from ..views import View, number_view
from ..windows.axis import Axis
from .depthwise import write_depthwise
from .direct import layout_for, write_direct
from .geometry import Conv, by_group, cycles_of
from .planar import beats_direct, write_planar
from .weights import pack_weights

_MOST_PHASES = 4096
"""Each takes about a millisecond to plan."""


class _Phase(NamedTuple):
    """On one axis. `axis.kernel` is 0 if no tap reaches these outputs."""

    axis: Axis
    first_output: int
    output_step: int
    first_tap: int
    tap_step: int


def _phases(inputs: int, outputs: int, kernel: int, stride: int, dilation: int, before: int) -> list[_Phase]:
    """Input i and tap t meet at output i * stride + t * dilation - before."""
    phases, common, by_phase = [], math.gcd(stride, dilation), collections.defaultdict(list)
    before = pinned(before)
    for tap in range(kernel):
        by_phase[(tap * dilation - before) % stride].append(tap)
    for first in range(minimum(stride, outputs)):
        taps = by_phase[first]
        last = taps[-1] if taps else 0
        padding = (last * dilation - first - before) // stride
        axis = Axis(inputs, ceil_div(outputs - first, stride), len(taps), 1, dilation // common, padding)
        phases.append(_Phase(axis, first, stride, last, -stride // common))
    return phases


def decline(problem: Problem, isa: Isa) -> str | None:
    assert problem.window is not None
    if math.prod(map(minimum, problem.window.stride, problem.dst.shape[2:])) > _MOST_PHASES:
        return f"the strides make more than {_MOST_PHASES} phases"
    return gemm.decline(problem, isa)


def _sampled(view: View, starts: list[int], steps: list[int]) -> View:
    """Along the pixel axes."""
    offset = sum([start * step for start, step in zip(starts, view.steps)])
    scaled = [factor * step for factor, step in zip(steps, view.steps)]
    return View(view.address + offset, (*scaled, *view.steps[len(steps) :]), view.dtype)


def _convs(problem: Problem) -> list[Conv]:
    (x, w), window, factors = problem.inputs[:2], problem.window, plain_factors(problem)
    assert window is not None
    channels, filters, steps = w.shape[0] // window.groups, w.shape[1], w.steps
    filter_step = steps[1] if filters > 1 else steps[0] * channels  # where it is free, filters run on across groups
    weights = factors.b._replace(steps=(0, *steps[2:], steps[0] * channels, steps[0], filter_step))
    image, result = by_group(factors.a, channels), factors.epilogue.map(lambda view: by_group(view, filters))
    batch, convs = _phases(x.shape[0], x.shape[0], 1, 1, 1, 0), []
    for phases in itertools.product(batch, *map(_phases, x.shape[2:], problem.dst.shape[2:], w.shape[2:], *window[:3])):
        axes, first_outputs, output_steps, first_taps, tap_steps = map(list, zip(*phases))
        epilogue = result._replace(views=[_sampled(view, first_outputs, output_steps) for view in result.views])
        taps = _sampled(weights, first_taps, tap_steps)
        convs.append(Conv(axes, window.groups, channels, filters, image, taps, epilogue, None, factors.arithmetic, 0))
    return convs


def _write_on_tiles(schedule: Schedule, convs: list[Conv], constant_w: int | None) -> None:
    layouts = [layout_for(conv, schedule.isa) for conv in convs]
    offsets = [0, *itertools.accumulate([layout.size for layout in layouts])]
    key = "phases", [(conv.w[:2], conv.taps, conv.arithmetic.b.char, layout) for conv, layout in zip(convs, layouts)]
    with schedule.deriving(constant_w, key, offsets[-1]) as address:
        layouts = [layout._replace(address=address + offset) for layout, offset in zip(layouts, offsets)]
        for conv, layout in zip(convs, layouts):
            pack_weights(schedule, conv, layout)
    for conv, layout in zip(convs, layouts):
        schedule.reuse_scratch()
        write_direct(schedule, conv, layout)


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    if 0 in problem.inputs[0].shape:
        return plan_empty_sum(problem, isa, threads)
    schedule, convs = Schedule(isa, threads, cycles_of(problem)), _convs(problem)
    first, reached = convs[0], [conv for conv in convs if conv.taps]
    depthwise = first.groups > first.channels == first.filters == 1 and first.x.steps[-1] == first.x.dtype.itemsize
    if depthwise or beats_direct(first.filters, first.axes[-1].outputs, isa.lanes(problem.accumulator)):
        for conv in reached:
            schedule.reuse_scratch()
            (write_depthwise if depthwise else write_planar)(schedule, conv)
    else:
        _write_on_tiles(schedule, reached, 1 if problem.constants[1] else None)
    for conv in convs:
        if not conv.taps:
            shape = [*[axis.outputs for axis in conv.axes], conv.groups, conv.filters]
            write_elementwise(schedule, shape, number_view(0, problem.accumulator, len(shape)), conv.epilogue)
    return schedule.plan()
