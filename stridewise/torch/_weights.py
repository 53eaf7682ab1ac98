"""Lets a graph for inference take its parameters and buffers as constants, for as long as none of them changes.

A tensor's version counter is no proof of that: neither `p.data.add_(1)` nor a fused optimiser moves it. So the memory
itself is watched, in one of two ways. A weight whose memory cannot be watched is an ordinary input.

- PyTorch's own memory is marked as copy-on-write. Nothing shares it, so nothing is ever copied, but whatever gets
  leave to write to it clears the mark.
- A file that is mapped privately, as safetensors maps it, is watched through Linux's page table. A page that has been
  written to no longer belongs to the file.
"""

import contextlib
import mmap
import weakref
from collections.abc import Mapping, Sequence
from itertools import compress
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import fx

from ..graph.expressions.tensors import Tensor, known
from ..primitives.pytorch import borrowed
from ._partition import Plans

_PATIENCE = 3
"""After a change, weights become constants again once so many calls have found them the same. So a model whose weights
change for each call, such as a moving average, is not planned and packed again each time."""
_FLAGS_SHIFT, _UNTOUCHED, _READ_FROM_FILE = 61, 0b000, 0b101
"""The top bits of an entry of the page table say whether the page is present, swapped out, and a file's."""

_is_marked, _address = torch._C._is_cow_tensor, torch._C.TensorBase.const_data_ptr
_is_void = attrgetter("is_void")


class _Mark:
    """One marking of a storage. Graphs may share weights, so whoever marks it again tells the others by `is_void`."""

    __slots__ = "__weakref__", "is_void"

    def __init__(self) -> None:
        self.is_void = False


_marks: weakref.WeakValueDictionary[int, _Mark] = weakref.WeakValueDictionary()
"""By storage."""


def _marked(weight: torch.Tensor) -> _Mark | None:
    """None if the memory may be written to without PyTorch's knowledge, as through NumPy or by another process."""
    storage = weight.untyped_storage()
    mark = _marks.get(storage._cdata)
    if mark and not _is_marked(weight):
        mark.is_void, mark = True, None
    if not storage.resizable() or storage.is_shared():
        return None
    if mark is None:
        try:
            torch._lazy_clone(weight.detach())
        except RuntimeError:
            return None
        mark = _marks[storage._cdata] = _Mark()
    return mark


def _private_files() -> list[range]:
    """The addresses at which files are mapped privately."""
    with contextlib.suppress(OSError), open("/proc/self/maps", "rb") as maps:
        rows = [line.split() for line in maps]
        spans = [span for span, rights, _, _, inode, *_ in rows if rights.endswith(b"p") and inode != b"0"]
        return [range(*[int(each, 16) for each in span.split(b"-")]) for span in spans]
    return []


def _is_as_in_file(span: range) -> bool:
    first, last = span.start // mmap.PAGESIZE, (span.stop - 1) // mmap.PAGESIZE
    try:
        entries = np.fromfile("/proc/self/pagemap", np.uint64, count=last - first + 1, offset=first * 8)
    except OSError:
        return False
    flags = entries >> _FLAGS_SHIFT
    return len(flags) > last - first and bool(((flags == _UNTOUCHED) | (flags == _READ_FROM_FILE)).all())


class _WeightWatch:
    """Over one model's weights, from the time that it is made."""

    def __init__(self, weights: Sequence[torch.Tensor]) -> None:
        self.calls, self._addresses = 0, list(map(_address, weights))
        self._storages = [each.untyped_storage() for each in weights]  # so that no other tensor gets their addresses
        marks = list(map(_marked, weights))
        self._marks, self._has_mark = list(filter(None, marks)), list(map(bool, marks))
        others = [index for index, mark in enumerate(marks) if not mark]
        self._spans: list[range] = []
        self.watched = [index for index, mark in enumerate(marks) if mark]
        for mapped in _private_files() if others else ():
            if inside := [index for index in others if self._addresses[index] in mapped]:
                ends = [end for index in inside for end in np.lib.array_utils.byte_bounds(borrowed(weights[index]))]
                if max(ends) <= mapped.stop and _is_as_in_file(span := range(min(ends), max(ends))):
                    self._spans.append(span)
                    self.watched += inside
        self.plans: Plans | None = None

    def sees_no_change(self, weights: Sequence[torch.Tensor]) -> bool:
        return (
            list(map(_address, weights)) == self._addresses
            and all(map(_is_marked, compress(weights, self._has_mark)))
            and not any(map(_is_void, self._marks))
            and all(map(_is_as_in_file, self._spans))
        )


class Weights:
    """Of one graph. Modules of one class may share that, each with weights of its own."""

    def __init__(self, inputs: Mapping[int, fx.Node], constants: Mapping[fx.Node, Tensor]) -> None:
        """`inputs` are the weights, by their place among the graph's inputs. `constants` are part of the graph."""
        self._places, self._nodes, self._constants = list(inputs), list(inputs.values()), constants
        self._as_inputs = Plans(constants, "its weights have just changed, so they are inputs" if inputs else "")
        self._watches: dict[tuple[int, ...], _WeightWatch] = {}
        self._patience = 0

    def plans_for(self, inputs: Sequence[Any]) -> Plans:
        if not self._places:
            return self._as_inputs
        weights = [inputs[index] for index in self._places]
        watch = self._watches.get(key := tuple(map(id, weights)))
        if watch is None or not watch.sees_no_change(weights):
            if watch is None:
                weakref.finalize(weights[0], self._watches.pop, key, None).atexit = False
            watch = self._watches[key] = _WeightWatch(weights)
        if watch.plans is None:
            watch.calls += 1
            if watch.calls <= self._patience:
                return self._as_inputs
            constants = {self._nodes[index]: known(borrowed(weights[index])) for index in watch.watched}
            unwatched = len(weights) - len(constants)
            note = f"{unwatched} weights are inputs, as changes to their memory could be missed" if unwatched else ""
            watch.plans = Plans({**self._constants, **constants}, note)
            self._patience = _PATIENCE
        return watch.plans
