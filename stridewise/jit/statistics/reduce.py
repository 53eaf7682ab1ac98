"""Reductions over any axes. The lanes run along whichever axis is innermost in memory, kept or not."""

import functools
import math
import operator
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from ..._symbolic import choose, maximum, minimum
from ...definitions.reduce import ReduceDetails as Reduction
from ...primitives import dtypes
from ...primitives.dtypes import FLOAT32, FLOAT64, DType
from ...primitives.problem import Problem, Step
from ..codegen import access
from ..codegen.builder import Builder, Record
from ..codegen.conversion import convert
from ..codegen.values import Value, folds
from ..elementwise.emit import emit
from ..elementwise.kernel import lanes_for
from ..elementwise.plan import write_elementwise
from ..isa import Isa
from ..schedule import Address, Block, Expr, Plan, Schedule, ceil_div, even_step, part_of, whole
from ..views import (
    Epilogue,
    View,
    copy_to,
    dense_view,
    epilogue_of,
    input_view,
    merge_axes,
    number_view,
    outermost_first,
    shared_view,
)
from .line import CHAINS, Line, Spot, fold_for

_FOLDS = {"sum": "sum", "mean": "sum", "l1": "sum", "l2": "sum", "prod": "prod", "max": "max", "min": "min"}
_PARTS = 16
"""Of a long reduction with few results. Fixed, so that the order of the sum does not depend on the thread count."""
_STREAMS = 16
_ROWS_AT_ONCE = 4
_TASK_ELEMENTS = 1 << 16


class ReduceArguments(NamedTuple):
    planes: Expr
    rows: Expr
    columns: Expr
    source: Address
    plane_step: int
    row_step: int
    column_step: int
    results: Address
    """Dense, but for this step from one plane to the next. They are combined with what is there."""
    results_step: int
    rows_at_once: int
    """How many are summed before they join the results. That is the order of the sum, so it is not up to a task."""


