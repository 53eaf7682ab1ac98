"""Matrix products and convolutions as blocks of sums, to which the loops of `loops.py` add products."""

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
"""A block of sums, and the rows of B that are added to it at a time. Those rows take half of Nehalem's 256 KiB of L2,
and the strip of A that they stream past takes a quarter of an L1."""
_STRIP_BYTES = 4 * _DEPTH * VECTOR_BYTES
_FEW_COLUMNS, _FEW_ROWS = 3, 2
"""Fewer than these waste too much of a tile, and are done as dot products."""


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
    """Room for a vector for each element in four rows of A."""
    # A row counts only if its position is on the image:
    first_position: Expr = 0
    position_step: int = 1
    positions: int = 2**62


def _sum_type(accumulator: DType, taps: int, depth: int) -> DType:
    """Double precision, if the additions in a row are too many for the error bound of single precision."""
    additions = minimum(depth, _DEPTH) + taps * (depth // _DEPTH + 4)
    too_long = accumulator.kind in "fc" and additions * additions > 1024 * maximum(taps * depth, 1024)
    return np.promote_types(accumulator, np.float64) if too_long else accumulator


def _cuts(shape: list[int], dtype: DType, threads: int) -> list[tuple[int, int]]:
    *batch, rows, columns = shape
    width = even_step(columns, _ROW_BYTES // dtype.itemsize, 16)
    tasks_each = ceil_div(threads, math.prod(batch) * ceil_div(columns, width))
    height = even_step(rows, minimum(_ROWS, ceil_div(rows, tasks_each)), 4)
    return [*[(size, 1) for size in batch], (rows, height), (columns, width)]


def _loop(by_dots: bool, a: DType, b: DType, sums: DType) -> NumbaLoop:
    return NumbaLoop("add_dots", (a, b, sums)) if by_dots else NumbaLoop("add_tiles", (a, sums))


def plan_matmul(problem: Problem, isa: Isa, threads: int) -> Plan:
    a, b, depth = input_view(problem, 0), input_view(problem, 1), problem.inputs[0].shape[-1]
    shape, dtype = list(problem.dst.shape), _sum_type(problem.accumulator, 1, depth)
    schedule = Schedule(isa, threads, math.prod(shape) * (depth / 4 + 4))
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
                rows.size, columns.size, slab.size, sums.address, sums.steps[0],
                left.address, left.steps[-2], left.steps[-1], right.address, right.steps[0], right.steps[1],
                schedule.scratch(_STRIP_BYTES),
            )  # fmt: skip
            schedule.call(_loop(by_dots, a.dtype, b.dtype, dtype), products)
        passes.finish(sums, epilogue_of(problem).at(block))
    return schedule.plan()


def _dense_weights(schedule: Schedule, conv: Conv, dtype: DType) -> View:
    """With the steps of `Conv.w`, in that order, and rows padded to whole vectors."""
    shape = [*[axis.kernel for axis in conv.axes], conv.groups, conv.channels]
    shape.append(pitch_for(conv.filters, dtype) // dtype.itemsize)
    layout, size = ("numba", conv.groups, dtype.char), math.prod(shape) * dtype.itemsize
    with schedule.deriving(conv.constant_w, layout, size) as address:
        weights = dense_view(address, shape, dtype)
        # Each task takes all the taps of some channels, since those share cache lines in the usual layout.
        with schedule.tasks((conv.groups, 1), (conv.channels, 16), (conv.filters, 64)) as block:
            with schedule.loops(*[(whole(axis.kernel), 1) for axis in conv.axes]) as taps:
                target, source = [view.at([*taps, *block]).pick((-2, -1)) for view in (weights, conv.w)]
                Passes(schedule, block).run("convert", target, source)
    return weights


def plan_conv(problem: Problem, isa: Isa, threads: int) -> Plan:
    """A block's rows are pixels along the last axis, and its columns are one group's filters."""
    conv = conv_of(problem, plain_factors(problem))
    schedule, along = Schedule(isa, threads, 4 * cycles_of(problem)), conv.axes[-1]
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
            on_image = [
                each for place, axis in zip(places[:-1], conv.axes) for each in (place + 1, axis.inputs - place)
            ]
            with schedule.when(*on_image), schedule.loop(whole(conv.channels), _DEPTH) as slab:
                x = conv.x.at([*[tap._replace(start=place) for tap, place in zip(taps, places)], group, slab])
                w = weights.at([*taps, group, slab, filters])
                products = Products(
                    pixels[-1].size, filters.size, slab.size, sums.address, sums.steps[0],
                    x.address, x.steps[-3] * along.stride, x.steps[-1], w.address, w.steps[-2], w.steps[-1],
                    schedule.scratch(_STRIP_BYTES), places[-1], along.stride, along.inputs,
                )  # fmt: skip
                schedule.call(_loop(by_dots, x.dtype, w.dtype, dtype), products)
        passes.finish(sums, conv.epilogue.map(lambda view: view.pick(order).at(block)))
    return schedule.plan()
