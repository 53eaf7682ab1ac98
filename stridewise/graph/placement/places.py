"""Where tensors are in memory. A `Place` is strides over a `Buffer`.

The buffers of intermediate results share one block of memory, the arena, in which `pack` gives each an offset.
"""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..._symbolic import choose, maximum, same, traced_values
from ...jit.schedule import LINE, round_up
from ...primitives import memory
from ...primitives.memory import Dims, MemoryDesc
from ..expressions.tensors import Tensor
from ..expressions.views import Span

WEIGHT, ARENA, FRAME, FIRST_ARRAY = range(-1, 3)
"""A buffer's `base`: a constant's array, the arena, or the frame, where a run keeps the values of formulas.

The partition's inputs, and then its outputs, are numbered from FIRST_ARRAY on.
"""
_CROWD = 256
"""With this many buffers in use, a new one goes on top. Searching for a gap would make planning quadratic."""


class Buffer:
    __slots__ = ("base", "content", "first", "last", "offset", "size")

    def __init__(self, size: int, base: int = ARENA, content: Any = None) -> None:
        """`content` is a weight's memory, or the formulas that the frame is to hold."""
        self.size, self.base, self.content, self.offset = size, base, content, 0
        self.first = self.last = -1
        """The indices of the first and the last step that use it."""


class Place(NamedTuple):
    buffer: Buffer
    offset: int
    desc: MemoryDesc
    turn_step: int = 0
    """Inside a loop, the bytes by which the address advances with each turn."""

    def with_strides(self, shape: Dims, strides: Iterable[int], shift: int = 0) -> "Place":
        """Another view of the same buffer. `strides` and `shift`, which moves its start, are in elements."""
        desc = memory.describe(shape, self.desc.dtype, tuple(strides))
        return Place(self.buffer, self.offset + shift * desc.dtype.itemsize, desc, self.turn_step)

    def transposed(self, order: Dims) -> "Place":
        shape, strides = self.desc.shape, self.desc.strides
        return self.with_strides(tuple([shape[dim] for dim in order]), [strides[dim] for dim in order])

    def sliced(self, spans: Iterable[Span]) -> "Place":
        pairs = list(zip(spans, self.desc.strides))
        shift = sum([kept.start * stride for kept, stride in pairs])
        return self.with_strides(tuple([kept.size for kept, _ in pairs]), [kept.step * s for kept, s in pairs], shift)

    def in_turn(self, group: int) -> "Place":
        (count, *rest), strides = self.desc.shape, self.desc.strides
        step = choose(count > 1, group * strides[0] * self.desc.dtype.itemsize, 0)
        return self.with_strides((group, *rest), strides)._replace(turn_step=step)

    def expanded(self, shape: Dims) -> "Place":
        desc = memory.with_rank(self.desc, len(shape))
        kept = [not same(own, 1) and own == size for own, size in zip(desc.shape, shape)]
        return self.with_strides(shape, [stride if stays else 0 for stays, stride in zip(kept, desc.strides)])

    def reshaped(self, shape: Dims) -> "Place | None":
        """None if the reshape needs a copy, or would at some sizes."""
        if 0 in shape:
            return self.with_strides(shape, [0] * len(shape))
        old = [(size, stride) for size, stride in zip(self.desc.shape, self.desc.strides) if not same(size, 1)]
        # From the last dim back, merge old dims until the new size divides them. `left` is what remains of them.
        strides, left, stride = [], 1, 0
        for size in reversed(shape):
            while old and not same(left % size, 0):  # a dim merges only if it is contiguous with those before
                more, its_stride = old.pop()
                if same(left, 1):
                    stride = its_stride
                elif not same(its_stride, stride * left):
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
        if view.op == "in_turn":
            return self.in_turn(view.shape[0])
        return self.expanded(view.shape) if view.op == "expand" else self.reshaped(view.shape)

    def before(self, view: Tensor) -> "Place | None":
        """The inverse of `viewed`: where a transpose's or a reshape's input must be, for its result to be here."""
        if view.op == "transpose":
            return self.transposed(tuple(map(view.params.index, range(view.rank))))
        return self.reshaped(view.inputs[0].shape)


def new_place(desc: MemoryDesc, base: int = ARENA) -> Place:
    """A new buffer for a dense descriptor."""
    return Place(Buffer(math.prod(desc.shape) * desc.dtype.itemsize, base), 0, desc)


def place_of_weight(array: np.ndarray) -> Place:
    """The place of a constant array with any strides. The buffer's content spans its lowest to its highest address."""
    array = np.require(array, requirements=["ALIGNED"])
    desc = memory.of_expressible(array)
    low, high = memory.extent(desc)
    lowest = np.flip(array, tuple([dim for dim, step in enumerate(desc.steps) if step < 0])) if low else array
    return Place(Buffer(0, WEIGHT, as_strided(lowest, [(high - low) // array.itemsize], [array.itemsize])), -low, desc)


def pack(buffers: Iterable[Buffer]) -> int:
    """Gives each buffer an offset in the arena, and returns the arena's size. Both may be formulas.

    First, at the sizes of the call being planned, each buffer takes the lowest gap that is free while it is in use.
    That keeps the arena small and in the cache, and fixes which buffers lie below which. Then each offset is rewritten
    as the highest end of the buffers below it, which holds at any size.
    """
    live: list[tuple[int, int, Buffer]] = []  # (start, stop, buffer), sorted by address
    ending: dict[int, list[tuple[int, int, Buffer]]] = defaultdict(list)
    below: dict[Buffer, list[Buffer]] = {}
    step = 0
    for buffer in sorted(buffers, key=lambda each: each.first):
        for step in range(step, buffer.first):  # noqa: B020
            for span in ending.pop(step, ()):
                del live[bisect.bisect_left(live, span[:1])]
        size, offset = max(round_up(traced_values(buffer.size), LINE), LINE), 0
        for start, stop, _ in live if len(live) < _CROWD else ():
            if start - offset >= size:
                break
            offset = stop
        buffer.offset = offset if len(live) < _CROWD else live[-1][1]
        at, span = bisect.bisect_left(live, (buffer.offset,)), (buffer.offset, buffer.offset + size, buffer)
        below[buffer] = [live[at - 1][2]] if at else []
        if at < len(live):
            below[live[at][2]].append(buffer)
        live.insert(at, span)
        ending[buffer.last].append(span)
    ends: dict[Buffer, int] = {}
    for buffer in sorted(below, key=lambda each: each.offset):
        buffer.offset = maximum(0, *dict.fromkeys([ends[each] for each in below[buffer]]))
        ends[buffer] = buffer.offset + round_up(buffer.size, LINE)
    return maximum(0, *dict.fromkeys(ends.values()))
