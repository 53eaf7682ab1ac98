"""The loops of `jit:numba`. Each works on one block, and reads its arguments by position from the words at `p`.

Addresses and steps are in bytes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import register_jitable

from ...primitives.dtypes import DType
from ..runtime.numba_kernels import Words, accessors
from .plan import VECTOR_BYTES
from .scalars import HELPERS, Scalar
from .vectors import operations_on

Loop = Callable[[Words, Words], None]

for _helper in HELPERS:
    register_jitable(error_model="numpy")(_helper)


def saturating(source: DType, target: DType) -> Scalar:
    least, most = target.type(np.iinfo(target).min), target.type(np.iinfo(target).max)
    narrow = target.type
    if source.kind == "f":
        low, beyond = float(least), float(int(most) + 1)
        return lambda x, _, __: (
            narrow(0) if x != x else least if x <= low else most if np.rint(x) >= beyond else narrow(np.rint(x))
        )
    low, high = source.type(max(int(least), np.iinfo(source).min)), source.type(min(int(most), np.iinfo(source).max))
    return lambda x, _, __: least if x < low else most if x > high else narrow(x)


def elementwise(scalar: Scalar, source: DType, target: DType) -> Loop:
    """Takes rows and columns, then (address, row step, column step) for the target and for three sources."""
    (read, _), (_, write) = accessors(source), accessors(target)
    function, source_size, target_size = register_jitable(error_model="numpy")(scalar), source.itemsize, target.itemsize

    def loop(p: Words, _: Words) -> None:
        # LLVM adds a vector loop for steps of one element.
        columns, step = p[1], p[4] // target_size
        a_step, b_step, c_step = p[7] // source_size, p[10] // source_size, p[13] // source_size
        for i in range(p[0]):
            row, a, b, c = p[2] + i * p[3], p[5] + i * p[6], p[8] + i * p[9], p[11] + i * p[12]
            for j in range(columns):
                write(row, j * step, function(read(a, j * a_step), read(b, j * b_step), read(c, j * c_step)))

    return loop


def add_tiles(a: DType, total: DType) -> Loop:
    """Takes `products.Products`. The rows of B and of the sums are dense, of type `total`, and padded to whole vectors.

    A tile is four rows by one vector: eight of SSE2's registers, which is enough to hide the latency of an addition.
    """
    (read_a, _), widen, size = accessors(a), total.type, total.itemsize
    zeros, load, store, add, spread, times = operations_on(total)
    slot = VECTOR_BYTES if total.kind == "c" else VECTOR_BYTES // 2

    def loop(p: Words, _: Words) -> None:
        columns, depth, sums, sums_row, a_start, a_row, a_depth = p[1], p[2], p[3], p[4], p[5], p[6], p[7]
        b_start, b_depth, strip = p[8], p[9], p[11]
        first, stop = _rows_on_image(p)
        for i in range(first, stop, 4):
            for k in range(depth):
                for within in range(4):  # rows from `stop` on repeat the first, and are not stored
                    element = read_a(a_start + (i + within if i + within < stop else i) * a_row + k * a_depth, 0)
                    spread(strip + (4 * k + within) * slot, widen(element))
            for column in range(0, columns * size, VECTOR_BYTES):
                s0 = s1 = s2 = s3 = zeros()
                for k in range(depth):
                    b, at = load(b_start + k * b_depth + column), strip + 4 * k * slot
                    s0, s1 = add(s0, times(at, b)), add(s1, times(at + slot, b))
                    s2, s3 = add(s2, times(at + 2 * slot, b)), add(s3, times(at + 3 * slot, b))
                row = sums + i * sums_row + column
                store(row, add(load(row), s0))
                if i + 1 < stop:
                    store(row + sums_row, add(load(row + sums_row), s1))
                if i + 2 < stop:
                    store(row + 2 * sums_row, add(load(row + 2 * sums_row), s2))
                if i + 3 < stop:
                    store(row + 3 * sums_row, add(load(row + 3 * sums_row), s3))

    return loop


def add_dots(a: DType, b: DType, total: DType) -> Loop:
    """Takes `products.Products` with any B, and works on one column at a time."""
    (read_a, _), (read_b, _), (read, write), widen = accessors(a), accessors(b), accessors(total), total.type

    @register_jitable(error_model="numpy")
    def term(left: int, right: int) -> Any:
        return widen(read_a(left, 0)) * widen(read_b(right, 0))

    def loop(p: Words, _: Words) -> None:
        columns, depth, sums, sums_row, a_start, a_row, a_depth = p[1], p[2], p[3], p[4], p[5], p[6], p[7]
        b_start, b_depth, b_column, in_fours = p[8], p[9], p[10], depth - depth % 4
        first, stop = _rows_on_image(p)
        for j in range(columns):
            for i in range(first, stop if in_fours else first):
                left, right, value = a_start + i * a_row, b_start + j * b_column, widen(0)
                for _four in range(depth // 4):  # summed in pairs first, so that few additions wait on `value`
                    pair = term(left, right) + term(left + a_depth, right + b_depth)
                    left, right = left + 2 * a_depth, right + 2 * b_depth
                    value = widen(value + (pair + (term(left, right) + term(left + a_depth, right + b_depth))))
                    left, right = left + 2 * a_depth, right + 2 * b_depth
                write(sums + i * sums_row, j, read(sums + i * sums_row, j) + value)
            # The last few terms. A depthwise convolution has no others, so the long loop over rows goes innermost.
            for k in range(in_fours, depth):
                left, factor = a_start + k * a_depth, widen(read_b(b_start + j * b_column + k * b_depth, 0))
                for i in range(first, stop):
                    row = sums + i * sums_row
                    write(row, j, read(row, j) + widen(read_a(left + i * a_row, 0)) * factor)

    return loop


@register_jitable(error_model="numpy")
def _rows_on_image(p: Words) -> tuple[int, int]:
    """The range of the rows that are not padding, from the last three fields of `products.Products`."""
    rows, position, step, positions = p[0], p[12], p[13], p[14]
    first, stop = (step - 1 - position) // step, (positions - position + step - 1) // step
    return first if first > 0 else 0, stop if stop < rows else rows
