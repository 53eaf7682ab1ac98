"""Plans `jit:uni` for binary, eltwise, reorder, where and batch_norm, and whole-tensor passes for other planners.

One stage cuts the tensor into tasks, outer axes first, and `emit` writes the loops of a task. Batch normalisation has
a stage before that, which leaves 1 / sqrt(variance + eps) for each channel in shared memory.

Numbers that name no CPU are estimates.
"""

import math
from collections.abc import Sequence

from ..._symbolic import choose, maximum, possibly, same
from ...definitions.normalization import BatchNormDetails
from ...primitives import dtypes
from ...primitives.fusion import MAX_STEPS
from ...primitives.problem import Problem, Step
from .. import isa as machine
from ..algorithm import unsupported_steps
from ..isa import Isa
from ..schedule import LINE, WORD, Plan, Schedule, ceil_div, even_step, round_up, whole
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
from .kernel import SHORTEST_ALIGNED_ROW, Stores
from .operands import cycles_of

_TASK_BYTES = 256 << 10
"""Of the destination: small enough to balance the threads, large enough that starting a task costs nothing."""
_MOST_BYTES_IN_ONE_TASK = 8 << 10
"""A result of up to this size is never split among threads, however costly its steps are."""
_DENSE_CUT_MULTIPLE = LINE
"""Elements. A cut across a dense axis falls on a multiple of this, which is whole cache lines for every dtype."""
MODEL_VECTOR_BYTES = 32
"""The cost model, which only decides how many threads to use, counts AVX2's vectors. One costs a cycle for each load
and store, or what its steps take if that is more."""


def decline(problem: Problem, isa: Isa) -> str | None:
    """Why the vector kernels cannot convert this problem's types or run its steps."""
    for role, desc in zip((*problem.roles, "dst"), (*problem.inputs, problem.dst)):
        if dtypes.name(desc.dtype) not in dtypes.NAMES:
            return f"{role} is {dtypes.name(desc.dtype)}"
    if any([step.dtype.kind == "c" and step.op == "power" for step in problem.steps]):
        return "a complex power"  # the exponent magnifies the rounding of the angle beyond the reference's bound
    if sum([len(step.parameters) * ceil_div(step.dtype.itemsize, WORD) for step in problem.steps]) > MAX_STEPS:
        return "the steps have more numbers than a kernel takes"
    return unsupported_steps(problem)


def schedule_for(shape: Sequence[int], epilogue: Epilogue, *, isa: Isa, threads: int) -> Schedule:
    itemsize = max(epilogue.dst.dtype.itemsize, epilogue.accumulator.itemsize)
    cycles_per_vector = max(len(epilogue.views) + 1, cycles_of(epilogue.steps))
    return Schedule(isa, threads, math.prod(shape) * itemsize / MODEL_VECTOR_BYTES * cycles_per_vector)


def write_elementwise(schedule: Schedule, shape: Sequence[int], source: View, epilogue: Epilogue) -> None:
    """A stage that runs a whole tensor through `epilogue`."""
    if 0 in shape:
        return
    blocks, axes = merge_axes(list(map(whole, shape)), [source, *epilogue.views], outermost_first(epilogue.dst))
    source, epilogue = source.pick(axes), epilogue.map(lambda view: view.pick(axes))
    sizes = [block.limit for block in blocks]
    size = math.prod(sizes) * epilogue.dst.dtype.itemsize
    # A plain store first reads its cache line. That is wasted on an output that cannot stay in L3 beside its one or two
    # inputs, so such an output gets non-temporal stores. Set on AMD Zen 1 and Zen 5.
    full_inputs = [view for view in (source, *epilogue.views[1:]) if all([possibly(step != 0) for step in view.steps])]
    is_large = (3 if len(full_inputs) > 1 else 2) * size > machine.host_caches().l3
    streams = is_large and sizes[-1] * epilogue.dst.dtype.itemsize >= SHORTEST_ALIGNED_ROW
    stores = Stores.STREAMED if streams else Stores.ALIGNED
    parts = round_up(ceil_div(size, _TASK_BYTES), schedule.threads)
    parts = choose(size > _MOST_BYTES_IN_ONE_TASK, parts, 1) if schedule.threads > 1 else 1
    cuts = _cuts(sizes, parts, [source, *epilogue.views[1:]])
    with schedule.tasks(*cuts) as task:
        emit(schedule, task, source.at(task), epilogue.at(task), stores)


def _cuts(sizes: list[int], parts: int, inputs: list[View]) -> list[tuple[int, int]]:
    """A (size, step) for each axis, which together make about `parts` tasks. The outer axes are cut first."""
    # An input with one element for a row, such as a channel's scale, is no reason to keep rows together.
    cuts, along_rows = [], [view for view in inputs if sizes and view.steps[-1]]
    for axis, size in enumerate(sizes):
        dense = axis == len(sizes) - 1 or any([view.steps[axis] == view.dtype.itemsize for view in along_rows])
        uncut = parts <= 1 if axis else same(parts, 1)
        multiple = _DENSE_CUT_MULTIPLE if dense else 1
        step = size if uncut else even_step(size, ceil_div(size, parts) + (multiple - 1), multiple)
        cuts.append((size, step))
        parts = maximum(parts // ceil_div(size, step), 1)
    return cuts


def plan_elementwise(problem: Problem, source: View, epilogue: Epilogue, isa: Isa, threads: int) -> Plan:
    schedule = schedule_for(problem.dst.shape, epilogue, isa=isa, threads=threads)
    write_elementwise(schedule, problem.dst.shape, source, epilogue)
    return schedule.plan()


def plan_empty_sum(problem: Problem, isa: Isa, threads: int) -> Plan:
    """For a product with K = 0: the bias and post-ops applied to zeros."""
    zero = number_view(0, problem.accumulator, len(problem.dst.shape))
    return plan_elementwise(problem, zero, epilogue_of(problem), isa=isa, threads=threads)


def plan_steps(problem: Problem, isa: Isa, threads: int) -> Plan:
    """For binary, eltwise and reorder, whose whole work is to run the problem's steps on the first input."""
    return plan_elementwise(problem, input_view(problem, 0), epilogue_of(problem), isa=isa, threads=threads)


def plan_where(problem: Problem, isa: Isa, threads: int) -> Plan:
    condition, a, b = [input_view(problem, slot) for slot in range(3)]
    steps = with_operand("load", dtypes.BOOL, reads=()), with_operand("select", problem.accumulator, reads=(1, 2))
    return plan_elementwise(problem, a, epilogue_of(problem).after(steps, [condition, b]), isa=isa, threads=threads)


def plan_batch_norm(problem: Problem, isa: Isa, threads: int) -> Plan:
    x, mean, variance = [input_view(problem, slot) for slot in range(3)]
    dtype, epilogue, shape = problem.accumulator, epilogue_of(problem), problem.inputs[2].shape
    schedule = schedule_for(problem.dst.shape, epilogue, isa=isa, threads=threads)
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
