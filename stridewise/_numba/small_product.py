"""Small matrix products of any shape, without a plan.

Templates of the real planner cannot do this job, for two reasons:

- A template serves only the sizes for which the planner branches alike, and small sizes cross most of its branches:
  with AVX-512, 720 shapes of up to 64 on a side took 128 templates. Python makes each, and these calls promise never
  to take the GIL.
- Each call would still find its template, refit it, and go through the driver and `Cover`. Finding and running a plan
  that needs no refitting already takes longer than a whole 8 x 8 product here (see docs/numba.md).

So only the loops are this package's own. The tiles are the plans', and so are the bits: this takes only the products
for which `jit.matmul.order` is sure in what order a plan would make each sum.
"""

from contextlib import ExitStack
from typing import NamedTuple

from ..jit.codegen.values import ADDRESS, Value
from ..jit.contraction.inner_tile import InnerTile
from ..jit.contraction.output import Destination
from ..jit.contraction.tile import TileArguments
from ..jit.contraction.tiling import inner_tile
from ..jit.elementwise.operands import OperandWords
from ..jit.isa import Isa
from ..jit.matmul import order
from ..jit.schedule import WORD
from ..primitives.dtypes import BOOL
from .small import FrameReader, SmallOperand, Typed
from .small_tiles import MOST_DEPTH, multiply

_MOST_STEPS = 1 << 17
"""Rows, times the depth, times the vectors in a row. Beyond this, a plan's blocking and threads are worth the GIL
that making it takes. It is about 100 x 100 x 100 in float32 with AVX2. Set on Zen 1; not swept."""
_MOST_MATRICES = 1 << 11
"""From about here on a plan may have a better kernel, in `jit.matmul.tiny`."""
_HELPER_ROWS = 1, 2, 4, 8
"""The most rows of the matrix that each helper is for, though the last takes any number."""


class SmallProduct(NamedTuple):
    """The result has the accumulator's type."""

    isa: Isa
    result: Typed
    inputs: tuple[Typed, ...]
    allocates: bool
    l1_bytes: int

    @property
    def helpers(self) -> list[InnerTile]:
        """For a matrix or a vector times a vector, the kernels that plans use."""
        a, b, dtype = self.inputs[0], self.inputs[1], self.result.dtype
        if a.rank > 2 or b.rank > 1 or any(each.dtype != dtype for each in self.inputs):
            return []
        return [inner_tile(self.isa, dtype, rows=1, columns=rows) for rows in _HELPER_ROWS]

    def generate(self) -> str:
        reader = FrameReader(self.isa, result=self.result, inputs=self.inputs, allocates=self.allocates)
        k, unit, lanes = reader.k, reader.unit, self.isa.lanes(self.result.dtype)
        a, b, *bias = reader.inputs
        has_rows, has_columns = len(a.dims) > 1, len(b.dims) > 1
        rank = max(len(a.dims), len(b.dims), 2)
        a = reader.padded(a, rank)
        b = reader.padded(b if has_columns else b._replace(dims=[*b.dims, unit]), rank)

        def as_matrices(operand: SmallOperand) -> SmallOperand:
            """Gives the result, or a bias, the dims (batch..., row, column), even where a factor is a vector."""
            dims = reader.padded(operand, self.result.rank).dims + [unit] * (not has_columns)
            return operand._replace(dims=dims if has_rows else [*dims[:-1], unit, dims[-1]])

        batch = list(map(reader.broadcast, a.dims[:-2], b.dims[:-2]))
        rows, depth, columns = a.dims[-2].size, a.dims[-1].size, b.dims[-1].size
        reader.require(depth.equals(b.dims[-2].size))
        reader.require_at_most(_MOST_MATRICES, batch)
        reader.require_at_most(_MOST_STEPS, [*batch, rows, depth, (columns + (lanes - 1)) // lanes])
        result = reader.result([*batch, *[rows] * has_rows, *[columns] * has_columns], in_place=False)
        by_inner_tile = self._is_one_inner_product(a, b) if self.helpers else k.constant(0, BOOL)
        for operand in map(as_matrices, (result, *bias)):
            for dim, size in zip(operand.dims, [*batch, rows, columns]):
                reader.require(dim.size.equals(1) | dim.size.equals(size))
            reader.require(operand.is_dense(-1))
            by_inner_tile &= operand.is_dense(-2)
        reader.require(by_inner_tile | self._is_one_chain(a, b))

        c, *bias = map(as_matrices, (reader.allocated(result), *bias))
        with k.either(by_inner_tile) as (inner_products, outer_products):
            with inner_products:
                if self.helpers:
                    _call_inner_tile(reader, c, a=a, vector=b, bias=bias[0] if bias else None)
            with outer_products, ExitStack() as loops:
                index = [loops.enter_context(k.loop(0, size)) for size in batch]
                c, a, b, *bias = [SmallOperand(each.at(index), each.dims[-2:], each.dtype) for each in (c, a, b, *bias)]
                multiply(k, c, a=a, b=b, bias=bias[0] if bias else None)
        return reader.finish()

    def _is_one_chain(self, a: SmallOperand, b: SmallOperand) -> Value:
        dtype, depth = self.result.dtype, b.dims[-2]
        return (depth.size <= MOST_DEPTH) & order.surely_one_chain(
            rows=a.dims[-2].size, columns=b.dims[-1].size, depth=depth.size,
            b_depth_step=depth.step, b_strided=~b.is_dense(-2),
            dtype=dtype, lanes=self.isa.lanes(dtype), l1_bytes=self.l1_bytes,
        )  # fmt: skip

    def _is_one_inner_product(self, a: SmallOperand, vector: SmallOperand) -> Value:
        dtype, dense = self.result.dtype, a.is_dense(-1) & vector.is_dense(-2)
        return dense & order.surely_one_inner_product(
            depth=a.dims[-1].size, dtype=dtype, lanes=self.isa.lanes(dtype), l1_bytes=self.l1_bytes
        )


def _call_inner_tile(
    reader: FrameReader, c: SmallOperand, *, a: SmallOperand, vector: SmallOperand, bias: SmallOperand | None
) -> None:
    """Transposed, as in a plan: the vector is the one row of A, and the rows of `a` are the columns of B."""
    k, rows, row_step = reader.k, a.dims[0].size, a.dims[0].step
    words = len(TileArguments._fields) + len(Destination._fields) + 2 * len(OperandWords._fields)
    args = k.record(TileArguments, k.stack(words * WORD))
    args.first_batch = args.first_row = args.first_column = args.a_batch_step = args.a_row_step = args.b_batch_step = 0
    args.batches, args.rows, args.columns, args.depth = 1, 1, rows, a.dims[1].size
    args.a, args.b, args.b_panel_step = vector.address, a.address, row_step
    target = k.record(Destination, args.tail)
    target.batch_step = target.row_step = target.bounds = 0
    target.address = c.address
    target.first_addend, target.addends_stop = 1, 2 if bias else 1
    if bias:
        addend = k.record(OperandWords, target.tail)[1]
        addend.address, addend.column_step = bias.address, bias.dims[0].step
        addend.plane_step = addend.row_step = 0
    helper = k.integer(0)
    for most in _HELPER_ROWS[:-1]:
        helper = (rows > most).choose(helper + 1, helper)
    k.call(reader.helper(helper), args.address_, k.constant(0, ADDRESS))
