"""Plans `take`, and has its kernel, which only moves bytes. The numbers here are estimates."""

import math
from typing import NamedTuple

from ..._symbolic import maximum, minimum, same
from ...primitives.dtypes import INT64, UINT8, DType
from ...primitives.problem import Problem
from ..codegen.builder import Builder, Record
from ..codegen.conversion import convert
from ..codegen.values import Value
from ..elementwise.emit import emit
from ..elementwise.plan import MODEL_VECTOR_BYTES
from ..isa import Isa
from ..limits import check_limits
from ..schedule import NOTHING, Address, Block, Expr, Plan, Schedule, ceil_div, even_step, whole
from ..views import View, dense_view, epilogue_of, input_view, merge_axes, outermost_first

_TASK_ELEMENTS = 1 << 14
_CYCLES_PER_VECTOR = 4
"""The rows come from all over memory."""
_SHORTEST_TRANSPOSED_RUN = 16
"""Elements. Runs this long are copied whole and then transposed, if the result does not lie as they do."""
_LINES_AT_ONCE = 4
"""They share the reading of an index."""


class CopyRunsArguments(NamedTuple):
    lines: Expr
    points: Expr
    run_bytes: Expr
    size: int
    indices: Address
    index_step: int
    source: Address
    source_line_step: int
    source_step: int
    target: Address
    target_line_step: int
    target_step: int


class CopyRuns(NamedTuple):
    """For each line and each index, copies a run of bytes in moves of one width, of which the last may overlap.

    The indices have been checked. It still clamps them, since another thread may have changed them since.
    """

    isa: Isa
    indices: DType

    def generate(self) -> str:
        k = Builder(self.isa)
        args = k.arguments(CopyRunsArguments)
        run, width = args.run_bytes, 1
        while width < self.isa.vector_bytes:
            with k.when(run < 2 * width):
                with k.either(run.equals(width)) as (single, double):
                    with single:
                        self._short_runs(k, args, width=width, starts=[0])
                    with double:
                        if width > 1:
                            self._short_runs(k, args, width=width, starts=[0, run - width])
                k.leave()
            width *= 2
        with k.loop(0, args.lines) as line, k.loop(0, args.points) as point:
            source = args.source + line * args.source_line_step
            source += self._index(k, args.indices + point * args.index_step, args.size) * args.source_step
            target = args.target + line * args.target_line_step + point * args.target_step
            # The moves between the first and the last store to aligned addresses.
            k.store(target, k.load(source, UINT8, width))
            with k.loop(width - (target.cast("ptrtoint", INT64) & (width - 1)), run - width, width) as at:
                k.store(target + at, k.load(source + at, UINT8, width))
            k.store(target + (run - width), k.load(source + (run - width), UINT8, width))
        return k.finish()

    def _index(self, k: Builder, address: Value, size: Value) -> Value:
        index = convert(k.load(address, self.indices), INT64)
        index = index + (size & (index >> 63))
        return index.within(size).choose(index, 0)

    def _short_runs(self, k: Builder, args: Record, *, width: int, starts: list[Value | int]) -> None:
        lines, points, size, indices, index_step = args.lines, args.points, args.size, args.indices, args.index_step
        source_line_step, target_line_step = args.source_line_step, args.target_line_step
        source_step, target_step, grouped = args.source_step, args.target_step, lines & -_LINES_AT_ONCE
        for first, stop, count in (0, grouped, _LINES_AT_ONCE), (grouped, lines, 1):
            with k.loop(first, stop, count) as line:
                sources, targets = args.source + line * source_line_step, args.target + line * target_line_step
                with k.loop(0, points) as point:
                    source = sources + self._index(k, indices + point * index_step, size) * source_step
                    target = targets + point * target_step
                    for each in range(count):
                        for start in starts:
                            moved = k.load(source + source_line_step * each + start, UINT8, width)
                            k.store(target + target_line_step * each + start, moved)


def _copy(
    schedule: Schedule, blocks: list[Block], *, axis: int, x: View, indices: View, target: View, picked: tuple[int, int]
) -> None:
    """The views start at the block. The indices vary along `axis`, and `picked` has the size and step they index."""
    itemsize = x.dtype.itemsize
    others = [each for each in outermost_first(target) if each != axis]
    merged, found = merge_axes(blocks, [x, target], others, equal=same)
    run: Expr = 1
    if found and x.steps[found[-1]] == itemsize and target.steps[found[-1]] == itemsize:
        run, found = merged.pop().size, found[:-1]
    *outer, lines = merged or [whole(1)]
    source, placed = [view.pick([*found, *[None] * (not found), axis]) for view in (x, target)]
    with schedule.loops(*[(block, 1) for block in outer]) as position:
        arguments = CopyRunsArguments(
            lines=lines.size,
            points=blocks[axis].size,
            run_bytes=run * itemsize,
            size=picked[0],
            indices=indices.address,
            index_step=indices.steps[axis],
            source=source.at(position).address,
            source_line_step=source.steps[-2],
            source_step=picked[1],
            target=placed.at(position).address,
            target_line_step=placed.steps[-2],
            target_step=placed.steps[-1],
        )
        schedule.call(CopyRuns(schedule.isa, indices.dtype), arguments)


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    shape, axis, x, indices = problem.dst.shape, problem.details.axis, input_view(problem, 0), input_view(problem, 1)
    if 0 in shape:
        return NOTHING
    rank, picked = len(indices.steps), (problem.inputs[0].shape[axis], x.steps[axis])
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

    total, points, itemsize = math.prod(shape), listed[-1], x.dtype.itemsize
    vectors = total * itemsize / MODEL_VECTOR_BYTES
    schedule = Schedule(isa, threads, vectors * _CYCLES_PER_VECTOR + math.prod(sizes[: points + 1]))
    check_limits(schedule, problem)
    dense = next((dim for dim, step in enumerate(x.steps) if step == itemsize), None)
    transposes = dense is not None and epilogue.dst.steps[dense] != itemsize
    transposes = transposes and sizes[dense or 0] >= _SHORTEST_TRANSPOSED_RUN
    order = sorted(range(len(sizes)), key=lambda dim: transposes and dim == dense)
    room, steps = minimum(_TASK_ELEMENTS, ceil_div(total, schedule.threads)), [1] * len(sizes)
    for dim in reversed(order):
        if dim not in listed[:-1]:
            most = minimum(room, math.isqrt(_TASK_ELEMENTS)) if transposes and dim == dense else room
            steps[dim] = even_step(sizes[dim], most)
            room = maximum(room // steps[dim], 1)
    with schedule.tasks(*zip(sizes, steps)) as task:
        epilogue, buffered = epilogue.at(task), transposes or epilogue.dst.dtype != x.dtype
        target = epilogue.dst
        if buffered:
            limits = [task[dim].limit for dim in order]
            target = dense_view(schedule.scratch(math.prod(limits) * itemsize), limits, x.dtype)
            target = target.pick([order.index(dim) for dim in range(len(order))])
        _copy(schedule, task, axis=points, x=x.at(task), indices=indices.at(task), target=target, picked=picked)
        if buffered or epilogue.steps:
            emit(schedule, task, target, epilogue)
    return schedule.plan()
