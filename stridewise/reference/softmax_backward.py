"""The gradients of softmax and of its logarithm."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ..definitions.softmax import SoftmaxDetails
from ..primitives.problem import Problem
from .bounds import APPROXIMATION_ULPS, FLUSHED_TINIES, epsilon, roundings, tiny, where_finite
from .pieces import Box, Piece, computes, slabs, wide


@computes("softmax_backward")
def softmax_backward(problem: Problem, inputs: list[np.ndarray]) -> Iterator[Piece]:
    """`y * (grad - sum(grad * y))`, or for the logarithm `grad - exp(y) * sum(grad)`."""
    dtype, (axis, log), shape = problem.accumulator, problem.details_as(SoftmaxDetails), problem.dst.shape

    def read(box: Box) -> list[np.ndarray]:
        return [each[box].astype(dtype).astype(wide(dtype)) for each in inputs]

    def bound(value: np.ndarray, weight: np.ndarray, size: np.ndarray) -> np.ndarray:
        of_sum = epsilon(dtype) * (roundings(shape[axis], dtype) + APPROXIMATION_ULPS) * size + tiny(dtype)
        error = np.abs(weight) * of_sum + 2 * epsilon(dtype) * np.abs(value) + FLUSHED_TINIES * tiny(dtype) * (1 + size)
        overflows = np.maximum(np.abs(weight), 1) * np.maximum(size, 1) > np.finfo(dtype).max
        return np.where(overflows & np.isfinite(size), np.inf, where_finite(value, error))

    for _, cuts in slabs(shape, (axis,)):
        total = size = np.zeros(())
        for grad, y in map(read, cuts):
            terms = grad if log else grad * y
            total, size = total + terms.sum(axis, keepdims=True), size + np.abs(terms).sum(axis, keepdims=True)
        for box, (grad, y) in zip(cuts, map(read, cuts)):
            weight = np.exp(y) if log else y
            value = grad - weight * total if log else weight * (grad - total)
            yield Piece(box, value, partial(bound, value, weight, size))
