"""The kernels of `roi_align`. Its samples form a grid, so each dim of a box has a table of its own.

    table   a `Bin` for each bin, and then their `BinTap`s

Unlike the tables of `table.py`, these give each output its own number of taps. For a mean, the samples that share a
pixel share a tap, so a large bin reads each of its pixels once, and not four times. A tap of weight 0 is left out.
"""

import math
from typing import NamedTuple

from ...primitives.dtypes import INT64, DType
from ..codegen import access
from ..codegen.builder import Builder, Record, Variable
from ..codegen.conversion import convert
from ..codegen.values import Value
from ..isa import Isa
from ..schedule import WORD, Address, Expr

GATHERED_CHANNELS = 4
"""At a time. With more, planes whose size is a power of two would evict each other from L1."""
VECTORS_AT_ONCE = 4
"""Of dense channels. They share the reading of the tables."""
_MARGIN = 4
"""Pixels. Rounding cannot move a sample onto the image from further away: see `FARTHEST_CORNER`."""


class Bin(NamedTuple):
    first: Address
    taps: int
    has_zero: int
    """Whether a tap was left out, or there were no samples."""


class BinTap(NamedTuple):
    offset: int
    weight: int
    """A float, in the low bytes."""


BIN_BYTES, TAP_BYTES = len(Bin._fields) * WORD, len(BinTap._fields) * WORD


def most_taps(*, bins: int, samples: int, size: int) -> int:
    """Samples whose number is not given are more than half a pixel apart, unless a bin has only one."""
    return 2 * (bins * samples if samples else 2 * (size + 2 * _MARGIN) + bins)


class ListBinsArguments(NamedTuple):
    table: Address
    bins: int
    most_taps: int
    samples: int
    size: int
    pixel_step: int
    start: Address
    end: Address
    scale: int
    """The bits of a float."""
    image: Address
    images: int
    image_step: int
    """What the image's index adds to the offsets."""


class _Taps:
    """The end of the table. The latest two pixels are held back, since the next sample may add to their weights."""

    def __init__(self, k: Builder, args: Record, *, origin: Value, dtype: DType) -> None:
        self._k, self._origin, self._step, self._room = k, origin, args.pixel_step, args.most_taps
        self.all = k.record(BinTap, args.table + args.bins * BIN_BYTES)
        self.count, self._pixel = k.variable(0), k.variable(0)
        self._held = [k.variable(k.constant(0, dtype)) for _ in range(2)]

    def _write(self, pixel: Value, weight: Value) -> None:
        tap = self.all[self.count.value]
        tap.offset = self._origin + pixel * self._step
        self._k.store(tap.field("weight"), weight)
        self.count.value = (self.count.value + convert(weight.differs(0), INT64)).at_most(self._room)

    def add(self, pixel: Value, weights: tuple[Value, Value], *, merging: bool) -> None:
        """The weights are those of the pixel and of the next."""
        if not merging:
            for index, weight in enumerate(weights):
                self._write(pixel + index, weight)
            return
        (first, second), earlier = [each.value for each in self._held], self._pixel.value
        stays, follows = pixel.equals(earlier), pixel.equals(earlier + 1)
        self._write(earlier, stays.choose(0, first))
        self._write(earlier + 1, (stays | follows).choose(0, second))
        self._held[0].value = weights[0] + stays.choose(first, follows.choose(second, 0))
        self._held[1].value = weights[1] + stays.choose(second, 0)
        self._pixel.value = pixel

    def end_bin(self) -> None:
        for index, held in enumerate(self._held):
            self._write(self._pixel.value + index, held.value)
            held.value = held.value.like(0)


