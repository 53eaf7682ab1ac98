"""Plans reductions over any axes.

The axes are put in the terms' memory order, and the lanes run along the innermost, whether it is reduced or kept. A
task owns a block of the results:

    parallel for each block of results:
        fill it with the identity, in scratch memory    [kept axis][innermost kept axis]
        for each index of the outer reduced axes:
            `Reduce`: combine planes x rows x columns into the block
        run the post-ops, and store the block

If the innermost axis is reduced, the kernel folds each row to one number. Otherwise it adds up rows, lane by lane.

A long reduction with few results would leave threads idle. There a first stage reduces each of 16 parts of one axis
into shared memory, as [parts][results], and a second reduces over the parts.

The numbers here are estimates, not tuned for one CPU. None that changes the order of a sum may depend on the thread
count.
"""

import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from ..._symbolic import choose, maximum, minimum
from ...primitives.problem import Step
from ..elementwise.emit import emit
from ..elementwise.operands import access_to, cycles_of, operand_words
from ..elementwise.plan import write_elementwise
from ..schedule import Block, Schedule, ceil_div, even_step, part_of, whole
from ..views import Epilogue, View, blank, copy_to, dense_view, merge_axes, number_view, outermost_first, shared_view
from .line import fold_for
from .reduce_kernel import COMBINED_BY, SHORT_ROWS_AT_ONCE, Reduce, ReduceArguments

BYTES_PER_CYCLE = 24
"""The cost model, which only decides how many threads to use: a little under one AVX2 vector."""

_TASK_ELEMENTS = 1 << 16
"""Read by one task: few enough to balance the threads, and enough that starting a task costs nothing."""
_FREE_CYCLES = 8
"""Terms that take longer than this for a vector count as several elements."""
_MOST_TASK_RESULTS = 4096
"""They are read and written again and again, so they should stay in L1: 16 KiB of float32."""
_FEWEST_TASK_COLUMNS, _COLUMN_MULTIPLE = 1024, 16
"""Where rows are added up, a task takes this much of each, so that it reads long runs, and in whole vectors."""

_PARTS = 16
"""Of a long reduction with few results: enough for sixteen threads."""
_SHORTEST_PARTED_AXIS = 4 * _PARTS

_STREAMS, _NARROW_ROWS_AT_ONCE, _NARROW_VECTORS = 16, 128, 16
"""Rows that are added up in registers before they join the results. Each long row is a stream of its own, of which a
hardware prefetcher follows only so many. Rows of at most 16 vectors lie close together, so more are taken."""

_LONGEST_SHORT_ROW, _SHORT_LANES = 256, (8, 16, 32)
"""Up to this length, rows are folded several at once. Rows of up to 8, 32 and 128 elements take only so many lanes."""

_LONGEST_ADDED_ROW = 64
"""Up to this length, folding a row's lanes takes longer than reading it."""

_MOST_GATHERED_COLUMNS, _FEWEST_GATHERED_ROWS = 4, 64
"""Adding up many rows of so few columns would leave most lanes idle. Each column is gathered into vectors instead."""


class Terms(NamedTuple):
    """What is reduced: the last value of `steps`, which start from the first view and take the others as operands."""

    views: list[View]
    steps: tuple[Step, ...] = ()

    def map(self, change: Callable[[View], View]) -> "Terms":
        return Terms(list(map(change, self.views)), self.steps)


class _Cut(NamedTuple):
    """A reduced axis in parts of `step` elements, each with results of its own."""

    axis: int
    step: int


class _Reduction(NamedTuple):
    """With its axes in the order of the loops, and at least two kept axes and a reduced one."""

    op: str
    sizes: list[int]
    reduced: list[bool]
    terms: Terms
    epilogue: Epilogue

    @property
    def kept_shape(self) -> list[int]:
        return [1 if gone else size for size, gone in zip(self.sizes, self.reduced)]

    @property
    def has_scattered_rows(self) -> bool:
        """Whether short rows are folded, with those of other results between them. Tasks then do best to take all the
        results, and so read memory in order."""
        innermost_kept = max([axis for axis, gone in enumerate(self.reduced) if not gone])
        return self.reduced[-1] and sum(self.reduced[:innermost_kept]) > 1 and self.sizes[-1] < _FEWEST_TASK_COLUMNS

    @property
    def task_elements(self) -> int:
        parts = 2 if any([view.dtype.kind == "c" for view in self.terms.views]) else 1
        return _TASK_ELEMENTS // (parts * max(1, cycles_of(self.terms.steps) // _FREE_CYCLES))


