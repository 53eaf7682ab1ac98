"""Operations that rearrange elements. Those in `VIEWS` copy nothing, except for a reshape that no strides express."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..._symbolic import pinned, same
from ...primitives.layout import broadcast
from ...primitives.memory import Dims
from ...primitives.tensors import check_rank
from ..model import GraphError
from .tensors import Tensor, by_numpy, known, make, take_along

VIEWS = frozenset(["reshape", "transpose", "slice", "expand", "in_turn"])


class Span(NamedTuple):
    """`size` indices from `start` on, `step` apart. The start and the size may be formulas."""

    start: int
    size: int
    step: int = 1

    def as_slice(self) -> slice:
        start, stop = self.start, self.start + self.size * self.step
        return slice(start, stop if stop >= 0 else None, self.step) if self.size else slice(0)


def whole_spans(shape: Dims) -> list[Span]:
    return [Span(0, size) for size in shape]


def behind_views(tensor: Tensor) -> Tensor:
    """The nearest tensor that is no view: this one, or the source of its views."""
    while tensor.op in VIEWS:
        tensor = tensor.inputs[0]
    return tensor


def long_sizes(shape: Dims) -> list[int]:
    """The shape without its dims of size 1."""
    return [size for size in shape if not same(size, 1)]


def _last_two_swapped(rank: int) -> Dims:
    return *range(rank - 2), rank - 1, rank - 2


def reshape(x: Tensor, shape: Iterable[int]) -> Tensor:
    shape = tuple(shape)
    if x.op == "reshape":
        x = x.inputs[0]
    if same(shape, x.shape):
        return x
    check_rank("the new shape", len(shape))
    if math.prod(shape) != x.size or any(size < 0 for size in shape):
        raise GraphError(f"a tensor of shape {x.shape} cannot be reshaped to {shape}")
    if x.op == "transpose" and x.params == _last_two_swapped(x.rank) and same(shape[-2:], x.shape[-2:]):
        # Exporters write reshape, transpose, reshape. Moving this reshape before the transpose lets the two cancel.
        return swap_last_two(reshape(x.inputs[0], (*shape[:-2], shape[-1], shape[-2])))
    if x.op == "expand" and same(long_sizes(shape), long_sizes(x.shape)):
        # Only dims of size 1 come or go, so reshape the small tensor and broadcast afterwards.
        sizes = iter([own for own, size in zip(with_rank(x.inputs[0], x.rank).shape, x.shape) if not same(size, 1)])
        return expand(reshape(x.inputs[0], [1 if same(size, 1) else next(sizes) for size in shape]), shape)
    return make("reshape", (x,), params=None, shape=shape, dtype=x.dtype, fold=lambda array: array.reshape(shape))


def with_rank(x: Tensor, rank: int) -> Tensor:
    return reshape(x, (1,) * (rank - x.rank) + x.shape)


def along(x: Tensor, axis: int, rank: int) -> Tensor:
    """A vector or a scalar, shaped to broadcast along one of `rank` dims."""
    return reshape(x, [x.size if dim == axis else 1 for dim in range(rank)])


def transpose(x: Tensor, order: Iterable[int]) -> Tensor:
    order, unchanged = tuple(order), tuple(range(x.rank))
    if tuple(sorted(order)) != unchanged:
        raise GraphError(f"{list(order)} is not a permutation of the dims of shape {x.shape}")
    if x.op == "transpose":
        x, order = x.inputs[0], tuple([x.params[dim] for dim in order])
    if order == unchanged:
        return x
    shape = tuple([x.shape[dim] for dim in order])
    return make("transpose", (x,), params=order, shape=shape, dtype=x.dtype, fold=lambda array: array.transpose(order))


def swap_last_two(x: Tensor) -> Tensor:
    return transpose(x, _last_two_swapped(x.rank))


def sliced(x: Tensor, kept: Mapping[int, Span]) -> Tensor:
    """`kept` maps a dim to the indices that remain of it. Other dims stay whole."""
    spans = tuple([kept.get(dim, Span(0, size)) for dim, size in enumerate(x.shape)])
    if same(spans, whole_spans(x.shape)):
        return x
    shape = tuple([span.size for span in spans])

    def fold(array: np.ndarray) -> np.ndarray:
        return array[tuple([each.as_slice() for each in spans])]

    return make("slice", (x,), params=spans, shape=shape, dtype=x.dtype, fold=fold)


def expand(x: Tensor, shape: Iterable[int]) -> Tensor:
    shape = tuple(shape)
    if same(shape, x.shape):
        return x
    check_rank("the new shape", len(shape))
    if broadcast(x.shape, shape) != shape or any(size < 0 for size in shape):
        raise GraphError(f"a tensor of shape {x.shape} does not broadcast to {shape}")

    def fold(array: np.ndarray) -> np.ndarray:
        return np.broadcast_to(array, pinned(shape))

    return make("expand", (unexpanded(x),), params=None, shape=shape, dtype=x.dtype, fold=fold)


def unexpanded(x: Tensor) -> Tensor:
    """`x` before it was broadcast, or `x` itself if it was not."""
    if x.op == "expand":
        return x.inputs[0]
    if x.value is not None and 0 in x.value.strides and x.size:
        return sliced(x, {dim: Span(0, 1) for dim, stride in enumerate(x.value.strides) if not stride})
    return x


def filled(shape: Iterable[int], number: float, like: Tensor) -> Tensor:
    return expand(known(number, like.dtype), shape)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    first = parts[0]
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for part in parts:
        other_dims = part.shape[:axis], part.shape[axis + 1 :]
        if other_dims != (before, after) or part.rank != first.rank or part.dtype != first.dtype:
            raise GraphError(f"{first.dtype} {first.shape} and {part.dtype} {part.shape} do not join on axis {axis}")
    if len(parts) == 1:
        return first
    shape = *before, sum([part.shape[axis] for part in parts]), *after
    return make("concat", parts, params=axis, shape=shape, dtype=first.dtype, fold=lambda *xs: np.concatenate(xs, axis))


def pad(x: Tensor, widths: Iterable[tuple[int, int]], fill: Tensor) -> Tensor:
    """`fill` is a scalar, and `widths` has a (before, after) pair for each dim."""
    pairs = tuple(widths)
    shape = tuple([size + before + after for size, (before, after) in zip(x.shape, pairs)])
    if same(shape, x.shape):
        return x

    def fold(array: np.ndarray, value: np.ndarray) -> np.ndarray:
        return np.pad(array, pinned(pairs), constant_values=value)

    return make("pad", (x, fill), params=pairs, shape=shape, dtype=x.dtype, fold=fold)


def overwritten(x: Tensor, kept: Mapping[int, Span], new: Tensor) -> Tensor:
    """`x` after `x[kept] = new`, done in place. `x` must be an input of the partition that nothing else reads."""
    spans = tuple([kept.get(dim, Span(0, size)) for dim, size in enumerate(x.shape)])
    return Tensor("overwrite", (x, new), params=spans, shape=x.shape, dtype=x.dtype)


def written_back(x: Tensor, spans: Sequence[Span], new: Tensor) -> Tensor:
    """An empty result, for whose sake `x[spans] = new` is done. `x` is an input. Its readers see it unchanged."""
    change = Tensor("write_back", (x, new), params=tuple(spans), shape=x.shape, dtype=x.dtype)
    return sliced(change, {0: Span(0, 0)})


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """As `numpy.take`. A single index that is known or a formula makes it a slice, which copies nothing."""
    shape, size = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.shape[axis]
    index = indices.params.item() if indices.op == "sizes" and indices.size == 1 else indices.scalar
    if index is not None and (x.value is None or indices.value is None) and -size <= index < size:
        return reshape(sliced(x, {axis: Span(index + size if index < 0 else index, 1)}), shape)
    return by_numpy(take_along, (x, indices), shape, x.dtype, axis)
