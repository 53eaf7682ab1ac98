"""A batch of matrix products, with as few axes as possible, and turned the way that suits the tiles."""

from collections.abc import Sequence
from typing import NamedTuple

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


def product_of(
    shape: Sequence[int], depth: int, a: View, b: View, epilogue: Epilogue, constants: Sequence[bool], isa: Isa
) -> Product:
    """`shape` is the result's. A is input 0 and B input 1."""
    rank, columns, slot = len(shape), shape[-1], 1
    # The rows are just one more batch axis along which B stays put, so they join the batch axes of that kind.
    along_rows = View(b.address, (*b.steps[:-2], 0), b.dtype)
    blocks, found = merge_axes(list(map(whole, shape)), [a, along_rows, *epilogue.views], range(rank - 1))
    sizes, axes = [block.limit for block in blocks], list[int | None](found)
    rows, row_axis = (sizes.pop(), axes.pop()) if found and not along_rows.steps[found[-1]] else (1, None)
    if not axes:
        sizes, axes = [1], [None]
    a_axes, b_axes, dst_axes = [row_axis, rank - 1], [rank - 2, rank - 1], [row_axis, rank - 1]

    lanes, dst = isa.lanes(epilogue.accumulator), epilogue.dst
    if row_axis is not None and _better_turned(
        rows, columns, depth, is_dense(a, row_axis), is_dense(dst, row_axis), lanes
    ):
        a, b, rows, columns, slot = b, a, columns, rows, 0
        a_axes, b_axes, dst_axes = b_axes[::-1], a_axes[::-1], dst_axes[::-1]
    a, b, epilogue = a.pick(axes + a_axes), b.pick(axes + b_axes), epilogue.map(lambda view: view.pick(axes + dst_axes))
    return Product(sizes, rows, columns, depth, a, b, epilogue, slot if constants[slot] else None)
