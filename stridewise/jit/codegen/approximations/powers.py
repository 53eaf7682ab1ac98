"""Powers and roots."""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from ..builder import Builder
from ..values import Value
from .coefficients import CBRT, EXP, FINE_LOG
from .exponentials import LN2_HIGH, LN2_LOW, exponential
from .floats import bits_of, horner, is_between, nearest_power, polynomial, with_sign
from .logarithms import binade_of

_SHORTCUTS: dict[float, Callable[[Value], Value]] = {
    0.5: lambda x: x.equals(-math.inf).choose(math.inf, (x + 0).intrinsic("sqrt")),
    3: lambda x: x * x * x,
    -1: lambda x: x.like(1) / x,
}
"""The common exponents besides 2."""


def _plus_product(addend: Value, a: Value, b: Value | float) -> tuple[Value, Value]:
    """addend + a b, and what rounding that lost. The addend is 0 or the larger term."""
    total = a.times_plus(b, addend)
    return total, a.times_plus(b, addend - total)


def _fine_log(k: Builder, x: Value) -> tuple[Value, Value]:
    """log(x) as a sum of two, with 11 more bits than one float: an exponential magnifies its error 700 times.

    It is n ln 2 + 2 s + s**3 (2/3 + s**2 p), as in `logarithms.py`, where all but the last term keep what they lose.
    """
    n, f, _ = binade_of(k, x)
    inverse = f.like(1) / (f + 2)
    s = f * inverse
    s_lost = (-s).times_plus(f, s.times_plus(-2, f)) * inverse
    square = s * s
    cube = square * s
    cube_lost = s.times_plus(s, -square).times_plus(s, square.times_plus(s, -cube))
    two_thirds = float(x.dtype.type(2 / 3))
    series, series_lost = _plus_product(x.like(two_thirds), square, polynomial(square, FINE_LOG))
    series_lost += float(Fraction(2, 3) - Fraction(two_thirds))
    linear, linear_lost = _plus_product(n * LN2_HIGH[x.dtype], s, 2)
    high, lost = _plus_product(linear, cube, series)
    slope = square.times_plus(2.06, 2)  # that of 2 atanh(s), closely enough
    low = s_lost.times_plus(slope, n.times_plus(LN2_LOW[x.dtype], linear_lost))
    return high, cube.times_plus(series_lost, cube_lost.times_plus(series, low)) + lost


def _any_power(k: Builder, base: Value, exponent: Value) -> Value:
    """Off by well under an ulp, so that results such as 10**5 come out exact."""
    high, low = _fine_log(k, abs(base))
    product = exponent * high
    lost = (abs(product) < 1000).choose(exponent.times_plus(low, exponent.times_plus(high, -product)), 0)

    def fraction(x: Value, n: Value) -> Value:
        r_high, r_low = n.times_plus(-LN2_HIGH[x.dtype], x), n.times_plus(-LN2_LOW[x.dtype], lost)
        r, linear = r_high + r_low, r_high + 1
        return linear + (r * r).times_plus(polynomial(r, EXP), (1 - linear) + r_high + r_low)

    size = exponential(k, product, 1 / math.log(2), fraction)

    def unusual() -> list[Value]:
        whole, half = exponent.intrinsic("rint").equals(exponent), exponent * 0.5
        result = (base.equals(1) | exponent.equals(0) | (base.equals(-1) & whole)).choose(1, size)
        result = (whole & half.intrinsic("rint").differs(half)).choose(with_sign(result, base), result)
        return [((base < 0) & (base > -math.inf) & ~whole).choose(math.nan, result)]

    return k.patched([size], (bits_of(base) < 0) | product.differs(product), unusual)[0]


def power(k: Builder, base: Value, exponent: Value) -> Value:
    """C's pow. A vector whose exponents are all common ones skips the logarithm."""
    result, left = k.variable(base * base), exponent.differs(2)
    with k.when(left.any()):
        for number, shortcut in _SHORTCUTS.items():
            with k.when(exponent.equals(number).any()):
                result.value = exponent.equals(number).choose(shortcut(base), result.value)
            left &= exponent.differs(number)
        with k.when(left.any()):
            result.value = left.choose(_any_power(k, base, exponent), result.value)
    return result.value


def cbrt(k: Builder, x: Value) -> Value:
    """With |x| = 2**(3 n + j) (1 + f), a guess at the root of 2**j (1 + f) gets one of Newton's steps."""
    exponent, f, _ = binade_of(k, abs(x))
    n, scale = nearest_power(exponent, 1 / 3)
    j = n.times_plus(-3, exponent)

    def power_of(base: float) -> Value:
        """base**j, by the parabola through j = -1, 0 and 1."""
        return horner(j, [1, (base - 1 / base) / 2, (base + 1 / base) / 2 - 1])

    guess = polynomial(f, CBRT) * power_of(2 ** (1 / 3))
    square = guess * guess
    root = guess - square.times_plus(guess, (-1 - f) * power_of(2)) / (square * 3)
    return (abs(exponent) < math.inf).choose(with_sign(root * scale, x), x)


def sum_of_squares(k: Builder, a: Value, b: Value) -> list[Value]:
    """Of a / scale and b / scale, and then that scale: a power of two that keeps the sum in range."""
    info, squares = np.finfo(a.dtype), a.times_plus(a, b * b)

    def rescaled() -> list[Value]:
        small, large = squares < 1, 2.0 ** (3 * info.maxexp // 4)
        x, y = [each * small.choose(a.like(large), 1 / large) for each in (a, b)]
        infinite = abs(a).equals(math.inf) | abs(b).equals(math.inf)  # even beside a NaN
        return [infinite.choose(math.inf, x.times_plus(x, y * y)), small.choose(a.like(1 / large), large)]

    return k.patched([squares, a.like(1)], ~is_between(squares, info.tiny / info.eps, info.max), rescaled)


def hypot(k: Builder, a: Value, b: Value) -> Value:
    total, scale = sum_of_squares(k, a, b)
    return total.intrinsic("sqrt") * scale
