"""The discrete Fourier transform."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..definitions.dft import DftDetails
from ..primitives.dtypes import FLOAT32
from ..primitives.problem import Problem
from .bounds import epsilon, tiny
from .pieces import PIECE, Piece, boxes, computes


@computes("dft")
def dft(problem: Problem, inputs: list[np.ndarray]) -> Iterator[Piece]:
    (x, *window), details, shape = inputs, problem.details_as(DftDetails), problem.dst.shape
    length, transform = details.length, np.fft.ifft if details.inverse else np.fft.fft
    if details.hop:
        x = sliding_window_view(x[:, 0], length, 1)[:, :: details.hop].swapaxes(2, 3)
    for box in boxes(shape[:2], math.ceil(PIECE / length)):
        parts = x[box][:, :, :length].astype(np.float64)
        parts = parts * window[0][:, None].astype(np.float64) if window else parts
        is_real, lines = parts.shape[-1] == 1, np.zeros((*parts.shape[:2], length, 2))
        lines[:, :, : parts.shape[2], : parts.shape[3]] = parts
        result = transform(lines.view(np.complex128), axis=2).view(np.float64)
        if is_real:  # where rounding could leave a trace of either sign
            result[:, :, :: length if length % 2 else length // 2, 1] = 0
        result[..., 1][result[..., 1] == 0] = tiny(FLOAT32) if details.nudged else 0
        whole = *box, *[slice(0, size) for size in shape[2:]]
        yield Piece(whole, result[..., whole[2], whole[3]], partial(_bound, problem, parts))


def _bound(problem: Problem, parts: np.ndarray) -> np.ndarray:
    """A result goes through about log2(length) butterflies. A line that might not stay finite has no bound."""
    details, dtype = problem.details_as(DftDetails), problem.accumulator
    total, roundings = np.abs(parts).sum(axis=(2, 3), keepdims=True), 8 + 4 * math.log2(details.length)
    bound = roundings * epsilon(dtype) * total / (details.length if details.inverse else 1)
    bound += details.length * tiny(dtype) + details.nudged * tiny(FLOAT32)
    return np.where(8 * details.length * total < np.finfo(dtype).max, bound, np.inf)
