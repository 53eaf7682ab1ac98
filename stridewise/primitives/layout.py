"""What a descriptor's strides amount to. Judged dim by dim: counts and spans can agree by accident."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .._symbolic import rarely, same, settled, typical
from .errors import ArgumentError
from .memory import Dims, MemoryDesc

_OVERLAP_SEARCH_LIMIT = 100_000


def zero_stride_dim(desc: MemoryDesc) -> int | None:
    """The first dim along which a non-empty tensor repeats one element."""
    if 0 in desc.steps and 0 not in desc.shape:
        for dim, (size, step) in enumerate(zip(desc.shape, desc.steps)):
            if not step and not rarely(size <= 1):
                return dim
    return None


def is_dense(desc: MemoryDesc) -> bool:
    """Whether the elements run forwards through one gapless range, in some order of the dims."""
    expected = desc.dtype.itemsize
    for step, size in sorted(zip(desc.steps, desc.shape)):
        if size > 1:
            if step != expected:
                return 0 in desc.shape
            expected *= size
    return True


def memory_order(desc: MemoryDesc) -> Dims:
    """The dims from the largest absolute stride down. Those without a stride fit anywhere.

    They complete C order if it fits the rest, else channels-last, and otherwise keep their places.
    """
    steps, dims = desc.steps, range(len(desc.shape))
    strided = [dim for dim in dims if steps[dim]]
    ordered = sorted(strided, key=lambda dim: -abs(typical(steps[dim])))
    if ordered == strided:
        return tuple(dims)
    channels_last = (0, *dims[2:], 1)
    if ordered == [dim for dim in channels_last if steps[dim]]:
        return channels_last
    remaining = iter(ordered)
    return tuple([next(remaining) if steps[dim] else dim for dim in dims])


def order_like(shape: Dims, *inputs: MemoryDesc) -> Dims | None:
    """How an element-wise result lies in memory: like the first input of its full shape, or else in C order."""
    for desc in inputs:
        if all(rarely(own == size) for own, size in zip(desc.shape, shape, strict=True)):
            return memory_order(desc)
    return None


def overlaps_itself(desc: MemoryDesc) -> bool:
    """Whether two different indices reach the same element."""
    if 0 in desc.shape:
        return False
    dims = sorted([(abs(stride), size) for stride, size in zip(desc.strides, desc.shape) if size > 1])
    reach = 0
    for stride, size in dims:
        if stride <= reach:
            break
        reach += stride * (size - 1)
    else:
        return False
    # Interleaved dims may still miss each other. Two indices that meet differ first on some dim, and can be shifted so
    # that one of them is 0 there. NumPy solves that exactly; the probe is never read.
    probe = as_strided(np.empty(1, np.uint8), [size for _, size in dims], [stride for stride, _ in dims])
    for _ in dims:
        try:
            if np.shares_memory(probe[:1], probe[1:], max_work=_OVERLAP_SEARCH_LIMIT):  # type: ignore[arg-type]
                return True
        except np.exceptions.TooHardError:
            raise ArgumentError(f"out has strides too entangled to rule out overlap: {desc}") from None
        probe = probe[0, ...]
    return False


def broadcast(first: Dims, second: Dims) -> Dims | None:
    """NumPy's broadcast of two shapes, or None if they clash."""
    missing, shape = len(first) - len(second), []
    for a, b in zip((1,) * -missing + first, (1,) * missing + second):
        if same(a, 1) or (not same(b, 1) and a != b):
            if a != 1 and b != 1:
                return None
            a = b if a == 1 else a
        shape.append(settled(a))
    return tuple(shape)
