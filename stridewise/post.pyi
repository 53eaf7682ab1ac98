# Written by `python run.py regenerate`.

from typing import Any

from .primitives.post_ops import PostOp

__all__ = ['abs', 'add', 'clip', 'divide', 'elu', 'equal', 'erf', 'exp', 'gelu', 'greater', 'greater_equal', 'hardsigmoid', 'hardswish', 'leaky_relu', 'less', 'less_equal', 'log', 'maximum', 'minimum', 'mish', 'multiply', 'negative', 'not_equal', 'power', 'prelu', 'reciprocal', 'relu', 'round', 'sigmoid', 'silu', 'softplus', 'sqrt', 'subtract', 'tanh']

def abs() -> PostOp:
    """`stridewise.abs(result)`."""

def add(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.add(result, tensor)`, or with the operands swapped if `reverse`."""

def clip(low: float | None = None, high: float | None = None) -> PostOp:
    """`stridewise.clip(result, low, high)`."""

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

def leaky_relu(alpha: float = 0.01) -> PostOp:
    """`stridewise.leaky_relu(result, alpha)`."""

def less(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.less(result, tensor)`, or with the operands swapped if `reverse`."""

def less_equal(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.less_equal(result, tensor)`, or with the operands swapped if `reverse`."""

def log() -> PostOp:
    """`stridewise.log(result)`."""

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

def reciprocal() -> PostOp:
    """`stridewise.reciprocal(result)`."""

def relu() -> PostOp:
    """`stridewise.relu(result)`."""

def round() -> PostOp:
    """`stridewise.round(result)`."""

def sigmoid() -> PostOp:
    """`stridewise.sigmoid(result)`."""

def silu() -> PostOp:
    """`stridewise.silu(result)`."""

def softplus() -> PostOp:
    """`stridewise.softplus(result)`."""

def sqrt() -> PostOp:
    """`stridewise.sqrt(result)`."""

def subtract(tensor: Any, *, reverse: bool = False) -> PostOp:
    """`numpy.subtract(result, tensor)`, or with the operands swapped if `reverse`."""

def tanh() -> PostOp:
    """`stridewise.tanh(result)`."""
