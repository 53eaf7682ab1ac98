"""Reductions. Those that NumPy makes of several steps are spelled in the same steps, which fuse."""

import math
from functools import partial
from typing import Any

import numpy as np

from ..._functions.general import top_k
from ..._symbolic import maximum
from ...definitions.cumsum import CUMSUM
from ...definitions.reduce import REDUCE
from ...definitions.take import TAKE
from ...definitions.top_k import ARG_TOP_K
from ...primitives import dtypes
from ...primitives.dtypes import FLOAT64, INT64
from ...primitives.errors import IndexRangeError
from ...primitives.fusion import COMPLEX_FOLDS
from ..expressions import calls
from ..expressions.picking import values_at
from ..expressions.tensors import Tensor, axes_of, axis_of, by_numpy, of_sizes
from ..expressions.views import reshape
from .elementwise import apply
from .registry import (
    RULES,
    Gives,
    Translation,
    dtype_of,
    fixed,
    not_empty,
    real,
    require,
    size_of,
    tensor_of,
    translates,
)


def _axes(x: Tensor, axis: Any) -> list[int]:
    axis = fixed(axis)
    require(type(axis) is not list, "axis is a list")
    return list(range(x.rank)) if axis is None else sorted(axes_of(np.atleast_1d(axis).tolist(), x.rank))


def reduced(op: str, a: Any, axis: Any = None, *, keepdims: Any = False) -> Tensor:
    x = tensor_of(a)
    if op not in COMPLEX_FOLDS:
        real(x)
    not_empty(x)
    axes = _axes(x, axis)
    result = calls.call(REDUCE, x, op=op, axis=axes, keepdims=True)  # one spelling, so that repeats are found
    return result if fixed(keepdims) else reshape(result, [size for dim, size in enumerate(x.shape) if dim not in axes])


