"""What ONNX Runtime's quantized LSTM does to its hidden state before each product."""

from typing import NamedTuple

from ...primitives.dtypes import DType
from ..codegen import access
from ..codegen.builder import Builder
from ..codegen.values import Value
from ..isa import Isa
from ..schedule import Address, Expr


class RoundToBytesArguments(NamedTuple):
    rows: Expr
    units: int
    pitch: int
    source: Address
    target: Address
    """The rows of both are padded to whole vectors."""


class RoundToBytes(NamedTuple):
    """Rounds to 256 evenly spaced values that include 0 and span all the rows, as DynamicQuantizeLinear does."""

    isa: Isa
    dtype: DType

    def generate(self) -> str:
        k, dtype = Builder(self.isa), self.dtype
        args, lanes = k.arguments(RoundToBytesArguments), self.isa.lanes(dtype)
        size, units, pitch, source, target = args.rows * args.pitch, args.units, args.pitch, args.source, args.target
        low, high = (k.variable(k.constant(0, dtype, lanes)) for _ in range(2))
        with k.loop(0, size, pitch) as row, k.loop(0, units, lanes) as unit:
            inside = access.first_lanes(k, units - unit, lanes)
            vector = inside.choose(k.load(source + row + unit * dtype.itemsize, dtype, lanes), 0)
            low.value, high.value = low.value.at_most(vector), high.value.at_least(vector)
        below, above = -low.value.fold(Value.at_most).splat(lanes), high.value.fold(Value.at_least).splat(lanes)
        scale = (above + below).equals(0).choose(1, (above + below) / 255)
        zero = (below / scale).at_most(255).intrinsic("rint")
        with k.loop(0, size, pitch) as row, k.loop(row, row + units * dtype.itemsize, self.isa.vector_bytes) as at:
            levels = (k.load(source + at, dtype, lanes) / scale).intrinsic("rint")
            k.store(target + at, levels.at_least(-zero).at_most(255 - zero) * scale)
        return k.finish()
