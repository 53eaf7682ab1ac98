"""The micro-kernel by outer products, which keeps an MR x NR tile of C in registers.

Each step along K loads a row of B's panel, broadcasts one element from each of MR rows of A, and does a multiply-add
for each vector of C. With AVX2 and float32 that is 6 x 16: 12 registers of sums, 2 for B and 1 for A.

                        b0 b1      a row of the panel: NR columns, as whole vectors
    a0 (broadcast)  ->  c  c
    a1              ->  c  c       A is read through a pointer for each row, so it needs no packing
    ...

A call covers a whole block:

    for each batch
      for each MR rows             these stay in L1
        for each NR columns        the panels of B stream in from L2
          for each tap, and each step along K
"""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from ...primitives.dtypes import FLOAT32, INT32, INT64, DType, part_type
from ..codegen import access
from ..codegen.builder import Builder, Record, Variable
from ..codegen.conversion import convert
from ..codegen.values import Value, joined
from ..isa import BASELINE, Isa
from ..schedule import LINE, WORD, Address, Expr, ceil_div
from .arithmetic import Arithmetic, plain
from .finishing import Finishing, prefetch_rows
from .instructions import SMALL_WEIGHT
from .output import store_sums

UNROLL = 4
"""Steps along K in one turn of the inner loop. Four spread the loop's own instructions over 48 multiply-adds with AVX2,
and use up one NEON vector of A. More would take longer to compile. Set on Zen 1, with no sweep on record."""
_NARROW_B_AHEAD = 2048
"""How many bytes ahead to prefetch 16-bit weights. Widening them takes so many instructions for each cache line that
out-of-order execution reaches too few lines ahead. On Ice Lake this saves a fifth of the time."""


class TileArguments(NamedTuple):
    """Followed by a `Destination`. Steps are in bytes.

    The sum runs over taps and, within each, over `depth`. A tap moves A by its entry in `tap_offsets`, and B by
    `b_tap_step`. B's columns come in panels that are `b_panel_step` apart.
    """

    batches: Expr
    rows: Expr
    columns: Expr
    depth: Expr
    taps: Expr
    tap_offsets: Address
    a: Address
    a_batch_step: int
    a_row_step: int
    a_depth_step: int
    row_offsets: Address
    """For an indirect tile: a table of each row's offset in A, in place of `a_row_step`."""
    b: Address
    b_batch_step: int
    b_tap_step: int
    b_depth_step: int
    b_panel_step: int
    b_range: Address
    """For `Arithmetic.tries_small`: the least and the greatest element of B as it is packed, each an int32."""
    prefetch: Address
    """The part of B that is needed next. Each turn of the inner loop fetches `prefetch_step` more bytes into L2."""
    prefetch_step: int
    # The rest is for `Cover`. These come from a `Tiling`:
    kernels: Address
    edge_kernels: Address
    lanes: int
    tile_rows: int
    wide: int
    narrow: int
    batches_at_once: int
    # `Cover` gives each tile kernel its region by setting these starts, and `batches`, `rows` and `columns` as ends:
    first_batch: int = 0
    first_row: int = 0
    first_column: int = 0


