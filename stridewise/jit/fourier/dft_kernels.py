"""The kernels of `dft.py`, which stand before and after a transform."""

from typing import NamedTuple

from ...primitives.dtypes import INT32, DType
from ..codegen.builder import Builder, Record
from ..isa import Isa
from ..schedule import Address, Expr
from .butterflies import Point, load_point, store_point


class MoveArguments(NamedTuple):
    points: int
    source: Address
    target: Address
    table: Address
    scale: int
    zero: int
    """The bits of two numbers: a factor on all, and what an imaginary part of 0 becomes."""
    plane_step: Expr = 0
    """For `Chirp`: from the real parts to the imaginary ones."""


def _finished(k: Builder, args: Record, point: Point) -> Point:
    scale, zero = [k.load(args.field(name), point.real.dtype).splat(point.real.lanes) for name in ("scale", "zero")]
    real, imag = point.scaled(scale)
    return Point(real, imag.equals(0).choose(zero, imag))


class Unscramble(NamedTuple):
    """Copies points in the order of a table, which has their numbers as int32."""

    isa: Isa
    dtype: DType

    def generate(self) -> str:
        k = Builder(self.isa)
        args, point_bytes = k.arguments(MoveArguments), 2 * self.isa.vector_bytes
        source, target, table = args.source, args.target, args.table
        with k.loop(0, args.points) as index:
            number = k.load(table + index * INT32.itemsize, INT32).cast("zext", index.dtype)
            point = load_point(k, source + number * point_bytes, self.dtype)
            store_point(k, target + index * point_bytes, _finished(k, args, point))
        return k.finish()


class Chirp(NamedTuple):
    """Multiplies by a table of points, on the way from two planes to points or back."""

    isa: Isa
    dtype: DType
    to_planes: bool

    def generate(self) -> str:
        k = Builder(self.isa)
        args, dtype, step = k.arguments(MoveArguments), self.dtype, self.isa.vector_bytes
        source, target, table, plane_step = args.source, args.target, args.table, args.plane_step
        with k.loop(0, args.points * step, step) as at:
            factor = load_point(k, table + at * 2, dtype)
            if self.to_planes:
                real, imag = _finished(k, args, load_point(k, source + at * 2, dtype).times(factor))
                k.store(target + at, real)
                k.store(target + plane_step + at, imag)
            else:
                parts = [k.load(plane + at, dtype, self.isa.lanes(dtype)) for plane in (source, source + plane_step)]
                store_point(k, target + at * 2, Point(*parts).times(factor))
        return k.finish()
