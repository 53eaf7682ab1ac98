"""Plans group normalisation, as a layer normalisation of (images, groups, channels in a group, pixels...).

In a channels-last image a group is a few elements of every pixel, so `normalize.py` would have to copy it. Images in
float32 or narrower take another way, which reads them twice and in memory order:

    parallel for each image and part of its pixels:
        sum x and its square for each channel, and then for each group         -> the part's summaries
    parallel for each image and share of its pixels:
        from the summaries of all its parts, make each channel's coefficients
        for each strip of pixels: normalise, and run the post-ops

With enough images one task does both, and so finds its image in the cache the second time. The numbers were set on
Zen 5.
"""

import math
from collections.abc import Callable, Sequence

from ..._symbolic import choose, gcd, maximum
from ...definitions.normalization import GroupNormDetails
from ...primitives import memory
from ...primitives.dtypes import FLOAT32, FLOAT64, DType
from ...primitives.problem import Problem
from .. import isa as machine
from ..boxes import run_of
from ..elementwise.emit import emit
from ..isa import Isa
from ..schedule import LINE, WORD, Block, Expr, Plan, Schedule, ceil_div, even_step, odd_lines, part_of, round_up, whole
from ..views import (
    Epilogue,
    View,
    dense_view,
    epilogue_of,
    input_view,
    merge_axes,
    outermost_first,
    with_operand,
    words_of,
)
from . import group_kernels as kernels
from .normalize import plan_lines, take_scale_and_bias
from .normalize_kernels import Normalize

_FEWEST_PIXELS = 4
"""For the way by channel sums. A smaller image is cheaper to copy than to make coefficients for."""
_BYTES_PER_CYCLE = 8
"""The cost model, which only decides how many threads to use."""
FEWEST_PIXELS_IN_A_PART, MOST_PARTS = 256, 32
"""Summing a part's channels by group takes as long as ten more pixels. The limit is for all the images together. Parts
change the order of the sums, so neither may depend on the thread count."""
_IMAGES_FOR_A_THREAD = 4
"""From here on, threads end evenly enough with whole images."""
_FEW_CHANNELS = 6
"""Up to here the element-wise kernel applies the coefficients, since it can fill a vector from several pixels."""
_STRIP_BYTES = 16 << 10
"""Of the pixels that wait in L1 for the post-ops."""