class Cover(NamedTuple):
    """Covers a block with tiles, calling the kernel of each size once for all the tiles of that size.

                      wide tiles | narrow tiles | edge tile
        taller tiles |     1     |      2       |
        lower tiles  |     3     |      4       |     5

    The rows are shared out evenly, 14 as 5 + 5 + 4 and not 6 + 6 + 2. So a few heights serve every number of rows, and
    no tile has too few sums to hide the latency of a multiply-add.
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
    """MR, and NR in vectors."""
    panel_vectors: int
    """The width of B's panels, of which a low tile spans several. With 0 the tile lies within one panel of any width,
    and is not unrolled."""
    ragged: bool = False
    """Whether the last vector may be partly outside the block."""
    a_dense: bool = True
    """Whether A's elements follow each other along K."""
    b_packed: bool = True
    """Whether a panel's rows follow each other, padded to whole vectors."""
    prefetches: int = 0
    """Cache lines for each turn of the inner loop."""
    indirect: bool = False
    """Whether there are taps, and a table of the rows' offsets."""
    spare_rows: bool = False
    """Whether the last rows may be outside the block. They then repeat its last row."""
    finishing: Finishing | None = None
    fixed_steps: int = 0
    """If not 0, the steps along K in each tap, which are then unrolled as one turn."""

    @property
    def dtype(self) -> DType:
        return self.arithmetic.sums

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes = k.arguments(TileArguments), self.isa.lanes(self.dtype)
        width, itemsize = self.vectors * self.isa.vector_bytes, self.dtype.itemsize
        panels = ceil_div(self.vectors, self.panel_vectors) if self.panel_vectors else 1
        first_panel = args.b + args.first_column // (self.panel_vectors * lanes or args.narrow) * args.b_panel_step
        with k.loop(args.first_batch, args.batches) as batch:
            b = first_panel + args.b_batch_step * batch
            ahead = k.variable(args.prefetch + args.b_batch_step * batch)
            with k.loop(args.first_row, args.rows, self.rows) as row:
                offsets = consecutive(row, self.rows, stop=args.rows if self.spare_rows else None)
                a = args.a + args.a_batch_step * batch
                if self.indirect:
                    a_rows = [a + k.load(args.row_offsets + entry) for entry in offsets(k.integer(WORD))]
                else:
                    a_rows = [a + offset for offset in offsets(args.a_row_step)]
                panel = k.variable(b)
                with k.loop(args.first_column, args.columns, self.vectors * lanes) as column:
                    in_last_vector = args.columns - column - (self.vectors - 1) * lanes
                    count = in_last_vector.at_least(0).at_most(lanes) if self.ragged else None
                    if self.finishing:
                        self.finishing.prefetch(
                            k, args.tail, batch=batch, row_offsets=offsets, column=column, columns=self.vectors * lanes
                        )
                    elif self.b_packed:  # otherwise the product is small, or bound by reading B
                        prefetch_rows(
                            k, args.tail, batch=batch, row_offsets=offsets, start=column * itemsize, width=width
                        )
                    b_count = None if self.b_packed or self.arithmetic.pairs_rows else count
                    sums = self._best_sum(k, args, a_rows=a_rows, panel=panel.value, count=b_count, ahead=ahead)
                    panel.value += args.b_panel_step * panels
                    store_sums(
                        k, args.tail, sums, batch=batch, row_offsets=offsets, column=column, count=count,
                        finishing=self.finishing,
                    )  # fmt: skip
        return k.finish()

    def _best_sum(self, k: Builder, args: Record, **tile: Any) -> list[list[Value]]:
        """As `_sum`, by the saturating instruction if B is so small that it never saturates."""
        dot = self.arithmetic.dot
        if not self.arithmetic.tries_small or dot is None:
            return self._sum(k, args, **tile)
        least, greatest = (k.load(args.b_range + at, INT32) for at in (0, INT32.itemsize))
        zero = k.constant(0, self.dtype, self.isa.lanes(self.dtype))
        cells = [[k.variable(zero) for _ in range(self.vectors)] for _ in range(self.rows)]
        with k.either((least >= -SMALL_WEIGHT) & (greatest <= SMALL_WEIGHT)) as branches:
            for branch, instruction in zip(branches, (dot.if_small, dot)):
                with branch:
                    sums = self._replace(arithmetic=self.arithmetic._replace(dot=instruction))._sum(k, args, **tile)
                    for cell, total in zip(itertools.chain(*cells), itertools.chain(*sums)):
                        cell.value = total
        return [[cell.value for cell in row] for row in cells]

    def _sum(
        self, k: Builder, args: Record, *, a_rows: list[Value], panel: Value, count: Value | None, ahead: Variable
    ) -> list[list[Value]]:
        """The loops over the taps and K for one tile. Only `count` lanes of B's last vector may be read."""
        arithmetic, lanes = self.arithmetic, self.isa.lanes(self.dtype)
        b_type = arithmetic.loaded_as(arithmetic.b)
        panel_vectors, vector_bytes = self.panel_vectors or self.vectors, lanes * b_type.itemsize
        row_bytes = panel_vectors * vector_bytes
        a_step = arithmetic.loaded_as(arithmetic.a).itemsize if self.a_dense else args.a_depth_step
        b_step = row_bytes if self.b_packed else args.b_depth_step
        panel_step = args.b_panel_step if self.b_packed else row_bytes
        panel_offsets = [0, *[panel_step * i for i in range(1, ceil_div(self.vectors, panel_vectors))]]
        prefetch_step = args.prefetch_step

        def load_b(b_row: Value, index: int) -> Value:
            which, within = divmod(index, panel_vectors)
            address = b_row + panel_offsets[which] + within * vector_bytes
            return access.load(k, address, b_type, lanes, count if index == self.vectors - 1 else None)

        products = (
            PairedProducts if arithmetic.pairs_rows else ComplexProducts if arithmetic.splits_a else OuterProducts
        )
        tile = products(
            k, arithmetic, a_rows=a_rows, a_step=a_step, b_row=panel, b_step=b_step, vectors=self.vectors, load_b=load_b
        )

        def unrolled_turn(steps: int = UNROLL) -> None:
            for line in range(self.prefetches):
                k.prefetch(ahead.value + line * LINE, level=2)
            if self.b_packed and b_type.itemsize < self.dtype.itemsize:
                for offset, line in itertools.product(panel_offsets, range(0, steps * row_bytes, LINE)):
                    k.prefetch(tile.b_row.value + offset + (_NARROW_B_AHEAD + line))
            if self.prefetches:
                ahead.value += prefetch_step
            if arithmetic.emulated:
                with k.loop(0, steps):
                    tile.advance()
            else:
                for some in (min(UNROLL, steps - done) for done in range(0, steps, UNROLL)):
                    tile.advance(some, by_lane=self.isa.by_lane and self.a_dense and lanes == some == UNROLL)

        def sum_over(depth: Value) -> None:
            if self.fixed_steps:
                return unrolled_turn(self.fixed_steps)
            steps = (depth + (arithmetic.per_lane - 1)) // arithmetic.per_lane
            if self.panel_vectors:
                with k.loop(0, steps // UNROLL):
                    unrolled_turn()
            with k.loop(0, steps % UNROLL if self.panel_vectors else steps):
                tile.advance()

        scaled = _ScaledSums(k, rows=self.rows, vectors=self.vectors) if arithmetic.segment else None
        with k.loop(0, args.taps) if self.indirect else contextlib.nullcontext() as tap:
            if tap is not None:
                a_offset, b_row = k.load(args.tap_offsets + tap * WORD), panel + args.b_tap_step * tap
                tile.a_offset.value, tile.b_row.value = a_offset, b_row
            if scaled is None:
                sum_over(args.depth)
            else:
                with k.loop(0, args.depth, arithmetic.segment) as start:
                    left = args.depth - start
                    sum_over(left.at_most(arithmetic.segment))
                    first, last = start.equals(0), left <= arithmetic.segment
                    if tap is not None:
                        first, last = first & tap.equals(0), last & args.taps.equals(tap + 1)
                    scaled.add(tile.end_segment(), first=first, last=last)
        return (scaled or tile).sums()


class _ScaledSums:
    """Adds up a tile's segments. The registers are full of integer sums, so the total waits on the stack."""

    def __init__(self, k: Builder, *, rows: int, vectors: int) -> None:
        zero = k.constant(0, FLOAT32, k.isa.lanes(FLOAT32))
        self._k, self._cells = k, [[k.variable(zero) for _ in range(vectors)] for _ in range(rows)]
        self._stack = k.opaque(k.stack(rows * vectors * k.isa.vector_bytes))

    def add(self, segment: list[list[Value]], *, first: Value, last: Value) -> None:
        k, cells = self._k, list(itertools.chain(*self._cells))
        places = [self._stack + index * k.isa.vector_bytes for index in range(len(cells))]
        for cell, term in zip(cells, itertools.chain(*segment)):
            cell.value = term
        with k.when(~first):
            for cell, place in zip(cells, places):
                cell.value += k.load(place, FLOAT32, k.isa.lanes(FLOAT32))
        with k.when(~last):
            for cell, place in zip(cells, places):
                k.store(place, cell.value)

    def sums(self) -> list[list[Value]]:
        return [[cell.value for cell in row] for row in self._cells]


class OuterProducts:
    """A tile's sums, and the body of its loop over K. `Tile` and the small products inside Numba put loops around it.

    Each sum is one chain of multiply-adds in the order of K, so the shape of a tile never changes a result's bits.
    """

    def __init__(
        self, k: Builder, arithmetic: Arithmetic, *, a_rows: list[Value], a_step: Value | int, b_row: Value,
        b_step: Value | int, vectors: int, load_b: Callable[[Value, int], Value],
    ) -> None:  # fmt: skip
        """The steps lead along K. `load_b` takes the address of a row of B, and which of its vectors to load."""
        self._k, self._arithmetic, self._lanes = k, arithmetic, k.isa.lanes(arithmetic.sums)
        self._a_rows, self._a_step = a_rows, a_step
        self._load_b, self._b_step, self._vectors = load_b, b_step, vectors
        self._zero = k.constant(
            0, INT32 if arithmetic.segment else arithmetic.sums, self._lanes * arithmetic.registers.sums
        )
        self._cells = [[k.variable(self._zero) for _ in range(vectors)] for _ in a_rows]
        self.a_offset, self.b_row = k.variable(0), k.variable(b_row)

    def advance(self, steps: int = 1, by_lane: bool = False) -> None:
        """Takes that many steps along K. With `by_lane`, one load from each row of A has a lane for each step."""
        k, arithmetic, lanes = self._k, self._arithmetic, self._lanes
        a_type = arithmetic.loaded_as(arithmetic.a)
        sums = [[cell.value for cell in row] for row in self._cells]
        a_offset, b_row = self.a_offset.value, self.b_row.value
        a_vectors = [k.load(start + a_offset, a_type, steps) for start in self._a_rows] if by_lane else []
        for step in range(steps):
            b = [
                arithmetic.split(arithmetic.widened(self._load_b(b_row, index)), arithmetic.b)
                for index in range(self._vectors)
            ]
            for row, start in enumerate(self._a_rows):
                if by_lane:
                    broadcast = a_vectors[row].shuffle([step] * lanes)
                else:
                    broadcast = arithmetic.widened(k.load(start + a_offset, a_type)).splat(lanes)
                a = arithmetic.split(broadcast, arithmetic.a)
                sums[row] = [arithmetic.multiply_add(a, vector, total) for vector, total in zip(b, sums[row])]
            if k.isa.by_lane:  # LLVM would load the next rows of B too early, and spill the sums
                k.keep_order()
            a_offset, b_row = a_offset + self._a_step, b_row + self._b_step
        self.a_offset.value, self.b_row.value = a_offset, b_row
        for cells, totals in zip(self._cells, sums):
            for cell, total in zip(cells, totals):
                cell.value = total

    def sums(self) -> list[list[Value]]:
        return [[self._arithmetic.finished(cell.value) for cell in row] for row in self._cells]

    def end_segment(self) -> list[list[Value]]:
        """Reads the scales, which take one more step along K, and returns the sums as floats. They then start anew."""
        k, a_offset, b_row = self._k, self.a_offset.value, self.b_row.value
        of_columns = [self._load_b(b_row, index).bits_as(FLOAT32) for index in range(self._vectors)]
        floats = []
        for start, sums in zip(self._a_rows, self.sums()):
            of_row = k.load(start + a_offset, FLOAT32).splat(self._lanes)
            # The smaller scale goes first, so nothing overflows unless the result does.
            pairs = [(of_row.at_most(scale), scale.at_least(of_row)) for scale in of_columns]
            floats.append([convert(total, FLOAT32) * low * high for total, (low, high) in zip(sums, pairs)])
        for cell in itertools.chain(*self._cells):
            cell.value = self._zero
        self.a_offset.value, self.b_row.value = a_offset + self._a_step, b_row + self._b_step
        return floats


class ComplexProducts(OuterProducts):
    """For two complex factors. It is a real tile, in which each part of a row of A counts as a row:

        Re(a) (broadcast)  ->  Re(a) b          B's vectors stay as they are, with real and imaginary parts in turn
        Im(a)              ->  Im(a) b

    So the loop over K has no shuffles. Only after it does the second row get its factor i, and join the first.
    """

    def __init__(
        self, k: Builder, arithmetic: Arithmetic, *, a_rows: list[Value], load_b: Callable[[Value, int], Value],
        **others: Any,
    ) -> None:  # fmt: skip
        part = part_type(arithmetic.sums)
        rows = [start + offset for start in a_rows for offset in (0, part.itemsize)]
        super().__init__(k, plain(part), a_rows=rows, load_b=lambda *place: load_b(*place).as_reals(), **others)

    def sums(self) -> list[list[Value]]:
        rows, lanes = super().sums(), range(self._lanes)
        swapped, signs = [lane ^ 1 for lane in lanes], [1 if lane % 2 else -1 for lane in lanes]
        return [
            [imaginary.shuffle(swapped).times_plus(signs, real).as_complex() for real, imaginary in zip(*pair)]
            for pair in zip(rows[::2], rows[1::2])
        ]


class PairedProducts(OuterProducts):
    """For an instruction that multiplies two rows by two columns. Each register of sums holds those four results.

    A vector of columns takes two registers for each pair of rows, so the cells are as many as ever:

        row 0   c0 c1 | c2 c3        the cell of row 0   the left half of both rows
        row 1   c0 c1 | c2 c3        the cell of row 1   the right half

    An odd last row is paired with itself.
    """

    def __init__(self, k: Builder, arithmetic: Arithmetic, *, a_rows: list[Value], **others: Any) -> None:
        self._rows = len(a_rows)
        super().__init__(k, arithmetic, a_rows=a_rows + a_rows[-1:] * (self._rows % 2), **others)

    def advance(self, steps: int = 1, by_lane: bool = False) -> None:
        k, a_offset, b_row = self._k, self.a_offset.value, self.b_row.value
        for _ in range(steps):
            rows = [k.load(start + a_offset, INT64, 1) for start in self._a_rows]
            pairs = [joined(rows[first : first + 2]) for first in range(0, len(rows), 2)]
            for index in range(self._vectors):
                for half, b in enumerate(self._load_b(b_row, index).split(2)):
                    for a, cells in zip(pairs, self._cells[half::2]):
                        cells[index].value = k.settled(self._arithmetic.multiply_add([a], [b], cells[index].value))
                k.keep_order()  # LLVM would load all of B first, and spill the sums
            a_offset, b_row = a_offset + self._a_step, b_row + self._b_step
        self.a_offset.value, self.b_row.value = a_offset, b_row

    def sums(self) -> list[list[Value]]:
        rows = [
            [left.value.shuffle(lanes, right.value) for left, right in zip(*self._cells[first : first + 2])]
            for first in range(0, len(self._cells), 2)
            for lanes in ([0, 1, 4, 5], [2, 3, 6, 7])
        ]
        return rows[: self._rows]


def consecutive(row: Value, count: int, stop: Value | None = None) -> Callable[[Value], list[Value]]:
    """A function from a tensor's row step to the offsets of `count` rows that start at `row`.

    Rows at or after `stop` get the offset of the last row before it.
    """

    def offsets(step: Value) -> list[Value]:
        if stop is not None:
            return [(row + index).at_most(stop - 1) * step for index in range(count)]
        return list(itertools.accumulate([row * step] + [step] * (count - 1)))

    return offsets
