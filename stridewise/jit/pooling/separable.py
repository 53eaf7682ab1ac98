"""`jit:separable`: pooling one axis at a time, at a cost that does not grow with the window.

The lanes run along a row as it lies in memory. That is one channel's row if the image is planar, and else the pixels
with all their channels, so three channels fill the vectors as well as 64 do.

    copy the input                                    only if its rows are not dense
    `Slide` along the depth, into shared memory       only with three spatial dims
    parallel for each plane, band of rows and span of columns:
        `Slide` down the rows, into scratch memory, with the padding on both sides
        for each strip of the band that fits in L1, taken as one long run:
            fold along it (see `Pyramid`)
            pick the outputs by the stride, divide, run the post-ops and store

Bands, spans and strips decide the order of sums, so they depend on the sizes alone and not on the threads.
The numbers here are estimates, not tuned for one CPU.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..._symbolic import maximum, minimum
from ...definitions.pooling import PoolDetails
from ...primitives.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, UINT8, DType
from ...primitives.problem import Problem
from .. import isa as machine
from ..elementwise import plan as elementwise
from ..elementwise.emit import emit
from ..isa import Isa
from ..schedule import LINE, Block, Expr, Plan, Schedule, ceil_div, even_step, round_up, whole
from ..statistics.line import CHAINS
from ..statistics.reduce import BYTES_PER_CYCLE
from ..views import Epilogue, View, copy_to, dense_view, epilogue_of, input_view, number_view, with_operand, words_of
from ..windows.axis import Axis
from .sliding import CountTaps, CountTapsArguments, FoldRuns, FoldRunsArguments, Slide, SlideArguments

_RADIX = 4
"""Each level of a `Pyramid` folds this many of the level below. More would take more loads, and fewer more stores."""
_MOST_DIRECT_TAPS = 7
"""Along a row, up to this many are folded as they are. Another level, or a `Slide`, costs about as much."""
_FEWEST_IN_A_GROUP = 5
"""A window of a group takes four loads and three stores, so fewer that overlap are folded one by one."""
_BAND_SHARE, _STRIP_SHARE = 8, 4
"""A band aims at an eighth of L2, which makes tasks enough for many threads, and a strip at a quarter of L1."""
_FEWEST_WINDOWS_IN_A_SPAN = 4
"""In widths of the window, so that neighbouring spans repeat at most a fifth of their work."""
_LARGEST_GROUP_BYTES = 32 << 20
"""Of the rows of one group, over the width of one window. This bounds the scratch memory."""
_FEWEST_SLICES = 4
"""In a task that slides along the depth."""
_PASSES = 3
"""A rough count of those over the input and the result, which decides only how many threads are worth waking."""


class Pyramid(NamedTuple):
    """How windows are folded along a row, where a tap's neighbours are in the same vector.

    Level 0 is the row, and each element of level n folds 4**n taps. A window of 23 is then one element of level 2, one
    of level 1 and three of level 0. Once a level's taps lie several vectors apart, the run can be seen as rows of that
    length, and `Slide` folds any number of them. So there are at most four levels, whatever the window.
    """

    levels: int
    slid: int
    """How many elements of the top level a `Slide` folds into a further one, or 0."""
    pieces: list[tuple[int, int]]
    """The level and the first tap of each part of a window."""

    @classmethod
    def of(cls, op: str, kernel: int, *, tap_bytes: int, isa: Isa) -> "Pyramid":
        taps = [1]
        while kernel // taps[-1] > _MOST_DIRECT_TAPS and taps[-1] * tap_bytes < CHAINS * isa.vector_bytes:
            taps.append(taps[-1] * _RADIX)
        levels, count = len(taps) - 1, kernel // taps[-1]
        slid = count if count > _MOST_DIRECT_TAPS else 0
        pieces = [(levels + 1, 0)] if slid else [(levels, index * taps[-1]) for index in range(count)]
        done = count * taps[-1]
        if op == "max" and done < kernel:  # to which a tap that is taken twice makes no difference
            return cls(levels, slid, [*pieces, (levels, kernel - taps[-1])])
        for level in reversed(range(levels)):
            while done + taps[level] <= kernel:
                pieces.append((level, done))
                done += taps[level]
        return cls(levels, slid, pieces)


class PooledImage(NamedTuple):
    axes: list[Axis]
    """The spatial ones. A signal has one row, or if it is planar one for each channel."""
    planar: bool
    """Whether a row has one channel."""
    pixel: int
    """The elements from one column to the next."""
    is_dense: bool
    """Whether the input's rows can be read where they lie."""


