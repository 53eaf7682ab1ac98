"""`jit:uni` for pooling's gradient. The lanes run along the channels.

    parallel for each image, block of channels, and box of input pixels:
        `Touching`: find the windows that touch the box
        copy their gradients and inputs to scratch memory, channels last    each only if its channels are not dense
        clear the box                                                       unless each pixel is in just one window
        `Spread`: for each of those windows, add its gradient to its taps that are in the box
        run the post-ops, and copy the box to the result                    only if there is either to do

A window on a border is visited by both boxes. So no two tasks write one pixel, and each pixel sums its windows in C
order, however the image is cut. The numbers were set on Zen 5.
"""

import contextlib
import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..._symbolic import choose, maximum, minimum, surely
from ...definitions.pooling import PoolDetails
from ...primitives.dtypes import DType
from ...primitives.problem import Problem
from .. import isa as machine
from ..codegen import access
from ..codegen.builder import Builder
from ..codegen.conversion import convert
from ..codegen.values import Value
from ..elementwise.emit import emit
from ..elementwise.kernel import Stores
from ..isa import BASELINE, Isa
from ..schedule import (
    WORD,
    Address,
    Affine,
    Block,
    Expr,
    Plan,
    Schedule,
    ceil_div,
    even_step,
    register,
    round_up,
    whole,
)
from ..statistics.reduce import BYTES_PER_CYCLE
from ..views import View, copy_to, dense_view, epilogue_of, input_view, number_view
from ..windows.axis import Axis
from .uni import each_vector, taps_before

_MOST_CHANNELS, _MOST_STAGED_CHANNELS = 512, 32
"""In a task. Dense channels come in long runs. Copied ones are two vectors, which share a window's loops."""
_L2_SHARE = 8
"""A box may take an eighth of L2, so that it is still there after it has been cleared and its inputs have been read."""


class Touched(NamedTuple):
    """Along one axis: the windows that touch a box, and all the inputs of those."""

    first_window: Expr
    windows: Expr
    first_input: Expr
    inputs: Expr


class TouchingArguments(NamedTuple):
    start: Expr
    stop: Expr
    inputs: int
    outputs: int
    stride: int
    reach: int
    before: int
    register: int


