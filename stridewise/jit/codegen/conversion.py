"""Conversions between types, lane for lane as NumPy's casts."""

import numpy as np

from ...primitives import dtypes
from ...primitives.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, DType
from .values import Value, call_external, from_parts, intrinsic_name, ir_type, parts_of

_UINT32 = np.dtype("uint32")


def convert(value: Value, dtype: DType, saturate: bool = False) -> Value:
    """Floats become integers rounded half to even, saturated and with NaN as 0. Integers wrap unless `saturate`."""
    source = value.dtype
    if source == dtype:
        return value
    if "c" in (source.kind, dtype.kind):
        return _convert_complex(value, dtype)
    if dtypes.widened(source) != source:
        return convert(_to_float32(value), dtype)
    if dtypes.widened(dtype) != dtype:
        return _to_half(value, dtype)
    if dtype == BOOL:
        return value.differs(0)
    if source.kind == "f":
        if dtype.kind == "f":
            return value.cast("fpext" if dtype.itemsize > source.itemsize else "fptrunc", dtype)
        return _round_to_integer(value, dtype)
    if dtype.kind == "f":
        return value.cast("sitofp" if source.kind == "i" else "uitofp", dtype)
    if saturate and source != BOOL:
        have, want = np.iinfo(source), np.iinfo(dtype)
        value = value.at_least(max(have.min, want.min)).at_most(min(have.max, want.max))
    if source == BOOL or dtype.itemsize > source.itemsize:
        return value.cast("sext" if source.kind == "i" else "zext", dtype)
    return value.cast("trunc", dtype)


def cast(value: Value, dtype: DType) -> Value:
    """As `astype` on x86. A float is truncated to 32 or 64 bits, or is the least such integer if it does not fit."""
    if dtypes.kind(value.dtype) != "f" or dtype.kind not in "iu":
        return convert(value, dtype)
    value, through = convert(value, dtypes.widened(value.dtype)), INT32 if np.can_cast(dtype, INT32) else INT64
    if dtype == np.uint64:
        value = (value >= 2.0**63).choose(value - 2.0**64, value)
    least = int(np.iinfo(through).min)
    return (abs(value) < -least).choose(value.cast("fptosi", through), least).cast("trunc", dtype)


def _convert_complex(value: Value, dtype: DType) -> Value:
    """To or from a complex type. The only real type that takes a complex number is bool."""
    if dtype == BOOL:
        real, imaginary = parts_of(value)
        return real.differs(0) | imaginary.differs(0)
    assert dtype.kind == "c"
    if value.dtype.kind == "c":
        return convert(value.as_reals(), dtypes.part_type(dtype)).as_complex()
    real = convert(value, dtypes.part_type(dtype))
    return from_parts(real, real.like(0))


def _to_float32(value: Value) -> Value:
    if value.dtype == FLOAT16:
        return value.cast("fpext", FLOAT32)
    return (value.cast("zext", _UINT32) << 16).bits_as(FLOAT32)


def _to_half(value: Value, dtype: DType) -> Value:
    """To float16 or bfloat16, by way of float32. That rounds twice, which is right only if the first rounds to odd."""
    # Integers that float32 cannot hold are beyond float16 anyway.
    inexact = value.dtype.itemsize == 8 if value.dtype.kind == "f" else value.dtype.itemsize > 2 and dtype != FLOAT16
    single = _odd_float32(value) if inexact else convert(value, FLOAT32)
    if dtype == FLOAT16:
        return single.cast("fptrunc", FLOAT16)
    bits = single.bits_as(_UINT32)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16  # half to even
    return single.differs(single).choose(0x7FC0, rounded).cast("trunc", dtype)


def _odd_float32(value: Value) -> Value:
    """Rounds to odd: a value between two float32 numbers becomes the one whose last bit is set."""
    if value.dtype.kind != "f" and value.dtype.itemsize == 8:  # first round it to odd at 53 bits, which float64 holds
        long = (value > 2**53) | (value < -(2**53) * (value.dtype.kind == "i"))
        value = (long & (value & 2047).differs(0)).choose((value & -2048) | 2048, value)
    double = convert(value, FLOAT64)
    nearest = convert(double, FLOAT32)
    back = convert(nearest, FLOAT64)
    towards_zero = nearest.bits_as(_UINT32) - convert(abs(back) > abs(double), _UINT32)
    return (towards_zero | convert(back.differs(double), _UINT32)).bits_as(FLOAT32)


def _round_to_integer(value: Value, dtype: DType) -> Value:
    rounded, limits = value.intrinsic("rint"), np.iinfo(dtype)
    if dtype.itemsize <= 2:  # the limits are exact floats, so the plain instruction will do
        clamped = rounded.equals(rounded).choose(rounded, 0).at_least(limits.min).at_most(limits.max)
        return clamped.cast("fptosi", INT32).cast("trunc", dtype)
    type_ = ir_type(dtype, value.lanes)
    name = intrinsic_name("fptosi.sat" if dtype.kind == "i" else "fptoui.sat", type_, value.raw.type)
    return Value(value.code, call_external(value.code, name, type_, rounded.raw), dtype)
