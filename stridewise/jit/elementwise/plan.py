"""`jit:uni`: the binary primitive on vectors."""

import math

from ...primitives import dtypes
from ...primitives.problem import Problem
from .. import isa as machine
from ..algorithm import Algorithm, unsupported_steps
from ..isa import Isa
from ..schedule import Plan, Schedule, ceil_div, even_step, whole
from ..views import Epilogue, View, epilogue_of, input_view, merge_axes
from .emit import emit
from .kernel import Stores, is_cheap

_TASK_BYTES = 256 << 10
"""Of the destination: small enough to balance the threads, large enough that starting a task costs nothing."""


def decline(problem: Problem, isa: Isa) -> str | None:
    """Why the vector kernels cannot convert this problem's types or run its steps."""
    for role, desc in zip((*problem.roles, "dst"), (*problem.inputs, problem.dst)):
        if desc.dtype.kind == "c" or desc.dtype.itemsize > 8:
            return f"{role} is {dtypes.name(desc.dtype)}"
    return unsupported_steps(problem)


def plan_elementwise(shape: tuple[int, ...], source: View, epilogue: Epilogue, isa: Isa, threads: int) -> Plan:
    views = [source, *epilogue.views]
    order = sorted(range(len(shape)), key=lambda axis: -abs(epilogue.dst.steps[axis]))
    blocks, axes = merge_axes(list(map(whole, shape)), views, order)
    source, epilogue = source.pick(axes), epilogue.map(lambda view: view.pick(axes))
    sizes, itemsize = [block.limit for block in blocks], epilogue.dst.dtype.itemsize
    elements = math.prod(sizes)
    cycles_per_vector = len(views) if is_cheap(epilogue.steps) else 12 * len(epilogue.steps)
    schedule = Schedule(isa, threads, elements * max(itemsize, epilogue.accumulator.itemsize) / 32 * cycles_per_vector)

    # An output that cannot stay in the cache would only be read in to be overwritten, and push the inputs out.
    stores = Stores.STREAMED if elements * itemsize > machine.host_caches().l3 else Stores.ALIGNED
    parts = ceil_div(ceil_div(elements * itemsize, _TASK_BYTES), schedule.threads) * schedule.threads
    cuts = _cuts(sizes, parts if schedule.threads > 1 else 1, [source, *epilogue.views[1:]])
    with schedule.tasks(*cuts) as task:
        emit(schedule, task, source.at(task), epilogue.at(task), stores)
    return schedule.plan()


def _cuts(sizes: list[int], parts: int, inputs: list[View]) -> list[tuple[int, int]]:
    """Splits the outer axes first, leaving whole lines to any tensor that is dense along the axis."""
    cuts = []
    for axis, size in enumerate(sizes):
        dense = axis == len(sizes) - 1 or any([view.steps[axis] == view.dtype.itemsize for view in inputs])
        step = even_step(size, ceil_div(size, parts) + 63 * dense, 64 if dense else 1)
        cuts.append((size, step))
        parts = parts // ceil_div(size, step) or 1
    return cuts


def plan_empty_sum(problem: Problem, isa: Isa, threads: int) -> Plan:
    """For a contraction without terms, whose value is 0."""
    zero = View([0], (0,) * len(problem.dst.shape), problem.accumulator)  # type: ignore[arg-type]
    return plan_elementwise(problem.dst.shape, zero, epilogue_of(problem), isa, threads)


def _plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    return plan_elementwise(problem.dst.shape, input_view(problem, 0), epilogue_of(problem), isa, threads)


UNI = Algorithm("uni", decline, _plan)
