"""Winograd's transforms mix a whole tile, so a huge input would spoil outputs whose windows do not even contain it.

`Gains` works out how strongly the filters respond to each channel. `Screen` weighs the inputs by those gains, and flags
the tiles in which they range too widely. `Repair` computes those by the definition. docs/numerics.md has the
definitions, and the error bound that follows from the three thresholds here. They trade that bound against the number
of repairs, and do not depend on the CPU.
"""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from ...primitives.dtypes import FLOAT32, INT32, INT64
from ..codegen import access
from ..codegen.builder import Builder, Record
from ..codegen.values import Value, folds
from ..isa import Isa
from ..schedule import WORD, Address, Expr
from .winograd_kernels import TOO_WIDE, TransformArguments, each_tile, strided

RANGE = 16
"""A tile is computed directly if its largest input is more than this many times the largest in some output's window."""
DEAFNESS = 64
"""A filter is *deaf* if it responds to some channel this many times less than that channel's gain. The channel can
then make a tile look even to `Screen`, and yet add nothing to this filter's outputs. So each of those is checked."""
CANCELLATION = 2**15
"""That check fails if all that the tile may have mixed in adds up to this many times the output. On a photo-like
image, one vector in 40 fails it in ResNet-50's worst layer, and at most one in 300 in the others."""
_SIZE = FLOAT32.itemsize


class GainArguments(NamedTuple):
    channels: int
    filters: int
    panel: int
    norms: Address
    """[panel][channel][filter], as `FilterTransform` leaves them."""
    gains: Address
    """For each channel, padded with zeros to whole vectors."""
    floors: Address
    """For each filter: an output is redone if it is under this times the tile's largest input. 0 unless it is deaf."""


class Gains(NamedTuple):
    """A filter's share of a channel is the norm of its 3x3 kernel there, over its largest such norm.

    A channel's gain is the largest share that any filter has of it.
    """

    isa: Isa

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes = k.arguments(GainArguments), self.isa.lanes(FLOAT32)
        channels, filters, panel, zero = args.channels, args.filters, args.panel, k.constant(0, FLOAT32, lanes)

        def norms(first: Value, channel: Value) -> Value:
            at = (first - first % panel) * channels + channel * panel + first % panel
            used = access.first_lanes(k, filters - first, lanes)
            return used.choose(k.load(args.norms + at * _SIZE, FLOAT32, lanes), 0)

        with k.loop(0, channels, lanes) as first:
            k.store(args.gains + first * _SIZE, zero)
        with k.loop(0, filters, lanes) as first:  # the floors hold each filter's largest norm meanwhile
            largest = k.variable(zero)
            with k.loop(0, channels) as channel:
                largest.value = largest.value.at_least(norms(first, channel))
            k.store(args.floors + first * _SIZE, largest.value)
        with k.loop(0, channels) as channel:
            gain = k.variable(zero)
            with k.loop(0, filters, lanes) as first:  # a filter of zeros gives NaN, which is passed over
                share = norms(first, channel) / k.load(args.floors + first * _SIZE, FLOAT32, lanes)
                gain.value = gain.value.at_least(share)
            k.store(args.gains + channel * _SIZE, gain.value.fold(Value.at_least))
        with k.loop(0, filters, lanes) as first:
            most, deaf, reach = k.load(args.floors + first * _SIZE, FLOAT32, lanes), k.variable(zero), k.variable(zero)
            with k.loop(0, channels) as channel:
                heard, norm = k.load(args.gains + channel * _SIZE, FLOAT32).splat(lanes), norms(first, channel)
                deaf.value = (norm < most * heard * (1 / DEAFNESS)).choose(zero + 1, deaf.value)
                reach.value += (heard > 0).choose(norm / heard * (1 / CANCELLATION), 0)  # if each input has size 1
            k.store(args.floors + first * _SIZE, (deaf.value > 0).choose(reach.value, 0))
        return k.finish()


class ScreenArguments(NamedTuple):
    """Follows `TransformArguments`."""

    rows: Expr
    columns: Expr
    """The outputs from the box's corner to the image's ends."""
    gains: Address


class Screen(NamedTuple):
    """Flags the tiles whose weighed inputs range too widely, and notes each tile's largest.

    A first pass leaves each pixel's largest weighed channel at `points`. A second takes the maximum over each output's
    3x3 window, and compares the least of those with the greatest.
    """

    isa: Isa
    m: int

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes, m = k.arguments(TransformArguments), self.isa.lanes(FLOAT32), self.m
        screen = k.record(ScreenArguments, args.tail)
        height, width = args.rows * m + 2, args.columns * m + 2
        gains, pixel_step, channel_bytes = screen.gains, args.pixel_step, args.channels * _SIZE
        with k.loop(0, args.images) as image, k.loop(0, height) as y, k.loop(0, width, 2) as x:
            pixel = args.pixels + image * args.image_step + y * args.row_step + x * pixel_step
            pair = [(k.variable(k.constant(0, FLOAT32, lanes)), start) for start in (pixel, pixel + pixel_step)]
            with k.loop(0, channel_bytes, self.isa.vector_bytes) as at:
                gain = k.load(gains + at, FLOAT32, lanes)
                for largest, start in pair:
                    largest.value = largest.value.at_least(abs(k.load(start + at, FLOAT32, lanes) * gain))
            sizes = args.points + ((image * height + y) * width + x) * _SIZE
            k.store(sizes, folds([largest.value for largest, _ in pair], Value.at_least))
        with each_tile(k, args, m) as tile:
            number, row, column = tile.number, tile.row, tile.column
            corner = args.points + ((tile.image * height + row * m) * width + column * m) * _SIZE
            starts = strided(corner, width * _SIZE, m + 2)
            rows = [[k.load(start + i * _SIZE, FLOAT32, m) for i in range(3)] for start in starts]
            across = [functools.reduce(Value.at_least, shifted) for shifted in rows]
            windows = [functools.reduce(Value.at_least, across[i : i + 3]) for i in range(m)]
            most, least = functools.reduce(Value.at_least, windows).fold(Value.at_least), windows[0]
            for i in range(1, m):  # outputs beyond the image's end do not count
                least = (row * m + i < screen.rows).choose(least.at_most(windows[i]), least)
            exists = k.constant(list(range(m)), INT64, m) < (screen.columns - column * m).splat(m)
            too_wide = (exists & (least * RANGE < most.splat(m))).fold(Value.__or__)
            k.store(args.flags + number * WORD, too_wide.choose(k.constant(TOO_WIDE, INT32), 0))
            k.store(args.flags + number * WORD + INT32.itemsize, most)
        return k.finish()


