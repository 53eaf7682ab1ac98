"""`jit:uni` for the primitives that are element-wise through and through."""

import math
from collections.abc import Sequence

from ..._symbolic import choose, maximum, same
from ...definitions.normalization import BatchNormDetails
from ...primitives import dtypes
from ...primitives.problem import Problem, Step
from .. import isa as machine
from ..algorithm import unsupported_steps
from ..isa import Isa
from ..schedule import Plan, Schedule, ceil_div, even_step, round_up, whole
from ..views import (
    Epilogue,
    View,
    copy_to,
    epilogue_of,
    input_view,
    merge_axes,
    number_view,
    outermost_first,
    shared_view,
    with_operand,
)
from .emit import emit
from .kernel import SHORTEST_ALIGNED_ROW, Stores, is_cheap

_TASK_BYTES = 256 << 10
"""Of the destination: small enough to balance the threads, large enough that starting a task costs nothing."""
_LEAST_SHARED_BYTES = 8 << 10


def decline(problem: Problem, isa: Isa) -> str | None:
    """Why the vector kernels cannot convert this problem's types or run its steps."""
    for role, desc in zip((*problem.roles, "dst"), (*problem.inputs, problem.dst)):
        if desc.dtype.kind == "c" or desc.dtype.itemsize > 8:
            return f"{role} is {dtypes.name(desc.dtype)}"
    return unsupported_steps(problem)


def schedule_for(shape: Sequence[int], epilogue: Epilogue, isa: Isa, threads: int) -> Schedule:
    itemsize = max(epilogue.dst.dtype.itemsize, epilogue.accumulator.itemsize)
    cycles_per_vector = len(epilogue.views) + 1 if is_cheap(epilogue.steps) else 12 * len(epilogue.steps)
    return Schedule(isa, threads, math.prod(shape) * itemsize / 32 * cycles_per_vector)


def write_elementwise(schedule: Schedule, shape: Sequence[int], source: View, epilogue: Epilogue) -> None:
    """A stage that runs a whole tensor through `epilogue`."""
    if 0 in shape:
        return
    blocks, axes = merge_axes(list(map(whole, shape)), [source, *epilogue.views], outermost_first(epilogue.dst))
    source, epilogue = source.pick(axes), epilogue.map(lambda view: view.pick(axes))
    sizes = [block.limit for block in blocks]
    size = math.prod(sizes) * epilogue.dst.dtype.itemsize
    # An output that cannot stay in the cache beside its input would only be read in to be overwritten.
    streams = 2 * size > machine.host_caches().l3 and sizes[-1] * epilogue.dst.dtype.itemsize >= SHORTEST_ALIGNED_ROW
    stores = Stores.STREAMED if streams else Stores.ALIGNED
    parts = round_up(ceil_div(size, _TASK_BYTES), schedule.threads)
    parts = choose(size > _LEAST_SHARED_BYTES, parts, 1) if schedule.threads > 1 else 1
    cuts = _cuts(sizes, parts, [source, *epilogue.views[1:]])
    with schedule.tasks(*cuts) as task:
        emit(schedule, task, source.at(task), epilogue.at(task), stores)


def _cuts(sizes: list[int], parts: int, inputs: list[View]) -> list[tuple[int, int]]:
    """Splits the outer axes first, leaving whole lines to any tensor that is dense along the axis."""
    cuts = []
    for axis, size in enumerate(sizes):
        dense = axis == len(sizes) - 1 or any([view.steps[axis] == view.dtype.itemsize for view in inputs])
        uncut = parts <= 1 if axis else same(parts, 1)
        step = size if uncut else even_step(size, ceil_div(size, parts) + 63 * dense, 64 if dense else 1)
        cuts.append((size, step))
        parts = maximum(parts // ceil_div(size, step), 1)
    return cuts


def plan_elementwise(problem: Problem, source: View, epilogue: Epilogue, isa: Isa, threads: int) -> Plan:
    schedule = schedule_for(problem.dst.shape, epilogue, isa, threads)
    write_elementwise(schedule, problem.dst.shape, source, epilogue)
    return schedule.plan()


def plan_empty_sum(problem: Problem, isa: Isa, threads: int) -> Plan:
    """For a contraction without terms, whose value is 0."""
    zero = number_view(0, problem.accumulator, len(problem.dst.shape))
    return plan_elementwise(problem, zero, epilogue_of(problem), isa, threads)


def plan_steps(problem: Problem, isa: Isa, threads: int) -> Plan:
    """For binary, eltwise and reorder, which are their steps on their first input."""
    return plan_elementwise(problem, input_view(problem, 0), epilogue_of(problem), isa, threads)


def plan_where(problem: Problem, isa: Isa, threads: int) -> Plan:
    condition, a, b = [input_view(problem, slot) for slot in range(3)]
    steps = with_operand("hold", dtypes.BOOL), with_operand("select", problem.accumulator)
    return plan_elementwise(problem, a, epilogue_of(problem).after(steps, [condition, b]), isa, threads)


def plan_batch_norm(problem: Problem, isa: Isa, threads: int) -> Plan:
    x, mean, variance = [input_view(problem, slot) for slot in range(3)]
    dtype, epilogue, shape = problem.accumulator, epilogue_of(problem), problem.inputs[2].shape
    schedule = schedule_for(problem.dst.shape, epilogue, isa, threads)
    factor = shared_view(schedule, shape, dtype)
    root = (
        Step("shift", dtype, parameters=(problem.details_as(BatchNormDetails).eps,)),
        Step("sqrt", dtype),
        Step("reciprocal", dtype),
    )
    write_elementwise(schedule, shape, variance, copy_to(factor).after(root))
    steps = with_operand("subtract", dtype), with_operand("multiply", dtype)
    write_elementwise(schedule, problem.dst.shape, x, epilogue.after(steps, [mean, factor]))
    return schedule.plan()
