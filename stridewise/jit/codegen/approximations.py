"""Transcendental functions on vectors of float32 or float64. docs/numerics.md gives their measured errors."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from ...primitives.dtypes import FLOAT32, FLOAT64, INT32
from .conversion import convert
from .values import Value, call_external

_LN2_HIGH = {FLOAT32: 0.693359375, FLOAT64: 0.6931471803691238}
"""ln 2 is split as HIGH + LOW. HIGH has so few bits that its product with any exponent is exact."""
_LN2_LOW = {FLOAT32: -2.1219444005469057e-4, FLOAT64: 1.9082149292705877e-10}
_EXP_SERIES = [1 / math.factorial(i + 2) for i in range(12)]


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Lowest degree first."""
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total.times_plus(x, coefficient)
    return total


@cache
def _fit(function: Callable[[float], float], low: float, high: float, degree: int) -> list[float]:
    """Interpolation at Chebyshev's points, which is close to the best polynomial. Precise enough for float32."""
    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, domain=(low, high))
    return list(fit.convert(kind=np.polynomial.Polynomial).coef)


def _same_size_integer(x: Value) -> np.dtype:
    return np.dtype(f"int{8 * x.dtype.itemsize}")


def _nearest_power(x: Value, factor: float, scaled_by: Value | None = None) -> tuple[Value, Value]:
    """Returns n, the integer nearest to x * factor, and 2**(n + scaled_by).

    For the exponent just below the normal range that power is 0, so clamping x there flushes without a comparison.
    """
    info = np.finfo(x.dtype)
    # Adding this rounds to an integer, and leaves the biased exponent of 2**n in the low bits.
    magic = 1.5 * 2.0**info.nmant + (info.maxexp - 1)
    shifted = x.times_plus(factor, magic)
    bits = (shifted if scaled_by is None else shifted + scaled_by).bits_as(_same_size_integer(x))
    return shifted - magic, (bits << info.nmant).bits_as(x.dtype)


def _exp_remainder(r: float) -> float:
    """(e**r - 1 - r) / r**2"""
    return float(np.polynomial.polynomial.polyval(r, _EXP_SERIES))


def _exp_parts(x: Value, terms: int = 12, scaled_by: Value | None = None) -> tuple[Value, Value]:
    """Writes x as n ln 2 + r with |r| <= ln 2 / 2 = 0.3466, and returns 2**(n + scaled_by) and e**r - 1."""
    n, power = _nearest_power(x, 1 / math.log(2), scaled_by)
    r = n.times_plus(-_LN2_LOW[x.dtype], n.times_plus(-_LN2_HIGH[x.dtype], x))
    series = _fit(_exp_remainder, -0.3466, 0.3466, 4) if x.dtype == FLOAT32 else _EXP_SERIES[:terms]
    return power, (r * r).times_plus(_polynomial(r, series), r)


def exp_of_negative(x: Value) -> Value:
    """e**x for x <= 0. Results well below the smallest normal number are 0, since denormals are slow on many CPUs."""
    power, rest = _exp_parts(x.at_least(math.log(np.finfo(x.dtype).tiny / 2)))
    return power.times_plus(rest, power)


def exp(x: Value) -> Value:
    """Overflows and underflows just where the exact result does.

    Near those ends 2**n is itself out of range, so it is built 2**64 times too large or 4 times too small, and a last
    multiplication puts that right.
    """
    info, negative = np.finfo(x.dtype), x < 0
    limited = x.at_least(math.log(info.smallest_subnormal) - 2).at_most(math.log(info.max) + 1)
    power, rest = _exp_parts(limited, scaled_by=negative.choose(x.like(64), -2))
    return power.times_plus(rest, power) * negative.choose(x.like(2.0**-64), 4)


def _expm1_of_negative(x: Value) -> Value:
    power, rest = _exp_parts(x.at_least(-40))  # e**-40 - 1 is -1 even in float64
    return power.times_plus(rest, power - 1)


def _atanh_tail(s: Value, terms: int) -> Value:
    """(2 atanh(s) - 2 s) / s"""
    return s * s * _polynomial(s * s, [2 / (2 * i + 3) for i in range(terms)])


def log(x: Value, terms: int = 0) -> Value:
    info, integer = np.finfo(x.dtype), _same_size_integer(x)
    denormal = x < float(info.tiny)
    bits = denormal.choose(x * 2.0**64, x).bits_as(integer)
    # Splits x into 2**n (1 + f) with 1 + f between sqrt(1/2) and sqrt(2).
    scaled = (bits - int(x.dtype.type(math.sqrt(0.5)).view(integer))) & -(1 << info.nmant)
    f = (bits - scaled).bits_as(x.dtype) - 1
    n = convert(convert(scaled >> info.nmant, INT32), x.dtype) - denormal.choose(x.like(64), 0)
    s = f / (f + 2)
    mantissa_log = s.times_plus(_atanh_tail(s, terms or (4 if x.dtype == FLOAT32 else 10)) - f, f)  # 2s = f - sf
    logarithm = n.times_plus(_LN2_HIGH[x.dtype], n.times_plus(_LN2_LOW[x.dtype], mantissa_log))
    return (x > 0).choose((x < math.inf).choose(logarithm, x), x.equals(0).choose(x.like(-math.inf), math.nan))


