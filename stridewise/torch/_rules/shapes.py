"""Views, joins, new tensors and indexing."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from ..._symbolic import same, type_of
from ...definitions.take import TAKE
from ...graph.expressions import views
from ...graph.expressions.calls import add, binary, call, cast, multiply, triangle, unary, where
from ...graph.expressions.tensors import Tensor, axis_of, known, of_sizes, positions
from ...graph.expressions.views import Span, along, expand, reshape, sliced
from ...graph.numpy_rules.indexing import span_of
from ...primitives.dtypes import FLOAT64, INT64
from .registry import Operand, Result, as_type, require, translates


@translates("view.default _unsafe_view _reshape_alias squeeze unsqueeze alias detach")
def _reshape(result: Result, x: Tensor, *sizes: Any) -> Tensor:
    return reshape(x, result.shape)


@translates("expand")
def _expand(result: Result, x: Tensor, size: Any, *, implicit: bool = False) -> Tensor:
    return expand(x, result.shape)


@translates("permute")
def _permute(result: Result, x: Tensor, dims: Sequence[int]) -> Tensor:
    return views.transpose(x, [axis_of(each, x.rank) for each in dims])


@translates("transpose.int t")
def _transpose(result: Result, x: Tensor, dim0: int = 0, dim1: int = -1) -> Tensor:
    order = list(range(x.rank))
    if order:
        order[dim0], order[dim1] = order[dim1], order[dim0]
    return views.transpose(x, order)


@translates("slice.Tensor")
def _slice(result: Result, x: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Tensor:
    dim = axis_of(dim, x.rank)
    return sliced(x, {dim: span_of(slice(start, end, step), x.shape[dim])._replace(size=result.shape[dim])})


@translates("select.int")
def _select(result: Result, x: Tensor, dim: int, index: int) -> Tensor:
    dim = axis_of(dim, x.rank)
    part = sliced(x, {dim: Span(index + x.shape[dim] if index < 0 else index, 1)})
    return reshape(part, x.shape[:dim] + x.shape[dim + 1 :])


@translates("flip")
def _flip(result: Result, x: Tensor, dims: Sequence[int]) -> Tensor:
    return sliced(x, {axis_of(dim, x.rank): Span(x.shape[dim] - 1, x.shape[dim], -1) for dim in dims})


@translates("cat")
def _cat(result: Result, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    parts = [cast(each, result.dtype) for each in tensors if not same(each.shape, (0,))]  # which PyTorch passes over
    return views.concat(parts, axis_of(dim, len(result.shape))) if parts else _full(result, (), 0)


@translates("constant_pad_nd")
def _pad(result: Result, x: Tensor, pad: Sequence[int], value: Operand = 0) -> Tensor:
    pairs = [(0, 0)] * (x.rank - len(pad) // 2) + list(zip(pad[::2], pad[1::2]))[::-1]
    cuts = [[-each if each < 0 else 0 for each in pair] for pair in pairs]
    x = sliced(x, {dim: Span(cut[0], x.shape[dim] - sum(cut)) for dim, cut in enumerate(cuts)})
    return views.pad(x, [(a + c, b + d) for (a, b), (c, d) in zip(pairs, cuts)], as_type(value, x.dtype))


@translates("slice_scatter")
def _slice_scatter(
    result: Result, x: Tensor, src: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Tensor:
    require(step == 1, "it has a step")
    dim = axis_of(dim, x.rank)
    first = span_of(slice(start, end), x.shape[dim]).start
    stop = first + src.shape[dim]
    if (fill := views.unexpanded(x)).scalar is not None:
        widths = [(first, size - stop) if each == dim else (0, 0) for each, size in enumerate(x.shape)]
        return views.pad(cast(src, x.dtype), widths, reshape(fill, ()))
    parts = [sliced(x, {dim: Span(0, first)}), cast(src, x.dtype), sliced(x, {dim: Span(stop, x.shape[dim] - stop)})]
    return views.concat([each for each in parts if each is parts[1] or not same(each.shape[dim], 0)], dim)


@translates("select_scatter")
def _select_scatter(result: Result, x: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    dim = axis_of(dim, x.rank)
    start = index + x.shape[dim] if index < 0 else index
    return _slice_scatter(result, x, reshape(src, (*src.shape[:dim], 1, *src.shape[dim:])), dim, start, start + 1)


@translates("full")
def _full(result: Result, size: Any, fill_value: Operand, **placement: Any) -> Tensor:
    return expand(as_type(fill_value, result.dtype), result.shape)


@translates("full_like fill")
def _full_like(result: Result, x: Tensor, fill_value: Operand, **placement: Any) -> Tensor:
    return _full(result, (), fill_value)


@translates("new_full")
def _new_full(result: Result, x: Tensor, size: Any, fill_value: Operand, **placement: Any) -> Tensor:
    return _full(result, (), fill_value)


@translates("scalar_tensor")
def _scalar(result: Result, number: Operand, **placement: Any) -> Tensor:
    return _full(result, (), number)


@translates("zeros zeros_like new_zeros empty_like empty_permuted new_empty")
def _zeros(result: Result, *shape: Any, **placement: Any) -> Tensor:
    return _full(result, (), 0)


@translates("ones ones_like new_ones")
def _ones(result: Result, *shape: Any, **placement: Any) -> Tensor:
    return _full(result, (), 1)


@translates("arange")
def _arange(result: Result, *ends: Operand, **placement: Any) -> Tensor:
    start, _, step = (0, *ends, 1) if len(ends) == 1 else (*ends, 1)[:3]
    dtype = FLOAT64 if float in map(type_of, ends) else INT64
    require(dtype == INT64 or result.dtype.kind not in "iu", "it rounds fractional ends to integers")
    return add(multiply(cast(positions(result.shape[0]), dtype), as_type(step, dtype)), as_type(start, dtype))


@translates("tril")
def _lower_triangle(result: Result, x: Tensor, diagonal: int = 0) -> Tensor:
    return where(triangle(x.shape[-2], x.shape[-1], diagonal), x, known(0, x.dtype))


@translates("triu")
def _upper_triangle(result: Result, x: Tensor, diagonal: int = 0) -> Tensor:
    return where(triangle(x.shape[-2], x.shape[-1], diagonal - 1), known(0, x.dtype), x)


def _not_wrapping(indices: Tensor, size: int) -> Tensor:
    """`take` counts a negative index from the end. Most of PyTorch's operators refuse it, as `take` does `size`."""
    indices = cast(indices, INT64)
    return where(binary("less", indices, 0), of_sizes([size], ()), indices)


