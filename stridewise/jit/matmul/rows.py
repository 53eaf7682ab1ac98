"""Makes strips of A ready for the tiles: where they lie, copied, or rounded to scaled integers.

A task rounds a strip just before it multiplies it. But if many tasks would each round the same rows for their own
columns, and the result stays in L3, a stage of its own rounds all of A once, to

    [batch][block of KC][row][KC and its scales]
"""

import math

from ..._symbolic import minimum, possibly
from ...primitives.dtypes import UINT8
from .. import isa as machine
from ..contraction.packing import dense_copy
from ..contraction.rounding import round_rows, rounded_pitch, step_for_blocks
from ..schedule import LINE, Block, Schedule, ceil_div, round_up
from ..views import View, dense_view
from .blocking import Method, Split
from .product import Product

_ROWS_IN_A_TASK = 16
"""Of the stage that rounds A: about a microsecond for each 512 of K."""
_MOST_REPEATS = 2
"""Rounding a row again for each 170 columns takes 3% of the time on Zen 4, and a stage about as much as two repeats."""


class RowSource:
    def __init__(
        self, schedule: Schedule, product: Product, *, method: Method, split: Split, gains: View | None
    ) -> None:
        """`gains` are B's, if the factors are scaled integers."""
        self._schedule, self._a, self._method, self._gains = schedule, product.a, method, gains
        self._copies = method.copy_a
        size = math.prod(product.batch) * product.rows * product.depth * method.arithmetic.a.itemsize
        # Both ways give the same bits.
        if (
            gains
            and possibly(product.columns > _MOST_REPEATS * split.columns)
            and size <= machine.host_caches().l3 // 4
        ):
            self._a, self._copies = self._round_all(product, gains), False

    def strip(self, items: list[Block], rows: Block, depth: Block) -> View:
        """With steps for (batch, row, depth). `items` has a block for each batch axis."""
        schedule, arithmetic, a = self._schedule, self._method.arithmetic, self._a.at([*items, rows, depth])
        if not self._copies:
            return a.pick((-3, -2, -1))
        if self._gains:
            gains = self._gains.at([*items, depth]).address
            copy = round_rows(schedule, arithmetic, a.pick((-2, -1)), rows=rows, depth=depth, gains=gains)
        else:
            # B is padded with zeros to whole lanes. Floats that meet those must not be NaN.
            zeros = arithmetic.per_lane - 1 if arithmetic.sums.kind == "f" else 0
            copy = dense_copy(schedule, a.pick((-2, -1)), rows=rows, depth=depth, dtype=arithmetic.a, zeros=zeros)
        return copy.pick((None, 0, 1))

    def _round_all(self, product: Product, gains: View) -> View:
        """The last step of the view that it returns holds only for the starts of blocks."""
        schedule, arithmetic = self._schedule, self._method.arithmetic
        depth_block = minimum(self._method.depth_block, product.depth)
        pitch = rounded_pitch(arithmetic, depth_block)
        depth_step = step_for_blocks(product.rows * pitch, depth_block)
        item_bytes = round_up(ceil_div(product.depth, depth_block) * depth_block * depth_step, LINE)
        batch_steps = [step * item_bytes for step in dense_view(0, product.batch, UINT8).steps]
        address = schedule.shared(math.prod(product.batch) * item_bytes)
        rounded = View(address, (*batch_steps, pitch, depth_step), arithmetic.a)
        cuts = *[(size, 1) for size in product.batch], (product.rows, _ROWS_IN_A_TASK), (product.depth, depth_block)
        with schedule.tasks(*cuts) as block:
            *items, rows, depth = block
            round_rows(
                schedule, arithmetic, product.a.at(block).pick((-2, -1)), rows=rows, depth=depth,
                gains=gains.at([*items, depth]).address, target=rounded.at(block).pick((-2, -1)),
            )  # fmt: skip
        return rounded
