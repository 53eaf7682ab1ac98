"""Plans sums of products for each channel, which are all that the gradients of batch and group normalisation need.

    parallel for each part of the pixels:    all the sums of its channels, in float64
    add up the parts

So the tensors are read once, whether they are channels-last or planar.
"""

import math
from collections.abc import Sequence

from ..._symbolic import maximum
from ...primitives.dtypes import FLOAT64
from ...primitives.memory import Dims
from ..boxes import run_of
from ..elementwise.emit import emit
from ..schedule import LINE, WORD, Schedule, ceil_div, even_step, part_of, round_up, whole
from ..views import View, broadcast_view, copy_to, merge_axes, number_view, outermost_first, shared_view
from .group_kernels import ChannelSums, PixelArguments, Products
from .groups import FEWEST_PIXELS_IN_A_PART, MOST_PARTS, is_far
from .reduce import write_reduce

_MOST_CHANNELS = 1024
"""In one task, so that their sums stay in L1."""
_FEWEST_PLANAR_PIXELS, _PLANAR_TASK = 1 << 13, 1 << 16
"""In a part, and the elements in a task. Tasks cut planar channels first, so that they read long runs."""
_SHORTEST_PLANAR_ROW = 16
"""Folding the lanes of a shorter one takes longer than reading it."""


def _summed_axes(shape: Dims, views: Sequence[View], by_image: bool) -> tuple[list[int], list[int | None]]:
    """Their sizes, and the axes that they have the steps of. There is at least one."""
    order = [axis for axis in outermost_first(views[0]) if axis > 1 or not (axis or by_image)]
    blocks, found = merge_axes(list(map(whole, shape)), views, order)
    return [block.limit for block in blocks] or [1], [*found] or [None]


def _are_dense(views: Sequence[View], axis: int | None) -> bool:
    return axis is not None and all([view.steps[axis] == view.dtype.itemsize for view in views])


def can_sum_channels(shape: Dims, views: Sequence[View], by_image: bool) -> bool:
    sizes, axes = _summed_axes(shape, views, by_image)
    return _are_dense(views, 1) or (_are_dense(views, axes[-1]) and bool(sizes[-1] >= _SHORTEST_PLANAR_ROW))


def write_channel_sums(
    schedule: Schedule, shape: Dims, views: Sequence[View], *, products: Products, by_image: bool
) -> list[View]:
    """Adds the stages for x, and perhaps its gradient. Each product's sums have steps for the image and the channel."""
    (sizes, axes), images, channels = _summed_axes(shape, views, by_image), shape[0] if by_image else 1, shape[1]
    planar = not _are_dense(views, 1)
    kernel = ChannelSums(
        schedule.isa,
        tuple([view.dtype for view in views]),
        products,
        prefetches=not planar and is_far(sum([math.prod(shape) * view.dtype.itemsize for view in views])),
        planar=planar,
    )
    fewest = _FEWEST_PLANAR_PIXELS if planar else FEWEST_PIXELS_IN_A_PART
    sides = run_of(sizes, maximum(fewest, ceil_div(math.prod(sizes), ceil_div(MOST_PARTS, images))))
    parts, count = list(map(ceil_div, sizes, sides)), len(products)
    room = [images, *parts, count, round_up(channels, LINE // WORD)]
    tables, rank = shared_view(schedule, room, FLOAT64), len(room)
    views = [view.pick([0 if by_image else None, *axes, 1]) for view in views]
    most, multiple = (_PLANAR_TASK // math.prod(sides), LINE // WORD) if planar else (_MOST_CHANNELS, LINE)
    cuts = *[(each, 1) for each in room[:-2]], (channels, even_step(channels, most, multiple))
    with schedule.tasks(*cuts) as (image, *part, some):
        table = tables.at([image, *part, whole(count), some]).pick([-2, -1])
        emit(schedule, [whole(count), some], number_view(0, FLOAT64, 2), copy_to(table))
        *outer, line = pixels = list(map(part_of, part, sizes, sides))
        first_pixel = views[0].at([image, *map(whole, sizes), some]).address
        with schedule.loops(*[(block, 1) for block in outer]) as position:
            x, *grad = [view.at([image, *pixels, some]).at([whole(1), *position]) for view in views]
            across = -1 if planar else -2
            arguments = PixelArguments(
                pixels=line.size, channels=some.size, source=x.address, source_step=x.steps[across],
                table=table.address, table_step=table.steps[0], first_pixel=first_pixel,
            )  # fmt: skip
            for each in grad:
                arguments = arguments._replace(grad=each.address, grad_step=each.steps[across])
            schedule.call(kernel, arguments)
    kept = [images, *[1] * len(parts), count, channels]
    totals = broadcast_view(schedule.shared(math.prod(kept) * WORD), kept, FLOAT64)
    write_reduce(schedule, "sum", [*room[:-1], channels], range(1, rank - 2), tables, copy_to(totals))
    return [View(totals.address + row * channels * WORD, (totals.steps[0], WORD), FLOAT64) for row in range(count)]
