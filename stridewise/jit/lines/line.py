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
from ..codegen.values import Value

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
    """Where a vector is: at `index` on its line, with `kept` lanes in use, or all of them."""

    k: Builder
    lanes: int
    index: Value
    kept: Value | None

    def load(self, start: Value, step: Value | int, dtype: DType, as_dtype: DType | None = None) -> Value:
        vector = access.load(self.k, start + self.index * step, dtype, self.lanes, self.kept)
        return vector if as_dtype is None else convert(vector, as_dtype)

    def store(self, start: Value, step: Value | int, vector: Value) -> None:
        access.store(self.k, [(start + self.index * step, vector)], self.kept)


class Line:
    """`length` dense elements with the lanes along them; or, given `side_by_side`, that many lines, one in each lane."""

    def __init__(self, k: Builder, dtype: DType, lanes: int, length: Value, side_by_side: Value | None = None) -> None:
        self.k, self.dtype, self.lanes, self.length, self.side_by_side = k, dtype, lanes, length, side_by_side

    def _walk(self, start: Value, stop: Value, visit: Callable[[Spot, int], None], chains: int) -> None:
        k, lanes = self.k, self.lanes
        if self.side_by_side is not None:
            with k.loop(start, stop) as index:
                return visit(Spot(k, lanes, index, self.side_by_side), 0)
        end = stop - ((stop - start) & (chains * lanes - 1))
        with k.loop(start, end, chains * lanes) as index:
            for chain in range(chains):
                visit(Spot(k, lanes, index + chain * lanes, None), chain)
        with k.loop(end, stop, lanes) as index:
            visit(Spot(k, lanes, index, (stop - index).at_most(lanes)), 0)

    def each(self, visit: Callable[[Spot], None], chains: int = CHAINS) -> None:
        self._walk(self.k.integer(0), self.length, lambda spot, _: visit(spot), chains)

    def fold(
        self, fold: Fold, terms: Callable[[Spot], Sequence[Value]], count: int = 1, chains: int = CHAINS
    ) -> list[Value]:
        """Combines each of `count` terms over the line. Every lane of a result holds its own line's."""
        k, lanes, along = self.k, self.lanes, self.side_by_side is None
        identity, chains = k.constant(fold.identity, self.dtype, lanes), chains if along else 1
        totals, block = [k.variable(identity) for _ in range(count)], _BLOCK if along else _BLOCK // 16
        with k.loop(0, self.length, block) as start:
            partial = [[k.variable(identity) for _ in range(chains)] for _ in totals]

            def visit(spot: Spot, chain: int) -> None:
                for results, term in zip(partial, terms(spot)):
                    if along and spot.kept is not None:
                        term = access.first_lanes(k, spot.kept, lanes).choose(term, identity)
                    results[chain].value = fold.combine(results[chain].value, term)

            self._walk(start, (start + block).at_most(self.length), visit, chains)
            for total, results in zip(totals, partial):
                values = [result.value for result in results]
                while len(values) > 1:
                    values = list(map(fold.combine, values[::2], values[1::2]))
                total.value = fold.combine(total.value, values[0])
        return [total.value.fold(fold.combine).splat(lanes) if along else total.value for total in totals]
