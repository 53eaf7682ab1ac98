"""The operators of `_interpolation.py`."""

import math
from collections.abc import Sequence
from typing import Any

from ..._symbolic import maximum, same
from ...definitions.pooling import AVG_POOL
from ...definitions.resize import RESIZE_AT
from ...graph.expressions.calls import add, call, cast, divide, multiply, subtract, widened
from ...graph.expressions.tensors import Tensor, positions
from ...primitives.dtypes import FLOAT64
from .. import _interpolation  # noqa: F401  # defines the operators
from .network import Ints
from .registry import Result, as_type, require, translates

_FACTORS = range(1, 11)
"""PyTorch finds the nearest pixel in float32. With these factors, its rounding never picks another."""


def _require_whole(scales: Sequence[float] | None) -> None:
    """Then they are the ratios of the sizes."""
    require(all([each == int(each) for each in scales or ()]), "its scale is a fraction")


def _factors(small: Ints, large: Ints) -> list[int]:
    factors = [factor for old, new in zip(small, large) for factor in _FACTORS if same(old * factor, new)]
    require(len(factors) == len(small), "it does not repeat each pixel a few times")
    return factors


def _places(old: int, new: int, align_corners: bool) -> Tensor:
    """Where the outputs lie among the inputs."""
    counts, lengths = cast(positions(new), FLOAT64), (old - 1, maximum(new - 1, 1)) if align_corners else (old, new)
    step = divide(*[as_type(each, FLOAT64) for each in lengths])
    return multiply(counts, step) if align_corners else subtract(multiply(add(counts, 0.5), step), 0.5)


@translates("stridewise.interpolate")
def _interpolate(
    result: Result, x: Tensor, size: Ints, mode: str, align_corners: bool, scales: Any, channels_last: bool
) -> Tensor:
    _require_whole(scales)
    (kind,) = [each for each in ("nearest", "linear", "cubic") if each in mode]
    if kind == "nearest":
        _factors(x.shape[2:], size)
    return call(RESIZE_AT, x, *[_places(*each, align_corners) for each in zip(x.shape[2:], size)], mode=kind)


@translates("stridewise.interpolate_backward")
def _interpolate_backward(
    result: Result, grad: Tensor, size: Ints, mode: str, align_corners: bool, scales: Any, channels_last: bool
) -> Tensor:
    require(mode.startswith("nearest"), "it blends pixels")
    _require_whole(scales)
    factors = _factors(size, grad.shape[2:])
    return multiply(call(AVG_POOL, widened(grad), kernel=factors, stride=factors), math.prod(factors))
