"""A transform spreads the rounding of a block's largest input over all of its outputs, and a NaN too.

`BlockScreen` makes sure, cheaply, that every window of a channel holds an input near the largest. Otherwise `Survey`
finds each window's own largest, its *peak*, and sorts the windows into *levels*. The channel is convolved once for each
level, without the inputs above it, which no window of that level holds. `Collect` takes each output from its level:

    inputs     1  2  1  900  1  2  1
    peaks      2  900 900 900  2          for 3 taps
    level 900     *   *   *
    level 2    *               *          with a 0 for the 900

docs/numerics.md has the error bound. The thresholds trade it against repeated work, and do not depend on the CPU.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ...primitives.dtypes import INT64, DType
from ..codegen import access
from ..codegen.builder import Builder, Record
from ..codegen.values import Value
from ..isa import Isa
from ..schedule import WORD, Address, Expr
from .fft_kernels import infinite_size, size_of, size_type

RANGE = 32
"""The most by which a level exceeds the peaks of its windows."""
_LEAST_CANCELLATION = 4096
"""An output is summed directly if it is under the level times the weights' Euclidean norm by this factor, and by the
number of taps. Of noise, that is one output in some hundreds, which costs about as much as the transforms."""


def most_levels(dtype: DType) -> int:
    limits = np.finfo(dtype)
    return (limits.maxexp - limits.minexp + limits.nmant) // int(math.log2(RANGE)) + 3


class BlockAxis(NamedTuple):
    """Each kernel's arguments are followed by three of these, the innermost last."""

    windows: Expr
    """Those between the outputs of a stride count too."""
    taps: int
    step: int
    """In bytes."""


def _axes(k: Builder, args: Record) -> list[Record]:
    return [k.record(BlockAxis, args.tail)[index] for index in range(3)]


@contextlib.contextmanager
def _each_vector_of_windows(k: Builder, args: Record, dtype: DType) -> Iterator[tuple[Value, Value]]:
    """Yields its offset in the block, and which lanes are windows."""
    (planes, rows, columns), lanes = _axes(k, args), k.isa.lanes(dtype)
    width = columns.windows
    with k.loop(0, planes.windows) as z, k.loop(0, rows.windows) as y:
        row = z * planes.step + y * rows.step
        with k.loop(0, width, lanes) as x:
            yield row + x * dtype.itemsize, access.first_lanes(k, width - x, lanes)


class BlockScreenArguments(NamedTuple):
    inputs: Address
    largest: Address
    """Their size, as `ToPoints` leaves it."""
    flag: Address
    """A word that gets 1 if the channel fails, and else 0."""
    points: Address
    size: int
    """The bytes of the channel's points, which become zeros if it fails."""
    earlier: Expr
    """How many channels came before."""
    register: int
    """Counts the channels that have failed."""


class BlockScreen(NamedTuple):
    """The windows in a box of half the kernel's sides all hold the same inputs, of which one must be large enough.

    Usually the first vector has one, so this reads little of the block.
    """

    isa: Isa
    dtype: DType

    def generate(self) -> str:
        k = Builder(self.isa)
        args, dtype, lanes = k.arguments(BlockScreenArguments), self.dtype, self.isa.lanes(self.dtype)
        axes, largest = _axes(k, args), k.load(args.largest, dtype)
        least, failed = (largest * (1 / RANGE)).splat(lanes), k.variable(~(largest < math.inf))
        with contextlib.ExitStack() as boxes:
            corner, extents = args.inputs, list[Value]()
            for axis in axes:
                side = (axis.taps >> 1).at_least(1)
                first = boxes.enter_context(k.loop(0, axis.windows, side))
                last = (first + side).at_most(axis.windows) - 1
                corner, extents = corner + last * axis.step, [*extents, first + axis.taps - last]
            z, y, x, missing = k.variable(0), k.variable(0), k.variable(0), k.variable(~failed.value)
            with k.repeat(lambda: missing.value & (z.value < extents[0])):
                at = z.value * axes[0].step + y.value * axes[1].step + x.value * dtype.itemsize
                large = abs(k.load(corner + at, dtype, lanes)) >= least
                missing.value = ~(large & access.first_lanes(k, extents[2] - x.value, lanes)).any()
                x.value += lanes
                with k.when(missing.value & (x.value >= extents[2])):
                    x.value, y.value = k.integer(0), y.value + 1
                    with k.when(y.value >= extents[1]):
                        y.value, z.value = k.integer(0), z.value + 1
            failed.value |= missing.value
        with k.when(failed.value, likely=False), k.loop(0, args.size, self.isa.vector_bytes) as at:
            k.store(args.points + at, k.constant(0, dtype, lanes))
        flag, count = failed.value.cast("zext", INT64), k.parameters[1] + args.register * WORD
        k.store(args.flag, flag)
        k.store(count, (args.earlier > 0).choose(k.load(count), 0) + flag)
        return k.finish()


