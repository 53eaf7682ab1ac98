"""Operations that rearrange elements. The first four only change strides, wherever strides can say it."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from ..primitives.layout import broadcast
from ..primitives.memory import Dims, check_rank
from .model import GraphError
from .tensors import Tensor, by_numpy, known, make

VIEWS = frozenset(["reshape", "transpose", "slice", "expand"])


def _last_two_swapped(rank: int) -> Dims:
    return *range(rank - 2), rank - 1, rank - 2


def reshape(x: Tensor, shape: Iterable[int]) -> Tensor:
    shape = tuple(shape)
    if x.op == "reshape":
        x = x.inputs[0]
    if shape == x.shape:
        return x
    check_rank("the new shape", len(shape))
    if math.prod(shape) != x.size or min(shape, default=0) < 0:
        raise GraphError(f"a tensor of shape {x.shape} cannot be reshaped to {shape}")
    if x.op == "transpose" and x.params == _last_two_swapped(x.rank) and shape[-2:] == x.shape[-2:]:
        # Exporters transpose a batch of matrices between two reshapes, which this brings together to cancel.
        return swap_last_two(reshape(x.inputs[0], (*shape[:-2], shape[-1], shape[-2])))
    if x.op == "expand" and [size for size in shape if size != 1] == [size for size in x.shape if size != 1]:
        sizes = iter([own for own, size in zip(with_rank(x.inputs[0], x.rank).shape, x.shape) if size != 1])
        return expand(reshape(x.inputs[0], [1 if size == 1 else next(sizes) for size in shape]), shape)
    return make("reshape", (x,), None, shape, x.dtype, lambda array: array.reshape(shape))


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
    return make("transpose", (x,), order, shape, x.dtype, lambda array: array.transpose(order))


def swap_last_two(x: Tensor) -> Tensor:
    return transpose(x, _last_two_swapped(x.rank))


def sliced(x: Tensor, kept: dict[int, range]) -> Tensor:
    """`kept` holds the indices that remain on some dims."""
    ranges = tuple([kept.get(dim, range(size)) for dim, size in enumerate(x.shape)])
    if ranges == tuple(map(range, x.shape)):
        return x

    def fold(array: np.ndarray) -> np.ndarray:
        return array[
            tuple([slice(r.start, r.stop if r.stop >= 0 else None, r.step) if r else slice(0) for r in ranges])
        ]

    return make("slice", (x,), ranges, tuple(map(len, ranges)), x.dtype, fold)


def expand(x: Tensor, shape: Iterable[int]) -> Tensor:
    shape = tuple(shape)
    if shape == x.shape:
        return x
    check_rank("the new shape", len(shape))
    if broadcast(x.shape, shape) != shape or min(shape, default=0) < 0:
        raise GraphError(f"a tensor of shape {x.shape} does not broadcast to {shape}")
    return make("expand", (unexpanded(x),), None, shape, x.dtype, lambda array: np.broadcast_to(array, shape))


def unexpanded(x: Tensor) -> Tensor:
    """The smallest tensor at hand that broadcasts to `x`."""
    if x.op == "expand":
        return x.inputs[0]
    if x.value is not None and 0 in x.value.strides and x.size:
        return sliced(x, {dim: range(1) for dim, stride in enumerate(x.value.strides) if not stride})
    return x


def filled(shape: Iterable[int], number: float, like: Tensor) -> Tensor:
    return expand(known(number, like.dtype), shape)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    first = parts[0]
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for part in parts:
        if (part.shape[:axis], part.shape[axis + 1 :], part.rank, part.dtype) != (
            before,
            after,
            first.rank,
            first.dtype,
        ):
            raise GraphError(f"{first.dtype} {first.shape} and {part.dtype} {part.shape} do not join on axis {axis}")
    if len(parts) == 1:
        return first
    shape = *before, sum([part.shape[axis] for part in parts]), *after
    return make("concat", parts, axis, shape, first.dtype, lambda *arrays: np.concatenate(arrays, axis))


def pad(x: Tensor, widths: Iterable[tuple[int, int]], fill: Tensor) -> Tensor:
    """`fill` is a scalar, and `widths` has a (before, after) pair for each dim."""
    pairs = tuple(widths)
    shape = tuple([size + before + after for size, (before, after) in zip(x.shape, pairs)])
    if shape == x.shape:
        return x
    return make("pad", (x, fill), pairs, shape, x.dtype, lambda a, value: np.pad(a, pairs, constant_values=value))


def _take(x: np.ndarray, indices: np.ndarray, axis: int) -> np.ndarray:
    if indices.ndim != 1 or x.flags.c_contiguous:
        return np.take(x, indices, axis)
    order = sorted(range(x.ndim), key=lambda dim: -abs(x.strides[dim]))  # NumPy would first copy x to C order
    return np.take(x.transpose(order), indices, order.index(axis)).transpose(np.argsort(order))


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """`numpy.take`, and a view for one known index."""
    shape = *x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]
    index, size = indices.scalar, x.shape[axis]
    if x.value is None and index is not None and -size <= index < size:
        return reshape(sliced(x, {axis: range(index % size, index % size + 1)}), shape)
    return by_numpy(_take, (x, indices), shape, x.dtype, axis)
