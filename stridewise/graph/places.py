"""Where a tensor lies: strides over a buffer, and the buffers' places in the arena."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ..dispatch.sequence import ABSOLUTE, Location
from ..jit.schedule import LINE, round_up
from ..primitives import memory
from ..primitives.memory import Dims, MemoryDesc
from .tensors import Tensor

ARENA = ABSOLUTE + 1
FIRST_ARRAY = ARENA + 1
"""The bases of a run: the arena, then the partition's inputs, then its outputs."""
_CROWD = 256
"""With this many buffers in use, looking for a gap among them would make planning take quadratic time."""


class Buffer:
    __slots__ = ("base", "first", "last", "offset", "size")

    def __init__(self, size: int, base: int = ARENA) -> None:
        self.size, self.base, self.offset = size, base, 0
        self.first = self.last = -1
        """The steps between which it is in use."""


class Place(NamedTuple):
    buffer: Buffer
    offset: int
    desc: MemoryDesc

    @property
    def location(self) -> Location:
        return Location(self.buffer.base, self.buffer.offset + self.offset)

    def with_strides(self, shape: Dims, strides: Iterable[int], shift: int = 0) -> "Place":
        dtype = self.desc.dtype
        return Place(self.buffer, self.offset + shift * dtype.itemsize, memory.describe(shape, dtype, tuple(strides)))

    def transposed(self, order: Dims) -> "Place":
        shape, strides = self.desc.shape, self.desc.strides
        return self.with_strides(tuple([shape[dim] for dim in order]), [strides[dim] for dim in order])

    def sliced(self, ranges: Iterable[range]) -> "Place":
        pairs = list(zip(ranges, self.desc.strides))
        shift = sum([kept.start * stride for kept, stride in pairs])
        return self.with_strides(tuple([len(kept) for kept, _ in pairs]), [kept.step * s for kept, s in pairs], shift)

    def expanded(self, shape: Dims) -> "Place":
        desc = memory.with_rank(self.desc, len(shape))
        return self.with_strides(shape, [stride * (size > 1) for size, stride in zip(desc.shape, desc.strides)])

    def reshaped(self, shape: Dims) -> "Place | None":
        """None if no strides can say it."""
        if 0 in shape:
            return self.with_strides(shape, [0] * len(shape))
        old = [(size, stride) for size, stride in zip(self.desc.shape, self.desc.strides) if size > 1]
        strides, left, stride = [], 1, 0
        for size in reversed(shape):
            while left % size:  # take in the next dim, which must continue those taken so far
                more, its_stride = old.pop()
                if left == 1:
                    stride = its_stride
                elif its_stride != stride * left:
                    return None
                left *= more
            strides.append(stride)
            left, stride = left // size, stride * size
        return self.with_strides(shape, reversed(strides))

    def viewed(self, view: Tensor) -> "Place | None":
        if view.op == "transpose":
            return self.transposed(view.params)
        if view.op == "slice":
            return self.sliced(view.params)
        return self.expanded(view.shape) if view.op == "expand" else self.reshaped(view.shape)

    def before(self, view: Tensor) -> "Place | None":
        """Where the input of a transpose or a reshape must lie for its result to lie here."""
        if view.op == "transpose":
            return self.transposed(tuple(map(view.params.index, range(view.rank))))
        return self.reshaped(view.inputs[0].shape)


def new_place(desc: MemoryDesc, base: int = ARENA) -> Place:
    """For a dense descriptor."""
    return Place(Buffer(math.prod(desc.shape) * desc.dtype.itemsize, base), 0, desc)


def pack(buffers: Iterable[Buffer]) -> int:
    """Gives each the lowest offset that is free, which keeps the memory in use small and warm. Returns the total."""
    live: list[tuple[int, int]] = []
    ending: dict[int, list[tuple[int, int]]] = defaultdict(list)
    total = step = 0
    for buffer in sorted(buffers, key=lambda each: each.first):
        for step in range(step, buffer.first):  # noqa: B020
            for span in ending.pop(step, ()):
                del live[bisect.bisect_left(live, span)]
        size, offset = round_up(buffer.size, LINE), 0
        for start, stop in live if len(live) < _CROWD else ():
            if start - offset >= size:
                break
            offset = stop
        buffer.offset = offset if len(live) < _CROWD else live[-1][1]
        span = buffer.offset, buffer.offset + size
        bisect.insort(live, span)
        ending[buffer.last].append(span)
        total = max(total, span[1])
    return total
