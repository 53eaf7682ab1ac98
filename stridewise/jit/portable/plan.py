"""Runs a problem a block at a time, with one pass of a small loop for each step.

Each loop is compiled for one operation and one dtype, so that chains of post-ops share them.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...primitives import dtypes
from ...primitives.dtypes import DType
from ...primitives.operations import BINARY as BINARY_OPERATIONS
from ...primitives.problem import Problem, Step
from ..algorithm import unsupported_steps
from ..contraction.factors import plain_factors
from ..conv.geometry import conv_of, cycles_of
from ..isa import BASELINE, Isa
from ..schedule import Address, Block, Expr, Plan, Schedule, even_step, whole
from ..views import Epilogue, View, epilogue_of, input_view, merge_axes, number_view, outermost_first

_BLOCK = 2048
_COMPLEX_STEPS = {*BINARY_OPERATIONS, "scale", "add_scaled", "convert", "negative", "tanh"} - {"power"}


def decline(problem: Problem, isa: Isa) -> str | None:
    for role, desc in zip((*problem.roles, "dst"), (*problem.inputs, problem.dst)):
        if dtypes.name(desc.dtype) not in dtypes.NAMES or dtypes.widened(desc.dtype) != desc.dtype:
            return f"{role} is {dtypes.name(desc.dtype)} which Numba lacks"
    if any(problem.quantization):
        return "quantized operands"
    for step in problem.steps:
        if dtypes.widened(step.dtype) != step.dtype:
            return f"rounds to {dtypes.name(step.dtype)} which Numba lacks"
        if step.dtype.kind == "c" and step.op not in _COMPLEX_STEPS:
            return f"a complex {step.op}"
    return unsupported_steps(problem)


class NumbaLoop(NamedTuple):
    operation: str
    dtypes: tuple[DType, ...]
    isa: Isa = BASELINE

    def generate(self) -> str:
        from ..runtime import numba_kernels
        from . import loops

        if self.operation == "accumulate":
            return numba_kernels.generate(loops.accumulate(*self.dtypes))
        scalar = loops.saturating(*self.dtypes) if self.operation == "saturate" else loops.SCALARS[self.operation]
        return numba_kernels.generate(loops.elementwise(scalar, *self.dtypes))


class Products(NamedTuple):
    rows: Expr
    columns: Expr
    depth: int
    sums: Address
    sums_row_step: int
    a: Address
    a_row_step: int
    a_depth_step: int
    b: Address
    b_depth_step: int
    b_column_step: int
    # A row counts only if its position is on the image:
    first_position: Expr = 0
    position_step: int = 0
    positions: int = 1


class _Passes:
    """Over one block, whose views have steps for its rows and columns."""

    def __init__(self, schedule: Schedule, block: Sequence[Block]) -> None:
        self.schedule, (self.rows, self.columns) = schedule, block[-2:]

    def buffer(self, dtype: DType) -> View:
        pitch = self.columns.limit * dtype.itemsize
        return View(self.schedule.scratch(self.rows.limit * pitch), (pitch, dtype.itemsize), dtype)

    def run(self, operation: str, target: View, *sources: View) -> View:
        places = [
            word
            for view in (target, *sources, *sources[:1] * (3 - len(sources)))
            for word in (view.address, *view.steps)
        ]
        self.schedule.call(
            NumbaLoop(operation, (sources[0].dtype, target.dtype)), (self.rows.size, self.columns.size), places
        )
        return target

    def converted(self, view: View, dtype: DType) -> View:
        return view if view.dtype == dtype else self.run("convert", self.buffer(dtype), view)

    def zeros(self, accumulator: DType) -> View:
        """Sums of floats are kept in double precision, since one long chain of additions would lose too much."""
        dtype = np.promote_types(accumulator, np.float64) if accumulator.kind in "fc" else accumulator
        return self.run("convert", self.buffer(dtype), number_view(0, dtype, 2))

    def finish(self, value: View, epilogue: Epilogue) -> None:
        dst, *operands = [view.pick((-2, -1)) for view in epilogue.views]
        value = self.converted(value, epilogue.accumulator)
        for index, step in enumerate(epilogue.steps):
            sources = [self.converted(value, step.dtype)]
            if step.operand is not None:
                sources.insert(0 if step.reverse else 1, self.converted(operands.pop(0), step.dtype))
            sources += [number_view(each, step.dtype, 2) for each in ((0,) if step.op == "relu" else step.parameters)]
            last = index == len(epilogue.steps) - 1 and step.result == dst.dtype
            value = self.run(_operation(step), dst if last else self.buffer(step.result), *sources)
        if value is not dst:
            narrows = epilogue.saturate and dst.dtype.kind in "iu" and value.dtype not in (dst.dtype, dtypes.BOOL)
            self.run("saturate" if narrows else "convert", dst, value)


def _operation(step: Step) -> str:
    if step.op == "power" and step.dtype.kind in "iu":
        return "integer_power"
    if step.op == "round" and step.dtype.kind != "f":
        return "convert"
    return "complex_tanh" if step.op == "tanh" and step.dtype.kind == "c" else step.op


def _cuts(shape: Sequence[int], most_columns: int) -> list[tuple[int, int]]:
    columns = even_step(shape[-1], most_columns)
    return [
        *[(size, 1) for size in shape[:-2]],
        (shape[-2], even_step(shape[-2], _BLOCK // columns)),
        (shape[-1], columns),
    ]


def plan_elementwise(problem: Problem, isa: Isa, threads: int) -> Plan:
    source, epilogue, shape = input_view(problem, 0), epilogue_of(problem), problem.dst.shape
    blocks, found = merge_axes(list(map(whole, shape)), [source, *epilogue.views], outermost_first(epilogue.dst))
    missing = max(0, 2 - len(found))
    sizes, axes = [1] * missing + [block.limit for block in blocks], [*[None] * missing, *found]
    schedule = Schedule(isa, threads, 2 * math.prod(shape) * len(problem.steps))
    with schedule.tasks(*_cuts(sizes, _BLOCK)) as block:
        value = source.pick(axes).at(block).pick((-2, -1))
        _Passes(schedule, block).finish(value, epilogue.map(lambda view: view.pick(axes).at(block)))
    return schedule.plan()


def plan_matmul(problem: Problem, isa: Isa, threads: int) -> Plan:
    a, b, depth = input_view(problem, 0), input_view(problem, 1), problem.inputs[0].shape[-1]
    schedule = Schedule(isa, threads, math.prod(problem.dst.shape) * (depth + 4))
    with schedule.tasks(*_cuts(problem.dst.shape, 128)) as block:
        passes, (*batch, rows, columns) = _Passes(schedule, block), block
        sums = passes.zeros(problem.accumulator)
        a, b = a.at([*batch, rows]), b.at([*batch, whole(depth), columns])
        products = Products(
            rows.size, columns.size, depth, sums.address, sums.steps[0],
            a.address, a.steps[-2], a.steps[-1], b.address, b.steps[-2], b.steps[-1],
        )  # fmt: skip
        schedule.call(NumbaLoop("accumulate", (a.dtype, b.dtype, sums.dtype)), products)
        passes.finish(sums, epilogue_of(problem).at(block))
    return schedule.plan()


def plan_conv(problem: Problem, isa: Isa, threads: int) -> Plan:
    """A block's rows are pixels along the last axis, and its columns are one group's filters."""
    conv = conv_of(problem, plain_factors(problem))
    schedule, along = Schedule(isa, threads, 16 * cycles_of(problem)), conv.axes[-1]
    order = [-2, *range(len(conv.axes)), -1]
    with schedule.tasks(*_cuts([conv.groups, *[axis.outputs for axis in conv.axes], conv.filters], 64)) as block:
        passes, (group, *pixels, filters) = _Passes(schedule, block), block
        sums = passes.zeros(problem.accumulator)
        with schedule.loops(*[(whole(axis.kernel), 1) for axis in conv.axes]) as taps:
            places = [
                p.start * axis.stride + tap.start * axis.dilation - axis.before
                for p, tap, axis in zip(pixels, taps, conv.axes)
            ]
            on_image = [
                each for place, axis in zip(places[:-1], conv.axes) for each in (place + 1, axis.inputs - place)
            ]
            x = conv.x.at([*[tap._replace(start=place) for tap, place in zip(taps, places)], group])
            w = conv.w.at([*taps, group, whole(conv.channels), filters])
            products = Products(
                pixels[-1].size, filters.size, conv.channels, sums.address, sums.steps[0],
                x.address, x.steps[-3] * along.stride, x.steps[-1], w.address, w.steps[-2], w.steps[-1],
                places[-1], along.stride, along.inputs,
            )  # fmt: skip
            with schedule.when(*on_image):
                schedule.call(NumbaLoop("accumulate", (x.dtype, w.dtype, sums.dtype)), products)
        passes.finish(sums, conv.epilogue.map(lambda view: view.pick(order).at(block)))
    return schedule.plan()
