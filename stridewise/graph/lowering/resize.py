"""Resize and Upsample, one axis at a time: each output is a weighted sum of a few gathered inputs."""

import functools
from typing import Any

import numpy as np

from ..._symbolic import as_float, has_formulas
from ...primitives import dtypes
from ...primitives.dtypes import DType
from ..expressions.calls import add, cast, multiply, saturate
from ..expressions.sizes import converted
from ..expressions.tensors import Tensor, axes_of, by_numpy, known, of_sizes
from ..expressions.views import along, filled, take
from ..model import GraphError
from .registry import lowers, unless_among

_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_TRANSFORMS = [
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn", "align_corners", "asymmetric",
]  # fmt: skip
_COVERED = unless_among(
    mode=["nearest", "linear", "cubic"],
    antialias=[0],
    coordinate_transformation_mode=_TRANSFORMS,
    nearest_mode=list(_ROUNDINGS),
    keep_aspect_ratio_policy=["stretch"],
)


def _positions(transform: str, size: int, new_size: int, scale: float, dtype: DType) -> np.ndarray:
    """Where each output lies among the inputs."""
    index, exact_size = np.arange(new_size, dtype=dtype), size * scale
    if transform == "asymmetric":
        return index / scale
    if transform == "tf_half_pixel_for_nn":
        return (index + 0.5) / scale
    if transform == "align_corners":
        return index * (size - 1) / max(1, new_size - 1)
    if transform == "pytorch_half_pixel" and new_size == 1:
        return index * 0
    shift = size / 2 * (1 - new_size / exact_size) if transform == "half_pixel_symmetric" else 0
    return shift + (index + 0.5) / scale - 0.5


def _taps(at: np.ndarray, cubic: float | None) -> tuple[np.ndarray, np.ndarray]:
    """The inputs around each position and their weights, as (taps, outputs)."""
    sources = np.floor(at) + np.array([0, 1] if cubic is None else [-1, 0, 1, 2])[:, None]
    distance = np.abs(sources - at)
    if cubic is None:
        return sources, 1 - distance
    near = ((cubic + 2) * distance - (cubic + 3)) * distance**2 + 1
    return sources, np.where(distance <= 1, near, cubic * (distance - 1) * (distance - 2) ** 2)


def _nearest(sizes: np.ndarray, scale: np.ndarray, transform: str, rounding: str) -> np.ndarray:
    # A scale is a float32. In wider arithmetic its rounding error would tip the choice of a nearest neighbour.
    size, new_size = sizes.tolist()
    precision = dtypes.FLOAT32 if max(size, new_size) < 2**22 else dtypes.FLOAT64
    return _ROUNDINGS[rounding](_positions(transform, size, new_size, scale.item(), precision)).clip(0, size - 1)


def _table(sizes: np.ndarray, scale: np.ndarray, transform: str, cubic: float | None, inside: bool) -> np.ndarray:
    """The sources and the weights of `_taps`, stacked. With `inside`, taps beyond the ends have no weight."""
    size, new_size = sizes.tolist()
    sources, weights = _taps(_positions(transform, size, new_size, scale.item(), dtypes.FLOAT64), cubic)
    if inside:
        weights = weights * ((sources >= 0) & (sources < size))
        weights /= weights.sum(axis=0)
    return np.stack([sources.clip(0, size - 1), weights])


def _scaled(size: int, scale: float) -> int:
    """In float32, as ONNX Runtime computes it."""
    if not has_formulas(scale) and scale % 1 == 0 and 0 <= size * int(scale) <= 2**24:
        return size * int(scale)
    product = converted(converted(size, dtypes.FLOAT32) * scale, dtypes.FLOAT32)
    if product is None:
        raise GraphError(f"a scale of {scale} gives no size")
    return converted(product, dtypes.INT64)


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
    scales = scales or [new / (x.shape[dim] or 1) for dim, new in zip(dims, sizes or ())]
    sizes = sizes or [_scaled(x.shape[dim], scale) for dim, scale in zip(dims, scales)]
    if not all(size > 0 for size in sizes):
        return filled([dict(zip(dims, sizes)).get(dim, size) for dim, size in enumerate(x.shape)], 0, x)
    if mode != "nearest":
        x = cast(x, dtypes.widened(dtype) if dtypes.kind(dtype) == "f" else dtypes.FLOAT32)
    for dim, new_size, scale in reversed(list(zip(dims, sizes, scales))):
        if scale == 1:
            continue
        inputs = of_sizes([x.shape[dim], new_size]), of_sizes([as_float(scale)], (), dtypes.FLOAT64)
        if mode == "nearest":
            rounding = nearest_mode if opset >= 11 else "floor" if scale > 1 else "ceil"
            x = take(x, by_numpy(_nearest, inputs, (new_size,), dtypes.INT64, transform, rounding), dim)
            continue
        cubic, taps = (cubic_coeff_a, 4) if mode == "cubic" else (None, 2)
        table = by_numpy(_table, inputs, (2, taps, new_size), dtypes.FLOAT64, transform, cubic, bool(exclude_outside))
        sources, weights = (cast(take(table, known(row), 0), kind) for row, kind in enumerate((dtypes.INT64, x.dtype)))
        terms = [
            multiply(take(x, take(sources, tap, 0), dim), along(take(weights, tap, 0), dim, x.rank))
            for tap in map(known, range(taps))
        ]
        x = functools.reduce(add, terms)
    return saturate(x, dtype)


@lowers("Upsample", static=["scales"], unless=unless_among(mode=["nearest", "linear"]))
def _upsample(x: Tensor, scales: list[float], *, mode: str = "nearest") -> Tensor:
    return _resize(x, scales, mode=mode, opset=10)
