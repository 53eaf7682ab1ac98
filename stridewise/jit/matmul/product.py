"""A batch of matrix products, with as few axes as possible, and turned the way that suits the tiles."""

from collections.abc import Sequence
from typing import NamedTuple

from ..contraction.arithmetic import Arithmetic
from ..contraction.factors import Factors
from ..isa import Isa
from ..schedule import round_up, whole
from ..views import Epilogue, View, merge_axes


class Product(NamedTuple):
    """The views have steps for the batch axes, of which there is at least one, and then for their two others."""

    batch: list[int]
    rows: int
    columns: int
    depth: int
    a: View
    b: View
    epilogue: Epilogue
    arithmetic: Arithmetic
    constant_b: int | None
    """B's slot, if it is a constant."""


def is_dense(view: View, axis: int) -> bool:
    return view.steps[axis] == view.dtype.itemsize


def _better_turned(rows: int, columns: int, depth: int, a_by_rows: bool, dst_by_rows: bool, lanes: int) -> bool:
    """Whether the lanes should run along the rows. `a_by_rows` and `dst_by_rows` say that those are dense that way."""
    if 2 * columns <= lanes:
        return (columns == 1 and depth > 8) or (a_by_rows and rows > lanes)
    # Transposing the result costs about as much as leaving a tenth of the lanes idle.
    return dst_by_rows and rows / round_up(rows, lanes) > 0.9 * columns / round_up(columns, lanes)


def product_of(shape: Sequence[int], depth: int, factors: Factors, isa: Isa, may_turn: bool = True) -> Product:
    """`shape` is the result's."""
    a, b, constants, epilogue, arithmetic, _ = factors
    rank, columns, slot = len(shape), shape[-1], 1
    # The rows are just one more batch axis along which B stays put, so they join the batch axes of that kind.
    along_rows = View(b.address, (*b.steps[:-2], 0), b.dtype)
    blocks, found = merge_axes(list(map(whole, shape)), [a, along_rows, *epilogue.views], range(rank - 1))
    sizes, axes = [block.limit for block in blocks], list[int | None](found)
    rows, row_axis = (sizes.pop(), axes.pop()) if found and not along_rows.steps[found[-1]] else (1, None)
    if not axes:
        sizes, axes = [1], [None]
    a_axes, b_axes = [*axes, row_axis, rank - 1], [*axes, rank - 2, rank - 1]
    a, b, epilogue = a.pick(a_axes), b.pick(b_axes), epilogue.map(lambda view: view.pick(a_axes))

    # The factors of a dot product of bytes differ in type, so they cannot change places.
    may_turn = may_turn and rows > 1 and arithmetic.per_lane < 4
    lanes = isa.lanes(arithmetic.sums)
    if may_turn and _better_turned(rows, columns, depth, is_dense(a, -2), is_dense(epilogue.dst, -2), lanes):
        turn = [*range(len(axes)), -1, -2]
        a, b, epilogue = b.pick(turn), a.pick(turn), epilogue.map(lambda view: view.pick(turn))
        rows, columns, slot = columns, rows, 0
    return Product(sizes, rows, columns, depth, a, b, epilogue, arithmetic, slot if constants[slot] else None)
