"""Operators that read an image at places which another input gives."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...definitions.grid_sample import GRID_SAMPLE
from ...definitions.matmul import MATMUL
from ...definitions.roi_align import ROI_ALIGN
from ...primitives import dtypes
from ...primitives.memory import Dims
from ...primitives.window import IMAGE_RANKS
from ..expressions.calls import add, call
from ..expressions.tensors import Tensor, by_numpy, of_sizes
from ..expressions.views import along, reshape, swap_last_two
from ..model import GraphError
from .network import conv_arguments, window_counts
from .registry import lowers, unless_among
from .resize import taps_around

_GRID_MODES = ["linear", "bilinear", "nearest", "cubic", "bicubic"]


def _sampled(x: np.ndarray, places: Sequence[np.ndarray], mode: str, padding: str, on_corners: bool) -> np.ndarray:
    """`places` has each spatial dim's coordinates, as (batch, ...). The result is (batch, ..., channels)."""
    pixels, by_dim = np.moveaxis(x, 1, -1), []
    for at, size in zip(places, x.shape[2:]):
        at = np.nan_to_num(at, nan=-(2**30)).clip(-(2**30), 2**30)
        if mode == "nearest":
            sources, weights = np.rint(at)[None], np.ones_like(at)[None]
        else:
            sources, weights = taps_around(at, -0.75 if mode.endswith("cubic") else None)
        sources = sources.astype(np.int64)
        if padding == "reflection":
            period = max(2 * (size - on_corners), 1)
            sources = np.minimum(sources % period, period - (not on_corners) - sources % period)
        inside = (padding != "zeros") | ((sources >= 0) & (sources < size))
        by_dim.append(list(zip(sources.clip(0, size - 1), weights.astype(x.dtype), inside)))
    shape: Dims = places[0].shape
    images, total = np.indices(shape, sparse=True)[0], np.zeros((*shape, x.shape[1]), x.dtype)
    for tap in itertools.product(*by_dim):
        indices, factors, valid = zip(*tap)
        term = pixels[(images, *indices)] * np.prod(factors, 0)[..., None]
        np.add(total, term, out=total, where=np.all(valid, 0)[..., None])
    return total


def _on_grid(x: np.ndarray, grid: np.ndarray, mode: str, padding: str, on_corners: bool) -> np.ndarray:
    shares = np.moveaxis(grid + 1, -1, 0)[::-1]
    places = [at / 2 * (size - 1) if on_corners else (at * size - 1) / 2 for at, size in zip(shares, x.shape[2:])]
    return np.moveaxis(
        _sampled(x.astype(np.result_type(x, np.float32), copy=False), places, mode, padding, on_corners), -1, 1
    )


