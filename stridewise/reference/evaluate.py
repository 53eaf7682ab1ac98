"""Runs a problem, or checks another implementation's result for it, one box of the result at a time."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..primitives.memory import MemoryDesc
from ..primitives.problem import Problem, Step
from . import bounds, contractions, steps
from .pieces import Box, boxes, part, wide


class Mismatch(NamedTuple):
    """The element that is furthest outside its bound."""

    position: tuple[int, ...]
    got: Any
    expected: Any
    bound: float
    total: int
    """How many elements are outside theirs."""


def run(problem: Problem, arrays: Sequence[np.ndarray], out: np.ndarray) -> None:
    """Writes the result to `out`, which overlaps no input unless it is that input, element for element."""
    inputs, dst = list(map(_as_described, arrays, problem.inputs)), out.reshape(problem.dst.shape)
    with np.errstate(all="ignore"):
        for box in boxes(dst.shape):
            value = _value(problem, inputs, box)
            for step, operand in _steps(problem, inputs, box):
                value = steps.apply(step, value, operand)
            dst[(*box, ...)] = steps.stored(value, dst.dtype, problem.saturate)


def compare(
    problem: Problem, arrays: Sequence[np.ndarray], out: np.ndarray, window_tolerance: float = 0
) -> Mismatch | None:
    """Checks that each element of `out` is within its error bound of the reference's."""
    inputs, dst = list(map(_as_described, arrays, problem.inputs)), out.reshape(problem.dst.shape)
    worst, worst_excess, total = None, (0.0, 0.0), 0
    with np.errstate(all="ignore"):
        for box in boxes(dst.shape):
            got = dst[(*box, ...)]
            expected, bound, _ = np.broadcast_arrays(*_expect(problem, inputs, box, window_tolerance), got)
            error = bounds.distance(got, expected)
            wrong = error > bound
            if not wrong.any():
                continue
            total += int(wrong.sum())
            ratio = np.where(wrong, error / bound, 0)
            local = np.unravel_index(np.argmax(np.where(ratio == ratio.max(), error, 0)), got.shape)
            if (excess := (float(ratio[local]), float(error[local]))) > worst_excess:
                position = [span.start + int(index) for span, index in zip(box, local)]
                flat = np.ravel_multi_index(position, dst.shape) if position else 0
                index = tuple(map(int, np.unravel_index(flat, out.shape)))
                worst, worst_excess = Mismatch(index, got[local], expected[local], float(bound[local]), 0), excess
    return worst and worst._replace(total=total)


def _expect(problem: Problem, inputs: list[np.ndarray], box: Box, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    value, bound = _value(problem, inputs, box), bounds.of_sum(problem, inputs, box, tolerance)
    for step, operand in _steps(problem, inputs, box):
        result = steps.apply(step, value, operand)
        value, bound = result, bounds.after_step(step, value, bound, operand, result)
    result = steps.stored(value, problem.dst.dtype, problem.saturate)
    return result, bounds.after_store(value, bound, result, problem.saturate)


def _as_described(array: np.ndarray, desc: MemoryDesc) -> np.ndarray:
    """The array in the problem's normal form, which differs by size-1 dims and by gemm's transposition."""
    moving = [(size, step) for size, step in zip(desc.shape, desc.steps) if size != 1]
    if array.size and moving != [(size, step) for size, step in zip(array.shape, array.strides) if size != 1]:
        array = array.swapaxes(-1, -2)
    return array.reshape(desc.shape)


def _value(problem: Problem, inputs: list[np.ndarray], box: Box) -> np.ndarray:
    """The primitive's own value: summed wide, then rounded once to the accumulator."""
    accumulator = problem.accumulator

    def read(values: np.ndarray) -> np.ndarray:
        return values.astype(wide(accumulator))

    if problem.primitive == "binary":
        value = part(inputs[0], box)
    elif problem.window is None:
        value = contractions.matmul(inputs[0], inputs[1], box, read)
    else:
        value = contractions.conv(inputs[0], inputs[1], problem.window, box, read)
    return value.astype(accumulator, copy=False)


def _steps(problem: Problem, inputs: list[np.ndarray], box: Box) -> Iterator[tuple[Step, np.ndarray | None]]:
    for step in problem.steps:
        yield step, None if step.operand is None else part(inputs[step.operand], box)
