"""New arrays, copies and conversions."""

from functools import partial
from typing import Any

from ...primitives.dtypes import FLOAT64
from ..expressions.tensors import Tensor
from ..expressions.views import expand
from .registry import Gives, dtype_of, require, shape_of, tensor_of, translates


@translates("asarray asanyarray", Gives.SAME)
def _asarray(a: Any, dtype: Any = None, order: Any = None) -> Tensor:
    require(order in (None, "K"), "it asks for a layout")
    return tensor_of(a, None if dtype is None else dtype_of(dtype))


@translates("ascontiguousarray", Gives.SAME)
def _ascontiguousarray(a: Any, dtype: Any = None) -> Tensor:
    x = _asarray(a, dtype)
    return x if x.rank else expand(x, (1,))


@translates("array", Gives.ARRAY)
def _array(object: Any, dtype: Any = None, *, copy: Any = True) -> Tensor:
    require(copy is True, "it may not copy")
    return _asarray(object, dtype)


@translates("copy ndarray.copy", Gives.ARRAY)
def _copy(a: Any, order: Any = None) -> Tensor:
    require(order != "F", "it asks for a layout")
    return tensor_of(a)


@translates("astype ndarray.astype", Gives.ARRAY)
def _astype(x: Tensor, dtype: Any, *, copy: Any = True) -> Tensor:
    return tensor_of(x, dtype_of(dtype))


@translates("full", Gives.ARRAY)
def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    return expand(_asarray(fill_value, dtype), shape_of(shape))


@translates("full_like", Gives.ARRAY)
def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Tensor:
    x = tensor_of(a)
    return _full(x.shape if shape is None else shape, fill_value, x.dtype if dtype is None else dtype)


def _filled(number: int, shape: Any, dtype: Any = None) -> Tensor:
    return _full(shape, number, FLOAT64 if dtype is None else dtype)


def _filled_like(number: int, a: Any, dtype: Any = None, *, shape: Any = None) -> Tensor:
    return _full_like(a, number, dtype, shape=shape)


translates("zeros empty", Gives.ARRAY)(partial(_filled, 0))
translates("ones", Gives.ARRAY)(partial(_filled, 1))
translates("zeros_like empty_like", Gives.ARRAY)(partial(_filled_like, 0))
translates("ones_like", Gives.ARRAY)(partial(_filled_like, 1))
