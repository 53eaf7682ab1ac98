"""Winograd's transforms, and the screening and repair that keep it honest. The lanes run along the channels.

Tiles are numbered in C order over a box of (images, rows, columns) of them. A transformed tensor is
[point][tile][channel].
"""

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from ...primitives.dtypes import FLOAT32, INT64
from ..codegen import access
from ..codegen.builder import Builder, Record
from ..codegen.values import Value
from ..isa import Isa
from ..schedule import WORD, Address, Expr
from .winograd_math import transforms

RANGE = 16
"""A tile is computed directly if its largest input is more than this many times the largest in some output's window."""
_SIZE = FLOAT32.itemsize
_TOO_WIDE, _NOT_FINITE = 1, 2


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


class FilterTransform(NamedTuple):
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
            target = args.points + at
            for row in zip(*[_to_points(matrix, column) for column in taps]):
                for value in _to_points(matrix, row):
                    k.store(target, value)
                    target += point_step
        return k.finish()


class TileArguments(NamedTuple):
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
    """A word for each tile, with the reasons to compute it directly."""


@contextlib.contextmanager
def _each_tile(k: Builder, args: Record, m: int) -> Iterator[tuple[Value, Value, Value, Value, Value]]:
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


def _strided(start: Value, step: Value, count: int) -> list[Value]:
    addresses = [start]
    for _ in range(count - 1):
        addresses.append(addresses[-1] + step)
    return addresses


class InputTransform(NamedTuple):
    isa: Isa
    m: int

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes, side = k.arguments(TileArguments), self.isa.lanes(FLOAT32), self.m + 2
        matrix, size = transforms(self.m).input, self.isa.vector_bytes
        halfway = k.stack(side * side * size)
        row_step, pixel_step, point_step = args.row_step, args.pixel_step, args.point_step
        with _each_tile(k, args, self.m) as (number, corner, *_), k.loop(0, args.channels * _SIZE, size) as at:
            for y, row in enumerate(_strided(corner + at, row_step, side)):
                inputs = [k.load(address, FLOAT32, lanes) for address in _strided(row, pixel_step, side)]
                for point, value in enumerate(_to_points(matrix, inputs)):
                    k.store(halfway + (point * side + y) * size, value)
            with k.loop(0, side) as x:
                inputs = [k.load(halfway + (x * side + y) * size, FLOAT32, lanes) for y in range(side)]
                first = args.points + number * args.tile_step + at + x * point_step
                for address, value in zip(_strided(first, point_step * side, side), _to_points(matrix, inputs)):
                    k.store(address, value)
        return k.finish()


