"""Recognises activations, softmax and normalisations that an exporter has spelled out."""

import math
from collections import defaultdict
from typing import NamedTuple

from ..._symbolic import same
from ...definitions.normalization import GROUP_NORM, LAYER_NORM, RMS_NORM
from ...definitions.softmax import LOG_SOFTMAX, SOFTMAX
from ...primitives import dtypes
from ...primitives.definition import Definition
from ..expressions.calls import call, unary
from ..expressions.tensors import Tensor
from .rules import Readers, Rule

Polynomial = dict[tuple[int, int], float]
"""Maps (power of x, power of the gate) to a coefficient. `x * (1 + gate) / 2` is {(1, 0): 0.5, (1, 1): 0.5}."""

_ARITHMETIC = ("multiply", "add", "divide")
_ROOT = math.sqrt(2 / math.pi)
_HALF_GATED = {(1, 0): 0.5, (1, 1): 0.5}
_TOLERANCES = {dtypes.FLOAT64: 1e-14, dtypes.FLOAT32: 1e-6, dtypes.FLOAT16: 2e-3}
"""The relative error that rounding may leave in a coefficient. Other types, such as bfloat16, get 1e-2."""


class _GatedActivation(NamedTuple):
    """An activation of the form `outer(x, gate(inner(x)))`, such as GELU, whose gate is erf.

    `inner` and `outer` are compared as polynomials, so it does not matter how an exporter ordered the factors.
    """

    gate_attributes: tuple[float, ...]
    inner: Polynomial
    outer: Polynomial
    op: str
    attributes: dict[str, str] | None = None


_BY_GATE = {
    "erf": _GatedActivation((), {(1, 0): math.sqrt(0.5)}, _HALF_GATED, "gelu"),
    "tanh": _GatedActivation(
        (), {(1, 0): _ROOT, (3, 0): _ROOT * 0.044715}, _HALF_GATED, "gelu", {"approximate": "tanh"}
    ),
    "sigmoid": _GatedActivation((), {(1, 0): 1}, {(1, 1): 1}, "silu"),
    "hardsigmoid": _GatedActivation((1 / 6, 0.5), {(1, 0): 1}, {(1, 1): 1}, "hardswish"),
    "clip": _GatedActivation((0, 6), {(1, 0): 1, (0, 0): 3}, {(1, 1): 1 / 6}, "hardswish"),
}


def is_float(tensor: Tensor) -> bool:
    return dtypes.kind(tensor.dtype) == "f"


def _polynomial(tensor: Tensor, x: Tensor, gate: Tensor | None, depth: int = 6) -> Polynomial | None:
    """`tensor` as a polynomial in `x` and `gate`, or None if it is not one within `depth` operations."""
    if tensor is x or tensor is gate:
        return {(1, 0) if tensor is x else (0, 1): 1}
    if tensor.scalar is not None:
        return {(0, 0): tensor.scalar}
    if tensor.op not in _ARITHMETIC or tensor.dtype != x.dtype or not depth:
        return None
    left = _polynomial(tensor.inputs[0], x, gate, depth - 1)
    if not left or not (right := _polynomial(tensor.inputs[1], x, gate, depth - 1)):
        return None
    if tensor.op == "add":
        return {key: left.get(key, 0) + right.get(key, 0) for key in left | right}
    if tensor.op == "divide":
        if not tensor.inputs[1].scalar:
            return None
        right = {(0, 0): 1 / right[0, 0]}
    product: Polynomial = defaultdict(float)
    for (i, j), first in left.items():
        for (k, m), second in right.items():
            product[i + k, j + m] += first * second
    return product


def _terms(tensor: Tensor, depth: int) -> list[Tensor]:
    """`tensor` and the non-constant tensors within `depth` arithmetic operations before it, nearest first."""
    found = layer = [tensor]
    for _ in range(depth):
        layer = [each for parent in layer if parent.op in _ARITHMETIC for each in parent.inputs if each.value is None]
        found = found + layer
    return found


def _activation(tensor: Tensor) -> Tensor | None:
    tolerance = _TOLERANCES.get(tensor.dtype, 1e-2)

    def close(got: float | None, wanted: float) -> bool:
        return got is not None and abs(got - wanted) <= tolerance * abs(wanted)

    def equal(got: Polynomial | None, wanted: Polynomial) -> bool:
        return got is not None and len(got) == len(wanted) and all(close(got.get(k), c) for k, c in wanted.items())

    terms = _terms(tensor, 3)
    for gate in [each for each in terms if each.op in _BY_GATE]:
        form = _BY_GATE[gate.op]
        attributes = [each[0] if gate.op == "clip" else each for each in gate.params.attributes]
        for x in _terms(gate.inputs[0], 3) if all(map(close, attributes, form.gate_attributes)) else ():
            fits = x in terms and equal(_polynomial(tensor, x, gate), form.outer)
            if fits and equal(_polynomial(gate.inputs[0], x, None), form.inner):
                return unary(form.op, x, **form.attributes or {})
    return None


