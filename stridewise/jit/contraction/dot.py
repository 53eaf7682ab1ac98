"""The tile for operands that are both dense along the depth: dot products, with the lanes along the sum."""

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
"""Independent sums that it takes to hide the latency of a multiply-add."""


class Dot(NamedTuple):
    """Takes `TileArguments` without taps; `b_panel_step` leads from one column to the next."""

    isa: Isa
    dtype: DType
    rows: int
    columns: int
    """A power of two. Where the block has fewer rows or columns, its last is repeated."""

    def generate(self) -> str:
        k = Builder(self.isa)
        args = k.arguments(TileArguments)
        with k.loop(args.first_batch, args.batches) as batch, k.loop(args.first_row, args.rows, self.rows) as row:
            offsets = consecutive(row, self.rows, args.rows)
            a_rows = [args.a + args.a_batch_step * batch + offset for offset in offsets(args.a_row_step)]
            b, last = args.b + args.b_batch_step * batch, args.columns - 1
            with k.loop(args.first_column, args.columns, self.columns) as column:
                b_columns = [b + (column + i).at_most(last) * args.b_panel_step for i in range(self.columns)]
                sums = self._sum(k, a_rows, b_columns, args.depth)
                store_sums(k, args.tail, sums, batch, offsets, column, (args.columns - column).at_most(self.columns))
        return k.finish()

    def _sum(self, k: Builder, a_rows: list[Value], b_columns: list[Value], depth: Value) -> list[list[Value]]:
        dtype, lanes = self.dtype, self.isa.lanes(self.dtype)
        copies = max(1, _CHAINS // (self.rows * self.columns))
        zero = k.constant(0, dtype, lanes)
        tiles = [[[k.variable(zero) for _ in b_columns] for _ in a_rows] for _ in range(copies)]

        def advance(copy: int, position: Value, count: Value | None = None) -> None:
            at = position * dtype.itemsize
            factors = [access.load(k, start + at, dtype, lanes, count) for start in a_rows]
            for index, start in enumerate(b_columns):
                vector = access.load(k, start + at, dtype, lanes, count)
                for row, factor in zip(tiles[copy], factors):
                    row[index].value = factor.times_plus(vector, row[index].value)

        covered = depth - depth % (copies * lanes)
        with k.loop(0, covered, copies * lanes) as position:
            for copy in range(copies):
                advance(copy, position + copy * lanes)
        with k.loop(covered, depth, lanes) as position:
            advance(0, position, (depth - position).at_most(lanes))
        sums = [[[cell.value for cell in cells] for cells in zip(*rows)] for rows in zip(*tiles)]
        return [[folds([functools.reduce(operator.add, parts) for parts in row], operator.add)] for row in sums]