class OutputTransform(NamedTuple):
    """Also flags the tiles that come out infinite or NaN, whether from their inputs, the weights or an overflow."""

    isa: Isa
    m: int

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes, m, side = k.arguments(TileArguments), self.isa.lanes(FLOAT32), self.m, self.m + 2
        matrix, size = transforms(m).output, self.isa.vector_bytes
        halfway = k.stack(m * side * size)
        row_step, pixel_step, point_step = args.row_step, args.pixel_step, args.point_step
        with _each_tile(k, args, m) as (number, corner, *_):
            probe = k.variable(k.constant(0, FLOAT32, lanes))
            with k.loop(0, args.channels * _SIZE, size) as at:
                with k.loop(0, side) as x:
                    first = args.points + number * args.tile_step + at + x * point_step
                    inputs = [k.load(address, FLOAT32, lanes) for address in _strided(first, point_step * side, side)]
                    for y, value in enumerate(_from_points(matrix, inputs)):
                        k.store(halfway + (x + y * side) * size, value)
                total = k.constant(0, FLOAT32, lanes)
                for y, row in enumerate(_strided(corner + at, row_step, m)):
                    outputs = _from_points(
                        matrix, [k.load(halfway + (y * side + x) * size, FLOAT32, lanes) for x in range(side)]
                    )
                    for address, value in zip(_strided(row, pixel_step, m), outputs):
                        k.store(address, value)
                    total = total + sum(outputs[1:], outputs[0])
                # Spare lanes hold whatever was in memory.
                used = access.first_lanes(k, args.channels - at // _SIZE, lanes)
                probe.value = used.choose(total, 0).times_plus(0, probe.value)
            with k.when(probe.value.differs(0).fold(Value.__or__), likely=False):
                k.store(args.flags + number * WORD, k.load(args.flags + number * WORD) | _NOT_FINITE)
        return k.finish()


class Remaining(NamedTuple):
    """Follows `Screen`'s arguments: the outputs from the box's corner to the image's ends."""

    rows: Expr
    columns: Expr


class Screen(NamedTuple):
    """Flags the tiles whose inputs range too widely. `points` is room for a float for each pixel."""

    isa: Isa
    m: int

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes, m = k.arguments(TileArguments), self.isa.lanes(FLOAT32), self.m
        remaining, height, width = k.record(Remaining, args.tail), args.rows * m + 2, args.columns * m + 2
        with k.loop(0, args.images) as image, k.loop(0, height) as y, k.loop(0, width, 2) as x:
            pixel = args.pixels + image * args.image_step + y * args.row_step + x * args.pixel_step
            pair = [(k.variable(k.constant(0, FLOAT32, lanes)), start) for start in (pixel, pixel + args.pixel_step)]
            with k.loop(0, args.channels * _SIZE, self.isa.vector_bytes) as at:
                for largest, start in pair:
                    largest.value = largest.value.at_least(abs(k.load(start + at, FLOAT32, lanes)))
            sizes = args.points + ((image * height + y) * width + x) * _SIZE
            for index, (largest, _) in enumerate(pair):
                k.store(sizes + index * _SIZE, largest.value.fold(Value.at_least))
        with _each_tile(k, args, m) as (number, _, image, row, column):
            corner = args.points + ((image * height + row * m) * width + column * m) * _SIZE
            starts = _strided(corner, width * _SIZE, m + 2)
            rows = [[k.load(start + i * _SIZE, FLOAT32, m) for i in range(3)] for start in starts]
            across = [functools.reduce(Value.at_least, shifted) for shifted in rows]
            windows = [functools.reduce(Value.at_least, across[i : i + 3]) for i in range(m)]
            most, least = functools.reduce(Value.at_least, windows), windows[0]
            for i in range(1, m):
                least = (row * m + i < remaining.rows).choose(least.at_most(windows[i]), least)
            exists = k.constant(list(range(m)), INT64, m) < (remaining.columns - column * m).splat(m)
            too_wide = exists & (least * RANGE < most.fold(Value.at_least).splat(m))
            k.store(args.flags + number * WORD, too_wide.fold(Value.__or__).choose(k.integer(_TOO_WIDE), 0))
        return k.finish()


class Direct(NamedTuple):
    """Follows `Repair`'s arguments: the staged inputs, and the weights as `weights.pack_weights` leaves them."""

    inputs: Address
    image_step: int
    row_step: int
    pixel_step: int
    channels: int
    weights: Address
    panel: int


class Repair(NamedTuple):
    """Computes the flagged tiles by the definition, two rows of outputs at a time."""

    isa: Isa
    m: int

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes, m = k.arguments(TileArguments), self.isa.lanes(FLOAT32), self.m
        direct = k.record(Direct, args.tail)
        with (
            _each_tile(k, args, m) as (number, corner, image, row, column),
            k.when(k.load(args.flags + number * WORD) > 0),
        ):
            row_step, pixel_step, channels, panel = direct.row_step, direct.pixel_step, direct.channels, direct.panel
            inputs = direct.inputs + image * direct.image_step + (row * row_step + column * pixel_step) * m
            with k.loop(0, args.channels, lanes) as first, k.loop(0, m, 2) as top:
                weights = direct.weights + ((first - first % panel) * channels * 9 + first % panel) * _SIZE
                sums = {(y, x): k.variable(k.constant(0, FLOAT32, lanes)) for y in range(2) for x in range(m)}
                with k.loop(0, 3) as tap_y, k.loop(0, 3) as tap_x:
                    window = inputs + (top + tap_y) * row_step + tap_x * pixel_step
                    starts = {(y, x): window + row_step * y + pixel_step * x for y, x in sums}
                    with k.loop(0, channels) as channel:
                        vector = k.load(
                            weights + ((tap_y * 3 + tap_x) * channels + channel) * panel * _SIZE, FLOAT32, lanes
                        )
                        for place, total in sums.items():
                            factor = k.load(starts[place] + channel * _SIZE, FLOAT32).splat(lanes)
                            total.value = factor.times_plus(vector, total.value)
                for (y, x), total in sums.items():
                    # Which filters share a flag depends on the thread count, so a sound result must not be replaced.
                    address = corner + (top + y) * args.row_step + args.pixel_step * x + first * _SIZE
                    before = k.load(address, FLOAT32, lanes)
                    sound = (abs(before) < math.inf) & (k.load(args.flags + number * WORD) & _TOO_WIDE).equals(0).splat(
                        lanes
                    )
                    k.store(address, sound.choose(before, total.value))
        return k.finish()
