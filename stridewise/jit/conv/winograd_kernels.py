"""Winograd's transforms. The lanes run along the channels.

Tiles are numbered in C order over a box of (images, rows, columns) of them. A transformed tensor is
[point][tile][channel].
"""

import contextlib
import functools
import operator
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ...primitives.dtypes import FLOAT32, INT32
from ..codegen import access
from ..codegen.builder import Builder, Record
from ..codegen.values import Value
from ..isa import Isa
from ..schedule import WORD, Address, Expr
from .winograd_math import transforms

_SIZE, _LARGEST = FLOAT32.itemsize, float(np.finfo(FLOAT32).max)
TOO_WIDE, _NOT_FINITE = 1, 2
"""A tile's flags: the reasons to compute it, or some of it, directly."""


def _combination(weights: Sequence[Fraction], values: Sequence[Value]) -> Value:
    """The weighted sum, starting from a term that needs no multiplication if there is one."""
    (weight, total), *rest = sorted([term for term in zip(weights, values) if term[0]], key=lambda term: term[0] != 1)
    total = total if weight == 1 else total * float(weight)
    for weight, value in rest:
        total = (
            total + value if weight == 1 else total - value if weight == -1 else value.times_plus(float(weight), total)
        )
    return total


def _to_points(matrix: list[list[Fraction]], values: Sequence[Value]) -> list[Value]:
    """The rows for a point and for its negative share their even terms and their odd terms."""
    results = [_combination(matrix[0], values)]
    for row, mirrored in zip(matrix[1:-1:2], matrix[2:-1:2]):
        same = _combination([(a + b) / 2 for a, b in zip(row, mirrored)], values)
        opposite = [(a - b) / 2 for a, b in zip(row, mirrored)]
        scale = next(weight for weight in reversed(opposite) if weight)
        unscaled = _combination([weight / scale for weight in opposite], values)
        results += [_combination([Fraction(1), sign * scale], [same, unscaled]) for sign in (1, -1)]
    return [*results, _combination(matrix[-1], values)]


def _from_points(matrix: list[list[Fraction]], values: Sequence[Value]) -> list[Value]:
    """Even rows need only the sums over a point and its negative, and odd rows the differences."""
    pairs = list(zip(values[1:-1:2], values[2:-1:2]))
    folded = [[a + b for a, b in pairs], [a - b for a, b in pairs]]
    return [
        _combination([row[0], *row[1:-1:2], row[-1]], [values[0], *folded[index % 2], values[-1]])
        for index, row in enumerate(matrix)
    ]


class FilterArguments(NamedTuple):
    vectors: Expr
    """At each tap, and so at each point."""
    taps: Address
    tap_step: int
    points: Address
    point_step: int
    norms: Address


class FilterTransform(NamedTuple):
    """Also leaves the 1-norm of each 3x3 kernel, with the largest float for any that is not finite."""

    isa: Isa
    m: int

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes, matrix = k.arguments(FilterArguments), self.isa.lanes(FLOAT32), transforms(self.m).filter
        tap_step, point_step = args.tap_step, args.point_step
        with k.loop(0, args.vectors * self.isa.vector_bytes, self.isa.vector_bytes) as at:
            taps = [
                [k.load(args.taps + at + tap_step * (3 * y + x), FLOAT32, lanes) for y in range(3)] for x in range(3)
            ]
            norm = functools.reduce(operator.add, [abs(tap) for column in taps for tap in column])
            k.store(args.norms + at, norm.like(_LARGEST).at_most(norm))
            target = args.points + at
            for row in zip(*[_to_points(matrix, column) for column in taps]):
                for value in _to_points(matrix, row):
                    k.store(target, value)
                    target += point_step
        return k.finish()


class TransformArguments(NamedTuple):
    """For all the kernels that work on a box of tiles."""

    images: Expr
    rows: Expr
    columns: Expr
    channels: Expr
    pixels: Address
    """Channels-last, padded to whole vectors and whole tiles."""
    image_step: int
    row_step: int
    pixel_step: int
    points: Address
    point_step: int
    tile_step: int
    flags: Address
    """A word for each tile: its flags as an int32, and then its largest weighed input as a float."""


