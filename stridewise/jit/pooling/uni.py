"""`jit:uni` for pooling, which takes each window by itself. The lanes run along the channels.

    parallel for each image, block of channels, and box of output pixels:
        copy the box's inputs to scratch memory, channels last    only if the channels are not dense
        `Pool`: for each output pixel, vector of channels, and tap of its window that is on the image
        run the post-ops, and copy the box to the result          only if there is either to do

    scratch   inputs    [input pixels of the box][block of channels, padded to whole vectors]
              outputs   [output pixels of the box][the same], if the result has another dtype or layout

The kernel clips each window to the image, so it never reads padding. A window that covers the whole image is planned as
a reduction. The numbers here are estimates, not tuned for one CPU.
"""

import contextlib
import functools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from ..._symbolic import maximum, minimum
from ...definitions.pooling import PoolDetails
from ...primitives.dtypes import FLOAT32, DType
from ...primitives.problem import Problem
from .. import isa as machine
from ..codegen import access
from ..codegen.builder import Builder, Record
from ..codegen.conversion import convert
from ..codegen.values import Value
from ..elementwise.emit import emit
from ..elementwise.kernel import Stores
from ..elementwise.operands import lanes_for
from ..fused.plan import plan_reduction
from ..isa import Isa
from ..schedule import LINE, Address, Expr, Plan, Schedule, ceil_div, even_step, round_up
from ..statistics.line import CHAINS, fold_for
from ..statistics.reduce import BYTES_PER_CYCLE
from ..views import dense_view, epilogue_of, input_view
from ..windows.axis import Axis
from ..windows.staging import Gathering, Staging

_SHRINKING = 2.0**-32
"""A window whose sum overflows is summed again with each term times this, since its average may be in range."""
_MOST_CHANNELS, _FEWEST_STAGED_CHANNELS = 512, 16
"""In a task. Dense channels come in long runs. Copied ones come in the fewest that fill a cache line with float32,
which leaves the most room for pixels."""
_L2_SHARE = 4
"""A task's inputs may take a quarter of L2, where overlapping windows find them again."""
_LARGEST_STAGED_WINDOW = 4
"""In L2 caches, at a cache line for each pixel. This bounds the scratch memory."""
_TAPS_OF_OVERHEAD = 4
"""For the cost model: setting a window up and storing its result cost about as much as this many more taps."""


class PoolArguments(NamedTuple):
    """Followed by a `PoolAxis` for each spatial axis."""

    channels: Expr
    source: Address
    """The address of the image's first pixel. For a copied box, where that pixel would be if all had been copied."""
    target: Address


class PoolAxis(NamedTuple):
    outputs: Expr
    origin: Expr
    """The input position of the first output's first tap."""
    stride: int
    dilation: int
    kernel: int
    inputs: int
    padded_end: int
    """`inputs`, plus the padding after them."""
    source_step: int
    target_step: int


class _Span(NamedTuple):
    """The part of one window that is on the image, along one axis: its taps, the bytes between them, and its factor
    of an average's divisor."""

    taps: Value
    step: Value
    divisor: Value


