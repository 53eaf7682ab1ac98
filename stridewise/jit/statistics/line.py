"""The loops over one line that the kernels of softmax, the normalisations, reductions and attention share."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...primitives.dtypes import DType
from ..codegen import access, operations
from ..codegen.builder import Builder
from ..codegen.conversion import convert
from ..codegen.values import Value, joined

CHAINS = 4
"""Vectors in one turn of a loop. Each has its own partial result, so no addition waits for the one before.
Four match the 3 or 4 cycles that one takes on current CPUs."""
_BLOCK, _SIDE_BY_SIDE_BLOCK = 2048, 128
"""Elements of a line that are summed apart before they join the total, which keeps long sums accurate. A dense line
spreads them over all its lanes and chains. Lines that lie side by side have one lane each, so get shorter blocks."""


class Fold(NamedTuple):
    combine: Callable[[Value, Value], Value]
    identity: Any


def fold_for(op: str, dtype: DType) -> Fold:
    """For "sum", "prod", "max" or "min". NaN wins."""
    if op in ("sum", "prod"):
        return Fold(operator.add, 0) if op == "sum" else Fold(operator.mul, 1)
    least, most = (-math.inf, math.inf) if dtype.kind == "f" else (0, 1)
    if dtype.kind in "iu":
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    return Fold(operations.maximum, least) if op == "max" else Fold(operations.minimum, most)


SUM = Fold(operator.add, 0)
LARGEST_NUMBER = Fold(Value.at_least, -math.inf)
"""A maximum that ignores NaN, and so is one instruction. For callers whose result becomes NaN in another way."""


class Spot(NamedTuple):
    """One vector of a line: it starts at element `place`, and its first `kept` lanes are in use (None for all)."""

    k: Builder
    lanes: int
    place: Value
    kept: Value | None

    def load(self, start: Value, step: Value | int, dtype: DType, as_dtype: DType | None = None) -> Value:
        vector = access.load(self.k, start + self.place * step, dtype, self.lanes, self.kept)
        return vector if as_dtype is None else convert(vector, as_dtype)

    def store(self, start: Value, step: Value | int, vector: Value) -> None:
        access.store(self.k, [(start + self.place * step, vector)], self.kept)


class Line:
    """Emits loops over lines of `length` elements, in one of two ways.

    By default there is one dense line, and a vector holds consecutive elements of it. With `side_by_side`, there are
    that many lines, and a vector holds one element of each.
    """

    def __init__(self, k: Builder, dtype: DType, lanes: int, length: Value, side_by_side: Value | None = None) -> None:
        self.k, self.dtype, self.lanes, self.length, self.side_by_side = k, dtype, lanes, length, side_by_side

    def _walk(self, start: Value, stop: Value, visit: Callable[[Spot], None], chains: int) -> None:
        """Visits most of a dense line as long vectors of `chains` registers, whose instructions LLVM interleaves."""
        k, lanes = self.k, self.lanes
        if self.side_by_side is not None:
            with k.loop(start, stop) as index:
                return visit(Spot(k, lanes, place=index, kept=self.side_by_side))
        end = stop - ((stop - start) & (chains * lanes - 1))
        with k.loop(start, end, chains * lanes) as index:
            visit(Spot(k, chains * lanes, place=index, kept=None))
        with k.loop(end, stop, lanes) as index:
            visit(Spot(k, lanes, place=index, kept=(stop - index).at_most(lanes)))

    def each(self, visit: Callable[[Spot], None]) -> None:
        self._walk(self.k.integer(0), self.length, visit, CHAINS)

    def fold(
        self, fold: Fold, terms: Callable[[Spot], Sequence[Value]], count: int = 1, chains: int = CHAINS
    ) -> list[Value]:
        """Folds each of the `count` vectors that `terms` returns. A dense line's result is repeated in every lane."""
        k, lanes, along = self.k, self.lanes, self.side_by_side is None
        identity = k.constant(fold.identity, self.dtype, lanes)
        totals, block = [k.variable(identity) for _ in range(count)], _BLOCK if along else _SIDE_BY_SIDE_BLOCK
        with k.loop(0, self.length, block) as start:
            partial = [k.variable(joined([identity] * (chains if along else 1))) for _ in totals]

            def visit(spot: Spot) -> None:
                for total, result, term in zip(totals, partial, terms(spot)):
                    if along and spot.kept is not None:
                        result, term = total, access.first_lanes(k, spot.kept, lanes).choose(term, identity)
                    result.value = fold.combine(result.value, term)

            self._walk(start, (start + block).at_most(self.length), visit, chains)
            for total, result in zip(totals, partial):
                total.value = fold.combine(total.value, result.value.halved(fold.combine, lanes))
        return [total.value.fold(fold.combine).splat(lanes) if along else total.value for total in totals]
