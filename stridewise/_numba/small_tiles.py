"""The kernels that make one small matrix product: the plans' tiles, in loops that take any sizes and strides."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ..jit.codegen import access
from ..jit.codegen.builder import Builder, Record
from ..jit.codegen.conversion import convert
from ..jit.codegen.values import Value
from ..jit.contraction.arithmetic import Arithmetic
from ..jit.contraction.inner_tile import InnerTile
from ..jit.contraction.output import FinishedTile
from ..jit.contraction.tile import OuterProducts, consecutive
from ..jit.isa import Isa
from ..jit.schedule import Address
from ..primitives.dtypes import BOOL, FLOAT64, INT64, DType

MOST_DEPTH = 128
"""It bounds the copy of a panel on the caller's stack, to 16 KiB with AVX-512."""
_HEIGHTS = 6, 4, 2, 1
"""The largest tile, of two vectors, is the plans' for AVX2, and fits the registers of every ISA."""


class Matrices(NamedTuple):
    """c = alpha a b + beta addend. The rows of `c` are dense, and those of `addend` dense or one element."""

    rows: int
    columns: int
    depth: int
    a: Address
    a_row_step: int
    a_depth_step: int
    b: Address
    b_depth_step: int
    b_column_step: int
    c: Address
    c_row_step: int
    addend: Address
    addend_row_step: int
    addend_column_step: int
    alpha: int
    beta: int
    """Each is a float64, or an int64 for a sum of integers. Only a beta of exactly 0 leaves `addend` unread."""


class ProductTypes(NamedTuple):
    a: DType
    b: DType
    c: DType
    addend: DType | None
    has_alpha: bool
    has_beta: bool


def _store(
    k: Builder, args: Record, types: ProductTypes, *, sums: dict[tuple[Value, Value], Value], count: Value | None = None
) -> None:
    """`sums` are by their first row and column. They may overlap, and `addend` may be `c`: all loads come first."""
    tile = FinishedTile(k, [[vector] for vector in sums.values()], count)

    def offsets(row_step: Value, column_step: Value | int) -> list[Value]:
        return [row * row_step + column * column_step for row, column in sums]

    def number(name: str) -> Value:
        return k.load(args.field(name), FLOAT64 if types.c.kind == "f" else INT64)

    if types.has_alpha:
        tile.scale(convert(number("alpha"), types.c))
    if types.addend is not None:
        with k.when(number("beta").differs(0) if types.has_beta else k.constant(1, BOOL)):
            step, factor = args.addend_column_step, convert(number("beta"), types.c) if types.has_beta else None
            places = offsets(args.addend_row_step, step)
            tile.add_matrix(args.addend, places, column_step=step, dtype=types.addend, factor=factor)
    tile.store(args.c, offsets(args.c_row_step, types.c.itemsize))


class SmallInnerProducts(NamedTuple):
    """For factors that are dense along K, and all in one dtype."""

    isa: Isa
    types: ProductTypes
    width: int

    def generate(self) -> str:
        k, tile = Builder(self.isa), InnerTile(self.isa, self.types.c, rows=1, columns=self.width)
        args = k.arguments(Matrices)
        columns = args.columns
        with k.loop(0, columns, self.width) as column:
            starts = [args.b + at for at in consecutive(column, self.width, stop=columns)(args.b_column_step)]
            with k.loop(0, args.rows) as row:
                ((sums,),) = tile.sums(k, a_rows=[args.a + row * args.a_row_step], b_columns=starts, depth=args.depth)
                _store(k, args, self.types, sums={(row, column): sums}, count=(columns - column).at_most(self.width))
        return k.finish()


class SmallPanel(NamedTuple):
    """For more than half of `width` columns, and at most that many. Each sum is one chain along K.

    A row is two vectors of half that width: one at its start and one at its end, so they overlap unless it is full.
    That takes no masks, which some ISAs lack, and whose stores a following call would have to wait for.

        copy B to the stack, unless it can be read in place
        for each 6 rows, then 4, 2 and 1: a tile over all of K, its addend, and the store
    """

    isa: Isa
    types: ProductTypes
    width: int
    """A power of two, up to two whole vectors."""

    def generate(self) -> str:
        dtype, vectors = self.types.c, 1 if self.width <= 2 else 2
        lanes = self.width // vectors
        k = Builder(replace(self.isa, vector_bytes=lanes * dtype.itemsize))
        args, row = k.arguments(Matrices), k.variable(0)
        columns = [k.integer(0), args.columns - lanes][:vectors]
        b, b_step, b_offsets = self._readable(k, args, columns)

        def load_b(b_row: Value, index: int) -> Value:
            return k.load(b_row + b_offsets[index], dtype, lanes)

        def fits(height: int) -> Value:
            return row.value + height <= args.rows

        for height in _HEIGHTS:
            with k.repeat(partial(fits, height)):
                rows = [row.value + index for index in range(height)]
                a_rows = [args.a + offset for offset in consecutive(row.value, height)(args.a_row_step)]
                tile = OuterProducts(
                    k, Arithmetic(sums=dtype, a=self.types.a, b=dtype), a_rows=a_rows, a_step=args.a_depth_step,
                    b_row=b, b_step=b_step, vectors=vectors, load_b=load_b,
                )  # fmt: skip
                with k.loop(0, args.depth):
                    tile.advance()
                sums = {(i, j): each for i, cells in zip(rows, tile.sums()) for j, each in zip(columns, cells)}
                _store(k, args, self.types, sums=sums)
                row.value += height
        return k.finish()

    def _readable(self, k: Builder, args: Record, columns: list[Value]) -> tuple[Value, Value, list[Value]]:
        """B with dense rows in the type of the sums: its address, its step along K, and the offset of each vector."""
        source, dtype, size = self.types.b, self.types.c, k.isa.vector_bytes
        lanes, pitch, column_step = k.isa.lanes(dtype), len(columns) * size, args.b_column_step
        start, step, last = k.variable(args.b), k.variable(args.b_depth_step), k.variable(columns[-1] * dtype.itemsize)
        is_dense = column_step.equals(source.itemsize) | (self.width == 1)

        def copy(is_dense: bool) -> None:
            with k.loop(0, args.depth) as position:
                for index, column in enumerate(columns):
                    at = start.value + position * step.value + column * column_step
                    vector = k.load(at, source, lanes) if is_dense else access.gather(k, at, column_step, source, lanes)
                    k.store(buffer + position * pitch + index * size, convert(vector, dtype))
            start.value, step.value, last.value = buffer, k.integer(pitch), k.integer(pitch - size)

        buffer = k.stack(MOST_DEPTH * pitch)
        with k.either(is_dense) as (dense, strided):
            with dense:
                if source != dtype:
                    copy(is_dense=True)
            with strided:
                copy(is_dense=False)
        return start.value, step.value, [k.integer(0), last.value]
