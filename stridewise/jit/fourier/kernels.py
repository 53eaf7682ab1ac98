"""The kernels of `transform.py`: passes of butterflies, and the product of spectra."""

from collections.abc import Sequence
from typing import NamedTuple

from ...primitives.dtypes import DType
from ..codegen.builder import Builder
from ..isa import Isa
from ..schedule import Address, Expr
from .butterflies import Point, load_point, store_point, transformed, transposed

_POINTS_AT_ONCE = 2
"""Their four sums each take two multiply-adds for a channel, which is about as long as the loads take."""


def _butterfly(points: Sequence[Point], twiddles: Sequence[Point], inverse: bool) -> list[Point]:
    """Multiplies all but the first point by their twiddles, and transforms. The inverse lacks the division."""
    if inverse:
        first, *others = transformed([each.swapped() for each in points])
        return [each.swapped() for each in (first, *map(Point.times, others, twiddles))]
    return transformed([points[0], *map(Point.times, points[1:], twiddles)])


class RadixPassArguments(NamedTuple):
    points: Address
    size: int
    """In bytes."""
    table: Address
    offset: Expr
    """Of the first twiddle in the table."""
    part_bytes: int = 0
    """For `RadixPass`. A piece is `radix` such parts."""


class RadixPass(NamedTuple):
    """Splits each piece in place, or joins it again. It has a complex twiddle for each part but the first."""

    isa: Isa
    dtype: DType
    radix: int
    inverse: bool

    def generate(self) -> str:
        k = Builder(self.isa)
        args, dtype, lanes = k.arguments(RadixPassArguments), self.dtype, self.isa.lanes(self.dtype)
        first, part_bytes, row = args.points, args.part_bytes, k.variable(args.table + args.offset)
        offsets, row_bytes = [part_bytes * part for part in range(self.radix)], (self.radix - 1) * 2 * dtype.itemsize
        with k.loop(0, args.size, part_bytes * self.radix) as piece:
            with k.loop(piece, piece + part_bytes, 2 * self.isa.vector_bytes) as at:
                points = [load_point(k, first + at + offset, dtype) for offset in offsets]
                parts = [k.load(row.value + each, dtype).splat(lanes) for each in range(0, row_bytes, dtype.itemsize)]
                twiddles = list(map(Point, parts[::2], parts[1::2]))
                for offset, point in zip(offsets, _butterfly(points, twiddles, self.inverse)):
                    store_point(k, first + at + offset, point)
            row.value += row_bytes
        return k.finish()


def lane_radices(lanes: int) -> tuple[int, ...]:
    """Those of `LanePass`. Sixteen points at once would not stay in registers, and took twice as long on Zen 5."""
    return (4, 4) if lanes == 16 else (lanes,)


class LanePass(NamedTuple):
    """The last passes, where each piece is the lanes of one point. It takes as many points at a time as its radix.

    Transposing those gives each part a point of its own, and each piece some lanes, so the twiddles are points too.
    Nothing is transposed back until the inverse.
    """

    isa: Isa
    dtype: DType
    inverse: bool

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes, point_bytes = (
            k.arguments(RadixPassArguments),
            self.isa.lanes(self.dtype),
            2 * self.isa.vector_bytes,
        )
        radices, first, row = lane_radices(lanes), args.points, k.variable(args.table + args.offset)
        radix, offsets = radices[0], range(0, radices[0] * point_bytes, point_bytes)

        def across(points: list[Point], level: int) -> list[Point]:
            return list(map(Point, *[transposed(vectors, lanes // radix ** (level + 1)) for vectors in zip(*points)]))

        with k.loop(0, args.size, radix * point_bytes) as at:
            points = [load_point(k, first + at + offset, self.dtype) for offset in offsets]
            for level in sorted(range(len(radices)), reverse=self.inverse):
                start = row.value + level * offsets[-1]
                twiddles = [load_point(k, start + offset, self.dtype) for offset in offsets[:-1]]
                if self.inverse:
                    points = across(_butterfly(points, twiddles, inverse=True), level)
                else:
                    points = _butterfly(across(points, level), twiddles, inverse=False)
            for offset, point in zip(offsets, points):
                store_point(k, first + at + offset, point)
            row.value += len(radices) * offsets[-1]
        return k.finish()


class SpectralProductArguments(NamedTuple):
    target: Address
    size: int
    """In bytes."""
    channels: Expr
    channel_step: int
    signals: Address
    filters: Address
    scale: int
    """The bits of a number."""


class SpectralProduct(NamedTuple):
    """Sums over the channels each signal's spectrum times the conjugate of the filter's, and scales the sum."""

    isa: Isa
    dtype: DType

    def generate(self) -> str:
        k = Builder(self.isa)
        args, dtype, point_bytes = k.arguments(SpectralProductArguments), self.dtype, 2 * self.isa.vector_bytes
        lanes, offsets = self.isa.lanes(dtype), range(0, _POINTS_AT_ONCE * point_bytes, point_bytes)
        target, signals, filters, step = args.target, args.signals, args.filters, args.channel_step
        scale, channels = k.load(args.field("scale"), dtype).splat(lanes), args.channels
        with k.loop(0, args.size, _POINTS_AT_ONCE * point_bytes) as at:
            sums = [[k.variable(k.constant(0, dtype, lanes)) for _ in Point._fields] for _ in offsets]
            with k.loop(at, at + channels * step, step) as start:
                for offset, (real, imag) in zip(offsets, sums):
                    x, w = [load_point(k, each + start + offset, dtype) for each in (signals, filters)]
                    real.value = x.real.times_plus(w.real, x.imag.times_plus(w.imag, real.value))
                    imag.value = x.imag.times_plus(w.real, (-x.real).times_plus(w.imag, imag.value))
            for offset, (real, imag) in zip(offsets, sums):
                store_point(k, target + at + offset, Point(real.value, imag.value).scaled(scale))
        return k.finish()
