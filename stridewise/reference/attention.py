"""Attention and its bound, for one head and a few queries at a time.

A key that is masked (by false, by -inf or by causality) has no effect on the query, whatever it and its value hold.
"""

from collections.abc import Iterator

import numpy as np

from ..definitions.attention import AttentionDetails
from ..primitives.dtypes import DType
from ..primitives.problem import Problem
from . import rounded
from .bounds import APPROXIMATION_ULPS, FLUSHED_TINIES, epsilon, of_sum, roundings, tiny, where_finite
from .pieces import PIECE, Box, Liberties, Piece, computes, finite_magnitude, part, shape_of, wide


@computes("attention")
def attention(problem: Problem, inputs: list[np.ndarray]) -> Iterator[Piece]:
    assert isinstance(problem.details, AttentionDetails)
    (scale, causal), dtype, shape = problem.details, problem.accumulator, problem.dst.shape
    length, keys = shape[-2], inputs[1].shape[-2]
    rows = max(1, PIECE // max(keys, shape[-1]))
    for head in np.ndindex(shape[:-2]):
        # at * size // full is 0 on a broadcast dim, and picks the shared head for grouped queries.
        q, k, v = (
            each[tuple([at * size // full for at, size, full in zip(head, each.shape, shape)])].astype(wide(dtype))
            for each in inputs[:3]
        )
        for start in range(0, length, rows):
            span = slice(start, min(start + rows, length))
            box = (*[slice(at, at + 1) for at in head], span, slice(0, shape[-1]))
            added = np.zeros((span.stop - start, keys))
            if len(inputs) > 3:
                mask = part(inputs[3], box[:-1])[(0,) * len(head)]
                added += np.where(mask, 0, -np.inf) if mask.dtype.kind == "b" else mask.astype(dtype)
            if causal:
                added[np.arange(keys) > np.arange(start, span.stop)[:, None] + keys - length] = -np.inf
            yield _piece(
                box,
                q=q[span] * scale,
                k=k,
                v=v,
                added=added,
                dtype=dtype,
                rounds_values=len(inputs) == 3 and not causal,
            )


def _piece(
    box: Box, *, q: np.ndarray, k: np.ndarray, v: np.ndarray, added: np.ndarray, dtype: DType, rounds_values: bool
) -> Piece:
    seen = added != -np.inf
    scores = np.where(seen, q @ k.T + added, -np.inf)
    largest = scores.max(axis=1, keepdims=True, initial=-np.inf)
    shifted = scores - np.where(largest == -np.inf, 0, largest)
    total = np.exp(shifted).sum(axis=1, keepdims=True)
    total[total == 0] = 1
    weights, finite = np.exp(shifted) / total, np.isfinite(v)
    value = weights @ np.where(finite, v, 0)
    if not finite.all():
        for special, found in ((np.inf, v == np.inf), (-np.inf, v == -np.inf), (np.nan, np.isnan(v))):
            value += np.where(seen @ found, special, 0)

    def bound(rounds: bool = False) -> np.ndarray:
        of_scores = of_sum(finite_magnitude(q) @ finite_magnitude(k).T, k.shape[1] + 2, dtype)
        of_scores += rounded.of_rows(q, k) if rounds else 0
        of_scores += 2 * epsilon(dtype) * (finite_magnitude(scores) + finite_magnitude(shifted))
        of_weights = np.where(seen, np.exp(shifted + of_scores) / total - weights + FLUSHED_TINIES * tiny(dtype), 0)
        relative = 2 * epsilon(dtype) * (APPROXIMATION_ULPS + roundings(len(k), dtype))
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