class Touching(NamedTuple):
    """Leaves a `Touched` in the plan's registers."""

    isa: Isa = BASELINE

    def generate(self) -> str:
        k = Builder(self.isa)
        args = k.arguments(TouchingArguments).loaded()
        first, stop = [
            ((edge + args.before + args.stride - 1).at_least(0) // args.stride).at_most(args.outputs)
            for edge in (args.start - args.reach + 1, args.stop)
        ]
        first_input = (first * args.stride - args.before).at_least(0)
        input_stop = ((stop - 1) * args.stride - args.before + args.reach).at_most(args.inputs)
        found = k.record(Touched, k.parameters[1] + args.register * WORD)
        found.first_window, found.windows = first, stop - first
        found.first_input, found.inputs = first_input, (input_stop - first_input).at_least(0)
        return k.finish()


class SpreadArguments(NamedTuple):
    """Followed by a `SpreadAxis` for each spatial axis. The addresses are where each tensor's first pixel would be."""

    channels: Expr
    grad: Address
    x: Address
    target: Address


class SpreadAxis(NamedTuple):
    first_window: Expr
    window_stop: Expr
    box_start: Expr
    box_stop: Expr
    stride: int
    dilation: int
    kernel: int
    before: int
    inputs: int
    padded_end: int
    """`inputs`, plus the padding after them."""
    grad_step: int
    x_step: int
    target_step: int


class _Taps(NamedTuple):
    """Of one window along one axis. Those on the image are numbered from 0."""

    on_image: Value
    box_start: Value
    box_stop: Value
    x_step: Value
    target_step: Value


class Spread(NamedTuple):
    isa: Isa
    dtype: DType
    grad: DType
    x: DType | None
    """None for an average."""
    axes: int
    dilated: bool
    counts_padding: bool
    overlaps: bool
    """Whether a pixel may be in several windows, so that it must be added to."""

    def generate(self) -> str:
        k = Builder(self.isa)
        record, lanes = k.arguments(SpreadArguments), self.isa.lanes(self.dtype)
        axes = [k.record(SpreadAxis, record.tail)[index].loaded() for index in range(self.axes)]
        channels, grad, x, target = record.loaded()
        taps, divisors = [], []
        with contextlib.ExitStack() as loops:
            for axis in axes:
                window = loops.enter_context(k.loop(axis.first_window, axis.window_stop))
                origin = window * axis.stride - axis.before
                first, box_start, box_stop, stop, padded_stop = [
                    taps_before(axis, edge - origin, self.dilated)
                    for edge in (0, axis.box_start, axis.box_stop, axis.inputs, axis.padded_end)
                ]
                position = origin + first * axis.dilation
                grad, x = grad + window * axis.grad_step, x + position * axis.x_step
                target += position * axis.target_step
                steps = axis.dilation * axis.x_step, axis.dilation * axis.target_step
                taps.append(_Taps(stop - first, box_start - first, box_stop - first, *steps))
                divisors.append(convert(padded_stop if self.counts_padding else stop - first, self.dtype))

            def spread(channels: list[Value], count: Value | None) -> None:
                shares = self._load(k, grad, self.grad, channels=channels, count=count)
                if self.x is None:
                    shares = [share / functools.reduce(operator.mul, divisors).splat(lanes) for share in shares]
                else:
                    winners = self._winners(k, taps, x=x, channels=channels, count=count)
                spans = [(each.box_start, each.box_stop, each.target_step) for each in taps]
                with self._each_tap(k, taps, spans, target) as (pixel, number):
                    if self.x is not None:
                        shares = [winner.equals(number).choose(share, 0) for winner, share in zip(winners, shares)]
                    if self.overlaps:
                        sums = self._load(k, pixel, self.dtype, channels=channels, count=count)
                        shares = list(map(operator.add, sums, shares))
                    places = [pixel + channel * self.dtype.itemsize for channel in channels]
                    access.store(k, list(zip(places, shares)), count)

            each_vector(k, channels, lanes, spread)
        return k.finish()

    @property
    def _number_type(self) -> DType:
        return np.dtype(f"int{8 * self.dtype.itemsize}")

    def _load(
        self, k: Builder, pixel: Value, dtype: DType, *, channels: list[Value], count: Value | None
    ) -> list[Value]:
        lanes = self.isa.lanes(self.dtype)
        return [convert(access.load(k, pixel + c * dtype.itemsize, dtype, lanes, count), self.dtype) for c in channels]

    @contextlib.contextmanager
    def _each_tap(
        self, k: Builder, taps: list[_Taps], spans: list[tuple[Value, Value, Value]], pixel: Value
    ) -> Iterator[tuple[Value, Value]]:
        """Loops over a (start, stop, step in bytes) on each axis. Yields the tap's address and number."""
        number = k.integer(0)
        with contextlib.ExitStack() as loops:
            for axis, (start, stop, step) in zip(taps, spans):
                tap = loops.enter_context(k.loop(start, stop))
                pixel, number = pixel + tap * step, number * axis.on_image + tap
            yield pixel, convert(number, self._number_type).splat(self.isa.lanes(self.dtype))

    def _winners(
        self, k: Builder, taps: list[_Taps], *, x: Value, channels: list[Value], count: Value | None
    ) -> list[Value]:
        """The number of each channel's last NaN, or else of its first largest element."""
        assert self.x is not None
        lanes = self.isa.lanes(self.dtype)
        largest = [k.variable(k.constant(-math.inf, self.dtype, lanes)) for _ in channels]
        winners = [k.variable(k.constant(0, self._number_type, lanes)) for _ in channels]
        spans = [(k.integer(0), each.on_image, each.x_step) for each in taps]
        with self._each_tap(k, taps, spans, x) as (pixel, number):
            for best, winner, vector in zip(
                largest, winners, self._load(k, pixel, self.x, channels=channels, count=count)
            ):
                wins = (vector > best.value) | vector.differs(vector)
                best.value, winner.value = wins.choose(vector, best.value), wins.choose(number, winner.value)
        return [winner.value for winner in winners]


def _touched(schedule: Schedule, axis: Axis, part: Block) -> tuple[Block, Block]:
    """The windows that touch a part of an axis, and their inputs."""
    if not isinstance(part.start, Affine):
        return whole(axis.outputs), whole(axis.inputs)
    at = schedule.locals(len(Touched._fields))
    arguments = TouchingArguments(
        start=part.start, stop=part.start + part.size, inputs=axis.inputs, outputs=axis.outputs,
        stride=axis.stride, reach=axis.reach, before=axis.before, register=at,
    )  # fmt: skip
    schedule.call(Touching(), arguments)
    found = Touched(*[register(at + index) for index in range(len(Touched._fields))])
    most_windows = minimum(axis.outputs, ceil_div(part.limit + axis.reach - 1, axis.stride))
    most_inputs = minimum(axis.inputs, axis._replace(outputs=most_windows).span)
    return (
        whole(most_windows)._replace(start=found.first_window, size=found.windows),
        whole(most_inputs)._replace(start=found.first_input, size=found.inputs),
    )


def _buffer(schedule: Schedule, block: Sequence[Block], dtype: DType) -> View:
    """Scratch memory for a block of pixels and channels, addressed as the whole image would be."""
    shape = [*[each.limit for each in block[:-1]], round_up(block[-1].limit, schedule.isa.lanes(dtype))]
    buffer = dense_view(schedule.scratch(math.prod(shape) * dtype.itemsize), shape, dtype)
    return buffer.at([each._replace(start=each.start * -1) for each in block[:-1]])


def _has_dense_channels(view: View, channels: int) -> bool:
    return channels == 1 or view.steps[-1] == view.dtype.itemsize


def _sides(axes: Sequence[Axis], room: int) -> list[int]:
    """Of a box of about `room` pixels, from the innermost axis out. Each spans at least two windows, since those on its
    borders are visited twice."""
    least, sides = [minimum(axis.inputs, 2 * axis.reach) for axis in axes], list[int]()
    for index, axis in reversed(list(enumerate(axes))):
        most = maximum(least[index], room // math.prod(least[:index]))
        sides.insert(0, minimum(axis.inputs, even_step(axis.inputs, most, axis.stride)))
        room //= sides[0]
    return sides


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    (op, kernel, counts_padding), window, dtype = problem.details_as(PoolDetails), problem.window, problem.accumulator
    assert window is not None
    (images, channels, *inputs), outputs = problem.dst.shape, problem.inputs[0].shape[2:]
    axes = list(map(Axis, inputs, outputs, kernel, window.stride, window.dilation, window.before))
    order = [0, *range(2, len(problem.dst.shape)), 1]  # channels last
    sources = [input_view(problem, slot).pick(order) for slot in range(2 if op == "max" else 1)]
    epilogue = epilogue_of(problem).map(lambda view: view.pick(order))
    accesses = math.prod(problem.inputs[0].shape) * math.prod(kernel) * len(sources) + math.prod(problem.dst.shape)
    schedule = Schedule(isa, threads, accesses * dtype.itemsize / BYTES_PER_CYCLE)

    *dense_sources, dense_dst = dense = [_has_dense_channels(view, channels) for view in (*sources, epilogue.dst)]
    most_channels = _MOST_CHANNELS if all(dense) else _MOST_STAGED_CHANNELS
    channel_block = minimum(channels, even_step(channels, most_channels, isa.lanes(dtype)))
    pixel_bytes = round_up(channel_block, isa.lanes(dtype)) * dtype.itemsize
    sides = _sides(axes, machine.host_caches().l2 // (_L2_SHARE * pixel_bytes))
    too_few_tasks = images * ceil_div(channels, channel_block) < schedule.threads
    sides[0] = choose(too_few_tasks, minimum(sides[0], ceil_div(inputs[0], schedule.threads)), sides[0])
    overlaps = any([axis.reach > axis.stride for axis in axes])
    tiles = all([x.kernel == x.reach == x.stride and surely(x.span - x.before >= x.inputs) for x in axes])

    with schedule.tasks((images, 1), (channels, channel_block), *zip(inputs, sides)) as (image, some_channels, *box):

        def of_task(view: View) -> View:
            return view.at([image, *[whole(1)] * len(axes), some_channels]).pick(range(1, len(order)))

        def readable(view: View, pixels: Sequence[Block], is_dense: bool) -> View:
            if is_dense:
                return view
            buffer = _buffer(schedule, [*pixels, some_channels], dtype)
            emit(schedule, [*pixels, some_channels], view.at(pixels), copy_to(buffer.at(pixels)), Stores.PADDED)
            return buffer

        touched = list(zip(*[_touched(schedule, axis, part) for axis, part in zip(axes, box)]))
        read = list(map(readable, map(of_task, sources), touched, dense_sources))
        grad, x, result, block = read[0], read[-1], epilogue.map(of_task), [*box, some_channels]
        buffered = not dense_dst or result.dst.dtype != dtype
        target = _buffer(schedule, block, dtype) if buffered else result.dst
        if not tiles:
            emit(schedule, block, number_view(0, dtype, len(block)), copy_to(target.at(box)))
        tail: list[Expr] = []
        for index, (axis, part, windows) in enumerate(zip(axes, box, touched[0])):
            tail += SpreadAxis(
                first_window=windows.start, window_stop=windows.start + windows.size,
                box_start=part.start, box_stop=part.start + part.size,
                stride=axis.stride, dilation=axis.dilation, kernel=axis.kernel, before=axis.before,
                inputs=axis.inputs, padded_end=axis.inputs + window.after[index],
                grad_step=grad.steps[index], x_step=x.steps[index], target_step=target.steps[index],
            )  # fmt: skip
        spread = Spread(
            isa, dtype, grad=grad.dtype, x=x.dtype if op == "max" else None, axes=len(axes),
            dilated=max(window.dilation) > 1, counts_padding=counts_padding, overlaps=overlaps,
        )  # fmt: skip
        schedule.call(spread, SpreadArguments(some_channels.size, grad.address, x.address, target.address), tail)
        if buffered or result.steps:
            emit(schedule, block, target.at(box), result.at(box))
    return schedule.plan()
