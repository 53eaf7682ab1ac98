"""The logarithms and the inverse hyperbolic functions.

All write their argument as 2**n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2). Then log(1 + f) is 2 atanh(s) for
s = f / (f + 2), and 2 s = f - s f.
"""

import math
from typing import NamedTuple

import numpy as np

from ....primitives.dtypes import FLOAT32, FLOAT64, INT32
from ..builder import Builder
from ..conversion import convert
from ..values import Value
from .coefficients import LOG
from .exponentials import LN2_HIGH, LN2_LOW
from .floats import bits_of, is_between, pattern, polynomial, with_sign

_LOG2_E = {FLOAT32: (1.4426950216293335, 1.925963033500011e-8), FLOAT64: (1.4426950408889634, 2.0355273740931033e-17)}
_LOG10_E = {FLOAT32: (0.4342944920063019, -1.010305011872e-8), FLOAT64: (0.4342944819032518, 1.098319650216765e-17)}
_LOG10_2 = {FLOAT32: (0.301025390625, 4.605038981195214e-6), FLOAT64: (0.30102999566361177, 3.694239077158931e-13)}
"""Each as a sum of two. The first of this one has so few bits that its product with any exponent is exact."""


class Binade(NamedTuple):
    n: Value
    """Where the logarithm is infinite or NaN, this is that value and `f` is 0."""
    f: Value
    exponent_bits: Value
    """Those that a normal number loses on the way to 1 + f."""


def binade_of(k: Builder, x: Value) -> Binade:
    info = np.finfo(x.dtype)

    def unusual() -> list[Value]:
        subnormal = (x > 0) & (x < 1)
        limit = (x < 0).choose(math.nan, x.equals(0).choose(-math.inf, x))
        return [subnormal.choose(x * 2.0**64, 1), subnormal.choose(-64, limit)]

    normal, offset = k.patched([x, x.like(0)], ~is_between(x, info.tiny, info.max), unusual)
    bits = bits_of(normal)
    exponent_bits = (bits - pattern(math.sqrt(0.5), x.dtype)) & -(1 << info.nmant)
    exponent = exponent_bits >> info.nmant
    if k.isa.architecture == "x86_64" and "avx512dq" not in k.isa.features:  # which converts no vectors of int64
        exponent = convert(exponent_bits >> 8 * (x.dtype.itemsize - 4), INT32) >> info.nmant % 32
    return Binade(convert(exponent, x.dtype) + offset, (bits - exponent_bits).bits_as(x.dtype) - 1, exponent_bits)


def _excess(f: Value) -> tuple[Value, Value]:
    """Two factors of log(1 + f) - f."""
    s = f / (f + 2)
    square = s * s
    return s, square.times_plus(polynomial(square, LOG), -f)


def _natural(n: Value, f: Value) -> Value:
    s, factor = _excess(f)
    return n.times_plus(LN2_HIGH[f.dtype], n.times_plus(LN2_LOW[f.dtype], s.times_plus(factor, f)))


def log(k: Builder, x: Value) -> Value:
    n, f, _ = binade_of(k, x)
    return _natural(n, f)


def _in_base(f: Value, log_of_e: tuple[float, float], small: Value | float) -> Value:
    """The logarithm of 1 + f, plus something `small`. It is precise enough that powers of the base come out whole."""
    (s, factor), (high, low) = _excess(f), log_of_e
    return f.times_plus(high, (s * high).times_plus(factor, f.times_plus(low, small)))


def log2(k: Builder, x: Value) -> Value:
    n, f, _ = binade_of(k, x)
    return n + _in_base(f, _LOG2_E[x.dtype], 0)


def log10(k: Builder, x: Value) -> Value:
    (n, f, _), (high, low) = binade_of(k, x), _LOG10_2[x.dtype]
    return n.times_plus(high, _in_base(f, _LOG10_E[x.dtype], n * low))


def _log1p(k: Builder, x: Value, doubled: Value | None = None) -> Value:
    """Where `doubled`, the logarithm of 2 (1 + x)."""
    rounded = x + 1
    n, f, exponent_bits = binade_of(k, rounded)
    lost = x.like(1).at_most(x - (rounded - 1))  # the limit only keeps out the NaN that an infinity makes
    scale = (pattern(1, x.dtype) - exponent_bits).bits_as(x.dtype).at_least(0)  # 2**-n, or 0 if that is subnormal
    return _natural(n if doubled is None else doubled.choose(n + 1, n), lost.times_plus(scale, f))


def log1p(k: Builder, x: Value) -> Value:
    return with_sign(_log1p(k, x), x)


def _is_huge(x: Value) -> Value:
    """Whether adding 1 makes no difference. Squaring the others cannot overflow."""
    return x > 2.0 ** np.finfo(x.dtype).nmant


def arcsinh(k: Builder, x: Value) -> Value:
    size = abs(x)
    root_less_one, huge = size * size / (size.times_plus(size, 1).intrinsic("sqrt") + 1), _is_huge(size)
    return with_sign(_log1p(k, huge.choose(size, size + root_less_one), doubled=huge), x)


def arccosh(k: Builder, x: Value) -> Value:
    excess, huge = (x - 1).at_least(-1), _is_huge(x)  # the root is then NaN for all x below 1
    root = excess.times_plus(excess, excess + excess).intrinsic("sqrt")
    return _log1p(k, huge.choose(x, excess + root), doubled=huge)


def arctanh(k: Builder, x: Value) -> Value:
    size = abs(x)
    return _log1p(k, (size + size) / (1 - size)) * with_sign(x.like(0.5), x)
