"""`jit:fft`: convolutions with long kernels, by overlap-save.

A box of inputs is staged in C order, and the kernel is laid into a box of the same shape. Their cross-correlation as
two flat *blocks* then holds every output whose window lies within the box, so one transform serves any rank:

    inputs   a b c d | e f g h | i j k l        kernel   p q 0 0 | r s 0 0 | 0 0 0 0
    outputs  0 1 2 . | 3 4 5 . | . . . .

The blocks are real. Modulo t^n - i, one of 2n elements is n complex numbers, with its second half as the imaginary
parts. The product of two such is right modulo t^2n + 1, and what wraps around lands only on unused places.

    transform the weights
    for each (image, box, groups, filters), in parallel
      stage the box's inputs
      for each group
        for each channel: screen it, and transform it
        for each filter
          multiply the spectra, sum them over the channels, and transform back
          add the channels that failed the screen, a level at a time
      run the epilogue

`fft_guards` explains the screen and the levels, and `fft_blocks` chooses the boxes. `parts` makes complex data real.
"""

import math
from typing import NamedTuple

from ..._symbolic import maximum, minimum, pinned
from ...primitives.problem import Problem
from .. import elementwise
from .. import isa as machine
from ..elementwise.emit import clear, emit
from ..fourier.transform import Spectra, Transform, Transformer, of_one_line
from ..isa import Isa
from ..schedule import WORD, Block, Expr, Plan, Schedule, ceil_div, even_step, odd_lines, register, scaled, whole
from ..views import View, copy_to, dense_view
from ..windows.staging import Gathering, Staging
from . import fft_guards as guards
from .fft_blocks import Blocks, blocks_of
from .fft_kernels import FromPoints, FromPointsArguments, ToPoints, ToPointsArguments
from .geometry import Conv, conv_of
from .parts import real_factors, real_problem

TOLERANCE = 32
"""See `Algorithm.block_tolerance`. The worst blocks that a search found reach 12."""
_FEWEST_TAPS = 32
"""With fewer, the transforms never pay."""
_TIMES_I = -0.25
"""The `phase` of t^n - i."""
_MOST_RESULTS, _FEWEST_RESULTS = 16, 4
"""The blocks of outputs that wait for the epilogue. Sixteen channels fill a cache line, and four a photo's pixel."""


def decline(problem: Problem, isa: Isa) -> str | None:
    assert problem.window is not None
    kernel = problem.inputs[1].shape[2:]
    if math.prod(kernel) < _FEWEST_TAPS:
        return f"fewer than {_FEWEST_TAPS} taps"
    if problem.accumulator.kind not in "fc" or any(problem.quantization):
        return "not a sum of plain floats"
    if any([dilation > 1 and taps > 1 for dilation, taps in zip(problem.window.dilation, kernel)]):
        return "dilation is not 1"
    return elementwise.decline(problem, isa)


class _Weights(NamedTuple):
    """Both views have steps for (group, filter, channel)."""

    spectra: View
    taps: View
    """In C order, for the direct sums."""


