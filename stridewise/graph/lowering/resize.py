"""Resize and Upsample. A vector for each dim says where the outputs lie, and the primitive reads the image there.

Other filters, such as antialiasing ones, go one axis at a time, with weights that NumPy works out.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._symbolic import as_float, has_formulas, maximum, pinned
from ...definitions.grid_sample import CUBIC_COEFFICIENT
from ...definitions.resize import RESIZE_AT, RESIZE_BY
from ...primitives import dtypes
from ...primitives.dtypes import DType
from ..expressions.calls import add, binary, call, cast, multiply, saturate, unary, where
from ..expressions.picking import counted
from ..expressions.sizes import converted
from ..expressions.tensors import Tensor, axes_of, by_numpy, known, of_sizes, positions
from ..expressions.views import along, filled, reshape, swap_last_two, take, transpose
from ..model import GraphError
from .registry import check_room, lowers, unless_among

_HALF = 0.5 + 1e-6
"""ONNX Runtime takes what is this close to halfway for a tie."""
_ROUNDINGS = {
    "round_prefer_floor": ("ceil", -_HALF),
    "round_prefer_ceil": ("floor", _HALF),
    "floor": ("floor", 0.0),
    "ceil": ("ceil", 0.0),
}
"""The function, and what is added before it."""
_ROUGH_SIZES = 2**22
_TRANSFORMS = [
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn", "align_corners", "asymmetric",
    "tf_crop_and_resize",
]  # fmt: skip
_COVERED = unless_among(
    mode=["nearest", "linear", "cubic"],
    coordinate_transformation_mode=_TRANSFORMS,
    nearest_mode=list(_ROUNDINGS),
    keep_aspect_ratio_policy=["stretch", "not_larger", "not_smaller"],
)


class _Kernel(NamedTuple):
    cubic: float | None
    """Its coefficient, or None for a linear one."""
    inside: bool
    """Whether taps beyond the ends have no weight. Otherwise they read the end."""


def _terms(size: int, new_size: int, scale: float, transform: str) -> list[float]:
    """Output i lies at (i * a + b) / c + d - e, rounded in that order. These are a to e. They may be formulas."""
    if transform == "align_corners":
        return [size - 1, 0, maximum(1, new_size - 1), 0, 0]
    if transform == "pytorch_half_pixel" and new_size == 1:
        return [0, 0, 1, 0, 0]
    shift = size / 2 * (1 - new_size / (size * scale)) if transform == "half_pixel_symmetric" else 0
    before, after = {"asymmetric": (0, 0), "tf_half_pixel_for_nn": (0.5, 0)}.get(transform, (0.5, 0.5))
    return [1, before, scale, shift, after]


def _positions(sizes: np.ndarray, numbers: np.ndarray, transform: str, dtype: DType) -> np.ndarray:
    """Where each output lies among the inputs. `sizes` are old and new; `numbers` the scale and the region's ends."""
    (size, new_size), (scale, start, end) = sizes.tolist(), numbers.tolist()
    index = np.arange(new_size, dtype=dtype)
    if transform == "tf_crop_and_resize":
        first, last = np.array([start, end], dtype)
        if new_size == 1:
            return index + (first + last) / 2 * (size - 1)
        return first * (size - 1) + index * (last - first) * (size - 1) / (new_size - 1)
    a, b, c, d, e = _terms(size, new_size, scale, transform)
    return (index * a + b) / c + d - e


def _varying_places(sizes: tuple[int, int], scale: float, transform: str, rounding: str | None) -> Tensor:
    """`_positions`, or with a `rounding` `_nearest`, as a native step. NumPy's would take longer than a small image."""
    dtype = dtypes.FLOAT32 if rounding and maximum(*sizes) < _ROUGH_SIZES else dtypes.FLOAT64
    terms = [of_sizes([as_float(each)], (), dtypes.FLOAT64) for each in _terms(*sizes, scale, transform)]
    places = cast(counted(sizes[1]), dtype)
    for op, term in zip(("multiply", "add", "divide", "add", "subtract"), terms):
        places = binary(op, places, cast(term, dtype))
    places = cast(places, dtypes.FLOAT64)
    return unary(_ROUNDINGS[rounding][0], add(places, _ROUNDINGS[rounding][1])) if rounding else places


def _reach(cubic: float | None, stretch: float) -> int:
    """The taps on either side of a position."""
    return math.ceil((1 if cubic is None else 2) * stretch)


