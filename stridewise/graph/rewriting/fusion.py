"""Moves element-wise work into the primitive before it: into conv's weights, a norm's scale and bias, or post-ops."""

import numpy as np

from ..._symbolic import has_formulas, same
from ...definitions.binary import BINARY
from ...definitions.conv import CONV
from ...definitions.eltwise import ELTWISE
from ...definitions.normalization import LAYER_NORM, RMS_NORM
from ...primitives import dtypes
from ...primitives.operations import BINARY_OPERATIONS, PREDICATES
from ...primitives.post_ops import TO_FLOAT32, PostOpForm, form_of
from ..expressions.calls import Recipe, add, apply, asked_layout, cast, divide, multiply, subtract, unary
from ..expressions.tensors import Tensor, known
from ..expressions.views import along, reshape, with_rank
from .rules import Readers, Rule

_MOST_POST_OPS = 8
"""Each different chain costs a compilation, and a long one gains nothing more."""
_TYPES = dtypes.FLOAT32, dtypes.FLOAT64
"""Post-ops skip the rounding between 16-bit operations, so fusing those would change results."""


def _spelled_batch_norm(tensor: Tensor, _: Readers) -> Tensor | None:
    """Rewrites a batch norm with constant statistics as `(x - mean) * factor + bias`, which other rules can fuse."""
    x, *parts = tensor.inputs
    if x.dtype not in _TYPES or any(each.value is None for each in parts):
        return None
    given = iter([along(cast(each, x.dtype), 1, x.rank) for each in parts])
    mean, variance, scale, bias = (next(given) if present else None for present in tensor.params.present[1:])
    assert mean and variance
    factor = divide(scale or 1, unary("sqrt", add(variance, tensor.params.get("eps"))))
    result = multiply(subtract(x, mean), factor)
    return add(result, bias) if bias else result


def _conv_of_padding(tensor: Tensor, _: Readers) -> Tensor | None:
    """Merges a padding with real zeros of the spatial dims into the conv that reads it."""
    padded, recipe = tensor.inputs[0], tensor.params
    if recipe.definition is not CONV or padded.op != "pad" or has_formulas(padded.params):
        return None
    own, scheme = recipe.get("padding"), recipe.schemes and recipe.schemes[0]
    zero = tensor.inputs[sum(recipe.present) + 1].scalar if scheme and scheme.has_zero_point else 0
    if zero is None or padded.inputs[1].scalar != zero:
        return None
    if padded.params[:2] != ((0, 0),) * 2 or own == "same" or recipe.get("padding_mode") != "zeros":
        return None
    pairs = own if isinstance(own, tuple) else [(0, 0) if own == "valid" else (own, own)] * (tensor.rank - 2)
    padding = tuple([(a + c, b + d) for (a, b), (c, d) in zip(pairs, padded.params[2:])])
    return apply(recipe.changed(padding=padding), [padded.inputs[0], *tensor.inputs[1:]])


def _into_weights(conv: Tensor, op: str, other: Tensor) -> Tensor | None:
    """Folds `conv op other` into the weights and the bias, if `other` is one constant for each channel."""
    x, w, *biases = conv.inputs
    if other.value is None or any(each.value is None for each in (w, *biases)):
        return None
    # Scaled 16-bit weights would need 32 bits.
    weight_type = w.dtype if op == "multiply" else dtypes.widened(w.dtype)
    if weight_type != conv.dtype or any(each.dtype != conv.dtype for each in biases):
        return None
    channels = with_rank(other, conv.rank).shape[1]
    if other.size != channels or any(each.rank > 1 for each in biases) or not np.isfinite(other.value).all():
        return None
    other, bias = reshape(other, (channels,)), biases[0] if biases else known(0, conv.dtype)
    if op == "multiply":
        w, bias = multiply(w, along(other, 0, w.rank)), multiply(bias, other)
    else:
        bias = (add if op == "add" else subtract)(bias, other)
    return apply(conv.params._replace(present=(True,) * 3), [x, w, bias])


def _into_norm(norm: Tensor, op: str, other: Tensor) -> Tensor | None:
    """Makes `other` the norm's scale or bias, if it has none yet. A scale must also come before any bias."""
    recipe, slot = norm.params, {"multiply": 1, "add": 2}.get(op, 3)
    if slot >= len(recipe.present) or any(recipe.present[slot:]):
        return None
    present = tuple([given or index == slot for index, given in enumerate(recipe.present)])
    return apply(recipe._replace(present=present), [*norm.inputs, other])


def _as_seen_before(other: Tensor, view: Tensor) -> Tensor | None:
    """`other` broadcasts to the reshape `view`. Reshapes it to broadcast to the view's input, or returns None."""
    original = view.inputs[0].shape
    if same(other.size, view.size):
        return reshape(other, original)
    shape = other.shape[next((dim for dim, size in enumerate(other.shape) if not same(size, 1)), other.rank) :]
    return reshape(other, shape) if not shape or same(original[-len(shape) :], view.shape[-len(shape) :]) else None


