"""Softmax and normalisation of lines that are dense, or that lie side by side. Each can work in place."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...primitives.dtypes import DType
from ..codegen import approximations
from ..codegen.builder import Builder, Record
from ..codegen.conversion import convert
from ..codegen.values import Value
from ..isa import Isa
from ..schedule import Address, Expr
from .line import LARGEST_NUMBER, SUM, Line, Spot

Reader = Callable[[Spot], Value]
Writer = Callable[[Spot, Value], None]


class LineArguments(NamedTuple):
    lines: Expr
    length: int
    source: Address
    source_step: int
    """Between lines; or, where they lie side by side, along them."""
    target: Address
    target_step: int
    eps: int = 0
    scale: Address = 0
    bias: Address = 0


def _line_at(start: Value, step: Value, index: Value, along: bool, itemsize: int) -> tuple[Value, Value | int]:
    """Where a line starts, and the step along it."""
    return (start + index * step, itemsize) if along else (start + index * itemsize, step)


def _for_each_line(
    isa: Isa, dtype: DType, along: bool, body: Callable[[Builder, Record, Line, Reader, Reader, Writer], None]
) -> str:
    """`body` gets the line, and what reads the source, reads the target and writes the target."""
    k = Builder(isa)
    args, lanes, itemsize = k.arguments(LineArguments), isa.lanes(dtype), dtype.itemsize
    with k.loop(0, args.lines, 1 if along else lanes) as index:
        line = Line(k, dtype, lanes, args.length, None if along else (args.lines - index).at_most(lanes))
        source, source_step = _line_at(args.source, args.source_step, index, along, itemsize)
        target, target_step = _line_at(args.target, args.target_step, index, along, itemsize)
        readers = (
            (lambda spot: spot.load(source, source_step, dtype)),
            (lambda spot: spot.load(target, target_step, dtype)),
        )
        body(k, args, line, *readers, lambda spot, vector: spot.store(target, target_step, vector))
    return k.finish()


class Softmax(NamedTuple):
    isa: Isa
    dtype: DType
    along: bool
    log: bool

    def generate(self) -> str:
        return _for_each_line(self.isa, self.dtype, self.along, self._body)

    def _body(self, k: Builder, args: Record, line: Line, read: Reader, read_back: Reader, write: Writer) -> None:
        (largest,) = line.fold(LARGEST_NUMBER, lambda spot: [read(spot)])

        def weight(spot: Spot) -> list[Value]:
            shifted = read(spot) - largest
            vector = approximations.exp_of_negative(shifted)
            if self.log:  # the ones are summed apart, so that they do not absorb what is far smaller
                return [shifted.equals(0).choose(0, vector), shifted.equals(0).choose(vector, 0)]
            write(spot, vector)
            return [vector]

        if self.log:
            rest, ones = line.fold(SUM, weight, count=2, chains=1)
            excess = rest + (ones - 1)
            total = excess + 1
            logarithm = approximations.log(total) + (excess - (total - 1)) / total
            line.each(lambda spot: write(spot, read(spot) - largest - logarithm))
        else:
            (total,) = line.fold(SUM, weight, chains=2)
            factor = total.like(1) / total
            line.each(lambda spot: write(spot, read_back(spot) * factor))


class Normalize(NamedTuple):
    isa: Isa
    dtype: DType
    along: bool
    centred: bool
    scaled: bool = False
    shifted: bool = False

    def generate(self) -> str:
        return _for_each_line(self.isa, self.dtype, self.along, self._body)

    def _body(self, k: Builder, args: Record, line: Line, read: Reader, read_back: Reader, write: Writer) -> None:
        dtype, lanes = self.dtype, line.lanes
        length, eps = convert(line.length, dtype).splat(lanes), k.load(args.field("eps"), dtype).splat(lanes)
        info, one = np.finfo(dtype), k.constant(1, dtype, lanes)
        zoom, mean, residue, spread = [k.variable(start) for start in (one, one.like(0), one.like(0), one)]

        def deviation(spot: Spot) -> Value:
            return read(spot).times_plus(zoom.value, -mean.value)

        def moments(spot: Spot) -> list[Value]:
            vector = deviation(spot)
            return [vector * vector, vector]

        # A line whose squares overflow or underflow is measured again, zoomed by a power of two.
        attempts = k.variable(0)
        with k.repeat(lambda: attempts.value < 2):
            if self.centred:
                mean.value = line.fold(SUM, lambda spot: [read(spot) * zoom.value])[0] / length
            variance, *drift = [total / length for total in line.fold(SUM, moments, 1 + self.centred)]
            if drift:  # the deviations' own mean is what rounding left out of the first estimate
                residue.value, variance = drift[0], (variance - drift[0] * drift[0]).at_least(0)
            zoomed_eps = (eps > 0).choose((eps * zoom.value * zoom.value).at_least(float(info.tiny)), 0)
            spread.value, far = variance + zoomed_eps, 2.0 ** (info.maxexp * 5 // 8)
            large, small = ~(spread.value < math.inf), spread.value < float(info.tiny / info.eps)
            again = (large | small).fold(Value.__or__) & attempts.value.equals(0)
            with k.when(again, likely=False):
                zoom.value = large.choose(1 / far, small.choose(far, one))
            attempts.value += again.choose(k.integer(1), 2)
        factor = one / spread.value.intrinsic("sqrt")
        scale, bias = args.scale, args.bias

        def element(start: Value, spot: Spot) -> Value:
            if self.along:
                return spot.load(start, dtype.itemsize, dtype)
            return k.load(start + spot.place * dtype.itemsize, dtype).splat(lanes)

        def normalize(spot: Spot) -> None:
            vector = (deviation(spot) - residue.value if self.centred else deviation(spot)) * factor
            vector = vector * element(scale, spot) if self.scaled else vector
            write(spot, vector + element(bias, spot) if self.shifted else vector)

        line.each(normalize)