def _arranged(
    op: str, shape: Sequence[int], axes: Collection[int], *, terms: Terms, epilogue: Epilogue, lane_axis: int | None,
    mergeable: Collection[int],
) -> tuple[_Reduction, list[int | None]]:  # fmt: skip
    """Orders the axes, and joins those of `mergeable` that it can. Also returns which axis each new one was."""
    order, views = outermost_first(*terms.views), [*terms.views, *epilogue.views]
    if lane_axis is not None:
        order.sort(key=lambda axis: (axis not in axes, axis == lane_axis))
    blocks, found = merge_axes(
        list(map(whole, shape)), views, order, kinds=lambda axis: None if axis in mergeable else axis
    )
    adds_rows = len(found) > 1 and found[-1] not in axes and found[-2] in axes and lane_axis is None
    if adds_rows and blocks[-1].limit <= _MOST_GATHERED_COLUMNS and blocks[-2].limit >= _FEWEST_GATHERED_ROWS:
        blocks[-2], blocks[-1] = blocks[-1], blocks[-2]
        found[-2], found[-1] = found[-1], found[-2]
    picked: list[int | None] = [None, None, None, *found]
    reduction = _Reduction(
        op,
        sizes=[1, 1, 1, *[block.limit for block in blocks]],
        reduced=[False, False, True, *[axis in axes for axis in found]],
        terms=terms.map(lambda view: view.pick(picked)),
        epilogue=epilogue.map(lambda view: view.pick(picked)),
    )
    return reduction, picked


def _ends_in_short_rows(reduction: _Reduction) -> bool:
    """Whether many short rows go into each result. They are then added up lane by lane, and folded only once."""
    sizes, reduced = reduction.sizes, reduction.reduced
    if not reduced[-1] or sum(reduced) < 3:  # one is the axis of size 1 that `_arranged` adds
        return False
    rows = math.prod([size for size, gone in zip(sizes[:-1], reduced) if gone])
    return bool(
        (sizes[-1] <= _LONGEST_ADDED_ROW) * (rows >= _FEWEST_GATHERED_ROWS) * (math.prod(sizes) >= _TASK_ELEMENTS)
    )


def write_reduce(
    schedule: Schedule, op: str, shape: Sequence[int], axes: Collection[int], source: View | Terms, epilogue: Epilogue,
    *, lane_axis: int | None = None,
) -> None:  # fmt: skip
    """Adds stages that reduce `source`, of `shape`, over `axes`, and run the results through `epilogue`.

    The epilogue's views have a step of 0 on `axes`. It must divide a mean's sum, and take l2's root, itself.
    `lane_axis` is a kept axis for the lanes to run along, in place of the innermost.
    """
    dtype = epilogue.accumulator
    if any([shape[axis] == 0 for axis in axes]):
        identity = number_view(fold_for(COMBINED_BY[op], dtype).identity, dtype, len(shape))
        kept_shape = [1 if axis in axes else size for axis, size in enumerate(shape)]
        return write_elementwise(schedule, kept_shape, identity, epilogue)
    terms = source if isinstance(source, Terms) else Terms([source])
    reduction, _ = _arranged(
        op, shape, axes, terms=terms, epilogue=epilogue, lane_axis=lane_axis, mergeable=range(len(shape))
    )
    sizes, reduced, long_axes = reduction.sizes, reduction.reduced, []
    if lane_axis is None and _ends_in_short_rows(reduction):
        last, partial_shape = len(sizes) - 1, [*reduction.kept_shape[:-1], sizes[-1]]
        partial, outer = shared_view(schedule, partial_shape, dtype), [x for x in range(last) if reduced[x]]
        write_reduce(schedule, op, sizes, outer, reduction.terms, copy_to(partial))
        return write_reduce(schedule, COMBINED_BY[op], partial_shape, [last], partial, reduction.epilogue)
    # Where rows are added up, a task takes a whole row of results, so it is the rows of results that must be few.
    few = (
        minimum(_MOST_TASK_RESULTS + 1, _PARTS * sizes[-1])
        if not reduced[-1] or reduction.has_scattered_rows
        else _PARTS
    )
    if math.prod(sizes) >= 2 * reduction.task_elements and math.prod(reduction.kept_shape) < few:
        long_axes = [axis for axis, size in enumerate(sizes) if reduced[axis] and size >= _SHORTEST_PARTED_AXIS]
    if not long_axes:
        return _write_loops(schedule, reduction)
    cut = _Cut(axis=long_axes[0], step=ceil_div(sizes[long_axes[0]], _PARTS))
    partial_shape = [ceil_div(sizes[cut.axis], cut.step), *reduction.kept_shape[1:]]
    partial = shared_view(schedule, partial_shape, dtype)
    _write_loops(schedule, reduction._replace(sizes=[partial_shape[0], *sizes[1:]], epilogue=copy_to(partial)), cut=cut)
    write_reduce(schedule, COMBINED_BY[op], partial_shape, axes=[0], source=partial, epilogue=reduction.epilogue)