def _reduced(op: str, tensor: Tensor) -> tuple[Tensor | None, tuple[int, ...]]:
    """(x, axes) if `tensor` is `reduce(op, x, axes, keepdims=True)`, and otherwise (None, ())."""
    if tensor.op != "reduce" or tensor.params.get("op") != op or tensor.rank != tensor.inputs[0].rank:
        return None, ()
    axes = tensor.params.get("axis")
    return tensor.inputs[0], tuple(sorted(range(tensor.rank) if axes is None else [a % tensor.rank for a in axes]))


def _softmax(definition: Definition, shifted: Tensor, total: Tensor) -> Tensor | None:
    """Calls `definition` on x, if `shifted` is `x - max(x)` and `total` is `sum(exp(shifted))`, along one axis."""
    terms, axes = _reduced("sum", total)
    if terms is None or terms.op != "exp" or terms.inputs[0] is not shifted or shifted.op != "subtract":
        return None
    if not is_float(shifted):  # a difference of integers may wrap
        return None
    x, peak = shifted.inputs
    return call(definition, x, axis=axes[0]) if len(axes) == 1 and _reduced("max", peak) == (x, axes) else None


def _difference(tensor: Tensor, _: Readers) -> Tensor | None:
    """Recognises log-softmax: `shifted - log(total)`."""
    a, b = tensor.inputs
    return _softmax(LOG_SOFTMAX, a, b.inputs[0]) if b.op == "log" else None


def _under_root(factor: Tensor, divides: bool) -> Tensor | None:
    """y, if `factor` is a divisor `sqrt(y)` or, without `divides`, a multiplier `1 / sqrt(y)`. Otherwise None."""
    if factor.op == "power" and factor.inputs[1].scalar == (0.5 if divides else -0.5):
        return factor.inputs[0]
    if divides:
        return factor.inputs[0] if factor.op == "sqrt" else None
    inverts = factor.op == "reciprocal" or (factor.op == "divide" and factor.inputs[0].scalar == 1)
    return _under_root(factor.inputs[-1], True) if inverts else None


def _normalization(tensor: Tensor, deviation: Tensor, factor: Tensor) -> Tensor | None:
    """Recognises `deviation / sqrt(mean(deviation ** 2) + eps)`: an RMS norm, or for `x - mean(x)` a layer norm."""
    total = _under_root(factor, tensor.op == "divide")
    if total is None or total.op != "add" or not is_float(deviation):  # a square of integers may wrap
        return None
    variance, eps = total.inputs if total.inputs[0].value is None else total.inputs[::-1]
    square, axes = _reduced("mean", variance)
    if square is None or eps.scalar is None or not 0 <= eps.scalar < math.inf or not axes:
        return None
    squared = square.op == "power" and square.inputs[1].scalar == 2 and square.inputs[0] is deviation
    if not squared and (square.op != "multiply" or list(square.inputs) != [deviation] * 2):
        return None
    if axes != tuple(range(axes[0], square.rank)) or not same(square.shape, deviation.shape):
        return None
    if deviation.op == "subtract" and _reduced("mean", deviation.inputs[1]) == (deviation.inputs[0], axes):
        return call(LAYER_NORM, deviation.inputs[0], axis=axes[0], eps=eps.scalar)
    return call(RMS_NORM, deviation, axis=axes[0], eps=eps.scalar)


def _product(tensor: Tensor, _: Readers) -> Tensor | None:
    """Recognises a softmax, a norm or an activation that ends in this multiplication or division."""
    if not is_float(tensor):
        return None
    a, b = tensor.inputs
    if tensor.op == "divide" and a.op == "exp" and (softmax := _softmax(SOFTMAX, a.inputs[0], b)):
        return softmax
    found = _normalization(tensor, a, b) or _activation(tensor)
    return found or (_normalization(tensor, b, a) if tensor.op == "multiply" else None)


def _regrouped(tensor: Tensor, _: Readers) -> Tensor | None:
    """PyTorch writes a group norm as an instance norm between two reshapes, which would cost a copy."""
    norm = tensor.inputs[0]
    if norm.op != "group_norm" or norm.inputs[0].op != "reshape" or not all(norm.params.present):
        return None
    (x,), (scale, bias), groups = norm.inputs[0].inputs, norm.inputs[1:], norm.params.get("groups")
    if scale.value is None or bias.value is None or (scale.value != 1).any() or bias.value.any():
        return None
    fits = same(x.shape, tensor.shape) and x.rank > 1 and same(x.shape[0], norm.shape[0]) and x.shape[1] % groups == 0
    return call(GROUP_NORM, x, groups=groups, eps=norm.params.get("eps")) if fits else None


RULES: dict[str, Rule] = {"reshape": _regrouped, "multiply": _product, "divide": _product, "subtract": _difference}
