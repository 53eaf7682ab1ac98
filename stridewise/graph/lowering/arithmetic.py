"""Element-wise operators."""

import functools
from functools import partial
from typing import Any

import numpy as np

from ...definitions.eltwise import ELTWISE
from ...primitives import dtypes
from ...primitives.dtypes import DType
from ..expressions.calls import add, binary, call, cast, divide, multiply, subtract, ufunc, unary, where
from ..expressions.sizes import divide_towards_zero
from ..expressions.tensors import Tensor, by_numpy, known
from ..expressions.views import reshape
from ..model import GraphError, Node
from .registry import lowers, unless_among

ELEMENT_TYPES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 9: "bool", 10: "float16",
    11: "float64", 12: "uint32", 13: "uint64", 14: "complex64", 15: "complex128", 16: "bfloat16",
}  # fmt: skip
"""By ONNX's numbers. `other_types` deals with the rest."""

_BINARY = {
    "Add": "add", "Sub": "subtract", "Mul": "multiply", "Equal": "equal", "Less": "less", "LessOrEqual": "less_equal",
    "Greater": "greater", "GreaterOrEqual": "greater_equal", "And": "logical_and", "Or": "logical_or",
    "Xor": "logical_xor", "BitwiseAnd": "bitwise_and", "BitwiseOr": "bitwise_or", "BitwiseXor": "bitwise_xor",
}  # fmt: skip
_UNARY = {
    "Abs": "abs", "Neg": "negative", "Relu": "relu", "Sigmoid": "sigmoid", "Tanh": "tanh", "Exp": "exp", "Log": "log",
    "Sqrt": "sqrt", "Erf": "erf", "Reciprocal": "reciprocal", "Round": "round", "Softplus": "softplus", "Mish": "mish",
    "HardSwish": "hardswish", "Sin": "sin", "Cos": "cos", "Tan": "tan", "Asin": "arcsin", "Acos": "arccos",
    "Atan": "arctan", "Sinh": "sinh", "Cosh": "cosh", "Asinh": "arcsinh", "Acosh": "arccosh", "Atanh": "arctanh",
    "Floor": "floor", "Ceil": "ceil", "Sign": "sign", "Log1p": "log1p", "Expm1": "expm1", "BitwiseNot": "invert",
}  # fmt: skip


def element_type(number: int) -> DType:
    return dtypes.parse(ELEMENT_TYPES[number], "the element type")


def _function(op: str, x: Tensor) -> Tensor:
    return cast(unary(op, x), x.dtype)


def _chain(op: str, *inputs: Tensor) -> Tensor:
    return functools.reduce(partial(binary, op), inputs)


for _op, _name in _BINARY.items():
    lowers(_op, alike=0)(partial(binary, _name))
for _op, _name in _UNARY.items():
    lowers(_op)(partial(_function, _name))
for _op, _name in {"Sum": "add", "Max": "maximum", "Min": "minimum"}.items():
    lowers(_op, alike=0)(partial(_chain, _name))
lowers("Where", alike=1)(where)


