"""Runs a problem, or checks another implementation's result for it, one box of the result at a time."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..primitives.memory import MemoryDesc
from ..primitives.problem import Problem, Step
from . import attention, bounds, contractions, mixing, normalization, reductions, steps
from .dequantized import main_operands
from .pieces import Box, Piece, boxes, part, wide, within


class Liberties(NamedTuple):
    """How an implementation departs from a plain sum of products. Its bound is widened for those."""

    window_tolerance: float = 0
    """See `mixing`."""
    flushes_subnormals: bool = False
    """Whether it reads a subnormal factor as zero."""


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
        for box, value, _ in _pieces(problem, inputs):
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
        for piece in _pieces(problem, inputs, liberties):
            box = piece.box
            got = within(dst, box)
            expected, bound, _ = np.broadcast_arrays(*_expect(problem, inputs, piece), got)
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


def _expect(problem: Problem, inputs: list[np.ndarray], piece: Piece) -> tuple[np.ndarray, np.ndarray]:
    box, value, find_bound = piece
    bound = find_bound() if find_bound and problem.accumulator.kind in "fc" else np.zeros(value.shape)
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


def _pieces(problem: Problem, inputs: list[np.ndarray], liberties: Liberties = _NO_LIBERTIES) -> Iterator[Piece]:
    """The primitive's own value: worked out wide, then rounded once to the accumulator."""
    if 0 in problem.dst.shape:
        return
    make = _PIECES.get(problem.primitive)
    for box, value, bound in make(problem, inputs) if make else _products(problem, inputs, liberties):
        yield Piece(box, np.asarray(value).astype(problem.accumulator, copy=False), bound)


def _products(problem: Problem, inputs: list[np.ndarray], liberties: Liberties) -> Iterator[Piece]:
    dtype = wide(problem.accumulator)
    (a, b), (a_size, b_size) = main_operands(problem, inputs), main_operands(problem, inputs, magnitudes=True)

    def bound(box: Box, value: np.ndarray) -> np.ndarray:
        plain = bounds.of_product(problem, a_size, b_size, box, liberties.flushes_subnormals)
        tolerance = liberties.window_tolerance
        return plain + mixing.bound(problem, a, b, box, value, tolerance) if tolerance else plain

    for box in boxes(problem.dst.shape):
        value = contractions.product(problem, a, b, box, lambda values: values.astype(dtype))
        yield Piece(box, value, partial(bound, box, value))


def _first_input(problem: Problem, inputs: list[np.ndarray]) -> Iterator[Piece]:
    return (Piece(box, part(inputs[0], box)) for box in boxes(problem.dst.shape))


def _where(problem: Problem, inputs: list[np.ndarray]) -> Iterator[Piece]:
    for box in boxes(problem.dst.shape):
        a, b = (part(each, box).astype(problem.accumulator) for each in inputs[1:])
        yield Piece(box, np.where(part(inputs[0], box) != 0, a, b))


_PIECES: dict[str, Callable[[Problem, list[np.ndarray]], Iterator[Piece]]] = {
    "binary": _first_input,
    "eltwise": _first_input,
    "reorder": _first_input,
    "where": _where,
    "softmax": normalization.softmax,
    "layer_norm": normalization.layer_norm,
    "group_norm": normalization.group_norm,
    "batch_norm": normalization.batch_norm,
    "pooling": reductions.pooling,
    "reduce": reductions.reduce,
    "attention": attention.attention,
}
"""For all but the sums of products."""


def _steps(problem: Problem, inputs: list[np.ndarray], box: Box) -> Iterator[tuple[Step, np.ndarray | None]]:
    for step in problem.steps:
        yield step, None if step.operand is None else part(inputs[step.operand], box)
