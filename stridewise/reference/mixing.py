"""What an algorithm that mixes a whole tile of inputs, as Winograd's does, may add to a convolution's error.

docs/numerics.md derives the bound, and defines a filter's norms and a channel's gain.
"""

import functools
import math
from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..primitives.problem import Problem
from ..primitives.window import mirrored
from . import rounded
from .pieces import PIECE, Box, Liberties, RoundedTiles, finite_magnitude, shape_of

_REACH = 3
"""How many pixels beyond an output's window its tile may extend."""
_RANGE = 16
"""How many times larger than the window's own inputs the tile's may be, once each is weighed by its channel's gain."""
_DEAFNESS = 128
"""A filter is deaf if its share of some channel is this many times less than that channel's gain."""
_DEAF_SHARE = 1 / 16
"""Of a deaf filter's output, by which inputs outside its window may move it. Searches have found up to 1/75."""
_TRANSFORM_TERMS = 20
"""The transforms round as much as a sum of this many terms."""
_INT16_TOLERANCE, _INT16_SUBNORMALS = 2e-3, 2.0**-140
"""For points that are rounded to int16. The worst tiles that a search found reach under half of it."""
_LONGEST_CHAIN = 512
"""The most channels that a kernel adds one after another."""


def bound(
    problem: Problem, x: np.ndarray, w: np.ndarray, box: Box, value: np.ndarray, liberties: Liberties
) -> np.ndarray:
    """For the `value` of a box of a convolution with one group, and with a stride and dilation of 1."""
    if problem.window and problem.window.transposed:
        problem, w = mirrored(problem), w.swapaxes(0, 1)[..., ::-1, ::-1]
    most = np.finfo(problem.accumulator).max
    norms = np.fmin(np.abs(w.astype(np.float64)).reshape(*w.shape[:2], -1).sum(axis=2), most)
    shares = np.nan_to_num(norms / norms.max(axis=1, keepdims=True))
    gains = shares.max(axis=0)
    norms, deaf, gains = norms[box[1]], (shares[box[1]] * _DEAFNESS < gains).any(axis=1), gains[:, None]

    loudest = functools.reduce(
        np.maximum,
        ((inside * gains[span]).max(axis=1, keepdims=True) for span, inside, _ in _peaks(problem, x, box)),
    )
    screened, own, squares = 0.0, 0.0, 0.0
    for span, inside, around in _peaks(problem, x, box):
        squares += (np.minimum(around * gains[span], _RANGE * loudest) ** 2).sum(axis=1, keepdims=True)
        screened += norms[:, span] @ np.fmin(around, _RANGE * loudest / gains[span])
        own += norms[:, span] @ np.minimum(around, _RANGE * inside)
    rounding = liberties.window_tolerance * (_TRANSFORM_TERMS + min(w.shape[1], _LONGEST_CHAIN))
    if liberties.rounds_to:  # every channel is rounded as coarsely as the loudest
        reach = np.where(gains.T > 0, norms / gains.T, 0).sum(axis=1, keepdims=True)
        forms = [_of_points(problem, x, w, box=box, gains=gains.T, form=form) for form in liberties.rounded_tiles]
        of_points = np.max(forms, axis=0).reshape(*value.shape[:2], -1)
        if_screened = reach * _INT16_TOLERANCE * np.sqrt(squares)  # the smaller only in a tile with an outlier
        return (rounding * screened + np.fmin(of_points, if_screened) + reach * _INT16_SUBNORMALS).reshape(value.shape)
    checked = rounding * own + _DEAF_SHARE * finite_magnitude(value).reshape(np.shape(own))
    return np.minimum(rounding * screened, np.where(deaf[:, None], checked, np.inf)).reshape(value.shape)


def _of_points(
    problem: Problem, x: np.ndarray, w: np.ndarray, *, box: Box, gains: np.ndarray, form: RoundedTiles
) -> np.ndarray:
    """Bounds the int16 product at each point of each tile, and carries that through the output transform."""
    assert problem.window is not None
    of_inputs, of_filters, of_outputs = [np.array(matrix, np.float64) for matrix in form.transforms]
    m, side = of_outputs.shape
    # For the rows and the columns: the inputs under the box's tiles. Those in the padding are clipped, and then zeroed.
    rows, columns = [
        np.arange(span.start // m * m, -(-span.stop // m) * m + side - m) - before
        for span, before in zip(box[2:], problem.window.before)
    ]
    exist = np.outer((rows >= 0) & (rows < x.shape[2]), (columns >= 0) & (columns < x.shape[3]))
    image_count, filter_count = shape_of(box[:2])
    errors = np.zeros((side, side, image_count, *[(size - side) // m + 1 for size in exist.shape], filter_count))
    for start in range(0, x.shape[1] if exist.any() else 0, form.segment):
        span = slice(start, start + form.segment)
        filters = rounded.errors_of_columns(_transformed(of_filters, w[box[1], span]), gains[:, span])
        for index, image in enumerate(x[box[0], span]):
            pixels = np.where(exist, image.take(rows, 1, mode="clip").take(columns, 2, mode="clip"), 0)
            tiles = np.moveaxis(sliding_window_view(pixels, (side, side), (1, 2))[:, ::m, ::m], 0, 2)
            for row, some in enumerate(tiles):
                points = rounded.errors_of_rows(_transformed(of_inputs, some), gains[:, span])
                errors[:, :, index, row] += points @ filters.swapaxes(-1, -2)
    outputs = np.einsum("ia,jb,abnyxf->nfyixj", abs(of_outputs), abs(of_outputs), errors, optimize=True)
    outputs = outputs.reshape(*outputs.shape[:2], outputs.shape[2] * m, -1)
    return outputs[(..., *[slice(span.start % m, span.start % m + span.stop - span.start) for span in box[2:]])]


def _transformed(matrix: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Along the last two axes, which become the first. What is not finite is repaired, and so counts as zero."""
    return np.einsum("ia,jb,...ab->ij...", matrix, matrix, np.where(np.isfinite(squares), squares, 0), optimize=True)


def _peaks(problem: Problem, x: np.ndarray, box: Box) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """For a few channels at a time, as (image, channel, output pixel): the largest finite magnitude in each window, and
    the largest within reach of it."""
    assert problem.window is not None
    kernel, crop, margins = problem.inputs[1].shape[2:], [], [(0, 0), (0, 0)]
    for size, length, span, before in zip(x.shape[2:], kernel, box[2:], problem.window.before):
        low, high = span.start - before - _REACH, span.stop - before + length - 1 + _REACH
        first = min(max(0, low), high)
        stop = max(first, min(size, high))
        crop.append(slice(max(0, first), max(0, stop)))
        margins.append((first - low, high - stop))
    step = max(1, PIECE // math.prod(shape_of((box[0], *box[2:]))))
    for start in range(0, x.shape[1], step):
        span = slice(start, start + step)
        inside = around = np.pad(finite_magnitude(x[(box[0], span, *crop)]), margins)
        for axis, (length, outputs) in enumerate(zip(kernel, shape_of(box[2:])), 2):
            inside = _sliding_maximum(inside, axis, outputs, range(_REACH, _REACH + length))
            around = _sliding_maximum(around, axis, outputs, range(length + 2 * _REACH))
        yield span, inside.reshape(*inside.shape[:2], -1), around.reshape(*around.shape[:2], -1)


def _sliding_maximum(values: np.ndarray, axis: int, count: int, offsets: range) -> np.ndarray:
    shifted = (values[(slice(None),) * axis + (slice(offset, offset + count),)] for offset in offsets)
    return functools.reduce(np.maximum, shifted)