class Reduce(NamedTuple):
    isa: Isa
    op: str
    source: DType
    dtype: DType
    along: bool
    """Whether the columns are reduced; otherwise the rows are."""
    dense: bool
    short: bool
    """Whether to reduce several rows at once, which shares the work of combining each one's lanes."""

    def generate(self) -> str:
        k = Builder(self.isa)
        args = k.arguments(ReduceArguments)
        with k.loop(0, args.planes) as plane:
            source, results = args.source + args.plane_step * plane, args.results + args.results_step * plane
            (self._short_rows if self.short else self._columns if self.along else self._rows)(k, args, source, results)
        return k.finish()

    @property
    def first_try(self) -> DType:
        """A mean of narrow floats has float64 sums only for their range, so float32 mostly does for a partial one."""
        return FLOAT32 if self.op == "mean" and dtypes.widened(self.source) == FLOAT32 else self.dtype

    @property
    def lanes(self) -> int:
        return lanes_for(self.isa, [self.source, self.first_try])

    def _partial(self, k: Builder, compute: Callable[[DType], list[Value]]) -> list[Value]:
        """What `compute` gives in the type of the first try, but in the results' where that is not finite."""
        found = compute(self.first_try)
        if self.first_try == self.dtype:
            return found
        results = [k.variable(convert(each, self.dtype)) for each in found]
        with k.when((~(abs(functools.reduce(operator.add, found)) < math.inf)).fold(Value.__or__), likely=False):
            for result, again in zip(results, compute(self.dtype)):
                result.value = (abs(result.value) < math.inf).choose(result.value, again)
        return [result.value for result in results]

    def _term(self, k: Builder, args: Record, row: Value, spot: Spot, dtype: DType) -> Value:
        if self.dense:
            vector = spot.load(row, self.source.itemsize, self.source)
        else:
            step = args.column_step
            vector = access.gather(k, row + spot.place * step, step, self.source, spot.lanes, spot.kept)
        vector = convert(vector, dtype)
        return abs(vector) if self.op == "l1" else vector * vector if self.op == "l2" else vector

    def _columns(self, k: Builder, args: Record, source: Value, results: Value) -> None:
        fold = fold_for(_FOLDS[self.op], self.dtype)
        with k.loop(0, args.rows) as row:
            start, result = source + args.row_step * row, results + row * self.dtype.itemsize

            def of_row(dtype: DType) -> list[Value]:
                line = Line(k, dtype, self.lanes, args.columns)
                return line.fold(fold, lambda spot: [self._term(k, args, start, spot, dtype)])

            (total,) = self._partial(k, of_row)
            k.store(result, fold.combine(k.load(result, self.dtype), total.lane(0)))

    def _short_rows(self, k: Builder, args: Record, source: Value, results: Value) -> None:
        fold, lanes, rows, columns = fold_for(_FOLDS[self.op], self.dtype), self.lanes, args.rows, args.columns
        covered = columns & -lanes
        with k.loop(0, rows, _ROWS_AT_ONCE) as first:
            starts = [source + args.row_step * (first + i).at_most(rows - 1) for i in range(_ROWS_AT_ONCE)]

            def of_rows(dtype: DType) -> list[Value]:
                identity = k.constant(fold.identity, dtype, lanes)
                totals, term = [k.variable(identity) for _ in starts], functools.partial(self._term, k, args)
                with k.when(covered < columns):
                    tail = Spot(k, lanes, covered, columns - covered)
                    kept = access.first_lanes(k, columns - covered, lanes)
                    for total, start in zip(totals, starts):
                        total.value = kept.choose(term(start, tail, dtype), identity)
                with k.loop(0, covered, lanes) as column:
                    for total, start in zip(totals, starts):
                        total.value = fold.combine(total.value, term(start, Spot(k, lanes, column, None), dtype))
                return [folds([total.value for total in totals], fold.combine)]

            (found,) = self._partial(k, of_rows)
            spot = Spot(k, _ROWS_AT_ONCE, first, (rows - first).at_most(_ROWS_AT_ONCE))
            before = spot.load(results, self.dtype.itemsize, self.dtype)
            spot.store(results, self.dtype.itemsize, fold.combine(before, found))

    def _rows(self, k: Builder, args: Record, source: Value, results: Value) -> None:
        fold, lanes, columns, row_step = fold_for(_FOLDS[self.op], self.dtype), self.lanes, args.columns, args.row_step

        def add_rows(first: Value, stop: Value, starts: list[Value], count: Value | None) -> None:
            def of_columns(dtype: DType) -> list[Value]:
                totals = [k.variable(k.constant(fold.identity, dtype, lanes)) for _ in starts]
                with k.loop(first, stop) as row:
                    for total, column in zip(totals, starts):
                        term = self._term(k, args, source + row_step * row, Spot(k, lanes, column, count), dtype)
                        total.value = fold.combine(total.value, term)
                return [total.value for total in totals]

            for total, column in zip(self._partial(k, of_columns), starts):
                at = results + column * self.dtype.itemsize
                access.store(k, [(at, fold.combine(access.load(k, at, self.dtype, lanes, count), total))], count)

        at_once, covered = args.rows_at_once, columns & (-CHAINS * lanes)
        with k.loop(0, args.rows, at_once) as first:
            stop = (first + at_once).at_most(args.rows)
            with k.loop(0, covered, CHAINS * lanes) as column:
                add_rows(first, stop, [column + chain * lanes for chain in range(CHAINS)], None)
            with k.loop(covered, columns, lanes) as column:
                add_rows(first, stop, [column], (columns - column).at_most(lanes))


def write_reduce(
    schedule: Schedule, op: str, shape: Sequence[int], axes: Collection[int], source: View, epilogue: Epilogue
) -> None:
    """Stages that reduce `source`, of `shape`, and run the results through `epilogue`, whose views stay put on `axes`.

    A mean is only summed, and l2's root is not taken.
    """
    dtype = epilogue.accumulator
    if any([shape[axis] == 0 for axis in axes]):
        identity = number_view(fold_for(_FOLDS[op], dtype).identity, dtype, len(shape))
        return write_elementwise(
            schedule, [1 if axis in axes else size for axis, size in enumerate(shape)], identity, epilogue
        )
    blocks, found = merge_axes(list(map(whole, shape)), [source, *epilogue.views], outermost_first(source))
    if (
        len(found) > 1
        and found[-1] not in axes
        and found[-2] in axes
        and blocks[-1].limit <= 4 <= blocks[-2].limit // 16
    ):
        blocks[-2:], found[-2:] = blocks[:-3:-1], found[:-3:-1]  # gathering beats leaving most lanes idle
    # Size-1 axes in front see to it that there are two that are kept and one that is reduced.
    order, sizes = [None, None, None, *found], [1, 1, 1, *[block.limit for block in blocks]]
    reduced = [False, False, True, *[axis in axes for axis in found]]
    source, epilogue = source.pick(order), epilogue.map(lambda view: view.pick(order))
    kept_shape = [1 if gone else size for size, gone in zip(sizes, reduced)]
    results, long_axes = math.prod(kept_shape), []
    if math.prod(sizes) >= 2 * _TASK_ELEMENTS and results < (
        _PARTS if reduced[-1] else minimum(4097, _PARTS * sizes[-1])
    ):
        long_axes = [axis for axis, size in enumerate(sizes) if reduced[axis] and size >= 4 * _PARTS]
    if not long_axes:
        return _write_stage(schedule, op, sizes, reduced, source, epilogue)
    step = ceil_div(sizes[long_axes[0]], _PARTS)
    parts = ceil_div(sizes[long_axes[0]], step)
    partial = shared_view(schedule, [parts, *kept_shape[1:]], dtype)
    _write_stage(schedule, op, [parts, *sizes[1:]], reduced, source, copy_to(partial), (long_axes[0], step))
    write_reduce(schedule, _FOLDS[op], [parts, *kept_shape[1:]], [0], partial, epilogue)


