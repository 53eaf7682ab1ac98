"""A problem's steps as a graph of nodes, in which each reduction is one that `statistics/reduce_kernel.py` has."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...primitives import dtypes
from ...primitives.dtypes import BOOL, COMPLEX128, FLOAT64, INT32, INT64, UINT8, DType
from ...primitives.fusion import FOLDS, fold_types
from ...primitives.operations import POSITION_FOLDS
from ...primitives.problem import Problem, Step
from ..schedule import DST, register
from ..views import Positions, View, input_view

Axes = frozenset[int]


@dataclass(eq=False)
class StepNode:
    step: Step | None
    """None for an input. It has no operand: a tensor is one of the `arguments`."""
    arguments: Sequence[StepNode]
    axes: Axes
    """Those along which it varies."""
    dtype: DType
    view: View | None = None
    """Where it is in memory, if it is."""
    folded: Axes | None = None
    """For a reduction, the axes that it folds."""


def in_order(results: Iterable[StepNode], stop: Callable[[StepNode], bool] = lambda _: False) -> list[StepNode]:
    """The results and all that they are made from, each after its arguments. The search ends at a node that stops."""
    ordered: dict[StepNode, None] = {}

    def visit(node: StepNode) -> None:
        if node not in ordered:
            for each in () if stop(node) else node.arguments:
                visit(each)
            ordered[node] = None

    for result in results:
        visit(result)
    return list(ordered)


def copied(*results: StepNode) -> list[StepNode]:
    """With copies of all that they are made from, for a planner to change."""
    copies: dict[StepNode, StepNode] = {}
    for node in in_order(results):
        copies[node] = replace(node, arguments=[copies[each] for each in node.arguments])
    return [copies[each] for each in results]


def stepped(op: str, dtype: DType, *arguments: StepNode, parameters: tuple[object, ...] = ()) -> StepNode:
    return _applied(Step(op, dtype, operand_dtype=dtype, parameters=parameters), arguments)


def _applied(step: Step, arguments: Sequence[StepNode]) -> StepNode:
    return StepNode(step, arguments, axes=Axes().union(*[each.axes for each in arguments]), dtype=step.result)


def converted(node: StepNode, dtype: DType) -> StepNode:
    return node if node.dtype == dtype else stepped("convert", dtype, node)


def _folded(op: str, x: StepNode, axes: Axes, dtype: DType) -> StepNode:
    return StepNode(Step(op, dtype), [x], axes=x.axes - axes, dtype=dtype, folded=axes)


class StepGraph:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.sizes = list(problem.dst.shape)
        """Of each axis, where a tensor varies along it."""
        self.inputs = [self._input(slot) for slot in range(len(problem.inputs))]
        self.results: list[tuple[StepNode, View]] = []
        """What is stored where. The last is the problem's `dst`."""

    def _input(self, slot: int) -> StepNode:
        desc = self.problem.inputs[slot]
        axes = Axes([axis for axis, size in enumerate(desc.shape) if size != 1])
        self.sizes = [desc.shape[axis] if axis in axes else size for axis, size in enumerate(self.sizes)]
        return StepNode(None, [], axes=axes, dtype=desc.dtype, view=input_view(self.problem, slot))

    def add_steps(self, own_value: StepNode) -> None:
        problem, values = self.problem, [own_value]
        for step in problem.steps:
            arguments = [values[-back] for back in step.reads]
            arguments += [] if step.operand is None else [self.inputs[step.operand]]
            if step.op == "store":
                self.results.append((arguments[0], input_view(problem, step.operand or 0)))
            if step.op in ("load", "store"):
                values.append(converted(arguments[0], step.dtype))
            elif step.op in FOLDS:
                values.append(self.reduced(step.op, arguments[0], step.axes))
            else:
                values.append(_applied(step._replace(operand=None), arguments))
        self.results.append((values[-1], View(register(DST), problem.dst.steps, problem.dst.dtype)))

    def reduced(self, op: str, x: StepNode, over: Collection[int]) -> StepNode:
        """For any of the primitive's reductions."""
        axes, dtype = x.axes & Axes(over), fold_types(op, x.dtype)[1]
        if op in POSITION_FOLDS:
            return self._position(op.removeprefix("arg"), converted(x, UINT8 if dtype == BOOL else dtype), axes)
        if op in ("var", "std"):  # float32's squares overflow long before their mean's root would
            deviation = stepped("subtract", FLOAT64, x, self._mean(x, axes))
            variance = self._mean(stepped("multiply", FLOAT64, deviation, deviation), axes)
            return converted(stepped("sqrt", FLOAT64, variance) if op == "std" else variance, dtype)
        if op == "logsumexp":
            most = float(np.finfo(dtype).max)
            peak = stepped("clip", dtype, _folded("max", x, axes, dtype), parameters=(-most, most))
            total = _folded("sum", stepped("exp", dtype, stepped("subtract", dtype, x, peak)), axes, dtype)
            return stepped("add", dtype, stepped("log", dtype, total), peak)
        if op == "l2":  # the same reason as for "std"
            return converted(stepped("sqrt", FLOAT64, _folded(op, x, axes, FLOAT64)), dtype)
        if op == "mean":
            return converted(self._mean(x, axes), dtype)
        op = {"any": "max", "all": "min"}.get(op, op)
        if dtype == BOOL:  # as bytes, since LLVM shuffles the lanes of a mask one by one
            return converted(_folded(op, converted(x, BOOL), axes, UINT8), BOOL)
        return _folded(op, x, axes, dtype)

    def _mean(self, x: StepNode, axes: Axes) -> StepNode:
        """In double precision, as float32's sum overflows long before its mean would."""
        count, dtype = math.prod([self.sizes[axis] for axis in axes]), COMPLEX128 if x.dtype.kind == "c" else FLOAT64
        return stepped("divide_by", dtype, _folded("mean", x, axes, dtype), parameters=(count,))

    def _position(self, op: str, x: StepNode, axes: Axes) -> StepNode:
        """Finds the extreme, and then the least position that has it. The extreme is NaN if any term is."""
        steps, count = [0] * len(self.sizes), 1
        for axis in sorted(axes, reverse=True):
            steps[axis], count = count, count * self.sizes[axis]
        dtype = INT32 if count < 2**31 else INT64
        positions = StepNode(None, [], axes=axes, dtype=dtype, view=Positions(0, tuple(steps), dtype))
        found = stepped("equal", x.dtype, x, _folded(op, x, axes, x.dtype))
        if dtypes.kind(x.dtype) == "f":
            found = stepped("add", BOOL, found, stepped("not_equal", x.dtype, x, x))
        nowhere = stepped("number", dtype, parameters=(int(np.iinfo(dtype).max),))
        return converted(_folded("first", stepped("select", dtype, found, positions, nowhere), axes, dtype), INT64)
