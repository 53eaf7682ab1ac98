"""The steps between attention's two products: a softmax that takes the keys a block at a time."""

import math
from typing import NamedTuple

import numpy as np

from ...primitives.dtypes import BOOL, DType
from ..codegen import access, approximations
from ..codegen.builder import Builder, Record
from ..codegen.conversion import convert
from ..codegen.values import Value
from ..isa import Isa
from ..schedule import Address, Expr
from ..statistics.line import LARGEST_NUMBER, SUM, Line, Spot

LARGEST, TOTAL, KEPT, RECIPROCAL = range(4)
STATISTICS_AT_START = (-math.inf, 0, 0, 0)
"""What is kept for each query from one block of keys to the next:

    LARGEST      its largest score so far
    TOTAL        the sum of its weights, which are exp(score - LARGEST)
    KEPT         the share of TOTAL that comes from earlier blocks
    RECIPROCAL   1 / TOTAL, or 1 if that is 0

The result so far is kept as an average of the values. A sum that was divided only at the end could overflow."""


class BlockArguments(NamedTuple):
    queries: Expr
    keys: Expr
    scores: Address
    scores_step: int
    statistics: Address


class WeighArguments(NamedTuple):
    """Follows `BlockArguments`."""

    scale: int
    visible: Expr
    """How many of the keys the first query may see. Each later one sees one more."""
    mask: Address = 0
    mask_row_step: int = 0
    mask_key_step: int = 0


def _statistic(block: Record, query: Value, which: int, *, dtype: DType) -> Value:
    return block.statistics + (query * len(STATISTICS_AT_START) + which) * dtype.itemsize


def reciprocal_of(total: Value) -> Value:
    """A query that sees no key has a total of 0, and gets zeros."""
    return total.like(1) / total.equals(0).choose(1, total)


def origin_of(largest: Value) -> Value:
    """What to subtract from the scores. With all keys masked, -inf - -inf would be NaN."""
    return (largest > -math.inf).choose(largest, 0)


def with_mask(scores: Value, mask: Value) -> Value:
    """A key that is masked gets -inf, whatever its score was."""
    if mask.dtype != BOOL:
        added = convert(mask, scores.dtype)
        scores, mask = scores + added, added.differs(-math.inf)
    return mask.choose(scores, -math.inf)


def is_seen(weight: Value) -> Value:
    """All but -0.0, which marks a masked key."""
    bits = np.dtype(f"int{8 * weight.dtype.itemsize}")
    return weight.bits_as(bits).differs(np.iinfo(bits).min)


class Weigh(NamedTuple):
    """Turns scores into weights in place. A masked key gets -0.0, which tells it from one that merely underflows."""

    isa: Isa
    dtype: DType
    causal: bool
    mask: DType | None
    dense_mask: bool

    def generate(self) -> str:
        k, dtype, lanes = Builder(self.isa), self.dtype, self.isa.lanes(self.dtype)
        block = k.arguments(BlockArguments)
        args, line = k.record(WeighArguments, block.tail), Line(k, dtype, lanes, block.keys)
        scale = k.load(args.field("scale"), dtype).splat(lanes)
        masked = self.causal or self.mask is not None
        with k.loop(0, block.queries) as query:
            row = block.scores + query * block.scores_step, dtype.itemsize
            statistics = [_statistic(block, query, which, dtype=dtype) for which in range(len(STATISTICS_AT_START))]

            def score(spot: Spot) -> list[Value]:
                vector = self._masked(k, args, spot.load(*row, dtype) * scale, query=query, spot=spot)
                spot.store(*row, vector)
                return [vector]

            before = k.load(statistics[LARGEST], dtype).splat(lanes)
            largest = line.fold(LARGEST_NUMBER, score)[0].at_least(before)
            origin = origin_of(largest)

            def weight(spot: Spot) -> list[Value]:
                scores = spot.load(*row, dtype)
                vector = approximations.exp_of_negative(scores - origin)
                spot.store(*row, scores.equals(-math.inf).choose(-vector, vector) if masked else vector)
                return [vector]

            earlier = k.load(statistics[TOTAL], dtype) * approximations.exp_of_negative(before - origin).lane(0)
            total = earlier + line.fold(SUM, weight, chains=2)[0].lane(0)
            reciprocal = reciprocal_of(total)
            for address, value in zip(statistics, (largest.lane(0), total, earlier * reciprocal, reciprocal)):
                k.store(address, value)
        return k.finish()

    def _masked(self, k: Builder, args: Record, scores: Value, *, query: Value, spot: Spot) -> Value:
        if self.mask is not None:
            start, step = args.mask + query * args.mask_row_step, args.mask_key_step
            if self.dense_mask:
                mask = spot.load(start, self.mask.itemsize, self.mask)
            else:
                mask = access.gather(k, start + spot.place * step, step, self.mask, spot.lanes, spot.kept)
            scores = with_mask(scores, mask)
        if self.causal:
            visible = (args.visible + query - spot.place).at_least(0).at_most(spot.lanes)
            scores = access.first_lanes(k, visible, spot.lanes).choose(scores, -math.inf)
        return scores


