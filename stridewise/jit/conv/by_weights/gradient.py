"""The sizes and tensors of a gradient by weights."""

import math
from typing import NamedTuple

from ...._symbolic import choose, maximum, minimum
from ....primitives.problem import Problem
from ...isa import Isa
from ...schedule import Schedule, whole
from ...views import Epilogue, View, epilogue_of, input_view, merge_axes
from ...windows.axis import Axis
from ..geometry import by_group


class BoxRun(NamedTuple):
    """The memory that a task reads of one tensor for a box of outputs, leaving out what the windows overlap."""

    view: View
    """With the steps from one output to the next."""
    size: int
    """In bytes. 0 unless it is one run, which that of the next box follows."""


class Gradient(NamedTuple):
    """The window moves over `x`, and `grad` has a pixel for each place that it takes.

    Both have steps for (pixel axes..., group, channel or filter within the group). The epilogue's views have them for
    (group, channel, taps on each pixel axis..., filter). The first pixel axis is the batch.
    """

    axes: list[Axis]
    groups: int
    channels: int
    filters: int
    x: View
    grad: View
    epilogue: Epilogue

    @property
    def kernel(self) -> list[int]:
        return [axis.kernel for axis in self.axes]

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    @property
    def outputs(self) -> list[int]:
        return [axis.outputs for axis in self.axes]

    @property
    def grad_axes(self) -> list[Axis]:
        return [Axis(size, size) for size in self.outputs]

    @property
    def is_pointwise(self) -> bool:
        return self.taps == 1 and not any([axis.padded for axis in self.axes])

    def box_runs(self, sides: list[int], channels: int, filters: int) -> list[BoxRun]:
        """Of `x` and `grad`, for a task that has so many of all the groups' channels and filters."""
        runs = []
        for view, axes, width in (self.x, self.axes, channels), (self.grad, self.grad_axes, filters):
            steps = [axis.stride * step for axis, step in zip(axes, view.steps)]
            size = maximum(0, *[choose(side > 1, side * step, 0) for side, step in zip(sides, steps)])
            read = math.prod([minimum(axis.stride, axis.kernel) for axis in axes]) * math.prod(sides) * width
            runs.append(BoxRun(view._replace(steps=tuple(steps)), choose(size <= read * view.dtype.itemsize, size, 0)))
        return runs

    def schedule(self, isa: Isa, threads: int) -> Schedule:
        """With a rough count of cycles, as in `geometry.cycles_of`. Reading an input counts as 4 terms."""
        terms = self.channels * self.filters * self.taps + 4 * (self.channels + self.filters)
        itemsize = self.epilogue.accumulator.itemsize
        return Schedule(isa, threads, math.prod(self.outputs) * self.groups * terms * itemsize / 48)


def gradient_of(problem: Problem) -> Gradient:
    """In a transposed convolution the window moves over the forward result, so the two inputs change places."""
    window, (all_filters, channels, *kernel) = problem.window, problem.dst.shape
    assert window is not None
    of_grad, of_x = (1, 0) if window.transposed else (0, 1)
    (batch, _, *inputs), outputs = problem.inputs[of_x].shape, problem.inputs[of_grad].shape[2:]
    spatial = map(Axis, inputs, outputs, kernel, window.stride, window.dilation, window.before)
    filters = all_filters // window.groups

    def as_sums(view: View) -> View:
        filter_step, channel_step, *tap_steps = view.steps
        return view._replace(steps=(filter_step * filters, channel_step, 0, *tap_steps, filter_step))

    return Gradient(
        axes=[Axis(batch, batch), *[axis._replace(padding_mode=window.padding_mode) for axis in spatial]],
        groups=window.groups,
        channels=channels,
        filters=filters,
        x=by_group(input_view(problem, of_x), channels),
        grad=by_group(input_view(problem, of_grad), filters),
        epilogue=epilogue_of(problem).map(as_sums),
    )


def with_merged_pixels(gradient: Gradient) -> Gradient:
    """A pointwise one with as few pixel axes as its tensors allow, and no stride."""
    x, grad, sizes = gradient.x, gradient.grad, gradient.outputs
    x = x._replace(steps=(*[axis.stride * step for axis, step in zip(gradient.axes, x.steps)], *x.steps[-2:]))
    blocks, kept = merge_axes(list(map(whole, sizes)), [x, grad], range(len(sizes)))
    blocks, kept = blocks or [whole(1)], kept or [0]
    return gradient._replace(
        axes=[Axis(block.limit, block.limit) for block in blocks],
        x=x.pick([*kept, -2, -1]),
        grad=grad.pick([*kept, -2, -1]),
        epilogue=gradient.epilogue.map(lambda view: view.pick([0, 1, *[None] * len(kept), -1])),
    )
