"""Images read between their pixels: `grid_sample` and `resize`, with their bounds."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..definitions.grid_sample import CUBIC_COEFFICIENT, FARTHEST, SamplingDetails, place_dtype
from ..definitions.resize import LISTED, spacing
from ..primitives.problem import Problem
from .bounds import of_sum
from .pieces import Box, Piece, boxes, computes, finite_magnitude
from .reductions import Term

_Taps = list[tuple[np.ndarray, np.ndarray]]
"""Along one dim: each tap's pixels and weights."""
_ROUNDINGS_IN_A_WEIGHT = 12
"""For each dim, at most."""


def _weights(after: np.ndarray, before: np.ndarray, mode: str) -> list[np.ndarray]:
    """For a place that far after one pixel, and that far before the next."""
    if mode == "linear":
        return [before, after]
    a = CUBIC_COEFFICIENT
    near, far = before * (1 + after - (a + 2) * after**2), after * (1 + before - (a + 2) * before**2)
    return [a * after * before**2, near, far, a * before * after**2]


def _taps(places: np.ndarray, size: int, details: SamplingDetails) -> _Taps:
    """Of two nearest pixels, the even one is taken."""
    mode, padding, align_corners = details
    places = np.where(np.isnan(places), -FARTHEST, places).clip(-FARTHEST, FARTHEST)
    if mode == "nearest":
        first, weights = np.rint(places), [np.ones(places.shape)]
    else:
        first = np.floor(places)
        weights = _weights((places - first).astype(float), (1 - (places - first)).astype(float), mode)
    taps = []
    for tap, weight in enumerate(weights, -(mode == "cubic")):
        pixels = first.astype(np.int64) + tap
        if padding == "reflection":
            period = max(2 * (size - align_corners), 1)
            pixels = np.minimum(pixels % period, period - (not align_corners) - pixels % period)
        counts = (padding != "zeros") | ((pixels >= 0) & (pixels < size))
        taps.append((pixels.clip(0, size - 1), weight * counts))
    return taps


def _piece(problem: Problem, x: np.ndarray, box: Box, by_dim: Sequence[_Taps]) -> Piece:
    """The taps' arrays broadcast to the box."""
    leading = np.ogrid[box][:2]

    def total(term: Term) -> np.ndarray:
        result = np.zeros(())
        for taps in itertools.product(*by_dim):
            pixels, weights = zip(*taps)
            weight = term(np.asarray(math.prod(weights)))
            result = result + np.where(weight == 0, 0, weight * term(x[(*leading, *pixels)].astype(float)))
        return result

    if problem.primitive == "resize" and problem.details.mode == "nearest":
        return Piece(box, x[(*leading, *[taps[0][0] for taps in by_dim])])
    terms = math.prod(map(len, by_dim)) + _ROUNDINGS_IN_A_WEIGHT * len(by_dim)
    return Piece(box, total(np.asarray), lambda: of_sum(total(finite_magnitude), terms, problem.accumulator))


@computes("grid_sample")
def grid_sample(problem: Problem, inputs: list[np.ndarray]) -> Iterator[Piece]:
    """Places are rounded as they are in PyTorch, since that decides which pixels are read."""
    (x, grid), dtype, align_corners = inputs, place_dtype(problem), problem.details_as(SamplingDetails).align_corners
    for box in boxes(problem.dst.shape):
        shares = np.moveaxis(grid[(box[0], None, *box[2:])].astype(dtype) + 1, -1, 0)[::-1]
        places = [
            share * dtype.type(size - 1) / 2 if align_corners else (share * dtype.type(size) - 1) / 2
            for share, size in zip(shares, x.shape[2:])
        ]
        yield _piece(problem, x, box, [_taps(each, size, problem.details) for each, size in zip(places, x.shape[2:])])


def _spaced(problem: Problem, dim: int, outputs: np.ndarray) -> np.ndarray:
    """Halfway between two pixels, the later is the nearest."""
    a, b, c = spacing(problem, dim)
    places = (outputs * a + b) / c
    return np.floor(places + 0.5) if problem.details_as(SamplingDetails).mode == "nearest" else places


def _taps_of_resize(problem: Problem, given: list[np.ndarray], dim: int, outputs: np.ndarray) -> _Taps:
    size = problem.inputs[0].shape[dim]
    if problem.details.mode == LISTED:
        pixels, weights = given[0][:, :, outputs]
        return list(zip(np.rint(np.nan_to_num(pixels)).clip(0, size - 1).astype(np.int64), weights))
    return _taps(given[dim - 2][outputs] if given else _spaced(problem, dim, outputs), size, problem.details)


@computes("resize")
def resize(problem: Problem, inputs: list[np.ndarray]) -> Iterator[Piece]:
    x, *given = inputs
    for box in boxes(problem.dst.shape):
        by_dim = [_taps_of_resize(problem, given, dim, np.ogrid[box][dim]) for dim in range(2, x.ndim)]
        yield _piece(problem, x, box, by_dim)
