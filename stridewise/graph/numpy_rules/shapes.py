"""Views, and copies that only rearrange elements."""

import itertools
import math
from functools import partial
from typing import Any

import numpy as np

from ..._symbolic import same
from ...primitives.dtypes import BOOL
from ..expressions import views
from ..expressions.tensors import Tensor, axes_of, axis_of
from ..expressions.views import concat, expand, reshape, transpose, with_rank
from .elementwise import apply
from .indexing import between, indexed
from .reductions import flat
from .registry import Gives, fixed, not_empty, promoted, require, shape_of, size_of, tensor_of, translates


def _range(x: Tensor, axis: int, start: int, stop: int) -> Tensor:
    return views.sliced(x, {axis: views.Span(start, stop - start)})


@translates("reshape ndarray.reshape", Gives.VIEW)
def _reshape(a: Tensor, *sizes: Any, shape: Any = None, order: str = "C") -> Tensor:
    require(order == "C", "the order is not C")
    (given,) = [sizes] if len(sizes) > 1 else sizes or [shape]
    new = list(shape_of(given))
    if unknown := [dim for dim, size in enumerate(new) if size < 0]:
        (dim,) = unknown
        new[dim] = a.size // math.prod(new[:dim] + new[dim + 1 :])
    return reshape(a, [1 if size == 1 else size for size in new])


@translates("ravel ndarray.ravel", Gives.VIEW)
def _ravel(a: Tensor, order: str = "C") -> Tensor:
    return _reshape(a, a.size, order=order)


translates("ndarray.flatten", Gives.ARRAY)(_ravel)


@translates("transpose ndarray.transpose", Gives.VIEW)
def _transpose(a: Tensor, *order: Any, axes: Any = None) -> Tensor:
    given = fixed(order if len(order) > 1 else order[0] if order else axes)
    return transpose(a, reversed(range(a.rank)) if given is None else axes_of(given, a.rank))


@translates("swapaxes ndarray.swapaxes", Gives.VIEW)
def _swapaxes(a: Tensor, axis1: Any, axis2: Any) -> Tensor:
    order, i, j = list(range(a.rank)), axis_of(fixed(axis1), a.rank), axis_of(fixed(axis2), a.rank)
    order[i], order[j] = j, i
    return transpose(a, order)


translates("matrix_transpose", Gives.VIEW)(partial(_swapaxes, axis1=-1, axis2=-2))


@translates("moveaxis", Gives.VIEW)
def _moveaxis(a: Tensor, source: Any, destination: Any) -> Tensor:
    moved = dict(zip(axes_of(fixed(destination), a.rank), axes_of(fixed(source), a.rank), strict=True))
    others = iter([dim for dim in range(a.rank) if dim not in moved.values()])
    return transpose(a, [moved[dim] if dim in moved else next(others) for dim in range(a.rank)])


@translates("expand_dims", Gives.VIEW)
def _expand_dims(a: Tensor, axis: Any) -> Tensor:
    axes, sizes = np.atleast_1d(fixed(axis)).tolist(), iter(a.shape)
    new = axes_of(axes, rank := a.rank + len(axes))
    return reshape(a, [1 if dim in new else next(sizes) for dim in range(rank)])


@translates("squeeze ndarray.squeeze", Gives.VIEW)
def _squeeze(a: Tensor, axis: Any = None) -> Tensor:
    ones = [dim for dim, size in enumerate(a.shape) if size == 1]
    axes = ones if axis is None else axes_of(fixed(axis), a.rank)
    require(set(axes) <= set(ones), "a dim is not 1")
    return reshape(a, [size for dim, size in enumerate(a.shape) if dim not in axes])


def _at_least(rank: int, a: Any) -> Tensor:
    x = tensor_of(a)
    return with_rank(x, max(rank, x.rank))


translates("atleast_1d", Gives.VIEW)(partial(_at_least, 1))
translates("atleast_2d", Gives.VIEW)(partial(_at_least, 2))


@translates("broadcast_to", Gives.VIEW)
def _broadcast_to(array: Tensor, shape: Any) -> Tensor:
    return expand(array, shape_of(shape))


@translates("flip", Gives.VIEW)
def _flip(m: Tensor, axis: Any = None) -> Tensor:
    require(m.rank, "it has no dims")
    axes = range(m.rank) if axis is None else axes_of(fixed(axis), m.rank)
    return indexed(m, tuple([slice(None, None, -1 if dim in axes else 1) for dim in range(m.rank)]))


translates("flipud", Gives.VIEW)(partial(_flip, axis=0))
translates("fliplr", Gives.VIEW)(partial(_flip, axis=1))


@translates("split", Gives.VIEW)
def _split(ary: Tensor, indices_or_sections: Any, axis: Any = 0) -> list[Tensor]:
    axis, cuts = axis_of(fixed(axis), ary.rank), indices_or_sections
    if type(cuts) in (tuple, list):
        return [between(ary, axis, *ends) for ends in itertools.pairwise([None, *cuts, None])]
    size, rest = divmod(ary.shape[axis], count := int(fixed(cuts)))
    require(count > 0 and rest == 0, "the parts are not equal")
    return [_range(ary, axis, index * size, (index + 1) * size) for index in range(count)]


