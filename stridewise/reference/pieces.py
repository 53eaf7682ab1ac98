"""Cutting a result into boxes, so that temporaries stay small whatever the problem's size."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from ..primitives.dtypes import DType

Box = tuple[slice, ...]
PIECE = 1 << 18
"""Elements in a box."""


def boxes(shape: Sequence[int], limit: int = PIECE) -> Iterator[Box]:
    """Covers `shape` with boxes of at most `limit` elements, as near to cubes as it allows."""
    sides, room = [1] * len(shape), limit
    shortest_first = sorted(range(len(shape)), key=lambda dim: shape[dim])
    for done, dim in enumerate(shortest_first):
        sides[dim] = max(1, min(shape[dim], int(room ** (1 / (len(shape) - done)))))
        room //= sides[dim]
    spans = [[slice(i, min(i + side, size)) for i in range(0, size, side)] for size, side in zip(shape, sides)]
    return itertools.product(*spans)


def part(array: np.ndarray, box: Box) -> np.ndarray:
    """What a broadcast array contributes to a box over its leading dims."""
    return array[(*[slice(None) if size == 1 else span for size, span in zip(array.shape, box)], ...)]


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(span.stop - span.start for span in box)


def wide(dtype: DType) -> DType:
    """At least double precision for floats. Integers wrap in their own type."""
    return np.promote_types(dtype, np.float64) if dtype.kind in "fc" else dtype
