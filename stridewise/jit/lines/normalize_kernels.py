"""Softmax and normalisation of lines that are dense, or that lie side by side. Each can work in place."""

from collections.abc import Callable
from typing import NamedTuple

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


def _for_each_line(
    isa: Isa, dtype: DType, along: bool, body: Callable[[Builder, Record, Line, Reader, Reader, Writer], None]
) -> str:
    """`body` gets the line, and what reads the source, reads the target and writes the target."""
    k = Builder(isa)
    args, lanes, itemsize = k.arguments(LineArguments), isa.lanes(dtype), dtype.itemsize
    with k.loop(0, args.lines, 1 if along else lanes) as index:
        line = Line(k, dtype, lanes, args.length, None if along else (args.lines - index).at_most(lanes))
        source, target = [
            (start + index * step, itemsize) if along else (start + index * itemsize, step)
            for start, step in ((args.source, args.source_step), (args.target, args.target_step))
        ]
        readers = (lambda spot: spot.load(*source, dtype)), (lambda spot: spot.load(*target, dtype))
        body(k, args, line, *readers, lambda spot, vector: spot.store(*target, vector))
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
            vector = approximations.exp_of_negative(read(spot) - largest)
            if not self.log:
                write(spot, vector)
            return [vector]

        (total,) = line.fold(SUM, weight, chains=2)
        if self.log:
            logarithm = approximations.log(total)
            line.each(lambda spot: write(spot, read(spot) - largest - logarithm))
        else:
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
        mean = line.fold(SUM, lambda spot: [read(spot)])[0] / length if self.centred else None

        def deviation(spot: Spot) -> Value:
            return read(spot) if mean is None else read(spot) - mean

        def moments(spot: Spot) -> list[Value]:
            vector = deviation(spot)
            return [vector * vector, vector]

        # The deviations' own mean is what rounding left out of the first estimate.
        variance, *residue = [total / length for total in line.fold(SUM, moments, 1 + self.centred)]
        if residue:
            variance = (variance - residue[0] * residue[0]).at_least(0)
        factor = variance.like(1) / (variance + eps).intrinsic("sqrt")
        scale, bias = args.scale, args.bias

        def element(start: Value, spot: Spot) -> Value:
            if self.along:
                return spot.load(start, dtype.itemsize, dtype)
            return k.load(start + spot.index * dtype.itemsize, dtype).splat(lanes)

        def normalize(spot: Spot) -> None:
            vector = (deviation(spot) - residue[0] if residue else deviation(spot)) * factor
            vector = vector * element(scale, spot) if self.scaled else vector
            write(spot, vector + element(bias, spot) if self.shifted else vector)

        line.each(normalize)
