"""The gradient of a convolution's weights: for each tap, the sum over the pixels of a gradient times an input."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from ..primitives.memory import Dims
from ..primitives.problem import Problem, Window
from . import bounds
from .contractions import Reader, group_runs, taps
from .pieces import PIECE, Box, Liberties, Piece, boxes, computes, finite_magnitude, magnitude, shape_of, wide

_ALL = (slice(None),)
_REACH = 4
"""How many pixels beyond the middle of a window a Winograd tile that holds its output may extend."""
_RANGE, _CANCELLATION = 16, 2**15
"""The kernel keeps a result of the transforms only if what they mixed is at most so many times its nine weights
together, and so many times the weight itself."""
_TRANSFORM_TERMS, _LONGEST_CHAIN = 20, 64
"""The transforms round as much as a sum of the first many terms. The second is the most tiles in one sum."""


def _sums(
    window: Window, outputs: np.ndarray, image: np.ndarray, *, kernel: Dims, box: Box, read: Reader
) -> np.ndarray:
    """For a box of (filters, channels), all the taps of `kernel`. The window moves over `image`."""
    filters, channels = outputs.shape[1] // window.groups, image.shape[1] // window.groups
    grouped, totals = image.reshape(len(image), window.groups, channels, *image.shape[2:]), []
    for groups, span in group_runs(box[0], filters):
        count, inputs = groups.stop - groups.start, grouped[:, groups, box[1]]
        total = np.zeros((count, (span.stop - span.start) // count, inputs.shape[2], *kernel), read(image[:0]).dtype)
        most = max(1, 4 * PIECE // (count * sum(total.shape[1:3])))
        for images, *pixels in boxes((len(outputs), *outputs.shape[2:]), most):
            grads = read(outputs[(images, span, *pixels)])
            for tap, met, read_at in taps(window, image.shape[2:], kernel, tuple(pixels)):
                rows, columns = grads[_ALL * 2 + met], read(inputs[(images, *_ALL * 2, *read_at)])
                rows = np.moveaxis(rows, 0, 1).reshape(*total.shape[:2], -1)
                columns = np.moveaxis(columns, 0, 2).reshape(count, total.shape[2], -1)
                total[_ALL * 3 + tap] += rows @ columns.swapaxes(1, 2)
        totals.append(total.reshape(-1, *total.shape[2:]))
    return np.concatenate(totals)


def _infinity_meets_padding(window: Window, outputs: np.ndarray, image: np.ndarray, kernel: Dims) -> np.ndarray:
    """For each filter and tap: whether it lies on padding where an output is not finite. It may or may not be NaN."""
    non_finite = sum([~np.isfinite(magnitude(each)) for each in outputs], np.zeros(outputs.shape[1:], int))
    pixel_axes, everywhere = tuple(range(1, non_finite.ndim)), tuple([slice(0, size) for size in outputs.shape[2:]])
    over_padding = np.zeros(kernel, int) + non_finite.sum(pixel_axes, keepdims=True)
    for tap, met, _ in taps(window, image.shape[2:], kernel, everywhere):
        over_padding[_ALL + tap] -= non_finite[_ALL + met].sum(pixel_axes)
    return over_padding[:, None] > 0


def _peaks_in_reach(image: np.ndarray, window: Window, sizes: Dims) -> np.ndarray:
    """For each output of a 3x3 window: the largest finite magnitude that its tile may hold."""
    peaks = finite_magnitude(image)
    for axis, (before, size) in enumerate(zip(window.before, sizes), 2):
        widths = [(before + _REACH - 1, size + _REACH + 1) if dim == axis else (0, 0) for dim in range(image.ndim)]
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(peaks, widths), 2 * _REACH + 1, axis)
        peaks = windows[_ALL * axis + (slice(size),)].max(axis=-1)
    return peaks


@computes("conv_weights", "conv_transpose_weights")
def conv_weights(problem: Problem, inputs: list[np.ndarray]) -> Iterator[Piece]:
    """A transposed convolution's window moves over `grad`, and its `x` has the place of the outputs."""
    window, dtype, kernel = problem.window, problem.accumulator, problem.dst.shape[2:]
    assert window is not None
    outputs, image = inputs[::-1] if window.transposed else inputs
    sums, terms = partial(_sums, window, outputs, image, kernel=kernel), len(outputs) * math.prod(outputs.shape[2:])

    def sizes(values: np.ndarray) -> np.ndarray:
        return finite_magnitude(values.astype(dtype))

    def bound(box: Box) -> np.ndarray:
        unbounded = _infinity_meets_padding(window, outputs[:, box[0]], image, kernel)
        return np.where(unbounded, np.inf, bounds.of_sum(sums(box=box, read=sizes), terms, dtype))

    def allowance(box: Box, liberties: Liberties) -> np.ndarray | float:
        """docs/numerics.md explains it."""
        if not liberties.window_tolerance:
            return 0.0
        own, mixed = sums(box=box, read=sizes), np.zeros(shape_of(box[:2]))
        for grads, pixels in zip(outputs[:, box[0]], image[:, box[1]]):
            peaks = _peaks_in_reach(pixels[None], window, outputs.shape[2:])[0]
            mixed += np.tensordot(sizes(grads), peaks, ((1, 2), (1, 2)))
        tiles = len(outputs) * math.prod([-(-size // 4) for size in outputs.shape[2:]])
        rounding = liberties.window_tolerance * (_TRANSFORM_TERMS + min(tiles, _LONGEST_CHAIN))
        guarded = np.minimum(_RANGE * own.sum(axis=(2, 3), keepdims=True), _CANCELLATION * own)
        return rounding * np.minimum(mixed[..., None, None], guarded) + _CANCELLATION * tiles * bounds.tiny(dtype)

    for filters, channels in boxes(problem.dst.shape[:2], max(1, PIECE // math.prod(kernel))):
        box = (filters, channels, *[slice(0, size) for size in kernel])
        value = sums(box=box, read=lambda values: values.astype(wide(dtype)))
        yield Piece(box, value, partial(bound, box), partial(allowance, box))
