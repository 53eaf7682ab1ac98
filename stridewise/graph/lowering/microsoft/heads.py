"""What the attention operators share. Tensors are (batch, heads, length, dim), unless they are said not to be."""

import math
from typing import NamedTuple

from ....definitions.attention import ATTENTION
from ....definitions.matmul import MATMUL
from ....definitions.softmax import SOFTMAX
from ...expressions.calls import add, call, cast, divide, multiply, triangle, unary, where
from ...expressions.tensors import Tensor, known
from ...expressions.views import Span, concat, expand, reshape, sliced, swap_last_two, transpose, unexpanded, with_rank
from ...model import GraphError
from ..attention import additive


def part(x: Tensor, axis: int, start: int, size: int) -> Tensor:
    if start < 0 or size < 0 or start + size > x.shape[axis]:
        raise GraphError(f"a tensor of shape {x.shape} has no {size} entries from {start} on along axis {axis}")
    return sliced(x, {axis % x.rank: Span(start, size)})


def split_heads(x: Tensor, heads: int) -> Tensor:
    """From (batch, length, heads * dim)."""
    if x.rank != 3 or heads < 1 or x.shape[2] % heads:
        raise GraphError(f"a tensor of shape {x.shape} is no (batch, length, hidden size) for {heads} heads")
    return transpose(reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3))


def joined_heads(x: Tensor) -> Tensor:
    batch, heads, length, dim = x.shape
    return reshape(transpose(x, (0, 2, 1, 3)), (batch, length, heads * dim))


class Rotation(NamedTuple):
    """A rotary embedding. The tables broadcast to (batch, heads, length, pairs), and any further dims stay."""

    cos: Tensor
    sin: Tensor
    interleaved: bool
    """Whether a pair is two neighbours, and not one dim from each half."""

    def __call__(self, x: Tensor) -> Tensor:
        pairs, rows = self.cos.shape[-1], x.shape[:-1]
        axis, within = (x.rank, (pairs, 2)) if self.interleaved else (x.rank - 1, (2, pairs))
        tables = [with_rank(each, x.rank) for each in (self.cos, self.sin)]
        paired = reshape(part(x, -1, 0, 2 * pairs), rows + within)
        swapped = sliced(paired, {axis: Span(1, 2, -1)})
        cos, sin = (reshape(each, (*each.shape[:axis], 1, *each.shape[axis:])) for each in tables)
        signed_sin = multiply(sin, reshape(known([-1, 1], x.dtype), (2, 1)[: 2 - self.interleaved]))
        turned = reshape(add(multiply(paired, cos), multiply(swapped, signed_sin)), (*rows, 2 * pairs))
        rest = x.shape[-1] - 2 * pairs
        return concat([turned, part(x, -1, 2 * pairs, rest)], x.rank - 1) if rest else turned


class Scoring(NamedTuple):
    """From the products of queries and keys to the weights of the values, in this order."""

    scale: float | None = None
    softcap: float = 0
    """If not 0, the scores are squeezed to within this by tanh."""
    bias: Tensor | None = None
    seen: Tensor | None = None
    """Where a key has any effect."""
    causal: bool = False
    """The last query sees every key."""
    sink: Tensor | None = None
    """For each head, the score of a further key whose value is zero."""


def attend(q: Tensor, k: Tensor, v: Tensor, scoring: Scoring) -> Tensor:
    """`k` and `v` may have fewer heads."""
    if scoring.softcap or scoring.sink:
        return call(MATMUL, weights_of(scores_of(q, k, scoring), scoring), _for_each_head(v, q))
    bias, seen = (each and unexpanded(each) for each in (scoring.bias, scoring.seen))
    mask = add(bias, additive(seen, q)) if bias and seen else bias or seen
    return cast(call(ATTENTION, q, k, v, mask, scale=scoring.scale or None, causal=scoring.causal), q.dtype)


def _for_each_head(x: Tensor, q: Tensor) -> Tensor:
    batch, heads, *rest = x.shape
    repeated = expand(reshape(cast(x, q.dtype), (batch, heads, 1, *rest)), (batch, heads, q.shape[1] // heads, *rest))
    return reshape(repeated, (batch, q.shape[1], *rest))


def scores_of(q: Tensor, k: Tensor, scoring: Scoring) -> Tensor:
    """With the bias, but before any key is hidden."""
    products = call(MATMUL, q, swap_last_two(_for_each_head(k, q)))
    scores = multiply(products, scoring.scale or 1 / math.sqrt(int(q.shape[-1])))
    if scoring.softcap:
        scores = multiply(unary("tanh", divide(scores, scoring.softcap)), scoring.softcap)
    return add(scores, scoring.bias) if scoring.bias else scores


def visible(scores: Tensor, scoring: Scoring, hidden: float = -math.inf) -> Tensor:
    """With `hidden` for the keys that a query does not see."""
    length, keys = scores.shape[-2:]
    for seen in filter(None, [scoring.seen, triangle(length, keys, keys - length) if scoring.causal else None]):
        scores = where(seen, scores, known(hidden, scores.dtype))
    return scores


def weights_of(scores: Tensor, scoring: Scoring) -> Tensor:
    scores, keys = visible(scores, scoring), scores.shape[-1]
    if not scoring.sink:
        return call(SOFTMAX, scores)
    sink = expand(reshape(scoring.sink, (scoring.sink.size, 1, 1)), (*scores.shape[:-1], 1))
    return part(call(SOFTMAX, concat([scores, sink], 3)), -1, 0, keys)
