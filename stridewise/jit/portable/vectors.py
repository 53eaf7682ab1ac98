"""Short vectors for Numba code. LLVM makes of them what the baseline has: SSE2's registers, NEON's, or scalars."""

from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic, models, register_model

from ...primitives.dtypes import BOOL, UINT8, DType
from ..codegen.values import Value, ir_type, joined
from .plan import VECTOR_BYTES


class _Vector(types.Type):
    def __init__(self, lane: DType) -> None:
        self.in_llvm = ir_type(lane, VECTOR_BYTES // lane.itemsize)
        super().__init__(f"stridewise_vector_{lane}")


@register_model(_Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, vector.in_llvm)


class Operations(NamedTuple):
    zeros: Any
    """zeros()"""
    load: Any
    """load(address)"""
    store: Any
    """store(address, vector)"""
    add: Any
    """add(vector, vector)"""
    spread: Any
    """spread(address, number) stores 16 bytes of copies of it. A complex number takes 16 for each of its parts."""
    times: Any
    """times(address of a spread number, vector). SSE2 has no broadcasting load, and a shuffle for each product took a
    fifth of the time, so each number is spread once and then used for many vectors."""


def operations_on(dtype: DType) -> Operations:
    """A complex number takes two lanes. Booleans are bytes of 0 or 1, whose sum is their `or`."""
    lane = np.finfo(dtype).dtype if dtype.kind == "c" else UINT8 if dtype == BOOL else dtype
    vector, lanes = _Vector(lane), VECTOR_BYTES // lane.itemsize

    def pointer(code: Any, address: Any, count: int = lanes) -> Any:
        return code.inttoptr(address, ir_type(lane, count).as_pointer())

    @intrinsic
    def zeros(_: Any) -> Any:
        return vector(), lambda *_: vector.in_llvm(None)

    @intrinsic
    def load(_: Any, address: Any) -> Any:
        return vector(types.int64), lambda _, code, __, given: code.load(pointer(code, given[0]), align=1)

    @intrinsic
    def store(_: Any, address: Any, value: Any) -> Any:
        def lower(context: Any, code: Any, signature: Any, given: Any) -> None:
            code.store(given[1], pointer(code, given[0]), align=1)

        return types.void(types.int64, vector), lower

    @intrinsic
    def add(_: Any, first: Any, second: Any) -> Any:
        def lower(context: Any, code: Any, signature: Any, given: Any) -> Any:
            a, b = (Value(code, each, lane) for each in given)
            return (a | b if dtype == BOOL else a + b).raw

        return vector(vector, vector), lower

    @intrinsic
    def spread(_: Any, address: Any, number: Any) -> Any:
        def lower(context: Any, code: Any, signature: Any, given: Any) -> None:
            parts = [code.extract_value(given[1], part) for part in range(2)] if dtype.kind == "c" else [given[1]]
            scalars = [Value(code, code.zext(each, ir_type(lane)) if dtype == BOOL else each, lane) for each in parts]
            halves = joined([each.splat(lanes // 2) for each in scalars])
            code.store(halves.raw, pointer(code, given[0], halves.lanes), align=16)

        return types.void(types.int64, numba.from_dtype(dtype)), lower

    @intrinsic
    def times(_: Any, address: Any, factor: Any) -> Any:
        def lower(context: Any, code: Any, signature: Any, given: Any) -> Any:
            b, halves = Value(code, given[1], lane), pointer(code, given[0], lanes // 2)
            product = b * Value(code, code.load(halves, align=16), lane)
            if dtype.kind == "c":
                times_i = (-b).shuffle([each - 1 + lanes if each % 2 else each + 1 for each in range(lanes)], b)
                product += times_i * Value(code, code.load(code.gep(halves, [given[0].type(1)]), align=16), lane)
            return product.raw

        return vector(types.int64, vector), lower

    return Operations(zeros, load, store, add, spread, times)
