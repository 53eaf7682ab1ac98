"""The register tile: a few rows of A, broadcast an element at a time, times a few vectors of B."""

import contextlib
import itertools
from collections.abc import Callable
from typing import NamedTuple

from ...primitives.dtypes import DType
from ..codegen import access
from ..codegen.builder import Builder, Record, Variable
from ..codegen.values import Value
from ..isa import BASELINE, Isa
from ..schedule import LINE, WORD, Address, Expr
from .arithmetic import Arithmetic, pair_sums
from .output import prefetch_destination, store_sums

UNROLL = 4
"""Steps of the depth in one turn of the inner loop."""
_NARROW_B_AHEAD = 2048
"""Bytes. Widening 16-bit weights takes so many instructions for each cache line that a core runs too few lines ahead by
itself. On Ice Lake asking this far ahead saves a fifth of the time."""


class TileArguments(NamedTuple):
    """Followed by a `Destination`.

    The sum runs over taps and, within each, over `depth`. A tap moves A by its entry in `tap_offsets`, and B by
    `b_tap_step`. B's columns come in panels that are `b_panel_step` apart.
    """

    batches: Expr
    rows: Expr
    columns: Expr
    depth: Expr
    taps: int
    tap_offsets: Address
    a: Address
    a_batch_step: int
    a_row_step: int
    a_depth_step: int
    row_offsets: Address
    """Each row's offset, in place of `a_row_step`."""
    b: Address
    b_batch_step: int
    b_tap_step: int
    b_depth_step: int
    b_panel_step: int
    prefetch: Address
    """Memory to bring closer meanwhile, for batch 0, a little with each turn of the inner loop."""
    prefetch_step: int
    # For `Cover` alone:
    kernels: Address
    """Two for each number of rows up to `tile_rows`: for wide tiles, and for narrow ones."""
    edge_kernels: Address
    """For the columns that narrow tiles leave, by the number of vectors that those take."""
    lanes: int
    tile_rows: int
    wide: int
    narrow: int
    batches_at_once: int
    # Set by `Cover`; with the first three fields as their ends, they give one kernel its region:
    first_batch: int = 0
    first_row: int = 0
    first_column: int = 0


