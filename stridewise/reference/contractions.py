"""Sums of products: one box of a matmul, a convolution or a transposed convolution."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from ..primitives.problem import Problem, Window
from .pieces import PIECE, Box, part, shape_of

Reader = Callable[[np.ndarray], np.ndarray]
"""Turns a piece of an operand into the numbers to multiply."""


def _depth_spans(depth: int, elements_per_step: int) -> Iterator[slice]:
    """Cuts K so that the widened pieces of the operands are no larger than a few boxes."""
    step = max(1, 4 * PIECE // max(1, elements_per_step))
    return (slice(start, start + step) for start in range(0, depth, step))


def matmul(a: np.ndarray, b: np.ndarray, box: Box, read: Reader) -> np.ndarray:
    rows, columns = part(a, box[:-2])[..., box[-2], :], part(b, box[:-2])[..., box[-1]]
    depth = a.shape[-1]
    total = np.zeros(shape_of(box), read(rows[..., :0]).dtype)
    for span in _depth_spans(depth, (rows.size + columns.size) // max(1, depth)):
        total += read(rows[..., span]) @ read(columns[..., span, :])
    return total


def repeated(positions: np.ndarray, size: int, padding_mode: str) -> np.ndarray:
    """The input that stands at each position, on the image or off it."""
    if padding_mode == "replicate" or size == 1:
        return positions.clip(0, size - 1)
    if padding_mode == "circular":
        return positions % size
    return size - 1 - abs(positions % (2 * size - 2) - (size - 1))


def _taps_over_borders(window: Window, image: tuple[int, ...], kernel: tuple[int, ...], box: Box) -> Iterator[Any]:
    """As `taps`, where the padding repeats the image. Every tap meets every output, and the inputs are arrays."""
    dims = zip(box, window.stride, window.before)
    origins = [np.arange(span.start, span.stop) * stride - before for span, stride, before in dims]
    for tap in np.ndindex(kernel):
        positions = [origin + index * dilation for origin, index, dilation in zip(origins, tap, window.dilation)]
        inputs = [repeated(along, size, window.padding_mode) for along, size in zip(positions, image)]
        yield tap, (slice(None),) * len(box), np.ix_(*inputs)


def taps(window: Window, image: tuple[int, ...], kernel: tuple[int, ...], box: Box) -> Iterator[tuple[Box, Box, Box]]:
    """For each tap: its index, the outputs in the spatial `box` that it puts on the image, and their inputs."""
    if window.padding_mode != "zeros":
        yield from _taps_over_borders(window, image, kernel, box)
        return
    per_dim = []
    geometry = zip(image, kernel, box, window.stride, window.dilation, window.before)
    for size, length, span, stride, dilation, before in geometry:
        found = []
        # Earlier taps miss the image even for the last output, and later ones even for the first.
        earliest = -(((span.stop - 1) * stride - before) // dilation)
        latest = (size - 1 + before - span.start * stride) // dilation
        for tap in range(max(0, earliest), min(length, latest + 1)):
            shift = tap * dilation - before
            first, last = max(span.start, -(shift // stride)), min(span.stop - 1, (size - 1 - shift) // stride)
            if first <= last:
                outputs = slice(first - span.start, last + 1 - span.start)
                found.append((tap, outputs, slice(first * stride + shift, last * stride + shift + 1, stride)))
        per_dim.append(found)
    for combination in itertools.product(*per_dim):
        tap_index, outputs_index, inputs_index = zip(*combination)
        yield tap_index, outputs_index, inputs_index


def group_runs(channels: slice, per_group: int) -> Iterator[tuple[slice, slice]]:
    """Cuts a range of output channels into runs of whole groups, or of part of one. Yields (groups, channels)."""
    start = channels.start
    while start < channels.stop:
        group, offset = divmod(start, per_group)
        whole = 0 if offset else (channels.stop - start) // per_group
        stop = start + whole * per_group if whole else min(channels.stop, (group + 1) * per_group)
        yield slice(group, group + max(1, whole)), slice(start, stop)
        start = stop


def _add_products(target: np.ndarray, weights: np.ndarray, image: np.ndarray, *, inputs: Box, read: Reader) -> None:
    """(N, groups, OC, pixels...) += (groups, OC, C) times the pixels `inputs` of (N, groups, C, pixels...)."""
    for span in _depth_spans(weights.shape[2], target.size // target.shape[2]):
        pixels = read(image[:, :, span][(slice(None),) * 3 + inputs])
        target += (read(weights[:, :, span]) @ pixels.reshape(*pixels.shape[:3], -1)).reshape(target.shape)


def _sum_of_taps(
    image: np.ndarray, weights: np.ndarray, *, meetings: Iterable[tuple[Box, Box, Box]], pixels: Box, read: Reader
) -> np.ndarray:
    """Adds up one matrix product for each of `meetings`: a tap, the outputs that it adds to, and their inputs.

    `image` is (N, groups, C, pixels...) and `weights` (groups, OC, C, taps...). Returns (N, groups * OC, pixels...).
    """
    total = np.zeros((len(image), *weights.shape[:2], *shape_of(pixels)), read(weights[:0]).dtype)
    leading = (slice(None),) * 3
    for tap, outputs, inputs in meetings:
        _add_products(total[leading + outputs], weights[leading + tap], image, inputs=inputs, read=read)
    return total.reshape(len(image), -1, *total.shape[3:])


def conv(x: np.ndarray, w: np.ndarray, window: Window, box: Box, read: Reader) -> np.ndarray:
    """Padding with zeros contributes nothing."""
    batch, depth = box[0].stop - box[0].start, w.shape[1]
    grouped = x[box[0]].reshape(batch, window.groups, depth, *x.shape[2:])
    totals = []
    for groups, channels in group_runs(box[1], w.shape[0] // window.groups):
        count = groups.stop - groups.start
        weights = w[channels].reshape(count, (channels.stop - channels.start) // count, *w.shape[1:])
        meetings = taps(window, x.shape[2:], w.shape[2:], box[2:])
        totals.append(_sum_of_taps(grouped[:, groups], weights, meetings=meetings, pixels=box[2:], read=read))
    return np.concatenate(totals, axis=1)


def conv_transpose(x: np.ndarray, w: np.ndarray, window: Window, box: Box, read: Reader) -> np.ndarray:
    """A convolution backwards: `taps` is asked as if the box were the input image and `x` the outputs."""
    batch, depth, per_group = box[0].stop - box[0].start, w.shape[0] // window.groups, w.shape[1]
    grouped = x[box[0]].reshape(batch, window.groups, depth, *x.shape[2:])
    filters = w.reshape(window.groups, depth, *w.shape[1:]).swapaxes(1, 2)
    shifted = window._replace(before=tuple([before + span.start for before, span in zip(window.before, box[2:])]))
    everywhere = tuple([slice(0, size) for size in x.shape[2:]])
    totals = []
    for groups, channels in group_runs(box[1], per_group):
        first = channels.start % per_group
        weights = filters[groups, first : first + (channels.stop - channels.start) // (groups.stop - groups.start)]
        backwards = taps(shifted, shape_of(box[2:]), w.shape[2:], everywhere)
        meetings = ((tap, in_box, in_x) for tap, in_x, in_box in backwards)
        totals.append(_sum_of_taps(grouped[:, groups], weights, meetings=meetings, pixels=box[2:], read=read))
    return np.concatenate(totals, axis=1)


def _folded(problem: Problem, grad: np.ndarray, w: np.ndarray, *, box: Box, read: Reader) -> np.ndarray:
    """A transposed convolution whose padding repeats the image, so that each pixel also gets what its copies do."""
    window, sizes = problem.window, problem.dst.shape[2:]
    assert window is not None
    positions = [np.arange(-before, size + after) for size, before, after in zip(sizes, window.before, window.after)]
    unpadded = window._replace(before=(0,) * len(sizes), padding_mode="zeros")
    padded = conv_transpose(grad, w, unpadded, (*box[:2], *[slice(0, len(each)) for each in positions]), read)
    total = np.zeros((*padded.shape[:2], *sizes), padded.dtype)
    pixels = np.ix_(*[repeated(each, size, window.padding_mode) for each, size in zip(positions, sizes)])
    np.add.at(total, (slice(None), slice(None), *pixels), padded)  # type: ignore[arg-type]
    return total[(slice(None), slice(None), *box[2:])]


def product(problem: Problem, a: np.ndarray, b: np.ndarray, box: Box, read: Reader) -> np.ndarray:
    if problem.window is None:
        return matmul(a, b, box, read)
    if problem.window.transposed and problem.window.padding_mode != "zeros":
        return _folded(problem, a, b, box=box, read=read)
    return (conv_transpose if problem.window.transposed else conv)(a, b, problem.window, box, read)
