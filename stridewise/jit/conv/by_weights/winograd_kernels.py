"""The last transform of Winograd's F(3x3, 4x4), and its guard.

The transforms multiply each input of a tile by each of its gradients, and most of those terms must cancel. So the error
of a box's sums goes by the product of two *peaks*: the channel's largest input in the box, and the filter's largest
gradient. Where the sums are too small beside that, or are not finite, they are computed again by the definition.

A box's sum also counts its share of the sum before it. Otherwise sparse data, where many weights have no term in some
box, would be repaired all the time.
"""

import functools
import itertools
import math
from typing import Any, NamedTuple

from ....primitives.dtypes import FLOAT32
from ...codegen import access
from ...codegen.builder import Builder
from ...codegen.conversion import convert
from ...codegen.values import Value
from ...isa import Isa
from ...schedule import Address, Expr
from ..winograd_guards import CANCELLATION, RANGE
from ..winograd_kernels import from_points, strided
from ..winograd_math import transforms

M = 4
"""A tile's side."""
_SIZE = FLOAT32.itemsize


class PeakArguments(NamedTuple):
    pixels: int
    """An even number."""
    channels: Expr
    source: Address
    pixel_step: int
    peaks: Address


class Peaks(NamedTuple):
    """Each channel's largest magnitude, for whole vectors of them. NaN is passed over."""

    isa: Isa

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes = k.arguments(PeakArguments).loaded(), self.isa.lanes(FLOAT32)
        with k.loop(0, args.channels * _SIZE, self.isa.vector_bytes) as at:
            pair = [k.variable(k.constant(0, FLOAT32, lanes)) for _ in range(2)]
            with k.loop(0, args.pixels * args.pixel_step, args.pixel_step * 2) as pixel:
                for peak, address in zip(pair, strided(args.source + at + pixel, args.pixel_step, 2)):
                    peak.value = peak.value.at_least(abs(k.load(address, FLOAT32, lanes)))
            k.store(args.peaks + at, pair[0].value.at_least(pair[1].value))
        return k.finish()


class TapArguments(NamedTuple):
    channels: Expr
    filters: Expr
    points: Address
    point_step: int
    channel_step: int
    sums: Address
    """As [channel][tap][filter]."""
    tap_step: int
    x_peaks: Address
    grad_peaks: Address
    boxes: int
    """The most that add to one sum."""
    # The rest is for repairs: the box's outputs that exist, and where its pixels are staged.
    images: Expr
    rows: Expr
    columns: Expr
    x: Address
    x_image_step: int
    x_row_step: int
    x_pixel_step: int
    grad: Address
    grad_image_step: int
    grad_row_step: int
    grad_pixel_step: int


class TapTransform(NamedTuple):
    """Turns the products at the points into the nine taps, and adds those to the sums.

    Only the lanes that fail the guard are replaced, so the bits do not depend on which filters share a vector.
    """

    isa: Isa

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes, side = k.arguments(TapArguments), self.isa.lanes(FLOAT32), M + 2
        matrix, point_step, tap_step = list(map(list, zip(*transforms(M).filter))), args.point_step, args.tap_step
        share = (k.constant(1, FLOAT32) / convert(args.boxes, FLOAT32)).splat(lanes)
        with k.loop(0, args.channels) as channel, k.loop(0, args.filters, lanes) as first:
            at, columns = first * _SIZE, []
            for start in strided(args.points + channel * args.channel_step + at, point_step, side):
                products = [k.load(address, FLOAT32, lanes) for address in strided(start, point_step * side, side)]
                columns.append(from_points(matrix, products))
            taps = [tap for row in zip(*columns) for tap in from_points(matrix, row)]

            mixed = k.load(args.x_peaks + channel * _SIZE, FLOAT32).splat(lanes)
            mixed *= k.load(args.grad_peaks + at, FLOAT32, lanes)
            addresses = strided(args.sums + channel * 9 * tap_step + at, tap_step, 9)
            before = [k.load(address, FLOAT32, lanes) for address in addresses]
            sizes = [abs(so_far).times_plus(share, abs(tap)) for so_far, tap in zip(before, taps)]
            least, total = functools.reduce(Value.at_most, sizes), functools.reduce(Value.__add__, sizes)
            unsound = ~(total < math.inf) | (total * RANGE < mixed) | (least * CANCELLATION < mixed)
            unsound &= access.first_lanes(k, args.filters - first, lanes)
            taps = k.patched(taps, unsound, lambda: self._by_definition(k, args, channel=channel, at=at))
            for address, tap in zip(addresses, taps):
                k.store(address, k.load(address, FLOAT32, lanes) + tap)
        return k.finish()

    def _by_definition(self, k: Builder, args: Any, *, channel: Value, at: Value) -> list[Value]:
        lanes, row_step, pixel_step = self.isa.lanes(FLOAT32), args.x_row_step, args.x_pixel_step
        sums = [k.variable(k.constant(0, FLOAT32, lanes)) for _ in range(9)]
        with k.loop(0, args.images) as image, k.loop(0, args.rows) as row:
            inputs = args.x + channel * _SIZE + image * args.x_image_step + row * row_step
            grads = args.grad + at + image * args.grad_image_step + row * args.grad_row_step
            with k.loop(0, args.columns) as column:
                grad = k.load(grads + column * args.grad_pixel_step, FLOAT32, lanes)
                window = [strided(start, pixel_step, 3) for start in strided(inputs + column * pixel_step, row_step, 3)]
                for total, address in zip(sums, itertools.chain(*window)):
                    total.value = k.load(address, FLOAT32).splat(lanes).times_plus(grad, total.value)
        return [total.value for total in sums]
