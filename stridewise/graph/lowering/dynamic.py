"""Operators whose results have shapes that depend on data. They run between partitions, on arrays."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np

from .registry import lowers

Subgraph = Callable[..., Sequence[Any]]
"""Takes the subgraph's inputs; what it reads of the enclosing graphs is bound already."""


@lowers("NonZero", on_arrays=True)
def _non_zero(x: np.ndarray) -> np.ndarray:
    return np.argwhere(x).T.astype(np.int64)


@lowers("Compress", on_arrays=True)
def _compress(x: np.ndarray, condition: np.ndarray, *, axis: int | None = None) -> np.ndarray:
    return np.compress(condition, x, axis)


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


@lowers("Optional", "OptionalGetElement", on_arrays=True)
def _optional(value: Any = None, *, type: Any = None) -> list[Any]:
    """An optional value is itself, or None."""
    return [value]


@lowers("OptionalHasElement", on_arrays=True)
def _has_element(value: Any = None) -> np.ndarray:
    return np.array(value is not None)


@lowers("If", on_arrays=True)
def _if(condition: np.ndarray, *, then_branch: Subgraph, else_branch: Subgraph) -> Sequence[Any]:
    return (then_branch if condition.item() else else_branch)()


@lowers("Loop", on_arrays=True)
def _loop(
    trips: np.ndarray | None = None,
    condition: np.ndarray | None = None,
    *carried: Any,
    body: Subgraph,
    empty_results: Sequence[np.ndarray],
) -> list[Any]:
    """`empty_results` are what the stacked outputs are after no turn at all.

    An absent condition starts as true, and the body can still end the loop, as in ONNX Runtime.
    """
    going, turns = np.array(True) if condition is None else condition, []
    for turn in count() if trips is None else range(trips.item()):
        if not going.item():
            break
        going, *results = body(np.array(turn, np.int64), going, *carried)
        carried = tuple(results[: len(carried)])
        turns.append(results[len(carried) :])
    return [*carried, *(map(np.stack, zip(*turns)) if turns else empty_results)]
