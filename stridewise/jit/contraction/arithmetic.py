"""The multiply-add of a tile: plain, or a dot product of the several small elements in each 32-bit lane."""

from typing import NamedTuple

import numpy as np
from llvmlite import ir

from ...primitives import dtypes
from ...primitives.dtypes import FLOAT32, INT32, UINT8, DType
from ...primitives.problem import Problem
from ..codegen.conversion import convert
from ..codegen.values import Value, call_external, ir_type, joined
from ..isa import Isa

INT8, _INT16, _UINT16 = np.dtype("int8"), np.dtype("int16"), np.dtype("uint16")


class Arithmetic(NamedTuple):
    sums: DType
    a: DType
    b: DType
    """As the tile reads them. B may be narrower than A, which saves memory traffic where that is the limit."""
    per_lane: int = 1
    """Steps of the depth that share a lane. B is packed with them side by side."""

    def is_native(self, isa: Isa) -> bool:
        """Whether one instruction does it. Otherwise each factor takes two registers."""
        return self.per_lane == 1 or any(each in isa.features for each in _DOT_FEATURES[self.per_lane])

    def sums_pairs(self, isa: Isa) -> bool:
        """For bytes on an Arm without `sdot`, which multiplies them to 16 bits and adds neighbouring products to 32.
        That leaves two sums for each column, so a vector of the tile takes two registers."""
        return isa.architecture == "aarch64" and not self.is_native(isa)

    def stored_as(self, dtype: DType) -> DType:
        """What a lane of A or of B is loaded as."""
        return INT32 if self.per_lane > 1 else dtype

    def unpacked(self, isa: Isa, lanes: Value, dtype: DType) -> list[Value]:
        """A vector of A or of B, whose elements have `dtype`, in the form that `multiply_add` takes."""
        if self.per_lane == 1:
            return [convert(lanes, self.sums)]
        if self.is_native(isa) or self.sums_pairs(isa):
            return [lanes]
        if self.per_lane == 2:
            return [(lanes & -0x10000).bits_as(FLOAT32), (lanes << 16).bits_as(FLOAT32)]
        # The even bytes and the odd bytes, widened to 16 bits. Products of those cannot saturate.
        halves = _recast(lanes, _INT16 if dtype == INT8 else _UINT16)
        return [_recast(part, _INT16) for part in ((halves << 8) >> 8, halves >> 8)]

    def multiply_add(self, isa: Isa, a: list[Value], b: list[Value], total: Value) -> Value:
        if self.per_lane > 1 and self.is_native(isa):
            return _dot_instruction(isa, self.per_lane, a[0], b[0], total)
        if self.sums_pairs(isa):
            return total + _long_pairs(_recast(a[0], INT8), _recast(b[0], INT8))
        for left, right in zip(a, b):
            total = total + _paired_products(left, right) if self.per_lane == 4 else left.times_plus(right, total)
        return total


_DOT_FEATURES = {4: ("avx512vnni", "avxvnni", "dotprod"), 2: ("avx512bf16",)}


def _recast(vector: Value, dtype: DType) -> Value:
    """The same bits as lanes of another width."""
    lanes = vector.lanes * vector.dtype.itemsize // dtype.itemsize
    return Value(vector.code, vector.code.bitcast(vector.raw, ir_type(dtype, lanes)), dtype)


def _paired_products(a: Value, b: Value) -> Value:
    """The sum of each two neighbouring products, which is one pmaddwd on x86."""
    return pair_sums(convert(a, INT32) * convert(b, INT32))


def pair_sums(vector: Value) -> Value:
    return vector.shuffle(list(range(0, vector.lanes, 2))) + vector.shuffle(list(range(1, vector.lanes, 2)))


def _long_pairs(a: Value, b: Value) -> Value:
    """As `_paired_products`, for bytes on Arm. With an addition, each half is one `smull` and one `sadalp`."""
    name, type_ = "llvm.aarch64.neon.saddlp.v4i32.v8i16", ir_type(INT32, 4)
    halves = (convert(a, _INT16) * convert(b, _INT16)).split(8)
    return joined([Value(a.code, call_external(a.code, name, type_, half.raw), INT32) for half in halves])


class _BrainFloat(ir.HalfType):
    """LLVM's bfloat, which llvmlite has no class for."""

    def __new__(cls) -> "_BrainFloat":
        return object.__new__(cls)

    def __str__(self) -> str:
        return "bfloat"


def _dot_instruction(isa: Isa, per_lane: int, a: Value, b: Value, total: Value) -> Value:
    code, bits = total.code, 8 * isa.vector_bytes
    if per_lane == 2:
        name, factors = f"llvm.x86.avx512bf16.dpbf16ps.{bits}", ir.VectorType(_BrainFloat(), bits // 16)
    elif isa.architecture == "aarch64":
        name, factors = "llvm.aarch64.neon.sdot.v4i32.v16i8", ir_type(INT8, 16)
        a, b = b, a  # only the second factor can be a lane
    else:  # LLVM upgrades this older signature where it has a newer one
        name, factors = f"llvm.x86.avx512.vpdpbusd.{bits}", a.raw.type
    operands = code.bitcast(a.raw, factors), code.bitcast(b.raw, factors)
    return Value(code, call_external(code, name, total.raw.type, total.raw, *operands), total.dtype)


def plain(dtype: DType) -> Arithmetic:
    return Arithmetic(dtype, dtype, dtype)


def dot_product_for(isa: Isa, a: DType, b: DType, sums: DType) -> Arithmetic | None:
    """For bytes on any ISA, and for bfloat16 where there is an instruction. Bytes of the other signedness are shifted
    by 128 as they are copied, which `factors` makes up for."""
    if sums == INT32 and a.itemsize == b.itemsize == 1 and a.kind in "iu" and b.kind in "iu":
        return Arithmetic(INT32, INT8 if isa.architecture == "aarch64" else UINT8, INT8, 4)
    if sums == FLOAT32 and dtypes.name(a) == dtypes.name(b) == "bfloat16" and "bfloat16" in isa.extends_for:
        return Arithmetic(FLOAT32, a, b, 2)
    return None


def uses_extension(problem: Problem, isa: Isa) -> bool:
    a, b = [desc.dtype for desc in problem.inputs[:2]]
    return dtypes.name(a) in isa.extends_for and dot_product_for(isa, a, b, problem.accumulator) is not None


def shift_between(source: DType, target: DType) -> int:
    """What is added to a byte to bring it into the range of the other signedness."""
    return {(INT8, UINT8): 128, (UINT8, INT8): -128}.get((source, target), 0)
