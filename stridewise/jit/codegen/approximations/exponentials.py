"""The exponentials and the hyperbolic functions. All write x as n ln 2 + r, with |r| <= ln 2 / 2."""

import math
from collections.abc import Callable

import numpy as np

from ....primitives.dtypes import FLOAT32, FLOAT64, INT32
from ..builder import Builder
from ..values import Value, call_external, ir, ir_type, joined
from .coefficients import EXP, EXP2
from .floats import bits_of, horner, nearest_power, pattern, polynomial, with_sign

LN2_HIGH = {FLOAT32: 0.693145751953125, FLOAT64: 0.6931471803691238}
"""ln 2 is split as HIGH + LOW. HIGH has so few bits that its product with any exponent is exact."""
LN2_LOW = {FLOAT32: 1.4286068203094173e-6, FLOAT64: 1.9082149292705877e-10}
_LOG2_E = 1 / math.log(2)


def _remainder(x: Value, n: Value) -> Value:
    return n.times_plus(-LN2_LOW[x.dtype], n.times_plus(-LN2_HIGH[x.dtype], x))


def _small_expm1(r: Value) -> Value:
    return (r * r).times_plus(polynomial(r, EXP), r)


def _exp_parts(x: Value, scaled_by: int = 0) -> tuple[Value, Value]:
    """2**(n + scaled_by) and e**r - 1."""
    n, power = nearest_power(x, _LOG2_E, scaled_by)
    return power, _small_expm1(_remainder(x, n))


def _times_two_to_the(x: Value, n: Value) -> Value:
    """AVX-512's instruction, for one register."""
    name = f"llvm.x86.avx512.mask.scalef.{'ps' if x.dtype == FLOAT32 else 'pd'}.512"
    all_lanes, to_nearest = ir.IntType(x.lanes)(-1), ir_type(INT32)(4)
    return Value(x.code, call_external(x.code, name, x.raw.type, x.raw, n.raw, x.raw, all_lanes, to_nearest), x.dtype)


def exponential(k: Builder, x: Value, factor: float, fraction: Callable[[Value, Value], Value]) -> Value:
    """2**(x * factor), which overflows and underflows just where the exact result does.

    `fraction` takes x, clamped, and the integer n nearest to x * factor. It gives the result over 2**n.
    """
    info, lanes = np.finfo(x.dtype), k.isa.lanes(x.dtype)
    x = x.at_least((info.minexp - info.nmant - 3) / factor).at_most((info.maxexp + 1) / factor)
    if k.isa.vector_bytes == 64 and "avx512f" in k.isa.features and x.lanes and not x.lanes % lanes:
        n, _ = nearest_power(x, factor)
        return joined(list(map(_times_two_to_the, fraction(x, n).split(lanes), n.split(lanes))))
    # Near the ends 2**n is itself out of range, so it is built 2**64 times too large or 4 times too small.
    negative = x < 0
    n, power = nearest_power(x, factor, scaled_by=negative.choose(x.like(64), -2))
    return fraction(x, n) * power * negative.choose(x.like(2.0**-64), 4)


def exp(k: Builder, x: Value) -> Value:
    def fraction(x: Value, n: Value) -> Value:
        r = _remainder(x, n)
        return polynomial(r, EXP).times_plus(r, 1).times_plus(r, 1)

    return exponential(k, x, _LOG2_E, fraction)


def exp2(k: Builder, x: Value) -> Value:
    return exponential(k, x, 1, lambda x, n: polynomial(r := x - n, EXP2).times_plus(r, 1))


def exp_of_negative(x: Value) -> Value:
    """e**x for x <= 0. Results well below the smallest normal number are 0, since denormals are slow on many CPUs."""
    power, rest = _exp_parts(x.at_least(math.log(np.finfo(x.dtype).tiny / 2)))
    return power.times_plus(rest, power)


def expm1_of_negative(x: Value) -> Value:
    power, rest = _exp_parts(x.at_least(-40))  # e**-40 - 1 is -1 even in float64
    return power.times_plus(rest, power - 1)


def _itself_if_tiny(x: Value, result: Value) -> Value:
    """Keeps the sign of a zero, and the bits that scaling a subnormal would lose."""
    return (abs(x) < 2.0**-60).choose(x, result)


def expm1(k: Builder, x: Value) -> Value:
    half, rest = _exp_parts(x.at_least(-40).at_most(math.log(np.finfo(x.dtype).max) + 0.25), scaled_by=-1)
    return _itself_if_tiny(x, half.times_plus(rest, half - 0.5) * 2)


def _hyperbolic(x: Value, is_sinh: bool) -> Value:
    """Of |x|, by the formula for a sum of angles. It needs no division, and works at a quarter of the result's size."""
    size = abs(x).at_most(math.log(np.finfo(x.dtype).max) + 0.9)
    n, rising = nearest_power(size, _LOG2_E, scaled_by=-3)
    falling_bits = pattern(2.0**-3, x.dtype) - (bits_of(rising.at_most(2.0**60)) - pattern(2.0**-3, x.dtype))
    falling, r = falling_bits.bits_as(x.dtype), _remainder(size, n)
    square, terms = r * r, EXP[x.dtype]
    cosh_less_one, sinh = square * horner(square, terms[::2]), (square * r).times_plus(horner(square, terms[1::2]), r)
    same, other = (rising - falling, rising + falling)[:: 1 if is_sinh else -1]
    return (same + other.times_plus(sinh, same * cosh_less_one)) * 4


def sinh(k: Builder, x: Value) -> Value:
    return _itself_if_tiny(x, with_sign(_hyperbolic(x, is_sinh=True), x))


def cosh(k: Builder, x: Value) -> Value:
    return _hyperbolic(x, is_sinh=False)


def tanh(k: Builder, x: Value) -> Value:
    decay = expm1_of_negative(abs(x) * -2)
    return with_sign(decay / (decay + 2), x)
