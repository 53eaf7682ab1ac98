"""Vectors in memory. NumPy's buffers have no slack, so nothing here touches a byte beyond the lanes asked for."""

from collections.abc import Sequence

from llvmlite import ir

from ...primitives.dtypes import BOOL, INT32, INT64, UINT8, DType, part_type
from .builder import Builder, in_memory
from .values import ADDRESS, Value, call_external, intrinsic_name, ir_type, joined

_UNALIGNED = ir.IntType(32)(1)
_MOST_BRANCHED_LANES = 4
"""Where the ISA has no masked load, LLVM branches on every lane. For more lanes than this, a loop is less code."""
_MOST_UNROLLED_LANES = 16
"""A gather of more lanes is a loop through the stack, for the same reason."""


def first_lanes(k: Builder, count: Value, lanes: int) -> Value:
    """The mask of the first `count` lanes."""
    return k.constant(list(range(lanes)), INT32, lanes) < count.cast("trunc", INT32).splat(lanes)


def load(k: Builder, address: Value, dtype: DType, lanes: int, count: Value | None = None) -> Value:
    """The first `count` lanes, at most `lanes`, and zeros after them."""
    if count is None:
        return k.load(address, dtype, lanes)
    if dtype == BOOL:
        return load(k, address, UINT8, lanes, count).differs(0)
    if dtype.kind == "c":
        return load(k, address, part_type(dtype), 2 * lanes, count * 2).as_complex()
    has_masked_load = 0 < k.isa.masked_load_bytes <= dtype.itemsize
    if not has_masked_load and lanes > _MOST_BRANCHED_LANES:
        if dtype.itemsize < INT32.itemsize and lanes.bit_count() == 1:
            return _load_by_words(k, address, lanes * dtype.itemsize, count.at_least(0) * dtype.itemsize).recast(dtype)
        return gather(k, address, k.integer(dtype.itemsize), dtype, lanes, count)
    zeros, mask = k.constant(0, dtype, lanes).raw, first_lanes(k, count, lanes).raw
    name = intrinsic_name("masked.load", zeros.type, ir_type(ADDRESS))
    return Value(k.code, call_external(k.code, name, zeros.type, address.raw, _UNALIGNED, mask, zeros), dtype)


def _load_by_words(k: Builder, address: Value, size: int, count: Value) -> Value:
    """The first `count` of `size` bytes, as int32 lanes. The up to three after the last whole lane come one by one."""
    lanes, whole, rest = size // INT32.itemsize, count >> 2, count & 3
    vector = k.variable(load(k, address, INT32, lanes, whole))
    with k.when(rest.differs(0)):
        last = k.integer(0)
        for place in (k.integer(0), rest >> 1, rest - 1):
            last |= k.load(address + (count - rest + place), UINT8).cast("zext", INT64) << (place * 8)
        is_whole, is_read = first_lanes(k, whole, lanes), first_lanes(k, whole + 1, lanes)
        vector.value = (is_read & ~is_whole).choose(last.cast("trunc", INT32).splat(lanes), vector.value)
    return vector.value


def store(k: Builder, stores: Sequence[tuple[Value, Value]], count: Value | None = None) -> None:
    """Stores the first `count` lanes of each (address, vector). Several at once share the branches of a tail."""
    if stores[0][1].dtype.kind == "c":
        return store(k, [(at, vector.as_reals()) for at, vector in stores], None if count is None else count * 2)
    stores = [(address, in_memory(vector)) for address, vector in stores]
    lanes, itemsize = stores[0][1].lanes, stores[0][1].dtype.itemsize
    if count is None:
        for address, vector in stores:
            k.store(address, vector)
    elif k.isa.masked_stores:
        mask = first_lanes(k, count, lanes).raw
        for address, vector in stores:
            name = intrinsic_name("masked.store", vector.raw.type, ir_type(ADDRESS))
            call_external(k.code, name, ir.VoidType(), vector.raw, address.raw, _UNALIGNED, mask)
    else:
        with k.either(count >= lanes) as (whole, partial):
            with whole:
                store(k, stores)
            with partial:
                _store_by_halves(k, stores, count, itemsize)


def _store_by_halves(k: Builder, stores: Sequence[tuple[Value, Value]], count: Value, itemsize: int) -> None:
    """A masked store for ISAs without one: a store for each set bit of `count`. 7 lanes go as 4, 2 and 1."""
    vectors, half = [vector for _, vector in stores], stores[0][1].lanes // 2
    while half:
        lower = [vector.shuffle(list(range(half))) for vector in vectors]
        rest = [k.variable(vector) for vector in lower]
        with k.when((count & half).differs(0)):
            done = (count & -2 * half) * itemsize
            for (address, _), vector, stored, remaining in zip(stores, vectors, lower, rest):
                k.store(address + done, stored)
                remaining.value = vector.shuffle(list(range(half, 2 * half)))
        vectors, half = [remaining.value for remaining in rest], half // 2


def stream(k: Builder, address: Value, vector: Value) -> None:
    """A store that bypasses the caches, to an address aligned to the vector's size. Needs `k.code.fence` later."""
    vector = in_memory(vector)
    instruction = k.code.store(vector.raw, address.raw, align=vector.lanes * vector.dtype.itemsize)
    instruction.set_metadata("nontemporal", k.module.add_metadata([ir.IntType(32)(1)]))


def gather(k: Builder, address: Value, step: Value, dtype: DType, lanes: int, count: Value | None = None) -> Value:
    """Like `load`, with `step` bytes between the lanes."""
    if dtype == BOOL:
        return gather(k, address, step, UINT8, lanes, count).differs(0)
    if count is None and dtype.kind == "c":
        return joined([k.load(address + step * lane, dtype) for lane in range(lanes)])
    vector = k.constant(0, dtype, lanes)
    if count is None and lanes <= _MOST_UNROLLED_LANES:
        for lane in range(lanes):
            vector = vector.with_lane(lane, k.load(address + step * lane, dtype))
        return vector
    buffer = k.stack(lanes * dtype.itemsize)
    k.store(buffer, vector)
    with k.loop(0, lanes if count is None else count) as index:
        k.store(buffer + index * dtype.itemsize, k.load(address + index * step, dtype))
    return k.load(buffer, dtype, lanes)


def load_spaced(k: Builder, address: Value, spacing: int, dtype: DType, lanes: int) -> Value:
    """Like `gather`, for lanes that are a few elements apart, or -1. It also reads the elements between them."""
    if dtype == BOOL:
        return load_spaced(k, address, spacing, UINT8, lanes).differs(0)
    if spacing < 0:
        return k.load(address + (1 - lanes) * dtype.itemsize, dtype, lanes).shuffle(list(range(lanes))[::-1])
    last = (spacing - 1) * (lanes - 1)  # where the last load starts, so that it ends with the last lane
    parts = [k.load(address + min(part * lanes, last) * dtype.itemsize, dtype, lanes) for part in range(spacing)]
    places = [lane * spacing for lane in range(lanes)]
    picks = [place if place < last else place - last + (spacing - 1) * lanes for place in places]
    return joined(parts + parts[-1:] * (spacing == 3)).shuffle(picks)


def scatter(k: Builder, address: Value, step: Value, vector: Value, count: Value | None = None) -> None:
    vector = in_memory(vector)
    itemsize = vector.dtype.itemsize
    buffer = k.stack(vector.lanes * itemsize)
    k.store(buffer, vector)
    with k.loop(0, vector.lanes if count is None else count) as index:
        k.store(address + index * step, k.load(buffer + index * itemsize, vector.dtype))
