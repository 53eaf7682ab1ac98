"""The dot instructions, which multiply several narrow elements in each 32-bit lane and add them to that lane's sum.

Tiles and planners know an instruction only by its entry in `DOT_INSTRUCTIONS`. To add one, write its emitter and its
entry. If it needs a new feature, also list an ISA with that feature in `isa.VECTOR_ISAS`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from ...primitives.dtypes import FLOAT32, INT32, DType
from ..codegen.conversion import convert
from ..codegen.values import Value, call_external, ir_type, joined
from ..isa import Isa

INT8, _INT16, _UINT16 = np.dtype("int8"), np.dtype("int16"), np.dtype("uint16")
SMALL_WEIGHT = 64
"""Two products of this by a byte add up to at most 32,640, which 16 bits hold. `reduce_range` keeps to it."""


class DotShape(NamedTuple):
    """The product that each 128 bits of sums receive: m x k of A by k x n of B. A wider vector has more columns."""

    m: int
    n: int
    k: int


class RegisterUse(NamedTuple):
    """The vector registers that a tile takes."""

    sums: int = 1
    """For each vector of C."""
    b: int = 1
    """For each vector in a row of B."""
    others: int = 1
    """For the broadcast element of A, and for products on their way to the sums."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DotInstruction:
    name: str
    shape: DotShape
    a: str
    b: str
    sums: str
    """The names of dtypes, since bfloat16 exists only if ml_dtypes is installed."""
    needs: tuple[str, ...]
    """Features or architectures, of which an ISA must have one. If there are none, any ISA will do."""
    emit: Callable[[Value, Value, Value], Value]
    """Takes vectors of A, of B and of sums, and returns the new sums. A and B come as integer lanes of k elements."""
    flushes_subnormals: bool = False
    emulated: bool = False
    """Whether it takes several machine instructions. Its tiles are then not unrolled, and span fewer panels."""
    registers: RegisterUse = RegisterUse()  # noqa: RUF009
    split: Callable[[Value, DType], list[Value]] = lambda lanes, dtype: [lanes]
    """Prepares a vector of A or B once for all its uses. `emit` is then called for each part."""
    finish: Callable[[Value], Value] = lambda sums: sums
    """Turns `registers.sums` registers of partial sums into one, after the loop over K."""
    stand_in: bool = False
    """Whether it is only for an ISA that claims to have an instruction for its types, and yet has none. The tests make
    such ISAs, to run the planners and the packing on any CPU."""
    if_small: "DotInstruction | None" = None
    """A faster one with the same shape, which is exact if no element of B is beyond `SMALL_WEIGHT` in size."""

    def __post_init__(self) -> None:
        if (self.shape.m, self.shape.n) not in ((1, 4), (2, 2)):
            raise NotImplementedError(f"{self.name}: tiles take one row of A by four columns, or two by two")

    def __repr__(self) -> str:
        """Part of a kernel's name in the disk cache."""
        return self.name

    def runs_on(self, isa: Isa) -> bool:
        if self.stand_in:
            return self.a in isa.extends_for
        has_feature = any([each in self.needs for each in (isa.architecture, *isa.features)])
        return not self.needs or (has_feature and not isa.splits_vectors)


class _BrainFloat(ir.HalfType):
    """LLVM's bfloat, which llvmlite has no class for."""

    def __new__(cls) -> "_BrainFloat":
        return object.__new__(cls)

    def __str__(self) -> str:
        return "bfloat"


def _bits(vector: Value) -> int:
    return 8 * vector.lanes * vector.dtype.itemsize


def _intrinsic(name: str, sums: Value, factors: tuple[Value, Value], *, factor_type: ir.Type) -> Value:
    operands = [sums.code.bitcast(factor.raw, factor_type) for factor in factors]
    return Value(sums.code, call_external(sums.code, name, sums.raw.type, sums.raw, *operands), sums.dtype)


def _vpdpbusd(a: Value, b: Value, sums: Value) -> Value:
    # The factors are int32 lanes in the older signature, which LLVM upgrades where it has a newer one.
    return _intrinsic(f"llvm.x86.avx512.vpdpbusd.{_bits(sums)}", sums, (a, b), factor_type=a.raw.type)


