"""A convolution's sizes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..._symbolic import maximum, minimum, pinned
from ...primitives.problem import Problem
from ..contraction.arithmetic import Arithmetic
from ..contraction.factors import Factors, plain_factors
from ..schedule import Address, ceil_div
from ..views import Epilogue, View
from ..windows.axis import Axis


class Conv(NamedTuple):
    """`x` and the epilogue's views have steps for (pixel axes..., group, channel within the group).

    `w` has steps for (taps on each pixel axis..., group, channel, filter). The first pixel axis is the batch.
    """

    axes: list[Axis]
    groups: int
    channels: int
    """Input channels in a group."""
    filters: int
    """Output channels in a group."""
    x: View
    w: View
    epilogue: Epilogue
    constant_w: int | None
    """The weights' slot, if they are a constant."""
    arithmetic: Arithmetic
    x_zero: Address
    w_zero: View | None = None
    w_range: Address = 0
    """As `a_zero`, `b_zero` and `b_range` in `Factors`. `w_zero` has the steps of the epilogue's views."""

    @property
    def taps(self) -> int:
        return math.prod([axis.kernel for axis in self.axes])

    @property
    def pixels(self) -> int:
        return math.prod([axis.outputs for axis in self.axes])


def cycles_of(problem: Problem) -> float:
    """A rough count for one core, which decides only how many threads are worth waking.

    It guesses 48 bytes of multiply-adds in a cycle, which is three quarters of AVX2's peak, and 4 terms for a store.
    """
    outputs, is_transposed = math.prod(problem.dst.shape), problem.window and problem.window.transposed
    terms = (math.prod(problem.inputs[0].shape) if is_transposed else outputs) * math.prod(problem.inputs[1].shape[1:])
    return (terms + 4 * outputs) * problem.accumulator.itemsize / 48


def is_channels_last(problem: Problem) -> bool:
    x = problem.inputs[0]
    return bool(x.shape[1] > 1 and x.steps[1] == x.dtype.itemsize)


def unless_zero_padded(problem: Problem) -> str | None:
    """The reason of an algorithm that pads only with zeros."""
    assert problem.window is not None
    mode = problem.window.padding_mode
    return None if mode == "zeros" else f"padding_mode is {mode}"


def by_group(view: View, per_group: int) -> View:
    """Turns the axes (batch, channel, pixels...) into (batch, pixels..., group, channel within the group)."""
    batch_step, channel_step, *pixel_steps = view.steps
    return view._replace(steps=(batch_step, *pixel_steps, channel_step * per_group, channel_step))


def axes_of(problem: Problem) -> list[Axis]:
    x, w, window = problem.inputs[0], problem.inputs[1], problem.window
    assert window is not None
    spatial = map(Axis, x.shape[2:], problem.dst.shape[2:], w.shape[2:], window.stride, window.dilation, window.before)
    return [Axis(x.shape[0], x.shape[0]), *[axis._replace(padding_mode=window.padding_mode) for axis in spatial]]


def conv_of(problem: Problem, factors: Factors) -> Conv:
    w, window = problem.inputs[1], problem.window
    assert window is not None
    channels, filters = w.shape[1], w.shape[0] // window.groups
    filter_step, channel_step, *tap_steps = factors.b.steps
    return Conv(
        axes=axes_of(problem),
        groups=window.groups,
        channels=channels,
        filters=filters,
        x=by_group(factors.a, channels),
        w=factors.b._replace(steps=(0, *tap_steps, filter_step * filters, channel_step, filter_step)),
        epilogue=factors.epilogue.map(lambda view: by_group(view, filters)),
        constant_w=1 if factors.constants[1] else None,
        arithmetic=factors.arithmetic,
        x_zero=factors.a_zero,
        w_zero=factors.b_zero and by_group(factors.b_zero, filters),
        w_range=factors.b_range,
    )


def transposed_conv_of(problem: Problem) -> Conv:
    """On each of its axes, input i and tap t meet at output i * stride + t * dilation - before."""
    w, window, factors = problem.inputs[1], problem.window, plain_factors(problem)
    assert window is not None
    channels, filters = w.shape[0] // window.groups, w.shape[1]
    channel_step, filter_step, *tap_steps = w.steps
    if filters <= 1:  # `write_depthwise` takes this step from one group's filter to the next group's
        filter_step = channel_step * channels
    return Conv(
        axes=axes_of(problem),
        groups=window.groups,
        channels=channels,
        filters=filters,
        x=by_group(factors.a, channels),
        w=factors.b._replace(steps=(0, *tap_steps, channel_step * channels, channel_step, filter_step)),
        epilogue=factors.epilogue.map(lambda view: by_group(view, filters)),
        constant_w=1 if factors.constants[1] else None,
        arithmetic=factors.arithmetic,
        x_zero=0,
    )


def without_idle_taps(conv: Conv) -> tuple[Conv, list[range]]:
    """Drops the taps that lie on zero padding for every output, as on a tiny image or with a wide dilation.

    Also returns those that are left on each axis.
    """
    axes, address, left = list(conv.axes), conv.w.address, [range(axis.kernel) for axis in conv.axes]
    for index, (axis, step) in enumerate(zip(conv.axes, conv.w.steps)):
        first = maximum(0, ceil_div(axis.before - (axis.outputs - 1) * axis.stride, axis.dilation))
        kept = minimum(axis.kernel, (axis.before + axis.inputs - 1) // axis.dilation + 1) - first
        if axis.padding_mode == "zeros" and (kept > 0) * (kept < axis.kernel) * (axis.before >= first * axis.dilation):
            first, kept = pinned((first, kept))
            axes[index] = axis._replace(kernel=kept, before=axis.before - first * axis.dilation)
            address, left[index] = address + first * step, range(first, first + kept)
    return conv._replace(axes=axes, w=conv.w._replace(address=address)), left


def grid_offsets(offsets_by_axis: Sequence[Sequence[int]]) -> list[int]:
    """Every sum of one offset from each axis, in C order."""
    sums = [0]
    for offsets in offsets_by_axis:
        sums = [total + offset for total in sums for offset in offsets]
    return sums
