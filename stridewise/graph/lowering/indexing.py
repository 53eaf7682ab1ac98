"""Operators that gather, scatter or sort. NumPy moves the data of most."""

import math
from functools import partial
from typing import Any

import numpy as np

from ..._functions.generated import arg_top_k
from ..._symbolic import has_formulas
from ...definitions.reduce import REDUCE
from ...definitions.take import TAKE
from ...definitions.top_k import ARG_TOP_K
from ...primitives import dtypes
from ...primitives.dtypes import INT64
from ...primitives.tensors import MAX_RANK
from ..expressions.calls import add, binary, call, cast, subtract, where
from ..expressions.picking import values_at
from ..expressions.tensors import Tensor, axis_of, by_numpy, known, of_sizes, positions
from ..expressions.views import Span, along, filled, reshape, sliced, take
from ..model import GraphError
from .registry import check_room, lowers, only, unless_among

_REDUCTIONS: dict[str, Any] = {"none": None, "add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
_KNOWN_REDUCTION = unless_among(reduction=list(_REDUCTIONS))


@lowers("Gather", narrow=["x"])
def _gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = axis_of(axis, x.rank)
    taken = take(x, indices, axis)
    suits = dtypes.name(x.dtype) in dtypes.NAMES and max(x.rank, taken.rank) <= MAX_RANK and 0 not in x.shape
    if taken.op == "numpy" and suits and x.op != "expand":
        return call(TAKE, x, indices, axis=axis)
    return taken


def _along_axis(indices: np.ndarray, axis: int) -> tuple[np.ndarray, ...]:
    """An index that picks `indices` on one dim, and each element's own position on the others."""
    grid = np.indices(indices.shape, sparse=True)
    return *grid[:axis], indices, *grid[axis + 1 :]


def _elements(x: np.ndarray, indices: np.ndarray, axis: int) -> np.ndarray:
    return x[_along_axis(indices, axis)]


@lowers("GatherElements")
def _gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    if x.rank != indices.rank:
        raise GraphError(f"data of shape {x.shape} and indices of shape {indices.shape} differ in rank")
    return by_numpy(_elements, (x, indices), indices.shape, x.dtype, axis_of(axis, x.rank))


def _slices(x: np.ndarray, indices: np.ndarray, batch_dims: int) -> np.ndarray:
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return x[(*batches, *np.moveaxis(indices, -1, 0))]


@lowers("GatherND")
def _gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    indexed = next((count for count in range(x.rank + 1) if indices.shape[-1] == count), x.rank)
    shape = indices.shape[:-1] + x.shape[batch_dims + indexed :]
    return by_numpy(_slices, (x, indices), shape, x.dtype, batch_dims)


def _scattered(x: np.ndarray, indices: np.ndarray, updates: np.ndarray, axis: int | None, reduction: str) -> np.ndarray:
    result = x.copy()
    index = tuple(np.moveaxis(indices, -1, 0)) if axis is None else _along_axis(indices, axis)
    if reduction == "none":
        result[index] = updates
    else:
        _REDUCTIONS[reduction].at(result, index, updates)
    return result


@lowers("ScatterElements", "Scatter", unless=_KNOWN_REDUCTION)
def _scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none") -> Tensor:
    return by_numpy(_scattered, (x, indices, updates), x.shape, x.dtype, axis_of(axis, x.rank), reduction)


@lowers("ScatterND", unless=_KNOWN_REDUCTION)
def _scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    return by_numpy(_scattered, (x, indices, updates), x.shape, x.dtype, None, reduction)


def _written_at(cache: np.ndarray, update: np.ndarray, starts: np.ndarray, axis: int, circular: bool) -> np.ndarray:
    result, length = cache.copy(), cache.shape[axis]
    places = starts[:, None] + np.arange(update.shape[axis])
    if (starts < 0).any() or (not circular and (places >= length).any()):
        raise GraphError(f"{update.shape[axis]} entries at {starts.tolist()} do not fit a cache of {length}")
    np.moveaxis(result, axis, 1)[np.arange(len(starts))[:, None], places % length] = np.moveaxis(update, axis, 1)
    return result


@lowers("TensorScatter", unless=unless_among(mode=["linear", "circular"]))
def _tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    axis, starts = axis_of(axis, cache.rank), starts or filled(cache.shape[:1], 0, known(0))
    others = [each.shape[:axis] + each.shape[axis + 1 :] for each in (cache, update)]
    if not axis or others[0] != others[1] or starts.shape != cache.shape[:1]:
        raise GraphError(f"shapes {update.shape} and {starts.shape} do not fit axis {axis} of a cache of {cache.shape}")
    return by_numpy(_written_at, (cache, update, starts), cache.shape, cache.dtype, axis, mode == "circular")


def _reversed_sequences(x: np.ndarray, lengths: np.ndarray, time_axis: int) -> np.ndarray:
    steps = np.arange(x.shape[time_axis])[:, None]
    if ((lengths < 0) | (lengths > len(steps))).any():
        raise GraphError(f"lengths must be from 0 to {len(steps)}, not {lengths.tolist()}")
    sources = np.where(steps < lengths, lengths - 1 - steps, steps)
    return x.swapaxes(0, time_axis)[sources, np.arange(len(lengths))].swapaxes(0, time_axis)


@lowers("ReverseSequence")
def _reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    if {batch_axis, time_axis} != {0, 1} or x.rank < 2 or lengths.shape != (x.shape[batch_axis],):
        raise GraphError(f"lengths of shape {lengths.shape} do not fit axes {batch_axis} and {time_axis} of {x.shape}")
    return by_numpy(_reversed_sequences, (x, lengths), x.shape, x.dtype, time_axis)


@lowers("OneHot", static=["depth"])
def _one_hot(indices: Tensor, depth: Any, values: Tensor, *, axis: int = -1, opset: int) -> Tensor:
    depth, axis, indices = math.floor(only(depth)), axis_of(axis, indices.rank + 1), cast(indices, INT64)
    if opset >= 11:
        indices = where(binary("less", indices, 0), add(indices, of_sizes([depth], ())), indices)
    check_room([*indices.shape, max(depth, 0)], values.dtype)
    column = reshape(indices, (*indices.shape[:axis], 1, *indices.shape[axis:]))
    off, on = (reshape(sliced(values, {0: Span(index, 1)}), ()) for index in (0, 1))
    return where(binary("equal", column, along(positions(max(depth, 0)), axis, column.rank)), on, off)


def _ranking(x: np.ndarray, k: Any, axis: int, largest: bool) -> np.ndarray:
    """For a `k` that varies, which as an attribute would tie the graph's plan to one value."""
    return arg_top_k(x, int(k), axis, largest=largest)


@lowers("TopK", static=["k"])
def _top_k(x: Tensor, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Tensor]:
    k, axis = only(k), axis_of(axis, x.rank)
    if not 0 <= k <= x.shape[axis]:
        raise GraphError(f"k={k} is out of range for axis {axis} of shape {x.shape}")
    if has_formulas(k):
        shape = *x.shape[:axis], k, *x.shape[axis + 1 :]
        indices = by_numpy(_ranking, (x, of_sizes([k], ())), shape, INT64, axis, bool(largest))
    else:
        indices = call(ARG_TOP_K, x, k=k, axis=axis, largest=bool(largest))
    return [values_at(x, indices, axis), indices]


def _position(op: str, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    axis = axis_of(axis, x.rank)
    if not select_last_index:
        return call(REDUCE, x, op=op, axis=axis, keepdims=bool(keepdims))
    size = x.shape[axis]
    backwards = sliced(x, {axis: Span(size - 1, size, -1)})
    return subtract(of_sizes([size - 1], ()), _position(op, backwards, axis=axis, keepdims=keepdims))


lowers("ArgMax")(partial(_position, "argmax"))
lowers("ArgMin")(partial(_position, "argmin"))


@lowers("Hardmax")
def _hardmax(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    lines, dim = lines_of(x, axis, opset)
    if not x.size:
        return x
    places = along(positions(lines.shape[dim]), dim, lines.rank)
    return reshape(cast(binary("equal", _position("argmax", lines, axis=dim), places), x.dtype), x.shape)


def lines_of(x: Tensor, axis: int | None, opset: int) -> tuple[Tensor, int]:
    """What softmax and its kin work on, and along which dim. Before opset 13 that is all dims from `axis` on."""
    if opset >= 13:
        return x, axis_of(-1 if axis is None else axis, x.rank)
    dim = axis_of(1 if axis is None else axis, x.rank)
    return reshape(x, (*x.shape[:dim], math.prod(x.shape[dim:]))), dim
