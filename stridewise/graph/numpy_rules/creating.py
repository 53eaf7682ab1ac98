"""New arrays, copies and conversions."""

from functools import partial
from typing import Any

from ...primitives.dtypes import FLOAT64
from ..expressions import calls
from ..expressions.tensors import Tensor, of_sizes, positions
from ..expressions.views import along, expand, reshape
from .registry import Gives, dtype_of, require, shape_of, size_of, tensor_of, translates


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


@translates("eye", Gives.ARRAY)
def _eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Tensor:
    rows, columns = shape_of((N, N if M is None else M))
    diagonal = calls.add(reshape(positions(rows), (rows, 1)), of_sizes([size_of(k)], ()))
    return tensor_of(calls.binary("equal", positions(columns), diagonal), dtype_of(dtype))


def _triangle(is_lower: bool, m: Any, k: Any = 0) -> Tensor:
    x = tensor_of(m)
    rows, columns = x.shape[-2:]
    choices = (x, tensor_of(0, x.dtype))[:: 1 if is_lower else -1]
    return calls.where(calls.triangle(rows, columns, size_of(k) - (not is_lower)), *choices)


translates("tril", Gives.ARRAY)(partial(_triangle, True))
translates("triu", Gives.ARRAY)(partial(_triangle, False))


@translates("meshgrid", Gives.ARRAY)
def _meshgrid(*xi: Any, indexing: str = "xy") -> tuple[Tensor, ...]:
    require(indexing in ("xy", "ij"), "its indexing is unknown")
    vectors, dims = list(map(tensor_of, xi)), list(range(len(xi)))
    dims[:2] = dims[1::-1] if indexing == "xy" else dims[:2]
    shape = [vectors[dim].size for dim in dims]
    return tuple([expand(along(each, dim, len(dims)), shape) for each, dim in zip(vectors, dims)])