def _write_stage(
    schedule: Schedule, op: str, sizes: list[int], reduced: list[bool], source: View, epilogue: Epilogue,
    parted: tuple[int, int] | None = None,
) -> None:  # fmt: skip
    """With `parted`, axis 0 numbers the parts that an axis is cut into by a step."""
    dtype, along = epilogue.accumulator, reduced[-1]
    kept, gone = [[axis for axis, flag in enumerate(reduced) if flag == wanted] for wanted in (False, True)]
    inner = [kept[-2], kept[-1], gone[-1]] if along else [kept[-2], gone[-1], kept[-1]]
    terms = math.prod([sizes[axis] for axis in gone]) // (sizes[0] if parted else 1)
    sides, room = [1] * len(sizes), maximum(1, minimum(4096, _TASK_ELEMENTS // terms))
    sides[kept[-1]] = minimum(
        sizes[kept[-1]], even_step(sizes[kept[-1]], room if along else maximum(room, 1024), 1 if along else 16)
    )
    if not along and not parted and math.prod([sizes[axis] for axis in kept[:-1]]) < schedule.threads:
        sides[kept[-1]] = minimum(
            sides[kept[-1]], even_step(sizes[kept[-1]], ceil_div(sizes[kept[-1]], schedule.threads), 16)
        )
    sides[kept[-2]] = 1 if kept[-2] == 0 else even_step(sizes[kept[-2]], room // sides[kept[-1]])
    results = dense_view(schedule.scratch(math.prod(sides) * dtype.itemsize), sides, dtype)
    identity = number_view(fold_for(_FOLDS[op], dtype).identity, dtype, len(sizes))
    dense, short = source.steps[-1] in (0, source.dtype.itemsize), along and sizes[-1] <= 256 and sizes[kept[-1]] >= 4
    kernel = Reduce(schedule.isa, op, source.dtype, dtype, along, dense, short)
    # Long rows are read a few at a time, as streams. Short ones are one stream already.
    rows_at_once = choose(sizes[-1] > 16 * kernel.lanes, _STREAMS, 8 * _STREAMS)

    with schedule.tasks(*[(1 if flag else size, side) for size, side, flag in zip(sizes, sides, reduced)]) as block:
        spans: list[Block] = [whole(size) if flag else part for size, part, flag in zip(sizes, block, reduced)]
        if parted:
            spans[parted[0]] = part_of(block[0], sizes[parted[0]], parted[1])
        emit(schedule, block, identity, copy_to(results))
        with schedule.loops(*[(spans[axis], 1) for axis in gone[:-1]]) as outer:
            start = source.at(spans).pick(gone).at(outer).address
            extents, steps = [spans[axis].size for axis in inner], source.pick(inner).steps
            target = results.address, results.steps[kept[-2]]
            schedule.call(kernel, ReduceArguments._make([*extents, start, *steps, *target, rows_at_once]))
        emit(schedule, block, results, epilogue.at(block))


def plan_reduce(problem: Problem, isa: Isa, threads: int) -> Plan:
    return plan_reduction(problem, *problem.details_as(Reduction), isa, threads)


def plan_reduction(problem: Problem, op: str, axes: Collection[int], isa: Isa, threads: int) -> Plan:
    shape, dtype = problem.inputs[0].shape, problem.accumulator
    schedule = Schedule(isa, threads, math.prod(shape) * dtype.itemsize / 24)
    count, epilogue = math.prod([shape[axis] for axis in axes]), epilogue_of(problem)
    if op == "mean":
        wide = FLOAT64 if dtype.kind == "f" else dtype  # float32's sum overflows long before its mean would
        epilogue = epilogue._replace(accumulator=wide).after([Step("divide_by", wide, parameters=(count,))])
    elif op == "l2":  # float32's squares overflow long before their root would
        epilogue = epilogue._replace(accumulator=FLOAT64).after([Step("sqrt", FLOAT64)])
    write_reduce(schedule, op, shape, axes, input_view(problem, 0), epilogue)
    return schedule.plan()
