"""The products with a layer's weights. M is the items of the batch, and N the gates of some hidden units.

Weights are packed with their gates interleaved, a *run* of units at a time. For an LSTM with AVX-512 a run is one
vector, and a row of a panel is

    i[0:16] f[0:16] g[0:16] o[0:16]

So any whole number of runs is a plain block of columns, and it has all that the next state of its units needs. The
units are padded to whole runs, and there are no edge tiles.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from ..._symbolic import maximum, possibly
from ...definitions.rnn import CELLS, RecurrenceDetails
from ...primitives.dtypes import DType, widened
from ...primitives.problem import Problem
from .. import isa as machine
from ..contraction.arithmetic import plain
from ..contraction.output import Output
from ..contraction.packing import pack
from ..contraction.tiling import (
    FEW_ROWS,
    NO_PREFETCH,
    Panels,
    inner_tile,
    inner_tiling,
    multiply,
    outer_tiling,
    panel_tile,
    prefetch_for,
    tile_height,
    usual_panel,
)
from ..elementwise.emit import clear
from ..isa import Isa
from ..schedule import Block, Expr, Schedule, even_step, odd_lines, round_up, single, whole
from ..views import View, copy_to, input_view

DEPTH_BLOCK = 1024
"""The most of K in one sum. Six rows of float32 then take 24 KiB of L1. It is fixed, because it orders the sum."""
_MOST_ROWS_IN_PLACE = 24
"""Weights that are not constants are read where they lie if they meet no more rows than this in the whole call.
Packing transposes them, which takes about as long as that many rows. Set on Zen 5."""
_PACKED_UNITS = 64
"""For each task that packs. It is a multiple of every run."""


class GateGroup(NamedTuple):
    """Consecutive gates whose sums come from one product."""

    first: int
    gates: int
    run: int
    panel: int
    """NR."""


def _group(isa: Isa, dtype: DType, *, first: int, count: int, size: int) -> GateGroup:
    """One or two gates fill a panel with longer runs, as far as a layer of that size has the units."""
    run, usual = isa.lanes(dtype), usual_panel(isa, dtype)
    while 2 * run * count <= usual and run < size:
        run *= 2
    return GateGroup(first, count, run, panel=run * count if count == 3 else min(run * count, usual))


def groups_of(problem: Problem, isa: Isa) -> list[GateGroup]:
    """All the gates are one group, unless the reset gate is needed for the product of the last."""
    cell = problem.details_as(RecurrenceDetails).cell
    spans = [(0, 2), (2, 1)] if cell == "reset_first_gru" else [(0, CELLS[cell].gates)]
    return [_group(isa, problem.accumulator, first=at, count=count, size=problem.dst.shape[-1]) for at, count in spans]


class Units(NamedTuple):
    """The hidden units of one product."""

    direction: int
    block: Block
    backwards: bool = False
    """Whether the next product has the block before this one."""


class LayerWeights:
    """One of the layer's two tensors of weights, (directions, gates * units, depth), ready for its products."""

    def __init__(
        self, schedule: Schedule, problem: Problem, slot: int, *, groups: Sequence[GateGroup], rows: int
    ) -> None:
        """`rows` is the most that one product could have."""
        self._schedule, self._dtype, self._rows = schedule, problem.accumulator, rows
        (self._directions, _, self.depth), self._size = problem.inputs[slot].shape, problem.dst.shape[-1]
        self.depth_block = even_step(maximum(self.depth, 1), DEPTH_BLOCK)
        given, (steps, batch, _) = input_view(problem, slot), problem.inputs[0].shape
        direction_step, unit_step, depth_step = given.steps
        self._given = given._replace(steps=(direction_step, unit_step * self._size, depth_step, unit_step))
        """As (direction, gate, depth, unit)."""
        self._stored = given.dtype if widened(given.dtype) == self._dtype else self._dtype
        """16-bit floats are packed as they are, since a step of few items waits for its weights."""
        self._packed: dict[GateGroup, View] = {}
        readable = given.dtype == self._dtype and depth_step == self._dtype.itemsize
        self._in_place = not problem.constants[slot] and readable and bool(steps * batch <= _MOST_ROWS_IN_PLACE)
        if not self._in_place:
            self._pack(slot if problem.constants[slot] else None, groups)

    def _pack(self, constant: int | None, groups: Sequence[GateGroup]) -> None:
        """For each group: [direction][run of units][panel][depth][gate within the panel][unit within the run]."""
        schedule, dtype, size = self._schedule, self._stored, self._size
        unit_steps = [group.gates * self.depth * dtype.itemsize for group in groups]
        direction_steps = [round_up(size, group.run) * step for group, step in zip(groups, unit_steps)]
        layout = "gates", self._given.steps, self._directions, size, self.depth, dtype.char, tuple(groups)
        with schedule.deriving(constant, layout, self._directions * sum(direction_steps)) as address:
            for group, direction_step, unit_step in zip(groups, direction_steps, unit_steps):
                self._packed[group] = View(address, (direction_step, unit_step), dtype)
                address = address + self._directions * direction_step
            if self.depth:
                with schedule.tasks((self._directions, 1), (size, _PACKED_UNITS)) as (direction, units):
                    for group in groups:
                        self._pack_units(group, direction, units)

    def _pack_units(self, group: GateGroup, direction: Block, units: Block) -> None:
        schedule, dtype, packed = self._schedule, self._stored, self._packed[group]
        if possibly(self._size % group.run > 0):  # the padding might otherwise hold denormals, which are slow
            with schedule.when(units.last):
                start = packed.at([direction, single((self._size - 1) // group.run * group.run)]).address
                clear(schedule, start, size=group.run * packed.steps[1], dtype=dtype)
        # To `pack`, a run is a panel, and the gates are further axes of K.
        row_bytes, together = group.panel * dtype.itemsize, group.panel // group.run
        source = self._given.at([direction, single(group.first), single(0), units])
        source = source._replace(steps=(together * source.steps[1], *source.steps[1:]))
        steps = self.depth * row_bytes, group.run * dtype.itemsize, row_bytes, packed.steps[1]
        depth = [whole(group.gates // together), whole(together), whole(self.depth)]
        target = packed.at([direction, units])._replace(steps=steps)
        pack(schedule, source, target, depth=depth, columns=units, panel=group.run)

    def row_bytes(self, group: GateGroup, units: int) -> int:
        """Of the sums for that many units."""
        return odd_lines(group.gates * round_up(units, group.run) * self._dtype.itemsize)

    def sums(self, group: GateGroup, address: Expr, units: int) -> View:
        """Rows of the sums for that many units, as (row, gate, unit). The last step holds only from run to run."""
        itemsize = self._dtype.itemsize
        if self._in_place:
            inner = round_up(units, group.run) * itemsize, itemsize
        else:
            inner = group.run * itemsize, group.gates * itemsize
        return View(address, (self.row_bytes(group, units), *inner), self._dtype)

    def multiply(self, group: GateGroup, a: View, *, rows: Block, depth: Block, units: Units, sums: View) -> None:
        """`a` is (row, depth), and starts at the blocks, as `sums` does. Later blocks of the depth add to the sums."""
        row_step, gate_step, _ = sums.steps
        target = copy_to(sums._replace(steps=(gate_step, row_step, self._dtype.itemsize)))
        product = partial(
            multiply, self._schedule, a=a.pick((None, 0, 1)), rows=rows.size, depth=depth.size,
            destination=Output(self._schedule, target, shape=[1, 1, 1]).words((), depth=depth),
        )  # fmt: skip
        if self._in_place:
            self._by_inner_products(product, group, depth=depth, units=units)
        else:
            self._by_panels(product, group, rows=rows, depth=depth, units=units)

    def _by_inner_products(self, product: Callable[..., None], group: GateGroup, *, depth: Block, units: Units) -> None:
        """A batch of products, one for each gate. The tile orders the sums, so it ignores how threads share rows."""
        height = 1 if self._rows == 1 else FEW_ROWS if self._rows <= FEW_ROWS else 2 * FEW_ROWS
        tile = inner_tile(self._schedule.isa, self._dtype, rows=height, columns=_PACKED_UNITS)
        b = self._given.at([single(units.direction), single(group.first), depth, units.block])
        panels = Panels(b.address, panel_step=b.steps[3], batch_step=b.steps[1])
        product(
            inner_tiling(tile), b=panels, columns=units.block.size, batches=group.gates, batches_at_once=group.gates
        )

    def _by_panels(
        self, product: Callable[..., None], group: GateGroup, *, rows: Block, depth: Block, units: Units
    ) -> None:
        isa, block, row_bytes = self._schedule.isa, units.block, group.panel * self._stored.itemsize
        arithmetic, b = plain(self._dtype)._replace(b=self._stored), self._packed[group]
        height, prefetch = tile_height(isa, arithmetic, panel=group.panel, rows=rows.limit), NO_PREFETCH
        if height > FEW_ROWS and b.steps[0] > machine.host_caches().l2 // 2:
            prefetch = prefetch_for(row_bytes, rows.limit // height)
        model = panel_tile(isa, arithmetic, rows=height, panel=group.panel)._replace(prefetches=prefetch.lines)
        row_counts = [rows.size] if isinstance(rows.size, int) else range(1, height + 1)
        padding, start = -self._size % group.run, b.at([single(units.direction), block]).address
        product(
            outer_tiling(model, row_counts, (self._size + padding) * group.gates, lower_tiles=True),
            b=Panels(start + depth.start * row_bytes, panel_step=self.depth * row_bytes, depth_step=row_bytes),
            columns=(block.size + block.last * padding) * group.gates,
            prefetch=start + block.limit * b.steps[1] * (-1 if units.backwards else 1),
            prefetch_step=prefetch.step,
        )
