"""Attention and its bound, for one head and a few queries at a time.

A key that is masked (by false, by -inf or by causality) has no effect on the query, whatever it and its value hold.
"""

from collections.abc import Iterator

import numpy as np

from ..definitions.attention import AttentionDetails
from ..primitives.dtypes import DType
from ..primitives.memory import Dims
from ..primitives.problem import Problem
from . import rounded
from .bounds import APPROXIMATION_ULPS, FLUSHED_TINIES, epsilon, of_sum, roundings, tiny, where_finite
from .pieces import PIECE, Box, Liberties, Piece, computes, finite_magnitude, part, shape_of, wide


def head_of(array: np.ndarray, head: Dims, heads: Dims) -> np.ndarray:
    """The matrix that serves one of all the `heads`: the only one on a broadcast dim, or that of the head's group."""
    return array[tuple([at * size // full for at, size, full in zip(head, array.shape, heads)])]


def added_scores(problem: Problem, mask: np.ndarray | None, *, head: Dims, span: slice, scores: Dims) -> np.ndarray:
    """What the mask and causality add for a span of one head's queries. `scores` counts its queries and keys."""
    (queries, keys), added = scores, np.zeros((span.stop - span.start, scores[1]))
    if mask is not None:
        mask = part(mask, (*[slice(at, at + 1) for at in head], span))[(0,) * len(head)]
        added += np.where(mask, 0, -np.inf) if mask.dtype.kind == "b" else mask.astype(problem.accumulator)
    if problem.details_as(AttentionDetails).causal:
        added[np.arange(keys) > np.arange(span.start, span.stop)[:, None] + keys - queries] = -np.inf
    return added


class AttentionWeights:
    """The `weights` of the keys for some queries, which are already scaled."""

    def __init__(self, q: np.ndarray, k: np.ndarray, added: np.ndarray) -> None:
        self._q, self._k, self.seen = q, k, added != -np.inf
        self.scores = np.where(self.seen, q @ k.T + added, -np.inf)
        largest = self.scores.max(axis=1, keepdims=True, initial=-np.inf)
        self._shifted = self.scores - np.where(largest == -np.inf, 0, largest)
        self._total = np.exp(self._shifted).sum(axis=1, keepdims=True)
        self._total[self._total == 0] = 1
        self.weights = np.exp(self._shifted) / self._total

    def score_bound(self, dtype: DType) -> np.ndarray:
        of_products = of_sum(finite_magnitude(self._q) @ finite_magnitude(self._k).T, self._k.shape[1] + 2, dtype)
        return of_products + 2 * epsilon(dtype) * (finite_magnitude(self.scores) + finite_magnitude(self._shifted))

    def weight_bounds(self, of_scores: np.ndarray, dtype: DType) -> tuple[np.ndarray, float]:
        """What the errors of the scores do to each weight before the division, and the relative error of the rest."""
        raised = np.exp(self._shifted + of_scores) / self._total
        relative = 2 * epsilon(dtype) * (APPROXIMATION_ULPS + roundings(len(self._k), dtype))
        return np.where(self.seen, raised - self.weights + FLUSHED_TINIES * tiny(dtype), 0), relative


@computes("attention")
def attention(problem: Problem, inputs: list[np.ndarray]) -> Iterator[Piece]:
    assert isinstance(problem.details, AttentionDetails)
    (scale, causal), dtype, shape = problem.details, problem.accumulator, problem.dst.shape
    length, keys, mask = shape[-2], inputs[1].shape[-2], inputs[3] if len(inputs) > 3 else None
    rows = max(1, PIECE // max(keys, shape[-1]))
    for head in np.ndindex(shape[:-2]):
        q, k, v = (head_of(each, head, shape).astype(wide(dtype)) for each in inputs[:3])
        for start in range(0, length, rows):
            span = slice(start, min(start + rows, length))
            box = (*[slice(at, at + 1) for at in head], span, slice(0, shape[-1]))
            yield _piece(
                box,
                q=q[span] * scale,
                k=k,
                v=v,
                added=added_scores(problem, mask, head=head, span=span, scores=(length, keys)),
                dtype=dtype,
                rounds_values=mask is None and not causal,
            )


def _piece(
    box: Box, *, q: np.ndarray, k: np.ndarray, v: np.ndarray, added: np.ndarray, dtype: DType, rounds_values: bool
) -> Piece:
    softmax = AttentionWeights(q, k, added)
    seen, weights, finite = softmax.seen, softmax.weights, np.isfinite(v)
    value = weights @ np.where(finite, v, 0)
    if not finite.all():
        for special, found in ((np.inf, v == np.inf), (-np.inf, v == -np.inf), (np.nan, np.isnan(v))):
            value += np.where(seen @ found, special, 0)

    def bound(rounds: bool = False) -> np.ndarray:
        of_scores = softmax.score_bound(dtype) + (rounded.of_rows(q, k) if rounds else 0)
        of_weights, relative = softmax.weight_bounds(of_scores, dtype)
        sizes = finite_magnitude(v)
        error = of_weights @ sizes + (weights @ sizes) * (of_weights.sum(axis=1, keepdims=True) + relative)
        if rounds and rounds_values:  # a value that is not finite is summed again, in floats
            error += np.nan_to_num(rounded.of_rows(weights + of_weights, v.T), nan=0, posinf=0) * (
                1 + of_weights.sum(axis=1, keepdims=True)
            )
        error = where_finite(value, error + seen.sum(axis=1, keepdims=True) * tiny(dtype))
        # No bound where rounding could overflow, or where an infinite value gives NaN if its weight underflows to 0.
        unknown = (weights @ sizes + error > np.finfo(dtype).max) | (np.isinf(value) & ~finite.all(axis=0))
        if rounds:  # an infinite score may become NaN
            unknown |= (seen & ~np.isfinite(of_scores)).any(axis=1, keepdims=True)
        return np.where(unknown, np.inf, error).reshape(shape_of(box))

    def allowance(liberties: Liberties) -> np.ndarray | float:
        return np.fmax(bound(rounds=True) - bound(), 0) if liberties.rounds_to and k.size else 0.0

    return Piece(box, value.reshape(shape_of(box)), bound, allowance)
