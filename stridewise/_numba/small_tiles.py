"""One small matrix product: the plans' register tile, with loops around it that take any sizes and strides.

for each panel of two vectors, or of one at the end
  copy the panel of B to the stack, unless it can be read in place
  for each 6 rows, then 4, 2 and 1: a tile over all of K, the bias, and the store
"""

from functools import partial

from ..jit.codegen import access
from ..jit.codegen.builder import Builder
from ..jit.codegen.conversion import convert
from ..jit.codegen.values import Value
from ..jit.contraction.arithmetic import Arithmetic
from ..jit.contraction.output import FinishedTile
from ..jit.contraction.tile import OuterProducts, consecutive
from ..primitives.dtypes import DType
from .small import Dim, SmallOperand

MOST_DEPTH = 128
"""It bounds the copy of a panel on the caller's stack, to 16 KiB with AVX-512."""
_HEIGHTS, _VECTORS = (6, 4, 2, 1), 2
"""The largest tile is the plans' for AVX2, and fits the registers of every ISA."""


def multiply(k: Builder, c: SmallOperand, *, a: SmallOperand, b: SmallOperand, bias: SmallOperand | None) -> None:
    """Each sum is one chain along K. The rows of `c` are dense, and those of `bias` dense or one element."""
    lanes = k.isa.lanes(c.dtype)
    rows, columns = [dim.size for dim in c.dims]
    buffer = k.stack(MOST_DEPTH * _VECTORS * k.isa.vector_bytes)

    def panel(column: Value, vectors: int) -> None:
        count = (columns - column - (vectors - 1) * lanes).at_most(lanes)
        source = b._replace(address=b.at([k.integer(0), column]))
        b_panel = _readable(k, source, dtype=c.dtype, vectors=vectors, last=count, buffer=buffer)
        row = k.variable(0)

        def fits(height: int) -> Value:
            return row.value + height <= rows

        for height in _HEIGHTS:
            with k.repeat(partial(fits, height)):
                corner, offsets = [row.value, column], consecutive(k.integer(0), height)
                first_row = a.at([row.value])
                a_rows = [first_row + offset for offset in offsets(a.dims[0].step)]
                tile = FinishedTile(k, _sums(k, a, b_panel, a_rows=a_rows, vectors=vectors), count)
                if bias:
                    row_step, column_step = [dim.step for dim in bias.dims]
                    tile.add_matrix(bias.at(corner), offsets(row_step), column_step=column_step, dtype=bias.dtype)
                tile.store(c.at(corner), offsets(c.dims[0].step))
                row.value += height

    with k.loop(0, columns, _VECTORS * lanes) as column, k.either(columns - column > lanes) as (wide, narrow):
        with wide:
            panel(column, _VECTORS)
        with narrow:
            panel(column, 1)


def _readable(k: Builder, b: SmallOperand, *, dtype: DType, vectors: int, last: Value, buffer: Value) -> SmallOperand:
    """A panel of B whose rows are whole vectors of `dtype`: where it lies if it can be, or else a copy in `buffer`.

    The source has `last` lanes in the last vector of each row.
    """
    depth, depth_step, column_step = b.dims[0].size, b.dims[0].step, b.dims[1].step
    lanes, pitch, counts = k.isa.lanes(dtype), vectors * k.isa.vector_bytes, [*[None] * (vectors - 1), last]
    dense = b.is_dense(-1)
    in_place = dense & last.equals(lanes) & (b.dtype == dtype)
    with k.when(~in_place), k.either(dense) as branches:
        for branch, is_dense in zip(branches, (True, False)):
            with branch, k.loop(0, depth) as position:
                for index, count in enumerate(counts):
                    source = b.at([position, k.integer(index * lanes)])
                    if is_dense:
                        vector = access.load(k, source, b.dtype, lanes, count)
                    else:
                        vector = access.gather(k, source, column_step, b.dtype, lanes, count)
                    k.store(buffer + position * pitch + index * k.isa.vector_bytes, convert(vector, dtype))
    return SmallOperand(in_place.choose(b.address, buffer), [Dim(depth, in_place.choose(depth_step, pitch))], dtype)


def _sums(k: Builder, a: SmallOperand, b: SmallOperand, *, a_rows: list[Value], vectors: int) -> list[list[Value]]:
    def load_b(b_row: Value, index: int) -> Value:
        return k.load(b_row + index * k.isa.vector_bytes, b.dtype, k.isa.lanes(b.dtype))

    tile = OuterProducts(
        k, Arithmetic(sums=b.dtype, a=a.dtype, b=b.dtype), a_rows=a_rows, a_step=a.dims[1].step,
        b_row=b.address, b_step=b.dims[0].step, vectors=vectors, load_b=load_b,
    )  # fmt: skip
    with k.loop(0, b.dims[0].size):
        tile.advance()
    return tile.sums()
