"""Small matrix products of any shape.

The bits must be those of a plain call. So this takes only the products for which it can tell, from the rules in
`jit.matmul.blocking`, in what order a plan would make each sum.
"""

from contextlib import ExitStack
from typing import NamedTuple

from ..jit.codegen.values import ADDRESS, Value
from ..jit.contraction.dot import Dot
from ..jit.contraction.output import Destination
from ..jit.contraction.tile import TileArguments
from ..jit.contraction.tiling import dot_shape
from ..jit.elementwise.kernel import OperandWords
from ..jit.isa import Isa
from ..jit.schedule import WORD
from ..primitives.dtypes import BOOL
from .small import FrameReader, SmallOperand, Typed
from .small_tiles import MOST_DEPTH, multiply

_MOST_STEPS = 1 << 17
"""Rows, times the depth, times the vectors in a row. Beyond this, a plan gains enough to be worth making."""
_MOST_MATRICES = 1 << 11
"""For longer batches a plan may have a better kernel."""
_DOT_ROWS = 1, 2, 4, 8
"""The most rows that each helper is for, though the last takes any."""


class SmallProduct(NamedTuple):
    """The result has the accumulator's type."""

    isa: Isa
    result: Typed
    inputs: tuple[Typed, ...]
    allocates: bool
    l1_bytes: int

    @property
    def helpers(self) -> list[Dot]:
        """For a matrix or a vector times a vector, the kernels that plans use."""
        (a, b, *_), dtype = self.inputs, self.result.dtype
        if a.rank > 2 or b.rank > 1 or any(each.dtype != dtype for each in self.inputs):
            return []
        return [Dot(self.isa, dtype, *dot_shape(self.isa, 1, rows)) for rows in _DOT_ROWS]

    def generate(self) -> str:
        reader = FrameReader(self.isa, self.result, self.inputs, self.allocates)
        k, unit, lanes = reader.k, reader.unit, self.isa.lanes(self.result.dtype)
        a, b, *bias = reader.inputs
        has_rows, has_columns = len(a.dims) > 1, len(b.dims) > 1
        rank = max(len(a.dims), len(b.dims), 2)
        a, b = reader.padded(a, rank), reader.padded(b._replace(dims=b.dims + [unit] * (not has_columns)), rank)

        def as_matrices(operand: SmallOperand) -> SmallOperand:
            """Of one that has the result's dims, or the last of them."""
            dims = reader.padded(operand, self.result.rank).dims + [unit] * (not has_columns)
            return operand._replace(dims=dims if has_rows else [*dims[:-1], unit, dims[-1]])

        batch = list(map(reader.broadcast, a.dims[:-2], b.dims[:-2]))
        rows, depth, columns = a.dims[-2].size, a.dims[-1].size, b.dims[-1].size
        reader.require(depth.equals(b.dims[-2].size))
        reader.require_at_most(_MOST_MATRICES, batch)
        reader.require_at_most(_MOST_STEPS, [*batch, rows, depth, (columns + (lanes - 1)) // lanes])
        result = reader.result([*batch, *[rows] * has_rows, *[columns] * has_columns], in_place=False)
        by_dots = self._sums_across_lanes(a, b) if self.helpers else k.constant(0, BOOL)
        for operand in map(as_matrices, (result, *bias)):
            for dim, size in zip(operand.dims, [*batch, rows, columns]):
                reader.require(dim.size.equals(1) | dim.size.equals(size))
            reader.require(operand.is_dense(-1))
            by_dots &= operand.is_dense(-2)
        reader.require(by_dots | self._sums_in_one_chain(a, b))

        c, *bias = map(as_matrices, (reader.allocated(result), *bias))
        with k.either(by_dots) as (dots, tiles):
            with dots:
                if self.helpers:
                    _call_dots(reader, c, a, b, *bias)
            with tiles, ExitStack() as loops:
                index = [loops.enter_context(k.loop(0, size)) for size in batch]
                multiply(k, *[SmallOperand(each.at(index), each.dims[-2:], each.dtype) for each in (c, a, b, *bias)])
        return reader.finish()

    @property
    def _slab(self) -> int:
        """The depth beyond which plans for the tiles sum in parts."""
        return min(self.l1_bytes // 16, 2048) // self.result.dtype.itemsize

    def _sums_in_one_chain(self, a: SmallOperand, b: SmallOperand) -> Value:
        """Plans spread a sum over the lanes if the result is narrow, or if it has few rows and B is dense along the
        depth. They cut it short if B's rows are far apart."""
        (rows, _), (depth, b_step), (columns, _) = a.dims[-2], *b.dims[-2:]
        lanes = self.isa.lanes(self.result.dtype)
        across_lanes = (depth >= lanes) & ((columns * 2 <= lanes) | ((rows <= 6) & b.is_dense(-2)))
        in_parts = (depth > min(MOST_DEPTH, self._slab)) | ((depth > 16) & (depth * abs(b_step) > self.l1_bytes))
        return ~(across_lanes | in_parts)

    def _sums_across_lanes(self, a: SmallOperand, vector: SmallOperand) -> Value:
        """Whether a plan would make each element one dot product, all on the same kernel."""
        depth, lanes = a.dims[-1].size, self.isa.lanes(self.result.dtype)
        return a.is_dense(-1) & vector.is_dense(-2) & (depth >= max(9, lanes)) & (depth < min(8 * self._slab, 4096))


def _call_dots(
    reader: FrameReader, c: SmallOperand, a: SmallOperand, vector: SmallOperand, bias: SmallOperand | None = None
) -> None:
    """The kernels see the vector as the one row, and the rows of `a` as columns."""
    k, (rows, row_step) = reader.k, a.dims[0]
    words = len(TileArguments._fields) + len(Destination._fields) + 2 * len(OperandWords._fields)
    args = k.record(TileArguments, k.stack(words * WORD))
    args.first_batch = args.first_row = args.first_column = args.a_batch_step = args.a_row_step = args.b_batch_step = 0
    args.batches, args.rows, args.columns, args.depth = 1, 1, rows, a.dims[1].size
    args.a, args.b, args.b_panel_step = vector.address, a.address, row_step
    target = k.record(Destination, args.tail)
    target.batch_step = target.row_step = target.bounds = 0
    target.address, target.first_addend, target.addends_stop = c.address, 1, 2 if bias else 1
    if bias:
        addend = k.record(OperandWords, target.tail)[1]
        addend.address, addend.plane_step, addend.row_step, addend.column_step = bias.address, 0, 0, bias.dims[0].step
    helper = k.integer(0)
    for most in _DOT_ROWS[:-1]:
        helper = (rows > most).choose(helper + 1, helper)
    k.call(reader.helper(helper), args.address_, k.constant(0, ADDRESS))
