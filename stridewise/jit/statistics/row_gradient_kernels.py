"""The gradients of softmax and of layer and RMS normalisation, over dense rows.

Each reads a row once for its sums, and again for its results. Prefetching the next rows gained nothing on Zen 5.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from ...primitives.dtypes import FLOAT32, FLOAT64, DType
from ..codegen import access
from ..codegen.approximations.exponentials import exp
from ..codegen.builder import Builder
from ..codegen.conversion import convert
from ..codegen.values import Value, joined
from ..isa import Isa
from ..schedule import WORD, Address, Expr
from .line import SUM, Line, Spot
from .normalize_kernels import Reader

ROWS_AT_ONCE = 4
"""They share the division and the root between a normalisation's two passes, whose latency a short row cannot hide."""
_MOST_NUMBERS = 5
"""Sums or coefficients of one row."""


class RowGradientArguments(NamedTuple):
    rows: Expr
    length: int
    grad: Address
    grad_step: int
    source: Address
    source_step: int
    target: Address
    target_step: int
    """Between the rows of the result. By weights, those are the sums for the scale and for the bias."""
    eps: int = 0
    """The bits of a float64."""
    scale: Address = 0


class _Row:
    """One row of the tensors, as float32."""

    def __init__(self, args: Any, types: tuple[DType, ...], index: Value) -> None:
        self._types = types
        self._starts = args.grad + index * args.grad_step, args.source + index * args.source_step, args.scale
        self._target = args.target + index * args.target_step

    def _read(self, slot: int, spot: Spot) -> Value:
        return spot.load(self._starts[slot], self._types[slot].itemsize, self._types[slot], FLOAT32)

    def source(self, spot: Spot) -> Value:
        return self._read(1, spot)

    def first(self, k: Builder) -> Value:
        return convert(k.load(self._starts[1], self._types[1]), FLOAT32)

    def grad(self, spot: Spot) -> Value:
        """Times any scale."""
        return self._read(0, spot) * self._read(2, spot) if self._types[2:] else self._read(0, spot)

    def write(self, spot: Spot, vector: Value) -> None:
        spot.store(self._target, FLOAT32.itemsize, vector)


class SoftmaxGradient(NamedTuple):
    isa: Isa
    inputs: tuple[DType, ...]
    """The types of the gradient and of the forward result."""
    log: bool

    def generate(self) -> str:
        k = Builder(self.isa)
        args = k.arguments(RowGradientArguments).loaded()
        line = Line(k, FLOAT32, self.isa.lanes(FLOAT32), args.length)
        with k.loop(0, args.rows) as index:
            row = _Row(args, self.inputs, index)
            (total,) = line.fold(SUM, lambda at: [row.grad(at) if self.log else row.grad(at) * row.source(at)])

            def write(spot: Spot) -> None:
                grad, y = row.grad(spot), row.source(spot)
                row.write(spot, grad - exp(k, y) * total if self.log else y * (grad - total))

            line.each(write)
        return k.finish()