def _transform_weights(schedule: Schedule, conv: Conv, blocks: Blocks, transform: Transform) -> _Weights:
    isa, dtype, kernel = schedule.isa, transform.dtype, [axis.kernel for axis in conv.axes[1:]]
    counts, spectrum_step = [conv.groups, conv.filters, conv.channels], odd_lines(transform.size)
    layout = "fft", counts, kernel, blocks.lengths[1:], transform.radices, isa.vector_bytes, dtype.char
    spectra_bytes, w = math.prod(counts) * spectrum_step, conv.w.pick([-3, -1, -2, *range(1, len(conv.axes))])
    with schedule.deriving(conv.constant_w, layout, spectra_bytes + math.prod(counts + kernel) * dtype.itemsize) as at:
        spectra = dense_view(at, [*counts, spectrum_step // dtype.itemsize], dtype)
        taps = dense_view(at + spectra_bytes, counts + kernel, dtype)
        box, window = [kernel[0], *blocks.lengths[1:]], list(map(whole, kernel))
        block, unused = dense_view(schedule.scratch(transform.size), box, dtype), schedule.scratch(WORD)
        with schedule.tasks(*[(count, 1) for count in counts]) as task:
            transformer, points = Transformer(schedule, transform), spectra.at(task).address
            source, copy = [view.at(task).pick(range(len(counts), len(taps.steps))) for view in (w, taps)]
            emit(schedule, window, source, copy_to(copy))
            clear(schedule, block.address, size=math.prod(box) * dtype.itemsize, dtype=dtype)
            emit(schedule, window, copy, copy_to(block))
            arguments = ToPointsArguments(
                block.address, math.prod(box), points=points, size=transform.size, level=unused
            )
            schedule.call(ToPoints(isa, dtype), arguments)
            transformer.forward(points)
    schedule.reuse_scratch()
    return _Weights(spectra, taps)


class _GroupWriter:
    """Writes the work on one group of a task's box. It takes registers, so make it within the task."""

    def __init__(self, schedule: Schedule, conv: Conv, transform: Transform, *, box: list[Block], staged: View) -> None:
        """`staged` has steps for (group, channel, spatial axes...), and its planes have no gaps."""
        self._schedule, self._channels, self._staged = schedule, conv.channels, staged
        self._types, self._size = (schedule.isa, transform.dtype), transform.size
        self._transformer, self._spectrum_step = Transformer(schedule, transform), odd_lines(transform.size)
        axes = [
            guards.BlockAxis(windows=(part.size - 1) * axis.stride + 1, taps=axis.kernel, step=step)
            for axis, part, step in zip(conv.axes[1:], box, staged.steps[2:])
        ]
        self._axes = [word for axis in [guards.BlockAxis(1, 1, 0)] * (3 - len(axes)) + axes for word in axis]
        self._spectra, self._flags = [schedule.scratch(conv.channels * size) for size in (self._spectrum_step, WORD)]
        self._levels = schedule.scratch(guards.most_levels(transform.dtype) * WORD)
        self._points, self._results, self._peaks, self._troughs = [
            schedule.scratch(_room_for(transform)) for _ in range(4)
        ]
        self._failures, self._spoilt, self._level_count, self._unused = [schedule.locals(1) for _ in range(4)]

    def _enter(self, inputs: Expr, points: Expr, *, level: Expr, limited: bool) -> None:
        count = self._staged.steps[1] // self._staged.dtype.itemsize
        arguments = ToPointsArguments(source=inputs, elements=count, points=points, size=self._size, level=level)
        self._schedule.call(ToPoints(*self._types, limited), arguments)

    def _correlate(self, spectra: Spectra, points: Expr, *, target: Expr, spoilt: int) -> None:
        self._transformer.correlate(spectra, points)
        arguments = FromPointsArguments(points=points, size=self._size, target=target, register=spoilt)
        self._schedule.call(FromPoints(*self._types), arguments)

    def to_spectra(self, group: Block) -> None:
        """That of a channel which fails the screen is zero."""
        with self._schedule.loop(whole(self._channels), 1) as channel:
            inputs, flag = self._staged.at([group, channel]).address, self._flags + channel.start * WORD
            points = self._spectra + channel.start * self._spectrum_step
            self._enter(inputs, points, level=self._levels, limited=False)
            screen = guards.BlockScreenArguments(
                inputs=inputs, largest=self._levels, flag=flag, points=points, size=self._size,
                earlier=channel.start, register=self._failures,
            )  # fmt: skip
            self._schedule.call(guards.BlockScreen(*self._types), screen, self._axes)
            with self._schedule.when(self._passed(channel.start + 1)):
                self._transformer.forward(points)

    def _passed(self, screened: Expr) -> Expr:
        """How many of that many channels."""
        return screened - register(self._failures)

    def to_sums(self, group: Block, weights: _Weights, *, sums: Expr, last_use: bool) -> None:
        """For one filter, whose `weights` have steps for the channel. `last_use` lets it overwrite the spectra."""
        schedule, dtype = self._schedule, self._staged.dtype
        spectra = Spectra(self._spectra, weights.spectra.address, self._channels, self._spectrum_step)
        self._correlate(spectra, self._spectra if last_use else self._points, target=sums, spoilt=self._spoilt)
        with schedule.when(register(self._spoilt)):  # by an overflow, or by weights that are not finite
            clear(schedule, sums, size=self._size, dtype=dtype)
        with schedule.when(register(self._spoilt) + register(self._failures)):
            with schedule.loop(whole(self._channels), 1) as channel:
                own = _Weights(*[view.at([channel]) for view in weights])
                self._add_by_levels(self._staged.at([group, channel]).address, own, channel=channel, sums=sums)

    def _add_by_levels(self, inputs: Expr, weights: _Weights, *, channel: Block, sums: Expr) -> None:
        schedule, levels = self._schedule, whole(guards.most_levels(self._staged.dtype))
        survey = guards.SurveyArguments(
            inputs=inputs, size=self._staged.steps[1], flag=self._flags + channel.start * WORD,
            forced=register(self._spoilt), peaks=self._peaks, troughs=self._troughs, levels=self._levels,
            register=self._level_count,
        )  # fmt: skip
        schedule.call(guards.Survey(*self._types), survey, self._axes)
        with schedule.loop(levels._replace(size=register(self._level_count)), 1) as which:
            level, spectra = self._levels + which.start * WORD, Spectra(self._points, weights.spectra.address)
            self._enter(inputs, self._points, level=level, limited=True)
            self._transformer.forward(self._points)
            self._correlate(spectra, self._points, target=self._results, spoilt=self._unused)
            collect = guards.CollectArguments(
                results=self._results, level=level, first=which.first, peaks=self._peaks, troughs=self._troughs,
                inputs=inputs, weights=weights.taps.address, sums=sums,
            )  # fmt: skip
            schedule.call(guards.Collect(*self._types), collect, self._axes)


def _room_for(transform: Transform) -> int:
    """The bytes of a block, with room for a last vector that starts anywhere in it."""
    return odd_lines(transform.size + 2 * transform.isa.vector_bytes)


def _has_pixels_together(view: View) -> bool:
    """Whether it is channels-last."""
    return abs(view.steps[-1]) < abs(view.steps[-3])


def _woven(schedule: Schedule, sums: View, *, groups: Block, filters: Block, size: int) -> tuple[View, int]:
    """Interleaves a few blocks, whole, which is much faster than by short rows. Also returns how many there are."""
    shape = [size, groups.limit, filters.limit]
    woven = dense_view(schedule.scratch(math.prod(shape) * sums.dtype.itemsize), shape, sums.dtype)
    emit(schedule, list(map(whole, shape)), sums._replace(steps=(sums.dtype.itemsize, *sums.steps)), copy_to(woven))
    return woven.pick([1, 2]), groups.limit * filters.limit


def _task_channels(schedule: Schedule, conv: Conv, *, boxes: int, block_bytes: int) -> tuple[int, int]:
    """A task's groups and filters. Each task transforms its inputs anew, and groups share only cache lines."""
    most = minimum(maximum(machine.host_caches().l2 // (2 * block_bytes), _FEWEST_RESULTS), _MOST_RESULTS)
    parts = ceil_div(schedule.threads, boxes * conv.groups)
    filters = even_step(conv.filters, minimum(most, ceil_div(conv.filters, parts)))
    if not _has_pixels_together(conv.x):
        return 1, filters
    share = ceil_div(conv.groups, ceil_div(schedule.threads, boxes))
    return even_step(conv.groups, minimum(share, most // maximum(conv.filters, conv.channels))), filters


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    real = real_problem(problem)
    blocks = blocks_of(real, isa)
    schedule = Schedule(isa, threads, blocks.time / 2)
    with real_factors(schedule, problem) as factors:
        _write_stages(schedule, conv_of(real, factors), blocks)
    return schedule.plan()


def _write_stages(schedule: Schedule, conv: Conv, blocks: Blocks) -> None:
    dtype = conv.epilogue.accumulator
    transform = of_one_line(schedule.isa, dtype, blocks.size // 2, _TIMES_I)
    weights, sides, lengths = _transform_weights(schedule, conv, blocks, transform), [1, *blocks.sides], blocks.lengths
    cuts = [(axis.outputs, side) for axis, side in zip(conv.axes, sides)]
    boxes = math.prod([ceil_div(*cut) for cut in cuts])
    group_block, filter_block = _task_channels(schedule, conv, boxes=boxes, block_bytes=transform.size)
    spans = [Gathering(runs=1, shift=0, length=length, step=1, pitch=1, taps=[]) for length in (1, *lengths)]
    staging = Staging(schedule, conv.axes, spans, sides=sides, dtype=dtype, outer=group_block * conv.channels, inner=1)
    place_steps, room = staging.place_steps[1:], _room_for(transform)
    staged = View(staging.address, (conv.channels * staging.outer_step, staging.outer_step, *place_steps), dtype)
    sums = View(schedule.scratch(group_block * filter_block * room), (filter_block * room, room), dtype)
    output_steps = [step * axis.stride for step, axis in zip(place_steps, conv.axes[1:])]
    with schedule.tasks((conv.groups, group_block), (conv.filters, filter_block), *cuts) as (groups, filters, *box):
        x = View(conv.x.address + groups.start * conv.x.steps[-2], (*conv.x.steps[:-2], conv.x.steps[-1]), conv.x.dtype)
        staging.fill(x, [part.start for part in box], scaled(groups, conv.channels))
        writer = _GroupWriter(schedule, conv, transform, box=box[1:], staged=staged)
        with schedule.loop(groups, 1) as group:
            writer.to_spectra(group)
            with schedule.loop(filters, 1) as which:
                own = _Weights(*[view.at([groups, filters]).at([group, which]).pick([2]) for view in weights])
                last_use = pinned(conv.filters == 1)
                writer.to_sums(group, own, sums=sums.at([group, which]).address, last_use=last_use)
        if 1 < group_block * filter_block <= _FEWEST_RESULTS and _has_pixels_together(conv.epilogue.dst):
            sums, unit = _woven(schedule, sums, groups=groups, filters=filters, size=math.prod(lengths))
            output_steps = [step * unit for step in output_steps]
        block = [*box, groups, filters]
        emit(schedule, block, sums._replace(steps=(0, *output_steps, *sums.steps)), conv.epilogue.at(block))
