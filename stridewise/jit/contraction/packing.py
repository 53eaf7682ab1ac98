"""Copies blocks of A and B into the form that tiles read. B goes into panels, whose rows are a few whole vectors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...primitives.dtypes import INT32, DType
from ...primitives.problem import Step
from ..codegen import access
from ..codegen.builder import Builder, Record
from ..codegen.conversion import convert
from ..codegen.values import Value
from ..elementwise.emit import emit
from ..elementwise.kernel import Stores, lanes_for
from ..isa import Isa
from ..schedule import Address, Block, Expr, Schedule, odd_lines
from ..views import Epilogue, View, copy_to
from .arithmetic import shift_between

_ROWS_AT_ONCE = 8
"""Streams to read side by side. Each panel then gets a run of lines, where single ones would fight over a cache set."""


class PackArguments(NamedTuple):
    depth: Expr
    columns: Expr
    source: Address
    depth_step: int
    column_step: int
    target: Address
    panel_step: int


class Pack(NamedTuple):
    isa: Isa
    source: DType
    target: DType
    panel: int
    per_lane: int = 1
    """Steps of the depth that go side by side into each 32 bits, with zeros after the last."""
    shift: int = 0
    """Added to each of those."""
    dense: bool = True

    def generate(self) -> str:
        k = Builder(self.isa)
        args, stored = k.arguments(PackArguments), self.target if self.per_lane == 1 else INT32
        lanes = min(self.panel & -self.panel, lanes_for(self.isa, [stored, INT32]))
        rows, columns = (args.depth + self.per_lane - 1) // self.per_lane, args.columns
        panels = columns // self.panel

        def copy(panel: Value, row: Value, column: Value | int, count: Value | None) -> None:
            vector = self._vector(k, args, row, panel * self.panel + column, lanes, count)
            k.store(args.target + panel * args.panel_step + (row * self.panel + column) * stored.itemsize, vector)

        with k.loop(0, rows, _ROWS_AT_ONCE) as first:
            stop = (first + _ROWS_AT_ONCE).at_most(rows)
            with k.loop(0, panels) as panel, k.loop(first, stop) as row:
                if self.per_lane == 1:
                    for column in range(0, self.panel, lanes):
                        copy(panel, row, column, None)
                else:
                    with k.loop(0, self.panel, lanes) as start:
                        copy(panel, row, start, None)
            spare = columns - panels * self.panel
            with k.loop(0, spare, lanes) as start, k.loop(first, stop) as row:
                copy(panels, row, start, (spare - start).at_most(lanes))
        return k.finish()

    def _vector(self, k: Builder, args: Record, row: Value, column: Value, lanes: int, count: Value | None) -> Value:
        def read(step: Value) -> Value:
            start = args.source + step * args.depth_step
            if self.dense:
                return access.load(k, start + column * self.source.itemsize, self.source, lanes, count)
            return access.gather(k, start + column * args.column_step, args.column_step, self.source, lanes, count)

        if self.per_lane == 1:
            return convert(read(row), self.target)
        word, bits, depth = k.constant(0, INT32, lanes), 32 // self.per_lane, args.depth
        for index in range(self.per_lane):
            step = row * self.per_lane + index
            element = read(step.at_most(depth - 1))
            element = element if self.source.kind in "iu" else element.bits_as(np.dtype("uint16"))
            field = ((convert(element, INT32) + self.shift) & ((1 << bits) - 1)) << (bits * index)
            word |= (step < depth).choose(field, 0)
        return word


def pack(
    schedule: Schedule, depth: Sequence[Block], columns: Block, source: View, target: View, panel: int,
    per_lane: int = 1, shift: int | None = None,
) -> None:  # fmt: skip
    """`source` has steps for the axes of `depth` and then the columns. So has `target`, where the last is a panel's
    step divided by its width."""
    dense = source.steps[-1] == source.dtype.itemsize
    if per_lane > 1 or (len(depth) == 1 and dense):
        shift = shift_between(source.dtype, target.dtype) if shift is None else shift
        kernel = Pack(schedule.isa, source.dtype, target.dtype, panel, per_lane, shift, dense)
        with schedule.loops(*[(block, 1) for block in depth[:-1]]) as outer:
            places = source.at(outer).address, *source.steps[-2:], target.at(outer).address, target.steps[-1] * panel
            return schedule.call(kernel, PackArguments._make((depth[-1].size, columns.size, *places)))
    with schedule.loop(columns, panel) as part:
        source = source._replace(address=source.address + part.start * source.steps[-1])
        steps = (*target.steps[:-1], target.dtype.itemsize)
        target = View(target.address + part.start * target.steps[-1], steps, target.dtype)
        # A vector of a narrower type could be wider than the panel.
        fits = target.dtype.itemsize >= INT32.itemsize
        emit(schedule, [*depth, part], source, copy_to(target), Stores.PADDED if fits else Stores.PLAIN)


def as_factor(source: View, target: View) -> Epilogue:
    """What stores a copy of A. Bytes that change their signedness keep their order."""
    flips = [Step("shift", target.dtype, parameters=(128,))] if shift_between(source.dtype, target.dtype) else []
    return copy_to(target).after(flips)


def dense_copy(schedule: Schedule, source: View, blocks: Sequence[Block], dtype: DType) -> View:
    """Of a (something, depth) block, in scratch memory."""
    pitch = odd_lines(blocks[1].limit * dtype.itemsize)
    copy = View(schedule.scratch(blocks[0].limit * pitch), (pitch, dtype.itemsize), dtype)
    emit(schedule, blocks, source, as_factor(source, copy))
    return copy
