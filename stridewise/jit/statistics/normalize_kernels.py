"""Softmax and normalisation of lines that are dense, or that lie side by side. Each can work in place."""

import functools
import math
from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

import numpy as np

from ...primitives.dtypes import FLOAT64, DType
from ..codegen import approximations
from ..codegen.builder import Builder, Record
from ..codegen.conversion import convert
from ..codegen.values import Value
from ..isa import Isa
from ..schedule import LINE, WORD, Address, Expr
from .line import LARGEST_NUMBER, SUM, Fold, Line, Spot

Reader = Callable[[Spot], Value]
Writer = Callable[[Spot, Value], None]


class LineArguments(NamedTuple):
    lines: Expr
    length: Expr
    source: Address
    source_step: int
    """Between lines; or, where they lie side by side, along them."""
    target: Address
    target_step: int
    eps: int = 0
    scale: Address = 0
    bias: Address = 0
    # For a part of a long line:
    own_summary: Address = 0
    summaries: Address = 0
    parts: int = 0


class Phase(Enum):
    """Threads share a long line in two stages: each part is summarised, and then finished from all the summaries."""

    WHOLE = "whole"
    SUMMARISE = "summarise"
    FINISH = "finish"


SUMMARY_BYTES = LINE
"""Three numbers of up to 8 bytes, on a cache line of their own."""


def _summarise(k: Builder, args: Record, *numbers: Value) -> None:
    for index, number in enumerate(numbers):
        k.store(args.own_summary + index * WORD, number)


def _fold_parts(k: Builder, args: Record, dtype: DType, fold: Fold, term: Callable[..., Value]) -> Value:
    """Combines what `term` makes of the three numbers of each part's summary."""
    total = k.variable(k.constant(fold.identity, dtype))
    with k.loop(0, args.parts * SUMMARY_BYTES, SUMMARY_BYTES) as at:
        numbers = [k.load(args.summaries + at + index * WORD, dtype) for index in range(3)]
        total.value = fold.combine(total.value, term(*numbers))
    return total.value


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
    phase: Phase = Phase.WHOLE

    def generate(self) -> str:
        return _for_each_line(self.isa, self.dtype, self.along, self._body)

    def _body(self, k: Builder, args: Record, line: Line, read: Reader, read_back: Reader, write: Writer) -> None:
        if self.phase is Phase.FINISH:
            largest, rest, ones, share = [each.splat(line.lanes) for each in self._joined(k, args, line.lanes)]
        else:
            (largest,) = line.fold(LARGEST_NUMBER, lambda spot: [read(spot)])
            rest, ones = self._weigh(line, largest, read, write)
            share = rest.like(1)
        if self.phase is Phase.SUMMARISE:
            _summarise(k, args, largest.lane(0), rest.lane(0), ones.lane(0))
        elif self.log:
            excess = rest + (ones - 1)
            total = excess + 1
            logarithm = approximations.log(total) + (excess - (total - 1)) / total
            line.each(lambda spot: write(spot, read(spot) - largest - logarithm))
        else:
            factor = share / rest
            line.each(lambda spot: write(spot, read_back(spot) * factor))

    def _weigh(self, line: Line, largest: Value, read: Reader, write: Writer) -> list[Value]:
        """The sum of the weights. For a logarithm the ones are summed apart, lest they absorb far smaller ones."""
        # A part may be all minus infinity although its line is not.
        origin = largest if self.phase is Phase.WHOLE else (largest > -math.inf).choose(largest, 0)

        def weight(spot: Spot) -> list[Value]:
            shifted = read(spot) - origin
            vector = approximations.exp_of_negative(shifted)
            if self.log:
                return [shifted.equals(0).choose(0, vector), shifted.equals(0).choose(vector, 0)]
            write(spot, vector)
            return [vector]

        if self.log:
            return line.fold(SUM, weight, count=2, chains=1)
        return [*line.fold(SUM, weight, chains=2), largest.like(0)]

    def _joined(self, k: Builder, args: Record, lanes: int) -> list[Value]:
        """The whole line's largest element and two sums, and the weight of this part's largest element."""
        fold = functools.partial(_fold_parts, k, args, self.dtype)
        largest = fold(LARGEST_NUMBER, lambda own, *_: own)

        def weight(own: Value) -> Value:
            return approximations.exp_of_negative((own - largest).splat(lanes)).lane(0)

        rest = fold(SUM, lambda own, rest, ones: (rest + own.equals(largest).choose(0, ones)) * weight(own))
        ones = fold(SUM, lambda own, _, ones: own.equals(largest).choose(ones, 0))
        return [largest, rest, ones, weight(k.load(args.own_summary, self.dtype))]


