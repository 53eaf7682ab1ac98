"""The setting `zero_strides="fold"`, which rids a call of its zero strides before it is dispatched.

A dim that repeats one element gets size 1 where the primitive broadcasts it back. A tensor that still has such a dim
is then copied. All that follows, from the dispatcher to the log, sees only the new call.
"""

from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from ..primitives import memory
from ..primitives.definition import ALL_DIMS, NO_DIMS
from ..primitives.errors import ArgumentError
from ..primitives.formulate import Signature, formulate
from ..primitives.layout import memory_order, zero_stride_dim
from ..primitives.memory import Dims, MemoryDesc
from .arguments import Values
from .executable import Entry, allocate, check_allocatable

_CALLS_KEPT = 256


class _Change(NamedTuple):
    """What becomes of one operand."""

    slot: int
    part: tuple[slice, ...]
    """The index of what is kept of it."""
    desc: MemoryDesc
    copied: bool

    def of(self, array: np.ndarray) -> np.ndarray:
        if not self.copied:
            return array[self.part]
        copy = allocate(self.desc)
        copy[...] = array[self.part]
        return copy


class Folding(NamedTuple):
    """The changes to one call. The default changes nothing."""

    changes: tuple[_Change, ...] = ()

    def signature(self, signature: Signature) -> Signature:
        for change in self.changes:
            signature = _with_desc(signature, change.slot, change.desc)
        return signature

    def values(self, values: Values) -> Values:
        if not self.changes:
            return values
        operands = list(values.operands)
        for change in self.changes:
            operands[change.slot] = change.of(operands[change.slot])
        copied = {*values.copied, *[change.slot for change in self.changes if change.copied]}
        folded = [change.slot for change in self.changes]
        return Values(operands, values.out, tuple(sorted(copied)), tuple(folded))

    def entry(self, entry: Entry, unfolded: Values) -> Entry:
        """From an entry for the folded call, one for calls like the original."""
        if not self.changes:
            return entry
        shapes = [getattr(each, "shape", None) for each in unfolded.operands]
        arrays = [unfolded.operands[change.slot] for change in self.changes]
        expected = [(change, array.dtype, array.strides) for change, array in zip(self.changes, arrays)]
        return partial(_enter_folded, entry, shapes, expected)


_UNCHANGED = Folding()


def _enter_folded(
    entry: Entry, shapes: list[Dims | None], expected: list[tuple[_Change, Any, Dims]], out: Any, *operands: Any
) -> np.ndarray | None:
    """Checks every shape, since a dim of size 1 would broadcast to sizes that the original does not match."""
    if [getattr(each, "shape", None) for each in operands[: len(shapes)]] != shapes:
        return None
    folded = list(operands)
    for change, dtype, strides in expected:
        array = operands[change.slot]
        if type(array) is not np.ndarray or array.strides != strides or array.dtype != dtype:
            return None
        folded[change.slot] = change.of(array)
    return entry(out, *folded)


def _with_desc(signature: Signature, slot: int, desc: MemoryDesc) -> Signature:
    operands = list(signature.operands)
    operands[slot] = operands[slot]._replace(desc=desc)
    return signature._replace(operands=tuple(operands))


def _broadcast_dims(signature: Signature) -> list[slice]:
    """For each operand. Those of quantized tensors are tied to their scales', so they stay."""
    own = [each.broadcast for each, given in zip(signature.definition.tensors, signature.present) if given]
    own = [NO_DIMS if scheme else dims for dims, scheme in zip(own, (*signature.schemes, *[None] * len(own)))]
    post_ops = [ALL_DIMS for form in signature.post_ops if form.takes_tensor]
    return own + [NO_DIMS] * (len(signature.operands) - len(own) - len(post_ops)) + post_ops


def folding_of(signature: Signature, mode: str) -> Folding:
    """`mode` is the setting. Errors are those of the call as it was written."""
    repeats = mode == "fold" and any([zero_stride_dim(each.desc) is not None for each in signature.operands])
    return _folding_of(signature) if repeats else _UNCHANGED  # type: ignore[arg-type]


@lru_cache(maxsize=_CALLS_KEPT)
def _folding_of(signature: Signature) -> Folding:
    shape, changes = formulate(signature)[1].shape, []
    for slot, dims in enumerate(_broadcast_dims(signature)):
        desc = signature.operands[slot].desc
        if zero_stride_dim(desc) is None:
            continue
        for dim in range(len(desc.shape))[dims]:
            if desc.shape[dim] > 1 and not desc.steps[dim]:
                smaller = memory.describe((*desc.shape[:dim], 1, *desc.shape[dim + 1 :]), desc.dtype, desc.strides)
                if _result_shape(_with_desc(signature, slot, smaller)) == shape:  # so another operand has that size
                    desc = smaller
        if copied := zero_stride_dim(desc) is not None:
            desc = memory.dense(desc.shape, desc.dtype, memory_order(desc))
            check_allocatable(desc)
        changes.append(_Change(slot, tuple(map(slice, desc.shape)), desc, copied))
        signature = _with_desc(signature, slot, desc)
    return Folding(tuple(changes))


def _result_shape(signature: Signature) -> Dims | None:
    try:
        return formulate(signature)[1].shape
    except ArgumentError:
        return None
