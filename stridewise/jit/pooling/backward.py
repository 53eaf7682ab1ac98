"""`jit:uni` for pooling's gradient. The lanes run along the channels.

    parallel for each image, block of channels, and box of input pixels:
        `Touching`: find the windows that touch the box
        copy their gradients and inputs to scratch memory, channels last    each only if its channels are not dense
        clear the box                                                       unless each pixel is in just one window
        `SpreadGradients`: for each of those windows, add its gradient to its taps that are in the box
        run the post-ops, and copy the box to the result                    only if there is either to do

A window on a border is visited by both boxes. So no two tasks write one pixel, and each pixel sums its windows in C
order, however the image is cut. The numbers were set on Zen 5.
"""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._symbolic import choose, maximum, minimum, same, surely
from ...definitions.pooling import PoolDetails
from ...primitives.dtypes import BOOL, DType
from ...primitives.problem import Problem
from .. import isa as machine
from ..codegen import access
from ..codegen.builder import Builder, Record
from ..codegen.conversion import convert
from ..codegen.values import Value
from ..elementwise.emit import emit
from ..elementwise.kernel import Stores
from ..isa import BASELINE, Isa
from ..schedule import (
    LINE,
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
from ..views import View, copy_to, dense_view, epilogue_of, input_view, merge_axes, number_view
from ..windows.axis import Axis
from .uni import each_vector, taps_before

_MOST_CHANNELS, _MOST_STAGED_CHANNELS = 512, 32
"""In a task. Dense channels come in long runs. Copied ones are two vectors, which share a window's loops."""
_NARROWEST_VECTOR = 16
"""Bytes. Few channels take narrow vectors, which less often straddle cache lines."""
_WIDEST_UNROLLED = 3
_AHEAD = 2048
"""Bytes to prefetch by. The CPU's prefetchers lose track of overlapping windows: this halves a large image's time."""
_L2_SHARE = 4
"""A box may take a quarter of L2, so that it is still there after it has been cleared and its inputs have been read."""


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


class _WindowTaps(NamedTuple):
    """Of one window along one axis. Those on the image are numbered from 0. Plain integers make unrolled loops."""

    on_image: Value | int
    box_start: Value | int
    box_stop: Value | int
    x_step: Value
    target_step: Value
    divisor: Value | int


class _Window(NamedTuple):
    """The addresses of its gradient, and of its first tap on the image."""

    grad: Value
    x: Value
    target: Value
    taps: tuple[_WindowTaps, ...] = ()

    def along(self, axis: Record, *, index: Value, position: Value, taps: _WindowTaps) -> "_Window":
        """With one more axis, on which that tap is at `position`."""
        x, target = self.x + position * axis.x_step, self.target + position * axis.target_step
        return _Window(self.grad + index * axis.grad_step, x, target, taps=(*self.taps, taps))


class SpreadGradients(NamedTuple):
    isa: Isa
    dtype: DType
    lanes: int
    one_vector: bool
    """Whether that holds all the channels."""
    grad: DType
    x: DType | None
    """None for an average."""
    axes: int
    width: int
    """If not 0, the taps on the last axis. They are then unrolled wherever the box has them all."""
    dilated: bool
    counts_padding: bool
    overlaps: bool
    """Whether a pixel may be in several windows, so that it must be added to."""

    def generate(self) -> str:
        k = Builder(self.isa)
        record = k.arguments(SpreadArguments)
        *outer, last = [k.record(SpreadAxis, record.tail)[index].loaded() for index in range(self.axes)]
        channels, *addresses = record.loaded()

        def spread(window: _Window) -> None:
            if self.one_vector:
                return _Vectors(k, self, window, channels=[k.integer(0)], count=channels).spread()
            each_vector(k, channels, self.lanes, lambda **vectors: _Vectors(k, self, window, **vectors).spread())

        with contextlib.ExitStack() as loops:
            row = _Window(*addresses)
            for axis in outer:
                row = self._clipped(row, axis, loops.enter_context(k.loop(axis.first_window, axis.window_stop)))
            with k.loop(last.first_window, last.window_stop) as index:
                origin, width = index * last.stride - last.before, self.width
                inside = k.constant(False, BOOL)
                if width:
                    inside = (origin >= last.box_start) & (origin + last.dilation * (width - 1) < last.box_stop)
                    with k.when(inside):
                        taps = _WindowTaps(width, 0, width, *_tap_steps(last), divisor=width)
                        spread(row.along(last, index=index, position=origin, taps=taps))
                with k.when(~inside):
                    spread(self._clipped(row, last, index))
        return k.finish()

    def _clipped(self, window: _Window, axis: Record, index: Value) -> _Window:
        origin = index * axis.stride - axis.before
        first, box_start, box_stop, stop, padded_stop = [
            taps_before(axis, edge - origin, self.dilated)
            for edge in (0, axis.box_start, axis.box_stop, axis.inputs, axis.padded_end)
        ]
        divisor = padded_stop if self.counts_padding else stop - first
        taps = _WindowTaps(stop - first, box_start - first, box_stop - first, *_tap_steps(axis), divisor=divisor)
        return window.along(axis, index=index, position=origin + first * axis.dilation, taps=taps)


def _tap_steps(axis: Record) -> tuple[Value, Value]:
    return axis.dilation * axis.x_step, axis.dilation * axis.target_step


class _Vectors:
    """Writes the work on one window, for the vector that starts at each of `channels`."""

    def __init__(
        self, k: Builder, kernel: SpreadGradients, window: _Window, *, channels: list[Value], count: Value | None
    ) -> None:
        self._k, self._kernel, self._window, self._channels, self._count = k, kernel, window, channels, count
        self._number_type = np.dtype(f"int{8 * kernel.dtype.itemsize}")

    def spread(self) -> None:
        k, kernel, window = self._k, self._kernel, self._window
        shares = self._read(window.grad, kernel.grad)
        if kernel.x is None:
            divisors = [convert(k.integer(each.divisor), kernel.dtype) for each in window.taps]
            shares = [share / functools.reduce(operator.mul, divisors).splat(kernel.lanes) for share in shares]
        winners = None if kernel.x is None else self._winners(kernel.x)

        def add(pixel: Value, number: Value) -> None:
            before, after = [share.like(0) for share in shares], shares
            if kernel.overlaps:
                before = self._load(pixel, kernel.dtype)
                after = list(map(operator.add, before, shares))
            if winners:
                after = [winner.equals(number).choose(*pair) for winner, *pair in zip(winners, after, before)]
            places = [pixel + channel * kernel.dtype.itemsize for channel in self._channels]
            access.store(k, list(zip(places, after)), self._count)

        self._each_tap(window.target, [(x.box_start, x.box_stop, x.target_step) for x in window.taps], add)

    def _load(self, pixel: Value, dtype: DType) -> list[Value]:
        places, kernel = [pixel + channel * dtype.itemsize for channel in self._channels], self._kernel
        return [convert(access.load(self._k, at, dtype, kernel.lanes, self._count), kernel.dtype) for at in places]

    def _read(self, pixel: Value, dtype: DType) -> list[Value]:
        """Loads what may come from memory."""
        for channel in self._channels[:: max(1, LINE // (self._kernel.lanes * dtype.itemsize))]:
            self._k.prefetch(pixel + channel * dtype.itemsize + _AHEAD)
        return self._load(pixel, dtype)

    def _each_tap(
        self, pixel: Value, spans: list[tuple[Any, Any, Value]], visit: Callable[[Value, Value], None]
    ) -> None:
        """Takes a (start, stop, step in bytes) on each axis. `visit` gets a tap's address and C-order number."""
        k = self._k

        def walk(axis: int, pixel: Value, number: Value) -> None:
            if axis == len(spans):
                numbers = convert(number, self._number_type).splat(self._kernel.lanes)
                # Unless it is settled, LLVM broadcasts it again for each use.
                return visit(pixel, numbers if self._kernel.x is None else k.settled(numbers))
            (start, stop, step), first = spans[axis], number * self._window.taps[axis].on_image
            if isinstance(stop, int):
                for tap in range(start, stop):
                    walk(axis + 1, pixel + step * tap, first + tap)
            else:
                with k.loop(start, stop) as index:
                    walk(axis + 1, pixel + step * index, first + index)

        walk(0, pixel, k.integer(0))

    def _winners(self, dtype: DType) -> list[Value]:
        """The number of each channel's last NaN, or else of its first largest element."""
        winners, total = self._search(dtype, sees_nan=False)
        found = list(map(self._k.variable, winners))
        with self._k.when(total.differs(total).any(), likely=False):
            for variable, winner in zip(found, self._search(dtype, sees_nan=True)[0]):
                variable.value = winner
        return [each.value for each in found]

    def _search(self, dtype: DType, sees_nan: bool) -> tuple[list[Value], Value]:
        """Also sums all the elements, which tells of a NaN more cheaply than comparisons would."""
        k, kernel, window = self._k, self._kernel, self._window
        largest, totals, winners = [
            [k.variable(k.constant(start, type_, kernel.lanes)) for _ in self._channels]
            for start, type_ in ((-math.inf, kernel.dtype), (0, kernel.dtype), (0, self._number_type))
        ]

        def compare(pixel: Value, number: Value) -> None:
            for vector, best, total, winner in zip(self._read(pixel, dtype), largest, totals, winners):
                wins = (vector > best.value) | vector.differs(vector) if sees_nan else vector > best.value
                best.value, winner.value = wins.choose(vector, best.value), wins.choose(number, winner.value)
                total.value += vector

        taps = [
            k.integer(each.on_image) if sees_nan else each.on_image for each in window.taps
        ]  # rare, so not unrolled
        self._each_tap(window.x, [(0, count, each.x_step) for count, each in zip(taps, window.taps)], compare)
        return [each.value for each in winners], functools.reduce(operator.add, [each.value for each in totals])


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
    sources, epilogue = [input_view(problem, slot) for slot in range(2 if op == "max" else 1)], epilogue_of(problem)
    order: list[int | None] = [0, *range(2, 2 + len(axes)), 1]  # channels last
    planes, found = merge_axes([whole(images), whole(channels)], [*sources, *epilogue.views], [0, 1], equal=same)
    if len(planes) == 1:  # all the planes then count as one image's channels, which fills the lanes
        images, channels, order = 1, planes[0].limit, [None, *order[1:-1], *found]
    sources, epilogue = [view.pick(order) for view in sources], epilogue.map(lambda view: view.pick(order))
    accesses = math.prod(problem.inputs[0].shape) * math.prod(kernel) * len(sources) + math.prod(problem.dst.shape)
    schedule = Schedule(isa, threads, accesses * dtype.itemsize / BYTES_PER_CYCLE)

    *dense_sources, dense_dst = dense = [_has_dense_channels(view, channels) for view in (*sources, epilogue.dst)]
    most_channels = _MOST_CHANNELS if all(dense) else _MOST_STAGED_CHANNELS
    channel_block = minimum(channels, even_step(channels, most_channels, isa.lanes(dtype)))
    pixel_bytes = round_up(channel_block, isa.lanes(dtype)) * dtype.itemsize
    sides = _sides(axes, machine.host_caches().l2 // (_L2_SHARE * pixel_bytes))
    too_few_tasks = images * ceil_div(channels, channel_block) < schedule.threads
    sides[0] = choose(too_few_tasks, minimum(sides[0], ceil_div(inputs[0], schedule.threads)), sides[0])
    lanes = isa.lanes(dtype)
    while channels <= lanes // 2 and lanes * dtype.itemsize > _NARROWEST_VECTOR:
        lanes //= 2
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
        spread = SpreadGradients(
            isa, dtype, grad=grad.dtype, x=x.dtype if op == "max" else None, axes=len(axes),
            dilated=max(window.dilation) > 1, counts_padding=counts_padding, overlaps=overlaps,
            lanes=lanes, one_vector=bool(channels <= lanes), width=kernel[-1] if kernel[-1] <= _WIDEST_UNROLLED else 0,
        )  # fmt: skip
        schedule.call(spread, SpreadArguments(some_channels.size, grad.address, x.address, target.address), tail)
        if buffered or result.steps:
            emit(schedule, block, target.at(box), result.at(box))
    return schedule.plan()
