"""Copies blocks of A and B into the form that tiles read.

B goes into panels of NR columns, so that a tile reads one unbroken stream. The last panel is padded to whole vectors.

    panel 0: b[0, 0:NR]    b[1, 0:NR]    ... b[KC-1, 0:NR]
    panel 1: b[0, NR:2NR]  b[1, NR:2NR]  ...

For a dot instruction, each lane holds consecutive elements along K of one column. With bytes:

    panel 0: b[0:4, 0] b[0:4, 1] ... b[0:4, NR-1]    b[4:8, 0] b[4:8, 1] ...

A is never interleaved. Where a tile cannot read it in place, it is copied to dense rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...primitives.dtypes import INT32, INT64, DType
from ...primitives.problem import Step
from ..codegen import access
from ..codegen.builder import Builder, Record
from ..codegen.conversion import convert
from ..codegen.values import Value
from ..elementwise.emit import emit
from ..elementwise.kernel import Stores
from ..elementwise.operands import lanes_for
from ..isa import Isa
from ..schedule import Address, Block, Expr, Schedule, odd_lines, whole
from ..views import Epilogue, View, copy_to, number_view
from .arithmetic import shift_between

_ROWS_AT_ONCE = 8
"""Rows of B that are copied to one panel before going on to the next. Row by row, each panel would get one line at a
time, and those lines would compete for a cache set. More rows are more streams to read. Set on Zen 1; not swept."""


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
    """Elements along K that share a lane of 32 or 64 bits. K is padded with zeros to a multiple of this."""
    shift: int = 0
    """Added to each such element."""
    dense: bool = True
    """Whether the source's rows are dense."""
    lane: DType = INT32

    def generate(self) -> str:
        k = Builder(self.isa)
        args, stored = k.arguments(PackArguments), self.target if self.per_lane == 1 else self.lane
        # `panel & -panel` is the largest power of two that divides the panel.
        lanes = min(self.panel & -self.panel, lanes_for(self.isa, [self.target, INT32]))
        rows, columns = (args.depth + self.per_lane - 1) // self.per_lane, args.columns
        panels = columns // self.panel

        def copy(panel: Value, row: Value, column: Value | int, count: Value | None = None) -> None:
            vector = self._vector(k, args, row=row, column=panel * self.panel + column, lanes=lanes, count=count)
            k.store(args.target + panel * args.panel_step + (row * self.panel + column) * stored.itemsize, vector)

        with k.loop(0, rows, _ROWS_AT_ONCE) as first:
            stop = (first + _ROWS_AT_ONCE).at_most(rows)
            with k.loop(0, panels) as panel, k.loop(first, stop) as row:
                if self.per_lane == 1:
                    for column in range(0, self.panel, lanes):
                        copy(panel, row, column)
                else:
                    with k.loop(0, self.panel, lanes) as start:
                        copy(panel, row, start)
            spare = columns - panels * self.panel
            with k.loop(0, spare, lanes) as start, k.loop(first, stop) as row:
                copy(panels, row, start, count=(spare - start).at_most(lanes))
        return k.finish()

    def _vector(self, k: Builder, args: Record, *, row: Value, column: Value, lanes: int, count: Value | None) -> Value:
        def read(step: Value) -> Value:
            start = args.source + step * args.depth_step
            if self.dense:
                return access.load(k, start + column * self.source.itemsize, self.source, lanes, count)
            return access.gather(k, start + column * args.column_step, args.column_step, self.source, lanes, count)

        if self.per_lane == 1:
            return convert(read(row), self.target)
        word, bits, depth = k.constant(0, self.lane, lanes), 8 * self.lane.itemsize // self.per_lane, args.depth
        for index in range(self.per_lane):
            step = row * self.per_lane + index
            element = read(step.at_most(depth - 1))
            if self.source.kind not in "iu":
                element = convert(element, self.target).bits_as(np.dtype("uint16"))
            field = ((convert(element, word.dtype) + self.shift) & ((1 << bits) - 1)) << (bits * index)
            word |= (step < depth).choose(field, 0)
        return word


def pack(
    schedule: Schedule, source: View, target: View, *, depth: Sequence[Block], columns: Block, panel: int,
    per_lane: int = 1,
) -> None:  # fmt: skip
    """Packs a block of B, whose K may be several axes, such as a convolution's taps and channels.

    Both views have a step for each axis of `depth`, and then one for the columns. The target's last step holds only
    for the first column of each panel: it is the distance between panels, divided by `panel`.
    """
    dense = source.steps[-1] == source.dtype.itemsize
    if per_lane > 1 or (len(depth) == 1 and dense):
        kernel = Pack(
            isa=schedule.isa,
            source=source.dtype,
            target=target.dtype,
            panel=panel,
            per_lane=per_lane,
            shift=shift_between(source.dtype, target.dtype),
            dense=dense,
            lane=INT64 if per_lane * target.dtype.itemsize == INT64.itemsize else INT32,
        )
        with schedule.loops(*[(block, 1) for block in depth[:-1]]) as outer:
            arguments = PackArguments(
                depth=depth[-1].size,
                columns=columns.size,
                source=source.at(outer).address,
                depth_step=source.steps[-2],
                column_step=source.steps[-1],
                target=target.at(outer).address,
                panel_step=target.steps[-1] * panel,
            )
            return schedule.call(kernel, arguments)
    # The element-wise kernels do all other cases, such as a transposed B, a panel at a time.
    with schedule.loop(columns, panel) as part:
        source = source._replace(address=source.address + part.start * source.steps[-1])
        steps = (*target.steps[:-1], target.dtype.itemsize)
        target = View(target.address + part.start * target.steps[-1], steps, target.dtype)
        # Storing whole vectors is faster, but one of a type narrower than the sums could be wider than the panel.
        fits = target.dtype.itemsize >= INT32.itemsize and not panel % schedule.isa.lanes(target.dtype)
        stores = Stores.PADDED if fits else Stores.PLAIN
        emit(schedule, [*depth, part], source, copy_to(target), stores)


def as_factor(source: View, target: View) -> Epilogue:
    """The epilogue that stores a copy of A. Bytes that change signedness move by 128, which is the same up as down."""
    flips = [Step("shift", target.dtype, parameters=(128,))] if shift_between(source.dtype, target.dtype) else []
    return copy_to(target).after(flips)


def dense_copy(schedule: Schedule, source: View, *, rows: Block, depth: Block, dtype: DType, zeros: int = 0) -> View:
    """Copies a block to scratch memory, with each row dense along K and followed by so many `zeros`."""
    pitch = odd_lines((depth.limit + zeros) * dtype.itemsize)
    copy = View(schedule.scratch(rows.limit * pitch), (pitch, dtype.itemsize), dtype)
    if zeros:
        ends = copy._replace(address=copy.address + depth.size * dtype.itemsize)
        emit(schedule, [rows, whole(zeros)], number_view(0, dtype, 2), copy_to(ends))
    emit(schedule, [rows, depth], source, as_factor(source, copy))
    return copy
