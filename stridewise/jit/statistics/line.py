"""Walks over the elements that one statistic is taken of."""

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
"""Vectors in one turn of a loop, each with its own partial result."""
_BLOCK = 2048
"""Elements whose partial results are combined before they join the total, which keeps long sums accurate."""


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
"""Quicker than "max", for where a NaN shows up in the result anyway."""


class Spot(NamedTuple):
    """Where a vector is: at `place` on its line, with `kept` lanes in use, or all of them."""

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
    """`length` dense elements with the lanes along them, or `side_by_side` lines with one in each lane."""

    def __init__(self, k: Builder, dtype: DType, lanes: int, length: Value, side_by_side: Value | None = None) -> None:
        self.k, self.dtype, self.lanes, self.length, self.side_by_side = k, dtype, lanes, length, side_by_side

    def _walk(self, start: Value, stop: Value, visit: Callable[[Spot], None], chains: int) -> None:
        """Most of a dense line is visited as vectors of `chains` times the length, whose parts LLVM interleaves."""
        k, lanes = self.k, self.lanes
        if self.side_by_side is not None:
            with k.loop(start, stop) as index:
                return visit(Spot(k, lanes, index, self.side_by_side))
        end = stop - ((stop - start) & (chains * lanes - 1))
        with k.loop(start, end, chains * lanes) as index:
            visit(Spot(k, chains * lanes, index, None))
        with k.loop(end, stop, lanes) as index:
            visit(Spot(k, lanes, index, (stop - index).at_most(lanes)))

    def each(self, visit: Callable[[Spot], None]) -> None:
        self._walk(self.k.integer(0), self.length, visit, CHAINS)

    def fold(
        self, fold: Fold, terms: Callable[[Spot], Sequence[Value]], count: int = 1, chains: int = CHAINS
    ) -> list[Value]:
        """Combines each of `count` terms over the line. Every lane of a result holds its own line's."""
        k, lanes, along = self.k, self.lanes, self.side_by_side is None
        identity = k.constant(fold.identity, self.dtype, lanes)
        totals, block = [k.variable(identity) for _ in range(count)], _BLOCK if along else _BLOCK // 16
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
