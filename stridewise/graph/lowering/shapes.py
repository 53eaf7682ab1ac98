"""Operators that make, measure or rearrange tensors."""

import math
from itertools import accumulate
from typing import Any

import numpy as np

from ..._symbolic import maximum, minimum, pinned, same
from ...primitives import dtypes
from ...primitives.dtypes import FLOAT32, INT64, DType
from ...primitives.layout import broadcast
from ..expressions.calls import add, binary, cast, triangle, where
from ..expressions.tensors import Tensor, axes_of, axis_of, by_numpy, known, listed, of_sizes, positions
from ..expressions.views import Span, concat, expand, pad, reshape, sliced, take, transpose
from ..model import GraphError
from .arithmetic import ELEMENT_TYPES, element_type
from .registry import check_room, lowers, only, unless_among

_LONGEST_STEP = 2**40
"""Any longer one takes just the first element too."""
_OPEN_ENDS = 2**31 - 1, 2**63 - 1
"""ONNX Runtime reads them as "all the way", also in a backward slice."""
MEASURING = ("Shape", "Size")
"""Those whose results are known as soon as their input's shape is."""


def distinct_axes(axes: list[int] | int | None, rank: int) -> list[int]:
    """For operators in which ONNX Runtime lets an axis come twice."""
    return sorted(
        {axis_of(axis, rank) for axis in ([] if axes is None else axes if isinstance(axes, list) else [axes])}
    )


@lowers("Identity", narrow=["x"])
def _identity(x: Tensor) -> Tensor:
    return x


