"""Functions of complex numbers, from those of their parts x and y.

The error is a few ulps of the result's modulus. Branch cuts, infinities and NaN are as in Annex G of C99, like NumPy's.
The inverse functions use the formulas of Kahan's "Branch cuts for complex elementary functions".
"""

import math
from collections.abc import Callable

import numpy as np

from ....primitives.dtypes import COMPLEX128
from ..builder import Builder
from ..conversion import convert
from ..values import Value, from_parts, parts_of
from . import exponentials, logarithms
from .angles import arctan2
from .floats import bits_of, is_between, with_sign
from .powers import hypot, sum_of_squares
from .trigonometric import sine_and_cosine

_Parts = tuple[Value, Value]
_OnParts = Callable[[Builder, Value, Value], _Parts]


def _sign(k: Builder, x: Value, y: Value) -> _Parts:
    size = hypot(k, x, y)

    def unusual() -> list[Value]:
        along_x, along_y = abs(x).equals(math.inf), abs(y).equals(math.inf)
        on_axis = along_x.choose(with_sign(x.like(1), x), 0), along_x.choose(0, with_sign(y.like(1), y))
        return [size.equals(0).choose(0, (along_x & along_y).choose(math.nan, each)) for each in on_axis]

    real, imaginary = k.patched([x / size, y / size], size.equals(0) | size.equals(math.inf), unusual)
    return real, imaginary


def _sqrt(k: Builder, x: Value, y: Value) -> _Parts:
    info, squares = np.finfo(x.dtype), x.times_plus(x, y * y)

    def parts(x: Value, y: Value, size: Value) -> list[Value]:
        """The larger part of the root, and the size of the other."""
        larger = ((abs(x) + size) * 0.5).intrinsic("sqrt")
        return [larger, abs(y) / (larger + larger)]

    def unusual() -> list[Value]:
        root_of_scale = (squares < 1).choose(x.like(2.0**info.nmant), 0.5)
        scaled = [each * (root_of_scale * root_of_scale) for each in (x, y)]
        found = [each / root_of_scale for each in parts(scaled[0], scaled[1], hypot(k, *scaled))]
        return [abs(y).equals(math.inf).choose(math.inf, (x.equals(0) & y.equals(0)).choose(0, each)) for each in found]

    usual = parts(x, y, squares.intrinsic("sqrt"))
    larger, smaller = k.patched(usual, ~is_between(squares, info.tiny / info.eps, info.max), unusual)
    return (x < 0).choose(smaller, larger), with_sign((x < 0).choose(larger, smaller), y)


def _halved_if_large(x: Value) -> _Parts:
    """Whether e**|x| nearly overflows, which its product with a sine need not, and then x / 2 in place of x."""
    large = abs(x) > math.log(np.finfo(x.dtype).max) - 1
    return large, large.choose(x * 0.5, x)


def _times_wave(size: Value, wave: Value, factor: Value) -> Value:
    """The product of all three, which is 0 if one of the first two is, even beside an infinity or NaN."""
    return wave.equals(0).choose(
        wave * with_sign(size.like(1), size), size.equals(0).choose(size, size * wave * factor)
    )


def _infinite_if_lost(x: Value, y: Value, part: Value) -> Value:
    """An infinite size stays so in the real part, even if its direction is unknown."""
    return (x.equals(math.inf) & ~(abs(y) < math.inf)).choose(math.inf, part)


def _exp(k: Builder, x: Value, y: Value) -> _Parts:
    sine, cosine = sine_and_cosine(k, y)
    size = exponentials.exp(k, x)

    def unusual() -> list[Value]:
        large, half = _halved_if_large(x)
        root = exponentials.exp(k, half)
        real, imaginary = [_times_wave(root, wave, large.choose(root, 1)) for wave in (cosine, sine)]
        lost = (x > -math.inf) & sine.differs(sine)
        return [_infinite_if_lost(x, y, lost.choose(math.nan, real)), lost.choose(math.nan, imaginary)]

    real, imaginary = k.patched([size * cosine, size * sine], ~(size + abs(y) < math.inf), unusual)
    return real, imaginary