class RepairArguments(NamedTuple):
    """Follows `TransformArguments`."""

    rows: Expr
    columns: Expr
    """As for `Screen`."""
    inputs: Address
    image_step: int
    row_step: int
    pixel_step: int
    channels: int
    weights: Address
    """As `weights.pack_weights` leaves them."""
    panel: int
    floors: Address


class Repair(NamedTuple):
    """Computes by the definition the tiles that range too widely, and the outputs that are not finite or are under
    their filter's floor.

    A tile's `_NOT_FINITE` flag covers all the filters of a task, and those depend on the thread count. So that the bits
    do not, only the lanes that fail are replaced.
    """

    isa: Isa
    m: int

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes, m = k.arguments(TransformArguments), self.isa.lanes(FLOAT32), self.m
        repair = k.record(RepairArguments, args.tail)
        with k.loop(0, args.channels, lanes) as first:
            floors = k.load(repair.floors + first * _SIZE, FLOAT32, lanes)
            deaf, used = (floors > 0).fold(Value.__or__), access.first_lanes(k, args.channels - first, lanes)
            with each_tile(k, args, m) as (number, corner, image, row, column):
                flags = k.load(args.flags + number * WORD, INT32)
                with k.when(deaf | flags.differs(0), likely=False):
                    at = image * repair.image_step + (row * repair.row_step + column * repair.pixel_step) * m
                    inputs, outputs = repair.inputs + at, corner + first * _SIZE
                    with k.either((flags & TOO_WIDE).differs(0)) as (whole_tile, single_outputs):
                        with whole_tile, k.loop(0, m, 2) as top:
                            places = list(itertools.product(range(2), range(m)))
                            sums = self._sums(k, repair, inputs + top * repair.row_step, first=first, places=places)
                            for (y, x), total in zip(places, sums):
                                k.store(outputs + (top + y) * args.row_step + args.pixel_step * x, total)
                        with single_outputs:
                            largest = k.load(args.flags + number * WORD + INT32.itemsize, FLOAT32)
                            least = floors * largest.splat(lanes)
                            rows, columns = (repair.rows - row * m).at_most(m), (repair.columns - column * m).at_most(m)
                            with k.loop(0, rows) as down, k.loop(0, columns) as along:
                                address = outputs + down * args.row_step + along * args.pixel_step
                                before = k.load(address, FLOAT32, lanes)
                                unsound = used & (~(abs(before) < math.inf) | (abs(before) < least))
                                with k.when(unsound.fold(Value.__or__), likely=False):
                                    window = inputs + down * repair.row_step + along * repair.pixel_step
                                    (redone,) = self._sums(k, repair, window, first=first)
                                    k.store(address, unsound.choose(redone, before))
        return k.finish()

    def _sums(
        self, k: Builder, repair: Record, inputs: Value, *, first: Value, places: Sequence[tuple[int, int]] = ((0, 0),)
    ) -> list[Value]:
        """The sums by the definition, for a vector of filters from `first` on, at each (row, column) of `places`.

        A lone window sums its columns of taps apart, so that the multiply-adds do not all wait for each other.
        """
        lanes, apart = self.isa.lanes(FLOAT32), 3 if len(places) == 1 else 1
        row_step, pixel_step, channels, panel = repair.row_step, repair.pixel_step, repair.channels, repair.panel
        weights = repair.weights + ((first - first % panel) * channels * 9 + first % panel) * _SIZE
        sums = [[k.variable(k.constant(0, FLOAT32, lanes)) for _ in range(apart)] for _ in places]
        with k.loop(0, 3) as tap_y, k.loop(0, 3, apart) as tap_x:
            window = inputs + tap_y * row_step + tap_x * pixel_step
            starts = [[window + row_step * y + pixel_step * (x + i) for i in range(apart)] for y, x in places]
            with k.loop(0, channels) as channel:
                for i in range(apart):
                    at = ((tap_y * 3 + tap_x + i) * channels + channel) * panel * _SIZE
                    vector = k.load(weights + at, FLOAT32, lanes)
                    for totals, start in zip(sums, starts):
                        factor = k.load(start[i] + channel * _SIZE, FLOAT32).splat(lanes)
                        totals[i].value = factor.times_plus(vector, totals[i].value)
        return [functools.reduce(operator.add, [total.value for total in totals]) for totals in sums]
