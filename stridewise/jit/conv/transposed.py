"""`jit:phases`: a transposed convolution as one ordinary convolution for each phase of the stride.

The outputs at one position modulo the stride all use the same few taps, in reverse, so no zeros are multiplied. With
a stride of 2 and 3 taps:

    y[2i]     = x[i - 1] w[2] + x[i] w[0]
    y[2i + 1] = x[i] w[1]

The phases run one after another, each as `direct`, `depthwise` or `planar` would, and write interleaved outputs.
With a stride of 1 there is one phase, which `jit:winograd` may take. A 1x1 kernel then makes a plain product.
"""

import collections
import itertools
import math
from functools import partial
from typing import NamedTuple

from ..._symbolic import minimum, pinned
from ...primitives.problem import Problem
from ...primitives.window import mirrored
from ..contraction.factors import plain_factors
from ..elementwise.plan import write_elementwise
from ..isa import Isa
from ..matmul import gemm
from ..schedule import Plan, Schedule, ceil_div
from ..views import View, number_view
from ..windows.axis import Axis
from . import winograd
from .depthwise import write_depthwise
from .direct import layout_for, write_direct
from .geometry import Conv, cycles_of, transposed_conv_of, unless_zero_padded
from .planar import beats_direct, write_planar
from .pointwise import write_pointwise
from .weights import pack_weights

_NARROWEST_ROW = 14
"""In a narrower row, the tiles would be too low or too few."""
_MOST_PHASES = 4096
"""Each takes about a millisecond to plan, so this keeps planning to seconds."""


class _Phase(NamedTuple):
    """On one axis. `axis.kernel` is 0 if no tap reaches these outputs."""

    axis: Axis
    first_output: int
    output_step: int
    first_tap: int
    tap_step: int


def _phases(axis: Axis) -> list[_Phase]:
    """For an axis of `transposed_conv_of`."""
    stride, dilation, before = axis.stride, axis.dilation, pinned(axis.before)
    common = math.gcd(stride, dilation)
    phases, taps_by_phase = [], collections.defaultdict(list)
    for tap in range(axis.kernel):
        taps_by_phase[(tap * dilation - before) % stride].append(tap)
    for first in range(minimum(stride, axis.outputs)):
        taps = taps_by_phase[first]
        last = taps[-1] if taps else 0
        ordinary = Axis(
            inputs=axis.inputs,
            outputs=ceil_div(axis.outputs - first, stride),
            kernel=len(taps),
            dilation=dilation // common,
            before=(last * dilation - first - before) // stride,
        )
        phases.append(
            _Phase(ordinary, first_output=first, output_step=stride, first_tap=last, tap_step=-stride // common)
        )
    return phases


def decline(problem: Problem, isa: Isa) -> str | None:
    assert problem.window is not None
    if math.prod(map(minimum, problem.window.stride, problem.dst.shape[2:])) > _MOST_PHASES:
        return f"the strides make more than {_MOST_PHASES} phases"
    return unless_zero_padded(problem) or gemm.decline(problem, isa)


def _sampled(view: View, starts: list[int], steps: list[int]) -> View:
    """Like slicing each pixel axis with [start::step]."""
    offset = sum([start * step for start, step in zip(starts, view.steps)])
    scaled = [factor * step for factor, step in zip(steps, view.steps)]
    return View(view.address + offset, (*scaled, *view.steps[len(steps) :]), view.dtype)


def _convs(problem: Problem) -> list[Conv]:
    """One for each combination of the axes' phases."""
    transposed, convs = transposed_conv_of(problem), []
    for phases in itertools.product(*map(_phases, transposed.axes)):
        starts, steps = [each.first_output for each in phases], [each.output_step for each in phases]
        conv = transposed._replace(
            axes=[each.axis for each in phases],
            w=_sampled(transposed.w, [each.first_tap for each in phases], [each.tap_step for each in phases]),
            epilogue=transposed.epilogue.map(partial(_sampled, starts=starts, steps=steps)),
            constant_w=None,
        )
        convs.append(conv)
    return convs


def _stores_by_rows(conv: Conv) -> bool:
    """Whether tiles that keep within a row can store a phase's outputs themselves, which spares a copy."""
    dst = conv.epilogue.dst
    if len(conv.axes) != 3 or conv.groups > 1 or dst.steps[-1] != conv.epilogue.accumulator.itemsize:
        return False
    width = conv.axes[2].outputs
    return dst.steps[1] != width * dst.steps[2] and width >= _NARROWEST_ROW


def _write_on_tiles(schedule: Schedule, convs: list[Conv], constant_w: int | None) -> None:
    """As `jit:direct`, with the weights of all the phases packed together."""
    layouts = [layout_for(conv, schedule.isa) for conv in convs]
    offsets = [0, *itertools.accumulate([layout.size for layout in layouts])]
    key = "phases", [((c.w.address, c.w.steps), c.taps, c.arithmetic.b.char, each) for c, each in zip(convs, layouts)]
    with schedule.deriving(constant_w, key, offsets[-1]) as address:
        layouts = [layout._replace(address=address + offset) for layout, offset in zip(layouts, offsets)]
        for conv, layout in zip(convs, layouts):
            pack_weights(schedule, conv, layout)
    for conv, layout in zip(convs, layouts):
        schedule.reuse_scratch()
        write_direct(schedule, conv, layout, by_rows=_stores_by_rows(conv))


def is_depthwise(conv: Conv) -> bool:
    """Whether the phases run as `jit:depthwise`."""
    return conv.groups > conv.channels == conv.filters == 1 and conv.x.steps[-1] == conv.x.dtype.itemsize


def is_product(conv: Conv) -> bool:
    """Whether a transposed convolution takes each input pixel to one output, and so runs as `jit:pointwise`."""
    if conv.groups > 1 or conv.taps > 1:
        return False
    return all([axis.stride == 1 and axis.before == 0 and axis.inputs == axis.outputs for axis in conv.axes])


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    schedule = Schedule(isa, threads, cycles_of(problem))
    if is_product(conv := transposed_conv_of(problem)):
        write_pointwise(schedule, conv, plain_factors(problem))
        return schedule.plan()
    convs = _convs(problem)
    first, reached = convs[0], [conv for conv in convs if conv.taps]
    depthwise = is_depthwise(first)
    if depthwise or beats_direct(first.filters, first.axes[-1].outputs, isa.lanes(problem.accumulator)):
        for conv in reached:
            schedule.reuse_scratch()
            (write_depthwise if depthwise else write_planar)(schedule, conv)
    else:
        _write_on_tiles(schedule, reached, 1 if problem.constants[1] else None)
    for conv in convs:
        if not conv.taps:  # its outputs get just the bias and the post-ops
            shape = [*[axis.outputs for axis in conv.axes], conv.groups, conv.filters]
            write_elementwise(schedule, shape, number_view(0, problem.accumulator, len(shape)), conv.epilogue)
    return schedule.plan()


def decline_winograd(problem: Problem, isa: Isa) -> str | None:
    return winograd.decline(mirrored(problem), isa)


def plan_winograd(problem: Problem, isa: Isa, threads: int) -> Plan:
    schedule, (conv,) = Schedule(isa, threads, cycles_of(problem) / 2), _convs(problem)
    conv = conv._replace(constant_w=1 if problem.constants[1] else None)
    winograd.write_winograd(schedule, conv, winograd.tile_side(mirrored(problem), isa))
    return schedule.plan()
