"""Short vectors for Numba code. LLVM makes of them what the baseline has: SSE2's registers, NEON's, or scalars."""

from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic, models, register_model

from ...primitives.dtypes import BOOL, UINT8, DType
from ..codegen.values import Value, ir_type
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
    times: Any
    """times(number, vector)"""


def operations_on(dtype: DType) -> Operations:
    """A complex number takes two lanes. Booleans are bytes of 0 or 1, whose sum is their `or`."""
    lane = np.finfo(dtype).dtype if dtype.kind == "c" else UINT8 if dtype == BOOL else dtype
    vector, lanes = _Vector(lane), VECTOR_BYTES // lane.itemsize

    def pointer(code: Any, address: Any) -> Any:
        return code.inttoptr(address, vector.in_llvm.as_pointer())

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
    def times(_: Any, number: Any, factor: Any) -> Any:
        def lower(context: Any, code: Any, signature: Any, given: Any) -> Any:
            a, b = given[0], Value(code, given[1], lane)
            if dtype.kind != "c":
                return (Value(code, code.zext(a, ir_type(lane)) if dtype == BOOL else a, lane).splat(lanes) * b).raw
            real, imaginary = (Value(code, code.extract_value(a, part), lane).splat(lanes) for part in range(2))
            times_i = (-b).shuffle([each - 1 + lanes if each % 2 else each + 1 for each in range(lanes)], b)
            return (real * b + imaginary * times_i).raw

        return vector(numba.from_dtype(dtype), vector), lower

    return Operations(zeros, load, store, add, times)
