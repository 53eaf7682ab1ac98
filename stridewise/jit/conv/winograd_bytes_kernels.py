"""The transforms of F(2x2, 3x3) on integers. The lanes run along the channels or the filters.

The filter's transform is twice the usual one on each axis, which clears its halves, so the outputs come out four times
too large. Sums may wrap on the way: only those outputs need to fit 32 bits.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from ...primitives.dtypes import INT32, UINT8
from ..codegen.builder import Builder
from ..codegen.conversion import convert
from ..codegen.values import Value
from ..contraction.instructions import INT8
from ..contraction.rounding_kernels import INT16
from ..isa import Isa
from ..schedule import Address, Expr
from .winograd_kernels import TransformArguments, each_tile, strided

M, POINTS = 2, 16


def _of_taps(a: Value, b: Value, c: Value) -> list[Value]:
    return [a + a, a + c + b, a + c - b, c + c]


def _of_inputs(a: Value, b: Value, c: Value, d: Value) -> list[Value]:
    return [a - c, b + c, c - b, b - d]


def _of_products(a: Value, b: Value, c: Value, d: Value) -> list[Value]:
    return [a + b + c, b - c - d]


def _on_both_axes(transform: Callable[..., list[Value]], values: list[Value], side: int) -> list[Value]:
    """The squares that it takes and gives are in C order."""
    rows = [transform(*values[first : first + side]) for first in range(0, side * side, side)]
    return list(itertools.chain(*zip(*[transform(*column) for column in zip(*rows)])))


def _square(corner: Value, row_step: Value, pixel_step: Value, *, side: int) -> list[Value]:
    return [pixel for row in strided(corner, row_step, side) for pixel in strided(row, pixel_step, side)]


class ByteFilterArguments(NamedTuple):
    channels: Expr
    taps: Address
    """A panel of each tap, with four channels of int8 in a lane."""
    tap_step: int
    points: Address
    """A panel of each point, with two channels of int16 in a lane."""
    point_step: int


class ByteFilterTransform(NamedTuple):
    isa: Isa
    panel: int

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes = k.arguments(ByteFilterArguments), self.isa.lanes(INT32)
        size, row_bytes = self.isa.vector_bytes, self.panel * INT32.itemsize
        with k.loop(0, (args.channels + 3) // 4 * row_bytes, row_bytes) as row, k.loop(0, row_bytes, size) as at:
            taps = [k.load(tap, INT8, size) for tap in strided(args.taps + row + at, args.tap_step, 9)]
            for pair in range(2):
                picks = [4 * lane + 2 * pair + channel for lane in range(lanes) for channel in range(2)]
                points = _on_both_axes(_of_taps, [convert(tap.shuffle(picks), INT16) for tap in taps], 3)
                first = args.points + row * 2 + pair * row_bytes + at
                for address, value in zip(strided(first, args.point_step, POINTS), points):
                    k.store(address, value)
        return k.finish()


class ByteInputTransform(NamedTuple):
    """From uint8 to int16."""

    isa: Isa

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes = k.arguments(TransformArguments), self.isa.lanes(INT16)
        row_step, pixel_step, point_step = args.row_step, args.pixel_step, args.point_step
        with each_tile(k, args, M) as tile, k.loop(0, args.channels, lanes) as channel:
            pixels = _square(tile.corner + channel, row_step, pixel_step, side=4)
            points = _on_both_axes(_of_inputs, [convert(k.load(each, UINT8, lanes), INT16) for each in pixels], 4)
            first = args.points + tile.number * args.tile_step + channel * INT16.itemsize
            for address, value in zip(strided(first, point_step, POINTS), points):
                k.store(address, value)
        return k.finish()


class ByteOutputTransform(NamedTuple):
    """On int32."""

    isa: Isa

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes = k.arguments(TransformArguments), self.isa.lanes(INT32)
        row_step, pixel_step, point_step = args.row_step, args.pixel_step, args.point_step
        with each_tile(k, args, M) as tile, k.loop(0, args.channels * INT32.itemsize, self.isa.vector_bytes) as at:
            points = strided(args.points + tile.number * args.tile_step + at, point_step, POINTS)
            outputs = _on_both_axes(_of_products, [k.load(each, INT32, lanes) for each in points], 4)
            for address, value in zip(_square(tile.corner + at, row_step, pixel_step, side=M), outputs):
                k.store(address, value >> 2)
        return k.finish()
