"""The micro-kernel by inner products, for an A and a B that are both dense along K.

The lanes run along K, and are added up at the end. So no lane is idle however few columns C has, and a transposed B
needs no packing. The price is a horizontal sum for each element of C, which only a long K repays.
"""

import functools
import operator
from typing import NamedTuple

from ...primitives.dtypes import DType
from ..codegen import access
from ..codegen.builder import Builder
from ..codegen.values import Value, folds
from ..isa import Isa
from .output import store_sums
from .tile import TileArguments, consecutive

_CHAINS = 8
"""Independent sums that keep the multiply-add units busy: two units, by a latency of four cycles on Zen 3 and Ice Lake.
A tile with fewer elements keeps several sums for each."""


class InnerTile(NamedTuple):
    """Takes `TileArguments` without taps. Each column of B is a panel, so `b_panel_step` leads to the next column.

    Where the block has fewer rows or columns than the tile, its last is repeated.
    """

    isa: Isa
    dtype: DType
    rows: int
    columns: int
    """A power of two."""
    factors: tuple[DType, DType] | None = None
    """The types of A and B, if one is real and the sums are complex."""

    @property
    def copies(self) -> int:
        """The sums that it keeps for each element. Tiles that agree in this give the same bits."""
        return max(1, _CHAINS // (self.rows * self.columns))

    def generate(self) -> str:
        k = Builder(self.isa)
        args = k.arguments(TileArguments)
        with k.loop(args.first_batch, args.batches) as batch, k.loop(args.first_row, args.rows, self.rows) as row:
            offsets = consecutive(row, self.rows, stop=args.rows)
            a_rows = [args.a + args.a_batch_step * batch + offset for offset in offsets(args.a_row_step)]
            b, last = args.b + args.b_batch_step * batch, args.columns - 1
            with k.loop(args.first_column, args.columns, self.columns) as column:
                b_columns = [b + (column + i).at_most(last) * args.b_panel_step for i in range(self.columns)]
                sums = self.sums(k, a_rows=a_rows, b_columns=b_columns, depth=args.depth)
                destination = args.tail
                count = (args.columns - column).at_most(self.columns)
                store_sums(k, destination, sums, batch=batch, row_offsets=offsets, column=column, count=count)
        return k.finish()

    def sums(self, k: Builder, *, a_rows: list[Value], b_columns: list[Value], depth: Value) -> list[list[Value]]:
        """For each row, a vector with a lane for each column."""
        dtype, lanes, copies = self.dtype, self.isa.lanes(self.dtype), self.copies
        zero, (a_type, b_type) = k.constant(0, dtype, lanes), self.factors or (dtype, dtype)
        tiles = [[[k.variable(zero) for _ in b_columns] for _ in a_rows] for _ in range(copies)]

        def advance(copy: int, position: Value, count: Value | None = None) -> None:
            factors = [access.load(k, start + position * a_type.itemsize, a_type, lanes, count) for start in a_rows]
            for index, start in enumerate(b_columns):
                vector = access.load(k, start + position * b_type.itemsize, b_type, lanes, count)
                for row, factor in zip(tiles[copy], factors):
                    row[index].value = vector.times_plus(factor, row[index].value)

        covered = depth - depth % (copies * lanes)
        with k.loop(0, covered, copies * lanes) as position:
            for copy in range(copies):
                advance(copy, position + copy * lanes)
        with k.loop(covered, depth, lanes) as position:
            advance(0, position, (depth - position).at_most(lanes))
        # Add up each element's copies, and then the lanes. A row of the tile ends as one vector.
        sums = [[[cell.value for cell in cells] for cells in zip(*rows)] for rows in zip(*tiles)]
        return [[folds([functools.reduce(operator.add, parts) for parts in row], operator.add)] for row in sums]
