"""Arithmetic, comparisons and activations. 16-bit floats are computed in float32, as PyTorch computes them."""

import math
from functools import partial
from typing import Any

import torch

from ..._symbolic import same
from ...graph.expressions.calls import add, binary, cast, multiply, subtract, unary, where
from ...graph.expressions.tensors import Tensor
from ...graph.expressions.views import concat, expand, pad
from ...primitives import dtypes
from ...primitives.dtypes import BOOL
from .registry import Operand, Result, as_type, dtype_of, require, translates


def _unary(op: str, result: Result, x: Tensor) -> Tensor:
    return unary(op, cast(x, result.wide))


def _predicate(op: str, result: Result, x: Tensor) -> Tensor:
    return unary(op, x)


def _binary(op: str, result: Result, a: Operand, b: Operand) -> Tensor:
    return binary(op, as_type(a, result.wide), as_type(b, result.wide))


def _comparison(op: str, result: Result, a: Operand, b: Operand) -> Tensor:
    """A number is first rounded to the tensor's type, even to a narrow one."""
    common = dtype_of(torch.result_type(*result.examples[:2]))
    return binary(op, as_type(a, common), as_type(b, common))


_SAME_NAME = (
    "abs exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan sinh cosh tanh erf floor ceil trunc reciprocal relu "
    "sigmoid silu mish hardswish hardsigmoid"
)
_UNARY = {name: name for name in _SAME_NAME.split()} | {"neg": "negative", "round": "round", "bitwise_not": "invert"}
_UNARY |= {f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
_BINARY = {name: name for name in ("maximum", "minimum", "fmax", "fmin", "hypot", "copysign", "logaddexp")}
_BINARY |= {f"{kind}_{op}": f"{kind}_{op}" for kind in ("logical", "bitwise") for op in ("and", "or", "xor")}
_BINARY |= {"mul": "multiply", "atan2": "arctan2", "clamp_min": "maximum", "clamp_max": "minimum"}
_COMPARISONS = {
    "eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"
}  # fmt: skip
_PREDICATES = {name: name for name in ("isnan", "isinf", "signbit", "logical_not")}
for _rule, _table in (_unary, _UNARY), (_binary, _BINARY), (_comparison, _COMPARISONS), (_predicate, _PREDICATES):
    for _name, _op in _table.items():
        translates(_name)(partial(_rule, _op))


def _times(x: Operand, alpha: Operand, result: Result) -> Tensor:
    wide = as_type(x, result.wide)
    return wide if type(alpha) in (int, float) and alpha == 1 else multiply(wide, as_type(alpha, result.wide))


def _side_by_side(a: Operand, b: Operand) -> Tensor | None:
    """The sum of two tensors in zeros, if the one starts where the other ends. The gradients of a split do."""
    if not all([isinstance(each, Tensor) and each.op == "pad" and each.inputs[1].scalar == 0 for each in (a, b)]):
        return None
    dims = {dim for each in (a, b) for dim, pair in enumerate(each.params) if not same(pair, (0, 0))}
    if len(dims) != 1 or not a.is_like(b):
        return None
    (dim,) = dims
    for first, second in (a, b), (b, a):
        (before, _), (start, after) = first.params[dim], second.params[dim]
        if same(before + first.inputs[0].shape[dim], start):
            parts = [each.inputs[0] for each in (first, second)]
            parts = [
                x for each in parts for x in (each.inputs if (each.op, each.params) == ("concat", dim) else [each])
            ]
            widths = [(before, after) if each == dim else (0, 0) for each in range(a.rank)]
            return pad(concat(parts, dim), widths, a.inputs[1])
    return None


@translates("add.Tensor add.Scalar")
def _add(result: Result, a: Operand, b: Operand, alpha: Operand = 1) -> Tensor:
    if type(alpha) is int and alpha == 1 and (joined := _side_by_side(a, b)):
        return joined
    return add(as_type(a, result.wide), _times(b, alpha, result))


@translates("sub.Tensor sub.Scalar")
def _subtract(result: Result, a: Operand, b: Operand, alpha: Operand = 1) -> Tensor:
    return subtract(as_type(a, result.wide), _times(b, alpha, result))


@translates("prims.fma")
def _multiply_add(result: Result, a: Operand, b: Operand, c: Operand) -> Tensor:
    return add(_times(a, b, result), as_type(c, result.wide))


@translates("rsub")
def _subtract_from(result: Result, a: Operand, b: Operand, alpha: Operand = 1) -> Tensor:
    return _subtract(result, b, a, alpha)


def _dividing(op: str, result: Result, a: Operand, b: Operand) -> Tensor:
    is_number = not isinstance(b, Tensor) and b != 0
    require(dtypes.kind(result.dtype) == "f" or is_number, "PyTorch raises an error for an integer divisor of zero")
    return _binary(op, result, a, b)


for _op in "remainder", "fmod", "floor_divide":
    translates(_op)(partial(_dividing, _op))


@translates("div true_divide")
def _divide(result: Result, a: Operand, b: Operand, *, rounding_mode: str | None = None) -> Tensor:
    require(rounding_mode != "trunc", "it rounds towards zero")
    return _dividing("floor_divide" if rounding_mode else "divide", result, a, b)


@translates("pow")
def _power(result: Result, a: Operand, b: Operand) -> Tensor:
    if type(b) in (int, float) and b in (2, 3):
        square = multiply(x := as_type(a, result.wide), x)
        return square if b == 2 else multiply(square, x)
    if type(b) is float and abs(b) == 0.5:  # PyTorch takes a root, which differs from the power for -0 and -inf
        return _unary("sqrt", result, a) if b > 0 else _rsqrt(result, a)
    require(dtypes.kind(result.dtype) == "f", "it is a power of integers")
    return _binary("power", result, a, b)


@translates("rsqrt")
def _rsqrt(result: Result, x: Tensor) -> Tensor:
    return unary("reciprocal", _unary("sqrt", result, x))


@translates("sign sgn")
def _sign(result: Result, x: Tensor) -> Tensor:
    """Unlike NumPy's, it is 0 for NaN."""
    return subtract(cast(binary("greater", x, 0), result.wide), cast(binary("less", x, 0), result.wide))


@translates("clamp")
def _clamp(result: Result, x: Tensor, min: Operand = None, max: Operand = None) -> Tensor:
    if all([each is None or type(each) in (int, float) for each in (min, max)]):
        return unary("clip", cast(x, result.wide), low=min, high=max)
    x = x if min is None else _binary("maximum", result, x, min)
    return x if max is None else _binary("minimum", result, x, max)


@translates("hardtanh")
def _hardtanh(result: Result, x: Tensor, min_val: float = -1, max_val: float = 1) -> Tensor:
    require(dtypes.kind(result.dtype) == "f", "it is on integers")
    return _clamp(result, x, min_val, max_val)


@translates("gelu")
def _gelu(result: Result, x: Tensor, *, approximate: str = "none") -> Tensor:
    return unary("gelu", cast(x, result.wide), approximate=approximate)


@translates("leaky_relu")
def _leaky_relu(result: Result, x: Tensor, negative_slope: float = 0.01) -> Tensor:
    return unary("leaky_relu", cast(x, result.wide), alpha=negative_slope)


@translates("gelu_backward")
def _gelu_backward(result: Result, grad: Tensor, x: Tensor, *, approximate: str = "none") -> Tensor:
    x = cast(x, result.wide)
    square = unary("square", x)
    if approximate == "tanh":  # gelu is x * sigmoid(z), with z = a * (x + b * x**3)
        a, b = math.sqrt(8 / math.pi), 0.044715
        gate = unary("sigmoid", multiply(x, add(multiply(square, a * b), a)))
        slope = multiply(multiply(gate, subtract(1, gate)), add(multiply(square, 3 * a * b), a))
    else:
        gate = add(multiply(unary("erf", multiply(x, math.sqrt(0.5))), 0.5), 0.5)
        slope = multiply(unary("exp", multiply(square, -0.5)), 1 / math.sqrt(2 * math.pi))
    return multiply(cast(grad, result.wide), add(gate, multiply(x, slope)))


@translates("where.self")
def _where(result: Result, condition: Tensor, a: Operand, b: Operand) -> Tensor:
    return where(cast(condition, BOOL), as_type(a, result.dtype), as_type(b, result.dtype))


@translates("masked_fill")
def _masked_fill(result: Result, x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return expand(_where(result, mask, value, x), result.shape)


@translates("_to_copy clone lift_fresh_copy prims.convert_element_type")
def _copy(result: Result, x: Tensor, *dtype: Any, **placement: Any) -> Tensor:
    return x


@translates("copy")
def _copy_from(result: Result, old: Tensor, new: Tensor, non_blocking: bool = False) -> Tensor:
    return expand(cast(new, result.dtype), result.shape)
