"""The inverse trigonometric functions."""

import math

import numpy as np

from ..builder import Builder
from ..values import Value
from .coefficients import ARCSIN, ARCTAN
from .floats import bits_of, is_between, polynomial, with_sign

_TAN_OF_AN_EIGHTH = math.tan(math.pi / 8)


def _small_arcsin(x: Value) -> tuple[Value, Value]:
    """Whether |x| > 1/2, and an angle: arccos|x| / 2 if so, and otherwise arcsin|x|."""
    size = abs(x)
    steep = size > 0.5
    square = steep.choose(size.times_plus(-0.5, 0.5), x * x)
    sine = steep.choose(square.intrinsic("sqrt"), size)
    return steep, (sine * square).times_plus(polynomial(square, ARCSIN), sine)


def arcsin(k: Builder, x: Value) -> Value:
    steep, angle = _small_arcsin(x)
    return with_sign(steep.choose(angle.times_plus(-2, math.pi / 2), angle), x)


def arccos(k: Builder, x: Value) -> Value:
    steep, angle = _small_arcsin(x)
    angle = with_sign(angle, x)
    return steep.choose(angle.times_plus(2, (x < 0).choose(x.like(math.pi), 0)), math.pi / 2 - angle)


def _first_quadrant(y: Value, x: Value) -> Value:
    """The angle of a point, from the nearest of the two axes and the diagonal. That takes one division."""
    flat, steep = y <= x * _TAN_OF_AN_EIGHTH, x < y * _TAN_OF_AN_EIGHTH
    tangent = flat.choose(y, steep.choose(-x, y - x)) / flat.choose(x, steep.choose(y, y + x))
    square, nearest = tangent * tangent, flat.choose(0, steep.choose(x.like(math.pi / 2), math.pi / 4))
    return nearest + (tangent * square).times_plus(polynomial(square, ARCTAN), tangent)


def arctan(k: Builder, x: Value) -> Value:
    return with_sign(_first_quadrant(abs(x), x.like(1)), x)


def arctan2(k: Builder, y: Value, x: Value) -> Value:
    info, sides = np.finfo(x.dtype), [abs(y), abs(x)]
    total = sides[0] + sides[1]

    def in_range() -> list[Value]:
        """A point in the same direction. That of the origin is along the x axis."""
        factor = (total < 1).choose(x.like(2.0**64), 2.0**-64)
        factor = (sides[0].equals(math.inf) | sides[1].equals(math.inf)).choose(0, factor)
        up, along = [each.equals(math.inf).choose(1, each * factor) for each in sides]
        return [up, total.equals(0).choose(1, along)]

    angle = _first_quadrant(*k.patched(sides, ~is_between(total, info.tiny / info.eps, info.max), in_range))
    return with_sign((bits_of(x) < 0).choose(math.pi - angle, angle), y)