def plan_group_norm(problem: Problem, isa: Isa, threads: int) -> Plan:
    (groups, eps), (images, channels, *pixels) = problem.details_as(GroupNormDetails), problem.dst.shape
    x = input_view(problem, 0)
    if x.steps[1] == x.dtype.itemsize and math.prod(pixels) >= _FEWEST_PIXELS and problem.accumulator == FLOAT32:
        return _plan_channels_last(problem, isa, threads)
    shape = [images, groups, channels // groups, *pixels]

    def by_group(view: View) -> View:
        """Splits the channel axis into (group, channel within the group)."""
        return view._replace(steps=(view.steps[0], view.steps[1] * shape[2], *view.steps[1:]))

    kernel, epilogue = Normalize(isa, problem.accumulator, along=True, centred=True), epilogue_of(problem).map(by_group)
    return plan_lines(
        kernel, shape, line_axes=range(2, len(shape)), x=by_group(x), epilogue=epilogue, threads=threads, eps=eps
    )


def _by_pixels(shape: Sequence[int], views: list[View]) -> tuple[list[int], list[int]]:
    """The order (image, pixel axes..., channel) with pixel axes joined where the views allow, and their sizes."""
    pixel_axes = [axis for axis in outermost_first(views[0]) if axis > 1]
    blocks, found = merge_axes(list(map(whole, shape)), views, pixel_axes)
    return [0, *found, 1], [block.limit for block in blocks]


def is_far(size: int) -> bool:
    """Whether so many bytes likely come from memory. Prefetching then gains a third, and else loses up to a tenth."""
    return bool(4 * size > machine.host_caches().l3)


def _table(schedule: Schedule, *, rows: int, channels: int, dtype: DType) -> View:
    step = odd_lines(channels * dtype.itemsize + schedule.isa.vector_bytes)
    return View(schedule.scratch(rows * step), (step, dtype.itemsize), dtype)


def _group_arguments(problem: Problem, table: View, summaries: Expr) -> kernels.GroupArguments:
    groups = problem.details_as(GroupNormDetails).groups
    return kernels.GroupArguments(groups, problem.dst.shape[1] // groups, table.address, table.steps[0], summaries)


def _write_summaries(
    schedule: Schedule, problem: Problem, image: View, *, pixels: list[Block], summaries: Expr
) -> None:
    """`image` has steps for the axes of `pixels`."""
    channels, x = problem.dst.shape[1], image.at(pixels)
    table = _table(schedule, rows=kernels.SUMMARY, channels=channels, dtype=FLOAT64)
    groups = _group_arguments(problem, table, summaries)._replace(first_pixel=image.address)
    schedule.call(kernels.StartSums(schedule.isa, x.dtype), groups)
    with schedule.loops(*[(block, 1) for block in pixels[:-1]]) as outer:
        arguments = kernels.PixelArguments(
            pixels=pixels[-1].size, channels=channels, source=x.at(outer).address, source_step=x.steps[-1],
            table=table.address, table_step=table.steps[0],
        )  # fmt: skip
        prefetches = is_far(memory.nbytes(problem.inputs[0]))
        kernel = kernels.ChannelSums(
            schedule.isa, (x.dtype,), kernels.MOMENTS_OF_X, prefetches=prefetches, pivoted=True
        )
        schedule.call(kernel, arguments)
    schedule.call(kernels.GroupSums(schedule.isa, x.dtype), groups)


def _write_coefficients(schedule: Schedule, problem: Problem, summaries: View, *, parts: int) -> View:
    """The last step of `summaries` is from one part to the next."""
    _, channels, *pixels = problem.dst.shape
    table = _table(schedule, rows=kernels.COEFFICIENTS, channels=channels, dtype=FLOAT32)
    arguments = _group_arguments(problem, table, summaries.address)._replace(
        parts=parts,
        part_step=summaries.steps[-1],
        pixels=math.prod(pixels),
        eps=words_of(problem.details_as(GroupNormDetails).eps, FLOAT64)[0],
    )
    schedule.call(kernels.GroupCoefficients(schedule.isa), arguments)
    return table


def _write_results(
    schedule: Schedule, x: View, epilogue: Epilogue, *, block: list[Block], table: View, prefetches: bool
) -> None:
    """The views have steps for the axes of `block`, which are (image, pixel axes..., channel)."""
    *outer, line, channels = block
    if channels.limit <= _FEW_CHANNELS:
        operands = [table.at([whole(1)._replace(start=row)]) for row in range(kernels.COEFFICIENTS)]
        steps = [with_operand(op, FLOAT32) for op in ("multiply", "add", "multiply", "add")]
        normalizing = epilogue.at(block).after(steps, [row.pick([*[None] * len(outer), None, 1]) for row in operands])
        return emit(schedule, block, x.at(block), normalizing)
    affine, epilogue = take_scale_and_bias(
        epilogue, FLOAT32, lambda view: view.steps[-1] == FLOAT32.itemsize and not any(view.steps[:-1])
    )
    kernel = kernels.NormalizeChannels(
        schedule.isa, x.dtype, scaled=affine.scale != 0, shifted=affine.bias != 0, prefetches=prefetches
    )
    x, epilogue, pitch = x.at(block), epilogue.at(block), channels.limit * FLOAT32.itemsize
    is_last_pass = not epilogue.steps and (epilogue.dst.dtype, epilogue.dst.steps[-1]) == (FLOAT32, FLOAT32.itemsize)
    rows = line.limit if is_last_pass else even_step(line.limit, _STRIP_BYTES // pitch, kernels.PIXELS_AT_ONCE)
    with schedule.loops(*[(each, 1) for each in outer], (line, rows)) as strip:
        result = epilogue.at(strip).map(lambda view: view.pick([-2, -1]))
        target = (
            result.dst if is_last_pass else View(schedule.scratch(rows * pitch), (pitch, FLOAT32.itemsize), FLOAT32)
        )
        arguments = kernels.PixelArguments(
            pixels=strip[-1].size, channels=channels.limit, source=x.at(strip).address, source_step=x.steps[-2],
            table=table.address, table_step=table.steps[0], target=target.address, target_step=target.steps[0],
            scale=affine.scale, bias=affine.bias,
        )  # fmt: skip
        schedule.call(kernel, arguments)
        if not is_last_pass:
            emit(schedule, [strip[-1], channels], target, result)


def _plan_channels_last(problem: Problem, isa: Isa, threads: int) -> Plan:
    shape, x, epilogue = problem.dst.shape, input_view(problem, 0), epilogue_of(problem)
    schedule, (images, channels) = (
        Schedule(isa, threads, math.prod(shape) * FLOAT32.itemsize / _BYTES_PER_CYCLE),
        shape[:2],
    )
    summed_order, summed = _by_pixels(shape, [x])  # the result's layout must not change the order of the sums
    order, sizes = _by_pixels(shape, [x, *epilogue.views])
    pixels = math.prod(sizes)
    sides = run_of(summed, maximum(FEWEST_PIXELS_IN_A_PART, ceil_div(pixels, ceil_div(MOST_PARTS, images))))
    parts = list(map(ceil_div, summed, sides))
    summary_words = round_up(problem.details_as(GroupNormDetails).groups * kernels.SUMMARY, LINE // WORD)

    def summaries_in(allocate: Callable[[int], Expr], count: int) -> View:
        """With steps for (image, part on each axis...)."""
        room = [count, *parts, summary_words]
        return dense_view(allocate(math.prod(room) * WORD), room, FLOAT64).pick(range(len(room) - 1))

    def summarise(image: Block, part: list[Block], summaries: View) -> None:
        block = list(map(part_of, part, summed, sides))
        source = x.pick(summed_order).at([image]).pick(range(1, len(block) + 1))
        _write_summaries(schedule, problem, source, pixels=block, summaries=summaries.at([image, *part]).address)

    def finish(image: Block, share: list[Block], summaries: View) -> None:
        table = _write_coefficients(schedule, problem, summaries.at([image]), parts=math.prod(parts))
        ordered = epilogue.map(lambda view: view.pick(order))
        _write_results(
            schedule,
            x.pick(order),
            ordered,
            block=[image, *share, whole(channels)],
            table=table,
            prefetches=is_far(memory.nbytes(problem.inputs[0])),
        )

    shares = schedule.threads // gcd(schedule.threads, images)
    if choose(images < _IMAGES_FOR_A_THREAD * schedule.threads, shares, 1) == 1:
        own = summaries_in(schedule.scratch, 1).pick([None, *range(1, len(parts) + 1)])
        with schedule.tasks((images, 1)) as (image,):
            with schedule.loops(*[(whole(count), 1) for count in parts]) as part:
                summarise(image, part, own)
            finish(image, list(map(whole, sizes)), own)
    else:
        shared = summaries_in(schedule.shared, images)
        with schedule.tasks(*[(count, 1) for count in (images, *parts)]) as (image, *part):
            summarise(image, part, shared)
        with schedule.tasks((images, 1), *zip(sizes, run_of(sizes, pixels, parts=shares))) as (image, *share):
            finish(image, share, shared)
    return schedule.plan()
