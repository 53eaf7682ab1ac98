"""Small matrix products of any shape, without a plan.

Templates of the real planner cannot do this job, for two reasons:

- A template serves only the sizes for which the planner branches alike, and small sizes cross most of its branches:
  with AVX-512, 720 shapes of up to 64 on a side took 128 templates. Python makes each, and these calls promise never
  to take the GIL.
- Each call would still find its template, refit it, and go through the driver and `Cover`. Finding and running a plan
  that needs no refitting already takes longer than a whole 8 x 8 product here.

So only the loops are this package's own. The tiles are the plans', and so are the bits: this takes only the products
for which `jit.matmul.order` is sure in what order a plan would make each sum.
"""

from contextlib import ExitStack
from typing import Any, NamedTuple

from ..jit.codegen.builder import Record
from ..jit.codegen.values import ADDRESS, Value, ir_type
from ..jit.isa import Isa
from ..jit.matmul import order
from ..jit.schedule import WORD, Kernel
from ..primitives.dtypes import BOOL, INT64
from .small import Dim, FrameReader, SmallForm, SmallOperand
from .small_tiles import MOST_DEPTH, Matrices, ProductTypes, SmallInnerProducts, SmallPanel

_MOST_STEPS = 1 << 17
"""Rows, times the depth, times the vectors in a row. Beyond this, a plan's blocking and threads are worth the GIL
that making it takes. It is about 100 x 100 x 100 in float32 with AVX2. Set on Zen 1; not swept."""
_MOST_MATRICES = 1 << 11
"""From about here on a plan may have a better kernel, in `jit.matmul.tiny`."""


