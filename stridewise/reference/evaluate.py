"""Runs a problem, or checks another implementation's result for it, one box of the result at a time."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..primitives.memory import MemoryDesc
from ..primitives.problem import Problem
from . import bounds, steps
from .pieces import FOLLOWERS, MAKERS, Box, Estimate, Liberties, Piece, boxes, within
from .values import StepValues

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
    with np.errstate(all="ignore"):
        for target, box, (value, _) in _outcomes(problem, arrays, out, liberties=None):
            within(target, box)[...] = value


def compare(
    problem: Problem, arrays: Sequence[np.ndarray], out: np.ndarray, liberties: Liberties = _NO_LIBERTIES
) -> Mismatch | None:
    """Checks that each element of `out`, and of what the steps store, is within its error bound of the reference's."""
    worst, worst_excess, total = None, (0.0, 0.0), 0
    with np.errstate(all="ignore"):
        for target, box, estimate in _outcomes(problem, arrays, out, liberties):
            got = within(target, box)
            expected, bound, _ = np.broadcast_arrays(*estimate, got)
            error = bounds.distance(got, expected)
            wrong = error > bound
            if not wrong.any():
                continue
            total += int(wrong.sum())
            ratio = np.where(wrong, error / bound, 0)
            local = np.unravel_index(np.argmax(np.where(ratio == ratio.max(), error, 0)), got.shape)
            if (excess := (float(ratio[local]), float(error[local]))) > worst_excess:
                position = [span.start + int(index) for span, index in zip(box, local)]
                flat = np.ravel_multi_index(position, target.shape) if position else 0
                index = tuple(map(int, np.unravel_index(flat, out.shape if out.size == target.size else target.shape)))
                worst = Mismatch(
                    position=index, got=got[local], expected=expected[local], bound=float(bound[local]), total=0
                )
                worst_excess = excess
    return worst and worst._replace(total=total)


def _outcomes(
    problem: Problem, arrays: Sequence[np.ndarray], out: np.ndarray, liberties: Liberties | None
) -> Iterator[tuple[np.ndarray, Box, Estimate]]:
    """Each array that is written, a box of it, and what belongs there. Without `liberties`, there are no bounds."""
    inputs, dst = list(map(_as_described, arrays, problem.inputs)), out.reshape(problem.dst.shape)
    if 0 in dst.shape:
        return
    values = StepValues(problem, inputs, bounded=liberties is not None)
    if problem.primitive in MAKERS:
        pieces = _pieces(problem, inputs, checked=None if liberties is None else dst)
        results = ((each.box, _after_steps(problem, values, each, liberties)) for each in pieces)
    else:
        values.fold()
        for number, step in enumerate(problem.steps, 1):
            if step.op == "store" and step.operand is not None:
                target = inputs[step.operand]
                yield from ((target, box, values.at(box, number)) for box in boxes(target.shape, values.box_limit))
        results = ((box, values.at(box, len(problem.steps))) for box in boxes(dst.shape, values.box_limit))
    for box, (value, bound) in results:
        result = steps.stored(value, dst.dtype, problem.saturate)
        yield dst, box, Estimate(result, bounds.after_store(value, bound, result=result, saturate=problem.saturate))


def _after_steps(problem: Problem, values: StepValues, piece: Piece, liberties: Liberties | None) -> Estimate:
    own = Estimate(piece.value)
    if liberties is not None and piece.bound and problem.accumulator.kind in "fc":
        own = Estimate(piece.value, piece.bound() + (piece.allowance(liberties) if piece.allowance else 0))
    first, last = problem.first_post_op, len(problem.steps)
    value, bound = values.at(piece.box, first, known={0: own})
    if liberties and liberties.rounds_to_16_bits and (last > first or problem.dst.dtype.itemsize != 2):
        bound = bound + bounds.of_16_bits(problem, value)
    return values.at(piece.box, last, known={first: Estimate(value, bound)})


def _as_described(array: np.ndarray, desc: MemoryDesc) -> np.ndarray:
    """The array in the problem's normal form, which differs by size-1 dims and by gemm's transposition."""
    moving = [(size, step) for size, step in zip(desc.shape, desc.steps) if size != 1]
    if array.size and moving != [(size, step) for size, step in zip(array.shape, array.strides) if size != 1]:
        array = array.swapaxes(-1, -2)
    return array.reshape(desc.shape)


def _pieces(problem: Problem, inputs: list[np.ndarray], checked: np.ndarray | None) -> Iterator[Piece]:
    """The primitive's own value: worked out wide, then rounded once to the accumulator."""
    own, follower = inputs[: problem.own_inputs], FOLLOWERS.get(problem.primitive)
    follows = follower and checked is not None and follower(problem, own, checked)
    for piece in follows or MAKERS[problem.primitive](problem, own):
        yield piece._replace(value=np.asarray(piece.value).astype(problem.accumulator, copy=False))
