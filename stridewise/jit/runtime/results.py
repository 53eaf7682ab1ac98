"""Makes the arrays that entries return. Large ones start on a cache line, and their memory is kept for the next.

The C library gives large blocks back to the system once they are freed, and the system clears each page before the next
result can have it. For a filter on a photo, that takes twice as long as the filter.

So a large result gets a NumPy *memory handler* of ours, which takes its blocks from the default one. The array owns its
data like any other. What is kept and what is in use together never pass the most that has been in use at once. All of
this runs with the GIL held.
"""

import ctypes
from functools import cache
from typing import NamedTuple

import numpy as np

from ...primitives.dtypes import INT32, INT64
from ..codegen.builder import Builder, Record
from ..codegen.values import ADDRESS, Value
from ..schedule import LINE, WORD, Address
from . import layouts
from .layouts import OBJECT_BYTES, OWNS_DATA, WRITEABLE, Array, immortal, python_function

LEAST_KEPT = 128 << 10
"""Bytes. From here on, glibc may map each block afresh."""
_USUAL_LIMIT, _BLOCKS = 128 << 20, 1024
"""On the bytes that are kept, and on their blocks. Two steps on a colour photo of 1080 x 1920 doubles fit in the one,
and what a large model saves for its backward pass in the other."""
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
    """Followed by the data of each kept block, the oldest first. It is the context of our handler."""

    new_array: Address
    current_handler: Address
    """These two are functions of NumPy's."""
    default_capsule: Address
    default_allocator: Address
    capsule: Address
    allocator: Address
    trace_domain: int
    limit: int
    kept_blocks: int = 0
    kept_bytes: int = 0
    used_bytes: int = 0
    most_used_bytes: int = 0


class _BlockHead(NamedTuple):
    """It lies just before a block's data."""

    allocation: Address
    size: int


_HEAD_BYTES = len(_BlockHead._fields) * WORD
_SPARE_BYTES = _HEAD_BYTES + LINE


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
        limit=_USUAL_LIMIT,
    )
    return immortal(np.array([*fields, *[0] * _BLOCKS], np.int64)).ctypes.data


def keep_up_to(size: int) -> None:
    """Raises the limit on the bytes that are kept."""
    limit = ctypes.c_int64.from_address(recycler() + _Recycler._fields.index("limit") * WORD)
    limit.value = max(limit.value, size)


def _head(k: Builder, data: Value) -> Record:
    return k.record(_BlockHead, data + -_HEAD_BYTES)


def _release(k: Builder, state: Record, data: Value) -> None:
    default, head = k.record(_Allocator, state.default_allocator), _head(k, data)
    k.call(default.free, default.context, head.allocation, head.size + _SPARE_BYTES)


def _unkeep(k: Builder, state: Record, index: Value | int) -> Value:
    place = state.tail + index * WORD
    data = k.load(place, ADDRESS)
    state.kept_blocks, state.kept_bytes = state.kept_blocks - 1, state.kept_bytes - _head(k, data).size
    k.call("memmove", place, place + WORD, (state.kept_blocks - index) * WORD)
    return data


def _write_malloc(k: Builder) -> Value:
    """malloc(context, size) of our handler. Of the kept blocks that fit, it takes the newest, which may be cached."""
    state, (_, size), found = k.arguments(_Recycler), k.parameters, k.variable(k.constant(0, ADDRESS))
    index = k.variable(state.kept_blocks)
    with k.repeat(lambda: (index.value > 0) & found.value.equals(0)):
        index.value -= 1
        with k.when(_head(k, k.load(state.tail + index.value * WORD, ADDRESS)).size.equals(size)):
            found.value = _unkeep(k, state, index.value)
    with k.when(found.value.equals(0)):
        room = state.most_used_bytes - state.used_bytes - size
        with k.repeat(lambda: state.kept_bytes > room.at_least(0)):
            _release(k, state, _unkeep(k, state, 0))
        default = k.record(_Allocator, state.default_allocator)
        allocation = k.call(default.malloc, default.context, size + _SPARE_BYTES, returns=ADDRESS)
        with k.when(allocation.equals(0), likely=False):
            k.leave(allocation)
        found.value = allocation + _SPARE_BYTES + -((allocation.cast("ptrtoint", INT64) + _SPARE_BYTES) & (LINE - 1))
        head = _head(k, found.value)
        head.allocation, head.size = allocation, size
    state.used_bytes = state.used_bytes + size
    state.most_used_bytes = state.most_used_bytes.at_least(state.used_bytes)
    return found.value


