"""The activations that are built on e**-|x|, which cannot overflow."""

import math

from ..builder import Builder
from ..values import Value
from .coefficients import WIDE_LOG
from .exponentials import exp_of_negative, expm1_of_negative
from .floats import polynomial


def sigmoid(k: Builder, x: Value) -> Value:
    decay = exp_of_negative(-abs(x))
    return (x < 0).choose(decay, 1) / (decay + 1)


def elu(k: Builder, x: Value, alpha: Value) -> Value:
    return (x < 0).choose(alpha * expm1_of_negative(x.at_most(0)), x)


def _softening(x: Value) -> Value:
    """log(1 + e**-|x|), as in `logarithms.py`."""
    decay = exp_of_negative(-abs(x))
    s = decay / (decay + 2)
    square = s * s
    return s.times_plus(square.times_plus(polynomial(square, WIDE_LOG), -decay), decay)


def softplus(k: Builder, x: Value) -> Value:
    return x.at_least(0) + _softening(x)


def logaddexp(k: Builder, a: Value, b: Value) -> Value:
    return a.at_least(b) + _softening(a.equals(b).choose(0, a - b))  # equal infinities have no difference


def _gated(x: Value, gate: Value) -> Value:
    """x * gate, for a gate that has reached 0 long before x = -1e4. Clamping x there makes -inf give 0, and not NaN."""
    return x.at_least(-1e4) * gate


def silu(k: Builder, x: Value) -> Value:
    return _gated(x, sigmoid(k, x))


def mish(k: Builder, x: Value) -> Value:
    """tanh(log(1 + e**x)) as a ratio of polynomials in e**-|x|."""
    decay = exp_of_negative(-abs(x))
    above = (x < 0).choose(decay * (decay + 2), decay.times_plus(2, 1))
    return _gated(x, above / (x < 0).choose(1, decay * decay).times_plus(2, above))


def gelu_tanh(k: Builder, x: Value) -> Value:
    scale = 2 * math.sqrt(2 / math.pi)
    return _gated(x, sigmoid(k, x * (x * x).times_plus(0.044715 * scale, scale)))
