"""The element-wise primitives, up to their steps. `steps.py` has those."""

from collections.abc import Iterator

import numpy as np

from ..primitives.problem import Problem
from .pieces import Piece, boxes, computes, part


@computes("binary", "eltwise", "reorder")
def first_input(problem: Problem, inputs: list[np.ndarray]) -> Iterator[Piece]:
    return (Piece(box, part(inputs[0], box)) for box in boxes(problem.dst.shape))


@computes("where")
def where(problem: Problem, inputs: list[np.ndarray]) -> Iterator[Piece]:
    for box in boxes(problem.dst.shape):
        a, b = (part(each, box).astype(problem.accumulator) for each in inputs[1:])
        yield Piece(box, np.where(part(inputs[0], box) != 0, a, b))
