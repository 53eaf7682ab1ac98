"""Plans softmax, and layer and RMS normalisation.

The axes are put in the order (other axes..., the line's axes...). A task takes a few lines, which are neighbours on the
innermost of the other axes:

    parallel for each few lines:
        copy them to scratch memory, as [lines][length]    unless the kernel reads them where they are
        `Softmax` or `Normalize`
        run the post-ops, and copy the lines back          only if there is either to do

The kernel reads lines in place if they have its dtype and are either dense or side by side (see `line.Line`). Many
short lines are copied even so, as [length][lines], which puts them side by side.

A few long lines would leave threads idle, so each of those is cut into parts, and takes two stages:

    parallel for each part:    write its summary, such as its maximum and its sum
    parallel for each part:    combine all the summaries of its line, and write the part's results

    shared memory   [lines][length], if the lines must be copied
                    [lines][parts][one cache line of summary]

The numbers here are estimates, not tuned for one CPU.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

from ..._symbolic import maximum, minimum
from ...definitions.normalization import NormDetails
from ...definitions.softmax import SoftmaxDetails
from ...primitives.dtypes import FLOAT32, UINT8, DType
from ...primitives.problem import Problem, chain_length
from ..boxes import run_of, run_size
from ..elementwise.emit import emit
from ..isa import Isa
from ..schedule import LINE, Address, Block, Plan, Schedule, ceil_div, even_step, odd_lines, part_of, whole
from ..views import (
    Epilogue,
    View,
    copy_to,
    dense_view,
    epilogue_of,
    input_view,
    merge_axes,
    outermost_first,
    shared_view,
    words_of,
)
from .normalize_kernels import SUMMARY_BYTES, LineArguments, Normalize, Phase, Softmax

_TASK_BYTES = 64 << 10
"""Of the lines in one task. They are read several times, so they should stay in the L2 cache."""
FEWEST_SIDE_BY_SIDE, _SIDE_BY_SIDE_MULTIPLE = 4, 16
"""Fewer lines side by side would leave most lanes idle, so they are copied. A task takes whole vectors of such lines on
every ISA."""
_MOST_CROSSED_VECTORS = 3
"""Folding the lanes of a line this short takes longer than transposing it, on Zen 5."""
_LONGEST_COPIED_SIDE_BY_SIDE = 4096
"""One vector of such lines then takes 256 KiB of scratch memory."""
_ALIASED_STEP = 1024
"""Elements that lie a multiple of this many bytes apart compete for a few sets of the caches, as the channels of a
512x512 image do."""
_SOFTMAX_BYTES_PER_CYCLE, _NORMALIZE_BYTES_PER_CYCLE = 2, 6
"""The cost model, which only decides how many threads to use."""

# Parts change the order of a sum, so none of these may depend on the thread count.
_FEW_LINES = 16
"""With this many lines, sixteen threads have work without any parts."""
_SHORTEST_PART = 2048
SHORTEST_PARTED_LINE = 8 * _SHORTEST_PART
"""In elements. Shorter ones would not repay the second stage."""
_MOST_PARTS = 32
"""Of all the lines together. Each part reads every summary of its line, so parts beyond the threads only cost time."""


class ScaleAndBias(NamedTuple):
    """The scale and the bias that a normalisation's kernel applies itself. 0 is none."""

    scale: Address = 0
    bias: Address = 0


def take_scale_and_bias(
    epilogue: Epilogue, dtype: DType, fits: Callable[[View], bool]
) -> tuple[ScaleAndBias, Epilogue]:
    """Takes a leading multiply and add out of the epilogue, if the kernel can read their operands."""
    affine = ScaleAndBias()
    for field, op in (("scale", "multiply"), ("bias", "add")):
        if chain_length(epilogue.steps) and (epilogue.steps[0].op, epilogue.steps[0].dtype) == (op, dtype):
            dst, operand, *others = epilogue.views
            if operand.dtype == dtype and fits(operand):
                affine = affine._replace(**{field: operand.address})
                epilogue = epilogue._replace(steps=epilogue.steps[1:], views=[dst, *others])
    return affine, epilogue


