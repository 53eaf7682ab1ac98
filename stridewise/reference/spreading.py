"""What an algorithm that spreads its rounding over a block, as `jit:fft` does, may add to a convolution's error.

docs/numerics.md gives the bound.
"""

import math

import numpy as np

from ..primitives.problem import Problem
from .bounds import epsilon, tiny
from .contractions import group_runs, repeated
from .pieces import Box, finite_magnitude, shape_of

_RANGE = 32
"""How many times larger than any in an output's window the inputs may be that are transformed with it."""


def bound(problem: Problem, x: np.ndarray, w: np.ndarray, *, box: Box, tolerance: float) -> np.ndarray:
    """For a box of a convolution with a dilation of 1."""
    assert problem.window is not None
    channels, taps, least = w.shape[1], math.prod(w.shape[2:]), tiny(problem.accumulator)
    total = np.zeros(shape_of(box))
    if not x.size:
        return total
    for groups, filters in group_runs(box[1], len(w) // problem.window.groups):
        norms = finite_magnitude(w[filters]).reshape(groups.stop - groups.start, -1, channels, taps).sum(axis=-1)
        target = total[:, filters.start - box[1].start : filters.stop - box[1].start]
        for channel in range(channels):
            inputs = slice(groups.start * channels + channel, groups.stop * channels, channels)
            peaks = _peaks(problem, x[box[0], inputs], box)
            terms = np.einsum("gf,ng...->ngf...", norms[..., channel] + taps * least, _RANGE * peaks + least)
            target += terms.reshape(target.shape)
    parts = 2 if problem.accumulator.kind == "c" else 1
    return parts * (tolerance + parts * channels) * (epsilon(problem.accumulator) * total + least)


def _peaks(problem: Problem, x: np.ndarray, box: Box) -> np.ndarray:
    """The largest finite magnitude in each window."""
    window = problem.window
    assert window is not None
    kernel, dims = problem.inputs[1].shape[2:], zip(box[2:], window.stride, window.before)
    ends = [(span.start * stride - before, (span.stop - 1) * stride - before) for span, stride, before in dims]
    positions = [np.arange(first, last + taps) for (first, last), taps in zip(ends, kernel)]
    inputs = [repeated(along, size, window.padding_mode) for along, size in zip(positions, x.shape[2:])]
    peaks = finite_magnitude(x[np.ix_(*map(np.arange, x.shape[:2]), *inputs)])
    for axis, (taps, stride) in enumerate(zip(kernel, window.stride), 2):
        lines, covered = np.moveaxis(peaks, axis, 0), 1
        if window.padding_mode == "zeros":
            lines[positions[axis - 2] != inputs[axis - 2]] = 0
        while shift := min(covered, taps - covered):
            lines, covered = np.maximum(lines[:-shift], lines[shift:]), covered + shift
        peaks = np.moveaxis(lines[::stride], 0, axis)
    return peaks
