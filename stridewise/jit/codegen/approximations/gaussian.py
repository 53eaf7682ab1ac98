"""The functions of the normal distribution."""

import math

import numpy as np

from ....primitives.dtypes import FLOAT32
from ..builder import Builder
from ..values import Value
from .coefficients import CENTRED_NORMAL_TAIL, ERF, NORMAL_TAIL, ROUGH_EXP2
from .floats import horner, nearest_power, polynomial, with_sign


def _within_tail(z: Value) -> Value:
    """Clamps z where exp(-z**2 / 2) leaves the normal range."""
    return z.at_most(math.sqrt(2 * (np.finfo(z.dtype).maxexp - 1) * math.log(2)))


def _normal_tail(z: Value) -> Value:
    """The chance that a standard normal variable exceeds z, from 0 to the end of `_within_tail`, where it gives 0.

    That is exp(-z**2 / 2) t p(t) for t = 4 / (z + 4), with a p that a polynomial fits closely. Rounding z**2 has
    lost the digits that `exp` saves by splitting ln 2 in two, so this takes the cheaper way, through 2**x.
    """
    square, factor = z * z, -1 / (2 * math.log(2))
    n, power = nearest_power(square, factor)
    gaussian = polynomial(square.times_plus(factor, -n), ROUGH_EXP2) * power
    t = z.like(4) / (z + 4)
    ratio = horner(t, NORMAL_TAIL[FLOAT32]) if z.dtype == FLOAT32 else polynomial(t - 0.5, CENTRED_NORMAL_TAIL)
    return gaussian * t * ratio


def gelu(k: Builder, x: Value) -> Value:
    z = _within_tail(abs(x))
    return (-z).times_plus(_normal_tail(z), x.at_least(0))


def erf(k: Builder, x: Value) -> Value:
    near = x.times_plus(polynomial(x * x, ERF), x)
    tail = _normal_tail(_within_tail(abs(x) * math.sqrt(2)))
    return (abs(x) < 1).choose(near, with_sign(tail.times_plus(-2, 1), x))