class Cover(NamedTuple):
    """Covers a block with tiles, calling the kernel of each size once for all the tiles of that size.

    The rows are shared out evenly, 14 as 5 + 5 + 4 and not 6 + 6 + 2. So a few heights serve every number of rows, and
    no tile is so low that it waits on its multiply-adds.
    """

    isa: Isa = BASELINE

    def generate(self) -> str:
        k = Builder(self.isa)
        args = k.arguments(TileArguments)
        batches, rows, columns, zero = args.batches, args.rows, args.columns, k.integer(0)
        tiles = ((rows + args.tile_rows - 1) // args.tile_rows).at_least(1)
        lower = (rows - 1).at_least(0) // tiles
        taller_rows = (rows - tiles * lower) * (lower + 1)
        wide_stop, narrow_stop = columns - columns % args.wide, columns - columns % args.narrow
        regions = [
            (args.kernels + (2 * height + which) * WORD, *row_span, *column_span)
            for height, row_span in ((lower + 1, (zero, taller_rows)), (lower, (taller_rows, rows)))
            for which, column_span in enumerate(((zero, wide_stop), (wide_stop, narrow_stop)))
        ]
        edge_vectors = (columns - narrow_stop + args.lanes - 1) // args.lanes
        regions.append((args.edge_kernels + edge_vectors * WORD, zero, rows, narrow_stop, columns))
        with k.loop(0, batches, args.batches_at_once) as batch:
            args.first_batch, args.batches = batch, (batch + args.batches_at_once).at_most(batches)
            for kernel, first_row, row_stop, first_column, column_stop in regions:
                with k.when((first_row < row_stop) & (first_column < column_stop)):
                    args.first_row, args.rows = first_row, row_stop
                    args.first_column, args.columns = first_column, column_stop
                    k.call(k.load(kernel, kernel.dtype), *k.parameters)
        return k.finish()


class Tile(NamedTuple):
    isa: Isa
    arithmetic: Arithmetic
    rows: int
    vectors: int
    panel_vectors: int
    """0 if that is left to the arguments, for a tile within one panel."""
    ragged: bool
    """Whether the last vector may be partly outside the block."""
    a_dense: bool
    """Whether A's elements follow each other along the depth."""
    b_packed: bool
    """Whether a panel's rows follow each other, padded to whole vectors."""
    prefetches: int = 0
    """Cache lines for each turn of the inner loop."""
    indirect: bool = False
    """Whether there are taps, and a table of the rows' offsets."""
    spare_rows: bool = False
    """Whether the last rows may be outside the block. They then repeat its last row."""

    @property
    def dtype(self) -> DType:
        return self.arithmetic.sums

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes = k.arguments(TileArguments), self.isa.lanes(self.dtype)
        width = self.vectors * self.isa.vector_bytes
        panels = -(-self.vectors // self.panel_vectors) if self.panel_vectors else 1
        first_panel = args.b + args.first_column // (self.panel_vectors * lanes or args.narrow) * args.b_panel_step
        with k.loop(args.first_batch, args.batches) as batch:
            b, ahead = first_panel + args.b_batch_step * batch, k.variable(args.prefetch + args.b_batch_step * batch)
            with k.loop(args.first_row, args.rows, self.rows) as row:
                offsets = consecutive(row, self.rows, args.rows if self.spare_rows else None)
                a_rows = self._rows_of_a(k, args, batch, offsets)
                panel = k.variable(b)
                with k.loop(args.first_column, args.columns, self.vectors * lanes) as column:
                    left = args.columns - column - (self.vectors - 1) * lanes
                    count = left.at_least(0).at_most(lanes) if self.ragged else None
                    if self.b_packed:  # otherwise the product is small, or bound by reading B
                        prefetch_destination(k, args.tail, batch, offsets, column * self.dtype.itemsize, width)
                    sums = self._sum(k, args, a_rows, panel.value, None if self.b_packed else count, ahead)
                    panel.value += args.b_panel_step * panels
                    store_sums(k, args.tail, sums, batch, offsets, column, count)
        return k.finish()

    def _rows_of_a(
        self, k: Builder, args: Record, batch: Value, offsets: Callable[[Value], list[Value]]
    ) -> list[Value]:
        start = args.a + args.a_batch_step * batch
        if self.indirect:
            return [start + k.load(args.row_offsets + entry) for entry in offsets(k.integer(WORD))]
        return [start + offset for offset in offsets(args.a_row_step)]

    def _sum(
        self, k: Builder, args: Record, a_rows: list[Value], panel: Value, count: Value | None, ahead: Variable
    ) -> list[list[Value]]:
        isa, arithmetic, dtype, lanes = self.isa, self.arithmetic, self.dtype, self.isa.lanes(self.dtype)
        a_type, b_type = arithmetic.stored_as(arithmetic.a), arithmetic.stored_as(arithmetic.b)
        vector_bytes, panel_vectors = lanes * b_type.itemsize, self.panel_vectors or self.vectors
        by_lane, doubled = isa.by_lane and self.a_dense and lanes == UNROLL, arithmetic.sums_pairs(isa)
        unrolled = arithmetic.is_native(isa)
        a_step = dtype.itemsize if self.a_dense else args.a_depth_step
        b_step = panel_vectors * vector_bytes if self.b_packed else args.b_depth_step
        panel_step = args.b_panel_step if self.b_packed else panel_vectors * vector_bytes
        panel_offsets = [0, *[panel_step * i for i in range(1, -(-self.vectors // panel_vectors))]]
        depth, prefetch_step = (args.depth + (arithmetic.per_lane - 1)) // arithmetic.per_lane, args.prefetch_step
        tile = [[k.variable(k.constant(0, dtype, lanes << doubled)) for _ in range(self.vectors)] for _ in a_rows]

        def vector_of_b(b_row: Value, index: int) -> list[Value]:
            which, within = divmod(index, panel_vectors)
            address = b_row + panel_offsets[which] + within * vector_bytes
            vector = access.load(k, address, b_type, lanes, count if index == self.vectors - 1 else None)
            return arithmetic.unpacked(isa, vector, arithmetic.b)

        def advance(steps: int) -> None:
            sums, at, b_row = [[cell.value for cell in row] for row in tile], a_offset.value, b.value
            # One load for each row of A serves all the steps, which take its lanes in turn.
            runs = [k.load(start + at, a_type, steps) for start in a_rows] if by_lane and steps > 1 else []
            for step in range(steps):
                vectors = [vector_of_b(b_row, index) for index in range(self.vectors)]
                for index, (row, start) in enumerate(zip(sums, a_rows)):
                    element = runs[index].shuffle([step] * lanes) if runs else k.load(start + at, a_type).splat(lanes)
                    factor = arithmetic.unpacked(isa, element, arithmetic.a)
                    row[:] = [
                        arithmetic.multiply_add(isa, factor, vector, total) for vector, total in zip(vectors, row)
                    ]
                if isa.by_lane:  # LLVM would load the next rows of B too early, and spill the sums
                    k.keep_order()
                at, b_row = at + a_step, b_row + b_step
            a_offset.value, b.value = at, b_row
            for cells, row in zip(tile, sums):
                for cell, total in zip(cells, row):
                    cell.value = total

        a_offset, b = k.variable(0), k.variable(panel)
        with k.loop(0, args.taps) if self.indirect else contextlib.nullcontext() as tap:
            if tap is not None:
                a_offset.value, b.value = k.load(args.tap_offsets + tap * WORD), panel + args.b_tap_step * tap
            if self.panel_vectors:
                with k.loop(0, depth // UNROLL):
                    for line in range(self.prefetches):
                        k.prefetch(ahead.value + line * LINE, level=2)
                    for offset in panel_offsets if self.b_packed and b_type.itemsize < dtype.itemsize else ():
                        for line in range(0, UNROLL * panel_vectors * vector_bytes, LINE):
                            k.prefetch(b.value + offset + (_NARROW_B_AHEAD + line))
                    if self.prefetches:
                        ahead.value += prefetch_step
                    with contextlib.nullcontext() if unrolled else k.loop(0, UNROLL):
                        advance(UNROLL if unrolled else 1)
            with k.loop(0, depth % UNROLL if self.panel_vectors else depth):
                advance(1)
        return [[pair_sums(cell.value) if doubled else cell.value for cell in row] for row in tile]


def consecutive(row: Value, count: int, stop: Value | None = None) -> Callable[[Value], list[Value]]:
    """What turns a row step into the offsets of `count` rows from `row` on. Those from `stop` on repeat the last."""

    def offsets(step: Value) -> list[Value]:
        if stop is not None:
            return [(row + index).at_most(stop - 1) * step for index in range(count)]
        return list(itertools.accumulate([row * step] + [step] * (count - 1)))

    return offsets
