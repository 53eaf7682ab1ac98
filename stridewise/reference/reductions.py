"""Reductions over axes and over windows, with their bounds."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ..definitions.pooling import PoolDetails
from ..definitions.reduce import EXTENT, ReduceDetails
from ..primitives.problem import Problem
from .bounds import epsilon, of_sum, tiny
from .contractions import taps
from .pieces import Box, Piece, boxes, computes, extreme, finite_magnitude, part, shape_of, slabs, wide

Term = Callable[[np.ndarray], np.ndarray]

_COMBINE: dict[str, np.ufunc] = {"max": np.maximum, "min": np.minimum, "prod": np.multiply}
_TERMS: dict[str, Term] = {"l1": np.abs, "l2": np.square}


@computes("reduce")
def reduce(problem: Problem, inputs: list[np.ndarray]) -> Iterator[Piece]:
    assert isinstance(problem.details, ReduceDetails)
    x, dtype, (op, axes) = inputs[0], problem.accumulator, problem.details
    if op == EXTENT:
        extent = [-x.min(initial=np.inf), x.max(initial=-np.inf)]
        yield Piece(tuple([slice(0, size) for size in problem.dst.shape]), np.reshape(extent, problem.dst.shape), None)
        return
    count, term = math.prod([x.shape[axis] for axis in axes]), _TERMS.get(op, np.asarray)
    exact = op in ("max", "min")
    identity = extreme(wide(dtype), op == "min") if exact else np.array(op == "prod", wide(dtype))

    def fold(slab: Box, cuts: list[Box], term: Term, combine: np.ufunc = np.add, start: Any = 0.0) -> np.ndarray:
        total = np.full(shape_of(slab), start)
        for box in cuts:
            terms = term(part(x, box).astype(wide(dtype)))
            total = combine(total, combine.reduce(terms, axes, keepdims=True))
        return total

    def bound(slab: Box, cuts: list[Box], value: np.ndarray) -> np.ndarray:
        rounding = 2 * epsilon(dtype) * finite_magnitude(value)
        if op == "prod":  # in some order, the large factors may overflow or the small ones underflow
            up = fold(slab, cuts, lambda piece: np.maximum(_log_magnitude(piece), 0))
            down = fold(slab, cuts, lambda piece: np.minimum(_log_magnitude(piece), 0))
            in_range = (up < math.log(np.finfo(dtype).max)) & (down > math.log(tiny(dtype)))
            return np.where(in_range, count * rounding, np.inf)
        total = fold(slab, cuts, lambda piece: finite_magnitude(term(piece)))
        if op == "mean":  # divided first, since a mean must be right even where its sum would overflow
            return of_sum(total / max(1, count), count, dtype) + rounding
        error = of_sum(total, count, dtype)
        return np.fmin(error / value, np.sqrt(error)) + rounding if op == "l2" else error

    for slab, cuts in slabs(x.shape, axes):
        total = fold(slab, cuts, term, _COMBINE.get(op, np.add), identity)
        value = np.asarray(total / count if op == "mean" else np.sqrt(total) if op == "l2" else total)
        yield Piece(slab, value, None if exact else partial(bound, slab, cuts, value))


def _log_magnitude(values: np.ndarray) -> np.ndarray:
    """0 for zeros, infinities and NaN."""
    return np.nan_to_num(np.log(np.abs(values)), nan=0, posinf=0, neginf=0)


def _divisors(problem: Problem, box: Box) -> np.ndarray:
    """How many positions each window of an average counts."""
    assert isinstance(problem.details, PoolDetails) and problem.window is not None
    (_, kernel, count_padding), window, counts = problem.details, problem.window, np.ones((), np.int64)
    geometry = zip(
        problem.inputs[0].shape[2:], kernel, box[2:], window.stride, window.dilation, window.before, window.after
    )
    for size, length, span, stride, dilation, before, after in geometry:
        low, high = (-before, size + after) if count_padding else (0, size)
        starts = np.arange(span.start, span.stop) * stride - before
        first, stop = (np.clip(-((starts - edge) // dilation), 0, length) for edge in (low, high))
        counts = np.multiply.outer(counts, stop - first)
    return counts


@computes("pooling")
def pooling(problem: Problem, inputs: list[np.ndarray]) -> Iterator[Piece]:
    assert isinstance(problem.details, PoolDetails)
    x, dtype, window, (op, kernel, _) = inputs[0], problem.accumulator, problem.window, problem.details

    def fold(box: Box, term: Term, combine: np.ufunc = np.add, start: Any = 0.0) -> np.ndarray:
        assert window is not None
        total = np.full(shape_of(box), start)
        for _, outputs, pixels in taps(window, x.shape[2:], kernel, box[2:]):
            target = total[(slice(None),) * 2 + outputs]
            combine(target, term(x[(*box[:2], *pixels)].astype(wide(dtype))), out=target)
        return total

    def bound(box: Box) -> np.ndarray:
        return of_sum(fold(box, finite_magnitude) / np.maximum(_divisors(problem, box), 1), math.prod(kernel), dtype)

    for box in boxes(problem.dst.shape):
        if op == "max":
            yield Piece(box, fold(box, np.asarray, np.maximum, extreme(wide(dtype), highest=False)))
        else:
            yield Piece(box, fold(box, np.asarray) / _divisors(problem, box), partial(bound, box))
