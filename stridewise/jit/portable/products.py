"""Plans `jit:numba` for matmul and convolution. A task adds products to a block of sums in its scratch memory.

    parallel for each batch item, MC rows and NC columns:
        sums = 0
        for each KC of the depth:
            copy B's KC x NC block, in the type of the sums
            `loops.add_tiles`: sums += A's block times that
        run the post-ops, and store

    scratch   sums    [MC][NC, padded]
              B       [KC][NC, padded]
              strip   [KC][MR = 4][one element of A, repeated to fill a register]

A convolution is the same with a further loop over the taps. M is then the output pixels along the last axis, K is one
group's channels and N its filters. Its weights are copied beforehand, as [taps][groups][K][N, padded].

With very few rows or columns, `loops.add_dots` reads both operands where they are.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._symbolic import maximum, minimum
from ...primitives.dtypes import DType
from ...primitives.problem import Problem
from ..contraction.factors import plain_factors
from ..conv.geometry import Conv, conv_of, cycles_of
from ..isa import Isa
from ..schedule import Address, Expr, Plan, Schedule, ceil_div, even_step, whole
from ..views import View, dense_view, epilogue_of, input_view
from .plan import VECTOR_BYTES, NumbaLoop, Passes, pitch_for

_ROWS, _ROW_BYTES, _DEPTH = 128, 1024, 128
"""MC, NC in bytes, and KC. They are derived from the caches of Intel's Nehalem, a CPU without AVX2: B's block takes
half of its 256 KiB of L2, and the strip of A a quarter of its L1."""
_TILE_ROWS = 4
"""MR, which `loops.add_tiles` spells out."""
_STRIP_BYTES = _TILE_ROWS * _DEPTH * VECTOR_BYTES
_COLUMN_MULTIPLE = 16
"""Whole vectors, and whole cache lines of float32."""
_FEW_COLUMNS, _FEW_ROWS = 3, 2
"""Fewer than these waste too much of a tile, and are done as dot products."""
_COPIED_CHANNELS, _COPIED_FILTERS = 16, 64
"""In a task that copies weights. That is a transposition, so both sides should stay in the cache. An estimate."""
_PRODUCTS_PER_CYCLE, _CYCLES_PER_RESULT, _TIMES_SLOWER = 4, 4, 4
"""The cost model, which only decides how many threads to use. The last is against the vector convolutions."""


class Products(NamedTuple):
    rows: Expr
    columns: Expr
    depth: Expr
    sums: Address
    sums_row_step: int
    a: Address
    a_row_step: int
    a_depth_step: int
    b: Address
    b_depth_step: int
    b_column_step: int
    strip: Address
    """Scratch memory of `_STRIP_BYTES`."""
    # For a convolution. Row i is skipped as padding unless 0 <= first_position + i * position_step < positions.
    first_position: Expr = 0
    position_step: int = 1
    positions: int = 2**62


def _sum_type(accumulator: DType, taps: int, depth: int) -> DType:
    """The accumulator, or double precision if one result takes too many additions in a row for the error bound.

    Verification allows a sum of n terms 32 sqrt(n) roundings, and at least 1024. Here both sides are squared.
    """
    additions = minimum(depth, _DEPTH) + taps * (depth // _DEPTH + 4)
    too_long = accumulator.kind in "fc" and additions * additions > 1024 * maximum(taps * depth, 1024)
    return np.promote_types(accumulator, np.float64) if too_long else accumulator


def _cuts(shape: list[int], dtype: DType, threads: int) -> list[tuple[int, int]]:
    *batch, rows, columns = shape
    width = even_step(columns, _ROW_BYTES // dtype.itemsize, _COLUMN_MULTIPLE)
    tasks_each = ceil_div(threads, math.prod(batch) * ceil_div(columns, width))
    height = even_step(rows, minimum(_ROWS, ceil_div(rows, tasks_each)), _TILE_ROWS)
    return [*[(size, 1) for size in batch], (rows, height), (columns, width)]


def _loop(by_dots: bool, *, a: DType, b: DType, sums: DType) -> NumbaLoop:
    return NumbaLoop("add_dots", (a, b, sums)) if by_dots else NumbaLoop("add_tiles", (a, sums))


def plan_matmul(problem: Problem, isa: Isa, threads: int) -> Plan:
    a, b, depth = input_view(problem, 0), input_view(problem, 1), problem.inputs[0].shape[-1]
    shape, dtype = list(problem.dst.shape), _sum_type(problem.accumulator, 1, depth)
    schedule = Schedule(isa, threads, math.prod(shape) * (depth / _PRODUCTS_PER_CYCLE + _CYCLES_PER_RESULT))
    by_dots = bool(shape[-1] < _FEW_COLUMNS or (shape[-2] < _FEW_ROWS and abs(b.steps[-2]) < abs(b.steps[-1])))
    with schedule.tasks(*_cuts(shape, dtype, schedule.threads)) as block:
        passes, (*batch, rows, columns) = Passes(schedule, block), block
        sums = passes.zeros(dtype)
        with schedule.loop(whole(depth), _DEPTH) as slab:
            left, right = a.at([*batch, rows, slab]), b.at([*batch, slab, columns]).pick((-2, -1))
            if not by_dots:
                copying = Passes(schedule, [slab, columns])
                right = copying.run("convert", copying.buffer(dtype), right)
            products = Products(
                rows=rows.size,
                columns=columns.size,
                depth=slab.size,
                sums=sums.address,
                sums_row_step=sums.steps[0],
                a=left.address,
                a_row_step=left.steps[-2],
                a_depth_step=left.steps[-1],
                b=right.address,
                b_depth_step=right.steps[0],
                b_column_step=right.steps[1],
                strip=schedule.scratch(_STRIP_BYTES),
            )
            schedule.call(_loop(by_dots, a=a.dtype, b=b.dtype, sums=dtype), products)
        passes.finish(sums, epilogue_of(problem).at(block))
    return schedule.plan()


def _dense_weights(schedule: Schedule, conv: Conv, dtype: DType) -> View:
    """A copy of the weights in `dtype`, as [taps][groups][channels][filters, padded to whole vectors]."""
    shape = [*[axis.kernel for axis in conv.axes], conv.groups, conv.channels]
    shape.append(pitch_for(conv.filters, dtype) // dtype.itemsize)
    layout, size = ("numba", conv.groups, dtype.char), math.prod(shape) * dtype.itemsize
    with schedule.deriving(conv.constant_w, layout, size) as address:
        weights = dense_view(address, shape, dtype)
        # Each task takes all the taps of some channels, since those share cache lines in the usual layout.
        with schedule.tasks(
            (conv.groups, 1), (conv.channels, _COPIED_CHANNELS), (conv.filters, _COPIED_FILTERS)
        ) as block:
            with schedule.loops(*[(whole(axis.kernel), 1) for axis in conv.axes]) as taps:
                target, source = [view.at([*taps, *block]).pick((-2, -1)) for view in (weights, conv.w)]
                Passes(schedule, block).run("convert", target, source)
    return weights


def plan_conv(problem: Problem, isa: Isa, threads: int) -> Plan:
    conv = conv_of(problem, plain_factors(problem))
    schedule, along = Schedule(isa, threads, _TIMES_SLOWER * cycles_of(problem)), conv.axes[-1]
    dtype = _sum_type(problem.accumulator, conv.taps, conv.channels)
    by_dots = bool(conv.filters < _FEW_COLUMNS or conv.pixels < _FEW_ROWS or conv.channels == 0)
    weights = conv.w if by_dots else _dense_weights(schedule, conv, dtype)
    shape, order = [conv.groups, *[axis.outputs for axis in conv.axes], conv.filters], [-2, *range(len(conv.axes)), -1]
    with schedule.tasks(*_cuts(shape, dtype, schedule.threads)) as block:
        passes, (group, *pixels, filters) = Passes(schedule, block), block
        sums = passes.zeros(dtype)
        with schedule.loops(*[(whole(axis.kernel), 1) for axis in conv.axes]) as taps:
            places = [
                p.start * axis.stride + tap.start * axis.dilation - axis.before
                for p, tap, axis in zip(pixels, taps, conv.axes)
            ]
            # The plan skips a tap that is off the image on an outer axis. The loops check the last axis themselves.
            on_image = [
                each for place, axis in zip(places[:-1], conv.axes) for each in (place + 1, axis.inputs - place)
            ]
            with schedule.when(*on_image), schedule.loop(whole(conv.channels), _DEPTH) as slab:
                x = conv.x.at([*[tap._replace(start=place) for tap, place in zip(taps, places)], group, slab])
                w = weights.at([*taps, group, slab, filters])
                products = Products(
                    rows=pixels[-1].size,
                    columns=filters.size,
                    depth=slab.size,
                    sums=sums.address,
                    sums_row_step=sums.steps[0],
                    a=x.address,
                    a_row_step=x.steps[-3] * along.stride,
                    a_depth_step=x.steps[-1],
                    b=w.address,
                    b_depth_step=w.steps[-2],
                    b_column_step=w.steps[-1],
                    strip=schedule.scratch(_STRIP_BYTES),
                    first_position=places[-1],
                    position_step=along.stride,
                    positions=along.inputs,
                )
                schedule.call(_loop(by_dots, a=x.dtype, b=w.dtype, sums=dtype), products)
        passes.finish(sums, conv.epilogue.map(lambda view: view.pick(order).at(block)))
    return schedule.plan()