def _write_free(k: Builder) -> None:
    """free(context, data, size) of our handler."""
    state, (_, data, _) = k.arguments(_Recycler), k.parameters
    with k.when(data.equals(0)):
        k.leave()
    size = _head(k, data).size
    state.used_bytes = state.used_bytes - size
    with k.when((size < LEAST_KEPT) | (size > state.limit)):
        _release(k, state, data)
        k.leave()
    with k.repeat(lambda: (state.kept_bytes + size > state.limit) | state.kept_blocks.equals(_BLOCKS)):
        _release(k, state, _unkeep(k, state, 0))
    k.store(state.tail + state.kept_blocks * WORD, data)
    state.kept_blocks, state.kept_bytes = state.kept_blocks + 1, state.kept_bytes + size


def _handler_functions(k: Builder) -> dict[str, Builder]:
    """By their fields in `_Allocator`."""
    malloc = k.helper("malloc_result", (ADDRESS, INT64), _write_malloc, returns=ADDRESS)
    free = k.helper("free_result", (ADDRESS, ADDRESS, INT64), _write_free)

    def write_calloc(k: Builder) -> Value:
        context, count, itemsize = k.parameters
        with k.when((data := k.call(malloc, context, count * itemsize)).differs(0)):
            k.call("memset", data, k.constant(0, INT32), count * itemsize)
        return data

    def write_realloc(k: Builder) -> Value:
        context, old, size = k.parameters
        with k.when((data := k.call(malloc, context, size)).differs(0) & old.differs(0)):
            k.call("memcpy", data, old, size.at_most(_head(k, old).size))
            k.call(free, context, old, 0)
        return data

    calloc = k.helper("calloc_result", (ADDRESS, INT64, INT64), write_calloc, returns=ADDRESS)
    realloc = k.helper("realloc_result", (ADDRESS, ADDRESS, INT64), write_realloc, returns=ADDRESS)
    return {"malloc": malloc, "calloc": calloc, "realloc": realloc, "free": free}


def new_array(k: Builder, head: Record, result: Record, strides: Value) -> Value:
    """Calls PyArray_NewFromDescr, which gives null if it fails. The shape follows `result`, which must have no gaps."""
    state, null, rank = k.record(_Recycler, head.recycler), k.constant(0, ADDRESS), result.rank
    size, empty, data, functions = k.variable(0), k.variable(rank < 0), k.variable(null), _handler_functions(k)
    with k.loop(0, rank * WORD, WORD) as at:
        count = k.load(result.tail + at)
        size.value = size.value.at_least((count > 1).choose(count * k.load(strides + at), 0))
        empty.value |= count.equals(0)
    with k.when(~empty.value & (size.value >= LEAST_KEPT), likely=False):
        handler = k.call(state.current_handler, returns=ADDRESS)
        k.call("Py_DecRef", handler)
        with k.when(handler.equals(state.default_capsule)):  # a user's own handler is respected
            data.value = k.call(functions["malloc"], state.address_, size.value)
    k.call("Py_IncRef", result.dtype)  # which NumPy takes over
    described, has_data = (
        (head.array_type, result.dtype, rank.cast("trunc", INT32), result.tail, strides),
        data.value.differs(0),
    )
    flags = has_data.choose(k.constant(WRITEABLE, INT32), 0)
    made = k.call(state.new_array, *described, data.value, flags, null, returns=ADDRESS)
    with k.when(has_data, likely=False):
        with k.either(made.equals(0)) as (failed, succeeded):
            with failed:
                k.call(functions["free"], state.address_, data.value, size.value)
            with succeeded:
                _hand_over(k, state, k.record(Array, made + OBJECT_BYTES), size=size.value, functions=functions)
    return made


def _hand_over(k: Builder, state: Record, array: Record, *, size: Value, functions: dict[str, Builder]) -> None:
    """Makes the array own its data. Entries stay loaded for good, so the handler can have any entry's functions."""
    allocator = k.record(_Allocator, state.allocator)
    allocator.context = state.address_
    for name, function in functions.items():
        setattr(allocator, name, Value(k.code, function.function, ADDRESS).cast("ptrtoint", INT64))
    k.call("Py_IncRef", state.capsule)
    array.handler = state.capsule
    k.store(array.field("flags"), k.load(array.field("flags"), INT32) | OWNS_DATA)
    k.call("PyTraceMalloc_Track", state.trace_domain.cast("trunc", INT32), array.data, size, returns=INT32)