def pooled_image(problem: Problem) -> PooledImage:
    x, window, kernel = problem.inputs[0], problem.window, problem.details_as(PoolDetails).kernel
    assert window is not None
    axes = list(map(Axis, x.shape[2:], problem.dst.shape[2:], kernel, window.stride, window.dilation, window.before))
    channels, size = x.shape[1], x.dtype.itemsize
    planar = channels == 1 or (x.shape[-1] > 1 and abs(x.steps[-1]) <= abs(x.steps[1]))
    pixel = 1 if planar else maximum(channels, 1)
    is_dense = (planar or x.steps[1] == size) and (x.shape[-1] == 1 or x.steps[-1] == pixel * size)
    return PooledImage([Axis(channels // pixel, channels // pixel)] * (len(axes) == 1) + axes, planar, pixel, is_dense)


def group_of(axis: Axis) -> int:
    """How many windows `Slide` takes together."""
    overlapping = ceil_div(axis.kernel, axis.stride)
    return overlapping if axis.dilation == 1 and overlapping >= _FEWEST_IN_A_GROUP else 1


def decline(problem: Problem, isa: Isa) -> str | None:
    (*_, down, along), _, pixel, _ = pooled_image(problem)
    if (
        minimum(group_of(down), down.outputs) * along.reach * pixel * problem.accumulator.itemsize
        > _LARGEST_GROUP_BYTES
    ):
        return "the window is too large for scratch memory"
    return elementwise.decline(problem, isa)


def _slide(
    schedule: Schedule, kernel: Slide, axis: Axis, *, rows: Block, columns: Block, source_columns: int,
    source: tuple[Expr, int], target: tuple[Expr, int], factor: float = 1,
) -> None:  # fmt: skip
    """`rows` are outputs, `columns` are elements, and `source` and `target` are each an address and a row's step."""
    arguments = SlideArguments(
        outputs=rows.size,
        origin=rows.start * axis.stride - axis.before,
        inputs=axis.inputs,
        kernel=axis.kernel,
        stride=axis.stride,
        dilation=axis.dilation,
        group=group_of(axis),
        first_column=columns.start,
        columns=columns.size,
        source_columns=source_columns,
        source=source[0],
        source_step=source[1],
        target=target[0],
        target_step=target[1],
        running=schedule.scratch(columns.limit * kernel.dtype.itemsize),
        factor=words_of(factor, FLOAT64)[0],
    )
    schedule.call(kernel._replace(scaled=factor != 1), arguments)


def _slack(isa: Isa) -> int:
    """The bytes by which `FoldRuns` may pass the end of a run."""
    return CHAINS * isa.vector_bytes


def _fold_along(schedule: Schedule, slide: Slide, axis: Axis, *, pixel: int, run: Expr, length: Block) -> Expr:
    """Folds the window that starts at each of `length` elements of a run. Returns where the results are.

    The run must go on to the end of the last window. Results for windows that cross from one row to the next are of no
    use, but cost less than stopping at each row would.
    """
    isa, size, tap = schedule.isa, slide.dtype.itemsize, axis.dilation * pixel
    pyramid, levels = Pyramid.of(slide.op, axis.kernel, tap_bytes=tap * size, isa=isa), [run]
    room = (length.limit + (axis.kernel + _RADIX**pyramid.levels) * tap) * size + _slack(isa)

    def fold(runs: Sequence[Expr], count: Expr) -> Expr:
        if len(runs) == 1:
            return runs[0]
        target = schedule.scratch(room)
        schedule.call(FoldRuns(isa, slide.op, slide.dtype), FoldRunsArguments(len(runs), count, target), runs)
        return target

    for level in range(pyramid.levels):
        runs = [levels[-1] + index * _RADIX**level * tap * size for index in range(_RADIX)]
        levels.append(fold(runs, length.size + (axis.kernel - _RADIX ** (level + 1)) * tap))
    if pyramid.slid:
        width = _RADIX**pyramid.levels * tap
        count = ceil_div(length.limit, width)
        levels.append(schedule.scratch(room))
        _slide(
            schedule, slide, Axis(count + pyramid.slid - 1, count, pyramid.slid), rows=whole(count),
            columns=whole(width), source_columns=width, source=(levels[-2], width * size),
            target=(levels[-1], width * size),
        )  # fmt: skip
    return fold([levels[level] + first * tap * size for level, first in pyramid.pieces], length.size)


def _shrinking(problem: Problem) -> float:
    """A power of two by which the terms of an average are multiplied, if their sum could overflow without."""
    op, kernel, _ = problem.details_as(PoolDetails)
    source = problem.inputs[0].dtype
    may_overflow = op == "avg" and problem.accumulator == FLOAT32 and source.kind not in "iub" and source != FLOAT16
    return 0.5 ** math.prod(kernel).bit_length() if may_overflow else 1


def _divisors(schedule: Schedule, problem: Problem, axes: list[Axis], box: Sequence[Block]) -> list[View]:
    """Views over (plane, plane, spatial..., pixel) whose product is what the sums of a box are divided by."""
    assert problem.window is not None
    dtype, rank, common, tables = problem.accumulator, len(axes) + 3, _shrinking(problem), list[View]()
    for index, (axis, part, after) in enumerate(zip(axes, box, (0, *problem.window.after)[-len(axes) :])):
        if problem.details_as(PoolDetails).count_include_pad:
            axis = axis._replace(inputs=axis.before + axis.inputs + after, before=0)
        if not axis.padded:
            common *= axis.kernel
            continue
        table = schedule.scratch(part.limit * dtype.itemsize + schedule.isa.vector_bytes)
        arguments = CountTapsArguments(
            outputs=part.size,
            origin=part.start * axis.stride - axis.before,
            counted=axis.inputs,
            kernel=axis.kernel,
            stride=axis.stride,
            dilation=axis.dilation,
            target=table,
        )
        schedule.call(CountTaps(schedule.isa, dtype), arguments)
        tables.append(View(table, tuple([dtype.itemsize * (each == 2 + index) for each in range(rank)]), dtype))
    return [number_view(common, dtype, rank), *tables]


def _dividing(epilogue: Epilogue, sums: View, factors: Sequence[View]) -> Epilogue:
    """For a running value that starts as one more factor of the divisor."""
    multiply, divide = with_operand("multiply", sums.dtype), with_operand("divide", sums.dtype)._replace(reverse=True)
    return epilogue.after([*[multiply] * len(factors), divide], [*factors, sums])


def _bytes_for_bool(dtype: DType) -> DType:
    return UINT8 if dtype == BOOL else dtype


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    (axes, planar, pixel, is_dense), dtype = pooled_image(problem), problem.accumulator
    (images, channels, *image), size, caches = problem.inputs[0].shape, dtype.itemsize, machine.host_caches()
    elements = math.prod(problem.inputs[0].shape) + math.prod(problem.dst.shape)
    schedule = Schedule(isa, threads, elements * size * _PASSES / BYTES_PER_CYCLE)
    # All views are (image, plane, spatial..., element of a pixel), and the channels are the second or the last.
    spatial = [*[None] * (len(image) == 1), *range(2, 2 + len(image))]
    order, planes = ([0, 1, *spatial, None], channels) if planar else ([0, None, *spatial, 1], 1)
    if planar and len(image) == 1:
        order, planes = [0, None, 1, 2, None], 1
    x, epilogue = input_view(problem, 0).pick(order), epilogue_of(problem).map(lambda view: view.pick(order))
    shape = [images, planes, *[axis.inputs for axis in axes], pixel]
    if not is_dense:
        source, x = x, dense_view(schedule.shared(math.prod(shape) * x.dtype.itemsize), shape, x.dtype)
        elementwise.write_elementwise(schedule, shape, source, copy_to(x))
    op = "max" if problem.details_as(PoolDetails).op == "max" else "sum"
    folded = _bytes_for_bool(dtype)
    slide, factor = Slide(isa, op, folded if x.dtype == dtype else x.dtype, folded), _shrinking(problem)
    *deep, down, along = axes
    row = along.inputs * pixel
    for axis in deep:
        shape[2] = axis.outputs
        source, x = x, dense_view(schedule.shared(math.prod(shape) * size), shape, folded)
        slices = axis.outputs, maximum(group_of(axis), _FEWEST_SLICES)
        if 0 not in shape:
            with schedule.tasks((images, 1), (planes, 1), slices, (down.inputs, 1)) as block:
                _slide(
                    schedule, slide, axis, rows=block[2], columns=whole(row), source_columns=row, factor=factor,
                    source=(source.at([*block[:2], whole(1), block[3]]).address, source.steps[2]),
                    target=(x.at(block).address, x.steps[2]),
                )  # fmt: skip
        slide, factor = slide._replace(source=folded), 1

    group, band_bytes = group_of(down), caches.l2 // _BAND_SHARE
    most_columns = minimum(caches.l1 // 2, caches.l2 // 2 // minimum(group, down.outputs)) // (pixel * size)
    span = even_step(along.outputs, maximum(most_columns, _FEWEST_WINDOWS_IN_A_SPAN * along.reach) // along.stride)
    pitch = round_up(((span - 1) * along.stride + along.reach) * pixel * size, LINE)
    band = minimum(even_step(down.outputs, band_bytes // pitch, group), down.outputs)
    strip_rows = even_step(band, caches.l1 // _STRIP_SHARE // pitch)
    cuts = (images, 1), (planes, 1), *[(axis.outputs, 1) for axis in deep], (down.outputs, band), (along.outputs, span)
    with schedule.tasks(*cuts) as task:
        *outer, rows, columns = task

        def in_elements(outputs: Expr) -> Expr:
            """From the first tap of some outputs of a row to the end of the last one's first pixel."""
            return ((outputs - 1) * along.stride + 1) * pixel

        # A last strip that is short still has a whole one's `Slide`, whose rows may end a window further on.
        buffer = schedule.scratch((band + strip_rows + 1) * pitch + _slack(isa))
        read = Block(
            start=(columns.start * along.stride - along.before) * pixel,
            size=in_elements(columns.size) + (along.reach - 1) * pixel,
            first=1,
            last=1,
            limit=pitch // size,
        )
        _slide(
            schedule, slide, down, rows=rows, columns=read, source_columns=row, factor=factor,
            source=(x.at(outer).address, x.steps[-3]), target=(buffer, pitch),
        )  # fmt: skip
        divisors = _divisors(schedule, problem, axes, task[2:]) if op == "sum" else []
        with schedule.loop(rows, strip_rows) as strip:
            length = strip._replace(
                size=(strip.size - 1) * (pitch // size) + in_elements(columns.size),
                limit=(strip_rows - 1) * (pitch // size) + in_elements(span),
            )
            run = buffer + strip.start * pitch
            address = _fold_along(schedule, slide._replace(source=folded), along, pixel=pixel, run=run, length=length)
            results = View(address, (*[0] * len(outer), pitch, along.stride * pixel * size, size * (not planar)), dtype)
            block = [*outer, strip._replace(start=rows.start + strip.start), columns, whole(pixel)]
            finish = epilogue.at(block)
            if divisors:
                common, *tables = [view.at([*[whole(1)] * len(outer), strip]) for view in divisors]
                results, finish = common, _dividing(finish, results, tables)
            emit(schedule, block, results, finish)
    return schedule.plan()
