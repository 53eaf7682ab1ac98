"""The kernels of channels-last group normalisation, and sums by channel. The lanes hold channels of a few pixels.

One pass finds both the mean and the variance, in float64, where the squares of float32 are exact and cannot overflow.
If the data lie far from 0, a long sum of squares would still round the variance away. So in a group, each square has
that of a *pivot* p taken off, which is the group's first element:

    variance = mean(x^2 - p^2) - (mean(x) - p) (mean(x) + p)
"""

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

from ...primitives.dtypes import FLOAT32, FLOAT64, DType
from ..codegen import access
from ..codegen.builder import Builder
from ..codegen.conversion import convert
from ..codegen.values import Value
from ..isa import Isa
from ..schedule import LINE, WORD, Address, Expr
from .line import CHAINS, SUM, Line, Spot
from .normalize_kernels import zoom_for

PIXELS_AT_ONCE = 4
"""They share the loads of their channels' sums or coefficients. On Zen 5, eight gain nothing."""
_AHEAD = 2048
"""Bytes to prefetch beyond the next pixels. Zen 5's own prefetcher loses track of several streams within one page."""
Products = tuple[tuple[int, ...], ...]
"""What is summed, each as its one or two factors."""
_X, _GRAD, _FROM_FIRST = range(3)
"""The factors: x, the gradient of the result, and x minus the first element of its channel."""
MOMENTS_OF_X: Products = (_X,), (_X, _X)
SUM_AND_SPREAD: Products = (_X,), (_FROM_FIRST, _FROM_FIRST)
GRADIENTS: Products = (_GRAD,), (_GRAD, _X)
MOMENTS = len(MOMENTS_OF_X)
SUMMARY = MOMENTS + 1
"""Those, and then p. In a table of channels it is -p^2 times `PIXELS_AT_ONCE`, with which their squares start."""
COEFFICIENTS = 4
"""A channel's result is (x * zoom + origin) * factor + residue. The last puts back what rounding took from the mean."""


class PixelArguments(NamedTuple):
    pixels: Expr
    channels: int
    source: Address
    source_step: int
    table: Address
    """The `SUMMARY` or the `COEFFICIENTS`, each as a row of channels with room for one more vector."""
    table_step: int
    target: Address = 0
    target_step: int = 0
    scale: Address = 0
    bias: Address = 0
    grad: Address = 0
    grad_step: int = 0
    first_pixel: Address = 0
    """For `SUM_AND_SPREAD`. Its channels lie as those of the source do."""


def _each_block(k: Builder, lanes: int, visit: Callable[[list[Value], Value, Value | None], None]) -> None:
    """Calls `visit` with some pixels, the first channel of a vector, and its lanes in use unless those are all."""
    args = k.arguments(PixelArguments)
    pixels, channels = args.pixels, args.channels
    most_pixels, most_channels = pixels & -PIXELS_AT_ONCE, channels & -lanes
    for start, stop, step in ((k.integer(0), most_pixels, PIXELS_AT_ONCE), (most_pixels, pixels, 1)):
        with k.loop(start, stop, step) as first:
            some = [first + index for index in range(step)]
            with k.loop(0, most_channels, lanes) as channel:
                visit(some, channel, None)
            with k.when(most_channels < channels):
                visit(some, most_channels, channels - most_channels)


def _prefetch(k: Builder, first_pixel: Value, step: Value, *, at: Value, size: int) -> None:
    """For the visit to `size` bytes of each pixel, from `at` on: asks for as many of what follows, in memory order."""
    ahead = first_pixel + (step + at) * PIXELS_AT_ONCE + _AHEAD
    for line in range(0, PIXELS_AT_ONCE * size, LINE):
        k.prefetch(ahead + line)


def _widened(value: Value) -> Value:
    return convert(convert(value, FLOAT32), FLOAT64)


