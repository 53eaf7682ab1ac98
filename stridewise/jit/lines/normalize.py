"""Plans for softmax and for layer and RMS normalisation."""

import math
from collections.abc import Sequence

from ..._symbolic import minimum
from ...primitives import problem as forms
from ...primitives.problem import Problem
from ..elementwise.emit import emit
from ..isa import Isa
from ..schedule import Address, Block, Plan, Schedule, ceil_div, even_step, whole
from ..views import Epilogue, View, copy_to, dense_view, epilogue_of, input_view, merge_axes, outermost_first, words_of
from .normalize_kernels import LineArguments, Normalize, Softmax

_TASK_BYTES = 64 << 10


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
        words = [task[-1].size, length, *places[0], *places[1], *words_of(eps, dtype), *affine]
        schedule.call(kernel, LineArguments._make(words))
        if result.steps or target is not result.dst:
            emit(schedule, block, target, result)
    return schedule.plan()


def plan_softmax(problem: Problem, isa: Isa, threads: int) -> Plan:
    (axis, log), shape = problem.details_as(forms.Softmax), problem.dst.shape
    kernel, axes = Softmax(isa, problem.accumulator, True, log), [axis] if shape else []
    return plan_lines(kernel, shape, axes, input_view(problem, 0), epilogue_of(problem), threads)


def plan_layer_norm(problem: Problem, isa: Isa, threads: int) -> Plan:
    (axis, eps, centred), shape = problem.details_as(forms.Norm), problem.dst.shape
    kernel = Normalize(isa, problem.accumulator, True, centred)
    return plan_lines(
        kernel, shape, range(axis, len(shape)), input_view(problem, 0), epilogue_of(problem), threads, eps
    )
