"""Tensors as a plan sees them: an address that moves with the loops, and a step in bytes for each axis."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._symbolic import Formula, as_float, possibly, settled, type_of
from ..primitives.dtypes import COMPLEX128, FLOAT32, FLOAT64, DType
from ..primitives.memory import Dims
from ..primitives.problem import Problem, Step
from .schedule import DST, FIRST_INPUT, Address, Affine, Block, Expr, Schedule, register


class View(NamedTuple):
    address: Address
    steps: Dims
    dtype: DType

    def at(self, blocks: Sequence[Block]) -> View:
        """Moved to the start of a block on each axis."""
        address = self.address
        for block, step in zip(blocks, self.steps):
            if step and possibly(block.start != 0):
                address = address + block.start * step
        return type(self)(address, self.steps, self.dtype)

    def pick(self, axes: Sequence[int | None]) -> View:
        """With the given axes in the given order; None adds an axis with a step of 0."""
        steps = self.steps
        return type(self)(self.address, tuple([0 if axis is None else steps[axis] for axis in axes]), self.dtype)


class Positions(View):
    """A tensor of integers that takes no memory: each element's value is what would be its address."""

    __slots__ = ()


def dense_view(address: Expr, shape: Sequence[int], dtype: DType) -> View:
    steps, step = [], dtype.itemsize
    for size in reversed(shape):
        steps.append(step)
        step *= size
    return View(address, tuple(steps[::-1]), dtype)


def broadcast_view(address: Expr, shape: Sequence[int], dtype: DType) -> View:
    """In C order, with a step of 0 on the axes of size 1, so that it broadcasts along them."""
    steps = dense_view(address, shape, dtype).steps
    return View(address, tuple([step if size > 1 else 0 for size, step in zip(shape, steps)]), dtype)


def shared_view(schedule: Schedule, shape: Sequence[int], dtype: DType) -> View:
    return broadcast_view(schedule.shared(math.prod(shape) * dtype.itemsize), shape, dtype)


def number_view(number: complex, dtype: DType, rank: int) -> View:
    """One number, kept with the plan, at every position."""
    return View(words_of(number, dtype), (0,) * rank, dtype)


def table_view(numbers: Sequence[float], dtype: DType) -> View:
    """A vector that is kept with the plan. Its bytes must be a multiple of 8."""
    return View(np.array(numbers, dtype).view(np.int64).tolist(), (dtype.itemsize,), dtype)


def input_view(problem: Problem, slot: int) -> View:
    desc = problem.inputs[slot]
    return View(register(FIRST_INPUT + slot), desc.steps, desc.dtype)


class Epilogue(NamedTuple):
    """What happens to a value of type `accumulator` on its way to memory."""

    accumulator: DType
    steps: tuple[Step, ...]
    views: list[View]
    """The destination, then the operand of each step that has one."""
    saturate: bool = False

    @property
    def dst(self) -> View:
        return self.views[0]

    def after(self, steps: Sequence[Step], operands: Sequence[View] = ()) -> Epilogue:
        """With further steps in front, and their operands."""
        views = [self.views[0], *operands, *self.views[1:]]
        return Epilogue(self.accumulator, (*steps, *self.steps), views, self.saturate)

    def map(self, change: Callable[[View], View]) -> Epilogue:
        return Epilogue(self.accumulator, self.steps, list(map(change, self.views)), self.saturate)

    def at(self, blocks: Sequence[Block]) -> Epilogue:
        return Epilogue(self.accumulator, self.steps, [view.at(blocks) for view in self.views], self.saturate)


def epilogue_of(problem: Problem) -> Epilogue:
    operands = [input_view(problem, step.operand) for step in problem.steps if step.operand is not None]
    dst = View(register(DST), problem.dst.steps, problem.dst.dtype)
    return Epilogue(problem.accumulator, problem.steps, [dst, *operands], problem.saturate)


def with_operand(op: str, dtype: DType, reads: Dims = (1,)) -> Step:
    """A step that a planner adds. Its operand is not an input of the problem, but the next of the epilogue's views."""
    return Step(op, dtype, operand=0, operand_dtype=dtype, reads=reads)


def copy_to(dst: View) -> Epilogue:
    return Epilogue(dst.dtype, (), [dst])


def merge_axes(
    blocks: Sequence[Block], views: Sequence[View], order: Sequence[int], equal: Callable[..., bool] = operator.eq,
    *, kinds: Callable[[int], object] = lambda axis: None,
) -> tuple[list[Block], list[int]]:  # fmt: skip
    """Drops the axes of size 1, and joins neighbours in `order` (outermost first) that every view could flatten.

    Returns the blocks that are left, and for each the original axis whose step it has. A caller whose results do not
    depend on what is joined can pass `same` for `equal`, which adds no guard to a template. Axes for which `kinds`
    gives different answers are never joined.
    """
    merged: list[Block] = []
    axes: list[int] = []
    for axis in order:
        block = blocks[axis]
        size = None if isinstance(block.size, Affine) else block.size
        if size is not None and equal(block.limit, 1):
            continue
        alike = axes and size is not None and kinds(axes[-1]) == kinds(axis)
        if alike and size is not None and all([equal(x.steps[axes[-1]], x.steps[axis] * size) for x in views]):
            merged[-1], axes[-1] = (
                Block(start=0, size=merged[-1].size * size, first=1, last=1, limit=merged[-1].limit * size),
                axis,
            )
        else:
            merged.append(block)
            axes.append(axis)
    return merged, axes


def outermost_first(*views: View) -> list[int]:
    """The axes by their steps. Of several views, those that vary along the most axes decide, wherever they can."""
    if len(views) == 1:
        return sorted(range(len(views[0].steps)), key=lambda axis: -abs(views[0].steps[axis]))
    stored = [view.steps for view in views if not isinstance(view, Positions)] or [views[0].steps]
    varying = [len(list(filter(None, steps))) for steps in stored]
    fullest = [steps for steps, count in zip(stored, varying) if count == max(varying)]
    weights = [
        sum([abs(x[axis]) for x in fullest]) or sum([abs(x[axis]) for x in stored]) for axis in range(len(stored[0]))
    ]
    return sorted(range(len(weights)), key=lambda axis: -weights[axis])


def words_of(number: Any, dtype: DType) -> list[Any]:
    """A number as kernel arguments: its bytes in `dtype`, padded to whole words."""
    if isinstance(number := settled(number), Formula):
        if dtype == COMPLEX128:
            return [as_float(number), 0]
        if dtype in (FLOAT32, FLOAT64):
            real = as_float(number)
            return [number.trace.apply("single_bits", real) if dtype == FLOAT32 else real]
        if dtype.kind in "iub" and type_of(number) is int:  # a kernel reads the low bytes
            return [number]
        number = number.pin()
    with np.errstate(over="ignore"):
        raw = np.array(number).astype(dtype).tobytes()
    return [int.from_bytes(raw[at : at + 8].ljust(8, b"\0"), "little", signed=True) for at in range(0, len(raw), 8)]


def blank(step: Step) -> Step:
    """A step as part of a kernel's description: without its operand's slot or its parameters' values."""
    operand = None if step.operand is None else 0
    return step._replace(operand=operand, parameters=(0,) * len(step.parameters))