class ListBins(NamedTuple):
    """The box has been checked, but its taps lie on the image even if another thread has changed it since."""

    isa: Isa
    dtype: DType
    boxes: DType
    images: DType
    largest: bool
    half_pixel: bool

    def generate(self) -> str:
        k = Builder(self.isa)
        args, dtype = k.arguments(ListBinsArguments), self.dtype
        scale, size = k.load(args.field("scale"), dtype), convert(args.size, dtype)
        start, end = [
            convert(k.load(x, self.boxes), dtype) * scale - self.half_pixel / 2 for x in (args.start, args.end)
        ]
        width = (end - start if self.half_pixel else (end - start).at_least(1)) / convert(args.bins, dtype)
        fixed = args.samples > 0
        samples = fixed.choose(convert(args.samples, dtype), (width > 0).choose(width.intrinsic("ceil"), 0))
        share = samples.like(1) if self.largest else samples.like(1) / samples
        image = convert(k.load(args.image, self.images), INT64)
        taps = _Taps(k, args, origin=image.within(args.images).choose(image, 0) * args.image_step, dtype=dtype)
        count, per_pixel = convert(samples, INT64).at_most(2**31), samples / width
        with k.loop(0, args.bins) as index:
            edge, before = start + convert(index, dtype) * width, taps.count.value
            # Of a huge box, only the samples that are near the image are looked at.
            first, stop = [
                convert((place - edge) * per_pixel, INT64) for place in (size.like(-_MARGIN), size + _MARGIN)
            ]
            first, stop = fixed.choose(0, first.at_least(0)), fixed.choose(count, stop.at_most(count))
            with k.loop(first, stop) as sample:
                place = edge + (convert(sample, dtype) + 0.5) * width / samples
                with k.when((place >= -1) & (place <= size), likely=True):
                    place = place.at_least(0).at_most(size - 1)
                    pixel = place.intrinsic("floor")
                    weights = (1 - (place - pixel)) * share, (place - pixel) * share
                    taps.add(pixel.cast("fptosi", INT64), weights, merging=not self.largest)
            taps.end_bin()
            record, found = k.record(Bin, args.table)[index], taps.count.value - before
            record.first, record.taps = taps.all[before].address_, found
            record.has_zero = convert(found < (2 * count).at_least(1), INT64)
        return k.finish()


class PoolBinsArguments(NamedTuple):
    channels: Expr
    rows: Expr
    columns: int
    row_bins: Address
    column_bins: Address
    source: Address
    channel_step: int
    target: Address
    """(rows, columns, channels), with room for whole vectors."""
    target_step: int


class PoolBins(NamedTuple):
    """The lanes run along the channels."""

    isa: Isa
    dtype: DType
    source: DType
    largest: bool
    dense: bool

    @property
    def lanes(self) -> int:
        return self.isa.lanes(self.dtype) if self.dense else GATHERED_CHANNELS

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes = k.arguments(PoolBinsArguments), self.lanes
        channels, done = args.channels, k.integer(0)
        for vectors in (VECTORS_AT_ONCE, 2, 1) if self.dense else ():
            with k.loop(done, channels & (-vectors * lanes), vectors * lanes) as channel:
                self._pool(k, args, channel, vectors=vectors)
            done = channels & (-vectors * lanes)
        with k.loop(done, channels, lanes) as channel:
            self._pool(k, args, channel, count=channels - channel)
        return k.finish()

    def _pool(self, k: Builder, args: Record, channel: Value, *, vectors: int = 1, count: Value | None = None) -> None:
        lanes, dtype, columns, column_bins = self.lanes, self.dtype, args.columns, k.record(Bin, args.column_bins)
        source, target_step = args.source + channel * args.channel_step, args.target_step
        if not self.dense:  # spare lanes repeat the last channel
            spread = [(args.channels - 1 - channel).at_most(lane) * args.channel_step for lane in range(lanes)]

        def read(address: Value) -> list[Value]:
            if self.dense:
                step = lanes * self.source.itemsize
                return [access.load(k, address + each * step, self.source, lanes, count) for each in range(vectors)]
            vector = k.constant(0, self.source, lanes)
            for lane, offset in enumerate(spread):
                vector = vector.with_lane(lane, k.load(address + offset, self.source))
            return [vector]

        with k.loop(0, args.rows) as row, k.loop(0, columns) as column:
            row_bin, column_bin = k.record(Bin, args.row_bins)[row], column_bins[column]
            row_taps, column_taps, width = (
                k.record(BinTap, row_bin.first),
                k.record(BinTap, column_bin.first),
                column_bin.taps,
            )
            totals, row_start = list(map(k.variable, [self._start(k, row_bin)] * vectors)), self._start(k, column_bin)
            with k.loop(0, row_bin.taps) as down:
                line, parts = source + row_taps[down].offset, list(map(k.variable, [row_start] * vectors))
                with k.loop(0, width) as across:
                    self._include(k, parts, read(line + column_taps[across].offset), column_taps[across])
                self._include(k, totals, [each.value for each in parts], row_taps[down])
            target = args.target + (row * columns + column) * target_step + channel * dtype.itemsize
            for index, total in enumerate(totals):
                k.store(target + index * lanes * dtype.itemsize, total.value)

    def _start(self, k: Builder, record: Record) -> Value:
        zero = k.constant(0, self.dtype, self.lanes)
        return record.has_zero.differs(0).choose(zero, -math.inf) if self.largest else zero

    def _include(self, k: Builder, totals: list[Variable], vectors: list[Value], tap: Record) -> None:
        weight = k.load(tap.field("weight"), self.dtype).splat(self.lanes)
        for total, vector in zip(totals, vectors):
            vector = convert(vector, self.dtype)
            if self.largest:
                total.value = vector.differs(vector).choose(vector, total.value.at_least(vector * weight))
            else:
                total.value = vector.times_plus(weight, total.value)