class SmallProduct(NamedTuple):
    """The result has the accumulator's type."""

    isa: Isa
    form: SmallForm
    """Its attributes are none, or gemm's alpha, beta, trans_a and trans_b."""
    l1_bytes: int

    @property
    def _panel_widths(self) -> list[int]:
        return [1 << power for power in range(self.isa.lanes(self.form.result.dtype).bit_length() + 1)]

    @property
    def _types(self) -> ProductTypes:
        a, b, *addends = [each.dtype for each in self.form.inputs]
        addend = addends[0] if addends else None
        has_alpha, has_beta = [each != ("constant", 1) for each in self.form.attributes[:2]] or (False, False)
        return ProductTypes(a, b, self.form.result.dtype, addend=addend, has_alpha=has_alpha, has_beta=has_beta)

    @property
    def helpers(self) -> list[Kernel]:
        types = self._types
        panels = [SmallPanel(self.isa, types, width) for width in self._panel_widths]
        inner = [SmallInnerProducts(self.isa, types, width) for width in order.INNER_WIDTHS]
        return [*panels, *inner * (types.a == types.b == types.c)]

    def generate(self) -> str:
        reader = FrameReader(self.isa, self.form)
        k, unit, dtype = reader.k, reader.unit, self.form.result.dtype
        (a, b, *addends), lanes = reader.inputs, self.isa.lanes(dtype)
        alpha, beta, trans_a, trans_b = reader.attributes or (1, 1, False, False)
        alpha, beta = self._factor(reader, alpha), self._factor(reader, beta)
        has_rows, has_columns = len(a.dims) > 1, len(b.dims) > 1
        a, b, rank = _swapped(reader, a, trans_a), _swapped(reader, b, trans_b), max(len(a.dims), len(b.dims), 2)
        a = reader.padded(a, rank)
        b = reader.padded(b if has_columns else b._replace(dims=[*b.dims, unit]), rank)

        def as_matrices(operand: SmallOperand) -> SmallOperand:
            """Gives the result, or an addend, the dims (batch..., row, column), even where a factor is a vector."""
            dims = reader.padded(operand, self.form.result.rank).dims + [unit] * (not has_columns)
            return operand._replace(dims=dims if has_rows else [*dims[:-1], unit, dims[-1]])

        batch = list(map(reader.broadcast, a.dims[:-2], b.dims[:-2]))
        rows, depth, columns = a.dims[-2].size, a.dims[-1].size, b.dims[-1].size
        reader.require(depth.equals(b.dims[-2].size))
        count = reader.require_at_most(_MOST_MATRICES, batch)
        reader.require_at_most(_MOST_STEPS, [*batch, rows, depth, (columns + (lanes - 1)) // lanes])
        result = reader.result([*batch, *[rows] * has_rows, *[columns] * has_columns], in_place=[2])
        c, *addends = map(as_matrices, (result, *addends))
        for addend in addends:
            for dim, size in zip(addend.dims, [*batch, rows, columns]):
                reader.require(dim.size.equals(1) | dim.size.equals(size))
        for operand in (c, *addends):
            reader.require(operand.is_dense(-1))

        sizes = order.ProductSizes(
            rows=rows, columns=columns, depth=depth, dtype=dtype, lanes=lanes, l1_bytes=self.l1_bytes
        )
        steps: Any = {"a_steps": [dim.step for dim in a.dims], "b_depth_step": b.dims[-2].step}
        is_inner = k.variable(k.constant(0, BOOL))
        with k.when(~order.is_shallow(sizes)):
            inner = count.equals(1) & order.surely_one_inner_product(sizes, **steps) & (a.dtype == b.dtype == dtype)
            for operand in (c, *addends):
                inner &= columns.differs(1) | operand.is_dense(-2)
            is_inner.value = inner
            with k.when(~inner):
                is_chain = order.surely_one_chain(sizes, **steps, itemsizes=(a.dtype.itemsize, b.dtype.itemsize))
                reader.require(is_chain & (depth <= MOST_DEPTH))

        args = k.record(Matrices, k.stack(len(Matrices._fields) * WORD))
        args.depth = depth
        for name, factor in (("alpha", alpha), ("beta", beta)):
            if factor is not None:
                k.store(args.field(name), factor)
        operands = a, b, as_matrices(reader.allocated(result)), *addends
        with ExitStack() as loops:
            index = [loops.enter_context(k.loop(0, size)) for size in batch]
            self._multiply(
                reader, args, [SmallOperand(x.at(index), x.dims[-2:], x.dtype) for x in operands], is_inner.value
            )
        return reader.finish()

    def _multiply(self, reader: FrameReader, args: Record, operands: list[SmallOperand], is_inner: Value) -> None:
        """`operands` are the matrices a, b, c and any addend."""
        k, widest, (a, b, c, *addends) = reader.k, self._panel_widths[-1], operands
        rows, columns = [dim.size for dim in c.dims]

        def call(helper: Value, a: SmallOperand, b: SmallOperand, c: SmallOperand, *addends: SmallOperand) -> None:
            args.rows, args.columns = [dim.size for dim in c.dims]
            args.a, args.a_row_step, args.a_depth_step = a.words
            args.b, args.b_depth_step, args.b_column_step = b.words
            args.c, args.c_row_step, _ = c.words
            for addend in addends:
                args.addend, args.addend_row_step, args.addend_column_step = addend.words
            k.call(reader.helper(helper), args.address_, k.constant(0, ADDRESS))

        with k.either(is_inner) as (inner_products, outer_products):
            with inner_products:
                helper = len(self._panel_widths) + _log2_above(order.inner_width(rows * columns).at_least(1))
                with k.either(columns.equals(1)) as (one_column, several):
                    with one_column:  # which is made as a row, as in a plan
                        call(helper, *[each.transposed() for each in (b, a, c, *addends)])
                    with several:
                        call(helper, *operands)
            with outer_products, k.either((columns - 1).within(k.integer(widest))) as (one_panel, others):
                with one_panel:  # which has nothing to keep across the call
                    call(_log2_above(columns), *operands)
                with others, k.loop(0, columns, widest) as column:
                    width = (columns - column).at_most(widest)
                    call(_log2_above(width), a, *[each.columns(column, width) for each in (b, c, *addends)])

    def _factor(self, reader: FrameReader, number: Value | float) -> Value | None:
        """None for 1. A sum of integers takes only integers, since Python must say whether a float is whole."""
        if not isinstance(number, Value) and number == 1:
            return None
        if self.form.result.dtype.kind == "f":
            return reader.real(number)
        reader.require(reader.k.constant(not isinstance(number, Value) or number.dtype == INT64, BOOL))
        return number if isinstance(number, Value) else reader.k.integer(int(number))


def _log2_above(count: Value) -> Value:
    """Rounded up, for a positive count."""
    return 64 - Value(count.code, count.code.ctlz((count - 1).raw, ir_type(BOOL)(0)), INT64)


def _swapped(reader: FrameReader, operand: SmallOperand, flag: Value | bool) -> SmallOperand:
    """With the last two dims exchanged if `flag` is set. A vector stays as it is."""
    if isinstance(flag, Value):
        reader.require(flag.within(reader.k.integer(2)))
    if len(operand.dims) < 2 or flag is False:
        return operand
    if not isinstance(flag, Value):
        return operand.transposed()
    pairs = zip(operand.transposed().dims, operand.dims)
    return operand._replace(dims=[Dim(*map(flag.differs(0).choose, *pair)) for pair in pairs])