class NormGradient(NamedTuple):
    """The sums are in float64, where products of float32 are exact and in range. So one pass finds them all.

    If centred, they are taken about the row's first element. Squares of data far from 0 would round the variance away.
    """

    isa: Isa
    inputs: tuple[DType, ...]
    """The types of the gradient, of x and of any scale."""
    centred: bool
    by_weights: bool

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes = k.arguments(RowGradientArguments).loaded(), self.isa.lanes(FLOAT32)
        pitch = ROWS_AT_ONCE * WORD
        table = k.stack(_MOST_NUMBERS * pitch)
        for slot in range(_MOST_NUMBERS):
            k.store(table + slot * pitch, k.constant(0, FLOAT64, ROWS_AT_ONCE))
        with k.loop(0, args.rows, ROWS_AT_ONCE) as first:
            count = (args.rows - first).at_most(ROWS_AT_ONCE)
            with k.loop(0, count) as index:
                sums = self._sums(k, _Row(args, self.inputs, first + index), args.length)
                for slot, total in enumerate(sums):
                    k.store(table + slot * pitch + index * WORD, total)
            sums = [k.load(table + slot * pitch, FLOAT64, ROWS_AT_ONCE) for slot in range(len(sums))]
            coefficients = self._coefficients(args, sums)
            for slot, each in enumerate(coefficients):
                k.store(table + slot * pitch, each)
            with k.loop(0, count) as index:
                own = [k.load(table + slot * pitch + index * WORD, FLOAT64) for slot in range(len(coefficients))]
                row, vectors = _Row(args, self.inputs, first + index), [convert(x, FLOAT32).splat(lanes) for x in own]
                Line(k, FLOAT32, lanes, args.length).each(lambda spot: self._finish(args, row, spot, vectors))
        return k.finish()

    def _sums(self, k: Builder, row: _Row, length: Value) -> list[Value]:
        """The pivot, and with `d = x - pivot` the sums of `d * d`, by data also of `grad * d`, and then if centred of
        `d` and by data of `grad`."""
        narrow, first = self.isa.lanes(FLOAT32), row.first(k) if self.centred else k.constant(0, FLOAT32)
        lanes, pivot = narrow * (1 + self.by_weights), convert(first, FLOAT64)

        def source(spot: Spot) -> Value:
            if spot.kept is None or not self.centred:
                return row.source(spot)
            return access.first_lanes(k, spot.kept, narrow).choose(row.source(spot), first.splat(narrow))

        readers = (source, row.grad)[: 2 - self.by_weights]
        totals = [k.variable(k.constant(0, FLOAT64, lanes)) for _ in readers * (1 + self.centred)]

        def add(read_all: Callable[[Reader], Value]) -> None:
            factors = [convert(read_all(read), FLOAT64) for read in readers]
            if self.centred:
                factors[0] -= pivot.splat(lanes)
            for total, factor in zip(totals, factors):
                total.value = factor.times_plus(factors[0], total.value)
            for total, factor in zip(totals[len(factors) :], factors):
                total.value += factor

        spare = [first.splat(narrow)] * self.by_weights
        with k.loop(0, length & -lanes, lanes) as place:
            add(lambda read: read(Spot(k, lanes, place, kept=None)))
        with k.loop(length & -lanes, length, narrow) as place:
            add(lambda read: joined([read(Spot(k, narrow, place, kept=(length - place).at_most(narrow))), *spare]))
        return [pivot, *[total.value.fold(SUM.combine) for total in totals]]

    def _coefficients(self, args: Any, sums: list[Value]) -> list[Value]:
        """An origin near the mean, the inverse deviation, an offset, and by data a slope. See `_finish`."""
        length = convert(args.length, FLOAT64)
        share = (length.like(1) / length).splat(ROWS_AT_ONCE)
        means, products = [each * share for each in sums[1:]], 2 - self.by_weights
        mean, level = [*means[products:], share.like(0), share.like(0)][:2]
        spread = (means[0] - mean * mean).at_least(0) + args.eps.bits_as(FLOAT64).splat(ROWS_AT_ONCE)
        inverse = share.like(1) / spread.intrinsic("sqrt")
        origin = convert(convert(sums[0] + mean, FLOAT32), FLOAT64)
        residue = origin - sums[0] - mean
        if self.by_weights:
            return [origin, inverse, residue * inverse]
        slope = (mean * level - means[1]) * inverse * inverse
        return [origin, inverse, residue * slope - level, slope]

    def _finish(self, args: Any, row: _Row, spot: Spot, coefficients: list[Value]) -> None:
        origin, inverse, offset, *slope = coefficients
        grad, deviation = row.grad(spot), row.source(spot) - origin
        if not self.by_weights:
            return row.write(spot, deviation.times_plus(slope[0], grad + offset) * inverse)
        terms = [grad * deviation.times_plus(inverse, offset), grad][: 1 + self.centred]
        for start, term in zip((args.target, args.target + args.target_step), terms):
            spot.store(start, FLOAT32.itemsize, spot.load(start, FLOAT32.itemsize, FLOAT32) + term)