@translates("index_select")
def _index_select(result: Result, x: Tensor, dim: int, index: Tensor) -> Tensor:
    return reshape(call(TAKE, x, _not_wrapping(index, x.shape[dim]), axis=dim), result.shape)


@translates("embedding")
def _embedding(result: Result, weight: Tensor, indices: Tensor, *for_backward: Any) -> Tensor:
    return _index_select(result, weight, 0, indices)


def _picked(x: Tensor, first: int, indices: Sequence[Tensor]) -> Tensor:
    """With an index for each of the dims from `first` on, which broadcast together and may count from the end."""
    if len(indices) == 1:
        return call(TAKE, x, indices[0], axis=first)
    sizes, places, valid = x.shape[first : first + len(indices)], [], []
    for dim, (index, size) in enumerate(zip(indices, [of_sizes([each], ()) for each in sizes])):
        index = cast(index, INT64)
        index = where(binary("less", index, 0), add(index, size), index)
        places.append(multiply(index, of_sizes([math.prod(sizes[dim + 1 :])], ())))
        valid += [binary("greater_equal", index, 0), binary("less", index, size)]
    outside = unary("logical_not", functools.reduce(functools.partial(binary, "logical_and"), valid))
    place = where(outside, of_sizes([math.prod(sizes)], ()), functools.reduce(add, places))
    joined = reshape(x, (*x.shape[:first], math.prod(sizes), *x.shape[first + len(indices) :]))
    return call(TAKE, joined, place, axis=first)


@translates("index.Tensor _unsafe_index")
def _index(result: Result, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    given = {dim: each for dim, each in enumerate(indices) if each is not None}
    require(all([each.dtype.kind == "i" for each in given.values()]), "an index is a mask")
    require(max(given) - min(given) + 1 == len(given), "its indices are not neighbours")
    return _picked(x, min(given), list(given.values()))


@translates("gather")
def _gather(result: Result, x: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    indices = [along(positions(size), each, x.rank) for each, size in enumerate(index.shape)]
    indices[dim] = _not_wrapping(index, x.shape[dim])
    return _picked(x, 0, indices)
