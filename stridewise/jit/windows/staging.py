"""Copies the inputs of a box of outputs into scratch memory: padded, in the accumulator's type and the kernel's layout.

Only the pixels are copied, once each, so this is no im2col buffer, and its size does not depend on the image's.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..._symbolic import possibly, same
from ...primitives.dtypes import INT32, DType
from ..codegen.builder import Builder
from ..contraction.packing import as_factor
from ..elementwise.emit import emit
from ..elementwise.kernel import Stores
from ..isa import BASELINE, Isa
from ..schedule import WORD, Address, Block, Expr, Schedule, register, whole
from ..views import View
from .axis import Axis


class Gathering(NamedTuple):
    """Which inputs along one axis are copied: `runs` runs, `shift` apart, of `length` inputs that are `step` apart."""

    runs: int
    shift: int
    length: int
    step: int
    pitch: int
    """The copies between one output's and the next one's."""
    taps: list[tuple[int, int]]
    """The run, and the place in it, of each tap of the first output."""


def gathering(axis: Axis, outputs: int, unit_pitch: bool = False) -> Gathering:
    """The smallest way to gather the inputs of so many outputs."""
    offsets, stride = range(0, axis.reach, axis.dilation), axis.stride
    span = (outputs - 1) * stride + axis.reach
    if span <= axis.kernel * outputs and (stride == 1 or not unit_pitch):
        return Gathering(1, 0, span, 1, stride, [(0, offset) for offset in offsets])
    phases, length = min(stride, axis.reach), outputs + (axis.reach - 1) // stride
    if phases * length < axis.kernel * outputs:
        return Gathering(phases, 1, length, stride, 1, [(offset % stride, offset // stride) for offset in offsets])
    return Gathering(axis.kernel, axis.dilation, outputs, stride, 1, [(tap, 0) for tap in range(axis.kernel)])


class PadArguments(NamedTuple):
    origin: Expr
    """The input position of the first of `length` places, which are `step` positions apart."""
    step: int
    length: int
    inputs: int
    buffer: Address
    """As [repeats][length][place_bytes]."""
    repeats: int
    place_bytes: int
    register: int
    filler: Address
    """The byte to fill with, or null for 0."""


class Pad(NamedTuple):
    """Fills the places on one axis that are off the image, and leaves the first and the count of the rest in two
    registers."""

    isa: Isa = BASELINE

    def generate(self) -> str:
        k = Builder(self.isa)
        args = k.arguments(PadArguments)
        step, length, size = args.step, args.length, args.place_bytes
        first, stop = [
            ((gap.at_least(0) + step - 1) // step).at_most(length) for gap in (-args.origin, args.inputs - args.origin)
        ]
        k.store(k.parameters[1] + args.register * WORD, first)
        k.store(k.parameters[1] + (args.register + 1) * WORD, stop - first)
        filler = k.variable(k.constant(0, INT32))
        with k.when(args.filler.differs(0)):
            filler.value = k.load(args.filler, INT32)
        for start, count in ((k.integer(0), first), (stop, length - stop)):
            with k.when(count > 0), k.loop(0, args.repeats) as repeat:
                k.call("memset", args.buffer + (repeat * length + start) * size, filler.value, count * size)
        return k.finish()


_PAD = Pad()


class Staging:
    """A buffer of [runs of each axis][outer channels][places on each axis][inner channels]."""

    def __init__(
        self, schedule: Schedule, axes: Sequence[Axis], gatherings: Sequence[Gathering], sides: Sequence[int],
        dtype: DType, outer: int, inner: int, filler: Address = 0,
    ) -> None:  # fmt: skip
        """`sides` are those of the boxes that the outputs are cut into."""
        self._sides, self._filler = sides, filler
        self._schedule, self._axes, self._gatherings, self._dtype = schedule, axes, gatherings, dtype
        self._shape = [outer, *[each.length for each in gatherings], inner]
        step, steps = dtype.itemsize, list[int]()
        for size in reversed([each.runs for each in gatherings] + self._shape):
            steps.insert(0, step)
            step *= size
        self._run_steps, (self.outer_step, *self.place_steps, _) = steps[: len(axes)], steps[len(axes) :]
        # Kernels may read spare lanes past the end.
        self.address = schedule.scratch(step + 8 * schedule.isa.vector_bytes)

    @property
    def pixel_steps(self) -> list[int]:
        """From one output's inputs to the next one's, on each axis."""
        return [each.pitch * step for each, step in zip(self._gatherings, self.place_steps)]

    @property
    def tap_offsets(self) -> list[list[int]]:
        """Of each tap on each axis."""
        steps = zip(self._gatherings, self._run_steps, self.place_steps)
        return [[run * run_step + place * step for run, place in each.taps] for each, run_step, step in steps]

    def fill(self, x: View, starts: Sequence[Expr], channels: Block, stores: Stores = Stores.PLAIN) -> None:
        """For the box of outputs at `starts`. `x` has steps for the pixel axes and then for the block's channels."""
        schedule, itemsize = self._schedule, self._dtype.itemsize
        with schedule.loops(*[(whole(each.runs), 1) for each in self._gatherings]) as runs:
            base = View(self.address, tuple(self._run_steps), self._dtype).at(runs).address
            source, target, blocks, source_steps = x.address, base, [], []
            for index, (axis, each, start, run) in enumerate(zip(self._axes, self._gatherings, starts, runs)):
                origin, step = start * axis.stride + run.start * each.shift - axis.before, self.place_steps[index]
                may_leave = self._may_leave(axis, each, self._sides[index])
                first, count = self._pad(index, origin, base) if may_leave else (0, each.length)
                blocks.append(Block(0, count, 1, 1, each.length))
                source = source + (origin + first * each.step) * x.steps[index]
                target = target + first * step
                source_steps.append(x.steps[index] * each.step)
            channel_step = self.outer_step if same(self._shape[-1], 1) else itemsize
            copy = View(target, (*self.place_steps, channel_step), self._dtype)
            inputs = View(source, (*source_steps, x.steps[-1]), x.dtype)
            emit(schedule, [*blocks, channels], inputs, as_factor(inputs, copy), stores)

    @staticmethod
    def _may_leave(axis: Axis, each: Gathering, side: int) -> bool:
        """Whether some box gathers a place that is off the image, if only for outputs that it does not have."""
        last_start = (axis.outputs - 1) // side * side
        furthest = last_start * axis.stride + (each.runs - 1) * each.shift + (each.length - 1) * each.step
        return possibly(axis.before > 0) or possibly(furthest - axis.before >= axis.inputs)

    def _pad(self, index: int, origin: Expr, base: Expr) -> tuple[Expr, Expr]:
        each, at = self._gatherings[index], self._schedule.locals(2)
        sizes = math.prod(self._shape[: index + 1]), self.place_steps[index]
        self._schedule.call(
            _PAD, PadArguments(origin, each.step, each.length, self._axes[index].inputs, base, *sizes, at, self._filler)
        )
        return register(at), register(at + 1)
