"""Plans `take`: for each block of the result, a table with one tap for each index. The numbers here are estimates."""

import math
from typing import NamedTuple

from ..._symbolic import maximum, minimum, same
from ...primitives.dtypes import INT64, DType
from ...primitives.problem import Problem
from ..codegen.builder import Builder
from ..codegen.conversion import convert
from ..elementwise.plan import MODEL_VECTOR_BYTES
from ..isa import Isa
from ..schedule import NOTHING, WORD, Address, Expr, Plan, Schedule, ceil_div, even_step, whole
from ..views import epilogue_of, input_view, merge_axes
from .reading import TapTable, read_taps
from .table import TableFormat

_TASK_ELEMENTS, _MOST_INDICES = 1 << 14, 1024
_CYCLES_PER_VECTOR = 4
"""The rows come from all over memory."""


class ListTapsArguments(NamedTuple):
    points: Expr
    table: Address
    size: int
    indices: Address
    index_step: int


class ListTaps(NamedTuple):
    """The indices have been checked. It still clamps them, since another thread may have changed them since."""

    isa: Isa
    format: TableFormat
    dtype: DType

    def generate(self) -> str:
        k = Builder(self.isa)
        args, form = k.arguments(ListTapsArguments), self.format
        indices, step, size, last = args.indices, args.index_step, args.size, args.points - 1
        with k.loop(0, args.points, form.lanes) as start:
            tap = form.tap(form.chunk(args.table, start, k.integer(1)), 0)
            with k.loop(0, form.lanes) as lane:
                index = convert(k.load(indices + (start + lane).at_most(last) * step, self.dtype), INT64)
                index = index + (size & (index >> 63))
                k.store(tap + lane * WORD, index.within(size).choose(index, 0))
        return k.finish()


def plan_take(problem: Problem, isa: Isa, threads: int) -> Plan:
    shape, axis, x, indices = problem.dst.shape, problem.details.axis, input_view(problem, 0), input_view(problem, 1)
    if 0 in shape:
        return NOTHING
    rank, size, unit = len(indices.steps), problem.inputs[0].shape[axis], x.steps[axis]
    x = x.pick([*range(axis), *[None] * rank, *range(axis + 1, len(x.steps))])
    indices, epilogue = indices.pick([*[None] * axis, *range(rank), *[None] * len(shape)]), epilogue_of(problem)
    groups = range(axis), range(axis, axis + rank), range(axis + rank, len(shape))
    sizes, axes = list[int](), list[int | None]()
    for group in groups:
        merged, found = merge_axes(list(map(whole, shape)), [x, indices, *epilogue.views], group, equal=same)
        sizes += [each.limit for each in merged] or [1]
        axes += found or [None]
        if group is groups[1]:
            listed = range(len(axes) - max(1, len(found)), len(axes))
    x, indices, epilogue = x.pick(axes), indices.pick(axes), epilogue.map(lambda view: view.pick(axes))

    total, points = math.prod(shape), listed[-1]
    vectors = total * x.dtype.itemsize / MODEL_VECTOR_BYTES
    schedule = Schedule(isa, threads, vectors * _CYCLES_PER_VECTOR + math.prod(sizes[: points + 1]))
    room, cuts = minimum(_TASK_ELEMENTS, ceil_div(total, schedule.threads)), list[tuple[int, int]]()
    for dim in reversed(range(len(sizes))):
        most = minimum(room, _MOST_INDICES) if dim == points else 1 if dim in listed else room
        cuts.insert(0, (sizes[dim], even_step(sizes[dim], most)))
        room = maximum(room // cuts[0][1], 1)
    form = TableFormat.of(isa, x.dtype, weighted=False)
    with schedule.tasks(*cuts) as task:
        table = TapTable(form, schedule.scratch(form.size(task[points].limit, 1)), taps=1, unit=unit)
        arguments = ListTapsArguments(
            points=task[points].size,
            table=table.address,
            size=size,
            indices=indices.at(task).address,
            index_step=indices.steps[points],
        )
        schedule.call(ListTaps(isa, form, indices.dtype), arguments)
        read_taps(schedule, table, task, source=x.at(task), axis=points, epilogue=epilogue.at(task))
    return schedule.plan()
