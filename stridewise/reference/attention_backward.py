"""Attention's gradients and their bounds, for one head and a few queries at a time.

A key that is masked, or whose score is -inf, and the query have no effect on each other, whatever they hold.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

from ..definitions.attention import AttentionDetails
from ..definitions.attention_backward import joined_gradients
from ..primitives.dtypes import DType
from ..primitives.problem import Problem
from .attention import AttentionWeights, added_scores, head_of
from .bounds import epsilon, of_sum, roundings, tiny, where_finite
from .pieces import PIECE, Box, Piece, boxes, computes, finite_magnitude, wide

_Terms = tuple[np.ndarray, np.ndarray, np.ndarray]
"""What some queries add to the gradients of q, k and v, or to their bounds."""


class _Strip:
    """Some queries of one head."""

    def __init__(
        self, *, grad: np.ndarray, q: np.ndarray, k: np.ndarray, v: np.ndarray, added: np.ndarray, scale: float
    ) -> None:
        self._softmax, self._scale, self._grad, self._v = AttentionWeights(q * scale, k, added), scale, grad, v
        # One that is not finite has made NaN of its scores' gradients, unless those scores are -inf.
        self._q, self._k = (np.where(np.isfinite(each), each, 0) for each in (q, k))
        self._seen = seen = self._softmax.scores != -np.inf
        self._weights, self._weight_grads = np.where(seen, self._softmax.weights, 0), np.where(seen, grad @ v.T, 0)
        self._centred = self._weight_grads - (self._weights * self._weight_grads).sum(axis=1, keepdims=True)
        self._score_grads = np.where(seen, self._weights * self._centred * scale, 0)

    def gradients(self) -> _Terms:
        return self._score_grads @ self._k, self._score_grads.T @ self._q, self._weights.T @ self._grad

    def bounds(self, dtype: DType, queries: int) -> _Terms:
        """`queries` counts all those that share a key."""
        weights, sizes, (keys, width) = self._weights, finite_magnitude(self._weight_grads), self._v.shape
        grad, eps = finite_magnitude(self._grad), epsilon(dtype)
        of_weights, relative = self._softmax.weight_bounds(self._softmax.score_bound(dtype), dtype)
        of_weights = of_weights + weights * (of_weights.sum(axis=1, keepdims=True) + 2 * relative)
        of_grads = np.where(self._seen, of_sum(grad @ finite_magnitude(self._v).T, width, dtype), 0)
        of_terms = (of_weights + roundings(keys, dtype) * eps * weights) * sizes + (weights + of_weights) * of_grads
        of_mean = of_terms.sum(axis=1, keepdims=True) + keys * tiny(dtype)
        centred = finite_magnitude(self._centred)
        of_scores = (of_weights + 3 * eps * weights) * centred + (weights + of_weights) * (of_grads + of_mean)
        of_scores = np.where(self._seen, (of_scores + tiny(dtype)) * abs(self._scale) + tiny(dtype), 0)
        # An infinity becomes NaN if its weight underflows, and a difference may overflow.
        unknown = np.isinf(self._weight_grads) | (2 * sizes > np.finfo(dtype).max)
        of_scores[unknown.any(axis=1, keepdims=True) & self._seen] = np.inf

        def of_product(a: np.ndarray, of_a: np.ndarray, b: np.ndarray, terms: int) -> np.ndarray:
            lost = np.isinf(of_a) | (np.isnan(of_a) & ~np.isnan(a))
            bound = np.nan_to_num(of_a, nan=0, posinf=0) @ b + of_sum(finite_magnitude(a) @ b, terms, dtype)
            return np.where(lost.any(axis=1, keepdims=True), np.inf, bound)

        of_v = of_product(weights.T, of_weights.T, grad, queries)
        return (
            of_product(self._score_grads, of_scores, abs(self._k), keys),
            of_product(self._score_grads.T, of_scores.T, abs(self._q), queries),
            np.where(np.isfinite(self._grad).all(axis=0), of_v, np.inf),  # a kernel may skip a weight of 0, or not
        )


def _summed(problem: Problem, inputs: list[np.ndarray], terms_of: Callable[[_Strip], _Terms]) -> np.ndarray:
    """Adds up all the strips' terms, as the result lays them out."""
    (*heads, queries, width), keys = inputs[0].shape, inputs[2].shape[-2]
    scale, mask = problem.details_as(AttentionDetails).scale, inputs[4] if len(inputs) > 4 else None
    joined, rows = np.zeros(problem.dst.shape), max(1, PIECE // max(keys, width, 1))
    gradients = joined_gradients(*[each.shape for each in inputs[1:4]])
    sums = [joined[each.start : each.stop].reshape(each.stored_shape).transpose(each.order) for each in gradients]
    for head in np.ndindex(*heads):
        grad, q, k, v = (head_of(each, head, tuple(heads)).astype(wide(problem.accumulator)) for each in inputs[:4])
        of_q, of_k, of_v = (head_of(each, head, tuple(heads)) for each in sums)
        for start in range(0, queries, rows):
            span = slice(start, min(start + rows, queries))
            added = added_scores(problem, mask, head=head, span=span, scores=(queries, keys))
            strip = _Strip(grad=grad[span], q=q[span], k=k, v=v, added=added, scale=scale)
            for total, term in zip((of_q[span], of_k, of_v), terms_of(strip)):
                total += term
    return joined


@computes("attention_backward")
def attention_backward(problem: Problem, inputs: list[np.ndarray]) -> Iterator[Piece]:
    value = _summed(problem, inputs, _Strip.gradients)
    sharing = math.prod(inputs[0].shape[:-1]) // max(1, min([math.prod(each.shape[:-2]) for each in inputs[2:4]]))
    bounds = cache(lambda: _summed(problem, inputs, partial(_Strip.bounds, dtype=problem.accumulator, queries=sharing)))

    def bound(box: Box) -> np.ndarray:
        return np.where(np.isinf(bounds()[box]), np.inf, where_finite(value[box], bounds()[box]))

    for box in boxes(value.shape):
        yield Piece(box, value[box], partial(bound, box))
