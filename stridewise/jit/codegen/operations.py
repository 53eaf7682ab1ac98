"""A problem's steps, on vectors."""

import operator
from collections.abc import Callable, Sequence

from ...primitives.dtypes import BOOL
from ...primitives.problem import Step
from . import approximations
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
    "round": lambda x: x.intrinsic("rint") if x.dtype.kind == "f" else x,
    **approximations.FUNCTIONS,
    "shift": operator.add,
    "divide_by": operator.truediv,
    "select": Value.choose,
    "add_product": lambda x, first, second: x + first * second,
    "scale": operator.mul,
    "add_scaled": lambda x, addend, factor: x + addend * factor,
    **dict.fromkeys(["convert", "to_float32", "load", "number", "store"], lambda x: x),
}


def _integer_power(k: Builder, base: Value, exponent: Value) -> Value:
    """By squaring. The exponent is not negative."""
    result, square, bits = k.variable(base.like(1)), k.variable(base), k.variable(exponent)
    with k.repeat(lambda: (bits.value > 0).fold(operator.or_)):
        result.value = (bits.value & 1).differs(0).choose(result.value * square.value, result.value)
        square.value, bits.value = square.value * square.value, bits.value >> 1
    return result.value


def _float_power(k: Builder, base: Value, exponent: Value) -> Value:
    """Squaring, by far the most common, skips the logarithm."""
    result, other = k.variable(base * base), exponent.differs(2)
    with k.when(other.fold(operator.or_)):
        result.value = other.choose(approximations.power(base, exponent), result.value)
    return result.value


def apply(k: Builder, step: Step, given: Sequence[Value], parameters: Sequence[Value]) -> Value:
    """`given` are the values that the step reads, and then its operand."""
    if step.op == "cast":
        return cast(given[0], step.dtype)
    if step.op == "saturate":
        return narrowed(k.isa, given[0], step.dtype, saturate=True)
    types = [BOOL if step.op == "select" and not index else step.dtype for index in range(len(given))]
    arguments = list(map(convert, given, types))[:: -1 if step.reverse else 1]
    if step.op in _COMPARISONS:
        return arguments[0].compare(_COMPARISONS[step.op], arguments[1])
    if step.op == "power":
        return (_float_power if step.dtype.kind == "f" else _integer_power)(k, *arguments)
    return _FUNCTIONS[step.op](*arguments, *parameters)
