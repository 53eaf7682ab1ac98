"""The loops themselves. Each works on a block of rows and columns, at byte addresses."""

import cmath
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import register_jitable

from ...primitives.dtypes import DType
from ..runtime.numba_kernels import Words, accessors

Loop = Callable[[Words, Words], None]
Scalar = Callable[[Any, Any, Any], Any]
"""Of the running value and up to two more."""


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


for _helper in (_sigmoid, _softplus, _gated):
    register_jitable(error_model="numpy")(_helper)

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
}


def saturating(source: DType, target: DType) -> Scalar:
    least, most = target.type(np.iinfo(target).min), target.type(np.iinfo(target).max)
    narrow = target.type
    if source.kind == "f":
        low, beyond = float(least), float(int(most) + 1)
        return lambda x, _, __: (
            narrow(0) if x != x else least if x <= low else most if np.rint(x) >= beyond else narrow(np.rint(x))
        )
    low, high = source.type(max(int(least), np.iinfo(source).min)), source.type(min(int(most), np.iinfo(source).max))
    return lambda x, _, __: least if x < low else most if x > high else narrow(x)


def elementwise(scalar: Scalar, source: DType, target: DType) -> Loop:
    """Takes rows and columns, then (address, row step, column step) for the target and for three sources."""
    (read, _), (_, write) = accessors(source), accessors(target)
    function = register_jitable(error_model="numpy")(scalar)

    def loop(p: Words, _: Words) -> None:
        for i in range(p[0]):
            for j in range(p[1]):
                first = read(p[5] + i * p[6] + j * p[7])
                second = read(p[8] + i * p[9] + j * p[10])
                write(p[2] + i * p[3] + j * p[4], function(first, second, read(p[11] + i * p[12] + j * p[13])))

    return loop


def accumulate(a: DType, b: DType, total: DType) -> Loop:
    """Takes `plan.Products`, and adds to dense rows of sums."""
    (read_a, _), (read_b, _), (read, write) = accessors(a), accessors(b), accessors(total)
    widen, size = total.type, total.itemsize

    def loop(p: Words, _: Words) -> None:
        rows, columns, depth, sums, sums_row = p[0], p[1], p[2], p[3], p[4]
        a_start, a_row, a_depth, b_start, b_depth, b_column = p[5], p[6], p[7], p[8], p[9], p[10]
        for i in range(rows):
            if 0 <= p[11] + i * p[12] < p[13]:
                for k in range(depth):
                    factor = widen(read_a(a_start + i * a_row + k * a_depth))
                    for j in range(columns):
                        at = sums + i * sums_row + j * size
                        write(at, read(at) + factor * widen(read_b(b_start + k * b_depth + j * b_column)))

    return loop
