"""Functions that NumPy writes in terms of others. Spelled out here, they fuse with the work around them."""

from typing import Any

import numpy as np

from ...primitives.dtypes import BOOL
from ..expressions.tensors import Tensor, axes_of
from ..expressions.views import concat
from .elementwise import apply, where
from .indexing import between, indexed
from .reductions import reduced
from .registry import NAMED, Gives, fixed, promoted, require, tensor_of, translates


def _wide_floats_only(a: Any) -> Tensor:
    x = tensor_of(a)
    require(x.dtype.kind == "f" and x.dtype.itemsize > 2, "it is not given float32 or float64")
    return x


def _slope(x: Tensor, axis: int, spacing: Any) -> Tensor:
    """Central differences, and one-sided ones at the two ends."""
    require(x.shape[axis] > 2 and not tensor_of(spacing).rank, "an axis is short, or has coordinates")

    def part(later: tuple[Any, Any], earlier: tuple[Any, Any], distance: Any) -> Tensor:
        rise = apply("subtract", between(x, axis, *later), between(x, axis, *earlier))
        return tensor_of(apply("divide", rise, distance), x.dtype)

    step = tensor_of(spacing, promoted([x, spacing]))
    first, last = part((1, 2), (0, 1), step), part((-1, None), (-2, -1), step)
    return concat([first, part((2, None), (None, -2), apply("multiply", step, 2)), last], axis)


@translates("gradient", Gives.ARRAY)
def _gradient(f: Any, *spacings: Any, axis: Any = None) -> Tensor | tuple[Tensor, ...]:
    x = _wide_floats_only(f)
    axes = range(x.rank) if axis is None else axes_of(fixed(axis), x.rank)
    require(axes, "it has no axis")
    steps = spacings if len(spacings) > 1 else (spacings or (1.0,)) * len(axes)
    slopes = tuple([_slope(x, dim, step) for dim, step in zip(axes, steps, strict=True)])
    return slopes if len(slopes) > 1 else slopes[0]


@translates("polyval")
def _polyval(p: Any, x: Any) -> Tensor:
    coefficients, points = tensor_of(p), tensor_of(x)
    require(coefficients.rank == 1 and 0 < coefficients.shape[0] <= 32, "it has no short vector of coefficients")
    result = NAMED["zeros_like"].rule(points)
    for at in range(coefficients.shape[0]):
        result = apply("add", apply("multiply", result, points), indexed(coefficients, at))
    return result


@translates("select", Gives.ARRAY)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Tensor:
    require(type(condlist) in (list, tuple) and type(choicelist) in (list, tuple) and condlist, "it is given no lists")
    result = tensor_of(default, promoted([*choicelist, default]))
    for condition, choice in reversed(list(zip(map(tensor_of, condlist), choicelist, strict=True))):
        require(condition.dtype == BOOL, "a condition is not boolean")
        result = where(condition, tensor_of(choice, result.dtype), result)
    return result


@translates("sinc")
def _sinc(x: Any) -> Tensor:
    angle = apply("multiply", np.pi, _wide_floats_only(x))
    return where(angle, apply("divide", apply("sin", angle), angle), 1.0)


@translates("cross", Gives.ARRAY)
def _cross(a: Any, b: Any) -> Tensor:
    vectors = tensor_of(a), tensor_of(b)
    require(all([each.shape[-1:] == (3,) for each in vectors]), "its vectors are not of size 3")
    u, v = [[indexed(each, (..., slice(at, at + 1))) for at in range(3)] for each in vectors]
    pairs = (1, 2), (2, 0), (0, 1)
    parts = [apply("subtract", apply("multiply", u[i], v[j]), apply("multiply", u[j], v[i])) for i, j in pairs]
    return concat(parts, parts[0].rank - 1)


@translates("trapezoid")
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Tensor:
    values = _wide_floats_only(y)
    (dim,) = axes_of([fixed(axis)], values.rank)
    if x is not None:
        require(tensor_of(x).rank == 1 and dim == values.rank - 1, "its points are not along the last axis")
        dx = NAMED["diff"].rule(x)
    heights = apply("add", between(values, dim, 1, None), between(values, dim, None, -1))
    return reduced("sum", apply("divide", apply("multiply", dx, heights), 2.0), dim)
