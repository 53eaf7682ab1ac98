"""The kernels of softmax and the normalisations. The target may be the source.

Each makes three passes over a line:

    softmax          the maximum;  exp(x - maximum), stored and summed;  the division by that sum
    normalisation    the mean;  the squared deviations from it;  (x - mean) / sqrt(variance + eps)

RMS normalisation skips the first. A log-softmax stores nothing in the second.
"""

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
    """The bytes between dense lines. For lines that lie side by side, the bytes between the elements of each."""
    target: Address
    target_step: int
    eps: int = 0
    """The bits of a number in the kernel's dtype."""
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
    """The IR of a kernel that runs `body(k, args, line, read source, read target, write target)` on every line."""
    k = Builder(isa)
    args, lanes, itemsize = k.arguments(LineArguments), isa.lanes(dtype), dtype.itemsize
    with k.loop(0, args.lines, 1 if along else lanes) as index:
        line = Line(k, dtype, lanes, args.length, side_by_side=None if along else (args.lines - index).at_most(lanes))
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
    """Whether the lanes run along one dense line, or else across lines that lie side by side."""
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
            # log1p(excess): the second term puts back what rounding 1 + excess dropped.
            excess = rest + (ones - 1)
            total = excess + 1
            logarithm = approximations.log(k, total) + (excess - (total - 1)) / total
            line.each(lambda spot: write(spot, read(spot) - largest - logarithm))
        else:
            factor = share / rest
            line.each(lambda spot: write(spot, read_back(spot) * factor))

    def _weigh(self, line: Line, largest: Value, read: Reader, write: Writer) -> list[Value]:
        """Sums the weights exp(x - largest), and returns that as `rest` and `ones`.

        The largest elements have a weight of exactly 1. A log-softmax counts those in `ones`, since a tiny weight that
        was added to 1 would be lost, and the result near 0 needs it. A plain softmax has all of the sum in `rest`.
        """
        # A part may be all minus infinity although its line is not, and subtracting that would give NaN.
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
        """From the summaries: the line's `largest`, `rest` and `ones`, and the factor for this part's weights."""
        fold = functools.partial(_fold_parts, k, args, self.dtype)
        largest = fold(LARGEST_NUMBER, lambda own, *_: own)

        def weight(own: Value) -> Value:
            return approximations.exp_of_negative((own - largest).splat(lanes)).lane(0)

        rest = fold(SUM, lambda own, rest, ones: (rest + own.equals(largest).choose(0, ones)) * weight(own))
        ones = fold(SUM, lambda own, _, ones: own.equals(largest).choose(ones, 0))
        return [largest, rest, ones, weight(k.load(args.own_summary, self.dtype))]


class _Moments(NamedTuple):
    """The statistics of a line after it is multiplied by `zoom`, a power of two that keeps its squares in range."""

    zoom: Value
    mean: Value
    residue: Value
    """What rounding left out of the mean."""
    variance: Value
    spread: Value
    """The variance plus eps."""


def zoom_for(spread: Value, dtype: DType) -> Value:
    """1, unless the variance overflowed or is so small that underflow has cost it digits."""
    info = np.finfo(dtype)
    large, small = ~(spread <= float(info.max)), spread < float(info.tiny / info.eps)
    # Half the exponent range brings any square into range. Another eighth leaves room for their sum.
    far = 2.0 ** (info.maxexp * 5 // 8)
    return large.choose(1 / far, small.choose(far, spread.like(1)))


class Normalize(NamedTuple):
    isa: Isa
    dtype: DType
    along: bool
    """As in `Softmax`."""
    centred: bool
    """False for RMS normalisation."""
    scaled: bool = False
    shifted: bool = False
    phase: Phase = Phase.WHOLE
    """Parts are summarised in float64, so only float32 can have them."""

    def generate(self) -> str:
        return _for_each_line(self.isa, self.dtype, self.along, self._body)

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
            variance.value, *drift = [total / length for total in line.fold(SUM, moments, count=1 + self.centred)]
            if drift:  # the mean of the deviations, which would be 0 but for the rounding of the mean
                residue.value, variance.value = drift[0], (variance.value - drift[0] * drift[0]).at_least(0)
            zoomed_eps = (eps > 0).choose((eps * zoom.value * zoom.value).at_least(float(np.finfo(dtype).tiny)), 0)
            spread.value = variance.value + zoomed_eps
            wanted = zoom_for(spread.value, dtype)
            if (
                self.phase is Phase.SUMMARISE
            ):  # a part of equal, large values has no variance, and must not be zoomed in
                wanted = ((wanted > 1) & (abs(mean.value) > 1)).choose(1, wanted)
            again = wanted.differs(1).fold(Value.__or__) & attempts.value.equals(0)
            with k.when(again, likely=False):
                zoom.value = wanted
            attempts.value += again.choose(k.integer(1), 2)
        return _Moments(*[each.value for each in found])

    def _joined(self, k: Builder, args: Record, lanes: int) -> _Moments:
        """The whole line's, from the count, mean and variance of each part."""
        fold = functools.partial(_fold_parts, k, args, FLOAT64, SUM)
        length = fold(lambda count, *_: count)
        mean = fold(lambda count, own, _: count * own) / length
        variance = fold(lambda count, own, within: count * (within + (own - mean) * (own - mean))) / length
        spread = variance + convert(k.load(args.field("eps"), self.dtype), FLOAT64)
        zoom = zoom_for(spread, self.dtype)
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
            if self.scaled and self.shifted:
                return write(spot, vector.times_plus(element(scale, spot), element(bias, spot)))
            vector = vector * element(scale, spot) if self.scaled else vector
            write(spot, vector + element(bias, spot) if self.shifted else vector)

        line.each(normalize)
