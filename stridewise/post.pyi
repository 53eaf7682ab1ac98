# Written by `python run.py regenerate`.

from typing import Any

from .primitives.post_ops import PostOp

__all__ = ['abs', 'add', 'arccos', 'arccosh', 'arcsin', 'arcsinh', 'arctan', 'arctan2', 'arctanh', 'bitwise_and', 'bitwise_or', 'bitwise_xor', 'cbrt', 'ceil', 'clip', 'conjugate', 'copysign', 'cos', 'cosh', 'divide', 'elu', 'equal', 'erf', 'exp', 'exp2', 'expm1', 'floor', 'floor_divide', 'fmax', 'fmin', 'fmod', 'gelu', 'greater', 'greater_equal', 'hardsigmoid', 'hardswish', 'hypot', 'imag', 'invert', 'isfinite', 'isinf', 'isnan', 'leaky_relu', 'left_shift', 'less', 'less_equal', 'log', 'log10', 'log1p', 'log2', 'logaddexp', 'logical_and', 'logical_not', 'logical_or', 'logical_xor', 'maximum', 'minimum', 'mish', 'multiply', 'negative', 'not_equal', 'power', 'prelu', 'real', 'reciprocal', 'relu', 'remainder', 'right_shift', 'round', 'sigmoid', 'sign', 'signbit', 'silu', 'sin', 'sinh', 'softplus', 'sqrt', 'square', 'subtract', 'tan', 'tanh', 'trunc']

def abs() -> PostOp:
    """`stridewise.abs(result)`."""

