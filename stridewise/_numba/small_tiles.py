"""One small matrix product, by register tiles that take sizes and strides as they come."""

from functools import partial

from ..jit.codegen import access
from ..jit.codegen.builder import Builder
from ..jit.codegen.conversion import convert
from ..jit.codegen.values import Value
from ..jit.contraction.tile import consecutive
from .small import Dim, SmallOperand

MOST_DEPTH = 128
_HEIGHTS, _VECTORS = (6, 4, 2, 1), 2
"""The largest tile leaves three of AVX2's registers for the factors."""


def multiply(k: Builder, c: SmallOperand, a: SmallOperand, b: SmallOperand, bias: SmallOperand | None = None) -> None:
    """Each sum is one chain along the depth. The rows of `c` are dense, and those of `bias` dense or one element."""
    lanes, (rows, columns) = k.isa.lanes(c.dtype), [dim.size for dim in c.dims]
    buffer = k.stack(MOST_DEPTH * _VECTORS * k.isa.vector_bytes)

    def panel(column: Value, vectors: int) -> None:
        counts = [None] * (vectors - 1) + [(columns - column - (vectors - 1) * lanes).at_most(lanes)]
        b_panel = _readable(k, b._replace(address=b.at([k.integer(0), column])), c, counts, buffer)
        done = k.variable(0)

        def fits(height: int) -> Value:
            return done.value + height <= rows

        for height in _HEIGHTS:
            with k.repeat(partial(fits, height)):
                at = [done.value, column]
                sums = _sums(k, a._replace(address=a.at(at[:1])), b_panel, height, vectors)
                if bias:
                    sums = _with_bias(k, sums, bias._replace(address=bias.at(at)), counts)
                starts = [c.at(at) + offset for offset in consecutive(k.integer(0), height)(c.dims[0].step)]
                for index, count in enumerate(counts):
                    shift = index * k.isa.vector_bytes
                    access.store(k, [(start + shift, row[index]) for start, row in zip(starts, sums)], count)
                done.value += height

    with k.loop(0, columns, _VECTORS * lanes) as column, k.either(columns - column > lanes) as (wide, narrow):
        with wide:
            panel(column, _VECTORS)
        with narrow:
            panel(column, 1)


def _readable(k: Builder, b: SmallOperand, c: SmallOperand, counts: list[Value | None], buffer: Value) -> SmallOperand:
    """A panel of B whose rows are whole vectors of the result's type: where it lies if it can be, or else a copy."""
    (depth, depth_step), (_, column_step) = b.dims
    lanes, dense, last = k.isa.lanes(c.dtype), b.is_dense(-1), counts[-1]
    assert last is not None
    pitch, in_place = len(counts) * k.isa.vector_bytes, dense & last.equals(lanes) & (b.dtype == c.dtype)
    with k.when(~in_place), k.either(dense) as branches:
        for branch, is_dense in zip(branches, (True, False)):
            with branch, k.loop(0, depth) as position:
                for index, count in enumerate(counts):
                    source = b.at([position, k.integer(index * lanes)])
                    if is_dense:
                        vector = access.load(k, source, b.dtype, lanes, count)
                    else:
                        vector = access.gather(k, source, column_step, b.dtype, lanes, count)
                    k.store(buffer + position * pitch + index * k.isa.vector_bytes, convert(vector, c.dtype))
    return SmallOperand(in_place.choose(b.address, buffer), [Dim(depth, in_place.choose(depth_step, pitch))], c.dtype)


def _sums(k: Builder, a: SmallOperand, b: SmallOperand, height: int, vectors: int) -> list[list[Value]]:
    lanes, (depth, b_step) = k.isa.lanes(b.dtype), b.dims[0]
    a_rows = [a.address + offset for offset in consecutive(k.integer(0), height)(a.dims[0].step)]
    tile = [[k.variable(k.constant(0, b.dtype, lanes)) for _ in range(vectors)] for _ in a_rows]
    a_offset, b_row = k.variable(0), k.variable(b.address)
    with k.loop(0, depth):
        terms = [k.load(b_row.value + index * k.isa.vector_bytes, b.dtype, lanes) for index in range(vectors)]
        for row, start in zip(tile, a_rows):
            factor = convert(k.load(start + a_offset.value, a.dtype), b.dtype).splat(lanes)
            for cell, term in zip(row, terms):
                cell.value = factor.times_plus(term, cell.value)
        a_offset.value += a.dims[1].step
        b_row.value += b_step
    return [[cell.value for cell in row] for row in tile]


def _with_bias(
    k: Builder, sums: list[list[Value]], bias: SmallOperand, counts: list[Value | None]
) -> list[list[Value]]:
    dtype, lanes = sums[0][0].dtype, sums[0][0].lanes
    starts = [bias.address + offset for offset in consecutive(k.integer(0), len(sums))(bias.dims[0].step)]
    tile = [list(map(k.variable, row)) for row in sums]
    with k.either(bias.dims[1].step.equals(0)) as (per_row, per_element):
        with per_row:
            for row, start in zip(tile, starts):
                for cell in row:
                    cell.value += convert(k.load(start, bias.dtype), dtype).splat(lanes)
        with per_element:
            for row, start in zip(tile, starts):
                for index, (cell, count) in enumerate(zip(row, counts)):
                    address = start + index * lanes * bias.dtype.itemsize
                    cell.value += convert(access.load(k, address, bias.dtype, lanes, count), dtype)
    return [[cell.value for cell in row] for row in tile]