def _parts(arrays: Any) -> list[Tensor]:
    require(type(arrays) in (tuple, list), "it is not given a list of arrays")
    return list(map(tensor_of, arrays))


@translates("concatenate", Gives.ARRAY)
def _concatenate(arrays: Any, axis: Any = 0) -> Tensor:
    parts = _parts(arrays) if axis is not None else list(map(flat, _parts(arrays)))
    dtype = promoted(parts)
    return concat([tensor_of(each, dtype) for each in parts], axis_of(fixed(axis) or 0, parts[0].rank))


@translates("stack", Gives.ARRAY)
def _stack(arrays: Any, axis: Any = 0) -> Tensor:
    return _concatenate([_expand_dims(each, axis) for each in _parts(arrays)], axis)


@translates("vstack", Gives.ARRAY)
def _vstack(tup: Any) -> Tensor:
    return _concatenate([_at_least(2, each) for each in _parts(tup)])


@translates("hstack", Gives.ARRAY)
def _hstack(tup: Any) -> Tensor:
    parts = [_at_least(1, each) for each in _parts(tup)]
    return _concatenate(parts, int(parts[0].rank > 1))


@translates("column_stack", Gives.ARRAY)
def _column_stack(tup: Any) -> Tensor:
    return _concatenate([x if x.rank > 1 else reshape(x, (x.size, 1)) for x in _parts(tup)], 1)


@translates("diff", Gives.ARRAY)
def _diff(a: Any, n: Any = 1, axis: Any = -1) -> Tensor:
    x, n = tensor_of(a), fixed(n)
    axis = axis_of(fixed(axis), x.rank)
    require(0 < n < 9, "n is not from 1 to 8")
    for _ in range(n):
        later, earlier = between(x, axis, 1, None), between(x, axis, None, -1)
        x = apply("not_equal" if x.dtype == BOOL else "subtract", later, earlier)
    return x


@translates("roll", Gives.ARRAY)
def _roll(a: Any, shift: Any, axis: Any = None) -> Tensor:
    not_empty(x := tensor_of(a))
    if axis is None:
        return reshape(_roll(flat(x), shift, 0), x.shape)
    shifts, axes = shape_of(shift), np.atleast_1d(fixed(axis)).tolist()
    for by, dim in zip(shifts * len(axes) if len(shifts) == 1 else shifts, axes, strict=True):
        size = x.shape[dim := axis_of(dim, x.rank)]
        cut = size - by if 0 <= by < size else -by if -size <= by < 0 else -by % size
        if 0 < cut < size:
            x = concat([_range(x, dim, cut, size), _range(x, dim, 0, cut)], dim)
    return x


@translates("pad", Gives.ARRAY)
def _pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = None) -> Tensor:
    not_empty(x := tensor_of(array))
    given = np.array(fixed(pad_width))
    require(given.dtype.kind == "i" and given.min() >= 0, "the widths are not integers from 0 up")
    widths = [(before, after) for before, after in np.broadcast_to(given, (x.rank, 2)).tolist()]
    if mode == "constant":
        fill = tensor_of(0 if constant_values is None else constant_values, x.dtype)
        require(not fill.rank, "it has several constant values")
        return views.pad(x, widths, fill)
    require(
        mode in ("edge", "wrap", "reflect", "symmetric") and constant_values is None, "there is no rule for its mode"
    )
    for dim, (before, after) in enumerate(widths):
        size, skip = x.shape[dim], int(mode == "reflect")
        require(mode == "edge" or max(before, after) + skip <= size, "the padding is wider than the array")
        if mode == "edge":
            ends = [(_range(x, dim, at, at + 1), width) for at, width in ((0, before), (size - 1, after))]
            head, tail = [expand(end, (*x.shape[:dim], width, *x.shape[dim + 1 :])) for end, width in ends]
        elif mode == "wrap":
            head, tail = _range(x, dim, size - before, size), _range(x, dim, 0, after)
        else:
            head = _flip(_range(x, dim, skip, skip + before), dim)
            tail = _flip(_range(x, dim, size - skip - after, size - skip), dim)
        x = concat([each for each in (head, x, tail) if not same(each.shape[dim], 0)], dim)
    return x


@translates("repeat ndarray.repeat", Gives.ARRAY)
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Tensor:
    require(type(repeats) not in (Tensor, list, tuple), "each element has its own count")
    x, count = flat(a) if axis is None else tensor_of(a), size_of(repeats)
    dim = axis_of(fixed(axis) or 0, x.rank)
    before, size, after = x.shape[:dim], x.shape[dim], x.shape[dim + 1 :]
    return reshape(expand(_expand_dims(x, dim + 1), (*before, size, count, *after)), (*before, size * count, *after))


@translates("tile", Gives.ARRAY)
def _tile(A: Any, reps: Any) -> Tensor:
    x = _at_least(len(counts := shape_of(reps)), A)
    pairs = list(zip((1,) * (x.rank - len(counts)) + counts, x.shape))
    x = expand(reshape(x, [each for _, size in pairs for each in (1, size)]), itertools.chain(*pairs))
    return reshape(x, map(math.prod, pairs))