@lowers("Div", alike=0)
def _div(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.kind not in "iu":
        return divide(a, b)
    if a.op == "sizes" or b.value is None or not b.value.all():  # a formula, or a divisor that may have to be refused
        return ufunc(divide_towards_zero, a, b)
    return binary("floor_divide", a if a.dtype.kind == "u" else subtract(a, binary("fmod", a, b)), b)


@lowers("Mod", alike=0)
def _mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return binary("fmod" if fmod else "remainder", a, b)


@lowers("BitShift", alike=0, unless=unless_among(direction=["LEFT", "RIGHT"]))
def _bit_shift(x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    return binary(f"{direction.lower()}_shift", x, y)


def _integer_power(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A negative power is a fraction, which is truncated."""
    return np.where(y < 0, np.float_power(x, np.minimum(y, 0)).astype(x.dtype), x ** np.maximum(y, 0).astype(x.dtype))


@lowers("Pow")
def _pow(x: Tensor, y: Tensor) -> Tensor:
    if y.scalar in (1, 2, 3) and y.rank <= x.rank:
        return _chain("multiply", *[x] * int(y.scalar))
    if x.dtype.kind in "iu" and y.dtype.kind == "i" and (y.value is None or (y.value < 0).any()):
        return ufunc(_integer_power, x, y)
    if x.dtype.kind in "iu" or (x.dtype.itemsize < y.dtype.itemsize and y.value is None):
        return cast(binary("power", x, y), x.dtype)
    return binary("power", x, cast(y, x.dtype))


@lowers("Mean", alike=0)
def _mean(*inputs: Tensor) -> Tensor:
    return divide(_chain("add", *inputs), len(inputs))


@lowers("Not")
def _not(x: Tensor) -> Tensor:
    return unary("logical_not", x)


@lowers("IsNaN")
def _is_nan(x: Tensor) -> Tensor:
    return unary("isnan", x)


@lowers("IsInf")
def _is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    if detect_negative and detect_positive:
        return unary("isinf", x)
    return binary("equal", x, np.inf if detect_positive else -np.inf if detect_negative else np.nan)


def _to_other_type(node: Node) -> object:
    return node.attributes.get("to", 1) not in ELEMENT_TYPES and "the target is not a plain number type"


def _converted(x: Tensor, dtype: DType, node: Node) -> Tensor:
    """A `wide` node does not round to 16 bits, unless from a constant or float64, where ONNX Runtime does too."""
    skips = node.wide and x.value is None and x.dtype != dtypes.FLOAT64
    return cast(x, dtypes.widened(dtype) if skips else dtype)


@lowers("Cast", unless=_to_other_type, narrow=["x"])
def _cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up", node: Node) -> Tensor:
    """The other attributes concern only 8-bit floats."""
    return _converted(x, element_type(to), node)


@lowers("CastLike", narrow=["x", "like"])
def _cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up", node: Node) -> Tensor:
    return _converted(x, like.dtype, node)


@lowers("BitCast", unless=_to_other_type, narrow=["x"])
def _bit_cast(x: Tensor, *, to: int) -> Tensor:
    if (dtype := element_type(to)).itemsize != x.dtype.itemsize:
        raise GraphError(f"{x.dtype} and {dtype} differ in size")
    return by_numpy(np.ndarray.view, (x,), x.shape, dtype, dtype)


@lowers("Clip")
def _clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    """An absent bound is the type's last finite number."""
    if x.dtype in (dtypes.FLOAT32, dtypes.FLOAT64):
        most = float(np.finfo(x.dtype).max)
        min, max = -most if min is None else min, most if max is None else max
    low, high = (each if each is None or isinstance(each, Tensor) else known(each, x.dtype) for each in (min, max))
    if all(each is None or each.scalar is not None for each in (low, high)):
        return unary("clip", x, low=low and low.scalar, high=high and high.scalar)
    for op, bound in (("maximum", low), ("minimum", high)):
        x = x if bound is None else binary(op, x, reshape(bound, ()))
    return x


@lowers("LeakyRelu")
def _leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return unary("leaky_relu", x, alpha=alpha)


@lowers("PRelu", alike=0)
def _prelu(x: Tensor, slope: Tensor) -> Tensor:
    if x.dtype.kind in "iu":
        return where(binary("less", x, 0), multiply(x, slope), x)
    return call(ELTWISE["prelu"], x, slope)


@lowers("Elu")
def _elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return unary("elu", x, alpha=alpha)


@lowers("Selu")
def _selu(x: Tensor, *, alpha: float = 1.67326319217681884765625, gamma: float = 1.05070102214813232421875) -> Tensor:
    return multiply(unary("elu", x, alpha=alpha), gamma)


@lowers("Celu")
def _celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    if alpha > 0:
        return multiply(unary("elu", divide(x, alpha)), alpha)
    return where(binary("greater", x, 0), x, multiply(unary("expm1", divide(x, alpha)), alpha))


@lowers("HardSigmoid")
def _hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return unary("hardsigmoid", x, alpha=alpha, beta=beta)


@lowers("Gelu")
def _gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return unary("gelu", x, approximate=approximate)


@lowers("Swish")
def _swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return unary("silu", x) if alpha == 1 else multiply(x, unary("sigmoid", multiply(x, alpha)))


@lowers("Softsign")
def _softsign(x: Tensor) -> Tensor:
    return divide(x, add(unary("abs", x), 1))


@lowers("ThresholdedRelu")
def _thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return where(binary("greater", x, alpha), x, known(0, x.dtype))


@lowers("Shrink")
def _shrink(x: Tensor, *, bias: float = 0, lambd: float = 0.5) -> Tensor:
    real = x if dtypes.kind(x.dtype) == "f" else cast(x, dtypes.FLOAT64)
    above = where(binary("greater", real, lambd), add(real, -bias), known(0, real.dtype))
    return cast(where(binary("less", real, -lambd), add(real, bias), above), x.dtype)