def plan_lines(
    kernel: Softmax | Normalize,
    shape: Sequence[int],
    *,
    line_axes: Sequence[int],
    x: View,
    epilogue: Epilogue,
    threads: int,
    eps: float = 0,
) -> Plan:
    """Sets the kernel's `along`, `scaled`, `shifted` and `phase` to suit the layouts."""
    dtype, blocks = kernel.dtype, list(map(whole, shape))
    bytes_per_cycle = _SOFTMAX_BYTES_PER_CYCLE if isinstance(kernel, Softmax) else _NORMALIZE_BYTES_PER_CYCLE
    schedule = Schedule(kernel.isa, threads, math.prod(shape) * dtype.itemsize / bytes_per_cycle)
    within = [axis for axis in outermost_first(x) if axis in line_axes]
    others, found = merge_axes(
        blocks, [x, *epilogue.views], [axis for axis in outermost_first(x) if axis not in within]
    )
    order, others = [None, *found, *within], [whole(1), *others]  # a size-1 axis in front, in case there is no other
    line = [blocks[axis] for axis in within]
    x, epilogue, rank = x.pick(order), epilogue.map(lambda view: view.pick(order)), len(others)
    dst, length = epilogue.dst, math.prod([block.limit for block in line])

    def line_step(view: View) -> int | None:
        """The bytes between a line's elements. None if those vary, or if the view has not the kernel's dtype."""
        merged, axes = merge_axes([*others, *line], [view], range(rank, len(order)))
        return None if len(merged) > 1 or view.dtype != dtype else view.steps[axes[0]] if axes else dtype.itemsize

    steps = [line_step(x), line_step(dst)]
    dense = steps == [dtype.itemsize] * 2
    side_by_side = (
        None not in steps
        and x.steps[rank - 1] == dst.steps[rank - 1] == dtype.itemsize
        and others[-1].limit >= FEWEST_SIDE_BY_SIDE
    )
    kernel, affine = kernel._replace(along=dense or not side_by_side), ScaleAndBias()
    # With `and`, each condition on a run-time size would be a guard of the template. Their product is just one.
    is_large, short = math.prod(shape) >= SHORTEST_PARTED_LINE, _MOST_CROSSED_VECTORS * kernel.isa.lanes(dtype)
    joins_two = rank > 2 and is_large * (length <= short) * (others[-1].limit < _SIDE_BY_SIDE_MULTIPLE)
    if joins_two:  # a task takes all of the innermost other axis, and several of the next
        kernel, in_place = kernel._replace(along=False), False
    elif kernel.along:
        longest = _LONGEST_COPIED_SIDE_BY_SIDE if x.steps[rank - 1] == x.dtype.itemsize else short
        kernel = kernel._replace(
            along=not is_large * (length <= longest) * (others[-1].limit >= _SIDE_BY_SIDE_MULTIPLE)
        )
        in_place = dense and kernel.along
    else:
        aliased = sum([cast(int, step) % _ALIASED_STEP == 0 for step in steps])
        in_place = not aliased * (length <= _LONGEST_COPIED_SIDE_BY_SIDE)
    if isinstance(kernel, Normalize):
        affine, epilogue = take_scale_and_bias(
            epilogue, dtype, lambda view: line_step(view) == dtype.itemsize and not any(view.steps[:rank])
        )
        kernel = kernel._replace(scaled=affine.scale != 0, shifted=affine.bias != 0)

    lines, outer_lines = others[-1].limit, math.prod([block.limit for block in others[:-1]])
    can_part = kernel.along and (isinstance(kernel, Softmax) or dtype == FLOAT32)
    if can_part and length >= SHORTEST_PARTED_LINE and lines * outer_lines < _FEW_LINES:
        _write_parts(
            schedule, kernel, others=others, line=line, x=x, epilogue=epilogue, copied=not dense, eps=eps, affine=affine
        )
        return schedule.plan()
    most = minimum(_TASK_BYTES // (length * dtype.itemsize), ceil_div(lines * outer_lines, schedule.threads))
    sides = [*[1] * (rank - 1), minimum(lines, even_step(lines, most, 1 if kernel.along else _SIDE_BY_SIDE_MULTIPLE))]
    if joins_two:
        sides[-2:] = even_step(others[-2].limit, most // lines), lines
    with schedule.tasks(*zip([block.limit for block in others], sides)) as task:
        block: list[Block] = [*task, *line]
        source, result = x.at(task), epilogue.at(task)
        target = result.dst
        if not in_place:
            target = _copies(schedule, kernel, lines=sides, line=[part.limit for part in line])
            emit(schedule, block, source, copy_to(target))
            source = target
        source_step, target_step = (
            view.steps[rank - 1] if kernel.along else cast(int, line_step(view)) for view in (source, target)
        )
        arguments = LineArguments(
            lines=task[-2].size * lines if joins_two else task[-1].size,
            length=length,
            source=source.address,
            source_step=source_step,
            target=target.address,
            target_step=target_step,
            eps=words_of(eps, dtype)[0],
            scale=affine.scale,
            bias=affine.bias,
        )
        schedule.call(kernel, arguments)
        if result.steps or target is not result.dst:
            emit(schedule, block, target, result)
    return schedule.plan()


def _copies(schedule: Schedule, kernel: Softmax | Normalize, *, lines: list[int], line: list[int]) -> View:
    """Scratch memory for a task's lines. The lists have its sides on the other axes, and on those of a line."""
    dtype, count, length = kernel.dtype, math.prod(lines), math.prod(line)
    between, along = length * dtype.itemsize, dtype.itemsize
    if not kernel.along:
        between, along = dtype.itemsize, odd_lines(count * dtype.itemsize)
    steps = [
        step * unit for sides, unit in ((lines, between), (line, along)) for step in dense_view(0, sides, UINT8).steps
    ]
    return View(schedule.scratch(count * between if kernel.along else length * along), tuple(steps), dtype)


def _write_parts(
    schedule: Schedule,
    kernel: Softmax | Normalize,
    *,
    others: list[Block],
    line: list[Block],
    x: View,
    epilogue: Epilogue,
    copied: bool,
    eps: float,
    affine: ScaleAndBias,
) -> None:
    """The two stages for long lines. The views have steps for the axes of `others`, and then for those of `line`."""
    dtype, rank = kernel.dtype, len(others)
    line, axes = merge_axes([*others, *line], [x, *epilogue.views], range(rank, rank + len(line)))
    order, counts, sizes = [*range(rank), *axes], [each.limit for each in others], [each.limit for each in line]
    x, epilogue = x.pick(order), epilogue.map(lambda view: view.pick(order))
    part_length = maximum(_SHORTEST_PART, ceil_div(math.prod(sizes), ceil_div(_MOST_PARTS, math.prod(counts))))
    sides = run_of(sizes, part_length, multiple=LINE)
    parts = list(map(ceil_div, sizes, sides))
    target = shared_view(schedule, [*counts, *sizes], dtype) if copied else epilogue.dst
    summaries = shared_view(schedule, [*counts, *parts, SUMMARY_BYTES], UINT8)
    for phase in (Phase.SUMMARISE, Phase.FINISH):
        with schedule.tasks(*[(count, 1) for count in (*counts, *parts)]) as task:
            part = list(map(part_of, task[rank:], sizes, sides))
            block = [*task[:rank], *part]
            source, result = (target if copied else x).at(block), target.at(block)
            if phase is Phase.SUMMARISE and copied:
                emit(schedule, block, x.at(block), copy_to(result))
            scale, bias = (dense_view(each, sizes, dtype).at(part).address if each != 0 else 0 for each in affine)
            arguments = LineArguments(
                lines=1,
                length=run_size(part),
                source=source.address,
                source_step=0,
                target=result.address,
                target_step=0,
                eps=words_of(eps, dtype)[0],
                scale=scale,
                bias=bias,
                own_summary=summaries.at(task).address,
                summaries=summaries.at(task[:rank]).address,
                parts=math.prod(parts),
            )
            schedule.call(kernel._replace(phase=phase), arguments)
            if phase is Phase.FINISH and (epilogue.steps or copied):
                emit(schedule, block, result, epilogue.at(block))


def plan_softmax(problem: Problem, isa: Isa, threads: int) -> Plan:
    (axis, log), shape = problem.details_as(SoftmaxDetails), problem.dst.shape
    kernel = Softmax(isa, problem.accumulator, along=True, log=log)
    x, epilogue = input_view(problem, 0), epilogue_of(problem)
    return plan_lines(kernel, shape, line_axes=[axis] if shape else [], x=x, epilogue=epilogue, threads=threads)


def plan_layer_norm(problem: Problem, isa: Isa, threads: int) -> Plan:
    (axis, eps, centred), shape = problem.details_as(NormDetails), problem.dst.shape
    kernel = Normalize(isa, problem.accumulator, along=True, centred=centred)
    x, epilogue = input_view(problem, 0), epilogue_of(problem)
    return plan_lines(
        kernel, shape, line_axes=range(axis, len(shape)), x=x, epilogue=epilogue, threads=threads, eps=eps
    )
