"""Transcendental functions on vectors of float32 or float64. docs/numerics.md gives their measured errors."""

import math
from collections.abc import Sequence

import numpy as np

from ...primitives.dtypes import FLOAT32, FLOAT64, INT64
from .conversion import convert
from .values import Value, call_external

_LN2_HIGH = {FLOAT32: 0.693359375, FLOAT64: 0.6931471803691238}
"""Few enough bits that a multiple by any exponent is exact."""
_LN2_LOW = {FLOAT32: -2.1219444005469057e-4, FLOAT64: 1.9082149292705877e-10}
_TAYLOR_DEGREE = {FLOAT32: 7, FLOAT64: 13}
"""Leaves less than a tenth of an ulp for |r| <= ln(2) / 2."""


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Lowest degree first."""
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total.times_plus(x, coefficient)
    return total


def _exp_parts(x: Value, degree: int = 0) -> tuple[Value, Value]:
    """(2**n, e**r - 1) for x = n ln 2 + r, where 2**n must be a normal number."""
    info = np.finfo(x.dtype)
    # Adding this rounds to an integer, and leaves the biased exponent of 2**n in the low bits.
    magic = 1.5 * 2.0**info.nmant + (info.maxexp - 1)
    shifted = x.times_plus(1 / math.log(2), magic)
    n = shifted - magic
    r = n.times_plus(-_LN2_LOW[x.dtype], n.times_plus(-_LN2_HIGH[x.dtype], x))
    series = _polynomial(r, [1 / math.factorial(i) for i in range(2, (degree or _TAYLOR_DEGREE[x.dtype]) + 1)])
    power = (shifted.bits_as(np.dtype(f"int{info.bits}")) << info.nmant).bits_as(x.dtype)
    return power, (r * r).times_plus(series, r)


def exp_of_negative(x: Value) -> Value:
    """e**x for x <= 0. Results below the smallest normal number are 0, since denormals are slow on many CPUs."""
    lowest = math.log(np.finfo(x.dtype).tiny) + 0.001
    power, rest = _exp_parts(x.at_least(lowest))
    return (x < lowest).choose(0, power.times_plus(rest, power))


def sigmoid(x: Value) -> Value:
    decay = exp_of_negative(-abs(x))
    return (x < 0).choose(decay, 1) / (decay + 1)


def tanh(x: Value) -> Value:
    power, rest = _exp_parts(abs(x).at_most(20) * -2)
    expm1 = power.times_plus(rest, power - 1)
    return (expm1 / (expm1 + 2)).intrinsic("copysign", x)


def gelu_tanh(x: Value) -> Value:
    scale = 2 * math.sqrt(2 / math.pi)
    return x * sigmoid(x * (x * x).times_plus(0.044715 * scale, scale))


def _lane_by_lane(name: str, *operands: Value) -> Value:
    """A function of the C library, for where float64 needs more than a short polynomial."""
    result = operands[0]
    for lane in range(result.lanes):
        scalars = [operand.lane(lane).raw for operand in operands]
        scalar = call_external(result.code, name, scalars[0].type, *scalars)
        result = result.with_lane(lane, Value(result.code, scalar, FLOAT64))
    return result


def gelu(x: Value) -> Value:
    if x.dtype == FLOAT64:
        return x * (_lane_by_lane("erfc", x * -math.sqrt(0.5)) * 0.5)
    # The normal tail at |x| is exp(-x**2 / 2) t p(t) for t = 1 / (1 + |x| / 4), with a p that a polynomial fits closely.
    t = x.like(1) / abs(x).times_plus(0.25, 1)

    def exact(points: np.ndarray) -> list[float]:
        return [math.erfc(math.sqrt(8) * (1 / p - 1)) / 2 * math.exp(8 * (1 / p - 1) ** 2) / p for p in points]

    fit = np.polynomial.Chebyshev.interpolate(exact, 8, domain=(0.22, 1))  # type: ignore[arg-type]
    tail = exp_of_negative(x * x * -0.5) * t * _polynomial(t, list(fit.convert(kind=np.polynomial.Polynomial).coef))
    return x * (x < 0).choose(tail, 1 - tail)


def _log(x: Value) -> Value:
    """For a float64 that is 0, a normal positive number, infinite or NaN. Good to 12 digits."""
    bits = x.bits_as(INT64)
    # Splits x into 2**n m with m between sqrt(1/2) and sqrt(2).
    scaled = (bits - int(np.float64(math.sqrt(0.5)).view(np.int64))) & -(1 << 52)
    m = (bits - scaled).bits_as(FLOAT64)
    n = convert((scaled >> 52).cast("trunc", np.dtype("int32")), FLOAT64)
    s = (m - 1) / (m + 1)
    logarithm = n.times_plus(math.log(2), s * _polynomial(s * s, [2 / odd for odd in range(1, 15, 2)]))
    return (x < math.inf).choose(x.equals(0).choose(-math.inf, logarithm), x)


def power(base: Value, exponent: Value) -> Value:
    """C's pow. float32 goes through float64, so that exact results stay exact."""
    if base.dtype == FLOAT64:
        return _lane_by_lane("pow", base, exponent)
    product = convert(exponent, FLOAT64) * _log(convert(abs(base), FLOAT64))
    scale, rest = _exp_parts(product.at_least(-150).at_most(150), degree=9)
    magnitude = abs(base).equals(1).choose(1, convert(scale.times_plus(rest, scale), FLOAT32))
    whole, half = exponent.intrinsic("rint").equals(exponent), exponent * 0.5
    signed = (whole & half.intrinsic("rint").differs(half)).choose(magnitude.intrinsic("copysign", base), magnitude)
    undefined = (base < 0) & (base > -math.inf) & ~whole
    return exponent.equals(0).choose(1, undefined.choose(math.nan, signed))
