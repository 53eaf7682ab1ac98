"""Runs a problem, or checks another implementation's result for it, one box of the result at a time."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..primitives.memory import MemoryDesc
from ..primitives.problem import Problem, Step
from . import bounds, steps
from .pieces import MAKERS, Box, Liberties, Piece, part, within

_NO_LIBERTIES = Liberties()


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
        for piece in _pieces(problem, inputs):
            box, value = piece.box, piece.value
            for step, operand in _steps(problem, inputs, box):
                value = steps.apply(step, value, operand)
            within(dst, box)[...] = steps.stored(value, dst.dtype, problem.saturate)


def compare(
    problem: Problem, arrays: Sequence[np.ndarray], out: np.ndarray, liberties: Liberties = _NO_LIBERTIES
) -> Mismatch | None:
    """Checks that each element of `out` is within its error bound of the reference's."""
    inputs, dst = list(map(_as_described, arrays, problem.inputs)), out.reshape(problem.dst.shape)
    worst, worst_excess, total = None, (0.0, 0.0), 0
    with np.errstate(all="ignore"):
        for piece in _pieces(problem, inputs):
            box = piece.box
            got = within(dst, box)
            expected, bound, _ = np.broadcast_arrays(*_expect(problem, inputs, piece, liberties), got)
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
                worst = Mismatch(
                    position=index, got=got[local], expected=expected[local], bound=float(bound[local]), total=0
                )
                worst_excess = excess
    return worst and worst._replace(total=total)


def _expect(
    problem: Problem, inputs: list[np.ndarray], piece: Piece, liberties: Liberties
) -> tuple[np.ndarray, np.ndarray]:
    value, bound = piece.value, np.zeros(piece.value.shape)
    if piece.bound and problem.accumulator.kind in "fc":
        bound = piece.bound() + (piece.allowance(liberties) if piece.allowance else 0)
    for index, (step, operand) in enumerate(_steps(problem, inputs, piece.box)):
        if liberties.rounds_to_16_bits and index == problem.first_post_op:
            bound = bound + bounds.of_16_bits(problem, value)
        result = steps.apply(step, value, operand)
        value, bound = result, bounds.after_step(step, value=value, bound=bound, operand=operand, result=result)
    if liberties.rounds_to_16_bits and len(problem.steps) == problem.first_post_op and problem.dst.dtype.itemsize != 2:
        bound = bound + bounds.of_16_bits(problem, value)
    result = steps.stored(value, problem.dst.dtype, problem.saturate)
    return result, bounds.after_store(value, bound=bound, result=result, saturate=problem.saturate)


def _as_described(array: np.ndarray, desc: MemoryDesc) -> np.ndarray:
    """The array in the problem's normal form, which differs by size-1 dims and by gemm's transposition."""
    moving = [(size, step) for size, step in zip(desc.shape, desc.steps) if size != 1]
    if array.size and moving != [(size, step) for size, step in zip(array.shape, array.strides) if size != 1]:
        array = array.swapaxes(-1, -2)
    return array.reshape(desc.shape)


def _pieces(problem: Problem, inputs: list[np.ndarray]) -> Iterator[Piece]:
    """The primitive's own value: worked out wide, then rounded once to the accumulator."""
    if 0 in problem.dst.shape:
        return
    for piece in MAKERS[problem.primitive](problem, inputs[: problem.own_inputs]):
        yield piece._replace(value=np.asarray(piece.value).astype(problem.accumulator, copy=False))


def _steps(problem: Problem, inputs: list[np.ndarray], box: Box) -> Iterator[tuple[Step, np.ndarray | None]]:
    for step in problem.steps:
        yield step, None if step.operand is None else part(inputs[step.operand], box)
