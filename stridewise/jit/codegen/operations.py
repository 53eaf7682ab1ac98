"""A problem's steps, on vectors."""

import operator
from collections.abc import Callable, Sequence

from ...primitives.dtypes import BOOL
from ...primitives.problem import Step
from . import approximations
from .builder import Builder
from .conversion import convert
from .values import Value

_COMPARISONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}


def _maximum(a: Value, b: Value) -> Value:
    return b.differs(b).choose(b, a.at_least(b)) if a.dtype.kind == "f" else a.at_least(b)


def _minimum(a: Value, b: Value) -> Value:
    return b.differs(b).choose(b, a.at_most(b)) if a.dtype.kind == "f" else a.at_most(b)


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "add": lambda a, b: a | b if a.dtype == BOOL else a + b,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "maximum": _maximum,
    "minimum": _minimum,
    "power": approximations.power,
    "relu": lambda x: x.at_least(0),
    "clip": lambda x, low, high: _minimum(_maximum(x, low), high),
    "sigmoid": approximations.sigmoid,
    "tanh": approximations.tanh,
    "gelu": approximations.gelu,
    "gelu_tanh": approximations.gelu_tanh,
    "scale": operator.mul,
    "add_scaled": lambda x, addend, factor: x + addend * factor,
    "convert": lambda x: x,
}


def _integer_power(k: Builder, base: Value, exponent: Value) -> Value:
    """By squaring. The exponent is not negative."""
    result, square, bits = k.variable(base.like(1)), k.variable(base), k.variable(exponent)
    with k.repeat(lambda: (bits.value > 0).fold(operator.or_)):
        result.value = (bits.value & 1).differs(0).choose(result.value * square.value, result.value)
        square.value, bits.value = square.value * square.value, bits.value >> 1
    return result.value


def apply(k: Builder, step: Step, value: Value, operand: Value | None, parameters: Sequence[Value]) -> Value:
    operands = [convert(value, step.dtype)]
    if operand is not None:
        operands.insert(0 if step.reverse else 1, convert(operand, step.dtype))
    if step.op in _COMPARISONS:
        return operands[0].compare(_COMPARISONS[step.op], operands[1])
    if step.op == "power" and step.dtype.kind != "f":
        return _integer_power(k, *operands)
    return _FUNCTIONS[step.op](*operands, *parameters)