def _accumulated(op: str, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Tensor:
    if dtype is None:
        return reduced(op, a, axis, keepdims=keepdims)
    dtype = dtype_of(dtype)
    require(op != "mean" or dtype.kind == "f", "the mean is to be an integer")
    return calls.cast(reduced(op, tensor_of(a, dtype), axis, keepdims=keepdims), dtype)


def _position(op: str, a: Any, axis: Any = None, *, keepdims: Any = False) -> Tensor:
    require(type(axis) is not tuple, "axis is a tuple")
    return reduced(op, a, axis, keepdims=keepdims)


for _op in ("sum", "mean", "prod"):
    translates(f"{_op} ndarray.{_op}")(partial(_accumulated, _op))
for _op in ("max", "min", "any", "all"):
    translates(f"{_op} ndarray.{_op}" + f" a{_op}" * (_op in ("max", "min")))(partial(reduced, _op))
for _op in ("argmax", "argmin"):
    translates(f"{_op} ndarray.{_op}")(partial(_position, _op))


def _by_ufunc(op: str, array: Any, axis: Any = 0, dtype: Any = None, *, keepdims: Any = False) -> Tensor:
    require(dtype is None, "it is given a dtype")
    return reduced(op, array, axis, keepdims=keepdims)


for _name, _op in {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}.items():
    translates(f"{_name}.reduce")(partial(_by_ufunc, _op))


def _as_inexact(a: Any) -> Tensor:
    x = tensor_of(a)
    return x if dtypes.kind(x.dtype) in "fc" else calls.cast(x, FLOAT64)


def _squared_size(x: Tensor) -> Tensor:
    if x.dtype.kind == "c":
        return calls.add(*[_squared_size(calls.unary(part, x)) for part in ("real", "imag")])
    return calls.multiply(x, x)


@translates("var ndarray.var")
def _var(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Tensor:
    x, ddof = _as_inexact(a), size_of(ddof)
    squares = _squared_size(calls.subtract(x, reduced("mean", x, axis, keepdims=True)))
    if ddof == 0:
        return reduced("mean", squares, axis, keepdims=keepdims)
    count = maximum(math.prod([x.shape[dim] for dim in _axes(x, axis)]) - ddof, 0)
    total = calls.cast(reduced("sum", squares, axis, keepdims=keepdims), FLOAT64)
    return calls.cast(calls.divide(total, calls.cast(of_sizes([count], ()), FLOAT64)), squares.dtype)


@translates("std ndarray.std")
def _std(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Tensor:
    return calls.unary("sqrt", _var(a, axis, ddof=ddof, keepdims=keepdims))


@translates("ptp")
def _ptp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Tensor:
    return apply("subtract", *[reduced(op, a, axis, keepdims=keepdims) for op in ("max", "min")])


@translates("count_nonzero")
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Tensor:
    return reduced("sum", tensor_of(a, dtypes.BOOL), axis, keepdims=keepdims)


def _without_nan(x: Tensor) -> tuple[Tensor, Tensor]:
    """With 0 for NaN, and where it has numbers."""
    is_number = calls.binary("equal", x, x)
    return calls.where(is_number, x, tensor_of(0, x.dtype)), is_number


@translates("nansum")
def _nansum(a: Any, axis: Any = None, *, keepdims: Any = False) -> Tensor:
    return reduced("sum", _without_nan(tensor_of(a))[0], axis, keepdims=keepdims)


@translates("nanmean")
def _nanmean(a: Any, axis: Any = None, *, keepdims: Any = False) -> Tensor:
    total, count = [reduced("sum", each, axis, keepdims=keepdims) for each in _without_nan(_as_inexact(a))]
    assert count.dtype == INT64
    return calls.cast(apply("divide", total, count), total.dtype)


@translates("linalg.norm")
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Tensor:
    x, ord = _as_inexact(x), fixed(ord)
    dims, fold = len(_axes(x, axis)), partial(reduced, axis=axis, keepdims=keepdims)
    if (ord is None and (axis is None or dims in (1, 2))) or (ord, dims) in ((2, 1), ("fro", 2)):
        return calls.unary("sqrt", fold("sum", _squared_size(x)))
    require(dims == 1 and ord in (1, np.inf, -np.inf), "there is no kernel for this norm")
    return fold("sum" if ord == 1 else "max" if ord > 0 else "min", calls.unary("abs", x))


@translates("average")
def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: Any = False) -> Tensor:
    require(weights is None, "weights that sum to zero must raise an error")
    return reduced("mean", a, axis, keepdims=keepdims)


def flat(a: Any) -> Tensor:
    x = tensor_of(a)
    return reshape(x, (x.size,))


def lines_along(a: Any, axis: Any) -> tuple[Tensor, int]:
    """For functions that take one axis, or None for all elements in C order."""
    axis = fixed(axis)
    x = flat(a) if axis is None else tensor_of(a)
    require(x.rank > 0, "the array has no dims")
    return x, axis_of(0 if axis is None else size_of(axis), x.rank)


@translates("cumsum ndarray.cumsum")
def _cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Tensor:
    require(dtype is None, "it is given a dtype")
    x, dim = lines_along(a, axis)
    return calls.call(CUMSUM, x, axis=dim)


@translates("take ndarray.take")
def _take(a: Any, indices: Any, axis: Any = None) -> Tensor:
    (x, dim), indices = lines_along(a, axis), tensor_of(indices)
    require(np.can_cast(indices.dtype, INT64) and indices.dtype.kind != "b", "the indices are not integers")
    not_empty(x, indices)
    return calls.call(TAKE, x, indices, axis=dim)


def _top_k(x: Any, k: Any, axis: Any = -1, *, largest: Any = True) -> tuple[Tensor, Tensor]:
    x, axis = tensor_of(x), fixed(axis)
    not_empty(x)
    indices = calls.call(ARG_TOP_K, x, k=fixed(k), axis=axis, largest=fixed(largest))
    return values_at(x, indices, axis_of(axis, x.rank)), indices


RULES[top_k] = Translation("top_k", top_k, rule=_top_k, gives=Gives.VALUE)


def _taken_along(x: np.ndarray, indices: np.ndarray, axis: int) -> np.ndarray:
    """A plan passes on our own errors, and would make NumPy's `IndexError` a `GraphError`."""
    try:
        return np.take_along_axis(x, indices, axis)
    except IndexError as error:
        raise IndexRangeError(str(error)) from None


@translates("take_along_axis")
def _take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Tensor:
    """NumPy still does the work, but as a step of the plan."""
    (x, dim), indices = lines_along(arr, axis), tensor_of(indices)
    fitting = (*x.shape[:dim], *indices.shape[dim : dim + 1], *x.shape[dim + 1 :])
    require(indices.dtype.kind in "iu" and indices.shape == fitting, "the indices broadcast, or are not integers")
    return by_numpy(_taken_along, (x, indices), indices.shape, x.dtype, dim)
