"""Makes the arrays that entries return, and keeps the memory of a few large ones for the next.

The C library gives large blocks back to the system once they are freed, and the system clears each page before the next
result can have it. For a filter on a photo, that takes twice as long as the filter.

So a large result gets a NumPy *memory handler* of ours, which differs from the default only in how it frees. The array
owns its data like any other. All of this runs with the GIL held.
"""

import ctypes
from functools import cache
from typing import NamedTuple

import numpy as np

from ...primitives.dtypes import INT32, INT64
from ..codegen.builder import Builder, Record
from ..codegen.values import ADDRESS, Value
from ..schedule import WORD, Address
from . import layouts
from .layouts import OBJECT_BYTES, OWNS_DATA, WRITEABLE, Array, immortal, python_function

LEAST_KEPT, MOST_KEPT, _BLOCKS = 1 << 20, 128 << 20, 4
"""The bytes of one block and of all, and their number. Two steps on a colour photo of 1080 x 1920 doubles fit."""
_NAME_BYTES = 128
"""With which a handler starts. The last is its version."""
_CAPSULE_NAME = b"mem_handler"


class _Allocator(NamedTuple):
    """The rest of NumPy's PyDataMem_Handler. Each function takes the context first, which the default ones ignore."""

    context: Address
    malloc: Address
    calloc: Address
    realloc: Address
    free: Address


class _Recycler(NamedTuple):
    """Followed by each `_KeptBlock`. It is the context of our handler."""

    new_array: Address
    current_handler: Address
    """These two are functions of NumPy's."""
    default_capsule: Address
    default_allocator: Address
    capsule: Address
    allocator: Address
    trace_domain: int
    kept_bytes: int


class _KeptBlock(NamedTuple):
    data: Address
    size: int
    """0 if there is none."""


@cache
def recycler() -> int:
    """The address of the process's `_Recycler`."""
    open_capsule = python_function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p)
    new_capsule = python_function("PyCapsule_New", ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    default_capsule = layouts.default_handler()
    default, size = open_capsule(default_capsule, _CAPSULE_NAME), _NAME_BYTES + len(_Allocator._fields) * WORD
    handler = immortal(ctypes.create_string_buffer(ctypes.string_at(default, size)))
    handler[: _NAME_BYTES - 1] = b"stridewise".ljust(_NAME_BYTES - 1, b"\0")
    fields = _Recycler(
        new_array=layouts.new_array_function(),
        current_handler=layouts.current_handler_function(),
        default_capsule=default_capsule,
        default_allocator=default + _NAME_BYTES,
        capsule=new_capsule(handler, immortal(_CAPSULE_NAME), None),
        allocator=ctypes.addressof(handler) + _NAME_BYTES,
        trace_domain=np.lib.tracemalloc_domain,
        kept_bytes=0,
    )
    return immortal(np.array([*fields, *_KeptBlock(0, 0) * _BLOCKS], np.int64)).ctypes.data


def _write_free(k: Builder) -> None:
    """free(context, data, size) of our handler."""
    state, (_, data, size) = k.arguments(_Recycler), k.parameters
    with k.when((size >= LEAST_KEPT) & (state.kept_bytes + size <= MOST_KEPT)), k.loop(0, _BLOCKS) as index:
        block = k.record(_KeptBlock, state.tail)[index]
        with k.when(block.size.equals(0)):
            block.data, block.size, state.kept_bytes = data, size, state.kept_bytes + size
            k.leave()
    default = k.record(_Allocator, state.default_allocator)
    k.call(default.free, default.context, data, size)


def _take_block(k: Builder, state: Record, size: Value) -> Value:
    """A kept one of that size, or else a new one, or null. A new one first frees the others, to add nothing to them."""
    default, found = k.record(_Allocator, state.default_allocator), k.variable(k.constant(0, ADDRESS))
    for fitting in (True, False):
        with k.loop(0, _BLOCKS) as index:
            block = k.record(_KeptBlock, state.tail)[index]
            with k.when(found.value.equals(0) & (block.size.equals(size) if fitting else block.size > 0)):
                if fitting:
                    found.value = block.data
                else:
                    k.call(default.free, default.context, block.data, block.size)
                block.size, state.kept_bytes = 0, state.kept_bytes - block.size
    with k.when(found.value.equals(0)):
        found.value = k.call(default.malloc, default.context, size, returns=ADDRESS)
    return found.value


def new_array(k: Builder, head: Record, result: Record, strides: Value) -> Value:
    """Calls PyArray_NewFromDescr, which gives null if it fails. The shape follows `result`, which must have no gaps."""
    state, null, rank = k.record(_Recycler, head.recycler), k.constant(0, ADDRESS), result.rank
    size, empty, data = k.variable(0), k.variable(rank < 0), k.variable(null)
    with k.loop(0, rank * WORD, WORD) as at:
        count = k.load(result.tail + at)
        size.value = size.value.at_least((count > 1).choose(count * k.load(strides + at), 0))
        empty.value |= count.equals(0)
    with k.when(~empty.value & (size.value >= LEAST_KEPT) & (size.value <= MOST_KEPT), likely=False):
        handler = k.call(state.current_handler, returns=ADDRESS)
        k.call("Py_DecRef", handler)
        with k.when(handler.equals(state.default_capsule)):  # a user's own handler is respected
            data.value = _take_block(k, state, size.value)
    k.call("Py_IncRef", result.dtype)  # which NumPy takes over
    described, has_data = (
        (head.array_type, result.dtype, rank.cast("trunc", INT32), result.tail, strides),
        data.value.differs(0),
    )
    flags = has_data.choose(k.constant(WRITEABLE, INT32), 0)
    made = k.call(state.new_array, *described, data.value, flags, null, returns=ADDRESS)
    with k.when(has_data, likely=False):
        free = k.helper("free_result", (ADDRESS, ADDRESS, INT64), _write_free)
        with k.either(made.equals(0)) as (failed, succeeded):
            with failed:
                k.call(free, state.address_, data.value, size.value)
            with succeeded:
                _hand_over(k, state, k.record(Array, made + OBJECT_BYTES), size=size.value, free=free)
    return made


def _hand_over(k: Builder, state: Record, array: Record, *, size: Value, free: Builder) -> None:
    """Makes the array own its data. Entries stay loaded for good, so the handler can have any entry's `free`."""
    allocator = k.record(_Allocator, state.allocator)
    allocator.context, allocator.free = state.address_, Value(k.code, free.function, ADDRESS).cast("ptrtoint", INT64)
    k.call("Py_IncRef", state.capsule)
    array.handler = state.capsule
    k.store(array.field("flags"), k.load(array.field("flags"), INT32) | OWNS_DATA)
    k.call("PyTraceMalloc_Track", state.trace_domain.cast("trunc", INT32), array.data, size, returns=INT32)