class SurveyArguments(NamedTuple):
    inputs: Address
    size: Expr
    """Their bytes."""
    flag: Address
    forced: Expr
    """Whether to survey a channel that has passed the screen too. Otherwise it gets no levels."""
    peaks: Address
    troughs: Address
    """Each window's largest size and its least, where its first input lies in the block."""
    levels: Address
    """A word for each, from the highest down."""
    register: int
    """Gets their number."""


class Survey(NamedTuple):
    isa: Isa
    dtype: DType

    def generate(self) -> str:
        k = Builder(self.isa)
        args, dtype, lanes = k.arguments(SurveyArguments), self.dtype, self.isa.lanes(self.dtype)
        sizes, count, peaks = size_type(dtype), k.variable(0), args.peaks
        with k.when((k.load(args.flag) | args.forced).differs(0)):
            self._slide(k, args, peaks, Value.at_least)
            self._slide(k, args, args.troughs, Value.at_most)
            ceiling, more = k.variable(k.constant(infinite_size(dtype), sizes)), k.variable(k.integer(1) > 0)
            with k.repeat(lambda: more.value):
                highest, limit = k.variable(k.constant(0, sizes, lanes)), ceiling.value.splat(lanes)
                with _each_vector_of_windows(k, args, dtype) as (at, exists):
                    peak = k.load(peaks + at, sizes, lanes)
                    highest.value = highest.value.at_least((exists & (peak < limit)).choose(peak, 0))
                level = highest.value.fold(Value.at_least)
                more.value, ceiling.value = level > 0, _floor_of(level, dtype)
                with k.when(more.value | count.value.equals(0)):  # the first also serves what is not finite
                    k.store(args.levels + count.value * WORD, level)
                    count.value += 1
        k.store(k.parameters[1] + args.register * WORD, count.value)
        return k.finish()

    def _slide(self, k: Builder, args: Record, target: Value, combine: Callable[[Value, Value], Value]) -> None:
        """Each pass combines four windows into one of up to four times the length."""
        step, lanes, sizes = self.isa.vector_bytes, self.isa.lanes(self.dtype), size_type(self.dtype)
        inputs, size = args.inputs, k.variable(args.size)
        with k.loop(0, size.value, step) as at:
            k.store(target + at, size_of(k.load(inputs + at, self.dtype, lanes)))
        for axis in _axes(k, args):
            covered = k.variable(1)
            with k.repeat(lambda axis=axis, covered=covered: covered.value < axis.taps):  # type: ignore[misc]
                shifts = [(covered.value * index).at_most(axis.taps - covered.value) for index in range(4)]
                starts = [target + shift * axis.step for shift in shifts]
                covered.value, size.value = covered.value + shifts[-1], size.value - shifts[-1] * axis.step
                with k.loop(0, size.value, step) as at:
                    a, b, c, d = [k.load(start + at, sizes, lanes) for start in starts]
                    k.store(target + at, combine(combine(a, b), combine(c, d)))


def _floor_of(level: Value, dtype: DType) -> Value:
    """The least peak that belongs to a level. A window of zeros belongs to none."""
    return size_of(level.bits_as(dtype) * (1 / RANGE)).at_least(1)


class CollectArguments(NamedTuple):
    results: Address
    """Of the convolution at this level."""
    level: Address
    first: Expr
    peaks: Address
    troughs: Address
    inputs: Address
    weights: Address
    """In C order."""
    sums: Address