def taps_around(at: np.ndarray, cubic: float | None, stretch: float = 1) -> tuple[np.ndarray, np.ndarray]:
    """The inputs around each position and their weights, along a new first dim. `stretch` widens the kernel."""
    reach = _reach(cubic, stretch)
    sources = np.add.outer(np.arange(1 - reach, reach + 1, dtype=at.dtype), np.floor(at))
    distance = np.abs(sources - at) / stretch
    if cubic is None:
        return sources, (1 - distance).clip(0)
    near = ((cubic + 2) * distance - (cubic + 3)) * distance**2 + 1
    return sources, np.where(distance <= 1, near, cubic * (distance - 1) * (distance.clip(0, 2) - 2) ** 2)


def _rough_positions(sizes: np.ndarray, numbers: np.ndarray, transform: str) -> np.ndarray:
    # A scale is a float32. In wider arithmetic its rounding error would tip the choice of a nearest neighbour.
    return _positions(sizes, numbers, transform, dtypes.FLOAT32 if sizes.max() < _ROUGH_SIZES else dtypes.FLOAT64)


def _nearest(sizes: np.ndarray, numbers: np.ndarray, transform: str, rounding: str) -> np.ndarray:
    function, added = _ROUNDINGS[rounding]
    return getattr(np, function)(_rough_positions(sizes, numbers, transform).astype(float) + added).clip(
        0, sizes[0] - 1
    )


def _within(sizes: np.ndarray, numbers: np.ndarray, transform: str) -> np.ndarray:
    at = _rough_positions(sizes, numbers, transform)
    return (at >= 0) & (at <= sizes[0] - 1)


def _table(sizes: np.ndarray, numbers: np.ndarray, transform: str, kernel: _Kernel, widens: bool) -> np.ndarray:
    """The sources and the weights of `taps_around`, stacked."""
    stretch = 1 / numbers[0] if widens else 1
    sources, weights = taps_around(_positions(sizes, numbers, transform, dtypes.FLOAT64), kernel.cubic, stretch)
    if kernel.inside:
        weights = weights * ((sources >= 0) & (sources < sizes[0]))
    totals = weights.sum(axis=0)
    return np.stack([sources.clip(0, sizes[0] - 1), weights / np.where(totals, totals, 1)])


def _filtered(x: Tensor, table: Tensor, dim: int) -> Tensor:
    before, after = x.shape[:dim], x.shape[dim + 1 :]
    lines = swap_last_two(reshape(x, (math.prod(before), x.shape[dim], math.prod(after))))
    return reshape(swap_last_two(call(RESIZE_BY, lines, table)), (*before, table.shape[2], *after))


def _resized_at(x: Tensor, places: dict[int, Tensor], mode: str) -> Tensor:
    """By the primitive, which takes the dims that keep their pixels first, and exactly two of them."""
    kept = [dim for dim in range(x.rank) if dim not in places]
    while len(kept) > 2:
        dim = kept.pop()
        places = places | {dim: cast(positions(x.shape[dim]), dtypes.FLOAT64)}
    order, added = [*kept, *sorted(places)], 2 - len(kept)
    images = transpose(x, order)
    images = reshape(images, (1,) * added + images.shape)
    result = call(RESIZE_AT, images, *[places[dim] for dim in sorted(places)], mode=mode)
    return transpose(reshape(result, result.shape[added:]), map(order.index, range(x.rank)))


def _scaled(size: int, scale: float) -> int:
    """In float32, as ONNX Runtime computes it."""
    if not has_formulas(scale) and scale % 1 == 0 and 0 <= size * int(scale) <= 2**24:
        return size * int(scale)
    product = converted(converted(size, dtypes.FLOAT32) * scale, dtypes.FLOAT32)
    if product is None:
        raise GraphError(f"a scale of {scale} gives no size")
    return converted(product, dtypes.INT64)


def _in_proportion(old: list[int], bounds: list[int], policy: str) -> tuple[list[float], list[int]]:
    """The scales and the sizes that keep the aspect ratio."""
    ratios = [np.float32(bound) / np.float32(size or 1) for bound, size in zip(pinned(bounds), pinned(old))]
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    return [float(scale)] * len(old), [math.floor(float(scale * np.float32(size)) + 0.5) for size in pinned(old)]