def _expm1(k: Builder, x: Value, y: Value) -> _Parts:
    """cos(y) - 1 is -2 sin(y / 2)**2, which does not cancel."""
    (sine, cosine), (half_sine, _) = sine_and_cosine(k, y), sine_and_cosine(k, y * 0.5)
    return exponentials.expm1(k, x) * cosine - half_sine * half_sine * 2, exponentials.exp(k, x) * sine


def _hyperbolic_factors(k: Builder, x: Value) -> tuple[Value, Value, Value]:
    """sinh(x) and cosh(x), both over the third value."""
    large, x = _halved_if_large(x)
    cosh = exponentials.cosh(k, x)
    return exponentials.sinh(k, x), cosh, large.choose(cosh * 2, 1)


def _sinh(k: Builder, x: Value, y: Value) -> _Parts:
    (sinh, cosh, factor), (sine, cosine) = _hyperbolic_factors(k, x), sine_and_cosine(k, y)
    return _infinite_if_lost(abs(x), y, _times_wave(sinh, cosine, factor)), _times_wave(cosh, sine, factor)


def _cosh(k: Builder, x: Value, y: Value) -> _Parts:
    (sinh, cosh, factor), (sine, cosine) = _hyperbolic_factors(k, x), sine_and_cosine(k, y)
    return _infinite_if_lost(abs(x), y, _times_wave(cosh, cosine, factor)), _times_wave(sinh, sine, factor)


def _tanh(k: Builder, x: Value, y: Value) -> _Parts:
    """(sinh x cosh x + i sin y cos y) / (sinh(x)**2 + cos(y)**2), in which nothing cancels."""
    flat = abs(x) > math.log(np.finfo(x.dtype).max) / 2  # the imaginary part is then about the least normal number
    sinh, (sine, cosine) = exponentials.sinh(k, flat.choose(0, x)), sine_and_cosine(k, y)
    size, cosh = sinh.times_plus(sinh, cosine * cosine), sinh.times_plus(sinh, 1).intrinsic("sqrt")
    real, imaginary = x.equals(0).choose(x, sinh * cosh / size), y.equals(0).choose(y, sine * cosine / size)
    far = flat & (abs(x).equals(math.inf) | (abs(y) < math.inf))
    return far.choose(with_sign(x.like(1), x), real), far.choose(with_sign(x.like(0), imaginary), imaginary)


def _log(k: Builder, x: Value, y: Value) -> _Parts:
    squares, scale = sum_of_squares(k, x, y)
    # Near the unit circle the logarithm is small, so what rounding took from the squares counts.
    steep = abs(y) > abs(x)
    larger, smaller = steep.choose(y, x), steep.choose(x, y)
    lost = smaller.times_plus(smaller, larger.times_plus(larger, -1)) - (squares - 1)
    near = is_between(squares, 0.5, 2) & scale.equals(1)
    of_scale = convert((bits_of(scale) - bits_of(x.like(1))) >> np.finfo(x.dtype).nmant, np.dtype("int32"))
    twice = logarithms.log(k, squares) + near.choose(lost, 0)
    return convert(of_scale, x.dtype).times_plus(math.log(2), twice * 0.5), arctan2(k, y, x)


def _log1p(k: Builder, x: Value, y: Value) -> _Parts:
    """Near 0, what rounding took from 1 + x counts, by the slope of the logarithm."""
    rounded = x + 1
    real, imaginary = _log(k, rounded, y)
    correction = (x - (rounded - 1)) * rounded / rounded.times_plus(rounded, y * y)
    return (abs(x) + abs(y) < 0.75).choose(real + correction, real), imaginary


def _in_base(base: float) -> _OnParts:
    def logarithm(k: Builder, x: Value, y: Value) -> _Parts:
        real, imaginary = _log(k, x, y)
        return real * (1 / math.log(base)), imaginary * (1 / math.log(base))

    return logarithm


def _is_far(x: Value, y: Value) -> Value:
    """Whether 1 is lost beside the number, or it is not finite."""
    return ~(abs(x) + abs(y) < 1 / np.finfo(x.dtype).eps)


