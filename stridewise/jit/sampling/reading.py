"""The kernels that follow a table of taps along one axis of a block, and the choice between them.

One table serves all the block's lines. If the source is dense across the lines, the lanes run that way, and each tap is
a plain load. Otherwise they run along the points, and a tap is gathered, or picked from a few vectors where it can be.

Both add the taps in the same order, and skip those of weight 0, so a NaN reaches only the outputs that depend on it.
The numbers here are estimates, not tuned for one CPU.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._symbolic import same
from ...primitives.dtypes import INT32, INT64, DType
from ..codegen import access
from ..codegen.builder import Builder, Record, Variable
from ..codegen.conversion import convert
from ..codegen.values import Value
from ..elementwise.emit import emit
from ..isa import Isa
from ..schedule import WORD, Address, Block, Expr, Schedule, whole
from ..views import Epilogue, View, dense_view, merge_axes, outermost_first
from .table import TableFormat

_FEWEST_DENSE_LINES = 4
"""Fewer would leave so many lanes idle that gathering is faster."""
_VECTORS_AT_ONCE = 4
"""Of different lines. They share the reading of the table."""
_COLOURS = 3


class TapTable(NamedTuple):
    format: TableFormat
    address: Expr
    taps: int
    unit: int = 1
    """The bytes that an offset of 1 stands for."""


class ReadTapsArguments(NamedTuple):
    rows: Expr
    lines: Expr
    points: Expr
    table: Address
    taps: int
    unit: int
    source: Address
    source_row_step: int
    source_line_step: int
    target: Address
    target_row_step: int
    target_line_step: int
    target_point_step: int


class _Point(NamedTuple):
    chunk: Value
    lane: Value
    source: Value
    target: Value


class AcrossLines(NamedTuple):
    isa: Isa
    format: TableFormat
    source: DType

    def generate(self) -> str:
        k = Builder(self.isa)
        args, form = k.arguments(ReadTapsArguments).loaded(), self.format
        lanes, lines = self.isa.lanes(self.source) if form.weights is None else form.lanes, args.lines
        grouped, ragged = lines & (-_VECTORS_AT_ONCE * lanes), lines & -lanes
        with k.loop(0, args.rows) as row, k.loop(0, args.points) as point:
            at = _Point(
                chunk=form.chunk(args.table, point, args.taps),
                lane=point % form.lanes,
                source=args.source + row * args.source_row_step,
                target=args.target + row * args.target_row_step + point * args.target_point_step,
            )
            with k.loop(0, grouped, _VECTORS_AT_ONCE * lanes) as line:
                self._sum(k, args, at, line=line, lanes=lanes, vectors=_VECTORS_AT_ONCE)
            with k.loop(grouped, ragged, lanes) as line:
                self._sum(k, args, at, line=line, lanes=lanes)
            with k.when(ragged < lines):
                self._sum(k, args, at, line=ragged, lanes=lanes, count=lines - ragged)
        return k.finish()

    def _sum(
        self,
        k: Builder,
        args: Any,
        at: _Point,
        *,
        line: Value,
        lanes: int,
        vectors: int = 1,
        count: Value | None = None,
    ) -> None:
        (chunk, lane, source, target), form, dtype = at, self.format, self.format.weights
        source += line * self.source.itemsize

        def read(tap: Value) -> list[Value]:
            start, step = source + k.load(tap + lane * WORD) * args.unit, lanes * self.source.itemsize
            return [access.load(k, start + index * step, self.source, lanes, count) for index in range(vectors)]

        if dtype is None:
            results = read(form.tap(chunk, 0))
        else:
            totals = [k.variable(k.constant(0, dtype, lanes)) for _ in range(vectors)]
            with k.loop(0, args.taps) as index:
                tap = form.tap(chunk, index)
                weight = k.load(tap + form.weights_at + lane * dtype.itemsize, dtype)
                with k.when(weight.differs(0), likely=True):
                    for total, vector in zip(totals, read(tap)):
                        total.value = convert(vector, dtype).times_plus(weight.splat(lanes), total.value)
            results = [total.value for total in totals]
        itemsize = results[0].dtype.itemsize
        target += line * itemsize
        access.store(k, [(target + index * lanes * itemsize, each) for index, each in enumerate(results)], count)


class AlongPoints(NamedTuple):
    isa: Isa
    format: TableFormat
    source: DType
    padded: bool
    """Whether the widest window can be read from any element of the source on, and the unit is 1 or more elements."""
    lines_at_once: int

    def generate(self) -> str:
        k = Builder(self.isa)
        args = k.arguments(ReadTapsArguments)
        grouped = args.lines - args.lines % self.lines_at_once
        with k.loop(0, args.rows) as row:
            for first, stop, count in (0, grouped, self.lines_at_once), (grouped, args.lines, 1):
                with k.loop(first, stop, count) as line:
                    self._follow(k, args, row, [line + each for each in range(count)])
        return k.finish()

    def _follow(self, k: Builder, args: Record, row: Value, lines: list[Value]) -> None:
        form, lanes, itemsize = self.format, self.format.lanes, self.source.itemsize
        table, points, taps, unit = args.table, args.points, args.taps, args.unit
        dtype = self.source if form.weights is None else form.weights
        sources = [args.source + row * args.source_row_step + line * args.source_line_step for line in lines]
        targets = [args.target + row * args.target_row_step + line * args.target_line_step for line in lines]
        ahead = args.target_line_step * len(lines)

        def gathered(tap: Value) -> list[Value]:
            vectors = [k.constant(0, self.source, lanes)] * len(lines)
            for lane in range(lanes):
                offset = k.load(tap + lane * WORD, INT64) * unit
                vectors = [each.with_lane(lane, k.load(at + offset, self.source)) for each, at in zip(vectors, sources)]
            return vectors

        def picked(windows: list[list[Value]], tap: Value) -> list[Value]:
            picks = k.load(tap + form.picks_at, INT32, lanes) * convert(unit // itemsize, INT32).splat(lanes)
            return [_picked(window, picks) for window in windows]

        def pick(chunk: Value, totals: list[Variable], vectors: int) -> None:
            starts = [k.load(chunk) * unit + each * lanes * itemsize for each in range(vectors)]
            windows = [[k.load(at + start, self.source, lanes) for start in starts] for at in sources]
            self._sum(k, chunk, taps, totals=totals, read=partial(picked, windows))

        with k.loop(0, points, lanes) as point:
            chunk, totals = form.chunk(table, point, taps), [k.variable(k.constant(0, dtype, lanes)) for _ in lines]
            with ExitStack() as branches:
                for vectors in form.window_sizes if self.padded else ():
                    fits = k.load(chunk + WORD) * unit < vectors * lanes * itemsize
                    close, far = branches.enter_context(k.either(fits))
                    with close:
                        pick(chunk, totals, vectors)
                    branches.enter_context(far)
                self._sum(k, chunk, taps, totals=totals, read=gathered)
            stores = [(at + point * dtype.itemsize, total.value) for at, total in zip(targets, totals)]
            for address, _ in stores:  # the CPU does not foresee several short rows that are written side by side
                k.prefetch(address + ahead)
            access.store(k, stores, (points - point).at_most(lanes))

    def _sum(
        self, k: Builder, chunk: Value, taps: Value, *, totals: list[Variable], read: Callable[[Value], list[Value]]
    ) -> None:
        form, dtype = self.format, self.format.weights
        if dtype is None:
            for total, vector in zip(totals, read(form.tap(chunk, 0))):
                total.value = vector
            return
        with k.loop(0, taps) as index:
            tap = form.tap(chunk, index)
            weights = k.load(tap + form.weights_at, dtype, form.lanes)
            for total, vector in zip(totals, read(tap)):
                added = convert(vector, dtype).times_plus(weights, total.value)
                total.value = weights.differs(0).choose(added, total.value)


def _picked(window: list[Value], picks: Value) -> Value:
    """Lane i is the element `picks[i]` of the window, whose number of vectors is a power of two."""
    half, lanes = len(window) // 2, picks.lanes
    if not half:
        return _permuted(window[0], picks & (lanes - 1))
    return (picks & (half * lanes)).equals(0).choose(_picked(window[:half], picks), _picked(window[half:], picks))


def _permuted(vector: Value, picks: Value) -> Value:
    """Lane i is the lane `picks[i]` of `vector`. LLVM makes one instruction of this, where the ISA has one."""
    result = vector
    for lane in range(vector.lanes):
        element = vector.code.extract_element(vector.raw, picks.lane(lane).raw)
        result = result.with_lane(lane, Value(vector.code, element, vector.dtype))
    return result


def read_taps(
    schedule: Schedule, table: TapTable, blocks: Sequence[Block], *, source: View, axis: int,
    epilogue: Epilogue | None = None, padded: bool = False,
) -> View:  # fmt: skip
    """Follows the table along `axis`, and returns where the block's values are. The views start at the block.

    Without `epilogue`, the values stay in scratch memory, which is `padded` for another call to read.
    """
    form, order = table.format, outermost_first(source)
    dtype = source.dtype if form.weights is None else form.weights
    others = [each for each in order if each != axis]
    merged, found = merge_axes(blocks, [source], others, equal=same)
    across = bool(found) and source.steps[found[-1]] == source.dtype.itemsize
    across = across and merged[-1].limit >= _FEWEST_DENSE_LINES
    if not across:
        order = [*others, axis]
    elif order.index(axis) > order.index(found[-1]):
        order = [axis, *others]
    if epilogue and epilogue.dst.dtype == dtype and epilogue.dst.steps[found[-1] if across else axis] == dtype.itemsize:
        target, buffered = epilogue.dst, False
    else:
        shape, buffered = [blocks[each].limit for each in order], True
        address = schedule.scratch((math.prod(shape) + form.window_sizes[-1] * form.lanes) * dtype.itemsize)
        target = dense_view(address, shape, dtype).pick([order.index(each) for each in range(len(order))])

    merged, found = merge_axes(blocks, [source, target], others, equal=same)
    missing = max(0, 2 - len(found))
    *outer, rows, lines = [whole(1)] * missing + merged
    views = [each.pick([*[None] * missing, *found]) for each in (source, target)]
    read = np.dtype(f"uint{8 * dtype.itemsize}") if form.weights is None else source.dtype  # a copy only moves bits
    at_once = _COLOURS if same(lines.limit, _COLOURS) else _VECTORS_AT_ONCE
    along = AlongPoints(schedule.isa, form, read, padded=padded, lines_at_once=at_once)
    kernel = AcrossLines(schedule.isa, form, read) if across else along
    with schedule.loops(*[(block, 1) for block in outer]) as position:
        arguments = ReadTapsArguments(
            rows=rows.size,
            lines=lines.size,
            points=blocks[axis].size,
            table=table.address,
            taps=table.taps,
            unit=table.unit,
            source=views[0].at(position).address,
            source_row_step=views[0].steps[-2],
            source_line_step=views[0].steps[-1],
            target=views[1].at(position).address,
            target_row_step=views[1].steps[-2],
            target_line_step=views[1].steps[-1],
            target_point_step=target.steps[axis],
        )
        schedule.call(kernel, arguments)
    if epilogue and (buffered or epilogue.steps):
        emit(schedule, blocks, target, epilogue)
    return target
