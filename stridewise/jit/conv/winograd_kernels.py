"""Winograd's transforms, from m + 2 pixels on a side to as many points, and from those to m pixels.

The lanes run along the channels. Each transform is two passes of a one-dimensional one, with a buffer on the stack
between them. Tiles are numbered in C order over a box of (images, rows, columns) of them.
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
"""A tile's flags, for `Repair`: its inputs range too widely in size, or some of its outputs are not finite."""


def _combination(weights: Sequence[Fraction], values: Sequence[Value]) -> Value:
    """The weighted sum, starting from a term that needs no multiplication if there is one."""
    (weight, total), *rest = sorted([term for term in zip(weights, values) if term[0]], key=lambda term: term[0] != 1)
    total = total if weight == 1 else total * float(weight)
    for weight, value in rest:
        if abs(weight) == 1:
            total = total + value if weight == 1 else total - value
        else:
            total = value.times_plus(float(weight), total)
    return total


def _to_points(matrix: list[list[Fraction]], values: Sequence[Value]) -> list[Value]:
    """`matrix @ values`. The rows for the points p and -p give even + odd and even - odd, so each half is made once."""
    results = [_combination(matrix[0], values)]
    for row, mirrored in zip(matrix[1:-1:2], matrix[2:-1:2]):
        even = _combination([(a + b) / 2 for a, b in zip(row, mirrored)], values)
        odd_weights = [(a - b) / 2 for a, b in zip(row, mirrored)]
        scale = next(weight for weight in reversed(odd_weights) if weight)
        odd = _combination([weight / scale for weight in odd_weights], values)
        results += [_combination([Fraction(1), sign * scale], [even, odd]) for sign in (1, -1)]
    return [*results, _combination(matrix[-1], values)]


def from_points(matrix: list[list[Fraction]], values: Sequence[Value]) -> list[Value]:
    """`matrix @ values`. Row i has the points' i-th powers, so it needs only the sums of the values at p and -p if i is
    even, and only their differences if it is odd."""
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
    """Also stores the 1-norm of each 3x3 kernel, with the largest float for any that is not finite."""

    isa: Isa
    m: int
    row: int | None = None
    """To make only that row of the points. The norms come with the first."""

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes, matrix = k.arguments(FilterArguments).loaded(), self.isa.lanes(FLOAT32), transforms(self.m).filter
        tap_step, point_step = args.tap_step, args.point_step
        with k.loop(0, args.vectors * self.isa.vector_bytes, self.isa.vector_bytes) as at:
            taps = [
                [k.load(args.taps + at + tap_step * (3 * y + x), FLOAT32, lanes) for y in range(3)] for x in range(3)
            ]
            if not self.row:
                norm = functools.reduce(operator.add, [abs(tap) for column in taps for tap in column])
                k.store(args.norms + at, norm.like(_LARGEST).at_most(norm))
            target, rows = args.points + at, list(zip(*[_to_points(matrix, column) for column in taps]))
            for row in rows if self.row is None else [rows[self.row]]:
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


class TilePlace(NamedTuple):
    number: Value
    corner: Value
    """The address of its first pixel."""
    image: Value
    row: Value
    column: Value


@contextlib.contextmanager
def each_tile(k: Builder, args: Record, m: int) -> Iterator[TilePlace]:
    """The loops over a box."""
    with k.loop(0, args.images) as image, k.loop(0, args.rows) as row, k.loop(0, args.columns) as column:
        number = (image * args.rows + row) * args.columns + column
        corner = args.pixels + image * args.image_step + (row * args.row_step + column * args.pixel_step) * m
        yield TilePlace(number, corner, image=image, row=row, column=column)


def strided(start: Value, step: Value, count: int) -> list[Value]:
    addresses = [start]
    for _ in range(count - 1):
        addresses.append(addresses[-1] + step)
    return addresses


class InputTransform(NamedTuple):
    isa: Isa
    m: int
    of_outputs: bool = False
    """Whether it takes the gradients of m x m outputs to the points, by the transpose of `OutputTransform`."""

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes, side = k.arguments(TransformArguments), self.isa.lanes(FLOAT32), self.m + 2
        matrix = list(map(list, zip(*transforms(self.m).output))) if self.of_outputs else transforms(self.m).input
        pixels, size = len(matrix[0]), self.isa.vector_bytes
        halfway = k.stack(side * side * size)
        row_step, pixel_step, point_step = args.row_step, args.pixel_step, args.point_step
        with each_tile(k, args, self.m) as tile, k.loop(0, args.channels * _SIZE, size) as at:
            for y, row in enumerate(strided(tile.corner + at, row_step, pixels)):
                inputs = [k.load(address, FLOAT32, lanes) for address in strided(row, pixel_step, pixels)]
                for point, value in enumerate(_to_points(matrix, inputs)):
                    k.store(halfway + (point * side + y) * size, value)
            with k.loop(0, side) as x:
                inputs = [k.load(halfway + (x * side + y) * size, FLOAT32, lanes) for y in range(pixels)]
                first = args.points + tile.number * args.tile_step + at + x * point_step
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
        with each_tile(k, args, m) as tile:
            probe = k.variable(k.constant(0, FLOAT32, lanes))
            with k.loop(0, args.channels * _SIZE, size) as at:
                with k.loop(0, side) as x:
                    first = args.points + tile.number * args.tile_step + at + x * point_step
                    inputs = [k.load(address, FLOAT32, lanes) for address in strided(first, point_step * side, side)]
                    for y, value in enumerate(from_points(matrix, inputs)):
                        k.store(halfway + (x + y * side) * size, value)
                total = k.constant(0, FLOAT32, lanes)
                for y, row in enumerate(strided(tile.corner + at, row_step, m)):
                    outputs = from_points(
                        matrix, [k.load(halfway + (y * side + x) * size, FLOAT32, lanes) for x in range(side)]
                    )
                    for address, value in zip(strided(row, pixel_step, m), outputs):
                        k.store(address, value)
                    total = total + sum(outputs[1:], outputs[0])
                # Times 0, a finite total is 0 and any other is NaN. Spare lanes hold whatever was in memory.
                used = access.first_lanes(k, args.channels - at // _SIZE, lanes)
                probe.value = used.choose(total, 0).times_plus(0, probe.value)
            with k.when(probe.value.differs(0).fold(Value.__or__), likely=False):
                k.store(args.flags + tile.number * WORD, k.load(args.flags + tile.number * WORD, INT32) | _NOT_FINITE)
        return k.finish()
