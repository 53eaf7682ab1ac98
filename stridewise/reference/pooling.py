"""Reductions over windows, with their bounds."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ..definitions.pooling import PoolDetails
from ..primitives.memory import Dims
from ..primitives.problem import Problem
from .bounds import of_sum
from .contractions import taps
from .pieces import Box, Piece, boxes, computes, extreme, finite_magnitude, shape_of, wide
from .reductions import Term


def divisors(problem: Problem, image: Dims, box: Box) -> np.ndarray:
    """How many positions each window of an average counts. `image` has the spatial dims of `x`."""
    assert isinstance(problem.details, PoolDetails) and problem.window is not None
    (_, kernel, count_padding), window, counts = problem.details, problem.window, np.ones((), np.int64)
    geometry = zip(image, kernel, box[2:], window.stride, window.dilation, window.before, window.after)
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
        counts = np.maximum(divisors(problem, x.shape[2:], box), 1)
        return of_sum(fold(box, finite_magnitude) / counts, math.prod(kernel), dtype)

    for box in boxes(problem.dst.shape):
        if op == "max":
            yield Piece(box, fold(box, np.asarray, np.maximum, extreme(wide(dtype), highest=False)))
        else:
            yield Piece(box, fold(box, np.asarray) / divisors(problem, x.shape[2:], box), partial(bound, box))
