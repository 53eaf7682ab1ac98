"""Recognises attention that an exporter has spelled out: two products around a softmax, with scales and masks."""

import functools
import math
from typing import NamedTuple

from ..._symbolic import same
from ...definitions.attention import ATTENTION
from ..expressions.calls import add, binary, call, multiply, reduce, where
from ..expressions.tensors import Tensor, known
from ..expressions.views import reshape, swap_last_two, unexpanded
from .patterns import is_float
from .rules import Readers, Rule

_SWAMPS = -1e30
"""Adding a number below this to a score rounds to that number. So `where(c, score, number)` can become an addition."""
_LONGEST = 8
"""The most operations to look through between the first product and the softmax."""


class _Scores(NamedTuple):
    """A softmax's input, written as `product * scale + sum(masks)`."""

    product: Tensor
    scale: float
    masks: tuple[Tensor, ...]
    shape: tuple[int, ...]
    """The shape of the scores where the masks were applied."""
    replaced: bool = False
    """Whether the mask came from a `where`, which replaces scores, and not from an addition."""


def _is_product(tensor: Tensor) -> bool:
    return tensor.op == "matmul" and not tensor.params.converts and len(tensor.inputs) == 2


def _unscaled(tensor: Tensor) -> tuple[Tensor, float]:
    """The tensor before it was multiplied or divided by a number, and that factor."""
    if tensor.op in ("multiply", "divide"):
        x, number = tensor.inputs[:: -1 if tensor.op == "multiply" and tensor.inputs[0].value is not None else 1]
        if number.scalar and math.isfinite(number.scalar) and x.is_like(tensor):
            return x, number.scalar if tensor.op == "multiply" else 1 / number.scalar
    return tensor, 1.0


def _regroups(tensor: Tensor) -> bool:
    """Whether it is a reshape of the batch dims alone."""
    return tensor.op == "reshape" and same(tensor.inputs[0].shape[-2:], tensor.shape[-2:])


def _scores(tensor: Tensor, readers: Readers, depth: int = _LONGEST) -> _Scores | None:
    """Follows `tensor` back to a product, through scales, masks and reshapes that nothing else reads."""
    if readers[tensor] != 1 or not depth:
        return None
    if _is_product(tensor):
        return _Scores(tensor, scale=1.0, masks=(), shape=tensor.shape)
    if _regroups(tensor):
        return _scores(tensor.inputs[0], readers, depth - 1)
    inner, factor = _unscaled(tensor)
    if inner is not tensor:
        found = _scores(inner, readers, depth - 1)
        return found._replace(scale=found.scale * factor) if found and not found.masks else None
    # Of the last two inputs of an add or a where, either may be the scores, and the other is then the mask.
    for side in (-2, -1) if tensor.op in ("add", "where") else ():
        inner, mask = tensor.inputs[side], tensor.inputs[-3 - side]
        if not inner.is_like(tensor) or mask.dtype != tensor.dtype:
            continue
        found = _scores(inner, readers, depth - 1)
        if found and (not found.masks or same(found.shape, tensor.shape)):
            if tensor.op == "where":
                if found.masks or mask.scalar is None or not mask.scalar <= _SWAMPS:
                    return None
                choices = known(0, mask.dtype), mask
                mask = where(tensor.inputs[0], *choices[:: 1 if side == -2 else -1])
            return found._replace(masks=(*found.masks, mask), shape=tensor.shape, replaced=tensor.op == "where")
    return None


def _unguarded(weights: Tensor) -> Tensor:
    """Strips the guard `where(isnan(softmax), 0, softmax)`, by which exporters zero the rows that are all masked."""
    if weights.op == "where":
        test, zero, inner = weights.inputs
        if test.op in ("isnan", "not_equal") and all([each is inner for each in test.inputs]) and zero.scalar == 0:
            return inner if same(inner.shape, weights.shape) else weights
    return weights


def _ungrouped(x: Tensor) -> Tensor:
    """Keys or values before each of their heads was repeated for a group of query heads."""
    if x.op == "reshape" and x.rank == 4 and (repeated := x.inputs[0]).op == "expand" and repeated.rank == 5:
        batch, heads, _, *rest = repeated.shape
        if same((repeated.inputs[0].shape, x.shape[0], x.shape[2:]), ((batch, heads, 1, *rest), batch, rest)):
            return reshape(repeated.inputs[0], (batch, heads, *rest))
    return x


def _attention(tensor: Tensor, readers: Readers) -> Tensor | None:
    if not _is_product(tensor) or not is_float(tensor):
        return None
    weights, v = tensor.inputs
    inner = weights.inputs[0] if _regroups(weights) and readers[weights] == 1 else weights
    softmax = _unguarded(inner)
    guarded = softmax is not inner
    if softmax.op != "softmax" or softmax.params.get("axis") not in (-1, softmax.rank - 1):
        return None
    alone = readers[inner] == 1 and readers[softmax] == 1 + (len(inner.inputs[0].inputs) if guarded else 0)
    found = _scores(softmax.inputs[0], readers) if alone else None
    if found is None:
        softmax.note = "not attention, as " + ("its input is not a masked product" if alone else "it has other readers")
        return None
    (q, q_scale), (keys, k_scale) = map(_unscaled, found.product.inputs)
    lead = found.product.shape[:-2]
    if min(q.rank, keys.rank, v.rank) < 2 or {q.dtype, keys.dtype, v.dtype} != {tensor.dtype} or not softmax.size:
        return None
    k = swap_last_two(keys)
    if not same([each.shape[:-2] for each in (q, k, v, weights)], [lead, lead, tensor.shape[:-2], tensor.shape[:-2]]):
        softmax.note = "not attention, as its queries, keys and values differ in their leading dims"
        return None
    q, k, v = (reshape(each, found.shape[:-2] + each.shape[-2:]) for each in (q, k, v))
    if same(_ungrouped(k).shape[:-2], _ungrouped(v).shape[:-2]):
        k, v = _ungrouped(k), _ungrouped(v)
    masks = [unexpanded(each) for each in found.masks]
    masks = [each for each in masks if each.value is None or each.value.any()]
    mask = functools.reduce(add, masks) if masks else None
    if mask and found.replaced:
        # A replaced score must have no effect even if it is NaN, which -inf in the mask ensures. A row that is all
        # replaced keeps its finite mask, as its softmax is uniform.
        hidden = binary("less", mask, reduce("max", mask, range(mask.rank)[-1:]))
        mask = where(hidden, known(-math.inf, mask.dtype), mask)
    if mask and not guarded:
        # For a row that is all -inf the primitive gives zeros, but the model's softmax gives NaN. Adding the row's
        # maximum times zero makes just those rows NaN.
        mask = add(mask, multiply(reduce("max", mask, range(mask.rank)[-1:]), 0))
    scale = found.scale * q_scale * k_scale
    return reshape(call(ATTENTION, q, k, v, mask, scale=scale), tensor.shape) if math.isfinite(scale) else None


RULES: dict[str, Rule] = {"matmul": _attention}