class MergeArguments(NamedTuple):
    """Follows `BlockArguments`."""

    width: int
    product: Address
    """Of this block's weights and values. Its rows, like the total's, are padded to whole vectors."""
    total: Address
    row_step: int
    values: Address
    values_key_step: int
    values_step: int


class Merge(NamedTuple):
    """Averages a block's weighted values with those before it.

    A product that is not finite is made again, with weights that sum to 1 at most and without the masked keys: it may
    have overflowed, or have met a masked NaN.
    """

    isa: Isa
    dtype: DType
    values: DType

    def generate(self) -> str:
        k, dtype, lanes = Builder(self.isa), self.dtype, self.isa.lanes(self.dtype)
        block = k.arguments(BlockArguments)
        args = k.record(MergeArguments, block.tail)
        with k.loop(0, block.queries) as query:
            kept, reciprocal = [
                k.load(_statistic(block, query, which, dtype=dtype), dtype).splat(lanes) for which in (KEPT, RECIPROCAL)
            ]
            with k.loop(0, args.width, lanes) as column:
                at, count = query * args.row_step + column * dtype.itemsize, (args.width - column).at_most(lanes)
                product = k.variable(k.load(args.product + at, dtype, lanes) * reciprocal)
                spoiled = ~(abs(product.value) < math.inf) & access.first_lanes(k, count, lanes)
                with k.when(spoiled.fold(Value.__or__), likely=False):
                    product.value = self._unmasked_sum(
                        k, block, query=query, reciprocal=reciprocal, column=column, count=count
                    )
                k.store(args.total + at, k.load(args.total + at, dtype, lanes).times_plus(kept, product.value))
        return k.finish()

    def _unmasked_sum(
        self, k: Builder, block: Record, *, query: Value, reciprocal: Value, column: Value, count: Value
    ) -> Value:
        args = k.record(MergeArguments, block.tail)
        dtype, lanes = self.dtype, self.isa.lanes(self.dtype)
        total = k.variable(k.constant(0, dtype, lanes))
        with k.loop(0, block.keys) as key:
            weight = k.load(block.scores + query * block.scores_step + key * dtype.itemsize, dtype)
            with k.when(is_seen(weight)):
                start = args.values + key * args.values_key_step + column * args.values_step
                values = access.gather(k, start, args.values_step, self.values, lanes, count)
                total.value = (weight.splat(lanes) * reciprocal).times_plus(convert(values, dtype), total.value)
        return total.value


class JoinArguments(NamedTuple):
    queries: int
    parts: int
    width: int
    row_step: int
    totals: Address
    totals_part_step: int
    statistics: Address
    statistics_part_step: int


class Join(NamedTuple):
    """Averages the results for several parts of the keys, each by the sum of its weights, into the first part's."""

    isa: Isa
    dtype: DType

    def generate(self) -> str:
        k, dtype, lanes = Builder(self.isa), self.dtype, self.isa.lanes(self.dtype)
        args = k.arguments(JoinArguments)
        with k.loop(0, args.queries) as query:

            def statistic(part: Value, which: int) -> Value:
                return k.load(_statistic(args, query, which, dtype=dtype) + part * args.statistics_part_step, dtype)

            largest, total = k.variable(k.constant(-math.inf, dtype)), k.variable(k.constant(0, dtype))
            with k.loop(0, args.parts) as part:
                largest.value = largest.value.at_least(statistic(part, LARGEST))
            origin = origin_of(largest.value)
            row = args.totals + query * args.row_step

            def part_total(part: Value) -> Value:
                rescale = approximations.exp_of_negative((statistic(part, LARGEST) - origin).splat(lanes))
                return statistic(part, TOTAL) * rescale.lane(0)

            with k.loop(0, args.parts) as part:
                total.value += part_total(part)
            reciprocal = reciprocal_of(total.value)
            with k.loop(0, args.parts) as part:
                weight = (part_total(part) * reciprocal).splat(lanes)
                with k.loop(0, args.width * dtype.itemsize, self.isa.vector_bytes) as at:
                    before = (part > 0).choose(k.load(row + at, dtype, lanes), 0)
                    own = k.load(row + part * args.totals_part_step + at, dtype, lanes)
                    k.store(row + at, own.times_plus(weight, before))
        return k.finish()


class KeepFiniteArguments(NamedTuple):
    start: Address
    size: int
    """In bytes, which make whole vectors."""


class KeepFinite(NamedTuple):
    """Replaces NaN and the infinities by zeros."""

    isa: Isa
    dtype: DType

    def generate(self) -> str:
        k = Builder(self.isa)
        start, size = k.arguments(KeepFiniteArguments).loaded()
        with k.loop(0, size, self.isa.vector_bytes) as at:
            vector = k.load(start + at, self.dtype, self.isa.lanes(self.dtype))
            k.store(start + at, (abs(vector) < math.inf).choose(vector, 0))
        return k.finish()
