"""Each step on single elements, as Python that Numba can compile. `jit:numba` declines a step that is not here."""

import cmath
import math
from collections.abc import Callable
from typing import Any

import numpy as np

Scalar = Callable[[Any, Any, Any], Any]
"""Takes three numbers: the running value, then the step's operand or parameters. It ignores those that it lacks."""


def _sigmoid(x: float) -> float:
    decay = math.exp(-abs(x))
    return (decay if x < 0 else 1.0) / (1.0 + decay)


def _integer_power(base: Any, exponent: Any, _: Any) -> Any:
    result, square, bits = np.uint64(1), np.uint64(base), np.uint64(exponent)
    while bits:
        if bits & np.uint64(1):
            result *= square
        square *= square
        bits >>= np.uint64(1)
    return result


def _softplus(x: float) -> float:
    return (0.0 if x < 0 else x) + math.log1p(math.exp(-abs(x)))


def _gated(x: float, gate: float) -> float:
    return 0.0 if gate == 0 else x * gate


def _unary(function: np.ufunc) -> Scalar:
    return lambda x, _, __: function(x)


def _binary(function: np.ufunc) -> Scalar:
    return lambda a, b, _: function(a, b)


def _in_float64(function: np.ufunc) -> Scalar:
    return lambda x, _, __: function(np.float64(x))


# fmt: off
_APPROXIMATED = (
    np.exp2, np.expm1, np.log2, np.log10, np.log1p, np.sin, np.cos, np.tan, np.arcsin, np.arccos, np.arctan,
    np.sinh, np.cosh, np.arcsinh, np.arccosh, np.arctanh,
)
_UNARY = np.floor, np.ceil, np.trunc, np.square, np.isnan, np.isinf, np.isfinite, np.signbit, np.logical_not, np.invert
_BINARY = (
    np.arctan2, np.hypot, np.copysign, np.fmax, np.fmin, np.logical_and, np.logical_or, np.logical_xor,
    np.bitwise_and, np.bitwise_or, np.bitwise_xor,
)
# fmt: on

HELPERS = _sigmoid, _softplus, _gated
"""What the functions below call, which Numba must be told of."""

SCALARS: dict[str, Scalar] = {
    "add": lambda a, b, _: a + b,
    "subtract": lambda a, b, _: a - b,
    "multiply": lambda a, b, _: a * b,
    "divide": lambda a, b, _: np.divide(a, b),
    "maximum": lambda a, b, _: a if a != a or np.greater_equal(a, b) else b,
    "minimum": lambda a, b, _: a if a != a or np.less_equal(a, b) else b,
    "power": lambda a, b, _: math.pow(np.float64(a), np.float64(b)),
    "integer_power": _integer_power,
    "equal": lambda a, b, _: a == b,
    "not_equal": lambda a, b, _: a != b,
    "less": lambda a, b, _: np.less(a, b),
    "less_equal": lambda a, b, _: np.less_equal(a, b),
    "greater": lambda a, b, _: np.greater(a, b),
    "greater_equal": lambda a, b, _: np.greater_equal(a, b),
    "relu": lambda x, zero, _: zero if x < zero else x,
    "clip": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "sigmoid": lambda x, _, __: _sigmoid(np.float64(x)),
    "tanh": lambda x, _, __: math.tanh(np.float64(x)),
    "complex_tanh": lambda x, _, __: cmath.tanh(np.complex128(x)),
    "gelu": lambda x, _, __: _gated(x, math.erfc(x * -math.sqrt(0.5)) / 2),
    "gelu_tanh": lambda x, _, __: _gated(x, _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))),
    "silu": lambda x, _, __: _gated(x, _sigmoid(np.float64(x))),
    "mish": lambda x, _, __: _gated(x, math.tanh(_softplus(np.float64(x)))),
    "hardswish": lambda x, _, __: _gated(x, np.minimum(np.maximum(np.float64(x) + 3, 0.0), 6.0) / 6),
    "hardsigmoid": lambda x, alpha, beta: np.minimum(np.maximum(np.float64(x) * alpha + beta, 0.0), 1.0),
    "softplus": lambda x, _, __: _softplus(np.float64(x)),
    "leaky_relu": lambda x, slope, _: x * slope if x < 0 else x,
    "prelu": lambda x, slope, _: x * slope if x < 0 else x,
    "elu": lambda x, alpha, _: alpha * math.expm1(np.float64(x)) if x < 0 else x,
    "exp": lambda x, _, __: math.exp(np.float64(x)),
    "log": lambda x, _, __: math.log(np.float64(x)),
    "erf": lambda x, _, __: math.erf(np.float64(x)),
    "sqrt": lambda x, _, __: math.sqrt(x),
    "reciprocal": lambda x, _, __: 1 / x,
    "abs": lambda x, _, __: np.abs(x),
    "negative": lambda x, _, __: -x,
    "round": lambda x, _, __: np.rint(x),
    "shift": lambda x, amount, _: x + amount,
    "divide_by": lambda x, divisor, _: x / divisor,
    "scale": lambda x, factor, _: x * factor,
    "add_scaled": lambda x, addend, factor: x + addend * factor,
    "convert": lambda x, _, __: x,
    **{function.__name__: _in_float64(function) for function in _APPROXIMATED},
    **{function.__name__: _unary(function) for function in _UNARY},
    **{function.__name__: _binary(function) for function in _BINARY},
}
