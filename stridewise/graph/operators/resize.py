"""Resize and Upsample, one axis at a time: each output is a weighted sum of a few gathered inputs."""

import functools
from typing import Any

import numpy as np

from ...primitives import dtypes
from ...primitives.dtypes import DType
from ..calls import add, cast, multiply, saturate
from ..model import GraphError
from ..tensors import Tensor, axes_of, known
from ..views import along, filled, take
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
    if opset < 11:  # whose second input is the scales
        scales, coordinate_transformation_mode = roi, "asymmetric"
    dims, dtype = axes_of(range(x.rank) if axes is None else axes, x.rank), x.dtype
    if len(sizes or scales or ()) != len(dims) or (sizes and scales):
        raise GraphError(f"it needs either scales or sizes for {len(dims)} axes, not {scales} and {sizes}")
    scales = scales or [new / (x.shape[dim] or 1) for dim, new in zip(dims, sizes or ())]
    sizes = sizes or [int(np.float32(x.shape[dim]) * np.float32(scale)) for dim, scale in zip(dims, scales)]
    if not min(sizes, default=1) > 0:
        return filled([dict(zip(dims, sizes)).get(dim, size) for dim, size in enumerate(x.shape)], 0, x)
    if mode != "nearest":
        x = cast(x, dtypes.widened(dtype) if dtypes.kind(dtype) == "f" else dtypes.FLOAT32)
    for dim, new_size, scale in reversed(list(zip(dims, sizes, scales))):
        size = x.shape[dim]
        if scale == 1:
            continue
        # A scale is a float32. In wider arithmetic its rounding error would tip the choice of a nearest neighbour.
        precision = dtypes.FLOAT32 if mode == "nearest" and max(size, new_size) < 2**22 else dtypes.FLOAT64
        at = _positions(coordinate_transformation_mode, size, new_size, scale, precision)
        if mode == "nearest":
            rounding = nearest_mode if opset >= 11 else "floor" if scale > 1 else "ceil"
            x = take(x, known(_ROUNDINGS[rounding](at).clip(0, size - 1), dtypes.INT64), dim)
            continue
        sources, weights = _taps(at, cubic_coeff_a if mode == "cubic" else None)
        if exclude_outside:
            weights = weights * ((sources >= 0) & (sources < size))
            weights /= weights.sum(axis=0)
        terms = [
            multiply(take(x, known(source, dtypes.INT64), dim), along(known(weight, x.dtype), dim, x.rank))
            for source, weight in zip(sources.clip(0, size - 1), weights)
        ]
        x = functools.reduce(add, terms)
    return saturate(x, dtype)


@lowers("Upsample", static=["scales"], unless=unless_among(mode=["nearest", "linear"]))
def _upsample(x: Tensor, scales: list[float], *, mode: str = "nearest") -> Tensor:
    return _resize(x, scales, mode=mode, opset=10)
