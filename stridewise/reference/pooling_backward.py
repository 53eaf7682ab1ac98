"""The gradients of pooling, with their bounds, for a few whole planes at a time."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from ..definitions.pooling import PoolDetails
from ..primitives.problem import Problem
from .bounds import of_sum
from .contractions import taps
from .pieces import PIECE, Box, Piece, boxes, computes, finite_magnitude, shape_of, wide
from .pooling import divisors


@computes("pooling_backward")
def pooling_backward(problem: Problem, inputs: list[np.ndarray]) -> Iterator[Piece]:
    (grad, x), (op, kernel, _), dtype = inputs, problem.details_as(PoolDetails), problem.accumulator
    image, windows = [tuple([slice(0, size) for size in each.shape[2:]]) for each in (x, grad)]

    def each_tap() -> Iterator[tuple[int, tuple[Box, Box]]]:
        """Its number in C order, the windows that have it on the image, and its pixel in each of those."""
        assert problem.window is not None
        found = taps(problem.window, x.shape[2:], kernel, windows)
        return enumerate(((slice(None),) * 2 + outputs, (slice(None),) * 2 + pixels) for _, outputs, pixels in found)

    def winners_in(planes: Box) -> np.ndarray:
        largest, winners = np.full(grad[planes].shape, -np.inf), np.full(grad[planes].shape, -1)
        for number, (outputs, pixels) in each_tap():
            values = x[planes][pixels].astype(dtype)
            wins = (values > largest[outputs]) | np.isnan(values) | (winners[outputs] < 0)
            largest[outputs][wins], winners[outputs][wins] = values[wins], number
        return winners

    def spread(shares: np.ndarray, winners: np.ndarray | None) -> np.ndarray:
        total = np.zeros((*shares.shape[:2], *shape_of(image)))
        for number, (outputs, pixels) in each_tap():
            total[pixels] += np.where(winners is None or winners[outputs] == number, shares[outputs], 0)
        return total

    def bound(shares: np.ndarray, winners: np.ndarray | None) -> np.ndarray:
        return of_sum(spread(finite_magnitude(shares), winners), math.prod(kernel), dtype)

    for planes in boxes(x.shape[:2], max(1, PIECE // math.prod(x.shape[2:]))):
        shares, winners = grad[planes].astype(wide(dtype)), winners_in(planes) if op == "max" else None
        if op == "avg":
            shares /= np.maximum(divisors(problem, x.shape[2:], planes + windows), 1)
        yield Piece(planes + image, spread(shares, winners), partial(bound, shares, winners))