class _Moments(NamedTuple):
    """Of a line times `zoom`, a power of two that keeps its squares in range."""

    zoom: Value
    mean: Value
    residue: Value
    """What rounding left out of the mean."""
    variance: Value
    spread: Value
    """The variance plus eps."""


class Normalize(NamedTuple):
    isa: Isa
    dtype: DType
    along: bool
    centred: bool
    scaled: bool = False
    shifted: bool = False
    phase: Phase = Phase.WHOLE
    """Parts are summarised in float64, so only float32 can have them."""

    def generate(self) -> str:
        return _for_each_line(self.isa, self.dtype, self.along, self._body)

    def _zoom_for(self, spread: Value) -> Value:
        info = np.finfo(self.dtype)
        large, small, far = (
            ~(spread <= float(info.max)),
            spread < float(info.tiny / info.eps),
            2.0 ** (info.maxexp * 5 // 8),
        )
        return large.choose(1 / far, small.choose(far, spread.like(1)))

    def _measured(self, k: Builder, args: Record, line: Line, read: Reader) -> _Moments:
        dtype, lanes = self.dtype, line.lanes
        length, eps = convert(line.length, dtype).splat(lanes), k.load(args.field("eps"), dtype).splat(lanes)
        zoom, mean, residue, variance, spread = found = [k.variable(eps.like(start)) for start in (1, 0, 0, 0, 1)]

        def moments(spot: Spot) -> list[Value]:
            vector = read(spot).times_plus(zoom.value, -mean.value)
            return [vector * vector, vector]

        # A line whose squares overflow or underflow is measured again, zoomed.
        attempts = k.variable(0)
        with k.repeat(lambda: attempts.value < 2):
            if self.centred:
                mean.value = line.fold(SUM, lambda spot: [read(spot) * zoom.value])[0] / length
            variance.value, *drift = [total / length for total in line.fold(SUM, moments, 1 + self.centred)]
            if drift:  # the deviations' own mean
                residue.value, variance.value = drift[0], (variance.value - drift[0] * drift[0]).at_least(0)
            zoomed_eps = (eps > 0).choose((eps * zoom.value * zoom.value).at_least(float(np.finfo(dtype).tiny)), 0)
            spread.value = variance.value + zoomed_eps
            wanted = self._zoom_for(spread.value)
            if self.phase is Phase.SUMMARISE:  # a part may be all one value, which is too large to magnify
                wanted = ((wanted > 1) & (abs(mean.value) > 1)).choose(1, wanted)
            again = wanted.differs(1).fold(Value.__or__) & attempts.value.equals(0)
            with k.when(again, likely=False):
                zoom.value = wanted
            attempts.value += again.choose(k.integer(1), 2)
        return _Moments(*[each.value for each in found])

    def _joined(self, k: Builder, args: Record, lanes: int) -> _Moments:
        fold = functools.partial(_fold_parts, k, args, FLOAT64, SUM)
        length = fold(lambda count, *_: count)
        mean = fold(lambda count, own, _: count * own) / length
        variance = fold(lambda count, own, within: count * (within + (own - mean) * (own - mean))) / length
        spread = variance + convert(k.load(args.field("eps"), self.dtype), FLOAT64)
        zoom = self._zoom_for(spread)
        residue = mean * zoom - convert(convert(mean * zoom, self.dtype), FLOAT64)
        moments = zoom, mean * zoom, residue, variance * zoom * zoom, spread * zoom * zoom
        return _Moments(*[convert(each, self.dtype).splat(lanes) for each in moments])

    def _body(self, k: Builder, args: Record, line: Line, read: Reader, read_back: Reader, write: Writer) -> None:
        dtype, lanes = self.dtype, line.lanes
        found = self._joined(k, args, lanes) if self.phase is Phase.FINISH else self._measured(k, args, line, read)
        if self.phase is Phase.SUMMARISE:
            zoom, mean, residue, variance, _ = [convert(each.lane(0), FLOAT64) for each in found]
            return _summarise(k, args, convert(line.length, FLOAT64), (mean + residue) / zoom, variance / (zoom * zoom))
        factor = found.spread.like(1) / found.spread.intrinsic("sqrt")
        scale, bias = args.scale, args.bias

        def element(start: Value, spot: Spot) -> Value:
            if self.along:
                return spot.load(start, dtype.itemsize, dtype)
            return k.load(start + spot.place * dtype.itemsize, dtype).splat(lanes)

        def normalize(spot: Spot) -> None:
            deviation = read(spot).times_plus(found.zoom, -found.mean)
            vector = (deviation - found.residue if self.centred else deviation) * factor
            vector = vector * element(scale, spot) if self.scaled else vector
            write(spot, vector + element(bias, spot) if self.shifted else vector)

        line.each(normalize)