class Collect(NamedTuple):
    """Adds one channel's outputs of one level to the sums. Some it computes by the definition instead:

    - those with an infinity in their window, or that have overflowed;
    - those that are tiny for their level, unless all of their inputs are of that level. The large inputs may then lie
      under small weights, as in the tail of an echo or the corners of a disc.
    """

    isa: Isa
    dtype: DType

    def generate(self) -> str:
        k = Builder(self.isa)
        args, dtype, lanes = k.arguments(CollectArguments), self.dtype, self.isa.lanes(self.dtype)
        sizes, infinite, fixed = size_type(dtype), infinite_size(dtype), k.stack(self.isa.vector_bytes)
        level, taps = k.load(args.level, sizes), functools.reduce(Value.__mul__, [axis.taps for axis in _axes(k, args)])
        norm = self._dot(k, args.weights, args.weights, taps, k.constant(0, dtype, lanes)).fold(Value.__add__)
        share = norm.intrinsic("sqrt") / taps.at_least(_LEAST_CANCELLATION).cast("sitofp", dtype)
        tiny, floor = (level.bits_as(dtype) * share).splat(lanes), _floor_of(level, dtype).splat(lanes)
        # Weights that are not finite make NaN even of a window of zeros.
        is_first, void = args.first.differs(0), (~(norm < math.inf)).splat(lanes)
        peaks, troughs, results, sums = args.peaks, args.troughs, args.results, args.sums
        with _each_vector_of_windows(k, args, dtype) as (at, exists):
            peak, result = k.load(peaks + at, sizes, lanes), k.load(results + at, dtype, lanes)
            ours, once = exists & (peak >= floor) & (peak <= level.splat(lanes)), exists & is_first.splat(lanes)
            doubtful = (abs(result) < tiny) & (k.load(troughs + at, sizes, lanes) < floor)
            direct = ours & (doubtful | ~(abs(result) < math.inf))
            direct |= once & (peak.equals(infinite) | (void & peak.equals(0)))
            terms = k.variable(ours.choose(result, (once & (peak > infinite)).choose(peak.bits_as(dtype) * 0, 0)))
            with k.when(direct.any(), likely=False):
                k.store(fixed, direct.cast("zext", sizes))
                with k.loop(0, self.isa.vector_bytes, dtype.itemsize) as lane:
                    with k.when(k.load(fixed + lane, sizes).differs(0)):
                        k.store(fixed + lane, self._window_sum(k, args, args.inputs + at + lane))
                terms.value = direct.choose(k.load(fixed, dtype, lanes), terms.value)
            k.store(sums + at, k.load(sums + at, dtype, lanes) + terms.value)
        return k.finish()

    def _window_sum(self, k: Builder, args: Record, inputs: Value) -> Value:
        planes, rows, columns = _axes(k, args)
        total = k.variable(k.constant(0, self.dtype, self.isa.lanes(self.dtype)))
        with k.loop(0, planes.taps) as z, k.loop(0, rows.taps) as y:
            weights = args.weights + (z * rows.taps + y) * columns.taps * self.dtype.itemsize
            row = inputs + z * planes.step + y * rows.step
            total.value += self._dot(k, row, weights, columns.taps, total.value.like(0))
        return total.value.fold(Value.__add__)

    def _dot(self, k: Builder, a: Value, b: Value, count: Value, zero: Value) -> Value:
        """By lanes, in four sums that do not wait for each other."""
        dtype, lanes, step = self.dtype, zero.lanes, self.isa.vector_bytes
        sums, full = [k.variable(zero) for _ in range(4)], count & (-4 * lanes)
        with k.loop(0, full * dtype.itemsize, 4 * step) as at:
            for index, total in enumerate(sums):
                x, w = [k.load(each + at + index * step, dtype, lanes) for each in (a, b)]
                total.value = x.times_plus(w, total.value)
        with k.loop(full, count, lanes) as first:
            left = (count - first).at_most(lanes)
            x, w = [access.load(k, each + first * dtype.itemsize, dtype, lanes, left) for each in (a, b)]
            sums[0].value = x.times_plus(w, sums[0].value)
        return (sums[0].value + sums[1].value) + (sums[2].value + sums[3].value)
