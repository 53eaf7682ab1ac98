"""Staging: copying the inputs of a box of outputs to scratch memory, padded, in the kernel's type and layout.

Each input is copied once, not once for each tap, so this is no im2col buffer. Its size does not depend on the image's.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from ..._symbolic import possibly, same
from ...primitives.dtypes import INT32, UINT8, DType
from ...primitives.problem import Step
from ..codegen.builder import Builder
from ..contraction.instructions import INT8
from ..contraction.packing import as_factor
from ..elementwise.emit import emit
from ..elementwise.kernel import Stores
from ..isa import BASELINE, Isa
from ..schedule import WORD, Address, Block, Expr, Schedule, register, whole
from ..views import Epilogue, View, copy_to, with_operand
from .axis import Axis
from .borders import border_pieces


class Gathering(NamedTuple):
    """Which inputs along one axis are copied: `runs` runs, `shift` apart, of `length` inputs that are `step` apart."""

    runs: int
    shift: int
    length: int
    step: int
    pitch: int
    """The places in a run from one output's first tap to the next output's."""
    taps: list[tuple[int, int]]
    """The run, and the place in it, of each tap of the first output."""


def gathering(axis: Axis, outputs: int, unit_pitch: bool = False) -> Gathering:
    """The smallest way to gather the inputs of so many outputs. `unit_pitch` is for a kernel with lanes along the axis.

    For 3 outputs with a stride of 2, these would be the runs of inputs:

        the whole span         3 taps                   0 1 2 3 4 5 6
        one for each phase     3 taps, unit pitch       0 2 4 6 | 1 3 5 7
        one for each tap       2 taps, dilation 9       0 2 4 | 9 11 13
    """
    offsets, stride = range(0, axis.reach, axis.dilation), axis.stride
    span = (outputs - 1) * stride + axis.reach
    if span <= axis.kernel * outputs and (stride == 1 or not unit_pitch):
        return Gathering(runs=1, shift=0, length=span, step=1, pitch=stride, taps=[(0, offset) for offset in offsets])
    phases, length = min(stride, axis.reach), outputs + (axis.reach - 1) // stride
    if phases * length < axis.kernel * outputs:
        taps = [(offset % stride, offset // stride) for offset in offsets]
        return Gathering(runs=phases, shift=1, length=length, step=stride, pitch=1, taps=taps)
    taps = [(tap, 0) for tap in range(axis.kernel)]
    return Gathering(runs=axis.kernel, shift=axis.dilation, length=outputs, step=stride, pitch=1, taps=taps)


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
    """Fills the places on one axis that are off the image.

    It leaves the first place that is on the image, and the count of such places, in two of the plan's registers.
    """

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


def _as_words(planes: View, copy: View, channels: int) -> tuple[View, Epilogue]:
    """Interleaves up to four planes of bytes, such as a photo's colours, by adding them up to a word for each pixel.

    That is several times as fast as a transposing copy of so few. The views' last axis is the channels.
    """
    shift = 128 if planes.dtype != copy.dtype else 0
    first, *others = [
        View(planes.address + channel * planes.steps[-1], planes.steps[:-1], INT8 if shift else UINT8)
        for channel in range(channels)
    ]
    steps = [with_operand("add_scaled", INT32)._replace(parameters=(256**place,)) for place in range(1, channels)]
    shifts = Step("shift", INT32, parameters=(shift * sum([256**place for place in range(channels)]),))
    return first, copy_to(View(copy.address, copy.steps[:-1], INT32)).after([*steps, shifts], others)


class Staging:
    """A buffer of [runs of each axis][outer channels][places on each axis][inner channels]."""

    def __init__(
        self, schedule: Schedule, axes: Sequence[Axis], gatherings: Sequence[Gathering], sides: Sequence[int],
        dtype: DType, outer: int, inner: int, filler: Address = 0,
    ) -> None:  # fmt: skip
        """`sides` are those of the boxes that the outputs are cut into.

        `outer` and `inner` count channels, and one of them is 1: the buffer is either planar or channels-last.
        """
        self._sides, self._filler = sides, filler
        self._schedule, self._axes, self._gatherings, self._dtype = schedule, axes, gatherings, dtype
        self._shape = [outer, *[each.length for each in gatherings], inner]
        step, steps = dtype.itemsize, list[int]()
        for size in reversed([each.runs for each in gatherings] + self._shape):
            steps.insert(0, step)
            step *= size
        self._run_steps = steps[: len(axes)]
        self.outer_step = steps[len(axes)]
        self.place_steps = steps[len(axes) + 1 : -1]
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

    def fill(
        self, x: View, starts: Sequence[Expr], channels: Block, stores: Stores = Stores.PLAIN, *, zero: Address = 0
    ) -> None:
        """For the box of outputs at `starts`. `x` has steps for the pixel axes and then for the block's channels.

        `zero` is the address of a number in the buffer's type, to subtract from each input.
        """
        schedule, itemsize = self._schedule, self._dtype.itemsize
        with schedule.loops(*[(whole(each.runs), 1) for each in self._gatherings]) as runs, ExitStack() as borders:
            base = View(self.address, tuple(self._run_steps), self._dtype).at(runs).address
            source, target, blocks, source_steps = x.address, base, [], []
            geometry = zip(self._axes, self._gatherings, starts, runs)
            origins = [
                start * axis.stride + run.start * each.shift - axis.before for axis, each, start, run in geometry
            ]
            live = [self._pad(index, origin, base) for index, origin in enumerate(origins)]
            for index, (axis, each, origin) in enumerate(zip(self._axes, self._gatherings, origins)):
                first, count = live[index] or (0, each.length)
                position = origin + first * each.step
                if live[index] and axis.padding_mode != "zeros":
                    places = whole(each.length)._replace(size=count)
                    pieces = border_pieces(schedule, axis, origin=origin, step=each.step, places=places)
                    first, position, count, _ = borders.enter_context(pieces)
                blocks.append(whole(each.length)._replace(size=count))
                source = source + position * x.steps[index]
                target = target + first * self.place_steps[index]
                source_steps.append(x.steps[index] * each.step)
            channel_step = self.outer_step if same(self._shape[-1], 1) else itemsize
            copy = View(target, (*self.place_steps, channel_step), self._dtype)
            inputs = View(source, (*source_steps, x.steps[-1]), x.dtype)
            planes_to_words = same((itemsize, source_steps[-1], self.place_steps[-1]), (1, 1, INT32.itemsize))
            if planes_to_words and x.dtype.itemsize == 1 and type(channels.size) is int:
                return emit(schedule, blocks, *_as_words(inputs, copy, channels.size))
            epilogue, dtype = as_factor(inputs, copy), self._dtype
            if zero:
                epilogue = epilogue.after(
                    [with_operand("subtract", dtype)], [View(zero, (0,) * len(copy.steps), dtype)]
                )
            emit(schedule, [*blocks, channels], inputs, epilogue, stores)

    @staticmethod
    def _may_leave(axis: Axis, each: Gathering, side: int) -> bool:
        """Whether any box reaches off the image. The last is staged at full size even if it has fewer outputs."""
        last_start = (axis.outputs - 1) // side * side
        furthest = last_start * axis.stride + (each.runs - 1) * each.shift + (each.length - 1) * each.step
        return possibly(axis.before > 0) or possibly(furthest - axis.before >= axis.inputs)

    def _pad(self, index: int, origin: Expr, base: Expr) -> tuple[Expr, Expr] | None:
        """Fills the places on one axis that get no input. Returns the first of the others and their count, or None if
        all lie on the image."""
        axis, each = self._axes[index], self._gatherings[index]
        if not self._may_leave(axis, each, self._sides[index]):
            return None
        inputs, at = axis.inputs, self._schedule.locals(2)
        if axis.padding_mode != "zeros":  # only what lies beyond the last window
            origin, inputs = origin + axis.before, axis.span
        arguments = PadArguments(
            origin=origin, step=each.step, length=each.length, inputs=inputs,
            buffer=base, repeats=math.prod(self._shape[: index + 1]), place_bytes=self.place_steps[index],
            register=at, filler=self._filler,
        )  # fmt: skip
        self._schedule.call(_PAD, arguments)
        return register(at), register(at + 1)