def _vpdpwssd(a: Value, b: Value, sums: Value) -> Value:
    # The saturating form is as fast, and LLVM does not split it into a multiplication and an addition.
    return _intrinsic(f"llvm.x86.avx512.vpdpwssds.{_bits(sums)}", sums, (a, b), factor_type=a.raw.type)


def _vdpbf16ps(a: Value, b: Value, sums: Value) -> Value:
    pairs = ir.VectorType(_BrainFloat(), 2 * sums.lanes)
    return _intrinsic(f"llvm.x86.avx512bf16.dpbf16ps.{_bits(sums)}", sums, (a, b), factor_type=pairs)


def _sdot(a: Value, b: Value, sums: Value) -> Value:
    # A goes second, because only the second factor can be one lane of a register.
    return _intrinsic("llvm.aarch64.neon.sdot.v4i32.v16i8", sums, (b, a), factor_type=ir_type(INT8, 16))


def _matrix_product(name: str, element: ir.Type, a: Value, b: Value, sums: Value) -> Value:
    """Arm's 2 x 2 products. Each 64 bits of `a` are part of a row, and each 64 bits of `b` part of a column."""
    factors = ir.VectorType(element, 16 if element == ir_type(INT8) else 8)
    return _intrinsic(f"llvm.aarch64.neon.{name}", sums, (a, b), factor_type=factors)