def add(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.add(result, tensor)`, or with the operands swapped if `reverse`."""

def arccos() -> PostOp:
    """`stridewise.arccos(result)`."""

def arccosh() -> PostOp:
    """`stridewise.arccosh(result)`."""

def arcsin() -> PostOp:
    """`stridewise.arcsin(result)`."""

def arcsinh() -> PostOp:
    """`stridewise.arcsinh(result)`."""

def arctan() -> PostOp:
    """`stridewise.arctan(result)`."""

def arctan2(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.arctan2(result, tensor)`, or with the operands swapped if `reverse`."""

def arctanh() -> PostOp:
    """`stridewise.arctanh(result)`."""

def bitwise_and(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.bitwise_and(result, tensor)`, or with the operands swapped if `reverse`."""

def bitwise_or(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.bitwise_or(result, tensor)`, or with the operands swapped if `reverse`."""

def bitwise_xor(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.bitwise_xor(result, tensor)`, or with the operands swapped if `reverse`."""

def cbrt() -> PostOp:
    """`stridewise.cbrt(result)`."""

def ceil() -> PostOp:
    """`stridewise.ceil(result)`."""

def clip(low: float | None = None, high: float | None = None) -> PostOp:
    """`stridewise.clip(result, low, high)`."""

def conjugate() -> PostOp:
    """`stridewise.conjugate(result)`."""

def copysign(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.copysign(result, tensor)`, or with the operands swapped if `reverse`."""

def cos() -> PostOp:
    """`stridewise.cos(result)`."""

def cosh() -> PostOp:
    """`stridewise.cosh(result)`."""

def divide(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.divide(result, tensor)`, or with the operands swapped if `reverse`."""

def elu(alpha: float = 1.0) -> PostOp:
    """`stridewise.elu(result, alpha)`."""

def equal(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.equal(result, tensor)`, or with the operands swapped if `reverse`."""

def erf() -> PostOp:
    """`stridewise.erf(result)`."""

def exp() -> PostOp:
    """`stridewise.exp(result)`."""

def exp2() -> PostOp:
    """`stridewise.exp2(result)`."""

def expm1() -> PostOp:
    """`stridewise.expm1(result)`."""

def floor() -> PostOp:
    """`stridewise.floor(result)`."""

def floor_divide(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.floor_divide(result, tensor)`, or with the operands swapped if `reverse`."""

def fmax(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.fmax(result, tensor)`, or with the operands swapped if `reverse`."""

def fmin(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.fmin(result, tensor)`, or with the operands swapped if `reverse`."""

def fmod(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.fmod(result, tensor)`, or with the operands swapped if `reverse`."""

def gelu(approximate: str = 'none') -> PostOp:
    """`stridewise.gelu(result, approximate)`."""

def greater(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.greater(result, tensor)`, or with the operands swapped if `reverse`."""

def greater_equal(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.greater_equal(result, tensor)`, or with the operands swapped if `reverse`."""

def hardsigmoid(alpha: float = 0.16666666666666666, beta: float = 0.5) -> PostOp:
    """`stridewise.hardsigmoid(result, alpha, beta)`."""

def hardswish() -> PostOp:
    """`stridewise.hardswish(result)`."""

def hypot(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.hypot(result, tensor)`, or with the operands swapped if `reverse`."""

def imag() -> PostOp:
    """`stridewise.imag(result)`."""

def invert() -> PostOp:
    """`stridewise.invert(result)`."""

def isfinite() -> PostOp:
    """`stridewise.isfinite(result)`."""

def isinf() -> PostOp:
    """`stridewise.isinf(result)`."""

def isnan() -> PostOp:
    """`stridewise.isnan(result)`."""

def leaky_relu(alpha: float = 0.01) -> PostOp:
    """`stridewise.leaky_relu(result, alpha)`."""

def left_shift(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.left_shift(result, tensor)`, or with the operands swapped if `reverse`."""

def less(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.less(result, tensor)`, or with the operands swapped if `reverse`."""

def less_equal(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.less_equal(result, tensor)`, or with the operands swapped if `reverse`."""

def log() -> PostOp:
    """`stridewise.log(result)`."""

def log10() -> PostOp:
    """`stridewise.log10(result)`."""

def log1p() -> PostOp:
    """`stridewise.log1p(result)`."""

def log2() -> PostOp:
    """`stridewise.log2(result)`."""

def logaddexp(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.logaddexp(result, tensor)`, or with the operands swapped if `reverse`."""

def logical_and(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.logical_and(result, tensor)`, or with the operands swapped if `reverse`."""

def logical_not() -> PostOp:
    """`stridewise.logical_not(result)`."""

def logical_or(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.logical_or(result, tensor)`, or with the operands swapped if `reverse`."""

def logical_xor(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.logical_xor(result, tensor)`, or with the operands swapped if `reverse`."""

def maximum(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.maximum(result, tensor)`, or with the operands swapped if `reverse`."""

def minimum(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.minimum(result, tensor)`, or with the operands swapped if `reverse`."""

def mish() -> PostOp:
    """`stridewise.mish(result)`."""

def multiply(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.multiply(result, tensor)`, or with the operands swapped if `reverse`."""

def negative() -> PostOp:
    """`stridewise.negative(result)`."""

def not_equal(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.not_equal(result, tensor)`, or with the operands swapped if `reverse`."""

def power(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.power(result, tensor)`, or with the operands swapped if `reverse`."""

def prelu(slope: Any) -> PostOp:
    """`stridewise.prelu(result, slope)`."""

def real() -> PostOp:
    """`stridewise.real(result)`."""

def reciprocal() -> PostOp:
    """`stridewise.reciprocal(result)`."""

def relu() -> PostOp:
    """`stridewise.relu(result)`."""

def remainder(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.remainder(result, tensor)`, or with the operands swapped if `reverse`."""

def right_shift(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.right_shift(result, tensor)`, or with the operands swapped if `reverse`."""

def round() -> PostOp:
    """`stridewise.round(result)`."""

def sigmoid() -> PostOp:
    """`stridewise.sigmoid(result)`."""

def sign() -> PostOp:
    """`stridewise.sign(result)`."""

def signbit() -> PostOp:
    """`stridewise.signbit(result)`."""

def silu() -> PostOp:
    """`stridewise.silu(result)`."""

def sin() -> PostOp:
    """`stridewise.sin(result)`."""

def sinh() -> PostOp:
    """`stridewise.sinh(result)`."""

def softplus() -> PostOp:
    """`stridewise.softplus(result)`."""

def sqrt() -> PostOp:
    """`stridewise.sqrt(result)`."""

def square() -> PostOp:
    """`stridewise.square(result)`."""

def subtract(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.subtract(result, tensor)`, or with the operands swapped if `reverse`."""

def tan() -> PostOp:
    """`stridewise.tan(result)`."""

def tanh() -> PostOp:
    """`stridewise.tanh(result)`."""

def trunc() -> PostOp:
    """`stridewise.trunc(result)`."""
