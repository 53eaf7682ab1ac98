"""The primitives that work along one axis without reducing it: `cumsum`, `take` and `top_k`."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from ..definitions.top_k import TopKDetails
from ..primitives.dtypes import widened
from ..primitives.problem import Problem
from .bounds import of_sum
from .pieces import PIECE, Box, Piece, boxes, computes, finite_magnitude, slabs, wide, within


def _with(box: Box, axis: int, span: slice) -> Box:
    return *box[:axis], span, *box[axis + 1 :]


def _continued(earlier: np.ndarray | None, terms: np.ndarray, axis: int) -> np.ndarray:
    """The running sums of `terms`, which it overwrites, going on from the last of `earlier`."""
    if earlier is not None:
        np.moveaxis(terms, axis, 0)[0] += np.moveaxis(earlier, axis, 0)[-1]
    return np.cumsum(terms, axis, terms.dtype, terms)


@computes("cumsum")
def cumsum(problem: Problem, inputs: list[np.ndarray]) -> Iterator[Piece]:
    (x,), axis, dtype = inputs, problem.details.axis, problem.accumulator
    for _, cuts in slabs(x.shape, [axis]):
        sums = magnitudes = None
        for box in cuts:
            sums = _continued(sums, x[box].astype(wide(dtype)), axis)
            magnitudes = _continued(magnitudes, finite_magnitude(x[box]), axis)
            yield Piece(box, sums, partial(of_sum, magnitudes, box[axis].stop, dtype))


@computes("take")
def take(problem: Problem, inputs: list[np.ndarray]) -> Iterator[Piece]:
    (x, indices), axis = inputs, problem.details.axis
    end = axis + indices.ndim
    for box in boxes(problem.dst.shape):
        picked = within(indices, box[axis:end]).astype(np.int64)
        lines = np.moveaxis(x[(*box[:axis], slice(None), *box[end:])], axis, 0)  # `np.take` would copy them all
        yield Piece(box, np.moveaxis(np.asarray(lines[picked]), range(indices.ndim), range(axis, end)))


@computes("top_k")
def top_k(problem: Problem, inputs: list[np.ndarray]) -> Iterator[Piece]:
    (x,), (axis, largest), shape = inputs, problem.details_as(TopKDetails), problem.dst.shape
    length, k = x.shape[axis], shape[axis]
    for box in boxes((*shape[:axis], 1, *shape[axis + 1 :]), math.ceil(PIECE / length)):
        lines = np.moveaxis(x[_with(box, axis, slice(None))], axis, -1).astype(widened(x.dtype))
        if largest:
            order = length - 1 - np.argsort(lines[..., ::-1], kind="stable")[..., ::-1]
        else:
            order = np.argsort(lines, kind="stable")
        yield Piece(_with(box, axis, slice(0, k)), np.moveaxis(order[..., :k], -1, axis))
