"""Softmax and the normalisations, with their bounds.

All of a line is read for its statistics before any of its results is yielded, so the result may replace the input.
"""

import math
from collections.abc import Iterator
from functools import partial, reduce

import numpy as np

from ..definitions.normalization import BatchNormDetails, GroupNormDetails, NormDetails
from ..definitions.softmax import SoftmaxDetails
from ..primitives.dtypes import DType
from ..primitives.memory import Dims
from ..primitives.problem import Problem
from .bounds import APPROXIMATION_ULPS, FLUSHED_TINIES, epsilon, roundings, roundings_of_mean, tiny, where_finite
from .pieces import Box, Piece, boxes, computes, finite_magnitude, part, shape_of, slabs, wide


def _read(x: np.ndarray, cuts: list[Box], dtype: DType) -> Iterator[np.ndarray]:
    return (x[box].astype(wide(dtype)) for box in cuts)


def _total(pieces: Iterator[np.ndarray], axes: Dims) -> np.ndarray:
    return reduce(np.add, (piece.sum(axes, keepdims=True) for piece in pieces))


@computes("softmax")
def softmax(problem: Problem, inputs: list[np.ndarray]) -> Iterator[Piece]:
    assert isinstance(problem.details, SoftmaxDetails)
    x, dtype, (axis, log) = inputs[0], problem.accumulator, problem.details

    def bound(shifted: np.ndarray, value: np.ndarray) -> np.ndarray:
        # The absolute error of x - max is the relative error of its exponential. All is doubled, since a kernel that
        # rescales partial sums rounds each term twice.
        ulps = 2 * (finite_magnitude(shifted) + APPROXIMATION_ULPS + roundings(x.shape[axis], dtype))
        error = epsilon(dtype) * (ulps + np.abs(value) if log else ulps * value)
        return where_finite(value, error + FLUSHED_TINIES * tiny(dtype) * np.isfinite(shifted))

    for _, cuts in slabs(x.shape, (axis,)):
        largest = reduce(np.maximum, (piece.max(axis, keepdims=True) for piece in _read(x, cuts, dtype)))
        # The largest elements have a weight of exactly 1. Counting those apart keeps tiny weights for log1p.
        ones = _total((piece == largest for piece in _read(x, cuts, dtype)), (axis,))
        rest = _total((np.exp(piece - largest) - (piece == largest) for piece in _read(x, cuts, dtype)), (axis,))
        for box, piece in zip(cuts, _read(x, cuts, dtype)):
            shifted = piece - largest
            value = shifted - np.log1p(rest + (ones - 1)) if log else np.exp(shifted) / (rest + ones)
            yield Piece(box, value, partial(bound, shifted, value))


def _zoom(pieces: Iterator[np.ndarray], axes: Dims, eps: float) -> np.ndarray:
    """For each line, a power of two that keeps its squares within float64's range. Mostly 1."""
    largest = reduce(np.maximum, (finite_magnitude(piece).max(axes, keepdims=True, initial=0) for piece in pieces))
    exponent = np.frexp(np.maximum(largest, math.sqrt(abs(eps))))[1]
    return np.ldexp(1.0, np.where(np.abs(exponent) > 300, -exponent.clip(-1000, 1000), 0))


def _normalized(x: np.ndarray, norm: NormDetails, dtype: DType) -> Iterator[Piece]:
    axes, count = tuple(range(norm.axis, x.ndim)), math.prod(x.shape[norm.axis :])

    def bound(value: np.ndarray, mean: np.ndarray, variance: np.ndarray, spread: np.ndarray) -> np.ndarray:
        relative = epsilon(dtype) * roundings_of_mean(count)
        deviation = np.sqrt(variance)
        of_mean = relative * (np.abs(mean) + deviation) * norm.centred
        of_variance = relative * variance + of_mean**2 + 4 * epsilon(dtype) * np.abs(mean) * deviation + tiny(dtype)
        error = of_mean / np.sqrt(spread) + np.abs(value) * (of_variance / (2 * spread) + 4 * epsilon(dtype))
        overflows = count * np.maximum(variance, np.abs(mean)) > np.finfo(dtype).max
        return np.where(overflows & np.isfinite(variance), np.inf, where_finite(value, error + tiny(dtype)))

    for _, cuts in slabs(x.shape, axes):
        zoom = _zoom(_read(x, cuts, dtype), axes, norm.eps) if dtype == wide(dtype) else np.ones(())
        mean = np.zeros(())
        if norm.centred:
            mean = _total((piece * zoom for piece in _read(x, cuts, dtype)), axes) / count
        variance = _total(((piece * zoom - mean) ** 2 for piece in _read(x, cuts, dtype)), axes) / count
        spread = variance + np.maximum(norm.eps * zoom * zoom, min(norm.eps, tiny(wide(dtype))))
        for box, piece in zip(cuts, _read(x, cuts, dtype)):
            value = (piece * zoom - mean) / np.sqrt(spread)
            yield Piece(box, value, partial(bound, value, mean, variance, spread))


@computes("layer_norm")
def layer_norm(problem: Problem, inputs: list[np.ndarray]) -> Iterator[Piece]:
    assert isinstance(problem.details, NormDetails)
    return _normalized(inputs[0], problem.details, problem.accumulator)


@computes("group_norm")
def group_norm(problem: Problem, inputs: list[np.ndarray]) -> Iterator[Piece]:
    """A layer norm of (N, groups, channels, ...). Each piece has whole groups or lies within one."""
    assert isinstance(problem.details, GroupNormDetails)
    x, (groups, eps) = inputs[0], problem.details
    width = x.shape[1] // groups

    def joined(piece: Piece) -> Piece:
        (items, group, channels, *rest), value, bound = piece.box, piece.value, piece.bound
        assert bound is not None
        box = (items, slice(group.start * width + channels.start, (group.stop - 1) * width + channels.stop), *rest)
        return Piece(box, value.reshape(shape_of(box)), lambda: bound().reshape(shape_of(box)))

    grouped = x.reshape(len(x), groups, width, *x.shape[2:])
    return map(joined, _normalized(grouped, NormDetails(axis=2, eps=eps, centred=True), problem.accumulator))


@computes("batch_norm")
def batch_norm(problem: Problem, inputs: list[np.ndarray]) -> Iterator[Piece]:
    assert isinstance(problem.details, BatchNormDetails)
    dtype = problem.accumulator

    def bound(value: np.ndarray, offset: np.ndarray) -> np.ndarray:
        # A kernel may fold the mean into the bias.
        return where_finite(value, 4 * epsilon(dtype) * (np.abs(value) + np.abs(offset)) + tiny(dtype))

    for box in boxes(problem.dst.shape):
        x, mean, variance = (part(each, box).astype(dtype).astype(wide(dtype)) for each in inputs[:3])
        deviation = np.sqrt(variance + problem.details.eps)
        value = (x - mean) / deviation
        yield Piece(box, value, partial(bound, value, mean / deviation))