def _fused(tensor: Tensor, side: int, readers: Readers) -> Tensor | str | None:
    """Fuses `tensor` into the primitive that computes `tensor.inputs[side]`.

    Returns the fused tensor, or the reason why not, or None if no primitive computes that input.
    """
    operand, others = tensor.inputs[side], [each for slot, each in enumerate(tensor.inputs) if slot != side]
    producer = operand.inputs[0] if operand.op == "reshape" else operand
    recipe = producer.params
    if type(recipe) is not Recipe:
        return None
    if readers[operand] > 1 or readers[producer] > 1:
        return "its input has other readers"
    if not same(operand.shape, tensor.shape):
        return "it would enlarge the result"
    if tensor.dtype not in _TYPES or any(each.dtype != tensor.dtype for each in tensor.inputs):
        return "it is not all in float32 or float64"
    if recipe.converts:
        return "its input is converted as it is stored"
    if asked_layout(producer):  # which the result would inherit, though outputs are promised in C order
        return "its input is a reorder to a named layout"
    if others and producer is not operand:
        if (seen := _as_seen_before(others[0], operand)) is None:
            return "a reshape lies between"
        others = [seen]
    reverse = side == 1 and tensor.op not in ("add", "multiply")
    result = None
    if producer.op in (LAYER_NORM.name, RMS_NORM.name) and others:
        result = _into_norm(producer, tensor.op, others[0])
    elif producer.op == CONV.name and tensor.op in ("add", "subtract", "multiply") and not reverse:
        result = _into_weights(producer, tensor.op, others[0])
    if result is None:
        if len(recipe.post_ops) >= _MOST_POST_OPS:
            return f"its input has {_MOST_POST_OPS} post-ops already"
        form = PostOpForm(tensor.op, reverse) if others else form_of(tensor.op, tensor.params.attributes)
        result = apply(recipe._replace(post_ops=(*recipe.post_ops, form)), [*producer.inputs, *others])
    result.note = producer.note
    return reshape(result, tensor.shape)


def _is_light(tensor: Tensor) -> bool:
    """False for a matmul, conv or attention. Those hide a post-op's time best, so they are tried first."""
    producer = tensor.inputs[0] if tensor.op == "reshape" else tensor
    return type(producer.params) is not Recipe or producer.params.definition.primitive.multiply_adds is None


def _fuse(tensor: Tensor, readers: Readers) -> Tensor | None:
    sides = range(2 if tensor.params.definition is BINARY else 1)
    for side in sorted(sides, key=lambda side: _is_light(tensor.inputs[side])):
        outcome = _fused(tensor, side, readers)
        if isinstance(outcome, Tensor):
            return outcome
        if outcome and not tensor.note:
            tensor.note = f"not fused, as {outcome}"
    return None


def as_post_op(tensor: Tensor, side: int) -> PostOpForm | None:
    """The first operation of `tensor` as a post-op on its input `side`, if it is element-wise and keeps that shape."""
    recipe = tensor.params
    if type(recipe) is not Recipe or not same(tensor.inputs[side].shape, tensor.shape):
        return None
    if recipe.name in PREDICATES:
        return None
    if recipe.definition is BINARY:
        return PostOpForm(recipe.name, side == 1)
    return form_of(recipe.name, recipe.attributes) if recipe.name in ELTWISE and len(recipe.present) == 1 else None


def _into_store(tensor: Tensor, readers: Readers) -> Tensor | None:
    """Has float32 converted to bytes as it is stored, by a product or by one pass with the element-wise work."""
    (x,), dtype = tensor.inputs, tensor.dtype
    recipe = x.params
    if not dtypes.is_byte(dtype) or x.dtype != dtypes.FLOAT32 or asked_layout(tensor):
        return None
    if type(recipe) is not Recipe or readers[x] > 1 or recipe.converts:
        return None
    if recipe.definition.takes_quantized:
        return apply(recipe.changed(out_dtype=dtype), x.inputs)
    # Of the element-wise primitives only reorder converts, so the first operation becomes a post-op of that.
    operands, others = x.inputs[: len(recipe.present)], x.inputs[len(recipe.present) :]
    if x.dtype not in [each.dtype for each in operands]:
        return None
    for side, running in enumerate(operands):
        if first := as_post_op(x, side):
            post_ops = *[TO_FLOAT32] * (running.dtype != x.dtype), first, *recipe.post_ops
            inputs = [running, *operands[:side], *operands[side + 1 :], *others]
            return apply(tensor.params._replace(post_ops=post_ops), inputs)
    return None


PREPARATIONS: dict[str, Rule] = {"batch_norm": _spelled_batch_norm, "conv": _conv_of_padding, "fused": _conv_of_padding}
"""These run in an earlier sweep than `RULES`, which then fuse what they leave."""
RULES: dict[str, Rule] = dict.fromkeys({*BINARY_OPERATIONS, *ELTWISE} - PREDICATES, _fuse)
RULES["reorder"] = _into_store