@lowers("Constant")
def _constant(
    *,
    value: Any = None,
    sparse_value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Tensor:
    choices = (value, None), (value_float, FLOAT32), (value_floats, FLOAT32), (value_int, INT64), (value_ints, INT64)
    given = [known(each, dtype) for each, dtype in (*choices, (sparse_value, None)) if each is not None]
    if len(given) != 1:
        raise GraphError(f"it needs one value, not {len(given)}")
    return given[0]


@lowers("ConstantOfShape", static=["shape"])
def _constant_of_shape(shape: list[int], *, value: Any = np.float32(0)) -> Tensor:  # noqa: B008
    return expand(reshape(known(value), ()), shape)


def _steps(start: np.ndarray, delta: np.ndarray, count: np.ndarray, dtype: DType) -> np.ndarray:
    return start.astype(dtype) + np.arange(count.item()).astype(dtype) * delta.astype(dtype)


@lowers("Range", static=["start", "limit", "delta"], unless=unless_among(stash_type=[1, 11]))
def _range(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    first, last, step = (only(listed(each)) for each in (start, limit, delta))
    count = max(-(-(last - first) // step) if start.dtype.kind == "i" else math.ceil((last - first) / step), 0)
    wide = element_type(stash_type) if dtypes.widened(start.dtype) != start.dtype else start.dtype
    return by_numpy(_steps, (start, delta, of_sizes([count], ())), (count,), start.dtype, wide)


@lowers("Shape", narrow=["x"])
def _shape(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return of_sizes(x.shape[start:end])


@lowers("Size", narrow=["x"])
def _size(x: Tensor) -> Tensor:
    return of_sizes([x.size], ())


@lowers("Reshape", static=["shape"], narrow=["x"])
def _reshape(x: Tensor, shape: list[int], *, allowzero: int = 0) -> Tensor:
    if not allowzero and 0 in shape:
        shape = [size or x.shape[axis_of(dim, x.rank)] for dim, size in enumerate(shape)]
    rest = -math.prod(shape)
    if shape.count(-1) == 1 and rest > 0 and x.size % rest == 0:
        shape = [x.size // rest if size == -1 else size for size in shape]
    elif shape.count(-1) == 1 and not rest and not x.size:  # ONNX Runtime goes by the dims that are not empty
        missing = math.prod(filter(None, x.shape)) // -math.prod(filter(None, shape))
        shape = [missing if size == -1 else size for size in shape]
    return reshape(x, shape)


@lowers("Flatten", narrow=["x"])
def _flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.rank else axis_of(axis, x.rank)
    return reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@lowers("Squeeze", static=["axes"], narrow=["x"])
def _squeeze(x: Tensor, axes: list[int] | None = None) -> Tensor:
    gone = distinct_axes(axes, x.rank) or [dim for dim, size in enumerate(x.shape) if size == 1]
    if any(x.shape[dim] != 1 for dim in gone):
        raise GraphError(f"axes {axes} of shape {x.shape} do not all have size 1")
    return reshape(x, [size for dim, size in enumerate(x.shape) if dim not in gone])


@lowers("Unsqueeze", static=["axes"], narrow=["x"])
def _unsqueeze(x: Tensor, axes: list[int] | int) -> Tensor:
    shape, axes = list(x.shape), pinned(axes)
    for dim in sorted(axes_of(axes, x.rank + (1 if isinstance(axes, int) else len(axes)))):
        shape.insert(dim, 1)
    return reshape(x, shape)


@lowers("Transpose", narrow=["x"])
def _transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return transpose(x, reversed(range(x.rank)) if perm is None else perm)


@lowers("Expand", static=["shape"], narrow=["x"])
def _expand(x: Tensor, shape: list[int]) -> Tensor:
    return expand(x, broadcast(x.shape, tuple(shape)) or shape)


@lowers("Tile", static=["repeats"], narrow=["x"])
def _tile(x: Tensor, repeats: list[int]) -> Tensor:
    if len(repeats) != x.rank:
        raise GraphError(f"repeats {repeats} do not match shape {x.shape}")
    shape = [size * count for size, count in zip(x.shape, repeats)]
    if all(same(size, 1) or same(count, 1) for size, count in zip(x.shape, repeats)):
        return expand(x, shape)
    spaced = reshape(x, [each for size in x.shape for each in (1, size)])
    return reshape(expand(spaced, [each for pair in zip(repeats, x.shape) for each in pair]), shape)


@lowers("Concat")
def _concat(*parts: Tensor, axis: int = 1) -> Tensor:
    return concat(parts, axis_of(axis, parts[0].rank))


@lowers("Split", static=["split"], narrow=["x"])
def _split(
    x: Tensor, split: list[int] | None = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> list[Tensor]:
    axis = axis_of(axis, x.rank)
    size, count = x.shape[axis], num_outputs or outputs
    if not split:
        each = -(-size // count) if num_outputs else size // count
        split = [max(0, min(each, size - each * index)) for index in range(count)]
    if sum(split) != size or any(length < 0 for length in split) or len(split) != outputs:
        raise GraphError(f"axis {axis} of shape {x.shape} does not split into {outputs} parts of sizes {split}")
    return [sliced(x, {axis: Span(stop - length, length)}) for length, stop in zip(split, accumulate(split))]


def _clamped(index: int, size: int, low: int, high: int) -> int:
    """Counts a negative index from the end. It branches, so that an index within bounds keeps its simple formula."""
    if index < 0:
        return index + size if index >= low - size else low
    return index if index <= high else high


def _span(size: int, start: int, end: int, step: int) -> Span:
    if not step:
        raise GraphError("a slice's step cannot be zero")
    if step > 0:
        start, end = _clamped(start, size, 0, size), _clamped(end, size, 0, size)
    else:  # unlike in Python, a start before the first is the first
        start, end = _clamped(start, size, 0, size - 1), -1 if end in _OPEN_ENDS else _clamped(end, size, -1, size - 1)
    step = min(max(step, -_LONGEST_STEP), _LONGEST_STEP)
    count = -((start - end) // step)
    return Span(start, count, 1 if same(count, 1) else step) if count > 0 and size > 0 else Span(0, 0)


@lowers("Slice", "DynamicSlice", static=["starts", "ends", "axes", "steps"], narrow=["x"])
def _slice(
    x: Tensor, starts: list[int], ends: list[int], axes: list[int] | None = None, steps: list[int] | None = None
) -> Tensor:
    dims, kept = axes_of(range(len(starts)) if axes is None else axes, x.rank), {}
    for dim, start, end, step in zip(dims, starts, ends, steps or [1] * len(starts), strict=True):
        kept[dim] = _span(x.shape[dim], start, end, step)
    return sliced(x, kept)


@lowers("Pad", static=["pads", "axes"], unless=unless_among(mode=["constant", "reflect", "edge", "wrap"]))
def _pad(
    x: Tensor,
    pads: list[int],
    fill: Tensor | None = None,
    axes: list[int] | None = None,
    *,
    mode: Any = "constant",
    value: float = 0,
) -> Tensor:
    dims = axes_of(range(x.rank) if axes is None else axes, x.rank)
    if len(pads) != 2 * len(dims):
        raise GraphError(f"pads {pads} must have two entries for each of {len(dims)} axes")
    pairs = dict(zip(dims, zip(pads, pads[len(dims) :])))
    sizes = {dim: x.shape[dim] + a + b for dim, (a, b) in pairs.items()}
    if any(size < 0 for size in sizes.values()):
        raise GraphError(f"pads {pads} take more than there is from shape {x.shape}")
    check_room([sizes.get(dim, size) for dim, size in enumerate(x.shape)], x.dtype)
    cuts = {dim: (max(-a, 0), max(-b, 0)) for dim, (a, b) in pairs.items()}
    x = sliced(x, {dim: Span(a, max(x.shape[dim] - a - b, 0)) for dim, (a, b) in cuts.items()})
    pairs = {dim: (a + cuts[dim][0], b + cuts[dim][1]) for dim, (a, b) in pairs.items()}
    if mode == "constant":
        fill = known(value, x.dtype) if fill is None or not fill.size else reshape(fill, ())
        padded = pad(x, [pairs.get(dim, (0, 0)) for dim in range(x.rank)], fill)
        return sliced(padded, {dim: Span(0, size) for dim, size in sizes.items()})  # a cut may reach into the padding
    for dim, (before, after) in pairs.items():
        size = x.shape[dim]
        if same((before, after), (0, 0)):
            continue
        if mode == "reflect" and before < size and after < size:
            spans = Span(before, before, -1), Span(0, size), Span(size - 2, after, -1)
            x = concat([sliced(x, {dim: span}) for span in spans], dim)
        else:
            inputs = positions(size), of_sizes([before, after])
            x = take(x, by_numpy(np.pad, inputs, (size + before + after,), INT64, mode), dim)
    return x


@lowers("Trilu", static=["k"])
def _trilu(x: Tensor, k: Any = 0, *, upper: int = 1) -> Tensor:
    rows, columns = x.shape[-2:]
    k, zero = minimum(maximum(only(k), -rows), columns), known(0, x.dtype)
    return where(triangle(rows, columns, k - 1), zero, x) if upper else where(triangle(rows, columns, k), x, zero)


@lowers("EyeLike", unless=unless_among(dtype=[1, *ELEMENT_TYPES]), narrow=["x"])
def _eye_like(x: Tensor, *, dtype: int = 0, k: int = 0) -> Tensor:
    rows, columns = x.shape
    diagonal = add(reshape(positions(rows), (rows, 1)), k)
    return cast(binary("equal", diagonal, positions(columns)), element_type(dtype) if dtype else x.dtype)


@lowers("DepthToSpace", unless=unless_among(mode=["DCR", "CRD"]))
def _depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (batch, depth, height, width), block = x.shape, (blocksize, blocksize)
    channels = depth // blocksize**2
    split, order = (
        ((*block, channels), (0, 3, 4, 1, 5, 2)) if mode == "DCR" else ((channels, *block), (0, 1, 4, 2, 5, 3))
    )
    blocks = transpose(reshape(x, (batch, *split, height, width)), order)
    return reshape(blocks, (batch, channels, height * blocksize, width * blocksize))


@lowers("SpaceToDepth", unless=unless_among(mode=["DCR", "CRD"]))
def _space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = x.shape
    height, width = height // blocksize, width // blocksize
    blocks = reshape(x, (batch, channels, height, blocksize, width, blocksize))
    moved = transpose(blocks, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return reshape(moved, (batch, channels * blocksize**2, height, width))
