"""Plans for softmax and for layer and RMS normalisation."""

import math
from collections.abc import Sequence
from typing import Any

from ..._symbolic import maximum, minimum
from ...definitions.normalization import NormDetails
from ...definitions.softmax import SoftmaxDetails
from ...primitives.dtypes import FLOAT32, UINT8
from ...primitives.problem import Problem
from ..boxes import run_of, run_size
from ..elementwise.emit import emit
from ..isa import Isa
from ..schedule import LINE, Address, Block, Plan, Schedule, ceil_div, even_step, part_of, whole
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
_FEW_LINES, _SHORTEST_PART, _MOST_PARTS = 16, 2048, 32
"""Fewer lines than this are cut into parts, if they are eight parts long. Parts change the order of the sums, so the
thread count has no say. Each part reads all its line's summaries, which is why all the lines have only so many."""


def plan_lines(
    kernel: Softmax | Normalize, shape: Sequence[int], line_axes: Sequence[int], x: View, epilogue: Epilogue,
    threads: int, eps: float = 0,
) -> Plan:  # fmt: skip
    """Lines that the kernel cannot reach where they lie go through scratch memory, a few at a time."""
    dtype, blocks = kernel.dtype, list(map(whole, shape))
    schedule = Schedule(
        kernel.isa, threads, math.prod(shape) * dtype.itemsize / (2 if isinstance(kernel, Softmax) else 6)
    )
    within = [axis for axis in outermost_first(x) if axis in line_axes]
    others, found = merge_axes(
        blocks, [x, *epilogue.views], [axis for axis in outermost_first(x) if axis not in within]
    )
    order, others = [None, *found, *within], [whole(1), *others]
    line = [blocks[axis] for axis in within]
    x, epilogue, rank = x.pick(order), epilogue.map(lambda view: view.pick(order)), len(others)
    dst, length = epilogue.dst, math.prod([block.limit for block in line])

    def line_step(view: View) -> int | None:
        """The one step that leads along a line, if there is one."""
        merged, axes = merge_axes([*others, *line], [view], range(rank, len(order)))
        return None if len(merged) > 1 or view.dtype != dtype else view.steps[axes[0]] if axes else dtype.itemsize

    steps = [line_step(x), line_step(dst)]
    along = steps == [dtype.itemsize] * 2
    across = None not in steps and x.steps[rank - 1] == dst.steps[rank - 1] == dtype.itemsize and others[-1].limit >= 4
    kernel = kernel._replace(along=along or not across)
    affine: list[Address] = [0, 0]
    if isinstance(kernel, Normalize):  # which applies a scale and a bias itself if all lines share them
        for index, op in enumerate(("multiply", "add")):
            if epilogue.steps and epilogue.steps[0][:2] == (op, dtype):
                operand = epilogue.views[1]
                if line_step(operand) == dtype.itemsize and not any(operand.steps[:rank]):
                    affine[index] = operand.address
                    epilogue = epilogue._replace(steps=epilogue.steps[1:], views=[dst, *epilogue.views[2:]])
        kernel = kernel._replace(scaled=affine[0] != 0, shifted=affine[1] != 0)

    lines, earlier = others[-1].limit, math.prod([block.limit for block in others[:-1]])
    can_part = kernel.along and (isinstance(kernel, Softmax) or dtype == FLOAT32)
    if can_part and length >= 8 * _SHORTEST_PART and lines * earlier < _FEW_LINES:
        _write_parts(schedule, kernel, others, line, x, epilogue, in_place=along, eps=eps, affine=affine)
        return schedule.plan()
    most = minimum(_TASK_BYTES // (length * dtype.itemsize), ceil_div(lines * earlier, schedule.threads))
    side = minimum(lines, even_step(lines, most, 1 if kernel.along else 16))
    with schedule.tasks(*[(block.limit, 1) for block in others[:-1]], (lines, side)) as task:
        block: list[Block] = [*task, *line]
        source, result = x.at(task), epilogue.at(task)
        target = result.dst
        if not along and not across:
            sides = [*[1] * (rank - 1), side, *[part.limit for part in line]]
            target = dense_view(schedule.scratch(side * length * dtype.itemsize), sides, dtype)
            emit(schedule, block, source, copy_to(target))
            source = target
        places = [
            (view.address, view.steps[rank - 1] if kernel.along else line_step(view)) for view in (source, target)
        ]
        words: list[Any] = [task[-1].size, length, *places[0], *places[1], *words_of(eps, dtype), *affine]
        schedule.call(kernel, LineArguments(*words))
        if result.steps or target is not result.dst:
            emit(schedule, block, target, result)
    return schedule.plan()


def _write_parts(
    schedule: Schedule, kernel: Softmax | Normalize, others: list[Block], line: list[Block], x: View,
    epilogue: Epilogue, *, in_place: bool, eps: float, affine: list[Address],
) -> None:  # fmt: skip
    """The views have steps for `others` and then for `line`. Unless `in_place`, the lines go through shared memory."""
    dtype, rank = kernel.dtype, len(others)
    line, axes = merge_axes([*others, *line], [x, *epilogue.views], range(rank, rank + len(line)))
    order, counts, sizes = [*range(rank), *axes], [each.limit for each in others], [each.limit for each in line]
    x, epilogue = x.pick(order), epilogue.map(lambda view: view.pick(order))
    sides = run_of(
        sizes,
        maximum(_SHORTEST_PART, ceil_div(math.prod(sizes), ceil_div(_MOST_PARTS, math.prod(counts)))),
        multiple=LINE,
    )
    parts = list(map(ceil_div, sizes, sides))
    target = epilogue.dst if in_place else shared_view(schedule, [*counts, *sizes], dtype)
    summaries = shared_view(schedule, [*counts, *parts, SUMMARY_BYTES], UINT8)
    for phase in (Phase.SUMMARISE, Phase.FINISH):
        with schedule.tasks(*[(count, 1) for count in (*counts, *parts)]) as task:
            part = list(map(part_of, task[rank:], sizes, sides))
            block = [*task[:rank], *part]
            source, result = (x if in_place else target).at(block), target.at(block)
            if phase is Phase.SUMMARISE and not in_place:
                emit(schedule, block, x.at(block), copy_to(result))
            operands = [dense_view(each, sizes, dtype).at(part).address if each != 0 else 0 for each in affine]
            table = summaries.at(task).address, summaries.at(task[:rank]).address, math.prod(parts)
            words = [1, run_size(part), source.address, 0, result.address, 0, *words_of(eps, dtype), *operands, *table]
            schedule.call(kernel._replace(phase=phase), LineArguments._make(words))
            if phase is Phase.FINISH and (epilogue.steps or not in_place):
                emit(schedule, block, result, epilogue.at(block))


def plan_softmax(problem: Problem, isa: Isa, threads: int) -> Plan:
    (axis, log), shape = problem.details_as(SoftmaxDetails), problem.dst.shape
    kernel, axes = Softmax(isa, problem.accumulator, True, log), [axis] if shape else []
    return plan_lines(kernel, shape, axes, input_view(problem, 0), epilogue_of(problem), threads)


def plan_layer_norm(problem: Problem, isa: Isa, threads: int) -> Plan:
    (axis, eps, centred), shape = problem.details_as(NormDetails), problem.dst.shape
    kernel = Normalize(isa, problem.accumulator, True, centred)
    return plan_lines(
        kernel, shape, range(axis, len(shape)), input_view(problem, 0), epilogue_of(problem), threads, eps
    )
