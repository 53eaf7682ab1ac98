"""A convolution's sizes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...primitives.problem import Problem
from ..contraction.arithmetic import Arithmetic
from ..contraction.factors import Factors
from ..schedule import Address
from ..views import Epilogue, View
from ..windows.axis import Axis


class Conv(NamedTuple):
    """The image views have steps for the pixel axes, the group, and the channel within it.

    The weights have steps for the pixel axes (the kernel's), the group, the input channel and the output channel.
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

    @property
    def taps(self) -> int:
        return math.prod([axis.kernel for axis in self.axes])

    @property
    def pixels(self) -> int:
        return math.prod([axis.outputs for axis in self.axes])


def cycles_of(problem: Problem) -> float:
    """A rough count for one core."""
    return (
        math.prod(problem.dst.shape) * (math.prod(problem.inputs[1].shape[1:]) + 4) * problem.accumulator.itemsize / 48
    )


def by_group(view: View, per_group: int) -> View:
    """An image's steps in the order that `Conv` has them."""
    steps = view.steps
    return View(view.address, (steps[0], *steps[2:], steps[1] * per_group, steps[1]), view.dtype)


def conv_of(problem: Problem, factors: Factors) -> Conv:
    (x, w), window = problem.inputs[:2], problem.window
    assert window is not None
    groups, channels, filters, steps = window.groups, w.shape[1], w.shape[0] // window.groups, factors.b.steps
    axes = [Axis(x.shape[0], x.shape[0]), *map(Axis, x.shape[2:], problem.dst.shape[2:], w.shape[2:], *window[:3])]
    weights = factors.b._replace(steps=(0, *steps[2:], steps[0] * filters, steps[1], steps[0]))
    image, epilogue = by_group(factors.a, channels), factors.epilogue.map(lambda view: by_group(view, filters))
    return Conv(
        axes, groups, channels, filters, image, weights, epilogue, 1 if factors.constants[1] else None, *factors[-2:]
    )


def grid_offsets(offsets_by_axis: Sequence[Sequence[int]]) -> list[int]:
    """Every sum of one offset from each axis, in C order."""
    sums = [0]
    for offsets in offsets_by_axis:
        sums = [total + offset for total in sums for offset in offsets]
    return sums
