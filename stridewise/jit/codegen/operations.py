"""A problem's steps, on vectors."""

import math
import operator
from collections.abc import Callable, Sequence

from ...primitives.dtypes import BOOL, FLOAT32
from ...primitives.problem import Step
from . import approximations, complex_operations, division
from .approximations.floats import bits_of, with_sign
from .builder import Builder
from .conversion import cast, convert
from .narrowing import narrowed
from .values import Value

_COMPARISONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}


def maximum(a: Value, b: Value) -> Value:
    return b.differs(b).choose(b, a.at_least(b)) if a.dtype.kind == "f" else a.at_least(b)


def minimum(a: Value, b: Value) -> Value:
    return b.differs(b).choose(b, a.at_most(b)) if a.dtype.kind == "f" else a.at_most(b)


def _leaky(x: Value, slope: Value) -> Value:
    return (x < 0).choose(x * slope, x)


def _sign(x: Value) -> Value:
    return (x > 0).choose(1, (x < 0).choose(-1, abs(x)))


def _rounding(intrinsic: str) -> Callable[[Value], Value]:
    return lambda x: x.intrinsic(intrinsic) if x.dtype.kind == "f" else x


def _logical(combine: Callable[..., Value]) -> Callable[..., Value]:
    return lambda *values: combine(*[convert(each, BOOL) for each in values])


def _size_is(symbol: str) -> Callable[[Value], Value]:
    """Compares with infinity."""
    return lambda x: abs(x if x.dtype.kind == "f" else convert(x, FLOAT32)).compare(symbol, math.inf)


def _is_short(count: Value) -> Value:
    """Whether a shift leaves any bits. As in NumPy, a negative count is taken as a huge one."""
    return count.within(count.like(8 * count.dtype.itemsize))


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "add": lambda a, b: a | b if a.dtype == BOOL else a + b,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "maximum": maximum,
    "minimum": minimum,
    "relu": lambda x: x.at_least(0),
    "clip": lambda x, low, high: minimum(maximum(x, low), high),
    "leaky_relu": _leaky,
    "prelu": _leaky,
    "hardsigmoid": lambda x, alpha, beta: x.times_plus(alpha, beta).at_least(0).at_most(1),
    "hardswish": lambda x: x.at_least(-3) * ((x + 3).at_least(0) * (1 / 6)).at_most(1),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "reciprocal": lambda x: x.like(1) / x,
    "abs": abs,
    "negative": operator.neg,
    "square": lambda x: x * x,
    "sign": _sign,
    "imag": lambda x: x.like(0),
    "copysign": with_sign,
    "fmax": lambda a, b: a.differs(a).choose(b, a.at_least(b)),
    "fmin": lambda a, b: a.differs(a).choose(b, a.at_most(b)),
    "round": _rounding("rint"),
    **{name: _rounding(name) for name in ("floor", "ceil", "trunc")},
    "isnan": lambda x: x.differs(x),
    "isinf": _size_is("=="),
    "isfinite": _size_is("<"),
    "signbit": lambda x: bits_of(x) < 0,
    "logical_and": _logical(operator.and_),
    "logical_or": _logical(operator.or_),
    "logical_xor": _logical(operator.xor),
    "logical_not": _logical(operator.invert),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": lambda x, count: _is_short(count).choose(x << count, 0),
    "right_shift": lambda x, count: _is_short(count).choose(x >> count, x >> (8 * x.dtype.itemsize - 1) >> 1),
    "shift": operator.add,
    "divide_by": operator.truediv,
    "select": Value.choose,
    "add_product": lambda x, first, second: x + first * second,
    "scale": operator.mul,
    "add_scaled": lambda x, addend, factor: x + addend * factor,
    **dict.fromkeys(["real", "conjugate", "convert", "to_float32", "load", "number", "store"], lambda x: x),
}
_BRANCHING: dict[str, Callable[..., Value]] = {
    **approximations.FUNCTIONS,
    **{function.__name__: function for function in (division.fmod, division.remainder, division.floor_divide)},
}
"""These take the builder first."""


def _integer_power(k: Builder, base: Value, exponent: Value) -> Value:
    """By squaring. The exponent is not negative."""
    result, square, bits = k.variable(base.like(1)), k.variable(base), k.variable(exponent)
    with k.repeat(lambda: (bits.value > 0).any()):
        result.value = (bits.value & 1).differs(0).choose(result.value * square.value, result.value)
        square.value, bits.value = square.value * square.value, bits.value >> 1
    return result.value


def apply(k: Builder, step: Step, given: Sequence[Value], parameters: Sequence[Value]) -> Value:
    """`given` are the values that the step reads, and then its operand."""
    if step.op == "cast":
        return cast(given[0], step.dtype)
    if step.op == "saturate":
        return narrowed(k.isa, given[0], step.dtype, saturate=True)
    types = [BOOL if step.op == "select" and not index else step.dtype for index in range(len(given))]
    arguments = list(map(convert, given, types))[:: -1 if step.reverse else 1]
    is_complex = step.dtype.kind == "c"
    if step.op in _COMPARISONS:
        a, b, symbol = *arguments, _COMPARISONS[step.op]
        return complex_operations.compare(symbol, a, b) if is_complex else a.compare(symbol, b)
    if is_complex and step.op in complex_operations.FUNCTIONS:
        return complex_operations.FUNCTIONS[step.op](*arguments, *parameters)
    if is_complex and step.op in _BRANCHING | approximations.COMPLEX_FUNCTIONS:
        return approximations.COMPLEX_FUNCTIONS[step.op](k, *arguments)
    if step.op == "power" and step.dtype.kind != "f":
        return _integer_power(k, *arguments)
    if step.op in _BRANCHING:
        return _BRANCHING[step.op](k, *arguments, *parameters)
    return _FUNCTIONS[step.op](*arguments, *parameters)
