"""Makes blocks of B ready for the tiles."""

import math

from ..._symbolic import minimum
from .. import isa as machine
from ..contraction.packing import dense_copy, pack
from ..contraction.tiling import FEW_ROWS, NO_PREFETCH, Panels, prefetch_for
from ..schedule import Block, Expr, Schedule, ceil_div, even_step, round_up
from ..views import View, broadcast_view
from .blocking import Method, Reading, Split
from .product import Product


class PanelSource:
    def __init__(self, schedule: Schedule, product: Product, method: Method, split: Split) -> None:
        self.schedule, self.product, self.method, self.split = schedule, product, method, split
        self.dtype, self.per_lane = method.arithmetic.b, method.arithmetic.per_lane
        self.depth_step = round_up(minimum(method.depth_step, product.depth), self.per_lane)
        self.row_bytes = method.panel * self.per_lane * self.dtype.itemsize
        self.view, self.prefetch = product.b, NO_PREFETCH
        if method.reading is Reading.PREPACKED:
            self.view = self._prepack()
            far = product.depth * product.columns * self.dtype.itemsize > machine.host_caches().l2 // 2
            if far and method.tile_rows > FEW_ROWS:  # with fewer, the hardware's own prefetching keeps up
                strips = minimum(product.rows, split.rows) // method.tile_rows
                self.prefetch = prefetch_for(self.row_bytes, strips)

    def panels(self, block: list[Block]) -> Panels:
        """Of a (batch..., depth, columns) block."""
        b, (slab, columns) = self.view.at(block), block[-2:]
        reading, panel, itemsize = self.method.reading, self.method.panel, self.dtype.itemsize
        batch_step, depth_step, column_step = b.steps[-3:]
        if reading is Reading.IN_PLACE:
            return Panels(b.address, batch_step, 0, depth_step, panel * itemsize)
        if reading is Reading.PREPACKED:
            return Panels(b.address, batch_step, 0, self.row_bytes, panel * column_step)
        if reading is Reading.DOTS:
            return Panels(b.address, batch_step, 0, 0, column_step)
        if reading is Reading.COPIED_DOTS:
            copy = dense_copy(self.schedule, b.pick((-1, -2)), [columns, slab], self.dtype)
            return Panels(copy.address, 0, 0, 0, copy.steps[0])
        # An odd number of rows, so that the panels start in different cache sets.
        column_bytes = (self.depth_step | self.per_lane) * itemsize
        packed = self.schedule.scratch(round_up(columns.limit, panel) * column_bytes)
        self._pack(b, slab, columns, packed, column_bytes)
        return Panels(packed, 0, 0, self.row_bytes, panel * column_bytes)

    def ahead(self, panels: Panels, slab: Block, strip: Block) -> tuple[Expr, int]:
        """A strip's share of the next block: further down the depth, or else at the top of the next columns."""
        if not self.prefetch.lines:
            return 0, 0
        down, across = self.depth_step * self.view.steps[-2], self.split.columns * self.view.steps[-1]
        start = panels.address + down + slab.last * (across - ceil_div(self.product.depth, self.depth_step) * down)
        return start + strip.start * (across // minimum(self.product.rows, self.split.rows)), self.prefetch.step

    def _pack(self, b: View, slab: Block, columns: Block, address: Expr, column_bytes: int) -> None:
        target = View(address, (self.method.panel * self.dtype.itemsize, column_bytes), self.dtype)
        pack(self.schedule, [slab], columns, b.pick((-2, -1)), target, self.method.panel, self.per_lane)

    def _prepack(self) -> View:
        """Packs all of B as [batch][block of the depth][panel][depth][columns], the order in which the tiles read it.

        The view's steps hold for the starts of blocks and of panels.
        """
        schedule, product, panel, step = self.schedule, self.product, self.method.panel, self.depth_step
        b, depth, columns = product.b, product.depth, product.columns
        batch = [size if batch_step else 1 for size, batch_step in zip(product.batch, b.steps)]
        shape = [*batch, round_up(depth, step), round_up(columns, panel)]
        source = [(size, each) for size, each in zip([*batch, depth, columns], b.steps) if size > 1]
        layout = "panels", source, depth, step, panel, self.dtype.char, self.per_lane
        with schedule.deriving(product.constant_b, layout, math.prod(shape) * self.dtype.itemsize) as address:
            steps = broadcast_view(0, shape, self.dtype).steps
            packed = View(address, (*steps[:-1], step * self.dtype.itemsize), self.dtype)
            cuts = [(size, 1) for size in batch] + [(depth, step), (columns, even_step(columns, 512, panel))]
            with schedule.tasks(*cuts) as block:
                self._pack(b.at(block), block[-2], block[-1], packed.at(block).address, packed.steps[-1])
        return packed
