"""Plans reductions over any axes, and has their kernel.

The axes are put in the source's memory order, and the lanes run along the innermost, whether it is reduced or kept. A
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

import functools
import math
import operator
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from ..._symbolic import choose, maximum, minimum
from ...definitions.reduce import ReduceDetails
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
BYTES_PER_CYCLE = 24
"""The cost model, which only decides how many threads to use: a little under one AVX2 vector."""

_TASK_ELEMENTS = 1 << 16
"""Read by one task: few enough to balance the threads, and enough that starting a task costs nothing."""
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

_SHORT_ROWS_AT_ONCE, _LONGEST_SHORT_ROW = 4, 256
"""Combining the lanes of a vector is much of the work of folding a short row, so four rows share those shuffles."""

_MOST_GATHERED_COLUMNS, _FEWEST_GATHERED_ROWS = 4, 64
"""Adding up many rows of so few columns would leave most lanes idle. Each column is gathered into vectors instead."""


class ReduceArguments(NamedTuple):
    planes: Expr
    rows: Expr
    columns: Expr
    source: Address
    plane_step: int
    row_step: int
    column_step: int
    results: Address
    """They are dense within a plane. The kernel combines its results with what is there already."""
    results_step: int
    """From one plane to the next."""
    rows_at_once: int
    """How many rows are added up before they join the results. All tasks get the same, as it orders the sum."""


class Reduce(NamedTuple):
    isa: Isa
    op: str
    source: DType
    dtype: DType
    along: bool
    """Whether the columns are reduced; otherwise the rows are."""
    dense: bool
    """Whether the columns can be loaded as vectors, or must be gathered."""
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
    def fast_dtype(self) -> DType:
        """What partial sums are tried in first.

        A mean of float32 is summed in float64 only so that it cannot overflow. That would halve the lanes, so partial
        sums are taken in float32, and again in float64 if they do overflow.
        """
        return FLOAT32 if self.op == "mean" and dtypes.widened(self.source) == FLOAT32 else self.dtype

    @property
    def lanes(self) -> int:
        return lanes_for(self.isa, [self.source, self.fast_dtype])

    def _partial(self, k: Builder, compute: Callable[[DType], list[Value]]) -> list[Value]:
        """Runs `compute` in `fast_dtype`, and again in `dtype` for the lanes whose result was not finite."""
        found = compute(self.fast_dtype)
        if self.fast_dtype == self.dtype:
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
        """Folds the columns of each row to one result."""
        fold = fold_for(_FOLDS[self.op], self.dtype)
        with k.loop(0, args.rows) as row:
            start, result = source + args.row_step * row, results + row * self.dtype.itemsize

            def of_row(dtype: DType) -> list[Value]:
                line = Line(k, dtype, self.lanes, args.columns)
                return line.fold(fold, lambda spot: [self._term(k, args, start, spot, dtype)])

            (total,) = self._partial(k, of_row)
            k.store(result, fold.combine(k.load(result, self.dtype), total.lane(0)))

    def _short_rows(self, k: Builder, args: Record, source: Value, results: Value) -> None:
        """As `_columns`, for several rows at once. Past the end the last row is repeated, and not stored."""
        fold, lanes, rows, columns = fold_for(_FOLDS[self.op], self.dtype), self.lanes, args.rows, args.columns
        covered = columns & -lanes
        with k.loop(0, rows, _SHORT_ROWS_AT_ONCE) as first:
            starts = [source + args.row_step * (first + i).at_most(rows - 1) for i in range(_SHORT_ROWS_AT_ONCE)]

            def of_rows(dtype: DType) -> list[Value]:
                identity = k.constant(fold.identity, dtype, lanes)
                totals, term = [k.variable(identity) for _ in starts], functools.partial(self._term, k, args)
                with k.when(covered < columns):
                    tail = Spot(k, lanes, place=covered, kept=columns - covered)
                    kept = access.first_lanes(k, columns - covered, lanes)
                    for total, start in zip(totals, starts):
                        total.value = kept.choose(term(start, tail, dtype), identity)
                with k.loop(0, covered, lanes) as column:
                    for total, start in zip(totals, starts):
                        total.value = fold.combine(
                            total.value, term(start, Spot(k, lanes, place=column, kept=None), dtype)
                        )
                return [folds([total.value for total in totals], fold.combine)]

            (found,) = self._partial(k, of_rows)
            spot = Spot(k, _SHORT_ROWS_AT_ONCE, place=first, kept=(rows - first).at_most(_SHORT_ROWS_AT_ONCE))
            before = spot.load(results, self.dtype.itemsize, self.dtype)
            spot.store(results, self.dtype.itemsize, fold.combine(before, found))

    def _rows(self, k: Builder, args: Record, source: Value, results: Value) -> None:
        """Combines the rows, for one result in each column."""
        fold, lanes, columns, row_step = fold_for(_FOLDS[self.op], self.dtype), self.lanes, args.columns, args.row_step

        def add_rows(first: Value, stop: Value, starts: list[Value], count: Value | None) -> None:
            def of_columns(dtype: DType) -> list[Value]:
                totals = [k.variable(k.constant(fold.identity, dtype, lanes)) for _ in starts]
                with k.loop(first, stop) as row:
                    for total, column in zip(totals, starts):
                        term = self._term(
                            k, args, source + row_step * row, Spot(k, lanes, place=column, kept=count), dtype
                        )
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
    """Adds stages that reduce `source`, of `shape`, over `axes`, and run the results through `epilogue`.

    The epilogue's views have a step of 0 on `axes`. It must divide a mean's sum, and take l2's root, itself.
    """
    dtype = epilogue.accumulator
    if any([shape[axis] == 0 for axis in axes]):
        identity = number_view(fold_for(_FOLDS[op], dtype).identity, dtype, len(shape))
        return write_elementwise(
            schedule, [1 if axis in axes else size for axis, size in enumerate(shape)], identity, epilogue
        )
    blocks, found = merge_axes(list(map(whole, shape)), [source, *epilogue.views], outermost_first(source))
    adds_rows = len(found) > 1 and found[-1] not in axes and found[-2] in axes
    if adds_rows and blocks[-1].limit <= _MOST_GATHERED_COLUMNS and blocks[-2].limit >= _FEWEST_GATHERED_ROWS:
        blocks[-2], blocks[-1] = blocks[-1], blocks[-2]
        found[-2], found[-1] = found[-1], found[-2]
    # The kernel needs two kept axes and a reduced one, so three axes of size 1 go in front.
    order, sizes = [None, None, None, *found], [1, 1, 1, *[block.limit for block in blocks]]
    reduced = [False, False, True, *[axis in axes for axis in found]]
    source, epilogue = source.pick(order), epilogue.map(lambda view: view.pick(order))
    kept_shape = [1 if gone else size for size, gone in zip(sizes, reduced)]
    results, long_axes = math.prod(kept_shape), []
    # Where rows are added up, a task takes a whole row of results, so it is the rows of results that must be few.
    if math.prod(sizes) >= 2 * _TASK_ELEMENTS and results < (
        _PARTS if reduced[-1] else minimum(_MOST_TASK_RESULTS + 1, _PARTS * sizes[-1])
    ):
        long_axes = [axis for axis, size in enumerate(sizes) if reduced[axis] and size >= _SHORTEST_PARTED_AXIS]
    if not long_axes:
        return _write_stage(schedule, op, sizes=sizes, reduced=reduced, source=source, epilogue=epilogue)
    cut = _Cut(axis=long_axes[0], step=ceil_div(sizes[long_axes[0]], _PARTS))
    parts = ceil_div(sizes[cut.axis], cut.step)
    partial_shape = [parts, *kept_shape[1:]]
    partial = shared_view(schedule, partial_shape, dtype)
    _write_stage(
        schedule, op, sizes=[parts, *sizes[1:]], reduced=reduced, source=source, epilogue=copy_to(partial), cut=cut
    )
    write_reduce(schedule, _FOLDS[op], partial_shape, axes=[0], source=partial, epilogue=epilogue)


class _Cut(NamedTuple):
    """A reduced axis in parts of `step` elements, each with results of its own."""

    axis: int
    step: int


def _write_stage(
    schedule: Schedule,
    op: str,
    *,
    sizes: list[int],
    reduced: list[bool],
    source: View,
    epilogue: Epilogue,
    cut: _Cut | None = None,
) -> None:
    """With a `cut`, axis 0 counts its parts."""
    dtype, along = epilogue.accumulator, reduced[-1]
    kept, gone = [[axis for axis, flag in enumerate(reduced) if flag == wanted] for wanted in (False, True)]
    plane_axis, result_axis = kept[-2:]
    row_axis, column_axis = (result_axis, gone[-1]) if along else (gone[-1], result_axis)

    # A task's block of results has a side on each of the two innermost kept axes.
    terms = math.prod([sizes[axis] for axis in gone]) // (sizes[0] if cut else 1)
    room, width = maximum(1, minimum(_MOST_TASK_RESULTS, _TASK_ELEMENTS // terms)), sizes[result_axis]
    most, multiple = (room, 1) if along else (maximum(room, _FEWEST_TASK_COLUMNS), _COLUMN_MULTIPLE)
    side = minimum(width, even_step(width, most, multiple))
    if not along and not cut and math.prod([sizes[axis] for axis in kept[:-1]]) < schedule.threads:
        side = minimum(side, even_step(width, ceil_div(width, schedule.threads), _COLUMN_MULTIPLE))
    sides = [1] * len(sizes)
    sides[result_axis] = side
    sides[plane_axis] = 1 if plane_axis == 0 else even_step(sizes[plane_axis], room // side)
    results = dense_view(schedule.scratch(math.prod(sides) * dtype.itemsize), sides, dtype)
    identity = number_view(fold_for(_FOLDS[op], dtype).identity, dtype, len(sizes))

    kernel = Reduce(
        isa=schedule.isa,
        op=op,
        source=source.dtype,
        dtype=dtype,
        along=along,
        dense=source.steps[-1] in (0, source.dtype.itemsize),
        short=along and sizes[-1] <= _LONGEST_SHORT_ROW and width >= _SHORT_ROWS_AT_ONCE,
    )
    rows_at_once = choose(sizes[-1] > _NARROW_VECTORS * kernel.lanes, _STREAMS, _NARROW_ROWS_AT_ONCE)

    with schedule.tasks(*[(1 if flag else size, side) for size, side, flag in zip(sizes, sides, reduced)]) as block:
        spans: list[Block] = [whole(size) if flag else part for size, part, flag in zip(sizes, block, reduced)]
        if cut:
            spans[cut.axis] = part_of(block[0], sizes[cut.axis], cut.step)
        emit(schedule, block, identity, copy_to(results))
        with schedule.loops(*[(spans[axis], 1) for axis in gone[:-1]]) as outer:
            arguments = ReduceArguments(
                planes=spans[plane_axis].size,
                rows=spans[row_axis].size,
                columns=spans[column_axis].size,
                source=source.at(spans).pick(gone).at(outer).address,
                plane_step=source.steps[plane_axis],
                row_step=source.steps[row_axis],
                column_step=source.steps[column_axis],
                results=results.address,
                results_step=results.steps[plane_axis],
                rows_at_once=rows_at_once,
            )
            schedule.call(kernel, arguments)
        emit(schedule, block, results, epilogue.at(block))


def plan_reduce(problem: Problem, isa: Isa, threads: int) -> Plan:
    op, axes = problem.details_as(ReduceDetails)
    return plan_reduction(problem, op=op, axes=axes, isa=isa, threads=threads)


def plan_reduction(problem: Problem, *, op: str, axes: Collection[int], isa: Isa, threads: int) -> Plan:
    shape, dtype = problem.inputs[0].shape, problem.accumulator
    schedule = Schedule(isa, threads, math.prod(shape) * dtype.itemsize / BYTES_PER_CYCLE)
    count, epilogue = math.prod([shape[axis] for axis in axes]), epilogue_of(problem)
    if op == "mean":
        wide = FLOAT64 if dtype.kind == "f" else dtype  # float32's sum overflows long before its mean would
        epilogue = epilogue._replace(accumulator=wide).after([Step("divide_by", wide, parameters=(count,))])
    elif op == "l2":  # float32's squares overflow long before their root would
        epilogue = epilogue._replace(accumulator=FLOAT64).after([Step("sqrt", FLOAT64)])
    write_reduce(schedule, op, shape, axes=axes, source=input_view(problem, 0), epilogue=epilogue)
    return schedule.plan()
