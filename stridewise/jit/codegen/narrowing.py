"""The conversion that ends an epilogue. Floats become bytes several vectors at a time, where the ISA can pack them."""

from collections.abc import Sequence

import numpy as np

from ...primitives.dtypes import FLOAT32, INT32, DType
from ..isa import Isa
from .conversion import convert
from .values import Value, call_external, ir_type, joined

PACKED_AT_ONCE = 4
"""Vectors of float32 that make one of bytes."""
_INT16 = np.dtype("int16")
_PACKING_FEATURES = {8: "avx2", 16: "avx512bw"}
"""By the lanes of float32."""


def narrowed(isa: Isa, value: Value, dtype: DType, saturate: bool) -> Value:
    """As `convert`."""
    lanes = isa.lanes(FLOAT32)
    to_bytes = value.dtype == FLOAT32 and dtype.kind in "iu" and dtype.itemsize == 1
    if not to_bytes or _PACKING_FEATURES.get(lanes) not in isa.features or not value.lanes or value.lanes % lanes:
        return convert(value, dtype, saturate)
    vectors = [_nearest_int32(vector, dtype) for vector in value.split(lanes)]
    groups = range(0, len(vectors), PACKED_AT_ONCE)
    return joined([_packed(vectors[first : first + PACKED_AT_ONCE], dtype) for first in groups])


def _nearest_int32(vector: Value, dtype: DType) -> Value:
    """The instruction gives the least int32 for NaN and for what is out of range, which packs to the least byte."""
    if dtype.kind == "i":
        vector = vector.equals(vector).choose(vector, 0)
    code, raw, result = vector.code, vector.at_most(255).raw, ir_type(INT32, vector.lanes)
    if vector.lanes == 8:
        return Value(code, call_external(code, "llvm.x86.avx.cvt.ps2dq.256", result, raw), INT32)
    all_lanes, to_nearest = ir_type(_INT16)(-1), ir_type(INT32)(4)
    name = "llvm.x86.avx512.mask.cvtps2dq.512"
    return Value(code, call_external(code, name, result, raw, result(None), all_lanes, to_nearest), INT32)


def _packed(vectors: Sequence[Value], dtype: DType) -> Value:
    """Each instruction saturates, and works within 128 bits. So a last shuffle brings each vector's bytes together."""
    code, lanes = vectors[0].code, vectors[0].lanes

    def pack(name: str, halves: Sequence[Value], narrow: DType) -> Value:
        name = f"llvm.x86.avx2.{name}" if lanes == 8 else f"llvm.x86.avx512.{name}.512"
        result = ir_type(narrow, 2 * halves[0].lanes)
        return Value(code, call_external(code, name, result, halves[0].raw, halves[-1].raw), narrow)

    words = [pack("packssdw", vectors[first : first + 2], _INT16) for first in range(0, len(vectors), 2)]
    mixed = pack("packsswb" if dtype.kind == "i" else "packuswb", words, dtype).recast(INT32)
    order = [PACKED_AT_ONCE * quarter + index for index in range(len(vectors)) for quarter in range(lanes // 4)]
    return mixed.shuffle(order).recast(dtype)