@contextlib.contextmanager
def each_tile(k: Builder, args: Record, m: int) -> Iterator[tuple[Value, Value, Value, Value, Value]]:
    """Yields a tile's number, its first pixel's address, and its image, row and column."""
    with k.loop(0, args.images) as image, k.loop(0, args.rows) as row, k.loop(0, args.columns) as column:
        number = (image * args.rows + row) * args.columns + column
        yield (
            number,
            args.pixels + image * args.image_step + (row * args.row_step + column * args.pixel_step) * m,
            image,
            row,
            column,
        )


def strided(start: Value, step: Value, count: int) -> list[Value]:
    addresses = [start]
    for _ in range(count - 1):
        addresses.append(addresses[-1] + step)
    return addresses


class InputTransform(NamedTuple):
    isa: Isa
    m: int

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes, side = k.arguments(TransformArguments), self.isa.lanes(FLOAT32), self.m + 2
        matrix, size = transforms(self.m).input, self.isa.vector_bytes
        halfway = k.stack(side * side * size)
        row_step, pixel_step, point_step = args.row_step, args.pixel_step, args.point_step
        with each_tile(k, args, self.m) as (number, corner, *_), k.loop(0, args.channels * _SIZE, size) as at:
            for y, row in enumerate(strided(corner + at, row_step, side)):
                inputs = [k.load(address, FLOAT32, lanes) for address in strided(row, pixel_step, side)]
                for point, value in enumerate(_to_points(matrix, inputs)):
                    k.store(halfway + (point * side + y) * size, value)
            with k.loop(0, side) as x:
                inputs = [k.load(halfway + (x * side + y) * size, FLOAT32, lanes) for y in range(side)]
                first = args.points + number * args.tile_step + at + x * point_step
                for address, value in zip(strided(first, point_step * side, side), _to_points(matrix, inputs)):
                    k.store(address, value)
        return k.finish()


class OutputTransform(NamedTuple):
    """Also flags the tiles that come out infinite or NaN, whether from their inputs, the weights or an overflow."""

    isa: Isa
    m: int

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes, m, side = k.arguments(TransformArguments), self.isa.lanes(FLOAT32), self.m, self.m + 2
        matrix, size = transforms(m).output, self.isa.vector_bytes
        halfway = k.stack(m * side * size)
        row_step, pixel_step, point_step = args.row_step, args.pixel_step, args.point_step
        with each_tile(k, args, m) as (number, corner, *_):
            probe = k.variable(k.constant(0, FLOAT32, lanes))
            with k.loop(0, args.channels * _SIZE, size) as at:
                with k.loop(0, side) as x:
                    first = args.points + number * args.tile_step + at + x * point_step
                    inputs = [k.load(address, FLOAT32, lanes) for address in strided(first, point_step * side, side)]
                    for y, value in enumerate(_from_points(matrix, inputs)):
                        k.store(halfway + (x + y * side) * size, value)
                total = k.constant(0, FLOAT32, lanes)
                for y, row in enumerate(strided(corner + at, row_step, m)):
                    outputs = _from_points(
                        matrix, [k.load(halfway + (y * side + x) * size, FLOAT32, lanes) for x in range(side)]
                    )
                    for address, value in zip(strided(row, pixel_step, m), outputs):
                        k.store(address, value)
                    total = total + sum(outputs[1:], outputs[0])
                # Spare lanes hold whatever was in memory.
                used = access.first_lanes(k, args.channels - at // _SIZE, lanes)
                probe.value = used.choose(total, 0).times_plus(0, probe.value)
            with k.when(probe.value.differs(0).fold(Value.__or__), likely=False):
                k.store(args.flags + number * WORD, k.load(args.flags + number * WORD, INT32) | _NOT_FINITE)
        return k.finish()
