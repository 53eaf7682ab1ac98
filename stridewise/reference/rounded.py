"""What rounding a product's factors to 16 bits or 8 may add to its error. docs/numerics.md derives the bounds."""

import math
from typing import NamedTuple

import numpy as np

from ..primitives.dtypes import FLOAT32
from ..primitives.problem import Problem
from ..primitives.quantization import ROUNDED_GROUP
from . import bounds, contractions
from .pieces import PIECE, Box, finite_magnitude, magnitude, part

_SEGMENT, _SEGMENT_IN_WINDOWS = 512, 256
"""The elements along K that share a scale. The second is for a convolution with more than one tap."""
_HALF_STEP = 0.51 / 32750
"""Of the Euclidean norm of a segment of A. For B it is of half the norm, or of the largest element if that is more."""
_LEAST_GAIN = 2.0**-112
_SUBNORMAL = 2.0**-149
_LARGEST_BFLOAT16 = 2.0**128 * (1 - 2.0**-8)


class Errors(NamedTuple):
    """Stand-ins for A and B, with two elements for each segment. Their product bounds the rounding's error."""

    a: np.ndarray
    b: np.ndarray


def _pieces(length: int, each: int) -> list[slice]:
    step = max(1, PIECE // max(1, each))
    return [slice(start, start + step) for start in range(0, length, step)]


def _gains(b: np.ndarray) -> np.ndarray:
    """For a segment, as (..., column, K). A column that is not finite has no share in anything."""
    squares = np.zeros((*b.shape[:-2], 1, b.shape[-1]))
    for columns in _pieces(b.shape[-2], b[..., :1, :].size):
        sizes = magnitude(b[..., columns, :])
        largest = sizes.max(axis=-1, keepdims=True)
        squares += (np.where(np.isfinite(largest) & (largest > 0), sizes / largest, 0) ** 2).sum(axis=-2, keepdims=True)
    share = np.sqrt(squares / b.shape[-2])
    return np.maximum(np.clip(share / 4, _LEAST_GAIN, 1 / 16), share**4)


def _measures(lines: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The 1-norm, the Euclidean norm and the largest of each line of `lines * weights`, along a new first axis."""
    sizes = (magnitude(lines[..., some, :]) * weights for some in _pieces(lines.shape[-2], lines[..., :1, :].size))
    return np.concatenate([[x.sum(axis=-1), np.linalg.norm(x, axis=-1), x.max(axis=-1)] for x in sizes], axis=-1)


def errors_of_rows(rows: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """`Errors.a` for one segment."""
    total, norm, _ = _measures(rows, gains)
    return np.stack([_HALF_STEP * norm + 2 * _SUBNORMAL, total], axis=-1)


def errors_of_columns(columns: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """`Errors.b` for one segment. Only a row of zeros has a gain of 0."""
    total, norm, largest = _measures(columns, np.where(gains > 0, 1 / gains, 0))
    error = _HALF_STEP * np.maximum(norm / 2, largest) + 2 * _SUBNORMAL
    return np.stack([total + columns.shape[-1] * error, error], axis=-1)


def errors_of(a: np.ndarray, b: np.ndarray, segment: int = _SEGMENT) -> Errors:
    """Both are (..., row or column, K), as are the results. Neither is empty."""
    of_a, of_b = [], []
    for start in range(0, a.shape[-1], segment):
        rows, columns = a[..., start : start + segment], b[..., start : start + segment]
        gains = _gains(columns)
        of_a.append(errors_of_rows(rows, gains))
        of_b.append(errors_of_columns(columns, gains))
    return Errors(np.concatenate(of_a, axis=-1), np.concatenate(of_b, axis=-1))


def of_rows(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """For `a @ b.T` in int16."""
    errors = errors_of(a, b)
    return errors.a @ errors.b.T


def errors_in(problem: Problem, a: np.ndarray, b: np.ndarray) -> Errors:
    """For the operands of a matmul or a convolution, and in their layouts."""
    if problem.window is None:
        errors = errors_of(a, b.swapaxes(-1, -2))
        return Errors(errors.a, errors.b.swapaxes(-1, -2))
    groups, (filters, channels, *kernel) = problem.window.groups, b.shape
    pixels = np.moveaxis(a.reshape(len(a), groups, channels, -1), 2, -1)
    taps = np.moveaxis(b, 1, -1).reshape(groups, -1, channels)
    errors = errors_of(pixels, taps, _SEGMENT_IN_WINDOWS if math.prod(kernel) > 1 else _SEGMENT)
    return Errors(
        np.moveaxis(errors.a, -1, 2).reshape(len(a), -1, *a.shape[2:]),
        np.moveaxis(errors.b.reshape(filters, *kernel, -1), -1, 1),
    )


def unless_overflowing(value: np.ndarray, bound: np.ndarray) -> np.ndarray:
    """Nothing can be said of a result that is not finite, or that rounding could make so."""
    return np.where(magnitude(value) + bound <= np.finfo(FLOAT32).max, bound, np.inf)


def of_int16(problem: Problem, errors: Errors, box: Box, value: np.ndarray) -> np.ndarray:
    return unless_overflowing(value, contractions.product(problem, *errors, box, np.asarray))


def of_bfloat16(problem: Problem, a: np.ndarray, b: np.ndarray, box: Box) -> np.ndarray:
    """Each factor moves by up to 2**-8 of itself, or is flushed. The very largest become infinite."""

    def read(values: np.ndarray) -> np.ndarray:
        sizes = finite_magnitude(values)
        return np.where(sizes > _LARGEST_BFLOAT16, np.inf, sizes)

    total = contractions.product(problem, a, b, box, read)
    return unless_overflowing(total, ((1 + 2.0**-8) ** 2 - 1) * total) + bounds.of_flushing(problem, a, b, box)


def of_groups(a: np.ndarray, b: np.ndarray, *, box: Box, value: np.ndarray, rounds_to: str) -> np.ndarray:
    """For a matrix product by quantized weights, which scales each group of A to fill the range of an integer type.

    An element is then off by half a step of its own group. An infinite sum may become NaN.
    """
    starts, whole_rows = np.arange(0, a.shape[-1], ROUNDED_GROUP), (*box[:-1], slice(None))
    peaks = np.maximum.reduceat(finite_magnitude(part(a, whole_rows)), starts, axis=-1)
    half_steps = peaks * (0.51 / np.iinfo(rounds_to).max) + _SUBNORMAL
    errors = np.repeat(half_steps, ROUNDED_GROUP, axis=-1)[..., : a.shape[-1]]
    rows = tuple([slice(0, span.stop - span.start) for span in box[:-1]])
    return np.where(np.isinf(value), np.inf, contractions.matmul(errors, b, (*rows, box[-1]), magnitude))
