"""Cutting a result into boxes, so that temporaries stay small whatever the problem's size."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, SupportsFloat, TypeVar

import numpy as np

from ..primitives.dtypes import DType, widened
from ..primitives.problem import Problem

_Function = TypeVar("_Function", bound=Callable[..., Iterator["Piece"]])
Box = tuple[slice, ...]
PIECE = 1 << 18
"""The most elements in a box: 2 MiB of float64, which is enough to hide the cost of a NumPy call."""


class RoundedTiles(NamedTuple):
    """A form of Winograd's convolution that rounds its transformed tiles. The first tile starts at the first output."""

    segment: int
    """The channels that share a scale."""
    transforms: Sequence[Sequence[Sequence[SupportsFloat]]]
    """The matrices for the inputs, the filters and the outputs."""


class Liberties(NamedTuple):
    """How an implementation departs from a plain sum of products. Its bound is widened for those."""

    window_tolerance: float = 0
    """See `mixing`."""
    flushes_subnormals: bool = False
    """Whether it reads a subnormal factor as zero."""
    rounds_to_16_bits: bool = False
    """Whether, given 16-bit floats, it may round its result to their type before the post-ops."""
    rounds_to: str | None = None
    """The narrower type, by name, to which it rounds float factors."""
    rounded_tiles: tuple[RoundedTiles, ...] = ()
    """With both `window_tolerance` and `rounds_to`: the forms that it may have used."""
    block_tolerance: float = 0
    """See `spreading`."""


class Estimate(NamedTuple):
    """A step's value on a box, and how far from it an honest one can be."""

    value: np.ndarray
    bound: np.ndarray = np.zeros(())


class Piece(NamedTuple):
    """The primitive's own value on a box of the result, before it is rounded to the accumulator."""

    box: Box
    value: np.ndarray
    bound: Callable[[], np.ndarray] | None = None
    """Works out the error bound; None if the value is exact. To be called before the next piece is made."""
    allowance: Callable[[Liberties], np.ndarray | float] | None = None
    """What an implementation's liberties add to that."""


Maker = Callable[[Problem, list[np.ndarray]], Iterator[Piece]]
"""Takes the problem's own inputs, and covers its result."""
MAKERS: dict[str, Maker] = {}
"""By primitive."""


def computes(*primitives: str) -> Callable[[Maker], Maker]:
    """Makes a function the reference for those primitives."""

    def register(maker: Maker) -> Maker:
        MAKERS.update(dict.fromkeys(primitives, maker))
        return maker

    return register


FOLLOWERS: dict[str, Callable[[Problem, list[np.ndarray], np.ndarray], Iterator[Piece]]] = {}
"""By primitive, where later parts of the result are made from earlier ones. Each also takes the result to check."""


def follows(primitive: str) -> Callable[[_Function], _Function]:
    """Makes a function the one that checks that primitive's results."""

    def register(follower: _Function) -> _Function:
        FOLLOWERS[primitive] = follower
        return follower

    return register


def boxes(shape: Sequence[int], limit: int = PIECE) -> Iterator[Box]:
    """Covers `shape` with boxes of at most `limit` elements, as near to cubes as it allows."""
    sides, room = [1] * len(shape), limit
    shortest_first = sorted(range(len(shape)), key=lambda dim: shape[dim])
    for done, dim in enumerate(shortest_first):
        sides[dim] = max(1, min(shape[dim], int(room ** (1 / (len(shape) - done)))))
        room //= sides[dim]
    spans = [[slice(i, min(i + side, size)) for i in range(0, size, side)] for size, side in zip(shape, sides)]
    return itertools.product(*spans)


def slabs(shape: Sequence[int], axes: Sequence[int], limit: int = PIECE) -> Iterator[tuple[Box, list[Box]]]:
    """Cuts `shape` for a reduction over `axes`. Yields a box of the results, and the boxes of the input that it needs.

    If that is more than one box of the input, the box of results has one element.
    """
    inner = [size if dim in axes else 1 for dim, size in enumerate(shape)]
    cuts = list(boxes(inner, limit))
    outer = [1 if dim in axes else size for dim, size in enumerate(shape)]
    for slab in boxes(outer, max(1, limit // max(1, math.prod(inner))) if len(cuts) < 2 else 1):
        yield slab, [tuple([cut[dim] if dim in axes else span for dim, span in enumerate(slab)]) for cut in cuts]


def part(array: np.ndarray, box: Box) -> np.ndarray:
    """What a broadcast array contributes to a box over its leading dims."""
    return within(array, tuple([slice(None) if size == 1 else span for size, span in zip(array.shape, box)]))


def within(array: np.ndarray, box: Box) -> np.ndarray:
    """A view of the box, even at rank 0."""
    return array[box] if box else array


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(span.stop - span.start for span in box)


def wide(dtype: DType) -> DType:
    """At least double precision for floats. Integers wrap in their own type."""
    dtype = widened(dtype)
    return np.promote_types(dtype, np.float64) if dtype.kind in "fc" else dtype


def magnitude(values: np.ndarray) -> np.ndarray:
    return np.abs(values.astype(wide(values.dtype))).astype(np.float64)


def finite_magnitude(values: np.ndarray) -> np.ndarray:
    """0 for what is not finite. A complex number can be finite although its magnitude overflows."""
    if values.dtype.kind == "c":
        return np.where(np.isfinite(values), np.nan_to_num(magnitude(values)), 0)
    return np.nan_to_num(magnitude(values), nan=0, posinf=0)


def extreme(dtype: DType, highest: bool) -> np.ndarray:
    """The identity of a minimum if `highest`, else of a maximum."""
    if dtype.kind in "iu":
        return np.array(np.iinfo(dtype).max if highest else np.iinfo(dtype).min, dtype)
    return np.array(highest if dtype.kind == "b" else math.inf if highest else -math.inf, dtype)
