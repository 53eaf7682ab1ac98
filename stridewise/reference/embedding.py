"""The gradient of a table: each row is the sum of the gradients of the places that picked it."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ..definitions.embedding import EmbeddingDetails
from ..primitives.problem import Problem
from .bounds import of_sum, where_finite
from .pieces import PIECE, Box, Piece, boxes, computes, finite_magnitude, shape_of, wide


@computes("embedding_backward")
def embedding_backward(problem: Problem, inputs: list[np.ndarray]) -> Iterator[Piece]:
    grad, indices = inputs[0][None], inputs[1][None]
    dtype, padding = problem.accumulator, problem.details_as(EmbeddingDetails).padding_row
    picked = indices.astype(np.int64).ravel() % problem.dst.shape[0]
    order = np.argsort(picked, kind="stable")
    order = order[picked[order] != padding]
    sorted_rows = picked[order]

    def sums(box: Box, term: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        (rows, columns), total = box, np.zeros(shape_of(box), wide(dtype))
        start, stop = np.searchsorted(sorted_rows, (rows.start, rows.stop))
        step = max(1, PIECE // total.shape[1])
        for first in range(start, stop, step):
            places = order[first : min(first + step, stop)]
            terms = grad[(*np.unravel_index(places, indices.shape), columns)].astype(dtype).astype(total.dtype)
            np.add.at(total, picked[places] - rows.start, term(terms))
        return total

    def bound(box: Box, value: np.ndarray) -> np.ndarray:
        most = int(np.unique(sorted_rows, return_counts=True)[1].max(initial=0))
        return where_finite(value, of_sum(sums(box, finite_magnitude), most, dtype))

    for box in boxes(problem.dst.shape):
        value = sums(box, np.positive)
        yield Piece(box, value, partial(bound, box, value))