def emit_reduce(
    schedule: Schedule, op: str, shape: Sequence[int], axes: Collection[int], terms: Terms, epilogue: Epilogue,
    *, blocks: Sequence[Block], lane_axis: int | None,
) -> None:  # fmt: skip
    """As `write_reduce`, within a task and for its `blocks` of the kept axes. The views start at those."""
    reduction, picked = _arranged(op, shape, axes, terms=terms, epilogue=epilogue, lane_axis=lane_axis, mergeable=axes)
    _write_loops(schedule, reduction, within=[whole(1) if x is None or x in axes else blocks[x] for x in picked])


def _write_loops(
    schedule: Schedule, reduction: _Reduction, *, cut: _Cut | None = None, within: list[Block] | None = None
) -> None:
    """As a new stage, or else `within` those blocks of the current task. With a `cut`, axis 0 counts its parts."""
    op, sizes, reduced, terms, epilogue = reduction
    dtype, along = epilogue.accumulator, reduced[-1]
    kept, gone = [[axis for axis, flag in enumerate(reduced) if flag == wanted] for wanted in (False, True)]
    plane_axis, result_axis = kept[-2:]
    row_axis, column_axis = (result_axis, gone[-1]) if along else (gone[-1], result_axis)

    # A block of results has a side on each of the two innermost kept axes.
    limits = reduction.kept_shape if within is None else [block.limit for block in within]
    count = math.prod([sizes[axis] for axis in gone]) // (sizes[0] if cut else 1)
    room = _MOST_TASK_RESULTS if within else maximum(1, minimum(_MOST_TASK_RESULTS, reduction.task_elements // count))
    most, multiple = (room, 1) if along else (maximum(room, _FEWEST_TASK_COLUMNS), _COLUMN_MULTIPLE)
    if cut and reduction.has_scattered_rows:
        most = _MOST_TASK_RESULTS
    width = limits[result_axis]
    side = minimum(width, even_step(width, most, multiple))
    if not (along or cut or within) and math.prod([sizes[axis] for axis in kept[:-1]]) < schedule.threads:
        side = minimum(side, even_step(width, ceil_div(width, schedule.threads), _COLUMN_MULTIPLE))
    sides = [1] * len(sizes)
    sides[result_axis] = side
    sides[plane_axis] = 1 if plane_axis == 0 else even_step(limits[plane_axis], room // side)
    results = dense_view(schedule.scratch(math.prod(sides) * dtype.itemsize), sides, dtype)
    identity = number_view(fold_for(COMBINED_BY[op], dtype).identity, dtype, len(sizes))

    kernel = Reduce(
        isa=schedule.isa,
        op=op,
        operands=tuple([(view.dtype, access_to(view, column_axis)) for view in terms.views]),
        steps=tuple(map(blank, terms.steps)),
        dtype=dtype,
        along=along,
    )
    if along and sizes[-1] <= _LONGEST_SHORT_ROW and sizes[result_axis] >= SHORT_ROWS_AT_ONCE:
        fewer = [lanes for lanes in _SHORT_LANES if lanes < kernel.lanes and sizes[-1] <= lanes * lanes // 8]
        kernel = kernel._replace(short_lanes=min([kernel.lanes, *fewer]))
    rows_at_once = choose(sizes[-1] > _NARROW_VECTORS * kernel.lanes, _STREAMS, _NARROW_ROWS_AT_ONCE)

    with schedule.loops(*zip(within, sides)) if within else schedule.tasks(*zip(limits, sides)) as block:
        spans: list[Block] = [whole(size) if flag else part for size, part, flag in zip(sizes, block, reduced)]
        if cut:
            spans[cut.axis] = part_of(block[0], sizes[cut.axis], cut.step)
        emit(schedule, block, identity, copy_to(results))
        with schedule.loops(*[(spans[axis], 1) for axis in gone[:-1]]) as outer:
            moved = [view.at(spans).pick([*gone[:-1], plane_axis, row_axis, column_axis]) for view in terms.views]
            arguments = ReduceArguments(
                planes=spans[plane_axis].size,
                rows=spans[row_axis].size,
                columns=spans[column_axis].size,
                results=results.address,
                results_step=results.steps[plane_axis],
                rows_at_once=rows_at_once,
            )
            schedule.call(
                kernel, arguments, operand_words([x.at(outer).pick([-3, -2, -1]) for x in moved], terms.steps)
            )
        emit(schedule, block, results, epilogue.at(block))
