"""The loops of a matrix product."""

import math
from collections.abc import Sequence

from ...primitives.problem import Step
from .. import isa as machine
from ..contraction.dot import Dot
from ..contraction.output import Output
from ..contraction.packing import pack
from ..contraction.tile import Tile
from ..contraction.tiling import NO_PREFETCH, Panels, Tiling, dot_tiling, multiply, outer_tiling, prefetch_for
from ..elementwise.emit import emit
from ..isa import Isa
from ..schedule import (
    DERIVED,
    LINE,
    Block,
    Expr,
    Plan,
    Schedule,
    block_sizes,
    ceil_div,
    even_step,
    register,
    round_up,
    whole,
)
from ..views import Epilogue, View, copy_to, dense_view
from .blocking import Method, Reading, choose_method, choose_split
from .product import Product, is_dense
from .tiny import plan_tiny

_STRIPS_AT_ONCE = 8
"""Rows of tiles between a copy of A, their product, and the finishing of their sums."""


def plan_product(product: Product, isa: Isa, threads: int) -> Plan:
    if tiny := plan_tiny(product, isa, threads):
        return tiny
    batch, rows, columns, depth, _, _, epilogue, _ = product
    dtype, method = epilogue.accumulator, choose_method(product, isa)
    vectors = math.prod(batch) * dtype.itemsize / 32
    schedule = Schedule(isa, threads, vectors * ((rows + 2) * (columns + 4) * (depth + 4) / 2 + 200))
    if method.depth_parts == 1:
        _Loops(schedule, product, method).write()
        return schedule.plan()
    shape = (method.depth_parts, rows, round_up(columns, LINE // dtype.itemsize))
    partial = dense_view(schedule.shared(math.prod(shape) * dtype.itemsize), shape, dtype)
    _Loops(schedule, _in_parts(product, method, partial), method._replace(depth_parts=1), depth).write()
    first, *others = [View(partial.address + i * partial.steps[0], partial.steps, dtype) for i in range(shape[0])]
    steps = (Step("add", dtype, 0, dtype),) * len(others) + epilogue.steps
    total = Epilogue(dtype, steps, [epilogue.dst, *others, *epilogue.views[1:]], epilogue.saturate)
    with schedule.tasks((1, 1), (rows, rows), (columns, columns)) as block:
        emit(schedule, block, first, total)
    return schedule.plan()


def _in_parts(product: Product, method: Method, partial: View) -> Product:
    """The parts of a long sum as a batch of products."""
    a, b, depth = product.a, product.b, round_up(ceil_div(product.depth, method.depth_parts), 16)
    a, b = a._replace(steps=(depth * a.steps[2], *a.steps[1:])), b._replace(steps=(depth * b.steps[1], *b.steps[1:]))
    return product._replace(batch=[method.depth_parts], depth=depth, a=a, b=b, epilogue=copy_to(partial))


def _last_three(view: View) -> tuple[int, ...]:
    return view.steps[-3:]


class _Loops:
    def __init__(self, schedule: Schedule, product: Product, method: Method, whole_depth: int = 0) -> None:
        """With `whole_depth`, the batch is the parts of a sum of that length, and its last may be shorter."""
        self.schedule, self.product, self.method, self.whole_depth = schedule, product, method, whole_depth
        self.dtype = product.epilogue.accumulator
        dst = product.epilogue.dst
        split = choose_split(product, method, schedule.threads, dst.dtype != self.dtype or not is_dense(dst, -1))
        self.split = split._replace(batches=1) if whole_depth else split
        self.depth_step = min(method.depth_step, product.depth)
        self.prefetch = NO_PREFETCH

    def write(self) -> None:
        schedule, product, method, split = self.schedule, self.product, self.method, self.split
        batch, rows, columns, depth = product[:4]
        prepacked = self.prepack() if method.reading is Reading.PREPACKED else None
        outer = [(size, 1) for size in batch[:-1]] + [(batch[-1], split.batches)]
        limits = [step for _, step in outer] + [min(rows, split.rows), min(columns, split.columns)]
        output = Output(schedule, product.epilogue, limits, _last_three)
        in_strips = (
            output.has_finish
            or method.copy_a
            or (not method.dots and columns % method.panel and columns > method.panel)
        )
        strip_rows = (
            method.tile_rows * _STRIPS_AT_ONCE * ceil_div(4096, self.depth_step * limits[-1]) if in_strips else rows
        )

        # A thread takes consecutive tasks, and so keeps to its part of the larger operand.
        cuts, order = [(rows, split.rows), (columns, split.columns)], 1 if rows > columns else -1
        with schedule.tasks(*outer, *cuts[::order]) as task:
            items, (row_block, column_block) = task[:-2], task[-2:][::order]
            block, span = [*items, row_block, column_block], whole(depth)
            if self.whole_depth:
                span = span._replace(size=items[-1].last * (self.whole_depth - batch[-1] * depth) + depth)
            with schedule.loop(span, method.depth_step) as slab:
                b = self.panels(prepacked or product.b, [*items, slab, column_block])
                ahead = self.next_block(prepacked, b, slab) if prepacked else 0
                with schedule.loop(row_block, strip_rows) as strip:
                    a = self.rows_of_a(product.a.at([*items, row_block, slab]), strip, slab)
                    part = [*[item._replace(start=0) for item in items], strip, column_block._replace(start=0)]
                    prefetch = ahead + strip.start * self.prefetch_per_row(), self.prefetch.step
                    sizes = items[-1].size, strip.size, column_block.size, slab.size
                    destination = output.words(block, part, slab)
                    multiply(schedule, self.tiling(a), sizes, a, b, destination, prefetch=prefetch, batches_at_once=16)
                    if output.has_finish:
                        with schedule.when(slab.last):
                            output.finish(block, part)

    def tiling(self, a: View) -> Tiling:
        isa, method, product = self.schedule.isa, self.method, self.product
        row_counts = block_sizes(product.rows, self.split.rows)
        if method.dots:
            return dot_tiling(Dot(isa, self.dtype, method.tile_rows, method.panel), row_counts)
        vectors, packed = method.panel // isa.lanes(self.dtype), method.reading is not Reading.IN_PLACE
        a_dense = is_dense(a, -1) or product.depth == 1
        model = Tile(isa, self.dtype, method.tile_rows, vectors, vectors, False, a_dense, packed, self.prefetch.lines)
        return outer_tiling(model, row_counts, block_sizes(product.columns, self.split.columns))

    def dense_copy(self, source: View, blocks: Sequence[Block]) -> View:
        """Of a (something, depth) block, in the accumulator's type."""
        itemsize = self.dtype.itemsize
        pitch = round_up(blocks[1].limit * itemsize, LINE) | LINE
        copy = View(self.schedule.scratch(blocks[0].limit * pitch), (pitch, itemsize), self.dtype)
        emit(self.schedule, blocks, source, copy_to(copy))
        return copy

    def rows_of_a(self, a: View, strip: Block, slab: Block) -> View:
        a = View(a.address + strip.start * a.steps[-2], a.steps[-3:], a.dtype)
        return self.dense_copy(a.pick((1, 2)), [strip, slab]).pick((None, 0, 1)) if self.method.copy_a else a

    def panels(self, b: View, block: list[Block]) -> Panels:
        """Makes a (batch..., depth, columns) block of B ready for the tiles."""
        b, (slab, columns) = b.at(block), block[-2:]
        reading, panel, itemsize = self.method.reading, self.method.panel, self.dtype.itemsize
        batch_step, depth_step, column_step = b.steps[-3:]
        if reading is Reading.IN_PLACE:
            return Panels(b.address, batch_step, 0, depth_step, panel * itemsize)
        if reading is Reading.PREPACKED:
            return Panels(b.address, batch_step, 0, 0, panel * column_step)
        if reading is Reading.DOTS:
            return Panels(b.address, batch_step, 0, 0, column_step)
        if reading is Reading.COPIED_DOTS:
            copy = self.dense_copy(b.pick((-1, -2)), [columns, slab])
            return Panels(copy.address, 0, 0, 0, copy.steps[0])
        column_bytes = (self.depth_step | 1) * itemsize  # odd, so that the panels start in different cache sets
        packed = self.schedule.scratch(round_up(columns.limit, panel) * column_bytes)
        pack(
            self.schedule,
            [slab],
            columns,
            b.pick((-2, -1)),
            View(packed, (panel * itemsize, column_bytes), self.dtype),
            panel,
        )
        return Panels(packed, 0, 0, 0, panel * column_bytes)

    def prepack(self) -> View:
        """Packs all of B as [batch][block of the depth][panel][depth][columns], the order in which the tiles read it.

        The view's steps hold for the starts of blocks and of panels.
        """
        batch, rows, columns, depth, _, b, _, slot = self.product
        assert slot is not None
        schedule, panel, itemsize, step = self.schedule, self.method.panel, self.dtype.itemsize, self.depth_step
        own_batch = [size if batch_step else 1 for size, batch_step in zip(batch, b.steps)]
        padded = round_up(depth, step), round_up(columns, panel)
        *batch_steps, depth_step, _ = dense_view(0, [*own_batch, *padded], self.dtype).steps
        steps = (*[each if size > 1 else 0 for size, each in zip(own_batch, batch_steps)], depth_step, step * itemsize)
        packed = View(register(DERIVED), steps, self.dtype)
        cuts = [(size, 1) for size in own_batch] + [(depth, step), (columns, even_step(columns, 512, panel))]
        with schedule.tasks(*cuts) as block:
            target = View(packed.at(block).address, (panel * itemsize, step * itemsize), self.dtype)
            pack(schedule, block[-2:-1], block[-1], b.at(block).pick((-2, -1)), target, panel)
        size = math.prod([*own_batch, *padded]) * itemsize
        source = [(size, each) for size, each in zip([*own_batch, depth, columns], b.steps) if size > 1]
        schedule.derive(slot, ("panels", source, depth, step, panel, self.dtype.char), size, once=True)
        if math.prod(padded) * itemsize > machine.host_caches().l2 // 2:
            self.prefetch = prefetch_for(panel * itemsize, min(rows, self.split.rows) // self.method.tile_rows)
        return packed

    def next_block(self, prepacked: View, b: Panels, slab: Block) -> Expr:
        """Where the block after this one starts: further down the depth, or else at the top of the next columns."""
        down, across = self.depth_step * prepacked.steps[-2], self.split.columns * prepacked.steps[-1]
        return b.address + down + slab.last * (across - ceil_div(self.product.depth, self.depth_step) * down)

    def prefetch_per_row(self) -> int:
        return self.split.columns * self.depth_step * self.dtype.itemsize // min(self.product.rows, self.split.rows)