def taps_before(axis: Record, distance: Value, dilated: bool) -> Value:
    """How many of a window's taps are less than `distance` from its first."""
    distance = distance.at_least(0)
    return ((distance + axis.dilation - 1) // axis.dilation if dilated else distance).at_most(axis.kernel)


def each_vector(k: Builder, channels: Value, lanes: int, visit: Callable[..., None]) -> None:
    """Covers a pixel's channels, several vectors at a time.

    `visit` takes `channels`, where each vector starts, and `count`, the lanes of one that may be ragged.
    """
    done = k.integer(0)
    for chains in (CHAINS, 2):
        start, done = done, channels & (-chains * lanes)
        with k.loop(start, done, chains * lanes) as channel:
            visit(channels=[channel + i * lanes for i in range(chains)], count=None)
    with k.loop(done, channels, lanes) as channel:
        visit(channels=[channel], count=(channels - channel).at_most(lanes))


class Pool(NamedTuple):
    isa: Isa
    op: str
    source: DType
    dtype: DType
    axes: int
    dilated: bool
    counts_padding: bool

    def generate(self) -> str:
        k = Builder(self.isa)
        args = k.arguments(PoolArguments)
        source, target, spans = args.source, args.target, []
        with contextlib.ExitStack() as loops:
            for index in range(self.axes):
                axis = k.record(PoolAxis, args.tail)[index]
                output = loops.enter_context(k.loop(0, axis.outputs))
                origin = axis.origin + output * axis.stride
                first, stop, padded_stop = [
                    taps_before(axis, end - origin, self.dilated) for end in (0, axis.inputs, axis.padded_end)
                ]
                source += (origin + first * axis.dilation) * axis.source_step
                target += output * axis.target_step
                divisor = padded_stop if self.counts_padding else stop - first
                spans.append(_Span(stop - first, axis.dilation * axis.source_step, divisor))
            window = functools.partial(self._window, k, spans, source=source, target=target)
            each_vector(k, args.channels, lanes_for(self.isa, [self.source, self.dtype]), window)
        return k.finish()

    def _window(
        self,
        k: Builder,
        spans: list[_Span],
        *,
        source: Value,
        target: Value,
        channels: list[Value],
        count: Value | None,
    ) -> None:
        """Pools one window for the vector that starts at each of `channels`."""
        fold = fold_for("max" if self.op == "max" else "sum", self.dtype)
        lanes = lanes_for(self.isa, [self.source, self.dtype])

        def folded(factor: float = 1) -> list[Value]:
            totals, start = [k.variable(k.constant(fold.identity, self.dtype, lanes)) for _ in channels], source
            with contextlib.ExitStack() as loops:
                for span in spans:
                    start += loops.enter_context(k.loop(0, span.taps)) * span.step
                for total, channel in zip(totals, channels):
                    vector = access.load(k, start + channel * self.source.itemsize, self.source, lanes, count)
                    vector = convert(vector, self.dtype)
                    total.value = fold.combine(total.value, vector if factor == 1 else vector * factor)
            return [total.value for total in totals]

        results = folded()
        if self.op == "avg":
            divisor = functools.reduce(operator.mul, [convert(span.divisor, self.dtype) for span in spans]).splat(lanes)
            averages = [k.variable(total / divisor) for total in results]
            if self.dtype == FLOAT32:
                overflowed = ~(abs(functools.reduce(operator.add, results)) < math.inf)
                with k.when(overflowed.fold(Value.__or__), likely=False):
                    for average, total in zip(averages, folded(_SHRINKING)):
                        finite = abs(average.value) < math.inf
                        average.value = finite.choose(average.value, total / (divisor * _SHRINKING))
            results = [average.value for average in averages]
        access.store(k, [(target + c * self.dtype.itemsize, result) for c, result in zip(channels, results)], count)


def _staged_span(axis: Axis, outputs: int) -> tuple[Axis, Gathering]:
    """What to copy along one axis for a box of `outputs`: their inputs, or the whole axis if that is less."""
    span = (outputs - 1) * axis.stride + axis.reach
    if outputs == axis.outputs or span >= axis.inputs:
        axis, span = Axis(axis.inputs, 1, stride=0), axis.inputs
    return axis, Gathering(runs=1, shift=0, length=span, step=1, pitch=1, taps=[])


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    (op, kernel, counts_padding), window, dtype = problem.details_as(PoolDetails), problem.window, problem.accumulator
    assert window is not None
    (images, channels, *outputs), inputs = problem.dst.shape, problem.inputs[0].shape[2:]
    if tuple(kernel) == inputs and not any(window.before + window.after):  # one window holds the whole image
        op = "max" if op == "max" else "mean"
        return plan_reduction(problem, op=op, axes=range(2, 2 + len(inputs)), isa=isa, threads=threads)
    axes = list(map(Axis, inputs, outputs, kernel, window.stride, window.dilation, window.before))
    order = [0, *range(2, len(problem.dst.shape)), 1]  # channels last
    x, epilogue = input_view(problem, 0).pick(order), epilogue_of(problem).map(lambda view: view.pick(order))
    taps = math.prod(problem.dst.shape) * (math.prod(kernel) + _TAPS_OF_OVERHEAD)
    schedule = Schedule(isa, threads, taps * dtype.itemsize / BYTES_PER_CYCLE)
    lanes, l2 = isa.lanes(dtype), machine.host_caches().l2
    staged = channels > 1 and x.steps[-1] != x.dtype.itemsize and 0 not in inputs
    most_channels = maximum(_FEWEST_STAGED_CHANNELS, lanes) if staged else even_step(channels, _MOST_CHANNELS, lanes)
    channel_block = minimum(channels, most_channels)
    if staged and math.prod([minimum(axis.reach, axis.inputs) for axis in axes]) * LINE > _LARGEST_STAGED_WINDOW * l2:
        staged, channel_block = False, 1  # a window too large to stage is read where it lies, a channel at a time
    buffered = epilogue.dst.dtype != dtype or (channel_block > 1 and epilogue.dst.steps[-1] != dtype.itemsize)

    # Size the box from the innermost axis out. `room` counts input pixels, and each outer axis needs at least a window.
    room, sides = l2 // (_L2_SHARE * channel_block * dtype.itemsize), list[int]()
    for index, axis in reversed(list(enumerate(axes))):
        reach = math.prod([minimum(outer.reach, outer.inputs) or 1 for outer in axes[:index]])
        sides.insert(0, even_step(axis.outputs, room // (reach * axis.stride)))
        room //= sides[0] * axis.stride
    if images * ceil_div(channels, channel_block) < schedule.threads:
        sides[0] = minimum(sides[0], ceil_div(outputs[0], schedule.threads))
    padded_block = round_up(channel_block, lanes)
    if staged:
        spans, gatherings = zip(*map(_staged_span, [Axis(images, images), *axes], [1, *sides]))
        staging = Staging(schedule, spans, gatherings, sides=[1, *sides], dtype=dtype, outer=1, inner=padded_block)
    pool = Pool(
        isa=isa,
        op=op,
        source=dtype if staged else x.dtype,
        dtype=dtype,
        axes=len(axes),
        dilated=max(window.dilation) > 1,
        counts_padding=counts_padding,
    )

    with schedule.tasks((images, 1), (channels, channel_block), *zip(outputs, sides)) as (image, some_channels, *box):
        block = [image, *box, some_channels]
        source = x._replace(address=x.address + some_channels.start * x.steps[-1])
        if staged:
            staging.fill(source, [part.start for part in block[:-1]], some_channels, Stores.PADDED)
            # The kernel counts from the image's first pixel, so move the address back by the box's position.
            corner = [part._replace(start=span.before - part.start * span.stride) for part, span in zip(box, spans[1:])]
            source = source._replace(address=staging.address, steps=(0, *staging.place_steps[1:])).at([image, *corner])
        else:
            source = source.at([image])
        target = epilogue.at(block).dst
        if buffered:
            shape = [1, *sides, padded_block]
            target = dense_view(schedule.scratch(math.prod(shape) * dtype.itemsize), shape, dtype)
        tail: list[Expr] = []
        for index, (part, axis) in enumerate(zip(box, axes)):
            tail += PoolAxis(
                outputs=part.size,
                origin=part.start * axis.stride - axis.before,
                stride=axis.stride,
                dilation=axis.dilation,
                kernel=axis.kernel,
                inputs=axis.inputs,
                padded_end=axis.inputs + window.after[index],
                source_step=source.steps[1 + index],
                target_step=target.steps[1 + index],
            )
        schedule.call(pool, PoolArguments(some_channels.size, source.address, target.address), tail)
        if buffered or epilogue.steps:
            emit(schedule, block, target, epilogue.at(block))
    return schedule.plan()
