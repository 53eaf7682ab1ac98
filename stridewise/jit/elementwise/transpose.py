"""A transposing copy: the source is dense from one row to the next, and the target from one column to the next.

A tile is `tile_rows` rows by one vector of columns. Each of its columns is one short load from the source. Rounds of
interleaving then turn those into one vector for each row of the target. For float32 on AVX2 a tile is 4 x 8: eight
loads of 16 bytes, two rounds, and four stores of 32 bytes.
"""

from typing import NamedTuple

from ...primitives.dtypes import BOOL, UINT8, DType
from ..codegen import access
from ..codegen.builder import Builder
from ..codegen.conversion import convert
from ..codegen.values import Value, joined
from ..isa import Isa
from ..schedule import Address, Expr

_QUAD_BYTES = 16
"""Every ISA shuffles cheaply within each 16 bytes of a register. So the shuffles stay within those, and each load
goes straight to the 16 bytes where it is wanted."""
_MOST_ROWS, _MOST_LANES = 8, 16
"""Limits for narrow types. A tile holds a vector for each row and an address for each lane, all in registers."""


class TransposeArguments(NamedTuple):
    planes: Expr
    rows: Expr
    columns: Expr
    source: Address
    source_plane_step: int
    source_column_step: int
    target: Address
    target_plane_step: int
    target_row_step: int


def tile_rows(target: DType) -> int:
    return min(_MOST_ROWS, _QUAD_BYTES // target.itemsize)


def _interleave(a: Value, b: Value, quad: int, upper: bool) -> Value:
    """Alternates the lower or upper halves of each `quad` lanes of two vectors."""
    picks = [at + upper * quad // 2 + i // 2 + i % 2 * a.lanes for at in range(0, a.lanes, quad) for i in range(quad)]
    return a.shuffle(picks, b)


class Transpose(NamedTuple):
    """If the rows are no multiple of a tile's, the last tile overlaps the one before it."""

    isa: Isa
    source: DType
    target: DType
    follow_source: bool
    """Whether the inner loop follows the source's memory order, or else the target's. It should follow the one that
    is less likely to be in the cache."""
    padded: bool
    """Whether to store the last vector of a row whole, with its last element repeated."""
    most_lanes: int = _MOST_LANES
    """Fewer waste less on a target with few columns."""

    def generate(self) -> str:
        k = Builder(self.isa)
        args, quad = k.arguments(TransposeArguments), tile_rows(self.target)
        lanes = min(max(self.most_lanes, quad), self.isa.lanes(self.target))
        source_size, target_size = self.source.itemsize, self.target.itemsize
        rows, columns, column_step, row_step = args.rows, args.columns, args.source_column_step, args.target_row_step
        moved = UINT8 if self.source == self.target == BOOL else self.source

        def tile(starts: list[Value], row: Value, target: Value, count: Value | None) -> None:
            row = row.at_most(rows - quad)
            parts = [convert(k.load(start + row * source_size, moved, quad), stored) for start in starts]
            vectors = [joined(parts[i::quad]) for i in range(quad)]
            for _ in range(quad.bit_length() - 1):
                pairs = zip(vectors[: quad // 2], vectors[quad // 2 :])
                vectors = [_interleave(a, b, quad, upper) for a, b in pairs for upper in (False, True)]
            first = target + row * row_step
            access.store(k, [(first + row_step * i, vector) for i, vector in enumerate(vectors)], count)

        stored = moved if self.source == self.target else self.target
        with k.loop(0, args.planes) as plane:
            source, target = args.source + args.source_plane_step * plane, args.target + args.target_plane_step * plane
            with k.either(rows < quad) as (few_rows, enough_rows):
                with few_rows, k.loop(0, rows) as row, k.loop(0, columns, lanes) as column:
                    count, start = (columns - column).at_most(lanes), source + row * source_size + column * column_step
                    vector = convert(access.gather(k, start, column_step, moved, lanes, count), stored)
                    access.store(
                        k, [(target + row * row_step + column * target_size, vector)], None if self.padded else count
                    )
                with enough_rows:
                    whole = columns & -lanes
                    offsets = [column_step * lane for lane in range(lanes)]

                    def whole_tile(row: Value, column: Value) -> None:
                        first = source + column * column_step
                        tile([first + offset for offset in offsets], row, target + column * target_size, None)

                    if self.follow_source:
                        with k.loop(0, whole, lanes) as column, k.loop(0, rows, quad) as row:
                            whole_tile(row, column)
                    else:
                        with k.loop(0, rows, quad) as row, k.loop(0, whole, lanes) as column:
                            whole_tile(row, column)
                    with k.when(whole < columns):
                        starts = [source + (whole + lane).at_most(columns - 1) * column_step for lane in range(lanes)]
                        with k.loop(0, rows, quad) as row:
                            tile(starts, row, target + whole * target_size, None if self.padded else columns - whole)
        return k.finish()