def _arcsin_or_arccos(k: Builder, x: Value, y: Value, is_arcsin: bool) -> _Parts:
    (a, b), (c, d) = _sqrt(k, 1 - x, -y), _sqrt(k, x + 1, y)
    angle = arctan2(k, x, a * c - b * d) if is_arcsin else arctan2(k, a, c) * 2

    def far() -> list[Value]:
        """There the sine is half an exponential."""
        size, angle = _log(k, *((abs(y), x) if is_arcsin else (x, abs(y))))
        return [x.equals(0).choose(x if is_arcsin else x.like(math.pi / 2), angle), size + math.log(2)]

    angle, size = k.patched([angle, logarithms.arcsinh(k, a * d - b * c)], _is_far(x, y), far)
    return angle, with_sign(size, y if is_arcsin else -y)


def _arcsin(k: Builder, x: Value, y: Value) -> _Parts:
    return _arcsin_or_arccos(k, x, y, is_arcsin=True)


def _arccos(k: Builder, x: Value, y: Value) -> _Parts:
    return _arcsin_or_arccos(k, x, y, is_arcsin=False)


def _arccosh(k: Builder, x: Value, y: Value) -> _Parts:
    angle, size = _arccos(k, x, y)
    return abs(size), with_sign(angle, y)


def _arctanh(k: Builder, x: Value, y: Value) -> _Parts:
    info, right = np.finfo(x.dtype), abs(x)
    squares = (1 - right).times_plus(1 - right, y * y)  # of the distance from the pole at 1

    def unusual() -> list[Value]:
        """Far away the real part is that of 1 / z. Next to the pole the distance is |y|."""
        size = hypot(k, x * 0.5, y * 0.5)
        far = size.equals(math.inf).choose(0, right * 0.25 / size / size)
        near = (math.log(2) - logarithms.log(k, abs(y))) * 0.5
        angle = (size.differs(size) | y.differs(y)).choose(math.nan, with_sign(x.like(math.pi / 2), y))
        at_pole = with_sign(y.equals(0).choose(0, x.like(math.pi / 4)), y)
        return [x.equals(0).choose(0, (squares < 1).choose(near, far)), (squares < 1).choose(at_pole, angle)]

    usual = logarithms.log1p(k, right * 4 / squares) * 0.25, arctan2(k, y * 2, (1 - right) * (right + 1) - y * y) * 0.5
    real, imaginary = k.patched(usual, _is_far(x, y) | (squares < info.tiny / info.eps), unusual)
    return with_sign(real, x), imaginary


def _mirrored(odd: _OnParts) -> _OnParts:
    """From f to -i f(i z), as from sinh to sin. For an odd function that is to swap the parts before and after."""

    def mirrored(k: Builder, x: Value, y: Value) -> _Parts:
        imaginary, real = odd(k, y, x)
        return real, imaginary

    return mirrored


def _whole(function: _OnParts) -> Callable[[Builder, Value], Value]:
    return lambda k, z: from_parts(*function(k, *parts_of(z)))


def _in_double(function: _OnParts) -> Callable[[Builder, Value], Value]:
    """For a formula whose own roundings or overflows would show in complex64."""
    return lambda k, z: convert(_whole(function)(k, convert(z, COMPLEX128)), z.dtype)


# fmt: off
_ON_PARTS: dict[str, _OnParts] = {
    "sign": _sign, "sqrt": _sqrt, "exp": _exp,
    "log": _log, "log1p": _log1p, "log2": _in_base(2), "log10": _in_base(10),
    "sinh": _sinh, "cosh": _cosh, "tanh": _tanh,
    "sin": _mirrored(_sinh), "cos": lambda k, x, y: _cosh(k, -y, x), "tan": _mirrored(_tanh),
    "arcsin": _arcsin, "arccos": _arccos, "arctan": _mirrored(_arctanh),
    "arcsinh": _mirrored(_arcsin), "arccosh": _arccosh, "arctanh": _arctanh,
}
# fmt: on
FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: _whole(function) for name, function in _ON_PARTS.items()},
    "abs": lambda k, z: hypot(k, *parts_of(z)),
    "exp2": _in_double(lambda k, x, y: _exp(k, x * math.log(2), y * math.log(2))),
    "expm1": _in_double(_expm1),
}
"""Each takes a `Builder` and the step's arguments."""