@lowers("GridSample", unless=unless_among(mode=_GRID_MODES, padding_mode=["zeros", "border", "reflection"]))
def _grid_sample(
    x: Tensor, grid: Tensor, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Tensor:
    if x.rank < 3 or grid.rank != x.rank or (grid.shape[0], grid.shape[-1]) != (x.shape[0], x.rank - 2):
        raise GraphError(f"a grid of shape {grid.shape} does not fit images of shape {x.shape}")
    if x.rank in IMAGE_RANKS and dtypes.kind(x.dtype) == "f":
        return call(GRID_SAMPLE, x, grid, mode=mode, padding_mode=padding_mode, align_corners=bool(align_corners))
    shape = *x.shape[:2], *grid.shape[1:-1]
    return by_numpy(_on_grid, (x, grid), shape, x.dtype, mode, padding_mode, bool(align_corners))


def _plain_grid(sizes: np.ndarray, on_corners: bool) -> np.ndarray:
    """A row (x, y, ..., 1) for each pixel, with coordinates from -1 to 1. A single corner is at 1."""
    lines = [np.linspace(1, -1, size)[::-1] if on_corners else (2 * np.arange(size) + 1) / size - 1 for size in sizes]
    grids = np.meshgrid(*lines, indexing="ij")
    return np.stack([*grids[::-1], np.ones_like(grids[0])], -1).reshape(-1, len(sizes) + 1)


@lowers("AffineGrid", static=["size"])
def _affine_grid(theta: Tensor, size: list[int], *, align_corners: int = 0) -> Tensor:
    image = size[2:]
    if theta.shape[1:] != (len(image), len(image) + 1) or any(each < 0 for each in image):
        raise GraphError(f"matrices of shape {theta.shape} do not fit images of shape {size}")
    shape = math.prod(image), len(image) + 1
    points = by_numpy(_plain_grid, (of_sizes(image),), shape, theta.dtype, bool(align_corners))
    return reshape(call(MATMUL, points, swap_last_two(theta)), (theta.shape[0], *image, len(image)))


def _deformed_windows(x: np.ndarray, offsets: np.ndarray, *rest: Any) -> np.ndarray:
    """What each tap reads for each output, as (batch, channels, taps, outputs...)."""
    *mask, groups, kernel, windows = rest
    outputs, parts, taps = offsets.shape[2:], len(x) * groups, math.prod(kernel)
    offsets, places = offsets.reshape(parts, taps, len(kernel), *outputs), []
    for dim, (stride, dilation, (lead, _)) in enumerate(windows):
        usual = np.add.outer(np.indices(kernel)[dim].ravel() * dilation, np.indices(outputs)[dim] * stride - lead)
        places.append(offsets[:, :, dim] + usual.astype(x.dtype))
    read = _sampled(x.reshape(parts, x.shape[1] // groups, *x.shape[2:]), places, "linear", "zeros", False)
    read = read * mask[0].reshape(parts, taps, *outputs, 1) if mask else read
    return np.moveaxis(read, -1, 1).reshape(*x.shape[:2], taps, *outputs)


@lowers("DeformConv", alike=0, passes_on=conv_arguments)
def _deform_conv(
    x: Tensor,
    w: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    offset_group: int = 1,
    **geometry: Any,
) -> Tensor:
    form, kernel, (batch, channels) = conv_arguments(x, w, **geometry), w.shape[2:], x.shape[:2]
    windows, groups = tuple(zip(form["stride"], form["dilation"], form["padding"])), form["groups"]
    outputs = window_counts(x.shape[2:], kernel, form)
    taps = math.prod(kernel)
    for name, part, depth in ("offset", offsets, len(kernel)), ("mask", mask, 1):
        if part and part.shape != (shape := (batch, offset_group * taps * depth, *outputs)):
            raise GraphError(f"{name} must have shape {shape}, not {part.shape}")
    inputs, shape = (x, offsets, *([mask] if mask else [])), (batch, channels, taps, *outputs)
    read = by_numpy(_deformed_windows, inputs, shape, x.dtype, offset_group, kernel, windows)
    filters = reshape(w, (groups, w.shape[0] // groups, w.shape[1] * taps))
    product = call(MATMUL, filters, reshape(read, (batch, groups, w.shape[1] * taps, math.prod(outputs))))
    result = reshape(product, (batch, w.shape[0], *outputs))
    return add(result, along(bias, 1, x.rank)) if bias else result


def _image_of(x: np.ndarray, index: Any) -> np.ndarray:
    if not 0 <= index < len(x):
        raise GraphError(f"a region is in image {index} of {len(x)}")
    return x[int(index)]


@lowers("RoiAlign", unless=unless_among(mode=["avg", "max"]))
def _roi_align(
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Tensor:
    return call(
        ROI_ALIGN,
        x,
        boxes,
        images,
        height=output_height,
        width=output_width,
        mode=mode,
        samples=max(sampling_ratio, 0),
        half_pixel=opset >= 16 and coordinate_transformation_mode == "half_pixel",
        scale=spatial_scale,
    )


def _largest_in_regions(x: np.ndarray, regions: np.ndarray, bins: Dims, scale: float) -> np.ndarray:
    result, corners = np.zeros((len(regions), x.shape[1], *bins), x.dtype), regions[:, :0:-1] * scale
    for out, index, (last, first) in zip(
        result, regions[:, 0], np.trunc(corners + np.copysign(0.5, corners)).reshape(-1, 2, 2)
    ):
        image, spans = _image_of(x, index), []
        for start, length, count, size in zip(first, np.maximum(last - first + 1, 1), bins, x.shape[2:]):
            edges = np.arange(count + 1, dtype=x.dtype) * (length / count)
            ends = (start + np.stack([np.floor(edges[:-1]), np.ceil(edges[1:])], 1)).clip(0, size).astype(int)
            spans.append([(place, slice(*pair)) for place, pair in enumerate(ends) if pair[0] < pair[1]])
        for (row, rows), (column, columns) in itertools.product(*spans):
            out[:, row, column] = image[:, rows, columns].max((1, 2))
    return result


@lowers("MaxRoiPool")
def _max_roi_pool(x: Tensor, regions: Tensor, *, pooled_shape: list[int], spatial_scale: float = 1.0) -> Tensor:
    if x.rank != 4 or regions.shape[1:] != (5,) or len(pooled_shape) != 2 or min(pooled_shape) < 1:
        raise GraphError(f"regions of shape {regions.shape} give no {pooled_shape} bins of shape {x.shape}")
    shape = regions.shape[0], x.shape[1], *pooled_shape
    return by_numpy(_largest_in_regions, (x, regions), shape, x.dtype, tuple(pooled_shape), spatial_scale)