def byte_pairs(unsigned: Value, signed: Value) -> Value:
    """`vpmaddubsw`: multiplies bytes, and adds neighbouring products in 16 bits, with saturation."""
    bits = _bits(signed)
    name = {128: "ssse3.pmadd.ub.sw.128", 256: "avx2.pmadd.ub.sw", 512: "avx512.pmaddubs.w.512"}[bits]
    factors = [each.recast(INT8).raw for each in (unsigned, signed)]
    return Value(
        signed.code, call_external(signed.code, f"llvm.x86.{name}", ir_type(_INT16, bits // 16), *factors), _INT16
    )


def added_halves(halves: Value, factor: int) -> Value:
    """`vpmaddwd`: `factor` times the sum of neighbouring 16-bit lanes, in 32 bits."""
    halves, bits = halves.recast(_INT16), _bits(halves)
    name = {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}[bits]
    factors = halves.raw, halves.like(factor).raw
    return Value(
        halves.code, call_external(halves.code, f"llvm.x86.{name}", ir_type(INT32, bits // 32), *factors), INT32
    )


def _vpmaddubsw(a: Value, b: Value, sums: Value) -> Value:
    """Subtracts the negative, since LLVM would regroup a chain of additions, and run out of registers."""
    return sums - added_halves(byte_pairs(a, b), -1)


def _add_neighbours(vector: Value) -> Value:
    return vector.shuffle(list(range(0, vector.lanes, 2))) + vector.shuffle(list(range(1, vector.lanes, 2)))


def _smull_sadalp(a: Value, b: Value, sums: Value) -> Value:
    """Multiplies bytes to 16 bits, and adds neighbouring products to 32. That leaves two sums for each column."""
    a, b = a.recast(INT8), b.recast(INT8)
    halves = (convert(a, _INT16) * convert(b, _INT16)).split(8)
    name, type_ = "llvm.aarch64.neon.saddlp.v4i32.v8i16", ir_type(INT32, 4)
    return sums + joined([Value(a.code, call_external(a.code, name, type_, half.raw), INT32) for half in halves])


def _even_and_odd_bytes(lanes: Value, dtype: DType) -> list[Value]:
    """Each widened to 16 bits. `vpmaddubsw` would take the bytes as they are, but its sums saturate."""
    halves = lanes.recast(_INT16 if dtype == INT8 else _UINT16)
    return [part.recast(_INT16) for part in ((halves << 8) >> 8, halves >> 8)]


def _pmaddwd(a: Value, b: Value, sums: Value) -> Value:
    """Plain IR, in which LLVM finds that instruction on x86."""
    return sums + _add_neighbours(convert(a, INT32) * convert(b, INT32))


def _less_pmaddwd(a: Value, b: Value, sums: Value) -> Value:
    """For sums that are negated at the end. LLVM would regroup a chain of additions, and run out of registers."""
    return sums - _add_neighbours(convert(a, INT32) * convert(b, INT32))


def _odd_and_even_floats(lanes: Value, dtype: DType) -> list[Value]:
    """A bfloat16 is the upper half of a float32."""
    return [(lanes & -0x10000).bits_as(FLOAT32), (lanes << 16).bits_as(FLOAT32)]


# fmt: off
DOT_INSTRUCTIONS = (
    DotInstruction(
        name="vpdpbusd", shape=DotShape(m=1, n=4, k=4), a="uint8", b="int8", sums="int32",
        needs=("avx512vnni", "avxvnni"), emit=_vpdpbusd,
    ),
    DotInstruction(
        name="vpdpwssd", shape=DotShape(m=1, n=4, k=2), a="int16", b="int16", sums="int32",
        needs=("avx512vnni", "avxvnni"), emit=_vpdpwssd,
    ),
    DotInstruction(
        name="pmaddwd", shape=DotShape(m=1, n=4, k=2), a="int16", b="int16", sums="int32",
        needs=(), split=lambda lanes, dtype: [lanes.recast(dtype)], emit=_less_pmaddwd, finish=Value.__neg__,
        registers=RegisterUse(others=2),
    ),
    DotInstruction(
        name="vdpbf16ps", shape=DotShape(m=1, n=4, k=2), a="bfloat16", b="bfloat16", sums="float32",
        needs=("avx512bf16",), emit=_vdpbf16ps, flushes_subnormals=True,
    ),
    DotInstruction(
        name="smmla", shape=DotShape(m=2, n=2, k=8), a="int8", b="int8", sums="int32",
        needs=("i8mm",), emit=partial(_matrix_product, "smmla.v4i32.v16i8", ir_type(INT8)),
    ),
    DotInstruction(
        name="usmmla", shape=DotShape(m=2, n=2, k=8), a="uint8", b="int8", sums="int32",
        needs=("i8mm",), emit=partial(_matrix_product, "usmmla.v4i32.v16i8", ir_type(INT8)),
    ),
    DotInstruction(
        name="bfmmla", shape=DotShape(m=2, n=2, k=4), a="bfloat16", b="bfloat16", sums="float32",
        needs=("bf16",), emit=partial(_matrix_product, "bfmmla", _BrainFloat()), flushes_subnormals=True,
    ),
    DotInstruction(
        name="sdot", shape=DotShape(m=1, n=4, k=4), a="int8", b="int8", sums="int32",
        needs=("dotprod",), emit=_sdot,
    ),
    DotInstruction(
        name="smull_sadalp", shape=DotShape(m=1, n=4, k=4), a="int8", b="int8", sums="int32",
        needs=("aarch64",), emit=_smull_sadalp, finish=_add_neighbours,
        emulated=True, registers=RegisterUse(sums=2, b=2, others=6),
    ),
    DotInstruction(
        name="pmaddwd_of_bytes", shape=DotShape(m=1, n=4, k=4), a="uint8", b="int8", sums="int32",
        needs=(), split=_even_and_odd_bytes, emit=_pmaddwd,
        emulated=True, registers=RegisterUse(b=2, others=3),
        if_small=DotInstruction(
            name="vpmaddubsw", shape=DotShape(m=1, n=4, k=4), a="uint8", b="int8", sums="int32",
            needs=("avx2",), emit=_vpmaddubsw,
        ),
    ),
    DotInstruction(
        name="fma_of_bfloat16", shape=DotShape(m=1, n=4, k=2), a="bfloat16", b="bfloat16", sums="float32",
        needs=(), stand_in=True, split=_odd_and_even_floats, emit=Value.times_plus,
        emulated=True, registers=RegisterUse(b=2, others=3),
    ),
)
"""Best first. A product gets the first that runs on its ISA and takes its types, or a sibling that suits A better."""
# fmt: on
