"""Makes KC x NC blocks of B ready for the tiles, in the way that `blocking.Reading` says.

A constant B is packed once and whole, in the order in which a task reads it:

    [batch][block of KC][panel][KC][NR]
"""

import math
from typing import Any

from ..._symbolic import minimum
from ...primitives.dtypes import FLOAT32, UINT8
from .. import isa as machine
from ..contraction.packing import dense_copy, pack
from ..contraction.rounding import step_for_blocks, write_rounded_panels
from ..contraction.tiling import NO_PREFETCH, Panels, is_low, prefetch_for
from ..elementwise.emit import emit
from ..schedule import LINE, Block, Expr, Schedule, ceil_div, even_step, round_up, whole
from ..views import View, broadcast_view, copy_to
from .blocking import Method, Reading, Split
from .product import Product

_PREPACKED_COLUMNS = 512
"""For each task that packs a constant. That runs once, so this was not tuned."""


class PanelSource:
    def __init__(self, schedule: Schedule, product: Product, *, method: Method, split: Split) -> None:
        self.schedule, self.product, self.method, self.split = schedule, product, method, split
        self.dtype, self.per_lane = method.stored_b, method.arithmetic.per_lane
        self.depth_block = round_up(minimum(method.depth_block, product.depth), self.per_lane)
        self.row_bytes = method.panel * self.per_lane * self.dtype.itemsize
        self.view, self.prefetch = product.b, NO_PREFETCH
        self.gains: View | None = None
        """For scaled integers. It has steps for the batch axes and the depth."""
        if method.reading is Reading.PREPACKED:
            self.view = self._preround() if method.arithmetic.segment else self._prepack()
            beyond_l2 = product.depth * product.columns * self.dtype.itemsize > machine.host_caches().l2 // 2
            # The hardware's own prefetching keeps up with a low tile.
            if beyond_l2 and not is_low(method.arithmetic, method.tile_rows):
                passes = minimum(product.rows, split.rows) // method.tile_rows
                self.prefetch = prefetch_for(self.row_bytes, passes)

    def panels(self, items: list[Block], depth: Block, columns: Block) -> Panels:
        """Of one block, which is packed here if it needs to be. `items` has a block for each batch axis."""
        b = self.view.at([*items, depth, columns])
        reading, panel, itemsize = self.method.reading, self.method.panel, self.dtype.itemsize
        batch_step, depth_step, column_step = b.steps[-3:]
        if reading is Reading.IN_PLACE:
            return Panels(b.address, panel_step=panel * itemsize, depth_step=depth_step, batch_step=batch_step)
        if self.method.widens_b:
            return self._widened(b, columns)
        if reading is Reading.PREPACKED:
            return Panels(b.address, panel_step=panel * column_step, depth_step=self.row_bytes, batch_step=batch_step)
        if reading is Reading.COLUMNS_IN_PLACE:
            return Panels(b.address, panel_step=column_step, batch_step=batch_step)
        if reading is Reading.COLUMNS_COPIED:
            copy = dense_copy(self.schedule, b.pick((-1, -2)), rows=columns, depth=depth, dtype=self.dtype)
            return Panels(copy.address, panel_step=copy.steps[0])
        # A panel has room for an odd number of rows, so that the panels start in different cache sets.
        column_bytes = (self.depth_block | self.per_lane) * itemsize
        address = self.schedule.scratch(round_up(columns.limit, panel) * column_bytes)
        packed = View(address, (column_bytes,), self.dtype)
        if self.product.expand_b:
            self.product.expand_b(self.schedule, packed, depth=depth, columns=columns, panel=panel)
        else:
            self._pack(b, packed, depth=depth, columns=columns)
        return Panels(address, panel_step=panel * column_bytes, depth_step=self.row_bytes)

    def _widened(self, b: View, columns: Block) -> Panels:
        """A copy of a block of prepacked panels, in the type that the tiles take."""
        panel, dtype = self.method.panel, self.method.arithmetic.b
        column_bytes = (self.depth_block | 1) * dtype.itemsize
        address = self.schedule.scratch(round_up(columns.limit, panel) * column_bytes)
        with self.schedule.loop(columns, panel) as part:
            source = View(b.address + part.start * b.steps[-1], (self.dtype.itemsize,), self.dtype)
            target = View(address + part.start * column_bytes, (dtype.itemsize,), dtype)
            emit(self.schedule, [whole(self.depth_block * panel)], source, copy_to(target))
        return Panels(address, panel_step=panel * column_bytes, depth_step=panel * dtype.itemsize)

    def ahead(self, items: list[Block], depth: Block, columns: Block, *, strip: Block) -> Expr:
        """Where a strip of rows starts to prefetch its share of the next block.

        That block is the next along K or, after the last, the first of the next NC columns.
        """
        if not self.prefetch.lines:
            return 0
        next_depth, block_bytes = self.depth_block * self.view.steps[-2], self.split.columns * self.view.steps[-1]
        all_depths = ceil_div(self.product.depth, self.depth_block) * next_depth
        start = self.view.at([*items, depth, columns]).address + next_depth + depth.last * (block_bytes - all_depths)
        return start + strip.start * (block_bytes // minimum(self.product.rows, self.split.rows))

    def _pack(self, b: View, packed: View, *, depth: Block, columns: Block) -> None:
        """The last step of `packed` is a panel's size divided by NR."""
        panel = self.method.panel
        target = packed._replace(steps=(panel * self.dtype.itemsize, packed.steps[-1]))
        pack(
            self.schedule, b.pick((-2, -1)), target, depth=[depth], columns=columns, panel=panel, per_lane=self.per_lane
        )

    def _whole(self) -> tuple[list[int], tuple[Any, ...]]:
        """The batch of B's own matrices, and the name of their packed layout."""
        product = self.product
        batch = [size if batch_step else 1 for size, batch_step in zip(product.batch, product.b.steps)]
        sizes = [*batch, product.depth, product.columns]
        source = [(size, step) for size, step in zip(sizes, product.b.steps) if size > 1]
        tiles = self.depth_block, self.method.panel, self.dtype.char, self.per_lane
        return batch, ("panels", source, product.depth, *tiles)

    def _preround(self) -> View:
        """As `_prepack`, with room for the scales in each panel, and with the gains after the last."""
        schedule, product, panel, depth_block = self.schedule, self.product, self.method.panel, self.depth_block
        (batch, layout), depth, columns = self._whole(), product.depth, product.columns
        column_step = self.method.arithmetic.stored(depth_block) * self.dtype.itemsize
        depth_step = step_for_blocks(round_up(columns, panel) * column_step, depth_block)
        item_bytes = round_up(round_up(depth, depth_block) * depth_step, LINE)
        size = math.prod(batch) * item_bytes
        with schedule.deriving(product.constant_b, layout, size + math.prod(batch) * depth * FLOAT32.itemsize) as at:
            batch_steps = [step * item_bytes for step in broadcast_view(0, batch, UINT8).steps]
            packed = View(at, (*batch_steps, depth_step, column_step), self.dtype)
            self.gains = broadcast_view(at + size, [*batch, depth], FLOAT32)
            write_rounded_panels(
                schedule, self.method.arithmetic, product.b, batch=batch, depth=depth, depth_block=depth_block,
                columns=columns, panel=panel, target=packed, gains=self.gains.address,
            )  # fmt: skip
        return packed

    def _prepack(self) -> View:
        """The steps of the view that it returns hold only for the starts of blocks and of panels."""
        schedule, product, panel, depth_block = self.schedule, self.product, self.method.panel, self.depth_block
        (batch, layout), b, depth, columns = self._whole(), product.b, product.depth, product.columns
        shape = [*batch, round_up(depth, depth_block), round_up(columns, panel)]
        with schedule.deriving(product.constant_b, layout, math.prod(shape) * self.dtype.itemsize) as address:
            steps = broadcast_view(0, shape, self.dtype).steps
            packed = View(address, (*steps[:-1], depth_block * self.dtype.itemsize), self.dtype)
            cuts = [(depth, depth_block), (columns, even_step(columns, _PREPACKED_COLUMNS, panel))]
            with schedule.tasks(*[(size, 1) for size in batch], *cuts) as block:
                self._pack(b.at(block), packed.at(block), depth=block[-2], columns=block[-1])
        return packed
