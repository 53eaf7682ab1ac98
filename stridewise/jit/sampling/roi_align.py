"""Plans `roi_align`. A task has some channels of some boxes. The numbers here are estimates, not tuned for one CPU.

A pixel's channels are read as vectors. If they lie in planes and the boxes read much of those, the task first copies
its channels to scratch memory, channels-last. Otherwise it gathers them. The bits are the same either way.
"""

from ..._symbolic import maximum, minimum
from ...definitions.roi_align import RoiAlignDetails
from ...primitives.problem import Problem
from .. import isa as machine
from ..elementwise.emit import emit
from ..isa import Isa
from ..limits import check_limits
from ..schedule import Block, Expr, Plan, Schedule, ceil_div, even_step, round_up, whole
from ..views import View, copy_to, dense_view, epilogue_of, input_view, words_of
from .bins import (
    BIN_BYTES,
    GATHERED_CHANNELS,
    TAP_BYTES,
    VECTORS_AT_ONCE,
    ListBins,
    ListBinsArguments,
    PoolBins,
    PoolBinsArguments,
    most_taps,
)

_TAPS_IN_A_BIN, _BOXES_IN_AN_IMAGE = 8, 64
"""For the cost model. If a box's size decides its samples, it also reads that part of an image's pixels."""
_MOST_CHANNELS = 256
_TASKS_PER_THREAD = 4
"""Boxes differ in cost."""


def _list_bins(schedule: Schedule, problem: Problem, box: list[Block], *, dim: int, x: View) -> Expr:
    """Fills a box's table for one spatial dim, and returns its address. That of the rows leads to the image too."""
    largest, samples, half_pixel, scale = problem.details_as(RoiAlignDetails)
    boxes, images, dtype = input_view(problem, 1), input_view(problem, 2), problem.accumulator
    for block in box:
        boxes, images = boxes.at([block]), images.at([block])
    bins, size = problem.dst.shape[dim], problem.inputs[0].shape[dim]
    room = most_taps(bins=bins, samples=samples, size=size)
    arguments = ListBinsArguments(
        table=schedule.scratch(bins * BIN_BYTES + (room + 1) * TAP_BYTES),
        bins=bins,
        most_taps=room,
        samples=samples,
        size=size,
        pixel_step=x.steps[dim],
        start=boxes.address + (3 - dim) * boxes.steps[1],
        end=boxes.address + (5 - dim) * boxes.steps[1],
        scale=words_of(scale, dtype)[0],
        image=images.address,
        images=problem.inputs[0].shape[0],
        image_step=x.steps[0] if dim == 2 else 0,
    )
    kernel = ListBins(
        schedule.isa, dtype, boxes=boxes.dtype, images=images.dtype, largest=largest, half_pixel=half_pixel
    )
    schedule.call(kernel, arguments)
    return arguments.table


def _channels_last(schedule: Schedule, x: View, blocks: list[Block]) -> View:
    images, channels, height, width = [each.limit for each in blocks]
    address = schedule.scratch(images * height * width * channels * x.dtype.itemsize)
    staged = dense_view(address, (images, height, width, channels), x.dtype).pick([0, 3, 1, 2])
    emit(schedule, blocks, x, copy_to(staged))
    return staged


def plan_roi_align(problem: Problem, isa: Isa, threads: int) -> Plan:
    (images, _, *image), (boxes, channels, height, width) = problem.inputs[0].shape, problem.dst.shape
    x, dtype, details = input_view(problem, 0), problem.accumulator, problem.details_as(RoiAlignDetails)
    pixels, lanes = image[0] * image[1], isa.lanes(dtype)
    taps = boxes * (height * width * _TAPS_IN_A_BIN + (0 if details.samples else pixels // _BOXES_IN_AN_IMAGE))
    schedule = Schedule(isa, threads, taps * ceil_div(channels, GATHERED_CHANNELS))
    check_limits(schedule, problem)
    dense = bool(x.steps[1] == x.dtype.itemsize)
    stages = not dense and bool((channels > GATHERED_CHANNELS) * (taps > images * pixels))
    pool = PoolBins(isa, dtype, source=x.dtype, largest=details.largest, dense=dense or stages)

    most_channels = _MOST_CHANNELS if dense else VECTORS_AT_ONCE * lanes
    if stages:  # tasks that share channels would each make the same copy
        most_channels = minimum(most_channels, ceil_div(channels, schedule.threads))
    channel_step = even_step(channels, most_channels, pool.lanes)
    shares = ceil_div(schedule.threads * (1 if stages else _TASKS_PER_THREAD), ceil_div(channels, channel_step))
    with schedule.tasks((channels, channel_step), (boxes, ceil_div(boxes, shares))) as (some_channels, some_boxes):
        x = x.at([whole(1), some_channels])
        if stages:
            x = _channels_last(schedule, x, [whole(images), some_channels, *map(whole, image)])
        epilogue, pitch = epilogue_of(problem).at([some_boxes, some_channels]), round_up(channel_step, pool.lanes)
        band = even_step(height, maximum(1, machine.host_caches().l1 // (width * pitch * dtype.itemsize)))
        buffer = schedule.scratch(band * width * pitch * dtype.itemsize)
        pooled = dense_view(buffer, (band, width, pitch), dtype).pick([None, 2, 0, 1])
        with schedule.loop(some_boxes, 1) as box:
            row_bins, column_bins = [_list_bins(schedule, problem, [some_boxes, box], dim=dim, x=x) for dim in (2, 3)]
            with schedule.loop(whole(height), band) as rows:
                arguments = PoolBinsArguments(
                    channels=some_channels.size,
                    rows=rows.size,
                    columns=width,
                    row_bins=row_bins + rows.start * BIN_BYTES,
                    column_bins=column_bins,
                    source=x.address,
                    channel_step=x.steps[1],
                    target=buffer,
                    target_step=pooled.steps[3],
                )
                schedule.call(pool, arguments)
                blocks = [whole(1), some_channels, rows, whole(width)]
                emit(schedule, blocks, pooled, epilogue.at([box, whole(1), rows]))
    return schedule.plan()
