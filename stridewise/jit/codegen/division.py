"""Whole quotients and their remainders, on vectors. All have NumPy's bits, and none can trap."""

import math

import numpy as np

from ...primitives.dtypes import FLOAT32, FLOAT64, INT32
from .builder import Builder
from .conversion import convert
from .values import Value


def _truncated_quotient(k: Builder, a: Value, b: Value) -> Value:
    """Of integers, where b is neither 0 nor -1. No ISA divides vectors of them, but floats that hold them are exact."""
    real = FLOAT32 if a.dtype.itemsize < 4 else FLOAT64
    dividend, signed = convert(a, real), a.dtype.kind == "i"
    ratio = dividend / convert(b, real)
    if a.dtype.itemsize < 4:
        return convert(ratio.cast("fptosi", INT32), a.dtype)
    quotient = ratio.cast("fptosi" if signed else "fptoui", a.dtype)
    if a.dtype.itemsize == 4:
        return quotient

    def one_by_one() -> list[Value]:
        return [Value(k.code, k.code.sdiv(a.raw, b.raw), a.dtype) if signed else a // b]

    return k.patched([quotient], abs(dividend) >= 2.0**53, one_by_one)[0]


def _integer_divmod(k: Builder, a: Value, b: Value) -> tuple[Value, Value]:
    """Rounded towards zero. A divisor of 0 gives two zeros, and the least integer over -1 wraps."""
    trivial = b.equals(0) | b.equals(-1) if a.dtype.kind == "i" else b.equals(0)
    divisor = trivial.choose(1, b)
    quotient = _truncated_quotient(k, a, divisor)
    return trivial.choose(a * b, quotient), a - quotient * divisor


def _short_fmod(a: Value, b: Value) -> Value:
    """For sizes whose quotient has no more bits than a float. Rounding can make it too large by one."""
    rest = (a / b).intrinsic("trunc").times_plus(-b, a)
    return (a < b).choose(a, (rest < 0).choose(rest + b, rest))


def _float_fmod(k: Builder, a: Value, b: Value) -> Value:
    """Exact. A long quotient is taken off in parts, as in long division."""
    size, divisor, radix = abs(a), abs(b), 2.0 ** np.finfo(a.dtype).nmant

    def shortened() -> list[Value]:
        rest, scaled = k.variable(size), k.variable(divisor)

        def too_small() -> Value:
            return (scaled.value * radix < size) & (divisor > 0) & (size < math.inf)

        with k.repeat(lambda: too_small().any()):
            scaled.value = too_small().choose(scaled.value * radix, scaled.value)
        with k.repeat(lambda: (scaled.value > divisor).any()):
            rest.value = _short_fmod(rest.value, scaled.value)
            scaled.value = (scaled.value * (1 / radix)).at_least(divisor)
        return [rest.value]

    (short,) = k.patched([size], divisor * radix < size, shortened)
    return _short_fmod(short, divisor).intrinsic("copysign", a)


def fmod(k: Builder, a: Value, b: Value) -> Value:
    return _float_fmod(k, a, b) if a.dtype.kind == "f" else _integer_divmod(k, a, b)[1]


def _was_rounded_up(rest: Value, b: Value) -> Value:
    """Whether the quotient that was rounded towards zero, and left `rest`, is above the floor."""
    return rest.differs(0) & ((rest < 0) ^ (b < 0))


def remainder(k: Builder, a: Value, b: Value) -> Value:
    rest = fmod(k, a, b)
    rest = _was_rounded_up(rest, b).choose(rest + b, rest)
    return rest.intrinsic("copysign", b) if a.dtype.kind == "f" else rest


def floor_divide(k: Builder, a: Value, b: Value) -> Value:
    if a.dtype.kind != "f":
        quotient, rest = _integer_divmod(k, a, b)
        return _was_rounded_up(rest, b).choose(quotient - 1, quotient)
    rest, ratio = _float_fmod(k, a, b), abs(a) / abs(b)
    nearly = (a - rest) / b
    nearly = _was_rounded_up(rest, b).choose(nearly - 1, nearly)
    whole = nearly.intrinsic("floor")
    whole = b.equals(0).choose(ratio, (nearly - whole > 0.5).choose(whole + 1, whole))
    return whole.intrinsic("copysign", a * b.like(1).intrinsic("copysign", b))
