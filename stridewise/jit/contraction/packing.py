"""Copies a block of B into panels, each of whose rows is a few whole vectors."""

from typing import NamedTuple

from ...primitives.dtypes import DType
from ..codegen import access
from ..codegen.builder import Builder
from ..codegen.conversion import convert
from ..elementwise.emit import emit
from ..elementwise.kernel import Stores
from ..isa import Isa
from ..schedule import Address, Block, Expr, Schedule
from ..views import View, copy_to

_ROWS_AT_ONCE = 8
"""Streams to read side by side. Each panel then gets a run of lines, where single ones would fight over a cache set."""


class PackArguments(NamedTuple):
    depth: Expr
    columns: Expr
    source: Address
    source_step: int
    target: Address
    panel_step: int


class Pack(NamedTuple):
    """For a source with dense rows."""

    isa: Isa
    source: DType
    target: DType
    panel: int

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes = k.arguments(PackArguments), self.isa.lanes(self.target)
        depth, columns, source_step, panel_step = args.depth, args.columns, args.source_step, args.panel_step
        source_size, target_size = self.source.itemsize, self.target.itemsize
        panels = columns // self.panel
        with k.loop(0, depth, _ROWS_AT_ONCE) as first:
            stop = (first + _ROWS_AT_ONCE).at_most(depth)
            with k.loop(0, panels) as panel:
                source, target = args.source + panel * (self.panel * source_size), args.target + panel * panel_step
                with k.loop(first, stop) as row:
                    for column in range(0, self.panel, lanes):
                        vector = k.load(source + row * source_step + column * source_size, self.source, lanes)
                        k.store(target + (row * self.panel + column) * target_size, convert(vector, self.target))
            source, target = args.source + panels * (self.panel * source_size), args.target + panels * panel_step
            spare = columns - panels * self.panel
            with k.loop(0, spare, lanes) as column, k.loop(first, stop) as row:
                start, count = source + row * source_step + column * source_size, (spare - column).at_most(lanes)
                vector = access.load(k, start, self.source, lanes, count)
                k.store(target + (row * self.panel + column) * target_size, convert(vector, self.target))
        return k.finish()


def pack(schedule: Schedule, depth: list[Block], columns: Block, source: View, target: View, panel: int) -> None:
    """`source` has steps for the axes of `depth` and then the columns. So has `target`, where the last is a panel's
    step divided by its width."""
    itemsize = target.dtype.itemsize
    if len(depth) == 1 and source.steps[1] == source.dtype.itemsize:
        sizes, panel_step = (depth[0].size, columns.size), target.steps[1] * panel
        arguments = PackArguments(*sizes, source.address, source.steps[0], target.address, panel_step)
        return schedule.call(Pack(schedule.isa, source.dtype, target.dtype, panel), arguments)
    with schedule.loop(columns, panel) as part:
        source = source._replace(address=source.address + part.start * source.steps[-1])
        target = View(target.address + part.start * target.steps[-1], (*target.steps[:-1], itemsize), target.dtype)
        emit(schedule, [*depth, part], source, copy_to(target), Stores.PADDED)