@lowers("Resize", static=["roi", "scales", "sizes"], unless=_COVERED)
def _resize(
    x: Tensor,
    roi: Any = None,
    scales: list[float] | None = None,
    sizes: list[int] | None = None,
    *,
    mode: str = "nearest",
    axes: list[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    antialias: int = 0,
    keep_aspect_ratio_policy: str = "stretch",
    opset: int,
) -> Tensor:
    transform = coordinate_transformation_mode
    if opset < 11:  # whose second input is the scales
        scales, transform = roi, "asymmetric"
    dims, dtype = axes_of(range(x.rank) if axes is None else axes, x.rank), x.dtype
    if len(sizes or scales or ()) != len(dims) or (sizes and scales):
        raise GraphError(f"it needs either scales or sizes for {len(dims)} axes, not {scales} and {sizes}")
    if sizes and keep_aspect_ratio_policy != "stretch":
        scales, sizes = _in_proportion([x.shape[dim] for dim in dims], sizes, keep_aspect_ratio_policy)
    scales = scales or [new / (x.shape[dim] or 1) for dim, new in zip(dims, sizes or ())]
    sizes = sizes or [_scaled(x.shape[dim], scale) for dim, scale in zip(dims, scales)]
    shape = [dict(zip(dims, sizes)).get(dim, size) for dim, size in enumerate(x.shape)]
    if not all(size > 0 for size in sizes):
        return filled(shape, 0, x)
    check_room(shape, dtype)
    crops, whole = transform == "tf_crop_and_resize", dtypes.kind(dtype) != "f"
    ends = roi if crops and roi else [0] * len(dims) + [1] * len(dims)
    if len(ends) != 2 * len(dims):
        raise GraphError(f"roi {roi} must have two entries for each of {len(dims)} axes")
    truncates = whole and mode == "linear" and not antialias
    if mode != "nearest":
        wide = dtypes.FLOAT32 if truncates and dtype.itemsize == 1 else dtypes.FLOAT64
        x = cast(x, wide if whole else dtypes.widened(dtype))
    kernel, masks = _Kernel(cubic_coeff_a if mode == "cubic" else None, bool(exclude_outside)), []
    by_dim = zip(dims, sizes, scales, ends, ends[len(dims) :])
    changes = {}
    for dim, new_size, scale, *region in sorted(by_dim, key=lambda each: -each[0]):
        if scale != 1 or region != [0, 1]:
            numbers = of_sizes(list(map(as_float, (scale, *region))), dtype=dtypes.FLOAT64)
            changes[dim] = new_size, scale, (of_sizes([x.shape[dim], new_size]), numbers)
    is_usual = mode == "nearest" or not (antialias or (mode == "cubic" and kernel != (CUBIC_COEFFICIENT, False)))
    by_primitive = is_usual and dtypes.kind(dtype) in dtypes.REAL and 0 < len(changes) <= 3 and x.rank <= 5
    places = {}
    # The innermost pass has to gather, so it should see the smaller image. Integers keep ONNX Runtime's order.
    shrinks = antialias and not whole and all([scale < 1 for _, scale, _ in changes.values()])
    for dim, (new_size, scale, inputs) in reversed(changes.items()) if shrinks else changes.items():
        rounding = None if mode != "nearest" else nearest_mode if opset >= 11 else "floor" if scale > 1 else "ceil"
        if by_primitive and not crops and has_formulas([x.shape[dim], new_size, scale]):
            places[dim] = _varying_places((x.shape[dim], new_size), scale, transform, rounding)
        elif rounding:
            places[dim] = by_numpy(_nearest, inputs, (new_size,), dtypes.FLOAT64, transform, rounding)
            x = x if by_primitive else take(x, cast(places[dim], dtypes.INT64), dim)
        elif by_primitive:
            places[dim] = by_numpy(_positions, inputs, (new_size,), dtypes.FLOAT64, transform, dtypes.FLOAT64)
        else:
            widens = bool(antialias and scale < 1)
            taps = 2 * _reach(kernel.cubic, 1 / as_float(scale) if widens else 1)
            table = by_numpy(_table, inputs, (2, taps, new_size), dtypes.FLOAT64, transform, kernel, widens)
            x = _filtered(x, table, dim)
        if whole and antialias and mode != "nearest":  # each pass is stored, as in ONNX Runtime and Pillow
            x = cast(saturate(x, dtype), x.dtype)
        if crops:
            masks.append(along(by_numpy(_within, inputs, (new_size,), dtypes.BOOL, transform), dim, x.rank))
    if by_primitive:
        x = _resized_at(x, places, mode)
    for mask in masks:
        x = where(mask, x, cast(known(extrapolation_value), x.dtype))
    if truncates:  # but not for a rounding error just below an integer
        x = unary("trunc", multiply(x, 1 + (2**-20 if x.dtype == dtypes.FLOAT32 else 2**-40)))
    return saturate(x, dtype)


@lowers("Upsample", static=["scales"], unless=unless_among(mode=["nearest", "linear"]))
def _upsample(x: Tensor, scales: list[float], *, mode: str = "nearest") -> Tensor:
    return _resize(x, scales, mode=mode, opset=10)