class ChannelSums(NamedTuple):
    """Adds to the table, which has a row for each product."""

    isa: Isa
    sources: tuple[DType, ...]
    """The types of x and of any gradient."""
    products: Products
    prefetches: bool
    planar: bool = False
    """Whether the pixels are dense instead, and the steps lead from one channel to the next."""
    pivoted: bool = False
    """Whether `StartSums` has filled the table. Only for `MOMENTS_OF_X`, and not `planar`."""

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes = k.arguments(PixelArguments).loaded(), self.isa.lanes(FLOAT64)
        tensors = list(zip((args.source, args.grad), (args.source_step, args.grad_step), self.sources))
        source, from_first = self.sources[0], any([_FROM_FIRST in each for each in self.products])

        def add_to_table(channel: Value, sums: list[Value]) -> None:
            for row, total in enumerate(sums):
                at = args.table + args.table_step * row + channel * WORD
                k.store(at, k.load(at, FLOAT64, total.lanes) + total)

        def add_pixels(pixels: list[Value], channel: Value, count: Value | None) -> None:
            sums: list[Value] = []
            if self.pivoted:
                squares = k.load(args.table + args.table_step * MOMENTS + channel * WORD, FLOAT64, lanes)
                sums = [-squares.like(0), squares * (len(pixels) / PIXELS_AT_ONCE)]
            for start, step, dtype in tensors if self.prefetches else ():
                _prefetch(k, start + pixels[0] * step, step, at=channel * dtype.itemsize, size=lanes * dtype.itemsize)
            first = None
            if from_first:
                first = _widened(access.load(k, args.first_pixel + channel * source.itemsize, source, lanes, count))
            for pixel in pixels:
                places = [(start + pixel * step + channel * dtype.itemsize, dtype) for start, step, dtype in tensors]
                sums = self._added([_widened(access.load(k, *place, lanes, count)) for place in places], first, sums)
            add_to_table(channel, sums)

        def terms(channel: Value, first: Value | None, spot: Spot) -> list[Value]:
            vectors = [spot.load(start + channel * step, dtype.itemsize, dtype) for start, step, dtype in tensors]
            return self._added(list(map(_widened, vectors)), None if first is None else first.splat(spot.lanes), [])

        if self.planar:
            with k.loop(0, args.channels) as channel:
                line, count = Line(k, FLOAT64, lanes, args.pixels), len(self.products)
                first = _widened(k.load(args.first_pixel + channel * args.source_step, source)) if from_first else None
                sums = line.fold(SUM, functools.partial(terms, channel, first), count=count, chains=2 * CHAINS // count)
                add_to_table(channel, [total.lane(0) for total in sums])
        else:
            _each_block(k, lanes, add_pixels)
        return k.finish()

    def _added(self, vectors: list[Value], first: Value | None, sums: list[Value]) -> list[Value]:
        """The products of `vectors`, plus any sums so far."""
        named = dict(zip((_X, _GRAD), vectors))
        if first is not None:
            named[_FROM_FIRST] = named[_X] - first
        factors = [[named[each] for each in product] for product in self.products]
        if not sums:
            return [functools.reduce(operator.mul, each) for each in factors]
        return [x.times_plus(y[0], total) if y else total + x for (x, *y), total in zip(factors, sums)]


class GroupArguments(NamedTuple):
    groups: int
    width: int
    """The channels in a group."""
    table: Address
    table_step: int
    """As in `PixelArguments`."""
    summaries: Address
    """As [part of the image][group][`SUMMARY`]."""
    first_pixel: Address = 0
    parts: int = 1
    part_step: int = 0
    pixels: int = 0
    eps: int = 0
    """The bits of a float64."""


def _pivot(k: Builder, first_pixel: Value, channel: Value, source: DType) -> Value:
    return _widened(k.load(first_pixel + channel * source.itemsize, source))


class StartSums(NamedTuple):
    """Fills a table of channels for `ChannelSums`."""

    isa: Isa
    source: DType

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes = k.arguments(GroupArguments), self.isa.lanes(FLOAT64)
        table, table_step, width, first_pixel = args.table, args.table_step, args.width, args.first_pixel
        channels = args.groups * width
        with k.loop(0, channels * WORD, self.isa.vector_bytes) as at:
            for row in range(MOMENTS):
                k.store(table + table_step * row + at, k.constant(0, FLOAT64, lanes))
        with k.loop(0, channels, width) as first:
            pivot = _pivot(k, first_pixel, first, self.source).splat(lanes)
            with k.loop(first, first + width, lanes) as channel:  # the next group overwrites the spare lanes
                k.store(table + table_step * MOMENTS + channel * WORD, pivot * pivot * -PIXELS_AT_ONCE)
        return k.finish()


class GroupSums(NamedTuple):
    """From the table of moments to one part's summaries."""

    isa: Isa
    source: DType

    def generate(self) -> str:
        k = Builder(self.isa)
        args = k.arguments(GroupArguments)
        table, table_step, size, summaries = args.table, args.table_step, args.width * WORD, args.summaries
        with k.loop(0, args.groups) as group:
            totals = [k.variable(k.constant(0, FLOAT64)) for _ in range(MOMENTS)]
            with k.loop(group * size, (group + 1) * size, WORD) as at:
                for row, total in enumerate(totals):
                    total.value += k.load(table + table_step * row + at, FLOAT64)
            pivot = _pivot(k, args.first_pixel, group * args.width, self.source)
            for index, number in enumerate([*[total.value for total in totals], pivot]):
                k.store(summaries + (group * SUMMARY + index) * WORD, number)
        return k.finish()


class GroupCoefficients(NamedTuple):
    """From the summaries of all the parts to the table of coefficients."""

    isa: Isa

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes = k.arguments(GroupArguments), self.isa.lanes(FLOAT32)
        table, table_step, size = args.table, args.table_step, args.width * FLOAT32.itemsize
        summaries, part_step, parts = args.summaries, args.part_step, args.parts
        length, eps = convert(args.pixels * args.width, FLOAT64), k.load(args.field("eps"), FLOAT64)
        with k.loop(0, args.groups) as group:
            totals, summary = k.variable(k.constant(0, FLOAT64, MOMENTS)), summaries + group * (SUMMARY * WORD)
            with k.loop(0, parts) as part:
                totals.value += k.load(summary + part * part_step, FLOAT64, MOMENTS)
            (total, squares), pivot = map(totals.value.lane, range(MOMENTS)), k.load(summary + MOMENTS * WORD, FLOAT64)
            mean, from_pivot = total / length, pivot.times_plus(-length, total)
            spread = ((squares - from_pivot * (mean + pivot)) / length).at_least(0) + eps
            zoom = zoom_for(spread, FLOAT32)
            zoom = ((zoom > 1) & (abs(mean) > 1)).choose(1, zoom)  # equal, large values must not be zoomed in
            origin = convert(-mean * zoom, FLOAT32)
            factor = spread.like(1) / (spread.intrinsic("sqrt") * zoom)
            residue = (-mean * zoom - convert(origin, FLOAT64)) * factor
            vectors = [convert(each, FLOAT32).splat(lanes) for each in (zoom, origin, factor, residue)]
            with k.loop(group * size, (group + 1) * size, self.isa.vector_bytes) as at:
                for row, vector in enumerate(vectors):  # the next group overwrites the spare lanes
                    k.store(table + table_step * row + at, vector)
        return k.finish()


class NormalizeChannels(NamedTuple):
    """Writes float32, by the table of coefficients. The target may be the source."""

    isa: Isa
    source: DType
    scaled: bool
    shifted: bool
    prefetches: bool

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes, itemsize = k.arguments(PixelArguments), self.isa.lanes(FLOAT32), self.source.itemsize
        source, source_step, table, table_step = args.source, args.source_step, args.table, args.table_step
        target, target_step, scales, biases = args.target, args.target_step, args.scale, args.bias

        def normalize(pixels: list[Value], channel: Value, count: Value | None) -> None:
            at = channel * FLOAT32.itemsize
            rows = [k.load(table + table_step * row + at, FLOAT32, lanes) for row in range(COEFFICIENTS)]
            zoom, origin, factor, residue = rows
            starts = [source + pixel * source_step + channel * itemsize for pixel in pixels]
            if self.prefetches:
                _prefetch(
                    k, source + pixels[0] * source_step, source_step, at=channel * itemsize, size=lanes * itemsize
                )
                _prefetch(k, target + pixels[0] * target_step, target_step, at=at, size=self.isa.vector_bytes)
            vectors = [convert(access.load(k, start, self.source, lanes, count), FLOAT32) for start in starts]
            vectors = [x.times_plus(zoom, origin).times_plus(factor, residue) for x in vectors]
            if self.scaled or self.shifted:
                scale = access.load(k, scales + at, FLOAT32, lanes, count) if self.scaled else zoom.like(1)
                bias = access.load(k, biases + at, FLOAT32, lanes, count) if self.shifted else zoom.like(-0.0)
                vectors = [x.times_plus(scale, bias) for x in vectors]
            access.store(k, [(target + pixel * target_step + at, x) for pixel, x in zip(pixels, vectors)], count)

        _each_block(k, lanes, normalize)
        return k.finish()
