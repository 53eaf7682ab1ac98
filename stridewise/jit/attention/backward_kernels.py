"""The steps between the products of attention's gradient.

Each takes a block of keys by a strip of queries, in place, with the lanes along the queries. A query's statistics are
a lane, and nothing is folded across a vector. Rows are padded to whole vectors, and their spare lanes hold anything.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ...primitives.dtypes import DType
from ..codegen import access, approximations
from ..codegen.builder import Builder, Record
from ..codegen.values import Value
from ..isa import Isa
from ..schedule import Address, Expr
from .kernels import is_seen, origin_of, reciprocal_of, with_mask


class GradientBlockArguments(NamedTuple):
    keys: Expr
    queries: Expr
    first: Expr
    """1 for a strip's first block of keys, and else 0."""
    scale: int
    weights: Address
    grads: Address
    """The gradients of the weights, and later of the scores."""
    row_step: int
    # Each of these has an element for each query:
    largest: Address
    """Its largest score so far."""
    block_largest: Address
    """What that was at the end of this block."""
    total: Address
    """The sum of exp(score - largest) so far."""
    mean_grad: Address
    """The sum of its weights times their gradients."""


class MaskArguments(NamedTuple):
    """Follows `GradientBlockArguments`."""

    hidden: Expr
    """How many of the queries do not see the first key, by causality. It is one more for each later key."""
    mask: Address = 0
    mask_key_step: int = 0


class _Column:
    """One vector of queries."""

    def __init__(self, k: Builder, dtype: DType, block: Record, first_query: Value) -> None:
        self._k, self._dtype, self._block, self.first_query = k, dtype, block, first_query

    def load(self, row: Value) -> Value:
        return self._k.load(row + self.first_query * self._dtype.itemsize, self._dtype, self._k.isa.lanes(self._dtype))

    def store(self, row: Value, vector: Value) -> None:
        self._k.store(row + self.first_query * self._dtype.itemsize, vector)

    def so_far(self, row: Value, at_start: float) -> Value:
        """A statistic, as the earlier blocks have left it."""
        return self._block.first.equals(0).choose(self.load(row), at_start)

    @contextmanager
    def each_key(self) -> Iterator[tuple[Value, Value, Value]]:
        """Yields the key's place in the block, and its rows of weights and of gradients."""
        block = self._block
        with self._k.loop(0, block.keys) as key:
            yield key, block.weights + key * block.row_step, block.grads + key * block.row_step


@contextmanager
def _each_column(k: Builder, dtype: DType) -> Iterator[tuple[Record, _Column]]:
    block = k.arguments(GradientBlockArguments).loaded()
    with k.loop(0, block.queries, k.isa.lanes(dtype)) as query:
        yield block, _Column(k, dtype, block, query)


def _scale(k: Builder, dtype: DType) -> Value:
    return k.load(k.arguments(GradientBlockArguments).field("scale"), dtype).splat(k.isa.lanes(dtype))


class Exponentiate(NamedTuple):
    """Turns products of keys and queries into exp(score - `block_largest`), or -0.0 where the key is masked."""

    isa: Isa
    dtype: DType
    causal: bool
    mask: DType | None
    same_mask: bool
    """Whether all the queries have one element of the mask for a key. Otherwise theirs are dense, and padded."""

    def generate(self) -> str:
        k = Builder(self.isa)
        scale, masked = _scale(k, self.dtype), self._masking(k)
        with _each_column(k, self.dtype) as (block, column):
            before = column.so_far(block.largest, -math.inf)
            largest = k.variable(before)
            with column.each_key() as (key, row, _):
                scores = masked(column.load(row) * scale, key, column.first_query)
                column.store(row, scores)
                largest.value = largest.value.at_least(scores)
            origin, total = origin_of(largest.value), k.variable(before.like(0))
            with column.each_key() as (_, row, _):
                scores = column.load(row)
                weights = approximations.exp_of_negative(scores - origin)
                column.store(row, scores.equals(-math.inf).choose(-weights, weights))
                total.value += weights
            rescale = approximations.exp_of_negative(before - origin)
            column.store(block.total, column.so_far(block.total, 0).times_plus(rescale, total.value))
            for row in block.largest, block.block_largest:
                column.store(row, largest.value)
        return k.finish()

    def _masking(self, k: Builder) -> Callable[[Value, Value, Value], Value]:
        args, lanes = (
            k.record(MaskArguments, k.arguments(GradientBlockArguments).tail).loaded(),
            self.isa.lanes(self.dtype),
        )

        def masked(scores: Value, key: Value, query: Value) -> Value:
            if self.mask is not None:
                row = args.mask + key * args.mask_key_step
                if self.same_mask:
                    mask = k.load(row, self.mask).splat(lanes)
                else:
                    mask = k.load(row + query * self.mask.itemsize, self.mask, lanes)
                scores = with_mask(scores, mask)
            if self.causal:
                hidden = (args.hidden + key - query).at_least(0).at_most(lanes)
                scores = access.first_lanes(k, hidden, lanes).choose(-math.inf, scores)
            return scores

        return masked


class NormalizeWeights(NamedTuple):
    """Once all the keys' scores are known: makes each query's weights sum to 1, and adds to its `mean_grad`."""

    isa: Isa
    dtype: DType

    def generate(self) -> str:
        k = Builder(self.isa)
        with _each_column(k, self.dtype) as (block, column):
            behind = column.load(block.block_largest) - origin_of(column.load(block.largest))
            factor = approximations.exp_of_negative(behind) * reciprocal_of(column.load(block.total))
            mean = k.variable(factor.like(0))
            with column.each_key() as (_, row, grads):
                weights = column.load(row)
                seen = is_seen(weights)
                weights = seen.choose(weights * factor, weights)
                column.store(row, weights)
                mean.value += seen.choose(weights * column.load(grads), 0)
            column.store(block.mean_grad, column.so_far(block.mean_grad, 0) + mean.value)
        return k.finish()


class Differentiate(NamedTuple):
    """Turns the weights' gradients into those of the products of keys and queries."""

    isa: Isa
    dtype: DType

    def generate(self) -> str:
        k = Builder(self.isa)
        scale = _scale(k, self.dtype)
        with _each_column(k, self.dtype) as (block, column):
            mean = column.load(block.mean_grad)
            with column.each_key() as (_, row, grads):
                weights = column.load(row)
                column.store(grads, is_seen(weights).choose((column.load(grads) - mean) * weights * scale, 0))
        return k.finish()
