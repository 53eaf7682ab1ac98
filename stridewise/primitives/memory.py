"""Memory descriptors: where a tensor's elements lie, without the elements."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .._symbolic import rarely
from . import dtypes, pickles
from .dtypes import DType
from .errors import ArgumentError, ArgumentTypeError, TooLargeError
from .tensors import StandIn, check_rank, view_of

Dims = tuple[int, ...]
_MAX_BYTES = 2**63 - 1


class MemoryDesc(StandIn):
    """A tensor's `shape`, `dtype` and `strides` (in elements; C order if left out). Immutable.

    The strides of size-1 dims and of empty tensors address nothing, so equality ignores them. For `prepare` and
    `explain`, a size or a stride may be None, which stands for any.
    """

    __slots__ = ("_dtype", "_shape", "_steps", "_strides")
    _shape: Dims
    _dtype: DType
    _strides: Dims
    _steps: Dims

    def __new__(
        cls, shape: Iterable[int | None] | int, dtype: Any, strides: Iterable[int | None] | None = None
    ) -> MemoryDesc:
        shape = _dims("shape", shape)
        dtype = dtypes.parse(dtype, "dtype")
        if min(filter(None, shape), default=0) < 0:
            raise ArgumentError(f"shape {shape} has a negative dim")
        packed = dense(tuple([2 if size is None else size for size in shape]), dtype)
        if strides is None:
            strides = [None if None in shape[dim + 1 :] else stride for dim, stride in enumerate(packed.strides)]
        strides = _dims("strides", strides)
        if len(strides) != len(shape):
            raise ArgumentError(f"strides {strides} do not match shape {shape}")
        desc = describe(packed.shape, dtype, tuple([stride or 0 for stride in strides]))
        low, high = extent(desc)
        if high - low > _MAX_BYTES:
            raise TooLargeError(f"shape {shape} with strides {strides} spans more than the address space")
        steps = [
            None if stride is None and size > 1 else step
            for size, stride, step in zip(packed.shape, strides, desc.steps)
        ]
        desc._shape, desc._strides, desc._steps = shape, strides, tuple(steps)
        return desc

    @staticmethod
    def of(array: Any) -> MemoryDesc:
        """The descriptor of an array. Refuses swapped bytes, and strides that are not whole elements."""
        array = view_of(array, "array")
        if reason := inexpressible(array):
            raise ArgumentError(f"array has {reason}; a descriptor cannot express that")
        return of_expressible(array)

    shape = property(operator.attrgetter("_shape"))
    dtype = property(operator.attrgetter("_dtype"))
    strides = property(operator.attrgetter("_strides"))
    steps = property(
        operator.attrgetter("_steps"), doc="Bytes from one element to the next on each dim; 0 where there is no next."
    )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, MemoryDesc):
            return NotImplemented
        return (self._shape, self._dtype, self._steps) == (other._shape, other._dtype, other._steps)

    def __hash__(self) -> int:
        return hash((self._shape, self._dtype, self._steps))

    def __repr__(self) -> str:
        return f"MemoryDesc({self._shape}, {self._dtype.name!r}, strides={self._strides})"

    def __reduce__(self) -> tuple[Any, ...]:
        return pickles.reduced("descriptor", self._shape, self._dtype, self._strides)


def _dims(argument: str, values: Any) -> Dims:
    try:
        each = values if np.iterable(values) else [operator.index(values)]
        dims: Any = tuple([None if value is None else operator.index(value) for value in each])
    except TypeError:
        raise ArgumentTypeError(f"{argument} must be integers, not {values!r}") from None
    check_rank(argument, len(dims))
    return dims


def describe(shape: Dims, dtype: DType, strides: Dims) -> MemoryDesc:
    """A descriptor from parts that are known to be valid."""
    desc = object.__new__(MemoryDesc)
    desc._shape, desc._dtype, desc._strides = shape, dtype, strides
    itemsize = 0 if 0 in shape else dtype.itemsize
    desc._steps = tuple([0 if rarely(size <= 1) else stride * itemsize for size, stride in zip(shape, strides)])
    return desc


def inexpressible(array: np.ndarray) -> str | None:
    """Why no descriptor fits the array, if none does."""
    if not array.dtype.isnative:
        return "swapped bytes"
    itemsize = array.itemsize
    for size, stride in zip(array.shape, array.strides):
        if stride % itemsize and size > 1 and array.size:
            return f"a stride of {stride} bytes which is not a whole number of elements"
    return None


def of_expressible(array: np.ndarray) -> MemoryDesc:
    itemsize = array.itemsize
    return describe(array.shape, dtypes.canonical(array.dtype), tuple([s // itemsize for s in array.strides]))


def dense(shape: Dims, dtype: DType, order: Sequence[int] | None = None) -> MemoryDesc:
    """A descriptor without gaps whose dims lie in memory in `order`, outermost first."""
    strides, stride = [0] * len(shape), 1
    for dim in reversed(order or range(len(shape))):
        strides[dim] = stride
        stride *= shape[dim] or 1
    if stride * dtype.itemsize > _MAX_BYTES:
        raise TooLargeError(f"a {dtype} tensor of shape {shape} is too large to allocate")
    return describe(shape, dtype, tuple(strides))


def nbytes(desc: MemoryDesc) -> int:
    return math.prod(desc.shape) * desc.dtype.itemsize


def extent(desc: MemoryDesc) -> tuple[int, int]:
    """The half-open range of bytes that the elements span, relative to the first element."""
    if 0 in desc.shape:
        return 0, 0
    low, high = 0, desc.dtype.itemsize
    for size, step in zip(desc.shape, desc.steps):
        if step < 0:
            low += step * (size - 1)
        else:
            high += step * (size - 1)
    return low, high


def with_dim(desc: MemoryDesc, position: int) -> MemoryDesc:
    """The same elements with a new size-1 dim at `position`."""
    shape, strides = desc.shape, desc.strides
    return describe(
        (*shape[:position], 1, *shape[position:]), desc.dtype, (*strides[:position], 0, *strides[position:])
    )


def with_rank(desc: MemoryDesc, rank: int) -> MemoryDesc:
    """The same elements with leading size-1 dims up to `rank`."""
    missing = rank - len(desc.shape)
    return describe((1,) * missing + desc.shape, desc.dtype, (0,) * missing + desc.strides) if missing else desc


def placed(desc: MemoryDesc, places: Sequence[int], rank: int) -> MemoryDesc:
    """The same elements with each dim moved to its place among `rank` dims. The others have size 1."""
    shape, strides = [1] * rank, [0] * rank
    for place, size, stride in zip(places, desc.shape, desc.strides):
        shape[place], strides[place] = size, stride
    return describe(tuple(shape), desc.dtype, tuple(strides))


def retyped(desc: MemoryDesc, dtype: DType) -> MemoryDesc:
    return describe(desc.shape, dtype, desc.strides)


def transposed(desc: MemoryDesc) -> MemoryDesc:
    """The same elements with the last two dims swapped."""
    shape, strides = desc.shape, desc.strides
    return describe(shape[:-2] + shape[:-3:-1], desc.dtype, strides[:-2] + strides[:-3:-1])
