"""A batch of products C = A B with as few batch axes as possible, transposed to C' = B' A' if that suits the tiles."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..contraction.arithmetic import Arithmetic
from ..contraction.factors import Factors
from ..isa import Isa
from ..schedule import Address, round_up, whole
from ..views import Epilogue, View, merge_axes
from . import order

_TRANSPOSING_COST = 0.9
"""Storing a transposed C is taken to cost as much as leaving a tenth of the lanes idle. Set on Zen 1; not swept."""


class Product(NamedTuple):
    """The views have steps for the batch axes, of which there is at least one, and then for their matrix's two."""

    batch: list[int]
    rows: int
    columns: int
    depth: int
    """M, N and K."""
    a: View
    b: View
    epilogue: Epilogue
    arithmetic: Arithmetic
    constant_b: int | None
    """B's slot, if it is a constant."""
    expand_b: Callable[..., None] | None = None
    """For a B that is stored in another form: fills a task's panels in place of `pack`, and `b` is then not read."""
    b_range: Address = 0
    """As in `Factors`."""


def is_dense(view: View, axis: int) -> bool:
    return view.steps[axis] == view.dtype.itemsize


def _better_transposed(product: Product, lanes: int) -> bool:
    """Whether the lanes should run along M instead of N."""
    rows, columns = product.rows, product.columns
    a_column_major, c_column_major = is_dense(product.a, -2), is_dense(product.epilogue.dst, -2)
    if order.is_narrow(columns, lanes):
        return (columns == 1 and product.depth > order.SHORT_DEPTH) or (a_column_major and rows > lanes)
    # Each side of this is the share of the lanes that would be filled.
    return c_column_major and rows / round_up(rows, lanes) > _TRANSPOSING_COST * columns / round_up(columns, lanes)


def _transposed(product: Product, constant_a: bool) -> Product:
    axes = [*range(len(product.batch)), -1, -2]
    return product._replace(
        rows=product.columns,
        columns=product.rows,
        a=product.b.pick(axes),
        b=product.a.pick(axes),
        epilogue=product.epilogue.map(lambda view: view.pick(axes)),
        arithmetic=product.arithmetic.transposed,
        constant_b=0 if constant_a else None,
    )


def product_of(factors: Factors, isa: Isa, *, shape: Sequence[int], depth: int, may_transpose: bool = True) -> Product:
    """`shape` is the result's."""
    a, b, epilogue, rank = factors.a, factors.b, factors.epilogue, len(shape)
    # Treat M as one more batch axis, along which B does not move, and merge the axes that continue each other. So a
    # batch of activations by one matrix of weights becomes one product with more rows.
    b_by_rows = View(b.address, (*b.steps[:-2], 0), b.dtype)
    blocks, merged = merge_axes(list(map(whole, shape)), [a, b_by_rows, *epilogue.views], range(rank - 1))
    batch, batch_axes = [block.limit for block in blocks], list[int | None](merged)
    rows, row_axis = 1, None
    if merged and not b_by_rows.steps[merged[-1]]:
        rows, row_axis = batch.pop(), batch_axes.pop()
    if not batch_axes:
        batch, batch_axes = [1], [None]
    a_axes = [*batch_axes, row_axis, rank - 1]
    product = Product(
        batch=batch,
        rows=rows,
        columns=shape[-1],
        depth=depth,
        a=a.pick(a_axes),
        b=b.pick([*batch_axes, rank - 2, rank - 1]),
        epilogue=epilogue.map(lambda view: view.pick(a_axes)),
        arithmetic=factors.arithmetic,
        constant_b=1 if factors.constants[1] else None,
        b_range=factors.b_range,
    )
    # Bytes never change places: an instruction may take one side unsigned, and `factors` has corrected for that.
    # Nor do scaled factors, whose rounding depends on the side.
    may_transpose = may_transpose and rows > 1 and factors.arithmetic.a.itemsize > 1 and not factors.arithmetic.segment
    if may_transpose and _better_transposed(product, isa.lanes(factors.arithmetic.sums)):
        return _transposed(product, constant_a=factors.constants[0])
    return product