def sigmoid(x: Value) -> Value:
    decay = exp_of_negative(-abs(x))
    return (x < 0).choose(decay, 1) / (decay + 1)


def tanh(x: Value) -> Value:
    expm1 = _expm1_of_negative(abs(x) * -2)
    return (expm1 / (expm1 + 2)).intrinsic("copysign", x)


def elu(x: Value, alpha: Value) -> Value:
    return (x < 0).choose(alpha * _expm1_of_negative(x.at_most(0)), x)


def softplus(x: Value) -> Value:
    decay = exp_of_negative(-abs(x))
    s = decay / (decay + 2)
    return x.at_least(0) + s.times_plus(_atanh_tail(s, 7 if x.dtype == FLOAT32 else 16) - decay, decay)


def _gated(x: Value, gate: Value) -> Value:
    """x * gate, for a gate that has reached 0 long before x = -1e4. Clamping x there makes -inf give 0, and not NaN."""
    return x.at_least(-1e4) * gate


def silu(x: Value) -> Value:
    return _gated(x, sigmoid(x))


def mish(x: Value) -> Value:
    """tanh(log(1 + e**x)) as a ratio of polynomials in e**-|x|."""
    decay = exp_of_negative(-abs(x))
    above = (x < 0).choose(decay * (decay + 2), decay.times_plus(2, 1))
    return _gated(x, above / (x < 0).choose(1, decay * decay).times_plus(2, above))


def gelu_tanh(x: Value) -> Value:
    scale = 2 * math.sqrt(2 / math.pi)
    return _gated(x, sigmoid(x * (x * x).times_plus(0.044715 * scale, scale)))


def _lane_by_lane(name: str, *operands: Value) -> Value:
    """A function of the C library, for where float64 needs more than a short polynomial."""
    result = operands[0]
    for lane in range(result.lanes):
        scalars = [operand.lane(lane).raw for operand in operands]
        scalar = call_external(result.code, name, scalars[0].type, *scalars)
        result = result.with_lane(lane, Value(result.code, scalar, FLOAT64))
    return result


_TAIL_END = math.sqrt(2 * 127 * math.log(2))
"""Where exp(-z**2 / 2) leaves float32's normal range."""


def _tail_ratio(t: float) -> float:
    """The p of `_normal_tail`."""
    return math.erfc(math.sqrt(8) * (1 / t - 1)) / 2 * math.exp(8 * (1 / t - 1) ** 2) / t


def _normal_tail(z: Value) -> Value:
    """The chance that a standard normal variable exceeds a float32 z, from 0 to `_TAIL_END`, where it gives 0.

    That is exp(-z**2 / 2) t p(t) for t = 4 / (z + 4), with a p that a polynomial fits closely. Rounding z**2 has
    lost the digits that `exp` saves by splitting ln 2 in two, so this takes the cheaper way, through 2**x.
    """
    square, factor = z * z, -1 / (2 * math.log(2))
    n, power = _nearest_power(square, factor)
    gaussian = _polynomial(square.times_plus(factor, -n), _fit(math.exp2, -0.5, 0.5, 5)) * power
    t = z.like(4) / (z + 4)
    return gaussian * t * _polynomial(t, _fit(_tail_ratio, 0.23, 1, 8))


def gelu(x: Value) -> Value:
    if x.dtype == FLOAT64:
        return _gated(x, _lane_by_lane("erfc", x * -math.sqrt(0.5)) * 0.5)
    z = abs(x).at_most(_TAIL_END)
    return (-z).times_plus(_normal_tail(z), x.at_least(0))


def _erf_ratio(square: float) -> float:
    return math.erf(math.sqrt(square)) / math.sqrt(square)


def erf(x: Value) -> Value:
    if x.dtype == FLOAT64:
        return _lane_by_lane("erf", x)
    near = x * _polynomial(x * x, _fit(_erf_ratio, 0, 1, 6))
    tail = _normal_tail((abs(x) * math.sqrt(2)).at_most(_TAIL_END))
    return (abs(x) < 1).choose(near, tail.times_plus(-2, 1).intrinsic("copysign", x))


def power(base: Value, exponent: Value) -> Value:
    """C's pow. For float32 it is exp(y log x) to 11 digits in float64, so that results such as 3**2 come out exact."""
    if base.dtype == FLOAT64:
        return _lane_by_lane("pow", base, exponent)
    product = convert(exponent, FLOAT64) * log(convert(abs(base), FLOAT64), terms=6)
    scale, rest = _exp_parts(product.at_least(-150).at_most(150), terms=8)
    magnitude = abs(base).equals(1).choose(1, convert(scale.times_plus(rest, scale), FLOAT32))
    whole, half = exponent.intrinsic("rint").equals(exponent), exponent * 0.5
    signed = (whole & half.intrinsic("rint").differs(half)).choose(magnitude.intrinsic("copysign", base), magnitude)
    undefined = (base < 0) & (base > -math.inf) & ~whole
    return exponent.equals(0).choose(1, undefined.choose(math.nan, signed))


_ALL: tuple[Callable[..., Value], ...] = exp, log, sigmoid, tanh, elu, softplus, silu, mish, gelu, gelu_tanh, erf
FUNCTIONS = {function.__name__: function for function in _ALL}
