"""Operators whose results have shapes that depend on data. They run between partitions, on arrays."""

import numpy as np

from .registry import lowers


@lowers("NonZero", on_arrays=True)
def _non_zero(x: np.ndarray) -> np.ndarray:
    return np.argwhere(x).T.astype(np.int64)


@lowers("Compress", on_arrays=True)
def _compress(x: np.ndarray, condition: np.ndarray, *, axis: int | None = None) -> np.ndarray:
    return np.compress(condition[: x.size if axis is None else x.shape[axis]], x, axis)


@lowers("NonMaxSuppression", on_arrays=True)
def _non_max_suppression(
    boxes: np.ndarray,
    scores: np.ndarray,
    most: np.ndarray | None = None,
    overlap_limit: np.ndarray | None = None,
    score_limit: np.ndarray | None = None,
    *,
    center_point_box: int = 0,
) -> np.ndarray:
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    lows, highs = np.minimum(first, second), np.maximum(first, second)
    areas, selected = (highs - lows).prod(axis=-1), []
    for batch, kind in np.ndindex(scores.shape[:2]):
        own, low, high, area = scores[batch, kind], lows[batch], highs[batch], areas[batch]
        left = np.arange(len(own)) if score_limit is None else np.flatnonzero(own > score_limit.item())
        left = left[np.argsort(-own[left], kind="stable")]
        for _ in range(0 if most is None else most.item()):
            if not left.size:
                break
            best, left = left[0], left[1:]
            selected.append((batch, kind, best))
            shared = (np.minimum(high[best], high[left]) - np.maximum(low[best], low[left])).clip(0).prod(axis=-1)
            overlap = shared / (area[best] + area[left] - shared)
            left = left[~(overlap > (0 if overlap_limit is None else overlap_limit.item()))]
    return np.array(selected, np.int64).reshape(-1, 3)


@lowers("Unique", on_arrays=True)
def _unique(x: np.ndarray, *, axis: int | None = None, sorted: int = 1) -> list[np.ndarray]:
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)  # NumPy compares slices only of numbers
    _, firsts, inverse, counts = np.unique(ranks, True, True, True, axis)
    order = np.arange(len(firsts)) if sorted else np.argsort(firsts)
    integers = firsts[order], np.argsort(order)[inverse.ravel()], counts[order]
    return [x.take(firsts[order], axis), *[each.astype(np.int64) for each in integers]]
